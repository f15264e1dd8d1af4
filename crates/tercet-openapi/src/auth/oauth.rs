//! The client credentials grant of OAuth 2.0 (RFC 6749, section 4.4).

use std::time::{Duration, Instant};

use tercet::{RawJson, truncate_text};
use tercet_sources::http::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use tercet_sources::http::{
    Body, Client, Method, Request, Response, SendOptions, Url, percent_encode, to_plain_text,
};
use tokio::sync::Mutex;

use super::encode_login;
use super::secrets::SecretSet;
use crate::document::Node;
use crate::error::CallError;
use crate::servers::format_url;
use crate::settings::{Credential, Settings};

const MAX_RESPONSE_BYTES: usize = 64 << 10;
const MAX_DETAIL_BYTES: usize = 1000;
/// The lifetime of a token whose response states none. A 401 ends it earlier.
const DEFAULT_LIFETIME: Duration = Duration::from_hours(1);

/// Why a client has no token endpoint.
#[derive(Debug, thiserror::Error)]
pub(super) enum EndpointError {
    #[error("This scheme names no token URL for client credentials. Set `token_url`.")]
    Missing,
    #[error(
        "Only the document names the token URL {0}, so the secret is not sent there. If that URL \
         is right, set it as `token_url`."
    )]
    Unconfirmed(String),
}

/// Fetches access tokens for one client, and reuses each until it expires.
pub(super) struct TokenSource {
    url: Url,
    client_id: String,
    client_secret: String,
    scopes: Vec<String>,
    timeout: Duration,
    /// The `Authorization` header and its expiry. It is locked during a fetch, which calls share.
    token: Mutex<Option<(HeaderValue, Instant)>>,
}

impl TokenSource {
    /// Uses the credential's `token_url`, or else that of `scheme` if it has the origin of the
    /// user's URL or of the document.
    pub(super) fn new(
        scheme: Node,
        credential: &Credential,
        document_url: Option<&Url>,
        settings: &Settings,
    ) -> Result<Self, EndpointError> {
        let Credential::Client { client_id, client_secret, token_url, scopes } = credential.clone()
        else {
            return Err(EndpointError::Missing);
        };
        let find_declared_url = || {
            let flow = scheme.get("flows").get("clientCredentials").or(scheme);
            let text = flow.get("tokenUrl").as_trimmed_text().ok_or(EndpointError::Missing)?;
            let base = settings.url.as_ref().or(document_url);
            let url = Url::options().base_url(base).parse(text).or(Err(EndpointError::Missing))?;
            match settings
                .url
                .iter()
                .chain(document_url)
                .any(|known| known.origin() == url.origin())
            {
                true => Ok(url),
                false => Err(EndpointError::Unconfirmed(format_url(&url))),
            }
        };
        let (url, timeout) = (token_url.map_or_else(find_declared_url, Ok)?, settings.timeout);
        Ok(Self { url, client_id, client_secret, scopes, timeout, token: Mutex::default() })
    }

    /// Returns the `Authorization` header. A new token is added to `secrets`.
    pub(super) async fn get_header(
        &self,
        client: &Client,
        secrets: &SecretSet,
    ) -> Result<HeaderValue, CallError> {
        let mut cached = self.token.lock().await;
        if let Some((header, _)) = cached.as_ref().filter(|(_, expiry)| Instant::now() < *expiry) {
            return Ok(header.clone());
        }
        // Every server must accept the secret in a header, but some take it only in the body.
        let mut response = self.request_token(client, true).await?;
        if matches!(response.status.as_u16(), 400 | 401) {
            response = self.request_token(client, false).await?;
        }
        let text = String::from_utf8_lossy(response.error_detail()).into_owned();
        if !response.status.is_success() {
            let detail = secrets.get_secrets().redact(text);
            let detail = truncate_text(detail.trim(), MAX_DETAIL_BYTES);
            return Err(build_error(format!("{}\n{detail}", response.describe_failure())));
        }
        let json = RawJson::parse(text).unwrap_or(RawJson::EMPTY_OBJECT);
        let token = json.get("access_token").and_then(|token| token.decode::<String>().ok());
        let header = token.as_ref().and_then(|token| format!("Bearer {token}").parse().ok());
        let (token, header): (_, HeaderValue) =
            token.zip(header).ok_or_else(|| build_error("The response has no `access_token`."))?;
        secrets.add_token(&token);
        let seconds = json.get("expires_in").and_then(|value| to_plain_text(&value).parse().ok());
        let lifetime =
            seconds.map_or(DEFAULT_LIFETIME, |seconds: u32| Duration::from_secs(seconds.into()));
        *cached = Some((header.clone(), Instant::now() + lifetime.mul_f64(0.9)));
        Ok(header)
    }

    pub(super) async fn discard_token(&self) {
        *self.token.lock().await = None;
    }

    async fn request_token(
        &self,
        client: &Client,
        uses_header: bool,
    ) -> Result<Response, CallError> {
        let mut request = Request::new(Method::POST, self.url.clone());
        request.headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        let mut pairs = vec!["grant_type=client_credentials".to_owned()];
        if !self.scopes.is_empty() {
            pairs.push(format!("scope={}", percent_encode(&self.scopes.join(" "))));
        }
        let [id, secret] = [&self.client_id, &self.client_secret].map(|text| percent_encode(text));
        if uses_header {
            let header = format!("Basic {}", encode_login(&id, &secret)).parse();
            request.headers.insert(AUTHORIZATION, header.expect("base64 is a valid value"));
        } else {
            pairs.extend([format!("client_id={id}"), format!("client_secret={secret}")]);
        }
        request.body = Some(Body::from_pairs(&pairs));
        let (max_bytes, max_error_bytes) = (MAX_RESPONSE_BYTES, MAX_RESPONSE_BYTES);
        let options = SendOptions {
            timeout: self.timeout,
            max_bytes,
            max_binary_bytes: max_bytes,
            max_error_bytes,
        };
        client.send_request(request, options).await.map_err(build_error)
    }
}

fn build_error(cause: impl std::fmt::Display) -> CallError {
    CallError::new(format_args!("The call was not made, since no access token was issued. {cause}"))
}
