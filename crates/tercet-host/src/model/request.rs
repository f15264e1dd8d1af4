//! Sends a request and reads its streamed reply, with the retry rules of the official SDKs.

use std::mem;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Response, Url};
use tercet::http_client::{self, EventParser};
use tercet::{RawJson, truncate_text};
use tokio::time::{sleep, timeout};

use super::Model;
use crate::api::{AttemptError, Reply, StreamState};
use crate::cost::{AttemptCost, Usage};
use crate::{Error, Event, User};

const MAX_EVENT_BYTES: usize = 32 << 20;
/// The longest replies of today's models are streams of about 40 MiB.
const MAX_STREAM_BYTES: usize = 256 << 20;
const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_CAUSE_LENGTH: usize = 1000;
/// Timeout for reading the end of a body, after which its connection is reusable.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);
const COUNT_TIMEOUT: Duration = Duration::from_secs(10);
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
/// A request is not retried if the API asks for a longer delay.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(2);

/// The error of a request after all retries.
pub(crate) struct RequestError {
    pub(crate) error: Error,
    /// Whether the API rejected the request's content.
    pub(crate) is_rejected: bool,
}

impl Model {
    /// Sends `body` with retries, and records each in `attempts` so that a cancelled one counts.
    pub(crate) async fn fetch_reply(
        &self,
        body: String,
        attempts: &mut Vec<AttemptCost>,
        user: &dyn User,
    ) -> Result<Reply, RequestError> {
        let (body, mut retries) = (Bytes::from(body), 0);
        loop {
            user.see(Event::Requesting);
            let cost = attempts
                .push_mut(AttemptCost { request_bytes: body.len(), usage: Usage::default() });
            let attempt = async {
                let response = self.post_body(self.url.clone(), body.clone()).await?;
                let is_final = parse_should_retry(response.headers()) == Some(false);
                let reply = self.read_stream(response, &mut cost.usage, user).await;
                reply.map_err(|error| AttemptError {
                    is_transient: error.is_transient && !is_final,
                    ..error
                })
            };
            let failure = match attempt.await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let mut cause = self.redact_secrets(&failure.cause);
            let delay = failure.retry_after.unwrap_or_else(|| compute_backoff(retries));
            if failure.is_transient && delay > MAX_RETRY_AFTER {
                cause += &format!(" It asks to wait {} s.", delay.as_secs());
            } else if failure.is_transient && retries < self.settings.retries {
                user.see(Event::Retrying { cause: &cause, delay });
                sleep(delay).await;
                retries += 1;
                continue;
            }
            let variable = self.api.info().key_variables[0];
            let error = match (failure.status, &self.settings.key) {
                (Some(401), None) => Error::Settings(format!("{cause} Set {variable}.")),
                (Some(401), Some(_)) => Error::Settings(format!("{cause} Check {variable}.")),
                (Some(404), _) => {
                    Error::Settings(cause + " Check the model's name and the base URL.")
                }
                _ => Error::Api(cause),
            };
            let is_rejected = matches!(failure.status, Some(400 | 413 | 422));
            return Err(RequestError { error, is_rejected });
        }
    }

    /// Returns the input tokens of a minimal request with `tools`, if the API can count them.
    pub(crate) async fn count_tokens(&self, tools: &[RawJson]) -> Option<u64> {
        let (suffix, body) = self.api.build_count_request(&self.settings.name, tools)?;
        let mut url = self.url.clone();
        url.set_path(&format!("{}{suffix}", self.url.path()));
        let request = async {
            let response =
                self.post_body(url, RawJson::from(body).to_string().into()).await.ok()?;
            RawJson::parse(read_body(response).await).ok()?.get("input_tokens")?.decode().ok()
        };
        timeout(COUNT_TIMEOUT, request).await.ok()?
    }

    async fn post_body(&self, url: Url, body: Bytes) -> Result<Response, AttemptError> {
        let origin = || self.url.origin().ascii_serialization();
        let response = self.client.post(url).body(body).send().await.map_err(|error| {
            AttemptError::transient(format!(
                "cannot reach {}: {}",
                origin(),
                http_client::format_root_cause(error)
            ))
        })?;
        let (status, headers) = (response.status(), response.headers());
        if status.is_success() {
            return Ok(response);
        } else if status.is_redirection() {
            return Err(AttemptError::permanent(format!(
                "{} redirects the request, and a key never follows a redirect. \
                 Give the final address as the base URL",
                origin()
            )));
        }
        let (should_retry, retry_after) = (parse_should_retry(headers), parse_retry_after(headers));
        let (message, error) = read_error(response).await;
        let code = error.and_then(|error| error.get("code"));
        let is_over_quota = code.is_some_and(|code| code == "insufficient_quota".into());
        let message =
            Some(&*message).filter(|message| !message.is_empty()).or(status.canonical_reason());
        Err(AttemptError {
            cause: format!("{} answered {}: {}", origin(), status.as_u16(), message.unwrap_or("?")),
            status: Some(status.as_u16()),
            is_transient: should_retry
                .unwrap_or(matches!(status.as_u16(), 408 | 409 | 429 | 500..) && !is_over_quota),
            retry_after,
        })
    }

    async fn read_stream(
        &self,
        mut response: Response,
        usage: &mut Usage,
        user: &dyn User,
    ) -> Result<Reply, AttemptError> {
        let mime = response.headers().get(CONTENT_TYPE).and_then(|mime| mime.to_str().ok());
        if let Some(mime) = mime.filter(|mime| mime.contains("html") || mime.contains("/json")) {
            let cause = format!("the reply is {mime}, not an event stream. Check the base URL");
            return Err(AttemptError::permanent(match read_error(response).await {
                (message, Some(_)) => format!("the reply failed: {message}"),
                _ => cause,
            }));
        }
        let size_error = || {
            let (total, event) = (MAX_STREAM_BYTES >> 20, MAX_EVENT_BYTES >> 20);
            AttemptError::permanent(format!(
                "the reply is too large: the limits are {total} MiB, and {event} MiB for one event"
            ))
        };
        let (mut events, mut parser, mut byte_count) =
            (EventParser::default(), self.api.create_parser(), 0);
        let (mut state, mut end_cause) = (StreamState::default(), "the stream ended".to_owned());
        while !state.has_ended {
            let chunk = response
                .chunk()
                .await
                .map_err(|error| end_cause = http_client::format_root_cause(error));
            let Ok(Some(chunk)) = chunk else { break };
            byte_count += chunk.len();
            if byte_count > MAX_STREAM_BYTES {
                return Err(size_error());
            }
            events.push_chunk(&chunk);

            // The events of one chunk are reported to the user together.
            let mut result = Ok(());
            while result.is_ok()
                && !state.has_ended
                && let Some(event) = events.next_event(MAX_EVENT_BYTES).map_err(|_| size_error())?
            {
                result = parser.parse_event(&event, &mut state);
            }
            *usage = state.usage;
            if !state.thinking.is_empty() {
                user.see(Event::Thinking(&mem::take(&mut state.thinking)));
            }
            if !state.text.is_empty() {
                user.see(Event::Text(&mem::take(&mut state.text)));
            }
            result?;
        }
        let _ = timeout(DRAIN_TIMEOUT, response.chunk()).await;
        let reply = parser.finish(state.has_ended);
        reply
            .ok_or_else(|| AttemptError::transient(format!("the reply is incomplete: {end_cause}")))
    }

    /// Formats `cause` as a sentence without the key or a header's value, which servers can quote.
    fn redact_secrets(&self, cause: &str) -> String {
        let secrets = self.secrets.iter();
        let cause =
            secrets.fold(cause.to_owned(), |cause, (secret, label)| cause.replace(secret, label));
        format!("{}.", truncate_text(cause.trim_end().trim_end_matches('.'), MAX_CAUSE_LENGTH))
    }
}

/// Returns the error message in `response`, and its `error` member. An HTML body is ignored.
async fn read_error(response: Response) -> (String, Option<RawJson>) {
    let text = read_body(response).await;
    let error = RawJson::parse(&*text).ok().and_then(|json| json.get("error"));
    let error = error.filter(|error| !error.is_null());
    let plain = Some(text.trim()).filter(|text| !text.starts_with('<')).unwrap_or_default();
    (error.as_ref().map_or_else(|| plain.into(), AttemptError::extract_message), error)
}

/// Reads the body of `response`, until it reaches `MAX_BODY_BYTES`.
async fn read_body(mut response: Response) -> String {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_BODY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes.extend(chunk);
    }
    String::from_utf8_lossy_owned(bytes)
}

/// Returns the value of the header `x-should-retry`.
fn parse_should_retry(headers: &HeaderMap) -> Option<bool> {
    headers.get("x-should-retry")?.to_str().ok()?.parse().ok()
}

/// Returns the delay in the header `retry-after-ms` or `retry-after`.
fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let get_header = |name| headers.get(name)?.to_str().ok();
    let parse_delay = |name, per_second: f64| {
        Duration::try_from_secs_f64(get_header(name)?.parse::<f64>().ok()? / per_second).ok()
    };
    let parse_date = || {
        let date = httpdate::parse_http_date(get_header("retry-after")?).ok()?;
        date.duration_since(SystemTime::now()).ok()
    };
    let delay = parse_delay("retry-after-ms", 1000.0).or_else(|| parse_delay("retry-after", 1.0));
    delay.or_else(parse_date).filter(|delay| !delay.is_zero())
}

/// Returns the exponential backoff after `retry_count` retries, less a jitter of up to a quarter.
fn compute_backoff(retry_count: u32) -> Duration {
    let full = INITIAL_BACKOFF.saturating_mul(2_u32.saturating_pow(retry_count)).min(MAX_BACKOFF);
    full.mul_f64(1.0 - fastrand::f64() / 4.0)
}
