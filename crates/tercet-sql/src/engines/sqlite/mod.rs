//! The SQLite engine: a pool of read-only connections, each used on a blocking thread.

mod catalog;
mod dialect;
mod exclusions;
mod functions;
mod guard;
mod heap;
mod inventory;
mod location;
mod memory_table;
mod query;
mod session;
mod table_writer;
mod temp_files;
mod wal_lock;

use std::mem::DropGuard;
use std::path::Path;
use std::sync::{Arc, Once};

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::Connection;
use tercet::try_run_blocking;
use tokio::sync::Semaphore;

pub(super) use self::dialect::{DIALECT, format_identifier};
use self::location::DatabaseLocation;
pub use self::memory_table::{JsonCell, MemoryTable};
pub(super) use self::query::find_missing_name;
use self::session::{IdleSession, Interrupter, Session, configure_connection};
pub(super) use self::table_writer::{TableWriter, assign_unique_names};
use crate::engine::{
    CallContext, Dialect, Engine, Inventory, Location, MissingName, Query, ResultWriter, Table,
};
use crate::{Database, OpenError, QueryResult, Result, SqlError};

/// Maximum number of concurrent calls on one database. Further calls wait.
const MAX_CONCURRENT_CALLS: usize = 32;

/// Installs the limits on SQLite's heap and temporary files. Call this before opening a connection.
pub(super) fn initialize_library() {
    static INITIALIZED: Once = Once::new();
    INITIALIZED.call_once(|| {
        heap::install_limit();
        temp_files::install_vfs();
    });
}

impl Database {
    /// Opens an existing SQLite file, named by its stem.
    ///
    /// This caps the memory of SQLite at 1 GiB, for the whole process. Unless other code has
    /// used SQLite first, it also turns off the statistics of `sqlite3_memory_used`.
    ///
    /// # Errors
    ///
    /// Fails if `path` cannot be read or is not a SQLite database.
    pub fn sqlite(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let path = path.as_ref();
        let location =
            DatabaseLocation::from_file(path).map_err(|error| OpenError::new(path, error))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Self::from_engine(name, Sqlite::new(location)))
    }

    /// A sample shop called `shop`, held in memory and the same on every run.
    pub fn demo() -> Self {
        let location = DatabaseLocation::from_script(include_str!("demo.sql"));
        Self::from_engine("shop", Sqlite::new(location.expect("demo.sql is valid")))
    }
}

pub(super) struct Sqlite {
    pool: Arc<Pool>,
    permits: Arc<Semaphore>,
}

impl Sqlite {
    fn new(location: DatabaseLocation) -> Self {
        let pool = Arc::new(Pool { location, idle: Mutex::default() });
        Self { pool, permits: Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS)) }
    }

    /// Opens a file that data files were imported into.
    #[cfg(feature = "files")]
    pub(super) fn from_import(path: std::path::PathBuf) -> Self {
        Self::new(DatabaseLocation::Import(path))
    }

    /// Runs `job` on a blocking thread, and interrupts it if this future is dropped.
    async fn run_blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Pool, &Arc<Interrupter>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = Arc::clone(&self.permits).acquire_owned().await;
        let (pool, interrupter) = (Arc::clone(&self.pool), Arc::<Interrupter>::default());
        let _guard = DropGuard::new(Arc::clone(&interrupter), |shared| shared.interrupt());
        let task = try_run_blocking(move || {
            let _permit = permit;
            job(&pool, &interrupter)
        });
        task.await.map_err(|_| SqlError::Failed("The query failed unexpectedly.".into()))?
    }

    /// Runs `job` on a pooled read-only connection.
    async fn run_read_only<T: Send + 'static>(
        &self,
        job: impl Fn(&Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_blocking(|pool, interrupter| pool.run_job(interrupter, job)).await
    }

    /// Runs `job` on a new connection that may write.
    async fn run_writable<T: Send + 'static>(
        &self,
        job: impl FnOnce(Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_blocking(|pool, interrupter| {
            let mut connection = pool.location.connect_writable()?;
            configure_connection(&mut connection, interrupter)?;
            job(connection)
        })
        .await
    }
}

/// The read-only sessions of one database. Its methods block.
struct Pool {
    location: DatabaseLocation,
    idle: Mutex<Vec<IdleSession>>,
}

impl Pool {
    /// Runs `job` on the current version of the database. If a writer modifies the file while
    /// `job` reads it without locks, `job` runs again with locks.
    fn run_job<T>(
        &self,
        interrupter: &Arc<Interrupter>,
        job: impl Fn(&Session) -> Result<T>,
    ) -> Result<T> {
        let idle = self.idle.lock().pop();
        let session = match idle.and_then(|idle| idle.resume(&self.location)) {
            Some(mut session) => {
                interrupter.attach(&mut session.connection)?;
                session
            }
            None => Session::open(&self.location, false, interrupter)?,
        };
        let result = job(&session);
        interrupter.detach();
        if self.location.was_modified(&session.access) && !interrupter.is_interrupted() {
            return job(&Session::open(&self.location, true, interrupter)?);
        }
        if !interrupter.is_interrupted()
            && let Some(idle) = session.suspend()
        {
            self.idle.lock().push(idle);
        }
        result
    }
}

#[async_trait]
impl Engine for Sqlite {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn location(&self) -> Location<'_> {
        match &self.pool.location {
            DatabaseLocation::File(path) => Location::File(path),
            #[cfg(feature = "files")]
            DatabaseLocation::Import(path) => Location::File(path),
            DatabaseLocation::Memory(_) => Location::Memory,
        }
    }

    async fn read(&self, query: Query, call: &CallContext) -> Result<ResultWriter> {
        let call = call.clone();
        self.run_read_only(move |session| query::run_read(session, &query, &call)).await
    }

    async fn write(&self, steps: Vec<Query>, call: &CallContext) -> Result<QueryResult> {
        let call = call.clone();
        self.run_writable(move |db| query::run_write(db, &steps, &call)).await
    }

    async fn check(&self, steps: Vec<Query>, call: &CallContext) -> Result<()> {
        let call = call.clone();
        if call.is_write {
            return self.run_writable(move |db| query::check_write(db, &steps, &call)).await;
        }
        self.run_read_only(move |session| query::check_read(session, &steps[0].sql, &call)).await
    }

    async fn list_tables(&self) -> Result<Vec<String>> {
        self.run_read_only(|session| Ok(catalog::list_tables(&session.connection)?)).await
    }

    async fn describe_tables(&self, names: Vec<String>) -> Result<Vec<Table>> {
        let describe = move |db: &Connection| catalog::describe_tables(db, &names);
        self.run_read_only(move |session| Ok(session.run_with_dqs(&describe)?)).await
    }

    async fn read_schema_version(&self) -> Result<String> {
        self.run_read_only(|session| Ok(catalog::read_schema_text(&session.connection)?)).await
    }

    async fn read_inventory(&self) -> Result<Inventory> {
        self.run_read_only(|session| Ok(session.run_with_dqs(inventory::read_inventory)?)).await
    }

    fn find_missing_name<'a>(&self, message: &'a str) -> Option<MissingName<'a>> {
        find_missing_name(message)
    }
}
