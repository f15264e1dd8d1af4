//! Runs work on blocking threads, so that it does not delay other tasks.

use std::any::Any;
use std::panic::resume_unwind;

use tokio::task::{JoinError, JoinHandle};

/// Work on this many bytes takes a few milliseconds at most, which other tasks can wait for.
pub(crate) const MAX_INLINE_BYTES: usize = 1 << 20;

type AnyOutput = Box<dyn Any + Send>;

/// Runs `function` on a blocking thread, and resumes its panic.
pub async fn run_blocking<T: Send + 'static>(function: impl FnOnce() -> T + Send + 'static) -> T {
    match try_run_blocking(function).await.map_err(JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and will drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Like [`run_blocking`], but returns a panic as an error.
///
/// # Errors
/// If `function` panics, or the runtime is shutting down.
pub async fn try_run_blocking<T: Send + 'static>(
    function: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    let output = spawn_erased(Box::new(move || Box::new(function()))).await?;
    Ok(*output.downcast().expect("`function` returns a `T`"))
}

/// Runs `function`, whose time is proportional to `byte_count`. Up to 1 MiB it runs inline, and
/// above that as in [`run_blocking`].
pub async fn run_by_size<T: Send + 'static>(
    byte_count: usize,
    function: impl FnOnce() -> T + Send + 'static,
) -> T {
    if byte_count <= MAX_INLINE_BYTES { function() } else { run_blocking(function).await }
}

/// The types are erased, so that tokio's task code is compiled once instead of for each caller.
fn spawn_erased(function: Box<dyn FnOnce() -> AnyOutput + Send>) -> JoinHandle<AnyOutput> {
    tokio::task::spawn_blocking(function)
}
