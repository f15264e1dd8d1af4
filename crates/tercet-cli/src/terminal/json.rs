//! Formats JSON for stdout, preserving number precision and member order.

use std::borrow::Cow;

use tercet::RawJson;

use super::escape;

/// Maximum length of an array of scalars that is formatted on one line.
const MAX_INLINE_LENGTH: usize = 60;

/// Returns a string without its quotes, and any other value as JSON.
pub(crate) fn to_plain_text(json: &RawJson) -> Cow<'_, str> {
    json.as_str().unwrap_or_else(|| json.text())
}

/// Formats `json` indented for a terminal, and otherwise on one line.
pub(crate) fn format_for_stdout(json: &RawJson) -> String {
    match super::get_width() {
        Some(_) => format_indented(json),
        None => format!("{}\n", escape::escape_json(&json.text())),
    }
}

/// Formats `json` with one member per line.
pub(crate) fn format_indented(json: &RawJson) -> String {
    let mut out = String::new();
    write_value(json, "\n", &mut out);
    format!("{}\n", escape::escape_json(&out))
}

fn write_value(json: &RawJson, new_line: &str, out: &mut String) {
    if let Some(object) = json.to_object().filter(|object| !object.is_empty()) {
        let members = object.iter().map(|(key, value)| (Some(key), value));
        write_entries(members, ['{', '}'], new_line, out);
    } else if let Some(items) = json.to_array().filter(|_| !is_short_and_flat(&json.text())) {
        write_entries(items.iter().map(|item| (None, item)), ['[', ']'], new_line, out);
    } else {
        out.push_str(&json.text());
    }
}

fn is_short_and_flat(list: &str) -> bool {
    list.len() <= MAX_INLINE_LENGTH && !list[1..].contains(['[', '{'])
}

fn write_entries<'a>(
    entries: impl Iterator<Item = (Option<&'a str>, &'a RawJson)>,
    [open, close]: [char; 2],
    new_line: &str,
    out: &mut String,
) {
    let inner_line = format!("{new_line}  ");
    out.push(open);
    for (index, (key, value)) in entries.enumerate() {
        out.extend([if index > 0 { "," } else { "" }, &inner_line]);
        if let Some(key) = key {
            out.extend([&RawJson::from(key).text(), ": "]);
        }
        write_value(value, &inner_line, out);
    }
    out.push_str(new_line);
    out.push(close);
}
