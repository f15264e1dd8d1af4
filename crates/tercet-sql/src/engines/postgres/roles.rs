//! Finds code that could leave a call's role, or replace the caller's name.
//!
//! Both are settings of the transaction. A query can change a setting only through a function, so
//! the functions that do, or that run SQL text, are rejected wherever a call has a role.

use super::dialect::DIALECT;
use crate::dialect::{Kind, Token, find_calls};

/// Functions that run an argument as SQL, other than those that the dialect always rejects.
const SQL_TEXT_FUNCTIONS: &str = "cursor_to_xml* dblink* pg_background_* spi_* ts_rewrite";

/// The settings that hold the role and the caller's name, and `ALL`.
const IDENTITY_SETTINGS: &str =
    "all application_name authorization role session_authorization tercet*";

/// Whether the function `name` runs an argument as SQL.
pub(super) fn runs_sql_text(name: &str) -> bool {
    DIALECT.is_listed(SQL_TEXT_FUNCTIONS, name) || DIALECT.check_function(name).is_err()
}

/// Whether `code` could change the role or the caller's name. `is_function` tells whether it is a
/// function's source, which can contain statements other than a query.
pub(super) fn may_change_identity(code: &[Token], is_function: bool) -> bool {
    // `(argument).name` calls a function too.
    let fields = code.windows(2).filter(|pair| pair[0].is(".")).map(|pair| pair[1]);
    let mut calls = find_calls(code).chain(fields).filter_map(|token| DIALECT.decode_name(token));
    let starts_change = |index: usize| {
        let mut rest = code[index + 1..].iter().filter(|token| !token.is_any_of("local session"));
        let (keyword, next) = (code[index], rest.next());
        let name = next.and_then(|&token| DIALECT.decode_name(token)).unwrap_or_default();
        keyword.is("execute")
            || keyword.is("do") && next.is_some_and(|n| n.kind == Kind::Quoted || n.is("language"))
            || keyword.is_any_of("set reset")
                && DIALECT.is_listed(IDENTITY_SETTINGS, &name.to_lowercase())
            || keyword.is("pg_settings")
                && index > 0
                && code[..index].iter().any(|t| t.is("update"))
    };
    calls.any(|name| name == "set_config" || runs_sql_text(&name))
        || is_function && (0..code.len()).any(starts_change)
}
