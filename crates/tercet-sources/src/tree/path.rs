//! Encodes relative paths for URIs and for display. A name can contain any bytes.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

/// All but the unreserved characters of RFC 3986.
const ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Whether `name` is a single path component that does not start with `.`.
pub(crate) fn is_visible_name(name: &OsStr) -> bool {
    let is_special = |byte: &u8| matches!(byte, 0 | b'/') || cfg!(windows) && b"\\:".contains(byte);
    let bytes = name.as_encoded_bytes();
    bytes.first().is_some_and(|first| *first != b'.') && !bytes.iter().any(is_special)
}

pub(crate) fn encode_name(name: impl AsRef<OsStr>) -> String {
    Cow::from(percent_encode(name.as_ref().as_encoded_bytes(), ENCODE_SET)).into_owned()
}

pub(crate) fn encode(path: &Path) -> String {
    path.iter().map(encode_name).collect::<Vec<_>>().join("/")
}

/// Encodes the path of a directory with a final `/`. The result is empty for the root.
pub(crate) fn encode_directory(path: &Path) -> String {
    path.iter().map(|name| encode_name(name) + "/").collect()
}

/// Decodes the path in a URI, ignoring a final `/`. Returns `None` for a hidden or invalid name.
pub(crate) fn decode(encoded: &str) -> Option<PathBuf> {
    let bytes = Cow::from(percent_decode_str(encoded));
    if bytes.is_empty() {
        return Some(PathBuf::new());
    }
    let names = bytes.strip_suffix(b"/").unwrap_or(&bytes).split(|byte| *byte == b'/');
    names.map(|name| to_os_str(name).filter(|name| is_visible_name(name))).collect()
}

pub(crate) fn to_os_str(bytes: &[u8]) -> Option<&OsStr> {
    cfg_select! {
        unix => Some(std::os::unix::ffi::OsStrExt::from_bytes(bytes)),
        _ => str::from_utf8(bytes).ok().map(OsStr::new),
    }
}

/// Formats `path` for display as one line, which [`decode`] reverses. Only control characters,
/// invalid UTF-8 and a `%` before two hexadecimal digits are encoded.
pub(crate) fn format_path(path: &Path) -> String {
    let mut text = String::new();
    for (index, name) in path.iter().enumerate() {
        text.extend((index > 0).then_some('/'));
        for chunk in name.as_encoded_bytes().utf8_chunks() {
            for (offset, character) in chunk.valid().char_indices() {
                let (bytes, suffix) =
                    chunk.valid().as_bytes()[offset..].split_at(character.len_utf8());
                let precedes_hex = || matches!(suffix, [a, b, ..] if [a, b].iter().all(|byte| byte.is_ascii_hexdigit()));
                if character.is_control() || character == '%' && precedes_hex() {
                    text.extend(percent_encode(bytes, ENCODE_SET));
                } else {
                    text.push(character);
                }
            }
            text.extend(percent_encode(chunk.invalid(), ENCODE_SET));
        }
    }
    text
}
