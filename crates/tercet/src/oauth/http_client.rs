//! The HTTP requests of a login: to safe URLs only, and bounded in size and time.

use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use http::{HeaderValue, Method, StatusCode};
use reqwest::Request;
use url::Url;

use super::error::{Error, Result, redact_url, sanitize_text};
use crate::http_client::{client_builder, format_root_cause, is_loopback};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 3;
pub(super) const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub(super) type Response = http::Response<Vec<u8>>;

/// An HTTP client that rejects the URLs that are unsafe in a login to one MCP server.
#[derive(Clone, Copy)]
pub(super) struct HttpClient {
    is_server_local: bool,
}

impl HttpClient {
    pub(super) fn for_server(server: &Url) -> Self {
        Self { is_server_local: is_loopback(server) }
    }

    pub(super) fn check_url(self, url: &Url) -> Result<()> {
        let reason = match (url.scheme(), is_loopback(url)) {
            (_, true) if !self.is_server_local => "a remote server may not point at this machine",
            _ if !url.username().is_empty() || url.password().is_some() => "it has a user name",
            ("https", _) | ("http", true) => return Ok(()),
            _ => "https is required, except on loopback",
        };
        Err(Error::UnsafeUrl { url: redact_url(url), reason })
    }

    /// Fetches a public document. No other request follows redirects.
    pub(super) async fn get_document(self, url: &Url) -> Result<Response> {
        let mut next_url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::new(Method::GET, next_url.clone());
            request.headers_mut().insert(ACCEPT, JSON);
            let response = self.fetch_response(request).await?;
            let location = response.headers().get(LOCATION);
            match location.and_then(|location| next_url.join(location.to_str().ok()?).ok()) {
                Some(target) if response.status().is_redirection() => next_url = target,
                _ => return Ok(response),
            }
        }
        Err(Error::protocol(url, format!("redirects more than {MAX_REDIRECTS} times")))
    }

    /// Sends `request` and reads the response. Status 5xx or 429 is [`Error::Unavailable`].
    pub(super) async fn fetch_response(self, request: Request) -> Result<Response> {
        let url = request.url().clone();
        let mut incoming = self.send_request(request).await?;
        let status = incoming.status();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            return Err(Error::Unavailable {
                url: redact_url(&url),
                reason: format!("HTTP {status}"),
            });
        }

        let mut response = Response::default();
        *response.status_mut() = status;
        *response.headers_mut() = std::mem::take(incoming.headers_mut());
        while let Some(chunk) = incoming.chunk().await.map_err(|e| convert_error(&url, e))? {
            if response.body().len() + chunk.len() > MAX_BODY_BYTES {
                return Err(Error::protocol(
                    &url,
                    format!("sent more than {MAX_BODY_BYTES} bytes"),
                ));
            }
            response.body_mut().extend_from_slice(&chunk);
        }
        Ok(response)
    }

    /// Sends `request`, and returns the response with its body unread.
    pub(super) async fn send_request(self, request: Request) -> Result<reqwest::Response> {
        let url = request.url().clone();
        self.check_url(&url)?;
        // Requests are rare, so no client or connection is reused.
        let client = client_builder(&url).timeout(REQUEST_TIMEOUT).build();
        let client = client.map_err(|e| convert_error(&url, e))?;
        client.execute(request).await.map_err(|e| convert_error(&url, e))
    }
}

pub(super) fn build_post(url: &Url, content_type: HeaderValue, body: String) -> Request {
    let mut request = Request::new(Method::POST, url.clone());
    request.headers_mut().extend([(ACCEPT, JSON), (CONTENT_TYPE, content_type)]);
    *request.body_mut() = Some(body.into());
    request
}

fn convert_error(url: &Url, error: reqwest::Error) -> Error {
    let reason = match error.is_timeout() {
        true => format!("timed out after {} s", REQUEST_TIMEOUT.as_secs()),
        false => sanitize_text(&format_root_cause(error)),
    };
    Error::Unavailable { url: redact_url(url), reason }
}
