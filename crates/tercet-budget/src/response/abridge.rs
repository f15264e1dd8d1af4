//! Abridges a schema that is too large to show. Calls are still validated against the full schema.

use std::collections::HashSet;

use tercet::{RawJson, RawObject, truncate_text};

const MAX_OUTLINE_PROPERTIES: usize = 150;
const BYTES_PER_WORD: usize = 6;

/// Returns ever shorter versions of `schema`, down to its type alone.
pub(super) fn iter_abridgements(schema: &RawJson) -> impl Iterator<Item = RawJson> {
    let abridgements = [200, 20, 3].into_iter().map(|length| abridge_schema(schema, length));
    abridgements.chain([3, 1, 0].into_iter().map(|depth| outline_schema(schema, depth)))
}

/// Limits each description to about `max_length` words, and each list of values to as many items.
fn abridge_schema(schema: &RawJson, max_length: usize) -> RawJson {
    if let Some(items) = schema.to_array() {
        return items.iter().map(|item| abridge_schema(item, max_length)).collect();
    }
    let Some(members) = schema.to_object() else { return schema.clone() };
    let has_enum = members.get("enum").is_some_and(RawJson::is_array);
    let abridge = |(key, value): (&str, &RawJson)| match (key, value.as_str(), value.to_array()) {
        ("description", Some(text), _) => {
            Some((key.to_owned(), truncate_text(&text, max_length * BYTES_PER_WORD).into()))
        }
        ("examples", _, Some(_)) if has_enum => None,
        // A truncated `enum` would exclude its other values, so it becomes `examples`.
        ("enum" | "examples", _, Some(items)) if items.len() > max_length => {
            Some(("examples".into(), items.into_iter().take(max_length).collect::<RawJson>()))
        }
        _ => Some((key.to_owned(), abridge_schema(value, max_length))),
    };
    members.iter().filter_map(abridge).collect::<RawObject>().into()
}

/// Retains only the names and types of properties, `depth` levels deep, the required ones first.
fn outline_schema(schema: &RawJson, depth: usize) -> RawJson {
    let schema = schema.to_object().unwrap_or_default();
    let schema_type = schema.get("type").filter(|value| value.size_hint() < 64).cloned();
    let outline = RawObject::new().with_some("type", schema_type);
    let Some(depth) = depth.checked_sub(1) else { return outline.into() };
    let required: HashSet<String> = schema.get_decoded("required").unwrap_or_default();
    let properties = schema.get("properties").and_then(RawJson::to_object).map(|properties| {
        let mut entries: Vec<_> = properties.iter().collect();
        entries.sort_by_key(|(name, _)| !required.contains(*name));
        (entries.into_iter().take(MAX_OUTLINE_PROPERTIES))
            .map(|(name, property)| (name.to_owned(), outline_schema(property, depth)))
            .collect::<RawObject>()
    });
    outline
        .with_some("properties", properties)
        .with_some("items", schema.get("items").map(|items| outline_schema(items, depth)))
        .with_some("required", schema.get("required").cloned())
        .into()
}
