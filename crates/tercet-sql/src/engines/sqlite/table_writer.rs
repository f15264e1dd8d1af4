//! Creates tables and fills them, for stored results and for data files.

use std::collections::{HashMap, HashSet};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result};

use crate::dialect::quote_identifier;
use crate::engine::Value;

/// One `INSERT` binds about this many values, since each execution has a fixed cost.
const VALUES_PER_STATEMENT: usize = 512;

/// The statements that append rows to one table.
pub(crate) struct TableWriter {
    column_count: usize,
    /// The number of values and the SQL of a statement for many rows, and of one for a single row.
    statements: [(usize, String); 2],
}

impl TableWriter {
    /// Creates the table `name`. Each of `columns` is a unique name and a declared type.
    pub(crate) fn create_table<'a>(
        connection: &Connection,
        name: &str,
        columns: impl IntoIterator<Item = (&'a str, &'static str)>,
    ) -> Result<Self> {
        let format_column =
            |(name, sql_type)| format!("{} {sql_type}", quote_identifier(name, '"'));
        let columns = Vec::from_iter(columns.into_iter().map(format_column));
        let (table, column_count) = (quote_identifier(name, '"'), columns.len());
        connection.execute(&format!("CREATE TABLE {table} ({})", columns.join(", ")), [])?;
        let row = format!("({})", vec!["?"; column_count].join(","));
        // `OR FAIL` spares SQLite the journal for undoing a part of a statement.
        let statements = [VALUES_PER_STATEMENT.div_ceil(column_count), 1].map(|row_count| {
            let rows = vec![&*row; row_count].join(",");
            (row_count * column_count, format!("INSERT OR FAIL INTO {table} VALUES {rows}"))
        });
        Ok(Self { column_count, statements })
    }

    pub(crate) fn drop_table(connection: &Connection, name: &str) -> Result<()> {
        connection.execute_batch(&format!("DROP TABLE IF EXISTS {}", quote_identifier(name, '"')))
    }

    pub(crate) fn column_count(&self) -> usize {
        self.column_count
    }

    /// Appends the rows whose cells are `values`, row by row.
    pub(crate) fn insert_rows<'a>(
        &self,
        connection: &Connection,
        mut values: impl ExactSizeIterator<Item = Value<'a>>,
    ) -> Result<()> {
        for (value_count, sql) in &self.statements {
            if values.len() < *value_count {
                continue;
            }
            let mut statement = connection.prepare_cached(sql)?;
            while values.len() >= *value_count {
                for (index, value) in values.by_ref().take(*value_count).enumerate() {
                    statement.raw_bind_parameter(index + 1, convert_value(value))?;
                }
                statement.raw_execute()?;
            }
        }
        Ok(())
    }
}

fn convert_value(value: Value<'_>) -> ValueRef<'_> {
    match value {
        Value::Null => ValueRef::Null,
        Value::Boolean(flag) => ValueRef::Integer(flag.into()),
        Value::Integer(number) => ValueRef::Integer(number),
        Value::Float(number) => ValueRef::Real(number),
        Value::Text(text) | Value::Json(text) => ValueRef::from(text),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
    }
}

/// Makes `names` distinct without regard to ASCII case, as SQL compares them. An empty name becomes
/// `column_N` by its position, and a repeated one gets the first free suffix from `_2`.
pub(crate) fn assign_unique_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let names = Vec::from_iter(names.into_iter().map(|name| name.replace(char::is_control, "_")));
    // A generated name must not take one that occurs later.
    let original: HashSet<_> = names.iter().map(|name| name.to_ascii_lowercase()).collect();
    let (mut used, mut suffixes) = (HashSet::new(), HashMap::new());
    let assign_name = |(index, name): (usize, String)| {
        if !name.is_empty() && used.insert(name.to_ascii_lowercase()) {
            return name;
        }
        let base = if name.is_empty() { format!("column_{}", index + 1) } else { name };
        let numbers = suffixes.entry(base.to_ascii_lowercase()).or_insert(2..);
        let mut candidates =
            [base.clone()].into_iter().chain(numbers.map(|number| format!("{base}_{number}")));
        let is_free = |name: &String| {
            let key = name.to_ascii_lowercase();
            !original.contains(&key) && used.insert(key)
        };
        candidates.find(is_free).unwrap_or_default()
    };
    names.into_iter().enumerate().map(assign_name).collect()
}
