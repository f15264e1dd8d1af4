//! The methods of [`Builder`] that open a transport and negotiate a session on it.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};

use super::Client;
use super::builder::Builder;
use super::channel::Channel;
use super::connection::{Connection, Session};
use super::error::{ClientError, ErrorKind};
use super::message_router::MessageRouter;
use super::transport::Transport;
#[cfg(feature = "http-client")]
use super::transport::http::{Remote, Sender, SseTransport, StreamableTransport};
use super::transport::stdio::{self, Program};
use crate::process::Secrets;
use crate::protocol::Revision;
use crate::server::MemoryPeer;

impl Builder {
    /// Starts `program`, and connects to its standard input and output.
    ///
    /// # Errors
    ///
    /// If the program does not start, or version negotiation fails or times out.
    pub async fn spawn(self, program: Program) -> Result<Client, ClientError> {
        let label = self.label.clone().unwrap_or_else(|| program.label());
        let start = |router| program.start(router, label.clone());
        match self.clone().open_stream(&label, program.secrets(), start).await {
            // Some handshake-revision servers exit on any first message but `initialize`.
            Err(ClientError { kind: ErrorKind::Disconnected(_), .. })
                if self.revision.is_none() =>
            {
                let builder = self.revision(Revision::LATEST_HANDSHAKE);
                builder.open_stream(&label, program.secrets(), start).await
            }
            result => result,
        }
    }

    /// Connects over a pair of byte streams, with the framing of the stdio transport.
    ///
    /// # Errors
    ///
    /// If version negotiation fails or times out.
    pub async fn attach(
        self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Client, ClientError> {
        let start = |router| Ok(stdio::attach_streams(input, output, router));
        self.open_stream("stream", Secrets::default(), start).await
    }

    /// Connects to [`Server::in_memory`](crate::Server::in_memory), to test a server as its
    /// clients see it.
    ///
    /// # Errors
    /// If version negotiation fails or times out.
    pub async fn in_memory(self, server: MemoryPeer) -> Result<Client, ClientError> {
        let (input, output) = tokio::io::split(server.into_stream());
        self.attach(input, output).await
    }

    /// Connects over a transport that has only one session.
    async fn open_stream(
        self,
        default_label: &str,
        secrets: Secrets,
        start: impl FnOnce(Arc<MessageRouter>) -> Result<Arc<dyn Transport>, ErrorKind>,
    ) -> Result<Client, ClientError> {
        let label = self.label.clone().unwrap_or_else(|| default_label.into());
        let router = Arc::new(MessageRouter::new(&self, secrets));
        let close_guard = router.closing.clone().drop_guard();
        let transport = start(router.clone()).map_err(|error| ClientError::new(&label, error))?;
        let channel = Arc::new(Channel { transport, router });
        match Session::open(&channel, &self, self.revision).await {
            Ok(session) => {
                Ok(Client::new(Connection::new(session, label, self, None), close_guard))
            }
            Err(error) => {
                let error = channel.build_error(&label, error);
                channel.close().await;
                Err(error)
            }
        }
    }
}

#[cfg(feature = "http-client")]
impl Builder {
    /// Connects over Streamable HTTP or, if the server has only that, the old HTTP+SSE transport.
    ///
    /// # Errors
    ///
    /// If the server is unreachable or needs a login, or version negotiation fails or times out.
    pub async fn connect(self, remote: Remote) -> Result<Client, ClientError> {
        self.open_remote(remote, true).await
    }

    /// Like [`connect`](Self::connect), but uses only the old HTTP+SSE transport.
    ///
    /// # Errors
    /// If the server is unreachable or needs a login, or the handshake fails or times out.
    pub async fn connect_sse(self, remote: Remote) -> Result<Client, ClientError> {
        self.open_remote(remote, false).await
    }

    /// Connects to `remote`, with a function that reconnects if the server loses the session.
    async fn open_remote(
        self,
        remote: Remote,
        tries_streamable: bool,
    ) -> Result<Client, ClientError> {
        let label = self.label.clone().unwrap_or_else(|| remote.label());
        let router = Arc::new(MessageRouter::new(&self, remote.secrets()));
        let close_guard = router.closing.clone().drop_guard();
        let build_error = |error| ClientError::new(&label, error);
        let sender = Arc::new(Sender::new(remote, router).map_err(build_error)?);
        let settings = self.clone();
        let reconnect: super::connection::Reconnect = Box::new(move || {
            Box::pin(settings.clone().open_http_session(sender.clone(), tries_streamable))
        });
        let session = reconnect().await.map_err(build_error)?;
        Ok(Client::new(Connection::new(session, label, self, Some(reconnect)), close_guard))
    }

    /// Opens a session over Streamable HTTP if `tries_streamable`, or else over HTTP+SSE.
    async fn open_http_session(
        self,
        sender: Arc<Sender>,
        tries_streamable: bool,
    ) -> Result<Session, ErrorKind> {
        let build_channel =
            |transport| Arc::new(Channel { transport, router: sender.router.clone() });
        let mut streamable_error = None;
        if tries_streamable {
            let channel = build_channel(StreamableTransport::open(sender.clone()));
            let error = match Session::open(&channel, &self, self.revision).await {
                Ok(session) => return Ok(session),
                Err(error) => error,
            };
            channel.transport.shut_down().await;
            match &error {
                ErrorKind::Status { status, .. } if matches!(status.as_u16(), 400 | 404 | 405) => {}
                _ => return Err(error),
            }
            streamable_error = Some(error);
        }
        let channel = build_channel(SseTransport::open(sender.clone()));
        let revision = self.revision.unwrap_or(Revision::LATEST_HANDSHAKE);
        Session::open(&channel, &self, Some(revision)).await.map_err(|error| match error {
            // The server has neither transport, and the first error is the more informative.
            ErrorKind::Status { .. } | ErrorKind::TimedOut(_) => streamable_error.unwrap_or(error),
            error => error,
        })
    }
}
