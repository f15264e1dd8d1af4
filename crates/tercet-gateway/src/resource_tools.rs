//! Two tools that list and read resources, for hosts that support only tools.

use std::sync::{Arc, LazyLock};

use serde_json::json;
use tercet::protocol::{
    Capabilities, Content, Feature, Outcome, ReadResult, ResourceContents, Tool, ToolOutput,
    ToolResult,
};
use tercet::provider::{Catalog, Context};
use tercet::{Provider, RawJson, RawObject, RpcError, Schema, ToolError, async_trait};

use crate::{Reply, RpcResult, decode_cursor, encode_cursor};

const LIST: &str = "list_resources";
const READ: &str = "read_resource";

/// Number of resources per page. Tool results use the model's context, so they are paginated.
const PAGE_SIZE: usize = 100;
const MAX_TEXT_BYTES: usize = 40_000;
/// Maximum Base64 size of the images and audio in one result.
const MAX_MEDIA_BYTES: usize = 4 << 20;

/// Exposes only `list_resources` and `read_resource`, which access the resources of a provider.
/// Merge it with that provider to serve both.
///
/// The tool definitions do not depend on the resources. A call can access only the resources that
/// its [`Context::permissions`] allow.
pub struct ResourceTools {
    source: Arc<dyn Provider>,
}

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let list_input = json!({
        "type": "object",
        "properties": { "cursor": { "type": "string", "description": "From the page before" } },
        "additionalProperties": false,
    });
    let read_input = json!({
        "type": "object",
        "properties": {
            "uri": { "type": "string", "description": "A resource's URI, or a filled-in template" },
            "offset": { "type": "integer", "minimum": 0, "description": "Bytes to skip" },
        },
        "required": ["uri"],
        "additionalProperties": false,
    });
    let list_text = "List the resources, and the URI templates, that read_resource can read. \
                          Use it to find a URI. Not for their content.";
    let read_text = "Read the resource at a URI. Use it with a URI from list_resources, or \
                          with one of its templates filled in. Not for web pages.";
    let tools = [Tool::raw(LIST, list_text, list_input), Tool::raw(READ, read_text, read_input)];
    Catalog::new(tools.map(Tool::read_only), [], [])
});

impl ResourceTools {
    /// Creates the tools over the resources of `source`.
    pub fn new(source: impl Provider) -> Self {
        Self { source: Arc::new(source) }
    }
}

#[async_trait]
impl Provider for ResourceTools {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.tools = Some(Feature::STATIC);
        capabilities
    }

    async fn catalog(&self, _: &Context) -> RpcResult<Catalog> {
        Ok(CATALOG.clone())
    }

    async fn call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        let schema = CATALOG.tools.find(name).and_then(Tool::input_schema);
        let schema = schema.ok_or_else(|| RpcError::unknown("tool", name, [LIST, READ]))?;
        let arguments = match Schema::new(schema).expect("it is valid").parse_arguments(&arguments)
        {
            Ok(arguments) => arguments,
            Err(error) => return Ok(Outcome::Done(Err(error))),
        };
        // These requests start below the access layer, so it cannot filter them.
        let source = &*cx.permissions().restrict_provider(self.source.clone());
        let outcome = match name {
            LIST => list_resources(source, &arguments, &cx.clone().without_target()).await,
            _ => read_resource(source, &arguments, cx).await,
        };
        Ok(outcome.unwrap_or_else(|error| Outcome::Done(Err(to_tool_error(error)))))
    }
}

/// Lists one page. A cursor encodes an offset in a page of `source`, and that page's cursor.
async fn list_resources(
    source: &dyn Provider,
    arguments: &RawObject,
    cx: &Context,
) -> Reply<ToolResult> {
    let cursor = arguments.get_str("cursor").filter(|cursor| !cursor.is_empty());
    let (start, page_cursor) = decode_cursor(cursor.as_deref(), usize::MAX - PAGE_SIZE)?;
    let page = source.resources(page_cursor.as_deref(), cx).await?;
    let end = start + PAGE_SIZE;
    let next_cursor = match end < page.resources.len() {
        true => Some(encode_cursor(end, page_cursor.as_deref())),
        false => page.next_cursor.map(|cursor| encode_cursor(0, Some(&cursor))),
    };
    let resources = page.resources.iter().take(end).skip(start);
    let resources = resources.filter(|resource| !is_status_uri(resource.uri()));
    let resources = resources.map(|resource| summarize_definition(resource.members()));
    let mut listing = RawObject::new().with("resources", RawJson::from_iter(resources));
    if cursor.is_none() {
        let templates = source.catalog(cx).await?.templates;
        let templates = templates.iter().map(|template| summarize_definition(template.members()));
        listing.insert("templates", RawJson::from_iter(templates));
    }
    let is_truncated = next_cursor.is_some();
    let listing = RawJson::from(listing.with_some("cursor", next_cursor));
    let block = Content::text(listing.text()).with_truncation(is_truncated);
    Ok(Outcome::Done(Ok(ToolOutput::new([block]))))
}

async fn read_resource(
    source: &dyn Provider,
    arguments: &RawObject,
    cx: &Context,
) -> Reply<ToolResult> {
    // JSON Schema counts `40000.0` as an integer too.
    let offset = arguments.get_decoded::<f64>("offset").unwrap_or_default() as usize;
    let uri = arguments.get_str("uri").unwrap_or_default();
    tercet::server::check_uri_length(&uri)?;
    (!is_status_uri(&uri)).ok_or_else(RpcError::resource_not_found)?;
    Ok(source.read(&uri, cx).await?.map(|result| format_page(&result, offset)))
}

/// Whether `uri` is the status of a Tercet behind this one, which is for people and not for models.
fn is_status_uri(uri: &str) -> bool {
    uri.ends_with("tercet://status")
}

/// Returns the members of `definition` by which a model chooses a resource.
fn summarize_definition(definition: &RawObject) -> RawObject {
    let keys = ["uri", "uriTemplate", "title", "description", "mimeType", "size"];
    keys.into_iter().filter_map(|key| Some((key, definition.get_non_null(key)?.clone()))).collect()
}

/// Returns one page of text from byte `offset`. Only the first page includes images and audio.
fn format_page(result: &ReadResult, offset: usize) -> ToolResult {
    let items = result.contents();
    let (mut texts, mut media, mut remaining_bytes) = (Vec::new(), Vec::new(), MAX_MEDIA_BYTES);
    let mut is_truncated = items.iter().any(ResourceContents::is_truncated);
    for contents in &items {
        let uri = contents.uri();
        match (contents.as_text(), contents.as_blob()) {
            (Some(text), _) if items.len() == 1 => texts.push(text.into_owned()),
            (Some(text), _) => texts.push(format!("--- {uri}\n{text}")),
            (None, Some(blob)) => {
                let (mime_type, size) = (&blob.mime_type, blob.base64.len());
                let block = match mime_type.split('/').next().filter(|_| size <= remaining_bytes) {
                    Some("image") => blob.bytes().map(|bytes| Content::image(bytes, mime_type)),
                    Some("audio") => blob.bytes().map(|bytes| Content::audio(bytes, mime_type)),
                    _ => None,
                };
                let status = match block {
                    Some(_) => "attached",
                    None => {
                        &format!("not text, or over the limit of {} MiB", MAX_MEDIA_BYTES >> 20)
                    }
                };
                texts.push(format!("--- {uri} ({mime_type}): {status}"));
                is_truncated |= block.is_none();
                remaining_bytes -= if block.is_some() { size } else { 0 };
                media.extend(block.filter(|_| offset == 0));
            }
            (None, None) => {}
        }
    }

    let text = texts.join("\n");
    let total = text.len();
    if offset > 0 && offset >= total {
        return Err(ToolError::new(format!("The offset is past the last of {total} bytes.")));
    }
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start + MAX_TEXT_BYTES);
    let page = if total == 0 { "The resource is empty." } else { &text[start..end] };
    let notice = (end < total)
        .then(|| format!("[Cut at byte {end} of {total}. Continue with offset {end}.]"));
    let first_block = Content::text(page).with_truncation(is_truncated || notice.is_some());
    let texts = [first_block].into_iter().chain(notice.map(Content::text));
    Ok(ToolOutput::new(texts.chain(media)))
}

/// Converts the `error` of a list or a read into a tool error.
fn to_tool_error(error: RpcError) -> ToolError {
    ToolError::new(match error.is_resource_not_found() {
        true => format!("There is no resource at that URI. {LIST} shows what there is."),
        false => error.message().into(),
    })
}
