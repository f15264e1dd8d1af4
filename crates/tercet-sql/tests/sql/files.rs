use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use serde_json::json;
use tercet_sql::Database;
use tercet_testing::assert_contains;

use crate::support::{Fixture, new_limits, query_error, query_json, query_rows};

fn create_fixture(mode: &str, n: u32) -> Fixture {
    Fixture::new(&format!(
        "PRAGMA journal_mode = {mode}; CREATE TABLE t (n); INSERT INTO t VALUES ({n})"
    ))
}

#[test]
fn invalid_path_is_reported_and_unmodified() {
    let file = Fixture::new("");
    let directory = file.directory.root();
    fs::write(directory.join("notes.txt"), "These are notes, and no database.\n".repeat(9))
        .unwrap();
    let before = file.directory.read_all_files();
    for (name, reason) in
        [("tset.db", "os error 2"), ("notes.txt", "not a SQLite database"), ("", "not a file")]
    {
        let message = Database::sqlite(directory.join(name)).err().unwrap().to_string();
        assert_contains(&message, &directory.join(name).display().to_string());
        assert_contains(&message, reason);
    }
    assert_eq!(file.directory.read_all_files(), before);
}

#[test]
fn unsupported_file_type_error_names_the_alternative() {
    let file = Fixture::new("");
    for (name, hint) in [
        ("report.PDF", "name the directory that contains it"),
        ("schema.sql", "Load it into one"),
        ("data.zip", "Extract it"),
        ("server.py", "put its command after `--`"),
        ("secret.db", "encrypted"),
    ] {
        let path = file.directory.path(name);
        fs::write(&path, "This is not a database.\n".repeat(9)).unwrap();
        assert_contains(Database::open(path, None).err().unwrap().to_string(), hint);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn path_with_special_characters_opens() {
    let file = create_fixture("delete", 1);
    for name in ["a b?mode=rwc#%41&é.db", "file:x", ":memory:"] {
        let path = file.directory.path(name);
        fs::copy(&file.path, &path).unwrap();
        assert_eq!(
            query_rows(&Database::sqlite(path).unwrap(), "SELECT n FROM t").await,
            json!([[1]])
        );
    }
}

#[tokio::test]
async fn external_write_between_calls_is_visible() {
    for mode in ["delete", "wal"] {
        let mut file = create_fixture(mode, 1);
        file.db = file.db.with_limits(new_limits(2, 40_000));
        assert_eq!(query_rows(&file.db, "SELECT * FROM t").await, json!([[1]]));

        let writer = file.open_writer();
        writer
            .execute_batch("INSERT INTO t VALUES (2), (3); ALTER TABLE t ADD m DEFAULT 0")
            .unwrap();
        let page = query_json(&file.db, "SELECT * FROM t").await;
        assert_eq!(
            (&page["columns"], &page["rows"]),
            (&json!(["n", "m"]), &json!([[1, 0], [2, 0]]))
        );

        // These statements need an exclusive lock, so they fail if the truncated query holds one.
        writer.execute_batch("PRAGMA journal_mode = truncate; DELETE FROM t WHERE n < 3").unwrap();
        assert_eq!(query_rows(&file.db, "SELECT * FROM t").await, json!([[3, 0]]));
    }
}

#[tokio::test]
async fn connection_to_open_wal_is_reused_and_reads_each_commit() {
    let file = create_fixture("wal", 0);
    let writer = file.open_writer();
    writer.execute_batch("UPDATE t SET n = 0").unwrap();
    let mut versions = Vec::new();
    for n in 1..5 {
        writer.execute_batch(&format!("UPDATE t SET n = {n}; CREATE TABLE t{n} (m)")).unwrap();
        let sql = format!("SELECT n FROM t LEFT JOIN t{n}");
        assert_eq!(query_rows(&file.db, &sql).await, json!([[n]]));
        versions.push(query_rows(&file.db, "PRAGMA data_version").await[0][0].as_i64());
    }
    // This counter belongs to a connection, and each new one starts from the same value.
    assert!(versions.is_sorted_by(|a, b| a < b), "{versions:?}");
    assert_contains(query_error(&file.db, "PRAGMA journal_mode = delete").await, "read-only");
}

#[tokio::test]
async fn idle_connection_lets_writer_checkpoint_and_remove_wal() {
    let file = create_fixture("wal", 0);
    for n in 1..4 {
        let writer = file.open_writer();
        for sql in ["", "PRAGMA wal_checkpoint(TRUNCATE)", ""] {
            writer.execute_batch(&format!("UPDATE t SET n = n + 1; {sql}")).unwrap();
            let expected: i64 = writer.query_row("SELECT n FROM t", [], |row| row.get(0)).unwrap();
            assert_eq!(query_rows(&file.db, "SELECT n FROM t").await, json!([[expected]]));
            assert_eq!(query_rows(&file.db, "SELECT 1").await, json!([[1]]));
            query_error(&file.db, "SELECT missing FROM t").await;
        }
        let is_blocked = writer.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
        assert_eq!(is_blocked, Ok(false));
        drop(writer);
        assert_eq!(file.directory.read_all_files().len(), 1);
        assert_eq!(query_rows(&file.db, "SELECT n FROM t").await, json!([[3 * n]]));
        assert_eq!(file.directory.read_all_files().len(), 1);
    }
}

#[tokio::test]
async fn reads_are_current_while_writer_checkpoints_restarts_and_truncates_wal() {
    let file = Fixture::new(
        "PRAGMA journal_mode = wal; CREATE TABLE t (n, padding);
         WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c LIMIT 20)
         INSERT INTO t SELECT 0, zeroblob(3000) FROM c",
    );
    let writer = rusqlite::Connection::open(&file.path).unwrap();
    writer.execute_batch("PRAGMA synchronous = off; UPDATE t SET n = 1").unwrap();
    let committed = Arc::new(AtomicI64::new(1));
    let shared = Arc::clone(&committed);
    // Each read starts one write, and optionally a checkpoint, which then races with it.
    let (sender, receiver) = std::sync::mpsc::channel::<Option<&str>>();
    let writes = std::thread::spawn(move || {
        for mode in receiver {
            writer.execute_batch("UPDATE t SET n = n + 1").unwrap();
            shared.fetch_add(1, Ordering::SeqCst);
            if let Some(mode) = mode {
                writer.execute_batch(&format!("PRAGMA wal_checkpoint({mode})")).unwrap();
            }
        }
    });
    for mode in ["PASSIVE", "RESTART", "TRUNCATE"].repeat(20) {
        for checkpoint in [None, None, None, Some(mode)] {
            sender.send(checkpoint).unwrap();
            let minimum = committed.load(Ordering::SeqCst);
            let rows = query_rows(&file.db, "SELECT count(DISTINCT n), min(n) FROM t").await;
            assert!(rows[0][0] == 1 && rows[0][1].as_i64() >= Some(minimum), "{rows}, {minimum}");
        }
    }
    drop(sender);
    writes.join().unwrap();
    assert_eq!(query_rows(&file.db, "SELECT DISTINCT n FROM t").await, json!([[241]]));
}

#[tokio::test]
async fn query_waits_for_write_lock() {
    let file = create_fixture("delete", 1);
    let writer = file.open_writer();
    writer.execute_batch("BEGIN EXCLUSIVE; UPDATE t SET n = 2").unwrap();
    let db = Database::sqlite(&file.path).unwrap();
    let commit = async {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        writer.execute_batch("COMMIT").unwrap();
    };
    assert_eq!(tokio::join!(query_rows(&db, "SELECT n FROM t"), commit).0, json!([[2]]));
}

#[tokio::test]
async fn wal_read_is_consistent_during_writes() {
    let file = Fixture::new(
        "PRAGMA journal_mode = wal; CREATE TABLE t (n, padding);
         WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c LIMIT 200)
         INSERT INTO t SELECT 0, zeroblob(3000) FROM c",
    );
    let slow_sql = "SELECT count(DISTINCT n) FROM t
                WHERE (SELECT count(*) FROM t a, t b WHERE a.rowid < 30 AND b.rowid <> t.rowid)";
    for _ in 0..3 {
        let write = async {
            tokio::time::sleep(std::time::Duration::from_millis(40)).await;
            let writer = rusqlite::Connection::open(&file.path).unwrap();
            writer.execute_batch("UPDATE t SET n = n + 1").unwrap();
        };
        assert_eq!(tokio::join!(query_rows(&file.db, slow_sql), write).0, json!([[1]]));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn replaced_file_is_reopened() {
    for mode in ["delete", "wal"] {
        let file = create_fixture(mode, 1);
        assert_eq!(query_rows(&file.db, "SELECT n FROM t").await, json!([[1]]));
        fs::rename(&create_fixture(mode, 2).path, &file.path).unwrap();
        assert_eq!(query_rows(&file.db, "SELECT n FROM t").await, json!([[2]]));
        fs::remove_file(&file.path).unwrap();
        assert_contains(query_error(&file.db, "SELECT n FROM t").await, "unavailable");
        fs::copy(&create_fixture(mode, 3).path, &file.path).unwrap();
        assert_eq!(query_rows(&file.db, "SELECT n FROM t").await, json!([[3]]));
    }
}
