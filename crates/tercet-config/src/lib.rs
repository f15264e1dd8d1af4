//! Tercet's configuration. Command-line operands, the files of AI hosts and `tercet.toml` are all
//! lowered into one [`Config`], from which `tercet-runtime` builds a provider.
//!
//! ```no_run
//! let config = tercet_config::Config::from_file("tercet.toml")?;
//! for database in &config.databases {
//!     println!("{}", database.name);
//! }
//! # Ok::<(), tercet_config::Error>(())
//! ```
//!
//! This crate connects to no source. No message quotes a configured value, which can be a secret.

mod apis;
mod config;
mod environment;
mod error;
mod file;
pub mod format;
mod gateways;
mod host_source;
pub mod hosts;
pub mod install;
mod options;
mod overrides;
mod portable;
pub mod secret_files;
mod servers;
pub mod text_file;
mod validation;
mod writer;

pub use config::{Config, DatabaseLocation};
pub use environment::make_absolute;
pub use error::{Diagnostic, Diagnostics, Error, ServerError};
pub use file::{ConfigFile, EntryTriggers, Origin, Section, ServerRestrictions};
pub use gateways::Gateway;
pub use host_source::HostSource;
pub use options::{ArgumentParser, DEFAULT_CONFIG_PATH, Operand, Options};
pub use portable::PortableSources;
pub use servers::{ServerSource, TrustLevel};
pub use writer::ConfigWriter;
