//! Entries that are declared once, and exposed as a tool, a resource, a prompt or all three.
//!
//! An [`Entry`] is the stored form. Loading turns it into a body that can run, and adds a handler
//! for each primitive that the entry names.

mod body;
mod error;
mod format;
mod handlers;
mod keywords;
mod loader;
mod output;
mod params;
mod request;
mod runner;
mod template;
mod variables;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use tercet::Router;
use tercet::router::Routes;
use tercet_sql::{Database, Limits};

pub use self::error::ConfigError;
pub use self::format::Entry;
use self::loader::Loader;
pub use self::variables::{VariableError, VariableReference, Variables};

/// The databases, variables and defaults that entries are loaded with.
pub struct LoadContext {
    /// The base directory of relative paths.
    pub directory: PathBuf,
    /// The databases that entries can refer to by name.
    pub databases: Vec<Arc<Database>>,
    /// The values of `${VAR}` references.
    pub variables: Variables,
    /// The default timeout and size limit of an entry. The defaults of SQL are its database's.
    pub limits: Limits,
}

/// Entries that are ready to serve.
pub struct LoadedEntries {
    /// The routes of all entries.
    pub routes: Routes,
    /// The routes of the entries with `resources_as_tools = true`, if there are any.
    pub tool_routes: Option<Routes>,
}

/// Loads the named `entries`, and has their databases check their SQL. Nothing is run.
///
/// # Errors
///
/// Returns every error in the declarations. An unreachable database is not an error.
pub async fn load_entries<'a>(
    entries: impl IntoIterator<Item = (&'a String, &'a Entry)>,
    context: &LoadContext,
) -> Result<LoadedEntries, Vec<ConfigError>> {
    let (mut merged, mut tool_router) = (Router::new(), None::<Router>);
    let (mut errors, mut statements) = (Vec::new(), Vec::new());
    let mut owners = HashMap::new();
    for (name, entry) in entries {
        // A reload shares its task with the access rules, whose edits must not wait for it.
        tokio::task::yield_now().await;
        let mut loader = Loader::new(name, entry, context);
        for (key, identifier) in handlers::list_identifiers(entry) {
            if let Some(owner) = owners.insert((key, identifier), name) {
                loader.add_error(&[key], format!("The entry `{owner}` already has this {key}."));
            }
        }
        if let Some(router) = handlers::build_router(&mut loader, &mut statements) {
            if entry.resources_as_tools {
                tool_router = Some(tool_router.unwrap_or_default().merge(router.clone()));
            }
            merged = merged.merge(router);
        }
        errors.extend(loader.diagnostics.errors);
    }
    errors.extend(join_all(statements.iter().map(body::Sql::collect_errors)).await.concat());

    if !errors.is_empty() {
        errors
            .iter_mut()
            .for_each(|error| error.message = context.variables.redact_secrets(&error.message));
        return Err(errors);
    }
    let build =
        |router: Router| router.build().expect("each entry builds, and none repeats a name");
    Ok(LoadedEntries { routes: build(merged), tool_routes: tool_router.map(build) })
}
