//! A limit on SQLite's heap that lets threads allocate in parallel.
//!
//! SQLite's own limit needs its memory statistics, which lock one mutex for the whole process at
//! each allocation. They are turned off, and SQLite's allocator is wrapped in one that counts for
//! each thread, and adds that count to a shared total in batches.

#![expect(unsafe_code, reason = "an allocator can only be written against the C interface")]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::{mem, ptr};

use rusqlite::ffi::{self, sqlite3_mem_methods};

/// Maximum heap size of SQLite for the whole process.
pub(super) const MAX_BYTES: i64 = 1 << 30;

/// The size at which a thread's count is added to [`TOTAL_BYTES`]. The heap can exceed
/// [`MAX_BYTES`] by this much for each thread.
const BATCH_BYTES: i64 = 64 << 10;

static TOTAL_BYTES: AtomicI64 = AtomicI64::new(0);
static SYSTEM_ALLOCATOR: OnceLock<SystemAllocator> = OnceLock::new();

thread_local! {
    static PENDING_BYTES: PendingBytes = const { PendingBytes(Cell::new(0)) };
}

/// The bytes that one thread has allocated or freed, and that [`TOTAL_BYTES`] does not include yet.
struct PendingBytes(Cell<i64>);

impl Drop for PendingBytes {
    fn drop(&mut self) {
        TOTAL_BYTES.fetch_add(self.0.get(), Ordering::Relaxed);
    }
}

/// The functions of SQLite's default allocator.
struct SystemAllocator {
    allocate: unsafe extern "C" fn(c_int) -> *mut c_void,
    reallocate: unsafe extern "C" fn(*mut c_void, c_int) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
    get_size: unsafe extern "C" fn(*mut c_void) -> c_int,
}

impl SystemAllocator {
    fn from_methods(methods: &sqlite3_mem_methods) -> Option<Self> {
        let (allocate, reallocate) = (methods.xMalloc?, methods.xRealloc?);
        Some(Self { allocate, reallocate, free: methods.xFree?, get_size: methods.xSize? })
    }
}

/// Limits SQLite's heap to [`MAX_BYTES`]. Call this once, before opening a connection.
///
/// SQLite rejects another allocator if other code in the process has already used it. Its own limit
/// then applies.
pub(super) fn install_limit() {
    // SAFETY: the arguments have the types that each option requires, and SQLite copies `methods`.
    // The wrapper's blocks are those of the default allocator, so either can free any block.
    unsafe {
        let mut methods: sqlite3_mem_methods = mem::zeroed();
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_GETMALLOC, &raw mut methods);
        if let Some(system) = SystemAllocator::from_methods(&methods) {
            SYSTEM_ALLOCATOR.get_or_init(|| system);
            methods.xMalloc = Some(allocate);
            methods.xRealloc = Some(reallocate);
            methods.xFree = Some(free);
            if ffi::sqlite3_config(ffi::SQLITE_CONFIG_MALLOC, &raw mut methods) == ffi::SQLITE_OK {
                ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, c_int::from(false));
            }
        }
        ffi::sqlite3_hard_heap_limit64(MAX_BYTES);
    }
}

/// Adds `bytes`, which is negative for freed memory, to the count.
fn record_change(bytes: i64) {
    let batch = PENDING_BYTES.try_with(|PendingBytes(pending)| {
        pending.set(pending.get() + bytes);
        if pending.get().abs() < BATCH_BYTES { 0 } else { pending.take() }
    });
    // A thread that is exiting has no count of its own.
    let batch = batch.unwrap_or(bytes);
    if batch != 0 {
        TOTAL_BYTES.fetch_add(batch, Ordering::Relaxed);
    }
}

/// Counts a block that `resize` grows from `old_size` to `new_size`, or returns null at the limit.
///
/// # Safety
///
/// `resize` must return null or a block of the system allocator.
unsafe fn resize_counted(
    old_size: c_int,
    new_size: c_int,
    resize: impl FnOnce() -> *mut c_void,
) -> *mut c_void {
    // The growth is counted first, so that two threads cannot both take the last of the heap.
    record_change(i64::from(new_size - old_size));
    let is_allowed = new_size <= old_size || TOTAL_BYTES.load(Ordering::Relaxed) <= MAX_BYTES;
    let block = if is_allowed { resize() } else { ptr::null_mut() };
    let actual_size = match block.is_null() {
        true => old_size,
        // SAFETY: `block` is from the system allocator.
        false => unsafe { (SYSTEM_ALLOCATOR.wait().get_size)(block) },
    };
    if actual_size != new_size {
        record_change(i64::from(actual_size - new_size));
    }
    block
}

unsafe extern "C" fn allocate(size: c_int) -> *mut c_void {
    // SAFETY: SQLite's argument is forwarded unchanged.
    unsafe { resize_counted(0, size, || (SYSTEM_ALLOCATOR.wait().allocate)(size)) }
}

unsafe extern "C" fn reallocate(block: *mut c_void, size: c_int) -> *mut c_void {
    let system = SYSTEM_ALLOCATOR.wait();
    // SAFETY: SQLite passes a live block, and its arguments are forwarded unchanged.
    unsafe { resize_counted((system.get_size)(block), size, || (system.reallocate)(block, size)) }
}

unsafe extern "C" fn free(block: *mut c_void) {
    let system = SYSTEM_ALLOCATOR.wait();
    // SAFETY: SQLite passes a live block.
    unsafe {
        record_change(-i64::from((system.get_size)(block)));
        (system.free)(block);
    }
}
