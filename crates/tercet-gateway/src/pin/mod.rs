//! The middleware that sanitizes a server's definitions, and withholds those that are not pinned.

mod catalog_filter;
mod lock;
mod skills;

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tercet::protocol::skills::{handle_request, is_method};
use tercet::protocol::{
    Arguments, Capabilities, Change, Completion, CompletionRequest, Interest, Outcome,
    PromptResult, ReadResult, Reference, Resource, ToolResult,
};
use tercet::provider::{Catalog, Changes, Context, Notifier, ResourcePage, fetch_all_resources};
use tercet::{Middleware, Provider, RawJson, RawObject, RpcError, async_trait, invisible_chars};

use self::catalog_filter::{
    FilteredCatalog, check_instructions, log_warnings, sanitize_definition,
};
pub use self::lock::{ChangeKind, Definitions, Difference, Edit, Kind, Lock, LockError};
use crate::extensions::ExtensionBlocker;
use crate::upstream::with_current_definitions;
use crate::{Reply, RpcResult, rewrite_items};

/// Maximum number of resource warnings that are stored for deduplication.
const MAX_RESOURCE_WARNINGS: usize = 10_000;

/// A shared handle to the active lock, if there is one.
#[derive(Clone, Debug, Default)]
pub struct Pins {
    lock: Arc<Mutex<Option<Arc<Lock>>>>,
    notifier: Notifier,
}

impl Pins {
    /// Activates `lock`, including for servers that are already running.
    pub fn set_lock(&self, lock: Lock) {
        *self.lock.lock() = Some(Arc::new(lock));
        Interest::lists().to_changes().into_iter().for_each(|list| self.notifier.notify(list));
    }

    fn get_lock(&self) -> Option<Arc<Lock>> {
        self.lock.lock().clone()
    }
}

/// Middleware that removes invisible characters from a server's definitions and, under a lock,
/// withholds new or changed ones. Pinned tools are trusted. A definition that an official client
/// would reject is [repaired or withheld](crate::check_definition). The server cannot apply
/// [`Context::permissions`], so its directory listings are hidden from restricted callers.
///
/// Under a lock, each call requests the catalog, so `inner` should cache it. An
/// [`Upstream`](crate::Upstream) in `inner` lists its server again before it forwards a call or a
/// prompt request, unless the cache hint is still valid. A lock covers Apps and Skills, and
/// other protocol extensions are disabled while one is active.
#[derive(Clone)]
pub struct Vetted {
    server: String,
    inner: Arc<dyn Provider>,
    pins: Pins,
    cached: Arc<Mutex<Arc<FilteredCatalog>>>,
    resource_warnings: Arc<Mutex<HashSet<String>>>,
}

impl Vetted {
    /// Wraps `inner`, whose key in a lock is `server`. With `Pins::default()`, it only sanitizes.
    pub fn new(server: impl Into<String>, inner: Arc<dyn Provider>, pins: Pins) -> Self {
        let blocker_pins = pins.clone();
        let is_active = move || blocker_pins.get_lock().is_some();
        let inner = Arc::new(ExtensionBlocker { inner, is_active });
        let (last, resource_warnings) = Default::default();
        Self { server: server.into(), inner, pins, cached: last, resource_warnings }
    }

    fn filter_catalog(&self, source: Catalog) -> Arc<FilteredCatalog> {
        let lock = self.pins.get_lock();
        let mut cached = self.cached.lock();
        if !cached.is_current(&source, lock.as_ref()) {
            let filtered =
                FilteredCatalog::new(&self.server, source, self.inner.instructions(), lock);
            filtered.log_withheld(&cached);
            *cached = Arc::new(filtered);
        }
        cached.clone()
    }

    /// Repairs `resources`, removes their invisible characters, and omits those that are withheld.
    fn sanitize_resources(&self, resources: &[Resource]) -> Vec<Resource> {
        let mut warnings = Vec::new();
        let sanitize = |resource| sanitize_definition("resource", resource, &mut warnings);
        let sanitized = resources.iter().flat_map(sanitize);
        let allowed = sanitized.filter_map(|item| self.restrict_skill_resource(item)).collect();
        self.log_new_warnings(warnings);
        allowed
    }

    fn log_new_warnings(&self, mut warnings: Vec<String>) {
        let mut logged = self.resource_warnings.lock();
        warnings.retain(|text| logged.len() < MAX_RESOURCE_WARNINGS && logged.insert(text.clone()));
        log_warnings(&self.server, warnings.iter());
    }

    /// Under a lock, fails unless the current definition of `name` is allowed.
    async fn check_pinned(&self, kind: Kind, name: &str, cx: &Context) -> RpcResult<()> {
        if self.pins.get_lock().is_none() {
            return Ok(());
        }
        self.filter_catalog(self.inner.catalog(cx).await?).check_definition_passed(kind, name)
    }

    /// Runs `send`. Under a lock, the definition of `name` must be allowed, and the upstream
    /// verifies that it is unchanged.
    async fn forward_request<T, F: Future<Output = Reply<T>>>(
        &self,
        kind: Kind,
        name: &str,
        cx: &Context,
        send: impl FnOnce() -> F,
    ) -> Reply<T> {
        if self.pins.get_lock().is_none() {
            return send().await;
        }
        with_current_definitions(async {
            self.check_pinned(kind, name, cx).await?;
            send().await
        })
        .await
    }

    /// Under a lock, fails if the server is not in it, or offers `uri` only by a withheld template.
    async fn check_uri(&self, uri: &str, cx: &Context) -> RpcResult<()> {
        let Some(lock) = self.pins.get_lock() else { return Ok(()) };
        lock.servers.get(&self.server).ok_or_else(RpcError::resource_not_found)?;
        let cx = &cx.clone().seeking(uri);
        let Err(error) = self.filter_catalog(self.inner.catalog(cx).await?).check_uri(uri) else {
            return Ok(());
        };
        let listed = fetch_all_resources(&*self.inner, &self.server, cx).await.unwrap_or_default();
        if listed.iter().any(|resource| resource.uri() == uri) { Ok(()) } else { Err(error) }
    }
}

#[async_trait]
impl Middleware for Vetted {
    fn inner(&self) -> &dyn Provider {
        &*self.inner
    }

    fn on_capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner.capabilities();
        if self.pins.get_lock().is_some() {
            let lists =
                [&mut capabilities.tools, &mut capabilities.prompts, &mut capabilities.resources];
            lists.into_iter().flatten().for_each(|list| list.list_changed = true);
        }
        capabilities
    }

    fn on_instructions(&self) -> Option<String> {
        let (text, lock) = (self.inner.instructions()?, self.pins.get_lock());
        check_instructions(lock.as_deref(), &self.server, &text).ok()?;
        Some(invisible_chars::remove(&text).into())
    }

    async fn on_catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        let source = self.inner.catalog(cx).await?;
        let cache = source.cache;
        Ok(self.filter_catalog(source).allowed.clone().with_cache(cache))
    }

    async fn on_resources(&self, cursor: Option<&str>, cx: &Context) -> RpcResult<ResourcePage> {
        // A server that is missing from the lock exposes nothing, including resources.
        if self.pins.get_lock().is_some_and(|lock| !lock.servers.contains_key(&self.server)) {
            return Ok(ResourcePage::default());
        }
        let mut page = self.inner.resources(cursor, cx).await?;
        page.resources = self.sanitize_resources(&page.resources);
        Ok(page)
    }

    async fn on_call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        self.forward_request(Kind::Tool, name, cx, || self.inner.call(name, arguments, cx)).await
    }

    async fn on_read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        self.check_uri(uri, cx).await?;
        let outcome = self.inner.read(uri, cx).await?;
        // The read may have started or restarted the server, which can change its templates.
        self.check_uri(uri, cx).await?;
        if let Outcome::Done(result) = &outcome {
            self.verify_skill_file(uri, result)?;
        }
        if cx.permissions().may_read_all() {
            return Ok(outcome);
        }
        Ok(outcome.map(|result| rewrite_items(result, "contents", withhold_directory_listing)))
    }

    async fn on_prompt(&self, name: &str, args: Arguments, cx: &Context) -> Reply<PromptResult> {
        let send = || self.inner.prompt(name, args, cx);
        let outcome = self.forward_request(Kind::Prompt, name, cx, send).await?;
        if cx.permissions().may_read_all() {
            return Ok(outcome);
        }
        Ok(outcome.map(|result| rewrite_items(result, "messages", withhold_embedded_listing)))
    }

    async fn on_complete(&self, request: CompletionRequest, cx: &Context) -> RpcResult<Completion> {
        match &request.reference {
            Reference::Prompt { name } => self.check_pinned(Kind::Prompt, name, cx).await?,
            Reference::Template { uri } => self.check_pinned(Kind::Template, uri, cx).await?,
        }
        // An upstream Tercet completes this prompt with paths, without the caller's permissions.
        if matches!(&request.reference, Reference::Prompt { name } if name.ends_with("code_review"))
            && !cx.permissions().may_read_all()
        {
            return Ok(Completion::default());
        }
        self.inner.complete(request, cx).await
    }

    async fn on_changes(&self, mut interest: Interest, cx: &Context) -> RpcResult<Changes> {
        let is_one_resource = matches!(interest.to_changes()[..], [Change::Updated(_)]);
        for uri in interest.uris.clone() {
            match self.check_uri(&uri, cx).await {
                // A subscription survives server downtime, and each update is checked separately.
                Err(error) if error.is_unreachable() => {}
                Err(error) if is_one_resource => return Err(error),
                Err(_) => drop(interest.uris.remove(&uri)),
                Ok(()) => {}
            }
        }
        let lock_changes = self.pins.notifier.subscribe(interest.clone());
        let server_changes = self.inner.changes(interest, cx).await?;
        // The lock or the templates can change while the subscription lasts.
        let (this, cx) = (Arc::new(self.clone()), cx.clone());
        let server_changes = server_changes.filter_map(move |change| {
            let (this, cx) = (this.clone(), cx.clone());
            async move {
                if let Change::Updated(uri) = &change {
                    this.check_uri(uri, &cx).await.ok()?;
                }
                Some(change)
            }
        });
        Ok(stream::select(server_changes, lock_changes).boxed())
    }

    async fn on_request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        match is_method(method) {
            true => handle_request(self, method, &params, cx).await,
            false => self.inner.request_extension(method, params, cx).await,
        }
    }
}

/// Replaces the text of `contents` if it is a directory's, since it can name hidden entries.
fn withhold_directory_listing(contents: RawObject) -> Option<RawObject> {
    const NOTICE: &str = "Further entries are not named here. List the resources to see them.";
    contents.get_str("uri").filter(|uri| uri.starts_with("file:") && uri.ends_with('/'))?;
    Some(contents.with("text", NOTICE))
}

fn withhold_embedded_listing(message: RawObject) -> Option<RawObject> {
    let block = message.get("content")?.to_object()?;
    let resource = withhold_directory_listing(block.get("resource")?.to_object()?)?;
    Some(message.with("content", block.with("resource", resource)))
}
