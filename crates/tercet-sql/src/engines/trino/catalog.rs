//! Reads the schema. A table name includes the qualifiers that the URL does not select.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::Trino;
use super::dialect::{DIALECT, format_identifier, format_string};
use crate::Result;
use crate::network::{fetch_catalog_rows, hide_denied_definitions};
use crate::schema::{Column, ColumnStatistics, Table};

/// Returns the condition on a `system.jdbc` table that selects the URL's catalog and `schema`.
pub(super) fn build_scope(db: &Trino, schema: Option<&str>) -> String {
    let schemas = match schema {
        Some(schema) => format!("table_schem = {}", format_string(&schema.to_lowercase())),
        None => "table_schem <> 'information_schema'".to_owned(),
    };
    let catalogs = match db.catalog() {
        Some(catalog) => format!("table_cat = {}", format_string(&catalog.to_lowercase())),
        None => "table_cat <> 'system'".to_owned(),
    };
    format!("{catalogs} AND {schemas}")
}

pub(super) fn format_name(parts: &[String]) -> String {
    Vec::from_iter(parts.iter().map(|name| format_identifier(name))).join(".")
}

pub(super) async fn list_tables(db: &Trino) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT table_cat, table_schem, table_name FROM system.jdbc.tables
         WHERE {} ORDER BY 1, 2, 3",
        build_scope(db, db.schema())
    );
    let rows: Vec<[String; 3]> = fetch_catalog_rows(db, sql, Vec::new()).await?;
    if rows.is_empty() && db.catalog().is_some() {
        // These statements fail with a specific error if the URL's catalog or schema is missing.
        let show = if db.schema().is_some() { "SHOW TABLES" } else { "SHOW SCHEMAS" };
        fetch_catalog_rows::<[String; 1]>(db, show, Vec::new()).await?;
    }
    let prefix_len = db.catalog().iter().chain(&db.schema()).count();
    Ok(rows.iter().map(|parts| format_name(&parts[prefix_len..])).collect())
}

pub(super) async fn read_catalog(db: &Trino) -> Result<Vec<Table>> {
    fetch_tables(db, list_tables(db).await?, true).await
}

pub(super) async fn describe_tables(db: &Trino, names: Vec<String>) -> Result<Vec<Table>> {
    let mut tables = fetch_tables(db, names, false).await?;
    hide_denied_definitions(db, &mut tables).await?;
    Ok(tables)
}

/// Describes `names`. With `reads_whole_schemas`, the queries do not list them.
async fn fetch_tables(
    db: &Trino,
    names: Vec<String>,
    reads_whole_schemas: bool,
) -> Result<Vec<Table>> {
    let qualify = |name: String| {
        let prefix = db.catalog().into_iter().chain(db.schema()).map(str::to_lowercase);
        let tokens = DIALECT.tokenize(&name).filter(|token| !token.is("."));
        let suffix = tokens.map(|token| token.to_unquoted().into_owned());
        let parts: [String; 3] = prefix.chain(suffix).collect::<Vec<_>>().try_into().ok()?;
        Some((parts, name))
    };
    let qualified_names: Vec<_> = names.into_iter().filter_map(qualify).collect();
    let mut tables = Vec::new();
    for group in qualified_names.chunk_by(|(a, _), (b, _)| a[..2] == b[..2]) {
        let [catalog, schema, _] = &group[0].0;
        let literals: Vec<_> = group.iter().map(|([.., table], _)| format_string(table)).collect();
        let filter = match reads_whole_schemas {
            true => "IS NOT NULL".into(),
            false => format!("IN ({})", literals.join(", ")),
        };
        let mut by_name = describe_batch(db, catalog, schema, &filter).await?;
        tables.extend(group.iter().filter_map(|([.., table], name)| {
            let table = Table { schema: Some(schema.clone()), ..by_name.remove(table)? };
            Some(Table { name: name.clone(), identifier: name.clone(), ..table })
        }));
    }
    Ok(tables)
}

/// Describes the tables whose names satisfy the predicate `filter`. Trino has no keys.
async fn describe_batch(
    db: &Trino,
    catalog: &str,
    schema: &str,
    filter: &str,
) -> Result<BTreeMap<String, Table>> {
    let views = format!("{}.information_schema.views", format_identifier(catalog));
    let (catalog, schema) = (format_string(catalog), format_string(schema));
    let sql = format!(
        "SELECT table_name, 'column', column_name, type_name, is_nullable, remarks, ordinal_position
         FROM system.jdbc.columns
         WHERE table_cat = {catalog} AND table_schem = {schema} AND table_name {filter}
         UNION ALL SELECT table_name, 'comment', '', '', '', comment, 0 FROM system.metadata.table_comments
         WHERE catalog_name = {catalog} AND schema_name = {schema} AND table_name {filter}
         UNION ALL SELECT table_name, 'view', '', '', '', view_definition, 0 FROM {views}
         WHERE table_schema = {schema} AND table_name {filter}
         UNION ALL SELECT name, 'materialized', '', '', '', definition, 0 FROM system.metadata.materialized_views
         WHERE catalog_name = {catalog} AND schema_name = {schema} AND name {filter}
         ORDER BY 7"
    );
    type MetadataRow = (String, String, String, String, String, Option<String>, u32);
    let mut tables = BTreeMap::new();
    let rows: Vec<MetadataRow> = fetch_catalog_rows(db, sql, Vec::new()).await?;
    for (table, kind, name, data_type, nullable, text, _) in rows {
        let table =
            tables.entry(table).or_insert_with(|| Table { kind: "TABLE", ..Table::default() });
        let text = text.filter(|text| !text.is_empty());
        match &*kind {
            "column" => {
                let (identifier, not_null) = (format_identifier(&name), nullable == "NO");
                let column = Column { identifier, data_type, not_null, ..Column::default() };
                table.columns.push(Column { comment: text, ..column });
            }
            "comment" => table.comment = text,
            view => {
                table.kind = if view == "view" { "VIEW" } else { "MATERIALIZED VIEW" };
                table.definition = text.map(|sql| format!("AS {}", DIALECT.format_one_line(&sql)));
            }
        }
    }
    Ok(tables)
}

/// Returns a checksum of the visible columns and of the definitions of views.
pub(super) async fn read_schema_version(db: &Trino) -> Result<String> {
    let mut sql = format!(
        "SELECT ROW(table_cat, table_schem, table_name, column_name || ' ' || type_name, remarks)
         FROM system.jdbc.columns WHERE {}",
        build_scope(db, db.schema())
    );
    if let Some(catalog) = db.catalog() {
        sql += &format!(
            " UNION ALL SELECT ROW('', table_schema, table_name, view_definition, '')
              FROM {}.information_schema.views",
            format_identifier(catalog)
        );
    }
    let sql = format!("SELECT coalesce(to_hex(checksum(item)), '') FROM ({sql}) AS items(item)");
    Ok(fetch_catalog_rows::<[String; 1]>(db, sql, Vec::new()).await?.concat().concat())
}

/// Adds the row estimates and ranges of the connectors that have statistics.
pub(super) async fn add_statistics(db: &Trino, tables: &mut [Table]) -> Result<()> {
    type StatisticsRow =
        (Option<String>, Json, Json, Json, Option<f64>, Option<String>, Option<String>);
    for table in tables.iter_mut().filter(|table| !table.is_view()) {
        let sql = format!("SHOW STATS FOR {}", table.identifier);
        let rows: Vec<StatisticsRow> = match fetch_catalog_rows(db, sql, Vec::new()).await {
            Err(error) if error.is_unreachable() => return Err(error),
            rows => rows.unwrap_or_default(),
        };
        for (name, .., row_count, low, high) in rows {
            let Some(name) = name else {
                table.row_estimate = row_count.map(|count| count as u64).filter(|&count| count > 0);
                continue;
            };
            if let Some(column) = table.columns.iter_mut().find(|column| column.name() == name) {
                let (common_values, range) = (Vec::new(), low.zip(high));
                column.statistics = Some(ColumnStatistics { common_values, range });
            }
        }
    }
    Ok(())
}
