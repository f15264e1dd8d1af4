//! Overrides: the `[servers.NAME]` tables without `command` and `url`, which set the options of a
//! server that another file names.

use tercet::did_you_mean;

use crate::error::{Diagnostic, Error};
use crate::file::Section;
use crate::format::ServerConfig;
use crate::servers::ServerSource;

impl ServerConfig {
    /// Whether this table only sets the options of a server that another file names.
    pub(crate) fn is_override(&self) -> bool {
        self.command.is_none() && self.url.is_none()
    }
}

impl Section<ServerConfig> {
    /// Fails unless this override's name is among `server_names`. A misspelled name would otherwise
    /// leave its server unrestricted.
    pub(crate) fn require_server(&self, server_names: &[String]) -> Result<(), Diagnostic> {
        let name = &self.name;
        let hint = match did_you_mean(name, server_names) {
            _ if server_names.contains(name) => return Ok(()),
            hint if hint.is_empty() => {
                " Give that file as a source too, or remove this table.".into()
            }
            hint => hint,
        };
        let message = format!(
            "A server needs a `command` or a `url`, unless a host's file among the sources has a \
             server named `{name}`.{hint}"
        );
        Err(self.build_diagnostic(&["command"], message))
    }

    /// Applies this override to `server`. It can add restrictions on tools, but never removes one.
    pub(crate) fn apply_override(&self, server: &mut ServerSource) -> Result<(), Diagnostic> {
        let Some(file) = self.file().filter(|_| server.error.is_none()) else { return Ok(()) };
        let (command, url) = (server.settings.command.clone(), server.settings.url.clone());
        let combined = ServerConfig { command, url, ..self.settings.clone() };
        if let Some((key, message)) = combined.find_invalid_key() {
            return Err(self.build_diagnostic(&[key], message));
        }
        let result = self.settings.clone().expand_entry(file).and_then(|overrides| {
            server.merge_settings(overrides);
            server.settings.check_target()
        });
        let (name, file) = (self.name.clone(), file.path().into());
        server.error = result.err().map(|cause| Error::InvalidServer { name, file, cause });
        Ok(())
    }
}

impl ServerSource {
    fn merge_settings(&mut self, overrides: ServerConfig) {
        let ServerConfig {
            command: _,
            url: _,
            enabled: _,
            args,
            env,
            cwd,
            headers,
            transport,
            allow,
            deny,
            descriptions,
            timeout,
            startup_timeout,
            trust,
            resources_as_tools,
        } = overrides;
        let settings = &mut self.settings;
        if !args.is_empty() {
            settings.args = args;
        }
        settings.env.extend(env);
        settings.cwd = cwd.or(settings.cwd.take());
        let is_replaced = |old: &String| headers.keys().any(|new| new.eq_ignore_ascii_case(old));
        settings.headers.retain(|name, _| !is_replaced(name));
        settings.headers.extend(headers);
        settings.transport = transport.or(settings.transport);
        match settings.allow {
            Some(_) => self.extra_allow_lists.extend(allow),
            None => settings.allow = allow,
        }
        settings.deny.extend(deny);
        settings.descriptions.extend(descriptions);
        settings.timeout = timeout.or(settings.timeout);
        settings.startup_timeout = startup_timeout.or(settings.startup_timeout);
        settings.trust |= trust;
        settings.resources_as_tools |= resources_as_tools;
    }
}
