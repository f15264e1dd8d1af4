//! The conversion of schemas to JSON Schema 2020-12.

use serde_json::{Map, Value, json};
use tercet::Schema;

use super::{build_document, get_tool, open_offline};

/// Converts the body `schema` of a document with the schemas `components`.
async fn convert_schema(schema: Value, components: Value) -> Value {
    let body =
        json!({ "requestBody": { "content": { "application/json": { "schema": schema } } } });
    let mut document = build_document("post", "/a", body);
    document["components"]["schemas"] = components;
    let input =
        get_tool(&open_offline(document.to_string()).await, "run").await["inputSchema"].take();
    Schema::new(&input.clone().into()).unwrap();
    input["properties"]["body"].clone()
}

fn build_reference(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

fn is_valid(schema: &Value, value: Value) -> bool {
    Schema::new(&schema.clone().into()).unwrap().validate(&value.into()).is_ok()
}

#[tokio::test]
async fn old_and_invalid_keywords_are_converted_or_dropped() {
    for (schema, expected) in [
        (
            json!({ "type": "string", "nullable": true, "enum": ["a", "a"] }),
            json!({ "type": ["string", "null"], "enum": ["a", null] }),
        ),
        (
            json!({ "minimum": 1, "exclusiveMinimum": true, "maximum": "9", "exclusiveMaximum": false }),
            json!({ "exclusiveMinimum": 1, "maximum": 9 }),
        ),
        (
            json!({ "type": "Int", "enum": ["1", "x"], "default": "1", "multipleOf": 0 }),
            json!({ "type": "integer", "enum": [1], "default": 1 }),
        ),
        (
            json!({ "type": "string", "pattern": "[a-", "maxLength": -1, "xml": {} }),
            json!({ "type": "string" }),
        ),
        (json!({ "pattern": r"^\p{L}+$" }), json!({})),
        (json!({ "pattern": r"\1(a)" }), json!({})),
        (
            json!({ "required": ["id"], "oneOf": [{ "properties": { "id": { "readOnly": true } } }] }),
            json!({ "anyOf": [{ "type": "object" }] }),
        ),
        (json!({ "pattern": "^(?!x)[a-z]+$" }), json!({ "pattern": "^(?!x)[a-z]+$" })),
        (
            json!({ "type": "array", "items": [{ "type": "string" }] }),
            json!({ "type": "array", "items": {} }),
        ),
        (json!({ "type": "date", "required": true, "properties": [] }), json!({})),
        (
            json!({ "oneOf": [{ "const": 1 }], "nullable": true }),
            json!({ "anyOf": [{ "enum": [1] }, { "type": "null" }] }),
        ),
        (
            json!({ "properties": { "a": build_reference("Missing") } }),
            json!({ "type": "object", "properties": { "a": {} } }),
        ),
    ] {
        assert_eq!(convert_schema(schema, json!({})).await, expected);
    }
}

#[tokio::test]
async fn all_of_is_merged_without_read_only_properties() {
    let base = json!({ "required": ["id", "name"], "additionalProperties": false, "properties": { "id": { "readOnly": true }, "name": { "type": "string" } } });
    let extension =
        json!({ "properties": { "name": { "maxLength": 5 }, "age": { "required": true } } });
    let schema = json!({ "allOf": [build_reference("Base"), extension] });
    let expected = json!({
        "type": "object",
        "properties": { "name": { "type": "string", "maxLength": 5 }, "age": {} },
        "required": ["name", "age"],
    });
    assert_eq!(convert_schema(schema, json!({ "Base": base })).await, expected);
}

#[tokio::test]
async fn large_enum_becomes_examples() {
    let schema = convert_schema(json!({ "enum": Vec::from_iter(0..5000) }), json!({})).await;
    assert_eq!(schema, json!({ "examples": [0, 1, 2] }));
}

#[tokio::test]
async fn recursive_type_accepts_any_depth() {
    let children = json!({ "type": "array", "items": build_reference("Node") });
    let node = json!({ "required": ["name"], "properties": { "name": { "type": "string" }, "children": children } });
    let schema = convert_schema(build_reference("Node"), json!({ "Node": node })).await;
    assert!(is_valid(
        &schema,
        json!({ "name": "a", "children": [{ "name": "b", "children": [{ "name": "c" }] }] })
    ));
    assert!(!is_valid(&schema, json!({ "children": [] })));
    assert!(schema.to_string().contains("Recursive: a Node"));
}

#[tokio::test]
async fn subtype_does_not_repeat_the_alternatives_of_its_base() {
    let subtype = |key: &str| json!({ "allOf": [build_reference("Pet"), { "required": [key] }] });
    let pet = json!({ "oneOf": [build_reference("Cat"), build_reference("Dog")] });
    let components = json!({ "Pet": pet, "Cat": subtype("meows"), "Dog": subtype("barks") });
    let schema = convert_schema(build_reference("Pet"), components).await;
    assert!(is_valid(&schema, json!({ "barks": true })) && !is_valid(&schema, json!({})));
    assert_eq!(schema.to_string().matches("anyOf").count(), 1);
}

#[tokio::test]
async fn large_schema_is_bounded_and_keeps_what_is_required() {
    let components = Map::from_iter((0..20).map(|level| {
        let names = (0..30).map(|index| format!("field{index}"));
        let properties = Map::from_iter(names.map(|name| (name, build_reference(&format!("L{}", (level + 1) % 20)))));
        let schema = json!({ "description": "word ".repeat(100), "properties": properties, "required": (level < 3).then_some(["field0"]), "additionalProperties": false });
        (format!("L{level}"), schema)
    }));
    let schema = convert_schema(build_reference("L0"), components.into()).await;
    assert!(schema.to_string().len() <= 16 << 10);
    assert_eq!(schema["properties"].as_object().unwrap().len(), 30);
    assert!(is_valid(
        &schema,
        json!({ "field0": { "field0": { "field0": { "field7": { "field9": {} } } } } })
    ));
    assert!(!is_valid(&schema, json!({ "field0": { "field0": {} } })));
}

#[tokio::test]
async fn enum_with_an_oversized_choice_accepts_that_choice() {
    let choice = "a".repeat(20_000);
    let schema = convert_schema(json!({ "enum": ["b", choice] }), json!({})).await;
    assert!(is_valid(&schema, json!(choice)), "{schema}");
}
