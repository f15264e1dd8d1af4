//! The view that makes the files of one table queryable.
//!
//! DuckDB's own detection of layouts and types is never used for text, because it reads a sample
//! and guesses. A Parquet file and a CSV file in standard spelling are read in place. Any other file
//! is read from a [standard copy](super::copy), so that both engines return the same values.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tercet::fs::replace_private_file;

use super::copy::{COPY_OPTIONS, write_copy};
use super::dialect::{format_identifier, quote_text};
use super::ffi::{Argument, Instance};
use super::session::{Interrupter, Session};
use crate::Result;
use crate::dialect::quote_identifier;
use crate::engine::{Column, Table};
use crate::engines::files::{
    ColumnSchema, ColumnType, CsvLayout, DataFiles, FileError, Format, MAX_ROW_BYTES, Progress,
    TableOptions, TableSchema, TableSource, infer_schema,
};

const COLUMNS_SQL: &str = "SELECT to_json({identifier: column_name, data_type: data_type})
    FROM duckdb_columns() WHERE NOT internal AND table_name = $1 ORDER BY column_index";

pub(super) struct View {
    pub(super) table: Table,
    /// The query that defines the view.
    sql: String,
    /// The files that `sql` reads.
    paths: Vec<PathBuf>,
    /// The cached types, unless DuckDB reads them from the files.
    schema_path: Option<PathBuf>,
    /// The standard copy, unless the files are read in place.
    copy_path: Option<PathBuf>,
}

/// Builds the view of `source`. Its types and its copy are cached in `cache_directory`.
pub(super) fn load_view(
    source: &TableSource,
    cache_directory: &Path,
    progress: &Progress,
) -> Result<View, FileError> {
    let (name, identifier) = (source.name.clone(), format_identifier(&source.name));
    let mut table = Table { name, identifier, kind: "TABLE", ..Table::default() };
    let paths = Vec::from_iter(source.files.iter().map(|file| file.path.clone()));
    let has_default_options =
        TableOptions { files: Vec::new(), ..source.options.clone() } == TableOptions::default();
    if has_default_options && source.files.iter().all(|file| file.format == Format::Parquet) {
        let sql = format!(
            "FROM read_parquet({}, hive_partitioning = {}, union_by_name = true)",
            format_paths(&paths),
            source.files.iter().all(|file| !file.list_partitions().is_empty())
        );
        table.comment = Some(match &source.files[..] {
            [first, .., last] => {
                format!("From {} files, {} to {}.", paths.len(), first.label, last.label)
            }
            files => format!("From {}.", files[0].label),
        });
        return Ok(View { table, sql, paths, schema_path: None, copy_path: None });
    }

    let stem = cache_directory.join(source.get_version());
    let schema_path =
        stem.with_extension("schema").with_added_extension(DataFiles::CACHE_EXTENSION);
    let schema = load_schema(source, &schema_path, progress)?;
    let (sql, paths, copy_path) = match &schema.plain_layouts {
        Some(layouts) if paths.iter().all(|path| path.to_str().is_some()) => {
            (format_plain_scans(&paths, layouts, &schema), paths, None)
        }
        _ => {
            let path = stem.with_extension(DataFiles::CACHE_EXTENSION);
            if !path.exists() {
                write_copy(source, &schema, &path, progress)?;
            }
            let paths = vec![path.clone()];
            (format_scan(&paths, COPY_OPTIONS, &schema), paths, Some(path))
        }
    };
    let describe_column = |column: &ColumnSchema| Column {
        identifier: format_identifier(&column.name),
        data_type: format_type(column),
        comment: column.comment.clone(),
        ..Column::default()
    };
    table.columns = schema.columns.iter().map(describe_column).collect();
    (table.comment, table.row_estimate) = (Some(schema.comment), Some(schema.row_count));
    Ok(View { table, sql, paths, schema_path: Some(schema_path), copy_path })
}

/// Returns the schema that is cached at `path`, or else infers and caches it.
fn load_schema(
    source: &TableSource,
    path: &Path,
    progress: &Progress,
) -> Result<TableSchema, FileError> {
    if let Some(schema) = fs::read(path).ok().and_then(|json| serde_json::from_slice(&json).ok()) {
        return Ok(schema);
    }
    let schema = infer_schema(source, progress)?;
    let json = serde_json::to_vec(&schema).map_err(FileError::from_transient)?;
    replace_private_file(path, &json).map_err(super::copy::build_cache_error)?;
    Ok(schema)
}

impl View {
    /// Creates the view in `instance`, and reads the description of a Parquet table.
    pub(super) fn create_in_instance(&mut self, instance: &Arc<Instance>) -> Result<(), FileError> {
        self.run_definition(instance).map_err(|error| {
            // Messages to clients contain no directory.
            let strip_directory = |message: String, path: &PathBuf| {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                message.replace(&*path.to_string_lossy(), &name)
            };
            let message = self.paths.iter().fold(error.to_string(), strip_directory);
            FileError::from_message(format!("the table `{}`: {message}", self.table.name))
        })
    }

    fn run_definition(&mut self, instance: &Arc<Instance>) -> Result<()> {
        let interrupter = Interrupter::default();
        let session = Session::open(instance, &interrupter)?;
        let identifier = quote_identifier(&self.table.name, '"');
        session.execute(&format!("CREATE VIEW {identifier} AS {}", self.sql))?;
        if self.schema_path.is_none() {
            let name = Argument::Text(self.table.name.clone());
            self.table.columns = session.fetch_all(COLUMNS_SQL, &[name])?;
            for column in &mut self.table.columns {
                column.identifier = format_identifier(&column.identifier);
            }
            // This reads only the files' metadata.
            let sql = format!("SELECT to_json(count(*)) FROM {identifier}");
            self.table.row_estimate = Some(session.fetch_one(&sql, &[])?);
        }
        Ok(())
    }

    /// Lists the paths that DuckDB must be allowed to open: each file, and its pattern.
    pub(super) fn list_allowed_paths(&self) -> impl Iterator<Item = String> {
        self.paths.iter().flat_map(|path| [path.to_string_lossy().into(), escape_wildcards(path)])
    }

    pub(super) fn list_cache_files(&self) -> impl Iterator<Item = PathBuf> {
        self.schema_path.iter().chain(&self.copy_path).cloned()
    }

    /// Whether the view can be read. The user may have deleted the cache.
    pub(super) fn has_copy_if_required(&self) -> bool {
        self.copy_path.as_deref().is_none_or(Path::exists)
    }
}

/// Returns the query over the CSV files at `paths`, each of which has its entry in `layouts`.
fn format_plain_scans(paths: &[PathBuf], layouts: &[CsvLayout], schema: &TableSchema) -> String {
    let mut remaining = paths;
    let scans = layouts.chunk_by(CsvLayout::eq).map(|run| {
        let CsvLayout { delimiter, has_quoting, skipped_line_count } = run[0];
        let delimiter = quote_text(&char::from(delimiter).to_string());
        let quote = if has_quoting { "'\"'" } else { "''" };
        // The rows are validated already, and strict mode rejects mixed line endings.
        let options = format!(
            "delim = {delimiter}, quote = {quote}, escape = {quote}, skip = {skipped_line_count}, \
             strict_mode = false"
        );
        format_scan(remaining.split_off(..run.len()).unwrap_or_default(), &options, schema)
    });
    Vec::from_iter(scans).join(" UNION ALL ")
}

fn format_scan(paths: &[PathBuf], options: &str, schema: &TableSchema) -> String {
    let format_column =
        |column: &ColumnSchema| format!("{}: '{}'", quote_text(&column.name), format_type(column));
    format!(
        "FROM read_csv({}, auto_detect = false, header = false, hive_partitioning = false, \
         max_line_size = {MAX_ROW_BYTES}, buffer_size = {}, {options}, columns = {{{}}})",
        format_paths(paths),
        2 * MAX_ROW_BYTES,
        Vec::from_iter(schema.columns.iter().map(format_column)).join(", ")
    )
}

fn format_type(column: &ColumnSchema) -> String {
    let scale = column.scale;
    match column.column_type {
        ColumnType::Text => "VARCHAR".into(),
        ColumnType::Integer => "BIGINT".into(),
        ColumnType::Real => "DOUBLE".into(),
        // The narrow type is faster, but a product of two of them has only 18 digits too.
        ColumnType::Decimal => format!("DECIMAL({},{scale})", if scale <= 2 { 18 } else { 38 }),
        ColumnType::Timestamp if scale > 6 => "TIMESTAMP_NS".into(),
        other => other.as_sql().into(),
    }
}

fn format_paths(paths: &[PathBuf]) -> String {
    let literals = paths.iter().map(|path| quote_text(&escape_wildcards(path)));
    format!("[{}]", Vec::from_iter(literals).join(", "))
}

/// Returns the pattern that matches only `path`, since DuckDB expands every path as a pattern.
fn escape_wildcards(path: &Path) -> String {
    glob::Pattern::escape(&path.to_string_lossy()).replace("[]]", "]")
}
