//! Pagination, cache hints and output schemas.

use std::time::Duration;

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::Revision;
use tercet_testing::assert_contains_all;
use tokio::time::{Instant, sleep};

use crate::support::{ScriptedServer, call_tool, create_builder, wait_until_idle};

fn build_tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {}})
}

/// Lists the tools that `build_page` serves. Returns their names and the number of requests.
async fn list_tool_names(
    build_page: impl Fn(Option<&str>) -> Value,
) -> (Result<Vec<String>, RpcError>, usize) {
    let (client, mut server) = ScriptedServer::connect(create_builder(), Revision::LATEST).await;
    let (cx, mut page_count) = (Context::default(), 0);
    let mut catalog = client.catalog(&cx);
    loop {
        tokio::select! {
            catalog = &mut catalog => {
                return (catalog.map(|catalog| catalog.tools.keys().map(Into::into).collect()), page_count);
            }
            request = server.expect_method("tools/list") => {
                page_count += 1;
                server.send_result(&request, build_page(request["params"]["cursor"].as_str())).await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn empty_page_or_cursor_does_not_end_pagination() {
    let (names, _) = list_tool_names(|cursor| match cursor {
        None => json!({"tools": [build_tool("b")], "nextCursor": ""}),
        Some("") => json!({"tools": null, "nextCursor": "last"}),
        Some(_) => json!({"tools": [build_tool("a"), build_tool("b"), {"no": "name"}, 7], "nextCursor": null}),
    })
    .await;
    assert_eq!(names.unwrap(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn endless_pagination_is_truncated() {
    let (names, page_count) =
        list_tool_names(|_| json!({"tools": [build_tool("a")], "nextCursor": "same"})).await;
    assert_eq!((names.unwrap(), page_count), (vec!["a".into()], 2));

    let extend_cursor = |cursor: Option<&str>| format!("{}+", cursor.unwrap_or_default());
    let (names, page_count) = list_tool_names(
        |cursor| json!({"tools": [build_tool("a")], "nextCursor": extend_cursor(cursor)}),
    )
    .await;
    assert_eq!((names.unwrap(), page_count), (vec!["a".into()], 101));
}

#[tokio::test(start_paused = true)]
async fn page_without_list_is_error() {
    assert_contains_all(
        list_tool_names(|_| json!({})).await.0.unwrap_err(),
        &["scripted", "without `tools`"],
    );
}

#[tokio::test(start_paused = true)]
async fn list_is_cached_until_expiry_or_change() {
    let (client, mut server) = ScriptedServer::connect(create_builder(), Revision::LATEST).await;
    let build_page =
        |name| json!({"tools": [build_tool(name)], "ttlMs": 10_000, "cacheScope": "public"});
    server.serve_tool_list(&client, build_page("first")).await;

    sleep(Duration::from_secs(4)).await;
    let cached = client.catalog(&Context::default()).await.unwrap();
    assert_eq!((cached.tools[0].name(), cached.cache.ttl().as_secs()), ("first", 6));

    sleep(Duration::from_secs(6)).await;
    assert_eq!(server.serve_tool_list(&client, build_page("second")).await[0].name(), "second");

    server.send_notification("notifications/tools/list_changed", json!({})).await;
    wait_until_idle().await;
    assert_eq!(server.serve_tool_list(&client, build_page("third")).await[0].name(), "third");
}

#[tokio::test(start_paused = true)]
async fn concurrent_list_timeouts_do_not_accumulate() {
    let (client, _server) = ScriptedServer::connect(create_builder(), Revision::LATEST).await;
    let (start_time, cx) = (Instant::now(), Context::default());
    let short_deadline_call = async {
        let cx = Context::default().with_deadline(start_time + Duration::from_secs(2));
        assert!(client.catalog(&cx).await.unwrap_err().is_unreachable());
        assert_eq!(start_time.elapsed().as_secs(), 2);
    };
    let (first, second, ()) =
        tokio::join!(biased; client.catalog(&cx), client.catalog(&cx), short_deadline_call);
    assert!(first.is_err() && second.is_err());
    assert_eq!(start_time.elapsed().as_secs(), 60);
}

fn build_tool_list(type_name: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"n": {"type": type_name}}});
    json!({"tools": [{"name": "work", "inputSchema": {}, "outputSchema": schema}]})
}

#[tokio::test(start_paused = true)]
async fn result_is_rejected_only_by_refetched_output_schema() {
    for (fresh_type, is_valid) in [("integer", false), ("string", true)] {
        let (client, mut server) =
            ScriptedServer::connect(create_builder(), Revision::LATEST).await;
        server.serve_tool_list(&client, build_tool_list("integer")).await;
        let (call_task, request) = server.start_call(&client, Context::default()).await;
        server.send_result(&request, json!({"content": [], "structuredContent": {"n": "7"}})).await;
        server.respond_to("tools/list", build_tool_list(fresh_type)).await;
        let result = call_task.await.unwrap();
        assert_eq!(result.is_ok(), is_valid);
        result.map_or_else(|error| assert_contains_all(error, &["`work`", "output schema"]), drop);
    }
}

#[tokio::test(start_paused = true)]
async fn result_of_tool_missing_from_cached_list_is_validated() {
    let (client, mut server) = ScriptedServer::connect(create_builder(), Revision::LATEST).await;
    server.serve_tool_list(&client, json!({"tools": []})).await;
    let serve_requests = async {
        server.respond_to("tools/list", build_tool_list("integer")).await;
        server.respond_to("tools/call", json!({"content": []})).await;
        server.respond_to("tools/list", build_tool_list("integer")).await;
    };
    let cx = Context::default();
    let (result, ()) = tokio::join!(call_tool(&client, "work", &cx), serve_requests);
    assert_contains_all(result.unwrap_err(), &["output schema"]);
}
