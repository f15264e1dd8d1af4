//! Rejection responses (RFC 6750) and protected resource metadata (RFC 9728).

use std::num::NonZeroU32;
use std::time::Duration;

use http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::json;
use tercet::server::{HttpBody, RequestBody, reject_request};

use crate::OAuth;
use crate::policy::get_canonical_uri;

pub(crate) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("This server needs a token, sent as `Authorization: Bearer TOKEN`")]
    NoToken,
    #[error("The `Authorization` header must be `Bearer TOKEN`, and be sent once")]
    Malformed,
    #[error("{0}")]
    Invalid(&'static str),
    #[error("The token has expired")]
    Expired,
    #[error("The token is signed with a key that its issuer does not publish")]
    UnknownKey,
    #[error("The token cannot be checked, since its issuer's keys could not be fetched")]
    NoKeys,
    #[error("The token has no scope that permits this")]
    NoScope,
    #[error("You are over the limit of {0} requests a second (`caller_rate`). Slow down.")]
    RateLimited(NonZeroU32, Duration),
    #[error(
        "You are at the limit of {0} open requests and subscriptions (`caller_requests`). \
         Wait for one to end."
    )]
    TooManyOpen(usize),
}

/// Returns the bearer token in the `Authorization` header. A token in the URL is never accepted.
pub(crate) fn parse_bearer(headers: &HeaderMap) -> Result<&str, Rejection> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let value = values.next().ok_or(Rejection::NoToken)?;
    let text = value.to_str().ok().filter(|_| values.next().is_none());
    let text = text.ok_or(Rejection::Malformed)?;
    let (scheme, token) = text.split_once(' ').unwrap_or((text, ""));
    match token.trim_ascii() {
        _ if !scheme.eq_ignore_ascii_case("bearer") => Err(Rejection::NoToken),
        "" => Err(Rejection::Malformed),
        token => Ok(token),
    }
}

impl Rejection {
    pub(crate) const UNKNOWN_TOKEN: Self = Self::Invalid("The token is not known here");

    pub(crate) fn status(self) -> StatusCode {
        match self {
            Self::Malformed => StatusCode::BAD_REQUEST,
            Self::NoScope => StatusCode::FORBIDDEN,
            Self::RateLimited(..) | Self::TooManyOpen(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::NoKeys => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::UNAUTHORIZED,
        }
    }

    pub(crate) fn into_response(
        self,
        body: impl RequestBody,
        oauth: Option<&OAuth>,
    ) -> Response<HttpBody> {
        let (name, value) = match self {
            Self::RateLimited(_, delay) => (RETRY_AFTER, (delay.as_secs() + 1).into()),
            Self::TooManyOpen(_) | Self::NoKeys => (RETRY_AFTER, 1.into()),
            Self::NoToken => (WWW_AUTHENTICATE, self.build_challenge(None, oauth)),
            Self::Malformed => {
                (WWW_AUTHENTICATE, self.build_challenge(Some("invalid_request"), oauth))
            }
            Self::NoScope => {
                (WWW_AUTHENTICATE, self.build_challenge(Some("insufficient_scope"), oauth))
            }
            _ => (WWW_AUTHENTICATE, self.build_challenge(Some("invalid_token"), oauth)),
        };
        let mut response = reject_request(body, self.status(), &self.to_string());
        response.headers_mut().insert(name, value);
        response
    }

    fn build_challenge(self, error: Option<&str>, oauth: Option<&OAuth>) -> HeaderValue {
        let parameters = [
            ("realm", oauth.is_none().then(|| "tercet".into())),
            ("error", error.map(Into::into)),
            ("error_description", error.map(|_| self.to_string())),
            (
                "scope",
                oauth.map(|oauth| oauth.default_scopes.join(" ")).filter(|scope| !scope.is_empty()),
            ),
            ("resource_metadata", oauth.map(get_metadata_url)),
        ];
        let parameters: Vec<_> = (parameters.into_iter())
            .filter_map(|(name, value)| Some(format!("{name}={:?}", value?)))
            .collect();
        let challenge = format!("Bearer {}", parameters.join(", "));
        challenge.try_into().unwrap_or(HeaderValue::from_static("Bearer"))
    }
}

fn get_metadata_url(oauth: &OAuth) -> String {
    let origin = oauth.resource.origin().ascii_serialization();
    format!("{origin}{METADATA_PATH}{}", oauth.resource.path().trim_end_matches('/'))
}

/// Returns the protected resource metadata if `path` is one of its well-known paths.
pub(crate) fn build_metadata(oauth: &OAuth, path: &str) -> Option<String> {
    let suffix = path.strip_prefix(METADATA_PATH)?.trim_end_matches('/');
    let document = json!({
        "resource": get_canonical_uri(&oauth.resource),
        "authorization_servers": [oauth.issuer],
        "scopes_supported": oauth.default_scopes,
        "bearer_methods_supported": ["header"],
    });
    ["", oauth.resource.path().trim_end_matches('/')]
        .contains(&suffix)
        .then(|| document.to_string())
}
