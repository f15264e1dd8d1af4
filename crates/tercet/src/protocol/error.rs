//! JSON-RPC errors, which go to the application and not to the model.

use std::fmt::Display;

use super::Revision;
use crate::json::{RawJson, RawObject};
use crate::text::{did_you_mean, truncate_for_message};

/// A result whose error is an [`RpcError`].
pub type RpcResult<T> = Result<T, RpcError>;

/// The request could not be served. It becomes a JSON-RPC error.
///
/// For an error that a model could correct, use [`ToolError`](super::ToolError) instead.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", .0.message)]
pub struct RpcError(Box<ErrorInner>);

#[derive(Clone, Debug, PartialEq)]
struct ErrorInner {
    code: i64,
    message: String,
    data: Option<RawJson>,
    kind: ErrorKind,
}

/// Distinguishes errors that share a code.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ErrorKind {
    Other,
    /// Has the code `INVALID_PARAMS`, except in the handshake revisions.
    MissingResource,
    /// Generated locally, because an upstream server sent no valid response.
    Unreachable,
}

impl RpcError {
    /// The message is not JSON.
    pub const PARSE_ERROR: i64 = -32700;
    /// The message is not a valid request.
    pub const INVALID_REQUEST: i64 = -32600;
    /// The method is not implemented.
    pub const METHOD_NOT_FOUND: i64 = -32601;
    /// A parameter is invalid, or names a tool, resource or prompt that does not exist.
    pub const INVALID_PARAMS: i64 = -32602;
    /// The server failed.
    pub const INTERNAL_ERROR: i64 = -32603;
    /// An HTTP header is missing, or does not match the body.
    pub const HEADER_MISMATCH: i64 = -32020;
    /// The request requires a capability that the client has not declared.
    pub const MISSING_CAPABILITY: i64 = -32021;
    /// The server does not support the request's revision.
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// A prompt includes a resource that the caller may not read. This code is specific to Tercet.
    pub const FORBIDDEN: i64 = 403;
    /// A missing resource, in the handshake revisions.
    pub(crate) const HANDSHAKE_NOT_FOUND: i64 = -32002;
    /// In revision 2025-11-25, the user must first complete a URL elicitation.
    pub(crate) const URL_ELICITATION_REQUIRED: i64 = -32042;

    /// Creates an error with `code`. Application codes must be outside -32768 to -32000.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self(Box::new(ErrorInner {
            code,
            message: message.into(),
            data: None,
            kind: ErrorKind::Other,
        }))
    }

    /// Creates an error for an invalid parameter.
    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }

    /// Creates an internal error. `cause` is logged, and is not sent to the client.
    pub fn internal(cause: impl Display) -> Self {
        tracing::error!("{cause}");
        Self::new(Self::INTERNAL_ERROR, "Internal error")
    }

    /// Creates an error for an upstream server that is down, timed out or violated the protocol.
    pub fn unreachable(message: impl Into<String>) -> Self {
        let mut error = Self::new(Self::INTERNAL_ERROR, message);
        error.0.kind = ErrorKind::Unreachable;
        error
    }

    /// Creates an error for a resource that does not exist. The server adds the requested URI.
    pub fn resource_not_found() -> Self {
        Self::invalid_params("Resource not found").into_missing_resource()
    }

    /// Creates an error for an unknown `name` of a `kind` such as "tool", suggesting `candidates`.
    pub fn unknown<'a>(
        kind: &str,
        name: &str,
        candidates: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let (quoted, hint) = (truncate_for_message(name), did_you_mean(name, candidates));
        Self::invalid_params(format!("Unknown {kind} `{quoted}`.{hint}"))
    }

    /// Replaces the message.
    #[must_use]
    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.0.message = message.into();
        self
    }

    /// Attaches data.
    #[must_use]
    pub fn with_data(mut self, data: impl Into<RawJson>) -> Self {
        self.0.data = Some(data.into());
        self
    }

    /// The error code in revision 2026-07-28.
    pub fn code(&self) -> i64 {
        self.0.code
    }

    /// The message.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The attached data.
    pub fn data(&self) -> Option<&RawJson> {
        self.0.data.as_ref()
    }

    /// Whether the error means that a resource does not exist.
    pub fn is_resource_not_found(&self) -> bool {
        self.0.kind == ErrorKind::MissingResource
    }

    /// Whether an upstream server sent no valid response, as opposed to an error response.
    pub fn is_unreachable(&self) -> bool {
        self.0.kind == ErrorKind::Unreachable
    }

    /// Whether a server rejected a gateway's request because it leads back to that gateway.
    pub fn is_loop(&self) -> bool {
        self.data().is_some_and(|data| data.get("tercet/via").is_some())
    }

    /// Whether the code is one that only revision 2026-07-28 has.
    #[cfg(feature = "http-client")]
    pub(crate) fn is_modern(&self) -> bool {
        let codes = [Self::HEADER_MISMATCH, Self::MISSING_CAPABILITY, Self::UNSUPPORTED_VERSION];
        codes.contains(&self.code())
    }

    /// Returns the JSON-RPC error object.
    pub fn to_json(&self) -> RawJson {
        let error = RawObject::new().with("code", self.code()).with("message", self.message());
        error.with_some("data", self.data().cloned()).into()
    }

    pub(crate) fn from_json(json: &RawJson) -> Option<Self> {
        let members = json.to_object()?;
        let mut error = Self::new(members.get_decoded("code")?, members.get_str("message")?);
        error.0.data = members.get("data").cloned();
        Some(error)
    }

    pub(crate) fn with_code(mut self, code: i64) -> Self {
        self.0.code = code;
        self
    }

    pub(crate) fn into_missing_resource(mut self) -> Self {
        self.0.kind = ErrorKind::MissingResource;
        self.with_code(Self::INVALID_PARAMS)
    }

    pub(crate) fn parse_error(cause: impl Display) -> Self {
        Self::new(Self::PARSE_ERROR, format!("Parse error: {cause}"))
    }

    pub(crate) fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_REQUEST, message)
    }

    /// Creates an error for an unsupported [extension `result`](super::Outcome::Extension).
    pub fn unsupported_result(result: &RawObject) -> Self {
        let result_type = result.get_str("resultType").unwrap_or_default();
        let message = format!("Unsupported result type `{}`", truncate_for_message(&result_type));
        Self::new(Self::INTERNAL_ERROR, message)
    }

    /// The error for a request whose `method` the server does not implement.
    pub fn method_not_found(method: &str) -> Self {
        let method = truncate_for_message(method);
        Self::new(Self::METHOD_NOT_FOUND, format!("Method not found: {method}"))
    }

    pub(crate) fn unsupported_version(requested: &str) -> Self {
        let requested = truncate_for_message(requested);
        let message = format!("Unsupported protocol version {requested}");
        let data = RawObject::new().with("supported", Revision::list_names());
        Self::new(Self::UNSUPPORTED_VERSION, message).with_data(data.with("requested", requested))
    }
}
