//! Traverses a tree in URI order from any key, reading each directory lazily.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use cap_std::fs::FileType;
use cap_std::time::SystemTime;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::{Directory, Node, Tree, path};

/// Listings of this size are cached, since rereading one for each page takes quadratic time.
const MIN_CACHED_ENTRIES: usize = 4096;
const MAX_CACHED_LISTINGS: usize = 4;

pub(super) struct Entry {
    /// The encoded name, with a `/` after a directory's, so that entries sort as their URIs do.
    key: Box<str>,
    kind: FileType,
}

type Entries = Arc<Vec<Entry>>;

/// The listings of the most recently read large directories, for a walk that resumes in one.
pub(super) type EntryCache = Mutex<Vec<Listing>>;
type Listing = (PathBuf, SystemTime, Entries);

/// A pre-order iterator. It reads each directory only after yielding it.
pub(crate) struct Walk<'a> {
    tree: &'a Tree,
    levels: Vec<Level>,
    /// The directory to read next, and the key in it to resume after.
    pending: Option<(Arc<Directory>, &'a str)>,
    is_recursive: bool,
    filter: Box<dyn Fn(&Node) -> bool + 'a>,
}

struct Level {
    directory: Arc<Directory>,
    entries: Entries,
    index: usize,
}

impl Tree {
    /// Iterates over all descendants of `directory`.
    pub(crate) fn walk(&self, directory: Arc<Directory>) -> Walk<'_> {
        self.walk_after(directory, "")
    }

    /// Iterates over the descendants after `key`, a path relative to `directory` that may be stale.
    pub(crate) fn walk_after<'a>(&'a self, directory: Arc<Directory>, key: &'a str) -> Walk<'a> {
        let (levels, pending) = (Vec::new(), Some((directory, key)));
        Walk { tree: self, levels, pending, is_recursive: true, filter: Box::new(|_| true) }
    }

    /// Iterates over the direct children of `directory`.
    pub(crate) fn walk_children(&self, directory: Arc<Directory>) -> Walk<'_> {
        Walk { is_recursive: false, ..self.walk(directory) }
    }

    fn read_entries(&self, directory: &Directory, is_resuming: bool) -> io::Result<Entries> {
        let modified = directory.handle.dir_metadata()?.modified()?;
        let is_current = |(path, time, _): &&Listing| *path == directory.path && *time == modified;
        if is_resuming && let Some((.., entries)) = self.entry_cache.lock().iter().find(is_current)
        {
            return Ok(entries.clone());
        }
        let mut entries = Vec::new();
        for entry in directory.handle.entries()? {
            let entry = entry?;
            let mut kind = entry.file_type()?;
            if kind == FileType::unknown() {
                kind = entry.metadata().map_or(kind, |metadata| metadata.file_type());
            }
            let key = path::encode_name(entry.file_name()) + if kind.is_dir() { "/" } else { "" };
            entries.push(Entry { key: key.into(), kind });
        }
        entries.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        let entries = Arc::new(entries);
        if entries.len() >= MIN_CACHED_ENTRIES {
            let mut cache = self.entry_cache.lock();
            cache.retain(|(path, ..)| *path != directory.path);
            cache.truncate(MAX_CACHED_LISTINGS - 1);
            cache.insert(0, (directory.path.clone(), modified, entries.clone()));
        }
        Ok(entries)
    }
}

impl Level {
    /// Advances by one entry, and returns its node if it is visible.
    fn next_node(&mut self, tree: &Tree) -> io::Result<Option<Node>> {
        let Entry { key, kind } = &self.entries[self.index];
        self.index += 1;
        let name: Vec<u8> = percent_decode_str(key.trim_end_matches('/')).collect();
        path::to_os_str(&name)
            .map_or(Ok(None), |name| tree.get_child(&self.directory, name, *kind, None))
    }
}

impl<'a> Walk<'a> {
    /// Skips each node that `filter` rejects, and does not enter such a directory.
    pub(crate) fn filter_nodes(self, filter: impl Fn(&Node) -> bool + 'a) -> Self {
        Self { filter: Box::new(filter), ..self }
    }

    fn enter_directory(&mut self, directory: Arc<Directory>, last_key: &'a str) -> io::Result<()> {
        let entries = self.tree.read_entries(&directory, !last_key.is_empty())?;
        let index = entries.partition_point(|entry| *entry.key <= *last_key);
        let level = self.levels.push_mut(Level { directory, entries, index });
        if let Some(previous) = index.checked_sub(1)
            && level.entries[previous].kind.is_dir()
            && let Some(suffix) = last_key.strip_prefix(&*level.entries[previous].key)
        {
            level.index = previous;
            if let Some(Node::Directory(directory)) = level.next_node(self.tree)? {
                self.pending = Some((directory, suffix));
            }
        }
        Ok(())
    }

    /// Advances by one step, which may yield no node. Returns `None` when the walk is complete.
    fn advance_once(&mut self) -> Option<io::Result<Option<Node>>> {
        if let Some((directory, last_key)) = self.pending.take() {
            return Some(self.enter_directory(directory, last_key).map(|()| None));
        }
        let level = self.levels.last_mut()?;
        if level.index == level.entries.len() {
            self.levels.pop();
            return Some(Ok(None));
        }
        let node = level.next_node(self.tree).map(|node| node.filter(&self.filter));
        if let (true, Ok(Some(Node::Directory(directory)))) = (self.is_recursive, &node) {
            self.pending = Some((directory.clone(), ""));
        }
        Some(node)
    }
}

impl Iterator for Walk<'_> {
    type Item = io::Result<Node>;

    fn next(&mut self) -> Option<Self::Item> {
        use io::ErrorKind::{NotFound, PermissionDenied};
        loop {
            match self.advance_once()? {
                Ok(None) => {}
                Ok(Some(node)) => return Some(Ok(node)),
                // Skips an unreadable or deleted directory, so that the others are still listed.
                Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => {}
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
