//! HTTP sessions across server restarts, and interrupted streams.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tercet::client::{Client, Remote};
use tercet::prelude::*;
use tercet::protocol::{Change, Interest, Revision};
use tercet_testing::{assert_contains_all, wait_until_async};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::watch;

use crate::support::mock_server::{MockServer, build_sse_response};
use crate::support::{
    REVISIONS, ScriptedServer, bind_listener, build_text_result, call_tool, count_tasks,
    create_builder, get_text,
};

async fn connect_client(server: &MockServer, revision: Revision) -> Client {
    create_builder().revision(revision).connect(Remote::new(&server.url).unwrap()).await.unwrap()
}

/// Starts a server whose session id equals its revision. Changing the id simulates a restart.
async fn start_restartable_server(
    rejection_status: StatusCode,
) -> (MockServer, Arc<watch::Sender<&'static str>>, Client) {
    let session_id = Arc::new(watch::Sender::new("2025-11-25"));
    let shared_id = session_id.clone();
    let server = MockServer::start(move |request| {
        let id = *shared_id.borrow();
        if request.method() == "initialize" {
            let mut result = request.build_default_result();
            result["protocolVersion"] = json!(id);
            ([("mcp-session-id", id)], request.format_result(result)).into_response()
        } else if request.header("mcp-session-id") != Some(id) {
            (rejection_status, "No valid session ID").into_response()
        } else if request.method() == "GET" {
            let mut id_receiver = shared_id.subscribe();
            let open_stream = stream::iter(["retry: 50\n\n".into()]).chain(stream::pending());
            build_sse_response(open_stream.take_until(async move { id_receiver.changed().await }))
        } else {
            request.respond_default()
        }
    })
    .await;
    let client = connect_client(&server, Revision::LATEST_HANDSHAKE).await;
    (server, session_id, client)
}

#[tokio::test]
async fn restart_causes_one_handshake_that_may_change_revision() {
    for rejection_status in [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST] {
        let (server, session_id, client) = start_restartable_server(rejection_status).await;
        let cx = Context::default();
        get_text(call_tool(&client, "work", &cx).await);
        session_id.send_replace("2025-06-18");
        for result in join_all((0..5).map(|_| call_tool(&client, "work", &cx))).await {
            assert_eq!(get_text(result), "worked");
        }
        assert_eq!(
            (server.find_requests("initialize").len(), client.revision()),
            (2, Revision::V2025_06_18)
        );

        client.close().await;
        for request in
            server.find_requests("tools/call").iter().chain([&server.find_requests("DELETE")[0]])
        {
            assert_eq!(request.header("mcp-protocol-version"), request.header("mcp-session-id"));
        }
    }
}

#[tokio::test]
async fn idle_subscriber_detects_restart() {
    let (server, session_id, client) = start_restartable_server(StatusCode::NOT_FOUND).await;
    let interest = Interest::default().with_uri("a://b");
    let mut changes = client.changes(interest, &Context::default()).await.unwrap();
    session_id.send_replace("2025-06-18");
    assert_eq!(changes.next().await, Some(Change::Updated("a://b".into())));
    let subscribe_requests = server.find_requests("resources/subscribe");
    assert_eq!(subscribe_requests.last().unwrap().header("mcp-session-id"), Some("2025-06-18"));

    drop(changes);
    wait_until_async(async || server.find_requests("resources/unsubscribe").len() == 1).await;
}

#[tokio::test]
async fn call_with_unknown_outcome_is_not_resent() {
    for revision in REVISIONS {
        for (is_truncated, cause) in [(true, "before it answered"), (false, "502")] {
            let server = MockServer::start(move |request| match request.method() {
                "tools/call" if is_truncated => build_sse_response(stream::empty()),
                "tools/call" => (StatusCode::BAD_GATEWAY, "Session broke").into_response(),
                _ => ([("mcp-session-id", "1")], request.respond_default()).into_response(),
            })
            .await;
            let result =
                call_tool(&connect_client(&server, revision).await, "work", &Context::default())
                    .await;
            assert_contains_all(result.unwrap_err(), &[&server.url, cause]);
            assert_eq!(server.find_requests("tools/call").len(), 1);
        }
    }
}

#[tokio::test]
async fn connection_is_reused_and_interrupted_call_is_not_resent() {
    let (listener, url) = bind_listener().await;
    let server_task = tokio::spawn(async move {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        for id in 1..=4 {
            let (mut line, mut length) = (String::new(), 0);
            while line != "\r\n" {
                line.clear();
                assert_ne!(stream.read_line(&mut line).await.unwrap(), 0);
                let header = line.strip_prefix("content-length:");
                length = header.map_or(length, |value| value.trim().parse().unwrap());
            }
            stream.read_exact(&mut vec![0; length]).await.unwrap();
            let result =
                if id == 1 { ScriptedServer::build_discovery() } else { json!({"contents": []}) };
            let reply = json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string();
            if id < 4 {
                let response =
                    format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{reply}", reply.len());
                stream.write_all(response.as_bytes()).await.unwrap();
            }
        }
        drop(stream);
        let (mut next_stream, mut request) = (listener.accept().await.unwrap().0, Vec::new());
        while !request.ends_with(b"}") {
            next_stream.read_buf(&mut request).await.unwrap();
        }
        String::from_utf8(request).unwrap()
    });
    let client =
        create_builder().revision(Revision::LATEST).connect(Remote::new(&url).unwrap()).await;
    let (client, cx) = (client.unwrap(), Context::default());
    for _ in 0..2 {
        client.read("a://b", &cx).await.unwrap();
    }
    assert_contains_all(client.read("a://b", &cx).await.unwrap_err(), &["dropped the connection"]);
    assert_contains_all(server_task.await.unwrap(), &["server/discover"]);
}

#[tokio::test]
async fn dropped_client_leaks_no_task_or_connection() {
    let (server, _session_id, client) = start_restartable_server(StatusCode::NOT_FOUND).await;
    let cx = Context::default();
    let changes = client.changes(Interest::default().with_uri("a://b"), &cx).await.unwrap();
    join_all((0..5).map(|_| call_tool(&client, "work", &cx))).await;
    assert_eq!(server.find_requests("GET").len(), 1);
    drop((client, changes));
    // The server's listener remains.
    wait_until_async(async || count_tasks() == 1).await;
}

#[tokio::test]
async fn interrupted_stream_with_event_ids_is_resumed() {
    let server =
        MockServer::start(|request| match (request.method(), request.header("last-event-id")) {
            ("tools/call", _) => build_sse_response(stream::iter([format!(
                "id: {}\nretry: 1\ndata:\n\ndata: {{\"cut",
                request.body["id"]
            )])),
            ("GET", Some(id)) => {
                let result = build_text_result("resumed");
                let reply = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#);
                build_sse_response(stream::iter([format!("data: {reply}\n\n")]))
            }
            _ => request.respond_default(),
        })
        .await;
    let client = connect_client(&server, Revision::LATEST_HANDSHAKE).await;
    assert_eq!(get_text(call_tool(&client, "work", &Context::default()).await), "resumed");
}
