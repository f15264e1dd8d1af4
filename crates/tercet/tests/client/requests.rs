//! Request metadata, cancellation, timeouts and progress.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tercet::RawJson;
use tercet::prelude::*;
use tercet::protocol::Revision;
use tercet_testing::assert_contains_all;
use tokio::time::{Instant, sleep};

use crate::support::{
    REVISIONS, ScriptedServer, build_text_result, call_tool, create_builder, get_text,
    wait_until_idle,
};

#[tokio::test(start_paused = true)]
async fn unknown_keys_key_order_and_digits_are_preserved() {
    const TOOL: &str = r#"{"z":1.10,"name":"work","inputSchema":{"maximum":1e400},"x-a":[]}"#;
    const RESULT: &str = r#"{"z":123456789012345678901234567890,"content":[{"y":-0.0,"type":"text","text":""},{"type":"hologram"}],"_meta":{"b":1,"a":2}}"#;
    for revision in REVISIONS {
        let (client, mut server) = ScriptedServer::connect(create_builder(), revision).await;
        let mut tools = server.serve_tool_list(&client, format!(r#"{{"tools":[{TOOL}]}}"#)).await;
        assert_eq!(RawJson::from(tools.remove(0)).text(), TOOL);

        let (call_task, request) = server.start_call(&client, Context::default()).await;
        server.send_result(&request, RESULT).await;
        let output = call_task.await.unwrap().unwrap().done().unwrap().unwrap();
        assert_eq!(RawJson::from(output).text(), RESULT);
    }
}

#[tokio::test(start_paused = true)]
async fn caller_meta_is_forwarded_without_protocol_keys() {
    let (client, mut server) = ScriptedServer::connect_and_list(Revision::LATEST_HANDSHAKE).await;
    let meta = json!({
        "traceparent": "00-1",
        "progressToken": "theirs",
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    });
    let cx = Context::default().with_meta(RawJson::from(meta).to_object().unwrap());
    let (_, request) = server.start_call(&client, cx).await;
    assert_eq!(request["params"]["_meta"], json!({"traceparent": "00-1"}));
}

#[tokio::test(start_paused = true)]
async fn cancelling_one_call_does_not_affect_another() {
    for revision in REVISIONS {
        let (client, mut server) = ScriptedServer::connect_and_list(revision).await;
        let cx = Context::default();
        let (first, cancelled_request) = server.start_call(&client, cx.clone()).await;
        let (second, second_request) = server.start_call(&client, Context::default()).await;
        cx.cancellation().cancel();
        assert!(first.await.unwrap().is_err());
        let notification = server.expect_method("notifications/cancelled").await;
        assert_eq!(notification["params"]["requestId"], cancelled_request["id"]);

        // A call whose context is already cancelled is not sent.
        assert!(call_tool(&client, "work", &cx).await.is_err());
        server.send_result(&cancelled_request, build_text_result("late")).await;
        server.send_result(&second_request, build_text_result("mine")).await;
        assert_eq!(get_text(second.await.unwrap()), "mine");
        client.close().await;
        assert_eq!(server.receive_message().await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn timed_out_call_is_cancelled() {
    let (client, mut server) = ScriptedServer::connect_and_list(Revision::LATEST).await;
    let deadline_cx = Context::default().with_deadline(Instant::now() + Duration::from_secs(3));
    for (cx, duration) in [(deadline_cx, "3.0 s"), (Context::default(), "60.0 s")] {
        let (call_task, _) = server.start_call(&client, cx).await;
        assert_contains_all(call_task.await.unwrap().unwrap_err(), &["scripted", duration]);
        server.expect_method("notifications/cancelled").await;
    }
}

#[tokio::test(start_paused = true)]
async fn progress_extends_timeout_up_to_maximum() {
    let (client, mut server) = ScriptedServer::connect_and_list(Revision::LATEST).await;
    let cx = Context::default().on_progress(|_| async {});
    let (call_task, request) = server.start_call(&client, cx).await;
    let token = &request["params"]["_meta"]["progressToken"];
    for step in 0..20 {
        server
            .send_notification(
                "notifications/progress",
                json!({"progressToken": token, "progress": step}),
            )
            .await;
        sleep(Duration::from_secs(45)).await;
    }
    assert_contains_all(call_task.await.unwrap().unwrap_err(), &["600.0 s"]);
}

#[tokio::test(start_paused = true)]
async fn slow_progress_callback_drops_old_reports_without_blocking() {
    let (client, mut server) = ScriptedServer::connect_and_list(Revision::LATEST).await;
    let reports = Arc::new(Mutex::new(Vec::new()));
    let shared_reports = reports.clone();
    let slow_cx = Context::default().on_progress(move |update| {
        shared_reports.lock().unwrap().push(update.done().unwrap());
        sleep(Duration::from_millis(10))
    });
    let (slow_task, request) = server.start_call(&client, slow_cx).await;
    let token = &request["params"]["_meta"]["progressToken"];
    for step in 1..=3000 {
        server
            .send_notification(
                "notifications/progress",
                json!({"progressToken": token, "progress": step}),
            )
            .await;
    }
    server.send_result(&request, build_text_result("slow")).await;
    let (other_task, request) = server.start_call(&client, Context::default()).await;
    server.send_result(&request, build_text_result("quick")).await;
    wait_until_idle().await;
    assert!(other_task.is_finished() && !slow_task.is_finished());

    assert_eq!(get_text(slow_task.await.unwrap()), "slow");
    let reports = reports.lock().unwrap();
    assert!(reports.len() < 1100 && reports.is_sorted() && reports.last() == Some(&3000.0));
}

#[tokio::test(start_paused = true)]
async fn unknown_result_type_is_error() {
    let (client, mut server) = ScriptedServer::connect_and_list(Revision::LATEST).await;
    for (result, cause) in [
        (json!({"resultType": "task"}), "`task`"),
        (json!({"resultType": "input_required"}), "without requests or state"),
        (json!([]), "not an object"),
    ] {
        let (call_task, request) = server.start_call(&client, Context::default()).await;
        server.send_result(&request, result).await;
        assert_contains_all(call_task.await.unwrap().unwrap_err(), &["scripted", cause]);
    }
}
