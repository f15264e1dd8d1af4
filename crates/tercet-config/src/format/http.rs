//! The `[http]` table.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

/// The settings for serving multiple users over HTTP.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpConfig {
    /// The URL at which clients reach `/mcp`. OAuth needs it.
    pub url: Option<String>,
    /// Allowed request origins, such as `https://app.example.com`. Read at startup.
    #[serde(default)]
    pub origins: Vec<String>,
    /// The secret that all replicas share. Write it as `${VAR}`. Read at startup.
    pub state_key: Option<String>,
    /// A file that contains the `state_key`.
    pub state_key_file: Option<String>,
    /// Serves HTTPS.
    pub tls: Option<TlsConfig>,
    /// Static bearer tokens, by the name of their holder.
    pub tokens: Option<IndexMap<String, TokenConfig>>,
    /// Accepts the JWTs of an authorization server.
    pub oauth: Option<OAuthConfig>,
    /// The permissions of each scope. A caller has only the union of its scopes' permissions.
    #[serde(default)]
    pub scopes: IndexMap<String, ScopeConfig>,
    /// Limits on callers and connections.
    #[serde(default)]
    pub limits: HttpLimitsConfig,
    /// The audit log, with a line of JSON for each call. Read at startup.
    pub audit: Option<AuditConfig>,
}

/// The certificate for HTTPS.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    /// A PEM file with the server's certificate, and then its chain.
    pub certificate_file: String,
    /// A PEM file with the private key.
    pub key_file: String,
}

/// A static bearer token. It has one of `token`, `token_file` and `sha256`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenConfig {
    /// The token. Write it as `${VAR}`.
    pub token: Option<String>,
    /// A file that contains the token.
    pub token_file: Option<String>,
    /// The token's SHA-256, in hexadecimal.
    pub sha256: Option<String>,
    /// Names under `[http.scopes]`, or `*` for everything.
    pub scopes: Vec<String>,
}

/// The authorization server whose JWTs are accepted.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuthConfig {
    /// The authorization server, exactly as in the `iss` claim of its tokens.
    pub issuer: String,
    /// The names under `[http.scopes]` that a JWT can grant.
    #[schemars(length(min = 1))]
    pub scopes: Vec<String>,
    /// The claim that lists a token's scopes instead of `scope` and `scp`, such as `roles`,
    /// `groups`, `realm_access.roles` or `https://example.com/roles`.
    #[schemars(length(min = 1))]
    pub scope_claim: Option<String>,
    /// The scopes that clients are told to request. The default is all of `scopes`, or none if
    /// `scope_claim` is set.
    pub default_scopes: Option<Vec<String>>,
    /// The value that a token's `aud` claim must contain. The default is `http.url`.
    pub audience: Option<String>,
    /// The URL of the signing keys. The default comes from the issuer's metadata.
    pub jwks_url: Option<String>,
    /// The allowed signature algorithms. The default is RS, PS and ES of each size, and EdDSA.
    #[schemars(length(min = 1))]
    pub algorithms: Option<Vec<String>>,
}

/// The permissions of a scope. In a pattern, `*` matches any text.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScopeConfig {
    /// Patterns of the names of tools.
    pub tools: Vec<String>,
    /// Patterns of the tools that this scope excludes.
    pub except_tools: Vec<String>,
    /// Patterns of URIs, such as `file:///docs/*`.
    pub resources: Vec<String>,
    /// Patterns of the resources that this scope excludes, with their descendants.
    pub except_resources: Vec<String>,
    /// Patterns of the names of prompts.
    pub prompts: Vec<String>,
    /// Patterns of the prompts that this scope excludes.
    pub except_prompts: Vec<String>,
    /// Patterns of the only databases that this scope's SQL tools and `db://` resources reach.
    pub databases: Option<Vec<String>>,
    /// The PostgreSQL role, or the Trino session user, as which those databases are queried.
    #[schemars(length(min = 1))]
    pub database_role: Option<String>,
    /// Shows the server's instructions, which can name items that this scope excludes.
    pub instructions: bool,
    /// Permits `/metrics`.
    pub metrics: bool,
}

impl ScopeConfig {
    /// Whether `databases` is unset or matches `name`.
    pub fn has_database(&self, name: &str) -> bool {
        let is_match = |pattern: &String| tercet::matches_glob(pattern, name);
        self.databases.as_ref().is_none_or(|patterns| patterns.iter().any(is_match))
    }
}

/// Limits for one replica. All except the `caller_` limits are read at startup.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpLimitsConfig {
    /// Maximum number of open connections. The default is 20,000.
    #[schemars(range(min = 1))]
    pub connections: Option<usize>,
    /// Maximum number of concurrent requests. The default is 4,096.
    #[schemars(range(min = 1))]
    pub requests: Option<usize>,
    /// Maximum number of subscription streams. The default is 16,384.
    #[schemars(range(min = 1))]
    pub subscriptions: Option<usize>,
    /// Maximum requests per second per caller, with a burst of 10 times that. The default is 1,000.
    #[schemars(range(min = 1, max = 100_000_000))]
    pub caller_rate: Option<NonZeroU32>,
    /// Maximum open requests and subscriptions per caller. The default is 1,024.
    #[schemars(range(min = 1))]
    pub caller_requests: Option<usize>,
    /// Seconds for a client to send a request, or to read part of a response. The default is 30.
    #[schemars(range(min = 0.1, max = 86_400))]
    pub client_timeout: Option<f64>,
    /// Seconds after which an idle connection is closed. The default is 120.
    #[schemars(range(min = 0.1, max = 86_400))]
    pub idle_timeout: Option<f64>,
    /// Seconds after SIGTERM in which `/readyz` fails but requests are accepted. The default is 0.
    #[schemars(range(min = 0, max = 86_400))]
    pub drain_delay: Option<f64>,
    /// Seconds after `drain_delay` for running requests to finish. The default is 30.
    #[schemars(range(min = 0, max = 86_400))]
    pub drain_timeout: Option<f64>,
}

/// The audit log.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditConfig {
    /// Enables the log. The default is true if this table exists or the server requires tokens.
    pub enabled: Option<bool>,
    /// The file to append to. The default is stderr.
    pub file: Option<String>,
    /// Also records arguments, which can contain secrets.
    #[serde(default)]
    pub arguments: bool,
}

impl HttpConfig {
    /// Lists the unexpanded paths of the files that no directory may serve.
    pub(crate) fn list_secret_paths(&self) -> impl Iterator<Item = &String> {
        let tokens = self.tokens.iter().flat_map(|tokens| tokens.values());
        (tokens.filter_map(|token| token.token_file.as_ref()))
            .chain(&self.state_key_file)
            .chain(self.tls.iter().flat_map(|tls| [&tls.certificate_file, &tls.key_file]))
            .chain(self.audit.iter().filter_map(|audit| audit.file.as_ref()))
    }
}
