//! Errors from opening a database and from running a call.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) type Result<T, E = SqlError> = std::result::Result<T, E>;

/// An error from opening a database. The message contains no password.
#[derive(Debug, thiserror::Error)]
#[error("cannot open the database {}: {reason}", path.display())]
pub struct OpenError {
    path: PathBuf,
    reason: String,
}

impl OpenError {
    pub(crate) fn new(path: impl Into<PathBuf>, reason: impl ToString) -> Self {
        let path = path.into();
        // A mistyped URL or connection string is treated as a path, and may contain a password.
        let text = path.to_string_lossy().to_lowercase();
        let has_login = text.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
        if (has_login || text.contains("password=") || text.contains("pwd=")) && !path.exists() {
            let reason =
                "the location is neither a file nor a URL such as postgres://USER@HOST/DATABASE";
            return Self { path: "…".into(), reason: reason.into() };
        }
        Self { path, reason: reason.to_string() }
    }
}

/// An error from a call. The message is written for the model that made the call.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SqlError {
    /// The statement is not a single read-only query.
    #[error("Rejected: {0}")]
    Rejected(String),
    /// The database rejected the statement, or could not finish it.
    #[error("{0}")]
    Failed(String),
    /// A table or a column does not exist, and no similar name exists.
    #[error("{0}")]
    UnknownName(String),
    /// The call exceeded its timeout.
    #[error(
        "Stopped at the time limit of {} s. Read less: filter earlier, or check the joins. The \
         operator can raise `timeout`.",
        .0.as_secs_f64()
    )]
    TimedOut(Duration),
    /// The database is currently unreachable.
    #[error("The database is unavailable: {0}")]
    Unavailable(String),
    /// A write lost its connection or timed out before it was committed.
    #[error("The write was not committed. {}", .0.format_cause())]
    NotCommitted(Box<SqlError>),
    /// A write failed after some or all of it may have become permanent.
    #[error(
        "The write may have taken effect, in whole or in part. Check the data before repeating it. {}",
        .0.format_cause()
    )]
    OutcomeUnknown(Box<SqlError>),
}

impl SqlError {
    /// Whether the database did not respond, so that the same call may succeed later.
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::TimedOut(_) | Self::NotCommitted(_))
    }

    /// Whether a read was rejected for something that only a declared write may do: change the
    /// database, or run several statements.
    pub fn requires_write(&self) -> bool {
        const PREFIXES: [&str; 2] = ["the database is read-only", "a call runs one statement"];
        matches!(self, Self::Rejected(text) if PREFIXES.iter().any(|start| text.starts_with(start)))
    }

    /// Whether a server reported a missing privilege.
    pub(crate) fn is_access_denied(&self) -> bool {
        const MARKERS: [&str; 3] = ["permission denied", " command denied ", "Access Denied"];
        matches!(self, Self::Failed(text) if MARKERS.iter().any(|marker| text.contains(marker)))
    }

    pub(crate) fn rejected(reason: impl Into<String>) -> Self {
        Self::Rejected(reason.into())
    }

    pub(crate) fn unavailable(reason: impl ToString) -> Self {
        Self::Unavailable(reason.to_string())
    }

    /// Builds the rejection of a call to `function`, which has the given `effect`.
    pub(crate) fn from_rejected_call(function: &str, effect: &str) -> Self {
        Self::Rejected(format!("the database is read-only, and {function}() {effect}."))
    }

    /// Builds the rejection of a call to `function`, which has the given `risk` but may be harmless.
    pub(crate) fn from_unknown_call(function: &str, risk: &str) -> Self {
        Self::Rejected(format!(
            "the database is read-only, and {function}() {risk}. If it has no side effects, the \
             operator can add \"{function}\" to allow_functions in tercet.toml."
        ))
    }

    pub(crate) fn implicit_join() -> Self {
        Self::rejected("a NATURAL or USING join could compare data that is excluded. Join with ON.")
    }

    pub(crate) fn empty_query() -> Self {
        Self::rejected("the query is empty.")
    }

    pub(crate) fn unbound_parameter() -> Self {
        Self::Failed("The query has a parameter. Write its value instead.".into())
    }

    pub(crate) fn unreadable_schema(cause: impl std::fmt::Display) -> Self {
        Self::Failed(format!("The schema could not be read: {cause}"))
    }

    pub(crate) fn transaction_control() -> Self {
        Self::rejected("each call is a separate transaction. Remove BEGIN and COMMIT.")
    }

    /// Builds the error for a name that does not exist, with the `suggestions` that replace it.
    pub(crate) fn with_suggestions(message: &str, suggestions: &[impl AsRef<str>]) -> Self {
        let period = if message.ends_with(['?', '.']) { "" } else { "." };
        let quoted: Vec<_> =
            suggestions.iter().map(|name| format!("`{}`", name.as_ref())).collect();
        match quoted.is_empty() {
            true => Self::UnknownName(format!("{message}{period}")),
            false => {
                Self::Failed(format!("{message}{period} Did you mean {}?", quoted.join(" or ")))
            }
        }
    }

    /// Formats this error as the cause of a failed write, without the hint that suits only a read.
    fn format_cause(&self) -> String {
        let Self::TimedOut(limit) = self else { return self.to_string() };
        format!("It reached the time limit of {} s, which `timeout` sets.", limit.as_secs_f64())
    }
}

impl From<io::Error> for SqlError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::unavailable("the server closed the connection"),
            _ => Self::unavailable(error),
        }
    }
}
