//! [`Config`], and the lowering of files and operands into it.

use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use tercet_sources::declared::Entry;
use tercet_sql::{DataFiles, Database, is_data_file};

use crate::apis::list_operand_apis;
use crate::environment::{Environment, find_work_tree, get_stem};
use crate::error::{Diagnostic, Diagnostics, Error, ServerError};
use crate::file::{ConfigFile, Origin, Section};
use crate::format::{
    ApiConfig, AuditConfig, BudgetConfig, DatabaseConfig, DirectoryConfig, Document, MessageLimits,
    PromptsConfig, ServerConfig, SkillsConfig,
};
use crate::gateways::{Gateway, ResolvedOperands};
use crate::host_source::HostSource;
use crate::options::{Operand, Options, find_free_name, get_scheme};
use crate::servers::{ServerSource, list_unnamed_servers};

/// The `url` of the sample shop.
pub(crate) const DEMO_URL: &str = "demo:shop";

const NOTHING_EXPOSED: &str = "This file exposes nothing. Add `ad_hoc = true` to a \
    `[databases.NAME]`, or a `[folders.NAME]`, `[prompts]` or `[skills]` with a `path`, \
    or a `[servers.NAME]` with a `command` or a `url`, or an `[apis.NAME]` with a `spec`, \
    or an `[expose.NAME]` \
    with a body (`sql`, `http`, `command` or `text`) and a `tool`, `resource` or `prompt`. \
    `tercet init --demo` writes an example.";

/// All sources and settings, merged from the operands and the configuration files.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Config {
    /// The databases. The names of those with `ad_hoc` are distinct.
    pub databases: Vec<Section<DatabaseConfig>>,
    /// The directories whose files are resources.
    pub directories: Vec<Section<DirectoryConfig>>,
    /// The directories of prompt files.
    pub prompts: Vec<Section<PromptsConfig>>,
    /// The directories of skills.
    pub skills: Vec<Section<SkillsConfig>>,
    /// The `[expose]` table of each file. Its entries use the databases of that file.
    pub entries: Vec<Section<IndexMap<String, Entry>>>,
    /// The enabled servers: first those that files name, and then those of the command line.
    pub servers: Vec<ServerSource>,
    /// The enabled APIs: first those that files name, and then those of the command line.
    pub apis: Vec<Section<ApiConfig>>,
    /// The paths of the saved catalogues.
    pub catalogs: Vec<PathBuf>,
    /// Whether the model may list and read every resource.
    pub resources_as_tools: bool,
    /// The lowest limits that the files set on messages.
    pub message_limits: MessageLimits,
    /// The `[budget]` of each file that has one.
    pub budgets: Vec<Section<BudgetConfig>>,
    /// The `instructions` of each file that has them.
    pub instructions: Vec<String>,
    /// `[audit]`, which one file may have.
    pub audit: Option<Section<AuditConfig>>,
    /// Each host's file as it was parsed.
    pub host_files: Vec<HostSource>,
    /// Each `tercet.toml` as it was parsed, after the demo's.
    pub files: Vec<Arc<ConfigFile>>,
    /// The command-line options, which set default limits and override the budget and the locks.
    pub options: Options,
    resolved: ResolvedOperands,
}

/// The resolved `url` or `files` of a database.
#[derive(Debug)]
pub enum DatabaseLocation {
    /// The sample shop.
    Demo,
    /// A database server. The URL can contain a password, which `Debug` prints.
    Url(String),
    /// A SQLite file.
    Path(PathBuf),
    /// Data files, without a cache directory.
    Files(DataFiles),
}

impl Config {
    /// Loads one `tercet.toml` or host's file, with the default options.
    ///
    /// # Errors
    ///
    /// Those of [`load`](Self::load).
    pub fn from_file(path: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::load(Options { operands: vec![path.into()], ..Options::default() })
    }

    /// Reads the files that `options` name, and lowers them together with the other operands.
    ///
    /// # Errors
    ///
    /// If there is no source, an option is invalid, or a file is unreadable or invalid. An unusable
    /// entry for a server is no error: see [`ServerSource::error`].
    pub fn load(options: Options) -> Result<Self, Error> {
        let mut resolved = ResolvedOperands::new(&options)?;
        if resolved.operands.is_empty() && !options.has_sources() {
            return Err(Error::NoSource);
        }
        let demo = resolved.demo.then(|| Arc::new(ConfigFile::from_demo()));
        let files = demo.into_iter().chain(resolved.files.drain(..)).collect();
        let host_files = std::mem::take(&mut resolved.host_files);
        Self { options, resolved, ..Self::default() }.with_files(files, host_files)
    }

    /// Lowers only the demo and the databases, directories, skills and APIs among the operands.
    ///
    /// # Errors
    ///
    /// If an operand is invalid, or `history` has no directory.
    pub fn from_local_operands(options: &Options) -> Result<Self, Error> {
        let mut config = Self { options: options.clone(), ..Self::default() };
        if options.demo {
            let demo = Arc::new(ConfigFile::from_demo());
            config.add_document(&demo, demo.to_document()?)?;
        }
        config.add_local_operands(&options.classify_operands()?)?;
        Ok(config)
    }

    /// Lowers the same command line with other versions of [`files`](Self::files) and of
    /// [`host_files`](Self::host_files).
    ///
    /// # Errors
    ///
    /// If one of `files` is unreadable or invalid.
    pub fn with_files(
        &self,
        files: Vec<Arc<ConfigFile>>,
        host_files: Vec<HostSource>,
    ) -> Result<Self, Error> {
        self.lower_inputs(files, host_files, true)
    }

    /// Lowers the same files, without the operands that match `is_excluded` and, if
    /// `excludes_demo`, without the demo. The result may have no source.
    ///
    /// # Errors
    ///
    /// If an option needs one of the excluded operands.
    pub fn without_operands(
        mut self,
        is_excluded: impl Fn(&Operand) -> bool,
        excludes_demo: bool,
    ) -> Result<Self, Error> {
        let ResolvedOperands { operands, demo, .. } = &mut self.resolved;
        operands.retain(|operand| !is_excluded(operand));
        *demo &= !excludes_demo;
        let paths = Vec::from_iter(operands.iter().filter_map(Operand::as_server_file));
        self.host_files.retain(|file| paths.contains(&file.path()));
        self.files.retain(|file| file.snapshot().map_or(*demo, |_| paths.contains(&file.path())));
        self.lower_inputs(self.files.clone(), self.host_files.clone(), false)
    }

    /// The operands, including those behind gateways.
    pub fn operands(&self) -> &[Operand] {
        &self.resolved.operands
    }

    /// The hosts' entries that were replaced by the sources behind them.
    pub fn gateways(&self) -> &[Gateway] {
        &self.resolved.gateways
    }

    /// Whether the sample shop is among the sources.
    pub fn has_demo(&self) -> bool {
        self.resolved.demo
    }

    /// Lists the operands that can name servers.
    pub fn list_server_files(&self) -> impl Iterator<Item = &Path> {
        self.operands().iter().filter_map(Operand::as_server_file)
    }

    /// Returns the first `tercet.toml` that the command line names, or else the first host's file.
    pub fn find_main_file(&self) -> Option<&Path> {
        let is_explicit = |path: &Path| self.options.operands.iter().any(|operand| operand == path);
        let is_config = |path: &Path| self.operands().contains(&Operand::Config(path.into()));
        let files = self.list_server_files();
        let explicit = files.filter(|path| !self.options.has_sources() || is_explicit(path));
        explicit.min_by_key(|path| !is_config(path))
    }

    /// Lowers `files` and then the operands, since the source names in files cannot be changed.
    fn lower_inputs(
        &self,
        files: Vec<Arc<ConfigFile>>,
        host_files: Vec<HostSource>,
        requires_source: bool,
    ) -> Result<Self, Error> {
        let Self { options, resolved, .. } = self;
        let mut unnamed = list_unnamed_servers(options, self.operands(), &Environment::default())?;
        let documents = files.iter().map(|file| file.to_document());
        let documents = documents.collect::<Result<Vec<_>, _>>()?;
        if let Some(first) = files.first().filter(|_| requires_source)
            && documents.iter().all(Document::exposes_nothing)
            && options.command.is_empty()
            && resolved.operands.len() <= files.len()
        {
            return Err(first.build_diagnostic(&[], NOTHING_EXPOSED).into());
        }

        // An entry of a `tercet.toml` takes precedence over a host's, also when it is disabled.
        let mut host_servers = Vec::from_iter(host_files.iter().flat_map(HostSource::servers));
        let mut server_names =
            Vec::from_iter(host_files.iter().flat_map(HostSource::server_names).cloned());
        let mut overrides = Vec::new();
        for (file, document) in files.iter().zip(&documents) {
            for (name, entry) in &document.servers {
                host_servers.retain(|server| server.label != *name || entry.enabled != Some(false));
                match entry.is_override() {
                    true => overrides.push(file.to_section(&["servers", name], entry.clone())),
                    false => server_names.push(name.clone()),
                }
            }
        }
        let mut config =
            Self { options: options.clone(), resolved: resolved.clone(), ..Self::default() };
        config.resources_as_tools = options.resources_as_tools;
        for (file, document) in files.iter().zip(documents) {
            config.add_document(file, document)?;
        }
        host_servers.into_iter().for_each(|server| config.add_named_server(server.clone()));
        // Without some of the operands, an override can lack its server.
        config.apply_overrides(&overrides, requires_source.then_some(&server_names))?;
        // Servers from gateway arguments are deduplicated, and follow those of the command line.
        let is_in_use = |path: &Path| self.operands().contains(&Operand::HostFile(path.into()));
        let gateways = self.gateways().iter().filter(|gateway| is_in_use(&gateway.host_file));
        for server in gateways.flat_map(|gateway| &gateway.unnamed_servers) {
            if unnamed.iter().all(|other| other.label != server.label) {
                unnamed.push(server.clone());
            }
        }
        config.servers.append(&mut unnamed);
        config.add_local_operands(self.operands())?;
        let gateways = self.gateways().iter().filter(|gateway| is_in_use(&gateway.host_file));
        for api in gateways.flat_map(|gateway| &gateway.apis) {
            if config.apis.iter().all(|other| other.name != api.name) {
                config.apis.push(api.clone());
            }
        }
        config.check_api_names()?;
        for operand in self.operands() {
            if let Operand::Catalog(path) = operand {
                config.catalogs.push(path.clone());
            }
        }
        Ok(Self { files, host_files, ..config })
    }

    /// Fails if two APIs, or an API and a server, have one name, which is also their key in a lock.
    fn check_api_names(&self) -> Result<(), Diagnostics> {
        let duplicates = self.apis.iter().enumerate().filter(|(index, api)| {
            self.apis[..*index].iter().any(|other| other.name == api.name)
                || self.servers.iter().any(|server| server.label == api.name)
        });
        let errors = duplicates.map(|(_, api)| {
            let message = format!("Another API or server has the name `{}`.", api.name);
            api.build_diagnostic(&[] as &[&str], message)
        });
        Diagnostics(errors.collect()).into_result()
    }

    /// Applies `overrides` to the named servers. Each must name one of `server_names`, if given.
    fn apply_overrides(
        &mut self,
        overrides: &[Section<ServerConfig>],
        server_names: Option<&Vec<String>>,
    ) -> Result<(), Diagnostics> {
        let mut errors = Diagnostics::default();
        for table in overrides {
            errors.record(server_names.map_or(Ok(()), |names| table.require_server(names)));
            self.servers.retain_mut(|server| {
                let is_target = server.label == table.name;
                if is_target {
                    errors.record(table.apply_override(server));
                }
                !is_target || table.settings.enabled != Some(false)
            });
        }
        errors.into_result()
    }

    /// Adds the sections of `document`. It continues after an error, to report all of them.
    fn add_document(&mut self, file: &Arc<ConfigFile>, document: Document) -> Result<(), Error> {
        if document.exposes_nothing() && !document.has_global_settings() {
            tracing::warn!("{}", file.build_diagnostic(&[], NOTHING_EXPOSED));
        }
        let (root, mut errors) = (file.to_section(&[], ()), Vec::new());
        let mut reject = |keys: &[&str], text: &str| errors.push(root.build_diagnostic(keys, text));
        for table in ["databases", "folders", "servers", "apis", "expose"] {
            for (name, _) in file.json[table].as_object().into_iter().flatten() {
                if name.trim_matches(['.', ' ']).is_empty() || name.contains(char::is_control) {
                    reject(&[table, name], "This name is blank or has a control character.");
                }
            }
        }
        for (name, settings) in document.databases {
            let keys = |key| ["databases", &name, key];
            if let Some((key, message)) = settings.find_invalid_key() {
                reject(&keys(key), message);
            } else if settings.ad_hoc && self.has_ad_hoc_database(&name) {
                reject(&keys("ad_hoc"), "Another source has a database of this name.");
            } else if settings.resources_as_tools && !settings.ad_hoc {
                reject(&keys("resources_as_tools"), "This key requires `ad_hoc = true`.");
            }
            self.databases.push(file.to_section(&["databases", &name], settings));
        }
        for (name, settings) in document.directories {
            if self.directories.iter().any(|other| other.name == name) {
                reject(&["folders", &name], "Another source has a directory of this name.");
            }
            self.directories.push(file.to_section(&["folders", &name], settings));
        }
        for (name, settings) in document.servers {
            if let Some((key, message)) = settings.find_invalid_key() {
                reject(&["servers", &name, key], message);
            } else if settings.enabled != Some(false) && !settings.is_override() {
                let settings = settings.expand_entry(file);
                self.add_named_server(ServerSource::from_entry(&name, file.path(), settings));
            }
        }
        let apis = document.apis.into_iter().filter(|(_, api)| api.enabled != Some(false));
        self.apis.extend(apis.map(|(name, settings)| file.to_section(&["apis", &name], settings)));
        if let Some(settings) = document.audit
            && let Some(first) = self.audit.replace(file.to_section(&["audit"], settings))
        {
            let path = first.file().map_or_default(|file| file.path().display().to_string());
            reject(&["audit"], &format!("{path} has `[audit]` too. Keep one."));
        }
        self.instructions.extend(document.instructions.filter(|text| !text.trim().is_empty()));
        if !document.expose.is_empty() {
            self.entries.push(file.to_section(&["expose"], document.expose));
        }
        self.prompts.extend(document.prompts.map(|table| file.to_section(&["prompts"], table)));
        self.skills.extend(document.skills.map(|table| file.to_section(&["skills"], table)));
        self.budgets.extend(document.budget.map(|table| file.to_section(&["budget"], table)));
        self.resources_as_tools |= document.resources_as_tools;
        self.message_limits = self.message_limits.intersect(document.limits);
        Ok(Diagnostics(errors).into_result()?)
    }

    fn has_ad_hoc_database(&self, name: &str) -> bool {
        self.databases.iter().any(|database| database.settings.ad_hoc && database.name == name)
    }

    /// Adds `server`, unless an identical entry exists. A different one of that name is an error.
    fn add_named_server(&mut self, mut server: ServerSource) {
        if let Some(first) = self.servers.iter().find(|other| other.label == server.label) {
            if first.settings == server.settings {
                return;
            }
            let cause = ServerError::DuplicateName(first.file.clone().unwrap_or_default());
            let (name, file) = (server.label.clone(), server.file.clone().unwrap_or_default());
            server.error = Some(Error::InvalidServer { name, file, cause });
        }
        self.servers.push(server);
    }

    fn add_local_operands(&mut self, operands: &[Operand]) -> Result<(), Error> {
        self.apis.extend(list_operand_apis(&self.options, operands)?);
        let (mut databases, mut directories) = (Vec::new(), Vec::new());
        let resolve = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let get_name = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
        let get_parent_name = |path: &Path| get_name(resolve(path).parent()?);
        for operand in operands {
            let origin = Origin::CommandLine(operand.to_argument());
            let (url, name, qualifier) = match operand {
                Operand::Sqlite(path) => {
                    (path.clone(), get_stem(path), get_parent_name(path).or(Some("sqlite".into())))
                }
                Operand::DatabaseUrl(url) => {
                    // This parses the URL, and does not connect.
                    let database = Database::open(url, None).map_err(Diagnostic::from_message)?;
                    (url.into(), database.name().into(), Some(database.dialect().to_lowercase()))
                }
                Operand::Directory(operand_path) => {
                    let path = resolve(operand_path);
                    let name = get_name(&path::absolute(operand_path).unwrap_or_default())
                        .or_else(|| get_name(&path));
                    let (name, qualifier) = (name.unwrap_or("root".into()), get_parent_name(&path));
                    let origin = Origin::CommandLine(path.display().to_string());
                    let settings = DirectoryConfig { path, ..DirectoryConfig::default() };
                    directories.push((Section { name, settings, origin }, qualifier));
                    continue;
                }
                Operand::Skills(path) => {
                    let settings = SkillsConfig { path: resolve(path) };
                    self.skills.push(Section { name: "skills".into(), settings, origin });
                    continue;
                }
                _ => continue,
            };
            let settings = DatabaseConfig { url, ad_hoc: true, ..DatabaseConfig::default() };
            databases.push((Section { name, settings, origin }, qualifier));
        }
        let data_files = operands.iter().filter_map(|operand| match operand {
            Operand::DataFile(path) => Some((path.clone(), operand.to_argument())),
            _ => None,
        });
        let (files, arguments): (Vec<_>, Vec<_>) = data_files.unzip();
        if !files.is_empty() {
            let settings = DatabaseConfig { files, ad_hoc: true, ..DatabaseConfig::default() };
            let origin = Origin::CommandLine(arguments.join(" "));
            databases.push((Section { name: "files".into(), settings, origin }, None));
        }
        let databases = assign_distinct_names(databases, |name| self.has_ad_hoc_database(name));
        self.databases.extend(databases);

        if self.options.history && directories.is_empty() {
            let problem = "needs a directory. In tercet.toml, write `history = true`";
            return Err(Error::InvalidOption { option: "--history", problem });
        }
        // A directory outside git is an error only if no directory is in a git work tree.
        let is_in_git = |settings: &DirectoryConfig| find_work_tree(&settings.path).is_some();
        let is_any_in_git = directories.iter().any(|(directory, _)| is_in_git(&directory.settings));
        for mut directory in assign_distinct_names(directories, |_| false) {
            let has_history = is_in_git(&directory.settings) || !is_any_in_git;
            directory.settings.history = self.options.history && has_history;
            self.directories.push(directory);
        }
        Ok(())
    }
}

/// Renames each section whose name is duplicated or taken, by prefixing its qualifier, as in
/// `2026-sales`, and then appending a number if necessary.
fn assign_distinct_names<T>(
    mut sections: Vec<(Section<T>, Option<String>)>,
    is_taken: impl Fn(&str) -> bool,
) -> Vec<Section<T>> {
    let names = Vec::from_iter(sections.iter().map(|(section, _)| section.name.clone()));
    let is_unique =
        |name: &String| !is_taken(name) && names.iter().filter(|other| *other == name).count() == 1;
    let mut used = Vec::from_iter(names.iter().filter(|name| is_unique(name)).cloned());
    for (section, qualifier) in sections.iter_mut().filter(|(item, _)| !is_unique(&item.name)) {
        let base = qualifier.take().map_or_default(|qualifier| qualifier + "-") + &section.name;
        let is_used = |name: &str| is_taken(name) || used.iter().any(|other| other == name);
        section.name = find_free_name(&base, '-', is_used);
        used.push(section.name.clone());
    }
    sections.into_iter().map(|(section, _)| section).collect()
}

impl Section<DatabaseConfig> {
    /// Expands and resolves `url` or `files`.
    ///
    /// # Errors
    ///
    /// Those of [`resolve_path`](Self::resolve_path).
    pub fn resolve_location(&self) -> Result<DatabaseLocation, Diagnostic> {
        if self.settings.has_files() {
            return self.resolve_files().map(DatabaseLocation::Files);
        }
        let url = self.expand_text(&["url"], &self.settings.url.to_string_lossy())?;
        let is_in_file = self.file().is_some();
        Ok(if is_in_file && url == DEMO_URL {
            DatabaseLocation::Demo
        } else if is_in_file && url.contains("://") || get_scheme(&url).is_some() {
            DatabaseLocation::Url(url)
        } else {
            match self.resolve_path(&["url"], &self.settings.url)? {
                path if is_data_file(&path) => DatabaseLocation::Files(DataFiles {
                    patterns: vec![path],
                    ..DataFiles::default()
                }),
                path => DatabaseLocation::Path(path),
            }
        })
    }

    fn resolve_files(&self) -> Result<DataFiles, Diagnostic> {
        let resolve_all = |keys: &[&str], patterns: &[PathBuf]| -> Result<Vec<_>, _> {
            patterns.iter().map(|pattern| self.resolve_path(keys, pattern)).collect()
        };
        let mut tables = self.settings.tables.clone();
        for (name, table) in &mut tables {
            table.files = resolve_all(&["tables", name, "files"], &table.files)?;
        }
        let patterns = resolve_all(&["files"], &self.settings.files)?;
        Ok(DataFiles { patterns, tables, cache_directory: None })
    }
}
