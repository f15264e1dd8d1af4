//! Converts the schemas of any version of OpenAPI to JSON Schema 2020-12 of bounded size.
//!
//! The result has no `$ref`, which several model APIs mishandle. It may accept more than the
//! original, and never less, since the API validates each request itself: `allOf` is merged,
//! `oneOf` becomes `anyOf`, and a keyword that is invalid or conditional is dropped. A schema that
//! is too large is written again with less detail.

mod merged;
mod values;
mod writer;

use std::collections::{BTreeSet, HashMap};

use tercet::process::Secrets;

pub(crate) use self::merged::Merged;
use self::writer::{Detail, Writer};
use crate::document::{Document, Node, NodeId};
use crate::error::ReferenceError;

/// Maximum size of the schemas of an operation's parameters, and of the schema of its body.
const MAX_BYTES: usize = 16 << 10;

/// The levels of detail, in the order in which they are tried. Structure outlasts descriptions.
const LEVELS: [Detail; 9] = [
    Detail { depth: 12, optional_depth: 8, text_depth: 8, text_bytes: 1000, enum_bytes: 8000 },
    Detail { depth: 12, optional_depth: 8, text_depth: 1, text_bytes: 300, enum_bytes: 4000 },
    Detail { depth: 12, optional_depth: 4, text_depth: 1, text_bytes: 200, enum_bytes: 1000 },
    Detail { depth: 12, optional_depth: 3, text_depth: 1, text_bytes: 120, enum_bytes: 1000 },
    Detail { depth: 12, optional_depth: 2, text_depth: 1, text_bytes: 120, enum_bytes: 500 },
    Detail { depth: 8, optional_depth: 1, text_depth: 1, text_bytes: 80, enum_bytes: 500 },
    Detail { depth: 4, optional_depth: 1, text_depth: 0, text_bytes: 0, enum_bytes: 200 },
    Detail { depth: 1, optional_depth: 0, text_depth: 0, text_bytes: 0, enum_bytes: 0 },
    Detail::TYPES_ONLY,
];

/// A parameter or a body, as a property of a tool's arguments.
#[derive(Clone, Copy)]
pub(crate) struct Property<'a, 'name> {
    pub(crate) name: &'name str,
    pub(crate) schema: Node<'a>,
    /// Replaces the description in `schema`.
    pub(crate) description: Option<&'a str>,
}

/// Converts the schemas of one document.
pub(crate) struct Converter<'a> {
    document: &'a Document,
    secrets: &'a Secrets,
    portable_patterns: HashMap<&'a str, bool>,
    /// Converted bodies, by their schema, description and `has_files`. Operations share them.
    bodies: HashMap<(NodeId, Option<&'a str>, bool), String>,
    /// The references in nested schemas that have no target. Any value is accepted for them.
    pub(crate) broken_references: BTreeSet<ReferenceError>,
}

impl<'a> Converter<'a> {
    pub(crate) fn new(document: &'a Document, secrets: &'a Secrets) -> Self {
        let (portable_patterns, bodies, broken_references) = Default::default();
        Self { document, secrets, portable_patterns, bodies, broken_references }
    }

    /// Returns the members of a `properties` object, without its braces. With `has_files`, a
    /// binary value is base64.
    pub(crate) fn convert_properties(
        &mut self,
        properties: &[Property<'a, '_>],
        has_files: bool,
    ) -> Result<String, ReferenceError> {
        let merge = |property: &Property<'a, '_>| Merged::new(self.document, &[property.schema]);
        let schemas = properties.iter().map(merge).collect::<Result<Vec<_>, _>>()?;
        let mut attempts = LEVELS.iter().map(|detail| {
            Writer::new(self, *detail, has_files).write_properties(properties, &schemas)
        });
        Ok(attempts.find_map(|text| text).expect("the last level has no limit"))
    }

    /// Like [`convert_properties`](Self::convert_properties), for the one property of a body.
    pub(crate) fn convert_body(
        &mut self,
        body: Property<'a, '_>,
        has_files: bool,
    ) -> Result<String, ReferenceError> {
        let target = self.document.follow_reference(body.schema)?;
        let schema = target.filter(|_| body.schema.members().len() == 1).unwrap_or(body.schema);
        let key = (schema.id(), body.description, has_files);
        if let Some(text) = self.bodies.get(&key) {
            return Ok(text.clone());
        }
        let text = self.convert_properties(&[body], has_files)?;
        Ok(self.bodies.entry(key).or_insert(text).clone())
    }
}
