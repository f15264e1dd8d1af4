//! Entries are written as TOML, as users write them, without the leading `expose.`.

#[cfg(target_os = "linux")]
mod command;
mod comparisons;
mod config_errors;
mod exceptions;
mod handlers;
mod http;
mod identifiers;
mod keywords;
mod lists;
mod sql;
mod text;

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use tercet::RawJson;
use tercet::prelude::*;
use tercet::protocol::{CompletionRequest, Outcome};
use tercet::router::Routes;
use tercet_sources::declared::{self, ConfigError, Entry, LoadContext, Variables};
use tercet_sql::{Database, Limits};
use tercet_testing::provider::{call_tool, call_tool_json, to_value};
use tercet_testing::{TestDirectory, assert_contains};

/// The value of `${TOKEN}`.
const SECRET: &str = "s3cret/+{id}";

const SHOP_SQL: &str = "
    PRAGMA synchronous = OFF;
    PRAGMA journal_mode = OFF;
    CREATE TABLE items (id INTEGER PRIMARY KEY, kind TEXT, name TEXT UNIQUE);
    INSERT INTO items VALUES (1, 'tea', 'Green'), (2, 'tea', 'Evergreen'), (3, 'mug', 'Grey');
    CREATE TABLE orders (
        id INTEGER PRIMARY KEY, customer TEXT, code TEXT, total REAL, day TEXT, is_paid INTEGER,
        loose, data TEXT, \"unit price\" INTEGER, \"group\" TEXT
    );
    INSERT INTO orders VALUES
        (1, 'bo', '007', 90, '2025-03-01', 1, 5, '{\"n\":5,\"s\":\"10\"}', 3, 'y'),
        (2, 'al', '7', 20.5, '2026-03-15', 0, 50, '{\"n\":50,\"s\":\"9\"}', 1, 'z'),
        (3, 'bo', '1.10', 200, '2026-11-30', 1, 500, '{\"n\":500,\"s\":\"007\"}', 4, 'w'),
        (4, 'cy', '1.1', 100.5, '2026-12-01', 0, NULL, '{}', 2, 'x');
    CREATE VIEW revenue AS SELECT customer, sum(total) AS amount FROM orders GROUP BY 1;
    CREATE VIRTUAL TABLE notes USING fts5(body);
    INSERT INTO notes VALUES ('plan for 2026');";

/// Loaded entries and a database named `shop`, in a temporary directory.
struct Fixture {
    routes: Routes,
    directory: TestDirectory,
}

async fn try_load(entries: &str) -> Result<Fixture, Vec<ConfigError>> {
    let directory = TestDirectory::new();
    let file = directory.path("shop.db");
    rusqlite::Connection::open(&file).unwrap().execute_batch(SHOP_SQL).unwrap();
    let context = LoadContext {
        directory: directory.root().into(),
        databases: vec![Arc::new(Database::sqlite(file).unwrap())],
        variables: Variables::new(|name| (name == "TOKEN").then(|| SECRET.into())),
        limits: Limits::DEFAULT,
    };
    let entries: IndexMap<String, Entry> = toml::from_str(entries).unwrap();
    Ok(Fixture { routes: declared::load_entries(&entries, &context).await?.routes, directory })
}

async fn load_fixture(entries: &str) -> Fixture {
    try_load(entries).await.unwrap_or_else(|errors| panic!("{errors:#?}"))
}

/// Returns the entry `query`, which is a tool with this `sql` and these `params`.
fn declare_query(sql: &str, params: &str) -> String {
    format!("[query]\ntool = 'query'\nsql = {}\nparams = {{ {params} }}\n", Value::from(sql))
}

/// Returns the rows of `sql`, which has no parameters.
async fn run_literal(sql: &str) -> Value {
    load_fixture(&declare_query(sql, "")).await.get_rows("query", RawJson::EMPTY_OBJECT).await
}

impl Fixture {
    async fn get_tool(&self, name: &str) -> Value {
        let catalog = self.routes.catalog(&Context::default()).await.unwrap();
        to_value(catalog.tools.find(name).unwrap().clone())
    }

    async fn call_json(&self, tool: &str, arguments: impl Into<RawJson>) -> Value {
        call_tool_json(&self.routes, tool, arguments).await
    }

    /// Calls `tool`, asserts that it succeeds, and returns its rows.
    async fn get_rows(&self, tool: &str, arguments: impl Into<RawJson>) -> Value {
        let mut result = self.call_json(tool, arguments).await;
        assert_ne!(result["isError"], true, "{result}");
        result["structuredContent"]["rows"].take()
    }

    /// Calls `tool`, and returns the result's text, as `Err` if `isError` is set.
    async fn call(&self, tool: &str, arguments: impl Into<RawJson>) -> Result<String, String> {
        call_tool(&self.routes, tool, arguments).await
    }

    async fn read(&self, uri: &str) -> Result<Value, RpcError> {
        let result = self.routes.read(uri, &Context::default()).await.map(Outcome::done)?;
        Ok(to_value(result.unwrap())["contents"][0].take())
    }

    /// Returns the content of each message of the prompt `name`.
    async fn get_prompt(&self, name: &str, arguments: Value) -> Result<Vec<Value>, RpcError> {
        let arguments = serde_json::from_value(arguments).unwrap();
        let result = self.routes.prompt(name, arguments, &Context::default()).await?;
        Ok(result
            .done()
            .unwrap()
            .messages()
            .iter()
            .filter_map(PromptMessage::content)
            .map(to_value)
            .collect())
    }

    async fn complete(
        &self,
        reference: Reference,
        argument: &str,
        prefix: &str,
        arguments: Value,
    ) -> Vec<String> {
        let mut request = CompletionRequest::new(reference, argument, prefix);
        request.context = serde_json::from_value(arguments).unwrap();
        self.routes.complete(request, &Context::default()).await.unwrap().values
    }
}
