//! Input requests from inside a handler, which runs again with the responses.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio_util::task::TaskTracker;

use crate::json::{RawJson, RawObject};
use crate::protocol::{InputRequest, InputRequired, Outcome, Reply, RpcResult, method};
use crate::provider::Context;
use crate::schema::derive;

/// Sends input requests to the client or its user.
///
/// **The handler runs again from the start for each round of responses.** Awaiting an unanswered
/// request ends the run and sends the request. In the next run, the same call returns the response.
/// So request input before any side effect, and wrap what must not repeat in [`once`](Self::once).
/// Any replica can then handle the retry, for clients of every revision.
///
/// Requests that are awaited concurrently, as by `tokio::join!`, are sent together. A request is
/// sent again if its text changes. If the client lacks the capability for one, the call fails.
///
/// ```
/// # use tercet::prelude::*;
/// async fn clear_drafts(input: Input) -> Result<String, ToolError> {
///     if !input.confirm("sure", "Delete all 12 drafts?").await {
///         return Err(ToolError::new("The user declined, so nothing was deleted."));
///     }
///     Ok("Deleted 12 drafts.".into())
/// }
/// # let _ = Router::new().tool("clear_drafts", "Delete all drafts", clear_drafts);
/// ```
#[derive(Clone)]
pub struct Input {
    round: Arc<Mutex<Round>>,
    /// The running futures of `once`. An unanswered request closes the tracker.
    tracker: TaskTracker,
}

/// The state of one run of a handler.
struct Round {
    saved: SavedState,
    new_responses: RawObject,
    unanswered: BTreeMap<String, InputRequest>,
}

/// The contents of `requestState`, which passes from one round to the next.
#[derive(Default, Serialize, Deserialize)]
struct SavedState {
    /// A digest of each request, so that a response is valid only for the text that was shown.
    digests: BTreeMap<String, String>,
    responses: BTreeMap<String, RawJson>,
    values: BTreeMap<String, RawJson>,
}

/// The user's response to a form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Elicited<T> {
    /// The user submitted the form with this value.
    Accepted(T),
    /// The user explicitly declined.
    Declined,
    /// The user dismissed the form without a choice.
    Cancelled,
}

impl Input {
    /// Sends any `request`, and returns the validated response. `key` identifies it in the handler.
    pub async fn ask(&self, key: &str, request: InputRequest) -> RawJson {
        self.get_response(key, request, |response| Some(response.clone())).await
    }

    /// Asks the user to fill in a `T`: a struct of strings, numbers, booleans and enums.
    pub async fn elicit<T: DeserializeOwned + JsonSchema>(
        &self,
        key: &str,
        message: &str,
    ) -> Elicited<T> {
        let decode = |response: &RawJson| match &*response.get("action")?.as_str()? {
            "accept" => {
                let content = response.get("content").filter(|content| !content.is_null());
                content.unwrap_or(RawJson::EMPTY_OBJECT).decode().ok().map(Elicited::Accepted)
            }
            "decline" => Some(Elicited::Declined),
            _ => Some(Elicited::Cancelled),
        };
        self.get_response(key, InputRequest::form(message, derive::form_schema::<T>()), decode)
            .await
    }

    /// Asks the user to confirm `message`. A response is valid once, after the request was sent.
    pub async fn confirm(&self, key: &str, message: &str) -> bool {
        let request = InputRequest::form(message, json!({"type": "object", "properties": {}}));
        let decode = |response: &RawJson| Some(response.get("action")?.as_str()? == "accept");
        self.get_response(key, request, decode).await
    }

    /// Returns the output of `future`, which runs in the first round only. Later rounds get it from
    /// `requestState`, so keep it small. A request that is awaited concurrently waits for it.
    pub async fn once<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        future: impl Future<Output = T>,
    ) -> T {
        let saved = self.round.lock().saved.values.get(key).and_then(|json| json.decode().ok());
        if let Some(value) = saved {
            return value;
        }
        // The round cannot end before `future` does, unless that awaits a response itself.
        let (mut future, mut token) = (pin!(future), Some(self.tracker.token()));
        let value = poll_fn(|cx| {
            let request_count = self.round.lock().unanswered.len();
            let poll = future.as_mut().poll(cx);
            token.take_if(|_| self.round.lock().unanswered.len() > request_count);
            poll
        })
        .await;
        let json = RawJson::encode(&value).expect("the value of `once` must serialise to JSON");
        self.round.lock().saved.values.insert(key.into(), json);
        value
    }

    pub(super) fn from_context(cx: &Context) -> Self {
        let saved = cx.state().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let round = Round {
            saved,
            new_responses: cx.input_responses().clone(),
            unanswered: BTreeMap::new(),
        };
        Self { round: Arc::new(round.into()), tracker: TaskTracker::new() }
    }

    /// Runs `handler` until it finishes or awaits a response that the client has not sent.
    pub(super) async fn run_handler<R>(
        &self,
        handler: impl Future<Output = RpcResult<R>>,
    ) -> Reply<R> {
        let mut handler = pin!(handler);
        while !(self.tracker.is_closed() && self.tracker.is_empty()) {
            tokio::select! {
                biased;
                reply = &mut handler => return reply.map(Outcome::Done),
                () = self.tracker.wait() => {}
            }
        }
        let mut round = self.round.lock();
        Ok(Outcome::NeedsInput(InputRequired {
            requests: std::mem::take(&mut round.unanswered).into_iter().collect(),
            state: Some(RawJson::from_value(&round.saved).to_string()),
        }))
    }

    /// Returns the response to `request` if `decode` accepts it, and otherwise ends the round.
    async fn get_response<T>(
        &self,
        key: &str,
        request: InputRequest,
        decode: impl Fn(&RawJson) -> Option<T>,
    ) -> T {
        if let Some(value) = self.round.lock().resolve_request(key, request, decode) {
            return value;
        }
        self.tracker.close();
        std::future::pending().await
    }
}

impl Round {
    /// Returns the decoded response to `request`, or records `request` as unanswered.
    fn resolve_request<T>(
        &mut self,
        key: &str,
        request: InputRequest,
        decode: impl Fn(&RawJson) -> Option<T>,
    ) -> Option<T> {
        let digest = Sha256::digest(RawJson::from(request.clone()).text().as_bytes());
        let digest = BASE64_URL_SAFE_NO_PAD.encode(digest);
        let accepts_response = match self.saved.digests.insert(key.into(), digest.clone()) {
            Some(sent_digest) => sent_digest == digest,
            None => !is_consent_request(&request),
        };
        let new_response = self.new_responses.remove(key);
        if let Some(response) = self.saved.responses.remove(key).or(new_response)
            && accepts_response
            && request.is_answered_by(&response)
            && let Some(value) = decode(&response)
        {
            self.saved.responses.insert(key.into(), response);
            return Some(value);
        }
        self.unanswered.insert(key.into(), request);
        None
    }
}

/// Whether `request` is an elicitation without fields, such as a confirmation. Its response is only
/// consent to the message, so it is valid only after the message was sent. The protocol lets a
/// client send other responses, which are data, with its first request.
fn is_consent_request(request: &InputRequest) -> bool {
    let params = request.params();
    let fields = params.get("requestedSchema").and_then(|schema| schema.get("properties"));
    let has_fields = fields.and_then(RawJson::into_object).is_some_and(|fields| !fields.is_empty());
    request.method() == method::ELICIT && !has_fields
}
