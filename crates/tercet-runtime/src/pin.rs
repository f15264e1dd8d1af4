//! Computes the lock updates that pin the servers' current definitions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tercet::invisible_chars;
use tercet_config::Config;
use tercet_config::hosts::{self, Host};
use tercet_gateway::{Definitions, Difference, Lock};

use crate::error::Error;
use crate::inspection::{InspectedServer, Inspection};
use crate::locks::{LockIndex, quote_path};
use crate::upstreams::UpstreamRegistry;

/// The changes that pin the servers of a configuration. Nothing is written yet.
pub struct PinPlan {
    /// The change to each lock.
    pub updates: Vec<LockUpdate>,
    /// The servers that a host starts itself, for which no lock is enforced, by host.
    pub unenforced: Vec<(Host, Vec<String>)>,
    /// The error of each server that could not be pinned.
    errors: Vec<Error>,
    index: LockIndex,
}

/// The change to one lock. A server that is not among the sources keeps its entry, since another
/// file may name it.
#[derive(Default)]
#[non_exhaustive]
pub struct LockUpdate {
    /// The path of the lock.
    pub path: PathBuf,
    /// The current lock, if it exists.
    pub old: Option<Lock>,
    /// The lock to write.
    pub new: Lock,
    /// How the servers differ from `old`.
    pub differences: Vec<Difference>,
    /// Whether the user has to approve `differences`, which a first pin does not need.
    pub needs_approval: bool,
    /// The current definitions of each server, by name.
    pub servers: BTreeMap<String, Definitions>,
    /// The gateways that `old` pins instead of the servers behind them. `new` lacks them.
    pub removed_gateways: Vec<String>,
}

impl PinPlan {
    /// Connects to the servers of `config` through `registry`, and compares each with its lock.
    ///
    /// # Errors
    ///
    /// If there is nothing to pin, if a source or a lock is invalid, or if a new lock would
    /// withhold the servers of another file from their host.
    pub async fn new(config: Config, registry: &UpstreamRegistry) -> Result<Self, Error> {
        let Inspection { config, servers, .. } =
            Inspection::open_unchecked(Arc::new(config), registry).await?;
        if servers.iter().all(InspectedServer::is_empty_catalog) {
            return Err(Error::NothingToPin);
        }
        let index = LockIndex::load(&config).await?;
        let (mut updates, mut errors) = (BTreeMap::new(), Vec::new());
        let create_update = |path: &PathBuf| {
            let old = index.locks[path].clone();
            let new = old.clone().unwrap_or_default();
            LockUpdate { path: path.clone(), old, new, ..LockUpdate::default() }
        };
        let is_server = |name: &str| servers.iter().any(|server| server.info.label == name);
        for (path, name) in index.list_gateway_pins().filter(|(_, name)| !is_server(name)) {
            let update = updates.entry(path).or_insert_with(|| create_update(path));
            update.new.servers.remove(name);
            update.removed_gateways.push(name.into());
        }
        for server in &servers {
            let (label, file) = (&server.info.label, server.info.file.as_deref());
            let gateway = index.find_gateway(label, file);
            let Some(path) = index.find_lock_to_write(label, file) else {
                errors.push(gateway.map_or(Error::NoLockForServer, |gateway| {
                    let (file, gateway) = (gateway.host_file.clone(), gateway.name.clone());
                    Error::NoLockForGateway { server: label.clone(), gateway, file }
                }));
                continue;
            };
            match server.fetch_definitions().await {
                Ok(current) => {
                    let update = updates.entry(path).or_insert_with(|| create_update(path));
                    let is_first_pin = gateway
                        .is_some_and(|gateway| update.removed_gateways.contains(&gateway.name));
                    update.add_server(label, current, is_first_pin);
                }
                Err(cause) => errors.push(Error::PinUnchanged { server: label.clone(), cause }),
            }
        }
        let updates = Vec::from_iter(updates.into_values());
        // A new lock withholds every server that it lacks, also in the other files that share it.
        for LockUpdate { path, .. } in updates.iter().filter(|update| update.old.is_none()) {
            let mut served =
                index.list_sibling_files(path).into_iter().filter(|file| file.is_served);
            if let Some(sibling) = served.find(|sibling| !sibling.server_names.is_empty()) {
                let servers =
                    invisible_chars::escape_unicode(&sibling.server_names.join(", ")).into();
                let operand = quote_path(&sibling.operand);
                return Err(Error::LockWithholdsServers { lock: path.clone(), servers, operand });
            }
        }
        Ok(Self { updates, unenforced: list_unenforced_servers(&index, &servers), errors, index })
    }

    /// Warns of the servers in other files that the lock of `update`, once written, withholds.
    pub fn warn_of_withheld_servers(&self, update: &LockUpdate) {
        for mut sibling in self.index.list_sibling_files(&update.path) {
            sibling.server_names.retain(|name| !update.new.servers.contains_key(name));
            if !sibling.server_names.is_empty() {
                let (names, operand) =
                    (sibling.server_names.join(", "), quote_path(&sibling.operand));
                tracing::warn!("this lock withholds {names} until you run `tercet pin {operand}`");
            }
        }
    }

    /// Succeeds if `updates` cover every server.
    ///
    /// # Errors
    ///
    /// With each server that is unreachable or has no lock.
    pub fn into_result(self) -> Result<(), Error> {
        if self.errors.is_empty() { Ok(()) } else { Err(Error::NotPinned(self.errors)) }
    }
}

impl LockUpdate {
    fn add_server(&mut self, name: &str, current: Definitions, is_first_pin: bool) {
        let is_new = !self.new.servers.contains_key(name);
        let approved = self.new.servers.entry(name.into()).or_default();
        let differences = approved.diff_against(name, &current);
        self.needs_approval |= if is_new { !is_first_pin } else { !differences.is_empty() };
        self.differences.extend(differences);
        approved.update_from(current.clone());
        self.servers.insert(name.into(), current);
    }
}

fn list_unenforced_servers(
    index: &LockIndex,
    servers: &[InspectedServer],
) -> Vec<(Host, Vec<String>)> {
    let mut names_by_file = BTreeMap::<_, Vec<_>>::new();
    for InspectedServer { info, .. } in servers.iter().filter(|server| server.client().is_some()) {
        if let Some(file) = &info.file
            && index.find_gateway(&info.label, Some(file)).is_none()
        {
            names_by_file.entry(file).or_default().push(info.label.clone());
        }
    }
    let files = names_by_file.into_iter();
    files.filter_map(|(file, names)| Some((hosts::find_owning_host(file)?, names))).collect()
}
