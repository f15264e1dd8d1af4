//! The location of a database, and how to read it without blocking writers in other processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags};
use tercet::fs::FileFingerprint;

use super::initialize_library;
use crate::{Result, SqlError};

const READ_ONLY: OpenFlags = OpenFlags::SQLITE_OPEN_READ_ONLY
    .union(OpenFlags::SQLITE_OPEN_URI)
    .union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) enum DatabaseLocation {
    File(PathBuf),
    /// A serialized database, which each connection copies.
    Memory(Vec<u8>),
    /// The imported tables of data files, which never change.
    #[cfg(feature = "files")]
    Import(PathBuf),
}

/// How a connection reads the database, which determines when it can be reused.
pub(super) enum AccessMode {
    /// A database that cannot change.
    Immutable,
    /// A file with a rollback journal. It is locked only while a statement runs.
    Journal(FileFingerprint),
    /// A WAL database that no process has open, read without locks. Locking would leave `-wal` and
    /// `-shm` files, and fail in a read-only directory. The path is that of the WAL.
    WalIdle(FileFingerprint, PathBuf),
    /// A WAL database in use, with the path of its WAL. Even an idle connection locks it, unless
    /// [`release_locks`](super::wal_lock::release_locks) is called.
    WalInUse(FileFingerprint, PathBuf),
}

impl DatabaseLocation {
    /// Checks that `path` is a database, without creating or locking anything.
    pub(super) fn from_file(path: &Path) -> Result<Self, BoxError> {
        if !fs::metadata(path)?.is_file() {
            return Err("the path is not a file".into());
        }
        initialize_library();
        let canonical = fs::canonicalize(path)?;
        if !get_wal_path(&canonical).exists() {
            is_in_wal_mode(&canonical)?;
        }
        Ok(Self::File(std::path::absolute(path)?))
    }

    pub(super) fn from_script(script: &str) -> rusqlite::Result<Self> {
        initialize_library();
        let mut connection = Connection::open_in_memory()?;
        connection.execute_batch(script)?;
        Ok(Self::Memory(connection.serialize(MAIN_DB)?.to_vec()))
    }

    /// Connects read-only. With `must_lock`, the mode is never [`AccessMode::WalIdle`].
    pub(super) fn connect_read_only(
        &self,
        must_lock: bool,
    ) -> Result<(Connection, AccessMode), BoxError> {
        initialize_library();
        let path = match self {
            Self::Memory(image) => {
                let mut connection = Connection::open_in_memory()?;
                connection.deserialize_read_exact(MAIN_DB, &image[..], image.len(), true)?;
                return Ok((connection, AccessMode::Immutable));
            }
            #[cfg(feature = "files")]
            Self::Import(path) => {
                let connection = open_read_only(path, "immutable=1")?;
                crate::engines::files::register_decimal_sums(&connection)?;
                return Ok((connection, AccessMode::Immutable));
            }
            Self::File(path) => fs::canonicalize(path)?,
        };
        let fingerprint = FileFingerprint::from_metadata(&fs::metadata(&path)?);
        let wal = get_wal_path(&path);
        if must_lock || wal.exists() {
            Ok((open_read_only(&path, "")?, AccessMode::WalInUse(fingerprint, wal)))
        } else if is_in_wal_mode(&path)? {
            // Wait for the next clock tick, so that any later write changes the fingerprint.
            while fingerprint.min_age().is_zero() {
                thread::sleep(FileFingerprint::CLOCK_RESOLUTION / 4);
            }
            Ok((open_read_only(&path, "immutable=1")?, AccessMode::WalIdle(fingerprint, wal)))
        } else {
            Ok((open_read_only(&path, "")?, AccessMode::Journal(fingerprint)))
        }
    }

    /// Connects for writing, and enforces foreign keys. A missing file is not created.
    pub(super) fn connect_writable(&self) -> Result<Connection> {
        let Self::File(path) = self else {
            return Err(SqlError::rejected("the demo database is read-only."));
        };
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, true)?;
        Ok(connection)
    }

    /// Whether an existing connection with `access` would read the current database content.
    pub(super) fn is_current(&self, access: &AccessMode) -> bool {
        match access {
            AccessMode::Immutable => true,
            AccessMode::Journal(fingerprint) => self.has_fingerprint(fingerprint),
            AccessMode::WalIdle(fingerprint, wal) => {
                !wal.exists() && self.has_fingerprint(fingerprint)
            }
            AccessMode::WalInUse(fingerprint, wal) => {
                wal.exists() && self.has_fingerprint(fingerprint)
            }
        }
    }

    /// Whether the file changed under a connection that takes no locks.
    pub(super) fn was_modified(&self, access: &AccessMode) -> bool {
        matches!(access, AccessMode::WalIdle(fingerprint, _)
            if !self.has_fingerprint(fingerprint))
    }

    /// Compares the file with `fingerprint`, as SQLite detects neither replacement nor raw writes.
    fn has_fingerprint(&self, fingerprint: &FileFingerprint) -> bool {
        matches!(self, Self::File(path) if FileFingerprint::from_path(path) == Some(*fingerprint))
    }
}

fn get_wal_path(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push("-wal");
    name.into()
}

fn open_read_only(path: &Path, options: &str) -> rusqlite::Result<Connection> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');
    let path = percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED);
    Connection::open_with_flags(format!("file:{path}?{options}"), READ_ONLY)
}

/// Detects WAL mode through SQLite, which cannot read a WAL file without locks. Reading the header
/// directly is unsafe: closing a file releases every POSIX lock that the process holds on it.
fn is_in_wal_mode(path: &Path) -> Result<bool, BoxError> {
    let connection = open_read_only(path, "nolock=1").map_err(|_| "cannot read the file")?;
    let result = connection.query_row("PRAGMA schema_version", [], |_| Ok(()));
    match result.err().and_then(|error| error.sqlite_error_code()) {
        Some(ErrorCode::CannotOpen) => Ok(true),
        Some(ErrorCode::NotADatabase) => Err(describe_other_format(path).into()),
        // Any other error may be a write in progress. A later locked read reports a real failure.
        _ => Ok(false),
    }
}

/// Returns why the file at `path`, which SQLite does not recognise, is not served.
fn describe_other_format(path: &Path) -> &'static str {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("xls" | "xlsb" | "ods" | "numbers") => {
            "this kind of spreadsheet is not supported. Save it as .xlsx or .csv"
        }
        Some("txt" | "dat") => {
            "not a SQLite database. To read it as CSV, list it in a database's `files` in tercet.toml"
        }
        Some("sql" | "dump" | "bak") => {
            "a script or a dump is not a database. Load it into one, as with `sqlite3 NAME.db < \
             FILE.sql`, and name that database"
        }
        Some("zip" | "tar" | "tgz" | "gz" | "7z" | "rar" | "bz2" | "xz" | "zst") => {
            "this kind of archive is not supported. Extract it, and name the files in it"
        }
        Some("py" | "js" | "mjs" | "cjs" | "ts" | "jar" | "sh" | "exe") => {
            "a program is not a database. To start it as an MCP server, put its command after \
             `--`, as in `-- python server.py`"
        }
        None | Some("" | "db" | "db3" | "sqlite" | "sqlite3") => {
            "encrypted, or not a SQLite database"
        }
        Some(_) => {
            "not a SQLite database, and no other supported type of file: DuckDB, .csv, .tsv, .json, \
             .jsonl, .parquet, .xlsx, an OpenAPI document or a tercet.toml. To serve a document as \
             a resource, name the directory that contains it"
        }
    }
}
