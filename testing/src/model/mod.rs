//! A mock model endpoint that replies from a script, and rejects what the real APIs reject.
//!
//! It implements Anthropic's Messages API, and OpenAI's chat completions and Responses API. The
//! validation rules come from their documentation and official SDKs, and share no code with the host
//! under test. It is stricter in two ways: a request must extend the last request that got a
//! complete reply, and a request to the Responses API must be stateless and not strict.

mod anthropic;
mod completions;
mod responses;
mod script;
mod validation;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use self::script::{ModelApi, Reply};
pub use self::validation::get_messages;
use self::validation::{Validation, count_tokens, validate_continuation};
use crate::http::{MockServer, Request, Response};

/// The only API key that the endpoint accepts.
pub const API_KEY: &str = "dummy-key-of-the-scripted-endpoint";

/// The Messages API, chat completions and the Responses API.
pub const APIS: [&str; 3] = ["anthropic", "openai", "responses"];

/// A running model endpoint.
pub struct ModelEndpoint {
    server: MockServer,
    state: Arc<Mutex<EndpointState>>,
}

#[derive(Default)]
struct EndpointState {
    script: VecDeque<Reply>,
    requests: Vec<Value>,
    rejections: Vec<String>,
    /// The index in `requests` of the last request that got a complete reply.
    last_completed_index: Option<usize>,
}

impl ModelEndpoint {
    /// Starts an endpoint. `script` is an array with one reply per request; `script.rs` lists the
    /// members of a reply.
    pub fn start(script: Value) -> Self {
        let script = serde_json::from_value(script).expect("`script` must be an array of replies");
        let state = Arc::new(Mutex::new(EndpointState { script, ..EndpointState::default() }));
        let server_state = state.clone();
        let server = MockServer::start(move |request| server_state.lock().handle_request(request));
        Self { server, state }
    }

    /// Returns the model's name and the base URL that select `api`, which is one of [`APIS`].
    pub fn get_settings(&self, api: &str) -> (String, String) {
        match api {
            "responses" => ("openai:test".into(), format!("{}/v1/responses", self.url())),
            _ => (format!("{api}:test"), self.url().into()),
        }
    }

    /// The origin, which is a base URL for the Messages API and for chat completions.
    pub fn url(&self) -> &str {
        self.server.url()
    }

    /// The body of each request that consumed a reply. Panics if any request was rejected.
    #[track_caller]
    pub fn requests(&self) -> Vec<Value> {
        let EndpointState { requests, rejections, .. } = &*self.state.lock();
        assert!(rejections.is_empty(), "the endpoint rejected a request: {rejections:?}");
        requests.clone()
    }

    /// The number of connections accepted so far.
    pub fn connection_count(&self) -> usize {
        self.server.connection_count()
    }

    /// The text of each tool result in the last request, in order, and whether it is an error.
    #[track_caller]
    pub fn tool_results(&self) -> Vec<(String, bool)> {
        let request = self.requests().pop().expect("the endpoint has received no request");
        let messages = get_messages(&request);
        let anthropic_results = messages.iter().flat_map(anthropic::extract_tool_results);
        let results = anthropic_results.chain(completions::extract_tool_results(messages));
        results.chain(responses::extract_tool_results(messages)).collect()
    }
}

impl EndpointState {
    fn handle_request(&mut self, request: &Request) -> Response {
        let api: &dyn ModelApi = match request.path() {
            path if path.starts_with("/v1/messages") => &anthropic::Anthropic,
            path if path.starts_with("/v1/responses") => &responses::Responses,
            _ => &completions::ChatCompletions,
        };
        let bearer = request.header("authorization").and_then(|text| text.strip_prefix("Bearer "));
        let key = bearer.or(request.header("x-api-key")).unwrap_or_default();
        if key != API_KEY {
            return api.build_error_response(401, &format!("Incorrect API key: {key}"));
        }
        let body = request.parse_json();
        let result = match request.path() {
            "/v1/messages/count_tokens" | "/v1/responses/input_tokens" => {
                let count = json!({ "object": "response.input_tokens", "input_tokens": count_tokens(&body) });
                api.validate_request(request, &body).map(|()| Response::from_json(200, &count))
            }
            "/v1/messages" | "/v1/chat/completions" | "/v1/responses" => {
                api.validate_request(request, &body).and_then(|()| self.consume_reply(api, body))
            }
            _ => return api.build_error_response(404, "Not found"),
        };
        result.unwrap_or_else(|rejection| {
            let response = api.build_error_response(400, &rejection);
            self.rejections.push(rejection);
            response
        })
    }

    fn consume_reply(&mut self, api: &dyn ModelApi, body: Value) -> Validation<Response> {
        let reply = self.script.front().ok_or("the script has ended")?;
        if let Some(index) = self.last_completed_index.filter(|_| !reply.starts_conversation) {
            validate_continuation(&body, &self.requests[index])?;
        }
        let reply = self.script.pop_front().expect("the script is not empty");
        let request_index = self.requests.len();
        if reply.is_complete() {
            self.last_completed_index = Some(request_index);
        }
        let response = reply.into_response(api, &body, request_index);
        self.requests.push(body);
        Ok(response)
    }
}
