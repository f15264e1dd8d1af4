//! The terminal [`User`]: prints events, and approves calls interactively or by `--allow`.

use std::collections::HashSet;

use globset::GlobMatcher;
use parking_lot::Mutex;
use tercet::protocol::{InputRequest, Tool};
use tercet::provider::Context;
use tercet::{RawJson, async_trait};
use tercet_host::{Approval, Call, Conversation, Event, User};

use super::display;
use super::printer::{StreamPrinter, TextKind};
use crate::error::CliError;
use crate::terminal::{self, input_prompts, progress, spinner};

pub(super) struct TerminalUser {
    allowed: Vec<GlobMatcher>,
    /// The tools that the user has approved for the rest of the conversation.
    approved_tools: Mutex<HashSet<String>>,
    printer: Mutex<StreamPrinter>,
}

/// Clears the progress bar and ends the current line on drop.
pub(super) struct TurnGuard<'a>(pub(super) &'a TerminalUser);

impl TerminalUser {
    pub(super) fn new(allowed: Vec<GlobMatcher>, as_json: bool) -> Self {
        let printer = StreamPrinter::new(as_json).into();
        Self { allowed, approved_tools: Mutex::default(), printer }
    }

    /// Whether a call of `tool` would ask the user now.
    pub(super) fn needs_approval(&self, tool: &Tool) -> bool {
        let name = tool.name();
        Conversation::requires_approval(tool)
            && !self.allowed.iter().any(|matcher| matcher.is_match(name))
            && !self.approved_tools.lock().contains(name)
    }
}

impl TurnGuard<'_> {
    /// Ends the turn. Fails if a reply could not be written to stdout.
    pub(super) fn end(self) -> Result<(), CliError> {
        self.0.printer.lock().write_error.take().map_or(Ok(()), Err)
    }
}

impl Drop for TurnGuard<'_> {
    fn drop(&mut self) {
        self.0.printer.lock().end_text();
    }
}

#[async_trait]
impl User for TerminalUser {
    fn see(&self, event: Event<'_>) {
        let mut printer = self.printer.lock();
        match event {
            Event::Requesting => printer.start_reply(),
            Event::Text(chunk) => printer.print_chunk(TextKind::Text, chunk),
            Event::Thinking(chunk) => printer.print_chunk(TextKind::Thinking, chunk),
            Event::Replied(text) => printer.finish_reply(text),
            Event::Retrying { cause, delay: wait } => {
                printer.end_text();
                tracing::warn!("{cause} Trying again in {:.1} s.", wait.as_secs_f64());
            }
            Event::Call(call) => {
                display::print_call(&format_label(&call.tool), &call.arguments);
                start_call_spinner(call);
            }
            Event::Result { name, result } => {
                progress::clear_bar();
                display::print_result(name, result);
            }
            Event::Note(note) => tracing::warn!("{note}"),
            _ => {}
        }
    }

    async fn approve(&self, call: &Call) -> Approval {
        let name = call.tool.name();
        if !self.needs_approval(&call.tool) {
            return Approval::Granted;
        } else if !input_prompts::is_interactive() {
            let pattern = globset::escape(name);
            let quoted = shlex::try_quote(&pattern).unwrap_or_default();
            tracing::warn!(
                "approving this call requires a terminal. --allow {quoted} lets it run."
            );
            let reason = "it needs the user's approval, and nobody is there to give it";
            return Approval::Denied(reason.into());
        }
        let question = "Run it? [y]es, [n]o, [a]lways for this tool";
        match input_prompts::ask_choice(question, &["yes", "no", "always"]).await {
            Some("yes") => {}
            Some("always") => drop(self.approved_tools.lock().insert(name.into())),
            _ => {
                let reason = "the user declined it. Do not try another way to do the same";
                return Approval::Denied(reason.into());
            }
        }
        start_call_spinner(call);
        Approval::Granted
    }

    fn context(&self) -> Context {
        terminal::create_context()
    }

    async fn answer(&self, call: &Call, request: InputRequest) -> RawJson {
        input_prompts::ask_input(format_label(&call.tool), request).await
    }
}

fn start_call_spinner(call: &Call) {
    spinner::start_spinner(&format!("Running {}", call.tool.name()));
}

fn format_label(tool: &Tool) -> String {
    match tool.origin() {
        Some(origin) => format!("{} ({})", tool.name(), origin.server),
        None => tool.name().into(),
    }
}
