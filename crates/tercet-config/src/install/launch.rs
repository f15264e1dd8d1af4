//! The command with which a host starts Tercet.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, fs, io, mem};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tercet::fs::is_same_file;

use super::InstallError;
use super::timeout::compute_timeout;
use super::variables::RequiredVariables;
use crate::environment::format_absolute;
use crate::error::Error;
use crate::format::{DatabaseConfig, ServerConfig};
use crate::hosts::{self, Dependency, Host};
use crate::options::Operand;
use crate::portable::{PortableSources, escape_references, require_utf8};
use crate::writer::ConfigWriter;

const SOURCES_HEADER: &str =
    "# Written by `tercet install`. The host has no variables, so Tercet expands these itself.\n";

const DUCKDB_LIBRARY_VARIABLE: &str = "TERCET_DUCKDB_LIBRARY";

/// The options of `serve` that name a source.
const SOURCE_OPTIONS: [&str; 3] = ["--demo", "--from", "--skills"];
/// The options that stay when an entry's arguments are replaced, so that no server is unpinned and
/// no call is unrecorded.
const PRESERVED_OPTIONS: [&str; 2] = ["--audit", "--lock"];

#[derive(Default)]
pub(super) struct Launch {
    command: String,
    args: Vec<String>,
    /// Each variable that replaces a secret, with a description of its value.
    pub(super) secrets: IndexMap<String, String>,
    /// The values that the host must pass to Tercet.
    pub(super) dependencies: IndexSet<Dependency>,
    /// The other variables that the sources read.
    pub(super) variables: RequiredVariables,
    /// The call timeout in seconds of each imported server, if it sets one.
    pub(super) timeouts: Vec<Option<f64>>,
    /// For a host without variables: a `tercet.toml` with the sources that have a secret.
    pub(super) sources_text: Option<String>,
    /// Whether the arguments are those of the existing entry, which can contain secrets.
    pub(super) has_existing_arguments: bool,
    /// Variables that are passed on by name, even if the host would do that by default.
    passed_variables: Vec<String>,
}

impl Launch {
    /// `sources_path` is where [`sources_text`](Self::sources_text) will be written.
    pub(super) fn new(
        host: Host,
        executable: &Path,
        mut sources: PortableSources,
        sources_path: &Path,
    ) -> Result<Self, Error> {
        let mut launch = Self { command: require_utf8(executable)?.into(), ..Self::default() };
        launch.variables = RequiredVariables::from_sources(&sources);
        let files = sources.operands.iter().filter_map(|operand| operand.source.as_server_file());
        launch.dependencies.extend(files.flat_map(hosts::list_variables));
        if host.format_reference("").is_some() {
            launch.passed_variables.clone_from(&sources.env);
        } else {
            launch.passed_variables.extend(sources.secrets.keys().cloned());
            let tables = extract_secret_sources(&mut sources).tables;
            launch.sources_text = (!tables.is_empty()).then(|| format!("{SOURCES_HEADER}{tables}"));
        }
        let format_variable = |name: &str| host.format_reference(name).unwrap_or_default();
        launch.args = sources.format_arguments(format_variable, str::to_owned);
        if launch.sources_text.is_some() {
            launch.add_source(sources_path);
        }
        Ok(Self { secrets: sources.secrets, ..launch })
    }

    /// Reads the command of an existing entry, if it names any source.
    pub(super) fn from_entry(entry: &Value) -> Option<Self> {
        let args = entry["args"].as_array()?.iter().map(|word| word.as_str().map(Into::into));
        let (command, args) = (entry["command"].as_str()?.into(), args.collect::<Option<_>>()?);
        Some(Self { command, args, has_existing_arguments: true, ..Self::default() })
            .filter(|launch| !launch.has_no_sources())
    }

    /// Copies each of the [`PRESERVED_OPTIONS`] of `old_entry` that is not set, and returns the
    /// names of its other options that these arguments lack.
    pub(super) fn preserve_options(&mut self, old_entry: &Value) -> Vec<String> {
        let Some(old) = Self::from_entry(old_entry) else { return Vec::new() };
        let mut dropped = Vec::new();
        let words = &old.args[old.get_option_range()];
        for (index, word) in words.iter().enumerate().filter(|(_, word)| word.starts_with("--")) {
            let name = get_option_name(word);
            if self.find_option(name).is_some() || SOURCE_OPTIONS.contains(&name) {
                continue;
            }
            match (PRESERVED_OPTIONS.contains(&name), words.get(index + 1)) {
                (true, Some(value)) if name == word => self.set_option(format!("{name}={value}")),
                (true, _) => self.set_option(word.clone()),
                (false, _) => dropped.push(name.into()),
            }
        }
        dropped
    }

    /// Sets `option`, which is `--NAME` or `--NAME=VALUE`, in place of an earlier value.
    pub(super) fn set_option(&mut self, option: String) {
        let (name, end) = (get_option_name(&option), self.get_option_range().end);
        let replaced = self.find_option(name).map_or(end..end, |index| {
            let has_separate_value = name != option && self.args[index] == name;
            index..end.min(index + 1 + usize::from(has_separate_value))
        });
        self.args.splice(replaced, [option]);
    }

    fn find_option(&self, name: &str) -> Option<usize> {
        self.get_option_range().find(|index| get_option_name(&self.args[*index]) == name)
    }

    /// Returns the indexes of the arguments after `serve` and before a server's command.
    fn get_option_range(&self) -> Range<usize> {
        let start = self.args.iter().position(|word| word == "serve").map_or(0, |index| index + 1);
        start..start + self.args[start..].iter().take_while(|word| *word != "--").count()
    }

    /// Lists the arguments that can be the paths of sources.
    pub(super) fn list_operands(&self) -> impl Iterator<Item = &Path> {
        let words =
            self.args[self.get_option_range()].iter().map(|word| word.trim_prefix("--from="));
        words.filter(|word| !word.starts_with('-')).map(Path::new)
    }

    pub(super) fn has_no_sources(&self) -> bool {
        let mut arguments = self.args.iter().skip_while(|word| *word != "serve").skip(1);
        let is_source = |word: &str| SOURCE_OPTIONS.iter().any(|option| word.starts_with(option));
        arguments.all(|word| word.starts_with("--") && !is_source(word))
    }

    pub(super) fn add_source(&mut self, path: &Path) {
        let source = path.display().to_string();
        if !self.args.contains(&source) {
            // Removes the path that the file had before its project was moved.
            self.args.retain(|word| {
                !self.has_existing_arguments || Path::new(word).file_name() != path.file_name()
            });
            let serve_index = self.args.iter().position(|word| word == "serve");
            self.args.insert(serve_index.map_or(0, |index| index + 1), source);
        }
    }

    /// Builds the keys of the host's entry that Tercet sets.
    pub(super) fn build_entry(&self, host: Host, old_entry: &Value) -> Value {
        let mut entry = json!({});
        if matches!(host, Host::ClaudeCode | Host::Cursor | Host::Vscode) {
            entry["type"] = json!("stdio");
        }
        entry["command"] = json!(self.command);
        entry["args"] = json!(self.args);

        let inherits = host.passes_whole_environment();
        let mut variables: IndexSet<_> = self.passed_variables.iter().collect();
        for dependency in &self.dependencies {
            match dependency {
                Dependency::Variable(name) if !inherits => drop(variables.insert(name)),
                Dependency::Input(id) if host == Host::Vscode => {
                    entry["env"][hosts::get_input_variable(id)] = json!(format!("${{input:{id}}}"));
                }
                _ => {}
            }
        }
        variables.extend(self.variables.descriptions.keys().filter(|_| !inherits));
        if host == Host::Codex && !variables.is_empty() {
            entry["env_vars"] = json!(variables);
        }
        for name in variables {
            if let Some(reference) = host.format_reference(name) {
                entry["env"][name] = json!(reference);
            }
        }

        // A host starts Tercet without the variables of the user's shell.
        if let Some(path) = env::var_os(DUCKDB_LIBRARY_VARIABLE).filter(|path| !path.is_empty()) {
            entry["env"][DUCKDB_LIBRARY_VARIABLE] = json!(format_absolute(path.as_ref()));
        }

        if let Some((key, value)) = compute_timeout(host, &self.timeouts, old_entry) {
            entry[key] = value;
        }
        entry
    }
}

fn get_option_name(word: &str) -> &str {
    word.split_once('=').map_or(word, |(name, _)| name)
}

/// Moves each source that refers to a variable from `sources` into a `tercet.toml`.
fn extract_secret_sources(sources: &mut PortableSources) -> ConfigWriter {
    let mut writer = ConfigWriter::default();
    let mut api_words = sources.list_apis().map(|api| &api.argument).chain(&sources.api_url);
    let has_api_secret =
        api_words.any(|word| word.variable.is_some()) || !sources.headers.is_empty();
    drop(api_words);
    for operand in mem::take(&mut sources.operands) {
        let (name, url) = (&operand.name, &operand.argument);
        match operand.source {
            Operand::DatabaseUrl(_) if url.variable.is_some() => {
                let url = url.to_config_value().into();
                let settings = DatabaseConfig { url, ad_hoc: true, ..DatabaseConfig::default() };
                writer.add_table("databases", name, &settings);
            }
            Operand::ServerUrl(_) if url.variable.is_some() || !sources.headers.is_empty() => {
                writer.add_server(name, &sources.build_remote_config(url));
            }
            Operand::ApiFile(_) | Operand::ApiUrl(_) if has_api_secret => {
                writer.add_table("apis", name, &sources.build_api_config(url.to_config_value()));
            }
            _ => sources.operands.push(operand),
        }
    }
    if has_api_secret {
        (sources.api_url, sources.allows_writes) = (None, false);
    }
    sources.headers.clear();
    if sources.command.iter().any(|word| word.variable.is_some())
        && let Some((name, settings)) = sources.build_program_config()
    {
        let cwd = Some(escape_references(&format_absolute(Path::new("."))));
        writer.add_server(&name, &ServerConfig { cwd, ..settings });
        (sources.command, sources.env) = Default::default();
    }
    writer
}

/// The directories of uv's cache in which `uvx` runs a program.
const UV_CACHE_PREFIXES: [&str; 3] = ["archive-v", "builds-v", "environments-v"];

/// Returns a stable path at which a host can start this program, and whether the program must be
/// copied there because it runs from a cache.
pub(super) fn locate_executable() -> Result<(PathBuf, bool), InstallError> {
    let executable =
        env::current_exe().map_err(|error| Error::from_read("this program's path", error))?;
    let name = executable.file_name().unwrap_or_default();
    if is_in_cache(&executable) {
        let directory = dirs::data_local_dir().ok_or(InstallError::NoDataDirectory)?;
        return Ok((directory.join("tercet").join("bin").join(name), true));
    }
    // A package manager's symlink remains valid after an upgrade, unlike the versioned directory.
    let search_path = env::var_os("PATH").unwrap_or_default();
    let mut links = env::split_paths(&search_path).map(|directory| directory.join(name));
    let link = links.find(|link| link.is_absolute() && is_same_file(link, &executable));
    Ok((link.unwrap_or(executable), false))
}

/// Copies this program to `path`, unless an identical copy is there.
pub(super) fn copy_executable(path: &Path) -> io::Result<()> {
    let (executable, directory) = (env::current_exe()?, path.parent().unwrap_or(path));
    if fs::read(path).ok() != Some(fs::read(&executable)?) {
        fs::create_dir_all(directory)?;
        let temporary = NamedTempFile::new_in(directory)?.into_temp_path();
        fs::copy(&executable, &temporary)?;
        temporary.persist(path)?;
    }
    Ok(())
}

fn is_in_cache(path: &Path) -> bool {
    let is_uv_directory = |name: &str| {
        let mut versions = UV_CACHE_PREFIXES.iter().filter_map(|prefix| name.strip_prefix(prefix));
        versions.any(|version| version.parse::<u32>().is_ok())
    };
    path.iter().filter_map(|name| name.to_str()).any(is_uv_directory)
        || dirs::cache_dir().is_some_and(|cache| path.starts_with(cache.join("pipx")))
}
