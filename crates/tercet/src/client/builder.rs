//! The settings of a client.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::message_router::RequestKind;
use crate::Roots;
use crate::json::RawJson;
use crate::jsonrpc::Limits;
use crate::protocol::{ClientCapabilities, Implementation, Revision};

const MAX_TIMEOUT: Duration = Duration::from_hours(365 * 24);

/// The settings of a [`Client`](super::Client), and the methods that connect one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(super) client_info: RawJson,
    pub(super) timeouts: Timeouts,
    pub(super) capabilities: ClientCapabilities,
    pub(super) revision: Option<Revision>,
    pub(super) is_gateway: bool,
    pub(super) label: Option<String>,
    pub(super) limits: Limits,
    pub(super) roots: Option<Roots>,
}

impl Builder {
    pub(super) fn new(client_info: Implementation) -> Self {
        let elicitation = [("elicitation", Some("form")), ("elicitation", Some("url"))];
        Self {
            client_info: RawJson::from(client_info).into_serialized(),
            timeouts: Timeouts::new(Duration::from_mins(1), None),
            capabilities: ClientCapabilities::from_paths(elicitation),
            revision: None,
            is_gateway: false,
            label: None,
            limits: Limits::default(),
            roots: None,
        }
    }

    /// Sets the server's name in error messages.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// Sets the timeout of connecting and of each request. The default is one minute. A progress
    /// notification restarts it, up to ten times its length in total.
    pub fn timeout(self, timeout: Duration) -> Self {
        let (_, startup) = *self.timeouts.0.lock();
        self.timeouts(Timeouts::new(timeout, startup))
    }

    /// Sets a separate timeout for connecting. A list request uses it too, if it is the longer.
    pub fn startup_timeout(self, timeout: Duration) -> Self {
        Self { timeouts: Timeouts::new(self.timeouts.request(), Some(timeout)), ..self }
    }

    /// Sets both timeouts, as a handle through which they can be changed later.
    pub fn timeouts(self, timeouts: Timeouts) -> Self {
        Self { timeouts, ..self }
    }

    /// Configures the client for proxying. Results are not validated against their output schema,
    /// and a request is not resent in a new session if its definition has changed.
    pub fn gateway(self) -> Self {
        Self { is_gateway: true, ..self }
    }

    /// Sets the capabilities that `initialize` declares to a server of a handshake revision. The
    /// default is elicitation. An input request that its `Context` does not declare is rejected.
    pub fn capabilities(self, capabilities: ClientCapabilities) -> Self {
        Self { capabilities, ..self }
    }

    /// Declares roots to a server of a handshake revision, and answers its requests from `roots`
    /// instead of passing them to a caller, whose roots it would keep for other callers' calls.
    pub fn roots(self, roots: Roots) -> Self {
        Self { roots: Some(roots), ..self }
    }

    /// Requests `revision`, instead of negotiating the newest that the server supports.
    pub fn revision(self, revision: Revision) -> Self {
        Self { revision: Some(revision), ..self }
    }

    /// Sets the limits on the server's messages.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }
}

/// The request and startup timeouts of every client that is built with them. Clones share them.
#[derive(Clone, Debug)]
pub struct Timeouts(Arc<Mutex<(Duration, Option<Duration>)>>);

impl Timeouts {
    /// Progress notifications can extend a request to this multiple of its timeout.
    pub const MAX_EXTENSION_FACTOR: u32 = 10;

    /// `request` is as in [`Builder::timeout`], and `startup` as in [`Builder::startup_timeout`].
    pub fn new(request: Duration, startup: Option<Duration>) -> Self {
        let timeouts = Self(Arc::default());
        timeouts.set(request, startup);
        timeouts
    }

    /// Sets the timeouts of later requests. A request in flight keeps its timeout.
    pub fn set(&self, request: Duration, startup: Option<Duration>) {
        *self.0.lock() = (request.min(MAX_TIMEOUT), startup.map(|limit| limit.min(MAX_TIMEOUT)));
    }

    /// The timeout of one request.
    pub fn request(&self) -> Duration {
        self.0.lock().0
    }

    pub(super) fn connect_timeout(&self) -> Duration {
        let (request, startup) = *self.0.lock();
        startup.unwrap_or(request)
    }

    /// The timeout of a request of `kind`. A list gets the longer of the two.
    pub(super) fn for_request(&self, kind: RequestKind) -> Duration {
        let (request, startup) = *self.0.lock();
        request.max(startup.filter(|_| kind == RequestKind::List).unwrap_or_default())
    }
}
