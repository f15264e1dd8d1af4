//! The limit on open files, which is raised for this process and not for its children.

use std::io;
use std::sync::OnceLock;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::process::Command;

/// Enough for 2,500 children. It is also the highest soft limit that every macOS accepts.
const LIMIT_WITH_CHILDREN: u64 = 10_240;

/// The limit before it was first raised.
static INITIAL_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// Raises the soft limit on open files to `required`, or to the hard limit if that is lower.
/// A [`ProcessTree`](super::ProcessTree) still starts with the initial limit.
pub fn raise_open_file_limit(required: u64) {
    let limit = getrlimit(Resource::Nofile);
    let required = limit.maximum.map_or(required, |maximum| maximum.min(required));
    if limit.current.is_some_and(|current| current < required) {
        INITIAL_LIMIT.get_or_init(|| limit);
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(required), ..limit })
        {
            tracing::info!("cannot raise the open file limit to {required}: {error}");
        }
    }
}

/// Raises the limit for the pipes of `command`, and makes `command` start with the initial limit,
/// since a program that uses `select` relies on it.
pub(super) fn prepare_command(command: &mut Command) {
    raise_open_file_limit(LIMIT_WITH_CHILDREN);
    if let Some(&limit) = INITIAL_LIMIT.get() {
        let restore_limit = move || {
            // This fails only if the hard limit has been lowered since.
            let _ = setrlimit(Resource::Nofile, limit);
            Ok(())
        };
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        #[expect(unsafe_code, reason = "a child's limit can only be set between fork and exec")]
        unsafe {
            command.pre_exec(restore_limit);
        }
    }
}

/// Adds the limit and the remedy to `error`, if it is that too many files are open.
pub(super) fn explain_spawn_error(error: io::Error) -> io::Error {
    let limit = getrlimit(Resource::Nofile).current;
    match limit.filter(|_| Errno::from_io_error(&error) == Some(Errno::MFILE)) {
        Some(limit) => io::Error::other(format!(
            "the limit of {limit} open files is reached, and each child process needs up to 4 \
             (raise the hard limit with `ulimit -n`, or `LimitNOFILE` in systemd)"
        )),
        None => error,
    }
}
