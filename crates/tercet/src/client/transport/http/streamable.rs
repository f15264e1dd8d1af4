//! Streamable HTTP: a POST for each message and, in the handshake revisions, a session.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Method};
use parking_lot::Mutex;
use reqwest::Response;
use tokio::task::coop::consume_budget;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Sender, is_event_stream};
use crate::client::error::ErrorKind;
use crate::client::transport::{Headers, SendFuture, Transport};
use crate::jsonrpc::sse::EventParser;
use crate::jsonrpc::{self, Message};
use crate::protocol::{Revision, header, method};

/// The delay before reconnecting, unless the server sets another.
const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(1);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(50);
/// The timeout of an optional step: opening or draining a stream, or deleting a session.
const OPTIONAL_STEP_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct StreamableTransport {
    sender: Arc<Sender>,
    session: Mutex<HttpSession>,
}

#[derive(Default)]
struct HttpSession {
    id: Option<HeaderValue>,
    revision: Option<Revision>,
    /// The task that reads the GET stream, and a signal that it has tried to open that stream.
    listener: Option<(AbortOnDropHandle<()>, CancellationToken)>,
}

impl StreamableTransport {
    pub(crate) fn open(sender: Arc<Sender>) -> Arc<dyn Transport> {
        Arc::new(Self { sender, session: Mutex::default() })
    }

    /// Sends `message` and, if it is a request, delivers the response's messages to the router.
    async fn post_message(
        self: Arc<Self>,
        message: Message,
        revision: Revision,
        mirrored_headers: Headers,
    ) -> Result<(), ErrorKind> {
        let request = if let Message::Request(request) = &message { Some(request) } else { None };
        let opens_session = request.is_some_and(|request| request.method == method::INITIALIZE);
        let mut headers =
            if opens_session { HeaderMap::new() } else { self.build_headers(revision) };
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        if let Some(request) = request.filter(|_| !revision.has_handshake()) {
            headers.insert(&header::METHOD, header::encode_value(&request.method));
            let name =
                header::get_name_key(&request.method).and_then(|key| request.params.get_str(key));
            headers.extend(name.map(|name| (header::NAME.clone(), header::encode_value(&name))));
            headers.extend(mirrored_headers);
        }

        let mut response = self.sender.post_message(&self.sender.url, headers, &message).await?;
        if !response.status().is_success() {
            return Err(self.read_error(response, opens_session).await);
        }
        if opens_session {
            let id = response.headers().get(&header::SESSION).cloned();
            *self.session.lock() = HttpSession { id, ..HttpSession::default() };
        }
        let Some(id) = request.and_then(|request| request.id.as_u64()) else { return Ok(()) };
        if is_event_stream(&response) {
            return Box::pin(self.read_request_stream(response, id, revision)).await;
        }
        let body = self.sender.read_message(&mut response).await?;
        if !matches!(body.trim_ascii_start().first(), Some(b'{' | b'[')) {
            return Err(self.sender.build_status_error(&response, &body));
        }
        self.deliver_message(body, Some(id), revision).await;
        let build_error =
            || ErrorKind::Invalid("a response that does not answer the request".into());
        (!self.is_pending(id)).ok_or_else(build_error)
    }

    /// Returns the JSON-RPC error in a failed response, or else the error for its status.
    async fn read_error(&self, mut response: Response, opens_session: bool) -> ErrorKind {
        let body = self.sender.read_error_body(&mut response).await;
        let Ok(Message::Response(jsonrpc::Response { id, result: Err(error) })) =
            Message::parse(body.clone(), &self.sender.router.limits)
        else {
            return self.sender.build_status_error(&response, &body);
        };
        // The status of a failed handshake decides whether to try the old transport.
        if !error.is_modern() && (id.is_none() || opens_session) {
            return self.sender.build_status_error(&response, error.message().as_bytes());
        }
        match response.status() {
            status if status.is_client_error() => ErrorKind::Rejected { status, error },
            _ => ErrorKind::Rpc(error),
        }
    }

    /// Reads the stream of request `id` up to its reply. The handshake revisions can resume it.
    async fn read_request_stream(
        self: Arc<Self>,
        mut response: Response,
        id: u64,
        revision: Revision,
    ) -> Result<(), ErrorKind> {
        const CAUSE: &str = "ended the stream before it answered";
        let mut parser = EventParser::default();
        loop {
            let result = self.read_events(&mut response, &mut parser, Some(id), revision).await;
            if !self.is_pending(id) {
                // A connection is reusable only once its response has been read to the end.
                let drain = async move {
                    while let Ok(Some(_)) = response.chunk().await {
                        consume_budget().await;
                    }
                };
                tokio::spawn(timeout(OPTIONAL_STEP_TIMEOUT, drain));
                return Ok(());
            }
            let is_resumable = revision.has_handshake() && parser.last_id.is_some();
            if !is_resumable || matches!(result, Err(ErrorKind::Invalid(_))) {
                return result.and(Err(ErrorKind::Disconnected(CAUSE.into())));
            }
            sleep(get_retry_delay(&parser)).await;
            response = (self.open_stream(&mut parser, revision).await)
                .map_err(|error| ErrorKind::Disconnected(format!("{CAUSE}, and then {error}")))?;
        }
    }

    /// Reads the stream of messages that belong to no request, for as long as the server offers it.
    async fn read_session_stream(
        self: Arc<Self>,
        revision: Revision,
        attempted: CancellationToken,
    ) {
        let (mut parser, mut was_open) = (EventParser::default(), false);
        loop {
            let result = self.open_stream(&mut parser, revision).await;
            attempted.cancel();
            match result {
                Ok(mut response) => {
                    if std::mem::replace(&mut was_open, true) && parser.last_id.is_none() {
                        self.sender.router.report_gap();
                    }
                    let _ = self.read_events(&mut response, &mut parser, None, revision).await;
                }
                Err(ErrorKind::Unavailable(_) | ErrorKind::Disconnected(_)) => {}
                Err(ErrorKind::Status { status, .. }) if status.is_server_error() => {}
                // The server has restarted. The next request detects that, and opens a new session.
                Err(_) if was_open => return self.sender.router.report_gap(),
                Err(_) => return,
            }
            sleep(get_retry_delay(&parser)).await;
        }
    }

    /// Opens a GET stream that continues after the last event of `parser`.
    async fn open_stream(
        &self,
        parser: &mut EventParser,
        revision: Revision,
    ) -> Result<Response, ErrorKind> {
        parser.reset_stream();
        let mut headers = self.build_headers(revision);
        if let Some(Ok(id)) = parser.last_id.clone().map(HeaderValue::from_maybe_shared) {
            headers.insert("last-event-id", id);
        }
        self.sender.get_events(headers).await
    }

    /// Delivers events until the stream ends, or the request `id` has its reply.
    async fn read_events(
        self: &Arc<Self>,
        response: &mut Response,
        parser: &mut EventParser,
        id: Option<u64>,
        revision: Revision,
    ) -> Result<(), ErrorKind> {
        while id.is_none_or(|id| self.is_pending(id))
            && let Some(event) = self.sender.read_event(response, parser).await?
        {
            if event.kind.is_empty() {
                self.deliver_message(event.data, id, revision).await;
            }
        }
        Ok(())
    }

    /// Passes a message from the stream of request `id` to the router, and sends its reply, if any.
    async fn deliver_message(self: &Arc<Self>, bytes: Bytes, id: Option<u64>, revision: Revision) {
        let router = &self.sender.router;
        if let Some(reply) = router.receive_message(bytes, id).await
            && revision.has_handshake()
        {
            router.spawn_send(self.clone().send_message(reply, revision, Headers::new()));
        }
    }

    fn build_headers(&self, revision: Revision) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(&header::VERSION, HeaderValue::from_static(revision.as_str()));
        if revision.has_handshake() {
            let mut session = self.session.lock();
            session.revision = Some(revision);
            headers.extend(session.id.clone().map(|id| (header::SESSION.clone(), id)));
        }
        headers
    }

    fn is_pending(&self, id: u64) -> bool {
        self.sender.router.pending.lock().get_pending_kind(id).is_some()
    }
}

fn get_retry_delay(parser: &EventParser) -> Duration {
    parser.retry.unwrap_or(DEFAULT_RETRY_DELAY).max(MIN_RETRY_DELAY)
}

impl Transport for StreamableTransport {
    fn send_message(
        self: Arc<Self>,
        message: Message,
        revision: Revision,
        headers: Headers,
    ) -> Option<SendFuture> {
        Some(Box::pin(self.post_message(message, revision, headers)))
    }

    fn is_streamable_http(&self) -> bool {
        true
    }

    fn session_id(&self) -> Option<HeaderValue> {
        self.session.lock().id.clone()
    }

    fn close_streams(&self) {
        self.session.lock().listener = None;
    }

    fn open_event_stream(self: Arc<Self>, revision: Revision) -> BoxFuture<'static, ()> {
        let mut session = self.session.lock();
        let (_, attempted) = session.listener.get_or_insert_with(|| {
            let attempted = CancellationToken::new();
            let reader = self.clone().read_session_stream(revision, attempted.clone());
            let reader = self.sender.router.closing.clone().run_until_cancelled_owned(reader);
            (AbortOnDropHandle::new(tokio::spawn(reader.map(drop))), attempted)
        });
        let attempted = attempted.clone();
        // Some servers send no headers until they have an event to send.
        Box::pin(async move {
            let _ = timeout(OPTIONAL_STEP_TIMEOUT, attempted.cancelled()).await;
            attempted.cancel();
        })
    }

    fn shut_down(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let Some(revision) = self.session.lock().revision else { return };
            let headers = self.build_headers(revision);
            if std::mem::take(&mut *self.session.lock()).id.is_some() {
                let delete =
                    self.sender.send_request(Method::DELETE, &self.sender.url, headers, None);
                let _ = timeout(OPTIONAL_STEP_TIMEOUT, delete).await;
            }
        })
    }
}
