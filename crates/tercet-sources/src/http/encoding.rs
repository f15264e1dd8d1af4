//! Encodes and checks a value for its position in a request.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{COOKIE, HeaderName};
use tercet::RawJson;

/// Why a value cannot be sent at its position in a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum UnsafeValue {
    #[error("`.` and `..` would resolve to another path")]
    DotSegment,
    #[error("an empty value would resolve to another path")]
    EmptySegment,
    #[error("a header cannot contain a line break or a control character")]
    ControlCharacter,
    #[error("`;` would start another cookie")]
    CookieSeparator,
    #[error("expected a file's contents in base64, or `data:TYPE;name=FILE;base64,CONTENTS`")]
    InvalidFile,
}

/// Percent-encodes all but the unreserved characters, so `text` is safe anywhere in a URL.
pub fn percent_encode(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Returns the contents of `value` if it is a string, and otherwise its JSON with every digit.
pub fn to_plain_text(value: &RawJson) -> String {
    value.as_str().unwrap_or_else(|| value.text()).into_owned()
}

/// Returns the text of each item if `value` is a list, and otherwise the text of `value`.
pub fn list_items(value: &RawJson) -> Vec<String> {
    let items = value.to_array().unwrap_or_else(|| vec![value.clone()]);
    items.iter().map(to_plain_text).collect()
}

/// Checks the `items` of one value in a path. Percent-encoding is not enough there, since URL
/// parsers resolve `%2E%2E` and many servers decode `%2F` before routing.
///
/// # Errors
///
/// If an item has a dot segment, or all items are empty.
pub fn check_path_value(items: &[String]) -> Result<(), UnsafeValue> {
    let mut segments = items.iter().flat_map(|item| item.split(['/', '\\', ';']));
    segments.all(|segment| !matches!(segment, "." | "..")).ok_or(UnsafeValue::DotSegment)?;
    items.iter().any(|item| !item.trim_matches('/').is_empty()).ok_or(UnsafeValue::EmptySegment)
}

/// Checks `text`, which is a part of the value of the header `name`.
///
/// # Errors
///
/// If `text` could start another header or another cookie.
pub fn check_header_value(name: &HeaderName, text: &str) -> Result<(), UnsafeValue> {
    (!text.contains(char::is_control)).ok_or(UnsafeValue::ControlCharacter)?;
    (name != COOKIE || !text.contains(';')).ok_or(UnsafeValue::CookieSeparator)
}
