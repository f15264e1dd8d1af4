//! Providers that wrap another provider and change part of its behaviour.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use super::{Catalog, Changes, Context, Provider, ResourcePage};
use crate::json::{RawJson, RawObject};
use crate::protocol::{
    Arguments, Capabilities, Completion, CompletionRequest, Interest, PromptResult, ReadResult,
    Reply, RpcResult, ToolResult,
};

/// A [`Provider`] that wraps another one.
///
/// Each `on_` method implements the `Provider` method of that name, and delegates to
/// [`inner`](Self::inner) by default. A middleware overrides only the methods that it changes.
///
/// ```
/// use std::sync::Arc;
/// use tercet::{Middleware, RawJson, async_trait, prelude::*, protocol::{Outcome, ToolResult}};
///
/// struct CallLogger(Arc<dyn Provider>);
///
/// #[async_trait]
/// impl Middleware for CallLogger {
///     fn inner(&self) -> &dyn Provider {
///         &*self.0
///     }
///
///     async fn on_call(&self, name: &str, arguments: RawJson, cx: &Context)
///         -> Result<Outcome<ToolResult>, RpcError>
///     {
///         eprintln!("calling {name}");
///         self.inner().call(name, arguments, cx).await
///     }
/// }
/// ```
#[async_trait]
pub trait Middleware: Send + Sync + 'static {
    /// The wrapped provider.
    fn inner(&self) -> &dyn Provider;

    /// Implements [`Provider::capabilities`].
    fn on_capabilities(&self) -> Capabilities {
        self.inner().capabilities()
    }

    /// Implements [`Provider::extension_capabilities`].
    fn on_extension_capabilities(&self) -> RawObject {
        self.inner().extension_capabilities()
    }

    /// Implements [`Provider::instructions`].
    fn on_instructions(&self) -> Option<String> {
        self.inner().instructions()
    }

    /// Implements [`Provider::catalog`].
    async fn on_catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        self.inner().catalog(cx).await
    }

    /// Implements [`Provider::resources`].
    async fn on_resources(&self, cursor: Option<&str>, cx: &Context) -> RpcResult<ResourcePage> {
        self.inner().resources(cursor, cx).await
    }

    /// Implements [`Provider::call`]. Override it as an `async fn`, like the other methods.
    // This is the signature that `async_trait` generates. Returning the inner future, here and in
    // `call`, halves the number of nested futures that a call through a gateway allocates and polls.
    fn on_call<'a, 'b, 'c, 'future>(
        &'a self,
        name: &'b str,
        arguments: RawJson,
        cx: &'c Context,
    ) -> BoxFuture<'future, Reply<ToolResult>>
    where
        'a: 'future,
        'b: 'future,
        'c: 'future,
        Self: 'future,
    {
        self.inner().call(name, arguments, cx)
    }

    /// Implements [`Provider::read`].
    async fn on_read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        self.inner().read(uri, cx).await
    }

    /// Implements [`Provider::prompt`].
    async fn on_prompt(
        &self,
        name: &str,
        arguments: Arguments,
        cx: &Context,
    ) -> Reply<PromptResult> {
        self.inner().prompt(name, arguments, cx).await
    }

    /// Implements [`Provider::complete`].
    async fn on_complete(&self, request: CompletionRequest, cx: &Context) -> RpcResult<Completion> {
        self.inner().complete(request, cx).await
    }

    /// Implements [`Provider::changes`].
    async fn on_changes(&self, interest: Interest, cx: &Context) -> RpcResult<Changes> {
        self.inner().changes(interest, cx).await
    }

    /// Implements [`Provider::request_extension`].
    async fn on_request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        self.inner().request_extension(method, params, cx).await
    }
}

#[async_trait]
#[diagnostic::do_not_recommend]
impl<M: Middleware> Provider for M {
    fn capabilities(&self) -> Capabilities {
        self.on_capabilities()
    }

    fn extension_capabilities(&self) -> RawObject {
        self.on_extension_capabilities()
    }

    fn instructions(&self) -> Option<String> {
        self.on_instructions()
    }

    async fn catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        self.on_catalog(cx).await
    }

    async fn resources(&self, cursor: Option<&str>, cx: &Context) -> RpcResult<ResourcePage> {
        self.on_resources(cursor, cx).await
    }

    fn call<'a, 'b, 'c, 'future>(
        &'a self,
        name: &'b str,
        arguments: RawJson,
        cx: &'c Context,
    ) -> BoxFuture<'future, Reply<ToolResult>>
    where
        'a: 'future,
        'b: 'future,
        'c: 'future,
        Self: 'future,
    {
        self.on_call(name, arguments, cx)
    }

    async fn read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        self.on_read(uri, cx).await
    }

    async fn prompt(&self, name: &str, arguments: Arguments, cx: &Context) -> Reply<PromptResult> {
        self.on_prompt(name, arguments, cx).await
    }

    async fn complete(&self, request: CompletionRequest, cx: &Context) -> RpcResult<Completion> {
        self.on_complete(request, cx).await
    }

    async fn changes(&self, interest: Interest, cx: &Context) -> RpcResult<Changes> {
        self.on_changes(interest, cx).await
    }

    async fn request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        self.on_request_extension(method, params, cx).await
    }
}

impl<P: Provider> Middleware for Arc<P> {
    fn inner(&self) -> &dyn Provider {
        &**self
    }
}

impl Middleware for Arc<dyn Provider> {
    fn inner(&self) -> &dyn Provider {
        &**self
    }
}
