//! Shows a spinner on stderr during a noticeable wait.
//!
//! `indicatif` pads its line to the terminal's width, so the echo of each key that is typed ahead
//! would wrap, and leave a frame behind.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use indicatif::ProgressDrawTarget;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::{FAINT, paint_stderr, progress};

const FRAMES: &str = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";
const FRAME_INTERVAL: Duration = Duration::from_millis(100);
/// A shorter wait shows no spinner.
const INITIAL_DELAY: Duration = Duration::from_millis(250);
/// The columns that stay free for the echo of typed keys.
const RIGHT_MARGIN: usize = 8;

/// The task that draws the frames. It runs on the I/O thread, so none is drawn after its abort.
static TASK: Mutex<Option<AbortHandle>> = Mutex::new(None);
static IS_DRAWN: AtomicBool = AtomicBool::new(false);

/// Replaces any spinner or progress bar with one that shows `message`. The cursor must be at the
/// start of a line.
pub(crate) fn start_spinner(message: &str) {
    progress::clear_bar();
    if ProgressDrawTarget::stderr().is_hidden() {
        return;
    }
    let (message, start_time) = (message.to_owned(), Instant::now());
    let task = tokio::spawn(async move {
        sleep(INITIAL_DELAY).await;
        for frame in FRAMES.chars().cycle() {
            draw_frame(&format!("{frame} {message} ({} s)", start_time.elapsed().as_secs()));
            sleep(FRAME_INTERVAL).await;
        }
    });
    *TASK.lock() = Some(task.abort_handle());
}

pub(super) fn stop_spinner() {
    if let Some(task) = TASK.lock().take() {
        task.abort();
    }
    erase_frame();
}

/// Clears the spinner's line until the next frame.
pub(super) fn erase_frame() {
    if IS_DRAWN.swap(false, SeqCst) {
        let _ = Term::stderr().clear_line();
    }
}

fn draw_frame(text: &str) {
    let stderr = Term::buffered_stderr();
    let max_width = usize::from(stderr.size().1).saturating_sub(RIGHT_MARGIN).max(1);
    let line = truncate_str(&paint_stderr(&FAINT, text), max_width, "…").into_owned();
    IS_DRAWN.store(true, SeqCst);
    let _ =
        stderr.clear_line().and_then(|()| stderr.write_str(&line)).and_then(|()| stderr.flush());
}
