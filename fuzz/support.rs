//! Helpers that the fuzz targets share.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use tokio::runtime::{Builder, Runtime};

/// Runs `future` on a runtime that has no I/O driver, and so cannot open a socket.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());
    RUNTIME.block_on(future)
}

/// Replaces the environment by one whose home and working directory are a new, empty directory, so
/// that no input depends on the user's files. Call it before any thread starts.
pub fn isolate_environment() {
    let directory = tempfile::tempdir().unwrap().keep();
    env::set_current_dir(&directory).unwrap();
    // SAFETY: no other thread reads the environment yet.
    unsafe {
        env::vars_os().for_each(|(name, _)| env::remove_var(name));
        ["HOME", "TMPDIR"].iter().for_each(|name| env::set_var(name, &directory));
    }
}

/// Writes `contents` to `path`, which is relative to the working directory. Returns its absolute path.
pub fn write_file(path: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = env::current_dir().unwrap().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    path
}

/// Returns `text` as a Windows editor can save it: UTF-16 with a byte order mark and CRLF. Returns
/// `None` if that would be another text.
pub fn encode_for_windows(text: &str) -> Option<Vec<u8>> {
    let converted = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    let is_equivalent = !text.contains(['\r', '\0', '\u{FEFF}']);
    is_equivalent.then(|| converted.encode_utf16().flat_map(u16::to_le_bytes).collect())
}
