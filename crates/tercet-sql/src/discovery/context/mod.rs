//! What the owner of a database wrote about it: a description, notes and a dbt manifest.

pub(super) mod dbt;
mod file;
pub(super) mod mask;
pub(super) mod notes;

use std::path::PathBuf;
use std::sync::Arc;

use tercet::run_blocking;
use tercet_search::text::to_single_line;

use self::dbt::Manifest;
pub use self::file::ContextError;
use self::file::ContextFile;
use self::notes::Notes;
use crate::Database;

const MAX_DESCRIPTION_BYTES: usize = 1_000;
const MAX_NOTES_BYTES: u64 = 1 << 20;
const MAX_MANIFEST_BYTES: u64 = 256 << 20;

/// The configured sources of an [`OwnerContext`].
#[derive(Clone, Default)]
pub(super) struct ContextSources {
    description: Option<String>,
    notes: Option<Arc<ContextFile<Notes>>>,
    manifest: Option<Arc<ContextFile<Manifest>>>,
}

/// The contents of the sources at one time. They may mention what is excluded.
#[derive(Clone, Default)]
pub(super) struct OwnerContext {
    pub(super) description: Option<String>,
    pub(super) notes: Option<Arc<Notes>>,
    pub(super) manifest: Option<Arc<Manifest>>,
    /// A message for each file that has become invalid, and whose last valid contents are used.
    pub(super) warnings: Vec<String>,
}

/// Compares the files by identity, which changes whenever a file is read again.
impl PartialEq for OwnerContext {
    fn eq(&self, other: &Self) -> bool {
        let get_identity = |context: &Self| {
            (context.notes.as_ref().map(Arc::as_ptr), context.manifest.as_ref().map(Arc::as_ptr))
        };
        get_identity(self) == get_identity(other)
            && (&self.description, &self.warnings) == (&other.description, &other.warnings)
    }
}

impl ContextSources {
    pub(super) fn is_empty(&self) -> bool {
        self.description.is_none() && !self.has_files()
    }

    fn has_files(&self) -> bool {
        self.notes.is_some() || self.manifest.is_some()
    }

    /// Returns the current contents. A file is read again only if it has changed.
    pub(super) async fn load_context(&self) -> OwnerContext {
        let sources = self.clone();
        let load = move || {
            let mut warnings = Vec::new();
            let notes = sources.notes.map(|file| file.load_contents(&mut warnings));
            let manifest = sources.manifest.map(|file| file.load_contents(&mut warnings));
            OwnerContext { description: sources.description, notes, manifest, warnings }
        };
        if self.has_files() { run_blocking(load).await } else { load() }
    }
}

impl Database {
    /// Sets one line that tells the model what the database contains.
    #[must_use]
    pub fn with_description(mut self, description: impl AsRef<str>) -> Self {
        let line = to_single_line(description.as_ref(), MAX_DESCRIPTION_BYTES);
        self.discovery.sources.description = Some(line).filter(|line| !line.is_empty());
        self
    }

    /// Gives the model the Markdown file at `path`: all of it if it is short, and otherwise the
    /// passages that a search matches. The file is read now, and again after each change.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is not text, or exceeds 1 MiB.
    pub fn with_notes_file(mut self, path: impl Into<PathBuf>) -> Result<Self, ContextError> {
        let parse = |text: &str| Ok(Notes::parse(text));
        let file = ContextFile::open("notes", path.into(), MAX_NOTES_BYTES, parse)?;
        self.discovery.sources.notes = Some(Arc::new(file));
        Ok(self)
    }

    /// Imports descriptions, relationships, accepted values and metrics from the dbt
    /// `manifest.json` at `path`. The file is read now, and again after each change.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is not a dbt manifest, or exceeds 256 MiB.
    pub fn with_dbt_manifest(mut self, path: impl Into<PathBuf>) -> Result<Self, ContextError> {
        let (path, parse) = (path.into(), Manifest::parse);
        let file = ContextFile::open("dbt manifest", path, MAX_MANIFEST_BYTES, parse)?;
        self.discovery.sources.manifest = Some(Arc::new(file));
        Ok(self)
    }

    /// The description, unless it may mention something that is excluded. It does no I/O.
    pub(crate) fn public_description(&self) -> Option<&str> {
        let description = self.discovery.sources.description.as_deref();
        description.filter(|text| !self.exclusions.is_mentioned_in(text))
    }
}
