//! MCP Apps through the gateway.

use serde_json::{Value, json};
use tercet_testing::{assert_contains, assert_contains_all, wait_until};

use crate::support::{HttpServer, TERCET, TestProject, collect_field, parse_json};

const VIEW: &str = "ui://app/main.html";
const GUEST: &str = "guest-0123456789abcdef";

/// Creates a directory for each of `servers`, with a mock server whose results name it. Each has
/// the tool `show` with a view, the app-only tools `poll` and `reset_NAME`, and the tool `plain`.
fn create_project(servers: &[&str], config: &str) -> TestProject {
    let project = TestProject::with_mock_server("");
    let mut tables = String::new();
    for server in servers {
        let build_tool = |name: &str, ui: Value| {
            let schema = json!({ "type": "object" });
            json!({ "name": name, "inputSchema": schema, "_meta": { "ui": ui } }).to_string()
        };
        let app_only = json!({ "visibility": ["app"] });
        let tools = [
            build_tool("show", json!({ "resourceUri": VIEW })),
            build_tool("poll", app_only.clone()),
            build_tool(&format!("reset_{server}"), app_only),
            build_tool("plain", json!({})),
        ];
        let text = format!("from {server}");
        let result = json!({
            "content": [{ "type": "text", "text": text }],
            "contents": [{ "uri": VIEW, "text": text }],
        });
        project.write(&format!("{server}/tool"), tools.join(","));
        project.write(&format!("{server}/result"), result.to_string());
        tables += &format!("[servers.{server}]\ncommand = 'sh'\nargs = ['../server']\n");
        tables += &format!("cwd = '{server}'\n");
    }
    project.write("tercet.toml", tables + config);
    project
}

fn build_capabilities() -> Value {
    let settings = json!({ "mimeTypes": ["text/html;profile=mcp-app"] });
    json!({ "extensions": { "io.modelcontextprotocol/ui": settings } })
}

/// Sends a request from a host with Apps.
fn send_from_app_host(server: &HttpServer, token: &str, method: &str, mut params: Value) -> Value {
    params["_meta"] = json!({ "io.modelcontextprotocol/clientCapabilities": build_capabilities() });
    server.get_reply(token, method, params)
}

fn call_from_view(server: &HttpServer, token: &str, name: &str) -> Value {
    send_from_app_host(server, token, "tools/call", json!({ "name": name }))
}

fn list_tools(server: &HttpServer, token: &str) -> Value {
    send_from_app_host(server, token, "tools/list", json!({}))["result"]["tools"].take()
}

fn get_ui_metadata<'a>(tools: &'a Value, name: &str) -> &'a Value {
    let tool = tools.as_array().unwrap().iter().find(|tool| tool["name"] == name);
    &tool.unwrap_or_else(|| panic!("no `{name}` in {tools}"))["_meta"]["ui"]
}

#[test]
fn view_calls_tools_by_original_names() {
    let project = create_project(&["a"], "");
    let server = project.serve_http();
    // A replica that has served no list resolves the name too.
    assert_contains(call_from_view(&server, "", "poll"), "from a");
    assert_eq!(parse_json(&project.read("a/request"))["params"]["name"], "poll");
    assert_contains(call_from_view(&server, "", "plain"), "from a");

    let tools = list_tools(&server, "");
    assert_eq!(get_ui_metadata(&tools, "a__show"), &json!({ "resourceUri": VIEW }));
    for name in ["a__poll", "poll", "show"] {
        assert_eq!(get_ui_metadata(&tools, name), &json!({ "visibility": ["app"] }));
    }
    assert_contains(server.get_reply("", "resources/read", json!({ "uri": VIEW })), "from a");
}

#[test]
fn host_without_apps_cannot_reach_app_only_tool() {
    let project = create_project(&["a"], "");
    let server = project.serve_http();
    for name in ["a__poll", "poll", "show", "a__pol"] {
        let reply = server.call_tool("", name, json!({}));
        let message = reply["error"]["message"].as_str().unwrap();
        let suggestions = message.strip_prefix(&format!("Unknown tool `{name}`.")).unwrap();
        assert!(!suggestions.contains("poll"), "{message}");
    }
    assert!(!server.list_tool_names("").iter().any(|name| name.contains("poll")));
    assert_eq!(project.read_or_empty("a/request"), "");
}

#[test]
fn shared_view_uri_is_qualified_and_shared_name_is_error() {
    let project = create_project(&["a", "b"], "");
    let server = project.serve_http();
    let tools = list_tools(&server, "");
    for name in ["a", "b"] {
        let uri = format!("ui://tercet.{name}/app/main.html");
        assert_eq!(get_ui_metadata(&tools, &format!("{name}__show"))["resourceUri"], *uri);
        let reply = server.get_reply("", "resources/read", json!({ "uri": uri }));
        let expected = json!([{ "uri": uri, "text": format!("from {name}") }]);
        assert_eq!(reply["result"]["contents"], expected);
        assert_contains(
            call_from_view(&server, "", &format!("reset_{name}")),
            &format!("from {name}"),
        );
    }
    assert!(!collect_field(&tools, "name").contains(&"poll"));
    assert_contains_all(call_from_view(&server, "", "poll"), &["ambiguous", "a__poll", "b__poll"]);
    assert_contains(server.get_reply("", "resources/read", json!({ "uri": VIEW })), "ambiguous");
}

#[test]
fn call_of_denied_tool_reaches_no_server() {
    let project = create_project(&["a", "b"], "deny = ['poll', 'reset_b']");
    let server = project.serve_http();
    assert_contains(call_from_view(&server, "", "poll"), "ambiguous");
    assert_contains(call_from_view(&server, "", "reset_b"), "Unknown tool `reset_b`");
    assert_eq!(project.read_or_empty("a/request") + &project.read_or_empty("b/request"), "");
}

#[test]
fn call_of_changed_tool_reaches_no_server_under_lock() {
    let project = create_project(&["a", "b"], "");
    project.run_command("pin").expect_status(0, "4 tools");
    project.write("b/tool", project.read("b/tool").replace(r#"["app"]"#, r#"["app","model"]"#));
    let server = project.serve_http();
    assert_contains(call_from_view(&server, "", "poll"), "ambiguous");
    assert_contains(call_from_view(&server, "", "reset_b"), "Unknown tool");
    assert_eq!(project.read_or_empty("a/request") + &project.read_or_empty("b/request"), "");

    assert_contains(call_from_view(&server, "", "reset_a"), "from a");
    let params = json!({ "uri": "ui://tercet.a/app/main.html" });
    assert_contains(server.get_reply("", "resources/read", params), "from a");
}

#[test]
fn lock_without_view_still_approves_tool() {
    let project = create_project(&["a"], "");
    let tools = json!([{ "name": "show", "inputSchema": { "type": "object" } }]);
    let lock = json!({ "version": 1, "servers": { "a": { "tools": tools } } });
    project.write("tercet.lock", lock.to_string());
    let server = project.serve_http();
    assert_eq!(get_ui_metadata(&list_tools(&server, ""), "a__show"), &Value::Null);
    assert_contains(call_from_view(&server, "", "a__show"), "from a");
    assert_contains(server.read_log(), "withheld the view of the tool `show`");
}

#[test]
fn access_rules_and_audit_log_use_listed_name() {
    let project = create_project(
        &["a"],
        &format!(
            "[http]
            audit.file = 'audit.jsonl'
            tokens.guest = {{ token = '{GUEST}', scopes = ['guest'] }}
            scopes.guest.tools = ['a__show', 'a__poll', 'reset_a']"
        ),
    );
    let server = project.serve_http();
    assert_contains(call_from_view(&server, GUEST, "reset_a"), "Unknown tool `reset_a`");
    assert_contains(call_from_view(&server, GUEST, "poll"), "from a");
    wait_until(|| project.read_or_empty("audit.jsonl").matches('\n').count() == 2);
    let log = project.read("audit.jsonl");
    let lines = Vec::from_iter(log.lines());
    assert_contains_all(lines[0], &[r#""a__reset_a""#, r#""denied""#]);
    assert_contains_all(lines[1], &[r#""a__poll""#, r#""ok""#]);

    // The scope has no resources, so the tool is listed without its view.
    assert_eq!(get_ui_metadata(&list_tools(&server, GUEST), "a__show"), &json!({}));
}

#[test]
fn handshake_session_keeps_apps_on_another_replica() {
    let project = create_project(&["a"], "");
    let (first, second) = (project.serve_http(), project.serve_http());
    for (capabilities, expected) in [(build_capabilities(), "from a"), (json!({}), "Unknown tool")]
    {
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities });
        let response = first.send_in_session("", "", "initialize", params);
        let (session, params) = (response.header("mcp-session-id"), json!({ "name": "poll" }));
        assert_contains(
            second.send_in_session("", session, "tools/call", params).read_text(),
            expected,
        );
    }
}

#[test]
fn budget_keeps_views_and_hides_app_only_tools_from_model() {
    let project = create_project(&["a"], "[budget]\ntokens = 0\noffline = true");
    let server = project.serve_http();
    let tools = list_tools(&server, "");
    assert_eq!(get_ui_metadata(&tools, "a__show")["resourceUri"], VIEW);
    assert!(!collect_field(&tools, "name").contains(&"a__plain"));

    let call_meta_tool = |name: &str, arguments: Value| {
        send_from_app_host(
            &server,
            "",
            "tools/call",
            json!({ "name": name, "arguments": arguments }),
        )
    };
    let reply = call_meta_tool("search_tools", json!({ "query": "reset plain" })).to_string();
    assert!(reply.contains("a__plain") && !reply.contains("reset_a"), "{reply}");
    for name in ["a__poll", "poll"] {
        assert_eq!(call_meta_tool("call_tool", json!({ "name": name }))["result"]["isError"], true);
    }
    assert_eq!(project.read_or_empty("a/request"), "");
    assert_contains(call_from_view(&server, "", "poll"), "from a");
}

#[test]
fn list_shows_app_only_tools_and_views() {
    let project = create_project(&["a"], "");
    let stdout = project.run_command("list").expect_success();
    assert_contains(stdout.split_once("App-only tools").unwrap().1, "a__poll");
    assert_contains(project.run_command("list --show a__show").expect_success(), VIEW);
}

#[test]
fn display_tool_of_upstream_tercet_reaches_only_hosts_with_apps() {
    let config = format!("servers.shop = {{ command = '{TERCET}', args = ['serve', '--demo'] }}");
    let project = create_project(&[], &config);
    let server = project.serve_http();
    let name = "shop__display_query_result";
    assert_contains(list_tools(&server, "").to_string(), name);
    let tools = server.get_reply("", "tools/list", json!({})).to_string();
    assert!(tools.contains("shop__run_sql_query") && !tools.contains(name), "{tools}");
    let reply = server.call_tool("", name, json!({ "query": "SELECT 1" }));
    assert_contains(reply.to_string(), "Unknown tool");
}

#[test]
fn call_through_meta_tool_gets_no_view_and_so_a_preview() {
    let project = create_project(&["a"], "[budget]\ntokens = 0\noffline = true");
    let text = "A line of the report\n".repeat(5000);
    project.write("a/result", json!({ "content": [{ "type": "text", "text": text }] }).to_string());
    let server = project.serve_http();
    assert_eq!(call_from_view(&server, "", "a__show")["result"]["content"][0]["text"], text);
    let params = json!({ "name": "call_tool", "arguments": { "name": "a__show" } });
    assert_contains(send_from_app_host(&server, "", "tools/call", params), "result://");
}
