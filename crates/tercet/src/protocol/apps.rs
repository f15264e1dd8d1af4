//! The MCP Apps extension, in which a host renders a tool's result in a view.
//!
//! A view is an HTML document that the tool's server provides as a `ui://` resource. It runs in the
//! host's sandbox, and can call that server's tools.

use std::borrow::Cow;

use super::{ClientCapabilities, Resource, Tool};
use crate::json::{RawJson, RawObject};

/// The identifier of the extension.
pub const EXTENSION_ID: &str = "io.modelcontextprotocol/ui";

/// The MIME type of a view.
pub const MIME_TYPE: &str = "text/html;profile=mcp-app";

/// The prefix of every view's URI.
pub const URI_PREFIX: &str = "ui://";

/// The deprecated key of `_meta` for a view's URI. The official SDK still sets it.
const FLAT_URI_KEY: &str = "ui/resourceUri";

/// The key of `_meta` that tells a Tercet gateway that a tool has no use without its view.
const REQUIRES_VIEW_KEY: &str = "tercet/requiresView";

/// Returns the settings with which a client declares the extension.
pub fn build_client_settings() -> RawObject {
    RawObject::new().with("mimeTypes", RawJson::from_iter([MIME_TYPE]))
}

impl Tool {
    /// The URI of the view that renders this tool's results.
    pub fn view_uri(&self) -> Option<String> {
        let nested = self.get_ui_member("resourceUri");
        let uri = nested.or_else(|| self.members().get("_meta")?.get(FLAT_URI_KEY))?;
        uri.as_str().map(Cow::into_owned)
    }

    /// Sets the `uri` of the view that renders this tool's results.
    #[must_use]
    pub fn with_view_uri(self, uri: impl Into<String>) -> Self {
        let (uri, mut meta) = (uri.into(), self.get_meta());
        if meta.get(FLAT_URI_KEY).is_some() {
            meta.insert(FLAT_URI_KEY, uri.clone());
        }
        self.with("_meta", meta).with_ui_member("resourceUri", uri.into())
    }

    /// Removes the view, so that a host shows the tool's results as they are.
    #[must_use]
    pub fn without_view(self) -> Self {
        let mut meta = self.get_meta();
        let mut ui = meta.get("ui").and_then(RawJson::to_object);
        meta.remove(FLAT_URI_KEY);
        ui.iter_mut().for_each(|ui| drop(ui.remove("resourceUri")));
        self.with("_meta", meta.with_some("ui", ui))
    }

    /// Declares that the tool has no use without its view. A Tercet gateway declares the extension
    /// to every server, and then offers such a tool only to hosts that have the extension.
    #[must_use]
    pub fn with_required_view(self) -> Self {
        let meta = self.get_meta();
        self.with("_meta", meta.with(REQUIRES_VIEW_KEY, true))
    }

    /// Whether the tool has no use without its view.
    pub fn requires_view(&self) -> bool {
        self.members().get("_meta").and_then(|meta| meta.get(REQUIRES_VIEW_KEY)).is_some()
    }

    /// Whether a host without the extension may list and call the tool.
    pub fn is_usable_without_apps(&self) -> bool {
        self.is_visible_to_model() && !self.requires_view()
    }

    /// Declares that only views may call the tool. It is not offered to a model.
    #[must_use]
    pub fn app_only(self) -> Self {
        self.with_ui_member("visibility", RawJson::from_iter(["app"]))
    }

    /// Whether a model may see and call the tool. True unless `_meta.ui.visibility` omits `model`.
    pub fn is_visible_to_model(&self) -> bool {
        self.is_visible_to("model")
    }

    /// Whether a view may call the tool. True unless `_meta.ui.visibility` omits `app`.
    pub fn is_visible_to_app(&self) -> bool {
        self.is_visible_to("app")
    }

    fn is_visible_to(&self, audience: &str) -> bool {
        self.get_ui_member("visibility").is_none_or(|visibility| {
            let audiences = visibility.to_array().unwrap_or_else(|| vec![visibility]);
            audiences.iter().any(|item| item.as_str().is_some_and(|item| item == audience))
        })
    }

    fn get_meta(&self) -> RawObject {
        self.members().get("_meta").and_then(RawJson::to_object).unwrap_or_default()
    }

    fn get_ui_member(&self, key: &str) -> Option<RawJson> {
        self.members().get("_meta")?.get("ui")?.get(key).filter(|value| !value.is_null())
    }

    fn with_ui_member(self, key: &'static str, value: RawJson) -> Self {
        let meta = self.get_meta();
        let ui = meta.get("ui").and_then(RawJson::to_object).unwrap_or_default();
        self.with("_meta", meta.with("ui", ui.with(key, value)))
    }
}

impl Resource {
    /// Creates the definition of the view at `uri`, which starts with `ui://`.
    pub fn view(uri: impl Into<String>, name: impl Into<String>) -> Self {
        Self::new(uri, name).with_mime_type(MIME_TYPE)
    }
}

impl ClientCapabilities {
    /// Whether the client renders HTML views, and hides app-only tools from its model.
    pub fn supports_apps(&self) -> bool {
        self.extensions().get_non_null(EXTENSION_ID).is_some_and(|settings| {
            let mime_types = settings.get("mimeTypes").and_then(|types| types.to_array());
            mime_types.is_none_or(|types| {
                types.iter().any(|item| item.as_str().is_some_and(|item| item == MIME_TYPE))
            })
        })
    }
}
