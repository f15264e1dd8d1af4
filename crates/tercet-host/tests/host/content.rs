//! The conversion of each kind of content to model input.

use serde_json::{Value, json};
use tercet::RawJson;
use tercet::prelude::*;
use tercet_host::{Error, Options, Unattended};
use tercet_testing::assert_contains;
use tercet_testing::model::{ModelEndpoint, get_messages};

use crate::support::*;

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";

fn build_router(result: impl Into<RawJson>) -> Router {
    let result = ToolOutput::try_from(result.into()).unwrap().into_result();
    Router::new().tool("t", "Returns", move || std::future::ready(result.clone()))
}

async fn send_result(api: &str, result: impl Into<RawJson>) -> (ModelEndpoint, Vec<String>) {
    run_calls(api, build_router(result), json!([["t", {}]])).await
}

fn build_all_kinds() -> Vec<Content> {
    vec![
        Content::text(" \n"),
        Content::image(PNG, "image/jpeg"),
        Content::image("<svg/>", "image/svg+xml"),
        Content::audio([1, 2, 3], "audio/wav"),
        Content::image([], "image/png").with("data", "not Base64"),
        Content::link(Resource::new("file:///secret", "secret").with_description("Read me")),
        Content::embedded(ResourceContents::text("file:///a.txt", "plain")),
        Content::embedded(
            ResourceContents::blob("file:///b.csv", "x,y").with_mime_type("text/csv"),
        ),
        Content::embedded(ResourceContents::blob("file:///c.pdf", "%PDF-1.7")),
        RawJson::from(json!({ "type": "hologram" })).try_into().unwrap(),
    ]
}

#[tokio::test]
async fn every_content_kind_is_mapped_or_described() {
    for api in APIS {
        let (endpoint, notes) = send_result(api, ToolOutput::new(build_all_kinds())).await;
        let text = endpoint.tool_results().remove(0).0;
        for part in [
            "image/svg+xml of 6 bytes was not sent",
            "audio/wav of 3 bytes was not sent",
            "it is not Base64",
            "file:///secret, which has not been read: secret; Read me",
            "file:///a.txt]\nplain",
            "file:///b.csv]\nx,y",
            "hologram",
        ] {
            assert_contains(&text, part);
        }
        if api == "anthropic" {
            let blocks = endpoint.requests()[1]["messages"][2]["content"][0]["content"].take();
            assert_eq!(blocks[0]["source"]["media_type"], "image/png");
            assert_eq!(blocks[8]["type"], "document");
        } else if api == "responses" {
            let parts = endpoint.requests()[1]["input"][2]["output"].take();
            assert_contains(&parts[0]["image_url"], "data:image/png;base64,");
            assert_eq!(parts[8]["type"], "input_file");
        } else {
            assert_eq!(text.matches("takes only text here").count(), 2);
        }
        assert_eq!(notes.len(), if api == "openai" { 5 } else { 3 }, "{notes:?}");
    }
}

#[tokio::test]
async fn empty_result_gets_placeholder_and_error_has_only_text() {
    for api in APIS {
        let failing = ToolOutput::new([Content::image(PNG, "image/png")]).with("isError", true);
        for (result, expected, is_error) in [
            (json!({ "content": [] }).into(), "returned nothing", false),
            (
                json!({ "content": [{ "type": "text", "text": "" }], "isError": true }).into(),
                "no reason",
                true,
            ),
            (RawJson::from(failing), "image/png of 8 bytes", true),
        ] {
            let result = send_result(api, result).await.0.tool_results().remove(0);
            assert_contains(result.0, expected);
            assert_eq!(result.1, is_error);
        }
    }
}

#[tokio::test]
async fn structured_content_is_sent_once() {
    let text = |text: &str| json!({ "type": "text", "text": text });
    for (content, value, expected) in [
        (json!([]), json!({ "n": 1 }), r#"{"n":1}"#),
        (json!([text("Found one.")]), json!({ "n": 1 }), "Found one.\n\n{\"n\":1}"),
        (json!([text("{ \"n\": 1 }")]), json!({ "n": 1 }), "{ \"n\": 1 }"),
        (json!([text("hi")]), json!({ "result": "hi" }), "hi"),
        (json!([text("1"), text("2")]), json!({ "result": [1, 2] }), "1\n\n2"),
    ] {
        let result = json!({ "content": content, "structuredContent": value });
        assert_eq!(send_result("openai", result).await.0.tool_results(), [ok_result(expected)]);
    }
}

#[tokio::test]
async fn user_only_content_is_omitted() {
    let block = |text: &str, annotations: Value| json!({ "type": "text", "text": text, "annotations": annotations });
    let content = [
        block("{\"secret\":1}", json!({ "audience": ["user"] })),
        block("secret", json!({ "audience": ["user"], "priority": "high" })),
        block("both", json!({ "audience": ["user", "assistant"] })),
        block("anyone", json!({ "audience": [] })),
    ];
    let result = json!({ "content": content, "structuredContent": { "secret": 1 } });
    assert_eq!(
        send_result("anthropic", result).await.0.tool_results(),
        [ok_result("both\n\nanyone")]
    );
    let results =
        send_result("anthropic", json!({ "content": content[..2] })).await.0.tool_results();
    assert_eq!(results, [ok_result("[The result was shown to the user only.]")]);
}

#[tokio::test]
async fn lowest_priority_is_truncated_first_with_marker() {
    let prioritize = |text: &str, priority| {
        Content::text(text).with_annotations(Annotations::new().priority(priority))
    };
    let output = ToolOutput::new([
        prioritize("least", 0.1),
        Content::text("ééééé"),
        prioritize("most", 1.0),
    ]);
    let (mut options, user) = (Options::default(), RecordingUser::default());
    options.max_content_bytes = 9;
    let script = json!([{ "calls": [["t", {}]] }, { "say": "Oh." }]);
    let (mut conversation, endpoint) =
        start_chat_with("openai", build_router(output), script, options).await;
    conversation.say("Go", &user).await.unwrap();
    let expected = "éé\n[Cut here: 6 more bytes were left out.]\n\nmost\n\n\
                    [Cut for size: 1 of the blocks were left out whole.]";
    assert_eq!(endpoint.tool_results(), [ok_result(expected)]);
    assert_contains(&user.notes.lock().unwrap()[0], "11 bytes");
}

#[tokio::test]
async fn prompt_roles_and_media_are_adapted_to_api() {
    for api in APIS {
        let (mut conversation, endpoint) =
            start_chat(api, Router::new(), json!([{ "say": "Oh." }])).await;
        let blank = conversation.say(" ", &Unattended).await;
        assert!(matches!(blank, Err(Error::Settings(_))));

        let mut messages: Vec<_> = build_all_kinds().into_iter().map(PromptMessage::user).collect();
        messages.extend(build_all_kinds().into_iter().map(PromptMessage::assistant));
        conversation.send(&messages, &Unattended).await.unwrap();
        let sent = get_messages(&endpoint.requests()[0]).to_vec();
        assert_eq!([0, 1, 2].map(|index| &sent[index]["role"]), ["user", "assistant", "user"]);
        assert_contains(&sent[0]["content"][0], "iVBORw0KGgo=");
    }
}

#[tokio::test]
async fn large_attachment_is_truncated_and_text_is_not() {
    let (mut conversation, endpoint) = start_chat("openai", Router::new(), json!([{}])).await;
    let file = Content::embedded(ResourceContents::text("file:///log", "x".repeat(200_000)));
    let messages = [PromptMessage::user(file), PromptMessage::user("What failed?")];
    conversation.send(&messages, &Unattended).await.unwrap();
    let sent = endpoint.requests()[0]["messages"][0]["content"].take();
    assert!(sent.as_str().unwrap().ends_with("more bytes were left out.]\n\nWhat failed?"));
}

#[tokio::test]
async fn user_only_resource_and_structured_copy_are_omitted() {
    let for_user = json!({ "audience": ["user"] });
    let resource = json!({ "uri": "file:///a", "text": "secret", "annotations": for_user });
    let content = json!([
        { "type": "resource", "resource": resource },
        { "type": "text", "text": "secret", "annotations": for_user },
        { "type": "text", "text": "open" },
    ]);
    let result = json!({ "content": content, "structuredContent": { "result": content } });
    let (endpoint, notes) = send_result("openai", result).await;
    assert_eq!(endpoint.tool_results(), [ok_result("open")]);
    assert_contains(&notes[0], "the structured result was not sent");
}

#[tokio::test]
async fn non_object_content_is_described() {
    let (endpoint, _) = send_result("openai", json!({ "content": ["bare"] })).await;
    assert_eq!(endpoint.tool_results(), [ok_result("[Content of an unknown kind: \"bare\"]")]);
}
