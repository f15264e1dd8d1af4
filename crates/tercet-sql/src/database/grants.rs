//! Plans the privileges of a login that can read exactly what the exclusions leave visible.

use super::Database;
use crate::exclusions::{ObjectKind, SchemaObject};
use crate::{Result, SqlError};

/// The privileges that [`Engine::format_grants`](crate::engine::Engine::format_grants) writes.
#[derive(Debug)]
#[non_exhaustive]
pub struct GrantPlan<'a> {
    /// The name of the login.
    pub login: &'a str,
    /// A random password for a new login, in hexadecimal digits.
    pub password: String,
    /// The roles that the login must be able to assume.
    pub roles: &'a [String],
    /// Each readable relation, and its hidden columns.
    pub readable: Vec<(&'a SchemaObject, Vec<&'a str>)>,
    /// The relations that are hidden as a whole.
    pub hidden: Vec<&'a SchemaObject>,
    /// The visible views that are not granted, because they bypass row-level security.
    pub row_security_bypasses: Vec<&'a SchemaObject>,
    /// The objects with hidden data on which every login has privileges.
    pub public: Vec<&'a SchemaObject>,
}

impl GrantPlan<'_> {
    /// Returns the column list of a `GRANT` on `table`, or nothing if `hidden_columns` is empty.
    pub(crate) fn format_columns(
        table: &SchemaObject,
        hidden_columns: &[&str],
        quote: impl Fn(&str) -> String,
    ) -> String {
        let names = table.columns.iter().map(|column| &*column.name);
        let names = Vec::from_iter(names.filter(|name| !hidden_columns.contains(name)).map(quote));
        if hidden_columns.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) }
    }
}

impl Database {
    /// Returns the SQL that gives `login` exactly the rights that the exclusions leave, and lets it
    /// assume `roles`. It covers the tables that the current login can see, and runs nothing.
    /// Returns `None` if the engine has no logins.
    ///
    /// # Errors
    ///
    /// If the catalog cannot be read within the timeout.
    pub async fn format_grants(&self, login: &str, roles: &[String]) -> Result<Option<String>> {
        let visibility = self.run_with_timeout(self.resolve_exclusions()).await?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(SqlError::unavailable)?;
        let (readable, hidden, row_security_bypasses, public) = Default::default();
        let password = hex::encode(secret);
        let mut plan =
            GrantPlan { login, password, roles, readable, hidden, row_security_bypasses, public };
        for (object, hidden_columns) in visibility.list_objects() {
            let has_hidden_data = hidden_columns.as_ref().is_none_or(|names| !names.is_empty());
            if has_hidden_data && object.is_public && !visibility.is_exempt(object) {
                plan.public.push(object);
            }
            match hidden_columns {
                _ if object.kind == ObjectKind::Routine => {}
                None if !visibility.is_exempt(object) => plan.hidden.push(object),
                Some(_) if object.bypasses_row_security => plan.row_security_bypasses.push(object),
                Some(names) if !object.is_unlisted => plan.readable.push((object, names)),
                _ => {}
            }
        }
        self.run_with_timeout(self.engine.format_grants(&plan)).await
    }

    /// Returns the names of the views that the login, or else `role`, can read although they bypass
    /// the row-level security of a table.
    ///
    /// # Errors
    ///
    /// If the privileges cannot be read within the timeout.
    pub async fn list_row_security_bypasses(&self, role: Option<&str>) -> Result<Vec<String>> {
        if !self.engine.has_row_security() {
            return Ok(Vec::new());
        }
        let database = self.bind_role(role)?;
        let objects = self.run_with_timeout(database.engine.read_inventory()).await?.objects;
        let is_bypass = |view: &SchemaObject| view.bypasses_row_security && view.is_readable;
        Ok(objects.into_iter().filter(is_bypass).map(|view| view.name).collect())
    }
}
