//! The transports that send messages to a server, and pass its messages to the router.

#[cfg(feature = "http-client")]
pub(super) mod http;
pub(super) mod stdio;

use std::sync::Arc;

use ::http::{HeaderName, HeaderValue};
use futures_util::future::BoxFuture;

use super::error::ErrorKind;
use crate::jsonrpc::Message;
use crate::protocol::Revision;

/// The arguments of a call that are repeated in headers.
pub(super) type Headers = Vec<(HeaderName, HeaderValue)>;
pub(super) type SendFuture = BoxFuture<'static, Result<(), ErrorKind>>;

pub(crate) trait Transport: Send + Sync {
    /// Sends `message`. Returns the future that completes the send, unless it is complete. Where a
    /// request has its own response stream, that future also reads it.
    fn send_message(
        self: Arc<Self>,
        message: Message,
        revision: Revision,
        headers: Headers,
    ) -> Option<SendFuture>;

    /// Whether this is Streamable HTTP, which has headers and a stream for each request.
    fn is_streamable_http(&self) -> bool {
        false
    }

    /// Opens the stream for messages that a handshake-revision server sends outside any request.
    fn open_event_stream(self: Arc<Self>, _revision: Revision) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// The `Mcp-Session-Id` that the server assigned.
    fn session_id(&self) -> Option<HeaderValue> {
        None
    }

    /// Whether the event stream on which all replies arrive has ended.
    fn is_closed(&self) -> bool {
        false
    }

    /// Closes the event streams that belong to no request.
    fn close_streams(&self) {}

    /// The end of a child process's standard error, unless it is empty.
    fn stderr_tail(&self) -> Option<String> {
        None
    }

    /// Releases the session or waits for the child process, after the router has closed.
    fn shut_down(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}
