//! Finds, on Linux, the descendants of a process that have left its process group.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use process_wrap::tokio::ChildWrapper;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::table::{Checkpoint, Process, ProcessStat, Snapshot};

/// Identifies descendants by session, by parent, by one of the tree's pipes as a standard stream,
/// or from an earlier scan. A process that matches none of these is a daemon, and is ignored.
#[derive(Debug)]
pub(super) struct DetachedDescendants {
    root: Option<Process>,
    pipes: Vec<PathBuf>,
    known: HashSet<Process>,
    /// From just before the root process started.
    checkpoint: Option<Checkpoint>,
}

impl DetachedDescendants {
    /// Tracks the descendants of `child`, which leads a process group and still has its pipes.
    pub(super) fn from_child(child: &mut dyn ChildWrapper, checkpoint: Option<Checkpoint>) -> Self {
        let root = child.id().and_then(|id| Some(ProcessStat::read(id.try_into().ok()?)?.process));
        let stdin = child.stdin().as_ref().map(AsRawFd::as_raw_fd);
        let stdout = child.stdout().as_ref().map(AsRawFd::as_raw_fd);
        let stderr = child.stderr().as_ref().map(AsRawFd::as_raw_fd);
        let descriptors = [stdin, stdout, stderr].into_iter().flatten();
        let pipes = descriptors.flat_map(|fd| fs::read_link(format!("/proc/self/fd/{fd}")));
        Self { root, pipes: pipes.collect(), known: HashSet::new(), checkpoint }
    }

    /// Updates `known` to the detached descendants that are running now.
    pub(super) fn scan_processes(&mut self) {
        let Some(root) = self.root else { return };
        let ids = self.find_candidates(root);
        let processes = Vec::from_iter(ids.into_iter().filter_map(ProcessStat::read));
        let tree = self.select_tree(root, &processes);
        let detached = tree.into_iter().filter(|stat| stat.group != root.id);
        self.known = detached.map(|stat| stat.process).collect();
    }

    /// Returns ids that include those of all descendants. Reading every process is slow, so these
    /// are the ids assigned since `root` started, or else they come from a shared snapshot.
    fn find_candidates(&self, root: Process) -> BTreeSet<i32> {
        let now = Checkpoint::read();
        if let Some(ids) = self.checkpoint.zip(now).and_then(|(start, now)| start.list_new_ids(now))
            && ids.contains(&root.id)
        {
            return ids.collect();
        }
        let (snapshot, new_ids) = Snapshot::get_recent(now);
        let tree = self.select_tree(root, &snapshot.processes);
        tree.iter().map(|stat| stat.process.id).chain(new_ids).collect()
    }

    /// Returns `root` and its descendants among `processes`.
    fn select_tree<'a>(&self, root: Process, processes: &'a [ProcessStat]) -> Vec<&'a ProcessStat> {
        let current_id = rustix::process::getpid().as_raw_nonzero().get();
        let has_pipe = |stat: &ProcessStat| {
            stat.process.id != current_id
                && stat.parent != current_id
                && stat.list_streams().iter().any(|stream| self.pipes.contains(stream))
        };
        let (mut tree, mut others): (Vec<_>, Vec<_>) = (processes.iter())
            .filter(|stat| stat.process.start_time >= root.start_time)
            .partition(|stat| {
                stat.session == root.id || self.known.contains(&stat.process) || has_pipe(stat)
            });
        let mut index = 0;
        while let Some(parent) = tree.get(index).map(|stat| stat.process.id) {
            tree.extend(others.extract_if(.., |stat| stat.parent == parent));
            index += 1;
        }
        tree
    }

    pub(super) fn send_signal(&mut self, signal: Signal) {
        self.scan_processes();
        for id in self.known.iter().filter_map(|process| Pid::from_raw(process.id)) {
            // It fails only if the process has just ended, or has become another user's.
            let _ = kill_process(id, signal);
        }
    }

    /// Serialises the root process and the pipes, for the watchdog process.
    pub(super) fn to_line(&self) -> Option<String> {
        let root = self.root.map(|root| format!("{} {}", root.id, root.start_time))?;
        let pipes = self.pipes.iter().map(|pipe| pipe.display().to_string());
        Some([root].into_iter().chain(pipes).collect::<Vec<_>>().join(" "))
    }

    pub(super) fn from_line(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let root =
            Process { id: fields.next()?.parse().ok()?, start_time: fields.next()?.parse().ok()? };
        let pipes = fields.map(PathBuf::from).collect();
        Some(Self { root: Some(root), pipes, known: HashSet::new(), checkpoint: None })
    }

    /// Sends `signal` to the whole tree, unless the root's process id has been reused.
    pub(super) fn signal_with_group(&mut self, signal: Signal) {
        let is_current =
            |root: &Process| ProcessStat::read(root.id).is_none_or(|stat| stat.process == *root);
        if let Some(group) = self.root.filter(is_current).and_then(|root| Pid::from_raw(root.id)) {
            self.send_signal(signal);
            let _ = kill_process_group(group, signal);
        }
    }
}
