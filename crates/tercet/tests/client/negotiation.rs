//! Revision negotiation on a stream, for each kind of response to `server/discover`.

use std::time::Duration;

use serde_json::json;
use tercet::client::ErrorKind;
use tercet::protocol::Revision;
use tercet_testing::assert_contains_all;
use tokio::time::Instant;

use crate::support::{ScriptedServer, create_builder};

const OLD_REVISION: Revision = Revision::V2025_03_26;

#[tokio::test(start_paused = true)]
async fn any_probe_failure_falls_back_to_handshake() {
    for probe_response in [
        r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"Unknown"}}"#,
        r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32002,"message":"Not initialized"}}"#,
        r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"Invalid"}}"#,
        r#"{"jsonrpc":"2.0","id":1,"error":"what?"}"#,
        r#"{"jsonrpc":"2.0","id":1,"result":{}}"#,
        r#"{"jsonrpc":"2.0","id":1,"result":null}"#,
        "Unknown method!",
        "",
    ] {
        let start_time = Instant::now();
        let (connect_task, mut server) = ScriptedServer::start(create_builder());
        server.expect_method("server/discover").await;
        server.send_line(probe_response).await;
        server.accept_handshake(OLD_REVISION).await;
        assert_eq!(connect_task.await.unwrap().unwrap().revision(), OLD_REVISION);
        assert!(start_time.elapsed() < Duration::from_secs(1), "{probe_response}");
    }
}

#[tokio::test(start_paused = true)]
async fn slow_startup_does_not_cause_fallback() {
    for rejects_handshake in [true, false] {
        let (connect_task, mut server) = ScriptedServer::start(create_builder());
        tokio::time::sleep(Duration::from_secs(20)).await;
        server.respond_to("server/discover", ScriptedServer::build_discovery()).await;
        let handshake = server.expect_method("initialize").await;
        if rejects_handshake {
            server.send_error(&handshake, -32601, json!(null)).await;
        }
        assert_eq!(connect_task.await.unwrap().unwrap().revision(), Revision::LATEST);
    }
}

#[tokio::test(start_paused = true)]
async fn slow_server_that_accepts_probe_and_handshake_is_probed_again() {
    for (stays_modern, revision) in [(true, Revision::LATEST), (false, OLD_REVISION)] {
        let (connect_task, mut server) = ScriptedServer::start(create_builder());
        tokio::time::sleep(Duration::from_secs(20)).await;
        server.respond_to("server/discover", ScriptedServer::build_discovery()).await;
        server.accept_handshake(OLD_REVISION).await;
        let second_result =
            if stays_modern { ScriptedServer::build_discovery() } else { json!({}) };
        server.respond_to("server/discover", second_result).await;
        assert_eq!(connect_task.await.unwrap().unwrap().revision(), revision);
    }
}

#[tokio::test(start_paused = true)]
async fn supported_revisions_in_error_select_revision() {
    let (connect_task, mut server) = ScriptedServer::start(create_builder());
    let probe = server.expect_method("server/discover").await;
    server.send_error(&probe, -32022, json!({"supported": ["2099-01-01", "2025-03-26"]})).await;
    let handshake = server.expect_method("initialize").await;
    assert_eq!(handshake["params"]["protocolVersion"], "2025-03-26");
    connect_task.abort();

    let (connect_task, mut server) = ScriptedServer::start(create_builder());
    let probe = server.expect_method("server/discover").await;
    server.send_error(&probe, -32022, json!({"supported": ["2099-01-01"]})).await;
    assert_contains_all(connect_task.await.unwrap().err().unwrap(), &["scripted", "2099-01-01"]);
    assert_eq!(server.receive_message().await, None);
}

#[tokio::test(start_paused = true)]
async fn timeout_error_includes_non_protocol_output() {
    let (connect_task, mut server) =
        ScriptedServer::start(create_builder().timeout(Duration::from_secs(5)));
    server.send_line("Password:").await;
    let error = connect_task.await.unwrap().err().unwrap();
    assert!(matches!(error.kind, ErrorKind::TimedOut(_)));
    assert_contains_all(error, &["scripted", "5.0 s", "Password:"]);
}
