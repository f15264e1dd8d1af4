//! An open connection: builds requests for the negotiated revision, and enforces their timeouts.

mod recovery;

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::builder::{Builder, Timeouts};
use super::channel::{Channel, Exchange, Request};
use super::error::ErrorKind;
use super::message_router::{Event, MessageRouter, RequestKind};
use super::negotiation::{Negotiator, ServerInfo, add_protocol_meta};
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::Id;
use crate::protocol::{
    Capabilities, Implementation, InputRequest, LogLevel, LogMessage, ProgressUpdate, Revision,
    RpcError, meta, method,
};
use crate::provider::{Context, Requester};
use crate::tasks::MAX_TASK_DURATION;

/// Maximum number of distinct warnings that [`Connection::warn_once`] logs.
const MAX_WARNINGS: usize = 100;
/// The keys of `_meta` that the client sets, whatever the caller's `_meta` has.
const PROTOCOL_META_KEYS: [&str; 5] =
    [meta::VERSION, meta::CLIENT, meta::CAPABILITIES, meta::LOG_LEVEL, meta::PROGRESS_TOKEN];

/// Opens another session with the same server.
pub(super) type Reconnect =
    Box<dyn Fn() -> BoxFuture<'static, Result<Session, ErrorKind>> + Send + Sync>;

/// A channel and its negotiated parameters. On HTTP, a lost session is replaced by a new one.
pub(super) struct Session {
    pub channel: Arc<Channel>,
    pub server: ServerInfo,
    /// The most detailed level that the server has been asked to log.
    log_level: Mutex<Option<LogLevel>>,
    /// Whether a request has failed, and no check has since shown that the session is valid.
    is_unverified: AtomicBool,
    /// The start time of the last completed check that found this session valid.
    checked_at: Mutex<Option<Instant>>,
    /// The error that requests in this session get. It is set when the session is replaced.
    loss_error: OnceLock<ErrorKind>,
}

impl Session {
    /// Negotiates `revision`, or the newest one, on `channel` within the connect timeout.
    pub(super) async fn open(
        channel: &Arc<Channel>,
        settings: &Builder,
        revision: Option<Revision>,
    ) -> Result<Self, ErrorKind> {
        let limit = settings.timeouts.connect_timeout();
        let negotiator = Negotiator { channel, settings };
        let result = timeout(limit, negotiator.negotiate(revision)).await;
        let mut server = result.map_err(|_| ErrorKind::TimedOut(limit))??;
        Box::pin(negotiator.add_undeclared_features(&mut server)).await;
        let channel = channel.clone();
        let (log_level, is_unverified, checked_at, loss_error) = Default::default();
        Ok(Self { channel, server, log_level, is_unverified, checked_at, loss_error })
    }

    pub(super) fn has_handshake(&self) -> bool {
        self.server.revision.has_handshake()
    }
}

pub(super) struct Connection {
    pub router: Arc<MessageRouter>,
    /// The server's name and version in the first session.
    pub server_info: Option<Implementation>,
    pub settings: Builder,
    pub label: String,
    session: Mutex<Arc<Session>>,
    /// Only a server at a URL can have a second session.
    reconnect: Option<Reconnect>,
    /// Held while the session is checked or replaced.
    recovery_lock: tokio::sync::Mutex<()>,
    warnings: Mutex<HashSet<String>>,
}

/// The state of a request when control returns to its caller.
pub(super) enum RequestState {
    Replied(RawObject),
    Suspended(Box<SuspendedRequest>),
}

/// A request in which a handshake-revision server waits for the response to an input request.
pub(super) struct SuspendedRequest {
    pub exchange: Exchange,
    pub input_id: Id,
    pub input: InputRequest,
}

impl Connection {
    pub(super) fn new(
        session: Session,
        label: String,
        settings: Builder,
        reconnect: Option<Reconnect>,
    ) -> Self {
        let router = session.channel.router.clone();
        let server_info = session.server.implementation.clone();
        let session = Mutex::new(Arc::new(session));
        let (recovery_lock, warnings) = Default::default();
        Self { router, server_info, settings, label, session, reconnect, recovery_lock, warnings }
    }

    /// The session in which new requests are sent.
    pub(super) fn session(&self) -> Arc<Session> {
        self.session.lock().clone()
    }

    pub(super) fn revision(&self) -> Revision {
        self.session.lock().server.revision
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        self.session.lock().server.capabilities
    }

    /// Whether a call depends on its tool's definition: for validation, headers or tasks.
    pub(super) fn needs_tool_definitions(&self) -> bool {
        !self.settings.is_gateway
            || self.mirrors_headers()
            || self.session.lock().server.has_legacy_tasks
    }

    /// Whether a call repeats some of its arguments in HTTP headers.
    pub(super) fn mirrors_headers(&self) -> bool {
        let session = self.session.lock();
        session.channel.transport.is_streamable_http() && !session.has_handshake()
    }

    /// Sends a request whose `method` is not [interactive](RequestKind::Interactive).
    pub(super) async fn fetch_result(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Result<RawObject, RpcError> {
        match self.send_request(Request::new(method, params), cx).await? {
            RequestState::Replied(result) => Ok(result),
            RequestState::Suspended(_) => unreachable!("`{method}` is not interactive"),
        }
    }

    /// Sends `request`, and waits until the server replies or needs input.
    pub(super) async fn send_request(
        &self,
        request: Request<'_>,
        cx: &Context,
    ) -> Result<RequestState, RpcError> {
        let state = match self.reconnect {
            Some(_) => Box::pin(self.send_with_recovery(request, cx)).await,
            None => self.send_in_session(&self.session(), request, cx).await,
        };
        state.map_err(|error| self.build_error(error))
    }

    /// Like [`send_request`](Self::send_request), but only once and in `session`.
    async fn send_in_session(
        &self,
        session: &Session,
        request: Request<'_>,
        cx: &Context,
    ) -> Result<RequestState, ErrorKind> {
        let accepts_input = session.has_handshake()
            && RequestKind::from_method(request.method) == RequestKind::Interactive
            && !cx.capabilities().is_empty();
        if accepts_input || session.has_handshake() && cx.log_level().is_some() {
            Box::pin(self.prepare_session(session, cx)).await;
        }
        self.drive_exchange(self.start_exchange(session, request, cx, accepts_input)?, cx).await
    }

    /// Opens the stream for a handshake-revision server's input requests and logs, and sets the
    /// session's log level to that of `cx` if that is more detailed.
    async fn prepare_session(&self, session: &Session, cx: &Context) {
        session.channel.transport.clone().open_event_stream(session.server.revision).await;
        let has_logging = session.server.capabilities.logging.is_some();
        let Some(level) = cx.log_level().filter(|_| has_logging) else { return };
        {
            let mut current = session.log_level.lock();
            if current.is_some_and(|current| current <= level) {
                return;
            }
            *current = Some(level);
        }
        let params = RawObject::new().with("level", RawJson::from_value(&level));
        let (request, cx) = (Request::new(method::SET_LOG_LEVEL, params), &Context::default());
        if let Ok(exchange) = self.start_exchange(session, request, cx, false) {
            // Logs are optional, so the caller's request is sent whatever the result of this one.
            let _ = self.drive_exchange(exchange, cx).await;
        }
    }

    /// Sends a request for `method` without parameters, and waits for its reply up to `limit`.
    pub(super) async fn send_probe(
        &self,
        session: &Session,
        method: &str,
        limit: Duration,
    ) -> Result<(), ErrorKind> {
        let request = Request::new(method, RawObject::new());
        let mut exchange = self.start_exchange(session, request, &Context::default(), false)?;
        timeout(limit, exchange.wait_for_reply())
            .await
            .or(Err(ErrorKind::TimedOut(limit)))?
            .map(drop)
    }

    /// Starts sending `request`. Messages other than its reply are queued if `queues_events`, or
    /// if `cx` listens to them.
    pub(super) fn start_exchange(
        &self,
        session: &Session,
        mut request: Request<'_>,
        cx: &Context,
        queues_events: bool,
    ) -> Result<Exchange, ErrorKind> {
        if cx.cancellation().is_cancelled() {
            return Err(ErrorKind::Cancelled);
        }
        let queues_events = queues_events || cx.has_progress_listener() || cx.log_level().is_some();
        let requester = Requester(cx.caller().clone(), cx.connection_id.clone());
        let id = self.router.register_request(request.method, requester, queues_events)?;
        let meta = self.build_meta(session, id, cx);
        if !meta.is_empty() {
            request.params.insert("_meta", meta);
        }
        Ok(session.channel.start_exchange(id, request, session.server.revision))
    }

    /// Passes a request's progress and logs to `cx`, until the server replies or needs input.
    pub(super) async fn drive_exchange(
        &self,
        mut exchange: Exchange,
        cx: &Context,
    ) -> Result<RequestState, ErrorKind> {
        let (started_at, limit) = match exchange.task_id {
            Some(_) => (Instant::now(), self.get_task_timeout(cx)),
            None => (Instant::now(), self.settings.timeouts.for_request(exchange.kind)),
        };
        let max_deadline = clamp_deadline(started_at + limit * Timeouts::MAX_EXTENSION_FACTOR, cx);
        let mut deadline = max_deadline.min(started_at + limit);
        let is_suspendable =
            exchange.kind == RequestKind::Interactive && exchange.revision.has_handshake();
        loop {
            match run_until(started_at, deadline, cx, exchange.next_event()).await? {
                Event::Reply(reply) => return reply.map(RequestState::Replied),
                Event::Request(request) => {
                    let input = InputRequest::new(&request.method, request.params);
                    if is_suspendable && cx.capabilities().can_answer(&input) {
                        let suspended = SuspendedRequest { exchange, input_id: request.id, input };
                        return Ok(RequestState::Suspended(Box::new(suspended)));
                    }
                    let reason = "This request's caller cannot answer that";
                    exchange.send_response(
                        request.id,
                        self.router.build_fallback(&request.method, reason),
                    );
                }
                Event::Notification(mut progress) if progress.method == method::PROGRESS => {
                    deadline = max_deadline.min(Instant::now() + limit);
                    progress.params.remove(meta::PROGRESS_TOKEN);
                    cx.report_progress(ProgressUpdate::from_object(progress.params)).await;
                }
                Event::Notification(log) => cx.send_log(LogMessage::from_object(log.params)).await,
            }
            // While events are always ready, the timer is never polled.
            if Instant::now() >= deadline {
                return Err(ErrorKind::TimedOut(deadline - started_at));
            }
        }
    }

    /// Returns how long a task is followed. A caller without a task of its own keeps a request open
    /// meanwhile, so it gets the limit of a request that reports progress.
    pub(super) fn get_task_timeout(&self, cx: &Context) -> Duration {
        match cx.can_start_task() {
            true => MAX_TASK_DURATION,
            false => self.settings.timeouts.request() * Timeouts::MAX_EXTENSION_FACTOR,
        }
    }

    /// Returns the `_meta` of `cx`, with the client's own values for the protocol's keys.
    fn build_meta(&self, session: &Session, id: u64, cx: &Context) -> RawObject {
        let mut meta = cx.meta().clone();
        for key in PROTOCOL_META_KEYS {
            meta.remove(key);
        }
        let meta = meta.with_some(meta::PROGRESS_TOKEN, cx.has_progress_listener().then_some(id));
        if session.has_handshake() {
            return meta;
        }
        add_protocol_meta(meta, &self.router, cx.capabilities().as_json().clone())
            .with_some(meta::LOG_LEVEL, cx.log_level().map(|level| RawJson::from_value(&level)))
    }

    /// Logs `warning`, unless an earlier fetch of a list has logged it.
    pub(super) fn warn_once(&self, warning: String) {
        let mut logged = self.warnings.lock();
        if logged.len() < MAX_WARNINGS && logged.insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }

    pub(super) fn build_error(&self, cause: ErrorKind) -> RpcError {
        self.session().channel.build_error(&self.label, cause).into()
    }

    /// Returns the error for a server that sent `description`, which the protocol does not allow.
    pub(super) fn build_protocol_error(&self, description: impl Into<String>) -> RpcError {
        self.build_error(ErrorKind::Invalid(description.into()))
    }
}

/// Runs `future` until `deadline`, the deadline of `cx`, or the cancellation of `cx`. A timeout
/// reports the time since `started_at`.
pub(super) async fn run_until<T>(
    started_at: Instant,
    deadline: Instant,
    cx: &Context,
    future: impl Future<Output = T>,
) -> Result<T, ErrorKind> {
    let deadline = clamp_deadline(deadline, cx);
    let result = timeout_at(deadline, cx.cancellation().run_until_cancelled(future)).await;
    result.map_err(|_| ErrorKind::TimedOut(deadline - started_at))?.ok_or(ErrorKind::Cancelled)
}

fn clamp_deadline(deadline: Instant, cx: &Context) -> Instant {
    cx.deadline().map_or(deadline, |caller_deadline| caller_deadline.min(deadline))
}
