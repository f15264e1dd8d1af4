//! What a server stores for a caller: large results and tasks.

use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use crate::support::{Host, HttpServer, TERCET, TestProject, build_request};

const OWNER: &str = "owner-0123456789abcdef";
const OTHER: &str = "other-0123456789abcdef";

const CONFIG: &str = r#"
[expose.count]
command = ["seq", "100000"]
writes = false
tool = "count"

[expose.limited]
command = ["seq", "100000"]
writes = false
max_bytes = 1000
tool = "limited"

[expose.fail]
command = ["sh", "-c", "seq 50000; echo $TOKEN; seq 50001 100000 >&2; exit 1"]
env.TOKEN = "${SECRET}"
tool = "fail"

[expose.wait]
command = ["sh", "-c", "until test -e finished; do sleep 0.1; done; seq 100000"]
timeout = 600
tool = "wait"

[http]
tokens.owner = { token = "owner-0123456789abcdef", scopes = ["staff"] }
tokens.other = { token = "other-0123456789abcdef", scopes = ["*"] }
scopes.staff.tools = ["count", "wait"]
"#;

fn create_project() -> TestProject {
    TestProject::with_sample_files(CONFIG)
}

fn get_text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{result}"))
}

#[test]
fn whole_output_and_error_of_command_are_stored() {
    let project = create_project();
    let mut host = Host::start(&mut project.build_command("serve"));
    let numbers: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    let preview = host.call_tool("count", json!({}));
    assert_eq!(host.read_resource(preview["content"][1]["uri"].as_str().unwrap()), numbers);
    assert_contains(get_text(&host.call_tool("limited", json!({}))), "[Truncated.");

    let preview = host.call_tool("fail", json!({}));
    assert_eq!(preview["isError"], true);
    let uri = preview["content"][1]["uri"].as_str().unwrap();
    let sql = "SELECT sum(text) FROM result WHERE text GLOB '[0-9]*'";
    let answer = host.call_tool("read_result", json!({"uri": uri, "sql": sql}));
    assert_contains(get_text(&answer), "[[5000050000]]");
    assert!(!host.read_resource(uri).contains(crate::support::SECRET));
}

#[test]
fn limit_follows_option_and_edits() {
    let project = create_project();
    let mut host = Host::start(&mut project.build_command("serve --max-result-tokens none"));
    assert_contains(get_text(&host.call_tool("count", json!({}))), "[Truncated.");
    assert!(!host.get_result("tools/list", json!({})).to_string().contains("read_result"));

    let mut host = Host::start(&mut project.build_command("serve"));
    assert_contains(get_text(&host.call_tool("count", json!({}))), "result://");
    project.write("tercet.toml", format!("budget.result_tokens = 1000000\n{CONFIG}"));
    wait_until(|| get_text(&host.call_tool("count", json!({}))).ends_with("\n100000\n"));
}

#[test]
fn result_is_readable_only_by_its_caller_until_revocation() {
    let project = create_project();
    let server = project.serve_http();
    assert_eq!(server.list_tool_names(OWNER), ["count", "read_result", "wait"]);
    let uri = server.call_tool(OWNER, "count", json!({}))["result"]["content"][1]["uri"].take();
    let can_read = |token| {
        let page = server.call_tool(token, "read_result", json!({"uri": uri}))["result"].take();
        let read = server.get_reply(token, "resources/read", json!({"uri": uri}));
        [page["isError"] != true, read.get("result").is_some()]
    };
    assert_eq!((can_read(OWNER), can_read(OTHER)), ([true; 2], [false; 2]));
    project.write("tercet.toml", CONFIG.replace(r#"["count", "wait"]"#, r#"["wait"]"#));
    wait_until(|| can_read(OWNER) == [false; 2]);
}

#[test]
fn outermost_gateway_stores_the_result_of_a_nested_one() {
    let inner =
        format!("servers.inner = {{ command = '{TERCET}', args = ['serve', 'inner.toml'] }}");
    let rules = CONFIG[CONFIG.find("[http]").unwrap()..].replace(r#""count""#, r#""inner__count""#);
    let project = TestProject::with_sample_files(format!("{inner}\n{rules}"));
    project.write("inner.toml", &CONFIG[..CONFIG.find("[expose.limited]").unwrap()]);
    let server = project.serve_http();
    assert_eq!(server.list_tool_names(OTHER), ["inner__count", "read_result"]);
    let uri =
        server.call_tool(OWNER, "inner__count", json!({}))["result"]["content"][1]["uri"].take();
    let search =
        |token| server.call_tool(token, "read_result", json!({"uri": uri, "search": "100000"}));
    assert_contains(get_text(&search(OWNER)["result"]), "1 match.");
    assert_eq!(search(OTHER)["result"]["isError"], true);
    assert!(server.get_reply(OTHER, "resources/read", json!({"uri": uri})).get("result").is_none());
}

/// Sends a request whose client declares Tasks. `name` is the tool or the task.
fn send_with_tasks(server: &HttpServer, token: &str, method: &str, name: &str) -> Value {
    let key = if method == "tools/call" { "name" } else { "taskId" };
    let mut request = build_request(1, method, json!({key: name}));
    request["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
        json!({"extensions": {"io.modelcontextprotocol/tasks": {}}});
    let headers =
        [("mcp-protocol-version", "2026-07-28"), ("mcp-method", method), ("mcp-name", name)];
    server.send_http("POST /mcp", token, &headers, &request.to_string()).read_json()
}

#[test]
fn slow_command_becomes_task_of_its_caller() {
    let project = create_project();
    let server = project.serve_http();
    let task = send_with_tasks(&server, OWNER, "tools/call", "wait")["result"].take();
    let id = task["taskId"].as_str().unwrap_or_else(|| panic!("{task}"));
    for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
        assert_eq!(send_with_tasks(&server, OTHER, method, id)["error"]["code"], -32602);
    }
    let get_task = || send_with_tasks(&server, OWNER, "tasks/get", id)["result"].take();
    assert_eq!(get_task()["status"], "working");

    project.write("finished", "");
    wait_until(|| get_task()["status"] == "completed");
    assert_contains(get_text(&get_task()["result"]), "result://");
    wait_until(|| server.read_log().contains(r#""name":"wait""#));
}
