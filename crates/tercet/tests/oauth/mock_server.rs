//! A mock that is both a protected MCP server and a strict authorization server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tercet::oauth::Url;
use tokio::net::TcpListener;
use tokio::sync::{RwLock, watch};
use url::form_urlencoded;

pub(crate) const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource/mcp";
pub(crate) const ISSUER_METADATA: &str = "/.well-known/oauth-authorization-server";

#[derive(Clone)]
pub(crate) struct MockAuthServer {
    pub(crate) origin: String,
    state: Arc<Mutex<State>>,
    /// While a test holds the write lock, tokens are issued but their responses are delayed.
    pub(crate) token_delivery: Arc<RwLock<()>>,
    pub(crate) tokens_issued: watch::Sender<u32>,
}

#[derive(Default)]
pub(crate) struct State {
    /// Fixed responses by path. They take precedence over the built-in endpoints.
    pub(crate) responses: HashMap<String, Response<String>>,
    /// The `WWW-Authenticate` header of a 401.
    pub(crate) challenge: Option<String>,
    /// The only valid tokens.
    pub(crate) access_token: Option<String>,
    pub(crate) refresh_token: Option<String>,
    /// Fields to merge into the next token response.
    pub(crate) next_token: Value,
    code_challenge: String,
    requests: Vec<RecordedRequest>,
}

/// A request, with its query, form or JSON body as `fields`.
#[derive(Clone)]
pub(crate) struct RecordedRequest {
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) fields: Value,
}

impl MockAuthServer {
    pub(crate) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let server = Self {
            origin: origin.clone(),
            state: Arc::default(),
            token_delivery: Arc::default(),
            tokens_issued: watch::Sender::new(0),
        };
        server.lock_state().challenge = Some("Bearer".into());
        let resource = json!({"resource": server.url(), "authorization_servers": [origin]});
        server.set_response(RESOURCE_METADATA, 200, resource);
        let issuer = json!({
            "issuer": origin,
            "authorization_endpoint": format!("{origin}/authorize"),
            "token_endpoint": format!("{origin}/token"),
            "registration_endpoint": format!("{origin}/register"),
            "code_challenge_methods_supported": ["S256"],
        });
        server.set_response(ISSUER_METADATA, 200, issuer);
        server.set_response("/register", 201, json!({"client_id": format!("client of {origin}")}));
        tokio::spawn(server.clone().accept_connections(listener));
        server
    }

    pub(crate) fn url(&self) -> Url {
        format!("{}/mcp", self.origin).parse().unwrap()
    }

    pub(crate) fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(crate) fn set_response(&self, path: &str, status: u16, body: Value) {
        self.lock_state().responses.insert(path.into(), build_response(status, &body));
    }

    pub(crate) fn set_redirect(&self, path: &str, location: &str) {
        self.lock_state().responses.insert(path.into(), build_redirect(location));
    }

    /// Removes the fixed response for `path`, and returns its JSON body.
    pub(crate) fn take_response(&self, path: &str) -> Value {
        serde_json::from_str(self.lock_state().responses.remove(path).unwrap().body()).unwrap()
    }

    /// Merges `fields` into the response for `path`. A `null` value removes its field.
    pub(crate) fn patch_response(&self, path: &str, fields: Value) {
        self.set_response(path, 200, merge_fields(self.take_response(path), &fields));
    }

    /// Makes the MCP server reject the access token, as if it had expired.
    pub(crate) fn expire_token(&self) {
        self.lock_state().access_token = None;
    }

    pub(crate) fn find_requests(&self, path: &str) -> Vec<RecordedRequest> {
        self.lock_state().requests.iter().filter(|request| request.path == path).cloned().collect()
    }

    /// Returns the field `name` of each request to `path`.
    pub(crate) fn get_field_values(&self, path: &str, name: &str) -> Vec<Value> {
        self.find_requests(path).iter().map(|request| request.fields[name].clone()).collect()
    }

    pub(crate) fn get_paths(&self) -> Vec<String> {
        self.lock_state().requests.iter().map(|request| request.path.clone()).collect()
    }

    async fn accept_connections(self, listener: TcpListener) {
        loop {
            let stream = TokioIo::new(listener.accept().await.unwrap().0);
            let server = self.clone();
            let service = service_fn(move |request| server.clone().handle_request(request));
            tokio::spawn(http1::Builder::new().serve_connection(stream, service));
        }
    }

    async fn handle_request(self, request: Request<Incoming>) -> Result<Response<String>, !> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        let form = head.uri.query().map_or(&body[..], str::as_bytes);
        let fields = serde_json::from_slice(&body)
            .unwrap_or_else(|_| form_urlencoded::parse(form).into_owned().collect());
        let request =
            RecordedRequest { path: head.uri.path().into(), headers: head.headers, fields };
        let response = self.route_request(&request);
        if request.path == "/token" {
            drop(self.token_delivery.read().await);
        }
        Ok(response)
    }

    fn route_request(&self, request: &RecordedRequest) -> Response<String> {
        let mut state = self.lock_state();
        state.requests.push(request.clone());
        if let Some(response) = state.responses.get(&request.path) {
            return response.clone();
        }
        let get_field = |name: &str| request.fields[name].as_str().unwrap_or_default();
        match request.path.as_str() {
            "/mcp" | "/sse" => state.check_token(&request.headers),
            "/authorize" => {
                state.code_challenge = get_field("code_challenge").into();
                let query = [("code", "SECRET-code"), ("state", get_field("state"))];
                build_redirect(
                    Url::parse_with_params(get_field("redirect_uri"), query).unwrap().as_str(),
                )
            }
            "/token" if state.is_valid_grant(&request.fields) => {
                self.tokens_issued.send_modify(|count| *count += 1);
                state.issue_tokens(*self.tokens_issued.borrow())
            }
            "/token" => build_response(400, &json!({"error": "invalid_grant"})),
            _ => build_response(404, &json!({"error": "not_found"})),
        }
    }
}

impl State {
    fn check_token(&self, headers: &HeaderMap) -> Response<String> {
        let expected = self.access_token.as_ref().map(|token| format!("Bearer {token}"));
        if expected.is_some_and(|expected| {
            headers.get("authorization").is_some_and(|actual| actual == &expected)
        }) {
            return build_response(200, &json!({}));
        }
        let mut response = build_response(401, &json!({}));
        if let Some(challenge) = &self.challenge {
            response.headers_mut().insert("www-authenticate", challenge.parse().unwrap());
        }
        response
    }

    fn is_valid_grant(&self, fields: &Value) -> bool {
        let get_field = |name: &str| fields[name].as_str().unwrap_or_default();
        if get_field("grant_type") == "refresh_token" {
            return self.refresh_token.as_deref() == Some(get_field("refresh_token"));
        }
        let digest = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(get_field("code_verifier")));
        get_field("code") == "SECRET-code" && digest == self.code_challenge
    }

    fn issue_tokens(&mut self, serial: u32) -> Response<String> {
        let defaults = json!({
            "access_token": format!("SECRET-access-{serial}"),
            "refresh_token": format!("SECRET-refresh-{serial}"),
            "token_type": "Bearer",
            "expires_in": 3600,
        });
        let tokens = merge_fields(defaults, &self.next_token.take());
        self.access_token = tokens["access_token"].as_str().map(Into::into);
        if let Some(refresh_token) = tokens["refresh_token"].as_str() {
            self.refresh_token = Some(refresh_token.into());
        }
        build_response(200, &tokens)
    }
}

fn merge_fields(mut base: Value, fields: &Value) -> Value {
    let object = base.as_object_mut().unwrap();
    object.extend(fields.as_object().cloned().unwrap_or_default());
    object.retain(|_, value| !value.is_null());
    base
}

fn build_response(status: u16, body: &Value) -> Response<String> {
    let builder = Response::builder().status(status).header("content-type", "application/json");
    builder.body(body.to_string()).unwrap()
}

fn build_redirect(location: &str) -> Response<String> {
    Response::builder().status(307).header("location", location).body(String::new()).unwrap()
}
