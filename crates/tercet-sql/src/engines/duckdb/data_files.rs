//! Data files as the views of an instance in memory, which is replaced when a file changes.

use super::dialect::format_identifier;
use super::error::find_missing_name;
use super::instance::ConfinedInstance;
use super::library::load_library;
use super::views::{View, load_view};
use crate::SqlError;
use crate::engine::{MissingName, Table};
use crate::engines::files::{Cache, DataFiles, FileError, FileListing, FileSnapshot, Progress};

/// One version of the tables.
pub(super) struct Snapshot {
    pub(super) confined: ConfinedInstance,
    pub(super) listing: FileListing,
    /// Each table's name, and its view or why it cannot be read.
    views: Vec<(String, Result<View, FileError>)>,
}

impl FileSnapshot for Snapshot {
    const ENGINE: &str = "duckdb";

    fn load(
        files: &DataFiles,
        listing: FileListing,
        cache: &Cache,
        progress: &Progress,
    ) -> Result<Self, FileError> {
        let library = load_library().map_err(FileError::from_transient)?;
        let _lock = cache.lock(progress)?;
        listing.wait_until_settled();
        let mut views = Vec::new();
        for source in files.resolve_tables(&listing)? {
            match load_view(&source, cache.directory(), progress) {
                Err(error) if error.is_transient() => return Err(error),
                view => views.push((source.name, view)),
            }
        }
        let loaded = || views.iter().filter_map(|(_, view)| view.as_ref().ok());
        cache.remove_files_except(&Vec::from_iter(loaded().flat_map(View::list_cache_files)));

        let paths = Vec::from_iter(loaded().flat_map(View::list_allowed_paths));
        let confined = ConfinedInstance::from_allowed_paths(library, &paths, cache.directory());
        let confined = confined.map_err(FileError::from_transient)?;
        for (_, outcome) in &mut views {
            progress.check_cancelled()?;
            if let Ok(view) = outcome
                && let Err(error) = view.create_in_instance(&confined.instance)
            {
                *outcome = Err(error);
            }
        }
        Ok(Self { confined, listing, views })
    }

    fn is_intact(&self, _: &Cache) -> bool {
        self.views.iter().filter_map(|(_, view)| view.as_ref().ok()).all(View::has_copy_if_required)
    }

    fn list_tables(&self) -> Vec<String> {
        self.views.iter().map(|(name, _)| name.clone()).collect()
    }
}

impl Snapshot {
    /// Describes all tables. One that cannot be read has the reason as its comment.
    pub(super) fn describe_tables(&self) -> Vec<Table> {
        let describe = |(name, view): &(String, Result<View, FileError>)| match view {
            Ok(view) => view.table.clone(),
            Err(error) => Table {
                name: name.clone(),
                identifier: format_identifier(name),
                kind: "TABLE",
                comment: Some(SqlError::from(error.clone()).to_string()),
                ..Table::default()
            },
        };
        self.views.iter().map(describe).collect()
    }

    /// Returns why the table that `error` reports as missing cannot be read, if it has a file.
    pub(super) fn find_failure(&self, error: &SqlError) -> Option<FileError> {
        let SqlError::Failed(message) = error else { return None };
        let MissingName::Table(missing) = find_missing_name(message)? else { return None };
        let (_, view) = self.views.iter().find(|(name, _)| name.eq_ignore_ascii_case(missing))?;
        view.as_ref().err().cloned()
    }
}
