//! Blocking work that outlives the call that started it, and reports its progress.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use tercet::prelude::Context;
use tercet::protocol::ProgressUpdate;
use tokio::sync::watch;

use super::FileError;
use crate::SqlError;

const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// The number of bytes that a task has read, and whether it is cancelled. Clones share both.
#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<(AtomicU64, AtomicBool)>);

impl Progress {
    pub(crate) fn cancel(&self) {
        self.0.1.store(true, Relaxed);
    }

    pub(crate) fn read_bytes(&self) -> u64 {
        self.0.0.load(Relaxed)
    }

    /// Returns the number of bytes that were read, and resets it.
    pub(super) fn take_bytes(&self) -> u64 {
        self.0.0.swap(0, Relaxed)
    }

    pub(super) fn add_bytes(&self, count: u64) {
        self.0.0.fetch_add(count, Relaxed);
    }

    pub(crate) fn check_cancelled(&self) -> Result<(), FileError> {
        (!self.0.1.load(Relaxed))
            .ok_or_else(|| FileError::from_transient("the import was cancelled"))
    }
}

type TaskResult<T> = Result<Arc<T>, FileError>;

/// A job on its own thread, which does not delay the exit of the process. A waiter that is dropped
/// does not affect it. It is cancelled when the last clone is dropped.
pub(crate) struct BackgroundTask<T> {
    result: watch::Receiver<Option<TaskResult<T>>>,
    progress: Arc<CancelOnDrop>,
    total_bytes: u64,
}

struct CancelOnDrop(Progress);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl<T> Clone for BackgroundTask<T> {
    fn clone(&self) -> Self {
        Self { result: self.result.clone(), progress: Arc::clone(&self.progress), ..*self }
    }
}

impl<T: Send + Sync + 'static> BackgroundTask<T> {
    /// Starts `job`, which is expected to read `total_bytes`.
    pub(crate) fn spawn(
        total_bytes: u64,
        job: impl FnOnce(&Progress) -> Result<T, FileError> + Send + 'static,
    ) -> Self {
        let ((sender, result), progress) = (watch::channel(None), Progress::default());
        let shared = progress.clone();
        thread::spawn(move || sender.send_replace(Some(job(&shared).map(Arc::new))));
        Self { result, progress: Arc::new(CancelOnDrop(progress)), total_bytes }
    }

    /// Returns the result, if the job has finished.
    pub(crate) fn get_result(&self) -> Option<TaskResult<T>> {
        let has_ended = self.result.has_changed().is_err();
        let error = || Err(FileError::from_transient("the import failed unexpectedly"));
        self.result.borrow().clone().or_else(|| has_ended.then(error))
    }

    /// Waits for the result, and reports progress to `request` meanwhile.
    pub(crate) async fn wait(&self, request: Option<&Context>) -> Result<Arc<T>, SqlError> {
        let (mut receiver, mut reported_bytes) = (self.result.clone(), 0);
        loop {
            if let Some(result) = self.get_result() {
                return Ok(result?);
            }
            let is_pending =
                tokio::time::timeout(REPORT_INTERVAL, receiver.changed()).await.is_err();
            let read_bytes = self.progress.0.read_bytes();
            if let Some(request) = request.filter(|_| is_pending && read_bytes > reported_bytes) {
                reported_bytes = read_bytes;
                let mut update =
                    ProgressUpdate::new(read_bytes as f64).with_message("Reading files");
                // A second pass over a file exceeds the total.
                if read_bytes <= self.total_bytes {
                    update = update.with_total(self.total_bytes as f64);
                }
                request.report_progress(update).await;
            }
        }
    }
}
