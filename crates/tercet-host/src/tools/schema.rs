//! Adapts an input schema to an API, where one unsupported schema fails the whole request.
//! An adapted schema may accept more than the original, and the tool still validates its arguments.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use serde_json::{Map, Value, json};
use tercet::schema::{resolve_reference, visit_subschemas};
use tercet::{RawJson, Schema, truncate_text};

use crate::api::{ApiInfo, names};

/// The keywords that the APIs reject at the root of a schema.
const NON_ROOT_KEYWORDS: [&str; 7] = ["$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const"];
const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
const MAX_PARAMETER_LENGTH: usize = 64;
const MAX_QUOTED_LENGTH: usize = 8000;
/// Maximum number of subschemas that are merged into the root, since `$ref` can be cyclic.
const MAX_BRANCHES: usize = 128;

pub(super) struct AdaptedSchema {
    pub(super) schema: RawJson,
    /// The removed constraints, as text for the tool's description.
    pub(super) hint: Option<String>,
    /// A warning for the user, if constraints were removed.
    pub(super) note: Option<String>,
    /// Maps each renamed parameter's new name to its original name.
    pub(super) parameters: BTreeMap<String, String>,
}

pub(super) fn adapt_schema(input: Option<&RawJson>, api: &ApiInfo) -> AdaptedSchema {
    let input = input.cloned().unwrap_or(RawJson::EMPTY_OBJECT);
    let original: Value = input.decode().unwrap_or_default();
    let mut root = original.as_object().cloned().unwrap_or_default();
    let (mut hint, mut note) = (None, None);
    // The APIs read every schema as draft 2020-12.
    root.shift_remove("$schema");
    root.insert("type".into(), "object".into());

    if let Some(keyword) = NON_ROOT_KEYWORDS.iter().find(|&&keyword| root.contains_key(keyword)) {
        let flat = FlatSchema::from_schema(&original, &original, &mut 0);
        root.retain(|key, _| !NON_ROOT_KEYWORDS.contains(&key.as_str()));
        root.insert("properties".into(), flat.properties.into());
        root.insert("required".into(), flat.required.into_iter().collect());
        hint = (!flat.choices.is_empty()).then(|| flat.choices.join(" "));
        note = Some(format!(
            "the API rejects `{keyword}` at the root of a schema, so the model sees the \
             parameters merged into one object."
        ));
    }
    root.entry("properties").or_insert(json!({}));
    let mut root = Value::Object(root);

    let parse_error = (!original.is_object()).then(|| "not an object, or too deep".to_owned());
    let validate = || Schema::new(&root.clone().into()).err().map(|error| error.to_string());
    if let Some(error) = parse_error.or_else(validate) {
        root = simplify_schema(&root);
        let quoted = truncate_text(&input.text(), MAX_QUOTED_LENGTH).into_owned();
        hint = Some(format!("The arguments follow this JSON Schema: {quoted}"));
        note = Some(format!(
            "its schema is not valid in draft 2020-12 ({error}), so the model gets only types, \
             and the schema as text."
        ));
    }
    visit_subschemas(&mut root, &mut |schema| rewrite_keywords(schema, api));
    let parameters =
        if api.restricts_parameter_names { rename_parameters(&mut root) } else { [].into() };
    AdaptedSchema { schema: root.into(), hint, note, parameters }
}

/// Returns a schema with only the type of each parameter, which is valid in every draft.
fn simplify_schema(root: &Value) -> Value {
    let properties = root["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let kind = schema["type"].as_str().filter(|kind| TYPES.contains(kind));
        (name.clone(), kind.map_or(json!({}), |kind| json!({ "type": kind })))
    });
    json!({ "type": "object", "properties": Map::from_iter(properties) })
}

/// Rewrites the keywords of `schema` that some servers cannot read, without changing its meaning.
fn rewrite_keywords(schema: &mut Value, api: &ApiInfo) {
    let types = schema["type"].as_array().map_or(slice::from_ref(&schema["type"]), Vec::as_slice);
    if api.requires_items && types.contains(&"array".into()) && schema.get("items").is_none() {
        schema["items"] = json!({});
    }
    if let Some(Value::String(pattern)) = schema.get_mut("pattern") {
        *pattern = expand_classes(pattern);
    }
}

/// Expands `\d` and `\w` in `pattern`, since llama.cpp otherwise discards its whole grammar.
fn expand_classes(pattern: &str) -> String {
    let (mut expanded, mut chars, mut is_in_class) = (String::new(), pattern.chars(), false);
    while let Some(c) = chars.next() {
        let escaped = if c == '\\' { chars.next() } else { None };
        is_in_class = c == '[' || is_in_class && c != ']';
        match (escaped, is_in_class) {
            (Some('d'), false) => expanded += "[0-9]",
            (Some('w'), false) => expanded += "[A-Za-z_0-9]",
            // After a `-`, a range would join what comes before it.
            (Some('d'), true) if !expanded.ends_with('-') => expanded += "0-9",
            (Some('w'), true) if !expanded.ends_with('-') => expanded += "A-Za-z_0-9",
            _ => expanded.extend([c].into_iter().chain(escaped)),
        }
    }
    expanded
}

/// Sanitises the parameter names of `root`, and returns a map from new names to original ones.
fn rename_parameters(root: &mut Value) -> BTreeMap<String, String> {
    let Value::Object(properties) = root["properties"].take() else { return [].into() };
    let old_names: Vec<_> = properties.keys().map(String::as_str).collect();
    let sanitized = names::sanitize_names(&old_names, MAX_PARAMETER_LENGTH, ".");
    let changed = old_names.iter().zip(&sanitized).filter(|(old, new)| *old != new);
    let new_names: BTreeMap<String, String> =
        changed.map(|(&old, new)| (old.into(), new.clone())).collect();

    root["properties"] = sanitized.into_iter().zip(properties.into_values()).collect();
    for name in root.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(new) = name.as_str().and_then(|old| new_names.get(old)) {
            *name = new.as_str().into();
        }
    }
    new_names.into_iter().map(|(old, new)| (new, old)).collect()
}

/// The parameters of a schema and of all its branches, merged into one object.
#[derive(Default)]
struct FlatSchema {
    properties: Map<String, Value>,
    required: BTreeSet<String>,
    /// A sentence for each set of alternatives.
    choices: Vec<String>,
}

impl FlatSchema {
    fn from_schema(schema: &Value, document: &Value, visit_count: &mut usize) -> Self {
        *visit_count += 1;
        if *visit_count > MAX_BRANCHES {
            return Self::default();
        }
        let list = |keyword| schema[keyword].as_array().into_iter().flatten();
        let mut flat = Self {
            properties: schema["properties"].as_object().cloned().unwrap_or_default(),
            required: list("required").filter_map(Value::as_str).map(Into::into).collect(),
            choices: Vec::new(),
        };
        for part in resolve_reference(document, schema).into_iter().chain(list("allOf")) {
            let part = Self::from_schema(part, document, visit_count);
            flat.required.extend(part.required);
            flat.choices.extend(part.choices);
            flat.merge_properties(part.properties);
        }
        for keyword in ["anyOf", "oneOf"] {
            let branches =
                list(keyword).map(|branch| Self::from_schema(branch, document, visit_count));
            flat.merge_alternatives(&branches.collect::<Vec<_>>());
        }
        flat
    }

    /// Adds `properties`. An existing parameter keeps its keywords, and gains the new ones.
    fn merge_properties(&mut self, properties: Map<String, Value>) {
        for (name, schema) in properties {
            if let (Value::Object(existing), Value::Object(keywords)) =
                (self.properties.entry(name).or_insert_with(|| schema.clone()), schema)
            {
                keywords
                    .into_iter()
                    .for_each(|(key, value)| _ = existing.entry(key).or_insert(value));
            }
        }
    }

    /// Adds alternatives. A parameter is required if all require it, and has the schema of any.
    fn merge_alternatives(&mut self, branches: &[Self]) {
        let Some(first) = branches.first() else { return };
        let is_common =
            |name: &&String| branches.iter().all(|branch| branch.required.contains(*name));
        self.required.extend(first.required.iter().filter(is_common).cloned());

        let mut variants = Map::new();
        for (name, schema) in branches.iter().flat_map(|branch| &branch.properties) {
            if let Value::Array(existing) = variants.entry(name).or_insert(json!([]))
                && !existing.contains(schema)
            {
                existing.push(schema.clone());
            }
        }
        let combine_variants = |(name, schemas): (String, Value)| match schemas.get(1) {
            Some(_) => (name, json!({ "anyOf": schemas })),
            None => (name, schemas[0].clone()),
        };
        self.merge_properties(variants.into_iter().map(combine_variants).collect());

        if branches.len() > 1 && branches.iter().any(|branch| !branch.required.is_empty()) {
            let sets = branches.iter().map(Self::format_required).collect::<Vec<_>>().join(" or ");
            self.choices.push(format!("Give one of these sets of arguments: {sets}."));
        }
    }

    /// Formats the required parameters, as in `(kind = "circle", radius)`.
    fn format_required(&self) -> String {
        let entry = |name: &String| match self
            .properties
            .get(name)
            .and_then(|schema| schema.get("const"))
        {
            Some(value) => format!("{name} = {value}"),
            None => name.clone(),
        };
        format!("({})", self.required.iter().map(entry).collect::<Vec<_>>().join(", "))
    }
}
