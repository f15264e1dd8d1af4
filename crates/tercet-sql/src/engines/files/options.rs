//! The engine-independent description of a database of data files.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FileError;
use super::inference::is_valid_date_format;
use super::readers::{Format, has_records};
use crate::OpenError;

/// The files of a database, and how to read them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DataFiles {
    /// Paths, which may have the wildcards `*`, `?`, `[…]` and `**`. Each file is a table named by
    /// its stem, except that the files of one pattern are one table if their columns are the same.
    pub patterns: Vec<PathBuf>,
    /// The options of each table, by name.
    pub tables: BTreeMap<String, TableOptions>,
    /// Where imports are cached between runs. Without one, they are in a temporary directory.
    pub cache_directory: Option<PathBuf>,
}

impl DataFiles {
    /// The extension of each file in the cache that has data.
    pub const CACHE_EXTENSION: &str = "tercet-cache";

    /// Lists `patterns`, and the `files` of each table.
    pub fn list_patterns(&self) -> impl Iterator<Item = &Path> {
        let table_patterns = self.tables.values().flat_map(|options| &options.files);
        self.patterns.iter().chain(table_patterns).map(PathBuf::as_path)
    }

    /// Checks the files and the options, and makes each pattern absolute.
    pub(crate) fn into_checked(mut self) -> Result<Self, OpenError> {
        self.check()?;
        let table_patterns = self.tables.values_mut().flat_map(|options| &mut options.files);
        for pattern in self.patterns.iter_mut().chain(table_patterns) {
            *pattern =
                path::absolute(&pattern).map_err(|error| OpenError::new(&*pattern, error))?;
        }
        Ok(self)
    }
}

/// How to read the files of one table. Each omitted option is detected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TableOptions {
    /// The paths or patterns of this table's files, in addition to the database's `files`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<PathBuf>,
    /// The ASCII character between the fields of a CSV file, such as `";"` or `"\t"`.
    pub delimiter: Option<String>,
    /// Whether double quotes enclose fields. With `false`, they are ordinary characters.
    pub quoting: Option<bool>,
    /// The encoding of a text file without a byte order mark, such as `windows-1252`.
    pub encoding: Option<String>,
    /// The line or the sheet's row that has the column names, from 1. With 0, there is none.
    pub header_row: Option<u64>,
    /// The spelling of dates, in the notation of `strftime`, such as `%d/%m/%Y`.
    pub date_format: Option<String>,
    /// `"."` or `","`. The other character then separates thousands.
    pub decimal_separator: Option<char>,
    /// Cells that mean NULL, such as `N/A`. An empty CSV field always does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub null_values: Vec<String>,
    /// The type of each named column. A cell that does not have the type is an error.
    #[serde(default, alias = "types", skip_serializing_if = "BTreeMap::is_empty")]
    pub columns: BTreeMap<String, FileColumnType>,
}

/// The type of a column of a data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileColumnType {
    /// Text, exactly as in the file.
    #[serde(alias = "TEXT", alias = "string")]
    Text,
    /// A signed 64-bit integer.
    #[serde(alias = "INTEGER")]
    Integer,
    /// A number with at most 15 digits, of which at most 6 follow the point.
    #[serde(alias = "DECIMAL")]
    Decimal,
    /// A 64-bit floating-point number.
    #[serde(alias = "REAL", alias = "float")]
    Real,
    /// `true` or `false`.
    #[serde(alias = "BOOLEAN")]
    Boolean,
    /// A date, as `YYYY-MM-DD`.
    #[serde(alias = "DATE")]
    Date,
    /// A date and a time without a zone, as `YYYY-MM-DD HH:MM:SS`.
    #[serde(alias = "TIMESTAMP")]
    Timestamp,
    /// A nested value, as JSON text.
    Json,
    /// Binary data from a Parquet file.
    Blob,
}

impl FileColumnType {
    /// Returns the name in a table's description.
    pub(crate) fn as_sql(self) -> &'static str {
        match self {
            Self::Text => "TEXT",
            Self::Integer => "INTEGER",
            Self::Decimal => "DECIMAL",
            Self::Real => "REAL",
            Self::Boolean => "BOOLEAN",
            Self::Date => "DATE",
            Self::Timestamp => "TIMESTAMP",
            Self::Json => "JSON",
            Self::Blob => "BLOB",
        }
    }
}

/// Whether the extension of `path` is that of a data file. A `.json` file must be an array or JSON Lines.
pub fn is_data_file(path: &Path) -> bool {
    let has_extension = |name| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(name));
    match Format::from_path(path) {
        _ if has_extension("json") => path.is_file() && has_records(path),
        format => format.is_some() && !has_extension("txt") && !has_extension("dat"),
    }
}

impl TableOptions {
    /// Checks the values that their types do not constrain.
    pub(super) fn validate(&self) -> Result<(), FileError> {
        let is_delimiter = |byte: u8| !b"\"\r\n\0".contains(&byte);
        let message = if self.delimiter.is_some() && !self.get_delimiter().is_some_and(is_delimiter)
        {
            "`delimiter` must be one ASCII character, other than a double quote or a line break"
        } else if self.encoding.is_some() && self.get_encoding().is_none() {
            "`encoding` must be a label such as \"utf-8\", \"utf-16le\" or \"windows-1252\""
        } else if !self.date_format.as_deref().is_none_or(is_valid_date_format) {
            "`date_format` must have a year, a month and a day, as \"%d/%m/%Y\" does"
        } else if !matches!(self.decimal_separator, None | Some('.' | ',')) {
            "`decimal_separator` must be \".\" or \",\""
        } else {
            return Ok(());
        };
        Err(FileError::from_message(message))
    }

    pub(super) fn get_delimiter(&self) -> Option<u8> {
        match self.delimiter.as_deref()?.as_bytes() {
            br"\t" => Some(b'\t'),
            &[byte] => Some(byte),
            _ => None,
        }
    }

    pub(super) fn get_encoding(&self) -> Option<&'static Encoding> {
        // Python's names, such as `latin-1`, differ from the standard labels in their hyphens.
        let label = self.encoding.as_deref()?;
        let find = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
        find(label).or_else(|| find(&label.replace('-', "")))
    }
}
