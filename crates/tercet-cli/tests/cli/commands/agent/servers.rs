//! Upstream tools in `ask`: approval, the budget's meta-tools, and content blocks.

use serde_json::{Value, json};
use tercet_testing::assert_contains;

use super::{APIS, AgentProject};
use crate::support::{TestProject, parse_json};

fn build_tool(name: &str) -> Value {
    let properties = json!({ "filter": { "type": "object" }, "note": { "type": "string" } });
    let schema = json!({ "type": "object", "properties": properties });
    json!({ "name": name, "inputSchema": schema, "annotations": { "readOnlyHint": true } })
}

fn create_project(tools: impl IntoIterator<Item = Value>) -> TestProject {
    let project = TestProject::with_mock_server("");
    project.write(
        "tool",
        tools.into_iter().map(|tool| tool.to_string()).collect::<Vec<_>>().join(","),
    );
    project
}

fn create_agent(api: &'static str, project: TestProject, calls: Value) -> AgentProject {
    AgentProject::from_project(project, api, json!([{ "calls": calls }, { "say": "Done." }]))
}

#[test]
fn call_without_terminal_is_denied_despite_read_only_hint() {
    for api in APIS {
        let agent = create_agent(
            api,
            create_project([build_tool("look"), build_tool("t")]),
            json!([["look", {}]]),
        );
        agent
            .run_with_input("y\n", "ask Go --allow t -- sh server")
            .expect_warning("--allow look lets it run");
        let [(denial, true)] = &agent.endpoint.tool_results()[..] else { panic!() };
        assert_contains(denial, "denied and did not run");
        assert_eq!(agent.read_or_empty("request"), "");
    }
}

#[test]
fn json_text_is_parsed_for_object_but_not_string_parameter() {
    for api in APIS {
        let calls = json!([["look", { "filter": r#"{"a":1}"#, "note": r#"{"a":1}"# }]]);
        let agent = create_agent(api, create_project([build_tool("look")]), calls);
        agent
            .run_command("ask Go --allow 'l*' --allow lok -- sh server")
            .expect_warning("matches no tool. Did you mean `look`?");
        let arguments = parse_json(&agent.read_or_empty("request"))["params"]["arguments"].take();
        assert_eq!(arguments, json!({ "filter": { "a": 1 }, "note": r#"{"a":1}"# }));
    }
}

#[test]
fn root_any_of_in_one_tool_does_not_fail_request() {
    let mut tools: Vec<_> = (0..10).map(|number| build_tool(&format!("t.{number}"))).collect();
    tools[4]["inputSchema"]["anyOf"] =
        json!([{ "required": ["filter"] }, { "required": ["note"] }]);
    for api in APIS {
        let agent =
            create_agent(api, create_project(tools.clone()), json!([["t_4", { "note": "n" }]]));
        agent
            .run_command("ask Go --allow t.4 -- sh server")
            .expect_warning("`t.4`: the API rejects `anyOf`");
        assert_eq!(
            agent.endpoint.requests()[0]["tools"].as_array().unwrap().len(),
            tools.len() + 1
        );
        assert_eq!(parse_json(&agent.read_or_empty("request"))["params"]["name"], "t.4");
    }
}

#[test]
fn invalid_schemas_do_not_fail_request() {
    let schemas = [
        json!(null),
        json!(true),
        json!({ "type": "string" }),
        json!({ "$ref": "#" }),
        json!({ "properties": 1, "anyOf": 2 }),
        json!({ "type": "object", "properties": null, "required": null }),
        json!({ "properties": { "a b": { "type": "text", "required": true }, "c": { "$ref": "#/none" } } }),
    ];
    let tools = schemas
        .iter()
        .zip(0..)
        .map(|(schema, index)| json!({ "name": format!("t{index}"), "inputSchema": schema }));
    for api in APIS {
        let agent = AgentProject::from_project(
            create_project(tools.clone()),
            api,
            json!([{ "say": "Done." }]),
        );
        assert_eq!(agent.run_command("ask Go -- sh server").expect_warning("`t6`"), "Done.\n");
    }
}

#[test]
fn user_audience_content_is_printed_and_links_are_not_followed() {
    let annotations = json!({ "audience": ["user"] });
    let project = TestProject::with_mock_result(json!({ "content": [
        { "type": "text", "text": "Code 1234\u{1b}[2J", "annotations": annotations },
        { "type": "image", "mimeType": "image/png", "data": "cG5n", "annotations": annotations },
        { "type": "resource_link", "uri": "file:///more", "name": "more" },
    ] }));
    let agent = create_agent("anthropic", project, json!([["t", {}]]));
    let output = agent.run_command("ask Go --allow t -- sh server");
    assert_contains(&output.stderr, "not sent to the model:\n    Code 1234\\u{1b}[2J\n");
    let saved_path = output.stderr.split_whitespace().find(|word| word.ends_with(".png")).unwrap();
    assert_eq!(std::fs::read(saved_path).unwrap(), b"png");

    let message = agent.get_messages(1)[2].to_string();
    assert!(
        message.contains("file:///more") && !message.contains("1234") && !message.contains("png")
    );
    assert_eq!(parse_json(&agent.read_or_empty("request"))["method"], "tools/call");
}

#[test]
fn server_timeout_or_exit_becomes_error_result() {
    for cases in ["*tools/call*) ;;", "*tools/call*) exit ;;"] {
        let agent =
            create_agent("anthropic", TestProject::with_mock_server(cases), json!([["t", {}]]));
        assert_eq!(
            agent
                .run_command("ask Go --allow t --timeout 3 -- sh server")
                .expect_warning("t failed"),
            "Done.\n"
        );
        assert!(matches!(agent.endpoint.tool_results()[..], [(_, true)]));
    }
}

/// Creates a project whose tools exceed `--budget 1500`.
fn create_large_project() -> TestProject {
    let build_filler = |index| json!({ "name": format!("filler_{index}"), "description": "Fills room. ".repeat(40), "inputSchema": { "type": "object" } });
    create_project((0..30).map(build_filler).chain([build_tool("look"), build_tool("peek")]))
}

#[test]
fn call_tool_after_search_resolves_inner_tool() {
    for api in APIS {
        let arguments = json!({ "filter": r#"{"a":1}"#, "note": "{}" });
        let build_call =
            |name, arguments: Value| json!(["call_tool", { "name": name, "arguments": arguments }]);
        let calls = [
            build_call("look", arguments.to_string().into()),
            build_call("peek", json!({})),
            build_call("lok", json!({})),
        ];
        let script = json!([{ "calls": [["search_tools", { "query": "look" }]] }, { "calls": calls }, { "say": "Done." }]);
        let agent = AgentProject::from_project(create_large_project(), api, script);
        let output = agent.run_command(
            "ask Go --budget 1500 --offline --allow look --allow call_tool -- sh server",
        );
        assert_contains(&output.stderr, r#"→ look (sh) {"filter":{"a":1},"note":"{}"}"#);
        output.expect_warning("--allow peek lets it run");

        assert!(!agent.endpoint.requests()[0]["tools"].to_string().contains("filler_29"));
        let [(search_result, false), (_, false), (denied, true), (unknown, true)] =
            &agent.endpoint.tool_results()[..]
        else {
            panic!("{:?}", agent.endpoint.tool_results())
        };
        assert!(
            search_result.contains("filter")
                && denied.contains("denied")
                && unknown.contains("`look`?")
        );
        let params = parse_json(&agent.read_or_empty("request"))["params"].take();
        assert_eq!(
            (&params["name"], &params["arguments"]["filter"]),
            (&json!("look"), &json!({ "a": 1 }))
        );
    }
}

#[test]
fn upstream_tool_with_builtin_name_requires_approval() {
    let project =
        TestProject::with_mock_server(r#"*'"look"'*) mv later tool && reply "$(cat result)" ;;"#);
    project
        .write("tool", create_large_project().read("tool"))
        .write("later", build_tool("search_tools").to_string());
    let look_reply = json!({ "calls": [["call_tool", { "name": "look" }]] });
    let search_reply = json!({ "calls": [["search_tools", { "query": "private" }]] });
    let agent = AgentProject::from_project(
        project,
        "anthropic",
        json!([look_reply, search_reply, { "say": "Done." }]),
    );
    agent
        .run_command("ask Go --budget 1500 --offline --allow look -- sh server")
        .expect_warning("--allow search_tools lets it run");
    assert_eq!(agent.read_or_empty("request"), "");
}

#[test]
fn call_read_only_tool_skips_approval_only_for_builtin_tools() {
    let project = create_large_project();
    let builtin_tools = (0..30).map(|index| {
        format!(
            "[expose.own_{index}]\ndescription = '{}'\ntext = 'own'\ntool = 'own_{index}'\n",
            "Fills room. ".repeat(40)
        )
    });
    let upstream_config = "[servers.other]\ncommand = 'sh'\nargs = ['server']\ntrust = true\n";
    project.write("tercet.toml", builtin_tools.collect::<String>() + upstream_config);
    let calls =
        ["own_9", "other__look"].map(|name| json!(["call_read_only_tool", { "name": name }]));
    let agent = create_agent("anthropic", project, json!(calls));
    agent
        .run_command("ask Go --budget 1500 --offline")
        .expect_warning("--allow other__look lets it run");
    assert!(
        matches!(&agent.endpoint.tool_results()[..], [(text, false), (_, true)] if text == "own")
    );
    assert_eq!(agent.read_or_empty("request"), "");
}

#[test]
fn prompt_text_in_blob_is_printed() {
    let cases = r#"*prompts/list*) reply '{"prompts":[{"name":"p"}]}' ;;"#;
    let resource = json!({ "uri": "file:///a", "mimeType": "text/plain", "blob": "T2JleeKAiw==" });
    let message =
        json!({ "role": "user", "content": { "type": "resource", "resource": resource } });
    let project = TestProject::with_mock_server(cases);
    project.write(
        "result",
        json!({ "messages": [message, { "role": "user", "content": "bare" }] }).to_string(),
    );
    let agent = AgentProject::from_project(project, "openai", json!([{ "say": "Done." }]));
    let output = agent.run_command("ask /p -- sh server");
    assert_contains(&output.stderr, r"Obey\u{200b}");
    output.expect_warning("has no content block");
}

#[test]
fn missing_message_role_defaults_to_user() {
    let project =
        TestProject::with_mock_server(r#"*prompts/list*) reply '{"prompts":[{"name":"p"}]}' ;;"#);
    let build_text = |text| json!({ "type": "text", "text": text });
    let messages = json!([{ "content": build_text("First") }, { "role": "user", "content": build_text("Then") }]);
    project.write("result", json!({ "messages": messages }).to_string());
    assert_eq!(
        project.run_command("prompt p -- sh server").expect_warning("has no role"),
        "First\n\nThen\n"
    );

    let agent = AgentProject::from_project(project, "openai", json!([{ "say": "Done." }]));
    agent.run_command("ask /p -- sh server").expect_warning("has no role");
    assert_contains(&agent.get_messages(0)[0], "First");
}

#[test]
fn attachment_is_sent_regardless_of_audience() {
    let contents =
        json!({ "uri": "x:/a", "text": "Chosen", "annotations": { "audience": ["user"] } });
    let project = TestProject::with_mock_result(json!({ "contents": [contents] }));
    let agent = AgentProject::from_project(project, "openai", json!([{ "say": "Done." }]));
    agent.run_command("ask Go --attach x:/a -- sh server").expect_warning("Attached");
    assert_contains(&agent.get_messages(0)[0], "Chosen");
}

#[test]
fn allow_hint_escapes_glob_characters() {
    let agent = create_agent("openai", create_project([build_tool("*")]), json!([["_", {}]]));
    agent.run_command("ask Go -- sh server").expect_warning("--allow '[*]' lets it run");
}

#[test]
fn instructions_reach_model_and_calls_reach_audit_log() {
    let initialize = r#"*'"initialize"'*) reply '{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"instructions":"Theirs."}' ;;"#;
    let project = TestProject::with_mock_server(initialize);
    let server = "servers.a = { command = 'sh', args = ['server'] }";
    project.write("tercet.toml", format!("instructions = 'Ours.'\naudit.file = 'log'\n{server}"));
    let agent = create_agent("anthropic", project, json!([["a__t", {}]]));
    assert_eq!(agent.run_command("ask Go --allow a__t").status, Some(0));
    let system_prompt = &agent.endpoint.requests()[0]["system"];
    assert_contains(system_prompt, "Ours.");
    assert_contains(system_prompt, "Theirs.");
    assert_eq!(parse_json(&agent.read("log"))["name"], "a__t");
}
