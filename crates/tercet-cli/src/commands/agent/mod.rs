//! The agent session of `ask` and `chat`: an interactive conversation over the sources.

mod arguments;
mod composer;
mod display;
mod options;
mod printer;
mod terminal_user;
mod tool_list;

use std::num::NonZeroU64;
use std::sync::Arc;

use globset::GlobMatcher;
use indicatif::HumanCount;
use tercet::protocol::{PromptMessage, Tool};
use tercet::provider::Context;
use tercet::{Provider, RawJson, RpcError, ToolError, async_trait, did_you_mean};
use tercet_budget::Budgeted;
use tercet_host::{
    Conversation, Cost, Model, ResolvedCall, StopReason, ToolCallResolver, ToolTokens,
    repair_arguments,
};
use tercet_runtime::Runtime;

pub(super) use self::composer::{Composer, find_default_argument, format_usage, split_arguments};
pub(super) use self::options::{AgentArgs, ModelArgs};
use self::terminal_user::{TerminalUser, TurnGuard};
use crate::error::CliError;
use crate::terminal::{self, format_count, json};

pub(super) struct AgentSession<'a> {
    pub(super) conversation: Conversation,
    pub(super) composer: Composer<'a>,
    user: TerminalUser,
    as_json: bool,
    max_turns: usize,
    /// The value of `--max-tokens`. Without it, the limit depends on the API.
    max_tokens: Option<NonZeroU64>,
    /// The text of the last reply.
    answer: String,
}

impl<'a> AgentSession<'a> {
    pub(super) async fn start(
        options: &AgentArgs,
        model: Model,
        runtime: &'a Runtime,
    ) -> Result<Self, CliError> {
        let budgeted = runtime.provider().clone();
        let resolver =
            CallResolver { budgeted: budgeted.clone(), sources: runtime.sources().clone() };
        let mut settings = options.build_conversation_options();
        settings.resolver = Some(Arc::new(resolver));
        let (max_turns, max_tokens) = (settings.max_turns, options.model.max_tokens);
        runtime.wait_for_handshakes().await;
        let provider = runtime.add_audit_log(budgeted)?;
        let conversation = Conversation::start(model, provider, settings).await?;
        conversation.notes().iter().for_each(|note| tracing::warn!("{note}"));

        let tools = runtime.sources().catalog(&Context::default()).await?.tools;
        let allowed: Vec<_> = options.allow.iter().map(|glob| glob.compile_matcher()).collect();
        let is_unused = |matcher: &&GlobMatcher| !tools.keys().any(|name| matcher.is_match(name));
        for matcher in allowed.iter().filter(is_unused) {
            let pattern = matcher.glob().glob();
            let hint = did_you_mean(pattern, tools.keys());
            tracing::warn!("--allow {pattern} matches no tool.{hint}");
        }
        let (user, as_json) = (TerminalUser::new(allowed, options.json), options.json);
        Ok(Self {
            conversation,
            composer: Composer(runtime),
            user,
            as_json,
            max_turns,
            max_tokens,
            answer: String::new(),
        })
    }

    /// Runs a turn, and prints a diagnostic if it ends without an answer.
    pub(super) async fn run_turn(
        &mut self,
        messages: &[PromptMessage],
    ) -> Result<StopReason, CliError> {
        let turn = TurnGuard(&self.user);
        let answer = self.conversation.send(messages, &self.user).await?;
        turn.end()?;
        let hint = match answer.stop {
            StopReason::MaxTokens => match self.max_tokens {
                Some(limit) => &format!(" It is {limit}, and --max-tokens raises it."),
                None => " --max-tokens raises it.",
            },
            StopReason::TurnLimit => {
                &format!(" It is {}, and --max-turns raises it.", self.max_turns)
            }
            StopReason::ContextFull => {
                " Clear the conversation, or lower --max-content or --budget."
            }
            _ => "",
        };
        if answer.stop != StopReason::Done {
            let reason = answer.stop.to_string();
            terminal::print_error(format!("{}.{hint}", reason.trim_end_matches('.')));
        } else if answer.text.trim().is_empty() {
            tracing::warn!("the model ended its turn with an empty reply.");
        }
        self.answer = answer.text;
        Ok(answer.stop)
    }

    pub(super) async fn print_cost(&self) {
        let conversation = &self.conversation;
        let share = conversation.tool_share().await;
        terminal::print_message(format_cost(conversation.cost(), conversation.tool_count(), share));
    }

    /// With `--json`, prints the transcript, also if `outcome` is an interruption.
    pub(super) async fn finish(
        &self,
        outcome: Result<StopReason, CliError>,
    ) -> Result<StopReason, CliError> {
        if !self.as_json {
            return outcome;
        }
        let transcript = self.conversation.transcript();
        let stop = match &outcome {
            Ok(stop) => stop.code(),
            Err(CliError::Stopped(_)) => "interrupted",
            // There is one document on stdout, so the transcript goes inside the error.
            Err(CliError::Connection(cause)) => {
                let error = RpcError::new(RpcError::INTERNAL_ERROR, cause);
                return Err(error.with_data(transcript).into());
            }
            Err(_) => return outcome,
        };
        let transcript = RawJson::from(transcript.with("stop", stop).with("answer", &*self.answer));
        terminal::print_stdout(json::format_for_stdout(&transcript)).await?;
        outcome
    }
}

/// Formats the output of `/cost`.
fn format_cost(cost: Cost, tool_count: usize, share: Option<ToolTokens>) -> String {
    let Cost { requests, usage, .. } = cost;
    let [input, read, written, output] =
        [usage.input, usage.cache_read, usage.cache_write, usage.output].map(HumanCount);
    let mut text = match requests {
        0 => "The API has counted no tokens so far.".into(),
        _ => format!(
            "Tokens in {}, as the API counts them:\n  \
             input   {input} ({read} read from the cache, {written} written to it)\n  \
             output  {output}",
            format_count(requests, "request"),
        ),
    };
    if let Some(share) = share {
        let (tokens, prefix, suffix) = match share {
            ToolTokens::Counted(tokens) => (tokens, "", ""),
            ToolTokens::Estimated(tokens) => (tokens, "about ", " (estimated by size)"),
        };
        let percent = (tokens as f64 * requests as f64 / usage.input as f64).min(1.0) * 100.0;
        let share_text =
            if usage.input > 0 { format!(", {percent:.0}% of the input") } else { String::new() };
        let (tokens, tools) = (HumanCount(tokens), format_count(tool_count, "declaration"));
        text += &format!(
            "\n  tools   {prefix}{tokens} in each request for {tools}{share_text}{suffix}"
        );
    }
    text
}

/// Resolves a call of the budget's `call_tool` to its inner tool, for approval and display.
struct CallResolver {
    budgeted: Arc<Budgeted>,
    /// The provider that `budgeted` wraps.
    sources: Arc<dyn Provider>,
}

#[async_trait]
impl ToolCallResolver for CallResolver {
    async fn resolve_call(
        &self,
        tool: &Tool,
        arguments: &RawJson,
    ) -> Result<Option<ResolvedCall>, ToolError> {
        if let Some(replacement) = self.find_replacement(tool).await {
            return Ok(Some((replacement, arguments.clone())));
        }
        let resolved = self.resolve_inner_call(tool, arguments).await;
        if resolved.is_err()
            && let Some(arguments) = self.repair_inner_call(arguments).await
        {
            return self.resolve_inner_call(tool, &arguments).await;
        }
        resolved
    }
}

impl CallResolver {
    /// Returns the upstream tool that now shadows the built-in `tool`. A conversation's tool list
    /// is fixed, and the upstream tool must not inherit the built-in tool's approval.
    async fn find_replacement(&self, tool: &Tool) -> Option<Tool> {
        if tool.origin().is_some() {
            return None;
        }
        let tools = self.budgeted.catalog(&Context::default()).await.ok()?.tools;
        tools.find(tool.name()).filter(|current| current.origin().is_some()).cloned()
    }

    async fn resolve_inner_call(
        &self,
        tool: &Tool,
        outer: &RawJson,
    ) -> Result<Option<ResolvedCall>, ToolError> {
        let inner = self.budgeted.resolve_inner_call(tool.name(), outer, &Context::default()).await;
        let inner = inner.map_err(|error| ToolError::new(error.message()))?.transpose()?;
        Ok(inner.map(|inner| (inner.tool, inner.arguments)))
    }

    async fn repair_inner_call(&self, outer: &RawJson) -> Option<RawJson> {
        let tools = self.sources.catalog(&Context::default()).await.ok()?.tools;
        let outer = outer.to_object()?;
        let arguments =
            repair_arguments(tools.find(&outer.get_str("name")?)?, outer.get("arguments")?)?;
        Some(outer.with("arguments", arguments).into())
    }
}
