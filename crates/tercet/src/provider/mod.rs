//! The trait that every source of tools, resources and prompts implements. A layer wraps providers
//! and is one itself, and a [`Server`](crate::Server) serves one. Providers see only revision
//! 2026-07-28.

mod caller;
mod catalog;
mod context;
mod live;
mod middleware;
mod retry;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};

pub(crate) use caller::ConnectionId;
#[cfg(feature = "client")]
pub(crate) use caller::Requester;
pub use caller::{AuditEvent, Caller, Permissions};
pub use catalog::{Catalog, DefinitionList, Keyed, ResourcePage, fetch_all_resources};
pub(crate) use catalog::{Page, fetch_all_pages};
pub use context::{Cancellation, Context};
pub use live::{Live, Notifier};
pub use middleware::Middleware;
pub use retry::{CallError, ProviderExt, converse};
pub(crate) use retry::{MAX_ROUNDS, build_round_limit_error, prepare_retry};

pub use crate::protocol::tool::{IsolationError, ToolTargets};

use crate::json::{RawJson, RawObject};
use crate::protocol::{
    Arguments, Capabilities, Change, Completion, CompletionRequest, Interest, PromptResult,
    ReadResult, Reply, RpcError, RpcResult, ToolResult,
};

/// A stream of changes. Dropping it unsubscribes.
pub type Changes = BoxStream<'static, Change>;

/// A source of tools, resources and prompts. Implement the methods for the primitives it has.
///
/// A request is cancelled by dropping its future. An `Err` means that the request could not be
/// served; a [`ToolError`](crate::ToolError) is inside the `Ok`.
#[async_trait]
#[allow(unused_variables)]
pub trait Provider: Send + Sync + 'static {
    /// Returns the supported primitives, and their change notifications.
    fn capabilities(&self) -> Capabilities;

    /// The protocol extensions that this provider supports: the settings of each, by identifier.
    fn extension_capabilities(&self) -> RawObject {
        RawObject::new()
    }

    /// Returns instructions for the model on how to use this provider.
    fn instructions(&self) -> Option<String> {
        None
    }

    /// Returns a snapshot of the tools, templates and prompts. Cache it, since calls are frequent.
    async fn catalog(&self, cx: &Context) -> RpcResult<Catalog>;

    /// Returns the page of resources at `cursor`. Resources are paged because lists can be large.
    async fn resources(&self, cursor: Option<&str>, cx: &Context) -> RpcResult<ResourcePage> {
        ResourcePage::from_list(&DefinitionList::default(), cursor)
    }

    /// Calls the tool `name`. `arguments` is an object, not yet validated.
    async fn call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        Err(RpcError::unknown("tool", name, []))
    }

    /// Reads the resource at `uri`.
    async fn read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        Err(RpcError::resource_not_found())
    }

    /// Renders the prompt `name` with `arguments`.
    async fn prompt(&self, name: &str, arguments: Arguments, cx: &Context) -> Reply<PromptResult> {
        Err(RpcError::unknown("prompt", name, []))
    }

    /// Suggests values for a prompt's argument or a template's variable.
    async fn complete(&self, request: CompletionRequest, cx: &Context) -> RpcResult<Completion> {
        Ok(Completion::default())
    }

    /// Subscribes to the changes in `interest`. The stream has every change after this returns.
    async fn changes(&self, interest: Interest, cx: &Context) -> RpcResult<Changes> {
        Ok(Box::pin(stream::pending()))
    }

    /// Handles a request whose `method` is not in the core protocol. `params` has no `_meta`,
    /// `inputResponses` or `requestState`: those are in `cx`.
    async fn request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        Err(RpcError::method_not_found(method))
    }
}
