//! The private directory that holds the imported tables of one database.
//!
//! A database file in it never changes. A new one is written under a lock, and is published by
//! replacing the manifest, so neither a second process nor a killed one can expose a partial import.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tercet::fs::replace_private_file;

use super::import::import_table;
use super::tables::format_hash;
use super::{DataFiles, FileError, FileListing, Progress, TableSchema};
use crate::engines::sqlite::TableWriter;
use crate::engines::sqlite::initialize_library;

/// Increase this when the same file can give other values, so that older caches are not used.
const FORMAT_VERSION: u32 = 1;
const MANIFEST_NAME: &str = "manifest.tercet-cache";
const LOCK_NAME: &str = "lock";
/// A database's directory is removed when it has not been used for this long.
const MAX_IDLE_TIME: Duration = Duration::from_hours(7 * 24);
/// Maximum number of imports for one call while the files keep changing.
const MAX_ATTEMPTS: usize = 3;
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The file needs no journal, as it is discarded unless it is complete. Its limit is 32 GiB.
const IMPORT_PRAGMAS: &str = "PRAGMA page_size = 16384; PRAGMA max_page_count = 2097152; \
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN";

/// The contents of one database file.
#[derive(Deserialize, Serialize)]
pub(super) struct Manifest {
    /// The hash of the [`FileListing`] that was imported.
    version: String,
    byte_count: u64,
    pub(super) tables: Vec<CachedTable>,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) struct CachedTable {
    pub(super) name: String,
    version: String,
    pub(super) outcome: ImportOutcome,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) enum ImportOutcome {
    Imported(TableSchema),
    /// The table is not in the database file, and a query on it gets this message.
    Failed(String),
}

pub(crate) struct Cache {
    directory: PathBuf,
    /// Removes `directory` on drop, if it is temporary.
    temporary: Option<TempDir>,
}

fn build_cache_error(error: io::Error) -> FileError {
    FileError::from_transient(format!("cannot write the cache of data files: {error}"))
}

impl Cache {
    /// Opens the directory of `files` on `engine`, or a temporary one if that cannot be written,
    /// as in a container with a read-only home directory.
    pub(crate) fn open(files: &DataFiles, engine: &str) -> Result<Self, FileError> {
        let name = format_hash((FORMAT_VERSION, env!("CARGO_PKG_VERSION"), engine, files));
        let directory = files.cache_directory.as_ref().map(|root| root.join(&name));
        if let Some(directory) = directory.filter(|directory| open_lock(directory).is_ok()) {
            return Ok(Self { directory, temporary: None });
        }
        let temporary = TempDir::with_prefix("tercet-").map_err(build_cache_error)?;
        Ok(Self { directory: temporary.path().join(name), temporary: Some(temporary) })
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    /// Locks the directory against other imports until the result is dropped, and marks it as used.
    pub(crate) fn lock(&self, progress: &Progress) -> Result<File, FileError> {
        let lock = open_lock(&self.directory).map_err(build_cache_error)?;
        // On a file system without locks, each process still publishes only complete files.
        while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            progress.check_cancelled()?;
            thread::sleep(LOCK_POLL_INTERVAL);
        }
        let _ = lock.set_modified(SystemTime::now());
        Ok(lock)
    }

    pub(super) fn get_database_path(&self, manifest: &Manifest) -> PathBuf {
        self.directory.join(&manifest.version).with_extension(DataFiles::CACHE_EXTENSION)
    }

    /// Imports the tables of `files` that have changed, and returns the current manifest.
    pub(super) fn refresh(
        &self,
        files: &DataFiles,
        progress: &Progress,
    ) -> Result<Manifest, FileError> {
        let _lock = self.lock(progress)?;
        let (mut listing, mut previous) = (files.list_files()?, self.read_manifest());
        for _ in 0..MAX_ATTEMPTS {
            if let Some(current) =
                previous.take_if(|manifest| manifest.version == format_hash(&listing))
            {
                return Ok(current);
            }
            let retained = previous.iter().map(|manifest| self.get_database_path(manifest));
            self.remove_files_except(&Vec::from_iter(retained));
            let result = self.write_database(files, &listing, previous.as_ref(), progress);
            let imported = std::mem::replace(&mut listing, files.list_files()?);
            if imported == listing {
                let (manifest, staged) = result?;
                self.publish(&manifest, staged).map_err(build_cache_error)?;
                return Ok(manifest);
            }
        }
        Err(FileError::from_transient(
            "the data files keep changing while they are read. Try again",
        ))
    }

    /// Returns the manifest, if its database file is intact.
    fn read_manifest(&self) -> Option<Manifest> {
        let manifest =
            serde_json::from_slice(&fs::read(self.directory().join(MANIFEST_NAME)).ok()?).ok()?;
        self.has_database(&manifest).then_some(manifest)
    }

    pub(super) fn has_database(&self, manifest: &Manifest) -> bool {
        self.get_database_path(manifest)
            .metadata()
            .is_ok_and(|file| file.len() == manifest.byte_count)
    }

    /// Writes a database file for `listing`, and copies the unchanged tables of `previous`.
    fn write_database(
        &self,
        files: &DataFiles,
        listing: &FileListing,
        previous: Option<&Manifest>,
        progress: &Progress,
    ) -> Result<(Manifest, tempfile::TempPath), FileError> {
        listing.wait_until_settled();
        let sources = files.resolve_tables(listing)?;
        let versions = Vec::from_iter(sources.iter().map(|source| source.get_version()));
        let (reused, outdated): (Vec<_>, Vec<_>) =
            (previous.iter().flat_map(|manifest| &manifest.tables))
                .partition(|table| versions.contains(&table.version));

        let suffix = format!(".{}", DataFiles::CACHE_EXTENSION);
        let staged = tempfile::NamedTempFile::with_suffix_in(suffix, &self.directory);
        let staged = staged.map_err(build_cache_error)?.into_temp_path();
        if let Some(previous) = previous.filter(|_| !reused.is_empty()) {
            fs::copy(self.get_database_path(previous), &staged).map_err(build_cache_error)?;
        }
        initialize_library();
        let connection = Connection::open(&staged)?;
        connection.execute_batch(IMPORT_PRAGMAS)?;
        outdated.iter().try_for_each(|table| TableWriter::drop_table(&connection, &table.name))?;
        let mut tables = Vec::new();
        for (source, version) in sources.iter().zip(versions) {
            let outcome = match reused.iter().find(|table| table.version == version) {
                Some(table) => table.outcome.clone(),
                None => match import_table(&connection, source, progress) {
                    Ok(schema) => ImportOutcome::Imported(schema),
                    Err(error) if error.is_transient() => return Err(error),
                    Err(error) => {
                        TableWriter::drop_table(&connection, &source.name)?;
                        ImportOutcome::Failed(crate::SqlError::from(error).to_string())
                    }
                },
            };
            tables.push(CachedTable { name: source.name.clone(), version, outcome });
        }
        connection.execute_batch("COMMIT")?;
        connection.close().map_err(|(_, error)| error)?;
        let byte_count = staged.metadata().map_err(build_cache_error)?.len();
        Ok((Manifest { version: format_hash(listing), byte_count, tables }, staged))
    }

    fn publish(&self, manifest: &Manifest, staged: tempfile::TempPath) -> io::Result<()> {
        File::options().write(true).open(&staged)?.sync_data()?;
        staged.persist(self.get_database_path(manifest))?;
        replace_private_file(
            &self.directory().join(MANIFEST_NAME),
            &serde_json::to_vec(manifest)?,
        )?;
        self.remove_files_except(&[self.get_database_path(manifest)]);
        Ok(())
    }

    /// Removes older files, those that a killed process left, and other databases' idle caches.
    pub(crate) fn remove_files_except(&self, retained: &[PathBuf]) {
        if let Some(root) = self.directory.parent().filter(|_| self.temporary.is_none()) {
            remove_idle_directories(root);
        }
        for entry in fs::read_dir(&self.directory).into_iter().flatten().flatten() {
            let is_used = entry.file_name() == LOCK_NAME || entry.file_name() == MANIFEST_NAME;
            if !is_used && !retained.contains(&entry.path()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

/// Creates `directory` for only its owner, and opens its lock file.
fn open_lock(directory: &Path) -> io::Result<File> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory)?;
    File::options().write(true).create(true).truncate(false).open(directory.join(LOCK_NAME))
}

/// Removes the idle caches below `root`. A process that still uses one imports its files again.
fn remove_idle_directories(root: &Path) {
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let path = entry.path();
        let is_cache = entry
            .file_name()
            .to_str()
            .is_some_and(|name| name.len() == 16 && hex::decode(name).is_ok());
        let last_use = path.join(LOCK_NAME).metadata().and_then(|lock| lock.modified());
        if is_cache
            && last_use.is_ok_and(|time| time.elapsed().is_ok_and(|idle| idle > MAX_IDLE_TIME))
        {
            let _ = fs::remove_dir_all(path);
        }
    }
}
