//! Statements with `:name` parameters.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tercet_sql::{Database, Parameter, SqlError};
use tercet_testing::assert_contains;

use crate::support::{COUNTER_CTE, Fixture, new_limits, query_rows};

const STOCK: &str = "CREATE TABLE stock (id INTEGER PRIMARY KEY, n INTEGER CHECK (n >= 0));
                     INSERT INTO stock VALUES (1, 5), (2, 5), (3, 5)";

async fn run_read(db: &Database, sql: &str, arguments: Value) -> Value {
    let output = db
        .run_statement(&db.prepare_read(sql).unwrap(), arguments.as_object().unwrap())
        .await
        .unwrap();
    let rows = serde_json::from_str::<Value>(&output.json).unwrap()["rows"].take();
    assert_eq!(output.is_empty, rows == json!([]));
    rows
}

async fn run_write(db: &Database, sql: &str, arguments: Value) -> Result<Value, SqlError> {
    let output = db.run_statement(&db.prepare_write(sql)?, arguments.as_object().unwrap()).await?;
    Ok(serde_json::from_str(&output.json).unwrap())
}

#[test]
fn parameters_are_found_only_in_code() {
    let db = Database::demo();
    let sql = "SELECT :b, ':x', \":y\", :a /* :z */, :b -- :w";
    assert_eq!(db.prepare_read(sql).unwrap().parameters(), ["b", "a"]);
    assert_contains(db.prepare_read("SELECT ?").unwrap_err().to_string(), "as :name");
}

#[tokio::test]
async fn values_are_bound_and_missing_value_is_null() {
    let arguments = json!({ "a": "'; --", "b": i64::MAX, "c": 0.5, "d": true, "e": [1] });
    assert_eq!(
        run_read(&Database::demo(), "SELECT :a, :b, :c, :d, :e, :f", arguments).await,
        json!([["'; --", "9223372036854775807", 0.5, 1, "[1]", null]])
    );
}

#[tokio::test]
async fn list_binds_each_element() {
    let db = &Fixture::new(STOCK).db;
    let (in_sql, not_in_sql) =
        ("SELECT id FROM stock WHERE id in ( :ids )", "SELECT id FROM stock WHERE id NOT IN(:ids)");
    assert_eq!(run_read(db, in_sql, json!({ "ids": [1, 3] })).await, json!([[1], [3]]));
    assert_eq!(run_read(db, in_sql, json!({ "ids": [] })).await, json!([]));
    assert_eq!(run_read(db, not_in_sql, json!({ "ids": [1, 3] })).await, json!([[2]]));
    assert_eq!(run_read(db, not_in_sql, json!({ "ids": [] })).await, json!([[1], [2], [3]]));
}

#[tokio::test]
async fn write_runs_in_one_transaction() {
    let fixture = Fixture::new(STOCK);
    let db = &fixture.db;
    let sql = "UPDATE stock SET n = n + :n WHERE id = 1;
               UPDATE stock SET n = n - :n WHERE id = 2 RETURNING n";
    let result = run_write(db, sql, json!({ "n": 2 })).await.unwrap();
    assert_eq!((&result["rows"], &result["affected"]), (&json!([[3]]), &json!(2)));

    assert_contains(run_write(db, sql, json!({ "n": 9 })).await.unwrap_err().to_string(), "CHECK");
    let early_commit = run_write(db, "DELETE FROM stock; COMMIT", json!({})).await;
    assert_contains(early_commit.unwrap_err().to_string(), "separate transaction");
    assert_eq!(query_rows(db, "SELECT n FROM stock").await, json!([[7], [3], [5]]));
}

#[tokio::test]
async fn check_does_not_execute_and_reports_error_kind() {
    let fixture = Fixture::new(STOCK);
    let db = &fixture.db;
    db.check_statement(&db.prepare_write("DELETE FROM stock WHERE :all IS NULL").unwrap())
        .await
        .unwrap();
    assert_eq!(query_rows(db, "SELECT count(*) FROM stock").await, json!([[3]]));

    for (sql, reason) in [("SELECT * FROM stok", "stock"), ("DELETE FROM stock", "read-only")] {
        let error = db.check_statement(&db.prepare_read(sql).unwrap()).await.unwrap_err();
        assert!(!error.is_unreachable());
        assert_contains(error.to_string(), reason);
    }
    std::fs::remove_file(&fixture.path).unwrap();
    for statement in [db.prepare_read("SELECT 1"), db.prepare_write("DELETE FROM stock")] {
        assert!(db.check_statement(&statement.unwrap()).await.unwrap_err().is_unreachable());
    }
}

#[tokio::test]
async fn completion_candidates_ignore_row_limit() {
    let db = Database::demo().with_limits(new_limits(10, 300));
    let statement =
        db.prepare_read(&format!("{COUNTER_CTE} SELECT nullif(n, 1) FROM c LIMIT 5001"));
    let values = db.fetch_first_column(&statement.unwrap(), &Default::default()).await.unwrap();
    assert_eq!((values.len(), values[0].as_str()), (5_000, "2"));
}

/// Generates conditions on `stock` in which `:p` is compared only with numbers.
fn generate_condition() -> impl Strategy<Value = String> {
    const NUMBERS: &[&str] = &[
        "id",
        "+id",
        "-id",
        "stock.n",
        "id * 2",
        "(id)",
        "3",
        "coalesce(id, 0)",
        "max(id, 2)",
        "CASE WHEN id > 1 THEN id ELSE 0 END",
        "(SELECT min(id) FROM stock)",
        "'[2]' ->> 0",
    ];
    const PARAMETERS: &[&str] = &[":p", "(:p)", "coalesce(:p, 0)", "iif(id > 1, :p, 2)"];
    const COMPARISONS: &[&str] = &[
        "N = P",
        "P<N",
        "N >= P",
        "N <> P",
        "P >= N",
        "N IS NOT P",
        "N IN (P, 1)",
        "P NOT IN (N, 1)",
        "N BETWEEN P AND 9",
        "N NOT BETWEEN 2 AND P",
        "P BETWEEN N AND 2",
    ];
    let select = proptest::sample::select;
    let parts = (select(COMPARISONS), select(NUMBERS), select(PARAMETERS));
    let comparison = parts.prop_map(|(comparison, number, parameter)| {
        let words = comparison.split_inclusive(|c: char| !c.is_alphabetic());
        let fill = |word: &str| match word.trim_end_matches(|c: char| !c.is_alphabetic()) {
            "N" => word.replace('N', number),
            "P" => word.replace('P', parameter),
            _ => word.to_owned(),
        };
        words.map(fill).collect::<String>()
    });
    comparison.prop_recursive(3, 6, 2, move |inner| {
        let forms =
            select(&["{a} AND {b}", "{a} OR {b}", "NOT {a}", "NOT ({a})", "({a}) = ({b})"][..]);
        (forms, inner.clone(), inner)
            .prop_map(|(form, a, b)| form.replace("{a}", &a).replace("{b}", &b))
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::with_cases(16) })]

    #[test]
    fn untyped_number_matches_same_rows_as_literal(
        conditions in proptest::collection::vec(generate_condition(), 15),
        number in "-?[0-3](\\.[05])?",
    ) {
        let fixture = Fixture::new(STOCK);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        for condition in conditions {
            let sql = format!("SELECT id FROM stock WHERE {condition} ORDER BY id");
            let expected = runtime.block_on(query_rows(&fixture.db, &sql.replace(":p", &number)));
            let actual = runtime.block_on(run_read(&fixture.db, &sql, json!({ "p": number })));
            prop_assert_eq!(actual, expected, "{}", sql);
        }
    }

    #[test]
    fn malformed_statement_does_not_panic(
        statements in proptest::collection::vec(
            "((:p|:p|x|1|'a'|[(),.=<+]|in|not|is|null|between|and|case|when|then|end|as|over|select|\
             values|order by|group by|distinct on|sets|collate|max|coalesce) ){1,9}",
            200,
        ),
    ) {
        let db = Database::demo();
        let parameter = Parameter { choices: vec!["x".into()], ..Parameter::default() };
        for sql in statements {
            let statement = db.prepare_read(&sql).unwrap();
            prop_assert_eq!(statement.parameters().is_empty(), !sql.contains(":p"));
            let _ = statement.with_parameters([("p".into(), parameter.clone())].into());
        }
    }
}
