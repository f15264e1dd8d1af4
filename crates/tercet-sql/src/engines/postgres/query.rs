//! Runs statements in a transaction that leaves no session state.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use postgres_protocol::message::frontend;
use serde_json::Value as Json;
use tokio::time::timeout;

use super::wire::{Reply, ServerError, Session, format_array};
use crate::dialect::{Token, quote_identifier};
use crate::engine::{CallContext, Identity, Query, ResultColumn, ResultWriter};
use crate::network::{DRAIN_TIMEOUT, Row, convert_rows, get_timeout_millis};
use crate::statement::to_text;
use crate::value::ColumnType;
use crate::{Limits, QueryResult, Result, SqlError};

/// Rolls back settings, cursors, listeners and large objects, then clears nontransactional state.
const READ_CLEANUP_SQL: &str = "ROLLBACK; DEALLOCATE ALL; DISCARD SEQUENCES; \
    SELECT pg_catalog.pg_advisory_unlock_all()";

/// Maximum wait for the cleanup after a write, after which the connection is closed without it.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes the server detect a disconnected client. Needs version 14 and a supported platform.
const CLIENT_CHECK_SQL: &str = "set_config('client_connection_check_interval', '500', true)";

/// Gives the caller's name, `$1`, to policies and to the server's logs for one transaction.
const CALLER_SQL: &str = ", pg_catalog.set_config('tercet.caller', $1, true), \
    pg_catalog.set_config('application_name', \
        btrim(current_setting('application_name') || ' ' || $1), true)";

/// The server's timeout for a catalog query, which applies only if Tercet cannot cancel it.
const CATALOG_TIMEOUT: Duration = Duration::from_mins(5);

/// Length of the placeholder for an unresolved type name: a schema, a dot, a name and `[]`.
const MAX_TYPE_NAME_BYTES: usize = 2 * (63 + 2) + 3;

const COCKROACH_REASON: &str = "CockroachDB is not supported, because Tercet cannot keep its \
    queries read-only: its read-only transactions allow the administrative functions of \
    `crdb_internal`, and it ends strings by other rules than PostgreSQL";

const COLUMN_HINT: &str = "\nHint: Perhaps you meant to reference the column \"";

/// The server's replies to the statements of one call.
pub(super) struct CallOutput {
    /// The rows of the last statement that has columns.
    pub(super) result: ResultWriter,
    /// The type OID of each column in `result`.
    pub(super) oids: Vec<u32>,
    affected: u64,
    error: Option<ServerError>,
}

/// Whether the query probably does most of its work before the first row. Such a query is sent
/// without a row limit, because a limit disables parallel workers.
pub(super) fn is_aggregating(code: &[Token]) -> bool {
    code.iter().any(|token| token.is_any_of("group order distinct count sum avg min max"))
}

impl Session {
    /// Reads the built-in types and the server settings for a new session.
    pub(super) async fn initialize_state(&mut self) -> Result<()> {
        if self.server_parameters.contains_key("crdb_version") {
            return Err(SqlError::unavailable(COCKROACH_REASON));
        }
        let sql = "SELECT oid, format_type(oid, NULL) FROM pg_type WHERE oid < 10000";
        self.cache_types(sql, &[]).await?;
        let sql = "SELECT setting, current_setting('server_encoding'),
                          (SELECT setting !~ '^ISO' AND source <> 'client'
                           FROM pg_settings WHERE name = 'DateStyle')
                   FROM pg_settings WHERE name = 'statement_timeout'";
        if let Some([millis, encoding, has_other_style]) = self.query_rows(sql, &[]).await?.pop() {
            self.timeout_millis = millis.parse().unwrap_or_default();
            // Other styles print an ambiguous zone abbreviation instead of the offset.
            // This preserves the input field order, and a style that the URL requests.
            if has_other_style == "t" {
                self.extra_settings += ", set_config('DateStyle', 'ISO', true)";
            }
            // Such a database stores raw bytes, and would fail to convert invalid UTF-8.
            if encoding == "SQL_ASCII" {
                self.extra_settings += ", set_config('client_encoding', 'SQL_ASCII', true)";
            }
        }
        match self.query_rows::<1>(&format!("SELECT {CLIENT_CHECK_SQL}"), &[]).await {
            Ok(_) => self.extra_settings += &format!(", {CLIENT_CHECK_SQL}"),
            Err(error) if error.is_unreachable() => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    /// Runs `sql` in one round trip. If a setup statement fails, the server skips `sql`.
    pub(super) async fn run_read(
        &mut self,
        sql: &str,
        values: &[Json],
        call: &CallContext,
        is_unlimited: bool,
    ) -> Result<CallOutput> {
        let limits = call.limits;
        let values = self.encode_values(sql, values).await?;
        self.queue_begin("BEGIN READ ONLY", limits)?;
        let max_rows =
            i32::try_from(limits.max_rows.saturating_add(1)).ok().filter(|_| !is_unlimited);
        self.queue_bind(sql, &values)?;
        self.queue_described(max_rows.unwrap_or(0))?;
        // Otherwise a seed set by a view or a function would determine the next call's `random()`.
        let seed = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
        frontend::query(&format!("{READ_CLEANUP_SQL}, pg_catalog.setseed({seed})"), &mut self.out)?;

        let result = call.create_writer(Vec::new());
        let mut output = CallOutput { result, oids: Vec::new(), affected: 0, error: None };
        let is_complete = self.fetch_replies(&mut output, false).await?;
        if !is_complete {
            // An error or a timeout here only closes the connection.
            let _ = timeout(DRAIN_TIMEOUT, self.skip_to_end()).await;
        }
        output.result.warnings = std::mem::take(&mut self.warnings);
        if is_complete {
            // If the cleanup fails, the connection is closed and the result is still returned.
            let _ = self.finish_call().await;
        }
        output.error.take().map_or(Ok(output), |error| Err(error.into()))
    }

    /// Sends the queued messages, and adds the replies to `output` until the server is ready.
    /// Returns false if a read stopped earlier because its result is full.
    async fn fetch_replies(&mut self, output: &mut CallOutput, is_write: bool) -> Result<bool> {
        self.flush().await?;
        let (limits, mut types) = (output.result.limits, None::<Vec<_>>);
        loop {
            match self.read_reply(Row::max_cell_len(limits)).await? {
                Reply::Columns(fields) => {
                    output.oids = fields.iter().map(|(_, oid)| *oid).collect();
                    types = Some(output.oids.iter().copied().map(get_column_type).collect());
                    output.result = output.result.with_columns(self.build_columns(fields));
                }
                Reply::Row => {
                    // A row with no description is from the statement that starts the call.
                    let Some(types) = &types else { continue };
                    if self.row.write_to(&mut output.result, types).is_break() && !is_write {
                        return Ok(false);
                    }
                }
                Reply::Complete(tag) => output.affected += parse_affected_rows(&tag),
                Reply::Error(error) => output.error = Some(error),
                Reply::Ready(_) => return Ok(true),
            }
        }
    }

    async fn skip_to_end(&mut self) -> Result<()> {
        while !matches!(self.read_reply(0).await?, Reply::Ready(_)) {}
        self.finish_call().await
    }

    /// Reads the replies to the cleanup statements. The session is reused only if they succeed.
    async fn finish_call(&mut self) -> Result<()> {
        self.run_queued().await.map(drop).inspect_err(|_| self.socket.is_busy = true)
    }

    /// Runs `steps` in one transaction. The connection is not used again, because a write can run
    /// any code, and `DISCARD ALL` neither removes custom settings nor restores those of a login.
    pub(super) async fn run_write(
        &mut self,
        steps: &[Query],
        call: &CallContext,
    ) -> Result<QueryResult> {
        self.socket.must_close = true;
        let result = self.commit_steps(steps, call).await;
        // A connection that stays busy is cancelled and closed, which rolls it back.
        self.socket.is_busy = true;
        if matches!(result, Ok(_) | Err(SqlError::Failed(_))) {
            let _ = timeout(CLEANUP_TIMEOUT, self.discard_session(result.is_ok())).await;
        }
        result
    }

    /// Releases locks before the call returns, and cleans a session that a pooler keeps open.
    async fn discard_session(&mut self, is_committed: bool) -> Result<()> {
        self.out.clear();
        for sql in (!is_committed).then_some("ROLLBACK").into_iter().chain(["DISCARD ALL"]) {
            frontend::query(sql, &mut self.out)?;
            self.finish_call().await?;
        }
        frontend::terminate(&mut self.out);
        self.flush().await?;
        self.socket.is_busy = false;
        Ok(())
    }

    async fn commit_steps(&mut self, steps: &[Query], call: &CallContext) -> Result<QueryResult> {
        let (limits, state) = (call.limits, &call.write_state);
        self.queue_begin("BEGIN", limits)?;
        frontend::sync(&mut self.out);
        self.run_queued().await?;

        let result = ResultWriter::new(Vec::new(), limits);
        let mut output = CallOutput { result, oids: Vec::new(), affected: 0, error: None };
        for step in steps {
            let values = self.encode_values(&step.sql, &step.values).await?;
            self.queue_bind(&step.sql, &values)?;
            self.queue_described(0)?;
            self.fetch_replies(&mut output, true).await?;
            if let Some(error) = output.error {
                return Err(error.into());
            }
        }
        let CallOutput { mut result, oids, affected, .. } = output;
        result.set_type_names(self.fetch_type_names(&oids).await?);
        // A result that cannot be returned must fail the write before it is committed.
        result.warnings = self.warnings.clone();
        let fallback = result.clone().finish_write(affected)?;

        state.mark_possibly_applied()?;
        self.query_rows::<0>("COMMIT", &[]).await.inspect_err(|error| {
            // The server rolled back and returned an error, such as for a deferred constraint.
            if !error.is_unreachable() {
                state.mark_not_applied();
            }
        })?;
        // Deferred triggers raise their notices at the commit.
        result.warnings = std::mem::take(&mut self.warnings);
        Ok(result.finish_write(affected).unwrap_or(fallback))
    }

    /// Queues `begin` and a `SELECT`, whose snapshot prevents switching the transaction to write.
    fn queue_begin(&mut self, begin: &str, limits: Limits) -> Result<()> {
        let millis = get_timeout_millis(limits, self.timeout_millis);
        self.warnings = Default::default();
        self.queue_statement(begin, &[])?;
        let mut settings = format!(
            "SELECT set_config('statement_timeout', '{millis}', true), \
             set_config('extra_float_digits', '3', true), set_config('bytea_output', 'hex', true){}",
            self.extra_settings
        );
        let Identity { role, caller } = self.identity.clone();
        let mut values = Vec::new();
        if role.is_some() || caller.is_some() {
            settings += CALLER_SQL;
            values.push(Some(caller.unwrap_or_default()));
        }
        if let Some(role) = role {
            // PostgreSQL reads this name as a request for the login's own privileges.
            if role == "none" {
                return Err(SqlError::rejected("`none` is not a valid `database_role`."));
            }
            settings += ", pg_catalog.set_config('role', $2, true)";
            values.push(Some(role));
        }
        self.queue_statement(&settings, &values)
    }

    /// Runs an internal query with the call's identity, and returns its rows.
    pub(super) async fn query_catalog<const N: usize>(
        &mut self,
        sql: &str,
        values: &[Option<String>],
    ) -> Result<Vec<[String; N]>> {
        self.queue_begin(
            "BEGIN READ ONLY",
            Limits::new(Limits::DEFAULT.max_rows, Limits::DEFAULT.max_bytes, CATALOG_TIMEOUT),
        )?;
        // Compiling a catalog query takes longer than running it.
        self.queue_statement("SET LOCAL jit = off", &[])?;
        self.queue_statement(sql, values)?;
        self.queue_statement("ROLLBACK", &[])?;
        frontend::sync(&mut self.out);
        let rows = self.run_queued().await?;
        // The first row is the result of the statement that applies the settings.
        Ok(convert_rows(rows.into_iter().skip(1).collect())?)
    }

    /// Queues the execution of the bound statement, with a description of its rows.
    fn queue_described(&mut self, max_rows: i32) -> Result<()> {
        frontend::describe(b'P', "", &mut self.out)?;
        frontend::execute("", max_rows, &mut self.out)?;
        // Some servers accept no other statement, even `ROLLBACK`, while a portal is suspended.
        frontend::close(b'P', "", &mut self.out)?;
        frontend::sync(&mut self.out);
        Ok(())
    }

    /// Compiles `sql` on the server, and returns the type OIDs of its parameters.
    pub(super) async fn fetch_parameter_types(&mut self, sql: &str) -> Result<Vec<u32>> {
        self.queue_search_path()?;
        frontend::parse("", sql, [], &mut self.out)?;
        frontend::describe(b'S', "", &mut self.out)?;
        frontend::sync(&mut self.out);
        self.run_queued().await?;
        Ok(std::mem::take(&mut self.parameter_types))
    }

    /// Encodes `values` as text. A list is an array for an array parameter, and JSON otherwise.
    async fn encode_values(&mut self, sql: &str, values: &[Json]) -> Result<Vec<Option<String>>> {
        let mut types = Vec::new();
        if values.iter().any(Json::is_array) {
            let oids = self.fetch_parameter_types(sql).await?;
            types = self.fetch_type_names(&oids).await?;
        }
        let is_array = |index: usize| types.get(index).is_some_and(|name| name.ends_with("[]"));
        let format_value = |(index, value): (usize, &Json)| match value {
            Json::Null => None,
            Json::Array(_) if is_array(index) => Some(format_array(value)),
            _ => Some(to_text(value)),
        };
        Ok(values.iter().enumerate().map(format_value).collect())
    }

    fn build_columns(&self, fields: Vec<(String, u32)>) -> Vec<ResultColumn> {
        let get_type =
            |oid| self.types.get(&oid).cloned().unwrap_or_else(|| "?".repeat(MAX_TYPE_NAME_BYTES));
        fields
            .into_iter()
            .map(|(column, oid)| ResultColumn::new(column, Some(get_type(oid))))
            .collect()
    }

    pub(super) fn has_types(&self, types: &[u32]) -> bool {
        types.iter().all(|oid| self.types.contains_key(oid))
    }

    pub(super) async fn fetch_type_names(&mut self, types: &[u32]) -> Result<Vec<String>> {
        if !self.has_types(types) {
            let sql = "SELECT oid, format_type(oid, NULL) FROM unnest($1::oid[]) AS oid";
            self.cache_types(sql, &[Some(format_array(&types.into()))]).await?;
        }
        Ok(types.iter().map(|oid| self.types.get(oid).cloned().unwrap_or_default()).collect())
    }

    async fn cache_types(&mut self, sql: &str, values: &[Option<String>]) -> Result<()> {
        let rows = self.query_rows::<2>(sql, values).await?.into_iter();
        self.types.extend(rows.filter_map(|[oid, name]| Some((oid.parse().ok()?, name))));
        Ok(())
    }
}

/// Maps a type OID. Unlisted types remain text, and the server reports a domain as its base type.
fn get_column_type(oid: u32) -> ColumnType {
    match oid {
        16 => ColumnType::Boolean,
        20 | 21 | 23 | 26 => ColumnType::Integer,
        700 | 701 => ColumnType::Float,
        _ => ColumnType::Text,
    }
}

fn parse_affected_rows(tag: &str) -> u64 {
    let is_dml = ["INSERT", "UPDATE", "DELETE", "MERGE"].iter().any(|verb| tag.starts_with(verb));
    tag.rsplit(' ').next().and_then(|count| count.parse().ok()).filter(|_| is_dml).unwrap_or(0)
}

/// Rewrites the hint's `"alias.Column"`, which SQL reads as one name, to `alias."Column"`.
pub(super) fn rewrite_column_hint(message: String, code: &[Token]) -> String {
    let Some((prefix, names)) = message.split_once(COLUMN_HINT) else { return message };
    let Some(names) = names.strip_suffix("\".") else { return message };
    let format_column = |name: &str| {
        let (alias, column) = name.split_once('.')?;
        // The query shows whether the alias needs quotes. After a dot, no keyword needs them.
        let quoted = quote_identifier(alias, '"');
        let alias = if code.iter().any(|token| token.text == quoted) { &quoted } else { alias };
        let is_plain = column.starts_with(|c: char| !c.is_ascii_digit())
            && column.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
        let column = if is_plain { column.to_owned() } else { quote_identifier(column, '"') };
        Some(format!("`{alias}.{column}`"))
    };
    match names.split("\" or the column \"").map(format_column).collect::<Option<Vec<_>>>() {
        Some(columns) => format!("{prefix}\nHint: Perhaps you meant {}.", columns.join(" or ")),
        None => message,
    }
}
