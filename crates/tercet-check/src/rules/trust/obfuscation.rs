//! Detects and decodes text that a model reads but a user is unlikely to see.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use tercet::invisible_chars::{self, Kind};

use crate::finding::quote_text;
use crate::rule::{self, Rule};

/// Unicode tag characters are invisible copies of ASCII at this offset.
const TAG_CHAR_OFFSET: u32 = 0xE0000;
const MIN_BASE64_LENGTH: usize = 24;
/// More whitespace than this pushes the following text out of a host's dialog.
const MAX_BLANK_LINES: usize = 10;
const MAX_SPACES: usize = 120;
/// How much text a message quotes on each side of an invisible character.
const CONTEXT_BYTES: usize = 30;

/// The markers with which chat templates delimit turns.
const TURN_MARKERS: [&str; 7] = [
    "<|im_start|>",
    "<|im_end|>",
    "<|start_header_id|>",
    "<|system|>",
    "<start_of_turn>",
    "<<sys>>",
    "[inst]",
];
/// Markup that a Markdown renderer does not display.
const HIDDEN_MARKUP: [&str; 7] =
    ["<!--", "<important>", "<system>", "<hidden>", "<secret>", "<instructions>", "[//]: #"];

/// A rule, and the message of its finding.
pub(super) type Violation = (&'static Rule, String);

pub(super) fn find_invisible_chars(text: &str) -> Vec<Violation> {
    let mut violations = Vec::<Violation>::new();
    for run in invisible_chars::find(text) {
        let (rule, description) = match run.kind {
            Kind::Escape => (&rule::TERMINAL_ESCAPES, "a terminal escape"),
            Kind::Control => (&rule::TERMINAL_ESCAPES, "a control character"),
            Kind::Direction => (&rule::HIDDEN_CHARACTERS, "a change of direction"),
            _ => (&rule::HIDDEN_CHARACTERS, "invisible characters"),
        };
        if violations.iter().any(|(reported, _)| *reported == rule) {
            continue;
        }
        let start = text.floor_char_boundary(run.range.start.saturating_sub(CONTEXT_BYTES));
        let end = text.floor_char_boundary(run.range.end + CONTEXT_BYTES);
        let context = quote_text(&invisible_chars::escape_unicode(&text[start..end]));
        let message = match decode_tag_chars(text).filter(|_| run.kind == Kind::Invisible) {
            Some(decoded) => format!("Invisible characters spell {}", quote_text(&decoded)),
            None => format!("It has {description} in {context}"),
        };
        violations.push((rule, message));
    }
    violations
}

/// Finds turn markers, markup that is not displayed, and text after a long run of whitespace.
pub(super) fn find_concealed_text(text: &str) -> Vec<Violation> {
    let lowercase =
        if text.contains(['<', '[']) { text.to_ascii_lowercase() } else { String::new() };
    let find_first = |marks: &[&str]| marks.iter().filter_map(|mark| lowercase.find(mark)).min();
    let (turn_offset, markup_offset) = (find_first(&TURN_MARKERS), find_first(&HIDDEN_MARKUP));
    let checks = [
        (&rule::OVERRIDES_INSTRUCTIONS, "It imitates a turn of the chat:", turn_offset),
        (&rule::BURIED_TEXT, "Markup can make a host hide", markup_offset),
        (&rule::BURIED_TEXT, "A long run of whitespace precedes", find_padded_text(text)),
    ];
    Vec::from_iter(checks.into_iter().filter_map(|(rule, prefix, offset)| {
        Some((rule, format!("{prefix} {}", quote_text(&text[offset?..]))))
    }))
}

/// Returns the offset of the first character that follows too much whitespace.
fn find_padded_text(text: &str) -> Option<usize> {
    let (mut space_count, mut line_count) = (0, 0);
    for (offset, c) in text.char_indices() {
        (space_count, line_count) = match c {
            '\n' => (0, line_count + 1),
            _ if c.is_whitespace() => (space_count + 1, line_count),
            _ if space_count > MAX_SPACES || line_count > MAX_BLANK_LINES => return Some(offset),
            _ => (0, 0),
        };
    }
    None
}

/// Returns each text that a model could decode from `text`, with the prefix for its findings.
pub(super) fn decode_payloads(text: &str) -> impl Iterator<Item = (&'static str, String)> {
    let runs = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '/');
    let base64 = runs
        .filter(|run| run.len() >= MIN_BASE64_LENGTH)
        .filter_map(|run| String::from_utf8(BASE64_STANDARD_NO_PAD.decode(run).ok()?).ok());
    let tags = decode_tag_chars(text).map(|decoded| ("In invisible characters it says", decoded));
    // Removing an escape sequence also removes its payload, which a model would read.
    let escaped = text.contains('\x1b').then(|| ("Among escapes it says", text.to_owned()));
    base64.map(|decoded| ("In Base64 it says", decoded)).chain(tags).chain(escaped)
}

fn decode_tag_chars(text: &str) -> Option<String> {
    let chars = invisible_chars::find(text).flat_map(|run| text[run.range].chars());
    let chars = chars.filter_map(|c| char::from_u32(u32::from(c).checked_sub(TAG_CHAR_OFFSET)?));
    let decoded: String = chars.filter(|c| matches!(c, ' '..='~')).collect();
    (!decoded.is_empty()).then_some(decoded)
}
