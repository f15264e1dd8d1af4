//! `tercet eval`, against the scripted endpoint. No test inherits a key or a base URL.

use serde_json::{Value, json};
use tercet_testing::model::{API_KEY, ModelEndpoint};
use tercet_testing::{assert_contains, assert_contains_all};

use crate::support::TestProject;

const CATALOG: &str = r#"{"catalogs": {
    "shop": {"tools": [
        {"name": "get_order", "description": "Shows an order", "inputSchema": {"type": "object"}},
        {"name": "find", "description": "Finds a product", "inputSchema": {"type": "object"}}]},
    "wiki": {"tools": [
        {"name": "find", "description": "Finds a page", "inputSchema": {"type": "object"}}]}}}"#;
const CASES: &str = r#"{"prompt": "Show order 7", "expect": ["get_order"]}
{"prompt": "Find the page on refunds", "expect": ["wiki/find"]}
"#;

fn create_project() -> TestProject {
    TestProject::with_files(&[("catalog.json", CATALOG), ("cases.jsonl", CASES)])
}

/// Makes the commands of `project` use a model that follows `script`.
fn attach_model(project: TestProject, script: Value) -> (TestProject, ModelEndpoint) {
    let endpoint = ModelEndpoint::start(script);
    let project = project
        .with_env("ANTHROPIC_BASE_URL", endpoint.url())
        .with_env("ANTHROPIC_API_KEY", API_KEY)
        .with_env("TERCET_MODEL", "anthropic:test");
    (project, endpoint)
}

/// Returns a reply that starts a conversation with a call of the tool `name`.
fn build_call_reply(name: &str, arguments: Value) -> Value {
    json!({ "calls": [[name, arguments]], "afresh": true })
}

#[test]
fn reports_agree_and_min_accuracy_sets_the_status() {
    let replies = ["shop__get_order", "shop__find"].map(|name| build_call_reply(name, json!({})));
    let (project, _) = attach_model(create_project(), [replies.clone(), replies].concat().into());
    let command = "eval cases.jsonl catalog.json -j 1";

    let text =
        project.run_command(&format!("{command} --min-accuracy 50% --junit a.xml --html a.html"));
    assert_contains_all(
        text.expect_success(),
        &[
            "wrong tool (line 2) Find the page on refunds",
            "1  expected wiki__find, got shop__find",
            "Tools that no case covers\n  shop__find\n",
            "Accuracy 50.0% (1 of 2; 95% confidence interval 9.5% to 90.5%)",
            "Tokens per case: ",
        ],
    );
    assert_contains_all(
        project.read("a.xml"),
        &[
            r#"<testsuite name="cases.jsonl" tests="2" failures="1" errors="0" skipped="0">"#,
            r#"<failure type="wrong_tool" message="expected wiki__find, got shop__find">"#,
        ],
    );
    assert_contains_all(project.read("a.html"), &[r#"<b id="accuracy">50.0%</b>"#, "<svg"]);

    let output = project.run_command(&format!("{command} --min-accuracy 0.51 --json"));
    let report: Value = output.expect_status(1, "--min-accuracy is 51.0%").stdout.parse().unwrap();
    assert_eq!(report["accuracy"], 0.5);
    let case = &report["cases"][1];
    let expected = json!(["Find the page on refunds", "shop__find", false]);
    assert_eq!(json!([case["prompt"], case["called"], case["passed"]]), expected);
}

#[test]
fn failed_request_is_an_error_and_not_a_wrong_choice() {
    let script = json!([{ "status": 500 }, build_call_reply("wiki__find", json!({}))]);
    let (project, _) = attach_model(create_project(), script);
    let command =
        "eval cases.jsonl catalog.json -j 1 --max-retries 0 --min-accuracy 1 --junit a.xml";
    let text = project.run_command(command).expect_status(3, "").stdout;
    assert_contains_all(&text, &["Failed requests\n  Line 1: ", "Accuracy 100.0% (1 of 1"]);
    assert_contains_all(project.read("a.xml"), &[r#"failures="0" errors="1""#, "<error "]);
}

#[test]
fn untrusted_text_stays_text_in_every_report() {
    let text = "<script>\"]]>\u{1b}[2J\u{0}\u{202e}\u{ffff}";
    let (project, _) = attach_model(create_project(), json!([build_call_reply(text, json!({}))]));
    project.write("cases.jsonl", json!({ "prompt": text, "expect": "get_order" }).to_string());
    let stdout = project.run_command("eval cases.jsonl catalog.json --junit a.xml --html a.html");
    assert!(!stdout.expect_success().contains(['\u{1b}', '\0', '\u{202e}']));
    for document in ["a.xml", "a.html"].map(|name| project.read(name)) {
        assert_contains(&document, "&lt;script&gt;&quot;]]&gt;");
        assert!(!document.contains("<script"));
        assert!(!document.contains(['\u{1b}', '\0', '\u{202e}', '\u{ffff}']));
    }
}

#[test]
fn ranking_needs_no_model_and_reads_utf16() {
    let project = create_project();
    let units = format!("\u{feff}{}", CASES.replace('\n', "\r\n"));
    project.write("cases.txt", Vec::from_iter(units.encode_utf16().flat_map(u16::to_le_bytes)));
    let output = project.run_command("eval cases.txt catalog.json --offline");
    assert_contains(output.expect_warning("No model is named"), "Hit@1 100.0% (2 of 2");

    let (project, endpoint) = attach_model(project, json!([]));
    let tool = |name, description| json!({ "name": name, "description": description, "inputSchema": { "type": "object" } });
    let tools = [tool("get_order", "Shows an order"), tool("page", "Find the page on refunds")];
    project.write("other.json", json!({ "tools": tools }).to_string());
    let command = "eval - catalog.json --offline --ranking --distractors other.json --json";
    let report: Value = project.run_with_input(CASES, command).expect_success().parse().unwrap();
    // The copy of `get_order` is not a distractor.
    let run = &report["comparisons"][0];
    assert_eq!(
        json!([report["accuracy"], run["distractorCount"], run["accuracy"]]),
        json!([1.0, 1, 0.5])
    );
    assert!(endpoint.requests().is_empty());
}

#[test]
fn invalid_input_is_rejected_before_any_request() {
    let (project, endpoint) = attach_model(create_project(), json!([]));
    project.write("unknown.toml", "\n[[cases]]\nprompt = 'A'\nexpect = ['shop__get_ordr']");
    project.write("ambiguous.jsonl", r#"{"prompt": "A", "expect": ["find"]}"#);
    for (arguments, message) in [
        ("unknown.toml", "unknown.toml: line 2: there is no tool `shop__get_ordr`. Did you mean"),
        ("ambiguous.jsonl", "Use `shop__find` or `wiki__find`"),
        ("cases.jsonl --min-accuracy 90", "from 0 to 1"),
        ("cases.jsonl --junit cases.jsonl", "is not an .xml file"),
        ("cases.jsonl --html missing/a.html", "directory does not exist"),
        ("cases.jsonl --repeat 600000", "1200000 trials, and the limit is 1000000"),
        ("cases.jsonl --ranking --compare", "cannot be used with"),
        ("cases.jsonl --generate", "replaces no file"),
        ("new.jsonl --generate --min-accuracy 1", "cannot be used with"),
        ("new.jsonl --generate --tool 'x*'", "matches no tool"),
    ] {
        project
            .run_command(&format!("eval {arguments} --from catalog.json"))
            .expect_status(2, message);
    }
    assert!(endpoint.requests().is_empty());
}

#[test]
fn generated_files_load_and_their_examples_are_never_scored() {
    let script = json!([{ "say": "Show order 1\nShow order 7" }, { "say": "Hi", "afresh": true }]);
    let (project, _) = attach_model(create_project(), script);
    let command = "eval new.toml catalog.json --generate --tool '*order' --cases-per-tool 1 -j 1";
    project
        .run_command(command)
        .expect_warning("2 cases to new.toml, and 1 example to new.examples.toml");

    let sources = "catalog.json new.examples.toml --ranking --offline";
    let text = project.run_command(&format!("eval new.toml {sources}")).expect_success();
    assert_contains(&text, "1 case (1 model-written) on 3 tools");
    let text = project.run_command(&format!("eval cases.jsonl {sources}")).expect_success();
    assert_contains_all(
        &text,
        &["Line 1: A prompt that is a query in [budget.examples]", "(1 of 1;"],
    );
}

#[cfg(unix)]
fn create_gateway_project() -> TestProject {
    let project = TestProject::with_mock_server("");
    project.write(".mcp.json", r#"{"mcpServers": {"s": {"command": "sh", "args": ["server"]}}}"#);
    project.write("cases.jsonl", r#"{"prompt": "Show the forecast", "expect": ["s__t"]}"#);
    project
}

#[cfg(unix)]
#[test]
fn server_receives_no_call() {
    let script = json!([
        build_call_reply("s__t", json!({})),
        build_call_reply("read_result", json!({ "uri": "result://1" })),
        build_call_reply("search_tools", json!({ "query": "s__t" })),
        { "calls": [["call_tool", { "name": "s__t" }]] },
        build_call_reply("call_tool", json!({ "name": "read_result" })),
    ]);
    let (project, endpoint) = attach_model(create_gateway_project(), script);
    for budget in ["none", "0"] {
        let command = format!(
            "eval cases.jsonl .mcp.json --offline --repeat 2 -j 1 --json --budget {budget}"
        );
        let report: Value = project.run_command(&command).expect_success().parse().unwrap();
        let called = [&report["cases"][0]["called"], &report["cases"][1]["called"]];
        assert_eq!(
            (called.map(|name| name.as_str().unwrap()), &report["uncovered"]),
            (["s__t", "read_result"], &json!([]))
        );
    }
    assert_eq!((endpoint.requests().len(), project.read_or_empty("request")), (5, String::new()));
    project.run_command("call s__t --from .mcp.json").expect_success();
    assert_contains(project.read("request"), "tools/call");
}

#[cfg(unix)]
#[test]
fn edited_description_replaces_the_cached_one() {
    let (project, command) =
        (create_gateway_project(), "eval cases.jsonl .mcp.json --ranking --offline");
    assert_contains(project.run_command(command).expect_success(), "Hit@1 0.0%");
    project.run_command("pin .mcp.json --yes").expect_status(0, "");
    project.write(
        "tool",
        r#"{"name":"t","description":"The forecast","inputSchema":{"type":"object"}}"#,
    );
    project.run_command(command).expect_status(2, "`s__t`");
    project.run_command("pin .mcp.json --yes").expect_status(0, "");
    assert_contains(project.run_command(command).expect_success(), "Hit@1 100.0%");

    project.write("server", "exit 1");
    project.run_command(command).expect_status(3, "warning");
}

#[test]
fn guide_job_fails_until_the_descriptions_are_fixed() {
    let page = include_str!("../../../../../docs/guide/evaluation.md").replace('\r', "");
    let find_block = |language: &str, index| {
        let blocks = page.split("```").skip(1).step_by(2);
        blocks.filter_map(|block| block.strip_prefix(language)).nth(index).unwrap()
    };
    let confusing = find_block("toml\n", 0);
    let fixed =
        confusing.split("[expose.get_order]").next().unwrap().to_owned() + find_block("toml\n", 1);
    let project = TestProject::with_files(&[("cases.jsonl", find_block("json\n", 0))]);
    for (config, status, messages) in
        [(confusing, 1, ["similar-tools", "(5 of 10;"]), (&fixed, 0, ["0 warnings", "(9 of 10;"])]
    {
        project.write("tercet.toml", config);
        project.write("catalog.json", project.run_command("list --json").expect_success());
        for (command, message) in find_block("sh\n", 0).lines().zip(messages) {
            let output = project.run_command(command.trim_prefix("tercet "));
            assert_contains(&output.expect_status(status, "").stdout, message);
        }
    }
}
