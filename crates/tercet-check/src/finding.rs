//! A violation of a rule, and the formatting of its message.

use std::borrow::Cow;
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use tercet::{RawJson, invisible_chars, truncate_text};

use crate::rule::Rule;

/// The maximum number of characters that a message quotes from a server's text.
const MAX_QUOTE_CHARS: usize = 200;
const MAX_LISTED_NAMES: usize = 5;

/// The kind of item that a finding refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ItemKind {
    /// All the sources together.
    Sources,
    /// A server as a whole.
    Server,
    /// A server's instructions.
    Instructions,
    /// A tool.
    Tool,
    /// A resource.
    Resource,
    /// A resource template.
    Template,
    /// A prompt.
    Prompt,
    /// A skill, with its files.
    Skill,
}

impl ItemKind {
    /// The name of each variant, in order of declaration.
    pub(crate) const NAMES: [&str; 8] =
        ["sources", "server", "instructions", "tool", "resource", "template", "prompt", "skill"];

    /// The kinds that servers list, each with the name of its list and of its key member.
    pub(crate) const LISTS: [(Self, &str, &str); 5] = [
        (Self::Tool, "tools", "name"),
        (Self::Resource, "resources", "uri"),
        (Self::Template, "resourceTemplates", "uriTemplate"),
        (Self::Prompt, "prompts", "name"),
        (Self::Skill, "skills", "uri"),
    ];

    /// Whether items of this kind are data, which can change at any time.
    pub(crate) fn is_data(self) -> bool {
        matches!(self, Self::Resource | Self::Skill)
    }

    /// Returns the name in lower case, such as `tool`.
    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// One violation of one rule. Its strings can quote a server, so escape them for output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The rule, which has the severity.
    pub rule: &'static Rule,
    /// The server's label.
    pub server: String,
    /// The kind of the item that violates the rule.
    pub kind: ItemKind,
    /// The item's name or URI as a model sees it, or else the server's label.
    pub name: String,
    /// The path of the offending member, such as `inputSchema.properties.path.description`.
    pub path: Option<String>,
    /// A description of the violation, with invisible characters escaped.
    pub message: String,
    /// How to fix the violation, with the configuration keys that apply to its source.
    pub fix: String,
    /// The reason of the waiver that covers it, if there is one.
    pub waiver_reason: Option<String>,
    /// The value whose hash a waiver stores. The waiver expires when it changes.
    pub(crate) subject: RawJson,
}

impl Finding {
    /// Creates a finding for the item `name` of `server`.
    pub fn new(
        rule: &'static Rule,
        server: &str,
        kind: ItemKind,
        name: &str,
        message: impl Display,
    ) -> Self {
        Self {
            rule,
            server: server.into(),
            kind,
            name: name.into(),
            path: None,
            message: invisible_chars::escape_unicode(&message.to_string()).into_owned(),
            fix: rule.fix.into(),
            waiver_reason: None,
            subject: RawJson::EMPTY_OBJECT,
        }
    }

    pub(crate) fn for_all_sources(rule: &'static Rule, message: String) -> Self {
        Self::new(rule, "", ItemKind::Sources, "all sources", message)
    }

    pub(crate) fn with_path(self, path: &str) -> Self {
        Self { path: (!path.is_empty()).then(|| truncate_quote(path).into()), ..self }
    }

    /// Formats the location for display: a tool's name, or the kind and name of any other item.
    pub fn format_location(&self) -> String {
        let name = truncate_quote(&self.name);
        let name = invisible_chars::escape_unicode(&name);
        match self.kind {
            ItemKind::Tool | ItemKind::Sources => name.into(),
            ItemKind::Instructions => format!("instructions of {name}"),
            kind => format!("{} {name}", kind.as_str()),
        }
    }
}

/// Collapses the whitespace in `text`, truncates it and adds quotation marks.
pub(crate) fn quote_text(text: &str) -> String {
    let words: Vec<_> = text.split_ascii_whitespace().take(MAX_QUOTE_CHARS).collect();
    format!("“{}”", truncate_quote(&words.join(" ")))
}

/// Truncates `text` to [`MAX_QUOTE_CHARS`] characters.
pub(crate) fn truncate_quote(text: &str) -> Cow<'_, str> {
    truncate_text(text, text.chars().take(MAX_QUOTE_CHARS).map(char::len_utf8).sum())
}

/// Formats the first of `names` in backticks, followed by the number of the rest.
pub(crate) fn format_names(names: &[&str]) -> String {
    let listed = names.iter().take(MAX_LISTED_NAMES).map(|name| truncate_quote(name));
    let listed = Vec::from_iter(listed.map(|name| format!("`{name}`"))).join(", ");
    match names.len().saturating_sub(MAX_LISTED_NAMES) {
        0 => listed,
        omitted_count => format!("{listed} and {omitted_count} more"),
    }
}

/// Formats `count` with commas as thousands separators.
pub(crate) fn format_count(count: usize) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", format_count(count / 1000), count % 1000),
    }
}
