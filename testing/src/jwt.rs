//! A mock JWT issuer: the metadata, keys and tokens that a resource server needs.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use parking_lot::Mutex;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::http::{MockServer, Response};

/// The default `aud` claim.
pub const AUDIENCE: &str = "https://mcp.example.com/mcp";

/// An authorization server that publishes Ed25519 keys. Each key is derived from its ID.
#[derive(Debug)]
pub struct JwtIssuer {
    server: MockServer,
    published_key_ids: Arc<Mutex<Vec<u8>>>,
}

impl JwtIssuer {
    /// Starts an issuer that publishes key 1.
    pub fn start() -> Self {
        let published_key_ids = Arc::new(Mutex::new(vec![1]));
        let key_ids = published_key_ids.clone();
        let server = MockServer::start(move |request| {
            let key_ids = key_ids.lock();
            let body = if request.path() == "/keys" {
                // A resource server must skip a key of an unknown type.
                let keys = key_ids.iter().copied().map(build_jwk).chain([json!({ "kty": "new" })]);
                json!({ "keys": Vec::from_iter(keys) })
            } else {
                let url = format!("http://{}", request.header("host").unwrap_or_default());
                json!({ "issuer": url, "jwks_uri": format!("{url}/keys") })
            };
            Response::from_json(if key_ids.is_empty() { 503 } else { 200 }, &body)
        });
        Self { server, published_key_ids }
    }

    /// The issuer's URL, which is also the default `iss` claim.
    pub fn url(&self) -> &str {
        self.server.url()
    }

    /// Replaces the published keys. While `key_ids` is empty, every response has status 503.
    pub fn publish_keys(&self, key_ids: &[u8]) {
        *self.published_key_ids.lock() = key_ids.into();
    }

    /// Returns a token signed with key 1. See [`Self::sign_token`] for `overrides`.
    pub fn issue_token(&self, overrides: Value) -> String {
        self.sign_token(1, json!({ "alg": "EdDSA", "kid": "1" }), overrides)
    }

    /// Returns a token with `header`, signed with the key `key_id`.
    ///
    /// By default the subject is `ann`, the scope is `openid staff`, and the token expires in an
    /// hour. Each member of `overrides` replaces a claim, or removes it if the member is null.
    pub fn sign_token(&self, key_id: u8, header: Value, overrides: Value) -> String {
        let mut claims = json!({
            "iss": self.url(), "aud": AUDIENCE, "sub": "ann", "scope": "openid staff",
            "exp": get_unix_time() + 3600,
        });
        let members = claims.as_object_mut().unwrap();
        members.extend(overrides.as_object().unwrap().clone());
        members.retain(|_, value| !value.is_null());
        let message = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        format!("{message}.{}", BASE64.encode(derive_key(key_id).sign(message.as_bytes())))
    }
}

/// Returns the current time in seconds since the Unix epoch.
pub fn get_unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

fn derive_key(key_id: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[key_id; 32]).unwrap()
}

fn build_jwk(key_id: u8) -> Value {
    let public_key = BASE64.encode(derive_key(key_id).public_key());
    json!({ "kty": "OKP", "crv": "Ed25519", "kid": key_id.to_string(), "x": public_key })
}
