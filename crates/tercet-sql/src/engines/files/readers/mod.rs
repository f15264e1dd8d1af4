//! Reads each file format as rows of text cells. Every function blocks, and streams its file.

mod csv;
mod header;
mod json;
mod parquet;
mod text;
mod workbook;

use std::fmt::{Display, Write};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use indexmap::IndexSet;

pub(crate) use self::csv::CsvLayout;
pub(super) use self::json::has_records;
pub(super) use self::workbook::{WorkbookCache, list_sheets};
use super::error::Position;
use super::{FileError, Progress, TableOptions, TableSource};
use crate::engines::sqlite::assign_unique_names;

/// `SQLITE_MAX_COLUMN`.
const MAX_COLUMNS: usize = 2_000;
pub(crate) const MAX_ROW_BYTES: usize = 16 << 20;
/// Compressed data may expand by this factor, or to [`MIN_EXPANSION_BYTES`] if that is more.
const MAX_EXPANSION_RATIO: u64 = 200;
const MIN_EXPANSION_BYTES: u64 = 64 << 20;

/// The format of a data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    Csv,
    /// JSON Lines, or one array.
    Json,
    Parquet,
    Workbook,
}

impl Format {
    pub(crate) fn from_path(path: &Path) -> Option<Self> {
        let name = Self::strip_compression(path);
        match name.extension()?.to_ascii_lowercase().to_str()? {
            "csv" | "tsv" | "tab" | "psv" | "txt" | "dat" => Some(Self::Csv),
            "jsonl" | "ndjson" | "json" => Some(Self::Json),
            _ if name != path => None,
            "parquet" => Some(Self::Parquet),
            "xlsx" | "xlsm" => Some(Self::Workbook),
            _ => None,
        }
    }

    /// Returns the file name of `path` without `.gz`, or else all of `path`.
    pub(super) fn strip_compression(path: &Path) -> &Path {
        let is_gzip =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
        path.file_stem().filter(|_| is_gzip).map_or(path, Path::new)
    }
}

/// What a file's format says about the type of a cell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum CellKind {
    #[default]
    Null,
    /// A CSV field, which can have any type.
    Untyped,
    /// A string in a format that stores dates as strings, or a date in ISO spelling.
    String,
    /// Text in a sheet, which can be a number that was typed or pasted in another spelling.
    SheetText,
    /// A string that is certainly text.
    Text,
    /// A number in the spelling of JSON or Rust.
    Number,
    Boolean,
    Json,
    /// Binary data, in hexadecimal.
    Blob,
    /// A formula's error, such as `#DIV/0!`.
    FormulaError,
    /// A formula whose result was not saved.
    FormulaWithoutResult,
}

/// One row, whose cells are indexed like [`ScanSummary::column_names`].
#[derive(Default)]
pub(super) struct Row {
    text: String,
    cells: Vec<(CellKind, Range<usize>)>,
}

impl Row {
    pub(super) fn get_cell(&self, index: usize) -> (CellKind, &str) {
        self.cells.get(index).map_or_default(|(kind, range)| (*kind, &self.text[range.clone()]))
    }

    fn clear(&mut self) {
        self.text.clear();
        self.cells.clear();
    }

    fn set_range(&mut self, index: usize, kind: CellKind, range: Range<usize>) {
        if self.cells.len() <= index {
            self.cells.resize(index + 1, Default::default());
        }
        self.cells[index] = (kind, range);
    }

    fn set_cell(&mut self, index: usize, kind: CellKind, value: impl Display) {
        let start = self.text.len();
        let _ = write!(self.text, "{value}");
        self.set_range(index, kind, start..self.text.len());
    }
}

/// Receives each row, and the names of the columns so far.
pub(super) type RowVisitor<'a> =
    dyn FnMut(&Row, &IndexSet<String>) -> Result<ControlFlow<()>, FileError> + 'a;

/// What a pass over the files of a table found besides their rows.
#[derive(Default)]
pub(super) struct ScanSummary {
    pub(super) column_names: IndexSet<String>,
    /// Those of `column_names` that replace an empty name.
    pub(super) unnamed_columns: IndexSet<String>,
    /// What was detected about the layout, for the table's description.
    pub(super) notes: IndexSet<String>,
    /// The layout of each CSV file that needs nothing but a standard CSV reader.
    pub(super) plain_layouts: Vec<CsvLayout>,
    pub(super) has_semicolons: bool,
}

/// The state of one pass over the files of a table.
struct Scan<'a, 'v> {
    options: &'a TableOptions,
    progress: &'a Progress,
    visitor: &'a mut RowVisitor<'v>,
    summary: ScanSummary,
    /// The column names of the first file, which each other file must have too.
    first_header: Option<IndexSet<String>>,
    /// The columns and values that the current file's directories give each of its rows.
    partitions: Vec<(String, String)>,
    row: Row,
    is_stopped: bool,
}

impl Scan<'_, '_> {
    /// Returns the index of the column `name`, which is added if it is new.
    fn add_column(&mut self, name: &str) -> Result<usize, FileError> {
        let names = &mut self.summary.column_names;
        let index = names.get_index_of(name).unwrap_or_else(|| names.insert_full(name.into()).0);
        (index < MAX_COLUMNS).ok_or_else(build_column_limit_error)?;
        Ok(index)
    }

    /// Adds a column for cells that are outside the header, and returns its index.
    fn add_unnamed_column(&mut self) -> Result<usize, FileError> {
        let names = self.summary.column_names.iter().map(String::as_str).chain([""]);
        self.add_column(&assign_unique_names(names).pop().unwrap_or_default())
    }

    /// Adds the columns of one file's header, and returns their indexes.
    fn add_header(&mut self, names: &[String]) -> Result<Vec<usize>, FileError> {
        (names.len() <= MAX_COLUMNS).ok_or_else(build_column_limit_error)?;
        let names = Vec::from_iter(names.iter().map(|name| header::normalize_name(name)));
        let is_unnamed = Vec::from_iter(names.iter().map(String::is_empty));
        let names = IndexSet::from_iter(assign_unique_names(names.iter().map(String::as_str)));
        let unnamed = names.iter().zip(is_unnamed).filter(|(_, is_unnamed)| *is_unnamed);
        self.summary.unnamed_columns.extend(unnamed.map(|(name, _)| name.clone()));
        let first = self.first_header.get_or_insert_with(|| names.clone());
        (names == *first).ok_or_else(|| {
            FileError::from_message("its columns differ from those of the table's first file")
        })?;
        names.iter().map(|name| self.add_column(name)).collect()
    }

    /// Adds the columns of `partitions`, and sets those cells of `row` that the file leaves empty.
    fn add_partitions(&mut self) -> Result<(), FileError> {
        let partitions = std::mem::take(&mut self.partitions);
        for (name, value) in &partitions {
            let index = self.add_column(name)?;
            if !value.is_empty() && self.row.get_cell(index).0 == CellKind::Null {
                self.row.set_cell(index, CellKind::Untyped, value);
            }
        }
        self.partitions = partitions;
        Ok(())
    }

    /// Passes `row` to the visitor and clears it. Returns whether to continue.
    fn emit_row(&mut self, position: Position) -> Result<bool, FileError> {
        self.progress.check_cancelled()?;
        self.add_partitions()?;
        let flow = match self.row.text.len() <= MAX_ROW_BYTES {
            true => (self.visitor)(&self.row, &self.summary.column_names),
            false => Err(build_row_limit_error()),
        };
        self.is_stopped = flow.map_err(|error| error.with_position(position))?.is_break();
        self.row.clear();
        Ok(!self.is_stopped)
    }
}

/// Passes each row of `table` to `visitor`, until it breaks. Blank rows are skipped.
pub(super) fn scan_table(
    table: &TableSource,
    progress: &Progress,
    visitor: &mut RowVisitor,
) -> Result<ScanSummary, FileError> {
    table.error.clone().map_or(Ok(()), Err)?;
    let (options, (summary, first_header, partitions, row, is_stopped)) =
        (&table.options, Default::default());
    let mut scan =
        Scan { options, progress, visitor, summary, first_header, partitions, row, is_stopped };
    for file in &table.files {
        scan.partitions = file.list_partitions();
        let result = catch_panic(|| match file.format {
            Format::Csv => csv::scan_file(&file.path, &mut scan),
            Format::Json => json::scan_file(&file.path, &mut scan),
            Format::Parquet => parquet::scan_file(&file.path, &mut scan),
            Format::Workbook => workbook::scan_file(&file.path, table, &mut scan),
        });
        result.map_err(|error| error.with_file(&table.format_label(file)))?;
        // A file without rows has these columns too.
        scan.add_partitions()?;
        scan.row.clear();
        if scan.is_stopped {
            break;
        }
    }
    Ok(scan.summary)
}

/// Returns the names of the columns in the first rows of `table`.
pub(super) fn read_column_names(table: &TableSource) -> Result<IndexSet<String>, FileError> {
    let mut remaining_rows = 0..if table.format == Format::Json { 100 } else { 0 };
    let summary = scan_table(table, &Progress::default(), &mut |_, _| {
        Ok(remaining_rows.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(())))
    });
    Ok(summary?.column_names)
}

/// Runs `read`. The libraries for binary formats panic on some damaged files.
fn catch_panic<T>(read: impl FnOnce() -> Result<T, FileError>) -> Result<T, FileError> {
    let error = || FileError::from_message("the file is damaged, or has an unsupported feature");
    panic::catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(error()))
}

fn build_column_limit_error() -> FileError {
    FileError::from_message(format!("the table has more than the limit of {MAX_COLUMNS} columns"))
}

fn build_row_limit_error() -> FileError {
    let limit = MAX_ROW_BYTES >> 20;
    FileError::from_message(format!("the row is longer than the limit of {limit} MiB"))
}

/// Checks that `compressed_bytes` may expand to `expanded_bytes`.
fn check_expansion(compressed_bytes: u64, expanded_bytes: u64) -> Result<(), FileError> {
    let limit = compressed_bytes.saturating_mul(MAX_EXPANSION_RATIO).max(MIN_EXPANSION_BYTES);
    (expanded_bytes <= limit).ok_or_else(|| {
        FileError::from_message(format!(
            "the file expands to more than the limit of {MAX_EXPANSION_RATIO} times its size"
        ))
    })
}

/// A file that adds the bytes that are read from it to a [`Progress`].
struct CountedFile(File, Progress);

impl Read for CountedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.add_bytes(count as u64))
    }
}

impl Seek for CountedFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}
