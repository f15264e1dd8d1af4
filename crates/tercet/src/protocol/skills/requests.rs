//! The extension's three methods, on the side of a server and on the side of a client.

use async_trait::async_trait;
use percent_encoding::percent_decode_str;

use super::{
    DIRECTORY_MIME_TYPE, DIRECTORY_READ_SETTING, EXTENSION_ID, GET, LIST, READ_DIRECTORY, Skill,
};
use crate::json::{RawJson, RawObject};
use crate::protocol::view::get_items;
use crate::protocol::{CacheHint, Outcome, Reply, Resource, RpcError, RpcResult};
use crate::provider::{Context, DefinitionList, Keyed, Page, Provider, fetch_all_pages};
use crate::server::check_uri_length;
use crate::text::truncate_for_message;

/// A source of skills. Each method returns its whole result, with a cache hint.
#[async_trait]
pub trait SkillSource: Sync {
    /// Returns the entries of all skills.
    async fn list_skills(&self, cx: &Context) -> RpcResult<(DefinitionList<Skill>, CacheHint)>;

    /// Returns the entry of the skill whose `SKILL.md` is at `uri`, if there is one.
    async fn get_skill(&self, uri: &str, cx: &Context) -> RpcResult<Option<(Skill, CacheHint)>> {
        let (skills, cache) = self.list_skills(cx).await?;
        Ok(skills.find(uri).map(|skill| (skill.clone(), cache)))
    }

    /// Returns the files and subdirectories of the directory at `uri`, if there is one.
    async fn read_directory(
        &self,
        uri: &str,
        cx: &Context,
    ) -> RpcResult<Option<(DefinitionList<Resource>, CacheHint)>> {
        let (skills, cache) = self.list_skills(cx).await?;
        Ok(list_directory(&skills, uri).map(|children| (children, cache)))
    }
}

/// Answers a request of the extension from `source`, and paginates the result.
///
/// # Errors
///
/// If `method` is not [of the extension](super::is_method), `params` are invalid or name nothing,
/// or `source` fails.
pub async fn handle_request(
    source: &dyn SkillSource,
    method: &str,
    params: &RawObject,
    cx: &Context,
) -> Reply<RawObject> {
    let get_string = |key| {
        let message = || format!("`{key}` must be a string");
        params.get_str(key).ok_or_else(|| RpcError::invalid_params(message()))
    };
    let get_uri = || get_string("uri").and_then(|uri| check_uri_length(&uri).map(|()| uri));
    let reject_uri = |noun, uri: &str| {
        RpcError::invalid_params(format!("There is no {noun} at {}", truncate_for_message(uri)))
    };
    let cursor = params.get_non_null("cursor").map(|_| get_string("cursor")).transpose()?;
    let (result, cache) = match method {
        LIST => {
            let (skills, cache) = source.list_skills(cx).await?;
            (skills.build_result(cursor.as_deref())?, cache)
        }
        GET => {
            let uri = get_uri()?;
            let skill = source.get_skill(&uri, cx).await?;
            let (skill, cache) = skill.ok_or_else(|| reject_uri("skill", &uri))?;
            (RawObject::new().with("skill", skill), cache)
        }
        READ_DIRECTORY => {
            let uri = get_uri()?;
            let children = source.read_directory(&uri, cx).await?;
            let (children, cache) = children.ok_or_else(|| reject_uri("directory", &uri))?;
            (children.build_result(cursor.as_deref())?, cache)
        }
        _ => return Err(RpcError::method_not_found(method)),
    };
    Ok(Outcome::Done(cache.apply_to(result)))
}

/// Returns the children of the directory at `uri` according to the entries `skills`, or `None` if
/// none of their files is below it.
pub fn list_directory(skills: &[Skill], uri: &str) -> Option<DefinitionList<Resource>> {
    let describe_child = |path: &str, size: Option<u64>| {
        let (segment, _) = path.split_once('/').unwrap_or((path, ""));
        let name = percent_decode_str(segment).decode_utf8_lossy();
        let child = Resource::new(format!("{uri}/{segment}"), name);
        match segment == path {
            true => size.into_iter().fold(child, Resource::with_size),
            false => child.with_mime_type(DIRECTORY_MIME_TYPE),
        }
    };
    let files = skills.iter().flat_map(Skill::files);
    let children = DefinitionList::from_iter(files.filter_map(|file| {
        Some(describe_child(file.uri().strip_prefix(uri)?.strip_prefix('/')?, file.size()))
    }));
    (!children.is_empty() && !uri.ends_with('/')).then_some(children)
}

/// Requests the skills of a provider, such as a client. Their files are read as resources.
///
/// ```
/// # use tercet::prelude::*;
/// # use tercet::protocol::skills::{SkillClient, SkillSource};
/// # use tercet::router::StaticSkill;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let skill = StaticSkill::new("refunds", "Refund an order", "Check the order's date first.");
/// let provider = Router::new().skill(skill).build()?;
///
/// let client = SkillClient::new(&provider);
/// assert!(client.is_supported());
/// let (skills, _) = client.list_skills(&Context::default()).await?;
/// assert!(skills.keys().eq(["skill://refunds/SKILL.md"]));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy)]
pub struct SkillClient<'a>(&'a dyn Provider);

impl<'a> SkillClient<'a> {
    /// Creates a client for the skills of `provider`.
    pub fn new(provider: &'a dyn Provider) -> Self {
        Self(provider)
    }

    /// Whether the provider declares the extension. Send no request to a server that does not.
    pub fn is_supported(&self) -> bool {
        self.get_settings().is_some()
    }

    fn get_settings(&self) -> Option<RawJson> {
        self.0.extension_capabilities().get_non_null(EXTENSION_ID).cloned()
    }

    async fn send_request(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> RpcResult<RawObject> {
        let result = self.0.request_extension(method, params, cx).await?.done();
        result.ok_or_else(|| RpcError::unreachable(format!("`{method}` got an incomplete result")))
    }

    /// Fetches all pages of `method`. An item without its required members is skipped.
    async fn fetch_list<T: Keyed + TryFrom<RawJson>>(
        &self,
        method: &str,
        params: RawObject,
        cx: &Context,
    ) -> RpcResult<(DefinitionList<T>, CacheHint)> {
        let fetch_page = |cursor: Option<String>| {
            let params = params.clone().with_some("cursor", cursor);
            async move {
                let result = self.send_request(method, params, cx).await?;
                let next_cursor = result.get_str("nextCursor").map(Into::into);
                let cache = CacheHint::from_result(&result);
                Ok(Page::<T> { items: get_items(&result, T::LIST_KEY), next_cursor, cache })
            }
        };
        let (items, cache) = fetch_all_pages(method, fetch_page).await?;
        Ok((items.into_iter().collect(), cache))
    }
}

#[async_trait]
impl SkillSource for SkillClient<'_> {
    async fn list_skills(&self, cx: &Context) -> RpcResult<(DefinitionList<Skill>, CacheHint)> {
        self.fetch_list(LIST, RawObject::new(), cx).await
    }

    async fn get_skill(&self, uri: &str, cx: &Context) -> RpcResult<Option<(Skill, CacheHint)>> {
        let result = self.send_request(GET, RawObject::new().with("uri", uri), cx).await;
        let Some(result) = ignore_unknown_uri(result)? else { return Ok(None) };
        let skill = result.get("skill").and_then(|skill| Skill::try_from(skill.clone()).ok());
        // An entry at another URI could impersonate a skill of another server.
        let skill = skill.filter(|skill| skill.uri() == uri);
        Ok(skill.map(|skill| (skill, CacheHint::from_result(&result))))
    }

    /// If the provider does not declare `directoryRead`, the result comes from its entries.
    async fn read_directory(
        &self,
        uri: &str,
        cx: &Context,
    ) -> RpcResult<Option<(DefinitionList<Resource>, CacheHint)>> {
        let setting = self.get_settings().and_then(|settings| settings.get(DIRECTORY_READ_SETTING));
        if setting.and_then(|setting| setting.as_bool()) == Some(true) {
            let params = RawObject::new().with("uri", uri);
            return ignore_unknown_uri(self.fetch_list(READ_DIRECTORY, params, cx).await);
        }
        let (skills, cache) = self.list_skills(cx).await?;
        Ok(list_directory(&skills, uri).map(|children| (children, cache)))
    }
}

/// Maps the error for a URI that names nothing to `Ok(None)`.
fn ignore_unknown_uri<T>(result: RpcResult<T>) -> RpcResult<Option<T>> {
    match result {
        Err(error) if error.code() == RpcError::INVALID_PARAMS => Ok(None),
        result => result.map(Some),
    }
}
