//! Revision 2026-07-28: discovery, subscriptions, result types, and input requests by retry.

use std::ops::RangeInclusive;

use futures_util::StreamExt;

use super::dispatch::{
    check_uri_length, decode_optional, decode_required, dispatch_request, get_object,
};
use super::peer::{Endpoint, Peer};
use super::request_state::build_binding;
use super::session::MAX_SUBSCRIPTIONS;
use super::tasks::{self, CallResult, handle_task_request};
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::{Message, Request};
use crate::protocol::{
    CacheHint, ClientCapabilities, InputRequired, Interest, Outcome, Revision, RpcError, RpcResult,
    meta, method,
};
use crate::provider::Context;
use crate::tasks::EXTENSION_ID;

/// The error codes that only the specification may define.
const RESERVED_CODES: RangeInclusive<i64> = -32099..=-32020;

pub(super) async fn handle_request(
    peer: &Peer,
    request: &Request,
    cx: &mut Context,
) -> RpcResult<RawObject> {
    let (endpoint, params) = (&*peer.endpoint, &request.params);
    let outcome = match &*request.method {
        method::DISCOVER => {
            Box::pin(endpoint.wait_for_startup()).await;
            let result = RawObject::new()
                .with("supportedVersions", Revision::list_names())
                .with("capabilities", endpoint.build_capabilities(cx.caller(), Revision::LATEST))
                .with_some("instructions", endpoint.get_instructions(&cx.caller));
            Outcome::Done(CacheHint::default().apply_to(result))
        }
        method::LISTEN => Outcome::Done(Box::pin(stream_changes(peer, request, cx)).await?),
        method::GET_TASK | method::UPDATE_TASK | method::CANCEL_TASK => {
            Outcome::Done(handle_task_request(endpoint, request, cx)?)
        }
        _ => {
            endpoint
                .settings
                .roots
                .iter()
                .for_each(|roots| roots.record_capabilities(&cx.capabilities));
            if params.get("inputResponses").is_some() {
                cx.input_responses =
                    get_object(params, "inputResponses")?.into_object().unwrap_or_default();
            }
            if let Some(token) = decode_optional::<String>(params, "requestState")? {
                let binding = build_binding(&cx.caller, request);
                cx.state = endpoint.state_cipher.consume_state(&token, &binding)?;
            }
            let can_take_task = request.method == method::CALL_TOOL
                && cx.capabilities.extensions().get_non_null(EXTENSION_ID).is_some()
                && endpoint.has_tasks();
            let result = match can_take_task {
                true => Box::pin(tasks::call_tool(endpoint, request, cx)).await,
                false => {
                    dispatch_request(&*endpoint.provider, request, cx).await.map(CallResult::Direct)
                }
            };
            match result.map_err(|error| translate_error(error, cx))? {
                CallResult::Direct(outcome) => outcome,
                CallResult::Task(result) => {
                    return Ok(result.with("_meta", endpoint.default_meta.clone()));
                }
            }
        }
    };
    let result = match outcome {
        Outcome::Done(result) => result.with("resultType", RawJson::from_static(r#""complete""#)),
        Outcome::NeedsInput(input) => build_input_required(endpoint, request, input, cx)?,
        // An extension's result type is valid only if both sides declare the extension. Which
        // extension defines a type is unknown here, so any shared extension is sufficient.
        Outcome::Extension(result) => {
            let extensions = endpoint.get_extensions(cx.caller());
            let extensions = extensions.ok_or_else(|| RpcError::unsupported_result(&result))?;
            let ids: Vec<_> = extensions.iter().map(|(id, _)| id).collect();
            cx.capabilities.require_any_extension(&ids).map(|()| result)?
        }
    };
    let meta = match result.get("_meta").and_then(RawJson::to_object) {
        Some(meta) => meta.with(meta::SERVER, endpoint.settings.info.clone()).into(),
        None => endpoint.default_meta.clone(),
    };
    Ok(result.with("_meta", meta))
}

/// Replaces the codes that this revision forbids or reserves, which an upstream server can send.
///
/// In an older revision, a reserved code means whatever its server chose. In this one, a header
/// mismatch or an unsupported version describes the upstream request, and not the client's.
pub(super) fn translate_error(error: RpcError, cx: &Context) -> RpcError {
    let url_elicitation = ("elicitation", Some("url"));
    match error.code() {
        RpcError::HANDSHAKE_NOT_FOUND => error.into_missing_resource(),
        RpcError::URL_ELICITATION_REQUIRED if cx.capabilities.has_capability(url_elicitation) => {
            error.with_code(RpcError::INTERNAL_ERROR)
        }
        RpcError::URL_ELICITATION_REQUIRED => {
            let data = error.data().and_then(RawJson::to_object).unwrap_or_default();
            let required = ClientCapabilities::from_paths([url_elicitation]).as_json().clone();
            let data = data.with("requiredCapabilities", required);
            error.with_code(RpcError::MISSING_CAPABILITY).with_data(data)
        }
        RpcError::MISSING_CAPABILITY
            if error.data().is_some_and(|data| data.get("requiredCapabilities").is_some()) =>
        {
            error
        }
        code if RESERVED_CODES.contains(&code) => {
            let message = format!("{} (error code {code})", error.message());
            error.with_code(RpcError::INTERNAL_ERROR).with_message(message)
        }
        _ => error,
    }
}

/// Sends changes until the client cancels. Returns only when the server ends the subscription.
async fn stream_changes(peer: &Peer, request: &Request, cx: &Context) -> RpcResult<RawObject> {
    let Endpoint { provider, shutdown, .. } = &*peer.endpoint;
    let interest: Interest = decode_required(&request.params, "notifications")?;
    let interest = interest.restrict_to(&provider.capabilities());
    if interest.uris.len() > MAX_SUBSCRIPTIONS {
        let reason = format!("A subscription can name {MAX_SUBSCRIPTIONS} resources");
        return Err(RpcError::invalid_params(reason));
    }
    interest.uris.iter().try_for_each(|uri| check_uri_length(uri))?;
    let outbox = peer.outbox.as_ref().ok_or_else(|| {
        RpcError::invalid_request("A subscription needs `Accept: text/event-stream`")
    })?;
    let params = RawObject::new()
        .with("_meta", RawObject::new().with(meta::SUBSCRIPTION, request.id.clone()));

    let acknowledgement = params.clone().with("notifications", RawJson::from_value(&interest));
    let changes = provider.changes(interest.clone(), cx).await;
    let mut changes = changes.map_err(|error| translate_error(error, cx))?;
    let mut sent = outbox.send(Message::notification(method::ACKNOWLEDGED, acknowledgement)).await;
    while sent.is_ok()
        && let Some(Some(change)) = shutdown.run_until_cancelled(changes.next()).await
    {
        if interest.matches_change(&change) {
            sent = outbox.send(change.into_message(params.clone())).await;
        }
    }
    Ok(params)
}

fn build_input_required(
    endpoint: &Endpoint,
    request: &Request,
    InputRequired { requests, state }: InputRequired,
    cx: &Context,
) -> RpcResult<RawObject> {
    cx.capabilities.require_support(&requests)?;
    let requests = (!requests.is_empty()).then(|| RawObject::from_iter(requests));
    // The specification requires at least one of the two members.
    let token = (state.is_some() || requests.is_none()).then(|| {
        endpoint.state_cipher.encrypt_state(state.as_deref(), &build_binding(&cx.caller, request))
    });
    Ok(RawObject::new()
        .with("resultType", "input_required")
        .with_some("inputRequests", requests)
        .with_some("requestState", token))
}
