//! A mock provider, and helpers that apply a budget to it.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tercet::protocol::{
    Capabilities, InputRequired, Origin, Outcome, ProgressUpdate, Tool, ToolOutput, ToolResult,
};
use tercet::provider::{Caller, Catalog, Context};
use tercet::{Provider, RawJson, RawObject, RpcError, async_trait};
use tercet_budget::{Budget, Budgeted};
pub(crate) use tercet_testing::assert_contains;
pub(crate) use tercet_testing::provider::{call_tool, call_tool_with_context, list_tool_names};

/// Builds the tool `SERVER__NAME`, which has an integer parameter `n`.
pub(crate) fn build_tool(server: &str, name: &str, description: &str) -> Tool {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    Tool::raw(format!("{server}__{name}"), description, schema)
        .with_origin(Origin::new(server, name))
}

pub(crate) fn mark_trusted(tool: Tool) -> Tool {
    let mut origin = tool.origin().unwrap().clone();
    origin.trusted = true;
    tool.with_origin(origin)
}

pub(crate) fn build_filler_tools(server: &str, count: usize) -> impl Iterator<Item = Tool> {
    let description = "Lorem ipsum dolor sit amet.";
    (0..count).map(move |index| build_tool(server, &format!("filler{index}"), description))
}

/// Echoes each call. The caller `guest` cannot see the tools of the server `secret`.
#[derive(Clone, Default)]
pub(crate) struct MockProvider(Arc<Mutex<Catalog>>);

impl MockProvider {
    pub(crate) fn new(tools: impl IntoIterator<Item = Tool>) -> Self {
        let provider = Self::default();
        provider.set_tools(tools);
        provider
    }

    pub(crate) fn set_tools(&self, tools: impl IntoIterator<Item = Tool>) {
        *self.0.lock() = Catalog::new(tools, [], []);
    }
}

#[async_trait]
impl Provider for MockProvider {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn extension_capabilities(&self) -> RawObject {
        RawObject::new().with("com.example/jobs", RawObject::new())
    }

    async fn catalog(&self, cx: &Context) -> Result<Catalog, RpcError> {
        let catalog = self.0.lock().clone();
        if cx.caller().name() != Some("guest") {
            return Ok(catalog);
        }
        let visible_tools = catalog.tools.iter().filter(|tool| !tool.name().starts_with("secret"));
        Ok(Catalog::new(visible_tools.cloned(), [], []))
    }

    async fn call(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        let tools = self.catalog(cx).await?.tools;
        tools.find(name).ok_or_else(|| RpcError::unknown("tool", name, tools.keys()))?;
        cx.report_progress(ProgressUpdate::new(1.0)).await;
        match name {
            "mock__unreachable" => Err(RpcError::unreachable("The server is down.")),
            "mock__reject" => Err(RpcError::invalid_params("n must be even.")),
            "mock__request_input" if cx.state() != Some("requested") => {
                Ok(Outcome::NeedsInput(InputRequired::default().with_state("requested")))
            }
            "mock__start_job" => Ok(Outcome::Extension(
                RawObject::new().with("resultType", "com.example/job").with("input", arguments),
            )),
            _ => Ok(Outcome::Done(Ok(ToolOutput::text(format!("{name} {arguments}"))))),
        }
    }

    async fn request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Result<Outcome<RawObject>, RpcError> {
        let result = params.with("method", method).with_some("caller", cx.caller().name());
        Ok(if method == "jobs/wait" { Outcome::Extension(result) } else { Outcome::Done(result) })
    }
}

/// Applies a budget of 1,000 tokens to `tools` and enough filler tools to exceed it.
pub(crate) fn build_over_budget(tools: impl IntoIterator<Item = Tool>) -> Budgeted {
    build_over_budget_with(tools, |_| {})
}

pub(crate) fn build_over_budget_with(
    tools: impl IntoIterator<Item = Tool>,
    configure: impl FnOnce(&mut Budget),
) -> Budgeted {
    let mut budget = Budget::new(Some(1000));
    configure(&mut budget);
    let tools = tools.into_iter().chain(build_filler_tools("bulk", 50));
    Budgeted::new(MockProvider::new(tools), budget)
}

pub(crate) fn build_guest_context() -> Context {
    Context::default().with_caller(Caller::named("guest"))
}

/// Calls `search_tools`, and parses its response.
pub(crate) async fn search_tools(layer: &Budgeted, arguments: Value) -> Value {
    serde_json::from_str(&call_tool(layer, "search_tools", arguments).await.unwrap()).unwrap()
}

/// Returns the names of the best ten tools for `query`.
pub(crate) async fn rank_tools(layer: &Budgeted, query: &str) -> Vec<String> {
    let hits = layer.find_tools(query, 10, &Context::default()).await.unwrap();
    hits.iter().map(|hit| hit.tool.name().into()).collect()
}
