//! `install --import`.

use std::fs;

use serde_json::{Value, json};
use tercet_testing::assert_contains;

use super::fixtures::{HOSTS, INTERCEPT_CALLS, create_probe_entry};
use crate::support::TestProject;

fn list_names(servers: &Value) -> Vec<&str> {
    servers.as_object().unwrap().keys().map(String::as_str).collect()
}

fn format_servers(entries: Value) -> String {
    format!("{:#}", json!({ "mcpServers": entries }))
}

#[test]
fn import_works_for_every_host_and_writes_backup() {
    for (host, file, _, section) in HOSTS {
        let project = TestProject::with_probe();
        let old_text = match host {
            "codex" => "[mcp_servers.a]\ncommand = 'probe'\nargs = ['a']\nenv.KEY = 'hunter2'".into(),
            _ => json!({ section: { "a": { "command": "probe", "args": ["a"], "env": { "KEY": "hunter2" } } } })
                .to_string(),
        };
        let line = format!("install {host} --import");
        project
            .write(file, &old_text)
            .run_command(&line)
            .expect_status(0, "Moved 1 server")
            .expect_status(0, "To undo this");
        let updated = project.read_host_file(file);
        assert_eq!(list_names(&updated[section]), ["tercet"]);
        assert_eq!(
            project.run_list_for_entry(&updated[section]["tercet"]).parse_tool_names(),
            ["a__drop", "a__get", "a__get_all"]
        );
        project.assert_started("a", &["KEY=hunter2"]);

        let before = project.read_all_files();
        project.run_command(&line).expect_status(0, "nothing was changed");
        assert_eq!(project.read_all_files(), before);
        assert_eq!(project.read(&format!("{file}.bak")), old_text);
    }
}

#[test]
fn entries_are_moved_verbatim_to_private_file() {
    let entry = "    // The tracker.\n    /* Really. */\n    \"a\": {\n      \"command\": 'probe', // why\n    }"
        .replace('\'', "\"");
    let project = TestProject::with_probe();
    let old_text = format!("{{\n  \"mcpServers\": {{\n    // All of them.\n\n{entry}\n  }}\n}}\n");
    project
        .write(".mcp.json", old_text)
        .run_command("install claude-code --import")
        .expect_status(0, "Moved");
    assert_eq!(
        project.read(".mcp.tercet.json"),
        format!("{{\n  \"mcpServers\": {{\n{entry}\n  }}\n}}\n")
    );
    assert_contains(project.read(".mcp.json"), "// All of them.");
    assert_eq!(project.get_mode(".mcp.tercet.json"), 0o600);

    let entry = "\n# The tracker.\n[mcp_servers.a] # why\ncommand = 'probe'\n\n[mcp_servers.a.env]\nA = '1'\n";
    project.write(".codex/config.toml", format!("model = 'o3'\n{entry}"));
    project.run_command("install codex --import").expect_status(0, "Moved");
    assert_eq!(project.read(".codex/config.tercet.toml"), entry);
    assert!(project.read(".codex/config.toml").starts_with("model = 'o3'\n\n[mcp_servers.tercet]"));
}

#[test]
fn unsupported_or_disabled_entries_are_not_imported() {
    let project = TestProject::with_probe();
    project.write(".claude/settings.local.json", r#"{"disabledMcpjsonServers":["rejected"]}"#);
    let entries = json!({
        "fine": { "type": "http", "url": "https://example.com/${UNSET}", "autoApprove": [] },
        "off": { "command": "a", "disabled": true },
        "rejected": { "command": "a" },
        "socket": { "type": "ws", "url": "wss://example.com/hunter2" },
        "helper": { "type": "http", "url": "https://example.com", "headersHelper": "echo hunter2" },
        "client": { "type": "http", "url": "https://example.com", "oauth": { "clientId": "hunter2" } },
    });
    let stderr = project
        .write(".mcp.json", format_servers(entries))
        .run_command("install claude-code --import")
        .stderr;
    for line in [
        "`off` stays: it is disabled",
        "`rejected` stays: it is disabled",
        "`socket` stays: its transport",
        "`helper` stays: its headers",
        "`client` stays: its `oauth`",
        "tercet login URL",
    ] {
        assert_contains(&stderr, line);
    }
    assert_eq!(list_names(&project.read_host_file(".mcp.tercet.json")["mcpServers"]), ["fine"]);
    let remaining = ["off", "rejected", "socket", "helper", "client", "tercet"];
    assert_eq!(list_names(&project.read_host_file(".mcp.json")["mcpServers"]), remaining);
}

#[test]
fn import_respects_disable_flags_in_other_settings() {
    let (entry, project) = (json!({ "command": "a" }), TestProject::with_probe());
    let projects =
        json!({ "/work": { "disabledMcpServers": ["a"], "mcpServers": { "own": entry } } });
    project.write(
        "../.claude.json",
        json!({ "mcpServers": { "a": entry, "b": entry }, "projects": projects }).to_string(),
    );
    project
        .run_command("install claude-code --user --import")
        .expect_status(0, "`a` stays")
        .expect_status(0, ": b.");
    assert_eq!(project.read_host_file("../.claude.json")["projects"], projects);
    project.run_command("install claude-code --demo").expect_status(2, "would hide `tercet`");

    project.write("../.gemini/mcp-server-enablement.json", r#"{"a":{"enabled":false}}"#);
    project.write(".gemini/settings.json", format_servers(json!({ "A": entry })));
    project.run_command("install gemini --import").expect_status(2, "`A` stays: it is disabled");
    project.write("../.gemini/settings.json", r#"{"mcp":{"allowed":["A"]}}"#);
    project.run_command("install gemini --import").expect_status(2, "has `tercet` disabled");

    let entries = json!({ "a": { "command": "a", "args": ["${workspaceFolder}"] } });
    project.write("../.cursor/mcp.json", format_servers(entries));
    project
        .run_command("install cursor --user --import")
        .expect_status(2, "depends on the directory");
}

#[test]
fn gateway_entry_forwards_variables_and_timeouts() {
    let project = TestProject::with_probe();
    let env = json!({ "A": "${input:api-key}", "B": "${env:B}" });
    let file = json!({ "inputs": [{ "id": "api-key" }], "servers": { "a": { "command": "a", "env": env } } });
    project
        .write(".vscode/mcp.json", file.to_string())
        .run_command("install vscode --import")
        .expect_status(0, "");
    let updated = project.read_host_file(".vscode/mcp.json");
    assert_eq!(
        updated["servers"]["tercet"]["env"],
        json!({ "TERCET_INPUT_API_KEY": "${input:api-key}" })
    );
    assert_eq!(updated["inputs"], file["inputs"]);

    let entries = json!({ "a": { "command": "a", "env": { "A": "$KEY", "B": "p$hunter2" }, "timeout": 900_000 } });
    project
        .write(".gemini/settings.json", format_servers(entries))
        .run_command("install gemini --import")
        .expect_status(0, "");
    let entry = &project.read_host_file(".gemini/settings.json")["mcpServers"]["tercet"];
    assert_eq!((&entry["env"], &entry["timeout"]), (&json!({ "KEY": "${KEY}" }), &json!(900_000)));

    let file = "[mcp_servers]\na = { command = 'a', env_vars = ['A'], tool_timeout_sec = 90 }\n\
                b = { url = 'https://example.com', bearer_token_env_var = 'B' }";
    project
        .write(".codex/config.toml", file)
        .run_command("install codex --import")
        .expect_status(0, "2 servers");
    let entry = &project.read_host_file(".codex/config.toml")["mcp_servers"]["tercet"];
    assert_eq!(
        (&entry["env_vars"], &entry["tool_timeout_sec"]),
        (&json!(["A", "B"]), &json!(300.0))
    );
}

#[test]
fn reinstall_preserves_sources_and_imported_servers() {
    let project = TestProject::with_probe();
    let read_args = || project.read_host_file(".mcp.json")["mcpServers"]["tercet"]["args"].take();
    let add_server = |name: &str, command: &str| {
        let mut file = project.read_host_file(".mcp.json");
        file["mcpServers"][name] = json!({ "command": command });
        project.write(".mcp.json", file.to_string()).run_command("install claude-code --import")
    };
    let import_path = project.path_string(".mcp.tercet.json");
    project.run_command("install claude-code shop.db").expect_status(0, "Added");
    add_server("a", "one").expect_status(0, "Moved");
    add_server("b", "two")
        .expect_status(0, &format!("Also copy the backup {import_path}.bak over {import_path}."));
    assert_eq!(read_args(), json!(["serve", import_path, project.path_string("shop.db")]));
    add_server("a", "one").expect_status(0, "Moved");
    add_server("a", "other").expect_status(0, "`a` stays: another server of its name");
    let expected = json!({ "a": { "command": "one" }, "b": { "command": "two" } });
    assert_eq!(project.read_host_file(".mcp.tercet.json")["mcpServers"], expected);

    project.run_command("install claude-code --demo").expect_status(0, "Updated");
    assert_eq!(read_args(), json!(["serve", import_path, "--demo"]));
    project
        .run_command("install claude-code --import --name second")
        .expect_status(2, "--name tercet");

    // After the backup is restored, a deleted server is not imported again.
    fs::copy(project.path(".mcp.json.bak"), project.path(".mcp.json")).unwrap();
    project.run_command("install claude-code --import").expect_status(0, "Moved 1 server");
    assert_eq!(list_names(&project.read_host_file(".mcp.tercet.json")["mcpServers"]), ["a"]);
}

#[test]
fn import_rejects_trusted_gateway_entry() {
    let project = TestProject::with_probe();
    let tercet_entry = json!({ "command": "tercet", "args": ["serve", "--demo"], "trust": true });
    project.write(
        ".gemini/settings.json",
        format_servers(json!({ "tercet": tercet_entry, "a": { "command": "a" } })),
    );
    project
        .run_command("install gemini --import")
        .expect_status(2, "the `trust` of `tercet` would apply");
}

#[test]
fn moved_project_retains_imported_servers() {
    for options in ["--import", "--demo"] {
        let project = TestProject::with_probe();
        let tercet_entry =
            json!({ "command": "tercet", "args": ["serve", "/old/.mcp.tercet.json", "--demo"] });
        project
            .write(".mcp.json", format_servers(json!({ "tercet": tercet_entry })))
            .write(".mcp.tercet.json", "{}");
        project.run_command(&format!("install claude-code {options}")).expect_status(0, "Updated");
        let args = &project.read_host_file(".mcp.json")["mcpServers"]["tercet"]["args"];
        assert_eq!(*args, json!(["serve", project.path_string(".mcp.tercet.json"), "--demo"]));
    }
}

#[test]
fn import_never_shortens_timeout() {
    for (path, key, entry_timeout, server_timeout, expected) in [
        (".codex/config.toml", "tool_timeout_sec", None, None, None),
        (".codex/config.toml", "tool_timeout_sec", None, Some(120), Some(300.0)),
        (".codex/config.toml", "tool_timeout_sec", None, Some(900), Some(900.0)),
        (".codex/config.toml", "tool_timeout_sec", Some(90), None, Some(300.0)),
        (".codex/config.toml", "tool_timeout_sec", Some(1000), Some(900), Some(1000.0)),
        (".gemini/settings.json", "timeout", Some(5000), None, Some(600e3)),
        (".mcp.json", "timeout", Some(5000), None, Some(100_000e3)),
    ] {
        let (host, .., section) = HOSTS.into_iter().find(|host| host.1 == path).unwrap();
        let mut servers = json!({ "a": create_probe_entry("a"), "b": create_probe_entry("b") });
        if let Some(timeout) = server_timeout {
            servers["a"][key] = json!(timeout);
        }
        if let Some(timeout) = entry_timeout {
            servers["tercet"] =
                json!({ "command": "tercet", "args": ["serve", "--demo"], key: timeout });
        }
        let project = TestProject::with_probe();
        project.write_servers(path, servers);
        project.run_command(&format!("install {host} --import")).expect_status(0, "2 servers");
        let entry = &project.read_host_file(path)[section]["tercet"];
        assert_eq!(entry[key].as_f64(), expected, "{entry}");
    }
}

#[test]
fn imported_server_uses_host_call_timeout() {
    let project = TestProject::with_probe();
    let slow_entry =
        json!({ "command": "sh", "args": ["-c", INTERCEPT_CALLS.replace("ACTION", "sleep 1")] });
    project
        .write(".mcp.json", format_servers(json!({ "a": slow_entry })))
        .run_command("install claude-code --import");
    let mut file = project.read_host_file(".mcp.tercet.json");
    file["mcpServers"]["a"]["startup_timeout_sec"] = json!(60);
    project.write(".mcp.tercet.json", file.to_string());
    assert_contains(
        project.run_command("call a__get --from .mcp.tercet.json --timeout 0.1").stdout,
        "done",
    );
}

#[test]
fn dry_run_does_not_print_existing_arguments() {
    let project = TestProject::with_probe();
    let tercet_entry =
        json!({ "command": "tercet", "args": ["serve", "postgres://me:hunter2@db/shop"] });
    project.write(
        ".mcp.json",
        format_servers(json!({ "tercet": tercet_entry, "a": { "command": "a" } })),
    );
    project.run_command("install claude-code --import --dry-run").expect_status(0, "Would update");
}

#[test]
fn trailing_and_argument_comments_are_preserved() {
    let project = TestProject::with_probe();
    let old_text = r#"{"mcpServers": {
        "a": {"command": "probe"}, // The tracker.
        "tercet": {"command": "tercet", "args": [
            "serve",
            "--demo" // For the talk.
        ]}
    }}"#;
    project
        .write(".mcp.json", old_text)
        .run_command("install claude-code --import")
        .expect_status(0, "Moved");
    assert_contains(project.read(".mcp.tercet.json"), "// The tracker.");
    assert_contains(project.read(".mcp.json"), "\"--demo\" // For the talk.");

    let old_text = "[mcp_servers.a]\ncommand = 'probe'\n[mcp_servers.tercet]\ncommand = 'tercet'\n\
               args = [\n  'serve',\n  '--demo', # For the talk.\n]\n";
    project
        .write(".codex/config.toml", old_text)
        .run_command("install codex --import")
        .expect_status(0, "Moved");
    assert_contains(project.read(".codex/config.toml"), "'--demo', # For the talk.");
}
