//! The user's rules for one server's tools.

use std::collections::{BTreeMap, HashSet};

use tercet::protocol::Tool;
use tercet::provider::DefinitionList;
use tercet::{did_you_mean, matches_glob};

use super::qualify_name;

/// Minimum pattern length for typo matching. Shorter patterns match too many unrelated names.
const MIN_TYPO_PATTERN_LENGTH: usize = 5;

/// Rules for one server's tools, by original name or `SERVER__NAME`. `*` matches any text.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ToolRules {
    /// If set, only tools that match one of these patterns are served.
    pub allow: Option<Vec<String>>,
    /// Tools that match one of these patterns are not served, regardless of `allow`. A pattern that
    /// matches no tool denies those that it misspells, unless `allow` has their exact names.
    pub deny: Vec<String>,
    /// Description overrides, by tool name.
    pub descriptions: BTreeMap<String, String>,
    /// Whether the tools' annotations are trusted.
    pub trusted: bool,
    /// Additional allow lists. A tool must match every list.
    extra_allow_lists: Vec<Vec<String>>,
}

impl ToolRules {
    /// Adds the restrictions of `other`, so that a tool is served or trusted only if both agree.
    pub fn add_restrictions(&mut self, other: &Self) {
        for pattern in &other.deny {
            if !self.deny.contains(pattern) {
                self.deny.push(pattern.clone());
            }
        }
        for list in other.allow_lists() {
            if self.allow_lists().all(|existing| existing != list) {
                self.extra_allow_lists.push(list.clone());
            }
        }
        self.trusted &= other.trusted;
    }

    /// Whether an allow list or a deny pattern could hide a tool.
    pub(super) fn has_filters(&self) -> bool {
        self.allow_lists().next().is_some() || !self.deny.is_empty()
    }

    fn allow_lists(&self) -> impl Iterator<Item = &Vec<String>> {
        self.allow.iter().chain(&self.extra_allow_lists)
    }

    /// Returns the `tools` of `server` that these rules allow.
    pub fn filter_tools<'a>(&self, server: &str, tools: &'a DefinitionList<Tool>) -> Vec<&'a Tool> {
        let find_misspelled = |pattern: &String| self.find_misspelled(server, pattern, tools);
        let misspelled: HashSet<_> = self.deny.iter().flat_map(find_misspelled).collect();
        let is_served = |tool: &&Tool| {
            let has_match = |patterns: &Vec<String>| {
                patterns.iter().any(|pattern| matches_tool(server, pattern, tool.name()))
            };
            self.allow_lists().all(has_match)
                && !has_match(&self.deny)
                && !misspelled.contains(tool.name())
        };
        tools.iter().filter(is_served).collect()
    }

    /// Warns of each rule that matches none of the `tools` of `server`.
    pub(crate) fn warn_unmatched_rules(&self, server: &str, tools: &DefinitionList<Tool>) {
        let patterns = self.allow_lists().flatten().chain(&self.deny);
        for pattern in patterns.chain(self.descriptions.keys()) {
            if tools.keys().any(|name| matches_tool(server, pattern, name)) {
                continue;
            }
            let hint = did_you_mean(strip_namespace(pattern), tools.keys());
            let denied = match &self.find_misspelled(server, pattern, tools)[..] {
                names @ [_, ..] if self.deny.contains(pattern) => {
                    format!(" Until `deny` is corrected, it also denies `{}`.", names.join("`, `"))
                }
                _ => String::new(),
            };
            tracing::warn!("`{pattern}` matches no tool of the server `{server}`.{hint}{denied}");
        }
    }

    /// If `pattern` matches none of `tools`, the names of those that it misspells.
    fn find_misspelled<'a>(
        &self,
        server: &str,
        pattern: &str,
        tools: &'a DefinitionList<Tool>,
    ) -> Vec<&'a str> {
        if tools.keys().any(|name| matches_tool(server, pattern, name)) {
            return Vec::new();
        }
        let without_server = pattern.strip_prefix(server).and_then(|suffix| {
            suffix.strip_prefix(['_', '.', '/', ':', '-']).filter(|suffix| !suffix.starts_with('*'))
        });
        let variants = [Some(pattern), Some(strip_namespace(pattern)), without_server];
        let is_misspelled = |name: &&str| {
            variants.iter().flatten().any(|variant| is_misspelling(variant, name))
                && !self.allow.iter().flatten().any(|exact| exact == name)
        };
        tools.keys().filter(is_misspelled).collect()
    }
}

/// Whether `pattern` matches the tool `name` unqualified, with the prefix `SERVER__`, or by alias.
fn matches_tool(server: &str, pattern: &str, name: &str) -> bool {
    let unprefixed = pattern.strip_prefix(server).and_then(|suffix| suffix.strip_prefix("__"));
    matches_glob(pattern, name)
        || unprefixed.is_some_and(|pattern| matches_glob(pattern, name))
        || pattern == qualify_name(server, name)
}

/// `pattern` without a prefix such as `SERVER__` or a host's `mcp__SERVER__`.
fn strip_namespace(pattern: &str) -> &str {
    pattern.rsplit_once("__").map_or(pattern, |(_, name)| name)
}

/// Whether `pattern` matches `name` ignoring case, separators and one edit. The first character
/// must match, since editing it often gives another word, as in `get` and `set`.
fn is_misspelling(pattern: &str, name: &str) -> bool {
    let normalize = |text: &str| text.trim().to_lowercase().replace(['-', '.', ' '], "_");
    let (pattern, name) = (normalize(pattern), normalize(name));
    let is_typo = |expected: &str, actual: &str| {
        expected.len() >= MIN_TYPO_PATTERN_LENGTH
            && expected.len().abs_diff(actual.len()) <= 1
            && expected.chars().next() == actual.chars().next()
            && strsim::osa_distance(expected, actual) <= 1
    };
    let Some((prefix, suffix)) = pattern.split_once('*') else {
        let (pattern, name) = (pattern.replace('_', ""), name.replace('_', ""));
        return pattern == name || is_typo(&pattern, &name);
    };
    // The prefix before `*` must end with the same character in `name`, such as a separator.
    let is_misspelled_at = |length| {
        name.split_at_checked(length).is_some_and(|(start, end)| {
            is_typo(prefix, start)
                && start.chars().last() == prefix.chars().last()
                && matches_glob(&format!("*{suffix}"), end)
        })
    };
    matches_glob(&pattern, &name)
        || (prefix.len().saturating_sub(1)..=prefix.len() + 1).any(is_misspelled_at)
}
