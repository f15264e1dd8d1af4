//! `tercet search`.

use std::io::{self, BufRead, IsTerminal};

use console::truncate_str;
use tercet::provider::Context;
use tercet::{RawJson, RawObject};
use tercet_budget::{Budgeted, SearchHit};
use tercet_config::Options;
use tokio::task::spawn_blocking;

use super::session::run_with_runtime;
use crate::args::{SearchArgs, SourceArgs, parse_at_least};
use crate::error::CliError;
use crate::terminal::{self, FAINT, HEADING, NAME, escape, paint_stdout, progress};

const EXAMPLES: &str = "\
Examples:
  tercet search 'file a bug report' --from .mcp.json
  tercet search 'take a screenshot' --offline --limit 3
  tercet search - --json --from catalog.json < queries.txt";

/// The width of a line if stdout is not a terminal.
const DEFAULT_WIDTH: usize = 160;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Search {
    /// What the tool should do, or its name; `-` reads a query a line from stdin
    query: String,

    /// How many tools to show for a query
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = parse_at_least::<1, usize>)]
    limit: usize,

    /// Print a line of JSON for each query
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    search: SearchArgs,

    #[command(flatten)]
    sources: SourceArgs,
}

impl Search {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        let Self { query, limit, json, search, sources } = self;
        if query.trim().is_empty() {
            let message = "the query is empty. `tercet list` shows every tool.";
            return Err(CliError::from_usage(message));
        }
        let options = Options { budget: search.to_config(), ..sources.into_options() };
        let future = run_with_runtime(options, async |runtime| {
            let cx = &Context::default();
            let layer = runtime.provider();
            for name in
                layer.budget().find_unmatched_patterns(&runtime.sources().catalog(cx).await?.tools)
            {
                tracing::warn!("`[budget]` names `{name}`, which matches nothing here");
            }
            build_index(layer).await?;

            let run_query = async |query: &str, heading: String| {
                let hits = layer.find_tools(query, limit, cx).await?;
                if hits.is_empty() && !json {
                    terminal::print_message(format!("No tool matches `{query}`."));
                }
                let text =
                    if json { format_json(query, &hits) } else { heading + &format_text(&hits) };
                terminal::print_stdout(text).await
            };
            if query != "-" {
                return run_query(&query, String::new()).await;
            }
            let mut separator = "";
            while let Some(query) = read_next_query().await? {
                run_query(&query, format!("{separator}{}\n", paint_stdout(&HEADING, &query)))
                    .await?;
                separator = "\n";
            }
            Ok(())
        });
        let outcome = future.await;
        progress::clear_bar();
        outcome
    }
}

/// Waits until the index is complete. If the model fails, the first search reports the cause.
async fn build_index(layer: &Budgeted) -> Result<(), CliError> {
    let mut cx = Context::default();
    if io::stderr().is_terminal() {
        cx = cx.on_progress(async |update| progress::show_update(&update));
    }
    let semantic_index = layer.wait_for_embeddings(&cx).await?;
    progress::clear_bar();
    if semantic_index.is_err() {
        terminal::print_message("Matching by keywords only.");
    }
    Ok(())
}

/// Reads a query from stdin on a blocking thread, so that signals are still handled.
async fn read_next_query() -> Result<Option<String>, CliError> {
    let task = spawn_blocking(|| io::stdin().lock().split(b'\n').next().transpose());
    let Some(bytes) = task.await.map_err(io::Error::from)?? else { return Ok(None) };
    let line = String::from_utf8(bytes).ok().filter(|line| !line.contains('\0'));
    let line = line.ok_or_else(|| CliError::from_usage("the queries on stdin are not UTF-8."))?;
    Ok(Some(line.trim_start_matches('\u{feff}').trim_end_matches('\r').into()))
}

fn format_json(query: &str, hits: &[SearchHit]) -> String {
    let format_hit = |SearchHit { tool, score, .. }: &SearchHit| {
        let server = tool.origin().map(|origin| &origin.server).filter(|name| !name.is_empty());
        RawObject::new()
            .with("name", tool.name())
            .with("server", serde_json::json!(server))
            .with("tool", tool.origin().map_or(tool.name(), |origin| &origin.name))
            .with("score", serde_json::json!((f64::from(*score) * 1e4).round() / 1e4))
    };
    let hits = RawJson::from_iter(hits.iter().map(format_hit));
    let line = RawObject::new().with("query", query).with("hits", hits);
    format!("{}\n", escape::escape_json(&RawJson::from(line).text()))
}

fn format_text(hits: &[SearchHit]) -> String {
    let name_width = |hit: &SearchHit| terminal::measure_width(hit.tool.name());
    let max_width = hits.iter().map(name_width).max().unwrap_or(0);
    let available_width =
        terminal::get_width().unwrap_or(DEFAULT_WIDTH).saturating_sub("0.00    ".len() + max_width);
    let format_row = |hit: &SearchHit| {
        let description = hit.tool.description().unwrap_or_default();
        let summary = escape::escape_line(description.trim().lines().next().unwrap_or_default());
        let summary = truncate_str(&summary, available_width.max(1), "…");
        let score = paint_stdout(&FAINT, format!("{:.2}", hit.score));
        let name = paint_stdout(&NAME, hit.tool.name()) + &" ".repeat(max_width - name_width(hit));
        format!("{score}  {name}  {summary}").trim_end().to_owned() + "\n"
    };
    hits.iter().map(format_row).collect()
}
