//! The objects of a database, with the login's privileges on them and the data that they read.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use crate::dialect::references::locate_relations;
use crate::dialect::{Dialect, Kind, Token, find_calls};
use crate::schema::{Table, unquote_identifier};

/// Maximum depth of string literals that are read as SQL.
const MAX_STRING_DEPTH: usize = 3;

/// The objects through which the login or the role might read a table's data.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Inventory {
    /// The tables, views and routines.
    pub objects: Vec<SchemaObject>,
    /// Whether the objects and columns that the login may not read are listed too.
    pub is_complete: bool,
    /// Whether the engine itself denies access to hidden objects, as SQLite's authorizer does.
    pub(crate) is_enforced: bool,
}

/// The kind of a [`SchemaObject`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ObjectKind {
    /// A table, a partition or a foreign table.
    #[default]
    Table,
    /// A relation whose rows come from its sources.
    View,
    /// A function or a procedure.
    Routine,
}

/// A table, a view or a routine. Except for `name` and `identifier`, names have no quotes.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct SchemaObject {
    /// Its kind.
    pub kind: ObjectKind,
    /// The [`Table::name`] or the [`Function::name`](crate::engine::Function::name).
    pub name: String,
    /// The name as written in a query. That of a routine may include its parameter types.
    pub identifier: String,
    /// Its schema, or its catalog and schema separated by a dot.
    pub schema: String,
    /// Its name in that schema.
    pub base_name: String,
    /// The columns of a relation.
    pub columns: Vec<ObjectColumn>,
    /// Whether the login can read any column, or can call the routine with another's privileges.
    pub is_readable: bool,
    /// Whether every login can.
    pub is_public: bool,
    /// Whether it belongs to an extension.
    pub is_extension: bool,
    /// Whether descriptions omit it, as they do a partition or a table of another database.
    pub is_unlisted: bool,
    /// The schema and the name of each table whose rows include this one's.
    pub parents: Vec<(String, String)>,
    /// The objects that it reads.
    pub sources: Vec<ObjectSource>,
    /// Whether it may read objects other than `sources`, because its SQL is unknown.
    pub is_opaque: bool,
    /// Whether it is a view whose rows do not pass the reader's row-level security.
    pub bypasses_row_security: bool,
}

/// A column of a [`SchemaObject`].
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ObjectColumn {
    /// The name without quotes.
    pub name: String,
    /// Whether the login can read it.
    pub is_readable: bool,
    /// The SQL from which it is generated, if it is.
    pub expression: Option<String>,
}

/// A name that the definition of a [`SchemaObject`] may read.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ObjectSource {
    /// The schema, if the name is qualified.
    pub schema: Option<String>,
    /// The name without quotes.
    pub name: String,
    /// A superset of the columns that are read, in lower case. `None` for all columns.
    #[serde(deserialize_with = "deserialize_names")]
    pub columns: Option<Arc<BTreeSet<String>>>,
    /// Whether the name certainly denotes an object, and not an alias or a column.
    pub is_certain: bool,
}

fn deserialize_names<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Arc<BTreeSet<String>>>, D::Error> {
    let names = Option::<Vec<String>>::deserialize(deserializer)?;
    Ok(names.map(|names| Arc::new(names.iter().map(|name| name.to_lowercase()).collect())))
}

impl Inventory {
    /// Builds the inventory of an engine without privileges, whose login can read all `tables`.
    pub(crate) fn from_tables(dialect: &Dialect, tables: Vec<Table>) -> Self {
        let convert_table = |table: Table| {
            let to_column = |name| ObjectColumn { name, is_readable: true, expression: None };
            let last_part = dialect.tokenize_code(&table.identifier).pop();
            let mut object = SchemaObject {
                base_name: last_part.map_or_default(|part| unquote_identifier(part.text).into()),
                columns: table.columns.iter().map(|entry| to_column(entry.name().into())).collect(),
                is_readable: true,
                ..SchemaObject::default()
            };
            if table.is_view() {
                object.set_view_definition(dialect, table.definition.as_deref());
            }
            let Table { name, identifier, schema, .. } = table;
            SchemaObject { name, identifier, schema: schema.unwrap_or_default(), ..object }
        };
        let objects = tables.into_iter().map(convert_table).collect();
        Self { objects, is_complete: true, is_enforced: false }
    }
}

impl SchemaObject {
    /// Makes this a view that reads what the query `sql` names. `None` is an unreadable query.
    pub fn set_view_definition(&mut self, dialect: &Dialect, sql: Option<&str>) {
        self.kind = ObjectKind::View;
        let Some(sql) = sql.filter(|sql| !sql.is_empty()) else {
            self.is_opaque = true;
            return;
        };
        let code = dialect.tokenize_code(sql);
        let reads_all_columns = code.windows(2).any(|pair| {
            pair[1].is("*") && pair[0].is_any_of("select distinct all , .")
                || pair[0].is_any_of("natural table")
                || pair[0].is("in") && !pair[1].is("(")
        }) || has_column_aliases(&code);
        let columns = (!reads_all_columns).then(|| Arc::new(dialect.list_names(sql).collect()));
        for (reference, end) in locate_relations(dialect, &code) {
            let is_certain = is_certain_relation(&code, end);
            let (schema, name) = (reference.schema, reference.name);
            self.sources.push(ObjectSource { schema, name, columns: columns.clone(), is_certain });
        }
        // MySQL stores a call of a stored function, but of no built-in one, with a quoted name.
        let calls = find_calls(&code).filter(|token| token.text.starts_with('`'));
        self.sources.extend(calls.map(|token| ObjectSource {
            name: token.to_unquoted().into(),
            is_certain: true,
            ..ObjectSource::default()
        }));
    }

    /// Adds each of `names` as a source of which `columns` are read.
    pub(crate) fn add_named_sources(
        &mut self,
        names: &BTreeSet<String>,
        columns: Option<Arc<BTreeSet<String>>>,
    ) {
        self.sources.extend(names.iter().map(|name| ObjectSource {
            name: name.clone(),
            columns: columns.clone(),
            ..ObjectSource::default()
        }));
    }
}

impl Dialect {
    /// Returns the lowercase names in `sql` and in its string literals, which may be SQL too.
    pub(crate) fn collect_nested_names(&self, sql: &str) -> BTreeSet<String> {
        let mut names = BTreeSet::from_iter(self.list_names(sql));
        for _ in 0..MAX_STRING_DEPTH {
            let nested = Vec::from_iter(names.iter().flat_map(|text| self.list_names(text)));
            names.extend(nested);
        }
        names
    }
}

/// Whether `code` may rename a table's columns by position, as in `FROM t AS a (x, y)`.
fn has_column_aliases(code: &[Token]) -> bool {
    code.iter().enumerate().any(|(index, token)| {
        let mut rest = code[index + 1..].iter().filter(|next| !next.is("as"));
        let mut next_is_name = || rest.next().is_some_and(|next| next.kind != Kind::Symbol);
        let is_alias_list = token.is_any_of("from join .") && next_is_name() && {
            let alias = rest.next().filter(|alias| alias.kind != Kind::Symbol);
            alias.is_some_and(|alias| !alias.is_any_of(KEYWORDS_BEFORE_PARENTHESIS))
        };
        is_alias_list && rest.next().is_some_and(|next| next.is("("))
    })
}

const KEYWORDS_BEFORE_PARENTHESIS: &str = "and between else except from having in intersect join \
    like on or then union using when where";

/// Whether the name that ends before `code[end]` directly follows the `FROM` of a query or a
/// `JOIN`, and is neither a function, a keyword nor a common table expression.
fn is_certain_relation(code: &[Token], end: usize) -> bool {
    let name = code[end - 1];
    let mut start = end - 1;
    while start >= 2 && code[start - 1].is(".") {
        start -= 2;
    }
    let Some(keyword) = code[..start].iter().rposition(|token| !token.is("(")) else {
        return false;
    };
    let is_expression_name = start == end - 1
        && code.windows(3).any(|tokens| {
            tokens[0].is_any_of("with recursive ,")
                && tokens[1].to_unquoted().eq_ignore_ascii_case(&name.to_unquoted())
                && (tokens[2].is("(") || tokens[2].is("as") && code[0].is("with"))
        });
    (code[keyword].is("join") || is_from_clause(&code[..=keyword]))
        && !code.get(end).is_some_and(|next| next.is("("))
        && !name.is_any_of("with values lateral dual")
        && !is_expression_name
}

/// Whether `code` ends with the `FROM` of a query, and not that of `EXTRACT` or `IS DISTINCT`.
fn is_from_clause(code: &[Token]) -> bool {
    let [.., previous, last] = code else { return false };
    let mut depth = 0;
    let start = code.iter().rev().find(|token| {
        depth += i32::from(token.is(")")) - i32::from(token.is("("));
        depth < 0 || depth == 0 && token.is("select")
    });
    last.is("from") && !previous.is("distinct") && start.is_some_and(|token| token.is("select"))
}
