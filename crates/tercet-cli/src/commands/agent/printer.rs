//! Prints a model's text and reasoning, as it arrives at a terminal and otherwise once complete.

use std::io::{self, IsTerminal};

use crate::error::CliError;
use crate::terminal::markdown::MarkdownStream;
use crate::terminal::{self, FAINT, MAX_PARAGRAPH_WIDTH, escape, progress, spinner};

const WAITING_MESSAGE: &str = "Waiting for the model";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TextKind {
    Text,
    Thinking,
}

#[derive(Default)]
pub(super) struct StreamPrinter {
    /// Whether stdout is reserved for the JSON transcript, so that replies go to stderr.
    as_json: bool,
    /// Whether chunks are written immediately, as for a terminal. A pipe receives only complete
    /// replies, since output cannot be retracted if the stream fails.
    streams_text: bool,
    stderr_is_tty: bool,
    /// The kind of the last visible chunk of the current reply.
    current_kind: Option<TextKind>,
    /// The kind of text on the current line, if that has no line break yet.
    open_line: Option<TextKind>,
    /// Whether the last chunk ended in `\r`, which is safe only if `\n` follows.
    has_pending_cr: bool,
    markdown: Option<MarkdownStream>,
    /// The error from writing a reply to stdout.
    pub(super) write_error: Option<CliError>,
}

impl StreamPrinter {
    pub(super) fn new(as_json: bool) -> Self {
        let stderr_is_tty = io::stderr().is_terminal();
        let streams_text = if as_json { stderr_is_tty } else { io::stdout().is_terminal() };
        Self { as_json, streams_text, stderr_is_tty, ..Self::default() }
    }

    pub(super) fn start_reply(&self) {
        spinner::start_spinner(WAITING_MESSAGE);
    }

    pub(super) fn print_chunk(&mut self, kind: TextKind, chunk: &str) {
        let is_visible =
            if kind == TextKind::Text { self.streams_text } else { self.stderr_is_tty };
        if !is_visible {
            return;
        } else if self.current_kind.is_some_and(|current| current != kind) {
            self.end_text();
            self.start_reply();
        }
        self.current_kind = Some(kind);
        let output = if kind == TextKind::Text && !self.as_json {
            let create_stream = || {
                let max_width = terminal::get_width().unwrap_or(MAX_PARAGRAPH_WIDTH);
                MarkdownStream::new(max_width.min(MAX_PARAGRAPH_WIDTH))
            };
            self.markdown.get_or_insert_with(create_stream).push_chunk(chunk)
        } else {
            let chunk = format!("{}{chunk}", if self.has_pending_cr { "\r" } else { "" });
            self.has_pending_cr = chunk.ends_with('\r');
            escape::escape_text(chunk.trim_suffix('\r')).into_owned()
        };
        self.write_escaped(kind, &output);
        // The spinner needs a line of its own.
        if output.ends_with('\n') {
            self.start_reply();
        }
    }

    pub(super) fn finish_reply(&mut self, text: &str) {
        self.end_text();
        if !self.as_json && !self.streams_text && !text.trim().is_empty() {
            let end = if text.ends_with('\n') { "" } else { "\n" };
            self.write_escaped(TextKind::Text, &format!("{}{end}", escape::escape_text(text)));
        }
    }

    /// Erases the spinner, writes the text that is still buffered, and ends its line.
    pub(super) fn end_text(&mut self) {
        progress::clear_bar();
        (self.current_kind, self.has_pending_cr) = (None, false);
        if let Some(markdown) = self.markdown.take() {
            self.write_escaped(TextKind::Text, &markdown.finish());
        }
        if let Some(kind) = self.open_line {
            self.write_escaped(kind, "\n");
        }
    }

    fn write_escaped(&mut self, kind: TextKind, escaped: &str) {
        if escaped.is_empty() {
            return;
        }
        progress::clear_bar();
        self.open_line = (!escaped.ends_with('\n')).then_some(kind);
        if kind == TextKind::Thinking {
            terminal::write_stderr(&FAINT.for_stderr().apply_to(escaped).to_string());
        } else if self.as_json {
            terminal::write_stderr(escaped);
        } else if let Err(error) = terminal::write_stdout(escaped.as_bytes()) {
            self.write_error = Some(error);
        }
    }
}
