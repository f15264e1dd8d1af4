//! Formats a call's arguments for the user who approves it. Nothing is truncated or invisible.

use console::measure_text_width;
use tercet::{RawJson, RawObject, invisible_chars};

/// Maximum width of a value on one line.
const MAX_INLINE_WIDTH: usize = 100;
const MIN_TEXT_WIDTH: usize = 20;
const INDENT: &str = "  ";
/// Starts each line of a string, so that no string can imitate another argument or a prompt.
const LINE_GUTTER: &str = "│ ";
/// Starts the continuation of a line that is wider than the terminal.
const WRAP_GUTTER: &str = "┆ ";

/// Returns `json` as one line, if that fits in `max_width` and no string in it has a line break.
pub(super) fn format_inline(json: &RawJson, max_width: usize) -> Option<String> {
    let max_width = max_width.min(MAX_INLINE_WIDTH);
    // No character takes more than 12 bytes, as an escaped surrogate pair.
    if json.text().len() > 12 * max_width {
        return None;
    }
    let line = escape_hidden(&normalize_escapes(json).text());
    (measure_text_width(&line) <= max_width && !line.contains("\\n")).then_some(line)
}

/// Formats each member or element of `json` under its key, in lines of up to `max_width`.
pub(super) fn format_members(json: &RawJson, max_width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    write_members(json, "", max_width, &mut lines);
    lines
}

fn write_members(json: &RawJson, margin: &str, max_width: usize, lines: &mut Vec<String>) {
    let members = json.to_object().unwrap_or_default();
    let members = members.iter().map(|(key, value)| (format_key(key), value.clone()));
    let elements = json.to_array().unwrap_or_default().into_iter().enumerate();
    let inner_margin = format!("{margin}{INDENT}");
    let available_width = max_width.saturating_sub(margin.len());
    let text_width = available_width.saturating_sub(2 * INDENT.len()).max(MIN_TEXT_WIDTH);
    let continuation = format!("{inner_margin}{WRAP_GUTTER}");
    let write_wrapped = |prefix: &str, line: &str, lines: &mut Vec<String>| {
        let rows = wrap_line(line, text_width).into_iter().enumerate();
        lines.extend(rows.map(|(index, row)| match index {
            0 => format!("{prefix}{row}"),
            _ => format!("{continuation}{row}"),
        }));
    };

    for (label, value) in
        members.chain(elements.map(|(index, value)| (format!("[{index}]"), value)))
    {
        let value_width = text_width.saturating_sub(measure_text_width(&label) + ": ".len());
        if let Some(inline) = format_inline(&value, value_width) {
            lines.push(format!("{margin}{label}: {inline}"));
        } else if let Some(text) = value.as_str() {
            write_wrapped(margin, &format!("{label}:"), lines);
            for line in text.split('\n') {
                write_wrapped(&format!("{inner_margin}{LINE_GUTTER}"), &format_line(line), lines);
            }
        } else if value.to_object().is_some_and(|members| !members.is_empty())
            || value.to_array().is_some_and(|elements| !elements.is_empty())
        {
            write_wrapped(margin, &format!("{label}:"), lines);
            write_members(&value, &inner_margin, max_width, lines);
        } else {
            write_wrapped(margin, &format!("{label}: {}", escape_hidden(&value.text())), lines);
        }
    }
}

/// Returns `key` as a JSON string, unless it is a plain identifier.
fn format_key(key: &str) -> String {
    let is_plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_plain && !key.is_empty() { key.into() } else { escape_hidden(&RawJson::from(key).text()) }
}

/// Formats one line of a string, with a symbol for each tab and each trailing space.
fn format_line(line: &str) -> String {
    let text = line.trim_end_matches(' ');
    let escaped = escape_hidden(&text.replace('\t', "⇥ ").replace('\r', "␍"));
    escaped + &"·".repeat(line.len() - text.len())
}

/// Escapes invisible characters, and all white space other than the plain space.
fn escape_hidden(text: &str) -> String {
    let mut output = String::new();
    for character in invisible_chars::escape_unicode(text).chars() {
        match character != ' ' && character.is_whitespace() {
            true => output.extend(character.escape_unicode()),
            false => output.push(character),
        }
    }
    output
}

/// Splits `line` into rows of up to `max_width`, after spaces where possible. It drops no character.
fn wrap_line(line: &str, max_width: usize) -> Vec<&str> {
    let (mut rows, mut row_start, mut row_width) = (Vec::new(), 0, 0);
    for (offset, character) in line.char_indices() {
        let width = measure_text_width(character.encode_utf8(&mut [0; 4]));
        while row_width + width > max_width {
            let row = &line[row_start..offset];
            let (row, rest) = row.split_at(row.rfind(' ').map_or(row.len(), |index| index + 1));
            rows.push(row);
            (row_start, row_width) = (row_start + row.len(), measure_text_width(rest));
        }
        row_width += width;
    }
    rows.push(&line[row_start..]);
    rows
}

/// Rewrites `json` without needless escapes, since `\u0064rop` could hide `drop` from the user.
pub(super) fn normalize_escapes(json: &RawJson) -> RawJson {
    if let Some(object) = json.to_object() {
        let members = object.iter().map(|(key, value)| (key.to_owned(), normalize_escapes(value)));
        RawObject::from_iter(members).into()
    } else if let Some(items) = json.to_array() {
        items.iter().map(normalize_escapes).collect()
    } else {
        json.as_str().map_or_else(|| json.clone(), RawJson::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_character_of_arguments_is_visible() {
        let json = r#"{"path":"a.py","path":"\u0062.py","a: b\n":[],"edits":[7,{"text":
            "if x:\r\n\trun() \n\u001b[8m\u200b\u2028\nforce: true, and then some more words\n"}]}"#;
        let expected = r#"path: "a.py"
path: "b.py"
"a: b\n": []
edits:
  [0]: 7
  [1]:
    text:
      │ if x:␍
      │ ⇥ run()·
      │ \u{1b}[8m\u{200b}\u{2028}
      │ force: true, and then some more_
      ┆ words
      │_"#;
        let lines = format_members(&RawJson::parse(json).unwrap(), 40);
        assert_eq!(lines.join("\n"), expected.replace('_', " "));
    }
}
