//! Prints calls, results and prompts on stderr, with invisible characters escaped.

use std::io::{self, Write};
use std::path::PathBuf;

use console::{Style, Term, measure_text_width, strip_ansi_codes, truncate_str};
use indicatif::DecimalBytes;
use tercet::protocol::{Content, ContentKind, PromptMessage, Role, ToolOutput, ToolResult};
use tercet::{RawJson, invisible_chars};
use tercet_host::data_as_text;

use super::arguments::{format_inline, format_members, normalize_escapes};
use crate::commands::request::parts::{Blob, Part, Printable};
use crate::terminal::{
    FAINT, HEADING, NAME, PLAIN, WARNING_STYLE, format_count, json, paint_stderr, write_stderr,
};

const INDENT: &str = "    ";
const USER_ONLY_HEADING: &str = "  For you, and not sent to the model:";
/// Maximum number of printed lines of a result.
const PREVIEW_LINES: usize = 8;
const MAX_SAVED_BLOBS: usize = 20;
const MAX_EXTENSION_LENGTH: usize = 8;

/// Prints a tool call. `arguments` are never truncated, since the user approves them.
pub(super) fn print_call(label: &str, arguments: &RawJson) {
    let (row_count, max_width) = Term::stderr()
        .size_checked()
        .map_or((usize::MAX, usize::MAX), |(rows, columns)| (rows.into(), columns.into()));
    let heading = format!("→ {}", paint_revealed(&NAME, label));
    let inline_width = max_width.saturating_sub(measure_text_width(&heading) + 1);
    if let Some(inline) = format_inline(arguments, inline_width.max("{}".len())) {
        return write_stderr(&format!("{heading} {}\n", paint_stderr(&PLAIN, inline)));
    }
    let lines = format_members(arguments, max_width.saturating_sub(INDENT.len()));
    print_block(&heading, &PLAIN, lines.iter().map(String::as_str));
    // The heading and the approval prompt need a row each.
    if lines.len() + 2 > row_count {
        let line_count = format_count(lines.len(), "line");
        let note =
            format!("  The arguments of {label} take {line_count}. Scroll up to read them all.");
        write_stderr(&format!("{}\n", paint_revealed(&WARNING_STYLE, &note)));
    }
}

/// Prints a preview of the content for the model, and all user-only content.
pub(super) fn print_result(name: &str, result: &ToolResult) {
    let output = result.as_ref().unwrap_or_else(|error| error.output());
    let (user_blocks, model_blocks): (Vec<_>, Vec<_>) =
        output.content().into_iter().partition(Content::is_for_user_only);
    let text = render_output(&output.clone().with("content", RawJson::from_iter(model_blocks)), 0);

    let (style, suffix) = if result.is_ok() { (FAINT, "") } else { (WARNING_STYLE, " failed") };
    let max_width = Term::stderr().size_checked().map_or(200, |(_, columns)| usize::from(columns));
    let max_width = max_width.saturating_sub(INDENT.len()).max(20);
    // Errors have few lines, so they get a larger width limit.
    let max_width = if result.is_ok() { max_width } else { max_width * PREVIEW_LINES };
    let truncate = |line: &str| {
        let prefix = &line[..line.floor_char_boundary(4 * max_width + 4)];
        truncate_str(&invisible_chars::escape_unicode(prefix), max_width, "…").into_owned()
    };
    let mut lines: Vec<_> = text.lines().take(PREVIEW_LINES).map(truncate).collect();
    let omitted = text.lines().count() - lines.len();
    lines.extend((omitted > 0).then(|| format!("… {}", format_count(omitted, "more line"))));
    let heading = paint_revealed(&style, &format!("← {name}{suffix}"));
    print_block(&heading, &style, lines.iter().map(String::as_str));

    if !user_blocks.is_empty() {
        let text = render_output(&ToolOutput::new(user_blocks), MAX_SAVED_BLOBS);
        print_block(&paint_stderr(&HEADING, USER_ONLY_HEADING), &PLAIN, text.lines());
    }
}

/// Prints the full text of `messages`, and returns whether it contains invisible characters.
pub(super) fn print_prompt(name: &str, messages: &[PromptMessage]) -> bool {
    let mut has_invisible = false;
    write_stderr(&format!("{}\n", paint_revealed(&NAME, &format!("/{name}"))));
    for message in messages {
        let Some(block) = message.content() else { continue };
        let heading = match message.role() {
            _ if block.is_for_user_only() => USER_ONLY_HEADING,
            Role::User => "  As you:",
            Role::Assistant => "  As the model:",
        };
        let text = render_block(block);
        has_invisible |= invisible_chars::find(&text).next().is_some();
        print_block(&paint_stderr(&FAINT, heading), &PLAIN, text.lines());
    }
    has_invisible
}

/// Renders `block`. A link is rendered as JSON, since the model also receives its description.
fn render_block(block: Content) -> String {
    match block.kind() {
        ContentKind::Link(_) | ContentKind::Other => {
            json::format_indented(&normalize_escapes(&block.into()))
        }
        _ => render_output(&ToolOutput::new([block]), 0),
    }
}

/// Renders `output`, and saves up to `max_files` blobs to temporary files.
fn render_output(output: &ToolOutput, max_files: usize) -> String {
    let mut files = 0..max_files;
    let parts = output.to_readable_parts().unwrap_or_else(|error| {
        let blocks = output.content().into_iter().map(|block| ToolOutput::new([block]));
        let rendered = blocks.map(|output| output.to_readable_parts().unwrap_or_default());
        rendered.flatten().chain([Part::Text(error.to_string())]).collect()
    });
    let render_part = |part| match part {
        Part::Heading(text) => format!("── {text}"),
        Part::Text(text) => text,
        Part::Json(value) => value.to_string(),
        Part::Table(table) => strip_ansi_codes(table.render(None).trim_end()).into_owned(),
        Part::Blob(blob) => {
            // The model receives this data as text, so the user must see it as text too.
            if let Some(text) =
                data_as_text(&blob.mime_type, &blob.bytes).filter(|_| max_files == 0)
            {
                return text.into();
            }
            let details = format!("{}, {}", blob.mime_type, DecimalBytes(blob.bytes.len() as u64));
            match files.next().map(|_| save_blob(&blob)) {
                Some(Ok(file)) => format!("{} ({details})", file.display()),
                Some(Err(error)) => format!("({details}, which cannot be saved: {error})"),
                None => format!("({details})"),
            }
        }
    };
    parts.into_iter().map(render_part).collect::<Vec<_>>().join("\n")
}

fn save_blob(blob: &Blob) -> io::Result<PathBuf> {
    let subtype = blob.mime_type.rsplit('/').next().unwrap_or_default().chars();
    let extension: String =
        subtype.take_while(char::is_ascii_alphanumeric).take(MAX_EXTENSION_LENGTH).collect();
    let suffix = format!(".{extension}");
    let mut file = tempfile::Builder::new().prefix("tercet-").suffix(&suffix).tempfile()?;
    file.write_all(&blob.bytes)?;
    Ok(file.keep()?.1)
}

fn paint_revealed(style: &Style, line: &str) -> String {
    paint_stderr(style, invisible_chars::escape_unicode(line))
}

fn print_block<'a>(heading: &str, style: &Style, lines: impl Iterator<Item = &'a str>) {
    let lines = lines.map(|line| paint_revealed(style, &line.replace('\t', INDENT)));
    let body = String::from_iter(lines.map(|line| format!("{INDENT}{line}\n")));
    write_stderr(&format!("{heading}\n{body}"));
}
