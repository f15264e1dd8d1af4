//! A parsed text file that is read again when it changes.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tercet::encoding::{DecodeError, decode_text};
use tercet::fs::FileFingerprint;

/// An error from reading the notes or the dbt manifest of a database.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the {kind} {}: {cause}", path.display())]
pub struct ContextError {
    kind: &'static str,
    path: PathBuf,
    cause: FileError,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the path is not a regular file")]
    NotRegular,
    #[error("the file exceeds the limit of {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error(transparent)]
    Encoding(#[from] DecodeError),
    #[error("the file contains a NUL character, so it is not text")]
    Binary,
    #[error("the file is not a manifest.json from dbt: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the file is not a manifest.json: its `dbt_schema_version` is {0:?}")]
    OtherArtifact(String),
}

type Parser<T> = fn(&str) -> Result<T, FileError>;

pub(super) struct ContextFile<T> {
    kind: &'static str,
    path: PathBuf,
    max_bytes: u64,
    parse: Parser<T>,
    state: Mutex<FileState<T>>,
}

struct FileState<T> {
    /// The fingerprint at the last read. `None` if it cannot reveal the next change.
    fingerprint: Option<FileFingerprint>,
    /// The last valid contents.
    contents: Arc<T>,
    /// The error of the last read.
    error: Option<FileError>,
}

impl<T> ContextFile<T> {
    pub(super) fn open(
        kind: &'static str,
        path: PathBuf,
        max_bytes: u64,
        parse: Parser<T>,
    ) -> Result<Self, ContextError> {
        let fingerprint = get_settled_fingerprint(&path);
        match read_file(&path, max_bytes, parse) {
            Ok(contents) => {
                let state = Mutex::new(FileState { fingerprint, contents, error: None });
                Ok(Self { kind, path, max_bytes, parse, state })
            }
            Err(cause) => Err(ContextError { kind, path, cause }),
        }
    }

    /// Returns the last valid contents, and adds to `warnings` if the file is now invalid. Blocks.
    pub(super) fn load_contents(&self, warnings: &mut Vec<String>) -> Arc<T> {
        let mut state = self.state.lock();
        let fingerprint = get_settled_fingerprint(&self.path);
        if fingerprint.is_none() || fingerprint != state.fingerprint {
            state.fingerprint = fingerprint;
            let result = read_file(&self.path, self.max_bytes, self.parse);
            state.error = result.map(|contents| state.contents = contents).err();
        }
        // Callers read the warning, so it omits the path.
        warnings.extend(state.error.as_ref().map(|error| {
            format!("Cannot read the {}, so its last valid version is used: {error}", self.kind)
        }));
        Arc::clone(&state.contents)
    }
}

fn get_settled_fingerprint(path: &Path) -> Option<FileFingerprint> {
    FileFingerprint::from_path(path).filter(|fingerprint| !fingerprint.min_age().is_zero())
}

fn read_file<T>(path: &Path, max_bytes: u64, parse: Parser<T>) -> Result<Arc<T>, FileError> {
    let metadata = path.metadata()?;
    metadata.is_file().ok_or(FileError::NotRegular)?;
    (metadata.len() <= max_bytes).ok_or(FileError::TooLarge(max_bytes))?;
    let bytes = fs::read(path)?;
    let text = decode_text(&bytes, None)?;
    (!text.contains('\0')).ok_or(FileError::Binary)?;
    parse(&text).map(Arc::new)
}
