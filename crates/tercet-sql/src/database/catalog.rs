//! The catalog as one caller sees it: with the caller's role, and without what is excluded.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tercet::prelude::Context;

use super::Database;
use crate::Result;
use crate::exclusions::{ObjectKind, PatternKind};
use crate::schema::{Function, Table};

impl Database {
    /// Returns a number that changes with the catalog, but not with the data.
    pub(crate) async fn read_schema_version(&self, context: &Context) -> Result<u64> {
        let database = self.bind_caller(context)?;
        let version = self.run_with_timeout(database.engine.read_schema_version()).await?;
        Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one(version))
    }

    /// Returns the names of the caller's tables and views, in a stable order.
    pub(crate) async fn list_visible_tables(&self, context: &Context) -> Result<Vec<String>> {
        // Exclusions apply to columns too, so the names alone are not enough.
        if !self.exclusions.is_empty() {
            self.engine.wait_until_ready(context).await?;
        }
        self.bind_caller(context)?.list_tables().await
    }

    /// Returns the names of all tables and views that are not excluded, in a stable order.
    ///
    /// # Errors
    /// If the schema cannot be read within the timeout.
    pub async fn list_tables(&self) -> Result<Vec<String>> {
        let mut names = self.run_with_timeout(self.engine.list_tables()).await?;
        if let Some(visibility) = self.load_visibility().await? {
            names.retain(|name| visibility.has_table(name));
        }
        Ok(names)
    }

    /// Describes all of the caller's tables and views, without indexes and the bodies of views.
    pub(crate) async fn read_catalog(&self, context: &Context) -> Result<Vec<Table>> {
        let database = self.bind_caller(context)?;
        database.engine.wait_until_ready(context).await?;
        let mut tables = self.run_with_timeout(database.engine.read_catalog()).await?;
        for table in &mut tables {
            table.indexes.clear();
            table.definition = table.definition.take().filter(|_| !table.is_view());
        }
        database.filter_tables(tables).await
    }

    /// Describes each of `names` in full, in order. Unknown and hidden tables are omitted.
    pub(crate) async fn describe_tables(
        &self,
        names: Vec<String>,
        context: &Context,
    ) -> Result<Vec<Table>> {
        self.engine.wait_until_ready(context).await?;
        self.bind_caller(context)?.fetch_descriptions(names).await
    }

    /// Like [`describe_tables`](Self::describe_tables), on a database that is bound to its caller.
    pub(super) async fn fetch_descriptions(&self, names: Vec<String>) -> Result<Vec<Table>> {
        self.filter_tables(self.run_with_timeout(self.engine.describe_tables(names)).await?).await
    }

    async fn filter_tables(&self, mut tables: Vec<Table>) -> Result<Vec<Table>> {
        if let Some(visibility) = self.load_visibility().await? {
            tables.retain_mut(|table| visibility.filter_table(table));
        }
        Ok(tables)
    }

    /// Returns the unqualified names of the excluded tables, and of the excluded columns with their
    /// tables. A name in a pattern is included even if the login cannot see its object.
    pub(crate) async fn list_hidden_names(
        &self,
        context: &Context,
    ) -> Result<Vec<(String, Option<String>)>> {
        let Some(visibility) = self.bind_caller(context)?.load_visibility().await? else {
            return Ok(Vec::new());
        };
        let mut names = Vec::new();
        for (object, hidden_columns) in visibility.list_objects() {
            let table = || object.base_name.clone();
            match hidden_columns {
                _ if object.kind == ObjectKind::Routine => {}
                Some(columns) => names.extend(columns.iter().map(|&c| (table(), Some(c.into())))),
                None => names.push((table(), None)),
            }
        }
        for pattern in self.exclusions.patterns() {
            let table = pattern.table.rsplit('.').next().unwrap_or_default().to_owned();
            let column = Some(pattern.column.clone()).filter(|column| !column.is_empty());
            let is_literal = !column.as_ref().unwrap_or(&table).contains('*');
            if is_literal
                && pattern.kind != PatternKind::IncludeTables
                && !visibility.has_match(pattern)
            {
                names.push((table, column));
            }
        }
        Ok(names)
    }

    /// Returns the user-defined functions that the caller may call.
    pub(crate) async fn list_functions(&self, context: &Context) -> Result<Vec<Function>> {
        let database = self.bind_caller(context)?;
        let mut functions = self.run_with_timeout(database.engine.list_functions()).await?;
        if let Some(visibility) = database.load_visibility().await? {
            functions.retain(|function| !visibility.names_hidden_object(&function.signature));
        }
        Ok(functions)
    }
}
