use std::path::PathBuf;

use rusqlite::Connection;
use serde_json::Value;
use tercet_sql::{Database, Limits};
use tercet_testing::TestDirectory;

/// Defines `c(n)`, an infinite sequence that starts at 1.
pub(crate) const COUNTER_CTE: &str =
    "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c)";

/// A database file in a separate temporary directory.
pub(crate) struct Fixture {
    pub(crate) directory: TestDirectory,
    pub(crate) path: PathBuf,
    pub(crate) db: Database,
}

impl Fixture {
    pub(crate) fn new(script: &str) -> Self {
        let directory = TestDirectory::new();
        let path = directory.path("test.db");
        Connection::open(&path).unwrap().execute_batch(script).unwrap();
        Self { db: Database::sqlite(&path).unwrap(), directory, path }
    }

    /// Opens a connection that simulates another process. It fails instead of waiting for a lock.
    pub(crate) fn open_writer(&self) -> Connection {
        let writer = Connection::open(&self.path).unwrap();
        writer.busy_timeout(std::time::Duration::ZERO).unwrap();
        writer
    }
}

pub(crate) fn new_limits(max_rows: usize, max_bytes: usize) -> Limits {
    let mut limits = Limits::default();
    (limits.max_rows, limits.max_bytes) = (max_rows, max_bytes);
    limits
}

pub(crate) async fn query_json(db: &Database, sql: &str) -> Value {
    let text = db.query(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    serde_json::from_str(&text).unwrap()
}

pub(crate) async fn query_rows(db: &Database, sql: &str) -> Value {
    query_json(db, sql).await["rows"].take()
}

pub(crate) async fn query_error(db: &Database, sql: &str) -> String {
    db.query(sql).await.expect_err(sql).to_string()
}
