//! The default engine for data files: the SQLite engine, on a cached import of the files.

use std::sync::Arc;

use async_trait::async_trait;
use tercet::prelude::Context;

use super::cache::{CachedTable, ImportOutcome, Manifest};
use super::{
    Cache, DataFiles, FileError, FileListing, FileSnapshot, Progress, SnapshotLoader, format_hash,
};
use crate::engine::{
    CallContext, Dialect, Engine, Inventory, Location, MissingName, Query, ResultWriter, Table,
};
use crate::engines::sqlite::{self, Sqlite};
use crate::{Database, OpenError, Result, SqlError};

impl Database {
    /// Opens `files` as the tables of a read-only SQLite database called `files`.
    ///
    /// The first call that needs their rows imports them, and so does the first after a change.
    ///
    /// ```
    /// use tercet_sql::{DataFiles, Database};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let directory = tempfile::tempdir()?;
    /// let path = directory.path().join("sales.csv");
    /// std::fs::write(&path, "item;price\ntea;0,10\nmilk;0,20\n")?;
    /// let database = Database::from_files(DataFiles { patterns: vec![path], ..Default::default() })?;
    /// assert!(database.query("SELECT sum(price) FROM sales").await?.contains("[[0.3]]"));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If a pattern matches no data file, or an option is invalid or names no table.
    pub fn from_files(files: DataFiles) -> Result<Self, OpenError> {
        let engine = FilesEngine { loader: SnapshotLoader::new(files.into_checked()?) };
        Ok(Self::from_engine("files", engine))
    }
}

struct FilesEngine {
    loader: SnapshotLoader<Snapshot>,
}

/// One version of the tables.
struct Snapshot {
    manifest: Manifest,
    sqlite: Sqlite,
}

impl FileSnapshot for Snapshot {
    const ENGINE: &str = "sqlite";

    fn load(
        files: &DataFiles,
        _: FileListing,
        cache: &Cache,
        progress: &Progress,
    ) -> Result<Self, FileError> {
        let manifest = cache.refresh(files, progress)?;
        Ok(Self { sqlite: Sqlite::from_import(cache.get_database_path(&manifest)), manifest })
    }

    fn is_intact(&self, cache: &Cache) -> bool {
        cache.has_database(&self.manifest)
    }

    fn list_tables(&self) -> Vec<String> {
        self.manifest.tables.iter().map(|table| table.name.clone()).collect()
    }
}

impl FilesEngine {
    /// Returns the current tables. Fails if none of them can be read.
    async fn load_snapshot(&self) -> Result<Arc<Snapshot>> {
        let snapshot = self.loader.load_snapshot().await?;
        let is_failed = |table: &CachedTable| matches!(table.outcome, ImportOutcome::Failed(_));
        if snapshot.manifest.tables.iter().all(is_failed)
            && let Some((_, message)) = snapshot.list_failures().next()
        {
            return Err(SqlError::Failed(message.into()));
        }
        Ok(snapshot)
    }

    /// Whether `result` failed because a later import removed the file of `snapshot` before it was
    /// opened. The call is then repeated, until its timeout.
    fn is_superseded<T>(&self, snapshot: &Snapshot, result: &Result<T>) -> bool {
        matches!(result, Err(SqlError::Unavailable(_))) && !self.loader.is_intact(snapshot)
    }
}

impl Snapshot {
    /// Lists the name and the error message of each table that cannot be read.
    fn list_failures(&self) -> impl Iterator<Item = (&str, &str)> {
        self.manifest.tables.iter().filter_map(|table| match &table.outcome {
            ImportOutcome::Failed(message) => Some((&*table.name, &**message)),
            ImportOutcome::Imported(_) => None,
        })
    }

    /// Returns why the table that `error` reports as missing cannot be read, if it is visible.
    fn find_failure(&self, error: &SqlError, call: &CallContext) -> Option<String> {
        let SqlError::Failed(text) = error else { return None };
        let missing = text.strip_prefix("no such table: ")?.trim_prefix("main.");
        let (name, message) =
            self.list_failures().find(|(name, _)| name.eq_ignore_ascii_case(missing))?;
        call.visibility
            .as_ref()
            .is_none_or(|visibility| visibility.has_table(name))
            .then(|| message.into())
    }

    /// Describes the table `name`, with the inferred types instead of SQLite's storage types.
    fn describe_table(&self, name: &str) -> Option<Table> {
        let cached = self.manifest.tables.iter().find(|table| table.name == name)?;
        let identifier = sqlite::format_identifier(name);
        let table = Table { name: name.into(), identifier, kind: "TABLE", ..Table::default() };
        Some(match &cached.outcome {
            ImportOutcome::Failed(message) => Table { comment: Some(message.clone()), ..table },
            ImportOutcome::Imported(schema) => {
                let columns = schema.columns.iter().map(|column| crate::engine::Column {
                    identifier: sqlite::format_identifier(&column.name),
                    data_type: column.column_type.as_sql().into(),
                    comment: column.comment.clone(),
                    ..Default::default()
                });
                let (comment, row_estimate) =
                    (Some(schema.comment.clone()), Some(schema.row_count));
                Table { columns: columns.collect(), comment, row_estimate, ..table }
            }
        })
    }
}

#[async_trait]
impl Engine for FilesEngine {
    fn dialect(&self) -> &'static Dialect {
        &sqlite::DIALECT
    }

    fn location(&self) -> Location<'_> {
        self.loader.location()
    }

    async fn wait_until_ready(&self, request: &Context) -> Result<()> {
        self.loader.refresh_snapshot(request).await
    }

    async fn read(&self, query: Query, call: &CallContext) -> Result<ResultWriter> {
        loop {
            let snapshot = self.load_snapshot().await?;
            let result = snapshot.sqlite.read(query.clone(), call).await;
            if !self.is_superseded(&snapshot, &result) {
                let explain =
                    |error| snapshot.find_failure(&error, call).map_or(error, SqlError::Failed);
                return result.map_err(explain);
            }
            self.loader.refresh_snapshot(&Context::default()).await?;
        }
    }

    async fn check(&self, steps: Vec<Query>, call: &CallContext) -> Result<()> {
        (!call.is_write).ok_or_else(|| SqlError::rejected("data files are read-only."))?;
        let snapshot = self.loader.load_snapshot_promptly().await?;
        // A damaged file does not make the statement invalid.
        let result = snapshot.sqlite.check(steps, call).await;
        result.map_err(|error| {
            snapshot.find_failure(&error, call).map_or(error, SqlError::Unavailable)
        })
    }

    async fn list_tables(&self) -> Result<Vec<String>> {
        self.loader.list_tables().await
    }

    async fn describe_tables(&self, names: Vec<String>) -> Result<Vec<Table>> {
        let snapshot = self.load_snapshot().await?;
        Ok(names.iter().filter_map(|name| snapshot.describe_table(name)).collect())
    }

    async fn read_schema_version(&self) -> Result<String> {
        Ok(format_hash(self.loader.list_files().await?))
    }

    async fn read_inventory(&self) -> Result<Inventory> {
        let (snapshot, mut inventory) = loop {
            let snapshot = self.loader.load_snapshot_promptly().await?;
            let result = snapshot.sqlite.read_inventory().await;
            if !self.is_superseded(&snapshot, &result) {
                break (snapshot, result?);
            }
        };
        let failed = snapshot.list_failures().filter_map(|(name, _)| snapshot.describe_table(name));
        inventory.objects.extend(Inventory::from_tables(self.dialect(), failed.collect()).objects);
        Ok(inventory)
    }

    fn find_missing_name<'a>(&self, message: &'a str) -> Option<MissingName<'a>> {
        sqlite::find_missing_name(message)
    }
}
