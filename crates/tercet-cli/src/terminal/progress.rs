//! Shows a request's progress as a bar on stderr, which is erased afterwards.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tercet::protocol::ProgressUpdate;

use super::{escape, spinner};

const STEPS: u64 = 1000;
const BAR_TEMPLATE: &str = "{bar:28.cyan/dim} {percent:>3}% {elapsed:.dim} {wide_msg}";
const SPINNER_TEMPLATE: &str = "{spinner:.cyan} {prefix} {elapsed:.dim} {wide_msg}";

/// The visible progress bar. There is at most one, since all requests share stderr.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);
static IS_HIDDEN: AtomicBool = AtomicBool::new(false);

/// Draws the bar, if stderr is a terminal.
pub(crate) fn show_update(update: &ProgressUpdate) {
    if IS_HIDDEN.load(SeqCst) {
        return;
    }
    spinner::stop_spinner();
    let done = update.done().unwrap_or(0.0);
    let fraction = update.total().filter(|total| *total > 0.0).map(|total| (done / total).min(1.0));
    let style = ProgressStyle::with_template(fraction.map_or(SPINNER_TEMPLATE, |_| BAR_TEMPLATE));
    let style = style.expect("the templates are valid").progress_chars("━╸─");

    let mut bar = BAR.lock();
    let is_new = bar.is_none();
    let bar = bar.get_or_insert_with(|| ProgressBar::new(STEPS));
    bar.set_style(style);
    bar.set_position((fraction.unwrap_or(0.0) * STEPS as f64).round() as u64);
    bar.set_prefix(done.to_string());
    bar.set_message(escape::escape_line(&update.message().unwrap_or_default()).into_owned());
    if is_new {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
}

/// Erases the spinner, and the bar until the next update.
pub(crate) fn clear_bar() {
    spinner::stop_spinner();
    if let Some(bar) = BAR.lock().take() {
        bar.finish_and_clear();
    }
}

/// Sets whether the bar is suppressed, regardless of updates from other requests.
pub(super) fn set_hidden(is_hidden: bool) {
    IS_HIDDEN.store(is_hidden, SeqCst);
    clear_bar();
}

/// Erases the bar while `write` uses stderr, and then draws it again.
pub(super) fn suspend_bar(write: impl FnOnce()) {
    spinner::erase_frame();
    match &*BAR.lock() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}
