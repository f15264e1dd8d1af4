//! Tells the model which servers are down, since a search cannot find their tools.

use std::sync::Arc;

use tercet::RawObject;
use tercet::provider::Context;
use tercet_search::text::to_single_line;

use super::Budgeted;
use crate::response::fit_entries;

const MAX_NAME_BYTES: usize = 64;
const MAX_CAUSE_BYTES: usize = 120;
const MAX_TOKENS: usize = 200;

/// A server that is down.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnavailableServer {
    /// The configured name of the server.
    pub name: String,
    /// The error. The model reads its start, so it must contain no secret.
    pub cause: String,
}

impl UnavailableServer {
    /// Creates an entry for the server `name`.
    pub fn new(name: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { name: name.into(), cause: cause.into() }
    }
}

pub(super) type UnavailableServersHook =
    Arc<dyn Fn(&Context) -> Vec<UnavailableServer> + Send + Sync>;

impl Budgeted {
    /// Sets the function that returns the servers that are down, among those that a caller may use.
    ///
    /// Each response of `search_tools` names them. `list_servers` must not block.
    #[must_use]
    pub fn with_unavailable_servers(
        self,
        list_servers: impl Fn(&Context) -> Vec<UnavailableServer> + Send + Sync + 'static,
    ) -> Self {
        Self { list_unavailable_servers: Arc::new(list_servers), ..self }
    }

    /// Returns the truncated cause for each server that is down, or `None` if there is none.
    pub(super) fn describe_unavailable_servers(&self, cx: &Context) -> Option<RawObject> {
        let servers = (self.list_unavailable_servers)(cx);
        let entries = servers.iter().map(|UnavailableServer { name, cause }| {
            (to_single_line(name, MAX_NAME_BYTES), to_single_line(cause, MAX_CAUSE_BYTES))
        });
        (!servers.is_empty()).then(|| fit_entries(entries, MAX_TOKENS))
    }
}
