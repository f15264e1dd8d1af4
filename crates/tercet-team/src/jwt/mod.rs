//! Verifies a JWT access token with its issuer's keys.

mod scope_claims;
mod signatures;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{DecodingKey, Header, Validation, decode, decode_header, jwk::Jwk};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use tercet::oauth::{Url, fetch_signing_keys};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::scope_claims::STANDARD_CLAIMS;
use self::scope_claims::read_scopes;
pub use self::signatures::Algorithm;
use crate::OAuth;
use crate::rejection::Rejection::{self, Invalid};

/// Tolerated clock skew between the issuer and this server.
const LEEWAY_SECONDS: u64 = 5;

pub(crate) struct Claims {
    pub(crate) subject: String,
    /// The claimed scopes that are in [`OAuth::scopes`].
    pub(crate) scopes: BTreeSet<String>,
    pub(crate) expiry: SystemTime,
}

#[derive(Deserialize)]
struct Payload {
    exp: Option<f64>,
    sub: Option<String>,
    client_id: Option<String>,
    cnf: Option<IgnoredAny>,
    #[serde(flatten)]
    other_claims: Map<String, Value>,
}

/// Verifies `token` except for its expiry, which is checked on each request.
pub(crate) fn verify_token(
    token: &str,
    keys: Option<&KeySet>,
    oauth: &OAuth,
) -> Result<Claims, Rejection> {
    signatures::install_provider();
    let header = decode_header(token).map_err(|_| Rejection::UNKNOWN_TOKEN)?;
    let is_accepted = oauth.algorithms.contains(&Algorithm(header.alg));
    is_accepted.ok_or(Invalid("The token is signed with an algorithm that is not accepted"))?;
    let mut validation = Validation::new(header.alg);
    validation.set_required_spec_claims(&["iss", "aud", "exp"]);
    validation.set_issuer(&[&oauth.issuer]);
    // Clients add or drop a URL's trailing slash, and issuers copy the audience verbatim.
    let audience = oauth.audience.trim_end_matches('/');
    validation.set_audience(&[audience, &format!("{audience}/")]);
    (validation.validate_exp, validation.validate_nbf, validation.leeway) =
        (false, true, LEEWAY_SECONDS);

    let mut rejection = Rejection::UnknownKey;
    for key in keys.ok_or(Rejection::NoKeys)?.find_keys(&header) {
        match decode::<Payload>(token, key, &validation) {
            Ok(decoded) => return decoded.claims.into_claims(oauth),
            Err(error) if matches!(error.kind(), ErrorKind::InvalidSignature) => {}
            Err(error) => return Err(Invalid(describe_error(error.kind()))),
        }
        rejection = Invalid("The token's signature is invalid");
    }
    Err(rejection)
}

fn describe_error(kind: &ErrorKind) -> &'static str {
    match kind {
        ErrorKind::InvalidAudience => "The token was issued for another audience",
        ErrorKind::InvalidIssuer => "The token is from another issuer",
        ErrorKind::ImmatureSignature => "The token is not valid yet",
        ErrorKind::MissingRequiredClaim(_) => "The token lacks an issuer, an audience or an expiry",
        _ => "The token is malformed",
    }
}

impl Payload {
    fn into_claims(self, oauth: &OAuth) -> Result<Claims, Rejection> {
        if self.cnf.is_some() {
            return Err(Invalid("The token is bound to a key, so it is not a bearer token"));
        }
        let subject = self.sub.or(self.client_id).filter(|subject| !subject.is_empty());
        let expiry =
            self.exp.and_then(|exp| Duration::try_from_secs_f64(exp + LEEWAY_SECONDS as f64).ok());
        Ok(Claims {
            subject: subject.ok_or(Invalid("The token names no subject"))?,
            scopes: read_scopes(&self.other_claims, oauth),
            expiry: (expiry.and_then(|expiry| UNIX_EPOCH.checked_add(expiry)))
                .ok_or(Invalid("The token is malformed"))?,
        })
    }
}

/// Interval between key fetches, which bounds how long a revoked key stays trusted.
const REFRESH_INTERVAL: Duration = Duration::from_mins(5);
/// Minimum delay between key fetches, even if many tokens name unknown keys.
const MIN_FETCH_DELAY: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// Maximum time that a request waits for a key fetch.
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// An issuer's keys, refreshed in the background. After a failed fetch, the cached keys are used.
pub(crate) struct KeyCache {
    source: (String, Option<Url>),
    /// Notified after every fetch, including a failed one.
    current: watch::Receiver<Option<Arc<KeySet>>>,
    trigger: Arc<Notify>,
    _task: AbortOnDropHandle<()>,
}

pub(crate) struct KeySet(Vec<(Value, DecodingKey)>);

impl KeyCache {
    /// Spawns the task that fetches the keys. `changed` is notified whenever they change.
    pub(crate) fn spawn(oauth: &OAuth, changed: watch::Sender<()>) -> Self {
        let source = (oauth.issuer.clone(), oauth.jwks_url.clone());
        let (sender, current) = watch::channel(None);
        let trigger = Arc::new(Notify::new());
        let task = tokio::spawn(poll_keys(source.clone(), sender, trigger.clone(), changed));
        Self { source, current, trigger, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn has_source(&self, oauth: &OAuth) -> bool {
        self.source.0 == oauth.issuer && self.source.1 == oauth.jwks_url
    }

    pub(crate) fn key_set(&self) -> Option<Arc<KeySet>> {
        self.current.borrow().clone()
    }

    /// Triggers an early fetch, and waits for it.
    pub(crate) async fn refresh(&self) {
        let mut current = self.current.clone();
        current.mark_unchanged();
        self.trigger.notify_one();
        let _ = timeout(FETCH_TIMEOUT, current.changed()).await;
    }
}

async fn poll_keys(
    (issuer, jwks_url): (String, Option<Url>),
    sender: watch::Sender<Option<Arc<KeySet>>>,
    trigger: Arc<Notify>,
    changed: watch::Sender<()>,
) {
    let (mut last, mut error_count) = (None, 0);
    loop {
        match fetch_signing_keys(&issuer, jwks_url.as_ref()).await {
            Ok(keys) => {
                error_count = 0;
                if last.as_ref() != Some(&keys) {
                    sender.send_replace(Some(Arc::new(KeySet::new(&keys))));
                    changed.send_replace(());
                    last = Some(keys);
                }
            }
            Err(error) => {
                if error_count == 0 {
                    tracing::error!("cannot fetch the issuer's signing keys: {error}");
                }
                error_count += 1;
            }
        }
        sender.send_modify(|_| ());
        sleep(MIN_FETCH_DELAY).await;
        let delay = if error_count == 0 {
            REFRESH_INTERVAL
        } else {
            MAX_BACKOFF.min(MIN_FETCH_DELAY * (error_count - 1))
        };
        let _ = timeout(delay, trigger.notified()).await;
    }
}

impl KeySet {
    /// Parses `jwks`, skipping unsupported keys and those not meant for signature verification.
    fn new(jwks: &[Value]) -> Self {
        let parse_key = |jwk: &Value| {
            let operations = jwk["key_ops"].as_array();
            let is_for_signing = jwk["use"].as_str().is_none_or(|usage| usage == "sig")
                && operations.is_none_or(|names| names.iter().any(|name| name == "verify"));
            let key = DecodingKey::from_jwk(&Jwk::deserialize(jwk).ok()?).ok()?;
            is_for_signing.then(|| (jwk.clone(), key))
        };
        Self(jwks.iter().filter_map(parse_key).collect())
    }

    /// Returns the keys that match the algorithm and key id in `header`.
    fn find_keys(&self, header: &Header) -> impl Iterator<Item = &DecodingKey> {
        let algorithm = Algorithm(header.alg).name();
        let is_match = move |(jwk, key): &&(Value, DecodingKey)| {
            key.family() == header.alg.family()
                && header.kid.as_ref().is_none_or(|id| jwk["kid"] == **id)
                && jwk["alg"].as_str().is_none_or(|name| name == algorithm)
        };
        self.0.iter().filter(is_match).map(|(_, key)| key)
    }
}
