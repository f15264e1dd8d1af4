//! The position of an error in the SQL as it was written.

use serde_json::{Map, json};
use tercet_testing::assert_contains;

use crate::support::{Fixture, query_error};

const SCHEMA: &str = "CREATE TABLE orders (id INTEGER, total REAL)";

#[tokio::test]
async fn error_in_multiline_query_has_line_and_column() {
    let file = Fixture::new(SCHEMA);
    for (sql, line, column) in [
        ("SELECT 'é',\n  'é', FROM orders", 2, 8),
        ("\u{feff};\r\n-- é\r\nSELECT id,\r\n\tFROM orders;", 4, 2),
        ("SELECT o.id,\n  p.totl\nFROM orders o, orders p ORDER BY totl", 2, 3),
        ("SELECT id\nFROM ordrs", 2, 6),
    ] {
        let position = format!("(at line {line}, column {column} of the SQL)");
        assert_contains(query_error(&file.db, sql).await, &position);
    }
    let message = query_error(&file.db, "SELECT id,\n totl FROM orders").await;
    assert_contains(message, "column 2 of the SQL). Did you mean `total`?");
}

#[tokio::test]
async fn position_in_declared_statement_counts_parameter_names() {
    let file = Fixture::new(SCHEMA);
    let sql = "SELECT id FROM orders\nWHERE id IN (:identifiers) AND total > :minimum AND totl";
    let statement = file.db.prepare_read(sql).unwrap();
    let position = "(at line 2, column 53 of the SQL)";
    assert_contains(file.db.check_statement(&statement).await.unwrap_err().to_string(), position);
    let arguments = Map::from_iter([("identifiers".into(), json!(Vec::from_iter(0..40)))]);
    let error = file.db.run_statement(&statement, &arguments).await.unwrap_err();
    assert_contains(error.to_string(), position);
}

#[tokio::test]
async fn position_in_later_step_counts_earlier_steps() {
    let file = Fixture::new(SCHEMA);
    let sql = "DELETE FROM orders WHERE id = :id;\n\nUPDATE orders\n  SET total = = 1";
    let error = file.db.check_statement(&file.db.prepare_write(sql).unwrap()).await.unwrap_err();
    assert_contains(error.to_string(), "(at line 4, column 15 of the SQL)");
}

#[tokio::test]
async fn syntax_error_at_parameter_explains_binding() {
    let file = Fixture::new(SCHEMA);
    let statement = file.db.prepare_read("SELECT :label FROM :table").unwrap();
    let message = file.db.check_statement(&statement).await.unwrap_err().to_string();
    assert_contains(message, "(at character 20)\n`:table` is bound as a value");
}
