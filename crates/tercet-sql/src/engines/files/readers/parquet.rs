//! Reads Parquet files. Lists, maps and structs become JSON.

use std::collections::VecDeque;
use std::fs::File;
use std::path::Path;

use jiff::SignedDuration;
use jiff::civil::{DateTime, Time, date};
use parquet::basic::{Compression, ConvertedType, LogicalType, TimeUnit, Type as PhysicalType};
use parquet::column::reader::get_typed_column_reader;
use parquet::data_type::Int96Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;

use super::{CellKind, Scan};
use crate::engines::files::FileError;
use crate::engines::files::error::Position;

const MAX_CELLS: i64 = 2_000_000_000;
/// Maximum uncompressed size of one column of one row group.
const MAX_CHUNK_BYTES: i64 = 1 << 30;

impl From<ParquetError> for FileError {
    fn from(error: ParquetError) -> Self {
        // The library appends the bytes of a value to some messages.
        let message = error.to_string();
        let reason = message.split(". Bytes: ").next().unwrap_or_default();
        Self::from_message(format!("it is not a readable Parquet file ({reason})"))
    }
}

pub(super) fn scan_file(path: &Path, scan: &mut Scan) -> Result<(), FileError> {
    let file = File::open(path)?;
    let byte_count = file.metadata()?.len();
    let reader = SerializedFileReader::new(file)?;
    check_limits(reader.metadata())?;
    let metadata = reader.metadata().file_metadata();
    let types = metadata.schema().get_fields();
    let indexes =
        scan.add_header(&Vec::from_iter(types.iter().map(|field| field.name().into())))?;
    let row_bytes = byte_count as f64 / metadata.num_rows() as f64;
    let mut row_number = 0;
    for group_index in 0..reader.num_row_groups() {
        let group = reader.get_row_group(group_index)?;
        let mut remainders = read_int96_remainders(&*group)?;
        for record in group.get_row_iter(None)? {
            for (field_index, (_, field)) in record?.get_column_iter().enumerate() {
                let field_type = Some(&*types[field_index]);
                let (kind, text) = match field {
                    &Field::TimestampMillis(count)
                        if let Some(nanos) = remainders[field_index].pop_front() =>
                    {
                        let remainder = SignedDuration::from_nanos(nanos.into());
                        format_timestamp(SignedDuration::from_millis(count) + remainder, None)
                    }
                    _ => format_field(field, field_type),
                };
                scan.row.set_cell(indexes[field_index], kind, text);
            }
            row_number += 1;
            if row_number % 1024 == 0 {
                scan.progress.add_bytes((row_bytes * 1024.0) as u64);
            }
            if !scan.emit_row(Position::Row(row_number))? {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Returns, for each field, the nanoseconds that the library's records omit from its non-null
/// `INT96` values: they truncate that type, in which Spark writes timestamps, to milliseconds.
fn read_int96_remainders(group: &dyn RowGroupReader) -> Result<Vec<VecDeque<u32>>, FileError> {
    let schema = group.metadata().schema_descr();
    let mut remainders = vec![VecDeque::new(); schema.root_schema().get_fields().len()];
    for (index, column) in schema.columns().iter().enumerate() {
        if column.physical_type() != PhysicalType::INT96 {
            continue;
        }
        let mut reader = get_typed_column_reader::<Int96Type>(group.get_column_reader(index)?);
        let (mut column_remainders, mut values) = (VecDeque::new(), Vec::new());
        while reader.read_records(4096, Some(&mut vec![]), Some(&mut vec![]), &mut values)?.0 > 0 {
            // The first two words are the nanoseconds since midnight.
            let get_nanos = |words: &[u32]| u64::from(words[1]) << 32 | u64::from(words[0]);
            let nanos = values.drain(..).map(|value| get_nanos(value.data()));
            column_remainders.extend(nanos.map(|nanos| (nanos % 1_000_000) as u32));
        }
        if column.path().parts().len() == 1 && column.max_rep_level() == 0 {
            remainders[schema.get_column_root_idx(index)] = column_remainders;
        } else if column_remainders.iter().any(|&nanos| nanos > 0) {
            return Err(FileError::from_message(format!(
                "the nested INT96 column {} has fractions of a millisecond, which the default \
                 engine cannot read. Set `engine = \"duckdb\"`",
                column.path()
            )));
        }
    }
    Ok(remainders)
}

fn check_limits(metadata: &ParquetMetaData) -> Result<(), FileError> {
    let groups = metadata.row_groups().iter();
    let cell_count =
        groups.clone().map(|group| group.num_rows() as f64 * group.num_columns() as f64);
    let mut chunks = groups.flat_map(|group| group.columns());
    let message = if cell_count.sum::<f64>() > MAX_CELLS as f64 {
        format!("it has more than the limit of {MAX_CELLS} cells")
    } else if chunks.clone().any(|chunk| chunk.uncompressed_size() > MAX_CHUNK_BYTES) {
        format!("a column of a row group expands to more than {} GiB", MAX_CHUNK_BYTES >> 30)
    } else if chunks.clone().any(|chunk| matches!(chunk.compression(), Compression::BROTLI(_))) {
        "it is compressed with Brotli, which the default engine cannot read".into()
    } else if chunks.any(|chunk| chunk.column_descr().converted_type() == ConvertedType::INTERVAL) {
        "it has an INTERVAL column, which the default engine cannot read".into()
    } else {
        return Ok(());
    };
    Err(FileError::from_message(format!("{message}. Set `engine = \"duckdb\"`")))
}

/// Formats `field`. `field_type` is its type in the schema, if that is known.
fn format_field(field: &Field, field_type: Option<&Type>) -> (CellKind, String) {
    let logical_type = field_type.and_then(|own| own.get_basic_info().logical_type_ref());
    let format_timestamp = |duration| format_timestamp(duration, logical_type);
    let format_time =
        |duration| (CellKind::Text, Time::midnight().wrapping_add(duration).to_string());
    match (field, logical_type) {
        (Field::Null, _) => (CellKind::Null, String::new()),
        (Field::Bool(flag), _) => (CellKind::Boolean, flag.to_string()),
        (&Field::Long(count), Some(LogicalType::Timestamp(own))) => {
            format_timestamp(to_duration(count, &own.unit))
        }
        (&Field::Long(count), Some(LogicalType::Time(own))) => {
            format_time(to_duration(count, &own.unit))
        }
        (&Field::TimestampMillis(count), _) => format_timestamp(SignedDuration::from_millis(count)),
        (&Field::TimestampMicros(count), _) => format_timestamp(SignedDuration::from_micros(count)),
        (&Field::TimeMillis(count), _) => format_time(SignedDuration::from_millis(count.into())),
        (&Field::TimeMicros(count), _) => format_time(SignedDuration::from_micros(count)),
        (&Field::Date(days), _) => {
            let duration = SignedDuration::from_hours(i64::from(days) * 24);
            let date =
                add_to_epoch(duration).map(|time| (CellKind::String, time.date().to_string()));
            date.unwrap_or_else(|| format_out_of_range(duration))
        }
        // `Debug` writes the shortest digits, and always a point or an exponent.
        (Field::Float16(number), _) => (CellKind::Number, format!("{:?}", number.to_f32())),
        (Field::Float(number), _) => (CellKind::Number, format!("{number:?}")),
        (Field::Double(number), _) => (CellKind::Number, format!("{number:?}")),
        (Field::Str(text), Some(LogicalType::Json)) => (CellKind::Json, text.clone()),
        (Field::Str(text), _) => (CellKind::Text, text.clone()),
        (Field::Bytes(bytes), Some(LogicalType::Uuid)) if bytes.len() == 16 => {
            let digits = hex::encode(bytes.data());
            (
                CellKind::Text,
                [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"),
            )
        }
        (Field::Bytes(bytes), _) => (CellKind::Blob, hex::encode(bytes.data())),
        (Field::Group(_) | Field::ListInternal(_) | Field::MapInternal(_), _) => {
            (CellKind::Json, format_json(field, field_type))
        }
        // An integer or a decimal. A decimal without a fraction is displayed with a point.
        _ => (CellKind::Number, field.to_string().trim_suffix('.').into()),
    }
}

/// Formats the time at `duration` after the epoch.
fn format_timestamp(
    duration: SignedDuration,
    logical_type: Option<&LogicalType>,
) -> (CellKind, String) {
    let Some(time) = add_to_epoch(duration) else { return format_out_of_range(duration) };
    let is_utc =
        matches!(logical_type, Some(LogicalType::Timestamp(own)) if own.is_adjusted_to_u_t_c);
    let zone = if is_utc { "Z" } else { "" };
    (CellKind::String, format!("{} {}{zone}", time.date(), time.time()))
}

fn format_json(field: &Field, field_type: Option<&Type>) -> String {
    let quote = |text: &str| serde_json::Value::from(text).to_string();
    // The items of a list or a map are in a repeated group below it.
    let get_item_type = |index| get_child_type(get_child_type(field_type, 0), index);
    match field {
        Field::Group(row) => {
            let members = row.get_column_iter().enumerate().map(|(index, (name, member))| {
                format!(
                    "{}:{}",
                    quote(name),
                    format_json(member, get_child_type(field_type, index))
                )
            });
            format!("{{{}}}", Vec::from_iter(members).join(","))
        }
        Field::ListInternal(list) => {
            let items = list.elements().iter().map(|item| format_json(item, get_item_type(0)));
            format!("[{}]", Vec::from_iter(items).join(","))
        }
        Field::MapInternal(map) => {
            let members = map.entries().iter().map(|(key, member)| {
                let (_, key) = format_field(key, get_item_type(0));
                format!("{}:{}", quote(&key), format_json(member, get_item_type(1)))
            });
            format!("{{{}}}", Vec::from_iter(members).join(","))
        }
        _ => match format_field(field, field_type) {
            (CellKind::Null, _) => "null".into(),
            (CellKind::Boolean | CellKind::Json, text) => text,
            (CellKind::Number, text) if text.parse().is_ok_and(f64::is_finite) => text,
            (_, text) => quote(&text),
        },
    }
}

fn get_child_type(parent: Option<&Type>, index: usize) -> Option<&Type> {
    parent.filter(|parent| parent.is_group())?.get_fields().get(index).map(AsRef::as_ref)
}

fn to_duration(count: i64, unit: &TimeUnit) -> SignedDuration {
    match unit {
        TimeUnit::MILLIS => SignedDuration::from_millis(count),
        TimeUnit::MICROS => SignedDuration::from_micros(count),
        TimeUnit::NANOS => SignedDuration::from_nanos(count),
    }
}

fn add_to_epoch(duration: SignedDuration) -> Option<DateTime> {
    date(1970, 1, 1).at(0, 0, 0, 0).checked_add(duration).ok()
}

/// Formats a time beyond the year 9999, which is how DuckDB and PostgreSQL store infinity.
fn format_out_of_range(duration: SignedDuration) -> (CellKind, String) {
    (CellKind::Text, if duration.is_negative() { "-infinity" } else { "infinity" }.into())
}
