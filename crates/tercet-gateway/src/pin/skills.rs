//! Withholds a server's invalid skills and, under a lock, holds the others to their digests.
//!
//! A host verifies a skill against its digests, so a skill is never repaired or sanitized.

use tercet::protocol::skills::{self, Skill, SkillClient, SkillFile, SkillSource};
use tercet::protocol::{CacheHint, ReadResult, Resource};
use tercet::provider::{Context, DefinitionList};
use tercet::{RawJson, RpcError, async_trait, invisible_chars, truncate_text};

use super::Vetted;
use super::catalog_filter::{MAX_NAME_LENGTH, Reason, check_pinned, has_invisible_chars};
use super::lock::{Kind, sort_skill_files};
use crate::RpcResult;

impl Vetted {
    fn skill_client(&self) -> SkillClient<'_> {
        SkillClient::new(&*self.inner)
    }

    /// Fails with the reason to withhold `skill`.
    fn check_skill(&self, skill: &Skill) -> Result<(), Reason> {
        skill.validate().map_err(|error| Reason::Invalid(error.to_string()))?;
        (!has_invisible_chars(&skill.clone().into())).ok_or(Reason::HiddenFrontMatter)?;
        let Some(lock) = self.pins.get_lock() else { return Ok(()) };
        (!skill.is_dynamic()).ok_or(Reason::Dynamic)?;
        let entry = sort_skill_files(RawJson::from(skill.clone()));
        check_pinned(Some(&lock), &self.server, Kind::Skill, skill.uri(), &entry)
    }

    /// Returns those of `skills` that are not withheld, and logs the reasons for the others.
    fn filter_skills(&self, skills: &[Skill]) -> DefinitionList<Skill> {
        let mut warnings = Vec::new();
        let is_allowed = |skill: &&Skill| {
            let Err(reason) = self.check_skill(skill) else { return true };
            let uri = truncate_text(skill.uri(), MAX_NAME_LENGTH);
            let warning = format!("withheld the skill `{uri}`: {reason}");
            warnings.push(invisible_chars::escape_unicode(&warning).into_owned());
            false
        };
        let allowed = skills.iter().filter(is_allowed).cloned().collect();
        self.log_new_warnings(warnings);
        allowed
    }

    /// Returns the approved skills whose directories contain `uri`, or `None` if no lock applies to
    /// `uri`, since it is in no skill.
    fn find_approved_skills(&self, uri: &str) -> Option<Vec<Skill>> {
        let lock = self.pins.get_lock()?;
        let approved =
            lock.servers.get(&self.server).map_or_default(|server| server.find_skills(uri));
        let has_skill_scheme = || {
            uri.to_ascii_lowercase().starts_with(skills::URI_PREFIX)
                && self.skill_client().is_supported()
        };
        (!approved.is_empty() || has_skill_scheme()).then_some(approved)
    }

    /// Returns `resource` unless it is a skill's file that is not in the lock. A pinned `SKILL.md`
    /// gets its approved description.
    pub(super) fn restrict_skill_resource(&self, resource: Resource) -> Option<Resource> {
        let Some(approved) = self.find_approved_skills(resource.uri()) else {
            return Some(resource);
        };
        find_file(&approved, resource.uri())?;
        Some(match approved.iter().find(|skill| skill.uri() == resource.uri()) {
            Some(skill) if resource.description().is_some() => {
                resource.with_description(invisible_chars::remove(&skill.description()))
            }
            _ => resource,
        })
    }

    /// Fails if `uri` is a skill's file, and `result` does not have its digest in the lock.
    pub(super) fn verify_skill_file(&self, uri: &str, result: &ReadResult) -> RpcResult<()> {
        let Some(approved) = self.find_approved_skills(uri) else { return Ok(()) };
        let reason = match find_file(&approved, uri) {
            Some(file) if file.matches_contents(&result.contents()) => return Ok(()),
            Some(_) => Reason::Changed,
            None if approved.iter().any(Skill::is_dynamic) => Reason::Dynamic,
            None => Reason::New,
        };
        let uri = truncate_text(uri, MAX_NAME_LENGTH);
        let uri = invisible_chars::escape_unicode(&uri);
        Err(RpcError::invalid_params(format!("Tercet withholds the file `{uri}`: {reason}.")))
    }
}

fn find_file(skills: &[Skill], uri: &str) -> Option<SkillFile> {
    skills.iter().flat_map(Skill::files).find(|file| file.uri() == uri)
}

#[async_trait]
impl SkillSource for Vetted {
    async fn list_skills(&self, cx: &Context) -> RpcResult<(DefinitionList<Skill>, CacheHint)> {
        let (skills, cache) = self.skill_client().list_skills(cx).await?;
        Ok((self.filter_skills(&skills), cache))
    }

    async fn get_skill(&self, uri: &str, cx: &Context) -> RpcResult<Option<(Skill, CacheHint)>> {
        let entry = self.skill_client().get_skill(uri, cx).await?;
        Ok(entry.filter(|(skill, _)| !self.filter_skills(std::slice::from_ref(skill)).is_empty()))
    }

    async fn read_directory(
        &self,
        uri: &str,
        cx: &Context,
    ) -> RpcResult<Option<(DefinitionList<Resource>, CacheHint)>> {
        if self.pins.get_lock().is_some() {
            let (skills, cache) = self.list_skills(cx).await?;
            return Ok(skills::list_directory(&skills, uri).map(|children| (children, cache)));
        }
        let listing = self.skill_client().read_directory(uri, cx).await?;
        Ok(listing.map(|(children, cache)| {
            (self.sanitize_resources(&children).into_iter().collect(), cache)
        }))
    }
}
