//! The errors of the program, and their exit codes.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use tercet::RpcError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CliError {
    /// The result is an error, which the command has already printed.
    #[error("the result is an error")]
    Reported,
    /// The command completed without a source, and has reported that source as unreachable.
    #[error("a source is missing")]
    Incomplete,
    /// The arguments or the configuration are invalid.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Config(#[from] tercet_config::Error),
    /// A peer violated the protocol, or was unreachable.
    #[error("{0}")]
    Connection(String),
    /// A source returned a JSON-RPC error.
    #[error(transparent)]
    Rpc(#[from] RpcError),
    /// The signal with this number stopped the program.
    #[error("stopped by signal {0}")]
    Stopped(u8),
}

impl CliError {
    pub(crate) fn from_usage(cause: impl Display) -> Self {
        Self::Usage(cause.to_string())
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Reported => 1,
            Self::Usage(_) | Self::Config(_) => 2,
            Self::Connection(_) | Self::Incomplete | Self::Rpc(_) => 3,
            Self::Stopped(signal) => 128 + signal,
        })
    }
}

impl From<io::Error> for CliError {
    fn from(error: io::Error) -> Self {
        Self::Connection(error.to_string())
    }
}

impl From<tercet_runtime::Error> for CliError {
    fn from(error: tercet_runtime::Error) -> Self {
        match error {
            tercet_runtime::Error::Rpc(error) => Self::Rpc(error),
            error if error.is_connection_error() => Self::Connection(error.to_string()),
            error => Self::from_usage(error),
        }
    }
}

impl From<tercet_host::Error> for CliError {
    fn from(error: tercet_host::Error) -> Self {
        match error {
            tercet_host::Error::Settings(cause) => Self::Usage(cause),
            tercet_host::Error::Provider(error) => Self::Rpc(error),
            other => Self::Connection(other.to_string()),
        }
    }
}
