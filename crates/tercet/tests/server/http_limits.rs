//! The listener's concurrency limits, timeouts and graceful shutdown.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tercet::prelude::*;
use tercet::server::HttpLimits;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::listener::{bind_listener, build_call_post, fetch_reply, read_response, send_post};
use crate::support::*;

const SHORT_TIMEOUT: Duration = Duration::from_millis(200);
/// Elapses only if a test hangs.
const LONG_TIMEOUT: Duration = Duration::from_secs(20);
const REQUEST_HEAD: &str =
    "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n";
const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;

async fn start_server(router: Router, configure: impl FnOnce(&mut HttpLimits)) -> SocketAddr {
    let (mut limits, (listener, address)) = (HttpLimits::default(), bind_listener().await);
    configure(&mut limits);
    let service = build_server(router).into_service().unwrap().limits(limits);
    tokio::spawn(service.serve(listener, std::future::pending()));
    address
}

fn build_echo_post() -> Post {
    build_call_post(json!({"name": "echo", "arguments": {"text": "hi"}}))
}

async fn wait_until_served(address: SocketAddr) {
    let poll_server = async {
        while fetch_reply(address, "/mcp", build_echo_post()).await.0 != 200 {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(LONG_TIMEOUT, poll_server).await.unwrap();
}

/// Sends a keep-alive ping on `socket`, and returns the response.
async fn send_ping(socket: &mut TcpStream) -> String {
    let request = format!("{REQUEST_HEAD}content-length: {}\r\n\r\n{PING}", PING.len());
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut buffer = [0; 1024];
    let length = socket.read(&mut buffer).await.unwrap();
    String::from_utf8_lossy(&buffer[..length]).into()
}

#[tokio::test]
async fn connection_over_limit_gets_503_with_reason() {
    let address = start_server(create_basic_router(), |limits| limits.connections = 1).await;
    let mut first = TcpStream::connect(address).await.unwrap();
    assert!(send_ping(&mut first).await.contains("200 OK"));
    let rejection = read_response(send_post(address, "/mcp", build_echo_post()).await).await;
    for expected in ["503", "retry-after: 1", "limit of 1 connections"] {
        assert!(rejection.contains(expected), "{rejection}");
    }
    drop(first);
    wait_until_served(address).await;
}

#[tokio::test]
async fn request_over_limit_is_rejected_but_notification_is_accepted() {
    for meta in [json!({}), json!({"progressToken": 1})] {
        let (router, mut calls) = create_hanging_router();
        let address = start_server(router, |limits| limits.requests = 1).await;
        let active_socket =
            send_post(address, "/mcp", build_call_post(json!({"name": "hang", "_meta": meta})))
                .await;
        calls.recv().await.unwrap();
        let (status, reply) = fetch_reply(address, "/mcp", build_echo_post()).await;
        assert_eq!((status, &reply["id"]), (503, &json!(1)));
        assert_error(&reply, -32600, "limit of 1 requests");
        assert_eq!(
            fetch_reply(address, "/mcp", Post::from_body(format!("[{PING}]").into_bytes())).await.0,
            503
        );

        let cancel = br#"{"jsonrpc":"2.0","method":"notifications/cancelled"}"#.to_vec();
        assert!(
            read_response(send_post(address, "/mcp", Post::from_body(cancel)).await)
                .await
                .contains("202")
        );
        drop(active_socket);
        wait_until_served(address).await;
    }
}

#[tokio::test]
async fn subscriptions_have_separate_limit() {
    let address = start_server(create_basic_router(), |limits| {
        (limits.subscriptions, limits.requests) = (1, 1)
    })
    .await;
    let listen = || {
        Post::new(&build_modern_request(1, "subscriptions/listen", json!({"notifications": {}})))
    };
    let first = send_post(address, "/mcp", listen()).await;
    first.peek(&mut [0]).await.unwrap();
    assert_error(
        &fetch_reply(address, "/mcp", listen()).await.1,
        -32600,
        "limit of 1 subscriptions",
    );
    assert_eq!(fetch_reply(address, "/mcp", build_echo_post()).await.0, 200);

    let mut socket = TcpStream::connect(address).await.unwrap();
    let session = format!("mcp-session-id: 2025-11-25.00.{:032}", 0);
    let head =
        format!("GET /mcp HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n{session}\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    assert!(read_response(socket).await.contains("limit of 1 subscriptions"));
}

#[tokio::test]
async fn slow_or_missing_request_head_times_out() {
    let address =
        start_server(create_basic_router(), |limits| limits.client_timeout = SHORT_TIMEOUT).await;
    let silent_socket = TcpStream::connect(address).await.unwrap();
    assert_eq!(timeout(LONG_TIMEOUT, read_response(silent_socket)).await.unwrap(), "");

    let mut socket = TcpStream::connect(address).await.unwrap();
    send_ping(&mut socket).await;
    socket.write_all(format!("{REQUEST_HEAD}x: ").as_bytes()).await.unwrap();
    let write_slowly = async {
        while socket.write_all(b"x").await.is_ok() {
            sleep(SHORT_TIMEOUT / 10).await;
        }
    };
    timeout(LONG_TIMEOUT, write_slowly).await.unwrap();
}

#[tokio::test]
async fn stalled_body_gets_408_and_fragmented_body_is_accepted() {
    let head = format!("{REQUEST_HEAD}connection: close\r\ncontent-length: {}\r\n\r\n", PING.len());
    let mut stalled_socket = TcpStream::connect(
        start_server(create_basic_router(), |limits| limits.client_timeout = SHORT_TIMEOUT).await,
    )
    .await
    .unwrap();
    stalled_socket.write_all(format!("{head}{{").as_bytes()).await.unwrap();
    assert!(read_response(stalled_socket).await.contains("408 Request Timeout"));

    let mut socket =
        TcpStream::connect(start_server(create_basic_router(), |_| ()).await).await.unwrap();
    socket.set_nodelay(true).unwrap();
    for chunk in [head.as_bytes()].into_iter().chain(PING.as_bytes().chunks(9)) {
        socket.write_all(chunk).await.unwrap();
        sleep(Duration::from_millis(2)).await;
    }
    assert!(read_response(socket).await.ends_with(r#""result":{}}"#));
}

#[tokio::test]
async fn idle_connection_is_closed_unless_call_is_pending() {
    let (router, mut calls) = create_hanging_router();
    let address = start_server(router, |limits| {
        (limits.idle_timeout, limits.client_timeout) = (SHORT_TIMEOUT, SHORT_TIMEOUT)
    })
    .await;
    let _waiting = send_post(address, "/mcp", build_call_post(json!({"name": "hang"}))).await;
    let _streaming = send_post(
        address,
        "/mcp",
        build_call_post(json!({"name": "hang", "_meta": {"progressToken": 1}})),
    )
    .await;
    let tokens = [calls.recv().await.unwrap(), calls.recv().await.unwrap()];
    let mut idle_socket = TcpStream::connect(address).await.unwrap();
    send_ping(&mut idle_socket).await;
    timeout(LONG_TIMEOUT, read_response(idle_socket)).await.unwrap();
    sleep(SHORT_TIMEOUT).await;
    assert!(tokens.iter().all(|call| !call.is_cancelled()));
}

#[tokio::test]
async fn client_that_does_not_read_is_disconnected() {
    let router = create_basic_router().tool("flood", "T", async || "x".repeat(30 << 20));
    let address = start_server(router, |limits| {
        (limits.client_timeout, limits.connections) = (SHORT_TIMEOUT, 1)
    })
    .await;
    let stalled_socket =
        send_post(address, "/mcp", build_call_post(json!({"name": "flood"}))).await;
    stalled_socket.peek(&mut [0]).await.unwrap();
    wait_until_served(address).await;
}

#[tokio::test]
async fn draining_serves_active_and_backlogged_connections() {
    let (finish, (started, mut calls)) = (Arc::new(Notify::new()), mpsc::unbounded_channel());
    let finished = finish.clone();
    let slow = move || {
        let (finished, _) = (finished.clone(), started.send(()));
        async move {
            finished.notified().await;
            "done"
        }
    };
    let ((listener, address), shutdown) = (bind_listener().await, CancellationToken::new());
    let service =
        build_server(create_basic_router().tool("slow", "T", slow)).into_service().unwrap();
    let server_task = tokio::spawn(service.serve(listener, shutdown.clone().cancelled_owned()));
    let active_socket = send_post(address, "/mcp", build_call_post(json!({"name": "slow"}))).await;
    calls.recv().await.unwrap();
    let mut keep_alive_socket = TcpStream::connect(address).await.unwrap();
    assert!(!send_ping(&mut keep_alive_socket).await.contains("connection: close"));

    // Nothing is awaited here, so these connections stay in the listener's backlog.
    let backlog: Vec<_> = (0..20).map(|_| std::net::TcpStream::connect(address).unwrap()).collect();
    shutdown.cancel();
    tokio::task::yield_now().await;
    while TcpStream::connect(address).await.is_ok() {}
    assert!(send_ping(&mut keep_alive_socket).await.contains("connection: close"));
    for socket in backlog {
        socket.set_nonblocking(true).unwrap();
        assert!(send_ping(&mut TcpStream::from_std(socket).unwrap()).await.contains("200 OK"));
    }
    assert!(!server_task.is_finished());
    finish.notify_one();
    assert!(read_response(active_socket).await.contains("done"));
    timeout(LONG_TIMEOUT, server_task).await.unwrap().unwrap();
}
