//! Summarises the keys, types and lengths of a JSON document.

use indexmap::IndexMap;
use tercet::{RawJson, truncate_text};

use super::node::{Node, find_key};

/// Values below this depth are described only as an array or an object.
pub(super) const MAX_DEPTH: usize = 5;
/// Maximum number of keys that one object's shape has.
pub(super) const MAX_KEYS: usize = 100;
/// Maximum number of keys in a whole shape, which bounds its memory.
const MAX_TOTAL_KEYS: usize = 2000;
/// Maximum length of a key, and of a value that is shown instead of its type.
const MAX_LITERAL_BYTES: usize = 60;

/// The union of the values at one path, where all items of an array have the same path.
#[derive(Default)]
pub(super) struct Shape<'a> {
    value_count: usize,
    /// The JSON text of the last value.
    last_value: &'a str,
    scalar_types: Vec<&'static str>,
    /// The maximum length of a string's JSON text, without its quotes.
    max_string_bytes: usize,
    /// The minimum and maximum length of the arrays, and the shape of their items.
    arrays: Option<(usize, usize, Box<Self>)>,
    object_count: usize,
    max_key_count: usize,
    members: IndexMap<String, Self>,
    has_omitted_keys: bool,
}

impl<'a> Shape<'a> {
    pub(super) fn from_json(json: &'a str) -> Self {
        let (mut shape, mut remaining_keys) = (Self::default(), MAX_TOTAL_KEYS);
        shape.add_value(json, MAX_DEPTH, &mut remaining_keys);
        shape
    }

    fn add_value(&mut self, json: &'a str, depth: usize, remaining_keys: &mut usize) {
        (self.value_count, self.last_value) = (self.value_count + 1, json);
        match if depth == 0 { Node::Scalar(json) } else { Node::from_json(json) } {
            Node::Array(items) => {
                let (min, max, item) =
                    self.arrays.get_or_insert_with(|| (usize::MAX, 0, Box::default()));
                (*min, *max) = (items.len().min(*min), items.len().max(*max));
                items.iter().for_each(|json| item.add_value(json.get(), depth - 1, remaining_keys));
            }
            Node::Object(members) => {
                self.object_count += 1;
                self.max_key_count = self.max_key_count.max(members.len());
                for (position, (key, json)) in members.into_iter().enumerate() {
                    let index = match find_key(&self.members, &key, position) {
                        Some(index) => index,
                        None if self.members.len() == MAX_KEYS || *remaining_keys == 0 => {
                            self.has_omitted_keys = true;
                            continue;
                        }
                        None => {
                            *remaining_keys -= 1;
                            self.members.insert_full(key.into(), Self::default()).0
                        }
                    };
                    self.members[index].add_value(json.get(), depth - 1, remaining_keys);
                }
            }
            Node::Scalar(json) => {
                let name = get_type_name(json);
                if !self.scalar_types.contains(&name) {
                    self.scalar_types.push(name);
                }
                if name == "string" {
                    self.max_string_bytes = self.max_string_bytes.max(json.len() - 2);
                }
            }
        }
    }

    /// Formats the shape down to `depth` levels, with at most `max_keys` keys for each object.
    pub(super) fn format_outline(&self, depth: usize, max_keys: usize) -> String {
        let is_short = self.last_value.len() <= MAX_LITERAL_BYTES;
        if self.value_count == 1 && is_short && !self.last_value.starts_with(['[', '{']) {
            return self.last_value.into();
        }
        let mut alternatives = Vec::from_iter(self.scalar_types.iter().map(|&name| match name {
            "string" => format!("string(≤{})", self.max_string_bytes),
            name => name.into(),
        }));
        if let Some((min, max, item)) = &self.arrays {
            let length = if min == max { max.to_string() } else { format!("{min}-{max}") };
            alternatives.push(match depth > 0 && *max > 0 {
                true => format!("array({length}) of {}", item.format_outline(depth - 1, max_keys)),
                false => format!("array({length})"),
            });
        }
        if self.object_count > 0 {
            alternatives.push(self.format_object(depth, max_keys));
        }
        match &alternatives[..] {
            [only] => only.clone(),
            _ => format!("({})", alternatives.join("|")),
        }
    }

    fn format_object(&self, depth: usize, max_keys: usize) -> String {
        let Some(depth) = depth.checked_sub(1) else {
            return format!("object({} keys)", self.max_key_count);
        };
        let mut members = Vec::from_iter(self.members.iter().take(max_keys).map(|(key, shape)| {
            let mark = if shape.value_count < self.object_count { "?" } else { "" };
            format!("{}{mark}: {}", format_key(key), shape.format_outline(depth, max_keys))
        }));
        if self.has_omitted_keys || self.members.len() > max_keys {
            members.push(format!("… of {} keys", self.max_key_count.max(self.members.len())));
        }
        format!("{{{}}}", members.join(", "))
    }
}

/// Formats `key`, as a JSON string unless it is an identifier.
pub(super) fn format_key(key: &str) -> String {
    let key = truncate_text(key, MAX_LITERAL_BYTES);
    let is_identifier = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_identifier { key.into() } else { RawJson::from(key).to_string() }
}

/// Returns the type of the JSON value `json`. A numeric string is distinguished, since SQL compares
/// it as text.
fn get_type_name(json: &str) -> &'static str {
    // The first test avoids allocating an error for most strings.
    let is_numeric = |text: &str| {
        text.trim_ascii().bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte))
            && serde_json::from_str::<serde_json::Number>(text).is_ok()
    };
    match json.as_bytes().first() {
        Some(b'"') if json.strip_circumfix('"', '"').is_some_and(is_numeric) => "numeric string",
        Some(b'"') => "string",
        Some(b'[') => "array",
        Some(b'{') => "object",
        Some(b'n') => "null",
        Some(b't' | b'f') => "boolean",
        _ if json.contains(['.', 'e', 'E']) => "number",
        _ => "integer",
    }
}
