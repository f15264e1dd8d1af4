//! The `tercet` program: it parses arguments, calls the libraries and prints the results.

mod args;
mod commands;
mod error;
mod signal;
mod terminal;

use std::process::ExitCode;
use std::time::Duration;
use std::{env, thread};

use clap::{CommandFactory, Parser};
use tercet::{RawJson, RawObject};
use tokio::runtime::Builder;

use crate::args::LogArgs;
use crate::commands::Command;
use crate::error::CliError;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How often a server returns its free memory to the system.
const PURGE_INTERVAL: Duration = Duration::from_secs(5);
/// How long the worker threads may take to drop the remaining tasks, which flushes the audit log.
const WORKER_EXIT_TIMEOUT: Duration = Duration::from_secs(3);

const ABOUT: &str = "\
Connect AI models to your data and tools, over the Model Context Protocol (MCP).

Tercet serves databases, files, APIs and other MCP servers, each through the right
primitive: a tool that the model calls, a resource that the application attaches,
or a prompt that the user picks. It also keeps a task within a token budget, audits
any MCP server, and runs a model's tool loop.";

const EXAMPLES: &str = "\
Examples:
  tercet serve shop.db            Serve a SQLite file to the host that starts this command
  tercet serve --demo --http      Serve a sample shop over HTTP
  tercet serve .mcp.json          Put a host's servers behind one, within a token budget
  tercet list -- my-server        Show what another server offers
  tercet check -- my-server       Audit its token cost, its definitions and its safety
  tercet call run_sql_query query='select * from products' --demo
  tercet ask 'How many orders are open?' --demo --model anthropic:NAME

Exit status:
  0  Success
  1  The tool reported an error, `check` found one, or the model did not finish
  2  Bad usage or configuration
  3  A protocol error or an unreachable source";

#[derive(Parser)]
#[command(name = "tercet", version, about = ABOUT, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    log: LogArgs,
}

fn main() -> ExitCode {
    let _watchdog = tercet::process::Warden::appoint();
    // This is read before parsing, so that a usage error is printed as JSON too.
    let as_json = env::args_os().take_while(|arg| arg != "--").any(|arg| arg == "--json");
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        if as_json && error.use_stderr() {
            let message = error.to_string();
            let cause = message.split("\n\n").next().unwrap_or_default();
            print_json_error(&CliError::from_usage(cause.trim_start_matches("error: ")));
        }
        error.exit()
    });
    terminal::log::install_subscriber(cli.log.log, cli.log.log_format);
    if matches!(cli.command, Command::Serve(_)) {
        thread::spawn(purge_free_memory);
    }
    let Err(error) = run_command(cli.command) else { return ExitCode::SUCCESS };
    if !matches!(error, CliError::Reported | CliError::Incomplete | CliError::Stopped(_)) {
        terminal::print_error(&error);
        if as_json {
            print_json_error(&error);
        }
    }
    error.exit_code()
}

fn run_command(command: Command) -> Result<(), CliError> {
    // HTTP uses every core. With a single client, handing messages between threads only costs time.
    let is_http = matches!(&command, Command::Serve(args) if args.get_address().is_some());
    let mut builder =
        if is_http { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    // Periodic tasks rotate among idle blocking threads, so with the default keep-alive of 10 s
    // dozens of them would never exit.
    let runtime = builder.thread_keep_alive(Duration::from_secs(1)).enable_all().build()?;
    let result = runtime.block_on(command.run(Cli::command));
    runtime.block_on(tercet_sql::wait_for_cancellations(Duration::from_secs(1)));
    // Without HTTP there are no workers, and a thread may be blocked on reading stdin.
    runtime.shutdown_timeout(if is_http { WORKER_EXIT_TIMEOUT } else { Duration::ZERO });
    result
}

/// Purges free pages periodically. The allocator releases them only while it is in use, so an idle
/// server would otherwise retain its peak memory.
fn purge_free_memory() {
    loop {
        thread::sleep(PURGE_INTERVAL);
        mimalloc::collect(true);
    }
}

fn print_json_error(error: &CliError) {
    let error = match error {
        CliError::Rpc(error) => error.to_json(),
        other => RawObject::new().with("message", other.to_string()).into(),
    };
    let document = RawJson::from(RawObject::new().with("error", error));
    let _ = terminal::write_stdout(terminal::json::format_for_stdout(&document).as_bytes());
}
