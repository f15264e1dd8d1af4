//! Databases as tools, resources and a prompt.

mod resources;
mod tools;

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tercet::Router;
use tercet::provider::{AuditEvent, Context};
use tercet::router::{DefinitionError, Routes};

pub use self::tools::{QUERY_TOOL_NAME, SCHEMA_TOOL_NAME};
use crate::{Database, Result, SqlError};

/// Exposes `databases` through the tools `run_sql_query` and `describe_schema`, the resources
/// `db://NAME/schema` and `db://NAME/tables/{table}`, and the prompt `analyze`.
///
/// Behind an access layer, each caller gets only the databases that its permissions cover.
///
/// # Errors
///
/// If two databases have the same name.
pub fn provider(
    databases: impl IntoIterator<Item = impl Into<Arc<Database>>>,
) -> Result<Routes, DefinitionError> {
    let mut databases: Vec<Arc<Database>> = databases.into_iter().map(Into::into).collect();
    databases.sort_by(|a, b| a.name().cmp(b.name()));
    let mut router = databases.iter().fold(Router::new(), resources::add_resources);
    if !databases.is_empty() {
        let databases = Databases(databases.into());
        router = tools::add_tools(router, databases.clone());
        router = resources::add_prompt(router, databases.0.len()).state(databases);
    }
    router.build()
}

/// The databases, sorted by name.
#[derive(Clone)]
struct Databases(Arc<[Arc<Database>]>);

/// The databases, partitioned by the permissions of one caller.
struct DatabaseView<'a> {
    visible: Vec<&'a Arc<Database>>,
    hidden: Vec<&'a Database>,
}

impl Databases {
    /// Partitions the databases by `is_visible`, which takes a [base URI](get_base_uri).
    fn partition(&self, is_visible: impl Fn(&str) -> bool) -> DatabaseView<'_> {
        let (visible, hidden): (Vec<_>, _) =
            self.0.iter().partition(|database| is_visible(&get_base_uri(database.name())));
        DatabaseView { visible, hidden: hidden.into_iter().map(Arc::as_ref).collect() }
    }
}

impl<'a> DatabaseView<'a> {
    fn list_names(&self) -> Vec<&'a str> {
        self.visible.iter().map(|database| database.name()).collect()
    }

    /// Selects the visible database called `name`, or else the only one, and records it for the
    /// audit log. A hidden database gives the same error as one that does not exist.
    fn select_database(&self, name: Option<&str>, context: &Context) -> Result<&'a Arc<Database>> {
        let selected = match (name, &*self.visible) {
            (None, [only]) => Some(*only),
            _ => self.visible.iter().copied().find(|database| Some(database.name()) == name),
        };
        let denied = self.hidden.iter().copied().find(|database| Some(database.name()) == name);
        if let Some(name) = selected.map(Arc::as_ref).or(denied).map(Database::name) {
            context.record_audit_event(AuditEvent::Target { kind: "database", name });
        }
        if denied.is_some() {
            context.record_audit_event(AuditEvent::Denied);
        }
        if self.visible.is_empty() {
            return Err(SqlError::Failed("The access rules permit no database.".into()));
        }
        selected.ok_or_else(|| {
            let suggestion = tercet::did_you_mean(name.unwrap_or_default(), self.list_names());
            let format_choice = |database: &&Arc<Database>| match database.public_description() {
                Some(description) => format!("{} ({description})", database.name()),
                None => database.name().to_owned(),
            };
            let names = Vec::from_iter(self.visible.iter().map(format_choice)).join(", ");
            SqlError::Failed(format!("`database` must be one of: {names}.{suggestion}"))
        })
    }
}

/// Returns `db://NAME/`, the URI prefix of the resources of the database `name`.
pub(crate) fn get_base_uri(name: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    format!("db://{}/", utf8_percent_encode(name, ESCAPED))
}
