use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tercet_sql::Database;
use tercet_testing::assert_contains;

use crate::support::{COUNTER_CTE, Fixture, new_limits, query_error, query_json};

#[tokio::test]
async fn result_is_truncated_only_above_row_limit() {
    let db = Database::demo().with_limits(new_limits(3, 40_000));
    let exact = query_json(&db, "VALUES (1), (2), (3)").await;
    assert_eq!((&exact["truncated"], exact.get("note")), (&json!(false), None));

    let infinite = query_json(&db, &format!("{COUNTER_CTE} SELECT n FROM c")).await;
    assert_eq!(
        (&infinite["rows"], &infinite["truncated"]),
        (&json!([[1], [2], [3]]), &json!(true))
    );
    assert_contains(infinite["note"].as_str().unwrap(), "OFFSET 3");
}

#[tokio::test]
async fn result_at_byte_limit_is_not_truncated() {
    let sql = "SELECT * FROM products";
    let full = Database::demo().query(sql).await.unwrap();
    let open_db = |bytes| Database::demo().with_limits(new_limits(1_000, bytes));
    assert_eq!(open_db(full.len()).query(sql).await.unwrap(), full);
    assert_eq!(query_json(&open_db(full.len() - 1), sql).await["truncated"], true);
}

#[tokio::test]
async fn huge_cell_is_truncated_and_other_cells_are_unchanged() {
    let file =
        Fixture::new("CREATE TABLE t (a, b, c); INSERT INTO t VALUES (1, zeroblob(1e8), 'z')");
    for sql in ["SELECT * FROM t", "SELECT a, CAST(b AS TEXT), c FROM t"] {
        let text = file.db.query(sql).await.unwrap();
        assert!((39_900..=40_000).contains(&text.len()), "{}", text.len());
        let page: Value = serde_json::from_str(&text).unwrap();
        let row = &page["rows"][0];
        assert_eq!((&row[0], &row[2], &page["truncated"]), (&json!(1), &json!("z"), &json!(true)));
        assert!(row[1].as_str().unwrap().ends_with('…'));
        assert_contains(page["note"].as_str().unwrap(), "substr()");
    }
}

#[tokio::test]
async fn oversized_queries_are_rejected() {
    let db = Database::demo();
    assert_contains(query_error(&db, "SELECT zeroblob(9e8)").await, "256 MiB");
    assert_contains(query_error(&db, &format!("SELECT 1 {}", " ".repeat(1 << 20))).await, "1 MiB");
    assert_contains(
        query_error(&db, &format!("SELECT 1 AS {}", "x".repeat(50_000))).await,
        "shorter names",
    );
    assert_contains(
        query_error(&db, &format!("SELECT 1{}", "+1".repeat(100_000))).await,
        "too large",
    );
    assert_contains(query_error(&db, &"SELECT 1;".repeat(100_000)).await, "one statement");
    assert_contains(
        query_error(&db, &format!("SELECT $a(');{}", "SELECT 1;".repeat(100_000))).await,
        "one",
    );
}

#[tokio::test]
async fn infinite_sort_fails_at_temp_file_limit() {
    let mut limits = new_limits(1_000, 40_000);
    limits.timeout *= 10;
    let db = Database::demo().with_limits(limits);
    let sql = format!("{COUNTER_CTE} SELECT n, zeroblob(1e6 + n % 2) FROM c ORDER BY -n");
    assert_contains(query_error(&db, &sql).await, "temporary space");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn result_is_table_prefix_within_limits(
        table in prop::collection::vec(["[a\"\n\u{1}é😀]{0,9}", "[a\"\n\u{1}é😀]{0,99}"], 1..9),
        max_rows in 1..9_usize,
        max_bytes in 300..1_500_usize,
    ) {
        static DEMO: std::sync::Mutex<Option<Database>> = std::sync::Mutex::new(None);
        let mut demo = DEMO.lock().unwrap();
        let db = demo.take().unwrap_or_else(Database::demo).with_limits(new_limits(max_rows, max_bytes));
        let values: Vec<_> = table.iter().map(|[a, b]| format!("('{a}', '{b}')")).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let text = runtime.block_on(demo.insert(db).query(format!("VALUES {}", values.join(","))));
        drop(demo);

        let text = text.unwrap();
        let result: Value = serde_json::from_str(&text).unwrap();
        let rows: Vec<[String; 2]> = serde_json::from_value(result["rows"].clone()).unwrap();
        prop_assert!(text.len() <= max_bytes && (1..=max_rows).contains(&rows.len()));
        prop_assert_eq!(&result["truncated"], rows != table);
        for (actual, stored) in rows.as_flattened().iter().zip(table.as_flattened()) {
            let is_prefix = actual.strip_suffix('…').is_some_and(|prefix| stored.starts_with(prefix));
            prop_assert!(actual == stored || is_prefix && rows.len() == 1);
        }
    }
}
