//! The OAuth error type, and the redaction that makes its messages safe to print.

use std::path::PathBuf;

use oauth2::basic::BasicErrorResponse;
use url::{Position, Url};

const MAX_QUOTE_LENGTH: usize = 300;
/// The codes with which Microsoft Entra ID rejects the `resource` parameter.
const ENTRA_RESOURCE_ERRORS: [&str; 2] = ["AADSTS9010010", "AADSTS901002"];

pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// The reason why a request could not be authorized.
///
/// No variant contains a token, a secret or the query of a URL. Text from a server is truncated
/// and has no control characters.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    /// The user must log in, and there is no [`Interaction`](super::Interaction) to prompt them.
    #[error("{server} needs a login")]
    LoginRequired { server: String },

    /// The MCP server rejects the request, and another login would not help.
    #[error("{server} rejected the request: {reason}")]
    Rejected { server: String, reason: String },

    /// The server does not support OAuth.
    #[error("{server} does not offer an OAuth login: {reason}")]
    NotOffered { server: String, reason: String },

    /// The authorization server responded with an OAuth error, such as `access_denied`.
    #[error("the authorization server answered {code}{}", format_suffix(description))]
    Denied { code: String, description: Option<String> },

    /// The server's metadata describes some other server.
    #[error("{server} asks for a token for another resource, {resource}")]
    ResourceMismatch { server: String, resource: String },

    /// Metadata or a redirect names an authorization server other than the expected one.
    #[error("expected the authorization server `{expected}`, but found `{actual}`")]
    IssuerMismatch { expected: String, actual: String },

    /// The authorization server accepts only clients that were registered with it beforehand.
    #[error("{issuer} has no dynamic client registration; register a client there and give its id")]
    ClientRequired { issuer: String },

    /// The authorization server's metadata does not mention PKCE. See
    /// [`Options::assume_pkce`](super::Options::assume_pkce).
    #[error(
        "{issuer} does not declare PKCE in `code_challenge_methods_supported`, which MCP requires"
    )]
    PkceNotDeclared { issuer: String },

    /// The pre-registered client was last used with another authorization server.
    #[error(
        "the client id belongs to {registered}, but the server now uses {current}; \
         give a client id for that one, or log out first"
    )]
    ClientOfAnotherIssuer { registered: String, current: String },

    /// A URL is unsafe to use in a login.
    #[error("will not use {url} for a login: {reason}")]
    UnsafeUrl { url: String, reason: &'static str },

    /// A server was unreachable, or responded with 5xx or 429. A retry may succeed.
    #[error("no usable response from {url}: {reason}")]
    Unavailable { url: String, reason: String },

    /// A server's response violates the specification.
    #[error("{url} {problem}")]
    Protocol { url: String, problem: String },

    /// The interactive step of the login did not finish.
    #[error("the login did not finish: {0}")]
    Interaction(String),

    /// The stored logins could not be read or written. The file is unchanged.
    #[error("cannot use the logins in {}: {reason}", path.display())]
    Store { path: PathBuf, reason: String },
}

impl Error {
    /// Whether the authorization server rejected the `resource` parameter. See
    /// [`Options::omit_resource`](super::Options::omit_resource).
    pub fn is_resource_rejected(&self) -> bool {
        let Self::Denied { code, description } = self else { return false };
        let description = description.as_deref().unwrap_or_default();
        code == "invalid_target"
            || ENTRA_RESOURCE_ERRORS.iter().any(|prefix| description.starts_with(prefix))
    }

    pub(super) fn protocol(url: &Url, problem: impl Into<String>) -> Self {
        Self::Protocol { url: redact_url(url), problem: problem.into() }
    }

    pub(super) fn denied(code: &str, description: Option<&str>, secrets: &[&str]) -> Self {
        Self::Denied {
            code: redact_text(code, secrets),
            description: description.map(|text| redact_text(text, secrets)),
        }
    }

    /// Parses the OAuth error in `body`, and redacts `secrets` from it.
    pub(super) fn from_body(body: &[u8], secrets: &[&str]) -> Option<Self> {
        let error: BasicErrorResponse = serde_json::from_slice(body).ok()?;
        let description = error.error_description().map(String::as_str);
        Some(Self::denied(error.error().as_ref(), description, secrets))
    }

    pub(super) fn issuer_mismatch(expected: &str, actual: &str) -> Self {
        Self::IssuerMismatch { expected: sanitize_text(expected), actual: sanitize_text(actual) }
    }
}

fn format_suffix(text: &Option<String>) -> String {
    text.as_ref().map(|text| format!(": {text}")).unwrap_or_default()
}

/// Formats `url` without its credentials, query and fragment, which can contain secrets.
pub(super) fn redact_url(url: &Url) -> String {
    let scheme = &url[..Position::BeforeUsername];
    sanitize_text(&format!("{scheme}{}", &url[Position::BeforeHost..Position::AfterPath]))
}

/// Truncates `text` and replaces its unprintable characters, which OAuth does not allow.
pub(super) fn sanitize_text(text: &str) -> String {
    let is_printable = |c: char| c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric();
    text.chars().take(MAX_QUOTE_LENGTH).map(|c| if is_printable(c) { c } else { '?' }).collect()
}

/// Like [`sanitize_text`], but first redacts `secrets`, which a server may echo.
pub(super) fn redact_text(text: &str, secrets: &[&str]) -> String {
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    sanitize_text(&secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "***")))
}
