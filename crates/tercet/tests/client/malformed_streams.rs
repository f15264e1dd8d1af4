//! Servers that write non-protocol output, exceed the size limit, or stop reading.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tercet::Limits;
use tercet::prelude::*;
use tercet::protocol::Revision;
use tercet_testing::assert_contains_all;

use crate::support::{ScriptedServer, build_text_result, count_tasks, create_builder, get_text};

#[tokio::test(start_paused = true)]
async fn non_protocol_output_is_recorded_and_fails_no_call() {
    const NOISE: [&str; 4] =
        ["Welcome!", "[info] ready", r#"{"level":"warn","error":"disk is slow"}"#, "42"];
    let (client, mut server) = ScriptedServer::connect_and_list(Revision::LATEST_HANDSHAKE).await;
    let (call_task, request) = server.start_call(&client, Context::default()).await;
    server.send_line(NOISE.join("\r\n\n")).await;
    server.write_bytes(b"\xFF\xFE\n").await;
    server.send_line(r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32601,"message":"?"}}"#).await;
    server.send_line(r#"{"jsonrpc":"2.0","id":999,"result":{}}"#).await;
    server.send_result(&request, build_text_result("fine")).await;
    assert_eq!(get_text(call_task.await.unwrap()), "fine");
    assert_eq!(client.noise()[..4], NOISE);
}

#[tokio::test(start_paused = true)]
async fn invalid_response_fails_its_call_with_cause() {
    let mut limits = Limits::default();
    limits.message_bytes = 1000;
    let (client, mut server) =
        ScriptedServer::connect(create_builder().limits(limits), Revision::LATEST).await;
    server.serve_tool_list(&client, json!({"tools": [{"name": "work", "inputSchema": {}}]})).await;
    let (other_task, other_request) = server.start_call(&client, Context::default()).await;
    for (result, cause) in [
        (r#"{"n":NaN}"#.to_owned(), "Parse error"),
        ("[".repeat(200) + &"]".repeat(200), "limit of 128"),
        (build_text_result(&"x".repeat(2000)).to_string(), "limit of 1000 bytes"),
        (r#"{},"error":{"code":1,"message":""}"#.to_owned(), "exactly one"),
    ] {
        let (call_task, request) = server.start_call(&client, Context::default()).await;
        server.send_result(&request, result).await;
        assert_contains_all(call_task.await.unwrap().unwrap_err(), &["scripted", cause]);
    }
    server.send_result(&other_request, build_text_result("fine")).await;
    assert_eq!(get_text(other_task.await.unwrap()), "fine");
}

#[tokio::test(start_paused = true)]
async fn oversized_line_is_rejected_before_its_end() {
    let (client, mut server) = ScriptedServer::connect_and_list(Revision::LATEST).await;
    let (call_task, _) = server.start_call(&client, Context::default()).await;
    server.write_bytes(&vec![b'x'; 33 << 20]).await;
    assert_contains_all(call_task.await.unwrap().unwrap_err(), &["scripted", "over the limit"]);
}

#[tokio::test(start_paused = true)]
async fn calls_time_out_when_server_stops_reading() {
    let (client, _server) = ScriptedServer::connect_and_list(Revision::LATEST).await;
    let cx = Context::default();
    let calls = (0..600).map(|_| client.call("work", json!({"a": "x".repeat(999)}).into(), &cx));
    for result in join_all(calls).await {
        assert_contains_all(result.unwrap_err(), &["did not answer"]);
    }
    client.close().await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(count_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn end_of_stream_fails_calls_immediately() {
    let (client, mut server) = ScriptedServer::connect_and_list(Revision::LATEST).await;
    let (call_task, _) = server.start_call(&client, Context::default()).await;
    drop(server);
    assert_contains_all(
        call_task.await.unwrap().unwrap_err(),
        &["scripted", "closed the connection"],
    );
}
