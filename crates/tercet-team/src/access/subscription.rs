//! A subscription that reports only the changes visible under its caller's current grants.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, WeakShared};
use futures_util::{FutureExt, StreamExt, stream};
use sha2::{Digest, Sha256};
use tercet::protocol::{Change, Interest};
use tercet::provider::{Caller, Catalog, Changes, Context};
use tercet::{Provider, RawJson};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Access, GrantHandle, GrantSet};
use crate::RpcResult;

/// Subscribers with the same grants that wake within this time share one list request.
const BATCH_DELAY: Duration = Duration::from_millis(20);
const LIST_TIMEOUT: Duration = Duration::from_secs(3);

/// A hash of the visible resources and templates. It is `None` if the list is longer than a page,
/// or if listing fails or times out.
type ResourceHash = Option<[u8; 32]>;

/// A computation of a [`ResourceHash`] that further subscribers can join until it starts.
pub(super) struct ScheduledHash {
    grants: Arc<GrantSet>,
    start: Instant,
    hash: WeakShared<BoxFuture<'static, ResourceHash>>,
}

struct Subscription {
    access: Access,
    cx: Context,
    interest: Interest,
    changes: Changes,
    grants: watch::Receiver<Arc<GrantSet>>,
    /// The filtered catalog at the last change, if the caller is restricted.
    last_catalog: Option<Catalog>,
    last_hash: ResourceHash,
}

impl Access {
    pub(super) async fn subscribe(
        &self,
        mut interest: Interest,
        handle: &GrantHandle,
        cx: &Context,
    ) -> RpcResult<Changes> {
        let mut grants = handle.grants.clone();
        let current = grants.borrow_and_update().clone();
        interest.uris.retain(|uri| current.may_subscribe(uri));
        let changes = self.inner.changes(interest.clone(), &current.attach_to(cx, None)).await?;
        let (access, cx, last_catalog, last_hash) = (self.clone(), cx.clone(), None, None);
        let mut subscription =
            Subscription { access, cx, interest, changes, grants, last_catalog, last_hash };
        subscription.take_snapshot().await;
        Ok(stream::unfold(subscription, Subscription::next_changes).flat_map(stream::iter).boxed())
    }

    /// Hashes a list that is requested after this call.
    fn schedule_hash(
        &self,
        grants: Arc<GrantSet>,
        caller: &Caller,
    ) -> impl Future<Output = ResourceHash> + use<> {
        let (mut scheduled, now) = (self.scheduled_hashes.lock(), Instant::now());
        scheduled.retain(|entry| entry.start > now);
        let mut matching = scheduled.iter().filter(|entry| Arc::ptr_eq(&entry.grants, &grants));
        matching.find_map(|entry| entry.hash.upgrade()).unwrap_or_else(|| {
            let (access, caller, start) = (self.clone(), caller.clone(), now + BATCH_DELAY);
            let hash = async move {
                sleep_until(start).await;
                timeout(LIST_TIMEOUT, access.hash_visible_resources(caller)).await.ok()?
            };
            let hash = hash.boxed().shared();
            scheduled.extend(hash.downgrade().map(|hash| ScheduledHash { grants, start, hash }));
            hash
        })
    }

    async fn hash_visible_resources(&self, caller: Caller) -> ResourceHash {
        let cx = Context::default().with_caller(caller);
        let page =
            self.resources(None, &cx).await.ok().filter(|page| page.next_cursor.is_none())?;
        let templates = RawJson::from_iter(self.catalog(&cx).await.ok()?.templates.iter().cloned());
        let hash = Sha256::new_with_prefix(&*RawJson::from_iter(page.resources).text());
        Some(hash.chain_update(&*templates.text()).finalize().into())
    }
}

impl Subscription {
    async fn next_changes(mut self) -> Option<(Vec<Change>, Self)> {
        let change = tokio::select! {
            change = self.changes.next() => change?,
            Ok(()) = self.grants.changed() => {
                self.take_snapshot().await;
                let mut changes = Interest::lists().to_changes();
                changes.retain(|change| self.interest.matches_change(change));
                return Some((changes, self));
            }
        };
        Some((Vec::from_iter(self.is_visible(&change).await.then_some(change)), self))
    }

    async fn is_visible(&mut self, change: &Change) -> bool {
        let grants = self.grants.borrow().clone();
        match change {
            Change::Updated(uri) => return grants.may_read(uri),
            Change::Resources if grants.has_no_resources() => return false,
            Change::Resources => {
                let hash = self.hash_resources().await;
                return mem::replace(&mut self.last_hash, hash) != hash || hash.is_none();
            }
            _ => {}
        }
        let (Some(new), Some(last)) = (self.fetch_catalog().await, &mut self.last_catalog) else {
            return true;
        };
        match change {
            Change::Tools => !mem::replace(&mut last.tools, new.tools).is_same(&last.tools),
            _ => !mem::replace(&mut last.prompts, new.prompts).is_same(&last.prompts),
        }
    }

    async fn take_snapshot(&mut self) {
        self.last_catalog = self.fetch_catalog().await;
        self.last_hash = self.hash_resources().await;
    }

    async fn hash_resources(&mut self) -> ResourceHash {
        let grants = self.grants.borrow().clone();
        if !self.interest.resources || grants.has_all_resources() || grants.has_no_resources() {
            return None;
        }
        self.access.schedule_hash(grants, self.cx.caller()).await
    }

    async fn fetch_catalog(&mut self) -> Option<Catalog> {
        let is_needed = self.interest.tools || self.interest.prompts;
        if !is_needed || self.grants.borrow().is_everything() {
            return None;
        }
        self.access.catalog(&self.cx).await.ok()
    }
}
