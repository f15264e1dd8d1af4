//! A JSON object whose member values stay unparsed.

use std::borrow::Cow;
use std::fmt;

use serde::de::DeserializeOwned;

use super::{RawJson, Repr, Text, write_string};

/// The members of a JSON object, in their order.
///
/// For a duplicate key, the last value applies, as in JavaScript and in schema validation.
#[derive(Clone, Default, PartialEq)]
pub struct RawObject(pub(super) Vec<(Text, RawJson)>);

impl RawObject {
    /// Creates an empty object.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Returns the value of `key`.
    #[inline]
    pub fn get(&self, key: &str) -> Option<&RawJson> {
        self.0.iter().rfind(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Returns the value of `key`, unless it is `null`.
    pub fn get_non_null(&self, key: &str) -> Option<&RawJson> {
        self.get(key).filter(|value| !value.is_null())
    }

    /// Returns the value of `key`, if it is a string.
    pub fn get_str(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    /// Returns the value of `key`, if it deserialises as `T`.
    pub fn get_decoded<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.get(key)?.decode().ok()
    }

    /// Sets `key` to `value`. An existing member keeps its position, and a new one is appended.
    #[inline]
    pub fn insert(&mut self, key: impl Into<Cow<'static, str>>, value: impl Into<RawJson>) {
        let key = key.into();
        match self.0.iter_mut().rfind(|(name, _)| name == &*key) {
            Some((_, old_value)) => *old_value = value.into(),
            None => self.0.push((key.into(), value.into())),
        }
    }

    /// [`insert`](Self::insert), for chaining.
    #[must_use]
    pub fn with(mut self, key: impl Into<Cow<'static, str>>, value: impl Into<RawJson>) -> Self {
        self.insert(key, value);
        self
    }

    /// Sets `key` if `value` is `Some`.
    #[must_use]
    pub fn with_some(self, key: &'static str, value: Option<impl Into<RawJson>>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    /// Removes `key`, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<RawJson> {
        let index = self.0.iter().rposition(|(name, _)| name == key)?;
        let (_, value) = self.0.remove(index);
        self.0.retain(|(name, _)| name != key);
        Some(value)
    }

    /// Iterates over the members, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &RawJson)> {
        self.0.iter().map(|(key, value)| (&**key, value))
    }

    /// Estimates the length of the text in bytes, without serialising the object.
    pub fn size_hint(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + value.size_hint()).sum()
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Decodes the string at `key` in place for `get_unescaped`. Returns false if it is no string.
    pub(crate) fn unescape_member(&mut self, key: &'static str) -> bool {
        let Some(string) = self.get_str(key).map(Cow::into_owned) else { return false };
        self.insert(key, string);
        true
    }

    /// Borrows the string at `key` if it is stored unescaped, and otherwise returns `""`.
    pub(crate) fn get_unescaped(&self, key: &str) -> &str {
        match self.get(key) {
            Some(RawJson(Repr::String(string))) => string,
            _ => "",
        }
    }

    pub(crate) fn write_to(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        for (index, (key, value)) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            write_string(key, out);
            out.push(b':');
            value.write_to(out);
        }
        out.push(b'}');
    }
}

impl<K: Into<Cow<'static, str>>, V: Into<RawJson>> FromIterator<(K, V)> for RawObject {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(members: I) -> Self {
        Self(members.into_iter().map(|(key, value)| (key.into().into(), value.into())).collect())
    }
}

impl fmt::Debug for RawObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
