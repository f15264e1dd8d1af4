//! Lists the tables, with what each view, virtual table and generated column is derived from.

use std::collections::HashMap;
use std::sync::Arc;

use rusqlite::{Connection, ErrorCode, Result};

use super::catalog::{get_depth_change, query_rows, read_text};
use super::dialect::{DIALECT, format_identifier};
use super::exclusions::list_implicit_reads;
use crate::exclusions::{Inventory, ObjectColumn, ObjectKind, SchemaObject};

/// The only schema, since no other database can be attached.
pub(super) const SCHEMA: &str = "main";

pub(super) fn read_inventory(db: &Connection) -> Result<Inventory> {
    let (mut statements, mut triggers) = (HashMap::new(), Vec::new());
    let sql = "SELECT type, name, sql FROM sqlite_schema WHERE type <> ?1";
    let read_row =
        |row: &rusqlite::Row| Ok([read_text(row, 0)?, read_text(row, 1)?, read_text(row, 2)?]);
    for [kind, name, sql] in query_rows(db, sql, "index", read_row)? {
        match &*kind {
            "trigger" => triggers.push(DIALECT.collect_nested_names(&sql)),
            _ => drop(statements.insert(name, sql)),
        }
    }

    let sql = r"SELECT name, type FROM pragma_table_list
                WHERE schema = ?1 AND name NOT LIKE 'sqlite\_%' ESCAPE '\'";
    let tables = query_rows(db, sql, SCHEMA, |row| Ok((read_text(row, 0)?, read_text(row, 1)?)))?;
    let mut objects = Vec::new();
    for (name, kind) in tables {
        let sql = statements.remove(&name).unwrap_or_default();
        let mut object = SchemaObject {
            identifier: format_identifier(&name),
            schema: SCHEMA.into(),
            base_name: name.clone(),
            columns: read_columns(db, &name, &sql)?,
            name,
            ..SchemaObject::default()
        };
        match &*kind {
            "view" => {
                object.set_view_definition(&DIALECT, Some(&sql));
                let (tables, columns) = list_implicit_reads(&DIALECT.tokenize_code(&sql));
                object.add_named_sources(&tables, columns.map(Arc::new));
            }
            // A full-text index copies the table in its arguments, or what a trigger writes to it.
            "virtual" => {
                object.kind = ObjectKind::View;
                let (mut names, own_name) =
                    (DIALECT.collect_nested_names(&sql), object.name.to_lowercase());
                names.extend(object.columns.iter().map(|column| column.name.to_lowercase()));
                let writers = triggers.iter().filter(|trigger| trigger.contains(&own_name));
                names.extend(writers.flatten().cloned());
                object.add_named_sources(&names, Some(Arc::new(names.clone())));
            }
            // A shadow table stores the content of the virtual table that its name starts with.
            "shadow" => {
                let owner =
                    object.name.rsplit_once('_').map_or_default(|(owner, _)| owner.to_owned());
                object.add_named_sources(&[owner.clone()].into(), None);
                (object.parents, object.is_unlisted) = (vec![(SCHEMA.into(), owner)], true);
            }
            _ => {}
        }
        objects.push(object);
    }
    Ok(Inventory { objects, is_complete: true, is_enforced: true })
}

fn read_columns(db: &Connection, table: &str, create: &str) -> Result<Vec<ObjectColumn>> {
    let sql = "SELECT name, hidden > 1 FROM pragma_table_xinfo(?1) WHERE hidden <> 1";
    let columns = query_rows(db, sql, table, |row| {
        let name = read_text(row, 0)?;
        let expression = row.get::<_, bool>(1)?.then(|| find_definition(create, &name));
        Ok(ObjectColumn { name, is_readable: true, expression })
    });
    match columns {
        // A view of a dropped table, or a table of a missing extension, cannot be read at all.
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::Unknown) => Ok(Vec::new()),
        columns => columns,
    }
}

/// Returns the definition of `column` in `create`, or all of `create` if it is not found.
fn find_definition(create: &str, column: &str) -> String {
    let (code, mut depth) = (DIALECT.tokenize_code(create), 0);
    let items = code.split(|token| {
        depth += get_depth_change(token);
        depth == 1 && token.is_any_of("( ,")
    });
    let mut items = items.skip(1);
    let item = items.find(|item| item.first().is_some_and(|name| name.to_unquoted() == column));
    item.map_or(create.into(), |item| Vec::from_iter(item.iter().map(|token| token.text)).join(" "))
}
