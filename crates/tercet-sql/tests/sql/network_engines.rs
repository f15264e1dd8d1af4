//! Checks that run before a database server is contacted. Tests with servers are in `checks/`.

mod handshake;
mod url_options;

use std::net::TcpListener;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tercet_sql::{Database, SqlError};
use tercet_testing::assert_contains;

fn open_url(url: &str) -> Database {
    Database::open(url, None).unwrap_or_else(|error| panic!("{url}: {error}"))
}

#[test]
fn driver_url_formats_are_parsed() {
    for (url, dialect, name) in [
        ("postgres://me@db.invalid/shop", "PostgreSQL", "shop"),
        ("postgresql+psycopg://me:a#b@c/%d@[::1]:1,db.invalid/my%20shop", "PostgreSQL", "my shop"),
        ("jdbc:postgresql://db.invalid/shop?user=me@corp&currentSchema=a", "PostgreSQL", "shop"),
        ("mysql://me@db.invalid:1/shop?sslMode=VERIFY_CA&charset=utf8", "MySQL", "shop"),
        ("mysql://me:a@tcp(db.invalid:1)/shop?parseTime=true&loc=Local", "MySQL", "shop"),
        ("mysql2://me@db.invalid/shop?pool=5&encoding=utf8mb4", "MySQL", "shop"),
        ("MariaDB://me@db.invalid", "MariaDB", "mariadb"),
        ("trino://me:secret@db.invalid/tpch/tiny", "Trino", "tpch"),
    ] {
        let db = open_url(url);
        assert_eq!((db.dialect(), db.name()), (dialect, name));
    }
}

#[test]
fn invalid_url_error_omits_password() {
    for (url, reason) in [
        ("postgres://me:hunter2@db.invalid:port/shop", "port"),
        ("postgres://me:hunter2/shop", "port"),
        ("postgres://me:12?hunter2=3@db.invalid/shop", "%3F"),
        ("postgres://me@db.invalid/shop?password=a&hunter2", "%26"),
        ("postgres://me:hunter2@db.invalid/shop?sslmode=on", "sslmode must be"),
        ("postgres://me:hunter2@db.invalid/shop?sslcrl=file", "sslcrl is not supported"),
        ("mysql://me:hunter2@db.invalid/shop?ssl-mode=yes", "VERIFY_IDENTITY"),
        ("trino://me:hunter2@db.invalid?SSL=false", "SSL=true"),
        ("postgres:/me:hunter2@db.invalid/shop", "neither"),
        ("host=db.invalid password=hunter2", "neither"),
        ("oracle://me:hunter2@db.invalid", "postgres://"),
    ] {
        let error = Database::open(url, None).err().expect(url).to_string();
        assert_contains(&error, reason);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn parameters_are_found_in_each_dialect() {
    for (scheme, sql) in [
        ("postgres", r"SELECT :a::int, x[lo:hi], $t$ :no $t$, E'\' :no', /* /* */ :no */ j ? :b"),
        ("postgres", "SELECT :a, $:no, :b"),
        ("mysql", "SELECT :a, @n:=1, '\\' :no', `:no` # :no\n, 1--:b"),
        ("trino", r"SELECT '\', :a, json_object('k':v), :b"),
    ] {
        let statement = open_url(&format!("{scheme}://me@db.invalid")).prepare_read(sql).unwrap();
        assert_eq!(statement.parameters(), ["a", "b"], "{sql}");
    }
}

#[test]
fn write_that_ends_transaction_is_rejected() {
    let get_error = |url, sql| open_url(url).prepare_write(sql).unwrap_err().to_string();
    assert_contains(get_error("postgres://me@db.invalid", "DELETE FROM t; END"), "separate");
    assert_contains(
        get_error("mysql://me@db.invalid", "DELETE FROM t; DROP TABLE u"),
        "cannot undo DROP",
    );
}

#[test]
fn comment_only_step_is_empty() {
    assert_contains(
        open_url("mysql://me@db.invalid").prepare_write("--;").unwrap_err().to_string(),
        "empty",
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// No input makes the lexer panic, or report a parameter that the input does not contain.
    #[test]
    fn arbitrary_text_lexes_without_panic(sql in r#"(['"`$\\;:é\n\r #!*/&.e1Uu-]|:a|\$a\$){0,24}"#) {
        for scheme in ["postgres", "mysql", "trino"] {
            let Ok(statement) = open_url(&format!("{scheme}://me@db.invalid")).prepare_write(&sql) else { continue };
            for name in statement.parameters() {
                prop_assert!(sql.contains(&[":", name].concat()));
            }
        }
    }
}

/// A regex for whitespace and comments between two words. The comments contain SQL text.
const SEPARATOR: &str = r"( |\n|/\* ; select ' \*/|-- '; select\n){1,3}";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// A write is rejected before connecting, regardless of its whitespace and its prefix.
    #[test]
    fn write_is_rejected_with_any_whitespace(
        scheme in "postgres|trino",
        prefix in r#"|(?i-u:explain~analyze~)|select~('(;|--|/\*|''|\\)*'|"(;|--|')+"|\$\$[;']*\$\$)~;~"#,
        write in "(?i-u:delete~from~t|drop~table~t|update~t~set~a=1|select~1~into~u)",
        gaps in prop::collection::vec(SEPARATOR, 12),
    ) {
        let words = format!("~{prefix}{write}~");
        let sql: String = words.split('~').zip(&gaps).flat_map(|(word, gap)| [word, gap]).collect();
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let db = open_url(&format!("{scheme}://me@{}", server.local_addr().unwrap()));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let result = runtime.block_on(db.query(&sql));
        prop_assert!(matches!(result, Err(SqlError::Rejected(_))), "{sql}: {result:?}");
    }
}

#[test]
fn allow_relation_rejects_unrestricted_name() {
    let mut postgres = open_url("postgres://me@db.invalid/shop");
    for name in ["pg_shadow", "PG_CATALOG.pg_authid", "public.pg_stat_statements"] {
        postgres.allow_relation(name).unwrap();
    }
    assert_contains(postgres.allow_relation("pg_shadw").unwrap_err().to_string(), "`pg_shadow`");
    assert_contains(postgres.allow_relation("mysql.user").unwrap_err().to_string(), "no effect");
    assert_contains(Database::demo().allow_relation("orders").unwrap_err().to_string(), "SQLite");
}

#[test]
fn unsupported_option_value_is_rejected() {
    for (url, reason) in [
        ("mysql://me@db.invalid/shop?collation=latin1_bin", "for UTF-8"),
        ("mysql://me@db.invalid/shop?characterEncoding=GBK", "only as UTF-8"),
        ("postgres://me@db.invalid/shop?client_encoding=LATIN1", "only as UTF-8"),
        ("postgres://me@db.invalid/shop?connection_limit=many", "whole number"),
    ] {
        assert_contains(Database::open(url, None).err().expect(url).to_string(), reason);
    }
}
