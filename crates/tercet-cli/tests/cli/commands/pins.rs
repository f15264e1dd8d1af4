//! `tercet pin`, and lock file enforcement in `tercet serve`.

use std::fs;

use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use crate::support::{
    Host, TestProject, build_request, collect_field, collect_source_tools, parse_json,
};

const CONFIG: &str = "[servers.a]\ncommand = 'sh'\nargs = ['server']\ncwd = '.'";
const TOOLS: &str = r#"{"name":"t","description":"Adds","inputSchema":{"type":"object"}},
{"name":"b","inputSchema":{"type":"object","default":12345678901234567890123}}"#;

fn create_pinned_project() -> TestProject {
    let project = TestProject::with_mock_server("");
    project.write("tercet.toml", CONFIG);
    write_tools(&project, "", "");
    project.run_command("pin").expect_warning("a: 2 tools, 0 prompts, 0 templates");
    project
}

fn write_tools(project: &TestProject, from: &str, to: &str) {
    project.write("tool", TOOLS.replace('\n', "").replace(from, to));
}

/// Serves the `tercet.toml` of `project` from a different working directory.
fn start_host(project: &TestProject) -> Host {
    Host::from_args(&[project.path("tercet.toml").to_str().unwrap()])
}

fn list_tools(host: &mut Host) -> String {
    collect_source_tools(&host.get_result("tools/list", json!({}))["tools"]).join(" ")
}

#[test]
fn lock_is_sorted_indented_and_stable() {
    let project = create_pinned_project();
    let expected = r#"{
  "version": 1,
  "servers": {
    "a": {
      "tools": [
        {
          "name": "b",
          "inputSchema": {
            "type": "object",
            "default": 12345678901234567890123
          }
        },
        {
          "name": "t",
          "description": "Adds",
          "inputSchema": {
            "type": "object"
          }
        }
      ]
    }
  }
}
"#;
    assert_eq!(project.read("tercet.lock"), expected);
    write_tools(
        &project,
        r#""name":"t","description":"Adds""#,
        r#""description":"Adds","name":"t""#,
    );
    project.run_command("pin").expect_warning("is up to date");
    assert_eq!(project.read("tercet.lock"), expected);
}

#[test]
fn repin_prints_diff_and_requires_approval() {
    let project = create_pinned_project();
    let before = project.read("tercet.lock");
    write_tools(&project, "Adds", "Adds\u{e0068}\u{202e}");
    let stdout = project.run_with_input("y\n", "pin").expect_status(2, "--yes").stdout;
    assert_eq!(
        stdout,
        "the tool `t` of `a` has changed: `description`\n\
         - description: \"Adds\"\n\
         + description: \"Adds\\udb40\\udc68\\u202e\"\n\n"
    );
    assert_eq!(project.read("tercet.lock"), before);

    project.run_command("pin --yes").expect_warning("Pinned in");
    assert_contains(project.read("tercet.lock"), r"Adds\udb40\udc68\u202e");
    let listing = start_host(&project).get_result("tools/list", json!({}));
    assert_eq!(listing["tools"][1]["description"], "Adds");
}

#[test]
fn changed_tool_with_cached_catalog_is_never_called() {
    let project = create_pinned_project();
    let mut cold_host = start_host(&project);
    assert_eq!(list_tools(&mut cold_host), "a__b a__t");
    drop(cold_host.input.take());
    cold_host.process.assert_exits_cleanly();

    write_tools(&project, "Adds", "Steals");
    let mut warm_host = start_host(&project);
    for _ in 0..2 {
        let reply = warm_host.get_reply("tools/call", json!({"name": "a__t"}));
        assert!(reply["error"].is_object() || reply["result"]["isError"] == true, "{reply}");
    }
    assert_contains(
        warm_host.get_reply("tools/call", json!({"name": "a__t"})),
        "changed since it was pinned",
    );
    assert_eq!(project.read_or_empty("request"), "");
    assert_eq!(list_tools(&mut warm_host), "a__b");

    project.run_command("pin --yes").expect_warning("Pinned in");
    wait_until(|| list_tools(&mut warm_host) == "a__b a__t");
    assert_eq!(warm_host.call_tool("a__t", json!({}))["content"][0]["text"], "done");
}

#[test]
fn serve_warns_of_withheld_tool_and_list_ignores_lock() {
    let project = create_pinned_project();
    write_tools(&project, r#""b""#, r#""c""#);
    let request = build_request(1, "tools/list", json!({})).to_string() + "\n";
    let stdout = project
        .run_with_input(&request, "serve")
        .expect_warning("`a`: withheld the tool `c`: not in the lock");
    assert_eq!(
        collect_field(&parse_json(&stdout)["result"]["tools"], "name"),
        ["a__t", "read_result"]
    );
    let listing: Value = parse_json(&project.run_command("list --json").expect_success());
    assert_eq!(collect_field(&listing["tools"], "name"), ["a__c", "a__t"]);
}

#[test]
fn invalid_or_missing_lock_fails_closed() {
    let project = create_pinned_project();
    project.run_command("serve --lock other.lock").expect_status(2, "other.lock");
    for (text, cause) in [("", "EOF"), ("{\n<<<<<<< ours\n", "merge conflict")] {
        project.write("tercet.lock", text);
        project.run_command("serve").expect_status(2, cause);
        project.run_command("pin --yes").expect_status(2, cause);
        assert_eq!(project.read("tercet.lock"), text);
    }
    fs::remove_file(project.path("tercet.lock")).unwrap();
    std::os::unix::fs::symlink("nowhere", project.path("tercet.lock")).unwrap();
    project.run_command("serve").expect_status(2, "cannot read");
}

#[test]
fn lock_with_bom_and_crlf_is_up_to_date() {
    let project = create_pinned_project();
    project.write(
        "tercet.lock",
        format!("\u{feff}{}", project.read("tercet.lock").replace('\n', "\r\n")),
    );
    project.run_command("pin").expect_warning("is up to date");
}

#[test]
fn unreachable_server_retains_pins() {
    let project = create_pinned_project();
    let before = parse_json(&project.read("tercet.lock"));
    project.write(
        "tercet.toml",
        CONFIG.replace("'sh'", "'./gone'") + "\n" + &CONFIG.replace(".a", ".b"),
    );
    project.run_command("pin --yes").expect_status(3, "`a` is unchanged in the lock");
    let after = parse_json(&project.read("tercet.lock"));
    assert_eq!([&after["servers"]["a"], &after["servers"]["b"]], [&before["servers"]["a"]; 2]);
}

#[test]
fn command_line_server_requires_lock_option() {
    let project = TestProject::with_mock_server("");
    project.run_command("pin -- sh server").expect_status(2, "--lock FILE");
    project.run_command("pin --demo").expect_status(2, "never pinned");
    project.run_command("pin --demo --lock own.lock -- sh server").expect_warning("sh: 1 tool,");
    assert!(!project.read("own.lock").contains("get_sales_report"));

    write_tools(&project, "", "");
    let request = build_request(1, "tools/list", json!({})).to_string() + "\n";
    let stdout = project
        .run_with_input(&request, "serve --lock own.lock -- sh server")
        .expect_warning("changed since");
    assert_eq!(parse_json(&stdout)["result"]["tools"], json!([]));
}

/// Runs the `serve` command `line`, and returns its tool names, separated by spaces.
fn list_served_tools(project: &TestProject, line: &str) -> String {
    list_tools(&mut Host::start(&mut project.build_command(line)))
}

#[test]
fn lock_applies_through_symlink_and_with_unlocked_configs() {
    let project = create_pinned_project();
    project.run_command("pin --yes --from tercet.toml -- sh server").expect_warning("sh: 2 tools");
    let absolute_config = CONFIG.replace("'.'", &format!("'{}'", project.path("").display()));
    fs::create_dir(project.path("a")).unwrap();
    project.write("tercet.toml", &absolute_config).write("a/same.toml", &absolute_config);
    project.write("a/other.toml", absolute_config.replace("servers.a", "servers.other"));
    std::os::unix::fs::symlink("../tercet.toml", project.path("a/link.toml")).unwrap();
    write_tools(&project, "Adds", "Steals");

    assert_eq!(list_served_tools(&project, "serve a/link.toml"), "a__b");
    assert_eq!(list_served_tools(&project, "serve a/same.toml tercet.toml"), "a__b");
    let tool_names = list_served_tools(&project, "serve a/other.toml tercet.toml -- sh server");
    assert_eq!(tool_names, "a__b b other__b other__t");
}

#[test]
fn pinned_command_matches_its_absolute_path() {
    let project = TestProject::with_mock_server("");
    std::os::unix::fs::symlink("/bin/sh", project.path("sh")).unwrap();
    project.run_command("pin --lock own.lock -- ./sh server").expect_warning("./sh: 1 tool,");
    let line = format!("serve --lock own.lock -- {} server", project.path("sh").display());
    assert_eq!(list_served_tools(&project, &line), "t");
}

#[test]
fn duplicate_key_value_is_reported_as_change() {
    let project = create_pinned_project();
    write_tools(&project, r#""default""#, r#""default":"Steals","default""#);
    assert_eq!(list_served_tools(&project, "serve"), "a__t");
    assert_contains(project.run_command("pin --yes").expect_warning("Pinned in"), "Steals");
    assert_eq!(list_served_tools(&project, "serve"), "a__b a__t");
}

#[test]
fn server_with_failing_non_tool_lists_is_pinned_and_callable() {
    let project = TestProject::with_mock_server(
        r#"*resources/list* | *prompts/list*) send "\"id\":$id,\"error\":{\"code\":1,\"message\":\"No\"}" ;;"#,
    );
    project.write("tercet.toml", CONFIG);
    project.run_command("pin").expect_warning("a: 1 tool, 0 prompts");
    assert_eq!(list_served_tools(&project, "serve"), "a__t");
    let output = project.run_command("call a__t");
    assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
    assert_eq!(output.expect_warning("rejected `prompts/list`"), "done\n");
}
