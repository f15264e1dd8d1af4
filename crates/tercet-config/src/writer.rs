//! Writes sections as a `tercet.toml`, for `init` and `install`.

use std::path::Path;
use std::{env, io};

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;
use tercet::fs::Replacement;
use tercet_sql::{ConfiguredLimits, Limits};
use toml_edit::Key;

use crate::config::{Config, DatabaseLocation};
use crate::error::Error;
use crate::file::{DEMO_TEXT, Section};
use crate::format::{
    ApiConfig, DatabaseConfig, DirectoryConfig, ServerConfig, SkillsConfig, to_table,
};
use crate::options::{Operand, Options, find_free_name, join_words, split_url};
use crate::portable::{PortableSources, escape_references, require_utf8};

const HEADER: &str = "\
# What `tercet serve` offers. Relative paths start at this file, and edits apply while it runs.
";

const EXAMPLE_SOURCES: &str = r#"
# [databases.shop]
# url = "shop.db"
# ad_hoc = true    # lets the model write its own read-only SQL

# [folders.docs]
# path = "docs"

# [servers.git]
# command = "uvx"
# args = ["mcp-server-git"]
"#;

const EXAMPLE_ENTRY: &str = r#"
# Declare a body once (sql, http, command or text), and keep the primitives that you want.
# [expose.greeting]
# description = "A greeting for one person."
# text = "Hello, {name}."
# tool = "greet"                    # the model decides
# resource = "greetings://{name}"   # the application decides
# prompt = "greet"                  # the user decides
# params.name = { description = "Who to greet" }
"#;

/// The text of a `tercet.toml`, with a variable in place of each secret.
#[derive(Default)]
pub struct ConfigWriter {
    /// The text before the tables.
    header: String,
    pub(crate) tables: String,
    has_demo: bool,
    variables: IndexMap<String, String>,
}

impl ConfigWriter {
    /// Serialises the sources of `options`, for a file in the working directory.
    ///
    /// # Errors
    ///
    /// If an operand is invalid, or is of a kind that the format cannot name.
    pub fn from_options(options: &Options) -> Result<Self, Error> {
        let is_unsupported = |operand: &Operand| {
            matches!(operand, Operand::Config(_) | Operand::HostFile(_) | Operand::Catalog(_))
        };
        if options.has_sources() && options.classify_operands()?.iter().any(is_unsupported) {
            return Err(Error::UnsupportedOperand);
        }
        let limits = get_changed_limits(options.limits);
        let mut writer = Self { has_demo: options.demo, ..Self::default() };
        writer.header += if options.demo { "" } else { HEADER };
        if options.resources_as_tools {
            writer.header +=
                "resources_as_tools = true    # lets the model list and read every resource\n";
        }
        if options.demo {
            let keys = format_keys(&limits).replace("url = \"\"\n", "");
            writer.header += &DEMO_TEXT.replacen("\nad_hoc = ", &format!("\n{keys}ad_hoc = "), 1);
        }
        if options.has_sources() {
            writer.add_local_sources(&Config::from_local_operands(options)?, &limits)?;
            writer.add_external_sources(PortableSources::new(options)?, &limits)?;
        }
        Ok(writer)
    }

    /// Whether the file has any source, and not only commented-out examples.
    pub fn has_sources(&self) -> bool {
        self.has_demo || !self.tables.is_empty()
    }

    /// The variables that replace secrets, each with a description of its value.
    pub fn variables(&self) -> &IndexMap<String, String> {
        &self.variables
    }

    /// Returns the text of the file.
    pub fn to_text(&self) -> String {
        let tables = if self.has_sources() { &self.tables } else { EXAMPLE_SOURCES };
        [self.header.as_str(), tables, if self.has_demo { "" } else { EXAMPLE_ENTRY }].concat()
    }

    /// Creates the file at `path`.
    ///
    /// # Errors
    ///
    /// If `path` exists, or cannot be written.
    pub fn create_file(&self, path: &Path) -> Result<(), Error> {
        let staged = Replacement::stage_public(path, self.to_text().as_bytes());
        let problem = "already exists, and is unchanged";
        staged.and_then(Replacement::commit_new).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => Error::UnusablePath { path: path.into(), problem },
            _ => Error::from_write(path, error),
        })
    }

    fn add_local_sources(&mut self, config: &Config, limits: &DatabaseConfig) -> Result<(), Error> {
        for database in config.databases.iter().filter(|database| database.file().is_none()) {
            let (url, password) = match database.resolve_location()? {
                DatabaseLocation::Url(url) => self.extract_password(&database.name, url.trim()),
                _ => (escape_references(require_utf8(&database.settings.url)?), None),
            };
            let format_file =
                |path: &std::path::PathBuf| Ok(escape_references(require_utf8(path)?).into());
            let files =
                database.settings.files.iter().map(format_file).collect::<Result<_, Error>>()?;
            let settings =
                DatabaseConfig { url: url.into(), files, password, ad_hoc: true, ..limits.clone() };
            self.add_table("databases", &database.name, &settings);
        }
        let current = env::current_dir().and_then(|path| path.canonicalize());
        let current = current.map_err(|error| Error::from_read(".", error))?;
        let format_path = |path: &Path| {
            let path = require_utf8(path.strip_prefix(&current).unwrap_or(path))?;
            Ok::<_, Error>(escape_references(if path.is_empty() { "." } else { path }).into())
        };
        for Section { name, settings, .. } in &config.directories {
            let path = format_path(&settings.path)?;
            self.add_table("folders", name, &DirectoryConfig { path, ..*settings });
        }
        if config.skills.len() > 1 {
            let problem = "can be given only once here, since a tercet.toml has one `[skills]`";
            return Err(Error::InvalidOption { option: "--skills", problem });
        }
        for Section { settings, .. } in &config.skills {
            let settings = SkillsConfig { path: format_path(&settings.path)? };
            self.tables += &format!("\n[skills]\n{}", format_keys(&settings));
        }
        Ok(())
    }

    fn add_external_sources(
        &mut self,
        mut sources: PortableSources,
        limits: &DatabaseConfig,
    ) -> Result<(), Error> {
        for server in sources.list_servers() {
            self.add_server(&server.name, &sources.build_remote_config(&server.argument));
        }
        for api in sources.list_apis() {
            let spec = match &api.source {
                Operand::ApiFile(path) => escape_references(require_utf8(path)?),
                _ => api.argument.to_config_value(),
            };
            let (timeout, max_bytes) = (limits.timeout, limits.max_bytes);
            let settings = ApiConfig { timeout, max_bytes, ..sources.build_api_config(spec) };
            self.add_table("apis", &api.name, &settings);
        }
        if let Some((name, settings)) = sources.build_program_config() {
            self.add_server(&name, &settings);
        }
        sources.secrets.retain(|name, _| self.tables.contains(&format!("${{{name}}}")));
        self.variables.extend(sources.secrets);
        Ok(())
    }

    /// Adds a server under a name that is made distinct, and valid as a namespace.
    pub(crate) fn add_server(&mut self, name: &str, settings: &ServerConfig) {
        let base = Some(join_words(name, "-")).filter(|name| !name.is_empty());
        let is_taken = |name: &str| self.tables.contains(&format!("\n[servers.{name}]\n"));
        let name = find_free_name(base.as_deref().unwrap_or("server"), '-', is_taken);
        self.add_table("servers", &name, settings);
    }

    pub(crate) fn add_table(&mut self, kind: &str, name: &str, settings: &impl Serialize) {
        self.tables += &format!("\n[{kind}.{}]\n{}", Key::new(name), format_keys(settings));
    }

    /// Returns the values of `url` and `password`. If a secret can be among the options, or its end
    /// is ambiguous, the whole URL becomes a variable.
    fn extract_password(&mut self, database: &str, url: &str) -> (String, Option<String>) {
        let (scheme, user_info, address) = split_url(url);
        let query = address.split_once('?').unwrap_or_default().1.to_ascii_lowercase();
        let secret_words = ["pass", "pwd", "token", "secret", "credential", "%"];
        if secret_words.iter().any(|word| query.contains(word)) || user_info.contains('?') {
            (self.add_variable(database, "URL"), None)
        } else if let Some((user, _)) = user_info.split_once(':') {
            let url = escape_references(&format!("{scheme}://{user}@{address}"));
            (url, Some(self.add_variable(database, "password")))
        } else {
            (escape_references(url), None)
        }
    }

    /// Adds a variable for `part` of `database`, and returns a reference like `${SHOP_PASSWORD}`.
    fn add_variable(&mut self, database: &str, part: &str) -> String {
        let name = format!("{database}_{part}").to_ascii_uppercase();
        let mut name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        while name.starts_with(|first: char| first.is_ascii_digit())
            || self.variables.contains_key(&name)
        {
            name.insert_str(0, "DB_");
        }
        self.variables.insert(name.clone(), format!("the {part} of {database}"));
        format!("${{{name}}}")
    }
}

/// Returns settings that have only the configured `limits`.
fn get_changed_limits(limits: Limits) -> DatabaseConfig {
    let ConfiguredLimits { max_rows, max_bytes, timeout } = limits.get_configured();
    DatabaseConfig {
        max_rows,
        max_bytes,
        timeout: timeout.map(|timeout| timeout.as_secs_f64()),
        ..DatabaseConfig::default()
    }
}

/// Formats a line for each key of `settings` that is set. TOML reads JSON's scalars and arrays.
fn format_keys(settings: &impl Serialize) -> String {
    let format_lines = |(key, value): (String, Value)| match (&*key, value) {
        ("ad_hoc", _) => "ad_hoc = true    # lets the model write its own read-only SQL\n".into(),
        ("history", _) => "history = true    # history can hold secrets that were deleted\n".into(),
        (_, Value::Object(members)) => {
            let format_line = |(name, value)| format!("{key}.{} = {value}\n", Key::new(name));
            members.into_iter().map(format_line).collect()
        }
        (_, Value::Array(items)) => {
            format!("{key} = [{}]\n", Vec::from_iter(items.iter().map(Value::to_string)).join(", "))
        }
        (_, value) => format!("{key} = {value}\n"),
    };
    to_table(settings).into_iter().map(format_lines).collect()
}
