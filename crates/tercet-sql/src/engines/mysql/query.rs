//! Runs reads and declared writes, and tracks whether a failed write can leave an effect.

use std::collections::BTreeSet;

use serde_json::Value as Json;
use tokio::time::timeout;

use super::column::encode_execute;
use super::guard;
use super::privileges::check_implicit_joins;
use super::sources::{SqlSource, collect_sources, may_be_user_relation};
use super::wire::{EXECUTE, QUERY, Reply, Session, format_string};
use crate::dialect::references::Reference;
use crate::engine::{CallContext, Query, ResultWriter, WriteState};
use crate::network::{DRAIN_TIMEOUT, Row};
use crate::{Limits, QueryResult, Result, SqlError};

/// Warning codes for an incomplete result: a truncated `GROUP_CONCAT`, a value that exceeds
/// `max_allowed_packet`, and MariaDB's recursion limit.
const TRUNCATION_WARNINGS: [&str; 3] = ["1260", "1301", "1931"];

/// The code of the note in which `EXPLAIN` repeats the query.
const REWRITTEN_QUERY_NOTE: &str = "1003";

/// The error code for a kind of statement that cannot be prepared.
const NOT_PREPARABLE: u16 = 1295;

/// The error code after which the server has rolled back the transaction automatically.
const DEADLOCK: u16 = 1213;

/// Keywords of statements with which a procedure can commit.
const COMMITTING_KEYWORDS: &str =
    "alter commit create drop execute flush grant lock rename revoke start truncate autocommit";

/// The effects that a rollback may be unable to undo.
#[derive(Default)]
struct RollbackRisks {
    has_nontransactional_table: bool,
    has_inner_commit: bool,
}

impl Session {
    pub(super) async fn run_read(
        &mut self,
        query: &Query,
        call: &CallContext,
    ) -> Result<ResultWriter> {
        let (sql, code) = self.get_dialect().parse_query(&query.sql)?;
        if call.visibility.as_ref().is_some_and(|visibility| visibility.has_column_patterns()) {
            check_implicit_joins(self.get_dialect(), sql)?;
        }
        let (values, limits) = (&query.values, call.limits);
        if values.is_empty() && code.iter().any(|token| token.is("?")) {
            return Err(SqlError::unbound_parameter());
        }
        self.configure_call(limits, &limits.max_rows.saturating_add(1).to_string()).await?;
        self.begin_read_only().await?;
        self.check_sources(sql, call).await?;
        self.send_statement(sql, values, false).await?;

        let mut result = call.create_writer(Vec::new());
        self.fetch_replies(false, &mut result).await?;
        if self.is_ready
            && let Some(reason) = self.collect_warnings().await?
        {
            result.mark_truncated(&reason);
        }
        result.warnings = std::mem::take(&mut self.warnings);
        Ok(result)
    }

    pub(super) async fn check_steps(&mut self, steps: &[Query], call: &CallContext) -> Result<()> {
        self.configure_call(Limits::DEFAULT, "DEFAULT").await?;
        for step in steps {
            if !call.is_write {
                self.get_dialect().parse_query(&step.sql)?;
            }
            self.check_sources(&step.sql, call).await?;
            self.prepare_statement(&step.sql).await?;
        }
        Ok(())
    }

    /// Checks `sql` and the definitions that it depends on, and returns them.
    async fn check_sources(&mut self, sql: &str, call: &CallContext) -> Result<Vec<SqlSource>> {
        let sources = collect_sources(self, sql, call.is_write).await?;
        if !call.is_write {
            guard::check_functions(&sources, &call.allowed_relations)?;
        }
        if !call.is_write && self.is_tidb() {
            sources.iter().try_for_each(|source| guard::check_tidb_code(&source.tokenize_sql()))?;
        }
        guard::check_relations(self, &sources, call).await?;
        // A reset retains roles that a routine activates. An unreadable routine has no source.
        let may_set_role = |source: &SqlSource| {
            let code = source.tokenize_sql();
            code.is_empty() || code.windows(2).any(|pair| pair[0].is("set") && pair[1].is("role"))
        };
        if sources.iter().filter(|source| source.is_routine).any(may_set_role) {
            self.socket.must_close = true;
        }
        Ok(sources)
    }

    /// Sends `sql`, after preparing it to determine whether the text protocol would be lossy.
    async fn send_statement(&mut self, sql: &str, values: &[Json], is_write: bool) -> Result<()> {
        let has_values = !values.is_empty();
        match self.prepare_statement(sql).await {
            Ok(prepared) if is_write || has_values || prepared.is_lossy_as_text => {
                if prepared.parameter_count != values.len() {
                    return Err(SqlError::unbound_parameter());
                }
                self.collect_warnings().await?;
                Ok(self.send_command(EXECUTE, encode_execute(prepared.id, values)).await?)
            }
            Err(error) if error.is_unreachable() => Err(error),
            Err(error) if has_values && self.error_code != Some(NOT_PREPARABLE) => Err(error),
            _ => Ok(self.send_command(QUERY, sql).await?),
        }
    }

    /// Reads the replies to a statement into `result`, and returns the numbers of affected rows and
    /// of returned rows. A read stops when `result` is full.
    async fn fetch_replies(
        &mut self,
        is_write: bool,
        result: &mut ResultWriter,
    ) -> Result<(u64, u64)> {
        let (limits, mut types) = (result.limits, Vec::new());
        let (mut affected, mut row_count) = (0, 0);
        while !self.is_ready {
            match self.read_reply(Row::max_cell_len(limits)).await? {
                Reply::Columns(fields) => {
                    let is_lossy = fields.iter().any(|field| field.encoding.is_lossy_as_text());
                    if is_lossy && !self.is_binary {
                        self.warnings.push("FLOAT values have only six digits, because the server could not prepare the statement. Use CAST(… AS DOUBLE).");
                    }
                    let columns;
                    (columns, types) =
                        fields.into_iter().map(|field| (field.column, field.column_type)).unzip();
                    *result = result.with_columns(columns);
                }
                Reply::Row => {
                    row_count += 1;
                    if self.row.write_to(result, &types).is_break() && !is_write {
                        // An error or a timeout here only closes the connection.
                        let _ = timeout(DRAIN_TIMEOUT, self.skip_to_end()).await;
                        break;
                    }
                }
                Reply::End(count) => affected += count,
            }
        }
        Ok((affected, row_count))
    }

    async fn skip_to_end(&mut self) -> Result<()> {
        while !self.is_ready {
            self.read_reply(0).await?;
        }
        Ok(())
    }

    /// Adds the last command's warnings to the call's, and returns any truncation warning.
    async fn collect_warnings(&mut self) -> Result<Option<String>> {
        let count = self.warning_count;
        if count == 0 {
            return Ok(None);
        }
        // Without an explicit `LIMIT`, the session's `sql_select_limit` would apply.
        let rows = self.query_rows("SHOW WARNINGS LIMIT 1024").await?;
        if rows.is_empty() {
            self.warnings.push(&format!("{count} warnings, not shown because of max_error_count"));
        }
        let mut truncation = None;
        for row in &rows {
            let [_, code, message] = &row[..] else { continue };
            if TRUNCATION_WARNINGS.contains(&code.as_str()) {
                truncation.get_or_insert_with(|| message.clone());
            }
            if code != REWRITTEN_QUERY_NOTE {
                self.warnings.push(&format!("{message} ({code})"));
            }
        }
        Ok(truncation)
    }

    pub(super) async fn run_write(
        &mut self,
        steps: &[Query],
        call: &CallContext,
    ) -> Result<QueryResult> {
        let (limits, state) = (call.limits, &call.write_state);
        self.configure_call(limits, "DEFAULT").await?;
        let mut step_risks = Vec::new();
        for step in steps {
            let sources = self.check_sources(&step.sql, call).await?;
            step_risks.push(self.find_risks(&sources).await?);
        }
        self.query_rows("START TRANSACTION").await?;

        let mut risks = RollbackRisks::default();
        let mut result = ResultWriter::new(Vec::new(), limits);
        let run_steps = async {
            let mut affected = 0;
            for (step, step_risks) in steps.iter().zip(step_risks) {
                risks.has_nontransactional_table |= step_risks.has_nontransactional_table;
                risks.has_inner_commit |= step_risks.has_inner_commit;
                if risks.has_nontransactional_table || risks.has_inner_commit {
                    state.mark_possibly_applied()?;
                }
                affected += self.run_step(step, &mut result).await?;
            }
            result.warnings = std::mem::take(&mut self.warnings);
            result.finish_write(affected)
        };
        let output = match run_steps.await {
            Ok(output) => output,
            Err(error) => {
                self.roll_back(&risks, state).await?;
                return Err(error);
            }
        };
        state.mark_possibly_applied()?;
        if let Err(error) = self.query_rows("COMMIT").await {
            // After any other error, such as a proxy's lost connection, the result is unknown.
            if self.error_code == Some(DEADLOCK) {
                self.roll_back(&risks, state).await?;
            }
            return Err(error);
        }
        Ok(output)
    }

    /// Returns the number of rows that `step` changed. Its rows, if any, replace those in `result`.
    async fn run_step(&mut self, step: &Query, result: &mut ResultWriter) -> Result<u64> {
        self.send_statement(&step.sql, &step.values, true).await?;
        let (affected, row_count) = self.fetch_replies(true, result).await?;
        self.collect_warnings().await?;
        // With `RETURNING`, MariaDB sends the rows instead of the affected row count.
        let code = self.get_dialect().tokenize_code(&step.sql);
        let is_returning = self.is_mariadb && code.iter().any(|token| token.is("returning"));
        Ok(affected + if is_returning { row_count } else { 0 })
    }

    /// Rolls back after an error, and records in `state` whether that undid everything.
    async fn roll_back(&mut self, risks: &RollbackRisks, state: &WriteState) -> Result<()> {
        let was_rolled_back = self.error_code == Some(DEADLOCK);
        if !self.is_ready || self.query_rows("ROLLBACK").await.is_err() {
            return Ok(());
        }
        // Only the first rollback raises the warning for a nontransactional table.
        let is_partial =
            self.warning_count > 0 || was_rolled_back && risks.has_nontransactional_table;
        if is_partial || risks.has_inner_commit {
            return state.mark_possibly_applied();
        }
        state.mark_not_applied();
        Ok(())
    }

    async fn find_risks(&mut self, sources: &[SqlSource]) -> Result<RollbackRisks> {
        let is_call = sources[0].tokenize_sql().first().is_some_and(|first| first.is("call"));
        let (mut risks, mut relations) = (RollbackRisks::default(), BTreeSet::new());
        for source in sources {
            let code = source.tokenize_sql();
            // The source of a routine is empty if the user may not read it.
            let may_commit =
                code.is_empty() || code.iter().any(|token| token.is_any_of(COMMITTING_KEYWORDS));
            risks.has_inner_commit |= is_call && source.is_routine && may_commit;
            relations.extend(source.find_relations(&code)?);
        }
        let build_lookup = |relation: Reference| {
            let (schema, name) =
                (format_string(relation.schema_name()), format_string(&relation.name));
            format!(
                "SELECT 1 FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}
                 AND engine NOT IN
                     (SELECT engine FROM information_schema.engines WHERE transactions = 'YES')"
    )
        };
        let lookups: Vec<_> =
            relations.into_iter().filter(may_be_user_relation).map(build_lookup).collect();
        risks.has_nontransactional_table =
            !lookups.is_empty() && !self.query_rows(&lookups.join(" UNION ALL ")).await?.is_empty();
        Ok(risks)
    }
}
