//! Errors in prompt files, with their positions.

use std::fmt;
use std::path::{Path, PathBuf};

pub(super) type Result<T, E = PromptError> = std::result::Result<T, E>;

/// An error in a prompt file. It displays as `FILE:LINE:COLUMN: MESSAGE`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{}: {message}", .file.display(), self.format_position())]
#[non_exhaustive]
pub struct PromptError {
    /// The file, or the directory if that cannot be read.
    pub file: PathBuf,
    /// The 1-based line and column, or `None` if the error concerns the whole file.
    pub position: Option<(usize, usize)>,
    /// The description of the error.
    pub message: String,
}

/// The first error of each invalid file. It displays one error per line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.iter().map(PromptError::to_string).collect::<Vec<_>>().join("\n"))]
pub struct PromptErrors(pub Vec<PromptError>);

/// Replaces the parser's message, since non-ASCII whitespace is visually the same as a space.
pub(super) const SPACE_ERROR: &str = "this is a no-break space or similar. Use an ASCII space.";

pub(super) fn is_unicode_space(character: char) -> bool {
    character.is_whitespace() && !character.is_ascii()
}

/// An error has an empty `file` until [`with_file`](Self::with_file) sets it.
impl PromptError {
    pub(super) fn new(message: impl fmt::Display) -> Self {
        Self { file: PathBuf::new(), position: None, message: message.to_string() }
    }

    pub(super) fn from_position(line: usize, column: usize, message: impl fmt::Display) -> Self {
        Self { position: Some((line, column)), ..Self::new(message) }
    }

    /// Creates an error at the byte `offset` of `text`, which begins on `first_line`.
    pub(super) fn from_offset(text: &str, first_line: usize, offset: usize, message: &str) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        Self::from_position(first_line + before.matches('\n').count(), column, message)
    }

    fn format_position(&self) -> String {
        self.position.map_or_default(|(line, column)| format!(":{line}:{column}"))
    }

    pub(super) fn with_file(self, file: &Path) -> Self {
        Self { file: file.into(), ..self }
    }
}
