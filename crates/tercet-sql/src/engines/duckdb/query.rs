//! Runs a checked query, with DuckDB's own text for each value.

use std::ops::ControlFlow;

use serde_json::Value as Json;

use super::dialect::DIALECT;
use super::ffi::{Argument, Chunk, ParameterKind};
use super::guard::{ParsedStatement, check_query};
use super::session::Session;
use crate::dialect::Kind;
use crate::engine::{CallContext, ResultColumn, ResultWriter, Value};
use crate::value::ColumnType;
use crate::{Result, SqlError};

/// Maximum number of digits of a `DECIMAL`.
const MAX_DECIMAL_WIDTH: usize = 38;
/// Maximum length of a type's name with its members. A longer one is reduced to its first word.
const MAX_TYPE_BYTES: usize = 200;
const INTEGER_TYPES: &str =
    "tinyint smallint integer bigint hugeint utinyint usmallint uinteger ubigint uhugeint";
const NESTED_TYPES: &str = "struct map union tuple variant";

/// Maximum number of significant digits that a 64-bit float always retains.
const MAX_FLOAT_DIGITS: usize = 15;

/// How a `DECIMAL` is written in a result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DecimalFormat {
    /// As text, like the decimals of every database server.
    Text,
    /// As a number wherever that is exact, like the decimals of the default engine for files.
    Number,
}

/// A column of a query's result.
struct QueryColumn {
    name: String,
    /// The type in lower case, such as `decimal(10,2)`.
    type_name: String,
}

impl QueryColumn {
    fn from_description(chunk: &Chunk, row: usize) -> Self {
        let read =
            |column| String::from_utf8_lossy(chunk.get_cell(row, column).unwrap_or_default());
        Self { name: read(0).into_owned(), type_name: read(1).to_lowercase() }
    }

    /// Returns the type without its parameters, or `list` for a list or an array.
    fn get_base_type(&self) -> &str {
        match self.type_name.ends_with(']') {
            true => "list",
            false => self.type_name.split('(').next().unwrap_or_default().trim_matches('"'),
        }
    }

    fn get_column_type(&self) -> ColumnType {
        match self.get_base_type() {
            "boolean" => ColumnType::Boolean,
            "float" | "double" => ColumnType::Float,
            "blob" => ColumnType::Bytes,
            name if INTEGER_TYPES.split(' ').any(|listed| listed == name) => ColumnType::Integer,
            _ => ColumnType::Text,
        }
    }

    /// Returns the SQL that converts the column at `position`, from 1, to text or bytes.
    fn format_conversion(&self, position: usize) -> String {
        match self.get_base_type() {
            "blob" => format!("#{position}"),
            name if name == "list" || NESTED_TYPES.split(' ').any(|listed| listed == name) => {
                format!("system.main.to_json(#{position})")
            }
            _ => format!("CAST(#{position} AS VARCHAR)"),
        }
    }

    fn to_result_column(&self) -> ResultColumn {
        let base_type = self.get_base_type();
        let is_short =
            self.type_name.len() <= MAX_TYPE_BYTES && !matches!(base_type, "enum" | "null");
        let type_name = if is_short { &self.type_name } else { base_type };
        ResultColumn::new(self.name.clone(), Some(type_name.to_owned()))
    }
}

/// Runs `statement`, and fetches its rows until the result is full.
pub(super) fn run_read(
    session: &Session,
    statement: &ParsedStatement,
    values: &[Json],
    decimal_format: DecimalFormat,
    call: &CallContext,
) -> Result<ResultWriter> {
    let ParsedStatement { explain_prefix, query } = statement;
    check_query(session, query)?;
    let has_parameters = DIALECT.tokenize(query).any(|token| token.kind == Kind::Parameter);
    let parameters =
        if has_parameters { session.prepare(query)?.list_parameters() } else { vec![] };
    (parameters.len() == values.len()).ok_or_else(SqlError::unbound_parameter)?;
    let arguments = Vec::from_iter(values.iter().zip(parameters).map(convert_argument));

    // The line break ends a trailing comment.
    let (sql, columns) = if explain_prefix.is_empty() {
        let mut columns = Vec::new();
        session.stream_rows(&format!("DESCRIBE ({query}\n)"), &arguments, |chunk, row| {
            columns.push(QueryColumn::from_description(chunk, row));
            ControlFlow::Continue(())
        })?;
        let items = columns.iter().zip(1..).map(|(column, index)| column.format_conversion(index));
        (format!("SELECT {} FROM ({query}\n)", Vec::from_iter(items).join(", ")), columns)
    } else {
        let to_column = |name: &str| QueryColumn { name: name.into(), type_name: "varchar".into() };
        let columns = ["explain_key", "explain_value"].map(to_column);
        (format!("{explain_prefix} {query}"), columns.into())
    };

    let types = Vec::from_iter(columns.iter().map(QueryColumn::get_column_type));
    let is_number = Vec::from_iter(columns.iter().map(|column| {
        decimal_format == DecimalFormat::Number && column.get_base_type() == "decimal"
    }));
    let result_columns = columns.iter().map(QueryColumn::to_result_column).collect();
    let mut result = call.create_writer(result_columns);
    session.stream_rows(&sql, &arguments, |chunk, row| {
        result.push_row(|column| match (chunk.get_cell(row, column), types[column]) {
            (Some(cell), _) if is_number[column] => decode_decimal(cell),
            (Some(cell), column_type) => column_type.decode_cell(cell),
            (None, _) => Value::Null,
        })
    })?;
    Ok(result)
}

/// Returns the decimal in `cell` as a number, or as text if a float would round it.
fn decode_decimal(cell: &[u8]) -> Value<'_> {
    let text = str::from_utf8(cell).unwrap_or_default();
    let significant = text.trim_matches(['-', '0', '.']);
    let column_type = match significant.bytes().filter(u8::is_ascii_digit).count() {
        _ if !text.contains('.') => ColumnType::Integer,
        ..=MAX_FLOAT_DIGITS => ColumnType::Float,
        _ => ColumnType::Text,
    };
    column_type.decode_cell(cell)
}

/// Compiles `statement` without running it.
pub(super) fn check_read(session: &Session, statement: &ParsedStatement) -> Result<()> {
    check_query(session, &statement.query)?;
    session.prepare(&statement.query).map(drop)
}

/// Converts `value` for a placeholder of the inferred `kind`.
///
/// A number is bound as the same literal would be typed. As text, DuckDB would round `"5.4"` to
/// the type of the integer that it is compared with.
fn convert_argument((value, kind): (&Json, ParameterKind)) -> Argument {
    match (value, kind) {
        (Json::Null, _) => Argument::Null,
        (Json::String(text), ParameterKind::Number) if let Some(number) = parse_number(text) => {
            number
        }
        (Json::String(text), _) => Argument::Text(text.clone()),
        (_, ParameterKind::Text) => Argument::Text(value.to_string()),
        (Json::Bool(flag), _) => Argument::Boolean(*flag),
        _ => parse_number(&value.to_string()).unwrap_or_else(|| Argument::Text(value.to_string())),
    }
}

/// Parses an integer, else a decimal of at most 38 digits, else a floating-point number.
fn parse_number(text: &str) -> Option<Argument> {
    let text = text.trim();
    if let Ok(integer) = text.parse() {
        return Some(Argument::Integer(integer));
    }
    let float = text.parse().ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let width = text.bytes().filter(u8::is_ascii_digit).count();
    Some(match format!("{whole}{fraction}").parse() {
        Ok(digits) if width <= MAX_DECIMAL_WIDTH => {
            Argument::Decimal { digits, width: width as u8, scale: fraction.len() as u8 }
        }
        _ => Argument::Float(float),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_typed_like_literals() {
        let decimal = |digits, width, scale| Some(Argument::Decimal { digits, width, scale });
        assert_eq!(parse_number(" -12 "), Some(Argument::Integer(-12)));
        assert_eq!(parse_number("-0.50"), decimal(-50, 3, 2));
        assert_eq!(parse_number("12345678901234567890"), decimal(12345678901234567890, 20, 0));
        assert_eq!(parse_number("1.5e3"), Some(Argument::Float(1500.0)));
        assert_eq!(parse_number(".-5"), None);
    }
}
