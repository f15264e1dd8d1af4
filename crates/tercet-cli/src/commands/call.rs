//! `tercet call`.

use std::path::Path;

use tercet::RawJson;
use tercet::fs::is_same_file;
use tercet::provider::Context;
use tercet_config::{Config, DatabaseLocation};
use tercet_runtime::{Inspection, Selection};

use super::request::{self, Export, FormatArgs, OutputArgs, RequestArgs};
use super::session::run_until;
use crate::args::SourceArgs;
use crate::error::CliError;
use crate::signal::listen_for_stop;
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  tercet call run_sql_query query='select * from products' --demo
  tercet call run_sql_query query@=report.sql --from shop.db
  tercet call run_sql_query query='select * from orders' --demo --output orders.csv
  tercet call search tag=rust tag=mcp limit=5 --from https://example.com/mcp
  tercet call create --args '{\"title\":\"Hello\"}' --json -- my-server --stdio

A VALUE gets the type that the tool's schema expects: 007 stays text where text is expected.
Repeat a key to make a list.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Call {
    /// The tool's name, as `tercet list` shows it
    tool: String,

    #[command(flatten)]
    arguments: RequestArgs,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    format: FormatArgs,

    #[command(flatten)]
    sources: SourceArgs,
}

impl Call {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        self.output.check_writable()?;
        let (name, values) = (&self.tool, self.arguments.read_values()?);
        let export = self.format.create_export(&self.output)?;
        let destination = export.as_ref().and_then(Export::get_destination);
        let options = self.sources.into_options();
        run_until(options, listen_for_stop()?, async |config, registry| {
            self.output.file().map_or(Ok(()), |file| check_output_file(file, &config))?;
            let inspection = Inspection::open(config, Selection::Name(name), registry).await?;
            let provider = inspection.provider();
            let tools = provider.catalog(&Context::default().seeking(name)).await?.tools;
            let not_found = || inspection.build_unknown_error("tool", name, tools.keys());
            let tool = tools.find(name).ok_or_else(not_found)?;
            if let (None, Some(file)) = (&export, self.output.file()) {
                request::check_extension(tool, file)?;
            }
            let arguments = values.into_tool_arguments(tool)?;

            let call = async |cx: &Context| {
                let cx = destination.iter().cloned().fold(cx.clone(), Context::with_attachment);
                provider.call(name, arguments.clone(), &cx).await
            };
            match request::run_interactively(&inspection.get_label(), name, call).await? {
                Ok(output) if let Some(export) = &export => {
                    return export.write_result(output).await;
                }
                Ok(output) => return self.output.print_result(output).await,
                Err(error) if self.output.json => {
                    self.output.print_result(error.output().clone()).await?
                }
                Err(error) if error.to_string().trim().is_empty() => {
                    terminal::print_error(RawJson::from(error.output().clone()));
                }
                Err(error) => terminal::print_error(error),
            }
            Err(CliError::Reported)
        })
        .await
    }
}

/// Fails if writing `file` would replace a database or a data file of `config`.
fn check_output_file(file: &Path, config: &Config) -> Result<(), CliError> {
    let is_source = config.databases.iter().any(|database| match database.resolve_location() {
        Ok(DatabaseLocation::Path(path)) => is_same_file(&path, file),
        Ok(DatabaseLocation::Files(files)) => files.contains_file(file),
        _ => false,
    });
    (!is_source).ok_or_else(|| {
        CliError::Usage(format!("--output would replace `{}`, which is a source", file.display()))
    })
}
