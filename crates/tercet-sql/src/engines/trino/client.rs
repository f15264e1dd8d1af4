//! HTTP requests to the coordinator, retried after the failures that Trino's clients retry.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, redirect};
use tokio::sync::Semaphore;

use super::page::PageTruncator;
use super::settings::Settings;
use crate::engine::{Identity, WriteState};
use crate::network::{CONNECT_TIMEOUT, MAX_CALLS, encode_caller, truncate_message};
use crate::{Result, SqlError};

/// Maximum size of a reply after truncation.
const MAX_REPLY_BYTES: usize = 256 << 20;
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// Maximum number of consecutive attempts at a busy gateway before the request fails.
const MAX_ATTEMPTS: usize = 100;
/// How long reads use no transaction after a gateway has misrouted one. Each such attempt costs a
/// failed query, and leaves an idle transaction on a cluster until it expires.
const MISROUTING_PERIOD: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub(super) struct Client {
    pub(super) settings: Arc<Settings>,
    pub(super) permits: Arc<Semaphore>,
    http: Arc<OnceLock<reqwest::Client>>,
    identity: Identity,
    /// When a statement last reached a cluster other than that of its transaction.
    misrouted_at: Arc<Mutex<Option<Instant>>>,
}

impl Client {
    pub(super) fn new(settings: Settings) -> Self {
        let (settings, permits) = (Arc::new(settings), Arc::new(Semaphore::new(MAX_CALLS)));
        let (http, identity, misrouted_at) = Default::default();
        Self { settings, permits, http, identity, misrouted_at }
    }

    pub(super) fn record_misrouting(&self) {
        *self.misrouted_at.lock() = Some(Instant::now());
    }

    /// Whether a transaction was misrouted within the last `MISROUTING_PERIOD`.
    pub(super) fn is_misrouting(&self) -> bool {
        self.misrouted_at.lock().is_some_and(|time| time.elapsed() < MISROUTING_PERIOD)
    }

    /// Returns a client that shares this one's connections and its limit on concurrent calls.
    pub(super) fn with_identity(&self, identity: Identity) -> Self {
        Self { identity, ..self.clone() }
    }

    pub(super) fn build_submission(&self, sql: String) -> Result<RequestBuilder> {
        Ok(self.build_request(Method::POST, "/v1/statement")?.body(sql))
    }

    /// Builds a request from the path and query of `uri`, so credentials go only to the origin.
    pub(super) fn build_request(&self, method: Method, uri: &str) -> Result<RequestBuilder> {
        let parsed = self.settings.origin.join(uri).map_err(|_| self.build_reply_error())?;
        let mut url: Url = self.settings.origin.clone();
        url.set_path(parsed.path());
        url.set_query(parsed.query());
        let mut request = self.get_http_client()?.request(method, url);
        // The role is the session user, which each kind of Trino's access control evaluates.
        if let Some(role) = &self.identity.role {
            request = request.header("x-trino-user", role);
        }
        if let Some(caller) = &self.identity.caller {
            let info = format!("tercet.caller={}", encode_caller(caller));
            request = request.header("x-trino-client-info", info);
        }
        Ok(request)
    }

    /// Sends `request`, retaining at least the first `max_len` bytes of the reply's rows.
    /// With a `submission`, the request submits a write and is retried only if it was rejected.
    pub(super) async fn send_request(
        &self,
        request: RequestBuilder,
        max_len: usize,
        submission: Option<&WriteState>,
    ) -> Result<(HeaderMap, Vec<u8>)> {
        let mut attempts = 0;
        loop {
            let attempt =
                request.try_clone().ok_or_else(|| self.build_error("the request is not valid"))?;
            submission.map(WriteState::mark_possibly_applied).transpose()?;
            let response = self.settings.send_authorized(attempt).await.inspect_err(|_| {
                submission.inspect(|state| state.mark_not_applied());
            })?;
            let is_rejected = match &response {
                Ok(response) => matches!(response.status().as_u16(), 400..=499 | 503),
                Err(error) => error.is_connect(),
            };
            if let Some(state) = submission.filter(|_| is_rejected) {
                state.mark_not_applied();
            }
            let mut response = response.map_err(|error| self.convert_error(error))?;
            let status = response.status();
            attempts += 1;
            let may_retry = submission.is_none() || is_rejected;
            let mut body = self.read_body(&mut response, max_len).await?;
            // 520 to 524 are Cloudflare's. A coordinator under load can send an empty 200.
            let is_transient = matches!(status.as_u16(), 429 | 502..=504 | 520..=524)
                || status == StatusCode::OK && body.trim_ascii().is_empty();
            if may_retry && is_transient && attempts < MAX_ATTEMPTS {
                tokio::time::sleep(get_retry_delay(&response)).await;
                continue;
            }
            if may_retry && is_transient {
                let detail = if status.is_success() { " with an empty body" } else { "" };
                return Err(self.build_error(&format!("HTTP {status}{detail}, {attempts} times")));
            }
            if status.is_success() {
                return Ok((std::mem::take(response.headers_mut()), body));
            }
            // A gateway's error page may quote the request's credentials. Trino's is plain text.
            let kind = response.headers().get("content-type").map(|kind| kind.as_bytes());
            body.retain(|_| kind.is_some_and(|kind| kind.starts_with(b"text/plain")));
            let reason =
                format!("HTTP {status} {}", truncate_message(&String::from_utf8_lossy(&body)));
            return Err(self.build_error(reason.trim_end()));
        }
    }

    async fn read_body(&self, response: &mut Response, max_len: usize) -> Result<Vec<u8>> {
        let mut body = PageTruncator::new(max_len);
        while let Some(chunk) = response.chunk().await.map_err(|error| self.convert_error(error))?
            && body.push_bytes(&chunk).is_continue()
        {
            if body.json.len() > MAX_REPLY_BYTES {
                let limit = MAX_REPLY_BYTES >> 20;
                return Err(SqlError::Failed(format!("A reply exceeds the limit of {limit} MiB.")));
            }
        }
        Ok(body.json)
    }

    /// Returns the HTTP client. It is built lazily, because building it reads the certificates.
    fn get_http_client(&self) -> Result<&reqwest::Client> {
        if let Some(http) = self.http.get() {
            return Ok(http);
        }
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(self.settings.tls.build_config()?)
            .default_headers(self.settings.headers.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirect::Policy::none())
            .no_proxy()
            // A page of repeated values would expand a thousandfold on the I/O thread.
            .no_gzip()
            .build()
            .map_err(|error| self.convert_error(error))?;
        Ok(self.http.get_or_init(|| http))
    }

    fn convert_error(&self, error: reqwest::Error) -> SqlError {
        self.build_error(&tercet::http_client::format_root_cause(error))
    }

    pub(super) fn build_reply_error(&self) -> SqlError {
        self.build_error("invalid Trino response")
    }

    pub(super) fn build_error(&self, reason: &str) -> SqlError {
        SqlError::Unavailable(format!("{}: {reason}", self.settings.address))
    }
}

fn get_retry_delay(response: &Response) -> Duration {
    let requested = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    // `Retry-After` may also be a date, which is treated as one second.
    Duration::from_secs(requested.map_or(0, |text| text.parse().unwrap_or(1))).max(RETRY_DELAY)
}
