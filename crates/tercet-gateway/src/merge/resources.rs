//! Lists, reads and subscriptions of the merged resources.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use tercet::protocol::{CacheHint, Change, Interest, Outcome, ReadResult, Resource};
use tercet::provider::{Changes, Context, ResourcePage, fetch_all_resources};
use tercet::{RawObject, RpcError};
use tokio::time::timeout;

use super::routing::MergedProvider;
use super::uri_ownership::UriMap;
use super::{Role, strip_uri_prefix};
use crate::uri_prefix::UriPrefix;
use crate::{Reply, RpcResult, decode_cursor, encode_cursor, rewrite_items};

/// Parts are appended until a page has this length, since hosts often read only the first page.
const MIN_PAGE_LENGTH: usize = 2000;
/// Maximum wait for other parts' claims on a URI that already has an owner.
const CLAIM_TIMEOUT: Duration = Duration::from_millis(200);

/// The index of a part, and the prefix that the URIs of its changes need.
type SubscriptionKey = (usize, Option<UriPrefix>);

impl MergedProvider {
    pub(super) fn uri_map(&self) -> UriMap<'_> {
        UriMap { parts: &self.parts, ownership: self.ownership.lock().clone() }
    }

    fn find_unlisted_parts(&self) -> Vec<usize> {
        let ownership = self.ownership.lock();
        let is_unlisted = |index: &usize| ownership[*index].current.resources.is_none();
        (0..self.parts.len()).filter(is_unlisted).collect()
    }

    /// Returns the claims, after a short wait for the parts whose resources were never listed.
    pub(super) async fn fetch_missing_claims(&self, cx: &Context) -> UriMap<'_> {
        self.fetch_claims(self.find_unlisted_parts(), &cx.clone().seeking(""), |_| true).await
    }

    /// Returns the claims, after listing the parts that could decide the owner of `uri`.
    async fn fetch_claims_on(&self, uri: &str, cx: &Context) -> UriMap<'_> {
        let is_claimed = |uris: &UriMap| !uris.find_claimants(uri).is_empty();
        let indexes = match self.server_indexes().len() {
            0 | 1 => Vec::new(),
            _ if is_claimed(&self.uri_map()) => self.find_unlisted_parts(),
            _ => self.server_indexes().collect(),
        };
        self.fetch_claims(indexes, &cx.clone().seeking(uri), is_claimed).await
    }

    /// Lists the parts at `indexes`. Once `is_sufficient` is true, waits at most [`CLAIM_TIMEOUT`].
    async fn fetch_claims(
        &self,
        indexes: Vec<usize>,
        cx: &Context,
        is_sufficient: impl Fn(&UriMap) -> bool,
    ) -> UriMap<'_> {
        let indexes = indexes.into_iter().filter(|&index| self.parts[index].has_resources());
        let mut fetches: FuturesUnordered<_> =
            indexes.map(|index| self.fetch_part_claims(index, cx)).collect();
        while !fetches.is_empty() && !is_sufficient(&self.uri_map()) {
            fetches.next().await;
        }
        if !fetches.is_empty() {
            let _ = timeout(CLAIM_TIMEOUT, fetches.collect::<()>()).await;
        }
        self.uri_map()
    }

    /// Records a part's claims. A local part lists one page, since templates cover its directories.
    async fn fetch_part_claims(&self, index: usize, cx: &Context) {
        let (part, cached_cx) = (&self.parts[index], &cx.clone().seeking(""));
        let list_resources = async {
            let mut page = part.provider.resources(None, cx).await?;
            if page.next_cursor.is_some() && part.is_server() {
                page.resources =
                    fetch_all_resources(&*part.provider, &part.label, cached_cx).await?;
            }
            Ok::<_, RpcError>(page)
        };
        let (page, catalog) = tokio::join!(list_resources, self.list_part(index, cached_cx));
        if let Some((_, catalog)) = catalog {
            Arc::make_mut(&mut self.ownership.lock())[index].set_catalog(&catalog);
        }
        match page {
            Ok(page) => self.record_resources(index, page.resources, page.cache),
            Err(error)
                if cx.target().is_some() || part.role == Role::Named && error.is_unreachable() => {}
            Err(error) => tracing::warn!("cannot list the resources of {}: {error}", part.label),
        }
    }

    fn record_resources(&self, index: usize, resources: Vec<Resource>, cache: CacheHint) {
        let resources = resources.into_iter().collect();
        Arc::make_mut(&mut self.ownership.lock())[index].set_resources(resources, cache);
    }

    /// Lists one page. A cursor encodes the index of a part, and that part's cursor.
    pub(super) async fn list_resources(
        &self,
        cursor: Option<&str>,
        cx: &Context,
    ) -> RpcResult<ResourcePage> {
        let (start, mut part_cursor) = decode_cursor(cursor, self.parts.len())?;
        let indexes = match cursor {
            Some(_) => self.find_unlisted_parts(),
            None => self.server_indexes().collect(),
        };
        self.fetch_claims(indexes, cx, |_| false).await;

        let (mut resources, mut next_cursor, mut hints) = (Vec::new(), None, Vec::new());
        for index in (start..self.parts.len()).filter(|&index| self.parts[index].has_resources()) {
            if resources.len() >= MIN_PAGE_LENGTH {
                next_cursor = Some(encode_cursor(index, None));
                break;
            }
            let part_cursor = part_cursor.take().filter(|_| index == start);
            let page = match self.parts[index].is_server() {
                true => self.list_server_page(index, part_cursor.as_deref())?,
                false => self.list_local_page(index, part_cursor.as_deref(), cx).await?,
            };
            resources.extend(page.resources);
            hints.push(page.cache);
            if page.next_cursor.is_some() {
                next_cursor = Some(encode_cursor(index, page.next_cursor.as_deref()));
                break;
            }
        }
        let cache = hints.into_iter().reduce(CacheHint::intersect).unwrap_or_default();
        Ok(ResourcePage::new(resources, next_cursor).with_cache(cache))
    }

    fn list_server_page(&self, index: usize, cursor: Option<&str>) -> RpcResult<ResourcePage> {
        let uris = self.uri_map();
        let ownership = &uris.ownership[index];
        let resources = ownership.current.resources.clone().unwrap_or_default();
        let mut page = ResourcePage::from_list(&resources, cursor)?;
        for resource in &mut page.resources {
            if let Some(uri) = uris.rewrite_uri(index, resource.uri()) {
                *resource = resource.clone().with("uri", uri);
            }
        }
        Ok(page.with_cache(ownership.cache))
    }

    /// Returns a page of the local part at `index`, without the URIs that an earlier part lists.
    async fn list_local_page(
        &self,
        index: usize,
        cursor: Option<&str>,
        cx: &Context,
    ) -> RpcResult<ResourcePage> {
        let part = &self.parts[index];
        let mut page = match part.provider.resources(cursor, cx).await {
            Err(error) if cursor.is_none() => {
                tracing::warn!("cannot list the resources of {}: {error}", part.label);
                return Ok(ResourcePage::default());
            }
            page => page?,
        };
        if cursor.is_none() && self.parts[index + 1..].iter().any(|later| later.has_resources()) {
            self.record_resources(index, page.resources.clone(), page.cache);
        }
        let earlier = &self.uri_map().ownership[..index];
        page.resources.retain(|resource| {
            let uri = resource.uri();
            let owner = earlier.iter().position(|ownership| ownership.current.lists_uri(uri));
            let Some(owner) = owner else { return true };
            let (first, second) = (&self.parts[owner].label, &part.label);
            tracing::warn!("{first} and {second} both offer `{uri}`; only the first is served");
            false
        });
        Ok(page)
    }

    pub(super) async fn read_resource(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        if let Some((index, _, server_uri)) = strip_uri_prefix(&self.parts, uri) {
            return self.read_from_server(index, uri, &server_uri, cx).await;
        }
        match self.read_local(uri, cx).await {
            Err(error) if error.is_resource_not_found() && !self.uri_map().is_local(uri) => {}
            outcome => return outcome,
        }
        let uris = self.fetch_claims_on(uri, cx).await;
        match &uris.find_candidates(uri)[..] {
            [index] => self.read_from_server(*index, uri, uri, cx).await,
            indexes if uris.find_claimants(uri).is_empty() => {
                self.read_unlisted(uri, indexes, cx).await
            }
            indexes => Err(self.build_ambiguity_error(uri, indexes)),
        }
    }

    /// Resources need not be listed, so the local parts are tried in groups: those added before the
    /// first with a matching template, those with one by its specificity, those that use the scheme,
    /// and the rest. An error in one group ends the search, so no later group can answer instead.
    async fn read_local(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        let ownership = self.uri_map().ownership;
        let indexes = self.local_indexes().filter(|&index| self.parts[index].has_resources());
        let get_specificity = |index: &usize| ownership[*index].current.get_specificity(uri);
        let mut matching: Vec<_> =
            indexes.clone().filter(|index| get_specificity(index).is_some()).collect();
        let first_match = matching.first().copied().unwrap_or_default();
        let earlier = indexes.clone().filter(|&index| index < first_match).collect();
        matching.sort_by_key(|index| Reverse(get_specificity(index)));
        let same_scheme =
            indexes.clone().filter(|&index| ownership[index].current.uses_scheme_of(uri));
        let groups: [Vec<_>; 4] = [earlier, matching, same_scheme.collect(), indexes.collect()];

        let mut visited = HashSet::new();
        for group in groups {
            let mut first_error = None;
            for index in group.into_iter().filter(|index| visited.insert(*index)) {
                match self.parts[index].provider.read(uri, cx).await {
                    Err(error) if error.is_resource_not_found() => {}
                    Err(error) => first_error = first_error.or(Some(error)),
                    outcome => return outcome,
                }
            }
            first_error.map_or(Ok(()), Err)?;
        }
        Err(RpcError::resource_not_found())
    }

    /// Reads `uri` from the server at `index`, where its URI is `server_uri`.
    async fn read_from_server(
        &self,
        index: usize,
        uri: &str,
        server_uri: &str,
        cx: &Context,
    ) -> Reply<ReadResult> {
        let part = &self.parts[index];
        if !part.has_resources() {
            return Err(RpcError::resource_not_found());
        }
        let restore_uri = |object: RawObject| {
            (uri != server_uri && object.get_str("uri")? == server_uri)
                .then(|| object.with("uri", uri))
        };
        let outcome = part.provider.read(server_uri, cx).await.map_err(|error| {
            let data = error.data().and_then(|data| restore_uri(data.to_object()?));
            data.into_iter().fold(error, RpcError::with_data)
        })?;
        let uris = self.uri_map();
        let rewrite_contents = |contents: RawObject| match contents.get_str("uri")?.into_owned() {
            contents_uri if contents_uri == server_uri => restore_uri(contents),
            contents_uri => Some(contents.with("uri", uris.rewrite_uri(index, &contents_uri)?)),
        };
        Ok(outcome.map(|result| rewrite_items(result, "contents", rewrite_contents)))
    }

    /// Reads an unlisted `uri` from all `candidates`. Fails if more than one returns it.
    async fn read_unlisted(
        &self,
        uri: &str,
        candidates: &[usize],
        cx: &Context,
    ) -> Reply<ReadResult> {
        // Answers to one server's input requests must not reach another.
        let cx = &cx.clone().with_responses(RawObject::new(), None);
        let read = async |&index: &usize| (index, self.read_from_server(index, uri, uri, cx).await);
        let outcomes = join_all(candidates.iter().map(read)).await.into_iter();
        let (mut succeeded, failed): (Vec<_>, Vec<_>) =
            outcomes.partition(|(_, read)| read.is_ok());
        match &succeeded[..] {
            [(_, Ok(Outcome::Done(_) | Outcome::Extension(_)))] => succeeded.remove(0).1,
            // Error codes for a missing resource vary. An unreachable server may have it.
            [] => {
                let mut errors = failed.into_iter().filter_map(|(_, outcome)| outcome.err());
                let unreachable = errors.find(RpcError::is_unreachable);
                Err(unreachable.unwrap_or_else(RpcError::resource_not_found))
            }
            _ => {
                let indexes = Vec::from_iter(succeeded.iter().map(|(index, _)| *index));
                Err(self.build_ambiguity_error(uri, &indexes))
            }
        }
    }

    pub(super) fn build_ambiguity_error(&self, uri: &str, servers: &[usize]) -> RpcError {
        let uris = servers.iter().filter_map(|&index| self.parts[index].qualify_uri(uri));
        let uris = Vec::from_iter(uris).join(" or ");
        let message = format!("This URI is ambiguous between servers. Did you mean {uris}?");
        RpcError::invalid_params(message)
    }

    /// Subscribes to all parts. An error is only logged, unless `interest` is one URI of that part.
    pub(super) async fn subscribe(&self, interest: Interest, cx: &Context) -> RpcResult<Changes> {
        let is_one_resource = matches!(interest.to_changes()[..], [Change::Updated(_)]);
        let interests = self.split_interest(interest, cx).await;
        let server_count = interests.keys().filter(|key| self.parts[key.0].is_server()).count();

        let subscribe = async |((index, prefix), interest): (SubscriptionKey, Interest)| {
            let part = &self.parts[index];
            let changes = part.provider.changes(interest, cx).await.or_else(|error| {
                if is_one_resource && server_count == 1 && part.is_server() {
                    return Err(error);
                }
                tracing::warn!("cannot subscribe to {}: {error}", part.label);
                Ok(stream::empty().boxed())
            })?;
            Ok::<_, RpcError>(changes.map(move |change| match change {
                Change::Updated(uri) => Change::Updated(
                    prefix.as_ref().and_then(|prefix| prefix.add_to(&uri)).unwrap_or(uri),
                ),
                list_change => list_change,
            }))
        };
        let streams = join_all(interests.into_iter().map(subscribe)).await;
        let streams: Vec<_> = streams.into_iter().collect::<Result<_, _>>()?;
        Ok(stream::select_all(streams).chain(stream::pending()).boxed())
    }

    /// Splits `interest` by URI owner, so that no server can send updates for another's URIs.
    async fn split_interest(
        &self,
        mut interest: Interest,
        cx: &Context,
    ) -> BTreeMap<SubscriptionKey, Interest> {
        let (uris, mut has_listed_all) = (mem::take(&mut interest.uris), false);
        let mut interests: BTreeMap<_, _> =
            (0..self.parts.len()).map(|index| ((index, None), interest.clone())).collect();
        for uri in uris {
            if let Some((index, prefix, server_uri)) = strip_uri_prefix(&self.parts, &uri) {
                interests.entry((index, Some(prefix.clone()))).or_default().uris.insert(server_uri);
                continue;
            }
            if !has_listed_all && !self.uri_map().is_local(&uri) {
                has_listed_all =
                    self.fetch_claims_on(&uri, cx).await.find_claimants(&uri).is_empty();
            }
            for index in self.local_indexes().chain(self.uri_map().find_candidates(&uri)) {
                interests.entry((index, None)).or_default().uris.insert(uri.clone());
            }
        }
        interests.retain(|(index, _), interest| {
            *interest =
                mem::take(interest).restrict_to(&self.parts[*index].provider.capabilities());
            *interest != Interest::default()
        });
        interests
    }
}
