//! Keeps one [`SchemaIndex`] for each view of a database, and the sampled values of each index.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tercet::prelude::Context;
use tercet::run_blocking;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::context::OwnerContext;
use super::context::mask::Mask;
use super::index::SchemaIndex;
use super::index::values::ValueIndex;
use crate::database::ViewKey;
use crate::{Database, Result, SqlError};

/// Maximum number of tables for which every call checks the schema's version.
const MAX_SMALL_SCHEMA_TABLES: usize = 1_000;
/// The age at which a call starts to check the version of a larger schema in the background.
const BACKGROUND_CHECK_AGE: Duration = Duration::from_secs(2);
/// The age at which a call waits for that check.
const MAX_INDEX_AGE: Duration = Duration::from_secs(10);

/// Maximum duration of one round of sampling.
const SAMPLING_TIMEOUT: Duration = Duration::from_secs(10);
/// Values are sampled again after this multiple of the time that sampling took.
const VALUE_LIFETIME_FACTOR: u32 = 30;
const MIN_VALUE_LIFETIME: Duration = Duration::from_secs(10);
/// The time after the start of sampling until which a search waits for the values.
const SMALL_SCHEMA_VALUE_WAIT: Duration = Duration::from_secs(5);
const LARGE_SCHEMA_VALUE_WAIT: Duration = Duration::from_millis(300);

#[derive(Clone, Default)]
pub(super) struct IndexCache(Arc<Mutex<HashMap<ViewKey, Arc<ViewCache>>>>);

#[derive(Default)]
struct ViewCache {
    key: ViewKey,
    entry: Mutex<Option<CacheEntry>>,
    /// Held during a refresh, so that concurrent calls build one index.
    refresh_lock: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
struct CacheEntry {
    index: Arc<SchemaIndex>,
    owner_context: OwnerContext,
    version: u64,
    /// The start of the last check that returned `version`.
    checked_at: Instant,
}

impl ViewCache {
    fn get_entry(&self, owner_context: &OwnerContext) -> Option<CacheEntry> {
        self.entry.lock().clone().filter(|entry| entry.owner_context == *owner_context)
    }
}

/// The latest round of sampling for one index.
pub(super) struct ValueCache {
    view_key: ViewKey,
    /// The start of the round, and its result.
    round: Mutex<Option<(Instant, watch::Receiver<SampledValues>)>>,
}

#[derive(Clone, Default)]
struct SampledValues {
    /// The result of the last complete round.
    index: Option<Arc<ValueIndex>>,
    /// `None` while a round is in progress.
    expires_at: Option<Instant>,
}

impl Database {
    /// Returns the index of the caller's view. That of a large schema may be 10 seconds old.
    pub(super) async fn load_index(
        self: &Arc<Self>,
        context: &Context,
    ) -> Result<Arc<SchemaIndex>> {
        let cache = self.get_view_cache(context)?;
        let owner_context = self.discovery.sources.load_context().await;
        let is_usable = |entry: &CacheEntry| {
            entry.index.tables.len() > MAX_SMALL_SCHEMA_TABLES
                && entry.checked_at.elapsed() < MAX_INDEX_AGE
        };
        let Some(entry) = cache.get_entry(&owner_context).filter(is_usable) else {
            return self.wait_for_refresh(&cache, owner_context, context).await;
        };
        if entry.checked_at.elapsed() >= BACKGROUND_CHECK_AGE
            && let Ok(guard) = Arc::clone(&cache.refresh_lock).try_lock_owned()
        {
            let (database, context) = (Arc::clone(self), context.clone());
            tokio::spawn(async move {
                // An error recurs in the first call that waits for a check.
                let _ = database.refresh_index(&cache, owner_context, &context).await;
                drop(guard);
            });
        }
        Ok(entry.index)
    }

    /// Returns the index of the caller's view, after checking the schema's version.
    pub(super) async fn load_current_index(&self, context: &Context) -> Result<Arc<SchemaIndex>> {
        let cache = self.get_view_cache(context)?;
        let owner_context = self.discovery.sources.load_context().await;
        self.wait_for_refresh(&cache, owner_context, context).await
    }

    fn get_view_cache(&self, context: &Context) -> Result<Arc<ViewCache>> {
        let mut caches = self.discovery.cache.0.lock();
        let cache = caches.entry(self.get_view_key(context)?).or_insert_with_key(|key| {
            Arc::new(ViewCache { key: key.clone(), ..ViewCache::default() })
        });
        Ok(Arc::clone(cache))
    }

    /// Whether the caller still has the view `key`. An edit of the access rules can change that
    /// during a read, whose result must then not be cached under `key`.
    fn has_view(&self, key: &ViewKey, context: &Context) -> bool {
        self.get_view_key(context).is_ok_and(|current_key| current_key == *key)
    }

    async fn wait_for_refresh(
        &self,
        cache: &ViewCache,
        owner_context: OwnerContext,
        context: &Context,
    ) -> Result<Arc<SchemaIndex>> {
        let requested_at = Instant::now();
        let refresh = async {
            let _guard = cache.refresh_lock.lock().await;
            match cache.get_entry(&owner_context) {
                Some(entry) if entry.checked_at > requested_at => Ok(entry.index),
                _ => self.refresh_index(cache, owner_context, context).await,
            }
        };
        self.run_with_timeout(refresh).await.map_err(|error| match error {
            SqlError::TimedOut(limit) => SqlError::unreadable_schema(format_args!(
                "it exceeded the time limit of {} s. `filter` reads only some tables, and the \
                 operator can raise `timeout`.",
                limit.as_secs_f64()
            )),
            error => error,
        })
    }

    async fn refresh_index(
        &self,
        cache: &ViewCache,
        owner_context: OwnerContext,
        context: &Context,
    ) -> Result<Arc<SchemaIndex>> {
        // The version is read first, so that a change during the other reads is noticed later.
        let checked_at = Instant::now();
        let version = self.read_schema_version(context).await?;
        let index = match cache.get_entry(&owner_context) {
            Some(entry) if entry.version == version => entry.index,
            _ => {
                let tables = self.read_catalog(context).await?;
                let functions = self.list_functions(context).await?;
                let mask = Mask::new(self.list_hidden_names(context).await?);
                let owner_context = owner_context.clone();
                let values = ValueCache { view_key: cache.key.clone(), round: Mutex::default() };
                let build =
                    move || SchemaIndex::new(tables, functions, &owner_context, mask, values);
                Arc::new(run_blocking(build).await)
            }
        };
        if !self.has_view(&cache.key, context) {
            return Ok(index);
        }
        let entry = CacheEntry { index: Arc::clone(&index), owner_context, version, checked_at };
        let previous_entry = cache.entry.lock().replace(entry);
        if previous_entry.as_ref().is_some_and(|entry| !Arc::ptr_eq(&entry.index, &index)) {
            tokio::task::spawn_blocking(move || drop(previous_entry));
        }
        Ok(index)
    }

    /// Returns the values of the tables of `index`, or `None` if the first round of sampling is
    /// still in progress after a short wait. With `waits_for_completion`, it waits for that round.
    pub(super) async fn load_values(
        self: &Arc<Self>,
        index: &Arc<SchemaIndex>,
        waits_for_completion: bool,
        context: &Context,
    ) -> Option<Arc<ValueIndex>> {
        let (started_at, mut receiver) = {
            let mut round = index.value_cache.round.lock();
            let latest = round.as_ref().map(|(_, receiver)| receiver.borrow().clone());
            let is_expired = |values: &SampledValues| {
                values.expires_at.is_some_and(|time| time <= Instant::now())
            };
            if latest.as_ref().is_none_or(is_expired) {
                let previous = latest.and_then(|values| values.index);
                *round = Some((Instant::now(), self.start_sampling(index, previous, context)));
            }
            round.clone()?
        };
        let has_values = receiver.borrow().index.is_some();
        let wait = match index.tables.len() > MAX_SMALL_SCHEMA_TABLES {
            _ if waits_for_completion => 2 * SAMPLING_TIMEOUT,
            true if has_values => Duration::ZERO,
            true => LARGE_SCHEMA_VALUE_WAIT,
            false => SMALL_SCHEMA_VALUE_WAIT,
        };
        let deadline = started_at + wait.min(self.limits.timeout);
        if Instant::now() < deadline {
            let _ =
                timeout_at(deadline, receiver.wait_for(|values| values.expires_at.is_some())).await;
        }
        receiver.borrow().index.clone()
    }

    fn start_sampling(
        self: &Arc<Self>,
        index: &Arc<SchemaIndex>,
        previous: Option<Arc<ValueIndex>>,
        context: &Context,
    ) -> watch::Receiver<SampledValues> {
        let (sender, receiver) =
            watch::channel(SampledValues { index: previous, expires_at: None });
        let (database, index, context) = (Arc::clone(self), Arc::clone(index), context.clone());
        tokio::spawn(async move {
            let started_at = Instant::now();
            let select_tables = move || (index.select_tables_to_sample(), index);
            let (tables, index) = run_blocking(select_tables).await;
            let mut columns = database.read_values(&tables, SAMPLING_TIMEOUT, &context).await;
            if !database.has_view(&index.value_cache.view_key, &context) {
                columns.clear();
            }
            let values = run_blocking(move || {
                drop(tables);
                ValueIndex::new(columns, &index)
            });
            let index = Some(Arc::new(values.await));
            let duration = started_at.elapsed().min(SAMPLING_TIMEOUT);
            let lifetime = (duration * VALUE_LIFETIME_FACTOR).max(MIN_VALUE_LIFETIME);
            sender
                .send_replace(SampledValues { index, expires_at: Some(Instant::now() + lifetime) });
        });
        receiver
    }
}
