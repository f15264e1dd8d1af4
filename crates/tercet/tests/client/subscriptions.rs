//! Subscriptions on a stream: shared, renewed and ended.

use futures_util::StreamExt;
use serde_json::{Value, json};
use tercet::client::Client;
use tercet::prelude::*;
use tercet::protocol::{Change, Interest, Revision};
use tercet::provider::Changes;

use crate::support::{ScriptedServer, count_tasks, create_input_context, wait_until_idle};

async fn accept_subscription(server: &mut ScriptedServer) -> Value {
    let request = server.expect_method("subscriptions/listen").await;
    assert_eq!(request["params"]["notifications"], json!({"toolsListChanged": true}));
    let meta = json!({"io.modelcontextprotocol/subscriptionId": request["id"]});
    server
        .send_notification("notifications/subscriptions/acknowledged", json!({"_meta": meta}))
        .await;
    request
}

async fn subscribe_to_lists(client: &Client) -> Changes {
    client.changes(Interest::lists(), &Context::default()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn shared_subscription_ends_with_last_listener() {
    let (client, mut server) = ScriptedServer::connect_and_list(Revision::LATEST).await;
    let (first, request) =
        tokio::join!(subscribe_to_lists(&client), accept_subscription(&mut server));
    let mut second = subscribe_to_lists(&client).await;
    drop(first);
    server.send_notification("notifications/tools/list_changed", json!({})).await;
    assert_eq!(second.next().await, Some(Change::Tools));
    drop(second);
    assert_eq!(
        server.expect_method("notifications/cancelled").await["params"]["requestId"],
        request["id"]
    );
}

#[tokio::test(start_paused = true)]
async fn subscription_ended_by_server_is_renewed() {
    let (client, mut server) = ScriptedServer::connect_and_list(Revision::LATEST).await;
    let (mut changes, request) =
        tokio::join!(subscribe_to_lists(&client), accept_subscription(&mut server));
    server.send_result(&request, json!({})).await;
    let rejected_request = server.expect_method("subscriptions/listen").await;
    server.send_error(&rejected_request, -32603, json!(null)).await;
    let request = accept_subscription(&mut server).await;
    assert_eq!(changes.next().await, Some(Change::Tools));

    server.send_notification("notifications/cancelled", json!({"requestId": request["id"]})).await;
    accept_subscription(&mut server).await;
    assert_eq!(changes.next().await, Some(Change::Tools));
    drop(server);
    assert_eq!(changes.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn dropped_client_leaks_no_task() {
    let (client, mut server) = ScriptedServer::connect_and_list(Revision::LATEST_HANDSHAKE).await;
    let mut changes = subscribe_to_lists(&client).await;
    let (call_task, _) = server.start_call(&client, create_input_context()).await;
    server.send_line(r#"{"jsonrpc":"2.0","id":1,"method":"elicitation/create","params":{}}"#).await;
    assert!(call_task.await.unwrap().unwrap().done().is_none());

    drop(client);
    assert_eq!(changes.next().await, None);
    wait_until_idle().await;
    assert_eq!(count_tasks(), 0);
}
