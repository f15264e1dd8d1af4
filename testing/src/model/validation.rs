//! The validation rules that the APIs share.

use std::collections::HashSet;

use serde_json::Value;
use tercet::Schema;

/// The error is the message of the 400 response.
pub(super) type Validation<T = ()> = Result<T, String>;

pub(super) fn require_true(condition: bool, message: impl Into<String>) -> Validation {
    if condition { Ok(()) } else { Err(message.into()) }
}

/// Returns the elements of `value`, or none if it is not an array.
pub(super) fn as_array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the messages of the `request` body, which the Responses API calls input items.
pub fn get_messages(request: &Value) -> &[Value] {
    as_array(request.get("input").unwrap_or(&request["messages"]))
}

/// Returns the text of `value`, which is empty if it is not a string.
pub(super) fn as_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Rejects a key of `object` that is not in `allowed_keys`, a space-separated list.
pub(super) fn validate_keys(object: &Value, allowed_keys: &str) -> Validation {
    let mut keys = object.as_object().ok_or_else(|| format!("{object} is not an object"))?.keys();
    let unknown_key =
        keys.find(|key| allowed_keys.split_whitespace().all(|allowed| allowed != *key));
    unknown_key.map_or(Ok(()), |key| Err(format!("{key}: Extra inputs are not permitted")))
}

/// Requires that `name` has 1 to `max_length` characters, each alphanumeric or in `punctuation`.
pub(super) fn validate_name(name: &str, max_length: usize, punctuation: &str) -> Validation {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    let is_valid = (1..=max_length).contains(&name.len()) && name.chars().all(is_allowed);
    let pattern = format!("^[a-zA-Z0-9{punctuation}]{{1,{max_length}}}$");
    require_true(is_valid, format!("`{name}` does not match {pattern}"))
}

pub(super) fn require_unique<'a>(
    description: &str,
    mut values: impl Iterator<Item = &'a Value>,
) -> Validation {
    let mut seen = HashSet::new();
    let are_unique = values.all(|value| seen.insert(as_text(value)));
    require_true(are_unique, format!("{description} must be unique"))
}

pub(super) fn validate_schema(schema: &Value) -> Validation {
    require_true(schema["type"] == "object", "a schema's type must be `object`")?;
    for keyword in ["anyOf", "oneOf", "allOf"] {
        require_true(
            schema[keyword].is_null(),
            format!("{keyword} is not supported at the top level"),
        )?;
    }
    let mut schema = schema.clone();
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    Schema::new(&schema.into()).map(drop).map_err(|error| format!("invalid schema: {error}"))
}

/// Requires that `request` differs from `previous` only by appended messages.
pub(super) fn validate_continuation(request: &Value, previous: &Value) -> Validation {
    for key in ["tools", "system", "instructions"] {
        require_true(request[key] == previous[key], format!("`{key}` has changed"))?;
    }
    let is_appended = get_messages(request).starts_with(get_messages(previous));
    require_true(is_appended, "an earlier message has changed")
}

/// Returns a token count that a test can predict: 100 per tool and 10 per message.
pub(super) fn count_tokens(request: &Value) -> usize {
    100 * as_array(&request["tools"]).len() + 10 * get_messages(request).len()
}
