//! Invariants that must hold for any input.

use rusqlite::{Connection, Error};
use serde_json::{Value, json};

use crate::dialect::{Dialect, Kind, Placeholder, find_calls};
use crate::engine::Query;
use crate::engines::{mysql, postgres, sqlite, trino};
use crate::statement::Statement;

thread_local! {
    static SQLITE: Connection = Connection::open_in_memory().unwrap();
}

pub fn check_all(sql: &str) {
    let dialects = [&sqlite::DIALECT, &postgres::DIALECT, &mysql::MYSQL, &trino::DIALECT];
    for &dialect in dialects.iter().chain(mysql::MYSQL.session_variants) {
        check_splitting(dialect, sql);
        check_read_only(dialect, sql);
        check_binding(dialect, sql);
    }
    compare_with_sqlite(sql);
}

fn check_splitting(dialect: &'static Dialect, sql: &str) {
    assert_eq!(dialect.tokenize(sql).map(|token| token.text).collect::<String>(), sql);
    dialect.tokenize(sql).for_each(|token| drop(token.to_unquoted()));
    dialect.format_one_line(sql);
    for statement in dialect.split_statements(sql).unwrap_or_default() {
        assert!(dialect.split_statements(statement).unwrap_or_default().len() <= 1, "{dialect:?}");
    }
}

/// Checks that a leading comment changes no result, and that no write may precede or follow.
fn check_read_only(dialect: &'static Dialect, sql: &str) {
    let sql = sql.trim_start_matches('\u{FEFF}');
    let checked = dialect.parse_query(sql);
    assert_eq!(
        dialect.parse_query(&format!("/* ; */{sql}")).is_ok(),
        checked.is_ok(),
        "{dialect:?}"
    );
    assert!(dialect.parse_query(&format!("delete {sql}")).is_err());
    let Ok((_, code)) = checked else { return };
    find_calls(&code).for_each(|name| drop(name.to_unquoted()));
    // Trino never runs a second statement, so its dialect may accept one.
    let followed = format!("{sql}\n;delete");
    if let Ok((_, code)) = dialect.parse_query(&followed) {
        // An unclosed comment can include the suffix, so a final `delete` may be from `sql` itself.
        let is_code = std::ptr::eq(code.last().unwrap().text, &followed[sql.len() + 2..]);
        assert!(dialect.has_inline_functions || !is_code, "{dialect:?}");
    }
}

/// Checks that each value has a placeholder token, and that no value is interpolated.
fn check_binding(dialect: &'static Dialect, sql: &str) {
    let Ok(statement) = Statement::parse(dialect, sql, true) else { return };
    for values in [[json!("a"), json!("'; --")], [json!("1"), json!("2")], [json!(1), json!(2)]] {
        let [first, second] = values.map(|value| bind_all_params(&statement, value));
        check_placeholders(dialect, &first, &second);
    }
}

fn check_placeholders(dialect: &'static Dialect, first: &[Query], second: &[Query]) {
    for (query, other) in first.iter().zip(second) {
        assert_eq!(query.sql, other.sql);
        let mut placeholders = dialect.tokenize_code(&query.sql);
        placeholders.retain(|token| token.kind == Kind::Parameter);
        placeholders.sort_by_key(|token| token.text);
        placeholders
            .dedup_by(|a, b| a.text == b.text && dialect.placeholder != Placeholder::QuestionMark);
        let is_valid = placeholders.len() == query.values.len() || dialect.name == "Trino";
        assert!(is_valid, "{dialect:?} {:?}", query.sql);
    }
}

fn compare_with_sqlite(sql: &str) {
    // Compiling a pragma can run it.
    if sql.contains('\0') || sql.to_lowercase().contains("pragma") {
        return;
    }
    let count = |sql: &str| SQLITE.with(|db| db.prepare(sql).map(|stmt| stmt.parameter_count()));
    let statements = sqlite::DIALECT.split_statements(sql).unwrap_or_default();
    match count(sql) {
        Ok(_) => assert!(statements.len() <= 1),
        Err(Error::MultipleStatement) => assert!(statements.len() > 1),
        Err(_) => return,
    }
    let Ok(statement) = Statement::parse(&sqlite::DIALECT, sql, false) else { return };
    assert_eq!(count(sql).ok(), Some(statement.parameters().len()));
    for query in
        [json!([1, 2]), json!("1")].into_iter().flat_map(|value| bind_all_params(&statement, value))
    {
        assert_eq!(count(&query.sql).ok(), Some(query.values.len()), "{:?}", query.sql);
    }
}

fn bind_all_params(statement: &Statement, value: Value) -> Vec<Query> {
    let names = statement.parameters().iter().cloned();
    statement.bind(&names.map(|name| (name, value.clone())).collect())
}
