//! On SQLite, a parameter returns the same rows as its value written as a literal.

use serde_json::json;

use super::{assert_contains, declare_query, load_fixture, run_literal};

/// Conditions on `orders`, each with a value for `:p` and the equivalent literal.
const CONDITIONS: &[(&str, &str, &str)] = &[
    ("total * 2 > :p", "100", "100"),
    (":p < total * 2", "100", "100"),
    ("total > :p", "100", "100"),
    ("+total >= :p", "100.50", "100.5"),
    ("loose > :p", "10", "10"),
    ("loose > :p", "-1.5", "-1.5"),
    ("loose<=:p", "50", "50"),
    (":p >= orders.loose", "50", "50"),
    ("loose = :p", "50", "50"),
    ("loose = :p", "5e1", "50"),
    ("loose <> :p", "50", "50"),
    ("NOT (loose IS :p)", "50", "50"),
    ("loose IS NOT :p", "50", "50"),
    ("loose IS NOT DISTINCT FROM :p", "50", "50"),
    ("id > 1 AND loose BETWEEN :p AND 1000", "6", "6"),
    ("loose BETWEEN 1 AND :p OR id = 4", "50", "50"),
    ("loose NOT BETWEEN :p AND 100", "6", "6"),
    (":p BETWEEN loose AND loose * 2", "60", "60"),
    ("loose IN (:p, 5)", "50", "50"),
    ("loose NOT IN (5, :p)", "50.0", "50"),
    ("loose IN (:p)", "50", "50"),
    (":p IN (id, loose)", "50", "50"),
    (":p IN (id, code)", "1.10", "'1.10'"),
    (":p NOT IN (id, code)", "007", "'007'"),
    (":p IN (0, code)", "7", "'7'"),
    (":p IN (code, id)", "2", "2"),
    (":p IN ('all', id)", "2", "2"),
    (":p IN ('all', id)", "all", "'all'"),
    (":p IN (code, id + 0 * :p)", "2", "2"),
    (":p IN (SELECT loose FROM orders) AND id = 1", "50", "50"),
    ("CASE loose WHEN :p THEN 1 END", "50", "50"),
    ("CASE :p WHEN 1 THEN id = 1 ELSE id = 2 END", "1", "1"),
    ("CASE WHEN id > 1 THEN loose ELSE 0 END > :p", "10", "10"),
    ("loose > CASE WHEN :p IS NULL THEN 0 ELSE :p END", "10", "10"),
    ("loose > coalesce(:p, 0)", "10", "10"),
    ("loose = ifnull(nullif(:p, ''), loose)", "50", "50"),
    ("loose > (:p)", "10", "10"),
    ("loose > (SELECT :p)", "10", "10"),
    ("coalesce(loose, :p) > 100", "10", "10"),
    ("max(total, :p) = total", "100", "100"),
    ("min(:p, loose) = loose", "100", "100"),
    ("(length(customer), id) > (:p, 2)", "2", "2"),
    ("json_extract(data, '$.n') > :p", "10", "10"),
    ("data ->> 'n' = :p", "50", "50"),
    (
        "(SELECT max(loose) FROM orders AS o WHERE o.id <= orders.id AND loose < :p) < :p",
        "60",
        "60",
    ),
    ("(:p IS NULL OR :p = 0 OR loose > :p)", "0", "0"),
    ("is_paid = :p", "true", "true"),
    ("(total > 100) = :p", "false", "false"),
    (":p AND id = 1", "true", "true"),
    ("NOT :p OR id = 1", "true", "true"),
    ("CASE WHEN :p THEN id = 1 ELSE id = 2 END", "true", "true"),
    ("iif(:p, id = 1, id = 2)", "true", "true"),
    ("id > 0 LIMIT :p OFFSET :p", "1", "1"),
    // Text stays text where the other operand is text.
    ("code = :p", "007", "'007'"),
    ("code = :p", "7", "'7'"),
    ("code = :p", "1.10", "'1.10'"),
    ("code >= :p", "007", "'007'"),
    ("code < :p", "10", "'10'"),
    ("code IN (:p, 'x')", "007", "'007'"),
    ("code IN (:p)", "1.10", "'1.10'"),
    ("trim(code) = :p", "007", "'007'"),
    ("code || '' = :p", "7", "'7'"),
    ("data ->> 's' = :p", "007", "'007'"),
    ("data ->> 's' > :p", "10", "'10'"),
    ("day >= :p", "2026-03-15", "'2026-03-15'"),
    ("date(day) >= :p", "2026-03-15", "'2026-03-15'"),
    ("coalesce(day, '') >= :p", "2026", "'2026'"),
    ("strftime('%Y', day) = :p", "2026", "'2026'"),
    ("strftime('%m', day) = coalesce(:p, '01')", "03", "'03'"),
    (":p = 'any' OR total * 2 > :p", "any", "'any'"),
];

/// Complete statements, in the format of [`CONDITIONS`].
const STATEMENTS: &[(&str, &str, &str)] = &[
    ("SELECT customer FROM orders GROUP BY 1 HAVING sum(total) > :p", "100", "100"),
    ("SELECT customer FROM orders GROUP BY 1 HAVING count(*) = :p", "2", "2"),
    ("SELECT customer FROM orders GROUP BY 1 HAVING max(total) > :p", "100", "100"),
    ("SELECT customer FROM orders GROUP BY 1 HAVING max(day) > :p", "2026", "'2026'"),
    ("SELECT customer FROM orders GROUP BY 1 HAVING max(id) FILTER (WHERE is_paid) > :p", "1", "1"),
    (
        "SELECT customer, sum(total) AS amount FROM orders GROUP BY 1 HAVING amount > :p",
        "100",
        "100",
    ),
    ("SELECT customer FROM revenue WHERE amount > :p", "100", "100"),
    ("WITH t(n) AS (SELECT id + 0 FROM orders) SELECT n FROM t WHERE n > :p", "2", "2"),
    ("SELECT max(id) OVER (ORDER BY id) > :p FROM orders", "2", "2"),
    ("SELECT value FROM json_each('[1, 20, \"20\", 3]') WHERE value = :p", "3", "3"),
    ("WITH a AS (SELECT :p AS low) SELECT id FROM orders, a WHERE total * 2 > a.low", "100", "100"),
    (
        "WITH a(low) AS (VALUES (:p)) SELECT id FROM orders WHERE id + 0 > (SELECT low FROM a)",
        "2",
        "2",
    ),
    (
        "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < :p) SELECT n FROM t",
        "3",
        "3",
    ),
    ("SELECT body FROM notes WHERE notes = :p", "2026", "'2026'"),
    ("SELECT :p, typeof(:p)", "100", "'100'"),
];

#[tokio::test]
async fn untyped_value_returns_same_rows_as_literal() {
    let conditions = CONDITIONS.iter().map(|&(condition, text, literal)| {
        (format!("SELECT id FROM orders WHERE {condition}"), text, literal)
    });
    let statements = STATEMENTS.iter().map(|&(sql, text, literal)| (sql.into(), text, literal));
    for (sql, text, literal) in conditions.chain(statements) {
        let expected = run_literal(&sql.replace(":p", literal)).await;
        assert_ne!(expected, json!([]), "{sql}");
        let fixture = load_fixture(&declare_query(&sql, "p = {}")).await;
        assert_eq!(fixture.get_rows("query", json!({ "p": text })).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn untyped_value_is_numeric_in_resources_and_prompts() {
    let sql =
        "SELECT customer FROM orders GROUP BY 1 HAVING sum(total) > :min AND max(id) IN (:ids)";
    let entry = declare_query(sql, "min = {}, ids.type = 'array'");
    let fixture =
        load_fixture(&format!("{entry}resource = 'a://{{min}}/{{ids}}'\nprompt = 'a'")).await;
    assert_contains(&fixture.read("a://100/2,3").await.unwrap()["text"], r#"[[\"bo\"]]"#);
    let messages =
        fixture.get_prompt("a", json!({ "min": "100", "ids": r#"["3"]"# })).await.unwrap();
    assert_contains(&messages[0], r#"[[\"bo\"]]"#);

    let error = fixture.call("query", json!({ "min": "1,000", "ids": [] })).await.unwrap_err();
    assert_contains(&error, "`min`");
    assert_contains(&error, "`type`");
    assert_eq!(fixture.read("a://many/3").await.unwrap_err().code(), -32602);
}

#[tokio::test]
async fn long_untyped_list_matches_numbers_and_text() {
    let ids: Vec<_> = (6..30_000).map(|n| n.to_string()).collect();
    for (column, expected) in [("loose", json!([[2], [3]])), ("code", json!([[2]]))] {
        let sql = format!("SELECT id FROM orders WHERE {column} IN (:ids)");
        let fixture = load_fixture(&declare_query(&sql, "ids.type = 'array'")).await;
        assert_eq!(fixture.get_rows("query", json!({ "ids": ids })).await, expected);
    }
}

#[tokio::test]
async fn two_untyped_values_are_ordered_as_numbers() {
    let fixture =
        load_fixture(&declare_query("SELECT :a < :b, max(:a, :b)", "a = {}, b = {}")).await;
    assert_eq!(fixture.get_rows("query", json!({ "a": "9", "b": "10" })).await, json!([[1, 10]]));
}

#[tokio::test]
async fn declared_number_matches_text_expression() {
    for (condition, value, expected) in [
        ("strftime('%Y', day) = :p", json!(2025), json!([[1]])),
        ("strftime('%m', day) = :p", json!(3), json!([[1], [2]])),
        ("substr(day, 6, 2) > :p", json!(9), json!([[3], [4]])),
        ("strftime('%m', day) IN (:p)", json!([3, 12]), json!([[1], [2], [4]])),
        (
            "id IN (SELECT id FROM (SELECT id, strftime('%Y', day) AS y FROM orders) WHERE y = :p)",
            json!(2025),
            json!([[1]]),
        ),
        ("code = :p", json!(7), json!([[2]])),
    ] {
        let sql = format!("SELECT id FROM orders WHERE {condition}");
        let fixture = load_fixture(&declare_query(&sql, "p.type = ['integer', 'array']")).await;
        assert_eq!(fixture.get_rows("query", json!({ "p": value })).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn declared_string_equals_only_text() {
    let sql = "SELECT value FROM json_each('[20, \"20\"]') WHERE value = :p";
    let fixture = load_fixture(&declare_query(sql, "p.type = 'string'")).await;
    assert_eq!(fixture.get_rows("query", json!({ "p": "20" })).await, json!([["20"]]));
}

#[tokio::test]
async fn untyped_value_uses_index() {
    for condition in
        ["id = :p", "id > :p", "id BETWEEN :p AND 9", "id IN (:p)", "id <= coalesce(:p, 0)"]
    {
        let sql = format!("EXPLAIN QUERY PLAN SELECT * FROM orders WHERE {condition}");
        let fixture = load_fixture(&declare_query(&sql, "p = {}")).await;
        assert_contains(
            fixture.get_rows("query", json!({ "p": "2" })).await,
            "USING INTEGER PRIMARY KEY",
        );
    }
}

#[tokio::test]
async fn write_compares_numerically_and_assigns_text() {
    let sql = "UPDATE orders SET day = NULL, loose = :new WHERE loose > :min RETURNING id, loose";
    let fixture = load_fixture(&(declare_query(sql, "new = {}, min = {}") + "writes = true")).await;
    let rows = fixture.get_rows("query", json!({ "new": "007", "min": "100" })).await;
    assert_eq!(rows, json!([[3, "007"]]));
}

#[tokio::test]
async fn untyped_number_in_subquery_column_requires_type() {
    let sql =
        "WITH a AS (SELECT :p low) SELECT id FROM orders, a GROUP BY id HAVING max(total) > a.low";
    let untyped = load_fixture(&declare_query(sql, "p = {}")).await;
    let error = untyped.call("query", json!({ "p": "1" })).await.unwrap_err();
    assert_contains(&error, "`p`");
    assert_contains(&error, "`type`");

    let typed = load_fixture(&declare_query(sql, "p.type = 'number'")).await;
    let expected = run_literal(&sql.replace(":p", "1")).await;
    assert_ne!(expected, json!([]));
    assert_eq!(typed.get_rows("query", json!({ "p": 1 })).await, expected);
}
