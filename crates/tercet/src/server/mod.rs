//! Serves a provider to clients of every revision, on stdio, HTTP or in memory.

mod dispatch;
mod handshake;
#[cfg(feature = "http-server")]
mod http;
mod lifecycle;
mod metadata;
mod modern;
mod peer;
mod request_state;
mod roots;
mod session;
mod stdio;
mod stream;
mod task_store;
mod tasks;

use std::sync::Arc;
use std::{fmt, io};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite};

#[cfg(feature = "http-server")]
pub use self::http::{
    ConcurrencyCounter, ConcurrencyPermit, HttpBody, HttpLimits, HttpService, Listener,
    RequestBody, SharedLogin, reject_request,
};
pub use dispatch::check_uri_length;
pub use stream::MemoryPeer;

use crate::Roots;
use crate::json::RawJson;
use crate::jsonrpc::Limits;
use crate::protocol::{Implementation, PromptResult, ReadResult, ToolResult};
use crate::provider::{Caller, Provider};
use crate::router::{DefinitionError, Handler, Router};
use peer::{Endpoint, Settings};

/// Why a server did not start, or stopped.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// A registered definition is invalid.
    #[error(transparent)]
    Definition(#[from] DefinitionError),
    /// The transport failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Prints the message, since `main` formats a returned error with `Debug`.
impl fmt::Debug for ServeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A builder that serves handlers or any [`Provider`]. See the [crate docs](crate) for an example.
#[derive(Clone)]
#[must_use]
pub struct Server<S = Router> {
    source: S,
    settings: Settings,
}

/// A value that a [`Server`] can serve: a [`Router`], or a [`Provider`].
pub trait Source {
    /// Builds the provider.
    ///
    /// # Errors
    ///
    /// If a definition is invalid.
    fn into_provider(self) -> Result<Arc<dyn Provider>, DefinitionError>;
}

impl Source for Router {
    fn into_provider(self) -> Result<Arc<dyn Provider>, DefinitionError> {
        Ok(Arc::new(self.build()?))
    }
}

impl<P: Provider> Source for P {
    fn into_provider(self) -> Result<Arc<dyn Provider>, DefinitionError> {
        Ok(Arc::new(self))
    }
}

/// The source of a server after [`Server::layer`].
#[derive(Clone)]
pub struct Layered(Result<Arc<dyn Provider>, DefinitionError>);

impl Source for Layered {
    fn into_provider(self) -> Result<Arc<dyn Provider>, DefinitionError> {
        self.0
    }
}

impl Server {
    /// Creates a server with no handlers.
    pub fn new(name: &str, version: &str) -> Self {
        Self::from_provider(name, version, Router::new())
    }

    /// Adds a tool; see [`Router::tool`].
    pub fn tool<E>(
        self,
        name: &str,
        description: &str,
        handler: impl Handler<E, ToolResult>,
    ) -> Self {
        self.merge(Router::new().tool(name, description, handler))
    }

    /// Adds a resource; see [`Router::resource`].
    pub fn resource<E>(
        self,
        uri: &str,
        description: &str,
        handler: impl Handler<E, ReadResult>,
    ) -> Self {
        self.merge(Router::new().resource(uri, description, handler))
    }

    /// Adds a resource template; see [`Router::resource_template`].
    pub fn resource_template<E>(
        self,
        template: &str,
        description: &str,
        handler: impl Handler<E, ReadResult>,
    ) -> Self {
        self.merge(Router::new().resource_template(template, description, handler))
    }

    /// Adds a prompt; see [`Router::prompt`].
    pub fn prompt<E>(
        self,
        name: &str,
        description: &str,
        handler: impl Handler<E, PromptResult>,
    ) -> Self {
        self.merge(Router::new().prompt(name, description, handler))
    }

    /// Stores `value` for handlers; see [`Router::state`].
    pub fn state<T: Clone + Send + Sync + 'static>(self, value: T) -> Self {
        self.merge(Router::new().state(value))
    }

    /// Adds the registrations of `router`, which also supports completions and extensions.
    pub fn merge(self, router: Router) -> Self {
        Self { source: self.source.merge(router), ..self }
    }
}

impl<S: Source> Server<S> {
    /// Creates a server for `source`, which is a provider or a router.
    pub fn from_provider(name: &str, version: &str, source: S) -> Self {
        let settings = Settings {
            info: RawJson::from(Implementation::new(name, version)).into_serialized(),
            limits: Limits::default(),
            state_key: None,
            instructions: None,
            startup: None,
            enables_tasks: false,
            roots: None,
            instructions_filter: |_| true,
            extensions_filter: |_| true,
        };
        Self { source, settings }
    }

    /// Wraps the provider with `wrap`, such as a [`Middleware`](crate::Middleware) constructor.
    ///
    /// Add handlers first. The last layer is the outermost, and so sees each request first.
    pub fn layer<P: Provider>(self, wrap: impl FnOnce(Arc<dyn Provider>) -> P) -> Server<Layered> {
        let provider = self.source.into_provider().and_then(|inner| wrap(inner).into_provider());
        Server { source: Layered(provider), settings: self.settings }
    }

    /// Sets `instructions` for the model on how to use the server. They precede the provider's.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.settings.instructions = Some(instructions.into());
        self
    }

    /// Answers `initialize` and `server/discover` only after `startup` has resolved. A client reads
    /// instructions and capabilities once, so use it if the provider learns them in the background.
    pub fn wait_for(mut self, startup: impl Future<Output = ()> + Send + 'static) -> Self {
        self.settings.startup = Some(startup.boxed().shared());
        self
    }

    /// Advertises the [Tasks extension](crate::tasks) even if the provider does not declare it. A
    /// router declares it if one of its tools has a task policy.
    pub fn enable_tasks(mut self) -> Self {
        self.settings.enables_tasks = true;
        self
    }

    /// Keeps `roots` equal to the roots of the one client of stdio or another stream. Over HTTP
    /// they stay empty, since the callers share each server behind the provider.
    pub fn share_roots(mut self, roots: Roots) -> Self {
        self.settings.roots = Some(roots);
        self
    }

    /// Replaces the name and version with `info`, which can also have a title and icons.
    pub fn info(mut self, info: Implementation) -> Self {
        self.settings.info = RawJson::from(info).into_serialized();
        self
    }

    /// Sets the `limits` on clients' messages.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// Sets the `key` that encrypts `requestState`. All replicas need the same key. The default is
    /// random, so a restart invalidates pending input requests.
    pub fn state_key(mut self, key: [u8; 32]) -> Self {
        self.settings.state_key = Some(key);
        self
    }

    /// Sends instructions only to the callers that `instructions_filter` accepts, since they can
    /// name tools that other callers may not use.
    pub fn instructions_only_for(mut self, instructions_filter: fn(&Caller) -> bool) -> Self {
        self.settings.instructions_filter = instructions_filter;
        self
    }

    /// Advertises the provider's protocol extensions only to the callers that `filter` accepts. It
    /// does not reject their methods.
    pub fn extensions_only_for(mut self, filter: fn(&Caller) -> bool) -> Self {
        self.settings.extensions_filter = filter;
        self
    }

    /// Returns the provider with its layers, which a test can call directly.
    ///
    /// # Errors
    ///
    /// If a definition is invalid.
    pub fn into_provider(self) -> Result<Arc<dyn Provider>, DefinitionError> {
        self.source.into_provider()
    }

    /// Serves standard input and output, until input ends.
    ///
    /// # Errors
    /// If a definition is invalid, or the transport fails.
    pub async fn serve_stdio(self) -> Result<(), ServeError> {
        self.serve_stdio_until(std::future::pending()).await
    }

    /// Like [`serve_stdio`](Self::serve_stdio), but also stops within half a second once `stop`
    /// resolves. Each subscription then gets its closing result, and each other request an error.
    ///
    /// # Errors
    /// If a definition is invalid, or the transport fails.
    pub async fn serve_stdio_until(self, stop: impl Future<Output = ()>) -> Result<(), ServeError> {
        let token = tokio_util::sync::CancellationToken::new();
        let mut future = stdio::serve(self.into_endpoint()?, token.clone());
        tokio::select! {
            result = &mut future => return Ok(result?),
            () = stop => token.cancel(),
        }
        Ok(future.await?)
    }

    /// Serves `input` and `output` with the framing of stdio, until `input` ends.
    ///
    /// # Errors
    /// If a definition is invalid, or the transport fails.
    pub async fn serve_stream(
        self,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> Result<(), ServeError> {
        Ok(stream::serve(self.into_endpoint()?, input, output, std::future::pending()).await?)
    }

    /// Starts the server on the current runtime, and returns the client's end of its stream.
    ///
    /// # Errors
    /// If a definition is invalid.
    pub fn in_memory(self) -> Result<MemoryPeer, ServeError> {
        Ok(MemoryPeer::spawn_server(self.into_endpoint()?))
    }

    /// Returns a tower service for Streamable HTTP, which can be mounted at any path.
    ///
    /// # Errors
    /// If a definition is invalid.
    #[cfg(feature = "http-server")]
    pub fn into_service(mut self) -> Result<HttpService, ServeError> {
        self.settings.roots.take().iter().for_each(Roots::set_empty);
        Ok(HttpService::new(self.into_endpoint()?))
    }

    /// Serves Streamable HTTP at `/mcp`, until the future is dropped.
    ///
    /// # Errors
    /// If a definition is invalid.
    #[cfg(feature = "http-server")]
    pub async fn serve_http(self, listener: tokio::net::TcpListener) -> Result<(), ServeError> {
        self.into_service()?.serve(listener, std::future::pending()).await;
        Ok(())
    }

    fn into_endpoint(self) -> Result<Arc<Endpoint>, DefinitionError> {
        Ok(Arc::new(Endpoint::new(self.source.into_provider()?, self.settings)))
    }
}
