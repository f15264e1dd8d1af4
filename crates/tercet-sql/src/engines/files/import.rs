//! Writes one table to a SQLite database.

use std::sync::mpsc;
use std::thread;

use rusqlite::{Connection, ErrorCode};

use super::rows::infer_from_prefix;
use super::{ColumnType, FileError, Progress, TableSchema, TableSource, infer_schema, read_rows};
use crate::engines::sqlite::TableWriter;

/// Maximum total size of the files of one table.
const MAX_TABLE_BYTES: u64 = 4 << 30;
/// The number of rows that the types are first predicted from.
const PREDICTION_ROWS: u64 = 2_000;
/// The number of batches that the reading thread may be ahead of the writing one.
const MAX_PENDING_BATCHES: usize = 4;

impl From<rusqlite::Error> for FileError {
    fn from(error: rusqlite::Error) -> Self {
        let is_full = error.sqlite_error_code() == Some(ErrorCode::DiskFull);
        let hint = if is_full { ". Free some space, or set `engine = \"duckdb\"`" } else { "" };
        Self::from_transient(format!("cannot write the cache of data files: {error}{hint}"))
    }
}

/// Creates and fills `table`. After an error, it may exist with a part of its rows.
///
/// The rows are written with the types of the first ones, while all of them are examined. Only if a
/// later row changes a type is the table written again, so most files are read once.
pub(super) fn import_table(
    connection: &Connection,
    table: &TableSource,
    progress: &Progress,
) -> Result<TableSchema, FileError> {
    if table.files.iter().map(|file| file.byte_count).sum::<u64>() > MAX_TABLE_BYTES {
        let error = FileError::from_message(format!(
            "the table is larger than the default engine's limit of {} GiB. Set `engine = \"duckdb\"`",
            MAX_TABLE_BYTES >> 30
        ));
        return Err(error.with_file(&table.files[0].label));
    }
    // Later rows can resolve an ambiguity that is an error in the first ones.
    let predicted = infer_from_prefix(table, &Progress::default(), PREDICTION_ROWS)
        .or_else(|_| infer_schema(table, progress))?;
    let schema = write_table(connection, table, &predicted, progress)?;
    if schema.has_same_values(&predicted) {
        return Ok(schema);
    }
    TableWriter::drop_table(connection, &table.name)?;
    write_table(connection, table, &schema, progress)
}

/// Writes `table` with `schema` while another thread reads it, and returns the actual schema.
fn write_table(
    connection: &Connection,
    table: &TableSource,
    schema: &TableSchema,
    progress: &Progress,
) -> Result<TableSchema, FileError> {
    let columns =
        schema.columns.iter().map(|column| (&*column.name, get_declared_type(column.column_type)));
    let writer = TableWriter::create_table(connection, &table.name, columns)?;
    thread::scope(|scope| {
        let (sender, batches) = mpsc::sync_channel(MAX_PENDING_BATCHES);
        let reader = scope.spawn(move || {
            read_rows(table, schema, progress, &mut |batch| {
                sender.send(batch).map_err(FileError::from_transient)
            })
        });
        for batch in batches {
            writer.insert_rows(connection, batch.values())?;
        }
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Returns a type whose affinity preserves the values. Under `DECIMAL`, SQLite would store `10.00`
/// as an integer and truncate its quotients. Under `DATE`, it would compare `'2026'` as a number.
fn get_declared_type(column_type: ColumnType) -> &'static str {
    match column_type {
        ColumnType::Decimal => "REAL",
        ColumnType::Date | ColumnType::Timestamp | ColumnType::Json => "TEXT",
        other => other.as_sql(),
    }
}
