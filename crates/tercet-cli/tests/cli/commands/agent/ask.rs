//! `tercet ask` with built-in sources.

use serde_json::json;
use tercet_testing::assert_contains;
use tercet_testing::http::{MockServer, Response};
use tercet_testing::model::{API_KEY, ModelEndpoint};

use super::{APIS, AgentProject, build_sql_call};
use crate::support::{CommandOutput, TestProject, parse_json};

#[test]
fn single_tool_call_round_trips() {
    for api in APIS {
        let agent = AgentProject::new(
            api,
            json!([{ "say": "Looking.", "calls": [build_sql_call("select 6 * 7 as n")] }, { "say": "It is 42." }]),
        );
        let output = agent.run_command("ask 'How many?' --demo --system 'Be brief.'");
        assert_contains(
            &output.stderr,
            "→ run_sql_query {\"query\":\"select 6 * 7 as n\"}\n← run_sql_query\n",
        );
        assert_eq!(output.expect_warning("42"), "Looking.\nIt is 42.\n");
        let [(result, false)] = &agent.endpoint.tool_results()[..] else { panic!() };
        assert_eq!(parse_json(result)["rows"], json!([[42]]));

        let first_request = agent.endpoint.requests()[0].to_string();
        assert_contains(&first_request, "Be brief.");
        assert!(
            !first_request.contains("review_sales") && !first_request.contains("sales://"),
            "{first_request}"
        );
    }
}

#[test]
fn parallel_call_results_preserve_order() {
    let slow_query = "with recursive c(n) as (select 1 union all select n + 1 from c where n < 200000) select max(n) from c";
    for api in APIS {
        let agent = AgentProject::new(
            api,
            json!([{ "calls": [build_sql_call(slow_query), build_sql_call("select 2"), build_sql_call("select 3")] }, { "say": "Done." }]),
        );
        agent.run_command("ask Go --demo").expect_warning("→");
        let rows: Vec<_> = agent
            .endpoint
            .tool_results()
            .iter()
            .map(|(text, _)| parse_json(text)["rows"][0][0].take())
            .collect();
        assert_eq!(rows, [200_000, 2, 3]);
    }
}

#[test]
fn model_retries_failed_query() {
    for api in APIS {
        let (invalid_call, valid_call) = (
            build_sql_call("select count(*) from ordrs"),
            build_sql_call("select count(*) from orders"),
        );
        let agent = AgentProject::new(
            api,
            json!([{ "calls": [invalid_call] }, { "calls": [valid_call] }, { "say": "Done." }]),
        );
        agent.run_command("ask Go --demo").expect_warning("← run_sql_query failed");
        let [(error_text, true), (_, false)] = &agent.endpoint.tool_results()[..] else { panic!() };
        assert_contains(error_text, "orders");
    }
}

#[test]
fn stream_failure_during_call_runs_no_tool_and_retries() {
    for (api, failure_mode) in APIS.into_iter().flat_map(|api| [(api, "cut"), (api, "overload")]) {
        let failed_reply = json!({ "say": "Half", "calls": [build_sql_call("select 'first'"), build_sql_call("select 'second'")], "breaks": failure_mode });
        let agent = AgentProject::new(
            api,
            json!([failed_reply, { "calls": [build_sql_call("select 3")] }, { "say": "Done." }]),
        );
        let output = agent.run_command("ask Go --demo");
        assert!(!output.stderr.contains("first"), "{output:?}");
        assert_eq!(output.expect_warning("Trying again"), "Done.\n");
        let requests = agent.endpoint.requests();
        assert_eq!((&requests[0], agent.endpoint.tool_results().len()), (&requests[1], 1));
    }
}

#[test]
fn overloaded_request_is_retried() {
    for api in APIS {
        let overload = json!({ "status": 529, "headers": { "retry-after-ms": "1" } });
        let agent =
            AgentProject::new(api, json!([overload, overload, { "say": "Done." }, overload]));
        assert_eq!(agent.run_command("ask Go --demo").expect_warning("answered 529"), "Done.\n");
        let output = agent
            .run_command("ask Go --demo --json --max-retries 0")
            .expect_status(3, "answered 529");
        assert_eq!(
            parse_json(&output.stdout)["error"]["data"]["model"],
            agent.endpoint.get_settings(api).0
        );
    }
}

/// The endpoint verifies each signature against the thinking text and the preceding messages.
#[test]
fn thinking_is_resent_unchanged() {
    let thinking = "First \"this\",\nthen 日本語 ";
    for api in APIS {
        let calls = [build_sql_call("select 1")];
        let agent = AgentProject::new(
            api,
            json!([{ "think": thinking, "calls": calls }, { "think": "", "calls": calls }, { "say": "Done." }]),
        );
        assert_eq!(agent.run_command("ask Go --demo").expect_warning("→"), "Done.\n");
        let messages = agent.get_messages(2);
        if api == "anthropic" {
            assert_eq!(
                [1, 3].map(|index| &messages[index]["content"][0]["thinking"]),
                [thinking, ""]
            );
        } else if api == "responses" {
            assert_eq!([1, 4].map(|index| &messages[index]["summary"][0]["text"]), [thinking, ""]);
        } else {
            assert_eq!(messages[1]["reasoning_content"], thinking);
        }
    }
}

#[test]
fn transcript_matches_sent_messages() {
    for api in APIS {
        let agent = AgentProject::new(
            api,
            json!([{ "calls": [build_sql_call("select 1")] }, { "say": "Done." }]),
        );
        let transcript = parse_json(
            &agent
                .run_command("ask Go --demo --json --cost")
                .expect_warning("Tokens in 2 requests"),
        );
        assert_eq!(transcript["messages"].as_array().unwrap()[..3], agent.get_messages(1));
        assert_eq!((&transcript["answer"], &transcript["stop"]), (&json!("Done."), &json!("done")));
        assert_eq!(transcript["usage"]["output"], 14);
    }
}

#[test]
fn incomplete_answer_exits_with_1() {
    let agent = AgentProject::new(
        "anthropic",
        json!([{ "calls": [build_sql_call("select 1")] }, { "say": "Cut o", "stop": "max_tokens" }]),
    );
    agent
        .run_command("ask Go --demo --max-turns 1")
        .expect_status(1, "It is 1, and --max-turns raises it");
    assert_eq!(
        agent.run_command("ask Go --demo").expect_status(1, "--max-tokens raises it").stdout,
        "Cut o\n"
    );
}

#[test]
fn only_user_input_attaches_resources_or_runs_prompts() {
    let final_reply = json!({ "say": "Done.", "afresh": true });
    let agent = AgentProject::new("openai", json!([final_reply, final_reply, final_reply]));
    agent
        .run_command("ask 'Which tables?' --demo --attach db://shop/schema")
        .expect_warning("Attached db://shop/schema");
    let content = agent.get_messages(0)[0]["content"].to_string();
    assert!(
        content.contains("[The resource db://shop/schema]") && content.ends_with("Which tables?\"")
    );

    let stdin = "/analyze this @db://shop/schema\n";
    agent.run_with_input(stdin, "ask - --demo").expect_success();
    assert_eq!(agent.get_messages(1)[0]["content"], stdin);

    let output = agent.run_command("ask \"/analyze What's best?\u{200b}\" --demo");
    assert_contains(&output.stderr, r"What's best?\u{200b}");
    output.expect_warning("hidden characters");
    assert_contains(&agent.get_messages(2)[0], "What's best?");

    agent
        .run_command("ask Go --demo --attach db://nowhere")
        .expect_status(3, "cannot attach db://nowhere");
    agent.run_command("ask /review_sale --demo").expect_status(2, "Did you mean `review_sales`?");
    agent.run_command("ask /review_sales --demo").expect_status(2, "Write: /review_sales month=…");
    agent
        .run_command("ask '/review_sales mnth=1' --demo")
        .expect_status(2, "Did you mean `month`?");
    assert_eq!(agent.endpoint.requests().len(), 3);
}

#[test]
fn field_options_are_added_to_request() {
    let agent = AgentProject::new("openai", json!([{ "say": "Done." }]));
    agent.run_command(r#"ask Go --demo --field reasoning_effort=none --field seed=7 --field 'stop=["x"]' --field stream_options=null"#).expect_success();
    let request = agent.endpoint.requests().remove(0);
    let fields = ["reasoning_effort", "seed", "stop"].map(|key| request[key].clone());
    assert_eq!((json!(fields), request.get("stream_options")), (json!(["none", 7, ["x"]]), None));
    agent.run_command("ask Go --demo --field 'stop=[x]'").expect_status(2, "not JSON");
}

#[test]
fn missing_model_or_key_error_names_setting() {
    for (api, variable) in [("anthropic", "ANTHROPIC_API_KEY"), ("openai", "OPENAI_API_KEY")] {
        let agent = AgentProject::new(api, json!([]));
        let run_without = |name| {
            CommandOutput::from_command(agent.build_command("ask Go --demo").env_remove(name))
        };
        run_without("TERCET_MODEL").expect_status(2, "--model anthropic:NAME");
        run_without(variable).expect_status(2, &format!("Set {variable}"));
    }
}

#[test]
fn api_key_is_redacted_and_redirects_are_not_followed() {
    let redirect_target = ModelEndpoint::start(json!([]));
    let redirect = json!({ "status": 307, "headers": { "location": format!("{}/v1/messages", redirect_target.url()) } });
    let agent = AgentProject::new("anthropic", json!([redirect]));
    let line = "ask Go --demo --json --log trace";
    let redirected = agent.run_command(line).expect_status(3, "never follows a redirect");
    assert_eq!(redirect_target.connection_count(), 0);

    // The endpoint's error message includes the rejected key.
    let rejected = CommandOutput::from_command(
        agent.build_command(line).env("ANTHROPIC_API_KEY", format!("{API_KEY}-2")),
    );
    for output in [
        redirected,
        rejected.expect_status(2, "Incorrect API key: [the key]. Check ANTHROPIC_API_KEY"),
    ] {
        assert!(!output.stdout.contains(API_KEY) && !output.stderr.contains(API_KEY), "{output:?}");
    }
}

#[test]
fn model_headers_are_sent_and_never_printed() {
    let server = MockServer::start(|request| Response::new(403).with_body(request.to_text()));
    let project = TestProject::new()
        .with_env("OPENAI_CUSTOM_HEADERS", "X-Gateway: inherited-value\r\n\r\nX-Tenant: replaced");
    let line =
        format!("ask Go --demo --json --log trace --model openai:m --base-url {}", server.url());
    let rejected =
        project.run_command(&format!("{line} --model-header 'X-Tenant: explicit-value'"));
    let invalid = project.run_command(&format!("{line} --model-header 'X-Tenant=explicit-value'"));
    let [request] = &server.requests()[..] else { panic!() };
    let values = ["x-gateway", "x-tenant"].map(|name| request.header(name).unwrap());
    assert_eq!(values, ["inherited-value", "explicit-value"]);
    for output in
        [rejected.expect_status(3, "[a header's value]"), invalid.expect_status(2, "NAME: VALUE")]
    {
        assert!(values.iter().all(|value| !format!("{output:?}").contains(value)), "{output:?}");
    }
}

#[test]
fn piped_reply_keeps_its_markdown() {
    let text = format!("# Title\n\n**Bold**{}\n", " word".repeat(40));
    let agent = AgentProject::new("responses", json!([{ "say": text }]));
    assert_eq!(agent.run_command("ask Go --demo").stdout, text);
}

#[test]
fn control_characters_in_model_output_are_escaped() {
    let calls = json!([
        build_sql_call("select char(27) || '[2J' as \"\u{202e}\""),
        ["\u{1b}]0;x", {}],
        ["run_sql_query", r#"{"query":"\u0073elect 1"}"#]
    ]);
    let agent =
        AgentProject::new("anthropic", json!([{ "calls": calls }, { "say": "a\u{1b}[2Jb\rc" }]));
    let output = agent.run_command("ask Go --demo");
    assert!(!output.stderr.contains(['\u{1b}', '\u{202e}']), "{output:?}");
    assert_eq!(output.expect_warning(r#"{"query":"select 1"}"#), "a\\x1b[2Jb\\rc\n");
}

#[cfg(unix)]
#[test]
fn model_gets_preview_and_reads_on_without_approval() {
    for api in APIS {
        let read_call = json!(["read_result", { "uri": "file:///secret" }]);
        let agent = AgentProject::new(
            api,
            json!([{ "calls": [["count", {}], read_call] }, { "say": "Done." }]),
        );
        agent.write(
            "tercet.toml",
            "[expose.count]\ncommand = ['seq', '100000']\nwrites = false\ntool = 'count'",
        );
        agent.run_command("ask Count").expect_warning("result://");
        let [(preview, false), (error, _)] = &agent.endpoint.tool_results()[..] else { panic!() };
        assert!(
            preview.contains("588895 bytes in 100000 lines") && preview.len() < 2000,
            "{preview}"
        );
        assert_contains(error, "This tool reads nothing else.");
    }
}
