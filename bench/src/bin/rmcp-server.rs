//! The rmcp equivalent of `bench-server`, with the allocator that a Rust program gets by default.

#[path = "../rmcp_server.rs"]
mod server;

fn main() -> anyhow::Result<()> {
    server::serve()
}
