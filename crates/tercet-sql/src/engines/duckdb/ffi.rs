//! A safe wrapper of the part of DuckDB's C API that the engine uses, loaded at run time.
//!
//! This is the engine's only unsafe code. It relies on three invariants:
//!
//! - The library is DuckDB's, so each symbol has the signature in `duckdb.h`. It is never unloaded.
//! - Each handle has one owner, whose `Drop` destroys it, and which borrows or shares the owner of
//!   the handle that it was created from.
//! - Only `VARCHAR` and `BLOB` vectors are read. DuckDB casts every other type to text, so that no
//!   other memory layout has to be known here.

#![allow(unsafe_code, reason = "DuckDB is a C library that is loaded at run time")]

use std::ffi::{CStr, CString, c_char, c_void};
use std::marker::PhantomData;
use std::mem::DropGuard;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::slice;
use std::sync::Arc;

type Handle = *mut c_void;
/// `duckdb_state`.
type State = u32;

const SUCCESS: State = 0;
const VARCHAR_TYPE: u32 = 17;
const BLOB_TYPE: u32 = 18;
/// Maximum length of a string that is stored in its [`RawString`].
const MAX_INLINE_BYTES: usize = 12;

/// `duckdb_result`, whose fields only DuckDB reads.
#[repr(C)]
#[derive(Clone, Copy)]
struct RawResult {
    counts: [u64; 3],
    pointers: [Handle; 3],
}

/// `duckdb_string_t`. A short string overlays `prefix` and `pointer`.
#[repr(C)]
struct RawString {
    length: u32,
    prefix: [u8; 4],
    pointer: *const u8,
}

/// `duckdb_hugeint`.
#[repr(C)]
struct RawHugeInt {
    lower: u64,
    upper: i64,
}

/// `duckdb_decimal`.
#[repr(C)]
struct RawDecimal {
    width: u8,
    scale: u8,
    value: RawHugeInt,
}

macro_rules! declare_library {
    ($($name:ident($($parameter:ty),*) $(-> $output:ty)?;)*) => {
        /// The functions of a loaded DuckDB library.
        pub(super) struct Library {
            $($name: unsafe extern "C" fn($($parameter),*) $(-> $output)?,)*
        }

        impl Library {
            /// Loads the shared library at `path`, or by the system's search if it is a bare name.
            pub(super) fn load(path: &Path) -> Result<Self, libloading::Error> {
                // SAFETY: The operator installed this library as DuckDB's, and it stays loaded.
                unsafe {
                    let library = Box::leak(Box::new(libloading::Library::new(path)?));
                    Ok(Self { $($name: *library.get(concat!("duckdb_", stringify!($name)))?,)* })
                }
            }
        }
    };
}

declare_library! {
    library_version() -> *const c_char;
    free(*mut c_char);
    create_config(*mut Handle) -> State;
    set_config(Handle, *const c_char, *const c_char) -> State;
    destroy_config(*mut Handle);
    open_ext(*const c_char, *mut Handle, Handle, *mut *mut c_char) -> State;
    close(*mut Handle);
    connect(Handle, *mut Handle) -> State;
    interrupt(Handle);
    disconnect(*mut Handle);
    prepare(Handle, *const c_char, *mut Handle) -> State;
    prepare_error(Handle) -> *const c_char;
    destroy_prepare(*mut Handle);
    nparams(Handle) -> u64;
    param_type(Handle, u64) -> u32;
    bind_null(Handle, u64) -> State;
    bind_boolean(Handle, u64, bool) -> State;
    bind_int32(Handle, u64, i32) -> State;
    bind_int64(Handle, u64, i64) -> State;
    bind_double(Handle, u64, f64) -> State;
    bind_decimal(Handle, u64, RawDecimal) -> State;
    bind_varchar_length(Handle, u64, *const u8, u64) -> State;
    execute_prepared_streaming(Handle, *mut RawResult) -> State;
    result_error(*mut RawResult) -> *const c_char;
    destroy_result(*mut RawResult);
    column_count(*mut RawResult) -> u64;
    column_type(*mut RawResult, u64) -> u32;
    fetch_chunk(RawResult) -> Handle;
    destroy_data_chunk(*mut Handle);
    data_chunk_get_size(Handle) -> u64;
    data_chunk_get_vector(Handle, u64) -> Handle;
    vector_get_data(Handle) -> *const RawString;
    vector_get_validity(Handle) -> *const u64;
}

/// An error message of DuckDB, which starts with its kind, as in `Binder Error: `.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct DuckDbError(pub(super) String);

type Result<T, E = DuckDbError> = std::result::Result<T, E>;

/// Copies the C string at `text`, which must be null or valid. Null gives an empty string.
unsafe fn copy_text(text: *const c_char) -> String {
    // SAFETY: The caller guarantees that a non-null `text` is valid.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.map_or_default(|text| text.to_string_lossy().into_owned())
}

fn to_c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| DuckDbError("the text contains a NUL character".into()))
}

impl Library {
    /// Returns the version, such as `v2.0.1`.
    pub(super) fn read_version(&self) -> String {
        // SAFETY: The version is a static string.
        unsafe { copy_text((self.library_version)()) }
    }

    /// Opens the database file at `path`, or else an empty database in memory.
    pub(super) fn open(
        &'static self,
        path: Option<&str>,
        settings: &[(&str, &str)],
    ) -> Result<Instance> {
        let path = path.map(to_c_string).transpose()?;
        let (mut config, mut handle, mut error) = (null_mut(), null_mut(), null_mut());
        // SAFETY: Each argument outlives its call, and `config` and `error` are freed once.
        unsafe {
            if (self.create_config)(&raw mut config) != SUCCESS {
                return Err(DuckDbError("DuckDB cannot allocate its settings".into()));
            }
            let config =
                DropGuard::new(config, |mut config| (self.destroy_config)(&raw mut config));
            for (name, value) in settings {
                let (c_name, c_value) = (to_c_string(name)?, to_c_string(value)?);
                if (self.set_config)(*config, c_name.as_ptr(), c_value.as_ptr()) != SUCCESS {
                    return Err(DuckDbError(format!("DuckDB rejects `{name} = {value}`")));
                }
            }
            let path = path.as_ref().map_or(null(), |path| path.as_ptr());
            if (self.open_ext)(path, &raw mut handle, *config, &raw mut error) != SUCCESS {
                let message = copy_text(error);
                (self.free)(error);
                return Err(DuckDbError(message));
            }
        }
        Ok(Instance { library: self, handle })
    }
}

/// An open database, with its worker threads and memory. Dropping it releases the file's lock.
pub(super) struct Instance {
    library: &'static Library,
    handle: Handle,
}

// SAFETY: DuckDB synchronizes the access to a database.
unsafe impl Send for Instance {}
// SAFETY: As above.
unsafe impl Sync for Instance {}

impl Instance {
    pub(super) fn connect(self: &Arc<Self>) -> Result<Connection> {
        let mut handle = null_mut();
        // SAFETY: `self.handle` is open.
        if unsafe { (self.library.connect)(self.handle, &raw mut handle) } != SUCCESS {
            return Err(DuckDbError("DuckDB cannot create a connection".into()));
        }
        Ok(Connection { instance: Arc::clone(self), handle })
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: Each connection shares `self`, so none remains.
        unsafe { (self.library.close)(&raw mut self.handle) }
    }
}

pub(super) struct Connection {
    instance: Arc<Instance>,
    handle: Handle,
}

// SAFETY: DuckDB locks a connection during each call, except `interrupt`, which sets an atomic flag.
unsafe impl Send for Connection {}
// SAFETY: As above.
unsafe impl Sync for Connection {}

impl Connection {
    /// Parses and binds `sql`, which must be one statement.
    pub(super) fn prepare(&self, sql: &str) -> Result<Statement<'_>> {
        let (library, sql) = (self.instance.library, to_c_string(sql)?);
        let mut statement = Statement { library, handle: null_mut(), connection: PhantomData };
        // SAFETY: `statement` owns the handle and its error message, also after a failure.
        unsafe {
            if (library.prepare)(self.handle, sql.as_ptr(), &raw mut statement.handle) != SUCCESS {
                return Err(DuckDbError(copy_text((library.prepare_error)(statement.handle))));
            }
        }
        Ok(statement)
    }

    /// Interrupts the running statement. It has no effect on a statement that starts later.
    pub(super) fn interrupt(&self) {
        // SAFETY: `self.handle` is open.
        unsafe { (self.instance.library.interrupt)(self.handle) }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: Each statement borrows `self`, so none remains.
        unsafe { (self.instance.library.disconnect)(&raw mut self.handle) }
    }
}

/// The value of a placeholder.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Argument {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    /// `digits / 10^scale`, where `digits` has at most `width` digits.
    Decimal {
        digits: i128,
        width: u8,
        scale: u8,
    },
    Text(String),
}

/// The kind of type that DuckDB infers for a placeholder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ParameterKind {
    Number,
    Text,
    Other,
}

pub(super) struct Statement<'a> {
    library: &'static Library,
    handle: Handle,
    connection: PhantomData<&'a Connection>,
}

impl Statement<'_> {
    /// Returns the kind of each placeholder, in order.
    pub(super) fn list_parameters(&self) -> Vec<ParameterKind> {
        // SAFETY: `self.handle` is prepared, and placeholders are numbered from 1.
        let count = unsafe { (self.library.nparams)(self.handle) };
        let get_kind = |index| match unsafe { (self.library.param_type)(self.handle, index) } {
            // The integer and floating-point types, `HUGEINT`, `DECIMAL` and `UHUGEINT`.
            2..=11 | 16 | 19 | 32 => ParameterKind::Number,
            VARCHAR_TYPE => ParameterKind::Text,
            _ => ParameterKind::Other,
        };
        (1..=count).map(get_kind).collect()
    }

    /// Starts the statement. DuckDB computes its rows as they are fetched.
    pub(super) fn execute(&mut self, arguments: &[Argument]) -> Result<Rows<'_>> {
        for (index, argument) in (1..).zip(arguments) {
            if self.bind_argument(index, argument) != SUCCESS {
                return Err(DuckDbError(format!("the value of `${index}` cannot be bound")));
            }
        }
        let library = self.library;
        let result = RawResult { counts: [0; 3], pointers: [null_mut(); 3] };
        let mut rows = Rows { library, result, statement: PhantomData };
        // SAFETY: `rows` owns the result and its error message, also after a failure.
        unsafe {
            if (library.execute_prepared_streaming)(self.handle, &raw mut rows.result) != SUCCESS {
                return Err(DuckDbError(copy_text((library.result_error)(&raw mut rows.result))));
            }
        }
        Ok(rows)
    }

    fn bind_argument(&mut self, index: u64, argument: &Argument) -> State {
        let Self { library, handle, .. } = *self;
        // SAFETY: DuckDB checks `index`, and copies the value.
        unsafe {
            match *argument {
                Argument::Null => (library.bind_null)(handle, index),
                Argument::Boolean(flag) => (library.bind_boolean)(handle, index, flag),
                // Some functions take an `INTEGER`, to which a `BIGINT` is not cast implicitly.
                Argument::Integer(number) => match i32::try_from(number) {
                    Ok(number) => (library.bind_int32)(handle, index, number),
                    Err(_) => (library.bind_int64)(handle, index, number),
                },
                Argument::Float(number) => (library.bind_double)(handle, index, number),
                Argument::Decimal { digits, width, scale } => {
                    let value = RawHugeInt { lower: digits as u64, upper: (digits >> 64) as i64 };
                    (library.bind_decimal)(handle, index, RawDecimal { width, scale, value })
                }
                Argument::Text(ref text) => {
                    (library.bind_varchar_length)(handle, index, text.as_ptr(), text.len() as u64)
                }
            }
        }
    }
}

impl Drop for Statement<'_> {
    fn drop(&mut self) {
        // SAFETY: `Rows` borrows `self`, so none remains. DuckDB accepts a null handle.
        unsafe { (self.library.destroy_prepare)(&raw mut self.handle) }
    }
}

/// The streaming result of a statement.
pub(super) struct Rows<'a> {
    library: &'static Library,
    result: RawResult,
    statement: PhantomData<&'a mut ()>,
}

impl Rows<'_> {
    /// Returns the next rows, or `None` at the end. Each column must be a `VARCHAR` or a `BLOB`.
    pub(super) fn fetch_chunk(&mut self) -> Result<Option<Chunk<'_>>> {
        let library = self.library;
        // SAFETY: `self.result` is valid, each index is below its column count, and `chunk` owns
        // the vectors that it points into. DuckDB flattens the vectors of a fetched chunk.
        unsafe {
            let handle = (library.fetch_chunk)(self.result);
            if handle.is_null() {
                let error = (library.result_error)(&raw mut self.result);
                return if error.is_null() { Ok(None) } else { Err(DuckDbError(copy_text(error))) };
            }
            let row_count = (library.data_chunk_get_size)(handle) as usize;
            let (columns, rows) = (Vec::new(), PhantomData);
            let mut chunk = Chunk { library, handle, row_count, columns, rows };
            for index in 0..(library.column_count)(&raw mut self.result) {
                let column_type = (library.column_type)(&raw mut self.result, index);
                if !matches!(column_type, VARCHAR_TYPE | BLOB_TYPE) {
                    return Err(DuckDbError(format!("column {} is not text", index + 1)));
                }
                let vector = (library.data_chunk_get_vector)(handle, index);
                let strings = (library.vector_get_data)(vector);
                chunk.columns.push((strings, (library.vector_get_validity)(vector)));
            }
            Ok(Some(chunk))
        }
    }
}

impl Drop for Rows<'_> {
    fn drop(&mut self) {
        // SAFETY: Each chunk borrows `self`, so none remains.
        unsafe { (self.library.destroy_result)(&raw mut self.result) }
    }
}

/// Consecutive rows of a result.
pub(super) struct Chunk<'a> {
    library: &'static Library,
    handle: Handle,
    row_count: usize,
    /// Each column's strings, and its bit mask of non-NULL rows, which is null if all are.
    columns: Vec<(*const RawString, *const u64)>,
    rows: PhantomData<&'a mut ()>,
}

impl Chunk<'_> {
    pub(super) fn row_count(&self) -> usize {
        self.row_count
    }

    /// Returns the bytes of a cell, or `None` for NULL. Panics if an index is out of range.
    pub(super) fn get_cell(&self, row: usize, column: usize) -> Option<&[u8]> {
        assert!(row < self.row_count, "row {row} is outside a chunk of {}", self.row_count);
        let (strings, validity) = self.columns[column];
        // SAFETY: Both arrays cover `row_count` rows, and the string of a non-NULL row is
        // initialized and lives as long as the chunk.
        unsafe {
            if !validity.is_null() && *validity.add(row / 64) & (1 << (row % 64)) == 0 {
                return None;
            }
            // An entry has 16 bytes, also where a pointer has four.
            let string = strings.byte_add(row * (size_of::<u32>() + MAX_INLINE_BYTES));
            let length = (*string).length as usize;
            let start = match length {
                ..=MAX_INLINE_BYTES => (&raw const (*string).prefix).cast(),
                _ => (*string).pointer,
            };
            Some(slice::from_raw_parts(start, length))
        }
    }
}

impl Drop for Chunk<'_> {
    fn drop(&mut self) {
        // SAFETY: Each cell borrows `self`, so none remains.
        unsafe { (self.library.destroy_data_chunk)(&raw mut self.handle) }
    }
}
