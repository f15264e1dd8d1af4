//! Aggregation of several providers into one, and the part that owns each name in it.

mod resources;
mod routing;
mod skills;
mod uri_ownership;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use tercet::protocol::skills::SkillClient;
use tercet::protocol::{ResourceTemplate, Tool};
use tercet::provider::{Catalog, Context, DefinitionList, Keyed};
use tercet::{Provider, RpcError};

use self::routing::MergedProvider;
use crate::namespace::get_server_name;
use crate::uri_prefix::UriPrefix;
use crate::{Named, ResourceTools, has_equal_items};

/// A builder that combines providers into one, without renaming their items.
///
/// Views and skills are merged. Any other protocol extension is offered if exactly one provider
/// declares it, and a request that several could handle fails with an error that names them.
///
/// ```
/// # use tercet::Router;
/// # use tercet_gateway::Merge;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let bell = Router::new().tool("ring", "Ring the bell", || async { "ding" }).build()?;
/// let clock = Router::new().resource("clock://now", "The time", || async { "noon" }).build()?;
///
/// let mut merge = Merge::new();
/// merge.add("the bell", bell);
/// merge.add("the clock", clock);
/// let provider = merge.build().await?;
/// # Ok(()) }
/// ```
#[derive(Default)]
pub struct Merge {
    parts: Vec<Part>,
}

struct Part {
    label: String,
    provider: Arc<dyn Provider>,
    role: Role,
    /// For a server, the prefixes that disambiguate its URIs.
    uri_prefixes: Vec<UriPrefix>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Local,
    /// The resource tools, which read from the merged provider.
    ResourceTools,
    Server,
    /// A server whose label is the namespace of its names.
    Named,
}

impl Part {
    fn is_server(&self) -> bool {
        matches!(self.role, Role::Server | Role::Named)
    }

    fn has_resources(&self) -> bool {
        self.provider.capabilities().resources.is_some()
    }

    fn has_skills(&self) -> bool {
        SkillClient::new(&*self.provider).is_supported()
    }

    /// Returns `uri` with the prefix of this part, if it is a server.
    fn qualify_uri(&self, uri: &str) -> Option<String> {
        self.uri_prefixes.iter().find_map(|prefix| prefix.add_to(uri))
    }
}

/// The index of the named server whose namespace `name` is in.
fn find_named_server(parts: &[Part], name: &str) -> Option<usize> {
    let server = get_server_name(name)?;
    parts.iter().position(|part| part.role == Role::Named && part.label == server)
}

/// The index of the server whose prefix `uri` has, that prefix, and the server's own form of `uri`.
fn strip_uri_prefix<'a>(parts: &'a [Part], uri: &str) -> Option<(usize, &'a UriPrefix, String)> {
    parts.iter().enumerate().find_map(|(index, part)| {
        part.uri_prefixes.iter().find_map(|prefix| Some((index, prefix, prefix.strip_from(uri)?)))
    })
}

/// An error from [`Merge::build`].
#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    /// Two providers use the same name.
    #[error(transparent)]
    Collision(Collision),
    /// A provider's catalog could not be listed.
    #[error("cannot list {label}: {cause}")]
    #[allow(missing_docs)]
    ListFailed { label: String, cause: RpcError },
}

/// A name that two providers use.
#[derive(Debug, thiserror::Error)]
#[error("{first} and {second} both offer the {kind} `{name}`")]
#[non_exhaustive]
pub struct Collision {
    /// `tool`, `prompt` or `resource template`.
    pub kind: &'static str,
    /// The name, or the URI template.
    pub name: String,
    /// The label of the provider that owns the name.
    pub first: String,
    /// The label of the conflicting provider.
    pub second: String,
}

impl Merge {
    /// Creates an empty builder.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a local provider, named `label` in messages. Resources are listed and resolved in
    /// insertion order.
    pub fn add(&mut self, label: impl Into<String>, provider: impl Provider) {
        self.push_part(label.into(), Arc::new(provider), Role::Local);
    }

    /// Adds an upstream server without a namespace. It cannot override another provider's names or
    /// URIs. An ambiguous URI is rewritten to `tercet://LABEL/URI` in lists and results, or for a
    /// view or a skill to `SCHEME://tercet.LABEL/PATH`.
    pub fn add_server(&mut self, label: impl Into<String>, provider: impl Provider) {
        self.push_part(label.into(), Arc::new(provider), Role::Server);
    }

    /// Like [`add_server`](Self::add_server), for a namespaced server. Its names cannot collide, so
    /// it is listed lazily.
    pub fn add_named(&mut self, server: Named) {
        self.push_part(server.name.clone(), Arc::new(server), Role::Named);
    }

    /// Adds the tools of [`ResourceTools`], over all merged resources.
    pub fn add_resource_tools(&mut self, label: impl Into<String>) {
        // This part only lists the tools. The merged provider is the source of their calls.
        let tools = ResourceTools::new(MergedProvider::new(Vec::new()));
        self.push_part(label.into(), Arc::new(tools), Role::ResourceTools);
    }

    /// Returns the merged provider. A single provider is returned unchanged, without being listed.
    /// After a later collision, the name stays with its current owner.
    ///
    /// # Errors
    ///
    /// If two providers use one name, or one that is not a named server cannot be listed.
    pub async fn build(self) -> Result<Arc<dyn Provider>, MergeError> {
        if let Some(provider) = self.get_sole_provider() {
            return Ok(provider);
        }
        let (merged, cx) = (self.into_merged(), Context::default());
        let parts = merged.parts.iter().enumerate().filter(|(_, part)| part.role != Role::Named);
        let catalogs = try_join_all(parts.map(async |(index, part)| {
            let to_error = |cause| MergeError::ListFailed { label: part.label.clone(), cause };
            Ok((index, part.provider.catalog(&cx).await.map_err(to_error)?))
        }));
        match merged.index_catalogs(catalogs.await?).1.into_iter().next() {
            Some(collision) => Err(MergeError::Collision(collision)),
            None => Ok(merged),
        }
    }

    /// Like [`build`](Self::build), but it lists no server, and a collision is a warning.
    pub async fn build_lenient(self) -> Arc<dyn Provider> {
        if let Some(provider) = self.get_sole_provider() {
            return provider;
        }
        let merged = self.into_merged();
        merged.index_and_warn(merged.list_parts(merged.local_indexes(), &Context::default()).await);
        merged
    }

    fn push_part(&mut self, label: String, provider: Arc<dyn Provider>, role: Role) {
        self.parts.push(Part { label, provider, role, uri_prefixes: Vec::new() });
    }

    /// Returns the only provider, unless it is a named server, whose URI prefix needs routing.
    fn get_sole_provider(&self) -> Option<Arc<dyn Provider>> {
        let [part] = &self.parts[..] else { return None };
        matches!(part.role, Role::Local | Role::Server).then(|| part.provider.clone())
    }

    fn into_merged(mut self) -> Arc<MergedProvider> {
        self.parts.sort_by_key(|part| (part.is_server(), part.role == Role::Server));
        let mut used_labels = HashSet::new();
        for part in self.parts.iter_mut().filter(|part| part.is_server()) {
            let numbered = (2..).map(|number| format!("{}-{number}", part.label));
            let mut labels = [part.label.clone()].into_iter().chain(numbered);
            let label = labels.find(|label| used_labels.insert(label.clone()));
            part.uri_prefixes = label.map_or_default(|label| UriPrefix::list_for_server(&label));
        }
        MergedProvider::new(self.parts)
    }
}

/// Maps a name to the index of its part.
type Owners = HashMap<String, usize>;

#[derive(Default)]
struct NameIndex {
    /// The catalog of each part.
    sources: Vec<Catalog>,
    catalog: Catalog,
    tools: Owners,
    prompts: Owners,
    templates: Owners,
}

impl NameIndex {
    /// Whether `catalog` has the same definitions as the indexed catalog of the part at `index`.
    fn is_current(&self, index: usize, catalog: &Catalog) -> bool {
        let indexed = &self.sources[index];
        has_equal_items(&indexed.tools, &catalog.tools)
            && has_equal_items(&indexed.prompts, &catalog.prompts)
            && has_equal_items(&indexed.templates, &catalog.templates)
    }

    /// Merges `sources` again. A name that several parts list stays with its current owner.
    fn rebuild_index(&mut self, parts: &[Part]) -> Vec<Collision> {
        let Self { sources, catalog, tools, prompts, templates } = self;
        let mut collisions = Vec::new();
        let lists = prefix_views(parts, sources);
        catalog.tools = merge_lists("tool", parts, lists, tools, &mut collisions);
        let lists = sources.iter().map(|source| source.prompts.clone()).collect();
        catalog.prompts = merge_lists("prompt", parts, lists, prompts, &mut collisions);
        let lists = prefix_templates(parts, sources);
        catalog.templates =
            merge_lists("resource template", parts, lists, templates, &mut collisions);
        collisions
    }
}

/// The tools of each part. A server's view gets its URI prefix if another part has the same view.
fn prefix_views(parts: &[Part], sources: &[Catalog]) -> Vec<DefinitionList<Tool>> {
    let list_views = |source: &Catalog| source.tools.iter().filter_map(Tool::view_uri).collect();
    let views: Vec<HashSet<_>> = sources.iter().map(list_views).collect();
    let is_ambiguous = |uri: &String| {
        strip_uri_prefix(parts, uri).is_some()
            || views.iter().filter(|uris| uris.contains(uri)).count() > 1
    };
    let prefix_part = |(index, source): (usize, &Catalog)| {
        let rewrite = |tool: &Tool| {
            let uri = tool.view_uri().filter(is_ambiguous);
            let uri = uri.and_then(|uri| parts[index].qualify_uri(&uri));
            uri.into_iter().fold(tool.clone(), Tool::with_view_uri)
        };
        match views[index].iter().any(is_ambiguous) {
            true => source.tools.iter().map(rewrite).collect(),
            false => source.tools.clone(),
        }
    };
    sources.iter().enumerate().map(prefix_part).collect()
}

/// The templates of each part. A server's template gets its URI prefix if it could expand to a URI
/// that another part's template could.
fn prefix_templates(parts: &[Part], sources: &[Catalog]) -> Vec<DefinitionList<ResourceTemplate>> {
    let overlapping = find_overlapping_literals(sources);
    let prefix_part = |(index, source): (usize, &Catalog)| {
        let is_ambiguous = |text: &str| {
            strip_uri_prefix(parts, text).is_some()
                || overlapping.contains(&(get_first_literal(text), index))
        };
        let rewrite = |template: &ResourceTemplate| match template.uri_template() {
            text if is_ambiguous(text)
                && let Some(text) = parts[index].qualify_uri(text) =>
            {
                template.clone().with("uriTemplate", text)
            }
            _ => template.clone(),
        };
        match parts[index].is_server() {
            true => source.templates.iter().map(rewrite).collect(),
            false => source.templates.clone(),
        }
    };
    sources.iter().enumerate().map(prefix_part).collect()
}

/// Returns each first literal of a template that is a prefix of one in another part, or has one as
/// a prefix. Each comes with the index of its part.
fn find_overlapping_literals(sources: &[Catalog]) -> HashSet<(&str, usize)> {
    let literals = sources.iter().enumerate().flat_map(|(index, source)| {
        source.templates.keys().map(move |text| (get_first_literal(text), index))
    });
    // In sorted order, the prefixes of the current literal form a stack.
    let (mut overlapping, mut prefixes) = (HashSet::new(), Vec::<(&str, usize)>::new());
    for (literal, index) in BTreeSet::from_iter(literals) {
        while prefixes.pop_if(|(prefix, _)| !literal.starts_with(*prefix)).is_some() {}
        for &prefix in prefixes.iter().filter(|(_, other_index)| *other_index != index) {
            overlapping.extend([prefix, (literal, index)]);
        }
        prefixes.push((literal, index));
    }
    overlapping
}

/// The text before the first variable of `template`.
fn get_first_literal(template: &str) -> &str {
    template.split('{').next().unwrap_or_default()
}

/// Merges `lists`, one for each of `parts`, and updates `owners`.
fn merge_lists<T: Keyed>(
    kind: &'static str,
    parts: &[Part],
    lists: Vec<DefinitionList<T>>,
    owners: &mut Owners,
    collisions: &mut Vec<Collision>,
) -> DefinitionList<T> {
    owners.retain(|name, owner| lists[*owner].find(name).is_some());
    let mut items = Vec::new();
    for (index, (part, list)) in parts.iter().zip(&lists).enumerate() {
        for item in list.iter() {
            let name = item.key();
            // A named server's names are reserved even while it is down.
            let reserved = (part.role == Role::Server).then(|| find_named_server(parts, name));
            let owner = reserved.flatten().unwrap_or_else(|| {
                let owner = owners.entry(name.into()).or_insert(index);
                if parts[*owner].is_server() && !part.is_server() {
                    *owner = index;
                }
                *owner
            });
            if owner == index {
                items.push(item.clone());
            } else {
                let (first, second) = (parts[owner].label.clone(), part.label.clone());
                collisions.push(Collision { kind, name: name.into(), first, second });
            }
        }
    }
    items.into_iter().collect()
}
