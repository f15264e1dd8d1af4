//! Removes hidden items from catalogs, reads, tool results and prompts.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tercet::protocol::{
    Arguments, CacheHint, Content, ContentKind, PromptResult, ReadResult, ToolOutput, ToolResult,
};
use tercet::provider::{Catalog, DefinitionList, Keyed};
use tercet::{RawJson, RpcError, ToolError, run_by_size};

use super::GrantSet;
use crate::RpcResult;

/// Caches one filtered catalog for each grant set in use. A filtered list keeps its identity
/// while its definitions are equal, so the caches of outer middleware stay valid.
#[derive(Default)]
pub(super) struct CatalogFilter(Mutex<Vec<CacheEntry>>);

#[derive(Default)]
struct CacheEntry {
    grants: Weak<GrantSet>,
    source: Catalog,
    filtered: Catalog,
}

impl CatalogFilter {
    pub(super) fn filter_catalog(&self, source: Catalog, grants: &Arc<GrantSet>) -> Catalog {
        let cache = CacheHint::private(source.cache.ttl());
        if grants.is_everything() {
            return source.with_cache(cache);
        }
        let mut entries = self.0.lock();
        let index = entries.iter().position(|entry| entry.grants.as_ptr() == Arc::as_ptr(grants));
        let index = index.unwrap_or_else(|| {
            entries.retain(|entry| entry.grants.strong_count() > 0);
            entries.push(CacheEntry { grants: Arc::downgrade(grants), ..CacheEntry::default() });
            entries.len() - 1
        });
        let CacheEntry { source: previous, filtered, .. } = &mut entries[index];
        update_list(&mut filtered.tools, &previous.tools, &source.tools, |tool| {
            let tool = grants.restrict_tool(tool).ok().flatten()?;
            // A host would fail to load a hidden view, instead of showing the tool's result.
            let has_hidden_view = tool.view_uri().is_some_and(|uri| !grants.may_read(&uri));
            Some(if has_hidden_view { tool.without_view() } else { tool })
        });
        update_list(&mut filtered.prompts, &previous.prompts, &source.prompts, |prompt| {
            grants.may_get_prompt(prompt.key()).then(|| prompt.clone())
        });
        update_list(&mut filtered.templates, &previous.templates, &source.templates, |template| {
            grants.may_expand(template.key(), &Arguments::new()).then(|| template.clone())
        });
        *previous = source;
        filtered.clone().with_cache(cache)
    }
}

fn update_list<T: Keyed + PartialEq>(
    filtered: &mut DefinitionList<T>,
    previous: &DefinitionList<T>,
    source: &DefinitionList<T>,
    restrict: impl Fn(&T) -> Option<T>,
) {
    if source.is_same(previous) {
        return;
    }
    let items: Vec<_> = source.iter().filter_map(restrict).collect();
    if items != **filtered {
        *filtered = if items == **source { source.clone() } else { items.into_iter().collect() };
    }
}

/// Removes the hidden resources from `result`, such as the hidden files of a directory.
pub(super) fn filter_contents(result: ReadResult, grants: &GrantSet) -> RpcResult<ReadResult> {
    let mut contents = result.contents();
    let was_empty = contents.is_empty();
    contents.retain(|contents| grants.may_read(contents.uri()));
    if contents.is_empty() && !was_empty {
        return Err(RpcError::resource_not_found());
    }
    Ok(result.with("contents", RawJson::from_iter(contents)))
}

/// Replaces each block of a tool's result that embeds or links a resource that an exception hides.
/// The structured content is then removed too, since it usually repeats the blocks.
pub(super) async fn remove_excepted_resources(
    result: ToolResult,
    grants: Arc<GrantSet>,
) -> ToolResult {
    if !grants.has_resource_exceptions() {
        return result;
    }
    let byte_count = result.as_ref().unwrap_or_else(ToolError::output).members().size_hint();
    run_by_size(byte_count, move || replace_excepted_blocks(result, &grants)).await
}

fn replace_excepted_blocks(result: ToolResult, grants: &GrantSet) -> ToolResult {
    let is_excepted = |block: &Content| match block.kind() {
        ContentKind::Link(resource) => grants.is_excepted(resource.uri()),
        ContentKind::Embedded(contents) => grants.is_excepted(contents.uri()),
        _ => false,
    };
    let blocks = result.as_ref().unwrap_or_else(ToolError::output).content();
    if !blocks.iter().any(is_excepted) {
        return result;
    }
    // A client rejects a success that lacks the structured content of its output schema.
    let is_success = result.as_ref().is_ok_and(|output| output.structured_content().is_none());
    let output = ToolOutput::new(blocks.into_iter().map(|block| match is_excepted(&block) {
        true => Content::text("The tool ran. A resource that you may not read is left out here."),
        false => block,
    }));
    if is_success { Ok(output) } else { Err(ToolError::from_output(output)) }
}

/// Rejects a prompt with a hidden resource, since removing a message would change its meaning.
pub(super) fn check_prompt(
    name: &str,
    result: PromptResult,
    grants: &GrantSet,
) -> RpcResult<PromptResult> {
    let reject = |problem: &str| {
        let message = format!("The prompt `{name}` includes a resource that {problem}.");
        Err(RpcError::new(RpcError::FORBIDDEN, message))
    };
    let messages = result.messages();
    for message in &messages {
        let has_uri = || RawJson::from(message.clone()).to_canonical().text().contains(r#""uri":"#);
        let uri = match message.content().as_ref().map(Content::kind) {
            Some(ContentKind::Link(resource)) => resource.uri().to_owned(),
            Some(ContentKind::Embedded(contents)) => contents.uri().to_owned(),
            Some(ContentKind::Other) | None if has_uri() => return reject("is malformed"),
            _ => continue,
        };
        if !grants.may_read(&uri) {
            tracing::info!("rejected the prompt `{name}`, which includes {uri}");
            return reject("you may not read");
        }
    }
    // An item that is not an object has not been checked, and is parsed as an empty message.
    Ok(result.with("messages", RawJson::from_iter(messages)))
}
