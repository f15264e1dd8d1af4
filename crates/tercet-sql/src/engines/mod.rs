//! The built-in engines, and engine selection by path or URL.

#[cfg(feature = "duckdb")]
mod duckdb;
#[cfg(feature = "files")]
pub(crate) mod files;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod restricted_relations;
mod schemes;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
#[cfg(feature = "trino")]
mod trino;

use std::path::Path;

use tercet::did_you_mean;

use self::schemes::find_alternative;
#[cfg(feature = "network")]
use crate::PasswordCommand;
use crate::network::url::{ConnectionUrl, UrlError};
use crate::{Database, OpenError};

type OpenUrl = fn(ConnectionUrl) -> Result<Database, UrlError>;

/// The URL schemes of each engine, with the canonical scheme first.
const SCHEMES: &[(&[&str], OpenUrl)] = &[
    #[cfg(feature = "postgres")]
    (&["postgres", "postgresql", "postgis"], postgres::open_database),
    #[cfg(feature = "mysql")]
    (&["mysql", "mysql2"], |url| mysql::open_database(&mysql::MYSQL, url)),
    #[cfg(feature = "mysql")]
    (&["mariadb"], |url| mysql::open_database(&mysql::MARIADB, url)),
    #[cfg(feature = "trino")]
    (&["trino"], trino::open_database),
];

impl Database {
    /// Opens a SQLite or DuckDB file, or a `postgres://`, `mysql://` or `trino://` URL.
    ///
    /// The name is the file's stem or the URL's database. No server is contacted until the first
    /// call. A `password` replaces the URL's.
    ///
    /// # Errors
    ///
    /// Fails if the file is not a database, the URL is invalid, or its engine is not in this build.
    pub fn open(location: impl AsRef<Path>, password: Option<&str>) -> Result<Self, OpenError> {
        let location = location.as_ref();
        match location.to_string_lossy() {
            url if url.contains("://") => open_url(&url, || ConnectionUrl::parse(&url, password)),
            _ if password.is_some() => {
                Err(OpenError::new(location, "a database file takes no password"))
            }
            _ => open_file(location),
        }
    }

    /// Like [`open`](Self::open), for a URL whose password is the output of `command`. On Trino,
    /// the output is sent as a token if the URL has no user. The command is not run until the first
    /// call.
    ///
    /// # Errors
    ///
    /// Fails if `url` is not a valid URL, or its engine is not in this build.
    #[cfg(feature = "network")]
    pub fn open_with_password_command(
        url: &str,
        command: PasswordCommand,
    ) -> Result<Self, OpenError> {
        if !url.contains("://") {
            return Err(OpenError::new(url, "a database file takes no password"));
        }
        open_url(url, || {
            Ok(ConnectionUrl {
                password_command: Some(command),
                ..ConnectionUrl::parse(url, None)?
            })
        })
    }
}

/// Opens a database file with the engine that its content requires, whatever its extension.
fn open_file(path: &Path) -> Result<Database, OpenError> {
    #[cfg(feature = "sqlite")]
    let result = Database::sqlite(path);
    #[cfg(not(feature = "sqlite"))]
    let result = Err(OpenError::new(path, "this build lacks the feature `sqlite`"));
    // SQLite is tried first, because closing a descriptor of its file would release its locks.
    #[cfg(feature = "duckdb")]
    if result.is_err()
        && (path.extension().is_some_and(|extension| extension == "duckdb")
            || duckdb::has_duckdb_header(path).unwrap_or(false))
    {
        return Database::duckdb(path);
    }
    result
}

/// Opens the engine for the scheme of `url`, with the result of `parse`.
fn open_url(
    url: &str,
    parse: impl FnOnce() -> Result<ConnectionUrl, UrlError>,
) -> Result<Database, OpenError> {
    let scheme = url.trim().split_once("://").unwrap_or_default().0;
    let result = find_engine(&scheme.to_ascii_lowercase()).and_then(|open| open(parse()?));
    // The error has only the scheme, because the URL may contain a password.
    result.map_err(|error| OpenError::new(format!("{scheme}://…"), error))
}

fn find_engine(scheme: &str) -> Result<OpenUrl, UrlError> {
    // JDBC puts a prefix before the engine's name, and SQLAlchemy a driver after it.
    let scheme = scheme.trim_start_matches("jdbc:");
    let name = scheme.split('+').next().unwrap_or_default();
    let alternative = find_alternative(scheme).or_else(|| find_alternative(name));
    if let Some((_, open)) = SCHEMES.iter().find(|(schemes, _)| schemes.contains(&name))
        && alternative.is_none()
    {
        return Ok(*open);
    }
    let supported: Vec<_> =
        SCHEMES.iter().map(|(schemes, _)| format!("{}://", schemes[0])).collect();
    let supported = match &supported[..] {
        [] => return Err(UrlError::new("this build has no engine that takes a URL")),
        [single] => single.clone(),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    };
    let hint = match alternative {
        Some(alternative) => format!(" {alternative}."),
        None => did_you_mean(name, SCHEMES.iter().flat_map(|(schemes, _)| *schemes)),
    };
    Err(UrlError(format!("the supported URL schemes are {supported}.{hint}")))
}
