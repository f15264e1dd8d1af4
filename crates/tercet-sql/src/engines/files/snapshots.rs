//! Keeps an engine's tables current with the data files.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tercet::prelude::Context;
use tercet::try_run_blocking;

use super::task::BackgroundTask;
use super::{Cache, DataFiles, FileError, FileListing, Progress};
use crate::engine::Location;
use crate::{Result, SqlError};

/// Files of at most this total size are read to check a statement.
const MAX_CHECKED_BYTES: u64 = 2 << 20;
/// How long a check of larger files waits, which is enough to open their cache.
const CHECK_TIMEOUT: Duration = Duration::from_millis(500);

/// One version of the tables, in the form that an engine queries.
pub(crate) trait FileSnapshot: Sized + Send + Sync + 'static {
    /// The engine's name, which separates its cache from that of another engine.
    const ENGINE: &str;

    /// Reads the files of `listing`, or reuses what `cache` has of them. Blocks.
    fn load(
        files: &DataFiles,
        listing: FileListing,
        cache: &Cache,
        progress: &Progress,
    ) -> Result<Self, FileError>;

    /// Whether its files in `cache` still exist. The user may have deleted them.
    fn is_intact(&self, cache: &Cache) -> bool;

    /// Returns the names of its tables, also of those that cannot be read.
    fn list_tables(&self) -> Vec<String>;
}

/// Loads a snapshot on first use, and again after a file has changed.
pub(crate) struct SnapshotLoader<S> {
    files: Arc<DataFiles>,
    /// Opened by the first load.
    cache: Arc<OnceLock<Cache>>,
    /// The latest load, and the files for which it was started.
    latest: Mutex<Option<(FileListing, BackgroundTask<S>)>>,
}

impl<S: FileSnapshot> SnapshotLoader<S> {
    pub(crate) fn new(files: DataFiles) -> Self {
        Self { files: Arc::new(files), cache: Arc::default(), latest: Mutex::default() }
    }

    pub(crate) fn location(&self) -> Location<'_> {
        Location::File(self.files.list_patterns().next().unwrap_or(Path::new("")))
    }

    /// Returns the current files with their versions.
    pub(crate) async fn list_files(&self) -> Result<FileListing> {
        self.run_blocking(DataFiles::list_files).await
    }

    /// Returns the names of the current tables, without reading their rows.
    pub(crate) async fn list_tables(&self) -> Result<Vec<String>> {
        let listing = self.list_files().await?;
        if let Some(snapshot) = self.get_loaded(&listing) {
            return Ok(snapshot.list_tables());
        }
        let tables = self.run_blocking(move |files| files.resolve_tables(&listing)).await?;
        Ok(tables.into_iter().map(|table| table.name).collect())
    }

    /// Returns the snapshot of `listing`, if it is loaded already.
    fn get_loaded(&self, listing: &FileListing) -> Option<Arc<S>> {
        let latest = self.latest.lock();
        latest.as_ref().filter(|(started_for, _)| started_for == listing)?.1.get_result()?.ok()
    }

    /// Makes the snapshot current, and reports the progress of loading it to `request`.
    pub(crate) async fn refresh_snapshot(&self, request: &Context) -> Result<()> {
        self.start_load(self.list_files().await?).wait(Some(request)).await.map(drop)
    }

    /// Returns the snapshot of the latest [refresh](Self::refresh_snapshot), with which each call
    /// starts. Listing the files again would make a call that reads every table quadratic.
    pub(crate) async fn load_snapshot(&self) -> Result<Arc<S>> {
        let latest = self.latest.lock().as_ref().map(|(_, task)| task.clone());
        match latest {
            Some(task) => task.wait(None).await,
            None => self.start_load(self.list_files().await?).wait(None).await,
        }
    }

    /// Returns the current snapshot unless loading it takes long, which would delay the start of a
    /// server that checks its declared statements.
    pub(crate) async fn load_snapshot_promptly(&self) -> Result<Arc<S>> {
        let listing = self.list_files().await?;
        let is_large = listing.count_bytes() > MAX_CHECKED_BYTES;
        let task = self.start_load(listing);
        if is_large && tokio::time::timeout(CHECK_TIMEOUT, task.wait(None)).await.is_err() {
            return Err(SqlError::unavailable("its files are still being read"));
        }
        task.wait(None).await
    }

    /// Whether the files of `snapshot` are still in the cache. A later import removes them.
    pub(crate) fn is_intact(&self, snapshot: &S) -> bool {
        self.cache.get().is_some_and(|cache| snapshot.is_intact(cache))
    }

    /// Returns the load of `listing`. It is started unless it is running, or its result is usable.
    fn start_load(&self, listing: FileListing) -> BackgroundTask<S> {
        let is_usable = |task: &BackgroundTask<S>| match task.get_result() {
            Some(Ok(snapshot)) => self.is_intact(&snapshot),
            result => result.is_none(),
        };
        let mut latest = self.latest.lock();
        latest.take_if(|(started_for, task)| *started_for != listing || !is_usable(task));
        let (_, task) = latest.get_or_insert_with(|| {
            let (files, cache) = (Arc::clone(&self.files), Arc::clone(&self.cache));
            let started_for = listing.clone();
            let task = BackgroundTask::spawn(listing.count_bytes(), move |progress| {
                let opened = Cache::open(&files, S::ENGINE)?;
                S::load(&files, listing, cache.get_or_init(|| opened), progress)
            });
            (started_for, task)
        });
        task.clone()
    }

    async fn run_blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce(&DataFiles) -> Result<T, FileError> + Send + 'static,
    ) -> Result<T> {
        let files = Arc::clone(&self.files);
        let task = try_run_blocking(move || job(&files));
        Ok(task.await.map_err(SqlError::unavailable)??)
    }
}
