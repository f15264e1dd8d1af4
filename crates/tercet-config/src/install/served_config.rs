//! The `tercet.toml` files that an entry serves, which must agree with the imported servers.

use std::path::Path;
use std::sync::Arc;

use crate::error::{Diagnostics, Error};
use crate::file::{ConfigFile, Section};
use crate::format::ServerConfig;
use crate::hosts;

#[derive(Default)]
pub(super) struct ServedConfig {
    /// The servers that the files name with a `command` or a `url`.
    pub(super) server_names: Vec<String>,
    overrides: Vec<Section<ServerConfig>>,
}

impl ServedConfig {
    /// Reads the files among `operands`, other than the file of imported servers at `import_path`.
    pub(super) fn from_operands<'a>(
        operands: impl Iterator<Item = &'a Path>,
        import_path: &Path,
    ) -> Self {
        let (mut served, mut has_host_file) = (Self::default(), false);
        for path in operands.filter(|path| path.file_name() != import_path.file_name()) {
            if hosts::is_host_file(path) {
                has_host_file = true;
            } else if path.extension().is_some_and(|extension| extension == "toml") {
                let file = Arc::new(ConfigFile::read(path));
                for (name, settings) in file.to_document().map_or_default(|root| root.servers) {
                    match settings.is_override() {
                        true => {
                            served.overrides.push(file.to_section(&["servers", &name], settings))
                        }
                        false => served.server_names.push(name),
                    }
                }
            }
        }
        // The servers of another host's file can be behind gateways, which only `serve` resolves.
        served.overrides.retain(|_| !has_host_file);
        served
    }

    /// Fails if an override names neither one of `imported_names` nor another server.
    pub(super) fn check_overrides(&self, imported_names: Vec<String>) -> Result<(), Error> {
        let names = [imported_names, self.server_names.clone()].concat();
        let errors = self.overrides.iter().filter_map(|table| table.require_server(&names).err());
        Ok(Diagnostics(errors.collect()).into_result()?)
    }
}
