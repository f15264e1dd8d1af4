//! Writes all of an installation's files and their backups, or none of them.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use git2::Repository;
use tercet::fs::Replacement;

use super::InstallError;
use crate::error::{BoxError, Error};
use crate::text_file::{FileSnapshot, MAX_FILE_BYTES};

/// A file as it was read, and its new text.
pub(super) struct Change {
    pub(super) path: PathBuf,
    /// Empty if there is no file yet.
    pub(super) old_text: String,
    old_bytes: Option<Vec<u8>>,
    /// The new contents, which are written as UTF-8.
    pub(super) new_text: String,
}

impl Change {
    /// Reads the file at `path`, which need not exist. The new text starts as the old one.
    pub(super) fn read(path: PathBuf) -> Result<Self, Error> {
        let (old_text, old_bytes) = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => (String::new(), None),
            Ok(metadata) if !metadata.is_file() => {
                return Err(Error::UnusablePath { path, problem: "is not a regular file" });
            }
            _ => {
                let snapshot = FileSnapshot::read(&path, MAX_FILE_BYTES);
                (snapshot.to_text()?, Some(snapshot.bytes()?.into()))
            }
        };
        Ok(Self { path, new_text: old_text.clone(), old_text, old_bytes })
    }

    /// Fails if the file is read-only, which renaming would ignore.
    pub(super) fn require_writable(&self) -> Result<(), Error> {
        let is_read_only = self.path.metadata().is_ok_and(|file| file.permissions().readonly());
        if is_read_only { Err(self.build_error("it is read-only")) } else { Ok(()) }
    }

    fn build_error(&self, cause: impl Into<BoxError>) -> Error {
        Error::from_write(&self.path, cause)
    }
}

/// Changes that are staged in temporary files, and not yet committed.
pub struct Transaction<'a> {
    /// The host's file, whose secrets the other files may contain.
    origin: &'a Path,
    files: Vec<(&'a Change, Replacement)>,
    /// The path of each file and of its backup, with no contents if the backup already exists.
    backups: Vec<(&'a Path, PathBuf, Option<Replacement>)>,
}

impl<'a> Transaction<'a> {
    /// Writes `changes` and their backups to temporary files, so that `commit` is fast.
    pub(super) fn stage(origin: &'a Path, changes: &'a [Change]) -> Result<Self, Error> {
        let (mut files, mut backups) = (Vec::new(), Vec::new());
        for change in changes {
            let stage = |path: &Path, bytes: &[u8]| {
                Replacement::stage_private(path, bytes).map_err(|error| change.build_error(error))
            };
            files.push((change, stage(&change.path, change.new_text.as_bytes())?));
            if let Some(bytes) = &change.old_bytes {
                let path = choose_backup_path(&change.path, bytes);
                let staged = (!path.exists()).then(|| stage(&path, bytes)).transpose()?;
                backups.push((change.path.as_path(), path, staged));
            }
        }
        Ok(Self { origin, files, backups })
    }

    /// Renames the staged files into place in order, and then their backups. Returns each backup's
    /// path with that of its original.
    ///
    /// # Errors
    ///
    /// If a file has changed since it was read, or cannot be replaced. The earlier files are then
    /// restored.
    pub fn commit(self) -> Result<Vec<(PathBuf, &'a Path)>, InstallError> {
        // A running host can write its file concurrently.
        for (change, _) in &self.files {
            if fs::read(&change.path).ok() != change.old_bytes {
                let cause = "another program has just changed it. Try again";
                return Err(change.build_error(cause).into());
            }
        }
        let files = self.files.iter().map(|(change, _)| &change.path);
        let copies = files.chain(self.backups.iter().map(|(_, backup, _)| backup));
        for copy in copies.filter(|path| *path != self.origin) {
            copy_ignore_rule(self.origin, copy);
        }

        let mut written: Vec<(_, PathBuf)> = Vec::new();
        for (change, replacement) in self.files {
            let target = replacement.target().to_owned();
            if let Err(error) = replacement.commit() {
                for (change, target) in written {
                    if let Err(error) = restore_file(change, &target) {
                        tracing::error!("cannot restore {}: {error}", target.display());
                    }
                }
                return Err(change.build_error(error).into());
            }
            written.push((change, target));
        }
        let mut backups = Vec::new();
        for (file, backup, staged) in self.backups {
            if let Some(Err(cause)) = staged.map(Replacement::commit_new) {
                return Err(InstallError::WriteBackup { file: file.into(), backup, cause });
            }
            backups.push((backup, file));
        }
        Ok(backups)
    }
}

fn restore_file(change: &Change, target: &Path) -> io::Result<()> {
    match &change.old_bytes {
        Some(bytes) => Replacement::stage_private(target, bytes)?.commit(),
        None => fs::remove_file(target),
    }
}

/// Returns the first of `FILE.bak`, `FILE.2.bak` and so on that is unused or contains `bytes`.
fn choose_backup_path(file: &Path, bytes: &[u8]) -> PathBuf {
    let (mut path, mut number) = (file.with_added_extension("bak"), 1);
    while path.is_symlink() || path.exists() && fs::read(&path).ok().as_deref() != Some(bytes) {
        number += 1;
        path = file.with_added_extension(format!("{number}.bak"));
    }
    path
}

/// Makes git ignore `copy` if it ignores `origin`, which may contain keys. The rule goes into
/// `info/exclude`, which is not committed.
fn copy_ignore_rule(origin: &Path, copy: &Path) -> Option<()> {
    let directory = origin.parent()?.canonicalize().ok()?;
    let repository = Repository::discover(&directory).ok()?;
    let directory = directory.strip_prefix(repository.workdir()?.canonicalize().ok()?).ok()?;
    let (origin, copy) = (origin.file_name()?.to_str()?, copy.file_name()?.to_str()?);
    let is_ignored = |name| repository.is_path_ignored(directory.join(name)).ok();
    if !is_ignored(origin)? || is_ignored(copy)? {
        return None;
    }
    let rules = repository.commondir().join("info").join("exclude");
    fs::create_dir_all(rules.parent()?).ok()?;
    let last_byte = fs::read(&rules).unwrap_or_default().pop().unwrap_or(b'\n');
    let mut rules = File::options().create(true).append(true).open(rules).ok()?;
    writeln!(rules, "{}{copy}", if last_byte == b'\n' { "" } else { "\n" }).ok()
}
