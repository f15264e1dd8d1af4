//! The configuration of the tool budget.

use std::collections::BTreeMap;

use tercet::matches_glob;
use tercet::protocol::Tool;

/// The token limit on tool declarations, and the settings for finding the tools beyond it.
///
/// Tool names are the listed names. In a pattern, `*` matches any text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Budget {
    /// The maximum number of tokens in the tool list. With `None`, tools pass through unchanged.
    pub tokens: Option<usize>,
    /// Patterns of the tools that stay listed over the budget, the highest priority first.
    pub direct: Vec<String>,
    /// The categories. A tool belongs to the first one that matches it.
    pub categories: Vec<Category>,
    /// For each tool name, queries that should find the tool.
    pub examples: BTreeMap<String, Vec<String>>,
}

/// A named group of tools, which a model can browse or search within.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Category {
    /// The value of the `category` argument that selects it.
    pub name: String,
    /// The purpose of its tools.
    pub description: Option<String>,
    /// Patterns of the servers whose tools it contains.
    pub servers: Vec<String>,
    /// Patterns of additional tools that it contains.
    pub tools: Vec<String>,
}

impl Budget {
    /// The default of [`tokens`](Self::tokens).
    pub const DEFAULT_TOKENS: usize = 8000;

    /// Creates a budget with the limit `tokens`, or without a limit.
    pub fn new(tokens: Option<usize>) -> Self {
        Self { tokens, direct: Vec::new(), categories: Vec::new(), examples: BTreeMap::new() }
    }

    /// Returns the names and patterns in these settings that match none of `tools`.
    pub fn find_unmatched_patterns(&self, tools: &[Tool]) -> Vec<&str> {
        let names = || tools.iter().map(Tool::name);
        let servers = || tools.iter().filter_map(Tool::origin).map(|origin| &*origin.server);
        let category_tools = self.categories.iter().flat_map(|category| &category.tools);
        let category_servers = self.categories.iter().flat_map(|category| &category.servers);
        (self.direct.iter().chain(category_tools))
            .filter(|glob| !names().any(|name| matches_glob(glob, name)))
            .chain(category_servers.filter(|glob| !servers().any(|name| matches_glob(glob, name))))
            .chain(self.examples.keys().filter(|key| !names().any(|name| name == *key)))
            .map(String::as_str)
            .collect()
    }

    /// Returns the category of `tool`. A match of its name has priority over one of its server.
    pub(crate) fn find_category(&self, tool: &Tool) -> Option<&Category> {
        let is_match = |globs: &[String], name| globs.iter().any(|glob| matches_glob(glob, name));
        let by_name =
            self.categories.iter().find(|category| is_match(&category.tools, tool.name()));
        by_name.or_else(|| {
            let server = &tool.origin()?.server;
            self.categories.iter().find(|category| is_match(&category.servers, server))
        })
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(Some(Self::DEFAULT_TOKENS))
    }
}

impl Category {
    /// Creates an empty category.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), description: None, servers: Vec::new(), tools: Vec::new() }
    }
}
