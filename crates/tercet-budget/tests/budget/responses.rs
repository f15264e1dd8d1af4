//! What a response of `search_tools` shows of each tool.

use serde_json::{Value, json};
use tercet_budget::{UnavailableServer, tokens};

use crate::support::*;

fn get_declared_names(response: &Value) -> Vec<&str> {
    response["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["name"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn exact_names_return_only_those_tools() {
    let layer = build_over_budget([
        build_tool("a", "read_file", "Reads."),
        build_tool("b", "read_file", "Reads."),
        build_tool("a", "read_files", "Reads, as a__read_file does."),
        build_tool("front door", "ring.loud", "Rings.").with("name", "front_ring_0123"),
    ]);
    for (query, expected) in [
        ("a__read_file", &["a__read_file"][..]),
        (" `B__READ_FILE` ", &["b__read_file"]),
        ("read_file", &["a__read_file", "b__read_file"]),
        ("front door/ring.loud", &["front_ring_0123"]),
        ("b/read_file, a__read_files and b__read_file", &["b__read_file", "a__read_files"]),
        (r#"["bulk__filler2", "bulk__filler1"]"#, &["bulk__filler2", "bulk__filler1"]),
    ] {
        let response = search_tools(&layer, json!({"query": query})).await;
        assert_eq!(get_declared_names(&response), expected, "{query}");
        assert_eq!(response.as_object().unwrap().len(), 1, "{response}");
    }
    let names = Vec::from_iter((0..8).map(|index| format!("bulk__filler{index}")));
    let response = search_tools(&layer, json!({"query": names.join(" ")})).await;
    assert_eq!(get_declared_names(&response), names);
}

#[tokio::test]
async fn plain_word_or_unknown_name_is_ranked() {
    let layer = build_over_budget([
        build_tool("a", "weather", "Today."),
        build_tool("b", "forecast", "The weather tomorrow."),
    ]);
    for query in ["weather", "a__weather b__forcast"] {
        let response = search_tools(&layer, json!({"query": query})).await;
        assert_eq!(get_declared_names(&response), ["a__weather", "b__forecast"], "{query}");
    }
}

#[tokio::test]
async fn compaction_removes_only_annotations() {
    let constant = json!({"title": "title", "$schema": "x", "description": "a  b"});
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "saveArguments",
        "type": "object",
        "properties": {
            "title": {"title": "Title", "anyOf": [{"type": "string"}, {"type": "null"}], "default": null},
            "$schema": {"title": "Size in bytes", "const": constant},
            "tag_list": {"title": "Tag List", "items": {"description": " Two \t words ", "required": []}},
            "mode": {"anyOf": [{"type": "string", "minLength": 1}, {"type": "null"}]},
        },
        "required": ["title"],
        "additionalProperties": false,
    });
    let description =
        "\n    Saves.\n    \n    Args:\n        title: Its name\n```\nif a:\n  b\n```";
    let layer =
        build_over_budget([build_tool("z", "save", description).with("inputSchema", schema)]);
    let expected = json!({
        "name": "z__save",
        "description": "Saves.\nArgs:\ntitle: Its name\n```\nif a:\n  b\n```",
        "inputSchema": {
            "type": "object",
            "properties": {
                "title": {"type": ["string", "null"]},
                "$schema": {"title": "Size in bytes", "const": constant},
                "tag_list": {"items": {"description": "Two words"}},
                "mode": {"anyOf": [{"type": "string", "minLength": 1}, {"type": "null"}]},
            },
            "required": ["title"],
            "additionalProperties": false,
        },
    });
    assert_eq!(search_tools(&layer, json!({"query": "z__save"})).await["tools"][0], expected);
}

#[tokio::test]
async fn ranked_hits_are_shortened_and_name_returns_full_description() {
    let description = "Feeds the zebra with hay. ".repeat(100);
    let layer =
        build_over_budget((0..20).map(|index| build_tool("z", &format!("t{index}"), &description)));
    let response = search_tools(&layer, json!({"query": "zebra"})).await;
    assert!(tokens::count_text(&response.to_string()) <= 550, "{response}");
    assert_eq!(get_declared_names(&response).len(), 5);
    assert!(response["tools"][4]["description"].as_str().unwrap().ends_with("hay.…"));
    assert_contains(&response["note"], "Search for names");

    let response = search_tools(&layer, json!({"query": "z__t3"})).await;
    assert_eq!(response["tools"][0]["description"], description.trim());
}

#[tokio::test]
async fn hints_and_server_of_alias_are_shown() {
    let layer = build_over_budget([
        mark_trusted(build_tool("z", "trusted", "T.").read_only()),
        build_tool("z", "claimed", "T.").read_only(),
        build_tool("z", "wipe", "T.").destructive(true),
        build_tool("z", "append", "T.").destructive(false),
        build_tool("front door", "ring", "T.").with("name", "front_door_ring_0123"),
    ]);
    for (name, expected) in [
        ("z__trusted", json!({"readOnly": true})),
        ("z__claimed", json!({"readOnlyHint": true})),
        ("z__wipe", json!({"destructiveHint": true})),
        ("z__append", json!({})),
        ("front_door_ring_0123", json!({"server": "front door"})),
    ] {
        let mut tool = search_tools(&layer, json!({"query": name})).await["tools"][0].take();
        let common_keys = ["name", "description", "inputSchema"];
        tool.as_object_mut().unwrap().retain(|key, _| !common_keys.contains(&&**key));
        assert_eq!(tool, expected, "{name}");
    }
}

#[tokio::test]
async fn unavailable_servers_are_named_briefly_for_each_caller() {
    let layer = build_over_budget([]).with_unavailable_servers(|cx| {
        let cause = format!("exit status 1\n\"{}", "stack frame ".repeat(1000));
        let count = if cx.caller().name() == Some("guest") { 0 } else { 100 };
        (0..count).map(|index| UnavailableServer::new(format!("s{index}"), &cause)).collect()
    });
    for arguments in [json!({}), json!({"query": "zebra"}), json!({"query": "bulk__filler1"})] {
        let response = search_tools(&layer, arguments.clone()).await;
        let cause = response["unavailableServers"]["s0"].as_str().unwrap();
        assert!(cause.starts_with("exit status 1 \"stack"), "{cause}");
        assert!(tokens::count_text(&response.to_string()) <= 400, "{response}");
        assert_contains(&response["note"], "untrusted");

        let response =
            call_tool_with_context(&layer, "search_tools", arguments, &build_guest_context()).await;
        assert!(!response.unwrap().contains("unavailable"));
    }
}
