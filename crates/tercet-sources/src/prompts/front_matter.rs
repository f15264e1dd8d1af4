//! The front matter of a prompt in Tercet's format.

use std::collections::HashSet;
use std::fmt::Display;

use serde::{Deserialize, Deserializer};
use serde_saphyr::{Error, Location, MessageFormatter, Spanned, UserMessageFormatter};
use tercet::did_you_mean;

use super::error::{PromptError, Result, SPACE_ERROR, is_unicode_space};
use super::header::{Entry, Header};

const KEYS: [&str; 4] = ["name", "title", "description", "arguments"];
/// The keys that mark a command of Claude Code or Codex, or a prompt file of Copilot.
const HOST_KEYS: &str = "agent allowed-tools applyTo argument-hint context disable-model-invocation \
    disallowed-tools effort handoffs hooks mode model shell tools user-invocable when_to_use";
const RESERVED_NAMES: [&str; 9] =
    ["true", "True", "false", "False", "none", "None", "not", "self", "loop"];

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys such as `description` and `arguments`")]
pub(super) struct FrontMatter {
    pub(super) name: Option<Spanned<String>>,
    pub(super) title: Option<String>,
    pub(super) description: Option<String>,
    #[serde(default, deserialize_with = "deserialize_list")]
    pub(super) arguments: Vec<Argument>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Argument {
    pub(super) name: Spanned<String>,
    pub(super) title: Option<String>,
    pub(super) description: Option<String>,
    required: Option<bool>,
    pub(super) default: Option<String>,
    #[serde(default, deserialize_with = "deserialize_list", alias = "completions")]
    pub(super) complete: Vec<String>,
}

/// Deserializes a list, treating a key without a value as an empty list.
fn deserialize_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    yaml: D,
) -> Result<Vec<T>, D::Error> {
    Option::deserialize(yaml).map(Option::unwrap_or_default)
}

impl Argument {
    pub(super) fn is_required(&self) -> bool {
        self.required.unwrap_or(self.default.is_none())
    }
}

/// Whether `header` has a key of a host's format, or Claude Code's list of argument names.
pub(super) fn has_host_keys(header: &Header) -> bool {
    let has_names = |entry: &Entry| {
        entry.parse_value::<Vec<String>>().is_some_and(|names| !names.is_empty())
            || entry.parse_value::<Option<String>>().flatten().is_some()
    };
    header.entries.iter().any(|entry| match entry.key {
        Some("arguments") => has_names(entry),
        key => key.is_some_and(is_host_key),
    })
}

fn is_host_key(key: &str) -> bool {
    HOST_KEYS.split(' ').any(|host_key| host_key == key)
}

/// Parses the front matter of a template. A host's keys are ignored. So is any other unknown key,
/// unless it resembles a known one or the file `declares_arguments`.
pub(super) fn parse_front_matter(header: &Header, declares_arguments: bool) -> Result<FrontMatter> {
    let is_ignored = |key: &str| {
        is_host_key(key)
            || !declares_arguments && !KEYS.contains(&key) && did_you_mean(key, KEYS).is_empty()
    };
    // Each entry keeps its number of lines, so that the parser's line numbers match the file's.
    let mut yaml = "\n".repeat(header.line_offset);
    for entry in &header.entries {
        let line_feeds = "\n".repeat(entry.text.matches('\n').count());
        match entry.key {
            Some(key) if is_ignored(key) => yaml += &line_feeds,
            Some(key @ ("name" | "title" | "description"))
                if entry.parse_value::<Option<String>>().is_none() =>
            {
                yaml += &format!("{key}: '{}'{line_feeds}", entry.to_text().replace('\'', "''"));
            }
            _ => yaml += &entry.text,
        }
    }
    let parsed = serde_saphyr::from_str::<Option<FrontMatter>>(&yaml);
    let parsed = parsed.map_err(|error| convert_error(&error, &yaml))?.unwrap_or_default();
    parsed.validate()?;
    Ok(parsed)
}

impl FrontMatter {
    fn validate(&self) -> Result<()> {
        if let Some(name) = self.name.as_ref().filter(|name| name.value.trim().is_empty()) {
            return Err(build_error(name.referenced, "`name` is empty"));
        }
        let mut seen = HashSet::new();
        for argument in &self.arguments {
            let Spanned { value: name, referenced, .. } = &argument.name;
            let is_identifier = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
                && name.chars().all(|c| c.is_alphanumeric() || c == '_');
            let reason = if !is_identifier {
                "needs a name of letters, digits and `_`, with no digit first"
            } else if RESERVED_NAMES.contains(&&**name) {
                "has a name that templates reserve"
            } else if !seen.insert(name) {
                "is declared twice"
            } else if argument.is_required() && argument.default.is_some() {
                "is required, so its `default` would never be used"
            } else {
                continue;
            };
            return Err(build_error(*referenced, format!("the argument `{name}` {reason}")));
        }
        Ok(())
    }
}

fn convert_error(error: &Error, yaml: &str) -> PromptError {
    let error = error.without_snippet();
    let line = error.location().map_or(0, |location| location.line() as usize);
    let text = yaml.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    if let Some(offset) = text.find(is_unicode_space) {
        return PromptError::from_offset(text, line, offset, SPACE_ERROR);
    }
    let message = match error {
        Error::SerdeUnknownField { field, expected, .. } => match &*did_you_mean(field, expected) {
            "" => format!("unknown key `{field}`. The keys are {}.", expected.join(", ")),
            suggestion => format!("unknown key `{field}`.{suggestion}"),
        },
        _ => format!("in the front matter: {}", UserMessageFormatter.format_message(error)),
    };
    error
        .location()
        .map_or_else(|| PromptError::new(&message), |location| build_error(location, &message))
}

fn build_error(location: Location, message: impl Display) -> PromptError {
    PromptError::from_position(location.line() as usize, location.column() as usize, message)
}
