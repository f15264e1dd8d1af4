//! The meta-tools `call_tool` and `call_read_only_tool`.

use std::time::Duration;

use tercet::protocol::{ClientCapabilities, Outcome, Tool, ToolResult, apps};
use tercet::provider::Context;
use tercet::{
    RawJson, RawObject, RpcError, Schema, ToolError, ValidationError, Violation, run_by_size,
};

use super::Budgeted;
use super::views::View;
use crate::meta_tools::MetaTool;
use crate::response::declare_in_full;

const SEARCH_HINT: &str = "search_tools gives the exact names.";
/// Arguments that take longer to validate are passed on, since the tool has its own timeout.
const VALIDATION_TIMEOUT: Duration = Duration::from_millis(100);
/// Maximum nesting of `arguments` that arrive as JSON text. The request must fit the default limit
/// of a message, whose envelope has two levels.
const MAX_ARGUMENT_DEPTH: usize = 126;

/// The call that a call of `call_tool` or `call_read_only_tool` resolves to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InnerCall {
    /// The tool to call, as its provider declares it.
    pub tool: Tool,
    /// The arguments. They match the tool's schema, unless that is invalid or validation timed out.
    pub arguments: RawJson,
}

impl Budgeted {
    /// Resolves a call of the tool `name` to its inner call, for a host that asks for approval.
    ///
    /// Returns `None` if `name` is not one of this middleware's two call tools, which includes
    /// another server's tool of the same name. `Some(Err(_))` is the result of a rejected call.
    ///
    /// # Errors
    ///
    /// If the inner provider cannot list its tools.
    pub async fn resolve_inner_call(
        &self,
        name: &str,
        arguments: &RawJson,
        cx: &Context,
    ) -> Result<Option<Result<InnerCall, ToolError>>, RpcError> {
        let entry = self.find_meta_tool(name, cx).await?;
        let entry = entry.filter(|(meta_tool, _)| *meta_tool != MetaTool::Search);
        let Some((meta_tool, view)) = entry else { return Ok(None) };
        let resolve = async {
            let (name, arguments) = parse_call(arguments).await?;
            validate_call(meta_tool, &view, &name, arguments).await
        };
        Ok(Some(resolve.await))
    }

    pub(super) async fn forward_call(
        &self,
        meta_tool: MetaTool,
        view: &View,
        outer_arguments: &RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        let (name, mut arguments) = match parse_call(outer_arguments).await {
            Ok(call) => call,
            Err(error) => return Ok(Outcome::Done(Err(error))),
        };
        let tool = view.plan.find_callable_tool(&name);
        // The inner provider can explain why a tool is missing, such as a pin mismatch.
        if tool.is_some() || meta_tool == MetaTool::CallReadOnly || view.is_app_only(&name) {
            match validate_call(meta_tool, view, &name, arguments).await {
                Ok(call) => arguments = call.arguments,
                Err(error) => return Ok(Outcome::Done(Err(error))),
            }
        }
        // The host renders no view for this call, and the names that views use are not for the model.
        let cx = &remove_apps_capability(cx);
        match self.inner.call(&name, arguments, cx).await {
            // The model chose the name and the arguments, so it gets a tool error with a hint.
            Err(error) if error.code() == RpcError::INVALID_PARAMS => {
                let hint = tool.map_or(SEARCH_HINT.into(), format_schema_hint);
                Ok(Outcome::Done(Err(ToolError::new(format!("{}\n{hint}", error.message())))))
            }
            outcome => outcome,
        }
    }
}

fn remove_apps_capability(cx: &Context) -> Context {
    let mut extensions = cx.capabilities().extensions();
    if extensions.remove(apps::EXTENSION_ID).is_none() {
        return cx.clone();
    }
    let declaration = cx.capabilities().as_json().to_object().unwrap_or_default();
    let capabilities = ClientCapabilities::new(declaration.with("extensions", extensions));
    cx.clone().with_capabilities(capabilities.unwrap_or_default())
}

/// Returns the name and the arguments of the inner call.
async fn parse_call(outer_arguments: &RawJson) -> Result<(String, RawJson), ToolError> {
    let json = outer_arguments.clone();
    run_by_size(json.size_hint(), move || split_call(json.into_object().unwrap_or_default())).await
}

fn split_call(mut members: RawObject) -> Result<(String, RawJson), ToolError> {
    if let Some(text) = members.get_str("arguments") {
        let arguments = parse_argument_text(&text)?;
        members.insert("arguments", arguments);
    }
    let members = MetaTool::Call.parse_arguments(&members.into())?;
    let name = members.get_str("name").unwrap_or_default().into_owned();
    Ok((name, members.get("arguments").cloned().unwrap_or(RawJson::EMPTY_OBJECT)))
}

/// Parses `arguments` that a model has sent as JSON text instead of an object.
fn parse_argument_text(text: &str) -> Result<RawJson, ToolError> {
    if text.trim().is_empty() {
        return Ok(RawJson::EMPTY_OBJECT);
    }
    RawJson::parse_bounded(text, MAX_ARGUMENT_DEPTH).map_err(|error| {
        ToolError::new(format!(
            "Invalid arguments: `arguments` must be an object, and its text is not valid JSON: {error}"
        ))
    })
}

/// Returns the call of the tool `name`, if `meta_tool` can call it with `arguments`. If they are
/// invalid as given, those that are `null` are omitted.
async fn validate_call(
    meta_tool: MetaTool,
    view: &View,
    name: &str,
    mut arguments: RawJson,
) -> Result<InnerCall, ToolError> {
    let reject = |message| Err(ToolError::new(message));
    let Some(tool) = view.plan.find_callable_tool(name) else {
        let error = RpcError::unknown("tool", name, view.plan.searchable_tools.keys());
        return reject(format!("{}\n{SEARCH_HINT}", error.message()));
    };
    if meta_tool == MetaTool::CallReadOnly && !tool.is_known_read_only() {
        return reject(format!("`{name}` is not known to be read-only. Run it with call_tool."));
    }
    // If the schema does not compile, only the tool's server validates, as in a direct call.
    if let Some(schema) = view.get_input_schema(name)
        && find_violation(schema, &arguments).await.is_some()
    {
        arguments = schema.omit_null_arguments(&arguments);
        if let Some(violation) = find_violation(schema, &arguments).await {
            return reject(format!("Invalid arguments: {violation}\n{}", format_schema_hint(tool)));
        }
    }
    Ok(InnerCall { tool: tool.clone(), arguments })
}

/// Returns how `arguments` violate `schema`, or `None` if they are valid or validation times out.
async fn find_violation(schema: &Schema, arguments: &RawJson) -> Option<Violation> {
    match schema.validate_within(arguments, VALIDATION_TIMEOUT).await {
        Err(ValidationError::Invalid(violation)) => Some(violation),
        _ => None,
    }
}

fn format_schema_hint(tool: &Tool) -> String {
    format!("The tool is declared as {}", declare_in_full(tool))
}
