//! Progress and log messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::LogLevel;

use crate::support::*;

fn create_server() -> Server {
    let report_steps = async |progress: Progress| {
        for step in [1.0, 1.0, 0.5, f64::NAN, 2.0] {
            progress.report(step, 2.0).await;
        }
        "done"
    };
    let send_logs = async |log: Log| {
        log.send(LogLevel::Debug, "detail").await;
        log.send(LogLevel::Error, "trouble").await;
        "done"
    };
    build_server(Router::new().tool("steps", "T", report_steps).tool("chatty", "T", send_logs))
}

/// Creates a server whose tool `endless` reports progress forever. Also returns the report count.
fn create_endless_server() -> (Server, Arc<AtomicU32>) {
    async fn report_forever(
        progress: Progress,
        State(report_forever): State<Arc<AtomicU32>>,
    ) -> String {
        loop {
            progress
                .report(report_forever.fetch_add(1, Ordering::Relaxed).into(), f64::INFINITY)
                .await;
        }
    }
    let report_count = Arc::new(AtomicU32::new(0));
    (
        build_server(create_basic_router().state(report_count.clone()).tool(
            "endless",
            "T",
            report_forever,
        )),
        report_count,
    )
}

#[tokio::test(start_paused = true)]
async fn progress_is_monotonic_and_precedes_reply() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        client
            .start_request("tools/call", json!({"name": "steps", "_meta": {"progressToken": "p"}}))
            .await;
        for step in [1.0, 2.0] {
            let params = json!({"progress": step, "total": 2.0, "progressToken": "p"});
            assert_eq!(
                client.receive_message().await,
                build_notification("notifications/progress", params)
            );
        }
        assert_eq!(get_text(&client.receive_message().await), "done");
        assert_eq!(get_text(&client.call_tool("steps", json!({})).await), "done");
    }
}

#[tokio::test(start_paused = true)]
async fn client_selects_log_level() {
    for mode in MODES {
        let mut client = mode.connect(create_server()).await;
        assert_eq!(client.server_info["capabilities"]["logging"], json!({}));
        for (level, expected) in [("debug", &["detail", "trouble"][..]), ("error", &["trouble"])] {
            let mut params = json!({"name": "chatty"});
            if mode.is_modern() {
                params["_meta"]["io.modelcontextprotocol/logLevel"] = level.into();
            } else {
                client.send_request("logging/setLevel", json!({"level": level})).await;
            }
            client.start_request("tools/call", params).await;
            let messages = client.drain_messages().await;
            let (reply, logs) = messages.split_last().unwrap();
            let logged: Vec<&Value> = logs.iter().map(|log| &log["params"]["data"]).collect();
            assert_eq!(logged, expected);
            assert_eq!(get_text(reply), "done");
        }
        if mode.is_modern() {
            assert_eq!(get_text(&client.call_tool("chatty", json!({})).await), "done");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn slow_reader_applies_backpressure_to_handler() {
    for mode in MODES {
        let (server, report_count) = create_endless_server();
        let mut client = mode.connect(server).await;
        client
            .start_request("tools/call", json!({"name": "endless", "_meta": {"progressToken": 1}}))
            .await;
        tokio::time::sleep(MINUTE).await;
        assert!((1..2000).contains(&report_count.load(Ordering::Relaxed)), "{report_count:?}");
        for step in 0..3000 {
            assert_eq!(client.receive_message().await["params"]["progress"], f64::from(step));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn endless_progress_starves_neither_requests_nor_cancellation() {
    for mode in MODES {
        for meta in [json!({"progressToken": 1}), json!({})] {
            let (server, report_count) = create_endless_server();
            let mut client = mode.connect(server).await;
            let endless_id =
                client.start_request("tools/call", json!({"name": "endless", "_meta": meta})).await;
            let echo = json!({"name": "echo", "arguments": {"text": "hi"}});
            let echo_id = client.start_request("tools/call", echo).await;
            while client.receive_message().await["id"] != echo_id {
                assert!(report_count.load(Ordering::Relaxed) < 10_000);
            }
            client.cancel_request(endless_id).await;
            assert!(client.drain_messages().await.len() < 10_000);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn endless_progress_stops_at_end_of_input() {
    let mut peer = create_endless_server().0.in_memory().unwrap();
    let params = json!({"name": "endless", "_meta": {"progressToken": 1}});
    peer.send(build_modern_request(1, "tools/call", params).to_string()).await.unwrap();
    peer.close().await.unwrap();
    let mut line_count = 0;
    while peer.receive().await.unwrap().is_some() {
        tokio::time::advance(std::time::Duration::from_millis(10)).await;
        line_count += 1;
        assert!(line_count < 10_000);
    }
}
