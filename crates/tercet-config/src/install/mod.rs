//! Adds Tercet to a host's configuration, and imports the host's servers.
//!
//! A [`Plan`] computes all changes before any is written, and the host's file is written last.
//!
//! An import moves the servers to a file beside the host's file, which Tercet serves. Entries move
//! verbatim, and only if Tercet implements all of their keys.

mod document;
mod launch;
mod obstacles;
mod served_config;
mod timeout;
mod transaction;
mod variables;

use std::path::{Path, PathBuf};
use std::{env, io};

use indexmap::IndexMap;
use serde_json::{Value, json};
use tercet::fs::is_same_file;

use self::document::HostDocument;
use self::launch::{Launch, copy_executable, locate_executable};
use self::obstacles::find_obstacle;
use self::served_config::ServedConfig;
use self::transaction::Change;
pub use self::transaction::Transaction;
use crate::environment::{make_absolute, parse_host_reference};
use crate::error::Error;
use crate::gateways::Gateway;
use crate::hosts::{self, Dependency, Host, HostFile, Policy, Stage};
use crate::options::{DEFAULT_CONFIG_PATH, Options};
use crate::portable::PortableSources;
use crate::servers::INSTALLED_SOURCES_SUFFIX;

const CODEX_HOME: &str = "CODEX_HOME";
/// The keys of an entry that approve, filter or sandbox all of its tools.
const RULE_KEYS: [&str; 5] =
    ["default_tools_approval_mode", "enabled_tools", "includeTools", "sandboxEnabled", "trust"];

type InstallResult<T> = Result<T, InstallError>;

/// The host entry to write.
pub struct Target {
    /// The host whose configuration gets the entry.
    pub host: Host,
    /// The name of the entry.
    pub name: String,
    /// Changes the user's file instead of the project's.
    pub is_for_user: bool,
    /// Moves the host's other servers behind the entry.
    pub imports_servers: bool,
}

/// The changes of an installation. Nothing is written yet.
#[non_exhaustive]
pub struct Plan {
    /// The host's file.
    pub path: PathBuf,
    /// Whether that file already has an entry of this name.
    pub replaces_entry: bool,
    /// The entry in the host's syntax, without any value that the user wrote.
    pub preview: String,
    /// Each variable that replaces a secret, with a description of its value.
    pub secrets: IndexMap<String, String>,
    /// Each other variable that the host must have, with a description of its use.
    pub variables: IndexMap<String, String>,
    /// Why the host will not start the entry, as words that follow "it is".
    pub block_reason: Option<String>,
    /// The options of the existing entry that the new one lacks, without their values.
    pub dropped_options: Vec<String>,
    /// Whether the entry keeps its sources, and `./tercet.toml` exists but is not one of them.
    pub omits_default_config: bool,
    /// The outcome of the import, if one was requested.
    pub import: Option<Import>,
    executable_copy: Option<PathBuf>,
    changes: Vec<Change>,
}

impl Plan {
    /// Plans an entry that serves the sources of `options`.
    ///
    /// # Errors
    ///
    /// If a file is invalid or read-only, if there is nothing to serve, or if the entry would
    /// replace another server or weaken one of the host's restrictions.
    pub fn new(target: &Target, options: &Options) -> Result<Self, InstallError> {
        let Target { host, ref name, is_for_user, imports_servers } = *target;
        let path =
            host.get_project_file().filter(|_| !is_for_user).or_else(|| host.get_user_file());
        let path = make_absolute(&path.ok_or(InstallError::NoHomeDirectory)?);
        let mut host_change = Change::read(path.clone()).map_err(InstallError::InvalidHostFile)?;
        let file =
            HostFile::parse(&path, &host_change.old_text).map_err(InstallError::InvalidHostFile)?;
        let old_entry = &file.servers()[name];
        if !old_entry.is_null() && !starts_tercet(old_entry) {
            return Err(InstallError::NameTaken { path, name: name.clone() });
        }
        require_no_shadowing(&file, name)?;

        let (executable, needs_copy) = locate_executable()?;
        let import_path = hosts::get_import_path(&path);
        let sources_path = path.with_file_name(format!("{name}{INSTALLED_SOURCES_SUFFIX}"));
        let sources = PortableSources::new(options)?;
        let new_options = sources.options.clone();
        // Without sources, an import or an option extends the entry's existing arguments.
        let extends_entry = !options.has_sources()
            && (imports_servers || sources.operands.is_empty() && !new_options.is_empty());
        let mut launch = match Launch::from_entry(old_entry).filter(|_| extends_entry) {
            Some(mut launch) => {
                new_options.iter().for_each(|option| launch.set_option(option.clone()));
                launch
            }
            None => Launch::new(host, &executable, sources, &sources_path)?,
        };
        let dropped_options = launch.preserve_options(old_entry);
        let served = ServedConfig::from_operands(launch.list_operands(), &import_path);
        let mut changes = Vec::new();
        if let Some(text) = launch.sources_text.take() {
            changes.push_mut(Change::read(sources_path)?).new_text = text;
        }

        let is_top_level = file.has_top_level_servers;
        let mut document = HostDocument::parse(host, &host_change.old_text, is_top_level)?;
        let (policy, mut import) = (Policy::load(&file, Stage::Import), None);
        if imports_servers {
            let gateways = Gateway::list_in_file(&path, options.argument_parser);
            let others = OtherServers { gateways, served_names: &served.server_names };
            let (outcome, change) =
                import_servers(&file, &policy, name, &others, &mut document, &mut launch)?;
            changes.push(change);
            import = Some(outcome);
        }
        let moved = import.as_ref().map_or(&[][..], |import| &import.moved);
        // Servers that were imported earlier stay behind the gateway.
        let has_earlier_import = serves_file(old_entry, &import_path);
        if has_earlier_import || !moved.is_empty() {
            launch.add_source(&import_path);
        }
        let earlier = has_earlier_import.then(|| HostFile::read(&import_path).ok()).flatten();
        let earlier = earlier.iter().flat_map(|file| file.list_entries().into_keys());
        served.check_overrides(earlier.map(Into::into).chain(moved.iter().cloned()).collect())?;

        launch.variables.add_proxy_settings(host);
        // A variable is no longer needed once the user has put its value in the entry.
        launch.variables.descriptions.retain(|name, _| {
            let is_reference = |value: &str| parse_host_reference(value) == Some(name);
            !launch.secrets.contains_key(name)
                && old_entry["env"][name].as_str().is_none_or(is_reference)
        });
        let mut entry = launch.build_entry(host, old_entry);
        let new_entry = merge_entry(old_entry, &entry);
        let block_reason = policy.explain_block(name, &new_entry);
        if let Some(reason) = block_reason.clone().filter(|_| imports_servers) {
            return Err(InstallError::BlockedGateway { host, name: name.clone(), reason });
        }
        if launch.has_no_sources() {
            let skipped = import.ok_or(Error::NoSource)?.skipped;
            return Err(InstallError::NothingToImport { skipped });
        }
        if *old_entry != new_entry || !moved.is_empty() {
            document.update_entry(name, old_entry, &new_entry);
            let mut expected = file.root.clone();
            let servers = if is_top_level { &mut expected } else { &mut expected[host.section()] };
            servers[name] = new_entry;
            if let Value::Object(servers) = servers {
                servers.retain(|name, _| !moved.contains(name));
            }
            host_change.new_text = document.verify_edit(&path, &expected)?;
        }
        changes.push(host_change);
        changes.retain(|change| change.new_text != change.old_text);
        changes.iter().try_for_each(Change::require_writable)?;

        if launch.has_existing_arguments {
            let operand = imports_servers.then(|| import_path.display().to_string());
            let words = ["serve".into()].into_iter().chain(operand).chain(["…".into()]);
            entry["args"] = words.chain(new_options).collect();
        }
        let default_config = Path::new(DEFAULT_CONFIG_PATH);
        let omits_default_config = extends_entry
            && default_config.exists()
            && !launch.list_operands().any(|path| is_same_file(path, default_config));
        let mut preview = HostDocument::parse(host, "", false)?;
        preview.update_entry(name, &Value::Null, &entry);
        Ok(Self {
            path,
            replaces_entry: !old_entry.is_null(),
            preview: preview.to_string(),
            secrets: launch.secrets,
            variables: launch.variables.descriptions,
            block_reason,
            dropped_options,
            omits_default_config,
            import,
            executable_copy: needs_copy.then_some(executable),
            changes,
        })
    }

    /// Whether any file would change.
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// The path to which this program is copied, if it runs from a cache.
    pub fn executable_copy(&self) -> Option<&Path> {
        self.executable_copy.as_deref()
    }

    /// Copies this program if it runs from a cache, and writes the changes to temporary files.
    ///
    /// # Errors
    ///
    /// If any of them cannot be written.
    pub fn stage_changes(&self) -> Result<Transaction<'_>, InstallError> {
        if let Some(path) = self.executable_copy() {
            copy_executable(path)
                .map_err(|cause| InstallError::CopyExecutable(path.into(), cause))?;
        }
        Ok(Transaction::stage(&self.path, &self.changes)?)
    }
}

/// Merges the keys of `new` into `old`. It preserves user-added keys, and existing `env` values.
fn merge_entry(old: &Value, new: &Value) -> Value {
    let mut entry = if old.is_object() { old.clone() } else { json!({}) };
    for (key, value) in new.as_object().into_iter().flatten() {
        match (&mut entry[key], value) {
            (Value::Object(existing), Value::Object(new)) => {
                new.iter()
                    .for_each(|(name, value)| _ = existing.entry(name).or_insert(value.clone()));
            }
            (Value::Array(existing), Value::Array(new)) if key == "env_vars" => {
                let added = new.iter().filter(|item| !existing.contains(item));
                existing.extend(Vec::from_iter(added.cloned()));
            }
            (Value::Number(existing), Value::Number(new)) if existing.as_f64() >= new.as_f64() => {}
            (existing, new) => *existing = new.clone(),
        }
    }
    entry
}

/// Whether an entry runs `tercet serve`, also through a program such as `uvx`.
fn starts_tercet(entry: &Value) -> bool {
    let args = entry["args"].as_array().into_iter().flatten();
    let words: Vec<_> =
        [&entry["command"]].into_iter().chain(args).filter_map(Value::as_str).collect();
    let end = words.iter().position(|word| *word == "serve").unwrap_or(words.len().min(1));
    words[..end].iter().any(|word| word.to_ascii_lowercase().contains("tercet"))
}

/// The outcome of an import.
#[derive(Default)]
#[non_exhaustive]
pub struct Import {
    /// The file of imported servers.
    pub path: PathBuf,
    /// The names of the servers that move to it.
    pub moved: Vec<String>,
    /// The name of each server that stays with the host, and the reason.
    pub skipped: Vec<(String, String)>,
    /// Whether a moved server has a `command`.
    pub has_programs: bool,
    /// Whether a moved server has a `url`.
    pub has_urls: bool,
}

/// Whether `entry` serves the file at `path`. Only file names are compared, since in a project that
/// was moved or copied the entry still has the old directory.
fn serves_file(entry: &Value, path: &Path) -> bool {
    let mut args = entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
    args.any(|word| Path::new(word).file_name() == path.file_name()) && path.exists()
}

/// Fails if a project's entry `name` would shadow the user's gateway of the same name.
fn require_no_shadowing(file: &HostFile, name: &str) -> InstallResult<()> {
    if let Some(path) = file.host.get_user_file().filter(|_| !file.is_user_file)
        && let Ok(user_file) = HostFile::read(&path)
        && serves_file(&user_file.root[file.host.section()][name], &hosts::get_import_path(&path))
    {
        return Err(InstallError::ShadowsGateway { path, name: name.into() });
    }
    Ok(())
}

/// The servers that conflict with an import.
struct OtherServers<'a> {
    /// The gateways of the host's file.
    gateways: Vec<Gateway>,
    /// The servers that the entry serves from a `tercet.toml`.
    served_names: &'a [String],
}

/// Moves the servers of `file` out of `document`, and returns the change to the file of imports.
/// `entry_name` is the entry that will serve them.
fn import_servers(
    file: &HostFile,
    policy: &Policy,
    entry_name: &str,
    others: &OtherServers,
    document: &mut HostDocument,
    launch: &mut Launch,
) -> InstallResult<(Import, Change)> {
    let (host, section) = (file.host, file.host.section());
    let path = hosts::get_import_path(&file.path);
    // An unreadable settings file may disable a server.
    if let Some(cause) = policy.errors.first().cloned() {
        return Err(InstallError::UnreadablePolicy { host, cause });
    }
    require_usable_gateway(file, entry_name, policy)?;

    // A file that no entry serves is stale: its import was reverted.
    let mut change = Change::read(path.clone())?;
    let old_text =
        if serves_file(&file.servers()[entry_name], &path) { &change.old_text } else { "" };
    let mut expected = HostFile::parse(&path, old_text)?.root;
    let mut target = HostDocument::parse(host, old_text, false)?;
    let (mut import, listed) = (Import { path, ..Import::default() }, file.list_entries());
    let entries = file.servers().as_object().into_iter().flatten();
    let is_candidate = |name: &str| name != entry_name && listed.contains_key(name);
    for (name, entry) in entries.filter(|(name, _)| is_candidate(name)) {
        let old_entry = &expected[section][name];
        let analysis = hosts::analyze_entry(file, entry)
            .and_then(|analysis| hosts::require_supported_keys(entry).map(|()| analysis));
        let reason = match analysis {
            _ if let Some(reason) = policy.explain_restriction(name, entry) => reason,
            _ if others.gateways.iter().any(|gateway| gateway.name == *name) => {
                "it is another Tercet gateway".into()
            }
            _ if !old_entry.is_null() && old_entry != entry => {
                "another server of its name was imported earlier".into()
            }
            _ if others.served_names.contains(name) => {
                "tercet.toml has another server of its name".into()
            }
            Err(error) => error.to_string(),
            Ok((settings, _))
                if let Some(reason) =
                    find_obstacle(host, &settings, !entry["envFile"].is_null()) =>
            {
                reason
            }
            Ok((_, dependencies))
                if file.is_user_file && dependencies.contains(&Dependency::Workspace) =>
            {
                format!("it depends on the directory that {host} has open")
            }
            Ok((settings, dependencies)) => {
                document.move_entry(name, old_entry.is_null().then_some(&mut target));
                expected[section][name] = entry.clone();
                launch.variables.add_imported_server(name, &dependencies);
                launch.dependencies.extend(dependencies);
                launch.timeouts.push(settings.timeout);
                import.has_programs |= settings.command.is_some();
                import.has_urls |= settings.url.is_some();
                import.moved.push(name.clone());
                continue;
            }
        };
        import.skipped.push((name.clone(), reason));
    }
    if !import.moved.is_empty() {
        // Tercet distinguishes the user's file from a project's by its location.
        if host == Host::Codex && file.is_user_file && env::var_os(CODEX_HOME).is_some() {
            launch.dependencies.insert(Dependency::Variable(CODEX_HOME.into()));
        }
        change.new_text = target.verify_edit(&import.path, &expected)?;
    }
    Ok((import, change))
}

/// Fails unless the entry `name` can serve the other servers.
fn require_usable_gateway(file: &HostFile, name: &str, policy: &Policy) -> InstallResult<()> {
    let (entry, import_path) = (&file.servers()[name], &hosts::get_import_path(&file.path));
    let mut entries = file.servers().as_object().into_iter().flatten();
    let gateway = entries.find(|(_, entry)| serves_file(entry, import_path)).map(|(name, _)| name);
    let rule_key = RULE_KEYS.into_iter().find(|key| !entry[key].is_null() && entry[key] != false);
    Err(match (gateway, rule_key) {
        (Some(other), _) if other != name => InstallError::OtherGateway { name: other.clone() },
        (None, Some(key)) => InstallError::EntryRule { name: name.into(), key },
        (None, None) if let Some(path) = policy.find_wildcard_approval(name) => {
            InstallError::WildcardApproval { path: path.into(), name: name.into() }
        }
        _ => return Ok(()),
    })
}

/// An error in planning or writing an installation.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum InstallError {
    #[error(transparent)]
    Config(#[from] Error),
    #[error("{0}\nThe file is unchanged.")]
    InvalidHostFile(Error),
    #[error("{cause}\nNothing was imported, since that file can restrict {host}'s servers.")]
    UnreadablePolicy { host: Host, cause: Error },
    #[error("{host}'s file cannot be edited.")]
    UneditableFile { host: Host },
    #[error("{path} cannot be changed safely. Does it have one key twice?\nThe file is unchanged.")]
    AmbiguousEdit { path: PathBuf },
    #[error("there is no home directory. Set HOME.")]
    NoHomeDirectory,
    #[error("{path} has another server called `{name}`. Choose a name with --name.")]
    NameTaken { path: PathBuf, name: String },
    #[error(
        "this entry would hide `{name}` in {path}, which has your imported servers. Choose another name with --name."
    )]
    ShadowsGateway { path: PathBuf, name: String },
    #[error("the entry `{name}` has the imported servers. Add to them with --name {name}.")]
    OtherGateway { name: String },
    #[error(
        "the `{key}` of `{name}` would apply to all the servers. Choose another name with --name."
    )]
    EntryRule { name: String, key: &'static str },
    #[error(
        "a rule in {path} approves the tools of `{name}`, and would apply to all the servers. \
         Choose another name with --name."
    )]
    WildcardApproval { path: PathBuf, name: String },
    #[error("{host} has `{name}` {reason}, so the servers would be lost behind it.")]
    BlockedGateway { host: Host, name: String, reason: String },
    /// `skipped` has each server's name and the reason why it is not imported.
    #[error(
        "no source was given, no server can be imported, and there is no tercet.toml here. Name a source, or try --demo."
    )]
    NothingToImport { skipped: Vec<(String, String)> },
    #[error("this program runs from a cache. Install it with `uv tool install`.")]
    NoDataDirectory,
    #[error("cannot copy this program to {0}: {1}")]
    CopyExecutable(PathBuf, io::Error),
    #[error("{file} was changed, but {backup} cannot be written: {cause}")]
    WriteBackup { file: PathBuf, backup: PathBuf, cause: io::Error },
}
