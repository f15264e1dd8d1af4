//! Measures whether a model, or the tool search alone, picks the right tool.
//!
//! A [`Case`] is a prompt with its correct tools. An [`Evaluation`] holds cases and a snapshot of a
//! provider's tools, and scores them in one or more runs. The result is a [`Report`].
//!
//! ```
//! use tercet::prelude::*;
//! use tercet_budget::{Budget, Budgeted};
//! use tercet_host::eval::{Case, Evaluation, Settings};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let router = Router::new()
//!     .tool("ring", "Ring the bell", || async { "ding" })
//!     .tool("light", "Switch the lamp on", || async { "click" });
//! let provider = Budgeted::new(router.build()?, Budget::default());
//!
//! let evaluation = Evaluation::new(&provider, vec![Case::new("It is dark: lamp on", ["light"])]);
//! let report = evaluation.await?.score_ranking(&Settings::default(), &Context::default()).await?;
//! assert_eq!(report.baseline.accuracy, Some(1.0));
//! # Ok(()) }
//! ```
//!
//! No tool can run: the model's searches are answered from the snapshot, which holds definitions
//! and has no connection to the provider.

mod cases;
mod documents;
mod generate;
mod report;
mod runs;
mod score;
mod snapshot;
mod trial;

use std::collections::HashSet;
use std::num::NonZeroUsize;

use tercet::RpcError;
use tercet::protocol::Tool;
use tercet_budget::Budgeted;

use self::cases::normalize_prompt;
pub use self::cases::{Case, CaseFile, CaseFormat, MAX_CASES};
pub use self::generate::{Draft, DraftSettings, generate_draft};
pub use self::report::{Confusion, RankingScores, Report, Run, SkipReason, SkippedCase, ToolScore};
pub use self::score::{Outcome, Trial};
use self::snapshot::{NameIndex, Snapshot};

/// Why an evaluation could not run. A failed request of one trial is not an `EvalError`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EvalError {
    /// A case file is malformed, or a case names an unknown tool. The message has the line.
    #[error("{0}")]
    Cases(String),
    /// A setting is invalid, or exceeds a limit.
    #[error("{0}")]
    Settings(String),
    /// The model is misconfigured, or has answered no request.
    #[error(transparent)]
    Model(#[from] crate::Error),
    /// The provider could not list its tools.
    #[error(transparent)]
    Provider(#[from] RpcError),
}

/// The settings of an [`Evaluation`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The system prompt. The provider's instructions follow it.
    pub system: String,
    /// Maximum number of trials in flight. The default is 4.
    pub concurrency: NonZeroUsize,
    /// The number of trials of each case with a model. The default is 1.
    pub repeat_count: NonZeroUsize,
    /// Maximum number of replies in one trial. The default is 8.
    pub max_turns: NonZeroUsize,
    /// Whether the model also gets all tools listed or, if the provider has no token limit, the
    /// default budget.
    pub compares_budget: bool,
    /// The tools that comparison runs add to the provider's. None of them is correct for a case.
    pub distractors: Vec<Tool>,
    /// The number of distractors in each comparison run. If it is empty, the runs have 10, 100 and
    /// 1,000, as far as there are enough.
    pub distractor_counts: Vec<usize>,
    /// Selects which distractors are used. A run has those of every smaller run.
    pub seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            system: String::new(),
            concurrency: const { NonZeroUsize::new(4).unwrap() },
            repeat_count: NonZeroUsize::MIN,
            max_turns: const { NonZeroUsize::new(8).unwrap() },
            compares_budget: false,
            distractors: Vec::new(),
            distractor_counts: Vec::new(),
            seed: 0,
        }
    }
}

/// Validated cases, and the tools that they are scored on.
pub struct Evaluation<'a> {
    /// Supplies the budget and the search model.
    provider: &'a Budgeted,
    snapshot: Snapshot,
    /// Each `expect` has listed names.
    cases: Vec<Case>,
    skipped: Vec<SkippedCase>,
}

impl<'a> Evaluation<'a> {
    /// Takes a snapshot of the tools of `provider`, and resolves the tool names in `cases`. A case
    /// whose prompt is an example query of the budget is skipped, since search has its answer.
    ///
    /// # Errors
    /// If a case names an unknown or ambiguous tool, or `provider` cannot list its tools.
    pub async fn new(provider: &'a Budgeted, mut cases: Vec<Case>) -> Result<Self, EvalError> {
        let snapshot = Snapshot::from_provider(provider).await?;
        let names = NameIndex::new(snapshot.tools());
        cases.iter_mut().try_for_each(|case| names.resolve_expected(case))?;
        let examples = collect_examples(provider);
        let is_example = |case: &mut Case| examples.contains(&normalize_prompt(&case.prompt));
        let skipped = cases.extract_if(.., is_example);
        let skipped = skipped.map(|case| SkippedCase::new(&case, SkipReason::Example)).collect();
        Ok(Self { provider, snapshot, cases, skipped })
    }
}

/// Returns the normalised example queries of the budget of `provider`.
fn collect_examples(provider: &Budgeted) -> HashSet<String> {
    provider.budget().examples.values().flatten().map(|query| normalize_prompt(query)).collect()
}
