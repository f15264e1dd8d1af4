//! A report as JSON, as JUnit XML and as a page.

use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};
use tercet::{RawJson, invisible_chars};
use tercet_display::{ChartKind, draw_chart};

use super::{Report, Run, ToolScore, Trial};

/// The chart of tools shows this many, those with the lowest accuracy.
const MAX_CHART_TOOLS: usize = 25;

impl Report {
    /// Returns the report as JSON. The baseline's members are at the top level.
    pub fn to_json(&self) -> RawJson {
        json!(self).into()
    }

    /// Returns the baseline as JUnit XML, in a test suite called `suite_name`. A wrong choice is a
    /// `failure`, and a failed request is an `error`.
    pub fn to_junit(&self, suite_name: &str) -> String {
        let values = self.build_template_values(suite_name);
        render_template("junit.xml", include_str!("junit.xml"), values)
    }

    /// Returns the report as a self-contained page without scripts, with `title` in its heading.
    pub fn to_html(&self, title: &str) -> String {
        let mut values = self.build_template_values(title);
        let summarize_run = |run: &Run| {
            let summary = Run { trials: Vec::new(), ..run.clone() };
            json!({ "listing": run.format_listing(), "run": summary })
        };
        values["runs"] = self.iter_runs().map(summarize_run).collect();
        values["runChart"] = self.draw_run_chart().into();
        values["toolChart"] = draw_tool_chart(&self.baseline.tools).into();
        render_template("report.html", include_str!("report.html"), values)
    }

    fn build_template_values(&self, title: &str) -> Value {
        let mut values = json!(self);
        values["title"] = title.into();
        let describe_trial = |trial: &Trial| {
            let mut row = json!(trial);
            row["label"] = trial.outcome.to_string().into();
            row["explanation"] = trial.format_explanation().into();
            row
        };
        values["cases"] = self.baseline.trials.iter().map(describe_trial).collect();
        for (index, case) in self.skipped.iter().enumerate() {
            values["skipped"][index]["reason"] = case.reason.to_string().into();
        }
        reveal_strings(&mut values);
        values
    }

    /// Draws the accuracy of each run by its number of tools, if there are several runs.
    fn draw_run_chart(&self) -> Option<String> {
        let has_distractors = self.comparisons.last()?.distractor_count > 0;
        let build_row = |run: &Run| {
            let percentage = run.accuracy.map(|accuracy| 100.0 * accuracy);
            match has_distractors {
                true => {
                    json!([format!("{} tools", run.tool_count), run.format_listing(), percentage])
                }
                false => json!([run.format_listing(), percentage]),
            }
        };
        let columns = &["tools", "listing", "accuracy, %"][usize::from(!has_distractors)..];
        draw_bar_chart(columns, self.iter_runs().map(build_row))
    }
}

fn draw_tool_chart(tools: &[ToolScore]) -> Option<String> {
    let build_row = |tool: &ToolScore| {
        json!([tool.name, 100.0 * tool.passed_count as f64 / tool.scored_count as f64])
    };
    draw_bar_chart(&["tool", "accuracy, %"], tools.iter().take(MAX_CHART_TOOLS).map(build_row))
}

/// Returns an SVG chart of `rows`, or `None` if they have no number or too many.
fn draw_bar_chart(columns: &[&str], rows: impl Iterator<Item = Value>) -> Option<String> {
    let table = RawJson::from(json!({ "columns": columns, "rows": Value::from_iter(rows) }));
    Some(draw_chart(&table.decode().ok()?, Some(ChartKind::Bar)).ok()?.svg)
}

/// Escapes the hidden characters in each string of `value`, and those that XML forbids.
fn reveal_strings(value: &mut Value) {
    match value {
        Value::String(text) => {
            let revealed = invisible_chars::escape_unicode(text).into_owned();
            text.clear();
            for character in revealed.chars() {
                match character {
                    '\t' | '\n' => text.push(character),
                    '\0'..' ' | '\u{fffe}' | '\u{ffff}' => text.extend(character.escape_unicode()),
                    _ => text.push(character),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(reveal_strings),
        Value::Object(members) => members.values_mut().for_each(reveal_strings),
        _ => {}
    }
}

/// Renders `template`. The extensions `.html` and `.xml` in `name` enable escaping of every value.
fn render_template(name: &str, template: &str, values: Value) -> String {
    let mut environment = Environment::new();
    environment.add_filter("percent", |fraction: f64| format!("{:.1}%", 100.0 * fraction));
    environment.render_named_str(name, template, Serde(values)).expect("the template is valid")
        + "\n"
}
