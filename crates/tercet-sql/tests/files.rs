//! Text files as tables: layouts, types, patterns, changes and limits.

use std::fs;
use std::io::Write;

use serde_json::{Value, json};
use tercet_sql::{DataFiles, Database, Exclusions, PatternKind, is_data_file};
use tercet_testing::TestDirectory;

struct Fixture {
    directory: TestDirectory,
}

impl Fixture {
    fn new(files: &[(&str, &[u8])]) -> Self {
        let directory = TestDirectory::new();
        for (name, contents) in files {
            fs::create_dir_all(directory.path(name).parent().unwrap()).unwrap();
            fs::write(directory.path(name), contents).unwrap();
        }
        Self { directory }
    }

    fn describe_files(&self, patterns: &[&str], tables: Value) -> DataFiles {
        DataFiles {
            patterns: patterns.iter().map(|pattern| self.directory.path(pattern)).collect(),
            tables: serde_json::from_value(tables).unwrap(),
            cache_directory: Some(self.directory.path("cache")),
        }
    }

    fn open(&self, patterns: &[&str]) -> Database {
        Database::from_files(self.describe_files(patterns, json!({}))).unwrap()
    }
}

async fn fetch_rows(database: &Database, sql: &str) -> Value {
    serde_json::from_str::<Value>(&database.query(sql).await.unwrap()).unwrap()["rows"].take()
}

/// Runs `sql` on the table `t` in the file `name`. Returns the result, or the error's message.
async fn query_file(name: &str, contents: impl AsRef<[u8]>, options: Value, sql: &str) -> Value {
    let fixture = Fixture::new(&[(name, contents.as_ref())]);
    let files = fixture.describe_files(&[name], json!({ "t": options }));
    match Database::from_files(files).unwrap().query(sql).await {
        Ok(json) => serde_json::from_str(&json).unwrap(),
        Err(error) => error.to_string().into(),
    }
}

/// Returns the values of a CSV column called `name` with `cells`.
async fn read_column(name: &str, cells: &[&str], options: Value) -> Value {
    let rows = String::from_iter(cells.iter().map(|cell| format!("x,\"{cell}\"\n")));
    let result = query_file("t.csv", format!("k,{name}\n{rows}"), options, "SELECT * FROM t").await;
    match result["rows"].as_array() {
        Some(rows) => rows.iter().map(|row| row[1].clone()).collect(),
        None => result,
    }
}

#[tokio::test]
async fn each_way_of_saving_gives_the_same_table() {
    let clean = "zip,day,price,item\n00420,2026-01-25,1234.5,\"tea, é\"\n10115,2026-02-03,,milk\n";
    let utf16 =
        |bytes: fn(u16) -> [u8; 2], text: &str| Vec::from_iter(text.encode_utf16().flat_map(bytes));
    let variants = [
        clean.into(),
        format!("\u{FEFF}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.replace('\n', ",\n").into(),
        clean.replace('\n', ",\n").replacen(",\n", "\n", 1).into(),
        clean.replace('\n', "\n\n,,,\n").trim_end().into(),
        format!("Sales, first quarter\n\n{clean}").into(),
        format!("Sales,,,\nExported:,2026-03-01,,\n,,,\n{clean}").into(),
        utf16(u16::to_le_bytes, &format!("\u{FEFF}{clean}")),
        utf16(u16::to_be_bytes, clean),
        "sep=;\nzip;day;price;item\n00420;25.01.2026;1.234,50;tea, é\n10115;3.2.2026;;milk".into(),
        "zip\tday\tprice\titem\n00420\t1/25/2026\t$1,234.50\ttea, é\n10115\tFeb 3, 2026\t\tmilk\n"
            .into(),
    ];
    for contents in variants {
        let result = query_file("t.csv", &contents, json!({}), "SELECT * FROM t").await;
        let rows = json!([
            ["00420", "2026-01-25", 1234.5, "tea, é"],
            ["10115", "2026-02-03", null, "milk"]
        ]);
        let context = format!("{result} from {}", String::from_utf8_lossy(&contents));
        assert_eq!(result["columns"], json!(["zip", "day", "price", "item"]), "{context}");
        assert_eq!(result["rows"], rows, "{context}");
    }
}

#[tokio::test]
async fn values_that_a_type_would_change_stay_text() {
    for (name, cells) in [
        ("a", &["00420", "7"][..]),
        ("a", &["12345678901234567890", "1"]),
        ("a", &["1234567890123456.78"]),
        ("a", &["987654321.98765432"]),
        ("a", &["1.9", "1.10"]),
        ("appVersion", &["1.10", "2.11"]),
        ("a", &["+4930123", "+4930124"]),
        ("a", &["2310009E13"]),
        ("a", &["1,234", "5"]),
        ("a", &["$1.50", "€2.50"]),
        ("a", &["01/02/2026", "03/04/2026"]),
        ("a", &["13/02/2026", "02/13/2026"]),
        ("a", &["25/01/26"]),
        ("a", &["2026-02-30"]),
        ("a", &["2026-01-05T10:00:00+02:00"]),
        ("a", &["1", "2", "N/A"]),
    ] {
        assert_eq!(read_column(name, cells, json!({})).await, json!(cells));
    }
}

#[tokio::test]
async fn options_settle_ambiguous_columns() {
    for (cells, options, expected) in [
        (&["1,234"][..], json!({ "decimal_separator": "," }), json!([1.234])),
        (&["1,234"], json!({ "decimal_separator": "." }), json!([1234])),
        (&["1,234"], json!({ "columns": { "a": "integer" } }), json!([1234])),
        (&["007"], json!({ "columns": { "a": "integer" } }), json!([7])),
        (&["7"], json!({ "columns": { "a": "text" } }), json!(["7"])),
        (&["01/02/2026"], json!({ "date_format": "%d/%m/%Y" }), json!(["2026-02-01"])),
        (
            &["1/2/2026 3:04 PM"],
            json!({ "date_format": "%m/%d/%Y" }),
            json!(["2026-01-02 15:04:00"]),
        ),
        (&["1", "N/A"], json!({ "null_values": ["N/A"] }), json!([1, null])),
    ] {
        assert_eq!(read_column("a", cells, options).await, expected);
    }
}

#[tokio::test]
async fn last_row_changes_the_type_of_its_column() {
    let contents = format!("a,b,c\n{}007,0.5,25/02/2026\n", "1,2,01/02/2026\n".repeat(5000));
    let sql = "SELECT DISTINCT * FROM t";
    let rows = json!([["1", 2.0, "2026-02-01"], ["007", 0.5, "2026-02-25"]]);
    assert_eq!(query_file("t.csv", contents, json!({}), sql).await["rows"], rows);
}

#[tokio::test]
async fn sums_of_decimals_are_exact() {
    let contents = "price,n,code\n0.10,3,\"1,234\"\n0.20,3,5\n19.99,3,6\n";
    let sql = "SELECT sum(price * n) OVER (), sum(price) OVER (ROWS 1 PRECEDING) FROM t";
    let rows = json!([[60.87, 0.1], [60.87, 0.3], [60.87, 20.19]]);
    assert_eq!(query_file("t.csv", contents, json!({}), sql).await["rows"], rows);
    let sql = "SELECT sum(n), avg(n), sum(NULL), total(NULL), sum(1.0 / 3) FROM t";
    let rows = json!([[9, 3.0, null, 0.0, 1.0]]);
    assert_eq!(query_file("t.csv", contents, json!({}), sql).await["rows"], rows);
    let error = query_file("t.csv", contents, json!({}), "SELECT sum(code) FROM t").await;
    assert!(error.as_str().unwrap().contains("need numbers"), "{error}");
}

#[tokio::test]
async fn column_names_become_unique() {
    let contents = "a,A,,a_2,\"x\"\" y\"\n1,2,3,4,5\n";
    let result = query_file("t.csv", contents, json!({}), "SELECT * FROM t").await;
    assert_eq!(result["columns"], json!(["a", "A_3", "column_3", "a_2", "x\" y"]));
}

#[tokio::test]
async fn json_keys_are_columns_and_nested_values_are_json() {
    let first = r#"{"id": 12345678901234567890, "zip": "12", "tags": [1.10, {"a": "b c"}]}"#;
    let second = r#"{"id": 1, "late": true}"#;
    let rows = json!([
        ["12345678901234567890", "12", r#"[1.10,{"a":"b c"}]"#, null],
        ["1", null, null, 1]
    ]);
    for (name, text) in
        [("t.jsonl", format!("{first}\n\n{second}")), ("t.json", format!("[{first},\n{second}]"))]
    {
        assert_eq!(query_file(name, text, json!({}), "SELECT * FROM t").await["rows"], rows);
    }
}

#[tokio::test]
async fn invalid_input_is_an_error_with_its_line() {
    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&vec![b'x'; 33 << 20]).unwrap();
    for (name, contents, expected) in [
        ("t.csv", &b"a,b\r\n\"1\r\n\",2\r\n\r\n3\r\n"[..], "t.csv, line 5: the row has 1 fields"),
        ("t.csv", b"a,b\nx,2,3\ny,5,6\n", "t.csv, line 2: the row has 3 fields"),
        ("t.csv", b"name\nSmith, J\nDoe, A\n", "t.csv, line 2: the row has 2 fields"),
        ("t.csv", b"a,b\n1,x\n2,y,\n", "t.csv, line 3: the row has 3 fields"),
        ("t.csv", b"a,b\n1,2\n3,caf\xE9\n", "t.csv, line 3: a byte is not valid UTF-8"),
        ("t.csv", b"a,b\n1,\"x\n2,y\n", "t.csv, line 2: a quoted field is not closed"),
        ("t.csv", b"a,b\n1,\"x\n2,\"y\n3,z\n", "t.csv, line 2: a quoted field is not closed"),
        ("t.csv", b"", "t.csv: it is empty"),
        ("t.csv", "a,".repeat(2001).as_bytes(), "the limit of 2000 columns"),
        ("t.csv.gz", &bomb.finish().unwrap(), "line 1: the row is longer than the limit of 16 MiB"),
        ("t.jsonl", b"{\"a\":1}\n{\"a\":\n{\"a\":3}\n", "t.jsonl, line 2: invalid JSON"),
        ("t.json", b"[{\"a\":1},\n{\"a\":2}", "t.json, line 2: invalid JSON"),
        ("t.xlsx", b"a,b\n", "t.xlsx: it is not an .xlsx workbook"),
    ] {
        let error = query_file(name, contents, json!({}), "SELECT * FROM t").await;
        assert!(error.as_str().is_some_and(|text| text.contains(expected)), "{error}: {expected}");
    }
    let error = read_column("a", &["1", "x"], json!({ "columns": { "a": "integer" } })).await;
    assert!(error.as_str().unwrap().contains("line 3: the value of `a`"), "{error}");
    let options = json!({ "columns": { "a": "decimal" } });
    let error = read_column("a", &["123456789012345678.25"], options).await;
    assert!(error.as_str().unwrap().contains("a decimal would lose digits"), "{error}");
}

#[tokio::test]
async fn pattern_is_one_table_only_if_its_columns_are_the_same() {
    let fixture = Fixture::new(&[
        ("logs/jan.csv", b"a,b\n1,x\n"),
        ("logs/feb.csv", b"b;a\ny;2\n"),
        ("shop/sales-1.csv", b"a\n1\n"),
        ("shop/staff.csv", b"b\n1\n"),
    ]);
    let database = fixture.open(&["logs/*.csv", "shop/*.csv"]);
    assert_eq!(database.list_tables().await.unwrap(), ["logs", "sales-1", "staff"]);
    assert_eq!(
        fetch_rows(&database, "SELECT a, b FROM logs ORDER BY a").await,
        json!([[1, "x"], [2, "y"]])
    );
    assert_eq!(fixture.open(&["shop/sales-*.csv"]).list_tables().await.unwrap(), ["sales"]);
}

#[tokio::test]
async fn tables_follow_their_files() {
    let fixture = Fixture::new(&[("a.csv", b"n\n1\n"), ("b.csv", b"n\n10\n")]);
    let (database, sql) = (fixture.open(&["a.csv", "b.csv"]), "SELECT a.n + b.n FROM a, b");
    assert_eq!(fetch_rows(&database, sql).await, json!([[11]]));
    fs::write(fixture.directory.path("a.csv"), "n\n2\n").unwrap();
    assert_eq!(fetch_rows(&database, sql).await, json!([[12]]));
    fs::remove_dir_all(fixture.directory.path("cache")).unwrap();
    assert_eq!(fetch_rows(&database, sql).await, json!([[12]]));

    fs::remove_file(fixture.directory.path("a.csv")).unwrap();
    let error = database.query(sql).await.unwrap_err().to_string();
    assert_eq!(error, "Cannot read a.csv: the file does not exist.");
    assert_eq!(fetch_rows(&database, "SELECT n FROM b").await, json!([[10]]));
    assert!(database.query("DELETE FROM b").await.unwrap_err().to_string().contains("read-only"));
}

#[test]
fn invalid_description_is_rejected_at_open() {
    let fixture = Fixture::new(&[("t.csv", b"a\n1\n")]);
    for (pattern, tables, expected) in [
        ("gone.csv", json!({}), "the file does not exist"),
        ("*.parquet", json!({}), "matches no data file"),
        ("t.csv", json!({ "u": {} }), "`tables.u` names none of: t"),
        ("t.csv", json!({ "t": { "delimiter": "ab" } }), "`delimiter` must be"),
        ("t.csv", json!({ "t": { "encoding": "klingon" } }), "`encoding` must be"),
        ("t.csv", json!({ "t": { "date_format": "DD/MM/YYYY" } }), "`date_format` must"),
    ] {
        let error = Database::from_files(fixture.describe_files(&[pattern], tables)).err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test]
async fn printed_floats_are_numbers() {
    let cells = ["0.30000000000000004", "0.10000000000000001", "1.4142135623730951"];
    assert_eq!(read_column("a", &cells, json!({})).await, json!([0.1 + 0.2, 0.1, 2_f64.sqrt()]));
}

#[tokio::test]
async fn header_without_its_last_name_is_not_a_title() {
    let contents = "name,city,\nAnn,Rome,vip\nBob,Oslo,\nCy,Bern,2\n";
    let result = query_file("t.csv", contents, json!({}), "SELECT * FROM t").await;
    assert_eq!(result["columns"], json!(["name", "city", "column_3"]));
    assert_eq!(result["rows"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn decimal_comma_in_any_column_makes_a_point_ambiguous() {
    let contents = "Menge;Preis;Uhrzeit\n1.200;19,99;14.30\n15;5,50;9.15\n";
    let result = query_file("t.csv", contents, json!({}), "SELECT Menge, Preis FROM t").await;
    assert_eq!(result["rows"], json!([["1.200", 19.99], ["15", 5.5]]));
}

#[tokio::test]
async fn partition_directories_are_columns() {
    let fixture = Fixture::new(&[
        ("sales/year=2025/city=New%20York/0.csv", b"n\n1\n"),
        ("sales/year=2026/city=__HIVE_DEFAULT_PARTITION__/0.csv", b"n\n2\n"),
        ("sales/year=2027/city=Oslo/0.csv", b"n\n"),
    ]);
    let rows = fetch_rows(&fixture.open(&["sales/**/*.csv"]), "SELECT * FROM sales").await;
    assert_eq!(rows, json!([[1, 2025, "New York"], [2, 2026, null]]));
}

#[test]
fn json_file_is_data_only_if_it_has_records() {
    for (contents, expected) in [
        (" [1]", true),
        ("{\"a\":1}\r\n{\"a\":2}", true),
        ("{\"tools\":[\n{}]}", false),
        ("{}\n", false),
    ] {
        let fixture = Fixture::new(&[("t.json", contents.as_bytes())]);
        assert_eq!(is_data_file(&fixture.directory.path("t.json")), expected, "{contents}");
    }
}

#[tokio::test]
async fn exclusion_survives_a_damaged_file_and_blocks_a_split_table() {
    let fixture =
        Fixture::new(&[("orders-1.csv", b"id,email\n1,secret\n"), ("other.csv", b"n\n1\n")]);
    let mut exclusions = Exclusions::default();
    exclusions.add_pattern(PatternKind::ExcludeColumns, "orders.*mail*").unwrap();
    let database = fixture.open(&["orders-*.csv", "other.csv"]).with_exclusions(exclusions);
    let get_error = async |sql| database.query(sql).await.unwrap_err().to_string();

    fs::write(fixture.directory.path("orders-2.csv"), "id,email\n2,x\n3\n").unwrap();
    assert_eq!(fetch_rows(&database, "SELECT n FROM other").await, json!([[1]]));
    assert!(get_error("SELECT id FROM orders").await.contains("orders-2.csv, line 3"));

    fs::write(fixture.directory.path("orders-2.csv"), "id,email,note\n2,x,y\n").unwrap();
    assert!(get_error("SELECT * FROM \"orders-1\"").await.contains("does not exist"));
}

#[test]
fn query_is_repeated_if_its_import_is_removed_before_it_connects() {
    use std::sync::mpsc;
    use std::time::Duration;

    let fixture = Fixture::new(&[("t.csv", b"n\n1\n")]);
    let database = fixture.open(&["t.csv"]);
    // Queues a task that occupies the only blocking thread, until the sender is dropped.
    let queue_barrier = || {
        let ((release, released), (start, started)) = (mpsc::channel::<()>(), mpsc::channel());
        tokio::task::spawn_blocking(move || (start.send(()), released.recv()));
        (release, started)
    };
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.max_blocking_threads(1).enable_time().build().unwrap().block_on(async {
        database.describe_schema("", 0).await.unwrap();
        let mut query = std::pin::pin!(fetch_rows(&database, "SELECT n FROM t"));
        let (first_release, _) = queue_barrier();
        // The first poll queues the listing of the files, and the second one queues the read.
        assert!(tokio::time::timeout(Duration::ZERO, &mut query).await.is_err());
        let (second_release, second_started) = queue_barrier();
        drop(first_release);
        second_started.recv().unwrap();
        assert!(tokio::time::timeout(Duration::ZERO, &mut query).await.is_err());
        fs::remove_dir_all(fixture.directory.path("cache")).unwrap();
        drop(second_release);
        assert_eq!(query.await, json!([[1]]));
    });
}
