//! Sends messages on a transport, and tracks each request until its reply.

use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::error::{ClientError, ErrorKind};
use super::message_router::{Event, MessageRouter, RequestKind};
use super::negotiation::add_protocol_meta;
use super::transport::{Headers, SendFuture, Transport};
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::{self, Id, Message, Response};
use crate::protocol::{ClientCapabilities, Revision, RpcError, method};
use crate::provider::Requester;

/// Maximum time that `close` waits for responses and cancellations that are being sent.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// A request that has no id and no `_meta` yet.
#[derive(Clone)]
pub(super) struct Request<'a> {
    pub method: &'a str,
    pub params: RawObject,
    pub headers: Headers,
}

impl<'a> Request<'a> {
    pub(super) fn new(method: &'a str, params: RawObject) -> Self {
        Self { method, params, headers: Headers::new() }
    }
}

/// A transport, and the router that it delivers to. Dropping it closes the transport's streams.
pub(super) struct Channel {
    pub transport: Arc<dyn Transport>,
    pub router: Arc<MessageRouter>,
}

impl Channel {
    /// Starts sending `request`, which is registered with the router as `id`.
    pub(super) fn start_exchange(
        self: &Arc<Self>,
        id: u64,
        Request { method, params, headers }: Request<'_>,
        revision: Revision,
    ) -> Exchange {
        let kind = RequestKind::from_method(method);
        let task_id = params.get("taskId").filter(|_| method == method::TASK_RESULT).cloned();
        if let Some(task_id) = &task_id {
            self.router.pending.lock().set_task_id(id, task_id.clone());
        }
        let method =
            method::find_known(method).map_or_else(|| method.to_owned().into(), Cow::Borrowed);
        let message = Message::Request(jsonrpc::Request { id: id.into(), method, params });
        let send_future = self.transport.clone().send_message(message, revision, headers);
        // In 2026-07-28, closing the HTTP response cancels the request.
        let sends_cancellation = revision.has_handshake() || !self.transport.is_streamable_http();
        Exchange {
            channel: self.clone(),
            id,
            kind,
            revision,
            send_future,
            sends_cancellation,
            task_id,
        }
    }

    /// Sends a notification or a response. Returns the future that completes the send, if any.
    pub(super) fn send_message(&self, message: Message, revision: Revision) -> Option<SendFuture> {
        self.transport.clone().send_message(message, revision, Headers::new())
    }

    /// Sends `tasks/cancel` for `task_id` in the background, and ignores the reply.
    pub(super) fn cancel_task(self: &Arc<Self>, task_id: RawJson, revision: Revision) {
        let Ok(id) = self.router.register_request(method::CANCEL_TASK, Requester::default(), false)
        else {
            return;
        };
        let meta = (!revision.has_handshake()).then(|| {
            let capabilities = ClientCapabilities::with_tasks(&ClientCapabilities::default());
            add_protocol_meta(RawObject::new(), &self.router, capabilities.as_json().clone())
        });
        let params = RawObject::new().with("taskId", task_id).with_some("_meta", meta);
        let mut exchange =
            self.start_exchange(id, Request::new(method::CANCEL_TASK, params), revision);
        exchange.sends_cancellation = false;
        self.router
            .spawn_send(Some(Box::pin(async move { exchange.wait_for_reply().await.map(drop) })));
    }

    /// Builds an error from `label` and `cause`, with the last output after an exit or a timeout.
    pub(super) fn build_error(&self, label: &str, cause: ErrorKind) -> ClientError {
        let mut error = ClientError::new(label, cause);
        if matches!(error.kind, ErrorKind::Disconnected(_) | ErrorKind::TimedOut(_)) {
            let tail = self.transport.stderr_tail();
            error.stderr = tail.unwrap_or_else(|| self.router.noise.lock().join("\n"));
        }
        error
    }

    pub(super) async fn close(&self) {
        self.router.disconnect(ErrorKind::Disconnected("has been disconnected".into()));
        self.router.send_tasks.close();
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.router.send_tasks.wait()).await;
        self.router.closing.cancel();
        self.transport.shut_down().await;
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.transport.close_streams();
    }
}

/// A request in flight. Dropping it before the reply cancels the request.
pub(super) struct Exchange {
    channel: Arc<Channel>,
    pub id: u64,
    pub kind: RequestKind,
    pub revision: Revision,
    /// Completes the send and, on HTTP, reads the response.
    send_future: Option<SendFuture>,
    /// Whether cancelling the request needs a notification.
    pub sends_cancellation: bool,
    /// The task of revision 2025-11-25 whose result this request waits for.
    pub task_id: Option<RawJson>,
}

impl Exchange {
    /// Responds to the input request `id`. Only the handshake revisions have client responses.
    pub(super) fn send_response(&self, id: Id, result: Result<RawJson, RpcError>) {
        if self.revision.has_handshake() {
            self.send_in_background(Message::Response(Response { id: Some(id), result }));
        }
    }

    fn send_in_background(&self, message: Message) {
        self.channel.router.spawn_send(self.channel.send_message(message, self.revision));
    }

    /// Returns the server's next message for this request. It is cancel safe.
    pub(super) fn next_event(&mut self) -> impl Future<Output = Event> {
        poll_fn(|cx| {
            let router = &self.channel.router;
            if let Some(send_future) = &mut self.send_future {
                // Reading continues only once the queue is empty, which applies backpressure.
                if let Some(event) = router.pending.lock().take_event(self.id, None) {
                    return Poll::Ready(event);
                }
                if let Poll::Ready(result) = send_future.as_mut().poll(cx) {
                    self.send_future = None;
                    if let Err(error) = result {
                        router.pending.lock().set_reply(self.id, Err(error));
                    }
                }
            }
            router
                .pending
                .lock()
                .take_event(self.id, Some(cx.waker()))
                .map_or(Poll::Pending, Poll::Ready)
        })
    }

    /// Returns the reply, and discards the messages before it.
    pub(super) async fn wait_for_reply(&mut self) -> Result<RawObject, ErrorKind> {
        loop {
            if let Event::Reply(reply) = self.next_event().await {
                return reply;
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let was_pending = self.channel.router.pending.lock().cancel_request(self.id);
        if was_pending && self.sends_cancellation {
            let params = RawObject::new().with("requestId", self.id);
            self.send_in_background(Message::notification(method::CANCELLED, params));
            if let Some(task_id) = self.task_id.take() {
                self.channel.cancel_task(task_id, self.revision);
            }
        }
    }
}
