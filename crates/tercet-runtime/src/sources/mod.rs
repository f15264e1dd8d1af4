//! Opens each kind of source, other than servers, in one function.

pub(crate) mod apis;
pub(crate) mod databases;
mod skills;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use tercet::Provider;
use tercet::fs::FileFingerprint;
use tercet_config::format::{DirectoryConfig, PromptsConfig};
use tercet_config::secret_files::{create_secret_files, list_secret_files};
use tercet_config::text_file::read_text;
use tercet_config::{Config, Diagnostic, Diagnostics, Origin, Section, TrustLevel, make_absolute};
use tercet_gateway::{SavedCatalog, SavedServer, ToolRules};
use tercet_sources::declared::{self, Entry};
use tercet_sources::{Folder, Folders, PromptFiles, SecretFiles};
use tercet_sql::Database;

use crate::budget::resolve_model;
use crate::error::Error;
use crate::source_set::{Source, SourceCache, SourceInfo, SourceSet, run_blocking};
use crate::status::SourceDetails;

/// Maximum number of warnings about the definitions of one saved catalogue.
const MAX_CATALOG_WARNINGS: usize = 20;

/// The process-wide set of secret files, so that exclusions persist across reloads.
static SECRET_FILES: LazyLock<SecretFiles> = LazyLock::new(create_secret_files);

/// The loaded entries of one file, and those of them with `resources_as_tools`.
type LoadedEntries = (Arc<dyn Provider>, Option<Arc<dyn Provider>>);

/// Opens the sources of a configuration. It continues after an error, to report all of them.
#[derive(Default)]
pub(crate) struct SourceBuilder {
    config: Arc<Config>,
    set: SourceSet,
    /// For each of `config.databases`, the database unless it has an error.
    databases: Vec<Option<Arc<Database>>>,
    directories: Vec<Arc<Folder>>,
    pub(crate) errors: Diagnostics,
}

/// Opens the databases, directories and prompt files of `config`, and contacts no server.
///
/// # Errors
///
/// If any of them is missing or invalid, or the search model or the audit log's path is.
pub async fn validate_sources(config: Config) -> Result<(), Error> {
    resolve_model(&config)?;
    if let Some(path) = config.options.audit.as_deref().map(make_absolute)
        && (path.is_dir() || !path.parent().is_some_and(Path::is_dir))
    {
        let problem = "must name a file in a directory that exists";
        return Err(tercet_config::Error::InvalidOption { option: "--audit", problem }.into());
    }
    let builder = SourceBuilder::open_files(Arc::new(config), SourceCache::default()).await;
    Ok(builder.errors.into_result()?)
}

impl SourceBuilder {
    /// Opens the uncached databases, directories, prompt files and documents, and contacts no server.
    pub(crate) async fn open_files(config: Arc<Config>, cache: SourceCache) -> Self {
        let mut builder = Self { config: config.clone(), ..Self::default() };
        (builder.set.resources_as_tools, builder.set.cache) = (config.resources_as_tools, cache);
        builder.set.instructions.clone_from(&config.instructions);
        let mut builder = run_blocking(move || {
            list_secret_files(&config).into_iter().for_each(|file| SECRET_FILES.add_file(file));
            for section in &config.databases {
                let database = builder.open_database(section);
                builder.databases.push(builder.errors.record(database));
            }
            for section in &config.directories {
                let directory = builder.open_directory(section);
                builder.directories.extend(builder.errors.record(directory));
            }
            for section in &config.prompts {
                let result = builder.open_prompts(section);
                builder.errors.record(result);
            }
            for section in &config.skills {
                let result = builder.open_skills(section);
                builder.errors.record(result);
            }
            builder
        })
        .await;
        builder.open_apis(false).await;
        builder
    }

    /// Loads the declared entries, whose databases check their SQL, the documents at URLs and the
    /// saved catalogues.
    pub(crate) async fn finish_set(mut self) -> Result<SourceSet, Error> {
        let config = self.config.clone();
        self.check_databases(None).await;
        for section in &config.entries {
            let result = self.load_entries(section).await;
            self.errors.record(result);
        }
        self.open_apis(true).await;
        std::mem::take(&mut self.errors).into_result()?;
        run_blocking(move || {
            self.add_shared_providers()?;
            let SourceSet { sources, summaries, cache, .. } = &mut self.set;
            for path in &config.catalogs {
                let servers = cache.reuse_or_open(("catalog", path), || open_catalog(path))?;
                sources.extend_from_slice(&servers);
                summaries.push(format!("{} (a saved catalogue, definitions only)", path.display()));
            }
            Ok(self.set)
        })
        .await
    }

    fn open_directory(
        &mut self,
        section: &Section<DirectoryConfig>,
    ) -> Result<Arc<Folder>, Diagnostic> {
        let Section { name, settings, .. } = section;
        let path = section.resolve_path(&["path"], &settings.path)?;
        let key = ("directory", name, &path, get_file_id(&path), settings.history);
        let reject = |key, error: &dyn Display| section.build_diagnostic(&[key], error);
        let directory = self.set.cache.reuse_or_open(key, || {
            let mut directory = Folder::open(&path).map_err(|error| reject("path", &error))?;
            if settings.history {
                directory = directory.with_history().map_err(|error| reject("history", &error))?;
            }
            Ok::<_, Diagnostic>(directory.with_name(name).with_secret_files(SECRET_FILES.clone()))
        })?;
        if settings.resources_as_tools {
            let files = Folders::new([Folder::clone(&directory)]);
            self.add_model_resources(Arc::new(files.map_err(|error| reject("path", &error))?));
        }
        let kind = if settings.history { "directory with history" } else { "directory" };
        self.add_summary(section, format!("{name} ({kind})"));
        Ok(directory)
    }

    fn open_prompts(&mut self, section: &Section<PromptsConfig>) -> Result<(), Diagnostics> {
        let path = section.resolve_path(&["path"], &section.settings.path)?;
        // Prompts are served from memory, so each edit reads them again to apply new exclusions.
        let prompts = PromptFiles::open_valid_files(&path, SECRET_FILES.clone());
        let prompts = prompts.map_err(|errors| {
            let locate = |error| section.build_diagnostic(&["path"], error);
            Diagnostics(errors.0.iter().map(locate).collect())
        })?;
        for error in prompts.errors() {
            tracing::warn!("this prompt file is not served: {error}");
        }
        self.add_summary(section, format!("{} (prompt files)", prompts.names().join(", ")));
        let label = format!("the prompt files of {}", get_file_path(section).display());
        self.add_builtin(label, Arc::new(prompts)).details = describe_section("prompts", section);
        Ok(())
    }

    async fn load_entries(
        &mut self,
        section: &Section<IndexMap<String, Entry>>,
    ) -> Result<(), Diagnostics> {
        let Some(file) = section.file() else { return Ok(()) };
        let databases = self.config.databases.iter().zip(&self.databases);
        let databases = databases
            .filter(|(other, _)| other.file().is_some_and(|other| Arc::ptr_eq(other, file)))
            .map(|(_, database)| database.clone());
        // Without one of its databases, each entry that uses it would only repeat that error.
        let Some(databases) = databases.collect::<Option<Vec<_>>>() else { return Ok(()) };
        let key = ("entries", file.path(), section.to_json(), list_addresses(&databases));
        let key = format!("{key:?}");
        let entries = match self.set.cache.reuse_value::<LoadedEntries>(&key) {
            Some(entries) => entries,
            None => {
                let (variables, limits) = (file.variables().clone(), self.config.options.limits);
                let scope = declared::LoadContext {
                    directory: file.get_directory(),
                    databases,
                    variables,
                    limits,
                };
                let loaded =
                    declared::load_entries(&section.settings, &scope).await.map_err(|errors| {
                        let errors = errors.iter().map(|error| (&error.keys, &error.message));
                        let errors =
                            errors.map(|(keys, text)| section.build_diagnostic(keys, text));
                        Diagnostics(errors.collect())
                    })?;
                let entries: LoadedEntries = (
                    Arc::new(loaded.routes),
                    loaded.tool_routes.map(|routes| Arc::new(routes) as _),
                );
                self.set.cache.insert_value(key, entries)
            }
        };
        let names = Vec::from_iter(section.settings.keys().map(String::as_str));
        self.add_summary(section, format!("{} (declared)", names.join(", ")));
        self.add_builtin(file.path().display().to_string(), entries.0.clone()).details =
            describe_section("entries", section);
        entries.1.iter().for_each(|routes| self.add_model_resources(routes.clone()));
        Ok(())
    }

    /// Adds one provider for all ad hoc databases, which share two tools, and one for directories.
    fn add_shared_providers(&mut self) -> Result<(), Diagnostic> {
        let databases = self.config.databases.iter().zip(&self.databases);
        let databases = Vec::from_iter(databases.filter_map(|(section, database)| {
            database.clone().filter(|_| section.settings.ad_hoc)
        }));
        if !databases.is_empty() {
            let details = SourceDetails::Databases(databases.clone());
            let provider = tercet_sql::provider(databases).map_err(Diagnostic::from_message)?;
            self.add_builtin("the databases".into(), Arc::new(provider)).details = details;
        }
        if !self.directories.is_empty() {
            let directories = self.directories.iter().map(|directory| Folder::clone(directory));
            let key = ("directories", list_addresses(&self.directories));
            let provider = self.set.cache.reuse_or_open(key, || Folders::new(directories));
            let label =
                if self.directories.len() == 1 { "the directory" } else { "the directories" };
            let names = self.config.directories.iter().map(|section| section.name.clone());
            let details = SourceDetails::Local { kind: "directory", names: names.collect() };
            self.add_builtin(label.into(), provider.map_err(Diagnostic::from_message)?).details =
                details;
        }
        Ok(())
    }

    fn add_builtin(&mut self, label: String, provider: Arc<dyn Provider>) -> &mut Source {
        self.set.sources.push_mut(Source::new_builtin(label, provider))
    }

    fn add_model_resources(&mut self, provider: Arc<dyn Provider>) {
        self.set.model_resources.push(Source::new_builtin("a source", provider));
    }

    /// Adds a summary. It names a section's file, since its path or URL can come from a variable.
    fn add_summary<T>(&mut self, section: &Section<T>, description: String) {
        self.set.summaries.push(match &section.origin {
            Origin::CommandLine(argument) => format!("{description}: {argument}"),
            Origin::File(file, _) => format!("{description}: in {}", file.path().display()),
        });
    }
}

fn open_catalog(path: &Path) -> Result<Vec<Source>, Error> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let (servers, skipped) = SavedCatalog::parse_servers(read_text(path)?, &stem)
        .map_err(|cause| Error::InvalidCatalog { path: path.into(), cause })?;
    for definition in skipped.iter().take(MAX_CATALOG_WARNINGS) {
        tracing::warn!("{}: skipped {definition}", path.display());
    }
    if skipped.len() > MAX_CATALOG_WARNINGS {
        tracing::warn!("{}: skipped {} more", path.display(), skipped.len() - MAX_CATALOG_WARNINGS);
    }
    let convert_server = |SavedServer { name, lists, catalog, .. }| {
        let rules = name.as_ref().map(|_| ToolRules::default());
        let label = name.unwrap_or_else(|| path.display().to_string());
        let info = SourceInfo { label, rules, ..SourceInfo::default() };
        let (trust_level, details) = (TrustLevel::Untrusted, SourceDetails::Catalog);
        Source { info, provider: Arc::new(catalog), trust_level, saved_lists: Some(lists), details }
    };
    Ok(servers.into_iter().map(convert_server).collect())
}

/// Describes the source of `section` for the status, under the name of its table.
fn describe_section<T>(kind: &'static str, section: &Section<T>) -> SourceDetails {
    SourceDetails::Local { kind, names: vec![section.name.clone()] }
}

fn get_file_path<T>(section: &Section<T>) -> &Path {
    section.file().map_or(Path::new(""), |file| file.path())
}

/// Returns an id that changes when `path` is replaced or retargeted. It includes the canonical
/// path, which sources retain, since a target can be renamed or reuse an inode number.
fn get_file_id(path: &Path) -> Option<(PathBuf, Option<(u64, u64)>)> {
    Some((path.canonicalize().ok()?, FileFingerprint::from_path(path)?.file_id()))
}

/// Lists the addresses of `values`, which identify cached values while they are reused.
fn list_addresses<T>(values: &[Arc<T>]) -> Vec<usize> {
    values.iter().map(|value| Arc::as_ptr(value).addr()).collect()
}
