//! A server on Streamable HTTP, mounted in an axum application beside another route.
//!
//! Run it with `cargo run --example axum`. The endpoint is `http://127.0.0.1:8000/mcp`.

use axum::routing::get;
use tercet::prelude::*;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), ServeError> {
    // The service accepts only loopback hosts until `allow_host` adds others.
    let mcp = Server::new("shop", "1.0.0")
        .tool("get_hours", "Get the opening hours", async || "9 to 5")
        .into_service()?;
    let app = axum::Router::new().route("/health", get(async || "ok")).route_service("/mcp", mcp);
    Ok(axum::serve(TcpListener::bind("127.0.0.1:8000").await?, app).await?)
}
