//! Providers that change while they are served: replacement, and notification of subscribers.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Catalog, Changes, Context, Provider, ResourcePage};
use crate::json::{RawJson, RawObject};
use crate::protocol::{
    Arguments, CacheHint, Capabilities, Change, Completion, CompletionRequest, Feature,
    InputRequest, Interest, Outcome, PromptResult, ReadResult, Reply, RpcResult, ToolResult,
};

/// Beyond this many suspended requests, the retry of the oldest goes to the current provider.
const MAX_SUSPENDED: usize = 4096;
/// Maximum number of changes by which a subscriber of a [`Notifier`] can lag.
const CHANNEL_CAPACITY: usize = 256;

/// A provider that can be replaced at run time, and notifies subscribers of the changed lists.
///
/// Requests in flight finish on their original provider, including those that wait for input.
/// Clones share the same state.
///
/// ```
/// # use tercet::{prelude::*, protocol::Change, provider::Live};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let base = Router::new().resource("clock://now", "The time", || async { "noon" });
/// let live = Live::new(base.clone().build()?);
/// let server = Server::from_provider("clock", "1.0.0", live.clone());
///
/// live.notify(Change::Updated("clock://now".into()));
/// live.replace(base.tool("ring", "Ring the bell", || async { "ding" }).build()?).await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Live {
    current: watch::Sender<Arc<dyn Provider>>,
    notifier: Notifier,
    /// The requests that wait for their callers' input, oldest first.
    suspended: Arc<Mutex<VecDeque<SuspendedRequest>>>,
    hasher: RandomState,
}

struct SuspendedRequest {
    /// The hash of its caller, its parameters and its `requestState`.
    key: u64,
    provider: Arc<dyn Provider>,
    deadline: Instant,
}

impl Live {
    /// Creates a handle that initially serves `provider`.
    pub fn new(provider: impl Provider) -> Self {
        Self {
            current: watch::Sender::new(Arc::new(provider)),
            notifier: Notifier::default(),
            suspended: Arc::default(),
            hasher: RandomState::new(),
        }
    }

    /// Replaces the current provider with `provider`. Notifies subscribers of the lists that
    /// differ, and of an update to every subscribed resource.
    pub async fn replace(&self, provider: impl Provider) {
        let new: Arc<dyn Provider> = Arc::new(provider);
        let old = self.current.send_replace(new.clone());
        self.remove_expired();
        let changes = diff_lists(&*old, &*new).await.unwrap_or_else(|_| Interest::lists());
        for change in changes.to_changes() {
            self.notify(change);
        }
    }

    /// Notifies subscribers of a `change` that the provider does not report itself.
    pub fn notify(&self, change: Change) {
        self.notifier.notify(change);
    }

    fn current_provider(&self) -> Arc<dyn Provider> {
        self.current.borrow().clone()
    }

    /// Runs `send` on the current provider, or for a retry on the one that requested its input.
    /// `describe` returns the request's method and parameters, and is called only if needed.
    async fn route_request<T, F: Future<Output = Reply<T>>>(
        &self,
        cx: &Context,
        describe: impl Fn() -> String,
        send: impl FnOnce(Arc<dyn Provider>) -> F,
    ) -> Reply<T> {
        let hash_request =
            |state: Option<&str>| self.hasher.hash_one((cx.caller().name(), describe(), state));
        let is_retry = cx.state().is_some() || !cx.input_responses().is_empty();
        let provider = is_retry.then(|| self.take_provider(hash_request(cx.state()))).flatten();
        let provider = provider.unwrap_or_else(|| self.current_provider());
        let outcome = send(provider.clone()).await;
        if let Ok(Outcome::NeedsInput(input)) = &outcome {
            let key = hash_request(input.state.as_deref());
            let deadline = Instant::now() + InputRequest::RESPONSE_TIMEOUT;
            self.remove_expired();
            self.suspended.lock().push_back(SuspendedRequest { key, provider, deadline });
        }
        outcome
    }

    /// Releases the providers of the suspended requests that have expired or are over the limit.
    fn remove_expired(&self) {
        let (mut requests, now) = (self.suspended.lock(), Instant::now());
        while requests.len() >= MAX_SUSPENDED
            || requests.front().is_some_and(|request| request.deadline <= now)
        {
            requests.pop_front();
        }
    }

    /// Removes the newest suspended request with `key`, which is the least likely to be abandoned.
    fn take_provider(&self, key: u64) -> Option<Arc<dyn Provider>> {
        self.remove_expired();
        let mut requests = self.suspended.lock();
        let index = requests.iter().rposition(|request| request.key == key)?;
        Some(requests.remove(index)?.provider)
    }
}

async fn diff_lists(old: &dyn Provider, new: &dyn Provider) -> RpcResult<Interest> {
    let cx = &Context::default();
    let (before, after) = (old.catalog(cx).await?, new.catalog(cx).await?);
    let (old_page, new_page) = (old.resources(None, cx).await?, new.resources(None, cx).await?);
    Ok(Interest {
        tools: *before.tools != *after.tools,
        prompts: *before.prompts != *after.prompts,
        resources: *before.templates != *after.templates
            || old_page.resources != new_page.resources
            || old_page.next_cursor.or(new_page.next_cursor).is_some(),
        ..Interest::default()
    })
}

#[async_trait]
impl Provider for Live {
    /// Clients read capabilities once, and any primitive may appear later.
    fn capabilities(&self) -> Capabilities {
        self.current_provider().capabilities().union(Capabilities {
            tools: Some(Feature::DYNAMIC),
            resources: Some(Feature::SUBSCRIBABLE),
            prompts: Some(Feature::DYNAMIC),
            completions: Some(Feature::STATIC),
            logging: None,
        })
    }

    fn extension_capabilities(&self) -> RawObject {
        self.current_provider().extension_capabilities()
    }

    fn instructions(&self) -> Option<String> {
        self.current_provider().instructions()
    }

    async fn catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        Ok(self.current_provider().catalog(cx).await?.with_cache(CacheHint::default()))
    }

    async fn resources(&self, cursor: Option<&str>, cx: &Context) -> RpcResult<ResourcePage> {
        Ok(self.current_provider().resources(cursor, cx).await?.with_cache(CacheHint::default()))
    }

    async fn call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        let original = arguments.clone();
        let describe = || format!("call {name:?} {}", original.to_canonical());
        let send = async |provider: Arc<dyn Provider>| provider.call(name, arguments, cx).await;
        self.route_request(cx, describe, send).await
    }

    async fn read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        let send = async |provider: Arc<dyn Provider>| provider.read(uri, cx).await;
        self.route_request(cx, || format!("read {uri}"), send).await
    }

    async fn prompt(&self, name: &str, arguments: Arguments, cx: &Context) -> Reply<PromptResult> {
        let original = arguments.clone();
        let describe = || format!("prompt {name:?} {original:?}");
        let send = async |provider: Arc<dyn Provider>| provider.prompt(name, arguments, cx).await;
        self.route_request(cx, describe, send).await
    }

    async fn complete(&self, request: CompletionRequest, cx: &Context) -> RpcResult<Completion> {
        self.current_provider().complete(request, cx).await
    }

    async fn changes(&self, interest: Interest, cx: &Context) -> RpcResult<Changes> {
        let local = self.notifier.subscribe(interest.clone());
        let mut providers = self.current.subscribe();
        let provider = providers.borrow_and_update().clone();
        let changes = provider.changes(interest.clone(), cx).await?;
        let forwarder = ChangeForwarder { providers, changes, interest, cx: cx.clone() };
        Ok(stream::select(local, stream::unfold(forwarder, ChangeForwarder::next_change)).boxed())
    }

    async fn request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        let original = RawJson::from(params.clone());
        let describe = || format!("extension {method:?} {}", original.to_canonical());
        let send = async |provider: Arc<dyn Provider>| {
            provider.request_extension(method, params, cx).await
        };
        self.route_request(cx, describe, send).await
    }
}

/// Forwards the changes of the current provider, and resubscribes when it is replaced.
struct ChangeForwarder {
    providers: watch::Receiver<Arc<dyn Provider>>,
    changes: Changes,
    interest: Interest,
    cx: Context,
}

impl ChangeForwarder {
    async fn next_change(mut self) -> Option<(Change, Self)> {
        loop {
            tokio::select! {
                Some(change) = self.changes.next() => return Some((change, self)),
                replaced = self.providers.changed() => replaced.ok()?,
            }
            let provider = self.providers.borrow_and_update().clone();
            let changes = provider.changes(self.interest.clone(), &self.cx).await;
            let updates = self.interest.uris.clone().into_iter().map(Change::Updated);
            self.changes =
                stream::iter(updates).chain(stream::iter(changes.ok()).flatten()).boxed();
        }
    }
}

/// A broadcast channel for implementing [`changes`](super::Provider::changes). Clones share it.
#[derive(Clone, Debug)]
pub struct Notifier(broadcast::Sender<Change>);

impl Default for Notifier {
    fn default() -> Self {
        Self(broadcast::Sender::new(CHANNEL_CAPACITY))
    }
}

impl Notifier {
    /// Subscribes to the changes in `interest` of both this notifier and `provider`, for a
    /// middleware that has changes of its own. The stream ends when the provider's does.
    ///
    /// # Errors
    ///
    /// If `provider` rejects the subscription.
    pub async fn subscribe_with(
        &self,
        provider: &dyn Provider,
        interest: Interest,
        cx: &Context,
    ) -> RpcResult<Changes> {
        let local_changes = self.subscribe(interest.clone()).map(Some);
        let inner_changes = provider.changes(interest, cx).await?.map(Some);
        let merged = stream::select(inner_changes.chain(stream::iter([None])), local_changes);
        Ok(merged.scan((), |(), change| std::future::ready(change)).boxed())
    }

    /// Sends `change` to all subscribers, without blocking.
    pub fn notify(&self, change: Change) {
        // `send` fails only if there are no subscribers.
        let _ = self.0.send(change);
    }

    /// Streams later changes that match `interest`. A lagging subscriber gets every such change.
    pub fn subscribe(&self, interest: Interest) -> Changes {
        let batches =
            stream::unfold((self.0.subscribe(), interest), async |(mut receiver, interest)| {
                let batch = match receiver.recv().await {
                    Ok(change) if interest.matches_change(&change) => vec![change],
                    Ok(_) => Vec::new(),
                    Err(RecvError::Lagged(_)) => {
                        receiver = receiver.resubscribe();
                        interest.to_changes()
                    }
                    Err(RecvError::Closed) => return None,
                };
                Some((stream::iter(batch), (receiver, interest)))
            });
        batches.flatten().boxed()
    }
}
