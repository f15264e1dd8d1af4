//! Writes a table as standard CSV, for files that DuckDB cannot read to the same values in place.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::engine::Value;
use crate::engines::files::{DataFiles, FileError, Progress, TableSchema, TableSource, read_rows};

/// The options of `read_csv` for a copy. All text is quoted, so that empty text is not NULL.
pub(super) const COPY_OPTIONS: &str = r#"delim = ',', quote = '"', escape = '"', new_line = '\n',
    nullstr = 'NULL', allow_quoted_nulls = false"#;

pub(super) fn build_cache_error(error: io::Error) -> FileError {
    FileError::from_transient(format!("cannot write the cache of data files: {error}"))
}

/// Writes the rows of `source` to `path`, which appears only when it is complete.
pub(super) fn write_copy(
    source: &TableSource,
    schema: &TableSchema,
    path: &Path,
    progress: &Progress,
) -> Result<(), FileError> {
    let (suffix, directory) = (format!(".{}", DataFiles::CACHE_EXTENSION), path.with_file_name(""));
    let file = NamedTempFile::with_suffix_in(suffix, directory).map_err(build_cache_error)?;
    let mut output = BufWriter::with_capacity(1 << 16, file);
    let column_count = schema.columns.len();
    read_rows(source, schema, progress, &mut |batch| {
        let result = batch.values().zip(1..).try_for_each(|(value, position): (_, usize)| {
            write_value(&mut output, value)?;
            output.write_all(if position.is_multiple_of(column_count) { b"\n" } else { b"," })
        });
        result.map_err(build_cache_error)
    })?;
    let file = output.into_inner().map_err(|error| build_cache_error(error.into_error()))?;
    file.as_file().sync_data().map_err(build_cache_error)?;
    file.persist(path).map(drop).map_err(|error| build_cache_error(error.error))
}

fn write_value(output: &mut impl Write, value: Value) -> io::Result<()> {
    match value {
        Value::Null => output.write_all(b"NULL"),
        Value::Boolean(flag) => write!(output, "{flag}"),
        Value::Integer(number) => write!(output, "{number}"),
        // `Debug` writes the shortest digits that identify the number, which are those of a decimal.
        Value::Float(number) => write!(output, "{number:?}"),
        Value::Text(text) | Value::Json(text) => {
            write!(output, "\"{}\"", text.replace('"', "\"\""))
        }
        Value::Bytes(bytes) => bytes.iter().try_for_each(|byte| write!(output, "\\x{byte:02X}")),
    }
}
