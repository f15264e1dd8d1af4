//! Supervised serving.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tercet::provider::{Cancellation, Context, Live};
use tercet::{Provider, Server};
use tercet_budget::Budgeted;
use tercet_budget::results::ResultBudget;
use tercet_config::Config;
use tercet_display::QueryDisplay;
use tercet_gateway::{AppTools, LoopDetection};
use tercet_team::Access;
use tercet_team::setup::{HttpEndpoint, HttpServer, PolicyReloader, open_audit_log};
use tokio::task::JoinSet;

use crate::budget::{apply_budget, get_result_limit};
use crate::edit_barrier::EditBarrier;
use crate::error::Error;
use crate::locks::LockSet;
use crate::recursion_guard;
use crate::reload::{SourceReloader, Supervisor};
use crate::source_set::{SourceCache, run_blocking};
use crate::sources::SourceBuilder;
use crate::status::{OutageLog, StatusBoard, StatusLayer, StatusSocket};
use crate::upstreams::{UpstreamRegistry, require_usable_server};
use crate::watcher::watch_files;

/// How long an HTTP server's first clients wait for a server with a URL. That URL can lead back to
/// this process, which would then wait for itself.
const REMOTE_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);

/// The sources of a configuration, prepared for serving to a model.
///
/// Other servers are kept running, and their definitions are sanitised and pinned. Edits of locks
/// apply from startup, and edits of `tercet.toml` and hosts' files apply while the runtime is served.
pub struct Runtime {
    config: Arc<Config>,
    sources: Arc<dyn Provider>,
    budget: Arc<Budgeted>,
    board: Arc<StatusBoard>,
    summaries: Vec<String>,
    label: String,
    supervisor: Supervisor,
    /// `None` if there is no file to edit.
    reloader: Option<SourceReloader>,
    lock_watcher: JoinSet<()>,
}

impl Runtime {
    /// Opens the sources of `config`, and starts its servers.
    ///
    /// # Errors
    ///
    /// If a source or a lock is missing or invalid, if two sources offer one name, or if a server
    /// without a namespace fails to start.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let registry = UpstreamRegistry::default();
        let result = Self::start_with_registry(config, &registry).await;
        if result.is_err() {
            registry.close().await;
        }
        result
    }

    /// Like [`start`](Self::start), but the caller closes `registry` after an error or a
    /// cancellation.
    ///
    /// # Errors
    ///
    /// Those of [`start`](Self::start).
    pub async fn start_with_registry(
        config: Config,
        registry: &UpstreamRegistry,
    ) -> Result<Self, Error> {
        let (config, is_recursive) =
            run_blocking(|| recursion_guard::exclude_served_sources(config)).await?;
        let config = Arc::new(config);
        let builder = SourceBuilder::open_files(config.clone(), SourceCache::default()).await;
        let mut set = builder.finish_set().await?;
        let locks = Arc::new(LockSet::load(&config).await?);
        if set.summaries.is_empty() && !is_recursive {
            require_usable_server(&config)?;
        }
        let mut supervisor =
            Supervisor { registry: registry.clone(), locks: locks.clone(), skips_listing: false };
        supervisor.start_servers(&config, &mut set).await?;
        let mut sources = supervisor.build_provider(&set).await?;
        let board = StatusBoard::new(&config, &set, sources.clone(), registry.state_changes());
        let board = Arc::new(board);

        // A live provider gives no cache hints, so it is used only if an edit is possible.
        let is_editable = !config.host_files.is_empty()
            || config.files.iter().any(|file| file.snapshot().is_some());
        let live = is_editable.then(|| Live::new(sources.clone()));
        if let Some(live) = &live {
            sources = Arc::new(live.clone());
        }
        sources = Arc::new(StatusLayer { inner: sources, board: board.clone() });
        let barrier = EditBarrier::default();
        let permitted = barrier.wrap_provider(Access::new(sources.clone()));
        let permitted = AppTools::new(QueryDisplay::new(permitted));
        let results = ResultBudget::new(permitted, get_result_limit(&config));
        let (results, outages) = (Arc::new(results), board.clone());
        let budget = apply_budget(results.clone(), &config)?
            .with_unavailable_servers(move |cx| outages.list_unavailable_servers(cx.caller()));
        let budget = Arc::new(budget);
        let (summaries, label) = (set.summaries.clone(), set.get_label());
        let reloader = live.map(|live| {
            let (config, supervisor, budget) = (config.clone(), supervisor.clone(), budget.clone());
            let (servers, board) = (config.servers.clone(), board.clone());
            SourceReloader {
                config,
                supervisor,
                set,
                servers,
                live,
                barrier,
                budget,
                results,
                board,
            }
        });
        let mut lock_watcher = JoinSet::new();
        lock_watcher.spawn(watch_files(locks, None, None, Cancellation::new()));
        Ok(Self {
            config,
            sources,
            budget,
            board,
            summaries,
            label,
            supervisor,
            reloader,
            lock_watcher,
        })
    }

    /// The provider for a model: the sources, within the token budget and the caller's permissions.
    pub fn provider(&self) -> &Arc<Budgeted> {
        &self.budget
    }

    /// The sources with their pins, but without the budget and access control.
    pub fn sources(&self) -> &Arc<dyn Provider> {
        &self.sources
    }

    /// A one-line summary of each source at startup, for the user.
    pub fn summaries(&self) -> &[String] {
        &self.summaries
    }

    /// A name for all of the sources, for messages.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Returns a future that resolves when the instructions and extensions of the servers are known,
    /// or at most 7.5 s after their start. A client reads those only once.
    pub fn wait_for_handshakes(&self) -> impl Future<Output = ()> + use<> {
        self.board.wait_for_handshakes(Duration::MAX)
    }

    /// Lets [`list_processes`](crate::status::list_processes), and so `tercet status`, find this
    /// runtime until the returned socket is dropped.
    ///
    /// # Errors
    ///
    /// If the socket cannot be created, for example in a read-only home directory.
    pub fn publish_status(&self) -> std::io::Result<StatusSocket> {
        StatusSocket::bind(self.board.clone())
    }

    /// Wraps `provider` in the audit log of `--audit` and `[audit]`, if there is one.
    /// [`serve_stdio`](Self::serve_stdio) and [`serve_http`](Self::serve_http) do that themselves.
    ///
    /// # Errors
    ///
    /// If the file of the log cannot be written.
    pub fn add_audit_log(&self, provider: impl Provider) -> Result<Arc<dyn Provider>, Error> {
        Ok(match open_audit_log(&self.config)? {
            Some(audit) => Arc::new(audit.instrument(provider)),
            None => Arc::new(provider),
        })
    }

    /// Adds the layers that only a server has to [`provider`](Self::provider).
    fn build_served_provider(&self) -> impl Provider + use<> {
        LoopDetection::new(OutageLog::new(self.budget.clone(), self.board.clone()))
    }

    /// Serves stdin and stdout until stdin ends, and then shuts down.
    ///
    /// # Errors
    ///
    /// If stdin or stdout fails, or the audit log cannot be written.
    pub async fn serve_stdio(self) -> Result<(), Error> {
        self.serve_stdio_until(std::future::pending()).await
    }

    /// Like [`serve_stdio`](Self::serve_stdio), but also shuts down when `stop` resolves. Each
    /// subscription then gets its closing result.
    ///
    /// # Errors
    ///
    /// If stdin or stdout fails, or the audit log cannot be written.
    pub async fn serve_stdio_until(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let provider = self.add_audit_log(self.build_served_provider());
        if provider.is_err() {
            self.supervisor.registry.close().await;
        }
        let server = Server::from_provider("tercet", env!("CARGO_PKG_VERSION"), provider?)
            .wait_for(self.wait_for_handshakes())
            .enable_tasks()
            .share_roots(self.supervisor.registry.roots());
        let future = server.limits(self.config.message_limits.into()).serve_stdio_until(stop);
        Ok(self.run_with_policy(future, None).await?)
    }

    /// Serves HTTP at `address`, with the authentication and the access rules of `[http]` and the
    /// environment. Calls `on_listening` once, and drains and stops when `shutdown` resolves.
    ///
    /// # Errors
    ///
    /// If `[http]` is invalid, or `address` is in use or is non-loopback without authentication.
    pub async fn serve_http(
        self,
        address: SocketAddr,
        on_listening: impl FnOnce(&HttpEndpoint),
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        // One caller's roots must not reach the calls of another.
        self.supervisor.registry.roots().set_empty();
        let binding = HttpServer::bind(address, &self.config, self.sources.clone()).await;
        if binding.is_err() {
            self.supervisor.registry.close().await;
        }
        let (server, policy) = binding?;
        self.board.set_url(&server.endpoint().local_url);
        on_listening(server.endpoint());
        let (provider, limits) = (self.build_served_provider(), self.config.message_limits.into());
        let startup = self.board.wait_for_handshakes(REMOTE_HANDSHAKE_TIMEOUT);
        let future = server.serve(provider, limits, startup, shutdown);
        Ok(self.run_with_policy(future, Some(policy)).await?)
    }

    /// Applies edits while `future` runs, and then shuts down. It is for a program that serves
    /// [`provider`](Self::provider) itself; `[http]` has no effect then, and servers get no roots.
    pub async fn run_with_reload<T>(self, future: impl Future<Output = T>) -> T {
        self.supervisor.registry.roots().set_empty();
        self.run_with_policy(future, None).await
    }

    /// Stops the servers, and waits for their processes and for running queries to be cancelled.
    pub async fn shutdown(self) {
        self.supervisor.registry.close().await;
        tercet_sql::wait_for_cancellations(Duration::from_secs(1)).await;
    }

    async fn run_with_policy<T>(
        mut self,
        future: impl Future<Output = T>,
        policy: Option<PolicyReloader>,
    ) -> T {
        self.lock_watcher.shutdown().await;
        let (locks, stop) = (self.supervisor.locks.clone(), Cancellation::new());
        let watcher = watch_files(locks, self.reloader.take(), policy, stop.clone());
        let start_indexing = async {
            self.budget.start_indexing(&Context::default()).await;
            std::future::pending().await
        };
        let serve = async {
            let _stop_guard = stop.drop_guard();
            tokio::select! {
                output = future => output,
                never = start_indexing => never,
            }
        };
        let (output, ()) = tokio::join!(serve, watcher);
        self.shutdown().await;
        output
    }
}
