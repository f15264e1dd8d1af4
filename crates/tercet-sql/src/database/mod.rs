//! A named database, which combines an engine with limits.

mod caller;
mod catalog;
mod grants;
mod isolation;
mod samples;
mod suggestions;
mod verification;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tercet::prelude::Context;

pub(crate) use self::caller::ViewKey;
pub use self::grants::GrantPlan;
use self::verification::ResolutionCache;
use crate::dialect::paging::ResultSource;
use crate::discovery::Discovery;
use crate::engine::{AllowedRelations, CallContext, Engine, Location, Query};
use crate::network::timeout::apply_timeout;
use crate::result::MAX_AFFECTED_BYTES;
use crate::statement::to_text;
use crate::{
    Exclusions, InvalidFunctionError, Limits, QueryResult, Result, SqlError, Statement,
    UnrestrictedRelationError,
};

/// A database that can be queried and described. Only a statement from
/// [`prepare_write`](Self::prepare_write) can change it.
///
/// Calls run concurrently, and dropping a call's future cancels it inside the engine. Clones share
/// their connections.
#[derive(Clone)]
pub struct Database {
    name: String,
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) limits: Limits,
    allowed_relations: AllowedRelations,
    pub(crate) discovery: Discovery,
    pub(crate) exclusions: Arc<Exclusions>,
    resolutions: Arc<ResolutionCache>,
    /// The role that `engine` is bound to.
    view_key: ViewKey,
    connection: Arc<Mutex<ConnectionState>>,
    is_suspended: Arc<AtomicBool>,
}

#[derive(Default)]
struct ConnectionState {
    last_error: Option<(SystemTime, String)>,
    is_down: bool,
}

impl Database {
    /// Creates a database called `name` on any [`Engine`], with the default limits.
    pub fn from_engine(name: impl Into<String>, engine: impl Engine) -> Self {
        Self {
            name: name.into(),
            engine: Arc::new(engine),
            limits: Limits::default(),
            allowed_relations: AllowedRelations::default(),
            discovery: Discovery::default(),
            exclusions: Arc::default(),
            resolutions: Arc::default(),
            view_key: ViewKey::default(),
            connection: Arc::default(),
            is_suspended: Arc::default(),
        }
    }

    /// Hides tables and columns from every description and query.
    ///
    /// SQLite denies each read of them. On any other engine, [`query`](Self::query) and the tools
    /// run SQL only while the login is verified to be unable to read them.
    #[must_use]
    pub fn with_exclusions(mut self, exclusions: Exclusions) -> Self {
        self.discovery.detach_cache();
        Self { exclusions: Arc::new(exclusions), resolutions: Arc::default(), ..self }
    }

    /// Sets the name that clients see.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets the limits on each call.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Allows statements to read the relation `name`, which is otherwise rejected because it
    /// contains credentials or other sessions' statements. `name` may be schema-qualified.
    ///
    /// # Errors
    ///
    /// Fails if the engine has no restricted relation of that name.
    pub fn allow_relation(&mut self, name: &str) -> Result<(), UnrestrictedRelationError> {
        self.allowed_relations.insert(self.engine.dialect(), name)
    }

    /// Allows statements to call the function `name`, which the read-only guard would reject. The
    /// function is also trusted not to expose excluded data.
    ///
    /// # Errors
    ///
    /// Fails if `name` is not an unqualified name, or the database is not on a server.
    pub fn allow_function(&mut self, name: &str) -> Result<(), InvalidFunctionError> {
        self.is_on_server().ok_or(InvalidFunctionError::Unsupported(self.dialect()))?;
        self.resolutions = Arc::default();
        self.allowed_relations.insert_function(name)
    }

    /// Whether the engine can enforce [`with_exclusions`](Self::with_exclusions). If not, ad hoc
    /// SQL is rejected while anything is hidden.
    pub fn supports_exclusions(&self) -> bool {
        self.engine.supports_exclusions()
    }

    /// Whether the database is on a server, and so has a login.
    pub fn is_on_server(&self) -> bool {
        matches!(self.engine.location(), Location::Server { .. })
    }

    /// Connects, and returns whether the login, or else `role`, is an administrator.
    ///
    /// # Errors
    ///
    /// If the database is unreachable, rejects the login, or does not let it assume `role`.
    pub async fn check_login(&self, role: Option<&str>) -> Result<bool> {
        self.run_with_timeout(self.bind_role(role)?.engine.check_login()).await
    }

    /// The time and the cause of the latest call that could not reach the database.
    pub fn last_connection_error(&self) -> Option<(SystemTime, String)> {
        self.connection.lock().last_error.clone()
    }

    /// Whether no call has reached the database since the last one that could not.
    pub fn is_down(&self) -> bool {
        self.connection.lock().is_down
    }

    /// The name that clients see.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The limits on each call.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// The SQL dialect, such as `SQLite`.
    pub fn dialect(&self) -> &'static str {
        self.engine.dialect().name
    }

    /// Runs one statement that only reads, and returns its result as JSON text.
    ///
    /// # Errors
    ///
    /// Fails if the statement is rejected, is invalid or times out, or the database is unavailable.
    pub async fn query(&self, sql: impl Into<String>) -> Result<String> {
        self.run_ad_hoc(&sql.into(), None).await
    }

    /// Like [`query`](Self::query), as the caller of `request` and with progress reported to it.
    pub(crate) async fn run_ad_hoc(&self, sql: &str, request: Option<Context>) -> Result<String> {
        let context = request.clone().unwrap_or_default();
        let database = self.bind_caller(&context)?.apply_destination(&context);
        database.engine.wait_until_ready(&context).await?;
        let visibility = database.require_enforcement().await?;
        let query = Query { sql: sql.to_owned(), values: Vec::new() };
        let call = CallContext { request, visibility, ..database.create_call(false) };
        let result = database.run_query(sql, database.engine.read(query, &call)).await?;
        Ok(result.finish(ResultSource::AdHoc { dialect: self.engine.dialect(), sql })?.json)
    }

    /// Parses the `:name` parameters of one read-only statement, without connecting.
    ///
    /// # Errors
    /// If `sql` is not one statement, or has a parameter in another notation.
    pub fn prepare_read(&self, sql: &str) -> Result<Statement> {
        Statement::parse(self.engine.dialect(), sql, false)
    }

    /// Like [`prepare_read`](Self::prepare_read), for one or more statements that run in one
    /// transaction and may write.
    ///
    /// # Errors
    /// If `sql` is empty, could end its transaction, or has a parameter in another notation.
    pub fn prepare_write(&self, sql: &str) -> Result<Statement> {
        Statement::parse(self.engine.dialect(), sql, true)
    }

    /// Compiles `statement` in the database without running it. An error for which
    /// [`is_unreachable`](SqlError::is_unreachable) is true does not mean that it is invalid.
    ///
    /// # Errors
    /// If `statement` is rejected, or the database does not respond.
    pub async fn check_statement(&self, statement: &Statement) -> Result<()> {
        self.check_steps(statement, &self.prepare_call(statement).await?).await
    }

    /// Runs `statement` with `arguments` bound by the driver. An omitted argument is NULL. A list
    /// in `IN (:name)` binds each element; elsewhere a list or an object binds as JSON text.
    ///
    /// # Errors
    /// If `statement` is rejected, fails or times out, or the database is unavailable.
    pub async fn run_statement(
        &self,
        statement: &Statement,
        arguments: &Map<String, Value>,
    ) -> Result<QueryResult> {
        self.engine.wait_until_ready(&Context::default()).await?;
        self.run_call(statement, arguments, self.prepare_call(statement).await?).await
    }

    /// Like [`run_statement`](Self::run_statement), as the caller of `context` and with
    /// progress reported to it.
    ///
    /// # Errors
    /// If [`run_statement`](Self::run_statement) would fail.
    pub async fn run_with_context(
        &self,
        statement: &Statement,
        arguments: &Map<String, Value>,
        context: Context,
    ) -> Result<QueryResult> {
        let mut database = self.bind_caller(&context)?;
        database.engine.wait_until_ready(&context).await?;
        if !statement.is_write() {
            database = database.apply_destination(&context);
        }
        let call = CallContext {
            limits: database.limits,
            request: Some(context),
            ..self.prepare_call(statement).await?
        };
        database.run_call(statement, arguments, call).await
    }

    /// Returns the non-NULL values of the first column of `statement` as text, for completion.
    /// The limits are 100,000 rows and 8 MiB instead of the database's limits.
    ///
    /// # Errors
    /// If [`run_statement`](Self::run_statement) would fail.
    pub async fn fetch_first_column(
        &self,
        statement: &Statement,
        arguments: &Map<String, Value>,
    ) -> Result<Vec<String>> {
        self.fetch_first_column_with_context(statement, arguments, Context::default()).await
    }

    /// Like [`fetch_first_column`](Self::fetch_first_column), as the caller of `context`.
    ///
    /// # Errors
    /// If [`run_statement`](Self::run_statement) would fail.
    pub async fn fetch_first_column_with_context(
        &self,
        statement: &Statement,
        arguments: &Map<String, Value>,
        context: Context,
    ) -> Result<Vec<String>> {
        let limits = Limits::new(100_000, 8 << 20, self.limits.timeout);
        let database = self.clone().with_limits(limits);
        let json = database.run_with_context(statement, arguments, context).await?.json;
        let result: Value = serde_json::from_str(&json).expect("the result writer writes JSON");
        let cells = result["rows"].as_array().into_iter().flatten().map(|row| &row[0]);
        Ok(cells.filter(|cell| !cell.is_null()).map(to_text).collect())
    }

    /// Raises the limits if the rows of the request in `context` do not go to a model.
    fn apply_destination(self, context: &Context) -> Self {
        let destination = context.attachment::<crate::ResultDestination>();
        let limits =
            destination.map_or(self.limits, |destination| destination.raise_limits(self.limits));
        Self { limits, ..self }
    }

    fn create_call(&self, is_write: bool) -> CallContext {
        let allowed_relations = self.allowed_relations.clone();
        CallContext { limits: self.limits, allowed_relations, is_write, ..CallContext::default() }
    }

    /// Creates the call of a declared `statement`. On a server, only privileges restrict it.
    async fn prepare_call(&self, statement: &Statement) -> Result<CallContext> {
        let visibility = if self.is_on_server() { None } else { self.load_visibility().await? };
        Ok(CallContext { visibility, ..self.create_call(statement.is_write()) })
    }

    async fn run_call(
        &self,
        statement: &Statement,
        arguments: &Map<String, Value>,
        mut call: CallContext,
    ) -> Result<QueryResult> {
        let (sql, mut steps) = (&statement.source, statement.bind(arguments));
        let locate_error = |error| statement.locate_error(None, arguments, error);
        if call.is_write {
            call.limits.max_bytes = call.limits.max_bytes.saturating_sub(MAX_AFFECTED_BYTES);
            let result = self.run_with_timeout(self.engine.write(steps, &call)).await;
            return result.map_err(|error| call.write_state.explain_failure(locate_error(error)));
        }
        let read = self.engine.read(steps.remove(0), &call);
        let result = self.run_with_suggestions(sql, read).await.map_err(locate_error)?;
        let arguments = (!statement.parameters().is_empty()).then_some(arguments);
        result.finish(ResultSource::Declared { dialect: self.engine.dialect(), sql, arguments })
    }

    /// Runs `call` with the timeout, and records whether it reached the database.
    pub(crate) async fn run_with_timeout<T>(
        &self,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = apply_timeout(self.limits.timeout, call).await;
        let mut connection = self.connection.lock();
        match &result {
            Ok(_) | Err(SqlError::Failed(_)) => connection.is_down = false,
            Err(SqlError::Unavailable(reason)) => {
                let last_error = Some((SystemTime::now(), reason.clone()));
                *connection = ConnectionState { last_error, is_down: true };
            }
            Err(_) => {}
        }
        result
    }
}
