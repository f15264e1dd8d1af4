//! A host's file: its syntax, its host and its entries.

use std::env;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use jsonc_parser::ParseOptions;
use serde_json::{Map, Value};

use super::Host;
use crate::environment::{Environment, find_work_tree, make_absolute};
use crate::error::{Diagnostic, Error};
use crate::text_file;

/// JSON with comments and trailing commas. No host accepts any other JSON5 extension.
pub(crate) const JSONC: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// The JSON pointers of the possible server tables. The first three are VS Code's.
const SECTIONS: [&str; 5] =
    ["/mcp/servers", "/mcp.servers", "/servers", "/mcp_servers", "/mcpServers"];
/// Keys of an entry that only Gemini CLI has.
const GEMINI_KEYS: [&str; 4] = ["httpUrl", "includeTools", "excludeTools", "trust"];
/// An entry has one of these keys.
const TARGET_KEYS: [&str; 4] = ["command", "url", "httpUrl", "serverUrl"];
/// Maximum size of a file of any name that is parsed to look for servers at its top level. A saved
/// catalogue can be far larger, and would be parsed twice.
const MAX_TOP_LEVEL_BYTES: usize = 1 << 20;

pub(crate) struct HostFile {
    /// An absolute path.
    pub(crate) path: PathBuf,
    pub(crate) host: Host,
    pub(crate) root: Value,
    /// Whether it is for all of the user's projects.
    pub(crate) is_user_file: bool,
    /// The project's directory, in which servers start. For the user's file, the working directory.
    pub(crate) workspace: PathBuf,
    /// The key in `projects` of the working directory, or of its git work tree.
    pub(crate) project_key: Option<String>,
    /// Whether the root object is the table of servers, as in a plugin's `.mcp.json`.
    pub(crate) has_top_level_servers: bool,
    /// The variables that its references resolve to.
    pub(crate) environment: Environment,
}

impl HostFile {
    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(path, &text_file::read_text(path)?)
    }

    pub(crate) fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let root = parse_document(path, text)?;
        if let Some(problem) = find_structure_error(&root) {
            return Err(Error::InvalidHostFile { path: path.into(), problem });
        }
        let path = make_absolute(path);
        let host = Host::from_path(&path).unwrap_or_else(|| detect_host(&path, &root));
        let directory = path.parent().unwrap_or(&path);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let get_user_directory = || host.get_user_file()?.parent()?.canonicalize().ok();
        let is_user_file = match host {
            Host::ClaudeCode => name.starts_with(".claude.") || root["projects"].is_object(),
            _ => directory.canonicalize().is_ok_and(|actual| Some(actual) == get_user_directory()),
        };
        let project_file = host.get_project_file();
        let host_directory = project_file.as_deref().and_then(Path::parent).map(Path::as_os_str);
        let workspace: PathBuf = match (host_directory, directory.parent()) {
            _ if is_user_file => {
                env::current_dir().map_err(|error| Error::from_read(".", error))?
            }
            (Some(name), Some(project)) if directory.file_name() == Some(name) => project.into(),
            _ => directory.into(),
        };
        let has_top_level_servers = host != Host::Codex && has_top_level_servers(&root);
        let (project_key, environment) =
            (find_project_key(&root, &workspace), Environment::default());
        Ok(Self {
            path,
            host,
            root,
            is_user_file,
            workspace,
            project_key,
            has_top_level_servers,
            environment,
        })
    }

    /// The table of servers that `install` edits.
    pub(crate) fn servers(&self) -> &Value {
        if self.has_top_level_servers { &self.root } else { &self.root[self.host.section()] }
    }

    /// Whether the file has the name and directory that its host uses.
    pub(super) fn is_in_standard_location(&self) -> bool {
        self.is_user_file || Host::from_path(&self.path).is_some()
    }

    /// Lists the entries by name. An entry for this project replaces one for all projects.
    pub(crate) fn list_entries(&self) -> IndexMap<&str, &Value> {
        let sections = SECTIONS.iter().filter_map(|section| self.root.pointer(section));
        let top_level = self.has_top_level_servers.then_some(&self.root);
        let tables = sections.chain(top_level).chain([&self.get_project()["mcpServers"]]);
        let entries = tables.filter_map(Value::as_object).flatten();
        // At the top level, a key such as `$schema` is no server.
        let entries = entries.filter(|(_, entry)| !self.has_top_level_servers || entry.is_object());
        entries.map(|(name, entry)| (name.as_str(), entry)).collect()
    }

    pub(crate) fn list_enabled_entries(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.list_entries().into_iter().filter(|(name, entry)| !self.is_disabled(name, entry))
    }

    /// Whether this file disables the server `name`.
    pub(crate) fn is_disabled(&self, name: &str, entry: &Value) -> bool {
        // Gemini CLI's two lists ignore case.
        let is_same_name = |item: &Value| {
            item.as_str().is_some_and(|listed| listed.trim().eq_ignore_ascii_case(name))
        };
        let is_listed =
            |key| self.root["mcp"][key].as_array().map(|names| names.iter().any(is_same_name));
        let disabled_names = self.get_project()["disabledMcpServers"].as_array();
        entry["disabled"] == true
            || entry["enabled"] == false
            || is_listed("allowed") == Some(false)
            || is_listed("excluded") == Some(true)
            || disabled_names.is_some_and(|names| names.contains(&name.into()))
    }

    /// Returns the part of `~/.claude.json` for the working directory, or for its git work tree.
    fn get_project(&self) -> &Value {
        self.project_key.as_ref().map_or(&Value::Null, |key| &self.root["projects"][key])
    }
}

fn find_project_key(root: &Value, workspace: &Path) -> Option<String> {
    let projects = root["projects"].as_object()?;
    let find = |directory: &Path| projects.keys().find(|path| Path::new(path) == directory);
    find_work_tree(workspace).and_then(find).or_else(|| find(workspace)).cloned()
}

/// Describes the first value of `root` whose type no host accepts.
fn find_structure_error(root: &Value) -> Option<String> {
    let is_table = |value: &Value| value.is_object() || value.is_null();
    let is_invalid_list = |key: &&str| !root["mcp"][key].is_null() && !root["mcp"][key].is_array();
    if !root.is_object() {
        Some("Expected an object, in `{` and `}`".into())
    } else if let Some(key) = SECTIONS.iter().find(|key| !root.pointer(key).is_none_or(is_table)) {
        Some(format!("`{}` must map each name to a server", &key[1..]))
    } else {
        let key = ["allowed", "excluded"].into_iter().find(is_invalid_list)?;
        Some(format!("`mcp.{key}` must be a list of names"))
    }
}

/// Reads a JSON or TOML file that need not name servers.
pub(super) fn read_document(path: &Path) -> Result<Value, Error> {
    parse_document(path, &text_file::read_text(path)?)
}

/// Whether `root` has no table of servers, and has a member that is a server's entry.
fn has_top_level_servers(root: &Value) -> bool {
    let is_entry = |value: &Value| TARGET_KEYS.iter().any(|key| value[key].is_string());
    SECTIONS.iter().all(|section| root.pointer(section).is_none())
        && !root["projects"].is_object()
        && root.as_object().is_some_and(|members| members.values().any(is_entry))
}

/// Whether each member of `root` is an object, apart from keys such as `$schema`. A manifest such
/// as `package.json` has strings beside an `author` or `bugs` with a `url`, which is no server.
fn has_only_objects(root: &Value) -> bool {
    let mut members = root.as_object().into_iter().flatten();
    members.all(|(key, value)| value.is_object() || key.starts_with(['$', '_', '/']))
}

/// Whether `text` is a host's file. An invalid one counts, so that its syntax error is reported.
pub(super) fn has_host_format(path: &Path, text: &str) -> bool {
    let has_host_path = Host::from_path(&make_absolute(path)).is_some();
    let is_toml = is_toml(path, text);
    let keys: &[_] = if is_toml {
        &["mcp_servers"]
    } else {
        &["\"mcpServers\"", "\"servers\"", "\"mcp.servers\""]
    };
    let has_section = keys.iter().any(|key| text.contains(key));
    if !has_host_path && !has_section && (is_toml || text.len() > MAX_TOP_LEVEL_BYTES) {
        return false;
    }
    match parse_document(path, text) {
        Ok(root) if is_toml => has_host_path || root.get("mcp_servers").is_some(),
        Ok(root) => {
            let lists = ["tools", "resources", "resourceTemplates", "prompts"];
            let is_catalog =
                root["catalogs"].is_object() || lists.iter().any(|list| root[list].is_array());
            let has_servers = SECTIONS.iter().any(|section| root.pointer(section).is_some())
                || has_top_level_servers(&root) && has_only_objects(&root);
            !is_catalog && (has_host_path || has_servers || root["projects"].is_object())
        }
        Err(_) => has_host_path || has_section && !is_toml || text.contains("[mcp_servers"),
    }
}

fn detect_host(path: &Path, root: &Value) -> Host {
    let mut entries = root["mcpServers"].as_object().into_iter().flat_map(Map::values);
    if root.get("mcp_servers").is_some() || is_toml(path, "{") {
        Host::Codex
    } else if SECTIONS[..3].iter().any(|section| root.pointer(section).is_some()) {
        Host::Vscode
    } else if entries.any(|entry| GEMINI_KEYS.iter().any(|key| entry.get(key).is_some())) {
        Host::Gemini
    } else {
        Host::ClaudeCode
    }
}

fn is_toml(path: &Path, text: &str) -> bool {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("toml") => true,
        Some("json" | "jsonc") => false,
        _ => !text.trim_start().starts_with(['{', '/']),
    }
}

/// Parses JSON with comments, or TOML. An empty file is an empty object.
fn parse_document(path: &Path, text: &str) -> Result<Value, Error> {
    let (syntax, offset, cause) = if is_toml(path, text) {
        match toml::from_str(text) {
            Ok(root) => return Ok(root),
            Err(error) => ("TOML", error.span().unwrap_or_default().start, error.message().into()),
        }
    } else {
        match jsonc_parser::parse_to_serde_value::<Option<Value>>(text, &JSONC) {
            Ok(root) => return Ok(root.unwrap_or_else(|| Map::new().into())),
            Err(error) => ("JSON", error.range().start, error.kind().to_string()),
        }
    };
    let escape_hint =
        cause.contains("escape").then_some(" Write each `\\` of a Windows path as `\\\\`.");
    let hint = text_file::get_paste_hint(text_file::get_line(text, offset)).or(escape_hint);
    let message = format!("This is not valid {syntax}: {cause}.{}", hint.unwrap_or_default());
    Err(Diagnostic::new(path, text, offset, message).into())
}
