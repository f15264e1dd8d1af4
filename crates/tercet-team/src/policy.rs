//! The access policy: tokens, OAuth, scopes and per-caller limits.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::num::NonZeroU32;

use ring::rand::{SecureRandom, SystemRandom};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tercet::oauth::Url;

use crate::{Algorithm, Grant};

/// The reloadable access settings. The default rejects every request.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Policy {
    /// Whether loopback requests need no token. Once authentication is enabled, it stays required.
    pub is_open: bool,
    /// The static tokens.
    pub tokens: Vec<Token>,
    /// The OAuth settings, if JWTs are accepted.
    pub oauth: Option<OAuth>,
    /// The scopes, by name. A caller has the union of its scopes' permissions.
    pub scopes: BTreeMap<String, Scope>,
    /// The per-caller request limits.
    pub limits: CallerLimits,
}

impl Policy {
    /// The scope that permits everything. Only a static token can have it.
    pub const WILDCARD_SCOPE: &str = "*";
}

/// The permissions of one scope.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Scope {
    /// The permitted tools, resources and prompts.
    pub grant: Grant,
    /// Whether the scope permits `/metrics`, which includes tool and prompt names.
    pub has_metrics: bool,
}

/// A static bearer token.
#[derive(Clone)]
pub struct Token {
    pub(crate) name: String,
    pub(crate) secret: Secret,
    pub(crate) scopes: BTreeSet<String>,
}

impl Token {
    /// Creates a token that authenticates the caller `token:NAME`.
    pub fn new(name: &str, secret: Secret, scopes: impl IntoIterator<Item = String>) -> Self {
        Self { name: name.into(), secret, scopes: scopes.into_iter().collect() }
    }
}

/// The SHA-256 digest of a secret, compared in constant time.
#[derive(Clone, Copy, Eq)]
pub struct Secret(pub(crate) [u8; 32]);

impl Secret {
    /// Hashes `secret`.
    pub fn from_plaintext(secret: &str) -> Self {
        Self(Sha256::digest(secret).into())
    }

    /// Parses a digest of 64 hexadecimal `digits`, as printed by `sha256sum`.
    pub fn from_hex(digits: &str) -> Option<Self> {
        hex::FromHex::from_hex(digits).ok().map(Self)
    }
}

pub(crate) fn generate_random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the operating system provides random bytes");
    bytes
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Hash for Secret {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// The settings of this server as an OAuth resource server.
#[derive(Clone)]
#[non_exhaustive]
pub struct OAuth {
    /// The URL at which clients reach this server.
    pub resource: Url,
    /// The authorization server, exactly as in its tokens' `iss` claim.
    pub issuer: String,
    /// The value that a token's `aud` claim must contain. Defaults to `resource`.
    pub audience: String,
    /// The URL of the issuer's key set. Defaults to the one in the issuer's metadata.
    pub jwks_url: Option<Url>,
    /// The accepted signature algorithms. Defaults to [`Algorithm::ALL`].
    pub algorithms: Vec<Algorithm>,
    /// The scopes that are recognized in a token.
    pub scopes: Vec<String>,
    /// The claims whose values are a token's scopes. Defaults to `scope` and `scp`. Dots lead to a
    /// nested claim, as in `realm_access.roles`, unless a claim has that whole name.
    pub scope_claims: Vec<String>,
    /// The scopes that clients are told to request. Defaults to `scopes`.
    pub default_scopes: Vec<String>,
}

impl OAuth {
    /// Accepts the tokens from `issuer` for `resource` that have one of `scopes`.
    pub fn new(resource: Url, issuer: String, scopes: Vec<String>) -> Self {
        Self {
            audience: get_canonical_uri(&resource).into(),
            resource,
            issuer,
            jwks_url: None,
            algorithms: Algorithm::ALL.into(),
            scope_claims: crate::jwt::STANDARD_CLAIMS.map(String::from).into(),
            default_scopes: scopes.clone(),
            scopes,
        }
    }
}

/// Returns the identifier of `resource`. The specification prefers no slash after an origin.
pub(crate) fn get_canonical_uri(resource: &Url) -> &str {
    match resource.path() {
        "/" => resource.as_str().trim_end_matches('/'),
        _ => resource.as_str(),
    }
}

/// Limits for one authenticated caller on one replica.
#[derive(Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct CallerLimits {
    /// Average HTTP requests per second, with a burst of 10 times that. Defaults to 1,000.
    pub rate: NonZeroU32,
    /// Maximum number of concurrent requests and subscriptions. Defaults to 1,024.
    pub max_open: usize,
}

impl Default for CallerLimits {
    fn default() -> Self {
        Self { rate: const { NonZeroU32::new(1000).unwrap() }, max_open: 1024 }
    }
}
