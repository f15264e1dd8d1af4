//! The audit log of `--audit` and `[audit]`.

use std::thread;

use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use crate::support::{Host, TestProject, collect_field, parse_json};

const SOURCES: &str =
    "databases.shop = { url = 'shop.db', ad_hoc = true }\nfolders.docs.path = 'docs'\n";

fn run_queries(project: &TestProject, line: &str, count: usize) {
    let mut host = Host::start(&mut project.build_command(line));
    for _ in 0..count {
        host.call_tool("run_sql_query", json!({ "query": "SELECT 1" }));
    }
    host.input = None;
    host.process.assert_exits_cleanly();
}

fn read_records(project: &TestProject, name: &str) -> Vec<Value> {
    project.read(name).lines().map(parse_json).collect()
}

#[test]
fn stdio_processes_append_whole_lines_to_one_file() {
    let project = TestProject::with_sample_files(SOURCES);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| run_queries(&project, "serve --audit calls.jsonl", 20));
        }
    });
    let records = read_records(&project, "calls.jsonl");
    assert_eq!(records.len(), 60);
    for record in records {
        assert_eq!(
            (&record["name"], &record["database"]),
            (&json!("run_sql_query"), &json!("shop"))
        );
        assert!(record["arguments"].is_null());
    }
    #[cfg(unix)]
    assert_eq!(project.get_mode("calls.jsonl"), 0o600);
}

#[test]
fn option_overrides_tables_and_http_table_applies_only_to_http() {
    let tables = "audit = { file = 'any.log', arguments = true }\nhttp.audit.file = 'http.log'\n";
    let project = TestProject::with_sample_files(SOURCES.to_owned() + tables);
    run_queries(&project, "serve", 1);
    run_queries(&project, "serve --audit option.log", 2);
    assert!(!project.path("http.log").exists());
    let server = project.serve_http();
    server.call_tool("", "run_sql_query", json!({ "query": "SELECT 2" }));
    wait_until(|| project.read("http.log").ends_with('\n'));

    assert_eq!(read_records(&project, "any.log").len(), 1);
    assert_eq!(
        read_records(&project, "option.log")[1]["arguments"],
        json!({ "query": "SELECT 1" })
    );
    assert!(read_records(&project, "http.log")[0]["arguments"].is_null());
}

#[test]
fn top_level_table_applies_to_http() {
    let project = TestProject::with_sample_files(SOURCES.to_owned() + "audit.file = 'any.log'");
    let server = project.serve_http();
    server.call_tool("", "run_sql_query", json!({ "query": "SELECT 1" }));
    wait_until(|| project.read("any.log").contains("run_sql_query"));
}

#[test]
fn no_directory_serves_audit_file() {
    for (table, option) in [("audit.file = 'docs/calls.md'", ""), ("", "--audit docs/calls.md")] {
        let project = TestProject::with_sample_files(SOURCES.to_owned() + table);
        project.write("docs/calls.md", "");
        let mut host = Host::start(&mut project.build_command(&format!("serve {option}")));
        let resources = host.get_result("resources/list", json!({}));
        let uris = collect_field(&resources["resources"], "uri").join(" ");
        assert_contains(&uris, "a.md");
        assert!(!uris.contains("calls.md"), "{uris}");
    }
}

#[test]
fn unusable_audit_log_stops_server() {
    let project = TestProject::with_sample_files(SOURCES.to_owned() + "audit.file = 'absent/log'");
    project.run_command("serve").expect_status(2, "tercet.toml:3:14: Cannot write to this file");
    project.run_command("serve --audit docs").expect_status(2, "--audit: cannot write docs");
    project.write("other.toml", "[audit]");
    project.run_command("serve tercet.toml other.toml").expect_status(2, "has `[audit]` too");
}
