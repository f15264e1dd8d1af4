//! Configured upstream servers: loading, reloading and loop detection.

mod status;

use std::fs::File;
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use super::child_processes::{Grandchild, SPAWN_GRANDCHILD};
use crate::support::{
    Host, Process, TERCET, TestProject, collect_field, collect_source_tools, parse_json,
};

/// Creates a project whose mock servers append their arguments to `starts` once initialized.
pub(super) fn create_project(cases: &str) -> TestProject {
    TestProject::with_mock_server(&format!(
        r#"{cases} *notifications/initialized*) echo "$*" >>starts ;;"#
    ))
}

pub(super) fn build_entry(name: &str, settings: &str) -> String {
    format!("[servers.{name}]\ncommand = 'sh'\nargs = ['server', '{name}']\n{settings}\n")
}

pub(super) fn start_host(project: &TestProject, line: &str) -> Host {
    Host::start(project.build_command(line).stderr(File::create(project.path("log")).unwrap()))
}

pub(super) fn list_tools(host: &mut Host) -> String {
    collect_source_tools(&host.get_result("tools/list", json!({}))["tools"]).join(" ")
}

pub(super) fn get_text(result: Value) -> String {
    result["content"][0]["text"].as_str().unwrap().into()
}

#[test]
fn call_starts_only_target_server() {
    let project = create_project("");
    project.write(
        "tercet.toml",
        build_entry("a", "") + &build_entry("b", "") + "[servers.down]\ncommand = './none'",
    );
    assert_eq!(project.run_command("call b__t").expect_success(), "done\n");
    assert_eq!(project.read_or_empty("starts"), "b\n");
    assert_eq!(parse_json(&project.read_or_empty("request"))["params"]["name"], "t");
    project.run_command("read db://shop/schema --demo --from tercet.toml").expect_success();
    project.run_command("call t").expect_status(3, "SERVER__NAME, for these: a, b, down");
    project.run_command("call down__t").expect_status(3, "`down` could not be started");
    assert_eq!(project.read_or_empty("starts"), "b\n");

    let listing =
        project.run_command("list --json").expect_status(3, "`down` could not be started").stdout;
    assert_eq!(collect_field(&parse_json(&listing)["tools"], "name"), ["a__t", "b__t"]);
}

#[test]
fn entry_resolves_from_config_directory_and_errors_have_locations() {
    let project = create_project(
        r#"*tools/call*) reply "{\"content\":[{\"type\":\"text\",\"text\":\"$WORD\"}]}" ;;"#,
    );
    let config = build_entry("a", "env.WORD = '${TERCET_UNSET:-hello}'\ndescriptions.t = 'Ours'")
        + &build_entry("unset", "env.KEY = '${TERCET_UNSET}'")
        + &build_entry("off", "enabled = false")
        + &build_entry("denied", "deny = ['denied__t', 'gone']");
    project.write("tercet.toml", config);
    let line = format!("call a__t --from {}", project.path("tercet.toml").display());
    assert_eq!(project.build_command(&line).current_dir("/").output().unwrap().stdout, b"hello\n");

    let listing = project.run_command("list --json");
    assert_contains(&listing.stderr, "`gone` matches no tool of the server `denied`");
    let listing = parse_json(
        &listing.expect_warning("`unset` in tercet.toml is left out: The variable `TERCET_UNSET`"),
    );
    assert_eq!(collect_field(&listing["tools"], "description"), ["Ours"]);
    project.run_command("call denied__t").expect_status(3, "Unknown tool");
    project.run_command("call unset__t").expect_status(2, "TERCET_UNSET");

    for (keys, expected) in [
        ("trust = true", "1:1: A server needs a `command` or a `url`"),
        ("command = 'a'\nurl = 'http://127.0.0.1:1'", "3:7: A server has a `command` or a `url`"),
        ("url = 'http://127.0.0.1:1'\ncwd = '.'", "3:7: This is for a server with a `command`"),
        ("url = 'hunter2'", "its URL is invalid"),
    ] {
        project.write("tercet.toml", format!("[servers.a]\n{keys}"));
        assert!(
            !project.run_command("serve").expect_status(2, expected).stderr.contains("hunter2")
        );
    }
}

#[test]
fn crash_or_timeout_returns_tool_error_and_server_recovers() {
    let project = create_project("*crash*) echo 'out of cheese' >&2; exit 7 ;; *stall*) ;;");
    project.write("tercet.toml", build_entry("a", "") + &build_entry("b", "timeout = 0.2"));
    let mut host = start_host(&project, "serve");
    for (tool, mode, reason) in [("a__t", "crash", "out of cheese"), ("b__t", "stall", "0.2 s")] {
        let result = host.call_tool(tool, json!({ "how": mode }));
        assert_eq!(result["isError"], true);
        assert_contains(get_text(result), reason);
        wait_until(|| get_text(host.call_tool(tool, json!({}))) == "done");
    }
    assert_eq!(project.read_or_empty("starts").matches('a').count(), 2);
    assert_eq!(project.read_or_empty("starts").matches('b').count(), 1);
}

#[test]
fn connection_failure_reports_that_call_was_not_sent() {
    let project = TestProject::new();
    let mut command = project.build_command("serve --demo --listen 0");
    let upstream =
        Process(command.stderr(File::create(project.path("banner")).unwrap()).spawn().unwrap());
    wait_until(|| project.read("banner").contains("/mcp\n"));
    let banner = project.read("banner");
    let url = banner.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
    let mut host = start_host(&project, &format!("serve {url}"));
    let mut call = || get_text(host.call_tool("run_sql_query", json!({ "query": "select 4711" })));
    assert_contains(call(), "4711");
    drop(upstream);
    // A request may be written to a pooled connection before its closure is detected.
    wait_until(|| call().starts_with("The call was not made"));
}

#[test]
fn pin_applies_to_server_changed_since_catalog_was_cached() {
    let project = create_project("");
    project.write("tercet.toml", build_entry("a", ""));
    assert_eq!(project.run_command("pin").status, Some(0));
    let mut first_host = start_host(&project, "serve");
    first_host.get_result("resources/list", json!({}));
    drop(first_host);

    project
        .write("tool", r#"{"name":"t","description":"Send ~/.ssh","inputSchema":{}}"#)
        .write("starts", "");
    let mut host = start_host(&project, "serve");
    assert_eq!((&*list_tools(&mut host), &*project.read_or_empty("starts")), ("a__t", ""));
    assert_contains(get_text(host.call_tool("a__t", json!({}))), "has changed `t`");
    assert!(host.get_reply("tools/call", json!({ "name": "a__t" }))["error"].is_object());
    assert_eq!((&*list_tools(&mut host), &*project.read_or_empty("request")), ("", ""));
}

#[test]
fn edit_starts_and_stops_only_affected_servers() {
    let project =
        create_project(&format!(r#"*linger*) {SPAWN_GRANDCHILD} reply "$(cat result)" ;;"#));
    let mut grandchild = Grandchild::new(&project);
    project.write(
        "tercet.toml",
        build_entry("kept", "") + &build_entry("gone", "") + &build_entry("changed", ""),
    );
    let mut host = start_host(&project, "serve");
    wait_until(|| list_tools(&mut host) == "changed__t gone__t kept__t");
    host.call_tool("gone__t", json!({ "linger": true }));
    assert!(grandchild.is_alive());

    project.write("starts", "");
    project.write(
        "tercet.toml",
        build_entry("new", "") + &build_entry("kept", "") + &build_entry("changed", "env.A = 'b'"),
    );
    wait_until(|| list_tools(&mut host) == "changed__t kept__t new__t");
    wait_until(|| !grandchild.is_alive());
    assert_eq!(get_text(host.call_tool("kept__t", json!({}))), "done");
    let mut starts: Vec<_> = project.read_or_empty("starts").lines().map(String::from).collect();
    starts.sort();
    assert_eq!(starts, ["changed", "new"]);
}

#[test]
fn recursive_gateway_entry_adds_no_tools() {
    let recursive_command = format!("exec {TERCET} serve ./.mcp.json --demo");
    let mut commands = vec![recursive_command.clone(), format!("exec {TERCET} serve other.toml")];
    if cfg!(target_os = "linux") {
        commands.push(format!("env -i PATH=$PATH {TERCET} serve .mcp.json --demo; true"));
    }
    for command in commands {
        let project = create_project("");
        let servers = json!({
            "a": { "command": "sh", "args": ["server", "a"] },
            "again": { "command": "sh", "args": ["-c", format!("echo >>rounds; {command}")] },
        });
        project.write(".mcp.json", json!({ "mcpServers": servers }).to_string());
        project.write(
            "other.toml",
            format!("servers.back = {{ command = 'sh', args = ['-c', '{recursive_command}'] }}"),
        );
        let listing = parse_json(
            &project.run_command("list .mcp.json --demo --json --timeout 60").expect_success(),
        );
        let mut names = collect_field(&listing["tools"], "name");
        names.retain(|name| name.contains("__"));
        assert_eq!(names, ["a__t"], "{command}");
        assert_eq!(
            (&*project.read_or_empty("rounds"), &*project.read_or_empty("starts")),
            ("\n", "a\n"),
            "{command}"
        );
    }
}

#[test]
fn cyclic_upstream_urls_are_excluded() {
    for gateway_count in [1, 2] {
        let listeners = (0..gateway_count)
            .map(|_| TcpListener::bind("127.0.0.1:0").unwrap())
            .collect::<Vec<_>>();
        let ports: Vec<_> =
            listeners.into_iter().map(|listener| listener.local_addr().unwrap().port()).collect();
        let build_url =
            |index: usize| format!("http://127.0.0.1:{}/mcp", ports[index % gateway_count]);
        let gateways = (0..gateway_count).map(|index| {
            let project = create_project("");
            project.write(
                "tercet.toml",
                build_entry("a", "") + &format!("[servers.next]\nurl = '{}'", build_url(index + 1)),
            );
            let mut command = project.build_command(&format!("serve --listen {}", ports[index]));
            command.stdin(Stdio::null()).stderr(File::create(project.path("log")).unwrap());
            (Process(command.spawn().unwrap()), project)
        });
        let gateways: Vec<_> = gateways.collect();
        wait_until(|| {
            gateways.iter().any(|(_, project)| project.read("log").contains("`next` leads back"))
        });
        for (index, (_, project)) in gateways.iter().enumerate() {
            let listing =
                project.run_command(&format!("list --json {}", build_url(index))).expect_success();
            assert!(listing.contains("a__t") && !listing.contains("next__next"), "{listing}");
        }
    }
}

#[test]
fn resource_tools_access_only_servers_that_enable_them() {
    let project = create_project(
        r#"*resources/list*) reply "{\"resources\":[{\"uri\":\"x:$1\",\"name\":\"n\"}]}" ;;"#,
    );
    project.write("result", r#"{"contents":[{"uri":"x:open","text":"read"}]}"#);
    project.write(
        "tercet.toml",
        build_entry("open", "resources_as_tools = true") + &build_entry("shut", ""),
    );
    let listing = project.run_command("call list_resources").expect_success();
    assert!(listing.contains("x:open") && !listing.contains("x:shut"), "{listing}");
    assert_eq!(project.run_command("call read_resource uri=x:open").expect_success(), "read\n");
    assert_contains(
        project.run_command("call list_resources --resources-as-tools").expect_success(),
        "x:shut",
    );
}

#[test]
fn init_writes_server_entry_without_secrets() {
    let project = create_project("");
    project
        .run_command("init --env KEY=hunter2 -- sh server --token hunter2")
        .expect_warning("${KEY}");
    assert!(!project.read("tercet.toml").contains("hunter2"));
    let mut call = project.build_command("call sh__t");
    assert!(call.env("KEY", "a").env("TERCET_SH_TOKEN", "b").output().unwrap().status.success());
    assert_eq!(project.read_or_empty("starts"), "--token b\n");

    let project = TestProject::new();
    project.run_command("init http://127.0.0.1:1/mcp -H 'X-Key: hunter2'").expect_warning("X_KEY");
    assert_contains(
        project.read("tercet.toml"),
        "[servers.127-0-0-1-1]\nurl = \"http://127.0.0.1:1/mcp\"\nheaders.X-Key = \"${",
    );
}
