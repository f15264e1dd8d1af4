//! Renders streamed Markdown for stdout. Output is only appended, so the cursor never moves back.

mod renderer;
mod word_wrap;

use std::mem;

use pulldown_cmark::Event;

use self::renderer::{DEFINITION_BREAK, parse_markdown, render_markdown};

/// A block is rendered again once it has grown by this fraction, which keeps the work linear.
const GROWTH_DIVISOR: usize = 64;

/// Converts the chunks of one Markdown text to wrapped, styled and escaped output.
pub(crate) struct MarkdownStream {
    max_width: usize,
    /// The source of the last top-level block, which later chunks can continue.
    source: String,
    /// The length of `source` when it was last rendered.
    rendered_length: usize,
    /// The output so far for `source`.
    output: String,
    /// Whether an earlier block has output, so that a blank line must precede the next one.
    follows_block: bool,
}

impl MarkdownStream {
    pub(crate) fn new(max_width: usize) -> Self {
        let (source, output) = Default::default();
        Self { max_width, source, rendered_length: 0, output, follows_block: false }
    }

    /// Adds `chunk`, and returns the new output that later chunks are not expected to change.
    pub(crate) fn push_chunk(&mut self, chunk: &str) -> String {
        for character in chunk.chars() {
            if character == ':' && self.source.ends_with(']') {
                self.source.push(DEFINITION_BREAK);
            }
            self.source.push(character);
        }
        if self.source.len() - self.rendered_length <= self.rendered_length / GROWTH_DIVISOR {
            return String::new();
        }
        let length = measure_stable_prefix(&self.source);
        let block_start = find_last_block(&self.source[..length]);
        let mut output = if block_start > 0 { self.commit_source(block_start) } else { "".into() };
        let source = &self.source[..length - block_start];
        output += &self.advance_output(render_markdown(source, self.max_width, false));
        self.rendered_length = self.source.len();
        output
    }

    /// Returns the remaining output, which completes the last line.
    pub(crate) fn finish(mut self) -> String {
        self.commit_source(self.source.len())
    }

    /// Removes `length` bytes of complete blocks from `source`, and returns their remaining output.
    fn commit_source(&mut self, length: usize) -> String {
        let rendered = render_markdown(&self.source[..length], self.max_width, true);
        let output = self.advance_output(rendered);
        self.follows_block |= !mem::take(&mut self.output).is_empty();
        self.source.drain(..length);
        output
    }

    /// Returns what must be appended to `output` to show `rendered`. If later source has changed a
    /// line that was already written, the output repeats from that line, so that no text is lost.
    fn advance_output(&mut self, rendered: String) -> String {
        if self.output.starts_with(&rendered) {
            return String::new();
        }
        let previous = mem::replace(&mut self.output, rendered);
        if let Some(suffix) = self.output.strip_prefix(&previous) {
            let separator = if previous.is_empty() && self.follows_block { "\n" } else { "" };
            return format!("{separator}{suffix}");
        }
        let pairs = previous.split_inclusive('\n').zip(self.output.split_inclusive('\n'));
        let unchanged = pairs.take_while(|(old, new)| old == new);
        let offset: usize = unchanged.map(|(line, _)| line.len()).sum();
        format!("{}{}", if previous.ends_with('\n') { "" } else { "\n" }, &self.output[offset..])
    }
}

/// Returns the length of `source` without an unfinished line that has no letter yet. Such a line
/// can still become a list marker, a rule, a fence or plain text.
fn measure_stable_prefix(source: &str) -> usize {
    let line_start = find_line_start(source, source.len());
    if source[line_start..].contains(char::is_alphabetic) { source.len() } else { line_start }
}

/// Returns the offset of the line on which the last top-level block of `source` starts.
fn find_last_block(source: &str) -> usize {
    let (mut depth, mut block_start) = (0_usize, 0);
    for (event, range) in parse_markdown(source) {
        if depth == 0 {
            block_start = range.start;
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    find_line_start(source, block_start)
}

fn find_line_start(source: &str, offset: usize) -> usize {
    source[..offset].rfind('\n').map_or(0, |index| index + 1)
}

#[cfg(test)]
mod tests {
    use console::strip_ansi_codes;

    use super::*;

    /// Streams `source` in chunks of `chunk_length` characters.
    fn stream_source(source: &str, chunk_length: usize) -> String {
        let (mut stream, characters) = (MarkdownStream::new(40), Vec::from_iter(source.chars()));
        let chunks = characters.chunks(chunk_length).map(String::from_iter);
        let output: String = chunks.map(|chunk| stream.push_chunk(&chunk)).collect();
        strip_ansi_codes(&(output + &stream.finish())).replace('`', "")
    }

    #[test]
    fn output_is_independent_of_chunk_boundaries() {
        for (source, expected) in [
            (
                "# Sales\nThe **best selling** product, by *far*, is `a_b`, with 2 * 3 units.",
                "Sales\n\nThe best selling product, by far, is\na_b, with 2 * 3 units.\n",
            ),
            (
                "Steps:\r\n\r\n9. One\r\n\r\n10. Two, which is long enough to need a second line\r\n    - Inner\r\n",
                "Steps:\n\n9. One\n10. Two, which is long enough to need a\n    second line\n    • Inner\n",
            ),
            (
                "> Quoted\n> twice\n\n```sql\nselect *\n\n\tfrom **t**\n```\nEnd",
                "│ Quoted\n│ twice\n\nselect *\n\n\tfrom **t**\n\nEnd\n",
            ),
            (
                "| Name | Total |\n|---|--:|\n| **Tea** | 7 |\n| 緑茶 | 120 |\n\nDone.",
                "Name  Total\n────  ─────\nTea       7\n緑茶    120\n\nDone.\n",
            ),
            (
                "See [this](http://a.test) or ![b](c) [1].\n\n- [1]: http://b.test\n",
                "See this (http://a.test) or !b (c) [1].\n\n• [1]: http://b.test\n",
            ),
            (
                "Vec<T> &amp; __init__ is 2*3*4\n\n<b>\nraw",
                "Vec<T> & __init__ is 2*3*4\n\n<b>\nraw\n",
            ),
            ("Title\n===\ntext", "Title\n────────────────────\n\ntext\n"),
            ("a\x1b[2J &#27;]0;b&#7; \u{202e}c", "a\\x1b[2J \\x1b]0;b\\x07 \\u{202e}c\n"),
            (&"日本語".repeat(7), &format!("{}日本\n語\n", "日本語".repeat(6))),
        ] {
            for chunk_length in [1, 2, 3, 7, 1000] {
                assert_eq!(stream_source(source, chunk_length), expected, "{chunk_length}");
            }
        }
    }

    #[test]
    fn unfinished_line_is_shown_up_to_open_markup() {
        let mut stream = MarkdownStream::new(80);
        assert_eq!(stream.push_chunk("It i"), "It i");
        assert_eq!(stream.push_chunk("s **not yet"), "s");
        assert_eq!(stream.finish(), " **not yet\n");
    }

    #[test]
    fn changed_line_is_repeated() {
        assert_eq!(stream_source("a | b\n-|-\n100 | d", 1), "a\n  a  b\n───  ─\n100  d\n");
    }

    #[test]
    fn deep_nesting_has_bounded_indentation() {
        let output = stream_source(&format!("{}a\n", "> ".repeat(10_000)), 100);
        assert_eq!(output, format!("{}a\n", "│ ".repeat(10)));
    }
}
