//! The arguments that commands share, and their conversion into [`Options`].

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::num::IntErrorKind;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::Parser;
use tercet_config::Options;
use tercet_config::format::{BudgetConfig, MIN_RESULT_TOKENS, TokenLimit, Unlimited};
use tercet_sql::{ConfiguredLimits, Limits};
use tracing::level_filters::LevelFilter;

use crate::error::CliError;
use crate::terminal::log::LogFormat;

/// Minimum of `--max-bytes`. A smaller result could contain only its truncation notice.
const MIN_RESULT_BYTES: u64 = 256;
const DEFAULT_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8808));

#[derive(clap::Args)]
pub(crate) struct LogArgs {
    /// What to log to stderr: off, error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "warn", display_order = 100)]
    pub(crate) log: LevelFilter,

    /// How to write the log
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", display_order = 101)]
    pub(crate) log_format: LogFormat,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sources")]
pub(crate) struct SourceArgs {
    /// A database, a data file, a directory, an OpenAPI document, a tercet.toml, a host's file, a server's URL or a saved catalogue (repeatable)
    #[arg(long, value_name = "SOURCE")]
    from: Vec<PathBuf>,

    /// A directory of skills, one per subdirectory with a SKILL.md (repeatable)
    #[arg(long, value_name = "DIRECTORY")]
    skills: Vec<PathBuf>,

    /// A built-in sample shop, in memory
    #[arg(long)]
    demo: bool,

    /// Also serve the git history of directories, which can contain deleted secrets
    #[arg(long)]
    history: bool,

    /// Let the model list and read resources, through two tools
    #[arg(long)]
    resources_as_tools: bool,

    /// A header for a server given by URL, or for an API (repeatable)
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,

    /// The base URL of the API that an OpenAPI document describes
    #[arg(long, value_name = "URL")]
    api_url: Option<String>,

    /// Also serve an API's operations other than GET and HEAD
    #[arg(long)]
    allow_writes: bool,

    /// A variable for COMMAND, which inherits few others; NAME alone passes your value (repeatable)
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    env: Vec<String>,

    /// The approved definitions [default: tercet.lock beside the file that names the servers]
    #[arg(long, value_name = "FILE")]
    lock: Option<PathBuf>,

    /// A server to start, which serves on stdio
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,

    /// Rows in a SQL result [default: 1000]
    #[arg(long, value_name = "ROWS")]
    #[arg(value_parser = parse_at_least::<1, usize>, help_heading = "Limits")]
    max_rows: Option<usize>,

    /// Bytes in a SQL result, a page of a schema or a declared entry's result [default: 40000]
    #[arg(long, value_name = "BYTES")]
    #[arg(value_parser = parse_at_least::<MIN_RESULT_BYTES, usize>, help_heading = "Limits")]
    max_bytes: Option<usize>,

    /// Time for a query, a declared entry or a server's response [default: 30]
    #[arg(long, value_name = "SECONDS")]
    #[arg(value_parser = parse_seconds, help_heading = "Limits")]
    timeout: Option<f64>,
}

// For the commands that take sources as positional arguments too.
#[derive(clap::Args)]
pub(crate) struct OperandArgs {
    /// The same as --from
    #[arg(value_name = "SOURCE", help_heading = None)]
    operands: Vec<PathBuf>,

    #[command(flatten)]
    sources: SourceArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Token budget")]
pub(crate) struct BudgetArgs {
    /// The maximum number of tokens in the list of tools, or `none` [default: 8000]
    #[arg(long, value_name = "TOKENS", value_parser = parse_token_limit)]
    budget: Option<TokenLimit>,

    /// The largest result that a model gets whole, or `none` [default: 10000]
    #[arg(long, value_name = "TOKENS", value_parser = parse_result_limit)]
    max_result_tokens: Option<TokenLimit>,

    #[command(flatten)]
    search: SearchArgs,
}

#[derive(clap::Args)]
pub(crate) struct SearchArgs {
    /// Use no model from Hugging Face: tools are searched by keywords
    #[arg(long)]
    offline: bool,

    /// The sentence model that searches tools: a directory, or OWNER/NAME on Hugging Face
    #[arg(long, value_name = "MODEL")]
    search_model: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct ServeArgs {
    /// Serve Streamable HTTP at http://127.0.0.1:8808/mcp instead of stdio
    #[arg(long)]
    pub(crate) http: bool,

    /// Serve HTTP on this address or port (0 picks a free one). Beyond loopback it needs
    /// TERCET_TOKEN, or tokens or OAuth in tercet.toml
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub(crate) listen: Option<SocketAddr>,

    #[command(flatten)]
    served: ServedArgs,
}

// The arguments of `serve` that apply on stdio too, and that `install` passes on.
#[derive(clap::Args)]
pub(crate) struct ServedArgs {
    /// Append a line of JSON for each call to this file
    #[arg(long, value_name = "FILE")]
    audit: Option<PathBuf>,

    #[command(flatten)]
    sources: OperandArgs,

    #[command(flatten)]
    budget: BudgetArgs,
}

impl SourceArgs {
    pub(crate) fn into_options(self) -> Options {
        let limits = Limits::DEFAULT.with_configured(ConfiguredLimits {
            max_rows: self.max_rows,
            max_bytes: self.max_bytes,
            timeout: self.timeout.map(Duration::from_secs_f64),
        });
        Options {
            operands: self.from,
            skills: self.skills,
            demo: self.demo,
            history: self.history,
            resources_as_tools: self.resources_as_tools,
            headers: self.header,
            api_url: self.api_url,
            allow_writes: self.allow_writes,
            env: self.env,
            command: self.command,
            limits,
            lock: self.lock,
            argument_parser: Some(parse_serve_arguments),
            ..Options::default()
        }
    }
}

impl OperandArgs {
    pub(crate) fn into_options(mut self) -> Options {
        self.sources.from.splice(..0, self.operands);
        self.sources.into_options()
    }
}

impl BudgetArgs {
    pub(crate) fn to_config(&self) -> BudgetConfig {
        let (tokens, result_tokens) = (self.budget, self.max_result_tokens);
        BudgetConfig { tokens, result_tokens, ..self.search.to_config() }
    }
}

impl SearchArgs {
    pub(crate) fn to_config(&self) -> BudgetConfig {
        let model = self.search_model.clone();
        BudgetConfig { offline: self.offline, model, ..BudgetConfig::default() }
    }
}

impl ServeArgs {
    /// Returns the address to listen on, or `None` for stdio.
    pub(crate) fn get_address(&self) -> Option<SocketAddr> {
        self.listen.or(self.http.then_some(DEFAULT_ADDRESS))
    }

    pub(crate) fn into_options(self) -> Options {
        self.served.into_options()
    }
}

impl ServedArgs {
    pub(crate) fn into_options(self) -> Options {
        Options {
            budget: self.budget.to_config(),
            audit: self.audit,
            ..self.sources.into_options()
        }
    }
}

/// Parses the `arguments` of a host's entry that runs `tercet serve`.
fn parse_serve_arguments(arguments: &[String]) -> Option<Options> {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct ServeCommand {
        #[command(flatten)]
        serve: ServeArgs,
        #[command(flatten)]
        log: LogArgs,
    }
    Some(ServeCommand::try_parse_from(arguments).ok()?.serve.into_options())
}

/// Parses an integer of at least `MIN`. clap's ranges would show the bounds of the type to the user.
pub(crate) fn parse_at_least<const MIN: u64, T: FromStr>(text: &str) -> Result<T, CliError> {
    let too_large = CliError::from_usage("this number is too large");
    match text.parse::<u64>() {
        Ok(number) if number >= MIN => text.parse().or(Err(too_large)),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Err(too_large),
        _ => Err(CliError::Usage(format!("expected a whole number, at least {MIN}"))),
    }
}

/// Parses the path of a file to write, in an existing directory. A file with contents must have one
/// of `extensions`, so that `--html .mcp.json` does not replace a source.
pub(crate) fn parse_output_path(text: &str, extensions: &[&str]) -> Result<PathBuf, CliError> {
    let path = PathBuf::from(text);
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let has_extension = extensions.iter().any(|expected| extension == **expected);
    let directory = path.parent().filter(|directory| !directory.as_os_str().is_empty());
    match path.metadata() {
        Ok(file) if !file.is_file() || file.len() > 0 && !has_extension => {
            let expected = extensions.first().unwrap_or(&"");
            Err(CliError::Usage(format!(
                "it exists, and is not an .{expected} file. \
                 Name the output file, such as report.{expected}"
            )))
        }
        _ if directory.is_some_and(|directory| !directory.is_dir()) => {
            Err(CliError::from_usage("its directory does not exist"))
        }
        _ => Ok(path),
    }
}

fn parse_seconds(text: &str) -> Result<f64, &'static str> {
    let is_valid = |&seconds: &f64| seconds > 0.0 && Duration::try_from_secs_f64(seconds).is_ok();
    text.parse().ok().filter(is_valid).ok_or("expected seconds above 0, such as 30 or 0.5")
}

fn parse_token_limit(text: &str) -> Result<TokenLimit, &'static str> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(TokenLimit::Unlimited(Unlimited::None));
    }
    text.parse().map(TokenLimit::AtMost).or(Err("expected a whole number such as 8000, or `none`"))
}

fn parse_result_limit(text: &str) -> Result<TokenLimit, CliError> {
    let is_valid = |tokens: &TokenLimit| tokens.limit().is_none_or(|max| max >= MIN_RESULT_TOKENS);
    parse_token_limit(text).ok().filter(is_valid).ok_or_else(|| {
        CliError::Usage(format!("expected a whole number, at least {MIN_RESULT_TOKENS}, or `none`"))
    })
}

/// Parses `IP:PORT`, or `localhost:PORT` or `PORT` for loopback.
fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    if let Ok(port) = text.trim_prefix("localhost:").parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    text.parse().or(Err("expected an IP address and a port, such as 127.0.0.1:8808"))
}
