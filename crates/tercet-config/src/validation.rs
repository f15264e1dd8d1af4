//! Validates a document against the format's JSON Schema, and describes errors in TOML terms.
//!
//! Deserialising would stop at the first error, and would quote the value, which can be a password.

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use schemars::generate::SchemaSettings;
use schemars::transform::ReplaceConstValue;
use serde_json::{Map, Value};
use tercet::schema::collect_alternatives;
use tercet::{did_you_mean, suggest_names};

use crate::format::Document;

/// Maximum number of valid keys that a message lists.
const MAX_LISTED_KEYS: usize = 8;

/// An error in the value at the key path `keys`, or in the last key itself.
pub(crate) struct Violation {
    pub(crate) keys: Vec<String>,
    pub(crate) is_unknown_key: bool,
    pub(crate) message: String,
}

/// Lists every violation of the format in `document`.
pub(crate) fn list_violations(document: &Value) -> Vec<Violation> {
    // In draft 4, as for serde, `1.0` is not an integer.
    let mut settings = SchemaSettings::default().with_transform(ReplaceConstValue::default());
    settings.meta_schema = None;
    let schema = settings.into_generator().into_root_schema_for::<Document>().to_value();
    let validator = jsonschema::draft4::new(&schema).expect("the derived schema is valid");
    let errors = Vec::from_iter(validator.iter_errors(document));
    let errors = Vec::from_iter(errors.iter().flat_map(flatten_alternatives));
    let groups = errors.chunk_by(|first, second| {
        is_mismatch(first) && is_mismatch(second) && first.instance_path() == second.instance_path()
    });
    groups.flat_map(|errors| describe_errors(&schema, document, errors)).collect()
}

/// Replaces an `anyOf` error with the errors of the branch that accepts the value's type, or with
/// those of all branches if none does.
fn flatten_alternatives<'a>(error: &'a ValidationError<'a>) -> Vec<&'a ValidationError<'a>> {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = error.kind() else {
        return vec![error];
    };
    let branches: Vec<Vec<_>> = (context.iter())
        .map(|errors| errors.iter().flat_map(|inner| flatten_alternatives(inner)).collect())
        .collect();
    let rejects_type = |inner: &&ValidationError| {
        is_mismatch(inner) && inner.instance_path() == error.instance_path()
    };
    let accepting = branches.iter().find(|errors| !errors.iter().any(rejects_type));
    accepting.cloned().unwrap_or_else(|| branches.concat())
}

fn is_mismatch(error: &ValidationError) -> bool {
    matches!(error.kind(), Kind::Type { .. } | Kind::Enum { .. })
}

/// Describes `errors`, which are one error or all the mismatches of one value.
fn describe_errors(schema: &Value, root: &Value, errors: &[&ValidationError]) -> Vec<Violation> {
    let (error, pointer) = (errors[0], errors[0].instance_path().as_str());
    let keys = pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~"));
    let keys = Vec::from_iter(keys);
    let problem = match error.kind() {
        Kind::AdditionalProperties { unexpected } => {
            let describe_key = |key: &String| Violation {
                keys: [&keys[..], std::slice::from_ref(key)].concat(),
                is_unknown_key: true,
                message: format!("Unknown key `{key}`.{}", get_key_hint(schema, &keys, key)),
            };
            return unexpected.iter().map(describe_key).collect();
        }
        Kind::Required { property } => {
            let property = property.as_str().unwrap_or_default();
            let known = list_known_keys(schema, &keys);
            let mut present = error.instance().as_object().into_iter().flat_map(Map::keys);
            // A misspelled key is already reported as an unknown key.
            if present
                .any(|key| !known.contains(&key) && !suggest_names(key, [property]).is_empty())
            {
                return Vec::new();
            }
            format!("needs `{property}`.")
        }
        Kind::Minimum { limit } => format!("must be at least {limit}."),
        Kind::Maximum { limit } => format!("must be at most {limit}."),
        Kind::MinItems { .. } => "cannot be empty.".into(),
        Kind::Type { .. } | Kind::Enum { .. } => describe_mismatch(errors),
        _ => format!("is invalid: {}.", error.masked()),
    };
    // The message names the keys up to the first array.
    let tables = keys.iter().scan(root, |value, key| value.get(key).map(|child| *value = child));
    let message = format!("`{}` {problem}", keys[..tables.count()].join("."));
    vec![Violation { keys, is_unknown_key: false, message }]
}

fn describe_mismatch(errors: &[&ValidationError]) -> String {
    let (mut types, mut choices) = (Vec::new(), Vec::new());
    for error in errors {
        match error.kind() {
            Kind::Type { kind: TypeKind::Single(kind) } => types.push(*kind),
            Kind::Type { kind: TypeKind::Multiple(kinds) } => types.extend(kinds.iter()),
            Kind::Enum { options } => {
                choices.extend(options.as_array().into_iter().flatten().filter_map(Value::as_str));
            }
            _ => {}
        }
    }
    let mut expected =
        Vec::from_iter(types.iter().filter_map(|kind| describe_type(&kind.to_string())));
    expected.dedup();
    let actual = match &**errors[0].instance() {
        Value::String(text) if !choices.is_empty() => {
            let others = String::from_iter(expected.iter().map(|name| format!("{name}, or ")));
            let hint = did_you_mean(text, &choices);
            return format!("must be {others}one of: {}.{hint}", choices.join(", "));
        }
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::Bool(_) => "boolean",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
        Value::String(_) | Value::Null => "string",
    };
    format!("must be {}, not {}.", expected.join(" or "), describe_type(actual).unwrap_or_default())
}

/// Returns the user-facing description of the JSON Schema type `name`.
fn describe_type(name: &str) -> Option<&'static str> {
    Some(match name {
        "string" => "text in quotes",
        "integer" => "a whole number",
        "number" => "a number",
        "boolean" => "true or false",
        "array" => "a list",
        "object" => "a table",
        _ => return None,
    })
}

/// Returns a sentence about the unknown `key` of the table at `table_keys`.
fn get_key_hint(schema: &Value, table_keys: &[String], key: &String) -> String {
    // In TOML a key belongs to the last header above it, which is easy to overlook.
    let has_key = |depth: &usize| list_known_keys(schema, &table_keys[..*depth]).contains(&key);
    let known = list_known_keys(schema, table_keys);
    match ((0..table_keys.len()).rfind(has_key), did_you_mean(key, &known)) {
        (Some(0), _) => " It belongs at the top, above the first table.".into(),
        (Some(depth), _) => {
            format!(" It belongs directly under `[{}]`.", table_keys[..depth].join("."))
        }
        (None, suggestion) if suggestion.is_empty() && known.len() <= MAX_LISTED_KEYS => {
            let known = Vec::from_iter(known.iter().map(|key| format!("`{key}`")));
            format!(" The keys here are {}.", known.join(", "))
        }
        (None, suggestion) => suggestion,
    }
}

/// Lists the properties that `root` declares for the table at `table_keys`.
fn list_known_keys<'a>(root: &'a Value, table_keys: &[String]) -> Vec<&'a String> {
    let schemas = table_keys.iter().fold(collect_alternatives(root, [root]), |schemas, key| {
        let children = schemas.into_iter().filter_map(|schema| {
            let property = schema["properties"].get(key);
            property.or(schema.get("additionalProperties")).or(schema.get("items"))
        });
        collect_alternatives(root, children)
    });
    let tables = schemas.into_iter().filter_map(|schema| schema["properties"].as_object());
    tables.flat_map(|properties| properties.keys()).collect()
}
