//! The `git://` resources: files, commits, diffs and logs. Each `base` is `git://NAME/`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use git2::Commit;
use percent_encoding::percent_decode_str;
use tercet::RpcError;
use tercet::encoding::decode_text;
use tercet::protocol::{Resource, ResourceContents, ResourceTemplate};

use super::changes::{Differ, MAX_CHANGES};
use super::visibility::Visibility;
use super::{HistoryText, Kind, Repository, to_error};
use crate::Result;
use crate::contents::{MAX_FILE_BYTES, build_contents};
use crate::tree::path;

const DIFF_TYPE: &str = "text/x-diff";
const LOG_TYPE: &str = "text/plain";
const NO_COMMITS: &str = "No commits.\n";
const PAGE_SIZE: usize = 100;
/// Timeout of one log page, after which the page ends early and the request still succeeds.
const PAGE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_LINE_BYTES: usize = 200;
const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// Returns the static resources of `directory`, in URI order.
pub(crate) fn list_resources(base: &str, directory: &str) -> [Resource; 2] {
    let resource = |name: &str, mime_type: &str, subject: &str| {
        let resource = Resource::new(format!("{base}{name}"), format!("{directory} {name}"));
        resource.with_description(format!("{subject} in {directory}")).with_mime_type(mime_type)
    };
    [
        resource("diff", DIFF_TYPE, "Uncommitted changes"),
        resource("log", LOG_TYPE, "The latest commits"),
    ]
}

pub(crate) fn list_templates(base: &str, directory: &str) -> [ResourceTemplate; 4] {
    let template = |name: &str, suffix: &str, description: &str| {
        ResourceTemplate::new(format!("{base}{name}{suffix}"), format!("{directory} {name}"))
            .with_description(description)
    };
    let commit = "A commit's message and diff";
    let range = "The changes in A..B, in A...B, or from A to the files on disk";
    [
        template("file", "/{revision}/{+path}", "A file as it was at a revision"),
        template("commit", "/{revision}{?path}", commit).with_mime_type(DIFF_TYPE),
        template("diff", "/{range}{?path}", range).with_mime_type(DIFF_TYPE),
        template("log", "{?revision,path,skip}", "Commits, newest first").with_mime_type(LOG_TYPE),
    ]
}

impl Repository<'_> {
    /// Reads `uri`, which is `base` followed by `suffix`.
    pub(crate) fn read_resource(
        &self,
        base: &str,
        suffix: &str,
        uri: &str,
    ) -> Result<ResourceContents> {
        if let Some((revision, path)) =
            suffix.strip_prefix("file/").and_then(|tail| tail.split_once('/'))
        {
            let path = path::decode(path).ok_or_else(RpcError::resource_not_found)?;
            return Ok(build_contents(
                uri,
                &path,
                &self.read_file(&decode_component(revision), &path)?,
            ));
        }
        let (suffix, query) = suffix.split_once('?').unwrap_or((suffix, ""));
        let (kind, revision) = suffix.split_once('/').unwrap_or((suffix, ""));
        let HistoryText { text, is_truncated } = match (kind, &*decode_component(revision)) {
            ("commit", revision) => {
                self.show_commit(revision, &Query::parse(query, &["path"])?.path)?
            }
            ("diff", range) => self.diff_range(range, &Query::parse(query, &["path"])?.path)?,
            ("log", "") => {
                self.read_log(base, Query::parse(query, &["revision", "path", "skip"])?)?
            }
            _ => return Err(RpcError::resource_not_found()),
        };
        let mime_type = if kind == "log" { LOG_TYPE } else { DIFF_TYPE };
        let contents = ResourceContents::text(uri, text).with_mime_type(mime_type);
        Ok(contents.with_truncation(is_truncated))
    }

    fn read_file(&self, revision: &str, path: &Path) -> Result<Vec<u8>> {
        let (commit, mut visibility) = (self.find_commit(revision)?, Visibility::new(self));
        let tree = self.find_subtree(&commit)?.filter(|_| visibility.allows_path(path, false));
        let entry = tree.map(|id| self.find_entry(id, path)).transpose()?.flatten();
        let entry = entry.filter(|entry| {
            matches!(entry.kind, Kind::File { .. })
                && visibility.allows_entry(commit.tree_id(), path, *entry, MAX_FILE_BYTES)
        });
        let id = entry.ok_or_else(RpcError::resource_not_found)?.id;
        self.read_blob(id, MAX_FILE_BYTES).map_err(|error| {
            RpcError::invalid_params(format!("Cannot read `{}`: {error}.", path::format_path(path)))
        })
    }

    fn show_commit(&self, revision: &str, pathspec: &Path) -> Result<HistoryText> {
        let commit = self.find_commit(revision)?;
        let parent = commit.parents().next();
        let changes =
            Differ::new(self, pathspec, MAX_CHANGES).diff_commits(parent.as_ref(), &commit)?;
        // The commit concerns only other parts of the repository, so its message is hidden too.
        if changes.is_empty() {
            let message = "That commit changes no file that is served here.";
            return Err(RpcError::resource_not_found().with_message(message));
        }
        let diff = self.format_patch(&changes)?;
        Ok(HistoryText { text: format_header(&commit) + &diff.text, ..diff })
    }

    fn diff_range(&self, range: &str, pathspec: &Path) -> Result<HistoryText> {
        let mut differ = Differ::new(self, pathspec, MAX_CHANGES);
        let changes = match self.parse_range(range)? {
            Some((from, to)) => differ.diff_commits(Some(&from), &to)?,
            None if range.is_empty() => differ.diff_work_tree(self.find_head()?.as_ref())?,
            None => differ.diff_work_tree(Some(&self.find_commit(range)?))?,
        };
        // "No changes" would be misleading for a mistyped path.
        if changes.is_empty() && !matches!(self.tree.find_node(pathspec), Ok(Some(_))) {
            return Err(RpcError::resource_not_found());
        }
        self.format_patch(&changes)
    }

    /// Returns a line for each commit, newest first, and the URI of the next page if there is one.
    fn read_log(&self, base: &str, query: Query) -> Result<HistoryText> {
        let Query { revision, path: pathspec, skip } = query;
        let (from, tip) = match &revision {
            None => (None, self.find_head()?),
            Some(range) if let Some((from, to)) = self.parse_range(range)? => {
                (Some(from), Some(to))
            }
            Some(revision) => (None, Some(self.find_commit(revision)?)),
        };
        let Some(tip) = tip else {
            return Ok(HistoryText { text: NO_COMMITS.into(), is_truncated: false });
        };
        let mut walk = self.git.revwalk().map_err(to_error)?;
        walk.push(tip.id()).map_err(to_error)?;
        from.iter().try_for_each(|from| walk.hide(from.id())).map_err(to_error)?;

        let (start, mut differ) = (Instant::now(), Differ::new(self, &pathspec, 1));
        let mut lines = Vec::new();
        for (index, id) in walk.enumerate().skip(skip) {
            self.check_deadline()?;
            let commit = id.and_then(|id| self.git.find_commit(id)).map_err(to_error)?;
            let is_listed = has_changes(&commit, &mut differ)?;
            if is_listed && lines.len() == PAGE_SIZE
                || index > skip && start.elapsed() > PAGE_TIMEOUT
            {
                let from = from.map(|from| format!("{}..", from.id())).unwrap_or_default();
                let path = path::encode(&pathspec);
                let path = if path.is_empty() { path } else { format!("&path={path}") };
                let next = format!("{base}log?revision={from}{}{path}&skip={index}", tip.id());
                lines.push(format!("\nOlder commits: {next}\n"));
                return Ok(HistoryText { text: lines.concat(), is_truncated: true });
            }
            lines.extend(is_listed.then(|| format_log_line(&commit)));
        }
        let text = if lines.is_empty() { NO_COMMITS.into() } else { lines.concat() };
        Ok(HistoryText { text, is_truncated: false })
    }
}

#[derive(Default)]
struct Query {
    revision: Option<String>,
    path: PathBuf,
    skip: usize,
}

impl Query {
    fn parse(text: &str, allowed: &[&str]) -> Result<Self> {
        let mut query = Self::default();
        for pair in text.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').unwrap_or((pair, "")) {
                (name, _) if !allowed.contains(&name) => {
                    return Err(RpcError::unknown("parameter", name, allowed.iter().copied()));
                }
                // Hosts send an empty value for a blank field.
                (_, "") => {}
                ("revision", value) => query.revision = Some(decode_component(value)),
                ("path", value) => {
                    query.path = path::decode(value).ok_or_else(RpcError::resource_not_found)?
                }
                (_, value) => {
                    let to_rpc_error =
                        |_| RpcError::invalid_params("`skip` must be a non-negative integer.");
                    query.skip = value.parse().map_err(to_rpc_error)?;
                }
            }
        }
        Ok(query)
    }
}

fn decode_component(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// Whether `commit` differs from each of its parents. A merge that only takes one side does not.
fn has_changes(commit: &Commit, differ: &mut Differ) -> Result<bool> {
    if commit.parent_count() == 0 {
        return Ok(!differ.diff_commits(None, commit)?.is_empty());
    }
    for parent in commit.parents() {
        if differ.diff_commits(Some(&parent), commit)?.is_empty() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn format_log_line(commit: &Commit) -> String {
    let decode_line =
        |bytes| decode_field(commit, bytes, MAX_LINE_BYTES).replace(char::is_control, " ");
    let author = commit.author();
    let (name, subject) =
        (decode_line(author.name_bytes()), decode_line(commit.summary_bytes().unwrap_or_default()));
    format!("{:.12} {} {name}: {subject}\n", commit.id().to_string(), format_date(commit))
}

/// Formats the ID, author, date and message that precede the diff of `commit`.
fn format_header(commit: &Commit) -> String {
    let author = commit.author();
    let [name, email] = [author.name_bytes(), author.email_bytes()]
        .map(|bytes| decode_field(commit, bytes, MAX_LINE_BYTES));
    let mut text = format!("commit {}\n", commit.id());
    if commit.parent_count() > 1 {
        let parents: Vec<_> = commit.parent_ids().map(|id| id.to_string()).collect();
        text += &format!("Merge: {} (compared with the first)\n", parents.join(" "));
    }
    text += &format!("Author: {name} <{email}>\nDate: {}\n\n", format_date(commit));
    // Indentation prevents the message from being parsed as part of the diff.
    for line in decode_field(commit, commit.message_bytes(), MAX_MESSAGE_BYTES).lines() {
        text += &format!("    {line}\n");
    }
    text + "\n"
}

fn format_date(commit: &Commit) -> String {
    let time = jiff::Timestamp::from_second(commit.author().when().seconds());
    time.map_or("undated".into(), |time| time.to_string())
}

/// Decodes `bytes` with the encoding that `commit` declares, and truncates them to `limit`.
fn decode_field(commit: &Commit, bytes: &[u8], limit: usize) -> String {
    let text = decode_text(bytes, commit.message_encoding().ok().flatten())
        .unwrap_or_else(|error| error.into_lossy_text().into());
    if text.len() <= limit {
        return text.into_owned();
    }
    format!("{}… [truncated]", &text[..text.floor_char_boundary(limit)])
}
