//! Counts finished tool calls.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tercet::protocol::{Outcome, Tool, ToolResult};
use tercet::provider::{AuditEvent, Context, DefinitionList};
use tercet::{Provider, RawJson, RpcError};
use tercet_gateway::{Named, qualify_name};

use super::board::SourceDetails;
use super::board::{ServedSources, StatusBoard};
use crate::source_set::Source;

/// The tool of a call, and the database that it has used.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct CallTarget {
    /// The tool's name, or only `SERVER__` for a server whose tools are unknown.
    pub(super) tool: String,
    pub(super) database: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct CallCount {
    pub(super) total: u64,
    pub(super) failed: u64,
}

/// The calls since startup. Callers choose the names in requests, so only served names are keys.
#[derive(Default)]
pub(super) struct CallCounts(Mutex<HashMap<CallTarget, CallCount>>);

impl StatusBoard {
    /// Calls the tool `name` of `provider`, and counts the call unless it needs input first.
    pub(super) async fn count_call(
        &self,
        provider: &dyn Provider,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        let database = Arc::new(OnceLock::new());
        let (reported, outer_cx) = (database.clone(), cx.clone());
        let observed_cx = cx.clone().on_audit_event(move |event| {
            if let AuditEvent::Target { kind: "database", name } = event {
                reported.get_or_init(|| name.to_owned());
            }
            outer_cx.record_audit_event(event);
        });
        let result = provider.call(name, arguments, &observed_cx).await;
        let has_failed = match &result {
            Ok(Outcome::NeedsInput(_)) => return result,
            Ok(Outcome::Done(Err(_))) | Err(_) => true,
            Ok(_) => false,
        };
        let mut target = CallTarget { tool: name.into(), database: database.get().cloned() };
        if has_failed && !Box::pin(is_listed(&self.served_sources(), name, cx)).await {
            // Only a named server that is down answers for an unlisted name with a result.
            let (served, server) =
                (self.served_sources(), name.split_once("__").unwrap_or_default().0);
            let mut namespaces = served.sources.iter().map(|source| source.info.namespace());
            if result.is_err() || !namespaces.any(|namespace| namespace == Some(server)) {
                return result;
            }
            target.tool = format!("{server}__");
        }
        let mut counts = self.calls.0.lock();
        let count = counts.entry(target).or_default();
        count.total += 1;
        count.failed += u64::from(has_failed);
        result
    }
}

impl CallCounts {
    /// Adds up the calls whose target satisfies `predicate`.
    pub(super) fn sum_calls(&self, predicate: impl Fn(&CallTarget) -> bool) -> CallCount {
        let counts = self.0.lock();
        let matching = counts.iter().filter(|(target, _)| predicate(target));
        matching.fold(CallCount::default(), |sum, (_, count)| CallCount {
            total: sum.total + count.total,
            failed: sum.failed + count.failed,
        })
    }
}

/// Whether a source of `served` has listed `tool`. It does not list the aggregate, which would forget
/// a tool that a pin has just withheld, and so could no longer tell its caller the reason.
async fn is_listed(served: &ServedSources, tool: &str, cx: &Context) -> bool {
    let has_tool = |source: &Source, tools: &DefinitionList<Tool>| match source.info.namespace() {
        Some(server) => {
            Named::matches_name(server, tool)
                && tools.keys().any(|name| qualify_name(server, name) == tool)
        }
        None => tools.find(tool).is_some(),
    };
    for (source, upstream) in served.list_upstreams() {
        let tools = upstream.get_status().tools.unwrap_or_default();
        if has_tool(source, &tools) {
            return true;
        }
    }
    for source in &served.sources {
        if (source.is_builtin() || matches!(source.details, SourceDetails::Api(_)))
            && let Ok(catalog) = source.provider.catalog(cx).await
            && has_tool(source, &catalog.tools)
        {
            return true;
        }
    }
    false
}
