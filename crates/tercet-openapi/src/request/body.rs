//! Encodes the argument `body`.

use tercet::RawJson;
use tercet_sources::http::{Body, Part, percent_encode, to_plain_text};

use crate::error::CallError;
use crate::operation::{BODY_ARGUMENT, Field, Fields, Format, RequestBody, is_json};
use crate::style::{encode_allowing_reserved, serialize_pairs};

pub(super) fn encode_body(body: &RequestBody, value: &RawJson) -> Result<Body, CallError> {
    let bytes = match &body.format {
        // Without a type to follow, a model or a command line gives an object as its JSON text.
        Format::Json
            if body.is_untyped
                && let Some(Ok(json)) = value.as_str().map(RawJson::parse)
                && (json.is_object() || json.is_array()) =>
        {
            Body::from_json(&json).bytes
        }
        Format::Json => Body::from_json(value).bytes,
        Format::Text => to_plain_text(value).into(),
        Format::Form(fields) => {
            let pairs = encode_form(BODY_ARGUMENT, fields, value)?;
            Body::from_pairs(&Vec::from_iter(pairs.iter().map(format_pair))).bytes
        }
        Format::Multipart(fields) => {
            return Ok(Body::from_parts(&body.media_type, &encode_parts(fields, value)?));
        }
        Format::Binary => {
            let file = Part::from_file("", &to_plain_text(value));
            let file = file.map_err(|error| CallError::from_argument(BODY_ARGUMENT, error))?;
            let content_type = file.content_type.filter(|_| body.media_type == Body::BINARY);
            let content_type = content_type.unwrap_or_else(|| body.media_type.clone());
            return Ok(Body { content_type, bytes: file.bytes });
        }
    };
    Ok(Body { content_type: body.media_type.clone(), bytes })
}

/// Joins a name that is not yet encoded and a value that is.
pub(super) fn format_pair((name, value): &(String, String)) -> String {
    format!("{}={value}", percent_encode(name))
}

/// Lists the members of `value`, which is the argument `argument`, that are not null.
fn list_fields<'a>(
    argument: &str,
    fields: &'a Fields,
    value: &RawJson,
) -> Result<Vec<(String, RawJson, &'a Field)>, CallError> {
    const DEFAULT_FIELD: &Field =
        &Field { serialization: None, content_type: None, is_file: false };
    let object = value.to_object();
    let object = object.ok_or_else(|| CallError::from_argument(argument, "expected an object"))?;
    let members = object.iter().filter(|(_, member)| !member.is_null());
    let get_field = |name| fields.get(name).unwrap_or(DEFAULT_FIELD);
    Ok(members.map(|(name, member)| (name.into(), member.clone(), get_field(name))).collect())
}

/// Lists the values of a field without a style: one for each item of a list, unless it is JSON.
fn list_values(field: &Field, value: RawJson) -> Vec<RawJson> {
    let is_one_value = field.content_type.as_deref().is_some_and(is_json) && !field.is_file;
    value.to_array().filter(|_| !is_one_value).unwrap_or_else(|| vec![value])
}

/// Encodes the object `value` as the pairs of a form.
pub(super) fn encode_form(
    argument: &str,
    fields: &Fields,
    value: &RawJson,
) -> Result<Vec<(String, String)>, CallError> {
    let mut pairs = Vec::new();
    for (name, member, field) in list_fields(argument, fields, value)? {
        let Some(serialization) = field.serialization else {
            let texts = list_values(field, member).into_iter().map(|value| to_plain_text(&value));
            pairs.extend(texts.map(|text| (name.clone(), percent_encode(&text))));
            continue;
        };
        let encode =
            if serialization.allows_reserved { encode_allowing_reserved } else { percent_encode };
        pairs.extend(serialize_pairs(&name, &member, serialization, encode));
    }
    Ok(pairs)
}

fn encode_parts(fields: &Fields, value: &RawJson) -> Result<Vec<Part>, CallError> {
    let mut parts = Vec::new();
    for (name, member, field) in list_fields(BODY_ARGUMENT, fields, value)? {
        if let Some(serialization) = field.serialization.filter(|_| !field.is_file) {
            let pairs = serialize_pairs(&name, &member, serialization, str::to_owned);
            parts.extend(pairs.into_iter().map(|(name, text)| Part::from_text(&name, text)));
            continue;
        }
        for value in list_values(field, member) {
            let mut part = match value.as_str() {
                Some(text) if field.is_file => Part::from_file(&name, &text).map_err(|error| {
                    CallError::from_argument(&format!("{BODY_ARGUMENT}.{name}"), error)
                })?,
                _ if field.content_type.as_deref().is_some_and(is_json) => {
                    Part { content_type: None, ..Part::from_json(&name, &value) }
                }
                None if value.is_object() || value.is_array() => Part::from_json(&name, &value),
                _ => Part::from_text(&name, to_plain_text(&value)),
            };
            part.content_type = part.content_type.or_else(|| field.content_type.clone());
            parts.push(part);
        }
    }
    Ok(parts)
}
