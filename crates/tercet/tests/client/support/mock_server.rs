//! An HTTP server that records requests, and whose responses each test defines.

use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde_json::{Value, json};
use tercet::client::{Client, ClientError, Remote};

use super::{ScriptedServer, bind_listener, build_text_result, create_builder};

#[derive(Clone)]
pub(crate) struct RecordedRequest {
    pub http_method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Value,
}

impl RecordedRequest {
    /// The JSON-RPC method, or the HTTP method if the body has none.
    pub(crate) fn method(&self) -> &str {
        self.body["method"].as_str().unwrap_or(self.http_method.as_str())
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub(crate) fn format_result(&self, result: Value) -> String {
        json!({"jsonrpc": "2.0", "id": self.body["id"], "result": result}).to_string()
    }

    /// Builds the result of a server that supports all revisions and has only the tool `work`.
    pub(crate) fn build_default_result(&self) -> Value {
        let capabilities = json!({"tools": {}, "resources": {"subscribe": true}});
        match self.method() {
            "server/discover" => ScriptedServer::build_discovery(),
            "initialize" => json!({"protocolVersion": "2025-11-25", "capabilities": capabilities}),
            "tools/list" => json!({"tools": [{"name": "work", "inputSchema": {}}]}),
            "tools/call" => build_text_result("worked"),
            "resources/templates/list" => json!({"resourceTemplates": []}),
            _ => json!({}),
        }
    }

    pub(crate) fn respond_default(&self) -> Response {
        match (&self.http_method, self.body.get("id")) {
            (&Method::POST, Some(_)) => {
                self.format_result(self.build_default_result()).into_response()
            }
            (&Method::POST, None) => StatusCode::ACCEPTED.into_response(),
            _ => StatusCode::METHOD_NOT_ALLOWED.into_response(),
        }
    }
}

pub(crate) struct MockServer {
    pub url: String,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
}

impl MockServer {
    pub(crate) async fn start(
        respond: impl Fn(&RecordedRequest) -> Response + Send + Sync + 'static,
    ) -> Self {
        let (listener, url) = bind_listener().await;
        let (requests, respond) =
            (Arc::<Mutex<Vec<RecordedRequest>>>::default(), Arc::new(respond));
        let recorded_requests = requests.clone();
        let handler = async move |http_method, uri, headers, body: Bytes| {
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let request = RecordedRequest { http_method, uri, headers, body };
            recorded_requests.lock().unwrap().push(request.clone());
            respond(&request)
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        Self { url, requests }
    }

    pub(crate) async fn connect_client(&self) -> Result<Client, ClientError> {
        create_builder().connect(Remote::new(&self.url).unwrap()).await
    }

    pub(crate) fn requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().unwrap().clone()
    }

    pub(crate) fn find_requests(&self, method: &str) -> Vec<RecordedRequest> {
        self.requests().into_iter().filter(|request| request.method() == method).collect()
    }
}

pub(crate) fn build_sse_response(chunks: impl Stream<Item = String> + Send + 'static) -> Response {
    let body = Body::from_stream(chunks.map(Ok::<_, !>));
    ([("content-type", "text/event-stream; charset=utf-8")], body).into_response()
}
