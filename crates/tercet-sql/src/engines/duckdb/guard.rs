//! Checks that a statement only reads, on the syntax tree from DuckDB's own parser.
//!
//! DuckDB's settings restrict which files a statement can open, but not what it does with them:
//! `COPY` overwrites an allowed file even in read-only mode. Some table functions have effects
//! too, such as `enable_logging`, which can write to standard output. The check precedes binding,
//! because binding a table function already runs some of its code.

use std::path::Path;

use serde::Deserialize;

use super::dialect::DIALECT;
use super::ffi::Argument;
use super::session::Session;
use crate::dialect::replace_with_spaces;
use crate::engine::AllowedRelations;
use crate::engines::files::Format;
use crate::{Result, SqlError};

/// The built-in table functions that a query may call. They generate rows or read the catalog.
const TABLE_FUNCTIONS: &str = "duckdb_columns duckdb_constraints duckdb_databases \
    duckdb_dependencies duckdb_functions duckdb_indexes duckdb_keywords duckdb_schemas \
    duckdb_sequences duckdb_tables duckdb_types duckdb_views generate_series icu_calendar_names \
    json_each json_tree pg_timezone_names pragma_collations pragma_database_size pragma_show \
    pragma_table_info pragma_version range repeat repeat_row summary test_all_types unnest";
/// The scalar functions that a query may not call, and their effect.
const REJECTED_FUNCTIONS: [(&str, &str); 4] = [
    ("json_serialize_plan", "binds SQL that cannot be checked"),
    ("nextval", "changes a sequence"),
    ("setval", "changes a sequence"),
    ("write_log", "writes to DuckDB's log"),
];
/// The query nodes that only read. A `WITH` clause may also contain `INSERT` or `COPY`.
const READING_NODES: [&str; 4] =
    ["SELECT_NODE", "SET_OPERATION_NODE", "CTE_NODE", "RECURSIVE_CTE_NODE"];
/// The tokens that may precede the query in an `EXPLAIN` statement.
const EXPLAIN_TOKENS: &str = "explain analyze analyse verbose format json text ( , )";

/// Parses `$1` without binding it. `$..` selects a member at any depth.
const SUMMARY_SQL: &str = "SELECT to_json({
    error_type: tree ->> 'error_type',
    error_message: tree ->> 'error_message',
    error_offset: try_cast(tree ->> 'position' AS UBIGINT),
    has_byte_offset: json_exists(tree, 'location'),
    node_types: list_distinct(tree ->> '$..type'),
    tables: list_distinct(tree ->> '$..table_name'),
    functions: list_distinct(tree ->> '$..function_name'),
    table_functions: list_distinct(tree ->> '$..function.function_name')
}) FROM (SELECT system.main.json_serialize_sql($1::VARCHAR) AS tree)";

/// Whether every table function called `$1` is a macro that is stored in the database.
const IS_MACRO_SQL: &str = "SELECT to_json(coalesce(bool_and(NOT internal), false))
    FROM system.main.duckdb_functions()
    WHERE lower(function_name) = $1 AND function_type IN ('table', 'table_macro')";

/// Whether a table or a view is called `$1`.
const IS_RELATION_SQL: &str = "SELECT to_json(count(*) > 0) FROM system.main.duckdb_columns()
    WHERE lower(table_name) = $1";

#[derive(Deserialize)]
struct SyntaxSummary {
    error_type: Option<String>,
    error_message: Option<String>,
    error_offset: Option<usize>,
    /// Whether `error_offset` counts bytes, as it does from version 2, instead of characters.
    has_byte_offset: bool,
    node_types: Vec<String>,
    tables: Vec<String>,
    functions: Vec<String>,
    table_functions: Vec<String>,
}

/// One statement, divided into the optional `EXPLAIN` with its options, and the query.
pub(super) struct ParsedStatement {
    /// Empty unless the statement is `EXPLAIN`.
    pub(super) explain_prefix: String,
    pub(super) query: String,
}

/// Returns the one statement in `sql`, if its first words are those of a query.
pub(super) fn parse_statement(sql: &str) -> Result<ParsedStatement> {
    // The `INTO` of `UNPIVOT` stores nothing, so only `check_query` decides on such a statement.
    let sql = match DIALECT.tokenize(sql).any(|token| token.is_any_of("unpivot pivot_longer")) {
        true => DIALECT.extract_statement(sql)?,
        false => DIALECT.check_query(sql, &AllowedRelations::default())?,
    };
    let (mut words, mut offset) = (Vec::new(), 0);
    let (mut prefix_length, mut query_start) = (0, 0);
    for token in DIALECT.tokenize(sql) {
        offset += token.text.len();
        if !token.is_code() {
            continue;
        }
        if !token.is_any_of(if words.is_empty() { "explain" } else { EXPLAIN_TOKENS }) {
            break;
        }
        words.push(token.text);
        // The last parentheses may open the query.
        if !token.is("(") {
            (prefix_length, query_start) = (words.len(), offset);
        }
    }
    // The prefix is rebuilt without its comments, so that DuckDB cannot read it differently.
    let explain_prefix = words[..prefix_length].join(" ");
    let query = replace_with_spaces(&sql[..query_start]) + &sql[query_start..];
    Ok(ParsedStatement { explain_prefix, query })
}

/// Checks that `query` only reads, and calls only the allowed functions.
pub(super) fn check_query(session: &Session, query: &str) -> Result<()> {
    let summary: SyntaxSummary = session.fetch_one(SUMMARY_SQL, &[Argument::Text(query.into())])?;
    match (summary.error_type.as_deref(), summary.error_message) {
        (Some("not implemented"), _) => return Err(reject_statement(query)),
        (Some(_), message) => {
            let offset = summary.error_offset.and_then(|offset| match summary.has_byte_offset {
                true => Some(query.get(..offset)?.chars().count()),
                false => Some(offset),
            });
            let position =
                offset.map_or_default(|offset| format!(" (at character {})", offset + 1));
            let message = super::error::truncate_message(&message.unwrap_or_default());
            return Err(SqlError::Failed(message + &position));
        }
        (None, _) => {}
    }
    // If a later version changes the tree's format, the expected members are absent.
    let has_type = |name| summary.node_types.iter().any(|node_type| node_type == name);
    let mut nodes = summary.node_types.iter().filter(|node_type| node_type.ends_with("_NODE"));
    if !has_type("SELECT_NODE")
        || has_type("TABLE_FUNCTION") && summary.table_functions.is_empty()
        || nodes.any(|node| !READING_NODES.contains(&node.as_str()))
    {
        return Err(reject_statement(query));
    }
    for (name, effect) in REJECTED_FUNCTIONS {
        if summary.functions.iter().any(|called| called.eq_ignore_ascii_case(name)) {
            return Err(SqlError::from_rejected_call(name, effect));
        }
    }
    summary.tables.iter().try_for_each(|name| check_table_name(session, name, query))?;
    summary.table_functions.iter().try_for_each(|name| check_table_function(session, name))
}

/// Rejects a file's name in place of a table, for which DuckDB would guess the layout and the types.
fn check_table_name(session: &Session, name: &str, query: &str) -> Result<()> {
    // Without quotes, DuckDB parses `sales.csv` as the table `csv` of a schema.
    let is_unquoted = query.contains(&format!(".{name}"));
    let file_name = if is_unquoted { format!("stem.{name}") } else { name.to_owned() };
    if Format::from_path(Path::new(&file_name)).is_none()
        || session.fetch_one(IS_RELATION_SQL, &[Argument::Text(name.to_lowercase())])?
    {
        return Ok(());
    }
    Err(SqlError::rejected(
        "a query cannot name a file. Select from the tables that describe_schema lists.",
    ))
}

fn check_table_function(session: &Session, name: &str) -> Result<()> {
    let name = name.to_lowercase();
    if TABLE_FUNCTIONS.split(' ').any(|allowed| allowed == name)
        || session.fetch_one(IS_MACRO_SQL, &[Argument::Text(name.clone())])?
    {
        return Ok(());
    }
    Err(SqlError::rejected(format!(
        "the table function {}() is not available. Select from the tables that describe_schema \
         lists, or from range, generate_series, unnest, json_each or json_tree.",
        tercet::truncate_text(&name, 100)
    )))
}

fn reject_statement(query: &str) -> SqlError {
    let has_pivot = DIALECT.tokenize(query).any(|token| token.is_any_of("pivot pivot_wider"));
    SqlError::rejected(match has_pivot {
        true => {
            "the database is read-only, and a PIVOT creates a type unless it lists its values. \
             Write them, as in `ON year IN (2025, 2026)`."
        }
        false => "the database is read-only, and this statement is not a query.",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn explain_prefix_is_separated_from_the_query() {
        for (sql, expected_prefix, expected_query) in [
            ("(SELECT 1);", "", "(SELECT 1)"),
            ("EXPLAIN ((SELECT 1))", "EXPLAIN", "((SELECT 1))"),
            ("/* a */ explain/* b */analyze SELECT 1", "explain analyze", "SELECT 1"),
            ("EXPLAIN (FORMAT json) (FROM t)", "EXPLAIN ( FORMAT json )", "(FROM t)"),
        ] {
            let ParsedStatement { explain_prefix, query } = parse_statement(sql).unwrap();
            assert_eq!((&*explain_prefix, query.trim_start()), (expected_prefix, expected_query));
            // An error's position refers to the original text.
            assert_eq!(query.find(expected_query), sql.find(expected_query));
        }
    }
}
