//! A client that shares no code with the library, and shared fixtures.

mod client;
mod http;

use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tercet::Limits;
use tercet::prelude::*;
use tercet::server::MemoryPeer;
use tokio::sync::mpsc;

pub(crate) use self::http::{HttpReply, Post};
pub(crate) use client::{Client, ClientMode, MODES};

pub(crate) const MODERN_REVISION: &str = "2026-07-28";
pub(crate) const HANDSHAKE_REVISION: &str = "2025-11-25";
pub(crate) const MINUTE: Duration = Duration::from_secs(60);

pub(crate) fn build_server(router: Router) -> Server {
    Server::new("test", "1.0.0").merge(router)
}

pub(crate) fn build_limits(configure: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    configure(&mut limits);
    limits
}

/// Creates a configuration with a fixed seed, so that every run has the same cases.
pub(crate) fn create_proptest_config() -> Config {
    Config { rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() }
}

/// Builds a request in the format of the handshake revisions.
pub(crate) fn build_request(id: u64, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

/// Builds a 2026-07-28 request. It declares elicitation, unless `params` has capabilities.
pub(crate) fn build_modern_request(id: u64, method: &str, mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN_REVISION.into();
    let capabilities = &mut params["_meta"]["io.modelcontextprotocol/clientCapabilities"];
    if capabilities.is_null() {
        *capabilities = json!({"elicitation": {}});
    }
    build_request(id, method, params)
}

pub(crate) fn build_notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub(crate) fn build_initialize(revision: &str, capabilities: &Value) -> Value {
    let client_info = json!({"name": "test", "version": "1"});
    let params = json!({"protocolVersion": revision, "capabilities": capabilities, "clientInfo": client_info});
    build_request(0, "initialize", params)
}

/// Awaits `future`, and panics after 20 minutes. A paused clock reaches that timeout immediately.
pub(crate) async fn with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(20 * MINUTE, future).await.expect("the future timed out")
}

/// Waits until every task is idle. Requires a paused clock.
pub(crate) async fn wait_until_idle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

pub(crate) async fn read_message(peer: &mut MemoryPeer) -> Value {
    let line = with_timeout(peer.receive()).await.unwrap().expect("the server stopped");
    serde_json::from_str(&line).unwrap()
}

/// Returns the first text block of the tool result in `reply`.
#[track_caller]
pub(crate) fn get_text(reply: &Value) -> &str {
    reply["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text: {reply}"))
}

#[track_caller]
pub(crate) fn assert_error(reply: &Value, code: i64, expected: &str) {
    assert_eq!(reply["error"]["code"], code, "{reply}");
    assert!(reply["error"]["message"].as_str().unwrap().contains(expected), "{reply}");
}

#[track_caller]
pub(crate) fn assert_tool_error(reply: &Value, fragments: &[&str]) {
    assert_eq!(reply["result"]["isError"], true, "{reply}");
    assert!(fragments.iter().all(|fragment| get_text(reply).contains(fragment)), "{reply}");
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Add {
    a: i64,
    b: i64,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Sum {
    sum: i64,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Text {
    pub text: String,
}

/// Creates a router with the tools `add` and `echo`.
pub(crate) fn create_basic_router() -> Router {
    Router::new().tool("add", "Add", async |Args(Add { a, b })| Json(Sum { sum: a + b })).tool(
        "echo",
        "Echo",
        async |Args(Text { text })| text,
    )
}

/// Adds to the basic router the tool `hang`, which reports progress once and never finishes.
/// The receiver yields the cancellation token of each call as it starts.
pub(crate) fn create_hanging_router() -> (Router, mpsc::UnboundedReceiver<Cancellation>) {
    let (sender, calls) = mpsc::unbounded_channel();
    let hang = move |cancellation: Cancellation, progress: Progress| {
        let _ = sender.send(cancellation);
        async move {
            progress.report(0.0, 1.0).await;
            std::future::pending::<String>().await
        }
    };
    (create_basic_router().tool("hang", "Never finish", hang), calls)
}
