//! Terminal output. Results go to stdout, and everything else to stderr.
//!
//! Untrusted text passes through [`escape`], so that it cannot move the cursor, set the title or
//! reorder a line.

pub(crate) mod escape;
pub(crate) mod input_prompts;
pub(crate) mod json;
pub(crate) mod keyboard;
pub(crate) mod log;
pub(crate) mod markdown;
pub(crate) mod progress;
pub(crate) mod spinner;
pub(crate) mod table;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};

use console::{Style, Term};
use tercet::protocol::LogLevel;
use tercet::provider::Context;

use crate::error::CliError;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const HEADING: Style = Style::new().bold();
pub(crate) const NAME: Style = Style::new().cyan();
pub(crate) const FAINT: Style = Style::new().dim();
pub(crate) const WARNING_STYLE: Style = Style::new().yellow();
pub(crate) const ERROR_STYLE: Style = Style::new().red().bold();

/// Maximum width of a paragraph in columns.
pub(crate) const MAX_PARAGRAPH_WIDTH: usize = 100;
const MIN_WIDTH: usize = 20;

/// Escapes `text` as one line, and applies `style` if stdout shows colours.
pub(crate) fn paint_stdout(style: &Style, text: impl AsRef<str>) -> String {
    style.apply_to(escape::escape_line(text.as_ref())).to_string()
}

/// Like [`paint`], for stderr.
pub(crate) fn paint_stderr(style: &Style, text: impl AsRef<str>) -> String {
    paint_stdout(&style.clone().for_stderr(), text)
}

/// Returns the width of stdout in columns, if it is a terminal.
pub(crate) fn get_width() -> Option<usize> {
    let stdout = Term::stdout();
    stdout.is_term().then(|| usize::from(stdout.size().1).max(MIN_WIDTH))
}

/// Returns the width of `text` in columns, after escaping it as one line.
pub(crate) fn measure_width(text: &str) -> usize {
    console::measure_text_width(&escape::escape_line(text))
}

/// Escapes, indents and wraps `text` to the terminal's width. The result ends in a line break.
pub(crate) fn format_paragraph(text: &str, indent: usize) -> String {
    let margin = " ".repeat(indent);
    let max_width = get_width().map_or(usize::MAX, |width| width.min(MAX_PARAGRAPH_WIDTH));
    let options = textwrap::Options::new(max_width.saturating_sub(indent).max(MIN_WIDTH))
        .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit);
    let text = escape::escape_text(text.trim_end()).replace('\t', "    ");
    textwrap::indent(&textwrap::fill(&text, options), &margin) + "\n"
}

/// Formats `count` and `noun`, as in `1 row` and `2 rows`.
pub(crate) fn format_count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count as u64), if count == 1 { "" } else { "s" })
}

/// Creates a request context that supports input requests and displays progress.
pub(crate) fn create_context() -> Context {
    let mut cx = Context::default().with_capabilities(input_prompts::get_capabilities());
    if io::stderr().is_terminal() {
        cx = cx.on_progress(async |update| progress::show_update(&update));
    }
    if tracing::enabled!(tracing::Level::INFO) {
        cx = cx.on_log(LogLevel::Debug, async |message| {
            let text = message.data().map_or_default(json::to_plain_text);
            tracing::info!("the source logged: {text}");
        });
    }
    cx
}

/// Whether stdout is a regular file, whose contents no terminal interprets.
pub(crate) fn stdout_is_file() -> bool {
    #[cfg(unix)]
    let handle = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
    #[cfg(windows)]
    let handle = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
    handle.and_then(|handle| File::from(handle).metadata()).is_ok_and(|metadata| metadata.is_file())
}

/// Writes a result to stdout. A closed pipe is not an error.
pub(crate) fn write_stdout(bytes: &[u8]) -> Result<(), CliError> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(CliError::Usage(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

/// Like [`write_stdout`], on a blocking thread, so that a slow reader does not delay signals.
pub(crate) async fn print_stdout(bytes: impl Into<Vec<u8>>) -> Result<(), CliError> {
    let bytes = bytes.into();
    tokio::task::spawn_blocking(move || write_stdout(&bytes)).await.map_err(io::Error::from)?
}

/// Writes a line to stderr.
pub(crate) fn print_message(message: impl Display) {
    write_stderr(&format!("{}\n", escape::escape_text(&message.to_string())));
}

/// Writes an error to stderr.
pub(crate) fn print_error(message: impl Display) {
    print_labelled(&ERROR_STYLE, "error:", &message.to_string());
}

fn print_labelled(style: &Style, label: &str, message: &str) {
    let message = escape::escape_text(message.trim_end());
    write_stderr(&format!("{} {message}\n", paint_stderr(style, label)));
}

/// Writes `text`, which is already escaped. A closed stderr is ignored.
pub(crate) fn write_stderr(text: &str) {
    progress::suspend_bar(|| drop(io::stderr().write_all(text.as_bytes())));
}
