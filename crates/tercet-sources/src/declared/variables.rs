//! Expands `${VAR}` and `${VAR:-default}`, and redacts their values from errors.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::template::{Segment, is_name};
use crate::http::percent_encode;

/// A shorter value is redacted only as a whole word, since it would match unrelated text.
const MIN_SUBSTRING_BYTES: usize = 4;

/// Maximum nesting depth of references, as in `${A:-${B:-c}}`.
const MAX_REFERENCE_DEPTH: usize = 16;

/// The parts of a `${NAME}` or `${NAME:-default}` reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VariableReference<'a> {
    /// The text before `:-`, or between the braces if there is no default. It is not validated.
    pub name: &'a str,
    /// The text after `:-`, in which nested references are not yet expanded.
    pub default: Option<&'a str>,
    /// The length in bytes of the whole reference, from `${` through its matching `}`.
    pub length: usize,
}

impl<'a> VariableReference<'a> {
    /// Parses the reference at the start of `text`. Returns `None` if `text` does not start with
    /// `${`, if that has no matching `}`, or if references are nested more than 16 deep.
    ///
    /// ```
    /// # use tercet_sources::declared::VariableReference;
    /// let reference = VariableReference::parse("${A:-${HOME}/x}/y").unwrap();
    /// assert_eq!((reference.name, reference.default), ("A", Some("${HOME}/x")));
    /// assert_eq!(reference.length, 15);
    /// ```
    pub fn parse(text: &'a str) -> Option<Self> {
        let inner = text.strip_prefix("${")?;
        let mut depth = 1;
        for (index, brace) in inner.match_indices(['{', '}']) {
            if brace == "}" {
                depth -= 1;
            } else if inner[..index].ends_with('$') {
                depth += 1;
            }
            if depth > MAX_REFERENCE_DEPTH {
                break;
            }
            if depth == 0 {
                let body = &inner[..index];
                let (name, default) = body.split_once(":-").unzip();
                let length = body.len() + "${}".len();
                return Some(Self { name: name.unwrap_or(body), default, length });
            }
        }
        None
    }
}

type Lookup = dyn Fn(&str) -> Option<String> + Send + Sync;

/// The variables that a file can refer to. Any value may be a secret, so each expanded value is
/// recorded for redaction. Clones share the recorded values.
///
/// ```
/// # use tercet_sources::declared::Variables;
/// let variables = Variables::new(|name| (name == "KEY").then(|| "s3cret".into()));
/// assert_eq!(variables.expand("${KEY}@${HOST:-localhost}").unwrap(), "s3cret@localhost");
/// assert_eq!(variables.redact_secrets("s3cret was rejected"), "${KEY} was rejected");
/// ```
#[derive(Clone)]
pub struct Variables {
    lookup: Arc<Lookup>,
    /// Maps each encoding of an expanded value to the name of its variable.
    secrets: Arc<Mutex<BTreeMap<String, String>>>,
}

/// An error expanding a variable reference.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VariableError {
    /// A reference is malformed.
    #[error(
        "Write a variable as `${{NAME}}` or `${{NAME:-default}}`, and a literal `${{` as `$${{`."
    )]
    Syntax,
    /// The variable with this name is not set, and the reference has no default.
    #[error("The variable `{0}` is not set. Set it, or write `${{{0}:-default}}`.")]
    Unset(String),
}

impl Variables {
    /// Creates variables whose values `lookup` returns by name.
    pub fn new(lookup: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { lookup: Arc::new(lookup), secrets: Arc::default() }
    }

    /// Creates variables that read the environment of this process.
    pub fn from_env() -> Self {
        Self::new(|name| std::env::var(name).ok())
    }

    /// Returns `text` with its references replaced. `$${` is a literal `${`.
    ///
    /// # Errors
    ///
    /// If a reference is malformed, or names an unset variable and has no default.
    pub fn expand(&self, text: &str) -> Result<String, VariableError> {
        Ok(self.split_segments(text)?.iter().flat_map(|(source, value)| [*source, value]).collect())
    }

    /// Returns `text` with each previously expanded value replaced by its `${NAME}` reference.
    pub fn redact_secrets(&self, text: &str) -> String {
        let secrets = self.secrets.lock();
        let mut redacted = String::with_capacity(text.len());
        let mut remaining = text;
        while let Some(next) = remaining.chars().next() {
            let before = &text[..text.len() - remaining.len()];
            let is_match = |value: &str| {
                remaining.strip_prefix(value).is_some_and(|after| {
                    value.len() >= MIN_SUBSTRING_BYTES
                        || !(before.ends_with(char::is_alphanumeric)
                            || after.starts_with(char::is_alphanumeric))
                })
            };
            // Among values with a common prefix, the longest sorts last.
            if let Some((value, name)) = secrets.iter().rfind(|(value, _)| is_match(value)) {
                redacted += &format!("${{{name}}}");
                remaining = &remaining[value.len()..];
            } else {
                redacted.push(next);
                remaining = &remaining[next.len_utf8()..];
            }
        }
        redacted
    }

    pub(super) fn split_segments<'a>(
        &self,
        mut text: &'a str,
    ) -> Result<Vec<Segment<'a>>, VariableError> {
        let mut segments = Vec::new();
        while let Some((before, after)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                segments.push((before, "${".into()));
                text = after;
            } else {
                text = &text[before.len()..];
                let reference = VariableReference::parse(text).ok_or(VariableError::Syntax)?;
                segments.push((before, self.resolve_reference(reference)?));
                text = &text[reference.length..];
            }
        }
        segments.push((text, String::new()));
        Ok(segments)
    }

    /// Returns the value of `reference`. Its default is expanded only if it is used.
    fn resolve_reference(&self, reference: VariableReference) -> Result<String, VariableError> {
        let VariableReference { name, default, .. } = reference;
        // A parameter in a default would be treated as literal text.
        let has_literal_brace = default.is_some_and(|text| text.replace("${", "").contains('{'));
        if !is_name(name) || has_literal_brace {
            return Err(VariableError::Syntax);
        }
        match ((self.lookup)(name), default) {
            (Some(value), _) if !value.is_empty() => {
                self.record_secret(name, &value);
                Ok(value)
            }
            (_, Some(default)) => self.expand(default),
            (Some(empty), None) => Ok(empty),
            (None, None) => Err(VariableError::Unset(name.into())),
        }
    }

    /// Records `value` with its URL and JSON encodings, which an API's error may quote.
    fn record_secret(&self, name: &str, value: &str) {
        let json = serde_json::Value::from(value).to_string();
        let variants = [value, value.trim(), &percent_encode(value), &json[1..json.len() - 1]];
        let mut secrets = self.secrets.lock();
        for variant in variants.into_iter().filter(|variant| !variant.is_empty()) {
            secrets.insert(variant.into(), name.into());
        }
    }
}
