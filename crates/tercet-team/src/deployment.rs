//! A shared server: its settings, its reloadable policy and certificate, and its listener.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tercet::server::{HttpLimits, Listener, ServeError, Source};
use tercet::{Provider, Server};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::authenticator::Authenticator;
use crate::policy::generate_random_bytes;
use crate::service::AuthService;
use crate::telemetry::{InstrumentedProvider, Metrics, Telemetry};
use crate::{Audit, GrantHandle, Policy, Secret};

/// The settings that are fixed at startup.
#[derive(Default)]
#[non_exhaustive]
pub struct Settings {
    /// Limits for all callers combined.
    pub limits: HttpLimits,
    /// The allowed browser origins, in addition to loopback origins.
    pub origins: Vec<String>,
    /// The key that encrypts cursors and input request state. All replicas must share it. The
    /// default is random.
    pub state_key: Option<Secret>,
    /// The TLS certificate. If set, the server uses HTTPS.
    pub certificate: Option<Certificate>,
    /// The audit log that records each call.
    pub audit: Option<Audit>,
}

/// A shared server's authentication, telemetry and listener state.
pub struct Deployment {
    authenticator: Arc<Mutex<Authenticator>>,
    telemetry: Arc<Telemetry>,
    limits: HttpLimits,
    origins: Vec<String>,
    state_key: [u8; 32],
    certificate: Option<Arc<CurrentCertificate>>,
    is_draining: watch::Sender<bool>,
}

impl Deployment {
    /// Creates a deployment. With OAuth, spawns the key fetch on the current runtime.
    pub fn new(policy: Policy, settings: Settings) -> Self {
        let Settings { limits, origins, state_key, certificate, audit } = settings;
        let state_key = state_key.map_or_else(generate_random_bytes, |secret| secret.0);
        Self {
            authenticator: Arc::new(Authenticator::new(policy, state_key).into()),
            telemetry: Arc::new(Telemetry { metrics: Metrics::new(audit.as_ref()), audit }),
            limits,
            origins,
            state_key,
            certificate: certificate.map(|initial| Arc::new(CurrentCertificate(initial.into()))),
            is_draining: watch::Sender::new(false),
        }
    }

    /// Wraps `provider` to record each call in metrics and the audit log. Use it outermost.
    pub fn instrument<P: Provider>(&self, provider: P) -> impl Provider + use<P> {
        InstrumentedProvider { inner: provider, telemetry: self.telemetry.clone() }
    }

    /// Replaces the policy. Subscriptions switch to their callers' new grants, and the open
    /// requests of revoked tokens are cancelled.
    pub fn apply_policy(&self, policy: Policy) {
        self.authenticator.lock().apply_policy(policy);
    }

    /// Uses `certificate` for new connections, if the server started with TLS.
    pub fn set_certificate(&self, certificate: Certificate) {
        if let Some(current) = &self.certificate {
            *current.0.lock() = certificate;
        }
    }

    /// Sets the metric that reports whether the latest configuration was fully applied.
    pub fn set_config_valid(&self, is_valid: bool) {
        self.telemetry.metrics.is_configuration_valid.set(is_valid.into());
    }

    /// Fails `/readyz` from now on, so that a load balancer sends requests elsewhere.
    pub fn begin_drain(&self) {
        self.is_draining.send_replace(true);
    }

    /// Serves `/mcp`, the probes and the metrics until `shutdown` resolves, and then drains.
    ///
    /// # Errors
    ///
    /// If `server` has an invalid registration.
    pub async fn serve(
        &self,
        server: Server<impl Source>,
        socket: TcpListener,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), ServeError> {
        let server = server.state_key(self.state_key).instructions_only_for(|caller| {
            GrantHandle::get_grants(caller).is_none_or(|grants| grants.may_read_instructions())
        });
        let server = server.extensions_only_for(|caller| {
            GrantHandle::get_grants(caller).is_none_or(|grants| grants.is_everything())
        });
        let service = server.into_service()?.limits(self.limits);
        let local =
            self.origins.iter().fold(service, |service, origin| service.allow_origin(origin));
        let mut listener = Listener::new(socket, self.limits);
        if let Some(certificate) = &self.certificate {
            let mut config = ServerConfig::builder_with_provider(get_crypto_provider().clone())
                .with_safe_default_protocol_versions()
                .expect("the provider supports a TLS version")
                .with_no_client_auth()
                .with_cert_resolver(certificate.clone());
            config.alpn_protocols = vec![b"http/1.1".into()];
            listener = listener.tls(Arc::new(config));
        }
        let auth_service = Arc::new(AuthService {
            any_host_service: local.clone().allow_any_host(),
            loopback_service: local.clone(),
            connections: listener.connection_counter(),
            authenticator: self.authenticator.clone(),
            revocations: self.authenticator.lock().revocations.subscribe(),
            telemetry: self.telemetry.clone(),
            is_draining: self.is_draining.subscribe(),
        });
        let closing = async {
            shutdown.await;
            self.begin_drain();
            local.close();
        };
        listener.serve(move |request| auth_service.clone().respond(request), closing).await;
        Ok(())
    }
}

/// A certificate chain and its private key.
#[derive(Clone, Debug)]
pub struct Certificate(Arc<CertifiedKey>);

/// An error from [`Certificate::from_pem`]. It never includes file contents.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CertificateError {
    /// The chain contains no PEM certificate.
    #[error("This file contains no certificate in PEM format.")]
    NoCertificate,
    /// The key text contains no unencrypted PEM private key.
    #[error("This file contains no private key in PEM format. It cannot have a passphrase.")]
    NoKey,
    /// The key does not match the certificate, or its type is not supported.
    #[error("This key cannot be used with the certificate: {0}.")]
    InvalidKey(rustls::Error),
}

impl Certificate {
    /// Parses a PEM `chain`, which starts with the leaf certificate, and its private `key`.
    ///
    /// # Errors
    /// If `chain` or `key` is not valid PEM, or they cannot be used together.
    pub fn from_pem(chain: &str, key: &str) -> Result<Self, CertificateError> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain.as_bytes()).collect();
        let chain = chain.unwrap_or_default();
        chain.first().ok_or(CertificateError::NoCertificate)?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).or(Err(CertificateError::NoKey))?;
        let certified = CertifiedKey::from_der(chain, key, get_crypto_provider());
        Ok(Self(Arc::new(certified.map_err(CertificateError::InvalidKey)?)))
    }
}

fn get_crypto_provider() -> &'static Arc<CryptoProvider> {
    tercet::http_client::install_crypto();
    CryptoProvider::get_default().expect("a crypto provider is installed")
}

/// The certificate that new connections get.
#[derive(Debug)]
struct CurrentCertificate(Mutex<Certificate>);

impl ResolvesServerCert for CurrentCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.lock().0.clone())
    }
}
