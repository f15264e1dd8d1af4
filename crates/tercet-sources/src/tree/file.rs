//! Opens and reads a visible file.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::Arc;

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Metadata, MetadataExt, OpenOptions};

use super::Directory;
use super::secrets::{FileId, MAX_SCANNED_BYTES, has_byte_order_mark};

/// The size of the first read of a scan, which distinguishes text from binary data.
const FIRST_BLOCK_BYTES: usize = 4096;

/// A regular file, or a link to one.
pub(crate) struct File {
    /// Relative to the root.
    pub(crate) path: PathBuf,
    /// The target's path, if this is a link.
    pub(super) target: Option<PathBuf>,
    /// The parent directory of the file, or of the target if this is a link.
    directory: Arc<Directory>,
    /// The metadata at the time of the lookup.
    pub(crate) metadata: Metadata,
    /// The contents, if the scan for secrets read all of them.
    contents: Option<Vec<u8>>,
}

/// An error reading a file that exists.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("it has {size} bytes, and the limit is {limit}")]
    TooLarge { size: u64, limit: u64 },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl File {
    /// Returns the file at `path` in `directory`, unless its file ID or first bytes exclude it.
    pub(super) fn inspect_entry(
        path: PathBuf,
        directory: Arc<Directory>,
        metadata: Metadata,
    ) -> Option<Self> {
        let file = Self { path, target: None, directory, metadata, contents: None };
        let (rules, name) = (&file.directory.rules, file.name());
        let id: Option<FileId> = cfg_select! {
            unix => Some((file.metadata.dev(), file.metadata.ino())),
            _ => None,
        };
        // The file ID is checked first, since a hard link to a database must not be opened.
        if id.is_some_and(|id| !rules.allows_file_id(name, id)) {
            return None;
        }
        if is_cloud_placeholder(&file.metadata) || file.is_probably_sqlite() {
            return Some(file);
        }
        // An unreadable file is still listed, and reading it returns the error.
        let (bytes, is_complete) = file.read_prefix().unwrap_or_default();
        let is_visible = rules.allows_contents(name, &bytes);
        is_visible.then(|| Self { contents: is_complete.then_some(bytes), ..file })
    }

    /// Whether the name and size are those of a SQLite file. Listing does not open such a file,
    /// since closing it would release this process's locks on it.
    fn is_probably_sqlite(&self) -> bool {
        const MIN_PAGE_BYTES: u64 = 512;
        const SUFFIXES: [&str; 5] = [".db", ".db3", ".sqlite", ".sqlite3", "-shm"];
        let name = self.name().as_encoded_bytes();
        self.metadata.len().is_multiple_of(MIN_PAGE_BYTES)
            && SUFFIXES.iter().any(|suffix| name.ends_with(suffix.as_bytes()))
    }

    /// Reads up to [`MAX_SCANNED_BYTES`] of text, or the first block of binary data. Also returns
    /// whether that is the whole file.
    fn read_prefix(&self) -> io::Result<(Vec<u8>, bool)> {
        let size = self.metadata.len().min(MAX_SCANNED_BYTES as u64) as usize;
        if size == 0 {
            return Ok((Vec::new(), false));
        }
        // The extra byte shows whether the file has grown since `metadata` was read.
        let mut bytes = vec![0; MAX_SCANNED_BYTES.min(size + 1)];
        let block_size = if size > FIRST_BLOCK_BYTES { FIRST_BLOCK_BYTES } else { size + 1 };
        let mut file = self.open()?;
        let mut length = file.read(&mut bytes[..block_size])?;
        if length < size && (!bytes[..length].contains(&0) || has_byte_order_mark(&bytes)) {
            length += file.read(&mut bytes[length..])?;
        }
        bytes.truncate(length);
        Ok((bytes, length == size && size < MAX_SCANNED_BYTES))
    }

    /// Opens the file without following a link or blocking on a FIFO that has replaced it.
    fn open(&self) -> io::Result<cap_std::fs::File> {
        let mut options = OpenOptions::new();
        options.read(true).follow(FollowSymlinks::No).nonblock(true);
        self.directory.handle.open_with(self.name(), &options)
    }

    /// Returns this file as the target of the link at `path`.
    pub(super) fn with_link_path(self, path: PathBuf) -> Self {
        Self { path, target: Some(self.path), ..self }
    }

    /// Reads the file, if it has at most `limit` bytes. Excluded contents give `NotFound`.
    pub(crate) fn read(&self, limit: u64) -> Result<Vec<u8>, ReadError> {
        let check_size =
            |size| if size > limit { Err(ReadError::TooLarge { size, limit }) } else { Ok(size) };
        if let Some(contents) = &self.contents {
            return check_size(contents.len() as u64).map(|_| contents.clone());
        }
        let file = self.open()?;
        // The path may have been replaced since the lookup.
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::from(ErrorKind::NotFound).into());
        }
        let size = check_size(metadata.len())?;
        let mut bytes = Vec::with_capacity(size as usize);
        // A virtual file, such as one in `/proc`, reports a size of 0.
        let max_bytes = if size == 0 { limit + 1 } else { size };
        check_size(file.take(max_bytes).read_to_end(&mut bytes)? as u64)?;
        if !self.directory.rules.allows_contents(self.name(), &bytes) {
            return Err(io::Error::from(ErrorKind::NotFound).into());
        }
        Ok(bytes)
    }

    /// The file's name in `directory`.
    fn name(&self) -> &OsStr {
        self.target.as_ref().unwrap_or(&self.path).file_name().unwrap_or_default()
    }
}

/// Whether a sync client has only the file's name on disk, so that reading it starts a download.
fn is_cloud_placeholder(metadata: &Metadata) -> bool {
    cfg_select! {
        windows => {
            // Windows calls this FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS.
            const CLOUD_ATTRIBUTE: u32 = 0x40_0000;
            metadata.file_attributes() & CLOUD_ATTRIBUTE != 0
        }
        _ => cfg!(target_os = "macos") && metadata.blocks() == 0,
    }
}
