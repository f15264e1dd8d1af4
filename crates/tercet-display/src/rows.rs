//! A query's rows, and their CSV and JSON Lines forms.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use serde::Deserialize;
use tercet::{RawJson, RawObject};

/// The first characters that make a spreadsheet evaluate a cell, with their full-width forms.
const FORMULA_PREFIXES: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// The structured result of a SQL tool.
#[derive(Debug, Deserialize)]
#[non_exhaustive]
pub struct ResultTable {
    /// The name of each column.
    pub columns: Vec<String>,
    /// The database's type of each column.
    #[serde(default)]
    pub types: Vec<String>,
    /// The cells of each row.
    pub rows: Vec<Vec<RawJson>>,
    /// Whether a limit omitted rows or shortened values.
    #[serde(default)]
    pub truncated: bool,
    /// The database's warnings, and what was omitted.
    pub note: Option<String>,
}

/// A text format with one record for each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowFormat {
    /// CSV for spreadsheets, in which text that would be a formula gets a leading apostrophe.
    Csv,
    /// One JSON object on each line, with the exact values.
    JsonLines,
}

/// Writes rows one at a time, in constant memory.
pub struct RowWriter<W: Write>(Encoder<W>);

enum Encoder<W: Write> {
    Csv(Box<csv::Writer<W>>),
    /// The output, and the distinct key of each column.
    JsonLines(W, Vec<String>),
}

impl<W: Write> RowWriter<W> {
    /// Starts writing rows with `columns` to `output`. CSV begins with their names.
    ///
    /// # Errors
    ///
    /// If `output` fails.
    pub fn new(format: RowFormat, columns: &[impl AsRef<str>], output: W) -> io::Result<Self> {
        let names = columns.iter().map(AsRef::as_ref);
        Ok(Self(match format {
            RowFormat::Csv => {
                let mut writer = csv::Writer::from_writer(output);
                write_record(&mut writer, names.map(Cow::from))?;
                Encoder::Csv(writer.into())
            }
            RowFormat::JsonLines => Encoder::JsonLines(output, assign_distinct_keys(names)),
        }))
    }

    /// Writes a row of `cells`.
    ///
    /// # Errors
    ///
    /// If the output fails, or a CSV row has another length than the columns.
    pub fn write_row(&mut self, cells: &[RawJson]) -> io::Result<()> {
        match &mut self.0 {
            Encoder::Csv(writer) => write_record(writer, cells.iter().map(format_cell)),
            Encoder::JsonLines(output, keys) => {
                let members = keys.iter().cloned().zip(cells.iter().cloned());
                let line = format!("{}\n", RawJson::from(RawObject::from_iter(members)));
                output.write_all(line.as_bytes())
            }
        }
    }

    /// Writes any buffered rows, and returns the output.
    ///
    /// # Errors
    ///
    /// If the output fails.
    pub fn finish(self) -> io::Result<W> {
        match self.0 {
            Encoder::Csv(writer) => writer.into_inner().map_err(csv::IntoInnerError::into_error),
            Encoder::JsonLines(output, _) => Ok(output),
        }
    }
}

/// Returns the text of `cell`. It is empty for `null`.
pub(crate) fn format_cell(cell: &RawJson) -> Cow<'_, str> {
    if cell.is_null() { "".into() } else { cell.as_str().unwrap_or_else(|| cell.text()) }
}

fn write_record<'a>(
    writer: &mut csv::Writer<impl Write>,
    fields: impl Iterator<Item = Cow<'a, str>>,
) -> io::Result<()> {
    let record = csv::StringRecord::from_iter(fields.map(escape_formula));
    writer.write_record(&record).map_err(|error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        _ => io::Error::other("a row has another length than the columns"),
    })
}

/// Prefixes `text` with an apostrophe if a spreadsheet would evaluate it. A number is unchanged.
fn escape_formula(text: Cow<'_, str>) -> Cow<'_, str> {
    let is_number = || serde_json::from_str::<serde_json::Number>(&text).is_ok();
    match text.trim_start().starts_with(FORMULA_PREFIXES) && !is_number() {
        true => format!("'{text}").into(),
        false => text,
    }
}

/// Returns a key for each of `names`. A repeated name gets a number, as in `id_2`.
fn assign_distinct_keys<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let (all_names, mut used_keys) = (HashSet::<_>::from_iter(names.clone()), HashSet::new());
    let mut suffixes = HashMap::new();
    let assign_key = |name: &'a str| {
        let numbered = suffixes.entry(name).or_insert(2..).map(|number| format!("{name}_{number}"));
        let mut keys =
            [name.to_owned()].into_iter().chain(numbered.filter(|key| !all_names.contains(&**key)));
        keys.find(|key| used_keys.insert(key.clone())).unwrap_or_default()
    };
    names.map(assign_key).collect()
}
