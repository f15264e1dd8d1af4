//! The commands, one module each.

mod agent;
mod ask;
mod call;
mod chat;
mod check;
mod eval;
mod grants;
mod init;
mod install;
mod list;
mod login;
mod pin;
mod prompt;
mod read;
mod request;
mod search;
mod serve;
mod session;
mod status;

use clap_complete::Shell;

use crate::args::ServeArgs;
use crate::error::CliError;
use crate::terminal;

const COMPLETION_EXAMPLES: &str = "\
Examples:
  tercet completions bash > ~/.local/share/bash-completion/completions/tercet
  tercet completions zsh > ~/.zfunc/_tercet
  tercet completions fish > ~/.config/fish/completions/tercet.fish";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Serve sources to an AI host, on stdio or over HTTP
    #[command(after_help = serve::EXAMPLES)]
    Serve(ServeArgs),
    /// Show the running servers of this user, and the state of their sources
    Status(status::StatusArgs),
    /// Show the tools, resources and prompts that sources offer
    List(list::List),
    /// Call a tool
    Call(call::Call),
    /// Read a resource
    Read(read::Read),
    /// Get a prompt with its arguments, and print its messages
    Prompt(prompt::Prompt),
    /// Rank tools by how well they fit a query
    Search(search::Search),
    /// Audit the token cost, the definitions and the safety of sources, and whether they changed
    Check(check::Check),
    /// Measure whether a model, or the search alone, picks the right tool
    Eval(eval::Eval),
    /// Record other servers' definitions as approved, in tercet.lock
    Pin(pin::Pin),
    /// Print the SQL that creates a database login with exactly the configured rights
    Grants(grants::Grants),
    /// Ask one question of a model that can use the sources' tools
    Ask(ask::Ask),
    /// Chat with a model that can use the sources' tools
    Chat(chat::Chat),
    /// Write a tercet.toml that serves sources, to edit
    Init(init::Init),
    /// Add Tercet to a host's configuration
    Install(install::Install),
    /// Log in to a server that asks for OAuth
    Login(login::Login),
    /// Print the script that lets a shell complete these commands
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions {
        /// The shell that the script is for
        shell: Shell,
    },
}

impl Command {
    /// Runs the command. `build_cli` builds the root command, for the completion script.
    pub(crate) async fn run(self, build_cli: fn() -> clap::Command) -> Result<(), CliError> {
        match self {
            Self::Serve(args) => serve::serve_sources(args).await,
            Self::Status(status) => status.run(),
            Self::List(list) => list.run().await,
            Self::Call(call) => call.run().await,
            Self::Read(read) => read.run().await,
            Self::Prompt(prompt) => prompt.run().await,
            Self::Search(search) => search.run().await,
            Self::Check(check) => check.run().await,
            Self::Eval(eval) => eval.run().await,
            Self::Pin(pin) => pin.run().await,
            Self::Grants(grants) => grants.run().await,
            Self::Ask(ask) => ask.run().await,
            Self::Chat(chat) => chat.run().await,
            Self::Init(init) => init.run().await,
            Self::Install(install) => install.run().await,
            Self::Login(login) => login.run().await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut build_cli(), "tercet", &mut script);
                terminal::write_stdout(&script)
            }
        }
    }
}
