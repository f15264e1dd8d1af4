//! The table `[apis.NAME]`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A REST API, whose operations are the tools `NAME__OPERATION`.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApiConfig {
    /// The path or the URL of its Swagger 2.0 or OpenAPI 3 document, in JSON or YAML.
    pub spec: String,
    /// The base URL of every request. It replaces the document's servers, with their base paths.
    pub url: Option<String>,
    /// Headers for every request. Write a secret as `${VAR}`.
    #[serde(default)]
    pub headers: IndexMap<String, String>,
    /// Query parameters for every request.
    #[serde(default)]
    pub query: IndexMap<String, String>,
    /// Credentials, by the name of their security scheme in the document.
    #[serde(default)]
    pub credentials: IndexMap<String, CredentialConfig>,
    /// Serves the operations other than GET and HEAD. `false` silences the notice about them.
    pub writes: Option<bool>,
    /// With `false`, the API is disabled.
    pub enabled: Option<bool>,
    /// If set, only these operations are served. Use their tool names; `*` matches any text.
    pub allow: Option<Vec<String>>,
    /// These operations are neither listed nor called, even if `allow` has them.
    #[serde(default)]
    pub deny: Vec<String>,
    /// Overrides of tool descriptions, by the operation's name.
    #[serde(default)]
    pub descriptions: IndexMap<String, String>,
    /// The timeout of one request, in seconds.
    #[schemars(range(min = 0.001, max = 86_400))]
    pub timeout: Option<f64>,
    /// The size at which a response is truncated, in bytes. The default is 33,554,432 (32 MiB).
    #[schemars(range(min = 256))]
    pub max_bytes: Option<usize>,
    /// Trusts the read-only annotations of its operations without a pin.
    #[serde(default)]
    pub trust: bool,
    /// Lets the model access its resources through `list_resources` and `read_resource`.
    #[serde(default)]
    pub resources_as_tools: bool,
}

/// The secret for one security scheme: a `token`, a `username` and a `password`, or a `client_id`
/// and a `client_secret`.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CredentialConfig {
    /// An API key, a bearer token or an OAuth access token.
    pub token: Option<String>,
    /// The user name for HTTP basic authentication.
    pub username: Option<String>,
    /// The password for HTTP basic authentication. The default is empty.
    pub password: Option<String>,
    /// The id of an OAuth client, for the client credentials grant.
    pub client_id: Option<String>,
    /// The secret of that client.
    pub client_secret: Option<String>,
    /// The token endpoint. It is required unless the document's has the origin of `url` or `spec`.
    pub token_url: Option<String>,
    /// The scopes to request with a token.
    pub scopes: Option<Vec<String>>,
}
