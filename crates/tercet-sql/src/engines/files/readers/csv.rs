//! Reads delimited text, and detects its delimiter and quoting.

use std::ops::Range;
use std::path::Path;

use csv_core::ReadRecordResult;
use encoding_rs::UTF_8;
use serde::{Deserialize, Serialize};

use super::header::{self, SAMPLE_ROWS, SampleRow};
use super::text::TextReader;
use super::{CellKind, Scan};
use crate::engines::files::error::Position;
use crate::engines::files::inference::is_number_or_date;
use crate::engines::files::{FileError, TableOptions};

/// The delimiters that are detected. A tie goes to the one that is rarer inside values.
const DELIMITERS: [u8; 4] = *b"\t;,|";

/// The layout of a CSV file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct CsvLayout {
    pub(crate) delimiter: u8,
    pub(crate) has_quoting: bool,
    /// The number of lines before the first row of data, including the header.
    pub(crate) skipped_line_count: u64,
}

/// Splits a text into records.
struct RecordReader {
    input: TextReader,
    parser: csv_core::Reader,
    layout: CsvLayout,
    /// The unquoted fields of the current record, concatenated, and the end of each.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    field_count: usize,
    /// The first line of the current record.
    line: u64,
    /// Whether each quoted field of the current record ends at its closing quote.
    has_valid_quotes: bool,
}

impl RecordReader {
    fn new(input: TextReader, layout: CsvLayout) -> Self {
        let mut builder = csv_core::ReaderBuilder::new();
        let parser = builder.delimiter(layout.delimiter).quoting(layout.has_quoting).build();
        let (bytes, ends) = (vec![0; 4096], vec![0; 64]);
        Self { input, parser, layout, bytes, ends, field_count: 0, line: 0, has_valid_quotes: true }
    }

    /// Reads the next record that is not an empty line. Returns `false` at the end of the file.
    fn read_record(&mut self) -> Result<bool, FileError> {
        // DOS programs end a file with Ctrl-Z.
        let next = self.input.skip_while(|byte| matches!(byte, b'\r' | b'\n'))?;
        if next.is_none() || self.input.remaining() == "\x1A" && self.input.is_complete() {
            return Ok(false);
        }
        self.line = self.input.line();
        let (mut input_length, mut output_length) = (0, 0);
        self.field_count = 0;
        loop {
            // The parser takes empty input for the end of the file.
            while input_length == self.input.remaining().len() && self.input.read_more()? {}
            let (result, read, written, field_count) = self.parser.read_record(
                &self.input.remaining().as_bytes()[input_length..],
                &mut self.bytes[output_length..],
                &mut self.ends[self.field_count..],
            );
            (input_length, output_length) = (input_length + read, output_length + written);
            self.field_count += field_count;
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.bytes.resize(self.bytes.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::Record | ReadRecordResult::End => break,
            }
        }
        let raw = &self.input.remaining().as_bytes()[..input_length];
        self.has_valid_quotes = !self.layout.has_quoting
            || memchr::memchr(b'"', raw).is_none()
            || self.matches_raw_record(raw);
        self.input.consume(input_length);
        Ok(true)
    }

    /// Whether writing the fields back gives `raw`. The parser accepts a quote that is never
    /// closed, or is closed too early, and would silently merge the following rows into one field.
    fn matches_raw_record(&self, mut raw: &[u8]) -> bool {
        self.list_ranges().all(|range| {
            let field = &self.bytes[range];
            let mut length = field.len();
            if raw.starts_with(b"\"") {
                length += 2 + memchr::memchr_iter(b'"', field).count();
                if raw.get(length - 1) != Some(&b'"') {
                    return false;
                }
            }
            raw = raw.get(length + 1..).unwrap_or_default();
            true
        })
    }

    fn list_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.ends[..self.field_count]
            .iter()
            .scan(0, |start, &end| Some(std::mem::replace(start, end)..end))
    }

    /// The concatenated fields of the current record.
    fn get_text(&self) -> &str {
        let length = self.ends[..self.field_count].last().copied().unwrap_or_default();
        str::from_utf8(&self.bytes[..length]).expect("the parser removes only ASCII bytes")
    }

    fn to_fields(&self) -> Vec<String> {
        let text = self.get_text();
        self.list_ranges().map(|range| text[range].into()).collect()
    }
}

/// Returns the first rows of `sample` under `layout`, and whether their quotes are valid.
fn parse_sample(sample: &str, layout: CsvLayout) -> (Vec<SampleRow>, bool) {
    let mut reader = RecordReader::new(TextReader::from_sample(sample), layout);
    let (mut rows, mut has_valid_quotes) = (Vec::new(), true);
    while rows.len() < SAMPLE_ROWS && reader.read_record().unwrap_or(false) {
        // The sample can end inside a quoted field.
        has_valid_quotes &= reader.has_valid_quotes || reader.input.remaining().is_empty();
        if !reader.get_text().trim_ascii().is_empty() {
            rows.push(SampleRow { number: reader.line, cells: reader.to_fields() });
        }
    }
    (rows, has_valid_quotes)
}

/// Returns the layout under which the most rows of `sample` are as wide as the header.
fn detect_layout(sample: &str, path: &Path, options: &TableOptions) -> (CsvLayout, Vec<SampleRow>) {
    let try_delimiter = |delimiter| {
        let has_quoting = options.quoting.unwrap_or(true);
        let mut layout = CsvLayout { delimiter, has_quoting, skipped_line_count: 0 };
        let (mut rows, has_valid_quotes) = parse_sample(sample, layout);
        // Many programs write tab-separated values without quoting.
        if !has_valid_quotes && delimiter == b'\t' && options.quoting.is_none() {
            layout.has_quoting = false;
            rows = parse_sample(sample, layout).0;
        }
        rows.retain(|row| row.number >= options.header_row.unwrap_or(0));
        (layout, rows)
    };
    if let Some(delimiter) = options.get_delimiter() {
        return try_delimiter(delimiter);
    }
    let score_rows = |rows: &[SampleRow]| {
        let index = if options.header_row.is_some() { 0 } else { header::find_header(rows) };
        let width = rows.get(index).map(|header| header.cells.len()).filter(|&width| width > 1)?;
        Some(rows[index..].iter().filter(|row| row.cells.len() == width).count())
    };
    let candidates = DELIMITERS.into_iter().rev().filter(|&byte| sample.contains(char::from(byte)));
    let scored =
        candidates.map(try_delimiter).filter_map(|pair| Some((score_rows(&pair.1)?, pair)));
    scored.max_by_key(|(score, _)| *score).map(|(_, best)| best).unwrap_or_else(|| {
        // The file has one column, whose commas can be decimal separators.
        let (layout, rows) = try_delimiter(b'\t');
        let is_numeric = rows.iter().skip(1).all(|row| is_number_or_date(row.cells[0].trim()));
        let is_tsv =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("tsv"));
        if is_tsv || is_numeric && sample.contains(',') {
            (layout, rows)
        } else {
            try_delimiter(b',')
        }
    })
}

pub(super) fn scan_file(path: &Path, scan: &mut Scan) -> Result<(), FileError> {
    let input = TextReader::open(path, scan.options.get_encoding(), scan.progress)?;
    if let Some(index) = input.remaining().find('\0') {
        let line = input.remaining()[..index].matches('\n').count() as u64 + 1;
        let message = "the text has a NUL byte. If it is not binary, set the table's `encoding`";
        return Err(FileError::from_message(message).with_position(Position::Line(line)));
    }
    let (layout, rows) = detect_layout(input.remaining(), path, scan.options);
    let header_line = header::select_header(&rows, Position::Line, scan);
    let encoding = input.encoding();
    describe_layout(layout, rows.iter().any(|row| row.cells.len() > 1), scan);
    if encoding != UTF_8 {
        scan.summary.notes.insert(format!("the encoding is {}", encoding.name()));
    }

    // Other readers detect compression by the extension.
    let has_true_extension =
        input.is_compressed() == path.extension().is_some_and(|own| own == "gz");
    let mut reader = RecordReader::new(input, layout);
    let (mut indexes, mut is_padded) = (Vec::new(), false);
    let mut is_plain =
        encoding == UTF_8 && header_line <= 1 && has_true_extension && scan.partitions.is_empty();
    let mut expected_line = 1;
    while reader.read_record()? {
        let (position, text) = (Position::Line(reader.line), reader.get_text());
        is_plain &= reader.line == expected_line;
        expected_line = reader.input.line();
        if reader.line < header_line || text.trim_ascii().is_empty() {
            is_plain = false;
            continue;
        }
        let reject = |message: String| FileError::from_message(message).with_position(position);
        reader.has_valid_quotes.ok_or_else(|| {
            reject(
                "a quoted field is not closed, or has text after its closing quote. Double each \
                    quote inside a field, or set the table's `quoting = false`"
                    .into(),
            )
        })?;
        if indexes.is_empty() {
            let mut names = reader.to_fields();
            if header_line == 0 {
                names.fill(String::new());
            } else if reader.line > header_line {
                return Err(header::build_missing_header_error(Position::Line(header_line)));
            }
            // As in `id, name`, where the spaces belong to the delimiters.
            is_padded = names.len() > 1 && names[1..].iter().all(|name| name.starts_with(' '));
            if header_line > 0 && has_trailing_delimiters(&rows, header_line, names.len()) {
                names.push(String::new());
                is_plain = false;
            }
            indexes = scan.add_header(&names)?;
            is_plain &= !is_padded && indexes.is_sorted() && expected_line <= 2;
            if header_line > 0 {
                continue;
            }
        }
        if reader.field_count != indexes.len() {
            return Err(reject(format!(
                "the row has {} fields, but the header has {}. Correct the row, or set the table's \
                 `delimiter` (now {:?}) or `header_row` (now {header_line})",
                reader.field_count,
                indexes.len(),
                char::from(layout.delimiter).to_string(),
            )));
        }
        scan.row.text.push_str(text);
        for (&index, mut range) in indexes.iter().zip(reader.list_ranges()) {
            // Other readers take such a field for a quoted one.
            is_plain &= !text.as_bytes()[range.clone()].starts_with(b" \"");
            if is_padded {
                let field = text[range.clone()].trim_ascii_start();
                range.start = range.end - field.len();
                range.end = range.start + field.trim_ascii_end().len();
            }
            let kind = if range.is_empty() { CellKind::Null } else { CellKind::Untyped };
            scan.row.set_range(index, kind, range);
        }
        if !scan.emit_row(position)? {
            return Ok(());
        }
    }
    if indexes.is_empty() && header_line > 0 {
        return Err(header::build_missing_header_error(Position::Line(header_line)));
    }
    // Other readers differ on Ctrl-Z, on carriage returns, and on the empty lines of one column.
    is_plain &= !reader.input.has_bare_return();
    if is_plain && indexes.len() > 1 && reader.input.remaining().is_empty() {
        scan.summary.plain_layouts.push(CsvLayout { skipped_line_count: header_line, ..layout });
    }
    Ok(())
}

/// Whether each of `rows` below a header of `width` fields has a delimiter at its end, as some banks
/// write them.
fn has_trailing_delimiters(rows: &[SampleRow], header_line: u64, width: usize) -> bool {
    let mut data_rows = rows.iter().filter(|row| row.number > header_line).peekable();
    data_rows.peek().is_some()
        && data_rows.all(|row| row.cells.len() == width + 1 && row.cells[width].is_empty())
}

fn describe_layout(layout: CsvLayout, has_delimiters: bool, scan: &mut Scan) {
    scan.summary.has_semicolons |= layout.delimiter == b';';
    if has_delimiters && layout.delimiter != b',' {
        let delimiter = char::from(layout.delimiter).to_string();
        scan.summary.notes.insert(format!("the delimiter is {delimiter:?}"));
    }
    if !layout.has_quoting {
        scan.summary.notes.insert("quotes are ordinary characters".into());
    }
}
