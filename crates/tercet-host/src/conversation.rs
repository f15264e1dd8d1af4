//! The agent loop: sends a request, runs the reply's tool calls, and sends their results.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use tercet::protocol::{Content, PromptMessage, Role, Tool};
use tercet::provider::Context;
use tercet::{Provider, RawJson, RawObject};

use crate::calls::Runner;
use crate::content::{ContentMapper, Part};
use crate::cost::{AttemptCost, Cost, ToolTokens, Usage};
use crate::history::{CONTINUE, History, PendingResults};
use crate::tools::{ToolCallResolver, Tools};
use crate::{Error, Event, Model, StopReason, User};

/// The settings of a conversation.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The system prompt. The provider's instructions follow it.
    pub system: String,
    /// Maximum number of replies to one user message. The default is 25.
    pub max_turns: usize,
    /// Maximum bytes of text in one result, or in one message's resources. The default is 100,000.
    pub max_content_bytes: usize,
    /// The timeout of a call, excluding waits for user input. The default is 10 minutes.
    pub call_timeout: Duration,
    /// Resolves calls of the provider's proxy tools to their inner tools.
    pub resolver: Option<Arc<dyn ToolCallResolver>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            system: String::new(),
            max_turns: 25,
            max_content_bytes: 100_000,
            call_timeout: Duration::from_mins(10),
            resolver: None,
        }
    }
}

/// The result of a turn.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// The text of the model's last reply.
    pub text: String,
    /// The reason why the turn ended.
    pub stop: StopReason,
}

/// A model, a snapshot of a provider's tools, and the message history.
pub struct Conversation {
    model: Model,
    provider: Box<dyn Provider>,
    options: Options,
    system: String,
    tools: Tools,
    history: History,
    attempts: Vec<AttemptCost>,
}

impl Conversation {
    /// Lists the provider's tools. Nothing is sent to the model yet.
    ///
    /// # Errors
    /// If the provider cannot list its tools.
    pub async fn start(
        model: Model,
        provider: impl Provider,
        options: Options,
    ) -> Result<Self, Error> {
        let mut catalog_tools = provider.catalog(&Context::default()).await?.tools.to_vec();
        catalog_tools.retain(|tool| tool.is_visible_to_model());
        let tools = Tools::new(&catalog_tools, model.api, options.resolver.clone());
        let instructions = provider.instructions().unwrap_or_default();
        let system = format!("{}\n\n{instructions}", options.system.trim()).trim().to_owned();
        let (provider, history) = (Box::new(provider), History::new(model.api));
        Ok(Self { model, provider, options, system, tools, history, attempts: Vec::new() })
    }

    /// The number of tools that are declared to the model.
    pub fn tool_count(&self) -> usize {
        self.tools.declarations.len()
    }

    /// Iterates over the tools that are declared to the model, as their provider defines them.
    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter()
    }

    /// Whether a call of `tool` needs [`User::approve`]. Only a read-only tool of this process does
    /// not: a remote server's read-only hint never skips approval, even if the server is trusted.
    pub fn requires_approval(tool: &Tool) -> bool {
        !tool.is_read_only() || tool.origin().is_some()
    }

    /// Warnings about tools that were adapted to the API. Show them to the user.
    pub fn notes(&self) -> &[String] {
        &self.tools.notes
    }

    /// Like [`send`](Self::send), with `text` as the only message.
    ///
    /// # Errors
    /// If `text` is blank, or a request to the API fails after its retries.
    pub async fn say(
        &mut self,
        text: impl Into<Content>,
        user: &dyn User,
    ) -> Result<Answer, Error> {
        self.send(&[PromptMessage::user(text)], user).await
    }

    /// Adds `messages`, and runs the model and its calls until it has answered.
    ///
    /// Drop the future to cancel the turn: `messages` and every complete reply remain, and each
    /// pending call gets an error result. If the first request fails or is rejected, `messages` are
    /// rolled back, so that they cannot fail later requests. If the API rejects a request with tool
    /// results, the next turn replaces those results with placeholders.
    ///
    /// # Errors
    /// If `messages` has nothing to send, or a request to the API fails after its retries.
    pub async fn send(
        &mut self,
        messages: &[PromptMessage],
        user: &dyn User,
    ) -> Result<Answer, Error> {
        self.history.replace_rejected();
        let mut committed = self.history.messages.len();
        self.add_messages(messages, user)?;
        let mut turn_count = 0;
        loop {
            let body = self.model.build_body(
                &self.system,
                &self.tools.declarations,
                &self.history.messages,
            );
            let reply = self.model.fetch_reply(body, &mut self.attempts, user).await;
            let reply = reply.map_err(|failure| {
                self.history.roll_back(committed, failure.is_rejected);
                failure.error
            })?;
            user.see(Event::Replied(&reply.text));
            turn_count += 1;
            let finish = |stop| Ok(Answer { text: reply.text, stop });
            if matches!(reply.stop, StopReason::Refused(_) | StopReason::SchemaViolation) {
                self.history.roll_back(committed, matches!(reply.stop, StopReason::Refused(_)));
                return finish(reply.stop);
            }

            self.history.add_reply(reply.messages);
            if reply.calls.is_empty() && !reply.is_paused {
                return finish(reply.stop);
            }
            let pending = PendingResults::new(&mut self.history, &reply.calls);
            let stop = match &reply.stop {
                StopReason::ContextFull => Some(StopReason::ContextFull),
                _ => (turn_count >= self.options.max_turns).then_some(StopReason::TurnLimit),
            };
            if let Some(stop) = stop {
                pending.skip_calls(&stop.to_string());
                return finish(stop);
            }
            let runner = Runner {
                api: self.model.api,
                provider: &*self.provider,
                user,
                call_timeout: self.options.call_timeout,
                max_content_bytes: self.options.max_content_bytes,
                user_lock: Default::default(),
            };
            runner.run_calls(&self.tools, &reply.calls, pending).await;
            committed = self.history.messages.len();
        }
    }

    /// Appends `messages`, merging adjacent ones of one role. The last is always a user message.
    fn add_messages(&mut self, messages: &[PromptMessage], user: &dyn User) -> Result<(), Error> {
        let mut last_role = None;
        for group in messages.chunk_by(|a, b| a.role() == b.role()) {
            let role = group[0].role();
            let mut mapper = ContentMapper::new(role == Role::User);
            group.iter().for_each(|message| mapper.add_message(message));
            let (parts, notes) = mapper.finish(self.options.max_content_bytes);
            notes.iter().for_each(|note| user.see(Event::Note(note)));
            if !parts.is_empty() {
                self.history.add_message(role, parts);
                last_role = Some(role);
            }
        }
        if last_role == Some(Role::Assistant) {
            user.see(Event::Note("the last message must be the user's, so \"Go on.\" was added."));
            self.history.add_message(Role::User, vec![Part::Text(CONTINUE.into())]);
        }
        last_role.map(drop).ok_or_else(|| Error::Settings("there is nothing to send.".into()))
    }

    /// Clears the message history. The tools and the accumulated cost are unchanged.
    pub fn clear(&mut self) {
        self.history = History::new(self.model.api);
    }

    /// Returns the token counts that the API reported, summed over all requests.
    pub fn cost(&self) -> Cost {
        let usage =
            self.iter_billed().fold(Usage::default(), |sum, AttemptCost { usage, .. }| Usage {
                input: sum.input.saturating_add(usage.input),
                cache_read: sum.cache_read.saturating_add(usage.cache_read),
                cache_write: sum.cache_write.saturating_add(usage.cache_write),
                output: sum.output.saturating_add(usage.output),
            });
        Cost { requests: self.iter_billed().count(), usage }
    }

    /// Returns the tokens that the tools add to each request, from the API's counting endpoint
    /// if it has one. Otherwise it is an estimate, or `None` before the first reply.
    pub async fn tool_share(&self) -> Option<ToolTokens> {
        let tools = &self.tools.declarations;
        if tools.is_empty() {
            return Some(ToolTokens::Counted(0));
        }
        if let (Some(with_tools), Some(baseline)) =
            join(self.model.count_tokens(tools), self.model.count_tokens(&[])).await
        {
            return Some(ToolTokens::Counted(with_tools.saturating_sub(baseline)));
        }
        let first = self.iter_billed().next()?;
        let bytes: usize = tools.iter().map(|tool| tool.text().len()).sum();
        let share = bytes as f64 / first.request_bytes as f64;
        Some(ToolTokens::Estimated((first.usage.input as f64 * share).round() as u64))
    }

    fn iter_billed(&self) -> impl Iterator<Item = &AttemptCost> {
        self.attempts.iter().filter(|attempt| attempt.usage != Usage::default())
    }

    /// Returns `model`, `api`, `system`, `tools` and `messages` in the API's format, and `usage`.
    pub fn transcript(&self) -> RawObject {
        let Cost { requests, usage } = self.cost();
        let counts = [
            ("requests", requests as u64),
            ("input", usage.input),
            ("cacheRead", usage.cache_read),
            ("cacheWrite", usage.cache_write),
            ("output", usage.output),
        ];
        RawObject::new()
            .with("version", 1)
            .with("model", self.model.to_string())
            .with("api", self.model.api.info().format)
            .with("system", &*self.system)
            .with("tools", RawJson::from_iter(self.tools.declarations.iter().cloned()))
            .with("messages", RawJson::from_iter(self.history.messages.iter().cloned()))
            .with("usage", RawObject::from_iter(counts))
    }
}
