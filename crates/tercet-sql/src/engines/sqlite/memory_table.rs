//! Loads rows into an in-memory database, which is then queried like any SQLite file.

use std::borrow::Cow;

use rusqlite::{Connection, MAIN_DB};

use super::location::DatabaseLocation;
use super::table_writer::{TableWriter, assign_unique_names};
use super::{Sqlite, initialize_library};
use crate::engine::Value;
use crate::{Database, Result, SqlError};

/// A table that is being filled. Its methods block.
///
/// ```
/// use tercet_sql::{MemoryTable, engine::Value};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tercet_sql::SqlError> {
/// let mut table = MemoryTable::new("sales", [("amount", "INTEGER")])?;
/// table.insert_row([(0, Value::Integer(7))])?;
/// let json = table.into_database()?.query("SELECT sum(amount) FROM sales").await?;
/// assert!(json.contains("[[7]]"));
/// # Ok(()) }
/// ```
pub struct MemoryTable {
    name: String,
    connection: Connection,
    writer: TableWriter,
}

impl MemoryTable {
    /// Creates the empty table `name`. Each of `columns` is a name and a declared type, which
    /// can be empty. SQLite ignores case, so `ID` after `id` becomes `ID_2`.
    ///
    /// # Errors
    ///
    /// If there is no column.
    pub fn new<'a>(
        name: &str,
        columns: impl IntoIterator<Item = (&'a str, &'static str)>,
    ) -> Result<Self> {
        let (names, types): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let names = assign_unique_names(names);
        initialize_library();
        let connection = Connection::open_in_memory()?;
        let writer = TableWriter::create_table(
            &connection,
            name,
            names.iter().map(String::as_str).zip(types),
        )?;
        connection.execute_batch("BEGIN")?;
        Ok(Self { name: name.into(), connection, writer })
    }

    /// Appends a row of `cells`, each with the index of its column. The other cells are `NULL`.
    ///
    /// # Errors
    ///
    /// If an index has no column, or SQLite is out of memory.
    pub fn insert_row<'a>(
        &mut self,
        cells: impl IntoIterator<Item = (usize, Value<'a>)>,
    ) -> Result<()> {
        let mut row = vec![Value::Null; self.writer.column_count()];
        for (index, value) in cells {
            let missing = || SqlError::Failed(format!("The table has no column at index {index}."));
            *row.get_mut(index).ok_or_else(missing)? = value;
        }
        Ok(self.writer.insert_rows(&self.connection, row.into_iter())?)
    }

    /// Returns a read-only database with this table, and with the table's name.
    ///
    /// # Errors
    ///
    /// If SQLite is out of memory.
    pub fn into_database(mut self) -> Result<Database> {
        self.connection.execute_batch("COMMIT")?;
        let location = DatabaseLocation::Memory(self.connection.serialize(MAIN_DB)?.to_vec());
        Ok(Database::from_engine(self.name, Sqlite::new(location)))
    }
}

/// A JSON value as the cell of a table.
#[derive(Clone, Debug)]
pub enum JsonCell<'a> {
    /// `null`.
    Null,
    /// `true` or `false`.
    Boolean(bool),
    /// A number, as it is written.
    Number(&'a str),
    /// The contents of a string.
    String(Cow<'a, str>),
    /// The text of an array or an object.
    Nested(&'a str),
}

impl<'a> JsonCell<'a> {
    /// Classifies `json`, which is one valid value without surrounding whitespace. A string with an
    /// unpaired surrogate keeps its escapes.
    pub fn from_json(json: &'a str) -> Self {
        match json {
            "null" => Self::Null,
            "true" | "false" => Self::Boolean(json == "true"),
            _ if let Some(text) = json.strip_circumfix('"', '"') => {
                let unescaped =
                    text.contains('\\').then(|| serde_json::from_str::<String>(json).ok());
                Self::String(unescaped.flatten().map_or(text.into(), Cow::Owned))
            }
            _ if json.starts_with(['[', '{']) => Self::Nested(json),
            _ => Self::Number(json),
        }
    }

    /// Returns the value to store. An integer beyond 64 bits keeps its digits as text.
    pub fn as_value(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Boolean(flag) => Value::Boolean(*flag),
            Self::String(text) => Value::Text(text),
            Self::Nested(json) => Value::Text(json),
            Self::Number(text) => text.parse().map(Value::Integer).unwrap_or_else(|_| {
                let is_float = |number: &f64| number.is_finite() && text.contains(['.', 'e', 'E']);
                text.parse().ok().filter(is_float).map_or(Value::Text(text), Value::Float)
            }),
        }
    }
}
