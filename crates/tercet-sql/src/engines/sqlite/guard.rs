//! The authorizer and the limits that keep a connection read-only and bounded.

use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;

use super::exclusions::{EXCLUDED_REASON, authorize_read};
use crate::exclusions::Visibility;

/// Maximum size of a string, blob or row that a statement may read or build.
pub(super) const MAX_VALUE_BYTES: i32 = 256 << 20;

pub(super) const READ_ONLY_REASON: &str =
    "the database is read-only, and this statement would change it.";

/// Pragmas whose argument selects what to report. For all others the argument is a new setting.
const QUERY_PRAGMAS: &str = "foreign_key_check foreign_key_list index_info index_list \
    index_xinfo integrity_check quick_check table_info table_list table_xinfo";

/// Pragmas that have side effects even without an argument.
const MUTATING_PRAGMAS: &str = "incremental_vacuum optimize shrink_memory wal_checkpoint";

/// The state that one connection shares with its authorizer.
#[derive(Default)]
pub(super) struct GuardState {
    /// The reason for the last rejection.
    pub(super) last_rejection: Option<&'static str>,
    /// What the current statement may not read. `None` while the catalog is read.
    pub(super) visibility: Option<Arc<Visibility>>,
    /// Whether the current statement is Tercet's own pragma, which needs no authorization.
    pub(super) is_trusted: bool,
}

pub(super) fn install_guard(
    connection: &mut Connection,
) -> rusqlite::Result<Arc<Mutex<GuardState>>> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    connection.pragma_update(None, "query_only", true)?;

    let state = Arc::<Mutex<GuardState>>::default();
    let shared = Arc::clone(&state);
    connection.authorizer(Some(move |context: AuthContext<'_>| {
        let GuardState { last_rejection, visibility, is_trusted } = &mut *shared.lock();
        if *is_trusted {
            return Authorization::Allow;
        }
        if let Some(reason) = find_rejection(context.action) {
            *last_rejection = Some(reason);
            return Authorization::Deny;
        }
        let Some(visibility) = visibility else { return Authorization::Allow };
        let decision = authorize_read(visibility, &context);
        if decision == Authorization::Deny {
            *last_rejection = Some(EXCLUDED_REASON);
        }
        decision
    }))?;
    Ok(state)
}

fn find_rejection(action: AuthAction<'_>) -> Option<&'static str> {
    let is_listed = |list: &str, name| list.split(' ').any(|word| word.eq_ignore_ascii_case(name));
    match action {
        AuthAction::Select | AuthAction::Read { .. } | AuthAction::Recursive => None,
        // Opening a virtual table, even for reading, compiles writes to its shadow tables. The open
        // flags and `query_only` prevent any write from running.
        AuthAction::Insert { .. } | AuthAction::Update { .. } | AuthAction::Delete { .. } => None,
        AuthAction::Function { function_name } => {
            is_listed("load_extension fts3_tokenizer", function_name)
                .then_some("a query may not load code.")
        }
        AuthAction::Pragma { pragma_name, pragma_value: Some(_) } => {
            (!is_listed(QUERY_PRAGMAS, pragma_name))
                .then_some("the database is read-only, so a pragma may be read but not set.")
        }
        AuthAction::Pragma { pragma_name, pragma_value: None } => {
            is_listed(MUTATING_PRAGMAS, pragma_name).then_some(READ_ONLY_REASON)
        }
        AuthAction::Attach { .. } | AuthAction::Detach { .. } => {
            Some("the database is read-only, and a query may not open or create another.")
        }
        AuthAction::Transaction { .. } | AuthAction::Savepoint { .. } => {
            Some("each call is a separate read-only transaction. Send only the query.")
        }
        AuthAction::CreateTempTable { .. } | AuthAction::CreateTempView { .. } => {
            Some("the database is read-only, even for temporary tables. Use WITH instead.")
        }
        _ => Some(READ_ONLY_REASON),
    }
}
