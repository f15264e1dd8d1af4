//! `pin`, `check` and `serve` on a host's file whose entry starts a Tercet gateway.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use tercet_testing::{TestDirectory, assert_contains};

use super::fixtures::{DESKTOP, HOSTS, create_probe_entry};
use crate::support::{Host, TERCET, TestProject, collect_source_tools};

const TOOLS_OF_A: [&str; 3] = ["a__drop", "a__get", "a__get_all"];
const CONFIG: &str = "servers.a = { command = 'probe', args = ['a'] }";

impl TestProject {
    /// Lists the tools that a host gets from the entry `name` of `file`.
    fn list_served_tools(&self, file: &str, name: &str) -> Vec<String> {
        let section = HOSTS.iter().find(|host| [host.1, host.2].contains(&file)).unwrap().3;
        let entry = &self.read_host_file(file)[section][name];
        let mut command = self.build_program_command(entry["command"].as_str().unwrap());
        command.args(entry["args"].as_array().unwrap().iter().filter_map(Value::as_str));
        // A cached catalog would list stale definitions.
        let cache = TestDirectory::new();
        command.env("TERCET_CATALOG_DIR", cache.root());
        let listing = Host::start(&mut command).get_result("tools/list", json!({}));
        collect_source_tools(&listing["tools"]).into_iter().map(Into::into).collect()
    }

    fn list_pinned_servers(&self, lock: &str) -> Vec<String> {
        self.read_host_file(lock)["servers"].as_object().unwrap().keys().cloned().collect()
    }

    /// Makes every probe list `get_new` instead of `get_all`.
    fn change_probe(&self) {
        self.write("../bin/probe", self.read("../bin/probe").replace("get_all", "get_new"));
    }

    fn import_probe(&self, options: &str) {
        self.write_servers(".mcp.json", json!({ "a": create_probe_entry("a") }));
        self.run_command(&format!("install claude-code --import {options}"))
            .expect_status(0, "Moved");
    }
}

#[test]
fn pin_after_import_pins_imported_servers_of_every_host() {
    for (host, project_file, user_file, _) in HOSTS {
        for (file, options) in [(project_file, ""), (user_file, "--user")] {
            let project = TestProject::with_probe();
            project.write_servers(file, json!({ "a": create_probe_entry("a") }));
            project
                .run_command(&format!("install {host} --import --name all {options}"))
                .expect_status(0, "Moved");
            project.run_command(&format!("pin '{file}'")).expect_status(0, "a: 3 tools");
            assert_eq!(project.list_served_tools(file, "all"), TOOLS_OF_A, "{file}");
            project.change_probe();
            assert_eq!(project.run_command(&format!("check '{file}'")).status, Some(1), "{file}");
            assert_eq!(project.list_served_tools(file, "all"), TOOLS_OF_A[..2], "{file}");
        }
    }
}

#[test]
fn pin_before_import_applies_through_symlink() {
    let project = TestProject::with_probe();
    project.write_servers("shared/.mcp.json", json!({ "a": create_probe_entry("a") }));
    symlink("shared/.mcp.json", project.path(".mcp.json")).unwrap();
    project.run_command("pin shared/.mcp.json").expect_status(0, "a: 3 tools");
    project.run_command("install claude-code --import").expect_status(0, "Moved");
    project.change_probe();
    assert_eq!(project.list_served_tools(".mcp.json", "tercet"), TOOLS_OF_A[..2]);
}

#[test]
fn pin_writes_lock_used_by_entry() {
    for (sources, lock, server, tool_count) in [
        ("config/tercet.toml", "config/tercet.lock", "a", 3),
        ("config/tercet.toml --lock named.lock", "named.lock", "a", 3),
        ("--lock named.lock -- probe a", "named.lock", "probe", 3),
        ("config/own.toml -- probe a", "config/tercet.lock", "probe", 5),
    ] {
        let project = TestProject::with_probe();
        project.write("config/tercet.toml", CONFIG);
        project.write("config/own.toml", "databases.shop = { url = '../shop.db', ad_hoc = true }");
        project.run_command(&format!("install cursor {sources}")).expect_status(0, "Added");
        project.run_command("pin .cursor/mcp.json").expect_status(0, "3 tools");
        assert_eq!(project.list_pinned_servers(lock), [server], "{sources}");
        let count_tools = || project.list_served_tools(".cursor/mcp.json", "tercet").len();
        assert_eq!(count_tools(), tool_count, "{sources}");
        project.change_probe();
        assert_eq!(project.run_command("check .cursor/mcp.json").status, Some(1), "{sources}");
        assert_eq!(count_tools(), tool_count - 1, "{sources}");
    }
}

#[test]
fn pin_fails_if_gateway_reads_no_lock() {
    let project = TestProject::with_probe();
    project.run_command("install claude-code shop.db -- probe a").expect_status(0, "Added");
    project
        .run_command("pin .mcp.json")
        .expect_status(2, "the entry `tercet` in .mcp.json reads no lock");
    assert!(!project.path("tercet.lock").exists());
}

#[test]
fn pin_reports_servers_that_were_not_imported() {
    let project = TestProject::with_probe();
    let mut host_only = create_probe_entry("b");
    host_only["alwaysLoad"] = json!(true);
    project.write_servers(".mcp.json", json!({ "a": create_probe_entry("a"), "b": host_only }));
    project.run_command("install claude-code --import shop.db").expect_status(0, "`b` stays");
    project.run_command("pin .mcp.json").expect_status(0, "starts these itself: b.");
    assert_eq!(project.list_pinned_servers("tercet.lock"), ["a", "b"]);
    assert_eq!(project.list_served_tools(".mcp.json", "tercet").len(), 5);
}

#[test]
fn launchers_and_relative_paths_are_resolved() {
    for entry in [
        json!({ "command": "uvx", "args": ["tercet@latest", "serve"] }),
        json!({ "command": "tercet", "args": ["--log", "info", "serve", "--from=tercet.toml"] }),
        json!({ "command": "sh", "args": ["-c", "A=1 exec tercet serve tercet.toml"] }),
        json!({ "command": "tercet", "args": ["serve", "../tercet.toml"], "cwd": "sub" }),
    ] {
        let project = TestProject::with_probe();
        project.write("app/tercet.toml", CONFIG).write("app/sub/file", "");
        project.write_servers("app/.mcp.json", json!({ "gateway": entry }));
        project.run_command("pin app/.mcp.json").expect_status(0, "a: 3 tools");
        assert_eq!(project.list_pinned_servers("app/tercet.lock"), ["a"], "{entry}");
    }
}

#[test]
fn entry_variables_are_passed_to_upstream_servers() {
    let project = TestProject::with_probe();
    project
        .run_command("install claude-desktop -- probe a --token=1")
        .expect_status(0, "TERCET_PROBE_TOKEN");
    let mut file = project.read_host_file(DESKTOP);
    file["mcpServers"]["tercet"]["env"] = json!({ "TERCET_PROBE_TOKEN": "from-entry" });
    project
        .write(DESKTOP, file.to_string())
        .run_command(&format!("pin '{DESKTOP}'"))
        .expect_status(0, "3 tools");
    project.assert_started("a", &["arg --token=from-entry"]);
}

#[test]
fn lock_that_pins_gateway_is_reported_with_repair_command() {
    let project = TestProject::with_probe();
    project.import_probe("");
    let tools = TOOLS_OF_A.map(|name| json!({ "name": name, "inputSchema": { "type": "object" } }));
    let lock = json!({ "version": 1, "servers": { "tercet": { "tools": tools } } });
    project.write("tercet.lock", lock.to_string());
    let command = format!("pin {}", project.path_string(".mcp.json"));
    for line in ["serve .mcp.tercet.json", "serve .mcp.json", "check .mcp.json"] {
        assert_contains(project.run_command(line).stderr, &format!("run `tercet {command}`"));
    }
    project.run_command(&command).expect_status(0, "tercet: removed");
    assert_eq!(project.list_pinned_servers("tercet.lock"), ["a"]);
    assert_eq!(project.list_served_tools(".mcp.json", "tercet"), TOOLS_OF_A);
    project.change_probe();
    project.run_command(&command).expect_status(2, "add --yes");
}

#[test]
fn new_lock_for_other_file_does_not_withhold_imported_servers() {
    let project = TestProject::with_probe();
    project.import_probe("");
    project.write("tercet.toml", CONFIG.replace("servers.a", "servers.b"));
    project.run_command("pin").expect_status(2, "would withhold these servers from their host: a.");
    assert!(!project.path("tercet.lock").exists());
    project.run_command("pin tercet.toml .mcp.json").expect_status(0, "b: 3 tools");
    assert_eq!(project.list_served_tools(".mcp.json", "tercet"), TOOLS_OF_A);
}

#[test]
fn check_report_is_unchanged_by_import() {
    let project = TestProject::with_probe();
    let servers = json!({ "a": create_probe_entry("a"), "gone": { "command": "no-such-server" } });
    project.write_servers(".mcp.json", servers);
    project
        .run_command("check .mcp.json --waive no-description:a__get --reason known")
        .expect_status(3, "Waived 1");
    let before = project.run_command("check .mcp.json --json");
    assert_contains(&before.stdout, "unreachable");
    project.run_command("install claude-code --import").expect_status(0, "Moved 2 servers");
    assert_eq!(
        project.run_command("check .mcp.json --json").expect_status(3, "").stdout,
        before.stdout
    );
}

#[test]
fn commands_use_host_visible_tool_names() {
    let project = TestProject::with_probe();
    project.import_probe("shop.db");
    project.run_command("pin .mcp.json").expect_status(0, "a: 3 tools");
    let served = project.list_served_tools(".mcp.json", "tercet");
    assert_eq!(project.run_command("list .mcp.json --json").parse_tool_names(), served);
    assert_contains(project.run_command("call a__get --from .mcp.json").stdout, "done");
    assert_contains(
        project.run_command("search --offline drop --from .mcp.json").stdout,
        "a__drop",
    );
    let mut host = Host::start(project.build_program_command(TERCET).args(["serve", ".mcp.json"]));
    assert_eq!(host.call_tool("a__get", json!({}))["content"][0]["text"], "done");
}

#[test]
fn single_server_or_builtin_only_entry_retains_name() {
    let project = TestProject::with_probe();
    let relay = json!({ "command": TERCET, "args": ["serve", "--", "probe", "a"], "disabledTools": ["drop"] });
    let shop = json!({ "command": TERCET, "args": ["serve", "shop.db"] });
    project.write_servers(".mcp.json", json!({ "a": relay, "shop": shop }));
    let expected = ["a__get", "a__get_all", "shop__describe_schema", "shop__run_sql_query"];
    assert_eq!(project.run_command("list .mcp.json --json").parse_tool_names(), expected);
}

#[test]
fn gateway_entry_tool_filter_applies() {
    let project = TestProject::with_probe();
    let entry = json!({ "command": TERCET, "args": ["serve"], "disabledTools": ["a__drop"] });
    project.write("tercet.toml", CONFIG).write_servers(".mcp.json", json!({ "all": entry }));
    assert_eq!(
        project.run_command("list .mcp.json --json").parse_tool_names(),
        ["all__a__get", "all__a__get_all", "all__read_result"]
    );
}

#[test]
fn named_lock_applies_to_every_command_and_survives_reinstall() {
    let project = TestProject::with_probe();
    project
        .write("tercet.toml", CONFIG)
        .run_command("pin --lock named.lock")
        .expect_status(0, "a: 3 tools");
    project.run_command("install claude-code --lock named.lock").expect_status(0, "Added");
    project.run_command("install claude-code --max-rows 5").expect_status(0, "Updated");
    project.change_probe();
    assert_eq!(project.list_served_tools(".mcp.json", "tercet"), TOOLS_OF_A[..2]);
    assert_eq!(
        project.run_command("list --json --lock named.lock").parse_tool_names(),
        TOOLS_OF_A[..2]
    );
    assert!(!project.run_command("call a__get_new --lock named.lock").stdout.contains("done"));
    fs::remove_file(project.path("named.lock")).unwrap();
    project.run_command("list --lock named.lock").expect_status(2, "named.lock");
}

#[test]
fn check_and_pin_fail_without_auditable_servers() {
    for (file, text) in [
        (".mcp.json", ""),
        (".mcp.json", r#"{"mcpServers": {}}"#),
        (".mcp.json", r#"{"mcpservers": {"a": {"command": "probe"}}}"#),
        (".mcp.json", r#"{"mcpServers": {"a": {"command": "probe", "disabled": true}}}"#),
        ("tercet.toml", "servers.a = { command = 'probe', enabled = false }"),
        ("catalog.json", r#"{"tools": []}"#),
        ("catalog.json", r#"{"catalogs": {"a": {"tools": []}}}"#),
        ("package.json", r#"{"name": "a"}"#),
    ] {
        let project = TestProject::with_probe();
        project.write(file, text);
        for command in ["check", "pin --lock named.lock"] {
            assert_eq!(
                project.run_command(&format!("{command} {file}")).status,
                Some(2),
                "{command} {text}"
            );
        }
        assert!(!project.path("named.lock").exists());
    }
}
