//! Reads the privileges of the login, and writes the SQL for those of a new login.
//!
//! `information_schema` lists only what the login has a privilege on, directly or through its
//! active roles.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::MySql;
use super::catalog::{USER_SCHEMAS_SQL, qualify_name};
use super::dialect::MYSQL;
use crate::dialect::{Dialect, Kind, quote_identifier};
use crate::engine::{GrantPlan, Inventory, ObjectColumn, ObjectKind, SchemaObject};
use crate::network::fetch_catalog_rows;
use crate::{Result, SqlError};

pub(super) async fn read_inventory(db: &MySql) -> Result<Inventory> {
    // A connection keeps the global and database privileges that it had when it was opened.
    db.pool.retire_connections();
    let build_object = |schema: &String, name: &String| {
        let is_selected = db.database() == Some(schema);
        SchemaObject {
            name: if is_selected { name.clone() } else { format!("{schema}.{name}") },
            identifier: qualify_name(db, schema, name),
            schema: schema.clone(),
            base_name: name.clone(),
            is_unlisted: db.database().is_some() && !is_selected,
            ..SchemaObject::default()
        }
    };
    let mut tables = BTreeMap::new();
    let sql = format!(
        "SELECT table_schema, table_name, column_name, privileges LIKE '%select%',
                CAST(NULLIF(generation_expression, '') AS CHAR)
         FROM information_schema.columns WHERE table_schema {USER_SCHEMAS_SQL}
         ORDER BY ordinal_position"
    );
    let rows: Vec<(String, String, String, u8, _)> = fetch_catalog_rows(db, sql, vec![]).await?;
    for (schema, table, name, is_readable, expression) in rows {
        let entry = tables.entry((schema, table));
        let table = entry.or_insert_with_key(|(schema, name)| build_object(schema, name));
        table.is_readable |= is_readable == 1;
        table.columns.push(ObjectColumn { name, is_readable: is_readable == 1, expression });
    }

    // A view's definition is empty unless the login has SHOW VIEW.
    let sql = format!(
        "SELECT t.table_schema, t.table_name, CAST(view_definition AS CHAR)
         FROM information_schema.tables t LEFT JOIN information_schema.views v
           ON BINARY v.table_schema = t.table_schema AND BINARY v.table_name = t.table_name
         WHERE t.table_schema {USER_SCHEMAS_SQL} AND t.table_type = 'VIEW'"
    );
    let rows: Vec<(String, String, Option<String>)> = fetch_catalog_rows(db, sql, vec![]).await?;
    for (schema, name, definition) in rows {
        let Some(view) = tables.get_mut(&(schema, name)) else { continue };
        view.set_view_definition(&MYSQL, definition.as_deref());
    }

    // Only an administrator can read the source of a routine that it has not defined.
    let sql = format!(
        "SELECT routine_schema, routine_name, security_type = 'DEFINER' AND routine_type = 'FUNCTION'
         FROM information_schema.routines WHERE routine_schema {USER_SCHEMAS_SQL}"
    );
    let rows: Vec<(String, String, u8)> = fetch_catalog_rows(db, sql, vec![]).await?;
    let routines = rows.iter().map(|(schema, name, is_definer)| SchemaObject {
        kind: ObjectKind::Routine,
        is_readable: *is_definer == 1,
        is_opaque: true,
        ..build_object(schema, name)
    });
    Ok(Inventory {
        objects: tables.into_values().chain(routines).collect(),
        ..Inventory::default()
    })
}

/// Rejects `NATURAL` and `USING` joins, whose columns the server compares without checking the
/// privileges on them. The login cannot list hidden columns, so their names are no criterion.
pub(super) fn check_implicit_joins(dialect: &Dialect, sql: &str) -> Result<()> {
    let has_implicit_join = dialect.parse_query(sql)?.1.windows(2).any(|pair| {
        let starts_list = pair[1].is("(") || pair[1].kind == Kind::Conditional;
        pair[0].is("natural") || pair[0].is("using") && starts_list
    });
    (!has_implicit_join).ok_or_else(SqlError::implicit_join)
}

pub(super) fn format_grants(plan: &GrantPlan<'_>) -> String {
    let quote = |name: &str| quote_identifier(name, '`');
    let login = format!("{}@`%`", quote(plan.login));
    let mut sql = format!(
        "CREATE USER IF NOT EXISTS {login} IDENTIFIED BY '{}';\n\
         REVOKE ALL PRIVILEGES, GRANT OPTION FROM {login};\n",
        plan.password
    );
    for (table, hidden_columns) in &plan.readable {
        let columns = GrantPlan::format_columns(table, hidden_columns, quote);
        // Tercet needs the definition of a view to verify that it reads nothing excluded.
        let view_privilege = if table.kind == ObjectKind::View { ", SHOW VIEW" } else { "" };
        let name = format!("{}.{}", quote(&table.schema), quote(&table.base_name));
        let _ = writeln!(sql, "GRANT SELECT{columns}{view_privilege} ON {name} TO {login};");
    }
    sql
}
