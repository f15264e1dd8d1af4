//! Reads the schema from pragmas, and comments, checks and definitions from the stored DDL.

use std::collections::HashMap;

use rusqlite::{Connection, ErrorCode, Result, Row};

use super::dialect::{DIALECT, format_identifier};
use crate::dialect::{Kind, Token};
use crate::schema::{Column, Key, KeyKind, Table};

/// Maximum number of rows that are counted for a row estimate.
const MAX_COUNTED_ROWS: i64 = 10_000;

/// Lists tables and views, except internal tables and the shadow tables of virtual tables.
pub(super) fn list_tables(db: &Connection) -> Result<Vec<String>> {
    db.prepare_cached(
        r"SELECT name FROM pragma_table_list
          WHERE schema = 'main' AND type <> 'shadow' AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
          ORDER BY name COLLATE NOCASE",
    )?
    .query_map([], |row| read_text(row, 0))?
    .collect()
}

pub(super) fn describe_tables(db: &Connection, names: &[String]) -> Result<Vec<Table>> {
    // The schema table has no index, so it is scanned once for all the names.
    let sql = "SELECT tbl_name, sql FROM sqlite_schema
               WHERE type <> 'trigger' AND sql IS NOT NULL
                 AND tbl_name IN (SELECT value FROM json_each(?1))
               ORDER BY type = 'index', name";
    let json_names = serde_json::Value::from(names).to_string();
    let rows =
        query_rows(db, sql, &json_names, |row| Ok((read_text(row, 0)?, read_text(row, 1)?)))?;
    let mut statements = HashMap::<_, Vec<_>>::new();
    for (name, sql) in rows {
        statements.entry(name).or_default().push(sql);
    }
    let describe = |name: &String| {
        let (sql, indexes) = statements.get(name)?.split_first()?;
        let indexes = indexes.iter().map(|sql| format_from_keyword(sql, "create")).collect();
        Some(describe_table(db, name, sql).map(|table| Table { indexes, ..table }))
    };
    let mut tables = names.iter().filter_map(describe).collect::<Result<Vec<_>>>()?;
    normalize_references(db, &mut tables)?;
    Ok(tables)
}

/// Gives each referenced table the letter case of its definition.
fn normalize_references(db: &Connection, tables: &mut [Table]) -> Result<()> {
    let identifiers: HashMap<_, _> = (list_tables(db)?.iter().map(|name| format_identifier(name)))
        .map(|identifier| (identifier.to_ascii_lowercase(), identifier))
        .collect();
    for key in tables.iter_mut().flat_map(|table| &mut table.keys) {
        if let KeyKind::Foreign { table, .. } = &mut key.kind
            && let Some(identifier) = identifiers.get(&table.to_ascii_lowercase())
        {
            table.clone_from(identifier);
        }
    }
    Ok(())
}

/// Returns the stored DDL. `PRAGMA schema_version` would miss a file that was replaced.
pub(super) fn read_schema_text(db: &Connection) -> Result<String> {
    db.query_row("SELECT group_concat(sql) FROM sqlite_schema", [], |row| read_text(row, 0))
}

/// Describes the table `name`. SQLite normalizes the leading keywords of the stored `sql`.
fn describe_table(db: &Connection, name: &str, sql: &str) -> Result<Table> {
    let (kind, definition, mut annotations) = if sql.starts_with("CREATE VIEW") {
        ("VIEW", Some(format_from_keyword(sql, "as")), Annotations::default())
    } else if sql.starts_with("CREATE VIRTUAL") {
        ("VIRTUAL TABLE", Some(format_from_keyword(sql, "using")), Annotations::default())
    } else {
        ("TABLE", None, parse_annotations(sql))
    };
    let (columns, keys) = match read_columns(db, name, &mut annotations) {
        Ok(columns) => (columns, read_keys(db, name)?),
        // A view of a dropped table, or a table of a missing extension, must not fail the page.
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::Unknown) => {
            annotations.table_comment = Some(format!("Cannot be read: {error}"));
            Default::default()
        }
        Err(error) => return Err(error),
    };
    let (name, identifier) = (name.to_owned(), format_identifier(name));
    let Annotations { table_comment: comment, checks, .. } = annotations;
    let table = Table { name, identifier, kind, comment, columns, keys, ..Table::default() };
    Ok(Table { checks, definition, row_estimate: estimate_rows(db, &table), ..table })
}

/// Counts the rows of a small table. For a larger one, returns the count that `ANALYZE` stored, or
/// else the span of its row IDs.
fn estimate_rows(db: &Connection, table: &Table) -> Option<u64> {
    let Table { name, identifier, kind: "TABLE", .. } = table else { return None };
    let query_count = |sql: &str| db.query_row(sql, [], |row| row.get::<_, i64>(0)).ok();
    let count = query_count(&format!(
        "SELECT count(*) FROM (SELECT 1 FROM {identifier} LIMIT {MAX_COUNTED_ROWS})"
    ))?;
    if count < MAX_COUNTED_ROWS {
        return count.try_into().ok();
    }
    let sql = "SELECT max(CAST(stat AS integer)) FROM sqlite_stat1 WHERE tbl = ?1";
    let analyzed = db.query_row(sql, [name], |row| row.get::<_, i64>(0)).ok();
    let estimate = analyzed.filter(|&analyzed| analyzed >= count).or_else(|| {
        let span = query_count(&format!(
            "SELECT (SELECT max(_rowid_) FROM {identifier}) - min(_rowid_) + 1 FROM {identifier}"
        ))?;
        // The span overestimates if the IDs are sparse, as timestamps are.
        let prefix_span = query_count(&format!(
            "SELECT max(id) - min(id) + 1
             FROM (SELECT _rowid_ AS id FROM {identifier} ORDER BY 1 LIMIT {MAX_COUNTED_ROWS})"
        ))?;
        (prefix_span < 2 * MAX_COUNTED_ROWS).then_some(span)
    });
    estimate?.try_into().ok()
}

fn read_columns(
    db: &Connection,
    table: &str,
    annotations: &mut Annotations,
) -> Result<Vec<Column>> {
    let sql =
        "SELECT name, type, `notnull`, dflt_value FROM pragma_table_xinfo(?1) WHERE hidden <> 1";
    query_rows(db, sql, table, |row| {
        let (name, data_type, not_null) = (read_text(row, 0)?, read_text(row, 1)?, row.get(2)?);
        let default = Some(read_text(row, 3)?).filter(|default| !default.is_empty());
        let comment = annotations.column_comments.remove(&name.to_ascii_lowercase());
        let identifier = format_identifier(&name);
        Ok(Column { identifier, data_type, not_null, default, comment, statistics: None })
    })
}

fn read_keys(db: &Connection, table: &str) -> Result<Vec<Key>> {
    let mut keys = Vec::new();

    let sql = "SELECT name FROM pragma_table_info(?1) WHERE pk ORDER BY pk";
    let columns = query_rows(db, sql, table, |row| Ok(format_identifier(&read_text(row, 0)?)))?;
    if !columns.is_empty() {
        keys.push(Key::new(columns, KeyKind::Primary));
    }

    let sql = "SELECT name FROM pragma_index_list(?1)
               WHERE `unique` AND origin <> 'pk' AND NOT partial ORDER BY name";
    for index in query_rows(db, sql, table, |row| row.get::<_, String>(0))? {
        let sql = "SELECT name FROM pragma_index_info(?1) ORDER BY seqno";
        // An index on an expression has no name there, and makes no column unique.
        let columns = query_rows(db, sql, &index, |row| row.get::<_, Option<String>>(0))?;
        let columns: Option<_> =
            columns.iter().map(|name| name.as_deref().map(format_identifier)).collect();
        keys.extend(columns.map(|columns| Key::new(columns, KeyKind::Unique)));
    }

    let sql = "SELECT id, `table`, `from`, `to` FROM pragma_foreign_key_list(?1)
               ORDER BY id DESC, seq";
    let rows: Vec<(i64, String, String, Option<String>)> =
        query_rows(db, sql, table, |row| row.try_into())?;
    for rows in rows.chunk_by(|a, b| a.0 == b.0) {
        let columns = rows.iter().map(|(_, _, from, _)| format_identifier(from)).collect();
        let referenced = rows.iter().filter_map(|(.., to)| to.as_deref().map(format_identifier));
        let table = format_identifier(&rows[0].1);
        keys.push(Key::new(columns, KeyKind::Foreign { table, columns: referenced.collect() }));
    }
    Ok(keys)
}

pub(super) fn query_rows<T>(
    db: &Connection,
    sql: &str,
    argument: &str,
    read: impl FnMut(&Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    db.prepare_cached(sql)?.query_map([argument], read)?.collect()
}

/// Decodes lossily, so that non-UTF-8 DDL does not make the schema unreadable. NULL is empty.
pub(super) fn read_text(row: &Row<'_>, index: usize) -> Result<String> {
    let bytes = row.get_ref(index)?.as_bytes_or_null()?;
    Ok(String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned())
}

/// The comments and checks of a `CREATE TABLE`.
#[derive(Default)]
struct Annotations {
    table_comment: Option<String>,
    /// Keyed by the lowercase first word of a column or constraint.
    column_comments: HashMap<String, String>,
    checks: Vec<String>,
}

/// Assigns each comment to the item that is open or starts on its line, or else to the next item.
fn parse_annotations(create_table: &str) -> Annotations {
    let tokens: Vec<_> = DIALECT.tokenize(create_table).collect();
    let mut annotations = Annotations::default();
    let mut column: Option<String> = None;
    let mut pending_comment = String::new();
    let mut is_between_columns = false;
    let mut is_on_new_line = false;
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate() {
        match token.kind {
            Kind::Space => is_on_new_line |= token.text.contains('\n'),
            Kind::Comment => {
                let comment = match &column {
                    _ if is_between_columns && is_on_new_line => &mut pending_comment,
                    Some(name) if depth > 0 => {
                        annotations.column_comments.entry(name.clone()).or_default()
                    }
                    _ => annotations.table_comment.get_or_insert_default(),
                };
                comment.extend([" ", get_comment_text(token)]);
            }
            _ => {
                if is_between_columns {
                    let name = column.insert(token.to_unquoted().to_ascii_lowercase());
                    if !pending_comment.is_empty() {
                        let comment = std::mem::take(&mut pending_comment);
                        annotations.column_comments.insert(name.clone(), comment);
                    }
                }
                if depth == 1 && token.is("check") {
                    annotations.checks.push(format_tokens(take_parenthesized(&tokens[index..])));
                }
                depth += get_depth_change(token);
                is_between_columns = depth == 1 && (token.is("(") || token.is(","));
                is_on_new_line = false;
            }
        }
    }
    annotations
}

/// Formats `create` from the first `keyword` onward, such as a view's `AS SELECT …`.
fn format_from_keyword(create: &str, keyword: &str) -> String {
    let tokens = DIALECT.tokenize(create).skip_while(|token| !token.is(keyword));
    format_tokens(&Vec::from_iter(tokens))
}

pub(super) fn get_depth_change(token: &Token) -> i32 {
    i32::from(token.is("(")) - i32::from(token.is(")"))
}

/// Returns the tokens up to the end of the first pair of parentheses.
fn take_parenthesized<'a, 'sql>(tokens: &'a [Token<'sql>]) -> &'a [Token<'sql>] {
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        depth += get_depth_change(token);
        depth == 0 && token.is(")")
    });
    end.map_or(tokens, |end| &tokens[..=end])
}

fn format_tokens(tokens: &[Token]) -> String {
    let compact = |token: &Token| match token.kind {
        Kind::Space => " ".to_owned(),
        Kind::Comment => format!("/* {} */", get_comment_text(token).replace("*/", "* /")),
        _ => token.text.to_owned(),
    };
    tokens.iter().map(compact).collect()
}

fn get_comment_text<'a>(comment: &Token<'a>) -> &'a str {
    comment.text[2..].trim_suffix("*/").trim()
}
