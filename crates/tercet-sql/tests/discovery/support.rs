use rusqlite::Connection;
use serde_json::{Value, json};
use tercet::router::Routes;
use tercet_sql::Database;
use tercet_testing::TestDirectory;
use tercet_testing::provider::{call_tool, get_prompt, to_value};

pub(crate) const SHOP_SQL: &str = "
    CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, country TEXT);
    CREATE TABLE products (id INTEGER PRIMARY KEY, title TEXT);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer INTEGER REFERENCES customers, total REAL);
    CREATE TABLE lines (parent INTEGER REFERENCES orders, item INTEGER REFERENCES products);
    CREATE TABLE kpi_m (month TEXT, pct REAL);
    INSERT INTO customers VALUES (1, 'Iron Maiden', 'UK'), (2, 'Queen', 'UK'), (3, 'ABBA', 'SE');
    INSERT INTO orders VALUES (1, 1, 9.5), (2, 3, 120);";

/// Returns the DDL of 400 unrelated tables, which make a schema too large to return whole.
pub(crate) fn build_filler_sql() -> String {
    let format_table = |n| format!("CREATE TABLE aux_{n} (c{n}_a TEXT, c{n}_b TEXT, c{n}_c REAL);");
    (0..400).map(format_table).collect()
}

/// A served database file called `shop`.
pub(crate) struct Fixture {
    pub(crate) directory: TestDirectory,
    pub(crate) provider: Routes,
}

impl Fixture {
    pub(crate) fn new(script: &str) -> Self {
        Self::with_setup(script, |database, _| database)
    }

    pub(crate) fn with_setup(
        script: &str,
        set_up: impl FnOnce(Database, &TestDirectory) -> Database,
    ) -> Self {
        let directory = TestDirectory::new();
        run_script(&directory, script);
        let database = set_up(Database::sqlite(directory.path("shop.db")).unwrap(), &directory);
        Self { provider: tercet_sql::provider([database]).unwrap(), directory }
    }

    pub(crate) fn run_script(&self, script: &str) {
        run_script(&self.directory, script);
    }

    pub(crate) async fn describe_schema(&self, arguments: Value) -> String {
        call_tool(&self.provider, "describe_schema", arguments).await.unwrap()
    }

    pub(crate) async fn get_error(&self, arguments: Value) -> String {
        call_tool(&self.provider, "describe_schema", arguments).await.unwrap_err()
    }

    pub(crate) async fn search_schema(&self, text: &str) -> String {
        let answer = self.describe_schema(json!({ "search": text })).await;
        assert!(tercet_tokens::fits_text(&answer, 4_000), "{answer}");
        answer
    }

    /// Returns the schema that the prompt `analyze` attaches.
    pub(crate) async fn get_attachment(&self, question: &str) -> String {
        let messages = get_prompt(&self.provider, "analyze", &[("question", question)]).await;
        let message = to_value(messages.unwrap().remove(0));
        message["content"]["resource"]["text"].as_str().unwrap().to_owned()
    }
}

fn run_script(directory: &TestDirectory, script: &str) {
    let connection = Connection::open(directory.path("shop.db")).unwrap();
    connection.execute_batch(&format!("BEGIN; {script}\n; COMMIT")).unwrap();
}

/// Returns the name in each line that starts with `CREATE TABLE` or `CREATE VIEW`.
pub(crate) fn list_tables(answer: &str) -> Vec<&str> {
    let definitions = answer.lines().filter_map(|line| {
        line.strip_prefix("CREATE TABLE ").or_else(|| line.strip_prefix("CREATE VIEW "))
    });
    definitions.filter_map(|definition| definition.split(' ').next()).collect()
}

#[track_caller]
pub(crate) fn assert_omits_all(answer: &str, texts: &[&str]) {
    for text in texts {
        assert!(!answer.contains(text), "{text:?} is in {answer}");
    }
}
