//! The replies of a script, and their conversion to HTTP responses.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::validation::Validation;
use crate::http::{Request, Response, StreamEnd};

/// The number of characters in one delta.
const DELTA_LENGTH: usize = 7;

/// The validation rules and the wire format of one model API.
pub(super) trait ModelApi {
    /// Validates `request`, whose parsed body is `body`.
    fn validate_request(&self, request: &Request, body: &Value) -> Validation;

    /// Encodes `reply` as the event stream for the request with the body `request`.
    fn build_events(&self, reply: &Reply, request: &Value, request_index: usize) -> EventStream;

    /// Formats `data` as one server-sent event.
    fn format_event(&self, data: &Value) -> String;

    /// Builds the API's error object for the HTTP `status`.
    fn build_error(&self, status: u16, message: &str) -> Value;

    /// Builds the event that reports an overload, after `_sequence_number` other events.
    fn build_overload_event(&self, _sequence_number: usize) -> Value {
        self.build_error(529, "Overloaded")
    }

    fn build_error_response(&self, status: u16, message: &str) -> Response {
        Response::from_json(status, &self.build_error(status, message))
    }
}

/// The server-sent events of one reply.
pub(super) struct EventStream {
    pub(super) events: Vec<String>,
    pub(super) last_delta_index: usize,
}

/// One element of a script.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Reply {
    #[serde(rename = "think")]
    pub(super) reasoning: Option<String>,
    #[serde(rename = "say")]
    pub(super) text: Option<String>,
    /// Each tool's name and arguments. A string is sent as the arguments' JSON text, valid or not.
    pub(super) calls: Vec<(String, Value)>,
    /// The stop reason, as the API spells it.
    #[serde(rename = "stop")]
    pub(super) stop_reason: Option<String>,
    /// A failure that replaces the last delta and all later events.
    #[serde(rename = "breaks")]
    stream_failure: Option<StreamFailure>,
    /// The status of an error response to send instead of a stream.
    status: Option<u16>,
    headers: BTreeMap<String, String>,
    /// Chunks to send verbatim instead of generated events.
    #[serde(rename = "raw")]
    raw_chunks: Option<Vec<String>>,
    /// Whether the request need not extend the previous one.
    #[serde(rename = "afresh")]
    pub(super) starts_conversation: bool,
}

#[derive(Deserialize)]
enum StreamFailure {
    #[serde(rename = "cut")]
    Disconnect,
    #[serde(rename = "silence")]
    Stall,
    /// An error event with status 529.
    #[serde(rename = "overload")]
    Overload,
}

impl Reply {
    /// Whether the reply succeeds, so that the host must retain the request's messages.
    pub(super) fn is_complete(&self) -> bool {
        let discard_reasons = ["refusal", "content_filter", "schema_enforcement_failed"];
        (self.stream_failure.is_none() && self.status.is_none() && self.raw_chunks.is_none())
            && !self.stop_reason.as_deref().is_some_and(|reason| discard_reasons.contains(&reason))
    }

    pub(super) fn into_response(
        self,
        api: &dyn ModelApi,
        request: &Value,
        request_index: usize,
    ) -> Response {
        let EventStream { mut events, last_delta_index } =
            api.build_events(&self, request, request_index);
        if self.stream_failure.is_some() {
            events.truncate(last_delta_index);
        }
        let end = match self.stream_failure {
            Some(StreamFailure::Disconnect) => StreamEnd::Disconnect,
            Some(StreamFailure::Stall) => StreamEnd::Stall,
            Some(StreamFailure::Overload) => {
                events.push(api.format_event(&api.build_overload_event(events.len())));
                StreamEnd::Complete
            }
            None => StreamEnd::Complete,
        };
        let response = match (self.status, self.raw_chunks) {
            (Some(status), _) => api.build_error_response(status, "Scripted failure"),
            (None, Some(chunks)) => Response::from_events(chunks, StreamEnd::Complete),
            (None, None) => Response::from_events(events, end),
        };
        let headers = self.headers.into_iter();
        headers.fold(response, |response, (name, value)| response.with_header(&name, value))
    }
}

/// Splits `text` into the fragments that deltas carry.
pub(super) fn split_text(text: &str) -> Vec<String> {
    text.chars().collect::<Vec<_>>().chunks(DELTA_LENGTH).map(String::from_iter).collect()
}

/// Splits the JSON text of `arguments` into the fragments that deltas carry.
pub(super) fn split_arguments(arguments: &Value) -> Vec<String> {
    split_text(&arguments.as_str().map_or_else(|| arguments.to_string(), Into::into))
}
