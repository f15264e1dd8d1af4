//! Keeps the steps of an edit from interleaving with the start of a request.
//!
//! In its first poll, a request reads its caller's grants, selects the current provider, and is
//! counted by its server. An edit replaces the grants, then the provider, and then drains the
//! servers that it removed. Without a barrier between those steps, a request could reach a new
//! source with old grants, or a server that has just been closed.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use parking_lot::RwLock;
use tercet::protocol::{
    Arguments, Completion, CompletionRequest, Interest, PromptResult, ReadResult, Reply, RpcResult,
    ToolResult,
};
use tercet::provider::{Changes, Context, ResourcePage};
use tercet::{Middleware, Provider, RawJson, RawObject, async_trait};

/// A lock that each request shares during its first poll. Clones refer to one lock.
#[derive(Clone, Default)]
pub(crate) struct EditBarrier(Arc<RwLock<()>>);

impl EditBarrier {
    /// Makes the requests to `inner` take part in this barrier.
    pub(crate) fn wrap_provider<P: Provider>(&self, inner: P) -> impl Provider + use<P> {
        BarrierLayer { inner, barrier: self.clone() }
    }

    /// Blocks until every first poll that is running has returned.
    pub(crate) fn wait_for_polls(&self) {
        drop(self.0.write());
    }

    async fn run_request<T>(&self, request: impl Future<Output = T>) -> T {
        let (mut request, mut lock) = (pin!(request), Some(&self.0));
        poll_fn(|cx| {
            let _guard = lock.take().map(|lock| lock.read());
            request.as_mut().poll(cx)
        })
        .await
    }
}

/// Catalogues need no barrier, since they are filtered by the grants that apply afterwards.
struct BarrierLayer<P> {
    inner: P,
    barrier: EditBarrier,
}

#[async_trait]
impl<P: Provider> Middleware for BarrierLayer<P> {
    fn inner(&self) -> &dyn Provider {
        &self.inner
    }

    async fn on_resources(&self, cursor: Option<&str>, cx: &Context) -> RpcResult<ResourcePage> {
        self.barrier.run_request(self.inner.resources(cursor, cx)).await
    }

    async fn on_call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        self.barrier.run_request(self.inner.call(name, arguments, cx)).await
    }

    async fn on_read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        self.barrier.run_request(self.inner.read(uri, cx)).await
    }

    async fn on_prompt(&self, name: &str, args: Arguments, cx: &Context) -> Reply<PromptResult> {
        self.barrier.run_request(self.inner.prompt(name, args, cx)).await
    }

    async fn on_complete(&self, request: CompletionRequest, cx: &Context) -> RpcResult<Completion> {
        self.barrier.run_request(self.inner.complete(request, cx)).await
    }

    async fn on_changes(&self, interest: Interest, cx: &Context) -> RpcResult<Changes> {
        self.barrier.run_request(self.inner.changes(interest, cx)).await
    }

    async fn on_request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        self.barrier.run_request(self.inner.request_extension(method, params, cx)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_first_poll_holds_the_lock() {
        let barrier = EditBarrier::default();
        let request = async {
            let was_locked = barrier.0.is_locked();
            tokio::task::yield_now().await;
            (was_locked, barrier.0.is_locked())
        };
        assert_eq!(barrier.run_request(request).await, (true, false));
    }
}
