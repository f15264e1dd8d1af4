//! Routes: a definition with its handler. Each is checked at registration and validates requests.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use iri_string::types::IriStr;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::handler::{ErasedHandler, Invocation};
use super::reply::REQUESTED_URI;
use crate::json::{RawJson, RawObject};
use crate::protocol::{
    Arguments, Outcome, Prompt, PromptArgument, PromptResult, ReadResult, Reply, Resource,
    ResourceTemplate, RpcError, RpcResult, Tool, ToolError, ToolResult, method,
};
use crate::provider::Context;
use crate::schema::{Schema, Violation};
use crate::text::did_you_mean;
use crate::uri_template::{UriTemplate, Variable};

const INVALID_NAME: &str = "a name is 1 to 128 ASCII letters, digits, `_`, `-` and `.`";

/// The error says why one registration is invalid. Only its message is used.
pub(super) type RouteResult<T> = Result<T, Box<dyn std::error::Error>>;

pub(super) struct ToolRoute {
    pub definition: Tool,
    handler: ErasedHandler<ToolResult>,
    /// `None` if the handler validates its arguments itself.
    input_schema: Option<Schema>,
    output_schema: Option<Schema>,
}

impl ToolRoute {
    pub(super) fn new(mut tool: Tool, mut handler: ErasedHandler<ToolResult>) -> RouteResult<Self> {
        Tool::is_valid_name(tool.name()).ok_or(INVALID_NAME)?;
        let derived = match handler.signature.input.take() {
            None => json!({"type": "object", "additionalProperties": false}),
            Some(schema) if schema == json!({}) => json!({"type": "object"}),
            Some(schema) => schema,
        };
        let document =
            tool.input_schema().cloned().unwrap_or_else(|| derived.into()).into_serialized();
        let input_schema = compile_schema("input", document.clone())?;
        let is_object = input_schema.document()["type"] == "object";
        is_object.ok_or(r#"the input schema needs "type":"object"; use a struct for `Args`"#)?;
        tool = tool.with("inputSchema", document);
        if let (None, Some(derived)) = (tool.output_schema(), handler.signature.output.take()) {
            tool = tool.with_output_schema(derived);
        }
        let output_schema = tool.output_schema().cloned();
        let output_schema = output_schema.map(|json| compile_schema("output", json)).transpose()?;
        tool.mirrored_headers()?;
        let input_schema = (!handler.signature.validates_arguments).then_some(input_schema);
        Ok(Self { definition: tool, handler, input_schema, output_schema })
    }

    pub(super) async fn call_tool(&self, invocation: Invocation<'_>) -> Reply<ToolResult> {
        let reject = |violation| Ok(Err(ToolError::from_invalid_arguments(violation)));
        let cx = invocation.cx;
        if let Some(schema) = &self.input_schema
            && let Err(violation) = validate_arguments(schema, &invocation).await
        {
            return reject(violation).map(Outcome::Done);
        }
        let handler = self.handler.handle_invocation(invocation, reject);
        let outcome = match self.definition.task_policy() {
            Some(policy) => policy.run_handler(cx, handler).await?,
            None => handler.await?,
        };
        if let (Outcome::Done(Ok(output)), Some(schema)) = (&outcome, &self.output_schema) {
            output.validate_within(schema, get_validation_timeout(cx)).await.map_err(|error| {
                let name = self.definition.name();
                RpcError::internal(format_args!(
                    "Tool `{name}` violated its output schema: {error}"
                ))
            })?;
        }
        Ok(outcome)
    }
}

pub(super) struct ResourceRoute {
    pub definition: Resource,
    handler: ErasedHandler<ReadResult>,
}

impl ResourceRoute {
    pub(super) fn new(
        definition: Resource,
        handler: ErasedHandler<ReadResult>,
    ) -> RouteResult<Self> {
        IriStr::new(definition.uri()).map_err(|_| "this is not a URI with a scheme")?;
        handler.signature.input.is_none().ok_or("`Vars` needs a template")?;
        Ok(Self { definition, handler })
    }

    pub(super) async fn read_resource(&self, invocation: Invocation<'_>) -> Reply<ReadResult> {
        read_contents(&self.handler, invocation, self.definition.mime_type()).await
    }
}

pub(super) struct TemplateRoute {
    pub definition: ResourceTemplate,
    pub template: UriTemplate,
    pub schema: Schema,
    handler: ErasedHandler<ReadResult>,
    /// The only variable, if the handler takes its value instead of a struct.
    scalar_variable: Option<String>,
}

impl TemplateRoute {
    pub(super) fn new(
        definition: ResourceTemplate,
        mut handler: ErasedHandler<ReadResult>,
    ) -> RouteResult<Self> {
        let template = UriTemplate::new(definition.uri_template())?;
        let variables = template.variables();
        let schema = handler.signature.input.take().unwrap_or(json!({}));
        let (schema, scalar_variable) = match variables[..] {
            _ if accepts_object(&schema) => (schema, None),
            [name] => (json!({"properties": {name: schema}}), Some(name.into())),
            _ => return Err("`Vars` needs a struct, unless there is exactly one variable".into()),
        };
        let fields = iter_properties(&schema).map(|(name, _)| name.as_str());
        check_fields(&schema, fields, &variables, "a variable of the template")?;
        let schema = compile_schema("variables'", schema)?;
        Ok(Self { definition, template, schema, handler, scalar_variable })
    }

    pub(super) async fn read_resource(
        &self,
        variables: BTreeMap<String, Variable>,
        mut invocation: Invocation<'_>,
    ) -> Reply<ReadResult> {
        let arguments = variables.into_iter().map(|(name, variable)| {
            let value = if self.schema.accepts_list(&name) {
                self.schema.coerce_list(&name, variable.items().iter().map(String::as_str))
            } else {
                self.schema.coerce_value(&name, &variable.text())
            };
            (name, value)
        });
        invocation.arguments = RawObject::from_iter(arguments).into();
        validate_arguments(&self.schema, &invocation).await.or_else(reject_params)?;
        if let Some(name) = &self.scalar_variable {
            invocation.arguments =
                invocation.arguments.get(name).unwrap_or(RawJson::from_static("null"));
        }
        read_contents(&self.handler, invocation, self.definition.mime_type()).await
    }
}

/// Runs `handler`, and gives contents without a URI the requested URI and `mime_type`.
async fn read_contents(
    handler: &ErasedHandler<ReadResult>,
    invocation: Invocation<'_>,
    mime_type: Option<Cow<'_, str>>,
) -> Reply<ReadResult> {
    let uri = invocation.uri;
    let outcome = handler.handle_invocation(invocation, reject_params).await?;
    let Outcome::Done(result) = outcome else { return Ok(outcome) };
    let contents = result.contents();
    if contents.is_empty() {
        return Err(RpcError::resource_not_found());
    }
    let contents = contents.into_iter().map(|contents| match (contents.uri(), &mime_type) {
        (REQUESTED_URI, Some(mime_type)) => contents.with("uri", uri).with_mime_type(&**mime_type),
        (REQUESTED_URI, None) => contents.with("uri", uri),
        _ => contents,
    });
    Ok(Outcome::Done(result.with("contents", RawJson::from_iter(contents))))
}

pub(super) struct PromptRoute {
    pub definition: Prompt,
    pub schema: Schema,
    handler: ErasedHandler<PromptResult>,
}

impl PromptRoute {
    pub(super) fn new(
        mut prompt: Prompt,
        mut handler: ErasedHandler<PromptResult>,
    ) -> RouteResult<Self> {
        Tool::is_valid_name(prompt.name()).ok_or(INVALID_NAME)?;
        let schema = handler.signature.input.take().unwrap_or(json!({}));
        accepts_object(&schema).ok_or("`Args` needs a struct")?;
        let required = schema["required"].as_array().into_iter().flatten();
        let required = required.filter_map(Value::as_str);
        if prompt.arguments().is_empty() {
            for (name, property) in iter_properties(&schema) {
                let is_required = required.clone().any(|required| required == name);
                let argument = PromptArgument::optional(name).with("required", is_required);
                prompt = prompt.with_argument(match property["description"].as_str() {
                    Some(description) => argument.with_description(description),
                    None => argument,
                });
            }
        }
        let arguments = prompt.arguments();
        let names: Vec<_> = arguments.iter().map(PromptArgument::name).collect();
        // One handler may serve definitions that omit its optional arguments.
        check_fields(&schema, required, &names, "an argument of the prompt")?;
        Ok(Self { definition: prompt, schema: compile_schema("arguments'", schema)?, handler })
    }

    /// Converts the text of each of `arguments` to its type in the schema, and runs the handler.
    pub(super) async fn get_prompt(
        &self,
        arguments: Arguments,
        mut invocation: Invocation<'_>,
    ) -> Reply<PromptResult> {
        let arguments = self.definition.check_arguments(arguments)?.into_iter();
        let arguments =
            arguments.map(|(name, text)| (name.clone(), self.schema.coerce_value(&name, &text)));
        invocation.arguments = RawObject::from_iter(arguments).into();
        validate_arguments(&self.schema, &invocation).await.or_else(reject_params)?;
        self.handler.handle_invocation(invocation, reject_params).await
    }
}

/// A method of a protocol extension.
pub(super) struct MethodRoute {
    schema: Schema,
    handler: ErasedHandler<RawObject>,
}

impl MethodRoute {
    pub(super) fn new(method: &str, mut handler: ErasedHandler<RawObject>) -> RouteResult<Self> {
        if method::is_core(method) {
            return Err("the core protocol reserves this method".into());
        }
        let schema = handler.signature.input.take().unwrap_or(json!({}));
        accepts_object(&schema).ok_or("`Args` needs a struct")?;
        Ok(Self { schema: compile_schema("params", schema)?, handler })
    }

    pub(super) async fn handle_request(&self, invocation: Invocation<'_>) -> Reply<RawObject> {
        validate_arguments(&self.schema, &invocation).await.or_else(reject_params)?;
        let is_custom = |result: &RawObject| {
            result.get_str("resultType").is_some_and(|name| name != "complete")
        };
        Ok(match self.handler.handle_invocation(invocation, reject_params).await? {
            Outcome::Done(result) if is_custom(&result) => Outcome::Extension(result),
            outcome => outcome,
        })
    }
}

pub(super) fn reject_params<R>(violation: Violation) -> RpcResult<R> {
    Err(RpcError::invalid_params(format!("Invalid arguments: {violation}")))
}

async fn validate_arguments(schema: &Schema, invocation: &Invocation<'_>) -> Result<(), Violation> {
    let timeout = get_validation_timeout(invocation.cx);
    let result = schema.validate_within(&invocation.arguments, timeout).await;
    result.map_err(|error| Violation(error.to_string()))
}

/// [`Schema::VALIDATION_TIMEOUT`], or the time until the request's deadline if that is shorter.
fn get_validation_timeout(cx: &Context) -> Duration {
    let remaining = cx.deadline().map(|deadline| deadline - Instant::now());
    remaining.unwrap_or(Duration::MAX).min(Schema::VALIDATION_TIMEOUT)
}

fn compile_schema(role: &str, schema: impl Into<RawJson>) -> RouteResult<Schema> {
    let compiled = Schema::new(&schema.into());
    Ok(compiled.map_err(|error| format!("the {role} schema is invalid: {error}"))?)
}

fn accepts_object(schema: &Value) -> bool {
    schema["type"] == "object" || *schema == json!({})
}

/// Checks that `required_fields` are among the `names` that requests supply, and that `schema`
/// accepts all of `names`. `role` says what a name is, for the error.
fn check_fields<'a>(
    schema: &Value,
    mut required_fields: impl Iterator<Item = &'a str>,
    names: &[&str],
    role: &str,
) -> RouteResult<()> {
    if let Some(field) = required_fields.find(|field| !names.contains(field)) {
        let hint = did_you_mean(field, names);
        return Err(format!("the handler takes `{field}`, which is not {role}.{hint}").into());
    }
    match names.iter().find(|name| schema["properties"].get(name).is_none()) {
        Some(&name) if schema["additionalProperties"] == false => {
            Err(format!("the handler rejects `{name}`, which is {role}").into())
        }
        _ => Ok(()),
    }
}

fn iter_properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}
