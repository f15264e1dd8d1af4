//! State that outlives a request: that of a byte stream, or of a handshake revision's HTTP session.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::metadata::NegotiatedParams;
use crate::json::{RawJson, RawObject};
use crate::jsonrpc::{Id, Message, Response};
use crate::protocol::{Capabilities, Change, Interest, LogLevel, RpcError, RpcResult};
use crate::provider::{Caller, Changes};

pub(super) const MAX_SUBSCRIPTIONS: usize = 10_000;

/// The queue of outgoing messages other than responses.
pub(super) type Outbox = mpsc::Sender<Message>;

/// The queue is short, so that a slow reader applies backpressure to the handler.
pub(super) fn create_outbox() -> (Outbox, mpsc::Receiver<Message>) {
    mpsc::channel(16)
}

pub(super) struct Session {
    state: Arc<Mutex<SessionState>>,
    /// The queue for notifications that belong to no request.
    outbox: Outbox,
    /// Cancelled once the client has the `initialize` response, which no list change may precede.
    initialized: CancellationToken,
}

#[derive(Default)]
struct SessionState {
    negotiated: Option<NegotiatedParams>,
    has_ended: bool,
    last_key: u64,
    /// Keyed by a counter, since a client may reuse an id.
    running_requests: HashMap<u64, (Id, CancellationToken)>,
    input_requests: HashMap<u64, oneshot::Sender<RpcResult<RawJson>>>,
    /// Each topic's subscriber, and the task that forwards its changes.
    subscriptions: HashMap<Topic, (Caller, AbortOnDropHandle<()>)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    Lists,
    Resource(String),
}

impl Topic {
    pub(super) fn to_interest(&self, capabilities: &Capabilities) -> Interest {
        match self {
            Self::Lists => Interest::lists().restrict_to(capabilities),
            Self::Resource(uri) => Interest::default().with_uri(uri),
        }
    }
}

/// Removes a running request or an input request from its session when it is dropped.
pub(super) struct Registration<'a> {
    session: &'a Session,
    pub key: u64,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let mut state = self.session.state.lock();
        state.running_requests.remove(&self.key);
        state.input_requests.remove(&self.key);
    }
}

impl Session {
    /// The ids of the session's input requests start after `last_key`.
    pub(super) fn new(outbox: Outbox, last_key: u64) -> Self {
        let state = Arc::new(Mutex::new(SessionState { last_key, ..SessionState::default() }));
        Self { state, outbox, initialized: CancellationToken::new() }
    }

    pub(super) fn negotiated(&self) -> Option<NegotiatedParams> {
        self.state.lock().negotiated.clone()
    }

    pub(super) fn set_negotiated(&self, negotiated: NegotiatedParams) {
        self.state.lock().negotiated = Some(negotiated);
    }

    pub(super) fn mark_initialized(&self) {
        self.initialized.cancel();
    }

    pub(super) fn set_log_level(&self, level: LogLevel) {
        if let Some(negotiated) = &mut self.state.lock().negotiated {
            negotiated.log_level = Some(level);
        }
    }

    /// Lets the client cancel the request `id`.
    pub(super) fn register_request(&self, id: &Id, token: &CancellationToken) -> Registration<'_> {
        let mut state = self.state.lock();
        if state.has_ended {
            token.cancel();
        }
        let key = state.allocate_key();
        state.running_requests.insert(key, (id.clone(), token.clone()));
        Registration { session: self, key }
    }

    pub(super) fn cancel_request(&self, id: &Id) {
        let state = self.state.lock();
        let matching = state.running_requests.values().filter(|(running_id, _)| running_id == id);
        matching.for_each(|(_, token)| token.cancel());
    }

    /// Returns the registration of a new input request, whose key is its id, and its response.
    pub(super) fn register_input_request(
        &self,
    ) -> (Registration<'_>, oneshot::Receiver<RpcResult<RawJson>>) {
        let (mut state, (sender, receiver)) = (self.state.lock(), oneshot::channel());
        let key = state.allocate_key();
        state.input_requests.insert(key, sender);
        (Registration { session: self, key }, receiver)
    }

    /// Passes `response` to the input request with its id. Any other response is ignored.
    pub(super) fn deliver_response(&self, response: Response) {
        let key = response.id.and_then(|id| id.as_u64());
        if let Some(sender) = key.and_then(|key| self.state.lock().input_requests.remove(&key)) {
            let _ = sender.send(response.result);
        }
    }

    /// Forwards `changes` to the client, until it unsubscribes or the session ends.
    pub(super) fn subscribe(
        &self,
        topic: Topic,
        caller: &Caller,
        mut changes: Changes,
    ) -> RpcResult<()> {
        let mut state = self.state.lock();
        if state.subscriptions.len() >= MAX_SUBSCRIPTIONS {
            let reason = format!("A session can have {MAX_SUBSCRIPTIONS} subscriptions");
            return Err(RpcError::invalid_request(reason));
        }
        let outbox = self.outbox.clone();
        let initialized = (topic == Topic::Lists).then(|| self.initialized.clone());
        let weak_state = Arc::downgrade(&self.state);
        let get_log_level = move || weak_state.upgrade()?.lock().negotiated.as_ref()?.log_level;
        let is_filtered = move |change: &Change| match change {
            Change::Log(message) => get_log_level().is_none_or(|level| message.level() < level),
            _ => false,
        };
        let task = tokio::spawn(async move {
            if let Some(initialized) = initialized {
                initialized.cancelled().await;
            }
            while let Some(change) = changes.next().await
                && (is_filtered(&change)
                    || outbox.send(change.into_message(RawObject::new())).await.is_ok())
            {
            }
        });
        state.subscriptions.insert(topic, (caller.clone(), AbortOnDropHandle::new(task)));
        Ok(())
    }

    /// Returns the topics whose subscriber is not a clone of `caller`. Another caller with the same
    /// name can have other permissions.
    #[cfg(feature = "http-server")]
    pub(super) fn list_topics_of_other_callers(&self, caller: &Caller) -> Vec<Topic> {
        let get_address = |caller: &Caller| caller.name().map(str::as_ptr);
        let state = self.state.lock();
        let subscriptions = state.subscriptions.iter();
        let others =
            subscriptions.filter(|(_, (other, _))| get_address(other) != get_address(caller));
        others.map(|(topic, _)| topic.clone()).collect()
    }

    pub(super) fn is_subscribed(&self, topic: &Topic) -> bool {
        self.state.lock().subscriptions.contains_key(topic)
    }

    /// Returns whether the session was subscribed to `topic`.
    pub(super) fn unsubscribe(&self, topic: &Topic) -> bool {
        self.state.lock().subscriptions.remove(topic).is_some()
    }

    /// Ends all subscriptions and cancels all running requests. Returns the number of requests.
    pub(super) fn close(&self) -> usize {
        let mut state = self.state.lock();
        state.has_ended = true;
        state.running_requests.values().for_each(|(_, token)| token.cancel());
        state.subscriptions.clear();
        state.running_requests.len()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state.lock().has_ended
    }
}

impl SessionState {
    fn allocate_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }
}
