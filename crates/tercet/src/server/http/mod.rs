//! Streamable HTTP, as a tower service.

mod connection;
mod listener;
mod request;
mod response;
mod sessions;

use std::sync::Arc;
use std::task::Poll;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use tokio::net::TcpListener;

pub use listener::{ConcurrencyCounter, ConcurrencyPermit, HttpLimits, Listener};
pub use request::{RequestBody, reject_request};
pub use response::HttpBody;

use super::handshake::subscribe_to_lists;
use super::metadata::{NegotiatedParams, RequestMetadata};
use super::peer::{Endpoint, Peer};
use super::session::{Session, create_outbox};
use crate::jsonrpc::{self, Message};
use crate::protocol::{Revision, RpcError, header, meta, method};
use crate::provider::Context;
use request::{
    Allowlist, accepts_event_stream, check_mirrored_headers, check_version_header, get_caller,
    read_body, strip_port,
};
use response::Rejection;
use sessions::{HttpSession, Sessions};

type HttpResult = Result<Response<HttpBody>, Rejection>;

/// A tower service for one MCP endpoint and all revisions. It can be mounted at any path.
///
/// It accepts only loopback names in `Host` and `Origin`, which stops a web page from reaching a
/// local server through DNS rebinding. Put authentication in front of it before you allow others;
/// a [`Caller`](crate::provider::Caller) in a request's extensions reaches the handlers.
#[derive(Clone)]
pub struct HttpService(Arc<ServiceState>);

/// A request extension which marks that several users may share the login of its `Caller`.
/// A gateway then does not assume that two sessionless requests have the same user when it routes
/// an upstream server's input request.
#[derive(Clone, Copy, Debug)]
pub struct SharedLogin;

#[derive(Clone)]
struct ServiceState {
    endpoint: Arc<Endpoint>,
    allowlist: Allowlist,
    sessions: Arc<Sessions>,
    limits: HttpLimits,
    requests: ConcurrencyCounter,
    subscriptions: ConcurrencyCounter,
}

impl HttpService {
    pub(super) fn new(endpoint: Arc<Endpoint>) -> Self {
        let (allowlist, sessions, limits, requests, subscriptions) = Default::default();
        let state = ServiceState { endpoint, allowlist, sessions, limits, requests, subscriptions };
        Self(Arc::new(state))
    }

    /// Also accepts requests addressed to `host`, on any port.
    #[must_use]
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).allowlist.hosts.push(strip_port(&host.into()).into());
        self
    }

    /// Accepts requests addressed to any host. This is safe if every request needs a token, which
    /// a DNS rebinding page does not have.
    #[must_use]
    pub fn allow_any_host(mut self) -> Self {
        Arc::make_mut(&mut self.0).allowlist.allows_any_host = true;
        self
    }

    /// Also accepts requests from `origin`, such as `https://app.example.com`.
    #[must_use]
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        let origin = origin.into().trim_end_matches('/').to_owned();
        Arc::make_mut(&mut self.0).allowlist.origins.push(origin);
        self
    }

    /// Sets the `limits`, which apply to all clients together.
    #[must_use]
    pub fn limits(mut self, limits: HttpLimits) -> Self {
        Arc::make_mut(&mut self.0).limits = limits;
        self
    }

    /// The number of running requests, excluding subscriptions.
    pub fn request_count(&self) -> usize {
        self.0.requests.count()
    }

    /// The number of open subscription streams.
    pub fn subscription_count(&self) -> usize {
        self.0.subscriptions.count()
    }

    /// Returns the rejection if the `Host` or `Origin` of `head` is not allowed. This is for other
    /// routes on the same listener, since [`respond`](Self::respond) runs the check itself.
    pub fn check_allowlist(&self, head: &Parts) -> Option<Response<HttpBody>> {
        self.0.allowlist.check_request(head).err().map(Rejection::into_response)
    }

    /// Serves at `/mcp` until `shutdown` resolves, and then drains, as a [`Listener`] does.
    pub async fn serve(self, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        let (listener, service) = (Listener::new(listener, self.0.limits), self.clone());
        let route = move |request| service.clone().route_request(request);
        listener.serve(route, shutdown.map(|()| self.close())).await;
    }

    async fn route_request(self, request: Request<impl RequestBody>) -> Response<HttpBody> {
        match request.uri().path() {
            "/mcp" | "/mcp/" => self.respond(request).await,
            _ => reject_request(
                request.into_body(),
                StatusCode::NOT_FOUND,
                "The MCP endpoint is at /mcp",
            ),
        }
    }

    /// Ends subscriptions and pending input requests, so they do not delay a graceful shutdown.
    pub fn close(&self) {
        self.0.endpoint.shutdown.cancel();
    }

    /// Handles `request`, regardless of its path.
    pub async fn respond(&self, request: Request<impl RequestBody>) -> Response<HttpBody> {
        let (head, body) = request.into_parts();
        let response = match (self.0.allowlist.check_request(&head), &head.method) {
            (Err(rejection), _) => Err(rejection),
            (Ok(()), &Method::POST) => self.0.handle_post(&head, body).await,
            (Ok(()), &Method::GET) => self.0.handle_get(&head).await,
            (Ok(()), &Method::DELETE) => self.0.handle_delete(&head),
            (Ok(()), _) => Err(reject_method()),
        };
        let mut response = response.unwrap_or_else(Rejection::into_response);
        if response.status() == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
        }
        response
    }
}

impl ServiceState {
    async fn handle_post(&self, head: &Parts, body: impl RequestBody) -> HttpResult {
        let limits = &self.endpoint.settings.limits;
        let bytes = read_body(head, body, limits, self.limits.client_timeout).await?;
        match Message::parse_by_size(bytes, *limits).await {
            Ok(Message::Request(request)) => {
                let id = Some(request.id.clone());
                let result = self.handle_request(head, request).await;
                result.map_err(|rejection| Rejection { id, ..rejection })
            }
            Ok(message) => Box::pin(self.handle_message(head, message)).await,
            Err(malformed) => {
                Ok(response::build_json(StatusCode::BAD_REQUEST, &malformed.into_reply()))
            }
        }
    }

    async fn handle_request(&self, head: &Parts, mut request: jsonrpc::Request) -> HttpResult {
        let is_subscription = request.method == method::LISTEN;
        let permit =
            if is_subscription { self.admit_subscription() } else { self.admit_request() }?;
        let meta = RequestMetadata::take_meta(&mut request)?;
        check_version_header(&head.headers, &meta)?;
        let is_stateless = meta.get(meta::VERSION).is_some();
        let opens_session = !is_stateless && request.method == method::INITIALIZE;
        let (mut session, negotiated) =
            if is_stateless || opens_session { (None, None) } else { self.find_negotiated(head)? };
        let metadata = RequestMetadata::new(&request, meta, || negotiated)?;
        let NegotiatedParams { revision, ref capabilities, log_level } = metadata.negotiated;
        let mut session_id = None;
        if opens_session {
            let (id, opened) = self.sessions.open_session(head, &metadata.negotiated)?;
            (session_id, session) = (Some(id), Some(opened));
        }

        let mut peer = self.create_peer(head, session.as_deref());
        if !revision.has_handshake() {
            let provider = &*self.endpoint.provider;
            check_mirrored_headers(&head.headers, &request, provider, &peer.caller).await?;
        }
        // Whether a message can precede the reply.
        let can_stream = is_subscription
            || metadata.progress_token.is_some()
            || log_level.is_some() && self.endpoint.supports_logging()
            || revision.has_handshake() && !capabilities.is_empty();
        let respond = async move |reply| response::build_single(reply, revision).await;
        let mut response = if can_stream && accepts_event_stream(head) {
            let (outbox, queue) = create_outbox();
            peer.outbox = Some(outbox);
            let future = Box::pin(async move {
                let _permit = permit;
                peer.handle_request(request, metadata).await
            });
            response::build_single_or_stream(future, queue, respond).await
        } else {
            respond(peer.handle_request(request, metadata).await).await
        };
        if let Some(id) = session_id {
            response.headers_mut().insert(&header::SESSION, id);
        }
        Ok(response)
    }

    /// Handles a notification, a response or a batch.
    async fn handle_message(&self, head: &Parts, message: Message) -> HttpResult {
        // A cancellation or a response frees capacity, so it needs no permit.
        let request_count = if let Message::Batch(items) = &message { items.len() } else { 0 };
        let request_count = request_count.min(self.endpoint.settings.limits.requests_in_flight);
        let permits: Vec<_> =
            (0..request_count).map(|_| self.admit_request()).collect::<Result<_, _>>()?;
        let (session, negotiated) = self.find_negotiated(head)?;
        let mut peer = self.create_peer(head, session.as_deref());
        let (outbox, queue) = create_outbox();
        if let (None, Some(negotiated)) = (&session, negotiated) {
            let temporary_session = Session::new(outbox.clone(), 0);
            temporary_session.set_negotiated(negotiated);
            peer.session = Some(Arc::new(temporary_session));
        }
        peer.outbox = accepts_event_stream(head).then_some(outbox);
        let future = Box::pin(async move {
            let _permits = permits;
            peer.handle_message(message).await
        });
        let respond = async |reply| match reply {
            None => response::build_empty(StatusCode::ACCEPTED),
            reply => response::build_single(reply, Revision::V2025_03_26).await,
        };
        Ok(response::build_single_or_stream(future, queue, respond).await)
    }

    /// For a message without a revision in its body, returns its session and that session's
    /// parameters, or else the parameters that its version header implies.
    fn find_negotiated(
        &self,
        head: &Parts,
    ) -> Result<(Option<Arc<HttpSession>>, Option<NegotiatedParams>), Rejection> {
        let declared = head.headers.get(&header::VERSION).map(|value| {
            let name = String::from_utf8_lossy(value.as_bytes());
            Revision::parse(&name).ok_or_else(|| RpcError::unsupported_version(&name))
        });
        let revision = declared.transpose()?.unwrap_or(Revision::V2025_03_26);
        if !revision.has_handshake() {
            return Ok((None, None));
        }
        let session = self.sessions.find_session(head)?;
        let negotiated = match &session {
            Some(session) => session.state.negotiated(),
            None => Some(NegotiatedParams::new(revision, Default::default())),
        };
        Ok((session, negotiated))
    }

    /// Opens the stream on which a session receives change notifications.
    async fn handle_get(&self, head: &Parts) -> HttpResult {
        let session = self.sessions.find_session(head)?.filter(|_| accepts_event_stream(head));
        let session = session.ok_or_else(reject_method)?;
        let permit = self.admit_subscription()?;
        let provider = &*self.endpoint.provider;
        let cx = Context::default().with_caller(get_caller(head));
        // The stream's token can have fewer permissions than the token that subscribed.
        for topic in session.state.list_topics_of_other_callers(cx.caller()) {
            let changes = provider.changes(topic.to_interest(&provider.capabilities()), &cx).await;
            if session.state.unsubscribe(&topic)
                && let Ok(changes) = changes
            {
                let _ = session.state.subscribe(topic, cx.caller(), changes);
            }
        }
        // A session that was restored from its id is not subscribed yet.
        let subscribed = subscribe_to_lists(provider, &session.state, &cx).await;
        subscribed.map_err(|error| Rejection::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        let notifications = session.stream_notifications(&self.endpoint.shutdown);
        Ok(response::build_event_stream(notifications.inspect(move |_| {
            let _permit = &permit;
        })))
    }

    fn handle_delete(&self, head: &Parts) -> HttpResult {
        self.sessions.find_session(head)?.ok_or_else(reject_method)?.close();
        Ok(response::build_empty(StatusCode::OK))
    }

    fn admit_request(&self) -> Result<ConcurrencyPermit, Rejection> {
        let limit = self.limits.requests;
        self.requests
            .try_acquire(limit)
            .ok_or_else(|| Rejection::overloaded(limit, "requests in flight"))
    }

    fn admit_subscription(&self) -> Result<ConcurrencyPermit, Rejection> {
        let limit = self.limits.subscriptions;
        self.subscriptions
            .try_acquire(limit)
            .ok_or_else(|| Rejection::overloaded(limit, "subscriptions"))
    }

    fn create_peer(&self, head: &Parts, session: Option<&HttpSession>) -> Peer {
        let session = session.map(|session| session.state.clone());
        let shares_login = head.extensions.get::<SharedLogin>().is_some();
        let (endpoint, caller) = (self.endpoint.clone(), get_caller(head));
        Peer { endpoint, caller, shares_login, is_stream: false, session, outbox: None }
    }
}

fn reject_method() -> Rejection {
    let reason = "This is an MCP endpoint. Send it JSON-RPC by POST.";
    Rejection::invalid_request(StatusCode::METHOD_NOT_ALLOWED, reason)
}

impl<B: RequestBody> tower_service::Service<Request<B>> for HttpService {
    type Response = Response<HttpBody>;
    type Error = !;
    type Future = BoxFuture<'static, Result<Self::Response, !>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> Poll<Result<(), !>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let service = self.clone();
        Box::pin(async move { Ok(service.respond(request).await) })
    }
}
