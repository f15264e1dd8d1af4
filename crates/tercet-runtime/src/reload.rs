//! Builds the supervised sources of a configuration, and replaces them after an edit.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tercet::Provider;
use tercet::provider::{Context, Live};
use tercet_budget::Budgeted;
use tercet_budget::results::ResultBudget;
use tercet_config::{Config, ConfigFile, HostSource, ServerRestrictions, ServerSource, TrustLevel};
use tercet_gateway::{ToolRules, Upstream};
use tercet_openapi::Api;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::budget::{build_budget, get_result_limit};
use crate::edit_barrier::EditBarrier;
use crate::error::Error;
use crate::locks::LockSet;
use crate::source_set::{Source, SourceCache, SourceSet, run_blocking};
use crate::sources::SourceBuilder;
use crate::status::{SourceDetails, StatusBoard};
use crate::upstreams::UpstreamRegistry;

/// The polling interval for the missing files of a rejected edit.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// If an edit takes longer than this to open, its restrictions are applied before the rest.
const RESTRICTION_DELAY: Duration = Duration::from_secs(1);

/// One version of each file that can be edited.
#[derive(Clone, Default)]
pub(crate) struct ConfigFiles {
    /// Each `tercet.toml`.
    pub(crate) files: Vec<Arc<ConfigFile>>,
    pub(crate) host_files: Vec<HostSource>,
}

impl ConfigFiles {
    pub(crate) fn from_config(config: &Config) -> Self {
        Self { files: config.files.clone(), host_files: config.host_files.clone() }
    }

    /// Lists what each file that can be read says about the server `name`, which `path` names.
    fn list_restrictions(&self, name: &str, path: &Path) -> Vec<ServerRestrictions> {
        let files = self.files.iter().filter(|file| file.snapshot().is_some());
        let restrictions = files.map(|file| {
            match file.path() == path {
                true => file.get_server_restrictions(name),
                false => None,
            }
            .unwrap_or_else(|| file.get_override_restrictions(name))
        });
        let host_file = self.host_files.iter().find(|file| file.path() == path);
        restrictions.chain(host_file.map(|file| file.get_server_restrictions(name))).collect()
    }

    /// Lists what the file at `path` says about `api`. Without `writes`, it denies each write.
    fn list_api_restrictions(&self, name: &str, path: &Path, api: &Api) -> Vec<ServerRestrictions> {
        let restrictions = self.files.iter().filter(|file| file.path() == path).map(|file| {
            let (mut restrictions, may_write) = file.get_api_restrictions(name);
            restrictions.deny.extend(api.list_write_tools().filter(|_| !may_write).map(Into::into));
            restrictions
        });
        restrictions.collect()
    }
}

/// Adds servers to sources, and applies the trust level of each source.
#[derive(Clone)]
pub(crate) struct Supervisor {
    pub(crate) registry: UpstreamRegistry,
    pub(crate) locks: Arc<LockSet>,
    /// Whether to skip collision checks, because a server without a namespace is too slow to list.
    pub(crate) skips_listing: bool,
}

impl Supervisor {
    /// Starts the servers of `config`, and waits for those without a namespace: their names can
    /// collide, and an error on the command line should end the command.
    pub(crate) async fn start_servers(
        &mut self,
        config: &Config,
        set: &mut SourceSet,
    ) -> Result<(), Error> {
        let is_only_source = config.servers.len() == 1 && set.sources.is_empty();
        let start_timeout =
            if is_only_source { Duration::MAX } else { Upstream::FIRST_LIST_TIMEOUT };
        let servers = self.add_servers(config, set);
        let futures = Vec::from_iter(servers.iter().map(|(server, upstream)| async move {
            if server.name().is_some() {
                Ok(None)
            } else {
                upstream.wait_for_start(start_timeout).await
            }
        }));
        let revisions = try_join_all(futures).await.map_err(Error::Start)?;
        for ((ServerSource { label, file, .. }, _), revision) in servers.iter().zip(revisions) {
            self.skips_listing |= file.is_none() && revision.is_none();
            set.summaries.push(match (file, revision) {
                (Some(file), _) => format!("{label} (an MCP server): in {}", file.display()),
                (_, Some(revision)) => format!("{label} (an MCP server of revision {revision})"),
                _ => format!("{label} (an MCP server that has not answered yet)"),
            });
        }
        Ok(())
    }

    /// Adds the servers of `config` to `set`. An invalid entry is logged and skipped.
    fn add_servers<'a>(
        &self,
        config: &'a Config,
        set: &mut SourceSet,
    ) -> Vec<(&'a ServerSource, Arc<Upstream>)> {
        let mut upstreams = Vec::new();
        for server in &config.servers {
            if let Some(error) = &server.error {
                tracing::warn!("{error}");
                continue;
            }
            let upstream = self.registry.supervise_server(server, config.options.limits.timeout);
            let is_remote = server.settings.url.is_some();
            set.sources.push_mut(Source::from_server(server, upstream.clone())).details =
                SourceDetails::Server { upstream: upstream.clone(), is_remote };
            upstreams.push((server, upstream));
        }
        self.locks.apply_pins(set);
        upstreams
    }

    pub(crate) async fn build_provider(&self, set: &SourceSet) -> Result<Arc<dyn Provider>, Error> {
        if self.skips_listing {
            Ok(set.build_provider().await)
        } else {
            set.build_checked_provider().await
        }
    }
}

/// The sources that are being served, and the handles through which an edit replaces them.
pub(crate) struct SourceReloader {
    /// The configuration at startup.
    pub(crate) config: Arc<Config>,
    pub(crate) supervisor: Supervisor,
    pub(crate) set: SourceSet,
    /// The servers of `set`.
    pub(crate) servers: Vec<ServerSource>,
    pub(crate) live: Live,
    pub(crate) barrier: EditBarrier,
    pub(crate) budget: Arc<Budgeted>,
    pub(crate) results: Arc<ResultBudget>,
    pub(crate) board: Arc<StatusBoard>,
}

/// The sources of an edit, before they are served.
struct OpenedEdit {
    config: Arc<Config>,
    set: SourceSet,
    provider: Arc<dyn Provider>,
}

/// An edit that could not be applied.
struct RejectedEdit {
    error: Error,
    /// The configuration, if a path that it names is missing or invalid.
    incomplete_config: Option<Arc<Config>>,
}

impl SourceReloader {
    /// Applies each version in `edits`, and sends those that succeed to `applied`. `None` in
    /// `edits` announces a newer version, and supersedes the one that is being opened.
    pub(crate) async fn apply_edits(
        &mut self,
        mut edits: watch::Receiver<Option<ConfigFiles>>,
        applied: watch::Sender<ConfigFiles>,
    ) {
        loop {
            let files = edits.borrow_and_update().clone();
            let mut incomplete_config = None;
            if let Some(files) = files {
                match self.open_edit(&files, &mut edits).await {
                    Some(Ok(edit)) => {
                        self.serve_edit(edit);
                        applied.send_replace(files);
                    }
                    outcome => {
                        self.apply_restrictions(&files).await;
                        let Some(Err(rejected)) = outcome else { continue };
                        tracing::error!(
                            "the edit is not applied, and the last valid state is served: {}",
                            rejected.error
                        );
                        self.board.set_edit_error(Some(rejected.error.to_string()));
                        incomplete_config = rejected.incomplete_config;
                    }
                }
            }
            tokio::select! {
                result = edits.changed() => if result.is_err() { return },
                () = wait_for_missing_files(incomplete_config, &self.set.cache) => {}
            }
        }
    }

    /// Returns `None` if `files` are superseded meanwhile. The access rules for the newer version
    /// may then lack the exceptions of this one.
    async fn open_edit(
        &mut self,
        files: &ConfigFiles,
        edits: &mut watch::Receiver<Option<ConfigFiles>>,
    ) -> Option<Result<OpenedEdit, RejectedEdit>> {
        let (supervisor, cache) = (self.supervisor.clone(), self.set.cache.create_successor());
        let mut attempt = pin!(open_sources(self.config.clone(), files.clone(), supervisor, cache));
        let result = match timeout(RESTRICTION_DELAY, &mut attempt).await {
            Ok(result) => result,
            Err(_) => {
                self.restrict_provider(files).await;
                tokio::select! {
                    result = attempt => result,
                    _ = edits.changed() => return None,
                }
            }
        };
        (!edits.has_changed().unwrap_or(false)).then_some(result)
    }

    fn serve_edit(&mut self, OpenedEdit { config, mut set, provider }: OpenedEdit) {
        if config.message_limits != self.config.message_limits {
            tracing::warn!("`[limits]` takes effect at the next start");
        }
        let get_audit = |config: &Config| Some(config.audit.as_ref()?.settings.clone());
        if get_audit(&config) != get_audit(&self.config) {
            tracing::warn!("`[audit]` takes effect at the next start");
        }
        set.cache.release_unused();
        set.suspend_databases(&config.files);
        (self.set, self.servers) = (set, config.servers.clone());
        // Requests run meanwhile, and one that reaches `provider` must find these settings.
        self.budget.set_budget(build_budget(&config));
        self.results.set_max_tokens(get_result_limit(&config));
        self.board.set_edit_error(None);
        self.replace_provider(provider);
        self.supervisor.registry.retain_servers(&self.servers, self.config.options.limits.timeout);
        tracing::info!("the edit is applied");
    }

    /// Applies the restrictions of an edit that is not served, and drains the servers that it
    /// disables.
    async fn apply_restrictions(&mut self, files: &ConfigFiles) {
        self.restrict_provider(files).await;
        self.supervisor.registry.retain_servers(&self.servers, self.config.options.limits.timeout);
    }

    /// Applies only the restrictions in `files`, never their additions, so that an unrelated error
    /// or an unreachable database cannot keep a denied tool available.
    async fn restrict_provider(&mut self, files: &ConfigFiles) {
        self.set.suspend_databases(&files.files);
        let mut edited = files.files.iter().filter(|file| file.snapshot().is_some());
        let allows_resources = self.config.options.resources_as_tools
            || edited.any(|file| file.may_allow_resources_as_tools());
        let mut is_changed = self.set.resources_as_tools && !allows_resources;
        self.set.resources_as_tools &= allows_resources;
        self.set.sources.retain_mut(|source| {
            let previous = (source.info.clone(), source.trust_level);
            let Source { info, trust_level, details, .. } = source;
            let Some(path) = &info.file else { return true };
            let restrictions = match details {
                SourceDetails::Api(api) => files.list_api_restrictions(&info.label, path, api),
                SourceDetails::UnavailableApi(_) => return true,
                _ => files.list_restrictions(&info.label, path),
            };
            let is_enabled = restrictions.iter().all(|table| table.enabled);
            info.resources_as_tools &= restrictions.iter().any(|table| table.resources_as_tools);
            if !restrictions.iter().any(|table| table.trust) {
                *trust_level = TrustLevel::Untrusted;
            }
            for ServerRestrictions { allow, deny, .. } in restrictions {
                let mut rules = ToolRules::default();
                (rules.allow, rules.deny) = (allow, deny);
                info.rules.get_or_insert_default().add_restrictions(&rules);
            }
            self.servers.retain(|other| is_enabled || other.name() != Some(&info.label));
            is_changed |= !is_enabled || previous != (info.clone(), *trust_level);
            is_enabled
        });
        if is_changed {
            self.replace_provider(self.set.build_provider().await);
            tracing::warn!("the edit's restrictions on servers are applied");
        }
    }

    /// Swaps `provider` in and compares the lists, in a new task if that has to wait for a server.
    fn replace_provider(&self, provider: Arc<dyn Provider>) {
        self.board.set_sources(&self.set, &self.servers, provider.clone());
        let live = self.live.clone();
        let mut replacement = Box::pin(async move { live.replace(provider).await });
        self.barrier.wait_for_polls();
        if (&mut replacement).now_or_never().is_none() {
            tokio::spawn(replacement);
        }
        self.barrier.wait_for_polls();
    }
}

async fn open_sources(
    base: Arc<Config>,
    files: ConfigFiles,
    supervisor: Supervisor,
    cache: SourceCache,
) -> Result<OpenedEdit, RejectedEdit> {
    let config = run_blocking(move || base.with_files(files.files, files.host_files)).await;
    let reject = |error| RejectedEdit { error: Error::Config(error), incomplete_config: None };
    let config = Arc::new(config.map_err(reject)?);
    let builder = SourceBuilder::open_files(config.clone(), cache).await;
    let incomplete_config = (!builder.errors.0.is_empty()).then(|| config.clone());
    let reject = |error| RejectedEdit { error, incomplete_config: incomplete_config.clone() };
    let mut set = builder.finish_set().await.map_err(reject)?;
    supervisor.add_servers(&config, &mut set);
    let provider = supervisor.build_provider(&set).await.map_err(reject)?;
    index_catalog(provider.clone(), &config);
    Ok(OpenedEdit { config, set, provider })
}

/// Builds the lists that are cached with `provider`, so that the first request after the edit does
/// not build them on an async thread. It does nothing if a server has not been listed yet.
fn index_catalog(provider: Arc<dyn Provider>, config: &Config) {
    let results = ResultBudget::new(provider, get_result_limit(config));
    results.catalog(&Context::default()).now_or_never();
}

/// Resolves when every path of `config` can be opened, and never for `None`. No database server is
/// contacted, since repeated failed logins can lock an account.
async fn wait_for_missing_files(config: Option<Arc<Config>>, cache: &SourceCache) {
    let Some(config) = config else { return std::future::pending().await };
    loop {
        sleep(RETRY_INTERVAL).await;
        let builder = SourceBuilder::open_files(config.clone(), cache.create_successor()).await;
        if builder.errors.0.is_empty() {
            return;
        }
    }
}
