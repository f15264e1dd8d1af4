//! Reads and writes text files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tercet::encoding::decode_text;
use tercet::fs::FileFingerprint;

use crate::error::Error;

/// Maximum size of a file that is read into memory, such as a saved catalogue or a lock.
pub const MAX_FILE_BYTES: u64 = 128 << 20;
/// Maximum size of a `tercet.toml`, and of a secret file that it names.
pub const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// The contents of a file at one moment, or the error from reading it.
#[derive(Clone)]
pub struct FileSnapshot {
    path: PathBuf,
    bytes: Result<Arc<[u8]>, Error>,
    max_bytes: u64,
    /// `None` if a later edit could leave the fingerprint unchanged.
    fingerprint: Option<FileFingerprint>,
}

impl FileSnapshot {
    /// Reads the file at `path`. One that is larger than `max_bytes` counts as unreadable.
    pub fn read(path: &Path, max_bytes: u64) -> Self {
        Self { max_bytes, ..Self::from_text(path, "") }.read_again()
    }

    pub(crate) fn from_text(path: &Path, text: &str) -> Self {
        let bytes = Ok(text.as_bytes().into());
        Self { path: path.into(), bytes, max_bytes: MAX_CONFIG_BYTES, fingerprint: None }
    }

    /// Returns the current version of the file. Its contents are read only if it may have changed.
    pub fn read_again(&self) -> Self {
        // Unlike `stat`, opening a file makes a network file system refresh its metadata.
        let file = File::open(&self.path);
        let metadata = file.as_ref().ok().and_then(|file| file.metadata().ok());
        let fingerprint = (metadata.as_ref().map(FileFingerprint::from_metadata))
            .filter(|fingerprint| !fingerprint.min_age().is_zero());
        if fingerprint.is_some() && fingerprint == self.fingerprint && self.bytes.is_ok() {
            return self.clone();
        }
        let bytes = file.and_then(|file| read_bounded(file, self.max_bytes));
        let bytes = bytes.map(Into::into).map_err(|error| Error::from_read(&self.path, error));
        Self { bytes, fingerprint, ..self.clone() }
    }

    /// The path as passed to [`read`](Self::read).
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn bytes(&self) -> Result<&[u8], Error> {
        self.bytes.as_deref().map_err(Clone::clone)
    }

    /// Decodes the contents as UTF-8, or by their byte order mark.
    ///
    /// # Errors
    ///
    /// If the file could not be read, or is not valid text.
    pub fn to_text(&self) -> Result<String, Error> {
        decode_file(&self.path, self.bytes()?)
    }
}

impl PartialEq for FileSnapshot {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path && self.bytes.as_ref().ok() == other.bytes.as_ref().ok()
    }
}

/// Reads the text of `path`, or of stdin if it is `-`.
///
/// # Errors
///
/// If it cannot be read, is larger than [`MAX_FILE_BYTES`], or is not valid text.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let (name, bytes) = match path == Path::new("-") {
        true => (Path::new("stdin"), read_bounded(io::stdin(), MAX_FILE_BYTES)),
        false => (path, File::open(path).and_then(|file| read_bounded(file, MAX_FILE_BYTES))),
    };
    decode_file(name, &bytes.map_err(|error| Error::from_read(name, error))?)
}

/// Replaces the file at `path` with `contents`, atomically where that is possible.
///
/// # Errors
///
/// If the file or its directory cannot be written.
pub fn replace_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    tercet::fs::replace_file(path, contents.as_ref())
        .map_err(|error| Error::from_write(path, error))
}

fn read_bounded(reader: impl Read, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than {} MiB", max_bytes >> 20)));
    }
    Ok(bytes)
}

fn decode_file(path: &Path, bytes: &[u8]) -> Result<String, Error> {
    let text = decode_text(bytes, None).map(String::from);
    text.map_err(|_| Error::from_read(path, "it is not UTF-8 text"))
}

pub(crate) fn has_prefix(path: &Path, prefix: &[u8]) -> bool {
    let mut start = vec![0; prefix.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == prefix
}

/// Returns the line of `text` that contains byte `offset`.
pub(crate) fn get_line(text: &str, offset: usize) -> &str {
    let start = text[..text.floor_char_boundary(offset)].rfind('\n').map_or(0, |end| end + 1);
    text[start..].lines().next().unwrap_or_default()
}

/// Returns a sentence to append to a syntax error, if `line` looks pasted from formatted text.
pub(crate) fn get_paste_hint(line: &str) -> Option<&'static str> {
    if line.starts_with("```") {
        Some(" This line is a Markdown fence; remove it, and the one at the end.")
    } else if line.contains(['“', '”', '‘', '’']) {
        Some(" This line has typographic quotes, where straight ones are needed.")
    } else if line.contains(|character: char| character.is_whitespace() && !character.is_ascii()) {
        Some(" This line has a no-break space or another non-ASCII space; use an ASCII one.")
    } else {
        None
    }
}
