//! Keeps results in this process's memory, within limits on their size, number and age.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tercet::RawObject;
use tercet::protocol::{ReadResult, ResourceContents};
use tercet::provider::Caller;
use tokio::task::JoinSet;

use super::document::Document;
use super::handle::{Handle, RepeatSafety, get_random_bytes};

const MAX_BYTES: usize = 256 << 20;
const MAX_RESULTS: usize = 10_000;
const MAX_AGE: Duration = Duration::from_mins(60);

pub(super) struct StoredResult {
    pub(super) owner: Caller,
    /// `None` if the tool was not listed.
    pub(super) tool_name: Option<String>,
    /// What the model can read.
    pub(super) documents: Vec<Document>,
    /// The whole result, as resource contents without their `uri`.
    pub(super) parts: Vec<RawObject>,
}

impl StoredResult {
    pub(super) fn to_contents(&self, uri: &str) -> ReadResult {
        let parts = self.parts.iter().map(|part| part.clone().with("uri", uri));
        ReadResult::new(parts.filter_map(|part| ResourceContents::try_from(part).ok()))
    }

    fn count_bytes(&self) -> usize {
        let copies = self.documents.iter().filter(|document| !document.is_shared_with_part);
        let copy_bytes: usize = copies.map(|document| document.text().len()).sum();
        copy_bytes + self.parts.iter().map(RawObject::size_hint).sum::<usize>()
    }
}

struct Entry {
    result: Arc<StoredResult>,
    byte_count: usize,
    /// The task that removes the entry at `MAX_AGE`. Dropping it aborts the task.
    _expiry: JoinSet<()>,
}

#[derive(Default)]
struct CallerUsage {
    byte_count: usize,
    /// The oldest first.
    handles: VecDeque<Handle>,
}

#[derive(Default)]
struct Entries {
    by_handle: HashMap<Handle, Entry>,
    /// By the caller's name.
    usage: BTreeMap<Option<String>, CallerUsage>,
    byte_count: usize,
}

impl Entries {
    fn insert_entry(&mut self, handle: Handle, entry: Entry) {
        let usage = self.usage.entry(entry.result.owner.name().map(Into::into)).or_default();
        usage.handles.push_back(handle);
        usage.byte_count += entry.byte_count;
        self.byte_count += entry.byte_count;
        self.by_handle.insert(handle, entry);
    }

    fn remove_entry(&mut self, handle: Handle) -> Option<Entry> {
        let entry = self.by_handle.remove(&handle)?;
        let name = entry.result.owner.name().map(Into::into);
        let usage = self.usage.get_mut(&name)?;
        usage.handles.remove(usage.handles.iter().position(|other| *other == handle)?);
        usage.byte_count -= entry.byte_count;
        self.byte_count -= entry.byte_count;
        if usage.handles.is_empty() {
            self.usage.remove(&name);
        }
        Some(entry)
    }

    /// Removes the oldest entry of the caller with the most bytes.
    fn evict_entry(&mut self) -> Option<Entry> {
        let usage = self.usage.values().max_by_key(|usage| usage.byte_count)?;
        self.remove_entry(*usage.handles.front()?)
    }
}

pub(super) struct ResultStore {
    id: [u8; 3],
    entries: Arc<Mutex<Entries>>,
}

impl Default for ResultStore {
    fn default() -> Self {
        Self { id: get_random_bytes(), entries: Arc::default() }
    }
}

impl ResultStore {
    pub(super) fn create_handle(&self, safety: RepeatSafety) -> Handle {
        Handle::new(self.id, safety)
    }

    pub(super) fn has_created(&self, handle: Handle) -> bool {
        handle.store_id == self.id
    }

    pub(super) fn get_result(&self, handle: Handle) -> Option<Arc<StoredResult>> {
        Some(self.entries.lock().by_handle.get(&handle)?.result.clone())
    }

    /// Stores `result`. To make room, it evicts the oldest results of the caller that uses the
    /// most, so that one caller cannot displace the others.
    pub(super) fn insert_result(&self, handle: Handle, result: StoredResult) {
        let (weak_entries, mut expiry) = (Arc::downgrade(&self.entries), JoinSet::new());
        let timer = tokio::time::sleep(MAX_AGE);
        expiry.spawn(async move {
            timer.await;
            weak_entries.upgrade().map(|entries| entries.lock().remove_entry(handle));
        });
        let byte_count = result.count_bytes().max(MAX_BYTES / MAX_RESULTS);
        let mut entries = self.entries.lock();
        while entries.byte_count + byte_count > MAX_BYTES && entries.evict_entry().is_some() {}
        entries
            .insert_entry(handle, Entry { result: Arc::new(result), byte_count, _expiry: expiry });
    }

    /// Says why `handle` has no result. Another caller's result is reported like an expired one.
    pub(super) fn explain_absence(&self, handle: Handle) -> String {
        let cause = if self.has_created(handle) {
            format!(
                "has expired, or is not available to this caller. A result is stored for {} \
                 minutes, or less if newer ones exceed {} MiB or number {MAX_RESULTS}",
                MAX_AGE.as_secs() / 60,
                MAX_BYTES >> 20,
            )
        } else {
            "was stored by another process: this server has restarted, or the request reached \
             another replica"
                .into()
        };
        format!("The result {handle} {cause}. {}", handle.safety.describe_safety())
    }
}
