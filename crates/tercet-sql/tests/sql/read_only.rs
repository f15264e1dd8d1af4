use serde_json::json;
use tercet_sql::Database;
use tercet_testing::assert_contains;

use crate::support::{Fixture, query_error, query_rows};

const SCRIPT: &str = "
    CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT);
    INSERT INTO t VALUES (1, 'a');
    CREATE INDEX by_name ON t (name);
    CREATE VIRTUAL TABLE docs USING fts5(body);
    INSERT INTO docs VALUES ('hello world');
    CREATE VIRTUAL TABLE boxes USING rtree(id, low, high);
    INSERT INTO boxes VALUES (1, 0, 9);";

#[tokio::test]
async fn writes_are_rejected_and_files_unchanged() {
    for mode in ["delete", "wal"] {
        let file = Fixture::new(&format!("PRAGMA journal_mode = {mode}; {SCRIPT}"));
        let before = file.directory.read_all_files();
        let other = file.directory.path("other.db").display().to_string();
        for sql in [
            "INSERT INTO t VALUES (2, 'b')",
            "UPDATE t SET name = 'b' RETURNING id",
            "WITH x AS (SELECT 1) DELETE FROM t RETURNING *",
            "INSERT INTO docs (docs) VALUES ('delete-all')",
            "DROP TABLE t",
            "ALTER TABLE t ADD x",
            "CREATE TABLE u AS SELECT * FROM t",
            "CREATE TEMP TABLE t (x)",
            "CREATE TABLE temp.t (x)",
            "CREATE TEMP VIEW t AS SELECT 2",
            "CREATE VIRTUAL TABLE temp.v USING fts5(x)",
            &format!("ATTACH '{other}' AS other"),
            &format!("VACUUM INTO '{other}'"),
            "VACUUM",
            "ANALYZE",
            "REINDEX",
            "BEGIN",
            "SAVEPOINT s",
            "PRAGMA query_only = 0",
            "PRAGMA user_version(7)",
            "PRAGMA main.JOURNAL_MODE = wal",
            "EXPLAIN PRAGMA case_sensitive_like = 1",
            "PRAGMA wal_checkpoint",
            "SELECT * FROM pragma_optimize",
            "SELECT load_extension('nothing')",
            "SELECT 1; PRAGMA case_sensitive_like = 1",
            "SELECT 1; DELETE FROM t",
        ] {
            let message = query_error(&file.db, sql).await;
            assert!(message.starts_with("Rejected: "), "{sql}: {message}");
        }
        assert_eq!(
            query_rows(&file.db, "SELECT * FROM t WHERE name LIKE 'A'").await,
            json!([[1, "a"]])
        );
        assert!(file.directory.read_all_files() == before, "the directory changed in {mode} mode");
    }
}

#[tokio::test]
async fn demo_database_is_read_only() {
    let db = Database::demo();
    assert_contains(query_error(&db, "DELETE FROM orders RETURNING id").await, "read-only");
    assert_eq!(query_rows(&db, "SELECT count(*) FROM orders").await, json!([[1200]]));
}

#[tokio::test]
async fn read_only_statements_succeed() {
    let file = Fixture::new(SCRIPT);
    for (sql, first_value) in [
        ("-- first;\n/* ; */ SELECT 1", json!(1)),
        ("\u{feff}; SELECT 1;; -- done", json!(1)),
        ("VALUES (1), (2)", json!(1)),
        ("SELECT 'it''s; drop table t' AS [a;b]", json!("it's; drop table t")),
        ("EXPLAIN SELECT * FROM t", json!(0)),
        (
            "WITH RECURSIVE c(n) AS (SELECT 1 UNION SELECT n % 5 + 1 FROM c) SELECT sum(n) FROM c",
            json!(15),
        ),
        ("PRAGMA TABLE_INFO(t)", json!(0)),
        ("PRAGMA journal_mode", json!("delete")),
        ("PRAGMA integrity_check", json!("ok")),
        ("SELECT name FROM pragma_index_list('t')", json!("by_name")),
        ("SELECT value ->> 'a' FROM json_each('[{\"a\":5}]')", json!(5)),
        ("SELECT highlight(docs, 0, '<', '>') FROM docs('hello')", json!("<hello> world")),
        ("SELECT id FROM boxes WHERE low < 5 AND high > 5", json!(1)),
        ("SELECT rank() OVER (ORDER BY name) FROM t", json!(1)),
    ] {
        assert_eq!(query_rows(&file.db, sql).await[0][0], first_value, "{sql}");
    }
    assert_contains(
        query_rows(&file.db, "EXPLAIN QUERY PLAN SELECT * FROM t").await.to_string(),
        "SCAN t",
    );
}
