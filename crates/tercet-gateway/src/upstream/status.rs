//! What an [`Upstream`](super::Upstream) reports about its server.

use std::time::SystemTime;

use tercet::protocol::Tool;
use tercet::provider::DefinitionList;
use tokio::time::Instant;

use super::state::{Phase, UpstreamState};

/// The condition of a supervised server at one moment.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerStatus {
    /// Whether the server can take requests.
    pub state: ServerState,
    /// The most recent failure, also if the server has recovered since.
    pub last_failure: Option<ServerFailure>,
    /// The number of starts after the first.
    pub restart_count: u64,
    /// The tools that it listed last, before any pin or filter. `None` if it was never listed.
    pub tools: Option<DefinitionList<Tool>>,
}

/// Whether a supervised server can take requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerState {
    /// Its cached lists are served, and it starts on first use.
    Idle,
    /// It is starting for the first time.
    Starting,
    /// It is still starting, and lists no longer wait for it.
    Overdue,
    /// It is connected.
    Running,
    /// It has failed, and no later start has succeeded.
    Down,
}

/// Why a server failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerFailure {
    /// A message that names the server. It can quote the server, so treat it as untrusted text.
    pub cause: String,
    /// When it happened. Consecutive starts that fail in the same way have the time of the first.
    pub time: SystemTime,
}

impl UpstreamState {
    pub(super) fn get_status(&self) -> ServerStatus {
        let current = self.state.borrow();
        let is_overdue = current.snapshot.is_none() && Instant::now() >= self.first_list_deadline;
        let state = match current.phase {
            Phase::Idle => ServerState::Idle,
            Phase::Up(_) => ServerState::Running,
            Phase::Starting if current.last_failure.is_none() && is_overdue => ServerState::Overdue,
            Phase::Starting if current.last_failure.is_none() => ServerState::Starting,
            _ => ServerState::Down,
        };
        ServerStatus {
            state,
            last_failure: current.last_failure.clone(),
            restart_count: current.start_count.saturating_sub(1),
            tools: current.snapshot.as_ref().map(|snapshot| snapshot.catalog.tools.clone()),
        }
    }
}
