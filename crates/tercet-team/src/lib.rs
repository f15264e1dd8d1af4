//! A shared server: authentication, access control, rate limits, audit logging and metrics.
//!
//! [`Deployment::serve`] authenticates and rate-limits each HTTP request by the current [`Policy`].
//! [`Access`] enforces the caller's grants, and [`Deployment::instrument`] records each call.
//!
//! ```no_run
//! use tercet::prelude::*;
//! use tercet_team::{Access, Deployment, Policy, Secret, Settings, Token};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let mut policy = Policy::default();
//! let secret = Secret::from_plaintext(&std::env::var("BELL_TOKEN")?);
//! policy.tokens.push(Token::new("admin", secret, [Policy::WILDCARD_SCOPE.into()]));
//! let deployment = Deployment::new(policy, Settings::default());
//!
//! let bell = Router::new().tool("ring", "Ring the bell", || async { "ding" }).build()?;
//! let server = Server::from_provider("bell", "1.0.0", deployment.instrument(Access::new(bell)));
//! let socket = tokio::net::TcpListener::bind("127.0.0.1:8808").await?;
//! Ok(deployment.serve(server, socket, std::future::pending()).await?)
//! # }
//! ```

mod access;
mod authenticator;
mod deployment;
mod jwt;
mod policy;
mod rejection;
mod service;
#[cfg(feature = "setup")]
pub mod setup;
mod telemetry;

pub use access::{Access, Grant, GrantHandle, GrantSet};
pub use deployment::{Certificate, CertificateError, Deployment, Settings};
pub use jwt::Algorithm;
pub use policy::{CallerLimits, OAuth, Policy, Scope, Secret, Token};
pub use telemetry::{Audit, TraceId};

type RpcResult<T> = Result<T, tercet::RpcError>;
/// The result of a request that can also return an input request.
type Reply<T> = RpcResult<tercet::protocol::Outcome<T>>;
