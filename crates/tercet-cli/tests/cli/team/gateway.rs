//! Access rules for upstream servers, and with the token budget.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use super::{ANN, BASE_CONFIG, ROOT};
use crate::support::{HttpServer, TERCET, TestProject};

const GATEWAY_TOKEN: &str = "gateway-0123456789abcdef";

/// Starts a TCP proxy to `server`, and returns its URL and the bytes that clients send through it.
fn start_recording_proxy(server: &HttpServer) -> (String, Arc<Mutex<Vec<u8>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, traffic) = (format!("http://{}/mcp", listener.local_addr().unwrap()), Arc::default());
    let (target, recording) =
        (server.origin.replace("http://", ""), Arc::<Mutex<Vec<_>>>::clone(&traffic));
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let Ok(mut upstream) = TcpStream::connect(&target) else { return };
            let (mut reader, mut writer) =
                (upstream.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut reader, &mut writer));
            let (recording, mut buffer) = (recording.clone(), [0; 4096]);
            thread::spawn(move || {
                while let Ok(length @ 1..) = client.read(&mut buffer) {
                    recording.lock().unwrap().extend(&buffer[..length]);
                    let _ = upstream.write_all(&buffer[..length]);
                }
            });
        }
    });
    (url, traffic)
}

#[test]
fn upstream_receives_gateway_token_and_never_caller_token() {
    let upstream_project =
        TestProject::with_team_config(BASE_CONFIG.split("[http").next().unwrap());
    let upstream =
        upstream_project.serve_http_with(|command| command.env("TERCET_TOKEN", GATEWAY_TOKEN));
    let (url, traffic) = start_recording_proxy(&upstream);
    let project = TestProject::with_team_config(&format!(
        "servers.office = {{ url = '{url}', headers.Authorization = 'Bearer {GATEWAY_TOKEN}' }}
        [http]
        tokens.ann = {{ token = '{ANN}', scopes = ['staff'] }}
        [http.scopes.staff]
        tools = ['office__get_*']
        except_tools = ['office__get_salaries']
        resources = ['*']
        except_resources = ['file:///docs/hr']"
    ));
    let server = project.serve_http_with(|command| command.env("TERCET_TOKEN", ROOT));
    assert_eq!(server.list_source_tools(ANN), ["office__get_hours"]);
    assert_contains(server.call_tool(ANN, "office__get_hours", json!({})), "9 to 5");
    assert_contains(server.call_tool(ANN, "office__get_salaries", json!({})), "Unknown tool");
    assert_contains(server.call_tool(ROOT, "office__get_hours", json!({})), "9 to 5");
    assert_contains(
        server.get_reply(ANN, "resources/read", json!({ "uri": "file:///docs/plan.md" })),
        "the plan",
    );
    assert_contains(
        server.get_reply(ANN, "resources/read", json!({ "uri": "file:///docs/hr/payroll.md" })),
        "not found",
    );

    let traffic = String::from_utf8(traffic.lock().unwrap().clone()).unwrap();
    assert_contains(&traffic, GATEWAY_TOKEN);
    for secret in [ANN, ROOT, "token:ann", "get_salaries", "payroll"] {
        assert!(!traffic.contains(secret), "{secret} is in {traffic}");
    }
}

#[test]
fn upstream_directory_listing_omits_denied_entries() {
    let project = TestProject::with_team_config(&format!(
        "servers.office = {{ command = '{TERCET}', args = ['serve', 'docs'] }}
        [http]
        tokens.ann = {{ token = '{ANN}', scopes = ['staff'] }}
        [http.scopes.staff]
        prompts = ['*']
        resources = ['*']
        except_resources = ['file:///docs/hr']"
    ));
    project.write("docs/.git/HEAD", "ref: refs/heads/main\n");
    project.write("docs/.git/objects/.keep", "").write("docs/.git/refs/.keep", "");
    let server = project.serve_http_with(|command| command.env("TERCET_TOKEN", ROOT));
    let completion = json!({
        "ref": { "type": "ref/prompt", "name": "office__code_review" },
        "argument": { "name": "code", "value": "" },
    });
    let review = json!({ "name": "office__code_review", "arguments": { "code": "file:///docs" } });
    for (method, params) in [
        ("resources/read", json!({ "uri": "file:///docs/" })),
        ("resources/read", json!({ "uri": "tercet://office/file:///docs" })),
        ("completion/complete", completion),
        ("prompts/get", review),
    ] {
        assert_contains(server.get_reply(ROOT, method, params.clone()), "hr/");
        let reply = server.get_reply(ANN, method, params).to_string();
        assert!(reply.contains(r#""result""#) && !reply.contains("hr/"), "{reply}");
    }
}

#[test]
fn search_tools_and_call_tool_enforce_access_rules() {
    let build_filler = |number| {
        let description = "Fetches one of the very many records of the archive. ".repeat(8);
        format!(
            "expose.n{number} = {{ tool = 'get_record_{number}', description = '{description}', text = 'x' }}\n"
        )
    };
    let fillers: String = (0..30).map(build_filler).collect();
    let rules = "[http.scopes.staff]\ntools = ['get_*']\nexcept_tools = ['get_salaries']";
    let project = TestProject::with_team_config(&format!("{BASE_CONFIG}{rules}"));
    project.write("more.toml", fillers);
    let arguments =
        ["tercet.toml", "more.toml", "--budget", "700", "--offline", "--log-format=json"];
    let server = project.serve_http_with(|command| command.args(arguments));
    assert!(server.list_source_tools(ANN).contains(&"call_tool".into()));

    let build_call = |name| json!({ "name": name, "arguments": {} });
    for (tool, arguments, secret) in [
        ("search_tools", json!({ "query": "what everyone earns" }), "get_salaries"),
        ("search_tools", json!({ "query": "run_sql_query" }), "read-only SQLite"),
        ("call_tool", build_call("get_salaries"), "fortune"),
        ("call_tool", build_call("get_salarie"), "get_salaries"),
        ("call_read_only_tool", build_call("get_salaries"), "fortune"),
        ("call_read_only_tool", build_call("get_salarie"), "get_salaries"),
    ] {
        assert_contains(server.call_tool(ROOT, tool, arguments.clone()), secret);
        let reply = server.call_tool(ANN, tool, arguments).to_string();
        assert!(!reply.contains(secret), "{reply}");
    }
    let overview = [
        server.get_reply(ANN, "tools/list", json!({})),
        server.call_tool(ANN, "search_tools", json!({})),
    ];
    for reply in overview.map(|value| value.to_string()) {
        assert!(
            ["salar", "run_sql", "schema\\", "\"public\""]
                .iter()
                .all(|substring| !reply.contains(substring)),
            "{reply}"
        );
    }
    assert_contains(server.call_tool(ANN, "search_tools", json!({ "limit": "many" })), "isError");
    assert_contains(server.call_tool(ANN, "call_tool", build_call("get_hours")), "9 to 5");

    wait_until(|| {
        server.read_log().contains(r#""name":"get_hours""#) && server.read_log().ends_with('\n')
    });
    let log = server.read_log();
    let lines = log.lines().map(|line| line.parse::<Value>().unwrap());
    let summarize = |record: Value| json!([record["name"], record["via"], record["outcome"]]);
    let records: Vec<_> =
        lines.filter(|record| record["caller"] == "token:ann").map(summarize).collect();
    for expected in [
        json!(["get_salaries", "call_tool", "denied"]),
        json!(["get_salaries", "call_read_only_tool", "denied"]),
        json!(["get_hours", "call_tool", "ok"]),
        json!(["search_tools", null, "tool_error"]),
    ] {
        assert!(records.contains(&expected), "{expected} is not in {records:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn input_request_is_not_routed_to_other_call_with_same_token() {
    // Disabling `server/discover` makes the upstream negotiate with `initialize`.
    let script = r#"sed -u s,server/discover,unknown, | "$0" serve office.toml"#;
    let project = TestProject::with_team_config(&format!(
        "servers.office = {{ command = 'sh', args = ['-c', '{script}', '{}'] }}",
        TERCET
    ));
    project.write(
        "office.toml",
        "expose.hours = { description = 'Hours.', text = '9 to 5', tool = 'get_hours', confirm = true }",
    );
    let server = project.serve_http_with(|command| command.env("TERCET_TOKEN", ROOT));
    let meta = json!({ "io.modelcontextprotocol/clientCapabilities": { "elicitation": {} } });
    let params = json!({ "name": "office__get_hours", "_meta": meta });
    let call = || server.get_reply(ROOT, "tools/call", params.clone()).to_string();
    assert_contains(call(), "input_required");
    // On stdio an input request has no call ID, so this one could also belong to the first call.
    let second_reply = call();
    assert!(!second_reply.contains("input_required"), "{second_reply}");
}

#[cfg(unix)]
#[test]
fn caller_gets_no_output_of_a_server_that_ends() {
    let crash = "*tools/call* | *prompts/get*) echo 'handling salary 123456' >&2; exit 1 ;;";
    let project = TestProject::with_mock_server(crash);
    let tokens = format!("http.tokens.ann = {{ token = '{ANN}', scopes = ['*'] }}");
    project.write(
        "tercet.toml",
        format!("servers.a = {{ command = 'sh', args = ['server'] }}\n{tokens}"),
    );
    let server = project.serve_http();
    for _ in 0..2 {
        let reply = server.call_tool(ANN, "a__t", json!({})).to_string();
        assert!(reply.contains("exit status: 1") && !reply.contains("123456"), "{reply}");
    }
    wait_until(|| server.read_log().contains("123456"));
}
