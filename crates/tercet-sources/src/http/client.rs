//! Sends a request once, and follows redirects only within its origin.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap};
use reqwest::{Method, StatusCode, Url};

use super::body::Body;
use super::response::{Response, get_redirect_target};

const MAX_REDIRECTS: usize = 10;
/// Maximum margin between the connect timeout and the request's timeout. A connect error proves
/// that no request was sent.
const CONNECT_MARGIN: Duration = Duration::from_millis(50);

/// A request whose values are already encoded.
#[derive(Clone)]
#[allow(missing_docs, reason = "the fields are the parts of an HTTP request")]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Body>,
}

/// The limits of one request.
#[derive(Clone, Copy, Debug)]
pub struct SendOptions {
    /// The timeout of the request, including its redirects and the response's body.
    pub timeout: Duration,
    /// The size at which the body of a successful response is truncated.
    pub max_bytes: usize,
    /// Replaces `max_bytes` for a body that is not text, such as an image, if it is higher.
    pub max_binary_bytes: usize,
    /// The size at which the body of any other response is truncated.
    pub max_error_bytes: usize,
}

/// The failure of a request to get a whole response. The message has no URL, which can contain a
/// secret.
#[derive(Debug, thiserror::Error)]
#[error("{kind}")]
pub struct SendError {
    /// The cause.
    pub kind: SendErrorKind,
    /// Whether the server may have processed the request.
    pub may_have_run: bool,
}

/// The cause of a [`SendError`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum SendErrorKind {
    #[error("The request failed: {0}.")]
    Transport(String),
    #[error("The server answered {0}. The request failed: {1}.")]
    IncompleteBody(StatusCode, String),
    #[error("Stopped at the time limit of {} s. The operator can raise `timeout`.", .0.as_secs_f64())]
    TimedOut(Duration),
    #[error("The request failed: too many redirects. The limit is {MAX_REDIRECTS}.")]
    TooManyRedirects,
    #[error(
        "The request failed: the URL has moved (301), and the POST would be repeated as a GET \
         without its body; update the entry's `url`, or the API's URL."
    )]
    MovedPost,
}

/// A pool of connections. Any part of a request can be a credential, so it follows no redirect to
/// another origin, and uses no proxy for a loopback address.
#[derive(Default)]
pub struct Client {
    /// The client of each origin. It is created on first use, since it reads certificates.
    clients: Mutex<HashMap<String, reqwest::Client>>,
}

impl SendError {
    fn from_transport(error: reqwest::Error, was_redirected: bool) -> Self {
        let may_have_run = was_redirected || !(error.is_connect() || error.is_builder());
        let kind = SendErrorKind::Transport(tercet::http_client::format_root_cause(error));
        Self { kind, may_have_run }
    }
}

impl Request {
    /// Creates a request without headers or a body.
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: None }
    }

    /// Appends `pairs`, each of which is `name=value` in percent-encoding, to the query.
    pub fn append_query(&mut self, pairs: impl IntoIterator<Item = String>) {
        let existing = self.url.query().filter(|query| !query.is_empty()).map(String::from);
        let query = Vec::from_iter(existing.into_iter().chain(pairs));
        if !query.is_empty() {
            self.url.set_query(Some(&query.join("&")));
        }
    }

    fn to_builder(&self, client: &reqwest::Client) -> reqwest::RequestBuilder {
        let mut headers = self.headers.clone();
        headers.values_mut().for_each(|value| value.set_sensitive(true));
        let builder = client.request(self.method.clone(), self.url.clone()).headers(headers);
        match &self.body {
            Some(body) if self.headers.contains_key(CONTENT_TYPE) => {
                builder.body(body.bytes.clone())
            }
            Some(body) => builder.header(CONTENT_TYPE, &body.content_type).body(body.bytes.clone()),
            // Some servers reject these methods without a length.
            None if matches!(self.method, Method::POST | Method::PUT | Method::PATCH) => {
                builder.header(CONTENT_LENGTH, 0)
            }
            None => builder,
        }
    }
}

impl Client {
    /// Sends `request` without any retry, and reads the response, whatever its status.
    ///
    /// # Errors
    ///
    /// If there is no whole response within the timeout of `options`.
    pub async fn send_request(
        &self,
        request: Request,
        options: SendOptions,
    ) -> Result<Response, SendError> {
        // Reading the certificates must not use up the margin of the connect timeout.
        let client = self.get_client(&request.url, options.timeout);
        let client = client.map_err(|error| SendError::from_transport(error, false))?;
        let exchange = Box::pin(Self::follow_redirects(client, request, options));
        tokio::time::timeout(options.timeout, exchange).await.unwrap_or(Err(SendError {
            kind: SendErrorKind::TimedOut(options.timeout),
            may_have_run: true,
        }))
    }

    async fn follow_redirects(
        client: reqwest::Client,
        mut request: Request,
        options: SendOptions,
    ) -> Result<Response, SendError> {
        let reject = |kind| Err(SendError { kind, may_have_run: true });
        for redirect_count in 0..=MAX_REDIRECTS {
            let was_redirected = redirect_count > 0;
            let response = request.to_builder(&client).send().await;
            let response =
                response.map_err(|error| SendError::from_transport(error, was_redirected))?;

            let (status, is_post) = (response.status(), request.method == Method::POST);
            let is_read = request.method.is_safe();
            let target = get_redirect_target(status, response.headers(), &request.url);
            match (target.filter(|url| url.origin() == request.url.origin()), status.as_u16()) {
                // The success of the GET would be mistaken for that of the write.
                (Some(_), 301) if is_post => return reject(SendErrorKind::MovedPost),
                (Some(target), 301 | 307 | 308) => request.url = target,
                (Some(target), 302 | 303) if is_read && request.body.is_none() => {
                    request.url = target;
                }
                // These can follow a write that was made, so they never repeat it.
                (Some(target), code @ (302 | 303)) if is_post || code == 303 => {
                    (request.method, request.url, request.body) = (Method::GET, target, None);
                    request.headers.remove(CONTENT_TYPE);
                }
                _ => return Response::read_within_limits(response, options, was_redirected).await,
            }
        }
        reject(SendErrorKind::TooManyRedirects)
    }

    fn get_client(&self, url: &Url, timeout: Duration) -> reqwest::Result<reqwest::Client> {
        let (mut clients, origin) = (self.clients.lock(), url.origin().ascii_serialization());
        if let Some(client) = clients.get(&origin) {
            return Ok(client.clone());
        }
        let client = tercet::http_client::client_builder(url)
            .connect_timeout(timeout - CONNECT_MARGIN.min(timeout / 10))
            .retry(reqwest::retry::never())
            .build()?;
        Ok(clients.entry(origin).or_insert(client).clone())
    }
}
