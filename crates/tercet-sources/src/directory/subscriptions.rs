//! Subscriptions to a directory. It is watched for as long as it has a subscriber.

use std::ops::Bound;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tercet::fs::FileFingerprint;
use tercet::protocol::{Change, Interest};
use tercet::provider::Changes;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::sync::watch;

use super::Folder;
use super::view::CallerAccess;
use crate::tree::{AccessFilter, ChangeSet, Event, Watch, path};

const CHANNEL_CAPACITY: usize = 64;
/// Maximum number of files notified individually. Above it, the directory's URI is notified.
const MAX_UPDATED_URIS: usize = 100;
/// Maximum wait for the watcher in a list subscription, which older clients make as they connect.
/// After it the subscription proceeds, and is notified later if it missed a change.
const LIST_READY_TIMEOUT: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(super) struct ChangeFeed(Mutex<Weak<ActiveWatch>>);

struct ActiveWatch {
    _watch: Watch,
    channel: broadcast::Sender<Arc<ChangeSet>>,
    /// Receives the time of [`Event::Ready`]. It closes if the directory cannot be watched.
    ready: watch::Receiver<Option<SystemTime>>,
}

impl ActiveWatch {
    fn start(directory: &Folder) -> Self {
        let channel = broadcast::Sender::new(CHANNEL_CAPACITY);
        let (sender, (ready_sender, ready)) = (channel.clone(), watch::channel(None));
        let _watch = Watch::start(directory.tree.clone(), move |event| match event {
            Event::Ready(last_modified) => drop(ready_sender.send(Some(last_modified))),
            Event::Changed(changes) => drop(sender.send(Arc::new(changes))),
        });
        Self { _watch, channel, ready }
    }

    async fn wait_until_ready(&self) -> Option<SystemTime> {
        self.ready
            .clone()
            .wait_for(Option::is_some)
            .await
            .map_or(None, |last_modified| *last_modified)
    }
}

impl ChangeFeed {
    /// Subscribes to changes. Returns `None` if nothing in `interest` concerns the directory.
    pub(super) async fn subscribe(
        &self,
        interest: &Interest,
        access: CallerAccess,
    ) -> Option<Changes> {
        let directory = &access.directories[access.index];
        let to_topic = |uri: &String| {
            let key = path::encode(&path::decode(directory.get_file_path(uri)?)?);
            Some((uri.clone(), key))
        };
        let topics: Vec<_> = interest.uris.iter().filter_map(to_topic).collect();
        if topics.is_empty() && !interest.resources {
            return None;
        }

        let since = SystemTime::now() - FileFingerprint::CLOCK_RESOLUTION;
        let active = self.get_or_start(directory);
        let receiver = active.channel.subscribe();
        let timeout = if topics.is_empty() { LIST_READY_TIMEOUT } else { Duration::MAX };
        let has_timed_out = tokio::time::timeout(timeout, active.wait_until_ready()).await.is_err();
        let (unwatched_since, includes_list) = (has_timed_out.then_some(since), interest.resources);
        let subscriber =
            Subscriber { active, receiver, topics, access, includes_list, unwatched_since };
        Some(stream::unfold(subscriber, Subscriber::next_changes).flat_map(stream::iter).boxed())
    }

    fn get_or_start(&self, directory: &Folder) -> Arc<ActiveWatch> {
        let mut current = self.0.lock();
        let active = current.upgrade().unwrap_or_else(|| Arc::new(ActiveWatch::start(directory)));
        *current = Arc::downgrade(&active);
        active
    }
}

struct Subscriber {
    active: Arc<ActiveWatch>,
    receiver: broadcast::Receiver<Arc<ChangeSet>>,
    /// Each subscribed URI as the subscriber sent it, and its key.
    topics: Vec<(String, String)>,
    access: CallerAccess,
    includes_list: bool,
    unwatched_since: Option<SystemTime>,
}

impl Subscriber {
    async fn next_changes(mut self) -> Option<(Vec<Change>, Self)> {
        if let Some(since) = self.unwatched_since.take()
            && self.active.wait_until_ready().await? >= since
        {
            return Some((vec![Change::Resources], self));
        }
        let (has_list_changed, uris): (_, Vec<_>) = match self.receiver.recv().await {
            Ok(changes) => {
                let uris = self.topics.iter().flat_map(|topic| self.list_uris(&changes, topic));
                let mut listed_files = changes.listed_files.iter();
                (listed_files.any(|key| self.allows_key(&changes, key)), uris.collect())
            }
            Err(RecvError::Lagged(_)) => {
                (true, self.topics.iter().map(|(uri, _)| uri.clone()).collect())
            }
            Err(RecvError::Closed) => return None,
        };
        let list = (has_list_changed && self.includes_list).then_some(Change::Resources);
        Some((list.into_iter().chain(uris.into_iter().map(Change::Updated)).collect(), self))
    }

    /// Whether the subscriber may be notified of the file `key` in `changes`.
    fn allows_key(&self, changes: &ChangeSet, key: &str) -> bool {
        let target = changes.link_targets.get(key).and_then(|target| path::decode(target));
        path::decode(key).is_some_and(|path| self.access.allows_path(&path))
            && target.is_none_or(|target| {
                self.access.allows_path(&target) && self.access.allows_link_target(&target)
            })
    }

    /// Returns the URIs to notify for one topic.
    fn list_uris(&self, changes: &ChangeSet, (uri, key): &(String, String)) -> Vec<String> {
        let is_allowed = |key: &&String| self.allows_key(changes, key);
        let prefix = if key.is_empty() { String::new() } else { format!("{key}/") };
        let keys = changes.files.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        let descendants = keys.take_while(|key| key.starts_with(&prefix)).filter(is_allowed);
        let descendants: Vec<_> = descendants.take(MAX_UPDATED_URIS + 1).collect();
        if uri.ends_with('/') && descendants.len() <= MAX_UPDATED_URIS {
            return descendants
                .iter()
                .map(|key| format!("{uri}{}", &key[prefix.len()..]))
                .collect();
        }
        let is_updated = !descendants.is_empty() || changes.files.contains(key) && is_allowed(&key);
        Vec::from_iter(is_updated.then(|| uri.clone()))
    }
}
