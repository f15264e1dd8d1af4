//! Terminates a program's process trees if the program is killed before it can do so.

/// A watchdog for every [`ProcessTree`](super::ProcessTree) of this program, on Linux.
///
/// With the first tree, the program starts a shell that blocks on a pipe. If the pipe closes
/// because the program has died, the shell executes the program again to kill the remaining trees.
#[derive(Debug)]
#[must_use = "dropping it kills every tree"]
pub struct Warden(());

impl Warden {
    /// Enables the watchdog. Call it first in `main`. In the watchdog process, it never returns.
    pub fn appoint() -> Self {
        #[cfg(target_os = "linux")]
        linux::install_watchdog();
        Self(())
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        linux::stop_watchdog();
    }
}

#[cfg(target_os = "linux")]
pub(super) mod linux {
    use std::fs::{self, File};
    use std::os::unix::fs::FileExt;
    use std::os::unix::process::CommandExt;
    use std::process::{self, Child, Command, Stdio};
    use std::time::Duration;
    use std::{env, io, mem, thread};

    use parking_lot::Mutex;
    use rustix::fs::{MemfdFlags, memfd_create};
    use rustix::process::Signal;

    use crate::process::descendants::DetachedDescendants;

    /// The shell's process name, and the variable that marks the watchdog process.
    const NAME: &str = "mcp-warden";
    const VARIABLE: &str = "MCP_WARDEN";
    /// An idle shell uses a tenth of the program's memory. Its stdout is the executable, which may
    /// be deleted before it is needed, and its stderr is the registry.
    const SCRIPT: &str = "read _; exec /proc/self/fd/1";
    const REGISTRY_PATH: &str = "/proc/self/fd/2";
    /// The time between `SIGTERM` and `SIGKILL`, in which a server can finish writing.
    const GRACE_PERIOD: Duration = Duration::from_millis(300);
    /// The length of each line of the registry, which fits two numbers and three pipes.
    const SLOT_BYTES: usize = 128;

    enum State {
        Disabled,
        Enabled,
        Running(Watchdog),
    }

    struct Watchdog {
        shell: Child,
        /// A slot for each tree. A free slot is a blank line.
        registry: File,
        slot_count: usize,
        free_slots: Vec<usize>,
    }

    static STATE: Mutex<State> = Mutex::new(State::Disabled);

    pub(super) fn install_watchdog() {
        if env::var_os(VARIABLE).is_some_and(|value| value == REGISTRY_PATH) {
            kill_trees();
        }
        *STATE.lock() = State::Enabled;
    }

    pub(super) fn stop_watchdog() {
        if let State::Running(mut watchdog) = mem::replace(&mut *STATE.lock(), State::Disabled) {
            if watchdog.free_slots.len() == watchdog.slot_count {
                let _ = watchdog.shell.kill();
            }
            // `wait` closes the shell's stdin first.
            let _ = watchdog.shell.wait();
        }
    }

    /// Starts the watchdog if it is enabled. It must be running before a tree is spawned.
    pub(crate) fn start_watchdog() {
        let mut state = STATE.lock();
        if matches!(*state, State::Enabled) {
            *state = Watchdog::spawn().map(State::Running).unwrap_or_else(|error| {
                tracing::info!("child processes will outlive this one if it is killed: {error}");
                State::Disabled
            });
        }
    }

    /// Adds `tree` to the registry, and returns its slot. Returns `None` without a watchdog.
    pub(crate) fn register_tree(tree: &DetachedDescendants) -> Option<usize> {
        let State::Running(watchdog) = &mut *STATE.lock() else { return None };
        let line = tree.to_line()?;
        let slot = watchdog.free_slots.pop().unwrap_or(watchdog.slot_count);
        watchdog.slot_count = watchdog.slot_count.max(slot + 1);
        watchdog.write_slot(slot, &line);
        Some(slot)
    }

    /// Removes the tree in `slot` from the registry.
    pub(crate) fn unregister_tree(slot: usize) {
        if let State::Running(watchdog) = &mut *STATE.lock() {
            watchdog.write_slot(slot, "");
            watchdog.free_slots.push(slot);
        }
    }

    impl Watchdog {
        fn write_slot(&self, slot: usize, line: &str) {
            let text = format!("{line:width$.width$}\n", width = SLOT_BYTES - 1);
            let _ = self.registry.write_all_at(text.as_bytes(), (slot * SLOT_BYTES) as u64);
        }

        fn spawn() -> io::Result<Self> {
            let registry = File::from(memfd_create(NAME, MemfdFlags::CLOEXEC)?);
            let mut shell = Command::new("/bin/sh");
            shell.arg0(NAME).args(["-c", SCRIPT]).env(VARIABLE, REGISTRY_PATH);
            // It gets a separate process group, since a host may kill the program's whole group.
            shell.current_dir("/").process_group(0).stdin(Stdio::piped());
            let shell = shell
                .stdout(File::open("/proc/self/exe")?)
                .stderr(registry.try_clone()?)
                .spawn()?;
            Ok(Self { shell, registry, slot_count: 0, free_slots: Vec::new() })
        }
    }

    fn kill_trees() -> ! {
        let registry = fs::read_to_string(REGISTRY_PATH).unwrap_or_default();
        let mut trees: Vec<_> =
            registry.lines().filter_map(DetachedDescendants::from_line).collect();
        trees.iter_mut().for_each(|tree| tree.signal_with_group(Signal::TERM));
        thread::sleep(GRACE_PERIOD);
        trees.iter_mut().for_each(|tree| tree.signal_with_group(Signal::KILL));
        process::exit(0)
    }
}
