//! Makes each JSON Schema keyword of a parameter effective, or reports that it cannot apply.
//! In JSON Schema, `maximum = 5` accepts any string, and `pattern` any list.

use serde_json::{Map, Value, json};
use tercet::did_you_mean;
use tercet::schema::{COMPOSITION_KEYWORDS, SubschemaLayout, visit_subschemas};

use super::error::{Diagnostics, KeyPath};

type Keywords = Map<String, Value>;

/// Keywords that constrain the type of a value.
const TYPE_KEYWORDS: [&str; 6] = ["type", "enum", "const", "anyOf", "oneOf", "allOf"];
/// Keywords whose subschemas describe the items or members of a value.
const MEMBER_KEYWORDS: [&str; 5] =
    ["items", "prefixItems", "properties", "patternProperties", "additionalProperties"];
const CONTENT_KEYWORDS: [&str; 2] = ["contentEncoding", "contentMediaType"];

/// Types, and two lists of the keywords that check only those types. On another `type`, the
/// keywords in the first list are an error at load, and those in the second get a warning.
const KEYWORDS_BY_TYPE: [(&[&str], &str, &str); 4] = [
    (&["string"], "pattern minLength maxLength", "format contentEncoding contentMediaType"),
    (&["integer", "number"], "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf", ""),
    (
        &["array"],
        "items prefixItems contains minItems maxItems uniqueItems",
        "minContains maxContains unevaluatedItems",
    ),
    (
        &["object"],
        "properties additionalProperties minProperties maxProperties",
        "required patternProperties propertyNames dependentRequired dependentSchemas \
         unevaluatedProperties",
    ),
];

/// Keywords, and the values of each that are asserted.
const ASSERTED_VALUES: [(&str, &str); 3] = [
    (
        "format",
        "date date-time time duration email idn-email hostname idn-hostname ipv4 ipv6 uri \
         uri-reference iri iri-reference uri-template uuid json-pointer relative-json-pointer regex",
    ),
    ("contentEncoding", "base64"),
    ("contentMediaType", "application/json"),
];

/// Keywords, each with the sibling keywords of which it requires one.
const DEPENDENCIES: [(&str, &[&str]); 5] = [
    ("minContains", &["contains"]),
    ("maxContains", &["contains"]),
    ("then", &["if"]),
    ("else", &["if"]),
    ("if", &["then", "else"]),
];

/// Whether a parameter with `keywords` declares no `type` for its value, or for its items.
pub(super) fn is_untyped(keywords: &Keywords) -> bool {
    match keywords.get("type") {
        Some(kind) if kind == "array" => {
            keywords.get("items").and_then(Value::as_object).is_none_or(is_untyped)
        }
        kind => kind.is_none(),
    }
}

/// Gives a parameter's `keywords` the types that their checks need, and reports the checks that
/// still cannot apply.
pub(super) fn prepare_schema(
    mut keywords: Keywords,
    path: KeyPath,
    diagnostics: &mut Diagnostics,
) -> Value {
    if !has_type_keyword(&keywords) {
        keywords.shift_insert(0, "type".into(), "string".into());
    }
    reject_inapplicable(&keywords, path, diagnostics);
    infer_types(&mut keywords);
    let mut schema = keywords.into();
    visit_subschemas(&mut schema, &mut |schema| {
        for message in schema.as_object().into_iter().flat_map(list_warnings) {
            diagnostics.log_warning(path, &message);
        }
    });
    schema
}

/// Returns `schema` with `contentEncoding` and `contentMediaType` repeated in embedded schemas of
/// draft 7, the last in which they are assertions.
pub(super) fn assert_content(schema: &Value) -> Value {
    const ID_PREFIX: &str = "urn:tercet:content:";
    let (mut schema, mut count) = (schema.clone(), 0);
    visit_subschemas(&mut schema, &mut |schema| {
        let is_embedded = schema["$id"].as_str().is_some_and(|id| id.starts_with(ID_PREFIX));
        let Some(keywords) = schema.as_object_mut().filter(|_| !is_embedded) else { return };
        let content = CONTENT_KEYWORDS.iter().filter_map(|name| keywords.get_key_value(*name));
        let mut embedded: Keywords =
            content.map(|(name, value)| (name.clone(), value.clone())).collect();
        if embedded.is_empty() {
            return;
        }
        count += 1;
        embedded.insert("$id".into(), format!("{ID_PREFIX}{count}").into());
        embedded.insert("$schema".into(), "http://json-schema.org/draft-07/schema#".into());
        if let Some(all_of) = keywords.entry("allOf").or_insert(json!([])).as_array_mut() {
            all_of.push(embedded.into());
        }
    });
    schema
}

fn has_type_keyword(keywords: &Keywords) -> bool {
    TYPE_KEYWORDS.iter().any(|keyword| keywords.contains_key(*keyword))
}

/// Returns those of the space-separated `names` that `keywords` contains.
fn find_present(keywords: &Keywords, names: &'static str) -> impl Iterator<Item = &'static str> {
    names.split_whitespace().filter(|name| keywords.contains_key(*name))
}

fn reject_inapplicable(keywords: &Keywords, path: KeyPath, diagnostics: &mut Diagnostics) {
    if let Some(kind) = keywords.get("type").and_then(Value::as_str) {
        for (types, rejected, _) in KEYWORDS_BY_TYPE.iter().filter(|group| !group.0.contains(&kind))
        {
            for name in find_present(keywords, rejected) {
                let message = format_mismatch(name, kind, types);
                diagnostics.add_error(&[path, &[name]].concat(), message);
            }
        }
    }
    if let Some(items) = keywords.get("items").and_then(Value::as_object) {
        reject_inapplicable(items, &[path, &["items"]].concat(), diagnostics);
    }
    let properties = keywords.get("properties").and_then(Value::as_object);
    for (name, member) in properties.into_iter().flatten() {
        if let Some(member) = member.as_object() {
            reject_inapplicable(member, &[path, &["properties", name]].concat(), diagnostics);
        }
    }
}

fn format_mismatch(name: &str, kind: &str, expected: &[&str]) -> String {
    let hint = match kind {
        "array" => "Put it under `items`.".into(),
        _ => format!("It needs `type = \"{}\"`.", expected.join("\"` or `\"")),
    };
    format!("`{name}` checks nothing where the type is {kind}. {hint}")
}

/// Adds a missing `type` from the types that `keywords` apply to. Otherwise `items.maximum = 5`
/// would accept `"999"`, and `items.format = "date"` any number.
fn infer_types(keywords: &mut Keywords) {
    if !has_type_keyword(keywords) {
        let is_used = |names: &'static str| {
            find_present(keywords, names)
                .any(|name| name != "format" || is_asserted(name, &keywords[name]))
        };
        let groups = KEYWORDS_BY_TYPE.iter();
        let used = groups.filter(|(_, rejected, warned)| is_used(rejected) || is_used(warned));
        match &Vec::from_iter(used.filter_map(|(types, ..)| types.last()))[..] {
            [] => None,
            [only] => keywords.shift_insert(0, "type".into(), json!(only)),
            types => keywords.shift_insert(0, "type".into(), json!(types)),
        };
    }
    // The branches of a schema with a `type` describe values of that type.
    let has_type = keywords.contains_key("type");
    for (name, value) in keywords {
        let is_inferred = MEMBER_KEYWORDS.contains(&&**name)
            || !has_type && COMPOSITION_KEYWORDS.contains(&&**name);
        let subschemas = match (SubschemaLayout::from_keyword(name), value) {
            _ if !is_inferred => continue,
            (Some(SubschemaLayout::Map), Value::Object(members)) => members.values_mut().collect(),
            (_, Value::Array(items)) => items.iter_mut().collect(),
            (_, schema) => vec![schema],
        };
        subschemas.into_iter().filter_map(Value::as_object_mut).for_each(infer_types);
    }
}

fn is_asserted(name: &str, value: &Value) -> bool {
    let asserted = ASSERTED_VALUES.iter().filter(|(keyword, _)| *keyword == name);
    asserted.flat_map(|(_, values)| values.split(' ')).any(|asserted| value == asserted)
}

/// Returns a warning for each of `keywords` that has no effect.
fn list_warnings(keywords: &Keywords) -> Vec<String> {
    let mut warnings = Vec::new();
    let types = get_types(keywords);
    for (expected, rejected, warned) in KEYWORDS_BY_TYPE {
        if types.is_empty() || types.iter().any(|kind| expected.contains(kind)) {
            continue;
        }
        // With a single `type`, these are errors already.
        let rejected =
            if keywords.get("type").is_some_and(Value::is_string) { "" } else { rejected };
        let names = find_present(keywords, rejected).chain(find_present(keywords, warned));
        warnings.extend(names.map(|name| format_mismatch(name, &types.join(" or "), expected)));
    }
    for (name, asserted) in ASSERTED_VALUES {
        // `format = "binary"` marks a file in a multipart body, which decodes it.
        let is_hint =
            |value: &&Value| !is_asserted(name, value) && (name != "format" || *value != "binary");
        if let Some(value) = keywords.get(name).filter(is_hint) {
            let hint = did_you_mean(value.as_str().unwrap_or_default(), asserted.split(' '));
            warnings.push(format!("`{name} = {value}` is only a hint, and checks nothing.{hint}"));
        }
    }
    for (name, required) in DEPENDENCIES {
        if keywords.contains_key(name)
            && !required.iter().any(|other| keywords.contains_key(*other))
        {
            warnings
                .push(format!("`{name}` checks nothing without `{}`.", required.join("` or `")));
        }
    }
    warnings
}

/// Returns the types that `type`, or else `enum`, allows. The result is empty if they allow any.
fn get_types(keywords: &Keywords) -> Vec<&str> {
    let get_type = |value: &Value| match value {
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
        Value::Null => "null",
    };
    let mut types: Vec<_> = match (keywords.get("type"), keywords.get("enum")) {
        (Some(Value::Array(types)), _) => types.iter().filter_map(Value::as_str).collect(),
        (Some(kind), _) => kind.as_str().into_iter().collect(),
        (None, Some(Value::Array(values))) => values.iter().map(get_type).collect(),
        (None, _) => Vec::new(),
    };
    types.dedup();
    types
}
