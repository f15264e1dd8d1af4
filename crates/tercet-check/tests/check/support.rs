//! Builders for definitions, and assertions on findings.

use serde_json::{Value, json};
use tercet::RawJson;
use tercet_check::{Finding, Report, Rule, Server};

pub(crate) fn to_lists(lists: Value) -> tercet::RawObject {
    RawJson::from(lists).into_object().unwrap()
}

pub(crate) fn build_server(definitions: Value) -> Server {
    Server::new("shop", &to_lists(definitions))
}

pub(crate) fn build_report(definitions: Value) -> Report {
    Report::new(&[build_server(definitions)])
}

/// Builds a tool that violates no rule, and then overrides it with `members`.
pub(crate) fn build_tool(members: Value) -> Value {
    let mut tool = json!({
        "name": "find_orders",
        "description": "Finds orders by words. Use it when the user asks about one. Not for totals.",
        "inputSchema": {"type": "object"},
    });
    tool.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    tool
}

/// Builds the lists of a server that has only that tool.
pub(crate) fn build_lists_with_tool(members: Value) -> Value {
    json!({"tools": [build_tool(members)]})
}

pub(crate) fn build_lists_with_schema(keywords: Value) -> Value {
    let mut schema = json!({"type": "object"});
    schema.as_object_mut().unwrap().extend(keywords.as_object().unwrap().clone());
    build_lists_with_tool(json!({"inputSchema": schema}))
}

pub(crate) fn get_findings<'a>(report: &'a Report, rule: &Rule) -> Vec<&'a Finding> {
    report.findings().iter().filter(|finding| finding.rule == rule).collect()
}

/// Asserts that `rule` has exactly one finding, and that its message contains `expected`.
#[track_caller]
pub(crate) fn assert_finding(rule: &Rule, report: &Report, expected: &str) -> Finding {
    match get_findings(report, rule)[..] {
        [finding] if finding.message.contains(expected) => finding.clone(),
        _ => panic!("expected one {} with {expected:?}, in {:#?}", rule.name, report.findings()),
    }
}

#[track_caller]
pub(crate) fn assert_no_finding(rule: &Rule, report: &Report) {
    let findings = get_findings(report, rule);
    assert!(findings.is_empty(), "{findings:#?}");
}

#[track_caller]
pub(crate) fn assert_violates(rule: &Rule, definitions: Value, expected: &str) -> Finding {
    assert_finding(rule, &build_report(definitions), expected)
}

#[track_caller]
pub(crate) fn assert_satisfies(rule: &Rule, definitions: Value) {
    assert_no_finding(rule, &build_report(definitions));
}
