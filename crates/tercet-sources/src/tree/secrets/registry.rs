//! The files that configurations refer to, indexed by path, file ID and contents.
//! Names are compared case-insensitively, as some file systems do.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::hash::BuildHasher;
use std::path::{self, Path, PathBuf};

use parking_lot::Mutex;
use tercet::fs::FileFingerprint;

use super::names::is_backup_name;
use super::{FileId, MAX_SCANNED_BYTES, SecretFile, SecretKind};

/// Minimum size for detecting copies. Shorter contents, such as `{}`, can be equal by chance.
const MIN_COPY_BYTES: usize = 8;

#[derive(Default)]
pub(crate) struct Registry {
    /// Keyed by absolute path, which is not canonicalized.
    files: Mutex<HashMap<PathBuf, FileRecord>>,
    index: Mutex<Index>,
}

#[derive(Default)]
struct FileRecord {
    /// Whether the file may be read to detect its copies.
    is_readable: bool,
    is_configuration: bool,
    is_present: bool,
    /// The fingerprint at the last indexing, or `None` if too recent to detect a later change.
    fingerprint: Option<FileFingerprint>,
    id: Option<FileId>,
}

#[derive(Default)]
struct Index {
    /// The names in each directory, all in lower case.
    names: HashMap<String, HashSet<String>>,
    name_patterns: HashSet<String>,
    /// Unlike the other sets this can shrink, since a deleted file's inode number is reused.
    ids: HashSet<FileId>,
    /// Those of `ids` that must not be opened under any path.
    data_ids: HashSet<FileId>,
    /// The hashes of contents without surrounding whitespace, by length.
    hashes: HashMap<usize, HashSet<u64>>,
}

impl Registry {
    pub(super) fn add_file(&self, file: SecretFile) {
        let (path, is_readable, is_configuration) = match file {
            SecretFile::Credential(path) => (path, true, false),
            SecretFile::Data(path) => (path, false, false),
            SecretFile::Configuration(path) => (path, true, true),
            SecretFile::NamePattern(pattern) => {
                self.index.lock().name_patterns.insert(pattern.to_lowercase());
                return;
            }
        };
        let Ok(path) = path::absolute(path) else { return };
        self.index_path(&path);
        let mut files = self.files.lock();
        let record =
            files.entry(path.clone()).or_insert(FileRecord { is_readable, ..Default::default() });
        record.is_readable &= is_readable;
        record.is_configuration |= is_configuration;
        if self.refresh_record(&path, record) || !is_readable {
            self.index_ids(&files);
        }
    }

    /// Indexes each file that has appeared or changed.
    pub(super) fn refresh_files(&self) {
        let mut files = self.files.lock();
        let mut has_new_ids = false;
        for (path, record) in files.iter_mut() {
            has_new_ids |= self.refresh_record(path, record);
        }
        if has_new_ids {
            self.index_ids(&files);
        }
    }

    /// Lists the configuration files that existed at the last refresh.
    pub(super) fn list_configurations(&self) -> Vec<PathBuf> {
        let files = self.files.lock();
        let configurations =
            files.iter().filter(|(_, record)| record.is_configuration && record.is_present);
        configurations.map(|(path, _)| path.clone()).collect()
    }

    /// Reindexes `path` if it has changed. Returns whether its file ID has changed.
    fn refresh_record(&self, path: &Path, record: &mut FileRecord) -> bool {
        let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file);
        let fingerprint = metadata.as_ref().map(FileFingerprint::from_metadata);
        record.is_present = metadata.is_some();
        let id = fingerprint.and_then(|fingerprint| fingerprint.file_id());
        if let Some(metadata) = metadata.filter(|_| fingerprint != record.fingerprint) {
            self.index_path(path);
            let is_data = id.is_some_and(|id| self.index.lock().data_ids.contains(&id));
            if record.is_readable && !is_data && metadata.len() <= MAX_SCANNED_BYTES as u64 {
                self.index_contents(&fs::read(path).unwrap_or_default());
            }
        }
        record.fingerprint = fingerprint.filter(|fingerprint| !fingerprint.min_age().is_zero());
        std::mem::replace(&mut record.id, id) != id
    }

    /// Indexes `path` with its ancestors canonicalized, and its target if it is a link.
    fn index_path(&self, path: &Path) {
        let resolved = path.ancestors().skip(1).find_map(|ancestor| {
            Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?))
        });
        for path in resolved.into_iter().chain(path.canonicalize()) {
            if let Some((directory, name)) = path.parent().zip(path.file_name()) {
                let names = &mut self.index.lock().names;
                names.entry(to_lowercase(directory)).or_default().insert(to_lowercase(name));
            }
        }
    }

    fn index_contents(&self, bytes: &[u8]) {
        let bytes = bytes.trim_ascii();
        // Another copy of a certificate is public. One with a key is recognised by the key.
        if bytes.len() >= MIN_COPY_BYTES && !bytes.starts_with(b"-----BEGIN CERTIFICATE") {
            let mut index = self.index.lock();
            let hashes = index.hashes.entry(bytes.len()).or_default();
            hashes.insert(hashes.hasher().hash_one(bytes));
        }
    }

    fn index_ids(&self, files: &HashMap<PathBuf, FileRecord>) {
        let data_records = files.values().filter(|record| !record.is_readable);
        let mut index = self.index.lock();
        index.ids = files.values().filter_map(|record| record.id).collect();
        index.data_ids = data_records.filter_map(|record| record.id).collect();
    }

    /// Classifies the file `name` in `directory`, which is a canonical path.
    pub(crate) fn classify_path(&self, directory: &Path, name: &OsStr) -> Option<SecretKind> {
        let (directory, name) = (to_lowercase(directory), to_lowercase(name));
        let index = self.index.lock();
        let names = index.names.get(&directory);
        // The name of a database's data files can have a `*`.
        let is_named = |own: &String| own.contains('*') && tercet::matches_glob(own, &name);
        if names.is_some_and(|names| names.contains(&name) || names.iter().any(is_named)) {
            Some(SecretKind::Configured)
        } else if names.into_iter().flatten().any(|original| is_backup_name(&name, original)) {
            Some(SecretKind::Copy)
        } else {
            let is_match = |pattern: &String| tercet::matches_glob(pattern, &name);
            index.name_patterns.iter().any(is_match).then_some(SecretKind::UnresolvedPath)
        }
    }

    pub(crate) fn has_file_id(&self, id: FileId) -> bool {
        self.index.lock().ids.contains(&id)
    }

    pub(crate) fn has_contents(&self, bytes: &[u8]) -> bool {
        let bytes = bytes.trim_ascii();
        let index = self.index.lock();
        let hashes = index.hashes.get(&bytes.len());
        hashes.is_some_and(|hashes| hashes.contains(&hashes.hasher().hash_one(bytes)))
    }
}

fn to_lowercase(name: impl AsRef<OsStr>) -> String {
    name.as_ref().to_string_lossy().to_lowercase()
}
