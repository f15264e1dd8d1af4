//! The three meta-tools, through which a model finds and calls the tools that are not listed.

use std::sync::LazyLock;

use serde_json::{Value, json};
use tercet::protocol::Tool;
use tercet::{RawJson, RawObject, Schema, ToolError};

const SEARCH_NAME: &str = "search_tools";
const CALL_NAME: &str = "call_tool";
const CALL_READ_ONLY_NAME: &str = "call_read_only_tool";
pub(crate) const READ_TOOL_NAME: &str = "read_result";

/// The default number of declarations in a search response.
pub(crate) const DEFAULT_LIMIT: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MetaTool {
    Search,
    Call,
    CallReadOnly,
}

impl MetaTool {
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        match name {
            SEARCH_NAME => Some(Self::Search),
            CALL_NAME => Some(Self::Call),
            CALL_READ_ONLY_NAME => Some(Self::CallReadOnly),
            _ => None,
        }
    }

    /// Removes `null` members from `arguments`, and validates the rest against this tool's schema.
    pub(crate) fn parse_arguments(self, arguments: &RawJson) -> Result<RawObject, ToolError> {
        fn compile_schema(schema: Value) -> Schema {
            Schema::new(&schema.into()).expect("the schema is valid")
        }
        static SEARCH: LazyLock<Schema> = LazyLock::new(|| compile_schema(build_search_schema()));
        static CALL: LazyLock<Schema> = LazyLock::new(|| compile_schema(build_call_schema()));

        let schema: &Schema = if self == Self::Search { &SEARCH } else { &CALL };
        schema.parse_arguments(arguments)
    }
}

/// Whether `name` can be that of `read_result`, which has a prefix if a source has taken its name.
pub(crate) fn is_read_tool_name(name: &str) -> bool {
    name.trim_start_matches("tercet_") == READ_TOOL_NAME
}

/// Whether `tool` is the result budget's `read_result`, which is listed like a meta-tool.
pub(crate) fn is_result_tool(tool: &Tool) -> bool {
    tool.origin().is_none() && is_read_tool_name(tool.name())
}

/// Declares `search_tools`. `overview` is the top level of the taxonomy, and can be empty.
pub(crate) fn declare_search_tool(overview: &str) -> Tool {
    let mut description = format!(
        "Find tools that are not listed here. Use it whenever no listed tool fits the task, before \
         you conclude that it cannot be done. It returns the best matches with their schemas; run \
         one with {CALL_NAME}. With no query it browses. Not for searching the web or data."
    );
    if !overview.is_empty() {
        description += &format!(" Categories, with their numbers of tools: {overview}");
    }
    Tool::raw(SEARCH_NAME, description, build_search_schema())
        .with_title("Search tools")
        .read_only()
        .idempotent()
        .open_world(false)
}

pub(crate) fn declare_call_tool() -> Tool {
    let description = format!(
        "Run a tool that {SEARCH_NAME} found. It may change or delete things. Use it once you have \
         seen the tool's schema. Not for tools that are listed here: call those directly."
    );
    Tool::raw(CALL_NAME, description, build_call_schema())
        .with_title("Call a tool")
        .destructive(true)
        .open_world(true)
}

pub(crate) fn declare_read_only_call_tool() -> Tool {
    let description = format!(
        "Run a tool that {SEARCH_NAME} marked \"readOnly\". Use it instead of {CALL_NAME} for \
         those, since it can change nothing. Not for any other tool."
    );
    Tool::raw(CALL_READ_ONLY_NAME, description, build_call_schema())
        .with_title("Call a read-only tool")
        .read_only()
        .open_world(true)
}

fn build_search_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "query": {
                "type": "string",
                "description": "One thing to do, in a few English words, or exact tool names",
            },
            "category": {
                "type": "string",
                "description": "Only this category or server. Leave it out if unsure",
            },
            "limit": {
                "type": "integer",
                "minimum": 1,
                "default": DEFAULT_LIMIT,
                "description": "How many schemas to return",
            },
        },
        "additionalProperties": false,
    })
}

fn build_call_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "name": { "type": "string", "description": "The tool's exact name" },
            "arguments": {
                "type": "object",
                "additionalProperties": true,
                "description": "As its inputSchema says",
            },
        },
        "required": ["name"],
        "additionalProperties": false,
    })
}
