//! Directories as resources.

#[cfg(feature = "git")]
mod history;
mod provider;
mod subscriptions;
mod view;

use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

pub use self::provider::Folders;
use crate::tree::path::{encode, encode_name};
use crate::tree::{SecretFile, SecretFiles, Tree};

/// A directory whose files are the resources `file:///NAME/PATH`. [`Folders`] serves it.
///
/// Hidden and ignored files, credential files, private keys and configuration files are neither
/// listed nor readable, and nor is any file outside the directory.
#[derive(Clone, Debug)]
pub struct Folder {
    name: String,
    /// `file:///NAME/`
    files_uri: String,
    /// `git://NAME/`
    #[cfg_attr(not(feature = "git"), expect(dead_code))]
    git_uri: String,
    tree: Arc<Tree>,
    has_history: bool,
}

/// An error that prevents serving a directory.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DirectoryError {
    /// The path is not a directory that can be read.
    #[error("cannot open the directory {}: {}", .0.display(), .1)]
    Open(PathBuf, io::Error),
    /// History was requested, but the directory has no readable repository.
    #[error("cannot serve the history of {}: {}", .0.display(), .1)]
    History(PathBuf, String),
    /// The name is empty, `.` or `..`, which clients would remove from a URI.
    #[error("`{0}` cannot be the name of a directory")]
    InvalidName(String),
    /// Two directories have this name.
    #[error("two directories are named `{0}`")]
    DuplicateName(String),
}

impl Folder {
    /// Opens the directory at `path`, named after its last component. No file is read yet.
    ///
    /// # Errors
    ///
    /// If `path` is not a readable directory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, DirectoryError> {
        let path = path.as_ref();
        let tree = Tree::open(path).map_err(|error| DirectoryError::Open(path.into(), error))?;
        let absolute = path::absolute(path).unwrap_or_default();
        let name = absolute.file_name().or(tree.root.file_name());
        let name = name.map_or("root".into(), |name| name.to_string_lossy().into_owned());
        Ok(Self::from_parts(name, Arc::new(tree), false))
    }

    fn from_parts(name: String, tree: Arc<Tree>, has_history: bool) -> Self {
        let encoded = encode_name(&name);
        let (files_uri, git_uri) = (format!("file:///{encoded}/"), format!("git://{encoded}/"));
        Self { name, files_uri, git_uri, tree, has_history }
    }

    /// Sets the `NAME` in its URIs.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self::from_parts(name.into(), self.tree, self.has_history)
    }

    /// Hides `files`, also in history and as link targets. They need not exist or be in the
    /// directory. Relative paths are resolved against the working directory.
    #[must_use]
    pub fn without_files(self, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let secret_files = SecretFiles::default();
        for file in files {
            secret_files.add_file(SecretFile::Data(file.as_ref().into()));
        }
        self.with_secret_files(secret_files)
    }

    /// Hides `secret_files`, including those that are added to the set later.
    #[must_use]
    pub fn with_secret_files(self, secret_files: SecretFiles) -> Self {
        Self { tree: Arc::new(self.tree.with_secret_files(secret_files)), ..self }
    }

    /// Adds the `git://NAME/` resources. History can contain secrets that have since been deleted.
    ///
    /// # Errors
    ///
    /// If the directory is not in a git work tree, or its repository cannot be opened. A repository
    /// in an unsupported format only causes a warning, and each read of its history then fails.
    #[cfg(feature = "git")]
    pub fn with_history(self) -> Result<Self, DirectoryError> {
        if let Err(cause) = crate::git::Repository::open(&self.tree, &Default::default()) {
            let error = DirectoryError::History(self.path().into(), cause.message().into());
            if !cause.message().starts_with(crate::git::UNSUPPORTED_FORMAT) {
                return Err(error);
            }
            tracing::warn!("{error}");
        }
        Ok(Self { has_history: true, ..self })
    }

    /// The name in its URIs.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The canonical path of the directory.
    pub fn path(&self) -> &Path {
        &self.tree.root
    }

    /// Returns the part of `uri` after `file:///NAME/`.
    fn get_file_path<'a>(&self, uri: &'a str) -> Option<&'a str> {
        self.strip_base(uri, "file:///")
    }

    /// Returns the part of `uri` after `git://NAME/`, if history is served.
    fn get_git_path<'a>(&self, uri: &'a str) -> Option<&'a str> {
        self.strip_base(uri, "git://").filter(|_| self.has_history)
    }

    fn strip_base<'a>(&self, uri: &'a str, scheme: &str) -> Option<&'a str> {
        let tail = uri.strip_prefix(scheme)?;
        let (name, path) = tail.split_once('/').unwrap_or((tail, ""));
        percent_encoding::percent_decode_str(name).eq(self.name.bytes()).then_some(path)
    }

    fn build_uri(&self, path: &Path) -> String {
        format!("{}{}", self.files_uri, encode(path))
    }
}
