//! The format of `tercet.toml`. Its `[expose.NAME]` tables are [`Entry`].
//!
//! For backward compatibility, add keys, but never rename one or change its meaning. Editors show
//! the doc comments of the fields, and their ranges are validated at load.

mod api;
mod database;
mod http;

use std::fmt::{self, Display};
use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tercet_sources::declared::Entry;

pub use self::api::{ApiConfig, CredentialConfig};
pub use self::database::{CommandLine, DatabaseConfig, FileEngine};
pub use self::http::{
    AuditConfig, HttpConfig, HttpLimitsConfig, OAuthConfig, ScopeConfig, TlsConfig, TokenConfig,
};

/// The minimum of [`BudgetConfig::result_tokens`]. A smaller preview would show no content.
pub const MIN_RESULT_TOKENS: usize = 500;

/// The sources and settings that Tercet serves. Paths are relative to this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "tercet.toml")]
pub struct Document {
    /// Instructions for the model. They precede those of other servers.
    pub instructions: Option<String>,
    /// Lets the model access every resource through the tools `list_resources` and `read_resource`.
    #[serde(default)]
    pub resources_as_tools: bool,
    /// Databases, by name.
    #[serde(default)]
    pub databases: IndexMap<String, DatabaseConfig>,
    /// Directories whose files are resources, by name.
    #[serde(default, rename = "folders")]
    pub directories: IndexMap<String, DirectoryConfig>,
    /// Markdown files that are prompts.
    pub prompts: Option<PromptsConfig>,
    /// Skills: instructions that a host loads when a task needs them.
    pub skills: Option<SkillsConfig>,
    /// Other MCP servers, by name.
    #[serde(default)]
    pub servers: IndexMap<String, ServerConfig>,
    /// REST APIs that OpenAPI documents describe, by name.
    #[serde(default)]
    pub apis: IndexMap<String, ApiConfig>,
    /// Entries, by name.
    #[serde(default)]
    pub expose: IndexMap<String, Entry>,
    /// The token budget for tool declarations, and the settings of tool search.
    pub budget: Option<BudgetConfig>,
    /// Authentication and access control for HTTP.
    pub http: Option<HttpConfig>,
    /// The audit log, with a line of JSON for each call, on any transport. Read at startup.
    pub audit: Option<AuditConfig>,
    /// Limits on the messages that clients send. Read at startup.
    #[serde(default)]
    pub limits: MessageLimits,
}

/// A directory whose files are resources.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DirectoryConfig {
    /// The path of the directory.
    pub path: PathBuf,
    /// Adds the `git://` resources. History can contain deleted secrets.
    #[serde(default)]
    pub history: bool,
    /// Lets the model access its files through `list_resources` and `read_resource`.
    #[serde(default)]
    pub resources_as_tools: bool,
}

/// Markdown files that are prompts.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PromptsConfig {
    /// The directory that contains the files.
    pub path: PathBuf,
}

/// A directory of skills.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SkillsConfig {
    /// The directory. Each of its subdirectories that has a `SKILL.md` is one skill.
    pub path: PathBuf,
}

/// Limits on the messages that clients send.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MessageLimits {
    /// Maximum size of one message in bytes. The default is 33,554,432 (32 MiB).
    #[schemars(range(min = 1024))]
    pub message_bytes: Option<usize>,
    /// Maximum nesting depth of arrays and objects in one message. The default is 128.
    #[schemars(range(min = 8, max = 512))]
    pub nesting: Option<usize>,
}

/// Another MCP server, with a `command` or a `url`. A table without either sets the options of the
/// server of its name in a host's file that is also a source.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerConfig {
    /// The program to start, which serves on stdio. No shell is involved.
    pub command: Option<String>,
    /// The program's arguments.
    #[serde(default)]
    pub args: Vec<String>,
    /// Variables for the program, which inherits only a few, such as `PATH` and `HOME`.
    #[serde(default)]
    pub env: IndexMap<String, String>,
    /// The program's working directory. The default is the directory of this file.
    pub cwd: Option<String>,
    /// The server's address.
    pub url: Option<String>,
    /// Headers for each request to `url`. Write a secret as `${VAR}`.
    #[serde(default)]
    pub headers: IndexMap<String, String>,
    /// The transport to `url`.
    pub transport: Option<Transport>,
    /// With `false`, the server is disabled.
    pub enabled: Option<bool>,
    /// If set, only these tools are served. Use the server's tool names; `*` matches any text.
    pub allow: Option<Vec<String>>,
    /// These tools are neither listed nor called, even if `allow` has them.
    #[serde(default)]
    pub deny: Vec<String>,
    /// Overrides of tool descriptions, by the server's name for the tool.
    #[serde(default)]
    pub descriptions: IndexMap<String, String>,
    /// Request timeout in seconds. Progress resets it, up to ten times this value in total.
    #[schemars(range(min = 0.001, max = 86_400))]
    pub timeout: Option<f64>,
    /// Timeout in seconds for the server to start and return its lists.
    #[schemars(range(min = 0.001, max = 86_400))]
    pub startup_timeout: Option<f64>,
    /// Trusts the server's annotations of its tools, such as `readOnlyHint`.
    #[serde(default)]
    pub trust: bool,
    /// Lets the model access its resources through `list_resources` and `read_resource`.
    #[serde(default)]
    pub resources_as_tools: bool,
}

/// The transport to a server's `url`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// Streamable HTTP or, if the server has only that, HTTP+SSE. This is the default.
    Http,
    /// The HTTP+SSE transport of revision 2024-11-05.
    Sse,
}

/// The token budget for tool declarations. Tools are named as `tercet list` shows them.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetConfig {
    /// The maximum number of tokens in the list of tools, or "none". The default is 8,000.
    pub tokens: Option<TokenLimit>,
    /// The largest result, in tokens, that a model gets whole, or "none". The default is 10,000.
    #[schemars(with = "Option<ResultTokenLimit>")]
    pub result_tokens: Option<TokenLimit>,
    /// Tools that stay listed when the budget is exceeded, if they fit. `*` matches any text.
    #[serde(default)]
    pub direct: Vec<String>,
    /// Groups of tools that the model can browse and search within, by name.
    #[serde(default)]
    pub categories: IndexMap<String, CategoryConfig>,
    /// Queries that should find a tool, by the tool's name.
    #[serde(default)]
    pub examples: IndexMap<String, Vec<String>>,
    /// The embedding model: a directory, or OWNER/NAME on Hugging Face. Read at startup.
    pub model: Option<String>,
    /// Uses no model from Hugging Face: the search is by keywords, unless `model` is a directory.
    #[serde(default)]
    pub offline: bool,
}

/// A number of tokens, or "none".
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum TokenLimit {
    /// The maximum number of tokens.
    AtMost(usize),
    /// No maximum.
    Unlimited(Unlimited),
}

/// A number of tokens, or "none".
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it is only the schema of a `TokenLimit` that has a minimum")]
enum ResultTokenLimit {
    /// The maximum number of tokens.
    AtMost(#[schemars(range(min = MIN_RESULT_TOKENS))] usize),
    /// No maximum.
    Unlimited(Unlimited),
}

/// The keyword that disables the budget.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unlimited {
    /// Nothing is shortened or left out.
    None,
}

/// A group of tools.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CategoryConfig {
    /// The purpose of the category's tools, which is shown to the model.
    pub description: Option<String>,
    /// The servers whose tools the category contains. `*` matches any text.
    #[serde(default)]
    pub servers: Vec<String>,
    /// Additional tools, regardless of their server's category. `*` matches any text.
    #[serde(default)]
    pub tools: Vec<String>,
}

impl TokenLimit {
    /// The maximum, if there is one.
    pub fn limit(self) -> Option<usize> {
        if let Self::AtMost(tokens) = self { Some(tokens) } else { None }
    }
}

impl Display for TokenLimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtMost(tokens) => tokens.fmt(f),
            Self::Unlimited(_) => f.write_str("none"),
        }
    }
}

impl Document {
    /// Builds the JSON Schema of the format.
    pub fn build_schema() -> Value {
        schemars::schema_for!(Self).to_value()
    }

    /// Whether a key applies to the sources of other files too.
    pub(crate) fn has_global_settings(&self) -> bool {
        self.resources_as_tools
            || self.instructions.is_some()
            || self.budget.is_some()
            || self.audit.is_some()
            || self.limits != MessageLimits::default()
    }

    pub(crate) fn exposes_nothing(&self) -> bool {
        self.expose.is_empty()
            && self.directories.is_empty()
            && self.servers.is_empty()
            && self.apis.is_empty()
            && self.prompts.is_none()
            && self.skills.is_none()
            && self.http.is_none()
            && !self.databases.values().any(|database| database.ad_hoc)
    }
}

/// Serialises `section`, without the keys that have their default value.
pub(crate) fn to_table(section: &impl Serialize) -> Map<String, Value> {
    let Ok(Value::Object(mut table)) = serde_json::to_value(section) else { return Map::new() };
    table.retain(|_, value| !is_unset(value));
    table
}

/// Whether `value` is null, false or an empty collection.
pub(crate) fn is_unset(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        other => other.is_null() || *other == false,
    }
}

impl MessageLimits {
    /// Returns the lower of each limit.
    pub(crate) fn intersect(self, other: Self) -> Self {
        let get_minimum = |first: Option<usize>, second| first.into_iter().chain(second).min();
        Self {
            message_bytes: get_minimum(self.message_bytes, other.message_bytes),
            nesting: get_minimum(self.nesting, other.nesting),
        }
    }
}

impl From<MessageLimits> for tercet::Limits {
    fn from(configured: MessageLimits) -> Self {
        let mut limits = Self::default();
        limits.message_bytes = configured.message_bytes.unwrap_or(limits.message_bytes);
        limits.nesting = configured.nesting.unwrap_or(limits.nesting);
        limits
    }
}
