//! Finds and describes the tables that a caller needs.
//!
//! - `context` reads what the owner wrote: a description, notes and a dbt manifest.
//! - `index` combines that with one view of the catalog, and ranks its tables.
//! - `cache` keeps one index for each view, and replaces it when the schema changes.
//! - `answers` writes the text for the model, within a limit of tokens.
//!
//! All catalog data comes from the methods of `Database` that take the request's `Context`, which
//! omit what the caller may not read.

mod answers;
mod cache;
mod context;
mod index;
mod words;

pub(crate) use answers::SchemaText;
pub use context::ContextError;

/// The part of a `Database` that discovery uses. Clones share their state.
#[derive(Clone, Default)]
pub(crate) struct Discovery {
    sources: context::ContextSources,
    cache: cache::IndexCache,
}

impl Discovery {
    /// Stops sharing indexes with clones, which have other exclusions.
    pub(crate) fn detach_cache(&mut self) {
        self.cache = cache::IndexCache::default();
    }
}
