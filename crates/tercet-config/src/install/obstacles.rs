//! The entries that Tercet can read, but whose servers would stop working behind it.

use tercet::process::is_inherited_variable;

use crate::environment::get_stem;
use crate::format::ServerConfig;
use crate::gateways::SHELLS;
use crate::hosts::{Host, is_variable_name};

/// The domains of servers whose OAuth logins accept only the clients that their operators register.
const RESTRICTED_OAUTH_DOMAINS: [&str; 2] = ["api.githubcopilot.com", "mcp.figma.com"];
/// Programs for which `-e NAME` passes on a variable of their own environment.
const CONTAINER_RUNTIMES: [&str; 3] = ["docker", "nerdctl", "podman"];

/// Returns why the server of `settings`, whose variables are not expanded, works only in `host`.
/// `has_env_file` says whether its entry has variables that `settings` lacks.
pub(super) fn find_obstacle(
    host: Host,
    settings: &ServerConfig,
    has_env_file: bool,
) -> Option<String> {
    let Some(url) = &settings.url else {
        let name = list_used_variables(settings)
            .into_iter()
            .find(|name| !settings.env.contains_key(*name) && !is_inherited_variable(name));
        let name = name.filter(|_| host.passes_whole_environment() && !has_env_file)?;
        return Some(format!(
            "it inherits the variable `{name}` from {host}; name that in its `env`"
        ));
    };
    let remote = match settings.to_remote() {
        Err(error) => return (!url.contains("${")).then(|| error.to_string()),
        Ok(remote) => remote?,
    };
    let has_token = settings.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
    (!has_token && RESTRICTED_OAUTH_DOMAINS.contains(&remote.url().host_str()?))
        .then(|| format!("it accepts OAuth logins only from registered clients, such as {host}"))
}

/// Lists the variables that the command line of `settings` takes from its environment.
fn list_used_variables(settings: &ServerConfig) -> Vec<&str> {
    let program = settings.command.as_ref().map_or_default(get_stem).to_ascii_lowercase();
    let mut names = Vec::new();
    if CONTAINER_RUNTIMES.contains(&&*program) {
        let pairs = settings.args.array_windows();
        let options = pairs.filter(|[option, _]| option == "-e" || option == "--env");
        names.extend(options.map(|[_, name]| name.as_str()));
        names.extend(settings.args.iter().filter_map(|word| word.strip_prefix("--env=")));
    } else if let [flag, script, ..] = &settings.args[..]
        && SHELLS.contains(&&*program)
        && flag.starts_with('-')
        && flag.ends_with('c')
    {
        let is_separator = |character: char| !character.is_alphanumeric() && character != '_';
        names.extend(script.split('$').skip(1).filter_map(|tail| tail.split(is_separator).next()));
        names.retain(|name| *name != "PWD" && !script.contains(&format!("{name}=")));
    }
    names.retain(|name| is_variable_name(name) && !name.contains(char::is_lowercase));
    names
}
