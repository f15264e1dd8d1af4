//! Fetches a server's lists, and caches them for as long as its hints allow.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Client;
use super::connection::{Connection, run_until};
use super::message_router::RequestKind;
use super::transport::Headers;
use crate::json::{RawJson, RawObject};
use crate::protocol::{
    CacheHint, ClientCapabilities, Feature, MirroredHeader, Origin, Prompt, Resource,
    ResourceTemplate, RpcError, ShapeError, Tool, header, method,
};
use crate::provider::{Catalog, Context, DefinitionList, Keyed, Page, fetch_all_pages};
use crate::schema::Schema;

#[derive(Default)]
pub(super) struct ListCache {
    pub tools: CachedList<Tool>,
    pub prompts: CachedList<Prompt>,
    templates: CachedList<ResourceTemplate>,
    resources: CachedList<Resource>,
    /// The tools that have been called, by name.
    prepared_tools: Mutex<HashMap<String, Arc<PreparedTool>>>,
}

impl Client {
    pub(super) async fn get_catalog(&self, cx: &Context) -> Result<Catalog, RpcError> {
        let (connection, features) = (&self.connection, self.connection.capabilities());
        let policy = match cx.target() {
            Some(name)
                if self.lists.tools.contains(&name) || self.lists.prompts.contains(&name) =>
            {
                CachePolicy::AnyAge
            }
            _ => CachePolicy::Fresh,
        };
        let (tools, templates, prompts) = tokio::try_join!(
            self.get_tools(features.tools, policy, cx),
            self.lists.templates.get_snapshot(connection, features.resources, policy, cx),
            self.lists.prompts.get_snapshot(connection, features.prompts, policy, cx),
        )?;
        let hints = [tools.remaining_hint(), templates.remaining_hint(), prompts.remaining_hint()];
        let cache = hints.into_iter().flatten().reduce(CacheHint::intersect).unwrap_or_default();
        let (tools, templates, prompts) = (tools.items, templates.items, prompts.items);
        Ok(Catalog { tools, templates, prompts, cache })
    }

    /// Returns the resources of all pages, cached like the catalogue, and their cache hint.
    ///
    /// # Errors
    /// If the server is unreachable or exceeds the timeout.
    pub async fn resource_listing(
        &self,
        cx: &Context,
    ) -> Result<(DefinitionList<Resource>, CacheHint), RpcError> {
        let (connection, feature) = (&self.connection, self.connection.capabilities().resources);
        let list =
            self.lists.resources.get_snapshot(connection, feature, CachePolicy::Fresh, cx).await?;
        Ok((list.items.clone(), list.remaining_hint().unwrap_or_default()))
    }

    /// Returns the tool `name` from a list of any age that has it or, if `refetch`, from a new list.
    pub(super) async fn get_tool(
        &self,
        name: &str,
        refetch: bool,
        cx: &Context,
    ) -> Result<Option<Arc<PreparedTool>>, RpcError> {
        let list_changes = self.connection.router.list_changes();
        if !refetch
            && let Some(tool) = self.lists.prepared_tools.lock().get(name)
            && tool.list_changes == list_changes
        {
            return Ok(Some(tool.clone()));
        }
        let policy = if refetch { CachePolicy::Refetch } else { CachePolicy::Containing(name) };
        let tools = match Box::pin(self.get_tools(Some(Feature::STATIC), policy, cx)).await {
            Err(error) if !error.is_unreachable() => return Ok(None),
            tools => tools?,
        };
        let Some(tool) = tools.items.find(name) else { return Ok(None) };
        let tool = Arc::new(PreparedTool::new(tool, &self.connection, tools.list_changes));
        self.lists.prepared_tools.lock().insert(name.into(), tool.clone());
        Ok(Some(tool))
    }

    /// Returns the tools, and discards each prepared tool whose definition has changed.
    async fn get_tools(
        &self,
        feature: Option<Feature>,
        policy: CachePolicy<'_>,
        cx: &Context,
    ) -> Result<Snapshot<Tool>, RpcError> {
        let tools = self.lists.tools.get_snapshot(&self.connection, feature, policy, cx).await?;
        let mut prepared_tools = self.lists.prepared_tools.lock();
        prepared_tools.retain(|name, old| tools.items.find(name) == Some(&old.definition));
        Ok(tools)
    }
}

/// A tool's definition, with its mirrored headers and compiled output schema.
pub(super) struct PreparedTool {
    pub definition: Tool,
    mirrored_headers: Vec<MirroredHeader>,
    pub output_schema: Option<Schema>,
    list_changes: u64,
}

impl PreparedTool {
    fn new(tool: &Tool, connection: &Connection, list_changes: u64) -> Self {
        let schema = tool.output_schema().filter(|_| !connection.settings.is_gateway);
        let output_schema = schema.map(Schema::new).transpose().unwrap_or_else(|error| {
            let (name, label) = (tool.name(), &connection.label);
            tracing::warn!(
                "Results of `{name}` on `{label}` are not validated, since its output schema is invalid: {error}"
            );
            None
        });
        let mirrored_headers =
            tool.mirrored_headers().ok().filter(|_| connection.mirrors_headers());
        let mirrored_headers = mirrored_headers.unwrap_or_default();
        Self { definition: tool.clone(), mirrored_headers, output_schema, list_changes }
    }

    pub(super) fn build_headers(&self, arguments: &RawJson) -> Headers {
        let headers = self.mirrored_headers.iter().filter_map(|mirrored| {
            let value = mirrored.get_argument(arguments)?;
            let text = value.as_str().unwrap_or_else(|| value.text());
            Some((mirrored.name().clone(), header::encode_value(&text)))
        });
        headers.collect()
    }
}

/// Which cached lists are usable. One for which the server has announced a change never is.
#[derive(Clone, Copy)]
enum CachePolicy<'a> {
    Refetch,
    Fresh,
    /// Fresh, or of any age if it has this key.
    Containing(&'a str),
    AnyAge,
}

pub(super) struct CachedList<T> {
    /// The lock is held during a fetch, so that concurrent callers share one.
    snapshot: tokio::sync::Mutex<Option<Snapshot<T>>>,
    /// The items of `snapshot`, which can be read during a fetch.
    pub last_items: Mutex<DefinitionList<T>>,
}

impl<T: Definition> Default for CachedList<T> {
    fn default() -> Self {
        Self { snapshot: None.into(), last_items: Mutex::default() }
    }
}

#[derive(Clone)]
struct Snapshot<T> {
    items: DefinitionList<T>,
    /// `None` for a list that the server does not offer.
    hint: Option<CacheHint>,
    fetched_at: Instant,
    list_changes: u64,
}

impl<T> Snapshot<T> {
    /// The server's cache hint, less the age of the snapshot.
    fn remaining_hint(&self) -> Option<CacheHint> {
        let remaining_ttl = self.hint?.ttl().saturating_sub(self.fetched_at.elapsed());
        Some(self.hint?.intersect(CacheHint::public(remaining_ttl)))
    }
}

impl<T: Definition> CachedList<T> {
    /// Whether the cached list has `key`, and no fetch is in progress.
    fn contains(&self, key: &str) -> bool {
        self.snapshot.try_lock().is_ok() && self.last_items.lock().find(key).is_some()
    }

    /// Returns the cached list if `policy` allows, or fetches it. Without `feature`, it is empty.
    async fn get_snapshot(
        &self,
        connection: &Connection,
        feature: Option<Feature>,
        policy: CachePolicy<'_>,
        cx: &Context,
    ) -> Result<Snapshot<T>, RpcError> {
        let requested_at = Instant::now();
        if feature.is_none() {
            let items = DefinitionList::default();
            return Ok(Snapshot { items, hint: None, fetched_at: requested_at, list_changes: 0 });
        }
        let fetch = async {
            let mut cached = self.snapshot.lock().await;
            let (fetched_at, list_changes) = (Instant::now(), connection.router.list_changes());
            let is_usable = |cached: &&Snapshot<T>| match policy {
                _ if cached.list_changes != list_changes => false,
                _ if cached.fetched_at > requested_at => true,
                CachePolicy::Refetch => false,
                CachePolicy::AnyAge => true,
                CachePolicy::Containing(key) if cached.items.find(key).is_some() => true,
                _ => cached.remaining_hint().is_some_and(|hint| !hint.ttl().is_zero()),
            };
            if let Some(usable) = cached.as_ref().filter(is_usable) {
                return Ok(usable.clone());
            }
            // The list is shared by all callers, so it must not depend on this one's capabilities.
            let cx = &Context::default().with_meta(cx.meta().clone());
            let pages =
                fetch_all_pages(&connection.label, |cursor| fetch_page(connection, cursor, cx));
            let (items, hint) = match pages.await {
                // The tools remain usable if the server rejects another list.
                Err(error) if is_rejection(&error) && T::METHOD != method::LIST_TOOLS => {
                    // A list that was empty before loses nothing, so the warning is not repeated.
                    if cached.as_ref().is_none_or(|old| !old.items.is_empty()) {
                        warn_rejected(connection, T::METHOD, &error);
                    }
                    Default::default()
                }
                result => result?,
            };
            let items = DefinitionList::from_iter(items);
            self.last_items.lock().clone_from(&items);
            let snapshot = Snapshot { items, hint: Some(hint), fetched_at, list_changes };
            Ok(cached.insert(snapshot).clone())
        };
        // The timeout covers all pages, and the wait for another caller's fetch.
        let deadline = requested_at + connection.settings.timeouts.for_request(RequestKind::List);
        let result = run_until(requested_at, deadline, cx, fetch).await;
        result.map_err(|error| connection.build_error(error))?
    }
}

/// An item of one of a server's lists.
pub(super) trait Definition: Keyed + TryFrom<RawJson, Error = ShapeError> {
    /// The method that lists these items.
    const METHOD: &'static str;

    /// Returns the definition with its origin, if it has one, or the reason why it is invalid.
    fn validate(self, _connection: &Connection) -> Result<Self, ShapeError> {
        Ok(self)
    }
}

impl Definition for Prompt {
    const METHOD: &'static str = method::LIST_PROMPTS;
}

impl Definition for ResourceTemplate {
    const METHOD: &'static str = method::LIST_TEMPLATES;
}

impl Definition for Resource {
    const METHOD: &'static str = method::LIST_RESOURCES;
}

impl Definition for Tool {
    const METHOD: &'static str = method::LIST_TOOLS;

    fn validate(self, connection: &Connection) -> Result<Self, ShapeError> {
        if connection.mirrors_headers()
            && let Err(error) = self.mirrored_headers()
        {
            return Err(ShapeError(format!("in `{}`, {error}", self.name())));
        }
        let origin = Origin::new(&connection.label, self.name());
        Ok(self.with_origin(origin))
    }
}

/// Whether the server itself rejected a list request, for a reason other than a gateway loop.
pub(super) fn is_rejection(error: &RpcError) -> bool {
    !error.is_unreachable() && !error.is_loop()
}

pub(super) fn warn_rejected(connection: &Connection, method: &str, error: &RpcError) {
    tracing::warn!("The server `{}` rejected `{method}`: {error}", connection.label);
}

/// Fetches one page of the list of `T`. Each invalid definition is logged and skipped.
pub(super) async fn fetch_page<T: Definition>(
    connection: &Connection,
    cursor: Option<String>,
    cx: &Context,
) -> Result<Page<T>, RpcError> {
    let Page { items, next_cursor, cache } = fetch_raw_page::<T>(connection, cursor, cx).await?;
    let decode = |item| {
        check_message_limits(&item, connection.settings.limits.nesting)?;
        T::try_from(item)?.validate(connection)
    };
    let (list, label) = (T::LIST_KEY, &connection.label);
    let warn = |error| {
        connection.warn_once(format!("One of the {list} of `{label}` is left out: {error}"))
    };
    let items = items.into_iter().filter_map(|item| decode(item).map_err(warn).ok()).collect();
    Ok(Page { items, next_cursor, cache })
}

/// Checks the nesting and strings of `definition`, since list replies are parsed leniently.
fn check_message_limits(definition: &RawJson, max_nesting: usize) -> Result<(), ShapeError> {
    /// The message, its result and the list.
    const ENVELOPE_DEPTH: usize = 3;
    let max_depth = max_nesting.saturating_sub(ENVELOPE_DEPTH);
    let result = RawJson::parse_bounded(&definition.text(), max_depth);
    result.map(drop).map_err(|error| ShapeError(error.to_string()))
}

/// Fetches one page of the list of `T`, without decoding its items.
pub(super) async fn fetch_raw_page<T: Definition>(
    connection: &Connection,
    cursor: Option<String>,
    cx: &Context,
) -> Result<Page<RawJson>, RpcError> {
    // A list is shared by all callers, so it is requested with the client's own extensions.
    let extensions =
        Some(connection.settings.capabilities.extensions()).filter(|ids| !ids.is_empty());
    let capabilities =
        ClientCapabilities::new(RawObject::new().with_some("extensions", extensions));
    let cx = &cx.clone().with_capabilities(capabilities.unwrap_or_default());
    let (method, list, params) =
        (T::METHOD, T::LIST_KEY, RawObject::new().with_some("cursor", cursor));
    let result = match connection.fetch_result(method, params, cx).await {
        Err(error) if error.code() == RpcError::METHOD_NOT_FOUND => {
            return Ok(Page { items: Vec::new(), next_cursor: None, cache: CacheHint::default() });
        }
        result => result?,
    };
    // Servers written in Go send an empty list as `null`.
    let items = result.get(list).and_then(|json| json.to_array().or(json.is_null().then(Vec::new)));
    let items = items.ok_or_else(|| {
        connection.build_protocol_error(format!("a reply to `{method}` without `{list}`"))
    })?;
    let next_cursor = result.get_str("nextCursor").map(Into::into);
    Ok(Page { items, next_cursor, cache: CacheHint::from_result(&result) })
}
