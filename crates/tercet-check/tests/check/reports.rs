//! The cost, and the report as JSON and as HTML.

use serde_json::{Value, json};
use tercet_budget::tokens;
use tercet_check::{Report, Server, rule};

use crate::support::{
    assert_finding, assert_no_finding, build_lists_with_schema, build_lists_with_tool,
    build_report, build_server, build_tool, to_lists,
};

#[test]
fn cost_counts_name_description_and_input_schema() {
    let declaration = build_tool(json!({}));
    let report = build_report(json!({
        "tools": [build_tool(json!({"title": "Orders", "outputSchema": {"type": "object"}}))],
        "prompts": [{"name": "review"}],
        "instructions": "Hello, world",
    }));
    let (server, tool) = (&report.cost.servers[0], &report.cost.servers[0].tools[0]);
    assert_eq!(report.cost.total, tokens::count_text(&declaration.to_string()));
    assert_eq!(tool.schema, tokens::count_text(r#"{"type":"object"}"#));
    assert_eq!(tool.description + tool.schema, report.cost.total);
    assert_eq!((server.instructions, server.prompts), (3, 1));
}

#[test]
fn slimmed_cost_excludes_unused_definitions() {
    let unused = build_report(build_lists_with_schema(
        json!({"$defs": {"unused": {"description": "Never used"}}}),
    ));
    assert_eq!(unused.cost.slimmed, build_report(build_lists_with_schema(json!({}))).cost.total);
    assert!(unused.cost.slimmed < unused.cost.total);
}

#[test]
fn reports_over_max_tokens() {
    let mut report = build_report(build_lists_with_tool(json!({})));
    report.check_token_limit(report.cost.total);
    assert_no_finding(&rule::OVER_MAX_TOKENS, &report);
    report.check_token_limit(report.cost.total - 1);
    assert_finding(&rule::OVER_MAX_TOKENS, &report, "1 more than");
}

#[test]
fn json_uses_exposed_names_and_sorts_errors_first() {
    let tools = json!({"tools": [build_tool(json!({"description": "Finds."})), build_tool(json!({"name": "a b"}))]});
    let report = Report::new(&[build_server(tools).with_namespace("shop")]);
    let json: Value = report.to_json().decode().unwrap();
    let by_tool = json["tokens"]["tools"].as_object().unwrap();
    assert_eq!(by_tool.keys().collect::<Vec<_>>(), ["shop__a b", "shop__find_orders"]);
    assert_eq!(json["tokens"]["total"], by_tool.values().filter_map(Value::as_u64).sum::<u64>());
    let expected = json!({
        "rule": "invalid-name",
        "severity": "error",
        "name": "shop__a b",
        "message": "The name has ' '",
        "fix": report.findings()[0].fix,
        "group": "specification",
        "server": "shop",
        "kind": "tool",
        "path": "name",
    });
    assert_eq!(json["findings"][0], expected);
    assert!(report.findings()[0].fix.starts_with(rule::INVALID_NAME.fix));
    assert_eq!(json["findings"][1]["severity"], "warning");
}

#[test]
fn html_escapes_server_text() {
    let markup = "\"'><script>alert(1)</script>\u{202e}";
    let schema = json!({"type": "object", "properties": {markup: {"title": "\u{200b}"}}});
    let definitions = build_lists_with_tool(
        json!({"name": markup, "description": markup, "inputSchema": schema}),
    );
    let page = Report::new(&[Server::new(markup, &to_lists(definitions))]).to_html();
    assert!(page.contains("&lt;script&gt;") && page.contains(r"\u{202e}"), "{page}");
    assert!(!page.contains("<script") && !page.contains("\"'>") && !page.contains('\u{202e}'));
}

#[test]
fn html_renders_empty_report() {
    assert!(Report::new(&[]).to_html().contains("Nothing was found"));
}
