use serde_json::json;
use tercet_sql::Database;
use tercet_testing::assert_contains;

use crate::support::{Fixture, query_error, query_json, query_rows};

#[tokio::test]
async fn result_has_documented_shape() {
    let file =
        Fixture::new("CREATE TABLE t (id BIGINT, total TEXT); INSERT INTO t VALUES (7, '19.90')");
    assert_eq!(
        file.db.query("SELECT * FROM t").await.unwrap(),
        r#"{"columns":["id","total"],"types":["bigint","text"],"rows":[[7,"19.90"]],"truncated":false}"#
    );
    assert_eq!(
        file.db.query("SELECT id, id, 1 AS id FROM t WHERE 0").await.unwrap(),
        r#"{"columns":["id","id","id"],"types":["bigint","bigint","unknown"],"rows":[],"truncated":false}"#
    );
}

#[tokio::test]
async fn values_are_exact() {
    let db = Database::demo();
    for (expression, expected) in [
        ("9007199254740991", json!(9007199254740991_i64)),
        ("9007199254740993", json!("9007199254740993")),
        ("-9223372036854775808", json!("-9223372036854775808")),
        ("json('[9007199254740993]')", json!("[9007199254740993]")),
        ("0.1 + 0.2", json!(0.30000000000000004)),
        ("2.0", json!(2.0)),
        ("1e999", json!("Infinity")),
        ("-1e999", json!("-Infinity")),
        ("'1.10'", json!("1.10")),
        ("'null'", json!("null")),
        ("NULL", json!(null)),
        ("'a' || char(0, 10, 34, 92) || '😀'", json!("a\0\n\"\\😀")),
        ("x'00ff'", json!("\\x00ff")),
        ("x''", json!("\\x")),
        ("CAST(x'e9' AS TEXT)", json!("\\xe9")),
        ("datetime('2026-07-01 12:00')", json!("2026-07-01 12:00:00")),
    ] {
        assert_eq!(query_rows(&db, &format!("SELECT {expression}")).await, json!([[expected]]));
    }
}

#[tokio::test]
async fn stored_floats_round_trip_exactly() {
    let file = Fixture::new("CREATE TABLE t (x REAL)");
    let samples = (1..900_u64).map(|n| f64::from_bits(n.wrapping_mul(0x9E37_79B9_7F4A_7C15)));
    let floats: Vec<_> = samples.filter(|x| x.is_finite()).chain([f64::MAX, 5e-324]).collect();
    let writer = file.open_writer();
    writer.execute_batch("BEGIN").unwrap();
    for x in &floats {
        writer.execute("INSERT INTO t VALUES (?)", [x]).unwrap();
    }
    writer.execute_batch("COMMIT").unwrap();
    let actual: Vec<[f64; 1]> =
        serde_json::from_value(query_rows(&file.db, "SELECT x FROM t").await).unwrap();
    assert_eq!(actual.as_flattened(), floats);
}

#[tokio::test]
async fn expression_type_is_inferred_from_values() {
    let sql = "VALUES (NULL, 1.5, 'a', x'00', 1, 1, NULL), (1, 2.5, NULL, x'01', 1.5, 'a', NULL)";
    assert_eq!(
        query_json(&Database::demo(), sql).await["types"],
        json!(["integer", "real", "text", "blob", "numeric", "any", "unknown"])
    );
}

#[tokio::test]
async fn math_and_percentile_functions_return_expected_values() {
    let db = Database::demo();
    let sql = "SELECT sqrt(16), pow(2, 10), floor(-1.5), ceil(7), log(100), log(2, 8), mod(7, 4), \
               sqrt('9'), sqrt(-1), ln(0), log(1, 5), exp('inf'), cos(pi())";
    assert_eq!(
        query_rows(&db, sql).await,
        json!([[4.0, 1024.0, -2.0, 7, 2.0, 3.0, 3.0, 3.0, null, null, null, null, -1.0]])
    );
    let sql = "SELECT median(value), percentile(value, 100), percentile_cont(value, 0.25), \
               percentile_disc(value, 0.25), median(NULL) FROM json_each('[4,1,3,2]')";
    assert_eq!(query_rows(&db, sql).await, json!([[2.5, 4.0, 1.75, 1.0, null]]));
    assert_contains(query_error(&db, "SELECT percentile_cont(1, 50)").await, "from 0 to 1");
    assert_contains(query_error(&db, "SELECT median('a')").await, "needs numbers");
}

#[tokio::test]
async fn double_quoted_strings_work_only_in_views() {
    let file = Fixture::new(
        r#"CREATE TABLE t (name TEXT, state TEXT);
           INSERT INTO t VALUES ('a', 'open'), ('b', 'shut');
           CREATE VIEW old AS SELECT name FROM t WHERE state = "open""#,
    );
    for _attempt in 0..2 {
        assert_eq!(query_rows(&file.db, r#"SELECT "name" FROM "old""#).await, json!([["a"]]));
        assert_contains(
            query_error(&file.db, r#"SELECT "nmae" FROM t"#).await,
            "no such column: \"nmae\"",
        );
        assert_contains(
            query_error(&file.db, r#"SELECT "nmae" FROM old"#).await,
            "no such column: nmae",
        );
        assert_contains(
            query_error(&file.db, r#"SELECT 1 FROM old WHERE name = "open""#).await,
            "open",
        );
        assert_contains(
            query_error(&file.db, r#"SELECT 1 FROM t WHERE name = "a""#).await,
            "single-quotes",
        );
    }
}

#[tokio::test]
async fn invalid_query_error_names_cause() {
    let db = Database::demo();
    assert_contains(
        query_error(&db, "SELECT 'é' FORM orders").await,
        "syntax error (at character 17)",
    );
    assert_contains(query_error(&db, "SELECT :month").await, "has a parameter");
    assert_contains(query_error(&db, " ; -- nothing").await, "empty");
    assert_contains(query_error(&db, "SELECT * FROM orders\0 WHERE 0").await, "NUL");
    assert!(query_error(&db, &format!("SELECT '{}", "x".repeat(100_000))).await.len() < 600);
}

#[tokio::test]
async fn demo_data_is_deterministic() {
    let sql = "SELECT count(*), min(month), max(month), count(DISTINCT product), \
               sum(status = 'open') > 0, sum(total * id) FROM orders";
    let totals = query_rows(&Database::demo(), sql).await;
    assert_eq!(totals, query_rows(&Database::demo(), sql).await);
    assert_eq!(
        json!(totals[0].as_array().unwrap()[..5]),
        json!([1200, "2025-08", "2026-07", 10, 1])
    );
}

#[tokio::test]
async fn suggestions_are_quoted_if_needed() {
    let file = Fixture::new(r#"CREATE TABLE "order" ("unit price")"#);
    assert_contains(
        query_error(&file.db, "SELECT * FROM ordr").await,
        r#"Did you mean `"order"`?"#,
    );
    assert_contains(
        query_error(&file.db, "SELECT unit_price FROM [order]").await,
        r#"`"unit price"`?"#,
    );
}
