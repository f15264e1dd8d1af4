//! The status of a running [`Runtime`](crate::Runtime): the state and the use of each source.
//!
//! A client reads it as the resource [`STATUS_URI`], and [`list_processes`] gets it from each
//! process of this user that has [published](crate::Runtime::publish_status) it. It is computed
//! when it is requested, and is never stored.

mod board;
mod calls;
mod middleware;
mod outages;
mod report;
mod socket;
mod viewer;

use serde::{Deserialize, Serialize};

pub(crate) use self::board::{SourceDetails, StatusBoard};
pub(crate) use self::middleware::StatusLayer;
pub(crate) use self::outages::OutageLog;
pub use self::socket::{StatusSocket, list_processes};

/// The URI of the resource that has the [`Status`] of the server as JSON.
pub const STATUS_URI: &str = "tercet://status";

/// The status of one process.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Status {
    /// The process id. It is withheld from a caller that access rules restrict.
    pub pid: Option<u32>,
    /// The version of Tercet.
    pub version: String,
    /// When the process started serving, in RFC 3339.
    pub started_at: String,
    /// The address of an HTTP server. It is withheld like `pid`.
    pub url: Option<String>,
    /// The working directory. It is withheld like `pid`.
    pub directory: Option<String>,
    /// Why the last edit of a file is not applied, or why the status is unknown. It is withheld
    /// like `pid`.
    pub error: Option<String>,
    /// The sources that the caller may use.
    pub sources: Vec<SourceStatus>,
}

/// The status of one source.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SourceStatus {
    /// Its name, which contains no secret.
    pub name: String,
    /// `server`, `api`, `database`, `directory`, `prompts`, `skills`, `entries` or `catalog`.
    pub kind: String,
    /// The file that names it. It is withheld from a caller that access rules restrict.
    pub file: Option<String>,
    /// Whether it can take requests.
    pub state: SourceState,
    /// The number of its tools that the caller may use.
    pub tools: usize,
    /// The number of a server's tools that a filter, a pin or an invalid definition withholds.
    pub withheld_tools: usize,
    /// The number of finished calls of those tools, by all callers.
    pub calls: u64,
    /// How many of those calls ended in an error.
    pub failed_calls: u64,
    /// How often a server was started again.
    pub restarts: u64,
    /// Why it last failed to start or to stay connected. Treat it as untrusted text.
    pub last_error: Option<String>,
    /// When that happened, in RFC 3339.
    pub last_error_at: Option<String>,
}

/// Whether a source can take requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SourceState {
    /// It can take requests.
    #[default]
    Running,
    /// A server whose cached lists are served, and which starts on first use.
    Idle,
    /// A server that has not finished its first start.
    Starting,
    /// It has failed, and has not recovered.
    Down,
    /// A server whose entry cannot be used.
    Invalid,
}
