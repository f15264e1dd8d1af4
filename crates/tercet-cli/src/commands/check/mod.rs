//! `tercet check`.

mod report;

use std::error::Error;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use tercet_check::{Rule, Severity, WaiverError, rule};
use tercet_config::Options;
use tercet_config::text_file::replace_file;
use tercet_runtime::audit::{AuditOptions, WaiverFile, audit_sources};

use super::session::run_until;
use crate::args::{BudgetArgs, OperandArgs, parse_at_least, parse_output_path};
use crate::error::CliError;
use crate::signal::listen_for_stop;
use crate::terminal::{self, format_count, json, print_message};

const EXAMPLES: &str = "\
Examples:
  tercet check -- my-server                    What a server costs, and what is wrong with it
  tercet check .mcp.json --html report.html    All of a host's servers, as a page
  tercet check --probe --max-tokens 4000       In CI, on the sources of ./tercet.toml
  tercet check --baseline catalog.json         What has changed since `list --json` saved it
  tercet check --fail-on warning --ignore too-many-tools
  tercet check --waive similar-tools:find_user --reason 'Kept for old clients'

Exit status:
  0  Nothing was found at or above --fail-on
  1  An error was found, or a finding at or above --fail-on
  2  Bad usage or configuration
  3  A source could not be reached";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Check {
    /// Also call read-only tools, ask for missing resources and fetch prompts
    #[arg(long)]
    probe: bool,

    /// Report what has changed since this saved catalogue, from `tercet list --json`
    #[arg(long, value_name = "CATALOG")]
    baseline: Option<PathBuf>,

    /// The lowest severity that makes the exit status 1
    #[arg(long, value_name = "SEVERITY", default_value = "error")]
    fail_on: FailureThreshold,

    /// Leave out the findings of this rule (repeatable, or separated by commas)
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = parse_ignored_rule)]
    ignore: Vec<&'static Rule>,

    /// Fail if the tools cost more than this
    #[arg(long, value_name = "TOKENS")]
    max_tokens: Option<usize>,

    /// The context window that the cost is a share of
    #[arg(long, value_name = "TOKENS", default_value = "200000")]
    #[arg(value_parser = parse_at_least::<1, NonZeroUsize>)]
    context_window: NonZeroUsize,

    /// Show every tool and every finding, not only the first of each kind
    #[arg(long)]
    all: bool,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    /// Also write the report as one self-contained page
    #[arg(long, value_name = "FILE")]
    #[arg(value_parser = |text: &str| parse_output_path(text, &["html", "htm"]))]
    html: Option<PathBuf>,

    /// Accept a rule's finding on NAME, or all its present findings, until they change (repeatable)
    #[arg(long, value_name = "RULE[:NAME]", requires = "reason", value_parser = parse_selector)]
    waive: Vec<(&'static Rule, Option<String>)>,

    /// Why they are acceptable, for whoever reads the file
    #[arg(long, value_name = "TEXT", requires = "waive")]
    reason: Option<String>,

    /// The accepted findings [default: tercet.waivers.json beside the configuration, or here]
    #[arg(long, value_name = "FILE")]
    waivers: Option<PathBuf>,

    #[command(flatten)]
    budget: BudgetArgs,

    #[command(flatten)]
    sources: OperandArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailureThreshold {
    Error,
    Warning,
    Note,
    Never,
}

impl FailureThreshold {
    fn includes_severity(self, severity: Severity) -> bool {
        match self {
            Self::Error => severity == Severity::Error,
            Self::Warning => severity != Severity::Note,
            Self::Note => true,
            Self::Never => false,
        }
    }
}

impl Check {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        let (budget, options) = (self.budget.to_config(), self.sources.into_options());
        let options = Options { budget, ignores_gateway_filters: true, ..options };
        let audit = run_until(options, listen_for_stop()?, async |config, registry| {
            let waivers = WaiverFile::load(&config, self.waivers, !self.waive.is_empty())?;
            let options = AuditOptions { runs_probes: self.probe, baseline: self.baseline };
            Ok((audit_sources(config, options, registry).await?, waivers))
        });
        let (mut report, mut waivers) = audit.await?;
        report.cost.context_window = self.context_window.get();
        self.max_tokens.into_iter().for_each(|max_tokens| report.check_token_limit(max_tokens));
        if let Some(reason) = &self.reason {
            let count = waivers.add_findings(&report, &self.waive, reason)?;
            let (count, path) = (format_count(count, "finding"), waivers.path.display());
            print_message(format!("Waived {count} in {path}."));
        }
        report.apply_waivers(&waivers.waivers);
        report.ignore_rules(&self.ignore);

        let text = match self.json {
            true => json::format_for_stdout(&report.to_json()),
            false => report::render_report(&report, &waivers.path, self.all),
        };
        if let Some(path) = &self.html {
            replace_file(path, report.to_html())?;
        }
        terminal::print_stdout(text).await?;
        if report.findings().iter().any(|finding| finding.rule == &rule::UNREACHABLE) {
            return Err(CliError::Incomplete);
        }
        let has_failed =
            report.findings().iter().any(|item| self.fail_on.includes_severity(item.rule.severity));
        if has_failed { Err(CliError::Reported) } else { Ok(()) }
    }
}

/// Parses `--ignore`, and rejects `unreachable`, since an incomplete check must not pass.
fn parse_ignored_rule(name: &str) -> Result<&'static Rule, Box<dyn Error + Send + Sync>> {
    match Rule::from_name(name.trim())? {
        rule if rule == &rule::UNREACHABLE => Err("an incomplete check cannot pass. To leave a \
            server out, set `enabled = false` under its `[servers.NAME]`"
            .into()),
        rule => Ok(rule),
    }
}

fn parse_selector(text: &str) -> Result<(&'static Rule, Option<String>), WaiverError> {
    let (rule, name) = text.split_once(':').map_or((text, None), |(rule, name)| (rule, Some(name)));
    Ok((Rule::find_waivable(rule)?, name.map(Into::into)))
}
