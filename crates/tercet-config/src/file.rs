//! One version of a `tercet.toml`, parsed once, and the sections that come from it.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use tercet::encoding::decode_text;
use tercet_sources::declared::Variables;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::environment::{Environment, make_absolute};
use crate::error::{Diagnostic, Diagnostics, Error};
use crate::format::{Document, HttpConfig};
use crate::text_file::{self, FileSnapshot, MAX_CONFIG_BYTES};
use crate::validation::{Violation, list_violations};

/// The file that `--demo` serves.
pub(crate) const DEMO_TEXT: &str = include_str!("../demo/tercet.toml");

/// One parsed version of a `tercet.toml`, which may be invalid.
///
/// The access rules and the restrictions of an invalid file are still readable, so that an error
/// elsewhere in it cannot prevent a revocation.
pub struct ConfigFile {
    snapshot: FileSnapshot,
    is_demo: bool,
    pub(crate) environment: Environment,
    variables: Variables,
    text: String,
    /// The byte offset of each line of `text` after the first.
    line_starts: Vec<usize>,
    /// The byte offsets of each key and its value, by key path.
    offsets: HashMap<Vec<String>, (usize, usize)>,
    /// The document as JSON. After a syntax error, only the recovered part.
    pub(crate) json: Value,
    violations: Vec<Violation>,
    /// The read error or TOML syntax error, if any.
    syntax_error: Option<Error>,
}

/// The names under which one `[expose.NAME]` is served.
#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the fields are the keys of the entry")]
pub struct EntryTriggers {
    pub tool: Option<String>,
    pub resource: Option<String>,
    pub prompt: Option<String>,
}

/// The restrictions of one `[servers.NAME]` or `[apis.NAME]`, as far as they are readable.
#[derive(Default)]
#[allow(missing_docs, reason = "the fields are the keys of the entry")]
pub struct ServerRestrictions {
    pub enabled: bool,
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
    pub trust: bool,
    pub resources_as_tools: bool,
}

impl ConfigFile {
    /// Reads and parses the file at `path`. [`to_document`](Self::to_document) reports any error.
    pub fn read(path: &Path) -> Self {
        Self::read_with_environment(path, Environment::default())
    }

    pub(crate) fn read_with_environment(path: &Path, environment: Environment) -> Self {
        Self::from_snapshot(FileSnapshot::read(path, MAX_CONFIG_BYTES), environment)
    }

    pub(crate) fn from_demo() -> Self {
        let snapshot = FileSnapshot::from_text(Path::new("the demo"), DEMO_TEXT);
        Self { is_demo: true, ..Self::from_snapshot(snapshot, Environment::default()) }
    }

    /// Parses `snapshot`, which is a later version of this file.
    pub fn parse_edit(&self, snapshot: FileSnapshot) -> Self {
        Self::from_snapshot(snapshot, self.environment.clone())
    }

    fn from_snapshot(snapshot: FileSnapshot, environment: Environment) -> Self {
        let mut file = Self {
            snapshot,
            is_demo: false,
            variables: environment.to_variables(),
            environment,
            text: String::new(),
            line_starts: Vec::new(),
            offsets: HashMap::new(),
            json: Value::Null,
            violations: Vec::new(),
            syntax_error: None,
        };
        file.syntax_error = file.parse_text().err();
        if file.syntax_error.is_none() {
            let mut violations = list_violations(&file.json);
            violations.retain(|new| file.violations.iter().all(|known| known.keys != new.keys));
            file.violations.append(&mut violations);
        }
        file
    }

    fn parse_text(&mut self) -> Result<(), Error> {
        let decoded = decode_text(self.snapshot.bytes()?, None);
        let is_malformed = decoded.is_err();
        let text =
            decoded.unwrap_or_else(|error| error.into_lossy_text().into()).replace("\r\n", "\n");
        self.text = text.clone();
        self.line_starts = text.match_indices('\n').map(|(index, _)| index + 1).collect();
        let (table, errors) = DeTable::parse_recoverable(&text);
        let root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
        self.json = self.convert_value(&mut Vec::new(), 0, &root);

        let is_invalid = |character| character == '\0' || is_malformed && character == '\u{fffd}';
        let (offset, message) = if let Some(offset) = text.find(is_invalid) {
            (offset, "This is not UTF-8. Save the file as UTF-8.".into())
        } else if let Some(error) = errors.first() {
            let offset = error.span().unwrap_or_default().start;
            let line = text_file::get_line(&text, offset);
            let hint = if line.contains('\\') && !line.contains('\'') {
                " Put a Windows path or a pattern in single quotes, where `\\` is a plain character."
            } else {
                text_file::get_paste_hint(line).unwrap_or_default()
            };
            (offset, format!("This is not valid TOML: {}.{hint}", error.message()))
        } else {
            return Ok(());
        };
        Err(Diagnostic::new(self.path(), &text, offset, message).into())
    }

    /// Converts `value` to JSON and records its offsets. A date becomes its source text.
    fn convert_value(
        &mut self,
        keys: &mut Vec<String>,
        key_offset: usize,
        value: &Spanned<DeValue>,
    ) -> Value {
        self.offsets.insert(keys.clone(), (key_offset, value.span().start));
        let mut convert = |key: &dyn Display, key_offset, child| {
            keys.push(key.to_string());
            let json = self.convert_value(keys, key_offset, child);
            (keys.pop().unwrap_or_default(), json)
        };
        let json = match value.get_ref() {
            DeValue::Table(table) => (table.iter())
                .map(|(key, child)| convert(key.get_ref(), key.span().start, child))
                .collect(),
            DeValue::Array(items) => (items.iter().enumerate())
                .map(|(index, item)| convert(&index, key_offset, item).1)
                .collect(),
            DeValue::String(text) => Value::from(&**text),
            DeValue::Datetime(_) => self.text.get(value.span()).unwrap_or_default().into(),
            DeValue::Boolean(flag) => Value::from(*flag),
            DeValue::Float(number) => number.as_str().parse::<f64>().ok().into(),
            DeValue::Integer(number) => {
                i64::from_str_radix(number.as_str(), number.radix()).ok().into()
            }
        };
        if json.is_null() {
            let message =
                format!("`{}` must be a finite number that fits in 64 bits.", keys.join("."));
            self.violations.push(Violation { keys: keys.clone(), is_unknown_key: false, message });
        }
        json
    }

    /// The path as passed to [`read`](Self::read).
    pub fn path(&self) -> &Path {
        self.snapshot.path()
    }

    /// The bytes that were parsed. `None` for the demo, which has no file to watch.
    pub fn snapshot(&self) -> Option<&FileSnapshot> {
        (!self.is_demo).then_some(&self.snapshot)
    }

    /// Returns the directory at which the file's relative paths start.
    pub fn get_directory(&self) -> PathBuf {
        make_absolute(self.path()).parent().map(Into::into).unwrap_or_default()
    }

    /// The variables that the file's references resolve to.
    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    /// Checks the file against the format.
    ///
    /// # Errors
    ///
    /// If the file is unreadable or is not TOML, or with every violation of the format.
    pub fn validate(&self) -> Result<(), Error> {
        self.syntax_error.clone().map_or(Ok(()), Err)?;
        let locate = |Violation { keys, is_unknown_key, message }: &Violation| {
            let (key_offset, value_offset) = self.find_offsets(keys);
            let offset = if *is_unknown_key { key_offset } else { value_offset };
            self.locate_message(offset, message.clone())
        };
        Ok(Diagnostics(self.violations.iter().map(locate).collect()).into_result()?)
    }

    /// Validates and deserialises the file.
    ///
    /// # Errors
    ///
    /// Those of [`validate`](Self::validate).
    pub fn to_document(&self) -> Result<Document, Error> {
        self.validate()?;
        Document::deserialize(&self.json).map_err(|_| self.build_format_error())
    }

    /// Returns `[http]` without each token, scope or other key that violates the format.
    ///
    /// # Errors
    ///
    /// If the file is unreadable or is not TOML.
    pub fn get_valid_http(self: &Arc<Self>) -> Result<Option<Section<HttpConfig>>, Error> {
        self.syntax_error.clone().map_or(Ok(()), Err)?;
        let Some(mut http) = self.json["http"].as_object().cloned() else { return Ok(None) };
        for violation in &self.violations {
            match Vec::from_iter(violation.keys.iter().map(String::as_str))[..] {
                ["http", table @ ("tokens" | "scopes"), name, ..] => {
                    http[table].as_object_mut().and_then(|entries| entries.shift_remove(name))
                }
                ["http", key, ..] => http.shift_remove(key),
                _ => None,
            };
        }
        let http = serde_json::from_value(http.into()).map_err(|_| self.build_format_error())?;
        Ok(Some(self.to_section(&["http"], http)))
    }

    /// Lists the triggers of each `[expose.NAME]` in which they are readable.
    pub fn list_entry_triggers(&self) -> impl Iterator<Item = EntryTriggers> {
        let entries = self.json["expose"].as_object().into_iter().flatten();
        entries.flat_map(|(_, entry)| EntryTriggers::deserialize(entry))
    }

    /// Returns the restrictions on the server `name`, or `None` if they are unknown. A server that
    /// is absent from a valid file is disabled.
    pub fn get_server_restrictions(&self, name: &str) -> Option<ServerRestrictions> {
        match self.json["servers"].get(name) {
            Some(_) => Some(self.get_override_restrictions(name)),
            None => (self.is_complete() && self.violations.is_empty()).then(Default::default),
        }
    }

    /// Returns the restrictions on the server `name`, which another file names. Without a table
    /// for it, the server is enabled and unfiltered.
    pub fn get_override_restrictions(&self, name: &str) -> ServerRestrictions {
        self.read_restrictions(&self.json["servers"][name])
    }

    /// Returns the restrictions on the API `name`, and whether its `writes` is true or is unknown.
    /// An API that is absent from a valid file is disabled.
    pub fn get_api_restrictions(&self, name: &str) -> (ServerRestrictions, bool) {
        let table = &self.json["apis"][name];
        let mut restrictions = self.read_restrictions(table);
        restrictions.enabled &=
            !(table.is_null() && self.is_complete() && self.violations.is_empty());
        (restrictions, self.may_be_true(&table["writes"]))
    }

    fn read_restrictions(&self, table: &Value) -> ServerRestrictions {
        let get_patterns = |key| {
            let items = table[key].as_array().map(|items| items.iter().filter_map(Value::as_str));
            let single = table[key].as_str().map(|pattern| vec![pattern.into()]);
            single.or(items.map(|items| items.map(Into::into).collect()))
        };
        ServerRestrictions {
            enabled: parse_flag(&table["enabled"]) != Some(false),
            allow: get_patterns("allow"),
            deny: get_patterns("deny").unwrap_or_default(),
            trust: self.may_be_true(&table["trust"]),
            resources_as_tools: self.may_be_true(&table["resources_as_tools"]),
        }
    }

    /// Whether the top-level `resources_as_tools` is true, or is unknown.
    pub fn may_allow_resources_as_tools(&self) -> bool {
        self.may_be_true(&self.json["resources_as_tools"])
    }

    fn may_be_true(&self, flag: &Value) -> bool {
        parse_flag(flag).unwrap_or(!self.is_complete())
    }

    /// Whether absent keys are reliable: false after a syntax error, or if empty during a rewrite.
    fn is_complete(&self) -> bool {
        self.syntax_error.is_none() && self.json.as_object().is_some_and(|root| !root.is_empty())
    }

    /// Wraps `settings`, which are the table at `keys`.
    pub(crate) fn to_section<T>(self: &Arc<Self>, keys: &[&str], settings: T) -> Section<T> {
        let keys = Vec::from_iter(keys.iter().map(ToString::to_string));
        let name = keys.last().cloned().unwrap_or_default();
        Section { name, settings, origin: Origin::File(self.clone(), keys) }
    }

    /// Builds a diagnostic for the value at `keys`, with the values of variables redacted.
    pub(crate) fn build_diagnostic(&self, keys: &[String], message: &str) -> Diagnostic {
        let offset = self.find_offsets(keys).1;
        self.locate_message(offset, self.variables.redact_secrets(message))
    }

    /// Builds a diagnostic at byte `offset`. It scans only that line, since errors can be many.
    fn locate_message(&self, offset: usize, message: String) -> Diagnostic {
        let earlier =
            &self.line_starts[..self.line_starts.partition_point(|start| *start <= offset)];
        let start = earlier.last().copied().unwrap_or(0);
        let column = self.text[start..self.text.floor_char_boundary(offset)].chars().count() + 1;
        Diagnostic { location: Some((self.path().into(), earlier.len() + 1, column)), message }
    }

    /// Builds a type error without serde's message, which can quote a value.
    fn build_format_error(&self) -> Error {
        self.build_diagnostic(&[], "A value in this file has the wrong type.").into()
    }

    /// Returns the offsets at `keys`, or at their longest prefix that exists.
    fn find_offsets(&self, keys: &[String]) -> (usize, usize) {
        let mut prefixes = (0..=keys.len()).rev().map(|length| &keys[..length]);
        prefixes.find_map(|prefix| self.offsets.get(prefix).copied()).unwrap_or_default()
    }
}

/// Parses a boolean, or the string `"true"` or `"false"`.
fn parse_flag(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.parse().ok())
}

/// The settings of one source or feature, and where they come from.
#[derive(Clone)]
pub struct Section<T> {
    /// The name of the source, or else of the table.
    pub name: String,
    /// The values before variable expansion.
    pub settings: T,
    /// The file or operand that defines the section.
    pub origin: Origin,
}

/// The file or operand that defines a [`Section`].
#[derive(Clone)]
pub enum Origin {
    /// The command line, with the operand's secrets redacted. Its values have no variables.
    CommandLine(String),
    /// A file, with the keys of the table.
    File(Arc<ConfigFile>, Vec<String>),
}

impl<T> Section<T> {
    /// The file that has this section.
    pub fn file(&self) -> Option<&Arc<ConfigFile>> {
        if let Origin::File(file, _) = &self.origin { Some(file) } else { None }
    }

    /// Wraps `settings`, which are the table at `key` in this section.
    pub fn to_subsection<U>(&self, key: &str, settings: U) -> Section<U> {
        let mut origin = self.origin.clone();
        if let Origin::File(_, keys) = &mut origin {
            keys.push(key.into());
        }
        Section { name: key.into(), settings, origin }
    }

    /// Returns the section's unexpanded table, for comparing two versions of a file.
    pub fn to_json(&self) -> &Value {
        let Origin::File(file, keys) = &self.origin else { return &Value::Null };
        keys.iter().fold(&file.json, |value, key| &value[key])
    }

    /// Builds a diagnostic for the value at `keys`, which are relative to this section.
    pub fn build_diagnostic(&self, keys: &[impl AsRef<str>], message: impl Display) -> Diagnostic {
        let Origin::File(file, table_keys) = &self.origin else {
            return Diagnostic::from_message(message);
        };
        let keys = table_keys.iter().cloned().chain(keys.iter().map(|key| key.as_ref().into()));
        file.build_diagnostic(&Vec::from_iter(keys), &message.to_string())
    }

    /// Expands the variables in `text`, which is the value at `keys`.
    ///
    /// # Errors
    ///
    /// If a reference is malformed, or its variable is not set.
    pub fn expand_text(&self, keys: &[&str], text: &str) -> Result<String, Diagnostic> {
        let Some(file) = self.file() else { return Ok(text.into()) };
        file.variables.expand(text).map_err(|error| self.build_diagnostic(keys, error))
    }

    /// Expands `path`, which is the value at `keys`, and resolves it against the file's directory.
    ///
    /// # Errors
    ///
    /// If `path` cannot be expanded, is empty, or has a control character.
    pub fn resolve_path(
        &self,
        keys: &[&str],
        path: impl AsRef<Path>,
    ) -> Result<PathBuf, Diagnostic> {
        let Some(file) = self.file() else { return Ok(path.as_ref().into()) };
        let text = path.as_ref().to_string_lossy();
        let problem = match self.expand_text(keys, &text)? {
            _ if text.contains(char::is_control) => {
                "Put this path in single quotes. In double ones, `\\n` or `\\t` is not part of it."
            }
            // An empty variable would otherwise serve the whole directory of the file.
            expanded if expanded.is_empty() => "This path is empty.",
            expanded => return Ok(file.get_directory().join(expanded)),
        };
        Err(self.build_diagnostic(keys, problem))
    }
}
