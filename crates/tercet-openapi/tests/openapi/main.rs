//! Tests of `tercet-openapi`. Requests go only to mock servers on loopback.

mod credentials;
mod documents;
mod requests;
mod responses;
mod schemas;

use serde_json::{Value, json};
use tercet::provider::Context;
use tercet::{Provider, RawJson};
use tercet_openapi::{Api, Error, Location, Settings};
use tercet_testing::TestDirectory;
use tercet_testing::http::{MockServer, Request, Response};
use tercet_testing::provider::{call_tool, to_value};

/// Returns settings that allow writes, and send every request to `server`.
fn build_settings(server: &MockServer) -> Settings {
    let mut settings = Settings::new("test");
    (settings.url, settings.allows_writes) = (Some(server.url().parse().unwrap()), true);
    settings
}

async fn open_text(text: impl AsRef<[u8]>, settings: Settings) -> Result<Api, Error> {
    let directory = TestDirectory::new();
    directory.write("api.yaml", text);
    Api::open(&Location::Path(directory.path("api.yaml")), settings).await
}

/// Opens a document that has no servers, and allows writes.
async fn open_offline(text: impl AsRef<[u8]>) -> Api {
    let mut settings = Settings::new("test");
    settings.allows_writes = true;
    open_text(text, settings).await.unwrap()
}

/// Returns an OpenAPI 3.2 document whose only operation is `run`, with the keys of `operation`.
fn build_document(method: &str, path: &str, mut operation: Value) -> Value {
    operation["operationId"] = json!("run");
    json!({ "openapi": "3.2.0", "paths": { path: { method: operation } } })
}

async fn get_tool(api: &Api, name: &str) -> Value {
    let catalog = api.catalog(&Context::default()).await.unwrap();
    to_value(catalog.tools.find(name).unwrap().clone())
}

/// An API, and the mock server that gets its requests.
struct Fixture {
    api: Api,
    server: MockServer,
}

impl Fixture {
    async fn new(document: &Value) -> Self {
        Self::with_handler(document, |_| Response::new(204)).await
    }

    async fn with_handler(
        document: &Value,
        handler: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Self {
        let server = MockServer::start(handler);
        let api = open_text(document.to_string(), build_settings(&server)).await.unwrap();
        Self { api, server }
    }

    /// Calls `run`, and returns the request that arrived.
    async fn send_arguments(&self, arguments: impl Into<RawJson>) -> Request {
        call_tool(&self.api, "run", arguments).await.unwrap();
        self.server.requests().pop().unwrap()
    }

    /// Calls `run`, asserts that no request is sent, and returns the error.
    async fn get_rejection(&self, arguments: Value) -> String {
        let request_count = self.server.requests().len();
        let error = call_tool(&self.api, "run", arguments).await.unwrap_err();
        assert_eq!(self.server.requests().len(), request_count);
        error
    }
}
