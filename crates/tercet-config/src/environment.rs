//! The variables and the paths against which a configuration is resolved.

use std::env;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use tercet_sources::declared::Variables;

use crate::hosts::is_variable_name;

/// The environment of this process. For a file that a host's `tercet serve` entry names, the
/// variables of that entry override it.
#[derive(Clone, Default)]
pub(crate) struct Environment(pub(crate) Arc<IndexMap<String, String>>);

impl Environment {
    /// Returns the value of `name`. A host can pass an unset variable as a reference to itself.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        let value = self.0.get(name).cloned().or_else(|| env::var(name).ok());
        value.filter(|value| parse_host_reference(value) != Some(name))
    }

    pub(crate) fn to_variables(&self) -> Variables {
        let environment = self.clone();
        Variables::new(move |name| environment.get(name))
    }
}

/// Returns `NAME` if `text` is `${NAME}` or `${env:NAME}`, which a host has left unexpanded.
pub(crate) fn parse_host_reference(text: &str) -> Option<&str> {
    Some(text.strip_circumfix("${", '}')?.trim_prefix("env:")).filter(|name| is_variable_name(name))
}

pub(crate) fn get_path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Makes `path` absolute, and resolves its directory if it has a `..`, so that a file has one path.
pub fn make_absolute(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or_else(|_| path.into());
    let has_parent_component = path.components().any(|part| part == path::Component::ParentDir);
    let resolve = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    has_parent_component.then(resolve).flatten().unwrap_or(path)
}

/// Formats `path` as an absolute path without `.` components.
pub(crate) fn format_absolute(path: &Path) -> String {
    path::absolute(path).as_deref().unwrap_or(path).display().to_string()
}

/// Returns the git work tree that contains `directory`.
pub(crate) fn find_work_tree(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|directory| directory.join(".git").exists())
}

/// Returns the file name of `path` without its extension.
pub(crate) fn get_stem(path: impl AsRef<Path>) -> String {
    path.as_ref().file_stem().unwrap_or_default().to_string_lossy().into()
}
