//! A directory as one caller sees it in one request: listing, reading and path completion.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use tercet::RpcError;
use tercet::protocol::{Annotations, Completion, Resource, ResourceContents};
use tercet::provider::Context;

use super::Folder;
use crate::contents::{MAX_FILE_BYTES, build_contents, guess_mime_type};
use crate::tree::{AccessFilter, File, Node, ReadError, Tree, path};

/// The maximum number of files in a read of several files.
const MAX_BATCH_FILES: usize = 100;
/// The maximum total size of those files.
const MAX_BATCH_BYTES: u64 = 1 << 20;
/// The maximum number of omitted entries that such a read names.
const MAX_OMITTED_NAMES: usize = 200;
/// The maximum number of nested paths that a completion searches, since each key press sends one.
const MAX_SEARCHED_PATHS: usize = 20_000;

/// Applies a caller's permissions to every URI of a file: that of a link's target, and those in
/// served directories that overlap.
pub(super) struct CallerAccess {
    pub(super) directories: Arc<[Folder]>,
    /// The directory that paths are relative to.
    pub(super) index: usize,
    pub(super) context: Context,
}

impl AccessFilter for CallerAccess {
    fn allows_path(&self, path: &Path) -> bool {
        let permissions = self.context.permissions();
        if !permissions.has_exceptions() {
            return true;
        }
        let absolute = self.directories[self.index].path().join(path);
        !self.directories.iter().any(|directory| {
            (absolute.strip_prefix(directory.path()))
                .is_ok_and(|relative| permissions.is_excepted(&directory.build_uri(relative)))
        })
    }

    fn allows_link_target(&self, target: &Path) -> bool {
        self.context.permissions().may_read(&self.directories[self.index].build_uri(target))
    }
}

/// One directory, restricted to the caller of one request. Its methods block.
pub(super) struct DirectoryView<'a> {
    pub(super) directory: &'a Folder,
    pub(super) tree: Tree,
    pub(super) context: &'a Context,
}

impl<'a> DirectoryView<'a> {
    pub(super) fn new(directories: &'a Arc<[Folder]>, index: usize, context: &'a Context) -> Self {
        let access =
            CallerAccess { directories: directories.clone(), index, context: context.clone() };
        let directory = &directories[index];
        Self { directory, tree: directory.tree.for_request(access), context }
    }

    /// Whether the caller may read the file `node`, or something below the directory `node`.
    pub(super) fn may_list(&self, node: &Node) -> bool {
        let permissions = self.context.permissions();
        permissions.may_read_all()
            || match node {
                Node::Directory(_) => permissions.may_read_below(&self.build_uri(node)),
                Node::File(_) => permissions.may_read(&self.build_uri(node)),
            }
    }

    fn build_uri(&self, node: &Node) -> String {
        format!("{}{}", self.directory.files_uri, node.to_key())
    }

    /// Returns up to `limit` files whose URIs sort after `last_uri`, in that order.
    pub(super) fn list_files(&self, last_uri: &str, limit: usize) -> io::Result<Vec<Resource>> {
        let mut resources = Vec::new();
        let key = last_uri.strip_prefix(&self.directory.files_uri);
        if limit == 0 || key.is_none() && last_uri > &*self.directory.files_uri {
            return Ok(resources);
        }
        let Some(root) = self.tree.find_directory("".as_ref())? else { return Ok(resources) };
        let nodes = self.tree.walk_after(root, key.unwrap_or_default());
        for node in nodes.filter_nodes(|node| self.may_list(node)) {
            resources.extend(node?.into_file().map(|file| self.describe_file(&file)));
            if resources.len() == limit {
                break;
            }
            if self.context.cancellation().is_cancelled() {
                return Err(ErrorKind::Interrupted.into());
            }
        }
        if key.is_none() && resources.is_empty() && self.context.permissions().may_read_all() {
            tracing::warn!(
                "{:?} has no file that is not hidden or ignored. \
                 A line such as `!*.csv` in an .ignore file there brings ignored files back. \
                 The log level `info` gives the reason for each file.",
                self.tree.root
            );
        }
        Ok(resources)
    }

    fn describe_file(&self, file: &File) -> Resource {
        let uri = self.directory.build_uri(&file.path);
        let resource = Resource::new(uri, path::format_path(&file.path));
        let resource =
            guess_mime_type(&file.path).into_iter().fold(resource, Resource::with_mime_type);
        let resource = resource.with_size(file.metadata.len());
        let time = file.metadata.modified().ok();
        let time = time.and_then(|time| jiff::Timestamp::try_from(time.into_std()).ok());
        let annotations = time.map(|time| Annotations::new().last_modified(format!("{time:.0}")));
        annotations.into_iter().fold(resource, Resource::with_annotations)
    }

    /// Reads the file at the `file:` URI `uri`, or the files of the directory there.
    pub(super) fn read_path(&self, uri: &str) -> Result<Vec<ResourceContents>, RpcError> {
        let path = self.directory.get_file_path(uri).and_then(path::decode);
        let path = path.ok_or_else(RpcError::resource_not_found)?;
        let to_error = |error| self.build_error("read", &path, error);
        match self.tree.find_node(&path).map_err(to_error)? {
            Some(Node::Directory(directory)) => {
                let directory_uri = format!("{}/", uri.trim_suffix('/'));
                self.read_batch(self.tree.walk_children(directory), &directory_uri)
                    .map_err(to_error)
            }
            Some(Node::File(file)) if !uri.ends_with('/') => match file.read(MAX_FILE_BYTES) {
                Ok(bytes) => Ok(vec![build_contents(uri, &path, &bytes)]),
                Err(ReadError::Io(error)) => Err(to_error(error)),
                Err(error) => {
                    let name = path::format_path(&path);
                    let message = format!("`{name}` is too large to read: {error}.");
                    Err(RpcError::invalid_params(message))
                }
            },
            _ => Err(RpcError::resource_not_found()),
        }
    }

    /// Returns the permitted files among `nodes` that fit within the limits, then a note at `uri`
    /// that names the other permitted nodes.
    pub(super) fn read_batch(
        &self,
        nodes: impl IntoIterator<Item = io::Result<Node>>,
        uri: &str,
    ) -> io::Result<Vec<ResourceContents>> {
        let (mut batch, mut remaining_bytes) = (Vec::new(), MAX_BATCH_BYTES);
        let (mut note, mut omitted_count, mut is_truncated) = (String::new(), 0, false);
        for node in nodes {
            let node = node?;
            let reason = match &node {
                _ if !self.may_list(&node) => continue,
                Node::Directory(_) => "a directory".into(),
                _ if batch.len() == MAX_BATCH_FILES => format!("past {MAX_BATCH_FILES} files"),
                Node::File(file) => match file.read(remaining_bytes) {
                    Ok(bytes) => {
                        remaining_bytes -= bytes.len() as u64;
                        batch.push(build_contents(self.build_uri(&node), &file.path, &bytes));
                        continue;
                    }
                    Err(ReadError::TooLarge { size, .. }) => {
                        format!("{size} bytes, over the limit of {MAX_BATCH_BYTES} in all")
                    }
                    Err(ReadError::Io(error)) if error.kind() == ErrorKind::NotFound => continue,
                    Err(error) => error.to_string(),
                },
            };
            omitted_count += 1;
            is_truncated |= matches!(node, Node::File(_));
            if omitted_count <= MAX_OMITTED_NAMES {
                note += &format!("{} ({reason})\n", self.build_uri(&node));
            }
        }
        if omitted_count > MAX_OMITTED_NAMES {
            note += &format!("and {} more\n", omitted_count - MAX_OMITTED_NAMES);
        }
        let note = match (omitted_count, batch.len()) {
            (0, 0) => "There are no files.\n".into(),
            (0, _) => return Ok(batch),
            _ => format!("Omitted, to be read separately:\n{note}"),
        };
        let note = ResourceContents::text(uri, note).with_mime_type("text/plain");
        batch.push(note.with_truncation(is_truncated));
        Ok(batch)
    }

    /// Converts an `error` on the visible `path`, without revealing the directory's location.
    pub(super) fn build_error(&self, verb: &str, path: &Path, error: io::Error) -> RpcError {
        if error.kind() == ErrorKind::NotFound {
            return RpcError::resource_not_found();
        }
        let (name, path) = (&self.directory.name, path::format_path(path));
        RpcError::new(RpcError::INTERNAL_ERROR, format!("Cannot {verb} `{name}/{path}`: {error}."))
    }

    /// Returns the entries of the directory that `prefix` is in and, once `prefix` has part of a
    /// name, the paths below them. `filter` selects the nodes to offer.
    pub(super) fn list_path_candidates(
        &self,
        prefix: &str,
        filter: &dyn Fn(&Node) -> bool,
    ) -> Candidates {
        let find_directory = |path: &Path| {
            let directory = self.tree.find_directory(path).ok()??;
            filter(&Node::Directory(directory.clone())).then_some(directory)
        };
        let (parent, name) = prefix.rsplit_once('/').unwrap_or(("", prefix));
        let parent = path::decode(parent).and_then(|path| find_directory(&path));
        let is_recursive = parent.is_none() || !name.is_empty();
        let Some(start) = parent.or_else(|| find_directory("".as_ref())) else {
            return Candidates::default();
        };

        let format_node = |node: &Node| match node {
            Node::Directory(directory) => path::format_path(&directory.path) + "/",
            Node::File(file) => path::format_path(&file.path),
        };
        let (mut values, mut subdirectories) = (Vec::new(), Vec::new());
        for node in self.tree.walk_children(start).filter_nodes(filter).flatten() {
            values.push(format_node(&node));
            let directory = node.to_directory().filter(|_| is_recursive);
            subdirectories.extend(directory.map(|directory| directory.path.clone()));
        }
        let mut nested = (subdirectories.iter().filter_map(|path| find_directory(path)))
            .flat_map(|directory| self.tree.walk(directory).filter_nodes(filter).flatten())
            .take_while(|_| !self.context.cancellation().is_cancelled());
        values.extend(nested.by_ref().take(MAX_SEARCHED_PATHS).map(|node| format_node(&node)));
        Candidates { values, is_partial: nested.next().is_some() }
    }
}

/// Completion values that have not been matched against the prefix yet.
#[derive(Default)]
pub(super) struct Candidates {
    pub(super) values: Vec<String>,
    /// Whether the search stopped at its limit.
    pub(super) is_partial: bool,
}

impl Candidates {
    pub(super) fn into_completion(self, prefix: &str) -> Completion {
        let mut completion = Completion::matching(self.values, prefix);
        if self.is_partial {
            (completion.total, completion.has_more) = (None, true);
        }
        completion
    }
}
