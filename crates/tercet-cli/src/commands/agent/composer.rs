//! Composes the user's messages from text, attached resources and prompts.

use indicatif::DecimalBytes;
use tercet::protocol::{Annotations, Content, Prompt, PromptMessage, ResourceContents, Role};
use tercet::provider::Context;
use tercet::{Provider, did_you_mean};
use tercet_runtime::Runtime;

use super::display;
use crate::commands::request::{self, RequestArgs};
use crate::error::CliError;
use crate::terminal::{FAINT, input_prompts, paint_stderr, write_stderr};

/// Prefix that selects a prompt whose name a `chat` command shadows.
const PROMPT_PREFIX: &str = "prompt:";
/// Punctuation that can surround a URI in a sentence.
const LEADING_PUNCTUATION: [char; 5] = ['(', '[', '"', '\'', '`'];
const TRAILING_PUNCTUATION: [char; 11] = [')', ']', '"', '\'', '`', '.', ',', ';', ':', '!', '?'];

type Messages = Result<Vec<PromptMessage>, CliError>;

#[derive(Clone, Copy)]
pub(crate) struct Composer<'a>(pub(crate) &'a Runtime);

impl Composer<'_> {
    /// Expands `line` if it is `/NAME ARGUMENTS`, and otherwise returns it as a user message.
    pub(crate) async fn compose_input(self, line: &str) -> Messages {
        Ok(self.expand_prompt(line).await?.unwrap_or_else(|| vec![PromptMessage::user(line)]))
    }

    /// Like [`Self::compose_input`], but also attaches each `@URI` in `line`.
    pub(crate) async fn compose_line(self, line: &str) -> Messages {
        if let Some(messages) = self.expand_prompt(line).await? {
            return Ok(messages);
        }
        let (mut messages, mut seen) = (Vec::new(), Vec::new());
        let words =
            line.split_whitespace().map(|word| word.trim_start_matches(LEADING_PUNCTUATION));
        for token in words.filter_map(|word| word.strip_prefix('@')) {
            let uri = token.trim_end_matches(TRAILING_PUNCTUATION);
            if seen.contains(&uri) || !token.trim_end_matches(':').contains(':') {
                continue;
            }
            seen.push(uri);
            let mut result = self.attach_resource(uri).await;
            if result.is_err() && uri != token {
                result = self.attach_resource(token).await.or(result);
            }
            match result {
                // A token such as `@types:node` is probably not a URI.
                Err(_) if !token.contains(":/") => {}
                result => messages.extend(result?),
            }
        }
        messages.push(PromptMessage::user(line));
        Ok(messages)
    }

    pub(crate) async fn attach_resource(self, uri: &str) -> Messages {
        let request = async |cx: &Context| self.0.provider().read(uri, cx).await;
        let result =
            request::run_interactively(self.0.label(), uri, request).await.map_err(|error| {
                let message = format!("cannot attach {uri}: {error}");
                error.with_message(message)
            })?;
        let contents = result.contents();
        let bytes = DecimalBytes(contents.iter().map(get_byte_size).sum::<usize>() as u64);
        write_stderr(&format!("{}\n", paint_stderr(&FAINT, format!("Attached {uri} ({bytes})"))));
        // An explicit attachment overrides the resource's `audience` annotation.
        let annotations = || Annotations::new().audience([Role::Assistant]);
        let blocks = contents.into_iter().map(Content::embedded);
        Ok(blocks.map(|block| PromptMessage::user(block.with_annotations(annotations()))).collect())
    }

    async fn expand_prompt(self, line: &str) -> Result<Option<Vec<PromptMessage>>, CliError> {
        let Some(command) = line.strip_prefix('/') else { return Ok(None) };
        let (word, text) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        let (provider, name) = (self.0.sources(), word.trim_prefix(PROMPT_PREFIX));
        let prompts = provider.catalog(&Context::default()).await?.prompts;
        let prompt = match prompts.find(name) {
            Some(prompt) => prompt,
            // `line` starts with a path or a code comment.
            None if name.is_empty() || name.contains(['/', '*']) => return Ok(None),
            None => {
                return Err(CliError::Usage(format!(
                    "there is no prompt `{name}`.{} To send it as text, put a space before it.",
                    did_you_mean(name, prompts.keys())
                )));
            }
        };

        let (pairs, trailing_text) = parse_pairs(prompt, text.trim());
        let values = RequestArgs { pairs, args: None }.read_values()?.into_prompt_arguments()?;
        let arguments = prompt
            .check_arguments(values)
            .map_err(|error| CliError::Usage(format!("{error} Write: {}", format_usage(prompt))))?;
        let request = async |cx: &Context| provider.prompt(name, arguments.clone(), cx).await;
        let mut messages =
            request::run_interactively(self.0.label(), name, request).await?.messages();

        if display::print_prompt(name, &messages) {
            tracing::warn!("the prompt holds hidden characters, which are escaped above.");
            if input_prompts::is_interactive() && !input_prompts::ask_confirmation("Send it?").await
            {
                return Err(CliError::from_usage("the prompt was not sent."));
            }
        }
        messages.extend(trailing_text.map(PromptMessage::user));
        Ok(Some(messages))
    }
}

fn get_byte_size(contents: &ResourceContents) -> usize {
    let blob_size = || contents.as_blob().map_or(0, |media| media.base64.len() * 3 / 4);
    contents.as_text().map_or_else(blob_size, |text| text.len())
}

/// Formats the usage of `prompt`, as in `/review month=… [focus=…]`.
pub(crate) fn format_usage(prompt: &Prompt) -> String {
    let arguments = prompt.arguments().into_iter().map(|argument| match argument.is_required() {
        true => format!(" {}=…", argument.name()),
        false => format!(" [{}=…]", argument.name()),
    });
    format!("/{}{}", prompt.name(), String::from_iter(arguments))
}

/// Splits `text` before each `KEY=` that `prompt` declares, so that values need no quotes.
/// The first element is the text before the first key.
pub(crate) fn split_arguments<'a>(prompt: &Prompt, text: &'a str) -> Vec<&'a str> {
    let declared = prompt.arguments();
    let (mut parts, mut start, mut offset) = (Vec::new(), 0, 0);
    for word in text.split_inclusive(char::is_whitespace) {
        let key = word.split_once('=').map(|(key, _)| key.trim_end_matches('@'));
        // At offset 0, an undeclared key is treated as a typo, not as positional text.
        let is_mistyped =
            |key: &str| offset == 0 && key.chars().all(|c| c.is_alphabetic() || c == '_');
        let is_declared = |key: &str| declared.iter().any(|argument| argument.name() == key);
        if key.is_some_and(|key| is_mistyped(key) || is_declared(key)) {
            parts.push(&text[start..offset]);
            start = offset;
        }
        offset += word.len();
    }
    parts.push(&text[start..]);
    parts
}

/// Returns the argument that receives text without a key.
pub(crate) fn find_default_argument(prompt: &Prompt) -> Option<String> {
    let declared = prompt.arguments();
    let required = declared.iter().find(|argument| argument.is_required());
    Some(required.or(declared.first())?.name().into())
}

/// Returns the arguments as `KEY=VALUE`, and the trailing text if `prompt` has no arguments.
fn parse_pairs<'a>(prompt: &Prompt, text: &'a str) -> (Vec<String>, Option<&'a str>) {
    let parts = split_arguments(prompt, text);
    let positional = Some(parts[0].trim()).filter(|positional| !positional.is_empty());
    let default_key = find_default_argument(prompt);
    let keyed = parts[1..].iter().filter_map(|part| part.trim().split_once('='));
    let entries = default_key.as_deref().zip(positional).into_iter().chain(keyed);
    let pairs = entries.map(|(key, value)| format!("{key}={}", strip_quotes(value))).collect();
    (pairs, positional.filter(|_| default_key.is_none()))
}

fn strip_quotes(value: &str) -> &str {
    let unquote =
        |quote| value.strip_circumfix(quote, quote).filter(|text: &&str| !text.contains(quote));
    unquote('"').or(unquote('\'')).unwrap_or(value)
}
