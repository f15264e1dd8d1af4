//! `tercet serve`.

use std::cell::Cell;
use std::env;
use std::io::{self, IsTerminal};

use serde_json::{Value, json};
use tercet_config::{Options, PortableSources};
use tercet_runtime::{HttpEndpoint, Runtime};
use tokio::sync::Notify;

use super::session::run_until;
use crate::args::ServeArgs;
use crate::error::CliError;
use crate::signal::listen_for_stop;
use crate::terminal::{escape, log, print_message};

pub(super) const EXAMPLES: &str = "\
Examples:
  tercet serve shop.db                    One database, on stdio
  tercet serve shop.db stock.db           Two databases behind the same two tools
  tercet serve --demo --http              The sample shop, at http://127.0.0.1:8808/mcp
  tercet serve shop.db --listen 0         Over HTTP on a free port, which is printed
  tercet serve --listen 0.0.0.0:8808      For a team, with TERCET_TOKEN or [http] in tercet.toml
  tercet serve shop.db --max-rows 200     Shorter results";

const SIGTERM: u8 = 15;
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) async fn serve_sources(args: ServeArgs) -> Result<(), CliError> {
    let address = args.get_address();
    let options = args.into_options();
    let (is_serving, drain) = (Cell::new(false), Notify::new());
    // SIGTERM drains a server. Any other signal, or a second one, stops it immediately.
    let first_signal = listen_for_stop()?;
    let stop = async {
        match (first_signal.await, listen_for_stop()) {
            (SIGTERM, Ok(second_signal)) if is_serving.get() => {
                drain.notify_one();
                second_signal.await
            }
            (signal, _) => signal,
        }
    };
    let future = run_until(options.clone(), stop, async |config, registry| {
        if address.is_some() {
            // A server on the command line can request roots before the runtime has started.
            registry.roots().set_empty();
        }
        let runtime = Runtime::start_with_registry(config, registry).await?;
        let _status_socket = (runtime.publish_status()).inspect_err(|error| {
            tracing::info!("`tercet status` will not show this server: {error}")
        });
        let summaries = runtime.summaries().to_vec();
        let Some(address) = address else {
            if io::stdin().is_terminal() {
                print_stdio_banner(&options, &summaries);
            }
            is_serving.set(true);
            return Ok(runtime.serve_stdio_until(drain.notified()).await?);
        };
        let on_listening = |endpoint: &HttpEndpoint| {
            is_serving.set(true);
            print_http_banner(endpoint, &summaries);
        };
        Ok(runtime.serve_http(address, on_listening, drain.notified()).await?)
    });
    match future.await {
        // A signal is the normal way to stop a server.
        Err(CliError::Stopped(_)) => Ok(()),
        result => result,
    }
}

fn print_http_banner(endpoint: &HttpEndpoint, summaries: &[String]) {
    let HttpEndpoint { local_url, public_url, needs_token, .. } = endpoint;
    if log::is_json() {
        return log::write_json_message(&format!("Tercet {VERSION} is serving at {local_url}"));
    }
    let url = public_url.as_ref().map_or(&**local_url, |url| url.as_str());
    let mut entry = json!({ "type": "http", "url": url });
    if *needs_token {
        entry["headers"] = json!({ "Authorization": "Bearer ${TERCET_TOKEN}" });
    }
    print_banner(&format!("at {local_url}"), summaries, Some(entry));
}

fn print_stdio_banner(options: &Options, summaries: &[String]) {
    let command = env::current_exe().map_or("tercet".into(), |path| path.display().to_string());
    // There is no entry for a source that no host could open, such as a pipe.
    let args = PortableSources::new(options).ok().map(|sources| sources.to_arguments());
    let entry = args.map(|args| json!({ "command": command, "args": args }));
    print_banner("on stdio", summaries, entry);
}

/// Prints the startup banner. `entry` is the server's entry for a host's file.
fn print_banner(location: &str, summaries: &[String], entry: Option<Value>) {
    let sources =
        Vec::from_iter(summaries.iter().map(|summary| escape::escape_line(summary))).join("\n  ");
    let mut text = format!("Tercet {VERSION} is serving {location}\n  {sources}\n\n");
    if let Some(entry) = entry {
        let configuration = json!({ "mcpServers": { "tercet": entry } });
        text += &format!(
            "Add this to your host's configuration, such as .mcp.json:\n\n{configuration:#}\n\n"
        );
        if configuration.to_string().contains("${") {
            text += "Each ${NAME} stands for a value that may be secret. Set it for the host.\n";
        }
    }
    print_message(text + "Press Ctrl+C to stop.");
}
