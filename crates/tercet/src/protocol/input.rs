//! Input requests, which a tool call, resource read or prompt request can return.

use std::time::Duration;

use super::view::view;
use super::{PromptMessage, RpcResult, method};
use crate::json::{RawJson, RawObject};
use crate::schema::Schema;

/// The result of a provider method that can request input.
pub type Reply<T> = RpcResult<Outcome<T>>;

/// The successful outcome of a tool call, resource read or prompt request.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome<T> {
    /// The request is complete, with this result.
    Done(T),
    /// The request needs input. The client retries it with the responses.
    NeedsInput(InputRequired),
    /// A result whose `resultType` a protocol extension defines. The object includes that member.
    Extension(RawObject),
}

impl<T> Outcome<T> {
    /// Applies `transform` to the result, if the outcome is `Done`.
    pub fn map<U>(self, transform: impl FnOnce(T) -> U) -> Outcome<U> {
        match self {
            Self::Done(result) => Outcome::Done(transform(result)),
            Self::NeedsInput(input) => Outcome::NeedsInput(input),
            Self::Extension(result) => Outcome::Extension(result),
        }
    }

    /// Returns the result, if the outcome is `Done`.
    pub fn done(self) -> Option<T> {
        match self {
            Self::Done(result) => Some(result),
            Self::NeedsInput(_) | Self::Extension(_) => None,
        }
    }
}

/// The input that a provider needs to complete a request. The retry has the responses, under the
/// same keys, in [`Context::input_responses`](crate::provider::Context::input_responses), and the
/// state in [`Context::state`](crate::provider::Context::state).
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct InputRequired {
    /// The input requests, each under a key that the provider chooses.
    pub requests: Vec<(String, InputRequest)>,
    /// State for the retry. The server encrypts it, so clients cannot read or change it.
    pub state: Option<String>,
}

impl InputRequired {
    /// Adds `request` under `key`.
    #[must_use]
    pub fn with_request(mut self, key: impl Into<String>, request: InputRequest) -> Self {
        self.requests.push((key.into(), request));
        self
    }

    /// Sets the state that the retry receives.
    #[must_use]
    pub fn with_state(self, state: impl Into<String>) -> Self {
        Self { state: Some(state.into()), ..self }
    }
}

view! {
    /// A request for input from the client or its user.
    InputRequest, "an input request", strings: "method"
}

impl InputRequest {
    /// The timeout for a response, in all revisions. It allows a user time to complete a form.
    pub const RESPONSE_TIMEOUT: Duration = Duration::from_mins(15);

    /// Creates an input request with any `method` and `params`.
    pub fn new(method: &str, params: impl Into<RawJson>) -> Self {
        Self(RawObject::new().with("method", method).with("params", params))
    }

    /// Asks the user to fill in a form. `schema` is a flat object of strings, numbers, booleans
    /// and enums. Never request a secret in a form; use [`url`](Self::url) instead.
    pub fn form(message: impl Into<String>, schema: impl Into<RawJson>) -> Self {
        let params = RawObject::new().with("mode", "form").with("message", message.into());
        Self::new(method::ELICIT, params.with("requestedSchema", schema))
    }

    /// Asks the user to open `url`.
    pub fn url(message: impl Into<String>, url: impl Into<String>) -> Self {
        let params = RawObject::new().with("mode", "url").with("message", message.into());
        Self::new(method::ELICIT, params.with("url", url.into()))
    }

    /// Asks the client's model to answer `prompt`. The specification deprecates sampling.
    pub fn sample(prompt: impl Into<String>, max_tokens: u64) -> Self {
        let messages = RawJson::from_iter([PromptMessage::user(prompt.into())]);
        let params = RawObject::new().with("messages", messages).with("maxTokens", max_tokens);
        Self::new(method::SAMPLE, params)
    }

    /// Requests the client's root directories. The specification deprecates roots.
    pub fn roots() -> Self {
        Self::new(method::LIST_ROOTS, RawJson::EMPTY_OBJECT)
    }

    /// The method, such as `elicitation/create`.
    pub fn method(&self) -> &str {
        self.0.get_unescaped("method")
    }

    /// The parameters.
    pub fn params(&self) -> RawObject {
        self.0.get("params").and_then(RawJson::to_object).unwrap_or_default()
    }

    /// Whether `response` is valid for this request. An accepted form must satisfy its schema.
    pub fn is_answered_by(&self, response: &RawJson) -> bool {
        let Some(response) = response.to_object() else { return false };
        match self.method() {
            method::ELICIT => match response.get_str("action").as_deref() {
                Some("accept") => self.params().get("requestedSchema").is_none_or(|schema| {
                    let content =
                        response.get_non_null("content").cloned().unwrap_or(RawJson::EMPTY_OBJECT);
                    Schema::new(schema).is_ok_and(|schema| schema.validate(&content).is_ok())
                }),
                action => matches!(action, Some("decline" | "cancel")),
            },
            method::SAMPLE => response.get_non_null("content").is_some(),
            method::LIST_ROOTS => response.get("roots").and_then(RawJson::to_array).is_some(),
            _ => true,
        }
    }
}
