//! Formats changes as a unified diff of bounded size, with a list of the omitted files.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::Path;

use git2::{DiffOptions, Patch};

use self::OmissionReason::{DiffFull, Other, TooLarge};
use super::changes::{Change, MAX_CHANGES, NewSide};
use super::{Entry, HistoryText, Kind, MAX_DIFF_FILE_BYTES, Repository};
use crate::Result;
use crate::tree::ReadError;
use crate::tree::path::format_path;

const MAX_BYTES: usize = 512 << 10;
const MAX_NOTES: usize = 200;

/// The reason that a diff omits a file.
#[derive(Debug, thiserror::Error)]
enum OmissionReason {
    #[error("its diff is too large; the limit is {} KiB", MAX_BYTES >> 10)]
    TooLarge,
    #[error("size limit of {} KiB reached; request it with ?path=", MAX_BYTES >> 10)]
    DiffFull,
    #[error("{0}")]
    Other(&'static str),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{}", .0.message())]
    Git(#[from] git2::Error),
}

impl Repository<'_> {
    pub(super) fn format_patch(&self, changes: &[Change]) -> Result<HistoryText> {
        let renames = find_renames(changes);
        let old_paths: HashSet<_> = renames.values().collect();
        let (mut text, mut notes) = (String::new(), Vec::new());
        let mut is_truncated = changes.len() == MAX_CHANGES;
        for change in changes.iter().filter(|change| !old_paths.contains(&&*change.path)) {
            self.check_deadline()?;
            let mut add_note = |reason: &dyn Display| {
                notes.push(format!("{}: {reason}\n", format_path(&change.path)));
            };
            let section = match renames.get(&*change.path) {
                _ if text.len() > MAX_BYTES - MAX_BYTES / 16 => Err(DiffFull),
                Some(from) => Ok(format_rename(from, &change.path).into_bytes()),
                None => self.format_section(change),
            };
            let result = section.and_then(|bytes| {
                let section = String::from_utf8_lossy(&bytes);
                (section.len() <= MAX_BYTES).ok_or(TooLarge)?;
                (text.len() + section.len() <= MAX_BYTES).ok_or(DiffFull)?;
                if section.as_bytes() != bytes {
                    add_note(&"bytes that are not UTF-8, each shown as \u{fffd}");
                }
                text += &section;
                Ok(())
            });
            if let Err(reason) = result {
                is_truncated |= matches!(reason, TooLarge | DiffFull);
                add_note(&reason);
            }
        }

        if notes.len() > MAX_NOTES {
            let qualifier = if changes.len() == MAX_CHANGES { "at least " } else { "" };
            let count = notes.drain(MAX_NOTES..).len();
            notes.push(format!("and {qualifier}{count} more files\n"));
        }
        if !notes.is_empty() {
            text = format!("Not shown:\n{}\n{text}", notes.concat());
        } else if text.is_empty() {
            text = "No changes.\n".into();
        }
        Ok(HistoryText { text, is_truncated })
    }

    /// Returns the section of the diff for `change`, or the reason to omit it.
    fn format_section(&self, change: &Change) -> Result<Vec<u8>, OmissionReason> {
        if change.has_excluded_old {
            return Err(Other("its earlier version is excluded; read the file itself"));
        }
        let load_blob = |entry: Entry| match entry.kind {
            Kind::Submodule => Err(Other("it is a submodule")),
            _ => Ok(self.read_blob(entry.id, MAX_DIFF_FILE_BYTES)?),
        };
        let old = change.old.map(load_blob).transpose()?.unwrap_or_default();
        let new = match change.new {
            NewSide::Absent => Vec::new(),
            NewSide::Committed(entry) => load_blob(entry)?,
            NewSide::OnDisk => self.read_from_disk(&change.path, &old)?,
        };
        if [&old, &new].iter().any(|bytes| bytes.contains(&0)) {
            return Err(Other("it is binary"));
        }
        if change.new == NewSide::OnDisk && change.old.is_some() && old == new {
            return Err(Other("only its line endings or its mode changed"));
        }

        let (from, to) = (format_label("a/", &change.path), format_label("b/", &change.path));
        let mut header = format!("diff --git {from} {to}\n");
        header += &match (change.old.map(get_mode), change.new) {
            (None, NewSide::Committed(entry)) => format!("new file mode {}\n", get_mode(entry)),
            (None, _) => "new file mode 100644\n".into(),
            (Some(old), NewSide::Absent) => format!("deleted file mode {old}\n"),
            (Some(old), NewSide::Committed(entry)) if old != get_mode(entry) => {
                format!("old mode {old}\nnew mode {}\n", get_mode(entry))
            }
            _ => String::new(),
        };
        if old != new {
            let from = if change.old.is_some() { &from } else { "/dev/null" };
            let to = if change.new == NewSide::Absent { "/dev/null" } else { &to };
            header += &format!("--- {from}\n+++ {to}\n");
        }
        let mut section = header.into_bytes();
        write_hunks(&old, &new, &mut section)?;
        Ok(section)
    }

    /// Reads `path`, converting CRLF to LF if `committed` has no CR, to undo a Windows checkout.
    fn read_from_disk(&self, path: &Path, committed: &[u8]) -> Result<Vec<u8>, OmissionReason> {
        let file = self.tree.find_file(path).ok().flatten();
        let bytes = file.ok_or(Other("it has just been removed"))?.read(MAX_DIFF_FILE_BYTES)?;
        if committed.is_empty() || committed.contains(&b'\r') {
            return Ok(bytes);
        }
        let is_crlf = |index: usize| bytes[index..].starts_with(b"\r\n");
        Ok((0..bytes.len()).filter(|index| !is_crlf(*index)).map(|index| bytes[index]).collect())
    }
}

fn write_hunks(old: &[u8], new: &[u8], output: &mut Vec<u8>) -> Result<(), git2::Error> {
    let mut options = DiffOptions::new();
    options.force_text(true).indent_heuristic(true);
    Patch::from_buffers(old, None, new, None, Some(&mut options))?.print(&mut |_, _, line| {
        match line.origin() {
            'F' => return true,
            sign @ ('+' | '-' | ' ') => output.push(sign as u8),
            _ => {}
        }
        output.extend(line.content());
        true
    })
}

/// Maps the new path of each file that was renamed without changes to its old path.
fn find_renames(changes: &[Change]) -> HashMap<&Path, &Path> {
    let deleted = changes.iter().filter(|change| change.new == NewSide::Absent);
    let mut deleted: HashMap<_, _> =
        deleted.filter_map(|change| Some((change.old?, &*change.path))).collect();
    let added = changes.iter().filter(|change| change.old.is_none() && !change.has_excluded_old);
    let pairs = added.filter_map(|change| match change.new {
        NewSide::Committed(entry) => Some((&*change.path, deleted.remove(&entry)?)),
        _ => None,
    });
    pairs.collect()
}

fn format_rename(from: &Path, to: &Path) -> String {
    let [a, b, from, to] = [("a/", from), ("b/", to), ("", from), ("", to)]
        .map(|(prefix, path)| format_label(prefix, path));
    format!("diff --git {a} {b}\nsimilarity index 100%\nrename from {from}\nrename to {to}\n")
}

fn format_label(prefix: &str, path: &Path) -> String {
    format!("{prefix}{}", format_path(path))
}

fn get_mode(entry: Entry) -> &'static str {
    if entry.kind == (Kind::File { is_executable: true }) { "100755" } else { "100644" }
}
