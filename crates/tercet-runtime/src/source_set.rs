//! Open sources, and their aggregation into one provider.

use std::any::Any;
use std::collections::HashMap;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use tercet::{Provider, RawObject};
use tercet_config::format::DatabaseConfig;
use tercet_config::{Section, ServerSource, TrustLevel};
use tercet_gateway::{Merge, MergeError, Named, ResourceTools, ToolRules};
use tercet_sql::Database;

use crate::error::Error;
use crate::instructions::add_instructions;
use crate::sources::apis::TemplateFilter;
use crate::status::SourceDetails;

const RESOURCE_TOOLS_LABEL: &str = "--resources-as-tools";
const NAMESPACE_HINT: &str =
    "Name the server under `[servers.NAME]` in tercet.toml, so that its tools become NAME__TOOL";
const API_NAMESPACE_HINT: &str =
    "Name the API under `[apis.NAME]` in tercet.toml, so that its tools become NAME__OPERATION";

/// The name and filters of a source, whether or not it is open.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct SourceInfo {
    /// Its name in messages and in locks.
    pub(crate) label: String,
    /// `Some` if `label` is the namespace of its tools and prompts.
    pub(crate) rules: Option<ToolRules>,
    /// Whether the model may list and read all of its resources.
    pub(crate) resources_as_tools: bool,
    /// The file that declares the source, which determines its lock.
    pub(crate) file: Option<PathBuf>,
    pub(crate) former_label: Option<String>,
}

impl SourceInfo {
    pub(crate) fn from_server(server: &ServerSource) -> Self {
        let ServerSource { label, file, settings, extra_allow_lists, .. } = server.clone();
        let mut rules = ToolRules::default();
        (rules.allow, rules.deny) = (settings.allow, settings.deny);
        rules.descriptions = settings.descriptions.into_iter().collect();
        for list in extra_allow_lists {
            let mut restriction = ToolRules::default();
            restriction.allow = Some(list);
            rules.add_restrictions(&restriction);
        }
        let (rules, former_label) = (server.name().map(|_| rules), server.get_former_label());
        Self { label, rules, resources_as_tools: settings.resources_as_tools, file, former_label }
    }

    /// The namespace of its tools and prompts, if it has one.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.rules.as_ref().map(|_| &*self.label)
    }
}

/// One open source.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) info: SourceInfo,
    pub(crate) provider: Arc<dyn Provider>,
    pub(crate) trust_level: TrustLevel,
    /// For a server of a saved catalogue, its lists as they were saved. For an API, its lists.
    pub(crate) saved_lists: Option<RawObject>,
    pub(crate) details: SourceDetails,
}

impl Source {
    pub(crate) fn new_builtin(label: impl Into<String>, provider: Arc<dyn Provider>) -> Self {
        let info = SourceInfo { label: label.into(), ..SourceInfo::default() };
        let details = SourceDetails::Local { kind: "builtin", names: vec![info.label.clone()] };
        Self { info, provider, trust_level: TrustLevel::Builtin, saved_lists: None, details }
    }

    pub(crate) fn from_server(server: &ServerSource, provider: Arc<dyn Provider>) -> Self {
        let (info, details) = (SourceInfo::from_server(server), SourceDetails::default());
        Self { info, provider, trust_level: server.trust_level(), saved_lists: None, details }
    }

    pub(crate) fn is_builtin(&self) -> bool {
        self.trust_level == TrustLevel::Builtin
    }
}

/// The sources of one configuration. They can be aggregated again without opening any of them.
#[derive(Clone, Default)]
pub(crate) struct SourceSet {
    pub(crate) sources: Vec<Source>,
    /// Each database, including those without ad hoc SQL, with its section.
    pub(crate) databases: Vec<(Section<DatabaseConfig>, Arc<Database>)>,
    /// Whether the model may list and read every resource.
    pub(crate) resources_as_tools: bool,
    /// The parts of built-in sources whose resources the model may list and read.
    pub(crate) model_resources: Vec<Source>,
    /// The `instructions` of each file.
    pub(crate) instructions: Vec<String>,
    /// A one-line summary of each source, for the user.
    pub(crate) summaries: Vec<String>,
    pub(crate) cache: SourceCache,
}

impl SourceSet {
    /// Returns a name for all of the sources, for messages.
    pub(crate) fn get_label(&self) -> String {
        Vec::from_iter(self.sources.iter().map(|source| &*source.info.label)).join(" or ")
    }

    /// Aggregates the sources, listing each server without a namespace. A collision is an error.
    pub(crate) async fn build_checked_provider(&self) -> Result<Arc<dyn Provider>, Error> {
        let provider = self.create_merge().await.build().await.map_err(|error| match error {
            MergeError::Collision(collision) => {
                let mut servers = self.sources.iter().filter(|source| !source.is_builtin());
                let hint = match servers.find(|server| server.info.label == collision.second) {
                    Some(Source { details: SourceDetails::Api(_), .. }) => API_NAMESPACE_HINT,
                    Some(_) => NAMESPACE_HINT,
                    None => "Rename one",
                };
                Error::Collision { collision: collision.into(), hint }
            }
            other => Error::Merge(other.into()),
        })?;
        Ok(add_instructions(provider, &self.instructions))
    }

    /// Aggregates the sources without listing any server. A collision is a warning.
    pub(crate) async fn build_provider(&self) -> Arc<dyn Provider> {
        add_instructions(self.create_merge().await.build_lenient().await, &self.instructions)
    }

    async fn create_merge(&self) -> Merge {
        let mut merge = merge_sources(&self.sources);
        let servers = self.sources.iter().filter(|source| source.info.resources_as_tools);
        let reachable = Vec::from_iter(self.model_resources.iter().chain(servers).cloned());
        if self.resources_as_tools {
            merge.add_resource_tools(RESOURCE_TOOLS_LABEL);
        } else if !reachable.is_empty() {
            let resources = merge_sources(&reachable).build_lenient().await;
            merge.add(RESOURCE_TOOLS_LABEL, ResourceTools::new(resources));
        }
        merge
    }
}

/// Merges `sources`. One that is not built in cannot shadow a name or URI of another.
pub(crate) fn merge_sources<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Merge {
    let mut merge = Merge::new();
    for source in sources {
        let Source { info, trust_level, provider, details, .. } = source;
        let (info, trust_level) = (info.clone(), *trust_level);
        let provider = match details {
            SourceDetails::Api(api) => {
                Arc::new(TemplateFilter::new(provider.clone(), api.clone(), info.clone()))
            }
            _ => provider.clone(),
        };
        match (trust_level, info.rules) {
            (TrustLevel::Builtin, _) => merge.add(info.label, provider),
            (_, None) => merge.add_server(info.label, provider),
            (_, Some(mut rules)) => {
                rules.trusted = trust_level == TrustLevel::Trusted;
                merge.add_named(Named::new(info.label, provider, rules));
            }
        }
    }
    merge
}

/// The opened values of a configuration, each keyed by all the settings that it depends on.
///
/// A value that an edit does not reuse is closed when its last request has finished.
#[derive(Clone, Default)]
pub(crate) struct SourceCache {
    current: HashMap<String, Arc<dyn Any + Send + Sync>>,
    previous: HashMap<String, Arc<dyn Any + Send + Sync>>,
}

impl SourceCache {
    /// Creates the cache for the next configuration, which can reuse the values of this one.
    pub(crate) fn create_successor(&self) -> Self {
        Self { current: HashMap::new(), previous: self.current.clone() }
    }

    /// Drops the values that were not reused.
    pub(crate) fn release_unused(&mut self) {
        self.previous.clear();
    }

    /// Returns the previous configuration's value for `key`, if it has one.
    pub(crate) fn reuse_value<T: Any + Send + Sync>(&mut self, key: &str) -> Option<Arc<T>> {
        let value = self.previous.get(key)?.clone();
        self.current.insert(key.into(), value.clone());
        value.downcast().ok()
    }

    pub(crate) fn insert_value<T: Any + Send + Sync>(&mut self, key: String, value: T) -> Arc<T> {
        let value = Arc::new(value);
        self.current.insert(key, value.clone());
        value
    }

    pub(crate) fn reuse_or_open<T: Any + Send + Sync, E>(
        &mut self,
        key: impl Debug,
        open: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let key = format!("{key:?}");
        self.reuse_value(&key).map_or_else(|| Ok(self.insert_value(key, open()?)), Ok)
    }
}

/// Runs `function` on a blocking thread, which logs to the current subscriber.
pub(crate) async fn run_blocking<T: Send + 'static>(
    function: impl FnOnce() -> T + Send + 'static,
) -> T {
    let dispatcher = tracing::dispatcher::get_default(Clone::clone);
    tercet::run_blocking(move || tracing::dispatcher::with_default(&dispatcher, function)).await
}
