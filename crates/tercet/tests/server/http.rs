//! HTTP statuses, headers, and the choice between a JSON body and an event stream.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Method;
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::server::HttpService;
use tower_service::Service;

use crate::support::*;

fn create_service() -> HttpService {
    let properties = json!({
        "region": {"type": "string", "x-mcp-header": "Region"},
        "shard": {"type": "integer", "x-mcp-header": "Shard"},
    });
    let routed_tool = Tool::raw("routed", "T", json!({"type": "object", "properties": properties}));
    build_server(create_hanging_router().0.add_tool(routed_tool, async || "ok"))
        .into_service()
        .unwrap()
}

fn build_echo_request() -> Value {
    build_modern_request(1, "tools/call", json!({"name": "echo", "arguments": {"text": "hi"}}))
}

async fn assert_rejected(post: Post, status: u16, code: i64, expected: &str) {
    let mut reply = post.send_to(&create_service()).await;
    assert_error(&reply.expect_message().await, code, expected);
    assert_eq!(reply.status, status);
}

#[tokio::test(start_paused = true)]
async fn reply_is_json_unless_notification_precedes_it() {
    let mut request = build_echo_request();
    request["params"]["_meta"]["progressToken"] = 1.into();
    let reply = Post::new(&request).send_to(&create_service()).await;
    assert_eq!((reply.status, reply.header("content-type")), (200, Some("application/json")));
    assert_eq!(reply.header("mcp-session-id"), None);

    let request = build_modern_request(
        1,
        "tools/call",
        json!({"name": "hang", "_meta": {"progressToken": 1}}),
    );
    let mut reply = Post::new(&request).send_to(&create_service()).await;
    assert_eq!(reply.header("content-type"), Some("text/event-stream"));
    assert_eq!(reply.header("x-accel-buffering"), Some("no"));
    assert!(reply.read_frame().await.unwrap().starts_with("event: message\ndata: {"));
    assert_eq!(with_timeout(reply.read_frame()).await.unwrap(), ":\n\n");
}

#[tokio::test(start_paused = true)]
async fn client_accepting_only_json_gets_no_event_stream() {
    let report = async |progress: Progress| {
        progress.report(1.0, 2.0).await;
        "done"
    };
    let service = build_server(Router::new().tool("t", "T", report)).into_service().unwrap();
    let post =
        |request| Post::new(&request).with_header("accept", "application/json").send_to(&service);
    let call =
        build_modern_request(1, "tools/call", json!({"name": "t", "_meta": {"progressToken": 1}}));
    assert_eq!(get_text(&post(call).await.expect_message().await), "done");
    let listen = build_modern_request(1, "subscriptions/listen", json!({"notifications": {}}));
    assert_error(&post(listen).await.expect_message().await, -32600, "text/event-stream");
}

#[tokio::test(start_paused = true)]
async fn statuses_follow_specification() {
    let unknown_method = Post::new(&build_modern_request(1, "tools/fly", json!({})));
    assert_rejected(unknown_method, 404, -32601, "tools/fly").await;
    assert_rejected(Post::new(&build_request(1, "tools/fly", json!({}))), 200, -32601, "tools/fly")
        .await;
    let unknown_tool = Post::new(&build_modern_request(1, "tools/call", json!({"name": "fly"})));
    assert_rejected(unknown_tool, 200, -32602, "fly").await;
    let unknown_version = Post::new(&build_request(1, "ping", json!({})))
        .with_header("mcp-protocol-version", "2099-01-01");
    assert_rejected(unknown_version, 400, -32022, "2099-01-01").await;
    let wrong_type = Post::new(&build_echo_request()).with_header("content-type", "text/plain");
    assert_rejected(wrong_type, 415, -32600, "application/json").await;

    let with_charset = Post::new(&build_echo_request())
        .with_header("content-type", "Application/JSON; charset=utf-8");
    assert_eq!(with_charset.send_to(&create_service()).await.status, 200);
    let initialized = build_notification("notifications/initialized", json!({}));
    for message in [json!([initialized]), initialized] {
        let mut reply = Post::new(&message).send_to(&create_service()).await;
        assert_eq!((reply.status, reply.read_frame().await), (202, None));
    }
    for method in [Method::GET, Method::DELETE, Method::PUT] {
        let reply = Post::from_method(method).send_to(&create_service()).await;
        assert_eq!((reply.status, reply.header("allow")), (405, Some("POST")));
    }
}

#[tokio::test(start_paused = true)]
async fn standard_headers_must_mirror_body() {
    for (name, wrong_value) in [
        ("mcp-protocol-version", HANDSHAKE_REVISION),
        ("mcp-method", "tools/list"),
        ("mcp-name", "add"),
    ] {
        assert_rejected(
            Post::new(&build_echo_request()).with_header(name, wrong_value),
            400,
            -32020,
            name,
        )
        .await;
        assert_rejected(Post::new(&build_echo_request()).without_header(name), 400, -32020, name)
            .await;
        let mut duplicated = Post::new(&build_echo_request());
        duplicated.0.headers_mut().append(name, wrong_value.parse().unwrap());
        assert_rejected(duplicated, 400, -32020, "repeated").await;
    }
    let encoded = Post::new(&build_echo_request()).with_header("mcp-name", "=?base64?ZWNobw==?=");
    assert_eq!(get_text(&encoded.send_to(&create_service()).await.expect_message().await), "hi");
    // A proxy that routes on the method does not decode it.
    let encoded =
        Post::new(&build_echo_request()).with_header("mcp-method", "=?base64?dG9vbHMvY2FsbA==?=");
    assert_rejected(encoded, 400, -32020, "mcp-method").await;
}

#[tokio::test(start_paused = true)]
async fn annotated_arguments_must_be_mirrored() {
    let (region, shard) = ("mcp-param-region", "mcp-param-shard");
    for (arguments, header, status) in [
        (json!({}), None, 200),
        (json!({"region": "eu"}), Some((region, "eu")), 200),
        (json!({"region": "é"}), Some((region, "=?base64?w6k=?=")), 200),
        (json!({"shard": 42}), Some((shard, "42.0")), 200),
        (json!({"region": "eu"}), None, 400),
        (json!({"region": "eu"}), Some((region, "EU")), 400),
        (json!({"region": "eu"}), Some((region, "=?base64?!?=")), 400),
        (json!({}), Some((region, "eu")), 400),
        (json!({"shard": 9_007_199_254_740_993_u64}), Some((shard, "9007199254740992")), 400),
    ] {
        let post = Post::new(&build_modern_request(
            1,
            "tools/call",
            json!({"name": "routed", "arguments": arguments}),
        ));
        let post =
            header.into_iter().fold(post, |post, (name, value)| post.with_header(name, value));
        assert_eq!(post.send_to(&create_service()).await.status, status, "{arguments} {header:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_loopback_and_allowed_names_are_served() {
    let service =
        create_service().allow_host("mcp.example:8443").allow_origin("https://app.example/");
    for (name, value, status) in [
        ("host", "localhost", 200),
        ("host", "[::1]:8000", 200),
        ("host", "MCP.example:443", 200),
        ("host", "other.example", 403),
        ("host", "localhost.other.example", 403),
        ("host", "127.0.0.1.other.example:8000", 403),
        ("origin", "http://localhost:5173", 200),
        ("origin", "https://app.example", 200),
        ("origin", "http://app.example", 403),
        ("origin", "https://mcp.example", 403),
        ("origin", "http://localhost:80@other.example", 403),
        ("origin", "null", 403),
    ] {
        let reply =
            Post::new(&build_echo_request()).with_header(name, value).send_to(&service).await;
        assert_eq!(reply.status, status, "{name}: {value}");
    }
    assert_eq!(
        Post::new(&build_echo_request()).without_header("host").send_to(&service).await.status,
        403
    );
}

#[tokio::test(start_paused = true)]
async fn body_of_unknown_length_is_rejected_at_limit() {
    let mut service = build_server(create_basic_router())
        .limits(build_limits(|limits| limits.message_bytes = 1000))
        .into_service()
        .unwrap();
    let chunk = || Ok::<_, !>(Frame::data(Bytes::from_static(&[b' '; 100])));
    let endless_body = stream::repeat_with(chunk).take(11).chain(stream::pending());
    let request = Post::from_body("").0.map(|_| StreamBody::new(endless_body));
    let mut reply = HttpReply::from(with_timeout(service.call(request)).await.unwrap());
    assert_eq!(reply.status, 413);
    assert_error(&reply.expect_message().await, -32600, "limit of 1000 bytes");
}

#[tokio::test]
async fn instructions_can_be_restricted_by_caller() {
    use http_body_util::BodyExt;

    let router = create_basic_router().instructions("Use the secret tool.");
    let server = build_server(router).instructions_only_for(|caller| caller.name() == Some("ann"));
    let service = server.into_service().unwrap();
    let initialize = json!({
        "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25"},
    });
    for message in [build_modern_request(1, "server/discover", json!({})), initialize] {
        for (name, has_instructions) in [("ann", true), ("bob", false)] {
            let mut request = Post::new(&message).0;
            request.extensions_mut().insert(Caller::named(name));
            let body = service.respond(request).await.collect().await.unwrap().to_bytes();
            assert_eq!(String::from_utf8_lossy(&body).contains("secret tool"), has_instructions);
        }
    }
}
