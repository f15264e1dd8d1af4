//! The specification rules.

use serde_json::{Value, json};
use tercet::RawJson;
use tercet_check::{Report, Server, rule};

use crate::support::{
    assert_finding, assert_no_finding, assert_satisfies, assert_violates, build_lists_with_schema,
    build_lists_with_tool, build_report, build_server, build_tool, to_lists,
};

fn build_resource_lists(uri: &str, annotations: Value) -> Value {
    json!({"resources": [{"uri": uri, "name": "r", "annotations": annotations}]})
}

fn build_template_lists(text: &str) -> Value {
    json!({"resourceTemplates": [{"uriTemplate": text, "name": "t"}]})
}

#[test]
fn valid_server_has_no_findings() {
    let report = build_report(json!({
        "tools": [build_tool(json!({"annotations": {"readOnlyHint": true}, "invented": 1}))],
        "resources": [{"uri": "file:///notes/%20é.md", "name": "é.md"}],
        "resourceTemplates": [{"uriTemplate": "orders://{id}{?fields}", "name": "order"}],
        "prompts": [{"name": "review", "arguments": [{"name": "month", "required": true}]}],
        "instructions": "Amounts are in euros.",
    }));
    assert!(report.findings().is_empty(), "{:#?}", report.findings());
}

#[test]
fn reports_invalid_definition() {
    let rule = &rule::INVALID_DEFINITION;
    assert_eq!(
        assert_violates(rule, json!({"tools": [build_tool(json!({})), 7]}), "not an object").name,
        "tools[1]"
    );
    assert_violates(rule, json!({"tools": {"a": 1}}), "`tools` is not a list");
    assert_violates(rule, build_lists_with_tool(json!({"name": 7})), "needs `name`");
    assert_violates(
        rule,
        build_lists_with_tool(json!({"description": ["a"]})),
        "`description` is not a string",
    );
    assert_violates(rule, json!({"resources": [{"uri": "a://b"}]}), "`name` is missing");
    assert_violates(rule, json!({"instructions": ["a"]}), "not a string");
    let build_prompt_lists =
        |arguments| json!({"prompts": [{"name": "p", "arguments": arguments}]});
    assert_violates(rule, build_prompt_lists(json!({"a": {}})), "not a list");
    assert_violates(
        rule,
        build_prompt_lists(json!([{"name": "a"}, {"name": "a"}])),
        "Two arguments are `a`",
    );
    assert_violates(
        rule,
        build_prompt_lists(json!([{"name": "a", "required": "yes"}])),
        "not true or false",
    );
    assert_violates(rule, build_prompt_lists(json!(null)), "`arguments` is not a list");
    assert_violates(
        rule,
        build_lists_with_tool(json!({"description": null})),
        "`description` is not a string",
    );
    assert_violates(
        rule,
        build_lists_with_tool(json!({"icons": [{"src": 1}]})),
        "`icons.0` needs `src`",
    );
    let two_defects =
        build_lists_with_tool(json!({"title": 1, "annotations": {"readOnlyHint": null}}));
    assert_violates(rule, two_defects.clone(), "`title` is not a string");
    assert_violates(rule, two_defects, "`annotations.readOnlyHint` is not true or false");
    let local_time = json!({"lastModified": "2026-01-31T09:30:00"});
    assert_violates(
        rule,
        build_resource_lists("a://b", local_time),
        "`annotations.lastModified` is not a date",
    );
    assert_satisfies(
        rule,
        build_resource_lists("a://b", json!({"lastModified": "2026-01-31T09:30:00.5+01:00"})),
    );
}

#[test]
fn undecodable_definition_is_error() {
    let nested_json = format!("{}{}", r#"{"not":"#.repeat(125) + "{}", "}".repeat(125));
    for member in [
        format!(r#""inputSchema":{{"items":{{"items":{nested_json}}}}}"#),
        r#""title":"\ud800""#.into(),
    ] {
        let text = format!(r#"{{"tools":[{{"name":"a",{member}}}]}}"#);
        let lists = RawJson::parse(text).unwrap().into_object().unwrap();
        let report = Report::new(&[Server::new("shop", &lists)]);
        assert_eq!(assert_finding(&rule::INVALID_DEFINITION, &report, "cannot be read").name, "a");
    }
}

#[test]
fn reports_invalid_name() {
    let build_named = |name: &str| build_lists_with_tool(json!({"name": name}));
    assert_violates(&rule::INVALID_NAME, build_named("find orders"), "has ' '");
    assert_violates(&rule::INVALID_NAME, build_named("fіnd"), "has 'і'");
    assert_violates(&rule::INVALID_NAME, build_named(""), "0 characters");
    assert_violates(&rule::INVALID_NAME, build_named(&"a".repeat(129)), "129 characters");
    assert_satisfies(&rule::INVALID_NAME, build_named("admin.Tools-list_2"));
}

#[test]
fn reports_duplicate_name() {
    let (tool, prompt) = (build_tool(json!({})), json!({"name": "find_orders"}));
    assert_violates(
        &rule::DUPLICATE_NAME,
        json!({"tools": [tool, tool, tool]}),
        "tool is `find_orders`",
    );
    assert_violates(&rule::DUPLICATE_NAME, json!({"prompts": [prompt, prompt]}), "prompt is");
    assert_satisfies(&rule::DUPLICATE_NAME, json!({"tools": [tool], "prompts": [prompt]}));

    let build_duplicate = || build_server(build_lists_with_tool(json!({})));
    assert_finding(
        &rule::DUPLICATE_NAME,
        &Report::new(&[build_duplicate(), build_duplicate()]),
        "Both",
    );
    assert_no_finding(
        &rule::DUPLICATE_NAME,
        &Report::new(&[build_duplicate(), build_duplicate().with_namespace("other")]),
    );
}

#[test]
fn reports_invalid_schema() {
    let rule = &rule::INVALID_SCHEMA;
    assert_violates(rule, build_lists_with_tool(json!({"inputSchema": null})), "not an object");
    assert_violates(rule, build_lists_with_tool(json!({"inputSchema": "{}"})), "not an object");
    assert_violates(
        rule,
        build_lists_with_tool(json!({"inputSchema": {"type": "array"}})),
        "at its root",
    );
    assert_violates(
        rule,
        build_lists_with_schema(json!({"properties": {"a": {"type": "text"}}})),
        "properties.a.type",
    );
    assert_violates(
        rule,
        build_lists_with_schema(json!({"properties": {"a": {"$ref": "#/$defs/gone"}}})),
        "gone",
    );
    assert_violates(
        rule,
        build_lists_with_schema(json!({"$ref": "https://example.invalid/a.json"})),
        "example.invalid",
    );
    let output = assert_violates(
        rule,
        build_lists_with_tool(json!({"outputSchema": {"required": "a"}})),
        "required",
    );
    assert_eq!(output.path.as_deref(), Some("outputSchema"));
    assert_violates(
        rule,
        build_lists_with_schema(json!({"required": null})),
        "`inputSchema.required` is null",
    );
    let pattern = json!({"type": "object", "properties": {"a": {"pattern": "^[\\w-.]\\_$"}}});
    assert_violates(
        rule,
        build_lists_with_tool(json!({"outputSchema": pattern})),
        "not an ECMAScript regular",
    );
    let nested_id = json!({"type": "object", "properties": {"a": {"$id": "Item"}}});
    assert_satisfies(rule, build_lists_with_tool(json!({"outputSchema": nested_id})));
    assert_satisfies(rule, build_lists_with_tool(json!({"outputSchema": {"type": "array"}})));
    assert_satisfies(
        rule,
        build_lists_with_schema(json!({"$schema": "http://json-schema.org/draft-07/schema#"})),
    );
}

#[test]
fn reports_undeclared_parameter() {
    let rule = &rule::UNDECLARED_PARAMETER;
    assert_violates(
        rule,
        build_lists_with_schema(json!({"properties": {"a": {}}, "required": ["a", "b"]})),
        "lacks `b`",
    );
    assert_satisfies(
        rule,
        build_lists_with_schema(json!({"allOf": [{"properties": {"b": {}}}], "required": ["b"]})),
    );
}

#[test]
fn reports_invalid_uri() {
    assert_violates(
        &rule::INVALID_URI,
        build_resource_lists("notes/a.md", json!(null)),
        "no scheme",
    );
    assert_violates(
        &rule::INVALID_URI,
        build_resource_lists("file:///my notes", json!(null)),
        "RFC 3986",
    );
    assert_satisfies(
        &rule::INVALID_URI,
        build_resource_lists("urn:isbn:0451450523#top", json!(null)),
    );
}

#[test]
fn reports_invalid_template() {
    assert_violates(&rule::INVALID_TEMPLATE, build_template_lists("orders://{id"), "template");
    assert_violates(&rule::INVALID_TEMPLATE, build_template_lists("orders/{id}"), "no scheme");
    for text in ["file:///{+path}", "{+uri}", "db://{host}:{port}/x{?a,b}"] {
        assert_satisfies(&rule::INVALID_TEMPLATE, build_template_lists(text));
    }
}

#[test]
fn reports_https_resource() {
    assert_violates(
        &rule::HTTPS_RESOURCE,
        build_resource_lists("HTTPS://example.invalid/a", json!(null)),
        "`https`",
    );
    assert_violates(
        &rule::HTTPS_RESOURCE,
        build_template_lists("https://example.invalid/{id}"),
        "`https`",
    );
    assert_satisfies(
        &rule::HTTPS_RESOURCE,
        build_resource_lists("wiki://example.invalid/a", json!(null)),
    );
}

#[test]
fn reports_invalid_annotation() {
    let rule = &rule::INVALID_ANNOTATION;
    assert_violates(
        rule,
        build_lists_with_tool(json!({"annotations": {"readOnlyHint": "true"}})),
        "not true or false",
    );
    assert_violates(rule, build_lists_with_tool(json!({"annotations": []})), "not an object");
    let header = json!({"properties": {"a": {"type": "number", "x-mcp-header": "A"}}});
    assert_violates(rule, build_lists_with_schema(header), "x-mcp-header");
    assert_violates(rule, build_resource_lists("a://b", json!({"priority": 2})), "from 0 to 1");
    assert_violates(
        rule,
        build_resource_lists("a://b", json!({"audience": ["model"]})),
        "assistant",
    );
    assert_violates(
        rule,
        build_resource_lists("a://b", json!({"lastModified": "12/01/2025"})),
        "ISO 8601",
    );
    let valid =
        json!({"priority": 1, "audience": ["user"], "lastModified": "2025-01-12T15:00:58Z"});
    assert_satisfies(rule, build_resource_lists("a://b", valid));
}

#[test]
fn reports_confused_hints() {
    let (rule, build_hinted) =
        (&rule::CONFUSED_HINTS, |hints| build_lists_with_tool(json!({"annotations": hints})));
    assert_violates(rule, build_hinted(json!({"read_only": true})), "They read `readOnlyHint`");
    assert_violates(
        rule,
        build_hinted(json!({"readOnlyHint": true, "destructiveHint": true})),
        "both",
    );
    assert_violates(
        rule,
        build_lists_with_tool(json!({"readOnlyHint": true})),
        "outside `annotations`",
    );
    assert_satisfies(
        rule,
        build_hinted(json!({"readOnlyHint": false, "destructiveHint": true, "cost": 1})),
    );
}

#[test]
fn reports_stdout_noise() {
    let mut server = build_server(build_lists_with_tool(json!({})));
    server.record_stdout_noise(vec!["Listening!".into()]);
    assert_finding(&rule::STDOUT_NOISE, &Report::new(&[server]), "“Listening!”");
    assert_satisfies(&rule::STDOUT_NOISE, build_lists_with_tool(json!({})));
}

#[test]
fn reports_unstable_order_and_definitions() {
    let build_listing = |names: &str, title: &str| {
        let tools = names.split(' ').map(|name| build_tool(json!({"name": name, "title": title})));
        json!({"tools": tools.collect::<Vec<_>>()})
    };
    let check_after = |record: fn(&mut Server, tercet::RawObject), later_lists| {
        let mut server = build_server(build_listing("b a", "Today"));
        record(&mut server, to_lists(later_lists));
        Report::new(&[server])
    };
    let (order, definition) = (&rule::UNSTABLE_ORDER, &rule::UNSTABLE_DEFINITION);

    let reordered = check_after(Server::record_relisting, build_listing("a b", "Today"));
    assert_finding(order, &reordered, "`tools` changed between two listings");
    assert_no_finding(definition, &reordered);
    assert_finding(
        order,
        &check_after(Server::record_restart, build_listing("a b", "Today")),
        "two starts",
    );

    let changed = check_after(Server::record_restart, build_listing("b a", "Tomorrow"));
    assert_finding(definition, &changed, "`a`, `b` changed between two starts");
    assert_no_finding(order, &changed);
    let extended = check_after(Server::record_relisting, build_listing("b c a", "Today"));
    assert_finding(definition, &extended, "The tool `c` changed");
    assert_no_finding(order, &extended);
}
