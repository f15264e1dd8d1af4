//! Values that are large enough to skip a validation pass, or to leave the async thread.

use serde_json::{Value, json};
use tercet::{RawJson, Schema};

use crate::support::*;

fn validate_value(schema: Value, value: impl Into<RawJson>) -> Result<(), String> {
    let schema = Schema::with_format_assertion(&schema.into()).unwrap();
    schema.validate(&value.into()).map_err(|violation| violation.to_string())
}

#[test]
fn every_constraint_applies_to_a_long_string() {
    let text = "a \"word\"\n".repeat(1000);
    let short = json!({"maxLength": 10});
    let properties = [
        json!({"type": "string", "maxLength": 10}),
        json!({"type": "string", "pattern": "^$"}),
        json!({"type": "string", "enum": [""]}),
        json!({"type": "string", "format": "uri-reference"}),
        json!({"type": "string", "not": {"minLength": 1}}),
        json!({"type": "string", "$ref": "#/$defs/short"}),
    ];
    let roots = [
        json!({"patternProperties": {"^t": short}}),
        json!({"allOf": [{"properties": {"text": short}}]}),
        json!({"const": {"text": ""}}),
        json!({"dependentSchemas": {"text": {"properties": {"text": short}}}}),
    ];
    let schemas = properties
        .map(|property| json!({"properties": {"text": property}, "$defs": {"short": short}}))
        .into_iter()
        .chain(roots.map(|mut root| {
            root["properties"] = json!({"text": {"type": "string"}});
            root
        }));
    for schema in schemas {
        assert_eq!(validate_value(schema.clone(), json!({"text": ""})), Ok(()), "{schema}");
        assert!(validate_value(schema.clone(), json!({"text": text})).is_err(), "{schema}");
    }
}

#[test]
fn members_beside_free_text_are_validated() {
    let schema = json!({
        "type": "object",
        "properties": {"text": {"type": "string"}, "count": {"type": "integer"}},
        "required": ["text", "count"],
        "additionalProperties": false,
    });
    let text = json!("x".repeat(10_000));
    let validate = |members: String| {
        validate_value(schema.clone(), RawJson::parse(format!("{{{members}}}")).unwrap())
    };
    assert_eq!(validate(format!(r#""text":{text},"count":1"#)), Ok(()));
    for (members, expected) in [
        (format!(r#""text":{text}"#), r#""count" is a required property"#),
        (format!(r#""text":{text},"count":{text}"#), "`count`: "),
        (format!(r#""text":[{text}],"count":1"#), "`text`: "),
        (format!(r#""text":{text},"count":1,"text":2"#), "`text`: 2 is not"),
        (format!(r#""text":{text},"count":1,"other":1"#), "'other' was unexpected"),
    ] {
        let message = validate(members).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn large_text_is_echoed_on_every_transport() {
    let text = "café \"quoted\"\n".repeat(100_000);
    for mode in MODES {
        let mut client = mode.connect(build_server(create_basic_router())).await;
        assert!(get_text(&client.call_tool("echo", json!({"text": text})).await) == text);
    }
}

#[tokio::test]
#[should_panic = "the function failed"]
async fn panic_on_a_blocking_thread_reaches_the_caller() {
    tercet::run_by_size(usize::MAX, || panic!("the function failed")).await
}
