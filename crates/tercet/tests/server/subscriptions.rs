//! Subscriptions to a catalog that changes while it is served.

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::Change;
use tercet::provider::Live;

use crate::support::*;

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

fn create_live_server(router: Router) -> (Live, Server<Live>) {
    let live = Live::new(router.build().unwrap());
    (live.clone(), Server::from_provider("test", "1.0.0", live))
}

/// Subscribes to every list and to `uris`. Returns the `subscriptions/listen` id, or else 0.
async fn subscribe_to_all(mode: ClientMode, client: &mut Client, uris: &[&str]) -> u64 {
    if !mode.is_modern() {
        for uri in uris {
            let reply = client.send_request("resources/subscribe", json!({"uri": uri})).await;
            assert_eq!(reply["result"], json!({}));
        }
        return 0;
    }
    let filter = json!({
        "toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true,
        "resourceSubscriptions": uris,
    });
    let id = client.start_request("subscriptions/listen", json!({"notifications": filter})).await;
    assert_eq!(
        client.receive_message().await["method"],
        "notifications/subscriptions/acknowledged"
    );
    id
}

/// Returns the URI of each pending update, and the method of each other notification.
async fn drain_notifications(client: &mut Client) -> Vec<String> {
    let get_label = |message: &Value| {
        message["params"]["uri"].as_str().or(message["method"].as_str()).unwrap().to_owned()
    };
    client.drain_messages().await.iter().map(get_label).collect()
}

#[tokio::test(start_paused = true)]
async fn only_changed_lists_are_notified() {
    for mode in MODES {
        let (live, server) = create_live_server(create_basic_router());
        let mut client = mode.connect(server).await;
        subscribe_to_all(mode, &mut client, &[]).await;
        let extended_router = create_basic_router().tool("new", "T", async || "here");
        live.replace(extended_router.clone().build().unwrap()).await;
        assert_eq!(drain_notifications(&mut client).await, [TOOLS_CHANGED]);
        assert_eq!(get_text(&client.call_tool("new", json!({})).await), "here");

        live.replace(extended_router.clone().build().unwrap()).await;
        assert_eq!(drain_notifications(&mut client).await, [""; 0]);

        let extended_router =
            extended_router.prompt("p", "P", async || "").resource("a://b", "R", async || "");
        live.replace(extended_router.build().unwrap()).await;
        assert_eq!(
            drain_notifications(&mut client).await,
            ["notifications/prompts/list_changed", "notifications/resources/list_changed"]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn updates_reach_subscriber_until_unsubscribed() {
    for mode in MODES {
        let (live, server) = create_live_server(create_basic_router());
        let mut client = mode.connect(server).await;
        let id = subscribe_to_all(mode, &mut client, &["a://dir/"]).await;
        for uri in ["a://dir/", "a://directory", "a://other", "a://dir/sub/file"] {
            live.notify(Change::Updated(uri.into()));
        }
        assert_eq!(drain_notifications(&mut client).await, ["a://dir/", "a://dir/sub/file"]);

        if mode.is_modern() {
            client.cancel_request(id).await;
        } else {
            client.send_request("resources/unsubscribe", json!({"uri": "a://dir/"})).await;
        }
        wait_until_idle().await;
        live.notify(Change::Updated("a://dir/".into()));
        assert_eq!(drain_notifications(&mut client).await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn subscription_gets_only_requested_changes_with_its_id() {
    for mode in ClientMode::for_revision(MODERN_REVISION) {
        let (live, server) = create_live_server(create_basic_router());
        let mut client = mode.connect(server).await;
        live.notify(Change::Tools);
        assert_eq!(drain_notifications(&mut client).await, [""; 0]);

        let mut tags = Vec::new();
        for filter in [json!({"toolsListChanged": true}), json!({"promptsListChanged": true})] {
            let id = client
                .start_request("subscriptions/listen", json!({"notifications": filter}))
                .await;
            let tag = json!({"io.modelcontextprotocol/subscriptionId": id});
            assert_eq!(
                client.receive_message().await["params"],
                json!({"_meta": tag, "notifications": filter})
            );
            tags.push(tag);
        }
        live.notify(Change::Tools);
        assert_eq!(
            client.drain_messages().await,
            [build_notification(TOOLS_CHANGED, json!({"_meta": tags[0]}))]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn static_server_acknowledges_empty_filter() {
    for mode in ClientMode::for_revision(MODERN_REVISION) {
        let mut client = mode.connect(build_server(create_basic_router())).await;
        let filter = json!({"toolsListChanged": true, "resourceSubscriptions": ["a://b"]});
        client.start_request("subscriptions/listen", json!({"notifications": filter})).await;
        assert_eq!(client.receive_message().await["params"]["notifications"], json!({}));
    }
}

#[tokio::test(start_paused = true)]
async fn lagging_subscriber_is_notified_of_all_possible_changes() {
    for mode in MODES {
        let (live, server) = create_live_server(create_basic_router());
        let mut client = mode.connect(server).await;
        subscribe_to_all(mode, &mut client, &["a://busy", "a://rare"]).await;
        for index in 0..10_000 {
            live.notify(Change::Updated(
                if index == 5000 { "a://rare" } else { "a://busy" }.into(),
            ));
            tokio::task::yield_now().await;
        }
        let notifications = drain_notifications(&mut client).await;
        assert!(notifications.len() < 2500, "{} were queued", notifications.len());
        assert!(notifications.contains(&"a://rare".into()));
    }
}

#[tokio::test(start_paused = true)]
async fn changes_of_replacement_provider_are_forwarded() {
    for mode in MODES {
        let (outer, server) = create_live_server(create_basic_router());
        let mut client = mode.connect(server).await;
        subscribe_to_all(mode, &mut client, &["a://b"]).await;
        let (inner, _) = create_live_server(create_basic_router());
        outer.replace(inner.clone()).await;
        assert_eq!(drain_notifications(&mut client).await, ["a://b"]);
        inner.notify(Change::Tools);
        assert_eq!(drain_notifications(&mut client).await, [TOOLS_CHANGED]);
    }
}

#[tokio::test(start_paused = true)]
async fn running_call_finishes_on_original_provider() {
    let slow = async || {
        tokio::time::sleep(MINUTE).await;
        "old"
    };
    let (live, server) = create_live_server(Router::new().tool("t", "T", slow));
    let mut client = MODES[0].connect(server).await;
    client.start_request("tools/call", json!({"name": "t"})).await;
    wait_until_idle().await;
    live.replace(Router::new().tool("t", "T", async || "new").build().unwrap()).await;
    assert_eq!(get_text(&client.call_tool("t", json!({})).await), "new");
    assert_eq!(get_text(&client.receive_message().await), "old");
}

#[tokio::test(start_paused = true)]
async fn list_change_is_deferred_until_handshake_completes() {
    let (live, server) = create_live_server(create_basic_router());
    let mut peer = server.in_memory().unwrap();
    peer.send(build_initialize(HANDSHAKE_REVISION, &json!({})).to_string()).await.unwrap();
    assert_eq!(read_message(&mut peer).await["id"], 0);
    live.notify(Change::Tools);
    assert!(tokio::time::timeout(MINUTE, peer.receive()).await.is_err());
    peer.send(build_notification("notifications/initialized", json!({})).to_string())
        .await
        .unwrap();
    assert_eq!(read_message(&mut peer).await["method"], TOOLS_CHANGED);
}

#[tokio::test(start_paused = true)]
async fn closing_server_ends_subscription_with_result() {
    let listen = build_modern_request(7, "subscriptions/listen", json!({"notifications": {}}));
    let mut peer = create_live_server(create_basic_router()).1.in_memory().unwrap();
    peer.send(listen.to_string()).await.unwrap();
    read_message(&mut peer).await;
    peer.close().await.unwrap();

    let service = create_live_server(create_basic_router()).1.into_service().unwrap();
    let mut stream = Post::new(&listen).send_to(&service).await;
    stream.expect_message().await;
    service.close();

    for reply in [read_message(&mut peer).await, stream.expect_message().await] {
        assert_eq!(reply["result"]["resultType"], "complete");
        assert_eq!(reply["result"]["_meta"]["io.modelcontextprotocol/subscriptionId"], 7);
    }
    assert_eq!(stream.next_message().await, None);
}

#[tokio::test(start_paused = true)]
async fn subscriptions_are_bounded() {
    let long_uri = "a".repeat(70_000);
    let mut client = MODES[0].connect(create_live_server(create_basic_router()).1).await;
    let many_uris: Vec<_> = (0..10_001).map(|index| format!("a://{index}")).collect();
    for (uris, expected) in [(json!(many_uris), "10000"), (json!([long_uri]), "65536")] {
        let params = json!({"notifications": {"resourceSubscriptions": uris}});
        assert_error(&client.send_request("subscriptions/listen", params).await, -32602, expected);
    }
    let mut client = MODES[2].connect(create_live_server(create_basic_router()).1).await;
    assert_error(
        &client.send_request("resources/subscribe", json!({"uri": long_uri})).await,
        -32602,
        "65536",
    );
}
