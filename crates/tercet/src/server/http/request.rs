//! Reads and checks an HTTP request: the size and time limits of its body, `Host` and `Origin`
//! against DNS rebinding, and that the headers on which a proxy may route match the body.

use std::error::Error;
use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, BufMut};
use http::header::{ACCEPT, CONTENT_TYPE, HOST, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::response::{HttpBody, Rejection};
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::{Limits, MalformedMessage, Request};
use crate::protocol::{RpcError, RpcResult, header, meta, method};
use crate::provider::{Caller, Context, Provider};
use crate::text::{is_loopback_host, truncate_for_message};

/// How long the rest of a rejected body is read and discarded.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_BYTES_PER_SECOND: f64 = 32.0 * 1024.0;

/// The body of a request from any HTTP server library.
pub trait RequestBody:
    Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static
{
}

impl<B> RequestBody for B where
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static
{
}

/// Rejects a request with a JSON-RPC error, as the service itself does. For HTTP middleware.
pub fn reject_request(
    body: impl RequestBody,
    status: StatusCode,
    reason: &str,
) -> Response<HttpBody> {
    discard_body(body);
    Rejection::invalid_request(status, reason).into_response()
}

pub(super) fn get_caller(head: &Parts) -> Caller {
    head.extensions.get().cloned().unwrap_or_default()
}

pub(super) fn accepts_event_stream(head: &Parts) -> bool {
    let mut values =
        head.headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok()).peekable();
    let ranges = ["text/event-stream", "text/*", "*/*"];
    values.peek().is_none() || values.any(|value| ranges.iter().any(|range| value.contains(range)))
}

/// Reads a JSON `body`. `base_timeout` is extended by the time allowed for the bytes received.
pub(super) async fn read_body(
    head: &Parts,
    body: impl RequestBody,
    limits: &Limits,
    base_timeout: Duration,
) -> Result<Vec<u8>, Rejection> {
    // A web page can send other types to any origin without a CORS preflight.
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let essence = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
    if !essence.trim_ascii().eq_ignore_ascii_case("application/json") {
        let reason = "`Content-Type` must be application/json";
        return Err(Rejection::invalid_request(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason));
    }
    let (mut body, mut bytes, start) = (Box::pin(body), Vec::new(), Instant::now());
    while body.size_hint().lower() <= limits.message_bytes as u64 {
        let extension = Duration::from_secs_f64(bytes.len() as f64 / MIN_BYTES_PER_SECOND);
        let frame =
            timeout_at(start + base_timeout + extension, body.frame()).await.map_err(|_| {
                Rejection::invalid_request(
                    StatusCode::REQUEST_TIMEOUT,
                    "The body was sent too slowly",
                )
            })?;
        let Some(frame) = frame else { return Ok(bytes) };
        let reject =
            |_| Rejection::invalid_request(StatusCode::BAD_REQUEST, "The body is incomplete");
        match frame.map_err(reject)?.into_data() {
            Ok(data) if bytes.len() + data.remaining() > limits.message_bytes => break,
            Ok(data) => bytes.put(data),
            Err(_trailers) => {}
        }
    }
    discard_body(body);
    Err(Rejection::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        MalformedMessage::too_large(b"", limits).error,
    ))
}

/// Reads and discards the rest of a rejected `body`. Closing a connection with unread input resets
/// it, and a client that is still sending would never receive the rejection.
pub(super) fn discard_body(body: impl RequestBody) {
    if body.is_end_stream() {
        return;
    }
    tokio::spawn(timeout(DISCARD_TIMEOUT, async {
        let mut body = pin!(body);
        while body.frame().await.is_some_and(|frame| frame.is_ok()) {
            tokio::task::coop::consume_budget().await;
        }
    }));
}

/// The hosts and origins that are accepted besides loopback.
#[derive(Clone, Default)]
pub(super) struct Allowlist {
    pub allows_any_host: bool,
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
}

impl Allowlist {
    pub(super) fn check_request(&self, head: &Parts) -> Result<(), Rejection> {
        let contains =
            |list: &[String], name: &str| list.iter().any(|entry| entry.eq_ignore_ascii_case(name));
        let is_allowed_host = |host| is_loopback_host(host) || contains(&self.hosts, host);
        let is_allowed_origin = |origin: &str| {
            let authority = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
            authority.map(strip_port).is_some_and(is_loopback_host)
                || contains(&self.origins, origin)
        };
        let host = match head.headers.get(HOST) {
            Some(header) => header.to_str().ok().map(strip_port),
            None => head.uri.host(),
        };
        let mut origins = head.headers.get_all(ORIGIN).iter();
        let reason = if !self.allows_any_host && !host.is_some_and(is_allowed_host) {
            "The `Host` header does not name this server"
        } else if !origins.all(|origin| origin.to_str().is_ok_and(is_allowed_origin)) {
            "The `Origin` header is not allowed by this server"
        } else {
            return Ok(());
        };
        Err(Rejection::invalid_request(StatusCode::FORBIDDEN, reason))
    }
}

pub(super) fn strip_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    }
}

pub(super) fn check_version_header(headers: &HeaderMap, meta: &RawObject) -> RpcResult<()> {
    meta.get(meta::VERSION)
        .map_or(Ok(()), |version| check_header(headers, &header::VERSION, Some(version)))
}

pub(super) async fn check_mirrored_headers(
    headers: &HeaderMap,
    request: &Request,
    provider: &dyn Provider,
    caller: &Caller,
) -> RpcResult<()> {
    // Only names and arguments may be in Base64, so a proxy does not decode the method.
    if get_single_value(headers, &header::METHOD)?.is_none_or(|value| value != &*request.method) {
        let reason = format!("must be {}", truncate_for_message(&request.method));
        return Err(build_mismatch_error(&header::METHOD, &reason));
    }
    // A body without its name is invalid whatever the header says, and is reported as that.
    let name =
        header::get_name_key(&request.method).and_then(|key| request.params.get_non_null(key));
    let Some(name) = name else { return Ok(()) };
    check_header(headers, &header::NAME, Some(name))?;
    if request.method != method::CALL_TOOL {
        return Ok(());
    }

    let mut cx = Context::default().with_caller(caller.clone());
    cx.target = Some(name.clone());
    let catalog = match provider.catalog(&cx).await {
        // The call itself reports this, as a tool error that the model can read.
        Err(error) if error.is_unreachable() => return Ok(()),
        catalog => catalog?,
    };
    let tool = name.as_str().and_then(|name| catalog.tools.find(&name));
    for mirrored in tool.and_then(|tool| tool.mirrored_headers().ok()).unwrap_or_default() {
        let argument =
            request.params.get("arguments").and_then(|arguments| mirrored.get_argument(arguments));
        check_header(headers, mirrored.name(), argument.as_ref())?;
    }
    Ok(())
}

fn check_header(headers: &HeaderMap, name: &HeaderName, body: Option<&RawJson>) -> RpcResult<()> {
    let decode = |value| {
        header::decode_value(value).ok_or_else(|| build_mismatch_error(name, "is badly encoded"))
    };
    let reason = match (get_single_value(headers, name)?.map(decode).transpose()?, body) {
        (None, None) => return Ok(()),
        (Some(text), Some(body)) if matches_value(&text, body) => return Ok(()),
        (_, Some(body)) => {
            format!("must be {}, as in the body", truncate_for_message(&body.text()))
        }
        (Some(_), None) => "repeats a value that the body does not have".into(),
    };
    Err(build_mismatch_error(name, &reason))
}

fn get_single_value<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> RpcResult<Option<&'a HeaderValue>> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (value, None) => Ok(value),
        (_, Some(_)) => Err(build_mismatch_error(name, "is repeated")),
    }
}

/// Whether `text` equals `value`. Numbers below 2^53 are compared by value, so `42.0` equals `42`.
fn matches_value(text: &str, value: &RawJson) -> bool {
    if let Some(string) = value.as_str() {
        return string == text;
    }
    let parse_exact =
        |text: &str| text.parse().ok().filter(|number: &f64| number.abs() < 2_f64.powi(53));
    value.text() == text
        || parse_exact(text).is_some_and(|number| parse_exact(&value.text()) == Some(number))
}

fn build_mismatch_error(name: &HeaderName, reason: &str) -> RpcError {
    RpcError::new(RpcError::HEADER_MISMATCH, format!("The header `{name}` {reason}"))
}
