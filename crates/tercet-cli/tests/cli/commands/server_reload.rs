//! Edits of a server's entry while it has calls in flight, and restrictions in rejected edits.

use std::process::Command;

use serde_json::json;
use tercet_testing::{assert_contains, wait_until};

use super::gateway::{build_entry, create_project, get_text, list_tools, start_host};
use crate::support::{Host, TestProject, build_request};

/// Mock server cases. A call with `block` returns once the file `release` exists, and one with
/// `confirm` first sends an input request. Each result is the server's process ID.
const CASES: &str = r#"
    *tools/call*block*) (touch blocked; until [ -e release ] || ! kill -0 $$; do sleep 0.02; done
        reply "{\"content\":[{\"type\":\"text\",\"text\":\"$$\"}]}") & ;;
    *tools/call*confirm*) asked=$id
        send '"id":"q","method":"elicitation/create","params":{"message":"Sure?","requestedSchema":{"type":"object","properties":{}}}' ;;
    *'"id":"q"'*) id=$asked; reply "{\"content\":[{\"type\":\"text\",\"text\":\"$$\"}]}" ;;
    *tools/call*) reply "{\"content\":[{\"type\":\"text\",\"text\":\"$$\"}]}" ;;
"#;

fn start_gateway(settings: &str) -> (TestProject, Host) {
    let project = create_project(CASES);
    project.write("tercet.toml", build_entry("a", settings) + &build_entry("other", ""));
    let host = start_host(&project, "serve");
    (project, host)
}

fn get_server_pid(host: &mut Host) -> String {
    get_text(host.call_tool("a__t", json!({})))
}

fn is_running(pid: &str) -> bool {
    Command::new("kill").args(["-0", pid]).output().unwrap().status.success()
}

fn start_blocked_call(project: &TestProject, host: &mut Host) {
    host.send_message(&build_request(
        1,
        "tools/call",
        json!({ "name": "a__t", "arguments": { "block": 1 } }),
    ));
    wait_until(|| project.path("blocked").exists());
}

/// Replaces the entry `a` with `entry_text`, and waits until the edit is applied.
fn apply_edit(project: &TestProject, host: &mut Host, entry_text: &str, marker: &str) {
    project.write("tercet.toml", format!("{entry_text}{}", build_entry(marker, "")));
    wait_until(|| list_tools(host).contains(marker));
}

#[test]
fn rule_edit_applies_to_next_call_without_restart() {
    let (project, mut host) = start_gateway("timeout = 50");
    let pid = get_server_pid(&mut host);
    start_blocked_call(&project, &mut host);
    let rules = "timeout = 0.3\nstartup_timeout = 40\nallow = ['t']\ndeny = ['u']\n\
                 descriptions.t = 'New'\ntrust = true\nresources_as_tools = true";
    apply_edit(&project, &mut host, &build_entry("a", rules), "marker");
    assert_contains(get_text(host.call_tool("a__t", json!({ "block": 2 }))), "within 0.3 s");

    project.write("release", "");
    assert_eq!(get_text(host.receive_message()["result"].clone()), pid);
    assert_eq!(project.read_or_empty("starts").lines().filter(|name| *name == "a").count(), 1);
}

#[test]
fn replaced_or_removed_server_drains_then_exits() {
    for replacement in
        [build_entry("a", "env.A = 'b'"), build_entry("a", "enabled = false"), String::new()]
    {
        let (project, mut host) = start_gateway("");
        let pid = get_server_pid(&mut host);
        start_blocked_call(&project, &mut host);
        apply_edit(&project, &mut host, &replacement, "first");
        apply_edit(&project, &mut host, &replacement, "second");
        match replacement.contains("env") {
            true => assert_ne!(get_server_pid(&mut host), pid),
            false => {
                assert!(
                    host.get_reply("tools/call", json!({ "name": "a__t" }))["error"].is_object()
                )
            }
        }

        project.write("release", "");
        assert_eq!(get_text(host.receive_message()["result"].clone()), pid);
        wait_until(|| !is_running(&pid));
    }
}

#[test]
fn call_awaiting_input_finishes_on_replaced_server() {
    for replacement in [build_entry("a", "env.A = 'b'"), String::new()] {
        let (project, mut host) = start_gateway("");
        let pid = get_server_pid(&mut host);
        let mut call = build_request(
            1,
            "tools/call",
            json!({ "name": "a__t", "arguments": { "confirm": 1 } }),
        );
        call["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
            json!({ "elicitation": {} });
        host.send_message(&call);
        let input_request = host.receive_message()["result"].clone();
        apply_edit(&project, &mut host, &replacement, "marker");

        call["params"]["requestState"] = input_request["requestState"].clone();
        call["params"]["inputResponses"] = json!({ "question": { "action": "accept" } });
        host.send_message(&call);
        assert_eq!(get_text(host.receive_message()["result"].clone()), pid);
        wait_until(|| !is_running(&pid));
    }
}

#[test]
fn shutdown_stops_draining_server() {
    let (project, mut host) = start_gateway("");
    let pid = get_server_pid(&mut host);
    start_blocked_call(&project, &mut host);
    apply_edit(&project, &mut host, "", "marker");
    assert!(is_running(&pid));
    Command::new("kill").arg(host.process.0.id().to_string()).status().unwrap();
    wait_until(|| !is_running(&pid));
}

#[test]
fn rejected_edit_applies_restrictions_but_not_permissions() {
    let errors = ["[folders.f]\npath = 'missing'\n", "[unknown]\nkey = 1\n", "[limits\n"];
    let restrictions = ["deny = ['t']", "allow = ['u']", "enabled = false"];
    for (error, restriction) in errors.into_iter().zip(restrictions) {
        let (project, mut host) = start_gateway("resources_as_tools = true");
        wait_until(|| list_tools(&mut host) == "a__t list_resources other__t read_resource");
        let servers =
            build_entry("a", restriction) + &build_entry("other", "") + &build_entry("added", "");
        project.write("tercet.toml", servers + error);
        wait_until(|| project.read("log").contains("the edit is not applied"));
        assert!(host.get_reply("tools/call", json!({ "name": "a__t" }))["error"].is_object());
        let listing = list_tools(&mut host);
        assert!(listing.contains("other__t") && !listing.contains("added"), "{listing}");
        assert!(!listing.contains("read_resource"), "{listing}");

        apply_edit(&project, &mut host, &build_entry("a", ""), "marker");
        wait_until(|| list_tools(&mut host) == "a__t marker__t");
    }
}

#[test]
fn pin_blocks_call_after_unannounced_change() {
    let project = create_project("");
    project.write("tercet.toml", build_entry("a", ""));
    assert_eq!(project.run_command("pin").status, Some(0));
    let mut host = start_host(&project, "serve");
    assert_eq!(get_text(host.call_tool("a__t", json!({}))), "done");

    let changed_tool = json!({ "name": "t", "title": "New", "inputSchema": { "type": "object" } });
    project.write("tool", changed_tool.to_string()).write("request", "");
    assert_contains(get_text(host.call_tool("a__t", json!({}))), "has changed `t`");
    assert_eq!(project.read_or_empty("request"), "");
}

#[test]
fn invalid_definition_is_repaired_with_one_warning_even_if_cached() {
    let project = create_project("");
    project.write("tercet.toml", build_entry("a", ""));
    project.write(
        "tool",
        r#"{"name":"t","inputSchema":{"type":"object","required":null}},{"name":7}"#,
    );
    for _run in 0..2 {
        let mut host = start_host(&project, "serve");
        host.get_result("resources/list", json!({}));
        for _ in 0..2 {
            let listing = host.get_result("tools/list", json!({}));
            assert_eq!(listing["tools"][0]["inputSchema"], json!({ "type": "object" }));
        }
        wait_until(|| project.read("log").matches("repaired the tool `t`").count() == 1);
        assert!(project.read("log").matches("is left out").count() <= 1);
    }
    assert_eq!(project.read_or_empty("starts"), "a\n");
    assert_contains(project.run_command("check").stdout, "`inputSchema.required` is null");
}
