//! Files as prompts, in Tercet's format or in that of a host's commands.

mod body;
mod command;
mod error;
mod file;
mod front_matter;
mod header;
mod placeholder;
mod template;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use tercet::protocol::{
    Arguments, Capabilities, Change, Completion, CompletionRequest, Feature, Interest, Outcome,
    PromptResult, Reference,
};
use tercet::provider::{Catalog, Changes, Context, Notifier};
use tercet::{Provider, RpcError, async_trait};

pub use self::error::{PromptError, PromptErrors};
use self::file::PromptFile;
use crate::Result;
use crate::tree::{SecretFiles, Tree, Watch};

/// Serves the Markdown files of a directory as prompts, and reloads them after edits. The commands
/// of Claude Code, Codex, Copilot, Cursor and Gemini CLI are prompts too.
///
/// If an edit makes a file invalid, its last valid prompt is retained and the error is logged.
pub struct PromptFiles {
    state: Arc<State>,
    _watch: Watch,
}

struct State {
    tree: Arc<Tree>,
    /// The directory as the caller passed it, for error messages.
    path: PathBuf,
    snapshot: Mutex<Arc<PromptSnapshot>>,
    notifier: Notifier,
}

impl PromptFiles {
    /// Loads every prompt below `path`.
    ///
    /// # Errors
    ///
    /// If `path` cannot be read, or any prompt file is invalid.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, PromptErrors> {
        let prompts = Self::open_valid_files(path, SecretFiles::default())?;
        let errors = prompts.errors();
        if errors.is_empty() { Ok(prompts) } else { Err(PromptErrors(errors)) }
    }

    /// Loads the valid prompts below `path`, and leaves the others to [`errors`](Self::errors).
    /// `secret_files` can be neither prompts nor embedded.
    ///
    /// # Errors
    ///
    /// If `path` cannot be read, or it has invalid prompt files and no valid one.
    pub fn open_valid_files(
        path: impl AsRef<Path>,
        secret_files: SecretFiles,
    ) -> Result<Self, PromptErrors> {
        let path = path.as_ref();
        let to_errors = |error| PromptErrors(vec![build_directory_error(path, &error)]);
        let tree = Arc::new(Tree::open(path).map_err(to_errors)?.with_secret_files(secret_files));
        let snapshot = PromptSnapshot::default().reload(&tree, path).map_err(to_errors)?;
        if snapshot.prompts.is_empty() && !snapshot.errors.is_empty() {
            return Err(PromptErrors(snapshot.errors));
        }
        let (snapshot, notifier) = (Mutex::new(Arc::new(snapshot)), Notifier::default());
        let state = Arc::new(State { tree, path: path.into(), snapshot, notifier });
        let watched = state.clone();
        Ok(Self { _watch: Watch::start(state.tree.clone(), move |_| watched.reload()), state })
    }

    /// Returns the sorted names of the prompts.
    pub fn names(&self) -> Vec<String> {
        self.state.snapshot().prompts.keys().cloned().collect()
    }

    /// Returns the first error of each file that is now invalid.
    pub fn errors(&self) -> Vec<PromptError> {
        self.state.snapshot().errors.clone()
    }
}

impl State {
    fn snapshot(&self) -> Arc<PromptSnapshot> {
        self.snapshot.lock().clone()
    }

    fn find_prompt(&self, name: &str) -> Result<(PathBuf, Arc<PromptFile>)> {
        let snapshot = self.snapshot();
        let to_error = || RpcError::unknown("prompt", name, snapshot.catalog.prompts.keys());
        snapshot.prompts.get(name).cloned().ok_or_else(to_error)
    }

    fn reload(&self) {
        let old = self.snapshot();
        let new = Arc::new(old.reload(&self.tree, &self.path).unwrap_or_else(|error| {
            let errors = vec![build_directory_error(&self.path, &error)];
            PromptSnapshot { errors, ..(*old).clone() }
        }));
        for error in new.errors.iter().filter(|error| !old.errors.contains(error)) {
            tracing::warn!("this edit is not applied: {error}");
        }
        *self.snapshot.lock() = new.clone();
        if *old.catalog.prompts != *new.catalog.prompts {
            self.notifier.notify(Change::Prompts);
        }
    }
}

#[async_trait]
impl Provider for PromptFiles {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.prompts = Some(Feature::DYNAMIC);
        capabilities.completions = Some(Feature::STATIC);
        capabilities
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog> {
        Ok(self.state.snapshot().catalog.clone())
    }

    async fn prompt(
        &self,
        name: &str,
        arguments: Arguments,
        _: &Context,
    ) -> Result<Outcome<PromptResult>> {
        let (path, prompt) = self.state.find_prompt(name)?;
        let arguments = prompt.definition.check_arguments(arguments)?;
        let tree = self.state.tree.clone();
        let task = tokio::task::spawn_blocking(move || prompt.render_messages(&tree, arguments));
        let result = task.await.map_err(RpcError::internal)?.map(Outcome::Done);
        result.map_err(|error| {
            RpcError::new(RpcError::INTERNAL_ERROR, error.with_file(&path).to_string())
        })
    }

    async fn complete(&self, request: CompletionRequest, _: &Context) -> Result<Completion> {
        match &request.reference {
            Reference::Prompt { name } => Ok(self
                .state
                .find_prompt(name)?
                .1
                .complete_argument(&request.argument, &request.value)),
            Reference::Template { uri } => Err(RpcError::unknown("resource template", uri, [])),
        }
    }

    async fn changes(&self, interest: Interest, _: &Context) -> Result<Changes> {
        Ok(self.state.notifier.subscribe(interest))
    }
}

impl fmt::Debug for PromptFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PromptFiles").field("path", &self.state.path).finish_non_exhaustive()
    }
}

/// The prompts of the directory at one time.
#[derive(Clone, Default)]
struct PromptSnapshot {
    /// Keyed by name. Each prompt has its path relative to the directory.
    prompts: BTreeMap<String, (PathBuf, Arc<PromptFile>)>,
    catalog: Catalog,
    errors: Vec<PromptError>,
}

impl PromptSnapshot {
    /// Reads `tree` again. A file that is now invalid retains its prompt from this snapshot. Paths
    /// in errors start with `display_path`.
    fn reload(&self, tree: &Tree, display_path: &Path) -> io::Result<Self> {
        let last_valid: BTreeMap<_, _> = self.prompts.values().cloned().collect();
        let (mut next, mut loaded) = (Self::default(), Vec::new());
        for node in tree.walk(tree.open_root()?) {
            let file = node?.into_file().filter(|file| is_prompt_file(&file.path));
            let Some(file) = file else { continue };
            match PromptFile::load(tree, &file) {
                Ok(prompt) => loaded.extend(prompt.map(|prompt| (file.path, Arc::new(prompt)))),
                Err(error) => {
                    next.errors.push(error.with_file(&display_path.join(&file.path)));
                    loaded.extend(last_valid.get(&file.path).map(|old| (file.path, old.clone())));
                }
            }
        }
        // If two files declare one name, the file that already has it takes precedence.
        loaded.sort_by_key(|(path, prompt)| {
            self.prompts.get(prompt.definition.name()).is_none_or(|(owner, _)| owner != path)
        });
        for (path, prompt) in loaded {
            let name = prompt.definition.name();
            let Some((owner, _)) = next.prompts.get(name) else {
                next.prompts.insert(name.to_owned(), (path, prompt));
                continue;
            };
            let message = format!("`{name}` is also the name of {}", owner.display());
            next.errors.push(PromptError::new(message).with_file(&display_path.join(&path)));
            if let Some(old) = last_valid.get(&path) {
                next.prompts.entry(old.definition.name().into()).or_insert((path, old.clone()));
            }
        }
        let definitions = next.prompts.values().map(|(_, prompt)| prompt.definition.clone());
        next.catalog = Catalog::new([], [], definitions);
        Ok(next)
    }
}

fn build_directory_error(directory: &Path, error: &io::Error) -> PromptError {
    PromptError::new(format!("cannot open the prompt directory: {error}")).with_file(directory)
}

/// Whether `path` is Markdown or TOML, and not a README. A leading `_` marks an embedded file.
fn is_prompt_file(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["md", "markdown", "toml"].iter().any(|expected| extension.eq_ignore_ascii_case(expected))
        && !path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("readme"))
        && !path.iter().any(|name| name.as_encoded_bytes().starts_with(b"_"))
}
