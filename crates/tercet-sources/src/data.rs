//! The bytes that a request or a program returns, and their conversion to content.

use tercet::RawJson;
use tercet::encoding::decode_text;
use tercet::prelude::*;

use crate::http::{Body, percent_encode};

pub(crate) const PLAIN: &str = "text/plain";
/// Maximum nesting of structured content. Clients allow 128 levels for the whole message.
const MAX_JSON_DEPTH: usize = 120;

/// The leading bytes of the image formats that models accept, except WebP.
const IMAGE_SIGNATURES: [(&[u8], &str); 4] = [
    (b"\x89PNG\r\n\x1a\n", "image/png"),
    (b"\xff\xd8\xff", "image/jpeg"),
    (b"GIF87a", "image/gif"),
    (b"GIF89a", "image/gif"),
];

/// The body of a response, or the output of a program.
pub struct Data {
    /// The contents, up to the size limit.
    pub bytes: Vec<u8>,
    /// The media type without its parameters, if it is known.
    pub mime_type: Option<String>,
    /// Whether the contents exceeded the size limit.
    pub is_truncated: bool,
    /// Whether the run had a side effect, so that it must not be repeated for more content.
    pub is_from_write: bool,
}

impl Data {
    /// Truncates `bytes` to `limit`, and drops a UTF-8 character that the limit splits.
    pub fn from_bytes(mut bytes: Vec<u8>, limit: usize) -> Self {
        let is_truncated = bytes.len() > limit;
        bytes.truncate(limit);
        if is_truncated
            && let Err(error) = str::from_utf8(&bytes)
            && error.error_len().is_none()
        {
            bytes.truncate(error.valid_up_to());
        }
        Self { bytes, mime_type: None, is_truncated, is_from_write: false }
    }

    /// Whether the contents are media, or other bytes that are not text.
    pub fn is_binary(&self) -> bool {
        is_binary(&self.bytes, self.mime_type.as_deref())
    }

    /// Sets the media type. An image is recognised by its bytes if `mime_type` names no format.
    pub(crate) fn with_mime_type(self, mime_type: Option<&str>) -> Self {
        let is_generic = mime_type.is_none_or(|name| name.ends_with("/octet-stream"));
        let detected = detect_image_type(&self.bytes).filter(|_| is_generic && self.is_binary());
        Self { mime_type: detected.or(mime_type).map(Into::into), ..self }
    }

    /// Whether the contents are complete, and at most whitespace.
    pub fn is_empty(&self) -> bool {
        !self.is_truncated && self.bytes.trim_ascii().is_empty()
    }

    fn to_text(&self) -> String {
        let mut text = decode_text(&self.bytes, None).map(String::from).unwrap_or_else(|error| {
            error.into_lossy_text() + "\n\n[Bytes that are not UTF-8 are shown as \u{fffd}.]"
        });
        let length = self.bytes.len();
        if self.is_truncated && self.is_from_write {
            text += &format!(
                "\n\n[Truncated at the size limit, after {length} bytes. \
                 The write succeeded: do not repeat it.]"
            );
        } else if self.is_truncated {
            text += &format!(
                "\n\n[Truncated. These are the first {length} bytes. \
                 Request less, or raise the entry's `max_bytes`.]"
            );
        }
        text
    }

    /// Parses the contents, if their media type is JSON and every client can read them.
    fn to_json(&self) -> Option<RawJson> {
        self.mime_type.as_ref().filter(|name| name.ends_with("json") && !self.is_truncated)?;
        let text = decode_text(&self.bytes, None).ok()?;
        // Only decoding detects half of a surrogate pair.
        let is_decodable = !["\\ud", "\\uD"].iter().any(|escape| text.contains(escape))
            || serde_json::from_str::<serde_json::Value>(&text).is_ok();
        (is_decodable && measure_depth(&text) <= MAX_JSON_DEPTH).then_some(())?;
        RawJson::parse(text).ok().filter(|json| !json.is_null())
    }

    /// Converts to resource contents with the exact bytes. Truncated text becomes `text/plain`.
    pub fn to_contents(&self, uri: &str) -> ResourceContents {
        let declared_type = self.mime_type.as_deref();
        let (contents, mime_type) = match str::from_utf8(&self.bytes) {
            _ if self.is_truncated => (ResourceContents::text(uri, self.to_text()), PLAIN),
            Ok(text) if !self.is_binary() => {
                (ResourceContents::text(uri, text), declared_type.unwrap_or(PLAIN))
            }
            _ => (ResourceContents::blob(uri, &self.bytes), declared_type.unwrap_or(Body::BINARY)),
        };
        contents.with_mime_type(mime_type).with_truncation(self.is_truncated)
    }

    /// Converts to a content block. Binary data other than images and audio is at `output:{name}`.
    pub fn to_block(&self, name: &str) -> Content {
        match self.mime_type.as_deref() {
            _ if !self.is_binary() => {
                Content::text(self.to_text()).with_truncation(self.is_truncated)
            }
            Some(image) if image.starts_with("image/") => Content::image(&self.bytes, image),
            Some(audio) if audio.starts_with("audio/") => Content::audio(&self.bytes, audio),
            _ => Content::embedded(self.to_contents(&format!("output:{}", percent_encode(name)))),
        }
    }

    /// Converts to the output of the tool `name`, which is structured if the contents are JSON.
    pub fn to_tool_output(&self, name: &str) -> ToolOutput {
        self.to_json()
            .map_or_else(|| ToolOutput::new([self.to_block(name)]), ToolOutput::structured)
    }
}

/// Whether `bytes` of the media type `mime_type` are media, or other bytes that are not text.
pub(crate) fn is_binary(bytes: &[u8], mime_type: Option<&str>) -> bool {
    // `bytes` can be a prefix, which ends inside a character.
    let is_invalid = || str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some());
    mime_type.is_some_and(is_media_type) || is_invalid() && bytes.contains(&0)
}

/// Whether `mime_type` is that of an image, audio, video or a PDF, and not of XML such as SVG.
pub(crate) fn is_media_type(mime_type: &str) -> bool {
    let mut kinds = ["image/", "audio/", "video/", "application/pdf"].iter();
    kinds.any(|kind| mime_type.starts_with(kind)) && !mime_type.ends_with("+xml")
}

fn detect_image_type(bytes: &[u8]) -> Option<&'static str> {
    if bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WEBP") {
        return Some("image/webp");
    }
    IMAGE_SIGNATURES.iter().find(|(prefix, _)| bytes.starts_with(prefix)).map(|(_, name)| *name)
}

/// Returns the greatest nesting depth of the JSON `text`.
fn measure_depth(text: &str) -> usize {
    let (mut depth, mut max_depth, mut is_in_string) = (0_usize, 0, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' if !is_in_string => depth += 1,
            b']' | b'}' if !is_in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        max_depth = max_depth.max(depth);
    }
    max_depth
}
