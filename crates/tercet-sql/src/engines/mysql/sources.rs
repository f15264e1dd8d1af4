//! Collects the SQL of a statement and of the views, routines and triggers that it depends on.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::dialect::MYSQL;
use super::wire::{AccessPath, Dependency, Session, format_string};
use crate::Result;
use crate::dialect::references::Reference;
use crate::dialect::{Dialect, Token, find_calls};
use crate::network::convert_rows;

/// The system databases. Their views are restricted by name and are not expanded.
const SYSTEM_SCHEMAS: [&str; 3] = ["information_schema", "performance_schema", "sys"];

/// Keywords and built-in functions that need no stored routine lookup.
const BUILTIN_NAMES: &str = "all and any as avg by cast coalesce count exists from if in join max min \
    not on or select sum using values when where";

/// Maximum number of characters in the name of a database or a table.
const MAX_NAME_LENGTH: usize = 64;

/// Maximum number of relations that one `UNION` looks up.
const LOOKUP_BATCH_SIZE: usize = 50;

/// A statement, or the definition of an object that it depends on.
pub(super) struct SqlSource {
    pub(super) sql: String,
    pub(super) dialect: &'static Dialect,
    /// The database of unqualified names.
    schema: Option<String>,
    /// The name in the statement that depends on this source. `None` for the statement itself.
    pub(super) root: Option<String>,
    pub(super) is_routine: bool,
    pub(super) route: AccessPath,
}

impl SqlSource {
    pub(super) fn tokenize_sql(&self) -> Vec<Token<'_>> {
        let Self { dialect, sql, .. } = self;
        dialect.expand_code(sql).unwrap_or_else(|_| dialect.tokenize_code(sql))
    }

    /// Returns the relations in `code`, each with its database if there is a default.
    pub(super) fn find_relations(&self, code: &[Token]) -> Result<Vec<Reference>> {
        let schema = self.schema.as_deref();
        let qualify =
            |name: Reference| Reference::new(name.schema.as_deref().or(schema), &name.name);
        Ok(self.dialect.find_relations(code)?.into_iter().map(qualify).collect())
    }
}

/// Builds a query for the index, the database and the SQL of each definition of `dependencies`.
fn build_lookup<'a>(dependencies: impl Iterator<Item = &'a Dependency>) -> String {
    let select = |index: &dyn Display, schema, sql, source: String| {
        format!(
            "SELECT {index}, CONVERT({schema} USING utf8mb4), CONVERT({sql} USING utf8mb4) FROM {source}"
        )
    };
    let (mut lookups, mut routines) = (Vec::new(), Vec::new());
    for (index, (route, reference)) in dependencies.enumerate() {
        let (schema, name) =
            (format_string(reference.schema_name()), format_string(&reference.name));
        let (view, schema_column, name_column, sql) = match route {
            AccessPath::View => ("views", "table_schema", "table_name", "view_definition"),
            AccessPath::Trigger => {
                ("triggers", "event_object_schema", "event_object_table", "action_statement")
            }
            AccessPath::Calls => {
                routines.push(format!("SELECT {index} AS ordinal, {name} AS name"));
                continue;
            }
        };
        // The server opens only one table when both of its names are compared with constants.
        let source = format!(
            "information_schema.{view} WHERE {schema_column} = {schema} AND {name_column} = {name}"
        );
        lookups.push(select(&index, schema_column, sql, source));
    }
    if !routines.is_empty() {
        let source = format!(
            "information_schema.routines JOIN ({}) called
             ON CONVERT(routine_name USING utf8mb4) COLLATE utf8mb4_general_ci = called.name",
            routines.join(" UNION ALL ")
        );
        lookups.push(select(&"called.ordinal", "routine_schema", "routine_definition", source));
    }
    format!("{} LIMIT 10000", lookups.join(" UNION ALL "))
}

/// Returns `statement` and its transitive dependencies' definitions that the user may read.
pub(super) async fn collect_sources(
    session: &mut Session,
    statement: &str,
    is_write: bool,
) -> Result<Vec<SqlSource>> {
    let mut sources = vec![SqlSource {
        sql: statement.to_owned(),
        dialect: session.get_dialect(),
        schema: session.database.clone(),
        root: None,
        is_routine: false,
        route: AccessPath::Calls,
    }];
    let (mut visited, mut scanned_count) = (BTreeSet::new(), 0);
    while scanned_count < sources.len() {
        let mut pending = Vec::new();
        for source in &sources[scanned_count..] {
            for dependency in find_dependencies(source, is_write)? {
                let route = source.route.max(dependency.0);
                if !session.leaf_objects.contains(&dependency)
                    && visited.insert((dependency.clone(), route))
                {
                    let root = source.root.as_ref().unwrap_or(&dependency.1.name).clone();
                    pending.push((dependency, root, route));
                }
            }
        }
        scanned_count = sources.len();
        for batch in pending.chunks(LOOKUP_BATCH_SIZE) {
            let lookup = build_lookup(batch.iter().map(|entry| &entry.0));
            let definitions = convert_rows::<3>(session.query_rows(&lookup).await?)?;
            for (index, (dependency, root, route)) in batch.iter().enumerate() {
                let rows =
                    Vec::from_iter(definitions.iter().filter(|row| row[0].parse() == Ok(index)));
                if rows.is_empty() {
                    session.leaf_objects.extend([dependency.clone()]);
                }
                // The server stores a view in the default mode, and a routine as it was written.
                let is_view = dependency.0 == AccessPath::View;
                sources.extend(rows.into_iter().map(|[_, schema, sql]| SqlSource {
                    sql: sql.clone(),
                    dialect: if is_view { &MYSQL } else { session.get_dialect() },
                    schema: Some(schema.clone()),
                    root: Some(root.clone()),
                    is_routine: dependency.0 == AccessPath::Calls,
                    route: *route,
                }));
            }
        }
    }
    Ok(sources)
}

/// Returns the objects that `source` may use.
fn find_dependencies(source: &SqlSource, is_write: bool) -> Result<Vec<Dependency>> {
    let (code, mut dependencies) = (source.tokenize_sql(), Vec::new());
    for reference in source.find_relations(&code)?.into_iter().filter(may_be_user_relation) {
        dependencies.extend(is_write.then(|| (AccessPath::Trigger, reference.clone())));
        dependencies.push((AccessPath::View, reference));
    }
    let routines = find_routine_calls(&code).map(|name| Reference::new(None, &name));
    dependencies.extend(routines.map(|routine| (AccessPath::Calls, routine)));
    Ok(dependencies)
}

/// Whether a reference is a valid name and not a system view.
pub(super) fn may_be_user_relation(Reference { schema, name, .. }: &Reference) -> bool {
    let Some(schema) = schema else { return false };
    // A string in double quotes is lexed as a name, and the server fails on one outside utf8mb3.
    let is_valid = |name: &str| {
        (1..=MAX_NAME_LENGTH).contains(&name.chars().count())
            && name.chars().all(|c| c.len_utf8() < 4)
    };
    let is_system = SYSTEM_SCHEMAS.contains(&&**schema) || schema == "mysql" && name == "user";
    is_valid(schema) && is_valid(name) && !is_system
}

/// Returns the names of the stored routines that `code` may call.
fn find_routine_calls(code: &[Token]) -> impl Iterator<Item = String> {
    let functions = find_calls(code).filter(|token| !token.is_any_of(BUILTIN_NAMES));
    // `CALL name` and `CALL database.name` need no argument list.
    let procedures = (0..code.len()).filter_map(|index| match code[index..] {
        [call, _, dot, name, ..] if call.is("call") && dot.is(".") => Some(name),
        [call, name, ..] if call.is("call") => Some(name),
        _ => None,
    });
    functions.chain(procedures).map(|token| token.to_unquoted().trim_end().to_lowercase())
}
