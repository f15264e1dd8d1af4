//! `bench-client` on rmcp, configured for maximum speed: one thread, no retry loop, and
//! keep-alive connections, which are off by default.

use anyhow::{Context, Result, bail, ensure};
use rmcp::model::{CallToolRequestParams, JsonObject, ProtocolVersion};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{Peer, RoleClient};
use tokio::process::Command;
use tokio::task::JoinSet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn call_add(client: Peer<RoleClient>, call_count: u64) -> Result<()> {
    for a in 0..call_count {
        let arguments = JsonObject::from_iter([("a".into(), a.into()), ("b".into(), 7.into())]);
        let call = CallToolRequestParams::new("add").with_arguments(arguments);
        let content = client.call_tool(call).await?.structured_content.context("no sum")?;
        ensure!(content["sum"] == a + 7, "wrong sum");
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, server, in_flight] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: rmcp-caller SERVER IN_FLIGHT");
    };
    let in_flight: u64 = in_flight.parse()?;
    let mode = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
    let client = if server.starts_with("http://") {
        let http =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let mut config = StreamableHttpClientTransportConfig::with_uri(server.as_str());
        config.max_concurrent_requests = config.max_concurrent_requests.max(in_flight.try_into()?);
        let transport = StreamableHttpClientTransport::with_client(http.build()?, config);
        ().serve_with_lifecycle(transport, mode).await?
    } else {
        ().serve_with_lifecycle(TokioChildProcess::new(Command::new(server))?, mode).await?
    };

    for line in std::io::stdin().lines() {
        let calls_per_task = line?.parse::<u64>()? / in_flight;
        let callers: JoinSet<_> =
            (0..in_flight).map(|_| call_add(client.peer().clone(), calls_per_task)).collect();
        callers.join_all().await.into_iter().collect::<Result<()>>()?;
        println!("done");
    }
    client.cancel().await?;
    Ok(())
}
