//! The name and the capabilities that a client or server declares.

use serde::{Deserialize, Serialize};

use super::view::view;
use super::{InputRequest, RpcError, method};
use crate::json::{RawJson, RawObject};

view! {
    /// The self-reported name and version of a server or a client.
    Implementation, "an implementation", strings: "name"
}

impl Implementation {
    /// Creates an implementation with `name` and `version`.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Self(RawObject::new().with("name", name.into()).with("version", version.into()))
    }

    /// The program's name.
    pub fn name(&self) -> &str {
        self.0.get_unescaped("name")
    }

    /// The program's version.
    pub fn version(&self) -> std::borrow::Cow<'_, str> {
        self.0.get_str("version").unwrap_or_default()
    }
}

/// The features that a server supports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Capabilities {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Feature>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Feature>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompts: Option<Feature>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completions: Option<Feature>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logging: Option<Feature>,
}

/// The change notifications that a server sends for one supported feature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Feature {
    /// Whether the server sends a notification when the list changes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub list_changed: bool,
    /// Whether a client can subscribe to changes of a resource.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub subscribe: bool,
}

impl Feature {
    /// Supported, without change notifications.
    pub const STATIC: Self = Self { list_changed: false, subscribe: false };
    /// Supported, with notifications of list changes.
    pub const DYNAMIC: Self = Self { list_changed: true, subscribe: false };
    /// For resources: supported, with notifications of list changes and of resource updates.
    pub const SUBSCRIBABLE: Self = Self { list_changed: true, subscribe: true };
}

impl Capabilities {
    /// Returns the capabilities that `self` or `other` has.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        let merge = |a: Option<Feature>, b: Option<Feature>| match (a, b) {
            (Some(a), Some(b)) => Some(Feature {
                list_changed: a.list_changed || b.list_changed,
                subscribe: a.subscribe || b.subscribe,
            }),
            _ => a.or(b),
        };
        Self {
            tools: merge(self.tools, other.tools),
            resources: merge(self.resources, other.resources),
            prompts: merge(self.prompts, other.prompts),
            completions: merge(self.completions, other.completions),
            logging: merge(self.logging, other.logging),
        }
    }
}

/// The name of a client capability, and optionally of a sub-capability.
pub(crate) type CapabilityPath = (&'static str, Option<&'static str>);

/// The capabilities that a client has declared.
#[derive(Clone, Debug)]
pub struct ClientCapabilities(RawJson);

impl Default for ClientCapabilities {
    fn default() -> Self {
        Self(RawJson::EMPTY_OBJECT)
    }
}

impl ClientCapabilities {
    /// Wraps `declaration`, such as `{"elicitation":{"form":{}}}`, if it is an object.
    pub fn new(declaration: impl Into<RawJson>) -> Option<Self> {
        Some(Self(declaration.into())).filter(|capabilities| capabilities.0.is_object())
    }

    /// The declaration.
    pub fn as_json(&self) -> &RawJson {
        &self.0
    }

    /// Whether nothing is declared.
    pub fn is_empty(&self) -> bool {
        self.0.text().trim_matches(['{', '}', ' ']).is_empty()
    }

    /// Whether the client can answer `request`.
    pub fn can_answer(&self, request: &InputRequest) -> bool {
        self.has_capability(get_required_capability(request))
    }

    /// The protocol extensions that the client supports: the settings of each, by identifier.
    pub fn extensions(&self) -> RawObject {
        self.0.get("extensions").and_then(RawJson::into_object).unwrap_or_default()
    }

    /// Checks that the client supports the extension `id`.
    ///
    /// # Errors
    ///
    /// [`RpcError::MISSING_CAPABILITY`], with `id` in its data, if the client did not declare `id`.
    pub fn require_extension(&self, id: &str) -> Result<(), RpcError> {
        self.require_any_extension(&[id])
    }

    pub(crate) fn require_any_extension(&self, ids: &[&str]) -> Result<(), RpcError> {
        let declared = self.extensions();
        if ids.iter().any(|id| declared.get_non_null(id).is_some()) {
            return Ok(());
        }
        let required = ids.iter().map(|&id| (id.to_owned(), RawJson::EMPTY_OBJECT));
        let required = RawObject::new().with("extensions", RawObject::from_iter(required));
        let name = format!("the extension `{}`", ids.join("` or `"));
        Err(build_missing_capability_error(&name, required.into()))
    }

    pub(crate) fn has_capability(&self, (name, part): CapabilityPath) -> bool {
        let Some(declared) = self.0.get(name).and_then(RawJson::into_object) else { return false };
        match part {
            // An elicitation capability that declares neither mode implies `form`.
            Some("form") => declared.get("form").is_some() || declared.get("url").is_none(),
            Some(part) => declared.get(part).is_some(),
            None => true,
        }
    }

    /// Fails unless the client can answer every one of `requests`.
    pub(crate) fn require_support(
        &self,
        requests: &[(String, InputRequest)],
    ) -> Result<(), RpcError> {
        let required = requests.iter().map(|(_, request)| get_required_capability(request));
        let missing: Vec<_> = required.filter(|path| !self.has_capability(*path)).collect();
        let Some(&(first, _)) = missing.first() else { return Ok(()) };
        Err(build_missing_capability_error(first, Self::from_paths(missing).0))
    }

    /// Builds a declaration of only the capabilities in `paths`.
    pub(crate) fn from_paths(paths: impl IntoIterator<Item = CapabilityPath>) -> Self {
        let mut declaration = RawObject::new();
        for (name, part) in paths {
            let mut parts = declaration.get(name).and_then(RawJson::to_object).unwrap_or_default();
            if let Some(part) = part {
                parts.insert(part, RawJson::EMPTY_OBJECT);
            }
            declaration.insert(name, parts);
        }
        Self(RawJson::from(declaration).into_serialized())
    }
}

fn build_missing_capability_error(name: &str, required: RawJson) -> RpcError {
    let message = format!("This request needs {name}, which the client does not support");
    RpcError::new(RpcError::MISSING_CAPABILITY, message)
        .with_data(RawObject::new().with("requiredCapabilities", required))
}

fn get_required_capability(request: &InputRequest) -> CapabilityPath {
    let params = request.params();
    let is_url = params.get_str("mode").as_deref() == Some("url");
    match request.method() {
        method::ELICIT => ("elicitation", Some(if is_url { "url" } else { "form" })),
        method::SAMPLE => ("sampling", params.get("tools").map(|_| "tools")),
        method::LIST_ROOTS => ("roots", None),
        _ => ("extensions", None),
    }
}
