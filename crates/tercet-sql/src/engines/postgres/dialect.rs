//! PostgreSQL's dialect with `standard_conforming_strings` on, as on every connection of Tercet.

use crate::dialect::LexicalRule::*;
use crate::dialect::{Dialect, ExplainEffect, NameCase, Placeholder, Typing};
use crate::engines::restricted_relations;

/// Functions that run a string argument as SQL. Not all of them are marked volatile.
const DYNAMIC_SQL_FUNCTIONS: &str = "connectby crosstab crosstab2 crosstab3 crosstab4 database_to_xml \
    database_to_xml_and_xmlschema query_to_xml \
    query_to_xml_and_xmlschema schema_to_xml schema_to_xml_and_xmlschema table_to_xml \
    table_to_xml_and_xmlschema ts_stat xpath_table";

pub(crate) static DIALECT: Dialect = Dialect {
    name: "PostgreSQL",
    family: "PostgreSQL",
    lexical_rules: &[
        DashComment,
        NestedComment,
        PrefixedQuotes,
        DollarParameter,
        TaggedDollarString,
    ],
    name_case: NameCase::LowercaseUnlessQuoted,
    placeholder: Placeholder::Numbered("$"),
    typing: Typing::Inferred,
    empty_list_tests: [" = ANY ('{}')", " <> ALL ('{}')"],
    explain_effect: ExplainEffect::None,
    has_keyword_labels: true,
    rejected_functions: &[(
        DYNAMIC_SQL_FUNCTIONS,
        "runs SQL that cannot be checked. Write the query itself",
    )],
    restricted_relations: &[restricted_relations::POSTGRES],
    metadata_schemas: None,
    ..Dialect::STANDARD
};
