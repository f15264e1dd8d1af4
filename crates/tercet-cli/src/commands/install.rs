//! `tercet install`. It prints only names from the host's file, since the values can be keys.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tercet_config::Config;
use tercet_config::hosts::Host;
use tercet_config::install::{Import, InstallError, Plan, Target};
use tercet_runtime::validate_sources;
use tracing::level_filters::LevelFilter;

use crate::args::ServedArgs;
use crate::error::CliError;
use crate::signal;
use crate::terminal::escape::{escape_line, escape_text};
use crate::terminal::log::LogFormat;
use crate::terminal::{self, format_count, print_message};

const EXAMPLES: &str = "\
Examples:
  tercet install claude-code shop.db docs    A database and a directory, for this project
  tercet install cursor --user --demo        The sample shop, for all of your projects
  tercet install vscode --dry-run            Show the entry for ./tercet.toml, and write nothing
  tercet install claude-desktop --import     Put the host's servers behind Tercet
  tercet install cursor --budget 4000        Change one option of the existing entry";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Install {
    /// The host whose configuration gets the entry
    #[arg(ignore_case = true, value_parser = create_host_parser())]
    host: Host,

    /// Change your own file, for all projects, instead of this project's
    #[arg(long)]
    user: bool,

    /// The entry's name
    #[arg(long, default_value = "tercet", value_parser = parse_entry_name)]
    name: String,

    /// Move the host's other servers behind Tercet
    #[arg(long)]
    import: bool,

    /// Show what would change, and write nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    served: ServedArgs,

    #[arg(from_global)]
    log: LevelFilter,

    #[arg(from_global)]
    log_format: LogFormat,
}

impl Install {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        let Self { host, name, user: is_for_user, import: imports_servers, .. } = self;
        let target = Target { host, name, is_for_user, imports_servers };
        let mut options = self.served.into_options();
        let log_arguments = [
            (self.log != LevelFilter::WARN).then(|| format!("--log={}", self.log)),
            (self.log_format == LogFormat::Json).then(|| "--log-format=json".into()),
        ];
        options.log_arguments.extend(log_arguments.into_iter().flatten());
        validate_sources(Config::from_local_operands(&options)?).await?;
        let plan = Plan::new(&target, &options)?;
        if self.dry_run {
            return print_preview(&target, &plan);
        }
        let check_stop = signal::defer_stop()?;
        let transaction = plan.stage_changes()?;
        check_stop().await?;
        print_outcome(&target, &plan, &transaction.commit()?);
        Ok(())
    }
}

impl From<InstallError> for CliError {
    fn from(error: InstallError) -> Self {
        let mut lines = vec![error.to_string()];
        if let InstallError::NothingToImport { skipped } = &error {
            lines.extend(skipped.iter().map(describe_skipped_server));
        }
        Self::Usage(lines.join("\n"))
    }
}

fn create_host_parser() -> impl TypedValueParser<Value = Host> {
    PossibleValuesParser::new(Host::ALL.map(|(name, _)| name)).try_map(|text| {
        let entry = Host::ALL.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        entry.map(|(_, host)| host).ok_or("unknown host")
    })
}

/// Accepts a name that is valid in every host, and as part of a file name.
fn parse_entry_name(text: &str) -> Result<String, &'static str> {
    let is_valid = |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
    let is_name = !text.is_empty() && text.chars().all(is_valid);
    is_name.then(|| text.into()).ok_or("expected letters, digits, `_` and `-`")
}

fn print_preview(target: &Target, plan: &Plan) -> Result<(), CliError> {
    let (name, path) = (&target.name, plan.path.display());
    print_message(match (plan.has_changes(), plan.replaces_entry) {
        (false, _) => format!("{path} already has this entry."),
        (_, true) => format!("Would update `{name}` in {path}."),
        _ => format!("Would add `{name}` to {path}."),
    });
    terminal::write_stdout(escape_text(&plan.preview).as_bytes())?;
    print_details(target, plan, "Would move", "would write");
    print_message("Nothing was written.");
    Ok(())
}

/// Prints the result of an installation. `backups` pairs each backup path with its original.
fn print_outcome(target: &Target, plan: &Plan, backups: &[(PathBuf, &Path)]) {
    let (Target { host, name, .. }, path) = (target, plan.path.display());
    print_message(match (plan.has_changes(), plan.replaces_entry) {
        (false, _) => format!("{path} already has `{name}`, so nothing was changed."),
        (_, true) => format!("Updated `{name}` in {path}."),
        _ => format!("Added `{name}` to {path}."),
    });
    print_details(target, plan, "Moved", "wrote");
    for (index, (backup, file)) in backups.iter().rev().enumerate() {
        let prefix = if index == 0 { "To undo this," } else { "Also" };
        let (backup, file) = (backup.display(), file.display());
        print_message(format!("{prefix} copy the backup {backup} over {file}."));
    }
    let is_project_file = host.get_user_file().as_ref() != Some(&plan.path);
    print_message(match host {
        _ if !plan.has_changes() => return,
        Host::ClaudeCode if is_project_file => {
            format!("Restart {host}, and approve `{name}` when it asks.")
        }
        Host::Codex | Host::Gemini if is_project_file => {
            format!("Restart {host}. It starts the servers of a project only if you trust it.")
        }
        _ => format!("Restart {host}."),
    });
}

fn print_details(target: &Target, plan: &Plan, move_verb: &str, write_verb: &str) {
    let Target { host, name, .. } = target;
    if let Some(path) = plan.executable_copy() {
        let note = "This program runs from a cache, so the entry starts a copy";
        print_message(format!("{note}: {}.", path.display()));
    }
    if let Some(import) = &plan.import {
        print_import(import, *host, move_verb);
    }
    if !plan.dropped_options.is_empty() {
        let names = plan.dropped_options.join(", ");
        print_message(format!(
            "The new arguments replace the old ones, which had {}.",
            escape_line(&names)
        ));
    }
    if plan.omits_default_config {
        print_message(
            "The entry does not serve ./tercet.toml. To change that, name it as a source.",
        );
    }
    if !plan.secrets.is_empty() {
        print_message(format!(
            "Tercet {write_verb} no password or key, but a variable in place of each."
        ));
    }
    if !plan.secrets.is_empty() || !plan.variables.is_empty() {
        print_message(match host {
            Host::ClaudeDesktop => {
                format!("{host} does not expand variables, so add these to the entry's `env`:")
            }
            _ => format!("Set these in the environment in which {host} starts:"),
        });
        for (name, description) in plan.secrets.iter().chain(&plan.variables) {
            print_message(format!("  {name}: {}", escape_line(description)));
        }
    }
    if let Some(reason) = &plan.block_reason {
        print_message(format!("`{name}` is {reason}, so {host} will not start it yet."));
    }
}

fn print_import(import: &Import, host: Host, move_verb: &str) {
    if !import.moved.is_empty() {
        let count = format_count(import.moved.len(), "server");
        let (path, names) = (import.path.display(), import.moved.join(", "));
        let names = escape_line(&names);
        print_message(format!("{move_verb} {count} behind it, into {path}: {names}."));
        print_message(format!(
            "  Their tools become SERVER__TOOL, so {host}'s approvals of the old names expire."
        ));
    }
    if import.has_programs {
        print_message("  A program gets its own `env`, and few other variables.");
    }
    if import.has_urls {
        print_message(format!("  Where you signed in through {host}, run `tercet login URL`."));
    }
    import.skipped.iter().map(describe_skipped_server).for_each(print_message);
}

fn describe_skipped_server((name, reason): &(String, String)) -> String {
    format!("`{}` stays: {}.", escape_line(name), escape_line(reason))
}
