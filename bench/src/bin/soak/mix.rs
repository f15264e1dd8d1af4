//! The kinds of request that the clients send, and the correct result of each.
//!
//! A request contains its number where possible, so that a reply to another request is detected.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::client::{Client, Revision, get_text};
use crate::deployment::{ITEM_COUNT, get_file_text};
use crate::failure_injection::Source;
use crate::{TIMEOUT, api, data_file, stored_results, tasks};

pub(crate) struct RequestKind {
    pub(crate) name: &'static str,
    /// The relative frequency of this kind.
    weight: u64,
    /// The request may fail while this source is down.
    pub(crate) required_source: Option<Source>,
    pub(crate) run: fn(&mut Client, u64) -> Result<Response>,
}

/// An acceptable response. An incorrect result is reported as an error instead.
pub(crate) enum Response {
    Correct,
    /// A result with `isError`.
    Failure(Value),
}

const fn define_kind(
    name: &'static str,
    weight: u64,
    required_source: Option<Source>,
    run: fn(&mut Client, u64) -> Result<Response>,
) -> RequestKind {
    RequestKind { name, weight, required_source, run }
}

const POSTGRES: Option<Source> = Some(Source::Postgres);
const CHILD: Option<Source> = Some(Source::Child);
const REMOTE: Option<Source> = Some(Source::Remote);

pub(crate) const REQUEST_MIX: &[RequestKind] = &[
    define_kind("text as a tool", 2400, None, |client, number| call_echo(client, "echo", number)),
    define_kind("text of 20 KB", 100, None, |client, number| get_echo_prompt(client, number, 1000)),
    define_kind("text as a resource", 800, None, |client, number| {
        let reply =
            client.get_reply("resources/read", json!({"uri": format!("echo://{number}")}))?;
        expect_text(reply, &format!("<{number}>"))
    }),
    define_kind("text as a prompt", 800, None, |client, number| get_echo_prompt(client, number, 1)),
    define_kind("a command", 10, None, |client, number| call_echo(client, "print", number)),
    define_kind("a file", 1000, None, |client, number| {
        let uri = format!("file:///files/{}.txt", number % ITEM_COUNT);
        expect_text(
            client.get_reply("resources/read", json!({"uri": uri}))?,
            &get_file_text(number % ITEM_COUNT),
        )
    }),
    define_kind("SQLite, declared", 1500, None, |client, number| {
        call_item(client, "lite_item", number)
    }),
    define_kind("SQLite, ad hoc", 500, None, |client, number| {
        let query =
            format!("SELECT name, '{number}' FROM items WHERE id = {}", number % ITEM_COUNT);
        expect_item(client.call_tool("run_sql_query", json!({"query": query}))?, number)
    }),
    define_kind("PostgreSQL", 700, POSTGRES, |client, number| {
        call_item(client, "server_item", number)
    }),
    define_kind("upstream on stdio", 1100, CHILD, |client, number| {
        call_echo(client, "child__echo", number)
    }),
    define_kind("upstream on HTTP", 500, REMOTE, |client, number| {
        call_echo(client, "remote__echo", number)
    }),
    define_kind("a stored result", 100, None, |client, number| {
        stored_results::store_and_read(client, "echo", number)
    }),
    define_kind("a stored result, upstream", 30, CHILD, |client, number| {
        stored_results::store_and_read(client, "child__echo", number)
    }),
    define_kind("a data file", 200, None, data_file::query_item),
    define_kind("OpenAPI, GET", 200, None, api::get_item),
    define_kind("OpenAPI, POST", 100, None, api::post_echo),
    define_kind("task: completed", 3, None, tasks::complete_task),
    define_kind("task: abandoned", 2, None, tasks::abandon_task),
    define_kind("task: cancelled, PostgreSQL", 2, POSTGRES, |client, _| {
        tasks::cancel_task(client, "server_sleep")
    }),
    define_kind("task: cancelled, on stdio", 2, CHILD, |client, _| {
        tasks::cancel_task(client, "child__sleep")
    }),
    define_kind("the list of tools", 100, None, list_tools),
    define_kind("an unknown tool", 400, None, |client, number| {
        let reply = client.call_tool(&format!("absent_{number}"), json!({}))?;
        let names_tool =
            reply["error"]["message"].to_string().contains(&format!("absent_{number}"));
        ensure!(reply["error"]["code"] == -32602 && names_tool, "wrong reply: {reply}");
        Ok(Response::Correct)
    }),
    define_kind("cancelled: SQLite", 4, None, |client, number| {
        cancel_call(client, "endless", number)
    }),
    define_kind("cancelled: PostgreSQL", 4, POSTGRES, |client, number| {
        cancel_call(client, "server_sleep", number)
    }),
    define_kind("cancelled: a command", 4, None, |client, number| {
        cancel_call(client, "sleep", number)
    }),
    define_kind("cancelled: on stdio", 4, CHILD, |client, number| {
        cancel_call(client, "child__endless", number)
    }),
    define_kind("cancelled: on HTTP", 4, REMOTE, |client, number| {
        cancel_call(client, "remote__endless", number)
    }),
    define_kind("cancelled: OpenAPI", 4, None, |client, number| {
        cancel_call(client, "api__wait", number)
    }),
    define_kind("dropped: half sent", 25, None, |client, number| {
        drop_connection(client, number, |length| number as usize % length)
    }),
    define_kind("dropped: unread", 25, None, |client, number| {
        drop_connection(client, number, |length| length)
    }),
    define_kind("dropped: a subscription", 20, None, |client, number| {
        client.subscribe(&format!("file:///files/{}.txt", number % ITEM_COUNT))?;
        *client = client.reconnect()?;
        Ok(Response::Correct)
    }),
];

/// Returns the index in [`REQUEST_MIX`] for the request `number`. It is deterministic.
pub(crate) fn choose_kind(number: u64) -> usize {
    let total_weight: u64 = REQUEST_MIX.iter().map(|kind| kind.weight).sum();
    let sample = BuildHasherDefault::<DefaultHasher>::new().hash_one(number) % total_weight;
    let mut sum = 0;
    let contains_sample = |kind: &RequestKind| {
        sum += kind.weight;
        sample < sum
    };
    REQUEST_MIX.iter().position(contains_sample).expect("`sample` is less than the total weight")
}

/// Returns a text with `number`, and with characters that JSON and URLs must escape.
pub(crate) fn build_marker(number: u64) -> String {
    format!("n°{number} \"é😀\"\\\n")
}

fn get_echo_prompt(client: &mut Client, number: u64, repeat_count: usize) -> Result<Response> {
    let text = build_marker(number).repeat(repeat_count);
    let params = json!({"name": "echo", "arguments": {"text": text}});
    expect_text(client.get_reply("prompts/get", params)?, &format!("<{text}>"))
}

fn call_echo(client: &mut Client, tool: &str, number: u64) -> Result<Response> {
    let text = build_marker(number);
    expect_text(client.call_tool(tool, json!({"text": text}))?, &format!("<{text}>"))
}

fn call_item(client: &mut Client, tool: &str, number: u64) -> Result<Response> {
    let arguments = json!({"id": number % ITEM_COUNT, "marker": number.to_string()});
    expect_item(client.call_tool(tool, arguments)?, number)
}

fn list_tools(client: &mut Client, _: u64) -> Result<Response> {
    let reply = client.get_reply("tools/list", json!({}))?;
    let tools = reply["result"]["tools"].as_array().into_iter().flatten();
    let names: Vec<_> = tools.filter_map(|tool| tool["name"].as_str()).collect();
    let permanent_tools = ["child__echo", "echo", "remote__echo", "run_sql_query", "server_item"];
    ensure!(permanent_tools.iter().all(|name| names.contains(name)), "the list has only {names:?}");
    Ok(Response::Correct)
}

/// Calls a tool that never ends, and cancels the call as the client's revision specifies.
fn cancel_call(client: &mut Client, tool: &str, number: u64) -> Result<Response> {
    client.send_request("tools/call", json!({"name": tool, "arguments": {}}))?;
    thread::sleep(Duration::from_millis(number % 20));
    let mut new_client = client.reconnect()?;
    let mut response = Response::Correct;
    if client.revision == Revision::Handshake {
        // On another connection the notification can overtake its request, so it is repeated.
        let start_time = Instant::now();
        while !client.connection.is_readable_within(Duration::from_millis(10))? {
            ensure!(start_time.elapsed() < TIMEOUT, "the call was not cancelled");
            new_client.send_notification(
                "notifications/cancelled",
                json!({"requestId": client.last_id}),
            )?;
        }
        let head = client.connection.read_head()?;
        if let Some(reply) = client.connection.read_messages(&head)?.pop() {
            response = expect_tool_error(reply)?;
        }
    }
    *client = new_client;
    Ok(response)
}

/// Sends the first `get_sent_length(length)` bytes of a request, and closes the connection.
fn drop_connection(
    client: &mut Client,
    number: u64,
    get_sent_length: impl Fn(usize) -> usize,
) -> Result<Response> {
    let tools = ["lite_item", "server_item", "child__echo", "remote__echo"];
    let arguments = [json!({"id": 1, "marker": "unread"}), json!({"text": "unread"})];
    let tool_index = number as usize % tools.len();
    let params = json!({"name": tools[tool_index], "arguments": arguments[tool_index / 2]});
    let request = client.encode_request("tools/call", params);
    client.connection.send_bytes(&request[..get_sent_length(request.len())])?;
    *client = client.reconnect()?;
    Ok(Response::Correct)
}

pub(crate) fn expect_text(reply: Value, text: &str) -> Result<Response> {
    if get_text(&reply) == Some(text) { Ok(Response::Correct) } else { expect_tool_error(reply) }
}

fn expect_item(reply: Value, number: u64) -> Result<Response> {
    let rows = json!([[format!("item {}", number % ITEM_COUNT), number.to_string()]]);
    let is_expected = reply["result"]["structuredContent"]["rows"] == rows;
    if is_expected { Ok(Response::Correct) } else { expect_tool_error(reply) }
}

pub(crate) fn expect_tool_error(reply: Value) -> Result<Response> {
    ensure!(reply["result"]["isError"] == true, "wrong reply: {:.400}", reply.to_string());
    Ok(Response::Failure(reply))
}
