//! A client that is served as a provider, and the messages that its downstream clients receive.

use std::sync::Arc;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tercet::client::{Client, Remote};
use tercet::prelude::*;
use tercet::protocol::{Change, Interest, Revision};

use crate::support::{
    ScriptedServer, bind_listener, build_text_result, call_tool, create_builder, get_text,
};

/// Connects to a 2026-07-28 server that has resources and completions.
async fn connect_resource_server() -> (Arc<Client>, ScriptedServer) {
    let (connect_task, mut server) = ScriptedServer::start(create_builder());
    let capabilities = json!({"resources": {"subscribe": true}, "completions": {}});
    let discovery = json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities});
    server.respond_to("server/discover", discovery).await;
    server.respond_to("tools/list", json!({"tools": []})).await;
    (Arc::new(connect_task.await.unwrap().unwrap()), server)
}

async fn connect_through_proxy(upstream: Arc<Client>, revision: Revision) -> Client {
    let server = Server::from_provider("front", "1", upstream).in_memory().unwrap();
    create_builder().revision(revision).in_memory(server).await.unwrap()
}

#[tokio::test]
async fn http_call_does_not_refetch_upstream_list() {
    let (upstream, mut server) = ScriptedServer::connect_and_list(Revision::LATEST).await;
    let (listener, url) = bind_listener().await;
    tokio::spawn(Server::from_provider("front", "1", upstream).serve_http(listener));
    let downstream = create_builder().connect(Remote::new(&url).unwrap()).await.unwrap();
    server
        .serve_tool_list(&downstream, json!({"tools": [{"name": "work", "inputSchema": {}}]}))
        .await;

    let cx = Context::default();
    let respond = server.respond_to("tools/call", build_text_result("done"));
    assert_eq!(get_text(tokio::join!(call_tool(&downstream, "work", &cx), respond).0), "done");
}

#[tokio::test(start_paused = true)]
async fn not_found_error_without_uri_gets_handshake_code() {
    let (upstream, mut server) = connect_resource_server().await;
    let (downstream, cx) =
        (connect_through_proxy(upstream, Revision::LATEST_HANDSHAKE).await, Context::default());
    let (result, ()) = tokio::join!(downstream.read_raw("x://none", &cx), async {
        let id = server.expect_method("resources/read").await["id"].take();
        server
            .send_line(
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32602, "message": "No"}}),
            )
            .await;
    });
    assert_eq!(result.unwrap_err().code(), -32002);
}

#[tokio::test(start_paused = true)]
async fn codes_forbidden_by_latest_revision_are_translated() {
    let (upstream, mut server) = ScriptedServer::connect_and_list(Revision::LATEST_HANDSHAKE).await;
    let (downstream, cx) =
        (connect_through_proxy(upstream, Revision::LATEST).await, Context::default());
    server
        .serve_tool_list(&downstream, json!({"tools": [{"name": "work", "inputSchema": {}}]}))
        .await;
    for (upstream_code, expected) in [
        (-32002, -32602),
        (-32042, -32021),
        (-32001, -32001),
        (-32019, -32019),
        (-32020, -32603),
        (-32021, -32603),
        (-32022, -32603),
        (-32099, -32603),
    ] {
        let (result, ()) = tokio::join!(call_tool(&downstream, "work", &cx), async {
            let request = server.expect_method("tools/call").await;
            server.send_error(&request, upstream_code, json!({"kept": 1})).await;
        });
        let error = result.unwrap_err();
        assert_eq!((error.code(), error.data().unwrap().get("kept").is_some()), (expected, true));
    }
}

#[tokio::test(start_paused = true)]
async fn completion_is_forwarded_unchanged() {
    let (upstream, mut server) = connect_resource_server().await;
    let mut peer = Server::from_provider("front", "1", upstream).in_memory().unwrap();
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let params = json!({"ref": Reference::prompt("p"), "argument": {"name": "a", "value": ""}, "_meta": meta});
    let request =
        json!({"jsonrpc": "2.0", "id": 1, "method": "completion/complete", "params": params});
    peer.send(request.to_string()).await.unwrap();
    let result = r#"{"x":1.50,"completion":{"y":2,"values":["a"]}"#;
    server.respond_to("completion/complete", format!("{result}}}")).await;
    assert!(peer.receive().await.unwrap().unwrap().contains(result));
}

#[tokio::test(start_paused = true)]
async fn subscribed_uris_share_one_request() {
    let (client, mut server) = connect_resource_server().await;
    let mut subscribe = async |uri: &str, expected_uris: Value| {
        let (interest, cx) = (Interest::default().with_uri(uri), Context::default());
        let (changes, id) = tokio::join!(client.changes(interest, &cx), async {
            let mut request = server.expect_method("subscriptions/listen").await;
            assert_eq!(request["params"]["notifications"]["resourceSubscriptions"], expected_uris);
            let meta = json!({"io.modelcontextprotocol/subscriptionId": request["id"]});
            server
                .send_notification(
                    "notifications/subscriptions/acknowledged",
                    json!({"_meta": meta}),
                )
                .await;
            request["id"].take()
        });
        (changes.unwrap(), id)
    };
    let (mut first, first_id) = subscribe("x://a", json!(["x://a"])).await;
    let (second, second_id) = subscribe("x://b", json!(["x://a", "x://b"])).await;
    assert_eq!(
        server.expect_method("notifications/cancelled").await["params"]["requestId"],
        first_id
    );

    drop(second);
    for uri in ["x://b", "x://a"] {
        server.send_notification("notifications/resources/updated", json!({"uri": uri})).await;
    }
    assert_eq!(first.next().await, Some(Change::Updated("x://a".into())));
    drop(first);
    assert_eq!(
        server.expect_method("notifications/cancelled").await["params"]["requestId"],
        second_id
    );
}
