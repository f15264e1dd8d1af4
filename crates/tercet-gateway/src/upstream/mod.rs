//! The provider that supervises another server, and forwards requests to it.

mod list_cache;
mod state;
mod status;
mod supervisor;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use tercet::client::Client;
use tercet::protocol::{
    Arguments, Capabilities, Completion, CompletionRequest, Feature, Interest, PromptResult,
    ReadResult, Revision, ToolResult,
};
use tercet::provider::{Catalog, Changes, Context, DefinitionList, Keyed, ResourcePage};
use tercet::{Provider, RawJson, RawObject, RpcError, async_trait};
use tokio::time::Instant;

pub use self::list_cache::Memory;
use self::state::{ListKind, State, UpstreamState, redact_output};
pub use self::status::{ServerFailure, ServerState, ServerStatus};
use crate::loop_detection::is_tercet;
use crate::{Reply, RpcResult, convert_call_error, extensions};

tokio::task_local! {
    /// Set during a request whose definition is pinned. It has the first catalog that each
    /// upstream listed for the request, which is the one that the pin was checked against.
    static CHECKED_CATALOGS: RefCell<HashMap<UpstreamId, Catalog>>;
}

/// The address of an upstream's state.
type UpstreamId = usize;

/// Runs `request`, which checks a catalog and then calls. An [`Upstream`] forwards the call only
/// after it has listed its server again, and has found the definition that was checked.
pub(crate) async fn with_current_definitions<T>(request: impl Future<Output = T>) -> T {
    // With nested pins, the check of the outermost is the earliest.
    match CHECKED_CATALOGS.try_with(|_| ()) {
        Ok(()) => request.await,
        Err(_) => CHECKED_CATALOGS.scope(RefCell::default(), request).await,
    }
}

/// A provider that forwards requests to a supervised server.
///
/// A server that exits or hangs is restarted with exponential backoff. Meanwhile its cached lists
/// are served, and tool calls return tool errors. Dropping the provider stops the server.
///
/// The server's protocol extensions are forwarded. Its tasks are followed to their results.
///
/// ```no_run
/// # use tercet::client::{Client, Program};
/// # use tercet_gateway::Upstream;
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let tracker = Upstream::start("tracker", None, || async {
///     let client = Client::builder("my-gateway", "1.0.0").label("tracker").gateway();
///     Ok(client.spawn(Program::new("tracker-mcp")).await?)
/// });
/// # }
/// ```
pub struct Upstream(Arc<UpstreamState>);

impl Upstream {
    /// Maximum time after [`start`](Self::start) that a list request waits for an uncached server.
    /// Hosts time out after about 10 s, and this keeps the whole response within 8 s.
    pub const FIRST_LIST_TIMEOUT: Duration = Duration::from_millis(7500);

    /// Runs `connect` in the background or, if `memory` has the server's lists, on first use.
    /// `label` names the server in messages, and should equal the client's label.
    pub fn start<F: Future<Output = Result<Client, RpcError>> + Send + 'static>(
        label: impl Into<String>,
        memory: Option<Memory>,
        connect: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self {
        let upstream = Arc::new(UpstreamState::new(label.into(), memory, Self::FIRST_LIST_TIMEOUT));
        tokio::spawn(supervisor::supervise_server(
            upstream.clone(),
            Box::new(move || connect().boxed()),
        ));
        Self(upstream)
    }

    /// Calls `listener` whenever the server starts, connects, fails or stops. It must not block.
    #[must_use]
    pub fn on_state_change(self, listener: impl Fn() + Send + Sync + 'static) -> Self {
        let _ = self.0.phase_listener.set(Box::new(listener));
        self
    }

    /// Returns the server's current state, and its last failure.
    pub fn get_status(&self) -> ServerStatus {
        self.0.get_status()
    }

    /// Returns a future that resolves when the server's instructions and extensions are known, when
    /// it has failed, or [`FIRST_LIST_TIMEOUT`](Self::FIRST_LIST_TIMEOUT) after its start.
    ///
    /// It does not wait for the lists, since a server may first ask its client for roots.
    pub fn wait_for_handshake(&self) -> impl Future<Output = ()> + use<> {
        let (mut states, deadline) = (self.0.state.subscribe(), self.0.first_list_deadline);
        async move {
            let handshake = states.wait_for(|state| {
                state.snapshot.is_some()
                    || state.handshake.is_some()
                    || state.last_failure.is_some()
            });
            let _ = tokio::time::timeout_at(deadline, handshake.map(drop)).await;
        }
    }

    /// Waits for the server to start, and returns its revision, or `None` after `timeout`.
    /// A failure during the wait is returned instead of logged.
    ///
    /// # Errors
    /// If the server is down or closed.
    pub async fn wait_for_start(&self, timeout: Duration) -> Result<Option<Revision>, RpcError> {
        let mut states = self.0.state.subscribe();
        self.0.has_start_waiter.store(true, Relaxed);
        self.0.start_request.notify_one();
        let startup = states
            .wait_for(|state| state.phase.client().is_some() || state.phase.cause().is_some());
        let startup = tokio::time::timeout(timeout, startup).await;
        self.0.has_start_waiter.store(false, Relaxed);
        let Ok(Ok(state)) = startup else { return Ok(None) };
        let revision = state.phase.client().map(|client| client.revision());
        state.phase.cause().map_or(Ok(revision), |cause| Err(RpcError::unreachable(cause)))
    }

    /// Starts the server if necessary and fetches its catalog, which replaces the cached one.
    ///
    /// # Errors
    /// If the server is down or closed, or cannot list its tools.
    pub async fn refresh_catalog(&self) -> Result<(), RpcError> {
        let requested_at = Instant::now();
        self.wait_for_start(Duration::MAX).await?;
        let client = self.0.wait_for_client().await?;
        self.0.refresh_catalog(&client, requested_at).await
    }

    /// Waits until its requests have finished, those that wait for input too, and then
    /// [closes](Self::close) the server. After `timeout`, it is closed regardless.
    pub async fn drain(&self, timeout: Duration) {
        let mut states = self.0.state.subscribe();
        tokio::select! {
            _ = tokio::time::timeout(timeout, self.0.activity.wait_until_idle()) => {}
            // A server that has exited has no request left to finish.
            () = states.wait_for(|state| state.phase.cause().is_some()).map(drop) => {}
        }
        self.close().await;
    }

    /// Stops the server permanently, and waits until its processes have exited.
    pub async fn close(&self) {
        self.0.closing.cancel();
        self.0.closed.cancelled().await;
    }

    /// Returns the client if the definition of `name` is unchanged. Outer layers check a request
    /// against the catalog, which may be cached or predate a restart.
    async fn connect_if_unchanged<T: Keyed + PartialEq>(
        &self,
        name: &str,
        get_list: fn(&Catalog) -> &DefinitionList<T>,
        cx: &Context,
    ) -> RpcResult<Arc<Client>> {
        let (before, requested_at) = (self.0.snapshot(), Instant::now());
        let checked = CHECKED_CATALOGS.try_with(|all| all.borrow().get(&self.id()).cloned()).ok();
        let client = self.0.wait_for_client().await?;
        // A server that is waiting for this retry may not respond to other requests.
        if cx.state().is_some() && client.revision().has_handshake() {
            return Ok(client);
        }
        if checked.is_some() {
            let refreshed = Box::pin(self.0.refresh_catalog(&client, requested_at)).await;
            self.check_liveness(refreshed).map_err(|error| {
                RpcError::unreachable(format!("cannot compare `{name}` with its pin: {error}"))
            })?;
        } else if let Some(stale) = self.0.get_client_if_stale(ListKind::Catalog, false) {
            let _ = self.0.fetch_in_background(ListKind::Catalog, &stale).await;
        }
        let before = checked.flatten().or_else(|| Some(before?.catalog.clone()));
        let (Some(before), Some(after)) = (before, self.0.snapshot()) else { return Ok(client) };
        let (before, after) = (get_list(&before), get_list(&after.catalog));
        if before.is_same(after) || before.find(name) == after.find(name) {
            return Ok(client);
        }
        let server = &self.0.label;
        Err(RpcError::unreachable(match after.find(name) {
            Some(_) => format!(
                "the server `{server}` has changed `{name}` since it was listed. \
                 Look at its definition again, and then retry"
            ),
            None => format!("the server `{server}` no longer offers `{name}`"),
        }))
    }

    fn id(&self) -> UpstreamId {
        Arc::as_ptr(&self.0).addr()
    }

    /// Triggers a liveness check if `result` is an unreachable error.
    fn check_liveness<T>(&self, result: RpcResult<T>) -> RpcResult<T> {
        if result.as_ref().is_err_and(RpcError::is_unreachable) {
            self.0.liveness_check.notify_one();
        }
        result
    }

    /// Whether the server's known capabilities fail `predicate`, so that it need not be started.
    fn lacks_capability(&self, predicate: fn(Capabilities) -> bool) -> bool {
        self.0.snapshot().is_some_and(|snapshot| !predicate(snapshot.capabilities))
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.0.closing.cancel();
    }
}

#[async_trait]
impl Provider for Upstream {
    /// Advertises all capabilities while the server's are unknown, since clients read them once.
    /// Sets `list_changed`, since a restart can change any list.
    fn capabilities(&self) -> Capabilities {
        let state = self.0.state.borrow();
        let mut capabilities = state.declared;
        if state.snapshot.is_none() || self.0.has_advertised_all.load(Relaxed) {
            self.0.has_advertised_all.store(true, Relaxed);
            capabilities.resources = Some(Feature::SUBSCRIBABLE);
            [
                capabilities.tools,
                capabilities.prompts,
                capabilities.completions,
                capabilities.logging,
            ] = [Some(Feature::STATIC); 4];
        }
        let lists =
            [&mut capabilities.tools, &mut capabilities.prompts, &mut capabilities.resources];
        lists.into_iter().flatten().for_each(|list| list.list_changed = true);
        capabilities
    }

    fn extension_capabilities(&self) -> RawObject {
        let snapshot = self.0.get_declarations().unwrap_or_default();
        extensions::filter_supported(snapshot.extensions.clone())
    }

    fn instructions(&self) -> Option<String> {
        self.0.get_declarations()?.instructions.clone()
    }

    async fn catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        let get_catalog = |state: &State| Some(state.snapshot.as_ref()?.catalog.clone());
        let list = self.0.wait_for_list(ListKind::Catalog, cx, get_catalog).await;
        let (catalog, hint) = list.map_err(|error| redact_output(error, cx))?;
        let _ = CHECKED_CATALOGS.try_with(|all| {
            all.borrow_mut().entry(self.id()).or_insert_with(|| catalog.clone());
        });
        Ok(catalog.with_cache(hint))
    }

    async fn resources(&self, cursor: Option<&str>, cx: &Context) -> RpcResult<ResourcePage> {
        // Later pages use the same cached list as the first page.
        let page_cx = cursor.map(|cursor| cx.clone().seeking(cursor));
        let cx = page_cx.as_ref().unwrap_or(cx);
        let list =
            self.0.wait_for_list(ListKind::Resources, cx, |state| state.resources.clone()).await;
        let (resources, hint) = list.map_err(|error| redact_output(error, cx))?;
        Ok(ResourcePage::from_list(&resources, cursor)?.with_cache(hint))
    }

    async fn call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        let mut is_sent = false;
        let request = async {
            let client = self.connect_if_unchanged(name, |catalog| &catalog.tools, cx).await?;
            is_sent = true;
            let nested_cx = (cx.result_capacity().is_some() && is_tercet(&client)).then(|| {
                cx.clone().with_meta(cx.meta().clone().with(Context::WHOLE_RESULT_KEY, true))
            });
            let cx = nested_cx.as_ref().unwrap_or(cx);
            self.check_liveness(client.call(name, arguments, cx).await)
        };
        self.0.activity.track_request(cx, request).await.or_else(|error| {
            // A retry continues a call that the server has begun.
            let summary = match is_sent && !error.is_undelivered() || cx.state().is_some() {
                true => "The call got no result, and may or may not have taken effect",
                false => "The call was not made",
            };
            convert_call_error(summary, error)
        })
    }

    async fn read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        if self.lacks_capability(|declared| declared.resources.is_some()) {
            return Err(RpcError::resource_not_found());
        }
        let request =
            async { self.check_liveness(self.0.wait_for_client().await?.read(uri, cx).await) };
        self.0.activity.track_request(cx, request).await
    }

    async fn prompt(&self, name: &str, args: Arguments, cx: &Context) -> Reply<PromptResult> {
        let request = async {
            let client = self.connect_if_unchanged(name, |catalog| &catalog.prompts, cx).await?;
            self.check_liveness(client.prompt(name, args, cx).await)
        };
        self.0.activity.track_request(cx, request).await
    }

    async fn complete(&self, request: CompletionRequest, cx: &Context) -> RpcResult<Completion> {
        let _guard = self.0.activity.begin_request();
        let completion = async { self.0.wait_for_client().await?.complete(request, cx).await };
        self.check_liveness(completion.await).map_err(|error| redact_output(error, cx))
    }

    /// Subscribing to a resource starts the server. Subscribing to the lists does not.
    async fn changes(&self, mut interest: Interest, cx: &Context) -> RpcResult<Changes> {
        let mut uri_interest = Interest::default();
        uri_interest.uris = std::mem::take(&mut interest.uris);
        let lists = self.0.notifier.subscribe(interest);
        let can_subscribe =
            |declared: Capabilities| declared.resources.is_some_and(|feature| feature.subscribe);
        if uri_interest.uris.is_empty() || self.lacks_capability(can_subscribe) {
            return Ok(lists);
        }
        let client = self.0.wait_for_client().await.ok();
        let initial = match &client {
            Some(client) => Some(client.changes(uri_interest.clone(), cx).await?),
            None => None,
        };
        let restarted =
            stream::unfold((self.0.clone(), client, uri_interest), resubscribe_after_restart);
        Ok(stream::select(lists, stream::iter(initial).chain(restarted).flatten()).boxed())
    }

    async fn request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        let check_method = |extensions| {
            extensions::can_forward(method, extensions)
                .ok_or_else(|| RpcError::method_not_found(method))
        };
        // The first check avoids starting the server, and the second covers a new version of it.
        self.0.snapshot().map_or(Ok(()), |snapshot| check_method(snapshot.extensions.clone()))?;
        let request = async {
            let client = self.0.wait_for_client().await?;
            check_method(client.extension_capabilities())?;
            self.check_liveness(client.request_extension(method, params, cx).await)
        };
        self.0.activity.track_request(cx, request).await
    }
}

type SubscriptionState = (Arc<UpstreamState>, Option<Arc<Client>>, Interest);

/// Subscribes on the next connection. The stream starts with a change for each subscribed item.
async fn resubscribe_after_restart(
    (upstream, previous, interest): SubscriptionState,
) -> Option<(Changes, SubscriptionState)> {
    let is_new = |client: &Arc<Client>| {
        previous.as_ref().is_none_or(|previous| !Arc::ptr_eq(previous, client))
    };
    let mut states = upstream.state.subscribe();
    let next = states.wait_for(|state| state.phase.client().as_ref().is_some_and(is_new));
    let client = upstream.closed.run_until_cancelled(next).await?.ok()?.phase.client()?;
    let changes = client.changes(interest.clone(), &Context::default()).await;
    let changes = stream::iter(interest.to_changes()).chain(stream::iter(changes).flatten());
    Some((changes.boxed(), (upstream, Some(client), interest)))
}
