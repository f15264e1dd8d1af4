//! The environment variables that a child process inherits.

use std::ffi::OsString;
use std::{env, path};

use tokio::process::Command;

#[cfg(not(windows))]
const SYSTEM_VARIABLES: &[&str] = &[
    "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ",
    "USER",
];
#[cfg(windows)]
const SYSTEM_VARIABLES: &[&str] = &[
    "APPDATA",
    "COMSPEC",
    "HOMEDRIVE",
    "HOMEPATH",
    "LOCALAPPDATA",
    "PATH",
    "PATHEXT",
    "PROCESSOR_ARCHITECTURE",
    "PROGRAMFILES",
    "SYSTEMDRIVE",
    "SYSTEMROOT",
    "TEMP",
    "TMP",
    "USERNAME",
    "USERPROFILE",
];

/// The variables that name a proxy. Their URLs can contain a password.
const PROXY_VARIABLES: &[&str] =
    &["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "all_proxy", "http_proxy", "https_proxy"];
/// The variables that name one file of trusted certificates.
const CERTIFICATE_VARIABLES: &[&str] = &[
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "npm_config_cafile",
];
/// The other settings of proxies and certificates. None of them turns verification off.
const NETWORK_OPTIONS: &[&str] = &[
    "NODE_USE_ENV_PROXY",
    "NODE_USE_SYSTEM_CA",
    "NO_PROXY",
    "SSL_CERT_DIR",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
    "no_proxy",
];

fn list_network_names() -> impl Iterator<Item = &'static str> {
    [PROXY_VARIABLES, NETWORK_OPTIONS, CERTIFICATE_VARIABLES].into_iter().flatten().copied()
}

fn list_inherited_names() -> impl Iterator<Item = &'static str> {
    SYSTEM_VARIABLES.iter().copied().chain(list_network_names())
}

/// Returns the environment variables of this process that a child inherits: those that every
/// program needs, and the settings of proxies and trusted certificates.
pub fn minimal_environment() -> impl Iterator<Item = (&'static str, OsString)> {
    list_inherited_names().filter_map(|name| {
        let value = env::var_os(name)?;
        // A child can have another working directory.
        let file = CERTIFICATE_VARIABLES.contains(&name).then(|| path::absolute(&value).ok());
        Some((name, file.flatten().map_or(value, Into::into)))
    })
}

/// Adds the [`minimal_environment`] to `command`, except for the variables that it already sets.
///
/// Programs disagree on whether `https_proxy` or `HTTPS_PROXY` takes precedence, so setting a proxy
/// or certificate variable in either case also withholds the other.
pub fn inherit_environment(command: &mut Command) {
    let configured = Vec::from_iter(command.as_std().get_envs().map(|(name, _)| name.to_owned()));
    let is_configured = |name: &str| {
        let ignores_case = cfg!(windows) || !SYSTEM_VARIABLES.contains(&name);
        configured
            .iter()
            .any(|other| other == name || ignores_case && other.eq_ignore_ascii_case(name))
    };
    command.envs(minimal_environment().filter(|(name, _)| !is_configured(name)));
}

/// Whether a child process inherits the variable `name` if it is set.
pub fn is_inherited_variable(name: &str) -> bool {
    list_inherited_names().any(|inherited| inherited == name)
}

/// Lists the names of the proxy and certificate variables that are set. It is empty without a proxy.
pub fn list_proxy_settings() -> Vec<&'static str> {
    let is_set = |name: &&str| env::var_os(name).is_some_and(|value| !value.is_empty());
    let has_proxy = PROXY_VARIABLES.iter().any(is_set);
    list_network_names().filter(|name| has_proxy && is_set(name)).collect()
}

/// Lists the `USER:PASSWORD` or the token in each proxy URL, which need not have a scheme.
pub(super) fn list_proxy_credentials() -> impl Iterator<Item = String> {
    PROXY_VARIABLES.iter().flat_map(env::var).filter_map(|url| {
        let (head, _) = url.rsplit_once('@')?;
        let credentials = head.split_once("://").map_or(head, |(_, credentials)| credentials);
        (!credentials.is_empty()).then(|| credentials.into())
    })
}
