//! The annotations that content and resources share.

use serde::{Deserialize, Serialize};

/// The sender or recipient of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// The person.
    User,
    /// The model.
    Assistant,
}

/// Hints on how to use content or a resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Annotations {
    /// The intended readers. Empty means unrestricted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub audience: Vec<Role>,
    /// The importance, from 0 (optional) to 1 (required).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<f64>,
    /// An ISO 8601 timestamp.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_modified: Option<String>,
}

impl Annotations {
    /// Creates empty annotations.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the intended readers.
    #[must_use]
    pub fn audience(self, audience: impl IntoIterator<Item = Role>) -> Self {
        Self { audience: audience.into_iter().collect(), ..self }
    }

    /// Sets the priority, clamped between 0 and 1.
    #[must_use]
    pub fn priority(self, priority: f64) -> Self {
        Self { priority: Some(priority.clamp(0.0, 1.0)).filter(|p| !p.is_nan()), ..self }
    }

    /// Sets the time of the last change, such as `2026-07-28T12:00:00Z`.
    #[must_use]
    pub fn last_modified(self, timestamp: impl Into<String>) -> Self {
        Self { last_modified: Some(timestamp.into()), ..self }
    }
}
