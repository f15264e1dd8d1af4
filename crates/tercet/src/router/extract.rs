//! The parameters that a handler can take.

use std::any::{TypeId, type_name};
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::handler::{Extract, Invocation, Signature};
use super::input::Input;
use crate::json::{RawJson, RawObject};
use crate::protocol::{
    Arguments, Completion, LogLevel, LogMessage, ProgressUpdate, PromptResult, ReadResult,
    ToolError, ToolResult,
};
use crate::provider::{Caller, Cancellation, Context};
use crate::schema::{Schema, Violation, derive};
use crate::text::truncate_for_message;

/// The arguments of a tool or a prompt, or the `params` of an extension's method, validated against
/// the schema of `T`.
///
/// A prompt's arguments arrive as text, and take the types of `T`'s fields.
#[derive(Clone, Debug)]
pub struct Args<T>(pub T);

/// The arguments of a tool, which the router has not validated.
///
/// This is for a handler that validates them itself, with custom limits: see
/// [`Schema::validate_within`]. Give the tool its schema with
/// [`Tool::raw`](crate::protocol::Tool::raw).
#[derive(Clone, Debug)]
pub struct UnvalidatedArgs(pub RawJson);

impl UnvalidatedArgs {
    /// Validates the arguments against `schema` and decodes them, as the router does for [`Args`].
    /// An optional argument that is `null` is [omitted](Schema::omit_null_arguments) first.
    ///
    /// # Errors
    ///
    /// If the arguments fail `schema` or do not deserialise as `T`.
    pub async fn parse<T: DeserializeOwned>(&self, schema: &Schema) -> Result<T, ToolError> {
        let arguments = schema.omit_null_arguments(&self.0);
        let validated = schema.validate_within(&arguments, Schema::VALIDATION_TIMEOUT).await;
        validated.map_err(ToolError::from_invalid_arguments)?;
        decode_arguments(&arguments).map_err(ToolError::from_invalid_arguments)
    }
}

impl Extract<ToolResult> for UnvalidatedArgs {
    fn describe(signature: &mut Signature) {
        signature.input = Some(derive::input_schema::<RawJson>());
        signature.validates_arguments = true;
    }

    fn extract(invocation: &Invocation<'_>) -> Result<Self, Violation> {
        Ok(Self(invocation.arguments.clone()))
    }
}

/// The variables of a resource template: a struct with a field for each or, where there is only
/// one, any type such as `String` or `u32`.
#[derive(Clone, Debug)]
pub struct Vars<T>(pub T);

macro_rules! from_arguments {
    ($($extractor:ident for $reply:ty),*) => {$(
        impl<T: DeserializeOwned + JsonSchema> Extract<$reply> for $extractor<T> {
            fn describe(signature: &mut Signature) {
                signature.input = Some(derive::input_schema::<T>());
            }

            fn extract(invocation: &Invocation<'_>) -> Result<Self, Violation> {
                decode_arguments(&invocation.arguments).map(Self)
            }
        }
    )*};
}
from_arguments!(Args for ToolResult, Args for PromptResult, Args for RawObject, Vars for ReadResult);

/// Decodes `arguments` as `T`, which can be stricter than its schema. Only errors track the path.
fn decode_arguments<T: DeserializeOwned>(arguments: &RawJson) -> Result<T, Violation> {
    if let Ok(value) = arguments.decode() {
        return Ok(value);
    }
    let text = normalize_integers(&arguments.text());
    let mut deserializer = serde_json::Deserializer::from_str(&text);
    serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
        let (path, reason) = (error.path().to_string(), error.inner().to_string());
        let reason = reason.rsplit_once(" at line ").map_or(&*reason, |(reason, _)| reason);
        let (path, reason) = (truncate_for_message(&path), truncate_for_message(reason));
        let is_root = error.path().iter().next().is_none();
        Violation(if is_root { reason.into() } else { format!("`{path}`: {reason}") })
    })
}

/// Rewrites `2.0` as `2`. JSON Schema accepts it as an integer and some hosts send it, but serde
/// rejects it for an integer type.
fn normalize_integers(json: &str) -> String {
    static STRING_OR_FRACTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"("(?:[^"\\]|\\.)*")|\.0+([\s,\]}]|$)"#).expect("the pattern is valid")
    });
    STRING_OR_FRACTION.replace_all(json, "$1$2").into_owned()
}

/// The URI that is being read.
#[derive(Clone, Debug)]
pub struct Uri(pub String);

impl Extract<ReadResult> for Uri {
    fn extract(invocation: &Invocation<'_>) -> Result<Self, Violation> {
        Ok(Self(invocation.uri.into()))
    }
}

/// The argument that is being completed.
#[derive(Clone, Debug)]
pub struct Partial {
    /// The partial value that the user has typed.
    pub value: String,
    /// The values of the other arguments.
    pub context: Arguments,
}

impl Extract<Completion> for Partial {
    fn extract(invocation: &Invocation<'_>) -> Result<Self, Violation> {
        let request = invocation.completion.expect("completion handlers are given their request");
        Ok(Self { value: request.value.clone(), context: request.context.clone() })
    }
}

/// A clone of the value of type `T` that was passed to [`Router::state`](super::Router::state).
#[derive(Clone, Debug)]
pub struct State<T>(pub T);

impl<R, T: Clone + 'static> Extract<R> for State<T> {
    fn describe(signature: &mut Signature) {
        signature.states.push((type_name::<T>(), TypeId::of::<T>()));
    }

    fn extract(invocation: &Invocation<'_>) -> Result<Self, Violation> {
        let state = invocation.states.values().find_map(|state| state.downcast_ref::<T>());
        Ok(Self(state.expect("a router with missing state does not build").clone()))
    }
}

/// Reports progress to a client that sent a progress token.
#[derive(Clone)]
pub struct Progress(Context);

impl Progress {
    /// Reports that `progress` of `total` units are complete.
    pub async fn report(&self, progress: f64, total: f64) {
        self.send(ProgressUpdate::new(progress).with_total(total)).await;
    }

    /// Sends `update`. It is dropped unless its progress exceeds that of the previous update.
    pub async fn send(&self, update: ProgressUpdate) {
        self.0.report_progress(update).await;
    }
}

/// Sends log messages to a client that enabled them. Prefer `tracing`: MCP deprecates these.
#[derive(Clone)]
pub struct Log(Context);

impl Log {
    /// Logs text or any JSON value.
    pub async fn send(&self, level: LogLevel, data: impl Into<RawJson>) {
        self.0.send_log(LogMessage::new(level, data)).await;
    }
}

impl<R> Extract<R> for Log {
    fn describe(signature: &mut Signature) {
        signature.takes_log = true;
    }

    fn extract(invocation: &Invocation<'_>) -> Result<Self, Violation> {
        Ok(Self(invocation.cx.clone()))
    }
}

macro_rules! from_context {
    ($($extractor:ty: |$cx:ident| $value:expr),*) => {$(
        impl<R> Extract<R> for $extractor {
            fn extract(invocation: &Invocation<'_>) -> Result<Self, Violation> {
                let $cx = invocation.cx;
                Ok($value)
            }
        }
    )*};
}
from_context! {
    Context: |cx| cx.clone(),
    Caller: |cx| cx.caller().clone(),
    Cancellation: |cx| cx.cancellation().clone(),
    Progress: |cx| Progress(cx.clone())
}

macro_rules! impl_input_extractor {
    ($($reply:ty),*) => {$(
        impl Extract<$reply> for Input {
            fn describe(signature: &mut Signature) {
                signature.takes_input = true;
            }

            fn extract(invocation: &Invocation<'_>) -> Result<Self, Violation> {
                Ok(invocation.input.clone().expect("`takes_input` is set"))
            }
        }
    )*};
}
impl_input_extractor!(ToolResult, ReadResult, PromptResult, RawObject);
