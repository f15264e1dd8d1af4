//! The stdio transport: one message on each line, to a child process or any pair of byte streams.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join, maybe_done};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::process::{ChildStderr, Command};
use tokio::sync::mpsc::{self, error::TrySendError};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{Headers, SendFuture, Transport};
use crate::client::error::ErrorKind;
use crate::client::message_router::MessageRouter;
use crate::jsonrpc::{LineReader, Message};
use crate::process::{
    ProcessTree, Secrets, describe_program, inherit_environment, resolve_program,
};
use crate::protocol::Revision;

const MAX_QUEUED_MESSAGES: usize = 256;
const FLUSH_BYTES: usize = 64 << 10;
/// Timeout for writing the queued messages after closing.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const TAIL_BYTES: usize = 2048;
/// Maximum length of an unfinished line of stderr that is buffered for redaction.
const MAX_LINE_BYTES: usize = 16 << 10;
const COMMAND_LINE_HINT: &str =
    ". No shell is involved, so give the program, each argument and each variable separately";
/// The time allowed for an exit after stdin is closed, and again after `SIGTERM`.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// Maximum wait between a child's exit and the end of its output, which come in either order.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

/// A program that serves MCP on its standard input and output.
///
/// It inherits only a minimal environment, such as `PATH`, `HOME` and the settings of a proxy.
/// Add other variables with [`env`](Self::env).
#[derive(Clone)]
#[must_use]
pub struct Program {
    command: OsString,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    directory: Option<PathBuf>,
}

impl Program {
    /// Creates a program from the path or name `command`, which is run without a shell.
    pub fn new(command: impl Into<OsString>) -> Self {
        Self { command: command.into(), args: Vec::new(), env: Vec::new(), directory: None }
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Sets the working directory.
    pub fn current_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    /// Returns the program's name without its arguments, which can contain secrets.
    pub(crate) fn label(&self) -> String {
        describe_program(&self.command.to_string_lossy())
    }

    pub(crate) fn secrets(&self) -> Secrets {
        let to_text = |argument: &OsString| argument.to_string_lossy().into_owned();
        let argv = Vec::from_iter([&self.command].into_iter().chain(&self.args).map(to_text));
        let variables = self.env.iter().map(|(name, value)| (to_text(name), to_text(value)));
        Secrets::from_command(&argv, variables)
    }

    fn spawn_process(&self) -> Result<ProcessTree, ErrorKind> {
        let build_error =
            |cause| Err(ErrorKind::Unavailable(format!("could not be started: {cause}")));
        let mut command = Command::new(resolve_program(&self.command));
        command.args(&self.args).env_clear().envs(self.env.clone());
        inherit_environment(&mut command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(directory) = &self.directory {
            if !directory.is_dir() {
                let directory = directory.display();
                return build_error(format!("its working directory {directory} does not exist"));
            }
            command.current_dir(directory);
        }
        ProcessTree::spawn(command).or_else(|error| {
            let label = self.label();
            let hint = if self.command == *label { "" } else { COMMAND_LINE_HINT };
            build_error(format!("{label}: {error}{hint}"))
        })
    }

    /// Starts the program, and the tasks that read its output and supervise it.
    pub(crate) fn start(
        &self,
        router: Arc<MessageRouter>,
        label: String,
    ) -> Result<Arc<dyn Transport>, ErrorKind> {
        let mut tree = self.spawn_process()?;
        let (Some(stdin), Some(stdout), Some(stderr)) = tree.take_pipes() else {
            unreachable!("all three standard streams are piped")
        };
        let end_of_input = CancellationToken::new();
        let transport = StdioTransport::new(stdin, router.clone(), end_of_input.clone());
        let stdout = AbortOnDropHandle::new(tokio::spawn(transport.clone().read_messages(stdout)));
        let stderr =
            AbortOnDropHandle::new(tokio::spawn(transport.clone().read_stderr(stderr, label)));
        let routing_lock = transport.routing_lock.clone();
        transport.supervisor.spawn(async move {
            let (mut stdout, mut stderr) = (maybe_done(stdout), maybe_done(stderr));
            let has_exited = tokio::select! {
                () = router.closing.cancelled() => false,
                () = &mut stdout => true,
                _ = tree.wait() => true,
            };
            if has_exited {
                let pipes = timeout(DRAIN_TIMEOUT, join(&mut stdout, &mut stderr));
                let (status, _) = join(timeout(DRAIN_TIMEOUT, tree.wait()), pipes).await;
                // A large last reply can take longer than the timeout to parse.
                drop(routing_lock.lock().await);
                router.disconnect(ErrorKind::Disconnected(match status {
                    Ok(Ok(status)) => format!("ended ({status})"),
                    _ => "closed its output".into(),
                }));
                router.closing.cancel();
            }
            tree.shut_down(|| end_of_input.cancel(), EXIT_GRACE).await;
        });
        Ok(transport)
    }
}

pub(crate) fn attach_streams(
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
    router: Arc<MessageRouter>,
) -> Arc<dyn Transport> {
    let transport = StdioTransport::new(output, router.clone(), router.closing.clone());
    let reader = transport.clone().read_messages(input);
    tokio::spawn(async move {
        router.disconnect(ErrorKind::Disconnected(
            match router.closing.run_until_cancelled(reader).await {
                Some(Err(error)) => format!("could not be read from: {error}"),
                _ => "closed the connection".into(),
            },
        ));
    });
    transport
}

struct StdioTransport {
    /// The messages to write. `None` marks the end.
    queue: mpsc::Sender<Option<Message>>,
    router: Arc<MessageRouter>,
    tail: Mutex<StderrTail>,
    /// Held while lines that have been read are parsed and routed.
    routing_lock: Arc<tokio::sync::Mutex<()>>,
    /// Tracks the task that watches a child, until all of the child's processes have exited.
    supervisor: TaskTracker,
}

impl StdioTransport {
    /// Starts the writer task, which shuts down `output` once `closing` is cancelled.
    fn new(
        output: impl AsyncWrite + Send + Unpin + 'static,
        router: Arc<MessageRouter>,
        closing: CancellationToken,
    ) -> Arc<Self> {
        let (queue, receiver) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let writer = AbortOnDropHandle::new(tokio::spawn(write_messages(output, receiver)));
        let sender = queue.clone();
        tokio::spawn(async move {
            closing.cancelled().await;
            // The server may have stopped reading.
            let _ = timeout(FLUSH_TIMEOUT, async { (sender.send(None).await, writer.await) }).await;
        });
        let (tail, routing_lock, supervisor) = Default::default();
        Arc::new(Self { queue, router, tail, routing_lock, supervisor })
    }

    /// Passes each line of `input` to the router, until `input` ends.
    async fn read_messages(self: Arc<Self>, input: impl AsyncRead + Unpin) -> io::Result<()> {
        let router = &self.router;
        let mut lines = LineReader::new(input, router.limits);
        while !lines.has_ended() {
            lines.fill_buffer().await?;
            let _guard = self.routing_lock.lock().await;
            while let Some(line) = lines.next_line() {
                let line = line.map_err(|error| router.fail_malformed(error, None));
                // Waiting for queue capacity could deadlock with a server that is blocked writing.
                if let Ok(line) = line
                    && let Some(response) = router.receive_message(line, None).await
                {
                    let _ = self.queue.try_send(Some(response));
                }
                // A server that floods its output must not starve other tasks and the timers.
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(())
    }

    /// Reads `stderr` into the tail continuously, since the child blocks if the pipe fills.
    async fn read_stderr(self: Arc<Self>, mut stderr: ChildStderr, server: String) {
        let mut chunk = vec![0; 16 << 10];
        while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
            self.tail.lock().append(&chunk[..length], &server, &self.router.secrets);
        }
        self.tail.lock().append(b"\n", &server, &self.router.secrets);
    }
}

impl Transport for StdioTransport {
    /// Queues `message`. Write errors are ignored, since the reader reports the disconnection.
    fn send_message(
        self: Arc<Self>,
        message: Message,
        _: Revision,
        _: Headers,
    ) -> Option<SendFuture> {
        let Err(TrySendError::Full(message)) = self.queue.try_send(Some(message)) else {
            return None;
        };
        Some(Box::pin(async move {
            let _ = self.queue.send(message).await;
            Ok(())
        }))
    }

    fn stderr_tail(&self) -> Option<String> {
        let (tail, secrets) = (self.tail.lock(), &self.router.secrets);
        let unfinished_line = secrets.redact(String::from_utf8_lossy(&tail.unfinished_line).into());
        let text = tail.redacted.clone() + &unfinished_line;
        let text = text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..].trim();
        (!text.is_empty()).then(|| text.into())
    }

    fn shut_down(&self) -> BoxFuture<'_, ()> {
        self.supervisor.close();
        Box::pin(self.supervisor.wait())
    }
}

async fn write_messages(
    mut output: impl AsyncWrite + Unpin,
    mut queue: mpsc::Receiver<Option<Message>>,
) -> io::Result<()> {
    let mut buffer = Vec::new();
    while let Some(Some(message)) = queue.recv().await {
        message.write_to(&mut buffer);
        buffer.push(b'\n');
        if queue.is_empty() || buffer.len() >= FLUSH_BYTES {
            output.write_all(&buffer).await?;
            output.flush().await?;
            buffer.clear();
            buffer.shrink_to(16 * FLUSH_BYTES);
        }
    }
    output.write_all(&buffer).await?;
    output.shutdown().await
}

/// The end of a child's stderr. Lines are redacted whole, so neither a read nor the limit on the
/// length can split a secret.
#[derive(Default)]
struct StderrTail {
    redacted: String,
    unfinished_line: Vec<u8>,
}

impl StderrTail {
    fn append(&mut self, bytes: &[u8], server: &str, secrets: &Secrets) {
        let pending = &mut self.unfinished_line;
        pending.extend(bytes);
        let is_too_long = pending.len() > MAX_LINE_BYTES + secrets.max_length();
        let end = match memchr::memrchr(b'\n', pending) {
            Some(index) => index + 1,
            None if is_too_long => pending.len(),
            None => return,
        };
        let mut text = secrets.redact(String::from_utf8_lossy(&pending[..end]).into());
        let is_finished = pending[end - 1] == b'\n';
        pending.drain(..end);
        if !is_finished {
            // Its last bytes can be the start of a secret.
            let split = text.floor_char_boundary(text.len().saturating_sub(secrets.max_length()));
            *pending = text.split_off(split).into();
        }
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            tracing::debug!("stderr of `{server}`: {line}");
        }
        self.redacted += &text;
        let excess = self.redacted.len().saturating_sub(TAIL_BYTES);
        self.redacted.drain(..self.redacted.ceil_char_boundary(excess));
    }
}
