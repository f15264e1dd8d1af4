//! Other MCP servers, as a `tercet.toml`, a host's file or the command line names them.

use std::path::{self, Path, PathBuf};

use indexmap::IndexMap;
use serde_json::json;
use tercet::client::Remote;
use tercet::process::describe_program;

use crate::environment::Environment;
use crate::error::{Error, ServerError, ServerResult};
use crate::file::ConfigFile;
use crate::format::{ServerConfig, to_table};
use crate::options::{Operand, Options};

/// The name suffix of the file to which `install` moves the sources that have a secret.
pub(crate) const INSTALLED_SOURCES_SUFFIX: &str = "-sources.toml";

/// The trust level of a source's definitions, which determines approval, pinning and sanitising.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrustLevel {
    /// Tercet builds the definitions from the user's configuration. They are neither pinned nor
    /// sanitised, and a read-only tool needs no approval.
    Builtin,
    /// Like `Untrusted`, but tool annotations are trusted.
    Trusted,
    /// Third-party definitions. They are sanitised and pinned, and each call needs approval.
    Untrusted,
}

/// Another MCP server.
#[derive(Clone)]
pub struct ServerSource {
    /// Its name in messages, which contains no secret.
    pub label: String,
    /// The file that names it. Then `label` is also the namespace of its tools and prompts.
    pub file: Option<PathBuf>,
    /// The settings, with their variables expanded and their paths absolute.
    pub settings: ServerConfig,
    /// The `allow` of each override, if `settings` has one too. A tool must be in every list.
    pub extra_allow_lists: Vec<Vec<String>>,
    /// The error that makes the entry unusable, if any.
    pub error: Option<Error>,
}

impl ServerSource {
    fn new(label: String, settings: ServerConfig) -> Self {
        Self { label, file: None, settings, extra_allow_lists: Vec::new(), error: None }
    }

    pub(crate) fn from_entry(name: &str, path: &Path, entry: ServerResult<ServerConfig>) -> Self {
        let (label, file) = (name.to_owned(), Some(path.to_owned()));
        let cause = entry.as_ref().map_err(Clone::clone).and_then(ServerConfig::check_target).err();
        let locate = |cause| Error::InvalidServer { name: name.into(), file: path.into(), cause };
        Self { file, error: cause.map(locate), ..Self::new(label, entry.unwrap_or_default()) }
    }

    /// The namespace of its tools and prompts. A server on the command line has none.
    pub fn name(&self) -> Option<&str> {
        self.file.as_ref().map(|_| &*self.label)
    }

    /// The trust level of the server's definitions.
    pub fn trust_level(&self) -> TrustLevel {
        if self.settings.trust { TrustLevel::Trusted } else { TrustLevel::Untrusted }
    }

    /// Returns its label on the command line, if `install` has moved it from there to a file.
    pub fn get_former_label(&self) -> Option<String> {
        self.file.as_ref()?.to_string_lossy().strip_suffix(INSTALLED_SOURCES_SUFFIX)?;
        self.settings.command.clone().or_else(|| Some(self.settings.to_remote().ok()??.label()))
    }

    /// Returns a key that identifies the process or URL, but not the rules. It contains secrets.
    pub fn get_connection_key(&self) -> String {
        let target = ServerConfig::default().with_target(&self.settings);
        json!([self.label, to_table(&target), null]).to_string()
    }
}

impl ServerConfig {
    /// Parses `url` and `headers`. Returns `None` for a server with a `command`.
    ///
    /// # Errors
    ///
    /// If either is invalid. The error quotes no value.
    pub fn to_remote(&self) -> Result<Option<Remote>, ServerError> {
        let Some(url) = &self.url else { return Ok(None) };
        let mut remote = Remote::new(url.trim())
            .map_err(|error| ServerError::InvalidUrl(error.kind.to_string()))?;
        for (name, value) in &self.headers {
            let problem = "a header's name is not one word, or its value is not one line";
            let header = name.trim().parse().ok().zip(value.trim().parse().ok());
            let (name, value) = header.ok_or(ServerError::Unusable(problem))?;
            remote = remote.header(name, value);
        }
        Ok(Some(remote))
    }

    /// Returns these rules with the process or the URL of `target`.
    pub(crate) fn with_target(self, target: &Self) -> Self {
        let Self { command, args, env, cwd, url, headers, transport, .. } = target.clone();
        Self { command, args, env, cwd, url, headers, transport, ..self }
    }

    pub(crate) fn check_target(&self) -> ServerResult<()> {
        if self.command.as_ref().is_some_and(|command| command.trim().is_empty()) {
            return Err(ServerError::Unusable("its `command` is empty"));
        }
        self.to_remote().map(drop)
    }

    /// Returns a key that conflicts with the others, and a message about it.
    pub(crate) fn find_invalid_key(&self) -> Option<(&'static str, &'static str)> {
        let remote_only = "This is for a server with a `url`.";
        let program_only = "This is for a server with a `command`.";
        Some(match (&self.command, &self.url) {
            (None, None) => return None,
            (Some(_), Some(_)) => ("url", "A server has a `command` or a `url`, not both."),
            (Some(_), _) if !self.headers.is_empty() => ("headers", remote_only),
            (Some(_), _) if self.transport.is_some() => ("transport", remote_only),
            (None, _) if !self.args.is_empty() => ("args", program_only),
            (None, _) if !self.env.is_empty() => ("env", program_only),
            (None, _) if self.cwd.is_some() => ("cwd", program_only),
            _ => return None,
        })
    }

    /// Expands the variables of an entry in `file`, and resolves its paths.
    pub(crate) fn expand_entry(mut self, file: &ConfigFile) -> ServerResult<Self> {
        let (directory, variables) = (file.get_directory(), file.environment.to_variables());
        let Self { command, args, env, cwd, url, headers, .. } = &mut self;
        let texts = command.iter_mut().chain(args).chain(env.values_mut()).chain(cwd.iter_mut());
        for text in texts.chain(url).chain(headers.values_mut()) {
            *text = (variables.expand(text))
                .map_err(|error| ServerError::InvalidReference(error.to_string()))?;
        }
        let resolve = |path: &str| directory.join(path).display().to_string();
        *cwd = cwd.as_deref().map(resolve);
        if let Some(command) = command {
            // A name without a separator is looked up on the `PATH`.
            if command.contains(path::is_separator) {
                *command = resolve(command);
            }
            cwd.get_or_insert_with(|| directory.display().to_string());
        }
        Ok(self)
    }
}

/// Lowers the server URLs among `operands`, and then the command. `--env NAME` reads `environment`.
pub(crate) fn list_unnamed_servers(
    options: &Options,
    operands: &[Operand],
    environment: &Environment,
) -> Result<Vec<ServerSource>, Error> {
    let reject = |option, problem| Err(Error::InvalidOption { option, problem });
    let (mut servers, mut origins) = (Vec::new(), Vec::new());
    for operand in operands {
        let Operand::ServerUrl(url) = operand else { continue };
        let headers = parse_headers(&options.headers)?;
        let settings = ServerConfig { url: Some(url.clone()), headers, ..ServerConfig::default() };
        let remote = settings.to_remote().map_err(|error| match error {
            ServerError::InvalidUrl(reason) => Error::InvalidUrl { reason },
            _ => INVALID_HEADER,
        })?;
        origins.extend(remote.iter().map(|remote| remote.url().origin()));
        servers.extend(remote.map(|remote| ServerSource::new(remote.label(), settings)));
    }
    origins.dedup();
    match origins.len() + operands.iter().filter(|operand| operand.is_api()).count() {
        _ if options.headers.is_empty() => {}
        0 => return reject("--header", "is for a server given by URL, or an OpenAPI document"),
        1 => {}
        _ => return reject("--header", "would go to several hosts. Give one URL at a time"),
    }

    if let Some((program, args)) = options.command.split_first() {
        let mut settings = ServerConfig::default();
        (settings.command, settings.args) = (Some(program.clone()), args.into());
        for text in &options.env {
            let (name, value) = match text.split_once('=') {
                Some(("", _)) => return reject("--env", "must be NAME=VALUE, or NAME"),
                Some((name, value)) => (name, Some(value.into())),
                None => (text.as_str(), environment.get(text)),
            };
            let value = value.ok_or_else(|| Error::UnsetVariable { name: name.into() })?;
            settings.env.insert(name.into(), value);
        }
        servers.push(ServerSource::new(describe_program(program), settings));
    } else if !options.env.is_empty() {
        return reject("--env", "is for a server given as `-- COMMAND`");
    }
    Ok(servers)
}

/// The error for a malformed header. It quotes nothing, since any part can be the secret.
const INVALID_HEADER: Error =
    Error::InvalidOption { option: "--header", problem: "must be `NAME: VALUE`, on one line" };

/// Parses `NAME: VALUE` pairs. Repeated values are joined with commas, which is equivalent in HTTP.
pub(crate) fn parse_headers(texts: &[String]) -> Result<IndexMap<String, String>, Error> {
    let mut headers = IndexMap::<String, String>::new();
    for text in texts {
        let (name, value) = text.split_once(':').ok_or(INVALID_HEADER)?;
        let entry = headers.entry(name.trim().into());
        entry.and_modify(|values| values.push_str(", ")).or_default().push_str(value.trim());
    }
    Ok(headers)
}
