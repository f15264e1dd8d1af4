//! Removes from a declaration what does not help a model to call the tool.
//!
//! A compacted schema accepts the same arguments as the original.

use tercet::{RawJson, RawObject};
use tercet_search::text::get_prefix;

/// Schemas that are nested more deeply than this are left as they are.
const MAX_DEPTH: usize = 32;

/// Collapses the whitespace of `text` outside code blocks, and limits it to about `max_bytes`.
///
/// It is cut after a sentence if that keeps at least a third, and otherwise after a word.
pub(super) fn shorten_text(text: &str, max_bytes: usize) -> String {
    let parts = text.trim().split("```").enumerate();
    let parts = parts.map(|(index, part)| match index % 2 {
        0 => collapse_whitespace(part),
        _ => part.into(),
    });
    let text = Vec::from_iter(parts).join("```");
    if text.len() <= max_bytes {
        return text;
    }
    let prefix = get_prefix(&text, max_bytes);
    let find_last = |separators: &[&str]| {
        let ends = separators.iter().filter_map(|end| Some(prefix.rfind(end)? + end.len()));
        ends.max().filter(|&end| end > max_bytes / 3)
    };
    let end = find_last(&[". ", "\n", "。"]).or_else(|| find_last(&[" "])).unwrap_or(prefix.len());
    format!("{}…", prefix[..end].trim_end())
}

/// Replaces each run of whitespace with a line break if it contains one, and otherwise a space.
fn collapse_whitespace(text: &str) -> String {
    let mut collapsed = String::with_capacity(text.len());
    for c in text.chars() {
        let is_in_run = collapsed.ends_with([' ', '\n']);
        match c {
            '\n' if is_in_run => collapsed.replace_range(collapsed.len() - 1.., "\n"),
            _ if !c.is_whitespace() || c == '\n' => collapsed.push(c),
            _ if !is_in_run => collapsed.push(' '),
            _ => {}
        }
    }
    collapsed
}

/// Compacts an input `schema`, and limits each description to `max_text_bytes`. 0 removes them.
pub(super) fn compact_schema(schema: &RawJson, max_text_bytes: usize) -> RawJson {
    compact_subschema(schema, "", max_text_bytes, MAX_DEPTH)
}

/// `name` is that of the property or definition that `schema` describes, or else empty.
fn compact_subschema(schema: &RawJson, name: &str, max_text_bytes: usize, depth: usize) -> RawJson {
    let Some(depth) = depth.checked_sub(1) else { return schema.clone() };
    let compact = |schema: &_, name: &str| compact_subschema(schema, name, max_text_bytes, depth);
    if let Some(schemas) = schema.to_array() {
        return schemas.iter().map(|schema| compact(schema, "")).collect();
    }
    let Some(members) = schema.to_object() else { return schema.clone() };
    let compact_member = |(key, value): (&str, &RawJson)| {
        let value = match (key, value.as_str()) {
            ("$schema" | "$comment", _) => return None,
            ("default", _) if value.is_null() => return None,
            ("required", _) if value.to_array().is_some_and(|names| names.is_empty()) => {
                return None;
            }
            ("title", Some(title)) if is_redundant_title(&title, name) => return None,
            ("description", Some(text)) if max_text_bytes == 0 || text.is_empty() => return None,
            ("description", Some(text)) => shorten_text(&text, max_text_bytes).into(),
            ("properties" | "patternProperties" | "$defs" | "definitions", _) => {
                let schemas = value.to_object().filter(|schemas| !schemas.is_empty())?;
                let entries =
                    schemas.iter().map(|(name, schema)| (name.to_owned(), compact(schema, name)));
                RawObject::from_iter(entries).into()
            }
            ("anyOf", _) if members.get("type").is_none() => {
                let schemas = compact(value, "");
                let types = merge_types(&schemas).map(|types| ("type".to_owned(), types));
                return types.or(Some((key.to_owned(), schemas)));
            }
            ("additionalProperties" | "allOf" | "anyOf" | "items" | "oneOf" | "prefixItems", _) => {
                compact(value, "")
            }
            _ => value.clone(),
        };
        Some((key.to_owned(), value))
    };
    members.iter().filter_map(compact_member).collect::<RawObject>().into()
}

/// Whether `title` only repeats `name`, or is a generated identifier such as `searchArguments`.
fn is_redundant_title(title: &str, name: &str) -> bool {
    let normalize = |text: &str| text.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
    let is_generated =
        ["Arguments", "Args", "Input", "Params"].iter().any(|end| title.ends_with(end));
    normalize(title) == normalize(name) || (is_generated && !title.contains(' '))
}

/// Converts `[{"type":"string"},{"type":"null"}]` to `["string","null"]`.
fn merge_types(schemas: &RawJson) -> Option<RawJson> {
    let mut types = Vec::new();
    for schema in schemas.to_array()? {
        let members = schema.to_object().filter(|members| members.iter().len() == 1)?;
        let name = members.get_str("type")?.into_owned();
        (!types.contains(&name)).then(|| types.push(name))?;
    }
    (!types.is_empty()).then(|| RawJson::from_iter(types))
}
