//! The passes over a table: one that infers its schema, and one that also converts its rows.

use std::mem;
use std::ops::{ControlFlow, Range};

use super::inference::SchemaBuilder;
use super::readers::scan_table;
use super::{FileError, Progress, TableSchema, TableSource};
use crate::engine::Value;

const MAX_BATCH_CELLS: usize = 32 << 10;
const MAX_BATCH_BYTES: usize = 512 << 10;

/// The converted values of some consecutive rows.
#[derive(Default)]
pub(crate) struct RowBatch {
    cells: Vec<Cell>,
    text: String,
    bytes: Vec<u8>,
}

enum Cell {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(Range<usize>),
    Bytes(Range<usize>),
}

impl RowBatch {
    /// Returns the values, row by row.
    pub(crate) fn values(&self) -> impl ExactSizeIterator<Item = Value<'_>> {
        self.cells.iter().map(|cell| match cell {
            Cell::Null => Value::Null,
            Cell::Boolean(flag) => Value::Boolean(*flag),
            Cell::Integer(number) => Value::Integer(*number),
            Cell::Float(number) => Value::Float(*number),
            Cell::Text(range) => Value::Text(&self.text[range.clone()]),
            Cell::Bytes(range) => Value::Bytes(&self.bytes[range.clone()]),
        })
    }

    pub(super) fn push_null(&mut self) {
        self.cells.push(Cell::Null);
    }

    pub(super) fn push_boolean(&mut self, flag: bool) {
        self.cells.push(Cell::Boolean(flag));
    }

    pub(super) fn push_integer(&mut self, number: i64) {
        self.cells.push(Cell::Integer(number));
    }

    pub(super) fn push_float(&mut self, number: f64) {
        self.cells.push(Cell::Float(number));
    }

    /// Adds the text that `write` appends.
    pub(super) fn push_text(&mut self, write: impl FnOnce(&mut String)) {
        let start = self.text.len();
        write(&mut self.text);
        self.cells.push(Cell::Text(start..self.text.len()));
    }

    pub(super) fn push_bytes(&mut self, bytes: &[u8]) {
        self.cells.push(Cell::Bytes(self.bytes.len()..self.bytes.len() + bytes.len()));
        self.bytes.extend_from_slice(bytes);
    }

    fn is_full(&self) -> bool {
        self.cells.len() >= MAX_BATCH_CELLS || self.text.len() + self.bytes.len() >= MAX_BATCH_BYTES
    }
}

/// Infers the schema of `table` from all of its rows.
pub(crate) fn infer_schema(
    table: &TableSource,
    progress: &Progress,
) -> Result<TableSchema, FileError> {
    check_required_columns(table, infer_from_prefix(table, progress, u64::MAX)?)
}

/// Infers the schema that `table` would have if it ended after `max_rows`.
pub(super) fn infer_from_prefix(
    table: &TableSource,
    progress: &Progress,
    max_rows: u64,
) -> Result<TableSchema, FileError> {
    let mut builder = SchemaBuilder::new(table);
    let summary = scan_table(table, progress, &mut |row, names| {
        builder.add_row(row, names)?;
        Ok(if builder.row_count() < max_rows {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        })
    })?;
    builder.finish(summary)
}

/// Converts the rows of `table` by `schema`, and passes them to `consume`.
///
/// Returns the schema of the rows that it read. The batches are complete and valid only if that
/// [has the same values](TableSchema::has_same_values) as `schema`.
pub(crate) fn read_rows(
    table: &TableSource,
    schema: &TableSchema,
    progress: &Progress,
    consume: &mut dyn FnMut(RowBatch) -> Result<(), FileError>,
) -> Result<TableSchema, FileError> {
    let (mut builder, mut batch) = (SchemaBuilder::new(table), Some(RowBatch::default()));
    let summary = scan_table(table, progress, &mut |row, names| {
        builder.add_row(row, names)?;
        batch.take_if(|batch| schema.convert_row(row, &table.options, batch).is_none());
        if let Some(batch) = batch.as_mut().filter(|batch| batch.is_full()) {
            let cells = Vec::with_capacity(batch.cells.len());
            let next = RowBatch {
                cells,
                text: String::with_capacity(batch.text.len()),
                bytes: Vec::new(),
            };
            consume(mem::replace(batch, next))?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let actual = check_required_columns(table, builder.finish(summary)?)?;
    match batch {
        Some(batch) => consume(batch)?,
        None if actual.has_same_values(schema) => {
            return Err(FileError::from_transient("a row does not fit the inferred types"));
        }
        None => {}
    }
    Ok(actual)
}

/// Checks that each column in the table's options exists.
fn check_required_columns(
    table: &TableSource,
    schema: TableSchema,
) -> Result<TableSchema, FileError> {
    let exists =
        |name: &str| schema.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
    match table.options.columns.keys().find(|name| !exists(name)) {
        Some(name) => {
            let error = FileError::from_message(format!(
                "it has no column `{name}`, which the table's `columns` names"
            ));
            Err(error.with_file(&table.format_label(&table.files[0])))
        }
        None => Ok(schema),
    }
}
