use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::StreamExt;
use tercet::RawJson;
use tercet::prelude::*;
use tercet::protocol::{Arguments, Capabilities, Change, CompletionRequest, Interest};
use tercet::provider::{Catalog, Live, ResourcePage, fetch_all_resources};
use tercet_gateway::{Merge, MergeError};

type DynProvider = Arc<dyn Provider>;

async fn try_merge(
    parts: impl IntoIterator<Item = DynProvider>,
) -> Result<DynProvider, MergeError> {
    let mut merge = Merge::new();
    for (label, part) in ["first", "second", "third"].into_iter().zip(parts) {
        merge.add(label, part);
    }
    merge.build().await
}

async fn merge_all(parts: impl IntoIterator<Item = DynProvider>) -> DynProvider {
    try_merge(parts).await.unwrap()
}

fn build_router(router: Router) -> DynProvider {
    Arc::new(router.build().unwrap())
}

fn build_tool(name: &'static str, response: &'static str) -> DynProvider {
    build_router(Router::new().tool(name, "A tool", move || async move { response }))
}

/// Builds a provider with a tool, a prompt and a template that are named `name` and return it.
fn build_provider(name: &'static str) -> DynProvider {
    let handler = move || async move { name };
    let complete = move || async move { Completion::new([name]) };
    let template = format!("{name}://{{key}}");
    build_router(
        Router::new()
            .tool(name, "A tool", handler)
            .prompt(name, "A prompt", handler)
            .resource_template(&template, "A template", handler)
            .completion(Reference::template(&template), "key", complete),
    )
}

async fn call_tool(provider: &DynProvider, name: &str) -> Result<ToolOutput, RpcError> {
    let outcome = provider.call(name, RawJson::EMPTY_OBJECT, &Context::default()).await?;
    Ok(outcome.done().unwrap().unwrap())
}

async fn read_text(provider: &DynProvider, uri: &str) -> Result<String, RpcError> {
    let result = provider.read(uri, &Context::default()).await?.done().unwrap();
    Ok(result.contents()[0].as_text().unwrap().into())
}

/// A provider whose catalog request succeeds the given number of times, and then fails.
struct FlakyProvider(AtomicUsize);

#[tercet::async_trait]
impl Provider for FlakyProvider {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog, RpcError> {
        let remaining =
            self.0.try_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1));
        remaining.map_err(|_| RpcError::new(1, "it is down"))?;
        Ok(Catalog::new([Tool::new("flaky", "A tool")], [], []))
    }
}

#[tokio::test]
async fn request_is_routed_to_owning_part() {
    let (merged, cx) =
        (merge_all([build_provider("b"), build_provider("a")]).await, &Context::default());
    assert!(merged.catalog(cx).await.unwrap().tools.keys().eq(["a", "b"]));
    for name in ["a", "b"] {
        assert_eq!(call_tool(&merged, name).await, Ok(ToolOutput::text(name)));
        assert_eq!(read_text(&merged, &format!("{name}://x")).await.unwrap(), name);
        let prompt = merged.prompt(name, Arguments::new(), cx).await.unwrap().done().unwrap();
        assert_eq!(prompt.messages(), [PromptMessage::user(name)]);
        let request =
            CompletionRequest::new(Reference::template(format!("{name}://{{key}}")), "key", "");
        assert_eq!(merged.complete(request, cx).await.unwrap().values, [name]);
    }
    assert!(call_tool(&merged, "c").await.unwrap_err().message().starts_with("Unknown tool `c`"));
    assert!(read_text(&merged, "c://x").await.unwrap_err().is_resource_not_found());
}

#[tokio::test]
async fn single_provider_is_not_listed() {
    let provider = Arc::new(FlakyProvider(1.into()));
    merge_all([provider.clone() as DynProvider]).await;
    assert_eq!(provider.0.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn call_skips_listing_and_unchanged_catalog_is_reused() {
    let (flaky, cx) = (Arc::new(FlakyProvider(2.into())), &Context::default());
    let merged = merge_all([flaky.clone() as DynProvider, build_tool("t", "")]).await;
    call_tool(&merged, "t").await.unwrap();
    assert_eq!(flaky.0.load(Ordering::Relaxed), 1);

    let (before, after_failure) = (merged.catalog(cx).await, merged.catalog(cx).await);
    let (before, after) = (before.unwrap().tools, after_failure.unwrap().tools);
    assert!(ptr::eq(&*before, &*after) && after.keys().eq(["flaky", "t"]));
}

#[tokio::test]
async fn build_error_names_parts() {
    let error = try_merge([build_tool("t", ""), build_tool("u", ""), build_tool("t", "")])
        .await
        .err()
        .unwrap();
    assert_eq!(error.to_string(), "first and third both offer the tool `t`");
    let error =
        try_merge([build_tool("t", ""), Arc::new(FlakyProvider(0.into()))]).await.err().unwrap();
    assert_eq!(error.to_string(), "cannot list second: it is down");
}

#[tokio::test]
async fn changes_propagate_and_preserve_name_ownership() {
    let live = Live::new(build_tool("old", ""));
    let merged = merge_all([Arc::new(live.clone()) as DynProvider, build_tool("t", "owner")]).await;
    let cx = &Context::default();
    let mut changes = merged.changes(Interest::lists(), cx).await.unwrap();

    live.replace(build_tool("new", "new")).await;
    assert_eq!(changes.next().await, Some(Change::Tools));
    assert_eq!(call_tool(&merged, "new").await, Ok(ToolOutput::text("new")));

    live.replace(build_tool("t", "claimant")).await;
    assert!(merged.catalog(cx).await.unwrap().tools.keys().eq(["t"]));
    assert_eq!(call_tool(&merged, "t").await, Ok(ToolOutput::text("owner")));
}

#[tokio::test]
async fn read_rejected_by_owner_does_not_fall_through() {
    let owner = async |Vars(month): Vars<String>| match &*month {
        "gone" => Err::<String, _>(RpcError::resource_not_found()),
        _ => Err(RpcError::invalid_params("not a month")),
    };
    let other = Router::new().resource("sales://bad", "A resource", async || "other");
    let merged = merge_all([
        build_router(Router::new().resource_template("sales://{month}", "A template", owner)),
        build_router(other.resource("sales://gone", "A resource", async || "other")),
    ]);
    let merged = merged.await;
    assert_eq!(read_text(&merged, "sales://bad").await.unwrap_err().message(), "not a month");
    assert_eq!(read_text(&merged, "sales://gone").await.unwrap(), "other");
}

#[tokio::test]
async fn resources_paginate_across_parts_with_stateless_cursors() {
    let build_uris = |scheme, count| (0..count).map(move |index| format!("{scheme}://{index:04}"));
    let sizes = [("a", 3), ("b", 4000), ("c", 2)];
    let parts = sizes.map(|(scheme, count)| {
        let add_resource =
            |router: Router, uri: String| router.resource(&uri, "A resource", async || "");
        build_router(build_uris(scheme, count).fold(Router::new(), add_resource))
    });
    let (merged, replica, cx) =
        (merge_all(parts.clone()).await, merge_all(parts).await, &Context::default());

    let resources = fetch_all_resources(&*merged, "", cx).await.unwrap();
    let expected = sizes.into_iter().flat_map(|(scheme, count)| build_uris(scheme, count));
    assert!(resources.iter().map(Resource::uri).eq(expected));

    let first = merged.resources(None, cx).await.unwrap();
    assert!(first.resources.len() > 3, "a short part does not end the page");
    let second = replica.resources(first.next_cursor.as_deref(), cx).await.unwrap();
    assert_eq!(second.resources[0], resources[first.resources.len()]);

    for cursor in ["", "3", "1:stale"].map(ResourcePage::encode_cursor) {
        let error = merged.resources(Some(&cursor), cx).await.unwrap_err();
        assert_eq!(error.code(), RpcError::INVALID_PARAMS);
    }
}
