//! Runs and compiles statements, and converts SQLite's values and errors.

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::types::{Value as Stored, ValueRef};
use rusqlite::{Connection, Error, ErrorCode, Statement, params_from_iter};
use serde_json::Value as Json;

use super::dialect::DIALECT;
use super::exclusions::{EXCLUDED_REASON, authorize_read, check_unauthorized_reads};
use super::guard::GuardState;
use super::session::{LOCK_TIMEOUT, Session};
use super::{guard, heap, temp_files};
use crate::dialect::{Token, quote_identifier};
use crate::engine::{CallContext, MissingName, Query, ResultColumn, ResultWriter, Value};
use crate::value::ColumnType;
use crate::{QueryResult, Result, SqlError};

/// Longer statements are compiled each time, so that the caches of idle connections stay small.
const MAX_CACHED_SQL_BYTES: usize = 8 << 10;

/// Maximum length of an error message. SQLite's messages quote the query, which can be long.
const MAX_MESSAGE_BYTES: usize = 500;

/// The end of SQLite's message for an unknown name in double quotes.
const QUOTE_HINT: &str = " - should this be a string literal in single-quotes?";

pub(super) fn run_read(
    session: &Session,
    query: &Query,
    call: &CallContext,
) -> Result<ResultWriter> {
    let sql = DIALECT.extract_statement(&query.sql)?;
    // A cached statement is not authorized again, and the catalog's statements share the cache.
    let may_cache = sql.len() <= MAX_CACHED_SQL_BYTES && call.visibility.is_none();
    let result = run_guarded(session, sql, call, |db| match may_cache {
        true => {
            // The cache trims `sql`, which would shift the position in an error.
            let cached = db.prepare_cached(sql);
            let mut statement = cached.map_err(|error| db.prepare(sql).err().unwrap_or(error))?;
            fetch_rows(&mut statement, &query.values, call)
        }
        false => fetch_rows(&mut db.prepare(sql)?, &query.values, call),
    })?;
    let reason = "the database is read-only, and this statement is not a query.";
    result.ok_or_else(|| SqlError::rejected(reason))
}

/// Compiles `sql` without running it.
pub(super) fn check_read(session: &Session, sql: &str, call: &CallContext) -> Result<()> {
    let is_query = run_guarded(session, sql, call, |db| {
        db.prepare(sql).map(|statement| statement.readonly() && statement.column_count() > 0)
    })?;
    is_query.ok_or_else(|| SqlError::rejected(guard::READ_ONLY_REASON))
}

/// Runs `job`, which compiles `sql`, and converts an authorizer denial to a rejection.
fn run_guarded<T>(
    session: &Session,
    sql: &str,
    call: &CallContext,
    job: impl Fn(&Connection) -> rusqlite::Result<T>,
) -> Result<T> {
    if let Some(visibility) = &call.visibility {
        check_unauthorized_reads(visibility, sql)?;
    }
    *session.guard.lock() =
        GuardState { visibility: call.visibility.clone(), ..GuardState::default() };
    let result = match job(&session.connection) {
        // The double-quoted string may be in a stored view, where it must be allowed. If the query
        // compiles with backticks instead of double quotes, it has no such string itself.
        Err(error) if get_message(&error).ends_with(QUOTE_HINT) => session.run_with_dqs(|db| {
            db.prepare(&with_strict_quotes(sql)).map_err(|strict| {
                // The first error has the hint, so it is preferred if both report the same name.
                let unhinted = get_message(&error).replace(QUOTE_HINT, "").replace('"', "");
                if unhinted == get_message(&strict) { error } else { strict }
            })?;
            job(db)
        }),
        result => result,
    };
    let rejection = std::mem::take(&mut *session.guard.lock()).last_rejection;
    result.map_err(|error| rejection.map_or_else(|| error.into(), SqlError::rejected))
}

/// Replaces double quotes in `sql` with backticks, which SQLite never reads as a string.
fn with_strict_quotes(sql: &str) -> String {
    let requote = |token: Token| match token.text.starts_with('"') {
        true => quote_identifier(&token.to_unquoted(), '`'),
        false => token.text.to_owned(),
    };
    DIALECT.tokenize(sql).map(requote).collect()
}

/// Fetches until the result is full. Returns `None` for a statement without columns, unexecuted.
fn fetch_rows(
    statement: &mut Statement,
    values: &[Json],
    call: &CallContext,
) -> rusqlite::Result<Option<ResultWriter>> {
    if statement.column_count() == 0 {
        return Ok(None);
    }
    // Columns are read after the first step, which recompiles if the schema has changed.
    let mut result = None;
    let mut rows = statement.query(params_from_iter(convert_arguments(values)))?;
    while let Some(row) = rows.next()? {
        let result = result.get_or_insert_with(|| call.create_writer(read_columns(row.as_ref())));
        if result.push_row(|index| convert_cell(row.get_ref_unwrap(index))).is_break() {
            break;
        }
    }
    drop(rows);
    Ok(result.or_else(|| Some(call.create_writer(read_columns(statement)))))
}

/// Runs `steps` atomically. Closing the connection rolls back an uncommitted transaction.
pub(super) fn run_write(
    mut db: Connection,
    steps: &[Query],
    call: &CallContext,
) -> Result<QueryResult> {
    let (limits, state) = (call.limits, &call.write_state);
    db.execute_batch("BEGIN IMMEDIATE").map_err(convert_write_error)?;
    deny_transaction_control(&mut db)?;
    let mut result = ResultWriter::new(Vec::new(), limits);
    let mut affected = 0;
    for step in steps {
        check_write_step(&mut db, &step.sql, call)?;
        let mut statement = db.prepare(&step.sql).map_err(convert_write_error)?;
        if statement.column_count() > 0 {
            result = ResultWriter::new(read_columns(&statement), limits);
        }
        let old_total = db.total_changes();
        let mut rows = statement.query(params_from_iter(convert_arguments(&step.values)))?;
        while let Some(row) = rows.next().map_err(convert_write_error)? {
            let _ = result.push_row(|index| convert_cell(row.get_ref_unwrap(index)));
        }
        // `changes` excludes triggers, but is stale after a step that changed nothing.
        if db.total_changes() != old_total {
            affected += db.changes();
        }
    }
    let output = result.finish_write(affected)?;
    db.authorizer(None::<fn(AuthContext<'_>) -> Authorization>)?;
    state.mark_possibly_applied()?;
    db.execute_batch("COMMIT").inspect_err(|error| {
        // After an I/O error, the commit record may have reached the disk.
        if error.sqlite_error_code() != Some(ErrorCode::SystemIoFailure) {
            state.mark_not_applied();
        }
    })?;
    Ok(output)
}

/// Compiles `steps` without running them.
pub(super) fn check_write(mut db: Connection, steps: &[Query], call: &CallContext) -> Result<()> {
    deny_transaction_control(&mut db)?;
    steps.iter().try_for_each(|step| {
        db.prepare(&step.sql).map_err(convert_write_error)?;
        check_write_step(&mut db, &step.sql, call)
    })
}

/// Rejects a step of a write that returns rows and reads something excluded. Any other step may
/// read it, as triggers and foreign keys need to.
fn check_write_step(db: &mut Connection, sql: &str, call: &CallContext) -> Result<()> {
    let Some(visibility) = call.visibility.clone() else { return Ok(()) };
    if db.prepare(sql).map_err(convert_write_error)?.column_count() == 0 {
        return Ok(());
    }
    db.authorizer(Some(move |request: AuthContext<'_>| authorize_read(&visibility, &request)))?;
    let is_authorized = db.prepare(sql).is_ok();
    deny_transaction_control(db)?;
    is_authorized.ok_or_else(|| SqlError::rejected(EXCLUDED_REASON))
}

fn deny_transaction_control(db: &mut Connection) -> rusqlite::Result<()> {
    db.authorizer(Some(|context: AuthContext<'_>| match context.action {
        AuthAction::Transaction { .. } => Authorization::Deny,
        _ => Authorization::Allow,
    }))
}

fn convert_write_error(error: Error) -> SqlError {
    let code = match &error {
        Error::SqliteFailure(error, _) | Error::SqlInputError { error, .. } => Some(error.code),
        _ => None,
    };
    match code {
        Some(ErrorCode::AuthorizationForStatementDenied) => SqlError::transaction_control(),
        Some(ErrorCode::ReadOnly) => {
            SqlError::unavailable("the file or its directory is not writable.")
        }
        _ => error.into(),
    }
}

fn read_columns(statement: &Statement) -> Vec<ResultColumn> {
    let to_column = |column: rusqlite::Column| {
        ResultColumn::new(column.name().to_owned(), column.decl_type().map(str::to_ascii_lowercase))
    };
    statement.columns().map(to_column).collect()
}

fn convert_cell(cell: ValueRef<'_>) -> Value<'_> {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(n) => Value::Integer(n),
        ValueRef::Real(x) => Value::Float(x),
        ValueRef::Text(text) => ColumnType::Text.decode_cell(text),
        ValueRef::Blob(bytes) => Value::Bytes(bytes),
    }
}

/// A list or an object is bound as its JSON text, and so is an integer too large for SQLite.
fn convert_arguments(values: &[Json]) -> impl Iterator<Item = Stored> {
    values.iter().map(|value| match (value, value.as_i64(), value.as_f64()) {
        (Json::Null, ..) => Stored::Null,
        (Json::Bool(flag), ..) => Stored::Integer(i64::from(*flag)),
        (Json::String(text), ..) => Stored::Text(text.clone()),
        (_, Some(n), _) => Stored::Integer(n),
        (_, _, Some(x)) if value.is_f64() => Stored::Real(x),
        _ => Stored::Text(value.to_string()),
    })
}

fn get_message(error: &Error) -> String {
    match error {
        Error::SqlInputError { msg, .. } | Error::SqliteFailure(_, Some(msg)) => msg.clone(),
        other => other.to_string(),
    }
}

/// Returns the table or column that `message` reports as missing, without its qualifiers.
pub(crate) fn find_missing_name(message: &str) -> Option<MissingName<'_>> {
    let message = message.rsplit_once(" (at character ").map_or(message, |(text, _)| text);
    let (kind, name) = message.strip_prefix("no such ")?.split_once(": ")?;
    let name = match name.strip_suffix(QUOTE_HINT) {
        Some(quoted) => quoted.trim_matches('"'),
        None => name.rsplit('.').next()?,
    };
    match kind {
        "table" => Some(MissingName::Table(name)),
        "column" => Some(MissingName::Column(name)),
        _ => None,
    }
}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        let message = tercet::truncate_text(&get_message(&error), MAX_MESSAGE_BYTES).into_owned();
        let (code, position) = match &error {
            Error::SqliteFailure(code, _) => (code, None),
            Error::SqlInputError { error, sql, offset, .. } => {
                // In one line, a missing name needs no position.
                let is_needed =
                    sql.trim_end().contains('\n') || find_missing_name(&message).is_none();
                let offset = usize::try_from(*offset).ok().filter(|_| is_needed);
                (error, offset.and_then(|offset| sql.get(..offset)))
            }
            Error::InvalidParameterCount(..) => return Self::unbound_parameter(),
            _ => return Self::Failed(message),
        };
        match code.code {
            // The extended codes are about the file's state, not about the statement.
            ErrorCode::ReadOnly if code.extended_code.get() == rusqlite::ffi::SQLITE_READONLY => {
                Self::Rejected(guard::READ_ONLY_REASON.to_owned())
            }
            ErrorCode::ReadOnly => Self::Unavailable(
                "an interrupted write must be recovered by a process with write access".into(),
            ),
            ErrorCode::DatabaseBusy => Self::Unavailable(format!(
                "another process has held the lock for {} s. Try again.",
                LOCK_TIMEOUT.as_secs()
            )),
            ErrorCode::CannotOpen | ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt => {
                Self::Unavailable(message)
            }
            ErrorCode::TooBig => Self::Failed(format!(
                "A value or row in this query is larger than the limit of {} MiB.",
                guard::MAX_VALUE_BYTES >> 20
            )),
            ErrorCode::OutOfMemory => Self::Failed(format!(
                "The query ran out of memory, of which SQLite has {} MiB. Build smaller values.",
                heap::MAX_BYTES >> 20
            )),
            ErrorCode::DiskFull => Self::Failed(format!(
                "The query ran out of temporary space, of which a sort has at most {} GiB. Filter \
                 earlier, or add a LIMIT.",
                temp_files::MAX_BYTES >> 30
            )),
            _ => Self::Failed(match position {
                Some(prefix) => format!("{message} (at character {})", prefix.chars().count() + 1),
                None => message,
            }),
        }
    }
}
