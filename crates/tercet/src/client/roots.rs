//! Answers a handshake-revision server's requests for roots from a gateway's shared [`Roots`].

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::connection::Connection;
use crate::Roots;
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::{Id, Message, Response};
use crate::protocol::{InputRequest, InputRequired, method};
use crate::provider::Context;

/// The state of a request that waits for its host's roots, and the key of their input request.
const ROOTS_STATE: &str = "tercet-roots";
const MAX_PENDING_REQUESTS: usize = 64;
/// Maximum wait for a server to request roots again, after it was notified of a change.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);
/// The time for a server to apply new roots. The protocol has no acknowledgement of that.
const APPLY_DELAY: Duration = Duration::from_millis(150);

pub(super) struct RootsRelay {
    roots: Roots,
    state: watch::Sender<RelayState>,
}

#[derive(Default)]
struct RelayState {
    has_requested: bool,
    /// The ids of the server's unanswered requests.
    pending_ids: Vec<Id>,
    /// The roots that the server last received from this relay, and when it first did.
    delivered: Option<(RawJson, Instant)>,
    /// The last roots that the server was notified of, and when.
    announced: Option<(RawJson, Instant)>,
}

impl RelayState {
    fn has_delivered(&self, result: &RawJson) -> bool {
        self.delivered.as_ref().is_some_and(|(delivered, _)| delivered == result)
    }
}

impl RootsRelay {
    pub(super) fn new(roots: Roots) -> Arc<Self> {
        Arc::new(Self { roots, state: watch::Sender::default() })
    }

    /// Records that the server uses roots. Returns whether only a running call can get them now.
    pub(super) fn record_use(&self) -> bool {
        self.state.send_modify(|state| state.has_requested = true);
        let roots = self.roots.0.borrow();
        roots.is_per_request && roots.result.is_none()
    }

    /// Queues the server's request `id`. Returns `false` if too many are waiting.
    pub(super) fn queue_request(&self, id: Id) -> bool {
        self.state.send_if_modified(|state| {
            let has_capacity = state.pending_ids.len() < MAX_PENDING_REQUESTS;
            state.pending_ids.extend(has_capacity.then_some(id));
            has_capacity
        })
    }

    /// Answers the server's requests, and notifies it of changes. It never returns.
    pub(super) async fn run(self: Arc<Self>, connection: Weak<Connection>) {
        let send = |message| {
            let Some(session) = connection.upgrade().map(|connection| connection.session()) else {
                return;
            };
            session
                .channel
                .router
                .spawn_send(session.channel.send_message(message, session.server.revision));
        };
        let (mut host_states, mut states) = (self.roots.0.subscribe(), self.state.subscribe());
        loop {
            if !states.borrow_and_update().pending_ids.is_empty() {
                let (result, mut ids) = (self.roots.wait_for_result().await, Vec::new());
                self.state.send_modify(|state| {
                    ids = std::mem::take(&mut state.pending_ids);
                    if !state.has_delivered(&result) {
                        state.delivered = Some((result.clone(), Instant::now()));
                    }
                });
                let build_response = |id| Response { id: Some(id), result: Ok(result.clone()) };
                ids.into_iter().for_each(|id| send(Message::Response(build_response(id))));
            }
            let current = host_states.borrow_and_update().result.clone();
            if let Some(current) = current
                && self.state.send_if_modified(|state| {
                    let is_announced =
                        state.announced.as_ref().is_some_and(|(result, _)| *result == current);
                    let is_stale = state.has_requested
                        && state.pending_ids.is_empty()
                        && !state.has_delivered(&current);
                    (is_stale && !is_announced)
                        .then(|| state.announced = Some((current, Instant::now())))
                        .is_some()
                })
            {
                send(Message::notification(method::ROOTS_CHANGED, RawObject::new()));
            }
            tokio::select! {
                _ = host_states.changed() => {}
                _ = states.changed() => {}
            }
        }
    }

    /// Brings the server's roots up to date before a request in `cx`. Returns an input request if
    /// the host must be asked first.
    pub(super) async fn prepare_request(&self, cx: &Context) -> Option<InputRequired> {
        if !self.state.borrow().has_requested {
            return None;
        }
        if Self::is_retry(cx) {
            self.roots.set_result(
                cx.input_responses().get(ROOTS_STATE).cloned().or(Some(crate::roots::NO_ROOTS)),
            );
        } else if self.roots.0.borrow().is_per_request && cx.input_responses().is_empty() {
            // Such a host announces no change, so it is asked on each request.
            let request = Some(InputRequest::roots())
                .filter(|request| cx.capabilities().can_answer(request))?;
            return Some(
                InputRequired::default().with_request(ROOTS_STATE, request).with_state(ROOTS_STATE),
            );
        }
        let current = self.roots.wait_for_result().await;
        // A server that ignores the notification delays only the requests soon after it.
        let waited = self
            .state
            .borrow()
            .announced
            .as_ref()
            .filter(|(result, _)| *result == current)
            .map(|(_, time)| time.elapsed());
        let mut states = self.state.subscribe();
        let delivery = async {
            states.wait_for(|state| state.has_delivered(&current)).await.ok()?.delivered.clone()
        };
        let (result, delivered_at) =
            timeout(REFRESH_TIMEOUT.saturating_sub(waited.unwrap_or_default()), delivery)
                .await
                .ok()??;
        if result != crate::roots::NO_ROOTS && delivered_at.elapsed() < APPLY_DELAY {
            sleep_until(delivered_at + APPLY_DELAY).await;
        }
        None
    }

    /// Whether `cx` has the host's response to [`prepare_request`](Self::prepare_request).
    pub(super) fn is_retry(cx: &Context) -> bool {
        cx.state() == Some(ROOTS_STATE)
    }
}
