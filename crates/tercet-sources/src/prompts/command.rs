//! A prompt in a host's own format, such as a Claude Code command or a Copilot prompt file.
//!
//! Only placeholders are replaced. A shell command or a reference to a file stays text.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use tercet::protocol::{Arguments, PromptArgument};

use super::error::{PromptError, Result};
use super::header::Header;
use super::placeholder::{Placeholder, Segment, Syntax, parse_segments};
use crate::contents::MAX_FILE_BYTES;

/// Maximum number of arguments of a prompt, in any format.
const MAX_ARGUMENTS: usize = 100;
/// The name of the argument for `$ARGUMENTS`.
const ALL_ARGUMENTS: &str = "arguments";

/// The text of a command, and the arguments that it takes.
#[derive(Debug)]
pub(super) struct Command {
    segments: Vec<Segment>,
    /// The positional arguments in order, and then the others.
    arguments: Vec<Argument>,
    /// The number that the first positional argument has in `$N`.
    first_number: usize,
}

#[derive(Debug, Default, Deserialize)]
struct Argument {
    name: String,
    description: Option<String>,
    default: Option<String>,
    #[serde(default)]
    required: bool,
    /// Its index among the words that a user would type after the command's name.
    #[serde(skip)]
    index: Option<usize>,
}

impl Command {
    /// Parses `body`. `is_command` says that the file is known to be a host's command, so that a
    /// `$N` in a code block can be a placeholder.
    pub(super) fn from_body(
        header: &Header,
        body: &str,
        syntax: Syntax,
        is_command: bool,
    ) -> Result<Self> {
        let hint = header.get_text("argument-hint");
        let arguments = list_declared_arguments(header, hint.as_deref(), body);
        check_argument_count(arguments.len())?;
        let names = Vec::from_iter(arguments.iter().map(|argument| &*argument.name));
        let text = Vec::from_iter(body.lines().map(str::trim_end)).join("\n");
        let segments = parse_segments(text.trim_matches('\n'), syntax, &names);
        let mut command = Self { segments, arguments, first_number: 0 };
        command.resolve_positions(is_command);
        command.reject_template_variables(body)?;
        let takes_text = hint.is_some() || syntax == Syntax::Gemini;
        command.add_arguments(hint, takes_text)?;
        Ok(command)
    }

    /// Whether the text refers to an argument.
    pub(super) fn has_placeholders(&self) -> bool {
        self.list_placeholders().next().is_some()
    }

    fn list_placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.segments.iter().filter_map(|segment| segment.placeholder.as_ref())
    }

    fn uses_all_arguments(&self) -> bool {
        self.list_placeholders().any(|placeholder| matches!(placeholder, Placeholder::All))
    }

    /// Decides whether `$N` counts from 0 or from 1, or is text such as a price or a shell script.
    ///
    /// Claude Code counts from 0, but files for its earlier versions and for Codex count from 1.
    fn resolve_positions(&mut self, is_command: bool) {
        let counts_in_fence = is_command && !self.uses_all_arguments();
        let (mut has_positions, mut is_zero_based) = (false, false);
        for Segment { source, placeholder } in &self.segments {
            if let Some(Placeholder::Position { number, is_in_fence }) = *placeholder {
                let is_indexed = source.ends_with(']');
                let counts = is_indexed || number <= 1 && (counts_in_fence || !is_in_fence);
                has_positions |= counts;
                is_zero_based |= is_indexed || counts && number == 0;
            }
        }
        self.first_number = usize::from(!is_zero_based);
        for segment in &mut self.segments {
            segment.placeholder.take_if(|placeholder| {
                matches!(placeholder, Placeholder::Position { number, .. }
                    if !has_positions || *number < self.first_number)
            });
        }
    }

    /// Fails if `body` has no placeholder and refers to a declared argument as `{{ name }}`, which
    /// a command would not replace.
    fn reject_template_variables(&self, body: &str) -> Result<()> {
        let tails = body.split("{{").skip(1);
        let mut names = tails.filter_map(|tail| Some(tail.split_once("}}")?.0.trim()));
        match names.find(|name| self.arguments.iter().any(|argument| argument.name == *name)) {
            Some(name) if !self.has_placeholders() => Err(PromptError::new(format!(
                "`{{{{ {name} }}}}` needs `- name: {name}` under `arguments`. With a list of \
                 names, write `${name}`."
            ))),
            _ => Ok(()),
        }
    }

    /// Adds an argument for each placeholder that the front matter does not declare. With
    /// `takes_text`, a command without placeholders gets one argument, whose value is appended.
    fn add_arguments(&mut self, hint: Option<String>, takes_text: bool) -> Result<()> {
        let hint_items = list_hint_items(hint.as_deref().unwrap_or_default());
        let needs_all = self.arguments.is_empty()
            && (self.uses_all_arguments() || takes_text && !self.has_placeholders());
        for placeholder in self.segments.iter().filter_map(|segment| segment.placeholder.as_ref()) {
            let is_name_taken = |name: &str| self.arguments.iter().any(|other| other.name == name);
            let argument = match placeholder {
                Placeholder::Position { number, .. } => {
                    let index = number - self.first_number;
                    if self.arguments.iter().any(|other| other.index == Some(index)) {
                        continue;
                    }
                    let item = hint_items.get(index).copied();
                    let name = item.filter(|name| is_name(name) && !is_name_taken(name));
                    Argument {
                        name: name.map_or_else(|| format!("arg{number}"), Into::into),
                        description: Some(item.map_or_else(|| format!("${number}"), Into::into)),
                        index: Some(index),
                        ..Argument::default()
                    }
                }
                Placeholder::Input { name, description, default } if !is_name_taken(name) => {
                    let (description, default) = (description.clone(), default.clone());
                    Argument { name: name.clone(), description, default, ..Argument::default() }
                }
                _ => continue,
            };
            self.arguments.push(argument);
            check_argument_count(self.arguments.len())?;
        }
        if needs_all && self.arguments.iter().all(|other| other.name != ALL_ARGUMENTS) {
            let description = hint.or_else(|| Some("The text after the command's name".into()));
            let name = ALL_ARGUMENTS.into();
            self.arguments.push(Argument { name, description, ..Argument::default() });
        }
        self.arguments.sort_by_key(|argument| argument.index.unwrap_or(usize::MAX));
        Ok(())
    }

    /// Builds the definitions of the arguments.
    pub(super) fn build_definitions(&self) -> impl Iterator<Item = PromptArgument> {
        self.arguments.iter().map(|Argument { name, description, required, .. }| {
            let create =
                if *required { PromptArgument::required } else { PromptArgument::optional };
            description.iter().fold(create(name), PromptArgument::with_description)
        })
    }

    /// Replaces each placeholder once, so that a value is never parsed. As in the hosts, a `$N` or
    /// an input without a value stays as it is written.
    pub(super) fn render_text(&self, values: &Arguments) -> Result<String> {
        let find_value = |name: &str| {
            let argument = self.arguments.iter().find(|argument| argument.name == name)?;
            values.get(name).or(argument.default.as_ref()).map(String::as_str)
        };
        let all = find_value(ALL_ARGUMENTS).map_or_else(
            || {
                let given = self.arguments.iter().filter_map(|other| find_value(&other.name));
                Vec::from_iter(given).join(" ")
            },
            Into::into,
        );
        let words = find_value(ALL_ARGUMENTS).map_or_default(split_words);
        let mut text = String::new();
        for Segment { source, placeholder } in &self.segments {
            text += match placeholder {
                None => source,
                Some(Placeholder::All) => &all,
                Some(Placeholder::Declared(name)) => find_value(name).unwrap_or_default(),
                Some(Placeholder::Input { name, .. }) => find_value(name).unwrap_or(source),
                Some(Placeholder::Position { number, .. }) => {
                    let index = number - self.first_number;
                    let argument = self.arguments.iter().find(|other| other.index == Some(index));
                    let value = argument.and_then(|argument| find_value(&argument.name));
                    value.or(words.get(index).map(String::as_str)).unwrap_or(source)
                }
            };
            if text.len() as u64 > MAX_FILE_BYTES {
                let message = format!("with its arguments, it has over {MAX_FILE_BYTES} bytes");
                return Err(PromptError::new(message));
            }
        }
        if !self.has_placeholders() && !all.is_empty() {
            text.extend(["\n\nARGUMENTS: ", &all]);
        }
        Ok(text)
    }
}

pub(super) fn check_argument_count(count: usize) -> Result<()> {
    (count <= MAX_ARGUMENTS).ok_or_else(|| {
        PromptError::new(format!("a prompt can have at most {MAX_ARGUMENTS} arguments"))
    })
}

/// Lists the `arguments` of the front matter, and each `NAME=` of Codex's `hint` that `body` uses.
fn list_declared_arguments(header: &Header, hint: Option<&str>, body: &str) -> Vec<Argument> {
    let from_name = |name: &str| Argument { name: name.into(), ..Argument::default() };
    let mut arguments: Vec<Argument> = header.find_entry("arguments").map_or_default(|entry| {
        entry.parse_value().unwrap_or_else(|| {
            let names = entry.parse_value::<Vec<String>>().map(|names| names.join(" "));
            let names = names.unwrap_or_else(|| entry.to_text());
            names.split([' ', ',']).filter(|name| is_name(name)).map(from_name).collect()
        })
    });
    for (index, argument) in arguments.iter_mut().enumerate() {
        argument.index = Some(index);
    }
    let keys = hint.into_iter().flat_map(str::split_whitespace).take(MAX_ARGUMENTS);
    let keys = keys.filter_map(|word| Some(word.trim_start_matches('[').split_once('=')?.0));
    let is_used =
        |key: &&str| !key.contains(char::is_lowercase) && body.contains(&format!("${key}"));
    arguments.extend(keys.filter(|key| is_name(key)).filter(is_used).map(from_name));
    let mut names = HashSet::new();
    arguments.retain(|argument| !argument.name.is_empty() && names.insert(argument.name.clone()));
    arguments
}

/// Lists the leading `[item]` and `<item>` groups of `hint`, without their brackets.
fn list_hint_items(hint: &str) -> Vec<&str> {
    let groups = hint.split([']', '>']).map(str::trim);
    groups.map_while(|group| group.strip_prefix(['[', '<'])).collect()
}

fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphabetic)
        && text.chars().all(|character| character.is_alphanumeric() || "_-".contains(character))
}

/// Splits `text` at whitespace, except inside quotes that enclose whole words.
fn split_words(text: &str) -> Vec<String> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""([^"]*)"|'([^']*)'|(\S+)"#).expect("the pattern is valid"));
    let words = WORD.captures_iter(text).take(MAX_ARGUMENTS);
    words.map(|captures| captures.extract::<1>().1[0].into()).collect()
}
