//! Infers the type of each column from all of its cells, and converts the cells.

mod date;
mod decision;
mod number;
mod profile;

use indexmap::IndexSet;
use jiff::civil::Time;
use serde::{Deserialize, Serialize};

pub(super) use self::date::is_valid_date_format;
use self::date::{DateOrder, parse_date, parse_with_format, write_iso};
use self::decision::{TableEvidence, decide_column};
use self::number::{DecimalSeparator, parse_number};
use self::profile::{ColumnProfile, is_null, parse_boolean, read_number, trim_cell};
use super::readers::{Row, ScanSummary};
use super::{ColumnType, CsvLayout, FileError, RowBatch, TableOptions, TableSource};
use crate::engines::sqlite::assign_unique_names;

/// The columns of a table, and what was inferred about its files.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct TableSchema {
    pub(crate) columns: Vec<ColumnSchema>,
    /// The table's description, which names its files and their layout.
    pub(crate) comment: String,
    pub(crate) row_count: u64,
    /// The layout of each file, if a standard CSV reader and SQL's `CAST` give the same values.
    pub(crate) plain_layouts: Option<Vec<CsvLayout>>,
}

/// A column of a [`TableSchema`].
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct ColumnSchema {
    pub(crate) name: String,
    pub(crate) column_type: ColumnType,
    /// The number of digits after the point of a decimal, or 9 for a timestamp with nanoseconds.
    pub(crate) scale: u8,
    /// How the cells were converted, or why they stay text.
    pub(crate) comment: Option<String>,
    /// The index of its cell in a [`Row`].
    source_index: usize,
    conversion: Conversion,
    /// Whether every cell is spelled as SQL's `CAST` expects.
    is_plain: bool,
}

/// How the text of a cell becomes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
enum Conversion {
    Text,
    Blob,
    Boolean,
    Integer(DecimalSeparator),
    Float(DecimalSeparator),
    Date { order: DateOrder, has_time: bool },
}

pub(super) fn is_number_or_date(text: &str) -> bool {
    let is_number = |separator| parse_number(text, separator).is_some();
    is_number(DecimalSeparator::Point)
        || is_number(DecimalSeparator::Comma)
        || parse_date(text).is_some()
}

impl TableSchema {
    /// Whether both schemas give the same columns and values for the same rows.
    pub(super) fn has_same_values(&self, other: &Self) -> bool {
        let get_key =
            |column: &ColumnSchema| (column.name.clone(), column.source_index, column.conversion);
        self.columns.iter().map(get_key).eq(other.columns.iter().map(get_key))
    }

    /// Appends the values of `row` to `batch`. Returns `None` if a cell does not fit its column,
    /// and the batch then ends with a partial row.
    pub(super) fn convert_row(
        &self,
        row: &Row,
        options: &TableOptions,
        batch: &mut RowBatch,
    ) -> Option<()> {
        for column in &self.columns {
            let (kind, raw) = row.get_cell(column.source_index);
            let text = trim_cell(raw);
            match column.conversion {
                _ if is_null(kind, raw, options) => batch.push_null(),
                Conversion::Text => batch.push_text(|output| output.push_str(raw)),
                Conversion::Blob => batch.push_bytes(&hex::decode(raw).ok()?),
                _ if text.is_empty() => batch.push_null(),
                Conversion::Boolean => batch.push_boolean(parse_boolean(text, true)?),
                Conversion::Integer(separator) => {
                    let number = read_number(kind, text, separator)?;
                    batch.push_integer(number.integer.unwrap_or(number.float as i64));
                }
                Conversion::Float(separator) => {
                    batch.push_float(read_number(kind, text, separator)?.float)
                }
                Conversion::Date { order: DateOrder::Format, has_time } => {
                    let (date, time) = parse_with_format(text, options.date_format.as_ref()?)?;
                    batch.push_text(|output| {
                        write_iso(output, date, time.or(has_time.then(Time::midnight)))
                    });
                }
                Conversion::Date { order, has_time } => {
                    // A cell that is already in the output's spelling needs no parsing.
                    if column.is_plain && is_output_spelling(text, has_time) {
                        batch.push_text(|output| output.push_str(text));
                        continue;
                    }
                    let parsed = parse_date(text)?;
                    let date = if order == DateOrder::DayFirst {
                        parsed.day_first?
                    } else {
                        parsed.month_first?
                    };
                    let time = parsed.time.or(has_time.then(Time::midnight));
                    batch.push_text(|output| write_iso(output, date, time));
                }
            }
        }
        Some(())
    }
}

/// Whether `text`, if it is a valid date, is spelled `YYYY-MM-DD` or `YYYY-MM-DD HH:MM:SS`.
fn is_output_spelling(text: &str, has_time: bool) -> bool {
    let template = if has_time { "0000-00-00 00:00:00" } else { "0000-00-00" };
    let is_match =
        |(byte, expected): (u8, u8)| byte == expected || expected == b'0' && byte.is_ascii_digit();
    text.len() == template.len() && text.bytes().zip(template.bytes()).all(is_match)
}

fn is_total_label(text: &str) -> bool {
    let label = trim_cell(text).trim_suffix(':');
    ["total", "totals", "grand total", "sum"].iter().any(|word| word.eq_ignore_ascii_case(label))
}

/// Accumulates the rows of a table into its schema.
pub(super) struct SchemaBuilder<'a> {
    table: &'a TableSource,
    profiles: Vec<ColumnProfile>,
    row_count: u64,
    /// Whether the latest row starts with a label such as `Total`.
    ends_with_total: bool,
}

impl<'a> SchemaBuilder<'a> {
    pub(super) fn new(table: &'a TableSource) -> Self {
        Self { table, profiles: Vec::new(), row_count: 0, ends_with_total: false }
    }

    pub(super) fn row_count(&self) -> u64 {
        self.row_count
    }

    /// Adds `row`, whose columns are `names`. Fails if a cell lacks its required type.
    pub(super) fn add_row(&mut self, row: &Row, names: &IndexSet<String>) -> Result<(), FileError> {
        self.add_columns(names);
        self.row_count += 1;
        let mut cells = (0..names.len()).map(|index| row.get_cell(index).1);
        self.ends_with_total = cells.find(|text| !text.is_empty()).is_some_and(is_total_label);
        for (index, profile) in self.profiles.iter_mut().enumerate() {
            let (kind, text) = row.get_cell(index);
            profile.add_cell(kind, text, &self.table.options);
            if let Some(required) = profile.required_type.filter(|_| !profile.has_required_type()) {
                return Err(FileError::from_message(format!(
                    "the value of `{}` does not have the type {}, which the table's `columns` requires",
                    names[index],
                    required.as_sql().to_lowercase()
                )));
            }
        }
        Ok(())
    }

    fn add_columns(&mut self, names: &IndexSet<String>) {
        for index in self.profiles.len()..names.len() {
            let mut types = self.table.options.columns.iter();
            let required = types.find(|(name, _)| name.eq_ignore_ascii_case(&names[index]));
            self.profiles.push(ColumnProfile::new(required.map(|(_, column_type)| *column_type)));
        }
    }

    /// Chooses the types. Fails if there is no column, or a required type is ambiguous.
    pub(super) fn finish(mut self, summary: ScanSummary) -> Result<TableSchema, FileError> {
        let ScanSummary { column_names, unnamed_columns, mut notes, plain_layouts, has_semicolons } =
            summary;
        self.add_columns(&column_names);
        let TableSource { files, options, .. } = self.table;
        let label = self.table.format_label(&files[0]);
        let evidence = TableEvidence::new(&self.profiles, has_semicolons);
        let names = assign_unique_names(column_names.iter().map(String::as_str));
        // A column without a name or a value comes from a delimiter at the end of each line.
        let columns = (names.into_iter().zip(&self.profiles).enumerate())
            .filter(|(_, (name, profile))| {
                profile.value_count > 0 || !unnamed_columns.contains(name)
            })
            .map(|(index, (name, profile))| decide_column(name, index, profile, evidence, options));
        let columns =
            columns.collect::<Result<Vec<_>, _>>().map_err(|error| error.with_file(&label))?;
        (!columns.is_empty())
            .ok_or_else(|| FileError::from_message("it is empty").with_file(&label))?;

        let is_plain = plain_layouts.len() == files.len()
            && columns.len() == column_names.len()
            && columns.iter().all(|column| column.is_plain);
        let origin = match files.len() {
            1 => format!("From {label}"),
            count => format!("From {count} files, {label} to {}", files[count - 1].label),
        };
        if self.ends_with_total {
            notes.insert(
                "the last row is labelled as a total, so filter it out of aggregates".into(),
            );
        }
        let comment = notes.into_iter().fold(origin, |text, note| format!("{text}; {note}")) + ".";
        let plain_layouts = is_plain.then_some(plain_layouts);
        Ok(TableSchema { columns, comment, row_count: self.row_count, plain_layouts })
    }
}
