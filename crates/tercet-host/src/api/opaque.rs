//! Reassembles the streamed members that Tercet does not interpret, such as signed reasoning.
//!
//! A server can require such a member back as it would have sent it without streaming.

use tercet::{RawJson, RawObject};

use super::reply::{AttemptError, push_block};

/// Members that label an object, and that each of its fragments may repeat or update.
const LABEL_KEYS: [&str; 3] = ["format", "id", "type"];
/// Members that contain prose, in which two consecutive fragments can be equal.
const TEXT_KEYS: [&str; 7] =
    ["content", "reasoning", "reasoning_content", "reasoning_text", "summary", "text", "thinking"];
/// Maximum depth at which fragments are merged. A deeper value is replaced whole.
const MAX_DEPTH: usize = 16;
/// The number of entries at the end of a list that a fragment can continue.
const MAX_OPEN_ENTRIES: usize = 64;

/// The members of an object, merged from its fragments.
#[derive(Default)]
pub(super) struct OpaqueMembers(Vec<(String, OpaqueValue)>);

enum OpaqueValue {
    Text(String),
    Object(OpaqueMembers),
    List(Vec<OpaqueValue>),
    Other(RawJson),
}

impl OpaqueMembers {
    /// Merges the members of `fragment`, except `known_keys` and those that are `null`.
    pub(super) fn add_fragment(
        &mut self,
        fragment: &RawObject,
        known_keys: &[&str],
    ) -> Result<(), AttemptError> {
        let mut members =
            fragment.iter().filter(|(key, json)| !known_keys.contains(key) && !json.is_null());
        members.try_for_each(|(key, json)| self.merge_member(key, json, MAX_DEPTH))
    }

    /// Returns `object` with these members appended.
    pub(super) fn append_to(self, object: RawObject) -> RawObject {
        self.0.into_iter().fold(object, |object, (key, value)| object.with(key, value.into_json()))
    }

    fn merge_member(
        &mut self,
        key: &str,
        json: &RawJson,
        depth: usize,
    ) -> Result<(), AttemptError> {
        match self.0.iter_mut().find(|(name, _)| name == key) {
            Some(_) if json.is_null() => Ok(()),
            Some((_, value)) => value.merge_fragment(key, json, depth),
            None => push_block(&mut self.0, (key.into(), OpaqueValue::from_json(json, depth)?)),
        }
    }
}

impl OpaqueValue {
    fn from_json(json: &RawJson, depth: usize) -> Result<Self, AttemptError> {
        let mut value = match json.as_str() {
            Some(text) => return Ok(Self::Text(text.into())),
            None if depth > 0 && json.is_object() => Self::Object(OpaqueMembers::default()),
            None if depth > 0 && json.is_array() => Self::List(Vec::new()),
            None => return Ok(Self::Other(json.clone())),
        };
        value.merge_fragment("", json, depth)?;
        Ok(value)
    }

    /// Merges `json` into the value of the member `key`. Strings are concatenated, unless one
    /// repeats a constant. Objects are merged by key, and list entries by their `index`.
    fn merge_fragment(
        &mut self,
        key: &str,
        json: &RawJson,
        depth: usize,
    ) -> Result<(), AttemptError> {
        match (&mut *self, json.as_str()) {
            (Self::Text(text), Some(fragment)) if !LABEL_KEYS.contains(&key) => {
                if TEXT_KEYS.contains(&key) || *text != fragment {
                    text.push_str(&fragment);
                }
            }
            (Self::Object(members), _) if json.is_object() => {
                for (key, member) in json.to_object().unwrap_or_default().iter() {
                    members.merge_member(key, member, depth - 1)?;
                }
            }
            (Self::List(entries), _) if json.is_array() => {
                for fragment in json.to_array().unwrap_or_default() {
                    let mut open_entries = entries.iter_mut().rev().take(MAX_OPEN_ENTRIES);
                    match open_entries
                        .find(|entry| entry.compare_member(&fragment, "index") == Some(true))
                    {
                        Some(entry) if entry.has_same_identity(&fragment) => {
                            entry.merge_fragment(key, &fragment, depth - 1)?;
                        }
                        _ => entries.push(Self::from_json(&fragment, depth - 1)?),
                    }
                }
            }
            _ => *self = Self::from_json(json, depth)?,
        }
        Ok(())
    }

    /// Compares the member `key` with that of `fragment`. Returns `None` if either lacks it.
    fn compare_member(&self, fragment: &RawJson, key: &str) -> Option<bool> {
        let Self::Object(OpaqueMembers(members)) = self else { return None };
        let other = fragment.get(key).filter(|json| !json.is_null())?;
        match &members.iter().find(|(name, _)| name == key)?.1 {
            Self::Text(text) => Some(other.as_str().is_some_and(|other| other == *text)),
            Self::Other(json) if !json.is_null() => Some(*json == other),
            _ => None,
        }
    }

    /// Whether `type` and `id` are compatible. Some servers give distinct entries one `index`.
    fn has_same_identity(&self, fragment: &RawJson) -> bool {
        ["type", "id"].iter().all(|key| self.compare_member(fragment, key) != Some(false))
    }

    fn into_json(self) -> RawJson {
        match self {
            Self::Text(text) => text.into(),
            Self::Object(members) => members.append_to(RawObject::new()).into(),
            Self::List(entries) => entries.into_iter().map(Self::into_json).collect(),
            Self::Other(json) => json,
        }
    }
}
