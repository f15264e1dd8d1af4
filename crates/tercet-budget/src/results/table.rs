//! Converts a document to the SQLite table `result`.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde_json::value::RawValue;
use tercet::ToolError;
use tercet::provider::Cancellation;
use tercet_sql::engine::Value;
use tercet_sql::{Database, JsonCell, MemoryTable};

use super::document::Document;
use super::node::{Node, find_key};
use super::shape::{MAX_DEPTH, format_key};

const TABLE_NAME: &str = "result";
/// With more distinct keys or cells than this, each object is one JSON `value`.
const MAX_COLUMNS: usize = 1000;
const MAX_CELLS: usize = 100_000_000;

/// The rows of a document.
pub(super) enum Rows<'a> {
    /// The lines of a text.
    Lines(&'a str),
    /// An array of objects, and the declared SQL type of each key.
    Records(Vec<&'a RawValue>, IndexMap<String, &'static str>),
    /// Any other array.
    Items(Vec<&'a RawValue>),
    /// The members of an object.
    Members(IndexMap<Cow<'a, str>, &'a RawValue>),
}

impl<'a> Rows<'a> {
    /// Returns the rows of `text`, and their JSON path. In an object, a member that has most of the
    /// data, such as an API's `items`, supplies the rows.
    pub(super) fn from_text(text: &'a str, is_json: bool) -> (Self, String) {
        let (mut json, mut path) = (text, String::from("$"));
        for depth in (0..MAX_DEPTH).rev().filter(|_| is_json) {
            let members = match Node::from_json(json) {
                Node::Array(items) => return (Self::from_items(items), path),
                Node::Object(members) => IndexMap::<_, _>::from_iter(members),
                Node::Scalar(_) => break,
            };
            let is_dominant =
                |member: &str| member.len() > json.len() / 2 && member.starts_with(['[', '{']);
            match members.iter().find(|(_, member)| depth > 0 && is_dominant(member.get())) {
                Some((key, member)) => {
                    (json, path) = (member.get(), format!("{path}.{}", format_key(key)))
                }
                None => return (Self::Members(members), path),
            }
        }
        (Self::Lines(text), path)
    }

    fn from_items(items: Vec<&'a RawValue>) -> Self {
        let mut types = IndexMap::<_, Option<&str>>::new();
        let max_columns = MAX_COLUMNS.min(MAX_CELLS / items.len().max(1));
        for item in &items {
            let Node::Object(members) = Node::from_json(item.get()) else {
                return Self::Items(items);
            };
            for (position, (key, json)) in members.into_iter().enumerate() {
                let index = find_key(&types, &key, position)
                    .unwrap_or_else(|| types.insert_full(key.into(), None).0);
                types[index] = match (types[index], get_sql_type(json.get())) {
                    (Some(first), Some(second)) if first != second => Some(""),
                    (first, second) => first.or(second),
                };
            }
            if types.len() > max_columns {
                return Self::Items(items);
            }
        }
        let types = types.into_iter().map(|(key, sql_type)| (key, sql_type.unwrap_or_default()));
        let types = IndexMap::from_iter(types);
        if types.is_empty() { Self::Items(items) } else { Self::Records(items, types) }
    }

    /// Describes the table for the model. `path` is the JSON path of the rows.
    pub(super) fn describe_table(&self, path: &str) -> String {
        match self {
            Self::Lines(_) => format!("{TABLE_NAME}(line, text)"),
            Self::Records(..) => format!(
                "{TABLE_NAME}, with a row for each item of {path} and a column for each key; \
                 nested values are JSON"
            ),
            Self::Items(_) => format!("{TABLE_NAME}(key, value), with each item of {path}"),
            Self::Members(_) => format!("{TABLE_NAME}(key, value), with each member of {path}"),
        }
    }

    /// Returns the JSON text of the first row.
    pub(super) fn get_first_row(&self) -> Option<&'a RawValue> {
        match self {
            Self::Records(items, _) | Self::Items(items) => items.first().copied(),
            Self::Lines(_) | Self::Members(_) => None,
        }
    }
}

/// Loads `document` into a read-only database. Blocks until it is done or `cancellation` is set.
pub(super) fn load_database(
    document: &Document,
    cancellation: &Cancellation,
) -> Result<Database, ToolError> {
    let text = document.text();
    let (rows, _) = Rows::from_text(&text, document.is_json);
    let columns = match &rows {
        Rows::Lines(_) => vec![("line", "INTEGER"), ("text", "TEXT")],
        Rows::Records(_, types) => types.iter().map(|(key, kind)| (&**key, *kind)).collect(),
        Rows::Items(_) | Rows::Members(_) => vec![("key", ""), ("value", "")],
    };
    let mut table = MemoryTable::new(TABLE_NAME, columns)?;
    let mut insert_row = |cells: &[(usize, Value<'_>)]| -> Result<(), ToolError> {
        (!cancellation.is_cancelled()).ok_or_else(|| ToolError::new("The call was cancelled."))?;
        Ok(table.insert_row(cells.iter().copied())?)
    };
    let to_number = |number: usize| Value::Integer(number as i64);
    match rows {
        Rows::Lines(text) => text.lines().enumerate().try_for_each(|(index, line)| {
            insert_row(&[(0, to_number(index + 1)), (1, Value::Text(line))])
        })?,
        Rows::Records(items, types) => items.iter().try_for_each(|item| {
            let Node::Object(members) = Node::from_json(item.get()) else { return Ok(()) };
            let cells = Vec::from_iter((0..).zip(members).filter_map(|(position, (key, json))| {
                Some((find_key(&types, &key, position)?, JsonCell::from_json(json.get())))
            }));
            insert_row(&Vec::from_iter(cells.iter().map(|(index, cell)| (*index, cell.as_value()))))
        })?,
        Rows::Items(items) => items.iter().enumerate().try_for_each(|(index, json)| {
            insert_row(&[(0, to_number(index)), (1, JsonCell::from_json(json.get()).as_value())])
        })?,
        Rows::Members(members) => members.iter().try_for_each(|(key, json)| {
            insert_row(&[(0, Value::Text(key)), (1, JsonCell::from_json(json.get()).as_value())])
        })?,
    }
    Ok(table.into_database()?)
}

/// Returns the declared type under which SQLite stores `json` unchanged, or `None` for `null`.
fn get_sql_type(json: &str) -> Option<&'static str> {
    if json.starts_with(['"', '[', '{']) {
        return Some("TEXT");
    }
    match JsonCell::from_json(json).as_value() {
        Value::Null => None,
        Value::Float(_) => Some("REAL"),
        Value::Text(_) => Some("TEXT"),
        _ => Some("INTEGER"),
    }
}
