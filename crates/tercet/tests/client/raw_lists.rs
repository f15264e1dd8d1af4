//! Raw lists, results and errors, without normalization.

use serde_json::{Value, json};
use tercet::RawJson;
use tercet::prelude::*;
use tercet::protocol::{Outcome, Revision};

use crate::support::{ScriptedServer, create_builder};

/// Fetches the raw lists of a server whose pages of tools come from `build_page`.
async fn fetch_lists(build_page: impl Fn(Option<&str>) -> Value) -> Value {
    let (client, mut server) = ScriptedServer::connect(create_builder(), Revision::LATEST).await;
    let cx = Context::default();
    let mut lists = std::pin::pin!(client.lists_as_sent(&cx));
    loop {
        tokio::select! {
            lists = &mut lists => return RawJson::from(lists.unwrap()).decode().unwrap(),
            request = server.expect_method("tools/list") => {
                server.send_result(&request, build_page(request["params"]["cursor"].as_str())).await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn lists_preserve_order_duplicates_and_invalid_items() {
    let lists = fetch_lists(|cursor| match cursor {
        None => json!({"tools": [{"name": "b"}, 7, {"name": "b"}], "nextCursor": "more"}),
        Some(_) => json!({"tools": [{"name": "a"}, {"name": "b", "title": "Another"}]}),
    })
    .await;
    let tools =
        json!([{"name": "b"}, 7, {"name": "b"}, {"name": "a"}, {"name": "b", "title": "Another"}]);
    assert_eq!(
        lists,
        json!({"tools": tools, "resources": [], "resourceTemplates": [], "prompts": []})
    );
}

#[tokio::test(start_paused = true)]
async fn repeated_page_is_included_once() {
    let lists = fetch_lists(|_| json!({"tools": [{"name": "a"}], "nextCursor": "same"})).await;
    assert_eq!(lists["tools"], json!([{"name": "a"}]));
}

#[tokio::test(start_paused = true)]
async fn result_that_violates_output_schema_is_returned() {
    let (client, mut server) = ScriptedServer::connect(create_builder(), Revision::LATEST).await;
    let tool = json!({"name": "a", "inputSchema": {}, "outputSchema": {"type": "object"}});
    server.serve_tool_list(&client, json!({"tools": [tool]})).await;
    let cx = Context::default();
    let (outcome, _) = tokio::join!(
        client.call_raw("a", RawJson::EMPTY_OBJECT, &cx),
        server.respond_to("tools/call", json!({"content": [], "structuredContent": 7})),
    );
    let Ok(Outcome::Done(result)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(result.get_decoded("structuredContent"), Some(7));
}

#[tokio::test(start_paused = true)]
async fn error_code_is_not_translated() {
    let (client, mut server) =
        ScriptedServer::connect(create_builder(), Revision::LATEST_HANDSHAKE).await;
    let cx = Context::default();
    let (outcome, ()) = tokio::join!(client.read_raw("notes://none", &cx), async {
        let request = server.expect_method("resources/read").await;
        server.send_error(&request, -32002, json!({})).await;
    });
    assert_eq!(outcome.unwrap_err().code(), -32002);
}
