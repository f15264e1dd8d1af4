//! The errors of a document, of one of its operations, and of a call.

use std::fmt::Display;
use std::io;

use tercet::{RpcError, ToolError};
use tercet_sources::http::{SendError, StatusCode};

/// Why an API cannot be opened. No message contains a secret or the document's URL.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error("cannot read the document: {0}")]
    Read(#[from] io::Error),
    #[error("cannot fetch the document. {0}")]
    Fetch(#[from] SendError),
    #[error("cannot fetch the document. {0}")]
    FetchRejected(String),
    #[error("the document is larger than {} MiB", crate::document::MAX_BYTES >> 20)]
    TooLarge,
    #[error("the document has more than {0} values, counting those that `<<` merges")]
    TooManyValues(usize),
    #[error("the document nests deeper than the limit of {0} levels")]
    TooDeep(usize),
    #[error("the document has more than {0} operations")]
    TooManyOperations(usize),
    #[error("the definitions of the document's operations have more than {0} MiB")]
    DefinitionsTooLarge(usize),
    #[error("the document is not valid JSON: {0}")]
    InvalidJson(#[from] serde_json::Error),
    #[error("the document is not valid YAML: {0}")]
    InvalidYaml(String),
    #[error("this is not an OpenAPI document, since it has no `openapi` or `swagger` at its top")]
    NotOpenApi,
    #[error("the document has version {0}, and only Swagger 2.0 and OpenAPI 3 are supported")]
    UnsupportedVersion(String),
    #[error("a header's name is not one word, or its value is not one line")]
    InvalidHeader,
    /// The credential for `scheme` does not fit the document.
    #[error("{problem}")]
    InvalidCredential { scheme: String, problem: String },
}

/// Why a `$ref` has no target.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("the reference `{reference}` {problem}")]
pub struct ReferenceError {
    pub(crate) reference: String,
    pub(crate) problem: String,
}

/// Why one operation is not served.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum OperationError {
    #[error(transparent)]
    Reference(#[from] ReferenceError),
    #[error("{0} is not an object")]
    NotAnObject(&'static str),
    #[error("`parameters` is not a list")]
    InvalidParameters,
    #[error("a parameter has no `name`, or no valid `in`")]
    InvalidParameter,
    #[error("it has more than {0} parameters")]
    TooManyParameters(usize),
    #[error("its path has an unmatched brace, a dot segment or more than 2,000 bytes")]
    InvalidPath,
    #[error("it has more than one parameter with `in: body`")]
    SeveralBodies,
    #[error("its method cannot be sent")]
    InvalidMethod,
}

/// Why an operation has no base URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum ServerUrlError {
    #[error("the document names no absolute server URL. Give one with --api-url, or as `url`")]
    Missing,
    #[error(
        "only the document names {0}, so no credentials are sent there. If that URL is right, \
         give it with --api-url, or as `url`"
    )]
    Unconfirmed(String),
    #[error(
        "a remote document names the local address {0}. If that URL is right, give it with \
         --api-url, or as `url`"
    )]
    Local(String),
}

/// The failure of a call, with a message for the model.
pub(crate) struct CallError {
    pub(crate) kind: CallErrorKind,
    pub(crate) message: String,
}

pub(crate) enum CallErrorKind {
    Arguments,
    NotFound,
    Other,
}

impl CallError {
    pub(crate) fn new(message: impl Display) -> Self {
        Self { kind: CallErrorKind::Other, message: message.to_string() }
    }

    pub(crate) fn from_arguments(reason: impl Display) -> Self {
        Self { kind: CallErrorKind::Arguments, message: format!("Invalid arguments: {reason}") }
    }

    pub(crate) fn from_argument(name: &str, reason: impl Display) -> Self {
        Self::from_arguments(format_args!("`{name}`: {reason}"))
    }

    pub(crate) fn from_status(status: StatusCode, message: String) -> Self {
        let kind = match status.as_u16() {
            404 | 410 => CallErrorKind::NotFound,
            400 | 422 => CallErrorKind::Arguments,
            _ => CallErrorKind::Other,
        };
        Self { kind, message }
    }
}

impl From<CallError> for ToolError {
    fn from(error: CallError) -> Self {
        Self::new(error.message)
    }
}

impl From<CallError> for RpcError {
    fn from(CallError { kind, message }: CallError) -> Self {
        match kind {
            CallErrorKind::Arguments => Self::invalid_params(message),
            CallErrorKind::NotFound => Self::resource_not_found(),
            CallErrorKind::Other => Self::new(Self::INTERNAL_ERROR, message),
        }
    }
}
