//! One-line requests to a [`Provider`].
//!
//! Each uses the default [`Context`] unless it takes one, and panics if the provider asks for input.

use serde_json::Value;
use tercet::protocol::{
    CompletionRequest, PromptMessage, Reference, Resource, ResourceContents, ToolOutput,
};
use tercet::provider::Context;
use tercet::{Provider, RawJson, RpcError};

/// Converts a protocol value to a [`Value`], for indexing and comparison.
#[track_caller]
pub fn to_value(json: impl Into<RawJson>) -> Value {
    json.into().decode().unwrap()
}

/// Returns the names of the tools, in catalog order.
pub async fn list_tool_names(provider: &impl Provider) -> Vec<String> {
    let catalog = provider.catalog(&Context::default()).await.unwrap();
    catalog.tools.keys().map(String::from).collect()
}

/// Calls the tool `name`, and returns its result as a client receives it.
pub async fn call_tool_json(
    provider: &impl Provider,
    name: &str,
    arguments: impl Into<RawJson>,
) -> Value {
    let outcome = provider.call(name, arguments.into(), &Context::default()).await;
    to_value(ToolOutput::from(outcome.unwrap().done().unwrap()))
}

/// Calls the tool `name`, and returns the text of its first content block.
///
/// # Errors
///
/// Returns the text as `Err` if the result has `isError`. A JSON-RPC error panics.
pub async fn call_tool(
    provider: &impl Provider,
    name: &str,
    arguments: impl Into<RawJson>,
) -> Result<String, String> {
    call_tool_with_context(provider, name, arguments, &Context::default()).await
}

/// Like [`call_tool`], in the context `cx`.
///
/// # Errors
///
/// Returns the text as `Err` if the result has `isError`. A JSON-RPC error panics.
pub async fn call_tool_with_context(
    provider: &impl Provider,
    name: &str,
    arguments: impl Into<RawJson>,
    cx: &Context,
) -> Result<String, String> {
    let outcome = provider.call(name, arguments.into(), cx).await;
    let result = to_value(ToolOutput::from(outcome.unwrap().done().unwrap()));
    let text = result["content"][0]["text"].as_str();
    let text = text.unwrap_or_else(|| panic!("the result of `{name}` has no text: {result}"));
    if result["isError"] == true { Err(text.into()) } else { Ok(text.into()) }
}

/// Returns the resources of every page.
pub async fn list_resources(provider: &impl Provider) -> Vec<Resource> {
    let (mut resources, mut cursor) = (Vec::new(), None);
    loop {
        let page = provider.resources(cursor.as_deref(), &Context::default()).await.unwrap();
        resources.extend(page.resources);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return resources;
        }
    }
}

/// Reads the resource `uri`.
///
/// # Errors
///
/// Returns the provider's error.
pub async fn read_resource(
    provider: &impl Provider,
    uri: &str,
) -> Result<Vec<ResourceContents>, RpcError> {
    Ok(provider.read(uri, &Context::default()).await?.done().unwrap().contents())
}

/// Returns the text of the resource `uri`. Asserts that it has one text item, with that URI.
pub async fn read_resource_text(provider: &impl Provider, uri: &str) -> String {
    let contents = read_resource(provider, uri).await;
    let contents = contents.unwrap_or_else(|error| panic!("cannot read {uri}: {error}"));
    assert_eq!((contents.len(), contents[0].uri()), (1, uri));
    contents[0].as_text().unwrap().into()
}

/// Returns the messages of the prompt `name`.
///
/// # Errors
///
/// Returns the provider's error.
pub async fn get_prompt(
    provider: &impl Provider,
    name: &str,
    arguments: &[(&str, &str)],
) -> Result<Vec<PromptMessage>, RpcError> {
    let arguments = arguments.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    let outcome = provider.prompt(name, arguments.collect(), &Context::default()).await?;
    Ok(outcome.done().unwrap().messages())
}

/// Returns the completions of `prefix` for `argument` of a prompt or resource template.
pub async fn complete_argument(
    provider: &impl Provider,
    reference: Reference,
    argument: &str,
    prefix: &str,
) -> Vec<String> {
    let request = CompletionRequest::new(reference, argument, prefix);
    provider.complete(request, &Context::default()).await.unwrap().values
}
