//! Renders Markdown as terminal text. Text is escaped after parsing, since `&#27;` is an escape too.

use std::ops::Range;

use console::{Style, measure_text_width};
use pulldown_cmark::{Event, LinkType, OffsetIter, Options, Parser, Tag, TagEnd};
use tercet::{RawJson, RawObject};

use super::word_wrap::WrappingWriter;
use crate::terminal::table::Table;
use crate::terminal::{FAINT, NAME, PLAIN, escape, paint_stdout};

/// A noncharacter that is inserted into `]:` and never printed. Without it, the parser would consume
/// a line such as `[1]: URL` as a link definition, and its text would be lost.
pub(super) const DEFINITION_BREAK: char = '\u{fdd0}';
const RULE_WIDTH: usize = 20;

pub(super) fn parse_markdown(source: &str) -> OffsetIter<'_> {
    Parser::new_ext(source, Options::ENABLE_TABLES).into_offset_iter()
}

/// Renders `source`. Unless it `is_complete`, the output stops where more source could change it.
pub(super) fn render_markdown(source: &str, max_width: usize, is_complete: bool) -> String {
    let writer = WrappingWriter::new(max_width);
    let mut renderer = Renderer { source, is_complete, writer, ..Renderer::default() };
    let mut events = Vec::from_iter(parse_markdown(source));
    if !is_complete {
        // The blocks that end with the source can still continue.
        let is_open =
            |(event, _): &mut (Event, _)| matches!(event, Event::End(tag) if is_block(tag));
        while events.pop_if(is_open).is_some() {}
    }
    events.into_iter().for_each(|(event, range)| renderer.render_event(event, range));

    match renderer.stable_length {
        _ if is_complete => {}
        Some(length) => renderer.writer.output.truncate(length),
        None => renderer.writer.write_partial_word(),
    }
    renderer.writer.output
}

fn is_block(tag: &TagEnd) -> bool {
    !matches!(tag, TagEnd::Emphasis | TagEnd::Strong | TagEnd::Link | TagEnd::Image)
}

#[derive(Default)]
struct Renderer<'a> {
    source: &'a str,
    is_complete: bool,
    writer: WrappingWriter,
    /// The elements that contain the current event, outermost first.
    elements: Vec<Element>,
    /// The cells of the current table, by row.
    table: Option<Vec<Vec<String>>>,
    /// The part of a line of code or HTML that has no line break yet.
    verbatim_line: String,
    /// Whether the next paragraph needs a blank line before it.
    needs_separator: bool,
    /// The length of the output before the first unclosed markup of the current block.
    stable_length: Option<usize>,
}

#[derive(Default)]
struct Element {
    style: Style,
    is_verbatim: bool,
    /// The text to add after the content.
    suffix: String,
    /// The margin's length to restore after the content.
    margin_length: Option<usize>,
    /// The number of the next item of an ordered list.
    item_number: Option<u64>,
}

impl Renderer<'_> {
    fn render_event(&mut self, event: Event<'_>, range: Range<usize>) {
        let parent = self.elements.last();
        let style = parent.map_or(PLAIN, |parent| parent.style.clone());
        match event {
            Event::Start(tag) => self.start_element(tag, style, range.start),
            Event::End(tag) => self.end_element(tag),
            Event::Text(text) | Event::Html(text) if parent.is_some_and(|p| p.is_verbatim) => {
                self.push_verbatim(&text);
            }
            Event::Text(text) => self.push_source_text(&style, &text, range),
            Event::Code(code) if console::colors_enabled() => self.push_text(&NAME, &code),
            Event::Code(code) => self.push_text(&style, &format!("`{code}`")),
            Event::SoftBreak | Event::HardBreak => self.writer.end_line(),
            Event::Rule => {
                self.start_block(true);
                self.write_rule();
            }
            _ => self.push_text(&style, &self.source[range]),
        }
    }

    fn start_element(&mut self, tag: Tag<'_>, style: Style, offset: usize) {
        let (before, markup) = self.source.split_at(offset);
        let mut element = Element { style: style.clone(), ..Element::default() };
        if is_block(&tag.to_end()) && self.table.is_none() {
            // A list is rendered alike whether or not its source has blank lines between items.
            let is_list = matches!(tag, Tag::Item | Tag::List(_));
            self.start_block(self.elements.is_empty() || !is_list);
        }
        match tag {
            // A heading that is underlined in the source may already be written as plain text.
            Tag::Heading { .. } if markup.starts_with('#') => {
                element.style = style.bold().underlined()
            }
            Tag::BlockQuote(_) => element.margin_length = Some(self.writer.push_margin("│ ", "│ ")),
            Tag::CodeBlock(_) | Tag::HtmlBlock => element.is_verbatim = true,
            Tag::List(first_number) => element.item_number = first_number,
            Tag::Item => {
                let number = self.elements.last_mut().and_then(|list| list.item_number.as_mut());
                let marker = number.as_ref().map_or("• ".into(), |number| format!("{number}. "));
                number.into_iter().for_each(|number| *number += 1);
                let indent = " ".repeat(measure_text_width(&marker));
                element.margin_length = Some(self.writer.push_margin(&marker, &indent));
            }
            Tag::Table(_) => {
                self.stable_length = Some(self.writer.output.len());
                self.table = Some(Vec::new());
            }
            Tag::TableHead | Tag::TableRow => self.table.get_or_insert_default().push(Vec::new()),
            Tag::TableCell => self.get_last_row().into_iter().for_each(|row| row.push("".into())),
            // In `2*3*4` and `__init__`, the markers are part of the text.
            Tag::Emphasis | Tag::Strong
                if before.ends_with(|c: char| c.is_ascii_alphanumeric())
                    || markup.starts_with("__") =>
            {
                element.suffix = markup[..if tag == Tag::Strong { 2 } else { 1 }].into();
                self.push_text(&style, &element.suffix);
            }
            Tag::Emphasis => element.style = style.italic(),
            Tag::Strong => element.style = style.bold(),
            Tag::Link { link_type: LinkType::Autolink | LinkType::Email, .. } => {}
            // The destination is always visible, so that a label cannot disguise it.
            Tag::Link { dest_url, .. } => element.suffix = format!(" ({dest_url})"),
            Tag::Image { dest_url, .. } => {
                self.push_text(&style, "!");
                element.suffix = format!(" ({dest_url})");
            }
            _ => {}
        }
        self.elements.push(element);
    }

    fn end_element(&mut self, tag: TagEnd) {
        let element = self.elements.pop().unwrap_or_default();
        self.push_text(&element.style, &element.suffix);
        match tag {
            TagEnd::Table => self.write_table(),
            TagEnd::Heading(_) if element.style == PLAIN => self.write_rule(),
            _ if !self.verbatim_line.is_empty() => self.push_verbatim("\n"),
            _ => {}
        }
        if let Some(length) = element.margin_length {
            self.writer.pop_margin(length);
        }
        if is_block(&tag) {
            self.writer.end_line();
            self.needs_separator = true;
        }
    }

    fn start_block(&mut self, is_separated: bool) {
        self.writer.end_line();
        if is_separated && self.needs_separator {
            self.writer.write_line("");
        }
        (self.needs_separator, self.stable_length) = (false, None);
    }

    /// Adds `text`, which is at `range` in the source, and notes markup that it leaves unclosed.
    fn push_source_text(&mut self, style: &Style, text: &str, range: Range<usize>) {
        let is_pending = !self.is_complete && self.stable_length.is_none();
        let mut offsets = range.clone().filter(|_| is_pending);
        let Some(offset) = offsets.find(|&offset| can_open_markup(self.source, offset)) else {
            return self.push_text(style, text);
        };
        let (stable, unstable) = text.split_at_checked(offset - range.start).unwrap_or(("", text));
        self.push_text(style, stable);
        self.stable_length = Some(self.writer.output.len());
        self.push_text(style, unstable);
    }

    fn push_text(&mut self, style: &Style, text: &str) {
        let text = &text.replace(DEFINITION_BREAK, "");
        self.needs_separator |= !text.is_empty();
        match self.get_last_row().and_then(|row| row.last_mut()) {
            Some(cell) => cell.push_str(text),
            None => self.writer.push_text(style, text),
        }
    }

    /// Writes each complete line without wrapping or indenting it, so that it can be copied.
    fn push_verbatim(&mut self, text: &str) {
        for part in text.replace(DEFINITION_BREAK, "").split_inclusive('\n') {
            self.verbatim_line.push_str(part);
            if let Some(line) = self.verbatim_line.strip_suffix('\n') {
                let escaped = escape::escape_text(line.trim_suffix('\r'));
                self.writer.write_line(&NAME.apply_to(escaped).to_string());
                self.verbatim_line.clear();
            }
        }
    }

    fn get_last_row(&mut self) -> Option<&mut Vec<String>> {
        self.table.as_mut()?.last_mut()
    }

    fn write_rule(&mut self) {
        self.writer.write_line(&paint_stdout(&FAINT, "─".repeat(RULE_WIDTH)));
        self.needs_separator = true;
    }

    /// Writes the table as a query's result is written. Columns of numbers are right-aligned.
    fn write_table(&mut self) {
        let rows = self.table.take().unwrap_or_default();
        let types = RawJson::from_iter(rows.first().into_iter().flatten().map(|_| "numeric"));
        let mut rows = rows.into_iter().map(RawJson::from_iter);
        let members = RawObject::new().with_some("columns", rows.next()).with("types", types);
        let json = members.with("rows", RawJson::from_iter(rows)).into();
        let Some(table) = Table::from_json(&json) else { return };
        let (grid, max_width) = (table.render(None), self.writer.text_width());
        let fits = grid.lines().all(|line| measure_text_width(line) <= max_width);
        let text = if fits { grid } else { table.render(Some(max_width)) };
        text.lines().for_each(|line| self.writer.write_line(line));
    }
}

/// Whether later text can turn the byte at `offset` of `source` into the start of an element.
fn can_open_markup(source: &str, offset: usize) -> bool {
    let bytes = source.as_bytes();
    let precedes_text = !bytes.get(offset + 1).is_some_and(u8::is_ascii_whitespace);
    match bytes[offset] {
        b'`' | b'|' => true,
        b'*' | b'[' | b'<' => precedes_text,
        b'_' => precedes_text && !bytes[..offset].last().is_some_and(u8::is_ascii_alphanumeric),
        _ => false,
    }
}
