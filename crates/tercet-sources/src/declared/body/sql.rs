//! An entry's SQL statement, whose parameters the driver binds, and its check at load.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Map, Value};
use tercet::prelude::Context;
use tercet::provider::AuditEvent;
use tercet::{RawJson, RawObject, did_you_mean};
use tercet_sql::{
    ConfiguredLimits, Database, Parameter, ParameterType, SqlError, Statement, Variant,
};
use tokio::time::timeout;

use crate::declared::Entry;
use crate::declared::error::{ConfigError, KeyPath, Result, RunError};
use crate::declared::loader::Loader;
use crate::declared::output::Output;

/// The parameter that is bound to the authenticated caller's name, or to NULL if there is none.
const CALLER_PARAMETER: &str = "caller";
/// Timeout of a statement's check, after which the database is treated as unreachable.
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
/// Parts of the messages with which engines reject text where they need another type.
const TYPE_MISMATCHES: [&str; 4] =
    ["varchar", "datatype mismatch", "Incorrect arguments to", "operator does not exist: text"];

#[derive(Clone)]
pub(in crate::declared) struct Sql {
    pub database: Arc<Database>,
    pub statement: Statement,
    /// The key path of the statement in its file.
    keys: Vec<String>,
    /// Whether `:caller` is the caller's name, and not a parameter that the entry declares.
    binds_caller: bool,
}

impl Sql {
    /// Parses `sql`, and adds it to `unchecked` for [`collect_errors`](Self::collect_errors).
    pub(in crate::declared) fn load(
        loader: &mut Loader,
        path: KeyPath,
        sql: &str,
        unchecked: &mut Vec<Self>,
    ) -> Option<Self> {
        let (database, is_body) = (select_database(loader, path)?, path == ["sql"]);
        let database = if is_body { apply_limits(&database, loader.entry) } else { database };
        let writes = is_body && loader.entry.writes == Some(true);
        let parse = if writes { Database::prepare_write } else { Database::prepare_read };
        let statement = parse(&database, sql).map_err(|error| format_error(&error));
        let statement = loader.ok_or_report(path, statement)?;
        let mut parameters = loader.params.to_sql();
        let binds_caller = !loader.entry.params.contains_key(CALLER_PARAMETER);
        for name in statement.parameters() {
            if binds_caller && name == CALLER_PARAMETER {
                let (value_type, is_optional) = (ParameterType::Text, true);
                parameters.insert(
                    name.clone(),
                    Parameter { value_type, is_optional, ..Parameter::default() },
                );
                continue;
            }
            loader.require_param(path, name, "");
            loader.used_params.extend(is_body.then(|| name.clone()));
        }
        let statement = loader.ok_or_report(path, statement.with_parameters(parameters))?;
        let keys = Vec::from_iter([loader.name].iter().chain(path).map(|key| key.to_string()));
        for name in statement.list_quoted_names() {
            tracing::warn!(
                "In `{}`, `:{name}` is inside quotes, where it is plain text. For a parameter, \
                 remove the quotes and declare it under `[expose.{}.params.{name}]`",
                keys.join("."),
                loader.name
            );
        }
        Some(unchecked.push_mut(Self { database, statement, keys, binds_caller }).clone())
    }

    pub(super) async fn run(&self, values: &RawObject, context: Context) -> Result<Output> {
        let name = self.database.name();
        context.record_audit_event(AuditEvent::Target { kind: "database", name });
        let arguments = self.build_arguments(values, &context);
        self.statement.check_arguments(&arguments).map_err(RunError::invalid_arguments)?;
        let result = self.database.run_with_context(&self.statement, &arguments, context).await;
        let result = result.map_err(|error| self.convert_error(error))?;
        Ok(Output::Rows { is_empty: result.is_empty, json: RawJson::from_trusted(result.json) })
    }

    /// Adds the parameters without a `type` to an error that is about a type.
    fn convert_error(&self, error: SqlError) -> RunError {
        let untyped: Vec<_> = (self.statement.parameters().iter())
            .filter(|name| self.statement.get_type(name) == ParameterType::Untyped)
            .map(|name| format!("`{name}`"))
            .collect();
        if let SqlError::Failed(message) = &error
            && !untyped.is_empty()
            && TYPE_MISMATCHES.iter().any(|part| message.contains(part))
        {
            let hint = "Without a declared `type`, these parameters are text";
            return RunError::other(format!("{message}\n{hint}: {}.", untyped.join(", ")));
        }
        RunError::other(format_error(&error))
    }

    pub(crate) async fn query_column(
        &self,
        values: &RawObject,
        context: Context,
    ) -> Result<Vec<String>> {
        let arguments = self.build_arguments(values, &context);
        let column =
            self.database.fetch_first_column_with_context(&self.statement, &arguments, context);
        column.await.map_err(RunError::other)
    }

    /// Converts `values`, and adds the caller's name, which replaces any value that a client sent.
    fn build_arguments(&self, values: &RawObject, context: &Context) -> Map<String, Value> {
        let arguments = values.iter().map(|(name, value)| (name.to_owned(), to_exact_value(value)));
        let mut arguments = Map::from_iter(arguments);
        if self.binds_caller
            && self.statement.parameters().iter().any(|name| name == CALLER_PARAMETER)
        {
            arguments.insert(CALLER_PARAMETER.into(), context.caller().name().into());
        }
        arguments
    }

    /// Validates the statement in the database, with each column that a parameter can select. If
    /// the database is unreachable, logs a warning and returns no error.
    pub(crate) async fn collect_errors(&self) -> Vec<ConfigError> {
        let Ok(Some(messages)) = timeout(CHECK_TIMEOUT, self.find_errors()).await else {
            let (name, path) = (self.database.name(), self.keys.join("."));
            tracing::warn!("The database `{name}` does not answer, so `{path}` was not checked");
            return Vec::new();
        };
        messages
            .into_iter()
            .map(|message| ConfigError { keys: self.keys.clone(), message })
            .collect()
    }

    async fn find_errors(&self) -> Option<Vec<String>> {
        let (mut messages, mut reasons) = (Vec::new(), Vec::new());
        for (variant, reason) in self.find_rejections(self.statement.list_variants()).await? {
            if reasons.contains(&reason) {
                continue;
            }
            let name = self.database.name();
            let separator = if variant.description.is_empty() { "" } else { " with " };
            let values = variant.description;
            messages
                .push(format!("The database `{name}` rejects this{separator}{values}. {reason}"));
            reasons.push(reason);
        }
        for (name, variants) in self.statement.list_possible_columns() {
            if self.find_rejections(variants).await?.is_empty() {
                messages.push(format!(
                    "The `enum` of `{name}` has column names, but here `:{name}` is bound as \
                     constant text. Write `CASE :{name} WHEN 'column' THEN column … END`, or use \
                     `:{name}` itself in `GROUP BY` or `ORDER BY`."
                ));
            }
        }
        Some(messages)
    }

    /// Returns each rejected variant with its reason, or `None` if the database is unreachable.
    async fn find_rejections(&self, variants: Vec<Variant>) -> Option<Vec<(Variant, String)>> {
        let checks =
            variants.iter().map(|variant| self.database.check_statement(&variant.statement));
        let results = join_all(checks).await;
        let rejections = variants.into_iter().zip(results).filter_map(|(variant, result)| {
            result
                .err()
                .map(|error| (!error.is_unreachable()).then(|| (variant, format_error(&error))))
        });
        rejections.collect()
    }
}

/// Formats `error`, with the key that an entry needs in order to write.
fn format_error(error: &SqlError) -> String {
    let text = error.to_string();
    if !error.requires_write() {
        return text;
    }
    let text = text.trim_suffix(" Send each in a separate call.").trim_suffix('.');
    format!("{text}. To write, or to run several statements, a tool needs `writes = true`.")
}

/// Returns the database that the entry names, or the only one.
fn select_database(loader: &mut Loader, path: KeyPath) -> Option<Arc<Database>> {
    let databases = &loader.context.databases;
    let names: Vec<_> = databases.iter().map(|database| database.name()).collect();
    if let Some(name) = &loader.entry.database {
        let message = || format!("There is no database `{name}`.{}", did_you_mean(name, &names));
        let database = databases.iter().find(|database| database.name() == name);
        return loader.ok_or_report(&["database"], database.cloned().ok_or_else(message));
    }
    let names = names.join(", ");
    let message = match &databases[..] {
        [only] => return Some(only.clone()),
        [] => "SQL needs a database. Add `[databases.NAME]` with its `url`.".into(),
        _ => format!("There are several databases. Set `database` to one of: {names}."),
    };
    loader.add_error(path, message);
    None
}

/// Returns `database` with the limits that `entry` sets. The two share their connections.
fn apply_limits(database: &Database, entry: &Entry) -> Arc<Database> {
    let timeout = entry.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let configured =
        ConfiguredLimits { max_rows: entry.max_rows, max_bytes: entry.max_bytes, timeout };
    Arc::new(database.clone().with_limits(database.limits().with_configured(configured)))
}

/// Converts `value`. An integer beyond 64 bits becomes text, since a float would round it.
fn to_exact_value(value: &RawJson) -> Value {
    if let Some(items) = value.to_array() {
        return items.iter().map(to_exact_value).collect();
    }
    match value.decode::<Value>() {
        Ok(decoded) if !decoded.is_f64() || value.text().contains(['.', 'e', 'E']) => decoded,
        _ => value.text().into(),
    }
}
