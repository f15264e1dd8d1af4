//! The columns of a result, and values in the binary protocol of prepared statements.
//!
//! The text protocol prints a `FLOAT` with six digits, which is not the stored value.

use mysql_common::constants::ColumnFlags;
use mysql_common::constants::ColumnType::{self as WireType, *};
use mysql_common::io::{BufMutExt, ParseBuf};
use mysql_common::packets;
use serde_json::Value as Json;

use crate::engine::ResultColumn;
use crate::value::ColumnType;

const BINARY_CHARSET: u16 = 63;

/// A `decimals` value of at least this means that the column has no fixed scale.
const FLOATING_DECIMALS: u8 = 31;
const UNSIGNED_TYPE_FLAG: u8 = 0x80;

pub(super) struct Field {
    pub(super) column: ResultColumn,
    pub(super) column_type: ColumnType,
    pub(super) encoding: Encoding,
}

impl Field {
    pub(super) fn parse(packet: &[u8]) -> Option<Self> {
        let column: packets::Column = ParseBuf(packet).parse(()).ok()?;
        let has_flag = |flag| column.flags().contains(flag);
        let by_charset = |text, bytes| match column.character_set() {
            BINARY_CHARSET => (bytes, ColumnType::Bytes),
            _ => (text, ColumnType::Text),
        };
        let (name, column_type) = match column.column_type() {
            _ if has_flag(ColumnFlags::ENUM_FLAG) => ("enum", ColumnType::Text),
            _ if has_flag(ColumnFlags::SET_FLAG) => ("set", ColumnType::Text),
            MYSQL_TYPE_TINY => ("tinyint", ColumnType::Integer),
            MYSQL_TYPE_SHORT => ("smallint", ColumnType::Integer),
            MYSQL_TYPE_INT24 => ("mediumint", ColumnType::Integer),
            MYSQL_TYPE_LONG => ("int", ColumnType::Integer),
            MYSQL_TYPE_LONGLONG => ("bigint", ColumnType::Integer),
            MYSQL_TYPE_YEAR => ("year", ColumnType::Integer),
            MYSQL_TYPE_FLOAT => ("float", ColumnType::Float),
            MYSQL_TYPE_DOUBLE => ("double", ColumnType::Float),
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => ("decimal", ColumnType::Text),
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => ("date", ColumnType::Text),
            MYSQL_TYPE_TIME => ("time", ColumnType::Text),
            MYSQL_TYPE_DATETIME => ("datetime", ColumnType::Text),
            MYSQL_TYPE_TIMESTAMP => ("timestamp", ColumnType::Text),
            MYSQL_TYPE_JSON => ("json", ColumnType::Text),
            MYSQL_TYPE_NULL => ("null", ColumnType::Text),
            MYSQL_TYPE_BIT => ("bit", ColumnType::Bytes),
            MYSQL_TYPE_GEOMETRY => ("geometry", ColumnType::Bytes),
            MYSQL_TYPE_VECTOR => ("vector", ColumnType::Bytes),
            MYSQL_TYPE_STRING => by_charset("char", "binary"),
            MYSQL_TYPE_VARCHAR | MYSQL_TYPE_VAR_STRING => by_charset("varchar", "varbinary"),
            _ => by_charset("text", "blob"),
        };
        let (wire_type, is_unsigned) = (column.column_type(), has_flag(ColumnFlags::UNSIGNED_FLAG));
        let encoding = Encoding { wire_type, is_unsigned, decimals: column.decimals() };
        let sign = if is_unsigned && name.ends_with("int") { " unsigned" } else { "" };
        let column = ResultColumn::new(column.name_str().into(), Some(format!("{name}{sign}")));
        Some(Self { column, column_type, encoding })
    }
}

/// How a column's values are encoded.
#[derive(Clone, Copy)]
pub(super) struct Encoding {
    wire_type: WireType,
    is_unsigned: bool,
    decimals: u8,
}

impl Encoding {
    /// Whether the text protocol loses digits of values in this encoding.
    pub(super) fn is_lossy_as_text(self) -> bool {
        self.wire_type == MYSQL_TYPE_FLOAT && self.decimals >= FLOATING_DECIMALS
    }

    /// The size of a value in bytes, or `None` if values are length-prefixed.
    pub(super) fn fixed_size(self) -> Option<usize> {
        match self.wire_type {
            MYSQL_TYPE_TINY => Some(1),
            MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => Some(2),
            MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_FLOAT => Some(4),
            MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DOUBLE => Some(8),
            _ => None,
        }
    }

    /// Returns a number or a time as text. `None` for a value that is already text or bytes.
    pub(super) fn format_value(self, bytes: &[u8]) -> Option<String> {
        // The server omits trailing fields that are zero.
        let mut padded = [0; 12];
        let len = bytes.len().min(padded.len());
        padded[..len].copy_from_slice(&bytes[..len]);
        let mut fields = ParseBuf(&padded);
        Some(match self.wire_type {
            MYSQL_TYPE_FLOAT => self.format_float(fields.eat_f32_le()),
            MYSQL_TYPE_DOUBLE => self.format_float(fields.eat_f64_le()),
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => format_date(&mut fields),
            MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => {
                let date = format_date(&mut fields);
                format!("{date} {}", self.format_time(0, &mut fields))
            }
            MYSQL_TYPE_TIME => {
                let sign = if fields.eat_u8() == 0 { "" } else { "-" };
                let days = fields.eat_u32_le();
                format!("{sign}{}", self.format_time(days, &mut fields))
            }
            _ => {
                let unused_bits = 64 - 8 * self.fixed_size()?;
                match self.is_unsigned {
                    true => fields.eat_u64_le().to_string(),
                    false => (fields.eat_i64_le() << unused_bits >> unused_bits).to_string(),
                }
            }
        })
    }

    fn format_float(self, value: impl std::fmt::Display + std::fmt::LowerExp) -> String {
        match self.decimals {
            FLOATING_DECIMALS.. => format!("{value:e}"),
            decimals => format!("{value:.0$}", decimals.into()),
        }
    }

    fn format_time(self, days: u32, fields: &mut ParseBuf) -> String {
        let hours = u64::from(days) * 24 + u64::from(fields.eat_u8());
        let (minutes, seconds, micros) = (fields.eat_u8(), fields.eat_u8(), fields.eat_u32_le());
        let digit_count = match self.decimals {
            decimals @ 0..=6 => decimals.into(),
            _ if micros == 0 => 0,
            _ => 6,
        };
        let point = if digit_count == 0 { "" } else { "." };
        let fraction = format!("{micros:06}");
        format!("{hours:02}:{minutes:02}:{seconds:02}{point}{}", &fraction[..digit_count])
    }
}

fn format_date(fields: &mut ParseBuf) -> String {
    format!("{:04}-{:02}-{:02}", fields.eat_u16_le(), fields.eat_u8(), fields.eat_u8())
}

/// Builds the body of `COM_STMT_EXECUTE`. Each value has the type that its JSON text has in SQL.
pub(super) fn encode_execute(statement_id: u32, values: &[Json]) -> Vec<u8> {
    // No cursor, and one iteration.
    let mut body = [&statement_id.to_le_bytes()[..], &[0, 1, 0, 0, 0]].concat();
    if values.is_empty() {
        return body;
    }
    let mut null_bitmap = vec![0; values.len().div_ceil(8)];
    let (mut types, mut data) = (Vec::new(), Vec::new());
    for (index, value) in values.iter().enumerate() {
        null_bitmap[index / 8] |= u8::from(value.is_null()) << (index % 8);
        let (wire_type, flags) = encode_value(value, &mut data);
        types.extend([wire_type as u8, flags]);
    }
    // 1 is the flag for "parameter types follow".
    body.extend([null_bitmap, vec![1], types, data].concat());
    body
}

fn encode_value(value: &Json, data: &mut Vec<u8>) -> (WireType, u8) {
    if let Some(integer) = value.as_i64().or(value.as_bool().map(i64::from)) {
        data.extend(integer.to_le_bytes());
        return (MYSQL_TYPE_LONGLONG, 0);
    }
    if let Some(integer) = value.as_u64() {
        data.extend(integer.to_le_bytes());
        return (MYSQL_TYPE_LONGLONG, UNSIGNED_TYPE_FLAG);
    }
    let text = match value {
        Json::Null => return (MYSQL_TYPE_NULL, 0),
        Json::String(text) => text,
        other => &other.to_string(),
    };
    if let Some(float) = value.as_f64().filter(|_| text.contains(['e', 'E'])) {
        data.extend(float.to_le_bytes());
        return (MYSQL_TYPE_DOUBLE, 0);
    }
    data.put_lenenc_str(text.as_bytes());
    (if value.is_number() { MYSQL_TYPE_NEWDECIMAL } else { MYSQL_TYPE_VAR_STRING }, 0)
}
