//! Finds the header among the first rows of a CSV file or a sheet.

use super::Scan;
use crate::engines::files::FileError;
use crate::engines::files::error::Position;
use crate::engines::files::inference::is_number_or_date;

/// The number of rows that layouts are detected from.
pub(super) const SAMPLE_ROWS: usize = 100;
/// Maximum number of rows above a header that is detected.
const MAX_TITLE_ROWS: usize = 30;

/// One of the first rows that are not blank.
pub(super) struct SampleRow {
    /// The line or the sheet's row, from 1.
    pub(super) number: u64,
    pub(super) cells: Vec<String>,
}

impl SampleRow {
    fn list_values(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
    }

    fn count_values(&self) -> usize {
        self.list_values().count()
    }

    fn has_typed_value(&self) -> bool {
        self.list_values().any(is_number_or_date)
    }
}

/// Returns the most frequent number of cells in `rows`, and how many rows have it. A tie goes to
/// the earlier row, unless that has one cell.
pub(super) fn find_width(rows: &[SampleRow]) -> (usize, usize) {
    let count_rows = |width| rows.iter().filter(|row| row.cells.len() == width).count();
    let widths = rows.iter().rev().map(|row| (row.cells.len(), count_rows(row.cells.len())));
    widths.max_by_key(|&(width, count)| (count, width > 1)).unwrap_or_default()
}

/// Returns the index of the header in `rows`. It is the first row, unless the rows before a later
/// one are clearly a title: a header must not be mistaken for one because its rows are ragged.
pub(super) fn find_header(rows: &[SampleRow]) -> usize {
    let (width, _) = find_width(rows);
    let spans_table = |row: &SampleRow| {
        let has_last_cell = row.cells.last().is_some_and(|cell| !cell.trim().is_empty());
        row.cells.len() == width
            && has_last_cell
            && row.count_values() * 2 >= width
            && !row.cells[0].starts_with('#')
    };
    let is_header = |index: usize| {
        let (titles, row) = (&rows[..index], &rows[index]);
        let value_count = row.count_values();
        let is_separated = titles[index - 1].number + 1 < row.number;
        let has_only_names = !row.has_typed_value();
        let precedes_data =
            is_separated || rows[index + 1..].iter().any(SampleRow::has_typed_value);
        let is_title = |title: &SampleRow| match title.count_values() {
            _ if title.cells.first().is_some_and(|cell| cell.starts_with("# ")) => has_only_names,
            // The header can have years, such as `region,2025,2026`.
            1 => {
                // The comma of `Smith, J` in a file of one column is not a delimiter.
                let is_prose = row.cells[1..].iter().all(|cell| cell.starts_with(' '));
                has_only_names && value_count > 1 && (precedes_data || !is_prose)
                    || (value_count > 2 || is_separated && value_count == 2)
                        && !row.list_values().all(is_number_or_date)
            }
            count => {
                has_only_names
                    && precedes_data
                    && (title.cells.len() != width
                        // A header that merely lacks a name is not a title.
                        || count < value_count
                            && (is_separated || count * 2 <= width || title.has_typed_value()))
            }
        };
        row.cells.len() == width && value_count * 2 > width && titles.iter().all(is_title)
    };
    if rows.first().is_none_or(spans_table) {
        return 0;
    }
    // A line such as `Exported:,2026-01-05` can follow a title, and is not the header.
    (1..rows.len().min(MAX_TITLE_ROWS + 1)).find(|&index| is_header(index)).unwrap_or(0)
}

/// Returns the number of the header's row, which is 0 if there is none, and describes the choice.
/// `to_position` is the unit of that number.
pub(super) fn select_header(
    rows: &[SampleRow],
    to_position: fn(u64) -> Position,
    scan: &mut Scan,
) -> u64 {
    if let Some(number) = scan.options.header_row {
        return number;
    }
    let index = find_header(rows);
    let Some(header) = rows.get(index) else { return 0 };
    if index > 0 {
        scan.summary.notes.insert(format!(
            "the header is on {}, and the text above it is not data (`header_row` overrides this)",
            to_position(header.number)
        ));
    } else if header.has_typed_value() {
        let note =
            "the header has a number or a date; if it is a row of data, set `header_row = 0`";
        scan.summary.notes.insert(note.into());
    }
    header.number
}

pub(super) fn build_missing_header_error(position: Position) -> FileError {
    FileError::from_message("`header_row` names a blank or missing row").with_position(position)
}

/// Trims `name`, and replaces each run of whitespace in it, such as a line break, with one space.
pub(super) fn normalize_name(name: &str) -> String {
    let words = name.split(|character: char| character.is_whitespace() || character == '\u{FEFF}');
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}
