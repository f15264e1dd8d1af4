//! `tercet status`.

use serde_json::json;
use tercet::RawJson;
use tercet_runtime::status::{SourceStatus, Status, list_processes};

use crate::error::CliError;
use crate::terminal::table::Table;
use crate::terminal::{
    self, ERROR_STYLE, FAINT, HEADING, NAME, format_paragraph, json, paint_stdout, print_message,
};

const EXAMPLES: &str = "\
Examples:
  tercet status           Each running `tercet serve` of yours, and its sources
  tercet status --json    The same, for a program";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct StatusArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl StatusArgs {
    pub(crate) fn run(self) -> Result<(), CliError> {
        let processes = list_processes().map_err(|error| {
            CliError::Usage(format!("cannot list the running servers: {error}"))
        })?;
        if self.json {
            let document = RawJson::from(json!({ "processes": processes }));
            return terminal::write_stdout(json::format_for_stdout(&document).as_bytes());
        }
        if processes.is_empty() {
            print_message("No `tercet serve` of yours is running.");
        }
        let sections = Vec::from_iter(processes.iter().map(render_process));
        terminal::write_stdout(sections.join("\n").as_bytes())
    }
}

fn render_process(status: &Status) -> String {
    let Status { pid, version, started_at, url, directory, error, sources, .. } = status;
    let mut out = paint_stdout(&HEADING, format!("Process {}", pid.unwrap_or_default()));
    if let Some(directory) = directory {
        let location = url.as_ref().map_or("on stdio".into(), |url| format!("at {url}"));
        let details = format!("Tercet {version} {location}, in {directory}, since {started_at}");
        out += &format!(" {}", paint_stdout(&FAINT, format!("· {details}")));
    }
    out += "\n";
    if !sources.is_empty() {
        out += &format!("\n{}", render_sources(sources));
    }
    for source in sources {
        let Some(error) = &source.last_error else { continue };
        let time = source.last_error_at.as_ref().map_or_default(|time| format!(" at {time}"));
        let name = paint_stdout(&NAME, &source.name);
        out += &format!("\n{name} {}\n", paint_stdout(&FAINT, format!("· last error{time}")));
        out += &format_paragraph(error, 2);
    }
    if let Some(error) = error {
        let heading = if directory.is_some() { "An edit is not applied" } else { "No status" };
        out +=
            &format!("\n{}\n{}", paint_stdout(&ERROR_STYLE, heading), format_paragraph(error, 2));
    }
    out
}

fn render_sources(sources: &[SourceStatus]) -> String {
    let build_row = |source: &SourceStatus| {
        let SourceStatus { name, kind, tools, withheld_tools, calls, failed_calls, .. } = source;
        json!([
            name,
            kind,
            source.state,
            tools,
            withheld_tools,
            calls,
            failed_calls,
            source.restarts
        ])
    };
    let columns = ["source", "kind", "state", "tools", "withheld", "calls", "failed", "restarts"];
    let rows = Vec::from_iter(sources.iter().map(build_row));
    let table = Table::from_json(&json!({ "columns": columns, "rows": rows }).into());
    table.expect("each row has a value for each column").render(None)
}
