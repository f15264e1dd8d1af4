//! The shared record of which sources are served.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tercet::Provider;
use tercet_config::{Config, ServerSource};
use tercet_gateway::Upstream;
use tercet_openapi::Api;
use tercet_sql::Database;
use tokio::sync::watch;
use tokio::time::timeout;

use super::calls::CallCounts;
use crate::source_set::{Source, SourceSet};

/// What the status says about a source, apart from its tools.
#[derive(Clone, Default)]
pub(crate) enum SourceDetails {
    /// A server of a saved catalogue, or one that is connected to only once.
    #[default]
    Catalog,
    /// A supervised server.
    Server { upstream: Arc<Upstream>, is_remote: bool },
    /// The operations of an OpenAPI document.
    Api(Arc<Api>),
    /// An API whose document could not be fetched, with the error.
    UnavailableApi(String),
    /// The ad hoc databases, which share their tools.
    Databases(Vec<Arc<Database>>),
    /// Built-in sources of one kind, which cannot be down.
    Local { kind: &'static str, names: Vec<String> },
}

/// The sources of a runtime, and their use. The reloader writes it, and the status is read from it.
pub(crate) struct StatusBoard {
    pub(super) started_at: SystemTime,
    pub(super) url: OnceLock<String>,
    pub(super) calls: CallCounts,
    /// Signals that the sources, or the state of a server, have changed.
    pub(super) changes: watch::Sender<()>,
    served: Mutex<Arc<ServedSources>>,
    edit_errors: Mutex<EditErrors>,
}

pub(super) struct ServedSources {
    pub(super) sources: Vec<Source>,
    /// The databases that only declared entries use.
    pub(super) private_databases: Vec<Arc<Database>>,
    /// The servers whose entries cannot be used.
    pub(super) invalid_servers: Vec<ServerSource>,
    /// The aggregate of `sources`, with their namespaces and filters.
    pub(super) provider: Arc<dyn Provider>,
}

/// Why edits are not applied.
#[derive(Default)]
struct EditErrors {
    sources: Option<String>,
    host_file: Option<String>,
}

impl ServedSources {
    fn new(set: &SourceSet, servers: &[ServerSource], provider: Arc<dyn Provider>) -> Arc<Self> {
        let invalid_servers = servers.iter().filter(|server| server.error.is_some()).cloned();
        let (sources, invalid_servers) = (set.sources.clone(), invalid_servers.collect());
        let databases = set.databases.iter().filter(|(section, _)| !section.settings.ad_hoc);
        let private_databases = databases.map(|(_, database)| database.clone()).collect();
        Arc::new(Self { sources, private_databases, invalid_servers, provider })
    }

    pub(super) fn list_upstreams(&self) -> impl Iterator<Item = (&Source, &Upstream)> {
        self.sources.iter().filter_map(|source| match &source.details {
            SourceDetails::Server { upstream, .. } => Some((source, &**upstream)),
            _ => None,
        })
    }

    /// Whether a file names a server, so that the runtime is a gateway and not only a proxy.
    pub(super) fn has_named_servers(&self) -> bool {
        !self.invalid_servers.is_empty()
            || self.list_upstreams().any(|(source, _)| source.info.rules.is_some())
    }
}

impl StatusBoard {
    /// Creates a board for `set`, which `provider` aggregates. `changes` is its servers' signal.
    pub(crate) fn new(
        config: &Config,
        set: &SourceSet,
        provider: Arc<dyn Provider>,
        changes: watch::Sender<()>,
    ) -> Self {
        Self {
            started_at: SystemTime::now(),
            url: OnceLock::new(),
            calls: CallCounts::default(),
            changes,
            served: Mutex::new(ServedSources::new(set, &config.servers, provider)),
            edit_errors: Mutex::default(),
        }
    }

    /// Records that `provider`, which aggregates `set`, is served from now on.
    pub(crate) fn set_sources(
        &self,
        set: &SourceSet,
        servers: &[ServerSource],
        provider: Arc<dyn Provider>,
    ) {
        *self.served.lock() = ServedSources::new(set, servers, provider);
        self.changes.send_replace(());
    }

    pub(crate) fn set_url(&self, url: &str) {
        let _ = self.url.set(url.into());
    }

    /// Records why the last edit could not be opened, or that it was applied.
    pub(crate) fn set_edit_error(&self, error: Option<String>) {
        self.edit_errors.lock().sources = error;
        self.changes.send_replace(());
    }

    /// Records why a host's file cannot be parsed, or that all of them can.
    pub(crate) fn set_host_file_error(&self, error: Option<String>) {
        self.edit_errors.lock().host_file = error;
    }

    pub(super) fn get_edit_error(&self) -> Option<String> {
        let EditErrors { sources, host_file } = &*self.edit_errors.lock();
        sources.iter().chain(host_file).cloned().reduce(|first, second| first + "\n" + &second)
    }

    pub(super) fn served_sources(&self) -> Arc<ServedSources> {
        self.served.lock().clone()
    }

    /// Returns a future that resolves when the instructions of each current server are known, or it
    /// has failed or is overdue. It waits at most `remote_timeout` for a server with a URL.
    pub(crate) fn wait_for_handshakes(
        &self,
        remote_timeout: Duration,
    ) -> impl Future<Output = ()> + use<> {
        let sources = self.served_sources().sources.clone().into_iter();
        let waits = sources.filter_map(|source| {
            let SourceDetails::Server { upstream, is_remote } = source.details else { return None };
            let max_wait = if is_remote { remote_timeout } else { Upstream::FIRST_LIST_TIMEOUT };
            Some(timeout(max_wait, upstream.wait_for_handshake()))
        });
        let all = join_all(waits);
        async move { drop(all.await) }
    }
}
