//! Builds HTTP responses: JSON, event streams and rejections.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, Stream, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{Full, StreamBody};
use tokio::sync::mpsc;

use crate::jsonrpc::{self, Id, Message};
use crate::protocol::{Revision, RpcError};
use crate::run_by_size;

/// Keeps proxies from closing an idle stream, and detects a client that has disconnected.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// The body of a response. Dropping it cancels the request that it answers.
pub type HttpBody = UnsyncBoxBody<Bytes, !>;

/// An error that ends a request before any handler sees it.
pub(super) struct Rejection {
    pub status: StatusCode,
    pub id: Option<Id>,
    pub error: RpcError,
}

impl Rejection {
    pub(super) fn new(status: StatusCode, error: RpcError) -> Self {
        Self { status, id: None, error }
    }

    pub(super) fn invalid_request(status: StatusCode, reason: &str) -> Self {
        Self::new(status, RpcError::invalid_request(reason))
    }

    /// The server is at its `limit` of `resource`, such as connections.
    pub(super) fn overloaded(limit: usize, resource: &str) -> Self {
        let reason =
            format!("The server is at its limit of {limit} {resource}. Try again shortly.");
        Self::invalid_request(StatusCode::SERVICE_UNAVAILABLE, &reason)
    }

    pub(super) fn into_response(self) -> Response<HttpBody> {
        let mut response = build_json(self.status, &Message::error(self.id, self.error));
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

impl From<RpcError> for Rejection {
    fn from(error: RpcError) -> Self {
        match error.code() {
            RpcError::INTERNAL_ERROR => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            _ => Self::new(StatusCode::BAD_REQUEST, error),
        }
    }
}

pub(super) fn build_empty(status: StatusCode) -> Response<HttpBody> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub(super) fn build_json(status: StatusCode, message: &Message) -> Response<HttpBody> {
    let mut response = Response::new(HttpBody::new(Full::new(message.to_bytes().into())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// Sends `reply` with nothing before it. A cancelled request has none, and gets an empty stream.
pub(super) async fn build_single(reply: Option<Message>, revision: Revision) -> Response<HttpBody> {
    let Some(reply) = reply else { return build_event_stream(stream::empty()) };
    let status = match &reply {
        Message::Response(jsonrpc::Response { id: None, .. }) => StatusCode::BAD_REQUEST,
        // In the handshake revisions, 404 means that the session has ended.
        _ if revision.has_handshake() => StatusCode::OK,
        Message::Response(jsonrpc::Response { result: Err(error), .. }) => match error.code() {
            RpcError::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
            RpcError::MISSING_CAPABILITY => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        },
        _ => StatusCode::OK,
    };
    run_by_size(reply.estimate_result_size(), move || build_json(status, &reply)).await
}

/// Passes the reply of `future` to `respond` if `queue` has no message before it. Otherwise returns
/// an event stream of those messages and then the reply, whose body polls `future`.
pub(super) async fn build_single_or_stream(
    future: BoxFuture<'static, Option<Message>>,
    queue: mpsc::Receiver<Message>,
    respond: impl AsyncFnOnce(Option<Message>) -> Response<HttpBody>,
) -> Response<HttpBody> {
    let mut request = RunningRequest { future: Some(future), queue, reply: None };
    let first = request.next_message().await;
    if matches!(first, None | Some(Message::Response(_) | Message::Batch(_))) {
        return respond(first).await;
    }
    let rest =
        stream::unfold(request, async |mut request| Some((request.next_message().await?, request)));
    build_event_stream(stream::iter(first).chain(rest))
}

struct RunningRequest {
    future: Option<BoxFuture<'static, Option<Message>>>,
    queue: mpsc::Receiver<Message>,
    reply: Option<Message>,
}

impl RunningRequest {
    async fn next_message(&mut self) -> Option<Message> {
        if let Some(future) = &mut self.future {
            tokio::select! {
                reply = future => self.reply = reply,
                Some(message) = self.queue.recv() => return Some(message),
            }
            self.future = None;
        }
        self.queue.try_recv().ok().or_else(|| self.reply.take())
    }
}

pub(super) fn build_event_stream(
    messages: impl Stream<Item = Message> + Send + 'static,
) -> Response<HttpBody> {
    let frames = stream::unfold(Box::pin(messages), async |mut messages| {
        let event = match tokio::time::timeout(KEEP_ALIVE_INTERVAL, messages.next()).await {
            Ok(message) => {
                let message = message?;
                run_by_size(message.estimate_result_size(), move || format_event(&message)).await
            }
            Err(_) => Bytes::from_static(b":\n\n"),
        };
        Some((Ok(Frame::data(event)), messages))
    });
    let mut response = Response::new(HttpBody::new(StreamBody::new(frames)));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

fn format_event(message: &Message) -> Bytes {
    let mut event = b"event: message\ndata: ".to_vec();
    message.write_to(&mut event);
    event.extend_from_slice(b"\n\n");
    event.into()
}
