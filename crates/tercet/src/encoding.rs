//! Decoding of bytes as text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

/// The bytes are not valid in their encoding.
#[derive(Debug, thiserror::Error)]
#[error("the contents are not valid {encoding} text")]
pub struct DecodeError {
    encoding: &'static str,
    lossy_text: String,
}

impl DecodeError {
    /// Returns the text with each invalid sequence replaced by U+FFFD.
    pub fn into_lossy_text(self) -> String {
        self.lossy_text
    }
}

/// Decodes `bytes` by their byte order mark, or else by the declared `charset`, or else as UTF-8.
///
/// # Errors
///
/// If `bytes` has a sequence that is invalid in that encoding.
pub fn decode_text<'a>(
    bytes: &'a [u8],
    charset: Option<&str>,
) -> Result<Cow<'a, str>, DecodeError> {
    let declared = charset.and_then(|label| Encoding::for_label(label.as_bytes()));
    match declared.unwrap_or(UTF_8).decode(bytes) {
        (text, _, false) => Ok(text),
        (text, encoding, true) => {
            Err(DecodeError { encoding: encoding.name(), lossy_text: text.into_owned() })
        }
    }
}
