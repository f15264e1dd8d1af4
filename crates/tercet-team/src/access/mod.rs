//! Access control: the middleware that restricts each caller to its grants.

mod filters;
mod permissions;
mod skills;
mod subscription;
pub(crate) mod uri_patterns;

use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tercet::cipher::TokenCipher;
use tercet::protocol::skills::{SkillClient, handle_request, is_method};
use tercet::protocol::{
    Arguments, CacheHint, Completion, CompletionRequest, Interest, Outcome, PromptResult,
    ReadResult, Reference, ToolResult,
};
use tercet::provider::{AuditEvent, Caller, Catalog, Changes, Context, ResourcePage};
use tercet::{Middleware, Provider, RawJson, RawObject, RpcError, async_trait};

use self::filters::{CatalogFilter, check_prompt, filter_contents, remove_excepted_resources};
pub use self::permissions::{Grant, GrantHandle, GrantSet};
use self::skills::PermittedSkills;
use self::subscription::ScheduledHash;
use crate::{Reply, RpcResult};

/// Hosts often read only the first page, so a filtered page is extended until it is this long.
const MIN_PAGE_LENGTH: usize = 1000;
/// Maximum number of the inner provider's pages that are combined into one filtered page.
const MAX_INNER_PAGES: usize = 50;

/// Restricts each caller to the grants of its [`GrantHandle`]. Other callers are unrestricted.
///
/// A request for a hidden item gets the same error as one for an unknown item, and no result for a
/// caller with a handle is publicly cacheable. Skills and views are subject to the rules for
/// resources. Only an unrestricted caller can use the methods and result types of other protocol
/// extensions, since no rule applies to those.
///
/// ```
/// # use std::sync::Arc;
/// # use tercet::prelude::*;
/// # use tercet_team::{Access, Grant, GrantHandle, GrantSet};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let secret = [0; 32];
/// let router = Router::new()
///     .tool("ring", "Ring the bell", || async { "ding" })
///     .tool("unlock", "Open the door", || async { "click" });
/// let access = Access::new(router.build()?);
///
/// let grants = GrantSet::from_iter([Grant::default().tools(&["ring".into()], &[])]);
/// let (_sender, receiver) = tokio::sync::watch::channel(Arc::new(grants));
/// let guest = Caller::with_details("guest", GrantHandle::new(receiver, secret));
/// let catalog = access.catalog(&Context::default().with_caller(guest)).await?;
/// assert!(catalog.tools.keys().eq(["ring"]));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Access {
    inner: Arc<dyn Provider>,
    catalog_filter: Arc<CatalogFilter>,
    scheduled_hashes: Arc<Mutex<Vec<ScheduledHash>>>,
}

#[derive(Clone, Copy)]
enum Target<'a> {
    Tool(&'a str),
    Prompt(&'a str),
    Template(&'a str),
}

impl Access {
    /// Wraps `inner`.
    pub fn new(inner: impl Provider) -> Self {
        let (catalog_filter, scheduled_hashes) = Default::default();
        Self { inner: Arc::new(inner), catalog_filter, scheduled_hashes }
    }

    /// Awaits `request` if `grants` allow `target`. The error for a hidden or unknown name is
    /// rebuilt, so that it suggests only names that the caller can see.
    async fn run_if_allowed<T>(
        &self,
        target: Target<'_>,
        grants: &GrantSet,
        cx: &Context,
        request: impl Future<Output = RpcResult<T>>,
    ) -> RpcResult<T> {
        let (kind, name, is_allowed) = match target {
            Target::Tool(name) => ("tool", name, grants.may_call(name)),
            Target::Prompt(name) => ("prompt", name, grants.may_get_prompt(name)),
            Target::Template(uri) => ("template", uri, grants.may_expand(uri, &Arguments::new())),
        };
        let error = match if is_allowed { Some(request.await) } else { None } {
            Some(Err(error)) if error.code() == RpcError::INVALID_PARAMS => Some(error),
            Some(result) => return result,
            None => None,
        };
        let catalog = match self.catalog(cx).await {
            // The error could name the server of the hidden item.
            Err(_) if !is_allowed => Catalog::default(),
            catalog => catalog?,
        };
        let visible_names: Vec<_> = match target {
            Target::Tool(_) => catalog.tools.keys().collect(),
            Target::Prompt(_) => catalog.prompts.keys().collect(),
            Target::Template(_) => catalog.templates.keys().collect(),
        };
        let error = error.filter(|_| visible_names.contains(&name));
        Err(error.unwrap_or_else(|| RpcError::unknown(kind, name, visible_names)))
    }
}

#[async_trait]
impl Middleware for Access {
    fn inner(&self) -> &dyn Provider {
        &*self.inner
    }

    async fn on_catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        let catalog = self.inner.catalog(cx).await?;
        Ok(match GrantHandle::get_grants(cx.caller()) {
            Some(grants) => self.catalog_filter.filter_catalog(catalog, &grants),
            None => catalog,
        })
    }

    async fn on_resources(&self, cursor: Option<&str>, cx: &Context) -> RpcResult<ResourcePage> {
        let Some(handle) = cx.caller().details::<GrantHandle>() else {
            return self.inner.resources(cursor, cx).await;
        };
        let grants = handle.grants();
        if grants.has_all_resources() {
            let page = self.inner.resources(cursor, cx).await?;
            let cache = CacheHint::private(page.cache.ttl());
            return Ok(page.with_cache(cache));
        }
        let cipher = CursorCipher::new(handle, cx.caller());
        let mut cursor = cursor.map(|token| cipher.decrypt_cursor(token)).transpose()?;
        if grants.has_no_resources() {
            return Ok(ResourcePage::default());
        }
        let (cx, mut resources) = (&grants.attach_to(cx, None), Vec::new());
        for _ in 0..MAX_INNER_PAGES {
            let page = self.inner.resources(cursor.as_deref(), cx).await?;
            resources.extend(page.resources.into_iter().filter(|item| grants.may_read(item.uri())));
            cursor = page.next_cursor;
            if cursor.is_none() || resources.len() >= MIN_PAGE_LENGTH {
                break;
            }
        }
        Ok(ResourcePage::new(resources, cursor.map(|cursor| cipher.encrypt_cursor(&cursor))))
    }

    async fn on_call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        let Some(grants) = get_restricted_grants(cx) else {
            return self.inner.call(name, arguments, cx).await;
        };
        let cx = &grants.attach_to(cx, Some(name));
        let request = async { self.inner.call(name, arguments, cx).await };
        match self.run_if_allowed(Target::Tool(name), &grants, cx, request).await? {
            Outcome::Extension(result) => Err(RpcError::unsupported_result(&result)),
            Outcome::Done(result) => {
                Ok(Outcome::Done(remove_excepted_resources(result, grants).await))
            }
            outcome => Ok(outcome),
        }
    }

    async fn on_read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        let Some(grants) = GrantHandle::get_grants(cx.caller()) else {
            return self.inner.read(uri, cx).await;
        };
        if !grants.may_read(uri) {
            return Err(RpcError::resource_not_found());
        }
        let result = match self.inner.read(uri, &grants.attach_to(cx, None)).await {
            Ok(Outcome::Done(result)) if grants.has_all_resources() => result,
            Ok(Outcome::Done(result)) => filter_contents(result, &grants)?,
            Ok(Outcome::Extension(result)) if grants.is_everything() => {
                return Ok(Outcome::Extension(make_cache_private(result)));
            }
            Ok(Outcome::Extension(result)) => return Err(RpcError::unsupported_result(&result)),
            // The source's message could suggest a hidden URI.
            Err(error) if error.is_resource_not_found() && !grants.has_all_resources() => {
                return Err(RpcError::resource_not_found());
            }
            other => return other,
        };
        let cache = CacheHint::private(result.cache().ttl());
        Ok(Outcome::Done(result.with_cache(cache)))
    }

    async fn on_prompt(&self, name: &str, args: Arguments, cx: &Context) -> Reply<PromptResult> {
        let Some(grants) = get_restricted_grants(cx) else {
            return self.inner.prompt(name, args, cx).await;
        };
        let cx = &grants.attach_to(cx, None);
        let request = async { self.inner.prompt(name, args, cx).await };
        match self.run_if_allowed(Target::Prompt(name), &grants, cx, request).await? {
            Outcome::Done(result) if !grants.has_all_resources() => {
                check_prompt(name, result, &grants).map(Outcome::Done)
            }
            Outcome::Extension(result) => Err(RpcError::unsupported_result(&result)),
            outcome => Ok(outcome),
        }
    }

    async fn on_complete(&self, request: CompletionRequest, cx: &Context) -> RpcResult<Completion> {
        let Some(grants) = get_restricted_grants(cx) else {
            return self.inner.complete(request, cx).await;
        };
        let cx = &grants.attach_to(cx, None);
        let target = match &request.reference {
            Reference::Prompt { name } => Target::Prompt(name),
            Reference::Template { uri } => Target::Template(uri),
        };
        let completion = async { self.inner.complete(request.clone(), cx).await };
        let mut completion = self.run_if_allowed(target, &grants, cx, completion).await?;
        if let Reference::Template { uri } = &request.reference
            && !grants.has_all_resources()
        {
            let mut values = request.context;
            completion.values.retain(|value| {
                values.insert(request.argument.clone(), value.clone());
                grants.may_expand(uri, &values)
            });
            completion.total = None;
            completion.has_more &= !completion.values.is_empty();
        }
        Ok(completion)
    }

    async fn on_changes(&self, interest: Interest, cx: &Context) -> RpcResult<Changes> {
        match cx.caller().details() {
            Some(handle) => self.subscribe(interest, handle, cx).await,
            None => self.inner.changes(interest, cx).await,
        }
    }

    async fn on_request_extension(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> Reply<RawObject> {
        let Some(grants) = GrantHandle::get_grants(cx.caller()) else {
            return self.inner.request_extension(method, params, cx).await;
        };
        if is_method(method) && !grants.has_all_resources() {
            let (skills, cx) =
                (PermittedSkills(SkillClient::new(&*self.inner)), grants.attach_to(cx, None));
            return Ok(handle_request(&skills, method, &params, &cx)
                .await?
                .map(make_cache_private));
        }
        if !is_method(method) && !grants.is_everything() {
            cx.record_audit_event(AuditEvent::Denied);
            return Err(RpcError::method_not_found(method));
        }
        Ok(match self.inner.request_extension(method, params, cx).await? {
            Outcome::Extension(result) => Outcome::Extension(make_cache_private(result)),
            outcome => outcome.map(make_cache_private),
        })
    }
}

/// Returns the grants of the caller of `cx`, unless that caller is unrestricted.
fn get_restricted_grants(cx: &Context) -> Option<Arc<GrantSet>> {
    GrantHandle::get_grants(cx.caller()).filter(|grants| !grants.is_everything())
}

/// Makes the cache scope of an extension's `result` private, if it has one.
fn make_cache_private(result: RawObject) -> RawObject {
    let scope = result.get("cacheScope").map(|_| "private");
    result.with_some("cacheScope", scope)
}

/// Encrypts the inner provider's cursors for one caller, since a cursor can name a hidden resource.
struct CursorCipher {
    cipher: TokenCipher,
    nonce_key: [u8; 32],
}

impl CursorCipher {
    fn new(handle: &GrantHandle, caller: &Caller) -> Self {
        let derive_key = |purpose: &str| -> [u8; 32] {
            let hash = Sha256::new_with_prefix(handle.key).chain_update(purpose);
            hash.chain_update(caller.name().unwrap_or_default()).finalize().into()
        };
        let cipher = TokenCipher::new(derive_key("cursor key\0"));
        Self { cipher, nonce_key: derive_key("cursor nonce\0") }
    }

    /// Encrypts `cursor` with a nonce derived from it, so that list results are deterministic.
    fn encrypt_cursor(&self, cursor: &str) -> String {
        let hash = Sha256::new_with_prefix(self.nonce_key).chain_update(cursor).finalize();
        let nonce = *hash.first_chunk().expect("a hash is longer than a nonce");
        self.cipher.encrypt_token(nonce, cursor.as_bytes(), &[])
    }

    fn decrypt_cursor(&self, token: &str) -> RpcResult<String> {
        (self.cipher.decrypt_token(token, &[]))
            .and_then(|(_, cursor)| String::from_utf8(cursor).ok())
            .ok_or_else(|| RpcError::invalid_params("Invalid cursor. List again without one."))
    }
}
