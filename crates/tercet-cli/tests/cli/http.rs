use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use crate::support::{
    ENDLESS_QUERY, Process, REVISION, WatchedDatabase, build_query_request, build_tercet_command,
};

const HEADERS: [(&str, &str); 5] = [
    ("Content-Type", "application/json"),
    ("Accept", "application/json, text/event-stream"),
    ("MCP-Protocol-Version", REVISION),
    ("Mcp-Method", "tools/call"),
    ("Mcp-Name", "run_sql_query"),
];

/// Starts an HTTP server with `args`, and parses its URL from the host configuration on stderr.
fn start_server(args: &[&str]) -> (Process, String) {
    let mut command = build_tercet_command(&["serve", "--listen", "127.0.0.1:0"]);
    command.args(args).stdin(Stdio::null()).stderr(Stdio::piped());
    let mut process = Process(command.spawn().unwrap());
    let lines = BufReader::new(process.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let snippet: String =
        lines.skip_while(|line| line != "{").take_while(|line| !line.is_empty()).collect();
    let configuration: Value = serde_json::from_str(&snippet).unwrap();
    (process, configuration["mcpServers"]["tercet"]["url"].as_str().unwrap().to_owned())
}

fn run_query(url: &str, sql: &str) -> Value {
    let request = ureq::post(url).config().proxy(None).build();
    let request =
        HEADERS.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let body = request
        .send(build_query_request(1, sql).to_string())
        .unwrap()
        .body_mut()
        .read_to_string()
        .unwrap();
    let message = body.lines().rev().find_map(|line| line.strip_prefix("data:")).unwrap_or(&body);
    serde_json::from_str::<Value>(message).unwrap()["result"].take()
}

#[test]
fn demo_is_served_at_printed_url() {
    let (_server, url) = start_server(&["--demo", "--http"]);
    let result = run_query(&url, "SELECT count(*) FROM orders WHERE status = 'open'");
    assert!(result["structuredContent"]["rows"][0][0].as_u64().unwrap() > 0, "{result}");
}

#[test]
fn client_disconnect_cancels_query() {
    let database = WatchedDatabase::new();
    let (_server, url) = start_server(&[database.path(), "--timeout", "600"]);
    let address = url.trim_start_matches("http://").trim_end_matches("/mcp");
    let headers = HEADERS.map(|(name, value)| format!("{name}: {value}\r\n")).concat();
    let body = build_query_request(1, ENDLESS_QUERY).to_string();
    let head = format!("Host: {address}\r\n{headers}Content-Length: {}", body.len());
    let mut client = TcpStream::connect(address).unwrap();
    write!(client, "POST /mcp HTTP/1.1\r\n{head}\r\n\r\n{body}").unwrap();

    wait_until(|| (0..20).all(|_| database.is_being_read()));
    assert_eq!(run_query(&url, "SELECT x FROM t")["structuredContent"]["rows"], json!([[1]]));
    drop(client);
    wait_until(|| !database.is_being_read());
}

#[test]
fn query_stops_at_timeout() {
    let database = WatchedDatabase::new();
    let (_server, url) = start_server(&[database.path(), "--timeout", "0.3"]);
    assert_contains(run_query(&url, ENDLESS_QUERY), "time limit");
    wait_until(|| !database.is_being_read());
}
