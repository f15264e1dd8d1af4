//! Tools that have views, and tools that only views may call.

use serde_json::json;
use tercet::protocol::{ClientCapabilities, Outcome, Tool, ToolResult, apps};
use tercet::provider::Context;
use tercet::{Middleware, Provider, RawJson, RpcError, async_trait};
use tercet_budget::{Budget, Budgeted, tokens};

use crate::support::*;

fn build_apps_context() -> Context {
    let capabilities = ClientCapabilities::new(json!({"extensions": {apps::EXTENSION_ID: {}}}));
    Context::default().with_capabilities(capabilities.unwrap())
}

async fn list_names(layer: &Budgeted, cx: &Context) -> Vec<String> {
    layer.catalog(cx).await.unwrap().tools.keys().map(String::from).collect()
}

fn build_view_tool(name: &str, description: &str) -> Tool {
    build_tool("map", name, description).with_view_uri("ui://map")
}

#[tokio::test]
async fn app_only_tool_costs_no_tokens_and_is_listed_unchanged() {
    let app_only = build_tool("map", "pan", &"word ".repeat(5000)).app_only();
    let provider = MockProvider::new([app_only.clone(), build_tool("map", "show", "Shows.")]);
    let under_budget = Budgeted::new(provider, Budget::new(Some(100)));
    assert_eq!(list_tool_names(&under_budget).await, ["map__pan", "map__show"]);

    let catalog = build_over_budget([app_only.clone()]).catalog(&build_apps_context()).await;
    assert_eq!(catalog.unwrap().tools.find("map__pan"), Some(&app_only));
}

#[tokio::test]
async fn app_only_tool_is_unreachable_through_meta_tools() {
    let tool = mark_trusted(build_tool("map", "pan", "Pans.").read_only().app_only());
    let (layer, cx) = (build_over_budget([tool]), &build_apps_context());
    let catalog = layer.catalog(cx).await.unwrap();
    assert!(catalog.tools.keys().eq(["call_tool", "map__pan", "search_tools"]));
    let mut output = catalog.tools.find("search_tools").unwrap().description().unwrap().to_string();
    for (name, arguments) in [
        ("search_tools", json!({})),
        ("search_tools", json!({"query": "map__pan"})),
        ("search_tools", json!({"query": "pans"})),
        ("search_tools", json!({"category": "mop"})),
        ("call_read_only_tool", json!({"name": "mop__pan"})),
    ] {
        let result = call_tool_with_context(&layer, name, arguments, cx).await;
        output += &result.unwrap_or_else(|error| error);
    }
    assert!(!output.contains("map"), "{output}");
    for name in ["call_tool", "call_read_only_tool"] {
        let result = call_tool_with_context(&layer, name, json!({"name": "map__pan"}), cx).await;
        assert_contains(result.unwrap_err(), "Unknown tool");
    }
    assert!(call_tool_with_context(&layer, "map__pan", json!({}), cx).await.is_ok());
}

/// Resolves the unlisted name `pan` for a host with Apps, as a gateway does.
struct AliasResolver(MockProvider);

#[async_trait]
impl Middleware for AliasResolver {
    fn inner(&self) -> &dyn Provider {
        &self.0
    }

    async fn on_call(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        let is_alias = name == "pan" && cx.capabilities().supports_apps();
        self.0.call(if is_alias { "map__pan" } else { name }, arguments, cx).await
    }
}

#[tokio::test]
async fn call_tool_does_not_resolve_aliases_for_views() {
    let tools = [build_tool("map", "pan", "Pans.").app_only(), build_tool("map", "show", "Shows.")];
    let layer = Budgeted::new(AliasResolver(MockProvider::new(tools)), Budget::new(Some(0)));
    let cx = &build_apps_context();
    assert!(call_tool_with_context(&layer, "pan", json!({}), cx).await.is_ok());
    let result = call_tool_with_context(&layer, "call_tool", json!({"name": "pan"}), cx).await;
    assert_contains(result.unwrap_err(), "Unknown tool");
}

#[tokio::test]
async fn tool_with_view_stays_listed_only_for_host_with_apps() {
    let tools = [build_view_tool("show", "Shows."), build_tool("map", "route", "Routes.")];
    let layer = Budgeted::new(MockProvider::new(tools), Budget::new(Some(0)));
    for _ in 0..2 {
        let names = list_names(&layer, &build_apps_context()).await;
        assert_eq!(names, ["call_tool", "map__show", "search_tools"]);
        assert_eq!(list_tool_names(&layer).await, ["call_tool", "search_tools"]);
    }
}

#[test]
fn tools_with_views_are_limited_to_default_budget() {
    let description = "word ".repeat(1000);
    let tools = (0..20).map(|index| build_view_tool(&format!("show{index}"), &description));
    let plan = Budget::new(Some(500)).plan_for_host(&tools.collect(), true);
    assert_eq!(plan.hidden_count(), 13);
    assert!(tokens::count_list(plan.listed_tools().iter()) <= Budget::DEFAULT_TOKENS + 500);
}
