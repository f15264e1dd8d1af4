//! Servers and load balancers that deviate from the specification.

use std::io::Write;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tercet::Limits;
use tercet::client::Remote;
use tercet::prelude::*;
use tercet::protocol::Revision;
use tercet_testing::provider::list_tool_names;
use tercet_testing::{assert_contains, with_timeout};
use tokio::time::Instant;

use crate::support::mock_server::{MockServer, RecordedRequest};
use crate::support::{
    REVISIONS, ScriptedServer, build_text_result, call_tool, create_builder, get_text,
};

#[tokio::test]
async fn unauthorized_discovery_falls_back_to_handshake() {
    for status in [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN] {
        let server = MockServer::start(move |request| match request.method() {
            "server/discover" => status.into_response(),
            _ => request.respond_default(),
        })
        .await;
        let client = server.connect_client().await.unwrap();
        assert_eq!(client.revision(), Revision::LATEST_HANDSHAKE);
        assert_eq!(get_text(call_tool(&client, "work", &Context::default()).await), "worked");

        let builder = create_builder().revision(Revision::LATEST);
        let error = builder.connect(Remote::new(&server.url).unwrap()).await.err().unwrap();
        assert_contains(error, status.as_str());
    }
}

#[tokio::test]
async fn unauthorized_discovery_is_reported_if_handshake_fails() {
    let server = MockServer::start(|request| match request.method() {
        "server/discover" => (StatusCode::UNAUTHORIZED, "Invalid key").into_response(),
        _ => StatusCode::BAD_REQUEST.into_response(),
    });
    assert_contains(server.await.connect_client().await.err().unwrap(), "Invalid key");
}

fn add_cookies(mut response: Response, cookies: impl IntoIterator<Item = String>) -> Response {
    for cookie in cookies {
        response.headers_mut().append(SET_COOKIE, cookie.parse().unwrap());
    }
    response
}

#[tokio::test]
async fn cookies_are_returned_with_the_configured_ones() {
    let server = MockServer::start(|request| {
        let cookies: &[&str] = match request.method() {
            "initialize" => &[
                "replica=a; Path=/; HttpOnly",
                "once=1",
                "other_path=1; Path=/admin",
                "other_host=1; Domain=example.com",
            ],
            "tools/list" => &["replica=b; Path=/", "once=; Max-Age=0"],
            _ => &[],
        };
        add_cookies(request.respond_default(), cookies.iter().map(ToString::to_string))
    })
    .await;
    let configured = HeaderValue::from_static("login=configured; replica=stale");
    let remote = Remote::new(&server.url).unwrap().header(COOKIE, configured);
    let builder = create_builder().revision(Revision::LATEST_HANDSHAKE);
    let client = builder.clone().connect(remote).await.unwrap();
    get_text(call_tool(&client, "work", &Context::default()).await);

    let get_cookies = |method| {
        let request = &server.find_requests(method)[0];
        let mut cookies: Vec<_> = request.header("cookie").unwrap().split("; ").collect();
        cookies.sort_unstable();
        cookies.join(" ")
    };
    assert_eq!(get_cookies("tools/list"), "login=configured once=1 replica=a");
    assert_eq!(get_cookies("tools/call"), "login=configured replica=b");

    builder.connect(Remote::new(&server.url).unwrap()).await.unwrap();
    assert_eq!(server.find_requests("initialize")[1].header("cookie"), None);
}

#[tokio::test]
async fn cookies_over_the_limits_are_ignored() {
    let server = MockServer::start(|request| {
        let large_cookie = format!("large={}", "x".repeat(5000));
        let cookies = (0..60).map(|index| format!("cookie{index}={}", request.body["id"]));
        add_cookies(request.respond_default(), [large_cookie].into_iter().chain(cookies))
    })
    .await;
    get_text(call_tool(&server.connect_client().await.unwrap(), "work", &Context::default()).await);
    let request = &server.find_requests("tools/call")[0];
    let cookies: Vec<_> = request.header("cookie").unwrap().split("; ").collect();
    assert_eq!(cookies.len(), 50);
    // A full jar still takes the new value of a cookie, which the second response set.
    assert!(cookies.iter().all(|cookie| cookie.starts_with("cookie") && cookie.ends_with("=2")));
}

/// Compresses `text`. An event stream is flushed and then stays open.
fn build_gzip_response(text: &str, is_stream: bool) -> Response {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let (content_type, body) = if is_stream {
        write!(encoder, "data: {text}\n\n").unwrap();
        encoder.flush().unwrap();
        let chunk = Ok::<_, !>(Bytes::from(encoder.get_ref().clone()));
        ("text/event-stream", Body::from_stream(stream::iter([chunk]).chain(stream::pending())))
    } else {
        encoder.write_all(text.as_bytes()).unwrap();
        ("application/json", encoder.finish().unwrap().into())
    };
    ([("content-type", content_type), ("content-encoding", "gzip")], body).into_response()
}

#[tokio::test]
async fn gzip_reply_is_decompressed_up_to_the_size_limit() {
    for is_stream in [false, true] {
        let server = MockServer::start(move |request| {
            let result = match request.body["params"]["name"].as_str() {
                Some("large") => build_text_result(&"x".repeat(200_000)),
                _ => request.build_default_result(),
            };
            build_gzip_response(&request.format_result(result), is_stream)
        })
        .await;
        let mut limits = Limits::default();
        limits.message_bytes = 100_000;
        let future = create_builder().limits(limits).connect(Remote::new(&server.url).unwrap());
        let (client, cx) = (with_timeout(future).await.unwrap(), Context::default());
        assert_eq!(get_text(call_tool(&client, "work", &cx).await), "worked");
        let error = call_tool(&client, "large", &cx).await.unwrap_err();
        assert_contains(error, "over the limit of 100000 bytes");
    }
}

#[tokio::test(start_paused = true)]
async fn null_beside_result_or_error_is_ignored() {
    let (result, error) = (build_text_result("done"), json!({"code": 7, "message": "failed"}));
    for revision in REVISIONS {
        let (client, mut server) = ScriptedServer::connect_and_list(revision).await;
        let mut call_with_reply = async |result: &Value, error: &Value| {
            let (call_task, request) = server.start_call(&client, Context::default()).await;
            let reply =
                json!({"jsonrpc": "2.0", "id": request["id"], "result": result, "error": error});
            server.send_line(reply).await;
            call_task.await.unwrap()
        };
        assert_eq!(get_text(call_with_reply(&result, &Value::Null).await), "done");
        assert_eq!(call_with_reply(&Value::Null, &error).await.unwrap_err().code(), 7);
        assert_contains(call_with_reply(&result, &error).await.unwrap_err(), "exactly one of");
    }
}

/// Responds as a server that declares `capabilities`, and has a tool and a prompt.
fn respond_with_capabilities(request: &RecordedRequest, capabilities: &Value) -> Response {
    let mut result = request.build_default_result();
    match request.method() {
        "server/discover" | "initialize" => result["capabilities"] = capabilities.clone(),
        "prompts/list" => result = json!({"prompts": [{"name": "greet"}]}),
        "resources/list" => result = json!({"resources": []}),
        _ => return request.respond_default(),
    }
    request.format_result(result).into_response()
}

#[tokio::test]
async fn undeclared_tools_are_listed() {
    for revision in REVISIONS {
        for (capabilities, has_prompts) in
            [(json!({}), true), (json!(null), true), (json!({"resources": {}}), false)]
        {
            let server =
                MockServer::start(move |request| respond_with_capabilities(request, &capabilities));
            let remote = Remote::new(&server.await.url).unwrap();
            let client = create_builder().revision(revision).connect(remote).await.unwrap();
            assert_eq!(list_tool_names(&client).await, ["work"]);
            assert_eq!(client.capabilities().prompts.is_some(), has_prompts);
            assert_eq!(client.capabilities().resources.is_some(), !has_prompts);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn server_that_rejects_or_ignores_undeclared_list_has_no_tools() {
    for is_rejected in [true, false] {
        let start_time = Instant::now();
        let (connect_task, mut server) = ScriptedServer::start(create_builder());
        let discovery =
            json!({"supportedVersions": ["2026-07-28"], "capabilities": {"prompts": {}}});
        server.respond_to("server/discover", discovery).await;
        let request = server.expect_method("tools/list").await;
        if is_rejected {
            server.send_error(&request, -32601, json!(null)).await;
        }
        assert!(connect_task.await.unwrap().unwrap().capabilities().tools.is_none());
        assert_eq!(start_time.elapsed(), Duration::from_secs(if is_rejected { 0 } else { 3 }));
    }
}
