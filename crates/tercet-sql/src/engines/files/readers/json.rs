//! Reads JSON Lines, and JSON arrays. Each key of an object is a column.

use std::fmt;
use std::path::Path;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::text::TextReader;
use super::{CellKind, Scan};
use crate::JsonCell;
use crate::engines::files::error::Position;
use crate::engines::files::{FileError, Format, Progress};

/// The column of the items that are not objects.
const VALUE_COLUMN: &str = "value";

/// Whether the text of `path` is an array, or starts with an object on each of two lines.
pub(in crate::engines::files) fn has_records(path: &Path) -> bool {
    let Ok(mut reader) = TextReader::open(path, None, &Progress::default()) else { return false };
    if skip_whitespace(&mut reader) == Ok(Some(b'[')) {
        return true;
    }
    reader.remaining().split_once("\n{").is_some_and(|(first_line, _)| {
        serde_json::from_str::<serde::de::IgnoredAny>(first_line).is_ok()
    })
}

fn skip_whitespace(reader: &mut TextReader) -> Result<Option<u8>, FileError> {
    reader.skip_while(|byte| byte.is_ascii_whitespace())
}

pub(super) fn scan_file(path: &Path, scan: &mut Scan) -> Result<(), FileError> {
    let mut reader = TextReader::open(path, scan.options.get_encoding(), scan.progress)?;
    let extension = Format::strip_compression(path).extension().unwrap_or_default();
    let is_array = skip_whitespace(&mut reader)? == Some(b'[') && {
        // In JSON Lines each line can be an array, so only an array of objects is unwrapped there.
        let has_objects = reader.remaining()[1..].trim_start().starts_with('{');
        has_objects || extension.eq_ignore_ascii_case("json")
    };
    if !is_array {
        while skip_whitespace(&mut reader)?.is_some() && scan_item(&mut reader, scan)? {}
        return Ok(());
    }
    reader.consume(1);
    let reject = |reader: &TextReader, message: &str| {
        let error = FileError::from_message(format!("invalid JSON: {message}"));
        Err(error.with_position(Position::Line(reader.line())))
    };
    // A comma after the last item is accepted.
    while skip_whitespace(&mut reader)? != Some(b']') {
        if !scan_item(&mut reader, scan)? {
            return Ok(());
        }
        match skip_whitespace(&mut reader)? {
            Some(b',') => reader.consume(1),
            Some(b']') => {}
            _ => return reject(&reader, "expected `,` or `]`"),
        }
    }
    reader.consume(1);
    skip_whitespace(&mut reader)?.map_or(Ok(()), |_| reject(&reader, "text follows the array"))
}

/// Reads one value as a row. Returns whether to continue.
fn scan_item(reader: &mut TextReader, scan: &mut Scan) -> Result<bool, FileError> {
    let position = Position::Line(reader.line());
    loop {
        let text = reader.remaining();
        let result = match text.starts_with('{') {
            true => parse_prefix::<Members>(text),
            false => parse_prefix(text).map(|(json, length)| (Members(vec![(None, json)]), length)),
        };
        // A number at the end of the window can have more digits.
        let is_partial = result
            .as_ref()
            .map_or_else(|error| error.is_eof(), |(_, length)| *length == text.len());
        if is_partial && !reader.is_complete() {
            drop(result);
            reader.read_more()?;
            continue;
        }
        let (members, length) = result.map_err(|error| {
            // The error's own position is relative to the item.
            let message = error.to_string();
            let reason = message.split(" at line ").next().unwrap_or_default();
            FileError::from_message(format!(
                "invalid JSON in the record that starts here: {reason}"
            ))
            .with_position(position)
        })?;
        set_cells(members, scan).map_err(|error| error.with_position(position))?;
        reader.consume(length);
        return scan.emit_row(position);
    }
}

/// Parses the value at the start of `text`, and returns it with its length.
fn parse_prefix<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<(T, usize)> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let value = stream.next().unwrap_or_else(|| serde_json::from_str(""))?;
    Ok((value, stream.byte_offset()))
}

fn set_cells(members: Members, scan: &mut Scan) -> Result<(), FileError> {
    for (key, json) in members.0 {
        let key = key.map(|key| JsonCell::from_json(key.get()));
        let index = scan.add_column(match &key {
            Some(JsonCell::String(key)) => key,
            _ => VALUE_COLUMN,
        })?;
        if scan.row.get_cell(index).0 != CellKind::Null {
            return Err(FileError::from_message("the record has the same key twice"));
        }
        let row = &mut scan.row;
        match JsonCell::from_json(json.get()) {
            JsonCell::Null => {}
            JsonCell::Boolean(flag) => row.set_cell(index, CellKind::Boolean, flag),
            JsonCell::Number(text) => row.set_cell(index, CellKind::Number, text),
            JsonCell::String(text) => row.set_cell(index, CellKind::String, text),
            JsonCell::Nested(text) => row.set_cell(index, CellKind::Json, remove_whitespace(text)),
        }
    }
    Ok(())
}

/// Removes the whitespace between the tokens of valid `json`. Parsing it would round its numbers.
fn remove_whitespace(json: &str) -> String {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let is_significant = |&character: &char| {
        is_in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_in_string || !character.is_ascii_whitespace()
    };
    json.chars().filter(is_significant).collect()
}

/// The keys and values of an object, including repeated keys. Any other value has no key.
struct Members<'a>(Vec<(Option<&'a RawValue>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry()? {
            self.0.push((Some(key), value));
        }
        Ok(self)
    }
}
