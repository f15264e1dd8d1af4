//! The values of columns, from the engine's statistics or else from a table's first rows.
//!
//! Views and tables with row-level security are never sampled. Their rows can depend on the
//! caller, and a view can scan any amount of data before its first row.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value as Json;
use tercet::prelude::Context;
use tercet::run_blocking;
use tokio::time::timeout;

use super::Database;
use crate::Limits;
use crate::dialect::paging::ResultSource;
use crate::engine::{CallContext, Query};
use crate::schema::{Column, ColumnStatistics, ColumnValues, Table};
use crate::statement::to_text;

/// The limits of one sample. A table that fits is read whole, because statistics omit rare values.
const SAMPLE_LIMITS: Limits = Limits::new(5_000, 1 << 20, Duration::from_secs(3));
/// Maximum number of columns in one sample.
const MAX_SAMPLED_COLUMNS: usize = 200;
/// Maximum length of a value in characters. Longer text is not a name or a category.
const MAX_VALUE_CHARS: usize = 100;
/// Maximum total number of values, after which no further table is sampled.
const MAX_TOTAL_VALUES: usize = 500_000;
const MAX_COMMON_VALUES: usize = 10;
/// Maximum time that `add_statistics` takes.
const STATISTICS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Sample {
    rows: Vec<Vec<Json>>,
    #[serde(rename = "truncated")]
    is_truncated: bool,
}

impl Database {
    /// Returns text values of the columns of `tables`, which are from the caller's catalog. Tables
    /// are sampled in order until `time_budget` ends, and one that cannot be read is skipped.
    pub(crate) async fn read_values(
        &self,
        tables: &[Table],
        time_budget: Duration,
        context: &Context,
    ) -> Vec<ColumnValues> {
        let mut values = Vec::new();
        let Some(database) = self.bind_sampler(context).await else { return values };
        let _ = timeout(time_budget, database.collect_values(tables, &mut values)).await;
        values
    }

    async fn collect_values(&self, tables: &[Table], output: &mut Vec<ColumnValues>) {
        let is_large = |table: &&Table| table.row_estimate > Some(SAMPLE_LIMITS.max_rows as u64);
        let tables = Vec::from_iter(tables.iter().filter(|table| may_sample(table)));
        let large_tables = Vec::from_iter(tables.iter().copied().filter(is_large));
        let visible: HashSet<_> = (large_tables.iter())
            .flat_map(|table| table.columns.iter().map(|column| (&table.name, &column.identifier)))
            .collect();
        let names = large_tables.iter().map(|table| table.name.clone()).collect();
        for mut entry in self.engine.read_common_values(names).await.unwrap_or_default() {
            entry.values.retain(|value| is_searchable(value));
            if visible.contains(&(&entry.table, &entry.column)) {
                output.push(entry);
            }
        }
        let analyzed: HashSet<_> = output.iter().map(|entry| entry.table.clone()).collect();

        let mut value_count = 0;
        for table in tables.into_iter().filter(|table| !analyzed.contains(&table.name)) {
            let columns = select_columns(table, is_text);
            let summary = self.summarize_sample(table, &columns, list_searchable_values).await;
            let Some((_, value_lists)) = summary else { continue };
            for (column, values) in columns.iter().zip(value_lists) {
                if values.is_empty() {
                    continue;
                }
                value_count += values.len();
                let (table, column) = (table.name.clone(), column.identifier.clone());
                output.push(ColumnValues { table, column, values });
            }
            if value_count >= MAX_TOTAL_VALUES {
                break;
            }
        }
    }

    /// Sets the statistics of the columns of `tables`, which are from the caller's catalog. A
    /// column keeps none if they cannot be read in time.
    pub(crate) async fn add_statistics(&self, tables: &mut [Table], context: &Context) {
        let Some(database) = self.bind_sampler(context).await else { return };
        let _ = timeout(STATISTICS_TIMEOUT.min(self.limits.timeout), async {
            let _ = database.engine.add_statistics(tables).await;
            for table in tables.iter_mut().filter(|table| may_sample(table)) {
                database.add_sampled_statistics(table).await;
            }
        })
        .await;
        for column in tables.iter_mut().flat_map(|table| &mut table.columns) {
            let is_ordered = is_ordered(column);
            let Some(statistics) = &mut column.statistics else { continue };
            statistics.range.take_if(|_| !is_ordered);
            statistics.common_values.retain(|value| {
                statistics.range.is_none() && value.chars().count() <= MAX_VALUE_CHARS
            });
            statistics.common_values.truncate(MAX_COMMON_VALUES);
            column.statistics.take_if(|kept| kept.common_values.is_empty() && kept.range.is_none());
        }
    }

    async fn add_sampled_statistics(&self, table: &mut Table) {
        let has_values = |column: &Column| {
            column.statistics.as_ref().is_some_and(|known| !known.common_values.is_empty())
        };
        if table.columns.iter().any(has_values) {
            return;
        }
        let columns = select_columns(table, |column| is_text(column) || is_ordered(column));
        let summary = self.summarize_sample(table, &columns, compute_statistics).await;
        let Some((row_count, statistics)) = summary else { return };
        let identifiers = columns.iter().map(|column| column.identifier.clone());
        let mut sampled = BTreeMap::from_iter(identifiers.zip(statistics));
        for column in &mut table.columns {
            let Some(mut statistics) = sampled.remove(&column.identifier) else { continue };
            let known_range = column.statistics.take().and_then(|known| known.range);
            statistics.range = statistics.range.or(known_range);
            column.statistics = Some(statistics);
        }
        table.row_estimate = row_count.or(table.row_estimate);
    }

    /// Reads the first rows of `columns`, and applies `summarize` to each column index on a blocking
    /// thread. Also returns the number of rows, if those are all. `None` if they cannot be read.
    async fn summarize_sample<T: Send + 'static>(
        &self,
        table: &Table,
        columns: &[&Column],
        summarize: fn(&Sample, usize) -> T,
    ) -> Option<(Option<u64>, Vec<T>)> {
        if columns.is_empty() {
            return None;
        }
        let format_item = |column: &&Column| match is_text(column) && !column.data_type.is_empty() {
            true => format!("substr({}, 1, {})", column.identifier, MAX_VALUE_CHARS + 1),
            false => column.identifier.clone(),
        };
        let items = Vec::from_iter(columns.iter().map(format_item)).join(", ");
        let row_limit = SAMPLE_LIMITS.max_rows + 1;
        let sql = format!("SELECT {items} FROM {} LIMIT {row_limit}", table.identifier);
        let call = CallContext { limits: SAMPLE_LIMITS, ..self.create_call(false) };
        let read = self.engine.read(Query { sql, values: Vec::new() }, &call);
        let result = timeout(SAMPLE_LIMITS.timeout, read).await.ok()?.ok()?;
        let source = ResultSource::AdHoc { dialect: self.engine.dialect(), sql: "" };
        let (json, column_count) = (result.finish(source).ok()?.json, columns.len());
        run_blocking(move || {
            let sample: Sample = serde_json::from_str(&json).ok()?;
            let row_count = (!sample.is_truncated).then_some(sample.rows.len() as u64);
            Some((row_count, (0..column_count).map(|index| summarize(&sample, index)).collect()))
        })
        .await
    }
}

fn may_sample(table: &Table) -> bool {
    matches!(table.kind, "TABLE" | "MATERIALIZED VIEW")
        && !table.has_row_security
        && table.row_estimate != Some(0)
}

fn select_columns(table: &Table, predicate: fn(&Column) -> bool) -> Vec<&Column> {
    table.columns.iter().filter(|column| predicate(column)).take(MAX_SAMPLED_COLUMNS).collect()
}

/// Returns the lowercase name of the type of `column`, without parameters. `None` for an array.
fn get_type_name(column: &Column) -> Option<String> {
    let name = column.data_type.split('(').next()?;
    (!column.data_type.ends_with(']')).then(|| name.to_ascii_lowercase())
}

/// Whether `column` may hold text. A column without a type, as SQLite permits, may.
fn is_text(column: &Column) -> bool {
    get_type_name(column).is_some_and(|name| {
        matches!(&*name, "" | "enum" | "set" | "string" | "clob")
            || name.contains("char")
            || name.ends_with("text")
    })
}

/// Whether `column` holds numbers, dates or times.
fn is_ordered(column: &Column) -> bool {
    const TYPES: &str = "bigint date datetime decimal double float int integer mediumint numeric \
        real smallint time timestamp tinyint year";
    let Some(name) = get_type_name(column) else { return false };
    TYPES.split(' ').any(|listed| name.split(' ').next() == Some(listed))
}

fn is_searchable(value: &str) -> bool {
    value.chars().any(char::is_alphabetic) && value.chars().count() <= MAX_VALUE_CHARS
}

/// Returns the distinct values of the column at `index` that a search can match.
fn list_searchable_values(sample: &Sample, index: usize) -> Vec<String> {
    let texts = sample.rows.iter().filter_map(|row| row.get(index)?.as_str());
    let distinct = BTreeSet::from_iter(texts.filter(|text| is_searchable(text)));
    distinct.into_iter().map(String::from).collect()
}

/// Summarizes the column at `index`. Only a sample of the whole table gives a range.
fn compute_statistics(sample: &Sample, index: usize) -> ColumnStatistics {
    let cells = sample.rows.iter().filter_map(|row| row.get(index)).filter(|cell| !cell.is_null());
    let mut counts = BTreeMap::<_, usize>::new();
    for cell in cells {
        *counts.entry(to_text(cell)).or_default() += 1;
    }
    let range = ColumnStatistics::find_range(counts.keys()).filter(|_| !sample.is_truncated);

    let mut repeated = Vec::from_iter(counts.into_iter().filter(|&(_, count)| count > 1));
    repeated.sort_by_key(|&(_, count)| Reverse(count));
    ColumnStatistics { common_values: repeated.into_iter().map(|(text, _)| text).collect(), range }
}
