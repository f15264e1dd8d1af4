//! The rules by which protocol extensions pass through a gateway.
//!
//! Other than for Apps and Skills, the effects of an extension's methods are unknown. A gateway
//! forwards them only if no rule could be bypassed and exactly one server matches.

use std::sync::Arc;

use tercet::protocol::{Arguments, Outcome, PromptResult, ReadResult, ToolResult, apps, skills};
use tercet::provider::Context;
use tercet::{Middleware, Provider, RawJson, RawObject, RpcError, async_trait, tasks};

use crate::Reply;

/// The extensions that the gateway's layers implement, and to which they apply all their rules.
const KNOWN_EXTENSIONS: [&str; 2] = [apps::EXTENSION_ID, skills::EXTENSION_ID];

/// Returns a server's `extensions` without Tasks. The client follows a server's tasks to their results.
pub(crate) fn filter_supported(mut extensions: RawObject) -> RawObject {
    extensions.remove(tasks::EXTENSION_ID);
    extensions
}

/// Returns those of `extensions` that are not among [`KNOWN_EXTENSIONS`].
pub(crate) fn filter_unknown(mut extensions: RawObject) -> RawObject {
    KNOWN_EXTENSIONS.iter().for_each(|id| drop(extensions.remove(id)));
    extensions
}

/// Whether `method` may be forwarded to a server that declares `extensions`.
pub(crate) fn can_forward(method: &str, extensions: RawObject) -> bool {
    if skills::is_method(method) {
        return extensions.get(skills::EXTENSION_ID).is_some();
    }
    !filter_unknown(filter_supported(extensions)).is_empty()
        && !KNOWN_EXTENSIONS.iter().any(|id| is_named_after(method, id))
}

/// Returns the indexes of the servers that could handle `method`, given the extensions that each
/// declares. Servers with the extension that `method` is named after come first, and then those with
/// an extension that the request of `cx` declares.
pub(crate) fn find_candidates(method: &str, declared: &[RawObject], cx: &Context) -> Vec<usize> {
    let requested = cx.capabilities().extensions();
    let find_servers = |is_match: &dyn Fn(&str) -> bool| {
        let has_match = |index: &usize| declared[*index].iter().any(|(id, _)| is_match(id));
        Some(Vec::from_iter((0..declared.len()).filter(has_match)))
            .filter(|indexes| !indexes.is_empty())
    };
    // The owner of a declared extension may be blocked. Its methods must not go to another server.
    let has_known_owner = requested.iter().any(|(id, _)| is_named_after(method, id));
    find_servers(&|id| is_named_after(method, id))
        .or_else(|| find_servers(&|id| !has_known_owner && requested.get(id).is_some()))
        .unwrap_or_default()
}

/// Whether `method` starts with `NAME/` or `VENDOR/NAME/`, for the `extension_id` `VENDOR/NAME`.
fn is_named_after(method: &str, extension_id: &str) -> bool {
    let name = extension_id.split_once('/').map_or(extension_id, |(_, name)| name);
    [name, extension_id].iter().any(|prefix| method.starts_with(&format!("{prefix}/")))
}

/// Hides the capabilities, methods and result types of unknown extensions while `is_active` is true.
pub(crate) struct ExtensionBlocker<F> {
    pub inner: Arc<dyn Provider>,
    pub is_active: F,
}

impl<F: Fn() -> bool> ExtensionBlocker<F> {
    fn check_outcome<T>(&self, outcome: Outcome<T>) -> Reply<T> {
        match outcome {
            Outcome::Extension(result) if (self.is_active)() => {
                Err(RpcError::unsupported_result(&result))
            }
            outcome => Ok(outcome),
        }
    }
}

#[async_trait]
impl<F: Fn() -> bool + Send + Sync + 'static> Middleware for ExtensionBlocker<F> {
    fn inner(&self) -> &dyn Provider {
        &*self.inner
    }

    fn on_extension_capabilities(&self) -> RawObject {
        let declared = self.inner.extension_capabilities();
        let get_known = |id: &&'static str| Some((*id, declared.get(id)?.clone()));
        match (self.is_active)() {
            true => KNOWN_EXTENSIONS.iter().filter_map(get_known).collect(),
            false => declared,
        }
    }

    async fn on_call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        self.check_outcome(self.inner.call(name, arguments, cx).await?)
    }

    async fn on_read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        self.check_outcome(self.inner.read(uri, cx).await?)
    }

    async fn on_prompt(&self, name: &str, args: Arguments, cx: &Context) -> Reply<PromptResult> {
        self.check_outcome(self.inner.prompt(name, args, cx).await?)
    }

    async fn on_request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        if (self.is_active)() && !skills::is_method(method) {
            return Err(RpcError::method_not_found(method));
        }
        self.inner.request_extension(method, params, cx).await
    }
}
