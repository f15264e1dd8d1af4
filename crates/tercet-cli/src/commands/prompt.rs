//! `tercet prompt`.

use tercet::provider::Context;
use tercet_runtime::Selection;

use super::request::{self, OutputArgs, RequestArgs};
use super::session::run_with_inspection;
use crate::args::SourceArgs;
use crate::error::CliError;

const EXAMPLES: &str = "\
Examples:
  tercet prompt analyze question='Which product sells best?' --demo
  git diff | tercet prompt code_review code@=- --from .";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Prompt {
    /// The prompt's name, as `tercet list` shows it
    name: String,

    #[command(flatten)]
    arguments: RequestArgs,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    sources: SourceArgs,
}

impl Prompt {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        self.output.check_writable()?;
        let (name, arguments) =
            (&self.name, self.arguments.read_values()?.into_prompt_arguments()?);
        let options = self.sources.into_options();
        run_with_inspection(options, Selection::Name(name), async |inspection| {
            let provider = inspection.provider();
            let prompts = provider.catalog(&Context::default().seeking(name)).await?.prompts;
            let not_found = || inspection.build_unknown_error("prompt", name, prompts.keys());
            let arguments = prompts.find(name).ok_or_else(not_found)?.check_arguments(arguments)?;

            let fetch = async |cx: &Context| provider.prompt(name, arguments.clone(), cx).await;
            let result = request::run_interactively(&inspection.get_label(), name, fetch).await?;
            self.output.print_result(result).await
        })
        .await
    }
}
