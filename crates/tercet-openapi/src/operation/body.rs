//! Reads the request body of an operation, and chooses its media type.

use std::collections::HashMap;

use serde_json::json;
use tercet_sources::http::Body;
use tercet_sources::http::header::HeaderValue;

use super::parameters::{Declarations, Position};
use super::{BODY_ARGUMENT, ReadContext};
use crate::auth::abridge_text;
use crate::document::{Document, Node};
use crate::error::OperationError;
use crate::schema::{Converter, Merged, Property};
use crate::style::Serialization;

const JSON: &str = "application/json";
const MAX_DESCRIPTION_BYTES: usize = 1000;
/// Maximum number of alternatives of a schema that are searched for files.
const MAX_ALTERNATIVES: usize = 16;

/// How an argument becomes a body, or the value of a parameter with `content`.
pub(crate) enum Format {
    Json,
    Form(Fields),
    Multipart(Fields),
    /// A string that is sent as it is.
    Text,
    /// A string of base64 whose bytes are sent.
    Binary,
}

/// The fields that differ from the default, by name.
pub(crate) type Fields = HashMap<String, Field>;

#[derive(Default)]
pub(crate) struct Field {
    /// The style, if the document gives one. Without it, an object is sent as JSON.
    pub(crate) serialization: Option<Serialization>,
    pub(crate) content_type: Option<String>,
    pub(crate) is_file: bool,
}

pub(crate) struct RequestBody {
    pub(crate) media_type: String,
    pub(crate) format: Format,
    pub(crate) is_required: bool,
    /// Whether the schema allows any value.
    pub(crate) is_untyped: bool,
}

/// One entry of a `content` map.
pub(super) struct Content<'a> {
    pub(super) media_type: &'a str,
    pub(super) format: Format,
    pub(super) schema: Node<'a>,
}

/// Returns the body, and the member `"body":SCHEMA` of the tool's properties.
pub(super) fn read_body<'a>(
    context: &ReadContext<'a>,
    converter: &mut Converter<'a>,
    operation: Node<'a>,
    declarations: &Declarations<'a>,
) -> Result<Option<(RequestBody, String)>, OperationError> {
    let consumes = operation.get("consumes").or(context.document.root().get("consumes"));
    let consumes =
        Vec::from_iter(consumes.items().chain([consumes]).filter_map(Node::as_trimmed_text));
    let mut nodes =
        declarations.iter().rev().filter(|((position, _), _)| *position == Position::Body);
    let (node, content) = match nodes.next() {
        Some(_) if nodes.next().is_some() => return Err(OperationError::SeveralBodies),
        // A Swagger parameter has its `schema` where a media type object does.
        Some((_, &node)) => {
            let media_types = consumes.iter().copied().chain(consumes.is_empty().then_some(JSON));
            (node, choose_content(context, media_types.map(|media_type| (media_type, node))))
        }
        None => {
            let node = context.document.resolve_reference(operation.get("requestBody"))?;
            (node.is_null() || node.is_object())
                .ok_or(OperationError::NotAnObject("`requestBody`"))?;
            // Without `content`, the body is JSON if the document says that there is one.
            let is_implied = node.get("required").is_true() || node.get("schema").is_object();
            let content = choose_content(context, node.get("content").members());
            (
                node,
                content.or_else(|| {
                    choose_content(context, is_implied.then_some((JSON, node)).into_iter())
                }),
            )
        }
    };
    let Some(Content { media_type, format, schema }) = content else {
        return read_form_data(context.document, converter, declarations, &consumes);
    };

    let description = node.get("description").as_trimmed_text();
    let describe_string = |hint: String| {
        let text =
            description.map(|text| abridge_text(text, MAX_DESCRIPTION_BYTES, context.secrets));
        json!({ "type": "string", "description": text.map_or_default(|text| text + "\n") + &hint })
    };
    let property = match format {
        Format::Text => {
            format_body(describe_string(format!("The text of the body, as {media_type}")))
        }
        Format::Binary => {
            let mut schema =
                describe_string(format!("The bytes of the {media_type} body, in base64"));
            schema["contentEncoding"] = "base64".into();
            format_body(schema)
        }
        _ => {
            let has_files = matches!(format, Format::Multipart(_));
            converter
                .convert_body(Property { name: BODY_ARGUMENT, schema, description }, has_files)?
        }
    };
    let is_required = node.get("required").is_true();
    let is_untyped = !property.contains(r#""type":"#);
    // Generators declare a body that can only be empty, even for a GET.
    if !is_required
        && property == format_body(json!({ "type": "object", "additionalProperties": false }))
    {
        return Ok(None);
    }
    Ok(Some((
        RequestBody { media_type: media_type.into(), format, is_required, is_untyped },
        property,
    )))
}

fn format_body(schema: serde_json::Value) -> String {
    format!(r#""{BODY_ARGUMENT}":{schema}"#)
}

/// Combines Swagger's `formData` parameters, if there are any, into one body.
fn read_form_data<'a>(
    document: &'a Document,
    converter: &mut Converter<'a>,
    declarations: &Declarations<'a>,
    consumes: &[&str],
) -> Result<Option<(RequestBody, String)>, OperationError> {
    let (mut fields, mut properties, mut required) = (Fields::new(), Vec::new(), Vec::new());
    for (&(_, name), &node) in declarations.iter().filter(|(key, _)| key.0 == Position::FormData) {
        let is_file = contains_file(document, &[node.get("schema").or(node)], 2);
        let serialization = Some(Serialization::from_node(node, Position::FormData));
        fields.insert(name.into(), Field { serialization, content_type: None, is_file });
        properties.push(Property { name, schema: node.get("schema").or(node), description: None });
        required.extend(node.get("required").is_true().then_some(name));
    }
    if fields.is_empty() {
        return Ok(None);
    }
    let accepts = |expected| consumes.iter().any(|name| get_essence(name) == expected);
    let is_multipart = fields.values().any(|field| field.is_file)
        || accepts(Body::MULTIPART) && !accepts(Body::FORM);
    let (media_type, format) = match is_multipart {
        true => (Body::MULTIPART.into(), Format::Multipart(fields)),
        false => (Body::FORM.into(), Format::Form(fields)),
    };
    let (members, names) =
        (converter.convert_properties(&properties, is_multipart)?, json!(required));
    let schema = format!(r#"{{"type":"object","properties":{{{members}}},"required":{names}}}"#);
    let body =
        RequestBody { media_type, format, is_required: !required.is_empty(), is_untyped: false };
    Ok(Some((body, format!(r#""{BODY_ARGUMENT}":{schema}"#))))
}

/// Chooses among `entries` the media type that a model can supply most easily.
pub(super) fn choose_content<'a>(
    context: &ReadContext<'a>,
    entries: impl Iterator<Item = (&'a str, Node<'a>)>,
) -> Option<Content<'a>> {
    let is_valid = |name: &str| name.len() <= 200 && HeaderValue::from_str(name).is_ok();
    let entries = entries.filter(|(name, _)| is_valid(name));
    let (name, node) = entries.min_by_key(|(name, _)| rank_media_type(&get_essence(name)))?;
    let (document, essence) = (context.document, get_essence(name));
    let node = document.resolve_reference(node).unwrap_or(node);
    let schema =
        node.get("schema").or(if node.get("type").is_null() { node.to_null() } else { node });
    let merged = Merged::new(document, &[schema]).ok();
    let is_binary = merged.as_ref().is_some_and(Merged::is_binary);
    let is_string = merged.as_ref().is_some_and(|merged| merged.list_types() == ["string"]);
    let is_range = essence.contains('*') || !essence.contains('/');
    let is_text = essence.starts_with("text/")
        || ["xml", "yaml", "jsonl", "ndjson", "json-seq", "graphql", "sql", "jwt"]
            .iter()
            .any(|suffix| essence.ends_with(suffix));

    let (media_type, format) = match &*essence {
        Body::FORM if !is_string => (name, Format::Form(read_fields(context, node, None))),
        _ if essence.starts_with("multipart/") && !is_string => {
            let media_type = if is_range { Body::MULTIPART } else { name.split(';').next()? };
            (media_type, Format::Multipart(read_fields(context, node, merged.as_ref())))
        }
        "text/*" => ("text/plain", Format::Text),
        "*/*" | "application/*" if !is_binary => (JSON, Format::Json),
        _ if is_json(&essence) && !is_binary => (if is_range { JSON } else { name }, Format::Json),
        _ if is_range => (Body::BINARY, Format::Binary),
        _ if is_text || is_json(&essence) || essence == Body::FORM => (name, Format::Text),
        _ if essence.contains("json") && !is_binary => (name, Format::Json),
        _ => (name, Format::Binary),
    };
    Some(Content { media_type, format, schema })
}

/// Returns `media_type` in lower case, without its parameters.
pub(super) fn get_essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub(crate) fn is_json(essence: &str) -> bool {
    essence == "json" || essence.ends_with("/json") || essence.ends_with("+json")
}

fn rank_media_type(essence: &str) -> u8 {
    match essence {
        JSON => 0,
        // Unlike a JSON Patch, this has the structure of the resource, which the schema describes.
        "application/merge-patch+json" => 1,
        _ if is_json(essence) => 2,
        Body::FORM => 3,
        Body::MULTIPART => 4,
        "*/*" => 5,
        _ if essence.starts_with("text/") => 6,
        _ => 7,
    }
}

/// Reads the `encoding` of a media type object, and finds the files among the properties of
/// `multipart_schema`.
fn read_fields<'a>(
    context: &ReadContext<'a>,
    node: Node<'a>,
    multipart_schema: Option<&Merged<'a>>,
) -> Fields {
    let read_field = |(name, encoding): (&str, Node)| {
        let keywords = ["style", "explode", "allowReserved"];
        let has_style = keywords.iter().any(|keyword| !encoding.get(keyword).is_null());
        let serialization = has_style.then(|| Serialization::from_node(encoding, Position::Query));
        let content_types = encoding.get("contentType").as_trimmed_text();
        let content_type = content_types.and_then(|list| list.split(',').next());
        let content_type = content_type.filter(|name| !name.contains('*')).map(String::from);
        (name.into(), Field { serialization, content_type, is_file: false })
    };
    let mut fields: Fields = node.get("encoding").members().map(read_field).collect();
    let Some(schema) = multipart_schema else { return fields };
    let parts = schema.iter_values("properties").chain(schema.iter_alternatives());
    let mut cache = context.file_names.borrow_mut();
    let entry = cache.entry(parts.map(Node::id).collect());
    for name in entry.or_insert_with(|| list_file_names(context.document, schema)) {
        fields.entry(name.clone()).or_default().is_file = true;
    }
    fields
}

/// Lists the properties of `schema`, and of its alternatives, that are files.
fn list_file_names<'a>(document: &'a Document, schema: &Merged<'a>) -> Vec<String> {
    let alternatives = schema.iter_alternatives().flat_map(Node::items).take(MAX_ALTERNATIVES);
    let alternatives = Vec::from_iter(alternatives.flat_map(|node| Merged::new(document, &[node])));
    let properties = alternatives.iter().chain([schema]).flat_map(Merged::list_properties);
    let files = properties.filter(|(_, schemas)| contains_file(document, schemas, 3));
    files.map(|(name, _)| name.into()).collect()
}

/// Whether `schemas` describe a file, or a list or an alternative of one, within `depth` levels.
fn contains_file<'a>(document: &'a Document, schemas: &[Node<'a>], depth: usize) -> bool {
    let Ok(schema) = Merged::new(document, schemas) else { return false };
    let alternatives = schema.iter_alternatives().flat_map(Node::items).take(MAX_ALTERNATIVES);
    let mut nested = alternatives.chain([schema.get("items")]).filter(|node| node.is_object());
    schema.is_binary()
        || depth > 1 && nested.any(|node| contains_file(document, &[node], depth - 1))
}
