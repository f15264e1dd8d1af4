//! The client's error types.

use std::time::Duration;

use http::StatusCode;

use crate::json::RawObject;
use crate::protocol::RpcError;

const DELIVERED: &str = "delivered";
const SESSION_LOST: &str = "sessionLost";

/// A server could not be used. The message names the server and the cause.
///
/// It can quote the server, so treat it as untrusted text.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the server `{server}` {kind}{}", format_output(.stderr))]
#[non_exhaustive]
pub struct ClientError {
    /// The server's label: by default its program, or its URL without credentials or query.
    pub server: String,
    /// The cause of the error.
    pub kind: ErrorKind,
    /// The tail of stderr of a child that exited or timed out, or else its non-protocol stdout.
    pub stderr: String,
}

impl ClientError {
    /// The text of a message that precedes the lines of the server's output.
    pub const OUTPUT_HEADING: &str = ". Its last output was:";

    pub(super) fn new(server: &str, kind: ErrorKind) -> Self {
        Self { server: server.into(), kind, stderr: String::new() }
    }
}

/// Indents each line of `output`, so that none can pass for a message about another server.
fn format_output(output: &str) -> String {
    let lines = String::from_iter(output.lines().map(|line| format!("\n  {line}")));
    if lines.is_empty() { lines } else { ClientError::OUTPUT_HEADING.to_owned() + &lines }
}

/// The cause of a failed connection or request. Each message continues "the server …".
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The program did not start, or the address was unreachable. Nothing was sent.
    #[error("{0}")]
    Unavailable(String),
    /// The connection ended. A request in flight may or may not have been executed.
    #[error("{0}")]
    Disconnected(String),
    /// No response arrived within this timeout.
    #[error("did not answer within {:.1} s", .0.as_secs_f64())]
    TimedOut(Duration),
    /// The caller cancelled the request.
    #[error("was sent a cancellation of the request")]
    Cancelled,
    /// The server sent a message that violates the protocol.
    #[error("sent {0}")]
    Invalid(String),
    /// The server and Tercet have no protocol revision in common.
    #[error("supports only protocol revisions that Tercet does not: {0}")]
    Incompatible(String),
    /// The server sent an HTTP response that contains no JSON-RPC reply.
    #[error("answered {status}{}{body}", if .body.is_empty() { "" } else { ": " })]
    Status {
        /// The HTTP status code.
        status: StatusCode,
        /// The start of the body.
        body: String,
    },
    /// The server has lost the session, and did not execute the request.
    #[error("has lost the session")]
    SessionLost,
    /// The server responded with a JSON-RPC error.
    #[error("returned an error: {0}")]
    Rpc(RpcError),
    /// The server responded with a JSON-RPC error and a 4xx HTTP status.
    #[error("answered {status}: {error}")]
    Rejected {
        /// The HTTP status code.
        status: StatusCode,
        /// The error in the body.
        error: RpcError,
    },
    /// An OAuth login is required, or has failed.
    #[cfg(feature = "oauth")]
    #[error("needs authorization: {0}")]
    Authorization(Box<crate::oauth::Error>),
}

impl ErrorKind {
    /// Whether this is an authorization challenge for which no login was started.
    pub(super) fn is_unanswered_challenge(&self) -> bool {
        match self {
            #[cfg(feature = "oauth")]
            Self::Authorization(error) => {
                use crate::oauth::Error::{LoginRequired, NotOffered, UnsafeUrl};
                matches!(**error, LoginRequired { .. } | NotOffered { .. } | UnsafeUrl { .. })
            }
            _ => false,
        }
    }
}

impl From<ClientError> for RpcError {
    fn from(error: ClientError) -> Self {
        let is_undelivered = match error.kind {
            ErrorKind::Rpc(error) | ErrorKind::Rejected { error, .. } => return error,
            ErrorKind::Unavailable(_) | ErrorKind::SessionLost => true,
            #[cfg(feature = "oauth")]
            ErrorKind::Authorization(_) => true,
            _ => false,
        };
        let session_lost = matches!(error.kind, ErrorKind::SessionLost).then_some(true);
        let data = is_undelivered
            .then(|| RawObject::new().with(DELIVERED, false).with_some(SESSION_LOST, session_lost));
        data.into_iter().fold(Self::unreachable(error.to_string()), Self::with_data)
    }
}

impl RpcError {
    /// Whether an upstream server certainly did not execute the request: it was unreachable, or
    /// rejected the request for a missing login or a lost session.
    pub fn is_undelivered(&self) -> bool {
        self.is_unreachable() && self.data().is_some_and(|data| data.get(DELIVERED).is_some())
    }

    pub(super) fn is_session_lost(&self) -> bool {
        self.is_unreachable() && self.data().is_some_and(|data| data.get(SESSION_LOST).is_some())
    }
}
