//! The portability rules.

use serde_json::json;
use tercet_check::{Report, rule};

use crate::support::{
    assert_finding, assert_satisfies, assert_violates, build_lists_with_schema,
    build_lists_with_tool, build_server, build_tool,
};

#[test]
fn reports_unportable_name() {
    let (rule, build_named) =
        (&rule::UNPORTABLE_NAME, |name: &str| build_lists_with_tool(json!({"name": name})));
    assert_violates(rule, build_named("orders.find"), "a dot");
    assert_violates(rule, build_named(&"a".repeat(65)), "OpenAI's limit is 64");
    assert_violates(
        rule,
        build_named(&"a".repeat(58)),
        "at least 64 characters, so Gemini CLI truncates it",
    );
    assert_satisfies(rule, build_named(&"a".repeat(57)));
    let prefixed = build_server(build_named(&"a".repeat(50))).with_namespace("warehouse-eu");
    assert_finding(rule, &Report::new(&[prefixed]), "Cursor");
}

#[test]
fn reports_unportable_schema() {
    let rule = &rule::UNPORTABLE_SCHEMA;
    assert_violates(
        rule,
        build_lists_with_schema(json!({"anyOf": [{"required": ["a"]}]})),
        "`anyOf` at the root",
    );
    assert_violates(
        rule,
        build_lists_with_schema(json!({"properties": {"ids[]": {}, "a.b": {}}})),
        "name `ids[]`",
    );
    let draft = "http://json-schema.org/draft-07/schema#";
    let tuple = json!({"$schema": draft, "properties": {"a": {"items": [{}]}}});
    assert_violates(rule, build_lists_with_schema(tuple), "`prefixItems`");
    assert_satisfies(rule, build_lists_with_schema(json!({"properties": {"a": {"anyOf": [{}]}}})));
    let data = json!({"$schema": draft, "properties": {"a": {"default": {"items": []}}}});
    assert_satisfies(rule, build_lists_with_schema(data));
}

#[test]
fn reports_schema_reference() {
    let reference = json!({"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {}}});
    assert_violates(&rule::SCHEMA_REFERENCE, build_lists_with_schema(reference), "`$ref`");
    let data = json!({"properties": {"a": {"default": {"$ref": "b"}}}});
    assert_satisfies(&rule::SCHEMA_REFERENCE, build_lists_with_schema(data));
}

#[test]
fn reports_long_description() {
    let build_described =
        |length| build_lists_with_tool(json!({"description": "é".repeat(length)}));
    assert_violates(&rule::LONG_DESCRIPTION, build_described(2050), "the last 2 of its 2,050");
    assert_violates(
        &rule::LONG_DESCRIPTION,
        json!({"instructions": "a".repeat(2049)}),
        "the last 1 of",
    );
    assert_satisfies(&rule::LONG_DESCRIPTION, build_described(2048));
}

#[test]
fn reports_host_tool_limit() {
    let build_lists = |count: usize| {
        let tools = (0..count).map(|index| build_tool(json!({"name": format!("t{index}")})));
        json!({"tools": tools.collect::<Vec<_>>()})
    };
    assert_satisfies(&rule::HOST_TOOL_LIMIT, build_lists(80));
    assert_violates(&rule::HOST_TOOL_LIMIT, build_lists(81), "Cursor warns above 80");
    let combined = Report::new(&[
        build_server(build_lists(64)).with_namespace("a"),
        build_server(build_lists(65)).with_namespace("b"),
    ]);
    assert_finding(&rule::HOST_TOOL_LIMIT, &combined, "129 tools");
}
