//! The messages that a PostgreSQL session sends and receives.

use std::collections::HashMap;
use std::io;

use bytes::{Buf, BytesMut};
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;
use serde_json::Value as Json;

use crate::dialect::references::Reference;
use crate::engine::Identity;
use crate::network::socket::Socket;
use crate::network::{NameCache, Row, build_protocol_error, convert_rows, truncate_message};
use crate::result::Warnings;
use crate::statement::to_text;
use crate::{Result, SqlError};

/// Maximum bytes retained from a non-row message. An error can quote a value of any length.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// Maximum size of a value in the result of an internal query.
const MAX_CATALOG_CELL_BYTES: usize = 64 << 20;
/// The SQLSTATE with which the server ends a session outside any transaction.
const IDLE_SESSION_TIMEOUT: &str = "57P05";

#[derive(Default)]
pub(super) struct Session {
    pub(super) socket: Socket,
    /// Messages that have not been sent yet.
    pub(super) out: BytesMut,
    /// The row of the last [`Reply::Row`].
    pub(super) row: Row,
    /// The type of each parameter of the last statement that was described.
    pub(super) parameter_types: Vec<u32>,
    /// An index into `Settings::hosts`.
    pub(super) host_index: usize,
    pub(super) cancel_key: (i32, i32),
    /// The parameters that the server reported in the handshake, such as `server_version`.
    pub(super) server_parameters: HashMap<String, String>,
    /// The URL's search path. It is set per transaction, since a pooler shares sessions.
    pub(super) search_path: Option<String>,
    /// Whether the server's last status was inside a transaction block.
    is_in_transaction: bool,
    pub(super) types: HashMap<u32, String>,
    /// Calls of `set_config` that depend on the server, for the start of each transaction.
    pub(super) extra_settings: String,
    /// The server's configured `statement_timeout`, or 0.
    pub(super) timeout_millis: u128,
    /// Names of functions that passed the catalog check.
    pub(super) safe_functions: NameCache<String>,
    /// Names that are neither a view nor a user-defined function.
    pub(super) leaf_objects: NameCache<Dependency>,
    /// The notices since the current call began.
    pub(super) warnings: Warnings,
    /// The identity of the current call. It is set per transaction, never on the server's session.
    pub(super) identity: Identity,
}

/// An object whose definition may read further relations.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Dependency {
    /// A relation that the session's search path resolves.
    Relation(Reference),
    /// A relation in a function's source, which may have another search path.
    RelationInFunction(Reference),
    Function(String),
}

pub(super) enum Reply {
    /// The name and type of each column.
    Columns(Vec<(String, u32)>),
    Row,
    /// A statement has ended, with a tag such as `UPDATE 3`.
    Complete(String),
    Error(ServerError),
    /// The server is ready again. The value is whether no transaction is open.
    Ready(bool),
}

impl AsMut<Socket> for Session {
    fn as_mut(&mut self) -> &mut Socket {
        &mut self.socket
    }
}

impl Session {
    pub(super) fn new(socket: Socket, host: usize) -> Self {
        Self { socket, host_index: host, ..Self::default() }
    }

    /// Queues Parse and Bind for `sql`, with text parameters and results. The statement is unnamed,
    /// so that a pooler may switch servers between transactions.
    pub(super) fn queue_bind(&mut self, sql: &str, values: &[Option<String>]) -> Result<()> {
        self.socket.is_busy = true;
        frontend::parse("", sql, [], &mut self.out)?;
        let write = |value: &Option<String>, out: &mut BytesMut| {
            out.extend_from_slice(value.as_deref().unwrap_or_default().as_bytes());
            Ok(if value.is_some() { IsNull::No } else { IsNull::Yes })
        };
        frontend::bind("", "", [], values, write, [], &mut self.out)
            .map_err(|_| SqlError::Failed("There are more values than PostgreSQL can bind.".into()))
    }

    /// Queues the execution of `sql`, without requesting a row description.
    pub(super) fn queue_statement(&mut self, sql: &str, values: &[Option<String>]) -> Result<()> {
        let is_first_statement = self.socket.may_be_stale && self.out.is_empty();
        self.queue_bind(sql, values)?;
        if is_first_statement {
            // The early reply distinguishes a slow query from a server that is not answering.
            frontend::flush(&mut self.out);
        }
        Ok(frontend::execute("", 0, &mut self.out)?)
    }

    /// Applies the URL's search path until the next Sync, unless a transaction has applied it.
    pub(super) fn queue_search_path(&mut self) -> Result<()> {
        if self.search_path.is_none() || self.is_in_transaction {
            return Ok(());
        }
        let sql = "SELECT 1 WHERE pg_catalog.set_config('search_path', $1, true) IS NULL";
        let values = [self.search_path.clone()];
        self.queue_statement(sql, &values)
    }

    /// Records the name and the value in the `body` of a ParameterStatus message.
    pub(super) fn record_parameter(&mut self, mut body: &[u8]) {
        self.server_parameters.extend(take_string(&mut body).zip(take_string(&mut body)));
    }

    pub(super) async fn flush(&mut self) -> io::Result<()> {
        self.socket.send_bytes(&self.out.split()).await
    }

    /// Runs an internal query, and returns its rows.
    pub(super) async fn query_rows<const N: usize>(
        &mut self,
        sql: &str,
        values: &[Option<String>],
    ) -> Result<Vec<[String; N]>> {
        self.queue_search_path()?;
        self.queue_statement(sql, values)?;
        frontend::sync(&mut self.out);
        Ok(convert_rows(self.run_queued().await?)?)
    }

    /// Sends the queued messages, and returns the rows that arrive until the server is ready.
    pub(super) async fn run_queued(&mut self) -> Result<Vec<Vec<String>>> {
        self.flush().await?;
        let (mut rows, mut status) = (Vec::new(), Ok(()));
        loop {
            match self.read_reply(MAX_CATALOG_CELL_BYTES).await? {
                Reply::Row => rows.push(self.row.to_strings()),
                Reply::Error(error) => status = Err(error.into()),
                Reply::Ready(is_idle) => {
                    self.socket.is_busy = !is_idle;
                    return status.map(|()| rows);
                }
                Reply::Columns(_) | Reply::Complete(_) => {}
            }
        }
    }

    /// Reads the next relevant reply, retaining the first `max_len` bytes of each cell in a row.
    pub(super) async fn read_reply(&mut self, max_len: usize) -> Result<Reply> {
        loop {
            let (tag, len) = self.read_header().await?;
            // A server that ends an idle session sends only a notice or an error.
            self.socket.may_be_stale &= matches!(tag, b'E' | b'N');
            if tag == b'D' {
                self.read_row(len, max_len).await?;
                return Ok(Reply::Row);
            }
            let body = self.read_body(len).await?;
            return Ok(match tag {
                b't' => {
                    let types = body.get(2..).unwrap_or_default().as_chunks().0;
                    self.parameter_types = types.iter().copied().map(u32::from_be_bytes).collect();
                    continue;
                }
                b'T' => Reply::Columns(parse_columns(&body).ok_or_else(build_protocol_error)?),
                b'C' => Reply::Complete(take_string(&mut &body[..]).unwrap_or_default()),
                b'E' => match ServerError::parse(&body) {
                    error if error.is_fatal() => {
                        self.socket.may_be_stale |= error.code == IDLE_SESSION_TIMEOUT;
                        return Err(error.into());
                    }
                    error => Reply::Error(error),
                },
                b'N' => {
                    let notice = ServerError::parse(&body);
                    if !["DEBUG", "LOG"].contains(&&*notice.severity) {
                        self.warnings.push(&notice.message);
                    }
                    continue;
                }
                b'Z' => {
                    self.is_in_transaction = body != b"I";
                    Reply::Ready(!self.is_in_transaction)
                }
                // With this setting off, the server and the lexer end strings differently.
                b'S' if body == b"standard_conforming_strings\0off\0" => {
                    return Err(build_protocol_error().into());
                }
                b'G' | b'H' | b'W' => {
                    let reason = "`COPY FROM STDIN` and `COPY TO STDOUT` are not supported.";
                    return Err(SqlError::rejected(reason));
                }
                _ => continue,
            });
        }
    }

    pub(super) async fn read_message(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let (tag, len) = self.read_header().await?;
        Ok((tag, self.read_body(len).await?))
    }

    async fn read_header(&mut self) -> io::Result<(u8, usize)> {
        let [tag, len @ ..] = self.socket.read_array::<5>().await?;
        Ok((tag, (u32::from_be_bytes(len) as usize).saturating_sub(4)))
    }

    async fn read_body(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        self.socket.read_prefix(len, MAX_MESSAGE_BYTES, &mut body).await?;
        if body.len() < len {
            // NUL-terminate the truncated string.
            body.push(0);
        }
        Ok(body)
    }

    /// Reads a DataRow message of `len` bytes, and retains the first `max_len` bytes of each cell.
    async fn read_row(&mut self, len: usize, max_len: usize) -> io::Result<()> {
        self.row.clear();
        if len <= max_len {
            // No cell is truncated, so one read replaces two for each cell.
            self.socket.read_prefix(len, len, &mut self.row.bytes).await?;
            return locate_cells(&mut self.row).ok_or_else(build_protocol_error);
        }
        for _ in 0..u16::from_be_bytes(self.socket.read_array().await?) {
            let Ok(len) = usize::try_from(i32::from_be_bytes(self.socket.read_array().await?))
            else {
                self.row.push_null();
                continue;
            };
            let start = self.row.bytes.len();
            self.socket.read_prefix(len, max_len, &mut self.row.bytes).await?;
            self.row.push_cell(start, len);
        }
        Ok(())
    }
}

/// An error or a notice from the server.
pub(super) struct ServerError {
    pub(super) code: String,
    message: String,
    severity: String,
}

impl ServerError {
    pub(super) fn parse(mut body: &[u8]) -> Self {
        let fields: HashMap<_, _> =
            std::iter::from_fn(|| Some((body.try_get_u8().ok()?, take_string(&mut body)?)))
                .collect();
        let mut message =
            fields.get(&b'M').map_or("The query failed.".into(), |text| truncate_message(text));
        if let Some(position) = fields.get(&b'P') {
            message += &format!(" (at character {position})");
        }
        for (field, label) in [(b'D', "Detail"), (b'H', "Hint")] {
            let text = fields.get(&field).map(|text| truncate_message(text));
            message.extend(text.map(|text| format!("\n{label}: {text}")));
        }
        let get_field = |field| fields.get(&field).cloned().unwrap_or_default();
        Self { code: get_field(b'C'), message, severity: get_field(b'V') }
    }

    /// Whether the session has ended, or the server cannot tell whether the statement committed.
    fn is_fatal(&self) -> bool {
        !["", "ERROR"].contains(&&*self.severity) || ["08007", "40003"].contains(&&*self.code)
    }
}

impl From<ServerError> for SqlError {
    fn from(error: ServerError) -> Self {
        let (is_fatal, ServerError { code, message, .. }) = (error.is_fatal(), error);
        match &*code {
            _ if is_fatal => Self::Unavailable(message),
            "25006" => Self::Rejected(format!("the database is read-only: {message}")),
            "08P01" if message.starts_with("bind message supplies 0 ") => Self::unbound_parameter(),
            _ => Self::Failed(message),
        }
    }
}

/// Adds the cells of the DataRow message whose body is `row.bytes`.
fn locate_cells(row: &mut Row) -> Option<()> {
    let mut offset = 2;
    for _ in 0..u16::from_be_bytes(*row.bytes.first_chunk()?) {
        let len = i32::from_be_bytes(*row.bytes.get(offset..)?.first_chunk()?);
        let start = offset + 4;
        offset = start + usize::try_from(len).unwrap_or(0);
        row.cells.push((len >= 0).then_some(start..offset));
    }
    (offset == row.bytes.len()).then_some(())
}

fn parse_columns(mut body: &[u8]) -> Option<Vec<(String, u32)>> {
    let count = body.try_get_u16().ok()?;
    let parse_column = |_| {
        let name = take_string(&mut body)?;
        // The type comes after the table and the column's number, and before sizes and a format.
        let &[_, _, _, _, _, _, a, b, c, d, ..] = body.split_off(..18)? else { return None };
        Some((name, u32::from_be_bytes([a, b, c, d])))
    };
    (0..count).map(parse_column).collect()
}

/// Removes a NUL-terminated string from the start of `body`.
fn take_string(body: &mut &[u8]) -> Option<String> {
    let end = body.iter().position(|&byte| byte == 0)?;
    Some(String::from_utf8_lossy(&body.split_off(..=end)?[..end]).into_owned())
}

/// Formats `value` as a PostgreSQL array literal.
pub(super) fn format_array(value: &Json) -> String {
    match value {
        Json::Null => "NULL".into(),
        Json::Array(items) => {
            format!("{{{}}}", items.iter().map(format_array).collect::<Vec<_>>().join(","))
        }
        other => format!("\"{}\"", to_text(other).replace('\\', "\\\\").replace('"', "\\\"")),
    }
}
