//! Cases, and their files in JSON Lines and TOML.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tercet::{did_you_mean, truncate_text};
use toml::Spanned;

use super::EvalError;

/// Maximum number of cases in a file.
pub const MAX_CASES: usize = 100_000;
/// The fields whose misspelling would change a score.
const SCORED_FIELDS: [&str; 3] = ["prompt", "expect", "arguments"];
/// Common names for `arguments`, which are too distant for a spelling suggestion.
const ARGUMENT_SYNONYMS: [&str; 4] = ["args", "expected_args", "parameters", "params"];
pub(super) const MAX_QUOTE_BYTES: usize = 100;

/// A prompt, and the call that it should lead to.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Case {
    /// The user's message, which is also the query of a ranking.
    pub prompt: String,
    /// The correct tools. If it is empty, no tool should be called.
    pub expect: Vec<String>,
    /// The members that the call's arguments must have.
    pub arguments: Option<Map<String, Value>>,
    /// A name for the case in reports.
    pub id: Option<String>,
    /// The author, such as `model anthropic:NAME`.
    pub written_by: Option<String>,
    /// The line of its file on which the case starts, or 0.
    pub line: usize,
}

impl Case {
    /// Creates a case in which any tool in `expect` is correct, with any arguments.
    pub fn new(
        prompt: impl Into<String>,
        expect: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let (prompt, expect) = (prompt.into(), expect.into_iter().map(Into::into).collect());
        Self { prompt, expect, arguments: None, id: None, written_by: None, line: 0 }
    }

    /// Whether [`written_by`](Self::written_by) starts with the word `model`.
    pub fn is_model_written(&self) -> bool {
        self.written_by.as_ref().is_some_and(|author| author.split(' ').next() == Some("model"))
    }
}

/// The syntax of a case file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaseFormat {
    /// One JSON object on each line. Indented objects and one array of objects are read too.
    JsonLines,
    /// A `[[cases]]` table for each case.
    Toml,
}

impl CaseFormat {
    /// Returns the format that the extension of `path` indicates, if any.
    pub fn from_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "toml" => Some(Self::Toml),
            "jsonl" | "ndjson" | "json" => Some(Self::JsonLines),
            _ => None,
        }
    }

    /// Returns the format of `text`, for a file without a known extension.
    pub fn from_text(text: &str) -> Self {
        let is_json = text.trim_start().trim_prefix('[').trim_start().starts_with('{');
        if is_json { Self::JsonLines } else { Self::Toml }
    }
}

/// The contents of a case file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CaseFile {
    /// The cases, in order.
    pub cases: Vec<Case>,
    /// The unknown fields, which have no effect. Show them to the user.
    pub ignored_fields: BTreeSet<String>,
}

impl CaseFile {
    /// Parses `text`, which is in `format`.
    ///
    /// # Errors
    /// [`EvalError::Cases`] if `text` is malformed, or has no case or more than [`MAX_CASES`].
    pub fn parse(text: &str, format: CaseFormat) -> Result<Self, EvalError> {
        let entries = match format {
            CaseFormat::JsonLines => parse_json_entries(text)?,
            CaseFormat::Toml => parse_toml_entries(text)?,
        };
        if entries.is_empty() {
            return Err(EvalError::Cases("there is no case in it.".into()));
        } else if entries.len() > MAX_CASES {
            return Err(EvalError::Cases(format!("it has more than {MAX_CASES} cases.")));
        }
        let (mut file, mut line, mut counted_bytes) = (Self::default(), 1, 0);
        for (offset, entry) in entries {
            line += text[counted_bytes..offset].matches('\n').count();
            counted_bytes = offset;
            file.add_case(entry, line)?;
        }
        Ok(file)
    }

    fn add_case(&mut self, entry: Value, line: usize) -> Result<(), EvalError> {
        let reject = |message: &str| Err(build_line_error(line, message));
        let Value::Object(mut fields) = entry else {
            return reject(r#"expected an object, such as {"prompt": "…", "expect": ["TOOL"]}."#);
        };
        let mut take_field =
            |name: &str| fields.shift_remove(name).filter(|value| !value.is_null());
        // `query` and `gold` are the names in labelled sets of search queries.
        let prompt = take_field("prompt").or_else(|| take_field("query"));
        let expect = take_field("expect").or_else(|| take_field("gold"));
        let arguments = take_field("arguments");
        let [id, written_by, _] = ["id", "written_by", "note"].map(|name| {
            take_field(name)
                .map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into))
        });
        for (name, _) in fields {
            let is_missing = [prompt.is_none(), expect.is_none(), arguments.is_none()];
            let missing =
                SCORED_FIELDS.iter().zip(is_missing).filter(|(_, is_missing)| *is_missing);
            let spelling = if ARGUMENT_SYNONYMS.contains(&&*name) { "arguments" } else { &name };
            let hint = did_you_mean(spelling, missing.map(|(field, _)| field));
            let name = truncate_text(&name, MAX_QUOTE_BYTES);
            if !hint.is_empty() {
                return reject(&format!("unknown field `{name}`.{hint}"));
            }
            self.ignored_fields.insert(name.into());
        }

        let prompt = match prompt {
            Some(Value::String(text)) if !text.trim().is_empty() => text.replace("\r\n", "\n"),
            _ => return reject("`prompt` must be a string that is not blank."),
        };
        let expect: Option<Vec<String>> = match expect {
            Some(Value::String(name)) => Some(vec![name]),
            other => other.and_then(|names| serde_json::from_value(names).ok()),
        };
        let Some(expect) = expect else {
            return reject("`expect` must be a list of tool names, or [] if no tool is correct.");
        };
        let arguments = match arguments {
            None => None,
            Some(Value::Object(members)) if members.is_empty() => None,
            Some(Value::Object(_)) if expect.is_empty() => {
                return reject("`arguments` is given, but `expect` has no tool.");
            }
            Some(Value::Object(members)) => Some(members),
            Some(_) => return reject("`arguments` must be an object."),
        };
        self.cases.push(Case { prompt, expect, arguments, id, written_by, line });
        Ok(())
    }
}

pub(super) fn build_line_error(line: usize, message: &str) -> EvalError {
    EvalError::Cases(if line == 0 { message.into() } else { format!("line {line}: {message}") })
}

/// Returns the lowercase words of `prompt`, so that case, spacing and punctuation are ignored.
pub(super) fn normalize_prompt(prompt: &str) -> String {
    let words = prompt.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let text = Vec::from_iter(words).join(" ").to_lowercase();
    if text.is_empty() { prompt.trim().into() } else { text }
}

/// Returns the byte offset and the value of each case in JSON `text`, up to one over the limit.
fn parse_json_entries(text: &str) -> Result<Vec<(usize, Value)>, EvalError> {
    let to_error = |error| EvalError::Cases(format!("invalid JSON: {error}."));
    let values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut values = values.take(MAX_CASES + 1).collect::<Result<Vec<_>, _>>().map_err(to_error)?;
    if let [array] = values[..]
        && array.get().starts_with('[')
    {
        values = serde_json::from_str(array.get()).map_err(to_error)?;
    }
    let parse_value = |value: &RawValue| {
        let offset = value.get().as_ptr().addr() - text.as_ptr().addr();
        let parsed = serde_json::from_str(value.get()).map_err(|error| {
            let line = 1 + text[..offset].matches('\n').count();
            build_line_error(line, &format!("invalid JSON: {error} of this case."))
        });
        Ok((offset, parsed?))
    };
    values.into_iter().take(MAX_CASES + 1).map(parse_value).collect()
}

/// Returns the byte offset and the value of each case in TOML `text`.
fn parse_toml_entries(text: &str) -> Result<Vec<(usize, Value)>, EvalError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Document {
        #[serde(default, alias = "case")]
        cases: Vec<Spanned<toml::Table>>,
    }

    // The error's own text quotes the line, which can be a secret if this is not a case file.
    let document: Document = toml::from_str(text).map_err(|error| {
        let prefix = error.span().and_then(|span| text.get(..span.start));
        let line = prefix.map_or(0, |prefix| 1 + prefix.matches('\n').count());
        let message = error.message().trim_end_matches(['.', '\n']);
        build_line_error(line, &format!("{message}. In TOML, each case is a [[cases]] table."))
    })?;
    let to_entry =
        |table: Spanned<toml::Table>| (table.span().start, convert_toml(table.into_inner().into()));
    Ok(document.cases.into_iter().map(to_entry).collect())
}

/// Converts `value` to JSON, in which a date is a string.
fn convert_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(convert_toml).collect(),
        toml::Value::Table(table) => {
            table.into_iter().map(|(key, value)| (key, convert_toml(value))).collect()
        }
    }
}
