//! The middleware that puts a server's names in a namespace, and applies the user's tool rules.

mod tool_rules;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tercet::protocol::{
    Arguments, Completion, CompletionRequest, Origin, Prompt, PromptResult, Reference, Tool,
    ToolResult,
};
use tercet::provider::{Catalog, Context, DefinitionList, Keyed};
use tercet::{Provider, RawJson, RpcError, async_trait};

pub use self::tool_rules::ToolRules;
use crate::extensions::ExtensionBlocker;
use crate::uri_prefix::UriPrefix;
use crate::{Reply, RpcResult, convert_call_error};

/// Maximum length of a name in model APIs, which allow ASCII letters, digits, `_` and `-`.
const MAX_NAME_LENGTH: usize = 64;
const MAX_ALIAS_PREFIX_LENGTH: usize = 24;
const SEPARATOR: &str = "__";

/// Exposes a server's tools and prompts as `SERVER__NAME`, or under a stable alias if a model API
/// would reject that name. Unlisted tools cannot be called.
///
/// An extension's method could run any tool, so a server with an `allow` or `deny` rule offers no
/// protocol extensions other than Apps and Skills.
///
/// ```
/// # use tercet::prelude::*;
/// # use tercet_gateway::{Named, ToolRules};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let git = Router::new().tool("log", "History", async || "").tool("push", "Publish", async || "");
/// let mut rules = ToolRules::default();
/// rules.deny = vec!["pu*".into()];
///
/// let git = Named::new("git", git.build()?, rules);
/// assert!(git.catalog(&Context::default()).await?.tools.keys().eq(["git__log"]));
/// # Ok(()) }
/// ```
pub struct Named {
    pub(crate) name: String,
    server: Arc<dyn Provider>,
    rules: ToolRules,
    view: Mutex<Arc<View>>,
}

/// Maps a qualified name to the server's original name.
type NameMap = HashMap<String, String>;

#[derive(Default)]
struct View {
    source: Catalog,
    catalog: Catalog,
    tools: NameMap,
    prompts: NameMap,
}

impl Named {
    /// Wraps `server` in the namespace `name`, and applies `rules` to its tools.
    pub fn new(name: impl Into<String>, server: impl Provider, rules: ToolRules) -> Self {
        let mut server: Arc<dyn Provider> = Arc::new(server);
        if rules.has_filters() {
            server = Arc::new(ExtensionBlocker { inner: server, is_active: || true });
        }
        Self { name: name.into(), server, rules, view: Mutex::default() }
    }

    /// Whether the tool or prompt `name` could be in the namespace of `server`.
    pub fn matches_name(server: &str, name: &str) -> bool {
        get_server_name(name)
            .map_or_else(|| name.starts_with(&get_alias_prefix(server)), |prefix| prefix == server)
    }

    /// Whether `uri` has a prefix of `server`, such as `tercet://SERVER/`.
    pub fn matches_uri(server: &str, uri: &str) -> bool {
        UriPrefix::list_for_server(server).iter().any(|prefix| prefix.strip_from(uri).is_some())
    }

    fn get_view(&self, source: Catalog) -> Arc<View> {
        let mut view = self.view.lock();
        if view.source.is_same(&source) {
            return view.clone();
        }
        if *view.source.tools != *source.tools {
            self.rules.warn_unmatched_rules(&self.name, &source.tools);
        }
        let served = self.rules.filter_tools(&self.name, &source.tools);
        let withheld_names = list_withheld_names(&source.tools, &served);
        let (mut tools, mut prompts) = (NameMap::new(), NameMap::new());
        let qualify = |originals: &mut NameMap, original: &str| {
            let name = qualify_name(&self.name, original);
            originals.entry(name.clone()).or_insert_with(|| original.into());
            name
        };
        let rename_prompt =
            |prompt: &Prompt| prompt.clone().with("name", qualify(&mut prompts, prompt.name()));
        let mut catalog = source.clone();
        catalog.prompts = source.prompts.iter().map(rename_prompt).collect();
        let rename_tool =
            |tool: &Tool| self.rename_tool(tool, qualify(&mut tools, tool.name()), &withheld_names);
        catalog.tools = served.into_iter().map(rename_tool).collect();
        *view = Arc::new(View { source, catalog, tools, prompts });
        view.clone()
    }

    fn rename_tool(&self, source: &Tool, name: String, withheld_names: &Arc<[String]>) -> Tool {
        let mut origin = source.origin().cloned().unwrap_or_else(|| Origin::new("", source.name()));
        origin.server.clone_from(&self.name);
        origin.withheld_names = withheld_names.clone();
        origin.trusted |= self.rules.trusted;
        let descriptions = &self.rules.descriptions;
        let description = descriptions.get(source.name()).or(descriptions.get(&name));
        let tool = source.clone().with("name", name).with_origin(origin);
        match description {
            Some(description) => tool.with_description(description),
            None => tool,
        }
    }

    /// Returns the server's original name for the qualified tool or prompt `name`.
    async fn resolve_name<T: Keyed>(
        &self,
        (kind, name): (&str, &str),
        get_list: fn(&View) -> (&NameMap, &DefinitionList<T>),
        cx: &Context,
    ) -> RpcResult<String> {
        if let Some(original) = get_list(&self.view.lock()).0.get(name) {
            return Ok(original.clone());
        }
        let view = self.get_view(self.server.catalog(cx).await?);
        let (originals, listing) = get_list(&view);
        originals.get(name).cloned().ok_or_else(|| RpcError::unknown(kind, name, listing.keys()))
    }

    async fn resolve_prompt_name(&self, name: &str, cx: &Context) -> RpcResult<String> {
        self.resolve_name(("prompt", name), |view| (&view.prompts, &view.catalog.prompts), cx).await
    }
}

#[async_trait]
impl tercet::Middleware for Named {
    fn inner(&self) -> &dyn Provider {
        &*self.server
    }

    /// Adds a heading with the namespace, since the instructions use unqualified tool names.
    fn on_instructions(&self) -> Option<String> {
        let text = self.server.instructions().filter(|text| !text.trim().is_empty())?;
        Some(format!("About the tools and prompts whose names begin with `{}`:\n{text}", self.name))
    }

    async fn on_catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        let source = self.server.catalog(cx).await?;
        let cache = source.cache;
        Ok(self.get_view(source).catalog.clone().with_cache(cache))
    }

    async fn on_call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        match self.resolve_name(("tool", name), |view| (&view.tools, &view.catalog.tools), cx).await
        {
            Ok(original) => self.server.call(&original, arguments, cx).await,
            Err(error) => convert_call_error("The call was not made", error),
        }
    }

    async fn on_prompt(&self, name: &str, args: Arguments, cx: &Context) -> Reply<PromptResult> {
        self.server.prompt(&self.resolve_prompt_name(name, cx).await?, args, cx).await
    }

    async fn on_complete(
        &self,
        mut request: CompletionRequest,
        cx: &Context,
    ) -> RpcResult<Completion> {
        if let Reference::Prompt { name } = &mut request.reference {
            *name = self.resolve_prompt_name(name, cx).await?;
        }
        self.server.complete(request, cx).await
    }
}

/// Returns the names of the `tools` that are not `served`, and those that an inner layer withholds.
fn list_withheld_names(tools: &[Tool], served: &[&Tool]) -> Arc<[String]> {
    let served: HashSet<_> = served.iter().map(|tool| tool.name()).collect();
    let filtered = tools.iter().map(Tool::name).filter(|name| !served.contains(name));
    let inner =
        tools.first().and_then(Tool::origin).map_or(&[][..], |origin| &origin.withheld_names);
    filtered.map(String::from).chain(inner.iter().cloned()).collect()
}

/// Returns `SERVER__NAME`, or a stable alias if a model API would reject that name. The text before
/// the first `__` is always the exact server name, and other aliases contain no `__`, so a server
/// cannot produce a name in another server's namespace.
pub fn qualify_name(server: &str, name: &str) -> String {
    let qualified = format!("{server}{SEPARATOR}{name}");
    if is_valid_prefix(server)
        && qualified.len() <= MAX_NAME_LENGTH
        && name.chars().all(is_name_char)
    {
        return qualified;
    }

    let digest = Sha256::digest(format!("{}:{qualified}", server.len()));
    let hash = hex::encode(&digest[..5]);
    let prefix = get_alias_prefix(server);
    let name = sanitize_name(name, MAX_NAME_LENGTH - prefix.len() - hash.len());
    format!("{prefix}{name}{hash}")
}

/// Returns the server name before the first `__` of `name`.
pub(crate) fn get_server_name(name: &str) -> Option<&str> {
    name.split_once(SEPARATOR).map(|(server, _)| server)
}

fn is_valid_prefix(server: &str) -> bool {
    server.chars().all(is_name_char) && !format!("{server}_").contains(SEPARATOR)
}

fn get_alias_prefix(server: &str) -> String {
    if is_valid_prefix(server) && server.len() <= MAX_ALIAS_PREFIX_LENGTH {
        format!("{server}{SEPARATOR}")
    } else {
        sanitize_name(server, MAX_ALIAS_PREFIX_LENGTH)
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Joins the runs of valid characters in `text`, each followed by `_`, up to `max_length` bytes.
fn sanitize_name(text: &str, max_length: usize) -> String {
    let runs = text.split(|c| c == '_' || !is_name_char(c)).filter(|run| !run.is_empty());
    let mut joined: String =
        runs.flat_map(|run| run.chars().chain(['_'])).take(max_length - 1).collect();
    if !joined.is_empty() && !joined.ends_with('_') {
        joined.push('_');
    }
    joined
}
