//! Removes unused definitions from schemas, without changing what the schemas accept.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use tercet::protocol::Tool;
use tercet::{RawJson, RawObject};

/// The keywords whose members are definitions.
const DEFINITION_KEYWORDS: [&str; 2] = ["$defs", "definitions"];
const REFERENCE_KEYWORDS: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

/// One of `DEFINITION_KEYWORDS`, and the name of a definition under it.
type DefinitionKey = (&'static str, String);

/// Returns `tool` without the definitions that its schemas do not refer to.
///
/// The schemas accept exactly the same instances. All other members and the origin are unchanged.
pub fn slim_tool(tool: &Tool) -> Tool {
    ["inputSchema", "outputSchema"].into_iter().fold(tool.clone(), |tool, key| {
        match tool.members().get(key).and_then(remove_unused_definitions) {
            Some(schema) => tool.with(key, schema),
            None => tool,
        }
    })
}

/// Returns `None` if every definition is used, or if the references cannot be resolved.
fn remove_unused_definitions(schema: &RawJson) -> Option<RawObject> {
    let text = schema.text();
    if !DEFINITION_KEYWORDS.iter().any(|keyword| text.contains(keyword)) {
        return None;
    }
    let mut schema = schema.to_object()?;
    let sections: Vec<_> = (DEFINITION_KEYWORDS.into_iter())
        .filter_map(|keyword| Some((keyword, schema.get(keyword)?.to_object()?)))
        .collect();

    let (mut unused, mut body) = (HashMap::new(), schema.clone());
    for (keyword, definitions) in &sections {
        unused.extend(definitions.iter().map(|(name, value)| ((*keyword, name.into()), value)));
        body.remove(keyword);
    }
    let mut pending = Vec::new();
    collect_references(&RawJson::from(body).decode().ok()?, &mut pending)?;
    while let Some(key) = pending.pop() {
        if let Some(definition) = unused.remove(&key) {
            collect_references(&definition.decode().ok()?, &mut pending)?;
        }
    }
    if unused.is_empty() {
        return None;
    }

    for (keyword, definitions) in &sections {
        let retained: RawObject = (definitions.iter())
            .filter(|(name, _)| !unused.contains_key(&(*keyword, name.to_string())))
            .map(|(name, definition)| (name.to_owned(), definition.clone()))
            .collect();
        if retained.is_empty() {
            schema.remove(keyword);
        } else {
            schema.insert(*keyword, retained);
        }
    }
    Some(schema)
}

/// Appends to `keys` each definition that `value` points into.
///
/// Every string in the form of a pointer counts, not only those in subschemas, since OpenAPI's
/// `discriminator` also has pointers. Returns `None` for a reference by anchor or URI, which can
/// resolve to any definition.
fn collect_references(value: &Value, keys: &mut Vec<DefinitionKey>) -> Option<()> {
    match value {
        Value::String(text) => {
            let Some(pointer) = text.strip_prefix("#/") else { return Some(()) };
            let pointer = percent_decode_str(pointer).decode_utf8_lossy();
            let mut segments = pointer.split('/');
            let first = segments.next()?;
            if let Some(keyword) = DEFINITION_KEYWORDS.into_iter().find(|name| *name == first) {
                keys.push((keyword, segments.next()?.replace("~1", "/").replace("~0", "~")));
            }
            Some(())
        }
        Value::Array(items) => items.iter().try_for_each(|item| collect_references(item, keys)),
        Value::Object(members) => {
            let mut targets =
                REFERENCE_KEYWORDS.iter().filter_map(|key| members.get(*key)?.as_str());
            targets.all(|target| target == "#" || target.starts_with("#/")).then_some(())?;
            members.values().try_for_each(|member| collect_references(member, keys))
        }
        _ => Some(()),
    }
}
