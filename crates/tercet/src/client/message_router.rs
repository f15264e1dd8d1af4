//! Routes each message from a server to the request that it belongs to.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{SetOnce, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::RequestKind::Subscription;
use super::builder::Builder;
use super::error::ErrorKind;
use super::roots::RootsRelay;
use super::tasks::{get_related_task, remove_related_task};
use super::transport::SendFuture;
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::{Id, Limits, MalformedMessage, Message, Notification, Request, Response};
use crate::process::Secrets;
use crate::protocol::{Change, RpcError, meta, method};
use crate::provider::{ConnectionId, Notifier, Requester};
use crate::roots::NO_ROOTS;
use crate::text::truncate_for_message;

const MAX_NOISE_LINES: usize = 20;
const MAX_SEND_TASKS: usize = 4096;
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// Above these limits the oldest notifications are dropped, so a slow listener blocks no request.
const MAX_QUEUED_EVENTS: usize = 1024;
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// How long a server is assumed to keep executing a cancelled request.
const CANCELLATION_GRACE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(crate) struct MessageRouter {
    pub limits: Limits,
    pub client_info: Option<RawJson>,
    pub changes: Notifier,
    /// Cancelled when the client is closed or dropped.
    pub closing: CancellationToken,
    /// The reason why no more messages can arrive.
    pub end_cause: SetOnce<ErrorKind>,
    /// Signals that a handshake-revision server may have lost the client's subscriptions.
    pub gaps: watch::Sender<()>,
    /// The credentials to redact from the server's output and errors.
    pub secrets: Secrets,
    has_roots: bool,
    pub(super) roots: Option<Arc<RootsRelay>>,
    pub(super) pending: Mutex<PendingRequests>,
    pub noise: Mutex<Vec<String>>,
    pub send_tasks: TaskTracker,
    list_changes: AtomicU64,
    pub message_count: AtomicU64,
}

impl MessageRouter {
    pub(super) fn new(settings: &Builder, secrets: Secrets) -> Self {
        let roots = settings.roots.clone().map(RootsRelay::new);
        let has_roots = roots.is_some() || settings.capabilities.has_capability(("roots", None));
        let client_info = Some(settings.client_info.clone());
        Self { limits: settings.limits, client_info, secrets, has_roots, roots, ..Self::default() }
    }

    /// Registers a pending request, and returns its id, which is also its progress token.
    pub(super) fn register_request(
        &self,
        method: &str,
        caller: Requester,
        wants_events: bool,
    ) -> Result<u64, ErrorKind> {
        let mut pending = self.pending.lock();
        if let Some(cause) = self.end_cause.get() {
            return Err(cause.clone());
        }
        let (kind, id) = (RequestKind::from_method(method), pending.last_id + 1);
        let (task_id, suspended_at, events, queued_bytes, reply, waker) = Default::default();
        let waiter = Waiter {
            kind,
            caller,
            task_id,
            suspended_at,
            wants_events,
            events,
            queued_bytes,
            reply,
            waker,
        };
        pending.last_id = id;
        pending.waiters.insert(id, waiter);
        Ok(id)
    }

    /// Finishes sending a response or a cancellation in a background task.
    pub(super) fn spawn_send(&self, future: Option<SendFuture>) {
        if let Some(future) = future
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
            && self.send_tasks.len() < MAX_SEND_TASKS
        {
            self.send_tasks.spawn_on(timeout(SEND_TIMEOUT, future), &runtime);
        }
    }

    /// Parses and routes one message. Returns the response to send immediately, if any.
    /// `stream` is the id of the request on whose response stream the message arrived.
    pub(super) async fn receive_message(
        &self,
        bytes: Bytes,
        stream: Option<u64>,
    ) -> Option<Message> {
        match Message::parse_by_size(bytes.clone(), self.limits).await {
            Ok(message) => return self.route_message(message, stream, bytes.len()),
            Err(malformed) if let Some(reply) = self.parse_description(&malformed, &bytes) => {
                return self.route_message(reply, stream, bytes.len());
            }
            Err(malformed) if resembles_reply(&bytes) => self.fail_malformed(malformed, stream),
            Err(_) => self.record_noise(&String::from_utf8_lossy(&bytes[..bytes.len().min(1024)])),
        }
        None
    }

    /// Parses a reply that describes the server, despite deep nesting or a lone surrogate. Its
    /// parts are decoded separately, so one invalid definition does not discard the others.
    fn parse_description(&self, malformed: &MalformedMessage, bytes: &[u8]) -> Option<Message> {
        let id = malformed.id.as_ref().filter(|_| malformed.is_response)?.as_u64()?;
        let kind = self.pending.lock().get_pending_kind(id)?;
        let is_description = matches!(kind, RequestKind::List | RequestKind::Negotiation);
        is_description.then(|| Message::parse_leniently(bytes))?
    }

    fn route_message(&self, message: Message, stream: Option<u64>, size: usize) -> Option<Message> {
        self.message_count.fetch_add(1, Ordering::Relaxed);
        match message {
            Message::Response(response) => self.route_response(response, stream),
            Message::Notification(notification) => {
                self.route_notification(notification, stream, size)
            }
            Message::Request(request) => return self.route_request(request, stream, size),
            Message::Batch(items) => {
                let messages = items.iter().filter_map(|item| Message::from_item(item).ok());
                let responses =
                    messages.filter_map(|message| self.route_message(message, stream, size));
                let responses: Vec<_> = responses.map(Into::into).collect();
                return (!responses.is_empty()).then_some(Message::Batch(responses));
            }
        }
        None
    }

    fn route_response(&self, Response { id, result }: Response, stream: Option<u64>) {
        let error_code = result.as_ref().err().map(RpcError::code);
        let build_error = || ErrorKind::Invalid("a result that is not an object".into());
        let reply = result.map_err(|error| ErrorKind::Rpc(self.redact_error(error)));
        let reply = reply.and_then(|json| json.into_object().ok_or_else(build_error));
        let mut pending = self.pending.lock();
        let id = match (id, error_code) {
            (Some(id), _) => id.as_u64(),
            (None, Some(RpcError::PARSE_ERROR | RpcError::INVALID_REQUEST)) if stream.is_none() => {
                let requests =
                    pending.iter_pending().filter(|(_, waiter)| waiter.kind != Subscription);
                get_single(requests).map(|(id, _)| id)
            }
            // Some servers reject notifications this way, so it need not concern a request.
            (None, _) => None,
        };
        if let Some(id) = id.or(stream) {
            pending.set_reply(id, reply);
        }
    }

    fn route_notification(&self, notification: Notification, stream: Option<u64>, size: usize) {
        if let Some(change) = Change::from_notification(&notification) {
            return self.announce_change(change);
        }
        let params = &notification.params;
        let parse_id = |id: Option<RawJson>| Id::new(&id?)?.as_u64();
        let mut pending = self.pending.lock();
        let target = match &*notification.method {
            method::PROGRESS => parse_id(params.get(meta::PROGRESS_TOKEN).cloned()),
            method::ACKNOWLEDGED => stream
                .or(parse_id(params.get("_meta").and_then(|meta| meta.get(meta::SUBSCRIPTION)))),
            method::LOG => stream.or_else(|| pending.find_log_target()),
            // This is how a server on stdio ends a subscription.
            method::CANCELLED => {
                if let Some(id) = parse_id(params.get("requestId").cloned())
                    && pending.get_pending_kind(id) == Some(Subscription)
                {
                    pending.set_reply(id, Ok(RawObject::new()));
                }
                None
            }
            _ => None,
        };
        pending.queue_event(target, Event::Notification(notification), size);
    }

    fn route_request(
        &self,
        mut request: Request,
        stream: Option<u64>,
        size: usize,
    ) -> Option<Message> {
        let id = Some(request.id.clone());
        let task_id = get_related_task(&request.params);
        let stream = stream.or_else(|| self.pending.lock().find_task_request(&task_id?));
        remove_related_task(&mut request.params);
        let result = match &*request.method {
            method::PING => Ok(RawJson::EMPTY_OBJECT),
            method::LIST_ROOTS if let Some(relay) = &self.roots => {
                let (request_id, needs_call) = (request.id.clone(), relay.record_use());
                let mut pending = self.pending.lock();
                let target = stream.or_else(|| pending.find_input_target()).filter(|_| needs_call);
                if pending.queue_event(target, Event::Request(request), size)
                    || relay.queue_request(request_id)
                {
                    return None;
                }
                Ok(NO_ROOTS)
            }
            method::ELICIT | method::SAMPLE | method::LIST_ROOTS => {
                let reason = "The client cannot assign this input request to a caller";
                let fallback = self.build_fallback(&request.method, reason);
                let mut pending = self.pending.lock();
                let target = stream.or_else(|| pending.find_input_target());
                if pending.queue_event(target, Event::Request(request), size) {
                    return None;
                }
                fallback
            }
            other => Err(RpcError::method_not_found(other)),
        };
        Some(Message::Response(Response { id, result }))
    }

    /// Returns the response to an input request that no caller receives. If roots are declared,
    /// `roots/list` gets an empty list: a server can send it at any time, and may fail if rejected.
    pub(super) fn build_fallback(
        &self,
        request_method: &str,
        reason: &str,
    ) -> Result<RawJson, RpcError> {
        match request_method {
            method::LIST_ROOTS if self.has_roots => Ok(NO_ROOTS),
            _ => Err(RpcError::invalid_request(reason)),
        }
    }

    /// Fails the request with the `malformed` reply or, without an id, all but subscriptions.
    pub(super) fn fail_malformed(&self, malformed: MalformedMessage, stream: Option<u64>) {
        self.record_noise(malformed.error.message());
        let error =
            ErrorKind::Invalid(format!("a reply that cannot be parsed. {}", malformed.error));
        match stream.or(malformed.id.and_then(|id| id.as_u64())) {
            Some(id) => self.pending.lock().set_reply(id, Err(error)),
            None => self.pending.lock().fail_requests(&error, |kind| kind != Subscription),
        }
    }

    pub(super) fn announce_change(&self, change: Change) {
        if !matches!(change, Change::Updated(_)) {
            self.invalidate_lists();
        }
        self.changes.notify(change);
    }

    /// Invalidates lists and subscriptions, since a handshake-revision server may have restarted.
    pub(super) fn report_gap(&self) {
        self.invalidate_lists();
        self.gaps.send_replace(());
    }

    pub(super) fn invalidate_lists(&self) {
        self.list_changes.fetch_add(1, Ordering::Relaxed);
    }

    /// The number of list changes. A list that was fetched at a lower count is stale.
    pub(super) fn list_changes(&self) -> u64 {
        self.list_changes.load(Ordering::Relaxed)
    }

    /// Fails all current and future requests with `cause`. Only the first call has an effect.
    pub(super) fn disconnect(&self, cause: ErrorKind) {
        let mut pending = self.pending.lock();
        if self.end_cause.set(cause.clone()).is_ok() {
            pending.fail_requests(&cause, |_| true);
        }
    }

    /// Redacts credentials from the message and data of `error`.
    pub(super) fn redact_error(&self, error: RpcError) -> RpcError {
        let message = self.secrets.redact(error.message().into());
        let data = error.data().map(|data| self.secrets.redact(data.to_string()));
        let error = error.with_message(message);
        match data {
            // A credential outside a string, such as a number, leaves text that is not JSON.
            Some(data) => error.with_data(RawJson::parse(&data).unwrap_or_else(|_| data.into())),
            None => error,
        }
    }

    fn record_noise(&self, line: &str) {
        let mut noise = self.noise.lock();
        if noise.len() < MAX_NOISE_LINES {
            noise.push(truncate_for_message(self.secrets.redact(line.into()).trim_end()).into());
        }
    }
}

/// Whether `bytes` looks like a malformed reply, rather than other output such as a JSON log.
fn resembles_reply(bytes: &[u8]) -> bool {
    let contains = |key: &str| memchr::memmem::find(bytes, key.as_bytes()).is_some();
    bytes.trim_ascii_start().starts_with(b"{")
        && contains(r#""jsonrpc""#)
        && (contains(r#""result""#) || contains(r#""error""#))
}

pub(super) type Reply = Result<RawObject, ErrorKind>;

pub(super) enum Event {
    Notification(Notification),
    Request(Request),
    Reply(Reply),
}

/// The class of a request's method, which decides how its messages are routed and timed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RequestKind {
    /// `initialize` or `server/discover`.
    Negotiation,
    List,
    Subscription,
    /// A call, a read, a prompt request or an extension's request: it can request input.
    Interactive,
    Other,
}

impl RequestKind {
    pub(super) fn from_method(name: &str) -> Self {
        match method::find_known(name) {
            Some(method::INITIALIZE | method::DISCOVER) => Self::Negotiation,
            Some(name) if name.ends_with("/list") => Self::List,
            Some(method::LISTEN) => Self::Subscription,
            Some(
                method::CALL_TOOL
                | method::READ_RESOURCE
                | method::GET_PROMPT
                | method::TASK_RESULT,
            )
            | None => Self::Interactive,
            Some(_) => Self::Other,
        }
    }
}

#[derive(Default)]
pub(super) struct PendingRequests {
    last_id: u64,
    waiters: BTreeMap<u64, Waiter>,
    /// Cancelled requests that may still request input or log: expiry, caller, and `last_id` then.
    cancelled: BTreeMap<u64, (Instant, Requester, u64)>,
}

struct Waiter {
    kind: RequestKind,
    caller: Requester,
    /// The 2025-11-25 task whose result the request fetches.
    task_id: Option<RawJson>,
    /// While the request is suspended for input, the value of `last_id` at its suspension.
    suspended_at: Option<u64>,
    wants_events: bool,
    events: VecDeque<(Event, usize)>,
    queued_bytes: usize,
    reply: Option<Reply>,
    waker: Option<Waker>,
}

impl PendingRequests {
    /// Returns the kind of request `id`, unless it has its reply.
    pub(super) fn get_pending_kind(&self, id: u64) -> Option<RequestKind> {
        self.waiters.get(&id).filter(|waiter| waiter.reply.is_none()).map(|waiter| waiter.kind)
    }

    /// Removes and returns the next event of request `id`. If there is none, registers `waker`.
    pub(super) fn take_event(&mut self, id: u64, waker: Option<&Waker>) -> Option<Event> {
        let waiter = self.waiters.get_mut(&id)?;
        waiter.suspended_at = None;
        if let Some((event, size)) = waiter.events.pop_front() {
            waiter.queued_bytes -= size;
            return Some(event);
        }
        if waiter.reply.is_none() {
            waiter.waker = waker.cloned();
            return None;
        }
        self.waiters.remove(&id)?.reply.map(Event::Reply)
    }

    /// Records that request `id` fetches the result of the task `task_id`.
    pub(super) fn set_task_id(&mut self, id: u64, task_id: RawJson) {
        if let Some(waiter) = self.waiters.get_mut(&id) {
            waiter.task_id = Some(task_id);
        }
    }

    fn find_task_request(&self, task_id: &RawJson) -> Option<u64> {
        let is_match = |waiter: &Waiter| waiter.task_id.as_ref() == Some(task_id);
        self.iter_pending().find(|(_, waiter)| is_match(waiter)).map(|(id, _)| id)
    }

    pub(super) fn mark_suspended(&mut self, id: u64) {
        if let Some(waiter) = self.waiters.get_mut(&id) {
            waiter.suspended_at = Some(self.last_id);
        }
    }

    /// Removes request `id`, and returns whether its reply was still pending.
    pub(super) fn cancel_request(&mut self, id: u64) -> bool {
        let Some(waiter) = self.waiters.remove(&id).filter(|waiter| waiter.reply.is_none()) else {
            return false;
        };
        if waiter.kind == RequestKind::Interactive {
            let now = Instant::now();
            while self.cancelled.first_key_value().is_some_and(|(_, (expiry, ..))| *expiry < now) {
                self.cancelled.pop_first();
            }
            self.cancelled.insert(id, (now + CANCELLATION_GRACE, waiter.caller, self.last_id));
        }
        true
    }

    /// Sets the reply of request `id`, unless it has one.
    pub(super) fn set_reply(&mut self, id: u64, mut reply: Reply) {
        match self.waiters.get_mut(&id) {
            Some(waiter) => {
                if let (Some(_), Ok(result)) = (&waiter.task_id, &mut reply) {
                    remove_related_task(result);
                }
                waiter.set_reply(reply);
            }
            None => drop(self.cancelled.remove(&id)),
        }
    }

    pub(super) fn fail_requests(
        &mut self,
        error: &ErrorKind,
        predicate: impl Fn(RequestKind) -> bool,
    ) {
        let matching = self.waiters.values_mut().filter(|waiter| predicate(waiter.kind));
        matching.for_each(|waiter| waiter.set_reply(Err(error.clone())));
    }

    /// Queues `event` of `size` bytes for request `target`. Returns whether it was accepted.
    pub(super) fn queue_event(&mut self, target: Option<u64>, event: Event, size: usize) -> bool {
        let waiter = target.and_then(|id| self.waiters.get_mut(&id));
        let Some(waiter) = waiter.filter(|waiter| waiter.wants_events && waiter.reply.is_none())
        else {
            return false;
        };
        while waiter.events.len() >= MAX_QUEUED_EVENTS || waiter.queued_bytes >= MAX_QUEUED_BYTES {
            let oldest =
                waiter.events.iter().position(|(event, _)| matches!(event, Event::Notification(_)));
            let Some((_, freed_bytes)) = oldest.and_then(|index| waiter.events.remove(index))
            else {
                return false;
            };
            waiter.queued_bytes -= freed_bytes;
        }
        waiter.events.push_back((event, size));
        waiter.queued_bytes += size;
        waiter.wake();
        true
    }

    /// Returns the request that caused an input request or log message without a request id, or
    /// `None` if that is ambiguous, since it could then reach the wrong user. A suspended or
    /// cancelled request is ruled out only if the same caller has since started the running one.
    pub(super) fn find_input_target(&self) -> Option<u64> {
        let running = self.iter_interactive().filter(|(_, waiter)| waiter.suspended_at.is_none());
        let (id, candidate) =
            get_single(running).or_else(|| get_single(self.iter_interactive()))?;
        let others = self.iter_interactive().filter(|(other_id, _)| *other_id != id);
        let suspended =
            others.filter_map(|(_, waiter)| Some((&waiter.caller, waiter.suspended_at?)));
        let mut idle = suspended.chain(self.iter_cancelled());
        idle.all(|(caller, last_id)| caller.is_same_client(&candidate.caller) && last_id < id)
            .then_some(id)
    }

    /// Returns the request that receives a log message: any running one, if all share a session.
    pub(super) fn find_log_target(&self) -> Option<u64> {
        self.find_input_target().or_else(|| {
            let running =
                self.iter_interactive().filter(|(_, waiter)| waiter.suspended_at.is_none());
            let (id, waiter) = running.last()?;
            let callers = self.iter_interactive().map(|(_, waiter)| &waiter.caller);
            let mut callers = callers.chain(self.iter_cancelled().map(|(caller, _)| caller));
            let is_session = matches!(waiter.caller.1, ConnectionId::Session(_));
            (is_session && callers.all(|caller| caller.is_same_client(&waiter.caller)))
                .then_some(id)
        })
    }

    fn iter_interactive(&self) -> impl Iterator<Item = (u64, &Waiter)> {
        self.iter_pending().filter(|(_, waiter)| waiter.kind == RequestKind::Interactive)
    }

    fn iter_cancelled(&self) -> impl Iterator<Item = (&Requester, u64)> {
        let unexpired = self.cancelled.values().filter(|(expiry, ..)| *expiry > Instant::now());
        unexpired.map(|(_, caller, last_id)| (caller, *last_id))
    }

    fn iter_pending(&self) -> impl Iterator<Item = (u64, &Waiter)> {
        self.waiters
            .iter()
            .filter(|(_, waiter)| waiter.reply.is_none())
            .map(|(id, waiter)| (*id, waiter))
    }
}

impl Waiter {
    fn set_reply(&mut self, reply: Reply) {
        self.reply.get_or_insert(reply);
        self.wake();
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

fn get_single<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
