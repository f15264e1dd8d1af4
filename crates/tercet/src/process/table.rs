//! Reads Linux's process table, or only the part of it that is new.

use std::fs;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

/// Maximum number of process ids that are probed one by one, instead of listing all processes.
const MAX_PROBED_IDS: i32 = 64;
/// Ids are assigned in a cycle of at least 32,768, so this many forks cannot complete one.
const MAX_FORK_COUNT: u64 = 1024;

/// The last snapshot, which serves every tree until too many processes have started since.
static LAST_SNAPSHOT: Mutex<Option<Arc<Snapshot>>> = Mutex::new(None);

/// A process id, with the start time that distinguishes reuses of that id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Process {
    pub(super) id: i32,
    pub(super) start_time: u64,
}

pub(super) struct ProcessStat {
    pub(super) process: Process,
    pub(super) parent: i32,
    pub(super) group: i32,
    pub(super) session: i32,
    streams: OnceLock<Vec<PathBuf>>,
}

/// The state of the kernel's assignment of process ids at one time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Checkpoint {
    last_id: i32,
    /// The number of processes and threads that have started since boot.
    fork_count: u64,
}

/// All processes at one time.
pub(super) struct Snapshot {
    pub(super) processes: Vec<ProcessStat>,
    checkpoint: Option<Checkpoint>,
}

impl ProcessStat {
    /// Returns `None` if no process has `id`, which includes the id of a further thread.
    pub(super) fn read(id: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        // The program's name comes first, in parentheses, and can contain any byte.
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let get_field = |index| after_name.split_ascii_whitespace().nth(index);
        // Only a thread has an exit signal of -1.
        (get_field(35) != Some("-1")).then_some(Self {
            process: Process { id, start_time: get_field(19)?.parse().ok()? },
            parent: get_field(1)?.parse().ok()?,
            group: get_field(2)?.parse().ok()?,
            session: get_field(3)?.parse().ok()?,
            streams: OnceLock::new(),
        })
    }

    /// Returns the targets of the standard streams, which are read on first use.
    pub(super) fn list_streams(&self) -> &[PathBuf] {
        let read_target = |fd| fs::read_link(format!("/proc/{}/fd/{fd}", self.process.id));
        self.streams.get_or_init(|| (0..=2).flat_map(read_target).collect())
    }
}

impl Checkpoint {
    /// Returns the current state, or `None` if the kernel does not report it.
    pub(super) fn read() -> Option<Self> {
        let last_id = fs::read_to_string("/proc/sys/kernel/ns_last_pid").ok()?;
        let stat = fs::read_to_string("/proc/stat").ok()?;
        let fork_count = stat.lines().rev().find_map(|line| line.strip_prefix("processes "))?;
        Some(Self {
            last_id: last_id.trim().parse().ok()?,
            fork_count: fork_count.parse().ok().filter(|count| *count > 0)?,
        })
    }

    /// Returns the ids that were assigned between this checkpoint and `later`, if they are few.
    pub(super) fn list_new_ids(self, later: Self) -> Option<RangeInclusive<i32>> {
        let is_same_cycle = later.fork_count.checked_sub(self.fork_count)? <= MAX_FORK_COUNT;
        let is_short = (0..=MAX_PROBED_IDS).contains(&(later.last_id - self.last_id));
        (is_same_cycle && is_short).then(|| self.last_id + 1..=later.last_id)
    }
}

impl Snapshot {
    /// Returns a snapshot, and the ids that were assigned between it and the checkpoint `now`.
    pub(super) fn get_recent(now: Option<Checkpoint>) -> (Arc<Self>, Vec<i32>) {
        let mut last_snapshot = LAST_SNAPSHOT.lock();
        if let Some(snapshot) = &*last_snapshot
            && let Some(ids) = snapshot.checkpoint.zip(now).and_then(|(a, b)| a.list_new_ids(b))
        {
            return (snapshot.clone(), ids.collect());
        }
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let ids =
            Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
        let processes = Vec::from_iter(ids.into_iter().filter_map(ProcessStat::read));
        // The list is empty if no file could be opened, and must then not be reused.
        let checkpoint = now.filter(|_| !processes.is_empty());
        (last_snapshot.insert(Arc::new(Self { processes, checkpoint })).clone(), Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use super::Checkpoint;

    #[test]
    fn new_ids_are_listed_only_within_one_cycle() {
        let list_new_ids = |last_id, fork_count| {
            let start = Checkpoint { last_id: 500, fork_count: 9000 };
            start.list_new_ids(Checkpoint { last_id, fork_count }).map(Vec::from_iter)
        };
        assert_eq!(list_new_ids(500, 9000), Some(vec![]));
        assert_eq!(list_new_ids(502, 9002), Some(vec![501, 502]));
        assert_eq!(list_new_ids(502, 9002 + 32_000), None);
        assert_eq!(list_new_ids(300, 9010), None);
        assert_eq!(list_new_ids(900, 9400), None);
    }
}
