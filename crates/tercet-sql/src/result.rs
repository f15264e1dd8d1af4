//! The limits on a call, and incremental JSON serialization of a result within those limits.

use std::ops::ControlFlow;
use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Value as Json, json};
use tercet::truncate_text;

use crate::Limits;
use crate::dialect::paging::ResultSource;
use crate::value::{InferredType, Value};
use crate::{Result, RowSink, SqlError};

const COMPLETE_SUFFIX: &str = r#"],"truncated":false}"#;

/// Minimum byte limit at which a note includes optional hints.
const MIN_BYTES_FOR_HINT: usize = 1_000;

/// Maximum number of distinct warnings in a note.
const MAX_WARNINGS: usize = 5;
/// Maximum length of one warning in bytes.
const MAX_WARNING_BYTES: usize = 300;

/// Maximum length of the member that [`ResultWriter::finish_write`] appends.
pub(crate) const MAX_AFFECTED_BYTES: usize = r#","affected":18446744073709551615"#.len();

/// The result of a statement.
#[derive(Debug)]
#[non_exhaustive]
pub struct QueryResult {
    /// The columns and rows as JSON text, and for a write the number of rows `affected`.
    pub json: String,
    /// Whether the statement returned no rows and changed no rows.
    pub is_empty: bool,
}

/// Builds the JSON Schema of a result.
pub(crate) fn build_output_schema(is_write: bool) -> Json {
    let strings = json!({ "type": "array", "items": { "type": "string" } });
    let mut properties = json!({
        "columns": strings,
        "types": strings,
        "rows": { "type": "array", "items": { "type": "array" } },
        "truncated": { "type": "boolean" },
        "note": { "type": "string", "description": "Warnings, what was cut, and how to get the rest" },
    });
    let mut required = vec!["columns", "types", "rows", "truncated"];
    if is_write {
        properties["affected"] = json!({ "type": "integer", "description": "Rows changed" });
        required.push("affected");
    }
    json!({ "type": "object", "properties": properties, "required": required })
}

/// A column of a result.
#[derive(Clone)]
pub struct ResultColumn {
    name: String,
    declared: Option<String>,
    inferred: InferredType,
}

impl ResultColumn {
    /// Creates a column. Without a `declared` type name, the type is inferred from its values.
    pub fn new(name: String, declared: Option<String>) -> Self {
        Self { name, declared, inferred: InferredType::Unknown }
    }
}

/// The reason that a result is truncated.
#[derive(Clone)]
enum Truncation {
    /// The row limit was reached.
    Rows,
    /// The byte limit was reached.
    Bytes,
    /// The first row exceeds the byte limit, so its long values are truncated too.
    Values,
    /// A limit or the sink ended a stream.
    Stream,
    /// The engine truncated the result, with this message.
    Engine(String),
}

/// Serializes rows as an engine fetches them, and enforces the limits on rows and bytes.
#[derive(Clone)]
pub struct ResultWriter {
    pub(crate) limits: Limits,
    columns: Vec<ResultColumn>,
    text: Vec<u8>,
    head_len: usize,
    /// The end offset of each row in `text`.
    row_ends: Vec<usize>,
    /// A first row that exceeds the byte limit, truncated to that limit.
    oversized_row: Option<Vec<u8>>,
    truncation: Option<Truncation>,
    pub(crate) warnings: Warnings,
    /// Receives the rows instead of `text`.
    sink: Option<Arc<dyn RowSink>>,
    streamed_row_count: usize,
    streamed_byte_count: usize,
}

impl ResultWriter {
    /// Starts a result with no rows.
    pub fn new(columns: Vec<ResultColumn>, limits: Limits) -> Self {
        let text = format_head(&columns);
        let head_len = text.len();
        let (row_ends, oversized_row, truncation, warnings) = Default::default();
        let (sink, streamed_row_count, streamed_byte_count) = Default::default();
        Self {
            limits,
            columns,
            text,
            head_len,
            row_ends,
            oversized_row,
            truncation,
            warnings,
            sink,
            streamed_row_count,
            streamed_byte_count,
        }
    }

    pub(crate) fn with_sink(self, sink: Option<Arc<dyn RowSink>>) -> Self {
        Self { sink, ..self }
    }

    /// Starts another result with `columns`, and with this one's limits and destination.
    #[must_use]
    pub fn with_columns(&self, columns: Vec<ResultColumn>) -> Self {
        Self::new(columns, self.limits).with_sink(self.sink.clone())
    }

    /// Passes a row to `sink`, unless it exceeds a limit.
    fn stream_row<'a>(
        &mut self,
        sink: &dyn RowSink,
        get_cell: impl Fn(usize) -> Value<'a>,
    ) -> ControlFlow<()> {
        let fits = self.streamed_row_count < self.limits.max_rows && self.write_row(get_cell);
        let row = self.text.split_off(self.head_len);
        self.streamed_byte_count = self.streamed_byte_count.saturating_add(row.len());
        if !fits || self.streamed_byte_count > self.limits.max_bytes {
            return ControlFlow::Break(());
        }
        if self.streamed_row_count == 0 {
            sink.start_rows(&Vec::from_iter(self.columns.iter().map(|column| &*column.name)))?;
        }
        self.streamed_row_count += 1;
        sink.write_row(str::from_utf8(&row).expect("JSON is UTF-8"))
    }

    /// Adds a row whose values `get_cell` returns by column index. `Break` means that the result
    /// is full, and that the engine should stop fetching.
    pub fn push_row<'a>(&mut self, get_cell: impl Fn(usize) -> Value<'a>) -> ControlFlow<()> {
        if let Some(sink) = self.sink.clone().filter(|_| self.truncation.is_none()) {
            let flow = self.stream_row(&*sink, get_cell);
            return flow.map_break(|()| self.truncation = Some(Truncation::Stream));
        }
        if self.row_ends.len() == self.limits.max_rows {
            self.truncation.get_or_insert(Truncation::Rows);
        }
        if self.truncation.is_some() {
            return ControlFlow::Break(());
        }
        if self.write_row(&get_cell) {
            self.row_ends.push(self.text.len());
            return ControlFlow::Continue(());
        }
        if self.row_ends.is_empty() {
            let row: Vec<_> = (0..self.columns.len()).map(get_cell).collect();
            for (column, value) in self.columns.iter_mut().zip(&row) {
                column.inferred = value.widen_type(column.inferred);
            }
            self.oversized_row = truncate_row(&row, self.limits.max_bytes);
        }
        self.truncation = Some(Truncation::Bytes);
        ControlFlow::Break(())
    }

    /// Records that the engine truncated the result for `reason`. Call this after the last row.
    pub fn mark_truncated(&mut self, reason: &str) {
        self.truncation.get_or_insert_with(|| Truncation::Engine(reason.to_owned()));
    }

    /// Replaces the declared type names with `types`, which must not be longer.
    pub(crate) fn set_type_names(&mut self, types: Vec<String>) {
        for (column, name) in self.columns.iter_mut().zip(types) {
            column.declared = Some(name);
        }
        let head = format_head(&self.columns);
        self.row_ends.iter_mut().for_each(|end| *end = *end - self.head_len + head.len());
        let old_len = std::mem::replace(&mut self.head_len, head.len());
        self.text.splice(..old_len, head);
    }

    /// Adds a warning of the engine, which the result's note reports.
    pub fn add_warning(&mut self, message: &str) {
        self.warnings.push(message);
    }

    /// Completes the result of a write that changed `affected` rows.
    ///
    /// # Errors
    ///
    /// [`SqlError::Failed`] if even a truncated first row exceeds the byte limit.
    pub fn finish_write(self, affected: u64) -> Result<QueryResult> {
        let QueryResult { mut json, is_empty } = self.finish(ResultSource::Write)?;
        json.insert_str(json.len() - 1, &format!(r#","affected":{affected}"#));
        Ok(QueryResult { json, is_empty: is_empty && affected == 0 })
    }

    /// Returns the whole text, which is no longer than the byte limit.
    pub(crate) fn finish(mut self, source: ResultSource) -> Result<QueryResult> {
        let is_empty =
            self.row_ends.len() + self.streamed_row_count == 0 && self.truncation.is_none();
        let Some(tail) = self.fit_tail(source).filter(|tail| self.has_capacity(tail.len())) else {
            let (count, bytes) = (self.columns.len(), self.limits.max_bytes);
            return Err(SqlError::Failed(format!(
                "Not one row of these {count} columns fits in {bytes} bytes. Select fewer columns, \
                 or give them shorter names."
            )));
        };
        self.text.extend_from_slice(tail.as_bytes());
        if self.columns.iter().any(|column| column.declared.is_none()) {
            self.text.splice(..self.head_len, format_head(&self.columns));
        }
        Ok(QueryResult { json: String::from_utf8(self.text).expect("JSON is UTF-8"), is_empty })
    }

    fn has_capacity(&self, bytes: usize) -> bool {
        self.text.len() + bytes <= self.limits.max_bytes
    }

    /// Appends a row, and returns whether it fits. If not, a partial row remains in `text`.
    fn write_row<'a>(&mut self, get_cell: impl Fn(usize) -> Value<'a>) -> bool {
        self.text.extend_from_slice(if self.row_ends.is_empty() { b"[" } else { b",[" });
        for index in 0..self.columns.len() {
            let value = get_cell(index);
            let column = &mut self.columns[index];
            column.inferred = value.widen_type(column.inferred);
            if !self.has_capacity(value.min_len()) {
                return false;
            }
            if index > 0 {
                self.text.push(b',');
            }
            value.write_to(&mut self.text);
        }
        self.text.push(b']');
        self.has_capacity(COMPLETE_SUFFIX.len())
    }

    /// Drops rows until the note fits, and returns the end of the text.
    fn fit_tail(&mut self, source: ResultSource) -> Option<String> {
        let mut truncation = self.truncation.take();
        if self.row_ends.is_empty()
            && matches!(truncation, None | Some(Truncation::Engine(_) | Truncation::Stream))
        {
            return Some(self.format_tail(truncation.as_ref(), 0, source));
        }
        let mut first_row = self.oversized_row.take();
        while let Some(&end) = self.row_ends.last() {
            self.text.truncate(end);
            let tail = self.format_tail(truncation.as_ref(), self.row_ends.len(), source);
            if self.has_capacity(tail.len()) {
                return Some(tail);
            }
            // Formatting a note tokenizes the whole query, so all excess rows are dropped at once.
            let capacity = self.limits.max_bytes.saturating_sub(tail.len());
            let fitting_count = self.row_ends.partition_point(|&end| end <= capacity);
            if self.row_ends.len() == 1 {
                first_row = Some(self.text.split_off(self.head_len));
            }
            self.row_ends.truncate(fitting_count.max(usize::from(self.row_ends.len() > 1)));
            truncation = Some(Truncation::Bytes);
        }
        let tail = self.format_tail(Some(&Truncation::Values), 1, source);
        let capacity = self.limits.max_bytes.checked_sub(self.head_len + tail.len())?;
        self.text.truncate(self.head_len);
        self.text.extend(truncate_json_row(&first_row?, capacity)?);
        Some(tail)
    }

    fn format_tail(
        &self,
        truncation: Option<&Truncation>,
        row_count: usize,
        source: ResultSource,
    ) -> String {
        use Truncation::{Bytes, Engine, Rows, Stream, Values};
        let bytes = self.limits.max_bytes;
        let warnings = self.warnings.format_sentence(bytes / 4);
        let paging = || source.format_continuation(row_count, bytes < MIN_BYTES_FOR_HINT);
        let reason = match truncation {
            None if warnings.is_empty() => return COMPLETE_SUFFIX.to_owned(),
            None => String::new(),
            Some(Rows) => format!("Cut at the row limit of {row_count}.{}", paging()),
            Some(Bytes) => format!("Cut after row {row_count} to fit {bytes} bytes.{}", paging()),
            Some(Values) => {
                let is_ad_hoc = matches!(source, ResultSource::AdHoc { .. });
                let hint = if is_ad_hoc { ": read them with substr()" } else { "" };
                format!(
                    "Cut after row 1, whose values ending in … are shortened{hint}.{}",
                    paging()
                )
            }
            Some(Stream) => format!("Cut after row {}.", self.streamed_row_count),
            Some(Engine(reason)) if warnings.contains(reason) => "The database cut it.".to_owned(),
            Some(Engine(reason)) => format!("The database cut it: {reason}"),
        };
        let note = json!(format!("{reason} {warnings}").trim());
        format!(r#"],"truncated":{},"note":{note}}}"#, truncation.is_some())
    }
}

/// Returns `row` as JSON of at most `capacity` bytes, with long values truncated to one length.
fn truncate_row(row: &[Value], capacity: usize) -> Option<Vec<u8>> {
    let render = |max_len| {
        let mut text = Vec::new();
        for value in row {
            text.push(if text.is_empty() { b'[' } else { b',' });
            value.write_prefix(max_len, &mut text);
            if text.len() >= capacity {
                return None;
            }
        }
        text.push(b']');
        Some(text)
    };
    let mut best = render(0)?;
    let (mut low, mut high) = (0, capacity);
    while high - low > 1 {
        let max_len = low.midpoint(high);
        match render(max_len) {
            Some(text) => (best, low) = (text, max_len),
            None => high = max_len,
        }
    }
    Some(best)
}

/// Like [`truncate_row`], for a row that was serialized before the note's length was known.
fn truncate_json_row(json: &[u8], capacity: usize) -> Option<Vec<u8>> {
    let cells: Vec<&RawValue> = serde_json::from_slice(json).ok()?;
    let strings: Vec<Option<String>> =
        cells.iter().map(|cell| serde_json::from_str(cell.get()).ok()).collect();
    let row: Vec<_> = (cells.iter().zip(&strings))
        .map(|(cell, string)| string.as_deref().map_or(Value::Json(cell.get()), Value::Text))
        .collect();
    truncate_row(&row, capacity)
}

fn format_head(columns: &[ResultColumn]) -> Vec<u8> {
    let names: Json = columns.iter().map(|column| &*column.name).collect();
    let types = columns.iter().map(|column| match &column.declared {
        Some(name) => json!(name),
        None => json!(column.inferred),
    });
    format!(r#"{{"columns":{names},"types":{},"rows":["#, Json::from_iter(types)).into_bytes()
}

/// A bounded list of the distinct warnings and notices that an engine sent for one call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Warnings(Vec<String>);

impl Warnings {
    pub(crate) fn push(&mut self, message: &str) {
        let message = truncate_text(message.trim(), MAX_WARNING_BYTES).into_owned();
        if self.0.len() <= MAX_WARNINGS && !self.0.contains(&message) {
            self.0.push(if self.0.len() < MAX_WARNINGS { message } else { "and more".into() });
        }
    }

    /// Returns a sentence of at most about `max_bytes`, or an empty string if there is no warning.
    pub(crate) fn format_sentence(&self, max_bytes: usize) -> String {
        if self.0.is_empty() {
            return String::new();
        }
        let sentence = format!("The database warned: {}", self.0.join("; "));
        truncate_text(&sentence, max_bytes).into_owned()
    }
}
