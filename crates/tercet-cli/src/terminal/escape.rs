//! Escapes the characters that a terminal would interpret.

use std::borrow::Cow;

use tercet::invisible_chars::is_bidi_control;

/// Escapes multi-line `text`, except for tabs and line endings.
pub(crate) fn escape_text(text: &str) -> Cow<'_, str> {
    let is_allowed = |character, rest: &str| {
        character == '\n' || character == '\t' || character == '\r' && rest.starts_with("\r\n")
    };
    replace_controls(text, is_allowed, escape_char)
}

/// Escapes `text`, including its tabs and line endings.
pub(crate) fn escape_line(text: &str) -> Cow<'_, str> {
    replace_controls(text, |_, _| false, escape_char)
}

/// Escapes JSON `text` without changing its value. Outside strings it has only plain white space.
pub(crate) fn escape_json(text: &str) -> Cow<'_, str> {
    let is_allowed = |character, _: &str| character == '\n' || character == '\t';
    replace_controls(text, is_allowed, |character| format!("\\u{:04x}", u32::from(character)))
}

fn escape_char(character: char) -> String {
    match character {
        '\n' | '\r' | '\t' => character.escape_default().to_string(),
        '\0'..='\x7f' => format!("\\x{:02x}", u32::from(character)),
        _ => character.escape_unicode().to_string(),
    }
}

/// Replaces the control characters and bidirectional formatting characters in `text`.
fn replace_controls(
    text: &str,
    is_allowed: impl Fn(char, &str) -> bool,
    format_escape: impl Fn(char) -> String,
) -> Cow<'_, str> {
    let (mut out, mut copied) = (String::new(), 0);
    for (offset, character) in text.char_indices() {
        let is_control = character.is_control() || is_bidi_control(character);
        if is_control && !is_allowed(character, &text[offset..]) {
            out.extend([&text[copied..offset], &format_escape(character)]);
            copied = offset + character.len_utf8();
        }
    }
    if copied == 0 { text.into() } else { (out + &text[copied..]).into() }
}
