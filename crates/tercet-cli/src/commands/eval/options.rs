//! The options of `tercet eval`, apart from its sources and their budget.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use tercet_host::eval::{DraftSettings, Settings};

use crate::args::{parse_at_least, parse_output_path};
use crate::commands::agent::ModelArgs;

#[derive(clap::Args)]
pub(super) struct EvalArgs {
    /// The cases, in JSON Lines or TOML; `-` reads stdin
    pub(super) cases: PathBuf,

    /// Score the search's ranking, and use no model [default if no model is named]
    #[arg(long, conflicts_with_all = ["compare", "repeat", "system", "max_turns"])]
    pub(super) ranking: bool,

    /// How many times to run each case [default: 1]
    #[arg(long, value_name = "TIMES", value_parser = parse_at_least::<1, NonZeroUsize>)]
    pub(super) repeat: Option<NonZeroUsize>,

    /// How many cases to run at once
    #[arg(long, short = 'j', value_name = "N", default_value_t = Settings::default().concurrency)]
    #[arg(value_parser = parse_at_least::<1, NonZeroUsize>)]
    pub(super) concurrency: NonZeroUsize,

    /// The system prompt, which the sources' instructions follow
    #[arg(long, value_name = "TEXT")]
    pub(super) system: Option<String>,

    /// Replies in which the model may search before it must choose [default: 8]
    #[arg(long, value_name = "TURNS", value_parser = parse_at_least::<1, NonZeroUsize>)]
    pub(super) max_turns: Option<NonZeroUsize>,

    #[command(flatten)]
    pub(super) output: OutputArgs,

    #[command(flatten)]
    pub(super) comparison: ComparisonArgs,

    #[command(flatten)]
    pub(super) draft: DraftArgs,

    #[command(flatten)]
    pub(super) model: ModelArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub(super) struct OutputArgs {
    /// Exit with 1 if the accuracy is lower, such as 0.9 or 90%
    #[arg(long, value_name = "FRACTION", value_parser = parse_fraction)]
    pub(super) min_accuracy: Option<f64>,

    /// Show every failure, confusion and uncovered tool, not only the first ones
    #[arg(long)]
    pub(super) all: bool,

    /// Print the report as JSON
    #[arg(long)]
    pub(super) json: bool,

    /// Also write the report as JUnit XML
    #[arg(long, value_name = "FILE", value_parser = |text: &str| parse_output_path(text, &["xml"]))]
    pub(super) junit: Option<PathBuf>,

    /// Also write the report as one self-contained page, with charts
    #[arg(long, value_name = "FILE")]
    #[arg(value_parser = |text: &str| parse_output_path(text, &["html", "htm"]))]
    pub(super) html: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Comparisons")]
pub(super) struct ComparisonArgs {
    /// Run with the budget, and again with all tools listed
    #[arg(long)]
    pub(super) compare: bool,

    /// Also run among growing numbers of other tools from a saved catalogue (repeatable)
    #[arg(long, value_name = "CATALOG")]
    pub(super) distractors: Vec<PathBuf>,

    /// The number of distractors in each run [default: 10,100,1000]
    #[arg(long, value_name = "N,…", value_delimiter = ',', requires = "distractors")]
    #[arg(value_parser = parse_at_least::<0, usize>)]
    pub(super) distractor_counts: Vec<usize>,

    /// Selects another sample of the distractors
    #[arg(long, value_name = "N", default_value_t = 0, requires = "distractors")]
    pub(super) seed: u64,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Drafting")]
pub(super) struct DraftArgs {
    /// Have the model write CASES, and example queries in a .examples.toml file beside it
    #[arg(long, conflicts_with_all = ["ranking", "repeat", "system", "max_turns"])]
    #[arg(conflicts_with_all = ["OutputArgs", "ComparisonArgs"])]
    pub(super) generate: bool,

    /// Draft only for the tools that match; * matches anything (repeatable)
    #[arg(long, value_name = "PATTERN", requires = "generate")]
    pub(super) tool: Vec<String>,

    /// How many cases to draft for each tool
    #[arg(long, value_name = "N", default_value_t = DraftSettings::default().case_count)]
    #[arg(requires = "generate", value_parser = parse_at_least::<1, NonZeroUsize>)]
    pub(super) cases_per_tool: NonZeroUsize,
}

/// Parses a fraction from 0 to 1, or a percentage with `%`.
fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    // The exponent gives the same value as the decimal fraction, which a division may not.
    let number = text.strip_suffix('%').map_or(text.into(), |percent| format!("{percent}e-2"));
    let fraction = number.parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction));
    fraction.ok_or("expected a number from 0 to 1 such as 0.9, or a percentage such as 90%")
}
