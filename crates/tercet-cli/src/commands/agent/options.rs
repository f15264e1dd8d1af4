//! The options of `ask` and `chat`, and those that select a model.

use std::env;
use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use globset::Glob;
use tercet::RawJson;
use tercet_host::{Model, Options};

use crate::args::{BudgetArgs, parse_at_least};
use crate::error::CliError;

const MODEL_VARIABLE: &str = "TERCET_MODEL";

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub(crate) struct AgentArgs {
    #[command(flatten)]
    pub(crate) model: ModelArgs,

    /// Run the tools that match without asking; * matches anything (repeatable)
    #[arg(long, value_name = "TOOL")]
    pub(super) allow: Vec<Glob>,

    /// The system prompt, which the sources' instructions follow
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,

    /// Replies that one message may lead to [default: 25]
    #[arg(long, value_name = "TURNS")]
    #[arg(value_parser = parse_at_least::<1, NonZeroUsize>)]
    max_turns: Option<NonZeroUsize>,

    /// Bytes of text that the model gets of a result, or of attachments [default: 100000]
    #[arg(long, value_name = "BYTES")]
    #[arg(value_parser = parse_at_least::<1, NonZeroUsize>)]
    max_content: Option<NonZeroUsize>,

    /// Print the transcript as JSON at the end, in place of the answers
    #[arg(long)]
    pub(super) json: bool,

    #[command(flatten)]
    pub(crate) budget: BudgetArgs,
}

// The options of every command that sends requests to a model.
#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub(crate) struct ModelArgs {
    /// anthropic:NAME, or openai:NAME for OpenAI and compatible servers [default: $TERCET_MODEL]
    #[arg(long, value_name = "API:NAME")]
    model: Option<String>,

    /// Where the API is; end it in /responses for OpenAI's Responses API [default: $ANTHROPIC_BASE_URL or $OPENAI_BASE_URL, or else the vendor's]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,

    /// Set a field of every request, to JSON or else to text; null takes one out (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_field)]
    field: Vec<(String, RawJson)>,

    /// A header for every request to the model (repeatable)
    #[arg(long, value_name = "NAME: VALUE")]
    model_header: Vec<String>,

    /// Tokens in one reply [default: 16000 for anthropic]
    #[arg(long, value_name = "TOKENS")]
    #[arg(value_parser = parse_at_least::<1, NonZeroU64>)]
    pub(super) max_tokens: Option<NonZeroU64>,

    /// Times to repeat a request that failed [default: 2]
    #[arg(long, value_name = "TIMES")]
    max_retries: Option<u32>,

    /// Let the key and --model-header travel to another machine without TLS
    #[arg(long)]
    key_over_http: bool,
}

impl ModelArgs {
    /// Whether the options or the environment name a model, or the options give a base URL.
    pub(crate) fn is_configured(&self) -> bool {
        let has_variable = env::var(MODEL_VARIABLE).is_ok_and(|name| !name.trim().is_empty());
        self.model.is_some() || self.base_url.is_some() || has_variable
    }

    /// Builds the model. Call it before opening sources, so that an error has no side effect.
    pub(crate) fn build_model(&self) -> Result<Model, CliError> {
        let name = self.model.clone().or_else(|| env::var(MODEL_VARIABLE).ok());
        let name = name.filter(|name| !name.trim().is_empty()).ok_or_else(|| {
            CliError::Usage(format!(
                "no model was named. Give --model anthropic:NAME or --model openai:NAME, \
                 or set {MODEL_VARIABLE}."
            ))
        })?;
        let mut model = Model::named(name).environment().key_over_http(self.key_over_http);
        if let Some(url) = &self.base_url {
            model = model.base_url(url);
        }
        if let Some(tokens) = self.max_tokens {
            model = model.max_tokens(tokens.get());
        }
        if let Some(retries) = self.max_retries {
            model = model.retries(retries);
        }
        for (key, value) in &self.field {
            model = model.field(key, value.clone());
        }
        for line in &self.model_header {
            model = model.header(line);
        }
        model.build().map_err(CliError::from_usage)
    }
}

impl AgentArgs {
    pub(super) fn build_conversation_options(&self) -> Options {
        let mut options = Options::default();
        options.system = self.system.clone().unwrap_or_default();
        options.max_turns = self.max_turns.map_or(options.max_turns, Into::into);
        options.max_content_bytes = self.max_content.map_or(options.max_content_bytes, Into::into);
        // Each source enforces a separate timeout.
        options.call_timeout = Duration::MAX;
        options
    }
}

/// Parses `KEY=VALUE`. As in `tercet call`, `KEY:=VALUE` requires a JSON value.
fn parse_field(pair: &str) -> Result<(String, RawJson), CliError> {
    let pair = pair.split_once('=').filter(|(key, _)| !key.is_empty() && !key.starts_with('{'));
    let (key, text) = pair
        .ok_or_else(|| CliError::from_usage("expected KEY=VALUE, such as reasoning_effort=none"))?;
    let must_be_json = key.ends_with(':') || text.starts_with(['{', '[']);
    let value = match RawJson::parse(text) {
        Err(error) if must_be_json => {
            return Err(CliError::Usage(format!("the value is not JSON: {error}")));
        }
        parsed => parsed.unwrap_or_else(|_| text.into()),
    };
    Ok((key.trim_end_matches(':').into(), value))
}
