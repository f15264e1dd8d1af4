//! Helpers for the JSON of requests and replies.

use tercet::{RawJson, RawObject};

/// Maximum nesting of the JSON that a model writes. It is the most that `serde_json` can decode.
const MAX_DEPTH: usize = 127;

/// Serialises `object` once, so that each later request only copies its text.
pub(crate) fn serialize_object(object: RawObject) -> RawJson {
    RawJson::parse(RawJson::from(object).text()).expect("a `RawObject` serialises as valid JSON")
}

/// Parses `text` without changing its numbers. Nesting deeper than [`MAX_DEPTH`] is an error.
pub(crate) fn parse_bounded(text: &str) -> Result<RawJson, serde_json::Error> {
    RawJson::parse_bounded(text, MAX_DEPTH)
}

/// Returns the member `key` of `object`, or an empty object if it is not an object.
pub(crate) fn get_object(object: &RawObject, key: &str) -> RawObject {
    object.get(key).and_then(RawJson::to_object).unwrap_or_default()
}

/// Iterates over the objects in the array `key` of `object`.
pub(crate) fn iter_objects(
    object: &RawObject,
    key: &str,
) -> impl Iterator<Item = RawObject> + use<> {
    let items = object.get(key).and_then(RawJson::to_array).unwrap_or_default();
    items.into_iter().filter_map(RawJson::into_object)
}
