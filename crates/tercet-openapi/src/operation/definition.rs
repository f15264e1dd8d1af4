//! The tool and the resource template of an operation.

use sha2::{Digest, Sha256};
use tercet::protocol::{Origin, ResourceTemplate, Tool};
use tercet::{RawObject, UriTemplate};
use tercet_sources::http::{Method, percent_encode};

use super::body::get_essence;
use super::{Entry, Operation, PathPart, Position, ReadContext};
use crate::auth::abridge_text;
use crate::servers::format_url;

const MAX_SUMMARY_BYTES: usize = 300;
/// With the summary and the route, this stays below the 2,048 characters that hosts show.
const MAX_DESCRIPTION_BYTES: usize = 1200;
const MAX_CATEGORY_BYTES: usize = 48;
/// The category of an operation that has neither a tag nor a usable path.
const DEFAULT_CATEGORY: &str = "other";

/// Declares the tool of `operation`, which belongs to the API `api_name`.
pub(crate) fn declare_tool(
    context: &ReadContext,
    entry: &Entry,
    operation: &Operation,
    api_name: &str,
) -> Tool {
    let (name, method) = (&operation.name, &operation.method);
    let tool = Tool::raw(name, describe_operation(context, entry), operation.input_schema.clone());
    let tool = match *method {
        _ if !operation.is_write() => tool.read_only().idempotent(),
        Method::PUT | Method::DELETE => tool.destructive(true).idempotent(),
        // A POST can also cancel, overwrite or spend.
        _ => tool.destructive(true),
    };

    // A pin covers `_meta`, so the document cannot change these unnoticed.
    let category = get_category(entry, operation);
    let base_url = (*operation.base_url).as_ref().ok().filter(|base| !base.is_confirmed);
    let meta = RawObject::new()
        .with("tercet/category", &*category)
        .with("tercet/request", hash_request(operation))
        .with_some("tercet/server", base_url.map(|base| format_url(&base.url)));
    let mut origin = Origin::new(api_name, name);
    origin.category = Some(category);
    tool.open_world(true).with("_meta", meta).with_origin(origin)
}

/// Hashes where each argument goes, and the document's base path. Locks store the result.
fn hash_request(operation: &Operation) -> String {
    let parameters = operation.parameters.iter();
    let mut lines =
        Vec::from_iter(parameters.map(|item| format!("{} {}", item.position.as_str(), item.name)));
    lines.extend(operation.body.as_ref().map(|body| body.media_type.clone()));
    let base_url = (*operation.base_url).as_ref().ok().filter(|base| base.is_from_document);
    lines.extend(base_url.map(|base| base.url.path().into()));
    hex::encode(&Sha256::digest(lines.join("\n"))[..8])
}

/// Joins the summary, the description and the route. A pin therefore covers the route.
fn describe_operation(context: &ReadContext, entry: &Entry) -> String {
    let get_text = |key, max_bytes| {
        let text = entry.node.get(key).or(entry.path_item.get(key)).as_trimmed_text()?;
        Some(abridge_text(&remove_html_tags(text), max_bytes, context.secrets))
    };
    let description = get_text("description", MAX_DESCRIPTION_BYTES);
    let summary = get_text("summary", MAX_SUMMARY_BYTES).filter(|summary| {
        !description.as_ref().is_some_and(|text| text.starts_with(summary.trim_end_matches('.')))
    });
    let summary = summary.map(|text| match text.ends_with(char::is_alphanumeric) {
        true => text + ".",
        false => text,
    });
    let notice = entry.node.get("deprecated").is_true().then(|| "Deprecated.".to_owned());
    let text = Vec::from_iter([notice, summary, description].into_iter().flatten()).join(" ");
    format!("{text}\n{} {}", entry.method, entry.path).trim_start().into()
}

/// Removes the tags that only format text. They cost tokens, and dilute a search.
fn remove_html_tags(text: &str) -> String {
    const INLINE_TAGS: [&str; 8] = ["a", "b", "code", "em", "fullname", "i", "span", "strong"];
    const BLOCK_TAGS: [&str; 8] = ["br", "div", "important", "li", "note", "ol", "p", "ul"];
    let mut pieces = text.split('<');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (tag, after) = piece.split_once('>').unwrap_or_default();
        let name = tag.trim_matches('/').split(' ').next().unwrap_or_default();
        if BLOCK_TAGS.contains(&name) {
            plain.truncate(plain.trim_end().len());
            plain.extend([" ", after.trim_start()]);
        } else if INLINE_TAGS.contains(&name) {
            plain += after;
        } else {
            plain.extend(["<", piece]);
        }
    }
    plain.trim().into()
}

/// Returns the first tag or, without one, the first segment of the path that names a resource.
/// It becomes part of a built-in tool's description, so it is short and has no sentence.
fn get_category(entry: &Entry, operation: &Operation) -> String {
    let is_version = |text: &str| text.trim_prefix('v').starts_with(|c: char| c.is_ascii_digit());
    let mut segments = operation.path.text.split('/');
    let segment = segments.find(|segment| {
        !matches!(*segment, "" | "api" | "rest") && !segment.contains('{') && !is_version(segment)
    });
    let tag = entry.node.get("tags").items().find_map(|tag| tag.as_trimmed_text());
    let text = tag.or(segment).unwrap_or_default();
    let text = &text[..text.floor_char_boundary(MAX_CATEGORY_BYTES)];
    let words = text.split(|c: char| !c.is_alphanumeric() && !"_-./&".contains(c));
    let category = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
    let category = tercet::invisible_chars::remove(&category);
    if category.is_empty() { DEFAULT_CATEGORY.into() } else { category.into() }
}

/// If `operation` is a GET that needs only the variables of its path, gives it the URI template
/// `api://NAME/PATH`, and returns a definition with the name and the description of `tool`.
pub(crate) fn declare_template(
    operation: &mut Operation,
    tool: &Tool,
    api_name: &str,
) -> Option<ResourceTemplate> {
    let variables = Vec::from_iter(operation.iter_uri_variables());
    let mut parameters = operation.parameters.iter();
    let is_keyed_by_path = operation.method == Method::GET
        && !variables.is_empty()
        && parameters
            .all(|parameter| !parameter.is_required || parameter.position == Position::Path)
        && operation.body.as_ref().is_none_or(|body| !body.is_required);
    is_keyed_by_path.then_some(())?;

    let mut uri = format!("api://{}", percent_encode(api_name));
    for part in &operation.path.parts {
        match part {
            PathPart::Literal(text) => uri += text,
            PathPart::Variable(name, _) => {
                let (_, variable) = variables.iter().find(|(item, _)| item.name == *name)?;
                uri.extend(["{", variable, "}"]);
            }
        }
    }
    let uri = UriTemplate::new(&uri).ok().filter(|uri| uri.variables().len() == variables.len())?;
    let mut template = ResourceTemplate::new(uri.as_str(), tool.name())
        .with_description(tool.description().unwrap_or_default());
    if let Some(media_type) = &operation.response_type {
        template = template.with_mime_type(get_essence(media_type));
    }
    operation.uri = Some(uri);
    Some(template)
}
