//! Temporary directories.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// A temporary directory that is deleted on drop. Its methods take paths relative to its root.
#[derive(Debug)]
pub struct TestDirectory {
    root: PathBuf,
    _guard: TempDir,
}

impl TestDirectory {
    /// Creates an empty directory.
    pub fn new() -> Self {
        let guard = TempDir::new().unwrap();
        // On macOS the temporary directory is behind a symbolic link. On Windows a canonical path
        // has the prefix `\\?\`, under which `/` is not a separator.
        let root =
            if cfg!(unix) { guard.path().canonicalize().unwrap() } else { guard.path().into() };
        Self { root, _guard: guard }
    }

    /// Creates a directory that contains `files`, each a path and its text.
    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let directory = Self::new();
        for (path, text) in files {
            directory.write(path, text);
        }
        directory
    }

    /// The absolute path of the directory.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns `path` as an absolute path.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    /// Writes `contents` to `path`, and creates its parent directories.
    #[track_caller]
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    /// Writes `contents` to `path` by a rename, so that a watcher never reads a partial file.
    #[track_caller]
    pub fn write_atomically(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let temporary_path = path.as_ref().with_file_name(".saving");
        self.write(&temporary_path, contents).rename(temporary_path, path);
    }

    /// Reads the file at `path` as UTF-8.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }

    /// Returns the contents of every file at any depth, by absolute path.
    pub fn read_all_files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut directories) = (BTreeMap::new(), vec![self.root.clone()]);
        while let Some(directory) = directories.pop() {
            for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    directories.push(path);
                } else {
                    files.insert(path.clone(), fs::read(path).unwrap());
                }
            }
        }
        files
    }

    /// Renames the file or directory `from` to `to`.
    #[track_caller]
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// Deletes the file or the directory tree at `path`.
    #[track_caller]
    pub fn remove(&self, path: impl AsRef<Path>) {
        let path = self.path(path);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
    }
}

#[cfg(unix)]
impl TestDirectory {
    /// Creates a symbolic link at `path`. `target` is stored as given.
    #[track_caller]
    pub fn create_symlink(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    /// Returns the permission bits of `path`.
    #[track_caller]
    pub fn get_mode(&self, path: impl AsRef<Path>) -> u32 {
        use std::os::unix::fs::PermissionsExt;
        self.path(path).metadata().unwrap().permissions().mode() & 0o777
    }

    /// Sets the permission bits of `path`.
    #[track_caller]
    pub fn set_mode(&self, path: impl AsRef<Path>, mode: u32) {
        use std::os::unix::fs::PermissionsExt;
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }
}

impl Default for TestDirectory {
    fn default() -> Self {
        Self::new()
    }
}
