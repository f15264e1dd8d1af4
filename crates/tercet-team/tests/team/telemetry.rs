//! The audit log and the metrics.

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::{RawJson, RawObject};
use tercet_testing::assert_contains_all;

use crate::support::{TestServer, build_policy};

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

/// Makes seven requests: five as `staff`, and two as `admin`.
async fn send_sample_requests(server: &TestServer) {
    let (staff, admin) = (server.connect("staff").await, server.connect("admin").await);
    let cx = &Context::default();
    for tool in ["get_caller", "get_error", "delete_all"] {
        let _ = staff.call(tool, RawJson::EMPTY_OBJECT, cx).await;
    }
    staff.read("notes://hr/pay", cx).await.unwrap_err();
    staff.request_extension("jobs/get", RawObject::new(), cx).await.unwrap_err();
    admin.request_extension("jobs/get", RawObject::new(), cx).await.unwrap();
    admin.request_extension("invented/method", RawObject::new(), cx).await.unwrap_err();
}

#[tokio::test]
async fn audit_log_records_caller_target_and_outcome() {
    let server = TestServer::start(build_policy()).await;
    send_sample_requests(&server).await;
    let summarize = |line: &Value| {
        let values = ["caller", "method", "name", "uri", "outcome"].map(|key| line[key].as_str());
        Vec::from_iter(values.into_iter().flatten()).join(" ")
    };
    assert_eq!(
        Vec::from_iter(server.wait_for_audit_lines(7).await.iter().map(summarize)),
        [
            "token:staff tools/call get_caller ok",
            "token:staff tools/call get_error tool_error",
            "token:staff tools/call delete_all denied",
            "token:staff resources/read notes://hr/pay denied",
            "token:staff jobs/get denied",
            "token:admin jobs/get ok",
            "token:admin invented/method error",
        ]
    );
}

#[tokio::test]
async fn audit_log_records_arguments_and_uri_secrets_only_if_enabled() {
    let uri = "notes://ann:secret@team/plan?key=secret";
    for (has_arguments, expected) in
        [(false, json!([null, "notes://team/plan"])), (true, json!([{"password": "secret"}, uri]))]
    {
        let server = TestServer::start_with_audit(build_policy(), has_arguments).await;
        let (admin, cx) = (server.connect("admin").await, &Context::default());
        admin.call("get_caller", json!({"password": "secret"}).into(), cx).await.unwrap();
        admin.read(uri, cx).await.unwrap();
        let lines = server.wait_for_audit_lines(2).await;
        assert_eq!(json!([lines[0]["arguments"], lines[1]["uri"]]), expected);
    }
}

#[tokio::test]
async fn audit_log_records_invalid_token_but_not_missing_token() {
    let server = TestServer::start(build_policy()).await;
    server.list_tools("").await;
    let request = server.build_rpc("wrong-secret", "tools/list", json!({}));
    let traceparent = format!("00-{TRACE_ID}-0000000000000001-00");
    request.header("traceparent", traceparent).send().await.unwrap();
    let line = server.wait_for_audit_lines(1).await.remove(0);
    let actual = json!([line["event"], line["status"], line["trace_id"]]);
    assert_eq!(actual, json!(["refusal", 401, TRACE_ID]));
    assert!(!line.to_string().contains("wrong-secret"), "{line}");
}

#[tokio::test]
async fn metrics_count_calls_without_caller_controlled_labels() {
    let server = TestServer::start(build_policy()).await;
    send_sample_requests(&server).await;
    server.deployment.set_config_valid(false);
    let metrics = server.fetch_metrics().await;
    assert_contains_all(
        &metrics,
        &[
            r#"tercet_calls_total{method="tools/call",name="get_caller",outcome="ok"} 1"#,
            r#"tercet_calls_total{method="tools/call",name="",outcome="denied"} 1"#,
            r#"tercet_calls_total{method="extension",name="",outcome="ok"} 1"#,
            r#"tercet_call_duration_seconds_count{method="extension"} 3"#,
            r#"tercet_call_duration_seconds_count{method="prompts/get"} 0"#,
            "tercet_configuration_ok 0",
        ],
    );
    for text in ["delete_all", "notes:", "jobs/get", "invented", "staff"] {
        assert!(!metrics.contains(text), "{text} is in {metrics}");
    }
}

#[tokio::test]
async fn metrics_require_metrics_scope() {
    let server = TestServer::start(build_policy()).await;
    for (token, status) in [("", 401), ("staff", 403), ("monitoring", 200)] {
        assert_eq!(server.fetch_path("/metrics", token).await.status(), status, "{token}");
    }
    let expected = r#"tercet_http_responses_total{status="403"} 1"#;
    assert_contains_all(&server.fetch_metrics().await, &[expected]);
}
