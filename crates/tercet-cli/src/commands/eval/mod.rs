//! `tercet eval`.

mod options;
mod report;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use tercet::protocol::Tool;
use tercet::provider::Context;
use tercet_config::Options;
use tercet_config::text_file::{read_text, replace_file};
use tercet_host::Model;
use tercet_host::eval::{
    Case, CaseFile, CaseFormat, DraftSettings, EvalError, Evaluation, Report, Settings,
    generate_draft,
};
use tercet_runtime::Runtime;

use self::options::{EvalArgs, OutputArgs};
use super::session::run_until;
use crate::args::{BudgetArgs, OperandArgs, parse_output_path};
use crate::error::CliError;
use crate::signal::listen_for_stop;
use crate::terminal::{self, format_count, json, print_message, progress};

const EXAMPLES: &str = r#"Examples:
  tercet eval cases.jsonl .mcp.json --model anthropic:NAME
  tercet eval cases.jsonl .mcp.json --ranking               The search alone, without a model
  tercet eval cases.jsonl --compare --distractors catalog.json --html eval.html
  tercet eval cases.toml --generate --model openai:NAME     Draft cases for ./tercet.toml
  tercet eval cases.jsonl --min-accuracy 0.9 --junit eval.xml

A case is a line of JSON, or a [[cases]] table in TOML:
  {"prompt": "Is order 7 late?", "expect": ["get_order"], "arguments": {"id": 7}}

Exit status:
  0  Every case was scored
  1  The accuracy is below --min-accuracy
  2  Bad usage, configuration or cases
  3  A request to the model failed, or a source could not be reached"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Eval {
    #[command(flatten)]
    evaluation: EvalArgs,

    #[command(flatten)]
    budget: BudgetArgs,

    #[command(flatten)]
    sources: OperandArgs,
}

impl Eval {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        let options = Options { budget: self.budget.to_config(), ..self.sources.into_options() };
        let outcome = match self.evaluation.draft.generate {
            true => self.evaluation.write_draft(options).await,
            false => self.evaluation.score_cases(options).await,
        };
        progress::clear_bar();
        outcome
    }
}

impl EvalArgs {
    async fn score_cases(&self, options: Options) -> Result<(), CliError> {
        let cases = self.read_cases()?;
        let model = self.build_optional_model()?;
        let mut settings = Settings::default();
        settings.system = self.system.clone().unwrap_or_default();
        settings.concurrency = self.concurrency;
        settings.repeat_count = self.repeat.unwrap_or(settings.repeat_count);
        settings.max_turns = self.max_turns.unwrap_or(settings.max_turns);
        settings.compares_budget = self.comparison.compare;
        settings.distractors = fetch_distractors(&self.comparison.distractors).await?;
        settings.distractor_counts.clone_from(&self.comparison.distractor_counts);
        settings.seed = self.comparison.seed;

        let (report, is_complete) = run_with_current_tools(options, async |runtime, cx| {
            let evaluation = Evaluation::new(runtime.provider(), cases).await?;
            match &model {
                Some(model) => evaluation.score_model(model, &settings, cx).await,
                None => evaluation.score_ranking(&settings, cx).await,
            }
        })
        .await?;
        let report = report.map_err(|error| self.convert_error(error, is_complete))?;
        report.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.output.write_report(&report, &self.cases).await?;

        if let Some((accuracy, minimum)) = report.baseline.accuracy.zip(self.output.min_accuracy)
            && accuracy < minimum
        {
            let [accuracy, minimum] = [accuracy, minimum].map(report::format_percentage);
            terminal::print_error(format!(
                "the accuracy is {accuracy}, and --min-accuracy is {minimum}."
            ));
            return Err(CliError::Reported);
        }
        (is_complete && report.baseline.failed_request_count == 0).ok_or(CliError::Incomplete)
    }

    fn read_cases(&self) -> Result<Vec<Case>, CliError> {
        let text = read_text(&self.cases)?;
        let format = CaseFormat::from_path(&self.cases);
        let file = CaseFile::parse(&text, format.unwrap_or_else(|| CaseFormat::from_text(&text)));
        let file = file.map_err(|error| self.convert_error(error, true))?;
        if !file.ignored_fields.is_empty() {
            let fields = Vec::from_iter(file.ignored_fields).join("`, `");
            tracing::warn!("{}: unknown fields are ignored: `{fields}`", self.cases.display());
        }
        Ok(file.cases)
    }

    /// Builds the model, unless the ranking is scored.
    fn build_optional_model(&self) -> Result<Option<Model>, CliError> {
        let needs_model = self.comparison.compare
            || self.repeat.or(self.max_turns).is_some()
            || self.system.is_some();
        if self.ranking {
            Ok(None)
        } else if needs_model || self.model.is_configured() {
            self.model.build_model().map(Some)
        } else {
            print_message("No model is named, so the search's ranking is scored.");
            Ok(None)
        }
    }

    async fn write_draft(&self, options: Options) -> Result<(), CliError> {
        let format = CaseFormat::from_path(&self.cases).ok_or_else(|| {
            CliError::from_usage("--generate needs the name of a new .jsonl or .toml file.")
        })?;
        let paths = [self.cases.clone(), self.cases.with_extension("examples.toml")];
        for path in &paths {
            let name = path.display().to_string();
            if path.symlink_metadata().is_ok() {
                return Err(CliError::Usage(format!(
                    "{name} exists, and --generate replaces no file."
                )));
            }
            parse_output_path(&name, &[])
                .map_err(|error| CliError::Usage(format!("{name}: {error}.")))?;
        }
        let model = self.model.build_model()?;
        let mut settings = DraftSettings::default();
        (settings.case_count, settings.concurrency) = (self.draft.cases_per_tool, self.concurrency);
        settings.tool_patterns.clone_from(&self.draft.tool);

        let (draft, is_complete) = run_with_current_tools(options, async |runtime, cx| {
            generate_draft(&model, runtime.provider(), &settings, cx).await
        })
        .await?;
        let draft = draft.map_err(|error| self.convert_error(error, is_complete))?;
        replace_file(&paths[0], draft.format_cases(format))?;
        replace_file(&paths[1], draft.format_examples())?;
        draft.failures.iter().for_each(terminal::print_error);
        print_message(format!(
            "Wrote {} to {}, and {} to {}. They are model-written, so review them before use.",
            format_count(draft.cases.len(), "case"),
            paths[0].display(),
            format_count(draft.examples.values().flatten().count(), "example"),
            paths[1].display(),
        ));
        (is_complete && draft.failures.is_empty()).ok_or(CliError::Incomplete)
    }

    /// Converts `error`. Unless `is_complete`, an unknown tool can belong to a server that is down.
    fn convert_error(&self, error: EvalError, is_complete: bool) -> CliError {
        let message = match error {
            EvalError::Model(error) => return error.into(),
            EvalError::Provider(error) => return error.into(),
            EvalError::Cases(cause) => format!("{}: {cause}", self.cases.display()),
            other => other.to_string(),
        };
        if is_complete { CliError::Usage(message) } else { CliError::Connection(message) }
    }
}

impl OutputArgs {
    /// Prints `report` before it writes the files, so that a write error does not lose it.
    async fn write_report(&self, report: &Report, case_path: &Path) -> Result<(), CliError> {
        let text = match self.json {
            true => json::format_for_stdout(&report.to_json()),
            false => report::render_report(report, self.all),
        };
        terminal::print_stdout(text).await?;
        let title = case_path.file_name().unwrap_or_default().to_string_lossy();
        let junit = self.junit.as_ref().map(|path| (path, report.to_junit(&title)));
        let html = self.html.as_ref().map(|path| (path, report.to_html(&title)));
        for (path, contents) in junit.into_iter().chain(html) {
            // An error that `main` printed would be a second JSON document on stdout.
            replace_file(path, contents).map_err(|error| {
                terminal::print_error(error);
                CliError::Incomplete
            })?;
        }
        Ok(())
    }
}

/// Runs `action` on the sources of `options`, after listing each server again so that an edited
/// description is not read from the cache. Also returns whether every server responded.
async fn run_with_current_tools<T>(
    options: Options,
    action: impl AsyncFnOnce(&Runtime, &Context) -> T,
) -> Result<(T, bool), CliError> {
    let mut cx = Context::default();
    if io::stderr().is_terminal() {
        cx = cx.on_progress(async |update| progress::show_update(&update));
    }
    run_until(options, listen_for_stop()?, async |config, registry| {
        registry.roots().set_empty();
        let runtime = Runtime::start_with_registry(config, registry).await?;
        let errors = registry.refresh_catalogs().await;
        errors.iter().for_each(|error| tracing::warn!("{}", error.message()));
        let output = action(&runtime, &cx).await;
        progress::clear_bar();
        Ok((output, errors.is_empty()))
    })
    .await
}

/// Returns the tools of each of `catalogs`, sanitised like those of any other source.
async fn fetch_distractors(catalogs: &[PathBuf]) -> Result<Vec<Tool>, CliError> {
    let mut tools = Vec::new();
    for path in catalogs {
        let options = Options { operands: vec![path.clone()], ..Options::default() };
        let (catalog, _) = run_with_current_tools(options, async |runtime, cx| {
            runtime.sources().catalog(cx).await
        })
        .await?;
        let catalog = catalog?;
        if catalog.tools.is_empty() {
            return Err(CliError::Usage(format!("--distractors: {} has no tool.", path.display())));
        }
        tools.extend_from_slice(&catalog.tools);
    }
    Ok(tools)
}
