//! Finds text in a document, and formats each match with its context.

use std::ops::Range;

use regex_automata::Input;
use regex_automata::meta::Regex;
use tercet::ToolError;
use tercet_tokens::{RemainingTokens, get_prefix};

const MAX_SEARCH_BYTES: usize = 500;
const CONTEXT_LINES: usize = 2;
/// With more matches than this, only the matching lines are shown.
const MAX_MATCHES_WITH_CONTEXT: usize = 10;
/// Maximum length of a line of context, and of a matching line on each side of the match.
const MAX_CONTEXT_BYTES: usize = 400;
/// An upper bound on the tokens of the first and last line of an answer.
const HEADER_TOKENS: usize = 60;

/// Returns the matches of `search` in `text` from the byte `offset`, within `max_tokens`. Blocks.
pub(super) fn format_matches(
    text: &str,
    search: &str,
    offset: usize,
    max_tokens: usize,
) -> Result<String, ToolError> {
    if search.len() > MAX_SEARCH_BYTES {
        return Err(ToolError::new(format!("`search` exceeds {MAX_SEARCH_BYTES} bytes.")));
    }
    let Some(regex) = select_regex(text, search) else {
        return Ok("No match. `search` is literal text; for a pattern, use `sql` with LIKE.".into());
    };
    let find_matches = || regex.find_iter(Input::new(text).range(offset..));
    let match_count = find_matches().count();
    let context_lines = if match_count > MAX_MATCHES_WITH_CONTEXT { 0 } else { CONTEXT_LINES };
    let noun = if match_count == 1 { "match" } else { "matches" };
    let scope = if offset > 0 { format!(" from offset {offset}") } else { String::new() };
    let mut answer = format!("{match_count} {noun}{scope}.\n");

    let mut remaining = RemainingTokens(max_tokens - HEADER_TOKENS);
    let (mut shown_end, mut counted_end, mut line_number) = (None, 0, 1);
    for found in find_matches() {
        if shown_end.is_some_and(|end| found.end() <= end) {
            continue;
        }
        let mut range = find_context(text, found.range(), context_lines);
        let min_start = shown_end.map_or(0, |end| end + usize::from(text[end..].starts_with('\n')));
        range.start = range.start.max(min_start.min(found.start())).max(counted_end);
        line_number += text[counted_end..range.start].matches('\n').count();
        counted_end = range.start;
        let mut excerpt = format_excerpt(text, range.clone(), line_number, context_lines > 0);
        if !remaining.try_spend(&excerpt) {
            if shown_end.is_some() {
                return Ok(format!(
                    "{answer}For more, repeat the search with offset {}.",
                    found.start()
                ));
            }
            // Even one excerpt exceeds a low limit, so only the text from the match is shown.
            range.start = found.start();
            range.end = range.start + get_prefix(&text[range.clone()], remaining.0 / 2).len();
            let number = 1 + text[..range.start].matches('\n').count();
            excerpt =
                get_prefix(&format_excerpt(text, range.clone(), number, true), remaining.0).into();
            (range.end, remaining.0) = (range.end.max(found.end()), 0);
        }
        answer += &excerpt;
        shown_end = Some(range.end);
    }
    Ok(answer.trim_end().into())
}

/// Returns the strictest reading of `search` that has a match in `text`.
///
/// `|` separates alternatives, unless it matches literally. Case matters only for an alternative that
/// has a capital letter and matches as it is written.
fn select_regex(text: &str, search: &str) -> Option<Regex> {
    let to_pattern = |literal: &str| {
        let is_exact = literal.contains(char::is_uppercase) && text.contains(literal);
        let escaped = literal.chars().map(|character| format!(r"\x{{{:x}}}", u32::from(character)));
        format!("(?{}:{})", if is_exact { "" } else { "i" }, String::from_iter(escaped))
    };
    let join_alternatives = |normalize: fn(&str) -> &str| {
        let literals = search.split('|').filter(|literal| !literal.trim().is_empty());
        Vec::from_iter(literals.map(normalize).map(to_pattern)).join("|")
    };
    // In `a | b`, the spaces are not a part of either alternative.
    let is_spaced = search.contains(" | ");
    let alternatives = join_alternatives(if is_spaced { str::trim } else { |literal| literal });
    let mut patterns = vec![to_pattern(search), alternatives, join_alternatives(str::trim)];
    patterns.dedup();
    (patterns.iter().filter(|pattern| !pattern.is_empty()))
        .filter_map(|pattern| Regex::new(pattern).ok())
        .find(|regex| regex.is_match(text))
}

/// Extends `range` to whole lines, and then by `line_count` lines on each side. It stops inside a
/// matching line that is too long, and before any other such line.
fn find_context(text: &str, range: Range<usize>, line_count: usize) -> Range<usize> {
    let find_line_start = |end: usize| {
        let min = text.ceil_char_boundary(end.saturating_sub(MAX_CONTEXT_BYTES));
        text[min..end]
            .rfind('\n')
            .map(|index| min + index + 1)
            .or((min == 0).then_some(0))
            .ok_or(min)
    };
    let find_line_end = |start: usize| {
        let max = text.floor_char_boundary(start + MAX_CONTEXT_BYTES);
        let end_of_text = (max == text.len()).then_some(max);
        text[start..max].find('\n').map(|index| start + index).or(end_of_text).ok_or(max)
    };
    let (mut start, mut end) = (find_line_start(range.start), find_line_end(range.end));
    for _ in 0..line_count {
        if let Ok(index @ 1..) = start {
            start = find_line_start(index - 1).or(start);
        }
        if let Ok(index) = end
            && index + 1 < text.len()
        {
            end = find_line_end(index + 1).or(end);
        }
    }
    start.unwrap_or_else(|index| index)..end.unwrap_or_else(|index| index)
}

/// Formats the lines in `range` with their numbers. The offset is shown if `shows_offset`, or if
/// the excerpt is only a part of a line.
fn format_excerpt(
    text: &str,
    range: Range<usize>,
    first_line: usize,
    shows_offset: bool,
) -> String {
    let is_start_partial = range.start > 0 && !text[..range.start].ends_with('\n');
    let is_end_partial = range.end < text.len() && !text[range.end..].starts_with('\n');
    let to_ellipsis = |is_partial| if is_partial { "…" } else { "" };
    let header = (shows_offset || is_start_partial || is_end_partial)
        .then(|| format!("[offset {}]\n", range.start));
    let lines =
        format!("{}{}{}", to_ellipsis(is_start_partial), &text[range], to_ellipsis(is_end_partial));
    let lines = (first_line..).zip(lines.lines());
    header
        .into_iter()
        .chain(lines.map(|(number, line)| format!("{number}: {}\n", line.trim_suffix('\r'))))
        .collect()
}
