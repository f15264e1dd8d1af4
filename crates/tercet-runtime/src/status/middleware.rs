//! The middleware that counts calls, and serves the status as a resource.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tercet::protocol::{
    Change, Interest, Outcome, ReadResult, Resource, ResourceContents, ToolResult,
};
use tercet::provider::{Changes, Context, ResourcePage};
use tercet::{Middleware, Provider, RawJson, RpcError, async_trait};

use super::viewer::Viewer;
use super::{STATUS_URI, StatusBoard};

const MIME_TYPE: &str = "application/json";
const DESCRIPTION: &str = "The state, last error, tool count and call counts of each source.";

/// Adds [`STATUS_URI`] to the aggregated sources. It is outside their resource tools, so a model
/// cannot read it, and it is listed only by a gateway with named servers.
pub(crate) struct StatusLayer {
    pub(crate) inner: Arc<dyn Provider>,
    pub(crate) board: Arc<StatusBoard>,
}

#[async_trait]
impl Middleware for StatusLayer {
    fn inner(&self) -> &dyn Provider {
        &*self.inner
    }

    async fn on_resources(
        &self,
        cursor: Option<&str>,
        cx: &Context,
    ) -> Result<ResourcePage, RpcError> {
        let mut page = self.inner.resources(cursor, cx).await?;
        if self.board.served_sources().has_named_servers() {
            // A server that is itself a Tercet gateway lists this URI too.
            page.resources.retain(|resource| resource.uri() != STATUS_URI);
            let resource = Resource::new(STATUS_URI, "Tercet status").with_mime_type(MIME_TYPE);
            page.resources.extend(cursor.is_none().then(|| resource.with_description(DESCRIPTION)));
        }
        Ok(page)
    }

    async fn on_call(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        self.board.count_call(&*self.inner, name, arguments, cx).await
    }

    async fn on_read(&self, uri: &str, cx: &Context) -> Result<Outcome<ReadResult>, RpcError> {
        if uri != STATUS_URI {
            return self.inner.read(uri, cx).await;
        }
        let status = Box::pin(self.board.build_status(&Viewer::from_caller(cx.caller()))).await;
        let text = serde_json::to_string_pretty(&status).map_err(RpcError::internal)?;
        let contents = ResourceContents::text(STATUS_URI, text).with_mime_type(MIME_TYPE);
        Ok(Outcome::Done(ReadResult::new([contents])))
    }

    /// A subscriber is notified when a source changes its state, and not of each call.
    async fn on_changes(&self, mut interest: Interest, cx: &Context) -> Result<Changes, RpcError> {
        if !interest.uris.remove(STATUS_URI) {
            return self.inner.changes(interest, cx).await;
        }
        let updates = stream::unfold(self.board.changes.subscribe(), async |mut changes| {
            changes.changed().await.ok()?;
            Some((Change::Updated(STATUS_URI.into()), changes))
        });
        Ok(stream::select(updates, self.inner.changes(interest, cx).await?).boxed())
    }
}
