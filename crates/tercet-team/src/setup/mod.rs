//! Sets up a shared server from `[http]` in `tercet.toml` and from the environment.

mod audit_log;
mod credentials;
mod reader;
mod scopes;
mod settings;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tercet::oauth::Url;
use tercet::server::ServeError;
use tercet::{Limits, Provider, Server};
use tercet_config::text_file::FileSnapshot;
use tercet_config::{Config, ConfigFile, Diagnostics};
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

pub use self::audit_log::open_audit_log;
use self::credentials::EnvironmentSecrets;
use self::scopes::ServedLists;
use self::settings::{AccessConfig, FixedSettings};
use crate::{Deployment, Settings};

/// Maximum size of an authenticated batch, which counts as one request against its caller's rate.
const MAX_BATCH_SIZE: usize = 100;
/// The maximum time by which a slow upstream server delays a revocation.
const LIST_TIMEOUT: Duration = Duration::from_millis(300);

/// An error from [`HttpServer::bind`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum SetupError {
    #[error(transparent)]
    Config(#[from] tercet_config::Error),
    #[error("{name}: {cause}")]
    InvalidVariable { name: &'static str, cause: &'static str },
    #[error(
        "without authentication, Tercet listens only on loopback (127.0.0.1 or [::1]). Set \
         TERCET_TOKEN, or add `[http.tokens.NAME]` or `[http.oauth]` to tercet.toml."
    )]
    AuthenticationRequired { address: SocketAddr },
    #[error("cannot listen on {address}: {cause}. Choose another with --listen.")]
    Listen { address: SocketAddr, cause: io::Error },
}

/// The URLs and authentication requirement of an [`HttpServer`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HttpEndpoint {
    /// The URL of `/mcp` at the bound address.
    pub local_url: String,
    /// The configured `url`, at which clients reach it.
    pub public_url: Option<Url>,
    /// Whether a client needs a static token.
    pub needs_token: bool,
}

/// A shared server whose socket is bound.
pub struct HttpServer {
    deployment: Arc<Deployment>,
    socket: TcpListener,
    endpoint: HttpEndpoint,
    is_open: bool,
    drain_delay: Duration,
}

/// Applies edits of `[http]`, and of the secret files that it names, to a running [`HttpServer`].
pub struct PolicyReloader {
    deployment: Arc<Deployment>,
    environment: EnvironmentSecrets,
    /// The last configuration that could be read.
    config: AccessConfig,
    initial_settings: FixedSettings,
    unfiltered: Arc<dyn Provider>,
    served: ServedLists,
    secret_files: Vec<FileSnapshot>,
    last_error: Option<String>,
}

impl HttpServer {
    /// Binds `address`, with the `[http]` section of `full_config`. Its rules are checked against
    /// `unfiltered`, the served provider without access control.
    ///
    /// # Errors
    ///
    /// If `[http]` or a variable is invalid, or `address` is in use or is a non-loopback address
    /// without authentication.
    pub async fn bind(
        address: SocketAddr,
        full_config: &Config,
        unfiltered: Arc<dyn Provider>,
    ) -> Result<(Self, PolicyReloader), SetupError> {
        let (environment, config) =
            (EnvironmentSecrets::from_env()?, AccessConfig::from_files(&full_config.files)?);
        let mut served = ServedLists::default();
        served.refresh_lists(&*unfiltered, &config.http.settings).await;
        let loaded = config.load_settings(&config, &served, environment);
        let (policy, fixed, is_open) = (&loaded.policy, loaded.fixed, loaded.policy.is_open);
        loaded.errors.into_result().map_err(tercet_config::Error::from)?;
        if is_open && !address.ip().is_loopback() {
            return Err(SetupError::AuthenticationRequired { address });
        }
        let http_table = config.http.settings.audit.clone();
        let http_table = http_table.map(|table| config.http.to_subsection("audit", table));
        let table = http_table.as_ref().or(full_config.audit.as_ref());
        let audit = audit_log::open_with_table(full_config, table, !is_open)
            .map_err(tercet_config::Error::from)?;
        log_warnings(&loaded.warnings);
        if !address.ip().is_loopback() && !fixed.has_tls && loaded.url.is_none() {
            tracing::warn!(
                "tokens cross the network unencrypted, unless a reverse proxy terminates TLS. \
                 Add `[http.tls]`, or give the proxy's `url` under `[http]`."
            );
        }
        // Each connection's call can need a second connection, to a database or an upstream server.
        #[cfg(unix)]
        tercet::process::raise_open_file_limit((fixed.limits.connections as u64).saturating_mul(2));
        let build_error = |cause| SetupError::Listen { address, cause };
        let socket = TcpListener::bind(address).await.map_err(build_error)?;
        let scheme = if fixed.has_tls { "https" } else { "http" };
        let endpoint = HttpEndpoint {
            local_url: format!("{scheme}://{}/mcp", socket.local_addr().map_err(build_error)?),
            public_url: loaded.url,
            needs_token: !is_open && policy.oauth.is_none(),
        };
        let settings = Settings {
            limits: fixed.limits,
            origins: fixed.origins.clone(),
            state_key: fixed.state_key,
            certificate: loaded.certificate,
            audit,
        };
        let deployment = Arc::new(Deployment::new(loaded.policy, settings));
        let server = Self {
            deployment: deployment.clone(),
            socket,
            endpoint,
            is_open,
            drain_delay: fixed.drain_delay,
        };
        let reloader = PolicyReloader {
            deployment,
            environment,
            config,
            initial_settings: fixed,
            unfiltered,
            served,
            secret_files: loaded.secret_files,
            last_error: None,
        };
        Ok((server, reloader))
    }

    /// Returns the endpoint that clients connect to.
    pub fn endpoint(&self) -> &HttpEndpoint {
        &self.endpoint
    }

    /// Serves `provider` until `shutdown` resolves, and then drains. The scopes are enforced only
    /// if `provider` has an [`Access`](crate::Access) layer. For `startup`, see [`Server::wait_for`].
    ///
    /// # Errors
    ///
    /// If the server cannot be built.
    pub async fn serve(
        self,
        provider: impl Provider,
        mut limits: Limits,
        startup: impl Future<Output = ()> + Send + 'static,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let Self { deployment, socket, is_open, drain_delay, .. } = self;
        if !is_open {
            limits.requests_in_flight = MAX_BATCH_SIZE;
        }
        let server = Server::from_provider(
            "tercet",
            env!("CARGO_PKG_VERSION"),
            deployment.instrument(provider),
        );
        let draining = async {
            shutdown.await;
            tracing::info!("draining");
            deployment.begin_drain();
            sleep(drain_delay).await;
        };
        deployment
            .serve(server.limits(limits).wait_for(startup).enable_tasks(), socket, draining)
            .await
    }
}

impl PolicyReloader {
    /// The files of tokens, keys and certificates, as they were last read.
    pub fn secret_files(&self) -> &[FileSnapshot] {
        &self.secret_files
    }

    /// Whether the last applied configuration had an error.
    pub fn has_error(&self) -> bool {
        self.last_error.is_some()
    }

    /// Applies the tokens and rules of `files`, with the exceptions of `served_files`, which the
    /// sources are served from. The outcome is logged if `is_edit`, or if it is a new error.
    pub async fn apply_files(
        &mut self,
        files: &[Arc<ConfigFile>],
        served_files: &[Arc<ConfigFile>],
        is_edit: bool,
    ) {
        let read_error = AccessConfig::from_files(files).map(|config| self.config = config).err();
        let refresh = self.served.refresh_lists(&*self.unfiltered, &self.config.http.settings);
        let _ = timeout(LIST_TIMEOUT, refresh).await;
        let (config, served, secrets) =
            (self.config.clone(), self.served.clone(), self.environment);
        let served_config = AccessConfig::from_files(served_files).unwrap_or(config.clone());
        let load = move || config.load_settings(&served_config, &served, secrets);
        let Ok(loaded) = spawn_blocking(load).await else { return };

        self.deployment.apply_policy(loaded.policy);
        loaded
            .certificate
            .into_iter()
            .for_each(|certificate| self.deployment.set_certificate(certificate));
        let load_error = loaded.errors.into_result().err().map(Into::into);
        let error = files.iter().find_map(|file| file.validate().err()).or(load_error);
        let error = error.map(|error| error.to_string());
        self.deployment.set_config_valid(read_error.is_none() && error.is_none());
        if is_edit || error.is_some() && error != self.last_error {
            if let Some(error) = read_error {
                tracing::error!("tokens and access rules are unchanged: {error}");
            } else if let Some(error) = &error {
                tracing::error!(
                    "tokens and access rules are applied, but invalid ones grant no access: {error}"
                );
            } else if loaded.fixed != self.initial_settings {
                tracing::warn!("some changes under `[http]` take effect only at the next start");
            }
            log_warnings(&loaded.warnings);
        }
        (self.secret_files, self.last_error) = (loaded.secret_files, error);
    }
}

fn log_warnings(warnings: &Diagnostics) {
    if !warnings.0.is_empty() {
        tracing::warn!("{}", warnings.join_lines("warning"));
    }
}
