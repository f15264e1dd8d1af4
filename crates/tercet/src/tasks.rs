//! The Tasks extension, in which a long tool call becomes a **task** that the client polls.
//!
//! A handler needs only a marker. Its progress becomes the task's status message, its input
//! requests are answered through the task, and cancelling the task drops its future.
//!
//! ```
//! use tercet::{prelude::*, tasks::TaskPolicy};
//!
//! let tool = Tool::new("reindex", "Rebuild the index").with_task_policy(TaskPolicy::WhenSlow);
//! let router = Router::new().add_tool(tool, async || "Rebuilt.");
//! ```
//!
//! Tasks exist only at the edges. A provider sees an ordinary call, which a server runs in the
//! background once [`Context::start_task`] is called, and a client follows a task to its result.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::protocol::{ProgressUpdate, RpcResult};
use crate::provider::Context;

/// The identifier of the extension.
pub const EXTENSION_ID: &str = "io.modelcontextprotocol/tasks";

/// Maximum time for which a task runs, or a client follows one.
pub(crate) const MAX_TASK_DURATION: Duration = Duration::from_hours(24);
/// The time after which a call is slow, and then the interval of its progress notifications.
const SLOW_CALL_DURATION: Duration = Duration::from_secs(3);

/// When a tool's call becomes a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaskPolicy {
    /// After three seconds. A client without the extension waits, and gets progress notifications.
    WhenSlow,
    /// As soon as the handler waits. A client without the extension is treated as by `WhenSlow`.
    Immediate,
    /// As soon as the handler waits. A client without the extension gets an error.
    Required,
}

impl TaskPolicy {
    /// Runs `handler`, the future of a call in `cx`, under this policy.
    pub(crate) async fn run_handler<T>(
        self,
        cx: &Context,
        handler: impl Future<Output = RpcResult<T>>,
    ) -> RpcResult<T> {
        if self == Self::Required {
            cx.capabilities().require_extension(EXTENSION_ID)?;
        }
        if self != Self::WhenSlow {
            cx.start_task();
        }
        if !cx.can_start_task() && !cx.has_progress_listener() {
            return handler.await;
        }
        tokio::select! {
            biased;
            result = handler => result,
            never = Box::pin(report_slow_call(cx)) => never,
        }
    }
}

/// Starts the task once the call is slow. Reports the elapsed time, unless the handler has reported
/// its own progress, whose values could then seem to decrease.
async fn report_slow_call(cx: &Context) -> ! {
    let started_at = Instant::now();
    sleep(SLOW_CALL_DURATION).await;
    cx.start_task();
    if cx.has_reported_progress() {
        std::future::pending::<()>().await;
    }
    loop {
        let seconds = started_at.elapsed().as_secs();
        let update =
            ProgressUpdate::new(seconds as f64).with_message(format!("Running for {seconds} s"));
        cx.report_progress(update).await;
        sleep(SLOW_CALL_DURATION).await;
    }
}
