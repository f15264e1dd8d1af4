//! Child processes with a minimal environment, which are terminated with their descendants.

#[cfg(target_os = "linux")]
mod descendants;
mod environment;
#[cfg(unix)]
mod open_files;
mod program_path;
mod secrets;
#[cfg(target_os = "linux")]
mod table;
mod watchdog;

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

pub use environment::{
    inherit_environment, is_inherited_variable, list_proxy_settings, minimal_environment,
};
#[cfg(unix)]
pub use open_files::raise_open_file_limit;
pub use program_path::resolve_program;
pub use secrets::{Secrets, describe_program, is_secret_name, redact_proxy_urls};
pub use watchdog::Warden;

/// A process and its descendants: a session on Unix, and a job on Windows. Dropping it kills them
/// all. On Linux that includes descendants that have left the session, except daemons.
#[derive(Debug)]
pub struct ProcessTree {
    child: Box<dyn ChildWrapper>,
    #[cfg(target_os = "linux")]
    detached: descendants::DetachedDescendants,
    #[cfg(target_os = "linux")]
    registry_slot: Option<usize>,
    is_killed: bool,
}

impl ProcessTree {
    /// Starts `command`. On Unix this [raises](raise_open_file_limit) the current process's soft
    /// limit on open files, since each child takes up to four descriptors.
    ///
    /// # Errors
    /// If the program cannot be started.
    #[cfg_attr(not(unix), allow(unused_mut))]
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        #[cfg(unix)]
        open_files::prepare_command(&mut command);
        let mut command = CommandWrap::from(command);
        // A session has no terminal, so a password prompt fails instead of blocking.
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessSession);
        #[cfg(windows)]
        command.wrap(process_wrap::tokio::JobObject);
        #[cfg(target_os = "linux")]
        watchdog::linux::start_watchdog();
        #[cfg(target_os = "linux")]
        let checkpoint = table::Checkpoint::read();
        let child = command.spawn();
        #[cfg(unix)]
        let child = child.map_err(open_files::explain_spawn_error);
        #[cfg_attr(not(target_os = "linux"), allow(unused_mut))]
        let mut child = child?;
        #[cfg(target_os = "linux")]
        let detached = descendants::DetachedDescendants::from_child(&mut *child, checkpoint);
        Ok(Self {
            #[cfg(target_os = "linux")]
            registry_slot: watchdog::linux::register_tree(&detached),
            #[cfg(target_os = "linux")]
            detached,
            child,
            is_killed: false,
        })
    }

    /// Takes the root process's piped stdin, stdout and stderr.
    pub fn take_pipes(&mut self) -> (Option<ChildStdin>, Option<ChildStdout>, Option<ChildStderr>) {
        (self.child.stdin().take(), self.child.stdout().take(), self.child.stderr().take())
    }

    /// Waits for the root process to exit. Descendants may still be running. It is cancel safe.
    ///
    /// # Errors
    /// If the operating system cannot report the exit status.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.inner_mut().wait().await
    }

    /// Calls `close_input`, then sends `SIGTERM` to every process on Unix, and then kills them all.
    /// Between these steps, the root process has `grace` to exit.
    pub async fn shut_down(mut self, close_input: impl FnOnce(), grace: Duration) {
        // Children are reparented when their parent exits, so the scan comes first.
        #[cfg(target_os = "linux")]
        self.detached.scan_processes();
        close_input();
        if timeout(grace, self.wait()).await.is_err() {
            #[cfg(target_os = "linux")]
            self.detached.send_signal(rustix::process::Signal::TERM);
            #[cfg(unix)]
            let _ = self.child.signal(rustix::process::Signal::TERM.as_raw());
            let _ = timeout(grace, self.wait()).await;
        }
        self.kill().await;
    }

    /// Kills every process, and waits for the root process.
    pub async fn kill(mut self) {
        self.start_kill();
        let _ = self.wait().await;
    }

    /// Kills the tree at most once, since the process group id can be reused afterwards.
    fn start_kill(&mut self) {
        if !std::mem::replace(&mut self.is_killed, true) {
            #[cfg(target_os = "linux")]
            self.detached.send_signal(rustix::process::Signal::KILL);
            // This fails only if all processes have already exited.
            let _ = self.child.start_kill();
            #[cfg(target_os = "linux")]
            self.registry_slot.into_iter().for_each(watchdog::linux::unregister_tree);
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.start_kill();
    }
}
