//! The results of an evaluation, and their statistics.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::{Case, Outcome, Trial};

/// The standard normal quantile of a two-sided 95% interval.
const Z_95: f64 = 1.959_963_984_540_054;

/// The results of an evaluation. All of its text is untrusted.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The model, or `None` if the search's ranking was scored.
    pub model: Option<String>,
    /// The number of cases, without the skipped ones.
    pub case_count: usize,
    /// How many of those a model wrote.
    pub model_written_count: usize,
    /// The number of trials of each case in each run.
    pub repeat_count: usize,
    /// The run on the provider's own tools and budget.
    #[serde(flatten)]
    pub baseline: Run,
    /// The tools that no scored case expects.
    pub uncovered: Vec<String>,
    /// The cases that were not scored.
    pub skipped: Vec<SkippedCase>,
    /// Warnings about tools that were adapted to the API. Show them to the user.
    pub warnings: Vec<String>,
    /// The runs with another budget or with distractors.
    pub comparisons: Vec<Run>,
}

impl Report {
    /// Iterates over the baseline and the comparisons.
    pub fn iter_runs(&self) -> impl Iterator<Item = &Run> {
        [&self.baseline].into_iter().chain(&self.comparisons)
    }
}

/// The trials of all cases on one set of tools with one budget.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Run {
    /// The fraction of the scored trials that passed, or `None` if every request failed.
    pub accuracy: Option<f64>,
    /// The 95% Wilson score interval of `accuracy`. Repeats of a case are correlated, so its sample
    /// size is the number of cases.
    pub interval: Option<[f64; 2]>,
    /// The number of trials that passed.
    pub passed_count: usize,
    /// The number of trials, without those whose request failed.
    pub scored_count: usize,
    /// The number of trials whose request failed.
    pub failed_request_count: usize,
    /// The number of trials with each outcome that occurred.
    pub outcomes: BTreeMap<Outcome, usize>,
    /// The mean input and output tokens of a scored trial, if the API reports them.
    pub tokens_per_case: Option<f64>,
    /// The further scores of a ranking.
    #[serde(flatten)]
    pub ranking: Option<RankingScores>,
    /// `semantic` or `keywords`, or `None` if the model had no search.
    pub search: Option<&'static str>,
    /// The token limit of the model's tool list.
    pub budget: Option<usize>,
    /// The number of tools, including distractors.
    pub tool_count: usize,
    /// The number of distractors.
    pub distractor_count: usize,
    /// The number of tools that the model could find only by searching.
    pub hidden_count: usize,
    /// The o200k tokens of the model's tool list.
    pub list_tokens: Option<usize>,
    /// The wrong choices of a tool, the most frequent first.
    pub confusions: Vec<Confusion>,
    /// The score of each expected tool, the lowest first.
    pub tools: Vec<ToolScore>,
    /// The trials, in the order of their cases.
    #[serde(rename = "cases")]
    pub trials: Vec<Trial>,
}

impl Run {
    /// Computes the statistics of `trials`, in which each case has `repeat_count` adjacent trials.
    pub(super) fn from_trials(trials: Vec<Trial>, repeat_count: usize) -> Self {
        let scored = Vec::from_iter(trials.iter().filter(|trial| trial.is_scored()));
        let passed_count = scored.iter().filter(|trial| trial.passed).count();
        let compute_mean = |sum: f64| (!scored.is_empty()).then(|| sum / scored.len() as f64);
        let accuracy = compute_mean(passed_count as f64);
        let cases = trials.chunks(repeat_count);
        let case_count = cases.filter(|repeats| repeats.iter().any(Trial::is_scored)).count();
        let tokens =
            scored.iter().map(|trial| trial.input_tokens as f64 + trial.output_tokens as f64);
        let mut outcomes = BTreeMap::new();
        trials.iter().for_each(|trial| *outcomes.entry(trial.outcome).or_default() += 1);
        Self {
            accuracy,
            interval: accuracy.map(|accuracy| compute_wilson_interval(accuracy, case_count)),
            passed_count,
            scored_count: scored.len(),
            failed_request_count: trials.len() - scored.len(),
            outcomes,
            tokens_per_case: compute_mean(tokens.sum()).filter(|mean| *mean > 0.0),
            confusions: count_confusions(&scored),
            tools: score_tools(&scored),
            trials,
            ..Self::default()
        }
    }

    /// Returns how the tools were offered: `budget 8000`, `all listed` or `ranking`.
    pub fn format_listing(&self) -> String {
        match (self.budget, &self.ranking) {
            (_, Some(_)) => "ranking".into(),
            (Some(tokens), None) => format!("budget {tokens}"),
            (None, None) => "all listed".into(),
        }
    }
}

/// The scores of a ranking. Hit@1 is [`Run::accuracy`].
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RankingScores {
    /// The fraction of cases with a correct tool among the first five results.
    pub hit_at_5: f64,
    /// The mean of 1 / rank of the first correct tool, which is 0 beyond the first ten results.
    pub mean_reciprocal_rank: f64,
}

impl RankingScores {
    pub(super) fn from_trials(trials: &[Trial]) -> Self {
        let (ranks, count) = (trials.iter().filter_map(|trial| trial.rank), trials.len() as f64);
        Self {
            hit_at_5: ranks.clone().filter(|rank| *rank <= 5).count() as f64 / count,
            mean_reciprocal_rank: ranks.fold(0.0, |sum, rank| sum + 1.0 / rank as f64) / count,
        }
    }
}

/// A tool that was chosen instead of the correct one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Confusion {
    /// The correct tools.
    pub expected: Vec<String>,
    /// The chosen tool.
    pub called: String,
    /// The number of trials.
    pub count: usize,
}

/// The results of the trials in which one tool is correct.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolScore {
    /// The tool's listed name.
    pub name: String,
    /// The number of those trials that passed.
    pub passed_count: usize,
    /// The number of those trials.
    pub scored_count: usize,
}

/// A case that was not scored.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SkippedCase {
    /// The case's prompt.
    pub prompt: String,
    /// The case's line in its file.
    pub line: usize,
    /// Why it was not scored.
    pub reason: SkipReason,
}

impl SkippedCase {
    pub(super) fn new(case: &Case, reason: SkipReason) -> Self {
        Self { prompt: case.prompt.clone(), line: case.line, reason }
    }
}

/// Why a case was not scored. It is displayed as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkipReason {
    /// The prompt is an example query of the budget.
    Example,
    /// The case expects no tool, and a ranking was scored.
    NoTool,
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Example => "A prompt that is a query in [budget.examples] is never scored.",
            Self::NoTool => "A case that expects no tool is scored only with a model.",
        })
    }
}

fn compute_wilson_interval(proportion: f64, sample_size: usize) -> [f64; 2] {
    let correction = Z_95 * Z_95 / sample_size as f64;
    let centre = proportion + correction / 2.0;
    let radius = (correction * (proportion * (1.0 - proportion) + correction / 4.0)).sqrt();
    let [low, high] = [centre - radius, centre + radius].map(|bound| bound / (1.0 + correction));
    // At 0 and 1, rounding could put `proportion` just outside the interval.
    [low.clamp(0.0, proportion), high.clamp(proportion, 1.0)]
}

fn count_confusions(trials: &[&Trial]) -> Vec<Confusion> {
    let mut counts = BTreeMap::new();
    for trial in trials.iter().filter(|trial| trial.outcome == Outcome::WrongTool) {
        let mut expected = trial.expect.clone();
        expected.sort();
        *counts.entry((expected, trial.called.clone().unwrap_or_default())).or_default() += 1;
    }
    let to_confusion = |((expected, called), count)| Confusion { expected, called, count };
    let mut confusions = Vec::from_iter(counts.into_iter().map(to_confusion));
    confusions.sort_by_key(|confusion| Reverse(confusion.count));
    confusions
}

fn score_tools(trials: &[&Trial]) -> Vec<ToolScore> {
    let mut scores = BTreeMap::new();
    for (trial, name) in
        trials.iter().flat_map(|trial| trial.expect.iter().map(move |name| (trial, name)))
    {
        let create_score = || ToolScore { name: name.clone(), passed_count: 0, scored_count: 0 };
        let score = scores.entry(name).or_insert_with(create_score);
        score.passed_count += usize::from(trial.passed);
        score.scored_count += 1;
    }
    let mut scores = Vec::from_iter(scores.into_values());
    scores
        .sort_by(|a, b| (a.passed_count * b.scored_count).cmp(&(b.passed_count * a.scored_count)));
    scores
}
