//! Single HTTP requests to the tower service.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use serde_json::Value;
use tercet::provider::Caller;
use tercet::server::{HttpBody, HttpService};
use tower_service::Service;

/// A request with the headers of a conforming client, which a test can override.
pub(crate) struct Post(pub Request<Full<Bytes>>);

impl Post {
    pub(crate) fn from_body(body: impl Into<Bytes>) -> Self {
        Self(Request::post("/mcp").body(Full::new(body.into())).unwrap())
            .with_header("host", "127.0.0.1:8000")
            .with_header("content-type", "application/json")
            .with_header("accept", "application/json, text/event-stream")
    }

    pub(crate) fn new(message: &Value) -> Self {
        let mut post = Self::from_body(message.to_string());
        let params = &message["params"];
        if let Some(version) = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str() {
            post = post.with_header("mcp-protocol-version", version);
            post = post.with_header("mcp-method", message["method"].as_str().unwrap());
            if let Some(name) = params["name"].as_str().or(params["uri"].as_str()) {
                post = post.with_header("mcp-name", name);
            }
        }
        post
    }

    pub(crate) fn from_method(method: Method) -> Self {
        let mut post = Self::from_body("");
        *post.0.method_mut() = method;
        post
    }

    pub(crate) fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.0.headers_mut().insert(HeaderName::from_static(name), value.parse().unwrap());
        self
    }

    pub(crate) fn without_header(mut self, name: &str) -> Self {
        self.0.headers_mut().remove(name);
        self
    }

    pub(crate) fn with_session(self, id: &str) -> Self {
        self.with_header("mcp-session-id", id)
    }

    pub(crate) fn with_caller(mut self, name: &str) -> Self {
        self.0.extensions_mut().insert(Caller::named(name));
        self
    }

    pub(crate) async fn send_to(self, service: &HttpService) -> HttpReply {
        let response: Result<_, !> = service.clone().call(self.0).await;
        response.unwrap().into()
    }
}

pub(crate) struct HttpReply {
    pub status: u16,
    pub headers: HeaderMap,
    body: HttpBody,
}

impl From<Response<HttpBody>> for HttpReply {
    fn from(response: Response<HttpBody>) -> Self {
        let (head, body) = response.into_parts();
        Self { status: head.status.as_u16(), headers: head.headers, body }
    }
}

impl HttpReply {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// Returns the next body frame: a JSON body, or one event.
    pub(crate) async fn read_frame(&mut self) -> Option<String> {
        let bytes = self.body.frame().await?.unwrap().into_data().unwrap();
        Some(String::from_utf8(bytes.into()).unwrap())
    }

    pub(crate) async fn next_message(&mut self) -> Option<Value> {
        loop {
            let frame = self.read_frame().await?;
            if !frame.starts_with(':') {
                let json = frame.trim_prefix("event: message\ndata: ");
                return Some(serde_json::from_str(json).unwrap());
            }
        }
    }

    pub(crate) async fn expect_message(&mut self) -> Value {
        super::with_timeout(self.next_message()).await.expect("the body ended")
    }
}
