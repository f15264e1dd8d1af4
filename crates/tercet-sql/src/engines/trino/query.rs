//! Runs one call: manages its transaction, and fetches the pages of its statements.

use std::mem::DropGuard;
use std::ops::{ControlFlow, DerefMut};
use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::HeaderValue;
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::client::Client;
use super::dialect::format_string;
use super::guard::restrict_to_query;
use super::page::{self, Page, ServerError};
use crate::engine::{CallContext, Query, ResultColumn, ResultWriter};
use crate::network::{ActiveCall, Row};
use crate::result::Warnings;
use crate::statement::to_text;
use crate::value::ColumnType;
use crate::{Limits, QueryResult, Result, SqlError};

const TRANSACTION_HEADER: &str = "x-trino-transaction-id";
const EXECUTE_PREFIX: &str = "EXECUTE IMMEDIATE ";

/// Maximum bytes retained from the rows in a reply to an internal query.
const MAX_METADATA_BYTES: usize = 16 << 20;

/// The state of one call. Trino returns session changes in headers, which are ignored.
pub(super) struct RemoteCall {
    client: Arc<Client>,
    /// The URI of the running statement's next page.
    next_uri: Option<String>,
    transaction: Option<HeaderValue>,
    /// Whether the last statement reached a cluster that does not know `transaction`.
    is_misrouted: bool,
    stage: Stage,
    limits: Limits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The transaction may exist, but its ID is in a reply that has not been read yet.
    Beginning,
    Running,
    Finished,
}

impl RemoteCall {
    /// Starts a call. Dropping the returned guard cancels the statement and ends the transaction.
    pub(super) async fn open(client: &Arc<Client>, limits: Limits) -> impl DerefMut<Target = Self> {
        let permit = client.permits.acquire().await;
        let (client, active) = (Arc::clone(client), ActiveCall::new().await);
        let (next_uri, transaction, stage) = (None, None, Stage::Running);
        let call = Self { client, next_uri, transaction, is_misrouted: false, stage, limits };
        DropGuard::new(call, |mut call: Self| {
            // A failure is safe: the transaction wrote nothing, and Trino expires idle ones.
            active.spawn_cleanup(async move { drop(call.end_transaction().await) });
            drop(permit);
        })
    }

    /// Starts a read-only transaction, unless a gateway has recently misrouted one.
    pub(super) async fn begin_read_only(&mut self) -> Result<()> {
        if self.client.is_misrouting() {
            return Ok(());
        }
        self.stage = Stage::Beginning;
        let begin = self.client.build_submission("START TRANSACTION READ ONLY".into())?;
        self.drain_pages(begin.header(TRANSACTION_HEADER, "NONE")).await?;
        self.stage = Stage::Running;
        self.transaction.is_some().ok_or_else(|| self.client.build_error("no transaction ID"))
    }

    /// Runs a query in the transaction that [`begin_read_only`](Self::begin_read_only) began. Trino
    /// Gateway may send it to another cluster, and it is then run without the transaction.
    pub(super) async fn run_read(
        &mut self,
        sql: &str,
        values: &[Json],
        call: &CallContext,
    ) -> Result<ResultWriter> {
        let mut rows = RowCollector::new(call);
        if let Some(id) = self.transaction.clone() {
            let request = self.client.build_submission(inline_values(sql, values))?;
            match self.fetch_result(request.header(TRANSACTION_HEADER, id), &mut rows, call).await {
                Err(_) if self.is_misrouted && rows.types.is_empty() => {
                    self.client.record_misrouting();
                }
                status => return status.map(|()| rows.result),
            }
        }
        let sql = inline_values(&restrict_to_query(sql)?, values);
        self.fetch_result(self.client.build_submission(sql)?, &mut rows, call).await?;
        Ok(rows.result)
    }

    /// Submits a query, and fetches its pages until `rows` is full.
    async fn fetch_result(
        &mut self,
        request: RequestBuilder,
        rows: &mut RowCollector,
        call: &CallContext,
    ) -> Result<()> {
        let max_len = Row::max_cell_len(self.limits);
        rows.result.warnings =
            self.fetch_pages(request, max_len, Some(call), |page| rows.add_page(page)).await?;
        if self.next_uri.is_none() {
            self.stage = Stage::Finished;
        }
        Ok(())
    }

    /// Runs `query` in autocommit mode.
    pub(super) async fn run_write(
        &mut self,
        query: &Query,
        call: &CallContext,
    ) -> Result<QueryResult> {
        let request = self.client.build_submission(inline_values(&query.sql, &query.values))?;
        let (mut rows, mut affected, mut is_finished) = (RowCollector::new(call), 0, false);
        let on_page = |page: &Page| {
            affected = page.update_count.unwrap_or(affected);
            is_finished = page.stats.is_finished();
            // The only row of a write is its affected row count.
            if page.update_type.is_none() {
                let _ = rows.add_page(page);
            }
            ControlFlow::Continue(())
        };
        let warnings =
            self.fetch_pages(request, Row::max_cell_len(self.limits), Some(call), on_page).await?;
        if !is_finished {
            return Err(self.client.build_reply_error());
        }
        rows.result.warnings = warnings;
        rows.result.finish_write(affected)
    }

    /// Runs an internal query outside the call's transaction, which a failure would abort.
    pub(super) async fn fetch_rows<T: DeserializeOwned>(&mut self, sql: String) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        let on_page = |page: &Page| {
            rows.extend(page.data.iter().flatten().map(|row| serde_json::from_str(row.get())));
            ControlFlow::Continue(())
        };
        self.fetch_pages(self.client.build_submission(sql)?, MAX_METADATA_BYTES, None, on_page)
            .await?;
        rows.into_iter().collect::<Result<_, _>>().map_err(|_| self.client.build_reply_error())
    }

    pub(super) async fn check_statement(&mut self, sql: &str) -> Result<()> {
        let prepared = format!("tercet={}", utf8_percent_encode(sql, NON_ALPHANUMERIC));
        let request = self.client.build_submission("DESCRIBE OUTPUT tercet".into())?;
        let result = self.drain_pages(request.header("x-trino-prepared-statement", prepared)).await;
        // Trino parses the header first, and reports a syntax error as a bad request.
        if let Err(SqlError::Unavailable(reason)) = &result
            && let Some((_, message)) = reason.split_once("-Prepared-Statement header: ")
        {
            return Err(SqlError::Failed(message.into()));
        }
        result
    }

    /// Runs `request` to completion, and discards its rows.
    async fn drain_pages(&mut self, request: RequestBuilder) -> Result<()> {
        let max_len = Row::max_cell_len(self.limits);
        self.fetch_pages(request, max_len, None, |_| ControlFlow::Continue(())).await.map(drop)
    }

    /// Calls `on_page` for each page of a statement, with the first `max_len` bytes of its rows,
    /// and returns the statement's warnings. `call` is `None` for an internal statement.
    async fn fetch_pages(
        &mut self,
        mut request: RequestBuilder,
        max_len: usize,
        call: Option<&CallContext>,
        mut on_page: impl FnMut(&Page) -> ControlFlow<()>,
    ) -> Result<Warnings> {
        let mut warnings = Warnings::default();
        let write_state = call.filter(|call| call.is_write).map(|call| &call.write_state);
        // Only the first request submits the statement. A request for a page can be retried.
        let mut submission = write_state;
        loop {
            let (mut headers, body) =
                self.client.send_request(request, max_len, submission.take()).await?;
            self.transaction =
                headers.remove("x-trino-started-transaction-id").or(self.transaction.take());
            let mut page: Page =
                serde_json::from_slice(&body).map_err(|_| self.client.build_reply_error())?;
            self.next_uri = page.next_uri.take();
            self.is_misrouted =
                page.error.as_ref().is_some_and(ServerError::is_unknown_transaction);
            if let Some(error) = page.error {
                if let Some(state) = write_state.filter(|_| error.precludes_commit()) {
                    state.mark_not_applied();
                }
                return Err(error.into());
            }
            page.warnings.iter().for_each(|warning| warnings.push(&warning.message));
            if let Some(context) = call.and_then(|call| call.request.as_ref()) {
                context.report_progress(page.stats.to_progress()).await;
            }
            let (ControlFlow::Continue(()), Some(next)) = (on_page(&page), &self.next_uri) else {
                return Ok(warnings);
            };
            request = self.client.build_request(Method::GET, next)?;
        }
    }

    /// Cancels the running statement and ends the transaction. A statement with no first reply
    /// needs no cancellation: Trino starts one only when its second page is requested.
    async fn end_transaction(&mut self) -> Result<()> {
        if let Some(next) = self.next_uri.take() {
            if self.stage == Stage::Beginning {
                self.drain_pages(self.client.build_request(Method::GET, &next)?).await?;
            } else {
                let request = self.client.build_request(Method::DELETE, &next)?;
                let _ = self.client.send_request(request, 0, None).await;
            }
        }
        let Some(id) = self.transaction.take() else { return Ok(()) };
        // Trino counts a query that is rolled back as failed.
        let verb = if self.stage == Stage::Finished { "COMMIT" } else { "ROLLBACK" };
        self.drain_pages(self.client.build_submission(verb.into())?.header(TRANSACTION_HEADER, id))
            .await
    }
}

struct RowCollector {
    result: ResultWriter,
    types: Vec<ColumnType>,
    row: Row,
}

impl RowCollector {
    fn new(call: &CallContext) -> Self {
        let result = call.create_writer(Vec::new());
        Self { result, types: Vec::new(), row: Row::default() }
    }

    fn add_page(&mut self, page: &Page) -> ControlFlow<()> {
        let limits = self.result.limits;
        if let Some(fields) = page.columns.as_ref().filter(|_| self.types.is_empty()) {
            self.types = fields.iter().map(page::Field::get_column_type).collect();
            let columns = (fields.iter())
                .map(|field| ResultColumn::new(field.name.clone(), Some(field.data_type.clone())));
            self.result = self.result.with_columns(columns.collect());
        }
        page.data.iter().flatten().try_for_each(|cells| {
            page::fill_row(&mut self.row, cells, &self.types, Row::max_cell_len(limits));
            self.row.write_to(&mut self.result, &self.types)
        })
    }
}

/// Binds `values` as literals in `EXECUTE IMMEDIATE … USING`, the protocol's only mechanism.
fn inline_values(sql: &str, values: &[Json]) -> String {
    if values.is_empty() {
        return sql.to_owned();
    }
    let literal = |value: &Json| match value {
        Json::Null | Json::Bool(_) | Json::Number(_) => value.to_string(),
        _ => format_string(&to_text(value)),
    };
    let values: Vec<_> = values.iter().map(literal).collect();
    format!("{EXECUTE_PREFIX}{} USING {}", format_string(sql), values.join(", "))
}

/// Removes what [`inline_values`] adds to the column of an error in the first line.
pub(super) fn correct_column(error: SqlError, values: &[Json]) -> SqlError {
    if let SqlError::Failed(message) = &error
        && !values.is_empty()
        && let Some((column, rest)) =
            message.strip_prefix("line 1:").and_then(|text| text.split_once(':'))
        && let Ok(column) = column.parse::<usize>()
    {
        let column = column.saturating_sub(EXECUTE_PREFIX.len() + 1).max(1);
        return SqlError::Failed(format!("line 1:{column}:{rest}"));
    }
    error
}
