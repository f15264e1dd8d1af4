//! An HTTP/1.1 server that limits its connections and drains them when it stops.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{io, net};

use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use super::connection::{ConnectionActivity, MonitoredStream, serve_connection};
use super::request::discard_body;
use super::response::{HttpBody, Rejection};

/// The delay after a failed accept, whose usual cause is exhausted file descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// Maximum concurrent rejections of connections over the limit. Further connections are closed.
const MAX_REJECTIONS: usize = 256;
const REJECTION_TIMEOUT: Duration = Duration::from_secs(2);
/// While draining, an active connection has this long to send one more request. The response has
/// `Connection: close`, which avoids the race between closing the socket and a new request.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const DRAIN_CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves a function from requests to responses, such as one that authenticates them and passes
/// them to an [`HttpService`](super::HttpService).
#[must_use]
pub struct Listener {
    socket: TcpListener,
    connections: Connections,
}

#[derive(Default)]
struct Connections {
    limits: HttpLimits,
    #[cfg(feature = "tls")]
    tls: Option<tokio_rustls::TlsAcceptor>,
    accepted: ConcurrencyCounter,
    rejected: ConcurrencyCounter,
    tasks: JoinSet<()>,
    /// Each accepted connection's task and activity, and the time of its last progress.
    monitored: HashMap<Id, (AbortHandle, Arc<ConnectionActivity>, Instant)>,
    is_draining: Arc<AtomicBool>,
}

impl Listener {
    /// Accepts the connections of `socket`, within `limits`.
    pub fn new(socket: TcpListener, limits: HttpLimits) -> Self {
        Self { socket, connections: Connections { limits, ..Connections::default() } }
    }

    /// Enables HTTPS with `config`.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, config: Arc<tokio_rustls::rustls::ServerConfig>) -> Self {
        self.connections.tls = Some(config.into());
        self
    }

    /// The counter of open connections.
    pub fn connection_counter(&self) -> ConcurrencyCounter {
        self.connections.accepted.clone()
    }

    /// Serves until `shutdown` resolves. It then stops listening, and returns once every request
    /// that had reached it is answered, or [`HttpLimits::drain_timeout`] has elapsed.
    pub async fn serve<F: Future<Output = Response<HttpBody>> + Send + 'static>(
        self,
        respond: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
        shutdown: impl Future<Output = ()>,
    ) {
        let Self { socket, mut connections } = self;
        let HttpLimits { client_timeout, idle_timeout, .. } = connections.limits;
        let mut shutdown = pin!(shutdown);
        let mut ticks =
            interval((client_timeout.min(idle_timeout) / 8).max(Duration::from_millis(10)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                accepted = socket.accept() => {
                    let spawn = |(stream, _)| connections.spawn_task(stream, respond.clone());
                    if let Err(error) = accepted.and_then(spawn) {
                        tracing::warn!("A connection could not be accepted: {error}");
                        sleep(ACCEPT_BACKOFF).await;
                    }
                }
                Some(joined) = connections.tasks.join_next_with_id() => connections.remove_task(joined),
                _ = ticks.tick(), if !connections.tasks.is_empty() => {
                    connections.close_timed_out(client_timeout, idle_timeout);
                }
                () = &mut shutdown => break,
            }
        }
        connections.is_draining.store(true, Relaxed);
        for stream in accept_backlog(socket) {
            let _ = connections.spawn_task(stream, respond.clone());
        }
        if timeout(connections.limits.drain_timeout, connections.drain_tasks()).await.is_err() {
            let count = connections.tasks.len();
            tracing::warn!("The drain timeout elapsed: closing {count} connections");
            connections.tasks.shutdown().await;
        }
    }
}

/// Closes `socket`, and returns the connections in its backlog, which closing would reset.
fn accept_backlog(socket: TcpListener) -> Vec<TcpStream> {
    let Ok(socket) = socket.into_std() else { return Vec::new() };
    let convert =
        |stream: net::TcpStream| stream.set_nonblocking(true).and(TcpStream::from_std(stream));
    socket.incoming().map_while(Result::ok).flat_map(convert).collect()
}

impl Connections {
    fn spawn_task<F: Future<Output = Response<HttpBody>> + Send + 'static>(
        &mut self,
        stream: TcpStream,
        respond: impl Fn(Request<Incoming>) -> F + Send + 'static,
    ) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let activity = Arc::<ConnectionActivity>::default();
        let stream = MonitoredStream { stream, activity: activity.clone() };
        let limit = self.limits.connections;
        if let Some(permit) = self.accepted.try_acquire(limit) {
            let future = self.serve_stream(stream, self.is_draining.clone(), respond);
            let task = self.tasks.spawn(future.map(|()| drop(permit)));
            self.monitored.insert(task.id(), (task, activity, Instant::now()));
        } else if let Some(permit) = self.rejected.try_acquire(MAX_REJECTIONS) {
            let reject = move |request: Request<Incoming>| {
                discard_body(request.into_body());
                std::future::ready(Rejection::overloaded(limit, "connections").into_response())
            };
            let future = self.serve_stream(stream, Arc::new(true.into()), reject);
            self.tasks.spawn(timeout(REJECTION_TIMEOUT, future).map(|_| drop(permit)));
        }
        Ok(())
    }

    fn serve_stream<R: Fn(Request<Incoming>) -> F, F: Future<Output = Response<HttpBody>>>(
        &self,
        stream: MonitoredStream,
        is_closing: Arc<AtomicBool>,
        respond: R,
    ) -> impl Future<Output = ()> + use<R, F> {
        let activity = stream.activity.clone();
        #[cfg(feature = "tls")]
        let tls = self.tls.clone();
        async move {
            #[cfg(feature = "tls")]
            if let Some(tls) = tls {
                // Boxed, so that the task of a plain connection is not as large as this future.
                let future = Box::pin(async {
                    match tls.accept(stream).await {
                        Ok(stream) => serve_connection(stream, activity, is_closing, respond).await,
                        Err(error) => tracing::debug!("A TLS handshake failed: {error}"),
                    }
                });
                return future.await;
            }
            serve_connection(stream, activity, is_closing, respond).await;
        }
    }

    fn remove_task(&mut self, joined: Result<(Id, ()), JoinError>) {
        self.monitored.remove(&joined.map_or_else(|error| error.id(), |(id, ())| id));
    }

    fn close_timed_out(&mut self, client_timeout: Duration, idle_timeout: Duration) {
        let now = Instant::now();
        for (task, activity, last_progress) in self.monitored.values_mut() {
            // Read first: a connection records progress before it stops being idle.
            let timeout = if activity.is_idle() { idle_timeout } else { client_timeout };
            if activity.take_progress() {
                *last_progress = now;
            }
            if now - *last_progress > timeout {
                task.abort();
            }
        }
    }

    async fn drain_tasks(&mut self) {
        let mut ticks = interval(DRAIN_IDLE_TIMEOUT / 8);
        while !self.tasks.is_empty() {
            tokio::select! {
                Some(joined) = self.tasks.join_next_with_id() => self.remove_task(joined),
                _ = ticks.tick() => self.close_timed_out(DRAIN_CLIENT_TIMEOUT, DRAIN_IDLE_TIMEOUT),
            }
        }
    }
}

/// Limits of an HTTP server. Those on connections and time apply only with a [`Listener`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct HttpLimits {
    /// Maximum number of open connections. The default is 20,000.
    pub connections: usize,
    /// Maximum number of running requests, excluding subscriptions. The default is 4,096.
    pub requests: usize,
    /// Maximum number of subscription streams. The default is 16,384.
    pub subscriptions: usize,
    /// The timeout for receiving a request's head, and for a blocked response write. A body has
    /// this timeout plus one second for each 32 KiB received. The default is 30 s.
    pub client_timeout: Duration,
    /// The timeout for an idle connection. The default of 120 s exceeds that of common proxies, so
    /// that the proxy closes the connection first.
    pub idle_timeout: Duration,
    /// How long running requests may continue after shutdown begins. The default is 30 s.
    pub drain_timeout: Duration,
}

impl Default for HttpLimits {
    fn default() -> Self {
        Self {
            connections: 20_000,
            requests: 4096,
            subscriptions: 16_384,
            client_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_mins(2),
            drain_timeout: Duration::from_secs(30),
        }
    }
}

/// Counts concurrent uses of a limited resource. Clones share the count.
#[derive(Clone, Debug, Default)]
pub struct ConcurrencyCounter(Arc<AtomicUsize>);

/// One unit of a [`ConcurrencyCounter`], which is released on drop.
#[derive(Debug)]
pub struct ConcurrencyPermit(Arc<AtomicUsize>);

impl Drop for ConcurrencyPermit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl ConcurrencyCounter {
    /// The number of acquired permits.
    pub fn count(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Acquires a permit, unless `limit` permits are already acquired.
    pub fn try_acquire(&self, limit: usize) -> Option<ConcurrencyPermit> {
        self.0.try_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1)).ok()?;
        Some(ConcurrencyPermit(self.0.clone()))
    }
}
