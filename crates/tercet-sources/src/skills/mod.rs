//! A directory of skills.

mod load;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use tercet::protocol::skills::{self, MAIN_FILE, Skill, SkillSource};
use tercet::protocol::{
    CacheHint, Capabilities, Change, Feature, Interest, Outcome, ReadResult, ResourceContents,
};
use tercet::provider::{Catalog, Changes, Context, DefinitionList, Notifier, ResourcePage};
use tercet::{Provider, RawObject, RpcError, async_trait, invisible_chars};

use crate::Result;
use crate::contents::{MAX_FILE_BYTES, build_contents};
use crate::tree::{AccessFilter, Event, SecretFiles, Tree, Watch, path};

/// Maximum number of warnings that are stored for deduplication.
const MAX_WARNINGS: usize = 1000;
/// A page of resources reads no further skill once it has this many files.
const MIN_PAGE_FILES: usize = 2000;

/// Serves each subdirectory that has a `SKILL.md` as a skill, and its files as the resources
/// `skill://PATH`.
///
/// Files are hidden by the same rules as in any served directory. Each request reads them again, so
/// edits apply at once. An invalid skill is logged and skipped.
pub struct SkillDirectory {
    state: Arc<State>,
    catalog: Catalog,
    notifier: Notifier,
    _watch: Watch,
}

struct State {
    tree: Arc<Tree>,
    /// The directory as the caller passed it, for messages.
    path: PathBuf,
    logged_warnings: Mutex<HashSet<String>>,
}

/// An error that prevents serving a directory of skills.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SkillDirectoryError {
    /// The path is not a directory that can be read.
    #[error("cannot open the skills directory {}: {}", .0.display(), .1)]
    Open(PathBuf, io::Error),
    /// The directory is a skill itself.
    #[error("{} is one skill, since it has a {MAIN_FILE}. Give its parent directory", .0.display())]
    SingleSkill(PathBuf),
}

impl SkillDirectory {
    /// Opens the directory at `path`, and logs a warning for each invalid skill.
    ///
    /// # Errors
    ///
    /// If `path` cannot be read, or has a `SKILL.md` itself.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, SkillDirectoryError> {
        Self::open_with_secret_files(path, SecretFiles::default())
    }

    /// Like [`open`](Self::open), but `secret_files` are not part of any skill.
    ///
    /// # Errors
    ///
    /// If `path` cannot be read, or has a `SKILL.md` itself.
    pub fn open_with_secret_files(
        path: impl AsRef<Path>,
        secret_files: SecretFiles,
    ) -> Result<Self, SkillDirectoryError> {
        let path = path.as_ref();
        let to_error = |error| SkillDirectoryError::Open(path.into(), error);
        let tree = Arc::new(Tree::open(path).map_err(to_error)?.with_secret_files(secret_files));
        if path.join(MAIN_FILE).is_file() {
            return Err(SkillDirectoryError::SingleSkill(path.into()));
        }
        let state = Arc::new(State { tree, path: path.into(), logged_warnings: Mutex::default() });
        // A request's tree reads the ignore files of the root once, instead of once for each skill.
        let tree = state.tree.for_request(LinkAccess(Context::default()));
        if state.load_skills(&tree).map_err(to_error)?.is_empty() {
            state.log_warning(format!("no subdirectory has a visible, valid {MAIN_FILE}"));
        }
        state.warn_of_linked_skills().map_err(to_error)?;

        let notifier = Notifier::default();
        let sender = notifier.clone();
        // A resource's definition has its size, so any edit can change the list.
        let watch = Watch::start(state.tree.clone(), move |event| {
            if let Event::Changed(_) = event {
                sender.notify(Change::Resources);
            }
        });
        Ok(Self { state, catalog: Catalog::default(), notifier, _watch: watch })
    }

    /// Runs `function` on a blocking thread, with the tree as the caller of `cx` sees it.
    async fn run_blocking<T: Send + 'static>(
        &self,
        cx: &Context,
        function: impl FnOnce(&State, &Tree) -> T + Send + 'static,
    ) -> Result<T> {
        let (state, tree) =
            (self.state.clone(), self.state.tree.for_request(LinkAccess(cx.clone())));
        let task = tokio::task::spawn_blocking(move || function(&state, &tree));
        task.await.map_err(RpcError::internal)
    }
}

impl State {
    fn load_skills(&self, tree: &Tree) -> io::Result<DefinitionList<Skill>> {
        let directories = load::find_skill_directories(tree)?;
        Ok(directories.iter().filter_map(|directory| self.load_skill(tree, directory)).collect())
    }

    /// Loads the page of resources at `cursor`. It reads only the skills that have files on that
    /// page, since reading all of them for each page would take quadratic time.
    fn load_page(&self, tree: &Tree, cursor: Option<&str>) -> Result<ResourcePage> {
        let last_uri = cursor.map(ResourcePage::decode_cursor).transpose()?.unwrap_or_default();
        let directories = load::find_skill_directories(tree).map_err(build_list_error)?;
        let get_prefix = |directory: &PathBuf| format!("{}/", load::build_uri(directory));
        let directories =
            BTreeMap::from_iter(directories.iter().map(|path| (get_prefix(path), path)));
        let (mut resources, mut has_more) = (BTreeMap::<String, _>::new(), false);
        for (prefix, directory) in directories {
            if prefix < last_uri && !last_uri.starts_with(&prefix) {
                continue;
            }
            has_more = resources.len() >= MIN_PAGE_FILES
                && resources.last_key_value().is_some_and(|(uri, _)| *uri < prefix);
            if has_more {
                break;
            }
            // A nested skill follows the outer one, which lists its `SKILL.md` without a description.
            let files = self.load_skill(tree, directory).map_or_default(|skill| {
                Vec::from_iter(load::list_resources(&skill).filter(|file| *file.uri() > *last_uri))
            });
            resources.extend(files.into_iter().map(|file| (file.uri().into(), file)));
        }
        let next_key = resources.last_key_value().filter(|_| has_more);
        let next_cursor = next_key.map(|(uri, _)| ResourcePage::encode_cursor(uri));
        Ok(ResourcePage::new(resources.into_values().collect(), next_cursor))
    }

    fn load_skill(&self, tree: &Tree, directory: &Path) -> Option<Skill> {
        let warn = |error| {
            self.log_warning(format!("skipped `{}`: {error}", path::format_path(directory)));
        };
        load::load_skill(tree, directory).map_err(warn).ok()?
    }

    /// Warns of each link to a skill's directory. Installers create those, and they are not followed.
    fn warn_of_linked_skills(&self) -> io::Result<()> {
        for entry in self.path.read_dir()?.flatten() {
            if entry.path().is_symlink() && entry.path().join(MAIN_FILE).is_file() {
                let name = entry.file_name();
                self.log_warning(format!("skipped `{}`: it is a symbolic link", name.display()));
            }
        }
        Ok(())
    }

    fn log_warning(&self, warning: String) {
        let mut logged = self.logged_warnings.lock();
        if logged.len() < MAX_WARNINGS && logged.insert(warning.clone()) {
            let warning = invisible_chars::escape_unicode(&warning);
            tracing::warn!("in the skills directory {}, {warning}", self.path.display());
        }
    }
}

fn build_list_error(error: io::Error) -> RpcError {
    RpcError::new(RpcError::INTERNAL_ERROR, format!("Cannot list the skills: {error}."))
}

/// Reads the file at `uri`, if it is visible and in a skill with valid front matter.
fn read_skill_file(tree: &Tree, uri: &str, path: &Path) -> Result<ResourceContents> {
    let is_skill = |directory: &Path| matches!(load::load_main_file(tree, directory), Ok(Some(_)));
    let file = tree.find_file(path).ok().flatten();
    let file = file.filter(|_| path.ancestors().skip(1).any(is_skill));
    let bytes = load::read_file(&file.ok_or_else(RpcError::resource_not_found)?, MAX_FILE_BYTES);
    let bytes = bytes.map_err(|error| {
        RpcError::new(RpcError::INTERNAL_ERROR, format!("The skill is not served: {error}."))
    })?;
    Ok(build_contents(uri, path, &bytes.ok_or_else(RpcError::resource_not_found)?))
}

/// Applies a caller's permissions to the target of a link, which an access layer cannot see.
struct LinkAccess(Context);

impl AccessFilter for LinkAccess {
    fn allows_path(&self, _: &Path) -> bool {
        true
    }

    fn allows_link_target(&self, target: &Path) -> bool {
        self.0.permissions().may_read(&load::build_uri(target))
    }
}

#[async_trait]
impl SkillSource for SkillDirectory {
    async fn list_skills(&self, cx: &Context) -> Result<(DefinitionList<Skill>, CacheHint)> {
        let skills = self.run_blocking(cx, State::load_skills).await?.map_err(build_list_error)?;
        Ok((skills, CacheHint::default()))
    }

    async fn get_skill(&self, uri: &str, cx: &Context) -> Result<Option<(Skill, CacheHint)>> {
        let Some(path) = load::parse_uri(uri).filter(|path| path.ends_with(MAIN_FILE)) else {
            return Ok(None);
        };
        let skill =
            self.run_blocking(cx, move |state, tree| state.load_skill(tree, path.parent()?));
        Ok(skill.await?.map(|skill| (skill, CacheHint::default())))
    }
}

#[async_trait]
impl Provider for SkillDirectory {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.resources = Some(Feature::DYNAMIC);
        capabilities
    }

    fn extension_capabilities(&self) -> RawObject {
        RawObject::new().with(skills::EXTENSION_ID, skills::build_settings())
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog> {
        Ok(self.catalog.clone())
    }

    async fn resources(&self, cursor: Option<&str>, cx: &Context) -> Result<ResourcePage> {
        let cursor = cursor.map(String::from);
        self.run_blocking(cx, move |state, tree| state.load_page(tree, cursor.as_deref())).await?
    }

    async fn read(&self, uri: &str, cx: &Context) -> Result<Outcome<ReadResult>> {
        let path = load::parse_uri(uri).ok_or_else(RpcError::resource_not_found)?;
        let uri = uri.to_owned();
        let contents = self.run_blocking(cx, move |_, tree| read_skill_file(tree, &uri, &path));
        Ok(Outcome::Done(ReadResult::new([contents.await??])))
    }

    async fn changes(&self, interest: Interest, _: &Context) -> Result<Changes> {
        Ok(self.notifier.subscribe(interest))
    }

    async fn request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Result<Outcome<RawObject>> {
        skills::handle_request(self, method, &params, cx).await
    }
}

impl fmt::Debug for SkillDirectory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SkillDirectory").field("path", &self.state.path).finish_non_exhaustive()
    }
}
