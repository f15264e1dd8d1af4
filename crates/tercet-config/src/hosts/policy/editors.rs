//! The settings of VS Code and Cursor, and the enabled flags in their state databases.

use std::env;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags, OptionalExtension};
use serde_json::Value;
use tercet::oauth::Url;

use super::matchers::{Effect, ToolRule};
use super::{Policy, Stage, is_missing};
use crate::environment::get_path_variable;
use crate::error::{BoxError, Error};
use crate::hosts::get_app_directory;

const STATE_DATABASE: &str = "state.vscdb";

pub(super) fn load_vscode(policy: &mut Policy) {
    let user_directory = get_app_directory("Code").map(|directory| directory.join("User"));
    let workspace_directory = policy.file.workspace.join(".vscode");
    for directory in user_directory.iter().chain([&workspace_directory]) {
        let keys = ["chat.mcp.access", "chat.mcp.allowedServers", "chat.mcp.deniedServers"];
        add_vscode_settings(policy, &directory.join("settings.json"), keys);
    }
    if cfg!(target_os = "linux") {
        let keys = ["ChatMCP", "ChatAllowedMcpServers", "ChatDeniedMcpServers"];
        add_vscode_settings(policy, Path::new("/etc/vscode/policy.json"), keys);
    }
    // An item is `["mcp.config.SCOPE.NAME", false]`.
    let is_user_file = policy.file.is_user_file;
    for (state, path) in read_states(policy, "Code", &["mcp.enablement"]) {
        let disabled = state.as_array().into_iter().flatten().filter(|item| item[1] == false);
        let names = disabled.filter_map(|item| {
            let (scope, name) = item[0].as_str()?.strip_prefix("mcp.config.")?.split_once('.')?;
            (scope.starts_with("usr") == is_user_file).then_some(name)
        });
        policy.add_disabled(names, &path);
    }
}

fn add_vscode_settings(policy: &mut Policy, path: &Path, [access, allowed, denied]: [&str; 3]) {
    let mut settings = policy.read_settings(path);
    // A policy's list is JSON inside a string.
    for key in [allowed, denied] {
        if let Some(Ok(list)) = settings[key].as_str().map(serde_json::from_str) {
            settings[key] = list;
        }
    }
    let is_blocked = matches!(settings[access].as_str(), Some("none" | "registry"));
    if is_blocked || settings["chat.mcp.enabled"] == false {
        policy.block_all(path);
    }
    let allowlist = policy.add_lists(&settings, [denied, allowed], path);
    policy.allowlists.extend(allowlist);
}

pub(super) fn load_cursor(policy: &mut Policy) {
    let build_rule =
        |text: &str, effect| ToolRule { effect, pattern: text.into(), separator: Some(":") };
    let file = policy.file;
    let home = env::home_dir().unwrap_or_default().join(".cursor");
    let cli_directory = get_path_variable("CURSOR_CONFIG_DIR").unwrap_or_else(|| home.clone());
    for path in [cli_directory.join("cli-config.json"), file.workspace.join(".cursor/cli.json")] {
        let settings = policy.read_settings(&path);
        for (key, effect) in [("allow", Effect::Allow), ("deny", Effect::Deny)] {
            let tokens = policy.read_strings(&settings["permissions"], key, &path).into_iter();
            let patterns = tokens.filter_map(|token| token.strip_circumfix("Mcp(", ')'));
            policy.add_tool_rules(patterns.map(|text| build_rule(text, effect)), &path);
        }
    }
    if policy.stage == Stage::Start {
        return;
    }
    let path = home.join("permissions.json");
    let permissions = policy.read_settings(&path);
    let patterns = policy.read_strings(&permissions, "mcpAllowlist", &path);
    policy.add_tool_rules(patterns.iter().map(|text| build_rule(text, Effect::Allow)), &path);

    // The Cursor CLI names a project's directory after the alphanumeric parts of its path.
    let get_letters = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let workspace_letters = get_letters(&file.workspace.to_string_lossy());
    for project in policy.list_directory(&home.join("projects"), "") {
        let name = project.file_name().unwrap_or_default().to_string_lossy();
        if policy.covers_all_projects() || get_letters(&name) == workspace_letters {
            let path = project.join("mcp-disabled.json");
            let names = policy.read_settings(&path);
            let names = names.as_array().into_iter().flatten().filter_map(Value::as_str);
            policy.add_disabled(names, &path);
        }
    }

    // An identifier is `user-NAME` or `project-INDEX-DIRECTORY-NAME`.

    let directory_name = file.workspace.file_name().unwrap_or_default().to_string_lossy();
    let keys = ["cursor/disabledMcpServers", "cursor/disabledGlobalMcpServers"];
    for (state, path) in read_states(policy, "Cursor", &keys) {
        let identifiers = state.as_array().into_iter().flatten().filter_map(Value::as_str);
        let names = identifiers.filter_map(|identifier| match file.is_user_file {
            true => identifier.strip_prefix("user-"),
            false => {
                let (_, tail) = identifier.strip_prefix("project-")?.split_once('-')?;
                tail.strip_prefix(&*directory_name)?.strip_prefix('-')
            }
        });
        policy.add_disabled(names, &path);
    }
}

/// Reads the values of `keys` in the editor's global state database, and in those of the workspaces
/// in which the servers would run. An editor has no flag for a server that is already imported.
fn read_states(policy: &mut Policy, editor: &str, keys: &[&str]) -> Vec<(Value, PathBuf)> {
    let directory = get_app_directory(editor).filter(|_| policy.stage == Stage::Import);
    let Some(user_directory) = directory.map(|path| path.join("User")) else { return Vec::new() };
    let mut directories = policy.list_directory(&user_directory.join("workspaceStorage"), "");
    directories.retain(|directory| {
        policy.covers_all_projects()
            || read_workspace(directory).as_ref() == Some(&policy.file.workspace)
    });
    directories.push(user_directory.join("globalStorage"));
    let mut states = Vec::new();
    let databases = directories.iter().map(|directory| directory.join(STATE_DATABASE));
    for path in databases.filter(|path| !is_missing(path)) {
        for key in keys {
            match read_state(&path, key) {
                Ok(value) => states.push((value, path.clone())),
                Err(error) => policy.errors.push(Error::from_read(&path, error)),
            }
        }
    }
    states
}

/// Returns the project that a directory of `workspaceStorage` belongs to.
fn read_workspace(directory: &Path) -> Option<PathBuf> {
    let description = crate::hosts::file::read_document(&directory.join("workspace.json")).ok()?;
    Url::parse(description["folder"].as_str()?).ok()?.to_file_path().ok()?.canonicalize().ok()
}

fn read_state(database: &Path, key: &str) -> Result<Value, BoxError> {
    let connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let query = "SELECT CAST(value AS TEXT) FROM ItemTable WHERE key = ?";
    let text: Option<String> = connection.query_row(query, [key], |row| row.get(0)).optional()?;
    Ok(text.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
}
