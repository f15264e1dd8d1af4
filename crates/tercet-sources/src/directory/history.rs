//! The parts of a directory that need git: its history, and the `code_review` prompt.

use tercet::protocol::{
    Arguments, Completion, Content, Prompt, PromptArgument, PromptMessage, PromptResult,
    ResourceContents,
};
use tercet::{RpcError, did_you_mean};

use super::Folder;
use super::view::{Candidates, DirectoryView};
use crate::Result;
use crate::git::Repository;
use crate::tree::{Node, path};

const UNCOMMITTED: &str = "uncommitted";
/// Bare words that mean a revision. The repository is not queried, since without history the names
/// of its branches are not served.
const REVISION_NAMES: [&str; 5] = ["HEAD", "develop", "main", "master", "trunk"];
const FOCUS_VALUES: [&str; 6] =
    ["correctness", "security", "performance", "readability", "tests", "API design"];
const INSTRUCTIONS: &str = "Review the code that follows. Report faults first, most serious first: \
    say where each is, what goes wrong and how to fix it. Then say what could be simpler. If you \
    find nothing, say so.";
/// Maximum length of a `code` argument that is looked up. A longer one is treated as source code.
const MAX_SUBJECT_BYTES: usize = 4096;

/// The contents that a subject names, or `None` if it names nothing.
type LookupResult = Result<Option<Vec<ResourceContents>>>;

impl DirectoryView<'_> {
    fn open_repository(&self) -> Result<Repository<'_>> {
        Repository::open(&self.tree, self.context.cancellation())
    }

    /// Reads the `git:` URI `uri`.
    pub(super) fn read_history(&self, uri: &str) -> Result<ResourceContents> {
        let path = self.directory.get_git_path(uri).ok_or_else(RpcError::resource_not_found)?;
        self.open_repository()?.read_resource(&self.directory.git_uri, path, uri)
    }

    /// Completes `variable` of a `git:` template.
    pub(super) fn complete_history(&self, variable: &str, prefix: &str) -> Completion {
        let is_permitted = self.context.permissions().may_read_below(&self.directory.git_uri);
        match variable {
            _ if !is_permitted => Completion::default(),
            // A caller can be permitted the history of a file without its `file:` URI.
            "path" => self.list_path_candidates(prefix, &|_| true).into_completion(prefix),
            "revision" | "range" => Completion::matching(self.list_revisions(prefix), prefix),
            _ => Completion::default(),
        }
    }

    /// Returns the branches and tags, each after the `A..` that `prefix` may start with.
    fn list_revisions(&self, prefix: &str) -> Vec<String> {
        let start = prefix.rfind("..").map_or("", |index| &prefix[..index + 2]);
        let repository = self.directory.has_history.then(|| self.open_repository().ok()).flatten();
        let names = repository.map_or_default(|repository| repository.list_revisions());
        names.iter().map(|name| format!("{start}{name}")).collect()
    }

    /// Returns `subject` without the `NAME/` that selects this directory.
    fn strip_name<'a>(&self, subject: &'a str) -> Option<&'a str> {
        subject.strip_prefix(&self.directory.name)?.strip_prefix('/')
    }

    fn build_revision_uri(&self, kind: &str, revision: &str) -> String {
        format!("{}{kind}/{}", self.directory.git_uri, path::encode_name(revision))
    }

    /// Looks `subject` up in this directory. The contents are empty if nothing is uncommitted.
    fn find_subject(&self, subject: &str) -> LookupResult {
        if subject == UNCOMMITTED && self.tree.config.work_tree.is_some() {
            return self.read_uncommitted().map(Some);
        }
        let path = if subject == "." { "" } else { subject.trim_start_matches("./") };
        match self.read_path(&format!("{}{path}", self.directory.files_uri)) {
            Err(error) if error.is_resource_not_found() => {}
            result => return result.map(Some),
        }
        let kind = if subject.contains("..") { "diff" } else { "commit" };
        match self.read_history(&self.build_revision_uri(kind, subject)) {
            Err(error) if error.is_resource_not_found() => Ok(None),
            result => Ok(Some(vec![result?])),
        }
    }

    /// Returns the diff if history is served, and otherwise the changed files, since the deleted
    /// lines of a diff are history.
    fn read_uncommitted(&self) -> Result<Vec<ResourceContents>> {
        let paths = self.open_repository()?.list_uncommitted()?;
        if self.directory.has_history && !paths.is_empty() {
            return Ok(vec![self.read_history(&format!("{}diff", self.directory.git_uri))?]);
        }
        let files = paths.iter().filter_map(|path| self.tree.find_file(path).transpose());
        let mut nodes = (files.map(|file| file.map(Node::File)))
            .filter(|node| node.as_ref().map_or(true, |node| self.may_list(node)))
            .peekable();
        if nodes.peek().is_none() {
            return Ok(Vec::new());
        }
        let batch = self.read_batch(nodes, &self.directory.files_uri);
        batch.map_err(|error| self.build_error("read", "".as_ref(), error))
    }
}

/// Returns the prompt that all `directories` share, if any is in a git work tree.
pub(super) fn define_review_prompt(directories: &[Folder]) -> Option<Prompt> {
    let has_history = directories.iter().any(|directory| directory.has_history);
    let revisions = if has_history { "a commit, a range such as main...HEAD, " } else { "" };
    let code = format!("`{UNCOMMITTED}`, {revisions}a file or directory, or the code itself");
    let prompt =
        Prompt::new("code_review", "Ask for a review of changes, files or a piece of code")
            .with_title("Code review")
            .with_argument(PromptArgument::required("code").with_description(code))
            .with_argument(PromptArgument::optional("focus").with_description("What matters most"));
    directories.iter().any(|directory| directory.tree.config.work_tree.is_some()).then_some(prompt)
}

pub(super) fn render_review(
    views: &[DirectoryView],
    arguments: &Arguments,
) -> Result<PromptResult> {
    let code = arguments.get("code").map_or("", String::as_str);
    let focus = arguments.get("focus").map_or_default(|focus| format!("\n\nFocus on: {focus}"));
    let mut request = format!("{INSTRUCTIONS}{focus}");
    let contents = find_permitted_contents(views, code.trim())?;
    if contents.is_none() {
        // The fence is longer than any run of backticks in `code`.
        let max_run = code.split(|character| character != '`').map(str::len).max();
        let fence = "`".repeat(max_run.unwrap_or(0).max(2) + 1);
        request += &format!("\n\n{fence}\n{code}\n{fence}");
    }
    let embedded = contents.into_iter().flatten().map(Content::embedded);
    let messages = [Content::text(request)].into_iter().chain(embedded).map(PromptMessage::user);
    Ok(PromptResult::new(messages).with_description("Code review"))
}

/// Like [`find_contents`], but omits what the caller may not read.
///
/// For a restricted caller, a single line must name something readable, and every failure gives the
/// same error. Any other outcome would distinguish a hidden file or branch from a missing one.
fn find_permitted_contents(views: &[DirectoryView], subject: &str) -> LookupResult {
    let (result, permissions) = (find_contents(views, subject), views[0].context.permissions());
    if permissions.may_read_all() || subject.contains('\n') {
        return result;
    }
    let result = result.inspect_err(|error| tracing::info!("`code_review` failed: {error}"));
    let mut contents = result.ok().flatten().unwrap_or_default();
    contents.retain(|contents| permissions.may_read(contents.uri()));
    if contents.is_empty() {
        return Err(RpcError::invalid_params(
            "`code` names no file, directory or change that you may read. \
             Give code itself as two lines or more.",
        ));
    }
    Ok(Some(contents))
}

/// Returns the contents that `subject` names, or `None` if it is the code itself.
fn find_contents(views: &[DirectoryView], subject: &str) -> LookupResult {
    if subject.is_empty() {
        return Err(RpcError::invalid_params("`code` is empty."));
    }
    if subject.len() > MAX_SUBJECT_BYTES || subject.contains('\n') {
        return Ok(None);
    }
    if let Some(view) = views.iter().find(|view| view.directory.get_file_path(subject).is_some()) {
        return view.read_path(subject).map(Some);
    }

    // `NAME/…` selects a directory. If only one is served, a subdirectory `NAME` takes precedence.
    let unqualified = views.iter().map(|view| (view, subject)).collect();
    let qualified =
        views.iter().filter_map(|view| Some((view, view.strip_name(subject)?))).collect();
    let interpretations: [Vec<_>; 2] =
        if views.len() == 1 { [unqualified, qualified] } else { [qualified, unqualified] };
    for interpretation in interpretations {
        let (mut names, mut contents) = (Vec::new(), Vec::new());
        for (view, subject) in interpretation {
            if let Some(resolved) = view.find_subject(subject)? {
                names.push(format!("`{}/{subject}`", view.directory.name));
                contents.extend(resolved);
            }
        }
        match (names.len(), contents.is_empty()) {
            (0, _) => {}
            (_, true) => return Err(RpcError::invalid_params("There are no changes to review.")),
            (2.., _) if subject != UNCOMMITTED => {
                let names = names.join(" or ");
                return Err(RpcError::invalid_params(format!("`{subject}` can mean {names}.")));
            }
            _ => return Ok(Some(contents)),
        }
    }

    // A subject that resembles a path or a revision is a mistyped name, and not code.
    let is_name = subject.chars().all(|c| c.is_alphanumeric() || "/._-~^@".contains(c));
    let is_hash = subject.len() >= 7 && subject.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_long = subject.len() + 2 >= UNCOMMITTED.len();
    let suggestion = if is_long { did_you_mean(subject, [UNCOMMITTED]) } else { String::new() };
    let is_path_or_revision =
        subject.contains(['/', '.', '~', '^']) || REVISION_NAMES.contains(&subject);
    if is_name && (is_path_or_revision || is_hash || !suggestion.is_empty()) {
        let hint = match views.iter().any(|view| view.directory.has_history) {
            _ if resembles_path(subject) || !suggestion.is_empty() => ".",
            true => ", and no commit that changes one.",
            false => ". Commits can be reviewed only if history is served.",
        };
        let message = format!("`{subject}` names no file or directory{hint}{suggestion}");
        return Err(RpcError::invalid_params(message));
    }
    Ok(None)
}

/// True for `src/main.rs` or `src/`, and false for `origin/main`, `v1.2` or `main..HEAD`.
fn resembles_path(subject: &str) -> bool {
    let has_extension = subject.rsplit_once('.').is_some_and(|(stem, extension)| {
        !stem.ends_with('.') && extension.starts_with(char::is_alphabetic)
    });
    has_extension || subject.starts_with(['/', '.']) || subject.ends_with('/')
}

pub(super) fn complete_review(views: &[DirectoryView], argument: &str, prefix: &str) -> Completion {
    match argument {
        "focus" => return Completion::matching(FOCUS_VALUES, prefix),
        "code" => {}
        _ => return Completion::default(),
    }
    let mut candidates = Candidates { values: vec![UNCOMMITTED.into()], is_partial: false };
    for view in views {
        let (selector, prefix) = match views {
            [_] => (String::new(), prefix),
            _ => (format!("{}/", view.directory.name), view.strip_name(prefix).unwrap_or(prefix)),
        };
        let paths = view.list_path_candidates(prefix, &|node| view.may_list(node));
        let revisions = view.list_revisions(prefix).into_iter().filter(|revision| {
            view.context.permissions().may_read(&view.build_revision_uri("commit", revision))
        });
        let values = paths.values.into_iter().chain(revisions);
        candidates.values.extend(values.map(|value| format!("{selector}{value}")));
        candidates.is_partial |= paths.is_partial;
    }
    candidates.into_completion(prefix)
}
