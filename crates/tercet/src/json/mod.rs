//! JSON that preserves its source text, and is parsed lazily.

mod object;
pub(crate) mod scan;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeOwned, Error as _};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

pub use object::RawObject;
use scan::Scanner;

/// A string that is cheap to slice and clone: inline if short, and reference-counted if long.
pub(crate) type Text = hipstr::HipStr<'static>;

/// A JSON value that preserves number precision, all members and their order.
///
/// It never contains a line break, so it can be written unchanged to stdio or an event stream.
///
/// ```
/// let json = tercet::RawJson::parse(r#"{"z":123456789012345678901234567890,"a":1.10}"#)?;
/// assert_eq!(json.get("a").unwrap().to_string(), "1.10");
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone)]
pub struct RawJson(Repr);

/// A received value stays as text. A constructed value stays as a tree until it is written, so a
/// large string is copied only once, into the output buffer.
#[derive(Clone)]
enum Repr {
    Text(Text),
    String(Text),
    Array(Vec<RawJson>),
    Object(RawObject),
}

impl RawJson {
    /// The empty object, `{}`.
    pub const EMPTY_OBJECT: Self = Self::from_static("{}");

    /// Validates that `text` is one JSON value. Multi-line text is minified.
    ///
    /// # Errors
    /// If `text` is not one JSON value.
    pub fn parse(text: impl Into<String>) -> Result<Self, serde_json::Error> {
        let text = Text::from(text.into());
        Self::scan_text(&mut Scanner::new(&text), &text)
    }

    fn scan_text(scanner: &mut Scanner<'_>, text: &Text) -> Result<Self, serde_json::Error> {
        let value = scanner.scan_value().and_then(|value| scanner.expect_end().map(|()| value));
        let value = value.map_err(|_| scan::find_syntax_error(text))?;
        Ok(if scanner.has_line_break {
            Self::from_validated(scan::minify_json(text))
        } else {
            value
        })
    }

    /// Like [`parse`](Self::parse), for untrusted `text` that becomes part of a message.
    ///
    /// # Errors
    /// If `text` is not one JSON value, nests deeper than `max_depth`, or has a lone surrogate.
    pub fn parse_bounded(text: &str, max_depth: usize) -> Result<Self, serde_json::Error> {
        let text = Text::from(text);
        let mut scanner = Scanner::new(&text);
        let result = Self::scan_text(&mut scanner, &text);
        if scanner.max_depth > max_depth {
            let reason = format!("it nests deeper than the limit of {max_depth}");
            return Err(serde::de::Error::custom(reason));
        }
        if scanner.has_lone_surrogate {
            return Err(serde::de::Error::custom("a string contains half of a surrogate pair"));
        }
        result
    }

    /// Wraps `text`, which must be one single-line JSON value that this program generated. Only a
    /// debug build validates it, so use [`parse`](Self::parse) for any other input.
    pub fn from_trusted(text: String) -> Self {
        debug_assert!(Self::parse(&text).is_ok_and(|parsed| parsed.text() == text));
        Self::from_validated(text.into())
    }

    /// Serialises `value`.
    ///
    /// # Errors
    /// If the serialiser of `value` fails.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Self, serde_json::Error> {
        let text = serde_json::to_string(value)?;
        // A nested `RawValue` is written verbatim, including its line breaks.
        let has_line_break = memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some();
        Ok(Self::from_validated(if has_line_break {
            scan::minify_json(&text)
        } else {
            text.into()
        }))
    }

    /// Serialises one of this crate's plain types, which cannot fail.
    pub(crate) fn from_value(value: &impl Serialize) -> Self {
        Self::encode(value).expect("the type has string keys and no failing serialiser")
    }

    pub(crate) const fn from_static(text: &'static str) -> Self {
        Self::from_validated(Text::from_static(text))
    }

    /// Wraps `text`, which must be one JSON value on one line, without surrounding whitespace.
    pub(crate) const fn from_validated(text: Text) -> Self {
        Self(Repr::Text(text))
    }

    /// Deserialises the value.
    ///
    /// # Errors
    /// If the value is not a `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        serde_json::from_str(&self.text())
    }

    /// Returns the value as JSON text.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.0 {
            Repr::Text(text) => Cow::Borrowed(text.as_str()),
            _ => {
                let mut out = Vec::new();
                self.write_to(&mut out);
                Cow::Owned(String::from_utf8(out).expect("JSON is written from strings"))
            }
        }
    }

    /// Converts the value to a single text buffer, which is cheap to clone and to write.
    pub(crate) fn into_serialized(self) -> Self {
        match self.0 {
            Repr::Text(_) => self,
            _ => Self::from_validated(self.text().into_owned().into_boxed_str().into()),
        }
    }

    /// Returns a JSON string whose content is this value's JSON text.
    pub(crate) fn to_quoted(&self) -> Self {
        match &self.0 {
            Repr::Text(text) => Self(Repr::String(text.clone())),
            _ => self.text().into_owned().into(),
        }
    }

    /// Estimates the length of the text in bytes, without serialising the value.
    pub fn size_hint(&self) -> usize {
        match &self.0 {
            Repr::Text(text) | Repr::String(text) => text.len(),
            Repr::Array(items) => items.iter().map(Self::size_hint).sum(),
            Repr::Object(object) => object.size_hint(),
        }
    }

    pub(crate) fn write_to(&self, out: &mut Vec<u8>) {
        match &self.0 {
            Repr::Text(text) => out.extend_from_slice(text.as_bytes()),
            Repr::String(string) => write_string(string, out),
            Repr::Object(object) => object.write_to(out),
            Repr::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    item.write_to(out);
                }
                out.push(b']');
            }
        }
    }

    /// Whether this is an object.
    pub fn is_object(&self) -> bool {
        match &self.0 {
            Repr::Text(text) => text.starts_with('{'),
            repr => matches!(repr, Repr::Object(_)),
        }
    }

    /// Whether this is an array.
    pub fn is_array(&self) -> bool {
        match &self.0 {
            Repr::Text(text) => text.starts_with('['),
            repr => matches!(repr, Repr::Array(_)),
        }
    }

    /// Whether this is a string.
    pub(crate) fn is_string(&self) -> bool {
        match &self.0 {
            Repr::Text(text) => text.starts_with('"'),
            repr => matches!(repr, Repr::String(_)),
        }
    }

    /// Whether this is `null`.
    pub fn is_null(&self) -> bool {
        matches!(&self.0, Repr::Text(text) if text == "null")
    }

    /// The value, if it is `true` or `false`.
    pub fn as_bool(&self) -> Option<bool> {
        let Repr::Text(text) = &self.0 else { return None };
        text.parse().ok()
    }

    /// The value, if it is a string.
    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        match &self.0 {
            Repr::String(string) => Some(Cow::Borrowed(string.as_str())),
            Repr::Text(text) => {
                let inner = text.as_str().strip_circumfix('"', '"')?;
                let is_plain = scan::count_plain_bytes(inner.as_bytes()) == inner.len();
                if is_plain { Some(inner.into()) } else { serde_json::from_str(text).ok() }
            }
            _ => None,
        }
    }

    /// The items, if this is an array.
    pub fn to_array(&self) -> Option<Vec<RawJson>> {
        match &self.0 {
            Repr::Array(items) => Some(items.clone()),
            Repr::Text(text) => Scanner::new(text).scan_array().ok(),
            _ => None,
        }
    }

    /// The members, if this is an object.
    pub fn to_object(&self) -> Option<RawObject> {
        self.clone().into_object()
    }

    /// [`to_object`](Self::to_object), without a copy.
    pub fn into_object(self) -> Option<RawObject> {
        match self.0 {
            Repr::Object(object) => Some(object),
            Repr::Text(text) => {
                let mut object = RawObject::new();
                Scanner::new(&text).scan_object(&mut object, &[]).ok().map(|()| object)
            }
            _ => None,
        }
    }

    /// Returns the member `key`, if this is an object that has it.
    pub fn get(&self, key: &str) -> Option<RawJson> {
        self.to_object()?.remove(key)
    }

    /// Returns the value with sorted members and uniform escapes, so equal values have equal text.
    pub fn to_canonical(&self) -> Self {
        if let Some(object) = self.to_object() {
            let sorted: BTreeMap<&str, _> = object.iter().collect();
            let members =
                sorted.into_iter().map(|(key, value)| (key.to_owned(), value.to_canonical()));
            RawObject::from_iter(members).into()
        } else if let Some(items) = self.to_array() {
            items.iter().map(Self::to_canonical).collect()
        } else {
            self.as_str().map_or_else(|| self.clone(), Self::from)
        }
    }
}

pub(crate) fn write_string(string: &str, out: &mut Vec<u8>) {
    /// The escaper reserves six times its input length, so long strings are escaped in chunks.
    const CHUNK_BYTES: usize = 8192;

    let (plain, mut remaining) = string.split_at(scan::count_plain_bytes(string.as_bytes()));
    if !remaining.is_empty() && string.len() <= CHUNK_BYTES {
        return json_escape_simd::escape_into(string, out);
    }
    out.reserve(string.len() + remaining.len() / 8 + 256);
    out.push(b'"');
    out.extend_from_slice(plain.as_bytes());
    let mut escaped = Vec::new();
    while !remaining.is_empty() {
        let chunk;
        (chunk, remaining) = remaining.split_at(remaining.floor_char_boundary(CHUNK_BYTES));
        escaped.clear();
        json_escape_simd::escape_into(chunk, &mut escaped);
        out.extend_from_slice(&escaped[1..escaped.len() - 1]);
    }
    out.push(b'"');
}

impl From<String> for RawJson {
    fn from(string: String) -> Self {
        Self(Repr::String(string.into()))
    }
}

impl From<&str> for RawJson {
    fn from(string: &str) -> Self {
        Self(Repr::String(Text::from(string)))
    }
}

impl From<Cow<'_, str>> for RawJson {
    fn from(string: Cow<'_, str>) -> Self {
        Self(Repr::String(hipstr::HipStr::from(string).into_owned()))
    }
}

impl From<RawObject> for RawJson {
    fn from(object: RawObject) -> Self {
        Self(Repr::Object(object))
    }
}

macro_rules! from_serialisable {
    ($($type:ty),*) => {$(
        impl From<$type> for RawJson {
            fn from(value: $type) -> Self {
                Self::from_value(&value)
            }
        }
    )*};
}
from_serialisable!(Value, bool, i32, i64, u64, usize, f64);

impl<T: Into<RawJson>> FromIterator<T> for RawJson {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(Repr::Array(items.into_iter().map(Into::into).collect()))
    }
}

/// Values are equal when their text is; see [`RawJson::to_canonical`].
impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl fmt::Display for RawJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

impl fmt::Debug for RawJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for RawJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = self.text();
        serde_json::from_str::<&RawValue>(&text).map_err(S::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RawJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        Self::parse(text).map_err(D::Error::custom)
    }
}

/// Accepts any value, so that [`Tool::raw`](crate::protocol::Tool::raw) can supply the schema.
impl schemars::JsonSchema for RawJson {
    fn schema_name() -> Cow<'static, str> {
        Value::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Value::json_schema(generator)
    }
}
