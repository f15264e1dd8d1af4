//! The client commands, such as `list`, `call`, `read` and `prompt`.

mod agent;
#[cfg(unix)]
mod apps;
#[cfg(unix)]
mod arguments;
mod builtin_sources;
mod catalogs;
#[cfg(unix)]
mod check;
#[cfg(unix)]
mod child_processes;
mod eval;
mod exports;
#[cfg(unix)]
mod extensions;
#[cfg(unix)]
mod gateway;
#[cfg(unix)]
mod pins;
#[cfg(unix)]
mod results;
#[cfg(unix)]
mod server_failures;
#[cfg(unix)]
mod server_reload;
#[cfg(unix)]
mod skills;
#[cfg(unix)]
mod stored_calls;
#[cfg(unix)]
mod terminal;
mod urls;
