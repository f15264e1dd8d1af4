//! The server's end of a stream, which a test reads and writes line by line.

use std::fmt::Display;
use std::sync::Arc;

use serde_json::{Value, json};
use tercet::client::{Builder, Client, ClientError};
use tercet::prelude::*;
use tercet::protocol::Revision;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines};
use tokio::task::JoinHandle;

use super::{CallResult, call_tool, create_builder};

pub(crate) struct ScriptedServer(Lines<BufReader<DuplexStream>>);

impl ScriptedServer {
    /// Spawns a task that connects `builder` to a new server. Returns the task and the server.
    pub(crate) fn start(builder: Builder) -> (JoinHandle<Result<Client, ClientError>>, Self) {
        let (server_end, client_end) = tokio::io::duplex(64 << 10);
        let (input, output) = tokio::io::split(client_end);
        let connect_task = tokio::spawn(builder.label("scripted").attach(input, output));
        (connect_task, Self(BufReader::new(server_end).lines()))
    }

    /// Connects a client at `revision`. The server declares tools with `listChanged`.
    pub(crate) async fn connect(builder: Builder, revision: Revision) -> (Arc<Client>, Self) {
        let (connect_task, mut server) = Self::start(builder.revision(revision));
        if revision.has_handshake() {
            server.accept_handshake(revision).await;
        } else {
            server.respond_to("server/discover", Self::build_discovery()).await;
        }
        (Arc::new(connect_task.await.unwrap().unwrap()), server)
    }

    /// Connects a client at `revision`, and serves it a list with only the tool `work`.
    pub(crate) async fn connect_and_list(revision: Revision) -> (Arc<Client>, Self) {
        let (client, mut server) = Self::connect(create_builder(), revision).await;
        server
            .serve_tool_list(&client, json!({"tools": [{"name": "work", "inputSchema": {}}]}))
            .await;
        (client, server)
    }

    pub(crate) fn build_discovery() -> Value {
        json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {"listChanged": true}}})
    }

    pub(crate) async fn accept_handshake(&mut self, revision: Revision) {
        let capabilities = &Self::build_discovery()["capabilities"];
        let result = json!({"protocolVersion": revision.as_str(), "capabilities": capabilities});
        self.respond_to("initialize", result).await;
        self.expect_method("notifications/initialized").await;
    }

    /// Fetches the catalog of `client`, and responds to its one `tools/list` with `result`.
    pub(crate) async fn serve_tool_list(
        &mut self,
        client: &Client,
        result: impl Display,
    ) -> Vec<Tool> {
        let cx = Context::default();
        let (catalog, _) = tokio::join!(client.catalog(&cx), self.respond_to("tools/list", result));
        catalog.unwrap().tools.to_vec()
    }

    /// Spawns a call of `work`. Returns its task and the request that the server received.
    pub(crate) async fn start_call(
        &mut self,
        client: &Arc<Client>,
        cx: Context,
    ) -> (JoinHandle<CallResult>, Value) {
        let client = client.clone();
        let call_task = tokio::spawn(async move { call_tool(&client, "work", &cx).await });
        (call_task, self.expect_method("tools/call").await)
    }

    /// Returns the next message, or `None` if the client has closed the stream.
    pub(crate) async fn receive_message(&mut self) -> Option<Value> {
        Some(serde_json::from_str(&self.0.next_line().await.unwrap()?).unwrap())
    }

    pub(crate) async fn expect_method(&mut self, method: &str) -> Value {
        let message = self.receive_message().await.unwrap();
        assert_eq!(message["method"], method, "{message}");
        message
    }

    pub(crate) async fn respond_to(&mut self, method: &str, result: impl Display) -> Value {
        let request = self.expect_method(method).await;
        self.send_result(&request, result).await;
        request
    }

    pub(crate) async fn send_result(&mut self, request: &Value, result: impl Display) {
        self.send_line(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, request["id"]))
            .await;
    }

    pub(crate) async fn send_error(&mut self, request: &Value, code: i64, data: Value) {
        let error = json!({"code": code, "message": "No", "data": data});
        self.send_line(json!({"jsonrpc": "2.0", "id": request["id"], "error": error})).await;
    }

    pub(crate) async fn send_notification(&mut self, method: &str, params: Value) {
        self.send_line(json!({"jsonrpc": "2.0", "method": method, "params": params})).await;
    }

    pub(crate) async fn send_line(&mut self, line: impl Display) {
        self.write_bytes(format!("{line}\n").as_bytes()).await;
    }

    pub(crate) async fn write_bytes(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).await.unwrap();
    }
}
