//! Completion of prompt arguments and template variables.

use serde::{Deserialize, Serialize};

use super::Arguments;
use crate::json::{RawJson, RawObject};

/// Maximum number of values that the specification allows in one result.
const MAX_VALUES: usize = 100;

/// The prompt or template whose argument is being completed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "type")]
#[allow(missing_docs)]
pub enum Reference {
    #[serde(rename = "ref/prompt")]
    Prompt { name: String },
    #[serde(rename = "ref/resource")]
    Template { uri: String },
}

impl Reference {
    /// Refers to the prompt `name`.
    pub fn prompt(name: impl Into<String>) -> Self {
        Self::Prompt { name: name.into() }
    }

    /// Refers to the resource template with `uri_template`.
    pub fn template(uri_template: impl Into<String>) -> Self {
        Self::Template { uri: uri_template.into() }
    }
}

/// A request for suggested values of an argument.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CompletionRequest {
    /// The prompt or template that has the argument.
    pub reference: Reference,
    /// The argument's name.
    pub argument: String,
    /// The partial value that the user has typed.
    pub value: String,
    /// The values of the other arguments.
    pub context: Arguments,
}

impl CompletionRequest {
    /// Creates a request with an empty `context`.
    pub fn new(
        reference: Reference,
        argument: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        let (argument, value) = (argument.into(), value.into());
        Self { reference, argument, value, context: Arguments::new() }
    }
}

/// Values for an argument, best first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Completion {
    /// At most 100 values.
    pub values: Vec<String>,
    /// The total number of matches, if it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<usize>,
    /// Whether there are more matches than `values` contains.
    pub has_more: bool,
    /// The original result from an upstream server. Equality ignores it.
    #[serde(skip)]
    upstream_result: Option<RawObject>,
}

impl PartialEq for Completion {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values && self.total == other.total && self.has_more == other.has_more
    }
}

impl Eq for Completion {}

impl Completion {
    /// Creates a completion from the first 100 of `values`, in order.
    pub fn new(values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut iter = values.into_iter();
        let values: Vec<String> = iter.by_ref().take(MAX_VALUES).map(Into::into).collect();
        let omitted_count = iter.count();
        Self {
            total: Some(values.len() + omitted_count),
            has_more: omitted_count > 0,
            values,
            upstream_result: None,
        }
    }

    #[cfg(feature = "client")]
    pub(crate) fn from_result(result: RawObject) -> Option<Self> {
        let completion: Self = result.get_decoded("completion")?;
        Some(Self { upstream_result: Some(result), ..completion })
    }

    /// Returns the upstream server's result verbatim, unless a layer has changed the completion.
    pub(crate) fn into_result(mut self) -> RawObject {
        let unchanged = self
            .upstream_result
            .take()
            .filter(|result| result.get_decoded("completion").as_ref() == Some(&self));
        unchanged.unwrap_or_else(|| RawObject::new().with("completion", RawJson::from_value(&self)))
    }

    /// Returns the `candidates` that contain `query`, ignoring case, with prefix matches first.
    ///
    /// ```
    /// # use tercet::protocol::Completion;
    /// let completion = Completion::matching(["PlaylistTrack", "Track", "Album"], "tr");
    /// assert_eq!(completion.values, ["Track", "PlaylistTrack"]);
    /// ```
    pub fn matching(candidates: impl IntoIterator<Item = impl AsRef<str>>, query: &str) -> Self {
        let query = query.to_lowercase();
        let matches = candidates.into_iter().filter_map(|candidate| {
            Some((candidate.as_ref().to_lowercase().find(&query)?, candidate))
        });
        let (prefixed, others): (Vec<_>, Vec<_>) = matches.partition(|(index, _)| *index == 0);
        Self::new(prefixed.iter().chain(&others).map(|(_, candidate)| candidate.as_ref()))
    }
}
