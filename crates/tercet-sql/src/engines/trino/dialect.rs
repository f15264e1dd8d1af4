//! Trino's dialect.

use crate::dialect::LexicalRule::{BacktickName, DashComment, DollarString};
use crate::dialect::{self, Dialect, ExplainEffect, Exposure, NameCase, quote_identifier};
use crate::engines::restricted_relations::{MYSQL, POSTGRES};

pub(crate) static DIALECT: Dialect = Dialect {
    name: "Trino",
    family: "Trino",
    // `?` remains a symbol, since row patterns use it too. Dollar quotes enclose a function body.
    lexical_rules: &[DashComment, BacktickName, DollarString],
    name_case: NameCase::Lowercase,
    matches_keys_by_quoting: true,
    is_offset_first: true,
    // Rows are returned in the order in which the workers finish.
    has_repeatable_order: false,
    // Some connectors begin a write while it is being planned.
    explain_effect: ExplainEffect::MayWrite,
    has_inline_functions: true,
    restricted_relations: &[
        &[("system.runtime", Exposure::Statements, "queries")],
        POSTGRES,
        MYSQL,
    ],
    has_search_path: false,
    metadata_schemas: Some(&["information_schema", "system"]),
    ..Dialect::STANDARD
};

const RESERVED: &str = "alter and as between by case cast constraint create cross cube \
    current_catalog current_date current_path current_role current_schema current_time \
    current_timestamp current_user deallocate delete describe distinct drop else end escape except \
    execute exists extract false for from full group grouping having in inner insert intersect into \
    is join json_array json_exists json_object json_query json_table json_value left like listagg \
    localtime localtimestamp natural normalize not null on or order outer prepare recursive right \
    rollup select skip table then trim true uescape union unnest using values when where with";

/// Returns `name`, in quotes only if it needs them. Trino's bare names are ASCII.
pub(super) fn format_identifier(name: &str) -> String {
    match name.is_ascii() {
        true => dialect::format_identifier(name, '"', RESERVED),
        false => quote_identifier(name, '"'),
    }
}

/// Returns `text` as a string literal.
pub(super) fn format_string(text: &str) -> String {
    quote_identifier(text, '\'')
}
