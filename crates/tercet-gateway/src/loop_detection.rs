//! Detects a cycle of gateways, which would otherwise list each other recursively.
//!
//! A gateway's list requests carry its own id and the ids of the gateways that have listed it. A
//! gateway that finds its own id in a request rejects that request.

use std::collections::VecDeque;
use std::sync::LazyLock;

use parking_lot::Mutex;
use tercet::client::Client;
use tercet::provider::{Catalog, Context, ResourcePage};
use tercet::{Middleware, Provider, RawJson, RawObject, RpcError, async_trait};

use crate::RpcResult;

/// The key of the ids in a request's `_meta`, and of the flag that [`RpcError::is_loop`] reads.
const META_KEY: &str = "tercet/via";
const MAX_GATEWAYS: usize = 64;

static PROCESS_ID: LazyLock<u128> = LazyLock::new(|| {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the operating system provides random bytes");
    u128::from_ne_bytes(bytes)
});
/// The ids of the gateways that have listed this process, the most recent last.
static DOWNSTREAM_IDS: Mutex<VecDeque<u128>> = Mutex::new(VecDeque::new());

/// Rejects a list request that originates from an [`Upstream`](crate::Upstream) of this process,
/// which excludes that upstream. Use it to wrap the provider that a gateway serves.
///
/// An upstream identifies its process only to a server whose name is `tercet`.
pub struct LoopDetection<P>(P);

impl<P: Provider> LoopDetection<P> {
    /// Wraps `inner`.
    pub fn new(inner: P) -> Self {
        Self(inner)
    }
}

#[async_trait]
impl<P: Provider> Middleware for LoopDetection<P> {
    fn inner(&self) -> &dyn Provider {
        &self.0
    }

    async fn on_catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        check_loop(cx)?;
        self.0.catalog(cx).await
    }

    async fn on_resources(&self, cursor: Option<&str>, cx: &Context) -> RpcResult<ResourcePage> {
        check_loop(cx)?;
        self.0.resources(cursor, cx).await
    }
}

/// Fails if `cx` contains the id of this process. Otherwise records the ids in `cx`.
fn check_loop(cx: &Context) -> RpcResult<()> {
    let Some(ids) = cx.meta().get(META_KEY).and_then(RawJson::to_array) else { return Ok(()) };
    let ids = ids.iter().filter_map(|id| u128::from_str_radix(&id.as_str()?, 16).ok());
    let ids: Vec<_> = ids.rev().take(MAX_GATEWAYS).collect();
    if ids.contains(&PROCESS_ID) {
        let message = "Gateway loop: the request came from this gateway";
        let data = RawObject::new().with(META_KEY, true);
        return Err(RpcError::new(RpcError::INVALID_REQUEST, message).with_data(data));
    }
    let mut downstream_ids = DOWNSTREAM_IDS.lock();
    downstream_ids.retain(|id| !ids.contains(id));
    downstream_ids.extend(ids.iter().rev());
    let excess = downstream_ids.len().saturating_sub(MAX_GATEWAYS);
    downstream_ids.drain(..excess);
    Ok(())
}

/// Returns the context of a list request to the server of `client`.
pub(crate) fn build_list_context(client: &Client) -> Context {
    let ids = is_tercet(client).then(|| {
        let downstream_ids = DOWNSTREAM_IDS.lock();
        RawJson::from_iter(downstream_ids.iter().chain([&*PROCESS_ID]).map(|id| format!("{id:x}")))
    });
    Context::default().with_meta(RawObject::new().with_some(META_KEY, ids))
}

/// Whether the server of `client` is another Tercet.
pub(crate) fn is_tercet(client: &Client) -> bool {
    client.server_info().is_some_and(|info| info.name() == "tercet")
}
