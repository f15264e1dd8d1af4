//! Tools, which the model calls, and their results.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::Duration;

use super::view::{get_items, impl_metadata, view};
use super::{Content, ContentKind};
use crate::json::{RawJson, RawObject};
use crate::provider::Permissions;
use crate::schema::{Schema, ValidationError, Violation};
use crate::tasks::TaskPolicy;

view! {
    /// The definition of a tool. It costs tokens in every model request, even if it is not called.
    Tool, "a tool", strings: "name"; attachments: Attachments
}
impl_metadata!(Tool);

/// The data of a tool definition that is not serialised.
#[derive(Clone, Debug, Default, PartialEq)]
struct Attachments {
    origin: Option<Arc<Origin>>,
    targets: Option<Arc<dyn ToolTargets>>,
    has_bounded_results: bool,
    task_policy: Option<TaskPolicy>,
}

/// The upstream server that provides a tool. It is never serialised, so no server can forge it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The server's name in the user's configuration.
    pub server: String,
    /// The tool's original name on that server.
    pub name: String,
    /// Whether the user trusts the tool's annotations.
    pub trusted: bool,
    /// The original names of that server's tools that a filter or a lock withholds.
    pub withheld_names: Arc<[String]>,
    /// The category that the tool's source gives it in a search, unless the user configures one.
    pub category: Option<String>,
}

impl Origin {
    /// Creates an untrusted origin for the tool `name` of `server`.
    pub fn new(server: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            server: server.into(),
            name: name.into(),
            trusted: false,
            withheld_names: Arc::default(),
            category: None,
        }
    }
}

/// The data sets that one tool can access, where each is also served as resources.
///
/// [`Tool::with_targets`] attaches it to a definition, so that an access layer can list the tool
/// with only the data sets that a caller may access.
pub trait ToolTargets: Debug + Send + Sync {
    /// The base URI of each data set, such as `db://shop/`.
    fn base_uris(&self) -> Vec<String>;

    /// Returns the definition for a caller with `permissions`, or `None` if no data set is allowed.
    ///
    /// # Errors
    ///
    /// If the tool could access a hidden data set through a permitted one.
    fn restrict_tool(&self, permissions: &dyn Permissions) -> Result<Option<Tool>, IsolationError>;
}

impl PartialEq for dyn ToolTargets {
    fn eq(&self, other: &Self) -> bool {
        self.base_uris() == other.base_uris()
    }
}

/// Why a tool cannot be confined to the data sets that a caller may access. The message has hidden
/// data sets, so it is for the operator and not for the caller.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct IsolationError(pub String);

impl Tool {
    /// Creates a tool whose schemas are derived from its handler's types.
    ///
    /// A good description says what the tool does, when to use it and when not to.
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self(RawObject::new().with("name", name.into()), Attachments::default())
            .with_description(description)
    }

    /// Creates a tool with an `input_schema` built at run time. Its handler takes `Args<RawJson>`.
    pub fn raw(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: impl Into<RawJson>,
    ) -> Self {
        Self::new(name, description).with("inputSchema", input_schema)
    }

    /// Sets the schema that every structured result must satisfy.
    #[must_use]
    pub fn with_output_schema(self, schema: impl Into<RawJson>) -> Self {
        self.with("outputSchema", schema)
    }

    /// Declares that the tool does not modify its environment.
    #[must_use]
    pub fn read_only(self) -> Self {
        self.with_hint("readOnlyHint", true)
    }

    /// Declares that the tool writes, and whether it can delete or overwrite data.
    #[must_use]
    pub fn destructive(self, destructive: bool) -> Self {
        self.with_hint("readOnlyHint", false).with_hint("destructiveHint", destructive)
    }

    /// Declares that repeating a call has no further effect.
    #[must_use]
    pub fn idempotent(self) -> Self {
        self.with_hint("idempotentHint", true)
    }

    /// Declares whether the tool interacts with arbitrary external systems, as a web search does.
    #[must_use]
    pub fn open_world(self, is_open: bool) -> Self {
        self.with_hint("openWorldHint", is_open)
    }

    fn with_hint(self, hint: &'static str, value: bool) -> Self {
        let hints = self.0.get("annotations").and_then(RawJson::to_object).unwrap_or_default();
        self.with("annotations", hints.with(hint, value))
    }

    /// Returns the annotation `hint`, such as `destructiveHint`. The server's claim is unverified.
    pub fn get_hint(&self, hint: &str) -> Option<bool> {
        self.0.get("annotations")?.get(hint)?.as_bool()
    }

    /// Whether the tool has `readOnlyHint` set.
    pub fn is_read_only(&self) -> bool {
        self.get_hint("readOnlyHint") == Some(true)
    }

    /// Whether the tool has `readOnlyHint` set, and is local or from a trusted server.
    pub fn is_known_read_only(&self) -> bool {
        self.is_read_only() && self.origin().is_none_or(|origin| origin.trusted)
    }

    /// The tool's upstream origin, or `None` for a local tool.
    pub fn origin(&self) -> Option<&Origin> {
        self.1.origin.as_deref()
    }

    /// Sets the upstream origin. [`with`](Self::with) preserves it, but serialisation does not.
    #[must_use]
    pub fn with_origin(self, origin: Origin) -> Self {
        Self(self.0, Attachments { origin: Some(Arc::new(origin)), ..self.1 })
    }

    /// The data sets that the tool can access, if its source has declared them.
    pub fn targets(&self) -> Option<&dyn ToolTargets> {
        self.1.targets.as_deref()
    }

    /// Declares the data sets that the tool can access. Like the origin, they are not serialised.
    #[must_use]
    pub fn with_targets(self, targets: impl ToolTargets + 'static) -> Self {
        Self(self.0, Attachments { targets: Some(Arc::new(targets)), ..self.1 })
    }

    /// Whether [`with_bounded_results`](Self::with_bounded_results) has marked the tool.
    pub fn has_bounded_results(&self) -> bool {
        self.1.has_bounded_results
    }

    /// Declares that the tool limits the size of its own results, so that a result budget passes
    /// them unchanged. Like the origin, this is not serialised.
    #[must_use]
    pub fn with_bounded_results(self) -> Self {
        Self(self.0, Attachments { has_bounded_results: true, ..self.1 })
    }

    /// When a call becomes a task, if it can.
    pub fn task_policy(&self) -> Option<TaskPolicy> {
        self.1.task_policy
    }

    /// Lets a call of this tool in a [`Router`](crate::Router) become a [task](crate::tasks).
    #[must_use]
    pub fn with_task_policy(self, policy: TaskPolicy) -> Self {
        Self(self.0, Attachments { task_policy: Some(policy), ..self.1 })
    }

    /// Returns `optional` or `required`, if the tool declares the tasks of revision 2025-11-25.
    pub(crate) fn get_legacy_task_support(&self) -> Option<String> {
        let support = self.0.get("execution")?.get("taskSupport")?.decode().ok();
        support.filter(|support| support != "forbidden")
    }

    /// The schema of the arguments.
    pub fn input_schema(&self) -> Option<&RawJson> {
        self.0.get_non_null("inputSchema")
    }

    /// The schema of structured results.
    pub fn output_schema(&self) -> Option<&RawJson> {
        self.0.get_non_null("outputSchema")
    }

    /// Whether `name` is 1 to 128 ASCII letters, digits, `_`, `-` and `.`.
    pub fn is_valid_name(name: &str) -> bool {
        (1..=128).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
    }
}

/// The result of a tool call, which goes to the model.
pub type ToolResult = Result<ToolOutput, ToolError>;

view! {
    /// The content that a tool returns to the model.
    ToolOutput, "a tool result"
}

impl ToolOutput {
    /// Creates an output from blocks of `content`.
    pub fn new(content: impl IntoIterator<Item = Content>) -> Self {
        Self(RawObject::new().with("content", RawJson::from_iter(content)))
    }

    /// Creates an output with one text block.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new([Content::text(text)])
    }

    /// Creates an output with `value` as both `structuredContent` and text, since hosts use either.
    pub fn structured(value: impl Into<RawJson>) -> Self {
        let value = value.into().into_serialized();
        Self::new([Content::from_string(value.to_quoted())]).with("structuredContent", value)
    }

    /// The blocks of content.
    pub fn content(&self) -> Vec<Content> {
        get_items(&self.0, "content")
    }

    /// Joins the text blocks with line breaks.
    pub(crate) fn join_text(&self) -> String {
        let content = self.content();
        let texts = content.iter().filter_map(|block| match block.kind() {
            ContentKind::Text(text) => Some(text),
            _ => None,
        });
        texts.collect::<Vec<_>>().join("\n")
    }

    /// The structured value.
    pub fn structured_content(&self) -> Option<&RawJson> {
        self.0.get("structuredContent")
    }

    /// Validates the structured value against an output `schema`; see [`Schema::validate_within`].
    ///
    /// # Errors
    ///
    /// If the structured value is absent or fails `schema`, or validation exceeds `timeout`.
    pub async fn validate_within(
        &self,
        schema: &Schema,
        timeout: Duration,
    ) -> Result<(), ValidationError> {
        let value = self.structured_content();
        let value = value.ok_or_else(|| Violation("there is no structured content".into()))?;
        schema.validate_within(value, timeout).await
    }

    /// Converts the output to `Err` if `isError` is true, and otherwise to `Ok`.
    pub fn into_result(self) -> ToolResult {
        match self.0.get("isError").and_then(RawJson::as_bool) {
            Some(true) => Err(ToolError(self)),
            _ => Ok(self),
        }
    }
}

/// Converts either variant to its wire format.
impl From<ToolResult> for ToolOutput {
    fn from(result: ToolResult) -> Self {
        result.unwrap_or_else(|error| error.0)
    }
}

/// A failure that the model can react to. It becomes a result with `isError`.
///
/// The message should state the cause and the fix. No other error converts into this type
/// implicitly, so internal details cannot leak to the model; see [`OrToolError`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", .0.join_text())]
pub struct ToolError(ToolOutput);

impl ToolError {
    /// Creates an error with a text `message`.
    pub fn new(message: impl Into<String>) -> Self {
        Self::from_output(ToolOutput::text(message))
    }

    pub(crate) fn from_invalid_arguments(cause: impl fmt::Display) -> Self {
        Self::new(format!("Invalid arguments: {cause}"))
    }

    /// Creates an error from `output`, and sets its `isError`.
    pub fn from_output(output: ToolOutput) -> Self {
        Self(output.with("isError", true))
    }

    /// The complete result, with `isError` set.
    pub fn output(&self) -> &ToolOutput {
        &self.0
    }
}

/// Converts any failure into a [`ToolError`] without exposing its details to the model.
pub trait OrToolError<T> {
    /// On failure, logs the cause and returns a [`ToolError`] with `message`.
    fn or_tool_error(self, message: impl Into<String>) -> Result<T, ToolError>;
}

impl<T, E: fmt::Display> OrToolError<T> for Result<T, E> {
    fn or_tool_error(self, message: impl Into<String>) -> Result<T, ToolError> {
        self.map_err(|cause| {
            let message = message.into();
            tracing::warn!("{message}: {cause}");
            ToolError::new(message)
        })
    }
}

impl<T> OrToolError<T> for Option<T> {
    fn or_tool_error(self, message: impl Into<String>) -> Result<T, ToolError> {
        self.ok_or_else(|| ToolError::new(message))
    }
}
