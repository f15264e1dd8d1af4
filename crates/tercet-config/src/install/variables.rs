//! The environment variables that an installed Tercet reads, other than those that replace a secret.
//!
//! A host does not start Tercet from the user's shell, so each is forwarded and reported by name.

use std::env;
use std::path::Path;

use indexmap::IndexMap;
use tercet::process::list_proxy_settings;

use crate::file::ConfigFile;
use crate::format::Document;
use crate::hosts::{self, Dependency, Host};
use crate::options::{Operand, get_scheme, split_url};
use crate::portable::PortableSources;

/// The variables of libpq that set a connection's options, except for its password.
const POSTGRES_VARIABLES: &str = "PGAPPNAME PGCHANNELBINDING PGCONNECT_TIMEOUT PGDATABASE \
    PGGSSENCMODE PGHOST PGHOSTADDR PGOPTIONS PGPASSFILE PGPORT PGREQUIREAUTH PGREQUIREPEER \
    PGREQUIRESSL PGSERVICE PGSERVICEFILE PGSSLCERT PGSSLCERTMODE PGSSLCRL PGSSLCRLDIR PGSSLKEY \
    PGSSLMAXPROTOCOLVERSION PGSSLMINPROTOCOLVERSION PGSSLMODE PGSSLNEGOTIATION PGSSLROOTCERT \
    PGSSLSNI PGMINPROTOCOLVERSION PGTARGETSESSIONATTRS PGTZ PGUSER";
/// For a word in a URL's scheme, the variable of the password and the other variables.
const ENGINE_VARIABLES: [(&str, &str, &str); 4] = [
    ("postgres", "PGPASSWORD", POSTGRES_VARIABLES),
    ("mysql", "MYSQL_PWD", ""),
    ("mariadb", "MYSQL_PWD", ""),
    ("trino", "TRINO_PASSWORD", ""),
];

/// The variables that the entry needs.
#[derive(Default)]
pub(super) struct RequiredVariables {
    /// Each variable, with a description of its use.
    pub(super) descriptions: IndexMap<String, String>,
    /// Whether a source sends HTTP requests or starts a program.
    uses_network: bool,
}

impl RequiredVariables {
    /// Finds the variables that `sources` read.
    pub(super) fn from_sources(sources: &PortableSources) -> Self {
        let mut variables = Self { uses_network: !sources.command.is_empty(), ..Self::default() };
        for operand in &sources.operands {
            match &operand.source {
                Operand::DatabaseUrl(url) => variables.add_database(&operand.name, url, false),
                Operand::Config(path) => variables.add_config(path),
                Operand::HostFile(path) => {
                    variables.uses_network = true;
                    variables.add_references(path);
                }
                other => {
                    variables.uses_network |=
                        other.is_api() || matches!(other, Operand::ServerUrl(_));
                }
            }
        }
        variables
    }

    /// Adds the variables that the imported server `name` requires and that are not set. The host
    /// may have started it without them, but Tercet does not.
    pub(super) fn add_imported_server<'a>(
        &mut self,
        name: &str,
        dependencies: impl IntoIterator<Item = &'a Dependency>,
    ) {
        self.uses_network = true;
        for dependency in dependencies {
            if let Dependency::Required(variable) = dependency
                && env::var_os(variable).is_none()
            {
                self.add_variable(variable, format!("for the server `{name}`"));
            }
        }
    }

    /// Adds the settings of a proxy, if a source needs them and `host` does not pass them on.
    pub(super) fn add_proxy_settings(&mut self, host: Host) {
        if self.uses_network && !host.passes_whole_environment() {
            for name in list_proxy_settings() {
                self.add_variable(name, "for the proxy".into());
            }
        }
    }

    fn add_config(&mut self, path: &Path) {
        self.add_references(path);
        let file = ConfigFile::read(path);
        let Ok(Document { databases, servers, apis, .. }) = file.to_document() else { return };
        let mut entries = file.json["expose"].as_object().into_iter().flatten();
        self.uses_network |= !servers.is_empty()
            || !apis.is_empty()
            || entries.any(|(_, entry)| entry.get("http").or(entry.get("command")).is_some());
        for (name, settings) in databases {
            let url = settings.url.to_string_lossy();
            let url = file.variables().expand(&url).unwrap_or_else(|_| url.into());
            let has_password = settings.password.is_some() || settings.password_command.is_some();
            self.add_database(&name, &url, has_password);
        }
    }

    /// Adds the variables that the file at `path` refers to, except unset ones with a default.
    fn add_references(&mut self, path: &Path) {
        let file_name = path.file_name().unwrap_or_default().display();
        for dependency in hosts::list_variables(path) {
            match dependency {
                Dependency::Variable(name) if env::var_os(&name).is_none() => {}
                Dependency::Variable(name) | Dependency::Required(name) => {
                    self.add_variable(&name, format!("for {file_name}"));
                }
                _ => {}
            }
        }
    }

    /// Adds the variables of the engine of `url` that are set.
    fn add_database(&mut self, name: &str, url: &str, has_password: bool) {
        let scheme = get_scheme(url).unwrap_or_default().to_ascii_lowercase();
        let engine = ENGINE_VARIABLES.into_iter().find(|(word, ..)| scheme.contains(word));
        let Some((_, password_variable, others)) = engine else { return };
        let needs_password = !has_password && !split_url(url).1.contains(':');
        let names = needs_password.then_some(password_variable).into_iter();
        for variable in names.chain(others.split_whitespace()) {
            if env::var_os(variable).is_some_and(|value| !value.is_empty()) {
                self.add_variable(variable, format!("for the database `{name}`"));
            }
        }
    }

    fn add_variable(&mut self, name: &str, purpose: String) {
        let state = if env::var_os(name).is_some() { "" } else { " (it is not set here)" };
        self.descriptions.entry(name.into()).or_insert(purpose + state);
    }
}
