//! Resolves the patterns of a database to files, and the files to named tables.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::{Path, PathBuf};
use std::thread;

use percent_encoding::percent_decode_str;
use tercet::fs::FileFingerprint;

use super::readers::{Format, WorkbookCache, list_sheets, read_column_names};
use super::{DataFiles, FileError, TableOptions};
use crate::OpenError;
use crate::engines::sqlite::assign_unique_names;

const MAX_FILES: usize = 10_000;
const MAX_TABLES: usize = 1_000;
const WILDCARDS: [char; 3] = ['*', '?', '['];

/// One version of one file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DataFile {
    /// The absolute path.
    pub(crate) path: PathBuf,
    /// The path below the pattern's directory. Messages to clients contain no other part.
    pub(crate) label: String,
    pub(crate) format: Format,
    /// `None` if the file is missing.
    pub(crate) fingerprint: Option<FileFingerprint>,
    pub(crate) byte_count: u64,
}

/// The current files of a database. Equal listings have the same tables and rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileListing(Vec<PatternMatch>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct PatternMatch {
    pattern: PathBuf,
    /// The table whose `files` has the pattern.
    table: Option<String>,
    files: Vec<DataFile>,
}

/// The files and the options of one table.
#[derive(Clone, Hash)]
pub(crate) struct TableSource {
    pub(crate) name: String,
    /// The format of the first file.
    pub(crate) format: Format,
    pub(crate) files: Vec<DataFile>,
    /// The sheet of a workbook that has several.
    pub(crate) sheet: Option<String>,
    pub(crate) options: TableOptions,
    /// Why a workbook was rejected before any sheet was read.
    pub(super) error: Option<FileError>,
    pub(super) workbook_cache: WorkbookCache,
}

/// Formats a hash of `value` that is the same in each run of one build.
pub(crate) fn format_hash(value: impl Hash) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(value))
}

impl DataFile {
    /// Returns the column and the value of each directory `KEY=VALUE` in the label, which is how
    /// Spark, pyarrow and DuckDB store a partition's columns. The value of NULL is empty.
    pub(crate) fn list_partitions(&self) -> Vec<(String, String)> {
        let directories = Path::new(&self.label).parent().into_iter().flatten();
        let pairs = directories.filter_map(|directory| directory.to_str()?.split_once('='));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs = pairs.filter(|(key, _)| !key.is_empty()).map(|(key, value)| match value {
            "__HIVE_DEFAULT_PARTITION__" | "NULL" => (decode(key), String::new()),
            _ => (decode(key), decode(value)),
        });
        pairs.collect()
    }
}

impl TableSource {
    /// Returns text that changes with the files and the options.
    pub(crate) fn get_version(&self) -> String {
        format_hash(self)
    }

    /// Returns the name of `file` for a message, with the sheet if there is one.
    pub(super) fn format_label(&self, file: &DataFile) -> String {
        let sheet = self.sheet.as_ref().map_or_default(|sheet| format!(", sheet {sheet}"));
        format!("{}{sheet}", file.label)
    }
}

impl FileListing {
    pub(crate) fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.0.iter().flat_map(|matched| &matched.files)
    }

    /// Waits for the next clock tick, after which any further write changes a file's fingerprint.
    pub(crate) fn wait_until_settled(&self) {
        for fingerprint in self.files().filter_map(|file| file.fingerprint) {
            while fingerprint.min_age().is_zero() {
                thread::sleep(FileFingerprint::CLOCK_RESOLUTION / 4);
            }
        }
    }

    pub(crate) fn count_bytes(&self) -> u64 {
        self.files().map(|file| file.byte_count).sum()
    }
}

impl DataFiles {
    /// Checks that each pattern matches a file, and that `tables` has valid options of existing
    /// tables. It imports nothing.
    pub(crate) fn check(&self) -> Result<(), OpenError> {
        let reject = |error: FileError| OpenError::new("of data files", error);
        for (name, options) in &self.tables {
            options
                .validate()
                .map_err(|error| reject(error.with_file(&format!("tables.{name}"))))?;
        }
        let listing = self.list_files().map_err(reject)?;
        for PatternMatch { pattern, files, .. } in &listing.0 {
            if files.is_empty() {
                return Err(OpenError::new(pattern, "the pattern matches no data file"));
            } else if files[0].fingerprint.is_none() {
                return Err(OpenError::new(pattern, "the file does not exist"));
            }
        }
        if self.tables.is_empty() {
            return Ok(());
        }
        let tables = self.resolve_tables(&listing).map_err(reject)?;
        let is_used = |name: &str| tables.iter().any(|table| table.name.eq_ignore_ascii_case(name));
        match self.tables.iter().find(|(name, options)| options.files.is_empty() && !is_used(name))
        {
            Some((name, _)) => {
                let names = Vec::from_iter(tables.iter().take(20).map(|table| &*table.name));
                let message = format!("`tables.{name}` names none of: {}", names.join(", "));
                Err(reject(FileError::from_message(message)))
            }
            None => Ok(()),
        }
    }

    /// Whether `path` is one of the current files.
    pub fn contains_file(&self, path: &Path) -> bool {
        let is_match = |file: &DataFile| tercet::fs::is_same_file(&file.path, path);
        self.list_files().is_ok_and(|listing| listing.files().any(is_match))
    }

    /// Expands the patterns, and reads the metadata of each file.
    pub(crate) fn list_files(&self) -> Result<FileListing, FileError> {
        let named = self.tables.iter().flat_map(|(name, options)| {
            options.files.iter().map(move |pattern| (pattern, Some(name.clone())))
        });
        let (mut matches, mut file_count) = (Vec::<PatternMatch>::new(), 0);
        for (pattern, table) in named.chain(self.patterns.iter().map(|pattern| (pattern, None))) {
            let files = expand_pattern(pattern, MAX_FILES - file_count)?;
            file_count += files.len();
            matches.push(PatternMatch { pattern: pattern.clone(), table, files });
        }
        (file_count > 0)
            .ok_or_else(|| FileError::from_transient("`files` matches no data file"))?;
        Ok(FileListing(matches))
    }

    /// Groups and names the files of `listing`. It reads the sheet names of workbooks, and the
    /// first rows of a pattern's files.
    pub(crate) fn resolve_tables(
        &self,
        listing: &FileListing,
    ) -> Result<Vec<TableSource>, FileError> {
        let (mut tables, mut used_paths) = (Vec::new(), HashSet::new());
        let workbook_cache = WorkbookCache::default();
        for matches in listing.0.chunk_by(|a, b| a.table.is_some() && a.table == b.table) {
            let PatternMatch { pattern, table, .. } = &matches[0];
            // A file can be in several named tables, but is not also a table of its own.
            let mut files = Vec::from_iter(matches.iter().flat_map(|matched| &matched.files));
            let mut own_paths = HashSet::new();
            files.retain(|file| {
                own_paths.insert(&file.path) && (used_paths.insert(&file.path) || table.is_some())
            });
            let parts =
                files.iter().flat_map(|file| split_file(file, table.as_deref(), &workbook_cache));
            let parts = Vec::from_iter(parts);
            match table {
                Some(_) => tables.extend(merge_namesakes(parts)),
                None => tables.extend(self.merge_pattern(pattern, parts)),
            }
        }
        (tables.len() <= MAX_TABLES).ok_or_else(|| {
            FileError::from_message(format!("the files: they have more than {MAX_TABLES} tables"))
        })?;
        let names = assign_unique_names(qualify_duplicates(&tables).iter().map(String::as_str));
        for (table, name) in tables.iter_mut().zip(names) {
            // SQLite reserves this prefix.
            let is_reserved = name.to_ascii_lowercase().starts_with("sqlite_");
            table.name = if is_reserved { format!("_{name}") } else { name };
            table.options = self.find_options(&table.name).cloned().unwrap_or_default();
        }
        tables.sort_by_cached_key(|table| table.name.to_ascii_lowercase());
        Ok(tables)
    }

    fn find_options(&self, table: &str) -> Option<&TableOptions> {
        let mut tables = self.tables.iter();
        tables.find(|(name, _)| name.eq_ignore_ascii_case(table)).map(|(_, options)| options)
    }

    /// Merges the `parts` of `pattern` into one table, if they have the same columns.
    fn merge_pattern(&self, pattern: &Path, mut parts: Vec<TableSource>) -> Vec<TableSource> {
        let is_literal = parts.first().is_none_or(|part| part.files[0].path == pattern);
        let (name, is_directory_name) = get_pattern_name(pattern);
        let options = self.find_options(&name);
        if is_literal
            || parts.iter().any(|part| part.sheet.is_some() || part.format != parts[0].format)
            || parts.len() == 1 && is_directory_name && options.is_none()
        {
            return parts;
        }
        // An empty or unreadable file does not split the table, whose error then names the file.
        let mut column_sets = parts.iter().filter_map(|part| {
            let options = options.or(self.find_options(&part.name)).cloned().unwrap_or_default();
            let names = read_column_names(&TableSource { options, ..part.clone() }).ok()?;
            Some(BTreeSet::from_iter(names)).filter(|names| !names.is_empty())
        });
        let first = column_sets.next().unwrap_or_default();
        // JSON records can omit keys.
        let is_same = |names: BTreeSet<_>| match parts[0].format {
            Format::Json => names.intersection(&first).count() * 2 > names.union(&first).count(),
            _ => names == first,
        };
        if !column_sets.all(is_same) {
            return parts;
        }
        parts.iter_mut().for_each(|part| part.name.clone_from(&name));
        merge_namesakes(parts)
    }
}

/// Returns the files of `pattern`, in order. An existing path is never treated as a pattern.
fn expand_pattern(pattern: &Path, max_count: usize) -> Result<Vec<DataFile>, FileError> {
    let reject = |message: &str| FileError::from_message(message).with_file(&get_name(pattern));
    let has_wildcard = |path: &Path| path.to_string_lossy().contains(WILDCARDS);
    let base = pattern.ancestors().find(|path| !has_wildcard(path) || path.exists());
    let base = base.unwrap_or(Path::new(""));
    let describe = |path: PathBuf, label: String| {
        let (format, metadata) = (Format::from_path(&path)?, path.metadata().ok());
        let fingerprint = metadata.as_ref().map(FileFingerprint::from_metadata);
        let byte_count = metadata.as_ref().map_or_default(|metadata| metadata.len());
        let is_file = metadata.is_none_or(|metadata| metadata.is_file());
        is_file.then_some(DataFile { path, label, format, fingerprint, byte_count })
    };
    let files = if base == pattern {
        let message = "expected a .csv, .tsv, .jsonl, .ndjson, .json, .parquet or .xlsx file, or a \
                       pattern such as `data/*.csv`";
        vec![describe(pattern.into(), get_name(pattern)).ok_or_else(|| reject(message))?]
    } else {
        let escaped = PathBuf::from(glob::Pattern::escape(&base.to_string_lossy()));
        let full = escaped.join(pattern.strip_prefix(base).unwrap_or(pattern));
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let paths = glob::glob_with(&full.to_string_lossy(), options);
        let paths = paths.map_err(|error| reject(&format!("invalid pattern: {}", error.msg)))?;
        let files = paths.filter_map(|entry| match entry {
            // Excel keeps a lock file with this prefix beside an open workbook.
            Ok(path) if get_name(&path).starts_with("~$") => None,
            Ok(path) => {
                let label = path.strip_prefix(base).unwrap_or(&path).display().to_string();
                describe(path, label).filter(|file| file.fingerprint.is_some()).map(Ok)
            }
            Err(error) => Some(Err(
                FileError::from_transient(error.error()).with_file(&get_name(error.path()))
            )),
        });
        files.take(max_count + 1).collect::<Result<_, _>>()?
    };
    (files.len() <= max_count)
        .ok_or_else(|| reject(&format!("more than {MAX_FILES} files match")))?;
    Ok(files)
}

/// Returns a table for `file`, or one for each sheet if it has several. The default `name` is the
/// file's stem.
fn split_file(file: &DataFile, name: Option<&str>, cache: &WorkbookCache) -> Vec<TableSource> {
    let sheets =
        if file.format == Format::Workbook { list_sheets(&file.path, cache) } else { Ok(vec![]) };
    let table = TableSource {
        name: name.map_or_else(|| get_stem(&file.path), String::from),
        format: file.format,
        files: vec![file.clone()],
        sheet: None,
        options: TableOptions::default(),
        error: sheets.as_ref().err().map(|error| error.clone().with_file(&file.label)),
        workbook_cache: cache.clone(),
    };
    let select_sheet = |sheet: String| TableSource {
        name: format!("{}_{sheet}", table.name),
        sheet: Some(sheet),
        ..table.clone()
    };
    match sheets {
        Ok(sheets) if sheets.len() > 1 => sheets.into_iter().map(select_sheet).collect(),
        _ => vec![table],
    }
}

/// Merges the `parts` that have the same name.
fn merge_namesakes(parts: Vec<TableSource>) -> Vec<TableSource> {
    let mut tables = Vec::<TableSource>::new();
    for part in parts {
        match tables.iter_mut().find(|table| table.name == part.name) {
            Some(table) => {
                table.files.extend(part.files);
                table.error = table.error.take().or(part.error);
            }
            None => tables.push(part),
        }
    }
    tables
}

/// Returns each table's name. A duplicate gets its directory's name as a prefix, or else its
/// extension as a suffix.
fn qualify_duplicates(tables: &[TableSource]) -> Vec<String> {
    let get_directory = |table: &TableSource| table.files[0].path.parent().map_or_default(get_name);
    let qualify = |table: &TableSource| {
        let namesakes = tables.iter().filter(|other| other.name.eq_ignore_ascii_case(&table.name));
        let directories = Vec::from_iter(namesakes.map(get_directory));
        let directory = get_directory(table);
        if directories.len() == 1 {
            table.name.clone()
        } else if directories.iter().any(|other| *other != directory) {
            format!("{directory}_{}", table.name)
        } else {
            let extension = table.files[0].path.extension().unwrap_or_default();
            format!("{}_{}", table.name, extension.to_string_lossy())
        }
    };
    tables.iter().map(qualify).collect()
}

/// Returns the stem of `pattern` without its wildcards, or else the name of its innermost directory
/// without a wildcard, and whether it is the latter.
fn get_pattern_name(pattern: &Path) -> (String, bool) {
    let stem = get_stem(pattern);
    // The odd segments are character classes.
    let literal = Vec::from_iter(stem.split(['[', ']']).step_by(2)).join("*");
    let words = literal.split(WILDCARDS).map(|word| word.trim_matches(['-', '_', '.', ' ']));
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
    if !name.is_empty() {
        return (name, false);
    }
    let mut directories = pattern.ancestors().skip(1).map(get_name);
    let directory = directories.find(|name| !name.is_empty() && !name.contains(WILDCARDS));
    (directory.unwrap_or("data".into()), true)
}

fn get_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn get_stem(path: &Path) -> String {
    let name = Format::strip_compression(path);
    name.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
