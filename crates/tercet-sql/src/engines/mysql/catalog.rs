//! Reads the schema from `information_schema`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::MySql;
use super::dialect::{MYSQL, format_identifier};
use crate::Result;
use crate::network::{fetch_catalog_rows, hide_denied_definitions};
use crate::schema::{Column, Function, Key, KeyKind, Table};

/// The condition on a database's name that excludes the server's own databases.
pub(super) const USER_SCHEMAS_SQL: &str =
    "NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')";

/// Returns the condition on a database's name that selects the described databases.
fn get_scope(db: &MySql) -> &'static str {
    if db.database().is_some() { "= DATABASE()" } else { USER_SCHEMAS_SQL }
}

/// Returns the identifier of the object `name` in the database `schema`.
pub(super) fn qualify_name(db: &MySql, schema: &str, name: &str) -> String {
    match db.database() {
        Some(current) if current == schema => format_identifier(name),
        _ => format!("{}.{}", format_identifier(schema), format_identifier(name)),
    }
}

/// Lists the tables of the URL's database, or else of all non-system databases as `db.table`.
pub(super) async fn list_tables(db: &MySql) -> Result<Vec<String>> {
    let name = match db.database() {
        Some(_) => "table_name",
        None => "CONCAT(table_schema, '.', table_name)",
    };
    let scope = get_scope(db);
    let sql = format!("SELECT {name} FROM information_schema.tables WHERE table_schema {scope}");
    let mut rows: Vec<(String,)> = fetch_catalog_rows(db, sql, Vec::new()).await?;
    rows.sort();
    Ok(rows.into_iter().map(|(name,)| name).collect())
}

pub(super) async fn read_catalog(db: &MySql) -> Result<Vec<Table>> {
    fetch_tables(db, list_tables(db).await?, false).await
}

pub(super) async fn describe_tables(db: &MySql, names: Vec<String>) -> Result<Vec<Table>> {
    let mut tables = fetch_tables(db, names, true).await?;
    hide_denied_definitions(db, &mut tables).await?;
    Ok(tables)
}

/// Describes `names`. Without `has_details`, it reads whole databases, but no indexes or views.
async fn fetch_tables(db: &MySql, names: Vec<String>, has_details: bool) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for group in names.chunk_by(|a, b| split_name(db, a).0 == split_name(db, b).0) {
        let schema = split_name(db, &group[0]).0;
        let table_names: Vec<_> = group.iter().map(|name| split_name(db, name).1).collect();
        let mut by_name = describe_batch(db, schema, has_details.then_some(&table_names)).await?;
        for name in group {
            let table = by_name.remove(split_name(db, name).1);
            tables.extend(table.map(|table| Table { name: name.clone(), ..table }));
        }
    }
    Ok(tables)
}

/// Splits `name` into its database and table.
fn split_name<'a>(db: &'a MySql, name: &'a str) -> (&'a str, &'a str) {
    match db.database() {
        Some(schema) => (schema, name),
        None => name.split_once('.').unwrap_or(("", name)),
    }
}

async fn describe_batch(
    db: &MySql,
    schema: &str,
    names: Option<&[&str]>,
) -> Result<BTreeMap<String, Table>> {
    let arguments = [schema].into_iter().chain(names.into_iter().flatten().copied());
    let values: Vec<_> = arguments.map(Value::from).collect();
    let filter = names.map_or_default(|names| {
        format!("AND table_name IN ({})", vec!["?"; names.len()].join(", "))
    });
    let build_query = |columns, view, order| {
        format!(
            "SELECT table_name, {columns} FROM information_schema.{view}
             WHERE table_schema = ? {filter} ORDER BY {order}"
        )
    };
    let qualify = |schema: &str, name: &str| qualify_name(db, schema, name);
    let non_empty = |text: Option<String>| text.filter(|text| !text.is_empty());

    // MySQL caches the estimate for a day, so 0 may be from before the first insert.
    let sql = build_query("table_type, table_comment, NULLIF(table_rows, 0)", "tables", "1");
    let rows: Vec<(String, String, Option<String>, Option<u64>)> =
        fetch_catalog_rows(db, sql, values.clone()).await?;
    let mut tables = BTreeMap::new();
    for (name, kind, comment, row_estimate) in rows {
        let kind = ["VIEW", "SEQUENCE"]
            .into_iter()
            .find(|suffix| kind.ends_with(suffix))
            .unwrap_or("TABLE");
        let comment = non_empty(comment).filter(|comment| comment != "VIEW");
        let identifier = qualify(schema, &name);
        let table = Table { identifier, kind, comment, row_estimate, ..Table::default() };
        tables.insert(name, Table { schema: Some(schema.into()), ..table });
    }

    // MySQL reports a literal default without quotes. MariaDB reports no default as `NULL`.
    let default = "CASE WHEN VERSION() LIKE '%MariaDB%' THEN NULLIF(column_default, 'NULL')
        WHEN column_default IS NULL OR extra LIKE '%DEFAULT_GENERATED%' OR numeric_precision > 0
        THEN column_default ELSE QUOTE(column_default) END";
    let columns = format!(
        "column_name, CAST(column_type AS CHAR), is_nullable, CAST({default} AS CHAR), CAST(column_comment AS CHAR),
         privileges LIKE '%select%'"
    );
    let sql = build_query(&columns, "columns", "ordinal_position");
    let rows: Vec<(String, String, String, String, _, _, u8)> =
        fetch_catalog_rows(db, sql, values.clone()).await?;
    let mut unreadable = BTreeMap::<_, BTreeSet<_>>::new();
    for (table, name, data_type, nullable, default, comment, is_readable) in rows {
        if is_readable == 0 {
            unreadable.entry(table.clone()).or_default().insert(name.clone());
        }
        let Some(table) = tables.get_mut(&table) else { continue };
        let (identifier, not_null, comment) =
            (format_identifier(&name), nullable == "NO", non_empty(comment));
        let column = Column { identifier, data_type, not_null, default, comment, statistics: None };
        table.columns.push(column);
    }

    let sql = build_query(
        "constraint_name, column_name, referenced_table_schema, referenced_table_name, referenced_column_name",
        "key_column_usage",
        "1, referenced_table_name IS NOT NULL, 2, ordinal_position",
    );
    type KeyColumn = (String, String, String, Option<String>, Option<String>, Option<String>);
    let rows: Vec<KeyColumn> = fetch_catalog_rows(db, sql, values.clone()).await?;
    for parts in rows.chunk_by(|a, b| (&a.0, &a.1, &a.4) == (&b.0, &b.1, &b.4)) {
        let referenced = parts.iter().filter_map(|part| part.5.as_deref().map(format_identifier));
        let kind = match &parts[0] {
            (.., Some(schema), Some(table), _) => {
                KeyKind::Foreign { table: qualify(schema, table), columns: referenced.collect() }
            }
            (_, name, ..) if name == "PRIMARY" => KeyKind::Primary,
            _ => KeyKind::Unique,
        };
        let Some(table) = tables.get_mut(&parts[0].0) else { continue };
        let columns = parts.iter().map(|part| format_identifier(&part.2)).collect();
        table.keys.push(Key::new(columns, kind));
    }

    if names.is_some() {
        let columns = "index_name, CAST(non_unique AS SIGNED), index_type, column_name";
        let sql = build_query(columns, "statistics", "1, 2, seq_in_index");
        add_indexes(&mut tables, &fetch_catalog_rows(db, sql, values.clone()).await?);
    }
    if names.is_some() && tables.values().any(Table::is_view) {
        let sql = build_query("CAST(view_definition AS CHAR)", "views", "1");
        for (name, definition) in fetch_catalog_rows::<(String, _)>(db, sql, values).await? {
            let Some(view) = tables.get_mut(&name) else { continue };
            view.definition =
                non_empty(definition).map(|sql| format!("AS {}", MYSQL.format_one_line(&sql)));
        }
    }
    for (name, columns) in unreadable {
        let Some(table) = tables.get_mut(&name) else { continue };
        table.remove_columns(&MYSQL, |column| columns.contains(column));
        if table.columns.is_empty() {
            tables.remove(&name);
        }
    }
    Ok(tables)
}

/// The table, the index, whether it allows duplicates, its type, and a column of it.
type IndexColumn = (String, String, u8, String, Option<String>);

/// Adds the indexes that are neither unique, which are keys, nor on an expression.
fn add_indexes(tables: &mut BTreeMap<String, Table>, rows: &[IndexColumn]) {
    for parts in rows.chunk_by(|a, b| (&a.0, &a.1) == (&b.0, &b.1)) {
        let (table, name, allows_duplicates, kind, _) = &parts[0];
        let columns: Option<Vec<_>> =
            parts.iter().map(|part| part.4.as_deref().map(format_identifier)).collect();
        if let (Some(table), Some(columns), 1) = (tables.get_mut(table), columns, allows_duplicates)
        {
            let is_special = matches!(&**kind, "FULLTEXT" | "SPATIAL");
            let kind = if is_special { format!("{kind} INDEX") } else { "INDEX".into() };
            let (name, columns) = (format_identifier(name), columns.join(", "));
            table.indexes.push(format!("CREATE {kind} {name} ON {} ({columns})", table.identifier));
        }
    }
}

/// Returns checksums of the visible definitions and of the login's privileges on their columns.
pub(super) async fn read_schema_version(db: &MySql) -> Result<String> {
    let parts = [
        ("tables", "table_schema", "table_name, table_comment"),
        (
            "columns",
            "table_schema",
            "table_name, column_name, column_type, column_comment, privileges",
        ),
        ("table_constraints", "table_schema", "table_name, constraint_name"),
        ("views", "table_schema", "table_name, view_definition"),
        ("routines", "routine_schema", "routine_name, last_altered"),
    ];
    let select_checksum = |(view, schema, columns): (&str, &str, &str)| {
        let hashes = columns.split(", ").map(|column| format!("CRC32({column})"));
        format!(
            "SELECT CONCAT_WS(' ', COUNT(*), SUM(CRC32(CONCAT_WS(' ', {}))))
             FROM information_schema.{view} WHERE {schema} {}",
            Vec::from_iter(hashes).join(", "),
            get_scope(db)
        )
    };
    let sql = parts.map(select_checksum).join(" UNION ALL ");
    let checksums = fetch_catalog_rows::<[String; 1]>(db, sql, Vec::new()).await?;
    // Unlike `information_schema`, this shows privileges that only a new connection would have.
    let grants = db.pool.acquire().await?.query_rows("SHOW GRANTS").await?;
    Ok([checksums.concat(), grants.concat()].concat().join(" "))
}

pub(super) async fn list_functions(db: &MySql) -> Result<Vec<Function>> {
    let sql = format!(
        "SELECT routine_schema, routine_name, CAST(r.dtd_identifier AS CHAR),
                CAST(routine_comment AS CHAR),
                (SELECT CAST(GROUP_CONCAT(parameter_name, ' ', CAST(p.dtd_identifier AS CHAR)
                                          ORDER BY ordinal_position SEPARATOR ', ') AS CHAR)
                 FROM information_schema.parameters p
                 WHERE p.specific_schema = r.routine_schema AND p.specific_name = r.specific_name
                   AND p.routine_type = 'FUNCTION' AND ordinal_position > 0)
         FROM information_schema.routines r
         WHERE routine_type = 'FUNCTION' AND routine_schema {} ORDER BY 1, 2",
        get_scope(db)
    );
    type FunctionRow = (String, String, String, String, Option<String>);
    let convert_row = |(schema, name, result, comment, parameters): FunctionRow| {
        let name = qualify_name(db, &schema, &name);
        let signature = format!("{name}({}) RETURNS {result}", parameters.unwrap_or_default());
        Function { name, signature, comment: Some(comment).filter(|text| !text.is_empty()) }
    };
    Ok(fetch_catalog_rows(db, sql, Vec::new()).await?.into_iter().map(convert_row).collect())
}
