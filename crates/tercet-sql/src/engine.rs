//! The interface between engine-independent code and one kind of database.
//!
//! To add a kind of database, describe its SQL in a [`Dialect`], implement [`Engine`], and pass
//! the engine to [`Database::from_engine`](crate::Database::from_engine). Tools, resources, the
//! timeout, paging notes, suggestions and `:name` parameters then work on it.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use async_trait::async_trait;
use tercet::prelude::Context;

pub use crate::database::GrantPlan;
pub use crate::dialect::{
    AllowedRelations, Dialect, ExplainEffect, Exposure, LexicalRule, NameCase, Placeholder,
    RelationGroup, Typing, format_identifier,
};
use crate::error::SqlError;
use crate::exclusions::Visibility;
pub use crate::exclusions::{Inventory, ObjectColumn, ObjectKind, ObjectSource, SchemaObject};
use crate::export::ResultDestination;
pub use crate::result::{ResultColumn, ResultWriter};
pub use crate::schema::{
    Column, ColumnStatistics, ColumnValues, Enforcement, Function, Key, KeyKind, Table,
};
pub use crate::value::Value;
use crate::{Limits, QueryResult};

/// One database, with its connections. Calls run concurrently.
///
/// Cancellation and the timeout drop a method's future, which must cancel its work inside the
/// database. No method may block its thread. An error is shown to the model, and
/// [`SqlError::Unavailable`] means that the same call may succeed later.
#[async_trait]
#[allow(unused_variables)]
pub trait Engine: Send + Sync + 'static {
    /// Returns the SQL dialect that the engine accepts.
    fn dialect(&self) -> &'static Dialect;

    /// Returns where the data is stored, which determines whether SQL on this database can read
    /// another database that is hidden from the caller.
    fn location(&self) -> Location<'_>;

    /// Finishes slow preparation, such as an import, and reports its progress to `request`. It is
    /// awaited before a query or a description, and the timeout does not apply to it.
    async fn wait_until_ready(&self, request: &Context) -> Result<(), SqlError> {
        Ok(())
    }

    /// Runs one statement, and returns its rows.
    ///
    /// `query` is untrusted, and **the engine must prevent it from changing anything**. Use both
    /// the database's read-only mode and [`Dialect::check_query`], which also enforces the
    /// dialect's guard lists. The isolation of a [`Location::Server`] depends on that call.
    async fn read(&self, query: Query, call: &CallContext) -> Result<ResultWriter, SqlError>;

    /// Runs the `steps` of a declared write in one transaction, and updates `call.write_state`.
    /// The rows are those of the last step that has columns. The default rejects every write.
    async fn write(&self, steps: Vec<Query>, call: &CallContext) -> Result<QueryResult, SqlError> {
        Err(SqlError::rejected("this database does not support writes."))
    }

    /// Compiles the `steps` of a declared statement without running them. The default accepts all.
    async fn check(&self, steps: Vec<Query>, call: &CallContext) -> Result<(), SqlError> {
        Ok(())
    }

    /// Returns the names of all tables and views, in a stable order.
    async fn list_tables(&self) -> Result<Vec<String>, SqlError>;

    /// Describes each of `names`, in order. A table that no longer exists is omitted.
    async fn describe_tables(&self, names: Vec<String>) -> Result<Vec<Table>, SqlError>;

    /// Describes all tables and views, in the order of [`list_tables`](Self::list_tables). An
    /// engine may omit definitions, indexes, defaults and checks, to be faster.
    async fn read_catalog(&self) -> Result<Vec<Table>, SqlError> {
        self.describe_tables(self.list_tables().await?).await
    }

    /// Returns text that changes whenever the catalog does, and that is cheaper to read. The
    /// default is the whole catalog.
    async fn read_schema_version(&self) -> Result<String, SqlError> {
        Ok(self.read_catalog().await?.iter().map(Table::to_string).collect())
    }

    /// Sets the [`Column::statistics`] of `tables`, and any missing row estimates, from the
    /// database's statistics. Tables without statistics are then sampled.
    async fn add_statistics(&self, tables: &mut [Table]) -> Result<(), SqlError> {
        Ok(())
    }

    /// Returns the text values in the database's statistics of the tables called `names`.
    async fn read_common_values(&self, names: Vec<String>) -> Result<Vec<ColumnValues>, SqlError> {
        Ok(Vec::new())
    }

    /// Returns the user-defined functions that a query may call.
    async fn list_functions(&self) -> Result<Vec<Function>, SqlError> {
        Ok(Vec::new())
    }

    /// Whether the engine or a login's privileges can enforce exclusions. If not, a configuration
    /// that has any is rejected.
    fn supports_exclusions(&self) -> bool {
        true
    }

    /// Lists the objects and the login's privileges, to verify exclusions. By default each table
    /// counts as readable, so that ad hoc SQL is rejected while an excluded one is listed.
    async fn read_inventory(&self) -> Result<Inventory, SqlError> {
        let tables = self.describe_tables(self.list_tables().await?).await?;
        Ok(Inventory::from_tables(self.dialect(), tables))
    }

    /// Returns the SQL that creates the login of `plan`, or `None` if the engine has no logins.
    async fn format_grants(&self, plan: &GrantPlan<'_>) -> Result<Option<String>, SqlError> {
        Ok(None)
    }

    /// Whether [`with_identity`](Self::with_identity) applies [`Identity::role`].
    fn has_roles(&self) -> bool {
        false
    }

    /// Whether tables can have row-level security, which the inventory then reports on.
    fn has_row_security(&self) -> bool {
        false
    }

    /// Returns an engine that shares this one's connections, and whose calls have `identity`. No
    /// statement may be able to leave the role, and no later call may inherit it. The default,
    /// `None`, ignores the caller's name.
    fn with_identity(&self, identity: Identity) -> Option<Arc<dyn Engine>> {
        None
    }

    /// Connects, and returns whether the login or the role is an administrator.
    async fn check_login(&self) -> Result<bool, SqlError> {
        self.list_tables().await.map(|_| false)
    }

    /// Returns the name that the `message` of a [`SqlError::Failed`] reports as missing, so that
    /// similar names can be suggested.
    fn find_missing_name<'a>(&self, message: &'a str) -> Option<MissingName<'a>> {
        None
    }
}

/// On whose behalf a call runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Identity {
    /// The role whose privileges replace those of the login.
    pub role: Option<String>,
    /// The name of the authenticated caller, for row-level security and the database's logs.
    pub caller: Option<String>,
}

/// A statement in the engine's native placeholder notation.
#[derive(Clone, Debug)]
pub struct Query {
    /// The text, with the dialect's [`Placeholder`]s.
    pub sql: String,
    /// The value of each placeholder, in order.
    pub values: Vec<serde_json::Value>,
}

/// The settings and the state of one call to an [`Engine`].
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct CallContext {
    /// The limits on the result. The caller enforces the timeout.
    pub limits: Limits,
    /// The restricted relations that the statement may read, and the functions that it may call.
    pub allowed_relations: AllowedRelations,
    /// Whether the statement is a declared write.
    pub is_write: bool,
    /// Whether a failure of that write may leave an effect.
    pub write_state: WriteState,
    /// The MCP request, if there is one. The engine may report progress to it.
    pub request: Option<Context>,
    /// What the exclusions hide, for the checks that an engine makes itself.
    pub(crate) visibility: Option<Arc<Visibility>>,
}

impl CallContext {
    /// Starts the result of a read with `columns`. It has this call's limits, and streams its rows
    /// if the request has such a [`ResultDestination`].
    pub fn create_writer(&self, columns: Vec<ResultColumn>) -> ResultWriter {
        let sink = match self.request.as_ref().and_then(Context::attachment) {
            Some(ResultDestination::Stream(sink)) if !self.is_write => Some(sink.clone()),
            _ => None,
        };
        ResultWriter::new(columns, self.limits).with_sink(sink)
    }
}

/// Where the data of a database is stored.
#[derive(Debug)]
#[non_exhaustive]
pub enum Location<'a> {
    /// In this process, where no other database can read it.
    Memory,
    /// In a file.
    File(&'a Path),
    /// On a server.
    Server {
        /// The addresses at which the server may be reached.
        addresses: Vec<&'a SocketAddress>,
        /// The user name.
        user: &'a str,
        /// The selected database, or the selected catalog and schema. Unselected parts are omitted.
        namespace: Vec<&'a str>,
    },
}

/// The address of a server.
#[derive(Clone, Debug)]
pub enum SocketAddress {
    /// A host name or an IP address, and a port.
    Tcp(String, u16),
    /// The path of a Unix socket.
    Unix(PathBuf),
}

impl Display for SocketAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

/// A name in a statement that does not exist in the database.
#[derive(Clone, Copy, Debug)]
pub enum MissingName<'a> {
    /// A table or a view.
    Table(&'a str),
    /// A schema, a database or a catalog.
    Schema(&'a str),
    /// A column.
    Column(&'a str),
}

const UNCOMMITTED: u8 = 0;
const POSSIBLY_APPLIED: u8 = 1;
const ABANDONED: u8 = 2;

/// Tracks whether a write may have taken effect, for its error message. Clones share the state,
/// so it outlives a future that a timeout drops.
#[derive(Clone, Debug, Default)]
pub struct WriteState(Arc<AtomicU8>);

impl WriteState {
    /// Records that the write may take effect. Call this before sending anything irreversible.
    ///
    /// # Errors
    ///
    /// If the write was already reported as not committed. The engine must then not commit.
    pub fn mark_possibly_applied(&self) -> Result<(), SqlError> {
        match self.0.compare_exchange(UNCOMMITTED, POSSIBLY_APPLIED, SeqCst, SeqCst) {
            Err(ABANDONED) => Err(SqlError::Failed("The write was abandoned.".into())),
            _ => Ok(()),
        }
    }

    /// Records the engine's confirmation that the write has no effect.
    pub fn mark_not_applied(&self) {
        let _ = self.0.compare_exchange(POSSIBLY_APPLIED, UNCOMMITTED, SeqCst, SeqCst);
    }

    /// Marks the write as abandoned, and wraps `error` with the write's commit state.
    pub(crate) fn explain_failure(&self, error: SqlError) -> SqlError {
        match self.0.swap(ABANDONED, SeqCst) {
            POSSIBLY_APPLIED => SqlError::OutcomeUnknown(Box::new(error)),
            _ if error.is_unreachable() => SqlError::NotCommitted(Box::new(error)),
            _ => error,
        }
    }
}
