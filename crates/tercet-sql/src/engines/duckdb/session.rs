//! The connection of one call, and its interruption from another thread.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::ffi::{Argument, Chunk, Connection, Instance, Statement};
use crate::{Result, SqlError};

/// The interval at which an interrupt is repeated.
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(10);

/// A connection that lasts for one call, so that no call sees the state of another.
pub(super) struct Session<'a> {
    connection: Arc<Connection>,
    interrupter: &'a Interrupter,
}

impl<'a> Session<'a> {
    pub(super) fn open(instance: &Arc<Instance>, interrupter: &'a Interrupter) -> Result<Self> {
        let connection = Arc::new(instance.connect()?);
        *interrupter.connection.lock() = Some(Arc::clone(&connection));
        Ok(Self { connection, interrupter })
    }

    pub(super) fn prepare(&self, sql: &str) -> Result<Statement<'_>> {
        self.interrupter.check_interrupted()?;
        Ok(self.connection.prepare(sql)?)
    }

    /// Runs `sql`, which is Tercet's own and returns no rows.
    pub(super) fn execute(&self, sql: &str) -> Result<()> {
        self.prepare(sql)?.execute(&[])?;
        Ok(())
    }

    /// Runs `sql`, and passes each row's chunk and index to `visit_row` until that breaks.
    pub(super) fn stream_rows(
        &self,
        sql: &str,
        arguments: &[Argument],
        mut visit_row: impl FnMut(&Chunk, usize) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut statement = self.prepare(sql)?;
        let mut rows = statement.execute(arguments)?;
        while let Some(chunk) = rows.fetch_chunk()? {
            if (0..chunk.row_count()).try_for_each(|row| visit_row(&chunk, row)).is_break() {
                break;
            }
        }
        // An interrupted stream must not pass for a complete one.
        self.interrupter.check_interrupted()
    }

    /// Runs `sql`, whose only column is JSON, and deserializes each row.
    pub(super) fn fetch_all<T: DeserializeOwned>(
        &self,
        sql: &str,
        arguments: &[Argument],
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.stream_rows(sql, arguments, |chunk, row| {
            rows.push(serde_json::from_slice(chunk.get_cell(row, 0).unwrap_or_default()));
            ControlFlow::Continue(())
        })?;
        rows.into_iter().collect::<Result<_, _>>().map_err(SqlError::unreadable_schema)
    }

    /// Like [`fetch_all`](Self::fetch_all), for a query with one row.
    pub(super) fn fetch_one<T: DeserializeOwned>(
        &self,
        sql: &str,
        arguments: &[Argument],
    ) -> Result<T> {
        let row = self.fetch_all(sql, arguments)?.pop();
        row.ok_or_else(|| SqlError::unreadable_schema("DuckDB returned no row"))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        *self.interrupter.connection.lock() = None;
    }
}

/// Interrupts the statements of one call.
#[derive(Default)]
pub(super) struct Interrupter {
    is_interrupted: AtomicBool,
    connection: Mutex<Option<Arc<Connection>>>,
}

impl Interrupter {
    /// Fails if the call was interrupted.
    pub(super) fn check_interrupted(&self) -> Result<()> {
        let is_interrupted = self.is_interrupted.load(Ordering::SeqCst);
        (!is_interrupted).ok_or_else(|| SqlError::Failed("The query was cancelled.".into()))
    }

    /// Interrupts the call. DuckDB discards an interrupt when a statement starts, so a thread
    /// repeats it until the session ends.
    pub(super) fn interrupt(self: Arc<Self>) {
        self.is_interrupted.store(true, Ordering::SeqCst);
        let send_interrupt = move || self.connection.lock().as_deref().map(Connection::interrupt);
        if send_interrupt().is_some() {
            let _ = thread::Builder::new().spawn(move || {
                while send_interrupt().is_some() {
                    thread::sleep(INTERRUPT_INTERVAL);
                }
            });
        }
    }
}
