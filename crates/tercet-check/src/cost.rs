//! The cost of declarations, in tokens of the o200k encoding.

use std::cmp::Reverse;

use serde::Serialize;
use serde_json::Value;
use tercet::protocol::Tool;
use tercet_budget::{slim_tool, tokens};

use crate::finding::ItemKind;
use crate::server::{Definition, Server};

const DEFAULT_CONTEXT_WINDOW: usize = 200_000;

/// The tokens that all tools add to every model call.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cost {
    /// The sum over all tools.
    pub total: usize,
    /// The total without unused schema definitions.
    pub slimmed: usize,
    /// The size of the context window, for [`Self::context_percentage`].
    pub context_window: usize,
    /// The list that a model would receive, if the tools exceed the budget.
    pub budget: Option<BudgetCost>,
    /// The cost of each server, the highest first.
    pub servers: Vec<ServerCost>,
}

/// The size of the tool list under a budget.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct BudgetCost {
    /// The number of listed tools.
    pub tools: usize,
    /// The sum of their tokens.
    pub total: usize,
}

/// The token cost of one server.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ServerCost {
    /// The server's label.
    pub name: String,
    /// The sum over its tools.
    pub total: usize,
    /// The part of the total for names and descriptions.
    pub description: usize,
    /// The part of the total for input schemas.
    pub schema: usize,
    /// The tokens of its instructions, not in the total. Some hosts add them to every call.
    pub instructions: usize,
    /// The number of resources. They cost nothing until they are read.
    pub resources: usize,
    /// The number of resource templates.
    pub templates: usize,
    /// The number of prompts. They cost nothing until they are invoked.
    pub prompts: usize,
    /// The cost of each tool, the highest first.
    pub tools: Vec<ToolCost>,
}

/// The token cost of one tool.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ToolCost {
    /// Its name, as a model sees it.
    pub name: String,
    /// The tokens of its name, description and input schema, as compact JSON.
    pub total: usize,
    /// The total minus the schema.
    pub description: usize,
    /// The tokens of the input schema.
    pub schema: usize,
    /// The total without unused schema definitions.
    pub slimmed: usize,
}

impl Cost {
    pub(crate) fn from_servers(servers: &[Server]) -> Self {
        let mut servers: Vec<_> = servers.iter().map(ServerCost::from_server).collect();
        servers.sort_by_key(|server| Reverse(server.total));
        Self {
            total: servers.iter().map(|server| server.total).sum(),
            slimmed: servers.iter().flat_map(|server| &server.tools).map(|tool| tool.slimmed).sum(),
            context_window: DEFAULT_CONTEXT_WINDOW,
            budget: None,
            servers,
        }
    }

    /// Iterates over the tools of all servers.
    pub fn tools(&self) -> impl Iterator<Item = &ToolCost> {
        self.servers.iter().flat_map(|server| &server.tools)
    }

    /// Returns the total as a percentage of the context window.
    pub fn context_percentage(&self) -> f64 {
        100.0 * self.total as f64 / self.context_window as f64
    }
}

impl BudgetCost {
    /// Measures the listed `tools`.
    pub fn from_tools(tools: &[Tool]) -> Self {
        let visible = || tools.iter().filter(|tool| tool.is_visible_to_model());
        Self { tools: visible().count(), total: visible().map(tokens::count_tool).sum() }
    }
}

impl ServerCost {
    fn from_server(server: &Server) -> Self {
        let visible = server.exposed_tools.iter().filter(|tool| tool.is_visible_to_model());
        let mut tools: Vec<_> = visible.map(ToolCost::from_tool).collect();
        tools.sort_by_key(|tool| Reverse(tool.total));
        let sum_tools = |get_part: fn(&ToolCost) -> usize| tools.iter().map(get_part).sum();
        let instructions = server.iter_kind(ItemKind::Instructions).map(Definition::description);
        Self {
            name: server.label().into(),
            total: sum_tools(|tool| tool.total),
            description: sum_tools(|tool| tool.description),
            schema: sum_tools(|tool| tool.schema),
            instructions: instructions.map(tokens::count_text).sum(),
            resources: server.iter_kind(ItemKind::Resource).count(),
            templates: server.iter_kind(ItemKind::Template).count(),
            prompts: server.iter_kind(ItemKind::Prompt).count(),
            tools,
        }
    }
}

impl ToolCost {
    fn from_tool(tool: &Tool) -> Self {
        let total = tokens::count_tool(tool);
        let decoded = tool.input_schema().and_then(|schema| schema.decode::<Value>().ok());
        let schema = decoded.map_or(0, |schema| tokens::count_text(&schema.to_string())).min(total);
        let slimmed = slim_tool(tool);
        let is_unchanged = slimmed.input_schema() == tool.input_schema();
        Self {
            name: tool.name().into(),
            total,
            description: total - schema,
            schema,
            slimmed: if is_unchanged { total } else { tokens::count_tool(&slimmed) },
        }
    }
}
