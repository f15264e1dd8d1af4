//! Calls that become tasks, which are then completed, cancelled or abandoned.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::TIMEOUT;
use crate::client::{CAPABILITIES_KEY, Client};
use crate::mix::{Response, build_marker, expect_text, expect_tool_error};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Returns `params` with the capability of the Tasks extension.
pub(crate) fn declare_extension(mut params: Value) -> Value {
    params["_meta"][CAPABILITIES_KEY] =
        json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    params
}

/// Polls a task until it has its result. Another caller must not be able to poll it.
pub(crate) fn complete_task(client: &mut Client, number: u64) -> Result<Response> {
    let (marker, start_time) = (build_marker(number), Instant::now());
    let mut reply = call_tool(client, "print_slowly", json!({"text": marker}))?;
    if let Some(id) = get_task_id(&reply) {
        let denial = send_task_request(&client.connect_other_caller()?, "tasks/get", &id)?;
        ensure!(denial["error"]["code"] == -32602, "another caller got {denial}");
        while reply["result"]["status"] == "working" {
            ensure!(start_time.elapsed() < TIMEOUT, "the task {id} has not ended");
            thread::sleep(POLL_INTERVAL);
            reply = send_task_request(client, "tasks/get", &id)?;
        }
        reply = reply["result"].take();
    }
    expect_text(reply, &format!("<{marker}>"))
}

/// Starts a task that ends without being polled.
pub(crate) fn abandon_task(client: &mut Client, number: u64) -> Result<Response> {
    let marker = build_marker(number);
    let reply = call_tool(client, "print_slowly", json!({"text": marker}))?;
    match get_task_id(&reply) {
        Some(_) => Ok(Response::Correct),
        None => expect_text(reply, &format!("<{marker}>")),
    }
}

/// Starts a task of `tool`, which never ends, and cancels it.
pub(crate) fn cancel_task(client: &mut Client, tool: &str) -> Result<Response> {
    let reply = call_tool(client, tool, json!({}))?;
    let Some(id) = get_task_id(&reply) else { return expect_tool_error(reply) };
    send_task_request(client, "tasks/cancel", &id)?;
    let task = send_task_request(client, "tasks/get", &id)?["result"].take();
    if task["status"] == "cancelled" { Ok(Response::Correct) } else { expect_tool_error(task) }
}

/// Only the modern revision has the extension, so each request uses a new client of the caller.
fn call_tool(client: &Client, tool: &str, arguments: Value) -> Result<Value> {
    let params = declare_extension(json!({"name": tool, "arguments": arguments}));
    client.connect_modern()?.get_reply("tools/call", params)
}

fn send_task_request(client: &Client, method: &str, task_id: &str) -> Result<Value> {
    client.connect_modern()?.get_reply(method, declare_extension(json!({"taskId": task_id})))
}

fn get_task_id(reply: &Value) -> Option<String> {
    reply["result"]["taskId"].as_str().map(Into::into)
}
