//! What the user decides about an API.

use std::time::Duration;

use tercet_sources::http::Url;

/// The settings of one API. The type has no `Debug`, since its values can be secrets.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The API's name in messages, and in the URIs `api://NAME/PATH` of its resources.
    pub name: String,
    /// The base URL of every request. It replaces the document's servers, with their base paths.
    pub url: Option<Url>,
    /// Headers for every request. A parameter of the same name is not offered to the model.
    pub headers: Vec<(String, String)>,
    /// Query parameters for every request, which likewise replace the document's.
    pub query: Vec<(String, String)>,
    /// Credentials, by the name of their security scheme in the document.
    pub credentials: Vec<(String, Credential)>,
    /// Whether operations other than GET and HEAD are served.
    pub allows_writes: bool,
    /// The timeout of one request.
    pub timeout: Duration,
    /// The size at which a response is truncated. The default is 32 MiB.
    pub max_bytes: Option<usize>,
}

/// The secret for one security scheme.
#[derive(Clone)]
#[allow(missing_docs, reason = "the fields have the names of their standards")]
pub enum Credential {
    /// An API key, a bearer token or an OAuth access token.
    Token(String),
    /// A login for HTTP basic authentication.
    Basic { username: String, password: String },
    /// An OAuth client for the client credentials grant. `token_url` replaces the document's.
    Client { client_id: String, client_secret: String, token_url: Option<Url>, scopes: Vec<String> },
}

impl Settings {
    /// Creates read-only settings without credentials, with a timeout of 30 s.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            url: None,
            headers: Vec::new(),
            query: Vec::new(),
            credentials: Vec::new(),
            allows_writes: false,
            timeout: Duration::from_secs(30),
            max_bytes: None,
        }
    }

    /// Whether a request carries any configured value, each of which can be a secret.
    pub(crate) fn has_credentials(&self) -> bool {
        !(self.headers.is_empty() && self.query.is_empty() && self.credentials.is_empty())
    }
}
