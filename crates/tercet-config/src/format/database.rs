//! The `[databases.NAME]` tables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tercet_sql::TableOptions;

use crate::ConfigFile;

/// A database.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DatabaseConfig {
    /// The path of a SQLite file, a database's URL, or `demo:shop` for the sample shop.
    #[serde(default, skip_serializing_if = "is_empty_path")]
    pub url: PathBuf,
    /// Instead of `url`, the paths or patterns of CSV, JSON, Parquet and Excel files.
    #[serde(default)]
    pub files: Vec<PathBuf>,
    /// The engine that queries `files`. The default is `sqlite`.
    pub engine: Option<FileEngine>,
    /// How to read the files of each table, by the table's name.
    #[serde(default)]
    pub tables: BTreeMap<String, TableOptions>,
    /// The password, separate from the URL and not percent-encoded. Write it as `${VAR}`.
    pub password: Option<String>,
    /// A program and its arguments, which print the password or a token. No shell is involved. It
    /// runs before the first connection, and again when the server rejects the password.
    pub password_command: Option<CommandLine>,
    /// One line that tells the model what the database contains.
    pub description: Option<String>,
    /// The path of a Markdown file with definitions and conventions for the model.
    pub notes: Option<PathBuf>,
    /// The path of a dbt `manifest.json`, whose descriptions, relationships and metrics are imported.
    pub dbt: Option<PathBuf>,
    /// Adds `run_sql_query`, `describe_schema` and the schema resources.
    #[serde(default)]
    pub ad_hoc: bool,
    /// Lets the model access the schema resources through `list_resources` and `read_resource`.
    #[serde(default)]
    pub resources_as_tools: bool,
    /// Maximum number of rows in a result.
    #[schemars(range(min = 1))]
    pub max_rows: Option<usize>,
    /// Maximum bytes of text in a result, or in a page of the schema.
    #[schemars(range(min = 256))]
    pub max_bytes: Option<usize>,
    /// Query timeout in seconds.
    #[schemars(range(min = 0.001, max = 86_400))]
    pub timeout: Option<f64>,
    /// Catalogs of credentials and statement logs that queries may read, such as `pg_stat_activity`.
    #[serde(default)]
    pub allow_relations: Vec<String>,
    /// Functions that queries may call although the read-only guard or the exclusions reject them.
    #[serde(default)]
    pub allow_functions: Vec<String>,
    /// Patterns of the only tables and views that are served, such as `sales.*`.
    #[schemars(length(min = 1))]
    pub include_tables: Option<Vec<String>>,
    /// Patterns of the tables and views that no caller may read.
    #[serde(default)]
    pub exclude_tables: Vec<String>,
    /// Patterns of the columns that no caller may read, as `TABLE.COLUMN`.
    #[serde(default)]
    pub exclude_columns: Vec<String>,
}

impl DatabaseConfig {
    /// Whether the table of the database `name` in `file`, which may be invalid, hides something
    /// that these settings do not. `None` if the file has no readable table for it.
    pub fn lacks_exclusions_of(&self, file: &ConfigFile, name: &str) -> Option<bool> {
        let table = file.json["databases"][name].as_object()?;
        let has_new_pattern = |key, served: &[String]| match table.get(key) {
            Some(Value::Array(items)) => {
                items.iter().any(|item| served.iter().all(|old| item != old))
            }
            other => other.is_some(),
        };
        Some(
            has_new_pattern("exclude_tables", &self.exclude_tables)
                || has_new_pattern("exclude_columns", &self.exclude_columns)
                || table
                    .get("include_tables")
                    .is_some_and(|new| *new != json!(self.include_tables)),
        )
    }
}

/// A program and its arguments.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum CommandLine {
    /// The program, and then each argument.
    Words(Vec<String>),
    /// The same in one text, which is split at spaces outside quotes.
    Text(String),
}

impl CommandLine {
    /// Returns the program and its arguments, or `None` if a text has an unclosed quote.
    pub fn to_words(&self) -> Option<Vec<String>> {
        match self {
            Self::Words(words) => Some(words.clone()),
            Self::Text(text) => shlex::split(text),
        }
    }

    /// Returns the reason why the command cannot be run as it is written.
    fn find_problem(&self) -> Option<&'static str> {
        let is_shell_syntax = |word: &String| {
            ["|", "||", "&&", ";", "<", ">"].contains(&&**word) || word.starts_with("$(")
        };
        match (self, self.to_words()) {
            (_, None) => Some("This command has an unclosed quote."),
            (_, Some(words)) if words.first().is_none_or(String::is_empty) => {
                Some("A command starts with the name of its program.")
            }
            (Self::Text(_), Some(words)) if words.iter().any(is_shell_syntax) => {
                Some("No shell reads this command. Put it in a script, and name the script here.")
            }
            _ => None,
        }
    }
}

/// An engine for data files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileEngine {
    /// The embedded SQLite, on a cached import of the files.
    #[default]
    Sqlite,
    /// DuckDB's shared library, which reads large CSV and Parquet files in place.
    Duckdb,
}

impl DatabaseConfig {
    /// Whether the database consists of data files.
    pub fn has_files(&self) -> bool {
        !self.files.is_empty() || self.tables.values().any(|table| !table.files.is_empty())
    }

    /// Returns a key that conflicts with the kind of database, and the reason.
    pub(crate) fn find_invalid_key(&self) -> Option<(&'static str, &'static str)> {
        const NEEDS_FILES: &str = "This key requires `files`.";
        match (self.has_files(), !is_empty_path(&self.url)) {
            (true, true) => Some(("url", "A database has either `url` or `files`.")),
            (true, false) if self.password.is_some() => {
                Some(("password", "Data files take no password."))
            }
            (true, false) if self.password_command.is_some() => {
                Some(("password_command", "Data files take no password."))
            }
            (false, false) => Some(("url", "A database needs `url` or `files`.")),
            (false, true) if self.engine.is_some() => Some(("engine", NEEDS_FILES)),
            (false, true) if !self.tables.is_empty() => Some(("tables", NEEDS_FILES)),
            _ if self.password.is_some() && self.password_command.is_some() => Some((
                "password_command",
                "A database has either `password` or `password_command`.",
            )),
            _ => Some(("password_command", self.password_command.as_ref()?.find_problem()?)),
        }
    }
}

fn is_empty_path(path: &Path) -> bool {
    path.as_os_str().is_empty()
}
