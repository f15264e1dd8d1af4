//! Definitions loaded from JSON, without a running server.

use std::collections::HashSet;

use tercet::protocol::skills::{self, Skill, SkillSource};
use tercet::protocol::{
    Arguments, CacheHint, Capabilities, Feature, Origin, Outcome, Prompt, PromptResult, ReadResult,
    Resource, ResourceTemplate, ShapeError, Tool, ToolResult,
};
use tercet::provider::{Catalog, Context, DefinitionList, Keyed, ResourcePage};
use tercet::{Provider, RawJson, RawObject, RpcError, ToolError, async_trait};

use crate::namespace::qualify_name;
use crate::{Reply, RpcResult, encode_list};

const LISTS: [&str; 4] =
    [Tool::LIST_KEY, Resource::LIST_KEY, ResourceTemplate::LIST_KEY, Prompt::LIST_KEY];
const CATALOGS: &str = "catalogs";

/// A provider that lists saved definitions. Calls, reads and prompt requests return errors.
///
/// The format is `{"tools":[…],"resources":[…],"resourceTemplates":[…],"prompts":[…]}`, or
/// `{"catalogs":{"SERVER":{…}}}` for several servers, whose names become `SERVER__NAME`. A
/// server with skills also has `"skills":[…]`.
#[derive(Debug)]
pub struct SavedCatalog {
    catalog: Catalog,
    resources: DefinitionList<Resource>,
    skills: DefinitionList<Skill>,
    instructions: Option<String>,
    skipped: Vec<String>,
}

/// One of the servers in a saved catalog.
#[derive(Debug)]
#[non_exhaustive]
pub struct SavedServer {
    /// The server's name, if the catalog has one.
    pub name: Option<String>,
    /// The raw saved lists.
    pub lists: RawObject,
    /// The valid definitions, with unqualified names.
    pub catalog: SavedCatalog,
}

/// An error from parsing a [`SavedCatalog`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CatalogError(String);

impl SavedCatalog {
    /// Parses a catalog. Invalid definitions are reported in [`skipped`](Self::skipped).
    ///
    /// # Errors
    ///
    /// If `text` is not a JSON object with at least one list, or with `catalogs`.
    pub fn parse(text: impl Into<String>) -> Result<Self, CatalogError> {
        let (servers, skipped) = Self::parse_servers(text, "")?;
        let (mut tools, mut prompts) = (Vec::new(), Vec::new());
        let (mut templates, mut resources) = (Vec::new(), Vec::new());
        let (mut skills, mut instructions) = (Vec::new(), None);
        for SavedServer { name: server, catalog: saved, .. } in servers {
            let qualify = |name: &str| match &server {
                Some(server) => qualify_name(server, name),
                None => name.into(),
            };
            for tool in saved.catalog.tools.iter() {
                tools.push(tool.clone().with("name", qualify(tool.name())));
            }
            for prompt in saved.catalog.prompts.iter() {
                prompts.push(prompt.clone().with("name", qualify(prompt.name())));
            }
            templates.extend_from_slice(&saved.catalog.templates);
            resources.extend_from_slice(&saved.resources);
            skills.extend_from_slice(&saved.skills);
            instructions = instructions.or(saved.instructions.filter(|_| server.is_none()));
        }
        let catalog = Catalog::new(tools, templates, prompts);
        let (resources, skills) = (resources.into_iter().collect(), skills.into_iter().collect());
        Ok(Self { catalog, resources, skills, instructions, skipped })
    }

    /// Parses each server separately, with unqualified names, and returns the servers and their
    /// [`skipped`](Self::skipped) entries. `default_name` is the tool origin of an unnamed server.
    ///
    /// # Errors
    ///
    /// As for [`parse`](Self::parse).
    pub fn parse_servers(
        text: impl Into<String>,
        default_name: &str,
    ) -> Result<(Vec<SavedServer>, Vec<String>), CatalogError> {
        let json = RawJson::parse(text).map_err(|error| CatalogError(error.to_string()))?;
        let mut root = json.to_object().unwrap_or_default();
        let catalogs = root.remove(CATALOGS).and_then(RawJson::into_object);
        if catalogs.is_none() && !has_lists(&root) {
            let lists = LISTS.join("`, `");
            return Err(CatalogError(format!("expected an object with `{lists}` or `{CATALOGS}`")));
        }
        let (mut servers, mut skipped) = (Vec::new(), Vec::new());
        if has_lists(&root) || root.get("instructions").is_some() {
            servers.push(parse_server(None, default_name, root, &mut skipped));
        }
        for (name, lists) in catalogs.iter().flat_map(RawObject::iter) {
            match lists.to_object().filter(|lists| lists.is_empty() || has_lists(lists)) {
                Some(lists) => servers.push(parse_server(Some(name), name, lists, &mut skipped)),
                None => skipped.push(format!("{CATALOGS}.{name}: expected an object of lists")),
            }
        }
        Ok((servers, skipped))
    }

    /// Serializes the definitions in the format of [`parse`](Self::parse).
    pub fn to_json(
        catalog: &Catalog,
        resources: &[Resource],
        instructions: Option<String>,
    ) -> RawJson {
        let Catalog { tools, templates, prompts, .. } = catalog;
        let lists = [
            encode_list(tools),
            encode_list(resources),
            encode_list(templates),
            encode_list(prompts),
        ];
        RawObject::from_iter(lists).with_some("instructions", instructions).into()
    }

    /// Adds `skills`, if there are any, to the `lists` from [`to_json`](Self::to_json).
    pub fn add_skills(lists: RawObject, skills: &[Skill]) -> RawObject {
        let (key, entries) = encode_list(skills);
        lists.with_some(key, (!skills.is_empty()).then_some(entries))
    }

    /// The path, such as `tools[3]`, and the error of each invalid definition.
    pub fn skipped(&self) -> &[String] {
        &self.skipped
    }
}

fn has_lists(object: &RawObject) -> bool {
    LISTS.iter().any(|list| object.get(list).is_some_and(RawJson::is_array))
}

fn parse_server(
    name: Option<&str>,
    origin_name: &str,
    mut lists: RawObject,
    skipped: &mut Vec<String>,
) -> SavedServer {
    let path = name.map_or_default(|name| format!("{CATALOGS}.{name}."));
    let tools = assign_origins(origin_name, parse_list(&lists, &path, skipped));
    let prompts = parse_list(&lists, &path, skipped);
    let catalog = SavedCatalog {
        catalog: Catalog::new(tools, parse_list(&lists, &path, skipped), prompts),
        resources: parse_list(&lists, &path, skipped).into_iter().collect(),
        skills: parse_list(&lists, &path, skipped).into_iter().collect(),
        instructions: lists.get_str("instructions").map(Into::into),
        skipped: Vec::new(),
    };
    lists.remove(CATALOGS);
    SavedServer { name: name.map(Into::into), lists, catalog }
}

/// Sets the origin of each of `tools` to `server`.
pub(crate) fn assign_origins(server: &str, tools: Vec<Tool>) -> impl Iterator<Item = Tool> {
    tools.into_iter().map(move |tool| tool.clone().with_origin(Origin::new(server, tool.name())))
}

/// Returns the valid definitions of type `T` in `lists`, whose location in the file is `path`.
fn parse_list<T: Keyed + TryFrom<RawJson, Error = ShapeError>>(
    lists: &RawObject,
    path: &str,
    skipped: &mut Vec<String>,
) -> Vec<T> {
    let (mut definitions, mut keys) = (Vec::new(), HashSet::new());
    let items = lists.get_non_null(T::LIST_KEY).map_or(Some(Vec::new()), RawJson::to_array);
    if items.is_none() {
        skipped.push(format!("{path}{}: expected a list", T::LIST_KEY));
    }
    for (index, item) in items.into_iter().flatten().enumerate() {
        // Decoding rejects deep nesting and lone surrogates, which are invalid in a message.
        let error_message = match (item.decode::<serde_json::Value>(), T::try_from(item)) {
            (Err(error), _) => error.to_string(),
            (_, Err(error)) => error.to_string(),
            (Ok(value), Ok(tool))
                if T::LIST_KEY == Tool::LIST_KEY && !value["inputSchema"].is_object() =>
            {
                format!("`{}` needs `inputSchema`, an object", tool.key())
            }
            (_, Ok(definition)) if keys.insert(definition.key().to_owned()) => {
                definitions.push(definition);
                continue;
            }
            (_, Ok(duplicate)) => format!("`{}` is a duplicate", duplicate.key()),
        };
        skipped.push(format!("{path}{}[{index}]: {error_message}", T::LIST_KEY));
    }
    definitions
}

fn describe_no_server(name: &str) -> String {
    format!("`{name}` is from a saved catalogue, which has definitions and no server.")
}

#[async_trait]
impl Provider for SavedCatalog {
    fn capabilities(&self) -> Capabilities {
        let Catalog { tools, templates, prompts, .. } = &self.catalog;
        let to_feature = |count: usize| (count > 0).then_some(Feature::STATIC);
        let mut capabilities = Capabilities::default();
        capabilities.tools = to_feature(tools.len());
        capabilities.resources =
            to_feature(self.resources.len() + templates.len() + self.skills.len());
        capabilities.prompts = to_feature(prompts.len());
        capabilities
    }

    fn extension_capabilities(&self) -> RawObject {
        let settings = (!self.skills.is_empty()).then(skills::build_settings);
        RawObject::new().with_some(skills::EXTENSION_ID, settings)
    }

    fn instructions(&self) -> Option<String> {
        self.instructions.clone()
    }

    async fn catalog(&self, _: &Context) -> RpcResult<Catalog> {
        Ok(self.catalog.clone())
    }

    async fn resources(&self, cursor: Option<&str>, _: &Context) -> RpcResult<ResourcePage> {
        ResourcePage::from_list(&self.resources, cursor)
    }

    async fn call(&self, name: &str, _: RawJson, _: &Context) -> Reply<ToolResult> {
        let tools = &self.catalog.tools;
        tools.find(name).ok_or_else(|| RpcError::unknown("tool", name, tools.keys()))?;
        Ok(Outcome::Done(Err(ToolError::new(describe_no_server(name)))))
    }

    async fn read(&self, uri: &str, _: &Context) -> Reply<ReadResult> {
        self.resources.find(uri).ok_or_else(RpcError::resource_not_found)?;
        Err(RpcError::new(RpcError::INTERNAL_ERROR, describe_no_server(uri)))
    }

    async fn prompt(&self, name: &str, _: Arguments, _: &Context) -> Reply<PromptResult> {
        let prompts = &self.catalog.prompts;
        prompts.find(name).ok_or_else(|| RpcError::unknown("prompt", name, prompts.keys()))?;
        Err(RpcError::new(RpcError::INTERNAL_ERROR, describe_no_server(name)))
    }

    async fn request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        (!self.skills.is_empty()).ok_or_else(|| RpcError::method_not_found(method))?;
        skills::handle_request(self, method, &params, cx).await
    }
}

#[async_trait]
impl SkillSource for SavedCatalog {
    async fn list_skills(&self, _: &Context) -> RpcResult<(DefinitionList<Skill>, CacheHint)> {
        Ok((self.skills.clone(), CacheHint::default()))
    }
}
