//! Plans the runs of an evaluation, and schedules their trials.

use std::collections::{BTreeSet, HashSet};

use futures_util::{StreamExt, stream};
use tercet::Provider;
use tercet::protocol::{ProgressUpdate, Tool};
use tercet::provider::{Context, DefinitionList};
use tercet_budget::{Budget, Budgeted, tokens};

use super::report::{RankingScores, Run};
use super::trial::{ModelRunner, rank_case};
use super::{Case, EvalError, Evaluation, Report, Settings, SkipReason, SkippedCase, Trial};
use crate::{Error, Model};

/// Maximum number of trials in all runs together.
const MAX_TRIALS: usize = 1_000_000;
/// Maximum of [`Settings::concurrency`], since each trial has a connection.
pub(super) const MAX_CONCURRENCY: usize = 256;
/// An evaluation stops if this many requests fail before the first reply.
const MAX_INITIAL_FAILURES: usize = 20;
const DEFAULT_DISTRACTOR_COUNTS: [usize; 3] = [10, 100, 1000];

/// Scores the runs of one evaluation in turn.
struct Scheduler<'a> {
    /// `None` if the ranking is scored.
    model: Option<&'a Model>,
    cases: Vec<&'a Case>,
    repeat_count: usize,
    settings: &'a Settings,
    cx: &'a Context,
    total_count: usize,
    finished_count: usize,
    has_reply: bool,
    warnings: Vec<String>,
}

impl Evaluation<'_> {
    /// Sends each case to `model`, and scores its first call of a tool other than the search.
    /// Progress is reported to `cx`.
    ///
    /// # Errors
    /// If no case can be scored or `settings` exceed a limit. Also if, before the first reply, the
    /// API rejects the key or the model's name, or 20 requests fail.
    pub async fn score_model(
        &self,
        model: &Model,
        settings: &Settings,
        cx: &Context,
    ) -> Result<Report, EvalError> {
        self.build_report(Some(model), settings, cx).await
    }

    /// Searches for the prompt of each case, and scores the first result. A case that expects no
    /// tool is skipped, because a ranking has no threshold. Progress is reported to `cx`.
    ///
    /// # Errors
    /// If no case can be scored, or `settings` exceed a limit.
    pub async fn score_ranking(
        &self,
        settings: &Settings,
        cx: &Context,
    ) -> Result<Report, EvalError> {
        self.build_report(None, settings, cx).await
    }

    async fn build_report(
        &self,
        model: Option<&Model>,
        settings: &Settings,
        cx: &Context,
    ) -> Result<Report, EvalError> {
        let (cases, unranked): (Vec<_>, Vec<_>) =
            self.cases.iter().partition(|case| model.is_some() || !case.expect.is_empty());
        let mut skipped = self.skipped.clone();
        skipped.extend(unranked.iter().map(|case| SkippedCase::new(case, SkipReason::NoTool)));
        if cases.is_empty() {
            let reasons =
                BTreeSet::from_iter(skipped.iter().map(|case| format!(" {}", case.reason)));
            return Err(EvalError::Cases(format!(
                "no case can be scored.{}",
                String::from_iter(reasons)
            )));
        }
        let distractors = self.snapshot.select_distractors(&settings.distractors, settings.seed);
        let distractor_counts = list_distractor_counts(settings, distractors.len())?;
        let budgets = self.list_budgets(settings.compares_budget && model.is_some());
        let repeat_count = model.map_or(1, |_| settings.repeat_count.get());
        let total_count =
            (cases.len() * distractor_counts.len() * budgets.len()).saturating_mul(repeat_count);
        check_limit("trials", total_count, MAX_TRIALS)?;
        check_limit("concurrent trials", settings.concurrency.get(), MAX_CONCURRENCY)?;

        let model_written_count = cases.iter().filter(|case| case.is_model_written()).count();
        let uncovered = self.list_uncovered_tools(&cases);
        let mut scheduler = Scheduler {
            model,
            cases,
            repeat_count,
            settings,
            cx,
            total_count,
            finished_count: 0,
            has_reply: false,
            warnings: Vec::new(),
        };
        let mut runs = Vec::new();
        for distractor_count in distractor_counts {
            let snapshot = self.snapshot.with_tools(&distractors[..distractor_count]);
            for budget in &budgets {
                let provider = self.provider.fork(snapshot.clone(), budget.clone());
                let run = scheduler.score_run(&provider, snapshot.tools()).await?;
                let tool_count = snapshot.list_source_tools().len();
                runs.push(Run { distractor_count, tool_count, ..run });
            }
        }
        Ok(Report {
            baseline: runs.remove(0),
            model: model.map(Model::to_string),
            case_count: scheduler.cases.len(),
            model_written_count,
            repeat_count,
            uncovered,
            skipped,
            warnings: scheduler.warnings,
            comparisons: runs,
        })
    }

    /// Returns the provider's budget and, if `compares_budget`, the one to compare it with.
    fn list_budgets(&self, compares_budget: bool) -> Vec<Budget> {
        let budget = self.provider.budget();
        let mut other = budget.clone();
        other.tokens = budget.tokens.is_none().then_some(Budget::DEFAULT_TOKENS);
        [budget].into_iter().chain(compares_budget.then_some(other)).collect()
    }

    fn list_uncovered_tools(&self, cases: &[&Case]) -> Vec<String> {
        let expected = cases.iter().flat_map(|case| &case.expect);
        let covered: HashSet<_> = expected.map(String::as_str).collect();
        let tools = self.snapshot.list_source_tools();
        tools.keys().filter(|name| !covered.contains(name)).map(Into::into).collect()
    }
}

impl Scheduler<'_> {
    /// Scores every case on `provider`, which limits `all_tools` to a budget.
    async fn score_run(
        &mut self,
        provider: &Budgeted,
        all_tools: &DefinitionList<Tool>,
    ) -> Result<Run, EvalError> {
        let listed_tools = provider.catalog(&Context::default()).await?.tools;
        let hidden_count = provider.budget().plan(all_tools).hidden_count();
        let mut search = None;
        // A score must not depend on how far indexing has got.
        if self.model.is_none() || hidden_count > 0 {
            let is_semantic = provider.wait_for_embeddings(self.cx).await?.is_ok();
            search = Some(if is_semantic { "semantic" } else { "keywords" });
        }
        self.report_progress().await;
        let Some(model) = self.model else {
            let trials = self.rank_cases(provider).await?;
            let ranking = Some(RankingScores::from_trials(&trials));
            return Ok(Run { search, ranking, ..Run::from_trials(trials, 1) });
        };
        let runner = ModelRunner::new(model, provider, (&listed_tools, all_tools), self.settings);
        if self.finished_count == 0 {
            self.warnings.clone_from(&runner.declared_tools.notes);
        }
        Ok(Run {
            search,
            budget: provider.budget().tokens,
            hidden_count,
            list_tokens: Some(tokens::count_list(listed_tools.iter())),
            ..Run::from_trials(self.run_trials(&runner).await?, self.repeat_count)
        })
    }

    async fn rank_cases(&mut self, provider: &Budgeted) -> Result<Vec<Trial>, EvalError> {
        let futures = self.cases.clone().into_iter().map(|case| rank_case(provider, case));
        let mut results = stream::iter(futures).buffered(self.settings.concurrency.get());
        let mut trials = Vec::new();
        while let Some(trial) = results.next().await {
            trials.push(trial?);
            self.finished_count += 1;
            self.report_progress().await;
        }
        Ok(trials)
    }

    /// Returns the trials in the order of their cases, with the repeats of a case adjacent.
    async fn run_trials(&mut self, runner: &ModelRunner<'_>) -> Result<Vec<Trial>, EvalError> {
        let (cases, repeat_count) = (self.cases.clone(), self.repeat_count);
        let futures = (0..cases.len() * repeat_count).map(|index| {
            let future = runner.run_trial(cases[index / repeat_count], index % repeat_count + 1);
            async move { (index, future.await) }
        });
        let mut results = stream::iter(futures).buffer_unordered(self.settings.concurrency.get());
        let mut trials = Vec::new();
        while let Some((index, (trial, error))) = results.next().await {
            self.finished_count += 1;
            self.has_reply |= error.is_none();
            if let Some(error) = error.filter(|_| !self.has_reply)
                && (matches!(error, Error::Settings(_))
                    || self.finished_count >= MAX_INITIAL_FAILURES)
            {
                return Err(error.into());
            }
            trials.push((index, trial));
            self.report_progress().await;
        }
        trials.sort_by_key(|(index, _)| *index);
        Ok(trials.into_iter().map(|(_, trial)| trial).collect())
    }

    async fn report_progress(&self) {
        report_progress(self.cx, self.finished_count, self.total_count, "trials").await;
    }
}

pub(super) async fn report_progress(cx: &Context, finished: usize, total: usize, noun: &str) {
    let update = ProgressUpdate::new(finished as f64).with_total(total as f64);
    cx.report_progress(update.with_message(format!("{finished} of {total} {noun}"))).await;
}

/// Returns the number of distractors in each run, in ascending order from 0.
fn list_distractor_counts(
    settings: &Settings,
    available_count: usize,
) -> Result<BTreeSet<usize>, EvalError> {
    let requested = &settings.distractor_counts;
    let minimum = usize::from(!settings.distractors.is_empty());
    let required_count = requested.iter().copied().max().unwrap_or(minimum);
    if required_count > available_count {
        return Err(EvalError::Settings(format!(
            "a run needs {required_count} distractors, and {available_count} are available. \
             Copies of the sources' own tools are not used."
        )));
    }
    let counts = if requested.is_empty() { &DEFAULT_DISTRACTOR_COUNTS[..] } else { requested };
    Ok(counts.iter().map(|&count| count.min(available_count)).chain([0]).collect())
}

pub(super) fn check_limit(noun: &str, count: usize, limit: usize) -> Result<(), EvalError> {
    let build_error = || format!("there would be {count} {noun}, and the limit is {limit}.");
    (count <= limit).ok_or_else(|| EvalError::Settings(build_error()))
}
