//! Code shared by the engines that connect to a server.

#[cfg(feature = "network")]
pub(crate) mod driver;
pub(crate) mod options;
#[cfg(feature = "network")]
pub(crate) mod password;
#[cfg(feature = "network")]
pub(crate) mod pool;
#[cfg(feature = "network")]
pub(crate) mod socket;
pub(crate) mod timeout;
#[cfg(feature = "network")]
pub(crate) mod tls;
pub(crate) mod url;

use std::collections::HashSet;
use std::hash::Hash;
use std::io;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::time::timeout;

use crate::dialect::paging::ResultSource;
use crate::engine::{CallContext, Engine, Query, ResultWriter, Table};
use crate::value::{ColumnType, Value};
use crate::{Limits, Result, SqlError};

/// Maximum number of concurrent calls on one database. Further calls wait.
pub(crate) const MAX_CALLS: usize = 16;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Maximum time spent discarding rows once a result is full. After that, cancelling the query and
/// reconnecting is cheaper than reading further.
pub(crate) const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

/// Runs an internal schema query, and returns its rows.
pub(crate) async fn fetch_catalog_rows<T: DeserializeOwned>(
    engine: &impl Engine,
    sql: impl Into<String>,
    values: Vec<serde_json::Value>,
) -> Result<Vec<T>> {
    #[derive(Deserialize)]
    struct Rows<T> {
        rows: Vec<T>,
        truncated: bool,
    }
    let limits = Limits::new(1_000_000, 64 << 20, Limits::DEFAULT.timeout);
    let call = CallContext { limits, ..CallContext::default() };
    let result = engine.read(Query { sql: sql.into(), values }, &call).await?;
    let json = result.finish(ResultSource::AdHoc { dialect: engine.dialect(), sql: "" })?.json;
    match serde_json::from_str(&json) {
        Ok(Rows { rows, truncated: false }) => Ok(rows),
        Ok(_) => Err(SqlError::unreadable_schema(format_args!(
            "a catalog query exceeds the limit of {} rows or {} MiB",
            limits.max_rows,
            limits.max_bytes >> 20
        ))),
        Err(error) => Err(SqlError::unreadable_schema(error)),
    }
}

/// Removes the definition of each view whose query the login is denied.
pub(crate) async fn hide_denied_definitions(
    engine: &impl Engine,
    tables: &mut [Table],
) -> Result<()> {
    for table in tables {
        let Some(definition) = &table.definition else { continue };
        let query = Query { sql: definition.trim_prefix("AS ").into(), values: Vec::new() };
        match engine.check(vec![query], &CallContext::default()).await {
            Err(error) if error.is_unreachable() => return Err(error),
            Err(error) if error.is_access_denied() => table.definition = None,
            _ => {}
        }
    }
    Ok(())
}

/// Percent-encodes the name of a caller, so that it is plain text in a comment or a header.
pub(crate) fn encode_caller(name: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@').remove(b':');
    utf8_percent_encode(name, ESCAPED).to_string()
}

/// Returns the statement timeout for the server, which applies if Tercet cannot cancel a call.
/// A shorter `server_millis` takes precedence; 0 means that the server has no timeout.
pub(crate) fn get_timeout_millis(limits: Limits, server_millis: u128) -> u128 {
    let max_millis = if server_millis == 0 { i32::MAX as u128 } else { server_millis };
    (limits.timeout.as_millis() + 1_000).min(max_millis)
}

/// Truncates a server's message, which may quote a value of any length.
pub(crate) fn truncate_message(message: &str) -> String {
    tercet::truncate_text(message, 1_000).into_owned()
}

pub(crate) fn build_protocol_error() -> io::Error {
    io::Error::other("protocol error: unexpected reply from the server")
}

/// Converts the rows of an internal query with `N` columns to arrays.
pub(crate) fn convert_rows<const N: usize>(rows: Vec<Vec<String>>) -> io::Result<Vec<[String; N]>> {
    rows.into_iter().map(|row| row.try_into().map_err(|_| build_protocol_error())).collect()
}

/// A text-format row, with each cell truncated to what fits in a result.
#[derive(Default)]
pub(crate) struct Row {
    /// Contains the prefix of each cell.
    pub(crate) bytes: Vec<u8>,
    /// The range of each cell in `bytes`, or `None` for NULL.
    pub(crate) cells: Vec<Option<Range<usize>>>,
}

impl Row {
    /// The bytes to retain per cell. It exceeds the byte limit, so that truncation is detected.
    pub(crate) fn max_cell_len(limits: Limits) -> usize {
        limits.max_bytes.saturating_add(8)
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.cells.clear();
    }

    pub(crate) fn push_null(&mut self) {
        self.cells.push(None);
    }

    /// Adds a cell of the bytes from `start` onward, which are a prefix of a `len`-byte value.
    pub(crate) fn push_cell(&mut self, start: usize, len: usize) {
        let mut end = self.bytes.len();
        if end - start < len
            && let Err(error) = str::from_utf8(&self.bytes[start..])
            && error.error_len().is_none()
        {
            end = start + error.valid_up_to();
        }
        self.cells.push(Some(start..end));
    }

    /// Adds this row to `out`, with each cell decoded as its column's type.
    pub(crate) fn write_to(&self, out: &mut ResultWriter, types: &[ColumnType]) -> ControlFlow<()> {
        out.push_row(|index| match self.cells.get(index) {
            Some(Some(range)) => types[index].decode_cell(&self.bytes[range.clone()]),
            _ => Value::Null,
        })
    }

    /// Returns the cells as strings, with NULL as an empty string.
    pub(crate) fn to_strings(&self) -> Vec<String> {
        let bytes = |cell: &Option<Range<usize>>| &self.bytes[cell.clone().unwrap_or_default()];
        self.cells.iter().map(|cell| String::from_utf8_lossy(bytes(cell)).into_owned()).collect()
    }
}

/// Maximum age of an entry in a [`NameCache`].
const TIME_TO_LIVE: Duration = Duration::from_secs(5);

/// A short-lived cache of names that need no check, so that consecutive queries share one lookup.
pub(crate) struct NameCache<T> {
    names: HashSet<T>,
    created_at: Instant,
}

impl<T> Default for NameCache<T> {
    fn default() -> Self {
        Self { names: HashSet::new(), created_at: Instant::now() }
    }
}

impl<T: Eq + Hash> NameCache<T> {
    pub(crate) fn contains(&self, name: &T) -> bool {
        self.created_at.elapsed() < TIME_TO_LIVE && self.names.contains(name)
    }

    pub(crate) fn extend(&mut self, names: impl IntoIterator<Item = T>) {
        if self.created_at.elapsed() >= TIME_TO_LIVE {
            self.clear();
        }
        self.names.extend(names);
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::default();
    }
}

/// Maximum time spent on cancelling one call.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

/// Each call holds a read lock from its start until the server has ended it.
static CALLS: RwLock<()> = RwLock::const_new(());

/// A guard for a call that may be running on a server.
pub(crate) struct ActiveCall(RwLockReadGuard<'static, ()>);

impl ActiveCall {
    pub(crate) async fn new() -> Self {
        Self(CALLS.read().await)
    }

    /// Runs `cleanup` in the background, since the call's future has been dropped.
    pub(crate) fn spawn_cleanup(self, cleanup: impl Future<Output = ()> + Send + 'static) {
        let Ok(runtime) = Handle::try_current() else { return };
        runtime.spawn(async move {
            let _ = timeout(CANCEL_TIMEOUT, cleanup).await;
            drop(self.0);
        });
    }
}

/// Waits at most `max_wait` until no call of this process is running on a database server.
///
/// Dropping a call sends a cancel request in the background. Await this function before the
/// runtime shuts down, so that those requests are sent.
pub async fn wait_for_cancellations(max_wait: Duration) {
    let _ = timeout(max_wait, CALLS.write()).await;
}
