//! Starts and connects to other servers, and closes them.

use std::collections::HashMap;
use std::env;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use serde_json::json;
use tercet::client::{Builder, Client, ErrorKind, Program, Timeouts};
use tercet::oauth::{self, Authorizer};
use tercet::protocol::{ClientCapabilities, InputRequest, apps};
use tercet::{Limits, Roots, RpcError};
use tercet_config::format::Transport;
use tercet_config::{Config, ServerSource};
use tercet_gateway::{Memory, Upstream};
use tokio::sync::watch;

use crate::error::Error;
use crate::recursion_guard;

/// Overrides the directory of the servers' cached lists.
const CATALOG_DIRECTORY_VARIABLE: &str = "TERCET_CATALOG_DIR";
/// Has room for a result of 32 MiB that is escaped, and repeated as structured content.
const MAX_SERVER_MESSAGE_BYTES: usize = 128 << 20;

/// The servers that have been started or connected to. Clones share them.
///
/// With a clone, a program can close them gracefully after it has cancelled a start.
#[derive(Clone, Default)]
pub struct UpstreamRegistry(Arc<Mutex<Connections>>);

#[derive(Clone, Default)]
struct Connections {
    clients: Vec<Arc<Client>>,
    /// The supervised servers, by connection key.
    supervised: HashMap<String, SupervisedServer>,
    /// The servers that an edit has removed or replaced, until their requests have finished.
    draining: Vec<Weak<Upstream>>,
    /// Signals that a supervised server has started, connected, failed or stopped.
    state_changes: watch::Sender<()>,
    roots: Roots,
}

#[derive(Clone)]
struct SupervisedServer {
    upstream: Arc<Upstream>,
    timeouts: Timeouts,
}

impl UpstreamRegistry {
    /// Stops all servers concurrently, including draining ones, and waits for their processes.
    pub async fn close(&self) {
        // They stay registered meanwhile, in case this future is dropped.
        let Connections { clients, supervised, draining, .. } = self.0.lock().clone();
        let mut upstreams = Vec::from_iter(supervised.into_values().map(|server| server.upstream));
        upstreams.extend(draining.iter().filter_map(Weak::upgrade));
        let closing_clients = join_all(clients.iter().map(|client| client.close()));
        join(closing_clients, join_all(upstreams.iter().map(|upstream| upstream.close()))).await;
        *self.0.lock() = Connections::default();
    }

    /// Starts each supervised server and fetches its catalog, so that no cached one is served.
    /// Returns the errors of the servers that fail.
    pub async fn refresh_catalogs(&self) -> Vec<RpcError> {
        let supervised = self.0.lock().supervised.clone();
        let futures = supervised.values().map(|server| server.upstream.refresh_catalog());
        join_all(futures).await.into_iter().filter_map(Result::err).collect()
    }

    /// The roots that the supervised servers get. A server that requests them waits a few seconds
    /// for a host's, unless they are [set empty](Roots::set_empty).
    pub fn roots(&self) -> Roots {
        self.0.lock().roots.clone()
    }

    pub(crate) fn state_changes(&self) -> watch::Sender<()> {
        self.0.lock().state_changes.clone()
    }

    /// Connects to `server` once. `timeout` replaces each timeout that its entry lacks.
    pub(crate) async fn connect_once(
        &self,
        server: &ServerSource,
        timeout: Duration,
    ) -> Result<Arc<Client>, Error> {
        let (request, startup) = get_timeouts(server, timeout);
        let builder = create_client_builder(server, Timeouts::new(request, startup));
        let client = Arc::new(connect_client(server, builder).await?);
        self.0.lock().clients.push(client.clone());
        Ok(client)
    }

    /// Keeps `server` running. If one with the same connection settings is running, it is reused.
    pub(crate) fn supervise_server(
        &self,
        server: &ServerSource,
        timeout: Duration,
    ) -> Arc<Upstream> {
        let key = server.get_connection_key();
        let Connections { supervised, state_changes, roots, .. } = &mut *self.0.lock();
        if let Some(running) = supervised.get(&key) {
            return running.upstream.clone();
        }
        let (request, startup) = get_timeouts(server, timeout);
        let timeouts = Timeouts::new(request, startup);
        let builder =
            create_client_builder(server, timeouts.clone()).gateway().roots(roots.clone());
        let shared = Arc::new(server.clone());
        let connect = move || {
            let (server, builder) = (shared.clone(), builder.clone());
            let future = async move { connect_client(&server, builder).await };
            future.map_err(|error| RpcError::unreachable(error.to_string()))
        };
        let state_changes = state_changes.clone();
        let upstream = Upstream::start(&server.label, find_list_cache(server), connect);
        let upstream = Arc::new(upstream.on_state_change(move || state_changes.send_replace(())));
        supervised.insert(key, SupervisedServer { upstream: upstream.clone(), timeouts });
        upstream
    }

    /// Gives each running server the timeouts that it has in `servers`, and drains the others in
    /// the background.
    pub(crate) fn retain_servers(&self, servers: &[ServerSource], timeout: Duration) {
        let servers = servers.iter().filter(|server| server.error.is_none());
        let servers: HashMap<_, _> =
            servers.map(|entry| (entry.get_connection_key(), entry)).collect();
        let Connections { supervised, draining, .. } = &mut *self.0.lock();
        draining.retain(|upstream| upstream.strong_count() > 0);
        supervised.retain(|key, running| {
            if let Some(server) = servers.get(key) {
                let (request, startup) = get_timeouts(server, timeout);
                running.timeouts.set(request, startup);
                return true;
            }
            // Covers one request that reports progress, and the response to one input request.
            let drain_timeout = running.timeouts.request() * Timeouts::MAX_EXTENSION_FACTOR
                + InputRequest::RESPONSE_TIMEOUT;
            let upstream = running.upstream.clone();
            draining.push(Arc::downgrade(&upstream));
            tokio::spawn(async move { upstream.drain(drain_timeout).await });
            false
        });
    }
}

/// Fails unless a server of `config` is usable. It is for a configuration without other sources.
pub(crate) fn require_usable_server(config: &Config) -> Result<(), Error> {
    let errors = Vec::from_iter(config.servers.iter().filter_map(|server| server.error.clone()));
    let files = Vec::from_iter(config.list_server_files().map(PathBuf::from));
    match errors.len() {
        count if count < config.servers.len() || files.is_empty() => Ok(()),
        0 => Err(Error::NoEnabledServer { files }),
        _ => Err(Error::InvalidServers(errors)),
    }
}

/// Returns the cache of the last lists of `server`, if it has a name.
pub(crate) fn find_list_cache(server: &ServerSource) -> Option<Memory> {
    server.name()?;
    let configured = env::var_os(CATALOG_DIRECTORY_VARIABLE).filter(|value| !value.is_empty());
    let get_default = || Some(dirs::cache_dir()?.join("tercet").join("catalogs"));
    let directory = configured.map(PathBuf::from).or_else(get_default)?;
    Some(Memory::new(directory, &server.get_connection_key()))
}

/// Returns the timeouts of a request and of a start.
fn get_timeouts(server: &ServerSource, default: Duration) -> (Duration, Option<Duration>) {
    let to_duration = |seconds: Option<f64>| seconds.map_or(default, Duration::from_secs_f64);
    (to_duration(server.settings.timeout), Some(to_duration(server.settings.startup_timeout)))
}

fn create_client_builder(server: &ServerSource, timeouts: Timeouts) -> Builder {
    // Some servers offer more to a client with these capabilities, so every command declares them.
    let capabilities = json!({
        "elicitation": { "form": {}, "url": {} },
        "sampling": {},
        "roots": {},
        "extensions": { apps::EXTENSION_ID: { "mimeTypes": [apps::MIME_TYPE] } },
    });
    let capabilities = ClientCapabilities::new(capabilities).expect("capabilities is an object");
    let mut limits = Limits::default();
    limits.message_bytes = MAX_SERVER_MESSAGE_BYTES;
    let builder = Client::builder("tercet", env!("CARGO_PKG_VERSION"));
    builder.label(&server.label).capabilities(capabilities).timeouts(timeouts).limits(limits)
}

async fn connect_client(server: &ServerSource, builder: Builder) -> Result<Client, Error> {
    server.error.clone().map_or(Ok(()), Err)?;
    let settings = &server.settings;
    let result = if let Ok(Some(remote)) = settings.to_remote() {
        // The authorizer uses the stored login for the URL, if the server requires one.
        let authorizer = Authorizer::new(remote.url().clone(), oauth::Options::new());
        match (remote.authorizer(authorizer), settings.transport) {
            (remote, Some(Transport::Sse)) => builder.connect_sse(remote).await,
            (remote, _) => builder.connect(remote).await,
        }
    } else {
        let mut program = Program::new(settings.command.as_deref().unwrap_or_default());
        for (name, value) in &settings.env {
            program = program.env(name, value);
        }
        if server.name().is_some() {
            program = recursion_guard::set_child_env(program);
        }
        let program = settings.cwd.iter().fold(program, Program::current_dir);
        builder.spawn(program.args(&settings.args)).await
    };
    result.map_err(|error| match &error.kind {
        ErrorKind::Authorization(cause)
            if matches!(**cause, oauth::Error::LoginRequired { .. }) =>
        {
            let hint = match server.name() {
                Some(_) => "Run `tercet login` with its URL, or give it `headers`.".into(),
                None => format!("Run `tercet login {}`, or give --header.", server.label),
            };
            Error::LoginRequired { server: server.label.clone(), hint }
        }
        _ => Error::Connect(error.into()),
    })
}
