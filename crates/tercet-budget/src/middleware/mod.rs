//! The budget as a middleware.
//!
//! Every tool that it lists, finds, suggests or calls comes from the inner provider, in the
//! caller's context. So the inner provider's filters and access rules still apply.

mod call_tool;
mod search_tools;
mod unavailable;
mod views;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tercet::protocol::{CacheHint, Change, Interest, Outcome, ToolResult};
use tercet::provider::{Catalog, Changes, Context, Notifier};
use tercet::{Middleware, Provider, RawJson, RpcError, async_trait};
use tercet_search::Embedder;

pub use self::call_tool::InnerCall;
pub use self::unavailable::UnavailableServer;
use self::unavailable::UnavailableServersHook;
use self::views::{View, ViewCache};
use crate::meta_tools::MetaTool;
use crate::settings::Budget;

/// A middleware that limits the tool list of a provider to a [`Budget`].
///
/// Over the budget it lists `search_tools`, `call_tool` and, if a hidden tool is known to be
/// read-only, `call_read_only_tool`. A hidden tool can also be called by its name.
pub struct Budgeted {
    inner: Arc<dyn Provider>,
    views: Mutex<Arc<ViewCache>>,
    embedder: Embedder,
    list_unavailable_servers: UnavailableServersHook,
    has_listed_meta_tools: AtomicBool,
    notifier: Notifier,
}

impl Budgeted {
    /// Limits `provider` to `budget`. Search uses keywords only, unless a model is set.
    pub fn new(provider: impl Provider, budget: Budget) -> Self {
        Self {
            inner: Arc::new(provider),
            views: Mutex::new(Arc::new(ViewCache::new(budget))),
            embedder: Embedder::disabled("no model is set"),
            list_unavailable_servers: Arc::new(|_| Vec::new()),
            has_listed_meta_tools: AtomicBool::new(false),
            notifier: Notifier::default(),
        }
    }

    /// Enables semantic search with `model`. The first search loads it, or else the first list
    /// that is over the budget does, in the background.
    #[cfg(feature = "embeddings")]
    #[must_use]
    pub fn with_model(self, model: crate::Model) -> Self {
        Self { embedder: Embedder::new(model), ..self }
    }

    /// Disables semantic search. [`Self::wait_for_embeddings`] then returns `reason`.
    #[must_use]
    pub fn without_model(self, reason: impl Into<String>) -> Self {
        Self { embedder: Embedder::disabled(reason), ..self }
    }

    /// Limits another `provider` to another `budget`, and shares this middleware's search model.
    pub fn fork(&self, provider: impl Provider, budget: Budget) -> Self {
        Self { embedder: self.embedder.clone(), ..Self::new(provider, budget) }
    }

    /// Whether `name` is this middleware's `search_tools`, and not a source's tool of that name.
    ///
    /// # Errors
    ///
    /// If the inner provider cannot list its tools.
    pub async fn is_search_tool(&self, name: &str, cx: &Context) -> Result<bool, RpcError> {
        Ok(matches!(self.find_meta_tool(name, cx).await?, Some((MetaTool::Search, _))))
    }

    /// Returns the current budget.
    pub fn budget(&self) -> Budget {
        self.views.lock().budget.clone()
    }

    /// Replaces the budget and, if it differs, notifies subscribers that the tool list has changed.
    pub fn set_budget(&self, budget: Budget) {
        let mut views = self.views.lock();
        if views.budget != budget {
            *views = Arc::new(ViewCache::new(budget));
            self.notifier.notify(Change::Tools);
        }
    }

    /// Starts to download the model and to index the caller's tools, if they are over the budget.
    ///
    /// It returns once the tools are listed. A server calls it at startup, before any host lists.
    pub async fn start_indexing(&self, cx: &Context) {
        if self.embedder.is_enabled()
            && let Ok((_, view)) = self.fetch_view(cx).await
        {
            self.index_in_background(&view);
        }
    }

    fn index_in_background(&self, view: &Arc<View>) {
        if self.embedder.is_enabled()
            && view.plan.hidden_count() > 0
            && !view.has_started_indexing.swap(true, Ordering::Relaxed)
        {
            let (cache, view, embedder) =
                (self.views.lock().clone(), view.clone(), self.embedder.clone());
            tokio::task::spawn_blocking(move || cache.get_index(view, &embedder));
        }
    }

    /// Fetches the caller's catalog from the inner provider, and returns it with its view.
    async fn fetch_view(&self, cx: &Context) -> Result<(Catalog, Arc<View>), RpcError> {
        let catalog = self.inner.catalog(cx).await?;
        let cache = self.views.lock().clone();
        let view = cache.get_view(&catalog.tools, cx).await;
        Ok((catalog, view))
    }

    /// Returns the meta-tool that `name` refers to for this caller, if any, and the caller's view.
    async fn find_meta_tool(
        &self,
        name: &str,
        cx: &Context,
    ) -> Result<Option<(MetaTool, Arc<View>)>, RpcError> {
        let Some(meta_tool) = MetaTool::from_name(name) else { return Ok(None) };
        let (catalog, view) = self.fetch_view(cx).await?;
        // A host can still have the list from before the tools fit the budget.
        let was_listed = self.has_listed_meta_tools.load(Ordering::Relaxed)
            && catalog.tools.find(name).is_none();
        Ok((view.plan.hidden_count() > 0 || was_listed).then_some((meta_tool, view)))
    }
}

#[async_trait]
impl Middleware for Budgeted {
    fn inner(&self) -> &dyn Provider {
        &*self.inner
    }

    async fn on_catalog(&self, cx: &Context) -> Result<Catalog, RpcError> {
        let mut catalog = self.inner.catalog(cx).await?;
        let cache = self.views.lock().clone();
        let view = match cache.find_view(&catalog.tools, cx) {
            Some(view) => view,
            // A call of an unchanged tool does not wait for the plan of a changed list.
            None if let Some(tools) = cache.find_target(&catalog.tools, cx) => {
                catalog.tools = tools;
                return Ok(catalog);
            }
            None => Box::pin(cache.get_view(&catalog.tools, cx)).await,
        };
        self.has_listed_meta_tools.fetch_or(view.plan.hidden_count() > 0, Ordering::Relaxed);
        self.index_in_background(&view);
        if view.plan.hidden_count() > 0 && view.has_app_tools {
            // The list depends on whether the host supports Apps, so hosts must not share it.
            catalog.cache = CacheHint::private(catalog.cache.ttl());
        }
        catalog.tools = view.plan.listed_tools().clone();
        Ok(catalog)
    }

    async fn on_call(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        match self.find_meta_tool(name, cx).await? {
            None => self.inner.call(name, arguments, cx).await,
            Some((MetaTool::Search, view)) => {
                Box::pin(self.search_tools(&view, &arguments, cx)).await.map(Outcome::Done)
            }
            Some((meta_tool, view)) => {
                Box::pin(self.forward_call(meta_tool, &view, &arguments, cx)).await
            }
        }
    }

    async fn on_changes(&self, interest: Interest, cx: &Context) -> Result<Changes, RpcError> {
        self.notifier.subscribe_with(&*self.inner, interest, cx).await
    }
}
