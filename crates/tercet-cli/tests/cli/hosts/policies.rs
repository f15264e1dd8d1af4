//! Restrictions in a host's settings still apply after `install --import`.

use std::fs;

use rusqlite::Connection;
use serde_json::{Value, json};

use super::fixtures::{HOSTS, create_probe_entry};
use crate::support::TestProject;

const URL: &str = "https://MCP.example.com/v1/mcp?team=1";

/// Imports the servers `a`, `b` and `remote` of `file`, and returns the names of those not moved.
#[track_caller]
fn import_servers(project: &TestProject, file: &str) -> Vec<String> {
    let (host, project_file, _, section) =
        HOSTS.into_iter().find(|host| [host.1, host.2].contains(&file)).unwrap();
    let (a, b) = (create_probe_entry("a"), create_probe_entry("b"));
    project
        .write_servers(file, json!({ "a": a, "b": b, "remote": { "type": "http", "url": URL } }));
    let options = if file == project_file { "" } else { "--user" };
    project.run_command(&format!("install {host} --import {options}")).expect_status(0, "Moved");
    let names = project.read_host_file(file)[section].as_object().unwrap().clone().into_iter();
    names.map(|(name, _)| name).filter(|name| name != "tercet").collect()
}

fn build_deny_list(matcher: Value) -> String {
    json!({ "deniedMcpServers": [matcher] }).to_string()
}

#[test]
fn denial_in_any_claude_code_settings_file_prevents_import() {
    for (settings, variable) in [
        ("../.claude/settings.json", "UNUSED"),
        (".claude/settings.json", "UNUSED"),
        (".claude/settings.local.json", "UNUSED"),
        ("../moved/settings.json", "CLAUDE_CONFIG_DIR"),
        ("../moved/managed-settings.json", "CLAUDE_CODE_MANAGED_SETTINGS_PATH"),
        ("../moved/managed-settings.d/10-mcp.json", "CLAUDE_CODE_MANAGED_SETTINGS_PATH"),
    ] {
        let project = TestProject::with_probe();
        let directory = project.path_string("../moved");
        let project = project.with_env(variable, &directory);
        project.write(settings, build_deny_list(json!({ "serverName": "a" })));
        assert_eq!(import_servers(&project, ".mcp.json"), ["a"], "{settings}");
    }
}

#[test]
fn claude_code_settings_restrict_only_matching_servers() {
    let deny = |matcher| json!({ "deniedMcpServers": [matcher] });
    let rule = |key: &str, rule: &str| json!({ "permissions": { key: [rule] } });
    let hook = |matcher: &str| json!({ "hooks": { "PreToolUse": [{ "matcher": matcher }] } });
    let allowed = ["tercet", "b", "remote"].map(|name| json!({ "serverName": name }));
    for (settings, expected) in [
        (deny(json!({ "serverCommand": ["probe", "${UNSET:-a}"] })), &["a"][..]),
        (deny(json!({ "serverCommand": ["probe"] })), &[]),
        (deny(json!({ "serverUrl": "https://*.example.com/*" })), &["remote"]),
        (deny(json!({ "serverUrl": "*://mcp.example.com." })), &["remote"]),
        (deny(json!({ "serverUrl": "https://mcp.example.com/v1/mcp" })), &["remote"]),
        (deny(json!({ "serverUrl": "https://mcp.example.com/v2/*" })), &[]),
        (json!({ "allowedMcpServers": allowed }), &["a"]),
        (
            json!({ "allowedMcpServers": [allowed[0], allowed[1], allowed[2], { "serverUrl": "https://example.org" }] }),
            &["a", "remote"],
        ),
        (rule("deny", "mcp__a"), &["a"]),
        (rule("deny", "mcp__a__drop"), &["a"]),
        (rule("ask", "mcp__rem*__*"), &["remote"]),
        (rule("deny", "mcp__ab__drop"), &[]),
        (rule("ask", "mcp__*"), &[]),
        (rule("deny", "Bash(rm *)"), &[]),
        (rule("allow", "mcp__a__get"), &[]),
        (hook("^mcp__(a|remote)__.*"), &["a", "remote"]),
        (hook("Bash|mcp__.*"), &[]),
        (hook("mcp__z__(x|y)|mcp__a__(?:get|drop)"), &["a"]),
        (hook("mcp__r[a-z]+__drop"), &["remote"]),
        (hook(r"mcp__rem\w+__drop"), &["remote"]),
        (hook("b__drop$"), &["b"]),
        (hook(r"^(Read|(Multi)?Edit|Notebook.*)$|mcp__\w+__\w+"), &[]),
    ] {
        for file in [".mcp.json", "../.claude.json"] {
            let project = TestProject::with_probe();
            project.write("../.claude/settings.json", settings.to_string());
            assert_eq!(import_servers(&project, file), expected, "{file}: {settings}");
        }
    }
}

#[test]
fn unapproved_project_server_is_not_imported() {
    for (enables_all, expected) in [(false, &["a"][..]), (true, &[])] {
        let project = TestProject::with_probe();
        let settings = json!({ "enabledMcpjsonServers": ["b", "remote"], "enableAllProjectMcpServers": enables_all });
        project.write(".claude/settings.local.json", settings.to_string());
        assert_eq!(import_servers(&project, ".mcp.json"), expected);
    }
}

#[test]
fn other_host_settings_restrict_matching_servers() {
    let gemini_rule = "[[rule]]\nmcpName = 'a'\ntoolName = 'drop'\ndecision = 'ask_user'";
    for (file, settings, text) in [
        (".gemini/settings.json", "../system/settings.json", r#"{"mcp":{"excluded":["A"]}}"#),
        (
            ".gemini/settings.json",
            "../system/system-defaults.json",
            r#"{"mcp":{"allowed":["tercet","B","remote"]}}"#,
        ),
        (
            ".gemini/settings.json",
            "../.gemini/settings.json",
            r#"{"tools":{"exclude":["mcp_a_drop"]}}"#,
        ),
        (".gemini/settings.json", "../.gemini/policies/mcp.toml", gemini_rule),
        ("../.gemini/settings.json", ".gemini/settings.json", r#"{"mcp":{"excluded":["a"]}}"#),
        (".codex/config.toml", "../.codex/config.toml", "mcp_servers.a.disabled_tools = ['drop']"),
        ("../.codex/config.toml", ".codex/config.toml", "mcp_servers.a.enabled = false"),
        (
            ".vscode/mcp.json",
            ".vscode/settings.json",
            r#"{"chat.mcp.deniedServers":[{"serverName":"a"}]}"#,
        ),
        (".cursor/mcp.json", ".cursor/cli.json", r#"{"permissions":{"deny":["Mcp(a:drop)"]}}"#),
        ("../.cursor/mcp.json", "../.cursor/projects/other/mcp-disabled.json", r#"["a"]"#),
    ] {
        let project = TestProject::with_probe();
        let system_file = project.path_string("../system/settings.json");
        let project = project.with_env("GEMINI_CLI_SYSTEM_SETTINGS_PATH", &system_file);
        project.write(settings, text);
        assert_eq!(import_servers(&project, file), ["a"], "{settings}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn server_disabled_in_editor_state_database_is_not_imported() {
    for (file, editor, key, value) in [
        (
            ".vscode/mcp.json",
            "Code",
            "mcp.enablement",
            r#"[["mcp.config.ws0.a",false],["mcp.config.ws0.b",true]]"#,
        ),
        (
            ".cursor/mcp.json",
            "Cursor",
            "cursor/disabledMcpServers",
            r#"["project-0-project-a","user-b"]"#,
        ),
    ] {
        let (project, storage) =
            (TestProject::with_probe(), format!("../.config/{editor}/User/workspaceStorage/1"));
        let workspace = json!({ "folder": format!("file://{}", project.path_string(".")) });
        project.write(&format!("{storage}/workspace.json"), workspace.to_string());
        let database = Connection::open(project.path(&format!("{storage}/state.vscdb"))).unwrap();
        database.execute("CREATE TABLE ItemTable (key TEXT, value BLOB)", []).unwrap();
        database.execute("INSERT INTO ItemTable VALUES (?, ?)", (key, value.as_bytes())).unwrap();
        assert_eq!(import_servers(&project, file), ["a"], "{editor}");
    }
}

#[test]
fn import_fails_if_settings_are_unreadable_or_block_or_approve_gateway() {
    for (text, message) in [
        (r#"{"deniedMcpServers": [{"serverName": "hunter2"#, "Nothing was imported"),
        (r#"{"deniedMcpServers": "a"}"#, "`deniedMcpServers` must be a list"),
        (r#"{"allowedMcpServers": [{"serverName": "a"}]}"#, "would be lost behind it"),
        (r#"{"permissions": {"allow": ["mcp__tercet__*"]}}"#, "would apply to all the servers"),
    ] {
        let project = TestProject::with_probe();
        project.write(".claude/settings.json", text);
        project.write_servers(".mcp.json", json!({ "a": create_probe_entry("a") }));
        let before = project.read_all_files();
        project.run_command("install claude-code --import").expect_status(2, message);
        assert_eq!(project.read_all_files(), before);
    }
}

#[test]
fn denial_added_after_import_applies() {
    let project = TestProject::with_probe();
    let servers = json!({ "a": create_probe_entry("a"), "b": create_probe_entry("b") });
    project
        .write_servers(".mcp.json", servers)
        .run_command("install claude-code --import")
        .expect_status(0, "Moved");
    let rules = json!({ "permissions": { "deny": ["mcp__b__drop", "mcp__tercet__b__get_all"] } });
    project.write(".claude/settings.json", rules.to_string());
    project.write("../.claude/settings.json", build_deny_list(json!({ "serverName": "a" })));
    assert_eq!(
        project
            .run_command("list --json .mcp.tercet.json")
            .expect_status(0, "`a` is left out")
            .parse_tool_names(),
        ["b__get"]
    );
    assert!(!fs::exists(project.path("../a.started")).unwrap());
}
