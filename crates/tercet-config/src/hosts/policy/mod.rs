//! The host settings that restrict servers, apart from the servers' entries.
//!
//! A host matches these settings by a server's name, command or URL, which a gateway hides. So a
//! restricted server is not imported, and denials still apply to servers imported earlier.

mod agents;
mod claude_code;
mod editors;
mod matchers;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;
use tercet::matches_glob;

use self::matchers::{Effect, Identity, ServerMatcher, ToolRule};
use super::Host;
use super::file::{HostFile, read_document};
use crate::error::Error;

/// The only servers that may start, with the path of the settings file.
type Allowlist = (Vec<ServerMatcher>, PathBuf);

/// The operation for which the settings are read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    /// An import. For the user's file, the settings of every known project count.
    Import,
    /// Starting servers for the current project.
    Start,
}

/// The restrictions on the servers of one host's file. Each has the path of its settings file.
pub(crate) struct Policy<'a> {
    file: &'a HostFile,
    stage: Stage,
    denied: Vec<(ServerMatcher, PathBuf)>,
    disabled: Vec<(ServerMatcher, PathBuf)>,
    /// A server must match every allow list.
    allowlists: Vec<Allowlist>,
    tool_rules: Vec<(ToolRule, PathBuf)>,
    /// The entries of other files that override or extend the entry of the same name.
    overrides: Vec<((String, Value), PathBuf)>,
    /// The project's servers that the user has approved.
    approved_names: Vec<String>,
    approves_all: bool,
    /// The error of each unreadable settings file.
    pub(crate) errors: Vec<Error>,
}

impl<'a> Policy<'a> {
    /// Reads the settings that apply to `file`.
    pub(crate) fn load(file: &'a HostFile, stage: Stage) -> Self {
        let mut policy = Self {
            file,
            stage,
            denied: Vec::new(),
            disabled: Vec::new(),
            allowlists: Vec::new(),
            tool_rules: Vec::new(),
            overrides: Vec::new(),
            approved_names: Vec::new(),
            approves_all: false,
            errors: Vec::new(),
        };
        match file.host {
            Host::ClaudeCode => claude_code::load_policy(&mut policy),
            Host::Codex if stage == Stage::Import => agents::load_codex(&mut policy),
            Host::Cursor => editors::load_cursor(&mut policy),
            Host::Vscode => editors::load_vscode(&mut policy),
            Host::Gemini => agents::load_gemini(&mut policy),
            Host::ClaudeDesktop | Host::Codex => {}
        }
        policy
    }

    /// Returns the settings file whose deny list has the server.
    pub(crate) fn find_denying_file(&self, name: &str, entry: &Value) -> Option<&Path> {
        let server = Identity::new(self.file, name, entry);
        find_path(&self.denied, |matcher| matcher.may_match(&server))
    }

    /// Returns the settings file that disables the server.
    pub(crate) fn find_disabling_file(&self, name: &str, entry: &Value) -> Option<&Path> {
        let server = Identity::new(self.file, name, entry);
        find_path(&self.disabled, |matcher| matcher.may_match(&server))
    }

    /// Returns why the host does not start the server, as words that follow "it is".
    pub(crate) fn explain_block(&self, name: &str, entry: &Value) -> Option<String> {
        if self.file.is_disabled(name, entry) {
            Some("disabled".into())
        } else if let Some(path) =
            self.find_denying_file(name, entry).or(self.find_disabling_file(name, entry))
        {
            Some(format!("disabled by {}", path.display()))
        } else {
            let server = Identity::new(self.file, name, entry);
            let path = find_path(&self.allowlists, |list| !server.is_allowed_by(list))?;
            Some(format!("disabled by the allow list in {}", path.display()))
        }
    }

    /// Returns why the server cannot be imported.
    pub(crate) fn explain_restriction(&self, name: &str, entry: &Value) -> Option<String> {
        // Before any approval, Claude Code asks about the gateway as it would about each server.
        let is_approved = self.file.is_user_file
            || self.approves_all
            || self.approved_names.is_empty()
            || self.approved_names.contains(&name.into());
        // Behind a gateway, tools are renamed and a rule on the old name no longer matches.
        let is_bypassed = |rule: &ToolRule| {
            rule.effect != Effect::Allow && rule.find_tool_pattern(name).is_some()
        };
        if let Some(block) = self.explain_block(name, entry) {
            Some(format!("it is {block}"))
        } else if !is_approved {
            Some(format!("you have not approved it in {} yet", self.file.host))
        } else if let Some(path) = find_path(&self.tool_rules, is_bypassed) {
            Some(format!("a rule on its tools in {} would stop applying", path.display()))
        } else {
            let path = find_path(&self.overrides, |(key, other)| key == name && other != entry)?;
            Some(format!("{} overrides its entry", path.display()))
        }
    }

    /// Returns the settings file that pre-approves every tool behind the gateway `name`.
    pub(crate) fn find_wildcard_approval(&self, name: &str) -> Option<&Path> {
        // The budget's `call_tool` calls all the other tools.
        let covers_all = |pattern: String| matches_glob(&pattern, "call_tool");
        find_path(&self.tool_rules, |rule| {
            rule.effect == Effect::Allow && rule.find_tool_pattern(name).is_some_and(covers_all)
        })
    }

    /// Lists the patterns of the denied tools of the imported server `name`.
    pub(super) fn list_denied_tools(&self, name: &str) -> impl Iterator<Item = String> {
        let rules = self.tool_rules.iter().filter(|(rule, _)| rule.effect == Effect::Deny);
        rules.filter_map(move |(rule, _)| rule.find_imported_tool_pattern(name))
    }

    /// Reads a settings file. Returns `null` if it is missing, or after recording its error.
    fn read_settings(&mut self, path: &Path) -> Value {
        if is_missing(path) {
            return Value::Null;
        }
        read_document(path).map_err(|error| self.errors.push(error)).unwrap_or_default()
    }

    /// Lists the entries of `directory` whose names end in `suffix`, sorted.
    fn list_directory(&mut self, directory: &Path, suffix: &str) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        match fs::read_dir(directory) {
            Ok(entries) => paths.extend(entries.flatten().map(|entry| entry.path())),
            Err(_) if is_missing(directory) => {}
            Err(error) => self.errors.push(Error::from_read(directory, error)),
        }
        paths.retain(|path| path.to_string_lossy().ends_with(suffix));
        paths.sort();
        paths
    }

    /// Returns the items of the list at `key` in `table`, or `None` if that is not set.
    fn read_list<'v>(&mut self, table: &'v Value, key: &str, path: &Path) -> Option<&'v [Value]> {
        let value = table.get(key).filter(|value| !value.is_null())?;
        if !value.is_array() {
            self.errors.push(Error::from_read(path, format!("`{key}` must be a list")));
        }
        value.as_array().map(Vec::as_slice)
    }

    fn read_strings<'v>(&mut self, table: &'v Value, key: &str, path: &Path) -> Vec<&'v str> {
        let items = self.read_list(table, key, path).unwrap_or_default();
        items.iter().filter_map(Value::as_str).collect()
    }

    /// Adds the deny list at `keys[0]`, and returns the allow list at `keys[1]`. Both have
    /// `serverName`, `serverCommand` and `serverUrl` entries.
    fn add_lists(&mut self, table: &Value, keys: [&str; 2], path: &Path) -> Option<Allowlist> {
        let [denied, allowed] = keys.map(|key| {
            let items = self.read_list(table, key, path)?.iter();
            Some(Vec::from_iter(items.flat_map(|item| ServerMatcher::parse(self.file, item))))
        });
        self.denied.extend(denied.into_iter().flatten().map(|matcher| (matcher, path.into())));
        Some((allowed?, path.into()))
    }

    fn add_tool_rules(&mut self, rules: impl Iterator<Item = ToolRule>, path: &Path) {
        self.tool_rules.extend(rules.map(|rule| (rule, path.into())));
    }

    /// Disables each entry of `table` that has `enabled = false`.
    fn add_disabled_entries(&mut self, table: &Value, path: &Path) {
        let entries = table.as_object().into_iter().flatten();
        let disabled = entries.filter(|(_, entry)| entry["enabled"] == false);
        self.add_disabled(disabled.map(|(name, _)| name.as_str()), path);
    }

    fn add_disabled<'v>(&mut self, names: impl IntoIterator<Item = &'v str>, path: &Path) {
        let matchers = names.into_iter().map(|name| ServerMatcher::Name(name.trim().into()));
        self.disabled.extend(matchers.map(|matcher| (matcher, path.into())));
    }

    fn add_overrides(&mut self, table: &Value, path: &Path) {
        let entries = table.as_object().cloned().unwrap_or_default();
        self.overrides.extend(entries.into_iter().map(|entry| (entry, path.into())));
    }

    /// Records that the host starts none of the file's servers.
    fn block_all(&mut self, path: &Path) {
        self.allowlists.push((Vec::new(), path.into()));
    }

    /// Whether the servers will run in every project, and not just the current one.
    fn covers_all_projects(&self) -> bool {
        self.file.is_user_file && self.stage == Stage::Import
    }
}

/// Returns the settings file of the first of `rules` that `predicate` accepts.
fn find_path<T>(rules: &[(T, PathBuf)], predicate: impl Fn(&T) -> bool) -> Option<&Path> {
    rules.iter().find(|(rule, _)| predicate(rule)).map(|(_, path)| path.as_path())
}

fn is_missing(path: &Path) -> bool {
    let is_absent = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory);
    path.metadata().is_err_and(|error| is_absent(error.kind()))
}

/// Returns the one of three directories of machine-wide settings that this platform uses.
fn select_system_directory(linux: &str, macos: &str, windows: &str) -> PathBuf {
    match env::consts::OS {
        "macos" => macos.into(),
        "windows" => windows.into(),
        _ => linux.into(),
    }
}
