//! Formats the preview of a stored result.

use std::borrow::Cow;

use tercet::RawJson;
use tercet_tokens::{RemainingTokens, count_text, fits_text, get_prefix};

use super::document::Document;
use super::handle::{Handle, SECOND_DOCUMENT_PATH};
use super::shape::{MAX_DEPTH, MAX_KEYS, Shape};
use super::table::Rows;
use crate::tokens::compact_json;

/// The limit on a preview's text. A result can have it twice, as a block and as structured content.
const MAX_PREVIEW_TOKENS: usize = 640;
/// An upper bound on the tokens of a result's link and of its JSON syntax.
const ENVELOPE_TOKENS: usize = 100;
/// The number of lines at each end of a text.
const EDGE_LINE_COUNT: usize = 8;
const MAX_LINE_BYTES: usize = 300;

/// Returns the preview of `documents`, of which there are one or two. Blocks.
pub(super) fn format_preview(
    documents: &[Document],
    handle: Handle,
    read_tool: &str,
    max_result_tokens: usize,
) -> String {
    let max_tokens = MAX_PREVIEW_TOKENS.min((max_result_tokens - ENVELOPE_TOKENS) / 2);
    let (document, text) = (&documents[0], documents[0].text());
    let (rows, path) = Rows::from_text(&text, document.is_json);
    let mut preview = format!(
        "This is a preview. The result has {}, and is stored as {handle}\n\
         Call {read_tool} with that uri and `search` (text to find), `offset` (a page from that \
         byte) or `sql` (SQLite, on the table {}).\n",
        format_size(document),
        rows.describe_table(&path),
    );
    if let Some(second) = documents.get(1) {
        preview += &match second.text() {
            text if fits_text(&text, max_tokens / 4) => format!("It also has: {text}\n"),
            _ => format!(
                "It also has {}, at that uri followed by {SECOND_DOCUMENT_PATH}\n",
                format_size(second)
            ),
        };
    }
    let remaining = max_tokens.saturating_sub(count_text(&preview));
    preview += &match document.is_json {
        true => format_json_summary(&text, &rows, remaining),
        false => format_edge_lines(&text, remaining),
    };
    get_prefix(preview.trim_end(), max_tokens).into()
}

fn format_size(document: &Document) -> String {
    let text = document.text();
    let sample = get_prefix(&text, 2000);
    let token_count = text.len() * count_text(sample) / sample.len().max(1);
    let token_count = token_count.next_multiple_of(100);
    let kind = match document.is_json {
        true => "of JSON".into(),
        false => format!("in {} lines", text.lines().count()),
    };
    format!("{} bytes {kind} (about {token_count} tokens)", text.len())
}

/// Formats the most detailed shape of `json` that fits, and then the start of the first row.
fn format_json_summary(json: &str, rows: &Rows<'_>, max_tokens: usize) -> String {
    let shape = Shape::from_json(json);
    let deep_levels = (2..=MAX_DEPTH).rev().map(|depth| (depth, MAX_KEYS));
    let levels = deep_levels.chain([(MAX_DEPTH, 3), (2, 20), (2, 3), (1, 20), (1, 3)]);
    let mut outlines = levels.map(|(depth, max_keys)| shape.format_outline(depth, max_keys));
    let outline = outlines.find(|outline| fits_text(outline, max_tokens * 3 / 4));
    let summary = format!("Shape: {}", outline.unwrap_or_else(|| shape.format_outline(0, 0)));
    let (label, sample) = match rows.get_first_row() {
        Some(row) => ("First item", row.get()),
        None => ("Start", json),
    };
    // Only a small row is worth minifying.
    let parsed = (sample.len() < 64 << 10).then(|| RawJson::parse(sample).ok()).flatten();
    let sample = parsed.map_or(sample.into(), |json| Cow::from(compact_json(&json).to_string()));
    let sample_tokens = max_tokens.saturating_sub(count_text(&summary) + 8).min(max_tokens / 3);
    let prefix = get_prefix(&sample, sample_tokens);
    let ellipsis = if prefix.len() < sample.len() { "…" } else { "" };
    format!("{summary}\n{label}: {prefix}{ellipsis}")
}

/// Formats the first and the last lines of `text`, each with its number.
fn format_edge_lines(text: &str, max_tokens: usize) -> String {
    let edge_tokens = max_tokens.saturating_sub(8) / 2;
    // No token is shorter than a byte, and a line's number has a few tokens.
    let max_bytes = MAX_LINE_BYTES.min(edge_tokens.saturating_sub(8));
    let format_start = |(number, line): (usize, &str)| match line.floor_char_boundary(max_bytes) {
        end if end < line.len() => format!("{number}: {}…\n", &line[..end]),
        _ => format!("{number}: {line}\n"),
    };
    let select_lines = |lines: &mut dyn Iterator<Item = String>| {
        let mut remaining = RemainingTokens(edge_tokens);
        Vec::from_iter(lines.take(EDGE_LINE_COUNT).take_while(|line| remaining.try_spend(line)))
    };
    let head = select_lines(&mut (1..).zip(text.lines()).map(format_start));

    let (line_count, last_line) =
        (text.lines().count(), text.lines().next_back().unwrap_or_default());
    let start = last_line.ceil_char_boundary(last_line.len().saturating_sub(max_bytes));
    let end_of_long_line = (start > 0).then(|| format!("{line_count}: …{}\n", &last_line[start..]));
    let lines = (head.len() + 1..=line_count).rev().zip(text.lines().rev()).map(format_start);
    let lines = lines.skip(end_of_long_line.iter().len());
    let mut tail = select_lines(&mut end_of_long_line.into_iter().chain(lines));
    tail.reverse();
    let gap = if head.len() + tail.len() < line_count { "…\n" } else { "" };
    format!("{}{gap}{}", head.concat(), tail.concat())
}
