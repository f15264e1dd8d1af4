//! Turns plain async functions into a [`Provider`](crate::Provider).
//!
//! A handler takes up to six extractors, and returns something that its primitive can send:
//!
//! | Handler of a | Specific extractors | Returns | Fails with |
//! |---|---|---|---|
//! | tool | [`Args`], [`UnvalidatedArgs`] | text, [`Json`], `Content`, `Vec<Content>`, `ToolOutput` | `ToolError` |
//! | resource or template | [`Vars`], [`Uri`] | text, `Vec<u8>`, [`Json`], `ResourceContents`, a `Vec` of them, `ReadResult` | `RpcError` |
//! | prompt | [`Args`] | text, `PromptMessage`, a `Vec` of them, `PromptResult` | `RpcError` |
//! | completion | [`Partial`] | `Vec<String>`, `Completion` | `RpcError` |
//! | extension method | [`Args`] | [`Json`], `RawObject` | `RpcError` |
//!
//! Any handler can take [`State`], [`Progress`], [`Log`], `Caller`, `Cancellation` and `Context`.
//! All but completions can take [`Input`]. With [`FromError`], a handler can return a custom error.
//!
//! A handler runs on the async runtime: pass blocking work to [`run_blocking`](crate::run_blocking).

mod extract;
mod handler;
mod input;
mod reply;
mod route;
mod routes;
mod skills;

use std::any::{TypeId, type_name};
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use extract::{Args, Log, Partial, Progress, State, UnvalidatedArgs, Uri, Vars};
pub use handler::{Extract, Handler};
pub use input::{Elicited, Input};
pub use reply::{FromError, IntoReply, Json};
pub use routes::Routes;
pub use skills::StaticSkill;

use crate::json::{RawJson, RawObject};
use crate::protocol::{
    CacheHint, Completion, Prompt, PromptResult, ReadResult, Reference, Resource, ResourceTemplate,
    Tool, ToolResult,
};
use handler::ErasedHandler;
use route::{MethodRoute, PromptRoute, ResourceRoute, RouteResult, TemplateRoute, ToolRoute};
use routes::Entry;

const DEFAULT_CACHE: CacheHint = CacheHint::private(Duration::from_secs(60));

/// All errors in a router's registrations: invalid names, schemas and templates, and duplicates.
#[derive(Clone, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct DefinitionError(Vec<String>);

/// Prints the message, since `main` formats a returned error with `Debug`.
impl fmt::Debug for DefinitionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl DefinitionError {
    /// The message of each error.
    pub fn messages(&self) -> &[String] {
        &self.0
    }
}

/// A builder of a provider from handlers. The `add_` methods take a complete definition, and the
/// shorter ones a name and description. [`build`](Self::build) reports all errors together.
///
/// ```
/// # use tercet::prelude::*;
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Lookup {
///     /// The word to look up
///     word: String,
/// }
///
/// async fn count(Args(Lookup { word }): Args<Lookup>, State(text): State<&'static str>) -> Json<usize> {
///     Json(text.matches(&word).count())
/// }
///
/// let provider = Router::new()
///     .state("to be or not to be")
///     .add_tool(Tool::new("count", "Count a word in the text").read_only(), count)
///     .build()?;
/// # Ok::<(), tercet::router::DefinitionError>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Router {
    /// The kind and the key of each registration, with its entry or its error message.
    entries: Vec<(&'static str, String, Result<Entry, String>)>,
    /// The types that handlers take as `State`, with their names.
    required_states: BTreeSet<(&'static str, TypeId)>,
    supports_logging: bool,
    instructions: Option<String>,
    cache: Option<CacheHint>,
}

impl Router {
    /// Creates an empty router.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tool.
    pub fn tool<E>(
        self,
        name: &str,
        description: &str,
        handler: impl Handler<E, ToolResult>,
    ) -> Self {
        self.add_tool(Tool::new(name, description), handler)
    }

    /// Adds a resource, whose name is the last segment of `uri`.
    pub fn resource<E>(
        self,
        uri: &str,
        description: &str,
        handler: impl Handler<E, ReadResult>,
    ) -> Self {
        let definition = Resource::new(uri, get_last_literal_segment(uri));
        self.add_resource(definition.with_description(description), handler)
    }

    /// Adds the resources whose URIs match an RFC 6570 template.
    pub fn resource_template<E>(
        self,
        template: &str,
        description: &str,
        handler: impl Handler<E, ReadResult>,
    ) -> Self {
        let definition = ResourceTemplate::new(template, get_last_literal_segment(template));
        self.add_resource_template(definition.with_description(description), handler)
    }

    /// Adds a prompt.
    pub fn prompt<E>(
        self,
        name: &str,
        description: &str,
        handler: impl Handler<E, PromptResult>,
    ) -> Self {
        self.add_prompt(Prompt::new(name, description), handler)
    }

    /// Adds a tool. Schemas that the definition lacks come from the handler's types.
    pub fn add_tool<E>(mut self, tool: Tool, handler: impl Handler<E, ToolResult>) -> Self {
        let key = tool.name().to_owned();
        let route = ToolRoute::new(tool, self.erase_handler(handler));
        self.with_entry("tool", &key, route.map(Arc::new).map(Entry::Tool))
    }

    /// Adds a resource.
    pub fn add_resource<E>(
        mut self,
        resource: Resource,
        handler: impl Handler<E, ReadResult>,
    ) -> Self {
        let key = resource.uri().to_owned();
        let route = ResourceRoute::new(resource, self.erase_handler(handler));
        self.with_entry("resource", &key, route.map(Arc::new).map(Entry::Resource))
    }

    /// Adds a resource template. If several match a URI, the one with most literal text is used.
    pub fn add_resource_template<E>(
        mut self,
        template: ResourceTemplate,
        handler: impl Handler<E, ReadResult>,
    ) -> Self {
        let key = template.uri_template().to_owned();
        let route = TemplateRoute::new(template, self.erase_handler(handler));
        self.with_entry("template", &key, route.map(Arc::new).map(Entry::Template))
    }

    /// Adds a prompt. If the definition has no arguments, they come from the handler's types.
    pub fn add_prompt<E>(mut self, prompt: Prompt, handler: impl Handler<E, PromptResult>) -> Self {
        let key = prompt.name().to_owned();
        let route = PromptRoute::new(prompt, self.erase_handler(handler));
        self.with_entry("prompt", &key, route.map(Arc::new).map(Entry::Prompt))
    }

    /// Adds the view at `uri`, which starts with `ui://`. A host that has [MCP Apps](crate::protocol::apps) renders
    /// the document `html` for each tool that [refers to it](Tool::with_view_uri).
    ///
    /// ```
    /// # use tercet::prelude::*;
    /// let provider = Router::new()
    ///     .view("ui://clock/face", "<!doctype html><title>Clock</title>")
    ///     .add_tool(Tool::new("show", "Show a clock").with_view_uri("ui://clock/face"), async || "noon")
    ///     .add_tool(Tool::new("tick", "Get the time").app_only(), async || "noon")
    ///     .build()?;
    /// # Ok::<(), tercet::router::DefinitionError>(())
    /// ```
    pub fn view(self, uri: &str, html: impl Into<String>) -> Self {
        let html = html.into();
        let definition = Resource::view(uri, get_last_literal_segment(uri));
        self.add_resource(definition, move || std::future::ready(html.clone()))
    }

    /// Completes one `argument` of a prompt, or one variable of a template.
    ///
    /// Enums and booleans are completed without this.
    pub fn completion<E>(
        mut self,
        reference: Reference,
        argument: &str,
        handler: impl Handler<E, Completion>,
    ) -> Self {
        let entry = Entry::Completion(reference, self.erase_handler(handler));
        self.with_entry("completion of", argument, Ok(entry))
    }

    /// Declares the protocol extension `id` in the server's capabilities. `settings` is an object.
    ///
    /// ```
    /// # use tercet::{RawJson, prelude::*};
    /// #[derive(serde::Serialize)]
    /// struct Load { percent: u8 }
    ///
    /// let provider = Router::new()
    ///     .extension("com.example/load", RawJson::EMPTY_OBJECT)
    ///     .extension_method("load/get", async || Json(Load { percent: 12 }))
    ///     .build()?;
    /// # Ok::<(), tercet::router::DefinitionError>(())
    /// ```
    pub fn extension(self, id: &str, settings: impl Into<RawJson>) -> Self {
        let settings = settings.into();
        let entry = match id.split_once('/') {
            None | Some(("", _)) => Err("an identifier needs a prefix, as in `com.example/name`"),
            _ if !settings.is_object() => Err("the settings must be a JSON object"),
            _ => Ok(Entry::Extension(settings)),
        };
        self.with_entry("extension", id, entry.map_err(Into::into))
    }

    /// Adds a `method` of an [extension](Self::extension). [`Args`] extracts its `params`.
    ///
    /// The handler returns an object. Its `resultType` is `complete` unless it sets another.
    pub fn extension_method<E>(
        mut self,
        method: &str,
        handler: impl Handler<E, RawObject>,
    ) -> Self {
        let route = MethodRoute::new(method, self.erase_handler(handler));
        self.with_entry("method", method, route.map(Arc::new).map(Entry::Method))
    }

    /// Stores `value` for handlers that take [`State<T>`]. There can be one value of each type.
    pub fn state<T: Clone + Send + Sync + 'static>(self, value: T) -> Self {
        self.with_entry("state", type_name::<T>(), Ok(Entry::State(Arc::new(value))))
    }

    /// Sets instructions for the model on how to use the server.
    pub fn instructions(self, instructions: impl Into<String>) -> Self {
        Self { instructions: Some(instructions.into()), ..self }
    }

    /// Sets the cache hint of the lists. The default is one minute, and private.
    pub fn cache_lists(self, hint: CacheHint) -> Self {
        Self { cache: Some(hint), ..self }
    }

    /// Adds all registrations and settings of `other`.
    pub fn merge(mut self, other: Self) -> Self {
        self.entries.extend(other.entries);
        self.required_states.extend(other.required_states);
        self.supports_logging |= other.supports_logging;
        self.instructions =
            self.instructions.into_iter().chain(other.instructions).reduce(|a, b| a + "\n\n" + &b);
        self.cache = self.cache.into_iter().chain(other.cache).reduce(CacheHint::intersect);
        self
    }

    /// Builds the provider, whose capabilities follow from what was registered.
    ///
    /// # Errors
    ///
    /// If any registration is invalid. The error lists all of them.
    pub fn build(self) -> Result<Routes, DefinitionError> {
        let (mut routes, mut errors) = (Routes::default(), Vec::new());
        (routes.instructions, routes.supports_logging) = (self.instructions, self.supports_logging);
        for (kind, key, entry) in &self.entries {
            match entry.clone().map(|entry| routes.insert_entry(key.clone(), entry)) {
                Ok(true) => {}
                Ok(false) => errors.push(format!("{kind} `{key}`: it is registered twice")),
                Err(error) => errors.push(format!("{kind} `{key}`: {error}")),
            }
        }
        routes.build_lists(self.cache.unwrap_or(DEFAULT_CACHE));
        errors.extend(self.entries.iter().filter_map(|(kind, key, entry)| {
            let error = routes.find_missing_dependency(key, entry.as_ref().ok()?)?;
            Some(format!("{kind} `{key}`: {error}"))
        }));
        let missing = self.required_states.iter().filter(|(_, id)| !routes.states.contains_key(id));
        let error = "a handler takes it, but the router was not given one";
        errors.extend(missing.map(|(name, _)| format!("state `{name}`: {error}")));
        if errors.is_empty() { Ok(routes) } else { Err(DefinitionError(errors)) }
    }

    /// Erases the type of `handler`, and records what it requires of the router.
    fn erase_handler<E, R>(&mut self, handler: impl Handler<E, R>) -> ErasedHandler<R> {
        let handler = ErasedHandler::new(handler);
        self.required_states.extend(handler.signature.states.iter().copied());
        self.supports_logging |= handler.signature.takes_log;
        handler
    }

    fn with_entry(mut self, kind: &'static str, key: &str, entry: RouteResult<Entry>) -> Self {
        self.entries.push((kind, key.into(), entry.map_err(|error| error.to_string())));
        self
    }
}

/// Returns the last literal segment of `uri`: `constants` for `maths://constants/{name}`.
fn get_last_literal_segment(uri: &str) -> &str {
    let literal = uri.split('{').next().unwrap_or(uri);
    literal.rsplit(['/', ':']).find(|segment| !segment.is_empty()).unwrap_or(uri)
}
