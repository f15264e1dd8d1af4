//! SQLite databases for tests.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use tercet_testing::TestDirectory;

/// A non-terminating query that holds a read lock on a [`WatchedDatabase`].
pub(crate) const ENDLESS_QUERY: &str =
    "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT max(n + x) FROM t, c";

/// Runs `script` on the database at `path`, which it creates if needed, and returns the path.
pub(crate) fn create_database(path: &Path, script: &str) -> String {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    Connection::open(path).unwrap().execute_batch(script).unwrap();
    path.display().to_string()
}

/// A database whose lock shows whether a query is running on it.
pub(crate) struct WatchedDatabase {
    path: String,
    _directory: TestDirectory,
}

impl WatchedDatabase {
    pub(crate) fn new() -> Self {
        let directory = TestDirectory::new();
        let script = "CREATE TABLE t (x); INSERT INTO t VALUES (1)";
        Self { path: create_database(&directory.path("watched.db"), script), _directory: directory }
    }

    pub(crate) fn path(&self) -> &str {
        &self.path
    }

    pub(crate) fn is_being_read(&self) -> bool {
        let writer = Connection::open(&self.path).unwrap();
        writer.busy_timeout(Duration::ZERO).unwrap();
        writer.execute_batch("BEGIN EXCLUSIVE; ROLLBACK").is_err()
    }
}
