use tercet_testing::assert_contains;

use crate::support::{Fixture, new_limits};

#[tokio::test]
async fn ddl_is_compact_and_keeps_keys_comments_and_kinds() {
    let file = Fixture::new(
        r#"CREATE TABLE [order] ( -- What was bought
               [id] INTEGER NOT NULL, -- Never */ reused
               -- In cents,
               -- with tax
               "unit price" NUMERIC(10, 2) DEFAULT 0 CHECK ("unit price" >= 0),
               code TEXT /* Printed */ UNIQUE,
               CONSTRAINT pk PRIMARY KEY ([id])
           );
           CREATE TABLE lines (
               a REFERENCES [order] ON DELETE NO ACTION, b, c AS (b * 2),
               PRIMARY KEY (b, a), FOREIGN KEY (a, b) REFERENCES pairs (x, y)
           );
           CREATE UNIQUE INDEX by_expression ON lines (a, b + 1);
           CREATE VIEW old AS
               SELECT code -- why
               FROM [order] WHERE code <> "a  b";
           CREATE VIEW broken AS SELECT * FROM gone;
           CREATE VIRTUAL TABLE docs USING fts5(body);"#,
    );
    let ddl = file.db.describe_schema("", 0).await.unwrap();
    assert_eq!(
        ddl.lines().collect::<Vec<_>>(),
        [
            "CREATE VIEW broken /* Cannot be read: no such table: main.gone */;",
            "CREATE VIRTUAL TABLE docs (body) USING fts5(body);",
            "CREATE TABLE lines (a REFERENCES \"order\", b, c, PRIMARY KEY (b, a), \
             FOREIGN KEY (a, b) REFERENCES pairs(x, y));",
            "CREATE VIEW old (code TEXT);",
            "CREATE TABLE \"order\" /* What was bought */ (\
             id INTEGER NOT NULL PRIMARY KEY /* Never * / reused */, \
             \"unit price\" NUMERIC(10, 2) DEFAULT 0 /* In cents, with tax */, \
             code TEXT UNIQUE /* Printed */, CHECK (\"unit price\" >= 0));",
        ]
    );
}

#[tokio::test]
async fn large_schema_is_paginated() {
    let tables: Vec<_> =
        (0..2_000).map(|n| format!("CREATE TABLE t{n:04} (id INTEGER, name TEXT);")).collect();
    let file = Fixture::new(&format!("BEGIN; {} COMMIT", tables.concat()));
    let mut lines = Vec::new();
    while lines.len() < tables.len() {
        let page = file.db.describe_schema("", lines.len()).await.unwrap();
        assert!(page.len() <= 40_000);
        lines.extend(page.lines().filter(|line| !line.starts_with("--")).map(str::to_owned));
        assert_eq!(page.contains(&format!("offset {}", lines.len())), lines.len() < tables.len());
    }
    assert_eq!(lines, tables);
    assert_eq!(file.db.describe_schema("T199", 0).await.unwrap().lines().count(), 10);
    assert_contains(
        file.db.describe_schema("", 2_000).await.unwrap_err().to_string(),
        "past the last",
    );
}

#[tokio::test]
async fn oversized_table_ddl_is_truncated() {
    let columns: Vec<_> = (0..200).map(|n| format!("é{n}")).collect();
    let file =
        Fixture::new(&format!("CREATE TABLE a ({0}); CREATE TABLE b ({0})", columns.join(",")));
    let page = file.db.with_limits(new_limits(1, 300)).describe_schema("", 0).await.unwrap();
    assert!(page.len() <= 300);
    assert_contains(&page, "exceeds the byte limit of 300 (`max_bytes`)");
    assert_contains(&page, "offset 1");
}

#[tokio::test]
async fn non_utf8_comment_is_decoded_lossily() {
    let file = Fixture::new(
        "CREATE TABLE t (x);
         PRAGMA writable_schema = ON;
         UPDATE sqlite_schema SET sql = 'CREATE TABLE t (x /* caf' || x'e9' || ' */)'",
    );
    assert_eq!(
        file.db.describe_schema("", 0).await.unwrap(),
        "CREATE TABLE t (x /* caf\u{fffd} */);\n"
    );
}
