//! Input requests from a handshake server on a stream, which do not identify their parent request.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tercet::RawObject;
use tercet::client::Client;
use tercet::prelude::*;
use tercet::protocol::{InputRequired, Outcome, Revision};
use tokio::task::JoinHandle;

use crate::support::{
    CallResult, ScriptedServer, build_text_result, call_tool, count_tasks, create_input_context,
    get_text, wait_until_idle,
};

async fn connect_client() -> (Arc<Client>, ScriptedServer) {
    ScriptedServer::connect_and_list(Revision::LATEST_HANDSHAKE).await
}

fn create_user_context(name: &str) -> Context {
    create_input_context().with_caller(Caller::named(name))
}

async fn send_elicitation(server: &mut ScriptedServer, id: &str) {
    let params = json!({"message": id, "requestedSchema": {"type": "object", "properties": {}}});
    let request =
        json!({"jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": params});
    server.send_line(request).await;
}

async fn assert_rejected(server: &mut ScriptedServer, id: &str) {
    let response = server.receive_message().await.unwrap();
    assert!(response["id"] == id && response["error"].is_object(), "{response}");
}

async fn expect_input_required(call_task: JoinHandle<CallResult>) -> InputRequired {
    let Ok(Outcome::NeedsInput(input)) = call_task.await.unwrap() else { panic!("no question") };
    input
}

async fn cancel_call(server: &mut ScriptedServer, call_task: JoinHandle<CallResult>) -> Value {
    call_task.abort();
    server.expect_method("notifications/cancelled").await
}

#[tokio::test(start_paused = true)]
async fn input_response_resumes_request_once() {
    let (client, mut server) = connect_client().await;
    let idle_task_count = count_tasks();
    let (call_task, request) = server.start_call(&client, create_input_context()).await;
    send_elicitation(&mut server, "sure").await;
    let input = expect_input_required(call_task).await;

    let responses =
        RawObject::new().with(input.requests[0].0.clone(), json!({"action": "decline"}));
    let retry_cx = create_input_context().with_responses(responses, input.state);
    let (result, ()) = tokio::join!(call_tool(&client, "work", &retry_cx), async {
        let response = server.receive_message().await.unwrap();
        assert_eq!(
            response,
            json!({"jsonrpc": "2.0", "id": "sure", "result": {"action": "decline"}})
        );
        server.send_result(&request, build_text_result("kept")).await;
    });
    assert_eq!(get_text(result), "kept");
    assert_eq!(
        call_tool(&client, "work", &retry_cx).await.unwrap_err().code(),
        RpcError::INVALID_PARAMS
    );
    wait_until_idle().await;
    assert_eq!(count_tasks(), idle_task_count);
}

#[tokio::test(start_paused = true)]
async fn input_request_without_capability_is_rejected_immediately() {
    let (client, mut server) = connect_client().await;
    let _call_task = server.start_call(&client, Context::default()).await;
    send_elicitation(&mut server, "sure").await;
    assert_rejected(&mut server, "sure").await;
}

#[tokio::test(start_paused = true)]
async fn input_request_during_two_calls_is_rejected() {
    let (client, mut server) = connect_client().await;
    let (first, _) = server.start_call(&client, create_input_context()).await;
    let _second = server.start_call(&client, create_input_context()).await;
    send_elicitation(&mut server, "either").await;
    assert_rejected(&mut server, "either").await;

    cancel_call(&mut server, first).await;
    send_elicitation(&mut server, "late").await;
    assert_rejected(&mut server, "late").await;
}

#[tokio::test(start_paused = true)]
async fn late_input_request_never_reaches_another_caller() {
    let (client, mut server) = connect_client().await;
    let (first, request) = server.start_call(&client, create_user_context("ann")).await;
    cancel_call(&mut server, first).await;
    let (second, _) = server.start_call(&client, create_user_context("bob")).await;
    send_elicitation(&mut server, "late").await;
    assert_rejected(&mut server, "late").await;

    // After the response to the first call, only the second can be the parent.
    server.send_result(&request, build_text_result("over")).await;
    send_elicitation(&mut server, "own").await;
    expect_input_required(second).await;
}

#[tokio::test(start_paused = true)]
async fn input_request_reaches_same_caller_after_cancellation() {
    let (client, mut server) = connect_client().await;
    let (first, _) = server.start_call(&client, create_user_context("ann")).await;
    cancel_call(&mut server, first).await;
    for message in ["left unanswered", "next"] {
        let (call_task, _) = server.start_call(&client, create_user_context("ann")).await;
        send_elicitation(&mut server, message).await;
        assert_eq!(
            expect_input_required(call_task).await.requests[0]
                .1
                .params()
                .get_str("message")
                .unwrap(),
            message
        );
    }
}

#[tokio::test(start_paused = true)]
async fn pending_list_does_not_make_input_request_ambiguous() {
    let (client, mut server) = connect_client().await;
    let (call_task, _) = server.start_call(&client, create_input_context()).await;
    tokio::spawn(async move { client.catalog(&Context::default()).await });
    server.expect_method("tools/list").await;
    send_elicitation(&mut server, "sure").await;
    expect_input_required(call_task).await;
}

#[tokio::test(start_paused = true)]
async fn suspended_request_is_cancelled_after_timeout() {
    let (client, mut server) = connect_client().await;
    let (call_task, request) = server.start_call(&client, create_input_context()).await;
    send_elicitation(&mut server, "sure").await;
    expect_input_required(call_task).await;
    tokio::time::sleep(Duration::from_mins(15)).await;
    assert_rejected(&mut server, "sure").await;
    assert_eq!(
        server.expect_method("notifications/cancelled").await["params"]["requestId"],
        request["id"]
    );
}

#[tokio::test(start_paused = true)]
async fn url_elicitation_error_becomes_input_request() {
    let (client, mut server) = connect_client().await;
    let (call_task, request) = server.start_call(&client, create_input_context()).await;
    let elicitation = json!({"mode": "url", "message": "Sign in", "url": "https://example.com/"});
    server.send_error(&request, -32042, json!({"elicitations": [elicitation]})).await;
    assert_eq!(
        expect_input_required(call_task).await.requests[0].1.params().get_str("message").unwrap(),
        "Sign in"
    );
}

#[tokio::test(start_paused = true)]
async fn ping_succeeds_and_unknown_request_is_rejected() {
    let (_client, mut server) = connect_client().await;
    server.send_line(r#"{"jsonrpc":"2.0","id":"p","method":"ping"}"#).await;
    assert_eq!(server.receive_message().await.unwrap()["result"], json!({}));
    server.send_line(r#"{"jsonrpc":"2.0","id":"u","method":"unknown"}"#).await;
    assert_rejected(&mut server, "u").await;
}
