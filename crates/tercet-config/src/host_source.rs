//! One version of a host's file that is a source, and the servers that it names.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::environment::Environment;
use crate::error::Error;
use crate::file::ServerRestrictions;
use crate::gateways::{Gateway, list_gateways};
use crate::hosts::{self, HostFile};
use crate::options::Options;
use crate::servers::ServerSource;
use crate::text_file::{FileSnapshot, MAX_FILE_BYTES};

/// One version of a host's file. After an invalid edit, it has the servers of the last valid one.
#[derive(Clone)]
pub struct HostSource {
    snapshot: FileSnapshot,
    environment: Environment,
    /// The entries that were replaced at startup by the sources behind them.
    gateway_entries: Map<String, Value>,
    servers: Arc<HostServers>,
    error: Option<Error>,
}

struct HostServers {
    /// The parts of the file that `enabled` depends on. Hosts keep other state in the same file.
    inputs: Value,
    enabled: Vec<ServerSource>,
    /// The name of each server, enabled or not.
    names: Vec<String>,
}

impl HostSource {
    /// Reads the file at `path`, and returns it with the gateways that its sources replace.
    pub(crate) fn from_path(
        path: &Path,
        environment: Environment,
        options: &Options,
    ) -> Result<(Self, Vec<Gateway>), Error> {
        let snapshot = FileSnapshot::read(path, MAX_FILE_BYTES);
        let file = parse_file(path, &snapshot.to_text()?, &environment)?;
        let (servers, gateways) = lower_servers(path, &file, options);
        let gateway_entries = collect_gateway_entries(&file, &gateways);
        let servers = Arc::new(servers);
        Ok((Self { snapshot, environment, gateway_entries, servers, error: None }, gateways))
    }

    /// Parses `snapshot`, which is a later version of this file.
    #[must_use]
    pub fn parse_edit(&self, snapshot: FileSnapshot, options: &Options) -> Self {
        let result = self.lower_edit(&snapshot, options);
        let error = result.as_ref().err().cloned();
        let servers = result.unwrap_or_else(|_| self.servers.clone());
        Self { snapshot, servers, error, ..self.clone() }
    }

    fn lower_edit(
        &self,
        snapshot: &FileSnapshot,
        options: &Options,
    ) -> Result<Arc<HostServers>, Error> {
        let (path, text) = (self.path(), snapshot.to_text()?);
        // A host that rewrites its file in place truncates it first.
        if text.trim().is_empty() {
            return Err(Error::UnusablePath { path: path.into(), problem: "is empty" });
        }
        let file = parse_file(path, &text, &self.environment)?;
        if extract_inputs(&file) == self.servers.inputs {
            return Ok(self.servers.clone());
        }
        let (mut servers, gateways) = lower_servers(path, &file, options);
        let mut gateway_entries = collect_gateway_entries(&file, &gateways);
        // While one of its files is invalid, a gateway is not recognised as one.
        for (name, entry) in file.list_enabled_entries() {
            if self.gateway_entries.get(name) == Some(entry) {
                gateway_entries.insert(name.into(), entry.clone());
                servers.remove_server(name);
            }
        }
        if gateway_entries != self.gateway_entries {
            let path = path.display();
            tracing::warn!("{path}: an entry that starts Tercet changes only at the next start");
        }
        Ok(Arc::new(servers))
    }

    /// The path as it was given.
    pub fn path(&self) -> &Path {
        self.snapshot.path()
    }

    /// The bytes that were last read.
    pub fn snapshot(&self) -> &FileSnapshot {
        &self.snapshot
    }

    /// Why those bytes are not applied, if they are invalid.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// Whether no edit between `earlier` and this version has changed an entry.
    pub fn has_same_servers(&self, earlier: &Self) -> bool {
        Arc::ptr_eq(&self.servers, &earlier.servers)
    }

    /// Returns the restrictions on the server `name`, which is disabled if the file lacks it.
    pub fn get_server_restrictions(&self, name: &str) -> ServerRestrictions {
        let server = self.servers().iter().find(|server| server.label == name);
        server.map_or_default(|ServerSource { settings, error, .. }| ServerRestrictions {
            enabled: error.is_none(),
            allow: settings.allow.clone(),
            deny: settings.deny.clone(),
            ..ServerRestrictions::default()
        })
    }

    pub(crate) fn servers(&self) -> &[ServerSource] {
        &self.servers.enabled
    }

    pub(crate) fn server_names(&self) -> &[String] {
        &self.servers.names
    }
}

impl HostServers {
    fn remove_server(&mut self, name: &str) {
        self.enabled.retain(|server| server.label != name);
        self.names.retain(|other| other != name);
    }
}

fn parse_file(path: &Path, text: &str, environment: &Environment) -> Result<HostFile, Error> {
    Ok(HostFile { environment: environment.clone(), ..HostFile::parse(path, text)? })
}

fn extract_inputs(file: &HostFile) -> Value {
    let names = Vec::from_iter(file.list_entries().into_keys());
    let entries = Vec::from_iter(file.list_enabled_entries());
    json!([names, entries, file.root["inputs"], file.root["mcp"]["inputs"]])
}

fn collect_gateway_entries(file: &HostFile, gateways: &[Gateway]) -> Map<String, Value> {
    let entries = file.list_entries();
    gateways.iter().map(|gateway| (gateway.name.clone(), entries[&*gateway.name].clone())).collect()
}

/// Lowers the servers of `file`, and lists the gateways that are replaced by their sources.
fn lower_servers(path: &Path, file: &HostFile, options: &Options) -> (HostServers, Vec<Gateway>) {
    let (mut entries, mut gateways) = (hosts::list_servers(file), Vec::new());
    for gateway in list_gateways(path, file, options.argument_parser) {
        let Some(settings) = entries.get_mut(&gateway.name) else { continue };
        // A filter uses the tool names that the gateway exposes, so the gateway must run.
        let must_run = gateway.has_tool_filter && !options.ignores_gateway_filters;
        if gateway.is_proxy {
            let target = &gateway.unnamed_servers[0].settings;
            *settings = settings.clone().map(|rules| rules.with_target(target));
        } else if !must_run {
            gateways.push(gateway);
        }
    }
    let enabled =
        entries.into_iter().map(|(name, entry)| ServerSource::from_entry(&name, path, entry));
    let names = file.list_entries().into_keys().map(Into::into).collect();
    let mut servers =
        HostServers { inputs: extract_inputs(file), enabled: enabled.collect(), names };
    gateways.iter().for_each(|gateway| servers.remove_server(&gateway.name));
    (servers, gateways)
}
