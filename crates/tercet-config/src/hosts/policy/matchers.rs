//! How hosts' settings name servers and tools.

use serde_json::Value;
use tercet::matches_glob;
use tercet::oauth::Url;

use crate::hosts::{Expander, HostFile};

/// A server as a host identifies it, with the variables that are set expanded.
pub(super) struct Identity<'a> {
    name: &'a str,
    /// The program and its arguments. It is empty for a remote server.
    command: Vec<String>,
    url: Option<String>,
}

#[derive(Clone)]
pub(super) enum ServerMatcher {
    Name(String),
    /// The program and all of its arguments.
    Command(Vec<String>),
    /// A URL pattern in which `*` matches any text.
    Url(String),
    /// A name together with its program or its exact URL.
    NameAndTarget(String, String),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Allow,
    /// The host asks the user, runs a hook, or decides by the arguments.
    Review,
    Deny,
}

/// A rule on the tools of MCP servers.
pub(super) struct ToolRule {
    pub(super) effect: Effect,
    /// A server name, optionally followed by `separator` and a tool name. `*` matches any text.
    pub(super) pattern: String,
    /// `None` if `pattern` is only a tool's name, which applies to every server.
    pub(super) separator: Option<&'static str>,
}

impl<'a> Identity<'a> {
    pub(super) fn new(file: &HostFile, name: &'a str, entry: &Value) -> Self {
        let arguments = entry["args"].as_array().into_iter().flatten();
        let words = entry.get("command").into_iter().chain(arguments);
        let url = ["httpUrl", "url", "serverUrl"].into_iter().find_map(|key| entry.get(key));
        let command = words.map(|word| expand_value(file, word)).collect();
        Self { name, command, url: url.map(|url| expand_value(file, url)) }
    }

    /// Whether `allowlist` matches. Names apply only if it has no matcher of the server's kind (URL
    /// or command).
    pub(super) fn is_allowed_by(&self, allowlist: &[ServerMatcher]) -> bool {
        let is_same_kind = |matcher: &ServerMatcher| match matcher {
            ServerMatcher::Url(_) => self.url.is_some(),
            ServerMatcher::Command(_) => self.url.is_none(),
            _ => false,
        };
        let accepts_names = !allowlist.iter().any(is_same_kind);
        allowlist.iter().any(|item| (accepts_names || is_same_kind(item)) && item.matches(self))
    }
}

/// Returns `value` as text, with its variables expanded if all of them are set.
fn expand_value(file: &HostFile, value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    Expander::new(file).expand(&text, &Value::Null).unwrap_or(text)
}

impl ServerMatcher {
    /// Parses an item of a list such as `deniedMcpServers`. A plain string counts as a name.
    pub(super) fn parse(file: &HostFile, item: &Value) -> impl Iterator<Item = Self> {
        let expand = |value| expand_value(file, value);
        let name = item.as_str().or(item["serverName"].as_str()).map(String::from);
        let words = item["serverCommand"].as_array();
        let command = words.map(|words| Self::Command(words.iter().map(expand).collect()));
        let url = item.get("serverUrl").map(expand).map(Self::Url);
        [name.map(Self::Name), command, url].into_iter().flatten()
    }

    fn matches(&self, server: &Identity) -> bool {
        match self {
            Self::Name(name) => name == server.name,
            Self::Command(words) => !words.is_empty() && *words == server.command,
            Self::Url(pattern) => server.url.as_ref().is_some_and(|url| matches_url(pattern, url)),
            Self::NameAndTarget(name, target) => {
                name == server.name
                    && server.command.first().or(server.url.as_ref()) == Some(target)
            }
        }
    }

    /// Like `matches`, but for a deny list, so it ignores the differences that hosts treat
    /// inconsistently: the case of a name, and a URL's port, query and trailing slash.
    pub(super) fn may_match(&self, server: &Identity) -> bool {
        let is_variant = match (self, server.url.as_deref().map(Url::parse)) {
            (Self::Name(name), _) => name.eq_ignore_ascii_case(server.name),
            (Self::Url(pattern), Some(Ok(mut url))) => {
                url.set_query(None);
                _ = url.set_port(None);
                matches_url(pattern.trim_end_matches('/'), url.as_str().trim_end_matches('/'))
            }
            _ => false,
        };
        is_variant || self.matches(server)
    }
}

/// Compares scheme, host and path separately. A pattern without a path matches any path.
fn matches_url(pattern: &str, url: &str) -> bool {
    let (Some((scheme, tail)), Ok(parsed)) = (pattern.split_once("://"), Url::parse(url)) else {
        return matches_glob(pattern, url);
    };
    let (authority, path) = tail.split_at(tail.find('/').unwrap_or(tail.len()));
    let authority = authority.trim_end_matches('.').replace(".:", ":").to_ascii_lowercase();
    let host = parsed.host_str().unwrap_or_default().trim_end_matches('.');
    let port = parsed.port_or_known_default().unwrap_or_default();
    let query = parsed.query().map_or_default(|query| format!("?{query}"));
    matches_glob(&scheme.to_ascii_lowercase(), parsed.scheme())
        && (matches_glob(&authority, &format!("{host}:{port}"))
            || parsed.port().is_none() && matches_glob(&authority, host))
        && (path.is_empty() || matches_glob(path, &format!("{}{query}", parsed.path())))
}

impl ToolRule {
    /// Returns the pattern of the tools of an imported `server` that the rule names, either as
    /// before the import or as `GATEWAY`, separator, `SERVER__TOOL`. The host cannot enforce the
    /// latter when the budget's `call_tool` makes the call.
    pub(super) fn find_imported_tool_pattern(&self, server: &str) -> Option<String> {
        let Some(separator) = self.separator else { return Some(self.pattern.clone()) };
        let namespaced = self.pattern.split_once(&format!("{separator}{server}__"));
        namespaced.map(|(_, tool)| tool.into()).or_else(|| self.find_tool_pattern(server))
    }

    /// Returns the pattern of the tools of `server` that the rule names. A rule on all tools of all
    /// servers applies to a gateway as it did before, so it gives `None`.
    pub(super) fn find_tool_pattern(&self, server: &str) -> Option<String> {
        let (pattern, separator) = (&self.pattern, self.separator?);
        if pattern.replace(separator, "").chars().all(|character| character == '*') {
            return None;
        }
        // Hosts replace the characters that a tool's name cannot have.
        let normalized = server
            .replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_");
        let is_server = |part: &str| matches_glob(part, server) || matches_glob(part, &normalized);
        let mut splits = pattern.match_indices(separator).map(|(index, _)| index);
        match splits.find(|&index| is_server(&pattern[..index])) {
            Some(index) => Some(pattern[index + separator.len()..].into()),
            None if is_server(pattern) => Some("*".into()),
            None => pattern.starts_with('*').then(|| pattern.clone()),
        }
    }
}
