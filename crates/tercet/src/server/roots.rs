//! Keeps the shared [`Roots`] equal to those of the one client of a stream.

use tokio_util::task::AbortOnDropHandle;

use super::handshake::send_input_request;
use super::peer::Peer;
use crate::Roots;
use crate::protocol::{ClientCapabilities, InputRequest};

impl Peer {
    /// Fetches the roots of a handshake revision's client, once a server has requested them.
    pub(super) fn refresh_roots(&self) {
        let negotiated = self.session.as_ref().and_then(|session| session.negotiated());
        let (Some(roots), Some(negotiated)) = (self.endpoint.settings.roots.clone(), negotiated)
        else {
            return;
        };
        if !negotiated.capabilities.can_answer(&InputRequest::roots()) {
            return roots.set_empty();
        }
        roots.set_result(None);
        let (peer, shutdown) = (self.clone(), self.endpoint.shutdown.clone());
        let task = tokio::spawn(shutdown.run_until_cancelled_owned(async move {
            let _ = roots.0.subscribe().wait_for(|state| state.is_requested).await;
            match send_input_request(&peer, &InputRequest::roots(), negotiated.revision).await {
                Ok(result) => roots.set_result(Some(result)),
                Err(error) => {
                    tracing::warn!("the servers get no roots: {error}");
                    roots.set_empty();
                }
            }
        }));
        // This aborts an earlier fetch, whose response would be stale.
        *self.endpoint.roots_task.lock() = Some(AbortOnDropHandle::new(task));
    }
}

impl Roots {
    /// Records whether a client of revision 2026-07-28 with `capabilities` has roots.
    pub(super) fn record_capabilities(&self, capabilities: &ClientCapabilities) {
        if self.0.borrow().is_per_request {
            return;
        }
        match capabilities.can_answer(&InputRequest::roots()) {
            true => self.0.send_modify(|state| (state.is_per_request, state.result) = (true, None)),
            false if self.0.borrow().result.is_none() => self.set_empty(),
            false => {}
        }
    }
}
