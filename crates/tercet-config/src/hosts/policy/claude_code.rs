//! Claude Code's managed, user, project and local settings, and its state in `.claude.json`.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::str::Chars;

use serde_json::Value;

use super::matchers::{Effect, ToolRule};
use super::{Allowlist, Policy, is_missing, select_system_directory};
use crate::environment::{find_work_tree, get_path_variable};
use crate::hosts::Host;

pub(super) fn load_policy(policy: &mut Policy) {
    let default_directory = || Some(env::home_dir()?.join(".claude"));
    let user_directory = get_path_variable("CLAUDE_CONFIG_DIR").or_else(default_directory);
    let (mut managed_allowlist, mut is_managed_only) = (None, false);
    for path in list_managed_files(policy, user_directory.as_deref()) {
        let settings = add_file(policy, &path, &mut managed_allowlist);
        is_managed_only |= settings["allowManagedMcpServersOnly"] == true;
        let plugin_only = &settings["strictPluginOnlyCustomization"];
        let kinds = plugin_only.as_array();
        if *plugin_only == true || kinds.is_some_and(|kinds| kinds.contains(&"mcp".into())) {
            policy.block_all(&path);
        }
    }
    let mut shared_allowlist = managed_allowlist.clone();
    if let Some(directory) = user_directory {
        add_file(policy, &directory.join("settings.json"), &mut shared_allowlist);
    }

    let workspace = &policy.file.workspace;
    let current = BTreeSet::from_iter(find_work_tree(workspace).into_iter().chain([&**workspace]));
    let mut projects = vec![current.clone()];
    let state_path = Host::ClaudeCode.get_user_file().unwrap_or_default();
    let state = policy.read_settings(&state_path);
    for (directory, project) in state["projects"].as_object().into_iter().flatten() {
        let is_current = current.contains(Path::new(directory));
        if is_current || policy.covers_all_projects() {
            add_server_flags(policy, project, &state_path);
            policy.add_overrides(&project["mcpServers"], &state_path);
            projects.extend((!is_current).then(|| BTreeSet::from([Path::new(directory)])));
        }
    }
    for directories in projects {
        let mut allowlist = shared_allowlist.clone();
        for directory in directories.iter().map(|directory| directory.join(".claude")) {
            add_file(policy, &directory.join("settings.json"), &mut allowlist);
            add_file(policy, &directory.join("settings.local.json"), &mut allowlist);
        }
        let allowlist = if is_managed_only { managed_allowlist.clone() } else { allowlist };
        policy.allowlists.extend(allowlist);
    }
}

/// Lists the administrator's settings files. A `managed-mcp.json` excludes all other servers.
fn list_managed_files(policy: &mut Policy, user_directory: Option<&Path>) -> Vec<PathBuf> {
    let system_directory = select_system_directory(
        "/etc/claude-code",
        "/Library/Application Support/ClaudeCode",
        r"C:\Program Files\ClaudeCode",
    );
    let mut paths = Vec::from_iter(user_directory.map(|path| path.join("remote-settings.json")));
    let relocated = get_path_variable("CLAUDE_CODE_MANAGED_SETTINGS_PATH");
    for directory in [system_directory].into_iter().chain(relocated) {
        paths.push(directory.join("managed-settings.json"));
        paths.extend(policy.list_directory(&directory.join("managed-settings.d"), ".json"));
        let exclusive_servers = directory.join("managed-mcp.json");
        if !is_missing(&exclusive_servers) {
            policy.block_all(&exclusive_servers);
        }
    }
    paths
}

/// Adds the settings file at `path`, merges its allow list into `merged`, and returns its contents.
fn add_file(policy: &mut Policy, path: &Path, merged: &mut Option<Allowlist>) -> Value {
    let settings = policy.read_settings(path);
    let keys = ["deniedMcpServers", "allowedMcpServers"];
    if let Some((mut matchers, path)) = policy.add_lists(&settings, keys, path) {
        matchers.extend(merged.take().into_iter().flat_map(|(previous, _)| previous));
        *merged = Some((matchers, path));
    }
    add_server_flags(policy, &settings, path);
    for (key, effect) in [("allow", Effect::Allow), ("ask", Effect::Review), ("deny", Effect::Deny)]
    {
        for text in policy.read_strings(&settings["permissions"], key, path) {
            // A rule with a specifier applies only to some calls.
            let rule = match text.split_once('(') {
                Some(_) if effect == Effect::Allow => None,
                Some((tool, _)) => parse_rule(tool, Effect::Review),
                None => parse_rule(text, effect),
            };
            policy.add_tool_rules(rule.into_iter(), path);
        }
    }
    for event in ["PreToolUse", "PermissionRequest"] {
        for hook in settings["hooks"][event].as_array().into_iter().flatten() {
            let patterns = convert_hook_matcher(hook["matcher"].as_str().unwrap_or_default());
            let rules = patterns.iter().filter_map(|pattern| parse_rule(pattern, Effect::Review));
            policy.add_tool_rules(rules, path);
        }
    }
    settings
}

fn add_server_flags(policy: &mut Policy, settings: &Value, path: &Path) {
    let mut names = policy.read_strings(settings, "disabledMcpServers", path);
    if !policy.file.is_user_file {
        names.extend(policy.read_strings(settings, "disabledMcpjsonServers", path));
    }
    policy.add_disabled(names, path);
    let approved = policy.read_strings(settings, "enabledMcpjsonServers", path);
    policy.approved_names.extend(approved.into_iter().map(Into::into));
    policy.approves_all |= settings["enableAllProjectMcpServers"] == true;
}

/// Parses `mcp__SERVER`, `mcp__SERVER__TOOL`, or a pattern that starts with `*`.
fn parse_rule(text: &str, effect: Effect) -> Option<ToolRule> {
    let pattern = text.strip_prefix("mcp__").or(text.starts_with('*').then_some(text))?;
    Some(ToolRule { effect, pattern: pattern.into(), separator: Some("__") })
}

/// Maximum number of patterns that the groups of one alternative expand to.
const MAX_PATTERNS: usize = 256;
/// Maximum nesting of groups. A deeper group matches any text.
const MAX_GROUP_DEPTH: usize = 8;

/// Approximates the regular expression of a Claude Code hook with `*` patterns that match at least
/// the same servers. It cannot be evaluated, since an import does not know the names of the tools.
fn convert_hook_matcher(expression: &str) -> Vec<String> {
    // An expression is not anchored, so `SERVER__TOOL` matches without its prefix.
    let add_prefix = |pattern: String| {
        let has_start = pattern.starts_with("mcp__") || pattern.starts_with('*');
        if has_start || !pattern.contains("__") { pattern } else { format!("mcp__{pattern}") }
    };
    expand_alternatives(&mut expression.chars(), 0).into_iter().map(add_prefix).collect()
}

/// Consumes `characters` up to the end of the current group, and returns its patterns.
fn expand_alternatives(characters: &mut Chars, depth: usize) -> Vec<String> {
    let (mut patterns, mut prefixes) = (Vec::new(), vec![String::new()]);
    while let Some(character) = characters.next() {
        let mut suffixes = match character {
            ')' => break,
            '|' => {
                patterns.append(&mut prefixes);
                prefixes.push(String::new());
                continue;
            }
            '^' | '$' => continue,
            '(' if depth < MAX_GROUP_DEPTH => {
                let has_modifier = characters.as_str().starts_with('?');
                let is_lookaround = has_modifier && characters.nth(1) != Some(':');
                let group = expand_alternatives(characters, depth + 1);
                if is_lookaround { vec!["*".into()] } else { group }
            }
            '[' | '{' => {
                characters.find(|next| matches!(next, ']' | '}'));
                vec!["*".into()]
            }
            '\\' => match characters.next() {
                Some(escaped) if !escaped.is_alphanumeric() => vec![escaped.into()],
                _ => vec!["*".into()],
            },
            '(' | '.' | '*' | '+' | '?' => vec!["*".into()],
            literal => vec![literal.into()],
        };
        if let Some(tail) = characters.as_str().strip_prefix('?') {
            *characters = tail.chars();
            suffixes.push(String::new());
        }
        let has_quantifier = characters.as_str().starts_with(['*', '+', '{']);
        if has_quantifier || prefixes.len() * suffixes.len() > MAX_PATTERNS {
            suffixes = vec!["*".into()];
        }
        prefixes = (prefixes.iter())
            .flat_map(|prefix| suffixes.iter().map(move |suffix| format!("{prefix}{suffix}")))
            .map(|pattern| pattern.replace("**", "*"))
            .collect();
    }
    patterns.append(&mut prefixes);
    patterns
}
