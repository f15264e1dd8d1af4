//! The DuckDB engine, for `.duckdb` databases and for data files that are queried in place.
//!
//! DuckDB's shared library is loaded at run time, so the build needs no C++ compiler. Each call has
//! its own connection on a blocking thread. Three layers keep it from having an effect: [`guard`]
//! checks the statement, the transaction is read-only, and [`instance`] confines file access.

mod catalog;
mod copy;
mod data_files;
mod database_file;
mod dialect;
mod error;
mod ffi;
mod guard;
mod instance;
mod library;
mod query;
mod session;
mod views;

use std::mem::DropGuard;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use tercet::prelude::Context;
use tercet::try_run_blocking;
use tokio::sync::Semaphore;

use self::data_files::Snapshot;
use self::database_file::DatabaseFile;
pub(super) use self::database_file::has_duckdb_header;
use self::ffi::{Instance, Library};
use self::query::DecimalFormat;
use self::session::{Interrupter, Session};
use crate::engine::{
    CallContext, Dialect, Engine, Function, Location, MissingName, Query, ResultWriter, Table,
};
use crate::engines::files::{SnapshotLoader, format_hash};
use crate::{DataFiles, Database, OpenError, Result, SqlError};

/// Maximum number of concurrent calls on one database. Further calls wait.
const MAX_CONCURRENT_CALLS: usize = 16;

impl Database {
    /// Opens an existing DuckDB file, named by its stem. The file is locked only during a call.
    ///
    /// This loads DuckDB's shared library from the path in `TERCET_DUCKDB_LIBRARY`, or else from
    /// where the system installs libraries.
    ///
    /// # Errors
    ///
    /// Fails if `path` cannot be read or is not a DuckDB database, or the library is missing.
    pub fn duckdb(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let path = path.as_ref();
        let file = DatabaseFile::new(path).map_err(|error| OpenError::new(path, error))?;
        let library = library::load_library().map_err(|error| OpenError::new(path, error))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Self::from_engine(name, DuckDb::new(library, Storage::Database(Arc::new(file)))))
    }

    /// Like [`from_files`](Self::from_files), with DuckDB as the engine. Parquet files and standard
    /// CSV files are queried in place. The library is loaded as by [`duckdb`](Self::duckdb).
    ///
    /// # Errors
    ///
    /// Fails if [`from_files`](Self::from_files) would, or the library is missing.
    pub fn duckdb_from_files(files: DataFiles) -> Result<Self, OpenError> {
        let files = files.into_checked()?;
        let library = library::load_library();
        let library = library.map_err(|error| OpenError::new("of data files", error))?;
        let storage = Storage::Files(SnapshotLoader::new(files));
        Ok(Self::from_engine("files", DuckDb::new(library, storage)))
    }
}

struct DuckDb {
    library: &'static Library,
    storage: Storage,
    permits: Arc<Semaphore>,
}

enum Storage {
    Database(Arc<DatabaseFile>),
    Files(SnapshotLoader<Snapshot>),
}

impl DuckDb {
    fn new(library: &'static Library, storage: Storage) -> Self {
        Self { library, storage, permits: Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS)) }
    }

    /// Runs `job` in a read-only transaction on a blocking thread, and interrupts it if this future
    /// is dropped.
    async fn run_read_only<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let run_job = |instance: &Arc<Instance>, interrupter: &Interrupter| {
            let session = Session::open(instance, interrupter)?;
            session.execute("BEGIN TRANSACTION READ ONLY")?;
            job(&session)
        };
        let library = self.library;
        match &self.storage {
            Storage::Database(file) => {
                let file = Arc::clone(file);
                self.run_blocking(move |interrupter| {
                    file.run_job(library, interrupter, |instance| run_job(instance, interrupter))
                })
                .await
            }
            Storage::Files(files) => {
                let snapshot = files.load_snapshot().await?;
                let shared = Arc::clone(&snapshot);
                let result = self
                    .run_blocking(move |interrupter| {
                        run_job(&shared.confined.instance, interrupter)
                    })
                    .await;
                // The snapshot's types may have rounded a value of a changed file.
                if files.list_files().await? != snapshot.listing {
                    return Err(SqlError::unavailable(
                        "a file changed while it was read. Try again.",
                    ));
                }
                result.map_err(|error| snapshot.find_failure(&error).map_or(error, SqlError::from))
            }
        }
    }

    async fn run_blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Interrupter) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = Arc::clone(&self.permits).acquire_owned().await;
        let interrupter = Arc::<Interrupter>::default();
        let _guard = DropGuard::new(Arc::clone(&interrupter), Interrupter::interrupt);
        let task = try_run_blocking(move || {
            let _permit = permit;
            job(&interrupter)
        });
        task.await.map_err(|_| SqlError::Failed("The query failed unexpectedly.".into()))?
    }
}

#[async_trait]
impl Engine for DuckDb {
    fn dialect(&self) -> &'static Dialect {
        &dialect::DIALECT
    }

    fn location(&self) -> Location<'_> {
        match &self.storage {
            Storage::Database(file) => Location::File(&file.path),
            Storage::Files(files) => files.location(),
        }
    }

    async fn wait_until_ready(&self, request: &Context) -> Result<()> {
        match &self.storage {
            Storage::Database(_) => Ok(()),
            Storage::Files(files) => files.refresh_snapshot(request).await,
        }
    }

    async fn read(&self, query: Query, call: &CallContext) -> Result<ResultWriter> {
        let (statement, call) = (guard::parse_statement(&query.sql)?, call.clone());
        let decimal_format = match self.storage {
            Storage::Database(_) => DecimalFormat::Text,
            Storage::Files(_) => DecimalFormat::Number,
        };
        self.run_read_only(move |session| {
            query::run_read(session, &statement, &query.values, decimal_format, &call)
        })
        .await
    }

    async fn check(&self, steps: Vec<Query>, call: &CallContext) -> Result<()> {
        if call.is_write {
            return Err(SqlError::rejected("Tercet opens DuckDB read-only, so it cannot write."));
        }
        let statement = guard::parse_statement(&steps[0].sql)?;
        let run_check =
            self.run_read_only(move |session| Ok(query::check_read(session, &statement)));
        let Storage::Files(files) = &self.storage else { return run_check.await? };
        let snapshot = files.load_snapshot_promptly().await?;
        // A damaged file does not make the statement invalid.
        let result = run_check.await?;
        result.map_err(|error| snapshot.find_failure(&error).map_or(error, SqlError::unavailable))
    }

    async fn list_tables(&self) -> Result<Vec<String>> {
        match &self.storage {
            Storage::Database(_) => {
                Ok(self.read_catalog().await?.into_iter().map(|table| table.name).collect())
            }
            Storage::Files(files) => files.list_tables().await,
        }
    }

    async fn describe_tables(&self, names: Vec<String>) -> Result<Vec<Table>> {
        Ok(catalog::select_tables(&self.read_catalog().await?, &names))
    }

    async fn read_catalog(&self) -> Result<Vec<Table>> {
        match &self.storage {
            Storage::Database(_) => self.run_read_only(catalog::read_catalog).await,
            Storage::Files(files) => Ok(files.load_snapshot().await?.describe_tables()),
        }
    }

    async fn read_schema_version(&self) -> Result<String> {
        match &self.storage {
            Storage::Database(file) => {
                let file = Arc::clone(file);
                self.run_blocking(move |_| Ok(file.read_version())).await
            }
            Storage::Files(files) => Ok(format_hash(files.list_files().await?)),
        }
    }

    async fn list_functions(&self) -> Result<Vec<Function>> {
        match &self.storage {
            Storage::Database(_) => self.run_read_only(catalog::list_macros).await,
            Storage::Files(_) => Ok(Vec::new()),
        }
    }

    fn supports_exclusions(&self) -> bool {
        false
    }

    fn find_missing_name<'a>(&self, message: &'a str) -> Option<MissingName<'a>> {
        error::find_missing_name(message)
    }
}
