//! The serving loop for stdio and every other byte stream.
//!
//! A request runs inline until it is first pending, and is then spawned as a task. Reading pauses
//! while output is blocked or the in-flight limits are reached, which bounds memory.

use std::future::{pending, poll_fn};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::poll_immediate;
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream, Lines,
};
use tokio::sync::{mpsc, watch};
use tokio::task::coop::consume_budget;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::peer::{Endpoint, Peer};
use super::session::{Session, create_outbox};
use crate::jsonrpc::{LineReader, Message};
use crate::protocol::{RpcError, method};
use crate::provider::Caller;

/// Output is written when no input is buffered, or when this much is pending.
const FLUSH_BYTES: usize = 64 << 10;
/// Reading pauses while the requests in flight are this large together.
const MAX_IN_FLIGHT_BYTES: usize = 16 << 20;
/// Running requests are not polled while the unwritten replies are this large together.
const MAX_BACKLOG_BYTES: usize = 16 << 20;
/// Reading resumes if no request finishes for this long, since a cancellation may be unread. New
/// requests are then rejected until there is capacity.
const MAX_READ_DELAY: Duration = Duration::from_secs(5);
/// How long requests may run after input ends.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// How long requests may run after a stop signal. Subscriptions send their results meanwhile.
const STOP_GRACE_PERIOD: Duration = Duration::from_millis(100);
/// Maximum duration of a stop, also if the client does not read. Hosts soon follow with `SIGKILL`.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);
/// How long cancelled requests are then awaited. Only a handler that blocks its thread needs it.
const CANCELLATION_TIMEOUT: Duration = Duration::from_millis(250);
/// The capacity of the stream behind a [`MemoryPeer`].
const PIPE_BYTES: usize = 64 << 10;

/// Serves `input` and `output` until `input` ends or `stop` resolves.
pub(super) async fn serve(
    endpoint: Arc<Endpoint>,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let lines = LineReader::new(input, endpoint.settings.limits);
    let (outbox, queued) = create_outbox();
    let session = Arc::new(Session::new(outbox.clone(), 0));
    let (caller, outbox) = (Caller::ANONYMOUS, Some(outbox));
    let peer = Peer {
        endpoint,
        caller,
        shares_login: false,
        is_stream: true,
        session: Some(session.clone()),
        outbox,
    };
    let mut connection = Connection {
        peer: Arc::new(peer),
        session: session.clone(),
        output,
        unwritten: Vec::new(),
        written_bytes: 0,
        queued,
        running: JoinSet::new(),
        running_bytes: 0,
        backlog: Backlog::default(),
        is_overloaded: false,
    };
    let result = tokio::select! {
        biased;
        result = connection.run_loop(lines) => result,
        () = stop => {
            let drain = connection.drain_requests(STOP_GRACE_PERIOD, "The server was stopped");
            timeout(STOP_TIMEOUT, drain).await.unwrap_or(Ok(()))
        }
    };
    session.close();
    // A closed output means that the client disconnected, which is a normal end.
    result.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )
}

struct Connection<W> {
    peer: Arc<Peer>,
    session: Arc<Session>,
    output: W,
    unwritten: Vec<u8>,
    /// How much of `unwritten` the current flush has written, so that it can resume if dropped.
    written_bytes: usize,
    queued: mpsc::Receiver<Message>,
    /// Each task returns its request's size in bytes, and its reply.
    running: JoinSet<(usize, Option<Message>)>,
    running_bytes: usize,
    backlog: Backlog,
    /// Set when `MAX_READ_DELAY` elapses, until a request finishes or is cancelled.
    is_overloaded: bool,
}

impl<W: AsyncWrite + Unpin> Connection<W> {
    async fn run_loop(&mut self, mut lines: LineReader<impl AsyncRead + Unpin>) -> io::Result<()> {
        loop {
            while let Some(line) = lines.next_line() {
                let size = line.as_ref().map_or(0, |line| line.len());
                let limits = &self.peer.endpoint.settings.limits;
                match line.and_then(|line| Message::parse(line, limits)) {
                    Ok(message) => self.admit_message(message, size).await?,
                    Err(malformed) => self.append_reply(&malformed.into_reply()),
                }
                if self.unwritten.len() >= FLUSH_BYTES {
                    self.flush_output().await?;
                }
                // Requests that never wait must not keep timers and other tasks from running.
                consume_budget().await;
            }
            if lines.has_ended() {
                return self.drain_requests(GRACE_PERIOD, "Input ended").await;
            }
            self.flush_output().await?;
            if let Some(filled) = self.buffer_output_until(lines.fill_buffer()).await {
                filled?;
            }
        }
    }

    async fn admit_message(&mut self, message: Message, size: usize) -> io::Result<()> {
        match &message {
            Message::Request(_) | Message::Batch(_) if self.is_full() => {
                if !self.is_overloaded {
                    self.is_overloaded = !self.wait_while(Self::is_full, MAX_READ_DELAY).await?;
                }
                if self.is_overloaded {
                    let id =
                        if let Message::Request(call) = message { Some(call.id) } else { None };
                    let reason = format!(
                        "Too many requests are running: the limits are {} requests and {} MiB. \
                         Wait for one, or cancel it.",
                        self.peer.endpoint.settings.limits.requests_in_flight,
                        MAX_IN_FLIGHT_BYTES >> 20
                    );
                    let error = RpcError::new(RpcError::INTERNAL_ERROR, reason);
                    self.append_reply(&Message::error(id, error));
                    return Ok(());
                }
            }
            // A cancelled request frees capacity only once its task has run, so wait for that.
            Message::Notification(call) if call.method == method::CANCELLED => {
                self.is_overloaded = false
            }
            _ => {}
        }
        self.start_request(message, size);
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.running.len() >= self.peer.endpoint.settings.limits.requests_in_flight
            || self.running_bytes >= MAX_IN_FLIGHT_BYTES
    }

    fn start_request(&mut self, message: Message, size: usize) {
        let peer = self.peer.clone();
        let mut future = Box::pin(async move { peer.handle_message(message).await });
        match future.as_mut().now_or_never() {
            Some(Some(reply)) => self.append_reply(&reply),
            Some(None) => {}
            None => {
                self.running_bytes += size;
                let task = self.backlog.clone().run_request(future);
                self.running.spawn(task.map(move |reply| (size, reply)));
            }
        }
    }

    /// Ends subscriptions, waits `grace_period` for running requests, and then cancels them with
    /// an error response. `cause` is logged in that case.
    async fn drain_requests(
        &mut self,
        grace_period: Duration,
        cause: &'static str,
    ) -> io::Result<()> {
        self.peer.endpoint.shutdown.cancel();
        // A separate task, so that a client that reads slowly does not extend the period.
        let session = self.session.clone();
        let _timer = AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(grace_period).await;
            let cancelled = session.close();
            if cancelled > 0 {
                tracing::warn!("{cause}, so {cancelled} unfinished requests were cancelled");
            }
        }));
        self.wait_while(
            |connection| !connection.running.is_empty(),
            grace_period + CANCELLATION_TIMEOUT,
        )
        .await?;
        self.running.abort_all();
        self.flush_output().await
    }

    /// Writes output while `condition` holds, and returns whether that ended within `timeout`. Time
    /// spent waiting for the client to read does not count.
    async fn wait_while(
        &mut self,
        condition: fn(&Self) -> bool,
        mut timeout: Duration,
    ) -> io::Result<bool> {
        // Compares clock times, since a timer that is reset after each message might never fire.
        while condition(self) && !timeout.is_zero() {
            self.flush_output().await?;
            let deadline = Instant::now() + timeout;
            self.buffer_output_until(sleep_until(deadline)).await;
            timeout = deadline.saturating_duration_since(Instant::now());
        }
        Ok(!condition(self))
    }

    /// Waits for `event`. Returns `None` if output is buffered or a task finishes first.
    async fn buffer_output_until<T>(&mut self, event: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            value = event => return Some(value),
            Some(message) = self.queued.recv() => {
                self.append_message(&message);
                self.append_queued();
            }
            Some(finished) = self.running.join_next() => self.collect_task(finished),
        }
        while self.unwritten.len() < FLUSH_BYTES
            && let Some(finished) = self.running.try_join_next()
        {
            self.collect_task(finished);
        }
        None
    }

    fn collect_task(&mut self, finished: Result<(usize, Option<Message>), JoinError>) {
        self.is_overloaded = false;
        let Ok((size, reply)) = finished else { return };
        self.running_bytes -= size;
        if let Some(reply) = reply {
            self.backlog.update_size(|bytes| bytes - reply.estimate_result_size());
            self.append_reply(&reply);
        }
    }

    /// Appends `reply` after the queued notifications, which must precede it.
    fn append_reply(&mut self, reply: &Message) {
        self.append_queued();
        self.append_message(reply);
    }

    fn append_queued(&mut self) {
        for _ in 0..self.queued.len() {
            if let Ok(message) = self.queued.try_recv() {
                self.append_message(&message);
            }
        }
    }

    fn append_message(&mut self, message: &Message) {
        message.write_to(&mut self.unwritten);
        self.unwritten.push(b'\n');
    }

    async fn flush_output(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            while self.written_bytes < self.unwritten.len() {
                match self.output.write(&self.unwritten[self.written_bytes..]).await? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    count => self.written_bytes += count,
                }
            }
            self.output.flush().await?;
            self.unwritten.clear();
            self.written_bytes = 0;
            self.unwritten.shrink_to(MAX_IN_FLIGHT_BYTES);
        }
        Ok(())
    }
}

/// The size of the replies that are ready but not yet written. Clones share it.
///
/// Small requests can have large replies, so a limit on the requests alone does not bound memory.
#[derive(Clone, Default)]
struct Backlog(watch::Sender<usize>);

impl Backlog {
    /// Polls `request` only while the backlog is under its limit, and adds the reply to it.
    async fn run_request(
        self,
        mut request: Pin<Box<impl Future<Output = Option<Message>>>>,
    ) -> Option<Message> {
        let mut bytes = self.0.subscribe();
        loop {
            drop(bytes.wait_for(|bytes| *bytes < MAX_BACKLOG_BYTES).await);
            if let Some(reply) = poll_immediate(&mut request).await {
                self.update_size(|bytes| {
                    bytes + reply.as_ref().map_or(0, Message::estimate_result_size)
                });
                return reply;
            }
            // `request` has this task's waker, so suspend until the next wake.
            let mut next_poll = Poll::Pending;
            poll_fn(|_| std::mem::replace(&mut next_poll, Poll::Ready(()))).await;
        }
    }

    fn update_size(&self, update: impl FnOnce(usize) -> usize) {
        self.0.send_if_modified(|bytes| {
            let previous = std::mem::replace(bytes, update(*bytes));
            previous >= MAX_BACKLOG_BYTES && *bytes < MAX_BACKLOG_BYTES
        });
    }
}

/// The client's end of [`Server::in_memory`](super::Server::in_memory), for tests of exact
/// messages. Dropping it stops the server.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let mut peer = tercet::Server::new("empty", "1.0.0").in_memory()?;
/// peer.send(r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#).await?;
/// assert_eq!(peer.receive().await?.unwrap(), r#"{"jsonrpc":"2.0","id":1,"result":{}}"#);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct MemoryPeer(Lines<BufReader<DuplexStream>>);

impl MemoryPeer {
    pub(super) fn spawn_server(endpoint: Arc<Endpoint>) -> Self {
        let (client_end, server_end) = tokio::io::duplex(PIPE_BYTES);
        let (input, output) = tokio::io::split(server_end);
        tokio::spawn(serve(endpoint, input, output, pending()));
        Self(BufReader::new(client_end).lines())
    }

    /// Sends `line` and a line ending.
    ///
    /// # Errors
    /// If the server has stopped.
    pub async fn send(&mut self, line: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(line.as_ref()).await?;
        self.0.get_mut().write_all(b"\n").await
    }

    /// Returns the next line from the server, or `None` once it has stopped. It is cancel-safe.
    ///
    /// # Errors
    /// If the line is not UTF-8.
    pub async fn receive(&mut self) -> io::Result<Option<String>> {
        self.0.next_line().await
    }

    /// Ends the server's input. Its output can still be received.
    ///
    /// # Errors
    /// If the stream cannot be shut down.
    pub async fn close(&mut self) -> io::Result<()> {
        self.0.get_mut().shutdown().await
    }

    /// Returns the underlying stream, for concurrent reads and writes.
    pub fn into_stream(self) -> BufReader<DuplexStream> {
        self.0.into_inner()
    }
}
