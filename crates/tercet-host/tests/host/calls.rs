//! Each call gets one result, in order.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tercet::prelude::*;
use tercet::protocol::Origin;
use tercet_host::{Options, StopReason, Unattended};
use tercet_testing::assert_contains;
use tokio::sync::{Barrier, Notify};
use tokio::task::yield_now;

use crate::support::*;

fn build_reader(name: &str) -> Tool {
    Tool::new(name, "Reads").read_only()
}

#[tokio::test]
async fn reads_run_concurrently_and_writes_run_alone_in_order() {
    for api in APIS {
        let (log, barrier) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Barrier::new(2)));
        let (read_log, write_log) = (log.clone(), log.clone());
        let read = move || {
            let (log, barrier) = (read_log.clone(), barrier.clone());
            async move {
                // Each read blocks here until the other is running.
                barrier.wait().await;
                log.lock().unwrap().push("read");
                "read"
            }
        };
        let write = move || {
            let log = write_log.clone();
            async move {
                log.lock().unwrap().push("begin");
                yield_now().await;
                log.lock().unwrap().push("end");
                "wrote"
            }
        };
        let tools = Router::new().add_tool(build_reader("r"), read).tool("w", "Writes", write);
        let calls = ["r", "r", "w", "w", "r", "r"].map(|name| json!([name, {}]));
        let (endpoint, _) = run_calls(api, tools, json!(calls)).await;
        assert_eq!(log.lock().unwrap().join(" "), "read read begin end begin end read read");
        assert_eq!(
            endpoint.tool_results(),
            ["read", "read", "wrote", "wrote", "read", "read"].map(ok_result)
        );
    }
}

#[tokio::test]
async fn interrupt_preserves_result_order_and_completed_results() {
    for api in APIS {
        let completed = Arc::new(Notify::new());
        let notifier = completed.clone();
        let quick = move || {
            notifier.notify_one();
            async { "quick" }
        };
        let tools = (Router::new().add_tool(build_reader("quick"), quick))
            .add_tool(build_reader("stuck"), std::future::pending::<String>);
        let script = json!([{ "calls": [["stuck", {}], ["quick", {}]] }, { "say": "Yes." }]);
        let (mut conversation, endpoint) = start_chat(api, tools, script).await;
        tokio::select! {
            _ = conversation.say("Go", &Unattended) => unreachable!(),
            () = completed.notified() => {}
        }
        conversation.say("Still there?", &Unattended).await.unwrap();
        let [pending, quick] = endpoint.tool_results().try_into().unwrap();
        assert_contains(pending.0, "may have taken effect");
        assert_eq!((pending.1, quick), (true, ok_result("quick")));
    }
}

#[tokio::test]
async fn only_local_read_only_tool_skips_approval() {
    let mut origin = Origin::new("other", "trusted");
    origin.trusted = true;
    let tools = (Router::new().add_tool(build_reader("own"), async || "ran"))
        .add_tool(build_reader("trusted").with_origin(origin), async || "ran")
        .tool("writer", "Writes", async || "ran");
    let script =
        json!([{ "calls": [["own", {}], ["trusted", {}], ["writer", {}]] }, { "say": "Oh." }]);
    let (mut conversation, endpoint) = start_chat("anthropic", tools, script).await;
    conversation.say("Go", &Unattended).await.unwrap();
    let results = endpoint.tool_results();
    assert_eq!(results[0], ok_result("ran"));
    assert!(results[1..].iter().all(|(text, is_error)| *is_error && text.contains("denied")));
}

#[tokio::test]
async fn malformed_call_gets_error_with_hint() {
    for api in APIS {
        let deep = format!("{{\"a\":{}{}}}", "[".repeat(500), "]".repeat(500));
        let calls = json!([
            ["echo", "{\"a\": "],
            ["echo", "[1]"],
            ["echo", deep],
            ["ecko", {}],
            ["no such.tool", {}],
            ["echo", ""],
            ["echo", r#""{\"twice\":1}""#],
            ["echo", "{\"n\":\n123456789012345678901234567890}"],
        ]);
        let results = run_calls(api, echo_router(), calls).await.0.tool_results();
        let hints =
            ["You sent: {\"a\":", "not a JSON object", "limit of 127", "`echo`?", "is declared"];
        for ((text, is_error), hint) in results.iter().zip(hints) {
            assert!(is_error);
            assert_contains(text, hint);
        }
        let valid = ["{}", r#"{"twice":1}"#, r#"{"n":123456789012345678901234567890}"#];
        assert_eq!(results[5..], valid.map(ok_result));
    }
}

#[tokio::test]
async fn timed_out_call_is_cancelled_with_error_result() {
    let cancellation = Arc::new(Mutex::new(Cancellation::default()));
    let captured = cancellation.clone();
    let pending = move |token: Cancellation| {
        *captured.lock().unwrap() = token;
        std::future::pending::<String>()
    };
    let mut options = Options::default();
    options.call_timeout = Duration::from_millis(10);
    let script = json!([{ "calls": [["stuck", {}]] }, { "say": "Oh." }]);
    let tools = Router::new().add_tool(build_reader("stuck"), pending);
    let (mut conversation, endpoint) = start_chat_with("anthropic", tools, script, options).await;
    conversation.say("Go", &Unattended).await.unwrap();
    assert_contains(&endpoint.tool_results()[0].0, "timed out after 10ms");
    assert!(cancellation.lock().unwrap().is_cancelled());
}

#[tokio::test]
async fn call_truncated_by_token_limit_is_skipped() {
    for (api, stop) in APIS.into_iter().zip(["max_tokens", "length", "max_output_tokens"]) {
        let truncated = json!({ "calls": [["echo", { "n": 1 }], ["echo", ""]], "stop": stop });
        let (mut conversation, endpoint) =
            start_chat(api, echo_router(), json!([truncated, { "say": "Oh." }])).await;
        conversation.say("Go", &Unattended).await.unwrap();
        let [complete, truncated] = endpoint.tool_results().try_into().unwrap();
        assert_eq!((complete, truncated.1), (ok_result(r#"{"n":1}"#), true));
        assert_contains(truncated.0, "limit of output tokens");
    }
}

#[tokio::test]
async fn calls_at_turn_limit_are_skipped_with_error_result() {
    for api in APIS {
        let (mut options, call) = (Options::default(), json!({ "calls": [["echo", {}]] }));
        options.max_turns = 2;
        let script = json!([call, call, { "say": "Yes." }]);
        let (mut conversation, endpoint) =
            start_chat_with(api, echo_router(), script, options).await;
        assert_eq!(conversation.say("Go", &Unattended).await.unwrap().stop, StopReason::TurnLimit);
        assert_eq!(conversation.say("Go on", &Unattended).await.unwrap().stop, StopReason::Done);
        assert_eq!(endpoint.tool_results()[0], ok_result("{}"));
        assert_contains(
            &endpoint.tool_results()[1].0,
            "Not run: the model had not finished at the turn limit",
        );
    }
}

#[tokio::test]
async fn turn_runs_in_spawned_task() {
    let (mut conversation, _) =
        start_chat("openai", echo_router(), json!([{ "say": "Hello." }])).await;
    let turn = tokio::spawn(async move { conversation.say("Hello", &Unattended).await });
    assert_eq!(turn.await.unwrap().unwrap().text, "Hello.");
}
