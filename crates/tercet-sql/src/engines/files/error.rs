//! Errors from reading data files.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};

use crate::SqlError;

/// Why a table cannot be read. The message quotes no cell, since its column may be excluded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileError {
    file: Option<String>,
    position: Option<Position>,
    message: String,
    is_transient: bool,
}

/// A position in a file, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Position {
    Line(u64),
    Row(u64),
}

impl FileError {
    /// Creates an error that lasts until the file or its options change.
    pub(crate) fn from_message(message: impl Display) -> Self {
        Self { file: None, position: None, message: message.to_string(), is_transient: false }
    }

    /// Creates an error after which the same call may succeed.
    pub(crate) fn from_transient(message: impl Display) -> Self {
        Self { is_transient: true, ..Self::from_message(message) }
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.is_transient
    }

    pub(super) fn with_position(self, position: Position) -> Self {
        Self { position: self.position.or(Some(position)), ..self }
    }

    pub(super) fn with_file(self, label: &str) -> Self {
        Self { file: self.file.or_else(|| Some(label.into())), ..self }
    }
}

impl Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.position) {
            (Some(file), Some(position)) if !self.is_transient => write!(f, "{file}, {position}: "),
            (Some(file), _) => write!(f, "{file}: "),
            (None, _) => Ok(()),
        }?;
        f.write_str(&self.message)
    }
}

impl Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Row(number) => write!(f, "row {number}"),
        }
    }
}

impl std::error::Error for FileError {}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        use ErrorKind::*;
        match error.kind() {
            NotFound => Self::from_message("the file does not exist"),
            PermissionDenied => Self::from_message(error),
            InvalidData | InvalidInput | UnexpectedEof => {
                Self::from_message(format!("the file is damaged or incomplete ({error})"))
            }
            _ => Self::from_transient(error),
        }
    }
}

impl From<FileError> for SqlError {
    fn from(error: FileError) -> Self {
        match error.is_transient {
            true => Self::unavailable(error),
            false => Self::Failed(format!("Cannot read {error}.")),
        }
    }
}
