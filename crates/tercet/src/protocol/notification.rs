//! Notifications: a request's progress and log messages, and changes that a client subscribes to.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::view::view;
use super::{Capabilities, Feature, method};
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::Message;

view! {
    /// The progress of a request.
    ProgressUpdate, "a progress update"
}

impl ProgressUpdate {
    /// Creates an update with `progress` completed units, which must increase with each update.
    pub fn new(progress: f64) -> Self {
        Self(RawObject::new().with("progress", progress))
    }

    /// Sets the total number of units.
    #[must_use]
    pub fn with_total(self, total: f64) -> Self {
        if total.is_finite() { self.with("total", total) } else { self }
    }

    /// Sets a description of the current step.
    #[must_use]
    pub fn with_message(self, message: impl Into<String>) -> Self {
        self.with("message", message.into())
    }

    /// The number of completed units.
    pub fn done(&self) -> Option<f64> {
        self.0.get_decoded("progress")
    }

    /// The total number of units.
    pub fn total(&self) -> Option<f64> {
        self.0.get_decoded("total")
    }

    /// The description of the current step.
    pub fn message(&self) -> Option<Cow<'_, str>> {
        self.0.get_str("message")
    }
}

/// The severity of a log message, as in syslog. A more severe level compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

view! {
    /// A log message for the client. The specification deprecates these in favour of stderr.
    LogMessage, "a log message"
}

impl Eq for LogMessage {}

impl LogMessage {
    /// Creates a message whose `data` is any JSON value.
    pub fn new(level: LogLevel, data: impl Into<RawJson>) -> Self {
        Self(RawObject::new().with("level", RawJson::from_value(&level)).with("data", data))
    }

    /// The severity.
    pub fn level(&self) -> LogLevel {
        self.0.get_decoded("level").unwrap_or(LogLevel::Info)
    }

    /// The logged value.
    pub fn data(&self) -> Option<&RawJson> {
        self.0.get("data")
    }
}

/// The part of a provider that has changed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// The list of tools.
    Tools,
    /// The list of prompts.
    Prompts,
    /// The list of resources or of templates.
    Resources,
    /// The contents at this URI.
    Updated(String),
    /// An event that belongs to no request. Only a session of a handshake revision receives it, in
    /// its subscription to the lists: revision 2026-07-28 has log messages only within a request.
    Log(LogMessage),
}

impl Change {
    /// Returns the change that `notification` reports, if it is a change notification.
    #[cfg(feature = "client")]
    pub(crate) fn from_notification(notification: &crate::jsonrpc::Notification) -> Option<Self> {
        let crate::jsonrpc::Notification { method, params } = notification;
        match &**method {
            method::TOOLS_CHANGED => Some(Self::Tools),
            method::PROMPTS_CHANGED => Some(Self::Prompts),
            method::RESOURCES_CHANGED => Some(Self::Resources),
            method::RESOURCE_UPDATED => Some(Self::Updated(params.get_str("uri")?.into())),
            _ => None,
        }
    }

    /// Builds the notification for this change, with the additional `params`.
    pub(crate) fn into_message(self, params: RawObject) -> Message {
        let (method, params) = match self {
            Self::Tools => (method::TOOLS_CHANGED, params),
            Self::Prompts => (method::PROMPTS_CHANGED, params),
            Self::Resources => (method::RESOURCES_CHANGED, params),
            Self::Updated(uri) => (method::RESOURCE_UPDATED, params.with("uri", uri)),
            Self::Log(message) => (method::LOG, message.into()),
        };
        Message::notification(method, params)
    }
}

/// The filter of a subscription: the changes that the subscriber is notified of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Interest {
    /// The list of tools.
    #[serde(rename = "toolsListChanged", skip_serializing_if = "std::ops::Not::not")]
    pub tools: bool,
    /// The list of prompts.
    #[serde(rename = "promptsListChanged", skip_serializing_if = "std::ops::Not::not")]
    pub prompts: bool,
    /// The lists of resources and templates.
    #[serde(rename = "resourcesListChanged", skip_serializing_if = "std::ops::Not::not")]
    pub resources: bool,
    /// The contents at these URIs, and below those that end in `/`.
    #[serde(rename = "resourceSubscriptions", skip_serializing_if = "BTreeSet::is_empty")]
    pub uris: BTreeSet<String>,
}

impl Interest {
    /// Creates a filter for changes to any list.
    pub fn lists() -> Self {
        Self { tools: true, prompts: true, resources: true, uris: BTreeSet::new() }
    }

    /// Adds changes to the contents at `uri`.
    #[must_use]
    pub fn with_uri(mut self, uri: impl Into<String>) -> Self {
        self.uris.insert(uri.into());
        self
    }

    /// Whether this filter includes `change`.
    pub fn matches_change(&self, change: &Change) -> bool {
        match change {
            Change::Tools => self.tools,
            Change::Prompts => self.prompts,
            Change::Resources => self.resources,
            Change::Log(_) => false,
            Change::Updated(uri) => {
                self.uris.contains(uri)
                    || uri.match_indices('/').any(|(index, _)| self.uris.contains(&uri[..=index]))
            }
        }
    }

    /// Returns every change in this filter, for a subscriber that may have missed any of them.
    pub fn to_changes(&self) -> Vec<Change> {
        let lists = [Change::Tools, Change::Prompts, Change::Resources];
        let updates = self.uris.iter().cloned().map(Change::Updated);
        lists.into_iter().filter(|list| self.matches_change(list)).chain(updates).collect()
    }

    /// Removes the changes for which a server with `capabilities` sends no notifications.
    #[must_use]
    pub fn restrict_to(mut self, capabilities: &Capabilities) -> Self {
        let get_flags = |feature: Option<Feature>| feature.unwrap_or_default();
        self.tools &= get_flags(capabilities.tools).list_changed;
        self.prompts &= get_flags(capabilities.prompts).list_changed;
        self.resources &= get_flags(capabilities.resources).list_changed;
        if !get_flags(capabilities.resources).subscribe {
            self.uris.clear();
        }
        self
    }
}
