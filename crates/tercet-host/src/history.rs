//! The message history, which stays valid for the next request however a turn ends.

use tercet::protocol::Role;
use tercet::{RawJson, RawObject};

use crate::api::{Api, CallResult, ToolUse};
use crate::content::Part;
use crate::json::serialize_object;

/// The placeholder for a missing user message.
pub(crate) const CONTINUE: &str = "Go on.";
const NO_REPLY: &str = "[The turn ended here, without a reply.]";
const NOT_STARTED: &str = "Not run: the user interrupted the turn.";
const OMITTED_RESULT: &str = "The API refused the request that held this result, so it is left out. \
                         The call may have taken effect.";

pub(crate) struct History {
    api: &'static dyn Api,
    /// In the API's format.
    pub(crate) messages: Vec<RawJson>,
    unanswered: Option<ResultBatch>,
}

/// Tool results to which the model has not replied yet.
struct ResultBatch {
    start: usize,
    ids: Vec<String>,
    is_rejected: bool,
}

impl History {
    pub(crate) fn new(api: &'static dyn Api) -> Self {
        Self { api, messages: Vec::new(), unanswered: None }
    }

    /// Appends a message, and a placeholder first if the roles would not alternate.
    /// Many chat templates require alternating roles, starting with the user.
    pub(crate) fn add_message(&mut self, role: Role, parts: Vec<Part>) {
        let is_user_turn = (self.messages.last())
            .is_none_or(|message| message.get("role") == Some("assistant".into()));
        match (role, is_user_turn) {
            (Role::User, false) => self.add_message(Role::Assistant, to_text_parts(NO_REPLY)),
            (Role::Assistant, true) => self.add_message(Role::User, to_text_parts(CONTINUE)),
            _ => {}
        }
        self.messages.push(serialize_object(self.api.build_message(role, parts)));
    }

    pub(crate) fn add_reply(&mut self, messages: Vec<RawObject>) {
        self.unanswered = None;
        self.messages.extend(messages.into_iter().map(serialize_object));
    }

    /// Truncates to `length` messages after a failed request, whose content `is_rejected` or not.
    pub(crate) fn roll_back(&mut self, length: usize, is_rejected: bool) {
        self.messages.truncate(length);
        if let Some(results) = &mut self.unanswered {
            results.is_rejected |= is_rejected;
        }
    }

    /// Replaces rejected results, such as a corrupt image, which would fail every later request.
    /// It runs only before the next request, so that a transcript shows what was rejected.
    pub(crate) fn replace_rejected(&mut self) {
        let Some(batch) = self.unanswered.take_if(|results| results.is_rejected) else { return };
        let placeholder =
            |id| CallResult { id, parts: to_text_parts(OMITTED_RESULT), is_error: true };
        let messages = self.api.build_results(batch.ids.into_iter().map(placeholder).collect());
        let range = batch.start..batch.start + messages.len();
        self.messages.splice(range, messages.into_iter().map(serialize_object));
    }
}

/// The tool results for one reply. Each is valid at any time if the turn is cancelled, and
/// dropping this value appends them to the history.
pub(crate) struct PendingResults<'a> {
    history: &'a mut History,
    pub(crate) results: Vec<CallResult>,
}

impl<'a> PendingResults<'a> {
    pub(crate) fn new(history: &'a mut History, calls: &[ToolUse]) -> Self {
        let ids = calls.iter().map(|call| call.id.clone());
        let results =
            ids.map(|id| CallResult { id, parts: to_text_parts(NOT_STARTED), is_error: true });
        Self { history, results: results.collect() }
    }

    /// Marks every call as not run, for `reason`.
    pub(crate) fn skip_calls(mut self, reason: &str) {
        for result in &mut self.results {
            result.parts = to_text_parts(&format!("Not run: {reason}."));
        }
    }
}

impl Drop for PendingResults<'_> {
    fn drop(&mut self) {
        let (history, results) = (&mut *self.history, std::mem::take(&mut self.results));
        if !results.is_empty() {
            let ids = results.iter().map(|result| result.id.clone()).collect();
            let start = history.messages.len();
            history.unanswered = Some(ResultBatch { start, ids, is_rejected: false });
            history
                .messages
                .extend(history.api.build_results(results).into_iter().map(serialize_object));
        }
    }
}

pub(crate) fn to_text_parts(text: &str) -> Vec<Part> {
    vec![Part::Text(text.into())]
}
