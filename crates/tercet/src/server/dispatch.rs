//! Decodes the requests that all revisions share, and passes them to the provider.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::json::{RawJson, RawObject};
use crate::jsonrpc::Request;
use crate::protocol::{
    Arguments, CompletionRequest, Outcome, Reply, RpcError, RpcResult, Tool, ToolOutput, method,
};
use crate::provider::{Context, Provider};
use crate::text::truncate_for_message;

/// Limits a URI, since it is matched against every template, echoed in errors and stored.
const MAX_URI_BYTES: usize = 64 << 10;

/// Returns the result in the form of revision 2026-07-28, without `resultType` and `serverInfo`.
pub(super) async fn dispatch_request(
    provider: &dyn Provider,
    request: &Request,
    cx: &Context,
) -> Reply<RawObject> {
    let params = &request.params;
    match &*request.method {
        method::CALL_TOOL => {
            let (name, arguments) = (get_string(params, "name")?, get_object(params, "arguments")?);
            let outcome = provider.call(&name, arguments, cx).await?;
            Ok(outcome.map(|result| ToolOutput::from(result).into()))
        }
        method::READ_RESOURCE => {
            let uri = get_uri(params)?;
            match provider.read(&uri, cx).await {
                Err(error) if error.is_resource_not_found() && error.data().is_none() => {
                    Err(error.with_data(RawObject::new().with("uri", uri)))
                }
                outcome => Ok(outcome?.map(|result| result.cache().apply_to(result.into()))),
            }
        }
        method::GET_PROMPT => {
            let arguments = decode_optional(params, "arguments")?.unwrap_or_default();
            Ok(provider.prompt(&get_string(params, "name")?, arguments, cx).await?.map(Into::into))
        }
        name if method::is_core(name) => {
            Box::pin(dispatch_list_request(provider, request, cx)).await.map(Outcome::Done)
        }
        name => provider.request_extension(name, get_extension_params(request), cx).await,
    }
}

/// Handles lists and completions, which never request input.
async fn dispatch_list_request(
    provider: &dyn Provider,
    request: &Request,
    cx: &Context,
) -> RpcResult<RawObject> {
    let capabilities = provider.capabilities();
    let cursor = decode_optional::<String>(&request.params, "cursor")?;
    let cursor = cursor.as_deref();
    match &*request.method {
        method::LIST_TOOLS if capabilities.tools.is_some() => {
            let catalog = provider.catalog(cx).await?;
            let tools = catalog.tools.get_derived_list(|tools| {
                tools.iter().find_map(Tool::get_legacy_task_support)?;
                Some(tools.iter().map(remove_legacy_tasks).collect())
            });
            Ok(catalog.cache.apply_to(tools.build_result(cursor)?))
        }
        method::LIST_PROMPTS if capabilities.prompts.is_some() => {
            let catalog = provider.catalog(cx).await?;
            Ok(catalog.cache.apply_to(catalog.prompts.build_result(cursor)?))
        }
        method::LIST_TEMPLATES if capabilities.resources.is_some() => {
            let catalog = provider.catalog(cx).await?;
            Ok(catalog.cache.apply_to(catalog.templates.build_result(cursor)?))
        }
        method::LIST_RESOURCES if capabilities.resources.is_some() => {
            Ok(provider.resources(cursor, cx).await?.into_result())
        }
        method::COMPLETE if capabilities.completions.is_some() => {
            let request = decode_completion_request(&request.params)?;
            Ok(provider.complete(request, cx).await?.into_result())
        }
        name => Err(RpcError::method_not_found(name)),
    }
}

/// Removes an upstream tool's support for the tasks of revision 2025-11-25. This server has none,
/// and a client would refuse to call a tool that requires them.
pub(super) fn remove_legacy_tasks(tool: &Tool) -> Tool {
    match tool.get_legacy_task_support() {
        Some(_) => {
            tool.clone().with("execution", RawObject::new().with("taskSupport", "forbidden"))
        }
        None => tool.clone(),
    }
}

/// Returns the `params` of `request` without the members that only a retry has.
pub(super) fn get_extension_params(request: &Request) -> RawObject {
    let mut params = request.params.clone();
    params.remove("inputResponses");
    params.remove("requestState");
    params
}

fn decode_completion_request(params: &RawObject) -> RpcResult<CompletionRequest> {
    #[derive(Deserialize)]
    struct Argument {
        name: String,
        value: String,
    }
    #[derive(Deserialize)]
    struct CompletionContext {
        arguments: Option<Arguments>,
    }
    let Argument { name: argument, value } = decode_required(params, "argument")?;
    let context: Option<CompletionContext> = decode_optional(params, "context")?;
    let context = context.and_then(|context| context.arguments).unwrap_or_default();
    Ok(CompletionRequest { reference: decode_required(params, "ref")?, argument, value, context })
}

pub(super) fn get_uri(params: &RawObject) -> RpcResult<Cow<'_, str>> {
    let uri = get_string(params, "uri")?;
    check_uri_length(&uri).map(|()| uri)
}

/// Checks `uri` against the limit of 64 KiB, for a provider that takes URIs as tool arguments.
///
/// # Errors
///
/// If `uri` is longer.
pub fn check_uri_length(uri: &str) -> RpcResult<()> {
    (uri.len() <= MAX_URI_BYTES).ok_or_else(|| {
        RpcError::invalid_params(format!("The URI is over the limit of {MAX_URI_BYTES} bytes"))
    })
}

pub(super) fn get_string<'a>(params: &'a RawObject, key: &str) -> RpcResult<Cow<'a, str>> {
    params.get_str(key).ok_or_else(|| RpcError::invalid_params(format!("`{key}` must be a string")))
}

/// Returns the object at `key`, or an empty one if `key` is absent.
pub(super) fn get_object(params: &RawObject, key: &str) -> RpcResult<RawJson> {
    match params.get_non_null(key) {
        None => Ok(RawJson::EMPTY_OBJECT),
        Some(value) if value.is_object() => Ok(value.clone()),
        Some(_) => Err(RpcError::invalid_params(format!("`{key}` must be an object"))),
    }
}

pub(super) fn decode_optional<T: DeserializeOwned>(
    params: &RawObject,
    key: &str,
) -> RpcResult<Option<T>> {
    params.get_non_null(key).map(RawJson::decode).transpose().map_err(|error| {
        let reason = error.to_string();
        RpcError::invalid_params(format!("`{key}` is invalid: {}", truncate_for_message(&reason)))
    })
}

pub(super) fn decode_required<T: DeserializeOwned>(params: &RawObject, key: &str) -> RpcResult<T> {
    decode_optional(params, key)?
        .ok_or_else(|| RpcError::invalid_params(format!("`{key}` is missing")))
}
