//! The error type of this crate.

use std::path::PathBuf;
use std::sync::Arc;

use tercet::RpcError;
use tercet::client::ClientError;
use tercet::server::ServeError;
use tercet_check::WaiverError;
use tercet_config::{Diagnostic, Diagnostics};
use tercet_gateway::{CatalogError, Collision, MergeError, Upstream};
use tercet_team::setup::SetupError;

/// An error in opening, serving, auditing or pinning sources.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Error {
    #[error(transparent)]
    Config(#[from] tercet_config::Error),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Serve(#[from] ServeError),
    /// A source returned a JSON-RPC error.
    #[error(transparent)]
    Rpc(#[from] RpcError),
    #[error("{}", join_errors(.0, "\nerror: "))]
    InvalidServers(Vec<tercet_config::Error>),
    #[error("no enabled server in {}.", Vec::from_iter(files.iter().map(|file| file.to_string_lossy())).join(" or "))]
    NoEnabledServer { files: Vec<PathBuf> },
    #[error("{path} is not a saved catalogue: {cause}")]
    InvalidCatalog { path: PathBuf, cause: CatalogError },
    #[error("{collision}. {hint}, or use them in separate commands.")]
    Collision { collision: Box<Collision>, hint: &'static str },
    #[error(transparent)]
    Merge(Box<MergeError>),

    #[error("cannot read the database `{name}`: {cause}")]
    Database { name: String, cause: tercet_sql::SqlError },
    #[error(transparent)]
    Connect(Box<ClientError>),
    #[error("{0}")]
    Start(RpcError),
    #[error("the server `{server}` needs a login. {hint}")]
    LoginRequired { server: String, hint: String },
    #[error("cannot list the server `{server}`: {cause}")]
    List { server: String, cause: RpcError },
    #[error(
        "the server `{server}` timed out after {} s, and is left out. Raise --timeout or its \
         `startup_timeout`.",
        Upstream::FIRST_LIST_TIMEOUT.as_secs_f64()
    )]
    ListTimeout { server: String },

    #[error(
        "the lock {path} cannot be used: {reason}. Restore it, or remove it and run `tercet pin`."
    )]
    InvalidLock { path: PathBuf, reason: String },
    #[error(
        "there is no other server among these sources that is enabled and has definitions, and \
         built-in sources are never pinned."
    )]
    NothingToPin,
    #[error(
        "no file names this server, so no lock would be found beside one. Give --lock FILE, here \
         and when you serve it."
    )]
    NoLockForServer,
    #[error(
        "`{server}` is not pinned: the entry `{gateway}` in {file} reads no lock. Add \
         `--lock=FILE` after `serve` in its `args`, with an absolute path, and run this command again."
    )]
    NoLockForGateway { server: String, gateway: String, file: PathBuf },
    #[error(
        "{lock} was not written, since it would withhold these servers from their host: \
         {servers}. To pin them too, add {operand} to this command's sources."
    )]
    LockWithholdsServers { lock: PathBuf, servers: String, operand: String },
    #[error("`{server}` is unchanged in the lock: {cause}")]
    PinUnchanged { server: String, cause: Arc<Self> },
    #[error("{}", join_errors(.0, "\n"))]
    NotPinned(Vec<Self>),

    #[error("nothing to check: the sources have no enabled server and no definition.")]
    NothingToAudit,
    #[error("the waivers in {path} cannot be used: {cause}")]
    InvalidWaivers { path: PathBuf, cause: WaiverError },
    #[error("`{rule}` has no finding to waive.")]
    NoFinding { rule: &'static str },
    #[error("`{rule}` has no finding on `{name}`.{hint}")]
    NoFindingOnName { rule: &'static str, name: String, hint: String },
}

impl Error {
    /// Whether a peer failed or was unreachable, as opposed to a configuration error.
    pub fn is_connection_error(&self) -> bool {
        match self {
            Self::NotPinned(errors) => errors.iter().all(Self::is_connection_error),
            Self::Serve(_) | Self::Rpc(_) | Self::Merge(_) | Self::PinUnchanged { .. } => true,
            Self::Connect(_) | Self::Start(_) | Self::LoginRequired { .. } => true,
            other => matches!(other, Self::List { .. } | Self::ListTimeout { .. }),
        }
    }
}

impl From<Diagnostics> for Error {
    fn from(diagnostics: Diagnostics) -> Self {
        Self::Config(diagnostics.into())
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Config(diagnostic.into())
    }
}

fn join_errors(errors: &[impl ToString], separator: &str) -> String {
    Vec::from_iter(errors.iter().map(ToString::to_string)).join(separator)
}
