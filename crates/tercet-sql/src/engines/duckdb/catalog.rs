//! Reads the tables, views and macros of a DuckDB database.

use std::collections::HashMap;

use serde::Deserialize;

use super::dialect::{DIALECT, format_identifier};
use super::session::Session;
use crate::Result;
use crate::engine::{Column, Function, Key, KeyKind, Table};

const DEFAULT_SCHEMA: &str = "main";

/// One row for each table and view of the open database.
const RELATIONS_SQL: &str = "
WITH relations AS (
    SELECT table_oid, database_name, schema_name, table_name AS name, comment,
        estimated_size AS row_estimate, NULL AS view_sql
    FROM duckdb_tables() WHERE NOT internal
    UNION ALL
    SELECT view_oid, database_name, schema_name, view_name, comment, NULL, sql
    FROM duckdb_views() WHERE NOT internal
), column_lists AS (
    SELECT table_oid, list({
        identifier: column_name, data_type: data_type, not_null: NOT is_nullable,
        \"default\": column_default, comment: comment
    } ORDER BY column_index) AS column_list
    FROM duckdb_columns() WHERE NOT internal GROUP BY table_oid
), constraint_lists AS (
    SELECT table_oid, list({
        kind: constraint_type, sql: constraint_text, column_names: constraint_column_names,
        referenced_table: referenced_table, referenced_columns: referenced_column_names
    } ORDER BY constraint_index) AS constraint_list
    FROM duckdb_constraints() GROUP BY table_oid
), index_lists AS (
    SELECT table_oid, list(rtrim(sql, ';') ORDER BY index_name) AS index_list
    FROM duckdb_indexes() WHERE sql IS NOT NULL GROUP BY table_oid
)
SELECT to_json({
    schema_name: schema_name, name: name, comment: comment, row_estimate: row_estimate,
    view_sql: view_sql, column_list: coalesce(column_list, []),
    constraint_list: coalesce(constraint_list, []), index_list: coalesce(index_list, [])
})
FROM relations LEFT JOIN column_lists USING (table_oid)
    LEFT JOIN constraint_lists USING (table_oid) LEFT JOIN index_lists USING (table_oid)
WHERE database_name = current_database()
ORDER BY schema_name <> 'main', schema_name, name";

const MACROS_SQL: &str = "
SELECT to_json({
    schema_name: schema_name, name: function_name, parameters: parameters, comment: comment,
    returns_table: function_type = 'table_macro'
})
FROM duckdb_functions() WHERE NOT internal AND database_name = current_database()
ORDER BY schema_name, function_name, parameters";

#[derive(Deserialize)]
struct Relation {
    schema_name: String,
    name: String,
    comment: Option<String>,
    row_estimate: Option<u64>,
    /// The `CREATE VIEW` statement. `None` for a table.
    view_sql: Option<String>,
    /// The columns, with unquoted names as identifiers.
    column_list: Vec<Column>,
    constraint_list: Vec<Constraint>,
    index_list: Vec<String>,
}

#[derive(Deserialize)]
struct Constraint {
    kind: String,
    sql: String,
    column_names: Vec<String>,
    referenced_table: Option<String>,
    referenced_columns: Vec<String>,
}

#[derive(Deserialize)]
struct Macro {
    schema_name: String,
    name: String,
    parameters: Vec<String>,
    comment: Option<String>,
    returns_table: bool,
}

/// Describes all tables and views, those of the default schema first.
pub(super) fn read_catalog(session: &Session) -> Result<Vec<Table>> {
    Ok(session.fetch_all(RELATIONS_SQL, &[])?.into_iter().map(convert_relation).collect())
}

/// Returns the tables of `catalog` that are called `names`, in that order.
pub(super) fn select_tables(catalog: &[Table], names: &[String]) -> Vec<Table> {
    let by_name: HashMap<_, _> = catalog.iter().map(|table| (&table.name, table)).collect();
    names.iter().filter_map(|name| by_name.get(name).copied().cloned()).collect()
}

/// Returns the macros that are stored in the database.
pub(super) fn list_macros(session: &Session) -> Result<Vec<Function>> {
    let convert_macro = |entry: Macro| {
        let name = qualify_name(&entry.schema_name, &entry.name, format_identifier);
        let suffix = if entry.returns_table { " RETURNS TABLE" } else { "" };
        let signature = format!("{name}({}){suffix}", entry.parameters.join(", "));
        Function { name, signature, comment: entry.comment }
    };
    Ok(session.fetch_all(MACROS_SQL, &[])?.into_iter().map(convert_macro).collect())
}

fn convert_relation(relation: Relation) -> Table {
    let (schema, name, view_sql) = (&relation.schema_name, &relation.name, &relation.view_sql);
    let format_names =
        |names: &[String]| names.iter().map(|name| format_identifier(name)).collect();
    let (mut keys, mut checks) = (Vec::new(), Vec::new());
    for constraint in relation.constraint_list {
        let kind = match (&*constraint.kind, &constraint.referenced_table) {
            ("PRIMARY KEY", _) => KeyKind::Primary,
            ("UNIQUE", _) => KeyKind::Unique,
            // DuckDB has no foreign key between schemas.
            ("FOREIGN KEY", Some(table)) => KeyKind::Foreign {
                table: qualify_name(schema, table, format_identifier),
                columns: format_names(&constraint.referenced_columns),
            },
            (kind, _) => {
                checks.extend((kind == "CHECK").then_some(constraint.sql));
                continue;
            }
        };
        keys.push(Key::new(format_names(&constraint.column_names), kind));
    }
    let quote_column =
        |column: Column| Column { identifier: format_identifier(&column.identifier), ..column };
    Table {
        name: qualify_name(schema, name, str::to_owned),
        identifier: qualify_name(schema, name, format_identifier),
        kind: if view_sql.is_some() { "VIEW" } else { "TABLE" },
        comment: relation.comment,
        columns: relation.column_list.into_iter().map(quote_column).collect(),
        keys,
        checks,
        definition: view_sql.as_deref().map(extract_view_body),
        schema: Some(schema.clone()),
        row_estimate: relation.row_estimate,
        indexes: relation.index_list,
        ..Table::default()
    }
}

/// Returns `name`, qualified unless it is in the default schema, with `format` applied to each part.
fn qualify_name(schema: &str, name: &str, format: fn(&str) -> String) -> String {
    match schema {
        DEFAULT_SCHEMA => format(name),
        _ => format!("{}.{}", format(schema), format(name)),
    }
}

/// Returns the part of a `CREATE VIEW` statement that starts with `AS`.
fn extract_view_body(sql: &str) -> String {
    let tokens = DIALECT.tokenize(sql.trim_end().trim_suffix(';'));
    tokens.skip_while(|token| !token.is("as")).map(|token| token.text).collect()
}
