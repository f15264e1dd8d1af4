//! Host configuration files as sources.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;
use tercet_testing::assert_contains;
use tercet_testing::http::{MockServer, Response};

use super::fixtures::{DESKTOP, INTERCEPT_CALLS, create_probe_entry, encode_variants};
use crate::support::{CommandOutput, TERCET, TestProject};

impl TestProject {
    fn run_list(&self, file: &str, contents: impl ToString) -> CommandOutput {
        self.write(file, contents.to_string()).run_command(&format!("list --json '{file}'"))
    }
}

/// Returns the names of the servers that have a tool in `output`.
fn list_servers(output: &CommandOutput) -> Vec<String> {
    let mut names: Vec<_> = output
        .parse_tool_names()
        .iter()
        .map(|name| name.split("__").next().unwrap().into())
        .collect();
    names.dedup();
    names
}

#[test]
fn only_entry_with_unset_variable_is_reported_in_every_encoding() {
    let json = r#"// Mine.
        { "mcpServers": { /* two */
            "good": { "command": "probe", "args": ["good", "https://example.com//é",], },
            "bad": { "command": "probe", "args": ["bad", "hunter2${UNSET}"] },
        }, }"#;
    let toml = "[mcp_servers.good] # Mine.\ncommand = 'probe'\nargs = ['good', 'https://example.com//é']\n\
                [mcp_servers.bad]\nurl = 'https://example.com'\nbearer_token_env_var = 'UNSET'\n";
    for (file, text) in [(".mcp.json", json), ("any name", json), ("codex.toml", toml)] {
        for bytes in encode_variants(text) {
            let project = TestProject::with_probe();
            let output = project.write(file, bytes).run_command(&format!("list --json '{file}'"));
            assert_eq!(list_servers(&output), ["good"]);
            assert!(output.stderr.contains("bad") && !output.stderr.contains("good"), "{output:?}");
            assert_contains(&output.stderr, "`UNSET` is not set");
            project.assert_started("good", &["arg https://example.com//é"]);
        }
    }
}

#[test]
fn variable_syntax_depends_on_host() {
    let arguments =
        ["${A}", "$A", "${env:A}", "${B:-b}", "${userHome}", "a$", "${", "${1}", "p$word"];
    let project = TestProject::with_probe().with_env("A", "${a}").with_env("userHome", "u");
    let root = project.home_directory().display().to_string();
    for (file, section, expanded) in [
        (".mcp.json", "mcpServers", ["${a}", "$A", "${a}", "b", &root]),
        (".cursor/mcp.json", "mcpServers", ["${A}", "$A", "${a}", "${B:-b}", &root]),
        (".vscode/mcp.json", "servers", ["${A}", "$A", "${a}", "${B:-b}", &root]),
        (".gemini/settings.json", "mcpServers", ["${a}", "${a}", "${env:A}", "b", "u"]),
        (DESKTOP, "mcpServers", ["${A}", "$A", "${env:A}", "${B:-b}", "${userHome}"]),
    ] {
        let entry = json!({ "command": "probe", "args": ["a", arguments.join(" ")] });
        project.run_list(file, json!({ section: { "a": entry } })).expect_status(0, "");
        let line = format!("arg {} {}", expanded.join(" "), arguments[5..].join(" "));
        project.assert_started("a", &[&line]);
    }
}

#[test]
fn reference_to_entry_variable_is_not_expanded() {
    let project = TestProject::with_probe();
    let entry = json!({ "command": "probe", "args": ["a", "Key:${OWN}"], "env": { "OWN": "k" } });
    project.run_list(".mcp.json", json!({ "mcpServers": { "a": entry } })).expect_status(0, "");
    project.assert_started("a", &["arg Key:${OWN}", "OWN=k"]);
}

#[test]
fn relative_paths_resolve_from_project_root() {
    let project = TestProject::with_probe();
    let entries = json!({
        "a": { "command": "../../bin/probe", "args": ["a", "${workspaceFolder}${/}x"] },
        "b": { "command": "~/bin/probe", "args": ["b", "${workspaceFolderBasename}"], "cwd": ".vscode" },
    });
    assert_eq!(
        list_servers(&project.run_list("app/.vscode/mcp.json", json!({ "servers": entries }))),
        ["a", "b"]
    );
    let app = project.path_string("app");
    project.assert_started("a", &[&format!("in {app}"), &format!("arg {app}/x")]);
    project.assert_started("b", &[&format!("in {app}/.vscode"), "arg app"]);

    project
        .run_list("../.cursor/mcp.json", json!({ "mcpServers": { "c": create_probe_entry("c") } }))
        .expect_status(0, "");
    project.assert_started("c", &[&format!("in {}", project.path_string("."))]);
}

#[test]
fn vscode_inputs_and_env_file_are_passed_to_server() {
    let project = TestProject::with_probe().with_env("TERCET_INPUT_API_KEY", "given");
    let lines = "\u{feff}A=pa$$word x\r\n# B=1\nexport C = \"two # \\\" words\" # why\nD=file\nE='' \nF=1 # why";
    project.write(".env", lines);
    let env = json!({ "D": "own", "KEY": "${input:api-key}", "MODE": "${input:mode}", "N": 8, "NO": null });
    let file = json!({ "mcp": {
        "inputs": [{ "id": "mode", "default": "dev" }, { "id": "pin", "password": true }, { "id": "a-b" }, { "id": "a_b" }],
        "servers": {
            "a": { "command": "probe", "args": ["a"], "envFile": "${workspaceFolder}/.env", "env": env },
            "b": { "command": "probe", "args": ["b", "${input:pin}"] },
            "c": { "command": "probe", "args": ["c", "${input:a-b}"] },
        },
    } });
    let output = project.run_list(".vscode/settings.json", file);
    assert_eq!(list_servers(&output), ["a"]);
    assert_contains(&output.stderr, "would share `TERCET_INPUT_A_B`");
    assert_contains(output.stderr, "set the variable `TERCET_INPUT_PIN`");
    let file_variables = ["A=pa$$word x", "C=two # \\\" words", "E=", "F=1"];
    project.assert_started("a", &file_variables);
    project.assert_started("a", &["D=own", "KEY=given", "MODE=dev", "N=8"]);
}

#[test]
fn claude_user_file_includes_current_project_servers() {
    let project = TestProject::with_probe();
    let current_project = json!({
        "mcpServers": { "both": create_probe_entry("local"), "local": create_probe_entry("x") },
        "disabledMcpServers": ["off"],
    });
    let other_project = json!({ "mcpServers": { "other": create_probe_entry("x") } });
    let file = json!({
        "mcpServers": { "both": create_probe_entry("user"), "off": create_probe_entry("x"), "user": create_probe_entry("x") },
        "projects": { project.path_string("."): current_project, project.home_directory().to_str().unwrap(): other_project },
    });
    assert_eq!(list_servers(&project.run_list("../.claude.json", file)), ["both", "local", "user"]);
    assert!(project.path("../local.started").exists() && !project.path("../user.started").exists());

    project.write(".git/HEAD", "").write("deep/file", "");
    let mut command = project.build_program_command(TERCET);
    command.args(["list", "--json", "../../.claude.json"]).current_dir(project.path("deep"));
    assert_eq!(list_servers(&CommandOutput::from_command(&mut command)), ["both", "local", "user"]);
}

#[test]
fn disabled_server_is_neither_started_nor_reported() {
    let project = TestProject::with_probe();
    let file = json!({
        "mcp": { "allowed": ["On", "excluded", "disabled"], "excluded": ["EXCLUDED"] },
        "mcpServers": {
            "on": create_probe_entry("on"),
            "excluded": create_probe_entry("off"),
            "unlisted": create_probe_entry("off"),
            "disabled": { "command": "${UNSET}", "disabled": true },
        },
    });
    let toml = "[mcp_servers]\non = { command = 'probe', args = ['on'] }\n\
                off = { command = 'probe', args = ['off'], enabled = false }";
    for output in [
        project.run_list(".gemini/settings.json", file),
        project.run_list(".codex/config.toml", toml),
    ] {
        assert_eq!((list_servers(&output), &*output.stderr), (vec!["on".into()], ""));
    }
    assert!(!project.path("../off.started").exists());
}

#[test]
fn wildcards_apply_to_deny_lists_but_not_allow_lists() {
    let project = TestProject::with_probe();
    for (mut entry, tools) in [
        (json!({ "includeTools": ["get(x)", "drop"], "excludeTools": ["drop"] }), &["a__get"][..]),
        (json!({ "enabled_tools": ["get*", "ge?", "drop"] }), &["a__drop"]),
        (json!({ "disabled_tools": ["get"] }), &["a__drop", "a__get_all"]),
        (json!({ "disabled_tools": ["*"] }), &[]),
        (json!({ "excludeTools": ["get*"] }), &["a__drop"]),
        (json!({ "disabledTools": ["*_all", "dr*"] }), &["a__get"]),
        (json!({ "includeTools": [] }), &[]),
        (json!({ "enabled_tools": ["get", "drop"], "includeTools": ["get"] }), &["a__get"]),
        (json!({ "tools": ["get"] }), &["a__get"]),
        (json!({ "tools": ["*"], "deny": ["get*"] }), &["a__drop"]),
        (json!({ "allowedTools": ["get", "drop"], "exclude_tools": ["drop"] }), &["a__get"]),
    ] {
        (entry["command"], entry["args"]) = (json!("probe"), json!(["a"]));
        assert_eq!(
            project
                .run_list("mcp.json", json!({ "mcpServers": { "a": entry } }))
                .parse_tool_names(),
            tools
        );
    }
    let entry = json!({ "command": "probe", "args": ["a"], "includeTools": ["get*"] });
    project
        .run_list("mcp.json", json!({ "mcpServers": { "a": entry } }))
        .expect_status(0, "`get*` allows no tool");
}

#[test]
fn non_utf8_env_file_error_names_file() {
    let project = TestProject::with_probe();
    project.write("latin.env", b"A=caf\xe9");
    let file = json!({ "servers": { "a": { "command": "probe", "envFile": "latin.env" } } });
    project.run_list(".vscode/mcp.json", file).expect_status(2, "latin.env: it is not UTF-8 text");
}

#[test]
fn invalid_entry_is_reported_in_isolation_without_values() {
    let url = "https://example.com/hunter2";
    for (entry, cause) in [
        (json!("hunter2"), "must be an object"),
        (json!({ "args": ["hunter2"] }), "neither a `command` nor a `url`"),
        (json!({ "command": ["a", "hunter2"] }), "`command` must be a string"),
        (json!({ "command": "a", "args": "hunter2" }), "`args` must be a list"),
        (json!({ "command": "a", "env": ["KEY=hunter2"] }), "`env` must map"),
        (json!({ "command": "a", "envFile": "hunter2" }), "`envFile` does not exist"),
        (json!({ "command": "a", "timeout": "hunter2" }), "`timeout` must be a number"),
        (json!({ "command": "a", "excludeTools": "hunter2" }), "`excludeTools` must be a list"),
        (json!({ "command": "a", "disabled": "true" }), "`disabled` must be true or false"),
        (json!({ "command": "a", "sandboxEnabled": true }), "sandbox"),
        (json!({ "command": "${command:hunter2}" }), "only the editor"),
        (json!({ "type": "ws", "url": url }), "WebSocket"),
        (json!({ "type": "hunter2", "url": url }), "`type` is not supported"),
        (json!({ "url": "unix:///hunter2.sock" }), "`unix://`"),
        (json!({ "url": "hunter2://x" }), "must start with `http://`"),
        (json!({ "url": url, "headersHelper": "echo hunter2" }), "shell command"),
        (json!({ "url": url, "bearer_token_env_var": "hunter2" }), "is not set"),
    ] {
        let file = json!({ "servers": { "faulty": entry, "good": create_probe_entry("good") } });
        let output = TestProject::with_probe().run_list(".vscode/mcp.json", file);
        assert_eq!(list_servers(&output), ["good"]);
        assert_contains(&output.stderr, "faulty");
        assert_contains(&output.stderr, cause);
    }
}

#[test]
fn remote_entry_sets_headers_and_transport() {
    let project = TestProject::with_probe().with_env("KEY", "k");
    let codex = json!({
        "bearer_token_env_var": "KEY",
        "http_headers": { "X-A": "a" },
        "env_http_headers": { "X-B": "KEY", "X-C": "UNSET" },
    });
    for (key, mut entry, expected) in [
        (
            "url",
            json!({ "type": "http", "headers": { "X-A": "${KEY}" } }),
            &["post /mcp", "x-a: k"][..],
        ),
        ("url", json!({ "type": "sse" }), &["get /mcp"]),
        ("httpUrl", json!({ "headers": { "X-A": "$KEY" } }), &["post /mcp", "x-a: k"]),
        ("url", codex, &["authorization: bearer k", "x-a: a", "x-b: k"]),
    ] {
        let server = MockServer::start(|_| Response::new(403));
        entry[key] = json!(format!("{}/mcp", server.url()));
        project.run_list("mcp.json", json!({ "mcpServers": { "a": entry } }));
        let head = server.requests()[0].head.to_lowercase();
        expected.iter().for_each(|substring| assert_contains(&head, substring));
    }
}

#[test]
fn timeout_uses_host_unit() {
    let stall_script = INTERCEPT_CALLS.replace("ACTION", "continue");
    for (key, value) in [("timeout", 1500.0), ("tool_timeout_sec", 1.5)] {
        let entry = json!({ "command": "sh", "args": ["-c", stall_script], key: value });
        let project = TestProject::with_probe();
        project.write(DESKTOP, json!({ "mcpServers": { "a": entry } }).to_string());
        let output = project.run_command(&format!("call a__get --from '{DESKTOP}'"));
        assert_contains(output.stdout + &output.stderr, "1.5");
    }
}

#[test]
fn catalog_and_config_are_not_parsed_as_host_files() {
    let project = TestProject::with_probe();
    let tool = json!({ "name": "t", "description": "\"mcpServers\"", "inputSchema": {} });
    let catalog = json!({ "tools": [tool], "servers": { "a": create_probe_entry("a") } });
    assert_eq!(project.run_list(".mcp.json", &catalog).parse_tool_names(), ["t"]);

    let config =
        "# Not mcp_servers.\n[servers.a]\ncommand = 'probe'\nargs = ['a']\nallow = ['g*l']";
    assert_eq!(project.run_list("tercet.toml", config).parse_tool_names(), ["a__get_all"]);

    let mut command = project.build_program_command(TERCET);
    command.args(["list", "--json", "/dev/stdin"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(catalog.to_string().as_bytes()).unwrap();
    assert_contains(
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap(),
        r#""name": "t""#,
    );
}

#[test]
fn syntax_error_reports_location() {
    let project = TestProject::with_probe();
    project
        .run_list("a.json", "{\"mcpServers\": {\n  “a”: \"hunter2\"}}")
        .expect_status(2, "a.json:2:3")
        .expect_status(2, "typographic");
    project
        .run_list("a.toml", "[mcp_servers.a]\ncommand = hunter2")
        .expect_status(2, "a.toml:2:11");
    project
        .run_list("b.toml", "[mcp_servers.a]\ncommand\u{a0}= 'a'")
        .expect_status(2, "no-break space");
    project
        .run_list("b.json", format!("{{\"mcpServers\":{}", "[".repeat(100_000)))
        .expect_status(2, "nesting");
}

#[test]
fn plugin_file_has_top_level_servers() {
    let project = TestProject::with_probe();
    let entry = json!({ "command": "probe", "args": ["a", "${CLAUDE_PLUGIN_ROOT}/data"] });
    let file = json!({ "$schema": "https://example.com", "a": entry });
    project.write("plugin/.claude-plugin/plugin.json", "{}");
    for name in ["plugin/.mcp.json", "plugin/config/servers.json"] {
        assert_eq!(list_servers(&project.run_list(name, &file)), ["a"]);
        project.assert_started("a", &[&format!("arg {}/data", project.path_string("plugin"))]);
        assert_contains(project.run_command(&format!("check {name}")).stdout, "a__get");
    }
    project
        .write(".mcp.json", file.to_string())
        .run_command("install claude-code --import")
        .expect_status(0, "Moved 1");
    assert_eq!(
        project
            .run_list_for_entry(&project.read_host_file(".mcp.json")["tercet"])
            .parse_tool_names()
            .len(),
        3
    );
}

#[test]
fn manifest_with_url_is_not_host_file() {
    let manifest = json!({ "name": "a", "bugs": { "url": "http://127.0.0.1:1/issues" } });
    TestProject::with_probe()
        .run_list("package.json", manifest)
        .expect_status(2, "is not a saved catalogue");
}

#[test]
fn empty_list_ignored_by_host_filters_no_tool() {
    for key in ["allowedTools", "tools"] {
        let project = TestProject::with_probe();
        let entry = json!({ "command": "probe", "args": ["a"], key: [] });
        project.write_servers(".mcp.json", json!({ "a": entry }));
        project.run_command("install claude-code --import").expect_status(0, "Moved 1");
        assert_eq!(
            project.run_command("list --json .mcp.json").parse_tool_names().len(),
            3,
            "{key}"
        );
    }
}

#[test]
fn escape_at_line_end_does_not_truncate_env_file_value() {
    let project = TestProject::with_probe();
    let lines = [r#"A="say \"a\""#, r#"again""#, r#"B="b"#, r#"c\\""#];
    let script = r#"printf '%s|' "$A" "$B" >values; exec probe a"#;
    let entry = json!({ "command": "sh", "args": ["-c", script], "envFile": ".env" });
    project.write(".env", lines.join("\n"));
    project.run_list(".vscode/mcp.json", json!({ "servers": { "a": entry } }));
    assert_eq!(project.read("values"), [r#"say \"a\""#, "again|b", r"c\\|"].join("\n"));
}

#[test]
fn nested_default_is_expanded_lazily() {
    let project = TestProject::with_probe().with_env("SET", "set");
    let arguments = ["a", "${A:-${HOME}/x}", "${SET:-${UNSET}}", "${A:-${B:-b}}/c"];
    for file in [".mcp.json", ".gemini/settings.json"] {
        let entry = json!({ "command": "probe", "args": arguments });
        project.run_list(file, json!({ "mcpServers": { "a": entry } })).expect_status(0, "");
        project.assert_started(
            "a",
            &[&format!("arg {}/x", project.home_directory().display()), "arg set", "arg b/c"],
        );
    }
}

#[test]
fn quoted_env_file_value_spans_lines() {
    let text = "PEM=\"-----BEGIN\nYQ==\n# kept\n-----END\" # comment\nJSON='{\n  \"a\": \"b\"\n}'\n\
                UNCLOSED=\"x\nNEXT=\"y\"\nDIRECTORY=\"C:\\dir\\\"\nLAST=z";
    let script = r#"printf '%s|' "$PEM" "$JSON" "$UNCLOSED" "$NEXT" "$DIRECTORY" "$LAST" "$YQ" >values; exec probe a"#;
    for bytes in encode_variants(text) {
        let project = TestProject::with_probe();
        let entry = json!({ "command": "sh", "args": ["-c", script], "envFile": ".env" });
        project
            .write(".env", bytes)
            .run_list(".vscode/mcp.json", json!({ "servers": { "a": entry } }));
        let expected =
            "-----BEGIN\nYQ==\n# kept\n-----END|{\n  \"a\": \"b\"\n}|\"x|y|C:\\dir\\|z||";
        assert_eq!(project.read("values"), expected);
    }
}

#[test]
fn server_disabled_in_config_is_not_loaded_from_host_file() {
    let project = TestProject::with_probe();
    project.write("tercet.toml", "servers.a = { command = 'probe', enabled = false }");
    project.write_servers(
        ".mcp.json",
        json!({ "a": create_probe_entry("a"), "b": create_probe_entry("b") }),
    );
    assert_eq!(list_servers(&project.run_command("list --json tercet.toml .mcp.json")), ["b"]);
}
