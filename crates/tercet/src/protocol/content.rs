//! The content blocks of tool results and prompt messages.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::view::{impl_annotations, impl_truncation, view};
use super::{Media, Resource, ResourceContents};
use crate::json::{RawJson, RawObject};

view! {
    /// One block of text, an image, audio, a link to a resource or a resource's contents.
    Content, "a content block"
}
impl_annotations!(Content);
impl_truncation!(Content);

/// The type and payload of a [`Content`] block.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ContentKind<'a> {
    /// Text.
    Text(Cow<'a, str>),
    /// An image.
    Image(Media<'a>),
    /// Audio.
    Audio(Media<'a>),
    /// A resource that the application may choose to read.
    Link(Resource),
    /// A resource's contents.
    Embedded(ResourceContents),
    /// An unknown type, or a block that lacks a required member.
    Other,
}

impl Content {
    /// Creates a text block.
    pub fn text(text: impl Into<String>) -> Self {
        Self::from_string(text.into().into())
    }

    pub(super) fn from_string(string: RawJson) -> Self {
        Self(RawObject::from_iter([("type", RawJson::from_static(r#""text""#)), ("text", string)]))
    }

    /// Creates an image block from `bytes`.
    pub fn image(bytes: impl AsRef<[u8]>, mime_type: &str) -> Self {
        Self::from_media("image", bytes.as_ref(), mime_type)
    }

    /// Creates an audio block from `bytes`.
    pub fn audio(bytes: impl AsRef<[u8]>, mime_type: &str) -> Self {
        Self::from_media("audio", bytes.as_ref(), mime_type)
    }

    fn from_media(kind: &str, bytes: &[u8], mime_type: &str) -> Self {
        let block = RawObject::new().with("type", kind).with("data", BASE64_STANDARD.encode(bytes));
        Self(block.with("mimeType", mime_type))
    }

    /// Creates a link to `resource`, which the application may choose to read.
    pub fn link(resource: Resource) -> Self {
        Self(RawObject::from(resource).with("type", "resource_link"))
    }

    /// Creates a block that embeds a resource's `contents`.
    pub fn embedded(contents: ResourceContents) -> Self {
        Self(RawObject::new().with("type", "resource").with("resource", contents))
    }

    /// Returns the annotation `key`, even if others are invalid. The specification's schema has
    /// annotations on the block, and its example has them on the embedded resource.
    pub fn get_annotation(&self, key: &str) -> Option<RawJson> {
        let on_block = self.0.get("annotations").and_then(|json| json.get(key));
        on_block.or_else(|| self.0.get("resource")?.get("annotations")?.get(key))
    }

    /// Whether the block's audience is only the user. Such a block is not sent to a model.
    pub fn is_for_user_only(&self) -> bool {
        let audience = self.get_annotation("audience");
        let roles = audience.map_or_default(|roles| roles.to_array().unwrap_or(vec![roles]));
        roles.contains(&"user".into()) && !roles.contains(&"assistant".into())
    }

    /// Returns the block's type and payload.
    pub fn kind(&self) -> ContentKind<'_> {
        let get_media = || {
            Some(Media { mime_type: self.0.get_str("mimeType")?, base64: self.0.get_str("data")? })
        };
        let kind = match &*self.0.get_str("type").unwrap_or_default() {
            "text" => self.0.get_str("text").map(ContentKind::Text),
            "image" => get_media().map(ContentKind::Image),
            "audio" => get_media().map(ContentKind::Audio),
            "resource_link" => self.0.clone().try_into().ok().map(ContentKind::Link),
            "resource" => {
                let contents = self.0.get("resource").and_then(|json| json.clone().try_into().ok());
                contents.map(ContentKind::Embedded)
            }
            _ => None,
        };
        kind.unwrap_or(ContentKind::Other)
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}
