//! Engine-independent table descriptions, and their compact DDL.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display, Formatter};

use crate::dialect::Dialect;

/// A table, a view or a similar relation. Its `Display` output is one line of DDL.
///
/// Identifiers include any quotes that a query requires.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct Table {
    /// The name that [`Engine::list_tables`](crate::engine::Engine::list_tables) returns.
    pub name: String,
    /// The name as written in a query.
    pub identifier: String,
    /// The keywords after `CREATE`, such as `TABLE` or `VIEW`.
    #[serde(skip)]
    pub kind: &'static str,
    /// The table's description.
    pub comment: Option<String>,
    /// The columns, in order.
    pub columns: Vec<Column>,
    /// The primary, unique and foreign keys.
    #[serde(skip)]
    pub keys: Vec<Key>,
    /// `CHECK` clauses, as written.
    pub checks: Vec<String>,
    /// The SQL after the column list, such as a view's `AS SELECT …`.
    pub definition: Option<String>,
    /// The unquoted name of its schema, if the engine has schemas.
    pub schema: Option<String>,
    /// The approximate number of rows, if the engine knows it without a scan.
    pub row_estimate: Option<u64>,
    /// Whether row-level security filters its rows for the current role.
    pub has_row_security: bool,
    /// The number of its partitions, which are not listed as tables.
    pub partition_count: u32,
    /// The `name` of the table that it inherits from.
    pub parent: Option<String>,
    /// The extension that it belongs to.
    pub extension: Option<String>,
    /// The `CREATE INDEX` statements, without semicolons, of the indexes that back no key.
    pub indexes: Vec<String>,
}

impl Table {
    /// Whether this is a view or a materialized view.
    pub fn is_view(&self) -> bool {
        self.kind.ends_with("VIEW")
    }

    /// Removes the columns whose unquoted names match `is_hidden`, and each key, check, index and
    /// definition that names one of them.
    pub(crate) fn remove_columns(&mut self, dialect: &Dialect, is_hidden: impl Fn(&str) -> bool) {
        let removed = self.columns.extract_if(.., |column| is_hidden(&column.name()));
        let removed: HashSet<_> = removed.map(|column| column.name().to_lowercase()).collect();
        if removed.is_empty() {
            return;
        }
        let is_visible =
            |sql: &String| dialect.list_names(sql).all(|name| !removed.contains(&name));
        self.keys.retain(|key| key.columns.iter().all(is_visible));
        self.checks.retain(is_visible);
        self.indexes.retain(is_visible);
        self.definition.take_if(|sql| !is_visible(sql));
    }
}

/// A column of a [`Table`].
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct Column {
    /// The name as written in a query.
    pub identifier: String,
    /// The declared type, which may be empty.
    pub data_type: String,
    /// Whether the column is declared `NOT NULL`.
    pub not_null: bool,
    /// The SQL for its default value.
    pub default: Option<String>,
    /// The column's description.
    pub comment: Option<String>,
    /// Its common values and range, if they were requested and are known.
    #[serde(skip)]
    pub statistics: Option<ColumnStatistics>,
}

impl Column {
    /// The name without quotes.
    pub fn name(&self) -> Cow<'_, str> {
        unquote_identifier(&self.identifier)
    }
}

/// Removes the double quotes or backticks around an unqualified `identifier`.
pub(crate) fn unquote_identifier(identifier: &str) -> Cow<'_, str> {
    let unquote = |quote: &str| {
        Some(identifier.strip_circumfix(quote, quote)?.replace(&quote.repeat(2), quote))
    };
    ["\"", "`"].into_iter().find_map(unquote).map_or(identifier.into(), Cow::Owned)
}

/// The distribution of the values of a [`Column`].
#[derive(Clone, Debug, Default)]
pub struct ColumnStatistics {
    /// Values that occur repeatedly, the most frequent first.
    pub common_values: Vec<String>,
    /// The approximate minimum and maximum of a number, a date or a time.
    pub range: Option<(String, String)>,
}

impl ColumnStatistics {
    /// Returns the minimum and maximum of `values`, which are compared as numbers if all are.
    pub(crate) fn find_range<'a>(
        values: impl Iterator<Item = &'a String>,
    ) -> Option<(String, String)> {
        let mut values = Vec::from_iter(values.map(|text| (text.parse::<f64>().ok(), text)));
        let is_numeric = values.iter().all(|(number, _)| number.is_some());
        values.sort_by(|a, b| match a.0.zip(b.0) {
            Some((a, b)) if is_numeric => a.total_cmp(&b),
            _ => a.1.cmp(b.1),
        });
        Some((values.first()?.1.clone(), values.last()?.1.clone()))
    }
}

/// Some of the distinct values of a text column.
#[derive(Clone, Debug, Default)]
pub struct ColumnValues {
    /// The [`Table::name`] of the table.
    pub table: String,
    /// The [`Column::identifier`] of the column.
    pub column: String,
    /// The values.
    pub values: Vec<String>,
}

/// A user-defined function. Its `Display` output is one line of DDL, without the body.
#[derive(Clone, Debug, Default)]
pub struct Function {
    /// The name as written in a query.
    pub name: String,
    /// The name, the parameters and the result, as in `f(a integer) RETURNS text`.
    pub signature: String,
    /// The function's description.
    pub comment: Option<String>,
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "CREATE FUNCTION {}{};", self.signature, format_comment(&self.comment))
    }
}

/// A key of a [`Table`].
#[derive(Clone, Debug)]
pub struct Key {
    /// The identifiers of its columns.
    pub columns: Vec<String>,
    /// The constraint on those columns.
    pub kind: KeyKind,
    /// Whether the last column is a range that is compared by overlap instead of equality, as in
    /// `WITHOUT OVERLAPS` and `PERIOD`.
    pub is_temporal: bool,
    /// Which rows are known to satisfy the constraint.
    pub enforcement: Enforcement,
}

impl Key {
    /// Creates an enforced key whose `columns` are compared by equality.
    pub fn new(columns: Vec<String>, kind: KeyKind) -> Self {
        Self { columns, kind, is_temporal: false, enforcement: Enforcement::Full }
    }

    /// Formats the key as a table constraint, or without its own columns as a column constraint.
    fn format_constraint(&self, has_columns: bool) -> String {
        let format_list = |columns: &[String]| match (columns.split_last(), &self.kind) {
            (Some((range, others)), kind) if self.is_temporal => match kind {
                KeyKind::Foreign { .. } => format!("{}, PERIOD {range}", others.join(", ")),
                _ => format!("{}, {range} WITHOUT OVERLAPS", others.join(", ")),
            },
            _ => columns.join(", "),
        };
        let list = format_list(&self.columns);
        let constraint = match &self.kind {
            kind if !has_columns => kind.to_string(),
            KeyKind::Foreign { table, columns } if self.is_temporal => {
                format!("FOREIGN KEY ({list}) REFERENCES {table}({})", format_list(columns))
            }
            kind @ KeyKind::Foreign { .. } => format!("FOREIGN KEY ({list}) {kind}"),
            kind => format!("{kind} ({list})"),
        };
        match self.enforcement {
            Enforcement::Full => constraint,
            Enforcement::NotValid => constraint + " NOT VALID",
            Enforcement::NotEnforced => constraint + " NOT ENFORCED",
        }
    }
}

/// Which rows are known to satisfy a [`Key`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub enum Enforcement {
    /// All rows.
    Full,
    /// Only the rows that were written after the key was added.
    NotValid,
    /// None, because the database never checks the key.
    NotEnforced,
}

/// The constraint of a [`Key`].
#[derive(Clone, Debug)]
pub enum KeyKind {
    /// `PRIMARY KEY`.
    Primary,
    /// `UNIQUE`.
    Unique,
    /// `FOREIGN KEY`.
    Foreign {
        /// The identifier of the referenced table.
        table: String,
        /// The referenced columns. Empty for the primary key of `table`.
        columns: Vec<String>,
    },
}

/// Writes one `CREATE` statement, with single-column keys as column constraints.
impl Display for Table {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "CREATE {} {}{}", self.kind, self.identifier, format_comment(&self.comment))?;
        let mut column_keys = HashMap::<_, Vec<_>>::new();
        for key in &self.keys {
            if let [identifier] = &key.columns[..] {
                column_keys.entry(identifier).or_default().push(key);
            }
        }
        for (index, column) in self.columns.iter().enumerate() {
            write!(f, "{}{}", if index == 0 { " (" } else { ", " }, column.identifier)?;
            if !column.data_type.is_empty() {
                write!(f, " {}", column.data_type)?;
            }
            if column.not_null {
                f.write_str(" NOT NULL")?;
            }
            if let Some(default) = &column.default {
                write!(f, " DEFAULT {default}")?;
            }
            for key in column_keys.get(&column.identifier).into_iter().flatten() {
                write!(f, " {}", key.format_constraint(false))?;
            }
            f.write_str(&format_comment(&column.comment))?;
        }
        for key in self.keys.iter().filter(|key| key.columns.len() > 1) {
            write!(f, ", {}", key.format_constraint(true))?;
        }
        for check in &self.checks {
            write!(f, ", {check}")?;
        }
        if !self.columns.is_empty() {
            f.write_str(")")?;
        }
        if let Some(definition) = &self.definition {
            write!(f, " {definition}")?;
        }
        f.write_str(";")
    }
}

impl Display for KeyKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        use KeyKind::{Foreign, Primary, Unique};
        match self {
            Primary => f.write_str("PRIMARY KEY"),
            Unique => f.write_str("UNIQUE"),
            Foreign { table, columns } if columns.is_empty() => write!(f, "REFERENCES {table}"),
            Foreign { table, columns } => write!(f, "REFERENCES {table}({})", columns.join(", ")),
        }
    }
}

/// Formats `comment` as a single-line block comment, with any `*/` escaped.
fn format_comment(comment: &Option<String>) -> String {
    let Some(text) = comment else { return String::new() };
    let words: Vec<_> = text.split_whitespace().collect();
    format!(" /* {} */", words.join(" ").replace("*/", "* /"))
}

/// Appends `text` to `comment`, unless it is there already, as after dbt's `persist_docs`.
pub(crate) fn append_comment(comment: &mut Option<String>, text: Option<&str>) {
    let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else { return };
    match comment {
        Some(existing) if existing.contains(text) => {}
        Some(existing) => {
            *existing = format!("{}. {text}", existing.trim_end().trim_suffix('.'));
        }
        None => *comment = Some(text.to_owned()),
    }
}
