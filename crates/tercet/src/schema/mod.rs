//! JSON Schema: validation, derivation from Rust types, and type coercion of text.

mod arguments;
mod coercion;
pub(crate) mod derive;
mod free_text;
mod traversal;

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::json::{Json, JsonText};
use jsonschema::{Draft, Keyword, PatternOptions, ValidationError as KeywordError, Validator};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use self::free_text::FreeTextProperties;
pub use self::traversal::{
    COMPOSITION_KEYWORDS, SubschemaLayout, collect_alternatives, iter_branches, resolve_reference,
    visit_subschemas,
};
use crate::blocking::MAX_INLINE_BYTES;
use crate::json::RawJson;
use crate::text::truncate_for_message;

/// Maximum size of a value that is validated on the calling thread, if the schema has patterns that
/// do not backtrack.
const MAX_INLINE_PATTERN_BYTES: usize = 16 << 10;
const MAX_ERRORS: usize = 5;
/// A larger value reports only its first error, since listing all could take excessive memory.
const MAX_FULL_REPORT_BYTES: usize = 64 << 10;
const MAX_ERROR_BYTES: usize = 1000;

/// A compiled JSON Schema: 2020-12, or the draft that its `$schema` names.
///
/// A `$ref` can only point inside the schema. Remote references are never fetched.
pub struct Schema {
    document: Value,
    validator: Arc<TextValidator>,
    /// A larger value is validated on a blocking thread, so that it does not delay other requests.
    max_inline_bytes: usize,
}

/// The reason why a schema is invalid.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(String);

/// A validation failure, with the path of each invalid field and the expected value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Violation(pub(crate) String);

/// Why [`Schema::validate_within`] did not accept a value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ValidationError {
    /// The value fails the schema.
    #[error(transparent)]
    Invalid(#[from] Violation),
    /// The validation did not finish within this time.
    #[error(
        "validation against the schema timed out after {} s. Use fewer or shorter values.",
        .0.as_secs_f64()
    )]
    TimedOut(Duration),
}

impl Schema {
    /// The time that a [`Router`](crate::Router) allows for the validation of one value.
    pub const VALIDATION_TIMEOUT: Duration = Duration::from_secs(10);

    /// Checks and compiles a schema. As in 2020-12, `format` is an annotation.
    ///
    /// # Errors
    ///
    /// If `schema` is not valid JSON Schema, or `$schema` names an unknown draft.
    pub fn new(schema: &RawJson) -> Result<Self, SchemaError> {
        Self::compile(schema, false)
    }

    /// Like [`new`](Self::new), but a string must also conform to a standard `format`, such as
    /// `date`. An unknown format stays an annotation.
    ///
    /// # Errors
    ///
    /// Those of [`new`](Self::new).
    pub fn with_format_assertion(schema: &RawJson) -> Result<Self, SchemaError> {
        Self::compile(schema, true)
    }

    fn compile(schema: &RawJson, asserts_formats: bool) -> Result<Self, SchemaError> {
        let document: Value = schema.decode().map_err(|error| SchemaError(error.to_string()))?;
        if Draft::default().detect(&document) == Draft::Unknown {
            return Err(SchemaError(format!(
                "`$schema` is {}, which is not draft 4, 6, 7, 2019-09 or 2020-12",
                truncate_for_message(&document["$schema"].to_string())
            )));
        }
        let mut options = jsonschema::options_for::<JsonText>().offline();
        if asserts_formats {
            options = options.should_validate_formats(true);
        }
        let linear = options.clone().with_pattern_options(PatternOptions::regex()).build(&document);
        let has_pattern = schema.text().contains(r#""pattern"#);
        let (validator, max_inline_bytes) = match linear {
            Ok(validator) if has_pattern => (validator, MAX_INLINE_PATTERN_BYTES),
            Ok(validator) => (validator, MAX_INLINE_BYTES),
            // Lookaround and backreferences need backtracking, whose time can be exponential.
            Err(_) => {
                let options = options.with_keyword("pattern", |_, pattern, _| {
                    let validator =
                        jsonschema::options_for().build(&json!({ "pattern": pattern }))?;
                    Ok(Box::new(InterruptiblePattern(validator)))
                });
                (options.build(&document).map_err(|error| SchemaError(format_error(&error)))?, 0)
            }
        };
        let free_text = FreeTextProperties::from_schema(&document);
        let validator = Arc::new(TextValidator { validator, free_text });
        Ok(Self { document, validator, max_inline_bytes })
    }

    /// Validates `value` on the current thread, with no time limit. For an untrusted value, use
    /// [`validate_within`](Self::validate_within).
    ///
    /// # Errors
    ///
    /// If `value` fails the schema.
    pub fn validate(&self, value: &RawJson) -> Result<(), Violation> {
        self.validator.validate_value(value)
    }

    /// Validates `value` without delaying other tasks. A large value, or any value against a
    /// pattern that backtracks, is validated on a blocking thread.
    ///
    /// # Errors
    ///
    /// If `value` fails the schema, or the validation takes longer than `timeout`.
    pub async fn validate_within(
        &self,
        value: &RawJson,
        timeout: Duration,
    ) -> Result<(), ValidationError> {
        if value.size_hint() < self.max_inline_bytes {
            return Ok(self.validate(value)?);
        }
        let (validator, value) = (self.validator.clone(), value.clone());
        let cancellation = CancellationToken::new();
        let _guard = cancellation.clone().drop_guard();
        let task = tokio::task::spawn_blocking(move || {
            CANCELLATION.set(Some(cancellation));
            let result = validator.validate_value(&value);
            CANCELLATION.set(None);
            result
        });
        // Boxed, so that the future of an inline validation stays small.
        match Box::pin(tokio::time::timeout(timeout, task)).await {
            Ok(joined) => Ok(joined.expect("validation does not panic")?),
            Err(_) => Err(ValidationError::TimedOut(timeout)),
        }
    }

    /// The schema's JSON document.
    pub fn document(&self) -> &Value {
        &self.document
    }
}

/// The part of a [`Schema`] that a blocking thread shares.
struct TextValidator {
    validator: Validator<JsonText>,
    free_text: FreeTextProperties,
}

impl TextValidator {
    fn validate_value(&self, value: &RawJson) -> Result<(), Violation> {
        let Self { validator, free_text } = self;
        let cleared = free_text.clear_strings(value);
        let text = cleared.as_ref().unwrap_or(value).text();
        let document =
            JsonText::parse(text.as_bytes()).map_err(|error| Violation(error.to_string()))?;
        let root = document.root();
        if validator.is_valid(root) {
            return Ok(());
        }
        let errors: Vec<String> = if text.len() > MAX_FULL_REPORT_BYTES {
            validator.validate(root).err().iter().map(format_error).collect()
        } else {
            validator.iter_errors(root).take(MAX_ERRORS).map(|error| format_error(&error)).collect()
        };
        Err(Violation(errors.join("; ")))
    }
}

/// Iterates over the names in the `type` of `schema`, which is a string or an array.
pub(crate) fn iter_declared_types(schema: &Value) -> impl Iterator<Item = &str> {
    let kind = &schema["type"];
    let names = kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice);
    names.iter().filter_map(Value::as_str)
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.document, f)
    }
}

/// Formats `error` as a path and a reason, from which a model can correct the value.
fn format_error(error: &KeywordError<'_>) -> String {
    let segments: Vec<_> =
        error.instance_path().iter().map(|segment| segment.to_string()).collect();
    let mut message = match format_reason(error) {
        reason if segments.is_empty() => reason,
        reason => format!("`{}`: {reason}", truncate_for_message(&segments.join("."))),
    };
    message.truncate(message.floor_char_boundary(MAX_ERROR_BYTES));
    message
}

fn format_reason(error: &KeywordError<'_>) -> String {
    let format_value = || truncate_for_message(&error.instance().to_string()).into_owned();
    match error.kind() {
        // "Matches none of the schemas" is not actionable, so report each alternative's error.
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } if !context.is_empty() => {
            let alternatives = context.iter().filter_map(|errors| errors.first()).map(|inner| {
                if inner.instance_path() == error.instance_path() {
                    format_reason(inner)
                } else {
                    format_error(inner)
                }
            });
            alternatives.collect::<Vec<_>>().join(", or ")
        }
        Kind::Enum { options } => format!("{} is not one of {options}", format_value()),
        _ => error.masked_with(format_value()).to_string(),
    }
}

thread_local! {
    /// Cancelled when the validation on this thread is no longer awaited. Backtracking patterns
    /// then fail immediately, and the result is discarded.
    static CANCELLATION: RefCell<Option<CancellationToken>> = const { RefCell::new(None) };
}

fn is_cancelled() -> bool {
    CANCELLATION
        .with_borrow(|current| current.as_ref().is_some_and(CancellationToken::is_cancelled))
}

/// The keyword `pattern`, with a check for cancellation before each match.
struct InterruptiblePattern(Validator<JsonText>);

impl<'a> Keyword<'a, JsonText> for InterruptiblePattern {
    fn validate(&self, instance: <JsonText as Json>::Node<'a>) -> Result<(), KeywordError<'a>> {
        if is_cancelled() {
            return Err(KeywordError::custom("validation was cancelled"));
        }
        self.0.validate(instance)
    }

    fn is_valid(&self, instance: <JsonText as Json>::Node<'a>) -> bool {
        !is_cancelled() && self.0.is_valid(instance)
    }
}
