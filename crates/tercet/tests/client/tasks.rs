//! Tasks from end to end: a router's handler, the server, the client, and a gateway made of both.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tercet::RawJson;
use tercet::client::Client;
use tercet::prelude::*;
use tercet::protocol::{ClientCapabilities, Outcome, ProgressUpdate, Revision};
use tercet::provider::converse;
use tercet::server::MemoryPeer;
use tercet::tasks::{EXTENSION_ID, TaskPolicy};
use tercet_testing::wait_until_async;
use tokio::time::sleep;

use crate::support::{ScriptedServer, create_builder, create_input_context};

/// The cancellation token of each run of a handler.
type Runs = Arc<Mutex<Vec<Cancellation>>>;

fn start_server(policy: TaskPolicy) -> (MemoryPeer, Runs) {
    async fn run_job(
        Args(arguments): Args<Value>,
        State(runs): State<Runs>,
        input: Input,
        cx: Context,
    ) -> String {
        runs.lock().push(cx.cancellation().clone());
        if arguments["reports"] == true {
            cx.report_progress(ProgressUpdate::new(1.0).with_message("Started")).await;
        }
        sleep(Duration::from_secs(arguments["seconds"].as_u64().unwrap())).await;
        if arguments["asks"] == true {
            return format!(
                "{:?}",
                (input.confirm("sure", "A?").await, input.confirm("again", "B?").await)
            );
        }
        "done".into()
    }
    let runs = Runs::default();
    let router = Router::new().add_tool(Tool::new("job", "Work").with_task_policy(policy), run_job);
    (Server::new("jobs", "1").merge(router.state(runs.clone())).in_memory().unwrap(), runs)
}

async fn connect_client(server: MemoryPeer) -> Client {
    Client::builder("test", "1").in_memory(server).await.unwrap()
}

async fn start_gateway(upstream: MemoryPeer) -> MemoryPeer {
    Server::from_provider("gateway", "1", connect_client(upstream).await).in_memory().unwrap()
}

/// Sends a request that declares the extension, and returns its response.
async fn send_request(peer: &mut MemoryPeer, method: &str, mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}, "extensions": {EXTENSION_ID: {}}},
    });
    peer.send(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string())
        .await
        .unwrap();
    serde_json::from_str(&peer.receive().await.unwrap().unwrap()).unwrap()
}

async fn call_job(peer: &mut MemoryPeer, arguments: Value) -> Value {
    send_request(peer, "tools/call", json!({"name": "job", "arguments": arguments})).await["result"]
        .take()
}

async fn poll_after(peer: &mut MemoryPeer, task: &Value, seconds: u64) -> Value {
    sleep(Duration::from_secs(seconds)).await;
    send_request(peer, "tasks/get", json!({"taskId": task["taskId"]})).await
}

#[tokio::test(start_paused = true)]
async fn only_slow_call_becomes_task() {
    let (mut peer, _) = start_server(TaskPolicy::WhenSlow);
    assert_eq!(call_job(&mut peer, json!({"seconds": 2})).await["content"][0]["text"], "done");

    let task = call_job(&mut peer, json!({"seconds": 10, "reports": true})).await;
    assert_eq!((&task["resultType"], &task["statusMessage"]), (&json!("task"), &json!("Started")));
    assert_eq!(poll_after(&mut peer, &task, 1).await["result"]["status"], "working");
    let details = poll_after(&mut peer, &task, 10).await;
    assert_eq!(details["result"]["result"]["content"][0]["text"], "done");
}

#[tokio::test(start_paused = true)]
async fn slow_call_reports_progress_to_client_without_tasks() {
    let client = connect_client(start_server(TaskPolicy::WhenSlow).0).await;
    let messages = Arc::new(Mutex::new(Vec::new()));
    let shared = messages.clone();
    let cx = Context::default().on_progress(move |update| {
        shared.lock().push(update.message().unwrap().into_owned());
        async {}
    });
    let outcome = client.call("job", json!({"seconds": 7}).into(), &cx).await.unwrap();
    assert_eq!(
        outcome.done(),
        Some(Ok(ToolOutput::text("done").with("resultType", "complete").with(
            "_meta",
            json!({"io.modelcontextprotocol/serverInfo": {"name": "jobs", "version": "1"}})
        )))
    );
    assert_eq!(*messages.lock(), ["Running for 3 s", "Running for 6 s"]);
}

#[tokio::test(start_paused = true)]
async fn task_expires_one_hour_after_its_end_or_last_poll() {
    let (mut peer, runs) = start_server(TaskPolicy::Immediate);
    let finished = call_job(&mut peer, json!({"seconds": 1})).await;
    let running = call_job(&mut peer, json!({"seconds": 100_000})).await;
    assert_eq!(poll_after(&mut peer, &finished, 3500).await["result"]["status"], "completed");
    assert_eq!(poll_after(&mut peer, &running, 0).await["result"]["ttlMs"], 7_100_000);
    assert_eq!(poll_after(&mut peer, &finished, 200).await["error"]["code"], -32602);
    assert!(!runs.lock()[1].is_cancelled());
    assert_eq!(poll_after(&mut peer, &running, 3500).await["error"]["code"], -32602);
    assert!(runs.lock()[1].is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn call_beyond_task_limit_gets_its_result_directly() {
    let (mut peer, _) = start_server(TaskPolicy::Immediate);
    for _ in 0..1000 {
        assert_eq!(call_job(&mut peer, json!({"seconds": 1})).await["resultType"], "task");
    }
    assert_eq!(call_job(&mut peer, json!({"seconds": 1})).await["content"][0]["text"], "done");
}

#[tokio::test(start_paused = true)]
async fn client_of_any_revision_completes_task_only_tool_through_gateway() {
    for revision in [Revision::LATEST, Revision::V2025_11_25] {
        let gateway = start_gateway(start_server(TaskPolicy::Required).0).await;
        let client =
            &Client::builder("test", "1").revision(revision).in_memory(gateway).await.unwrap();
        let forms = ClientCapabilities::new(json!({"elicitation": {}})).unwrap();
        let mut actions = ["accept", "decline"].into_iter();
        let result = converse(
            Context::default().with_capabilities(forms),
            async |cx| client.call("job", json!({"seconds": 1, "asks": true}).into(), &cx).await,
            |_| std::future::ready(Ok(RawJson::from(json!({"action": actions.next()})))),
        );
        assert_eq!(result.await.unwrap().unwrap().content(), [Content::text("(true, false)")]);
    }
}

#[tokio::test(start_paused = true)]
async fn cancellation_reaches_upstream_task_while_it_works_or_waits_for_input() {
    for (arguments, status) in [
        (json!({"seconds": 100}), "working"),
        (json!({"seconds": 1, "asks": true}), "input_required"),
    ] {
        let (upstream, runs) = start_server(TaskPolicy::Immediate);
        let mut gateway = start_gateway(upstream).await;
        let task = call_job(&mut gateway, arguments).await;
        assert_eq!(poll_after(&mut gateway, &task, 5).await["result"]["status"], status);
        assert!(!runs.lock()[0].is_cancelled());

        send_request(&mut gateway, "tasks/cancel", json!({"taskId": task["taskId"]})).await;
        assert_eq!(poll_after(&mut gateway, &task, 1).await["result"]["status"], "cancelled");
        assert!(runs.lock()[0].is_cancelled());
    }
}

#[tokio::test]
async fn dropped_call_cancels_its_task() {
    let (server, runs) = start_server(TaskPolicy::Required);
    let client = connect_client(server).await;
    let has_polled = Cancellation::new();
    let shared = has_polled.clone();
    let cx = Context::default().on_progress(move |_| {
        shared.cancel();
        async {}
    });
    has_polled.run_until_cancelled(client.call("job", json!({"seconds": 1000}).into(), &cx)).await;
    wait_until_async(async || runs.lock()[0].is_cancelled()).await;
}

#[tokio::test]
async fn input_request_of_legacy_task_reaches_its_call_without_the_task_id() {
    let (connect_task, mut server) = ScriptedServer::start(create_builder());
    let request = server.expect_method("server/discover").await;
    server.send_error(&request, -32601, Value::Null).await;
    let capabilities = json!({"tools": {"listChanged": true}, "tasks": {}});
    let result = json!({"protocolVersion": "2025-11-25", "capabilities": capabilities});
    server.respond_to("initialize", result).await;
    server.expect_method("notifications/initialized").await;
    let client = Arc::new(connect_task.await.unwrap().unwrap());
    let tool = json!({"name": "work", "inputSchema": {}, "execution": {"taskSupport": "required"}});
    server.serve_tool_list(&client, json!({"tools": [tool]})).await;

    let mut calls = Vec::new();
    for id in ["first", "second"] {
        let (call, request) = server.start_call(&client, create_input_context()).await;
        server
            .send_result(&request, json!({"task": {"taskId": id, "status": "input_required"}}))
            .await;
        calls.push((call, server.expect_method("tasks/result").await));
    }
    let link_task = |id| json!({"io.modelcontextprotocol/related-task": {"taskId": id}});
    let params = json!({"message": "Sure?", "requestedSchema": {}, "_meta": link_task("second")});
    let method = "elicitation/create";
    server.send_line(json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})).await;
    let outcome = calls.remove(1).0.await.unwrap().unwrap();
    let text = format!("{outcome:?}");
    assert!(matches!(outcome, Outcome::NeedsInput(_)) && !text.contains("second"), "{text}");

    let (call, request) = calls.remove(0);
    server.send_result(&request, json!({"content": [], "_meta": link_task("first")})).await;
    let output = call.await.unwrap().unwrap().done().unwrap().unwrap();
    assert_eq!(RawJson::from(output).text(), r#"{"content":[]}"#);
}
