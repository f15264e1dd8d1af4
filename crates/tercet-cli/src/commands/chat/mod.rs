//! `tercet chat`.

mod completion;
mod editor;
mod history;

use tercet::Provider;
use tercet::provider::Context;
use tercet_config::Options;
use tercet_host::StopReason;

use self::editor::LineReader;
use self::history::HistoryFile;
use super::agent::{self, AgentArgs, AgentSession};
use super::session::run_with_runtime;
use crate::args::OperandArgs;
use crate::error::CliError;
use crate::signal::InterruptGuard;
use crate::terminal::{self, escape, format_count, print_message};

const EXAMPLES: &str = "\
Examples:
  tercet chat --demo --model anthropic:claude-haiku-5-5
  tercet chat shop.db docs --model openai:NAME --base-url http://127.0.0.1:11434
  tercet chat --model anthropic:NAME --allow 'get_*' -- my-server

The key comes from ANTHROPIC_API_KEY or OPENAI_API_KEY. In the chat, /help says more.";

const HELP: &str = "\
The model chooses among the tools. Resources and prompts are yours to choose:
  @URI      Attach a resource to the message
  /NAME     Start a prompt, with KEY=VALUE for its arguments
  Tab       Complete a URI, a prompt's name or an argument

  /tools    List the tools, or with TEXT those that mention it
  /cost     Show the tokens used so far
  /clear    Forget the conversation
  /quit     Leave, as Ctrl+D does
  Up        Recall earlier input, which Ctrl+R searches
  Ctrl+C    Cancel the turn, and keep the conversation";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Chat {
    /// Neither read nor write the file of earlier input
    #[arg(long)]
    no_input_history: bool,

    #[command(flatten)]
    agent: AgentArgs,

    #[command(flatten)]
    sources: OperandArgs,
}

impl Chat {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        let model = self.agent.model.build_model()?;
        let sources =
            Options { budget: self.agent.budget.to_config(), ..self.sources.into_options() };
        let future = run_with_runtime(sources, async |runtime| {
            let mut session = AgentSession::start(&self.agent, model.clone(), runtime).await?;
            let history =
                HistoryFile::find_for_user(model.clone()).filter(|_| !self.no_input_history);
            let mut input = LineReader::open(history)?;
            if input.is_interactive() {
                let tools = format_count(session.conversation.tool_count(), "tool");
                print_message(format!(
                    "{model}, with {tools}. /help lists the commands, and Ctrl+D exits."
                ));
            }
            let outcome = run_chat(&mut session, &mut input).await;
            match session.finish(outcome).await? {
                stop if stop == StopReason::Done || input.is_interactive() => Ok(()),
                _ => Err(CliError::Reported),
            }
        });
        future.await
    }
}

/// Handles lines until end of input. A failed turn ends only a non-interactive chat.
async fn run_chat(
    session: &mut AgentSession<'_>,
    input: &mut LineReader,
) -> Result<StopReason, CliError> {
    let (interrupts, provider) = (InterruptGuard::install(), &**session.composer.0.sources());
    let mut last_stop = StopReason::Done;
    while let Some(line) = input.read_line(provider, &interrupts).await? {
        let line = line.trim_end();
        if matches!(line, "/quit" | "/exit") {
            break;
        }
        let handler = async {
            match line {
                "" => {}
                "/help" => print_help(provider).await?,
                "/cost" => session.print_cost().await,
                _ if line.split(' ').next() == Some("/tools") => {
                    session.print_tools(line.trim_prefix("/tools").trim()).await?;
                }
                "/clear" => {
                    session.conversation.clear();
                    print_message("The conversation was cleared.");
                }
                _ => {
                    last_stop =
                        session.run_turn(&session.composer.compose_line(line).await?).await?
                }
            }
            Ok::<_, CliError>(())
        };
        match interrupts.run_cancellable(handler).await {
            Some(Ok(())) if last_stop == StopReason::Done || input.is_interactive() => {}
            Some(Ok(())) => break,
            Some(Err(error)) if input.is_interactive() => terminal::print_error(error),
            Some(Err(error)) => return Err(error),
            None => print_message("\nInterrupted. The conversation is kept."),
        }
    }
    Ok(last_stop)
}

async fn print_help(provider: &dyn Provider) -> Result<(), CliError> {
    print_message(HELP);
    let prompts = provider.catalog(&Context::default()).await?.prompts;
    if !prompts.is_empty() {
        print_message("\nPrompts:");
    }
    for prompt in prompts.iter() {
        print_message(format!("  {}", escape::escape_line(&agent::format_usage(prompt))));
        if let Some(summary) = prompt.description().unwrap_or_default().lines().next() {
            print_message(format!("      {summary}"));
        }
    }
    Ok(())
}
