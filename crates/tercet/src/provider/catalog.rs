//! Definition lists and their pagination. Serialisation is deterministic, for prompt caching.

use std::any::TypeId;
use std::collections::HashSet;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;

use super::{Context, Provider};
use crate::json::{RawJson, RawObject};
use crate::protocol::{CacheHint, Prompt, Resource, ResourceTemplate, RpcError, RpcResult, Tool};

/// Hosts often read only the first page, so the size is large enough for almost any list.
const PAGE_SIZE: usize = 2000;
const CURSOR_PREFIX: &str = "after.";
const MAX_ITEMS: usize = 1_000_000;
const MAX_BYTES: usize = 256 << 20;
/// Maximum number of consecutive pages without a new item. A filtered list can have a few.
const MAX_EMPTY_PAGES: usize = 100;

/// A snapshot of a provider's tools, templates and prompts. It is cheap to clone.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Catalog {
    /// The tools, by name.
    pub tools: DefinitionList<Tool>,
    /// The resource templates, by URI template.
    pub templates: DefinitionList<ResourceTemplate>,
    /// The prompts, by name.
    pub prompts: DefinitionList<Prompt>,
    /// The cache hint for these lists.
    pub cache: CacheHint,
}

impl Catalog {
    /// Creates a catalog of `tools`, `templates` and `prompts`.
    pub fn new(
        tools: impl IntoIterator<Item = Tool>,
        templates: impl IntoIterator<Item = ResourceTemplate>,
        prompts: impl IntoIterator<Item = Prompt>,
    ) -> Self {
        Self {
            tools: tools.into_iter().collect(),
            templates: templates.into_iter().collect(),
            prompts: prompts.into_iter().collect(),
            cache: CacheHint::default(),
        }
    }

    /// Whether each list [is the same](DefinitionList::is_same) as `other`'s.
    pub fn is_same(&self, other: &Self) -> bool {
        self.tools.is_same(&other.tools)
            && self.templates.is_same(&other.templates)
            && self.prompts.is_same(&other.prompts)
    }

    /// Sets the cache hint for the lists.
    #[must_use]
    pub fn with_cache(self, cache: CacheHint) -> Self {
        Self { cache, ..self }
    }
}

/// A definition that a [`DefinitionList`] can contain.
pub trait Keyed: Clone + Into<RawJson> {
    /// The key of the array of these definitions in a list result.
    const LIST_KEY: &'static str;

    /// The unique key by which definitions are sorted.
    fn key(&self) -> &str;
}

macro_rules! impl_keyed {
    ($($type:ty: $key:ident in $list:literal),*) => {$(
        impl Keyed for $type {
            const LIST_KEY: &'static str = $list;

            fn key(&self) -> &str {
                self.$key()
            }
        }
    )*};
}
impl_keyed! {
    Tool: name in "tools",
    Prompt: name in "prompts",
    Resource: uri in "resources",
    ResourceTemplate: uri_template in "resourceTemplates"
}

/// Definitions sorted by key, with cached serialisation. Of duplicate keys, the first is retained.
#[derive(Clone, Debug)]
pub struct DefinitionList<T>(Arc<SortedItems<T>>);

#[derive(Debug)]
struct SortedItems<T> {
    items: Vec<T>,
    pages: Vec<OnceLock<RawJson>>,
    /// The result of each function that [`DefinitionList::get_derived_list`] was called with.
    derived_lists: Mutex<Vec<(TypeId, Option<DefinitionList<T>>)>>,
}

impl<T: Keyed> DefinitionList<T> {
    /// Returns the definition with `key`.
    pub fn find(&self, key: &str) -> Option<&T> {
        self.binary_search_by(|item| item.key().cmp(key)).ok().map(|index| &self[index])
    }

    /// Whether `self` and `other` are clones of one list. It compares only pointers, so a layer can
    /// call it on each request to check a cache that is derived from the list.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The keys, in order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.iter().map(Keyed::key)
    }

    /// Returns the start index, definitions and next cursor of the page at `cursor`. A cursor
    /// encodes the previous page's last key, so it is stateless and survives changes to the list.
    fn get_page(&self, cursor: Option<&str>) -> RpcResult<(usize, &[T], Option<String>)> {
        let last_key = cursor.map(ResourcePage::decode_cursor).transpose()?;
        let start =
            last_key.map_or(0, |key| self.partition_point(|item| item.key() <= key.as_str()));
        let (page, remaining) = self[start..].split_at(PAGE_SIZE.min(self.len() - start));
        let last_item = page.last().filter(|_| !remaining.is_empty());
        Ok((start, page, last_item.map(|item| ResourcePage::encode_cursor(item.key()))))
    }

    /// Builds the list result for the page at `cursor`.
    pub(crate) fn build_result(&self, cursor: Option<&str>) -> RpcResult<RawObject> {
        let (start, page, next_cursor) = self.get_page(cursor)?;
        let serialise = || RawJson::from_iter(page.iter().cloned()).into_serialized();
        let items = match self.0.pages.get(start / PAGE_SIZE) {
            Some(cached) if start % PAGE_SIZE == 0 => cached.get_or_init(serialise).clone(),
            _ => serialise(),
        };
        Ok(RawObject::new().with(T::LIST_KEY, items).with_some("nextCursor", next_cursor))
    }

    /// Returns the list that `derive` computes from this one, or this one if it returns `None`.
    ///
    /// The result is cached with this list, by the type of `derive`. So `derive` must depend on
    /// nothing but its argument, and must not call this method on it.
    #[must_use]
    pub fn get_derived_list<F: Fn(&Self) -> Option<Self> + 'static>(&self, derive: F) -> Self {
        const { assert!(size_of::<F>() == 0, "`derive` must capture nothing") };
        let mut lists = self.0.derived_lists.lock();
        let index =
            lists.iter().position(|(id, _)| *id == TypeId::of::<F>()).unwrap_or_else(|| {
                lists.push((TypeId::of::<F>(), derive(self)));
                lists.len() - 1
            });
        lists[index].1.as_ref().unwrap_or(self).clone()
    }
}

impl<T: Keyed> FromIterator<T> for DefinitionList<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut items: Vec<T> = items.into_iter().collect();
        items.sort_by(|a, b| a.key().cmp(b.key()));
        items.dedup_by(|a, b| a.key() == b.key());
        let pages = vec![OnceLock::new(); items.len().div_ceil(PAGE_SIZE)];
        Self(Arc::new(SortedItems { items, pages, derived_lists: Mutex::default() }))
    }
}

impl<T: Keyed> Default for DefinitionList<T> {
    fn default() -> Self {
        Self::from_iter([])
    }
}

impl<T> Deref for DefinitionList<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0.items
    }
}

/// One page of a provider's resources.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ResourcePage {
    /// The resources, in a fixed order.
    pub resources: Vec<Resource>,
    /// The cursor of the next page, if there is one. It must not depend on server state.
    pub next_cursor: Option<String>,
    /// The cache hint for the page.
    pub cache: CacheHint,
}

impl ResourcePage {
    /// Creates a page with the default cache hint.
    pub fn new(resources: Vec<Resource>, next_cursor: Option<String>) -> Self {
        Self { resources, next_cursor, cache: CacheHint::default() }
    }

    /// Returns the page of `list` at `cursor`.
    ///
    /// # Errors
    /// If `cursor` is invalid.
    pub fn from_list(list: &DefinitionList<Resource>, cursor: Option<&str>) -> RpcResult<Self> {
        let (_, page, next_cursor) = list.get_page(cursor)?;
        Ok(Self::new(page.to_vec(), next_cursor))
    }

    /// Sets the cache hint for the page.
    #[must_use]
    pub fn with_cache(self, cache: CacheHint) -> Self {
        Self { cache, ..self }
    }

    /// Encodes `key`, the provider's position in its list, as an opaque cursor.
    pub fn encode_cursor(key: &str) -> String {
        format!("{CURSOR_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(key))
    }

    /// Decodes the key from a `cursor` that [`encode_cursor`](Self::encode_cursor) returned.
    ///
    /// # Errors
    /// If `cursor` has another format.
    pub fn decode_cursor(cursor: &str) -> RpcResult<String> {
        let encoded = cursor.strip_prefix(CURSOR_PREFIX);
        let key = encoded.and_then(|key| BASE64_URL_SAFE_NO_PAD.decode(key).ok()?.try_into().ok());
        key.ok_or_else(|| RpcError::invalid_params("Invalid cursor. List again without one."))
    }

    pub(crate) fn into_result(self) -> RawObject {
        let result = RawObject::new().with(Resource::LIST_KEY, RawJson::from_iter(self.resources));
        self.cache.apply_to(result.with_some("nextCursor", self.next_cursor))
    }
}

pub(crate) struct Page<T> {
    pub items: Vec<T>,
    pub next_cursor: Option<String>,
    pub cache: CacheHint,
}

/// Fetches all pages of resources from `provider`, without duplicates. If pages repeat, it stops
/// with a warning. `label` names the provider in messages.
///
/// # Errors
/// If a page fails, or the list has over a million entries or 256 MiB.
pub async fn fetch_all_resources(
    provider: &dyn Provider,
    label: &str,
    cx: &Context,
) -> RpcResult<Vec<Resource>> {
    let fetch = |cursor: Option<String>| async move {
        let page = provider.resources(cursor.as_deref(), cx).await?;
        Ok(Page { items: page.resources, next_cursor: page.next_cursor, cache: page.cache })
    };
    Ok(fetch_all_pages(label, fetch).await?.0)
}

pub(crate) async fn fetch_all_pages<T: Keyed, F: Future<Output = RpcResult<Page<T>>>>(
    label: &str,
    fetch: impl Fn(Option<String>) -> F,
) -> RpcResult<(Vec<T>, CacheHint)> {
    let (mut items, mut keys, mut cursors) = (Vec::new(), HashSet::new(), HashSet::new());
    let (list_key, mut bytes, mut empty_pages) = (T::LIST_KEY, 0, 0);
    let mut page = fetch(None).await?;
    let mut cache = page.cache;
    loop {
        let old_length = items.len();
        bytes += page.next_cursor.as_ref().map_or(0, String::len);
        bytes += page.items.iter().map(|item| item.clone().into().text().len()).sum::<usize>();
        items.extend(page.items.into_iter().filter(|item| keys.insert(item.key().to_owned())));
        empty_pages = if items.len() == old_length { empty_pages + 1 } else { 0 };

        let Some(cursor) = page.next_cursor else { return Ok((items, cache)) };
        if !cursors.insert(cursor.clone()) || empty_pages == MAX_EMPTY_PAGES {
            let reason = "its pages repeat, so the list may be incomplete";
            tracing::warn!("Stopped listing the {list_key} of `{label}`: {reason}");
            return Ok((items, cache));
        }
        if items.len() > MAX_ITEMS || bytes > MAX_BYTES {
            let message = format!(
                "the server `{label}` lists too many {list_key}: the limits are {MAX_ITEMS} \
                 entries and {} MiB",
                MAX_BYTES >> 20
            );
            return Err(RpcError::unreachable(message));
        }
        page = fetch(Some(cursor)).await?;
        cache = cache.intersect(page.cache);
    }
}
