//! The results that responses give.

use serde_json::json;
use tercet::protocol::ToolOutput;
use tercet::provider::Context;
use tercet::{Provider, RawJson};
use tercet_testing::http::{MockServer, Response};
use tercet_testing::provider::{call_tool, call_tool_json, read_resource, read_resource_text};
use tercet_testing::{assert_contains, assert_contains_all};

use super::{Fixture, build_document, build_settings, open_text};

const UNKNOWN_OUTCOME: &str = "may have taken effect";

fn build_response(media_type: &str, body: impl Into<Vec<u8>>) -> Response {
    Response::new(200).with_header("Content-Type", media_type).with_body(body)
}

#[tokio::test]
async fn json_is_structured_and_an_image_is_an_image() {
    const JSON: &str = r#"{"id":123456789012345678901234567890}"#;
    let fixture =
        Fixture::with_handler(&build_document("get", "/{id}", json!({})), |request| match request
            .path()
        {
            "/json" => build_response("application/problem+json; charset=utf-8", JSON),
            "/deep" => build_response("application/json", "[".repeat(200) + &"]".repeat(200)),
            "/image" => build_response("image/png", [0, 255]),
            "/empty" => Response::new(201).with_header("Location", "/things/7"),
            _ => Response::new(404),
        })
        .await;
    let outcome =
        fixture.api.call("run", json!({ "id": "json" }).into(), &Context::default()).await;
    let output = ToolOutput::from(outcome.unwrap().done().unwrap());
    assert_eq!(output.structured_content(), Some(&RawJson::parse(JSON).unwrap()));
    let call = async |id| call_tool_json(&fixture.api, "run", json!({ "id": id })).await;
    assert!(call("deep").await["structuredContent"].is_null());
    assert_eq!(
        call("image").await["content"],
        json!([{ "type": "image", "data": "AP8=", "mimeType": "image/png" }])
    );
    assert_eq!(
        call("empty").await["content"][0]["text"],
        "The server answered 201 Created.\nlocation: /things/7"
    );

    assert_eq!(read_resource_text(&fixture.api, "api://test/json").await, JSON);
    assert!(
        read_resource(&fixture.api, "api://test/other").await.unwrap_err().is_resource_not_found()
    );
}

#[tokio::test]
async fn next_page_is_shown_with_its_arguments() {
    let parameters = json!([{ "name": "page", "in": "query", "schema": { "type": "integer" } }]);
    let document = build_document("get", "/a", json!({ "parameters": parameters }));
    let links = r#"</a?page=9>; rel="last", </a?page=2>; rel="next""#;
    let fixture = Fixture::with_handler(&document, |_| {
        build_response("application/json", "[1]").with_header("Link", links.to_owned())
    })
    .await;
    let result = call_tool_json(&fixture.api, "run", json!({})).await;
    assert_eq!(result["structuredContent"], json!([1]));
    let expected = format!(
        "Next page: {}/a?page=2\nTo get it, call again with {{\"page\":2}}.",
        fixture.server.url()
    );
    assert_eq!(result["content"][1]["text"], expected);
}

#[tokio::test]
async fn failure_has_the_status_and_the_message_and_is_not_retried() {
    let fixture =
        Fixture::with_handler(&build_document("delete", "/{status}", json!({})), |request| {
            let response = Response::from_json(
                request.path()[1..].parse().unwrap(),
                &json!({ "message": "Slow down" }),
            );
            response.with_header("Retry-After", "7").with_header("Location", "/204")
        })
        .await;
    for (status, is_unknown) in [(429, false), (503, true), (302, true)] {
        let error = call_tool(&fixture.api, "run", json!({ "status": status })).await.unwrap_err();
        assert_contains_all(&error, &[&status.to_string(), "Retry-After: 7 seconds"]);
        assert_eq!(
            (error.contains(UNKNOWN_OUTCOME), error.contains("Slow down")),
            (is_unknown, status != 302)
        );
    }
    assert_eq!(fixture.server.requests().len(), 3);
}

#[tokio::test]
async fn write_without_a_response_has_an_unknown_outcome() {
    let server = MockServer::start_raw(|_, stream| drop(stream.shutdown(std::net::Shutdown::Both)));
    let document = build_document("post", "/a", json!({})).to_string();
    let api = open_text(document, build_settings(&server)).await.unwrap();
    assert_contains(call_tool(&api, "run", json!({})).await.unwrap_err(), UNKNOWN_OUTCOME);
    assert_eq!(server.requests().len(), 1);
    assert!(!api.get_last_failure().unwrap().has_recovered);
}
