//! A prompt in Tercet's own format: messages that are templates or embedded files.

use std::path::Path;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Value};
use tercet::did_you_mean;
use tercet::encoding::decode_text;
use tercet::protocol::{Arguments, Completion, Content, PromptArgument, PromptMessage};

use super::body::{self, Attachment, Message, Source};
use super::error::{PromptError, Result, SPACE_ERROR, is_unicode_space};
use super::front_matter::Argument;
use crate::contents::{MAX_FILE_BYTES, build_contents, guess_mime_type};
use crate::tree::{Tree, path};

/// Maximum number of instructions that one template may run.
const MAX_INSTRUCTIONS: u64 = 1_000_000;

/// The template environment. It has no loader, so a template cannot read files.
static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.set_fuel(Some(MAX_INSTRUCTIONS));
    environment
});

/// The messages of a prompt, and the arguments that they take.
#[derive(Debug)]
pub(super) struct Template {
    arguments: Vec<Argument>,
    messages: Vec<Message>,
}

impl Template {
    /// Parses and checks `body`, which begins on `first_line` of the file at `path`.
    pub(super) fn from_body(
        tree: &Tree,
        path: &Path,
        body: &str,
        first_line: usize,
        arguments: Vec<Argument>,
    ) -> Result<Self> {
        let directory = path.parent().unwrap_or(Path::new(""));
        let mut messages = body::parse_messages(body, first_line, directory)?;
        let mut capacity = MAX_FILE_BYTES;
        for Message { line, source, .. } in &mut messages {
            match source {
                Source::Template(template) => {
                    *template = body::preserve_newlines(template.trim_end());
                    check_template(template, *line, &arguments)?;
                }
                Source::File(kind, path) => {
                    drop(embed_file(tree, *kind, path, *line, &mut capacity)?)
                }
            }
        }
        Ok(Self { arguments, messages })
    }

    /// Builds the definitions of the arguments.
    pub(super) fn build_definitions(&self) -> impl Iterator<Item = PromptArgument> {
        self.arguments.iter().map(build_argument)
    }

    /// Renders the messages. `arguments` must have been validated against the definition.
    pub(super) fn render_messages(
        &self,
        tree: &Tree,
        mut arguments: Arguments,
    ) -> Result<Vec<PromptMessage>> {
        let values = Value::from_pairs(self.arguments.iter().filter_map(|argument| {
            let name = &*argument.name.value;
            Some((name, arguments.remove(name).or_else(|| argument.default.clone())?))
        }));
        let (mut messages, mut capacity) = (Vec::new(), MAX_FILE_BYTES);
        for Message { role, line, source } in &self.messages {
            let content = match source {
                Source::File(kind, path) => embed_file(tree, *kind, path, *line, &mut capacity)?,
                Source::Template(source) => {
                    let text = ENVIRONMENT.render_str(source, values.clone());
                    match text.map_err(|error| convert_error(&error, source, *line))? {
                        text if text.trim().is_empty() => continue,
                        text => Content::text(text),
                    }
                }
            };
            messages.push(PromptMessage::new(*role, content));
        }
        Ok(messages)
    }

    pub(super) fn complete_argument(&self, argument: &str, prefix: &str) -> Completion {
        let argument = self.arguments.iter().find(|candidate| candidate.name.value == argument);
        Completion::matching(argument.into_iter().flat_map(|entry| &entry.complete), prefix)
    }
}

/// Checks `source` for syntax errors, unknown filters, and variables not in `arguments`.
fn check_template(source: &str, line: usize, arguments: &[Argument]) -> Result<()> {
    let template = ENVIRONMENT
        .template_from_str(source)
        .map_err(|error| convert_error(&error, source, line))?;
    let names = || arguments.iter().map(|argument| &*argument.name.value);
    let is_known = |name: &str| {
        names().chain(ENVIRONMENT.globals().map(|pair| pair.0)).any(|other| other == name)
    };
    let unknown = template.undeclared_variables(false).into_iter().filter(|name| !is_known(name));
    if let Some(name) = unknown.min() {
        let in_braces = |index: &usize| source[..*index].rfind('{') > source[..*index].rfind('}');
        let offset = source.match_indices(&name).map(|(index, _)| index).find(in_braces);
        let hint = Some(did_you_mean(&name, names())).filter(|suggestion| !suggestion.is_empty());
        let hint = hint.unwrap_or(format!(" Add it to `arguments`.{RAW_HINT}"));
        let message = format!("`{name}` is not an argument.{hint}");
        return Err(PromptError::from_offset(source, line, offset.unwrap_or(0), &message));
    }
    // Filters are looked up only when they run.
    match template.render(Value::from_pairs(names().map(|name| (name, "1")))) {
        Err(error) if error.kind() == minijinja::ErrorKind::UnknownFilter => {
            Err(convert_error(&error, source, line))
        }
        _ => Ok(()),
    }
}

fn build_argument(argument: &Argument) -> PromptArgument {
    let constructor =
        if argument.is_required() { PromptArgument::required } else { PromptArgument::optional };
    let definition =
        argument.title.iter().fold(constructor(&argument.name.value), PromptArgument::with_title);
    argument
        .description
        .iter()
        .map(|text| text.trim())
        .fold(definition, PromptArgument::with_description)
}

/// Reads the file at `path` as message content, and subtracts its size from `capacity`.
fn embed_file(
    tree: &Tree,
    kind: Attachment,
    path: &Path,
    line: usize,
    capacity: &mut u64,
) -> Result<Content> {
    let to_error = |cause: &dyn std::fmt::Display| {
        PromptError::from_position(
            line,
            1,
            format!("cannot embed `{}`: {cause}", path::format_path(path)),
        )
    };
    let file = tree.find_file(path).map_err(|error| to_error(&error))?;
    let file = file.ok_or_else(|| {
        to_error(&"there is no such file, or it is hidden or ignored, or it contains a secret")
    })?;
    let bytes = file.read(*capacity).map_err(|error| to_error(&error))?;
    *capacity -= bytes.len() as u64;
    let get_type = |media_type: &str| {
        let mime_type = guess_mime_type(path).filter(|guess| guess.starts_with(media_type));
        mime_type.ok_or_else(|| to_error(&format!("its name is not that of an {media_type} file")))
    };
    Ok(match kind {
        Attachment::Image => Content::image(bytes, get_type("image")?),
        Attachment::Audio => Content::audio(bytes, get_type("audio")?),
        Attachment::Resource => {
            let root_name = path::encode_name(tree.root.file_name().unwrap_or_default());
            let uri = format!("file:///{root_name}/{}", path::encode(path));
            // As a blob, a text in UTF-16 would not reach the model.
            let text = decode_text(&bytes, None);
            Content::embedded(build_contents(
                uri,
                path,
                text.as_deref().map_or(&bytes[..], str::as_bytes),
            ))
        }
    })
}

const RAW_HINT: &str = " To keep braces as text, put them between {% raw %} and {% endraw %}.";

fn convert_error(error: &minijinja::Error, source: &str, line: usize) -> PromptError {
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    let hint = if error.kind() == minijinja::ErrorKind::SyntaxError { RAW_HINT } else { "" };
    let message = match error.kind() {
        minijinja::ErrorKind::OutOfFuel => format!(
            "the template runs over {MAX_INSTRUCTIONS} instructions. Make its loops shorter."
        ),
        _ if detail == ": range has too many elements" => {
            "a `range` can have at most 100000 elements.".into()
        }
        kind => format!("{kind}{detail}.{hint}"),
    };
    match error.range() {
        Some(range)
            if source.get(range.start..).is_some_and(|tail| tail.starts_with(is_unicode_space)) =>
        {
            PromptError::from_offset(source, line, range.start, SPACE_ERROR)
        }
        Some(range) => PromptError::from_offset(source, line, range.start, &message),
        None => PromptError::from_position(line + error.line().unwrap_or(1) - 1, 1, message),
    }
}
