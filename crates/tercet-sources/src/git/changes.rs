//! Finds the visible files that differ between two states of a served directory.

use std::collections::BTreeMap;
use std::mem;
use std::path::{Path, PathBuf};

use git2::{Commit, DiffOptions, IndexEntryExtendedFlag, Oid};

use super::visibility::Visibility;
use super::{Entry, Kind, MAX_DIFF_FILE_BYTES, Repository, to_error};
use crate::Result;
use crate::tree::path;

/// Maximum number of changed files in one diff.
pub(super) const MAX_CHANGES: usize = 20_000;

/// The old and the new side of a diff.
type Sides<T> = [Option<T>; 2];

pub(super) struct Change {
    /// Relative to the served directory.
    pub(super) path: PathBuf,
    pub(super) old: Option<Entry>,
    pub(super) new: NewSide,
    /// Whether the file had a version that is not visible, and is therefore not in `old`.
    pub(super) has_excluded_old: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NewSide {
    Absent,
    Committed(Entry),
    /// The file's current contents in the work tree.
    OnDisk,
}

/// Compares commits, never entering a directory that is unchanged or not visible.
pub(super) struct Differ<'a> {
    repository: &'a Repository<'a>,
    /// The file or directory to compare. An empty path selects the whole served directory.
    pathspec: &'a Path,
    /// The maximum number of changes that one comparison returns.
    limit: usize,
    visibility: Visibility<'a>,
    /// The root trees of the commits in the current comparison.
    root_ids: Sides<Oid>,
    changes: Vec<Change>,
}

impl<'a> Differ<'a> {
    pub(super) fn new(repository: &'a Repository<'a>, pathspec: &'a Path, limit: usize) -> Self {
        let visibility = Visibility::new(repository);
        Self { repository, pathspec, limit, visibility, root_ids: [None; 2], changes: Vec::new() }
    }

    /// Returns the changes from `old` to `new`, in order.
    pub(super) fn diff_commits(
        &mut self,
        old: Option<&Commit>,
        new: &Commit,
    ) -> Result<Vec<Change>> {
        self.root_ids = [old.map(Commit::tree_id), Some(new.tree_id())];
        let old = old.map(|old| self.repository.find_subtree(old)).transpose()?.flatten();
        self.diff_trees(Path::new(""), [old, self.repository.find_subtree(new)?])?;
        Ok(mem::take(&mut self.changes))
    }

    fn diff_trees(&mut self, directory: &Path, trees: Sides<Oid>) -> Result<()> {
        if trees[0] == trees[1] {
            return Ok(());
        }
        self.repository.check_deadline()?;
        for (name, sides) in self.diff_entries(trees)? {
            let Some(name) = path::to_os_str(&name).filter(|name| path::is_visible_name(name))
            else {
                continue;
            };
            let path = directory.join(name);
            let is_directory = |entry: &Entry| entry.kind == Kind::Directory;
            let [old, new] = sides.map(|side| side.filter(|entry| !is_directory(entry)));
            let is_submodule = [old, new].iter().flatten().all(|side| side.kind == Kind::Submodule);
            if self.changes.len() < self.limit
                && old != new
                && path.starts_with(self.pathspec)
                && self.visibility.allows_path(&path, is_submodule)
                && !self.is_excluded(self.root_ids[1], &path, new)
            {
                self.repository.check_deadline()?;
                self.add_change(&path, old, new.map_or(NewSide::Absent, NewSide::Committed));
            }
            if self.changes.len() < self.limit
                && (path.starts_with(self.pathspec) || self.pathspec.starts_with(&path))
                && sides.iter().flatten().any(is_directory)
                && self.visibility.allows_path(&path, true)
            {
                let trees = sides.map(|side| side.filter(is_directory).map(|entry| entry.id));
                self.diff_trees(&path, trees)?;
            }
        }
        Ok(())
    }

    /// Returns the entries that differ between `trees`, keyed by name.
    fn diff_entries(&self, trees: Sides<Oid>) -> Result<BTreeMap<Vec<u8>, Sides<Entry>>> {
        let mut entries = BTreeMap::<_, Sides<Entry>>::new();
        for (side, id) in trees.into_iter().enumerate() {
            let Some(id) = id else { continue };
            for entry in &self.repository.git.find_tree(id).map_err(to_error)? {
                let sides = entries.entry(entry.name_bytes().to_vec()).or_default();
                sides[side] = Entry::new(entry.id(), entry.filemode());
            }
        }
        entries.retain(|_, [old, new]| old != new);
        Ok(entries)
    }

    /// Whether `entry` exists and is not visible at `path` in the commit with the tree `root_id`.
    fn is_excluded(&mut self, root_id: Option<Oid>, path: &Path, entry: Option<Entry>) -> bool {
        root_id.zip(entry).is_some_and(|(root_id, entry)| {
            !self.visibility.allows_entry(root_id, path, entry, MAX_DIFF_FILE_BYTES)
        })
    }

    /// Adds the change from `old` to the visible `new`, unless neither side is a visible file.
    fn add_change(&mut self, path: &Path, old: Option<Entry>, new: NewSide) {
        let has_excluded_old = self.is_excluded(self.root_ids[0], path, old);
        let old = old.filter(|_| !has_excluded_old);
        if old.is_some() || new != NewSide::Absent {
            self.changes.push(Change { path: path.into(), old, new, has_excluded_old });
        }
    }

    /// Returns the staged and unstaged changes from `old` to the work tree, with untracked files.
    pub(super) fn diff_work_tree(&mut self, old: Option<&Commit>) -> Result<Vec<Change>> {
        let Repository { git, prefix, tree, .. } = self.repository;
        let mut options = DiffOptions::new();
        options.include_untracked(true).recurse_untracked_dirs(true).include_typechange(true);
        options.ignore_submodules(true).skip_binary_check(true).disable_pathspec_match(true);
        if !prefix.as_os_str().is_empty() {
            options.pathspec(*prefix).map_err(to_error)?;
        }
        self.root_ids = [old.map(Commit::tree_id), None];
        let old = old.map(Commit::tree).transpose().map_err(to_error)?;
        let index = self.repository.load_index()?;
        let diff = git.diff_tree_to_workdir_with_index(old.as_ref(), Some(&mut options));
        let diff = diff.map_err(to_error)?;
        let is_sparse = |path| {
            let flags = index.get_path(path, 0).map_or(0, |entry| entry.flags_extended);
            IndexEntryExtendedFlag::from_bits_truncate(flags).is_skip_worktree()
        };

        for delta in diff.deltas() {
            let Some(full_path) = delta.new_file().path() else { continue };
            let Ok(path) = full_path.strip_prefix(prefix) else { continue };
            let is_selected = path.starts_with(self.pathspec);
            if !is_selected || !self.visibility.allows_path(path, false) || is_sparse(full_path) {
                continue;
            }
            self.repository.check_deadline()?;
            let old_entry =
                self.root_ids[0].map(|id| self.repository.find_entry(id, full_path)).transpose()?;
            let old_entry =
                old_entry.flatten().filter(|entry| matches!(entry.kind, Kind::File { .. }));
            let is_file = tree.root.join(path).symlink_metadata().is_ok_and(|stat| stat.is_file());
            if is_file && !matches!(tree.find_file(path), Ok(Some(_))) {
                continue;
            }
            self.add_change(
                path,
                old_entry,
                if is_file { NewSide::OnDisk } else { NewSide::Absent },
            );
            if self.changes.len() == self.limit {
                break;
            }
        }
        Ok(mem::take(&mut self.changes))
    }
}

impl Repository<'_> {
    /// Lists the visible files that differ from `HEAD`, including deleted files.
    pub(crate) fn list_uncommitted(&self) -> Result<Vec<PathBuf>> {
        let changes = Differ::new(self, "".as_ref(), MAX_CHANGES)
            .diff_work_tree(self.find_head()?.as_ref())?;
        Ok(changes.into_iter().map(|change| change.path).collect())
    }
}
