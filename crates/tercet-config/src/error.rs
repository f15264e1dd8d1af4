//! Errors in a configuration, and their locations.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Maximum number of diagnostics in one message.
const MAX_DIAGNOSTICS: usize = 30;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type ServerResult<T> = Result<T, ServerError>;

/// An error in reading, validating or writing a configuration.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: Arc<dyn std::error::Error + Send + Sync> },
    #[error("cannot write {path}: {cause}")]
    Write { path: PathBuf, cause: Arc<dyn std::error::Error + Send + Sync> },
    #[error(transparent)]
    Invalid(#[from] Diagnostics),
    #[error("{path} {problem}.")]
    UnusablePath { path: PathBuf, problem: &'static str },
    #[error("{option} {problem}.")]
    InvalidOption { option: &'static str, problem: &'static str },
    #[error("--env {name}: that variable is not set.")]
    UnsetVariable { name: String },
    #[error("the variable `{name}` is not set where the host starts, so it was not expanded.")]
    UnexpandedOperand { name: String },
    #[error("the server's URL {reason}")]
    InvalidUrl { reason: String },
    #[error("no source was given, and there is no tercet.toml here. Name a source, or try --demo.")]
    NoSource,
    #[error(
        "`{program}` is not a file. To start a server, give its command after `--`, as separate words."
    )]
    CommandAsOperand { program: String },
    #[error(
        "`{program}` is not a program. After `--`, give the program and each argument as separate \
         words, and give variables with --env."
    )]
    UnsplitCommand { program: String },
    #[error(
        "only databases, directories, servers and --demo can go into a tercet.toml. Name other \
         sources beside it: tercet serve tercet.toml SOURCE."
    )]
    UnsupportedOperand,
    #[error("the server `{name}` in {file} is left out: {cause}")]
    InvalidServer { name: String, file: PathBuf, cause: ServerError },
    #[error("{path}: {problem}.")]
    InvalidHostFile { path: PathBuf, problem: String },
}

impl Error {
    pub(crate) fn from_read(path: impl AsRef<Path>, cause: impl Into<BoxError>) -> Self {
        Self::Read { path: path.as_ref().into(), cause: cause.into().into() }
    }

    /// Creates the error for a write to `path` that failed with `cause`.
    pub fn from_write(path: &Path, cause: impl Into<BoxError>) -> Self {
        Self::Write { path: path.into(), cause: cause.into().into() }
    }
}

/// An error in one server's entry. The other servers are still served.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum ServerError {
    #[error("{0}")]
    Unusable(&'static str),
    #[error("`{0}` must {1}")]
    InvalidValue(String, &'static str),
    #[error("its `{0}` {1}")]
    UnusableValue(String, String),
    #[error("its URL {0}")]
    InvalidUrl(String),
    #[error("its transport, {0}, is not supported")]
    UnsupportedTransport(String),
    #[error("{0}")]
    InvalidReference(String),
    #[error("the variable {0} is not set")]
    UnsetVariable(String),
    #[error("only the editor can expand `${{{0}:…}}`")]
    EditorVariable(String),
    #[error("the input `{id}` would share `{variable}` with another; rename it")]
    AmbiguousInput { id: String, variable: String },
    #[error("VS Code would ask for the input `{id}`, so set the variable `{variable}`")]
    UnsetInput { id: String, variable: String },
    #[error("{0} has another server of that name")]
    DuplicateName(PathBuf),
}

/// An error or a warning about one value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    /// The file, line and column, counted from 1. `None` for a value on the command line.
    pub location: Option<(PathBuf, usize, usize)>,
    /// The description of the problem and its fix.
    pub message: String,
}

impl Diagnostic {
    /// Creates a diagnostic without a location.
    pub fn from_message(message: impl Display) -> Self {
        Self { location: None, message: message.to_string() }
    }

    /// Creates a diagnostic at byte `offset` of `text`, which is the contents of `path`.
    pub(crate) fn new(path: &Path, text: &str, offset: usize, message: String) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let line = before.bytes().filter(|byte| *byte == b'\n').count() + 1;
        let column = before.chars().rev().take_while(|character| *character != '\n').count() + 1;
        Self { location: Some((path.into(), line, column)), message }
    }
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some((path, line, column)) = &self.location else { return f.write_str(&self.message) };
        let text = format!("{}:{line}:{column}: {}", path.display(), self.message);
        f.write_str(&text.replace('\n', " ").replace(char::is_control, "\u{fffd}"))
    }
}

/// Diagnostics that are reported together. They display one per line, sorted by location.
#[derive(Clone, Debug, Default, PartialEq, thiserror::Error)]
#[error("{}", self.join_lines("error"))]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    /// Returns the value of `result`, or records its error.
    pub fn record<T>(&mut self, result: Result<T, impl Into<Self>>) -> Option<T> {
        result.map_err(|error| self.0.extend(error.into().0)).ok()
    }

    /// Succeeds if nothing was recorded.
    ///
    /// # Errors
    ///
    /// Returns `self` if it has any diagnostic.
    pub fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }

    /// Formats the diagnostics, with `severity` before each line but the first.
    pub fn join_lines(&self, severity: &str) -> String {
        let sorted = BTreeSet::from_iter(&self.0);
        let listed = sorted.iter().take(MAX_DIAGNOSTICS);
        let mut lines = Vec::from_iter(listed.map(ToString::to_string));
        if sorted.len() > MAX_DIAGNOSTICS {
            lines.push(format!("and {} more", sorted.len() - MAX_DIAGNOSTICS));
        }
        lines.join(&format!("\n{severity}: "))
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Invalid(diagnostic.into())
    }
}
