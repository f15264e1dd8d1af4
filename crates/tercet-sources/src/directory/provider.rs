//! Routes requests to directories, and runs their file I/O on blocking threads.

use std::sync::Arc;

use futures_util::{StreamExt, future, stream};
#[cfg(feature = "git")]
use tercet::protocol::{Arguments, PromptResult};
use tercet::protocol::{
    Capabilities, Completion, CompletionRequest, Feature, Interest, Outcome, ReadResult, Reference,
    ResourceTemplate,
};
use tercet::provider::{Catalog, Changes, Context, ResourcePage};
use tercet::{Provider, RpcError, async_trait};
use tokio::sync::Semaphore;

#[cfg(feature = "git")]
use super::history;
use super::subscriptions::ChangeFeed;
use super::view::{CallerAccess, DirectoryView};
use super::{DirectoryError, Folder};
use crate::Result;

/// Limits concurrent walks and diffs.
static SEARCH_PERMITS: Semaphore = Semaphore::const_new(4);
/// Limits concurrent reads separately, so that a read never waits for a search.
static READ_PERMITS: Semaphore = Semaphore::const_new(4);
/// The number of resources on a page. Hosts often read only the first page.
const PAGE_SIZE: usize = 2000;

/// Serves [`Folder`]s. If any is in a git work tree, they share one `code_review` prompt, which
/// needs the feature `git`.
#[derive(Debug)]
pub struct Folders {
    /// Sorted by URI.
    directories: Arc<[Folder]>,
    feeds: Vec<ChangeFeed>,
    catalog: Catalog,
}

impl Folders {
    /// Creates a provider that serves `directories`.
    ///
    /// # Errors
    ///
    /// If a name is empty, `.` or `..`, or if two directories have the same name.
    pub fn new(directories: impl IntoIterator<Item = Folder>) -> Result<Self, DirectoryError> {
        let mut directories = Vec::from_iter(directories);
        directories.sort_by(|a, b| a.files_uri.cmp(&b.files_uri));
        let mut names = directories.iter().map(Folder::name);
        if let Some(name) = names.find(|name| matches!(*name, "" | "." | "..")) {
            return Err(DirectoryError::InvalidName(name.into()));
        }
        if let Some([first, _]) = directories.array_windows().find(|[a, b]| a.name == b.name) {
            return Err(DirectoryError::DuplicateName(first.name.clone()));
        }
        let prompt = cfg_select! {
            feature = "git" => history::define_review_prompt(&directories),
            _ => None,
        };
        Ok(Self {
            catalog: Catalog::new([], directories.iter().flat_map(list_templates), prompt),
            feeds: directories.iter().map(|_| ChangeFeed::default()).collect(),
            directories: directories.into(),
        })
    }

    /// Returns the index of the directory that a URI or a template belongs to.
    fn find_index(&self, uri: &str) -> Option<usize> {
        (self.directories.iter()).position(|directory| {
            directory.get_file_path(uri).or(directory.get_git_path(uri)).is_some()
        })
    }

    /// Runs `task` on a blocking thread, with the caller's view of each directory.
    async fn run_blocking<T: Send + 'static>(
        &self,
        permits: &'static Semaphore,
        cx: &Context,
        task: impl FnOnce(&[DirectoryView]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = permits.acquire().await.map_err(RpcError::internal)?;
        let (directories, context) = (self.directories.clone(), cx.clone());
        let handle = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let create_view = |index| DirectoryView::new(&directories, index, &context);
            task(&Vec::from_iter((0..directories.len()).map(create_view)))
        });
        handle.await.map_err(RpcError::internal)?
    }
}

fn list_templates(directory: &Folder) -> impl Iterator<Item = ResourceTemplate> {
    let name = &directory.name;
    let files = ResourceTemplate::new(format!("{}{{+path}}", directory.files_uri), name)
        .with_description(format!("A file in {name}, or the files in one of its directories"));
    let history = cfg_select! {
        feature = "git" => crate::git::list_templates(&directory.git_uri, name),
        _ => [],
    };
    [files].into_iter().chain(history.into_iter().filter(|_| directory.has_history))
}

/// Returns the page of resources whose URIs sort after `last_uri`. Its cursor is its last URI.
fn list_page(views: &[DirectoryView], last_uri: &str) -> Result<ResourcePage> {
    let mut resources = Vec::new();
    for view in views {
        let files = view.list_files(last_uri, PAGE_SIZE + 1 - resources.len());
        resources.extend(files.map_err(|error| view.build_error("list", "".as_ref(), error))?);
    }
    #[cfg(feature = "git")]
    for view in views.iter().filter(|view| view.directory.has_history) {
        let is_listed = |uri: &str| uri > last_uri && view.context.permissions().may_read(uri);
        let history = crate::git::list_resources(&view.directory.git_uri, &view.directory.name);
        resources.extend(history.into_iter().filter(|resource| is_listed(resource.uri())));
    }
    let has_more = resources.len() > PAGE_SIZE;
    resources.truncate(PAGE_SIZE);
    let last = resources.last().filter(|_| has_more);
    let cursor = last.map(|resource| ResourcePage::encode_cursor(resource.uri()));
    Ok(ResourcePage::new(resources, cursor))
}

#[async_trait]
impl Provider for Folders {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.resources = Some(Feature::SUBSCRIBABLE);
        capabilities.completions = Some(Feature::STATIC);
        capabilities.prompts = (!self.catalog.prompts.is_empty()).then_some(Feature::STATIC);
        capabilities
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog> {
        Ok(self.catalog.clone())
    }

    async fn resources(&self, cursor: Option<&str>, cx: &Context) -> Result<ResourcePage> {
        let last_uri = cursor.map(ResourcePage::decode_cursor).transpose()?.unwrap_or_default();
        self.run_blocking(&SEARCH_PERMITS, cx, move |views| list_page(views, &last_uri)).await
    }

    async fn read(&self, uri: &str, cx: &Context) -> Result<Outcome<ReadResult>> {
        let index = self.find_index(uri).filter(|_| cx.permissions().may_read(uri));
        let (index, uri) = (index.ok_or_else(RpcError::resource_not_found)?, uri.to_owned());
        let permits = if uri.starts_with("git:") { &SEARCH_PERMITS } else { &READ_PERMITS };
        let contents = self.run_blocking(permits, cx, move |views| match &views[index] {
            #[cfg(feature = "git")]
            view if uri.starts_with("git:") => Ok(vec![view.read_history(&uri)?]),
            view => view.read_path(&uri),
        });
        Ok(Outcome::Done(ReadResult::new(contents.await?)))
    }

    #[cfg(feature = "git")]
    async fn prompt(
        &self,
        name: &str,
        arguments: Arguments,
        cx: &Context,
    ) -> Result<Outcome<PromptResult>> {
        let prompts = &self.catalog.prompts;
        let prompt =
            prompts.find(name).ok_or_else(|| RpcError::unknown("prompt", name, prompts.keys()))?;
        let arguments = prompt.check_arguments(arguments)?;
        let render = move |views: &[DirectoryView]| history::render_review(views, &arguments);
        self.run_blocking(&SEARCH_PERMITS, cx, render).await.map(Outcome::Done)
    }

    async fn complete(&self, request: CompletionRequest, cx: &Context) -> Result<Completion> {
        let CompletionRequest { reference, argument, value, .. } = request;
        let Catalog { prompts, templates, .. } = &self.catalog;
        let uri = match reference {
            Reference::Template { uri } => uri,
            #[cfg(feature = "git")]
            Reference::Prompt { name } if prompts.find(&name).is_some() => {
                let complete = move |views: &[DirectoryView]| {
                    Ok(history::complete_review(views, &argument, &value))
                };
                return self.run_blocking(&SEARCH_PERMITS, cx, complete).await;
            }
            Reference::Prompt { name } => {
                return Err(RpcError::unknown("prompt", &name, prompts.keys()));
            }
        };
        let index = templates.find(&uri).and(self.find_index(&uri));
        let index =
            index.ok_or_else(|| RpcError::unknown("resource template", &uri, templates.keys()))?;
        let complete = move |views: &[DirectoryView]| match &views[index] {
            #[cfg(feature = "git")]
            view if uri.starts_with("git:") => Ok(view.complete_history(&argument, &value)),
            view if argument == "path" => {
                let candidates = view.list_path_candidates(&value, &|node| view.may_list(node));
                Ok(candidates.into_completion(&value))
            }
            _ => Ok(Completion::default()),
        };
        self.run_blocking(&SEARCH_PERMITS, cx, complete).await
    }

    async fn changes(&self, interest: Interest, cx: &Context) -> Result<Changes> {
        let streams = future::join_all(self.feeds.iter().enumerate().map(|(index, feed)| {
            let (directories, context) = (self.directories.clone(), cx.clone());
            feed.subscribe(&interest, CallerAccess { directories, index, context })
        }));
        let streams = streams.await.into_iter().flatten();
        Ok(stream::select_all(streams).chain(stream::pending()).boxed())
    }
}
