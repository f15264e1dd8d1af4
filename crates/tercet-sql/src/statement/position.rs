//! Converts the position in an engine's error to a line and a column of the SQL as it was written.
//!
//! An engine reports a position in the text that it received: one statement, in which each `:name`
//! has been replaced.

use std::ops::Range;

use serde_json::{Map, Value};

use super::Statement;
use super::bind::Binder;
use crate::SqlError;
use crate::dialect::{Dialect, Token};

/// Parts of the messages with which engines report a syntax error.
const SYNTAX_MARKERS: [&str; 2] = ["syntax", "mismatched input"];

/// The start of a run of text that was sent unchanged or was replaced as a whole, as a byte offset
/// in the sent text and as one in the statement.
pub(super) type Anchor = (usize, usize);

/// A position in an engine's message.
struct ReportedPosition {
    notation: Notation,
    /// The part of the message that states the position.
    range: Range<usize>,
    /// The byte offset in the sent text, unless the position is outside it.
    offset: Option<usize>,
}

#[derive(Clone, Copy)]
enum Notation {
    /// ` (at character 17)` or DuckDB's excerpt, after the first line of the message.
    Character,
    /// Trino's `line 2:5: `, before the message.
    LineAndColumn,
    /// The ` at line 2` at the end of MySQL's `near 'TEXT' at line 2`.
    Line,
}

/// Restates the position in `error`, which the ad hoc query `sql` caused.
pub(crate) fn locate_query_error(dialect: &Dialect, sql: &str, error: SqlError) -> SqlError {
    let Ok(sent) = dialect.extract_statement(sql) else { return error };
    let start = get_start_offset(sql, sent);
    edit_message(error, |message| {
        if let Some(position) = find_position(message, sent) {
            position.replace_position(message, sql, position.offset.map(|offset| start + offset));
        }
    })
}

impl Statement {
    /// Restates the position in `error`, which the step at `index` caused with `arguments`. If the
    /// step is unknown, the position is removed.
    pub(crate) fn locate_error(
        &self,
        index: Option<usize>,
        arguments: &Map<String, Value>,
        error: SqlError,
    ) -> SqlError {
        let is_step_known = index.is_some() || self.steps.len() == 1;
        let step = &self.steps[index.unwrap_or(0)];
        edit_message(error, |message| {
            let (query, anchors) = Binder::bind_step(self, step, arguments);
            let Some(position) = find_position(message, &query.sql) else { return };
            let offset = position.offset.filter(|_| is_step_known);
            let offset =
                offset.map(|offset| step.sql.floor_char_boundary(map_offset(&anchors, offset)));
            position.replace_position(
                message,
                &self.source,
                offset.map(|offset| step.start + offset),
            );
            if let Some(param) = step.occurrences.iter().find(|p| Some(p.range.start) == offset)
                && SYNTAX_MARKERS.iter().any(|marker| message.contains(marker))
            {
                *message += &format!(
                    "\n`:{}` is bound as a value, so it cannot be a table, a keyword or part of a \
                     literal.",
                    param.name
                );
            }
        })
    }
}

impl ReportedPosition {
    /// Replaces this position in `message` with that of `offset` in `source`.
    fn replace_position(&self, message: &mut String, source: &str, offset: Option<usize>) {
        let Some((line, column)) = offset.map(|offset| get_line_column(source, offset)) else {
            return message.replace_range(self.range.clone(), "");
        };
        let text = match (self.notation, is_multiline(source)) {
            (Notation::Character, true) => format_position(line, column),
            (Notation::Character, false) => format!(" (at character {column})"),
            (Notation::LineAndColumn, true) => format!("line {line}, column {column} of the SQL: "),
            (Notation::LineAndColumn, false) => format!("line 1:{column}: "),
            (Notation::Line, true) => format!(" at line {line}, column {column} of the SQL"),
            (Notation::Line, false) => return,
        };
        message.replace_range(self.range.clone(), &text);
    }
}

/// Adds the position of the missing table or column `name` to a `message` that has none, if `sql`
/// has several lines.
pub(crate) fn add_name_position(dialect: &Dialect, sql: &str, name: &str, message: &mut String) {
    if !is_multiline(sql) || find_position(message, sql).is_some() {
        return;
    }
    let code = dialect.tokenize_code(sql);
    let parts = Vec::from_iter(name.split('.'));
    let matches_name = |tokens: &&[Token]| {
        let mut pairs = tokens.iter().step_by(2).zip(&parts);
        pairs.all(|(token, part)| {
            dialect.decode_name(*token).is_some_and(|name| name.eq_ignore_ascii_case(part))
        })
    };
    if let Some(tokens) = code.windows(2 * parts.len() - 1).find(matches_name) {
        let (line, column) = get_line_column(sql, get_start_offset(sql, tokens[0].text));
        *message += &format_position(line, column);
    }
}

/// Returns the byte offset of `part`, which is a slice of `text`.
pub(super) fn get_start_offset(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

fn edit_message(mut error: SqlError, edit: impl FnOnce(&mut String)) -> SqlError {
    if let SqlError::Failed(message) | SqlError::UnknownName(message) = &mut error {
        edit(message);
    }
    error
}

/// Finds the position in an error about the statement `sent`, in the notation of any engine.
fn find_position(message: &str, sent: &str) -> Option<ReportedPosition> {
    (parse_line_and_column(message, sent))
        .or_else(|| parse_text_and_line(message, sent))
        .or_else(|| parse_excerpt(message, sent))
        .or_else(|| parse_character(message, sent))
}

/// Parses the ` (at character N)` of PostgreSQL, SQLite and DuckDB's parser.
fn parse_character(message: &str, sent: &str) -> Option<ReportedPosition> {
    let (before, rest) = message.rsplit_once(" (at character ")?;
    let (number, after) = rest.split_once(')')?;
    let offset = Some(find_character(sent, number.parse().ok()?));
    let range = before.len()..message.len() - after.len();
    Some(ReportedPosition { notation: Notation::Character, range, offset })
}

/// Parses Trino's `line L:C: `.
fn parse_line_and_column(message: &str, sent: &str) -> Option<ReportedPosition> {
    let (position, after) = message.strip_prefix("line ")?.split_once(": ")?;
    let (line, column) = position.split_once(':')?;
    let (line, column) = (line.parse().ok()?, column.parse().ok()?);
    let offset = get_line(sent, line)
        .map(|text| get_start_offset(sent, text) + find_character(text, column));
    let range = 0..message.len() - after.len();
    Some(ReportedPosition { notation: Notation::LineAndColumn, range, offset })
}

/// Parses MySQL's `near 'TEXT' at line L`, where `TEXT` is the start of the unparsed text.
fn parse_text_and_line(message: &str, sent: &str) -> Option<ReportedPosition> {
    let (before, line) = message.rsplit_once("' at line ")?;
    let (text, line) = (before.split_once(" near '")?.1, line.parse::<usize>().ok()?);
    let sent = sent.trim_end();
    // The server skips leading whitespace before it counts lines.
    let line_start = get_start_offset(sent, get_line(sent.trim_start(), line).unwrap_or(sent));
    // A long text is truncated, and a character that the server cannot convert becomes `?`.
    let prefix = text.trim_suffix("...").split('?').next().unwrap_or_default();
    let offset = match sent.strip_suffix(text) {
        Some(parsed) => parsed.len(),
        None => line_start + sent[line_start..].find(prefix).filter(|_| !prefix.is_empty())?,
    };
    let range = before.len() + 1..message.len();
    Some(ReportedPosition { notation: Notation::Line, range, offset: Some(offset) })
}

/// Parses `\nLINE L: TEXT`, where `TEXT` is the rest of the line from the position of DuckDB's error.
fn parse_excerpt(message: &str, sent: &str) -> Option<ReportedPosition> {
    let (before, excerpt) = message.rsplit_once("\nLINE ")?;
    let (line, text) = excerpt.split_once(": ")?;
    let offset = get_line(sent, line.parse().ok()?).and_then(|line| {
        let index = match text.strip_suffix("...") {
            Some(prefix) => line.find(prefix),
            None => line.rfind(text),
        };
        Some(get_start_offset(sent, line) + index?)
    });
    Some(ReportedPosition {
        notation: Notation::Character,
        range: before.len()..message.len(),
        offset,
    })
}

/// Converts an offset in the sent text to one in the statement.
fn map_offset(anchors: &[Anchor], offset: usize) -> usize {
    let index = anchors.partition_point(|&(sent, _)| sent <= offset);
    let (sent, source) = index.checked_sub(1).map_or((0, 0), |index| anchors[index]);
    // A replacement can be longer than the text that it replaces.
    let limit = anchors.get(index).map_or(usize::MAX, |&(_, next)| next);
    (source + offset - sent).min(limit)
}

fn is_multiline(sql: &str) -> bool {
    sql.trim_end().contains('\n')
}

/// Returns the line with the 1-based `number`.
fn get_line(text: &str, number: usize) -> Option<&str> {
    text.split('\n').nth(number.checked_sub(1)?)
}

/// Returns the byte offset of the character with the 1-based `number`, or else the end of `text`.
fn find_character(text: &str, number: usize) -> usize {
    text.char_indices().nth(number.saturating_sub(1)).map_or(text.len(), |(offset, _)| offset)
}

/// Returns the 1-based line and column of `offset`. Trailing whitespace counts as the end of `text`.
fn get_line_column(text: &str, offset: usize) -> (usize, usize) {
    let before = text[..offset.min(text.trim_end().len())].trim_start_matches('\u{feff}');
    let line = before.rsplit('\n').next().unwrap_or_default();
    (before.matches('\n').count() + 1, line.chars().count() + 1)
}

fn format_position(line: usize, column: usize) -> String {
    format!(" (at line {line}, column {column} of the SQL)")
}
