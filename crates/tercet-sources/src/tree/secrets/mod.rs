//! Excludes secret files by name, by content, or because a configuration refers to them.

mod contents;
mod discovery;
mod names;
mod registry;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use self::contents::{classify_contents, has_byte_order_mark};
use self::discovery::Discovery;
pub(crate) use self::names::{classify_name, is_example_name, is_secret_name};
use self::registry::Registry;

/// Maximum bytes of a file that are scanned when it is listed. A read scans the whole file.
pub(crate) const MAX_SCANNED_BYTES: usize = 64 << 10;

/// A file's device and inode numbers.
pub(crate) type FileId = (u64, u64);

/// The kind of a secret file. It displays as the reason for the exclusion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum SecretKind {
    /// The only kind that no negation in an `.ignore` file overrides.
    #[error("it is a configuration file, or a configuration refers to it")]
    Configured,
    #[error("its name is that of a credential file")]
    Credential,
    #[error("it contains a private key")]
    PrivateKey,
    #[error("it is a configuration file of Tercet or of a host, or a copy")]
    Configuration,
    #[error("it is a hard link to a file that a configuration refers to")]
    HardLink,
    #[error("it is a copy of an excluded file")]
    Copy,
    #[error("its name matches a configured path that has an unset variable")]
    UnresolvedPath,
}

/// A file that a configuration refers to, and that no directory may serve.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SecretFile {
    /// A token, a key or an env file. Files with the same contents are excluded too.
    Credential(PathBuf),
    /// A database or a log. It is never opened, since closing a file releases the locks that SQLite
    /// holds on it in this process.
    Data(PathBuf),
    /// A configuration file. The files that it refers to are excluded too, also after an edit.
    Configuration(PathBuf),
    /// A file whose path has an unset variable. This name is excluded in every directory, and a `*`
    /// in it matches any text.
    NamePattern(String),
}

/// A set of files that no directory may serve, with their hard links and backups. Clones share it.
///
/// The set only grows: a file stays excluded when a configuration stops referring to it, so a
/// half-written or mistaken edit reveals nothing.
#[derive(Clone, Default)]
pub struct SecretFiles {
    pub(super) registry: Arc<Registry>,
    discovery: Arc<Discovery>,
}

impl SecretFiles {
    /// Adds `file`, which need not exist. A relative path is relative to the working directory.
    pub fn add_file(&self, file: SecretFile) {
        self.registry.add_file(file);
    }
}

impl fmt::Debug for SecretFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretFiles").finish_non_exhaustive()
    }
}
