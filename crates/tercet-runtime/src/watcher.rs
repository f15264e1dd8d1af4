//! Watches configuration files, hosts' files, locks and secret files.
//!
//! An edit is parsed once. It reaches the access rules before the sources, so a new source is never
//! served without its exceptions. An exception that it removes stays until the sources have applied
//! it. The rules never wait for the sources, so a database that is down cannot delay a revocation.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tercet::provider::Cancellation;
use tercet_config::Config;
use tercet_config::text_file::FileSnapshot;
use tercet_team::setup::PolicyReloader;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::locks::LockSet;
use crate::reload::{ConfigFiles, SourceReloader};
use crate::source_set::run_blocking;
use crate::status::StatusBoard;

const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// How long an edit must be stable, since an editor may truncate or remove a file before writing.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(100);
/// A JSON file that has changed in this many polls is used without being stable. A host can rewrite
/// its file constantly, and a half-written version is never valid JSON.
const MAX_UNSTABLE_POLLS: usize = 10;
/// Retry interval for invalid rules, which can become valid without an edit when a tool appears.
const POLICY_RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Applies edits of `locks` and, with `sources`, of the configuration files, until `stop` is
/// cancelled.
///
/// With `sources` it runs on a blocking thread. Building, comparing and dropping providers takes
/// time in proportion to the configuration, and would delay every request on an async thread.
pub(crate) async fn watch_files(
    locks: Arc<LockSet>,
    sources: Option<SourceReloader>,
    policy: Option<PolicyReloader>,
    stop: Cancellation,
) {
    let (has_sources, runtime) = (sources.is_some(), Handle::current());
    let future = Box::pin(async move {
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            never = apply_changes(locks, sources, policy) => never,
        }
    });
    if has_sources { run_blocking(move || runtime.block_on(future)).await } else { future.await }
}

/// Polls the files and applies their edits. Both loops are in one task, so that the access rules
/// cannot change between the check that an edit is current and its application.
async fn apply_changes(
    locks: Arc<LockSet>,
    sources: Option<SourceReloader>,
    mut policy: Option<PolicyReloader>,
) -> ! {
    let startup = sources.as_ref().map(|sources| (sources.config.clone(), sources.board.clone()));
    let mut current =
        startup.as_ref().map_or_default(|(config, _)| ConfigFiles::from_config(config));
    let (edits, edit_receiver) = watch::channel(None);
    let (applied_sender, mut applied) = watch::channel(current.clone());
    let reload_loop = async {
        if let Some(mut sources) = sources {
            sources.apply_edits(edit_receiver, applied_sender).await;
        }
        pending::<!>().await
    };
    let poll_loop = async {
        loop {
            let mut snapshots = locks.list_snapshots();
            snapshots.extend(current.files.iter().filter_map(|file| file.snapshot()).cloned());
            snapshots.extend(current.host_files.iter().map(|file| file.snapshot().clone()));
            snapshots.extend(policy.iter().flat_map(PolicyReloader::secret_files).cloned());
            let has_policy_error = policy.as_ref().is_some_and(PolicyReloader::has_error);
            let changed = tokio::select! {
                changed = wait_for_changes(snapshots) => changed,
                Ok(()) = applied.changed(), if policy.is_some() => Vec::new(),
                () = sleep(POLICY_RETRY_INTERVAL), if has_policy_error => Vec::new(),
            };
            let is_changed =
                |known: &FileSnapshot| changed.iter().any(|new| new.path() == known.path());
            let has_config_edit =
                current.files.iter().filter_map(|file| file.snapshot()).any(is_changed);
            let has_secret_edit =
                policy.iter().flat_map(PolicyReloader::secret_files).any(is_changed);
            if has_config_edit {
                edits.send_replace(None);
            }
            let mut has_host_edit = false;
            if !changed.is_empty() {
                let (locks, startup, mut files) = (locks.clone(), startup.clone(), current.clone());
                (current, has_host_edit) = run_blocking(move || {
                    parse_changes(&changed, &locks, &mut files);
                    let has_host_edit = startup.is_some_and(|(config, board)| {
                        parse_host_changes(&changed, &config, &board, &mut files)
                    });
                    (files, has_host_edit)
                })
                .await;
            }
            if let Some(policy) = &mut policy {
                let served_files = applied.borrow_and_update().files.clone();
                let is_edit = has_config_edit || has_secret_edit;
                policy.apply_files(&current.files, &served_files, is_edit).await;
            }
            if has_config_edit || has_host_edit {
                edits.send_replace(Some(current.clone()));
            }
        }
    };
    tokio::select! {
        never = reload_loop => never,
        never = poll_loop => never,
    }
}

/// Enforces the locks among `changed`, and parses each `tercet.toml` among them into `current`.
fn parse_changes(changed: &[FileSnapshot], locks: &LockSet, current: &mut ConfigFiles) {
    for snapshot in changed {
        locks.apply_edit(snapshot);
        for file in current.files.iter_mut().filter(|file| file.path() == snapshot.path()) {
            *file = Arc::new(file.parse_edit(snapshot.clone()));
        }
    }
}

/// Parses each host's file among `changed` into `current`, and returns whether an entry has changed.
fn parse_host_changes(
    changed: &[FileSnapshot],
    config: &Config,
    board: &StatusBoard,
    current: &mut ConfigFiles,
) -> bool {
    let mut has_edit = false;
    for file in &mut current.host_files {
        let Some(snapshot) = changed.iter().find(|new| new.path() == file.path()) else { continue };
        let edited = file.parse_edit(snapshot.clone(), &config.options);
        if let Some(error) = edited.error().filter(|_| file.error().is_none()) {
            tracing::error!("the last valid version of a host's file is served: {error}");
        }
        has_edit |= !edited.has_same_servers(file);
        *file = edited;
    }
    let error = current.host_files.iter().find_map(|file| file.error());
    board.set_host_file_error(error.map(ToString::to_string));
    has_edit
}

/// Waits until any of the files differs from `known` and is stable, and returns those that are.
///
/// It polls, since each platform's notifications miss one of these: a save by rename, a swapped
/// link, or an edit on a network drive.
async fn wait_for_changes(known: Vec<FileSnapshot>) -> Vec<FileSnapshot> {
    if known.is_empty() {
        return pending().await;
    }
    let (mut previous, mut unstable_polls) = (known.clone(), 0);
    loop {
        sleep(if previous == known { POLL_INTERVAL } else { DEBOUNCE_DELAY }).await;
        let snapshots = previous.clone();
        let read_all = move || Vec::from_iter(snapshots.iter().map(FileSnapshot::read_again));
        let current = run_blocking(read_all).await;
        unstable_polls = if current == known { 0 } else { unstable_polls + 1 };
        let is_ready = |snapshot: &&FileSnapshot| {
            let is_json = snapshot.path().extension().is_some_and(|suffix| suffix == "json");
            !known.contains(snapshot)
                && (previous.contains(snapshot) || is_json && unstable_polls >= MAX_UNSTABLE_POLLS)
        };
        let ready = Vec::from_iter(current.iter().filter(is_ready).cloned());
        if !ready.is_empty() {
            return ready;
        }
        previous = current;
    }
}
