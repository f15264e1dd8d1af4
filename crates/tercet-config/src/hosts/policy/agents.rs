//! The layered settings of Gemini CLI and Codex: enabled flags, policies and requirements.

use std::path::Path;

use serde_json::Value;

use super::matchers::{Effect, ServerMatcher, ToolRule};
use super::{Policy, select_system_directory};
use crate::environment::{find_work_tree, get_path_variable};
use crate::hosts::Host;

/// The keys of a policy's rule that limit it to some calls.
const CONDITIONS: [&str; 4] = ["argsPattern", "modes", "toolAnnotations", "interactive"];

pub(super) fn load_gemini(policy: &mut Policy) {
    let system_directory = select_system_directory(
        "/etc/gemini-cli",
        "/Library/Application Support/GeminiCli",
        r"C:\ProgramData\gemini-cli",
    );
    let system = get_path_variable("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
        .unwrap_or_else(|| system_directory.join("settings.json"));
    let defaults = get_path_variable("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
        .unwrap_or_else(|| system.with_file_name("system-defaults.json"));
    let user = Host::Gemini.get_user_file();
    let project = Host::Gemini.get_project_file().map(|file| policy.file.workspace.join(file));

    let system_settings = add_settings(policy, &system);
    policy.add_overrides(&system_settings["mcpServers"], &system);
    add_settings(policy, &defaults);
    let mut directories =
        vec![system_directory.join("policies"), system.with_file_name("policies")];
    for path in user.iter().chain(&project) {
        add_settings(policy, path);
        directories.push(path.with_file_name("policies"));
    }
    directories.dedup();
    for directory in directories {
        let paths = policy.list_directory(&directory, ".toml");
        paths.iter().for_each(|path| add_policy_file(policy, path));
    }
    if let Some(path) = user.map(|file| file.with_file_name("mcp-server-enablement.json")) {
        let states = policy.read_settings(&path);
        policy.add_disabled_entries(&states, &path);
    }
}

/// Adds the settings file at `path`, and returns its contents. Each list also has an older key.
fn add_settings(policy: &mut Policy, path: &Path) -> Value {
    let settings = policy.read_settings(path);
    for (table, key) in [(&settings["mcp"], "excluded"), (&settings, "excludeMCPServers")] {
        let names = policy.read_strings(table, key, path);
        policy.add_disabled(names, path);
    }
    for (table, key) in [(&settings["mcp"], "allowed"), (&settings, "allowMCPServers")] {
        let Some(names) = policy.read_list(table, key, path) else { continue };
        // The list is case-insensitive, so the matching entry names of the file are added too.
        let names = names.iter().filter_map(Value::as_str).map(str::trim).flat_map(|name| {
            let entries = policy.file.list_entries().into_keys();
            entries.filter(move |entry_name| entry_name.eq_ignore_ascii_case(name)).chain([name])
        });
        let matchers = names.map(|name| ServerMatcher::Name(name.into())).collect();
        policy.allowlists.push((matchers, path.into()));
    }
    if settings["admin"]["mcp"]["enabled"] == false {
        policy.block_all(path);
    }
    for (table, key, effect) in [
        (&settings["tools"], "exclude", Effect::Deny),
        (&settings, "excludeTools", Effect::Deny),
        (&settings["tools"], "allowed", Effect::Allow),
    ] {
        let mut names = policy.read_strings(table, key, path);
        names.retain(|name| !name.contains('('));
        policy.add_tool_rules(names.into_iter().map(|name| parse_rule(name, effect)), path);
    }
    settings
}

fn add_policy_file(policy: &mut Policy, path: &Path) {
    let file = policy.read_settings(path);
    for rule in policy.read_list(&file, "rule", path).unwrap_or_default() {
        let is_conditional = CONDITIONS.iter().any(|key| rule.get(key).is_some());
        let effect = match rule["decision"].as_str() {
            Some("allow") => Effect::Allow,
            Some("deny") if !is_conditional => Effect::Deny,
            _ => Effect::Review,
        };
        let tools = match &rule["toolName"] {
            Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
            name => vec![name.as_str().unwrap_or("*")],
        };
        let rules = tools.into_iter().map(|tool| match rule["mcpName"].as_str() {
            Some(server) => {
                ToolRule { effect, pattern: format!("{server}__{tool}"), separator: Some("__") }
            }
            None => parse_rule(tool, effect),
        });
        // In a policy, a name without a server is that of a built-in tool.
        policy.add_tool_rules(rules.filter(|rule| rule.separator.is_some()), path);
    }
}

/// Parses `mcp_SERVER_TOOL`, the older `SERVER__TOOL`, or a tool's name alone.
fn parse_rule(text: &str, effect: Effect) -> ToolRule {
    let (pattern, separator) = match text.strip_prefix("mcp_") {
        Some(pattern) => (pattern, Some("_")),
        None => (text, text.contains("__").then_some("__")),
    };
    ToolRule { effect, pattern: pattern.into(), separator }
}

pub(super) fn load_codex(policy: &mut Policy) {
    let system_directory =
        select_system_directory("/etc/codex", "/etc/codex", r"C:\ProgramData\OpenAI\Codex");
    add_requirements(policy, &system_directory.join("requirements.toml"));

    // Codex merges entries of one name key by key, so any layer can disable or filter a server.
    let (file, user_file) = (policy.file, Host::Codex.get_user_file());
    let names = ["config.toml", "managed_config.toml"];
    let mut layers = Vec::from(names.map(|name| system_directory.join(name)));
    layers.extend(user_file.as_ref().map(|path| path.with_file_name("managed_config.toml")));
    layers.extend(user_file);
    let root = find_work_tree(&file.workspace).unwrap_or(&file.workspace);
    let ancestors = file.workspace.ancestors();
    let mut projects = Vec::from_iter(ancestors.take_while(|path| path.starts_with(root)));
    if policy.covers_all_projects() {
        let entries = file.root["projects"].as_object().into_iter().flatten();
        projects.extend(entries.map(|(directory, _)| Path::new(directory)));
    }
    let project_file = Host::Codex.get_project_file().unwrap_or_default();
    layers.extend(projects.into_iter().map(|directory| directory.join(&project_file)));
    for path in layers {
        let layer = policy.read_settings(&path);
        let servers = &layer[Host::Codex.section()];
        policy.add_disabled_entries(servers, &path);
        policy.add_overrides(servers, &path);
    }
}

/// Adds the allow list at `path`. Only an exact `command` or `url` matches, never a pattern.
fn add_requirements(policy: &mut Policy, path: &Path) {
    let requirements = policy.read_settings(path);
    let Some(servers) = requirements[Host::Codex.section()].as_object() else { return };
    let matchers = servers.iter().filter_map(|(name, requirement)| {
        let identity = &requirement["identity"];
        let target = identity["command"].as_str().or(identity["url"].as_str())?;
        Some(ServerMatcher::NameAndTarget(name.clone(), target.into()))
    });
    policy.allowlists.push((matchers.collect(), path.into()));
}
