//! Runs one trial of a case: against a model, or against the search's ranking.

use std::mem;

use serde_json::Value;
use tercet::protocol::{Role, Tool, ToolOutput};
use tercet::provider::{Context, DefinitionList};
use tercet::{Provider, RawJson, RpcError, ToolError, truncate_text};
use tercet_budget::Budgeted;

use super::cases::MAX_QUOTE_BYTES;
use super::{Case, Outcome, Settings, Trial};
use crate::api::{CallResult, ToolUse};
use crate::content::ContentMapper;
use crate::cost::AttemptCost;
use crate::history::{History, PendingResults, to_text_parts};
use crate::tools::Tools;
use crate::{Error, Model, Options, StopReason, Unattended, repair_arguments};

/// A correct tool below this position in a ranking counts as not found.
const MAX_RANK: usize = 10;
/// The length of the start of a reply that a trial retains.
const MAX_ANSWER_BYTES: usize = 300;

/// Scores the search results of `provider` for the prompt of `case`.
pub(super) async fn rank_case(provider: &Budgeted, case: &Case) -> Result<Trial, RpcError> {
    let hits = provider.find_tools(&case.prompt, MAX_RANK, &Context::default()).await?;
    let names = Vec::from_iter(hits.iter().map(|hit| hit.tool.name().to_owned()));
    let mut trial = Trial { expected_arguments: None, ..Trial::new(case, 1) };
    trial.rank = names.iter().position(|name| case.expect.contains(name)).map(|index| index + 1);
    trial.record_choice(names.into_iter().next(), None);
    Ok(trial)
}

/// The part of a conversation that all trials of one run share.
pub(super) struct ModelRunner<'a> {
    model: &'a Model,
    /// Wraps a snapshot, so that only its search can be called.
    provider: &'a Budgeted,
    /// All tools, listed or not.
    all_tools: &'a DefinitionList<Tool>,
    pub(super) declared_tools: Tools,
    system: String,
    max_turns: usize,
}

/// What a call in a reply means for the trial.
enum Step {
    /// The model searches with this tool and these arguments, which can be invalid.
    Search(String, Result<RawJson, ToolError>),
    /// The model has chosen this tool. The arguments are `None` if they are not valid JSON.
    Choice(String, Option<RawJson>),
}

impl<'a> ModelRunner<'a> {
    pub(super) fn new(
        model: &'a Model,
        provider: &'a Budgeted,
        (listed_tools, all_tools): (&[Tool], &'a DefinitionList<Tool>),
        settings: &Settings,
    ) -> Self {
        let instructions = provider.instructions().unwrap_or_default();
        let system = format!("{}\n\n{instructions}", settings.system.trim()).trim().to_owned();
        let declared_tools = Tools::new(listed_tools, model.api, None);
        let max_turns = settings.max_turns.get();
        Self { model, provider, all_tools, declared_tools, system, max_turns }
    }

    /// Runs the trial number `repeat` of `case`. Also returns the error of a failed request.
    pub(super) async fn run_trial(&self, case: &Case, repeat: usize) -> (Trial, Option<Error>) {
        let (mut trial, mut attempts) = (Trial::new(case, repeat), Vec::new());
        let error = self.run_turns(&mut trial, &mut attempts).await.err();
        for AttemptCost { usage, .. } in attempts {
            trial.input_tokens = trial.input_tokens.saturating_add(usage.input);
            trial.output_tokens = trial.output_tokens.saturating_add(usage.output);
        }
        if let Some(error) = &error {
            trial.record_failure(error.to_string());
        }
        (trial, error)
    }

    /// Answers the model's searches until it calls another tool or ends its turn.
    async fn run_turns(
        &self,
        trial: &mut Trial,
        attempts: &mut Vec<AttemptCost>,
    ) -> Result<(), Error> {
        let mut history = History::new(self.model.api);
        history.add_message(Role::User, to_text_parts(&trial.prompt));
        for _ in 0..self.max_turns {
            let declarations = &self.declared_tools.declarations;
            let body = self.model.build_body(&self.system, declarations, &history.messages);
            let reply = self.model.fetch_reply(body, attempts, &Unattended).await;
            let mut reply = reply.map_err(|failure| failure.error)?;
            if matches!(reply.stop, StopReason::Refused(_) | StopReason::SchemaViolation) {
                reply.calls.clear();
            }
            if reply.calls.is_empty() && !reply.is_paused {
                record_answer(trial, &reply.text, &reply.stop);
                return Ok(());
            }
            history.add_reply(reply.messages);
            let mut pending = PendingResults::new(&mut history, &reply.calls);
            for (call, result) in reply.calls.iter_mut().zip(&mut pending.results) {
                match self.classify_call(call).await? {
                    Step::Search(_, Err(_)) if is_truncation(&reply.stop) => {
                        trial.record_failure(format!("{}.", reply.stop));
                        return Ok(());
                    }
                    Step::Search(name, arguments) => {
                        trial.searches.push(arguments.as_ref().ok().and_then(to_value).into());
                        self.answer_search(&name, arguments, result).await?;
                    }
                    Step::Choice(name, arguments) => {
                        // A truncated call of `call_tool` has not named its target.
                        let is_source_tool = self.all_tools.find(&name).is_some();
                        trial.record_choice(Some(name), arguments.as_ref().and_then(to_value));
                        let is_truncated = arguments.is_none() && is_truncation(&reply.stop);
                        if is_truncated
                            && (trial.outcome == Outcome::WrongArguments || !is_source_tool)
                        {
                            trial.record_failure(format!("{}.", reply.stop));
                        }
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// Maps `call` to the provider's names, and resolves a call through `call_tool` to its target.
    async fn classify_call(&self, call: &mut ToolUse) -> Result<Step, RpcError> {
        let cx = &Context::default();
        // The tool's name is mapped even if the arguments are invalid.
        let parse_error = call.arguments.as_ref().err().cloned();
        if parse_error.is_some() {
            call.arguments = Ok(RawJson::EMPTY_OBJECT);
        }
        let prepared = self.declared_tools.prepare_call(call).await;
        let is_declared = prepared.is_ok();
        let (mut name, mut arguments) = match prepared {
            Ok(prepared) => (prepared.name, prepared.arguments),
            // A hidden tool can be called by its name, although it is not declared.
            Err(_) => {
                (mem::take(&mut call.name), call.arguments.clone().unwrap_or(RawJson::EMPTY_OBJECT))
            }
        };
        if self.provider.is_search_tool(&name, cx).await? {
            return Ok(Step::Search(name, parse_error.map_or(Ok(arguments), Err)));
        }
        // A target that `call_tool` would reject is still the model's choice.
        if is_declared
            && self.provider.resolve_inner_call(&name, &arguments, cx).await?.is_some()
            && let Some(outer) = arguments.to_object()
            && let Some(target) = outer.get_str("name")
        {
            name = target.into();
            arguments = outer.get_non_null("arguments").cloned().unwrap_or(RawJson::EMPTY_OBJECT);
        }
        match self.all_tools.find(&name) {
            Some(tool) => arguments = repair_arguments(tool, &arguments).unwrap_or(arguments),
            None => name = truncate_text(&name, MAX_QUOTE_BYTES).into(),
        }
        Ok(Step::Choice(name, parse_error.is_none().then_some(arguments)))
    }

    /// Calls the search tool `name`, and stores its output in `result`.
    async fn answer_search(
        &self,
        name: &str,
        arguments: Result<RawJson, ToolError>,
        result: &mut CallResult,
    ) -> Result<(), RpcError> {
        let outcome = match arguments {
            Ok(arguments) => {
                let outcome = self.provider.call(name, arguments, &Context::default()).await?;
                outcome.done().expect("a search requests no input")
            }
            Err(error) => Err(error),
        };
        result.is_error = outcome.is_err();
        let mut mapper = ContentMapper::new(false);
        mapper.add_output(&ToolOutput::from(outcome));
        result.parts = mapper.finish(Options::default().max_content_bytes).0;
        Ok(())
    }
}

/// Records a reply without a call. One that was cut off could still have led to a call.
fn record_answer(trial: &mut Trial, text: &str, stop: &StopReason) {
    let text = if matches!(stop, StopReason::Refused(_)) { &stop.to_string() } else { text.trim() };
    trial.answer = Some(truncate_text(text, MAX_ANSWER_BYTES).into());
    match is_truncation(stop) || *stop == StopReason::SchemaViolation {
        true => trial.record_failure(format!("{stop}.")),
        false => trial.record_choice(None, None),
    }
}

fn is_truncation(stop: &StopReason) -> bool {
    matches!(stop, StopReason::MaxTokens | StopReason::ContextFull)
}

fn to_value(json: &RawJson) -> Option<Value> {
    json.decode().ok()
}
