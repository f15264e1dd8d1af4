//! The merged provider, which routes each request to the part that owns its target.

use std::ops::Range;
use std::sync::{Arc, Weak};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tercet::protocol::{
    Arguments, CacheHint, Capabilities, Completion, CompletionRequest, Interest, Outcome,
    PromptResult, ReadResult, Reference, ToolOutput, ToolResult, apps, skills,
};
use tercet::provider::{Catalog, Changes, Context, ResourcePage};
use tercet::{Provider, RawJson, RawObject, RpcError, async_trait};

use super::uri_ownership::UriOwnership;
use super::{Collision, NameIndex, Owners, Part, Role, find_named_server, strip_uri_prefix};
use crate::{Reply, ResourceTools, RpcResult, extensions, rewrite_items};

/// Catalogs, each with the index of its part.
type Catalogs = Vec<(usize, Catalog)>;

pub(super) struct MergedProvider {
    /// The local parts, and then the servers.
    pub parts: Vec<Part>,
    pub ownership: Mutex<Arc<Vec<UriOwnership>>>,
    names: Mutex<NameIndex>,
    this: Weak<Self>,
}

impl MergedProvider {
    pub(super) fn new(parts: Vec<Part>) -> Arc<Self> {
        let ownership = Mutex::new(Arc::new(vec![UriOwnership::default(); parts.len()]));
        let sources = vec![Catalog::default(); parts.len()];
        let names = Mutex::new(NameIndex { sources, ..NameIndex::default() });
        Arc::new_cyclic(|this| Self { parts, ownership, names, this: this.clone() })
    }

    pub(super) fn local_indexes(&self) -> Range<usize> {
        0..self.parts.partition_point(|part| !part.is_server())
    }

    pub(super) fn server_indexes(&self) -> Range<usize> {
        self.local_indexes().end..self.parts.len()
    }

    fn merged_catalog(&self) -> Catalog {
        self.names.lock().catalog.clone()
    }

    /// Indexes `catalogs`, and returns the merged catalog and the names that collide. A later
    /// [`merged_catalog`](Self::merged_catalog) can be another request's, from older lists.
    pub(super) fn index_catalogs(&self, catalogs: Catalogs) -> (Catalog, Vec<Collision>) {
        let mut names = self.names.lock();
        if catalogs.iter().all(|(index, catalog)| names.is_current(*index, catalog)) {
            return (names.catalog.clone(), Vec::new());
        }
        for (index, catalog) in catalogs {
            Arc::make_mut(&mut self.ownership.lock())[index].set_catalog(&catalog);
            names.sources[index] = catalog;
        }
        let collisions = names.rebuild_index(&self.parts);
        (names.catalog.clone(), collisions)
    }

    pub(super) fn index_and_warn(&self, catalogs: Catalogs) -> Catalog {
        let (catalog, collisions) = self.index_catalogs(catalogs);
        for collision in collisions {
            tracing::warn!("{collision}; only the first is served");
        }
        catalog
    }

    /// Returns `None` if the part at `index` cannot be listed. A named server logs its own error.
    pub(super) async fn list_part(&self, index: usize, cx: &Context) -> Option<(usize, Catalog)> {
        let part = &self.parts[index];
        let catalog = part.provider.catalog(cx).await.inspect_err(|error| {
            if part.role != Role::Named && cx.target().is_none() {
                tracing::warn!("cannot list {}: {error}", part.label);
            }
        });
        Some((index, catalog.ok()?))
    }

    pub(super) async fn list_parts(&self, indexes: Range<usize>, cx: &Context) -> Catalogs {
        let catalogs = join_all(indexes.map(|index| self.list_part(index, cx))).await;
        catalogs.into_iter().flatten().collect()
    }

    /// Lists and indexes parts only until `name` is found, so that a slow server delays no others.
    async fn index_name(&self, name: &str, owner: Option<usize>, cx: &Context) -> Catalog {
        self.index_and_warn(match owner.or_else(|| find_named_server(&self.parts, name)) {
            Some(index) => Vec::from_iter(self.list_part(index, cx).await),
            None => Box::pin(self.search_parts(name, cx)).await,
        })
    }

    async fn search_parts(&self, name: &str, cx: &Context) -> Catalogs {
        let indexed = self.names.lock().sources.clone();
        // `name` is not indexed, so only a changed catalog can contain it.
        let has_name = |(index, catalog): &(usize, Catalog)| {
            !indexed[*index].is_same(catalog)
                && (catalog.tools.find(name).is_some()
                    || catalog.prompts.find(name).is_some()
                    || catalog.templates.find(name).is_some())
        };
        let mut catalogs = self.list_parts(self.local_indexes(), cx).await;
        let mut is_found = catalogs.iter().any(has_name);
        let mut servers: FuturesUnordered<_> =
            self.server_indexes().map(|index| self.list_part(index, cx)).collect();
        while !is_found && let Some(catalog) = servers.next().await {
            is_found = catalog.as_ref().is_some_and(has_name);
            catalogs.extend(catalog);
        }
        catalogs
    }

    /// The index of the part that owns `name`. Parts are listed again only for an unknown name.
    async fn find_owner(
        &self,
        name: &str,
        get_owners: fn(&NameIndex) -> &Owners,
        cx: &Context,
    ) -> Option<usize> {
        let lookup = || get_owners(&self.names.lock()).get(name).copied();
        if let Some(index) = lookup() {
            return Some(index);
        }
        self.index_name(name, None, &cx.clone().seeking(name)).await;
        // Fall back to the named server, which reports the cause, such as being down.
        lookup().or_else(|| find_named_server(&self.parts, name))
    }

    async fn find_prompt_owner(&self, name: &str, cx: &Context) -> RpcResult<usize> {
        let owner = self.find_owner(name, |names| &names.prompts, cx).await;
        owner.ok_or_else(|| RpcError::unknown("prompt", name, self.merged_catalog().prompts.keys()))
    }

    /// Returns the extensions of each part, other than Apps and Skills.
    fn collect_extensions(&self) -> Vec<RawObject> {
        let declared = self.parts.iter().map(|part| part.provider.extension_capabilities());
        declared.map(extensions::filter_unknown).collect()
    }
}

#[async_trait]
impl Provider for MergedProvider {
    fn capabilities(&self) -> Capabilities {
        let capabilities = self.parts.iter().map(|part| part.provider.capabilities());
        capabilities.fold(Capabilities::default(), Capabilities::union)
    }

    /// Omits an unknown extension that several parts declare, since its methods cannot be routed.
    fn extension_capabilities(&self) -> RawObject {
        let declared = self.collect_extensions();
        let is_unique = |id| declared.iter().filter(|part| part.get(id).is_some()).count() == 1;
        let unique = declared.iter().flat_map(RawObject::iter).filter(|(id, _)| is_unique(*id));
        let get_apps =
            |part: &Part| part.provider.extension_capabilities().remove(apps::EXTENSION_ID);
        let has_skills = self.parts.iter().any(Part::has_skills);
        RawObject::from_iter(unique.map(|(id, settings)| (id.to_owned(), settings.clone())))
            .with_some(apps::EXTENSION_ID, self.parts.iter().find_map(get_apps))
            .with_some(skills::EXTENSION_ID, has_skills.then(skills::build_settings))
    }

    fn instructions(&self) -> Option<String> {
        let texts = self.parts.iter().filter_map(|part| part.provider.instructions());
        texts.reduce(|joined, next| format!("{joined}\n\n{next}"))
    }

    async fn catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        if let Some(name) = cx.target() {
            let owner = {
                let NameIndex { tools, prompts, templates, .. } = &*self.names.lock();
                [tools, prompts, templates].iter().find_map(|owners| owners.get(&*name).copied())
            };
            return Ok(self.index_name(&name, owner, cx).await);
        }
        let catalogs = self.list_parts(0..self.parts.len(), cx).await;
        let cache = catalogs.iter().map(|(_, catalog)| catalog.cache).reduce(CacheHint::intersect);
        let cache = cache.filter(|_| catalogs.len() == self.parts.len()).unwrap_or_default();
        Ok(self.index_and_warn(catalogs).with_cache(cache))
    }

    async fn resources(&self, cursor: Option<&str>, cx: &Context) -> RpcResult<ResourcePage> {
        self.list_resources(cursor, cx).await
    }

    async fn call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        let Some(index) = self.find_owner(name, |names| &names.tools, cx).await else {
            return Err(RpcError::unknown("tool", name, self.merged_catalog().tools.keys()));
        };
        let part = &self.parts[index];
        if part.role == Role::ResourceTools
            && let Some(merged) = self.this.upgrade()
        {
            return ResourceTools::new(merged).call(name, arguments, cx).await;
        }
        let mut output = match part.provider.call(name, arguments, cx).await? {
            Outcome::Done(result) if part.is_server() => ToolOutput::from(result),
            outcome => return Ok(outcome),
        };
        if may_contain_uris(output.members().get("content")) {
            let uris = Box::pin(self.fetch_missing_claims(cx)).await;
            output = rewrite_items(output, "content", |block| uris.rewrite_block(index, block));
        }
        Ok(Outcome::Done(output.into_result()))
    }

    async fn read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        self.read_resource(uri, cx).await
    }

    async fn prompt(&self, name: &str, args: Arguments, cx: &Context) -> Reply<PromptResult> {
        let index = self.find_prompt_owner(name, cx).await?;
        let part = &self.parts[index];
        let outcome = part.provider.prompt(name, args, cx).await?;
        if let Outcome::Done(result) = &outcome
            && part.is_server()
            && may_contain_uris(result.members().get("messages"))
        {
            let uris = self.fetch_missing_claims(cx).await;
            let rewrite_message = |message: RawObject| {
                let block = uris.rewrite_block(index, message.get("content")?.to_object()?)?;
                Some(message.with("content", block))
            };
            return Ok(outcome.map(|result| rewrite_items(result, "messages", rewrite_message)));
        }
        Ok(outcome)
    }

    async fn complete(
        &self,
        mut request: CompletionRequest,
        cx: &Context,
    ) -> RpcResult<Completion> {
        let index = match &mut request.reference {
            Reference::Prompt { name } => self.find_prompt_owner(name, cx).await?,
            Reference::Template { uri } => match strip_uri_prefix(&self.parts, uri) {
                Some((index, _, server_uri)) => {
                    *uri = server_uri;
                    index
                }
                None => {
                    self.find_owner(uri, |names| &names.templates, cx).await.ok_or_else(|| {
                        RpcError::unknown("template", uri, self.merged_catalog().templates.keys())
                    })?
                }
            },
        };
        let owner = &self.parts[index].provider;
        match owner.capabilities().completions {
            Some(_) => owner.complete(request, cx).await,
            None => Ok(Completion::default()),
        }
    }

    async fn changes(&self, interest: Interest, cx: &Context) -> RpcResult<Changes> {
        self.subscribe(interest, cx).await
    }

    async fn request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        // A server's extensions are unknown until it has been listed once.
        self.list_parts(self.server_indexes(), &cx.clone().seeking(method)).await;
        if skills::is_method(method) && self.parts.iter().any(Part::has_skills) {
            return skills::handle_request(self, method, &params, cx).await;
        }
        match extensions::find_candidates(method, &self.collect_extensions(), cx)[..] {
            [] => Err(RpcError::method_not_found(method)),
            [index] => self.parts[index].provider.request_extension(method, params, cx).await,
            ref indexes => {
                let error = RpcError::method_not_found(method);
                let labels = Vec::from_iter(indexes.iter().map(|&index| &*self.parts[index].label));
                let labels = labels.join("`, `");
                let message = format!("{error}. It is ambiguous between the servers `{labels}`");
                Err(error.with_message(message))
            }
        }
    }
}

/// Whether `list` contains a `"uri"` key. Most results do not, and need no parsing.
fn may_contain_uris(list: Option<&RawJson>) -> bool {
    list.is_some_and(|list| memchr::memmem::find(list.text().as_bytes(), br#""uri""#).is_some())
}
