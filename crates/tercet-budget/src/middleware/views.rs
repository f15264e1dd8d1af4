//! Caches what is derived from each caller's tools: the plan, compiled schemas and the index.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tercet::protocol::Tool;
use tercet::provider::{Caller, Context, DefinitionList};
use tercet::{Schema, run_by_size};
use tercet_search::Embedder;

use crate::plan::Plan;
use crate::ranking::ToolIndex;
use crate::settings::Budget;

/// Callers with the same tools share a view. Above this count, the least recent view is evicted.
const MAX_VIEWS: usize = 64;

/// The views under one budget, and the index that they share.
pub(super) struct ViewCache {
    pub(super) budget: Budget,
    /// The most recent first.
    recent_uses: Mutex<Vec<ViewUse>>,
    /// Held while a view is built, so that concurrent requests for one list build it once.
    build_lock: tokio::sync::Mutex<()>,
    index: Mutex<Option<Arc<ToolIndex>>>,
}

/// The last use of one list. Lists with equal tools have separate entries, and share a view.
#[derive(Clone)]
struct ViewUse {
    caller: Caller,
    tools: DefinitionList<Tool>,
    view: Arc<View>,
}

/// The data that is derived from one list of tools.
pub(super) struct View {
    /// The inner provider's list.
    source_tools: DefinitionList<Tool>,
    supports_apps: bool,
    /// Whether a tool has an MCP Apps view.
    pub(super) has_app_tools: bool,
    /// Whether a list of this view has started indexing in the background.
    pub(super) has_started_indexing: AtomicBool,
    pub(super) plan: Plan,
    /// The compiled input schema of each tool, or `None` if it does not compile.
    schemas: Vec<OnceLock<Option<Box<Schema>>>>,
    /// The last index that was used, and the position of each tool in it.
    positions: Mutex<(Weak<ToolIndex>, Arc<[usize]>)>,
}

/// An index that has a view's tools, and their positions in it.
pub(super) type ViewIndex = (Arc<ToolIndex>, Arc<[usize]>);

impl ViewCache {
    pub(super) fn new(budget: Budget) -> Self {
        let (recent_uses, build_lock, index) = Default::default();
        Self { budget, recent_uses, build_lock, index }
    }

    /// Returns the view of `tools`, and records it as the current view of the caller of `cx`.
    pub(super) async fn get_view(
        self: Arc<Self>,
        tools: &DefinitionList<Tool>,
        cx: &Context,
    ) -> Arc<View> {
        if let Some(view) = self.find_view(tools, cx) {
            return view;
        }
        let _guard = self.build_lock.lock().await;
        if let Some(view) = self.find_view(tools, cx) {
            return view;
        }
        let byte_count = tools.iter().map(|tool| tool.members().size_hint()).sum();
        let (cache, list, supports_apps) =
            (self.clone(), tools.clone(), cx.capabilities().supports_apps());
        let view = run_by_size(byte_count, move || cache.build_view(list, supports_apps)).await;
        let new_use = ViewUse { caller: cx.caller().clone(), tools: tools.clone(), view };
        record_use(&mut self.recent_uses.lock(), new_use)
    }

    /// Like [`get_view`](Self::get_view), but returns `None` if `tools` is a new list.
    pub(super) fn find_view(
        &self,
        tools: &DefinitionList<Tool>,
        cx: &Context,
    ) -> Option<Arc<View>> {
        let supports_apps = cx.capabilities().supports_apps();
        let mut uses = self.recent_uses.lock();
        let index = uses.iter().position(|other| {
            other.view.supports_apps == supports_apps && other.tools.is_same(tools)
        })?;
        let new_use = ViewUse { caller: cx.caller().clone(), ..uses.remove(index) };
        Some(record_use(&mut uses, new_use))
    }

    /// Returns a list of at most the target of `cx`, as the latest view lists it that has its
    /// current definition among `tools`. Returns `None` if there is no such view.
    pub(super) fn find_target(
        &self,
        tools: &DefinitionList<Tool>,
        cx: &Context,
    ) -> Option<DefinitionList<Tool>> {
        let (tool, uses) = (tools.find(&cx.target()?)?, self.recent_uses.lock());
        let latest = uses.iter().find(|other| other.tools.find(tool.name()) == Some(tool))?;
        Some(latest.view.plan.listed_tools().find(tool.name()).into_iter().cloned().collect())
    }

    /// Returns the view of a list that equals `tools`, or else a new one. Blocks.
    fn build_view(&self, tools: DefinitionList<Tool>, supports_apps: bool) -> Arc<View> {
        let is_match =
            |view: &Arc<View>| view.supports_apps == supports_apps && *view.source_tools == *tools;
        self.list_views().into_iter().find(is_match).unwrap_or_else(|| {
            Arc::new(View {
                supports_apps,
                has_app_tools: tools.iter().any(|tool| tool.view_uri().is_some()),
                has_started_indexing: AtomicBool::new(false),
                plan: self.budget.plan_for_host(&tools, supports_apps),
                schemas: tools.iter().map(|_| OnceLock::new()).collect(),
                positions: Mutex::default(),
                source_tools: tools,
            })
        })
    }

    fn list_views(&self) -> Vec<Arc<View>> {
        self.recent_uses.lock().iter().map(|other| other.view.clone()).collect()
    }

    /// Returns the shared index, rebuilt if it lacks a tool of `view` or a retry is due. Blocks.
    pub(super) fn get_index(&self, view: Arc<View>, embedder: &Embedder) -> ViewIndex {
        let mut cached_index = self.index.lock();
        if let Some(index) = &*cached_index
            && !index.search_index.is_due_for_retry()
            && let Some(positions) = view.get_positions(index)
        {
            return (index.clone(), positions);
        }
        let other_views = self.list_views();
        let views = other_views.iter().chain([&view]);
        let tools = views.flat_map(|view| view.plan.searchable_tools.iter()).collect();
        let index = Arc::new(ToolIndex::new(tools, &self.budget, embedder));
        let positions = view.get_positions(&index).expect("the index has the view's tools");
        (cached_index.insert(index).clone(), positions)
    }
}

/// Puts `new_use` first in `uses`, and returns its view.
fn record_use(uses: &mut Vec<ViewUse>, new_use: ViewUse) -> Arc<View> {
    // The caller's previous view is stale. Hosts with and without Apps can share a caller.
    uses.retain(|other| {
        other.caller != new_use.caller || other.view.supports_apps != new_use.view.supports_apps
    });
    uses.truncate(MAX_VIEWS - 1);
    uses.insert_mut(0, new_use).view.clone()
}

impl View {
    /// Whether the inner provider lists `name` as a tool that only views may call.
    pub(super) fn is_app_only(&self, name: &str) -> bool {
        self.source_tools.find(name).is_some_and(|tool| !tool.is_visible_to_model())
    }

    /// Returns the compiled input schema of the tool `name`, if it has one that compiles.
    pub(super) fn get_input_schema(&self, name: &str) -> Option<&Schema> {
        let tools = &self.source_tools;
        let index = tools.binary_search_by(|tool| tool.name().cmp(name)).ok()?;
        let compile = || Schema::new(tools[index].input_schema()?).ok().map(Box::new);
        self.schemas[index].get_or_init(compile).as_deref()
    }

    fn get_positions(&self, index: &Arc<ToolIndex>) -> Option<Arc<[usize]>> {
        let mut cached = self.positions.lock();
        if !cached.0.ptr_eq(&Arc::downgrade(index)) {
            *cached =
                (Arc::downgrade(index), index.find_positions(&self.plan.searchable_tools)?.into());
        }
        Some(cached.1.clone())
    }
}
