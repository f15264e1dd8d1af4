//! Edits of `tercet.toml` while it is served.

use std::fs::{self, File};

use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use crate::support::{Host, TERCET, TestProject, build_request, create_database};

/// A project that is being served, and a client that has subscribed to changes of its tools.
struct Session {
    host: Host,
    project: TestProject,
}

impl Session {
    fn start(config: &str, args: &[&str]) -> Self {
        let project = TestProject::with_sample_files(config);
        let log = File::create(project.path("log")).unwrap();
        let host = Host::start(project.build_command("serve").args(args).stderr(log));
        let mut session = Self { host, project };
        let params = json!({ "notifications": { "toolsListChanged": true } });
        session.send_request(1, "subscriptions/listen", params);
        assert_contains(&session.host.receive_message()["method"], "acknowledged");
        session
    }

    fn send_request(&mut self, id: u64, method: &str, params: Value) {
        self.host.send_message(&build_request(id, method, params));
    }

    /// Calls `tool`, and returns the text of its result, or null if the call fails.
    fn call_tool(&mut self, tool: &str) -> Value {
        self.send_request(2, "tools/call", json!({ "name": tool }));
        self.host.receive_message()["result"]["content"][0]["text"].clone()
    }

    #[track_caller]
    fn expect_change(&mut self) {
        assert_eq!(self.host.receive_message()["method"], "notifications/tools/list_changed");
    }

    fn expect_log(&self, expected: &str) {
        wait_until(|| self.project.read("log").contains(expected));
    }
}

fn build_entry(name: &str) -> String {
    format!("expose.a = {{ text = '{name}', tool = '{name}' }}")
}

#[test]
fn edit_applies_after_write_or_rename() {
    let mut session = Session::start(&build_entry("zero"), &[]);
    session.project.write("tercet.toml", build_entry("one"));
    session.expect_change();
    assert_eq!((session.call_tool("one"), session.call_tool("zero")), (json!("one"), Value::Null));

    let path = |name| session.project.path(name);
    let (new_path, config_path) = (path("new"), path("tercet.toml"));
    for name in ["two", "six"] {
        session.project.write("new", build_entry(name));
        fs::rename(&new_path, &config_path).unwrap();
        session.expect_change();
        assert_eq!(session.call_tool(name), name);
    }
}

#[test]
fn invalid_edit_logs_error_and_retains_last_valid_config() {
    let mut session = Session::start(&build_entry("good"), &[]);
    session.project.write("tercet.toml", "[expose.a]\ntoll = 'bad'");
    session.expect_log("tercet.toml:2:1: Unknown key `toll`");
    assert_eq!(session.call_tool("good"), "good");

    fs::remove_file(session.project.path("tercet.toml")).unwrap();
    session.expect_log("cannot read tercet.toml");
    assert_eq!(session.call_tool("good"), "good");

    session.project.write("tercet.toml", format!("{}\nlimits.nesting = 20", build_entry("mended")));
    session.expect_change();
    assert_eq!(session.call_tool("mended"), "mended");
    session.expect_log("next start");
}

#[test]
fn rejected_edit_applies_once_referenced_files_exist() {
    let mut session = Session::start(&build_entry("old"), &[]);
    session.project.write("tercet.toml", format!("{}\nprompts.path = 'later'", build_entry("new")));
    session.expect_log("the edit is not applied");
    assert_eq!(session.call_tool("old"), "old");
    fs::create_dir(session.project.path("later")).unwrap();
    session.expect_change();
    assert_eq!(session.call_tool("new"), "new");
}

#[test]
fn rejected_edit_leaves_budget_unchanged() {
    let mut session = Session::start(&build_entry("old"), &["--offline"]);
    let edit = format!("{}\nprompts.path = 'later'\nbudget.tokens = 0", build_entry("old"));
    session.project.write("tercet.toml", &edit);
    session.expect_log("the edit is not applied");
    session.send_request(2, "tools/list", json!({}));
    assert_eq!(session.host.receive_message()["result"]["tools"][0]["name"], "old");

    fs::create_dir(session.project.path("later")).unwrap();
    session.expect_change();
    wait_until(|| {
        session.send_request(2, "tools/list", json!({}));
        session.host.receive_message().to_string().contains("search_tools")
    });
}

#[cfg(unix)]
#[test]
fn in_flight_call_finishes_after_entry_removal() {
    let script = "touch began; until [ -e go ]; do sleep 0.05; done; printf finished";
    let mut session = Session::start(
        &format!("expose.a = {{ command = ['sh', '-c', '{script}'], tool = 'slow' }}"),
        &[],
    );
    session.send_request(3, "tools/call", json!({ "name": "slow" }));
    wait_until(|| session.project.path("began").exists());
    session.project.write("tercet.toml", build_entry("other"));
    session.expect_change();
    session.project.write("go", "");
    assert_eq!(session.host.receive_message()["result"]["content"][0]["text"], "finished");
}

#[cfg(unix)]
#[test]
fn edit_does_not_restart_command_line_server() {
    let script = r#"echo >> starts; exec "$0" serve shop.db"#;
    let args = ["tercet.toml", "--", "sh", "-c", script, TERCET];
    let mut session = Session::start(&build_entry("zero"), &args);
    session.project.write("tercet.toml", build_entry("one"));
    session.expect_change();
    assert_contains(session.call_tool("describe_schema"), "CREATE TABLE t");
    assert_eq!(fs::read_to_string(session.project.path("starts")).unwrap(), "\n");
}

#[cfg(target_os = "linux")]
#[test]
fn removed_database_is_closed() {
    let config = "databases.d.url = 'd.db'\nexpose.q = { sql = 'SELECT x FROM t', tool = 'q' }";
    let project = TestProject::with_sample_files(config);
    create_database(&project.path("d.db"), "CREATE TABLE t (x)");
    let mut host = Host::from_args(&[project.path("tercet.toml").to_str().unwrap()]);
    host.call_tool("q", json!({}));
    let is_open = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", host.process.0.id())).unwrap();
        let mut files = descriptors.flatten().flat_map(|entry| fs::read_link(entry.path()));
        files.any(|file| file.ends_with("d.db"))
    };
    assert!(is_open());
    project.write("tercet.toml", build_entry("other"));
    wait_until(|| !is_open());
}
