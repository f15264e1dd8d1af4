use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tercet_sql::{Database, Limits};
use tercet_testing::assert_contains;
use tokio::runtime::Builder;
use tokio::task::JoinSet;

use crate::support::{COUNTER_CTE, Fixture, new_limits, query_error, query_rows};

#[tokio::test]
async fn infinite_queries_do_not_block_others_and_cancel_on_drop() {
    let db = Arc::new(Database::demo());
    // The total exceeds the concurrency limit, so the last round passes only if earlier ones ended.
    for _round in 0..10 {
        let mut tasks = JoinSet::new();
        for _ in 0..4 {
            let db = Arc::clone(&db);
            tasks.spawn(
                async move { db.query(format!("{COUNTER_CTE} SELECT max(n) FROM c")).await },
            );
        }
        tokio::task::yield_now().await;
        assert_eq!(query_rows(&db, "SELECT 1").await, json!([[1]]));
        assert!(tasks.try_join_next().is_none());
        tasks.shutdown().await;
    }
}

#[tokio::test]
async fn timed_out_query_releases_file_lock() {
    let file = Fixture::new("CREATE TABLE t (x); INSERT INTO t VALUES (1)");
    let mut limits = Limits::default();
    limits.timeout = Duration::from_millis(200);
    let db = file.db.with_limits(limits);
    let message = query_error(&db, &format!("{COUNTER_CTE} SELECT max(n) FROM t, c")).await;
    assert_contains(message, "time limit of 0.2 s");
    rusqlite::Connection::open(&file.path).unwrap().execute_batch("DELETE FROM t").unwrap();
}

#[test]
fn query_runs_on_blocking_thread() {
    let file = Fixture::new("CREATE TABLE t (n PRIMARY KEY); INSERT INTO t VALUES (1)");
    let sql = "SELECT n FROM t WHERE n = 1";
    let runtime = Builder::new_current_thread().max_blocking_threads(1).enable_time().build();
    runtime.unwrap().block_on(async {
        assert_eq!(query_rows(&file.db, sql).await, json!([[1]]));
        // While the only blocking thread is occupied, even an open connection cannot run a query.
        let (_release, blocked) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || blocked.recv());
        assert!(tokio::time::timeout(Duration::ZERO, file.db.query(sql)).await.is_err());
    });
}

#[tokio::test]
async fn lock_wait_does_not_block_runtime() {
    let file = Fixture::new("CREATE TABLE t (x)");
    query_rows(&file.db, "SELECT 1").await;
    let writer = file.open_writer();
    writer.execute_batch("BEGIN EXCLUSIVE; INSERT INTO t VALUES (1)").unwrap();
    let commit = async { writer.execute_batch("COMMIT").unwrap() };
    let (actual, ()) = tokio::join!(biased; query_rows(&file.db, "SELECT x FROM t"), commit);
    assert_eq!(actual, json!([[1]]));
}

#[tokio::test]
async fn long_generated_value_is_not_truncated() {
    let file = Fixture::new(
        "CREATE TABLE t (n, text AS (printf('%.*c', n, 'x'))); INSERT INTO t VALUES (70000)",
    );
    let db = file.db.with_limits(new_limits(10, 200_000));
    assert_eq!(query_rows(&db, "SELECT text FROM t").await, json!([["x".repeat(70_000)]]));
}

#[tokio::test]
async fn write_timeout_reports_commit_state() {
    let file = Fixture::new("CREATE TABLE t (n)");
    let mut limits = Limits::default();
    limits.timeout = Duration::from_secs(2);
    let (writer, database) = (file.open_writer(), file.db.with_limits(limits));
    let statement = database.prepare_write("INSERT INTO t VALUES (1)").unwrap();
    // A reader's lock delays only the commit, and a writer's lock delays the start.
    for (lock, expected) in [
        ("BEGIN IMMEDIATE", "was not committed"),
        ("ROLLBACK; BEGIN; SELECT * FROM t", "may have taken effect"),
    ] {
        writer.execute_batch(lock).unwrap();
        let error = database.run_statement(&statement, &serde_json::Map::new()).await.unwrap_err();
        assert_contains(error.to_string(), expected);
    }
}
