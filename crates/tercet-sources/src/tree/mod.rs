//! The visible files below one directory.
//!
//! Listing, reading, completion and watching all access entries through [`Tree::get_child`], so
//! they agree on which are visible.

mod file;
mod git_config;
mod ignore_files;
pub(crate) mod path;
mod patterns;
mod rules;
mod secrets;
mod walk;
mod watch;

use std::ffi::OsStr;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, FileType, Metadata};

pub(crate) use self::file::{File, ReadError};
pub(crate) use self::ignore_files::MAX_FILE_BYTES as MAX_IGNORE_FILE_BYTES;
pub(crate) use self::patterns::{IgnoreKind, IgnoreStack, Patterns, UnusableError};
pub(crate) use self::rules::{IgnoreConfig, Rules};
pub use self::secrets::{SecretFile, SecretFiles};
pub(crate) use self::secrets::{SecretKind, is_example_name, is_secret_name};
use self::walk::EntryCache;
pub(crate) use self::watch::{ChangeSet, Event, Watch};

/// Whether a file has only one name. Other systems have aliases, such as `ENV~1` for `.env`.
const NAMES_ARE_EXACT: bool = cfg!(target_os = "linux");

#[derive(Clone)]
pub(crate) struct Tree {
    /// The canonical path.
    pub(crate) root: PathBuf,
    pub(crate) config: Arc<IgnoreConfig>,
    entry_cache: Arc<EntryCache>,
    request: Option<Arc<RequestState>>,
}

/// Restricts what one caller may access in a tree. Paths are relative to the root.
pub(crate) trait AccessFilter: Send + Sync {
    /// Whether the file or directory at `path` is visible to the caller.
    fn allows_path(&self, path: &Path) -> bool;

    /// Whether the file at `target` may be read through a link.
    fn allows_link_target(&self, target: &Path) -> bool;
}

struct RequestState {
    filter: Box<dyn AccessFilter>,
    root_rules: OnceLock<Rules>,
}

#[expect(clippy::large_enum_variant, reason = "most nodes are files, which a box would slow")]
pub(crate) enum Node {
    Directory(Arc<Directory>),
    File(File),
}

pub(crate) struct Directory {
    /// Relative to the root.
    pub(crate) path: PathBuf,
    handle: Dir,
    rules: Rules,
}

impl Tree {
    pub(crate) fn open(root: &Path) -> io::Result<Self> {
        let root = root.canonicalize()?;
        root.read_dir()?;
        let config = Arc::new(IgnoreConfig::new(&root, Vec::new()));
        Ok(Self { root, config, entry_cache: Arc::default(), request: None })
    }

    /// Returns the same tree, in which `secret_files` are not visible.
    pub(crate) fn with_secret_files(&self, secret_files: SecretFiles) -> Self {
        let secret_files = [&self.config.secret_files[..], &[secret_files]].concat();
        Self { config: Arc::new(IgnoreConfig::new(&self.root, secret_files)), ..self.clone() }
    }

    /// Returns a view of the tree for one request, which applies `filter` and caches root rules.
    pub(crate) fn for_request(&self, filter: impl AccessFilter + 'static) -> Self {
        let request = RequestState { filter: Box::new(filter), root_rules: OnceLock::new() };
        Self { request: Some(Arc::new(request)), ..self.clone() }
    }

    /// Opens the root. Each request does so, since builds and checkouts replace directories.
    pub(crate) fn open_root(&self) -> io::Result<Arc<Directory>> {
        let handle = Dir::open_ambient_dir(&self.root, cap_std::ambient_authority())?;
        Ok(Arc::new(Directory { path: PathBuf::new(), handle, rules: self.get_root_rules() }))
    }

    pub(crate) fn get_root_rules(&self) -> Rules {
        let load_rules = || self.config.load_root_rules();
        match &self.request {
            Some(request) => request.root_rules.get_or_init(load_rules).clone(),
            None => load_rules(),
        }
    }

    /// Whether the caller's access rules allow `path`.
    pub(crate) fn allows_path(&self, path: &Path) -> bool {
        self.request.as_ref().is_none_or(|request| request.filter.allows_path(path))
    }

    /// Returns the node at `path`, if it is visible.
    pub(crate) fn find_node(&self, path: &Path) -> io::Result<Option<Node>> {
        let node = self.traverse_path(path, true)?;
        if NAMES_ARE_EXACT || node.is_none() {
            return Ok(node);
        }
        Ok(self.resolve_path(path)?.and(node))
    }

    pub(crate) fn find_file(&self, path: &Path) -> io::Result<Option<File>> {
        Ok(self.find_node(path)?.and_then(Node::into_file))
    }

    pub(crate) fn find_directory(&self, path: &Path) -> io::Result<Option<Arc<Directory>>> {
        Ok(self.find_node(path)?.as_ref().and_then(Node::to_directory))
    }

    fn traverse_path(&self, path: &Path, follow_link: bool) -> io::Result<Option<Node>> {
        let mut node = ignore_not_found(self.open_root())?.map(Node::Directory);
        for name in path {
            // The name is checked first, so that no I/O error reveals a hidden file.
            let Some(Node::Directory(directory)) = node.filter(|_| path::is_visible_name(name))
            else {
                return Ok(None);
            };
            node = match ignore_not_found(directory.handle.symlink_metadata(name))? {
                Some(metadata) if follow_link || !metadata.is_symlink() => {
                    self.get_child(&directory, name, metadata.file_type(), Some(metadata))?
                }
                _ => None,
            };
        }
        Ok(node)
    }

    /// Returns the node at the canonical form of `path`, if that is inside the root and visible.
    fn resolve_path(&self, path: &Path) -> io::Result<Option<Node>> {
        let Ok(canonical) = self.root.join(path).canonicalize() else { return Ok(None) };
        let Ok(canonical) = canonical.strip_prefix(&self.root) else { return Ok(None) };
        self.traverse_path(canonical, false)
    }

    /// Returns the entry `name` of `parent`, if visible. `metadata` is read if it is `None`.
    fn get_child(
        &self,
        parent: &Arc<Directory>,
        name: &OsStr,
        file_type: FileType,
        metadata: Option<Metadata>,
    ) -> io::Result<Option<Node>> {
        let path = parent.path.join(name);
        if !parent.rules.allows_name(name, file_type.is_dir()) || !self.allows_path(&path) {
            return Ok(None);
        }
        Ok(if file_type.is_file() {
            let metadata = metadata.map_or_else(|| parent.handle.symlink_metadata(name), Ok);
            let inspect = |metadata| File::inspect_entry(path, parent.clone(), metadata);
            ignore_not_found(metadata)?.and_then(inspect).map(Node::File)
        } else if file_type.is_dir() {
            ignore_not_found(parent.handle.open_dir_nofollow(name))?.map(|handle| {
                let rules = parent.rules.enter_directory(name, Some(&handle));
                Node::Directory(Arc::new(Directory { path, handle, rules }))
            })
        } else if file_type.is_symlink() {
            // A link to a directory is not followed: it only repeats files, and can form a cycle.
            let target = self.resolve_path(&path).ok().flatten().and_then(Node::into_file);
            let filter = self.request.as_ref().map(|request| &request.filter);
            let is_allowed =
                |file: &File| filter.is_none_or(|filter| filter.allows_link_target(&file.path));
            target.filter(is_allowed).map(|file| Node::File(file.with_link_path(path)))
        } else {
            None
        })
    }
}

impl fmt::Debug for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tree").field("root", &self.root).finish_non_exhaustive()
    }
}

impl Node {
    /// Returns the URI-encoded path. It ends in `/` for a directory, and is empty for the root.
    pub(crate) fn to_key(&self) -> String {
        match self {
            Self::Directory(directory) => path::encode_directory(&directory.path),
            Self::File(file) => path::encode(&file.path),
        }
    }

    pub(crate) fn into_file(self) -> Option<File> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    pub(crate) fn to_directory(&self) -> Option<Arc<Directory>> {
        if let Self::Directory(directory) = self { Some(directory.clone()) } else { None }
    }
}

/// Maps an error that means "no such file" to `Ok(None)`.
fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    let is_absent =
        |error: &io::Error| matches!(error.kind(), NotFound | NotADirectory | InvalidFilename);
    if result.as_ref().is_err_and(is_absent) { Ok(None) } else { result.map(Some) }
}
