//! `tercet init`.

use std::path::Path;

use tercet_config::format::Document;
use tercet_config::{Config, ConfigWriter, DEFAULT_CONFIG_PATH};
use tercet_runtime::validate_sources;

use crate::args::OperandArgs;
use crate::error::CliError;
use crate::terminal::{self, print_message};

const EXAMPLES: &str = "\
Examples:
  tercet init shop.db docs                     A file that serves a database and a directory
  tercet init -- my-server --stdio             A file that names another server
  tercet init --demo                           The demo's file, to edit
  tercet init --schema > tercet.schema.json    Completion for your editor";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Init {
    /// Print the JSON Schema of the format instead
    #[arg(long, conflicts_with_all = ["operands", "from", "skills", "demo"])]
    schema: bool,

    #[command(flatten)]
    sources: OperandArgs,
}

impl Init {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        if self.schema {
            return terminal::write_stdout(format!("{:#}\n", Document::build_schema()).as_bytes());
        }
        let options = self.sources.into_options();
        validate_sources(Config::from_local_operands(&options)?).await?;
        let writer = ConfigWriter::from_options(&options)?;
        writer.create_file(Path::new(DEFAULT_CONFIG_PATH))?;
        let hint = match writer.has_sources() {
            true => "Try",
            false => "It contains examples in comments: edit one, and try",
        };
        print_message(format!("Wrote {DEFAULT_CONFIG_PATH}. {hint} it with `tercet list`."));
        for (name, description) in writer.variables() {
            print_message(format!(
                "It contains no password, but ${{{name}}}: set that variable to {description}."
            ));
        }
        Ok(())
    }
}
