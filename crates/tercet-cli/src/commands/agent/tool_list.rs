//! `/tools`: the tools that the model can call, and which of them need approval.

use console::{Term, truncate_str};
use tercet::protocol::Tool;
use tercet::provider::Context;
use tercet::{Provider, invisible_chars};

use super::AgentSession;
use crate::error::CliError;
use crate::terminal::{
    FAINT, HEADING, MAX_PARAGRAPH_WIDTH, NAME, escape, format_count, paint_stderr, print_message,
    write_stderr,
};

/// The token budget's tool that finds the tools that are not declared.
const SEARCH_TOOL: &str = "search_tools";
/// The token budget's tools whose approval is that of their inner tool.
const PROXY_TOOLS: [&str; 2] = ["call_tool", "call_read_only_tool"];
/// Maximum number of undeclared tools that are listed.
const MAX_UNDECLARED_TOOLS: usize = 50;
const INDENT: &str = "      ";

impl AgentSession<'_> {
    /// Lists the tools whose name or description contains `filter`, ignoring case.
    pub(crate) async fn print_tools(&self, filter: &str) -> Result<(), CliError> {
        let declared = Vec::from_iter(self.conversation.tools());
        let has_search = declared.iter().any(|tool| is_builtin(tool, &[SEARCH_TOOL]));
        let catalog = self.composer.0.sources().catalog(&Context::default()).await?;
        let undeclared = catalog.tools.iter().filter(|tool| {
            has_search
                && tool.is_visible_to_model()
                && declared.iter().all(|other| other.name() != tool.name())
        });

        let lowercase_filter = filter.to_lowercase();
        let is_match = |tool: &&Tool| {
            let text = format!("{}\n{}", tool.name(), tool.description().unwrap_or_default());
            text.to_lowercase().contains(&lowercase_filter)
        };
        let undeclared = Vec::from_iter(undeclared.filter(is_match));
        let declared = Vec::from_iter(declared.into_iter().filter(is_match));
        self.print_section(&declared, "in every request", usize::MAX);
        let suffix = format!("that the model can find with {SEARCH_TOOL}");
        self.print_section(&undeclared, &suffix, MAX_UNDECLARED_TOOLS);
        match (declared.len() + undeclared.len(), filter) {
            (0, "") => print_message("The model has no tools."),
            (0, _) => print_message(format!("No tool's name or description contains `{filter}`.")),
            _ => {}
        }
        Ok(())
    }

    fn print_section(&self, tools: &[&Tool], heading_suffix: &str, max_count: usize) {
        if tools.is_empty() {
            return;
        }
        let heading = format!("{} {heading_suffix}:", format_count(tools.len(), "tool"));
        let mut output = paint_stderr(&HEADING, heading) + "\n";
        let columns = Term::stderr().size_checked().map(|(_, columns)| usize::from(columns));
        let max_width = columns.unwrap_or(MAX_PARAGRAPH_WIDTH).saturating_sub(INDENT.len()).max(1);
        for tool in tools.iter().take(max_count) {
            let approval = match self.user.needs_approval(tool) {
                _ if is_builtin(tool, &PROXY_TOOLS) => "(approved as the tool that it calls)",
                true => "(needs approval)",
                false => "(runs without asking)",
            };
            let name = paint_stderr(&NAME, invisible_chars::escape_unicode(tool.name()));
            output += &format!("  {name} {}\n", paint_stderr(&FAINT, approval));
            if let Some(line) = tool.description().unwrap_or_default().trim().lines().next() {
                let line = invisible_chars::escape_unicode(line);
                let line = escape::escape_line(&line);
                output += &format!("{INDENT}{}\n", truncate_str(&line, max_width, "…"));
            }
        }
        if tools.len() > max_count {
            let omitted = format_count(tools.len() - max_count, "more tool");
            output += &format!("  … {omitted}. `/tools TEXT` lists those that mention TEXT.\n");
        }
        write_stderr(&output);
    }
}

fn is_builtin(tool: &Tool, names: &[&str]) -> bool {
    tool.origin().is_none() && names.contains(&tool.name())
}
