//! Lists what the session user can see in the URL's catalog, and writes access rules for a user.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Trino;
use super::catalog::{build_scope, format_name};
use super::dialect::{DIALECT, format_identifier, format_string};
use crate::Result;
use crate::engine::{GrantPlan, Inventory, ObjectColumn, SchemaObject};
use crate::network::fetch_catalog_rows;

/// Trino does not report privileges, so each listed object counts as readable until it is probed.
pub(super) async fn read_inventory(db: &Trino) -> Result<Inventory> {
    let selected =
        Vec::from_iter(db.catalog().into_iter().chain(db.schema()).map(str::to_lowercase));
    let build_object = |parts: &[String; 3]| {
        let is_listed = parts.starts_with(&selected);
        let name = format_name(&parts[if is_listed { selected.len() } else { 0 }..]);
        SchemaObject {
            identifier: name.clone(),
            name,
            schema: parts[..2].join("."),
            base_name: parts[2].clone(),
            is_readable: true,
            is_unlisted: !is_listed,
            ..SchemaObject::default()
        }
    };
    let sql = format!(
        "SELECT table_cat, table_schem, table_name, column_name FROM system.jdbc.columns
         WHERE {} ORDER BY ordinal_position",
        build_scope(db, None)
    );
    let mut tables = BTreeMap::new();
    for [catalog, schema, table, name] in fetch_catalog_rows::<[String; 4]>(db, sql, vec![]).await?
    {
        let table = tables.entry([catalog, schema, table]).or_insert_with_key(build_object);
        table.columns.push(ObjectColumn { name, is_readable: true, expression: None });
    }

    for catalog in BTreeSet::from_iter(tables.keys().map(|[catalog, ..]| catalog.clone())) {
        let sql = format!(
            "SELECT table_schema, table_name, view_definition FROM {}.information_schema.views
             UNION ALL SELECT schema_name, name, definition
             FROM system.metadata.materialized_views WHERE catalog_name = {}",
            format_identifier(&catalog),
            format_string(&catalog)
        );
        let rows: Vec<(String, String, Option<String>)> =
            fetch_catalog_rows(db, sql, vec![]).await?;
        for (schema, name, definition) in rows {
            let view =
                tables.entry([catalog.clone(), schema, name]).or_insert_with_key(build_object);
            view.set_view_definition(&DIALECT, definition.as_deref());
        }
    }
    Ok(Inventory { objects: tables.into_values().collect(), ..Inventory::default() })
}

/// Writes rules for the file-based access control, in comments. Trino's `GRANT` has no columns,
/// and most connectors do not support it.
pub(super) fn format_grants(plan: &GrantPlan<'_>) -> String {
    let users = plan.roles.iter().map(String::as_str).chain([plan.login]).map(escape_regex);
    let user = Vec::from_iter(users).join("|");
    let mut tables = Vec::new();
    for (table, hidden_columns) in &plan.readable {
        let (catalog, schema) = table.schema.split_once('.').unwrap_or_default();
        let columns = hidden_columns.iter().map(|name| json!({ "name": name, "allow": false }));
        tables.push(json!({
            "user": user, "catalog": escape_regex(catalog), "schema": escape_regex(schema),
            "table": escape_regex(&table.base_name), "privileges": ["SELECT"],
            "columns": Vec::from_iter(columns),
        }));
    }
    let metadata = "jdbc|metadata";
    tables.push(
        json!({ "user": user, "catalog": "system", "schema": metadata, "privileges": ["SELECT"] }),
    );
    tables.push(json!({ "user": user, "privileges": [] }));
    let impersonation = plan.roles.iter().map(
        |role| json!({ "original_user": escape_regex(plan.login), "new_user": escape_regex(role) }),
    );
    let format_rules = |rules: &[Value]| {
        Vec::from_iter(rules.iter().map(|rule| format!("\n--   {rule}"))).join(",")
    };
    format!(
        "-- Trino has no SQL for logins or for privileges on columns. Create the user in your\n\
         -- authenticator, and put these rules first in the lists of your file-based access control.\n\
         -- {{\"tables\": [{}\n-- ], \"impersonation\": [{}\n-- ]}}\n",
        format_rules(&tables),
        format_rules(&Vec::from_iter(impersonation))
    )
}

/// Returns a Java regular expression that matches exactly `text`.
fn escape_regex(text: &str) -> String {
    let escape = |c: char| c.is_ascii_punctuation().then_some('\\').filter(|_| c != '_');
    text.chars().flat_map(|c| escape(c).into_iter().chain([c])).collect()
}
