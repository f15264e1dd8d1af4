//! Parses one level of a JSON document at a time, and borrows its keys and values.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{Deserializer as _, MapAccess, Visitor};
use serde_json::value::RawValue;

/// The members of an object, in their order. A key can repeat.
pub(super) type Members<'a> = Vec<(Cow<'a, str>, &'a RawValue)>;

/// A JSON value, with its children unparsed.
pub(super) enum Node<'a> {
    Array(Vec<&'a RawValue>),
    Object(Members<'a>),
    /// The JSON text of any other value.
    Scalar(&'a str),
}

impl<'a> Node<'a> {
    /// Parses one level of `json`. An object with a key that is not valid Unicode is a scalar.
    pub(super) fn from_json(json: &'a str) -> Self {
        let mut parser = serde_json::Deserializer::from_str(json);
        let node = match json.trim_ascii_start().as_bytes().first() {
            Some(b'[') => Vec::deserialize(&mut parser).map(Self::Array).ok(),
            Some(b'{') => parser.deserialize_map(MembersVisitor).map(Self::Object).ok(),
            _ => None,
        };
        node.unwrap_or(Self::Scalar(json))
    }
}

struct MembersVisitor;

impl<'a> Visitor<'a> for MembersVisitor {
    type Value = Members<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        /// A bare `Cow` would never borrow.
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        let mut members = Vec::new();
        while let Some((Key(key), value)) = map.next_entry()? {
            members.push((key, value));
        }
        Ok(members)
    }
}

/// Returns the index of `key` in `map`. The objects of an array usually have their keys in the same
/// order, so it tries the key's `position` in its own object before it computes a hash.
pub(super) fn find_key<T>(map: &IndexMap<String, T>, key: &str, position: usize) -> Option<usize> {
    let is_at_position = map.get_index(position).is_some_and(|(other, _)| other == key);
    if is_at_position { Some(position) } else { map.get_index_of(key) }
}
