//! `tercet pin`.

use std::path::Path;

use console::Style;
use tercet::{RawJson, invisible_chars};
use tercet_config::Options;
use tercet_config::text_file::replace_file;
use tercet_gateway::{ChangeKind, Definitions, Difference, Kind};
use tercet_runtime::pin::{LockUpdate, PinPlan};

use super::session::run_until;
use crate::args::OperandArgs;
use crate::error::CliError;
use crate::signal::listen_for_stop;
use crate::terminal::{
    self, HEADING, format_count, input_prompts, json, paint_stdout, print_message,
};

const EXAMPLES: &str = "\
Examples:
  tercet pin                                 The servers in ./tercet.toml, to ./tercet.lock
  tercet pin .mcp.json --yes                 Approve what changed, without asking
  tercet pin --lock git.lock -- git-server   A server that no file names";

const OLD: Style = Style::new().red();
const NEW: Style = Style::new().green();

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Pin {
    /// Approve changes without asking
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    sources: OperandArgs,
}

impl Pin {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        let options = Options { ignores_gateway_filters: true, ..self.sources.into_options() };
        let future = run_until(options, listen_for_stop()?, async |config, registry| {
            let plan = PinPlan::new(config, registry).await?;
            for update in &plan.updates {
                write_lock(update, self.yes).await?;
                plan.warn_of_withheld_servers(update);
            }
            for (host, names) in &plan.unenforced {
                print_message(format_args!(
                    "{host} does not read the lock, and starts these itself: {}. \
                     `tercet check` reports their changes; behind Tercet, changes are withheld.",
                    invisible_chars::escape_unicode(&names.join(", "))
                ));
            }
            Ok(plan.into_result()?)
        });
        future.await
    }
}

async fn write_lock(update: &LockUpdate, is_approved: bool) -> Result<(), CliError> {
    let LockUpdate { path, old, new, .. } = update;
    if old.as_ref() == Some(new) {
        print_message(format_args!("{} is up to date.", path.display()));
        return Ok(());
    }
    if old.is_some() {
        let text = String::from_iter(update.differences.iter().map(format_difference));
        terminal::print_stdout(text).await?;
        if update.needs_approval && !is_approved {
            confirm_changes(path).await?;
        }
    }
    replace_file(path, &*invisible_chars::escape_json(&json::format_indented(&new.to_json())))?;
    let mut lines = vec![format!("Pinned in {}:", path.display())];
    lines.extend(
        update.servers.iter().map(|(name, definitions)| summarize_server(name, definitions)),
    );
    let removed = update.removed_gateways.iter().map(|name| invisible_chars::escape_unicode(name));
    lines.extend(removed.map(|name| format!("  {name}: removed, since it is a gateway")));
    print_message(lines.join("\n"));
    Ok(())
}

async fn confirm_changes(path: &Path) -> Result<(), CliError> {
    let unchanged = format!("{} is unchanged.", path.display());
    if !input_prompts::is_interactive() {
        return Err(CliError::Usage(format!(
            "{unchanged} To approve the changes, run this in a terminal, or add --yes."
        )));
    }
    if input_prompts::ask_confirmation("Approve these changes?").await {
        return Ok(());
    }
    print_message(unchanged);
    Err(CliError::Reported)
}

fn summarize_server(name: &str, definitions: &Definitions) -> String {
    let kinds = [(Kind::Tool, "tool"), (Kind::Prompt, "prompt"), (Kind::Template, "template")];
    let skills = (definitions.count(Kind::Skill) > 0).then_some((Kind::Skill, "skill"));
    let kinds = kinds.into_iter().chain(skills);
    let counts =
        Vec::from_iter(kinds.map(|(kind, noun)| format_count(definitions.count(kind), noun)));
    format!("  {}: {}", invisible_chars::escape_unicode(name), counts.join(", "))
}

/// Formats `difference` with untruncated values, so that the user sees all that is approved.
fn format_difference(difference: &Difference) -> String {
    let format_lines = |style: &Style, sign: char, path: &str, value: Option<&RawJson>| {
        let Some(value) = value else { return String::new() };
        let label = if path.is_empty() { String::new() } else { format!("{path}: ") };
        let text = label + &json::format_indented(value);
        let line = |line| {
            paint_stdout(style, format!("{sign} {}", invisible_chars::escape_json(line))) + "\n"
        };
        text.lines().map(line).collect()
    };
    let body = match &difference.change {
        ChangeKind::New(definition) => format_lines(&NEW, '+', "", Some(definition)),
        ChangeKind::Removed => String::new(),
        ChangeKind::Changed(edits) => String::from_iter(edits.iter().map(|edit| {
            format_lines(&OLD, '-', &edit.path, edit.old.as_ref())
                + &format_lines(&NEW, '+', &edit.path, edit.new.as_ref())
        })),
    };
    format!(
        "{}\n{body}\n",
        paint_stdout(&HEADING, invisible_chars::escape_unicode(&difference.to_string()))
    )
}
