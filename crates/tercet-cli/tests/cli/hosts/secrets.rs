//! `install` writes a variable wherever a source may have a secret.

use std::process::Stdio;

use serde_json::{Value, json};
use tercet_testing::assert_contains;

use super::fixtures::{DESKTOP, HOSTS};
use crate::support::{Host, SECRET, TERCET, TestProject};

const DATABASE: &str = "postgres://me:hunter2@127.0.0.1:1/shop";
const VARIABLE: &str = "TERCET_127_0_0_1_1_SHOP_URL";

fn install_entry(project: &TestProject, host: &str, sources: &str) -> Value {
    let (_, file, _, section) = HOSTS.into_iter().find(|candidate| candidate.0 == host).unwrap();
    project.run_command(&format!("install {host} {sources}")).expect_status(0, "Restart");
    project.read_host_file(file)[section]["tercet"].take()
}

#[test]
fn secrets_are_never_written_or_printed_for_any_host() {
    for (host, ..) in HOSTS {
        for sources in [
            DATABASE,
            "'mysql://me:a#hunter2@c/%d@db/shop'",
            "'postgres://db/shop?user=me&password=a@hunter2'",
            "https://example.com/mcp?key=hunter2",
            "https://hunter2@example.com/mcp",
            "https://example.com/mcp -H 'Authorization: Bearer hunter2'",
            "--env KEY=hunter2 -- probe",
            "-- probe --api-key hunter2 --password=hunter2 -e PGPASSWORD=hunter2",
            "-- probe -H 'X-Key: hunter2' 'Server=db;Password=hunter2' 'host=db password=hunter2'",
            "-- probe --db=postgres://me:hunter2@db/shop --header 'X-Key: hunter2'",
        ] {
            let project = TestProject::with_probe();
            project
                .run_command(&format!("install {host} --dry-run {sources}"))
                .expect_status(0, "a variable in place");
            project
                .run_command(&format!("install {host} {sources}"))
                .expect_status(0, "wrote no password");
            let files = project.read_all_files().into_iter();
            let files =
                files.map(|(path, bytes)| (path, String::from_utf8_lossy(&bytes).into_owned()));
            let files = format!("{:?}", Vec::from_iter(files));
            assert!(!files.contains(SECRET), "{host} {sources}");
        }
    }
}

#[test]
fn variable_reference_uses_host_syntax() {
    for (host, prefix) in
        [("claude-code", ""), ("gemini", ""), ("cursor", "env:"), ("vscode", "env:")]
    {
        let project = TestProject::with_probe();
        let sources = format!("{DATABASE} https://example.com/mcp -H 'X-Key: 1' -e KEY=2 -- probe");
        let entry = install_entry(&project, host, &sources);
        let header = format!("--header=X-Key: ${{{prefix}TERCET_EXAMPLE_COM_X_KEY}}");
        let (database, url) = (format!("${{{prefix}{VARIABLE}}}"), "https://example.com/mcp");
        assert_eq!(
            entry["args"],
            json!(["serve", database, url, header, "--env=KEY", "--", "probe"])
        );
        assert_eq!(entry["env"], json!({ "KEY": format!("${{{prefix}KEY}}") }));
    }
}

#[test]
fn tercet_expands_variables_if_host_cannot() {
    for host in ["codex", "claude-desktop"] {
        let project = TestProject::with_probe();
        let entry = install_entry(
            &project,
            host,
            &format!("{DATABASE} -e KEY=1 -- probe a --token=2 '${{x}}'"),
        );
        if host == "codex" {
            assert_eq!(entry["env_vars"], json!([VARIABLE, "KEY", "TERCET_PROBE_TOKEN"]));
        }
        project.run_list_for_entry(&entry).expect_status(2, &format!("`{VARIABLE}` is not set"));

        let project = project
            .with_env(VARIABLE, "demo:shop")
            .with_env("KEY", "k")
            .with_env("TERCET_PROBE_TOKEN", "t");
        let tools = project.run_list_for_entry(&entry).parse_tool_names();
        assert!(tools.contains(&"run_sql_query".into()) && tools.contains(&"probe__get".into()));
        project.assert_started("a", &["arg --token=t", "arg ${x}", "KEY=k"]);
    }
}

#[test]
fn user_supplied_env_value_is_preserved() {
    let project = TestProject::with_probe();
    project
        .run_command(&format!("install claude-desktop {DATABASE}"))
        .expect_status(0, "the entry's `env`");
    let mut file = project.read_host_file(DESKTOP);
    file["mcpServers"]["tercet"]["env"] = json!({ VARIABLE: DATABASE });
    project.write(DESKTOP, file.to_string());
    assert_eq!(
        install_entry(&project, "claude-desktop", &format!("{DATABASE} --demo"))["env"][VARIABLE],
        DATABASE
    );
}

#[test]
fn non_secrets_are_written_and_secrets_get_distinct_variables() {
    let public_url = "postgres://me@db/shop?sslmode=require";
    let sources = format!(
        "'{public_url}' mysql://a:1@db/x mysql://b:2@db/x -- probe --no-auth a --key-file b"
    );
    let args =
        install_entry(&TestProject::with_probe(), "claude-code", &sources)["args"].to_string();
    assert_contains(
        &args,
        &format!(r#""{public_url}","${{TERCET_DB_X_URL}}","${{TERCET_DB_X_URL_2}}""#),
    );
    assert_contains(&args, r#""--no-auth","a","--key-file","b""#);
}

#[test]
fn config_variables_are_forwarded_if_host_filters_environment() {
    let project = TestProject::with_probe();
    project.write(
        "tercet.toml",
        "# ${NOT}\n[databases.a]\nurl = '${URL:-x}'\npassword = '${WORD}$${NO}'",
    );
    assert_eq!(install_entry(&project, "codex", "")["env_vars"], json!(["URL", "WORD"]));
    assert_eq!(
        install_entry(&project, "gemini", "")["env"],
        json!({ "URL": "${URL}", "WORD": "${WORD}" })
    );
    assert_eq!(install_entry(&project, "claude-code", "")["env"], Value::Null);
}

#[test]
fn named_server_remains_pinned() {
    for lock in ["tercet.toml", "--lock tercet.lock"] {
        let project = TestProject::with_probe().with_env("TERCET_PROBE_TOKEN", "t");
        project.write("tercet.toml", "databases.shop = { url = 'shop.db', ad_hoc = true }");
        project.write("probe", project.read("../bin/probe")).set_mode("probe", 0o755);
        let sources = format!("{lock} -- ./probe a --token=1");
        project.run_command(&format!("pin {sources}")).expect_status(0, "3 tools");
        project.write("tercet.lock", project.read("tercet.lock").replace("get_all", "get_some"));

        let entry = install_entry(&project, "codex", &sources);
        let argv = entry["args"].as_array().unwrap()[1..].iter().filter_map(Value::as_str);
        let to_option = |argument: &str| {
            if argument.starts_with("--") { argument.into() } else { format!("--from={argument}") }
        };
        let sources = Vec::from_iter(argv.map(to_option)).join(" ");
        let output = project.run_command(&format!("search --offline get {sources}"));
        assert!(
            output.stdout.contains("probe__get") && !output.stdout.contains("get_all"),
            "{output:?}"
        );
        assert_contains(project.run_command(&format!("check {sources}")).stdout, "probe__get_some");
    }
}

/// Runs each command on `sources`. [`CommandOutput`] panics if any output has the secret.
fn assert_no_output_has_secret(project: &TestProject, sources: &str) {
    for command in
        ["list", "check --html report.html", "check --json", "pin --lock named.lock", "call a__get"]
    {
        let output = project.run_command(&format!("{command} --log trace {sources}"));
        assert_contains(output.stdout + &output.stderr, "the server `");
    }
    assert!(!project.read("report.html").contains(SECRET), "{sources}");
}

#[test]
fn single_string_command_line_is_not_printed() {
    for command in [
        "some-server --api-key hunter2",
        "./bin/server --url https://example.com/a?key=hunter2",
        "KEY=hunter2 some-server",
        "postgres://me:hunter2@db/shop",
    ] {
        let project = TestProject::with_probe();
        project.write_servers(".mcp.json", json!({ "a": { "command": command } }));
        project.write("tercet.toml", format!("servers.a.command = '{command}'"));
        for sources in ["--from .mcp.json", "--from tercet.toml", &format!("-- '{command}'")] {
            assert_no_output_has_secret(&project, sources);
        }
        project
            .run_command(&format!("install claude-code --dry-run -- '{command}'"))
            .expect_status(2, "separate words");
        std::fs::remove_file(project.path("tercet.toml")).unwrap();
        project.run_command("install claude-code --import").expect_status(0, "Moved");
        let mut host = Host::start(
            project
                .build_program_command(TERCET)
                .args(["serve", ".mcp.json"])
                .stderr(Stdio::null()),
        );
        let reply = host.get_reply("tools/call", json!({ "name": "a__get" }));
        assert!(!reply.to_string().contains(SECRET), "{reply}");
    }
}

#[test]
fn command_line_passed_as_source_is_not_printed() {
    for command in ["list", "check", "install codex"] {
        TestProject::with_probe()
            .run_command(&format!("{command} 'some-server --api-key hunter2'"))
            .expect_status(2, "after `--`");
    }
}

#[test]
fn secret_echoed_by_crashing_server_is_redacted() {
    // The padding puts the end of the secret at the start of the 2,048 bytes that are retained.
    let script =
        r#"printf '%s ' "$@" >&2; printf %s "$VALUE" >&2; printf "%0${PADDING:-1}d" 0 >&2"#;
    for (arguments, variables) in [
        (json!(["--api-key", "hunter2"]), json!({})),
        (json!(["server --password hunter2 --verbose"]), json!({})),
        (json!(["--header", "Authorization: Bearer hunter2"]), json!({})),
        (json!([r#"{"token": "hunter2"}"#]), json!({})),
        (json!(["sk-0123456789-hunter2"]), json!({})),
        (json!(["https://example.com/s/0123456789hunter2/mcp"]), json!({})),
        (json!(["hunter2"]), json!({ "DATABASE": "postgres://me:hunter2@db/shop" })),
        (json!(["hunter2"]), json!({ "PASSWORD": "hunter2" })),
        (json!(["line-hunter2"]), json!({ "PEM": "first-line\nline-hunter2" })),
        (json!([]), json!({ "VALUE": "start-of-the-hunter2", "PADDING": "2040" })),
    ] {
        let mut argv = vec![json!("crash")];
        argv.extend(arguments.as_array().unwrap().clone());
        let project = TestProject::with_probe();
        project.write("crash", script);
        project.write_servers(
            ".mcp.json",
            json!({ "a": { "command": "sh", "args": argv, "env": variables } }),
        );
        project.run_command("list .mcp.json --log trace").expect_status(3, "[hidden]");
    }
}

#[test]
fn secret_in_shell_script_is_not_installed() {
    let project = TestProject::with_probe();
    project
        .run_command("install claude-code -- sh -c 'exec probe --api-key hunter2'")
        .expect_status(0, "no password");
    assert!(!project.read(".mcp.json").contains(SECRET));
}

#[test]
fn served_directory_excludes_host_secret_files() {
    let project = TestProject::with_probe();
    for name in ["a.txt", "b.txt", "c.txt", "notes.txt"] {
        project.write(&format!("files/{name}"), "text");
    }
    let entries = json!({
        "a": { "command": "probe", "args": ["a"], "envFile": "${workspaceFolder}/files/a.txt" },
        "b": { "command": "${command:x}", "disabled": true, "envFile": "files/b.txt" },
        "c": { "command": "probe", "args": ["c", "--env-file", "files/c.txt", "files/notes.txt"] },
    });
    let output = project
        .write_servers(".vscode/mcp.json", entries)
        .run_command("list .vscode/mcp.json files --json");
    assert_contains(&output.stdout, "notes.txt");
    assert!(
        ["a.txt", "b.txt", "c.txt"].iter().all(|name| !output.stdout.contains(name)),
        "{output:?}"
    );
}
