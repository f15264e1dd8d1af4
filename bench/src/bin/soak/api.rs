//! A REST API on loopback, its OpenAPI document, and the calls that reach it through Tercet.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::client::Client;
use crate::mix::{Response, build_marker, expect_tool_error};

/// A server that answers each request with its target and its body. It runs until the process exits.
pub(crate) struct MockApi {
    pub(crate) url: String,
    waiting_count: Arc<AtomicUsize>,
}

impl MockApi {
    pub(crate) fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}", listener.local_addr()?);
        let waiting_count = Arc::<AtomicUsize>::default();
        let shared_count = waiting_count.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let waiting_count = shared_count.clone();
                thread::spawn(move || serve_connection(&stream, &waiting_count));
            }
        });
        Ok(Self { url, waiting_count })
    }

    /// Returns the number of requests for `/wait` whose connections are still open.
    pub(crate) fn get_waiting_count(&self) -> usize {
        self.waiting_count.load(SeqCst)
    }

    pub(crate) fn build_document() -> Value {
        let id =
            json!({"name": "id", "in": "path", "required": true, "schema": {"type": "integer"}});
        let schema = json!({"type": "object", "properties": {"marker": {"type": "string"}}});
        let body = json!({"required": true, "content": {"application/json": {"schema": schema}}});
        json!({
            "openapi": "3.1.0",
            "info": {"title": "Mock", "version": "1"},
            "paths": {
                "/items/{id}": {"get": {"operationId": "get_item", "parameters": [id]}},
                "/echo": {"post": {"operationId": "post_echo", "requestBody": body}},
                "/wait": {"get": {"operationId": "wait"}},
            },
        })
    }
}

/// Serves requests until the client closes `stream`. A request for `/wait` gets no response.
fn serve_connection(mut stream: &TcpStream, waiting_count: &AtomicUsize) -> Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let target = head.first().and_then(|line| line.split(' ').nth(1)).context("no request")?;
        if target == "/wait" {
            waiting_count.fetch_add(1, SeqCst);
            let result = reader.read_to_end(&mut Vec::new());
            waiting_count.fetch_sub(1, SeqCst);
            return Ok(result.map(drop)?);
        }
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap_or("0").parse()?];
        reader.read_exact(&mut body)?;
        let body = serde_json::from_slice::<Value>(&body).ok();
        let json = json!({"target": target, "body": body}).to_string();
        let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length:";
        stream.write_all(format!("{head} {}\r\n\r\n{json}", json.len()).as_bytes())?;
    }
}

pub(crate) fn get_item(client: &mut Client, number: u64) -> Result<Response> {
    let reply = client.call_tool("api__get_item", json!({"id": number}))?;
    expect_json(reply, &json!({"target": format!("/items/{number}"), "body": null}))
}

pub(crate) fn post_echo(client: &mut Client, number: u64) -> Result<Response> {
    let body = json!({"marker": build_marker(number)});
    let reply = client.call_tool("api__post_echo", json!({"body": body}))?;
    expect_json(reply, &json!({"target": "/echo", "body": body}))
}

fn expect_json(reply: Value, expected: &Value) -> Result<Response> {
    let is_expected = reply["result"]["structuredContent"] == *expected;
    if is_expected { Ok(Response::Correct) } else { expect_tool_error(reply) }
}
