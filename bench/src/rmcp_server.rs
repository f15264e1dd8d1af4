//! `bench-server` on rmcp, configured for maximum speed: one thread, non-blocking pipes, one
//! router for all requests, and stateless JSON replies.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::handler::server::wrapper::{Json, Parameters};
use rmcp::model::{JsonObject, ServerCapabilities, ServerConfig, Tool};
use rmcp::transport::io::stdio_pipes;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ServerHandler, ServiceExt, schemars, tool, tool_handler, tool_router};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

#[derive(Deserialize, schemars::JsonSchema)]
struct Add {
    a: i64,
    b: i64,
}

#[derive(Serialize, schemars::JsonSchema)]
struct Sum {
    sum: i64,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Echo {
    text: String,
}

#[derive(Clone)]
struct Bench {
    router: &'static ToolRouter<Self>,
}

#[tool_router]
impl Bench {
    #[tool(description = "Add two integers")]
    fn add(Parameters(Add { a, b }): Parameters<Add>) -> Result<Json<Sum>, String> {
        Ok(Json(Sum { sum: a.checked_add(b).ok_or("The sum overflows")? }))
    }

    #[tool(description = "Return the text")]
    fn echo(Parameters(Echo { text }): Parameters<Echo>) -> String {
        text
    }
}

#[tool_handler(router = self.router)]
impl ServerHandler for Bench {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Filler {
    /// The words to look for in the titles and bodies of the records
    query: String,
    /// The most records to return; ten if it is left out
    limit: Option<u32>,
}

const FILLER_DESCRIPTION: &str = "\
    Searches one shelf of an archive for records that hold the given words, and \
    returns the best matches first. Use it when the user asks about something that was filed on \
    this shelf. Do not use it to fetch a record whose number is already known, or to change one. \
    It reads only, and is safe to repeat.";

fn call_filler(Parameters(Filler { query, limit }): Parameters<Filler>) -> String {
    format!("None of the first {} records holds {query}", limit.unwrap_or(10))
}

fn build_filler_tool(index: usize) -> Tool {
    Tool::new(format!("filler_{index:04}"), FILLER_DESCRIPTION, JsonObject::new())
        .with_input_schema::<Filler>()
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn serve() -> Result<()> {
    let filler_count = std::env::var("TOOLS").map_or(Ok(0), |count| count.parse())?;
    let router = (0..filler_count).fold(Bench::tool_router(), |router, index| {
        router.with_route((build_filler_tool(index), call_filler))
    });
    let bench = Bench { router: Box::leak(Box::new(router)) };
    match std::env::args().nth(1) {
        Some(port) => serve_http(bench, port.parse()?).await,
        None => {
            bench.serve(stdio_pipes()).await?.waiting().await?;
            Ok(())
        }
    }
}

async fn serve_http(bench: Bench, port: u16) -> Result<()> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_sse_keep_alive(None);
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(bench.clone()), sessions, config);

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    eprintln!("listening on http://{}/mcp", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let service = TowerToHyperService::new(service.clone());
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
