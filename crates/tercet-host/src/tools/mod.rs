//! A conversation's tools: a snapshot that is adapted to the API, and the mapping back.

mod schema;

use std::collections::BTreeMap;
use std::sync::Arc;

use tercet::protocol::Tool;
use tercet::{RawJson, RawObject, Schema, ToolError, async_trait, did_you_mean, truncate_text};

use crate::Call;
use crate::api::{Api, ToolUse, names};
use crate::json::{parse_bounded, serialize_object};

const MAX_QUOTED_NAME_LENGTH: usize = 200;

/// Resolves calls of proxy tools, such as a token budget's `call_tool`, to their inner tools.
///
/// Approval and concurrency then apply to the inner tool. A proxy tool takes the inner tool's
/// arguments in its member `arguments`, which is set to the approved arguments.
#[async_trait]
pub trait ToolCallResolver: Send + Sync {
    /// Returns the inner call, or `None` if `tool` is not a proxy tool.
    ///
    /// # Errors
    /// If `arguments` name no valid inner call. The model gets the error, and nothing runs.
    async fn resolve_call(
        &self,
        tool: &Tool,
        arguments: &RawJson,
    ) -> Result<Option<ResolvedCall>, ToolError>;
}

/// An inner tool and its arguments.
pub type ResolvedCall = (Tool, RawJson);

pub(crate) struct Tools {
    /// Keyed by the name that is declared to the model.
    declared: BTreeMap<String, DeclaredTool>,
    pub(crate) declarations: Vec<RawJson>,
    /// Warnings for the user about adapted tools.
    pub(crate) notes: Vec<String>,
    resolver: Option<Arc<dyn ToolCallResolver>>,
}

struct DeclaredTool {
    tool: Tool,
    /// Maps each renamed parameter's declared name to its original name.
    parameters: BTreeMap<String, String>,
}

/// A call that is ready for approval.
pub(crate) struct PreparedCall {
    /// The call after resolving a proxy tool to its inner tool. Used for approval and display.
    pub(crate) call: Call,
    /// The name of the tool to call in the provider.
    pub(crate) name: String,
    pub(crate) arguments: RawJson,
}

impl Tools {
    pub(crate) fn new(
        tools: &[Tool],
        api: &dyn Api,
        resolver: Option<Arc<dyn ToolCallResolver>>,
    ) -> Self {
        let info = api.info();
        let (mut declared, mut declarations, mut notes) = (BTreeMap::new(), vec![], vec![]);
        let original_names: Vec<_> = tools.iter().map(Tool::name).collect();
        for (tool, name) in
            tools.iter().zip(names::sanitize_names(&original_names, info.max_tool_name_length, ""))
        {
            let adapted = schema::adapt_schema(tool.input_schema(), info);
            let description = [tool.description().or(tool.title()), adapted.hint.map(Into::into)];
            let description = description.into_iter().flatten().collect::<Vec<_>>().join("\n\n");
            let declaration = api.declare_tool(&name, &description, adapted.schema);
            declarations.push(serialize_object(declaration));
            notes.extend(adapted.note.map(|note| format!("`{}`: {note}", tool.name())));
            declared
                .insert(name, DeclaredTool { tool: tool.clone(), parameters: adapted.parameters });
        }
        if tools.len() > info.max_tools {
            let (count, limit) = (tools.len(), info.max_tools);
            notes.push(format!("there are {count} tools, and the API may reject over {limit}."));
        }
        Self { declared, declarations, notes, resolver }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Tool> {
        self.declared.values().map(|declared| &declared.tool)
    }

    /// Maps `call` to its original tool and arguments, or returns the error for the model.
    pub(crate) async fn prepare_call(&self, call: &ToolUse) -> Result<PreparedCall, ToolError> {
        let Some(DeclaredTool { tool, parameters }) = self.declared.get(&call.name) else {
            return Err(ToolError::new(format!(
                "No tool `{}` is declared.{}",
                truncate_text(&call.name, MAX_QUOTED_NAME_LENGTH),
                did_you_mean(&call.name, self.declared.keys())
            )));
        };
        let mut arguments = call.arguments.clone()?;
        if !parameters.is_empty() {
            let restore_key = |key: &str| parameters.get(key).map_or(key, |name| name).to_owned();
            let members = arguments.into_object().unwrap_or_default();
            let renamed = members.iter().map(|(key, value)| (restore_key(key), value.clone()));
            arguments = RawObject::from_iter(renamed).into();
        }
        let mut arguments = repair_arguments(tool, &arguments).unwrap_or(arguments);

        let resolved = match &self.resolver {
            Some(resolver) => resolver.resolve_call(tool, &arguments).await?,
            None => None,
        };
        let call = match resolved {
            None => Call { tool: tool.clone(), arguments: arguments.clone() },
            Some((inner, inner_arguments)) => {
                let outer = arguments.into_object().unwrap_or_default();
                arguments = outer.with("arguments", inner_arguments.clone()).into();
                Call { tool: inner, arguments: inner_arguments }
            }
        };
        Ok(PreparedCall { call, name: tool.name().into(), arguments })
    }
}

/// Parses the values that a model has sent as JSON text, which happens most where a parameter's
/// schema is a `$ref`. Returns `None` if there is nothing to repair.
///
/// Only a parameter that cannot be a string is changed, and only if `arguments` is invalid. A
/// conversation applies this to every call.
pub fn repair_arguments(tool: &Tool, arguments: &RawJson) -> Option<RawJson> {
    let members = arguments.to_object()?;
    let parse_text = |value: &RawJson| parse_bounded(&value.as_str()?).ok();
    members.iter().find_map(|(_, value)| parse_text(value))?;
    let schema = Schema::new(tool.input_schema()?).ok()?;
    schema.validate(arguments).err()?;

    let repair = |(key, value): (&str, &RawJson)| {
        let typed = value.as_str().map(|text| schema.coerce_value(key, &text));
        let json = parse_text(value).filter(|json| typed.as_ref() == Some(json));
        (key.to_owned(), json.unwrap_or_else(|| value.clone()))
    };
    Some(members.iter().map(repair).collect::<RawObject>().into())
}
