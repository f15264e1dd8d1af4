//! The result budget: a tool's result that exceeds a token limit is stored, and the model gets a
//! preview and the tool `read_result`.
//!
//! ```
//! use tercet::{RawJson, prelude::*};
//! use tercet_budget::results::ResultBudget;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let router = Router::new().tool("log", "Read the log", || async { "ok\n".repeat(100_000) });
//! let provider = ResultBudget::new(router.build()?, Some(ResultBudget::DEFAULT_TOKENS));
//!
//! let preview: String = provider.call_typed("log", RawJson::EMPTY_OBJECT).await?;
//! assert!(preview.contains("result://") && preview.len() < 2000);
//! # Ok(()) }
//! ```

mod catalog;
mod document;
mod handle;
mod matches;
mod node;
mod preview;
mod read_tool;
mod shape;
mod store;
mod table;

use std::sync::Arc;

use parking_lot::Mutex;
use tercet::protocol::{
    Capabilities, Change, Content, Feature, Interest, Outcome, ReadResult, Reply, Resource,
    RpcResult, Tool, ToolOutput, ToolResult,
};
use tercet::provider::{Catalog, Changes, Context, Notifier};
use tercet::{Middleware, Provider, RawJson, RawObject, RpcError, async_trait};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use self::catalog::{PREVIEW_KEY, extend_tool_list, get_read_tool_name};
use self::document::SplitResult;
use self::handle::{Handle, RepeatSafety};
use self::store::{ResultStore, StoredResult};
use crate::meta_tools::is_read_tool_name;

/// The size up to which a source that would otherwise truncate its output returns all of it.
const RESULT_CAPACITY: usize = 32 << 20;
/// Maximum number of concurrent SQL queries, each of which has a copy of its result in memory.
const MAX_CONCURRENT_QUERIES: usize = 4;

/// A middleware that limits the tokens in each tool result.
///
/// A larger result is stored in memory for its caller. The model reads it in parts with the tool
/// `read_result`, and an application reads it whole as the resource `result://ID`.
pub struct ResultBudget {
    inner: Arc<dyn Provider>,
    max_tokens: Mutex<Option<usize>>,
    store: ResultStore,
    query_permits: Semaphore,
    notifier: Notifier,
}

impl ResultBudget {
    /// The default limit on one result.
    pub const DEFAULT_TOKENS: usize = 10_000;
    /// The lowest limit that has room for a preview.
    pub const MIN_TOKENS: usize = 500;

    /// Limits each result of `provider` to `max_tokens`, or to [`MIN_TOKENS`](Self::MIN_TOKENS) if
    /// that is higher. With `None`, lists and results pass through unchanged.
    pub fn new(provider: impl Provider, max_tokens: Option<usize>) -> Self {
        Self {
            inner: Arc::new(provider),
            max_tokens: Mutex::new(max_tokens),
            store: ResultStore::default(),
            query_permits: Semaphore::new(MAX_CONCURRENT_QUERIES),
            notifier: Notifier::default(),
        }
    }

    /// Returns the current limit.
    pub fn max_tokens(&self) -> Option<usize> {
        self.max_tokens.lock().map(|limit| limit.max(Self::MIN_TOKENS))
    }

    /// Replaces the limit, and notifies subscribers if that changes the tool list.
    pub fn set_max_tokens(&self, max_tokens: Option<usize>) {
        let previous = std::mem::replace(&mut *self.max_tokens.lock(), max_tokens);
        if previous.is_some() != max_tokens.is_some() {
            self.notifier.notify(Change::Tools);
        }
    }

    /// Returns `output` of the tool `name` or, if it exceeds `max_tokens`, its preview.
    async fn limit_output(
        &self,
        name: &str,
        output: ToolOutput,
        max_tokens: usize,
        cx: &Context,
    ) -> RpcResult<ToolOutput> {
        let tools = self.inner.catalog(cx).await.unwrap_or_default().tools;
        let tool = tools.find(name);
        let view_use = ViewUse::from_call(tool, &output, cx);
        if view_use == ViewUse::Everything || tool.is_some_and(Tool::has_bounded_results) {
            return Ok(output);
        }

        let handle = self.store.create_handle(RepeatSafety::from_tool(tool));
        let (read_tool, original) = (get_read_tool_name(&tools), output.clone());
        let includes_structured = view_use == ViewUse::Nothing;
        let prepare = move || {
            let split = SplitResult::from_output(&original, includes_structured, max_tokens)?;
            let text = preview::format_preview(&split.documents, handle, &read_tool, max_tokens);
            Some((split, text))
        };
        let prepared = spawn_blocking(prepare).await.map_err(RpcError::internal)?;
        let Some((SplitResult { documents, parts, retained_blocks }, text)) = prepared else {
            return Ok(output);
        };
        let (owner, tool_name) = (cx.caller().clone(), tool.map(|tool| tool.name().to_owned()));
        self.store.insert_result(handle, StoredResult { owner, tool_name, documents, parts });

        let link = Content::link(Resource::new(handle.to_string(), "The whole result"));
        let blocks = [Content::text(&text), link].into_iter().chain(retained_blocks);
        let mut members = RawObject::from(output).with("content", RawJson::from_iter(blocks));
        if includes_structured {
            members.remove("structuredContent");
            if tool.is_some_and(|tool| tool.output_schema().is_some()) {
                members.insert("structuredContent", RawObject::new().with(PREVIEW_KEY, text));
            }
        }
        members.try_into().map_err(RpcError::internal)
    }

    /// Limits the message and the data of `error`, which hosts also pass to the model.
    async fn limit_error(
        &self,
        name: &str,
        error: RpcError,
        max_tokens: usize,
        cx: &Context,
    ) -> RpcResult<RpcError> {
        let members = RawObject::from(ToolOutput::text(error.message()));
        let members = members.with_some("structuredContent", error.data().cloned());
        let output = ToolOutput::try_from(members).map_err(RpcError::internal)?;
        let limited = self.limit_output(name, output.clone(), max_tokens, cx).await?;
        let blocks = limited.content();
        Ok(match blocks[0].members().get_str("text") {
            Some(preview) if blocks.len() > 1 => RpcError::new(error.code(), preview),
            _ => error,
        })
    }

    /// Returns the stored result of `handle`, if the caller owns it and may still call its tool.
    async fn find_result(&self, handle: Handle, cx: &Context) -> Option<Arc<StoredResult>> {
        let result = self.store.get_result(handle).filter(|result| result.owner == *cx.caller())?;
        if let (Some(name), Some(_)) = (&result.tool_name, cx.caller().name()) {
            self.inner.catalog(&cx.clone().seeking(name)).await.ok()?.tools.find(name)?;
        }
        Some(result)
    }
}

/// The part of a result that an MCP App's view uses.
#[derive(Clone, Copy, PartialEq)]
enum ViewUse {
    Nothing,
    StructuredContent,
    Everything,
}

impl ViewUse {
    fn from_call(tool: Option<&Tool>, output: &ToolOutput, cx: &Context) -> Self {
        match tool {
            _ if !cx.capabilities().supports_apps() => Self::Nothing,
            // Only a view calls a tool that is hidden from the model, or by an unlisted name.
            None => Self::Everything,
            Some(tool) if !tool.is_visible_to_model() => Self::Everything,
            Some(tool) if tool.view_uri().is_none() => Self::Nothing,
            Some(_) if output.structured_content().is_some() => Self::StructuredContent,
            Some(_) => Self::Everything,
        }
    }
}

#[async_trait]
impl Middleware for ResultBudget {
    fn inner(&self) -> &dyn Provider {
        &*self.inner
    }

    fn on_capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner.capabilities();
        if capabilities.tools.is_some() && self.max_tokens().is_some() {
            capabilities.resources.get_or_insert(Feature::STATIC);
        }
        capabilities
    }

    async fn on_catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        let mut catalog = self.inner.catalog(cx).await?;
        if self.max_tokens().is_some() {
            catalog.tools = catalog.tools.get_derived_list(extend_tool_list);
        }
        Ok(catalog)
    }

    async fn on_call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        let Some(max_tokens) = self.max_tokens() else {
            return self.inner.call(name, arguments, cx).await;
        };
        if is_read_tool_name(name) {
            let tools = self.inner.catalog(cx).await.unwrap_or_default().tools;
            if name == get_read_tool_name(&tools) {
                let read = self.read_result(&arguments, max_tokens, cx);
                return Ok(Outcome::Done(Box::pin(read).await.map(ToolOutput::text)));
            }
        }
        let cx = &cx.clone().with_result_capacity(RESULT_CAPACITY);
        if cx.meta().get(Context::WHOLE_RESULT_KEY).is_some() {
            return self.inner.call(name, arguments, cx).await;
        }
        // A token has at least one byte, so most results need no tokenization.
        match self.inner.call(name, arguments, cx).await {
            Ok(Outcome::Done(result)) => {
                let output = ToolOutput::from(result);
                if output.members().size_hint() <= max_tokens {
                    return Ok(Outcome::Done(output.into_result()));
                }
                let output = Box::pin(self.limit_output(name, output, max_tokens, cx)).await?;
                Ok(Outcome::Done(output.into_result()))
            }
            Err(error)
                if error.message().len() + error.data().map_or(0, RawJson::size_hint)
                    > max_tokens =>
            {
                Err(Box::pin(self.limit_error(name, error, max_tokens, cx)).await?)
            }
            reply => reply,
        }
    }

    async fn on_read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        let Some((handle, _)) = Handle::from_uri(uri) else {
            return self.inner.read(uri, cx).await;
        };
        if let Some(result) = self.find_result(handle, cx).await {
            return Ok(Outcome::Done(result.to_contents(uri)));
        }
        // Without a limit here, a Tercet behind this one stores results of its own.
        if !self.store.has_created(handle)
            && let Ok(outcome) = self.inner.read(uri, cx).await
        {
            return Ok(outcome);
        }
        Err(RpcError::resource_not_found().with_message(self.store.explain_absence(handle)))
    }

    async fn on_changes(&self, interest: Interest, cx: &Context) -> RpcResult<Changes> {
        self.notifier.subscribe_with(&*self.inner, interest, cx).await
    }
}
