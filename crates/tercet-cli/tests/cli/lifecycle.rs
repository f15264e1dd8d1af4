//! Cancellation, timeouts, backpressure and shutdown, on stdio.

use serde_json::json;
use tercet_testing::{assert_contains, wait_until};

use crate::support::{ENDLESS_QUERY, Host, WatchedDatabase, build_query_request};

fn start_endless_query(database: &WatchedDatabase) -> Host {
    let mut host = Host::from_args(&[database.path(), "--timeout", "600"]);
    host.send_message(&build_query_request(1, ENDLESS_QUERY));
    // Opening the database also locks it briefly, so check repeatedly.
    wait_until(|| (0..20).all(|_| database.is_being_read()));
    host
}

#[test]
fn cancelled_query_stops_and_does_not_block_others() {
    let database = WatchedDatabase::new();
    let mut host = start_endless_query(&database);
    let point_query = json!({ "query": "SELECT x FROM t" });
    assert_eq!(
        host.call_tool("run_sql_query", point_query.clone())["structuredContent"]["rows"],
        json!([[1]])
    );
    assert!(database.is_being_read());

    let params = json!({ "requestId": 1 });
    host.send_message(
        &json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params }),
    );
    wait_until(|| !database.is_being_read());
    assert_eq!(
        host.call_tool("run_sql_query", point_query)["structuredContent"]["rows"],
        json!([[1]])
    );
}

#[test]
fn query_stops_at_timeout() {
    let database = WatchedDatabase::new();
    let mut host = Host::from_args(&[database.path(), "--timeout", "0.3"]);
    let result = host.call_tool("run_sql_query", json!({ "query": ENDLESS_QUERY }));
    assert_eq!(result["isError"], true);
    assert_contains(result, "time limit of 0.3 s");
    wait_until(|| !database.is_being_read());
}

#[test]
fn stdin_eof_completes_short_query_and_cancels_endless_query() {
    let database = WatchedDatabase::new();
    let mut host = start_endless_query(&database);
    host.send_message(&build_query_request(2, "SELECT 2"));
    host.input = None;
    assert_eq!(host.receive_message()["result"]["structuredContent"]["rows"], json!([[2]]));
    host.process.assert_exits_cleanly();
}

#[cfg(unix)]
#[test]
fn signal_exits_with_0() {
    for signal in ["INT", "TERM"] {
        let database = WatchedDatabase::new();
        let mut host = start_endless_query(&database);
        let kill = format!("kill -{signal} {}", host.process.0.id());
        assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        host.process.assert_exits_cleanly();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn unread_replies_apply_backpressure_without_loss() {
    use std::io::Write;
    use std::sync::atomic::{AtomicU64, Ordering};
    use std::{fs, thread, time::Duration};

    const CALL_COUNT: u64 = 8_000;
    let mut host = Host::from_args(&["--demo", "--timeout", "600"]);
    let mut input = host.input.take().unwrap();
    let sent_count = AtomicU64::new(0);
    let sql = format!("SELECT '{}' AS text --{}", "x".repeat(1 << 10), "x".repeat(63 << 10));
    let call = build_query_request(0, &sql).to_string();
    thread::scope(|scope| {
        scope.spawn(|| {
            for id in 1..=CALL_COUNT {
                let line = call.replacen(r#""id":0"#, &format!(r#""id":{id}"#), 1) + "\n";
                input.write_all(line.as_bytes()).unwrap();
                sent_count.store(id, Ordering::Relaxed);
            }
        });
        let mut previous_count = 0;
        wait_until(|| {
            thread::sleep(Duration::from_millis(300));
            let count = sent_count.load(Ordering::Relaxed);
            count > 0 && std::mem::replace(&mut previous_count, count) == count
        });
        let mut ids: Vec<_> = (0..CALL_COUNT)
            .map(|_| host.receive_message())
            .filter(|reply| reply["result"]["structuredContent"]["truncated"] == false)
            .map(|reply| reply["id"].as_u64().unwrap())
            .collect();
        ids.sort_unstable();
        assert!(ids.into_iter().eq(1..=CALL_COUNT));
        assert!(previous_count < CALL_COUNT, "the server read every call while no reply was read");
    });

    let status = fs::read_to_string(format!("/proc/{}/status", host.process.0.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak_kib < 200 << 10, "the calls are 500 MiB, and the server held {peak_kib} KiB");
}

#[cfg(unix)]
#[test]
fn sigterm_ends_subscription_with_its_result() {
    use rustix::process::{Pid, Signal, kill_process};

    let database = WatchedDatabase::new();
    let mut host = start_endless_query(&database);
    let params = json!({ "notifications": { "toolsListChanged": true } });
    host.send_message(&crate::support::build_request(2, "subscriptions/listen", params));
    assert_eq!(host.receive_message()["method"], "notifications/subscriptions/acknowledged");

    kill_process(Pid::from_child(&host.process.0), Signal::TERM).unwrap();
    let reply = host.receive_message();
    assert_eq!(reply["id"], 2);
    assert_eq!(reply["result"]["resultType"], "complete");
    assert_eq!(reply["result"]["_meta"]["io.modelcontextprotocol/subscriptionId"], 2);
    assert_contains(&host.receive_message()["error"]["message"], "cancelled");
    host.process.assert_exits_cleanly();
}

#[cfg(unix)]
#[test]
fn sigterm_exits_while_output_is_blocked() {
    use rustix::process::{Pid, Signal, kill_process};

    let mut host = Host::from_args(&["--demo"]);
    host.get_result("tools/list", json!({}));
    // The replies exceed the capacity of the pipe, and the requests do not.
    for id in 1..=200 {
        host.send_message(&build_query_request(id, "SELECT printf('%.4000c', 'x')"));
    }
    host.receive_message();
    kill_process(Pid::from_child(&host.process.0), Signal::TERM).unwrap();
    host.process.assert_exits_cleanly();
}
