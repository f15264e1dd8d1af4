//! DuckDB's dialect. The guard reads DuckDB's own syntax tree, so the dialect has no guard lists.

use crate::dialect::LexicalRule::*;
use crate::dialect::{self, Dialect, ExplainEffect, Placeholder, Typing};

pub(super) static DIALECT: Dialect = Dialect {
    name: "DuckDB",
    family: "DuckDB",
    lexical_rules: &[
        DashComment,
        NestedComment,
        PrefixedQuotes,
        DollarParameter,
        QuestionMarkParameter,
        TaggedDollarString,
    ],
    placeholder: Placeholder::Numbered("$"),
    typing: Typing::Inferred,
    // Joins and aggregates run in parallel.
    has_repeatable_order: false,
    report_keywords: "from show describe desc summarize pivot pivot_wider unpivot pivot_longer",
    explain_effect: ExplainEffect::None,
    has_keyword_labels: true,
    metadata_schemas: None,
    ..Dialect::STANDARD
};

/// The keywords that DuckDB does not also accept as the names of tables and columns.
const RESERVED: &str = "all analyse analyze and anti any array as asc asof asymmetric at \
    authorization binary both by case cast check collate collation column columns concurrently \
    constraint create cross default deferrable desc describe distinct do else end except false \
    fetch for foreign freeze from full generated glob group having ilike in initially inner \
    intersect into is isnull join lambda lateral leading left like limit map natural not notnull \
    null offset on only or order outer overlaps pivot pivot_longer pivot_wider placing positional \
    primary qualify references returning right select semi show similar some struct summarize \
    symmetric table tablesample then to trailing true try_cast tuple union unique unpack unpivot \
    using variadic verbose when where window with";

/// Returns `name`, in quotes only if it needs them.
pub(super) fn format_identifier(name: &str) -> String {
    dialect::format_identifier(name, '"', RESERVED)
}

/// Returns `text` as a string literal.
pub(super) fn quote_text(text: &str) -> String {
    dialect::quote_identifier(text, '\'')
}
