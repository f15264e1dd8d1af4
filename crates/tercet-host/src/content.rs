//! Converts content blocks to model input. An unsupported block is replaced by a description.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tercet::protocol::{
    Content, ContentKind, Media, PromptMessage, Resource, ResourceContents, ToolOutput,
};
use tercet::{RawJson, truncate_text};

const DEFAULT_PRIORITY: f64 = 0.5;
/// The priority of a part that is neither truncated nor counted.
const MAX_PRIORITY: f64 = f64::INFINITY;
/// Maximum length of a name, type or description in the placeholder for a block.
const MAX_DETAIL_LENGTH: usize = 2000;
/// Anthropic's limit for an image, in bytes of Base64.
const MAX_IMAGE_BYTES: usize = 5 << 20;
/// Maximum bytes of Base64 in one message or result. A whole request may have 32 MB.
const MAX_MEDIA_BYTES: usize = 10 << 20;
const MAX_MEDIA_PARTS: usize = 20;
/// Maximum depth at which a structured value is searched for a copy of a block.
const MAX_COPY_DEPTH: usize = 4;

/// One part of a message. Text is never blank, since the APIs reject that.
pub(crate) enum Part {
    Text(String),
    Image { mime_type: &'static str, base64: String },
    Pdf { base64: String },
}

impl Part {
    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// Returns `bytes` as the text that the model gets, if `mime_type` is textual and they are UTF-8.
pub fn data_as_text<'a>(mime_type: &str, bytes: &'a [u8]) -> Option<&'a str> {
    let is_text = mime_type.starts_with("text/") || mime_type.ends_with("json");
    str::from_utf8(bytes).ok().filter(|_| is_text)
}

/// Whether `value` contains a user-only block. Some SDKs copy blocks into the structured value.
fn contains_user_only(value: &RawJson, depth: usize) -> bool {
    let members =
        value.to_object().map(|object| object.iter().map(|(_, json)| json.clone()).collect());
    let children = members.or_else(|| value.to_array()).unwrap_or_default();
    Content::try_from(value.clone()).is_ok_and(|block| block.is_for_user_only())
        || depth > 0 && children.iter().any(|value| contains_user_only(value, depth - 1))
}

/// Maps the blocks of one message or one result.
pub(crate) struct ContentMapper {
    accepts_media: bool,
    /// Each part with its priority.
    parts: Vec<(Part, f64)>,
    /// Warnings for the user.
    notes: Vec<String>,
}

impl ContentMapper {
    pub(crate) fn new(accepts_media: bool) -> Self {
        Self { accepts_media, parts: Vec::new(), notes: Vec::new() }
    }

    /// Adds `message`. Its text is never truncated, so an attachment cannot displace the prompt.
    pub(crate) fn add_message(&mut self, message: &PromptMessage) {
        match message.content() {
            Some(block) => self.add_block(&block, matches!(block.kind(), ContentKind::Text(_))),
            None => self.notes.push("a message has no content block, and was not sent.".into()),
        }
    }

    fn add_block(&mut self, block: &Content, is_exempt: bool) {
        if block.is_for_user_only() {
            return;
        }
        let parts = match block.kind() {
            ContentKind::Text(text) => vec![Part::Text(text.into())],
            ContentKind::Image(media) | ContentKind::Audio(media) => vec![self.map_media(&media)],
            ContentKind::Link(resource) => vec![describe_link(&resource)],
            ContentKind::Embedded(contents) => self.map_embedded(&contents),
            _ => vec![describe_unknown(&block.clone().into())],
        };
        let priority = block.get_annotation("priority").and_then(|json| json.decode().ok());
        let priority = priority.unwrap_or(DEFAULT_PRIORITY);
        let priority = if is_exempt { MAX_PRIORITY } else { priority };
        let parts =
            parts.into_iter().filter(|part| part.text().is_none_or(|text| !text.trim().is_empty()));
        self.parts.extend(parts.map(|part| (part, priority)));
    }

    /// Adds the blocks of `output`, and its structured value unless a text block duplicates that.
    pub(crate) fn add_output(&mut self, output: &ToolOutput) {
        let blocks = output.content();
        blocks.iter().for_each(|block| self.add_block(block, false));
        let content = output.members().get_non_null("content");
        let content = content.map(|json| json.to_array().unwrap_or(vec![json.clone()]));
        for invalid in content.iter().flatten().filter(|item| !item.is_object()) {
            self.parts.push((describe_unknown(invalid), DEFAULT_PRIORITY));
        }
        let has_user_only = blocks.iter().any(Content::is_for_user_only);
        if let Some(value) = output.structured_content().filter(|value| !value.is_null())
            && !is_repeated(value, &blocks)
        {
            if has_user_only && contains_user_only(value, MAX_COPY_DEPTH) {
                let note = "the structured result was not sent, since part of it is only for you.";
                self.notes.push(note.into());
            } else {
                self.parts.push((Part::Text(value.to_string()), 0.0));
            }
        }
        if self.parts.is_empty() && has_user_only {
            let part = Part::Text("[The result was shown to the user only.]".into());
            self.parts.push((part, MAX_PRIORITY));
        }
    }

    /// Returns the parts in their order, with about `max_text_bytes` of text at most, and notes on
    /// what was omitted. The lowest priority is truncated first and, among equals, the last part.
    pub(crate) fn finish(mut self, max_text_bytes: usize) -> (Vec<Part>, Vec<String>) {
        let mut parts = Vec::from_iter(self.parts.into_iter().enumerate());
        parts.sort_by(|(_, (_, a)), (_, (_, b))| b.total_cmp(a));

        let (mut remaining_text, mut remaining_media) = (max_text_bytes, MAX_MEDIA_BYTES);
        let (mut media_count, mut omitted_bytes, mut omitted_parts) = (0, 0, 0);
        parts.retain_mut(|(_, (part, priority))| {
            let (size, retained) = match part {
                _ if *priority == MAX_PRIORITY => return true,
                Part::Text(text) => {
                    let (size, retained) = (text.len(), text.floor_char_boundary(remaining_text));
                    remaining_text = remaining_text.saturating_sub(size);
                    if 0 < retained && retained < size {
                        text.truncate(retained);
                        *text +=
                            &format!("\n[Cut here: {} more bytes were left out.]", size - retained);
                    }
                    (size, retained)
                }
                Part::Image { base64, .. } | Part::Pdf { base64 } => {
                    let fits = base64.len() <= remaining_media && media_count < MAX_MEDIA_PARTS;
                    let retained = if fits { base64.len() } else { 0 };
                    remaining_media -= retained;
                    media_count += usize::from(fits);
                    (base64.len(), retained)
                }
            };
            omitted_bytes += size - retained;
            omitted_parts += usize::from(retained == 0);
            retained > 0
        });

        parts.sort_by_key(|(index, _)| *index);
        let mut parts = Vec::from_iter(parts.into_iter().map(|(_, (part, _))| part));
        if omitted_parts > 0 {
            let text =
                format!("[Cut for size: {omitted_parts} of the blocks were left out whole.]");
            parts.push(Part::Text(text));
        }
        if omitted_bytes > 0 {
            let note = format!(
                "the content is too large, so {omitted_bytes} bytes of it were not sent. The \
                 limits are {max_text_bytes} bytes of text, and {MAX_MEDIA_PARTS} media blocks of {} \
                 MiB together.",
                MAX_MEDIA_BYTES >> 20
            );
            self.notes.push(note);
        }
        self.notes.dedup();
        (parts, self.notes)
    }

    fn map_embedded(&mut self, contents: &ResourceContents) -> Vec<Part> {
        let heading =
            format!("[The resource {}]", truncate_text(contents.uri(), MAX_DETAIL_LENGTH));
        let body = match (contents.as_text(), contents.as_blob()) {
            (Some(text), _) => Part::Text(text.into()),
            (_, Some(media)) => self.map_media(&media),
            _ => describe_unknown(&contents.clone().into()),
        };
        match body {
            Part::Text(text) => vec![Part::Text(format!("{heading}\n{text}"))],
            media => vec![Part::Text(heading), media],
        }
    }

    /// Detects the type from the bytes, since the APIs reject an image with a wrong MIME type.
    fn map_media(&mut self, media: &Media<'_>) -> Part {
        let Some(bytes) = media.bytes() else { return self.omit_media(media, "it is not Base64") };
        let image = |mime_type| Part::Image { mime_type, base64: BASE64_STANDARD.encode(&bytes) };
        let part = match bytes[..] {
            [0x89, b'P', b'N', b'G', ..] => image("image/png"),
            [0xff, 0xd8, 0xff, ..] => image("image/jpeg"),
            [b'G', b'I', b'F', b'8', ..] => image("image/gif"),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => image("image/webp"),
            [b'%', b'P', b'D', b'F', ..] => Part::Pdf { base64: media.base64.to_string() },
            _ if let Some(text) = data_as_text(&media.mime_type, &bytes) => {
                return Part::Text(text.into());
            }
            _ => return self.omit_media(media, "the model takes no data of this kind"),
        };
        match part {
            _ if !self.accepts_media => self.omit_media(media, "the API takes only text here"),
            Part::Image { base64, .. } if base64.len() > MAX_IMAGE_BYTES => {
                let limit = MAX_IMAGE_BYTES >> 20;
                self.omit_media(
                    media,
                    &format!("it is too large: the limit is {limit} MiB of Base64"),
                )
            }
            part => part,
        }
    }

    fn omit_media(&mut self, media: &Media<'_>, reason: &str) -> Part {
        let bytes = media.base64.trim_end_matches('=').len() * 3 / 4;
        let mime_type = truncate_text(&media.mime_type, MAX_DETAIL_LENGTH);
        let note = format!("{mime_type} of {bytes} bytes was not sent, since {reason}.");
        let part = Part::Text(format!("[{note}]"));
        self.notes.push(note);
        part
    }
}

fn describe_link(resource: &Resource) -> Part {
    let size = resource.size().map(|bytes| format!("{bytes} bytes").into());
    let details =
        [Some(resource.name().into()), resource.mime_type(), size, resource.description()];
    let details = details.into_iter().flatten().collect::<Vec<_>>().join("; ");
    let uri = truncate_text(resource.uri(), MAX_DETAIL_LENGTH);
    let details = truncate_text(&details, MAX_DETAIL_LENGTH);
    Part::Text(format!("[A link to the resource {uri}, which has not been read: {details}]"))
}

fn describe_unknown(block: &RawJson) -> Part {
    let text = block.text();
    Part::Text(format!("[Content of an unknown kind: {}]", truncate_text(&text, MAX_DETAIL_LENGTH)))
}

/// Whether `blocks` duplicate `value`, or the single member in which some SDKs wrap a result.
fn is_repeated(value: &RawJson, blocks: &[Content]) -> bool {
    let get_text = |block: &Content| block.members().get_str("text").map(|text| text.into_owned());
    let texts: Vec<_> = blocks.iter().filter_map(get_text).collect();
    if texts.iter().any(|text| *text == value.text()) {
        return true;
    }
    let Ok(value) = value.decode::<Value>() else { return false };
    let encodes = |text: &str, value: &Value| {
        value == text || serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *value)
    };
    let wrapped = value.as_object().filter(|members| members.len() == 1);
    let wrapped = wrapped.and_then(|members| members.values().next());
    let matches_blocks = |items: &Vec<Value>| {
        items.len() == texts.len()
            && texts.iter().zip(items).all(|(text, item)| encodes(text, item))
    };
    texts
        .iter()
        .any(|text| encodes(text, &value) || wrapped.is_some_and(|inner| encodes(text, inner)))
        || !texts.is_empty() && wrapped.and_then(Value::as_array).is_some_and(matches_blocks)
}
