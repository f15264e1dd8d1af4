//! Loads one prompt file, in Tercet's format or in a host's.

use std::path::Path;

use serde::Deserialize;
use tercet::encoding::decode_text;
use tercet::protocol::{Arguments, Completion, Prompt, PromptMessage, PromptResult};

use super::body;
use super::command::{Command, check_argument_count};
use super::error::{PromptError, Result};
use super::front_matter::{self, FrontMatter};
use super::header::Header;
use super::placeholder::Syntax;
use super::template::Template;
use crate::tree::{File, Tree, path};

const MAX_SOURCE_BYTES: u64 = 1 << 20;
const MAX_SUMMARY_LENGTH: usize = 100;
/// The directories in which hosts keep their commands.
const HOST_DIRECTORIES: [&str; 4] =
    [".claude/commands", ".codex/prompts", ".cursor/commands", ".github/prompts"];
/// The suffix that a Copilot prompt file has before its extension.
const COPILOT_SUFFIX: &str = ".prompt";

#[derive(Debug)]
pub(super) struct PromptFile {
    pub(super) definition: Prompt,
    format: Format,
}

#[derive(Debug)]
enum Format {
    Template(Template),
    Command(Command),
}

/// The values that a definition is built from, besides the arguments.
#[derive(Default)]
struct Metadata {
    name: Option<String>,
    title: Option<String>,
    description: Option<String>,
}

impl PromptFile {
    /// Loads `file`. Returns `None` for a TOML file that is not a command of Gemini CLI.
    pub(super) fn load(tree: &Tree, file: &File) -> Result<Option<Self>> {
        if file.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            let is_command = |text: &String| text.lines().any(is_prompt_assignment);
            let text = read_text(file).ok().filter(is_command);
            return text.map_or(Ok(None), |text| Self::parse_toml(&file.path, &text));
        }
        Self::parse_markdown(tree, &file.path, &read_text(file)?).map(Some)
    }

    fn parse_toml(path: &Path, text: &str) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct GeminiCommand {
            prompt: Option<String>,
            description: Option<String>,
        }
        let GeminiCommand { prompt, description } = toml::from_str(text).map_err(|error| {
            let offset = error.span().unwrap_or_default().start;
            PromptError::from_offset(text, 1, offset, error.message())
        })?;
        let Some(body) = prompt else { return Ok(None) };
        let command = Command::from_body(&Header::default(), &body, Syntax::Gemini, true)?;
        let metadata = Metadata { description, ..Metadata::default() };
        Ok(Some(Self::new(metadata, &format_name(path), &body, Format::Command(command))))
    }

    /// Parses `text` as a template, unless it has signs of a host's format and none of Tercet's.
    fn parse_markdown(tree: &Tree, path: &Path, text: &str) -> Result<Self> {
        let (header, body) = Header::split_file(text)?;
        let first_line = text[..text.len() - body.len()].matches('\n').count() + 1;
        let name = format_name(path);
        let is_copilot_file = name.ends_with(COPILOT_SUFFIX) && !path.ends_with("prompt.md");
        let syntax = if is_copilot_file { Syntax::Copilot } else { Syntax::Dollar };
        let has_host_keys = front_matter::has_host_keys(&header);
        let is_in_host_directory = (tree.root.join(path).ancestors())
            .any(|parent| HOST_DIRECTORIES.iter().any(|suffix| parent.ends_with(suffix)));
        let is_command = has_host_keys || is_copilot_file || is_in_host_directory;
        let build_command = |command| {
            let name = if is_copilot_file { name.trim_suffix(COPILOT_SUFFIX) } else { &name };
            Self::new(
                Metadata::from_header(&header, is_command),
                name,
                body,
                Format::Command(command),
            )
        };

        let declares_arguments = declares_arguments(&header);
        let is_template = body.trim().is_empty()
            || declares_arguments && (body.contains("{{") || body.contains("{%"))
            || !has_host_keys && body::has_marker_or_raw_block(body);
        let command = (!is_template).then(|| Command::from_body(&header, body, syntax, is_command));
        // In a valid template, a `$1` is text. As a command, its comments would reach the model.
        let prefers_template = !is_command && body::has_tags_outside_code(body);
        let command = match command.transpose()? {
            Some(command)
                if is_command && !declares_arguments
                    || command.has_placeholders() && !prefers_template =>
            {
                return Ok(build_command(command));
            }
            other => other.filter(|_| !declares_arguments),
        };

        let FrontMatter { name: explicit_name, title, description, arguments } =
            front_matter::parse_front_matter(&header, declares_arguments)?;
        check_argument_count(arguments.len())?;
        let metadata = Metadata { name: explicit_name.map(|name| name.value), title, description };
        match (Template::from_body(tree, path, body, first_line, arguments), command) {
            (Ok(template), _) => Ok(Self::new(metadata, &name, body, Format::Template(template))),
            // Braces in code samples, as in JSX or in a workflow file, are not meant as a template.
            (Err(_), Some(command))
                if command.has_placeholders() || body::has_tags_only_in_code(body) =>
            {
                Ok(build_command(command))
            }
            (Err(error), _) => Err(error),
        }
    }

    fn new(metadata: Metadata, default_name: &str, body: &str, format: Format) -> Self {
        let name = metadata.name.as_deref().unwrap_or(default_name);
        let summary =
            body::find_first_text_line(body).unwrap_or(name).trim_start_matches(['#', ' ']);
        let summary = || summary.trim_end().chars().take(MAX_SUMMARY_LENGTH).collect();
        let description: String =
            metadata.description.map_or_else(summary, |text| text.trim().into());
        let prompt = metadata.title.iter().fold(Prompt::new(name, description), Prompt::with_title);
        let definition = match &format {
            Format::Template(template) => {
                template.build_definitions().fold(prompt, Prompt::with_argument)
            }
            Format::Command(command) => {
                command.build_definitions().fold(prompt, Prompt::with_argument)
            }
        };
        Self { definition, format }
    }

    /// Renders the messages. `arguments` must have been validated against the definition.
    pub(super) fn render_messages(
        &self,
        tree: &Tree,
        arguments: Arguments,
    ) -> Result<PromptResult> {
        let messages = match &self.format {
            Format::Template(template) => template.render_messages(tree, arguments)?,
            Format::Command(command) => vec![PromptMessage::user(command.render_text(&arguments)?)],
        };
        let description = self.definition.description().unwrap_or_default();
        Ok(PromptResult::new(messages).with_description(description))
    }

    pub(super) fn complete_argument(&self, argument: &str, prefix: &str) -> Completion {
        match &self.format {
            Format::Template(template) => template.complete_argument(argument, prefix),
            Format::Command(_) => Completion::default(),
        }
    }
}

impl Metadata {
    /// Reads a command's front matter. With `is_command`, a `name` with a space is a title, since
    /// a user cannot type it after `/`.
    fn from_header(header: &Header, is_command: bool) -> Self {
        let mut name = header.get_text("name");
        let label = name.take_if(|name| is_command && name.contains(char::is_whitespace));
        let title = header.get_text("title").or(label);
        Self { name, title, description: header.get_text("description") }
    }
}

/// Reads `file` as text with line feeds.
fn read_text(file: &File) -> Result<String> {
    let bytes = file.read(MAX_SOURCE_BYTES);
    let bytes = bytes.map_err(|error| PromptError::new(format!("cannot be read: {error}")))?;
    let decoded = decode_text(&bytes, None);
    let is_malformed = decoded.is_err();
    let text = decoded.unwrap_or_else(|error| error.into_lossy_text().into());
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if let Some(offset) = text.find(|c| c == '\0' || is_malformed && c == '\u{fffd}') {
        let message = "this is a NUL byte or is not UTF-8. Save the file as UTF-8.";
        return Err(PromptError::from_offset(&text, 1, offset, message));
    }
    Ok(text)
}

fn is_prompt_assignment(line: &str) -> bool {
    line.split_once('=').is_some_and(|(key, _)| key.trim() == "prompt")
}

/// Whether `header` has `arguments` in Tercet's form, and not as Claude Code's list of names.
fn declares_arguments(header: &Header) -> bool {
    header.find_entry("arguments").is_some_and(|entry| {
        entry.parse_value::<Option<Vec<String>>>().is_none()
            && entry.parse_value::<String>().is_none()
    })
}

/// Formats `path` without its extension, and with `.` between its components.
fn format_name(path: &Path) -> String {
    path::format_path(&path.with_extension("")).replace('/', ".")
}
