use std::fs;
use std::path::{Path, PathBuf};

use futures_util::StreamExt;
use git2::{IndexAddOption, Oid, Repository, RepositoryInitOptions, Signature, Time};
use tercet::protocol::{Change, Reference};
use tercet::provider::Changes;
use tercet::{Provider, RpcError};
use tercet_sources::{Folder, Folders};
pub(super) use tercet_testing::assert_contains;
pub(super) use tercet_testing::provider::{
    complete_argument, get_prompt, list_resources, read_resource, read_resource_text,
};
use tercet_testing::{TestDirectory, with_timeout};

/// A temporary directory whose subdirectory `docs` is served. Paths are relative to `docs`.
pub(super) struct ServedDirectory(TestDirectory);

impl ServedDirectory {
    pub(super) fn new(files: &[(&str, &str)]) -> Self {
        let directory = Self(TestDirectory::new());
        fs::create_dir(directory.path("")).unwrap();
        files.iter().for_each(|(path, text)| directory.write(path, text));
        directory
    }

    pub(super) fn root(&self) -> &Path {
        self.0.root()
    }

    /// Resolves `path` against `docs`.
    pub(super) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root().join("docs").join(path)
    }

    pub(super) fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        self.0.write(self.path(path), bytes);
    }

    /// Writes by renaming, so that a watcher never sees a partial file.
    pub(super) fn write_atomic(&self, path: &str, bytes: impl AsRef<[u8]>) {
        self.write(".saving", bytes);
        self.rename(".saving", path);
    }

    pub(super) fn rename(&self, from: &str, to: &str) {
        self.0.rename(self.path(from), self.path(to));
    }

    pub(super) fn remove(&self, path: &str) {
        self.0.remove(self.path(path));
    }

    #[cfg(unix)]
    pub(super) fn symlink(&self, path: &str, target: impl AsRef<Path>) {
        self.0.create_symlink(self.path(path), target);
    }

    pub(super) fn to_source(&self) -> Folder {
        Folder::open(self.path("")).unwrap()
    }

    pub(super) fn serve(&self) -> Folders {
        Folders::new([self.to_source()]).unwrap()
    }

    pub(super) fn serve_history(&self) -> Folders {
        Folders::new([self.to_source().with_history().unwrap()]).unwrap()
    }

    /// Opens the repository that contains `docs`, creating it on first use.
    pub(super) fn open_git(&self) -> Repository {
        let mut options = RepositoryInitOptions::new();
        options.initial_head("main").unwrap().external_template(false);
        let init = |_| Repository::init_opts(self.root(), &options);
        Repository::open(self.root()).or_else(init).unwrap()
    }

    /// Commits every file, ignored or not.
    pub(super) fn commit(&self, message: &str) -> Oid {
        self.commit_merge(message, None)
    }

    pub(super) fn commit_merge(&self, message: &str, other: Option<Oid>) -> Oid {
        let git = self.open_git();
        let mut index = git.index().unwrap();
        index.clear().unwrap();
        index.add_all(["*"], IndexAddOption::FORCE, None).unwrap();
        index.write().unwrap();
        let tree = git.find_tree(index.write_tree().unwrap()).unwrap();
        let ids = git.head().ok().and_then(|head| head.target()).into_iter().chain(other);
        let parents: Vec<_> = ids.map(|id| git.find_commit(id).unwrap()).collect();
        let newest = parents.iter().map(|parent| parent.time().seconds()).max();
        let time = Time::new(newest.map_or(1_800_000_000, |newest| newest + 60), 0);
        let author = Signature::new("Tester", "tester@example.com", &time).unwrap();
        git.commit(Some("HEAD"), &author, &author, message, &tree, &Vec::from_iter(&parents))
            .unwrap()
    }

    /// Checks out a new branch at `commit`.
    pub(super) fn create_branch(&self, name: &str, commit: Oid) {
        let git = self.open_git();
        let commit = git.find_commit(commit).unwrap();
        git.branch(name, &commit, false).unwrap();
        git.checkout_tree(commit.as_object(), None).unwrap();
        git.set_head(&format!("refs/heads/{name}")).unwrap();
    }
}

pub(super) fn to_uri(path: &str) -> String {
    format!("file:///docs/{path}")
}

pub(super) async fn list_names(provider: &impl Provider) -> Vec<String> {
    list_resources(provider).await.iter().map(|resource| resource.name().into()).collect()
}

pub(super) async fn assert_missing(provider: &impl Provider, uri: &str) {
    assert_eq!(read_resource(provider, uri).await, Err(RpcError::resource_not_found()), "{uri}");
}

pub(super) async fn complete_path(provider: &impl Provider, prefix: &str) -> Vec<String> {
    complete_argument(provider, Reference::template(to_uri("{+path}")), "path", prefix).await
}

pub(super) async fn next_change(changes: &mut Changes) -> Change {
    with_timeout(changes.next()).await.unwrap()
}
