//! Connects to a server, lists its tools, and optionally calls one.
//!
//! ```sh
//! cargo run --example client --features http-client -- URL_OR_PROGRAM [TOOL [JSON_ARGUMENTS]]
//! ```

use tercet::RawJson;
use tercet::client::{Client, Program, Remote};
use tercet::prelude::*;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let server = args.next().ok_or("usage: client URL_OR_PROGRAM [TOOL [JSON_ARGUMENTS]]")?;

    // The client negotiates the newest protocol revision that the server supports.
    let builder = Client::builder("example-client", "1.0.0");
    let client = if server.contains("://") {
        builder.connect(Remote::new(&server)?).await?
    } else {
        builder.spawn(Program::new(server)).await?
    };

    let cx = Context::default();
    for tool in client.catalog(&cx).await?.tools.iter() {
        println!("{}: {}", tool.name(), tool.description().unwrap_or_default());
    }

    if let Some(name) = args.next() {
        let arguments = RawJson::parse(args.next().as_deref().unwrap_or("{}"))?;
        // `?` returns a protocol or connection error. A tool's own error is a result.
        match client.call(&name, arguments, &cx).await?.done() {
            Some(Ok(output)) => println!("{}", RawJson::from(output)),
            Some(Err(error)) => eprintln!("`{name}` failed: {:?}", error.output().content()),
            None => eprintln!("`{name}` needs input, which `tercet::provider::converse` provides"),
        }
    }

    client.close().await;
    Ok(())
}
