//! The engine for MySQL and MariaDB.
//!
//! Implements the wire protocol, with `mysql_common` for authentication. Existing drivers allow
//! multiple statements per query, and buffer a whole row regardless of its size.

mod catalog;
mod column;
mod connect;
mod dialect;
mod guard;
mod privileges;
mod query;
mod session;
mod settings;
mod sources;
mod wire;

use async_trait::async_trait;

pub(super) use self::dialect::{MARIADB, MYSQL};
use self::settings::Settings;
use self::wire::Session;
use crate::engine::{
    CallContext, Dialect, Engine, Function, GrantPlan, Inventory, Location, MissingName, Query,
    ResultWriter, Table,
};
use crate::network::driver::Driver;
use crate::network::encode_caller;
use crate::network::pool::Pool;
use crate::network::url::{ConnectionUrl, UrlError};
use crate::{Database, QueryResult, Result};

pub(super) fn open_database(
    dialect: &'static Dialect,
    url: ConnectionUrl,
) -> Result<Database, UrlError> {
    let settings = Settings::new(url)?;
    let name = settings.database.clone().unwrap_or_else(|| dialect.name.to_lowercase());
    Ok(Database::from_engine(name, MySql { dialect, pool: Pool::new(settings) }))
}

struct MySql {
    /// The dialect of the default mode. A statement is checked under its session's mode.
    dialect: &'static Dialect,
    pool: Pool<Settings>,
}

impl MySql {
    fn database(&self) -> Option<&str> {
        self.pool.driver.database.as_deref()
    }

    /// Runs `call` on a session, and then resets the session.
    async fn run_call<T>(
        &self,
        call: impl AsyncFnOnce(&mut Session) -> Result<T> + Clone,
    ) -> Result<T> {
        let call = async move |session: &mut Session| {
            let result = call(session).await;
            session.reset_state().await;
            result
        };
        self.pool.run_call(call).await
    }
}

/// Starts `query` with a comment that names the caller, which the server's logs retain.
fn add_caller_comment(query: &mut Query, call: &CallContext) {
    if let Some(caller) = call.request.as_ref().and_then(|request| request.caller().name()) {
        let sql = query.sql.trim_start_matches('\u{feff}');
        query.sql = format!("/* tercet.caller={} */ {sql}", encode_caller(caller));
    }
}

#[async_trait]
impl Engine for MySql {
    fn dialect(&self) -> &'static Dialect {
        self.dialect
    }

    fn location(&self) -> Location<'_> {
        let settings = &self.pool.driver;
        let (addresses, namespace) = (settings.list_addresses(), Vec::from_iter(self.database()));
        Location::Server { addresses, user: &settings.user, namespace }
    }

    async fn read(&self, mut query: Query, call: &CallContext) -> Result<ResultWriter> {
        add_caller_comment(&mut query, call);
        self.run_call(async |session| {
            // A missing name may be defined before the query is retried.
            session.run_read(&query, call).await.inspect_err(|_| session.leaf_objects.clear())
        })
        .await
    }

    async fn write(&self, mut steps: Vec<Query>, call: &CallContext) -> Result<QueryResult> {
        steps.iter_mut().for_each(|step| add_caller_comment(step, call));
        self.run_call(async |session| session.run_write(&steps, call).await).await
    }

    async fn check(&self, steps: Vec<Query>, call: &CallContext) -> Result<()> {
        self.run_call(async |session| session.check_steps(&steps, call).await).await
    }

    async fn list_tables(&self) -> Result<Vec<String>> {
        catalog::list_tables(self).await
    }

    async fn describe_tables(&self, names: Vec<String>) -> Result<Vec<Table>> {
        catalog::describe_tables(self, names).await
    }

    async fn read_catalog(&self) -> Result<Vec<Table>> {
        catalog::read_catalog(self).await
    }

    async fn read_schema_version(&self) -> Result<String> {
        catalog::read_schema_version(self).await
    }

    async fn list_functions(&self) -> Result<Vec<Function>> {
        catalog::list_functions(self).await
    }

    async fn read_inventory(&self) -> Result<Inventory> {
        privileges::read_inventory(self).await
    }

    async fn format_grants(&self, plan: &GrantPlan<'_>) -> Result<Option<String>> {
        Ok(Some(privileges::format_grants(plan)))
    }

    async fn check_login(&self) -> Result<bool> {
        self.run_call(async |session| guard::is_administrator(session).await).await
    }

    fn find_missing_name<'a>(&self, message: &'a str) -> Option<MissingName<'a>> {
        if let Some(rest) = message.strip_prefix("Unknown column '") {
            return Some(MissingName::Column(rest.rsplit_once("' in '")?.0));
        }
        if let Some(rest) = message.strip_prefix("Unknown database '") {
            return rest.strip_suffix('\'').map(MissingName::Schema);
        }
        let name = message.strip_circumfix("Table '", "' doesn't exist")?;
        // Without a database in the URL, the known names are qualified too.
        let is_qualified = self.database().is_none();
        Some(MissingName::Table(if is_qualified { name } else { name.split_once('.')?.1 }))
    }
}
