//! Definitions that an official client would reject. `checks/gateway` runs the clients themselves.

use std::sync::Arc;

use tercet::RawJson;
use tercet::prelude::*;
use tercet::provider::Keyed;
use tercet_gateway::{
    Conformance, Definitions, Lock, Pins, SavedCatalog, Vetted, check_definition,
};

/// The text of `definition` as it is listed, or `None` if it is withheld.
fn get_listed_text<T: Keyed>(definition: &str) -> Option<String> {
    match check_definition::<T>(&RawJson::parse(definition).unwrap()) {
        Conformance::Valid => Some(definition.into()),
        Conformance::Repaired(repaired, _) => {
            assert_eq!(check_definition::<T>(&repaired), Conformance::Valid);
            Some(repaired.to_string())
        }
        Conformance::Rejected(_) => None,
    }
}

#[test]
fn unambiguous_input_schema_defect_is_repaired() {
    let format_tool = |schema| format!(r#"{{"name":"a","x":1.10,"inputSchema":{schema}}}"#);
    for (input, expected) in [
        (r#"{"type":"object","required":null}"#, Some(r#"{"type":"object"}"#)),
        (r#"{"type":"object","required":"a"}"#, Some(r#"{"type":"object","required":["a"]}"#)),
        (r#"{"type":"object","properties":[]}"#, Some(r#"{"type":"object","properties":{}}"#)),
        (r#"{"type":"object","required":""}"#, Some(r#"{"type":"object"}"#)),
        (
            r#"{"type":"object","properties":{"type":"object","properties":{"a":{}},"required":null}}"#,
            Some(r#"{"type":"object","properties":{"a":{}}}"#),
        ),
        (
            r#"{"type":"object","properties":{"type":{},"properties":{}}}"#,
            Some(r#"{"type":"object","properties":{"type":{},"properties":{}}}"#),
        ),
        (r#"{"type":["object","null"]}"#, Some(r#"{"type":"object"}"#)),
        (r#"{"type":"array","type":"object"}"#, Some(r#"{"type":"object"}"#)),
        ("null", Some(r#"{"type":"object"}"#)),
        (
            r#"{"properties":{"enum":{"enum":null,"default":null}}}"#,
            Some(r#"{"properties":{"enum":{"default":null}},"type":"object"}"#),
        ),
        (r#"{"type":"array"}"#, None),
        (r#"{"type":"object","required":[1]}"#, None),
        (r#"{"type":"object","properties":{"a":"string"}}"#, None),
        (r#"{"type":"object","maximum":1e400}"#, None),
    ] {
        assert_eq!(get_listed_text::<Tool>(&format_tool(input)), expected.map(format_tool));
    }
}

#[test]
fn output_schema_is_removed_only_on_compile_error() {
    const PREFIX: &str = r#"{"name":"a","inputSchema":{"type":"object"}"#;
    for (schema, is_retained) in [
        (r##"{"$defs":{"a b":{"items":{"$ref":"#"}}},"$ref":"#/$defs/a%20b"}"##, true),
        (r##"{"$defs":{"a":{"$anchor":"node"}},"items":{"$ref":"#node"}}"##, true),
        (r#"{"$id":"https://example.com/a","properties":{"id":true}}"#, true),
        (r#"{"type":"string","nullable":true,"pattern":"^(?!a)\\p{L}[\\w\\-.]$"}"#, true),
        (r##"{"$ref":"#/$defs/missing"}"##, false),
        (r##"{"$defs":{"a":{"$ref":"#/$defs/a"}}}"##, false),
        (r#"{"pattern":"(?P<name>a)"}"#, false),
        (r#"{"properties":{"a":{"type":"int"}}}"#, false),
        (r#"{"exclusiveMinimum":true}"#, false),
        (r#"{"nullable":true}"#, false),
        (r#"{"enum":[]}"#, false),
    ] {
        let tool = format!(r#"{PREFIX},"outputSchema":{schema}}}"#);
        let expected = if is_retained { tool.clone() } else { format!("{PREFIX}}}") };
        assert_eq!(get_listed_text::<Tool>(&tool), Some(expected));
    }
}

#[test]
fn invalid_metadata_is_removed() {
    let resource = r#"{"uri":"a:b","size":-1,"annotations":{"audience":["user",7],"priority":2}}"#;
    let expected = r#"{"uri":"a:b","annotations":{"audience":["user"]},"name":"a:b"}"#;
    assert_eq!(get_listed_text::<Resource>(resource).unwrap(), expected);
    let prompt = r#"{"name":"p","icons":[{}],"arguments":[{"name":"a","required":null}]}"#;
    let expected = r#"{"name":"p","icons":[],"arguments":[{"name":"a"}]}"#;
    assert_eq!(get_listed_text::<Prompt>(prompt).unwrap(), expected);
    assert_eq!(get_listed_text::<Prompt>(r#"{"name":"p","arguments":["a"]}"#), None);
}

#[tokio::test]
async fn pin_matches_raw_definition_and_lists_repaired_copy() {
    let lists = r#"{"tools":[{"name":"a","inputSchema":{"type":"object","required":null}}]}"#;
    let input = RawJson::parse(lists).unwrap().into_object().unwrap();
    let pins = Pins::default();
    pins.set_lock(Lock { servers: [("s".into(), Definitions::from_lists(&input))].into() });
    let server = Vetted::new("s", Arc::new(SavedCatalog::parse(lists).unwrap()), pins);
    let tools = server.catalog(&Context::default()).await.unwrap().tools;
    assert_eq!(tools[0].input_schema().unwrap().text(), r#"{"type":"object"}"#);
    assert!(tools[0].origin().unwrap().trusted);
}
