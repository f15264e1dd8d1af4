//! A buffered stream to a server: TCP or a Unix socket, with or without TLS.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use rustls::pki_types::{CertificateDer, ServerName};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::options::{MILLISECOND, Options};
use super::tls::{Tls, add_authority_hint};
use super::url::UrlError;
use crate::engine::SocketAddress;

const BUFFER_BYTES: usize = 64 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub(crate) struct Socket {
    stream: BufReader<Box<dyn Stream>>,
    /// The server's certificate, if the stream is encrypted.
    pub(crate) certificate: Option<CertificateDer<'static>>,
    /// Prevents the connection from returning to the pool. Clear it only when every reply is read
    /// and the session has no state from the last call.
    pub(crate) is_busy: bool,
    /// Whether to close the connection after this call, because no reset restores its session.
    pub(crate) must_close: bool,
    /// Whether the session was idle, and the server has not shown since that it is still open.
    pub(crate) may_be_stale: bool,
}

/// A closed socket, so that a session can derive `Default`.
impl Default for Socket {
    fn default() -> Self {
        Self::new(tokio::io::empty(), None)
    }
}

impl Socket {
    pub(crate) async fn connect(address: &SocketAddress, options: &TcpOptions) -> io::Result<Self> {
        match address {
            SocketAddress::Tcp(host, port) => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                options.apply_to(&stream)?;
                Ok(Self::new(stream, None))
            }
            #[cfg(unix)]
            SocketAddress::Unix(path) => {
                Ok(Self::new(tokio::net::UnixStream::connect(path).await?, None))
            }
            #[cfg(not(unix))]
            SocketAddress::Unix(_) => Err(io::Error::other("this system has no Unix sockets")),
        }
    }

    fn new(stream: impl Stream + 'static, certificate: Option<CertificateDer<'static>>) -> Self {
        let stream = BufReader::with_capacity(BUFFER_BYTES, Box::new(stream) as Box<dyn Stream>);
        Self { stream, certificate, is_busy: false, must_close: false, may_be_stale: false }
    }

    /// Starts TLS. Buffered plaintext is discarded.
    pub(crate) async fn start_tls(self, tls: &Tls, host: &str) -> io::Result<Self> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let connector = TlsConnector::from(Arc::new(tls.build_config()?));
        let handshake = connector.connect(name, self.stream.into_inner());
        let stream = handshake.await.map_err(add_authority_hint)?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
        Ok(Self::new(stream, certificate))
    }

    /// Sends `bytes`. The socket is then busy.
    pub(crate) async fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.is_busy = true;
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    /// Sends `bytes` if that needs no waiting, as on an idle connection.
    pub(super) fn try_send(&mut self, bytes: &[u8]) {
        let _ = pin!(self.send_bytes(bytes)).poll(&mut Context::from_waker(Waker::noop()));
    }

    /// Returns false if the server has closed the connection or has sent unsolicited data.
    pub(super) fn is_idle_and_open(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        Pin::new(&mut self.stream).poll_fill_buf(&mut context).is_pending()
    }

    pub(crate) async fn read_array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        if let Some(buffered) = self.stream.buffer().first_chunk() {
            bytes = *buffered;
            self.stream.consume(N);
        } else {
            tokio::io::AsyncReadExt::read_exact(&mut self.stream, &mut bytes).await?;
        }
        Ok(bytes)
    }

    /// Reads `len` bytes, and appends at most the first `max_len` of them to `out`.
    pub(crate) async fn read_prefix(
        &mut self,
        mut len: usize,
        mut max_len: usize,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        while len > 0 {
            if self.stream.buffer().is_empty() && self.stream.fill_buf().await?.is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let consumed = self.stream.buffer().len().min(len);
            let retained = consumed.min(max_len);
            out.extend_from_slice(&self.stream.buffer()[..retained]);
            self.stream.consume(consumed);
            (len, max_len) = (len - consumed, max_len - retained);
        }
        Ok(())
    }

    /// Shuts down the write half, and waits for the server to close the connection.
    pub(crate) async fn close(&mut self) {
        let _ = self.stream.shutdown().await;
        self.wait_until_closed().await;
    }

    /// Discards what the server sends until it closes the connection.
    pub(crate) async fn wait_until_closed(&mut self) {
        let _ = tokio::io::copy_buf(&mut self.stream, &mut tokio::io::sink()).await;
    }
}

/// The TCP options of a libpq URL. Absent options keep the system's defaults.
#[derive(Default)]
pub(crate) struct TcpOptions {
    keepalive: Option<TcpKeepalive>,
    /// Maximum time for which sent data may stay unacknowledged. As in libpq, only Linux has it.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    user_timeout: Option<Duration>,
}

impl TcpOptions {
    pub(crate) fn take_from(options: &mut Options) -> Result<Self, UrlError> {
        let mut keepalive = TcpKeepalive::new();
        if let Some(seconds) = options.take_number(&["keepalives_idle"])? {
            keepalive = keepalive.with_time(Duration::from_secs(seconds.into()));
        }
        if let Some(seconds) = options.take_number(&["keepalives_interval"])? {
            keepalive = keepalive.with_interval(Duration::from_secs(seconds.into()));
        }
        if let Some(count) = options.take_number(&["keepalives_count"])? {
            keepalive = keepalive.with_retries(count);
        }
        let is_enabled = options.take_flag(&["keepalives", "tcpKeepAlive"])?.unwrap_or(true);
        let user_timeout = options.take_duration(&["tcp_user_timeout"], MILLISECOND)?;
        Ok(Self { keepalive: is_enabled.then_some(keepalive), user_timeout })
    }

    fn apply_to(&self, stream: &TcpStream) -> io::Result<()> {
        let socket = SockRef::from(stream);
        #[cfg(target_os = "linux")]
        if self.user_timeout.is_some() {
            socket.set_tcp_user_timeout(self.user_timeout)?;
        }
        self.keepalive.as_ref().map_or(Ok(()), |keepalive| socket.set_tcp_keepalive(keepalive))
    }
}
