//! Decides which committed files are visible. The current rules, the ignore files in a file's
//! commit, and its contents can each exclude it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use git2::{ObjectType, Oid};
use parking_lot::Mutex;

use super::{Entry, Kind, REFERENCE_GLOBS, Repository};
use crate::tree::{
    IgnoreKind, IgnoreStack, MAX_IGNORE_FILE_BYTES, Patterns, Rules, SecretKind, UnusableError,
    is_example_name, is_secret_name, path,
};

const IGNORE_FILES: [(&str, IgnoreKind); 2] =
    [(".ignore", IgnoreKind::Generic), (".gitignore", IgnoreKind::Git)];

/// The time that one request spends on indexing. The next request continues.
const INDEXING_TIMEOUT: Duration = Duration::from_secs(1);
/// Maximum number of objects that are indexed, starting at the newest commits.
const MAX_VISITED_OBJECTS: usize = 1_000_000;
/// Minimum size for detecting copies. Shorter contents, such as `{}`, can be equal by chance.
const MIN_BLOB_BYTES: usize = 8;

/// Keyed by the git directory of each repository.
static INDEXES: LazyLock<Mutex<HashMap<PathBuf, Arc<Mutex<BlobIndex>>>>> =
    LazyLock::new(Mutex::default);

/// Decides visibility for one request. Paths are relative to the served directory.
pub(super) struct Visibility<'a> {
    repository: &'a Repository<'a>,
    /// The current rules of each directory, or `None` if it is not visible.
    rules: HashMap<PathBuf, Option<Rc<Rules>>>,
    /// Keyed by a commit's root tree and a directory. `None` if the commit ignores the directory.
    directories: HashMap<(Oid, PathBuf), Option<Rc<TreeRules>>>,
    /// Keyed by the blob ID of each ignore file.
    patterns: HashMap<Oid, Arc<Patterns>>,
    secret_blobs: Option<Arc<HashSet<Oid>>>,
}

/// A directory in a commit, and that commit's ignore files for its entries.
struct TreeRules {
    tree_id: Oid,
    ignore_stack: IgnoreStack,
}

impl<'a> Visibility<'a> {
    pub(super) fn new(repository: &'a Repository<'a>) -> Self {
        let (rules, directories, patterns) = Default::default();
        Self { repository, rules, directories, patterns, secret_blobs: None }
    }

    /// Whether the current rules allow `path`, regardless of its contents.
    pub(super) fn allows_path(&mut self, path: &Path, is_directory: bool) -> bool {
        self.get_parent_rules(path)
            .is_some_and(|(rules, name)| rules.allows_name(name, is_directory))
            && self.repository.tree.allows_path(path)
    }

    /// Whether `entry`, at the allowed `path` in the commit with the tree `root_id`, is visible. A
    /// blob above `max_bytes` is not examined, so the caller must not show its contents.
    pub(super) fn allows_entry(
        &mut self,
        root_id: Oid,
        path: &Path,
        entry: Entry,
        max_bytes: u64,
    ) -> bool {
        let Some((rules, name)) = self.get_parent_rules(path) else { return false };
        if self.get_parent_if_not_ignored(root_id, path, entry.kind == Kind::Submodule).is_none() {
            return false;
        }
        let repository = self.repository;
        let secret_blobs = self.secret_blobs.get_or_insert_with(|| repository.find_secret_blobs());
        let is_copy = secret_blobs.contains(&entry.id) && !is_example_name(name);
        rules.allows_secret(name, is_copy.then_some(SecretKind::Copy))
            && rules.allows_contents(
                name,
                &repository.read_blob(entry.id, max_bytes).unwrap_or_default(),
            )
    }

    fn get_parent_rules<'p>(&mut self, path: &'p Path) -> Option<(Rc<Rules>, &'p OsStr)> {
        let (directory, name) = path.parent().zip(path.file_name())?;
        if let Some(rules) = self.rules.get(directory) {
            return Some((rules.clone()?, name));
        }
        let rules = match directory.file_name() {
            None => Some(self.repository.tree.get_root_rules()),
            Some(_) if !self.allows_path(directory, true) => None,
            Some(_) => self
                .get_parent_rules(directory)
                .map(|(rules, name)| rules.enter_directory(name, None)),
        };
        let rules = rules.map(Rc::new);
        self.rules.insert(directory.into(), rules.clone());
        Some((rules?, name))
    }

    /// Returns the parent directory of `path` in a commit, unless the commit's ignore files hide
    /// `path`. A negation in a current `.ignore` file overrides them.
    fn get_parent_if_not_ignored(
        &mut self,
        root_id: Oid,
        path: &Path,
        is_directory: bool,
    ) -> Option<Rc<TreeRules>> {
        let (rules, name) = self.get_parent_rules(path)?;
        let parent = self.get_directory(root_id, path.parent()?)?;
        let is_ignored = parent.ignore_stack.find_match(name, is_directory).is_some();
        (!is_ignored || rules.ignore_stack.has_negation(name, is_directory)).then_some(parent)
    }

    fn get_directory(&mut self, root_id: Oid, path: &Path) -> Option<Rc<TreeRules>> {
        let key = (root_id, path.to_owned());
        if let Some(directory) = self.directories.get(&key) {
            return directory.clone();
        }
        let directory = match path.file_name() {
            Some(name) => self
                .get_parent_if_not_ignored(root_id, path, true)
                .and_then(|parent| self.enter_directory(&parent, name)),
            None => {
                let mut names = self.repository.prefix.iter();
                self.load_directory(root_id, IgnoreStack::default()).and_then(|top| {
                    names.try_fold(top, |parent, name| self.enter_directory(&parent, name))
                })
            }
        };
        let directory = directory.map(Rc::new);
        self.directories.insert(key, directory.clone());
        directory
    }

    fn enter_directory(&mut self, parent: &TreeRules, name: &OsStr) -> Option<TreeRules> {
        let entry = self.repository.find_entry(parent.tree_id, name.as_ref()).ok()??;
        let mut ignore_stack = parent.ignore_stack.clone();
        ignore_stack.enter_directory(name);
        self.load_directory(entry.id, ignore_stack)
    }

    /// Adds the ignore files in the tree `tree_id` to the inherited `ignore_stack`.
    fn load_directory(&mut self, tree_id: Oid, mut ignore_stack: IgnoreStack) -> Option<TreeRules> {
        let repository = self.repository;
        for (name, kind) in IGNORE_FILES {
            let file = Path::new(name);
            let entry = repository.find_entry(tree_id, file).ok()?;
            let Some(Entry { id, kind: Kind::File { .. } }) = entry else { continue };
            let patterns = self.patterns.entry(id).or_insert_with(|| {
                let error = UnusableError::Unreadable(ErrorKind::NotFound);
                Arc::new(match repository.read_blob(id, MAX_IGNORE_FILE_BYTES) {
                    Ok(bytes) => Patterns::parse(file, &bytes),
                    Err(_) => Patterns::from_error(file, error),
                })
            });
            let ignores_case = repository.tree.get_root_rules().ignores_case;
            ignore_stack.add_file(kind, vec![patterns.clone()], ignores_case);
        }
        Some(TreeRules { tree_id, ignore_stack })
    }
}

/// The blobs that were ever committed under the name of a credential file, so that renaming one
/// does not reveal it under its other name.
#[derive(Default)]
struct BlobIndex {
    visited: HashSet<Oid>,
    /// A stack of the commits and trees to visit.
    pending: Vec<Oid>,
    secret_blobs: Arc<HashSet<Oid>>,
}

impl Repository<'_> {
    /// Indexes the commits that are new, and returns the secret blobs found so far.
    pub(super) fn find_secret_blobs(&self) -> Arc<HashSet<Oid>> {
        let index = INDEXES.lock().entry(self.git.path().into()).or_default().clone();
        let index = &mut *index.lock();
        let references = REFERENCE_GLOBS.iter().flat_map(|glob| self.git.references_glob(glob));
        let references = references.flatten().flatten().chain(self.git.head());
        let tips = references.filter_map(|reference| reference.peel_to_commit().ok());
        index.pending.extend(tips.map(|tip| tip.id()).filter(|id| !index.visited.contains(id)));

        let start = Instant::now();
        while start.elapsed() < INDEXING_TIMEOUT
            && let Some(id) = index.pending.pop()
        {
            if index.visited.insert(id) {
                // A shallow or partial clone lacks some objects.
                let _ = self.visit_object(id, index);
            }
        }
        index.secret_blobs.clone()
    }

    fn visit_object(&self, id: Oid, index: &mut BlobIndex) -> Result<(), git2::Error> {
        let object = self.git.find_object(id, None)?;
        if let Some(commit) = object.as_commit() {
            if index.visited.len() < MAX_VISITED_OBJECTS {
                index.pending.extend(commit.parent_ids());
            }
            index.pending.push(commit.tree_id());
        }
        for entry in object.as_tree().into_iter().flatten() {
            let id = entry.id();
            let is_secret = || {
                let get_size =
                    || self.git.odb().and_then(|odb| odb.read_header(id)).map(|header| header.0);
                !index.secret_blobs.contains(&id)
                    && path::to_os_str(entry.name_bytes()).is_some_and(is_secret_name)
                    && get_size().is_ok_and(|size| size >= MIN_BLOB_BYTES)
            };
            match entry.kind() {
                Some(ObjectType::Tree) if !index.visited.contains(&id) => index.pending.push(id),
                Some(ObjectType::Blob) if is_secret() => {
                    Arc::make_mut(&mut index.secret_blobs).insert(id);
                }
                _ => {}
            }
        }
        Ok(())
    }
}
