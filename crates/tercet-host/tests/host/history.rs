//! The history stays valid for the next request, however a turn ends.

use serde_json::{Value, json};
use tercet::protocol::PromptMessage;
use tercet_host::{Options, Unattended};
use tercet_testing::assert_contains;
use tercet_testing::model::{ModelEndpoint, get_messages};

use crate::support::*;

/// Returns the initial of each role in the last request. Tool results count as the user's.
fn format_roles(endpoint: &ModelEndpoint) -> String {
    let to_initial = |message: &Value| {
        if message["role"] == "assistant" || message["type"] == "function_call" { 'a' } else { 'u' }
    };
    get_messages(&endpoint.requests().pop().unwrap()).iter().map(to_initial).collect()
}

#[tokio::test]
async fn roles_alternate() {
    for api in APIS {
        let mut options = Options::default();
        options.max_turns = 1;
        let script = json!([{}, { "calls": [["echo", {}]] }, { "say": "Yes." }, {}]);
        let (mut conversation, endpoint) =
            start_chat_with(api, echo_router(), script, options).await;
        for text in ["Gets no reply", "Ends at the turn limit", "Is answered"] {
            conversation.say(text, &Unattended).await.unwrap();
        }
        let prompt = [PromptMessage::assistant("Hello."), PromptMessage::user("Hello.")];
        conversation.send(&prompt, &Unattended).await.unwrap();
        assert_eq!(format_roles(&endpoint), "uauauauauau");
    }
}

#[tokio::test]
async fn only_rejected_results_are_replaced() {
    for (api, stop) in APIS.into_iter().zip(["refusal", "content_filter", "content_filter"]) {
        for (failure, is_retained) in [
            (json!({ "status": 400 }), false),
            (json!({ "stop": stop }), false),
            (json!({ "status": 500, "headers": { "x-should-retry": "false" } }), true),
        ] {
            let calls = json!({ "calls": [["echo", {}], ["echo", {}]] });
            let script = json!([calls, failure, { "say": "Yes." }]);
            let (mut conversation, endpoint) = start_chat(api, echo_router(), script).await;
            let _ = conversation.say("Go", &Unattended).await;
            assert_eq!(conversation.say("Again", &Unattended).await.unwrap().text, "Yes.");
            let results: [_; 2] = endpoint.tool_results().try_into().unwrap();
            for (text, _) in results {
                assert_contains(text, if is_retained { "{}" } else { "The API refused" });
            }
        }
    }
}
