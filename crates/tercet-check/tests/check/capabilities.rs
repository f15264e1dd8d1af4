//! The inferred capabilities of tools, and the rules on them.

use serde_json::{Value, json};
use tercet_check::Capability::{self, *};
use tercet_check::{EntryBody, Report, SourceKind, Waivers, rule};

use crate::support::{assert_finding, assert_no_finding, build_report, build_server, get_findings};

/// Builds a tool from `NAME(PARAMETER, …) DESCRIPTION`. Each parameter is a string.
fn parse_tool(signature: &str) -> Value {
    let (name, rest) = signature.split_once('(').unwrap();
    let (parameters, description) = rest.split_once(") ").unwrap();
    let properties =
        parameters.split_terminator(", ").map(|name| (name, json!({"type": "string"})));
    let schema = json!({"type": "object", "properties": Value::from_iter(properties)});
    json!({"name": name, "description": description, "inputSchema": schema})
}

fn check_tools(signatures: &[&str]) -> Report {
    build_report(json!({"tools": Value::from_iter(signatures.iter().copied().map(parse_tool))}))
}

#[track_caller]
fn assert_capability(capability: Capability, present: &[&str], absent: &[&str]) {
    for (signatures, expected) in [(present, true), (absent, false)] {
        for signature in signatures {
            let tools = &check_tools(&[signature]).capabilities[0].tools;
            assert_eq!(tools.contains_key(&capability), expected, "{signature}: {tools:?}");
        }
    }
}

#[test]
fn infers_code_execution() {
    let present = [
        "bash(input) Works in the project.",
        "runShellCommand(line) Does it.",
        "container_exec(id, command) Works in a container.",
        "start_job(command) Starts a job.",
        "run(argv) Run a program on the host.",
        "compute(source) Executes Python in a fresh interpreter.",
    ];
    let absent = [
        "execute_sql(sql) Execute a SQL command.",
        "get_command_history(filter) Returns the commands that were run.",
        "run_tests(filter) Runs the test suite.",
        "evaluate(expression) Evaluates an expression such as 2 + 2.",
        "evaluate_code_quality(code) Scores a file.",
        "run_lookup(zip_code) Finds a town.",
        "format(code) Indents source text without executing any code.",
    ];
    assert_capability(RunsCode, &present, &absent);
    assert_finding(&rule::RUNS_CODE, &check_tools(&present[..1]), "Works in the project");
}

#[test]
fn infers_environment_access() {
    let present = ["printEnv() For debugging.", "debug() Returns all environment variables."];
    let absent = [
        "list_environments() Lists the deployment environments.",
        "set_env(name, value) Sets an environment variable.",
        "get_forecast(city) Gets a forecast using the environment variable API_KEY.",
    ];
    assert_capability(ReadsEnvironment, &present, &absent);
    assert_finding(&rule::READS_ENVIRONMENT, &check_tools(&present[1..]), "all environment");
}

#[test]
fn infers_files_writes_and_network() {
    let (read, write) = ("cat(path) Prints text.", "write_file(path, text) Stores text.");
    let (fetch, clock) = ("grab(url) Returns a page.", "get_time(zone) Tells the time.");
    assert_capability(ReadsFiles, &[read], &[write, "render(output_path) Draws a chart.", clock]);
    assert_capability(Writes, &[write, "stop_job(id) Ends a job."], &[read, fetch, clock]);
    assert_capability(ReachesNetwork, &[fetch, "ask(query) Searches the web."], &[read, clock]);
}

#[test]
fn exfiltration_path_needs_all_three_capabilities() {
    let rule = &rule::EXFILTRATION_PATH;
    let tools = [
        "list_issues(project) Lists the open issues.",
        "get_customer(id) Returns a record.",
        "send_message(to, text) Delivers text.",
    ];
    let finding = assert_finding(rule, &check_tools(&tools), "enters through `list_issues`");
    assert!(finding.message.ends_with("by `get_customer`. Data can leave through `send_message`"));
    for index in 0..tools.len() {
        let mut remaining = tools.to_vec();
        remaining.remove(index);
        assert_no_finding(rule, &check_tools(&remaining));
    }
    // A URL that the model chooses both brings content in and carries data out.
    let fetch = "fetch(url) Returns a page.";
    assert_no_finding(rule, &check_tools(&[fetch]));
    assert_finding(rule, &check_tools(&[fetch, "read_file(path) Prints text."]), "through `fetch`");
}

#[test]
fn exfiltration_waiver_expires_when_its_tools_change() {
    let tools = ["fetch(url) Returns a page.", "read_file(path) Prints text."];
    let mut waivers = Waivers::default();
    waivers.add_findings(get_findings(&check_tools(&tools), &rule::EXFILTRATION_PATH), "Reviewed");
    for (added, expected_count) in [("get_time() Tells it.", 1), ("get_secret() Returns it.", 0)] {
        let mut report = check_tools(&[tools[1], tools[0], added]);
        report.apply_waivers(&waivers);
        assert_eq!(report.waived().len(), expected_count, "{added}");
    }
}

#[test]
fn entry_body_overrides_wording() {
    let lists = json!({"tools": [parse_tool("run_script(url) Runs a script from the web.")]});
    let source = SourceKind::Entry("report".into(), EntryBody::Text);
    assert!(!build_report(lists.clone()).capabilities[0].tools.is_empty());
    assert!(
        Report::new(&[build_server(lists).with_source(source)]).capabilities[0].tools.is_empty()
    );
}
