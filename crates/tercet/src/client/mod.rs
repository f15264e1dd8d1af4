//! A client for MCP servers of any revision, which implements [`Provider`].
//!
//! ```no_run
//! use tercet::client::{Client, Program};
//! use tercet::prelude::*;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Program::new("tercet").args(["serve", "--demo"]);
//! let client = Client::builder("my-app", "1.0.0").spawn(server).await?;
//! let cx = Context::default();
//!
//! for tool in client.catalog(&cx).await?.tools.iter() {
//!     println!("{}", tool.name());
//! }
//! let arguments = serde_json::json!({"query": "SELECT count(*) FROM orders"});
//! let outcome = client.call("run_sql_query", arguments.into(), &cx).await?;
//! client.close().await;
//! # Ok(()) }
//! ```
//!
//! A request's [`Context`] sets its progress listener, its deadline, and the kinds of input request
//! that you can answer. Dropping a request's future cancels it in the server.
//!
//! # Extensions
//!
//! [`Provider::extension_capabilities`] returns the extensions that the server declares, and
//! [`Provider::request_extension`] sends their requests. A request declares the `extensions` in
//! the capabilities of its [`Context`], and only then can it end in [`Outcome::Extension`]. A
//! server of a handshake revision sees only [`Builder::capabilities`], once, in `initialize`.

mod builder;
mod channel;
mod connect;
mod connection;
mod error;
mod lists;
mod message_router;
mod negotiation;
mod raw_lists;
mod requests;
mod roots;
mod subscriptions;
mod tasks;
mod transport;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio_util::sync::DropGuard;

pub use builder::{Builder, Timeouts};
pub use error::{ClientError, ErrorKind};
#[cfg(feature = "http-client")]
pub use transport::http::Remote;
pub use transport::stdio::Program;

use crate::protocol::{Implementation, Revision, method};
#[cfg(doc)]
use crate::{Provider, RpcError, protocol::Outcome, provider::Context};
use connection::Connection;

#[cfg(all(doctest, feature = "http-client"))]
#[doc = include_str!("../../../../docs/library/client.md")]
struct Guide;

/// A connection to one server. Share it with an `Arc`; requests run concurrently.
///
/// A failure of the connection, rather than an error from the server, is an [`RpcError`] whose
/// [`is_unreachable`](RpcError::is_unreachable) is true. Dropping the client closes the connection
/// and kills a child's processes.
pub struct Client {
    connection: Arc<Connection>,
    lists: lists::ListCache,
    suspended: requests::SuspendedRequests,
    suspended_tasks: tasks::SuspendedTasks,
    subscriptions: tokio::sync::Mutex<subscriptions::Subscriptions>,
    _close_guard: DropGuard,
}

impl Client {
    /// Returns a builder. `name` and `version` identify your program to the server.
    pub fn builder(name: &str, version: &str) -> Builder {
        Builder::new(Implementation::new(name, version))
    }

    fn new(connection: Connection, _close_guard: DropGuard) -> Self {
        let connection = Arc::new(connection);
        if let Some(relay) = connection.router.roots.clone() {
            let closing = connection.router.closing.clone();
            tokio::spawn(closing.run_until_cancelled_owned(relay.run(Arc::downgrade(&connection))));
        }
        let (lists, suspended, suspended_tasks, subscriptions) = Default::default();
        Self { connection, lists, suspended, suspended_tasks, subscriptions, _close_guard }
    }

    /// The negotiated protocol revision.
    pub fn revision(&self) -> Revision {
        self.connection.revision()
    }

    /// The server's name and version, if it sent them.
    pub fn server_info(&self) -> Option<&Implementation> {
        self.connection.server_info.as_ref()
    }

    /// The first few lines of the server's standard output that were not messages.
    pub fn noise(&self) -> Vec<String> {
        self.connection.router.noise.lock().clone()
    }

    /// A counter that increases whenever the server announces a list change or may have restarted.
    /// Lists that were fetched at a lower count are stale.
    pub fn list_changes(&self) -> u64 {
        self.connection.router.list_changes()
    }

    /// Sends a liveness probe, and returns whether no message at all arrives within `timeout`.
    pub async fn is_silent_for(&self, timeout: Duration) -> bool {
        let (router, session) = (&self.connection.router, self.connection.session());
        let method = if session.has_handshake() { method::PING } else { method::DISCOVER };
        let message_count = router.message_count.load(Relaxed);
        let probe = self.connection.send_probe(&session, method, timeout).await;
        matches!(probe, Err(ErrorKind::TimedOut(_)))
            && router.message_count.load(Relaxed) == message_count
    }

    /// Waits until the connection has ended permanently, and returns the cause. An HTTP connection
    /// ends only when it is closed.
    pub async fn ended(&self) -> ClientError {
        let cause = self.connection.router.end_cause.wait().await.clone();
        self.connection.session().channel.build_error(&self.connection.label, cause)
    }

    /// Closes the connection, and waits until a child's processes have exited.
    pub async fn close(&self) {
        self.connection.session().channel.close().await;
    }
}
