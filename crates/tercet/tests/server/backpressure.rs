//! Backpressure and the end of input, on a byte stream.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use serde_json::{Value, json};
use tercet::prelude::{Args, Router, Server};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader, ReadBuf};
use tokio::time::{Instant, sleep};

use crate::support::*;

/// Yields `chunk` `repeat_count` times without blocking, and counts the bytes read.
struct RepeatedReader {
    chunk: Vec<u8>,
    repeat_count: usize,
    bytes_read: Arc<AtomicUsize>,
}

fn repeat_input(
    chunk: impl Into<Vec<u8>>,
    repeat_count: usize,
) -> (RepeatedReader, Arc<AtomicUsize>) {
    let bytes_read = Arc::new(AtomicUsize::new(0));
    (
        RepeatedReader { chunk: chunk.into(), repeat_count, bytes_read: bytes_read.clone() },
        bytes_read,
    )
}

impl AsyncRead for RepeatedReader {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let bytes_read = self.bytes_read.load(Ordering::Relaxed);
        if bytes_read < self.chunk.len() * self.repeat_count {
            let remaining = &self.chunk[bytes_read % self.chunk.len()..];
            let length = remaining.len().min(buffer.remaining());
            buffer.put_slice(&remaining[..length]);
            self.bytes_read.fetch_add(length, Ordering::Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

fn format_call(id: u64, tool: &str, arguments: Value) -> String {
    format!(
        "{}\n",
        build_modern_request(id, "tools/call", json!({"name": tool, "arguments": arguments}))
    )
}

fn create_slow_router(delay: Duration) -> Router {
    Router::new().tool("slow", "Echo after a while", move |Args(Text { text })| async move {
        sleep(delay).await;
        text
    })
}

/// Serves `input`, and returns every message that `server` writes.
async fn collect_output(server: Server, input: impl AsyncRead + Unpin) -> Vec<Value> {
    let mut output = Vec::new();
    server.serve_stream(input, &mut output).await.unwrap();
    let lines = str::from_utf8(&output).unwrap().lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Sends `call_count` calls of 64 KiB and reads no reply for a minute, then checks all replies.
/// Returns the number of bytes that the server read during that minute.
async fn measure_read_ahead(tool: &str, call_count: usize) -> usize {
    let text = "x".repeat(64 << 10);
    let (input, bytes_read) = repeat_input(format_call(1, tool, json!({"text": text})), call_count);
    let (output, client) = tokio::io::duplex(64 << 10);
    let server =
        build_server(create_basic_router().merge(create_slow_router(Duration::from_millis(10))));
    let server_task = tokio::spawn(server.serve_stream(input, output));
    sleep(MINUTE).await;
    let bytes_read = bytes_read.load(Ordering::Relaxed);

    let mut replies = BufReader::new(client).split(b'\n');
    for _ in 0..call_count {
        assert!(replies.next_segment().await.unwrap().unwrap().len() > text.len());
    }
    assert_eq!(replies.next_segment().await.unwrap(), None);
    server_task.await.unwrap().unwrap();
    bytes_read
}

#[tokio::test(start_paused = true)]
async fn reading_pauses_while_replies_are_unread() {
    assert!(measure_read_ahead("echo", 200).await < 1 << 20);
}

#[tokio::test(start_paused = true)]
async fn pending_handlers_buffer_bounded_input() {
    assert!(measure_read_ahead("slow", 400).await < 18 << 20);
}

#[tokio::test(start_paused = true)]
async fn oversized_message_is_rejected_early_and_next_is_served() {
    let prefix = br#"{"jsonrpc":"2.0","id":9,"method":"ping","params":{"x":""#;
    let (padding, bytes_read) = repeat_input(vec![b'x'; 1_000_000], 200);
    let suffix = format!("\"}}}}\n{}", format_call(10, "echo", json!({"text": "next"})));
    // Writing the error blocks until the client reads, so the server stops at the size limit.
    let (output, client) = tokio::io::duplex(1);
    let input = AsyncReadExt::chain(&prefix[..], padding).chain(io::Cursor::new(suffix));
    tokio::spawn(build_server(create_basic_router()).serve_stream(input, output));
    wait_until_idle().await;
    assert!(bytes_read.load(Ordering::Relaxed) < 34 << 20);

    let mut lines = BufReader::new(client).lines();
    let mut read_message =
        async || lines.next_line().await.unwrap().unwrap().parse::<Value>().unwrap();
    let rejection = read_message().await;
    assert_error(&rejection, -32600, "limit of 33554432 bytes");
    assert_eq!(rejection["id"], 9);
    assert_eq!(get_text(&read_message().await), "next");
}

#[tokio::test(start_paused = true)]
async fn piped_request_is_answered_before_exit() {
    let request = format_call(1, "slow", json!({"text": "late"}));
    let replies = collect_output(
        build_server(create_slow_router(Duration::from_secs(1))),
        request.trim_end().as_bytes(),
    )
    .await;
    assert_eq!(replies.iter().map(get_text).collect::<Vec<_>>(), ["late"]);
}

#[tokio::test(start_paused = true)]
async fn request_exceeding_grace_period_is_cancelled_with_error() {
    let (router, mut calls) = create_hanging_router();
    let start_time = Instant::now();
    let replies =
        collect_output(build_server(router), format_call(4, "hang", json!({})).as_bytes()).await;
    assert_eq!(start_time.elapsed().as_secs(), 2);
    assert!(calls.recv().await.unwrap().is_cancelled());
    assert_eq!((replies.len(), &replies[0]["id"]), (1, &json!(4)));
    assert_error(&replies[0], -32603, "cancelled");
}

#[tokio::test(start_paused = true)]
async fn requests_over_limit_are_queued() {
    let server = build_server(create_slow_router(Duration::from_secs(1)));
    let server = server.limits(build_limits(|limits| limits.requests_in_flight = 2));
    let start_time = Instant::now();
    let replies =
        collect_output(server, repeat_input(format_call(1, "slow", json!({"text": "ok"})), 20).0)
            .await;
    assert_eq!(replies.iter().map(get_text).collect::<Vec<_>>(), ["ok"; 20]);
    assert_eq!(start_time.elapsed().as_secs(), 10);
}

#[tokio::test(start_paused = true)]
async fn cancellation_is_processed_at_request_limit() {
    let server = build_server(create_hanging_router().0)
        .limits(build_limits(|limits| limits.requests_in_flight = 1));
    let mut client = MODES[0].connect(server).await;
    let request_id = client.start_request("tools/call", json!({"name": "hang"})).await;
    assert_error(&client.call_tool("echo", json!({"text": ""})).await, -32603, "Too many requests");
    client.cancel_request(request_id).await;
    assert_eq!(get_text(&client.call_tool("echo", json!({"text": "room"})).await), "room");
}

#[tokio::test(start_paused = true)]
async fn continuous_input_does_not_delay_finished_call() {
    let wait = async || {
        tokio::task::yield_now().await;
        "done"
    };
    let ping = format!("{}\n", build_request(2, "ping", json!({})));
    let input =
        io::Cursor::new(format_call(1, "wait", json!({}))).chain(repeat_input(ping, 5000).0);
    let replies = collect_output(build_server(Router::new().tool("wait", "T", wait)), input).await;
    assert!(replies.iter().position(|reply| reply["id"] == 1).unwrap() < 1000);
}

#[tokio::test(start_paused = true)]
async fn closed_output_ends_connection_without_error() {
    let (router, mut calls) = create_hanging_router();
    let (output, client) = tokio::io::duplex(64);
    drop(client);
    let input = format_call(1, "hang", json!({})) + &format_call(2, "echo", json!({"text": ""}));
    build_server(router).serve_stream(input.as_bytes(), output).await.unwrap();
    assert!(calls.recv().await.unwrap().is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn large_replies_are_throttled_while_client_does_not_read() {
    let reply_count = Arc::new(AtomicUsize::new(0));
    let counter = reply_count.clone();
    let build_large_reply = move || {
        let reply_count = counter.clone();
        async move {
            sleep(Duration::from_secs(1)).await;
            reply_count.fetch_add(1, Ordering::Relaxed);
            "x".repeat(4 << 20)
        }
    };
    let mut peer = Server::new("s", "1")
        .tool("large", "A large reply", build_large_reply)
        .in_memory()
        .unwrap();
    for id in 0..12 {
        peer.send(format_call(id, "large", json!({}))).await.unwrap();
    }
    sleep(Duration::from_secs(60)).await;
    assert!(
        (1..=5).contains(&reply_count.load(Ordering::Relaxed)),
        "{reply_count:?} replies were made"
    );

    for _ in 0..12 {
        assert!(peer.receive().await.unwrap().unwrap().len() > 4 << 20);
    }
}
