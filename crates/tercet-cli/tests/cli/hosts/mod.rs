//! Host configuration files, as sources and as targets of `tercet install`.
//!
//! Unix only: on Windows, environment variables cannot override every user directory.
#![cfg(unix)]

mod fixtures;
mod gateways;
mod import;
mod install;
mod options;
mod overrides;
mod policies;
mod reading;
mod secrets;
mod shapes;
mod variables;
mod writing;
