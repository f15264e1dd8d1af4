//! A slimmed schema accepts exactly the same instances as the original.

use proptest::prelude::*;
use serde_json::{Value, json};
use tercet::protocol::{Origin, Tool};
use tercet::{RawJson, Schema};
use tercet_budget::slim_tool;

fn slim_schema(schema: &Value) -> Value {
    let tool = Tool::raw("t", "", RawJson::encode(schema).unwrap());
    slim_tool(&tool).input_schema().unwrap().decode().unwrap()
}

#[test]
fn only_reachable_definitions_are_retained() {
    let schema = json!({
        "properties": {"a": {"$ref": "#/$defs/a~1b%20c/items"}, "pet": {"mapping": ["#/$defs/cat"]}},
        "$defs": {
            "a/b c": {"items": {"$ref": "#/definitions/tree"}},
            "cat": {},
            "ping": {"$ref": "#/$defs/pong"},
            "pong": {"$ref": "#/$defs/ping"},
        },
        "definitions": {"tree": {"items": {"$ref": "#/definitions/tree"}}, "cat": {}},
    });
    let slimmed = slim_schema(&schema);
    let get_names =
        |keyword: &str| slimmed[keyword].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(get_names("$defs"), ["a/b c", "cat"]);
    assert_eq!(get_names("definitions"), ["tree"]);
    assert_eq!(slimmed["properties"], schema["properties"]);
}

#[test]
fn unresolvable_reference_retains_all_definitions() {
    for reference in [
        json!({"$ref": "#anchor"}),
        json!({"$dynamicRef": "#node"}),
        json!({"$ref": "urn:example:a"}),
        json!({"$ref": "#/$defs"}),
    ] {
        let schema = json!({"properties": {"a": reference}, "$defs": {"a": {"$anchor": "anchor"}}});
        assert_eq!(slim_schema(&schema), schema);
    }
}

#[test]
fn other_members_are_preserved() {
    let parse_tool = |defs: &str| {
        let schema = format!(
            r#"{{"z":1.10,{defs}"properties":{{"definitions":{{"const":123456789012345678901234567890}}}}}}"#
        );
        let tool =
            format!(r#"{{"x":1,"name":"t","inputSchema":{schema},"outputSchema":{schema}}}"#);
        Tool::try_from(RawJson::parse(tool).unwrap()).unwrap().with_origin(Origin::new("s", "t"))
    };
    let (slimmed, expected) = (slim_tool(&parse_tool(r#""$defs":{"a":{}},"#)), parse_tool(""));
    assert_eq!(slimmed.origin(), expected.origin());
    assert_eq!(RawJson::from(slimmed).text(), RawJson::from(expected).text());
}

fn generate_subschema() -> impl Strategy<Value = Value> {
    prop_oneof![
        (0..3).prop_map(|index| json!({"const": index})),
        (0..4).prop_map(|index| json!({"items": {"$ref": format!("#/$defs/d{index}")}})),
        (0..4).prop_map(|index| json!({"items": {"not": {"$ref": format!("#/$defs/d{index}")}}})),
    ]
}

proptest! {
    #![proptest_config(crate::build_seeded_config(100))]

    #[test]
    fn validation_results_are_unchanged(root in generate_subschema(), defs in prop::array::uniform4(generate_subschema())) {
        let schema = json!({"allOf": [root], "$defs": {"d0": defs[0], "d1": defs[1], "d2": defs[2], "d3": defs[3]}});
        let compile = |schema| Schema::new(&RawJson::encode(schema).unwrap()).unwrap();
        let slim = slim_schema(&schema);
        let (original, slim) = (compile(&schema), compile(&slim));
        for (number, depth) in (0..3).flat_map(|index| (0..5).map(move |depth| (index, depth))) {
            let value = (0..depth).fold(json!(number), |item, _| json!([item]));
            let value = RawJson::encode(&value).unwrap();
            prop_assert_eq!(slim.validate(&value).is_ok(), original.validate(&value).is_ok());
        }
    }
}
