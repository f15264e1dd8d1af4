//! `tercet chat`: interrupts and interactive terminal input.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tercet_testing::model::API_KEY;
use tercet_testing::{assert_contains, wait_until};

use super::{APIS, AgentProject, build_sql_call, send_interrupt};
use crate::commands::terminal::{ELICIT_CASES, Terminal};
use crate::support::{CommandOutput, TestProject, parse_json, spawn_with_input};

/// Mock server cases that never reply to a call containing `hang`.
const HANG_CASES: &str = "*tools/call*hang*) echo >hanging ;; *cancelled*) echo >cancelled ;;";
/// The escape sequence that enables bracketed paste, printed once the line editor accepts input.
const EDITOR_READY: &str = "\x1b[?2004h";

fn start_terminal(agent: &AgentProject, line: &str) -> Terminal {
    Terminal::start(&mut agent.build_command(line))
}

#[test]
fn interrupt_during_second_of_three_calls_yields_three_results() {
    for api in APIS {
        let calls = json!([["t", { "n": 1 }], ["t", { "n": "hang" }], ["t", { "n": 3 }]]);
        let agent = AgentProject::from_project(
            TestProject::with_mock_server(HANG_CASES),
            api,
            json!([{ "calls": calls }, { "say": "Yes." }]),
        );
        let mut chat =
            spawn_with_input(&mut agent.build_command("chat --allow t -- sh server"), "Go\n");
        wait_until(|| agent.path("hanging").exists());
        send_interrupt(&chat);
        wait_until(|| agent.path("cancelled").exists());
        chat.stdin.as_mut().unwrap().write_all(b"Still there?\n").unwrap();
        assert_eq!(CommandOutput::from_child(chat).expect_warning("Interrupted"), "Yes.\n");

        let [(first, false), (second, true), (third, true)] = &agent.endpoint.tool_results()[..]
        else {
            panic!()
        };
        assert_eq!(first, "done");
        assert_contains(second, "may have taken effect");
        assert_contains(third, "Not run");
        assert_eq!(parse_json(&agent.read_or_empty("request"))["params"]["arguments"]["n"], 1);
    }
}

#[test]
fn interrupted_ask_prints_transcript() {
    let agent =
        AgentProject::new("openai", json!([{ "say": "A long story", "breaks": "silence" }]));
    let child = spawn_with_input(&mut agent.build_command("ask Go --demo --json"), "");
    wait_until(|| agent.endpoint.requests().len() == 1);
    send_interrupt(&child);
    let output = CommandOutput::from_child(child);
    assert_eq!(
        (output.status, &parse_json(&output.stdout)["stop"]),
        (Some(130), &json!("interrupted"))
    );
}

#[test]
fn text_streams_and_interrupt_preserves_conversation() {
    for api in APIS {
        let stalled_reply = json!({ "say": "Once upon a time there was", "breaks": "silence" });
        let agent = AgentProject::new(api, json!([stalled_reply, { "say": "Yes." }]));
        let mut terminal = start_terminal(&agent, "chat --demo");
        terminal.answer_prompt(EDITOR_READY, "Tell me\r").wait_for_text("Once upon");
        send_interrupt(&terminal.process.0);
        terminal
            .answer_prompt(EDITOR_READY, "half a line\x03")
            .answer_prompt(EDITOR_READY, "Shorter\r")
            .wait_for_text("Yes.");
        terminal.answer_prompt(EDITOR_READY, "\x04").process.assert_exits_cleanly();
        let messages = json!(agent.get_messages(1)).to_string();
        assert!(
            messages.contains("Tell me")
                && messages.contains("Shorter")
                && !messages.contains("half")
        );
        assert_eq!(agent.get_messages(1)[1]["role"], "assistant");
    }
}

#[test]
fn call_requires_approval_typed_after_prompt() {
    let build_call = |index: u8| json!(["t", { "n": index }]);
    let script = json!([{ "calls": [build_call(1), build_call(2), build_call(3), build_call(4), build_call(5)] }, { "say": "Done." }]);
    let agent = AgentProject::from_project(TestProject::with_mock_server(""), "anthropic", script);
    let mut terminal = start_terminal(&agent, "ask Go -- sh server");
    terminal.wait_for_text(r#"t (sh) {"n":1}"#);
    terminal
        .answer_prompt("Run it?", "\nn\ny\n")
        .answer_prompt(r#"{"n":2}"#, "")
        .answer_prompt("Run it?", "\x04");
    terminal
        .answer_prompt(r#"{"n":3}"#, "")
        .answer_prompt("Run it?", "y\n")
        .answer_prompt("Run it?", "a\n");
    assert!(!terminal.wait_for_text("Done.").contains("Run it?"));
    let denied: Vec<_> =
        agent.endpoint.tool_results().into_iter().map(|(_, is_error)| is_error).collect();
    assert_eq!(denied, [true, true, false, false, false]);
}

#[test]
fn interrupted_approval_prompt_consumes_no_later_input() {
    let agent = AgentProject::from_project(
        TestProject::with_mock_server(""),
        "openai",
        json!([{ "calls": [["t", {}]] }, { "say": "Fine." }]),
    );
    let mut terminal = start_terminal(&agent, "chat -- sh server");
    terminal.answer_prompt(EDITOR_READY, "Go\r").wait_for_text("Run it?");
    send_interrupt(&terminal.process.0);
    terminal.answer_prompt(EDITOR_READY, "yes please\r").wait_for_text("Fine.");
    assert_eq!(agent.get_messages(1)[4]["content"], "yes please");
    assert_eq!(agent.read_or_empty("request"), "");
}

#[test]
fn server_input_request_prompts_user() {
    let project = TestProject::with_mock_server(ELICIT_CASES);
    project.write(
        "question",
        r#"{"message":"Delete?","requestedSchema":{"type":"object","properties":{}}}"#,
    );
    let agent = AgentProject::from_project(
        project,
        "anthropic",
        json!([{ "calls": [["t", {}]] }, { "say": "Done." }]),
    );
    let mut terminal = start_terminal(&agent, "ask Go --allow t -- sh server");
    terminal.wait_for_text("t (sh) asks: Delete?");
    terminal.answer_prompt("Go ahead?", "y\n").wait_for_text("Done.");
    assert_eq!(parse_json(&agent.read_or_empty("answer"))["result"]["action"], "accept");
}

#[test]
fn tab_completes_prompts_arguments_and_uris() {
    let agent = AgentProject::new("openai", json!([{ "say": "One." }, { "say": "Two." }]));
    let month =
        agent.run_command("call run_sql_query query='select max(month) from orders' --demo --json");
    let month = parse_json(&month.stdout)["structuredContent"]["rows"][0][0].take();
    let month = month.as_str().unwrap();

    let mut terminal = start_terminal(&agent, "chat --demo");
    terminal
        .answer_prompt(EDITOR_READY, "/rev\t")
        .answer_prompt("/review_sales ", "\t")
        .answer_prompt("month=", "\t");
    terminal.answer_prompt(month, "\x15").answer_prompt("> ", &format!("/review_sales {month}\r"));
    terminal.wait_for_text(&format!("Review these sales for {month}"));
    terminal
        .answer_prompt(EDITOR_READY, "See @db\t")
        .answer_prompt("db://shop/", "t\t")
        .answer_prompt("tables/", "prod\t");
    terminal
        .answer_prompt("products", ", @alice?\r")
        .wait_for_text("Attached db://shop/tables/products");
    terminal.wait_for_text("Two.");
    assert_contains(&agent.get_messages(1)[2], "[The resource db://shop/tables/products]");
}

#[test]
fn prompt_with_invisible_characters_requires_confirmation() {
    let project = TestProject::new();
    fs::create_dir(project.path("prompts")).unwrap();
    project
        .write("tercet.toml", "[prompts]\npath = 'prompts'")
        .write("prompts/p.md", "Hi\u{e0041}");
    let agent = AgentProject::from_project(project, "openai", json!([{ "say": "Hello." }]));
    let mut terminal = start_terminal(&agent, "chat");
    terminal.answer_prompt(EDITOR_READY, "/p\r").wait_for_text(r"Hi\u{e0041}");
    terminal.answer_prompt("Send it?", "n\n").wait_for_text("was not sent");
    assert!(agent.endpoint.requests().is_empty());
    terminal
        .answer_prompt(EDITOR_READY, "/p\r")
        .answer_prompt("Send it?", "y\n")
        .wait_for_text("Hello.");
}

#[test]
fn piped_input_supports_slash_commands() {
    let script = json!([{ "calls": [build_sql_call("select 1")] }, { "say": "One." }, { "say": "Two.", "afresh": true }]);
    let agent = AgentProject::new("anthropic", script);
    let output = agent.run_with_input(
        "\u{feff}/help\r\nFirst\r\n\n/cost\n/clear\n/etc/hosts?\n/quit\nNever\n",
        "chat --demo",
    );
    assert_contains(&output.stderr, "/review_sales month=…");
    assert_contains(
        &output.stderr,
        "input   640 (6 read from the cache, 4 written to it)\n  output  14",
    );
    assert_eq!(
        output.expect_warning("300 in each request for 3 declarations, 94% of the input"),
        "One.\nTwo.\n"
    );
    assert_eq!((agent.get_messages(2).len(), agent.endpoint.requests().len()), (1, 3));
}

#[test]
fn piped_chat_exits_after_incomplete_turn() {
    let agent =
        AgentProject::new("openai", json!([{ "say": "Half", "stop": "length" }, { "say": "No" }]));
    let output = agent.run_with_input("First\nSecond\n", "chat --demo");
    assert_eq!((output.status, &*output.stdout), (Some(1), "Half\n"));
}

#[test]
fn spinner_shows_while_model_or_tool_is_pending() {
    let script =
        json!([{ "say": "A", "breaks": "silence" }, { "calls": [["t", { "n": "hang" }]] }]);
    let project = TestProject::with_mock_server(HANG_CASES);
    let agent = AgentProject::from_project(project, "responses", script);
    let mut terminal = start_terminal(&agent, "chat -- sh server");
    terminal.answer_prompt(EDITOR_READY, "One\r").wait_for_text("Waiting for the model");
    wait_until(|| agent.endpoint.requests().len() == 1);
    send_interrupt(&terminal.process.0);
    terminal.answer_prompt(EDITOR_READY, "Two\r").answer_prompt("Run it?", "y\n");
    terminal.wait_for_text("Running t");
}

#[test]
fn markdown_is_rendered_and_wrapped() {
    let text = format!("## Result\n\n- **Total**{}\n\nEnd&#27;[2J.", " word".repeat(12));
    let agent = AgentProject::new("responses", json!([{ "say": text }]));
    let mut terminal = start_terminal(&agent, "chat --demo");
    let output = terminal.answer_prompt(EDITOR_READY, "Go\r").wait_for_text("End\\x1b[2J.");
    assert_contains(output, &format!("Result\n\n• Total{}\n  word word\n", " word".repeat(10)));
}

#[test]
fn approval_shows_multiline_argument_whole() {
    let script = format!("rm -r data\n{}echo done", "\n".repeat(30));
    let calls = json!([["t", { "script": script, "shell": "sh" }]]);
    let project = TestProject::with_mock_server("");
    let agent = AgentProject::from_project(project, "responses", json!([{ "calls": calls }]));
    let output = start_terminal(&agent, "chat -- sh server")
        .answer_prompt(EDITOR_READY, "Go\r")
        .wait_for_text("Run it?");
    assert_contains(&output, "→ t (sh)\n    script:\n      │ rm -r data\n      │ \n");
    assert_contains(&output, "      │ echo done\n    shell: \"sh\"\n");
    assert_contains(&output, "take 34 lines. Scroll up");
}

#[test]
fn tools_command_shows_approval_and_budget() {
    let agent = AgentProject::from_project(TestProject::with_mock_server(""), "openai", json!([]));
    for (input, options, expected) in [
        ("/tools", "--demo", "3 tools in every request:\n"),
        ("/tools RUN_SQL", "--demo", "  run_sql_query (runs without asking)\n"),
        ("/tools nowhere", "--demo", "No tool's name or description contains `nowhere`."),
        ("/tools", "-- sh server", "  t (needs approval)\n"),
        ("/tools", "--allow t -- sh server", "  t (runs without asking)\n"),
        ("/tools", "--demo --budget 1", "that the model can find with search_tools:\n"),
    ] {
        agent.run_with_input(input, &format!("chat {options}")).expect_warning(expected);
    }
    assert!(agent.endpoint.requests().is_empty());
}

#[test]
fn input_history_is_private_bounded_and_omits_secrets() {
    let project = TestProject::new().with_env("TERCET_HISTORY_DIR", ".");
    let old_entries = String::from_iter((0..1000).map(|index| format!("\"old {index}\"\n")));
    project.write(".chat_history", format!("{old_entries}not JSON\n\"\\u001b[2J\"\n"));
    let script = json!(vec![json!({ "say": "Noted.", "afresh": true }); 9]);
    let agent = AgentProject::from_project(project, "openai", script);
    let run_chat = |line: &str, inputs: &[&str]| {
        let mut terminal = start_terminal(&agent, line);
        for input in inputs {
            terminal.answer_prompt(EDITOR_READY, &format!("{input}\r")).wait_for_text("Noted.");
        }
        terminal.answer_prompt(EDITOR_READY, "\x04").process.assert_exits_cleanly();
    };
    let secrets = ["The Password is abc", "Try postgres://me:s3cr3t-word@db/shop", API_KEY];
    let line = "chat --demo --model-header 'X-Team: blue-lagoon-team'";
    run_chat(line, &["Who buys most?", " Private", secrets[0], secrets[1], secrets[2]]);
    run_chat(line, &["Remember blue-lagoon-team"]);
    run_chat("chat --demo --no-input-history", &["\x1b[ANot stored"]);
    assert_eq!(agent.get_messages(6)[0]["content"], "Not stored");
    agent.run_with_input("Piped\n", "chat --demo").expect_success();
    run_chat("chat --demo", &["\x1b[A"]);
    assert_eq!(agent.get_messages(8)[0]["content"], "Who buys most?");

    let expected = format!("{}\"Who buys most?\"\n", old_entries.trim_prefix("\"old 0\"\n"));
    assert_eq!(agent.read_or_empty(".chat_history"), expected);
    let permissions = fs::metadata(agent.path(".chat_history")).unwrap().permissions();
    assert_eq!(permissions.mode() & 0o777, 0o600);
}
