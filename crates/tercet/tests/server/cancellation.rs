//! Cancellation of requests.

use serde_json::json;
use tercet::prelude::*;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn cancelled_request_stops_without_reply_and_others_continue() {
    for mode in MODES {
        let (router, mut calls) = create_hanging_router();
        let mut client = mode.connect(build_server(router)).await;
        let id = client.start_request("tools/call", json!({"name": "hang"})).await;
        let first_token = calls.recv().await.unwrap();
        client.start_request("tools/call", json!({"name": "hang"})).await;
        let second_token = calls.recv().await.unwrap();
        assert_eq!(
            get_text(&client.call_tool("echo", json!({"text": "meanwhile"})).await),
            "meanwhile"
        );
        assert!(!first_token.is_cancelled());

        client.cancel_request(id).await;
        assert!(client.drain_messages().await.is_empty());
        assert!(first_token.is_cancelled() && !second_token.is_cancelled());
    }
}

#[tokio::test(start_paused = true)]
async fn streaming_request_can_be_cancelled() {
    for mode in MODES {
        let (router, mut calls) = create_hanging_router();
        let mut client = mode.connect(build_server(router)).await;
        let params = json!({"name": "hang", "_meta": {"progressToken": 1}});
        let id = client.start_request("tools/call", params).await;
        assert_eq!(client.receive_message().await["method"], "notifications/progress");
        client.cancel_request(id).await;
        with_timeout(calls.recv().await.unwrap().cancelled()).await;
        assert!(client.drain_messages().await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn cancellation_of_unknown_request_is_ignored() {
    for mode in MODES {
        let (router, mut calls) = create_hanging_router();
        let mut client = mode.connect(build_server(router)).await;
        let id = client.start_request("tools/call", json!({"name": "hang"})).await;
        let token = calls.recv().await.unwrap();
        for unknown_id in [json!(99), json!(id.to_string()), json!(null), json!({})] {
            client
                .send_message(build_notification(
                    "notifications/cancelled",
                    json!({"requestId": unknown_id}),
                ))
                .await;
        }
        assert!(client.drain_messages().await.is_empty());
        assert!(!token.is_cancelled());
    }
}

#[tokio::test(start_paused = true)]
async fn cancellation_immediately_after_request_takes_effect() {
    let (router, mut calls) = create_hanging_router();
    let mut peer = build_server(router).in_memory().unwrap();
    let request = build_modern_request(1, "tools/call", json!({"name": "hang"}));
    let cancel = build_notification("notifications/cancelled", json!({"requestId": 1}));
    peer.send(format!("{request}\n{cancel}")).await.unwrap();
    with_timeout(calls.recv().await.unwrap().cancelled()).await;
}

#[tokio::test(start_paused = true)]
async fn token_is_cancelled_when_request_completes() {
    for mode in MODES {
        let (sender, mut tokens) = tokio::sync::mpsc::unbounded_channel();
        let handler = move |cancellation: Cancellation| {
            sender.send(cancellation).unwrap();
            async { "done" }
        };
        mode.connect(build_server(Router::new().tool("t", "T", handler)))
            .await
            .call_tool("t", json!({}))
            .await;
        assert!(tokens.recv().await.unwrap().is_cancelled());
    }
}
