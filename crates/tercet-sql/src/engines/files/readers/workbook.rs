//! Reads the sheets of Excel workbooks. A formula gives the result that was saved with it.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, Xlsx, XlsxError};
use parking_lot::Mutex;

use super::header::{self, SAMPLE_ROWS, SampleRow};
use super::{CellKind, CountedFile, Scan, catch_panic, check_expansion};
use crate::engines::files::error::Position;
use crate::engines::files::{FileError, Progress, TableSource};

/// Maximum uncompressed size of a workbook.
const MAX_WORKBOOK_BYTES: u64 = 2 << 30;
/// Maximum uncompressed size of the parts that are held in memory, such as the shared strings.
const MAX_RESIDENT_BYTES: u64 = 256 << 20;
/// The number of columns of a sheet.
const MAX_SHEET_COLUMNS: usize = 16_384;

type Workbook = Xlsx<BufReader<CountedFile>>;
/// A cell that is not empty, with the index of its column.
type Cell = (usize, CellKind, String);

/// The workbook that was read last. Opening one parses the strings of all its sheets, so the tables
/// of one import share this. It is no part of a table's identity, and so hashes to nothing.
#[derive(Clone, Default)]
pub(in crate::engines::files) struct WorkbookCache(Arc<Mutex<Option<OpenWorkbook>>>);

struct OpenWorkbook {
    path: PathBuf,
    workbook: Workbook,
    /// Counts the bytes that `workbook` reads.
    progress: Progress,
}

impl Hash for WorkbookCache {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl WorkbookCache {
    /// Runs `read` on the workbook at `path`, which is retained unless `read` fails.
    fn read_workbook<T>(
        &self,
        path: &Path,
        read: impl FnOnce(&mut Workbook, &Progress) -> Result<T, FileError>,
    ) -> Result<T, FileError> {
        let cached = self.0.lock().take().filter(|open| open.path == path);
        let mut open = cached.map_or_else(|| open_workbook(path), Ok)?;
        let output = read(&mut open.workbook, &open.progress)?;
        *self.0.lock() = Some(open);
        Ok(output)
    }
}

impl From<XlsxError> for FileError {
    fn from(error: XlsxError) -> Self {
        Self::from_message(format!("it is not a readable .xlsx workbook ({error})"))
    }
}

/// Checks the limits on the workbook at `path`, and returns its sheets that are not empty.
pub(in crate::engines::files) fn list_sheets(
    path: &Path,
    cache: &WorkbookCache,
) -> Result<Vec<String>, FileError> {
    catch_panic(|| {
        check_limits(path)?;
        cache.read_workbook(path, |workbook, _| find_used_sheets(workbook))
    })
}

/// Rejects a workbook by its declared sizes, and then checks that those are true.
fn check_limits(path: &Path) -> Result<(), FileError> {
    let reject = |_| {
        FileError::from_message(
            "it is not an .xlsx workbook: it is damaged, has a password or has the older .xls format",
        )
    };
    let file = File::open(path)?;
    let compressed_bytes = file.metadata()?.len();
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(reject)?;
    let (mut total_bytes, mut resident_bytes) = (0_u64, 0_u64);
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(reject)?;
        let name = String::from_utf8_lossy(part.name_raw()).to_ascii_lowercase();
        let is_streamed = name.contains("worksheets") || !name.ends_with(".xml");
        total_bytes = total_bytes.saturating_add(part.size());
        resident_bytes = resident_bytes.saturating_add(if is_streamed { 0 } else { part.size() });
    }
    check_expansion(compressed_bytes, total_bytes)?;
    (total_bytes <= MAX_WORKBOOK_BYTES && resident_bytes <= MAX_RESIDENT_BYTES).ok_or_else(|| {
        FileError::from_message(format!(
            "the workbook expands to more than the limit of {} GiB, or its strings to more than {} \
             MiB. Save it as CSV",
            MAX_WORKBOOK_BYTES >> 30,
            MAX_RESIDENT_BYTES >> 20
        ))
    })?;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(reject)?;
        let declared_bytes = part.size();
        let actual_bytes = io::copy(&mut part.take(declared_bytes + 1), &mut io::sink())?;
        (actual_bytes <= declared_bytes).ok_or_else(|| {
            FileError::from_message("a part of the workbook expands to more than its declared size")
        })?;
    }
    Ok(())
}

fn open_workbook(path: &Path) -> Result<OpenWorkbook, FileError> {
    let progress = Progress::default();
    let workbook = Xlsx::new(BufReader::new(CountedFile(File::open(path)?, progress.clone())))?;
    Ok(OpenWorkbook { path: path.into(), workbook, progress })
}

fn find_used_sheets(workbook: &mut Workbook) -> Result<Vec<String>, FileError> {
    let mut names = Vec::new();
    for sheet in workbook.sheets_metadata().to_vec() {
        if sheet.typ == SheetType::WorkSheet {
            visit_rows(workbook, &sheet.name, |_, _| {
                names.push(sheet.name.clone());
                Ok(false)
            })?;
        }
    }
    Ok(names)
}

/// Reads the sheet of `table` in the workbook at `path`.
pub(super) fn scan_file(
    path: &Path,
    table: &TableSource,
    scan: &mut Scan,
) -> Result<(), FileError> {
    table.workbook_cache.read_workbook(path, |workbook, file_progress| {
        scan_sheet(workbook, table.sheet.as_deref(), file_progress, scan)
    })
}

/// Reads `sheet`, which defaults to the first one that is not empty.
fn scan_sheet(
    workbook: &mut Workbook,
    sheet: Option<&str>,
    file_progress: &Progress,
    scan: &mut Scan,
) -> Result<(), FileError> {
    let sheet = match sheet {
        Some(sheet) => Some(sheet.to_owned()),
        None => find_used_sheets(workbook)?.into_iter().next(),
    };
    let Some(sheet) = sheet else { return Ok(()) };

    let mut sample = Vec::new();
    visit_rows(workbook, &sheet, |number, cells| {
        sample.push((number, cells.to_vec()));
        Ok(sample.len() < SAMPLE_ROWS)
    })?;
    // The table can start in any column, and a title need not be above it.
    let widest = sample.iter().rev().max_by_key(|(_, cells)| cells.len());
    let columns =
        widest.map_or_default(|(_, cells)| Vec::from_iter(cells.iter().map(|cell| cell.0)));
    let rows = sample.iter().map(|(number, cells)| {
        let mut texts = select_texts(cells, columns.iter().copied());
        if texts.iter().all(String::is_empty) {
            texts[0].clone_from(&cells[0].2);
        }
        SampleRow { number: *number, cells: texts }
    });
    let header_row = header::select_header(&Vec::from_iter(rows), Position::Row, scan);

    // The index in the table of each column of the sheet, from `first_column`.
    let (mut indexes, mut first_column) = (Vec::new(), 0);
    let mut outer_indexes = HashMap::new();
    visit_rows(workbook, &sheet, |number, cells| {
        scan.progress.add_bytes(file_progress.take_bytes());
        if number < header_row {
            return Ok(true);
        }
        if indexes.is_empty() {
            if header_row > 0 && number > header_row {
                return Err(header::build_missing_header_error(Position::Row(header_row)));
            }
            let used = || cells.iter().map(|cell| cell.0).chain(columns.iter().copied());
            first_column = used().min().unwrap_or_default();
            let names = if header_row > 0 { cells } else { &[] };
            indexes = scan.add_header(&select_texts(
                names,
                first_column..=used().max().unwrap_or_default(),
            ))?;
            if header_row > 0 {
                return Ok(true);
            }
        }
        for (column, kind, text) in cells {
            let inner = column.checked_sub(first_column).and_then(|offset| indexes.get(offset));
            let index = match inner.or(outer_indexes.get(column)) {
                Some(&index) => index,
                None => {
                    let index = scan.add_unnamed_column()?;
                    outer_indexes.insert(*column, index);
                    index
                }
            };
            scan.row.set_cell(index, *kind, text);
        }
        scan.emit_row(Position::Row(number))
    })?;
    (!indexes.is_empty() || header_row == 0)
        .ok_or_else(|| header::build_missing_header_error(Position::Row(header_row)))
}

/// Returns the text of each of `columns` in `cells`, which are sorted by column.
fn select_texts(cells: &[Cell], columns: impl Iterator<Item = usize>) -> Vec<String> {
    let find_cell = |column| cells.binary_search_by_key(&column, |cell| cell.0);
    columns.map(|column| find_cell(column).map_or_default(|index| cells[index].2.clone())).collect()
}

/// Passes the number and the cells of each row that is not blank to `visit`, while it returns true.
fn visit_rows(
    workbook: &mut Workbook,
    sheet: &str,
    mut visit: impl FnMut(u64, &[Cell]) -> Result<bool, FileError>,
) -> Result<(), FileError> {
    let mut reader = workbook.worksheet_cells_reader(sheet)?;
    let (mut cells, mut row_index) = (Vec::<Cell>::new(), 0);
    loop {
        let next = reader.next_cell_with_formula_metadata()?;
        if next.as_ref().is_none_or(|cell| cell.pos.0 != row_index) {
            let is_blank = cells
                .iter()
                .all(|(_, kind, text)| *kind == CellKind::SheetText && text.trim().is_empty());
            if !is_blank && !visit(u64::from(row_index) + 1, &cells)? {
                return Ok(());
            }
            cells.clear();
        }
        let Some(cell) = next else { return Ok(()) };
        row_index = cell.pos.0;
        (cells.len() < MAX_SHEET_COLUMNS).ok_or_else(super::build_column_limit_error)?;
        if let Some((kind, text)) = format_cell(cell.value, cell.formula.is_some()) {
            cells.push((cell.pos.1 as usize, kind, text));
        }
    }
}

fn format_cell(value: DataRef, is_formula: bool) -> Option<(CellKind, String)> {
    Some(match value {
        DataRef::Empty => is_formula.then(|| (CellKind::FormulaWithoutResult, String::new()))?,
        DataRef::Error(error) => (CellKind::FormulaError, error.to_string()),
        DataRef::Bool(flag) => (CellKind::Boolean, flag.to_string()),
        DataRef::Int(number) => (CellKind::Number, number.to_string()),
        DataRef::Float(number) => (CellKind::Number, format_number(number)),
        DataRef::DateTime(time) => format_time(time),
        DataRef::SharedString(text) => {
            (!text.is_empty()).then(|| (CellKind::SheetText, text.into()))?
        }
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            (!text.is_empty()).then_some((CellKind::SheetText, text))?
        }
    })
}

/// Formats a whole number without a point, since a sheet has no separate type for integers.
fn format_number(number: f64) -> String {
    format!("{number:?}").trim_suffix(".0").into()
}

fn format_time(time: ExcelDateTime) -> (CellKind, String) {
    let days = time.as_f64();
    if time.is_duration() || (0.0..1.0).contains(&days) {
        let milliseconds = (days.abs() * 86_400_000.0).round() as u64;
        let (sign, seconds) = (if days < 0.0 { "-" } else { "" }, milliseconds / 1000);
        let clock =
            format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
        return match milliseconds % 1000 {
            0 => (CellKind::Text, clock),
            fraction => (CellKind::Text, format!("{clock}.{fraction:03}")),
        };
    }
    // The library clamps a serial number that is outside Excel's calendar.
    if !(0.0..2_958_466.0).contains(&days) {
        return (CellKind::Number, format_number(days));
    }
    let (year, month, day, hour, minute, second, millisecond) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    let text = match (hour, minute, second, millisecond) {
        (0, 0, 0, 0) => date,
        (.., 0) => format!("{date} {hour:02}:{minute:02}:{second:02}"),
        _ => format!("{date} {hour:02}:{minute:02}:{second:02}.{millisecond:03}"),
    };
    (CellKind::String, text)
}
