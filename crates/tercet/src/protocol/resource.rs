//! Resources, which the application attaches to the context, and their cache hints.

use std::borrow::Cow;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::view::{get_items, impl_annotations, impl_metadata, impl_truncation, view};
use crate::json::{RawJson, RawObject};

view! {
    /// The definition of a resource, as `resources/list` returns it.
    Resource, "a resource", strings: "uri", "name"
}

view! {
    /// The definition of the resources whose URIs match an RFC 6570 template.
    ResourceTemplate, "a resource template", strings: "uriTemplate", "name"
}

view! {
    /// The text or bytes at one URI.
    ResourceContents, "a resource's contents", strings: "uri"
}

impl_metadata!(Resource, ResourceTemplate);
impl_annotations!(Resource, ResourceTemplate);
impl_truncation!(ResourceContents);

macro_rules! impl_mime_type {
    ($($name:ident),+) => {$(
        impl $name {
            /// The MIME type.
            pub fn mime_type(&self) -> Option<Cow<'_, str>> {
                self.0.get_str("mimeType")
            }

            /// Sets the MIME type.
            #[must_use]
            pub fn with_mime_type(self, mime_type: impl Into<String>) -> Self {
                self.with("mimeType", mime_type.into())
            }
        }
    )+};
}
impl_mime_type!(Resource, ResourceTemplate, ResourceContents);

impl Resource {
    /// Creates the definition of the resource at `uri`.
    pub fn new(uri: impl Into<String>, name: impl Into<String>) -> Self {
        Self(RawObject::new().with("uri", uri.into()).with("name", name.into()))
    }

    /// The URI.
    pub fn uri(&self) -> &str {
        self.0.get_unescaped("uri")
    }

    /// The size in bytes, before Base64 encoding.
    pub fn size(&self) -> Option<u64> {
        self.0.get_decoded("size")
    }

    /// Sets the size in bytes.
    #[must_use]
    pub fn with_size(self, size: u64) -> Self {
        self.with("size", size)
    }
}

impl ResourceTemplate {
    /// Creates the definition of the resources whose URIs match `uri_template`.
    pub fn new(uri_template: impl Into<String>, name: impl Into<String>) -> Self {
        Self(RawObject::new().with("uriTemplate", uri_template.into()).with("name", name.into()))
    }

    /// The template.
    pub fn uri_template(&self) -> &str {
        self.0.get_unescaped("uriTemplate")
    }
}

impl ResourceContents {
    /// Creates text contents for `uri`.
    pub fn text(uri: impl Into<String>, text: impl Into<String>) -> Self {
        Self(RawObject::new().with("uri", uri.into()).with("text", text.into()))
    }

    /// Creates binary contents for `uri`.
    pub fn blob(uri: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        Self(RawObject::new().with("uri", uri.into()).with("blob", BASE64_STANDARD.encode(bytes)))
    }

    /// The URI.
    pub fn uri(&self) -> &str {
        self.0.get_unescaped("uri")
    }

    /// The text, if these contents are text.
    pub fn as_text(&self) -> Option<Cow<'_, str>> {
        self.0.get_str("text")
    }

    /// The bytes, if these contents are a blob.
    pub fn as_blob(&self) -> Option<Media<'_>> {
        let mime_type = self.mime_type().unwrap_or("application/octet-stream".into());
        Some(Media { mime_type, base64: self.0.get_str("blob")? })
    }
}

/// Binary data and its MIME type.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Media<'a> {
    /// The MIME type.
    pub mime_type: Cow<'a, str>,
    /// The data, in Base64.
    pub base64: Cow<'a, str>,
}

impl Media<'_> {
    /// The data, if its Base64 is valid.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&*self.base64).ok()
    }
}

view! {
    /// The result of `resources/read`.
    ReadResult, "a read result"
}

impl ReadResult {
    /// Creates a result with one or more `contents`. A directory, for example, has several.
    pub fn new(contents: impl IntoIterator<Item = ResourceContents>) -> Self {
        Self(RawObject::new().with("contents", RawJson::from_iter(contents)))
    }

    /// The contents.
    pub fn contents(&self) -> Vec<ResourceContents> {
        get_items(&self.0, "contents")
    }

    /// The cache hint for the contents.
    pub fn cache(&self) -> CacheHint {
        CacheHint::from_result(&self.0)
    }

    /// Sets the cache hint for the contents.
    #[must_use]
    pub fn with_cache(self, hint: CacheHint) -> Self {
        Self(hint.apply_to(self.0))
    }
}

/// The time to live and cache scope of a list or resource. The default is zero and private.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheHint {
    ttl: Duration,
    public: bool,
}

impl CacheHint {
    /// Creates a hint that allows caching for `ttl`, only for the requesting caller.
    pub const fn private(ttl: Duration) -> Self {
        Self { ttl, public: false }
    }

    /// Creates a hint that allows a shared cache to serve any caller, even anonymous, for `ttl`.
    pub const fn public(ttl: Duration) -> Self {
        Self { ttl, public: true }
    }

    /// The time to live.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// Whether callers may share the result.
    pub fn is_public(&self) -> bool {
        self.public
    }

    /// Returns the shorter time to live and the narrower scope of `self` and `other`.
    #[must_use]
    pub fn intersect(self, other: Self) -> Self {
        Self { ttl: self.ttl.min(other.ttl), public: self.public && other.public }
    }

    pub(crate) fn from_result(result: &RawObject) -> Self {
        Self {
            ttl: Duration::from_millis(result.get_decoded("ttlMs").unwrap_or(0)),
            public: result.get_str("cacheScope").as_deref() == Some("public"),
        }
    }

    pub(crate) fn apply_to(self, result: RawObject) -> RawObject {
        const MAX_SAFE_INTEGER: u128 = (1 << 53) - 1;
        let scope = if self.public { r#""public""# } else { r#""private""# };
        result
            .with("ttlMs", self.ttl.as_millis().min(MAX_SAFE_INTEGER) as u64)
            .with("cacheScope", RawJson::from_static(scope))
    }
}
