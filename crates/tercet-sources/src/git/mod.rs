//! The git history of a served directory, read with libgit2.
//!
//! libgit2 starts no program, so hooks, filters, pagers and diff drivers never run. Contents are
//! accessed only from a commit, through the served directory's subtree, along a visible path.

mod changes;
mod index;
mod index_file;
mod patch;
mod resources;
mod visibility;

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use git2::{Commit, ErrorClass, ErrorCode, Oid, RepositoryOpenFlags};
use tercet::RpcError;
use tercet::provider::Cancellation;

pub(crate) use self::resources::{list_resources, list_templates};
use crate::Result;
use crate::tree::{ReadError, Tree};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REVISION_LENGTH: usize = 256;
/// The maximum size of a file in a diff.
const MAX_DIFF_FILE_BYTES: u64 = 4 << 20;
/// The references whose history is served.
const REFERENCE_GLOBS: [&str; 3] = ["refs/heads/*", "refs/remotes/*", "refs/tags/*"];

/// The start of the message for a repository with a format that libgit2 does not implement.
pub(crate) const UNSUPPORTED_FORMAT: &str = "the repository's format is not supported";

/// The repository of a served directory, opened for one request.
pub(crate) struct Repository<'a> {
    git: git2::Repository,
    tree: &'a Tree,
    /// The served directory, relative to the top of the work tree.
    prefix: &'a Path,
    cancellation: Cancellation,
    deadline: Instant,
}

impl<'a> Repository<'a> {
    pub(crate) fn open(tree: &'a Tree, cancellation: &Cancellation) -> Result<Self> {
        let build_error = |message: &str| RpcError::new(RpcError::INTERNAL_ERROR, message);
        let work_tree = tree.config.work_tree.as_deref();
        let work_tree = work_tree.ok_or_else(|| build_error("it is not in a git work tree"))?;
        let git = git2::Repository::open_ext(work_tree, RepositoryOpenFlags::NO_SEARCH, [""; 0]);
        let git = git.map_err(|error| match error.message() {
            cause if cause.starts_with("unsupported ") => {
                build_error(&format!("{UNSUPPORTED_FORMAT}: {cause}"))
            }
            cause => build_error(cause),
        })?;
        if git.workdir().and_then(|path| path.canonicalize().ok()).as_deref() != Some(work_tree) {
            return Err(build_error("the repository is bare, or has its work tree elsewhere"));
        }
        let prefix = tree.root.strip_prefix(work_tree).map_err(RpcError::internal)?;
        Ok(Self {
            git,
            tree,
            prefix,
            cancellation: cancellation.clone(),
            deadline: Instant::now() + TIMEOUT,
        })
    }

    /// Returns `HEAD`, then the sorted names of branches and tags.
    pub(crate) fn list_revisions(&self) -> Vec<String> {
        let references = self.git.references().into_iter().flatten().flatten();
        let mut names: Vec<_> = references
            .filter(|reference| {
                reference.is_branch() || reference.is_tag() || reference.is_remote()
            })
            .filter_map(|reference| String::from_utf8(reference.shorthand_bytes().into()).ok())
            .collect();
        names.sort();
        names.insert(0, "HEAD".into());
        names
    }

    /// Resolves `revision`: a name or a hash, optionally followed by `~N` and `^N`.
    ///
    /// Other revision syntax is rejected: `REV:PATH` and `^{tree}` name other objects, `:/TEXT`
    /// searches all messages, and `@{1}` reads the reflog.
    fn find_commit(&self, revision: &str) -> Result<Commit<'_>> {
        let is_valid = revision.len() <= MAX_REVISION_LENGTH
            && !revision.starts_with('-')
            && !revision.contains([':', '{', '\\'])
            && self.starts_at_reachable_commit(revision) == Ok(true);
        let object = is_valid.then(|| self.git.revparse_single(revision).ok()).flatten();
        object
            .and_then(|object| object.peel_to_commit().ok())
            .ok_or_else(RpcError::resource_not_found)
    }

    /// Whether the commit before any `~` or `^` in `revision` is reachable from `HEAD`, a branch or
    /// a tag. A stash, or an amended or reset commit, can contain secrets that were discarded.
    fn starts_at_reachable_commit(&self, revision: &str) -> Result<bool, git2::Error> {
        let start = revision.split(['~', '^']).next().unwrap_or(revision);
        let id = self.git.revparse_single(start)?.peel_to_commit()?.id();
        let head = self.git.refname_to_id("HEAD").ok();
        if head == Some(id) {
            return Ok(true);
        }
        let mut walk = self.git.revwalk()?;
        walk.push(id)?;
        head.iter().try_for_each(|head| walk.hide(*head))?;
        REFERENCE_GLOBS.iter().try_for_each(|glob| walk.hide_glob(glob))?;
        Ok(walk.next().is_none())
    }

    /// Returns the commit at `HEAD`, or `None` on an unborn branch.
    fn find_head(&self) -> Result<Option<Commit<'_>>> {
        match self.git.head() {
            Err(error) if error.code() == ErrorCode::UnbornBranch => Ok(None),
            head => head.and_then(|head| head.peel_to_commit()).map(Some).map_err(to_error),
        }
    }

    /// Returns the endpoints of `A..B` or `A...B`. For `A...B`, the start is the merge base.
    fn parse_range(&self, range: &str) -> Result<Option<(Commit<'_>, Commit<'_>)>> {
        let Some((from, to)) = range.split_once("..") else { return Ok(None) };
        let find_end = |name: &str| self.find_commit(if name.is_empty() { "HEAD" } else { name });
        let Some(to) = to.strip_prefix('.') else {
            return Ok(Some((find_end(from)?, find_end(to)?)));
        };
        let (from, to) = (find_end(from)?, find_end(to)?);
        let base = self.git.merge_base(from.id(), to.id()).and_then(|id| self.git.find_commit(id));
        let no_ancestor =
            |_| RpcError::invalid_params("The two revisions have no common ancestor.");
        Ok(Some((base.map_err(no_ancestor)?, to)))
    }

    /// Returns the tree of the served directory in `commit`, if it exists there.
    fn find_subtree(&self, commit: &Commit) -> Result<Option<Oid>> {
        if self.prefix.as_os_str().is_empty() {
            return Ok(Some(commit.tree_id()));
        }
        let entry = self.find_entry(commit.tree_id(), self.prefix)?;
        Ok(entry.filter(|entry| entry.kind == Kind::Directory).map(|entry| entry.id))
    }

    fn find_entry(&self, tree: Oid, path: &Path) -> Result<Option<Entry>> {
        match self.git.find_tree(tree).map_err(to_error)?.get_path(path) {
            Ok(entry) => Ok(Entry::new(entry.id(), entry.filemode())),
            Err(error) if error.code() == ErrorCode::NotFound => Ok(None),
            Err(error) => Err(to_error(error)),
        }
    }

    /// Reads the blob `id`, unless it has more than `limit` bytes.
    fn read_blob(&self, id: Oid, limit: u64) -> Result<Vec<u8>, ReadError> {
        let to_io_error = |_| io::Error::other("it is not in this clone");
        let (size, _) = self.git.odb().and_then(|odb| odb.read_header(id)).map_err(to_io_error)?;
        if size as u64 > limit {
            return Err(ReadError::TooLarge { size: size as u64, limit });
        }
        Ok(self.git.find_blob(id).map_err(to_io_error)?.content().to_vec())
    }

    fn check_deadline(&self) -> Result<()> {
        if self.cancellation.is_cancelled() || Instant::now() > self.deadline {
            let message =
                format!("Reading the repository timed out after {} s.", TIMEOUT.as_secs());
            return Err(RpcError::new(RpcError::INTERNAL_ERROR, message));
        }
        Ok(())
    }
}

/// The text of a diff, or of one page of a log.
struct HistoryText {
    text: String,
    /// Whether a size limit omitted a file, or older commits follow on another page.
    is_truncated: bool,
}

/// An entry of a git tree.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Entry {
    id: Oid,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Directory,
    File { is_executable: bool },
    Submodule,
}

impl Entry {
    /// Returns `None` for a symlink, whose target may be hidden or outside the served directory.
    fn new(id: Oid, mode: i32) -> Option<Self> {
        let kind = match mode & 0o170_000 {
            0o040_000 => Kind::Directory,
            0o100_000 => Kind::File { is_executable: mode & 0o100 != 0 },
            0o160_000 => Kind::Submodule,
            _ => return None,
        };
        Some(Self { id, kind })
    }
}

/// Converts `error`. Its message can name any file of the repository, so it is only logged.
fn to_error(error: git2::Error) -> RpcError {
    let message = match (error.class(), error.code()) {
        (ErrorClass::Odb, ErrorCode::NotFound) => {
            "Cannot read the repository: an object is missing, as in a partial clone. Tercet \
             fetches no objects."
        }
        _ => "Cannot read the repository. See the server's log for the cause.",
    };
    RpcError::internal(format_args!("cannot read a git repository: {}", error.message()))
        .with_message(message)
}
