//! HTTP servers: negotiation, the HTTP+SSE transport, redirects, credentials and size limits.

use std::sync::Mutex;
use std::time::Duration;

use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Redirect};
use futures_util::stream;
use serde_json::json;
use tercet::Limits;
use tercet::client::{ErrorKind, Remote};
use tercet::prelude::*;
use tercet::protocol::Revision;
use tercet_testing::assert_contains_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::support::mock_server::{MockServer, RecordedRequest, build_sse_response};
use crate::support::{ScriptedServer, bind_listener, call_tool, create_builder, get_text};

const KEY: &str = "correct-horse-battery";

fn create_remote(url: &str) -> Remote {
    let value = format!("Bearer {KEY}").parse().unwrap();
    Remote::new(url).unwrap().header(HeaderName::from_static("authorization"), value)
}

#[tokio::test]
async fn any_probe_failure_falls_back_to_handshake() {
    for (status, body) in [
        (400, r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"No session"}}"#),
        (200, r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"Unknown"}}"#),
        (200, "{}"),
        (202, ""),
        (404, "<h1>Not found</h1>"),
        (500, "Oops"),
    ] {
        let server = MockServer::start(move |request| match request.method() {
            "server/discover" => (StatusCode::from_u16(status).unwrap(), body).into_response(),
            _ => request.respond_default(),
        });
        let client = server.await.connect_client().await.unwrap();
        assert_eq!(client.revision(), Revision::LATEST_HANDSHAKE);
        assert_eq!(get_text(call_tool(&client, "work", &Context::default()).await), "worked");
    }
}

#[tokio::test]
async fn slow_probe_response_does_not_cause_fallback() {
    let server = MockServer::start(|request| {
        if request.method() != "server/discover" {
            return StatusCode::BAD_REQUEST.into_response();
        }
        let event = format!("data: {}\n\n", request.format_result(request.build_default_result()));
        build_sse_response(stream::once(async {
            tokio::time::sleep(Duration::from_millis(1200)).await;
            event
        }))
    });
    assert_eq!(server.await.connect_client().await.unwrap().revision(), Revision::LATEST);
}

/// Starts an HTTP+SSE server that advertises `endpoint` as the URL for POST requests.
async fn start_sse_server(endpoint: String) -> MockServer {
    let (sender, receiver) = mpsc::unbounded_channel();
    sender.send(format!("event: endpoint\r\ndata: {endpoint}\r\n\r\n")).unwrap();
    let receiver = Mutex::new(Some(receiver));
    MockServer::start(move |request| match (request.method(), request.uri.path()) {
        ("GET", _) => {
            let mut receiver = receiver.lock().unwrap().take().unwrap();
            build_sse_response(stream::poll_fn(move |cx| receiver.poll_recv(cx)))
        }
        (_, "/messages") => {
            if request.body.get("id").is_some() {
                let reply = request.format_result(request.build_default_result());
                sender.send(format!("event: message\ndata: {reply}\n\n")).unwrap();
            }
            StatusCode::ACCEPTED.into_response()
        }
        _ => StatusCode::METHOD_NOT_ALLOWED.into_response(),
    })
    .await
}

#[tokio::test]
async fn sse_transport_is_detected_and_used() {
    let server = start_sse_server("/messages?session=1".into()).await;
    let client = server.connect_client().await.unwrap();
    assert_eq!(get_text(call_tool(&client, "work", &Context::default()).await), "worked");
    assert_eq!(server.find_requests("tools/call")[0].uri, "/messages?session=1");
}

#[tokio::test]
async fn credentials_follow_only_same_origin_redirects() {
    let server = MockServer::start(|request| match request.uri.path() {
        "/mcp" => Redirect::temporary("/mcp/").into_response(),
        _ => request.respond_default(),
    })
    .await;
    let client = create_builder().connect(create_remote(&server.url)).await.unwrap();
    assert_eq!(get_text(call_tool(&client, "work", &Context::default()).await), "worked");
    assert!(
        server
            .requests()
            .iter()
            .all(|request| request.header("authorization").unwrap().ends_with(KEY))
    );

    let other_origin = MockServer::start(RecordedRequest::respond_default).await;
    let target = format!("{}?signature=private", other_origin.url);
    let redirecting_server =
        MockServer::start(move |_| Redirect::permanent(&target).into_response()).await;
    let error = create_builder()
        .connect(create_remote(&redirecting_server.url))
        .await
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains(&other_origin.url) && !error.contains("private"), "{error}");

    let sse_server = start_sse_server(other_origin.url.clone()).await;
    let error = create_builder().connect(create_remote(&sse_server.url)).await.err().unwrap();
    assert_contains_all(error, &["another origin"]);
    assert!(other_origin.requests().is_empty());

    let looping_server = MockServer::start(|_| Redirect::temporary("/mcp").into_response()).await;
    assert_contains_all(looping_server.connect_client().await.err().unwrap(), &["307"]);
}

#[tokio::test]
async fn url_password_is_sent_as_basic_auth() {
    let server = MockServer::start(RecordedRequest::respond_default).await;
    let remote = Remote::new(&server.url.replace("//", "//ann:p%40ss@")).unwrap();
    assert_eq!(remote.label(), server.url);
    create_builder().connect(remote).await.unwrap();
    let request = &server.requests()[0];
    assert_eq!(request.header("authorization"), Some("Basic YW5uOnBAc3M="));
    assert!(server.url.contains(&format!("//{}/", request.header("host").unwrap())));
}

#[tokio::test]
async fn credentials_in_a_redirect_target_are_not_sent() {
    let server = MockServer::start(|request| match request.uri.path() {
        "/mcp" => {
            let host = request.header("host").unwrap();
            Redirect::temporary(&format!("http://user:password@{host}/moved")).into_response()
        }
        _ => request.respond_default(),
    })
    .await;
    server.connect_client().await.unwrap();
    assert_eq!(server.requests()[1].uri, "/moved");
    assert!(server.requests().iter().all(|request| request.header("authorization").is_none()));
}

#[tokio::test]
async fn request_is_undelivered_only_if_no_connection_was_made() {
    let (listener, url) = bind_listener().await;
    let server = tokio::spawn(async move {
        let discovery =
            json!({"jsonrpc": "2.0", "id": 1, "result": ScriptedServer::build_discovery()});
        // The second request gets no response, and then the port closes.
        for response in [format!("HTTP/1.0 200 OK\r\n\r\n{discovery}"), String::new()] {
            let (mut stream, mut request) = (listener.accept().await.unwrap().0, Vec::new());
            while !request.ends_with(b"}") {
                assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0);
            }
            stream.write_all(response.as_bytes()).await.unwrap();
        }
    });
    let client = create_builder().connect(Remote::new(&url).unwrap()).await.unwrap();
    let cx = Context::default();
    let error = client.read("a://b", &cx).await.unwrap_err();
    assert!(error.is_unreachable() && !error.is_undelivered(), "{error}");
    server.await.unwrap();
    assert!(client.read("a://b", &cx).await.unwrap_err().is_undelivered());
}

#[tokio::test]
async fn errors_omit_secrets() {
    let server = MockServer::start(|request| {
        let echo = format!("Bad key {:?} for {}", request.header("authorization"), request.uri);
        (StatusCode::UNAUTHORIZED, echo).into_response()
    })
    .await;
    // The port is bound but not listening, so connections fail.
    let bound_socket = tokio::net::TcpSocket::new_v4().unwrap();
    bound_socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed_url = format!("http://{}/mcp", bound_socket.local_addr().unwrap());
    for (url, cause) in
        [(&server.url, "401 Unauthorized: Bad key"), (&closed_url, "cannot be reached")]
    {
        let remote = create_remote(&format!("{url}?token=correct%2Fstaple"));
        let error = create_builder().connect(remote).await.err().unwrap();
        assert!(!format!("{error} {error:?}").contains("correct"), "{error:?}");
        assert_contains_all(error, &[url, cause]);
    }
    let url_error = Remote::new("ann:correct@example.com/mcp").err().unwrap();
    assert!(
        matches!(url_error.kind, ErrorKind::Unavailable(_))
            && !url_error.to_string().contains("correct")
    );
}

#[tokio::test]
async fn endless_response_ends_at_size_limit_or_deadline() {
    let notification = json!({"jsonrpc": "2.0", "method": "notifications/other"});
    for (is_stream, chunk, timeout_ms, cause) in [
        (false, "x".repeat(1000), 60_000, "over the limit"),
        (true, "x".repeat(1000), 60_000, "over the limit"),
        (true, "data: x\n".repeat(100), 60_000, "over the limit"),
        (true, ": alive\n".repeat(100), 100, "did not answer"),
        (true, format!("data: {notification}\n\n").repeat(1000), 100, "did not answer"),
    ] {
        let server = MockServer::start(move |request| {
            if request.method() != "prompts/get" {
                return request.respond_default();
            }
            let mut response = build_sse_response(stream::repeat(chunk.clone()));
            if !is_stream {
                response.headers_mut().clear();
            }
            response
        })
        .await;
        let mut limits = Limits::default();
        limits.message_bytes = 10_000;
        let client =
            create_builder().limits(limits).connect(create_remote(&server.url)).await.unwrap();
        let cx =
            Context::default().with_deadline(Instant::now() + Duration::from_millis(timeout_ms));
        let result = client.prompt("flood", Default::default(), &cx).await;
        assert_contains_all(result.unwrap_err(), &[&server.url, cause]);
    }
}

#[tokio::test]
async fn tool_with_invalid_header_annotation_is_omitted() {
    let build_tool = |name, type_name| {
        let property = json!({"type": type_name, "x-mcp-header": "Size"});
        json!({"name": name, "inputSchema": {"properties": {"size": property}}})
    };
    let tools = json!({"tools": [build_tool("bad", "object"), build_tool("good", "integer")]});
    let server = MockServer::start(move |request| match request.method() {
        "tools/list" => request.format_result(tools.clone()).into_response(),
        _ => request.respond_default(),
    })
    .await;
    let (client, cx) = (server.connect_client().await.unwrap(), Context::default());
    assert!(client.catalog(&cx).await.unwrap().tools.keys().eq(["good"]));
    get_text(client.call("good", json!({"size": 7}).into(), &cx).await);
    let request = &server.find_requests("tools/call")[0];
    assert_eq!(
        (request.header("mcp-name"), request.header("mcp-param-size")),
        (Some("good"), Some("7"))
    );
}

#[tokio::test]
async fn undecodable_definition_is_skipped_without_its_list() {
    let nested_json = format!("{}{}", "[".repeat(300), "]".repeat(300));
    let tools = format!(
        r#"[{{"name":"a","title":"\ud83d"}},{{"name":"b"}},{{"name":"c","x":{nested_json}}}]"#
    );
    let server = MockServer::start(move |request| match request.method() {
        "tools/list" => request
            .format_result(json!({"tools": "TOOLS"}))
            .replace(r#""TOOLS""#, &tools)
            .into_response(),
        _ => request.respond_default(),
    })
    .await;
    let client = create_builder().revision(Revision::LATEST_HANDSHAKE);
    let client = client.connect(Remote::new(&server.url).unwrap()).await.unwrap();
    assert!(client.catalog(&Context::default()).await.unwrap().tools.keys().eq(["b"]));
}

#[tokio::test]
async fn credentials_are_hidden_in_a_json_rpc_error() {
    let server = MockServer::start(|request| match request.method() {
        "tools/call" => {
            let uri = request.uri.to_string();
            let error = json!({"code": 7, "message": format!("bad {uri}"), "data": {"uri": uri}});
            json!({"jsonrpc": "2.0", "id": request.body["id"], "error": error})
                .to_string()
                .into_response()
        }
        _ => request.respond_default(),
    })
    .await;
    let remote = Remote::new(&format!("{}/made-up-key-0123456789?key=made-up-too", server.url));
    let client = create_builder().connect(remote.unwrap()).await.unwrap();
    let error = call_tool(&client, "work", &Context::default()).await.unwrap_err();
    assert_eq!(error.message(), "bad /mcp/[hidden]?key=[hidden]");
    assert_eq!(error.data().unwrap().text(), r#"{"uri":"/mcp/[hidden]?key=[hidden]"}"#);
}
