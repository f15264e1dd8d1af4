//! Traversal of JSON Schema documents: references, compositions and subschemas.

use serde_json::Value;

/// The keywords whose value is a list of schemas that apply to the same instance.
pub const COMPOSITION_KEYWORDS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
/// The maximum number of schemas that [`collect_alternatives`] expands, since `$ref` can be cyclic.
const MAX_ALTERNATIVES: usize = 256;

/// How the value of a keyword contains subschemas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubschemaLayout {
    /// The value is a schema.
    Single,
    /// The value is an array of schemas.
    List,
    /// The value is a schema or, before 2020-12, an array of schemas.
    SingleOrList,
    /// The value is an object whose values are schemas.
    Map,
}

impl SubschemaLayout {
    /// The layout of `keyword`, or `None` if its value contains no subschema.
    pub fn from_keyword(keyword: &str) -> Option<Self> {
        match keyword {
            "if" | "then" | "else" | "not" => Some(Self::Single),
            "contains" | "contentSchema" | "propertyNames" => Some(Self::Single),
            "additionalItems" | "additionalProperties" => Some(Self::Single),
            "unevaluatedItems" | "unevaluatedProperties" => Some(Self::Single),
            "allOf" | "anyOf" | "oneOf" | "prefixItems" => Some(Self::List),
            "items" => Some(Self::SingleOrList),
            "$defs" | "definitions" | "dependencies" | "dependentSchemas" => Some(Self::Map),
            "patternProperties" | "properties" => Some(Self::Map),
            _ => None,
        }
    }
}

/// Returns the part of `root` that the `$ref` of `schema` points to with a JSON Pointer.
pub fn resolve_reference<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

/// Iterates over the branches of the `anyOf`, `oneOf` and `allOf` of `schema`.
pub fn iter_branches(schema: &Value) -> impl Iterator<Item = &Value> {
    COMPOSITION_KEYWORDS.iter().filter_map(|keyword| schema[keyword].as_array()).flatten()
}

/// Returns `schemas` and, breadth first, the schemas in `root` that they reference or compose.
pub fn collect_alternatives<'a>(
    root: &'a Value,
    schemas: impl IntoIterator<Item = &'a Value>,
) -> Vec<&'a Value> {
    let mut alternatives = Vec::from_iter(schemas);
    for index in 0..MAX_ALTERNATIVES {
        let Some(&schema) = alternatives.get(index) else { break };
        alternatives
            .extend(resolve_reference(root, schema).into_iter().chain(iter_branches(schema)));
    }
    alternatives
}

/// Calls `visit` on `schema` and then on each nested schema object. References are not followed.
pub fn visit_subschemas(schema: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    if !schema.is_object() {
        return;
    }
    visit(schema);
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (SubschemaLayout::from_keyword(keyword), value) {
            (None, _) => {}
            (Some(SubschemaLayout::Map), Value::Object(schemas)) => {
                schemas.values_mut().for_each(|schema| visit_subschemas(schema, visit));
            }
            (Some(_), Value::Array(schemas)) => {
                schemas.iter_mut().for_each(|schema| visit_subschemas(schema, visit));
            }
            (Some(_), schema) => visit_subschemas(schema, visit),
        }
    }
}
