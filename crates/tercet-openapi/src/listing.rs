//! Finds the operations of a document, and builds the definitions of those that are served.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use tercet::provider::Catalog;
use tercet::{invisible_chars, truncate_text};
use tercet_sources::http::{Method, Url};

use crate::auth::{Auth, abridge_text};
use crate::document::{Document, Node};
use crate::error::{Error, OperationError, ReferenceError, ServerUrlError};
use crate::operation::{
    Entry, Identity, Operation, ReadContext, assign_names, declare_template, declare_tool,
};
use crate::schema::Converter;
use crate::servers::choose_base_url;
use crate::settings::Settings;

const METHODS: [&str; 9] =
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY"];
const MAX_OPERATIONS: usize = 50_000;
/// Maximum size of all definitions. A small document can repeat a large schema in each operation.
const MAX_TOTAL_BYTES: usize = 256 << 20;
/// Maximum number of keys of one path that are read.
const MAX_PATH_KEYS: usize = 100;
const MAX_TITLE_BYTES: usize = 100;
const MAX_INSTRUCTION_BYTES: usize = 400;

/// What became of a document's operations.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The number of operations that are tools.
    pub served_count: usize,
    /// The number of operations that are left out because writes are not allowed.
    pub write_count: usize,
    /// The number of webhooks, which the API calls and a client cannot.
    pub webhook_count: usize,
    /// The faulty operations.
    pub skipped: Vec<SkippedOperation>,
    /// The references without a target in nested schemas. Any value is accepted in their place.
    pub broken_references: Vec<ReferenceError>,
    /// The scheme, host and port of the first operation that has a base URL.
    pub origin: Option<String>,
    /// Why the first operation without a base URL has none. Its calls fail with this error.
    pub server_error: Option<ServerUrlError>,
}

/// An operation, or all those of a path, that cannot be served.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SkippedOperation {
    /// The method and the path, or only the path.
    pub route: String,
    /// The name that its tool would have.
    pub name: Option<String>,
    /// The reason.
    pub error: OperationError,
}

/// Escapes the document's text, so that it is one line without hidden characters.
impl fmt::Display for SkippedOperation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.name.as_ref().map_or_default(|name| format!(" ({name})"));
        let text = format!("{}{name}: {}", truncate_text(&self.route, 200), self.error);
        f.write_str(&invisible_chars::escape_unicode(&text).replace(['\r', '\n'], " "))
    }
}

/// Everything that is retained of a document.
pub(crate) struct Listing {
    /// The served operations, sorted by name.
    pub(crate) operations: Vec<Operation>,
    pub(crate) catalog: Catalog,
    pub(crate) instructions: Option<String>,
    pub(crate) report: Report,
}

impl Listing {
    pub(crate) fn new(
        document: &Document,
        document_url: Option<&Url>,
        settings: &Settings,
        auth: &Auth,
    ) -> Result<Self, Error> {
        let (root, secrets, mut report) = (document.root(), auth.get_secrets(), Report::default());
        let context =
            &ReadContext { document, auth, secrets: &secrets, file_names: Default::default() };
        let entries = find_entries(document, &mut report.skipped)?;
        let names = assign_names(&Vec::from_iter(entries.iter().map(|entry| Identity {
            operation_id: entry.node.get("operationId").as_trimmed_text(),
            method: entry.method.as_str(),
            path: entry.path,
        })));

        let (mut converter, mut base_urls) = (Converter::new(document, &secrets), HashMap::new());
        let (mut operations, mut tools, mut templates) = (Vec::new(), Vec::new(), Vec::new());
        let (mut uris, mut total_bytes) = (HashSet::new(), 0);
        for (entry, name) in entries.iter().zip(names) {
            if !settings.allows_writes && !matches!(entry.method, Method::GET | Method::HEAD) {
                report.write_count += 1;
                continue;
            }
            let mut lists =
                [entry.node, entry.path_item, root].map(|owner| owner.get("servers")).into_iter();
            let servers = lists.find(|list| list.items().len() > 0).unwrap_or(root.to_null());
            let base_url = base_urls.entry(servers.id()).or_insert_with(|| {
                Arc::new(choose_base_url(root, servers, document_url, settings))
            });
            match &**base_url {
                Ok(base) => {
                    _ = report.origin.get_or_insert_with(|| base.url.origin().ascii_serialization())
                }
                Err(error) => _ = report.server_error.get_or_insert_with(|| error.clone()),
            }
            match Operation::from_entry(
                context,
                &mut converter,
                entry,
                name.clone(),
                base_url.clone(),
            ) {
                Ok(mut operation) => {
                    let tool =
                        tools.push_mut(declare_tool(context, entry, &operation, &settings.name));
                    total_bytes += tool.members().size_hint();
                    (total_bytes <= MAX_TOTAL_BYTES)
                        .ok_or(Error::DefinitionsTooLarge(MAX_TOTAL_BYTES >> 20))?;
                    let template = declare_template(&mut operation, tool, &settings.name);
                    // Paths that differ only in a query or a fragment have one URI.
                    match template
                        .filter(|template| uris.insert(template.uri_template().to_owned()))
                    {
                        Some(template) => templates.push(template),
                        None => operation.uri = None,
                    }
                    operations.push(operation);
                }
                Err(error) => {
                    let route = format!("{} {}", entry.method, entry.path);
                    report.skipped.push(SkippedOperation { route, name: Some(name), error });
                }
            }
        }
        operations.sort_by(|first, second| first.name.cmp(&second.name));
        report.served_count = operations.len();
        report.webhook_count = root.get("webhooks").or(root.get("x-webhooks")).members().len();
        report.broken_references = converter.broken_references.into_iter().collect();
        let (catalog, instructions) = (Catalog::new(tools, templates, []), describe_api(context));
        Ok(Self { operations, catalog, instructions, report })
    }
}

/// Lists the operations of `paths`. What is not even a method of a path is added to `skipped`.
fn find_entries<'a>(
    document: &'a Document,
    skipped: &mut Vec<SkippedOperation>,
) -> Result<Vec<Entry<'a>>, Error> {
    let mut entries = Vec::new();
    let to_skipped = |route, error| SkippedOperation { route, name: None, error };
    let tables = ["paths", "x-ms-paths"].map(|key| document.root().get(key));
    let paths = tables.into_iter().flat_map(Node::members);
    for (path, written) in paths.filter(|(path, item)| !path.starts_with("x-") && !item.is_null()) {
        let path_item = match document.resolve_reference(written) {
            Ok(item) if item.is_object() => item,
            other => {
                let error =
                    other.map_or_else(Into::into, |_| OperationError::NotAnObject("the path"));
                skipped.push(to_skipped(path.into(), error));
                continue;
            }
        };
        // A path with a `$ref` can have operations of its own.
        let inherited = path_item
            .members()
            .take(MAX_PATH_KEYS)
            .filter(|(key, _)| path_item.id() != written.id() && written.get(key).is_null());
        let standard =
            written.members().chain(inherited).take(MAX_PATH_KEYS).filter_map(|(key, node)| {
                Some((*METHODS.iter().find(|method| method.eq_ignore_ascii_case(key))?, node))
            });
        for (method, node) in standard.chain(path_item.get("additionalOperations").members()) {
            let parsed = method.parse().ok().filter(|method| *method != Method::CONNECT);
            match (parsed, document.resolve_reference(node)) {
                (Some(method), Ok(node)) => entries.push(Entry { method, path, path_item, node }),
                (_, result) => {
                    let error = result.map_or_else(Into::into, |_| OperationError::InvalidMethod);
                    skipped.push(to_skipped(format!("{method} {path}"), error));
                }
            }
            (entries.len() + skipped.len() <= MAX_OPERATIONS)
                .ok_or(Error::TooManyOperations(MAX_OPERATIONS))?;
        }
    }
    Ok(entries)
}

/// Returns the title of the API, and the first paragraph of its description.
fn describe_api(context: &ReadContext) -> Option<String> {
    let info = context.document.root().get("info");
    let title =
        abridge_text(info.get("title").as_trimmed_text()?, MAX_TITLE_BYTES, context.secrets);
    let description = info.get("summary").or(info.get("description")).as_trimmed_text();
    let paragraph = description.and_then(|text| text.split("\n\n").next()).unwrap_or_default();
    let paragraph = abridge_text(paragraph, MAX_INSTRUCTION_BYTES, context.secrets);
    Some(format!("The operations of the REST API \"{title}\". {paragraph}").trim_end().into())
}
