//! Handles termination signals and Ctrl+C.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Notify;

use crate::error::CliError;

/// The number of the signal that Ctrl+C sends.
pub(crate) const INTERRUPT: u8 = 2;

static INTERRUPTS_ARE_CAUGHT: AtomicBool = AtomicBool::new(false);
static INTERRUPTED: Notify = Notify::const_new();

/// While this guard exists, Ctrl+C cancels only [`Self::run_cancellable`], not the program. The
/// future of [`listen_for_stop`] delivers the signal, so it must be polled.
pub(crate) struct InterruptGuard(());

impl InterruptGuard {
    pub(crate) fn install() -> Self {
        INTERRUPTS_ARE_CAUGHT.store(true, SeqCst);
        Self(())
    }

    /// Returns the output of `future`, or drops it and returns `None` on Ctrl+C.
    pub(crate) async fn run_cancellable<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = INTERRUPTED.notified() => None,
            result = future => Some(result),
        }
    }
}

impl Drop for InterruptGuard {
    fn drop(&mut self) {
        INTERRUPTS_ARE_CAUGHT.store(false, SeqCst);
    }
}

/// Delivers `signal` to the [`InterruptGuard`], and returns whether it was handled there.
fn deliver_interrupt(signal: u8) -> bool {
    let is_caught = signal == INTERRUPT && INTERRUPTS_ARE_CAUGHT.load(SeqCst);
    if is_caught {
        INTERRUPTED.notify_waiters();
    }
    is_caught
}

/// Installs the handlers, and returns a future that resolves to the number of the first signal.
#[cfg(unix)]
pub(crate) fn listen_for_stop() -> io::Result<impl Future<Output = u8>> {
    use std::io::IsTerminal;
    use std::task::Poll;

    use tokio::signal::unix::{SignalKind, signal};

    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    // Under `nohup` there is no terminal, and SIGHUP must remain ignored.
    if io::stdout().is_terminal() || io::stderr().is_terminal() {
        kinds.extend([SignalKind::hangup(), SignalKind::quit()]);
    }
    let listen = |kind: SignalKind| Ok((kind.as_raw_value() as u8, signal(kind)?));
    let mut listeners = kinds.into_iter().map(listen).collect::<io::Result<Vec<_>>>()?;
    Ok(std::future::poll_fn(move |cx| {
        for (number, listener) in &mut listeners {
            while let Poll::Ready(Some(())) = listener.poll_recv(cx) {
                if !deliver_interrupt(*number) {
                    return Poll::Ready(*number);
                }
            }
        }
        Poll::Pending
    }))
}

/// Prevents catchable signals from terminating the process. Returns a function that fails if a
/// stop signal has arrived, so that a sequence of writes can end at a safe point.
pub(crate) fn defer_stop() -> io::Result<impl AsyncFnOnce() -> Result<(), CliError>> {
    let stop = listen_for_stop()?;
    #[cfg(unix)]
    {
        use rustix::process::Signal;
        use tokio::signal::unix::{SignalKind, signal};
        // A handler stays installed after its listener is dropped.
        for kind in [Signal::HUP, Signal::QUIT, Signal::XFSZ] {
            drop(signal(SignalKind::from_raw(kind.as_raw()))?);
        }
    }
    Ok(async move || {
        // The runtime delivers pending signals before it fires a timer.
        tokio::time::sleep(Duration::from_millis(1)).await;
        stop.now_or_never().map_or(Ok(()), |signal| Err(CliError::Stopped(signal)))
    })
}

/// Installs the handler, and returns a future that resolves to the number of SIGINT on Ctrl+C.
#[cfg(windows)]
pub(crate) fn listen_for_stop() -> io::Result<impl Future<Output = u8>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        while interrupt.recv().await.is_some() && deliver_interrupt(INTERRUPT) {}
        INTERRUPT
    })
}
