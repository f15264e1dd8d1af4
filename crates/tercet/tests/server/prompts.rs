//! Getting prompts, and completing arguments.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tercet::prelude::*;

use crate::support::*;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Tone {
    Gentle,
    Stern,
}

#[derive(Deserialize, JsonSchema)]
struct Review {
    /// What to review
    code: String,
    tone: Option<Tone>,
    points: Option<u8>,
}

fn create_server() -> Server {
    let review = async |Args(Review { code, tone, points })| {
        vec![
            PromptMessage::user(format!("{code} {tone:?} {points:?}")),
            PromptMessage::assistant(Content::image([1, 2, 3], "image/png")),
        ]
    };
    let complete_row = async |Partial { value, context }| {
        Completion::matching((0..150).map(|index| format!("{}-{index}", context["table"])), &value)
    };
    build_server(
        Router::new()
            .prompt("review", "Review code", review)
            .resource_template("db://{table}/{row}", "A row", async || "row")
            .completion(Reference::template("db://{table}/{row}"), "row", complete_row),
    )
}

async fn get_prompt(client: &mut Client, arguments: Value) -> Value {
    client.send_request("prompts/get", json!({"name": "review", "arguments": arguments})).await
}

async fn complete_argument(
    client: &mut Client,
    reference: &Value,
    name: &str,
    value: &str,
) -> Value {
    let argument = json!({"name": name, "value": value});
    let context = json!({"arguments": {"table": "t"}});
    client
        .send_request(
            "completion/complete",
            json!({"ref": reference, "argument": argument, "context": context}),
        )
        .await
}

#[tokio::test(start_paused = true)]
async fn arguments_are_listed_from_handler_type() {
    for mode in MODES {
        let list =
            mode.connect(create_server()).await.send_request("prompts/list", json!({})).await;
        assert_eq!(
            list["result"]["prompts"],
            json!([{"name": "review", "description": "Review code", "arguments": [
                {"name": "code", "required": true, "description": "What to review"},
                {"name": "tone", "required": false},
                {"name": "points", "required": false},
            ]}])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn text_is_converted_to_field_type_and_empty_value_is_omitted() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        let reply =
            get_prompt(&mut client, json!({"code": "007", "tone": "", "points": "3"})).await;
        assert_eq!(
            reply["result"]["messages"],
            json!([
                {"role": "user", "content": {"type": "text", "text": "007 None Some(3)"}},
                {"role": "assistant", "content": {"type": "image", "data": "AQID", "mimeType": "image/png"}},
            ])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn invalid_arguments_are_protocol_errors_with_cause() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        for (arguments, expected) in [
            (json!({}), "Missing argument `code`"),
            (json!({"code": "x", "tones": "stern"}), "Did you mean `tone`?"),
            (json!({"code": "x", "tone": "rude"}), "gentle"),
            (json!({"code": "x", "points": "300"}), "`points`"),
            (json!({"code": 1}), "expected a string"),
        ] {
            assert_error(&get_prompt(&mut client, arguments).await, -32602, expected);
        }
        let reply = client.send_request("prompts/get", json!({"name": "reveiw"})).await;
        assert_error(&reply, -32602, "Did you mean `review`?");
    }
}

#[tokio::test(start_paused = true)]
async fn enum_completes_without_handler() {
    let prompt = json!({"type": "ref/prompt", "name": "review"});
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        let reply = complete_argument(&mut client, &prompt, "tone", "S").await;
        assert_eq!(reply["result"]["completion"]["values"], json!(["stern"]));
        let reply = complete_argument(&mut client, &prompt, "code", "").await;
        assert_eq!(reply["result"]["completion"]["values"], json!([]));
        assert_error(&complete_argument(&mut client, &prompt, "mood", "").await, -32602, "`mood`");
    }
}

#[tokio::test(start_paused = true)]
async fn completion_receives_context_and_is_limited_to_100_values() {
    let template = json!({"type": "ref/resource", "uri": "db://{table}/{row}"});
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        let reply = complete_argument(&mut client, &template, "row", "149").await;
        assert_eq!(
            reply["result"]["completion"],
            json!({"values": ["t-149"], "total": 1, "hasMore": false})
        );
        let completion =
            &complete_argument(&mut client, &template, "row", "").await["result"]["completion"];
        assert_eq!(completion["values"].as_array().unwrap().len(), 100);
        assert_eq!((&completion["total"], &completion["hasMore"]), (&json!(150), &json!(true)));
    }
}
