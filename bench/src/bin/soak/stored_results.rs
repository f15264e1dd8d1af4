//! Results that exceed the result budget, and each way to read them.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::{CALLER_COUNT, Client, Revision, get_text};
use crate::mix::{Response, expect_tool_error};

/// The number of results at which Tercet starts to evict the oldest.
const STORE_CAPACITY: usize = 10_000;
/// The number of lines in a result, which then has more than 500 tokens.
const LINE_COUNT: usize = 80;

/// Returns the URI in the preview `reply`.
pub(crate) fn get_result_uri(reply: &Value) -> Option<&str> {
    reply["result"]["content"][1]["uri"].as_str()
}

/// Fills the store, so that the baseline includes its memory and each later result evicts one.
pub(crate) fn fill_store(address: SocketAddr) -> Result<()> {
    for caller in 0..CALLER_COUNT {
        let mut client = Client::connect(address, Revision::Modern, caller)?;
        for _ in 0..STORE_CAPACITY.div_ceil(CALLER_COUNT) {
            store_filler(&mut client, "echo")?;
        }
    }
    Ok(())
}

/// Stores one result through `tool`, which returns its argument `text`. Returns the preview.
pub(crate) fn store_filler(client: &mut Client, tool: &str) -> Result<Value> {
    let reply = client.call_tool(tool, json!({"text": build_text(0)}))?;
    ensure!(get_result_uri(&reply).is_some(), "the result was not stored: {reply}");
    Ok(reply)
}

/// Stores a result with `number` in each line, and reads it as a page, by a search, by SQL and
/// whole. Another caller must not be able to read it.
pub(crate) fn store_and_read(client: &mut Client, tool: &str, number: u64) -> Result<Response> {
    let text = build_text(number);
    let reply = client.call_tool(tool, json!({"text": text}))?;
    let Some(uri) = get_result_uri(&reply) else { return expect_tool_error(reply) };
    let query = "SELECT text FROM result WHERE line = 41";
    let offset = 1 + text.find(&format_line(number, 20)).context("the text has no line 20")?;
    for (arguments, line_index) in [
        (json!({"uri": uri, "offset": offset}), 20),
        (json!({"uri": uri, "search": "line 030"}), 30),
        (json!({"uri": uri, "sql": query}), 40),
    ] {
        expect_line(&client.call_tool("read_result", arguments)?, number, line_index)?;
    }
    expect_line(&reply, number, 0)?;
    let contents = client.get_reply("resources/read", json!({"uri": uri}))?;
    ensure!(get_text(&contents) == Some(&format!("<{text}>")), "wrong contents: {contents}");

    let denial = client.connect_other_caller()?.call_tool("read_result", json!({"uri": uri}))?;
    let is_denied = denial.to_string().contains("not available to this caller");
    ensure!(is_denied, "another caller got {denial}");
    Ok(Response::Correct)
}

fn build_text(number: u64) -> String {
    (0..LINE_COUNT).map(|index| format_line(number, index) + "\n").collect()
}

fn format_line(number: u64, index: usize) -> String {
    format!("line {index:03} of {number:08}.")
}

fn expect_line(reply: &Value, number: u64, index: usize) -> Result<()> {
    let line = format_line(number, index);
    ensure!(get_text(reply).is_some_and(|text| text.contains(&line)), "no `{line}` in {reply}");
    Ok(())
}
