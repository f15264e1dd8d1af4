//! Stop reasons, and the irregular streams that real servers send.

use serde_json::{Value, json};
use tercet_host::{Conversation, Model, Options, StopReason, Unattended};
use tercet_testing::assert_contains;
use tercet_testing::http::{MockServer, Response, StreamEnd};

use crate::support::*;

fn build_deltas(calls: Value) -> Value {
    let chunk = |delta| json!({ "choices": [{ "delta": delta }] });
    let chunks =
        calls.as_array().unwrap().iter().map(|call| chunk(json!({ "tool_calls": [call] })));
    build_stream(chunks.chain([json!({ "choices": [{ "finish_reason": "stop" }] })]))
}

#[tokio::test]
async fn conversation_continues_after_any_stop_reason() {
    let call = json!([["echo", {}]]);
    let filtered = StopReason::Refused("a content filter stopped the reply".into());
    for (api, reply, stop) in [
        ("anthropic", json!({ "say": "A", "stop": "stop_sequence" }), StopReason::Done),
        ("anthropic", json!({ "say": "\n\n" }), StopReason::Done),
        ("anthropic", json!({ "say": "A", "stop": "max_tokens" }), StopReason::MaxTokens),
        ("anthropic", json!({ "think": "Hm", "stop": "max_tokens" }), StopReason::MaxTokens),
        (
            "anthropic",
            json!({ "calls": call, "stop": "refusal" }),
            StopReason::Refused(String::new()),
        ),
        (
            "anthropic",
            json!({ "calls": call, "stop": "schema_enforcement_failed" }),
            StopReason::SchemaViolation,
        ),
        (
            "anthropic",
            json!({ "calls": call, "stop": "model_context_window_exceeded" }),
            StopReason::ContextFull,
        ),
        ("anthropic", json!({ "say": "A", "stop": "new" }), StopReason::Other("new".into())),
        ("openai", json!({}), StopReason::Done),
        ("openai", json!({ "say": "A", "stop": "length" }), StopReason::MaxTokens),
        ("openai", json!({ "calls": call, "stop": "content_filter" }), filtered.clone()),
        ("responses", json!({ "calls": call, "stop": "content_filter" }), filtered),
        ("responses", json!({}), StopReason::Done),
        ("responses", json!({ "think": "Hm", "say": "" }), StopReason::Done),
        ("responses", json!({ "say": "A", "stop": "max_output_tokens" }), StopReason::MaxTokens),
        ("responses", json!({ "think": "Hm", "stop": "max_output_tokens" }), StopReason::MaxTokens),
        ("responses", json!({ "say": "A", "stop": "new" }), StopReason::Other("new".into())),
        (
            "openai",
            build_stream([
                json!({ "choices": [{ "delta": { "refusal": "No" }, "finish_reason": "stop" }] }),
            ]),
            StopReason::Refused("No".into()),
        ),
    ] {
        let (mut conversation, endpoint) =
            start_chat(api, echo_router(), json!([reply, { "say": "B" }])).await;
        assert_eq!(conversation.say("One", &Unattended).await.unwrap().stop, stop);
        assert_eq!(conversation.say("Two", &Unattended).await.unwrap().text, "B");
        assert!(
            endpoint.tool_results().iter().all(|(text, _)| text.starts_with("Not run")),
            "{reply}"
        );
    }
}

#[tokio::test]
async fn paused_reply_is_resent() {
    let script = json!([{ "say": "Searching.", "stop": "pause_turn" }, { "say": "Sunny." }]);
    let (mut conversation, endpoint) = start_chat("anthropic", echo_router(), script).await;
    assert_eq!(conversation.say("Weather?", &Unattended).await.unwrap().text, "Sunny.");
    let messages = endpoint.requests()[1]["messages"].take();
    assert_eq!(messages[1]["content"][1]["input"], json!({ "query": "weather" }));
    assert!(messages[2].is_null());
}

#[tokio::test]
async fn call_deltas_are_grouped_despite_irregular_indexes() {
    let complete = |n| json!({ "name": "echo", "arguments": format!("{{\"n\":{n}}}") });
    let (named, part) = (json!({ "name": "echo" }), |text| json!({ "arguments": text }));
    for calls in [
        json!([{ "function": complete(1) }, { "function": complete(2) }]),
        json!([{ "index": 0, "function": complete(1) }, { "index": 0, "function": complete(2) }]),
        json!([
            { "index": 0, "id": "a", "function": named }, { "function": part("{\"n\":1}") },
            { "index": 1, "function": complete(2) }, { "index": 1, "function": named },
        ]),
        json!([
            { "function": { "name": "echo", "arguments": "{\"n\"" } },
            { "function": { "name": "echo", "arguments": ":1}" } }, { "function": complete(2) },
        ]),
        json!([{ "index": 0, "id": "a", "function": complete(1) }, { "index": 0, "id": "b", "function": complete(2) }]),
        json!([{ "index": 0, "id": "a", "function": complete(1) }, { "index": 1, "id": "a", "function": complete(2) }]),
        json!([{ "id": "a", "function": { "name": "echo", "arguments": { "n": 1 } } }, { "id": "b", "function": complete(2) }]),
        json!([
            { "index": 0, "id": "a", "function": named }, { "index": 1, "id": "b", "function": { "name": "ec" } },
            { "index": 1, "function": { "name": "ho", "arguments": "{\"n\":" } }, { "index": 0, "id": "a", "function": complete(1) },
            { "index": 1, "id": null, "function": part("2}") },
        ]),
    ] {
        let script = json!([build_deltas(calls.clone()), { "say": "Done." }]);
        let (mut conversation, endpoint) = start_chat("openai", echo_router(), script).await;
        conversation.say("Go", &Unattended).await.unwrap();
        assert_eq!(endpoint.tool_results(), [r#"{"n":1}"#, r#"{"n":2}"#].map(ok_result), "{calls}");
    }
}

#[tokio::test]
async fn unknown_events_are_ignored_and_unknown_members_preserved() {
    let block =
        json!({ "type": "tool_use", "id": "a", "name": "echo", "caller": { "type": "direct" } });
    let events = [
        json!({ "type": "message_start", "message": {} }),
        json!({ "type": "not_invented_yet" }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "nor_this" } }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" } }),
        json!({ "type": "message_stop" }),
    ];
    let (mut conversation, endpoint) =
        start_chat("anthropic", echo_router(), json!([build_stream(events), {}])).await;
    conversation.say("Go", &Unattended).await.unwrap();
    assert_eq!(endpoint.requests()[1]["messages"][1]["content"][0]["caller"], block["caller"]);
    assert_eq!(endpoint.tool_results(), [ok_result("{}")]);
}

#[tokio::test]
async fn invalid_reply_fails_without_retry() {
    let calls = (0..2000).map(|index| json!({ "index": index })).collect();
    for (reply, cause) in [
        (
            json!({ "raw": ["<p>"], "headers": { "content-type": "text/html" } }),
            "Check the base URL",
        ),
        (json!({ "raw": ["data: {\"cho\n\n"] }), "not a JSON object"),
        (build_stream([json!({ "error": "out of memory" })]), "failed: out of memory"),
        (
            json!({ "raw": [r#"{"error":"no model"}"#], "headers": { "content-type": "application/json" } }),
            "failed: no model",
        ),
        (
            json!({ "raw": ["data: {\"choices\":[{\"delta\":{\"content\":\"a\\ud83d\"}}]}\n\n"] }),
            "not Unicode",
        ),
        (build_deltas(calls), "more than 1024 parts"),
    ] {
        let (mut conversation, endpoint) =
            start_chat("openai", echo_router(), json!([reply])).await;
        assert_contains(conversation.say("Go", &Unattended).await.unwrap_err(), cause);
        assert_eq!(endpoint.requests().len(), 1);
    }
}

#[tokio::test]
async fn unwrapped_llama_cpp_error_is_reported() {
    let error = json!({ "code": 400, "message": "Too long", "type": "exceed_context_size_error" });
    let script = json!([{ "raw": [format!("event: error\ndata: {error}\n\n")] }]);
    let (mut conversation, _) = start_chat("anthropic", echo_router(), script).await;
    assert_contains(conversation.say("Go", &Unattended).await.unwrap_err(), "failed: Too long");
}

#[tokio::test]
async fn aborted_reply_runs_no_calls() {
    let script = json!([{ "calls": [["echo", ""]], "stop": "error" }, { "say": "Done." }]);
    let (mut conversation, endpoint) = start_chat("openai", echo_router(), script).await;
    assert_eq!(conversation.say("Go", &Unattended).await.unwrap().text, "Done.");
    assert_eq!(endpoint.tool_results(), []);
}

#[tokio::test]
async fn content_array_is_accepted_and_stored() {
    let thinking = json!({ "type": "thinking", "thinking": [{ "type": "text", "text": "Hm" }] });
    let delta = json!({ "content": [thinking, { "type": "text", "text": "Yes." }] });
    let reply = build_stream([json!({ "choices": [{ "delta": delta, "finish_reason": "stop" }] })]);
    let (mut conversation, _) = start_chat("openai", echo_router(), json!([reply])).await;
    assert_eq!(conversation.say("Go", &Unattended).await.unwrap().text, "Yes.");
    assert_eq!(get_transcript_messages(&conversation)[1]["content"], delta["content"]);
}

#[tokio::test]
async fn opaque_members_are_reassembled_and_sent_back() {
    let build_detail =
        |text| json!({ "type": "reasoning.text", "text": text, "format": "v1", "index": 0 });
    let encrypted = ["a", "b"]
        .map(|id| json!({ "type": "reasoning.encrypted", "id": id, "data": "QQ==", "index": 0 }));
    let signature = json!({ "google": { "thought_signature": "c2ln" } });
    let deltas = [
        json!({ "role": "assistant", "reasoning_content": "", "audio": null, "channel": "analysis" }),
        json!({ "reasoning": "ha", "reasoning_details": [build_detail("ha")], "channel": "analysis" }),
        json!({ "reasoning": "ha", "reasoning_details": [build_detail("ha")], "state": { "blob": "AB", "step": 1 } }),
        json!({ "reasoning": null, "reasoning_details": [{ "index": 0, "signature": "sig", "text": null }] }),
        json!({ "reasoning_details": encrypted, "state": { "blob": "CD", "step": 2 }, "notes": [{ "n": 1 }] }),
        json!({ "tool_calls": [{ "index": 0, "id": "a", "function": { "name": "echo", "token": "x" } }] }),
        json!({ "tool_calls": [{ "index": 0, "function": { "arguments": "{" }, "extra_content": signature }] }),
        json!({ "tool_calls": [{ "index": 0, "function": { "arguments": "}" }, "extra_content": signature }] }),
        json!({ "notes": [{ "n": 2 }] }),
    ];
    let chunks =
        deltas.map(|delta| format!("data: {}\n\n", json!({ "choices": [{ "delta": delta }] })));
    let server = MockServer::start(move |_| {
        let chunks = chunks.iter().cloned().chain(["data: [DONE]\n\n".into()]);
        Response::from_events(chunks.collect(), StreamEnd::Complete)
    });
    let model = Model::named("openai:m").base_url(server.url()).build().unwrap();
    let mut options = Options::default();
    options.max_turns = 2;
    let conversation = Conversation::start(model, echo_router().build().unwrap(), options);
    conversation.await.unwrap().say("Go", &Unattended).await.unwrap();

    let mut signed_detail = build_detail("haha");
    signed_detail["signature"] = "sig".into();
    let function = json!({ "name": "echo", "arguments": "{}", "token": "x" });
    let expected = json!({
        "role": "assistant", "content": "", "reasoning_content": "", "channel": "analysis",
        "reasoning": "haha", "reasoning_details": [signed_detail, encrypted[0], encrypted[1]],
        "state": { "blob": "ABCD", "step": 2 }, "notes": [{ "n": 1 }, { "n": 2 }],
        "tool_calls": [{ "type": "function", "id": "a", "function": function, "extra_content": signature }],
    });
    assert_eq!(server.requests()[1].parse_json()["messages"][1], expected);
}
