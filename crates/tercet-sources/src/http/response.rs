//! A response, read within limits.

use reqwest::header::{self, HeaderMap};
use reqwest::{StatusCode, Url};
use tercet::encoding::decode_text;
use tercet::http_client::format_root_cause;
use tercet::truncate_text;

use super::client::{SendError, SendErrorKind, SendOptions};
use crate::data::{Data, is_binary, is_media_type};

/// Maximum length of a `Retry-After` that is quoted. An HTTP date has 29 bytes.
const MAX_RETRY_AFTER_BYTES: usize = 40;

/// The last response to a request, after its redirects.
#[non_exhaustive]
pub struct Response {
    /// The status.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
    /// The body. Text in another declared encoding has been converted to UTF-8.
    pub data: Data,
    url: Url,
    was_redirected: bool,
}

impl Response {
    pub(super) async fn read_within_limits(
        mut response: reqwest::Response,
        options: SendOptions,
        was_redirected: bool,
    ) -> Result<Self, SendError> {
        let status = response.status();
        let (max_bytes, max_binary_bytes) = match status.is_success() {
            true => (options.max_bytes, options.max_binary_bytes),
            false => (options.max_error_bytes, 0),
        };
        let data = match read_body(&mut response, max_bytes, max_binary_bytes).await {
            Ok(data) => data,
            Err(error) if status.is_success() => {
                let kind = SendErrorKind::IncompleteBody(status, format_root_cause(error));
                return Err(SendError { kind, may_have_run: true });
            }
            Err(_) => Data::from_bytes(Vec::new(), 0),
        };
        let (url, headers) = (response.url().clone(), std::mem::take(response.headers_mut()));
        Ok(Self { status, headers, data, url, was_redirected })
    }

    /// Whether the server may have processed the request. A server error can occur after a write,
    /// or come from a proxy that forwarded it.
    pub fn may_have_run(&self) -> bool {
        self.was_redirected || !self.status.is_client_error()
    }

    /// Returns the target of a redirect that was not followed.
    pub fn get_redirect_target(&self) -> Option<Url> {
        get_redirect_target(self.status, &self.headers, &self.url)
    }

    /// Describes an unsuccessful status, in sentences that include `Retry-After`.
    pub fn describe_failure(&self) -> String {
        match self.get_redirect_target().map(|target| target.origin()) {
            Some(origin) if origin != self.url.origin() => format!(
                "The server redirects to {}, and a request never follows to another host, port or \
                 scheme.",
                origin.ascii_serialization()
            ),
            _ => {
                let retry_note =
                    self.describe_retry_after().map_or_default(|text| format!(" {text}"));
                format!("The server answered {}.{retry_note}", self.format_status())
            }
        }
    }

    /// Formats the status as its code and, if it is a standard one, its reason.
    pub fn format_status(&self) -> String {
        let reason = self.status.canonical_reason().unwrap_or_default();
        format!("{} {reason}", self.status.as_u16()).trim_end().into()
    }

    /// Returns a sentence with the value of `Retry-After`, if the response has one.
    pub fn describe_retry_after(&self) -> Option<String> {
        let value = self.headers.get(header::RETRY_AFTER)?.to_str().ok()?;
        let unit = if value.parse::<u64>().is_ok() { " seconds" } else { "" };
        Some(format!("Retry-After: {}{unit}.", truncate_text(value, MAX_RETRY_AFTER_BYTES)))
    }

    /// Returns the body as the detail of a failure. A body that is binary or truncated is omitted,
    /// since truncation could split a secret.
    pub fn error_detail(&self) -> &[u8] {
        if self.data.is_binary() || self.data.is_truncated { &[] } else { &self.data.bytes }
    }

    /// Returns the target of the `Link` with `rel="next"` (RFC 8288).
    pub fn find_next_page(&self) -> Option<Url> {
        let values = self.headers.get_all(header::LINK).iter().flat_map(|value| value.to_str());
        let mut links =
            values.flat_map(|value| value.split('<').filter_map(|link| link.split_once('>')));
        let is_next = |parameter: &str| {
            parameter.split_once('=').is_some_and(|(name, relations)| {
                let mut relations = relations.split([' ', '"', ',']);
                name.trim().eq_ignore_ascii_case("rel")
                    && relations.any(|relation| relation.eq_ignore_ascii_case("next"))
            })
        };
        let (target, _) = links.find(|(_, parameters)| parameters.split(';').any(is_next))?;
        self.url.join(target).ok()
    }
}

pub(super) fn get_redirect_target(
    status: StatusCode,
    headers: &HeaderMap,
    base: &Url,
) -> Option<Url> {
    let location = headers.get(header::LOCATION).filter(|_| status.is_redirection())?;
    base.join(str::from_utf8(location.as_bytes()).ok()?).ok()
}

async fn read_body(
    response: &mut reqwest::Response,
    mut max_bytes: usize,
    max_binary_bytes: usize,
) -> reqwest::Result<Data> {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    let mime = content_type.and_then(|value| value.to_str().ok()?.parse::<mime::Mime>().ok());
    let mime_type = mime.as_ref().map(mime::Mime::essence_str);
    // Some frameworks add a `charset` to every media type.
    let charset = mime.as_ref().and_then(|mime| Some(mime.get_param(mime::CHARSET)?.as_str()));
    let charset = charset.filter(|_| !mime_type.is_some_and(is_media_type));
    // Unless `charset` names an encoding other than UTF-8, the body keeps its exact bytes.
    let is_utf8 = decode_text("é".as_bytes(), charset).is_ok_and(|text| text == "é");
    let mut bytes = Vec::new();
    while bytes.len() <= max_bytes
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > max_bytes && is_utf8 && is_binary(&bytes, mime_type) {
            max_bytes = max_bytes.max(max_binary_bytes);
        }
    }
    let exceeds_limit = bytes.len() > max_bytes;
    if !is_utf8 {
        let text = decode_text(&bytes, charset).map(String::from);
        bytes = text.unwrap_or_else(|error| error.into_lossy_text()).into_bytes();
    }
    let data = Data::from_bytes(bytes, max_bytes).with_mime_type(mime_type);
    Ok(Data { is_truncated: data.is_truncated || exceeds_limit, ..data })
}
