//! Recovery from a lost HTTP session, for each kind of rejection.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tercet::client::{Client, Remote};
use tercet::prelude::*;
use tercet::protocol::{Interest, Revision};
use tercet_testing::assert_contains_all;
use tokio::sync::mpsc;

use crate::support::mock_server::{MockServer, RecordedRequest, build_sse_response};
use crate::support::{call_tool, create_builder, get_text};

/// The status and the body of a server's response to a request with an unknown session id.
#[derive(Clone, Copy, Debug)]
struct Rejection(u16, Body);

#[derive(Clone, Copy, Debug)]
enum Body {
    Text(&'static str),
    /// A JSON-RPC error with this code and the request's id.
    Error(i64),
    ErrorWithoutId,
}

const REJECTIONS: [Rejection; 14] = [
    Rejection(400, Body::Error(-32020)),
    Rejection(400, Body::ErrorWithoutId),
    Rejection(400, Body::Error(-32602)),
    Rejection(401, Body::Text("")),
    Rejection(404, Body::Error(-32601)),
    Rejection(410, Body::Text("Unbekannte Sitzung")),
    Rejection(422, Body::Text("")),
    Rejection(500, Body::Text("")),
    Rejection(503, Body::Error(-32603)),
    Rejection(200, Body::Error(-32002)),
    Rejection(200, Body::Error(-32601)),
    Rejection(200, Body::ErrorWithoutId),
    Rejection(200, Body::Text("who are you")),
    Rejection(202, Body::Text("")),
];

impl Rejection {
    fn build_response(self, request: &RecordedRequest) -> Response {
        let format_error = |id, code| {
            let error = json!({"code": code, "message": "Server not initialized"});
            json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string()
        };
        let body = match self.1 {
            Body::Text(text) => text.into(),
            Body::Error(code) => format_error(request.body["id"].clone(), code),
            Body::ErrorWithoutId => format_error(json!(null), -32000),
        };
        (StatusCode::from_u16(self.0).unwrap(), body).into_response()
    }
}

/// A handshake server that loses its sessions when `sessions` is cleared.
struct RestartingServer {
    mock: MockServer,
    sessions: Arc<Mutex<Vec<String>>>,
    executed_calls: Arc<AtomicUsize>,
}

impl RestartingServer {
    async fn start(rejection: Rejection, assigns_ids: bool) -> Self {
        let sessions = Arc::new(Mutex::new(Vec::new()));
        let executed_calls = Arc::new(AtomicUsize::new(0));
        let (shared_sessions, calls, next_id) =
            (sessions.clone(), executed_calls.clone(), AtomicUsize::new(0));
        let mock = MockServer::start(move |request| {
            let mut shared_sessions = shared_sessions.lock().unwrap();
            let id = request.header("mcp-session-id").unwrap_or_default().to_owned();
            match request.method() {
                "initialize" if assigns_ids => {
                    let id = next_id.fetch_add(1, SeqCst).to_string();
                    shared_sessions.push(id.clone());
                    ([("mcp-session-id", id)], request.respond_default()).into_response()
                }
                "initialize" => {
                    shared_sessions.push(String::new());
                    request.respond_default()
                }
                // The official Python and Go servers answer this before `initialize`.
                "ping" => request.respond_default(),
                _ if !shared_sessions.contains(&id) => rejection.build_response(request),
                "tools/call" => match request.body["params"]["name"].as_str().unwrap() {
                    "fail" => rejection.build_response(request),
                    name => {
                        calls.fetch_add(1, SeqCst);
                        if name != "crash" {
                            return request.respond_default();
                        }
                        shared_sessions.clear();
                        Rejection(rejection.0.max(405), Body::Text("crashed"))
                            .build_response(request)
                    }
                },
                "example/write" => {
                    calls.fetch_add(1, SeqCst);
                    request.respond_default()
                }
                "resources/read" => request.format_result(json!({"contents": []})).into_response(),
                "prompts/get" => request.format_result(json!({"messages": []})).into_response(),
                _ => request.respond_default(),
            }
        });
        Self { mock: mock.await, sessions, executed_calls }
    }

    async fn connect_client(&self) -> Client {
        let remote = Remote::new(&self.mock.url).unwrap();
        create_builder().revision(Revision::LATEST_HANDSHAKE).connect(remote).await.unwrap()
    }

    fn clear_sessions(&self) {
        self.sessions.lock().unwrap().clear();
    }
}

#[tokio::test]
async fn lost_session_is_replaced_for_any_status_and_body() {
    for (rejection, assigns_ids) in
        REJECTIONS.into_iter().flat_map(|rejection| [(rejection, true), (rejection, false)])
    {
        let server = RestartingServer::start(rejection, assigns_ids).await;
        let (client, cx) = (server.connect_client().await, &Context::default());
        get_text(call_tool(&client, "work", cx).await);

        server.clear_sessions();
        let is_resent = (400..500).contains(&rejection.0);
        assert_eq!(call_tool(&client, "work", cx).await.is_ok(), is_resent, "{rejection:?}");
        assert_eq!(get_text(call_tool(&client, "work", cx).await), "worked");
        assert_eq!(server.executed_calls.load(SeqCst), 2 + usize::from(is_resent));

        server.clear_sessions();
        assert!(client.catalog(cx).await.unwrap().tools.keys().eq(["work"]), "{rejection:?}");
        server.clear_sessions();
        client.read("a://b", cx).await.unwrap();
        server.clear_sessions();
        client.prompt("plan", Default::default(), cx).await.unwrap();
        server.clear_sessions();
        drop(client.changes(Interest::default().with_uri("a://b"), cx).await.unwrap());
        assert_eq!(server.mock.find_requests("initialize").len(), 6, "{rejection:?}");
    }
}

#[tokio::test]
async fn extension_request_is_resent_only_after_a_session_rejection() {
    for rejection in REJECTIONS {
        let server = RestartingServer::start(rejection, true).await;
        let (client, cx) = (server.connect_client().await, &Context::default());
        server.clear_sessions();
        let result = client.request_extension("example/write", Default::default(), cx).await;
        let is_resent = (400..500).contains(&rejection.0);
        assert_eq!(result.is_ok(), is_resent, "{rejection:?}");
        assert_eq!(server.executed_calls.load(SeqCst), usize::from(is_resent), "{rejection:?}");
    }
}

#[cfg(feature = "oauth")]
#[tokio::test]
async fn session_lost_with_status_401_is_replaced_without_a_login() {
    use tercet::oauth::{Authorizer, Options, Store};

    let server = RestartingServer::start(Rejection(401, Body::Text("No session")), true).await;
    let remote = Remote::new(&server.mock.url).unwrap();
    let authorizer = Authorizer::new(remote.url().clone(), Options::new().store(Store::memory()));
    let builder = create_builder().revision(Revision::LATEST_HANDSHAKE);
    let client = builder.connect(remote.authorizer(authorizer)).await.unwrap();
    let cx = &Context::default();
    assert_contains_all(call_tool(&client, "fail", cx).await.unwrap_err(), &["needs a login"]);
    assert_eq!(server.mock.find_requests("initialize").len(), 1);

    server.clear_sessions();
    assert_eq!(get_text(call_tool(&client, "work", cx).await), "worked");
    assert_eq!(server.executed_calls.load(SeqCst), 1);
}

#[tokio::test]
async fn error_in_a_valid_session_causes_no_handshake_and_no_retry() {
    for rejection in REJECTIONS {
        let server = RestartingServer::start(rejection, true).await;
        let (client, cx) = (server.connect_client().await, &Context::default());
        assert!(call_tool(&client, "fail", cx).await.is_err());
        assert_eq!(get_text(call_tool(&client, "work", cx).await), "worked");
        let count_requests = |method| server.mock.find_requests(method).len();
        assert_eq!(["initialize", "tools/call"].map(count_requests), [1, 2], "{rejection:?}");
    }
}

#[tokio::test]
async fn call_that_ran_before_the_session_was_lost_is_not_resent() {
    for rejection in REJECTIONS {
        let server = RestartingServer::start(rejection, true).await;
        let (client, cx) = (server.connect_client().await, &Context::default());
        assert!(!call_tool(&client, "crash", cx).await.unwrap_err().is_undelivered());
        assert_eq!(server.executed_calls.load(SeqCst), 1, "{rejection:?}");
        assert_eq!(get_text(call_tool(&client, "work", cx).await), "worked");
    }
}

#[tokio::test]
async fn outage_that_affects_every_session_keeps_the_first() {
    let (is_overloaded, next_id) = (Arc::new(AtomicBool::new(false)), AtomicUsize::new(0));
    let shared_flag = is_overloaded.clone();
    let server = MockServer::start(move |request| match request.method() {
        "initialize" => {
            let id = next_id.fetch_add(1, SeqCst).to_string();
            ([("mcp-session-id", id)], request.respond_default()).into_response()
        }
        "tools/call" | "tools/list" if shared_flag.load(SeqCst) => {
            StatusCode::TOO_MANY_REQUESTS.into_response()
        }
        _ => request.respond_default(),
    })
    .await;
    let client = create_builder().revision(Revision::LATEST_HANDSHAKE);
    let client = client.connect(Remote::new(&server.url).unwrap()).await.unwrap();
    let cx = &Context::default();
    get_text(call_tool(&client, "work", cx).await);
    is_overloaded.store(true, SeqCst);
    assert_contains_all(call_tool(&client, "work", cx).await.unwrap_err(), &["429"]);
    is_overloaded.store(false, SeqCst);
    get_text(call_tool(&client, "work", cx).await);
    assert!(
        server
            .find_requests("tools/call")
            .iter()
            .all(|call| call.header("mcp-session-id") == Some("0"))
    );
    assert_eq!(server.find_requests("DELETE")[0].header("mcp-session-id"), Some("1"));
}

#[tokio::test]
async fn server_restart_with_other_revision_renegotiates() {
    let is_modern = Arc::new(AtomicBool::new(false));
    let shared_flag = is_modern.clone();
    let server = MockServer::start(move |request| {
        match (request.header("mcp-protocol-version") == Some("2026-07-28"))
            == shared_flag.load(SeqCst)
        {
            true => request.respond_default(),
            false => (StatusCode::BAD_REQUEST, "Unsupported protocol version").into_response(),
        }
    })
    .await;
    let client = server.connect_client().await.unwrap();
    for revision in [Revision::LATEST_HANDSHAKE, Revision::LATEST, Revision::LATEST_HANDSHAKE] {
        is_modern.store(revision == Revision::LATEST, SeqCst);
        assert_eq!(get_text(call_tool(&client, "work", &Context::default()).await), "worked");
        assert_eq!(client.revision(), revision);
    }
}

#[tokio::test]
async fn closed_event_stream_is_reopened() {
    let stream_sender = Mutex::new(None);
    let server = MockServer::start(move |request| {
        let mut stream_sender = stream_sender.lock().unwrap();
        if request.method() == "GET" {
            let (sender, mut receiver) = mpsc::unbounded_channel();
            *stream_sender = Some(sender);
            let endpoint = stream::iter(["event: endpoint\ndata: /messages\n\n".into()]);
            return build_sse_response(
                endpoint.chain(stream::poll_fn(move |cx| receiver.poll_recv(cx))),
            );
        }
        if request.body["params"]["name"] == "crash" {
            *stream_sender = None;
        } else if let (Some(sender), Some(_)) = (&*stream_sender, request.body.get("id")) {
            sender
                .send(format!(
                    "data: {}\n\n",
                    request.format_result(request.build_default_result())
                ))
                .unwrap();
        }
        StatusCode::ACCEPTED.into_response()
    })
    .await;
    let client = create_builder().connect_sse(Remote::new(&server.url).unwrap()).await.unwrap();
    let cx = &Context::default();
    assert_contains_all(
        call_tool(&client, "crash", cx).await.unwrap_err(),
        &["closed the connection"],
    );
    assert_eq!(get_text(call_tool(&client, "work", cx).await), "worked");
    assert_eq!(
        ["initialize", "tools/call"].map(|method| server.find_requests(method).len()),
        [2, 2]
    );
}

#[tokio::test]
async fn gateway_does_not_resend_a_call_whose_definition_changed_with_the_session() {
    let version = Arc::new(AtomicUsize::new(1));
    let shared_version = version.clone();
    let server = MockServer::start(move |request| {
        let version = shared_version.load(SeqCst).to_string();
        match request.method() {
            "initialize" => {
                ([("mcp-session-id", version)], request.respond_default()).into_response()
            }
            _ if request.header("mcp-session-id") != Some(&version) => {
                StatusCode::NOT_FOUND.into_response()
            }
            "tools/list" => {
                let tool = json!({"name": "work", "description": version, "inputSchema": {}});
                request.format_result(json!({"tools": [tool]})).into_response()
            }
            _ => request.respond_default(),
        }
    })
    .await;
    let client = create_builder().gateway().revision(Revision::LATEST_HANDSHAKE);
    let client = client.connect(Remote::new(&server.url).unwrap()).await.unwrap();
    let cx = &Context::default();
    client.catalog(cx).await.unwrap();
    version.store(2, SeqCst);
    let error = call_tool(&client, "work", cx).await.unwrap_err();
    assert!(error.is_undelivered());
    assert_contains_all(error, &["has changed `work`"]);
    assert_eq!(server.find_requests("tools/call").len(), 1);
}
