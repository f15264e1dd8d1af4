//! SQL databases as Model Context Protocol providers.
//!
//! A [`Database`] is a SQLite or DuckDB file, or a PostgreSQL, MySQL, MariaDB or Trino server. It
//! answers read-only queries within its [`Limits`]. [`provider`] exposes any number of them through
//! two tools, schema resources and a prompt.
//!
//! The built-in engines are the default features `sqlite`, `duckdb`, `postgres`, `mysql` and
//! `trino`, and `files` for CSV, JSON, Parquet and Excel files. The module [`engine`] adds
//! others.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let shop = tercet_sql::Database::demo();
//! assert_eq!(
//!     shop.query("SELECT count(*) AS n FROM products").await?,
//!     r#"{"columns":["n"],"types":["integer"],"rows":[[10]],"truncated":false}"#
//! );
//! let provider = tercet_sql::provider([shop])?;
//! # Ok(())
//! # }
//! ```

#![cfg_attr(
    not(all(feature = "files", feature = "postgres", feature = "mysql", feature = "trino")),
    allow(dead_code, unused_imports, reason = "each engine uses a part of the shared code")
)]

mod database;
mod dialect;
mod discovery;
pub mod engine;
mod engines;
mod error;
mod exclusions;
mod export;
mod limits;
mod network;
mod provider;
mod result;
mod schema;
mod statement;
mod value;

pub use database::Database;
pub use dialect::restricted::{InvalidFunctionError, UnrestrictedRelationError};
pub use discovery::ContextError;
#[cfg(feature = "files")]
pub use engines::files::{DataFiles, FileColumnType, TableOptions, is_data_file};
#[cfg(feature = "sqlite")]
pub use engines::sqlite::{JsonCell, MemoryTable};
use error::Result;
pub use error::{OpenError, SqlError};
pub use exclusions::{ExclusionProblem, Exclusions, PatternError, PatternKind};
pub use export::{ResultDestination, RowSink};
pub use limits::{ConfiguredLimits, Limits};
#[cfg(feature = "network")]
pub use network::password::PasswordCommand;
pub use network::wait_for_cancellations;
pub use provider::{QUERY_TOOL_NAME, SCHEMA_TOOL_NAME, provider};
pub use result::QueryResult;
pub use statement::{ArgumentError, Parameter, ParameterType, Statement, Variant};
