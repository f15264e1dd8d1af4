//! Decides which entries of a directory are excluded, and logs the reason.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cap_std::fs::Dir;
use parking_lot::Mutex;

use super::git_config::IgnoreSettings;
use super::ignore_files;
use super::path::is_visible_name;
use super::patterns::{IgnoreKind, IgnoreStack, Versions};
use super::secrets::{self, FileId, SecretFiles, SecretKind};

/// The ignore files of a directory, highest precedence first. [`IgnoreSettings`] locates the last.
const IGNORE_FILES: [&str; 3] = [".ignore", ".gitignore", ".git/info/exclude"];
const MAX_DEPTH: usize = 100;
/// How long git's configuration is cached.
const SETTINGS_LIFETIME: Duration = Duration::from_secs(1);
/// A longer path can exceed the system's limit once the name of an ignore file is appended.
const LONG_PATH_BYTES: usize = 1000;
const MAX_LOGGED_PATHS: usize = 100_000;

/// The sources of one tree's rules: ignore files, git's settings and secret files.
#[derive(Default)]
pub(crate) struct IgnoreConfig {
    root: PathBuf,
    /// The top of the git work tree that contains the root.
    pub(crate) work_tree: Option<PathBuf>,
    pub(super) secret_files: Vec<SecretFiles>,
    /// The cached settings and their read time, keyed by the top of each work tree.
    git_settings: Mutex<HashMap<PathBuf, (Instant, Arc<IgnoreSettings>)>>,
    logged_paths: Mutex<HashSet<PathBuf>>,
    has_provisional_rules: AtomicBool,
}

/// The rules for the entries of one directory.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    config: Arc<IgnoreConfig>,
    /// The canonical path.
    directory: PathBuf,
    pub(crate) ignore_stack: IgnoreStack,
    pub(crate) ignores_case: bool,
    depth: usize,
}

impl Rules {
    /// Whether the rules that depend only on names allow the entry `name`.
    pub(crate) fn allows_name(&self, name: &OsStr, is_directory: bool) -> bool {
        if !is_visible_name(name) || is_directory && self.depth >= MAX_DEPTH {
            return false;
        }
        if let Some(ignore_match) = self.ignore_stack.find_match(name, is_directory) {
            self.log_exclusion(name, ignore_match);
            return false;
        }
        is_directory || self.allows_secret(name, self.classify_name(name))
    }

    /// Whether the file `name` is visible, given its file ID `id`.
    pub(super) fn allows_file_id(&self, name: &OsStr, id: FileId) -> bool {
        let is_secret = self.config.secret_files.iter().any(|files| files.registry.has_file_id(id));
        self.allows_secret(name, is_secret.then_some(SecretKind::HardLink))
    }

    /// Whether the file `name` is visible, given that it has or starts with `bytes`.
    pub(crate) fn allows_contents(&self, name: &OsStr, bytes: &[u8]) -> bool {
        let is_copy =
            || self.config.secret_files.iter().any(|files| files.registry.has_contents(bytes));
        let kind = secrets::classify_contents(name, bytes)
            .or_else(|| (is_copy() && !secrets::is_example_name(name)).then_some(SecretKind::Copy));
        self.allows_secret(name, kind)
    }

    /// Whether the file `name` is visible, given that it is a secret of this `kind`, if any.
    pub(crate) fn allows_secret(&self, name: &OsStr, kind: Option<SecretKind>) -> bool {
        match kind {
            None => return true,
            Some(SecretKind::Configured) => self.log_exclusion(name, SecretKind::Configured),
            Some(_) if self.ignore_stack.has_literal_negation(name) => return true,
            Some(kind) => self.log_exclusion(
                name,
                format_args!("{kind}. To serve it, add its name after `!` to an .ignore file"),
            ),
        }
        false
    }

    fn classify_name(&self, name: &OsStr) -> Option<SecretKind> {
        let configured = self.config.secret_files.iter();
        let configured =
            configured.filter_map(|files| files.registry.classify_path(&self.directory, name));
        configured.chain(secrets::classify_name(name)).min()
    }

    /// Logs why `name` is excluded, once for each path.
    fn log_exclusion(&self, name: &OsStr, reason: impl Display) {
        if tracing::enabled!(tracing::Level::INFO) {
            let path = self.directory.join(name);
            let mut logged_paths = self.config.logged_paths.lock();
            if logged_paths.len() < MAX_LOGGED_PATHS && logged_paths.insert(path.clone()) {
                tracing::info!("{path:?} is excluded: {reason}");
            }
        }
    }

    /// Returns the rules inside the subdirectory `name`, which need not exist. If its path is too
    /// long for a system call, `handle` is used to check that it has no ignore file.
    pub(crate) fn enter_directory(&self, name: &OsStr, handle: Option<&Dir>) -> Self {
        let mut rules = Self { depth: self.depth + 1, ..self.clone() };
        rules.directory.push(name);
        rules.ignore_stack.enter_directory(name);
        let is_absent = |handle: &Dir, file: &str| {
            let metadata = handle.symlink_metadata(file.split('/').next().unwrap_or(file));
            metadata.is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        let handle = handle.filter(|_| rules.directory.as_os_str().len() > LONG_PATH_BYTES);
        if !handle.is_some_and(|handle| IGNORE_FILES.iter().all(|file| is_absent(handle, file))) {
            rules.load_directory(false);
        }
        rules
    }

    /// Adds the ignore files in the directory, and reads its configuration files.
    fn load_directory(&mut self, is_top: bool) {
        let (config, directory) = (self.config.clone(), self.directory.clone());
        config.secret_files.iter().for_each(|files| files.scan_directory(&directory));

        let mut git_files = Vec::new();
        if is_top || directory.join(".git").exists() {
            let settings = config.get_git_settings(&directory);
            self.ignores_case = settings.ignores_case;
            for file in &settings.files {
                git_files.extend(config.load_files(slice::from_ref(file)));
            }
        }
        let local_files =
            config.load_files(&[directory.join(IGNORE_FILES[0]), directory.join(IGNORE_FILES[1])]);
        let files: Vec<_> = local_files.into_iter().chain(git_files).enumerate().collect();
        if files.iter().all(|(_, versions)| versions.is_empty()) {
            return;
        }
        // On a case-insensitive file system, a pattern for `key.pem` must match `KEY.PEM`.
        let ignores_case = self.ignores_case
            || [".GITIGNORE", ".IGNORE", ".GIT"].iter().any(|name| directory.join(name).exists());
        for (index, versions) in files.into_iter().rev().filter(|(_, list)| !list.is_empty()) {
            let kind = if index == 0 { IgnoreKind::Generic } else { IgnoreKind::Git };
            self.ignore_stack.add_file(kind, versions, ignores_case);
        }
    }
}

impl IgnoreConfig {
    pub(super) fn new(root: &Path, secret_files: Vec<SecretFiles>) -> Self {
        let work_tree = root.ancestors().find(|directory| directory.join(".git").exists());
        let work_tree = work_tree.map(Path::to_owned);
        Self { root: root.to_owned(), work_tree, secret_files, ..Self::default() }
    }

    /// Returns the highest directory whose ignore files apply.
    fn get_top_directory(&self) -> &Path {
        self.work_tree.as_deref().or(self.root.ancestors().last()).unwrap_or(&self.root)
    }

    /// Lists the ignore files that apply at the root, whether they exist or not.
    pub(super) fn list_root_files(&self) -> Vec<PathBuf> {
        let top = self.get_top_directory();
        let directories = self.root.ancestors().take_while(|path| path.starts_with(top));
        let files = directories.flat_map(|directory| IGNORE_FILES.map(|name| directory.join(name)));
        files.chain(self.get_git_settings(top).files.clone()).collect()
    }

    /// Returns the directory that `file` applies to, if `file` is an ignore file.
    pub(super) fn get_base_directory(file: &Path) -> Option<&Path> {
        let name = IGNORE_FILES.iter().find(|name| file.ends_with(name))?;
        file.ancestors().nth(name.split('/').count())
    }

    /// Reads the current rules for the entries of the root.
    pub(super) fn load_root_rules(self: &Arc<Self>) -> Rules {
        let top = self.get_top_directory();
        self.secret_files.iter().for_each(|files| files.refresh_for_root(&self.root, top));
        let mut rules = Rules { config: self.clone(), directory: top.into(), ..Rules::default() };
        rules.load_directory(true);
        let names = self.root.iter().skip(top.iter().count());
        Rules { depth: 0, ..names.fold(rules, |rules, name| rules.enter_directory(name, None)) }
    }

    /// Whether an ignore file had not settled at some time since the last call.
    pub(super) fn take_provisional_flag(&self) -> bool {
        self.has_provisional_rules.swap(false, Ordering::Relaxed)
    }

    fn load_files(&self, paths: &[PathBuf]) -> Vec<Versions> {
        let files = ignore_files::load_files(paths);
        let is_provisional = files.iter().any(|versions| versions.len() > 1);
        self.has_provisional_rules.fetch_or(is_provisional, Ordering::Relaxed);
        files
    }

    fn get_git_settings(&self, top: &Path) -> Arc<IgnoreSettings> {
        let mut cache = self.git_settings.lock();
        let cached = cache.get(top);
        if let Some((_, settings)) = cached.filter(|(time, _)| time.elapsed() < SETTINGS_LIFETIME) {
            return settings.clone();
        }
        let mut settings = IgnoreSettings::read(top);
        // Rules are only added, so that a partly written configuration cannot remove one.
        if let Some((_, previous)) = cached {
            let is_missing = |file: &&PathBuf| !settings.files.contains(file);
            let missing: Vec<_> = previous.files.iter().filter(is_missing).cloned().collect();
            settings.files.extend(missing);
            settings.ignores_case |= previous.ignores_case;
        }
        let settings = Arc::new(settings);
        cache.insert(top.into(), (Instant::now(), settings.clone()));
        settings
    }
}
