//! Locates the file that Claude Desktop reads.
//!
//! On Windows it is usually installed as an MSIX package. Windows then redirects its `%APPDATA%` to
//! a private directory, and falls back to the real `%APPDATA%` for a file that is not there.

use std::path::PathBuf;

use super::get_app_directory;
use crate::environment::get_path_variable;

const FILE_NAME: &str = "claude_desktop_config.json";

/// Returns the first of these that exists: the package's file, the ordinary file, and the package's
/// directory. Without any, it returns the path of the ordinary file.
pub(super) fn locate_config() -> Option<PathBuf> {
    let ordinary = get_app_directory("Claude").map(|directory| directory.join(FILE_NAME));
    let has_ordinary_file = ordinary.as_ref().is_some_and(|path| path.exists());
    find_package_config().filter(|path| path.exists() || !has_ordinary_file).or(ordinary)
}

/// Returns the path of the file in a package. Among several packages, the newest file is chosen.
fn find_package_config() -> Option<PathBuf> {
    let packages = get_path_variable("LOCALAPPDATA")?.join("Packages").read_dir().ok()?;
    packages
        .flatten()
        .filter(|package| package.file_name().as_encoded_bytes().starts_with(b"Claude_"))
        .map(|package| package.path().join("LocalCache").join("Roaming").join("Claude"))
        .filter(|directory| directory.is_dir())
        .map(|directory| directory.join(FILE_NAME))
        .max_by_key(|path| (path.metadata().and_then(|file| file.modified()).ok(), path.clone()))
}
