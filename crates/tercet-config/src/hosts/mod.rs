//! The files in which AI hosts name their MCP servers, read as each host reads them.
//!
//! Such a file contains keys, so a message names a location or a variable and never a value.

mod command_line;
mod desktop;
mod entry;
mod env_file;
mod file;
mod policy;
mod variables;

use std::collections::BTreeSet;
use std::env;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

pub(crate) use self::entry::{analyze_entry, lower_entry, require_supported_keys};
pub(crate) use self::file::{HostFile, JSONC};
pub(crate) use self::policy::{Policy, Stage};
pub(crate) use self::variables::{
    Dependency, Expander, expand_tilde, get_input_variable, is_variable_name,
};
use crate::environment::get_path_variable;
use crate::error::ServerResult;
use crate::file::ConfigFile;
use crate::format::{Document, ServerConfig};
use crate::text_file;

/// The infix before the extension in the name of a file of imported servers.
const IMPORT_INFIX: &str = "tercet";
/// The time that Gemini CLI allows a server without a `timeout` to start.
const GEMINI_STARTUP_SECONDS: f64 = 600.0;

/// An AI host whose configuration Tercet reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are product names")]
pub enum Host {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    Vscode,
    Codex,
    Gemini,
}

impl Host {
    /// Each host, with its name on the command line.
    pub const ALL: [(&str, Self); 6] = [
        ("claude-desktop", Self::ClaudeDesktop),
        ("claude-code", Self::ClaudeCode),
        ("cursor", Self::Cursor),
        ("vscode", Self::Vscode),
        ("codex", Self::Codex),
        ("gemini", Self::Gemini),
    ];

    /// Returns the host that uses the file name and the directory name of `path`.
    fn from_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let directory = path.parent().and_then(Path::file_name).unwrap_or_default();
        // The stem ends at the first dot, so that a copy such as `mcp.old.json` matches.
        let stem = name.trim_start_matches('.').split('.').next()?;
        Some(match (directory.to_str(), stem) {
            (_, "claude_desktop_config") => Self::ClaudeDesktop,
            (_, "mcp" | "claude") if name.starts_with('.') => Self::ClaudeCode,
            (Some(".cursor"), "mcp") => Self::Cursor,
            (Some(".vscode"), "mcp" | "settings") => Self::Vscode,
            (Some(".codex"), "config") => Self::Codex,
            (Some(".gemini"), "settings") => Self::Gemini,
            _ => return None,
        })
    }

    /// Returns the path of the host's file, relative to a project's directory.
    pub(crate) fn get_project_file(self) -> Option<PathBuf> {
        let (directory, name) = match self {
            Self::ClaudeDesktop => return None,
            Self::ClaudeCode => ("", ".mcp.json"),
            Self::Cursor => (".cursor", "mcp.json"),
            Self::Vscode => (".vscode", "mcp.json"),
            Self::Codex => (".codex", "config.toml"),
            Self::Gemini => (".gemini", "settings.json"),
        };
        Some(Path::new(directory).join(name))
    }

    /// Returns the path of the host's file for all of this user's projects.
    pub fn get_user_file(self) -> Option<PathBuf> {
        let home = env::home_dir;
        let codex_home =
            || get_path_variable("CODEX_HOME").or_else(|| Some(home()?.join(".codex")));
        let gemini_home = || get_path_variable("GEMINI_CLI_HOME").or_else(home);
        let claude_home = || get_path_variable("CLAUDE_CONFIG_DIR").or_else(home);
        Some(match self {
            Self::ClaudeDesktop => desktop::locate_config()?,
            Self::ClaudeCode => claude_home()?.join(".claude.json"),
            Self::Cursor => home()?.join(".cursor").join("mcp.json"),
            Self::Vscode => get_app_directory("Code")?.join("User").join("mcp.json"),
            Self::Codex => codex_home()?.join("config.toml"),
            Self::Gemini => gemini_home()?.join(".gemini").join("settings.json"),
        })
    }

    /// The key of the host's server table.
    pub(crate) fn section(self) -> &'static str {
        match self {
            Self::Vscode => "servers",
            Self::Codex => "mcp_servers",
            _ => "mcpServers",
        }
    }

    /// Whether a server inherits all of the host's variables. The other hosts filter them.
    pub(crate) fn passes_whole_environment(self) -> bool {
        matches!(self, Self::ClaudeCode | Self::Vscode)
    }

    /// Formats the host's reference to an environment variable, if it has that syntax.
    pub(crate) fn format_reference(self, variable: &str) -> Option<String> {
        match self {
            Self::ClaudeCode | Self::Gemini => Some(format!("${{{variable}}}")),
            Self::Cursor | Self::Vscode => Some(format!("${{env:{variable}}}")),
            Self::ClaudeDesktop | Self::Codex => None,
        }
    }
}

/// Returns the settings directory of the desktop program `name`. On Windows it is in `APPDATA`.
fn get_app_directory(name: &str) -> Option<PathBuf> {
    let app_data = env::var_os("APPDATA").filter(|_| cfg!(windows)).map(PathBuf::from);
    Some(app_data.or_else(dirs::config_dir)?.join(name))
}

impl Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::ClaudeDesktop => "Claude Desktop",
            Self::ClaudeCode => "Claude Code",
            Self::Cursor => "Cursor",
            Self::Vscode => "VS Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
        })
    }
}

/// Whether `path` is a host's file, valid or not. A pipe is not read.
pub(crate) fn is_host_file(path: &Path) -> bool {
    path != Path::new("-")
        && path.is_file()
        && !text_file::has_prefix(path, b"SQLite format 3\0")
        && text_file::read_text(path).is_ok_and(|text| file::has_host_format(path, &text))
}

/// Lowers the enabled entries of `file`, by name.
///
/// The host's deny list applies if `file` is in a standard location. For a file of imported
/// servers, which the host does not read, its disabled servers and denied tools apply too.
pub(crate) fn list_servers(file: &HostFile) -> IndexMap<String, ServerResult<ServerConfig>> {
    let is_imported = find_import_origin(&file.path).is_some();
    let policy = file.is_in_standard_location().then(|| Policy::load(file, Stage::Start));
    for error in policy.iter().flat_map(|policy| &policy.errors) {
        tracing::warn!("the settings in one of {}'s files are not applied: {error}", file.host);
    }
    let imported_policy = policy.as_ref().filter(|_| is_imported);
    let mut servers = IndexMap::new();
    for (name, entry) in file.list_enabled_entries() {
        let denial = policy.as_ref().and_then(|policy| policy.find_denying_file(name, entry));
        if let Some(path) = denial.or_else(|| imported_policy?.find_disabling_file(name, entry)) {
            tracing::warn!("the server `{name}` is left out: {} disables it", path.display());
            continue;
        }
        let mut settings = lower_entry(entry, &mut Expander::new(file));
        if let (Ok(settings), true) = (&mut settings, is_imported) {
            if file.host == Host::Gemini {
                let seconds = settings.timeout.unwrap_or(GEMINI_STARTUP_SECONDS);
                settings.startup_timeout.get_or_insert(seconds);
            }
            // The host still applies its own timeout, and some hosts have none.
            settings.timeout.get_or_insert(entry::MAX_TIMEOUT_SECONDS);
            settings.deny.extend(policy.iter().flat_map(|policy| policy.list_denied_tools(name)));
        }
        servers.insert(name.into(), settings);
    }
    servers
}

/// Lists the enabled servers of a host's file or a `tercet.toml`. Returns `None` if it is invalid.
pub fn list_server_names(path: &Path) -> Option<Vec<String>> {
    if is_host_file(path) {
        return Some(list_servers(&HostFile::read(path).ok()?).into_keys().collect());
    }
    let Document { mut servers, mut apis, .. } = ConfigFile::read(path).to_document().ok()?;
    apis.retain(|_, settings| settings.enabled != Some(false));
    servers.retain(|_, settings| settings.enabled != Some(false) && !settings.is_override());
    Some(servers.into_keys().chain(apis.into_keys()).collect())
}

/// Lists the environment variables that a host's file or a `tercet.toml` refers to.
pub(crate) fn list_variables(path: &Path) -> IndexSet<Dependency> {
    let Ok(file) = HostFile::read(path) else { return IndexSet::new() };
    if is_host_file(path) {
        let entries = file.list_enabled_entries();
        let analyses = entries.flat_map(|(_, entry)| analyze_entry(&file, entry));
        // An input belongs to the file that defines it.
        let is_variable = |dependency: &Dependency| {
            matches!(dependency, Dependency::Variable(_) | Dependency::Required(_))
        };
        return analyses.flat_map(|(_, dependencies)| dependencies).filter(is_variable).collect();
    }
    let text = file.root.to_string().replace("$${", "");
    let mut dependencies = IndexSet::new();
    for tail in text.split("${").skip(1) {
        let (name, suffix) = tail.split_at(tail.find(['}', ':']).unwrap_or(0));
        if is_variable_name(name) {
            dependencies.insert(Dependency::Variable(name.into()));
            dependencies.extend(suffix.starts_with('}').then(|| Dependency::Required(name.into())));
        }
    }
    dependencies
}

/// Lists the hosts' files that have their standard names and are in the directory of `path`.
pub fn list_sibling_files(path: &Path) -> BTreeSet<PathBuf> {
    let paths =
        Host::ALL.into_iter().flat_map(|(_, host)| [host.get_project_file(), host.get_user_file()]);
    let files = paths.filter_map(|file| Some(path.with_file_name(file?.file_name()?)));
    files.filter(|file| is_host_file(file)).collect()
}

/// Returns the host that directly starts the servers of the file at `path`, if any.
pub fn find_owning_host(path: &Path) -> Option<Host> {
    let file = HostFile::read(path).ok().filter(|_| find_import_origin(path).is_none())?;
    file.is_in_standard_location().then_some(file.host)
}

/// If `path` is a file of imported servers, returns the host's file that they came from.
pub fn find_import_origin(path: &Path) -> Option<PathBuf> {
    let stem = Path::new(path.file_stem()?);
    let origin = path.with_file_name(stem.file_stem()?).with_added_extension(path.extension()?);
    (stem.extension()? == IMPORT_INFIX).then_some(origin)
}

/// Returns the file to which the servers of `host_file` are imported. Its name identifies the host.
pub fn get_import_path(host_file: &Path) -> PathBuf {
    let extension = host_file.extension().unwrap_or_default();
    host_file.with_extension(IMPORT_INFIX).with_added_extension(extension)
}
