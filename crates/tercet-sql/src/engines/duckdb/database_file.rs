//! A `.duckdb` file, which is open only while a call runs.
//!
//! DuckDB's reader holds a lock that excludes writers such as dbt, so an idle Tercet must not keep
//! the file open.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::mem::DropGuard;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tercet::fs::FileFingerprint;

use super::ffi::{DuckDbError, Instance, Library};
use super::instance::ConfinedInstance;
use super::session::Interrupter;
use crate::{Result, SqlError};

/// Maximum wait for another process to release its write lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The parts of DuckDB's messages, on Unix and on Windows, that report another process's lock.
const LOCK_MARKERS: [&str; 3] = ["Could not set lock", "already open in", "by another process"];

/// The canonical path and the identity of a file, which changes when the file is replaced.
type FileKey = (PathBuf, Option<(u64, u64)>);

/// The instances that calls are using. Closing any descriptor of a file releases the process's
/// POSIX lock on it, so concurrent calls share one instance, which opens and closes under this lock.
static OPEN_FILES: Mutex<BTreeMap<FileKey, Arc<ConfinedInstance>>> = Mutex::new(BTreeMap::new());

pub(super) struct DatabaseFile {
    pub(super) path: PathBuf,
}

/// Whether `path` is a regular file with DuckDB's magic bytes, which follow an 8-byte checksum.
pub(crate) fn has_duckdb_header(path: &Path) -> io::Result<bool> {
    let key = get_file_key(path)?;
    let open_files = OPEN_FILES.lock();
    if open_files.contains_key(&key) {
        return Ok(true);
    }
    let mut header = Vec::new();
    if path.is_file() {
        File::open(path)?.take(12).read_to_end(&mut header)?;
    }
    Ok(header.get(8..) == Some(b"DUCK"))
}

fn get_file_key(path: &Path) -> io::Result<FileKey> {
    Ok((fs::canonicalize(path)?, FileFingerprint::from_metadata(&fs::metadata(path)?).file_id()))
}

impl DatabaseFile {
    /// Checks the file's header, without opening it in DuckDB.
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        has_duckdb_header(path)?.ok_or_else(|| io::Error::other("it is not a DuckDB database"))?;
        // DuckDB reads the start of a relative path such as `md:x` as the name of an extension.
        Ok(Self { path: path::absolute(path)? })
    }

    /// Returns text that changes with the file and its write-ahead log. It takes no lock.
    pub(super) fn read_version(&self) -> String {
        let path = fs::canonicalize(&self.path).unwrap_or_default();
        let paths = [path.with_added_extension("wal"), path];
        format!("{:?}", paths.map(|path| FileFingerprint::from_path(&path)))
    }

    /// Runs `job` on the file's instance, and closes that unless another call is using it.
    pub(super) fn run_job<T>(
        &self,
        library: &'static Library,
        interrupter: &Interrupter,
        job: impl FnOnce(&Arc<Instance>) -> Result<T>,
    ) -> Result<T> {
        let opened = DropGuard::new(self.wait_for_instance(library, interrupter)?, |opened| {
            let mut open_files = OPEN_FILES.lock();
            drop(opened);
            open_files.retain(|_, opened| Arc::strong_count(opened) > 1);
        });
        job(&opened.instance)
    }

    fn wait_for_instance(
        &self,
        library: &'static Library,
        interrupter: &Interrupter,
    ) -> Result<Arc<ConfinedInstance>> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            let DuckDbError(message) = match self.acquire_instance(library) {
                Ok(instance) => return Ok(instance),
                Err(error) => error,
            };
            if !LOCK_MARKERS.iter().any(|marker| message.contains(marker)) {
                return Err(SqlError::Unavailable(super::error::truncate_message(&message)));
            }
            if Instant::now() >= deadline {
                return Err(SqlError::Unavailable(format!(
                    "another process has had the file open for writing for {} s, and DuckDB allows \
                     no reader until that process closes it. Try again.",
                    LOCK_TIMEOUT.as_secs()
                )));
            }
            interrupter.check_interrupted()?;
            thread::sleep(LOCK_RETRY_INTERVAL);
        }
    }

    fn acquire_instance(
        &self,
        library: &'static Library,
    ) -> Result<Arc<ConfinedInstance>, DuckDbError> {
        let key = get_file_key(&self.path).map_err(|error| DuckDbError(error.to_string()))?;
        let mut open_files = OPEN_FILES.lock();
        if let Some(opened) = open_files.get(&key) {
            return Ok(Arc::clone(opened));
        }
        let opened = Arc::new(ConfinedInstance::from_file(library, &self.path)?);
        open_files.insert(key, Arc::clone(&opened));
        Ok(opened)
    }
}
