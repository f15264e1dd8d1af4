//! Prevents a gateway from starting itself recursively.
//!
//! A host's file often has an entry that starts Tercet on that same file, perhaps through a script
//! or a second file. So each gateway tells its descendants which sources it serves.

use std::env;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::OnceLock;

use tercet::client::Program;
use tercet_config::{Config, Error, Operand};

/// The variable with a comma-separated level for each ancestor gateway. A level is the hashes of
/// that gateway's sources, separated by `+`.
const LEVELS_VARIABLE: &str = "TERCET_SERVING";
/// Maximum gateway nesting, which stops a script that copies the file at each level.
const MAX_GATEWAY_DEPTH: usize = 8;
const DEMO: &str = "demo";

/// The level of this process.
static CURRENT_LEVEL: OnceLock<String> = OnceLock::new();

/// If an ancestor serves one of the files of `config`, removes every source that an ancestor
/// serves. Declares and returns the remaining sources, and whether any was removed.
pub(crate) fn exclude_served_sources(mut config: Config) -> Result<(Config, bool), Error> {
    let mut levels = list_inherited_levels();
    if levels.is_empty() && config.list_server_files().next().is_some() {
        levels.extend(cfg_select! { target_os = "linux" => linux::list_ancestor_levels(), _ => None::<String> });
    }
    let is_served = |hash: &str| {
        levels.len() >= MAX_GATEWAY_DEPTH
            || levels.iter().flat_map(|level| level.split('+')).any(|served| served == hash)
    };
    let mut files = config.operands().iter().filter(|operand| operand.as_server_file().is_some());
    let repeated = files.find(|file| is_served(&hash_operand(file))).map(Operand::to_argument);
    if let Some(file) = &repeated {
        tracing::warn!("{file} is left out: a gateway that serves it has started this one");
        config = config
            .without_operands(|operand| is_served(&hash_operand(operand)), is_served(DEMO))?;
    }
    declare_sources(&config);
    Ok((config, repeated.is_some()))
}

/// Records the sources of this process, for [`set_child_env`].
pub(crate) fn declare_sources(config: &Config) {
    // Files come first, since the name of a memfd has a maximum length.
    let mut operands = Vec::from_iter(config.operands());
    operands.sort_by_key(|operand| operand.as_server_file().is_none());
    let mut hashes = Vec::from_iter(operands.into_iter().map(hash_operand));
    hashes.extend(config.has_demo().then(|| DEMO.into()));
    let _ = CURRENT_LEVEL.set(hashes.join("+"));
}

/// Tells `program`, and each process that it starts, which sources its ancestors serve.
pub(crate) fn set_child_env(program: Program) -> Program {
    let Some(level) = CURRENT_LEVEL.get() else { return program };
    #[cfg(target_os = "linux")]
    linux::publish_level(level);
    program.env(LEVELS_VARIABLE, [list_inherited_levels(), vec![level.clone()]].concat().join(","))
}

fn list_inherited_levels() -> Vec<String> {
    let levels = env::var(LEVELS_VARIABLE).unwrap_or_default();
    levels.split_terminator(',').map(Into::into).collect()
}

/// Hashes `operand`. Two builds may hash it differently, which allows one extra level.
fn hash_operand(operand: &Operand) -> String {
    let (name, mut hasher) = (operand.to_argument(), DefaultHasher::new());
    Path::new(&name).canonicalize().unwrap_or_else(|_| name.into()).hash(&mut hasher);
    format!("{:010x}", hasher.finish() >> 24)
}

/// A wrapper may clear the environment. So a gateway also keeps a memfd open, whose name its
/// descendants can read in `/proc`.
#[cfg(target_os = "linux")]
mod linux {
    use std::os::fd::OwnedFd;
    use std::sync::OnceLock;
    use std::{fs, iter};

    use rustix::fs::{MemfdFlags, memfd_create};

    const NAME_PREFIX: &str = "tercet-serving-";
    const MAX_NAME_LENGTH: usize = 249;

    pub(super) fn publish_level(level: &str) {
        static DESCRIPTOR: OnceLock<Option<OwnedFd>> = OnceLock::new();
        let name: String = NAME_PREFIX.chars().chain(level.chars()).take(MAX_NAME_LENGTH).collect();
        DESCRIPTOR.get_or_init(|| memfd_create(name, MemfdFlags::CLOEXEC).ok());
    }

    pub(super) fn list_ancestor_levels() -> Vec<String> {
        let get_program_name = |id: &str| fs::read(format!("/proc/{id}/comm")).ok();
        let ancestors = iter::successors(get_parent_id("self"), |id| get_parent_id(id));
        let program_name = get_program_name("self");
        let gateways = ancestors.filter(|id| get_program_name(id) == program_name);
        let descriptors =
            gateways.flat_map(|id| fs::read_dir(format!("/proc/{id}/fd"))).flatten().flatten();
        let levels = descriptors.filter_map(|file| {
            let target = fs::read_link(file.path()).ok()?;
            Some(target.to_str()?.split_once(NAME_PREFIX)?.1.split(' ').next()?.to_owned())
        });
        levels.collect()
    }

    fn get_parent_id(id: &str) -> Option<String> {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        status.lines().find_map(|line| Some(line.strip_prefix("PPid:")?.trim().into()))
    }
}
