//! Tool names and schemas, adapted to each API and mapped back.

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::provider::Live;
use tercet_host::{Conversation, Options, Unattended};
use tercet_testing::assert_contains;
use tercet_testing::model::ModelEndpoint;

use crate::support::*;

/// Returns the name, description and schema of each tool in the first request.
fn get_declarations(endpoint: &ModelEndpoint) -> Vec<[Value; 3]> {
    let get_fields = |tool: &Value| match tool.get("function") {
        Some(function) => ["name", "description", "parameters"].map(|key| function[key].clone()),
        None if tool["type"] == "function" => {
            ["name", "description", "parameters"].map(|key| tool[key].clone())
        }
        None => ["name", "description", "input_schema"].map(|key| tool[key].clone()),
    };
    endpoint.requests()[0]["tools"].as_array().unwrap().iter().map(get_fields).collect()
}

#[tokio::test]
async fn sanitized_names_are_unique_and_map_back() {
    let long_name = |end| format!("{}.{end}", "a.b".repeat(40));
    let names =
        [long_name(1), long_name(2), "files.read".into(), "files_read".into(), "git.log".into()];
    let tools = || {
        names.iter().fold(Router::new(), |tools, name| {
            let output = name.clone();
            tools.tool(name, "Names itself", move || std::future::ready(output.clone()))
        })
    };
    for api in APIS {
        let aliases = get_declarations(&run_calls(api, tools(), json!([["git_log", {}]])).await.0);
        assert_eq!([&aliases[3][0], &aliases[4][0]], ["files_read", "git_log"]);
        let calls = aliases.iter().map(|[alias, ..]| json!([alias, {}])).collect();
        let results = run_calls(api, tools(), calls).await.0.tool_results();
        assert_eq!(results, names.each_ref().map(|name| ok_result(name)));
    }
}

#[tokio::test]
async fn root_alternatives_are_merged_and_described() {
    let schema = json!({
        "type": "object",
        "properties": { "unit": { "type": "string" } },
        "oneOf": [
            { "$ref": "#/$defs/circle" },
            { "properties": { "kind": { "const": "square" }, "side": { "type": "number" } }, "required": ["kind", "side"] },
        ],
        "$defs": { "circle": { "properties": { "kind": { "const": "circle" }, "radius": { "type": "number" } }, "required": ["kind", "radius"] } },
    });
    for api in APIS {
        let tools = add_echo(echo_router(), "shape", schema.clone());
        let calls =
            json!([["shape", { "kind": "square", "side": 2 }], ["shape", { "kind": "square" }]]);
        let (endpoint, notes) = run_calls(api, tools, calls).await;
        let [_, description, adapted] = get_declarations(&endpoint).remove(1);
        assert_contains(
            description.as_str().unwrap(),
            r#"(kind = "circle", radius) or (kind = "square", side)"#,
        );
        assert_eq!(adapted["required"], json!(["kind"]));
        assert_eq!(
            adapted["properties"]["kind"],
            json!({ "anyOf": [{ "const": "circle" }, { "const": "square" }] })
        );
        assert_eq!(adapted["properties"].as_object().unwrap().len(), 4);
        assert_eq!(
            endpoint.tool_results().iter().map(|result| result.1).collect::<Vec<_>>(),
            [false, true]
        );
        assert_eq!(notes.len(), 1);
        assert_contains(&notes[0], "`shape`: the API rejects `oneOf`");
    }
}

#[tokio::test]
async fn draft_7_schema_is_preserved_or_simplified() {
    let draft_7 = |properties| json!({ "$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": properties });
    for api in APIS {
        let tools =
            add_echo(Router::new(), "plain", draft_7(json!({ "tags": { "type": "array" } })));
        let tools = add_echo(
            tools,
            "tuple",
            draft_7(json!({ "at": { "type": "array", "items": [{ "type": "number" }] } })),
        );
        let (endpoint, notes) = run_calls(api, tools, json!([["tuple", { "at": [1] }]])).await;
        assert_contains(
            &get_declarations(&endpoint)[1][1],
            "The arguments follow this JSON Schema",
        );
        assert_eq!((notes.len(), endpoint.tool_results()), (1, vec![ok_result(r#"{"at":[1]}"#)]));
    }
}

#[tokio::test]
async fn sanitized_parameter_name_maps_back() {
    let schema = json!({ "type": "object", "properties": { "$filter": {}, "_filter": {}, "ids[]": {} }, "required": ["ids[]"] });
    let tools = || add_echo(Router::new(), "find", schema.clone());
    let adapted = get_declarations(&run_calls("anthropic", tools(), json!([["find", {}]])).await.0)
        .remove(0)[2]
        .take();
    assert_eq!(adapted["required"], json!(["ids__"]));
    let keys = adapted["properties"].as_object().unwrap().keys();
    let arguments: Value = keys.zip(1..).map(|(key, n)| (key.clone(), n)).collect();
    let results =
        run_calls("anthropic", tools(), json!([["find", arguments]])).await.0.tool_results();
    assert_eq!(results, [ok_result(r#"{"$filter":1,"_filter":2,"ids[]":3}"#)]);
}

#[tokio::test]
async fn json_text_is_parsed_only_for_non_string_parameters() {
    let properties = json!({
        "object": { "$ref": "#/$defs/it" }, "list": { "type": "array" },
        "string": { "type": "string" }, "either": { "type": ["string", "object"] }, "any": {},
    });
    let schema = json!({ "type": "object", "properties": properties, "$defs": { "it": { "type": "object" } } });
    let text = r#"{"a":1}"#;
    let input =
        json!({ "object": text, "list": "[1]", "string": text, "either": text, "any": text });
    let expected =
        json!({ "object": { "a": 1 }, "list": [1], "string": text, "either": text, "any": text });
    for api in APIS {
        let calls = json!([["t", input], ["t", { "list": "one" }]]);
        let results = run_calls(api, add_echo(Router::new(), "t", schema.clone()), calls)
            .await
            .0
            .tool_results();
        assert_eq!((&results[0], results[1].1), (&ok_result(&expected.to_string()), true));
    }
}

#[tokio::test]
async fn tool_list_is_fixed_at_start() {
    let endpoint = ModelEndpoint::start(
        json!([{ "say": "One." }, { "calls": [["new", {}]] }, { "say": "Two." }]),
    );
    let live = std::sync::Arc::new(Live::new(echo_router().build().unwrap()));
    let model = model_builder("anthropic", &endpoint).build().unwrap();
    let mut conversation =
        Conversation::start(model, live.clone(), Options::default()).await.unwrap();
    conversation.say("One", &Unattended).await.unwrap();
    live.replace(add_echo(echo_router(), "new", json!({ "type": "object" })).build().unwrap())
        .await;
    conversation.say("Two", &Unattended).await.unwrap();
    assert_contains(&endpoint.tool_results()[0].0, "No tool `new` is declared");
}

#[tokio::test]
async fn pattern_classes_are_expanded() {
    let schema =
        |pattern| json!({ "type": "object", "properties": { "p": { "pattern": pattern } } });
    for (input, expected) in [
        (r"^\d{4}-\w+$", "^[0-9]{4}-[A-Za-z_0-9]+$"),
        (r"[\d.\]]\[\d", r"[0-9.\]]\[[0-9]"),
        (r"\\d\D", r"\\d\D"),
    ] {
        let endpoint =
            run_calls("openai", add_echo(Router::new(), "t", schema(input)), json!([["t", {}]]))
                .await
                .0;
        assert_eq!(get_declarations(&endpoint)[0][2], schema(expected));
    }
}
