//! The arguments of a tool or a prompt, as they are written on the command line.

use std::path::Path;

use tercet::protocol::{Arguments, Tool};
use tercet::{RawJson, RawObject, Schema, did_you_mean};
use tercet_config::text_file::read_text;

use crate::error::CliError;
use crate::terminal::json::to_plain_text;

const STDIN: &str = "-";

#[derive(clap::Args)]
pub(crate) struct RequestArgs {
    /// An argument: KEY=VALUE, KEY:=JSON, or KEY@=FILE (- for stdin)
    #[arg(value_name = "KEY=VALUE")]
    pub(crate) pairs: Vec<String>,

    /// Arguments as a JSON object, or @FILE, or - for stdin; KEY=VALUE overrides them
    #[arg(long, value_name = "JSON")]
    pub(crate) args: Option<String>,
}

/// Arguments that have been read, and are not yet converted to their types.
pub(crate) struct UntypedArguments {
    json: RawObject,
    /// Each key with all its values, in command-line order.
    texts: Vec<(String, Vec<String>)>,
}

impl RequestArgs {
    /// Reads files and stdin. Call it before starting servers, so that an error has no side effect.
    pub(crate) fn read_values(&self) -> Result<UntypedArguments, CliError> {
        let mut stdin_is_used = false;
        let mut load = |file: &str| {
            if file == STDIN && std::mem::replace(&mut stdin_is_used, true) {
                return Err(CliError::from_usage("only one argument can come from stdin."));
            }
            Ok(read_text(Path::new(file))?)
        };

        let mut values = UntypedArguments { json: RawObject::new(), texts: Vec::new() };
        if let Some(args) = &self.args {
            let file = args.strip_prefix('@').or((args == STDIN).then_some(STDIN));
            let text = file.map_or_else(|| Ok(args.clone()), &mut load)?;
            let object = parse_json("--args", text)?.to_object();
            values.json =
                object.ok_or_else(|| CliError::from_usage("--args must be a JSON object."))?;
        }
        for pair in &self.pairs {
            let is_pair = |(key, _): &(&str, &str)| !key.is_empty() && !key.starts_with('{');
            let (key, value) =
                pair.split_once('=').filter(is_pair).ok_or_else(|| build_pair_error(pair))?;
            if let Some(key) = key.strip_suffix(':') {
                values.json.insert(key.to_owned(), parse_json(&format!("`{key}`"), value.into())?);
            } else if let Some(key) = key.strip_suffix('@') {
                values.add_text(key, load(value)?);
            } else {
                if let Some(file) = value.strip_prefix('@').filter(|path| Path::new(path).is_file())
                {
                    tracing::warn!("`{value}` is sent as text. To send the file: {key}@={file}");
                }
                values.add_text(key, value.into());
            }
        }
        Ok(values)
    }
}

fn parse_json(label: &str, text: String) -> Result<RawJson, CliError> {
    RawJson::parse(text).map_err(|error| CliError::Usage(format!("{label} is not JSON: {error}")))
}

fn build_pair_error(text: &str) -> CliError {
    let hint = if text.starts_with('{') {
        "Put --args before a JSON object."
    } else if text.contains("://") || Path::new(text).exists() {
        // `text` is not quoted, since a URL can contain a password.
        let message = "expected KEY=VALUE, and found a source. Put --from before it.";
        return CliError::from_usage(message);
    } else {
        "Quote a value that has spaces."
    };
    CliError::Usage(format!("expected KEY=VALUE, and found `{text}`. {hint}"))
}

fn build_repetition_error(key: &str) -> CliError {
    CliError::Usage(format!("`{key}` is given more than once, but does not take a list."))
}

impl UntypedArguments {
    fn add_text(&mut self, key: &str, text: String) {
        match self.texts.iter_mut().find(|(other, _)| other == key) {
            Some((_, texts)) => texts.push(text),
            None => self.texts.push((key.into(), vec![text])),
        }
    }

    /// Converts each value to its type in the schema of `tool`. The source validates the result.
    pub(crate) fn into_tool_arguments(self, tool: &Tool) -> Result<RawJson, CliError> {
        let Self { mut json, texts } = self;
        if texts.is_empty() {
            return Ok(json.into());
        }
        let schema = Schema::new(tool.input_schema().unwrap_or(&RawJson::EMPTY_OBJECT));
        let schema = schema.or_else(|error| {
            tracing::warn!(
                "every VALUE is sent as text, since the schema of `{}` is invalid: {error}. \
                 For other types write KEY:=JSON.",
                tool.name()
            );
            Schema::new(&RawJson::EMPTY_OBJECT).map_err(CliError::from_usage)
        })?;

        for (key, texts) in texts {
            let value = match &texts[..] {
                [text] => schema.coerce_value(&key, text),
                _ if schema.accepts_list(&key) => {
                    schema.coerce_list(&key, texts.iter().map(|text| &**text))
                }
                _ => return Err(build_repetition_error(&key)),
            };
            // Many servers silently ignore unknown keys.
            if let Some(properties) = schema.document()["properties"].as_object()
                && !properties.contains_key(&key)
                && let hint = did_you_mean(&key, properties.keys())
                && !hint.is_empty()
            {
                tracing::warn!("`{}` declares no `{key}`.{hint}", tool.name());
            }
            json.insert(key, value);
        }
        Ok(json.into())
    }

    /// Converts each value to a string, the only type that prompt arguments have.
    pub(crate) fn into_prompt_arguments(self) -> Result<Arguments, CliError> {
        let members = self.json.iter().filter(|(_, value)| !value.is_null());
        let members = members.map(|(key, value)| (key.into(), to_plain_text(value).into_owned()));
        let mut arguments: Arguments = members.collect();
        for (key, texts) in self.texts {
            let [text]: [String; 1] = texts.try_into().map_err(|_| build_repetition_error(&key))?;
            arguments.insert(key, text);
        }
        Ok(arguments)
    }
}
