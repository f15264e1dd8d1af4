//! The roots of a gateway's one host, which its server receives and its clients pass on.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use crate::json::RawJson;

pub(crate) const NO_ROOTS: RawJson = RawJson::from_static(r#"{"roots":[]}"#);
/// Maximum wait for the host's roots. A server then gets none, and a notification once they arrive.
const HOST_TIMEOUT: Duration = Duration::from_secs(5);

/// The directories that a host allows servers to work in. Clones share them.
///
/// A server of a handshake revision requests roots at any time, and keeps them for its session. So
/// they cannot pass through a gateway inside one call. Give a clone to
/// [`Server::share_roots`](crate::Server::share_roots), and one to each client's builder.
#[derive(Clone, Debug, Default)]
pub struct Roots(pub(crate) watch::Sender<RootsState>);

#[derive(Clone, Debug, Default)]
pub(crate) struct RootsState {
    /// The result of `roots/list`, or `None` while it is unknown.
    pub result: Option<RawJson>,
    /// Whether a server has requested roots. Until then, the host is not asked.
    pub is_requested: bool,
    /// Whether the host has revision 2026-07-28, so that it can be asked only within its requests.
    pub is_per_request: bool,
}

impl Roots {
    /// Declares that there are no roots, as when no host is served or several callers are.
    pub fn set_empty(&self) {
        self.set_result(Some(NO_ROOTS));
    }

    pub(crate) fn set_result(&self, result: Option<RawJson>) {
        // Only `roots` is kept, so that results with the same roots are equal.
        let get_roots = |result: RawJson| {
            let roots = result.get("roots").filter(RawJson::is_array);
            roots.map_or(NO_ROOTS, |roots| crate::RawObject::new().with("roots", roots).into())
        };
        self.0.send_modify(|state| state.result = result.map(get_roots));
    }

    /// Returns the host's roots, or none if they do not arrive within `HOST_TIMEOUT`.
    #[cfg_attr(not(feature = "client"), expect(dead_code))]
    pub(crate) async fn wait_for_result(&self) -> RawJson {
        self.0.send_if_modified(|state| !std::mem::replace(&mut state.is_requested, true));
        let mut states = self.0.subscribe();
        let _ = timeout(HOST_TIMEOUT, states.wait_for(|state| state.result.is_some())).await;
        // Later requests do not wait again for a host that does not respond.
        self.0.send_if_modified(|state| {
            let has_timed_out = state.result.is_none() && !state.is_per_request;
            has_timed_out.then(|| state.result = Some(NO_ROOTS)).is_some()
        });
        self.0.borrow().result.clone().unwrap_or(NO_ROOTS)
    }
}
