//! One-shot inspection.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tercet::client::Client;
use tercet::protocol::skills::{Skill, SkillClient, SkillSource};
use tercet::provider::{Context, DefinitionList};
use tercet::{Provider, RawJson, RawObject, RpcError, TemplateIndex};
use tercet_config::{Config, ServerSource};
use tercet_gateway::{Definitions, Named, SavedCatalog, Upstream};
use tercet_sql::Limits;

use crate::error::Error;
use crate::locks::LockSet;
use crate::recursion_guard;
use crate::source_set::{Source, SourceCache, SourceInfo, SourceSet};
use crate::sources::SourceBuilder;
use crate::upstreams::{UpstreamRegistry, find_list_cache, require_usable_server};

/// The tools of `resources_as_tools`, which can access any server.
const RESOURCE_TOOLS: [&str; 2] = ["list_resources", "read_resource"];

/// Which servers an [`Inspection`] connects to.
#[derive(Clone, Copy, PartialEq)]
pub enum Selection<'a> {
    /// All servers. One that is unreachable or slow is reported and skipped, unless it is the only
    /// source.
    All,
    /// The servers that could have this tool or prompt.
    Name(&'a str),
    /// The servers that could have this resource.
    Uri(&'a str),
}

/// A one-shot view of the sources of a configuration. Each server is connected to once, and its
/// definitions are neither sanitised nor pinned, unless the options name a lock.
pub struct Inspection {
    pub(crate) config: Arc<Config>,
    pub(crate) set: SourceSet,
    pub(crate) servers: Vec<InspectedServer>,
    provider: Arc<dyn Provider>,
}

/// A source that is not built in, before any pin, filter or namespace.
pub(crate) struct InspectedServer {
    pub(crate) info: SourceInfo,
    pub(crate) state: ServerState,
}

pub(crate) enum ServerState {
    Connected(Arc<Client>),
    /// The lists of a saved catalogue.
    Saved(RawObject),
    Failed(Arc<Error>),
}

impl Inspection {
    /// Opens the sources of `config`, and connects to the servers of `selection` concurrently. They
    /// are added to `registry`, which the caller closes.
    ///
    /// # Errors
    ///
    /// If a source is missing or invalid, if two sources offer one name, or if a server that the
    /// selection depends on is unreachable.
    pub async fn open(
        config: Config,
        selection: Selection<'_>,
        registry: &UpstreamRegistry,
    ) -> Result<Self, Error> {
        let config = Arc::new(config);
        let (mut set, mut servers) = open_local_sources(&config).await?;
        let locks = match config.options.lock {
            Some(_) => Some(LockSet::load(&config).await?),
            None => None,
        };
        if set.summaries.is_empty() {
            require_usable_server(&config)?;
        }
        let mut candidates = &config.servers[..];
        if let Selection::Uri(uri) = selection
            && !candidates.is_empty()
            && has_builtin_resource(&set, uri).await
        {
            candidates = &[];
        }
        let (selected, is_owner) = select_servers(candidates, selection);
        let is_only_source =
            selected.len() == 1 && (set.sources.is_empty() || selected[0].name().is_none());
        let (is_required, timeout) = (is_only_source || is_owner, config.options.limits.timeout);
        let futures = Vec::from_iter(selected.iter().map(|&server| async move {
            let is_fatal = is_required || selection != Selection::All && server.name().is_none();
            match connect_and_list(server, registry, timeout, is_required).await {
                Err(error) if is_fatal => Err(error),
                result => Ok(result.inspect_err(|error| tracing::warn!("{error}"))),
            }
        }));
        for (server, result) in selected.iter().zip(try_join_all(futures).await?) {
            servers.push(add_server(&mut set, server, result));
        }
        locks.iter().for_each(|locks| locks.apply_pins(&mut set));
        let provider = set.build_checked_provider().await?;
        Ok(Self { config, set, servers, provider })
    }

    /// Connects to every server, ignoring collisions and unreachable servers, and applies no lock.
    pub(crate) async fn open_unchecked(
        config: Arc<Config>,
        registry: &UpstreamRegistry,
    ) -> Result<Self, Error> {
        let (mut set, mut servers) = open_local_sources(&config).await?;
        let timeout = config.options.limits.timeout;
        let futures = config.servers.iter().map(|server| registry.connect_once(server, timeout));
        let results = join_all(Vec::from_iter(futures)).await;
        for (server, result) in config.servers.iter().zip(results) {
            // Definitions that are approved now can be newer than the cached lists.
            find_list_cache(server).filter(|_| result.is_ok()).inspect(|cache| cache.mark_stale());
            servers.push(add_server(&mut set, server, result));
        }
        let provider = set.build_provider().await;
        Ok(Self { config, set, servers, provider })
    }

    /// All of the sources as one provider.
    pub fn provider(&self) -> &Arc<dyn Provider> {
        &self.provider
    }

    /// Fetches the skills of all of the sources.
    ///
    /// # Errors
    ///
    /// If the only source is a server, and it is unreachable.
    pub async fn fetch_skills(&self) -> Result<DefinitionList<Skill>, RpcError> {
        fetch_skills(&*self.provider).await
    }

    /// Returns a name for all of the sources, for messages.
    pub fn get_label(&self) -> String {
        self.set.get_label()
    }

    /// The number of selected servers and saved catalogues.
    pub fn server_count(&self) -> usize {
        self.servers.len()
    }

    /// Whether a server with a valid entry was skipped because it was unreachable.
    pub fn is_incomplete(&self) -> bool {
        self.servers.iter().any(|server| {
matches!(&server.state, ServerState::Failed(error) if error.is_connection_error())
})
    }

    /// Builds the error for a tool or prompt `name` that is not among `known`. It names the servers
    /// that were not selected.
    pub fn build_unknown_error<'a>(
        &self,
        kind: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> RpcError {
        let error = RpcError::unknown(kind, name, known);
        let names = self.config.servers.iter().filter_map(ServerSource::name);
        let is_selected = |name: &str| self.servers.iter().any(|server| server.info.label == name);
        let names = Vec::from_iter(names.filter(|name| !is_selected(name))).join(", ");
        if names.is_empty() {
            return error;
        }
        let message =
            format!("{error} A server's {kind} is named SERVER__NAME, for these: {names}.");
        error.with_message(message)
    }
}

impl InspectedServer {
    pub(crate) fn client(&self) -> Option<&Client> {
        if let ServerState::Connected(client) = &self.state { Some(client) } else { None }
    }

    /// Whether it is a saved catalogue without instructions or definitions.
    pub(crate) fn is_empty_catalog(&self) -> bool {
        let ServerState::Saved(lists) = &self.state else { return false };
        let is_empty =
            |key| lists.get(key).and_then(RawJson::to_array).is_none_or(|items| items.is_empty());
        lists.get_str("instructions").is_none()
            && ["tools", "resources", "resourceTemplates", "prompts", "skills"]
                .into_iter()
                .all(is_empty)
    }

    /// Fetches the current raw definitions that a lock covers.
    pub(crate) async fn fetch_definitions(&self) -> Result<Definitions, Arc<Error>> {
        match &self.state {
            ServerState::Connected(client) => {
                let lists = client.fetch_raw_definitions(&Context::default()).await;
                let lists = lists.map_err(Error::from)?;
                let skills = fetch_skills(&**client).await.map_err(Error::from)?;
                Ok(Definitions::from_lists(&SavedCatalog::add_skills(lists, &skills)))
            }
            ServerState::Saved(lists) => Ok(Definitions::from_lists(lists)),
            ServerState::Failed(error) => Err(error.clone()),
        }
    }
}

/// Fetches the skills of `provider`. If it rejects the request, it has none.
async fn fetch_skills(provider: &dyn Provider) -> Result<DefinitionList<Skill>, RpcError> {
    let client = SkillClient::new(provider);
    if !client.is_supported() {
        return Ok(DefinitionList::default());
    }
    match client.list_skills(&Context::default()).await {
        Err(error) if !error.is_unreachable() => {
            tracing::warn!("cannot list the skills: {error}");
            Ok(DefinitionList::default())
        }
        result => Ok(result?.0),
    }
}

async fn open_local_sources(
    config: &Arc<Config>,
) -> Result<(SourceSet, Vec<InspectedServer>), Error> {
    recursion_guard::declare_sources(config);
    let builder = SourceBuilder::open_files(config.clone(), SourceCache::default()).await;
    let set = builder.finish_set().await?;
    let servers = Vec::from_iter(set.sources.iter().filter_map(|source| {
        let state = ServerState::Saved(source.saved_lists.clone()?);
        Some(InspectedServer { info: source.info.clone(), state })
    }));
    Ok((set, servers))
}

fn add_server(
    set: &mut SourceSet,
    server: &ServerSource,
    result: Result<Arc<Client>, Error>,
) -> InspectedServer {
    set.sources.extend(result.iter().map(|client| Source::from_server(server, client.clone())));
    let state =
        result.map_or_else(|error| ServerState::Failed(error.into()), ServerState::Connected);
    InspectedServer { info: SourceInfo::from_server(server), state }
}

/// Whether a built-in source lists `uri`, or has a template that matches it.
async fn has_builtin_resource(set: &SourceSet, uri: &str) -> bool {
    let cx = &Context::default();
    for source in &set.sources {
        if !source.is_builtin() {
            continue;
        }
        let templates = source.provider.catalog(cx).await.unwrap_or_default().templates;
        if TemplateIndex::from_texts(templates.keys()).find_match(uri).is_some() {
            return true;
        }
        let listed = source.provider.resources(None, cx).await.unwrap_or_default().resources;
        if listed.iter().any(|resource| resource.uri() == uri) {
            return true;
        }
    }
    false
}

/// Returns the servers that could have the item of `selection`, and whether no other source can.
fn select_servers<'a>(
    servers: &'a [ServerSource],
    selection: Selection,
) -> (Vec<&'a ServerSource>, bool) {
    let is_owner = |server: &ServerSource| match (selection, server.name()) {
        (Selection::Name(name), Some(namespace)) => Named::matches_name(namespace, name),
        (Selection::Uri(uri), Some(namespace)) => Named::matches_uri(namespace, uri),
        _ => false,
    };
    let owners = Vec::from_iter(servers.iter().filter(|server| is_owner(server)));
    match selection {
        // An alias without `__` could also be the name of another source's tool.
        Selection::Name(name) if !name.contains("__") || owners.is_empty() => {
            let is_needed = |server: &&ServerSource| {
                server.name().is_none() || is_owner(server) || RESOURCE_TOOLS.contains(&name)
            };
            (servers.iter().filter(is_needed).collect(), false)
        }
        _ if owners.is_empty() => (servers.iter().collect(), false),
        _ => (owners, true),
    }
}

/// Connects to and lists `server`, within [`Upstream::FIRST_LIST_TIMEOUT`] unless `is_required` or a
/// timeout is configured.
async fn connect_and_list(
    server: &ServerSource,
    registry: &UpstreamRegistry,
    timeout: Duration,
    is_required: bool,
) -> Result<Arc<Client>, Error> {
    let listing = async {
        let client = registry.connect_once(server, timeout).await?;
        if server.name().is_some() || !is_required {
            let catalog = client.catalog(&Context::default()).await;
            catalog.map_err(|cause| Error::List { server: server.label.clone(), cause })?;
        }
        Ok(client)
    };
    let has_timeout =
        timeout != Limits::DEFAULT.timeout || server.settings.startup_timeout.is_some();
    if is_required || has_timeout {
        return listing.await;
    }
    let result = tokio::time::timeout(Upstream::FIRST_LIST_TIMEOUT, listing).await;
    result.unwrap_or_else(|_| Err(Error::ListTimeout { server: server.label.clone() }))
}
