//! A middleware that logs each tool call and its duration to stderr.
//!
//! Run it with `cargo run --example middleware`.

use std::sync::Arc;
use std::time::Instant;

use tercet::prelude::*;
use tercet::protocol::{Outcome, ToolResult};
use tercet::{Middleware, RawJson, async_trait};

struct CallLogger(Arc<dyn Provider>);

// Every method that is not overridden delegates to `inner`.
#[async_trait]
impl Middleware for CallLogger {
    fn inner(&self) -> &dyn Provider {
        &*self.0
    }

    async fn on_call(
        &self,
        name: &str,
        arguments: RawJson,
        cx: &Context,
    ) -> Result<Outcome<ToolResult>, RpcError> {
        let start = Instant::now();
        let outcome = self.inner().call(name, arguments, cx).await;
        eprintln!("{name} took {:?}", start.elapsed());
        outcome
    }
}

#[tokio::main]
async fn main() -> Result<(), ServeError> {
    Server::new("shop", "1.0.0")
        .tool("get_hours", "Get the opening hours", async || "9 to 5")
        .layer(CallLogger)
        .serve_stdio()
        .await
}
