//! Host files and prompt files in the shapes that users write, with probes as their servers.

use serde_json::json;
use tercet_testing::assert_contains;

use super::fixtures::{DESKTOP, HOSTS};
use crate::support::TestProject;

const CURSOR: &str = ".cursor/mcp.json";
const PACKAGE_DIRECTORY: &str = "../local/Packages/Claude_abc123/LocalCache/Roaming/Claude";

#[test]
fn each_host_shape_starts_before_and_after_import() {
    let samples = [
        r#"{ "globalShortcut": "Alt+Space", "preferences": { "sidebarMode": "chat" },
          "mcpServers": { "a": { "command": "bash", "args": ["-c", "cd / && probe a 'x y'"],
            "env": {}, "disabled": false, "autoApprove": [] } } }"#,
        r#"{ "$schema": "./mcp.schema.json", "mcpServers": { "a": { "type": "stdio",
          "description": "Notes", "command": "${RUNNER:-probe}", "args": ["a", "x y"],
          "env": { "PORT": 3000, "DEBUG": false } } } }"#,
        r#"{ "version": "1.0", "mcpServers": { "a": { "name": "Notes", "type": "command",
          "command": "probe a \"x y\"", "env": {} } } }"#,
        r#"{ "inputs": [{ "type": "promptString", "id": "word", "default": "x y" }], // Prompted.
          "servers": { "a": { "type": "stdio", "command": "probe", "args": ["a", "${input:word}"],
            "cwd": "${workspaceFolder}", "gallery": true, "version": "0.0.1", }, } }"#,
        "model = 'm'\n[projects.'/srv/a']\ntrust_level = 'trusted'\n[mcp_servers.a]\n\
         command = 'probe'\nargs = ['a', 'x y']\nstartup_timeout_ms = 60_000\nenabled = true\n\
         [mcp_servers.a.env]\nMODE = 'test'\n[features]\nrmcp_client = true\n",
        r#"{ "security": { "auth": { "selectedType": "oauth-personal" } }, "theme": "Default",
          "mcpServers": { "a": { "command": "probe", "args": ["a", "x y"], "cwd": "./",
            "env": { "ROOT": "$HOME" }, "timeout": 30000, "trust": false } } }"#,
    ];
    for ((host, file, ..), sample) in HOSTS.into_iter().zip(samples) {
        let project = TestProject::with_probe();
        project.write(file, sample);
        let list_tools =
            || project.run_args(&["list", "--json", &project.path_string(file)]).parse_tool_names();
        assert_eq!(list_tools(), ["a__drop", "a__get", "a__get_all"], "{host}");
        project.run_command(&format!("install {host} --import")).expect_status(0, "Moved 1 server");
        project.write("../a.started", "");
        assert_eq!(list_tools().len(), 3, "{host}");
        project.assert_started("a", &["arg x y"]);
    }
}

#[test]
fn dotted_key_of_vscode_settings_is_read() {
    let project = TestProject::with_probe();
    project.write(
        "settings.json",
        r#"{ "mcp.servers": { "a": { "command": "probe", "args": ["a"] } } }"#,
    );
    assert_eq!(project.run_command("list --json settings.json").parse_tool_names().len(), 3);
}

#[test]
fn cursor_command_line_is_split_before_expansion() {
    let project = TestProject::with_probe().with_env("VALUE", "it's a value");
    project.write("my tools/run", project.read("../bin/probe")).set_mode("my tools/run", 0o755);
    let servers = json!({
        "a": { "command": " probe a ${env:VALUE} 'https://h/?a=1&b=2'", "args": ["last"] },
        "b": { "command": "${workspaceFolder}/my tools/run", "args": ["b"] },
        "c": { "command": "\"./my tools/run\" c --key hunter2" },
    });
    project.write_servers(CURSOR, servers);
    project.run_command("install cursor --import").expect_status(0, "Moved 3 servers");
    let tools = project.run_command("list --json --log trace .cursor/mcp.json").parse_tool_names();
    assert_eq!(tools.len(), 9);
    assert_contains(
        project.read("../a.started"),
        "arg it's a value\narg https://h/?a=1&b=2\narg last\n",
    );
}

#[test]
fn cursor_command_line_retains_number_signs_and_backslashes() {
    let project = TestProject::with_probe();
    let command = r##"probe a #general C:\data\\x "\d+|\"#" '#\w' my\ notes"##;
    project.write_servers(CURSOR, json!({ "a": { "command": command } }));
    project.run_command("list .cursor/mcp.json").expect_status(0, "");
    project.assert_started(
        "a",
        &["arg #general", r"arg C:\data\\x", r##"arg \d+|"#"##, r"arg #\w", "arg my notes"],
    );
}

#[test]
fn cursor_command_line_that_needs_shell_stays_with_host() {
    for command in [
        "cd tools && probe a",
        "cd tools&&probe a",
        "KEY=hunter2 probe a",
        "probe a 2>log",
        "probe a|tee log",
        "probe `pwd`",
        "probe 'a",
    ] {
        let project = TestProject::with_probe();
        project.write_servers(CURSOR, json!({ "a": { "command": command } }));
        project
            .run_command("install cursor --import --demo")
            .expect_status(0, "`a` stays: its `command`");
        assert_eq!(project.read_host_file(CURSOR)["mcpServers"]["a"]["command"], command);
    }
}

#[test]
fn claude_desktop_package_file_takes_precedence() {
    let package_file = format!("{PACKAGE_DIRECTORY}/claude_desktop_config.json");
    let (package_file, log) = (&*package_file, &*format!("{PACKAGE_DIRECTORY}/main.log"));
    for (existing, expected) in [
        (&[package_file, DESKTOP][..], package_file),
        (&[log], package_file),
        (&[log, DESKTOP], DESKTOP),
        (&["../local/Packages/Other_1/LocalCache/Roaming/Claude/a"], DESKTOP),
    ] {
        let project = TestProject::with_probe();
        let directory = project.path_string("../local");
        let project = project.with_env("LOCALAPPDATA", &directory);
        existing.iter().for_each(|file| _ = project.write(file, "{}"));
        let message = format!("Added `tercet` to {}.", project.path_string(expected));
        project.run_command("install claude-desktop --demo").expect_status(0, &message);
        assert_contains(project.read(expected), "--demo");
    }
}

#[test]
fn invalid_prompt_file_does_not_stop_others() {
    let project = TestProject::with_files(&[
        ("tercet.toml", "prompts.path = '.claude/commands'"),
        (".claude/commands/broken.md", "---\ndescription: Unclosed\n"),
        (
            ".claude/commands/fix.md",
            "---\nallowed-tools: Bash(touch:*)\n---\n!`touch ran` $ARGUMENTS",
        ),
    ]);
    let output = project.run_command("prompt fix arguments=12");
    assert_contains(output.expect_warning("broken.md:1:1: the front matter"), "!`touch ran` 12");
    assert!(!project.path("ran").exists() && !project.path(".claude/commands/ran").exists());

    std::fs::remove_file(project.path(".claude/commands/fix.md")).unwrap();
    project.run_command("list").expect_status(2, "broken.md:1:1: the front matter");
}
