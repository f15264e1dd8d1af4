//! Rejects what a read-only transaction does not: table functions that can write, and restricted
//! relations, named by a statement or by Trino's views.

use std::collections::{BTreeMap, BTreeSet};

use super::Trino;
use super::dialect::{DIALECT, format_string};
use super::query::RemoteCall;
use crate::dialect::references::Reference;
use crate::dialect::{AllowedRelations, Token, quote_identifier, replace_with_spaces};
use crate::engine::Query;
use crate::{Result, SqlError};

/// The read-only table functions. Others pass SQL to another database, or write files.
const SAFE_FUNCTIONS: [&str; 3] = ["exclude_columns", "sequence", "table_changes"];

/// The tokens that may precede a query's first keyword: parentheses, and `EXPLAIN` with its options.
const QUERY_PREFIXES: &str = "( ) , explain analyze verbose type logical distributed validate io \
    format text graphviz json";

/// Returns the statement in `sql`, if it only reads.
pub(super) fn check_query<'a>(sql: &'a str, allowed: &AllowedRelations) -> Result<&'a str> {
    let (sql, code) = DIALECT.parse_query(sql)?;
    // `EXPLAIN ANALYZE ANALYZE format WITH (…)` runs the statement `ANALYZE` on the table `format`.
    let prefix = code.iter().take_while(|token| token.is_any_of(QUERY_PREFIXES));
    if prefix.filter(|token| token.is("analyze")).count() > 1 {
        return Err(SqlError::rejected(
            "the database is read-only, and ANALYZE writes statistics.",
        ));
    }
    for (index, pair) in code.windows(2).enumerate() {
        if pair[0].is("table")
            && pair[1].is("(")
            && let Some(function) = find_called_function(&code[index + 2..])
            && !SAFE_FUNCTIONS.iter().any(|name| function.to_unquoted().eq_ignore_ascii_case(name))
            && !allowed.has_function(&function.to_unquoted())
        {
            let risk = "is a table function that could write. Query the catalog's tables instead";
            return Err(SqlError::from_unknown_call(&function.to_unquoted(), risk));
        }
    }
    Ok(sql)
}

/// Returns `sql` in a form that cannot write even without a transaction.
///
/// Trino parses one statement, and its grammar has no write that starts like a query or a report.
/// The comments before the first keywords are removed, so that the result does not depend on
/// whether Trino and Tercet's lexer agree on where they end.
pub(super) fn restrict_to_query(sql: &str) -> Result<String> {
    let (mut prefix, mut offset) = (String::new(), 0);
    for token in DIALECT.tokenize(sql) {
        let is_report = prefix.trim().is_empty() && token.is_any_of("show describe desc");
        if is_report || token.is_any_of("select with values table") {
            return Ok(prefix + &sql[offset..]);
        } else if !token.is_code() {
            prefix += &replace_with_spaces(token.text);
        } else if token.is_any_of(QUERY_PREFIXES) {
            prefix += token.text;
        } else {
            break;
        }
        offset += token.text.len();
    }
    Err(SqlError::rejected("the database is read-only, and this statement is not a query."))
}

/// Returns the unqualified function name, if `code` starts with a call.
fn find_called_function<'a>(mut code: &[Token<'a>]) -> Option<Token<'a>> {
    while let [_, dot, rest @ ..] = code
        && dot.is(".")
    {
        code = rest;
    }
    match code {
        [name, open, ..] if open.is("(") && !name.is_any_of("select values (") => Some(*name),
        _ => None,
    }
}

/// Returns the only step. Most connectors do not support two writes in one transaction.
pub(super) fn get_single_step(steps: &[Query]) -> Result<&Query> {
    match steps {
        [step] => Ok(step),
        _ => Err(SqlError::rejected("on Trino, a write is one statement.")),
    }
}

/// The check of the relations that one statement reads.
pub(super) struct RelationCheck<'a> {
    engine: &'a Trino,
    allowed: &'a AllowedRelations,
    /// Relations that may be views, each with the name in the statement that leads to it.
    pending: BTreeMap<Reference, String>,
}

impl<'a> RelationCheck<'a> {
    /// Checks the names in `sql`, without sending a request.
    pub(super) fn new(engine: &'a Trino, sql: &str, allowed: &'a AllowedRelations) -> Result<Self> {
        let mut check = Self { engine, allowed, pending: BTreeMap::new() };
        check.add_relations(sql, None)?;
        Ok(check)
    }

    /// Adds the relations in `sql`, which is the statement or the definition of `view`.
    fn add_relations(&mut self, sql: &str, view: Option<(&Reference, &str)>) -> Result<()> {
        // A view's names resolve by its creator's session, which is usually the view's own schema.
        let view_defaults = view.map(|(view, _)| (view.catalog.as_deref(), view.schema.as_deref()));
        let (catalog, schema) =
            view_defaults.unwrap_or((self.engine.catalog(), self.engine.schema()));
        let root = view.map(|(_, root)| root);
        for mut reference in DIALECT.find_relations(&DIALECT.tokenize_code(sql))? {
            reference.catalog = reference.catalog.or(catalog.map(str::to_lowercase));
            reference.schema = reference.schema.or(schema.map(str::to_lowercase));
            let restriction = DIALECT.find_restriction(&reference);
            if let Some(restriction) = restriction.filter(|&entry| !self.allowed.contains(entry)) {
                return Err(restriction.build_error(root, ""));
            }
            let is_metadata = reference.catalog.as_deref() == Some("system")
                || reference.schema.as_deref() == Some("information_schema");
            if !is_metadata && !self.engine.non_views.lock().contains(&reference) {
                let root = root.unwrap_or(&reference.name).to_owned();
                self.pending.entry(reference).or_insert(root);
            }
        }
        Ok(())
    }

    /// Checks the definitions of the pending relations that are views, transitively.
    pub(super) async fn check_views(mut self, call: &mut RemoteCall) -> Result<()> {
        let mut visited = BTreeSet::new();
        loop {
            let mut batch = Vec::from_iter(std::mem::take(&mut self.pending));
            batch.retain(|(reference, _)| visited.insert(reference.clone()));
            if batch.is_empty() {
                return Ok(());
            }
            for group in
                batch.chunk_by(|(a, _), (b, _)| (&a.catalog, &a.schema) == (&b.catalog, &b.schema))
            {
                let definitions = fetch_definitions(call, group).await?;
                for (reference, root) in group {
                    match definitions.get(&reference.name) {
                        Some(sql) => self.add_relations(sql, Some((reference, root)))?,
                        None => self.engine.non_views.lock().extend([reference.clone()]),
                    }
                }
            }
        }
    }
}

/// Returns the definition of each view among `group`, whose members share a schema.
async fn fetch_definitions(
    call: &mut RemoteCall,
    group: &[(Reference, String)],
) -> Result<BTreeMap<String, String>> {
    let Reference { catalog: Some(catalog), schema: Some(schema), .. } = &group[0].0 else {
        return Ok(BTreeMap::new());
    };
    let names: Vec<_> = group.iter().map(|(reference, _)| format_string(&reference.name)).collect();
    let sql = format!(
        "SELECT table_name, view_definition FROM {}.information_schema.views
         WHERE table_schema = {} AND table_name IN ({})",
        quote_identifier(catalog, '"'),
        format_string(schema),
        names.join(", ")
    );
    match call.fetch_rows::<(String, Option<String>)>(sql).await {
        Ok(rows) => Ok(rows.into_iter().filter_map(|(name, sql)| Some((name, sql?))).collect()),
        // The catalog is missing or inaccessible. The statement itself reports that error.
        Err(SqlError::Failed(_)) => Ok(BTreeMap::new()),
        Err(error) => Err(error),
    }
}
