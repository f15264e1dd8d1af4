//! The middleware that applies the rules of MCP Apps to the tools of a gateway.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tercet::protocol::{CacheHint, Origin, Tool, ToolResult};
use tercet::provider::{AuditEvent, Caller, Catalog, Context, DefinitionList};
use tercet::{Middleware, Provider, RawJson, RpcError, async_trait};

use crate::namespace::{get_server_name, qualify_name};
use crate::{Reply, RpcResult};

/// Maximum number of cached tool lists. Callers with different permissions have different lists.
const MAX_CACHED_LISTS: usize = 64;

/// Hides app-only tools from hosts without [MCP Apps](tercet::protocol::apps), and lets the views
/// in other hosts call tools by the original names that their servers gave them.
///
/// Such a call is forwarded under the tool's listed name, so wrap any access control in this
/// middleware. It fails if several servers with views have the name. Some hosts let a view call
/// only listed tools, so each tool that has a view or is app-only also gets an app-only alias.
pub struct AppTools {
    inner: Arc<dyn Provider>,
    /// The most recently used first.
    cache: Mutex<VecDeque<Arc<ToolLists>>>,
}

/// One list of the inner provider, and the lists that hosts get. An equal list keeps its identity.
struct ToolLists {
    source: DefinitionList<Tool>,
    without_apps: DefinitionList<Tool>,
    with_apps: DefinitionList<Tool>,
    /// One tool of each server that has a view or an app-only tool, by the server's name.
    app_servers: BTreeMap<String, Tool>,
}

impl ToolLists {
    fn new(source: &DefinitionList<Tool>) -> Self {
        let is_app_tool = |tool: &&Tool| tool.view_uri().is_some() || !tool.is_visible_to_model();
        let app_tools = Vec::from_iter(source.iter().filter(is_app_tool));
        let to_entry = |tool: &&Tool| Some((tool.origin()?.server.clone(), (*tool).clone()));
        let mut lists = Self {
            source: source.clone(),
            without_apps: source.clone(),
            with_apps: source.clone(),
            app_servers: app_tools.iter().filter_map(to_entry).collect(),
        };
        if source.iter().any(|tool| !tool.is_usable_without_apps()) {
            let visible = source.iter().filter(|tool| tool.is_usable_without_apps());
            lists.without_apps = visible.cloned().collect();
        }
        let aliases = Vec::from_iter(app_tools.into_iter().filter_map(|tool| {
            let name = &tool.origin()?.name;
            (lists.resolve_original_name(source, name) == [tool.name()])
                .then(|| tool.clone().with("name", &**name).without_view().app_only())
        }));
        if !aliases.is_empty() {
            lists.with_apps = source.iter().cloned().chain(aliases).collect();
        }
        lists
    }

    /// Returns the listed name of each tool that a view could mean by the original name `name`:
    /// those among `tools`, and those that are withheld.
    fn resolve_original_name(&self, tools: &DefinitionList<Tool>, name: &str) -> Vec<String> {
        // No server can capture a listed name, or a name in a namespace.
        if tools.find(name).is_some() || get_server_name(name).is_some() {
            return Vec::new();
        }
        let has_name =
            |origin: &Origin| origin.name == name && self.app_servers.contains_key(&origin.server);
        let matching = tools.iter().filter(|tool| tool.origin().is_some_and(has_name));
        let listed = matching.filter(|tool| tool.is_visible_to_app());
        let withheld = self.app_servers.values().filter_map(|tool| {
            let origin = tool.origin()?;
            origin.withheld_names.iter().find(|withheld| *withheld == name)?;
            let has_namespace = tool.name() != origin.name;
            Some(if has_namespace { qualify_name(&origin.server, name) } else { name.into() })
        });
        listed.map(|tool| tool.name().to_owned()).chain(withheld).collect()
    }

    fn build_unknown_error(&self, name: &str) -> RpcError {
        RpcError::unknown("tool", name, self.without_apps.keys())
    }
}

impl AppTools {
    /// Wraps `inner`.
    pub fn new(inner: impl Provider) -> Self {
        Self { inner: Arc::new(inner), cache: Mutex::default() }
    }

    fn get_lists(&self, source: &DefinitionList<Tool>) -> Arc<ToolLists> {
        let mut cache = self.cache.lock();
        let index = cache.iter().position(|lists| lists.source.is_same(source));
        let cached = index.and_then(|index| cache.remove(index));
        let lists = cached.unwrap_or_else(|| Arc::new(ToolLists::new(source)));
        cache.truncate(MAX_CACHED_LISTS - 1);
        cache.push_front(lists.clone());
        lists
    }

    /// Returns the listed name of the tool that a call of `name` runs, if that differs from `name`.
    async fn resolve_name(&self, name: &str, cx: &Context) -> RpcResult<Option<String>> {
        let cx = cx.clone().seeking(name);
        // The call itself reports a source that cannot be listed.
        let Ok(catalog) = self.inner.catalog(&cx).await else { return Ok(None) };
        let (lists, supports_apps) =
            (self.get_lists(&catalog.tools), cx.capabilities().supports_apps());
        match lists.source.find(name) {
            Some(tool) if supports_apps || tool.is_usable_without_apps() => return Ok(None),
            Some(_) => return Err(lists.build_unknown_error(name)),
            None if !supports_apps || lists.app_servers.is_empty() => return Ok(None),
            None => {}
        }
        // A tool that this caller may not use still makes its name ambiguous.
        let all_tools = self.inner.catalog(&cx.clone().with_caller(Caller::ANONYMOUS)).await?.tools;
        let mut candidates = lists.resolve_original_name(&all_tools, name);
        let is_allowed = |listed_name: &String| lists.source.find(listed_name).is_some();
        match &candidates[..] {
            [] => Ok(None),
            [listed_name] => {
                cx.record_audit_event(AuditEvent::ResolvedTool { name: listed_name });
                is_allowed(listed_name).ok_or_else(|| lists.build_unknown_error(name))?;
                Ok(candidates.pop())
            }
            _ => {
                candidates.retain(is_allowed);
                (!candidates.is_empty()).ok_or_else(|| lists.build_unknown_error(name))?;
                Err(RpcError::invalid_params(format!(
                    "The tool name `{name}` is ambiguous between servers. Did you mean `{}`?",
                    candidates.join("` or `")
                )))
            }
        }
    }

    /// Replaces an `error` for the unknown tool `name` that suggests an app-only tool.
    fn hide_app_only_names(&self, error: RpcError, name: &str) -> RpcError {
        let Some(lists) = self.cache.lock().front().cloned() else { return error };
        let is_leaked = |other: &str| {
            lists.without_apps.find(other).is_none() && error.message().contains(other)
        };
        match lists.source.find(name).is_none() && lists.source.keys().any(is_leaked) {
            // The cached list may be another caller's, so it cannot supply suggestions.
            true => RpcError::unknown("tool", name, []),
            false => error,
        }
    }
}

#[async_trait]
impl Middleware for AppTools {
    fn inner(&self) -> &dyn Provider {
        &*self.inner
    }

    async fn on_catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        let mut catalog = self.inner.catalog(cx).await?;
        let lists = self.get_lists(&catalog.tools);
        if !lists.with_apps.is_same(&lists.without_apps) {
            // A shared cache must not give one kind of host the other's list.
            catalog.cache = CacheHint::private(catalog.cache.ttl());
            catalog.tools = match cx.capabilities().supports_apps() {
                true => lists.with_apps.clone(),
                false => lists.without_apps.clone(),
            };
        }
        Ok(catalog)
    }

    async fn on_call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        let has_name = |lists: &Arc<ToolLists>| lists.without_apps.find(name).is_some();
        if self.cache.lock().front().is_some_and(has_name) {
            return self.inner.call(name, arguments, cx).await;
        }
        match Box::pin(self.resolve_name(name, cx)).await? {
            Some(name) => self.inner.call(&name, arguments, &cx.clone().seeking(&name)).await,
            None => {
                let result = self.inner.call(name, arguments, cx).await;
                result.map_err(|error| self.hide_app_only_names(error, name))
            }
        }
    }
}
