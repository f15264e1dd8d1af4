//! Shared fixtures and helpers.

pub(crate) mod mock_server;
mod scripted_server;

use std::sync::Arc;

use serde_json::{Value, json};
use tercet::RawJson;
use tercet::client::{Builder, Client, Remote};
use tercet::prelude::*;
use tercet::protocol::{ClientCapabilities, Outcome, Revision, ToolResult};
use tokio::net::TcpListener;

pub(crate) use scripted_server::ScriptedServer;

pub(crate) const REVISIONS: [Revision; 2] = [Revision::LATEST, Revision::LATEST_HANDSHAKE];

pub(crate) fn create_builder() -> Builder {
    Client::builder("test", "1")
}

/// Serves `provider`, and connects a client for each of `REVISIONS` on a stream and on HTTP.
pub(crate) async fn connect_clients(provider: impl Provider) -> Vec<Client> {
    let provider = Arc::new(provider);
    let create_server = || Server::from_provider("own", "1", provider.clone());
    let (listener, url) = bind_listener().await;
    tokio::spawn(create_server().serve_http(listener));

    let mut clients = Vec::new();
    for revision in REVISIONS {
        let builder = create_builder().revision(revision);
        clients
            .push(builder.clone().in_memory(create_server().in_memory().unwrap()).await.unwrap());
        clients.push(builder.connect(Remote::new(&url).unwrap()).await.unwrap());
    }
    clients
}

/// Binds a free loopback port. Returns the listener and its `/mcp` URL.
pub(crate) async fn bind_listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    (listener, url)
}

/// Creates a context that declares form and URL elicitation.
pub(crate) fn create_input_context() -> Context {
    let capabilities = json!({"elicitation": {"form": {}, "url": {}}});
    Context::default().with_capabilities(ClientCapabilities::new(capabilities).unwrap())
}

pub(crate) type CallResult = Result<Outcome<ToolResult>, RpcError>;

/// Calls the tool `name` without arguments.
pub(crate) async fn call_tool(client: &Client, name: &str, cx: &Context) -> CallResult {
    client.call(name, RawJson::EMPTY_OBJECT, cx).await
}

/// Returns the first text block of `result`. Panics if the call failed.
#[track_caller]
pub(crate) fn get_text(result: CallResult) -> String {
    let output = result.unwrap().done().unwrap().unwrap();
    RawJson::from(output.content().remove(0)).get("text").unwrap().decode().unwrap()
}

pub(crate) fn build_text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

/// Waits until every task is idle. Requires a paused clock.
pub(crate) async fn wait_until_idle() {
    tokio::time::sleep(std::time::Duration::from_millis(1)).await;
}

pub(crate) fn count_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}
