//! The rmcp equivalent of `bench-server`, with the allocator that Tercet uses.

#[path = "../rmcp_server.rs"]
mod server;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    server::serve()
}
