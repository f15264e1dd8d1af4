//! SQLite's dialect. Its read-only guard is the authorizer, so it has no guard lists.

use crate::dialect::LexicalRule::*;
use crate::dialect::{self, Dialect, Typing};

pub(crate) static DIALECT: Dialect = Dialect {
    name: "SQLite",
    family: "SQLite",
    lexical_rules: &[
        DashCommentToLineFeed,
        BracketName,
        BacktickName,
        NamedParameter,
        ByteOrderMarkSpace,
        AlphanumericNumber,
    ],
    // SQLite may read a name in double quotes as a string, but never one in backticks.
    identifier_quote: '`',
    // `SQLITE_MAX_VARIABLE_NUMBER`.
    max_placeholders: 32_766,
    typing: Typing::Affinity,
    empty_list_tests: ["IN ()", "NOT IN ()"],
    unlimited_row_count: Some("-1"),
    can_page_values: false,
    metadata_schemas: None,
    ..Dialect::STANDARD
};

/// The keywords that SQLite does not also accept as names.
const RESERVED: &str = "add all alter and as autoincrement between case cast check collate commit \
    constraint create cross current_date current_time current_timestamp default deferrable delete \
    distinct drop else escape except exists foreign from full group having in index inner insert \
    intersect into is isnull join left limit natural not nothing notnull null on or order outer \
    primary raise references returning right select set table then to transaction union unique \
    update using values when where";

/// Returns `name`, in quotes only if it needs them.
pub(crate) fn format_identifier(name: &str) -> String {
    dialect::format_identifier(name, '"', RESERVED)
}
