//! A model's reply, independent of the API.

use std::fmt;
use std::time::Duration;

use tercet::http_client::Event;
use tercet::{RawJson, RawObject, ToolError, truncate_text};

use super::names::is_valid_name;
use crate::cost::Usage;
use crate::json::parse_bounded;

/// Maximum number of blocks or calls in one reply.
const MAX_BLOCKS: usize = 1024;
const MAX_QUOTE_LENGTH: usize = 300;

/// The reason why a turn ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// The model has answered.
    Done,
    /// The answer was truncated at the limit of output tokens.
    MaxTokens,
    /// The conversation has filled the model's context window.
    ContextFull,
    /// The model or a content filter declined to answer. The explanation can be empty.
    Refused(String),
    /// The reply violated a schema that the API enforces, and was discarded.
    SchemaViolation,
    /// The model had not finished after [`max_turns`](crate::Options::max_turns) replies.
    TurnLimit,
    /// A reason that Tercet does not know, exactly as the API sent it.
    Other(String),
}

impl StopReason {
    pub(super) fn from_content_filter() -> Self {
        Self::Refused("a content filter stopped the reply".into())
    }

    /// The machine-readable name, such as `max_tokens`.
    pub fn code(&self) -> &str {
        match self {
            Self::Done => "done",
            Self::MaxTokens => "max_tokens",
            Self::ContextFull => "context_full",
            Self::Refused(_) => "refused",
            Self::SchemaViolation => "schema_broken",
            Self::TurnLimit => "turn_limit",
            Self::Other(_) => "other",
        }
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Done => "the model has answered",
            Self::MaxTokens => "the answer was truncated at the limit of output tokens",
            Self::ContextFull => "the conversation has filled the model's context window",
            Self::Refused(reason) if reason.is_empty() => "the model refused",
            Self::Refused(reason) => return write!(f, "the model refused: {reason}"),
            Self::SchemaViolation => "the reply did not match its schema, and was discarded",
            Self::TurnLimit => "the model had not finished at the turn limit",
            Self::Other(reason) => return write!(f, "the model stopped with `{reason}`"),
        })
    }
}

pub(crate) struct Reply {
    /// The messages or items for the history. An empty reply has none.
    pub(crate) messages: Vec<RawObject>,
    pub(crate) text: String,
    pub(crate) calls: Vec<ToolUse>,
    pub(crate) stop: StopReason,
    /// Whether the API needs the message resent in order to continue the reply.
    pub(crate) is_paused: bool,
}

/// A tool call in a model's reply.
pub(crate) struct ToolUse {
    pub(crate) id: String,
    pub(crate) name: String,
    /// An object, or the error to send to the model.
    pub(crate) arguments: Result<RawJson, ToolError>,
}

impl ToolUse {
    /// Parses a call that follows `previous`. If `is_truncated`, even valid `json` is rejected.
    pub(super) fn new(
        id: &str,
        name: &str,
        json: &str,
        is_truncated: bool,
        previous: &[Self],
    ) -> Self {
        // Some local servers give no id, or the same one to every call.
        let id = match id.is_empty() || previous.iter().any(|call| call.id == id) {
            true => format!("call_{:016x}", fastrand::u64(..)),
            false => id.into(),
        };
        let arguments = match is_truncated {
            true => Err(ToolError::new(
                "Not run: the reply reached the limit of output tokens in this call. \
                 Send it again, with shorter arguments or in several calls.",
            )),
            false => parse_arguments(json),
        };
        Self { id, name: name.into(), arguments }
    }

    /// Returns the name and arguments to store. Invalid ones would fail every later request.
    pub(super) fn to_history(&self, max_length: usize) -> (&str, RawJson) {
        let name = if is_valid_name(&self.name, max_length, "") { &self.name } else { "unknown" };
        (name, self.arguments.clone().unwrap_or(RawJson::EMPTY_OBJECT))
    }
}

/// Parses a call's arguments. Empty text is an empty object, and an object may be encoded twice.
fn parse_arguments(text: &str) -> Result<RawJson, ToolError> {
    if matches!(text.trim(), "" | "null") {
        return Ok(RawJson::EMPTY_OBJECT);
    }
    let decode_string =
        |json: RawJson| json.as_str().and_then(|text| parse_bounded(&text).ok()).unwrap_or(json);
    let cause = match parse_bounded(text).map(decode_string) {
        Ok(json) if json.is_object() => return Ok(json),
        Ok(_) => "another type".into(),
        Err(error) => error.to_string(),
    };
    let text = truncate_text(text, MAX_QUOTE_LENGTH);
    Err(ToolError::new(format!(
        "Not run: the arguments are not a JSON object ({cause}). You sent: {text}"
    )))
}

/// Assembles a reply from the events of its stream.
pub(crate) trait ReplyParser: Send {
    fn parse_event(&mut self, event: &Event, state: &mut StreamState) -> Result<(), AttemptError>;

    /// Returns the reply, unless it is incomplete. `has_ended` is whether the last event arrived.
    fn finish(self: Box<Self>, has_ended: bool) -> Option<Reply>;
}

/// The state of a reply's stream, with the reasoning and text that the user has not seen yet.
#[derive(Default)]
pub(crate) struct StreamState {
    pub(crate) thinking: String,
    pub(crate) text: String,
    pub(crate) usage: Usage,
    pub(crate) has_ended: bool,
}

/// The error of one attempt at a request.
pub(crate) struct AttemptError {
    pub(crate) cause: String,
    pub(crate) status: Option<u16>,
    pub(crate) is_transient: bool,
    pub(crate) retry_after: Option<Duration>,
}

impl AttemptError {
    pub(crate) fn permanent(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), status: None, is_transient: false, retry_after: None }
    }

    pub(crate) fn transient(cause: impl Into<String>) -> Self {
        Self { is_transient: true, ..Self::permanent(cause) }
    }

    /// Converts an `error` that arrived in the stream, after status 200.
    pub(super) fn from_stream(error: &RawJson) -> Self {
        const TRANSIENT_KINDS: [&str; 6] = [
            "api_error",
            "overloaded_error",
            "rate_limit_error",
            "rate_limit_exceeded",
            "server_error",
            "timeout_error",
        ];
        let kinds = [error.get("type"), error.get("code")];
        let is_transient = TRANSIENT_KINDS.iter().any(|&name| kinds.contains(&Some(name.into())));
        let status = error.get("code").and_then(|code| code.decode().ok());
        let cause = format!("the reply failed: {}", Self::extract_message(error));
        Self { cause, status, is_transient, retry_after: None }
    }

    /// Returns the text of an `error` member, which is an object or, from some servers, a string.
    pub(crate) fn extract_message(error: &RawJson) -> String {
        let message = error.get("message").unwrap_or_else(|| error.clone());
        message.as_str().unwrap_or_else(|| message.text()).into_owned()
    }
}

pub(super) fn parse_event_data(event: &Event) -> Result<RawObject, AttemptError> {
    let text = String::from_utf8_lossy(&event.data);
    let object = RawJson::parse(&*text).ok().and_then(RawJson::into_object);
    let object = object.ok_or_else(|| {
        AttemptError::permanent("the reply has an event that is not a JSON object")
    })?;
    // A string with a lone surrogate would decode as absent, and so corrupt a call.
    if (text.contains("\\ud") || text.contains("\\uD")) && parse_bounded(&text).is_err() {
        return Err(AttemptError::permanent("the reply has text that is not Unicode"));
    }
    Ok(object)
}

/// Appends `block`, or fails if there are already `MAX_BLOCKS`.
pub(super) fn push_block<T>(blocks: &mut Vec<T>, block: T) -> Result<(), AttemptError> {
    if blocks.len() == MAX_BLOCKS {
        return Err(AttemptError::permanent(format!("the reply has more than {MAX_BLOCKS} parts")));
    }
    blocks.push(block);
    Ok(())
}
