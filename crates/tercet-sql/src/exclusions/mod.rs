//! Exclusions: the tables and columns that no caller may read.
//!
//! [`Exclusions`] are patterns. An engine lists its objects in an [`Inventory`], and a
//! [`Visibility`] applies the patterns to them and to the objects that are derived from them.

mod inventory;
mod visibility;

use tercet::matches_glob;

pub use self::inventory::{Inventory, ObjectColumn, ObjectKind, ObjectSource, SchemaObject};
pub(crate) use self::visibility::Visibility;

/// Maximum number of patterns of one database.
const MAX_PATTERNS: usize = 10_000;

/// The patterns of the tables and columns that a database hides.
///
/// In a pattern, `*` matches any text and letter case is ignored. A table is `NAME`, which matches
/// in every schema, or `SCHEMA.NAME`. A column is such a table followed by `.COLUMN`.
#[derive(Clone, Debug, Default)]
pub struct Exclusions {
    patterns: Vec<Pattern>,
}

/// The effect of a pattern. Its `Display` output is the key in `tercet.toml`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatternKind {
    /// Hides every table that no pattern of this kind matches.
    IncludeTables,
    /// Hides the matching tables.
    ExcludeTables,
    /// Hides the matching columns.
    ExcludeColumns,
}

impl std::fmt::Display for PatternKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::IncludeTables => "include_tables",
            Self::ExcludeTables => "exclude_tables",
            Self::ExcludeColumns => "exclude_columns",
        })
    }
}

/// A pattern that cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PatternError {
    /// A pattern of a column lacks its table.
    #[error("`{0}` has no table. Write `TABLE.{0}`, or `*.{0}` for that column of every table.")]
    MissingTable(String),
    /// The pattern, or a part of it, is empty.
    #[error("`{0}` has an empty name.")]
    EmptyName(String),
    /// The pattern has the syntax of `LIKE`, of a regular expression or of a list.
    #[error("`{0}` is not a pattern. Write each name as an item, with `*` as the only wildcard.")]
    UnknownSyntax(String),
    /// There are too many patterns.
    #[error("a database has at most {MAX_PATTERNS} patterns.")]
    TooMany,
}

/// A mismatch between the exclusions and the database.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExclusionProblem {
    /// The login or the role can read this excluded table or column.
    #[error("`{0}` is excluded, but the login can read it")]
    Readable(String),
    /// The login or the role can use an object that may expose excluded data.
    #[error("the login can use `{name}`, which {reason}")]
    Exposed {
        /// The view, the column or the routine.
        name: String,
        /// How it may expose the data.
        reason: String,
    },
    /// A name in `exclude_tables` or `exclude_columns` does not exist, so it protects nothing.
    #[error("`{pattern}` in `{kind}` matches nothing.{suggestion}")]
    UnknownName {
        /// The list that has the name.
        kind: PatternKind,
        /// The name.
        pattern: String,
        /// A sentence with similar names, or nothing.
        suggestion: String,
    },
    /// Any other pattern matches nothing. It may be intended for later tables.
    #[error("`{pattern}` in `{kind}` matches nothing yet.{suggestion}")]
    UnusedPattern {
        /// The list that has the pattern.
        kind: PatternKind,
        /// The pattern.
        pattern: String,
        /// A sentence with similar names, or nothing.
        suggestion: String,
    },
}

impl ExclusionProblem {
    /// Whether ad hoc SQL is rejected while this problem exists.
    pub fn blocks_queries(&self) -> bool {
        !matches!(self, Self::UnusedPattern { .. })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub(crate) kind: PatternKind,
    /// The pattern as it was written.
    pub(crate) text: String,
    /// The part that matches a table, in lower case and without quotes.
    pub(crate) table: String,
    /// The part that matches a column. Empty unless `kind` is `ExcludeColumns`.
    pub(crate) column: String,
}

impl Pattern {
    /// Whether this matches the table `name` in `schema`, both in lower case. On Trino, `schema`
    /// is `CATALOG.SCHEMA`.
    pub(crate) fn matches_table(&self, schema: &str, name: &str) -> bool {
        let matches_in = |schema: &str| matches_glob(&self.table, &format!("{schema}.{name}"));
        matches_glob(&self.table, name)
            || self.table.contains('.')
                && (matches_in(schema) || schema.split_once('.').is_some_and(|s| matches_in(s.1)))
    }

    pub(crate) fn has_wildcard(&self) -> bool {
        self.text.contains('*')
    }
}

impl Exclusions {
    /// Adds a pattern.
    ///
    /// # Errors
    ///
    /// If `pattern` is malformed, or there are more than 10,000 patterns.
    pub fn add_pattern(&mut self, kind: PatternKind, pattern: &str) -> Result<(), PatternError> {
        let (text, lowercase) = (pattern.to_owned(), pattern.trim().to_lowercase());
        let normalized = lowercase.replace(['"', '`'], "");
        if normalized.split('.').any(str::is_empty) {
            return Err(PatternError::EmptyName(text));
        }
        // In quotes, these characters are part of a name.
        if normalized == lowercase && pattern.contains(['%', '?', '|', ',', '[', '^', '\\']) {
            return Err(PatternError::UnknownSyntax(text));
        }
        let (table, column) = match (kind, normalized.rsplit_once('.')) {
            (PatternKind::ExcludeColumns, None) => return Err(PatternError::MissingTable(text)),
            (PatternKind::ExcludeColumns, Some(parts)) => parts,
            _ => (&*normalized, ""),
        };
        (self.patterns.len() < MAX_PATTERNS).ok_or(PatternError::TooMany)?;
        self.patterns.push(Pattern { kind, text, table: table.into(), column: column.into() });
        Ok(())
    }

    /// Whether there is no pattern.
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether a word of `text` matches the last part of an excluding pattern, other than `*`.
    pub(crate) fn is_mentioned_in(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        let words = Vec::from_iter(text.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let patterns =
            self.patterns.iter().filter(|entry| entry.kind != PatternKind::IncludeTables);
        let mut names = patterns.filter_map(|entry| match entry.kind {
            PatternKind::ExcludeColumns => Some(&*entry.column),
            _ => entry.table.rsplit('.').next(),
        });
        names.any(|name| name != "*" && words.iter().any(|word| matches_glob(name, word)))
    }

    pub(crate) fn patterns(&self) -> &[Pattern] {
        &self.patterns
    }

    fn list_patterns(&self, kind: PatternKind) -> impl Iterator<Item = &Pattern> {
        self.patterns.iter().filter(move |pattern| pattern.kind == kind)
    }

    /// Whether a pattern of `kind` matches the table. The names are in lower case.
    fn matches_table(&self, kind: PatternKind, schema: &str, name: &str) -> bool {
        self.list_patterns(kind).any(|pattern| pattern.matches_table(schema, name))
    }

    /// Returns the patterns of the excluded columns of a table. The names are in lower case.
    fn list_column_patterns(&self, schema: &str, name: &str) -> impl Iterator<Item = &str> {
        let patterns = self.list_patterns(PatternKind::ExcludeColumns);
        patterns.filter(|pattern| pattern.matches_table(schema, name)).map(|entry| &*entry.column)
    }

    fn has_patterns(&self, kind: PatternKind) -> bool {
        self.list_patterns(kind).next().is_some()
    }
}
