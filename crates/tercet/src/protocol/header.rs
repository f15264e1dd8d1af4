//! The headers of Streamable HTTP: their names, their encoding, and the arguments that they mirror.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderName, HeaderValue};
use serde_json::Value;

use super::{ShapeError, Tool, method};
use crate::json::RawJson;
use crate::schema::iter_declared_types;

const ANNOTATION: &str = "x-mcp-header";

pub(crate) static VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) static METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub(crate) static NAME: HeaderName = HeaderName::from_static("mcp-name");
pub(crate) static SESSION: HeaderName = HeaderName::from_static("mcp-session-id");

/// Returns the key of the parameter that `Mcp-Name` mirrors, if `method` has one.
pub(crate) fn get_name_key(method: &str) -> Option<&'static str> {
    match method {
        method::CALL_TOOL | method::GET_PROMPT => Some("name"),
        method::READ_RESOURCE => Some("uri"),
        method::GET_TASK | method::UPDATE_TASK | method::CANCEL_TASK => Some("taskId"),
        _ => None,
    }
}

/// Decodes a header `value`. Returns `None` if it is neither plain ASCII nor valid Base64.
pub(crate) fn decode_value(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let value = value.to_str().ok()?.trim_ascii();
    let Some(base64) = strip_base64_marker(value) else { return Some(value.into()) };
    String::from_utf8(BASE64_STANDARD.decode(base64).ok()?).ok().map(Cow::Owned)
}

/// Encodes `text` as a header value: verbatim if that is safe, and otherwise as Base64.
pub(crate) fn encode_value(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim_ascii() == text
        && strip_base64_marker(text).is_none();
    let value =
        if is_plain { text.into() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
    value.try_into().expect("the value is visible ASCII")
}

fn strip_base64_marker(value: &str) -> Option<&str> {
    value.strip_circumfix("=?base64?", "?=")
}

/// An argument that its schema marks with `x-mcp-header`, so that a proxy can route on it.
#[derive(Clone, Debug, PartialEq)]
pub struct MirroredHeader {
    name: HeaderName,
    path: Vec<String>,
}

impl MirroredHeader {
    /// The header's full name, such as `mcp-param-region`.
    pub fn name(&self) -> &HeaderName {
        &self.name
    }

    /// The member of `arguments` that the header mirrors, unless it is absent or null.
    pub fn get_argument(&self, arguments: &RawJson) -> Option<RawJson> {
        let value = self.path.iter().try_fold(arguments.clone(), |value, key| value.get(key))?;
        (!value.is_null()).then_some(value)
    }
}

impl Tool {
    /// The arguments to mirror in headers.
    ///
    /// # Errors
    ///
    /// If an `x-mcp-header` in the input schema is invalid.
    pub fn mirrored_headers(&self) -> Result<Vec<MirroredHeader>, ShapeError> {
        let mut headers = Vec::new();
        if let Some(schema) = self.input_schema().filter(|json| json.text().contains(ANNOTATION)) {
            let schema = schema.decode().map_err(|error| ShapeError(error.to_string()))?;
            collect_headers(&schema, Some(&[]), &mut headers)?;
        }
        Ok(headers)
    }
}

/// `path` is `None` once the traversal has left the chain of `properties`.
fn collect_headers(
    schema: &Value,
    path: Option<&[String]>,
    headers: &mut Vec<MirroredHeader>,
) -> Result<(), ShapeError> {
    for item in schema.as_array().into_iter().flatten() {
        collect_headers(item, None, headers)?;
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match keyword.as_str() {
            ANNOTATION => headers.push(parse_annotation(schema, path, headers)?),
            "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
                for (name, schema) in value.as_object().into_iter().flatten() {
                    let path = path.filter(|_| keyword == "properties");
                    let path = path.map(|path| [path, std::slice::from_ref(name)].concat());
                    collect_headers(schema, path.as_deref(), headers)?;
                }
            }
            "const" | "default" | "enum" | "examples" => {}
            _ => collect_headers(value, None, headers)?,
        }
    }
    Ok(())
}

fn parse_annotation(
    schema: &Value,
    path: Option<&[String]>,
    previous: &[MirroredHeader],
) -> Result<MirroredHeader, ShapeError> {
    let value = &schema[ANNOTATION];
    let reject = |reason| Err(ShapeError(format!("`{ANNOTATION}` {value} {reason}")));
    let Some(path @ [_, ..]) = path else {
        return reject("must be on a property that only `properties` lead to");
    };
    let mut types = iter_declared_types(schema).filter(|name| *name != "null").peekable();
    if types.peek().is_none() || !types.all(|name| matches!(name, "string" | "integer" | "boolean"))
    {
        return reject("must be on a string, an integer or a boolean");
    }
    let suffix = value.as_str().filter(|suffix| !suffix.is_empty());
    match suffix.and_then(|suffix| format!("mcp-param-{suffix}").parse::<HeaderName>().ok()) {
        None => reject("is not a header name"),
        Some(name) if previous.iter().any(|other| other.name == name) => reject("is used twice"),
        Some(name) => Ok(MirroredHeader { name, path: path.into() }),
    }
}
