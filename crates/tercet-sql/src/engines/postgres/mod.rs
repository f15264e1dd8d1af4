//! The PostgreSQL engine.
//!
//! Implements the wire protocol with `postgres-protocol`, because existing drivers cannot request
//! values in text format, and buffer a whole row regardless of its size.

mod auth;
mod catalog;
mod connect;
mod constraints;
mod dialect;
mod guard;
mod hosts;
mod privileges;
mod query;
mod relations;
mod roles;
mod settings;
mod statistics;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;

use self::dialect::DIALECT;
use self::relations::check_relations;
use self::settings::Settings;
use self::wire::{Session, format_array};
use crate::engine::{
    CallContext, ColumnValues, Dialect, Engine, Function, GrantPlan, Identity, Inventory, Location,
    MissingName, Query, ResultWriter, Table,
};
use crate::network::driver::Driver;
use crate::network::pool::Pool;
use crate::network::url::{ConnectionUrl, UrlError};
use crate::{Database, QueryResult, Result, SqlError};

pub(super) fn open_database(url: ConnectionUrl) -> Result<Database, UrlError> {
    let settings = Settings::new(url)?;
    let name = settings.database.clone();
    let pool = Arc::new(Pool::new(settings));
    Ok(Database::from_engine(name, Postgres { pool, identity: Identity::default() }))
}

struct Postgres {
    pool: Arc<Pool<Settings>>,
    identity: Identity,
}

impl Postgres {
    /// Runs `call` on a session whose transactions have this engine's identity.
    async fn run_call<T>(
        &self,
        call: impl AsyncFnOnce(&mut Session) -> Result<T> + Clone,
    ) -> Result<T> {
        let call = async move |session: &mut Session| {
            session.identity = self.identity.clone();
            call(session).await
        };
        self.pool.run_call(call).await
    }

    /// Runs a catalog query, in which `$1` is the array `names`, and returns its rows.
    async fn fetch_rows<const N: usize>(
        &self,
        sql: &str,
        names: Option<&[String]>,
    ) -> Result<Vec<[String; N]>> {
        let values = Vec::from_iter(names.map(|names| Some(format_array(&names.into()))));
        self.run_call(async |session| session.query_catalog(sql, &values).await).await
    }
}

#[async_trait]
impl Engine for Postgres {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn location(&self) -> Location<'_> {
        let settings = &self.pool.driver;
        let (addresses, namespace) = (settings.list_addresses(), vec![&*settings.database]);
        Location::Server { addresses, user: &settings.user, namespace }
    }

    async fn read(&self, query: Query, call: &CallContext) -> Result<ResultWriter> {
        let (sql, code) = DIALECT.parse_query(&query.sql)?;
        let read = self.run_call(async |session| {
            guard::check_functions(session, &code, &call.allowed_relations).await?;
            check_relations(session, &code, call).await?;
            let is_unlimited = query::is_aggregating(&code);
            let output = session.run_read(sql, &query.values, call, is_unlimited).await;
            let output = output.map_err(|error| {
                // A missing name may be defined before the query is retried.
                session.safe_functions.clear();
                session.leaf_objects.clear();
                let SqlError::Failed(text) = error else { return error };
                SqlError::Failed(query::rewrite_column_hint(text, &code))
            })?;
            Ok((session.has_types(&output.oids), output))
        });
        let (has_types, query::CallOutput { mut result, oids, .. }) = read.await?;
        if !has_types {
            // The first connection is unusable if the query's remaining rows were not read.
            let names = self.run_call(async |session| session.fetch_type_names(&oids).await);
            result.set_type_names(names.await?);
        }
        Ok(result)
    }

    async fn write(&self, steps: Vec<Query>, call: &CallContext) -> Result<QueryResult> {
        self.run_call(async |session| {
            for step in &steps {
                let code = DIALECT.tokenize_code(&step.sql);
                check_relations(session, &code, call).await?;
            }
            session.run_write(&steps, call).await
        })
        .await
    }

    async fn check(&self, steps: Vec<Query>, call: &CallContext) -> Result<()> {
        self.run_call(async |session| {
            for step in &steps {
                if !call.is_write {
                    let (_, code) = DIALECT.parse_query(&step.sql)?;
                    guard::check_functions(session, &code, &call.allowed_relations).await?;
                }
                let code = DIALECT.tokenize_code(&step.sql);
                check_relations(session, &code, call).await?;
                session.fetch_parameter_types(&step.sql).await?;
            }
            Ok(())
        })
        .await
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

    async fn add_statistics(&self, tables: &mut [Table]) -> Result<()> {
        statistics::add_statistics(self, tables).await
    }

    async fn read_common_values(&self, names: Vec<String>) -> Result<Vec<ColumnValues>> {
        statistics::read_common_values(self, &names).await
    }

    async fn list_functions(&self) -> Result<Vec<Function>> {
        catalog::list_functions(self).await
    }

    async fn read_inventory(&self) -> Result<Inventory> {
        privileges::read_inventory(self).await
    }

    async fn format_grants(&self, plan: &GrantPlan<'_>) -> Result<Option<String>> {
        privileges::format_grants(self, plan).await.map(Some)
    }

    fn has_roles(&self) -> bool {
        true
    }

    fn has_row_security(&self) -> bool {
        true
    }

    fn with_identity(&self, identity: Identity) -> Option<Arc<dyn Engine>> {
        Some(Arc::new(Self { pool: self.pool.clone(), identity }))
    }

    async fn check_login(&self) -> Result<bool> {
        let sql = "SELECT rolsuper OR rolcreaterole OR rolbypassrls
                   FROM pg_roles WHERE rolname = current_user";
        Ok(self.fetch_rows::<1>(sql, None).await? == [["t"]])
    }

    fn find_missing_name<'a>(&self, message: &'a str) -> Option<MissingName<'a>> {
        let (kind, name) = message.split_once(" does not exist")?.0.split_once(' ')?;
        let name = name.split(" of relation ").next()?.trim_matches('"');
        match kind {
            "relation" => Some(MissingName::Table(name)),
            "column" => Some(MissingName::Column(name)),
            _ => None,
        }
    }
}
