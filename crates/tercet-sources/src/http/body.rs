//! The body of a request: JSON, a form, multipart data or bytes.

use std::hash::{BuildHasher, RandomState};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use percent_encoding::percent_decode_str;
use tercet::RawJson;

use super::encoding::{UnsafeValue, percent_encode};

/// An encoded request body.
#[derive(Clone, Debug)]
pub struct Body {
    /// The value of `Content-Type`, unless the request has that header.
    pub content_type: String,
    /// The bytes to send.
    pub bytes: Vec<u8>,
}

/// One field of a multipart body.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// The name of the field.
    pub name: String,
    /// The name of the file, if the field is one.
    pub file_name: Option<String>,
    /// The media type, if it is known.
    pub content_type: Option<String>,
    /// The contents.
    pub bytes: Vec<u8>,
}

impl Body {
    /// The media type of a form.
    pub const FORM: &str = "application/x-www-form-urlencoded";
    /// The media type of multipart form data.
    pub const MULTIPART: &str = "multipart/form-data";
    /// The media type of bytes whose format is unknown.
    pub const BINARY: &str = "application/octet-stream";

    /// Creates a body with the exact text of `json`.
    pub fn from_json(json: &RawJson) -> Self {
        Self { content_type: "application/json".into(), bytes: json.to_string().into() }
    }

    /// Creates a form from `pairs`, each of which is `name=value` in percent-encoding.
    pub fn from_pairs(pairs: &[String]) -> Self {
        Self { content_type: Self::FORM.into(), bytes: pairs.join("&").into() }
    }

    /// Creates a body of `media_type`, such as [`MULTIPART`](Self::MULTIPART), from `parts`. Its
    /// boundary is random, so no value can end its part.
    pub fn from_parts(media_type: &str, parts: &[Part]) -> Self {
        let [high, low] = [0, 1].map(|index| RandomState::new().hash_one(index));
        let (boundary, mut bytes) = (format!("{high:016x}{low:016x}"), Vec::new());
        for part in parts {
            bytes.extend(format!("--{boundary}\r\n{}\r\n", part.format_headers()).bytes());
            bytes.extend_from_slice(&part.bytes);
            bytes.extend(b"\r\n");
        }
        bytes.extend(format!("--{boundary}--\r\n").bytes());
        Self { content_type: format!("{media_type}; boundary={boundary}"), bytes }
    }
}

impl Part {
    /// Creates a field of plain text.
    pub fn from_text(name: &str, text: String) -> Self {
        Self { name: name.into(), bytes: text.into(), ..Self::default() }
    }

    /// Creates a field of JSON.
    pub fn from_json(name: &str, json: &RawJson) -> Self {
        let content_type = Some("application/json".into());
        Self { content_type, ..Self::from_text(name, json.to_string()) }
    }

    /// Creates a file from `text`, which is base64 or a `data:` URL. The URL gives the media type
    /// and, in its parameter `name`, the file's name. The default name is that of the field.
    ///
    /// ```
    /// # use tercet_sources::http::Part;
    /// let part = Part::from_file("report", "data:text/csv;name=may.csv;base64,YSxi")?;
    /// assert_eq!((part.file_name.unwrap(), part.bytes), ("may.csv".into(), b"a,b".into()));
    /// # Ok::<(), tercet_sources::http::UnsafeValue>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `text` is neither.
    pub fn from_file(name: &str, text: &str) -> Result<Self, UnsafeValue> {
        let url = text.strip_prefix("data:").and_then(|url| url.split_once(','));
        let (metadata, contents) = url.unwrap_or((";base64", text));
        let bytes = match metadata.ends_with(";base64") {
            true => decode_base64(contents).ok_or(UnsafeValue::InvalidFile)?,
            false => percent_decode_str(contents).collect(),
        };
        let mut items = metadata.split(';');
        let content_type = items.next().filter(|text| text.parse::<mime::Mime>().is_ok());
        let file_name = items.find_map(|item| item.strip_prefix("name="));
        let file_name =
            file_name.map_or(name.into(), |name| percent_decode_str(name).decode_utf8_lossy());
        let (file_name, content_type) = (Some(file_name.into()), content_type.map(Into::into));
        Ok(Self { name: name.into(), file_name, content_type, bytes })
    }

    fn format_headers(&self) -> String {
        let name = escape_header_text(&self.name);
        let mut headers = format!("Content-Disposition: form-data; name=\"{name}\"");
        if let Some(file_name) = &self.file_name {
            headers += &format!("; filename=\"{}\"", escape_header_text(file_name));
        }
        let default_type = self.file_name.as_ref().map(|_| Body::BINARY);
        if let Some(content_type) = self.content_type.as_deref().or(default_type) {
            headers += &format!("\r\nContent-Type: {}", escape_header_text(content_type));
        }
        headers + "\r\n"
    }
}

/// Percent-encodes the characters that could end a quoted name or a header, as browsers do.
fn escape_header_text(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' | '\0'..' ' => percent_encode(&character.to_string()),
        _ => character.into(),
    };
    text.chars().map(escape).collect()
}

/// Decodes either alphabet, with or without padding and line breaks.
fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let text = text.replace(['\r', '\n'], "");
    let text = text.trim_end_matches('=');
    BASE64_STANDARD_NO_PAD.decode(text).or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(text)).ok()
}
