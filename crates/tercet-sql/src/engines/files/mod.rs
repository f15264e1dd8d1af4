//! CSV, JSON, Parquet and Excel files as tables.
//!
//! [`tables`] resolves patterns to tables, [`readers`] turns each format into rows of text cells,
//! and [`inference`] gives each column a type. None of them depends on an engine. [`engine`] has
//! [`import`] write the rows to a SQLite file in the [`cache`], and queries that file.

mod cache;
mod engine;
mod error;
mod import;
mod inference;
mod options;
mod readers;
mod rows;
mod snapshots;
mod sums;
mod tables;
mod task;

pub use self::options::{DataFiles, FileColumnType, TableOptions, is_data_file};
pub(crate) use self::sums::register_decimal_sums;
pub(crate) use self::{
    cache::Cache,
    error::FileError,
    inference::{ColumnSchema, TableSchema},
    options::FileColumnType as ColumnType,
    readers::{CsvLayout, Format, MAX_ROW_BYTES},
    rows::{RowBatch, infer_schema, read_rows},
    snapshots::{FileSnapshot, SnapshotLoader},
    tables::{FileListing, TableSource, format_hash},
    task::Progress,
};
