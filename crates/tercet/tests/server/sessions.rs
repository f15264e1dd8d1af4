//! HTTP sessions in the handshake revisions.

use http::Method;
use serde_json::json;
use tercet::prelude::*;
use tercet::protocol::Change;
use tercet::provider::Live;
use tercet::server::HttpService;

use crate::support::*;

fn create_replica(router: Router) -> (Live, HttpService) {
    let live = Live::new(router.build().unwrap());
    (live.clone(), Server::from_provider("test", "1.0.0", live).into_service().unwrap())
}

async fn open_session(service: &HttpService, revision: &str) -> String {
    let reply =
        Post::new(&build_initialize(revision, &json!({"elicitation": {}}))).send_to(service).await;
    reply.header("mcp-session-id").unwrap().into()
}

fn build_call_post(tool: &str) -> Post {
    Post::new(&build_request(1, "tools/call", json!({"name": tool, "_meta": {"progressToken": 1}})))
}

#[tokio::test(start_paused = true)]
async fn replica_restores_revision_and_capabilities_from_session_id() {
    let confirm = async |input: Input| input.confirm("sure", "Sure?").await.to_string();
    let id = open_session(&create_replica(create_basic_router()).1, "2025-06-18").await;
    let (_, other_replica) = create_replica(Router::new().tool("ask", "T", confirm));

    let mut stream = build_call_post("ask").with_session(&id).send_to(&other_replica).await;
    let request = stream.expect_message().await;
    assert_eq!(request["params"].get("mode"), None, "2025-06-18 has no modes");
    let response = json!({"jsonrpc": "2.0", "id": request["id"], "result": {"action": "accept"}});
    assert_eq!(Post::new(&response).with_session(&id).send_to(&other_replica).await.status, 202);
    assert_eq!(get_text(&stream.expect_message().await), "true");
}

#[tokio::test(start_paused = true)]
async fn restored_session_gets_changes_once_on_newest_stream() {
    let id = open_session(&create_replica(create_basic_router()).1, HANDSHAKE_REVISION).await;
    let (live, other_replica) = create_replica(create_basic_router());
    let mut old_stream =
        Post::from_method(Method::GET).with_session(&id).send_to(&other_replica).await;
    live.notify(Change::Tools);
    let mut new_stream =
        Post::from_method(Method::GET).with_session(&id).send_to(&other_replica).await;
    assert_eq!(with_timeout(old_stream.next_message()).await, None);
    assert_eq!(new_stream.expect_message().await["method"], "notifications/tools/list_changed");
    assert!(tokio::time::timeout(MINUTE, new_stream.next_message()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn deleting_session_cancels_requests_and_invalidates_id() {
    let (router, mut calls) = create_hanging_router();
    let (_, service) = create_replica(router);
    let id = open_session(&service, HANDSHAKE_REVISION).await;
    let mut event_stream = Post::from_method(Method::GET).with_session(&id).send_to(&service).await;
    let mut call_stream = build_call_post("hang").with_session(&id).send_to(&service).await;
    call_stream.expect_message().await;

    assert_eq!(
        Post::from_method(Method::DELETE).with_session(&id).send_to(&service).await.status,
        200
    );
    assert!(calls.recv().await.unwrap().is_cancelled());
    assert_error(&call_stream.expect_message().await, -32603, "cancelled");
    assert_eq!(with_timeout(event_stream.next_message()).await, None);
    for id in [&id, "made-up"] {
        assert_eq!(build_call_post("hang").with_session(id).send_to(&service).await.status, 404);
    }
}

#[tokio::test(start_paused = true)]
async fn other_caller_cannot_cancel_or_delete_with_session_id() {
    let (router, mut calls) = create_hanging_router();
    let (_, service) = create_replica(router);
    let (id, second_id) = (
        open_session(&service, HANDSHAKE_REVISION).await,
        open_session(&service, HANDSHAKE_REVISION).await,
    );
    let _call_stream =
        build_call_post("hang").with_session(&id).with_caller("ann").send_to(&service).await;
    let token = calls.recv().await.unwrap();
    let cancel =
        || Post::new(&build_notification("notifications/cancelled", json!({"requestId": 1})));

    cancel().with_session(&id).with_caller("eve").send_to(&service).await;
    cancel().with_session(&second_id).with_caller("ann").send_to(&service).await;
    Post::from_method(Method::DELETE).with_session(&id).with_caller("eve").send_to(&service).await;
    assert!(!token.is_cancelled());
    cancel().with_session(&id).with_caller("ann").send_to(&service).await;
    assert!(token.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn client_without_session_uses_version_header() {
    let link = async || Content::link(Resource::new("a://b", "b"));
    let (_, service) = create_replica(Router::new().tool("link", "T", link));
    for (post, kind) in [
        (build_call_post("link"), "text"),
        (
            build_call_post("link").with_header("mcp-protocol-version", "2025-06-18"),
            "resource_link",
        ),
    ] {
        assert_eq!(
            post.send_to(&service).await.expect_message().await["result"]["content"][0]["type"],
            kind
        );
    }
    let subscribe = Post::new(&build_request(1, "resources/subscribe", json!({"uri": "a://b"})));
    assert_error(&subscribe.send_to(&service).await.expect_message().await, -32600, "`initialize`");
}

#[tokio::test(start_paused = true)]
async fn session_limit_evicts_only_idle_sessions() {
    let (router, mut calls) = create_hanging_router();
    let service = build_server(router).into_service().unwrap();
    let [active_id, deleted_id] = [
        open_session(&service, HANDSHAKE_REVISION).await,
        open_session(&service, HANDSHAKE_REVISION).await,
    ];
    let _call_stream = build_call_post("hang").with_session(&active_id).send_to(&service).await;
    let delete = |id| Post::from_method(Method::DELETE).with_session(id).send_to(&service);
    delete(&deleted_id).await;
    assert_eq!(delete(&deleted_id).await.status, 404);

    for index in 0..20_000 {
        let id = format!("{HANDSHAKE_REVISION}.00.{index:032x}");
        assert_eq!(
            Post::from_method(Method::GET).with_session(&id).send_to(&service).await.status,
            200
        );
    }
    assert_eq!(delete(&deleted_id).await.status, 200, "it was forgotten, and so can be revived");
    delete(&active_id).await;
    assert!(calls.recv().await.unwrap().is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn oversized_session_capabilities_are_rejected() {
    let capabilities = json!({"experimental": {"filler": "x".repeat(20_000)}});
    let mut reply = Post::new(&build_initialize(HANDSHAKE_REVISION, &capabilities))
        .send_to(&create_replica(create_basic_router()).1)
        .await;
    assert_error(&reply.expect_message().await, -32602, "16384 bytes");
    assert_eq!(reply.header("mcp-session-id"), None);
}
