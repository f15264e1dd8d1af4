//! A document, and the references within it and to the files beside it.

mod location;
mod parse;
mod tree;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;
use tercet::truncate_text;

pub use self::location::{Location, is_document_file, is_document_url};
pub(crate) use self::location::{fetch_document, read_file};
use self::parse::parse_tree;
use self::tree::Tree;
pub(crate) use self::tree::{Kind, Node, NodeId};
use crate::error::{Error, ReferenceError};

/// Maximum size of a document, and of each file that it refers to.
pub(crate) const MAX_BYTES: usize = 128 << 20;
/// Maximum number of files that a document refers to.
const MAX_FILES: usize = 4096;
/// Maximum length of a chain of references.
const MAX_REFERENCE_CHAIN: usize = 32;
const MAX_QUOTE_BYTES: usize = 200;
const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

pub(crate) struct Document {
    tree: Tree,
    /// The files that references have reached. Each is set once, so its nodes can be borrowed.
    files: Vec<OnceCell<Result<Tree, Error>>>,
    /// The index in `files` of each canonical path.
    file_indexes: RefCell<HashMap<PathBuf, usize>>,
}

impl Document {
    /// Parses `bytes`. Without a `path`, references reach no other file.
    pub(crate) fn parse(bytes: &[u8], path: Option<&Path>) -> Result<Self, Error> {
        let mut tree = parse_tree(bytes)?;
        tree.path = path.and_then(|path| path.canonicalize().ok());
        let version = tree.root().get("openapi").or(tree.root().get("swagger"));
        let version = version.as_trimmed_text().ok_or(Error::NotOpenApi)?;
        if !matches!(version.split('.').next(), Some("2" | "3")) {
            return Err(Error::UnsupportedVersion(format!("{:?}", truncate_text(version, 20))));
        }
        let files = (0..MAX_FILES).map(|_| OnceCell::new()).collect();
        Ok(Self { tree, files, file_indexes: RefCell::default() })
    }

    pub(crate) fn root(&self) -> Node<'_> {
        self.tree.root()
    }

    /// Follows the `$ref` of `node` and of its targets, to a node that has none.
    pub(crate) fn resolve_reference<'a>(
        &'a self,
        node: Node<'a>,
    ) -> Result<Node<'a>, ReferenceError> {
        let mut current = node;
        for _ in 0..MAX_REFERENCE_CHAIN {
            let Some(target) = self.follow_reference(current)? else { return Ok(current) };
            current = target;
        }
        Err(build_error(node.get("$ref").as_text().unwrap_or_default(), "is part of a cycle"))
    }

    /// Returns the target of the `$ref` of `node`, if it has one.
    pub(crate) fn follow_reference<'a>(
        &'a self,
        node: Node<'a>,
    ) -> Result<Option<Node<'a>>, ReferenceError> {
        let Some(reference) = node.get("$ref").as_trimmed_text() else { return Ok(None) };
        let (file, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let tree = match file {
            "" => node.tree,
            _ => self.open_file(node.tree, file, reference)?,
        };
        let pointer = percent_decode_str(pointer).decode_utf8_lossy();
        let keys = pointer.trim_prefix('/').split('/').filter(|_| !pointer.is_empty());
        let target = keys.fold(tree.root(), |parent, key| match parent.kind() {
            Kind::Array => (key.parse().ok().and_then(|index| parent.items().nth(index)))
                .unwrap_or(parent.to_null()),
            _ if key.contains('~') => parent.get(&key.replace("~1", "/").replace("~0", "~")),
            _ => parent.get(key),
        });
        (!target.is_null())
            .then_some(Some(target))
            .ok_or_else(|| build_error(reference, "has no target"))
    }

    /// Opens `file`, which is relative to `base`, if it is JSON or YAML in or below the document's
    /// directory and is not hidden.
    fn open_file(&self, base: &Tree, file: &str, reference: &str) -> Result<&Tree, ReferenceError> {
        const OUTSIDE: &str = "is not to a JSON or YAML file in or below the document's directory";
        let reject = |problem: &str| build_error(reference, problem);
        if file.contains(':') || file.starts_with("//") {
            return Err(reject("is a URL, and references never reach the network"));
        }
        let (root_path, base_path) = (self.tree.path.as_ref().zip(base.path.as_ref()))
            .ok_or_else(|| reject("is to another file, which only a local document can reach"))?;
        let file = percent_decode_str(file).decode_utf8_lossy();
        // On Windows, resolving an absolute path can contact another machine.
        (!Path::new(&*file).has_root()).ok_or_else(|| reject(OUTSIDE))?;
        let path = base_path.parent().unwrap_or(base_path).join(&*file).canonicalize();
        let path = path.map_err(|_| reject("is to a file that does not exist"))?;
        if path == *root_path {
            return Ok(&self.tree);
        }
        let is_visible = |part: Component| !part.as_os_str().as_encoded_bytes().starts_with(b".");
        let relative = root_path.parent().and_then(|directory| path.strip_prefix(directory).ok());
        let is_allowed = relative.is_some_and(|relative| relative.components().all(is_visible));
        (is_allowed && has_document_extension(&path) && path.is_file())
            .ok_or_else(|| reject(OUTSIDE))?;

        let mut indexes = self.file_indexes.borrow_mut();
        let next_index = indexes.len();
        let cell = self.files.get(*indexes.entry(path.clone()).or_insert(next_index));
        let cell =
            cell.ok_or_else(|| reject(&format!("is beyond the limit of {MAX_FILES} files")))?;
        let parse = || {
            let mut tree = parse_tree(&read_file(&path)?)?;
            tree.path = Some(path);
            Ok(tree)
        };
        cell.get_or_init(parse).as_ref().map_err(|error| reject(&format!("is unusable: {error}")))
    }
}

fn has_document_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|expected| extension.eq_ignore_ascii_case(expected))
}

fn build_error(reference: &str, problem: &str) -> ReferenceError {
    let reference = truncate_text(reference, MAX_QUOTE_BYTES).into();
    ReferenceError { reference, problem: problem.into() }
}
