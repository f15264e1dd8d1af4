//! Code that the HTTP transports share: authenticated requests, and size-limited reads.

mod cookies;
mod sse;
mod streamable;

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Bytes, BytesMut};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use percent_encoding::percent_decode_str;
use reqwest::{Request, Response};
use url::Url;

use self::cookies::CookieJar;
pub(crate) use self::sse::SseTransport;
pub(crate) use self::streamable::StreamableTransport;
use crate::client::error::{ClientError, ErrorKind};
use crate::client::message_router::MessageRouter;
use crate::http_client::{client_builder, format_root_cause, strip_credentials};
use crate::jsonrpc::Message;
use crate::jsonrpc::sse::{Event, EventParser};
use crate::process::Secrets;
use crate::text::truncate_for_message;

const MAX_REDIRECTS: usize = 5;
const MAX_IDLE_CONNECTIONS: usize = 256;
/// The body of an error is read only to quote it, or to find a JSON-RPC error in it.
const MAX_ERROR_BYTES: usize = 64 << 10;
/// Minimum length of a path segment that is treated as a key, as some hosted servers have.
const MIN_PATH_SECRET_LENGTH: usize = 20;

/// A server's URL, and the credentials to send with every request.
#[derive(Clone)]
#[must_use]
pub struct Remote {
    url: Url,
    headers: HeaderMap,
    #[cfg(feature = "oauth")]
    authorizer: Option<Arc<crate::oauth::Authorizer>>,
}

impl Remote {
    /// Creates a remote for the server at `url`.
    ///
    /// # Errors
    /// If `url` is not an HTTP(S) URL. The error omits `url`, which can contain a password.
    pub fn new(url: &str) -> Result<Self, ClientError> {
        let build_error = |cause: &str| {
            ClientError::new("URL", ErrorKind::Unavailable(format!("is invalid: {cause}")))
        };
        let url = Url::parse(url).map_err(|error| build_error(&error.to_string()))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(build_error("it must begin with http:// or https://"));
        }
        Ok(Self {
            url,
            headers: HeaderMap::new(),
            #[cfg(feature = "oauth")]
            authorizer: None,
        })
    }

    /// The server's URL.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Adds a header. It is sent only to this URL's origin, and is never logged.
    pub fn header(mut self, name: HeaderName, mut value: HeaderValue) -> Self {
        value.set_sensitive(true);
        self.headers.append(name, value);
        self
    }

    /// Logs in with OAuth when the server requires it, unless an `Authorization` header is set.
    #[cfg(feature = "oauth")]
    pub fn authorizer(self, authorizer: impl Into<Arc<crate::oauth::Authorizer>>) -> Self {
        Self { authorizer: Some(authorizer.into()), ..self }
    }

    /// The URL without credentials or query, either of which can be a secret.
    pub fn label(&self) -> String {
        format_public_url(&self.url)
    }

    /// Returns the configured headers, with Basic authentication if the URL has credentials.
    fn build_headers(&self) -> HeaderMap {
        let mut headers = self.headers.clone();
        let credentials = format!("{}:{}", self.url.username(), self.url.password().unwrap_or(""));
        let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&credentials)));
        if credentials != ":"
            && let Ok(mut value) = HeaderValue::try_from(format!("Basic {encoded}"))
        {
            value.set_sensitive(true);
            headers.entry(AUTHORIZATION).or_insert(value);
        }
        headers
    }

    /// The values of the headers and the query, the URL's credentials and the keys in its path.
    pub(crate) fn secrets(&self) -> Secrets {
        let headers = self.build_headers();
        let headers = headers.values().filter_map(|value| value.to_str().ok());
        // A scheme such as `Bearer` is not a secret.
        let headers = headers.map(|value| value.split_once(' ').map_or(value, |(_, token)| token));
        let query = self.url.query().into_iter().flat_map(|query| query.split('&'));
        let query = query.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let path = self.url.path().split('/').filter(|part| part.len() >= MIN_PATH_SECRET_LENGTH);
        let credentials = self.url.password().into_iter().chain([self.url.username()]);
        let values = headers.chain(query).chain(path).chain(credentials);
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Secrets::new(values.flat_map(|text| [text.into(), decode(text)]))
    }
}

/// The HTTP client for one server, which all sessions with that server share.
pub(crate) struct Sender {
    pub router: Arc<MessageRouter>,
    /// The server's URL, without credentials.
    pub url: Url,
    client: reqwest::Client,
    cookies: CookieJar,
    remote: Remote,
}

impl Sender {
    pub(crate) fn new(mut remote: Remote, router: Arc<MessageRouter>) -> Result<Self, ErrorKind> {
        let url = strip_credentials(remote.url.clone());
        remote.headers = remote.build_headers();
        // hyper still moves a request to a new connection if none of it was written to an idle one.
        let client = client_builder(&url).retry(reqwest::retry::never());
        let client = client.pool_max_idle_per_host(MAX_IDLE_CONNECTIONS).build();
        let client = client.map_err(convert_error)?;
        Ok(Self { router, url, client, cookies: CookieJar::default(), remote })
    }

    /// Sends `message` as the JSON body of a POST to `url`.
    async fn post_message(
        &self,
        url: &Url,
        mut headers: HeaderMap,
        message: &Message,
    ) -> Result<Response, ErrorKind> {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.send_request(Method::POST, url, headers, Some(message.to_bytes().into())).await
    }

    /// Opens a stream of server-sent events at the server's URL.
    async fn get_events(&self, mut headers: HeaderMap) -> Result<Response, ErrorKind> {
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        let response = self.send_request(Method::GET, &self.url, headers, None).await?;
        match response.status().is_success() && is_event_stream(&response) {
            true => Ok(response),
            false => Err(self.read_error(response).await),
        }
    }

    /// Sends a request to `url`, which is in the server's origin. It is sent again only after a
    /// challenge or a redirect within the origin, both of which mean that it was not executed.
    async fn send_request(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Option<Bytes>,
    ) -> Result<Response, ErrorKind> {
        let (mut url, mut redirect_count) = (url.clone(), 0);
        loop {
            let build_request = || {
                let mut request = Request::new(method.clone(), url.clone());
                *request.headers_mut() = self.remote.headers.clone();
                request.headers_mut().extend(headers.clone());
                *request.body_mut() = body.clone().map(Into::into);
                request
            };
            let response = self.send_authorized(build_request).await?;
            if !matches!(response.status().as_u16(), 307 | 308) {
                return Ok(response);
            }
            redirect_count += 1;
            match get_location(&response).and_then(|location| resolve_in_origin(&url, location)) {
                Some(target) if redirect_count <= MAX_REDIRECTS => url = target,
                _ => return Err(self.read_error(response).await),
            }
        }
    }

    /// Sends a request with the OAuth token, if there is an authorizer, and answers challenges.
    async fn send_authorized(
        &self,
        build_request: impl Fn() -> Request,
    ) -> Result<Response, ErrorKind> {
        #[cfg(feature = "oauth")]
        if let Some(authorizer) = &self.remote.authorizer
            && !self.remote.headers.contains_key(AUTHORIZATION)
        {
            let wrap_error = |error| ErrorKind::Authorization(Box::new(error));
            for attempt in 1.. {
                let token = Box::pin(authorizer.header()).await.map_err(wrap_error)?;
                let mut request = build_request();
                request.headers_mut().extend(token.clone().map(|token| (AUTHORIZATION, token)));
                let response = self.execute_request(request).await?;
                let (status, headers) = (response.status(), response.headers());
                if status != 401 && !(status == 403 && headers.contains_key("www-authenticate")) {
                    return Ok(response);
                }
                let handler = authorizer.challenged(status, headers, token.as_ref(), attempt);
                Box::pin(handler).await.map_err(wrap_error)?;
            }
        }
        self.execute_request(build_request()).await
    }

    /// Sends `request` once with the server's cookies, and stores those of the response.
    async fn execute_request(&self, mut request: Request) -> Result<Response, ErrorKind> {
        let mut headers = std::mem::take(request.headers_mut());
        self.cookies.add_cookies(request.url(), &mut headers);
        *request.headers_mut() = headers;
        let response = self.client.execute(request).await.map_err(convert_error)?;
        self.cookies.store_cookies(response.url(), response.headers());
        Ok(response)
    }

    /// Reads a body that contains one message, up to the size limit.
    async fn read_message(&self, response: &mut Response) -> Result<Bytes, ErrorKind> {
        let limit = self.router.limits.message_bytes;
        let body = read_body(response, limit).await?;
        if body.len() > limit { Err(build_size_error(limit)) } else { Ok(body) }
    }

    /// Reads the next event, or `None` at the end of the stream.
    async fn read_event(
        &self,
        response: &mut Response,
        parser: &mut EventParser,
    ) -> Result<Option<Event>, ErrorKind> {
        let limit = self.router.limits.message_bytes;
        loop {
            // A server that floods the stream must not starve other tasks and the timers.
            tokio::task::coop::consume_budget().await;
            if let Some(event) = parser.next_event(limit).map_err(|_| build_size_error(limit))? {
                return Ok(Some(event));
            }
            let Some(chunk) = response.chunk().await.map_err(convert_error)? else {
                return Ok(None);
            };
            parser.push_chunk(&chunk);
        }
    }

    /// Reads the start of an error's body, and redacts the credentials that it may repeat.
    async fn read_error_body(&self, response: &mut Response) -> Bytes {
        let body = read_body(response, MAX_ERROR_BYTES).await.unwrap_or_default();
        self.router.secrets.redact(String::from_utf8_lossy(&body).into()).into()
    }

    /// Reads a `response` that contains no message, and returns the error for its status.
    async fn read_error(&self, mut response: Response) -> ErrorKind {
        let body = self.read_error_body(&mut response).await;
        self.build_status_error(&response, &body)
    }

    fn build_status_error(&self, response: &Response, body: &[u8]) -> ErrorKind {
        let location = get_location(response).and_then(|location| self.url.join(location).ok());
        let text = match location.as_ref().map(format_public_url) {
            Some(url) => format!("it has moved to {url}, which is not followed"),
            None => String::from_utf8_lossy(&body[..body.len().min(MAX_ERROR_BYTES)]).into(),
        };
        let text = Vec::from_iter(self.router.secrets.redact(text).split_whitespace()).join(" ");
        ErrorKind::Status { status: response.status(), body: truncate_for_message(&text).into() }
    }
}

/// Classifies `error`. Only a failure to connect proves that the request was not delivered.
fn convert_error(error: reqwest::Error) -> ErrorKind {
    match error.is_connect() || error.is_builder() {
        true => ErrorKind::Unavailable(format!("cannot be reached: {}", format_root_cause(error))),
        false => {
            ErrorKind::Disconnected(format!("dropped the connection: {}", format_root_cause(error)))
        }
    }
}

/// Resolves `reference` against `base`, unless it leads to another origin.
fn resolve_in_origin(base: &Url, reference: &str) -> Option<Url> {
    base.join(reference).ok().filter(|url| url.origin() == base.origin()).map(strip_credentials)
}

fn is_event_stream(response: &Response) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE).map_or_default(HeaderValue::as_bytes);
    content_type.to_ascii_lowercase().starts_with(b"text/event-stream")
}

fn get_location(response: &Response) -> Option<&str> {
    response.headers().get(LOCATION)?.to_str().ok()
}

/// Reads a body until it exceeds `limit`. It is copied, so that it pins no connection's buffer.
async fn read_body(response: &mut Response, limit: usize) -> Result<Bytes, ErrorKind> {
    let mut body = BytesMut::new();
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await.map_err(convert_error)?
    {
        body.extend_from_slice(&chunk);
        // One read from the socket can decompress to many chunks.
        tokio::task::coop::consume_budget().await;
    }
    Ok(body.freeze())
}

fn build_size_error(limit: usize) -> ErrorKind {
    ErrorKind::Invalid(format!("a message over the limit of {limit} bytes"))
}

fn format_public_url(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
