//! `search_tools`, with keyword ranking.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tercet_budget::{Category, tokens};

use crate::support::*;

fn get_keys(value: &Value) -> Vec<&str> {
    value.as_object().into_iter().flat_map(|object| object.keys()).map(String::as_str).collect()
}

#[tokio::test]
async fn keywords_match_stems_prefixes_compounds_and_cjk() {
    let layer = build_over_budget([
        build_tool("tracker", "createHTTPIssue", "Opens one."),
        build_tool("filesystem", "ls", "Shows what is there."),
        build_tool("rail", "query", "查询火车票余票"),
        build_tool("YouTube", "get", "Gets it."),
        build_tool("shop", "buy", "Buys.")
            .with("inputSchema", json!({"properties": {"x": {"enum": ["melon"]}}})),
    ]);
    for (query, expected) in [
        ("Please, creating issues!", "tracker__createHTTPIssue"),
        ("http", "tracker__createHTTPIssue"),
        ("file system", "filesystem__ls"),
        ("火车", "rail__query"),
        ("youtube", "YouTube__get"),
        ("melons", "shop__buy"),
        ("trackr", "tracker__createHTTPIssue"),
    ] {
        assert_eq!(rank_tools(&layer, query).await, [expected], "{query}");
    }
}

#[tokio::test]
async fn exact_name_ranks_first() {
    let layer = build_over_budget([
        build_tool("a", "do", "Unrelated."),
        build_tool("b", "do", "Unrelated."),
        build_tool("a", "read_file", "Unrelated."),
        build_tool("a", "read_file_read_file", "Read file a. Read a file, as read_file does."),
    ]);
    for (query, expected) in [
        ("b__do", "b__do"),
        ("b/do", "b__do"),
        (" `B__DO` ", "b__do"),
        ("do", "a__do"),
        ("read_file", "a__read_file"),
        ("the schema of a__read_file.", "a__read_file"),
    ] {
        assert_eq!(rank_tools(&layer, query).await[0], expected, "{query}");
    }
}

#[tokio::test]
async fn example_queries_are_indexed() {
    let layer = build_over_budget_with(
        [build_tool("hr", "form17", "Submits it."), build_tool("cal", "list", "Holidays.")],
        |budget| {
            budget
                .examples
                .insert("hr__form17".into(), vec!["book annual leave".into(), "holidays".into()]);
        },
    );
    assert_eq!(rank_tools(&layer, "booking leave").await, ["hr__form17"]);
    assert_eq!(rank_tools(&layer, "holidays").await[0], "hr__form17");
}

#[tokio::test]
async fn top_hits_are_declared_and_others_summarized() {
    let response = search_tools(
        &build_over_budget([]),
        json!({"query": "lorem", "limit": 2.0, "category": null}),
    )
    .await;
    assert_eq!(response["tools"].as_array().unwrap().len(), 2);
    assert_eq!(response["tools"][1]["inputSchema"]["properties"]["n"]["type"], "integer");
    assert_eq!(get_keys(&response["more"]).len(), 10);
    assert_contains(&response["note"], "keywords only");
}

#[tokio::test]
async fn response_size_is_bounded_for_large_declarations() {
    let long_text = "zebra ".repeat(20_000);
    let verbose_schema = json!({"type": "object", "properties": {"p": {"type": "string", "description": long_text}}});
    let wide: Value =
        (0..5000).map(|index| (format!("p{index}"), json!({"type": "string"}))).collect();
    let mut tools = vec![
        build_tool("z", "long", &long_text),
        build_tool("z", "wordy", "zebra").with("inputSchema", verbose_schema),
        build_tool("z", "wide", "zebra")
            .with("inputSchema", json!({"type": "object", "properties": wide})),
    ];
    tools.extend((0..200).map(|index| build_tool("z", &format!("t{index}"), &long_text[..1200])));
    let layer = build_over_budget(tools);
    for query in ["z__long", "z__wordy", "z__wide", "z__t1"] {
        let response = search_tools(&layer, json!({"query": query, "limit": 1_000_000})).await;
        assert_eq!(response["tools"][0]["name"], query);
        assert!(tokens::count_text(&response.to_string()) <= 4000);
    }
}

#[tokio::test]
async fn abridged_declaration_preserves_schema_structure() {
    let zones: Vec<_> = (0..3000).map(|index| format!("Zone/City{index}")).collect();
    let long_schema = json!({
        "properties": {
            "zone": {"enum": zones, "description": "A zone. ".repeat(5000)},
            "mode": {"enum": ["fast", "safe"], "description": "How to go"},
            "body": {"$ref": "#/$defs/body"},
        },
        "$defs": {"body": {"properties": {"description": {"type": "string"}}}},
    });
    let wide: Value =
        (0..5000).map(|index| (format!("p{index}"), json!({"type": "string"}))).collect();
    let wide = json!({"properties": wide, "required": ["p4999"]});
    let layer = build_over_budget(
        [("long", long_schema.clone()), ("wide", wide)]
            .map(|(name, schema)| build_tool("z", name, "Goes.").with("inputSchema", schema)),
    );
    let get_schema = async |name| {
        search_tools(&layer, json!({"query": name})).await["tools"][0]["inputSchema"].take()
    };

    let schema = get_schema("z__long").await;
    for pointer in ["/properties/mode", "/properties/body", "/$defs"] {
        assert_eq!(schema.pointer(pointer), long_schema.pointer(pointer));
    }
    let zone = &schema["properties"]["zone"];
    assert_eq!((&zone["enum"], &zone["examples"][0]), (&json!(null), &json!("Zone/City0")));
    assert_eq!(get_schema("z__wide").await["properties"]["p4999"], json!({"type": "string"}));
}

#[tokio::test]
async fn browsing_with_high_limit_omits_no_tool() {
    let layer = build_over_budget(
        (0..40).map(|index| build_tool("z", &format!("t{index}"), &"zebra ".repeat(300))),
    );
    let page = search_tools(&layer, json!({"category": "z", "limit": 40})).await;
    let shown_count = page["tools"].as_array().map_or(0, Vec::len) + get_keys(&page["more"]).len();
    assert!(shown_count == 40 || page["next"] == format!("z#{shown_count}"), "{page}");
}

#[tokio::test]
async fn configured_categories_are_listed_and_filter_results() {
    let tools = [
        build_tool("git", "find", "Finds."),
        build_tool("web", "find", "Finds."),
        build_tool("web", "raw", "Raw."),
    ];
    let layer = build_over_budget_with(tools, |budget| {
        let mut code = Category::new("Code");
        code.description = Some("Sources".into());
        (code.servers, code.tools) = (vec!["git*".into()], vec!["web__raw".into()]);
        budget.categories = vec![code, Category::new("empty")];
    });
    let top_level = search_tools(&layer, json!({})).await;
    assert_eq!(
        top_level["categories"],
        json!({"Code": "2 tools: Sources", "bulk": "50 tools", "web": "1 tool"})
    );

    for (category, expected) in [("code", "git__find"), ("git", "git__find"), ("web", "web__find")]
    {
        let response = search_tools(&layer, json!({"query": "find", "category": category})).await;
        assert_eq!(
            (response["tools"].as_array().unwrap().len(), &response["tools"][0]["name"]),
            (1, &json!(expected))
        );
    }
    let error = call_tool(&layer, "search_tools", json!({"category": "cod"})).await.unwrap_err();
    assert_contains(error, "Did you mean `Code`?");
}

#[tokio::test]
async fn many_servers_are_grouped_and_browsing_reaches_every_tool() {
    let mut tools: Vec<_> = build_filler_tools("weather", 500).collect();
    for index in 0..200 {
        tools.push(build_tool(&format!("met{index}"), "forecast", "The temperature tomorrow."));
        tools.push(build_tool(&format!("pg{index}"), "run", "Runs SQL on the database."));
    }
    let layer = build_over_budget(tools);
    assert_eq!(
        get_keys(&search_tools(&layer, json!({})).await["categories"]),
        ["databases", "other", "weather"]
    );

    let (mut reached, mut pending_categories) = (BTreeSet::new(), vec![String::new()]);
    while let Some(category) = pending_categories.pop() {
        let page = search_tools(&layer, json!({"category": category})).await;
        assert!(tokens::count_text(&page.to_string()) <= 2000);
        let children = [get_keys(&page["categories"]), get_keys(&page["servers"])].concat();
        pending_categories
            .extend(children.into_iter().chain(page["next"].as_str()).map(String::from));
        let declared =
            page["tools"].as_array().into_iter().flatten().filter_map(|tool| tool["name"].as_str());
        reached.extend(declared.chain(get_keys(&page["more"])).map(String::from));
    }
    assert_eq!(reached.len(), 950);
}

#[tokio::test]
async fn url_of_unnamed_server_is_not_shown() {
    let layer = build_over_budget([
        build_tool("https://intranet.example/mcp", "ping", "Pings.").with("name", "ping")
    ]);
    assert_eq!(get_keys(&search_tools(&layer, json!({})).await["categories"]), ["bulk", "other"]);
}
