//! Loads a repository's index. A split or sparse index is expanded in memory, and never written.

use std::fmt::Display;
use std::time::UNIX_EPOCH;

use git2::{FileMode, Index, IndexEntry, IndexEntryExtendedFlag, IndexTime, Oid};
use tercet::RpcError;

use super::{Repository, index_file, to_error};
use crate::Result;

/// Maximum number of files and directories that a sparse index is expanded to.
const MAX_ENTRIES: usize = 2_000_000;

impl Repository<'_> {
    /// Returns the index, and makes libgit2 use it for this request.
    pub(super) fn load_index(&self) -> Result<Index> {
        self.git.index().or_else(|_| {
            let mut index = self.build_full_index()?;
            self.git.set_index(&mut index).map_err(to_error)?;
            Ok(index)
        })
    }

    /// Builds an index that has an entry for each tracked file.
    fn build_full_index(&self) -> Result<Index> {
        let (path, format) = (self.git.path().join("index"), self.git.object_format());
        let modified = path.metadata().and_then(|metadata| metadata.modified()).ok();
        let index_seconds = modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let index_seconds = index_seconds.map_or(0, |time| time.as_secs());
        let entries = index_file::read_entries(&path, format).map_err(build_index_error)?;
        let mut entries = self.expand_directories(entries)?;
        // libgit2 inserts into a sorted array, which is fast only at its end.
        entries.sort_by(|first, second| first.path.cmp(&second.path));

        let mut index = Index::new_ext(format).map_err(to_error)?;
        for mut entry in entries {
            self.check_deadline()?;
            // A file that is as new as the index can have changed without a new timestamp. With
            // the timestamp cleared, libgit2 compares its contents.
            if u64::from(entry.mtime.seconds().cast_unsigned()) >= index_seconds {
                entry.mtime = IndexTime::new(0, 0);
            }
            index.add(&entry).map_err(to_error)?;
        }
        Ok(index)
    }

    /// Replaces each directory among the `pending` entries with its files.
    fn expand_directories(&self, mut pending: Vec<IndexEntry>) -> Result<Vec<IndexEntry>> {
        let mut files = Vec::new();
        while let Some(entry) = pending.pop() {
            if entry.mode != u32::from(FileMode::Tree) {
                files.push(entry);
                continue;
            }
            self.check_deadline()?;
            if files.len() + pending.len() > MAX_ENTRIES {
                return Err(build_index_error(format!("it covers over {MAX_ENTRIES} files")));
            }
            let directory = entry.path.trim_suffix(b"/");
            for child in &self.git.find_tree(entry.id).map_err(to_error)? {
                let path = [directory, b"/", child.name_bytes()].concat();
                pending.push(create_sparse_entry(path, child.id(), child.filemode()));
            }
        }
        Ok(files)
    }
}

/// Creates the entry of a path that is tracked but not checked out.
fn create_sparse_entry(path: Vec<u8>, id: Oid, mode: i32) -> IndexEntry {
    IndexEntry {
        ctime: IndexTime::new(0, 0),
        mtime: IndexTime::new(0, 0),
        dev: 0,
        ino: 0,
        mode: mode.cast_unsigned(),
        uid: 0,
        gid: 0,
        file_size: 0,
        id,
        flags: 0,
        flags_extended: IndexEntryExtendedFlag::SKIP_WORKTREE.bits(),
        path,
    }
}

fn build_index_error(cause: impl Display) -> RpcError {
    RpcError::new(RpcError::INTERNAL_ERROR, format!("Cannot read the repository's index: {cause}."))
}
