//! An engine and a dialect that are defined outside the crate, using only the public API.

use std::future::pending;
use std::time::Duration;

use serde_json::{Value as Json, json};
use tercet::async_trait;
use tercet::prelude::*;
use tercet_sql::engine::{
    CallContext, Column, Dialect, Engine, Exposure, Key, KeyKind, LexicalRule, Location,
    MissingName, Placeholder, Query, ResultColumn, ResultWriter, Table, Value, format_identifier,
};
use tercet_sql::{Database, SqlError};
use tercet_testing::provider::{
    call_tool, complete_argument, list_tool_names, read_resource_text, to_value,
};
use tercet_testing::{assert_contains, assert_contains_all};

use crate::support::{new_limits, query_error, query_json};

/// A dialect with `#` comments, `[names]`, `@1` placeholders and `OFFSET` before `LIMIT`.
static ORBIT_SQL: Dialect = Dialect {
    name: "OrbitSQL",
    family: "OrbitSQL",
    lexical_rules: &[LexicalRule::HashOrSpacedDashComment, LexicalRule::BracketName],
    placeholder: Placeholder::Numbered("@"),
    empty_list_tests: ["IN NOTHING", "NOT IN NOTHING"],
    is_offset_first: true,
    rejected_functions: &[("launch_*", "starts a rocket")],
    restricted_relations: &[&[("system", Exposure::Credentials, "keys")]],
    ..Dialect::STANDARD
};

const PLANETS: [(&str, i64); 4] = [("Earth", 1), ("Mars", 2), ("Mercury", 0), ("Venus", 0)];

/// An engine with the table `planets`. The table `echo` returns the statement and the values that
/// the engine received, and a query of `void` never completes.
struct OrbitEngine;

#[async_trait]
impl Engine for OrbitEngine {
    fn dialect(&self) -> &'static Dialect {
        &ORBIT_SQL
    }

    fn location(&self) -> Location<'_> {
        Location::Memory
    }

    async fn read(&self, query: Query, call: &CallContext) -> Result<ResultWriter, SqlError> {
        let sql = ORBIT_SQL.check_query(&query.sql, &call.allowed_relations)?;
        let mut words = sql.split_whitespace().skip_while(|&word| word != "FROM");
        let start_result = |names: [&str; 2]| {
            ResultWriter::new(
                names.map(|name| ResultColumn::new(name.into(), None)).into(),
                call.limits,
            )
        };
        match words.nth(1).unwrap_or_default() {
            "planets" => {
                let min_moons = query.values.first().and_then(Json::as_i64).unwrap_or(0);
                let mut result = start_result(["name", "moons"]);
                let mut planets = PLANETS.into_iter().filter(|&(_, moons)| moons >= min_moons);
                let _ = planets.try_for_each(|(name, moons)| {
                    result.push_row(|index| [Value::Text(name), Value::Integer(moons)][index])
                });
                Ok(result)
            }
            "echo" | "system.keys" => {
                let values = Json::from(query.values).to_string();
                let mut result = start_result(["sql", "values"]);
                let _ = result.push_row(|index| Value::Text([sql, &values][index]));
                Ok(result)
            }
            "void" => pending().await,
            name => Err(SqlError::Failed(format!("unknown table {name}"))),
        }
    }

    async fn list_tables(&self) -> Result<Vec<String>, SqlError> {
        Ok(vec!["planets".into()])
    }

    async fn describe_tables(&self, names: Vec<String>) -> Result<Vec<Table>, SqlError> {
        let build_column = |name, data_type: &str| Column {
            identifier: format_identifier(name, '"', "moons"),
            data_type: data_type.into(),
            ..Column::default()
        };
        let build_table = |name: String| Table {
            identifier: name.clone(),
            name,
            kind: "TABLE",
            columns: vec![build_column("name", "WORD"), build_column("moons", "COUNT")],
            keys: vec![Key::new(vec!["name".into()], KeyKind::Primary)],
            ..Table::default()
        };
        Ok(names.into_iter().map(build_table).collect())
    }

    fn find_missing_name<'a>(&self, message: &'a str) -> Option<MissingName<'a>> {
        message.strip_prefix("unknown table ").map(MissingName::Table)
    }
}

const DDL: &str = "CREATE TABLE planets (name WORD PRIMARY KEY, \"moons\" COUNT);\n";

fn open_database() -> Database {
    Database::from_engine("sky", OrbitEngine)
}

async fn run_declared(sql: &str, arguments: Json) -> Json {
    let database = open_database();
    let statement = database.prepare_read(sql).unwrap();
    database.check_statement(&statement).await.unwrap();
    let result = database.run_statement(&statement, arguments.as_object().unwrap()).await.unwrap();
    serde_json::from_str::<Json>(&result.json).unwrap()["rows"].take()
}

#[tokio::test]
async fn both_tools_use_custom_engine() {
    let provider = tercet_sql::provider([open_database()]).unwrap();
    assert_eq!(list_tool_names(&provider).await, ["describe_schema", "run_sql_query"]);
    let catalog = provider.catalog(&Context::default()).await.unwrap();
    let tool = catalog.tools.find("run_sql_query").unwrap();
    assert_contains(to_value(tool.clone()).to_string(), "read-only OrbitSQL query");

    assert_eq!(call_tool(&provider, "describe_schema", json!({})).await.unwrap(), DDL);
    let run_query = |sql| call_tool(&provider, "run_sql_query", json!({ "query": sql }));
    assert_eq!(
        serde_json::from_str::<Json>(&run_query("SELECT * FROM planets").await.unwrap()).unwrap(),
        json!({
            "columns": ["name", "moons"],
            "types": ["text", "integer"],
            "rows": PLANETS,
            "truncated": false,
        })
    );
    assert_contains(run_query("SELECT * FROM plantes").await.unwrap_err(), "mean `planets`?");
}

#[tokio::test]
async fn schema_resources_use_custom_engine() {
    let provider = tercet_sql::provider([open_database()]).unwrap();
    for uri in ["db://sky/schema", "db://sky/tables/planets"] {
        assert_eq!(read_resource_text(&provider, uri).await, DDL);
    }
    let template = Reference::template("db://sky/tables/{table}");
    assert_eq!(complete_argument(&provider, template, "table", "pl").await, ["planets"]);
}

#[tokio::test(start_paused = true)]
async fn limits_apply_and_paging_uses_dialect() {
    let sql = "SELECT * FROM planets ORDER BY name LIMIT 9 # comment";
    let page = query_json(&open_database().with_limits(new_limits(2, 1_000)), sql).await;
    assert_eq!((&page["rows"], &page["truncated"]), (&json!(PLANETS[..2]), &json!(true)));
    assert_contains(page["note"].as_str().unwrap(), "use OFFSET 2 LIMIT 7 instead");

    let long_query = format!("SELECT '{}' FROM echo", "x".repeat(999));
    let json = open_database().with_limits(new_limits(9, 300)).query(long_query).await.unwrap();
    assert!(json.len() <= 300 && json.contains("x…"), "{json}");

    let timeout = open_database().query("SELECT * FROM void").await.unwrap_err();
    std::assert_matches!(timeout, SqlError::TimedOut(limit) if limit == Duration::from_secs(30));
}

#[tokio::test]
async fn declared_statement_uses_dialect_placeholders() {
    let sql = "SELECT * FROM planets WHERE moons >= :min";
    assert_eq!(run_declared(sql, json!({ "min": 2 })).await, json!([["Mars", 2]]));

    let sql = "SELECT [:a] FROM echo WHERE x = :text AND y IN (:list) AND z IN (:empty) # :b";
    let expected = "SELECT [:a] FROM echo WHERE x = @1 AND y IN (@2, @3) AND z IN NOTHING # :b";
    let arguments = json!({ "text": "'; DROP", "list": [1, 2], "empty": [] });
    assert_eq!(run_declared(sql, arguments).await, json!([[expected, r#"["'; DROP",1,2]"#]]));
}

#[tokio::test]
async fn dialect_guard_lists_are_enforced() {
    let mut database = open_database();
    for (sql, expected) in [
        ("DELETE FROM planets", "DELETE does not start a query"),
        ("SELECT 1 FROM echo; SELECT 2", "one statement"),
        ("SELECT LAUNCH_NOW() FROM echo", "launch_now() starts a rocket"),
        ("SELECT * FROM system.keys", "system.keys contains credentials"),
        ("SELECT * FROM [Keys]", "system.keys contains credentials"),
    ] {
        assert_contains_all(query_error(&database, sql).await, &["Rejected: ", expected]);
    }
    database.allow_relation("system.keys").unwrap();
    assert_eq!(query_json(&database, "SELECT * FROM system.keys").await["rows"][0][1], "[]");

    let statement = database.prepare_write("DELETE FROM planets").unwrap();
    let rejection = database.run_statement(&statement, &Default::default()).await.unwrap_err();
    assert_contains(rejection.to_string(), "does not support writes");
}
