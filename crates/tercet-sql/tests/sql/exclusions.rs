//! SQLite's authorizer enforces exclusions on every path to the data.

use serde_json::{Map, json};
use tercet_sql::PatternKind::{ExcludeColumns, ExcludeTables, IncludeTables};
use tercet_sql::{Database, ExclusionProblem, Exclusions, PatternKind};
use tercet_testing::assert_contains;

use crate::support::{Fixture, query_error, query_rows};

const SCRIPT: &str = "
    CREATE TABLE customer (id INTEGER PRIMARY KEY, name TEXT, email TEXT UNIQUE CHECK (email <> ''),
        provider TEXT AS (substr(email, instr(email, '@'))), shout TEXT AS (upper(provider)) STORED,
        initial TEXT AS (substr(name, 1, 1)));
    CREATE INDEX by_email ON customer (lower(email));
    CREATE TABLE payroll (id INTEGER PRIMARY KEY AUTOINCREMENT, amount INT);
    CREATE TABLE citizen (ssn INTEGER PRIMARY KEY, town TEXT);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, total INT, payer INT REFERENCES PAYROLL);
    INSERT INTO customer (id, name, email) VALUES (1, 'Ada', 'ada@example.com');
    INSERT INTO payroll VALUES (1, 9000); INSERT INTO citizen VALUES (123, 'Bath');
    INSERT INTO orders VALUES (1, 50, 1);
    CREATE VIEW contact AS SELECT email AS address FROM customer;
    CREATE VIEW nested AS SELECT count(*) AS n FROM contact;
    CREATE VIEW joined AS SELECT name FROM customer NATURAL JOIN (SELECT 'ada@example.com' AS email);
    CREATE VIEW names AS SELECT name FROM customer;
    CREATE VIEW retired AS SELECT total FROM orders;
    CREATE VIRTUAL TABLE mail USING fts5(email, content = customer, content_rowid = id);
    INSERT INTO mail (mail) VALUES ('rebuild');
    CREATE VIRTUAL TABLE terms USING fts5vocab(mail, row);
    CREATE VIRTUAL TABLE memo USING fts5(title, body); INSERT INTO memo VALUES ('a', 'private');
    CREATE VIRTUAL TABLE copied USING fts5(text);
    CREATE TRIGGER copy AFTER INSERT ON customer BEGIN INSERT INTO copied VALUES (new.email); END;
    CREATE VIRTUAL TABLE article USING fts5(text); INSERT INTO article VALUES ('public words');
    CREATE VIRTUAL TABLE area USING rtree(id, low, high); INSERT INTO area VALUES (1, 0, 1);
    ANALYZE";

const PATTERNS: &[(PatternKind, &str)] = &[
    (ExcludeTables, "payroll"),
    (ExcludeTables, "main.Retired"),
    (ExcludeTables, "secret_*"),
    (ExcludeColumns, "Customer.EMAIL"),
    (ExcludeColumns, "memo.body"),
    (ExcludeColumns, "*.ssn"),
];

fn open_excluding(fixture: &Fixture, patterns: &[(PatternKind, &str)]) -> Database {
    let mut exclusions = Exclusions::default();
    patterns.iter().for_each(|&(kind, text)| exclusions.add_pattern(kind, text).unwrap());
    fixture.db.clone().with_exclusions(exclusions)
}

#[tokio::test]
async fn every_path_to_excluded_data_is_rejected() {
    let fixture = Fixture::new(SCRIPT);
    let db = open_excluding(&fixture, PATTERNS);
    for sql in [
        "SELECT email AS name FROM customer",
        "SELECT * FROM customer",
        "SELECT c.* FROM main.\"CUSTOMER\" AS c",
        "SELECT name FROM customer WHERE email LIKE 'a%'",
        "SELECT name FROM customer ORDER BY email",
        "WITH names AS (SELECT email FROM customer) SELECT * FROM names",
        "SELECT count(*) FROM payroll",
        "SELECT 1 WHERE EXISTS (SELECT 1 FROM 'payroll')",
        "SELECT (1, 9000) IN payroll",
        "SELECT name FROM customer JOIN (SELECT 'ada@example.com' AS email) USING (email)",
        "SELECT name FROM 'customer' JOIN (SELECT 1 AS id, 'x' AS email) USING (id, 'EMAIL')",
        "SELECT name FROM customer NATURAL JOIN (SELECT 'ada@example.com' AS email)",
        "SELECT 1 FROM (SELECT 9000 AS amount) JOIN payroll USING (amount)",
        "SELECT 1 FROM (SELECT 'payroll' AS name) NATURAL JOIN sqlite_schema",
        "SELECT name FROM joined",
        "SELECT address FROM contact",
        "SELECT n FROM nested",
        "SELECT count(*) FROM retired",
        "SELECT provider FROM customer",
        "SELECT shout FROM customer",
        "SELECT rowid FROM citizen",
        "SELECT town FROM citizen WHERE _rowid_ = 123",
        "SELECT id FROM customer INDEXED BY by_email",
        "EXPLAIN QUERY PLAN SELECT id FROM customer",
        "SELECT rowid FROM mail('ada')",
        "SELECT block FROM mail_data",
        "SELECT term FROM terms",
        "SELECT title FROM memo WHERE memo MATCH 'private'",
        "SELECT c1 FROM memo_content",
        "SELECT text FROM copied",
        "SELECT sql FROM sqlite_schema",
        "SELECT count(*) FROM sqlite_master",
        "SELECT sample FROM sqlite_stat4",
        "SELECT * FROM sqlite_stat1",
        "SELECT * FROM sqlite_sequence",
        "SELECT name FROM dbstat",
        "PRAGMA table_info(customer)",
        "PRAGMA main.table_xinfo = 'PAYROLL'",
        "PRAGMA foreign_key_list(orders)",
        "PRAGMA integrity_check",
        "SELECT name FROM pragma_table_list",
        "SELECT name FROM pragma_table_info('cust' || 'omer')",
        "SELECT name FROM pragma_index_info('sqlite_autoindex_customer_1')",
        // The catalog has this statement in the connection's cache.
        "SELECT group_concat(sql) FROM sqlite_schema",
    ] {
        // The clone without exclusions shares the connections and their statement caches.
        fixture.db.query(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        let error = query_error(&db, sql).await;
        assert!(error.starts_with("Rejected") && error.contains("exclu"), "{sql}: {error}");
        assert!(!error.contains("email") && !error.contains("payroll"), "{sql}: {error}");
    }
}

#[tokio::test]
async fn other_data_stays_readable() {
    let fixture = Fixture::new(SCRIPT);
    let db = open_excluding(&fixture, PATTERNS);
    for (sql, expected) in [
        ("SELECT rowid, name, initial FROM customer", json!([[1, "Ada", "A"]])),
        ("SELECT count(*) FROM customer", json!([[1]])),
        ("SELECT name, total FROM customer JOIN orders USING (id)", json!([["Ada", 50]])),
        ("SELECT name AS email FROM names", json!([["Ada"]])),
        ("SELECT text FROM article('words')", json!([["public words"]])),
        ("SELECT id FROM area WHERE low < 1", json!([[1]])),
        ("SELECT value FROM json_each('[7]')", json!([[7]])),
        ("SELECT count(*) FROM pragma_table_info('orders')", json!([[3]])),
    ] {
        assert_eq!(query_rows(&db, sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn descriptions_and_suggestions_omit_what_is_excluded() {
    let fixture = Fixture::new(SCRIPT);
    let db = open_excluding(&fixture, PATTERNS);
    let expected = ["area", "article", "citizen", "customer", "names", "orders"];
    assert_eq!(db.list_tables().await.unwrap(), expected);
    let mut text = db.describe_schema("", 0).await.unwrap();
    text += &query_error(&db, "SELECT emial FROM customer").await;
    text += &query_error(&db, "SELECT 1 FROM payrol").await;
    for name in ["email", "payroll", "provider", "shout", "ssn"] {
        assert!(!text.to_lowercase().contains(name), "{name} in {text}");
    }
    assert_contains(query_error(&db, "SELECT nmae FROM customer").await, "`name`");
}

#[tokio::test]
async fn include_tables_hides_all_others() {
    let fixture = Fixture::new(SCRIPT);
    let included = ["orders", "art*", "names"].map(|name| (IncludeTables, name));
    let db = open_excluding(&fixture, &included);
    assert_eq!(db.list_tables().await.unwrap(), ["article", "orders"]);
    let sql = "WITH t AS (SELECT total FROM orders, article('words'), json_each('[1]'))
               SELECT count(*) FROM t";
    assert_eq!(query_rows(&db, sql).await, json!([[1]]));
    for sql in ["SELECT name FROM customer", "SELECT name FROM names"] {
        assert_contains(query_error(&db, sql).await, "excluded");
    }
}

#[tokio::test]
async fn schema_changes_apply_to_the_next_query() {
    let fixture = Fixture::new(SCRIPT);
    let db = open_excluding(&fixture, PATTERNS);
    assert_eq!(query_rows(&db, "SELECT * FROM orders").await, json!([[1, 50, 1]]));
    let changes = "CREATE TABLE secret_keys (k); ALTER TABLE orders ADD ssn;
                   ALTER TABLE customer ADD copy AS (email)";
    fixture.open_writer().execute_batch(changes).unwrap();
    for sql in ["SELECT * FROM orders", "SELECT k FROM secret_keys", "SELECT copy FROM customer"] {
        assert_contains(query_error(&db, sql).await, "excluded");
    }

    fixture.open_writer().execute_batch("ALTER TABLE payroll RENAME TO payrolls").unwrap();
    assert_contains(query_error(&db, "SELECT amount FROM payrolls").await, "does not exist");
    let problems = db.verify_exclusions(None).await.unwrap();
    let [problem @ ExclusionProblem::UnknownName { .. }] = &problems[..] else {
        panic!("{problems:?}")
    };
    assert_contains(problem, "Did you mean `payrolls`?");
}

#[tokio::test]
async fn declared_statements_return_nothing_excluded() {
    let fixture = Fixture::new(SCRIPT);
    let db = open_excluding(&fixture, PATTERNS);
    for statement in [
        db.prepare_read("SELECT * FROM customer").unwrap(),
        db.prepare_write("UPDATE customer SET name = 'Eve' RETURNING *").unwrap(),
    ] {
        assert_contains(db.check_statement(&statement).await.unwrap_err(), "excluded");
        assert_contains(db.run_statement(&statement, &Map::new()).await.unwrap_err(), "excluded");
    }
    // The foreign key reads the excluded table.
    let insert = db.prepare_write("INSERT INTO orders VALUES (2, 1, 1)").unwrap();
    assert_contains(db.run_statement(&insert, &Map::new()).await.unwrap().json, "\"affected\":1");
}

#[test]
fn malformed_patterns_are_rejected() {
    for (kind, pattern, expected) in [
        (ExcludeColumns, "email", "`*.email`"),
        (ExcludeColumns, "customer.", "empty"),
        (ExcludeTables, "", "empty"),
        (ExcludeTables, "audit_%", "only wildcard"),
        (IncludeTables, "a, b", "as an item"),
    ] {
        assert_contains(Exclusions::default().add_pattern(kind, pattern).unwrap_err(), expected);
    }
}
