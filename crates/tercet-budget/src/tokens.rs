//! Counts the tokens of text and tools, in the o200k encoding.
//!
//! The text of a special token, such as `<|endoftext|>`, is counted as ordinary text.
//!
//! ```
//! use tercet::protocol::Tool;
//! use tercet_budget::tokens;
//!
//! assert_eq!(tokens::count_text("Hello, world"), 3);
//! assert_eq!(tokens::count_tool(&Tool::new("now", "Tells the time")), 12);
//! ```

use std::borrow::Borrow;

use serde_json::Value;
use tercet::protocol::Tool;
use tercet::{RawJson, RawObject};
pub(crate) use tercet_tokens::RemainingTokens;
pub use tercet_tokens::count_text;

/// Counts the tokens in the name, description and input schema of `tool`, as compact JSON.
pub fn count_tool(tool: &Tool) -> usize {
    count_text(&RawJson::from(build_declaration(tool)).text())
}

/// Counts the tokens in `tools` as one JSON array, including its separators.
pub fn count_list(tools: impl IntoIterator<Item = impl Borrow<Tool>>) -> usize {
    serialize_segments(tools).map(|segment| count_text(&segment)).sum()
}

/// Returns whether [`count_list`] is at most `limit`. Reads `tools` only until the result is known.
pub fn fits_limit(tools: impl IntoIterator<Item = impl Borrow<Tool>>, limit: usize) -> bool {
    // A token has at least one byte, so a list of at most `limit` bytes needs no tokenization.
    let mut segments = serialize_segments(tools);
    let (mut buffered, mut byte_count) = (Vec::new(), 0);
    while byte_count <= limit {
        let Some(segment) = segments.next() else { return true };
        byte_count += segment.len();
        buffered.push(segment);
    }
    let mut remaining = RemainingTokens(limit);
    buffered.into_iter().chain(segments).all(|segment| remaining.try_spend(&segment))
}

/// Returns the members of `tool` that a model receives.
fn build_declaration(tool: &Tool) -> RawObject {
    RawObject::new()
        .with("name", tool.name().to_owned())
        .with_some("description", tool.description())
        .with_some("inputSchema", tool.input_schema().map(compact_json))
}

/// Removes optional whitespace and escapes from `json`. Numbers keep their exact text.
pub(crate) fn compact_json(json: &RawJson) -> RawJson {
    let text = json.text();
    let (mut compacted, mut rest) = (String::with_capacity(text.len()), &*text);
    while let Some(start) = rest.find('"') {
        compacted.extend(rest[..start].split_ascii_whitespace());
        let mut strings = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
        let Some(Ok(string)) = strings.next() else { return json.clone() };
        compacted += &string.to_string();
        rest = &rest[start + strings.byte_offset()..];
    }
    compacted.extend(rest.split_ascii_whitespace());
    RawJson::parse(compacted).unwrap_or_else(|_| json.clone())
}

/// Serializes `tools` as a JSON array, split before each first key: no token spans `{"` and `name`.
fn serialize_segments(
    tools: impl IntoIterator<Item = impl Borrow<Tool>>,
) -> impl Iterator<Item = String> {
    let mut tools = tools.into_iter().peekable();
    let prefix = tools.peek().map(|_| String::from("[{\""));
    prefix.into_iter().chain(std::iter::from_fn(move || {
        let declaration = RawJson::from(build_declaration(tools.next()?.borrow()));
        let suffix = if tools.peek().is_some() { ",{\"" } else { "]" };
        Some([&declaration.text()[2..], suffix].concat())
    }))
}
