//! HTTP over TCP sockets, with the built-in listener and with axum.

use std::net::SocketAddr;

use axum::extract::Request;
use axum::middleware::map_request;
use serde_json::{Value, json};
use tercet::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

pub(crate) async fn bind_listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Writes all of `post` before reading anything, as simple clients do.
pub(crate) async fn send_post(address: SocketAddr, path: &str, post: Post) -> TcpStream {
    let (head, body) = post.0.into_parts();
    let body = body.into_inner().unwrap();
    let mut text = format!("POST {path} HTTP/1.1\r\ncontent-length: {}\r\n", body.len());
    for (name, value) in &head.headers {
        text += &format!("{name}: {}\r\n", value.to_str().unwrap());
    }
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(format!("{text}connection: close\r\n\r\n").as_bytes()).await.unwrap();
    socket.write_all(&body).await.unwrap();
    socket
}

pub(crate) async fn read_response(mut socket: TcpStream) -> String {
    let mut response = String::new();
    socket.read_to_string(&mut response).await.unwrap();
    response
}

pub(crate) async fn fetch_reply(address: SocketAddr, path: &str, post: Post) -> (u16, Value) {
    let response = read_response(send_post(address, path, post).await).await;
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.parse().unwrap())
}

pub(crate) fn build_call_post(params: Value) -> Post {
    Post::new(&build_modern_request(1, "tools/call", params))
}

#[tokio::test]
async fn listener_serves_mcp_path() {
    let (listener, address) = bind_listener().await;
    tokio::spawn(build_server(create_basic_router()).serve_http(listener));
    let echo = || build_call_post(json!({"name": "echo", "arguments": {"text": "hi"}}));
    assert_eq!(get_text(&fetch_reply(address, "/mcp", echo()).await.1), "hi");
    let (status, reply) = fetch_reply(address, "/", echo()).await;
    assert_eq!(status, 404);
    assert_error(&reply, -32600, "/mcp");
}

#[tokio::test]
async fn service_mounts_in_axum_behind_auth_middleware() {
    let whoami = async |caller: Caller| caller.name().unwrap_or("nobody").to_owned();
    let service = build_server(Router::new().tool("whoami", "T", whoami)).into_service().unwrap();
    let authenticate = async |mut request: Request| {
        request.extensions_mut().insert(Caller::named("ann"));
        request
    };
    let app =
        axum::Router::new().route_service("/api/v1", service).layer(map_request(authenticate));
    let (listener, address) = bind_listener().await;
    tokio::spawn(axum::serve(listener, app).into_future());
    assert_eq!(
        get_text(
            &fetch_reply(address, "/api/v1", build_call_post(json!({"name": "whoami"}))).await.1
        ),
        "ann"
    );
}

#[tokio::test]
async fn oversized_body_sent_in_full_gets_readable_413() {
    let (listener, address) = bind_listener().await;
    tokio::spawn(build_server(create_basic_router()).serve_http(listener));
    let (status, reply) = fetch_reply(address, "/mcp", Post::from_body(vec![0; 40 << 20])).await;
    assert_eq!(status, 413);
    assert_error(&reply, -32600, "limit of 33554432 bytes");
}

#[tokio::test]
async fn closing_socket_cancels_request() {
    let (router, mut calls) = create_hanging_router();
    let (listener, address) = bind_listener().await;
    tokio::spawn(build_server(router).serve_http(listener));
    for meta in [json!({}), json!({"progressToken": 1})] {
        let socket =
            send_post(address, "/mcp", build_call_post(json!({"name": "hang", "_meta": meta})))
                .await;
        let token = calls.recv().await.unwrap();
        assert!(!token.is_cancelled());
        drop(socket);
        token.cancelled().await;
    }
}

#[tokio::test]
async fn subscription_is_chunked_until_either_side_closes() {
    let (listener, address) = bind_listener().await;
    let service = build_server(create_basic_router()).into_service().unwrap();
    tokio::spawn(service.clone().serve(listener, std::future::pending()));
    let listen = || {
        Post::new(&build_modern_request(1, "subscriptions/listen", json!({"notifications": {}})))
    };

    let dropped_socket = send_post(address, "/mcp", listen()).await;
    dropped_socket.peek(&mut [0]).await.unwrap();
    assert_eq!(service.subscription_count(), 1);
    drop(dropped_socket);
    while service.subscription_count() > 0 {
        tokio::task::yield_now().await;
    }

    let open_socket = send_post(address, "/mcp", listen()).await;
    open_socket.peek(&mut [0]).await.unwrap();
    service.close();
    let response = read_response(open_socket).await;
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.contains("transfer-encoding: chunked"), "{head}");
    let lines: Vec<_> = body.split("\r\n").collect();
    let [first_size, first, last_size, last, "0", "", ""] = lines[..] else { panic!("{body}") };
    assert_eq!([first_size, last_size], [first, last].map(|chunk| format!("{:X}", chunk.len())));
    assert!(first.contains("acknowledged") && last.contains("complete"), "{body}");
}

#[tokio::test]
async fn shutdown_ends_subscriptions_then_cancels_remaining_requests() {
    let (router, mut calls) = create_hanging_router();
    let (listener, address) = bind_listener().await;
    let shutdown = tokio_util::sync::CancellationToken::new();
    let service = build_server(router).into_service().unwrap();
    let server_task = tokio::spawn(service.serve(listener, shutdown.clone().cancelled_owned()));
    let listen =
        Post::new(&build_modern_request(1, "subscriptions/listen", json!({"notifications": {}})));
    let subscription = send_post(address, "/mcp", listen).await;
    subscription.peek(&mut [0]).await.unwrap();
    let _pending_socket =
        send_post(address, "/mcp", build_call_post(json!({"name": "hang"}))).await;
    let token = calls.recv().await.unwrap();

    shutdown.cancel();
    assert!(read_response(subscription).await.contains(r#""resultType":"complete""#));
    tokio::time::pause();
    server_task.await.unwrap();
    token.cancelled().await;
}
