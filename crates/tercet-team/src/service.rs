//! The HTTP service: routes, authentication, each caller's limits, and revocation of open requests.

use std::future::pending;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::StreamExt;
use http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyStream, Full, StreamBody};
use parking_lot::Mutex;
use tercet::provider::Caller;
use tercet::server::{
    ConcurrencyCounter, HttpBody, HttpService, RequestBody, SharedLogin, reject_request,
};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::authenticator::{Authenticator, Principal};
use crate::rejection::{self, Rejection};
use crate::telemetry::{Telemetry, TraceId};

const METRICS_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) struct AuthService {
    /// Accepts any `Host` header. For authenticated requests.
    pub any_host_service: HttpService,
    /// The same service, restricted to loopback hosts. For a server without tokens.
    pub loopback_service: HttpService,
    pub connections: ConcurrencyCounter,
    pub authenticator: Arc<Mutex<Authenticator>>,
    /// Notified when a valid token may have become invalid.
    pub revocations: watch::Receiver<()>,
    pub telemetry: Arc<Telemetry>,
    pub is_draining: watch::Receiver<bool>,
}

impl AuthService {
    pub(crate) async fn respond(
        self: Arc<Self>,
        request: Request<impl RequestBody>,
    ) -> Response<HttpBody> {
        if !matches!(request.uri().path(), "/mcp" | "/mcp/" | "/metrics") {
            return self.respond_public(request);
        }
        let header = request.headers().get("traceparent").and_then(|value| value.to_str().ok());
        let trace = header.and_then(TraceId::from_traceparent).unwrap_or_else(TraceId::generate);
        let response = trace.scope(self.respond_authenticated(request)).await;
        self.telemetry.metrics.record_response(response.status());
        response
    }

    /// Handles the routes that need no token.
    fn respond_public(&self, request: Request<impl RequestBody>) -> Response<HttpBody> {
        let authenticator = self.authenticator.lock();
        let Authenticator { policy, keys, .. } = &*authenticator;
        let not_ready = |text| build_response(StatusCode::SERVICE_UNAVAILABLE, "text/plain", text);
        match request.uri().path() {
            "/readyz" if *self.is_draining.borrow() => not_ready("shutting down\n"),
            "/readyz" if keys.as_ref().is_some_and(|keys| keys.key_set().is_none()) => {
                not_ready("the authorization server's keys have not been fetched\n")
            }
            "/readyz" | "/healthz" => build_response(StatusCode::OK, "text/plain", "ok\n"),
            path if let Some(oauth) = &policy.oauth
                && let Some(metadata) = rejection::build_metadata(oauth, path) =>
            {
                build_response(StatusCode::OK, "application/json", metadata)
            }
            _ => reject_request(
                request.into_body(),
                StatusCode::NOT_FOUND,
                "The MCP endpoint is at /mcp",
            ),
        }
    }

    async fn respond_authenticated(
        self: &Arc<Self>,
        mut request: Request<impl RequestBody>,
    ) -> Response<HttpBody> {
        let is_for_metrics = request.uri().path() == "/metrics";
        let mut revocations = self.revocations.clone();
        revocations.mark_unchanged();
        let mut principal = self.authenticate(request.headers());
        if let Err(Rejection::UnknownKey | Rejection::NoKeys) = principal {
            let keys = self.authenticator.lock().keys.clone();
            if let Some(keys) = keys {
                Box::pin(keys.refresh()).await;
            }
            principal = self.authenticate(request.headers());
        }
        let principal = match principal {
            Ok(principal) => principal,
            Err(rejection) => return self.reject(rejection, None, request.into_body()),
        };
        let identity = principal.as_deref();
        let permit =
            match identity.map(|identity| identity.acquire_permit(is_for_metrics)).transpose() {
                Ok(permit) => permit,
                Err(rejection) => return self.reject(rejection, identity, request.into_body()),
            };
        let service =
            if identity.is_some() { &self.any_host_service } else { &self.loopback_service };
        if is_for_metrics {
            return service
                .check_allowlist(&request.into_parts().0)
                .unwrap_or_else(|| self.export_metrics());
        }

        let (mut headers, mut expiry) = (HeaderMap::new(), None);
        if let Some(principal) = &principal {
            request.extensions_mut().insert(principal.caller.clone());
            if principal.has_static_token {
                request.extensions_mut().insert(SharedLogin);
            }
            // Remove the token, so that providers cannot read it.
            let token = request.headers_mut().remove(AUTHORIZATION);
            headers.extend(token.map(|token| (AUTHORIZATION, token)));
            // A call may outlive its token, but a subscription would do so indefinitely.
            expiry = principal.expiry.filter(|_| is_subscription(&request));
        }
        let caller = identity.map(|identity| identity.caller.clone());
        let revocation = self.clone().wait_for_revocation(caller, headers, expiry, revocations);
        let mut revocation = Box::pin(revocation);
        let response = tokio::select! {
            biased;
            response = service.respond(request) => response,
            rejection = &mut revocation => return self.reject(rejection, identity, HttpBody::default()),
        };
        if response.headers().get(CONTENT_TYPE).is_none_or(|value| value != "text/event-stream") {
            return response;
        }
        let end = async move {
            let _permit = permit;
            revocation.await
        };
        response.map(|body| HttpBody::new(StreamBody::new(BodyStream::new(body).take_until(end))))
    }

    /// Resolves at `expiry`, or when `headers` no longer authenticate `caller` with a scope.
    async fn wait_for_revocation(
        self: Arc<Self>,
        caller: Option<Caller>,
        headers: HeaderMap,
        expiry: Option<SystemTime>,
        mut revocations: watch::Receiver<()>,
    ) -> Rejection {
        loop {
            let expired = async {
                let Some(expiry) = expiry else { return pending().await };
                sleep(expiry.duration_since(SystemTime::now()).unwrap_or_default()).await;
            };
            tokio::select! {
                Ok(()) = revocations.changed() => {}
                () = expired => return Rejection::Expired,
            }
            match self.authenticate(&headers) {
                Err(rejection) => return rejection,
                Ok(Some(current)) if !current.has_scope => return Rejection::NoScope,
                Ok(current)
                    if current.as_ref().map(|identity| &identity.caller) == caller.as_ref() => {}
                Ok(_) => return Rejection::UNKNOWN_TOKEN,
            }
        }
    }

    /// Returns the principal that `headers` authenticate, or `None` if the server needs no token.
    fn authenticate(&self, headers: &HeaderMap) -> Result<Option<Arc<Principal>>, Rejection> {
        let mut authenticator = self.authenticator.lock();
        if authenticator.policy.is_open {
            return Ok(None);
        }
        authenticator.authenticate_token(rejection::parse_bearer(headers)?).map(Some)
    }

    fn reject(
        &self,
        rejection: Rejection,
        principal: Option<&Principal>,
        body: impl RequestBody,
    ) -> Response<HttpBody> {
        let caller = principal.and_then(|principal| principal.caller.name());
        tracing::info!(caller, "rejected a request: {rejection}");
        // Every client's first request has no token, and a rate-limited client would flood the log.
        let is_routine =
            rejection == Rejection::NoToken || rejection.status() == StatusCode::TOO_MANY_REQUESTS;
        if let Some(audit) = self.telemetry.audit.as_ref().filter(|_| !is_routine) {
            audit.record_rejection(caller, rejection.status(), &rejection.to_string());
        }
        rejection.into_response(body, self.authenticator.lock().policy.oauth.as_ref())
    }

    fn export_metrics(&self) -> Response<HttpBody> {
        let metrics = &self.telemetry.metrics;
        metrics.connections.set(self.connections.count() as i64);
        metrics.requests.set(self.loopback_service.request_count() as i64);
        metrics.subscriptions.set(self.loopback_service.subscription_count() as i64);
        build_response(StatusCode::OK, METRICS_TYPE, metrics.encode_text())
    }
}

/// Whether `request` opens a subscription. The MCP service checks the header against the body.
fn is_subscription<B>(request: &Request<B>) -> bool {
    request.method() == Method::GET
        || request.headers().get("mcp-method").is_some_and(|value| value == "subscriptions/listen")
}

fn build_response(
    status: StatusCode,
    content_type: &'static str,
    text: impl Into<String>,
) -> Response<HttpBody> {
    let mut response = Response::new(HttpBody::new(Full::from(text.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
