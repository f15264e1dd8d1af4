//! Text within a limit of tokens and bytes, and the formatting that all answers share.
//!
//! Each line is one statement or one `--` comment. No name, comment or value can start a line.

use std::borrow::Cow;

use tercet::invisible_chars;
use tercet_tokens::count_text;

use crate::discovery::context::notes::Passage;
use crate::discovery::index::SchemaIndex;

/// Maximum tokens of the notes, or of the metrics, that every answer includes whole.
const MAX_SHORT_NOTES_TOKENS: usize = 600;
/// Maximum tokens of the passages that are selected from longer notes.
const MAX_PASSAGE_TOKENS: usize = 800;

pub(super) struct Output {
    text: String,
    max_tokens: usize,
    max_bytes: usize,
    /// The unspent part of `max_tokens`, in the unit of [`Self::measure_text`].
    pub(super) remaining: usize,
}

impl Output {
    pub(super) fn new(max_tokens: usize, max_bytes: usize) -> Self {
        Self { text: String::new(), max_tokens, max_bytes, remaining: max_tokens }
    }

    /// Describes the limits of the text, for a note about what exceeds them.
    pub(super) fn format_limits(&self) -> String {
        format!("{} tokens or {} bytes", self.max_tokens, self.max_bytes)
    }

    /// Returns the tokens of `text`, or its share of the byte limit in tokens if that is more.
    pub(super) fn measure_text(&self, text: &str) -> usize {
        count_text(text).max((text.len() * self.max_tokens).div_ceil(self.max_bytes.max(1)))
    }

    /// Appends all of `lines` if they fit, and otherwise none. Returns whether they fit.
    pub(super) fn push_lines(&mut self, lines: &[impl AsRef<str>]) -> bool {
        let text = String::from_iter(lines.iter().map(|line| escape_line(line.as_ref()) + "\n"));
        let Some(remaining) = self.remaining.checked_sub(self.measure_text(&text)) else {
            return false;
        };
        self.remaining = remaining;
        self.text += &text;
        true
    }

    pub(super) fn push_comment(&mut self, text: &str) -> bool {
        self.push_lines(&[format!("-- {text}")])
    }

    /// Appends a comment of `label` and as many of `items` as fit in `max_tokens`.
    pub(super) fn push_list(&mut self, label: &str, items: &[impl AsRef<str>], max_tokens: usize) {
        let capacity = max_tokens.min(self.remaining);
        let mut cost = self.measure_text(&format!("-- {label}: , and 10,000 more.\n"));
        let shown = Vec::from_iter(items.iter().map(AsRef::as_ref).take_while(|item| {
            cost += self.measure_text(&format!(", {item}"));
            cost <= capacity
        }));
        let suffix = match items.len() - shown.len() {
            0 => String::new(),
            count => format!(", and {} more", format_number(count as u64)),
        };
        if !shown.is_empty() {
            self.push_comment(&format!("{label}: {}{suffix}.", shown.join(", ")));
        }
    }

    /// Runs `write` with `reserve` tokens withheld, for lines that follow.
    pub(super) fn with_reserve<T>(
        &mut self,
        reserve: usize,
        write: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let reserve = reserve.min(self.remaining);
        self.remaining -= reserve;
        let result = write(self);
        self.remaining += reserve;
        result
    }

    /// Appends the description, and the notes and metrics if they are short. Of long ones it
    /// appends the first `passage_ids`. It uses at most half of the remaining tokens.
    pub(super) fn push_context(&mut self, index: &SchemaIndex, passage_ids: &[usize]) {
        self.with_reserve(self.remaining / 2, |output| {
            for line in index.warnings.iter().chain(&index.description) {
                output.push_comment(line);
            }
            let passages = &index.passages.passages;
            let mut omitted_ranges = Vec::new();
            for range in [0..index.passages.note_count, index.passages.note_count..passages.len()] {
                let part = &passages[range.clone()];
                if !(is_short(part) && output.push_lines(&format_passages(part))) {
                    omitted_ranges.push(range);
                }
            }
            output.with_reserve(output.remaining.saturating_sub(MAX_PASSAGE_TOKENS), |output| {
                for &id in passage_ids {
                    if omitted_ranges.iter().any(|range| range.contains(&id)) {
                        output.push_lines(&format_passages(&passages[id..=id]));
                    }
                }
            });
        });
    }

    /// Appends the headings of the notes and metrics that are too long for every answer.
    pub(super) fn push_topics(&mut self, index: &SchemaIndex) {
        let (notes, metrics) = index.passages.passages.split_at(index.passages.note_count);
        let long_parts = [notes, metrics].into_iter().filter(|part| !is_short(part));
        let mut headings = Vec::from_iter(long_parts.flatten().map(|passage| &*passage.heading));
        if headings.is_empty() {
            return;
        }
        self.push_comment("`search` also returns the matching parts of the owner's notes.");
        headings.retain(|heading| !heading.is_empty());
        headings.dedup();
        self.push_list("Their topics", &headings, 150);
    }

    pub(super) fn into_text(self) -> String {
        self.text
    }
}

fn is_short(passages: &[Passage]) -> bool {
    let mut remaining = tercet_tokens::RemainingTokens(MAX_SHORT_NOTES_TOKENS);
    passages
        .iter()
        .all(|Passage { heading, text }| remaining.try_spend(heading) && remaining.try_spend(text))
}

fn format_passages(passages: &[Passage]) -> Vec<String> {
    let (mut lines, mut previous_heading) = (Vec::new(), "");
    for Passage { heading, text } in passages {
        if std::mem::replace(&mut previous_heading, heading) != heading {
            lines.push(format!("-- {heading}:"));
        }
        lines.extend(text.lines().map(|line| format!("-- {}", line.trim_end())));
    }
    lines
}

/// Escapes the line breaks and the invisible characters in `text`.
pub(super) fn escape_line(text: &str) -> Cow<'_, str> {
    const LINE_BREAKS: [char; 7] = ['\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}'];
    let text = invisible_chars::escape_unicode(text);
    if !text.contains(LINE_BREAKS) {
        return text;
    }
    let escape_char = |c: char| match LINE_BREAKS.contains(&c) {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(escape_char).collect()
}

/// Formats `value` as a SQL string literal.
pub(super) fn quote_value(value: &str) -> String {
    format!("'{}'", escape_line(value).replace('\'', "''"))
}

/// Formats `number` with a comma between groups of three digits.
pub(super) fn format_number(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", format_number(number / 1000), number % 1000),
    }
}

/// Formats `1 table` or `2 tables`.
pub(super) fn format_count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", format_number(count as u64), if count == 1 { "" } else { "s" })
}
