//! Skips the validation of free text: a string member whose content no keyword constrains.

use serde_json::Value;

use super::iter_declared_types;
use crate::json::{RawJson, RawObject};

/// A smaller value is validated faster than it is split.
const MIN_BYTES: usize = 4 << 10;
/// The keywords of a property that do not depend on a string's content.
const PROPERTY_KEYWORDS: &[&str] = &["type", "title", "description", "default", "examples"];
/// The further keywords of the root that constrain no member which `properties` names.
const ROOT_KEYWORDS: &[&str] =
    &["properties", "required", "additionalProperties", "$schema", "$defs", "definitions"];

/// The names of the properties of an object schema that accept every string.
pub(super) struct FreeTextProperties(Vec<String>);

impl FreeTextProperties {
    /// Finds none if `schema` has an array or object property. A large value is then likely to
    /// have many small parts, and splitting it would only add a pass.
    pub(super) fn from_schema(schema: &Value) -> Self {
        let properties = || schema["properties"].as_object().into_iter().flatten();
        let has_type = |schema, name| iter_declared_types(schema).any(|other| other == name);
        let is_flat = !properties()
            .any(|(_, schema)| has_type(schema, "array") || has_type(schema, "object"));
        let is_eligible = is_flat && has_only_keywords(schema, ROOT_KEYWORDS);
        let free_text = properties().filter(|(_, schema)| {
            is_eligible && has_type(schema, "string") && has_only_keywords(schema, &[])
        });
        Self(free_text.map(|(name, _)| name.clone()).collect())
    }

    /// Returns a large `value` with its free text emptied. It is valid exactly if `value` is.
    pub(super) fn clear_strings(&self, value: &RawJson) -> Option<RawJson> {
        if self.0.is_empty() || value.size_hint() < MIN_BYTES {
            return None;
        }
        let object = value.to_object()?;
        let members = object.iter().map(|(name, value)| {
            let is_free_text = value.is_string() && self.0.iter().any(|other| other == name);
            (name.to_owned(), if is_free_text { "".into() } else { value.clone() })
        });
        Some(RawObject::from_iter(members).into())
    }
}

/// Whether each keyword of `schema` is in `PROPERTY_KEYWORDS` or `additional_keywords`.
fn has_only_keywords(schema: &Value, additional_keywords: &[&str]) -> bool {
    let mut keywords = schema.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    keywords.all(|key| PROPERTY_KEYWORDS.contains(&key) || additional_keywords.contains(&key))
}
