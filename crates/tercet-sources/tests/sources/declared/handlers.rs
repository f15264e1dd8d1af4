//! One declaration as a tool, a resource and a prompt.

use serde_json::json;
use tercet::prelude::*;

use super::{assert_contains, load_fixture, to_value};

const ITEMS: &str = r#"
    [items]
    title = "Items"
    description = "The items of one kind"
    use_when = "the user browses"
    avoid_when = "they know the name."
    sql = "SELECT name FROM items WHERE kind = :kind AND (:name IS NULL OR name = :name) LIMIT :most"
    not_found_if_empty = true
    tool = "get_items"
    resource = "items://{kind}{?most}"
    prompt = "review_items"
    audience = ["user"]
    priority = 0.25
    params.kind = { description = "Such as tea", pattern = "^[a-z]+$", complete = ["tea", "mug"] }
    params.most = { type = "integer", enum = [1, 10], default = 10 }
    params.name = { required = false, complete = "SELECT name FROM items WHERE kind = coalesce(:kind, kind) ORDER BY 1" }
"#;

#[tokio::test]
async fn entry_defines_tool_resource_and_prompt() {
    let fixture = load_fixture(ITEMS).await;
    let description =
        "The items of one kind. Use when the user browses. Avoid when they know the name.";
    let tool = fixture.get_tool("get_items").await;
    assert_eq!((&tool["title"], &tool["description"]), (&json!("Items"), &json!(description)));
    assert_eq!(
        tool["inputSchema"],
        json!({
            "type": "object",
            "properties": {
                "kind": { "type": "string", "description": "Such as tea", "pattern": "^[a-z]+$" },
                "most": { "type": "integer", "enum": [1, 10], "default": 10 },
                "name": { "type": "string" },
            },
            "required": ["kind"],
            "additionalProperties": false,
        })
    );
    assert_eq!(tool["annotations"], json!({ "readOnlyHint": true, "openWorldHint": false }));
    assert_eq!(tool["outputSchema"]["properties"]["rows"]["type"], "array");

    let catalog = fixture.routes.catalog(&Context::default()).await.unwrap();
    let template = to_value(catalog.templates[0].clone());
    assert_eq!(template["mimeType"], "application/json");
    assert_eq!(template["annotations"], json!({ "audience": ["user"], "priority": 0.25 }));
    assert_eq!(
        to_value(catalog.prompts[0].clone())["arguments"],
        json!([
            { "name": "kind", "required": true, "description": "Such as tea" },
            { "name": "most", "required": false },
            { "name": "name", "required": false },
        ])
    );
}

#[tokio::test]
async fn each_primitive_returns_same_content() {
    let fixture = load_fixture(ITEMS).await;
    let tool_text = fixture.call("get_items", json!({ "kind": "tea", "most": 1 })).await.unwrap();
    assert_contains(&tool_text, r#""rows":[["Green"]]"#);
    let contents = fixture.read("items://tea?most=1").await.unwrap();
    assert_eq!(contents["text"], tool_text);
    let messages = fixture
        .get_prompt("review_items", json!({ "kind": "tea", "most": "1", "name": "" }))
        .await
        .unwrap();
    assert_eq!(messages[0]["resource"], contents);
    assert_contains(
        messages[1]["text"].as_str().unwrap(),
        "The items of one kind\nkind: \"tea\"\nmost: 1",
    );
    assert_contains(&fixture.read("items://tea?most=").await.unwrap()["text"], "Evergreen");
}

#[tokio::test]
async fn prompt_uses_text_if_uri_cannot_encode_arguments() {
    let fixture = load_fixture(ITEMS).await;
    let messages = fixture
        .get_prompt("review_items", json!({ "kind": "tea", "name": "Green" }))
        .await
        .unwrap();
    assert_eq!(messages[0]["type"], "text");
    assert_contains(messages[0]["text"].as_str().unwrap(), r#"[["Green"]]"#);
}

#[tokio::test]
async fn each_primitive_uses_its_error_channel() {
    let fixture = load_fixture(ITEMS).await;
    assert_contains(fixture.call("get_items", json!({ "kind": "T" })).await.unwrap_err(), "`kind`");
    for error in [
        fixture.read("items://T").await.unwrap_err(),
        fixture.read("items://tea?most=many").await.unwrap_err(),
        fixture.get_prompt("review_items", json!({ "kind": "T" })).await.unwrap_err(),
        fixture.get_prompt("review_items", json!({})).await.unwrap_err(),
    ] {
        assert_eq!((error.code(), error.is_resource_not_found()), (-32602, false), "{error}");
    }

    assert_contains(
        fixture.call("get_items", json!({ "kind": "pot" })).await.unwrap_err(),
        "Not found",
    );
    assert!(fixture.read("items://pot").await.unwrap_err().is_resource_not_found());
    assert_eq!(
        fixture.get_prompt("review_items", json!({ "kind": "pot" })).await.unwrap_err().code(),
        -32602
    );
}

#[tokio::test]
async fn completion_uses_list_enum_or_query() {
    let fixture = load_fixture(ITEMS).await;
    let (prompt, template) =
        (Reference::prompt("review_items"), Reference::template("items://{kind}{?most}"));
    for reference in [&prompt, &template] {
        assert_eq!(fixture.complete(reference.clone(), "kind", "M", json!({})).await, ["mug"]);
        assert_eq!(fixture.complete(reference.clone(), "most", "", json!({})).await, ["1", "10"]);
    }
    assert_eq!(
        fixture.complete(prompt.clone(), "name", "gre", json!({})).await,
        ["Green", "Grey", "Evergreen"]
    );
    assert_eq!(fixture.complete(prompt, "name", "gre", json!({ "kind": "mug" })).await, ["Grey"]);
}

#[tokio::test]
async fn resource_only_entry_defines_no_tool() {
    let fixture = load_fixture(
        "motto = { text = 'Less', resource = 'shop://motto', mime_type = 'text/markdown' }",
    )
    .await;
    assert!(fixture.routes.capabilities().tools.is_none());
    let listed = fixture.routes.resources(None, &Context::default()).await.unwrap().resources;
    assert_eq!(
        to_value(listed[0].clone()),
        json!({ "uri": "shop://motto", "name": "motto", "mimeType": "text/markdown" })
    );
    let contents = fixture.read("shop://motto").await.unwrap();
    assert_eq!(
        contents,
        json!({ "uri": "shop://motto", "text": "Less", "mimeType": "text/markdown" })
    );
}
