//! Cell values, and their lossless JSON encoding.

use serde::Serialize;

/// The largest integer that a JavaScript host reads without rounding.
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// The suffix of a truncated value.
const ELLIPSIS: &str = "…";

/// A cell, borrowed from the engine's row.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// SQL's `NULL`.
    Null,
    /// A JSON boolean.
    Boolean(bool),
    /// A JSON number, or a string if a JavaScript host would round it.
    Integer(i64),
    /// A JSON number, or a string if it is not finite.
    Float(f64),
    /// A JSON string. Use it for decimals, times and every other type too.
    Text(&'a str),
    /// A JSON string of `\x` and hex digits.
    Bytes(&'a [u8]),
    /// A number, a boolean or a null, which must already be valid JSON text.
    Json(&'a str),
}

impl Value<'_> {
    /// A lower bound on the length of the JSON, known without reading the value.
    pub(crate) fn min_len(self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len() * 2,
            _ => 1,
        }
    }

    pub(crate) fn write_to(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Boolean(flag) => write_json(out, &flag),
            Self::Integer(n) if n.unsigned_abs() <= MAX_SAFE_INTEGER => write_json(out, &n),
            Self::Integer(n) => write_json(out, &n.to_string()),
            Self::Float(x) if x.is_finite() => write_json(out, &x),
            Self::Float(x) if x.is_nan() => write_json(out, "NaN"),
            Self::Float(x) => write_json(out, if x > 0.0 { "Infinity" } else { "-Infinity" }),
            Self::Text(text) => write_json(out, text),
            Self::Json(json) => out.extend_from_slice(json.as_bytes()),
            Self::Bytes(bytes) => write_json(out, &format!("\\x{}", hex::encode(bytes))),
        }
    }

    /// Writes at most `max_len` bytes of text or hex digits, and an ellipsis if truncated.
    pub(crate) fn write_prefix(self, max_len: usize, out: &mut Vec<u8>) {
        let prefix = match self {
            _ if self.min_len() <= max_len + ELLIPSIS.len() => return self.write_to(out),
            // Hex text is truncated at a byte boundary.
            Self::Text(text) if text.starts_with("\\x") => {
                Self::Text(&text[..text.floor_char_boundary(max_len & !1)])
            }
            Self::Text(text) => Self::Text(&text[..text.floor_char_boundary(max_len)]),
            Self::Bytes(bytes) => Self::Bytes(&bytes[..max_len / 2]),
            _ => return self.write_to(out),
        };
        prefix.write_to(out);
        out.pop();
        out.extend_from_slice(ELLIPSIS.as_bytes());
        out.push(b'"');
    }

    /// Returns the column type that covers both this value and the previously `inferred` type.
    pub(crate) fn widen_type(self, inferred: InferredType) -> InferredType {
        use InferredType::*;
        let current = match self {
            Self::Null | Self::Json(_) => return inferred,
            Self::Boolean(_) | Self::Integer(_) => Integer,
            Self::Float(_) => Real,
            Self::Text(_) => Text,
            Self::Bytes(_) => Blob,
        };
        match (inferred, current) {
            _ if inferred == current || inferred == Unknown => current,
            (Integer | Real | Numeric, Integer | Real) => Numeric,
            _ => Any,
        }
    }
}

/// How to decode a cell that an engine returns as text.
#[derive(Clone, Copy)]
pub(crate) enum ColumnType {
    Boolean,
    Integer,
    Float,
    Text,
    Bytes,
}

impl ColumnType {
    /// Decodes `cell`. An unparsable value, such as an integer above `i64::MAX`, remains text.
    pub(crate) fn decode_cell(self, cell: &[u8]) -> Value<'_> {
        let Ok(text) = str::from_utf8(cell) else { return Value::Bytes(cell) };
        match self {
            Self::Boolean => Value::Boolean(text.starts_with('t')),
            Self::Integer => text.parse().map_or(Value::Text(text), Value::Integer),
            Self::Float => text.parse().map_or(Value::Text(text), Value::Float),
            Self::Text => Value::Text(text),
            Self::Bytes => Value::Bytes(cell),
        }
    }
}

/// The type of a column without a declared type, inferred from its values. No name is longer than
/// `unknown`, so a result's header never grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum InferredType {
    Unknown,
    Integer,
    Real,
    Numeric,
    Text,
    Blob,
    Any,
}

pub(crate) fn write_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("strings and numbers serialise into memory");
}
