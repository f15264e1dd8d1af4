//! A size limit on the temporary files in which SQLite sorts.
//!
//! Sorting on disk bounds memory use and is interruptible, but no SQLite setting prevents an
//! unbounded sort from filling the disk. The default VFS is therefore replaced by a copy whose
//! anonymous temporary files return `SQLITE_FULL` beyond [`MAX_BYTES`].

#![expect(unsafe_code, reason = "a VFS can only be written against the C interface")]

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

pub(super) const MAX_BYTES: i64 = 2 << 30;

type OpenFn = unsafe extern "C" fn(
    *mut sqlite3_vfs,
    *const c_char,
    *mut sqlite3_file,
    c_int,
    *mut c_int,
) -> c_int;

static SYSTEM_OPEN: OnceLock<OpenFn> = OnceLock::new();
static METHODS: OnceLock<IoMethods> = OnceLock::new();

/// The system's methods for temporary files, and the same with a bounded write.
struct IoMethods {
    system: &'static sqlite3_io_methods,
    bounded: sqlite3_io_methods,
}

/// Makes the bounded VFS the default. Call this once, before opening a connection.
pub(super) fn install_vfs() {
    // SAFETY: the default VFS is a static of SQLite, and the registered copy is never freed.
    unsafe {
        let system = *ffi::sqlite3_vfs_find(ptr::null()).as_ref().expect("SQLite has a VFS");
        SYSTEM_OPEN.get_or_init(|| system.xOpen.expect("a VFS opens files"));
        let bounded = sqlite3_vfs { zName: c"tercet".as_ptr(), xOpen: Some(open_file), ..system };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(bounded)), 1);
    }
}

unsafe extern "C" fn open_file(
    vfs: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    // SAFETY: SQLite's arguments are forwarded unchanged, and `vfs` has the system VFS's data.
    // After a successful open, `file` is valid and its methods are a static of SQLite.
    unsafe {
        let status = SYSTEM_OPEN.wait()(vfs, name, file, flags, out_flags);
        if status == ffi::SQLITE_OK && name.is_null() {
            let system = &*(*file).pMethods;
            let methods = METHODS.get_or_init(|| IoMethods {
                system,
                bounded: sqlite3_io_methods { xWrite: Some(write_bounded), ..*system },
            });
            if ptr::eq(system, methods.system) {
                (*file).pMethods = &raw const methods.bounded;
            }
        }
        status
    }
}

unsafe extern "C" fn write_bounded(
    file: *mut sqlite3_file,
    data: *const c_void,
    len: c_int,
    offset: i64,
) -> c_int {
    match METHODS.wait().system.xWrite {
        // SAFETY: `file` was opened with these methods, and the arguments are forwarded unchanged.
        Some(write) if offset < MAX_BYTES => unsafe { write(file, data, len, offset) },
        _ => ffi::SQLITE_FULL,
    }
}
