//! A guarded read-only connection, and the interruption of a call from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_DQS_DML;
use rusqlite::{Connection, InterruptHandle};

use super::guard::{self, GuardState};
use super::location::{AccessMode, DatabaseLocation};
use super::{functions, wal_lock};
use crate::{Result, SqlError};

/// Maximum wait for another program to release its write lock.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

const STATEMENT_CACHE_SIZE: usize = 32;

/// The number of bytecode instructions between two checks for an interruption.
const PROGRESS_INTERVAL: i32 = 1_000;

pub(super) struct Session {
    pub(super) connection: Connection,
    pub(super) guard: Arc<Mutex<GuardState>>,
    pub(super) access: AccessMode,
}

impl Session {
    pub(super) fn open(
        location: &DatabaseLocation,
        must_lock: bool,
        interrupter: &Arc<Interrupter>,
    ) -> Result<Self> {
        let (mut connection, access) =
            location.connect_read_only(must_lock).map_err(SqlError::unavailable)?;
        configure_connection(&mut connection, interrupter)?;
        connection.set_prepared_statement_cache_capacity(STATEMENT_CACHE_SIZE);
        let guard = guard::install_guard(&mut connection)?;
        Ok(Self { connection, guard, access })
    }

    /// Releases every lock, and returns the session unless it has to be closed for that.
    pub(super) fn suspend(self) -> Option<IdleSession> {
        if let AccessMode::WalInUse(..) = self.access {
            self.guard.lock().is_trusted = true;
            wal_lock::release_locks(&self.connection).then_some(())?;
            self.guard.lock().is_trusted = false;
        }
        Some(IdleSession(self))
    }

    /// Runs `job` with double-quoted strings (DQS) enabled, as views in old files may require.
    pub(super) fn run_with_dqs<T>(
        &self,
        job: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        // Each change expires the prepared statements, so none retains the setting.
        self.connection.set_db_config(SQLITE_DBCONFIG_DQS_DML, true)?;
        let result = job(&self.connection);
        self.connection.set_db_config(SQLITE_DBCONFIG_DQS_DML, false)?;
        result
    }
}

/// A session that holds no lock, and that runs no statement until it is resumed.
pub(super) struct IdleSession(Session);

impl IdleSession {
    /// Returns the session if it would read the current content of `location`.
    pub(super) fn resume(self, location: &DatabaseLocation) -> Option<Session> {
        let Self(session) = self;
        // The lock is taken first, so that the WAL cannot be removed after it is checked.
        let is_ready = !matches!(session.access, AccessMode::WalInUse(..))
            || wal_lock::restore_lock(&session.connection);
        (is_ready && location.is_current(&session.access)).then_some(session)
    }
}

/// Applies the settings that read-only and writable connections share.
pub(super) fn configure_connection(
    connection: &mut Connection,
    interrupter: &Arc<Interrupter>,
) -> rusqlite::Result<()> {
    interrupter.attach(connection)?;
    // Otherwise a misspelled "column" is read as a string, and the result is silently wrong.
    connection.set_db_config(SQLITE_DBCONFIG_DQS_DML, false)?;
    functions::register_functions(connection)
}

/// Interrupts the statements of one call.
///
/// `sqlite3_interrupt` is immediate, but is lost if no statement has started yet, and does not end
/// a wait for a lock. `is_interrupted` covers both cases.
#[derive(Default)]
pub(super) struct Interrupter {
    is_interrupted: AtomicBool,
    handle: Mutex<Option<InterruptHandle>>,
}

impl Interrupter {
    /// Makes `connection` the interrupt target, and replaces the handlers of its previous call.
    pub(super) fn attach(self: &Arc<Self>, connection: &mut Connection) -> rusqlite::Result<()> {
        *self.handle.lock() = Some(connection.get_interrupt_handle());
        let this = Arc::clone(self);
        connection.progress_handler(PROGRESS_INTERVAL, Some(move || this.is_interrupted()))?;

        let this = Arc::clone(self);
        let mut wait_start = Instant::now();
        connection.busy_handler(Some(move |attempt| {
            if attempt == 0 {
                wait_start = Instant::now();
            }
            thread::sleep(Duration::from_millis(1));
            !this.is_interrupted() && wait_start.elapsed() < LOCK_TIMEOUT
        }))
    }

    /// Releases the connection, so that a late interrupt cannot affect its next call.
    pub(super) fn detach(&self) {
        *self.handle.lock() = None;
    }

    pub(super) fn interrupt(&self) {
        self.is_interrupted.store(true, Ordering::Relaxed);
        if let Some(handle) = &*self.handle.lock() {
            handle.interrupt();
        }
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Ordering::Relaxed)
    }
}
