//! The contents of the tool list.

use futures_util::StreamExt;
use proptest::prelude::*;
use serde_json::json;
use tercet::Provider;
use tercet::protocol::{Change, Interest, Tool};
use tercet::provider::{Context, DefinitionList};
use tercet_budget::{Budget, Budgeted, Category, tokens};

use crate::support::*;

fn build_builtin_tool(name: &str) -> Tool {
    Tool::raw(name, "A built-in tool.", json!({"type": "object"}))
}

#[test]
fn budget_is_exact_and_counts_slimmed_tools() {
    let unused = json!({"type": "object", "$defs": {"a": {"description": "word ".repeat(5000)}}});
    let tools: DefinitionList<_> =
        build_filler_tools("s", 30).map(|tool| tool.with("inputSchema", unused.clone())).collect();
    let cost = tokens::count_list(tools.iter().map(tercet_budget::slim_tool));

    let under_budget = Budget::new(Some(cost)).plan(&tools);
    assert_eq!(
        (under_budget.hidden_count(), tokens::count_list(under_budget.listed_tools().iter())),
        (0, cost)
    );
    assert_eq!(Budget::new(Some(cost - 1)).plan(&tools).hidden_count(), 30);
    assert!(Budget::new(None).plan(&tools).listed_tools().is_same(&tools));
}

#[test]
fn costliest_servers_are_hidden_until_under_a_third_would_be_listed() {
    let servers = [("large", 40), ("medium", 25), ("small", 15), ("tiny", 10)];
    let tools: DefinitionList<_> =
        servers.into_iter().flat_map(|(server, count)| build_filler_tools(server, count)).collect();
    let cost = tokens::count_list(tools.iter());
    // `small` and `tiny` are 25 of the 90 tools, which is under a third.
    for (limit, hidden_count, overview) in [
        (cost - 1, 40, "tools: large (40)"),
        (cost / 2, 90, "tools: large (40), medium (25), small (15), tiny (10)"),
    ] {
        let plan = Budget::new(Some(limit)).plan(&tools);
        assert_eq!(plan.hidden_count(), hidden_count);
        assert!(tokens::count_list(plan.listed_tools().iter()) <= limit);
        let description = plan.listed_tools().find("search_tools").unwrap().description().unwrap();
        assert!(description.ends_with(overview), "{description}");
    }
}

#[test]
fn equally_costly_servers_are_hidden_by_name_and_keep_direct_tools() {
    let tools: DefinitionList<_> =
        ["b", "a"].into_iter().flat_map(|server| build_filler_tools(server, 30)).collect();
    let mut budget = Budget::new(Some(tokens::count_list(tools.iter()) - 1));
    budget.direct = vec!["b__filler7".into(), "a__filler7".into()];
    let plan = budget.plan(&tools);
    let names = plan.listed_tools().keys().filter(|name| !name.starts_with("a__"));
    assert_eq!(Vec::from_iter(names), ["b__filler7", "call_tool", "search_tools"]);
    assert_eq!(plan.hidden_count(), 29);
}

#[tokio::test]
async fn read_result_is_always_listed_and_callable_but_not_searched() {
    let read_result = build_builtin_tool("read_result").read_only();
    let layer = build_over_budget_with([read_result], |budget| budget.tokens = Some(0));
    assert_eq!(list_tool_names(&layer).await, ["call_tool", "read_result", "search_tools"]);
    assert!(rank_tools(&layer, "read a result").await.is_empty());
    for name in ["call_tool", "call_read_only_tool"] {
        assert!(call_tool(&layer, name, json!({"name": "read_result"})).await.is_ok());
    }
}

#[tokio::test]
async fn builtin_and_direct_tools_are_listed_if_they_fit() {
    let oversized_tool = build_tool("git", "huge", &"word ".repeat(2000));
    let tools = [
        build_builtin_tool("mine"),
        build_tool("git", "log", "Log."),
        oversized_tool,
        build_tool("web", "get", "Get."),
    ];
    let layer = build_over_budget_with(tools, |budget| budget.direct = vec!["g*__*".into()]);
    assert_eq!(list_tool_names(&layer).await, ["call_tool", "git__log", "mine", "search_tools"]);
}

#[tokio::test]
async fn read_only_call_tool_is_listed_only_for_hidden_read_only_tool() {
    let read_only_tool = build_tool("s", "read", "Reads.").read_only();
    let untrusted =
        build_over_budget([read_only_tool.clone(), build_builtin_tool("mine").read_only()]);
    assert_eq!(list_tool_names(&untrusted).await, ["call_tool", "mine", "search_tools"]);

    let tools = build_over_budget([mark_trusted(read_only_tool)])
        .catalog(&Context::default())
        .await
        .unwrap()
        .tools;
    let hints: Vec<_> =
        tools.iter().map(|tool| (tool.name(), tool.get_hint("readOnlyHint").unwrap())).collect();
    assert_eq!(
        hints,
        [("call_read_only_tool", true), ("call_tool", false), ("search_tools", true)]
    );
    assert_eq!(tools.find("call_tool").unwrap().get_hint("destructiveHint"), Some(true));
}

#[tokio::test]
async fn search_does_not_change_list() {
    let layer = build_over_budget([]);
    let old_catalog = layer.catalog(&Context::default()).await.unwrap();
    search_tools(&layer, json!({"query": "lorem"})).await;
    assert!(layer.catalog(&Context::default()).await.unwrap().is_same(&old_catalog));
}

#[tokio::test]
async fn meta_tools_still_work_after_list_fits_budget() {
    let tools = MockProvider::new(build_filler_tools("s", 50));
    let layer = Budgeted::new(tools.clone(), Budget::new(Some(1000)));
    assert_eq!(list_tool_names(&layer).await, ["call_tool", "search_tools"]);
    assert!(rank_tools(&layer, "zebra").await.is_empty());

    tools.set_tools([build_tool("zoo", "feed", "Feeds the zebra.")]);
    assert_eq!(list_tool_names(&layer).await, ["zoo__feed"]);
    assert_eq!(
        search_tools(&layer, json!({"query": "zebra lorem"})).await["tools"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(
        call_tool(&layer, "call_tool", json!({"name": "zoo__feed"})).await.unwrap(),
        "zoo__feed {}"
    );
}

#[tokio::test]
async fn budget_change_notifies_subscribers() {
    let layer = build_over_budget([]);
    let mut changes = layer.changes(Interest::lists(), &Context::default()).await.unwrap();
    layer.set_budget(Budget::new(None));
    assert_eq!(changes.next().await, Some(Change::Tools));
    assert_eq!(list_tool_names(&layer).await.len(), 50);
}

#[test]
fn meta_tool_size_is_bounded_for_any_categories() {
    let servers = (0..300).map(|index| format!("{index}{}", "\"🙂\u{1}".repeat(50)));
    let tools: DefinitionList<_> = servers
        .clone()
        .map(|server| mark_trusted(build_tool(&server, "t", "T.").read_only()))
        .collect();
    let mut budget = Budget::default();
    budget.categories.extend(servers.map(|server| {
        let mut category = Category::new(&server);
        (category.description, category.servers) = (Some("word ".repeat(500)), vec![server]);
        category
    }));
    let plan = budget.plan(&tools);
    assert_eq!(plan.hidden_count(), 300);
    assert!(tokens::count_list(plan.listed_tools().iter()) <= 1000);
}

proptest! {
    #![proptest_config(crate::build_seeded_config(40))]

    #[test]
    fn list_fits_any_budget_that_fits_meta_tools(limit in 400..3000usize, count in 0..90usize) {
        let builtin_tools = (0..count).map(|index| build_builtin_tool(&format!("builtin{index}")).read_only());
        let tools: DefinitionList<_> = builtin_tools.chain((0..count).map(|index| build_tool(&format!("s{index}"), "t", "T."))).collect();
        let plan = Budget::new(Some(limit)).plan(&tools);
        prop_assert!(tokens::count_list(plan.listed_tools().iter()) <= limit);
    }
}

#[tokio::test]
async fn request_for_an_unchanged_tool_does_not_plan_a_changed_list() {
    let [unchanged, secret] = ["unchanged", "secret"].map(build_builtin_tool);
    let provider = MockProvider::new([unchanged.clone(), secret.clone()]);
    let layer = Budgeted::new(provider.clone(), Budget::new(Some(1000)));
    let list_names = async |cx: Context| {
        Vec::from_iter(layer.catalog(&cx).await.unwrap().tools.keys().map(String::from))
    };
    assert_eq!(list_names(Context::default()).await, ["secret", "unchanged"]);

    provider.set_tools([unchanged, secret, build_builtin_tool("added")]);
    assert_eq!(list_names(Context::default().seeking("unchanged")).await, ["unchanged"]);
    assert_eq!(list_names(build_guest_context().seeking("secret")).await, ["added", "unchanged"]);
    let all_names = list_names(Context::default().seeking("search_tools")).await;
    assert_eq!(all_names, ["added", "secret", "unchanged"]);
}
