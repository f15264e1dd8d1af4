use serde_json::{Value, json};
use tercet::RawJson;
use tercet::prelude::*;
use tercet_gateway::ResourceTools;

async fn call_tool(tools: &ResourceTools, name: &str, arguments: Value) -> Value {
    let cx = Context::default().with_caller(Caller::named("ada"));
    let result = tools.call(name, arguments.into(), &cx).await.unwrap().done().unwrap();
    RawJson::from(ToolOutput::from(result)).decode().unwrap()
}

fn build_tools(router: Router) -> ResourceTools {
    ResourceTools::new(router.build().unwrap())
}

#[tokio::test]
async fn pagination_lists_each_resource_once() {
    let uris: Vec<_> = (0..2_050).map(|index| format!("n:{index:04}")).collect();
    let router =
        uris.iter().fold(Router::new(), |router, uri| router.resource(uri, "", || async { "" }));
    let tools = build_tools(router.resource_template("t:{x}", "", || async { "" }));

    let (mut listed, mut templates, mut arguments) = (Vec::new(), 0, json!({}));
    while !arguments.is_null() {
        let result = call_tool(&tools, "list_resources", arguments).await;
        let page: Value =
            serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        let resources = page["resources"].as_array().unwrap();
        assert!(resources.len() <= 100);
        listed.extend(resources.iter().map(|item| item["uri"].as_str().unwrap().to_owned()));
        templates += page["templates"].as_array().map_or(0, Vec::len);
        arguments = page.get("cursor").map(|cursor| json!({ "cursor": cursor })).into();
    }
    assert_eq!((listed, templates), (uris, 1));

    let list_tools =
        async |tools: &ResourceTools| tools.catalog(&Context::default()).await.unwrap().tools;
    assert_eq!(*list_tools(&tools).await, *list_tools(&build_tools(Router::new())).await);
}

#[tokio::test]
async fn long_text_is_paginated_losslessly() {
    let tools = build_tools(Router::new().resource("a:long", "", || async { "€".repeat(20_000) }));
    let first =
        call_tool(&tools, "read_resource", json!({ "uri": "a:long" })).await["content"].take();
    assert_eq!(first[1]["text"], "[Cut at byte 39999 of 60000. Continue with offset 39999.]");
    let second = call_tool(&tools, "read_resource", json!({ "uri": "a:long", "offset": 39_999 }))
        .await["content"]
        .take();
    assert!(second[1].is_null());
    assert_eq!(
        [&first, &second].map(|page| page[0]["text"].as_str().unwrap()).concat(),
        "€".repeat(20_000)
    );
}

#[tokio::test]
async fn several_contents_are_labelled_and_images_attached() {
    let tools = build_tools(Router::new().resource("a:all", "", |caller: Caller| async move {
        vec![
            ResourceContents::text("a:name", caller.name().unwrap()),
            ResourceContents::blob("a:logo", b"png").with_mime_type("image/png"),
            ResourceContents::blob("a:zip", b"zip").with_mime_type("application/zip"),
        ]
    }));
    let text = "--- a:name\nada\n--- a:logo (image/png): attached\n\
                --- a:zip (application/zip): not text, or over the limit of 4 MiB";
    assert_eq!(
        call_tool(&tools, "read_resource", json!({ "uri": "a:all" })).await["content"],
        json!([
            { "type": "text", "text": text, "_meta": { "tercet/truncated": true } },
            { "type": "image", "data": "cG5n", "mimeType": "image/png" },
        ])
    );
}

#[tokio::test]
async fn errors_become_tool_errors_and_input_requests_propagate() {
    let confirm = |input: Input| async move { input.confirm("sure", "Read it?").await.to_string() };
    let tools = build_tools(
        Router::new().resource("a:short", "", || async { "text" }).resource("a:asks", "", confirm),
    );
    for (tool, arguments, hint) in [
        ("read_resource", json!({ "uri": "a:other" }), "list_resources"),
        ("read_resource", json!({}), "uri"),
        ("read_resource", json!({ "uri": "a:short", "offset": 4 }), "4 bytes"),
        ("list_resources", json!({ "cursor": "?" }), "Invalid cursor"),
    ] {
        let result = call_tool(&tools, tool, arguments).await;
        assert!(result["isError"] == true && result.to_string().contains(hint), "{result}");
    }
    let outcome =
        tools.call("read_resource", json!({ "uri": "a:asks" }).into(), &Context::default()).await;
    assert!(outcome.unwrap().done().is_none());
}
