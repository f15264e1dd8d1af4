//! Finds and reads `tercet.lock`, decides which lock pins which server, and enforces the locks.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tercet::fs::is_same_file;
use tercet_config::text_file::{FileSnapshot, MAX_FILE_BYTES, read_text};
use tercet_config::{Config, DEFAULT_CONFIG_PATH, Gateway, Operand, hosts, make_absolute};
use tercet_gateway::{Lock, Pins, Vetted};

use crate::error::Error;
use crate::source_set::{Source, SourceInfo, SourceSet, run_blocking};

const FILE_NAME: &str = "tercet.lock";

/// The locks of a configuration's sources.
#[derive(Default)]
pub(crate) struct LockIndex {
    config: Arc<Config>,
    /// The lock of each file that can name servers, by the file's absolute path.
    lock_by_file: BTreeMap<PathBuf, PathBuf>,
    /// Each lock as read at startup, or `None` if it did not exist.
    pub(crate) locks: BTreeMap<PathBuf, Option<Lock>>,
    /// The bytes that `locks` were parsed from.
    snapshots: BTreeMap<PathBuf, FileSnapshot>,
}

/// A file beside a lock that is not among the sources, and whose servers that lock would pin.
pub(crate) struct SiblingFile {
    /// The operand of `pin` that covers the file.
    pub(crate) operand: PathBuf,
    pub(crate) server_names: Vec<String>,
    /// Whether a host's entry is known to serve the file.
    pub(crate) is_served: bool,
}

impl LockIndex {
    /// Reads the locks of `config`, any of which may be missing.
    pub(crate) async fn load(config: &Arc<Config>) -> Result<Self, Error> {
        let config = config.clone();
        run_blocking(move || {
            let mut index = Self { config: config.clone(), ..Self::default() };
            for file in config.list_server_files().filter(|_| config.options.lock.is_none()) {
                let gateway = index.find_gateway("", Some(file));
                let lock = gateway.and_then(|gateway| gateway.lock.clone());
                let lock = lock.unwrap_or_else(|| find_adjacent_lock(file));
                index.lock_by_file.insert(make_absolute(file), lock);
            }
            let paths = index.list_named_locks().chain(index.lock_by_file.values());
            for path in BTreeSet::from_iter(paths.cloned()) {
                let snapshot = FileSnapshot::read(&make_absolute(&path), MAX_FILE_BYTES);
                let lock = lock_exists(&path).then(|| parse_lock(&path, &snapshot)).transpose()?;
                index.locks.insert(path.clone(), lock);
                index.snapshots.insert(path, snapshot);
            }
            Ok(index)
        })
        .await
    }

    /// Fails if a lock that a `--lock` names is missing.
    pub(crate) fn require_named_locks(&self) -> Result<(), Error> {
        let mut missing = self.list_named_locks().filter(|path| self.locks[*path].is_none());
        missing.try_for_each(|path| parse_lock(path, &self.snapshots[path]).map(drop))
    }

    /// The value of `--lock`, which replaces all other locks.
    fn named_lock(&self) -> Option<&PathBuf> {
        self.config.options.lock.as_ref()
    }

    fn list_gateways_in(&self, host_files: &BTreeSet<PathBuf>) -> Vec<Gateway> {
        let parser = self.config.options.argument_parser;
        host_files.iter().flat_map(|file| Gateway::list_in_file(file, parser)).collect()
    }

    fn list_named_locks(&self) -> impl Iterator<Item = &PathBuf> {
        let gateways = self.config.gateways().iter().filter(|_| self.named_lock().is_none());
        self.named_lock().into_iter().chain(gateways.filter_map(|gateway| gateway.lock.as_ref()))
    }

    /// Returns the lock to pin a server in, which for one behind a gateway is a lock that the
    /// gateway reads. `file` is the one that names the server.
    pub(crate) fn find_lock_to_write(&self, label: &str, file: Option<&Path>) -> Option<&PathBuf> {
        let Some(gateway) = self.find_gateway(label, file).filter(|_| self.named_lock().is_none())
        else {
            return self.choose_lock(label, file, |_| true);
        };
        let adjacent = BTreeSet::from_iter(gateway.list_server_files().map(find_adjacent_lock));
        let is_adjacent = |lock: &Path| adjacent.iter().any(|other| is_same_lock(other, lock));
        gateway.lock.as_ref().or_else(|| self.choose_lock(label, file, is_adjacent))
    }

    /// Returns the lock that pins a server. Moving a server behind a gateway must not unpin it, so
    /// a lock that pins the gateway's entry applies too.
    fn find_lock(&self, label: &str, file: Option<&Path>) -> Option<&PathBuf> {
        let exists = |path: &&PathBuf| self.locks[*path].is_some();
        let pins_gateway = || {
            let gateway = self.find_gateway(label, file)?;
            self.locks.keys().find(|path| self.has_server(path, &gateway.name))
        };
        let preferred = self.find_lock_to_write(label, file);
        let fallback = self.choose_lock(label, file, |_| true);
        let existing = preferred.filter(exists).or(fallback.filter(exists));
        existing.or_else(pins_gateway).or(preferred).or(fallback)
    }

    /// Chooses among the locks that `is_eligible` accepts.
    ///
    /// Adding a file must not unpin a server. So a server without a local lock uses one that has
    /// its name, and a server that no file names uses any existing lock.
    fn choose_lock(
        &self,
        label: &str,
        file: Option<&Path>,
        is_eligible: impl Fn(&Path) -> bool,
    ) -> Option<&PathBuf> {
        let local = self.named_lock().or_else(|| self.lock_by_file.get(&make_absolute(file?)));
        let eligible = || self.locks.keys().filter(|path| is_eligible(path));
        (local.filter(|local| self.locks[*local].is_some()))
            .or_else(|| eligible().find(|path| self.has_server(path, label)))
            .or(local)
            .or_else(|| eligible().find(|path| self.locks[*path].is_some()))
            .or_else(|| eligible().next())
    }

    /// Returns the lock that pins a server, and the server's name in it. A server that `install`
    /// renamed stays pinned under `former_label` until it is pinned under the new name.
    pub(crate) fn find_entry<'a>(&'a self, info: &'a SourceInfo) -> (Option<&'a PathBuf>, &'a str) {
        let (label, file) = (&*info.label, info.file.as_deref());
        let find_pinned = |label, file| {
            let path = self.find_lock(label, file)?;
            Some((Some(path), find_pinned_name(self.locks[path].as_ref()?, label)?))
        };
        (find_pinned(label, file).or_else(|| find_pinned(info.former_label.as_deref()?, None)))
            .unwrap_or_else(|| (self.find_lock(label, file), label))
    }

    fn has_server(&self, lock: &Path, name: &str) -> bool {
        self.locks[lock].as_ref().is_some_and(|lock| lock.servers.contains_key(name))
    }

    /// Returns the gateway that serves the server `label`. `file` is the one that names the server.
    pub(crate) fn find_gateway(&self, label: &str, file: Option<&Path>) -> Option<&Gateway> {
        let mut gateways = self.config.gateways().iter();
        let Some(file) = file else {
            // The servers of a saved catalogue have no file, and their names are not known here.
            let has_catalog = |gateway: &&Gateway| {
                gateway.operands.iter().any(|operand| matches!(operand, Operand::Catalog(_)))
            };
            let has_label = |gateway: &&Gateway| {
                gateway.unnamed_servers.iter().any(|server| server.label == label)
                    || gateway.apis.iter().any(|api| api.name == label)
            };
            return gateways.clone().find(has_label).or_else(|| gateways.find(has_catalog));
        };
        gateways
            .find(|gateway| gateway.list_server_files().any(|served| is_same_file(served, file)))
    }

    /// Lists each lock that pins a gateway's entry as if it were a server, with that entry's name.
    pub(crate) fn list_gateway_pins(&self) -> impl Iterator<Item = (&PathBuf, &str)> {
        let names = || self.config.gateways().iter().map(|gateway| gateway.name.as_str());
        let pairs = self.locks.keys().flat_map(move |path| names().map(move |name| (path, name)));
        pairs.filter(|(path, name)| self.has_server(path, name))
    }

    /// If `lock` pins a gateway's entry instead of the servers behind it, logs the command that
    /// repairs it. This process may be that gateway, so the host's file is looked for beside the
    /// lock and the sources.
    pub(crate) fn report_gateway_pin(&self, lock: &Path) {
        let siblings = self.config.list_server_files().chain([lock]);
        let discovered =
            self.list_gateways_in(&siblings.flat_map(hosts::list_sibling_files).collect());
        let mut gateways = self.config.gateways().iter().chain(&discovered);
        let Some(gateway) = gateways.find(|gateway| self.has_server(lock, &gateway.name)) else {
            return;
        };
        let mut command = format!("tercet pin {}", quote_path(&make_absolute(&gateway.host_file)));
        let named_lock = self.named_lock().map(|path| quote_path(&make_absolute(path)));
        command.extend(named_lock.map(|path| format!(" --lock {path}")));
        tracing::error!(
            "the lock {} pins the gateway `{}` instead of the servers behind it, so those are \
             withheld. To repair it, run `{command}`",
            lock.display(),
            gateway.name
        );
    }

    /// Lists the files that share `lock` with the sources, and that name servers.
    pub(crate) fn list_sibling_files(&self, lock: &Path) -> Vec<SiblingFile> {
        if self.named_lock().is_some() || lock.file_name() != Some(FILE_NAME.as_ref()) {
            return Vec::new();
        }
        let host_files = hosts::list_sibling_files(lock);
        let gateways = self.list_gateways_in(&host_files);
        let mut paths = BTreeSet::from([lock.with_file_name(DEFAULT_CONFIG_PATH)]);
        paths.extend(host_files.iter().map(|file| hosts::get_import_path(file)));
        paths.extend(gateways.iter().flat_map(Gateway::list_server_files).map(PathBuf::from));
        paths.retain(|path| {
            is_same_lock(&find_adjacent_lock(path), lock)
                && !self.config.list_server_files().any(|file| is_same_file(file, path))
        });
        let describe = |path: PathBuf| {
            let is_serving =
                |gateway: &&Gateway| gateway.list_server_files().any(|file| file == path);
            let gateway = gateways.iter().find(is_serving);
            if gateway.is_some_and(|gateway| gateway.lock.is_some()) {
                return None;
            }
            // A wrapper's command line can name the file too.
            let is_referenced = hosts::find_import_origin(&path).is_some_and(|origin| {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                read_text(&origin).is_ok_and(|text| text.contains(&*name))
            });
            Some(SiblingFile {
                server_names: hosts::list_server_names(&path)?,
                operand: gateway.map_or(path.clone(), |gateway| gateway.host_file.clone()),
                is_served: gateway.is_some() || is_referenced,
            })
        };
        paths.into_iter().filter_map(describe).collect()
    }
}

/// Formats `path` as one word of a shell's command line.
pub(crate) fn quote_path(path: &Path) -> String {
    let text = path.to_string_lossy();
    match cfg!(windows) {
        true => format!("\"{text}\""),
        false => shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into),
    }
}

/// Returns the name of a server in `lock`. A command that was pinned as `./server` is given to a
/// host by its absolute path.
fn find_pinned_name<'a>(lock: &'a Lock, label: &str) -> Option<&'a str> {
    let is_same_program = |name: &&str| {
        name.contains(path::is_separator)
            && Path::new(label).is_absolute()
            && Path::new(label).ends_with(name.trim_start_matches("./"))
    };
    let names = || lock.servers.keys().map(String::as_str);
    names().find(|name| *name == label).or_else(|| names().find(is_same_program))
}

/// Whether `lock` exists. A dangling symlink counts as an unreadable lock, not a missing one.
fn lock_exists(lock: &Path) -> bool {
    !lock.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

fn parse_lock(path: &Path, snapshot: &FileSnapshot) -> Result<Lock, Error> {
    let text = snapshot.to_text()?;
    let has_conflict = text.lines().any(|line| line.starts_with("<<<<<<<"));
    Lock::parse(text).map_err(|error| {
        let reason =
            if has_conflict { "it has a merge conflict".into() } else { error.to_string() };
        Error::InvalidLock { path: path.into(), reason }
    })
}

/// Returns the lock in the directory of `file`. If there is none, and `file` or its import origin
/// is a symlink, a lock in the directory of the symlink's target applies.
fn find_adjacent_lock(file: &Path) -> PathBuf {
    let local = make_absolute(file).with_file_name(FILE_NAME);
    let links = [file.to_owned()].into_iter().chain(hosts::find_import_origin(file));
    let mut target_locks =
        links.flat_map(|link| link.canonicalize()).map(|target| target.with_file_name(FILE_NAME));
    target_locks.find(|lock| !lock_exists(&local) && lock_exists(lock)).unwrap_or(local)
}

/// Compares the paths of two locks, which may not exist yet.
fn is_same_lock(first: &Path, second: &Path) -> bool {
    let parents = first.parent().zip(second.parent());
    first.file_name() == second.file_name()
        && parents.is_some_and(|(first, second)| is_same_file(first, second))
}

/// The locks that are being enforced.
pub(crate) struct LockSet {
    index: LockIndex,
    states: Mutex<BTreeMap<PathBuf, LockState>>,
}

struct LockState {
    pins: Pins,
    /// The last valid version.
    enforced: Option<Lock>,
    snapshot: FileSnapshot,
    /// Whether the lock has been checked for a pinned gateway.
    is_checked: bool,
}

impl LockSet {
    pub(crate) async fn load(config: &Arc<Config>) -> Result<Self, Error> {
        let index = LockIndex::load(config).await?;
        index.require_named_locks()?;
        let states = index.locks.iter().map(|(path, lock)| {
            let (pins, snapshot) = (Pins::default(), index.snapshots[path].clone());
            lock.iter().for_each(|lock| pins.set_lock(lock.clone()));
            (path.clone(), LockState { pins, enforced: lock.clone(), snapshot, is_checked: false })
        });
        Ok(Self { states: Mutex::new(states.collect()), index })
    }

    /// Sanitises and pins each external source of `set`, before any filter or namespace.
    pub(crate) fn apply_pins(&self, set: &mut SourceSet) {
        let mut states = self.states.lock();
        let servers = set.sources.iter_mut().filter(|source| !source.is_builtin());
        for Source { info, provider, .. } in servers {
            let (path, name) = self.index.find_entry(info);
            let mut pins = Pins::default();
            if let Some((path, state)) = path.and_then(|path| Some((path, states.get_mut(path)?))) {
                let lock = self.index.locks[path].as_ref();
                if !state.is_checked && lock.is_some_and(|lock| !lock.servers.contains_key(name)) {
                    state.is_checked = true;
                    self.index.report_gateway_pin(path);
                }
                pins = state.pins.clone();
            }
            let key = ("pins", Arc::as_ptr(provider).addr(), path, name);
            let create = || Ok::<_, !>(Vetted::new(name, provider.clone(), pins));
            let Ok(pinned) = set.cache.reuse_or_open(key, create);
            *provider = pinned;
        }
    }

    pub(crate) fn list_snapshots(&self) -> Vec<FileSnapshot> {
        self.states.lock().values().map(|state| state.snapshot.clone()).collect()
    }

    /// Enforces `snapshot` if it is a lock. If invalid or removed, the last valid version applies.
    pub(crate) fn apply_edit(&self, snapshot: &FileSnapshot) {
        let mut states = self.states.lock();
        let edited =
            states.iter_mut().filter(|(_, state)| state.snapshot.path() == snapshot.path());
        for (path, state) in edited {
            state.snapshot = snapshot.clone();
            match parse_lock(path, snapshot) {
                Ok(lock) if state.enforced.as_ref() == Some(&lock) => {}
                Ok(lock) => state.pins.set_lock(state.enforced.insert(lock).clone()),
                Err(error) if state.enforced.is_some() => {
                    tracing::error!("the last valid lock is still enforced: {error}")
                }
                Err(error) => {
                    tracing::error!("other servers are withheld until the lock is valid: {error}");
                    state.pins.set_lock(Lock::default());
                }
            }
        }
    }
}
