//! Atomic file replacement. An interrupted write leaves no copy of the new contents on disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::iter;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{self, Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

const MAX_LINK_DEPTH: usize = 40;
/// The mode of a new file, before the umask.
const DEFAULT_MODE: u32 = 0o666;
const PRIVATE_MODE: u32 = 0o600;
/// The errors of a directory that is not writable, or of a file that is a mount point.
const UNREPLACEABLE_ERRORS: [ErrorKind; 3] =
    [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem, ErrorKind::ResourceBusy];

/// New contents for a file, staged on disk. Committing them preserves the permissions of an
/// existing file, and any symbolic link to it.
pub struct Replacement {
    staged: StagedFile,
    target: PathBuf,
}

/// Replaces the file at `path` with `contents`. If the disk is full, the old contents stay.
///
/// The replacement is atomic, except for a file that renaming would detach from its other hard
/// links or cannot replace. A device or a pipe is written to directly.
///
/// # Errors
///
/// If the file or its directory cannot be written.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace_file_from(path, &mut io::Cursor::new(contents))
}

/// Like [`replace_file`], with all that `contents` has from its start.
///
/// # Errors
///
/// If `contents` cannot be read, or the file or its directory cannot be written.
pub fn replace_file_from(path: &Path, contents: &mut (impl Read + Seek)) -> io::Result<()> {
    contents.rewind()?;
    let path = path::absolute(path)?;
    let mut rename = || Replacement::stage_file(&path, &mut *contents, DEFAULT_MODE)?.commit();
    let metadata = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return rename(),
        metadata => metadata?,
    };
    if metadata.is_dir() || is_special_file(&path) {
        return io::copy(contents, &mut File::options().append(true).open(&path)?).map(drop);
    }
    // Renaming would succeed without the permission to write the file.
    let open = || File::options().write(true).open(&path);
    open()?;
    #[cfg(unix)]
    if metadata.nlink() > 1 {
        return overwrite_file(open()?, contents);
    }
    match rename() {
        Err(error) if UNREPLACEABLE_ERRORS.contains(&error.kind()) => {
            overwrite_file(open()?, contents)
        }
        result => result,
    }
}

/// Whether `path` is a device, pipe or socket, or links to a descriptor, like `/dev/stdout`.
pub fn is_special_file(path: &Path) -> bool {
    let is_descriptor = |link: PathBuf| link.starts_with("/proc") || link.starts_with("/dev/fd");
    path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
        || list_link_chain(path).any(is_descriptor)
}

/// Atomically replaces `path` with a file that only its owner can read, and creates its directory.
///
/// # Errors
///
/// If the directory cannot be created or written.
pub fn replace_private_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let staged = StagedFile::create_in(directory, PRIVATE_MODE)?;
    staged.as_file().write_all(contents)?;
    staged.as_file().sync_all()?;
    staged.persist(path)
}

/// Writes `contents` in place. The part past the old end goes first, and is removed on failure.
fn overwrite_file(mut file: File, contents: &mut (impl Read + Seek)) -> io::Result<()> {
    let (old_length, length) = (file.seek(SeekFrom::End(0))?, contents.seek(SeekFrom::End(0))?);
    contents.seek(SeekFrom::Start(old_length))?;
    io::copy(contents, &mut file).inspect_err(|_| drop(file.set_len(old_length)))?;
    file.rewind()?;
    contents.rewind()?;
    io::copy(&mut contents.take(old_length), &mut file)?;
    file.set_len(length)?;
    file.sync_all()
}

impl Replacement {
    /// Stages `contents` for a file that is world-readable, subject to the umask.
    ///
    /// # Errors
    /// If the directory cannot be written.
    pub fn stage_public(path: &Path, contents: &[u8]) -> io::Result<Self> {
        Self::stage_file(&path::absolute(path)?, contents, DEFAULT_MODE)
    }

    /// Stages `contents` for a file that, if it is new, only its owner can read. Creates the file's
    /// directory.
    ///
    /// # Errors
    /// If the directory cannot be created or written.
    pub fn stage_private(path: &Path, contents: &[u8]) -> io::Result<Self> {
        resolve_links(path).parent().map(fs::create_dir_all).transpose()?;
        Self::stage_file(path, contents, PRIVATE_MODE)
    }

    fn stage_file(path: &Path, mut contents: impl Read, mode: u32) -> io::Result<Self> {
        let target = resolve_links(path);
        let staged = StagedFile::create_in(target.parent().unwrap_or(&target), mode)?;
        if let Ok(metadata) = target.metadata() {
            // Fails if the current user may not change ownership, which is acceptable.
            #[cfg(unix)]
            let _ = fchown(staged.as_file(), Some(metadata.uid()), Some(metadata.gid()));
            staged.as_file().set_permissions(metadata.permissions())?;
        }
        io::copy(&mut contents, &mut staged.as_file())?;
        staged.as_file().sync_all()?;
        Ok(Self { staged, target })
    }

    /// The path that the contents will have, with symbolic links resolved.
    pub fn target(&self) -> &Path {
        &self.target
    }

    /// Atomically moves the staged contents to the target path.
    ///
    /// # Errors
    /// If the file cannot be linked or renamed.
    pub fn commit(self) -> io::Result<()> {
        self.staged.persist(&self.target)
    }

    /// Like [`commit`](Self::commit), but never replaces a file.
    ///
    /// # Errors
    /// If the file exists or cannot be created.
    pub fn commit_new(self) -> io::Result<()> {
        self.staged.persist_new(&self.target)
    }
}

/// Returns the target of a symbolic link, even if that does not exist yet.
fn resolve_links(path: &Path) -> PathBuf {
    list_link_chain(path).last().unwrap_or(path.into())
}

fn list_link_chain(path: &Path) -> impl Iterator<Item = PathBuf> {
    let follow_link = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    iter::successors(Some(path.to_owned()), follow_link).take(MAX_LINK_DEPTH)
}

/// A file that is written before it is linked to its path. On Linux it is anonymous, so even
/// SIGKILL leaves nothing. Otherwise it is in a temporary directory that git ignores.
enum StagedFile {
    #[cfg(target_os = "linux")]
    Anonymous(File),
    Named {
        file: NamedTempFile,
        _directory: TempDir,
    },
}

impl StagedFile {
    /// Creates an empty file on the file system of `directory`. `mode` applies on Unix.
    #[cfg_attr(not(unix), allow(unused_variables))]
    fn create_in(directory: &Path, mode: u32) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Some(file) = linux::create_anonymous(directory, mode) {
            return Ok(Self::Anonymous(file));
        }
        let mut options = File::options();
        options.write(true).create_new(true);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
        let directory = create_ignored_directory(directory)?;
        let file = tempfile::Builder::new().make_in(&directory, |path| options.open(path))?;
        Ok(Self::Named { file, _directory: directory })
    }

    fn as_file(&self) -> &File {
        match self {
            #[cfg(target_os = "linux")]
            Self::Anonymous(file) => file,
            Self::Named { file, .. } => file.as_file(),
        }
    }

    /// Moves the file to `target`, atomically replacing any existing file.
    fn persist(self, target: &Path) -> io::Result<()> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Anonymous(file) => match linux::link_file(&file, target) {
                // A link cannot replace a file.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    let directory = create_ignored_directory(target.parent().unwrap_or(target))?;
                    let path = directory.path().join("staged");
                    linux::link_file(&file, &path)?;
                    fs::rename(path, target)
                }
                result => result,
            },
            Self::Named { file, _directory } => Ok(file.persist(target).map(drop)?),
        }
    }

    /// Moves the file to `target`, and fails if that exists.
    fn persist_new(self, target: &Path) -> io::Result<()> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Anonymous(file) => linux::link_file(&file, target),
            Self::Named { file, _directory } => Ok(file.persist_noclobber(target).map(drop)?),
        }
    }
}

fn create_ignored_directory(parent: &Path) -> io::Result<TempDir> {
    let directory = TempDir::with_prefix_in(".tercet-tmp-", parent)?;
    fs::write(directory.path().join(".gitignore"), "*\n")?;
    Ok(directory)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    /// Returns `None` if the file system has no `O_TMPFILE`, or if `/proc` is not mounted.
    pub(super) fn create_anonymous(directory: &Path, mode: u32) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(open(directory, flags, Mode::from_raw_mode(mode)).ok()?);
        get_descriptor_path(&file).exists().then_some(file)
    }

    pub(super) fn link_file(file: &File, path: &Path) -> io::Result<()> {
        Ok(linkat(CWD, get_descriptor_path(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn get_descriptor_path(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}
