//! Additions to the error of a statement: suggestions for a misspelled name, and its position.

use std::collections::BTreeSet;

use serde_json::Map;

use super::{Database, ViewKey};
use crate::dialect::references::Reference;
use crate::engine::{CallContext, MissingName};
use crate::statement::{add_name_position, locate_query_error};
use crate::{Result, SqlError, Statement};

/// Maximum number of tables that are described for one suggestion.
const MAX_DESCRIBED_TABLES: usize = 16;

const PRIVILEGE_HINT: &str =
    "Use only the tables and columns that describe_schema shows, and no `*`.";

impl Database {
    /// Runs `call`, which is the ad hoc query `sql`, and adds suggestions and a position to its error.
    pub(super) async fn run_query<T>(
        &self,
        sql: &str,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = self.run_with_suggestions(sql, call).await;
        result.map_err(|error| locate_query_error(self.engine.dialect(), sql, error))
    }

    /// Compiles each step of `statement` alone, so that an error has a position, and then all.
    pub(super) async fn check_steps(
        &self,
        statement: &Statement,
        call: &CallContext,
    ) -> Result<()> {
        let arguments = Map::new();
        let steps = statement.bind(&arguments);
        for (index, step) in steps.iter().enumerate() {
            let check = self.engine.check(vec![step.clone()], call);
            let result = self.run_with_suggestions(&statement.source, check).await;
            result.map_err(|error| statement.locate_error(Some(index), &arguments, error))?;
        }
        match steps.len() {
            1 => Ok(()),
            _ => self.run_with_timeout(self.engine.check(steps, call)).await,
        }
    }

    /// Runs `call` with the timeout. If `sql` misspells a name, the error has suggestions.
    pub(super) async fn run_with_suggestions<T>(
        &self,
        sql: &str,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut message = match self.run_with_timeout(call).await {
            Err(error) if error.is_access_denied() => {
                return Err(SqlError::Failed(format!("{error}\n{PRIVILEGE_HINT}")));
            }
            Err(SqlError::Failed(message)) => message,
            result => return result,
        };
        // The server's own suggestion may name a column that the caller cannot read.
        if let Some(start) = message.find("\nHint: Perhaps you meant")
            && (!self.exclusions.is_empty() || self.view_key != ViewKey::default())
        {
            message.truncate(start);
        }
        let Some(missing) = self.engine.find_missing_name(&message) else {
            return Err(SqlError::Failed(message));
        };
        let suggestions = self.run_with_timeout(self.find_suggestions(missing, sql)).await;
        let mut located = message.clone();
        if let MissingName::Table(name) | MissingName::Column(name) = missing {
            add_name_position(self.engine.dialect(), sql, name, &mut located);
        }
        Err(SqlError::with_suggestions(&located, &suggestions.unwrap_or_default()))
    }

    /// Returns the identifiers that are similar to `missing`, quoted as a query requires.
    async fn find_suggestions(
        &self,
        missing: MissingName<'_>,
        statements: &str,
    ) -> Result<Vec<String>> {
        let dialect = self.engine.dialect();
        let references = dialect.find_relations(&dialect.tokenize_code(statements))?;
        let tables = self.list_tables().await?;
        let table = match missing {
            MissingName::Table(name) => name.to_owned(),
            MissingName::Schema(schema) => {
                let is_in_schema = |entry: &&Reference| {
                    [entry.schema.as_deref(), entry.catalog.as_deref()].contains(&Some(schema))
                };
                let Some(entry) = references.iter().find(is_in_schema) else { return Ok(vec![]) };
                format!("{schema}.{}", entry.name)
            }
            MissingName::Column(name) => {
                let is_referenced = |table: &String| {
                    let table = strip_qualifiers(table).to_lowercase();
                    references.iter().any(|reference| reference.name.to_lowercase() == table)
                };
                let names = tables.into_iter().filter(is_referenced).take(MAX_DESCRIBED_TABLES);
                let definitions = self.fetch_descriptions(names.collect()).await?;
                let columns = definitions.into_iter().flat_map(|table| table.columns);
                let candidates = columns.filter_map(|column| {
                    let tokens = dialect.tokenize_code(&column.identifier);
                    let [token] = tokens[..] else { return None };
                    Some(Candidate { key: dialect.decode_name(token)?, value: column.identifier })
                });
                return Ok(select_similar(strip_qualifiers(name), candidates));
            }
        };
        let compare_by = |get_key: fn(&str) -> &str| {
            let to_candidate =
                |name: &String| Candidate { key: get_key(name).into(), value: name.clone() };
            select_similar(get_key(&table), tables.iter().map(to_candidate))
        };
        let mut names = if table.contains('.') { compare_by(|name| name) } else { Vec::new() };
        if names.is_empty() {
            names = compare_by(strip_qualifiers);
        }
        let definitions = self.fetch_descriptions(names).await?;
        Ok(definitions.into_iter().map(|table| table.identifier).collect())
    }
}

/// A `value` to suggest, which is compared by its `key`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    key: String,
    value: String,
}

impl AsRef<str> for Candidate {
    fn as_ref(&self) -> &str {
        &self.key
    }
}

fn select_similar(name: &str, candidates: impl Iterator<Item = Candidate>) -> Vec<String> {
    let distinct: BTreeSet<_> = candidates.collect();
    tercet::suggest_names(name, distinct).into_iter().map(|candidate| candidate.value).collect()
}

/// Returns the last part of a qualified name, without double quotes.
fn strip_qualifiers(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name).trim_matches('"')
}
