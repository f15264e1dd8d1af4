//! Opens a database with the settings of its section, and checks the rules that apply to it.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tercet::invisible_chars::escape_unicode;
use tercet::{did_you_mean, matches_glob};
use tercet_config::format::{CommandLine, DatabaseConfig, FileEngine, HttpConfig};
use tercet_config::{Config, ConfigFile, DatabaseLocation, Diagnostic, Diagnostics, Section};
use tercet_sql::{
    DataFiles, Database, ExclusionProblem, Exclusions, OpenError, PasswordCommand, PatternKind,
};
use tokio::time::timeout;

use super::{SourceBuilder, get_file_id, get_file_path};
use crate::source_set::SourceSet;

/// Maximum wait at load for the verification of a database's exclusions.
const VERIFICATION_TIMEOUT: Duration = Duration::from_secs(3);

impl SourceBuilder {
    pub(super) fn open_database(
        &mut self,
        section: &Section<DatabaseConfig>,
    ) -> Result<Arc<Database>, Diagnostics> {
        let Section { name, settings, .. } = section;
        let mut errors = Diagnostics::default();
        let password =
            settings.password.as_ref().map(|text| section.expand_text(&["password"], text));
        let password = errors.record(password.transpose());
        let credentials = password.zip(errors.record(expand_password_command(section)));
        let inputs = credentials.zip(errors.record(section.resolve_location()));
        let [notes, dbt] =
            [("notes", &settings.notes), ("dbt", &settings.dbt)].map(|(key, path)| {
                errors.record(
                    path.as_ref().map(|path| section.resolve_path(&[key], path)).transpose(),
                )
            });
        let (((password, command), location), (notes, dbt)) =
            inputs.zip(notes.zip(dbt)).ok_or(errors)?;
        let limits = self.config.options.limits.with_configured(tercet_sql::ConfiguredLimits {
            max_rows: settings.max_rows,
            max_bytes: settings.max_bytes,
            timeout: settings.timeout.map(Duration::from_secs_f64),
        });

        let file_id =
            if let DatabaseLocation::Path(path) = &location { get_file_id(path) } else { None };
        let relations = &settings.allow_relations;
        let exclusions = build_exclusions(section)?;
        let rules = (&settings.allow_functions, &exclusions);
        let key = (get_file_path(section), name, &location, file_id, &password, limits, relations);
        // The database reads its notes and manifest again by itself, after each edit.
        let key = (key, &settings.description, &notes, &dbt);
        let engine = settings.engine.unwrap_or_default();
        let key = (key, engine, &command);
        let url_key = if settings.has_files() { "files" } else { "url" };
        let reject_url = |error: &dyn Display| section.build_diagnostic(&[url_key], error);
        let database = self.set.cache.reuse_or_open(("database", key, rules), || {
            let database = match (&location, password.as_deref()) {
                (DatabaseLocation::Url(url), _) if let Some(words) = &command => {
                    Database::open_with_password_command(
                        url,
                        build_password_command(section, words),
                    )
                }
                _ if command.is_some() => {
                    let message = "Only a database on a server takes a password.";
                    return Err(section.build_diagnostic(&["password_command"], message));
                }
                (DatabaseLocation::Demo, _) => Ok(Database::demo()),
                (DatabaseLocation::Files(files), _) => open_files(files.clone(), engine),
                (DatabaseLocation::Url(url), password) => Database::open(url, password),
                (DatabaseLocation::Path(path), password) => Database::open(path, password),
            };
            let mut database = database.map_err(|error| reject_url(&error))?;
            for (index, relation) in relations.iter().enumerate() {
                let keys = ["allow_relations", &index.to_string()];
                let result = database.allow_relation(relation);
                result.map_err(|error| section.build_diagnostic(&keys, error))?;
            }
            if let Some(description) = &settings.description {
                database = database.with_description(description);
            }
            if let Some(path) = &notes {
                let result = database.with_notes_file(path);
                database = result.map_err(|error| section.build_diagnostic(&["notes"], error))?;
            }
            if let Some(path) = &dbt {
                let result = database.with_dbt_manifest(path);
                database = result.map_err(|error| section.build_diagnostic(&["dbt"], error))?;
            }
            for (index, function) in settings.allow_functions.iter().enumerate() {
                let keys = ["allow_functions", &index.to_string()];
                let result = database.allow_function(function);
                result.map_err(|error| section.build_diagnostic(&keys, error))?;
            }
            if !database.supports_exclusions()
                && let Some((kind, _)) =
                    list_patterns(settings).iter().find(|key| !key.1.is_empty())
            {
                let dialect = database.dialect();
                let message = format!(
                    "{dialect} cannot enforce `{kind}`. Serve a database without that data."
                );
                return Err(section.build_diagnostic(&[kind.to_string()], message));
            }
            let database = database.with_exclusions(exclusions.clone());
            Ok::<_, Diagnostic>(database.with_name(name).with_limits(limits))
        })?;

        if settings.ad_hoc {
            let access = if section.file().is_some() { "read-only ad hoc" } else { "read-only" };
            self.add_summary(section, format!("{name} ({}, {access})", database.dialect()));
        }
        if settings.resources_as_tools {
            let schema = tercet_sql::provider([database.clone()]);
            self.add_model_resources(Arc::new(schema.map_err(|error| reject_url(&error))?));
        }
        self.set.databases.push((section.clone(), database.clone()));
        Ok(database)
    }

    pub(crate) fn list_databases(&self) -> impl Iterator<Item = &Database> {
        self.databases.iter().flatten().map(Arc::as_ref)
    }

    /// Checks the scopes' database rules, and the exclusions of each database that answers in time.
    /// With a `selected` database, only its exclusions are checked, and without warnings.
    pub(crate) async fn check_databases(&mut self, selected: Option<&str>) {
        let config = self.config.clone();
        for http in list_http_sections(&config) {
            self.check_scopes(&http);
        }
        let opened = config.databases.iter().zip(&self.databases);
        let checks = opened.filter_map(|(section, database)| {
            let database = database.as_ref()?;
            let is_selected = selected.is_none_or(|name| name == section.name);
            is_selected.then(|| check_exclusions(section, database, selected.is_none()))
        });
        let errors = join_all(Vec::from_iter(checks)).await;
        self.errors.0.extend(errors.into_iter().flatten());
    }

    /// Rejects a scope that names an unknown database, or a role that an engine cannot apply.
    fn check_scopes(&mut self, http: &Section<HttpConfig>) {
        let names = Vec::from_iter(self.config.databases.iter().map(|section| &section.name));
        for (scope, settings) in &http.settings.scopes {
            let mut reject = |key, message: String| {
                self.errors.0.push(http.build_diagnostic(&["scopes", scope, key], message));
            };
            for pattern in settings.databases.iter().flatten() {
                if !names.iter().any(|name| matches_glob(pattern, name)) {
                    let suggestion = did_you_mean(pattern, &names);
                    reject("databases", format!("There is no database `{pattern}`.{suggestion}"));
                }
            }
            let Some(role) = &settings.database_role else { continue };
            let mut databases = self.databases.iter().flatten();
            let unsupported =
                databases.find(|db| settings.has_database(db.name()) && !db.has_roles());
            let message = match unsupported {
                Some(database) => format!(
                    "`{}` is {}, which has no roles. Set `databases` to this scope's PostgreSQL \
                     and Trino databases.",
                    database.name(),
                    database.dialect()
                ),
                None if !names.iter().any(|name| settings.has_database(name)) => {
                    "This scope has no database that the role could apply to.".into()
                }
                None if role == "none"
                    || role.trim() != role
                    || role.contains(char::is_control) =>
                {
                    "This is not a valid name of a role.".into()
                }
                None => continue,
            };
            reject("database_role", message);
        }
    }
}

impl SourceSet {
    /// Suspends each database to which `files` add an exclusion, and resumes the others. An edit
    /// that cannot be applied then leaves nothing readable that it hides.
    pub(crate) fn suspend_databases(&self, files: &[Arc<ConfigFile>]) {
        for (section, database) in &self.databases {
            let path = section.file().map(|file| file.path());
            let file = files.iter().find(|file| Some(file.path()) == path);
            let settings = &section.settings;
            if let Some(is_stale) =
                file.and_then(|f| settings.lacks_exclusions_of(f, &section.name))
            {
                database.set_suspended(is_stale);
            }
        }
    }
}

/// Returns the words of `password_command`. A variable's value is never split.
fn expand_password_command(
    section: &Section<DatabaseConfig>,
) -> Result<Option<Vec<String>>, Diagnostic> {
    let words = section.settings.password_command.as_ref().and_then(CommandLine::to_words);
    let expand_word = |word: &String| section.expand_text(&["password_command"], word);
    words.map(|words| words.iter().map(expand_word).collect()).transpose()
}

/// Builds a command that runs in the directory of the section's file.
fn build_password_command(section: &Section<DatabaseConfig>, words: &[String]) -> PasswordCommand {
    let directory = section.file().map_or(".".into(), |file| file.get_directory());
    let mut words = words.iter();
    // A bare name is looked up on the `PATH`.
    let program = match words.next().map_or_default(PathBuf::from) {
        path if path.components().count() > 1 => directory.join(path),
        name => name,
    };
    PasswordCommand::new(program, words).with_working_directory(directory)
}

fn list_http_sections(config: &Config) -> impl Iterator<Item = Section<HttpConfig>> {
    config.files.iter().filter_map(|file| file.get_valid_http().ok()?)
}

/// Returns the distinct roles that scopes name for the database `name`.
pub(crate) fn list_roles(config: &Config, name: &str) -> Vec<String> {
    let scopes = list_http_sections(config).flat_map(|http| http.settings.scopes.into_values());
    let roles = scopes.filter(|scope| scope.has_database(name)).filter_map(|s| s.database_role);
    Vec::from_iter(BTreeSet::from_iter(roles))
}

fn list_patterns(settings: &DatabaseConfig) -> [(PatternKind, &[String]); 3] {
    [
        (PatternKind::IncludeTables, settings.include_tables.as_deref().unwrap_or_default()),
        (PatternKind::ExcludeTables, &settings.exclude_tables),
        (PatternKind::ExcludeColumns, &settings.exclude_columns),
    ]
}

fn build_exclusions(section: &Section<DatabaseConfig>) -> Result<Exclusions, Diagnostic> {
    let mut exclusions = Exclusions::default();
    for (kind, patterns) in list_patterns(&section.settings) {
        for (index, pattern) in patterns.iter().enumerate() {
            let keys = [kind.to_string(), index.to_string()];
            let result = exclusions.add_pattern(kind, pattern);
            result.map_err(|error| section.build_diagnostic(&keys, error))?;
        }
    }
    Ok(exclusions)
}

/// Returns an error for each exclusion that names nothing. With `logs_warnings`, it logs the other
/// problems, which a change in the database can resolve while the server runs.
async fn check_exclusions(
    section: &Section<DatabaseConfig>,
    database: &Database,
    logs_warnings: bool,
) -> Vec<Diagnostic> {
    let max_wait = if logs_warnings { VERIFICATION_TIMEOUT } else { Duration::MAX };
    // Each query repeats the verification, so nothing is served unverified.
    let Ok(Ok(problems)) = timeout(max_wait, database.verify_exclusions(None)).await else {
        return Vec::new();
    };
    let (mut errors, mut reports_exposure) = (Vec::new(), section.settings.ad_hoc);
    for problem in problems {
        let (name, text) = (&section.name, escape_unicode(&problem.to_string()).to_string());
        match &problem {
            ExclusionProblem::UnknownName { kind, .. } => {
                errors.push(section.build_diagnostic(&[kind.to_string()], text));
            }
            _ if !logs_warnings => {}
            _ if !problem.blocks_queries() => tracing::warn!("in the database `{name}`, {text}"),
            _ if std::mem::take(&mut reports_exposure) => tracing::warn!(
                "ad hoc SQL is not served with the login of `{name}`: {text}. `tercet grants` \
                 prints the SQL for a login with exactly the configured rights."
            ),
            _ => {}
        }
    }
    errors
}

/// Opens `files` with the user's cache directory.
fn open_files(files: DataFiles, engine: FileEngine) -> Result<Database, OpenError> {
    let configured = std::env::var_os("TERCET_DATA_DIR").filter(|value| !value.is_empty());
    let get_default = || Some(dirs::cache_dir()?.join("tercet").join("data"));
    let files =
        DataFiles { cache_directory: configured.map(Into::into).or_else(get_default), ..files };
    match engine {
        FileEngine::Sqlite => Database::from_files(files),
        FileEngine::Duckdb => Database::duckdb_from_files(files),
    }
}
