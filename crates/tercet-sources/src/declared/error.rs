//! Errors in the declaration of an entry, and errors of a run.

use std::fmt::Display;

use tercet::{RpcError, ToolError};

pub(super) type Result<T, E = RunError> = std::result::Result<T, E>;

/// The keys on the path from an entry to one of its values.
pub(super) type KeyPath<'a> = &'a [&'a str];

/// An error in a declaration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    /// The path of keys and list indexes to the invalid value. The first is the entry's name.
    pub keys: Vec<String>,
    /// The description of the error and its fix.
    pub message: String,
}

/// Collects the errors in one entry's declaration.
pub(super) struct Diagnostics<'a> {
    pub entry_name: &'a str,
    pub errors: Vec<ConfigError>,
}

impl Diagnostics<'_> {
    pub(super) fn add_error(&mut self, path: KeyPath, message: impl Into<String>) {
        let keys = [self.entry_name].iter().chain(path).map(|key| key.to_string()).collect();
        self.errors.push(ConfigError { keys, message: message.into() });
    }

    /// Logs a problem that does not prevent loading.
    pub(super) fn log_warning(&self, path: KeyPath, message: &str) {
        tracing::warn!("`expose.{}.{}`: {message}", self.entry_name, path.join("."));
    }
}

/// An error from running an entry. It converts to the error of a tool or a prompt.
pub(super) struct RunError {
    pub kind: RunErrorKind,
    pub message: String,
    /// The API's response or the program's output. It may be long, and may quote a secret.
    pub detail: String,
}

pub(super) enum RunErrorKind {
    Arguments,
    NotFound,
    /// An access rule hides the resource for these arguments.
    Forbidden,
    Other,
}

impl RunError {
    pub(super) fn new(kind: RunErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), detail: String::new() }
    }

    pub(super) fn invalid_arguments(reason: impl Display) -> Self {
        Self::new(RunErrorKind::Arguments, format!("Invalid arguments: {reason}"))
    }

    pub(super) fn invalid_argument(name: &str, reason: impl Display) -> Self {
        Self::invalid_arguments(format_args!("`{name}`: {reason}"))
    }

    pub(super) fn other(message: impl Display) -> Self {
        Self::new(RunErrorKind::Other, message.to_string())
    }

    pub(super) fn not_found(kind: RunErrorKind) -> Self {
        Self::new(kind, "Not found: nothing matches these arguments.")
    }

    /// Adds that the write may have taken effect, if `is_unknown`.
    pub(super) fn with_unknown_outcome(mut self, is_unknown: bool) -> Self {
        if is_unknown {
            self.message += " It may have taken effect: check before you repeat it.";
        }
        self
    }

    pub(super) fn with_detail(self, detail: &[u8]) -> Self {
        Self { detail: String::from_utf8_lossy(detail).into_owned(), ..self }
    }

    pub(super) fn into_resource_error(self) -> RpcError {
        match self.kind {
            RunErrorKind::NotFound | RunErrorKind::Forbidden => RpcError::resource_not_found(),
            _ => self.into(),
        }
    }
}

impl From<RunError> for ToolError {
    fn from(error: RunError) -> Self {
        Self::new(error.message)
    }
}

impl From<RunError> for RpcError {
    fn from(RunError { kind, message, .. }: RunError) -> Self {
        use RunErrorKind::{Arguments, Forbidden, NotFound, Other};
        match kind {
            Arguments | NotFound => Self::invalid_params(message),
            Forbidden => Self::new(Self::FORBIDDEN, "Access to this content is denied."),
            Other => Self::new(Self::INTERNAL_ERROR, message),
        }
    }
}
