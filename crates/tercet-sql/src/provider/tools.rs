//! The tools `run_sql_query` and `describe_schema`: their handlers, and their definitions for the
//! databases that a caller may access. Every word of a definition costs tokens on each model call.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::provider::{AuditEvent, IsolationError, Permissions, ToolTargets};
use tercet::router::UnvalidatedArgs;
use tercet::tasks::TaskPolicy;
use tercet::{RawJson, Schema};

use super::{Databases, get_base_uri};
use crate::result::build_output_schema;
use crate::{Database, SqlError};

/// The name of the tool that runs a query.
pub const QUERY_TOOL_NAME: &str = "run_sql_query";
/// The name of the tool that finds and describes tables.
pub const SCHEMA_TOOL_NAME: &str = "describe_schema";

/// Maximum total length of the database names in an `enum`, which keeps the two tools within 350
/// tokens. Longer lists appear only in the error for a missing or unknown name.
const MAX_DECLARED_NAME_BYTES: usize = 60;
/// Maximum tokens of the two definitions. The databases' descriptions are included only if they fit.
const MAX_DEFINITION_TOKENS: usize = 350;

#[derive(Deserialize)]
struct QueryArguments {
    query: String,
    database: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DescribeArguments {
    search: String,
    tables: Vec<String>,
    filter: String,
    offset: Option<usize>,
    database: Option<String>,
}

/// The databases, and the schemas that the handlers validate their arguments against.
struct ToolState {
    databases: Databases,
    query_schema: Schema,
    describe_schema: Schema,
}

pub(super) fn add_tools(router: Router, databases: Databases) -> Router {
    let summaries = summarize_databases(&databases.0);
    let (query, query_schema) = SqlTool::RunQuery.build_definition(&summaries);
    let (describe, describe_schema) = SqlTool::DescribeSchema.build_definition(&summaries);
    let state = Arc::new(ToolState { databases, query_schema, describe_schema });
    router.state(state).add_tool(query, run_query).add_tool(describe, describe_tables)
}

async fn run_query(
    State(state): State<Arc<ToolState>>,
    arguments: UnvalidatedArgs,
    context: Context,
) -> Result<ToolOutput, ToolError> {
    let QueryArguments { query, database } = arguments.parse(&state.query_schema).await?;
    let (database, hidden) = state.select_isolated(database.as_deref(), &context)?;
    let isolation = database.check_query_isolation(&query, &hidden);
    isolation.inspect_err(|_| context.record_audit_event(AuditEvent::Denied))?;
    let result = database.run_ad_hoc(&query, Some(context)).await.map_err(add_schema_hint)?;
    Ok(ToolOutput::structured(RawJson::from_trusted(result)))
}

async fn describe_tables(
    State(state): State<Arc<ToolState>>,
    arguments: UnvalidatedArgs,
    context: Context,
) -> Result<ToolOutput, ToolError> {
    let DescribeArguments { search, tables, filter, offset, database } =
        arguments.parse(&state.describe_schema).await?;
    let (database, _) = state.select_isolated(database.as_deref(), &context)?;
    let (has_search, start) = (!search.trim().is_empty(), offset.unwrap_or_default());
    let schema = if !tables.is_empty() {
        if has_search || !filter.is_empty() {
            return Err(ToolError::new("`tables` cannot be combined with `search` or `filter`."));
        }
        database.describe_in_detail(tables, start, &context).await
    } else if has_search {
        database.search_schema(&search, &filter, start, &context).await
    } else if offset.is_some() || !filter.is_empty() {
        database.describe_page(&filter, start, &context).await
    } else {
        database.summarize_schema(&context).await
    };
    let schema = schema.map_err(add_schema_hint)?;
    Ok(ToolOutput::new([Content::text(schema.text).with_truncation(schema.is_truncated)]))
}

impl ToolState {
    /// Returns the database `name` and the hidden databases. Fails if it exposes a hidden one.
    fn select_isolated(
        &self,
        name: Option<&str>,
        context: &Context,
    ) -> Result<(&Arc<Database>, Vec<&Database>), ToolError> {
        let view = self.databases.partition(|base_uri| context.permissions().may_access(base_uri));
        let database = view.select_database(name, context)?;
        if view.hidden.iter().any(|hidden| database.check_isolation(hidden).is_err()) {
            context.record_audit_event(AuditEvent::Denied);
            return Err(ToolError::new("The access rules do not permit SQL on this database."));
        }
        Ok((database, view.hidden))
    }
}

/// Adds a hint about `describe_schema`, which exists only where these tools are served.
fn add_schema_hint(error: SqlError) -> ToolError {
    let SqlError::UnknownName(message) = error else { return error.into() };
    ToolError::new(format!("{message} describe_schema with `search` finds tables and columns."))
}

impl From<SqlError> for ToolError {
    fn from(error: SqlError) -> Self {
        Self::new(error.to_string())
    }
}

#[derive(Clone, Copy, Debug)]
enum SqlTool {
    RunQuery,
    DescribeSchema,
}

/// The properties of a database that a tool definition needs. It keeps no connection open.
#[derive(Debug)]
struct DatabaseSummary {
    name: String,
    dialect: &'static str,
    description: Option<String>,
    /// The other databases whose data this one exposes, by index.
    overlaps: Vec<(usize, IsolationError)>,
}

#[derive(Debug)]
struct DatabaseTargets {
    tool: SqlTool,
    databases: Arc<[DatabaseSummary]>,
}

fn summarize_databases(databases: &[Arc<Database>]) -> Arc<[DatabaseSummary]> {
    let summaries = databases.iter().map(|database| {
        let others =
            databases.iter().enumerate().filter(|(_, other)| !Arc::ptr_eq(other, database));
        let overlaps = others.filter_map(|(index, other)| {
            Some((index, IsolationError(database.check_isolation(other).err()?.to_string())))
        });
        let (name, dialect) = (database.name().into(), database.dialect());
        let description = database.public_description().map(String::from);
        DatabaseSummary { name, dialect, description, overlaps: overlaps.collect() }
    });
    summaries.collect()
}

impl SqlTool {
    /// Returns the definition for a caller who may access all of `databases`, and its input schema
    /// without their names, which an error must not reveal.
    fn build_definition(self, databases: &Arc<[DatabaseSummary]>) -> (Tool, Schema) {
        let property = (databases.len() > 1).then(|| json!({ "type": "string" }));
        let schema = Schema::new(&self.build_input_schema(property, false).into());
        let tool = self.build_for_visible(&Vec::from_iter(databases.iter()), databases.len());
        let targets = DatabaseTargets { tool: self, databases: Arc::clone(databases) };
        (tool.with_targets(targets), schema.expect("the schema is valid"))
    }

    fn build_for_visible(self, visible: &[&DatabaseSummary], database_count: usize) -> Tool {
        let (mut description, input) = self.build_declaration(visible, database_count);
        let tool = match self {
            Self::RunQuery => Tool::raw(self.name(), description, input)
                .with_output_schema(build_output_schema(false)),
            Self::DescribeSchema => {
                description.extend(format_descriptions(visible, database_count));
                Tool::raw(self.name(), description, input)
            }
        };
        tool.read_only()
            .open_world(false)
            .with_bounded_results()
            .with_task_policy(TaskPolicy::WhenSlow)
    }

    fn name(self) -> &'static str {
        match self {
            Self::RunQuery => QUERY_TOOL_NAME,
            Self::DescribeSchema => SCHEMA_TOOL_NAME,
        }
    }

    /// Returns the description and the input schema.
    fn build_declaration(
        self,
        visible: &[&DatabaseSummary],
        database_count: usize,
    ) -> (String, Value) {
        let names: Vec<_> = visible.iter().map(|database| &database.name).collect();
        let name_bytes: usize = names.iter().map(|name| name.len() + 1).sum();
        let declares_names = name_bytes <= MAX_DECLARED_NAME_BYTES;
        let property = (database_count > 1).then(|| match declares_names {
            true => json!({ "type": "string", "enum": names }),
            false => json!({ "type": "string", "description": "Omit to list them" }),
        });
        let input = self.build_input_schema(property, declares_names && names.len() > 1);

        let dialects: BTreeSet<_> = visible.iter().map(|database| database.dialect).collect();
        let dialects = Vec::from_iter(dialects).join(" or ");
        let description = match self {
            Self::RunQuery => format!(
                "Run one read-only {dialects} query and get its rows. Use it to answer questions \
                 from the data, filtering and aggregating in SQL, as long results are cut. Not for \
                 changing data, or for finding tables (use describe_schema)."
            ),
            Self::DescribeSchema => format!(
                "Find tables and show them as {dialects} DDL, with joins and notes. Use it before \
                 querying, with your question as `search`. Not for reading rows (use run_sql_query)."
            ),
        };
        (description, input)
    }

    fn build_input_schema(self, database: Option<Value>, requires_database: bool) -> Value {
        let mut properties = match self {
            Self::RunQuery => {
                json!({ "query": { "type": "string", "description": "One SQL statement" } })
            }
            Self::DescribeSchema => json!({
                "search": { "type": "string", "description": "Words, a value or a whole question" },
                "tables": {
                    "type": "array",
                    "items": { "type": "string" },
                    "description": "Exact names, for full details",
                },
                "filter": { "type": "string", "description": "Part of a table name" },
                "offset": { "type": "integer", "minimum": 0, "description": "Items to skip" },
            }),
        };
        if let Some(property) = database {
            properties["database"] = property;
        }
        let mut required = Vec::from_iter(matches!(self, Self::RunQuery).then_some("query"));
        required.extend(requires_database.then_some("database"));
        let mut schema =
            json!({ "type": "object", "properties": properties, "additionalProperties": false });
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        schema
    }
}

/// Returns the descriptions of the `visible` databases, if the two definitions have room for them.
fn format_descriptions(visible: &[&DatabaseSummary], database_count: usize) -> Option<String> {
    let text = String::from_iter(visible.iter().filter_map(|database| {
        Some(format!(" {}: {}.", database.name, database.description.as_ref()?.trim_suffix('.')))
    }));
    if text.is_empty() {
        return None;
    }
    let declarations = [SqlTool::RunQuery, SqlTool::DescribeSchema].map(|tool| {
        let (description, input) = tool.build_declaration(visible, database_count);
        json!({ "name": tool.name(), "description": description, "inputSchema": input })
    });
    let total = json!([declarations, text]).to_string();
    tercet_tokens::fits_text(&total, MAX_DEFINITION_TOKENS).then_some(text)
}

impl ToolTargets for DatabaseTargets {
    fn base_uris(&self) -> Vec<String> {
        self.databases.iter().map(|database| get_base_uri(&database.name)).collect()
    }

    fn restrict_tool(&self, permissions: &dyn Permissions) -> Result<Option<Tool>, IsolationError> {
        let is_visible =
            |database: &DatabaseSummary| permissions.may_access(&get_base_uri(&database.name));
        let visible = Vec::from_iter(self.databases.iter().filter(|entry| is_visible(entry)));
        let mut overlaps = visible.iter().flat_map(|database| &database.overlaps);
        if let Some((_, error)) = overlaps.find(|(index, _)| !is_visible(&self.databases[*index])) {
            return Err(error.clone());
        }
        Ok((!visible.is_empty())
            .then(|| self.tool.build_for_visible(&visible, self.databases.len())))
    }
}
