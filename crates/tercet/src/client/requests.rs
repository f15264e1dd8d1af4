//! The client as a [`Provider`]: calls, reads, prompt requests and extensions' requests.
//!
//! A handshake-revision server requests input during a request. That request is then suspended,
//! and the caller gets the input request with a random state, as from a server of 2026-07-28.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::Client;
use super::channel::Request;
use super::connection::{RequestState, SuspendedRequest};
use super::error::ErrorKind;
use super::lists::{PreparedTool, fetch_page};
use super::roots::RootsRelay;
use super::subscriptions::Subscriptions;
use crate::json::{RawJson, RawObject};
use crate::protocol::{
    Arguments, Capabilities, Completion, CompletionRequest, InputRequest, InputRequired, Interest,
    Outcome, PromptResult, ReadResult, Revision, RpcError, ToolOutput, ToolResult, method,
};
use crate::provider::{
    Catalog, Changes, Context, DefinitionList, Keyed, Page, Provider, ResourcePage,
};
use crate::text::truncate_for_message;

/// The key of a handshake-revision server's input request.
const INPUT_KEY: &str = "question";

/// The suspended requests by their state, each with the task that cancels it if no retry comes.
pub(super) type SuspendedRequests =
    Arc<Mutex<HashMap<String, (Box<SuspendedRequest>, AbortOnDropHandle<()>)>>>;

#[async_trait]
impl Provider for Client {
    fn capabilities(&self) -> Capabilities {
        self.connection.capabilities()
    }

    fn extension_capabilities(&self) -> RawObject {
        self.connection.session().server.extensions.clone()
    }

    fn instructions(&self) -> Option<String> {
        self.connection.session().server.instructions.clone()
    }

    async fn catalog(&self, cx: &Context) -> Result<Catalog, RpcError> {
        self.get_catalog(cx).await
    }

    async fn resources(
        &self,
        cursor: Option<&str>,
        cx: &Context,
    ) -> Result<ResourcePage, RpcError> {
        if self.capabilities().resources.is_none() {
            return Ok(ResourcePage::default());
        }
        let Page { items, next_cursor, cache } =
            fetch_page(&self.connection, cursor.map(Into::into), cx).await?;
        Ok(ResourcePage::new(items, next_cursor).with_cache(cache))
    }

    /// Calls the tool `name`, and validates the result against its output schema.
    async fn call(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        let (outcome, tool) = self.send_tool_call(name, &arguments, cx).await?;
        let outcome = outcome.map(|result| ToolOutput::from_object(result).into_result());
        let timeout = self.connection.settings.timeouts.request();
        if let (Outcome::Done(Ok(output)), Some(tool)) = (&outcome, tool)
            && let Some(schema) = &tool.output_schema
            && let Err(violation) = output.validate_within(schema, timeout).await
        {
            // The schema may have changed too, so only a fresh one can reject the result.
            let is_valid = match &self.get_tool(name, true, cx).await {
                Ok(Some(fresh)) if fresh.definition == tool.definition => false,
                Ok(Some(fresh)) if let Some(schema) = &fresh.output_schema => {
                    output.validate_within(schema, timeout).await.is_ok()
                }
                fresh => fresh.is_ok(),
            };
            if !is_valid {
                let cause =
                    format!("a result of `{name}` that breaks its output schema: {violation}");
                return Err(self.connection.build_protocol_error(cause));
            }
        }
        Ok(outcome)
    }

    async fn read(&self, uri: &str, cx: &Context) -> Result<Outcome<ReadResult>, RpcError> {
        let outcome = self.read_raw(uri, cx).await;
        let outcome = outcome.map_err(|error| self.normalize_not_found(error, cx))?;
        self.decode_outcome(outcome, "contents")
    }

    /// Sends a prompt request, and sends it once more if the server has lost the session.
    async fn prompt(
        &self,
        name: &str,
        arguments: Arguments,
        cx: &Context,
    ) -> Result<Outcome<PromptResult>, RpcError> {
        let old_prompts = self.lists.prompts.last_items.lock().clone();
        let params =
            RawObject::new().with("name", name).with("arguments", RawObject::from_iter(arguments));
        let request = Request::new(method::GET_PROMPT, params);
        let mut outcome = self.send_interactive(request.clone(), cx).await;
        if outcome.as_ref().is_err_and(RpcError::is_session_lost) {
            self.require_same_definition(name, &old_prompts, |new| new.prompts, cx).await?;
            outcome = self.send_interactive(request, cx).await;
        }
        self.decode_outcome(outcome?, "messages")
    }

    async fn complete(
        &self,
        request: CompletionRequest,
        cx: &Context,
    ) -> Result<Completion, RpcError> {
        // Revision 2024-11-05 has completions, but no capability for them.
        if self.capabilities().completions.is_none() && self.revision() > Revision::V2024_11_05 {
            return Ok(Completion::default());
        }
        let argument = RawObject::new().with("name", request.argument).with("value", request.value);
        let context = (!request.context.is_empty())
            .then(|| RawObject::new().with("arguments", RawObject::from_iter(request.context)));
        let params = RawObject::new()
            .with("ref", RawJson::from_value(&request.reference))
            .with("argument", argument)
            .with_some("context", context);
        match self.connection.fetch_result(method::COMPLETE, params, cx).await {
            Err(error) if error.code() == RpcError::METHOD_NOT_FOUND => Ok(Completion::default()),
            result => Completion::from_result(result?).ok_or_else(|| {
                self.connection.build_protocol_error("a result without a valid `completion`")
            }),
        }
    }

    async fn changes(&self, interest: Interest, _: &Context) -> Result<Changes, RpcError> {
        Subscriptions::stream_changes(&self.subscriptions, &self.connection, interest).await
    }

    /// Sends a request whose `method` is not in the core protocol. Its `_meta` and `requestState`
    /// come from `cx`, not from `params`. It can have side effects, so it is retried like a call.
    async fn request_extension(
        &self,
        method: &str,
        mut params: RawObject,
        cx: &Context,
    ) -> Result<Outcome<RawObject>, RpcError> {
        // A core method would bypass the layers that check calls, reads and lists.
        if method::is_core(method) {
            return Err(RpcError::method_not_found(method));
        }
        params.remove("_meta");
        params.remove("requestState");
        self.send_interactive(Request::new(method, params), cx).await
    }
}

impl Client {
    /// Sends a call, and sends it once more if the server rejected it without executing it.
    /// Returns its outcome, and the tool's definition if the call needed that.
    pub(super) async fn send_tool_call(
        &self,
        name: &str,
        arguments: &RawJson,
        cx: &Context,
    ) -> Result<(Outcome<RawObject>, Option<Arc<PreparedTool>>), RpcError> {
        let (connection, old_tools) =
            (&self.connection, self.lists.tools.last_items.lock().clone());
        let send = async |refetch| {
            let tool = match connection.needs_tool_definitions() {
                true => self.get_tool(name, refetch, cx).await?,
                false => None,
            };
            let headers = tool.as_ref().map_or_default(|tool| tool.build_headers(arguments));
            let params = RawObject::new().with("name", name).with("arguments", arguments.clone());
            let request = Request { method: method::CALL_TOOL, params, headers };
            let definition = tool.as_ref().map(|tool| &tool.definition);
            Ok::<_, RpcError>((self.send_call(request, definition, cx).await?, tool))
        };
        // In both cases of a retry the definition, which names the headers, may have changed.
        match send(false).await {
            Err(error) if error.is_session_lost() => {
                self.require_same_definition(name, &old_tools, |new| new.tools, cx).await?;
            }
            Err(error)
                if error.code() == RpcError::HEADER_MISMATCH && connection.mirrors_headers() => {}
            result => return result,
        }
        send(true).await
    }

    /// In a gateway, fails unless `name` has the same definition in the server's current list as in
    /// `old`, by which the gateway's layers approved the request.
    async fn require_same_definition<T: Keyed + PartialEq>(
        &self,
        name: &str,
        old: &DefinitionList<T>,
        select_list: fn(Catalog) -> DefinitionList<T>,
        cx: &Context,
    ) -> Result<(), RpcError> {
        if !self.connection.settings.is_gateway {
            return Ok(());
        }
        let new = Box::pin(self.get_catalog(cx)).await.map(select_list);
        let cause = match (old.find(name), new) {
            (None, _) => return Ok(()),
            (old, Ok(new)) if old == new.find(name) => return Ok(()),
            (_, Ok(_)) => format!(
                "has changed `{name}` since it was listed. Look at its definition again, and then retry"
            ),
            (_, Err(error)) => format!("has lost its session, and cannot be listed: {error}"),
        };
        Err(self.connection.build_error(ErrorKind::Unavailable(cause)))
    }

    /// Sends `request` with the input responses and state of `cx`, or resumes it if suspended.
    pub(super) async fn send_interactive(
        &self,
        mut request: Request<'_>,
        cx: &Context,
    ) -> Result<Outcome<RawObject>, RpcError> {
        let has_handshake = self.revision().has_handshake();
        let state = cx.state().filter(|_| !(has_handshake && RootsRelay::is_retry(cx)));
        if let Some(relay) =
            self.connection.router.roots.as_ref().filter(|_| has_handshake && state.is_none())
            && let Some(input) = Box::pin(relay.prepare_request(cx)).await
        {
            return Ok(Outcome::NeedsInput(input));
        }
        let state = match state {
            Some(state) if has_handshake => Box::pin(self.resume_request(state, cx)).await,
            state => {
                if !has_handshake && !cx.input_responses().is_empty() {
                    request.params.insert("inputResponses", cx.input_responses().clone());
                }
                request.params = request.params.with_some("requestState", state);
                self.connection.send_request(request, cx).await
            }
        };
        self.classify_state(state, cx)
    }

    /// Converts the `state` in which a request returned control to its caller.
    pub(super) fn classify_state(
        &self,
        state: Result<RequestState, RpcError>,
        cx: &Context,
    ) -> Result<Outcome<RawObject>, RpcError> {
        match state {
            Ok(RequestState::Replied(result)) => self.classify_result(result, cx),
            Ok(RequestState::Suspended(request)) => {
                Ok(Outcome::NeedsInput(self.suspend_request(request, cx)))
            }
            Err(error) => parse_url_elicitations(&error, cx).map(Outcome::NeedsInput).ok_or(error),
        }
    }

    /// Returns the outcome that the `resultType` of `result` selects.
    fn classify_result(
        &self,
        result: RawObject,
        cx: &Context,
    ) -> Result<Outcome<RawObject>, RpcError> {
        match result.get_str("resultType").as_deref() {
            None | Some("complete") => Ok(Outcome::Done(result)),
            Some("input_required") => parse_input_required(&result)
                .map(Outcome::NeedsInput)
                .map_err(|error| self.connection.build_error(error)),
            // A handshake revision has neither per-request capabilities nor result types.
            Some(_)
                if !self.revision().has_handshake()
                    && !cx.capabilities().extensions().is_empty() =>
            {
                Ok(Outcome::Extension(result))
            }
            Some(other) => Err(self.connection.build_protocol_error(format!(
                "a result of the unknown type `{}`",
                truncate_for_message(other)
            ))),
        }
    }

    /// Stores `request` under a random state, and returns its input request with that state.
    fn suspend_request(&self, request: Box<SuspendedRequest>, cx: &Context) -> InputRequired {
        let state = format!("{:032x}", u128::from_ne_bytes(crate::get_random_bytes()));
        let input = InputRequired::default()
            .with_request(INPUT_KEY, request.input.clone())
            .with_state(&state);
        self.connection.router.pending.lock().mark_suspended(request.exchange.id);
        let (suspended, key) = (Arc::downgrade(&self.suspended), state.clone());
        let abandonment = super::tasks::wait_for_abandonment(cx);
        // Locked first, since the task can run on another thread before the entry is inserted.
        let mut entries = self.suspended.lock();
        let expiry = tokio::spawn(async move {
            abandonment.await;
            let entry = suspended.upgrade().and_then(|map| map.lock().remove(&key));
            let Some((request, _)) = entry else { return };
            let error = RpcError::invalid_request("The input request timed out or was cancelled");
            request.exchange.send_response(request.input_id, Err(error));
        });
        entries.insert(state, (request, AbortOnDropHandle::new(expiry)));
        input
    }

    /// Sends the input response of `cx` in the request that is suspended under `state`.
    async fn resume_request(&self, state: &str, cx: &Context) -> Result<RequestState, RpcError> {
        let entry = self.suspended.lock().remove(state);
        let (request, _) = entry.ok_or_else(build_expired_input_error)?;
        let Some(response) = cx.input_responses().get(INPUT_KEY) else {
            return Ok(RequestState::Suspended(request));
        };
        request.exchange.send_response(request.input_id, Ok(response.clone()));
        let state = self.connection.drive_exchange(request.exchange, cx).await;
        state.map_err(|error| self.connection.build_error(error))
    }

    /// Marks `error` if it reports a missing resource. The handshake revisions have a code for that.
    /// 2026-07-28 reports an invalid parameter, and the URI is the only one unless this is a retry.
    fn normalize_not_found(&self, error: RpcError, cx: &Context) -> RpcError {
        let is_retry = cx.state().is_some() || !cx.input_responses().is_empty();
        let is_about_uri = match error.data() {
            Some(data) => data.get("uri").is_some(),
            None => !self.revision().has_handshake() && !is_retry,
        };
        match error.code() {
            RpcError::HANDSHAKE_NOT_FOUND => error.into_missing_resource(),
            RpcError::INVALID_PARAMS if is_about_uri => error.into_missing_resource(),
            _ => error,
        }
    }

    /// Converts a complete result to a `T`, provided that its member `key` is an array.
    fn decode_outcome<T: TryFrom<RawObject>>(
        &self,
        outcome: Outcome<RawObject>,
        key: &str,
    ) -> Result<Outcome<T>, RpcError> {
        let build_error =
            || self.connection.build_protocol_error(format!("a result without `{key}`"));
        match outcome {
            Outcome::NeedsInput(input) => Ok(Outcome::NeedsInput(input)),
            Outcome::Extension(result) => Ok(Outcome::Extension(result)),
            Outcome::Done(result) if result.get(key).is_some_and(RawJson::is_array) => {
                result.try_into().map(Outcome::Done).map_err(|_| build_error())
            }
            Outcome::Done(_) => Err(build_error()),
        }
    }
}

pub(super) fn build_expired_input_error() -> RpcError {
    RpcError::invalid_params("The input request has expired. Start the request again.")
}

pub(super) fn parse_input_requests(
    result: &RawObject,
) -> Result<Vec<(String, InputRequest)>, ErrorKind> {
    let requests = result.get("inputRequests").and_then(RawJson::to_object).unwrap_or_default();
    let parse_request = |(key, request): (&str, &RawJson)| match request.clone().try_into() {
        Ok(request) => Ok((key.to_owned(), request)),
        Err(error) => Err(ErrorKind::Invalid(format!("an invalid input request: {error}"))),
    };
    requests.iter().map(parse_request).collect()
}

fn parse_input_required(result: &RawObject) -> Result<InputRequired, ErrorKind> {
    let state = result.get_str("requestState").map(Into::into);
    let input = InputRequired { state, requests: parse_input_requests(result)? };
    if input == InputRequired::default() {
        return Err(ErrorKind::Invalid("`input_required` without requests or state".into()));
    }
    Ok(input)
}

/// Converts a handshake-revision error that lists URLs into input requests, if `cx` supports them.
fn parse_url_elicitations(error: &RpcError, cx: &Context) -> Option<InputRequired> {
    let data = error.data().filter(|_| error.code() == RpcError::URL_ELICITATION_REQUIRED)?;
    let elicitations = data.get("elicitations")?.to_array()?.into_iter().enumerate();
    let requests: Vec<_> = elicitations
        .map(|(index, params)| (format!("page-{index}"), InputRequest::new(method::ELICIT, params)))
        .collect();
    // Once the user has declined, the server's error is the result.
    let is_declined = cx
        .input_responses()
        .iter()
        .any(|(_, answer)| answer.get("action") != Some("accept".into()));
    (!requests.is_empty() && !is_declined && cx.capabilities().require_support(&requests).is_ok())
        .then_some(InputRequired { requests, state: None })
}
