//! Separates the text that a model would get from the rest of a tool result.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use tercet::protocol::{Content, ContentKind, ToolOutput};
use tercet::{RawJson, RawObject};
use tercet_tokens::fits_text;

use crate::tokens::compact_json;

/// Text that the model can page, search and query.
pub(super) struct Document {
    /// A decoded JSON string, so that a resource's contents can share its buffer.
    string: RawJson,
    /// Whether the text is a JSON array or object.
    pub(super) is_json: bool,
    /// Whether a part of the stored result has the same buffer.
    pub(super) is_shared_with_part: bool,
}

impl Document {
    fn new(string: RawJson, is_shared_with_part: bool) -> Self {
        let is_json = is_json_container(&string.as_str().unwrap_or_default());
        Self { string, is_json, is_shared_with_part }
    }

    /// Joins `strings` as lines or, if each is JSON, as an array. SDKs send a list as one block per
    /// item.
    fn from_blocks(strings: &[RawJson]) -> Self {
        if let [string] = strings {
            return Self::new(string.clone(), true);
        }
        let texts = Vec::from_iter(strings.iter().filter_map(RawJson::as_str));
        let is_list = !texts.is_empty() && texts.iter().all(|text| is_json_container(text));
        let text = if is_list { format!("[{}]", texts.join(",\n")) } else { texts.join("\n") };
        Self::new(text.into(), false)
    }

    pub(super) fn text(&self) -> Cow<'_, str> {
        self.string.as_str().unwrap_or_default()
    }

    /// Whether `value` has the same data, directly or in the one member that SDKs wrap it in.
    fn is_repeated_by(&self, value: &RawJson) -> bool {
        let members = value.to_object().filter(|members| members.iter().len() == 1);
        let wrapped = members.and_then(|members| Some(members.iter().next()?.1.clone()));
        let (text, candidates) = (self.text(), || [value].into_iter().chain(&wrapped));
        if candidates().any(|value| value.as_str().unwrap_or_else(|| value.text()) == text) {
            return true;
        }
        let json = self.is_json.then(|| RawJson::parse(&*text).ok()).flatten();
        json.map(|json| compact_json(&json))
            .is_some_and(|json| candidates().any(|value| compact_json(value) == json))
    }
}

/// A result that exceeds the limit.
pub(super) struct SplitResult {
    /// The text of the blocks and, unless it repeats that, the structured value. The larger is first.
    pub(super) documents: Vec<Document>,
    /// The whole result, as resource contents without their `uri`.
    pub(super) parts: Vec<RawObject>,
    /// The blocks that cost no text tokens: media, and what is addressed only to the user.
    pub(super) retained_blocks: Vec<Content>,
}

impl SplitResult {
    /// Returns `None` if neither the text nor the structured value exceeds `max_tokens`. Hosts give
    /// a model one or the other. Blocks.
    pub(super) fn from_output(
        output: &ToolOutput,
        includes_structured: bool,
        max_tokens: usize,
    ) -> Option<Self> {
        let (mut parts, mut strings, mut retained_blocks) = (Vec::new(), Vec::new(), Vec::new());
        for block in output.content() {
            let part = convert_block(&block);
            match part.get("text").filter(|_| !block.is_for_user_only()) {
                Some(string) => strings.push(string.clone()),
                None => retained_blocks.push(block),
            }
            parts.push(part);
        }
        let value = output.structured_content().filter(|_| includes_structured);
        let text_document = Document::from_blocks(&strings);
        if fits_text(&text_document.text(), max_tokens)
            && value.is_none_or(|value| fits_text(&value.text(), max_tokens))
        {
            return None;
        }

        // Notes after the JSON, such as a link to the next page, stay apart from it.
        if let (Some(value), [first, notes @ ..]) = (value, &strings[..])
            && !notes.is_empty()
            && first.as_str() == Some(value.text())
        {
            let mut documents =
                vec![Document::new(first.clone(), true), Document::from_blocks(notes)];
            documents.sort_by_key(|document| std::cmp::Reverse(document.text().len()));
            return Some(Self { documents, parts, retained_blocks });
        }
        let value = value.filter(|value| !value.is_null() && !text_document.is_repeated_by(value));
        let string = value.map(|value| RawJson::from(value.text()));
        parts.extend(string.clone().map(|string| build_text_part(string, "application/json")));
        // Some SDKs copy every block into the structured value.
        let string = string.filter(|_| !retained_blocks.iter().any(Content::is_for_user_only));
        let mut documents = Vec::from_iter(string.map(|string| Document::new(string, true)));
        if documents.is_empty() || !text_document.text().trim().is_empty() {
            documents.push(text_document);
        }
        documents.sort_by_key(|document| std::cmp::Reverse(document.text().len()));
        Some(Self { documents, parts, retained_blocks })
    }
}

/// Converts `block` to resource contents, which have `text` unless they are binary.
fn convert_block(block: &Content) -> RawObject {
    match block.kind() {
        ContentKind::Text(text) => build_text_part(text.into(), "text/plain"),
        ContentKind::Image(media) | ContentKind::Audio(media) => {
            RawObject::new().with("mimeType", media.mime_type).with("blob", media.base64)
        }
        ContentKind::Embedded(contents) => {
            let mime_type = contents.mime_type().unwrap_or("text/plain".into());
            let is_textual = mime_type.starts_with("text/") || mime_type.ends_with("json");
            let decode_blob = || {
                let bytes = contents.as_blob().filter(|_| is_textual)?.bytes()?;
                String::from_utf8(bytes).ok().map(Cow::from)
            };
            match contents.as_text().or_else(decode_blob) {
                Some(text) => build_text_part(text.into(), &mime_type),
                None => contents.members().clone(),
            }
        }
        _ => build_text_part(RawJson::from(block.clone()).text().into(), "application/json"),
    }
}

fn build_text_part(string: RawJson, mime_type: &str) -> RawObject {
    RawObject::new().with("mimeType", mime_type).with("text", string)
}

fn is_json_container(text: &str) -> bool {
    text.trim_start().starts_with(['[', '{']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}
