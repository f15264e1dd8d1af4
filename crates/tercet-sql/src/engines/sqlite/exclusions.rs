//! Enforces exclusions with the authorizer, which SQLite asks about each column that it reads.

use std::collections::BTreeSet;

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use super::dialect::DIALECT;
use super::inventory::SCHEMA;
use crate::dialect::{Kind, Token};
use crate::exclusions::Visibility;
use crate::{Result, SqlError};

/// The reason for a denial. It names nothing, since `*` or a view may have hidden the name.
pub(super) const EXCLUDED_REASON: &str = "the statement reads data that is excluded. Name only \
    the tables and columns that describe_schema shows, and list the columns instead of `*`.";

/// Pragmas that report nothing about tables. Virtual tables run the first two.
const GENERAL_PRAGMAS: &str = "data_version page_size application_id collation_list \
    compile_options encoding foreign_keys function_list journal_mode module_list user_version";

/// The prefixes of the built-in table-valued functions that read no table. One that starts with
/// `pragma_` runs its pragma, which is then authorized.
const FUNCTION_PREFIXES: [&str; 5] =
    ["json_each", "json_tree", "jsonb_each", "jsonb_tree", "pragma_"];

/// Decides one request of the authorizer, for a statement that may read only what is visible.
pub(super) fn authorize_read(visibility: &Visibility, request: &AuthContext<'_>) -> Authorization {
    let is_denied = match request.action {
        // An R*Tree reads its row estimate when it is opened. This makes each value NULL.
        AuthAction::Read { table_name: "sqlite_stat1", column_name: "stat" | "tbl" } => {
            return Authorization::Ignore;
        }
        AuthAction::Read { table_name, .. } if is_internal_table(table_name) => true,
        // No column is read, and the name may be that of a common table expression.
        AuthAction::Read { table_name, column_name: "" } => visibility.is_hidden_name(table_name),
        AuthAction::Read { table_name, column_name } => {
            let name = table_name.to_ascii_lowercase();
            let is_function = FUNCTION_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && !visibility.has_object(&name);
            !is_function && visibility.is_hidden_column(SCHEMA, &name, column_name)
        }
        AuthAction::Pragma { pragma_name, pragma_value } => {
            let is_listed =
                |list: &str| list.split(' ').any(|n| n.eq_ignore_ascii_case(pragma_name));
            let is_wholly_visible = |table: &str| {
                !visibility.is_hidden_name(table)
                    && visibility.list_hidden_columns(table).next().is_none()
            };
            !(is_listed(GENERAL_PRAGMAS)
                || is_listed("table_info table_xinfo")
                    && pragma_value.is_some_and(is_wholly_visible))
        }
        _ => false,
    };
    // The accessor is the view whose query is being compiled.
    match is_denied || request.accessor.is_some_and(|view| visibility.is_hidden_name(view)) {
        true => Authorization::Deny,
        false => Authorization::Allow,
    }
}

/// Whether `name` is a table with the schema, with samples of indexed values, or with page sizes.
fn is_internal_table(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with("sqlite_") || name == "dbstat"
}

/// Rejects the forms through which `sql` could use hidden data without the authorizer being asked:
/// the columns of `USING` and `NATURAL` joins, and the names and the order of indexes.
pub(super) fn check_unauthorized_reads(visibility: &Visibility, sql: &str) -> Result<()> {
    let code = DIALECT.tokenize_code(sql);
    let (tables, columns) = list_implicit_reads(&code);
    let is_compared = |column: &String| columns.as_ref().is_none_or(|all| all.contains(column));
    if tables.iter().any(|table| {
        is_internal_table(table)
            || visibility.is_hidden_name(table)
            || visibility.list_hidden_columns(table).any(is_compared)
    }) {
        return Err(SqlError::implicit_join());
    }
    let has_index = code.windows(2).any(|pair| pair[0].is("indexed") && pair[1].is("by"));
    if has_index || code.first().is_some_and(|first| first.is("explain")) {
        let reason = "EXPLAIN and INDEXED BY are not available on a database with exclusions.";
        return Err(SqlError::rejected(reason));
    }
    Ok(())
}

/// Returns supersets of the tables and of the columns that the `USING` and `NATURAL` joins of
/// `code` compare, in lower case. `None` is every column. SQLite accepts a string as a name.
pub(super) fn list_implicit_reads(code: &[Token]) -> (BTreeSet<String>, Option<BTreeSet<String>>) {
    let decode = |token: &Token| token.to_unquoted().to_lowercase();
    let lists = code.split(|token| token.is("using")).skip(1);
    let columns = lists.flat_map(|list| list.iter().take_while(|token| !token.is(")")));
    let columns: BTreeSet<_> = columns.map(decode).collect();
    let is_natural = code.iter().any(|token| token.is("natural"));
    let names = code.iter().filter(|token| token.kind != Kind::Symbol);
    let tables = names.filter(|_| is_natural || !columns.is_empty()).map(decode).collect();
    (tables, (!is_natural).then_some(columns))
}
