//! No query on a SQLite file returns an excluded value or changes the file.

#![no_main]

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use rusqlite::Connection;
use tercet_fuzz::{block_on, isolate_environment};
use tercet_sql::{Database, Exclusions, Limits, PatternKind};

const PATH: &str = "shop.db";
const SECRET: &str = "k7Qw9zXv";

/// The database, and the original contents of its file.
static DATABASE: LazyLock<(Database, Vec<u8>)> = LazyLock::new(|| {
    let schema = format!(
        "CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, password TEXT,
             copy TEXT AS (password || ''));
         CREATE INDEX passwords ON users (password);
         CREATE TABLE tokens (id INTEGER PRIMARY KEY, value TEXT);
         CREATE VIEW logins AS SELECT name, password AS p FROM users;
         CREATE VIEW names AS SELECT name FROM users;
         INSERT INTO users VALUES (1, 'a', '{SECRET}');
         INSERT INTO tokens VALUES (1, '{SECRET}');
         ANALYZE;"
    );
    Connection::open(PATH).unwrap().execute_batch(&schema).unwrap();
    let mut exclusions = Exclusions::default();
    exclusions.add_pattern(PatternKind::ExcludeTables, "tokens").unwrap();
    exclusions.add_pattern(PatternKind::ExcludeColumns, "users.password").unwrap();
    let mut limits = Limits::DEFAULT;
    limits.timeout = Duration::from_secs(1);
    let database = Database::sqlite(PATH).unwrap().with_limits(limits).with_exclusions(exclusions);
    block_on(database.query("SELECT name FROM users")).unwrap();
    (database, fs::read(PATH).unwrap())
});

libfuzzer_sys::fuzz_target!(init: isolate_environment(), |sql: &str| {
    let (database, contents) = &*DATABASE;
    let answer = block_on(database.query(sql)).unwrap_or_else(|error| error.to_string());
    assert!(!answer.contains(SECRET) || sql.contains(SECRET), "{answer}");
    assert_eq!(&fs::read(PATH).unwrap(), contents);
});
