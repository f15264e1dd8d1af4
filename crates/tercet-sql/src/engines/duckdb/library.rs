//! Finds and loads DuckDB's shared library.

use std::env;
use std::error::Error;
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;

use super::ffi::Library;

/// The environment variable with the path of the library, or of its directory.
const PATH_VARIABLE: &str = "TERCET_DUCKDB_LIBRARY";
/// The oldest major and minor version whose settings and parser the guard is tested with.
const MIN_VERSION: [u32; 2] = [1, 4];
const INSTALLATION_HINT: &str = "Install it with `brew install duckdb` or `conda install -c \
    conda-forge libduckdb`, or unpack `libduckdb` from https://duckdb.org/install. If the system's \
    search does not find it, set TERCET_DUCKDB_LIBRARY to its path.";

#[derive(Debug, thiserror::Error)]
pub(super) enum LibraryError {
    #[error("DuckDB's library `{0}` was not found. {INSTALLATION_HINT}")]
    NotFound(String),
    #[error("DuckDB's library cannot be loaded from {}: {cause}. {INSTALLATION_HINT}", path.display())]
    Invalid { path: PathBuf, cause: String },
    #[error(
        "DuckDB's library {} has version {version}, and {}.{} or later is required. \
         {INSTALLATION_HINT}", path.display(), MIN_VERSION[0], MIN_VERSION[1]
    )]
    Outdated { path: PathBuf, version: String },
}

/// Returns the process's DuckDB library. A failure is not cached, so a reload finds a library that
/// was installed in the meantime.
pub(super) fn load_library() -> Result<&'static Library, LibraryError> {
    static LIBRARY: OnceLock<Library> = OnceLock::new();
    if let Some(library) = LIBRARY.get() {
        return Ok(library);
    }
    let (path, library) = find_library()?;
    let version = library.read_version();
    let numbers = version.trim_prefix('v').split('.').map_while(|part| part.parse::<u32>().ok());
    if numbers.lt(MIN_VERSION) {
        return Err(LibraryError::Outdated { path, version });
    }
    Ok(LIBRARY.get_or_init(|| library))
}

fn find_library() -> Result<(PathBuf, Library), LibraryError> {
    let file_name = PathBuf::from(libloading::library_filename("duckdb"));
    let load = |path: PathBuf| match Library::load(&path) {
        Ok(library) => Ok((path, library)),
        Err(error) => {
            let cause = error.source().unwrap_or(&error).to_string();
            let cause = cause.trim_prefix(&format!("{}: ", path.display())).to_owned();
            Err(LibraryError::Invalid { path, cause })
        }
    };
    if let Some(Ok(path)) = env::var_os(PATH_VARIABLE).map(path::absolute) {
        return load(if path.is_dir() { path.join(&file_name) } else { path });
    }
    // The search of macOS and Windows includes the working directory, which may be untrusted.
    if cfg!(not(any(windows, target_os = "macos")))
        && let Ok(found) = load(file_name.clone())
    {
        return Ok(found);
    }
    let mut paths = list_directories().into_iter().map(|directory| directory.join(&file_name));
    match paths.find(|path| path.is_absolute() && path.is_file()) {
        Some(path) => load(path),
        None => Err(LibraryError::NotFound(file_name.display().to_string())),
    }
}

/// Returns the directories in which package managers install the library.
fn list_directories() -> Vec<PathBuf> {
    if cfg!(windows) {
        return env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    }
    let conda_prefix = env::var_os("CONDA_PREFIX").map(PathBuf::from);
    let prefixes = ["/opt/homebrew", "/usr/local", "/home/linuxbrew/.linuxbrew"].map(Path::new);
    conda_prefix.as_deref().into_iter().chain(prefixes).map(|prefix| prefix.join("lib")).collect()
}
