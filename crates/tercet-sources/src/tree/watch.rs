//! Watches the visible part of a tree on a dedicated thread, and converts raw events to changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};
use std::{mem, thread};

use notify::event::ModifyKind;
use notify::{EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::{Condvar, Mutex};

use super::{IgnoreConfig, Node, Tree, path};

/// The delay that merges the several events of one save into one change.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(50);
/// With more pending paths than this, rescanning the whole tree is cheaper.
const MAX_PENDING_PATHS: usize = 20_000;
/// Whether one watch covers a whole tree. Otherwise each directory needs a watch, and ignored
/// directories such as `node_modules` get none.
const HAS_RECURSIVE_WATCHES: bool = cfg!(any(target_os = "macos", windows));

pub(crate) enum Event {
    /// All later changes will be reported. The time is the latest earlier modification of a
    /// directory, or of an ignore file above the root.
    Ready(SystemTime),
    Changed(ChangeSet),
}

/// The changes among the visible files, each identified by its [key](Node::to_key).
#[derive(Debug, Default)]
pub(crate) struct ChangeSet {
    /// The files that were written, added or removed.
    pub(crate) files: BTreeSet<String>,
    /// The target of each link among `files`.
    pub(crate) link_targets: BTreeMap<String, String>,
    /// The files that were added or removed.
    pub(crate) listed_files: BTreeSet<String>,
}

/// A handle to the watcher thread, which stops when the handle is dropped.
pub(crate) struct Watch(Arc<EventQueue>);

impl Watch {
    /// Starts the thread. If `tree` cannot be watched, it logs a warning and sends no event.
    pub(crate) fn start(tree: Arc<Tree>, listener: impl FnMut(Event) + Send + 'static) -> Self {
        let queue = Arc::<EventQueue>::default();
        let watch = Self(queue.clone());
        thread::spawn(move || {
            if let Err(error) = run_watcher(&tree, &queue, listener) {
                tracing::warn!("cannot watch {:?} for changes: {error}", tree.root);
            }
        });
        watch
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _pending = self.0.pending.lock();
        self.0.is_stopped.store(true, Ordering::Relaxed);
        self.0.condition.notify_one();
    }
}

fn run_watcher(
    tree: &Tree,
    queue: &Arc<EventQueue>,
    mut listener: impl FnMut(Event),
) -> notify::Result<()> {
    let rule_files = tree.config.list_root_files();
    let handle_event = {
        let (queue, root, rule_files) = (queue.clone(), tree.root.clone(), rule_files.clone());
        move |event| queue.push(list_affected_paths(event, &root, &rule_files))
    };
    let config = notify::Config::default().with_follow_symlinks(false);
    let mut watcher =
        RecommendedWatcher::new(handle_event, config.with_event_kinds(EventKindMask::CORE))?;
    let last_modified = rule_files.iter().filter_map(|file| get_modified_time(file)).max();

    // The root's parent reports when the root is replaced.
    let parents = rule_files.iter().chain([&tree.root]).filter_map(|file| file.parent());
    for directory in parents.filter(|parent| *parent != tree.root).collect::<BTreeSet<_>>() {
        // Most of these do not exist.
        let _ = watcher.watch(directory, RecursiveMode::NonRecursive);
    }
    let (keys, links, has_warned) = Default::default();
    let mut snapshot = Snapshot { tree, queue, watcher, keys, links, last_modified, has_warned };
    snapshot.keys = snapshot.scan_path(Path::new(""));
    listener(Event::Ready(snapshot.last_modified.unwrap_or(SystemTime::UNIX_EPOCH)));

    while let Some(paths) = queue.wait_for_batch() {
        let changes = snapshot.apply_batch(paths);
        // An ignore file settles without an event, so the rules are read until it has.
        if tree.config.take_provisional_flag() {
            queue.push(vec![(PathBuf::new(), Cause::Rules)]);
        }
        if !changes.files.is_empty() && !queue.is_stopped() {
            listener(Event::Changed(changes));
        }
    }
    Ok(())
}

/// The reason to rescan a path, in increasing order of precedence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// The visibility of its entries may have changed, but no contents have.
    Rules,
    /// It was written or touched, which has no effect on a directory.
    Written,
    /// It was created, removed or renamed.
    Replaced,
}

/// The paths that await a rescan.
#[derive(Default)]
struct EventQueue {
    pending: Mutex<BTreeMap<PathBuf, Cause>>,
    condition: Condvar,
    is_stopped: AtomicBool,
}

impl EventQueue {
    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    fn push(&self, paths: Vec<(PathBuf, Cause)>) {
        let mut pending = self.pending.lock();
        for (path, cause) in paths {
            let max_cause = pending.entry(path).or_insert(cause);
            *max_cause = cause.max(*max_cause);
            self.condition.notify_one();
        }
        if pending.len() > MAX_PENDING_PATHS {
            *pending = [(PathBuf::new(), Cause::Replaced)].into();
        }
    }

    /// Blocks until paths are pending. Returns `None` once the watch is dropped.
    fn wait_for_batch(&self) -> Option<BTreeMap<PathBuf, Cause>> {
        let is_idle = |pending: &mut BTreeMap<_, _>| pending.is_empty() && !self.is_stopped();
        self.condition.wait_while(&mut self.pending.lock(), is_idle);
        thread::sleep(DEBOUNCE_INTERVAL);
        (!self.is_stopped()).then(|| mem::take(&mut *self.pending.lock()))
    }
}

/// Returns the paths, relative to `root`, that a raw `event` may have changed.
fn list_affected_paths(
    event: notify::Result<notify::Event>,
    root: &Path,
    rule_files: &[PathBuf],
) -> Vec<(PathBuf, Cause)> {
    let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
        return vec![(PathBuf::new(), Cause::Replaced)];
    };
    let is_rename = matches!(event.kind, EventKind::Modify(ModifyKind::Name(_)));
    let cause = if event.kind.is_modify() && !is_rename { Cause::Written } else { Cause::Replaced };
    let classify_path = |path: &PathBuf| {
        if path.ends_with("tercet.toml") || rule_files.contains(path) {
            return Some((PathBuf::new(), Cause::Rules));
        }
        let path = path.strip_prefix(root).ok()?;
        let (path, cause) = IgnoreConfig::get_base_directory(path)
            .map_or((path, cause), |directory| (directory, Cause::Rules));
        let is_root_touched = cause == Cause::Written && path.as_os_str().is_empty();
        (!is_root_touched && path.iter().all(path::is_visible_name))
            .then(|| (path.to_owned(), cause))
    };
    event.paths.iter().filter_map(classify_path).collect()
}

/// The nodes that were visible at the last scan, and the watches on the directories among them.
struct Snapshot<'a> {
    tree: &'a Tree,
    queue: &'a EventQueue,
    watcher: RecommendedWatcher,
    /// The keys of files and directories.
    keys: BTreeSet<Box<str>>,
    /// The key of each link's target.
    links: BTreeMap<PathBuf, String>,
    last_modified: Option<SystemTime>,
    has_warned: bool,
}

impl Snapshot<'_> {
    fn apply_batch(&mut self, paths: BTreeMap<PathBuf, Cause>) -> ChangeSet {
        let mut changes = ChangeSet::default();
        for (path, cause) in paths {
            self.rescan_path(&path, cause, &mut changes);
        }
        let links = self.links.iter().filter(|(_, target)| changes.files.contains(*target));
        for link in links.map(|(link, _)| link.clone()).collect::<Vec<_>>() {
            self.rescan_path(&link, Cause::Written, &mut changes);
        }
        let links = self.links.iter().map(|(link, target)| (path::encode(link), target.clone()));
        changes.link_targets = links.filter(|(key, _)| changes.files.contains(key)).collect();
        changes
    }

    /// Adds the changes at `path` and below it to `changes`.
    fn rescan_path(&mut self, path: &Path, cause: Cause, changes: &mut ChangeSet) {
        let prefix = path::encode_directory(path);
        if cause == Cause::Written && self.keys.contains(&*prefix) {
            return;
        }
        let descendants = self.keys.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        let descendants = descendants.take_while(|key| key.starts_with(&prefix));
        let old_keys: BTreeSet<_> =
            descendants.chain(self.keys.get(&*path::encode(path))).cloned().collect();
        let new_keys = self.scan_path(path);

        let is_file = |key: &str| !key.is_empty() && !key.ends_with('/');
        for key in old_keys.difference(&new_keys) {
            self.keys.remove(key);
            match path::decode(key) {
                Some(directory) if !is_file(key) => self.unwatch_directory(&directory),
                // A link whose target was removed is retained, since the target may reappear.
                Some(file) if !self.tree.root.join(&file).is_symlink() => {
                    self.links.remove(&file);
                }
                _ => {}
            }
        }
        for key in old_keys.symmetric_difference(&new_keys).filter(|key| is_file(key)) {
            changes.listed_files.insert(key.to_string());
            changes.files.insert(key.to_string());
        }
        if cause != Cause::Rules {
            let files = new_keys.iter().filter(|key| is_file(key));
            changes.files.extend(files.map(|key| key.to_string()));
        }
        self.keys.extend(new_keys);
    }

    /// Returns the keys of the visible nodes at `path` and below it. Each directory is watched
    /// before it is read.
    fn scan_path(&mut self, path: &Path) -> BTreeSet<Box<str>> {
        let start = self.tree.find_node(path).ok().flatten();
        let descendants =
            start.as_ref().and_then(Node::to_directory).map(|start| self.tree.walk(start));
        let mut keys = Vec::new();
        for node in start.into_iter().chain(descendants.into_iter().flatten().flatten()) {
            match &node {
                Node::Directory(_) if self.queue.is_stopped() => break,
                Node::Directory(directory) => self.watch_directory(&directory.path),
                Node::File(file) => drop(match &file.target {
                    Some(target) => self.links.insert(file.path.clone(), path::encode(target)),
                    None => self.links.remove(&file.path),
                }),
            }
            keys.push(node.to_key().into_boxed_str());
        }
        BTreeSet::from_iter(keys)
    }

    fn watch_directory(&mut self, directory: &Path) {
        let root = &self.tree.root;
        let path: PathBuf = root.iter().chain(directory).collect();
        let result = match HAS_RECURSIVE_WATCHES {
            false => self.watcher.watch(&path, RecursiveMode::NonRecursive),
            true if path == *root => self.watcher.watch(&path, RecursiveMode::Recursive),
            true => Ok(()),
        };
        if let Err(error) = result
            && matches!(error.kind, notify::ErrorKind::MaxFilesWatch)
            && !mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!("cannot watch all of {root:?} for changes: {error}");
        }
        self.last_modified = self.last_modified.max(get_modified_time(&path));
    }

    fn unwatch_directory(&mut self, directory: &Path) {
        // A directory that was moved or removed has already lost its watch.
        let path: PathBuf = self.tree.root.iter().chain(directory).collect();
        if !HAS_RECURSIVE_WATCHES && path.is_dir() {
            let _ = self.watcher.unwatch(&path);
        }
    }
}

fn get_modified_time(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}
