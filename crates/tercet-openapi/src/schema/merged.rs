//! A schema together with the targets of its `$ref` and the branches of its `allOf`.

use indexmap::{IndexMap, IndexSet};

use crate::document::{Document, Node, NodeId};
use crate::error::ReferenceError;

/// Maximum number of parts. Ignoring further ones only makes the schema accept more.
const MAX_PARTS: usize = 64;

/// Schemas that all apply to one value. Of each keyword, the first applies.
pub(crate) struct Merged<'a> {
    pub(super) parts: Vec<Node<'a>>,
    /// The first reference and its target, which identifies a recursive type.
    pub(super) reference: Option<(&'a str, NodeId)>,
    null: Node<'a>,
}

impl<'a> Merged<'a> {
    /// Flattens `schemas`, of which there is at least one.
    pub(crate) fn new(
        document: &'a Document,
        schemas: &[Node<'a>],
    ) -> Result<Self, ReferenceError> {
        let mut merged = Self { parts: Vec::new(), reference: None, null: schemas[0].to_null() };
        schemas.iter().try_for_each(|schema| merged.add_part(document, *schema, true))?;
        Ok(merged)
    }

    /// `is_whole_type` is false for a base type, which other types can extend without recursion.
    fn add_part(
        &mut self,
        document: &'a Document,
        schema: Node<'a>,
        is_whole_type: bool,
    ) -> Result<(), ReferenceError> {
        let is_known = self.parts.iter().any(|part| part.id() == schema.id());
        if !schema.is_object() || is_known || self.parts.len() == MAX_PARTS {
            return Ok(());
        }
        self.parts.push(schema);
        if let Some(target) = document.follow_reference(schema)? {
            let reference = schema.get("$ref").as_text().filter(|_| is_whole_type);
            self.reference = self.reference.or(reference.map(|text| (text, target.id())));
            self.add_part(document, target, is_whole_type)?;
        }
        let branches = schema.get("allOf").items();
        let is_wrapper = is_whole_type && branches.len() == 1 && schema.get("properties").is_null();
        branches.take(MAX_PARTS).try_for_each(|branch| self.add_part(document, branch, is_wrapper))
    }

    pub(crate) fn get(&self, keyword: &str) -> Node<'a> {
        self.iter_values(keyword).next().unwrap_or(self.null)
    }

    /// Iterates over the value of `keyword` in each part that has it.
    pub(crate) fn iter_values(&self, keyword: &str) -> impl Iterator<Item = Node<'a>> {
        self.parts.iter().map(move |part| part.get(keyword)).filter(|value| !value.is_null())
    }

    /// Iterates over each `oneOf` and `anyOf`.
    pub(crate) fn iter_alternatives(&self) -> impl Iterator<Item = Node<'a>> {
        let lists = self.iter_values("oneOf").chain(self.iter_values("anyOf"));
        lists.filter(|list| list.items().len() > 0)
    }

    /// Lists the schemas of each property.
    pub(crate) fn list_properties(&self) -> IndexMap<&'a str, Vec<Node<'a>>> {
        let mut properties = IndexMap::<_, Vec<_>>::new();
        for (name, schema) in self.iter_values("properties").flat_map(Node::members) {
            properties.entry(name).or_default().push(schema);
        }
        properties
    }

    pub(super) fn list_required(&self) -> IndexSet<&'a str> {
        self.iter_values("required").flat_map(Node::items).filter_map(Node::as_text).collect()
    }

    /// Lists the JSON types, under their standard names. An empty list allows any.
    pub(crate) fn list_types(&self) -> Vec<&'static str> {
        let declared = self.get("type");
        let names = declared.items().take(8).map(|name| name.as_text().unwrap_or("null"));
        let mut types = Vec::new();
        for name in names.chain(declared.as_text()) {
            let Some(name) = normalize_type(name) else { return Vec::new() };
            types.extend((!types.contains(&name)).then_some(name));
        }
        if types.is_empty() && self.iter_alternatives().next().is_none() {
            let implied = [("properties", "object"), ("items", "array")];
            let implied = implied.iter().find(|(keyword, _)| self.get(keyword).is_object());
            types.extend(implied.map(|(_, name)| *name));
        }
        if !types.is_empty() && self.is_nullable() && !types.contains(&"null") {
            types.push("null");
        }
        types
    }

    pub(super) fn is_nullable(&self) -> bool {
        self.get("nullable").is_true() || self.get("x-nullable").is_true()
    }

    /// Whether the value is the raw bytes of a file.
    pub(crate) fn is_binary(&self) -> bool {
        let is_text = |name: &str| name.starts_with("text/") || name.ends_with("json");
        let media_type = self.get("contentMediaType").as_text();
        let is_binary_string = self.get("format").as_text() == Some("binary")
            || media_type.is_some_and(|name| !is_text(name))
                && self.get("contentEncoding").is_null();
        match self.get("type").as_text() {
            Some("file") => true,
            Some("array") => false,
            _ => is_binary_string,
        }
    }
}

/// Returns the JSON type for `name`, which real documents also spell as in other languages.
fn normalize_type(name: &str) -> Option<&'static str> {
    Some(match &*name.to_ascii_lowercase() {
        "string" | "file" => "string",
        "integer" | "int" | "long" => "integer",
        "number" | "float" | "double" => "number",
        "boolean" | "bool" => "boolean",
        "array" => "array",
        "object" => "object",
        "null" => "null",
        _ => return None,
    })
}
