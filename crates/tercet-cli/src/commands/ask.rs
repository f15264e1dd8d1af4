//! `tercet ask`.

use std::path::Path;

use tercet::protocol::PromptMessage;
use tercet_config::Options;
use tercet_config::text_file::read_text;
use tercet_host::StopReason;

use super::agent::{AgentArgs, AgentSession};
use super::session::run_with_runtime;
use crate::args::SourceArgs;
use crate::error::CliError;
use crate::signal::{INTERRUPT, InterruptGuard};

const EXAMPLES: &str = "\
Examples:
  tercet ask 'How many orders are open?' --demo --model anthropic:claude-haiku-5-5
  tercet ask 'Who buys most?' --from shop.db --attach db://shop/schema --model openai:NAME
  tercet ask '/review_sales month=2026-01' --demo --model openai:NAME
  tercet ask 'What changed today?' --allow git_log --model anthropic:NAME -- mcp-server-git

The key comes from ANTHROPIC_API_KEY or OPENAI_API_KEY.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Ask {
    /// The question, or /PROMPT with its arguments, or - to read the question from stdin
    text: String,

    /// Put this resource before the question (repeatable)
    #[arg(long, value_name = "URI")]
    attach: Vec<String>,

    /// Show the tokens that were used, and the tools' share of them
    #[arg(long)]
    cost: bool,

    #[command(flatten)]
    agent: AgentArgs,

    #[command(flatten)]
    sources: SourceArgs,
}

impl Ask {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        let Self { text, attach, cost, agent: options, sources } = self;
        let model = options.model.build_model()?;
        let piped = (text == "-").then(|| read_text(Path::new("-"))).transpose()?;
        if piped.as_ref().unwrap_or(&text).trim().is_empty() {
            return Err(CliError::from_usage("the question is empty."));
        }
        let sources = Options { budget: options.budget.to_config(), ..sources.into_options() };
        let future = run_with_runtime(sources, async |runtime| {
            let mut session = AgentSession::start(&options, model, runtime).await?;
            let interrupts = InterruptGuard::install();
            let turn = interrupts.run_cancellable(async {
                let mut messages = Vec::new();
                for uri in &attach {
                    let uri = uri.trim_start_matches('@');
                    messages.extend(session.composer.attach_resource(uri).await?);
                }
                // Piped text is untrusted, so it cannot start a prompt.
                messages.extend(match piped {
                    Some(text) => vec![PromptMessage::user(text)],
                    None => session.composer.compose_input(&text).await?,
                });
                session.run_turn(&messages).await
            });
            let outcome = turn.await.unwrap_or(Err(CliError::Stopped(INTERRUPT)));
            drop(interrupts);
            if cost && outcome.is_ok() {
                session.print_cost().await;
            }
            match session.finish(outcome).await? {
                StopReason::Done => Ok(()),
                _ => Err(CliError::Reported),
            }
        });
        future.await
    }
}
