//! The merged skills. If one URI of a skill is ambiguous, all of them get its server's prefix.

use std::sync::Arc;

use futures_util::future::join_all;
use tercet::protocol::skills::{Skill, SkillClient, SkillFile, SkillSource, is_in_directory};
use tercet::protocol::{CacheHint, Resource};
use tercet::provider::{Context, DefinitionList};
use tercet::{RpcError, async_trait};
use tokio::time::timeout;

use super::routing::MergedProvider;
use super::strip_uri_prefix;
use crate::{RpcResult, Upstream};

type SkillList = (DefinitionList<Skill>, CacheHint);

impl MergedProvider {
    fn get_skill_client(&self, index: usize) -> SkillClient<'_> {
        SkillClient::new(&*self.parts[index].provider)
    }

    fn list_skill_parts(&self) -> Vec<usize> {
        (0..self.parts.len()).filter(|&index| self.parts[index].has_skills()).collect()
    }

    /// Lists the skills of the part at `index`, and records their directories as its claims.
    async fn fetch_part_skills(&self, index: usize, cx: &Context) -> Option<(usize, SkillList)> {
        let client = self.get_skill_client(index);
        let result = timeout(Upstream::FIRST_LIST_TIMEOUT, client.list_skills(cx)).await;
        let result = result.unwrap_or_else(|_| {
            let seconds = Upstream::FIRST_LIST_TIMEOUT.as_secs();
            Err(RpcError::unreachable(format!("the request timed out after {seconds} s")))
        });
        let label = &self.parts[index].label;
        let warn = |error| tracing::warn!("cannot list the skills of {label}: {error}");
        let (skills, cache) = result.map_err(warn).ok()?;
        Arc::make_mut(&mut self.ownership.lock())[index].set_skills(&skills);
        Some((index, (skills, cache)))
    }

    /// Sends a request for `uri` to the part that has it: the server whose prefix `uri` has, the
    /// first local part, or the only server. `send` takes the part's own form of `uri`.
    async fn route_skill_request<'a, T, F: Future<Output = RpcResult<Option<T>>>>(
        &'a self,
        uri: &str,
        send: impl Fn(SkillClient<'a>, String) -> F,
    ) -> RpcResult<Option<T>> {
        let indexes = self.list_skill_parts();
        if let Some((index, _, server_uri)) = strip_uri_prefix(&self.parts, uri) {
            return match indexes.contains(&index) {
                true => send(self.get_skill_client(index), server_uri).await,
                false => Ok(None),
            };
        }
        let (mut servers, local): (Vec<_>, Vec<_>) =
            indexes.into_iter().partition(|&index| self.parts[index].is_server());
        for index in local {
            if let Some(result) = send(self.get_skill_client(index), uri.into()).await? {
                return Ok(Some(result));
            }
        }
        let uris = self.uri_map();
        let claimants = uris.find_claimants(uri);
        servers.retain(|index| {
            !uris.is_local(uri) && (claimants.is_empty() || claimants.contains(index))
        });
        let requests = servers.iter().map(|&index| send(self.get_skill_client(index), uri.into()));
        let results = join_all(Vec::from_iter(requests)).await;
        let (mut owners, mut outcome) = (Vec::new(), Ok(None));
        for (index, result) in servers.into_iter().zip(results) {
            // An error matters only if no other server has the URI.
            match result {
                Ok(Some(_)) => owners.push(index),
                Err(_) if owners.is_empty() => {}
                _ => continue,
            }
            outcome = result;
        }
        if owners.len() > 1 { Err(self.build_ambiguity_error(uri, &owners)) } else { outcome }
    }

    /// Converts `server_uri`, from the result of a request for `uri`, to the form of `uri`.
    fn restore_prefix(&self, uri: &str, server_uri: &str) -> Option<String> {
        match strip_uri_prefix(&self.parts, uri) {
            Some((_, prefix, _)) => prefix.add_to(server_uri),
            None => Some(server_uri.into()),
        }
    }
}

#[async_trait]
impl SkillSource for MergedProvider {
    async fn list_skills(&self, cx: &Context) -> RpcResult<SkillList> {
        let indexes = self.list_skill_parts();
        let fetches = indexes.iter().map(|&index| self.fetch_part_skills(index, cx));
        let lists = join_all(Vec::from_iter(fetches)).await;
        let uris = self.fetch_missing_claims(cx).await;
        let (mut merged, mut hints) = (Vec::new(), Vec::new());
        for list in lists {
            let (index, (skills, cache)) = list.unwrap_or_default();
            let is_ambiguous = |uri: &str| uris.rewrite_uri(index, uri).is_some();
            merged.extend(skills.iter().filter_map(|skill| {
                let has_ambiguous_file = skill.files().iter().any(|file| is_ambiguous(file.uri()));
                match is_ambiguous(skill.uri()) || has_ambiguous_file {
                    true => rewrite_skill(skill, |uri| self.parts[index].qualify_uri(uri)),
                    false => Some(skill.clone()),
                }
            }));
            hints.push(cache);
        }
        let cache = hints.into_iter().reduce(CacheHint::intersect).unwrap_or_default();
        Ok((merged.into_iter().collect(), cache))
    }

    async fn get_skill(&self, uri: &str, cx: &Context) -> RpcResult<Option<(Skill, CacheHint)>> {
        let request =
            self.route_skill_request(
                uri,
                |client, uri| async move { client.get_skill(&uri, cx).await },
            );
        let Some((skill, cache)) = request.await? else { return Ok(None) };
        let skill = rewrite_skill(&skill, |server_uri| self.restore_prefix(uri, server_uri));
        Ok(skill.map(|skill| (skill, cache)))
    }

    async fn read_directory(
        &self,
        uri: &str,
        cx: &Context,
    ) -> RpcResult<Option<(DefinitionList<Resource>, CacheHint)>> {
        let request = self.route_skill_request(uri, |client, uri| async move {
            client.read_directory(&uri, cx).await
        });
        let Some((children, cache)) = request.await? else { return Ok(None) };
        let rewrite_child = |child: &Resource| {
            let child_uri = self.restore_prefix(uri, child.uri())?;
            is_in_directory(&child_uri, uri).then(|| child.clone().with("uri", child_uri))
        };
        Ok(Some((children.iter().filter_map(rewrite_child).collect(), cache)))
    }
}

/// Applies `rewrite` to each URI of `skill`. Returns `None` if it does for any of them.
fn rewrite_skill(skill: &Skill, rewrite: impl Fn(&str) -> Option<String>) -> Option<Skill> {
    let rewrite_file = |file: &SkillFile| Some(file.clone().with("uri", rewrite(file.uri())?));
    let files = skill.files().iter().map(rewrite_file).collect::<Option<Vec<_>>>()?;
    Some(skill.clone().with("uri", rewrite(skill.uri())?).with_files(files))
}
