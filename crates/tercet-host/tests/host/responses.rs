//! What is particular to the Responses API. The other modules run their scenarios on it too.

use serde_json::{Value, json};
use tercet_host::{Conversation, Model, Options, StopReason, Unattended};
use tercet_testing::assert_contains;
use tercet_testing::model::{API_KEY, ModelEndpoint};

use crate::support::*;

fn build_last_event(status: &str, mut response: Value) -> Value {
    response["status"] = status.into();
    json!({ "type": format!("response.{status}"), "response": response })
}

fn build_message(part: Value) -> Value {
    json!({ "type": "message", "role": "assistant", "content": [part] })
}

/// Starting a conversation sends nothing.
#[tokio::test]
async fn base_url_selects_api() {
    for (base_url, expected) in [
        (None, "responses"),
        (Some("https://API.openai.com"), "responses"),
        (Some("https://eu.api.openai.com/v1/"), "responses"),
        (Some("https://models.invalid/openai/responses/?api-version=1"), "responses"),
        (Some("https://api.openai.com/v1/chat/completions"), "chat_completions"),
        (Some("https://api.openai.com.invalid/v1"), "chat_completions"),
        (Some("https://models.invalid/responses/v1"), "chat_completions"),
    ] {
        let model = Model::named("openai:m").key(API_KEY);
        let model = base_url.into_iter().fold(model, |model, url| model.base_url(url));
        let tools = echo_router().build().unwrap();
        let conversation = Conversation::start(model.build().unwrap(), tools, Options::default());
        let transcript = conversation.await.unwrap().transcript();
        assert_eq!(transcript.get_str("api").unwrap(), expected, "{base_url:?}");
    }
}

#[tokio::test]
async fn settings_use_names_of_responses_api() {
    let endpoint = ModelEndpoint::start(json!([{ "say": "Hello." }]));
    let model = model_builder("responses", &endpoint).max_tokens(99);
    let error = model.clone().field("previous_response_id", "resp_1").build().unwrap_err();
    assert_contains(error, "`previous_response_id` is reserved");

    let model =
        model.field("reasoning_effort", "low").field("reasoning", json!({ "summary": "auto" }));
    send_hello(model).await.unwrap();
    let request = endpoint.requests().remove(0);
    assert_eq!(request["max_output_tokens"], 99);
    assert_eq!(request["reasoning"], json!({ "summary": "auto", "effort": "low" }));
    assert_eq!(request["include"], json!(["reasoning.encrypted_content"]));
}

#[tokio::test]
async fn items_are_read_from_done_events_or_last_event() {
    let call = json!({ "type": "function_call", "call_id": "a", "name": "echo", "arguments": "{\"n\":1}" });
    let id_only = json!({ "type": "reasoning", "id": "rs_1", "summary": [] });
    let done = json!({ "type": "response.output_item.done", "item": call });
    for events in [
        vec![build_last_event("completed", json!({ "output": [id_only, call] }))],
        vec![
            done.clone(),
            json!({ "type": "not.invented" }),
            build_last_event("completed", json!({})),
        ],
        vec![done, build_last_event("completed", json!({ "output": [call] }))],
    ] {
        let script = json!([build_stream(events), { "say": "Done." }]);
        let (mut conversation, endpoint) = start_chat("responses", echo_router(), script).await;
        conversation.say("Go", &Unattended).await.unwrap();
        assert_eq!(endpoint.tool_results(), [ok_result(r#"{"n":1}"#)]);
    }
}

#[tokio::test]
async fn reasoning_item_comes_from_its_done_event() {
    let build_reasoning = |content| json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": content });
    let messages =
        ["One.", "Two."].map(|text| build_message(json!({ "type": "output_text", "text": text })));
    let output = json!([build_reasoning("last"), messages[0], messages[1]]);
    let reply = build_stream([
        json!({ "type": "response.output_item.added", "item": build_reasoning("added") }),
        json!({ "type": "response.output_item.done", "item": build_reasoning("done") }),
        build_last_event("completed", json!({ "output": output })),
    ]);
    let (mut conversation, _) = start_chat("responses", echo_router(), json!([reply])).await;
    assert_eq!(conversation.say("Go", &Unattended).await.unwrap().text, "One.\n\nTwo.");
    assert_eq!(get_transcript_messages(&conversation)[1], build_reasoning("done"));
}

#[tokio::test]
async fn refusal_and_omitted_item_end_turn() {
    let refusal = build_message(json!({ "type": "refusal", "refusal": "No" }));
    let truncated = json!({ "incomplete_details": { "reason": "max_output_tokens" } });
    let delta = json!({ "type": "response.output_text.delta", "delta": "Half" });
    for (events, stop, text) in [
        (
            vec![build_last_event("completed", json!({ "output": [refusal] }))],
            StopReason::Refused("No".into()),
            "",
        ),
        (vec![delta, build_last_event("incomplete", truncated)], StopReason::MaxTokens, "Half"),
    ] {
        let script = json!([build_stream(events), { "say": "Yes." }]);
        let (mut conversation, _) = start_chat("responses", echo_router(), script).await;
        let answer = conversation.say("One", &Unattended).await.unwrap();
        assert_eq!((answer.stop, &*answer.text), (stop, text));
        assert_eq!(conversation.say("Two", &Unattended).await.unwrap().text, "Yes.");
    }
}

#[tokio::test]
async fn failed_response_is_retried_or_rejects_results() {
    let build_failure = |code| {
        let error = json!({ "error": { "code": code, "message": "Scripted" } });
        build_stream([build_last_event("failed", error)])
    };
    let call = json!({ "calls": [["echo", {}]] });
    let script = json!([call, build_failure("server_error"), build_failure("invalid_image"), {}]);
    let (mut conversation, endpoint) = start_chat("responses", echo_router(), script).await;
    assert_contains(conversation.say("Go", &Unattended).await.unwrap_err(), "failed: Scripted");
    assert_eq!(endpoint.requests().len(), 3);
    conversation.say("Again", &Unattended).await.unwrap();
    assert_contains(&endpoint.tool_results()[0].0, "The API refused");
}
