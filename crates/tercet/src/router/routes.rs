//! The provider that a router builds.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;

use super::handler::{ErasedHandler, Invocation};
use super::route::{
    MethodRoute, PromptRoute, ResourceRoute, TemplateRoute, ToolRoute, reject_params,
};
use crate::json::{RawJson, RawObject};
use crate::protocol::skills::{self, Skill};
use crate::protocol::{
    Arguments, CacheHint, Capabilities, Completion, CompletionRequest, Feature, PromptArgument,
    PromptResult, ReadResult, Reference, Reply, Resource, RpcError, RpcResult, ToolResult, apps,
};
use crate::provider::{Catalog, Context, DefinitionList, Provider, ResourcePage};
use crate::schema::Schema;
use crate::uri_template::TemplateIndex;

/// One valid registration.
#[derive(Clone)]
pub(super) enum Entry {
    Tool(Arc<ToolRoute>),
    Resource(Arc<ResourceRoute>),
    Template(Arc<TemplateRoute>),
    Prompt(Arc<PromptRoute>),
    Method(Arc<MethodRoute>),
    /// The handler for one argument of a prompt or template.
    Completion(Reference, ErasedHandler<Completion>),
    /// An extension's settings.
    Extension(RawJson),
    Skill(Skill),
    State(Arc<dyn Any + Send + Sync>),
}

/// The provider that a [`Router`](super::Router) builds.
#[derive(Default)]
pub struct Routes {
    tools: BTreeMap<String, Arc<ToolRoute>>,
    resources: BTreeMap<String, Arc<ResourceRoute>>,
    /// Each with its position in the order of registration.
    templates: BTreeMap<String, (usize, Arc<TemplateRoute>)>,
    template_index: TemplateIndex<Arc<TemplateRoute>>,
    prompts: BTreeMap<String, Arc<PromptRoute>>,
    methods: BTreeMap<String, Arc<MethodRoute>>,
    completions: HashMap<(Reference, String), ErasedHandler<Completion>>,
    extensions: BTreeMap<String, RawJson>,
    pub(super) states: BTreeMap<TypeId, Arc<dyn Any + Send + Sync>>,
    pub(super) skills: BTreeMap<String, Skill>,
    pub(super) catalog: Catalog,
    /// The catalog for a client without MCP Apps, if a tool is app-only.
    model_catalog: Option<Catalog>,
    resource_list: DefinitionList<Resource>,
    pub(super) instructions: Option<String>,
    pub(super) supports_logging: bool,
}

impl Routes {
    /// Adds `entry` under `key`, and returns whether it is the first of its kind with that key.
    pub(super) fn insert_entry(&mut self, key: String, entry: Entry) -> bool {
        match entry {
            Entry::Tool(route) => self.tools.insert(key, route).is_none(),
            Entry::Resource(route) => self.resources.insert(key, route).is_none(),
            Entry::Template(route) => {
                self.templates.insert(key, (self.templates.len(), route)).is_none()
            }
            Entry::Prompt(route) => self.prompts.insert(key, route).is_none(),
            Entry::Method(route) => self.methods.insert(key, route).is_none(),
            Entry::Completion(reference, handler) => {
                self.completions.insert((reference, key), handler).is_none()
            }
            Entry::Extension(settings) => self.extensions.insert(key, settings).is_none(),
            Entry::Skill(skill) => self.skills.insert(key, skill).is_none(),
            Entry::State(state) => self.states.insert((*state).type_id(), state).is_none(),
        }
    }

    /// Builds the lists, after the last entry is inserted.
    pub(super) fn build_lists(&mut self, cache: CacheHint) {
        let mut templates = Vec::from_iter(self.templates.values());
        templates.sort_by_key(|(position, _)| position);
        self.template_index =
            templates.iter().map(|(_, route)| (route.template.clone(), route.clone())).collect();
        if self.tools.values().any(|route| route.definition.task_policy().is_some()) {
            self.extensions.insert(crate::tasks::EXTENSION_ID.into(), RawJson::EMPTY_OBJECT);
        }
        self.resource_list =
            self.resources.values().map(|route| route.definition.clone()).collect();
        self.catalog = Catalog::new(
            self.tools.values().map(|route| route.definition.clone()),
            templates.iter().map(|(_, route)| route.definition.clone()),
            self.prompts.values().map(|route| route.definition.clone()),
        )
        .with_cache(cache);
        let visible = self.catalog.tools.iter().filter(|tool| tool.is_visible_to_model());
        let tools = DefinitionList::from_iter(visible.cloned());
        if tools.len() < self.catalog.tools.len() {
            self.catalog.cache = CacheHint::private(cache.ttl());
            self.model_catalog = Some(Catalog { tools, ..self.catalog.clone() });
        }
    }

    fn get_catalog(&self, cx: &Context) -> &Catalog {
        let filtered = self.model_catalog.as_ref().filter(|_| !cx.capabilities().supports_apps());
        filtered.unwrap_or(&self.catalog)
    }

    /// Returns the extensions that the registered views and skills imply.
    fn list_implied_extensions(&self) -> RawObject {
        let has_view = self.catalog.tools.iter().any(|tool| tool.view_uri().is_some());
        RawObject::new()
            .with_some(apps::EXTENSION_ID, has_view.then(RawObject::new))
            .with_some(skills::EXTENSION_ID, (!self.skills.is_empty()).then(skills::build_settings))
    }

    fn has_resource(&self, uri: &str) -> bool {
        self.resources.contains_key(uri) || self.template_index.find_match(uri).is_some()
    }

    /// Returns the error message if a dependency of `entry` is not registered.
    pub(super) fn find_missing_dependency(&self, key: &str, entry: &Entry) -> Option<String> {
        match entry {
            Entry::Completion(reference, _) => {
                Some(self.get_schema(reference, key).err()?.to_string())
            }
            Entry::Tool(route) => {
                let uri = route.definition.view_uri()?;
                (!uri.starts_with(apps::URI_PREFIX) || !self.has_resource(&uri))
                    .then(|| format!("its view `{uri}` is not a registered `ui://` resource"))
            }
            Entry::Method(_) if self.extensions.is_empty() => {
                Some("no extension is declared; call `Router::extension`".into())
            }
            _ => None,
        }
    }

    /// Returns the schema of the prompt or template `reference`, if that has `argument`.
    fn get_schema(&self, reference: &Reference, argument: &str) -> RpcResult<&Schema> {
        let prompt_arguments;
        let (schema, names): (_, Vec<_>) = match reference {
            Reference::Prompt { name } => {
                let route = self.get_prompt_route(name)?;
                prompt_arguments = route.definition.arguments();
                (&route.schema, prompt_arguments.iter().map(PromptArgument::name).collect())
            }
            Reference::Template { uri } => {
                let (_, route) = self.templates.get(uri).ok_or_else(|| {
                    RpcError::unknown("template", uri, self.catalog.templates.keys())
                })?;
                (&route.schema, route.template.variables())
            }
        };
        names.contains(&argument).ok_or_else(|| RpcError::unknown("argument", argument, names))?;
        Ok(schema)
    }

    fn get_prompt_route(&self, name: &str) -> RpcResult<&Arc<PromptRoute>> {
        let route = self.prompts.get(name);
        route.ok_or_else(|| RpcError::unknown("prompt", name, self.catalog.prompts.keys()))
    }

    fn create_invocation<'a>(&'a self, cx: &'a Context) -> Invocation<'a> {
        let (states, arguments) = (&self.states, RawJson::EMPTY_OBJECT);
        Invocation { cx, states, arguments, uri: "", completion: None, input: None }
    }
}

#[async_trait]
impl Provider for Routes {
    fn capabilities(&self) -> Capabilities {
        let to_feature = |is_supported: bool| is_supported.then_some(Feature::STATIC);
        Capabilities {
            tools: to_feature(!self.tools.is_empty()),
            resources: to_feature(!self.resources.is_empty() || !self.templates.is_empty()),
            prompts: to_feature(!self.prompts.is_empty()),
            completions: to_feature(!self.prompts.is_empty() || !self.templates.is_empty()),
            logging: to_feature(self.supports_logging),
        }
    }

    fn extension_capabilities(&self) -> RawObject {
        let declared = self.extensions.clone().into_iter();
        declared.fold(self.list_implied_extensions(), |all, (id, settings)| all.with(id, settings))
    }

    fn instructions(&self) -> Option<String> {
        self.instructions.clone()
    }

    async fn catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        Ok(self.get_catalog(cx).clone())
    }

    async fn resources(&self, cursor: Option<&str>, _: &Context) -> RpcResult<ResourcePage> {
        Ok(ResourcePage::from_list(&self.resource_list, cursor)?.with_cache(self.catalog.cache))
    }

    async fn call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        let route = self.tools.get(name);
        let route = route
            .ok_or_else(|| RpcError::unknown("tool", name, self.get_catalog(cx).tools.keys()))?;
        route.call_tool(Invocation { arguments, ..self.create_invocation(cx) }).await
    }

    async fn read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        let invocation = Invocation { uri, ..self.create_invocation(cx) };
        if let Some(route) = self.resources.get(uri) {
            return route.read_resource(invocation).await;
        }
        let found = self.template_index.find_match(uri).ok_or_else(RpcError::resource_not_found)?;
        found.value.read_resource(found.variables, invocation).await
    }

    async fn prompt(&self, name: &str, arguments: Arguments, cx: &Context) -> Reply<PromptResult> {
        self.get_prompt_route(name)?.get_prompt(arguments, self.create_invocation(cx)).await
    }

    async fn complete(&self, request: CompletionRequest, cx: &Context) -> RpcResult<Completion> {
        let CompletionRequest { reference, argument, value, .. } = &request;
        if matches!(reference, Reference::Template { uri } if self.resources.contains_key(uri)) {
            return Ok(Completion::default());
        }
        let schema = self.get_schema(reference, argument)?;
        let Some(handler) = self.completions.get(&(reference.clone(), argument.clone())) else {
            return Ok(Completion::matching(schema.list_choices(argument), value));
        };
        let invocation = Invocation { completion: Some(&request), ..self.create_invocation(cx) };
        Ok(handler.handle_invocation(invocation, reject_params).await?.done().unwrap_or_default())
    }

    async fn request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        if skills::is_method(method) && !self.skills.is_empty() {
            return skills::handle_request(self, method, &params, cx).await;
        }
        let route = self.methods.get(method).ok_or_else(|| RpcError::method_not_found(method))?;
        let arguments = params.into();
        route.handle_request(Invocation { arguments, ..self.create_invocation(cx) }).await
    }
}
