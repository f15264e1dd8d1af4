//! A server parses any line as serde_json and JSON-RPC specify, and then handles the next line.

#![no_main]

use serde::de::IgnoredAny;
use serde_json::{Value, json};

const PARSE_ERROR: i64 = -32700;

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    if !line.contains(&b'\n') {
        check_line(line);
        check_line(&[br#"{"jsonrpc":"2.0","id":1,"#, line, b"}"].concat());
    }
});

fn check_line(line: &[u8]) {
    let mut replies = collect_replies(line);
    assert_eq!(replies.pop(), Some(json!({"jsonrpc": "2.0", "id": "next", "result": {}})));
    assert!(replies.len() <= 1);
    let reply = replies.pop().unwrap_or_default();

    let text = str::from_utf8(line).unwrap_or("not JSON");
    let text = text.trim_start_matches('\u{FEFF}').trim_ascii();
    if serde_json::from_str::<IgnoredAny>(text).is_err() {
        let is_blank = text.is_empty() && reply.is_null();
        assert!(reply["error"]["code"] == PARSE_ERROR || is_blank, "{reply}");
    }
    let Ok(message) = serde_json::from_str::<Value>(text) else { return };
    assert_ne!(reply["error"]["code"], PARSE_ERROR);

    let (id, params) = (&message["id"], &message["params"]);
    let is_call = message["jsonrpc"] == "2.0"
        && message["method"].is_string()
        && (params.is_object() || params.is_null())
        && message.get("result").or(message.get("error")).is_none();
    if is_call && message.get("id").is_none() {
        assert!(reply.is_null(), "a notification got {reply}");
    } else if is_call && (id.is_string() || id.is_i64()) {
        assert_eq!(&reply["id"], id);
    }
    assert!(is_call || reply.get("result").is_none());
}

fn collect_replies(line: &[u8]) -> Vec<Value> {
    let input = [line, b"\n", br#"{"jsonrpc":"2.0","id":"next","method":"ping"}"#].concat();
    let mut output = Vec::new();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime
        .block_on(tercet::Server::new("fuzz", "1").serve_stream(&input[..], &mut output))
        .unwrap();
    // An id is echoed with every digit, so it can be too large for a `Value`.
    let parse = |line| {
        serde_json::from_str::<IgnoredAny>(line).unwrap();
        serde_json::from_str(line).unwrap_or_else(|_| json!({"error": {"code": PARSE_ERROR}}))
    };
    str::from_utf8(&output).unwrap().lines().map(parse).collect()
}
