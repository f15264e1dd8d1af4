//! Finds configuration files in, below and above a served directory, and rereads them after edits.
//!
//! Each request scans the directories on its path and their ancestors. A configuration elsewhere
//! can refer to a file there too, so the whole tree is rescanned as often as its size allows.

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tercet::fs::FileFingerprint;

use super::{SecretFile, SecretFiles, SecretKind, classify_name, is_example_name};

/// The hidden directories in which hosts store a project's configuration.
const HOST_DIRECTORIES: [&str; 5] = [".claude", ".codex", ".cursor", ".gemini", ".vscode"];
/// A directory with one of these files is a cache or a virtual environment.
const CACHE_MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
const SKIPPED_DIRECTORIES: [&str; 2] = [".git", "node_modules"];

/// Timeout of one scan of a tree. The scan is breadth-first, so it omits the deepest levels.
const SCAN_TIMEOUT: Duration = Duration::from_secs(2);
/// The interval between scans of a tree, as a multiple of the duration of the last one.
const SCAN_INTERVAL_FACTOR: u32 = 20;
/// A newly found configuration that was modified within this time may be partly written.
const SETTLING_TIME: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_CACHED_PATHS: usize = 200_000;

#[derive(Default)]
pub(super) struct Discovery {
    /// `None` disables discovery.
    list_references: Option<fn(&Path) -> Vec<SecretFile>>,
    listings: Mutex<HashMap<OsString, (FileFingerprint, Arc<Listing>)>>,
    /// Each configuration's fingerprint when read, or `None` if too recent to detect a change.
    configurations: Mutex<HashMap<PathBuf, Option<FileFingerprint>>>,
    /// When each root is next scanned.
    next_scans: Mutex<HashMap<PathBuf, Instant>>,
}

/// The entries of a directory that discovery uses.
#[derive(Default)]
struct Listing {
    configurations: Vec<OsString>,
    subdirectories: Vec<OsString>,
    host_directories: Vec<OsString>,
}

impl SecretFiles {
    /// Creates a set that finds configurations in, below and above each directory that uses it.
    ///
    /// `list_references` is called with the path of each TOML file and host configuration, again
    /// after each edit, and returns the files that it refers to.
    pub fn with_discovery(list_references: fn(&Path) -> Vec<SecretFile>) -> Self {
        let discovery = Discovery { list_references: Some(list_references), ..Default::default() };
        Self { registry: Arc::default(), discovery: Arc::new(discovery) }
    }

    /// Refreshes the set for a request to `root`, which itself scans from `top` down.
    pub(crate) fn refresh_for_root(&self, root: &Path, top: &Path) {
        self.registry.refresh_files();
        if self.discovery.list_references.is_some() {
            self.scan_around_root(root, top);
        }
    }

    /// Reads the registered configurations, those above `top` and, when due, those below `root`.
    fn scan_around_root(&self, root: &Path, top: &Path) {
        for path in self.registry.list_configurations() {
            self.read_configuration(&path);
        }
        top.ancestors().skip(1).for_each(|directory| self.scan_directory(directory));

        // The lock makes concurrent requests wait for the first scan.
        let mut next_scans = self.discovery.next_scans.lock();
        let start = Instant::now();
        if next_scans.get(root).is_some_and(|time| *time > start) {
            return;
        }
        let (mut queue, mut configurations) = (VecDeque::from([root.to_owned()]), Vec::new());
        while let Some(directory) = queue.pop_front()
            && start.elapsed() < SCAN_TIMEOUT
        {
            let listing = self.collect_configurations(&directory, &mut configurations);
            let name = directory.file_name().unwrap_or_default();
            if directory == root || !name.as_encoded_bytes().starts_with(b".") {
                queue.extend(listing.subdirectories.iter().map(|name| directory.join(name)));
            }
        }
        let interval = start.elapsed() * SCAN_INTERVAL_FACTOR;
        configurations.iter().for_each(|path| self.read_configuration(path));
        next_scans.insert(root.to_owned(), Instant::now() + interval);
    }

    /// Reads the configurations in `directory` and in its hosts' directories.
    pub(crate) fn scan_directory(&self, directory: &Path) {
        if self.discovery.list_references.is_some() {
            let mut configurations = Vec::new();
            self.collect_configurations(directory, &mut configurations);
            configurations.iter().for_each(|path| self.read_configuration(path));
        }
    }

    /// Appends the configurations of `directory` to `paths`, and returns its listing.
    fn collect_configurations(&self, directory: &Path, paths: &mut Vec<PathBuf>) -> Arc<Listing> {
        let listing = self.get_listing(directory);
        paths.extend(listing.configurations.iter().map(|name| directory.join(name)));
        for directory in listing.host_directories.iter().map(|name| directory.join(name)) {
            let listing = self.get_listing(&directory);
            paths.extend(listing.configurations.iter().map(|name| directory.join(name)));
        }
        listing
    }

    fn get_listing(&self, directory: &Path) -> Arc<Listing> {
        let Some(fingerprint) = FileFingerprint::from_path(directory) else {
            return Arc::default();
        };
        let cache = &self.discovery.listings;
        if let Some((cached_fingerprint, listing)) = cache.lock().get(directory.as_os_str())
            && *cached_fingerprint == fingerprint
        {
            return listing.clone();
        }
        let is_settled = !fingerprint.min_age().is_zero();
        let listing = Arc::new(Listing::from_directory(directory));
        let mut listings = cache.lock();
        if listings.len() >= MAX_CACHED_PATHS {
            listings.clear();
        }
        if is_settled {
            listings.insert(directory.into(), (fingerprint, listing.clone()));
        }
        listing
    }

    /// Registers the files that the configuration at `path` refers to, unless it is unchanged.
    fn read_configuration(&self, path: &Path) {
        let get_fingerprint = || {
            let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file);
            metadata.as_ref().map(FileFingerprint::from_metadata)
        };
        let Discovery { list_references, configurations, .. } = &*self.discovery;
        let cached_fingerprint = configurations.lock().get(path).copied();
        let mut fingerprint = get_fingerprint();
        if fingerprint.is_none() || cached_fingerprint == Some(fingerprint) {
            return;
        }
        let start = Instant::now();
        loop {
            let age = fingerprint.map_or_default(|fingerprint| fingerprint.min_age());
            for file in list_references.iter().flat_map(|list| list(path)) {
                self.registry.add_file(file);
            }
            // After the first read, the references of earlier versions remain registered.
            if cached_fingerprint.is_some() || age.max(start.elapsed()) >= SETTLING_TIME {
                configurations.lock().insert(path.into(), fingerprint.filter(|_| !age.is_zero()));
                return;
            }
            thread::sleep(POLL_INTERVAL);
            fingerprint = get_fingerprint();
        }
    }
}

impl Listing {
    fn from_directory(directory: &Path) -> Self {
        let is_named = |name: &OsStr, names: &[&str]| names.iter().any(|other| name == *other);
        let directory_name = directory.file_name().unwrap_or_default();
        let is_host_directory = is_named(directory_name, &HOST_DIRECTORIES);
        let mut is_cache = false;
        let mut listing = Self::default();
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if is_named(&name, &HOST_DIRECTORIES) {
                listing.host_directories.push(name);
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let is_skipped = is_named(&name, &SKIPPED_DIRECTORIES);
                listing.subdirectories.extend((!is_skipped).then_some(name));
            } else if is_configuration_name(&name, is_host_directory) {
                listing.configurations.push(name);
            } else if is_named(&name, &CACHE_MARKERS) {
                is_cache = true;
            }
        }
        if is_cache {
            listing.subdirectories.clear();
        }
        listing
    }
}

fn is_configuration_name(name: &OsStr, is_host_directory: bool) -> bool {
    let text = name.to_string_lossy().to_ascii_lowercase();
    let is_candidate = text.contains(".toml")
        || text.contains(".json")
            && (is_host_directory || classify_name(name) == Some(SecretKind::Configuration));
    is_candidate && !is_example_name(name)
}
