//! MCP requests, server processes, and a minimal client on stdio.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tercet_testing::wait_until;

use super::project::build_tercet_command;

pub(crate) const REVISION: &str = "2026-07-28";

/// Builds a request of [`REVISION`]. It replaces the `_meta` of `params`.
pub(crate) fn build_request(id: u64, method: &str, mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": REVISION,
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

pub(crate) fn build_query_request(id: u64, sql: &str) -> Value {
    build_request(
        id,
        "tools/call",
        json!({ "name": "run_sql_query", "arguments": { "query": sql } }),
    )
}

/// A child process that is killed on drop.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    #[track_caller]
    pub(crate) fn assert_exits_cleanly(&mut self) {
        wait_until(|| self.0.try_wait().unwrap().is_some());
        assert_eq!(self.0.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A client that is connected to `tercet serve` on stdio.
pub(crate) struct Host {
    pub(crate) process: Process,
    pub(crate) input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
}

impl Host {
    pub(crate) fn from_args(args: &[&str]) -> Self {
        Self::start(build_tercet_command(&["serve"]).args(args))
    }

    pub(crate) fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { input: child.stdin.take(), output, process: Process(child) }
    }

    pub(crate) fn send_message(&mut self, message: &Value) {
        self.input.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub(crate) fn receive_message(&mut self) -> Value {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    /// Sends a request, and returns the whole JSON-RPC response.
    pub(crate) fn get_reply(&mut self, method: &str, params: Value) -> Value {
        self.send_message(&build_request(0, method, params));
        let reply = self.receive_message();
        assert_eq!(reply["id"], 0, "{reply}");
        reply
    }

    pub(crate) fn get_result(&mut self, method: &str, params: Value) -> Value {
        let reply = self.get_reply(method, params);
        reply.get("result").unwrap_or_else(|| panic!("{reply}")).clone()
    }

    pub(crate) fn call_tool(&mut self, tool: &str, arguments: Value) -> Value {
        self.get_result("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    pub(crate) fn read_resource(&mut self, uri: &str) -> String {
        let result = self.get_result("resources/read", json!({ "uri": uri }));
        result["contents"][0]["text"].as_str().unwrap().to_owned()
    }
}
