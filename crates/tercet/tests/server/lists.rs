//! Capabilities, list order, pagination and cache hints.

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::CacheHint;

use crate::support::*;

fn create_router<'a>(names: impl IntoIterator<Item = &'a str>) -> Router {
    names.into_iter().fold(Router::new(), |router, name| router.tool(name, "T", async || ""))
}

fn get_field_values<'a>(page: &'a Value, list: &str, key: &str) -> Vec<&'a str> {
    let items = page["result"][list].as_array().unwrap();
    items.iter().map(|item| item[key].as_str().unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn only_registered_capabilities_are_advertised() {
    for mode in MODES {
        let mut client =
            mode.connect(build_server(create_basic_router().instructions("Add first."))).await;
        assert_eq!(client.server_info["capabilities"], json!({"tools": {}}));
        assert_eq!(client.server_info["instructions"], "Add first.");
        for method in ["prompts/list", "resources/list", "resources/templates/list"] {
            assert_error(&client.send_request(method, json!({})).await, -32601, method);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn list_bytes_are_independent_of_registration_order() {
    let mut lines = Vec::new();
    for names in [["b", "a", "C"], ["C", "a", "b"]] {
        let mut peer = build_server(create_router(names)).in_memory().unwrap();
        peer.send(build_modern_request(1, "tools/list", json!({})).to_string()).await.unwrap();
        lines.push(peer.receive().await.unwrap().unwrap());
    }
    assert_eq!(lines[0], lines[1]);
    assert_eq!(get_field_values(&lines[0].parse().unwrap(), "tools", "name"), ["C", "a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn tool_is_listed_with_annotations() {
    let tool =
        Tool::new("t", "T").with_title("Tee").destructive(false).idempotent().open_world(false);
    for mode in MODES {
        let mut client =
            mode.connect(build_server(Router::new().add_tool(tool.clone(), async || ""))).await;
        assert_eq!(
            client.send_request("tools/list", json!({})).await["result"]["tools"],
            json!([{
                "name": "t", "description": "T", "title": "Tee",
                "annotations": {
                    "readOnlyHint": false, "destructiveHint": false,
                    "idempotentHint": true, "openWorldHint": false,
                },
                "inputSchema": {"type": "object", "additionalProperties": false},
            }])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn cursor_works_on_another_server_with_changed_list() {
    let names: Vec<String> = (0..2002).map(|index| format!("t{index:04}")).collect();
    let add_items = |router: Router, name: &String| {
        router.tool(name, "T", async || "").resource(&format!("a://{name}"), "R", async || "")
    };
    let old_router = names.iter().fold(Router::new(), add_items);
    let new_router = add_items(old_router.clone(), &"earlier".into());
    for mode in MODES {
        let mut first = mode.connect(build_server(old_router.clone())).await;
        let mut second = mode.connect(build_server(new_router.clone())).await;
        for (method, list) in [("tools/list", "tools"), ("resources/list", "resources")] {
            let page = first.send_request(method, json!({})).await;
            assert_eq!(get_field_values(&page, list, "name"), names[..2000]);
            let page =
                second.send_request(method, json!({"cursor": page["result"]["nextCursor"]})).await;
            assert_eq!(get_field_values(&page, list, "name"), names[2000..]);
            assert_eq!(page["result"].get("nextCursor"), None);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn invalid_cursor_is_rejected() {
    let router =
        create_basic_router().resource("a://b", "R", async || "").prompt("p", "P", async || "");
    for mode in MODES {
        let mut client = mode.connect(build_server(router.clone())).await;
        for method in ["tools/list", "prompts/list", "resources/list", "resources/templates/list"] {
            for cursor in [json!("page-2"), json!(2)] {
                let reply = client.send_request(method, json!({"cursor": cursor})).await;
                assert_error(&reply, -32602, "cursor");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn lists_have_cache_hints_only_in_latest_revision() {
    let router =
        create_basic_router().resource("a://b", "R", async || "").prompt("p", "P", async || "");
    let public_router = router.clone().cache_lists(CacheHint::public(2 * MINUTE));
    for mode in MODES {
        for (router, hint) in
            [(&router, json!([60_000, "private"])), (&public_router, json!([120_000, "public"]))]
        {
            let mut client = mode.connect(build_server(router.clone())).await;
            for method in
                ["tools/list", "prompts/list", "resources/list", "resources/templates/list"]
            {
                let result = &client.send_request(method, json!({})).await["result"];
                let expected = if mode.is_modern() { &hint } else { &json!([null, null]) };
                assert_eq!(&json!([result["ttlMs"], result["cacheScope"]]), expected);
            }
        }
    }
}
