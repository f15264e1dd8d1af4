//! Builds one [`tercet::Provider`] from a [`tercet_config::Config`].
//!
//! ```no_run
//! # async fn run() -> Result<(), tercet_runtime::Error> {
//! let config = tercet_config::Config::from_file("tercet.toml")?;
//! tercet_runtime::Runtime::start(config).await?.serve_stdio().await
//! # }
//! ```
//!
//! There are two entry points. A [`Runtime`] is for a model: it keeps servers running, applies pins
//! and the budget, and reloads on edits. An [`Inspection`] connects once and exposes unmodified
//! definitions; [`audit`] and [`pin`] are built on it.

pub mod audit;
mod budget;
mod databases;
mod edit_barrier;
mod error;
mod inspection;
mod instructions;
mod locks;
pub mod pin;
mod recursion_guard;
mod reload;
mod runtime;
mod source_set;
mod sources;
pub mod status;
mod upstreams;
mod watcher;

pub use databases::format_grants;
pub use error::Error;
pub use inspection::{Inspection, Selection};
pub use runtime::Runtime;
pub use sources::validate_sources;
pub use tercet_team::setup::HttpEndpoint;
pub use upstreams::UpstreamRegistry;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library/crates.md")]
struct Guide;
