//! Generates two schemas, and compares with the `jsonschema` crate on sample values:
//!
//! - A tool from an OpenAPI document accepts each value that the document's schema accepts.
//! - If a baseline comparison finds no breaking change, the new schema accepts what the old one did.

#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use serde_json::{Value, json};
use tercet::Provider;
use tercet::provider::Context;
use tercet_check::{Snapshot, rule};
use tercet_fuzz::{block_on, isolate_environment, write_file};
use tercet_gateway::SavedCatalog;
use tercet_openapi::{Api, Location, Settings};

const MAX_DEPTH: usize = 3;

libfuzzer_sys::fuzz_target!(init: isolate_environment(), |input: &[u8]| {
    _ = check_schemas(input);
});

fn check_schemas(input: &[u8]) -> Result<()> {
    let [index, replacement, bytes @ ..] = input else { return Ok(()) };
    // One changed byte gives a similar schema.
    let mut edited = bytes.to_vec();
    if let Some(byte) = edited.get_mut(usize::from(*index) % bytes.len().max(1)) {
        *byte = *replacement;
    }
    let (old, new) = (generate_root(bytes)?, generate_root(&edited)?);
    let accepted = list_accepted_values(&old, list_sample_values());

    let converted = convert_with_openapi(&old);
    let bodies = Vec::from_iter(accepted.iter().map(|value| json!({ "body": value })));
    assert_eq!(list_accepted_values(&converted, bodies.clone()), bodies, "{old} {converted}");

    // The comparison treats `oneOf` as `anyOf`.
    if !new.to_string().contains("oneOf") && !has_breaking_change(&old, &new) {
        assert_eq!(list_accepted_values(&new, accepted.clone()), accepted, "{old} {new}");
    }
    Ok(())
}

fn generate_root(bytes: &[u8]) -> Result<Value> {
    let input = &mut Unstructured::new(bytes);
    let (value, definition) = (generate_schema(input, 0, true)?, generate_schema(input, 1, false)?);
    Ok(json!({"type": "object", "properties": {"v": value}, "$defs": {"d": definition}}))
}

/// Each object declares `a` and `b`, because a new property counts as a compatible change.
/// `allows_reference` is false where a reference would be a cycle that consumes no value.
fn generate_schema(
    input: &mut Unstructured,
    depth: usize,
    allows_reference: bool,
) -> Result<Value> {
    let kind = input.int_in_range(0..=if depth < MAX_DEPTH { 10 } else { 5 })?;
    let mut generate = |allows_reference| generate_schema(input, depth + 1, allows_reference);
    let (mut schema, keywords): (_, &[_]) = match kind {
        0 => (json!({"type": "integer"}), &["minimum", "exclusiveMaximum", "multipleOf", "enum"]),
        1 => (json!({"type": "number"}), &["maximum", "exclusiveMinimum", "multipleOf", "const"]),
        2 => (json!({"type": "string"}), &["minLength", "maxLength", "pattern", "enum"]),
        3 => (json!({"type": ["boolean", "null", "string"]}), &["enum", "const", "minLength"]),
        4 | 5 if !allows_reference => (json!(false), &[]),
        4 | 5 => (json!({"$ref": "#/$defs/d"}), &["minimum", "maxLength", "required", "enum"]),
        6 => (
            json!({"type": "array", "items": generate(true)?}),
            &["minItems", "maxItems", "uniqueItems", "enum"],
        ),
        7 => (
            json!({"type": "object", "properties": {"a": generate(true)?, "b": generate(true)?}}),
            &["required", "additionalProperties", "minProperties", "enum"],
        ),
        _ => {
            let branches = [generate(allows_reference)?, generate(allows_reference)?];
            let keyword = ["allOf", "anyOf", "oneOf"][kind - 8];
            (json!({ keyword: branches }), &["maximum", "required", "enum"])
        }
    };
    let flags: u8 = input.arbitrary()?;
    for (index, &keyword) in keywords.iter().enumerate() {
        if flags >> index & 1 == 1 {
            schema[keyword] = generate_keyword(input, keyword)?;
        }
    }
    Ok(schema)
}

fn generate_keyword(input: &mut Unstructured, keyword: &str) -> Result<Value> {
    let values = list_property_values();
    Ok(match keyword {
        "enum" => json!([input.choose(&values)?, input.choose(&values)?, input.choose(&values)?]),
        "const" => input.choose(&values)?.clone(),
        "required" => json!([input.choose(&["a", "b"])?]),
        "pattern" => json!(input.choose(&["^a", "b$", "^[0-9]*$"])?),
        "additionalProperties" | "uniqueItems" => json!(input.arbitrary::<bool>()?),
        "multipleOf" => json!(input.choose(&[0.5, 1.0, 2.0])?),
        _ if keyword.ends_with("imum") => json!(input.choose(&[-1.0, 0.0, 0.5, 1.0, 2.0])?),
        _ => json!(input.int_in_range(0..=2)?),
    })
}

fn list_property_values() -> Vec<Value> {
    let text = r#"[null, true, false, -1, 0, 0.5, 1, 2, 2.0, 3, "", "a", "ab", "1", "true", [], [1],
        [1, 1], ["a"], [[]], [null, 0], {}, {"a": 1}, {"a": "a"}, {"b": 0}, {"a": 1, "b": 2},
        {"a": {"a": 1}}, {"b": {}}, {"a": [1]}]"#;
    serde_json::from_str(text).unwrap()
}

fn list_sample_values() -> Vec<Value> {
    list_property_values().into_iter().map(|value| json!({ "v": value })).collect()
}

fn list_accepted_values(schema: &Value, mut values: Vec<Value>) -> Vec<Value> {
    let validator = jsonschema::draft202012::new(schema).unwrap();
    values.retain(|value| validator.is_valid(value));
    values
}

/// Returns the input schema of an operation whose body has `schema`.
fn convert_with_openapi(schema: &Value) -> Value {
    let body = json!({"content": {"application/json": {"schema": schema}}});
    let paths = json!({"/": {"get": {"requestBody": body}}});
    let document = json!({"openapi": "3.1.0", "paths": paths, "$defs": schema["$defs"]});
    let location = Location::Path(write_file("api.json", document.to_string()));
    let api = block_on(Api::open(&location, Settings::new("api"))).unwrap();
    let tools = block_on(api.catalog(&Context::default())).unwrap().tools;
    tools[0].input_schema().unwrap().decode().unwrap()
}

fn has_breaking_change(old: &Value, new: &Value) -> bool {
    let [old, new] = [old, new].map(|schema| {
        let lists = json!({"tools": [{"name": "tool", "inputSchema": schema}]});
        block_on(Snapshot::fetch("server", &SavedCatalog::parse(lists.to_string()).unwrap()))
            .unwrap()
    });
    new.compare_with(&old, &[], true).iter().any(|finding| finding.rule == &rule::BREAKING_CHANGE)
}
