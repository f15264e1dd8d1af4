//! Formats the report of `tercet eval` for a terminal.

use std::collections::BTreeMap;

use indicatif::HumanCount;
use serde_json::json;
use tercet::truncate_text;
use tercet_host::eval::{Outcome, Report, Run, Trial};

use crate::terminal::table::Table;
use crate::terminal::{
    ERROR_STYLE, FAINT, HEADING, NAME, WARNING_STYLE, escape, format_count, format_paragraph,
    paint_stdout,
};

/// Without `--all`, a section shows this many items.
const MAX_ITEMS: usize = 10;
const MAX_PROMPT_BYTES: usize = 200;

/// Formats `report`, with the summary last. Unless `shows_all`, each section is abridged.
pub(super) fn render_report(report: &Report, shows_all: bool) -> String {
    let limit = if shows_all { usize::MAX } else { MAX_ITEMS };
    let run = &report.baseline;
    let wrong_trials = run.trials.iter().filter(|trial| trial.is_scored() && !trial.passed);
    let confusions = run.confusions.iter().map(|item| {
        let [expected, called] =
            [&item.expected.join(" or "), &item.called].map(|name| paint_stdout(&NAME, name));
        format!("  {:>3}  expected {expected}, got {called}\n", item.count)
    });
    let uncovered =
        report.uncovered.iter().map(|name| format!("  {}\n", paint_stdout(&NAME, name)));
    let skipped = report.skipped.iter().map(|case| (case.reason.to_string(), case.line));
    let sections = [
        render_section("Wrong choices", render_trials(wrong_trials, report.repeat_count), limit),
        render_section("Confused tools", confusions.collect(), limit),
        render_section("Tools that no case covers", uncovered.collect(), limit),
        render_section("Skipped cases", render_causes(skipped, limit), limit),
        render_section("Failed requests", render_failures(run, limit), limit),
        render_comparisons(report, limit),
    ];
    String::from_iter(sections) + &render_summary(report)
}

pub(super) fn format_percentage(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

fn format_interval(bounds: [f64; 2]) -> String {
    bounds.map(format_percentage).join(" to ")
}

/// Formats the first `limit` of `items` under `heading`, or nothing if there is none.
fn render_section(heading: &str, mut items: Vec<String>, limit: usize) -> String {
    if items.is_empty() {
        return String::new();
    } else if items.len() > limit {
        let note = format!("and {} more, which --all shows", items.drain(limit..).len());
        items.push(format!("  {}\n", paint_stdout(&FAINT, note)));
    }
    format!("{}\n{}\n", paint_stdout(&HEADING, heading), items.concat())
}

/// Formats each of `trials`. Adjacent repeats of a case with the same result are merged.
fn render_trials<'a>(trials: impl Iterator<Item = &'a Trial>, repeat_count: usize) -> Vec<String> {
    let trials = Vec::from_iter(trials.map(|trial| (trial, trial.format_explanation())));
    let render_group = |group: &[(&Trial, String)]| {
        let (trial, explanation) = &group[0];
        let mut location = format!("line {}", trial.line);
        if repeat_count > 1 {
            location += &format!(", {} of {repeat_count} times", group.len());
        }
        let prompt = truncate_text(&trial.prompt, MAX_PROMPT_BYTES);
        format!(
            "  {} {} {}\n{}",
            paint_stdout(&ERROR_STYLE, trial.outcome.to_string()),
            paint_stdout(&FAINT, format!("({location})")),
            escape::escape_line(&prompt),
            format_paragraph(&escape::escape_line(explanation), 4),
        )
    };
    let groups = trials.chunk_by(|(a, a_text), (b, b_text)| {
        (a.line, &a.prompt, a_text) == (b.line, &b.prompt, b_text)
    });
    groups.map(render_group).collect()
}

fn render_failures(run: &Run, limit: usize) -> Vec<String> {
    render_causes(
        run.trials.iter().filter_map(|trial| Some((trial.error.clone()?, trial.line))),
        limit,
    )
}

/// Formats each distinct cause, with the first `limit` of the lines that have it.
fn render_causes(causes: impl Iterator<Item = (String, usize)>, limit: usize) -> Vec<String> {
    let mut lines_by_cause = BTreeMap::<_, Vec<_>>::new();
    for (cause, line) in causes {
        lines_by_cause.entry(cause).or_default().push(line.to_string());
    }
    let render_cause = |(cause, mut lines): (String, Vec<String>)| {
        lines.dedup();
        let noun = if lines.len() == 1 { "Line" } else { "Lines" };
        if lines.len() > limit {
            lines.splice(limit.., ["…".into()]);
        }
        format_paragraph(
            &format!("{noun} {}: {}", lines.join(", "), escape::escape_line(&cause)),
            2,
        )
    };
    lines_by_cause.into_iter().map(render_cause).collect()
}

fn render_comparisons(report: &Report, limit: usize) -> String {
    if report.comparisons.is_empty() {
        return String::new();
    }
    let build_row = |run: &Run| {
        let accuracy = run.accuracy.map_or("-".into(), format_percentage);
        let interval = run.interval.map_or("-".into(), format_interval);
        match run.ranking {
            Some(scores) => {
                json!([run.tool_count, accuracy, interval, format_percentage(scores.hit_at_5)])
            }
            None => json!([
                run.tool_count,
                run.format_listing(),
                run.hidden_count,
                accuracy,
                interval,
                run.tokens_per_case.map_or(json!("-"), |tokens| json!(tokens.round() as u64)),
                run.failed_request_count,
            ]),
        }
    };
    let columns: &[&str] = match report.model {
        None => &["tools", "hit@1", "95% interval", "hit@5"],
        Some(_) => &["tools", "listing", "hidden", "accuracy", "95% interval", "tokens", "failed"],
    };
    let table =
        json!({ "columns": columns, "rows": Vec::from_iter(report.iter_runs().map(build_row)) });
    let table = Table::from_json(&table.into()).expect("each row has a cell for each column");
    let mut text =
        render_section("Comparison", vec![textwrap::indent(&table.render(None), "  ")], 1);
    for run in &report.comparisons {
        let heading =
            format!("Failed requests with {} tools, {}", run.tool_count, run.format_listing());
        text += &render_section(&heading, render_failures(run, limit), limit);
    }
    text
}

fn render_summary(report: &Report) -> String {
    let run = &report.baseline;
    let mut cases = format_count(report.case_count, "case");
    if report.model_written_count > 0 {
        cases += &format!(" ({} model-written)", report.model_written_count);
    }
    if report.repeat_count > 1 {
        cases += &format!(", {} times each,", report.repeat_count);
    }
    let mut tools = format_count(run.tool_count, "tool");
    if run.hidden_count > 0 {
        tools += &format!(" ({} hidden by the budget)", HumanCount(run.hidden_count as u64));
    }
    let search = run
        .search
        .map(|kind| if kind == "keywords" { "keyword search" } else { "semantic search" });
    let subjects = Vec::from_iter(report.model.as_deref().into_iter().chain(search)).join(" and ");
    let mut text = format_paragraph(&format!("{cases} on {tools}, with {subjects}"), 0);

    if let Some((accuracy, interval)) = run.accuracy.zip(run.interval) {
        let label = if run.ranking.is_some() { "Hit@1" } else { "Accuracy" };
        text += &format!(
            "{} ({} of {}; 95% confidence interval {})\n",
            paint_stdout(&HEADING, format!("{label} {}", format_percentage(accuracy))),
            run.passed_count,
            run.scored_count,
            format_interval(interval),
        );
    }
    let is_wrong = |outcome: &Outcome| !matches!(outcome, Outcome::Passed | Outcome::RequestFailed);
    let wrong_outcomes = run.outcomes.iter().filter(|(outcome, _)| is_wrong(outcome));
    let counts =
        Vec::from_iter(wrong_outcomes.map(|(outcome, count)| format!("{outcome} {count}")));
    if let Some(scores) = run.ranking {
        let (hit_at_5, rank) = (format_percentage(scores.hit_at_5), scores.mean_reciprocal_rank);
        text += &format!("Hit@5 {hit_at_5}, mean reciprocal rank {rank:.2}\n");
    } else if !counts.is_empty() {
        text += &format!("Wrong choices: {}\n", counts.join(", "));
    }
    if let Some(tokens) = run.tokens_per_case {
        text += &format!("Tokens per case: {}\n", HumanCount(tokens.round() as u64));
    }
    if run.failed_request_count > 0 {
        let count = format_count(run.failed_request_count, "failed request");
        text += &(paint_stdout(&WARNING_STYLE, format!("Not scored: {count}")) + "\n");
    }
    text
}
