//! Serves HTTP/1.1 on one connection, and records its activity.
//!
//! A connection only sets flags, which the listener polls for timeouts, so requests need no timer.

use std::io::{self, IoSlice};
use std::mem::DropGuard;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::response::HttpBody;

/// The state of one connection.
#[derive(Default)]
pub(super) struct ConnectionActivity {
    /// Set from a request's head until hyper drops the response's body.
    is_responding: AtomicBool,
    /// Set between requests, until the first byte of the next arrives.
    is_idle: AtomicBool,
    /// Set while the client does not read what is written.
    is_blocked: AtomicBool,
    has_progressed: AtomicBool,
}

impl ConnectionActivity {
    /// Whether the connection has progressed since the last call, or is waiting for a handler.
    pub(super) fn take_progress(&self) -> bool {
        self.has_progressed.swap(false, Relaxed)
            || self.is_responding.load(Relaxed) && !self.is_blocked.load(Relaxed)
    }

    /// Whether the connection is between requests, with all output written.
    pub(super) fn is_idle(&self) -> bool {
        self.is_idle.load(Acquire) && !self.is_blocked.load(Relaxed)
    }

    fn set_responding(&self, is_responding: bool) {
        self.has_progressed.store(true, Relaxed);
        self.is_responding.store(is_responding, Relaxed);
        self.is_idle.store(!is_responding, Release);
    }

    fn record_write<T>(&self, poll: Poll<T>) -> Poll<T> {
        self.is_blocked.store(poll.is_pending(), Relaxed);
        poll.map(|result| {
            self.has_progressed.store(true, Relaxed);
            result
        })
    }
}

/// Serves the requests on `io`. Once `is_closing` is set, each response closes the connection.
pub(super) async fn serve_connection<F: Future<Output = Response<HttpBody>>>(
    io: impl AsyncRead + AsyncWrite + Unpin,
    activity: Arc<ConnectionActivity>,
    is_closing: Arc<AtomicBool>,
    respond: impl Fn(Request<Incoming>) -> F,
) {
    let is_closing = &*is_closing;
    let service = service_fn(move |request| {
        activity.set_responding(true);
        let guard = DropGuard::new(activity.clone(), |activity| activity.set_responding(false));
        respond(request).map(move |mut response| {
            if is_closing.load(Relaxed) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            // The body owns this closure, and so the guard.
            let retain_guard = move |never: !| {
                let _guard = &guard;
                never
            };
            Ok::<_, !>(response.map(|body| body.map_err(retain_guard)))
        })
    });
    // An error means that the client disconnected or sent invalid HTTP.
    let _ = http1::Builder::new().serve_connection(TokioIo::new(io), service).await;
}

/// A TCP stream that records its reads and writes in `activity`.
pub(super) struct MonitoredStream {
    pub stream: TcpStream,
    pub activity: Arc<ConnectionActivity>,
}

impl AsyncRead for MonitoredStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(cx, buffer);
        // Only a request's first bytes count as progress, so a slowly sent head still times out.
        if poll.is_ready() && self.activity.is_idle.load(Acquire) {
            self.activity.has_progressed.store(true, Relaxed);
            self.activity.is_idle.store(false, Release);
        }
        poll
    }
}

impl AsyncWrite for MonitoredStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.activity.record_write(poll)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.activity.record_write(poll)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
