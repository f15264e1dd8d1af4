//! One reply of the coordinator: streaming truncation, and decoding of its values.

use std::borrow::Cow;
use std::ops::ControlFlow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use tercet::protocol::ProgressUpdate;

use crate::SqlError;
use crate::network::{Row, truncate_message};
use crate::value::{ColumnType, write_json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Page<'a> {
    pub(super) next_uri: Option<String>,
    pub(super) columns: Option<Vec<Field>>,
    /// The rows as raw JSON, so that numbers are not rounded and only needed rows are parsed.
    #[serde(borrow)]
    pub(super) data: Option<Vec<&'a RawValue>>,
    #[serde(default)]
    pub(super) stats: Stats,
    pub(super) update_type: Option<String>,
    pub(super) update_count: Option<u64>,
    pub(super) error: Option<ServerError>,
    #[serde(default)]
    pub(super) warnings: Vec<Warning>,
}

#[derive(Deserialize)]
pub(super) struct Warning {
    #[serde(default)]
    pub(super) message: String,
}

#[derive(Deserialize)]
pub(super) struct Field {
    pub(super) name: String,
    #[serde(rename = "type")]
    pub(super) data_type: String,
}

impl Field {
    /// Maps the Trino type. An array, a map or a row remains JSON text.
    pub(super) fn get_column_type(&self) -> ColumnType {
        match &*self.data_type {
            "boolean" => ColumnType::Boolean,
            "tinyint" | "smallint" | "integer" | "bigint" => ColumnType::Integer,
            "real" | "double" => ColumnType::Float,
            "varbinary" => ColumnType::Bytes,
            _ => ColumnType::Text,
        }
    }
}

/// Replaces the content of `row` with the first `max_len` bytes of each of `cells`.
pub(super) fn fill_row(row: &mut Row, cells: &RawValue, types: &[ColumnType], max_len: usize) {
    #[derive(Deserialize)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

    let cells: Vec<&RawValue> = serde_json::from_str(cells.get()).unwrap_or_default();
    row.clear();
    for (cell, column_type) in cells.iter().zip(types) {
        let raw = cell.get();
        if raw == "null" {
            row.push_null();
            continue;
        }
        let string = raw.starts_with('"').then(|| serde_json::from_str(raw).ok()).flatten();
        let text = string.map_or(raw.into(), |Text(text)| text);
        // A truncated value may end inside a four-character Base64 group.
        let groups = &text.as_bytes()[..text.len() / 4 * 4];
        let is_binary = matches!(column_type, ColumnType::Bytes);
        let decoded = if is_binary { BASE64_STANDARD.decode(groups).ok() } else { None };
        let (start, bytes) = (row.bytes.len(), decoded.as_deref().unwrap_or(text.as_bytes()));
        row.bytes.extend_from_slice(&bytes[..bytes.len().min(max_len)]);
        row.push_cell(start, bytes.len());
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Stats {
    state: String,
    total_splits: u32,
    completed_splits: u32,
    processed_rows: u64,
}

impl Stats {
    pub(super) fn is_finished(&self) -> bool {
        self.state == "FINISHED"
    }

    /// Reports progress in splits, Trino's units of work. The total can grow during the query.
    pub(super) fn to_progress(&self) -> ProgressUpdate {
        let message = format!("{}, {} rows read", self.state.to_lowercase(), self.processed_rows);
        let update = ProgressUpdate::new(self.completed_splits.into()).with_message(message);
        if self.total_splits > 0 { update.with_total(self.total_splits.into()) } else { update }
    }
}

/// A query error. `message` starts with the line and column, if there are any.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ServerError {
    message: String,
    error_name: String,
    error_type: String,
}

impl ServerError {
    /// Whether the request named a transaction that this cluster did not start.
    pub(super) fn is_unknown_transaction(&self) -> bool {
        self.error_name == "UNKNOWN_TRANSACTION"
    }

    /// Whether the statement failed before a connector could commit. A connector error, a
    /// cancellation or a resource limit can occur during the commit.
    pub(super) fn precludes_commit(&self) -> bool {
        match &*self.error_name {
            "SERVER_STARTING_UP" | "QUERY_QUEUE_FULL" => true,
            "USER_CANCELED" | "ABANDONED_QUERY" => false,
            "ADMINISTRATIVELY_KILLED" | "ADMINISTRATIVELY_PREEMPTED" => false,
            _ => self.error_type == "USER_ERROR",
        }
    }
}

impl From<ServerError> for SqlError {
    fn from(ServerError { message, error_name, .. }: ServerError) -> Self {
        let message = truncate_message(if message.is_empty() { &error_name } else { &message });
        match &*error_name {
            "READ_ONLY_VIOLATION" => {
                Self::Rejected(format!("the database is read-only: {message}"))
            }
            "PAGE_TOO_LARGE" => Self::Failed(format!(
                "{message}: a row is too large to transfer between Trino nodes. Select a part of \
                 each large value, with substr() or slice()."
            )),
            "SERVER_STARTING_UP" | "SERVER_SHUTTING_DOWN" => Self::Unavailable(message),
            "NO_NODES_AVAILABLE" | "QUERY_QUEUE_FULL" => Self::Unavailable(message),
            _ => Self::Failed(message),
        }
    }
}

/// Maximum number of JSON bytes that encode one byte of a result, as in `\u0041`.
const MAX_JSON_EXPANSION: usize = 6;

/// The JSON nesting depth of a cell: the page, its `data`, and the row.
const CELL_DEPTH: usize = 3;

/// Truncates a streamed page to the rows and cell prefixes that fit in a result. Trino sizes pages
/// by storage, where a repeated value is stored once, so one page's JSON can be gigabytes.
#[derive(Default)]
pub(super) struct PageTruncator {
    pub(super) json: Vec<u8>,
    /// A JSON length that is guaranteed to exceed the result's byte limit.
    max_bytes: usize,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    /// The start offset of the page's current member, if that is a list.
    list_start: Option<usize>,
    /// The start offset of the current cell, if a row is open.
    cell_start: Option<usize>,
}

impl PageTruncator {
    /// Creates a truncator for a result of at most `max_len` bytes.
    pub(super) fn new(max_len: usize) -> Self {
        Self { max_bytes: max_len.saturating_mul(MAX_JSON_EXPANSION), ..Self::default() }
    }

    /// Appends `bytes`. `Break` closes the page, whose next URI and columns precede the rows.
    pub(super) fn push_bytes(&mut self, bytes: &[u8]) -> ControlFlow<()> {
        for &byte in bytes {
            match (self.scan_byte(byte), self.cell_start) {
                (Some(b','), Some(cell)) if self.depth == CELL_DEPTH => {
                    self.end_cell(cell, byte);
                    self.cell_start = Some(self.json.len());
                }
                (Some(b']'), Some(cell)) if self.depth < CELL_DEPTH => {
                    self.end_cell(cell, byte);
                    self.cell_start = None;
                    if self.list_start.is_some_and(|rows| self.json.len() - rows > self.max_bytes) {
                        self.json.extend(b"]}");
                        return ControlFlow::Break(());
                    }
                }
                (_, Some(cell)) if self.json.len() - cell > self.max_bytes => {}
                (symbol, _) => {
                    self.json.push(byte);
                    let after = Some(self.json.len());
                    match (symbol, self.depth) {
                        (Some(b'['), CELL_DEPTH) => self.cell_start = self.list_start.and(after),
                        (Some(b'['), 2) => self.list_start = after,
                        (_, 1) => self.list_start = None,
                        _ => {}
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// Tracks strings and nesting depth, and returns `byte` if it is outside a string.
    fn scan_byte(&mut self, byte: u8) -> Option<u8> {
        if self.in_string {
            self.in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return None;
        }
        match byte {
            b'"' => self.in_string = true,
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        Some(byte)
    }

    /// Ends the cell at `start` with `delimiter`. An oversized cell becomes a string of its prefix.
    fn end_cell(&mut self, start: usize, delimiter: u8) {
        if self.json.len() - start > self.max_bytes {
            let prefix = self.json.split_off(start);
            // The prefix may end inside a character or an escape of up to 12 bytes.
            let decode = |len| serde_json::from_slice(&[&prefix[..len], b"\""].concat()).ok();
            let text: Option<String> = (0..=prefix.len()).rev().take(13).find_map(decode);
            let text = text.unwrap_or_else(|| String::from_utf8_lossy(&prefix).into());
            write_json(&mut self.json, &text);
        }
        self.json.push(delimiter);
    }
}
