//! The timeout of a call, which distinguishes a slow query from a server that is not answering.

use std::cell::Cell;
use std::mem::DropGuard;
use std::time::Duration;

use crate::engine::SocketAddress;
use crate::{Result, SqlError};

tokio::task_local! {
    /// What a call was waiting for. It is in scope only while a timed-out call is being dropped.
    static STALL: Cell<Option<String>>;
}

/// Runs `call` for at most `limit`. The error is [`SqlError::Unavailable`] if the call reports a
/// stall when it is dropped, and otherwise [`SqlError::TimedOut`].
pub(crate) async fn apply_timeout<T>(
    limit: Duration,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut call = Box::pin(call);
    if let Ok(result) = tokio::time::timeout(limit, &mut call).await {
        return result;
    }
    let stall = STALL.sync_scope(Cell::new(None), || {
        drop(call);
        STALL.with(Cell::take)
    });
    Err(stall.map_or(SqlError::TimedOut(limit), |stall| {
        let seconds = limit.as_secs_f64();
        SqlError::Unavailable(format!("{stall} within the time limit of {seconds} s"))
    }))
}

/// Records why a call made no progress, if the timeout is dropping it. The first report is kept.
pub(crate) fn report_stall(describe: impl FnOnce() -> String) {
    let _ = STALL.try_with(|stall| stall.set(stall.take().or_else(|| Some(describe()))));
}

/// Awaits `future`, and reports a stall if the call's timeout expires meanwhile.
pub(crate) async fn watch_for_stall<T>(
    future: impl Future<Output = T>,
    describe: impl FnOnce() -> String,
) -> T {
    let _guard = DropGuard::new(describe, report_stall);
    future.await
}

/// Describes the stall of a call that has had no reply from the server at `address`.
pub(crate) fn describe_silence(address: &SocketAddress) -> String {
    format!("{address}: the server is not answering. It sent no reply")
}
