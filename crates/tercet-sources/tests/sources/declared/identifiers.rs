//! Parameters that select a column or a keyword.

use serde_json::json;

use super::{assert_contains, declare_query, load_fixture, run_literal, try_load};

/// Statements, each with a value for `:key` and the equivalent SQL.
const STATEMENTS: &[(&str, &str, &str)] = &[
    ("SELECT id FROM orders ORDER BY :key", "total", "total"),
    ("SELECT id FROM orders ORDER BY :key DESC LIMIT 3", "total", "total"),
    ("SELECT id FROM orders ORDER BY is_paid, (:key), id", "total", "total"),
    ("SELECT id FROM orders ORDER BY :key", "unit price", "\"unit price\""),
    ("SELECT id FROM orders ORDER BY :key", "group", "\"group\""),
    (
        "SELECT id FROM orders ORDER BY :key",
        "customer desc, unit price DESC",
        "customer DESC, \"unit price\" DESC",
    ),
    ("SELECT id FROM orders ORDER BY :key", "loose DESC NULLS FIRST", "loose DESC NULLS FIRST"),
    ("SELECT id FROM orders ORDER BY :key", "length(data)", "length(data)"),
    ("SELECT o.id FROM orders o JOIN items i USING (id) ORDER BY :key", "i.name", "i.name"),
    ("SELECT id FROM orders ORDER BY :key COLLATE NOCASE", "customer", "customer"),
    ("SELECT id FROM orders ORDER BY lower(:key)", "customer", "customer"),
    ("SELECT id FROM orders ORDER BY :key IS NULL, :key DESC", "loose", "loose"),
    ("SELECT id FROM orders ORDER BY total :key", "desc", "DESC"),
    ("SELECT id FROM orders WHERE :key > 50 ORDER BY :key", "total", "total"),
    ("SELECT id AS n FROM orders UNION SELECT -id FROM items ORDER BY :key DESC", "n", "n"),
    ("SELECT * FROM (SELECT id FROM orders ORDER BY :key LIMIT 2)", "total", "total"),
    ("SELECT :key, count(*) FROM orders GROUP BY :key", "customer", "customer"),
    (
        "SELECT upper(:key) AS k, sum(id) FROM orders GROUP BY upper(:key) HAVING 1",
        "customer",
        "customer",
    ),
    ("SELECT customer, sum(:key) FROM orders GROUP BY 1 ORDER BY sum(:key)", "total", "total"),
    ("SELECT count(DISTINCT :key) FROM orders", "customer", "customer"),
    ("SELECT id, count(*) OVER (PARTITION BY :key) FROM orders", "customer", "customer"),
    ("SELECT id, sum(id) OVER (ORDER BY :key ROWS 1 PRECEDING) FROM orders", "total", "total"),
    ("SELECT group_concat(id ORDER BY :key) FROM orders", "total", "total"),
    ("SELECT id FROM orders ORDER BY :key DESC NULLS FIRST", "loose", "loose"),
    ("SELECT id AS zone FROM orders ORDER BY zone :key", "desc", "DESC"),
    // Here the parameter is a value.
    (
        "SELECT :key, day, count(*) FROM orders WHERE customer = :key GROUP BY :key, day",
        "cy",
        "'cy'",
    ),
    ("SELECT max(:key), count(*) FROM orders WHERE lower(customer) = :key", "cy", "'cy'"),
    ("SELECT id AS zone FROM orders ORDER BY abs(zone - :key), zone LIMIT :key", "3", "3"),
    ("SELECT id FROM orders WHERE :key IN (1, 'all')", "all", "'all'"),
    (
        "SELECT id FROM orders ORDER BY CASE WHEN :key = 'total' THEN total ELSE id END",
        "total",
        "'total'",
    ),
    ("SELECT :key, CASE :key WHEN 'total' THEN total END FROM orders", "total", "'total'"),
    ("SELECT id FROM orders ORDER BY customer = :key DESC, id", "cy", "'cy'"),
    ("SELECT strftime(:key, day), count(*) FROM orders GROUP BY strftime(:key, day)", "%Y", "'%Y'"),
    ("SELECT :key AS label, ':key', customer FROM orders GROUP BY 1, 3", "sales", "'sales'"),
];

#[tokio::test]
async fn enum_value_returns_same_rows_as_literal() {
    for (sql, choice, literal) in STATEMENTS {
        let expected =
            run_literal(&sql.replace(":key", literal).replace("''sales''", "':key'")).await;
        let fixture = load_fixture(&declare_query(sql, &format!("key.enum = ['{choice}']"))).await;
        assert_eq!(fixture.get_rows("query", json!({ "key": choice })).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn column_and_direction_apply_to_tool_resource_and_prompt() {
    let sql =
        "SELECT id, :column FROM orders WHERE :column <> '' ORDER BY :column :direction LIMIT 1";
    let params =
        "column.enum = ['id', 'total'], direction = { enum = ['ASC', 'DESC'], default = 'DESC' }";
    let entry = declare_query(sql, params) + "resource = 'a://{column}{?direction}'\nprompt = 'a'";
    let fixture = load_fixture(&entry).await;
    assert_eq!(
        fixture.get_rows("query", json!({ "column": "total" })).await,
        json!([[3, "total"]])
    );
    assert_contains(fixture.read("a://total?direction=ASC").await.unwrap(), "[[2,");
    assert_contains(&fixture.get_prompt("a", json!({ "column": "id" })).await.unwrap()[0], "[[4,");
    assert_contains(
        fixture.call("query", json!({ "column": "day" })).await.unwrap_err(),
        "`column`",
    );
}

#[tokio::test]
async fn absent_key_is_dropped() {
    let sql = "SELECT group_concat(id, '') FROM (SELECT id FROM orders ORDER BY :a DESC, :b :d, :c LIMIT 9)";
    let params = "a = { enum = ['is_paid'], required = false }, b = { enum = ['total'], required = false }, \
        d = { enum = ['desc'], required = false }, \
        c = { type = 'array', items.enum = ['customer', 'id desc'], required = false }";
    let fixture = load_fixture(&declare_query(sql, params)).await;
    for (arguments, expected) in [
        (json!({}), "1234"),
        (json!({ "d": "desc", "c": [] }), "1234"),
        (json!({ "b": "total" }), "2143"),
        (json!({ "a": "is_paid", "b": "total", "d": "desc" }), "3142"),
        (json!({ "a": "is_paid", "c": ["id desc"] }), "3142"),
        (json!({ "c": ["customer", "id desc"] }), "2314"),
    ] {
        assert_eq!(fixture.get_rows("query", arguments).await, json!([[expected]]));
    }
}

#[tokio::test]
async fn integer_enum_selects_column_position() {
    let fixture = load_fixture(&declare_query(
        "SELECT id, total FROM orders ORDER BY :n LIMIT 1",
        "n.enum = [1, 2]",
    ))
    .await;
    assert_eq!(fixture.get_rows("query", json!({ "n": 2 })).await, json!([[2, 20.5]]));
}

#[tokio::test]
async fn parameter_bound_as_constant_is_rejected_at_load() {
    for (sql, keywords, expected) in [
        ("SELECT id FROM orders ORDER BY :p", "", "`p` is used where SQL needs a column"),
        ("SELECT id FROM orders ORDER BY id, :p DESC", "type = 'integer'", "`enum`"),
        ("SELECT id FROM orders ORDER BY lower(:p)", "pattern = '^id$'", "`enum`"),
        ("SELECT count(*) FROM orders GROUP BY :p", "", "`enum`"),
        ("SELECT count(*) OVER (PARTITION BY :p) FROM orders", "", "`enum`"),
        ("SELECT id FROM orders ORDER BY id :p", "enum = ['up']", "sort direction"),
        ("SELECT id FROM orders ORDER BY :p", "enum = ['id', 'totl']", "`p` = \"totl\""),
        ("SELECT id FROM orders ORDER BY :p", "enum = ['id; SELECT 1']", "no such column"),
        ("SELECT id FROM orders ORDER BY :p", "enum = ['id --']", "no such column"),
        ("SELECT id FROM orders ORDER BY :p", "enum = ['']", "no such column"),
        ("SELECT :p, count(*) FROM orders GROUP BY 1", "enum = ['code', 'day']", "constant text"),
        ("SELECT id FROM orders WHERE :p > 5", "enum = ['id', 'total']", "constant text"),
        ("SELECT id FROM orders WHERE code LIKE '%:p%'", "", "inside quotes"),
        ("SELECT id FROM orders WHERE :p IS NULL OR code = ':p'", "", "Remove the quotes"),
        ("SELECT id FROM orders WHERE :p IS NULL OR code = \":p\"", "", "inside quotes"),
        ("DELETE FROM orders WHERE code = :p", "", "`writes = true`"),
        ("SELECT :p, date('now', '-:p days')", "", "inside quotes"),
    ] {
        let errors =
            try_load(&declare_query(sql, &format!("p = {{ {keywords} }}"))).await.err().expect(sql);
        let [error] = &errors[..] else { panic!("{sql}: {errors:?}") };
        assert_contains(&error.message, expected);
    }
}

#[tokio::test]
async fn quoted_text_and_flag_parameters_load() {
    for (sql, expected) in [
        (
            "SELECT replace(data, ':p', :p), 'urn:p' || ':price' FROM orders WHERE id = 4",
            json!([["{}", "urn:p:price"]]),
        ),
        ("SELECT count(*) FROM orders WHERE :p IS NOT NULL OR id = 1", json!([[4]])),
        ("SELECT :p, count(*) FROM orders WHERE customer <> :p GROUP BY :p", json!([["loose", 4]])),
    ] {
        let fixture =
            load_fixture(&declare_query(sql, "p = { enum = ['loose'], required = false }")).await;
        assert_eq!(fixture.get_rows("query", json!({ "p": "loose" })).await, expected);
    }
}
