//! A server's connection state and cached lists. Waits for a list are bounded by timeouts.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tercet::client::{Client, ClientError};
use tercet::protocol::{
    CacheHint, Capabilities, Change, InputRequest, Interest, Outcome, Resource,
};
use tercet::provider::{Catalog, Context, DefinitionList, Keyed, Notifier};
use tercet::{Provider, RpcError};
use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::list_cache::{Memory, ServerSnapshot};
use super::status::ServerFailure;
use crate::loop_detection::build_list_context;
use crate::{Reply, RpcResult, has_equal_items};

/// How long a request waits for a newer list before it gets the cached one.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);
/// Maximum time that a request waits for a scheduled restart. Beyond it, the request fails.
const MAX_RESTART_WAIT: Duration = Duration::from_secs(2);

pub(super) struct UpstreamState {
    pub label: String,
    /// The list cache, locked while its file is written. `None` after the lists are withdrawn.
    memory: Mutex<Option<Memory>>,
    pub state: watch::Sender<State>,
    pub notifier: Notifier,
    pub activity: Activity,
    /// Deadline of list requests that wait for the first start.
    pub first_list_deadline: Instant,
    /// Whether all capabilities were advertised because the server's were still unknown.
    pub has_advertised_all: AtomicBool,
    /// Whether a caller has received a list that omits this server.
    pub was_omitted: AtomicBool,
    /// Whether a task is waiting for the first start, and will report its failure.
    pub has_start_waiter: AtomicBool,
    /// Notified when a request needs the server to be running.
    pub start_request: Notify,
    /// Notified when a request gets no response.
    pub liveness_check: Notify,
    /// Called after each change of the phase.
    pub phase_listener: OnceLock<Box<dyn Fn() + Send + Sync>>,
    pub closing: CancellationToken,
    pub closed: CancellationToken,
}

#[derive(Default)]
pub(super) struct State {
    pub phase: Phase,
    /// The most recent failure. Once set, list requests no longer wait for startup.
    pub last_failure: Option<ServerFailure>,
    pub start_count: u64,
    /// What the server declared when it first connected, which is known before its lists are.
    pub handshake: Option<Arc<ServerSnapshot>>,
    /// The union of all capabilities ever declared, since clients read capabilities once.
    pub declared: Capabilities,
    pub snapshot: Option<Arc<ServerSnapshot>>,
    pub resources: Option<DefinitionList<Resource>>,
    /// Indexed by [`ListKind`]. `None` until the list is fetched on the current connection.
    pub fetch_records: [Option<FetchRecord>; 2],
}

#[derive(Default)]
pub(super) enum Phase {
    /// Not started yet. Lists are served from the cache.
    Idle,
    #[default]
    Starting,
    /// Connected, with the catalog fetched from this connection.
    Up(Arc<Client>),
    /// Failed. A request can trigger a restart from `retry_at`.
    Down { cause: String, failed_at: Instant, retry_at: Instant },
    /// Permanently stopped, with the cause.
    Stopped(String),
}

/// Resources are fetched separately, since the list can be large and no call depends on it.
#[derive(Clone, Copy)]
pub(super) enum ListKind {
    Catalog,
    Resources,
}

/// The start time and cache hint of a list fetch.
#[derive(Clone, Copy)]
pub(super) struct FetchRecord {
    pub started_at: Instant,
    pub list_changes: u64,
    pub cache: CacheHint,
    /// Whether the fetch failed, so that the cached list is from an earlier fetch.
    pub has_failed: bool,
}

impl FetchRecord {
    /// Returns the server's cache hint, with the age of the cached list subtracted from its TTL.
    pub(super) fn to_cache_hint(self) -> CacheHint {
        let remaining = self.cache.ttl().saturating_sub(self.started_at.elapsed());
        self.cache.intersect(CacheHint::public(remaining))
    }
}

impl Phase {
    pub(super) fn cause(&self) -> Option<&str> {
        match self {
            Self::Down { cause, .. } | Self::Stopped(cause) => Some(cause),
            _ => None,
        }
    }

    pub(super) fn client(&self) -> Option<Arc<Client>> {
        if let Self::Up(client) = self { Some(client.clone()) } else { None }
    }
}

impl UpstreamState {
    pub(super) fn new(label: String, memory: Option<Memory>, list_timeout: Duration) -> Self {
        let mut state = State::default();
        if let Some(cached) = memory.as_ref().and_then(|memory| memory.load_lists(&label)) {
            state.phase = if cached.allows_lazy_start { Phase::Idle } else { Phase::Starting };
            state.declared = cached.snapshot.capabilities;
            (state.snapshot, state.resources) = (Some(Arc::new(cached.snapshot)), cached.resources);
        }
        Self {
            label,
            memory: Mutex::new(memory),
            state: watch::Sender::new(state),
            notifier: Notifier::default(),
            activity: Activity::default(),
            first_list_deadline: Instant::now() + list_timeout,
            has_advertised_all: false.into(),
            was_omitted: false.into(),
            has_start_waiter: false.into(),
            start_request: Notify::new(),
            liveness_check: Notify::new(),
            phase_listener: OnceLock::new(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
        }
    }

    pub(super) fn snapshot(&self) -> Option<Arc<ServerSnapshot>> {
        self.state.borrow().snapshot.clone()
    }

    /// Returns the server's instructions and extensions, also while it is first being listed.
    pub(super) fn get_declarations(&self) -> Option<Arc<ServerSnapshot>> {
        let state = self.state.borrow();
        state.snapshot.clone().or_else(|| state.handshake.clone())
    }

    pub(super) fn record_handshake(&self, client: &Client) {
        let declarations = ServerSnapshot::from_client(client, Catalog::default());
        self.state.send_modify(|state| state.handshake = Some(Arc::new(declarations)));
    }

    pub(super) fn set_phase(&self, phase: Phase) {
        self.state.send_modify(|state| {
            if let Some(cause) = phase.cause() {
                let is_repeated = |last: &&ServerFailure| {
                    state.phase.client().is_none()
                        && last.cause.lines().next() == cause.lines().next()
                };
                let repeated = state.last_failure.as_ref().filter(is_repeated);
                let time = repeated.map_or_else(SystemTime::now, |last| last.time);
                state.last_failure = Some(ServerFailure { cause: cause.into(), time });
            }
            state.start_count += u64::from(matches!(phase, Phase::Starting));
            if phase.client().is_none() {
                state.fetch_records = [None; 2];
            }
            state.phase = phase;
        });
        self.phase_listener.get().inspect(|listener| listener());
    }

    /// Returns the connected client, after at most one connection attempt.
    pub(super) async fn wait_for_client(&self) -> RpcResult<Arc<Client>> {
        if let Some(client) = self.state.borrow().phase.client() {
            return Ok(client);
        }
        let (requested_at, mut states) = (Instant::now(), self.state.subscribe());
        loop {
            match &states.borrow_and_update().phase {
                Phase::Up(client) => return Ok(client.clone()),
                Phase::Stopped(cause) => return Err(RpcError::unreachable(cause)),
                Phase::Starting => {}
                Phase::Idle => self.start_request.notify_one(),
                Phase::Down { cause, failed_at, retry_at } => {
                    self.start_request.notify_one();
                    let wait = retry_at.saturating_duration_since(Instant::now());
                    if *failed_at > requested_at || wait > MAX_RESTART_WAIT {
                        let seconds = wait.as_secs() + 1;
                        let message = format!("{cause}\nTrying again in {seconds} s");
                        return Err(RpcError::unreachable(message));
                    }
                }
            }
            states.changed().await.expect("the sender is alive");
        }
    }

    /// Waits a bounded time for `list` to be current, and returns the value that `select` extracts.
    pub(super) async fn wait_for_list<T>(
        self: &Arc<Self>,
        list: ListKind,
        cx: &Context,
        select: impl Fn(&State) -> Option<T>,
    ) -> RpcResult<(T, CacheHint)> {
        let is_first = self.state.borrow().snapshot.is_none();
        if is_first {
            let mut states = self.state.subscribe();
            let startup = states
                .wait_for(|state| state.phase.client().is_some() || state.last_failure.is_some());
            let _ = Box::pin(timeout_at(self.first_list_deadline, startup)).await;
        }
        if let Some(client) = self.get_client_if_stale(list, cx.target().is_none() && !is_first) {
            let is_known = select(&self.state.borrow()).is_some();
            // The first list keeps its deadline, even if the server started just before it.
            let remaining = self.first_list_deadline.saturating_duration_since(Instant::now());
            let max_wait = if is_known { REFRESH_TIMEOUT } else { remaining.max(REFRESH_TIMEOUT) };
            let max_wait = if is_first { max_wait.min(remaining) } else { max_wait };
            let _ = Box::pin(timeout(max_wait, self.fetch_in_background(list, &client))).await;
        }

        let state = self.state.borrow();
        let hint =
            state.fetch_records[list as usize].map(FetchRecord::to_cache_hint).unwrap_or_default();
        select(&state).map(|value| (value, hint)).ok_or_else(|| {
            let message = format!("the server `{}` has not answered yet", self.label);
            if !self.was_omitted.swap(true, Relaxed) && state.last_failure.is_none() {
                tracing::warn!("{message}. It will be listed when it responds");
            }
            RpcError::unreachable(state.last_failure.as_ref().map_or(&message, |last| &last.cause))
        })
    }

    /// Returns the client if `list` was never fetched, has changed or, with `checks_ttl`, expired.
    pub(super) fn get_client_if_stale(
        &self,
        list: ListKind,
        checks_ttl: bool,
    ) -> Option<Arc<Client>> {
        let state = self.state.borrow();
        let client = state.phase.client()?;
        let Some(record) = state.fetch_records[list as usize] else { return Some(client) };
        let has_expired = || checks_ttl && record.to_cache_hint().ttl().is_zero();
        (record.list_changes != client.list_changes() || has_expired()).then_some(client)
    }

    /// Fetches the catalog, unless its TTL has not expired or its fetch started after `since`.
    pub(super) async fn refresh_catalog(
        self: &Arc<Self>,
        client: &Client,
        since: Instant,
    ) -> RpcResult<()> {
        let record = self.state.borrow().fetch_records[ListKind::Catalog as usize];
        let is_current = record.is_some_and(|record| {
            record.list_changes == client.list_changes()
                && !record.has_failed
                && (record.started_at > since || !record.to_cache_hint().ttl().is_zero())
        });
        if is_current { Ok(()) } else { self.fetch_list(ListKind::Catalog, client).await }
    }

    /// Fetches `list` in a task that continues if the caller stops waiting.
    pub(super) fn fetch_in_background(
        self: &Arc<Self>,
        list: ListKind,
        client: &Arc<Client>,
    ) -> JoinHandle<()> {
        let (upstream, client) = (self.clone(), client.clone());
        tokio::spawn(
            async move { upstream.log_fetch_error(upstream.fetch_list(list, &client).await) },
        )
    }

    /// Logs the error in `result` unless the server is down, which the supervisor reports.
    pub(super) fn log_fetch_error(&self, result: RpcResult<()>) {
        if let Err(error) = result
            && !error.is_loop()
            && self.state.borrow().phase.client().is_some()
        {
            self.liveness_check.notify_one();
            tracing::warn!("cannot list `{}`, so its cached lists are served: {error}", self.label);
        }
    }

    /// Fetches, saves and publishes `list`. After a failure, the cached list counts as current.
    pub(super) async fn fetch_list(
        self: &Arc<Self>,
        list: ListKind,
        client: &Client,
    ) -> RpcResult<()> {
        let (started_at, list_changes) = (Instant::now(), client.list_changes());
        let new_record = |cache| FetchRecord { started_at, list_changes, cache, has_failed: false };
        let cx = build_list_context(client);
        let is_modified = match list {
            ListKind::Catalog => client.catalog(&cx).await.map(|catalog| {
                let record = new_record(catalog.cache);
                self.publish_list(list, record, |state| state.set_catalog(client, catalog))
            }),
            ListKind::Resources => client.resource_listing(&cx).await.map(|(resources, cache)| {
                self.publish_list(list, new_record(cache), |state| {
                    let cached = state.resources.get_or_insert_default();
                    Vec::from_iter(replace_list(cached, resources).then_some(Change::Resources))
                })
            }),
        };
        let is_modified = is_modified.inspect_err(|_| {
            self.state.send_modify(|state| {
                if let Some(last) = &mut state.fetch_records[list as usize] {
                    *last = FetchRecord { has_failed: true, ..new_record(CacheHint::default()) };
                }
            });
        })?;
        // The lock is held only while a file is written.
        if is_modified && self.memory.try_lock().is_none_or(|memory| memory.is_some()) {
            let upstream = self.clone();
            let _ = spawn_blocking(move || upstream.save_lists()).await;
        }
        Ok(())
    }

    /// Applies `update` unless a later fetch has finished first, and notifies subscribers of the
    /// changes that it returns. Returns whether the lists must be saved.
    fn publish_list(
        &self,
        list: ListKind,
        record: FetchRecord,
        update: impl FnOnce(&mut State) -> Vec<Change>,
    ) -> bool {
        let (mut was_known, mut is_first, mut changes) = (false, false, Vec::new());
        self.state.send_modify(|state| {
            was_known = match list {
                ListKind::Catalog => state.snapshot.is_some(),
                ListKind::Resources => state.resources.is_some(),
            };
            let last = &mut state.fetch_records[list as usize];
            if last.is_none_or(|last| last.started_at <= record.started_at) {
                is_first = last.replace(record).is_none();
                changes = update(state);
            }
        });
        if was_known || self.was_omitted.load(Relaxed) {
            changes.iter().for_each(|change| self.notifier.notify(change.clone()));
        }
        is_first || !changes.is_empty()
    }

    /// Writes the list cache. The lists are read under its lock, so the last write is the newest.
    fn save_lists(&self) {
        let memory = self.memory.lock();
        let resources = self.state.borrow().resources.clone();
        if let (Some(memory), Some(snapshot)) = (&*memory, self.snapshot()) {
            memory.save_lists(&snapshot, resources.as_deref());
        }
    }

    /// Clears the server's lists, and deletes its cache file.
    pub(super) fn withdraw_lists(&self) {
        self.memory.lock().take().iter().for_each(Memory::delete_lists);
        let mut had_lists = false;
        self.state.send_modify(|state| {
            had_lists = state.snapshot.replace(Arc::default()).is_some();
            state.resources = Some(DefinitionList::default());
        });
        if had_lists {
            Interest::lists().to_changes().into_iter().for_each(|list| self.notifier.notify(list));
        }
    }
}

impl State {
    fn set_catalog(&mut self, client: &Client, new: Catalog) -> Vec<Change> {
        let mut catalog = self.snapshot.take().unwrap_or_default().catalog.clone();
        let changes = [
            replace_list(&mut catalog.tools, new.tools).then_some(Change::Tools),
            replace_list(&mut catalog.prompts, new.prompts).then_some(Change::Prompts),
            replace_list(&mut catalog.templates, new.templates).then_some(Change::Resources),
        ];
        self.declared = self.declared.union(client.capabilities());
        self.snapshot = Some(Arc::new(ServerSnapshot::from_client(client, catalog)));
        changes.into_iter().flatten().collect()
    }
}

/// Replaces `cached` only if `new` differs, since outer layers compare lists by identity.
fn replace_list<T: Keyed + PartialEq>(
    cached: &mut DefinitionList<T>,
    new: DefinitionList<T>,
) -> bool {
    let differs = !has_equal_items(cached, &new);
    if differs {
        *cached = new;
    }
    differs
}

/// Maximum number of requests that are tracked while they wait for input.
const MAX_SUSPENDED: usize = 4096;

/// Counts a server's unfinished requests, so that it can be drained before it is closed.
#[derive(Default)]
pub(super) struct Activity(watch::Sender<Requests>);

#[derive(Default)]
struct Requests {
    in_flight: usize,
    /// The retry deadline of each request that is waiting for input, oldest first.
    suspended: VecDeque<Instant>,
}

/// Counts one request as in flight until it is dropped.
pub(super) struct RequestGuard<'a>(&'a Activity);

impl Activity {
    pub(super) fn begin_request(&self) -> RequestGuard<'_> {
        self.0.send_modify(|requests| requests.in_flight += 1);
        RequestGuard(self)
    }

    /// Runs `request`. If it needs input, it counts as unfinished until its retry arrives.
    pub(super) async fn track_request<T>(
        &self,
        cx: &Context,
        request: impl Future<Output = Reply<T>>,
    ) -> Reply<T> {
        let _guard = self.begin_request();
        if cx.state().is_some() || !cx.input_responses().is_empty() {
            // Retries are not matched to requests. Removing the oldest never ends a drain early.
            self.0.send_modify(|requests| {
                requests.remove_expired();
                requests.suspended.pop_front();
            });
        }
        let outcome = request.await.map_err(|error| redact_output(error, cx));
        if let Ok(Outcome::NeedsInput(_)) = outcome {
            self.0.send_modify(|requests| {
                requests.remove_expired();
                requests.suspended.push_back(Instant::now() + InputRequest::RESPONSE_TIMEOUT);
            });
        }
        outcome
    }

    /// Waits until no request is in flight or waiting for input.
    pub(super) async fn wait_until_idle(&self) {
        let mut receiver = self.0.subscribe();
        loop {
            let last_deadline = {
                let requests = receiver.wait_for(|requests| requests.in_flight == 0).await;
                requests.expect("the sender is alive").suspended.back().copied()
            };
            let Some(deadline) = last_deadline else { return };
            if timeout_at(deadline, receiver.changed()).await.is_err() {
                return;
            }
        }
    }
}

impl Requests {
    fn remove_expired(&mut self) {
        let now = Instant::now();
        while self.suspended.len() >= MAX_SUSPENDED
            || self.suspended.front().is_some_and(|deadline| *deadline <= now)
        {
            self.suspended.pop_front();
        }
    }
}

impl Drop for RequestGuard<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|requests| requests.in_flight -= 1);
    }
}

/// Removes the server's output from `error` for a caller of a shared server, since that output can be
/// about other callers' requests.
pub(super) fn redact_output(error: RpcError, cx: &Context) -> RpcError {
    match error.message().split_once(ClientError::OUTPUT_HEADING) {
        Some((summary, _)) if cx.caller().name().is_some() => error.clone().with_message(summary),
        _ => error,
    }
}
