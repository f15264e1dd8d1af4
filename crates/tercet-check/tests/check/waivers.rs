//! A waiver covers one rule on one definition, until that definition changes.

use serde_json::{Value, json};
use tercet_check::{Report, Server, Waivers, rule};

use crate::support::{assert_finding, build_report, build_tool, get_findings, to_lists};

/// A file of format version 1, which must remain readable.
const WAIVER_FILE: &str = r#"{
  "version": 1,
  "waivers": [
    {
      "rule": "invalid-name",
      "kind": "tool",
      "name": "a b",
      "reason": "An old client needs it",
      "sha256": "6356fde56cb44679ec7ceda3371c816f6fd9d938343bf1a14bde9243c29aa654"
    }
  ]
}
"#;

fn build_invalid_tool(members: Value) -> Value {
    let mut tool = json!({"name": "a b", "inputSchema": {"type": "object"}});
    tool.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    tool
}

fn check_with_waivers(tools: Value) -> Report {
    let mut report = build_report(json!({"tools": tools}));
    report.apply_waivers(&Waivers::parse(WAIVER_FILE).unwrap());
    report
}

#[test]
fn serializes_stored_format() {
    let (report, mut waivers) =
        (build_report(json!({"tools": [build_invalid_tool(json!({}))]})), Waivers::default());
    waivers.add_findings(get_findings(&report, &rule::INVALID_NAME), "A first thought");
    waivers.add_findings(get_findings(&report, &rule::INVALID_NAME), "An old client needs it");
    assert_eq!(waivers.to_json(), WAIVER_FILE);
}

#[test]
fn waiver_covers_one_rule_on_one_definition() {
    let report = check_with_waivers(json!([
        build_invalid_tool(json!({})),
        build_tool(json!({"name": "c d"}))
    ]));
    assert_eq!(report.waived()[0].waiver_reason.as_deref(), Some("An old client needs it"));
    assert_eq!(assert_finding(&rule::INVALID_NAME, &report, "").name, "c d");
    assert_eq!(assert_finding(&rule::NO_DESCRIPTION, &report, "").name, "a b");
}

#[test]
fn waiver_expires_on_any_change_except_member_order() {
    assert_eq!(
        check_with_waivers(json!([{"inputSchema": {"type": "object"}, "name": "a b"}]))
            .waived()
            .len(),
        1
    );
    let changed = check_with_waivers(json!([build_invalid_tool(json!({"title": "New"}))]));
    assert_finding(&rule::INVALID_NAME, &changed, "Its waiver has expired");
}

#[test]
fn server_waiver_matches_any_form_of_its_path() {
    let check_server = |label, prompt| {
        Report::new(&[Server::new(label, &to_lists(json!({"prompts": [{"name": prompt}]})))])
    };
    let mut waivers = Waivers::default();
    waivers.add_findings(check_server("saved.json", "p").findings(), "It is for people");
    for (label, prompt, expected_count) in [("./saved.json", "p", 0), ("saved.json", "q", 1)] {
        let mut report = check_server(label, prompt);
        report.apply_waivers(&waivers);
        assert_eq!(report.findings().len(), expected_count);
    }
}

#[test]
fn unknown_members_are_preserved_and_invisible_characters_escaped() {
    let text =
        WAIVER_FILE.replace("\"kind\"", "\"by\": \"a\\u202e\\udb40\\udc41\",\n      \"kind\"");
    let serialized = Waivers::parse(&text).unwrap().to_json();
    assert!(serialized.contains(r#""by": "a\u202e\udb40\udc41""#), "{serialized}");
}

#[test]
fn corrupt_or_newer_file_is_rejected() {
    for (text, expected) in [
        (WAIVER_FILE.replace("\"version\": 1", "\"version\": 2"), "version 2"),
        (WAIVER_FILE.replace("sha256", "sha"), "missing field `sha256`"),
        ("[]".into(), "`version` and `waivers`"),
        (WAIVER_FILE[..40].into(), "line"),
    ] {
        let error = Waivers::parse(&text).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn unmatchable_waiver_is_reported() {
    let find_errors =
        |text: &str| Vec::from_iter(Waivers::parse(text).unwrap().describe_invalid_waivers());
    assert_eq!(find_errors(WAIVER_FILE), [""; 0]);
    for (valid, invalid, expected) in [
        ("tool", "TOOL", "there is no kind `TOOL`. Did you mean `tool`?"),
        ("tool", "function", "there is no kind `function`. The kinds are sources, server,"),
        ("invalid-name", "no-usage-guidence", "Did you mean `no-usage-guidance`?"),
        ("invalid-name", "unreachable", "`unreachable` cannot be waived."),
        ("6356fde5", "", "its `sha256` is not"),
    ] {
        let message = find_errors(&WAIVER_FILE.replace(valid, invalid)).concat();
        assert!(message.starts_with("waiver 1, on `a b`, has no effect: "), "{message}");
        assert!(message.contains(expected), "{message}");
    }
}
