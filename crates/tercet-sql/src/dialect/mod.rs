//! SQL dialects as data, and engine-independent analysis of statement text.
//!
//! Statements are tokenized and never parsed, so unknown syntax is never an error.

mod check;
mod lexer;
pub(crate) mod paging;
pub(crate) mod references;
pub(crate) mod restricted;

pub use self::lexer::LexicalRule;
pub(crate) use self::lexer::{Kind, Token, find_calls, replace_with_spaces};
pub use self::restricted::{AllowedRelations, Exposure, RelationGroup};

/// The properties of an engine's SQL that engine-independent code depends on.
///
/// Fields may be added, so define a dialect by its differences from [`Dialect::STANDARD`]. A list
/// of words is one string, separated by single spaces.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    /// The dialect name that is shown to the model, such as `MariaDB`.
    pub name: &'static str,
    /// The name shared by dialects that can address the same server, such as `MySQL`.
    pub family: &'static str,

    /// The additions to standard strings, names, numbers and comments. The first match applies.
    pub lexical_rules: &'static [LexicalRule],
    /// The variants of this dialect with the other lexical rules that a session may have.
    pub session_variants: &'static [&'static Dialect],
    /// The quote around a name that Tercet writes into a statement.
    pub identifier_quote: char,
    /// How the letter case of a name is treated.
    pub name_case: NameCase,
    /// Whether text in double quotes can be a string.
    pub has_double_quoted_strings: bool,
    /// Whether a sort key matches a `SELECT DISTINCT` item only if both have the same quoting.
    pub matches_keys_by_quoting: bool,

    /// The notation for a bound value.
    pub placeholder: Placeholder,
    /// Maximum number of bound values in one statement.
    pub max_placeholders: usize,
    /// How the type of a bound value is determined.
    pub typing: Typing,
    /// The SQL for `IN (:list)` and for `NOT IN (:list)` if the list is empty.
    pub empty_list_tests: [&'static str; 2],

    /// The `LIMIT` for all rows, if `OFFSET` is not valid without a `LIMIT`.
    pub unlimited_row_count: Option<&'static str>,
    /// Whether `OFFSET` precedes `LIMIT`.
    pub is_offset_first: bool,
    /// Whether a paging clause may follow `VALUES`.
    pub can_page_values: bool,
    /// Whether a query without `ORDER BY` usually returns its rows in the same order again.
    pub has_repeatable_order: bool,

    /// The first words of read-only statements, other than `SELECT`, `WITH`, `VALUES` and `TABLE`.
    pub report_keywords: &'static str,
    /// The first words of statements that explain another statement.
    pub explain_keywords: &'static str,
    /// The possible side effect of `EXPLAIN` without `ANALYZE`.
    pub explain_effect: ExplainEffect,
    /// Whether any keyword after `AS` is a column label, as in `SELECT 1 AS into`.
    pub has_keyword_labels: bool,
    /// Whether a query may start with `WITH FUNCTION` and have semicolons in the function's body.
    /// The engine must then never run a second statement.
    pub has_inline_functions: bool,
    /// The first words of the only statements, other than queries, that a rollback undoes.
    /// `None` if a rollback undoes every statement.
    pub transactional_keywords: Option<&'static str>,
    /// Functions that a query may not call: lowercase names that may end in `*`, and their effect.
    pub rejected_functions: &'static [(&'static str, &'static str)],
    /// Lists of the relations that a statement may not read unless the operator allows it.
    pub restricted_relations: &'static [&'static [RelationGroup]],
    /// Whether an unqualified name can resolve to a restricted relation in any schema.
    pub has_search_path: bool,
    /// The schemas that list a server's other databases. `None` if no statement can access those.
    pub metadata_schemas: Option<&'static [&'static str]>,
}

impl Dialect {
    /// Standard SQL with `--` comments, `?` placeholders, and `LIMIT` and `OFFSET` clauses.
    pub const STANDARD: Self = Self {
        name: "SQL",
        family: "SQL",
        lexical_rules: &[LexicalRule::DashComment, LexicalRule::QuestionMarkParameter],
        session_variants: &[],
        identifier_quote: '"',
        name_case: NameCase::Insensitive,
        has_double_quoted_strings: false,
        matches_keys_by_quoting: false,
        placeholder: Placeholder::QuestionMark,
        max_placeholders: 65_535,
        typing: Typing::Strict,
        // `IN (NULL)` would be wrong under `NOT`.
        empty_list_tests: ["IN (SELECT NULL WHERE 1 = 0)", "NOT IN (SELECT NULL WHERE 1 = 0)"],
        unlimited_row_count: None,
        is_offset_first: false,
        can_page_values: true,
        has_repeatable_order: true,
        report_keywords: "show describe desc help checksum",
        explain_keywords: "explain",
        explain_effect: ExplainEffect::MayWrite,
        has_keyword_labels: false,
        has_inline_functions: false,
        transactional_keywords: None,
        rejected_functions: &[],
        restricted_relations: &[],
        has_search_path: true,
        metadata_schemas: Some(&["information_schema"]),
    };
}

/// How an engine treats the letter case of a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameCase {
    /// A name keeps its case. Built-in names match case- and accent-insensitively.
    Insensitive,
    /// Like `Insensitive`, but every name is folded to lower case.
    Lowercase,
    /// An unquoted name is folded to lower case, and names then match exactly.
    LowercaseUnlessQuoted,
}

/// The notation for a bound value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholder {
    /// `?`.
    QuestionMark,
    /// This prefix followed by the value's 1-based position, as in `$1`.
    Numbered(&'static str),
}

/// How an engine types a bound value, which determines when an argument like `"100"` is a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Typing {
    /// The engine infers the type from the statement. A value in `IS NULL` is cast with `::text`.
    Inferred,
    /// A value has its JSON type. Text is bound as a number where the other operand is a number.
    Strict,
    /// Like `Strict`, but the engine converts text to a number itself, and `'true'` to 0. It needs
    /// `?` placeholders and the function `CHARSET`.
    Coercing,
    /// Types vary by row, and only a column converts its other operand. It needs `?` placeholders
    /// and the functions `typeof` and `json_each`.
    Affinity,
}

/// The possible side effect of `EXPLAIN` without `ANALYZE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExplainEffect {
    /// No side effect, so any statement may be explained.
    None,
    /// `EXPLAIN` may evaluate expressions, so `INTO` is rejected.
    MayEvaluate,
    /// `EXPLAIN` may begin a write, so only a query may be explained.
    MayWrite,
}

/// Returns `name`, in `quote`s unless it is a plain word outside the space-separated `reserved`.
pub fn format_identifier(name: &str, quote: char, reserved: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !reserved.split(' ').any(|word| word.eq_ignore_ascii_case(name));
    if is_plain { name.to_owned() } else { quote_identifier(name, quote) }
}

/// Returns `name` in `quote`s, with each `quote` inside it doubled.
pub(crate) fn quote_identifier(name: &str, quote: char) -> String {
    format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}")))
}
