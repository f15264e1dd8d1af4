//! A program that prints a database's password, such as a short-lived token.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use tercet::encoding::decode_text;
use tercet::process::{ProcessTree, describe_program};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::driver::ConnectError;
use super::timeout::watch_for_stall;
use crate::{Result, SqlError};

/// Maximum duration of a run. It is below a call's default timeout, whose error is less specific.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: usize = 64 << 10;

/// A program whose first line of output is a database's password or token.
///
/// It runs without a shell and with the environment of this process, before the first connection
/// and again when the server rejects its last output. Concurrent connections share one run. It is
/// killed after 20 seconds or 64 KiB of output, and its standard error is discarded.
#[derive(Clone)]
pub struct PasswordCommand {
    program: PathBuf,
    arguments: Vec<OsString>,
    working_directory: Option<PathBuf>,
    /// Locked while the program runs.
    last_run: Arc<Mutex<Option<Run>>>,
}

struct Run {
    finished_at: Instant,
    result: Result<Arc<str>, CommandError>,
}

/// A failure of the program. It contains none of the program's output.
#[derive(Debug, thiserror::Error)]
enum CommandError {
    #[error("cannot be run: {0}")]
    Io(#[from] io::Error),
    #[error("was not found. Give its full path. No shell expands ~, so write ${{HOME}} instead")]
    NotFound,
    #[error("failed ({0}). Its output is not shown, so run it in a terminal to see the cause")]
    Failed(ExitStatus),
    #[error("did not finish within {} s", COMMAND_TIMEOUT.as_secs())]
    TimedOut,
    #[error("printed more than {} KiB", MAX_OUTPUT_BYTES >> 10)]
    OutputTooLarge,
    #[error("printed no password on its first line")]
    EmptyOutput,
    #[error("printed binary data instead of a password")]
    BinaryOutput,
}

impl PasswordCommand {
    /// Creates a command. A `program` without a directory is looked up on the `PATH`.
    pub fn new(
        program: impl Into<PathBuf>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        Self {
            program: program.into(),
            arguments: arguments.into_iter().map(Into::into).collect(),
            working_directory: None,
            last_run: Arc::default(),
        }
    }

    /// Sets the directory in which the program runs.
    #[must_use]
    pub fn with_working_directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { working_directory: Some(directory.into()), ..self }
    }

    /// Returns the cached password, or runs the program if there is none or it is `rejected`.
    pub(crate) async fn get_password(&self, rejected: Option<&Arc<str>>) -> Result<Arc<str>> {
        let requested_at = Instant::now();
        let is_usable = |run: &&Run| match &run.result {
            Ok(password) => rejected.is_none_or(|rejected| !Arc::ptr_eq(rejected, password)),
            // Only the calls that waited for a failed run share its error.
            Err(_) => run.finished_at > requested_at,
        };
        let lookup = async {
            let mut last_run = Arc::clone(&self.last_run).lock_owned().await;
            if let Some(run) = last_run.as_ref().filter(is_usable) {
                return self.convert_result(run);
            }
            // The task outlives a call that is cancelled, so that the next call has its result.
            let command = self.clone();
            let task = tokio::spawn(async move {
                let result = timeout(COMMAND_TIMEOUT, command.run_program()).await;
                let result = result.unwrap_or(Err(CommandError::TimedOut));
                command.convert_result(last_run.insert(Run { finished_at: Instant::now(), result }))
            });
            task.await.map_err(SqlError::unavailable)?
        };
        watch_for_stall(lookup, || format!("{} did not finish", self.format_name())).await
    }

    async fn run_program(&self) -> Result<Arc<str>, CommandError> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        if let Some(directory) = &self.working_directory {
            command.current_dir(directory);
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut tree = ProcessTree::spawn(command).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => CommandError::NotFound,
            _ => error.into(),
        })?;
        let stdout = tree.take_pipes().1.expect("stdout is piped");
        let read_output = async {
            let mut output = Vec::new();
            stdout.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut output).await?;
            (output.len() <= MAX_OUTPUT_BYTES).then_some(output).ok_or(CommandError::OutputTooLarge)
        };
        let wait_for_exit = async {
            let status = tree.wait().await?;
            // A descendant would keep the pipe open.
            tree.kill().await;
            status.success().ok_or(CommandError::Failed(status))
        };
        let (output, ()) = tokio::try_join!(read_output, wait_for_exit)?;
        let text = decode_text(&output, None).or(Err(CommandError::BinaryOutput))?;
        match text.lines().next().unwrap_or_default() {
            "" => Err(CommandError::EmptyOutput),
            line if line.contains('\0') => Err(CommandError::BinaryOutput),
            line => Ok(line.into()),
        }
    }

    fn convert_result(&self, run: &Run) -> Result<Arc<str>> {
        let to_error = |error| SqlError::Unavailable(format!("{} {error}", self.format_name()));
        run.result.as_ref().map(Arc::clone).map_err(to_error)
    }

    /// Names the program without its directory and its arguments, which can contain a secret.
    fn format_name(&self) -> String {
        let path = describe_program(&self.program.to_string_lossy());
        let name = Path::new(&path).file_name().unwrap_or_default();
        format!("password_command `{}`", name.display())
    }
}

/// Truncates the reason of `error` where it starts to quote `password`.
///
/// In a rejection of the password a prefix is matched, since the server may have truncated it. Any
/// other error can share a prefix by chance: a token of Amazon RDS starts with the host name.
pub(crate) fn redact_password(error: &mut ConnectError, password: &str) {
    let match_length = if error.is_password_rejected { 12 } else { password.len() };
    if let Some(start) = error.reason.find(&password[..password.floor_char_boundary(match_length)])
    {
        error.reason.replace_range(start.., "[redacted]");
    }
}
