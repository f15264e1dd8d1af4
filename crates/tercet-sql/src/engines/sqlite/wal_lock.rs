//! Releases the locks of an idle connection to a WAL database, and keeps its parsed schema.
//!
//! From its first read until it closes, a connection to a WAL database holds a shared lock. While it
//! does, no other process can change the journal mode, or remove the `-wal` and `-shm` files when it
//! closes. A new connection for each call avoids that, but parses the whole schema each time.
//!
//! SQLite has no function that closes only the WAL. A change of the journal mode closes it, with two
//! requests for the exclusive lock: one to begin, and one to checkpoint and delete the WAL. Here the
//! first is answered with success and the second with `SQLITE_BUSY`, and neither reaches the file.
//! SQLite then closes the WAL as it does while another process uses it, and leaves the mode as it
//! is. The next statement opens the WAL again, and discards the cached pages.
//!
//! Even if another version of SQLite took the first answer as permission to checkpoint, it could not
//! write the database, whose descriptor is read-only. It could not delete the `-wal` or `-shm` file
//! either, because `SQLITE_FCNTL_PERSIST_WAL` is set first, nor truncate the WAL, because no
//! `journal_size_limit` is. The connection would then be closed instead of reused.

#![expect(unsafe_code, reason = "a file's locks are only reachable through the C interface")]

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::{self, NonNull};

use rusqlite::Connection;
use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods};

thread_local! {
    /// The number of calls of [`simulate_lock`] in this thread's current [`release_locks`].
    static LOCK_REQUEST_COUNT: Cell<u32> = const { Cell::new(0) };
}

/// Closes the WAL of the read-only `connection`, and unlocks its database file. The authorizer must
/// allow `PRAGMA journal_mode`.
///
/// If this returns `true`, call [`restore_lock`] before the next statement, because SQLite assumes
/// that it still has the shared lock. Otherwise close the connection.
pub(super) fn release_locks(connection: &Connection) -> bool {
    let Some(file) = get_database_file(connection).map(NonNull::as_ptr) else { return false };
    let mut persists_wal = c_int::from(true);
    // SAFETY: `file` is open, and only this thread uses `connection`. The file control takes one
    // integer. The original methods are restored before `methods` is dropped.
    unsafe {
        let (operation, value) = (ffi::SQLITE_FCNTL_PERSIST_WAL, (&raw mut persists_wal).cast());
        let status =
            ffi::sqlite3_file_control(connection.handle(), c"main".as_ptr(), operation, value);
        if status != ffi::SQLITE_OK {
            return false;
        }
        let original = (*file).pMethods;
        let methods = sqlite3_io_methods { xLock: Some(simulate_lock), ..*original };
        LOCK_REQUEST_COUNT.set(0);
        (*file).pMethods = &raw const methods;
        let sql = c"PRAGMA main.journal_mode = delete".as_ptr();
        let status =
            ffi::sqlite3_exec(connection.handle(), sql, None, ptr::null_mut(), ptr::null_mut());
        (*file).pMethods = original;
        status == ffi::SQLITE_BUSY
            && LOCK_REQUEST_COUNT.get() == 2
            && methods
                .xUnlock
                .is_some_and(|unlock| unlock(file, ffi::SQLITE_LOCK_NONE) == ffi::SQLITE_OK)
    }
}

/// Takes the shared lock that [`release_locks`] released. Returns `false` if a writer prevents that.
pub(super) fn restore_lock(connection: &Connection) -> bool {
    let Some(file) = get_database_file(connection).map(NonNull::as_ptr) else { return false };
    // SAFETY: `file` is open, and only this thread uses `connection`.
    unsafe {
        let lock = (*(*file).pMethods).xLock;
        lock.is_some_and(|lock| lock(file, ffi::SQLITE_LOCK_SHARED) == ffi::SQLITE_OK)
    }
}

/// Returns the main database file of `connection`, if it is open.
fn get_database_file(connection: &Connection) -> Option<NonNull<sqlite3_file>> {
    let mut file = ptr::null_mut::<sqlite3_file>();
    // SAFETY: this operation writes one pointer, to a file that lives as long as `connection`.
    unsafe {
        let (operation, output) = (ffi::SQLITE_FCNTL_FILE_POINTER, (&raw mut file).cast());
        ffi::sqlite3_file_control(connection.handle(), c"main".as_ptr(), operation, output);
        NonNull::new(file).filter(|file| !file.as_ref().pMethods.is_null())
    }
}

/// Grants the first request for the exclusive lock, denies any other, and locks nothing.
extern "C" fn simulate_lock(_: *mut sqlite3_file, level: c_int) -> c_int {
    let previous_count = LOCK_REQUEST_COUNT.replace(LOCK_REQUEST_COUNT.get() + 1);
    match (previous_count, level) {
        (0, ffi::SQLITE_LOCK_EXCLUSIVE) => ffi::SQLITE_OK,
        _ => ffi::SQLITE_BUSY,
    }
}
