//! The settings in git's configuration that decide which files are ignored.

use std::path::{Path, PathBuf};
use std::{env, fs};

use git2::{Config, Repository, RepositoryOpenFlags};

/// The settings that apply in one work tree.
pub(super) struct IgnoreSettings {
    /// `info/exclude` and each `core.excludesFile`, highest precedence first.
    pub(super) files: Vec<PathBuf>,
    /// `core.ignoreCase`
    pub(super) ignores_case: bool,
}

impl IgnoreSettings {
    /// Reads the settings of the work tree at `top`, or only the user's if there is none.
    pub(super) fn read(top: &Path) -> Self {
        let repository = Repository::open_ext(top, RepositoryOpenFlags::NO_SEARCH, [""; 0]).ok();
        let common_directory = find_common_directory(top);
        // The settings also apply in a repository whose format libgit2 rejects.
        let local = match repository {
            Some(repository) => repository.config().ok(),
            None => {
                common_directory.as_ref().and_then(|path| Config::open(&path.join("config")).ok())
            }
        };
        let get_variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let get_excludes =
            |config: &Config| Some(top.join(config.get_path("core.excludesFile").ok()?));
        let get_default = || {
            let directory = get_variable("XDG_CONFIG_HOME");
            Some(directory.or_else(|| Some(env::home_dir()?.join(".config")))?.join("git/ignore"))
        };

        let global_override =
            get_variable("GIT_CONFIG_GLOBAL").and_then(|path| Config::open(&path).ok());
        let global = Config::open_default().ok();
        let mut files = Vec::from_iter(common_directory.map(|path| path.join("info/exclude")));
        files.extend([&local, &global_override].into_iter().flatten().filter_map(get_excludes));
        files.extend(global.as_ref().and_then(get_excludes).or_else(get_default));
        files.dedup();
        let ignores_case =
            local.is_some_and(|config| config.get_bool("core.ignoreCase") == Ok(true));
        Self { files, ignores_case }
    }
}

/// Returns the directory that has the `config` and `info/exclude` of the work tree at `top`. In a
/// linked work tree or a submodule, `.git` is a file with the path of another directory.
fn find_common_directory(top: &Path) -> Option<PathBuf> {
    let path = top.join(".git");
    if path.is_dir() {
        return Some(path);
    }
    let read_line = |path: &Path| path.is_file().then(|| fs::read_to_string(path).ok()).flatten();
    let directory = top.join(read_line(&path)?.strip_prefix("gitdir:")?.trim());
    let common = read_line(&directory.join("commondir")).unwrap_or_default();
    directory.join(common.trim()).canonicalize().ok()
}
