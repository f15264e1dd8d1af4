//! Opens a DuckDB instance that is confined to given files, with bounded memory and no network.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use tempfile::TempDir;

use super::dialect::quote_text;
use super::ffi::{DuckDbError, Instance, Library};

/// Maximum size of the buffers of one instance. Larger sorts, joins and aggregates spill to disk.
pub(super) const MAX_MEMORY: &str = "2 GiB";
/// Maximum total size of the spill files of one instance.
pub(super) const MAX_SPILL: &str = "16 GiB";
/// Maximum number of threads of one instance. Each needs a share of [`MAX_MEMORY`].
const MAX_THREADS: usize = 8;

const SETTINGS: [(&str, &str); 7] = [
    ("memory_limit", MAX_MEMORY),
    ("max_temp_directory_size", MAX_SPILL),
    ("autoinstall_known_extensions", "false"),
    ("autoload_known_extensions", "false"),
    ("allow_community_extensions", "false"),
    ("allow_persistent_secrets", "false"),
    // A data file may change between calls, and the operating system caches it already.
    ("enable_external_file_cache", "false"),
];

/// An instance whose settings no statement can change.
pub(super) struct ConfinedInstance {
    pub(super) instance: Arc<Instance>,
    /// The temporary directory for spill files, which is removed after `instance` is closed.
    _spill_directory: Option<TempDir>,
}

impl ConfinedInstance {
    /// Opens the database file at `path` read-only. Statements can open no other file.
    pub(super) fn from_file(library: &'static Library, path: &Path) -> Result<Self, DuckDbError> {
        let spill_directory = create_private_directory()?;
        let instance = open_instance(library, Some(path), &[], spill_directory.path())?;
        Ok(Self { instance, _spill_directory: Some(spill_directory) })
    }

    /// Opens an empty database in memory, whose statements can open only `allowed_paths`.
    ///
    /// It spills below `private_directory`. DuckDB creates that subdirectory only when it is needed,
    /// so a process that is killed while idle leaves none.
    pub(super) fn from_allowed_paths(
        library: &'static Library,
        allowed_paths: &[String],
        private_directory: &Path,
    ) -> Result<Self, DuckDbError> {
        let id = getrandom::u64().map_err(|error| DuckDbError(error.to_string()))?;
        let spill_path = private_directory.join(format!("spill-{id:016x}"));
        let instance = open_instance(library, None, allowed_paths, &spill_path)?;
        Ok(Self { instance, _spill_directory: None })
    }
}

fn open_instance(
    library: &'static Library,
    path: Option<&Path>,
    allowed_paths: &[String],
    spill_path: &Path,
) -> Result<Arc<Instance>, DuckDbError> {
    let thread_count = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    let thread_count = thread_count.to_string();
    let mut settings = Vec::from(SETTINGS);
    settings.push(("threads", &thread_count));
    // By default DuckDB spills beside the database, or into the working directory.
    settings.push(("temp_directory", to_utf8(spill_path)?));
    settings.extend(path.map(|_| ("access_mode", "read_only")));
    let instance = Arc::new(library.open(path.map(to_utf8).transpose()?, &settings)?);

    let allowed_paths = Vec::from_iter(allowed_paths.iter().map(|path| quote_text(path)));
    let connection = instance.connect()?;
    for setting in [
        &format!("allowed_paths = [{}]", allowed_paths.join(", ")),
        // DuckDB copies this from the environment, with any password, and a query can read it.
        "http_proxy = ''",
        "enable_external_access = false",
        "lock_configuration = true",
    ] {
        connection.prepare(&format!("SET GLOBAL {setting}"))?.execute(&[])?;
    }
    Ok(instance)
}

/// Creates a temporary directory that only this user can read.
fn create_private_directory() -> Result<TempDir, DuckDbError> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let directory = builder.prefix("tercet-duckdb-").tempdir();
    directory.map_err(|error| DuckDbError(format!("IO Error: no temporary directory: {error}")))
}

fn to_utf8(path: &Path) -> Result<&str, DuckDbError> {
    let build_error = || DuckDbError(format!("DuckDB needs a UTF-8 path: {}", path.display()));
    path.to_str().ok_or_else(build_error)
}
