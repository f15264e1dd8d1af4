//! Wraps styled text at spaces. Text that is added later never moves an earlier word.

use std::mem;

use console::{Style, measure_text_width};

use crate::terminal::{FAINT, PLAIN, measure_width, paint_stdout};

/// A word starts on the current line, whatever its length, if this many columns remain.
const MAX_WORD_WIDTH: usize = 30;

/// Builds escaped output, line by line.
#[derive(Default)]
pub(super) struct WrappingWriter {
    pub(super) output: String,
    max_width: usize,
    /// The margin of every line.
    margin: String,
    /// The margin of the next line, if it differs by having list markers.
    first_margin: Option<String>,
    /// The width of the current line, unless nothing has been written to it.
    column: Option<usize>,
    /// The word that has not been written yet, as runs of one style.
    word: Vec<(Style, String)>,
    /// The number of spaces before `word`.
    space_count: usize,
}

impl WrappingWriter {
    pub(super) fn new(max_width: usize) -> Self {
        Self { max_width, ..Self::default() }
    }

    /// The number of columns beside the margin.
    pub(super) fn text_width(&self) -> usize {
        self.max_width - measure_text_width(&self.margin)
    }

    /// Adds `text`. A line can break at a space, and before a wide character, as in Chinese.
    pub(super) fn push_text(&mut self, style: &Style, text: &str) {
        for character in text.chars() {
            if matches!(character, ' ' | '\t') {
                self.write_word();
                self.space_count += 1;
                continue;
            } else if is_wide_letter(character) {
                self.write_word();
            }
            match self.word.last_mut() {
                Some((last_style, run)) if last_style == style => run.push(character),
                _ => self.word.push((style.clone(), character.into())),
            }
        }
    }

    /// Writes `line`, which is already escaped, on its own line and without wrapping.
    pub(super) fn write_line(&mut self, line: &str) {
        self.end_line();
        self.write_margin();
        self.output.extend([line, "\n"]);
    }

    pub(super) fn end_line(&mut self) {
        self.write_word();
        self.space_count = 0;
        if self.column.take().is_some() {
            self.output.push('\n');
        }
    }

    /// Extends the margin by `marker` on the next line, and by `indent` on later lines, unless it
    /// would take more than half the width. Returns the argument for [`Self::pop_margin`].
    pub(super) fn push_margin(&mut self, marker: &str, indent: &str) -> usize {
        self.end_line();
        let length = self.margin.len();
        if self.text_width() >= self.max_width / 2 + measure_text_width(indent) {
            self.first_margin.get_or_insert_with(|| self.margin.clone()).push_str(marker);
            self.margin.push_str(indent);
        }
        length
    }

    pub(super) fn pop_margin(&mut self, length: usize) {
        self.end_line();
        if self.first_margin.is_some() {
            self.write_line("");
        }
        self.margin.truncate(length);
    }

    /// Writes the pending word if neither its style nor its line can depend on its end.
    pub(super) fn write_partial_word(&mut self) {
        let is_plain = |c: char| c.is_alphanumeric() || ".,:;!?'\"()-".contains(c);
        if matches!(&self.word[..], [(style, run)] if *style == PLAIN && run.chars().all(is_plain))
            && self.column.is_none_or(|column| self.has_capacity(column, MAX_WORD_WIDTH))
        {
            self.write_word();
        }
    }

    fn has_capacity(&self, column: usize, width: usize) -> bool {
        column + self.space_count + width.min(MAX_WORD_WIDTH) <= self.max_width
    }

    /// Writes the pending word. A long one, such as a URL, stays whole for the terminal to wrap.
    fn write_word(&mut self) {
        let word = mem::take(&mut self.word);
        if word.is_empty() {
            return;
        }
        let width = word.iter().map(|(_, run)| measure_width(run)).sum();
        let column = match self.column {
            Some(column) if self.has_capacity(column, width) => {
                self.output += &" ".repeat(self.space_count);
                column + self.space_count
            }
            _ => {
                self.end_line();
                self.write_margin()
            }
        };
        self.output.extend(word.iter().map(|(style, run)| paint_stdout(style, run)));
        (self.column, self.space_count) = (Some(column + width), 0);
    }

    /// Starts a line, and returns the width of its margin.
    fn write_margin(&mut self) -> usize {
        let margin = self.first_margin.take().unwrap_or_else(|| self.margin.clone());
        if !margin.is_empty() {
            self.output += &paint_stdout(&FAINT, &margin);
        }
        measure_text_width(&margin)
    }
}

fn is_wide_letter(character: char) -> bool {
    !character.is_ascii()
        && character.is_alphabetic()
        && measure_text_width(character.encode_utf8(&mut [0; 4])) == 2
}
