//! A gateway whose upstream is the gateway itself.

use std::sync::Arc;
use std::time::Duration;

use tercet::client::Client;
use tercet::prelude::*;
use tercet::provider::Live;
use tercet_gateway::{LoopDetection, Merge, Named, ToolRules, Upstream};
use tercet_testing::assert_contains;
use tercet_testing::provider::list_tool_names;

#[tokio::test(start_paused = true)]
async fn cyclic_upstream_is_excluded() {
    let build_local = || Router::new().tool("ring", "Rings", async || "ding").build().unwrap();
    let gateway = Live::new(build_local());
    let served = gateway.clone();
    let upstream = Arc::new(Upstream::start("self", None, move || {
        let server = Server::from_provider("tercet", "1", LoopDetection::new(served.clone()));
        let peer = server.in_memory().unwrap();
        async { Ok(Client::builder("tercet", "1").gateway().in_memory(peer).await?) }
    }));
    let error = upstream.wait_for_start(Duration::from_secs(60)).await.unwrap_err();
    assert_contains(error.message(), "the server `self` leads back to this gateway");

    let mut merge = Merge::new();
    merge.add("local", build_local());
    merge.add_named(Named::new("self", upstream, ToolRules::default()));
    gateway.replace(merge.build().await.unwrap()).await;
    assert_eq!(list_tool_names(&gateway).await, ["ring"]);
}
