//! The Trino engine, over its HTTP client protocol.

mod catalog;
mod client;
mod dialect;
mod guard;
mod page;
mod privileges;
mod query;
mod settings;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use self::client::Client;
use self::guard::RelationCheck;
use self::query::{RemoteCall, correct_column};
use self::settings::Settings;
use crate::dialect::references::Reference;
use crate::engine::{
    CallContext, Dialect, Engine, GrantPlan, Identity, Inventory, Location, MissingName, Query,
    ResultWriter, Table,
};
use crate::network::NameCache;
use crate::network::url::{ConnectionUrl, UrlError};
use crate::{Database, Limits, QueryResult, Result};

pub(super) fn open_database(url: ConnectionUrl) -> Result<Database, UrlError> {
    let client = Arc::new(Client::new(Settings::new(url)?));
    let engine = Trino { client, non_views: Arc::default() };
    Ok(Database::from_engine(engine.catalog().unwrap_or("trino").to_owned(), engine))
}

struct Trino {
    client: Arc<Client>,
    /// Cached names of relations that are not views.
    non_views: Arc<Mutex<NameCache<Reference>>>,
}

impl Trino {
    fn catalog(&self) -> Option<&str> {
        self.client.settings.catalog.as_deref()
    }

    fn schema(&self) -> Option<&str> {
        self.client.settings.schema.as_deref()
    }
}

#[async_trait]
impl Engine for Trino {
    fn dialect(&self) -> &'static Dialect {
        &dialect::DIALECT
    }

    fn location(&self) -> Location<'_> {
        let Settings { address, user, .. } = &*self.client.settings;
        let namespace = self.catalog().into_iter().chain(self.schema()).collect();
        Location::Server { addresses: vec![address], user, namespace }
    }

    async fn read(&self, query: Query, call: &CallContext) -> Result<ResultWriter> {
        let sql = guard::check_query(&query.sql, &call.allowed_relations)?;
        let relations = RelationCheck::new(self, sql, &call.allowed_relations)?;
        let mut remote = RemoteCall::open(&self.client, call.limits).await;
        remote.begin_read_only().await?;
        relations.check_views(&mut remote).await?;
        let result = remote.run_read(sql, &query.values, call).await;
        let result = result.map_err(|error| correct_column(error, &query.values));
        // A missing name may be defined before the query is retried.
        result.inspect_err(|_| self.non_views.lock().clear())
    }

    async fn write(&self, steps: Vec<Query>, call: &CallContext) -> Result<QueryResult> {
        let step = guard::get_single_step(&steps)?;
        let relations = RelationCheck::new(self, &step.sql, &call.allowed_relations)?;
        let mut remote = RemoteCall::open(&self.client, call.limits).await;
        relations.check_views(&mut remote).await?;
        remote.run_write(step, call).await.map_err(|error| correct_column(error, &step.values))
    }

    async fn check(&self, steps: Vec<Query>, call: &CallContext) -> Result<()> {
        let step = guard::get_single_step(&steps)?;
        let sql = if call.is_write {
            &step.sql
        } else {
            guard::check_query(&step.sql, &call.allowed_relations)?
        };
        RelationCheck::new(self, sql, &call.allowed_relations)?;
        RemoteCall::open(&self.client, Limits::DEFAULT).await.check_statement(sql).await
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
        catalog::add_statistics(self, tables).await
    }

    async fn read_inventory(&self) -> Result<Inventory> {
        privileges::read_inventory(self).await
    }

    async fn format_grants(&self, plan: &GrantPlan<'_>) -> Result<Option<String>> {
        Ok(Some(privileges::format_grants(plan)))
    }

    fn has_roles(&self) -> bool {
        true
    }

    fn with_identity(&self, identity: Identity) -> Option<Arc<dyn Engine>> {
        // Another session user may see other views.
        let non_views =
            if identity.role.is_none() { self.non_views.clone() } else { Default::default() };
        Some(Arc::new(Self { client: Arc::new(self.client.with_identity(identity)), non_views }))
    }

    fn find_missing_name<'a>(&self, message: &'a str) -> Option<MissingName<'a>> {
        let (prefix, rest) = message.split_once(" '")?;
        let (name, problem) = rest.rsplit_once("' ")?;
        match (prefix.rsplit(' ').next()?, problem) {
            ("Table", "does not exist") => name.rsplit('.').next().map(MissingName::Table),
            ("Schema" | "Catalog", "does not exist" | "not found") => {
                Some(MissingName::Schema(name))
            }
            ("Column", "cannot be resolved") => Some(MissingName::Column(name)),
            _ => None,
        }
    }
}
