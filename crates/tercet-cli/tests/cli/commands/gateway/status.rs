//! `tercet status`, `tercet://status`, and the reports of servers that are down.

use std::net::TcpListener;
use std::process::Command;
use std::{fs, thread};

use serde_json::{Value, json};
use tercet_testing::{assert_contains, assert_contains_all, wait_until};

use super::{build_entry, create_project, get_text, list_tools, start_host};
use crate::support::{Host, SECRET, TestProject, build_request, collect_field, parse_json};

/// A server that prints secrets and a terminal escape, and then exits.
const CRASHING_ENTRY: &str = r#"
[servers.broken]
command = 'sh'
args = ['crash']
env.API_KEY = 'hunter2-configured'
"#;
const CRASHING_SCRIPT: &str = r#"
printf '%s\n' "using $API_KEY" "db://me:hunter2-read@host" "password=hunter2-printed" >&2
printf 'Error: GIT_DIR is not set\n\033[2Jat main\n' >&2
exit 7
"#;

fn create_crashing_project(config: &str) -> TestProject {
    let project = create_project("*tools/call*quit*) echo quitting >&2; exit 9 ;;");
    project.write("crash", CRASHING_SCRIPT);
    project.write("tercet.toml", format!("{config}{CRASHING_ENTRY}"));
    project
}

fn list_processes(project: &TestProject) -> Vec<Value> {
    let document = parse_json(&project.run_command("status --json").expect_success());
    document["processes"].as_array().unwrap().clone()
}

fn read_status(host: &mut Host) -> Value {
    parse_json(&host.read_resource("tercet://status"))
}

/// Returns the values of `keys` for the source `name`.
#[track_caller]
fn get_fields(status: &Value, name: &str, keys: &str) -> Value {
    let mut sources = status["sources"].as_array().unwrap().iter();
    let source =
        sources.find(|source| source["name"] == name).unwrap_or_else(|| panic!("{status}"));
    keys.split(' ').map(|key| source[key].clone()).collect()
}

fn send_handshake_request(host: &mut Host, method: &str, params: Value) {
    host.send_message(&json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
}

#[test]
fn status_has_state_error_and_counts_of_each_source() {
    let invalid = build_entry("unset", "env.KEY = '${TERCET_UNSET}'");
    let servers = build_entry("a", "") + &build_entry("filtered", "deny = ['t']") + &invalid;
    let project = create_crashing_project(&servers);
    let mut host = start_host(&project, "serve tercet.toml --demo");
    list_tools(&mut host);
    for (tool, query) in [("a__t", ""), ("a__t", ""), ("broken__t", ""), ("run_sql_query", "x")] {
        host.call_tool(tool, json!({ "query": query }));
    }
    host.get_reply("tools/call", json!({ "name": "a__unknown" }));

    let [process] = &list_processes(&project)[..] else { panic!("one process is running") };
    assert_eq!(process["pid"], host.process.0.id());
    for status in [process, &read_status(&mut host)] {
        let get_row =
            |name| get_fields(status, name, "kind state tools withheld_tools calls failed_calls");
        assert_eq!(get_row("a"), json!(["server", "running", 1, 0, 2, 0]));
        assert_eq!(get_row("filtered"), json!(["server", "running", 0, 1, 0, 0]));
        assert_eq!(get_row("broken"), json!(["server", "down", 0, 0, 1, 1]));
        assert_eq!(get_row("unset"), json!(["server", "invalid", 0, 0, 0, 0]));
        assert_eq!(get_row("shop"), json!(["database", "running", 2, 0, 1, 1]));
        assert_contains(get_fields(status, "unset", "last_error"), "TERCET_UNSET");
        assert!(!status.to_string().contains(SECRET), "{status}");
    }
    let text = project.run_command("status").expect_success();
    assert_contains_all(
        &text,
        &["exit status: 7", "\n    Error: GIT_DIR is not set\n", "\n    at main\n"],
    );
}

#[test]
fn unreachable_database_is_down_after_call() {
    // The listener closes each connection at once.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://me:{SECRET}@{}/sales", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().for_each(drop));
    let project = TestProject::new();
    let mut host = start_host(&project, &format!("serve {url}"));
    host.call_tool("run_sql_query", json!({ "query": "SELECT 1" }));
    let status = read_status(&mut host);
    assert_eq!(get_fields(&status, "sales", "state failed_calls"), json!(["down", 1]));
    assert!(get_fields(&status, "sales", "last_error")[0].is_string());
    assert!(!status.to_string().contains(SECRET), "{status}");
}

#[test]
fn reading_status_starts_no_server_and_waits_for_none() {
    let project = create_project("");
    project.write("tercet.toml", build_entry("a", ""));
    let mut cold = start_host(&project, "serve");
    cold.get_result("resources/list", json!({}));
    cold.call_tool("a__t", json!({}));
    drop(cold);
    let hanging = "[servers.slow]\ncommand = 'sleep'\nargs = ['600']";
    project.write("tercet.toml", build_entry("a", "") + hanging);

    let status = read_status(&mut start_host(&project, "serve"));
    assert_eq!(get_fields(&status, "a", "state tools"), json!(["idle", 1]));
    assert_eq!(get_fields(&status, "slow", "state tools"), json!(["starting", 0]));
    assert_eq!(project.read("starts"), "a\n");
}

#[test]
fn only_running_processes_of_this_user_are_listed() {
    // The path is longer than the address of a socket can be.
    let name = "d".repeat(if cfg!(target_os = "linux") { 120 } else { 1 });
    let project = TestProject::new();
    let directory = project.path_string(&name);
    let project = project.with_env("TERCET_STATUS_DIR", &directory);
    project.run_command("status").expect_warning("No `tercet serve` of yours is running.");
    let [mut killed, mut closed, mut stopped] = [(); 3].map(|()| {
        let mut host = start_host(&project, "serve --demo");
        list_tools(&mut host);
        host
    });
    assert_eq!(list_processes(&project).len(), 3);
    assert_eq!(project.get_mode(&name), 0o700);
    assert!(list_processes(&TestProject::new()).is_empty());

    killed.process.0.kill().unwrap();
    killed.process.0.wait().unwrap();
    closed.input = None;
    closed.process.assert_exits_cleanly();
    let pid = stopped.process.0.id();
    Command::new("kill").args(["-STOP", &pid.to_string()]).status().unwrap();
    let [process] = &list_processes(&project)[..] else { panic!("one process is left") };
    assert_eq!(process["pid"], pid);
    assert_contains(&process["error"], "did not answer");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    stopped.input = None;
}

#[test]
fn server_runs_without_writable_status_directory() {
    let project = TestProject::with_files(&[("file", "")]).with_env("TERCET_STATUS_DIR", "file/d");
    let mut host = start_host(&project, "serve --demo");
    assert_eq!(get_fields(&read_status(&mut host), "shop", "state"), json!(["running"]));
    assert!(list_processes(&project).is_empty());
    assert_eq!(project.read("log"), "");
}

#[test]
fn status_resource_is_listed_by_gateway_and_out_of_model_reach() {
    let project = create_project("");
    project.write("tercet.toml", build_entry("a", ""));
    let mut host = start_host(&project, "serve --resources-as-tools");
    let resources = host.get_result("resources/list", json!({}));
    assert_eq!(collect_field(&resources["resources"], "uri"), ["tercet://status"]);
    let result = host.call_tool("read_resource", json!({ "uri": "tercet://status" }));
    assert!(!get_text(result).contains("started_at"));
}

#[test]
fn search_names_down_server_with_cause() {
    let project = create_crashing_project("");
    let mut host = start_host(&project, "serve tercet.toml --demo --budget 0");
    list_tools(&mut host);
    let answer = parse_json(&get_text(host.call_tool("search_tools", json!({ "query": "git" }))));
    assert_eq!(
        answer["unavailableServers"],
        json!({ "broken": "ended (exit status: 7): Error: GIT_DIR is not set" })
    );
}

#[test]
fn handshake_client_is_notified_of_each_failure_at_its_level() {
    let project = create_crashing_project(&build_entry("a", ""));
    let mut host = start_host(&project, "serve");
    send_handshake_request(&mut host, "initialize", json!({ "protocolVersion": "2025-11-25" }));
    assert!(host.receive_message()["result"]["capabilities"]["logging"].is_object());
    host.send_message(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
    let notification = host.receive_message();
    assert_eq!(notification["method"], "notifications/message");
    assert_contains_all(&notification["params"]["data"], &["`broken`", "GIT_DIR is not set"]);
    assert!(!notification.to_string().contains(SECRET));

    let quit = json!({ "name": "a__t", "arguments": { "quit": 1 } });
    send_handshake_request(&mut host, "tools/call", quit.clone());
    let messages = [host.receive_message(), host.receive_message()];
    let notification = messages.iter().find(|message| message["id"].is_null()).unwrap();
    assert_contains_all(&notification["params"]["data"], &["`a`", "quitting"]);

    send_handshake_request(&mut host, "logging/setLevel", json!({ "level": "critical" }));
    assert_eq!(host.receive_message()["id"], 1);
    for params in [quit, json!({ "name": "a__t" })] {
        send_handshake_request(&mut host, "tools/call", params);
        assert_eq!(host.receive_message()["id"], 1);
    }
}

#[test]
fn stateless_client_is_notified_only_in_request_with_log_level() {
    let project = create_crashing_project("");
    let mut host = start_host(&project, "serve tercet.toml --demo");
    list_tools(&mut host);
    let mut request = build_request(1, "tools/list", json!({}));
    request["params"]["_meta"]["io.modelcontextprotocol/logLevel"] = json!("warning");
    host.send_message(&request);
    assert_contains(&host.receive_message()["params"]["data"], "the server `broken` ended");
    assert_eq!(host.receive_message()["id"], 1);
}

#[test]
fn status_and_search_obey_access_rules() {
    let rules = r#"
        budget.tokens = 0
        databases.shop = { url = 'demo:shop', ad_hoc = true }
        databases.payroll = { url = 'demo:shop', ad_hoc = true }
        servers.hidden = { command = 'sh', args = ['crash'] }
        http.tokens.root = { token = 'root-0123456789abcdef', scopes = ['*'] }
        http.tokens.ann = { token = 'ann-0123456789abcdef', scopes = ['staff', 'status'] }
        http.tokens.bob = { token = 'bob-0123456789abcdef', scopes = ['staff'] }
        http.scopes.staff = { tools = ['broken__*', 'run_sql_query'], resources = ['db://shop/'] }
        http.scopes.status = { resources = ['tercet://status'] }
    "#;
    let project = create_crashing_project(rules);
    let server = project.serve_http();
    let [root, ann, bob] = ["root", "ann", "bob"].map(|name| format!("{name}-0123456789abcdef"));
    let read =
        |token| server.get_reply(token, "resources/read", json!({ "uri": "tercet://status" }));
    let get_status =
        |token| parse_json(read(token)["result"]["contents"][0]["text"].as_str().unwrap());
    server.list_tool_names(&root);
    server.call_tool(&root, "run_sql_query", json!({ "query": "SELECT 1", "database": "payroll" }));

    assert_eq!(get_fields(&get_status(&root), "payroll", "calls"), json!([1]));
    let status = get_status(&ann);
    assert_eq!(collect_field(&status["sources"], "name"), ["shop", "broken"]);
    assert_eq!(get_fields(&status, "shop", "tools calls"), json!([1, 0]));
    assert_eq!(
        get_fields(&status, "broken", "last_error file"),
        json!(["the server `broken` ended (exit status: 7)", null])
    );
    assert!(status["pid"].is_null() && status["directory"].is_null());
    assert!(read(&bob)["error"].is_object());

    let answer = server.call_tool(&bob, "search_tools", json!({ "query": "anything" }));
    let answer = parse_json(&get_text(answer["result"].clone()));
    assert_eq!(answer["unavailableServers"], json!({ "broken": "ended (exit status: 7)" }));
    assert_eq!(list_processes(&project)[0]["url"], format!("{}/mcp", server.origin));
}

#[test]
fn rejected_edit_is_in_status_until_it_is_corrected() {
    let project = create_project("");
    project.write("tercet.toml", build_entry("a", ""));
    let mut host = start_host(&project, "serve");
    list_tools(&mut host);
    project.write("tercet.toml", build_entry("a", "denny = []"));
    wait_until(|| read_status(&mut host)["error"].to_string().contains("Unknown key `denny`"));
    project.write("tercet.toml", build_entry("b", ""));
    wait_until(|| read_status(&mut host)["error"].is_null());
    assert_eq!(collect_field(&read_status(&mut host)["sources"], "name"), ["b"]);
}

#[test]
fn each_command_prints_stderr_as_lines_under_server_name() {
    let project = TestProject::with_files(&[(
        "tercet.toml",
        "servers.a = { command = 'sh', args = ['-c', 'echo first >&2; echo second >&2; exit 7'] }",
    )]);
    for command in ["list", "call a__t", "check", "pin", "search word"] {
        let (_, stdout, stderr) = project.run_command(command).into_parts();
        let lines = Vec::from_iter(stdout.lines().chain(stderr.lines()));
        let heading = lines.iter().position(|line| line.contains("the server `a` ended")).unwrap();
        for (line, expected) in lines[heading + 1..].iter().zip(["  first", "  second"]) {
            assert!(line.ends_with(expected), "{command}: {lines:?}");
        }
    }
}

#[test]
fn instructions_reach_first_connection_in_both_eras() {
    // The server answers only after Tercet has received the client's first request.
    let slow_start = r#"*'"initialize"'*) until [ -e release ]; do sleep 0.02; done
        reply '{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"instructions":"Theirs."}' ;;"#;
    let initialize = json!({ "protocolVersion": "2025-11-25" });
    let initialize =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": initialize });
    for request in [initialize, build_request(1, "server/discover", json!({}))] {
        let project = create_project(slow_start);
        project.write("tercet.toml", "instructions = 'Ours.'\n".to_owned() + &build_entry("a", ""));
        let mut host = start_host(&project, "serve");
        host.send_message(&request);
        assert_eq!(get_fields(&read_status(&mut host), "a", "state"), json!(["starting"]));
        project.write("release", "");
        assert_eq!(
            host.receive_message()["result"]["instructions"],
            "Ours.\n\nAbout the tools and prompts whose names begin with `a`:\nTheirs."
        );
    }
}
