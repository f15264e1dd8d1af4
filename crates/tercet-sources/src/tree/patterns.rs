//! The patterns of ignore files, parsed and matched as git does.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix_ignore::glob::pattern::{Case, Mode};
use gix_ignore::glob::{Pattern, wildmatch};
use tercet::encoding::decode_text;

/// The versions of one ignore file that apply. It is empty if the file is absent.
pub(crate) type Versions = Vec<Arc<Patterns>>;

/// The parsed text of one ignore file.
pub(crate) struct Patterns {
    file: PathBuf,
    /// Each pattern with its line number, or the error that makes the file hide every name.
    pub(super) lines: Result<Vec<(Pattern, usize)>, UnusableError>,
}

/// An error that prevents applying an ignore file.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum UnusableError {
    #[error("line {0} is not UTF-8. Save the file as UTF-8")]
    Encoding(usize),
    #[error("it cannot be read: {0}")]
    Unreadable(std::io::ErrorKind),
    #[error("it is being rewritten continuously")]
    Unstable,
}

/// The ignore files that apply to the entries of one directory.
#[derive(Clone, Default)]
pub(crate) struct IgnoreStack {
    /// The path from the top directory, with `/` after each name.
    prefix: Vec<u8>,
    /// The `.ignore` files, then git's files. In each group the nearest is first.
    layers: Vec<Layer>,
}

/// The kind of a layer's ignore file.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum IgnoreKind {
    /// `.ignore`, which takes precedence.
    Generic,
    Git,
}

#[derive(Clone)]
struct Layer {
    kind: IgnoreKind,
    case: Case,
    /// The length of the prefix of the directory that the patterns are relative to.
    base_length: usize,
    /// More than one while the file is being rewritten. A name is hidden if any version hides it.
    versions: Versions,
}

impl Patterns {
    /// Parses UTF-8, or UTF-16 with a byte order mark. A comment can contain any bytes.
    pub(crate) fn parse(file: &Path, bytes: &[u8]) -> Self {
        let decoded = decode_text(bytes, None);
        let is_malformed = decoded.is_err();
        let text = decoded.unwrap_or_else(|error| error.into_lossy_text().into());
        // In a file with line feeds, a carriage return can be part of a name, as in `Icon\r`.
        let text = if text.contains('\n') { text } else { text.replace('\r', "\n").into() };
        let is_undecodable = |line: &str| {
            line.contains('\0')
                || is_malformed && !line.starts_with('#') && line.contains('\u{fffd}')
        };
        if let Some(index) = text.lines().position(is_undecodable) {
            return Self::from_error(file, UnusableError::Encoding(index + 1));
        }
        let lines = gix_ignore::parse(text.as_bytes(), false);
        let lines = lines.map(|(pattern, line_number, _)| (pattern, line_number)).collect();
        Self { file: file.into(), lines: Ok(lines) }
    }

    /// Creates patterns that hide every name because of `error`.
    pub(crate) fn from_error(file: &Path, error: UnusableError) -> Self {
        Self { file: file.into(), lines: Err(error) }
    }

    /// Describes why `line_number` hides a name, or why the whole file does if it is unusable.
    fn describe_match(&self, line_number: usize) -> impl Display {
        fmt::from_fn(move |f| match &self.lines {
            Ok(_) => write!(f, "it matches line {line_number} of {:?}", self.file),
            Err(error) => write!(f, "{:?} is unusable: {error}", self.file),
        })
    }

    /// Iterates over the lines that match `path`, last first.
    fn find_matches(
        &self,
        path: &[u8],
        is_directory: bool,
        case: Case,
    ) -> impl Iterator<Item = &(Pattern, usize)> {
        let name_start = memchr::memrchr(b'/', path).map(|index| index + 1);
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        self.lines.iter().flatten().rev().filter(move |(pattern, _)| {
            let is_dir = Some(is_directory);
            pattern.matches_repo_relative_path(path.into(), name_start, is_dir, case, mode)
                || matches_after_literal_prefix(pattern, path, is_directory)
        })
    }
}

/// Matches `a**/b` as older versions of git do, which treat a `**` that follows the literal prefix
/// as a whole component. A name is hidden if either interpretation hides it.
fn matches_after_literal_prefix(pattern: &Pattern, path: &[u8], is_directory: bool) -> bool {
    let Some(index) = pattern.first_wildcard_pos else { return false };
    let (prefix, glob) = pattern.text.split_at(index);
    let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
    glob.starts_with(b"**/")
        && !pattern.is_negative()
        && (is_directory || !pattern.mode.contains(Mode::MUST_BE_DIR))
        && path
            .strip_prefix(prefix)
            .is_some_and(|suffix| wildmatch(glob.into(), suffix.into(), mode))
}

impl IgnoreStack {
    /// Converts this stack to the one that the subdirectory `name` inherits.
    pub(crate) fn enter_directory(&mut self, name: &OsStr) {
        self.prefix.extend(name.as_encoded_bytes().iter().chain(b"/"));
    }

    /// Adds an ignore file of this directory, with precedence over the others of its `kind`.
    pub(crate) fn add_file(&mut self, kind: IgnoreKind, versions: Versions, ignores_case: bool) {
        let case = if ignores_case { Case::Fold } else { Case::Sensitive };
        let index = self.layers.partition_point(|layer| layer.kind < kind);
        self.layers.insert(index, Layer { kind, case, base_length: self.prefix.len(), versions });
    }

    /// Describes the line that hides the entry `name`, if one does.
    pub(crate) fn find_match(&self, name: &OsStr, is_directory: bool) -> Option<impl Display> {
        let path = [&self.prefix, name.as_encoded_bytes()].concat();
        for layer in &self.layers {
            let mut is_negated = true;
            for patterns in &layer.versions {
                if patterns.lines.is_err() {
                    return Some(patterns.describe_match(0));
                }
                let path = &path[layer.base_length..];
                match patterns.find_matches(path, is_directory, layer.case).next() {
                    Some((pattern, _)) if pattern.is_negative() => {}
                    Some((_, line_number)) => return Some(patterns.describe_match(*line_number)),
                    None => is_negated = false,
                }
            }
            if is_negated {
                break;
            }
        }
        None
    }

    /// Whether an `.ignore` file has a negation that matches the entry `name`.
    pub(crate) fn has_negation(&self, name: &OsStr, is_directory: bool) -> bool {
        self.has_negation_where(name, is_directory, |_| true)
    }

    /// Whether an `.ignore` file negates the file `name` with no wildcard in the last component.
    pub(crate) fn has_literal_negation(&self, name: &OsStr) -> bool {
        self.has_negation_where(name, false, |pattern| {
            let file_name = pattern.text.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
            let is_literal = |byte: &&u8| **byte != b'\\';
            file_name.iter().filter(is_literal).eq(name.as_encoded_bytes())
        })
    }

    fn has_negation_where(
        &self,
        name: &OsStr,
        is_directory: bool,
        predicate: impl Fn(&Pattern) -> bool,
    ) -> bool {
        let path = [&self.prefix, name.as_encoded_bytes()].concat();
        self.layers.iter().filter(|layer| layer.kind == IgnoreKind::Generic).any(|layer| {
            layer.versions.iter().all(|patterns| {
                patterns
                    .find_matches(&path[layer.base_length..], is_directory, layer.case)
                    .any(|(pattern, _)| pattern.is_negative() && predicate(pattern))
            })
        })
    }
}
