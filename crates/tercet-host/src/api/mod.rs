//! The model APIs. The rest of the crate uses them only through [`Api`].

mod anthropic;
mod completions;
pub(crate) mod names;
mod opaque;
mod reply;
mod responses;

use reqwest::Url;
use tercet::protocol::Role;
use tercet::{RawJson, RawObject};

pub use self::reply::StopReason;
pub(crate) use self::reply::{AttemptError, Reply, ReplyParser, StreamState, ToolUse};
use crate::content::Part;

/// The default API for each prefix of a model's name.
pub(crate) const APIS: [&dyn Api; 2] = [&anthropic::Anthropic, &completions::ChatCompletions];

/// The request and reply format of one model API.
pub(crate) trait Api: Sync {
    fn info(&self) -> &'static ApiInfo;

    /// Returns the API to use instead of this one at `base_url`, if there is another.
    fn find_variant(&self, _base_url: &Url) -> Option<&'static dyn Api> {
        None
    }

    /// Returns the request path for a base URL whose path is `base`.
    fn build_path(&self, base: &str) -> String;

    fn declare_tool(&self, name: &str, description: &str, schema: RawJson) -> RawObject;

    fn build_message(&self, role: Role, parts: Vec<Part>) -> RawObject;

    /// Builds the messages that contain the `results` of all calls in one reply.
    fn build_results(&self, results: Vec<CallResult>) -> Vec<RawObject>;

    fn build_request(&self, request: &Request<'_>) -> RawObject;

    /// Adapts a request's `body`, after the user's fields have been set in it.
    fn adapt_fields(&self, _body: &mut RawObject) {}

    /// Returns the path suffix and body of a request that counts the tokens of a minimal prompt.
    fn build_count_request(&self, _model: &str, _tools: &[RawJson]) -> Option<(&str, RawObject)> {
        None
    }

    fn create_parser(&self) -> Box<dyn ReplyParser>;
}

pub(crate) struct ApiInfo {
    /// The prefix before the colon in a model's name.
    pub(crate) name: &'static str,
    /// The name of the request format, for the transcript.
    pub(crate) format: &'static str,
    pub(crate) hosted_url: &'static str,
    pub(crate) url_variable: &'static str,
    /// The key's environment variables, in order of precedence.
    pub(crate) key_variables: &'static [&'static str],
    /// The environment variable with extra headers, one on each line.
    pub(crate) headers_variable: &'static str,
    pub(crate) headers: &'static [(&'static str, &'static str)],
    /// The request fields that cannot be set, besides those that are reserved in every API.
    pub(crate) reserved_fields: &'static [&'static str],
    pub(crate) max_tool_name_length: usize,
    pub(crate) max_tools: usize,
    /// Whether a parameter's name must be up to 64 letters, digits, `_`, `-` and `.`.
    pub(crate) restricts_parameter_names: bool,
    /// Whether the schema of an array must have `items`.
    pub(crate) requires_items: bool,
    /// Whether a successful result can contain images and documents.
    pub(crate) has_media_results: bool,
}

pub(crate) struct Request<'a> {
    pub(crate) model: &'a str,
    pub(crate) system: &'a str,
    pub(crate) tools: &'a [RawJson],
    pub(crate) messages: &'a [RawJson],
    pub(crate) max_tokens: Option<u64>,
}

pub(crate) struct CallResult {
    pub(crate) id: String,
    /// Never empty.
    pub(crate) parts: Vec<Part>,
    pub(crate) is_error: bool,
}

impl CallResult {
    /// Returns the text, prefixed with `Error: ` on failure, for an API without an error flag.
    fn to_text(&self) -> String {
        format!("{}{}", if self.is_error { "Error: " } else { "" }, join_text(&self.parts))
    }
}

fn join_text(parts: &[Part]) -> String {
    parts.iter().filter_map(Part::text).collect::<Vec<_>>().join("\n\n")
}

fn build_typed(kind: &'static str) -> RawObject {
    RawObject::new().with("type", kind)
}

fn build_text_block(text: impl Into<RawJson>) -> RawObject {
    build_typed("text").with("text", text)
}

fn wrap_content(role: Role, content: impl Into<RawJson>) -> RawObject {
    let role = if role == Role::User { "user" } else { "assistant" };
    RawObject::new().with("role", role).with("content", content)
}

/// Returns `items` as an array, or `None` if it is empty, since the APIs reject an empty list.
fn to_array(items: &[RawJson]) -> Option<RawJson> {
    (!items.is_empty()).then(|| items.iter().cloned().collect())
}
