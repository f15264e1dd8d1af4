//! Tests of the paging hint in the note of a truncated result.

use serde_json::{Value, json};
use tercet_sql::Database;
use tercet_testing::assert_contains;

use crate::support::{Fixture, new_limits, query_json};

const QUERY: &str = "SELECT id FROM customers ORDER BY id";

async fn get_note(database: &Database, sql: &str) -> String {
    query_json(database, sql).await["note"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn note_continues_paging_clause() {
    let database = Database::demo().with_limits(new_limits(2, 40_000));
    for (clause, expected) in [
        ("", "LIMIT -1 OFFSET 2"),
        ("LIMIT 100 OFFSET 2", "LIMIT 98 OFFSET 4"),
        ("limit 3, 5; -- rest", "LIMIT 3 OFFSET 5"),
        ("LIMIT -1 OFFSET 1", "LIMIT -1 OFFSET 3"),
    ] {
        let sql = format!("{QUERY} {clause}");
        assert_contains(get_note(&database, &sql).await, &format!("use {expected}"));
        let last_id = query_json(&database, &sql).await["rows"][1][0].as_u64().unwrap();
        let next = query_json(&database, &format!("{QUERY} {expected}")).await;
        assert_eq!(next["rows"][0][0], last_id + 1);
    }
}

#[tokio::test]
async fn note_depends_on_statement_kind() {
    let database = Database::demo().with_limits(new_limits(2, 40_000));
    let subquery = "SELECT * FROM (query) AS page LIMIT -1 OFFSET 2";
    for (sql, expected) in [
        ("SELECT id FROM customers ORDER BY id LIMIT 2 * 3 OFFSET 1", subquery),
        ("VALUES (1), (2), (3)", subquery),
        ("SELECT * FROM (SELECT id FROM customers LIMIT 5 OFFSET 4)", "use LIMIT -1 OFFSET 2"),
        ("SELECT id FROM customers", "Without ORDER BY"),
        ("PRAGMA table_info(orders)", "no paging"),
    ] {
        assert_contains(get_note(&database, sql).await, expected);
    }
}

#[tokio::test]
async fn truncated_first_row_advances_offset() {
    let database = Database::demo().with_limits(new_limits(9, 256));
    let sql = "SELECT zeroblob(999) AS b FROM customers ORDER BY id LIMIT 5 OFFSET 2";
    assert_contains(get_note(&database, sql).await, "LIMIT 4 OFFSET 3");
}

#[tokio::test]
async fn declared_note_names_arguments_not_sql() {
    let Fixture { db, directory: _directory, .. } =
        Fixture::new("CREATE TABLE t (n); INSERT INTO t VALUES (1), (2), (3), (4), (5)");
    let database = db.with_limits(new_limits(2, 40_000));
    let arguments = json!({ "size": 9, "skip": 1 });
    for (statement, expected) in [
        (database.prepare_read("SELECT n FROM t LIMIT :size OFFSET :skip"), "skip=3 and size=7"),
        (database.prepare_read("SELECT n FROM t WHERE n > :skip"), "narrower arguments"),
        (database.prepare_read("SELECT n FROM t"), "cannot return the rest"),
        (database.prepare_write("DELETE FROM t RETURNING n"), "do not repeat it"),
    ] {
        let output =
            database.run_statement(&statement.unwrap(), arguments.as_object().unwrap()).await;
        let result: Value = serde_json::from_str(&output.unwrap().json).unwrap();
        assert_contains(result["note"].as_str().unwrap(), expected);
    }
}
