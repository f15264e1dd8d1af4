//! Generates arguments for a tool from its input schema.

use serde_json::{Map, Value, json};
use tercet::schema::{iter_branches, resolve_reference};
use tercet::{RawJson, Schema};

use crate::server::Definition;
use crate::words::{contains_word, extract_words};

/// Bounds the generated values, since a schema can be recursive or require any number of items.
const MAX_VALUES: usize = 200;
const MAX_STRING_LENGTH: u64 = 1000;

/// Sample values, by a string's `format` or by a word of its name. No address here is reachable.
const SAMPLE_STRINGS: [(&str, &str); 9] = [
    ("date-time datetime timestamp", "2025-01-15T12:00:00Z"),
    ("date day", "2025-01-15"),
    ("time", "12:00:00"),
    ("timezone zone tz", "UTC"),
    ("uri url iri link", "https://example.invalid/"),
    ("email", "probe@example.invalid"),
    ("uuid guid", "00000000-0000-4000-8000-000000000000"),
    ("path directory dir folder", "."),
    ("sql", "SELECT 1"),
];
/// The values to try if no sample is selected, or if it violates a `pattern` or a length.
const FALLBACK_STRINGS: [&str; 6] = ["example", "1", "2025-01", "2025", "ABC", "US"];

/// Generates each required argument: a value from the schema, or else a harmless sample.
pub(super) fn generate_valid(tool: &Definition) -> Map<String, Value> {
    Generator { tool, remaining_values: MAX_VALUES }.generate_object(tool.input_schema())
}

/// Sets one member of `valid` to a type that `schema` rejects. Returns its name and the arguments.
pub(super) fn generate_invalid<'a>(
    tool: &'a Definition,
    valid: &Map<String, Value>,
    schema: &Schema,
) -> Option<(&'a str, RawJson)> {
    let names = tool.iter_required().chain(tool.iter_parameters().map(|(name, _)| name));
    names.take(MAX_VALUES).find_map(|name| {
        // Even a lenient server cannot coerce between an object and a string or number.
        [json!({"unexpected": true}), json!(7)].into_iter().find_map(|value| {
            let mut arguments = valid.clone();
            arguments.insert(name.into(), value);
            let arguments = RawJson::from(Value::Object(arguments));
            schema.validate(&arguments).is_err().then_some((name, arguments))
        })
    })
}

struct Generator<'a> {
    tool: &'a Definition,
    remaining_values: usize,
}

impl Generator<'_> {
    fn generate_object(&mut self, schema: &Value) -> Map<String, Value> {
        let required = schema["required"].as_array().into_iter().flatten();
        (required.filter_map(Value::as_str).take(MAX_VALUES))
            .map(|name| (name.into(), self.generate_value(name, &schema["properties"][name])))
            .collect()
    }

    fn generate_value(&mut self, name: &str, schema: &Value) -> Value {
        let Some(remaining) = self.remaining_values.checked_sub(1) else { return Value::Null };
        self.remaining_values = remaining;
        let schema = resolve_reference(self.tool.input_schema(), schema).unwrap_or(schema);
        let declared_values =
            [&schema["const"], &schema["default"], &schema["examples"][0], &schema["enum"][0]];
        if let Some(value) = declared_values.into_iter().find(|value| !value.is_null()) {
            return value.clone();
        }
        if let Some(branch) = iter_branches(schema).next() {
            return self.generate_value(name, branch);
        }
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("object") => self.generate_object(schema).into(),
            Some("array") => {
                let item_count = schema["minItems"].as_u64().unwrap_or(1).min(remaining as u64);
                (0..item_count).map(|_| self.generate_value(name, &schema["items"])).collect()
            }
            Some("integer" | "number") => generate_number(schema).into(),
            Some("boolean") => false.into(),
            Some("null") => Value::Null,
            _ => self.generate_string(name, schema).into(),
        }
    }

    fn generate_string(&self, name: &str, schema: &Value) -> String {
        let mut hints = Vec::from_iter(schema["format"].as_str().map(String::from));
        hints.extend(extract_words(name).into_iter().rev());
        hints.extend(extract_words(self.tool.key()).into_iter().filter(|word| word == "sql"));
        let sample = (hints.iter())
            .find_map(|hint| SAMPLE_STRINGS.iter().find(|(keys, _)| contains_word(keys, hint)));
        let mut candidates = (sample.map(|(_, value)| *value).into_iter())
            .chain(FALLBACK_STRINGS)
            .chain(SAMPLE_STRINGS.map(|(_, value)| value));

        let keywords = ["pattern", "minLength", "maxLength"].into_iter();
        let keywords = keywords.filter_map(|keyword| Some((keyword, schema.get(keyword)?.clone())));
        let constraints = Schema::new(&Value::from_iter(keywords).into()).ok();
        let is_valid =
            |text: &&str| constraints.iter().all(|schema| schema.validate(&(*text).into()).is_ok());
        let length = schema["minLength"].as_u64().unwrap_or(1).min(MAX_STRING_LENGTH);
        candidates.find(is_valid).map_or_else(|| "a".repeat(length as usize), Into::into)
    }
}

/// Returns the integer closest to 1 that is within the bounds of `schema`.
fn generate_number(schema: &Value) -> i64 {
    let get_bound = |keyword: &str| schema[keyword].as_f64();
    let exclusive_min = get_bound("exclusiveMinimum").map(|bound| bound.floor() + 1.0);
    let exclusive_max = get_bound("exclusiveMaximum").map(|bound| bound.ceil() - 1.0);
    let min = get_bound("minimum").map(f64::ceil).or(exclusive_min).unwrap_or(f64::MIN);
    let max = get_bound("maximum").map(f64::floor).or(exclusive_max).unwrap_or(f64::MAX);
    1_f64.max(min).min(max) as i64
}
