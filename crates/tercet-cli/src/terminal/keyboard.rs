//! Reads lines from stdin, so that a cancelled read consumes no input of the next one.

use std::io;

/// Reads the next line, or `None` at end of input.
pub(crate) async fn read_line() -> io::Result<Option<String>> {
    #[cfg(unix)]
    unix::wait_for_line().await;
    tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await?
}

/// Discards the terminal's pending input.
pub(super) fn discard_input() {
    #[cfg(unix)]
    let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
}

/// Restores the terminal's modes on drop, in case a signal ends the program during line editing.
pub(crate) struct TerminalModes {
    #[cfg(unix)]
    saved: Option<rustix::termios::Termios>,
}

impl TerminalModes {
    pub(crate) fn save() -> Self {
        Self {
            #[cfg(unix)]
            saved: rustix::termios::tcgetattr(io::stdin()).ok(),
        }
    }
}

#[cfg(unix)]
mod unix {
    use std::io::{self, IsTerminal};
    use std::time::Duration;

    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::io::Errno;
    use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

    const POLL_INTERVAL: Duration = Duration::from_millis(20);
    const END_BRACKETED_PASTE: &str = "\x1b[?2004l\n";

    /// Polls, without blocking a thread, until the terminal has a complete line.
    pub(super) async fn wait_for_line() {
        let stdin = io::stdin();
        let ready = || poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default()));
        while stdin.is_terminal() && matches!(ready(), Ok(0) | Err(Errno::INTR)) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    impl Drop for super::TerminalModes {
        fn drop(&mut self) {
            if let (Some(saved), Ok(current)) = (&self.saved, tcgetattr(io::stdin()))
                && current.local_modes != saved.local_modes
            {
                let _ = tcsetattr(io::stdin(), OptionalActions::Now, saved);
                crate::terminal::write_stderr(END_BRACKETED_PASTE);
            }
        }
    }
}
