//! The handshake revisions, 2024-11-05 to 2025-11-25. Providers never see them: this module
//! handles the methods that only they have, and rewrites what they cannot represent.

use std::mem::DropGuard;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures_util::future::try_join_all;
use tokio::time::timeout;

use super::dispatch::{
    decode_optional, decode_required, dispatch_request, get_uri, remove_legacy_tasks,
};
use super::metadata::NegotiatedParams;
use super::peer::Peer;
use super::session::{Session, Topic};
use crate::get_random_bytes;
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::{Message, Request};
use crate::protocol::{
    Content, ContentKind, InputRequest, Interest, Outcome, PromptResult, Revision, RpcError,
    RpcResult, Tool, ToolOutput, method,
};
use crate::provider::{Context, MAX_ROUNDS, Provider, build_round_limit_error, prepare_retry};

pub(super) async fn handle_request(
    peer: &Peer,
    request: &Request,
    revision: Revision,
    cx: &mut Context,
) -> RpcResult<RawObject> {
    let provider = &*peer.endpoint.provider;
    match &*request.method {
        method::PING => return Ok(RawObject::new()),
        method::INITIALIZE => return Box::pin(initialize_session(peer, revision, cx)).await,
        method::LIST_TOOLS if provider.capabilities().tools.is_some() => {
            let tools = provider.catalog(cx).await?.tools;
            let cursor = decode_optional::<String>(&request.params, "cursor")?;
            let tools =
                tools.get_derived_list(|tools| Some(tools.iter().map(translate_tool).collect()));
            return tools.build_result(cursor.as_deref());
        }
        method::SET_LOG_LEVEL | method::SUBSCRIBE | method::UNSUBSCRIBE => {
            return Box::pin(update_session(peer, request, cx)).await.map(|()| RawObject::new());
        }
        // Revision 2025-11-25 defines these, incompatibly with the extension of the same name.
        name if name.starts_with("tasks/") => return Err(RpcError::method_not_found(name)),
        _ => {}
    }
    // These clients do not retry with responses, so the server requests input and retries for them.
    for _ in 0..MAX_ROUNDS {
        let input = match dispatch_request(provider, request, cx).await.map_err(translate_error)? {
            Outcome::Done(result) => {
                return Ok(translate_result(result, &request.method, revision));
            }
            Outcome::NeedsInput(input) => input,
            Outcome::Extension(result) => {
                let error = RpcError::unsupported_result(&result);
                let message = format!("{error}: it needs protocol revision {}", Revision::LATEST);
                return Err(error.with_message(message));
            }
        };
        prepare_retry(&input, cx).await?;
        let responses = input.requests.into_iter().map(async |(key, request)| {
            send_input_request(peer, &request, revision).await.map(|response| (key, response))
        });
        cx.input_responses = Box::pin(try_join_all(responses)).await?.into_iter().collect();
        cx.state = input.state;
    }
    Err(build_round_limit_error())
}

async fn initialize_session(peer: &Peer, revision: Revision, cx: &Context) -> RpcResult<RawObject> {
    if let Some(session) = &peer.session {
        session.set_negotiated(NegotiatedParams::new(revision, cx.capabilities.clone()));
        subscribe_to_lists(&*peer.endpoint.provider, session, cx).await?;
    }
    peer.endpoint.wait_for_startup().await;
    Ok(RawObject::new()
        .with("protocolVersion", revision.as_str())
        .with("capabilities", peer.endpoint.build_capabilities(cx.caller(), revision))
        .with("serverInfo", peer.endpoint.settings.info.clone())
        .with_some("instructions", peer.endpoint.get_instructions(cx.caller())))
}

/// Subscribes `session` to list changes, which these clients receive without a request.
pub(super) async fn subscribe_to_lists(
    provider: &dyn Provider,
    session: &Session,
    cx: &Context,
) -> RpcResult<()> {
    let interest = Topic::Lists.to_interest(&provider.capabilities());
    if interest == Interest::default() || session.is_subscribed(&Topic::Lists) {
        return Ok(());
    }
    session.subscribe(Topic::Lists, cx.caller(), provider.changes(interest, cx).await?)
}

async fn update_session(peer: &Peer, request: &Request, cx: &Context) -> RpcResult<()> {
    let session = peer.session.as_ref().ok_or_else(|| {
        RpcError::invalid_request("This method needs a session. Send `initialize` first.")
    })?;
    if request.method == method::SET_LOG_LEVEL {
        session.set_log_level(decode_required(&request.params, "level")?);
        return Ok(());
    }
    let provider = &peer.endpoint.provider;
    let capabilities = provider.capabilities();
    capabilities.resources.ok_or_else(|| RpcError::method_not_found(&request.method))?;
    let topic = Topic::Resource(get_uri(&request.params)?.into_owned());
    if request.method == method::UNSUBSCRIBE {
        session.unsubscribe(&topic);
        return Ok(());
    }
    let changes = provider.changes(topic.to_interest(&capabilities), cx).await;
    session.subscribe(topic, cx.caller(), changes.map_err(translate_error)?)
}

/// Sends `request` to the client as a request from the server, and returns the response.
pub(super) async fn send_input_request(
    peer: &Peer,
    request: &InputRequest,
    revision: Revision,
) -> RpcResult<RawJson> {
    let method = request.method();
    let build_error = |reason: &str| {
        RpcError::new(RpcError::INTERNAL_ERROR, format!("`{method}` got no response: {reason}"))
    };
    let (Some(session), Some(outbox)) = (&peer.session, &peer.outbox) else {
        return Err(build_error("there is no stream to send it on"));
    };
    let (registration, response) = session.register_input_request();
    let (id, params) = (registration.key, translate_input_request(request, revision));
    let message =
        Message::Request(Request { id: id.into(), method: method.to_owned().into(), params });
    outbox.send(message).await.map_err(|_| build_error("the client disconnected"))?;

    let cancel_on_drop = DropGuard::new(id, |id| {
        let params = RawObject::new().with("requestId", id);
        let _ = outbox.try_send(Message::notification(method::CANCELLED, params));
    });
    let response = timeout(InputRequest::RESPONSE_TIMEOUT, response);
    match peer.endpoint.shutdown.run_until_cancelled(response).await {
        Some(Ok(Ok(response))) => {
            DropGuard::dismiss(cancel_on_drop);
            response.map_err(|error| build_error(error.message()))
        }
        Some(_) => {
            let seconds = InputRequest::RESPONSE_TIMEOUT.as_secs();
            Err(build_error(&format!("the request timed out after {seconds} s")))
        }
        None => Err(build_error("the connection is closing")),
    }
}

fn translate_error(error: RpcError) -> RpcError {
    if error.is_resource_not_found() {
        error.with_code(RpcError::HANDSHAKE_NOT_FOUND)
    } else {
        error
    }
}

/// Before 2026-07-28 a structured result is an object, and a property's schema is never a boolean.
fn translate_tool(tool: &Tool) -> Tool {
    let mut members = RawObject::from(remove_legacy_tasks(tool));
    let root_type = tool.output_schema().and_then(|schema| schema.get("type"));
    if root_type.is_none_or(|kind| kind.as_str().as_deref() != Some("object")) {
        members.remove("outputSchema");
    }
    for key in ["inputSchema", "outputSchema"] {
        if let Some(schema) = members.get(key).and_then(expand_boolean_properties) {
            members.insert(key, schema);
        }
    }
    members.try_into().expect("`name` is unchanged")
}

fn expand_boolean_properties(schema: &RawJson) -> Option<RawObject> {
    let schema = schema.to_object()?;
    let properties = schema.get("properties")?.to_object()?;
    properties.iter().find_map(|(_, property)| property.as_bool())?;
    let expanded = properties.iter().map(|(name, property)| {
        let property = match property.as_bool() {
            Some(true) => RawJson::EMPTY_OBJECT,
            Some(false) => RawJson::from_static(r#"{"not":{}}"#),
            None => property.clone(),
        };
        (name.to_owned(), property)
    });
    Some(schema.with("properties", RawObject::from_iter(expanded)))
}

fn translate_result(mut result: RawObject, method: &str, revision: Revision) -> RawObject {
    result.remove("resultType");
    // An extension can define members with the names of the cache hints.
    if method::is_core(method) {
        result.remove("ttlMs");
        result.remove("cacheScope");
    }
    if method == method::CALL_TOOL
        && result.get("structuredContent").is_some_and(|value| !value.is_object())
    {
        let value = result.remove("structuredContent");
        if result.get("content").and_then(RawJson::to_array).is_none_or(|blocks| blocks.is_empty())
        {
            let block = value.map(|value| Content::text(value.to_string()));
            result.insert("content", RawJson::from_iter(block));
        }
    }
    if revision >= Revision::V2025_06_18 {
        return result;
    }
    let translate_block = |block| translate_content(block, revision);
    match method {
        method::CALL_TOOL => {
            let output = ToolOutput::from_object(result);
            let blocks = RawJson::from_iter(output.content().into_iter().map(translate_block));
            output.with("content", blocks).into()
        }
        method::GET_PROMPT => {
            let prompt = PromptResult::from_object(result);
            let messages = prompt.messages().into_iter().map(|message| match message.content() {
                Some(block) => message.with("content", translate_block(block)),
                None => message,
            });
            let messages = RawJson::from_iter(messages);
            prompt.with("messages", messages).into()
        }
        _ => result,
    }
}

/// Converts `block` to text if `revision` lacks its type, since the client would reject the result.
fn translate_content(block: Content, revision: Revision) -> Content {
    let description = match block.kind() {
        ContentKind::Link(resource) => {
            format!("Resource \"{}\": {}", resource.name(), resource.uri())
        }
        ContentKind::Audio(audio) if revision < Revision::V2025_03_26 => {
            format!("Audio ({}), which protocol revision {revision} cannot carry", audio.mime_type)
        }
        _ => return block,
    };
    match block.members().get("annotations") {
        Some(annotations) => Content::text(description).with("annotations", annotations.clone()),
        None => Content::text(description),
    }
}

fn translate_input_request(request: &InputRequest, revision: Revision) -> RawObject {
    let mut params = request.params();
    if request.method() == method::ELICIT {
        if params.get_str("mode").as_deref() == Some("url") && params.get("elicitationId").is_none()
        {
            params.insert("elicitationId", BASE64_URL_SAFE_NO_PAD.encode(get_random_bytes::<16>()));
        } else if revision < Revision::V2025_11_25 {
            params.remove("mode");
        }
    }
    params
}
