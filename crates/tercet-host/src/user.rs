//! The interface between a conversation and its user, or an approval policy.

use std::time::Duration;

use tercet::protocol::{InputRequest, Tool, ToolResult};
use tercet::provider::Context;
use tercet::{RawJson, RawObject, async_trait};

/// Receives a conversation's events, approves its calls and answers its tools' input requests.
/// Input requests arrive one at a time, and no event is delivered while one is pending.
#[async_trait]
#[allow(unused_variables)]
pub trait User: Send + Sync {
    /// Receives one `event`. The default ignores it.
    fn see(&self, event: Event<'_>) {}

    /// Decides whether `call` may run. Read-only tools of this process need no approval.
    async fn approve(&self, call: &Call) -> Approval {
        Approval::Denied("it needs the user's approval, and no user is present".into())
    }

    /// Returns a call's context, with the supported input requests and the progress listener.
    fn context(&self) -> Context {
        Context::default()
    }

    /// Returns the response to `request`, whose kind [`context`](Self::context) declares.
    async fn answer(&self, call: &Call, request: InputRequest) -> RawJson {
        RawObject::new().with("action", "cancel").into()
    }
}

/// A [`User`] that ignores events, and denies every call that needs approval.
#[derive(Clone, Copy, Debug)]
pub struct Unattended;

impl User for Unattended {}

/// A tool call, after [`ToolCallResolver`](crate::ToolCallResolver) has resolved any proxy tool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// The tool, as its provider declares it.
    pub tool: Tool,
    /// The arguments, as a JSON object.
    pub arguments: RawJson,
}

/// The user's decision on a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Approval {
    /// The call may run.
    Granted,
    /// The call may not run. The model gets this reason, such as "the user declined it".
    Denied(String),
}

/// An event in a turn. All its text is untrusted.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A request is about to be sent to the model, for the first time or as a retry.
    Requesting,
    /// The next fragment of the model's text.
    Text(&'a str),
    /// The next fragment of the model's reasoning.
    Thinking(&'a str),
    /// A reply has ended, and this is all of its text.
    Replied(&'a str),
    /// A request failed and will be retried. Discard the fragments since the last reply.
    Retrying {
        /// The error message of the failed attempt.
        cause: &'a str,
        /// The time until the next attempt.
        delay: Duration,
    },
    /// The model has requested this call. It has not been approved or started yet.
    Call(&'a Call),
    /// A call has ended, or could not run.
    Result {
        /// The tool's name.
        name: &'a str,
        /// The whole result, with the content that is only for the user.
        result: &'a ToolResult,
    },
    /// A warning that the model's input was truncated or changed.
    Note(&'a str),
}
