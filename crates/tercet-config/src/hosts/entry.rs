//! Lowers one entry of a host's file into a `[servers.NAME]`.
//!
//! The hosts' keys do not conflict, so each is accepted in any file.

use std::env;
use std::path::{self, Path};

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::command_line::split_command_line;
use super::variables::{Dependency, Expander, expand_tilde};
use super::{Host, HostFile, env_file};
use crate::environment::format_absolute;
use crate::error::ServerError::{
    InvalidValue, UnsetVariable, UnsupportedTransport, Unusable, UnusableValue,
};
use crate::error::ServerResult;
use crate::format::{ServerConfig, Transport, is_unset};
use crate::text_file;

/// Maximum value of a server's timeouts.
pub(super) const MAX_TIMEOUT_SECONDS: f64 = 86_400.0;
/// Boolean keys. Ignoring a value of another type would leave the server enabled, or outside its
/// sandbox.
const BOOLEAN_KEYS: [&str; 3] = ["disabled", "enabled", "sandboxEnabled"];
/// The keys of a tool allow list, normalised to lowercase without `_` and `-`.
const ALLOW_KEYS: [&str; 5] =
    ["allow", "allowedtools", "enabledtools", "includedtools", "includetools"];
/// The normalised keys under which an empty list allows no tool. Under any other key, an empty list
/// is a placeholder that the host ignores.
const STRICT_ALLOW_KEYS: [&str; 2] = ["enabledtools", "includetools"];
/// The normalised keys of a tool deny list.
const DENY_KEYS: &str =
    "blockedtools deniedtools deny disabledtools disallowedtools excludedtools excludetools";

/// The values of `type`, in lowercase, for which the transport of a remote server is negotiated.
const REMOTE_TYPES: [&str; 7] =
    ["http", "remote", "sse", "streamable-http", "streamable_http", "streamablehttp", "url"];
const UNKNOWN_TYPE: &str = "its `type` is not supported; it can be `stdio`, `http` or `sse`";

/// The keys that [`lower_entry`] implements, and those that only describe the entry.
const SUPPORTED_KEYS: &str = "\
    args bearer_token_env_var command cwd description disabled disabledTools \
    disabled_tools enabled enabled_tools env envFile env_http_headers env_vars excludeTools gallery \
    headers httpUrl http_headers includeTools name serverUrl startup_timeout_ms \
    startup_timeout_sec timeout tool_timeout_sec transport type url version";

/// Lowers `entry` without reading the environment, and lists its dependencies. The settings contain
/// variable references instead of values.
pub(crate) fn analyze_entry(
    file: &HostFile,
    entry: &Value,
) -> ServerResult<(ServerConfig, IndexSet<Dependency>)> {
    let mut expander = Expander { file, dependencies: Some(IndexSet::new()) };
    Ok((lower_entry(entry, &mut expander)?, expander.dependencies.unwrap_or_default()))
}

/// Fails if `entry` sets a key that only its host implements.
pub(crate) fn require_supported_keys(entry: &Value) -> ServerResult<()> {
    let is_supported = |key: &str| SUPPORTED_KEYS.split(' ').any(|supported| supported == key);
    let mut members = entry.as_object().into_iter().flatten();
    let problem = "would have no effect behind Tercet";
    let unsupported = members.find(|(key, value)| !is_supported(key) && !is_unset(value));
    unsupported.map_or(Ok(()), |(key, _)| Err(UnusableValue(key.clone(), problem.into())))
}

/// Lowers `entry`, with its variables expanded and its paths absolute.
pub(crate) fn lower_entry(entry: &Value, expander: &mut Expander) -> ServerResult<ServerConfig> {
    if !entry.is_object() {
        return Err(Unusable("it must be an object, with a `command` or a `url`"));
    }
    let is_invalid = |key: &&str| !entry[key].is_null() && !entry[key].is_boolean();
    if let Some(key) = BOOLEAN_KEYS.into_iter().find(is_invalid) {
        return Err(InvalidValue(key.into(), "be true or false"));
    }
    find_host_only_feature(entry).map_or(Ok(()), |reason| Err(Unusable(reason)))?;
    let kind = entry.get("type").or(entry.get("transport")).and_then(Value::as_str);
    let mut entry = EntryReader { entry, expander };
    let address = ["httpUrl", "url", "serverUrl"].into_iter().find(|key| entry.has_key(key));
    let mut server = match (kind.map(str::to_ascii_lowercase).as_deref(), address) {
        (Some("stdio" | "local" | "command"), _) | (None, None) => entry.lower_program()?,
        (Some("sse"), Some(key @ ("url" | "serverUrl"))) => {
            ServerConfig { transport: Some(Transport::Sse), ..entry.lower_remote(key)? }
        }
        (kind, key) if kind.is_none_or(|kind| REMOTE_TYPES.contains(&kind)) => {
            entry.lower_remote(key.unwrap_or("url"))?
        }
        (Some("ws"), _) => return Err(UnsupportedTransport("WebSocket".into())),
        _ => return Err(Unusable(UNKNOWN_TYPE)),
    };

    (server.allow, server.deny) = entry.read_tool_filters()?;
    // Claude Code ignores values under 1000 ms, and other programs give `timeout` in seconds.
    let timeout = entry.read_seconds("timeout", 1e3)?.filter(|&seconds| seconds >= 1.0);
    let startup_timeout = entry.read_seconds("startup_timeout_ms", 1e3)?;
    server.timeout = entry.read_seconds("tool_timeout_sec", 1.0)?.or(timeout);
    server.startup_timeout = entry.read_seconds("startup_timeout_sec", 1.0)?.or(startup_timeout);
    Ok(server)
}

/// Returns why only the host can connect to the server of `entry`.
fn find_host_only_feature(entry: &Value) -> Option<&'static str> {
    let differs = |key, default| !entry[key].is_null() && entry[key] != default;
    let has_key = |key| !entry[key].is_null();
    if entry["sandboxEnabled"] == true {
        Some("it asks for VS Code's sandbox, and is not started outside it")
    } else if has_key("headersHelper") || has_key("http_headers_helper") {
        Some("its headers come from a shell command, which Tercet does not run")
    } else if differs("environment_id", "local") || differs("experimental_environment", "local") {
        Some("it runs in another of Codex's environments")
    } else if differs("authProviderType", "dynamic_discovery") {
        Some("it signs in with Google's credentials, which Tercet does not use")
    } else if has_key("tcp") {
        Some("its transport, WebSocket, is not supported")
    } else {
        None
    }
}

struct EntryReader<'a, 'b> {
    entry: &'a Value,
    expander: &'a mut Expander<'b>,
}

impl<'a> EntryReader<'a, '_> {
    fn lower_program(&mut self) -> ServerResult<ServerConfig> {
        let command = self.read_path("command")?;
        let command = command.ok_or(Unusable("it has neither a `command` nor a `url`"))?;
        let HostFile { host, workspace, .. } = self.expander.file;
        let cwd = self.read_path("cwd")?.map_or(workspace.clone(), |cwd| workspace.join(cwd));
        let (command, mut args) = match *host == Host::Cursor {
            true => self.split_command(command, &cwd)?,
            false => (command, Vec::new()),
        };

        let mut env = IndexMap::new();
        let is_analysis = self.expander.dependencies.is_some();
        if let Some(file) = self.read_path("envFile")?.filter(|_| !is_analysis) {
            let file = workspace.join(file);
            // A value that names no file could be a misplaced secret, so it is not quoted.
            let text = text_file::read_text(&file).map_err(|error| match file.exists() {
                true => UnusableValue("envFile".into(), format!("is unusable: {error}")),
                false => Unusable("its `envFile` does not exist"),
            })?;
            env.extend(env_file::parse_variables(&text));
        }
        for item in self.read_list("env_vars")? {
            let name = item.as_str().or(item["name"].as_str());
            let name = name.ok_or(Unusable("`env_vars` must be a list of names"))?;
            env.extend(self.expander.get_variable(name).map(|value| (name.into(), value)));
        }
        for (name, mut value) in self.read_table("env")? {
            // VS Code appends to `PATH`, whereas other hosts replace it.
            if *host == Host::Vscode && name.eq_ignore_ascii_case("PATH") {
                let inherited = env.get(&name).cloned().or(env::var("PATH").ok());
                let separator = if cfg!(windows) { ';' } else { ':' };
                value = inherited.map_or(value.clone(), |path| format!("{path}{separator}{value}"));
            }
            env.insert(name, value);
        }

        for argument in self.read_list("args")? {
            let argument =
                format_scalar(argument).ok_or(Unusable("`args` must be a list of strings"))?;
            let argument = self.expander.expand(&argument, &self.entry["env"])?;
            args.push(if *host == Host::Vscode { expand_tilde(argument)? } else { argument });
        }
        let command = match command.contains(path::is_separator) {
            true => format_absolute(&cwd.join(command)),
            false => command,
        };
        let cwd = Some(format_absolute(&cwd));
        Ok(ServerConfig { command: Some(command), args, env, cwd, ..ServerConfig::default() })
    }

    /// Returns the program and the arguments in the entry's `command`, unless its `expanded` form
    /// is the path of a file. It is split before expansion, so that a value stays one word.
    fn split_command(
        &mut self,
        expanded: String,
        cwd: &Path,
    ) -> ServerResult<(String, Vec<String>)> {
        let line = self.entry["command"].as_str().unwrap_or_default();
        if !line.contains(char::is_whitespace) || cwd.join(&expanded).is_file() {
            return Ok((expanded, Vec::new()));
        }
        let (program, words) = split_command_line(line)?;
        let program = expand_tilde(self.expander.expand(&program, &Value::Null)?)?;
        let args = words.iter().map(|word| self.expander.expand(word, &self.entry["env"]));
        Ok((program, args.collect::<Result<_, _>>()?))
    }

    fn lower_remote(&mut self, key: &str) -> ServerResult<ServerConfig> {
        let url = self.read_text(key)?.ok_or(Unusable("it has no `url`"))?;
        let scheme = url.split_once("://").unwrap_or_default().0.to_ascii_lowercase();
        match scheme.as_str() {
            "http" | "https" => {}
            _ if self.expander.dependencies.is_some() && url.starts_with("${") => {}
            "unix" | "pipe" | "ws" | "wss" => {
                return Err(UnsupportedTransport(format!("`{scheme}://`")));
            }
            _ => return Err(InvalidValue(key.into(), "start with `http://` or `https://`")),
        }
        let mut headers = self.read_table("headers")?;
        headers.extend(self.read_table("http_headers")?);
        for (name, variable) in self.read_table("env_http_headers")? {
            let value =
                self.expander.get_variable(&variable).filter(|value| !value.trim().is_empty());
            headers.extend(value.map(|value| (name, value)));
        }
        if let Some(variable) = self.read_text("bearer_token_env_var")? {
            // Users paste the token itself here, so only an upper-case name is quoted.
            let can_quote = !variable.contains(char::is_lowercase);
            let unquoted = UnsetVariable("that `bearer_token_env_var` names".into());
            let token = self.expander.get_required(&variable);
            let token = token.map_err(|cause| if can_quote { cause } else { unquoted })?;
            headers.retain(|name, _| !name.eq_ignore_ascii_case("authorization"));
            headers.insert("Authorization".into(), format!("Bearer {token}"));
        }
        Ok(ServerConfig { url: Some(url), headers, ..ServerConfig::default() })
    }

    /// Returns the allowed tools, if they are limited, and the denied ones. Every filter applies.
    fn read_tool_filters(&self) -> ServerResult<(Option<Vec<String>>, Vec<String>)> {
        let (mut allow, mut deny) = (None::<Vec<String>>, Vec::new());
        for (key, value) in self.entry.as_object().into_iter().flatten() {
            let normalized = key.replace(['_', '-'], "").to_ascii_lowercase();
            // Copilot's `tools` is a list of names, or `["*"]`. Codex's is a table of settings.
            let is_name = |name: &Value| name.is_string() && name != "*";
            let is_copilot_list =
                key == "tools" && value.as_array().is_some_and(|names| names.iter().all(is_name));
            let is_allow_list = is_copilot_list || ALLOW_KEYS.contains(&&*normalized);
            let is_deny_list = DENY_KEYS.split(' ').any(|known| known == normalized);
            if value.is_null() || !is_allow_list && !is_deny_list {
                continue;
            }
            let names: Option<Vec<_>> = self.read_list(key)?.iter().map(format_scalar).collect();
            let mut names = names.ok_or_else(|| InvalidValue(key.into(), "be a list of names"))?;
            // Gemini CLI treats `name(anything)` as `name`.
            names.iter_mut().for_each(|name| name.truncate(name.find('(').unwrap_or(name.len())));
            if is_deny_list {
                deny.extend(names);
            } else if !names.is_empty() || STRICT_ALLOW_KEYS.contains(&&*normalized) {
                names.retain(|name| allow.as_ref().is_none_or(|allowed| allowed.contains(name)));
                // Hosts compare names literally, so a `*` would allow more tools in Tercet.
                for name in names.extract_if(.., |name| name.contains('*')) {
                    tracing::warn!(
                        "`{name}` allows no tool: in a host's file, name each tool in full."
                    );
                }
                allow = Some(names);
            }
        }
        Ok((allow, deny))
    }

    fn has_key(&self, key: &str) -> bool {
        !self.entry[key].is_null() && self.entry[key] != ""
    }

    fn read_text(&mut self, key: &str) -> ServerResult<Option<String>> {
        match &self.entry[key] {
            _ if !self.has_key(key) => Ok(None),
            Value::String(text) => self.expander.expand(text, &Value::Null).map(Some),
            _ => Err(InvalidValue(key.into(), "be a string")),
        }
    }

    fn read_path(&mut self, key: &str) -> ServerResult<Option<String>> {
        self.read_text(key)?.map(expand_tilde).transpose()
    }

    fn read_list(&self, key: &str) -> ServerResult<&'a [Value]> {
        let value = &self.entry[key];
        let items = value.as_array().map(Vec::as_slice).or(value.is_null().then_some(&[]));
        items.ok_or_else(|| InvalidValue(key.into(), "be a list"))
    }

    /// Reads a map of strings, without its `null` members.
    fn read_table(&mut self, key: &str) -> ServerResult<IndexMap<String, String>> {
        let build_error = || InvalidValue(key.into(), "map names to strings");
        let members = match &self.entry[key] {
            Value::Null => return Ok(IndexMap::new()),
            other => other.as_object().ok_or_else(build_error)?,
        };
        let members = members.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| {
            let value = format_scalar(value).ok_or_else(build_error)?;
            Ok((name.clone(), self.expander.expand(&value, &Value::Null)?))
        });
        members.collect()
    }

    /// Reads a timeout. Zero counts as not set.
    fn read_seconds(&self, key: &str, units_per_second: f64) -> ServerResult<Option<f64>> {
        if !self.has_key(key) {
            return Ok(None);
        }
        let number = format_scalar(&self.entry[key]).and_then(|text| text.parse::<f64>().ok());
        let number = number.filter(|&number| number >= 0.0);
        let number = number.ok_or_else(|| InvalidValue(key.into(), "be a number, of 0 or more"))?;
        Ok((number > 0.0).then(|| (number / units_per_second).clamp(0.001, MAX_TIMEOUT_SECONDS)))
    }
}

/// Formats a string, a number or a boolean. A port or a flag is often written without quotes.
fn format_scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
