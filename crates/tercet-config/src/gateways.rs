//! Replaces each entry of a host's file that starts a Tercet gateway with the sources behind it.
//!
//! Every command then sees a host's servers under the same names before and after
//! `install --import`, and `check` and `pin` see their definitions as the servers send them.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use tercet::fs::is_same_file;
use tercet::process::is_inherited_variable;

use crate::apis::list_operand_apis;
use crate::environment::{Environment, get_stem};
use crate::error::Error;
use crate::file::{ConfigFile, Section};
use crate::format::ApiConfig;
use crate::host_source::HostSource;
use crate::hosts::{self, Expander, HostFile, is_variable_name, lower_entry};
use crate::options::{ArgumentParser, DEFAULT_CONFIG_PATH, Operand, Options, get_scheme};
use crate::servers::{ServerSource, list_unnamed_servers};

/// Programs that run the rest of their command line on this machine and in the same directory.
const LAUNCHERS: [&str; 6] = ["cmd", "env", "exec", "pipx", "uv", "uvx"];
pub(crate) const SHELLS: [&str; 4] = ["bash", "dash", "sh", "zsh"];
/// The options of `tercet` that can precede the subcommand.
const GLOBAL_OPTIONS: [&str; 2] = ["--log", "--log-format"];

/// A host's entry that runs `tercet serve` with other servers among its sources.
#[derive(Clone)]
pub struct Gateway {
    /// The file that has the entry.
    pub host_file: PathBuf,
    /// The name of the entry.
    pub name: String,
    /// The value of its `--lock`.
    pub lock: Option<PathBuf>,
    /// Its operands, with absolute paths.
    pub operands: Vec<Operand>,
    /// The servers that its arguments give by URL or command.
    pub unnamed_servers: Vec<ServerSource>,
    /// The APIs whose documents are among its operands, with its options.
    pub apis: Vec<Section<ApiConfig>>,
    demo: bool,
    environment: Environment,
    pub(crate) has_tool_filter: bool,
    /// Whether it only proxies one unnamed server, which therefore takes the entry's name.
    pub(crate) is_proxy: bool,
}

/// The operands of a command line, including those behind the gateways in hosts' files.
#[derive(Clone, Default)]
pub(crate) struct ResolvedOperands {
    pub(crate) operands: Vec<Operand>,
    pub(crate) demo: bool,
    pub(crate) gateways: Vec<Gateway>,
    /// Each host's file among the operands, until the `Config` takes them.
    pub(crate) host_files: Vec<HostSource>,
    /// Each `tercet.toml` among the operands, until the `Config` takes them.
    pub(crate) files: Vec<Arc<ConfigFile>>,
    /// The operands that are added or pending.
    visited: Vec<Operand>,
}

impl ResolvedOperands {
    pub(crate) fn new(options: &Options) -> Result<Self, Error> {
        let visited = options.classify_operands()?;
        let mut resolved = Self { demo: options.demo, visited, ..Self::default() };
        for operand in resolved.visited.clone() {
            resolved.add_operand(operand, options, None)?;
        }
        Ok(resolved)
    }

    /// Adds `operand` after the sources behind its gateways, which take precedence in a name
    /// conflict. It inherits the variables and `--lock` of `outer`, the gateway that serves it.
    fn add_operand(
        &mut self,
        operand: Operand,
        options: &Options,
        outer: Option<&Gateway>,
    ) -> Result<(), Error> {
        let environment = outer.map_or_default(|outer| outer.environment.clone());
        if let Operand::Config(path) = &operand {
            self.files.push(ConfigFile::read_with_environment(path, environment).into());
        } else if let Operand::HostFile(path) = &operand {
            let (source, gateways) = HostSource::from_path(path, environment, options)?;
            for mut gateway in gateways {
                gateway.lock = outer.and_then(|outer| outer.lock.clone()).or(gateway.lock);
                self.add_gateway(gateway, options)?;
            }
            self.host_files.push(source);
        }
        self.operands.push(operand);
        Ok(())
    }

    fn add_gateway(&mut self, gateway: Gateway, options: &Options) -> Result<(), Error> {
        self.demo |= gateway.demo;
        for operand in &gateway.operands {
            let is_new = !self.visited.iter().any(|known| known.is_same_as(operand));
            if is_new && !matches!(operand, Operand::ServerUrl(_)) && !operand.is_api() {
                self.visited.push(operand.clone());
                self.add_operand(operand.clone(), options, Some(&gateway))?;
            }
        }
        self.gateways.push(gateway);
        Ok(())
    }
}

impl Gateway {
    /// Lists the enabled gateways of the host's file at `path`. An unreadable file has none.
    pub fn list_in_file(path: &Path, parser: Option<ArgumentParser>) -> Vec<Self> {
        let gateways =
            HostFile::read(path).map_or_default(|file| list_gateways(path, &file, parser));
        gateways.into_iter().filter(|gateway| !gateway.is_proxy).collect()
    }

    /// Lists its operands that can name servers.
    pub fn list_server_files(&self) -> impl Iterator<Item = &Path> {
        self.operands.iter().filter_map(Operand::as_server_file)
    }
}

/// Lists the gateways and the proxies of `file`, which was read from `path`.
pub(crate) fn list_gateways(
    path: &Path,
    file: &HostFile,
    parser: Option<ArgumentParser>,
) -> Vec<Gateway> {
    let gateways = file.list_enabled_entries().filter_map(|(name, entry)| {
        let entry = ServeEntry::parse(file, entry)?;
        build_gateway(path, name, &entry, parser?(&entry.arguments)?)
    });
    // The host addresses the tools of an imported gateway by that gateway's name.
    let is_imported = hosts::find_import_origin(path).is_some();
    gateways.filter(|gateway| !is_imported || gateway.is_proxy).collect()
}

/// Builds the gateway for `entry`. Returns `None` if it serves no other server or cannot start;
/// it is then an ordinary server, whose failure is reported under its name.
fn build_gateway(
    path: &Path,
    name: &str,
    entry: &ServeEntry,
    mut args: Options,
) -> Option<Gateway> {
    let directory = &entry.working_directory;
    if !args.has_sources() {
        args.operands.push(DEFAULT_CONFIG_PATH.into());
    }
    let is_url = |path: &Path| path.to_str().and_then(get_scheme).is_some();
    for path in args.operands.iter_mut().filter(|path| !is_url(path)).chain(&mut args.skills) {
        *path = directory.join(&path);
    }
    let environment = Environment(entry.environment.clone().into());
    let operands = args.classify_operands().ok()?;
    let mut unnamed_servers = list_unnamed_servers(&args, &operands, &environment).ok()?;
    for server in unnamed_servers.iter_mut().filter(|server| server.settings.command.is_some()) {
        let inherited = entry.environment.clone().into_iter();
        let inherited = inherited.filter(|(name, _)| is_inherited_variable(name));
        server.settings.env = inherited.chain(server.settings.env.clone()).collect();
        server.settings.cwd = Some(directory.display().to_string());
    }

    let apis = list_operand_apis(&args, &operands).ok()?;
    let has_other_options = (entry.arguments.iter().take_while(|word| *word != "--")).any(|word| {
        word.starts_with("--") && !word.starts_with("--header") && !word.starts_with("--env")
    });
    let has_only_urls = operands.iter().all(|operand| matches!(operand, Operand::ServerUrl(_)));
    let is_proxy = unnamed_servers.len() == 1 && has_only_urls && !has_other_options;

    let lock = args.lock.map(|lock| directory.join(lock));
    let has_server_file = operands.iter().any(|operand| operand.as_server_file().is_some());
    let mut has_servers = !unnamed_servers.is_empty();
    for operand in &operands {
        has_servers |= match operand {
            Operand::Config(path) => {
                let document = ConfigFile::read(path).to_document().ok()?;
                !document.servers.is_empty() || !document.apis.is_empty()
            }
            Operand::ApiUrl(_) => lock.is_some() || has_server_file,
            Operand::HostFile(path) => HostFile::read(path).map(|_| true).ok()?,
            Operand::Catalog(path) | Operand::ApiFile(path) => {
                path.is_file().then_some(lock.is_some() || has_server_file)?
            }
            Operand::Sqlite(path) => path.is_file().then_some(false)?,
            Operand::DataFile(path) => {
                (path.is_file() || path.to_str()?.contains('*')).then_some(false)?
            }
            Operand::Skills(path) => path.is_dir().then_some(false)?,
            Operand::DatabaseUrl(_) | Operand::Directory(_) | Operand::ServerUrl(_) => false,
        };
    }
    has_servers.then(|| Gateway {
        host_file: path.into(),
        name: name.into(),
        lock,
        operands,
        unnamed_servers,
        apis,
        demo: args.demo,
        environment,
        has_tool_filter: entry.has_tool_filter,
        is_proxy,
    })
}

/// The `tercet serve` process that an entry starts.
pub(crate) struct ServeEntry {
    /// The arguments after `serve`, with their variables expanded.
    pub(crate) arguments: Vec<String>,
    /// The variables that the entry sets. One whose value cannot be expanded is omitted.
    pub(crate) environment: IndexMap<String, String>,
    pub(crate) working_directory: PathBuf,
    /// Whether the entry allows or denies tools by name.
    pub(crate) has_tool_filter: bool,
}

impl ServeEntry {
    /// Returns `None` if `entry` starts another program, or if its arguments cannot be expanded.
    pub(crate) fn parse(file: &HostFile, entry: &Value) -> Option<Self> {
        let words =
            [&entry["command"]].into_iter().chain(entry["args"].as_array().into_iter().flatten());
        if !words.filter_map(Value::as_str).any(|word| word.contains("serve")) {
            return None;
        }
        // An unset variable in `env` affects only the sources that refer to it.
        let (mut entry, expander) = (entry.clone(), &mut Expander::new(file));
        if let Some(values) = entry["env"].as_object_mut() {
            let mut can_expand = |text: &str| expander.expand(text, &Value::Null).is_ok();
            values.retain(|_, value| value.as_str().is_none_or(&mut can_expand));
        }
        let server = lower_entry(&entry, expander).ok()?;
        let words = unwrap_shell([vec![server.command?], server.args].concat())?;
        let (launcher, arguments) = split_at_serve(&words)?;
        let assignments = launcher.iter().filter_map(|word| word.split_once('='));
        let assignments = assignments.filter(|(name, _)| is_variable_name(name));
        let mut environment = server.env;
        environment.extend(assignments.map(|(name, value)| (name.into(), value.into())));
        Some(Self {
            arguments: arguments.to_vec(),
            environment,
            working_directory: server.cwd?.into(),
            has_tool_filter: server.allow.is_some() || !server.deny.is_empty(),
        })
    }
}

/// Returns the words of `sh -c SCRIPT` if the script is one simple command, `None` for any other
/// script, and `words` unchanged if they do not start a shell.
fn unwrap_shell(words: Vec<String>) -> Option<Vec<String>> {
    let [shell, flag, script] = &words[..] else { return Some(words) };
    if !SHELLS.contains(&&*get_program_name(shell)) || !flag.ends_with('c') {
        return Some(words);
    }
    shlex::split(script).filter(|_| !script.contains([';', '&', '|', '$', '`', '<', '>']))
}

/// Splits a command line into the words before Tercet's path and the words after `serve`.
fn split_at_serve(words: &[String]) -> Option<(&[String], &[String])> {
    let serve_index = words.iter().position(|word| word == "serve")?;
    let is_global_option =
        |word: &String| word.split('=').next().is_some_and(|name| GLOBAL_OPTIONS.contains(&name));
    let options_index = words[..serve_index].iter().position(is_global_option);
    let (program, launcher) = words[..options_index.unwrap_or(serve_index)].split_last()?;
    let is_launcher = |word: &String| LAUNCHERS.contains(&&*get_program_name(word));
    let is_local = launcher.first().is_none_or(|word| is_launcher(word) || word.contains('='));
    let is_tercet = get_program_name(program).starts_with("tercet")
        || env::current_exe().is_ok_and(|current| is_same_file(&current, program.as_ref()));
    (is_local && is_tercet).then(|| (launcher, &words[serve_index + 1..]))
}

fn get_program_name(program: &str) -> String {
    get_stem(program).to_ascii_lowercase()
}
