//! Reads `pg_stats`, which omits what the role may not read and tables with row-level security.

use std::collections::HashMap;

use serde::Deserialize;

use super::Postgres;
use super::catalog::{build_tables_sql, fetch_objects};
use crate::Result;
use crate::schema::{Column, ColumnStatistics, ColumnValues, Table};

#[derive(Deserialize)]
struct StatisticsRow {
    table: String,
    column: String,
    common_values: Vec<String>,
    bounds: Vec<String>,
}

/// Fetches the statistics of the columns of the tables `names` whose type's category, a letter in
/// `pg_type.typcategory`, is among `categories`.
async fn fetch_statistics(
    db: &Postgres,
    names: &[String],
    categories: &str,
) -> Result<Vec<StatisticsRow>> {
    // Values are truncated just above the length at which they are discarded.
    let select_values =
        |column| format!("ARRAY(SELECT left(v, 101) FROM unnest({column}::text::text[]) AS v)");
    let (common, bounds) = (select_values("most_common_vals"), select_values("histogram_bounds"));
    let sql = format!(
        "SELECT json_build_object('table', c.name, 'column', quote_ident(s.attname),
                                  'common_values', {common}, 'bounds', {bounds})
         FROM {}, LATERAL (SELECT DISTINCT ON (attname) * FROM pg_stats
                           WHERE schemaname = c.nspname AND tablename = c.relname
                           ORDER BY attname, inherited DESC) AS s
         WHERE c.name = ANY ($1::text[]) AND (
           SELECT strpos('{categories}', (SELECT typcategory FROM pg_type WHERE oid = atttypid)::text)
           FROM pg_attribute WHERE attrelid = c.oid AND attname = s.attname) > 0
         LIMIT 5000",
        build_tables_sql()
    );
    fetch_objects(db, &sql, Some(names)).await
}

pub(super) async fn read_common_values(
    db: &Postgres,
    names: &[String],
) -> Result<Vec<ColumnValues>> {
    let convert_row = |row: StatisticsRow| {
        let values = [row.common_values, row.bounds].concat();
        ColumnValues { table: row.table, column: row.column, values }
    };
    Ok(fetch_statistics(db, names, "SE").await?.into_iter().map(convert_row).collect())
}

pub(super) async fn add_statistics(db: &Postgres, tables: &mut [Table]) -> Result<()> {
    let names = Vec::from_iter(tables.iter().map(|table| table.name.clone()));
    let rows = fetch_statistics(db, &names, "SENDB").await?;
    let mut statistics_by_name = HashMap::new();
    for Table { name, columns, .. } in tables {
        for Column { identifier, statistics, .. } in columns {
            statistics_by_name.insert((name.clone(), identifier.clone()), statistics);
        }
    }
    for row in rows {
        let Some(statistics) = statistics_by_name.remove(&(row.table, row.column)) else {
            continue;
        };
        // The histogram omits the common values, so either may contain an extreme.
        let values = row.bounds.iter().chain(&row.common_values);
        let range = ColumnStatistics::find_range(values);
        *statistics = Some(ColumnStatistics { common_values: row.common_values, range });
    }
    Ok(())
}
