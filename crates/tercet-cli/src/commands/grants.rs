//! `tercet grants`.

use clap::builder::NonEmptyStringValueParser;

use super::session::run_until;
use crate::args::OperandArgs;
use crate::error::CliError;
use crate::signal::listen_for_stop;
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  tercet grants > grants.sql                    For the database in ./tercet.toml
  tercet grants --database shop --login reader  For one of several, with this login's name";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Grants {
    /// The database, if there are several
    #[arg(long, value_name = "NAME")]
    database: Option<String>,

    /// The login to create or to reset [default: tercet_DATABASE]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    login: Option<String>,

    #[command(flatten)]
    sources: OperandArgs,
}

impl Grants {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        let (database, login) = (self.database.as_deref(), self.login.as_deref());
        let future =
            run_until(self.sources.into_options(), listen_for_stop()?, async |config, _| {
                Ok(tercet_runtime::format_grants(config, database, login).await?)
            });
        terminal::print_stdout(future.await?).await
    }
}
