//! `tercet serve` on HTTP, and a minimal client for it.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tercet_testing::wait_until;
use ureq::http::{HeaderMap, Request};

use super::collect_source_tools;
use super::project::TestProject;
use super::stdio::{Process, REVISION, build_request};

impl TestProject {
    /// Builds a `tercet serve` command that listens on a free loopback port.
    pub(crate) fn build_http_command(&self) -> Command {
        let mut command = self.build_command("serve --listen 127.0.0.1:0");
        command.stdin(Stdio::null());
        command
    }

    /// Starts the server, and waits until it listens.
    pub(crate) fn serve_http(&self) -> HttpServer {
        self.serve_http_with(|command| command)
    }

    /// Like [`Self::serve_http`], after `configure` has modified the command.
    pub(crate) fn serve_http_with(
        &self,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> HttpServer {
        let (mut command, log) = (self.build_http_command(), NamedTempFile::new().unwrap());
        let child = configure(&mut command).stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut server = HttpServer { process: Process(child), log, origin: String::new() };
        wait_until(|| {
            assert!(server.process.0.try_wait().unwrap().is_none(), "{}", server.read_log());
            let log = server.read_log();
            let url =
                log.split_once("serving at ").and_then(|(_, suffix)| suffix.split_once("/mcp"));
            url.map(|(origin, _)| server.origin = origin.into()).is_some()
        });
        server
    }
}

/// A running server. Its methods send `token` as a bearer token, unless it is empty.
pub(crate) struct HttpServer {
    pub(crate) process: Process,
    log: NamedTempFile,
    pub(crate) origin: String,
}

pub(crate) struct HttpResponse {
    pub(crate) status: u16,
    headers: HeaderMap,
    body: BufReader<Box<dyn Read + Send>>,
}

impl HttpServer {
    /// Returns everything that the server has written to stderr.
    pub(crate) fn read_log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Sends an HTTP request. `line` is its method and path, such as `GET /metrics`.
    pub(crate) fn send_http(
        &self,
        line: &str,
        token: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> HttpResponse {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.origin));
        let bearer = format!("Bearer {token}");
        let bearer = (!token.is_empty()).then_some(("authorization", &*bearer));
        for (name, value) in headers.iter().copied().chain(bearer) {
            request = request.header(name, value);
        }
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(Duration::from_secs(60))).build().new_agent();
        let response = match method {
            "POST" => {
                agent.run(request.header("content-type", "application/json").body(body).unwrap())
            }
            _ => agent.run(request.body(()).unwrap()),
        };
        let (head, body) = response.unwrap().into_parts();
        let body = BufReader::new(Box::new(body.into_reader()) as _);
        HttpResponse { status: head.status.as_u16(), headers: head.headers, body }
    }

    pub(crate) fn send_get(&self, path: &str, token: &str) -> HttpResponse {
        self.send_http(&format!("GET {path}"), token, &[], "")
    }

    /// Sends an MCP request of the latest revision.
    pub(crate) fn send_request(&self, token: &str, method: &str, params: Value) -> HttpResponse {
        let mut message = build_request(1, method, params.clone());
        for (key, value) in params["_meta"].as_object().into_iter().flatten() {
            message["params"]["_meta"][key] = value.clone();
        }
        let mut headers = vec![("mcp-protocol-version", REVISION), ("mcp-method", method)];
        headers.extend(
            params["name"].as_str().or(params["uri"].as_str()).map(|name| ("mcp-name", name)),
        );
        self.send_http("POST /mcp", token, &headers, &message.to_string())
    }

    pub(crate) fn get_reply(&self, token: &str, method: &str, params: Value) -> Value {
        self.send_request(token, method, params).read_json()
    }

    pub(crate) fn call_tool(&self, token: &str, tool: &str, arguments: Value) -> Value {
        self.get_reply(token, "tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    /// Returns the HTTP status of a `tools/list` request.
    pub(crate) fn get_status(&self, token: &str) -> u16 {
        self.send_request(token, "tools/list", json!({})).status
    }

    pub(crate) fn list_tool_names(&self, token: &str) -> Vec<String> {
        let reply = self.get_reply(token, "tools/list", json!({}));
        let tools = reply["result"]["tools"].as_array().unwrap_or_else(|| panic!("{reply}"));
        tools.iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    /// Like [`Self::list_tool_names`], without the result budget's `read_result`.
    pub(crate) fn list_source_tools(&self, token: &str) -> Vec<String> {
        let reply = self.get_reply(token, "tools/list", json!({}));
        let tools = reply["result"].get("tools").unwrap_or_else(|| panic!("{reply}"));
        collect_source_tools(tools).into_iter().map(Into::into).collect()
    }

    /// Opens a subscription, and waits for its acknowledgement.
    pub(crate) fn open_subscription(&self, token: &str, notifications: Value) -> HttpResponse {
        let mut stream = self.send_request(
            token,
            "subscriptions/listen",
            json!({ "notifications": notifications }),
        );
        assert_eq!(
            stream.read_event().unwrap()["method"],
            "notifications/subscriptions/acknowledged"
        );
        stream
    }

    /// Sends a request of revision 2025-11-25, in `session` unless that is empty.
    pub(crate) fn send_in_session(
        &self,
        token: &str,
        session: &str,
        method: &str,
        params: Value,
    ) -> HttpResponse {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let headers = [("mcp-protocol-version", "2025-11-25"), ("mcp-session-id", session)];
        let headers = if session.is_empty() { &[][..] } else { &headers };
        self.send_http("POST /mcp", token, headers, &message.to_string())
    }

    pub(crate) fn initialize_session(&self, token: &str) -> HttpResponse {
        self.send_in_session(token, "", "initialize", json!({ "protocolVersion": "2025-11-25" }))
    }

    #[cfg(unix)]
    pub(crate) fn send_signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.process.0), signal)
            .unwrap();
    }
}

impl HttpResponse {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn read_text(mut self) -> String {
        let mut text = String::new();
        self.body.read_to_string(&mut text).unwrap();
        text
    }

    pub(crate) fn read_json(self) -> Value {
        self.read_text().parse().unwrap()
    }

    /// Returns the next message of an event stream, or `None` at its end.
    pub(crate) fn read_event(&mut self) -> Option<Value> {
        let mut lines = self.body.by_ref().lines().map(Result::unwrap);
        lines.find_map(|line| Some(line.strip_prefix("data: ")?.parse().unwrap()))
    }

    /// Returns the remaining messages. Panics if the stream does not end before the timeout.
    pub(crate) fn read_events(mut self) -> Vec<Value> {
        std::iter::from_fn(|| self.read_event()).collect()
    }
}
