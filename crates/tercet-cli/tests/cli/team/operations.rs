//! Limits on callers, the audit log, logs, metrics, probes and draining.

use std::fs;

use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use super::{ANN, BASE_CONFIG, ROOT};
use crate::support::{TERCET, TestProject};

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

fn create_project(settings: &str) -> TestProject {
    TestProject::with_team_config(&format!(
        "{BASE_CONFIG}[http.scopes.staff]\ntools = ['get_hours']\n[http]\n{settings}"
    ))
}

fn parse_json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| line.parse().unwrap_or_else(|_| panic!("{line}"))).collect()
}

#[test]
fn rate_and_concurrency_limits_apply_per_caller() {
    let project = create_project("limits = { caller_rate = 1, caller_requests = 2 }");
    let server = project.serve_http();
    let streams = [(); 2].map(|()| server.open_subscription(ANN, json!({})));
    assert_contains(
        server.send_request(ANN, "tools/list", json!({})).read_text(),
        "limit of 2 open requests",
    );
    drop(streams);

    let mut replies = (0..500).map(|_| server.send_request(ANN, "tools/list", json!({})));
    let rate_limited = replies.find_map(|reply| {
        let retry_hint = (reply.status, reply.header("retry-after").to_owned());
        reply.read_text().contains("limit of 1 requests a second").then_some(retry_hint)
    });
    assert_eq!(rate_limited, Some((429, "1".into())));
    assert_eq!(server.get_status(ROOT), 200);
    wait_until(|| server.get_status(ANN) == 200);
}

#[test]
fn each_call_has_audit_record_without_secrets() {
    let project = create_project("");
    let server =
        project.serve_http_with(|command| command.args(["--log-format", "json", "--log", "info"]));
    let traceparent = format!("00-{TRACE_ID}-00f067aa0ba902b7-01");
    server.get_reply(
        ANN,
        "tools/call",
        json!({ "name": "get_hours", "_meta": { "traceparent": traceparent } }),
    );
    server.call_tool(ANN, "get_salaries", json!({}));
    server.call_tool(ROOT, "run_sql_query", json!({ "query": "SELECT hunter2" }));
    server.call_tool(ROOT, "nothing", json!({}));
    server.get_reply(ANN, "resources/read", json!({ "uri": "x://me:hunter2@host/a?key=hunter2" }));
    server.send_in_session(ROOT, "", "prompts/get", json!({ "name": "hours" }));
    server.send_in_session(ANN, "", "prompts/get", json!({ "name": "a\n\u{1b}\u{9b}b" }));
    server.send_http("POST /mcp", "hunter2", &[("traceparent", &traceparent)], "");
    wait_until(|| {
        server.read_log().contains(r#""event":"refusal""#) && server.read_log().ends_with('\n')
    });

    let log = server.read_log();
    assert!(["hunter2", ANN, ROOT, "\u{9b}"].iter().all(|secret| !log.contains(secret)), "{log}");
    let lines = parse_json_lines(&log);
    let calls: Vec<_> = lines.iter().filter(|line| line["event"] == "call").collect();
    let summarize = |call: &&Value| {
        json!([call["caller"], call.get("name").unwrap_or(&call["uri"]), call["outcome"]])
    };
    let expected = json!([
        ["token:ann", "get_hours", "ok"],
        ["token:ann", "get_salaries", "denied"],
        ["token:root", "run_sql_query", "tool_error"],
        ["token:root", "nothing", "error"],
        ["token:ann", "x://host/a", "denied"],
        ["token:root", "hours", "ok"],
        ["token:ann", "a\n\u{1b}\u{9b}b", "denied"],
    ]);
    assert_eq!(calls.iter().map(summarize).collect::<Value>(), expected);
    assert!(calls.iter().all(|call| call["duration_us"].is_u64() && call["time"].is_string()));
    assert_ne!(calls[1]["trace_id"], calls[2]["trace_id"]);
    let traced_lines = lines.iter().filter(|line| line["trace_id"] == TRACE_ID);
    let mut kinds: Vec<_> = traced_lines
        .map(|record| record.get("event").unwrap_or(&record["level"]).to_string())
        .collect();
    kinds.sort();
    assert_eq!(kinds, [r#""call""#, r#""info""#, r#""refusal""#]);
}

#[test]
fn audit_log_records_arguments_if_enabled_and_supports_rotation() {
    let project = create_project("audit = { file = 'audit.jsonl', arguments = true }");
    let server = project.serve_http();
    let read_audit_log = || fs::read_to_string(project.path("audit.jsonl")).unwrap_or_default();
    let body = "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":\
                {\"name\":\"run_sql_query\",\"arguments\":{\r\n\"query\": \"SELECT 1\"\n}}}";
    server.send_http("POST /mcp", ROOT, &[], body);
    wait_until(|| read_audit_log().ends_with('\n'));
    assert_eq!(parse_json_lines(&read_audit_log())[0]["arguments"], json!({ "query": "SELECT 1" }));

    fs::rename(project.path("audit.jsonl"), project.path("audit.1")).unwrap();
    server.call_tool(ROOT, "run_sql_query", json!({ "query": " ".repeat(10_000) }));
    wait_until(|| read_audit_log().contains(r#""arguments_bytes":10012"#));
    assert!(!server.read_log().contains("duration_us"));
}

#[test]
fn metrics_require_scope_and_label_only_existing_tools() {
    let project = create_project("");
    let server = project.serve_http();
    for tool in ["get_hours", "get_hours", "made_up"] {
        server.call_tool(ANN, tool, json!({}));
    }
    let _stream = server.open_subscription(ANN, json!({}));
    assert_eq!(["", ANN].map(|token| server.send_get("/metrics", token).status), [401, 403]);
    assert_eq!(
        ["/healthz", "/readyz", "/"].map(|path| server.send_get(path, "").status),
        [200, 200, 404]
    );
    let metrics = server.send_get("/metrics", ROOT).read_text();
    for line in [
        r#"tercet_calls_total{method="tools/call",name="get_hours",outcome="ok"} 2"#,
        r#"tercet_calls_total{method="tools/call",name="",outcome="denied"} 1"#,
        r#"tercet_call_duration_seconds_count{method="tools/call"} 3"#,
        r#"tercet_http_responses_total{status="403"} 1"#,
        "tercet_subscriptions 1",
    ] {
        assert_contains(&metrics, line);
    }
    project.edit_config("['get_hours']", "['get_hours']\nmetrics = true");
    wait_until(|| server.send_get("/metrics", ANN).status == 200);
}

#[test]
fn unauthenticated_server_rejects_non_local_host_header() {
    let project = TestProject::with_team_config("");
    let server = project.serve_http_with(|command| command.arg("--demo"));
    assert_eq!(server.send_get("/metrics", "").status, 200);
    for line in ["GET /metrics", "POST /mcp"] {
        assert_eq!(server.send_http(line, ANN, &[("host", "rebound.example.com")], "").status, 403);
    }
}

#[cfg(unix)]
mod signals {
    use rustix::process::Signal;

    use super::*;
    use crate::support::{ENDLESS_QUERY, WatchedDatabase};

    #[test]
    fn sigterm_drains_calls_and_ends_subscriptions() {
        let project = create_project("limits.drain_delay = 3");
        let blocking_command = "command = ['sh', '-c', 'touch begun; until [ -e go ]; do sleep 0.05; done; echo went']";
        project.edit_config("text = \"a fortune\"", blocking_command);
        let mut server = project.serve_http();
        let stream = server.open_subscription(ANN, json!({}));
        std::thread::scope(|scope| {
            let call = scope.spawn(|| server.call_tool(ROOT, "get_salaries", json!({})));
            wait_until(|| project.path("begun").exists());
            server.send_signal(Signal::TERM);
            wait_until(|| server.send_get("/readyz", "").status == 503);
            assert_eq!(
                (server.send_get("/healthz", "").status, server.get_status(ANN)),
                (200, 200)
            );
            assert_eq!(stream.read_events()[0]["result"]["resultType"], "complete");
            project.write("go", "");
            assert_contains(call.join().unwrap(), "went");
        });
        server.process.assert_exits_cleanly();
        assert_contains(server.read_log(), r#""name":"get_salaries","outcome":"ok""#);
    }

    #[test]
    fn drain_timeout_or_second_signal_aborts_draining() {
        for (timeout, second_signal) in
            [(0.2, None), (600.0, Some(Signal::TERM)), (600.0, Some(Signal::INT))]
        {
            let (project, database) = (
                create_project(&format!("limits.drain_timeout = {timeout}")),
                WatchedDatabase::new(),
            );
            project.edit_config("\"demo:shop\"", &format!("'{}'\ntimeout = 600", database.path()));
            let mut server = project.serve_http();
            let stream = server.open_subscription(ANN, json!({}));
            std::thread::scope(|scope| {
                let call = scope.spawn(|| {
                    server.call_tool(ROOT, "run_sql_query", json!({ "query": ENDLESS_QUERY }))
                });
                wait_until(|| (0..20).all(|_| database.is_being_read()));
                server.send_signal(Signal::TERM);
                stream.read_events();
                second_signal.into_iter().for_each(|signal| server.send_signal(signal));
                assert!(call.join().is_err(), "the connection must be closed");
            });
            server.process.assert_exits_cleanly();
            assert_contains(server.read_log(), r#""name":"run_sql_query","outcome":"cancelled""#);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn low_open_file_limit_is_raised() {
    let project = TestProject::with_team_config("");
    let server = project.serve_http_with(|command| {
        *command = std::process::Command::new("sh");
        let script = r#"ulimit -S -n 128 && exec "$0" serve --demo --listen 0"#;
        command.args(["-c", script, TERCET]).env_remove("TERCET_TOKEN")
    });
    let connect = |_| std::net::TcpStream::connect(server.origin.replace("http://", "")).unwrap();
    let _connections: Vec<_> = (0..150).map(connect).collect();
    assert_contains(server.send_get("/metrics", "").read_text(), "tercet_connections 151");
}
