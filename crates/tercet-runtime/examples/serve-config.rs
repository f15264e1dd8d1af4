//! Serves `./tercet.toml` on stdio as `tercet serve` does: with pins, the budget and live edits.

use tercet_config::Config;
use tercet_runtime::Runtime;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Ends the servers that the file names, even if this process is killed.
    let _watchdog = tercet::process::Warden::appoint();
    let config = Config::from_file("tercet.toml")?;
    Runtime::start(config).await?.serve_stdio().await?;
    Ok(())
}
