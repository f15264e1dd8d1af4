//! Restricts skills to a caller's grants. A skill's files are resources, so those rules apply.

use tercet::async_trait;
use tercet::protocol::skills::{DIRECTORY_MIME_TYPE, Skill, SkillClient, SkillSource};
use tercet::protocol::{CacheHint, Resource};
use tercet::provider::{AuditEvent, Context, DefinitionList};

use crate::RpcResult;

/// The skills of a provider that the permissions of a request's context allow.
pub(super) struct PermittedSkills<'a>(pub SkillClient<'a>);

/// Returns `skill` without its hidden files, or `None` if its `SKILL.md` is hidden.
fn restrict_skill(skill: &Skill, cx: &Context) -> Option<Skill> {
    let permissions = cx.permissions();
    let files = skill.files().into_iter().filter(|file| permissions.may_read(file.uri()));
    permissions.may_read(skill.uri()).then(|| skill.clone().with_files(files))
}

#[async_trait]
impl SkillSource for PermittedSkills<'_> {
    async fn list_skills(&self, cx: &Context) -> RpcResult<(DefinitionList<Skill>, CacheHint)> {
        let (skills, cache) = self.0.list_skills(cx).await?;
        Ok((skills.iter().filter_map(|skill| restrict_skill(skill, cx)).collect(), cache))
    }

    async fn get_skill(&self, uri: &str, cx: &Context) -> RpcResult<Option<(Skill, CacheHint)>> {
        if !cx.permissions().may_read(uri) {
            cx.record_audit_event(AuditEvent::Denied);
            return Ok(None);
        }
        let entry = self.0.get_skill(uri, cx).await?;
        Ok(entry.and_then(|(skill, cache)| Some((restrict_skill(&skill, cx)?, cache))))
    }

    async fn read_directory(
        &self,
        uri: &str,
        cx: &Context,
    ) -> RpcResult<Option<(DefinitionList<Resource>, CacheHint)>> {
        let permissions = cx.permissions();
        if !permissions.may_read_below(&format!("{uri}/")) {
            cx.record_audit_event(AuditEvent::Denied);
            return Ok(None);
        }
        let is_visible = |child: &&Resource| match child.mime_type().as_deref() {
            Some(DIRECTORY_MIME_TYPE) => permissions.may_read_below(&format!("{}/", child.uri())),
            _ => permissions.may_read(child.uri()),
        };
        let Some((children, cache)) = self.0.read_directory(uri, cx).await? else {
            return Ok(None);
        };
        let visible = DefinitionList::from_iter(children.iter().filter(is_visible).cloned());
        // An empty result would reveal a directory whose files are all hidden.
        Ok((children.is_empty() || !visible.is_empty()).then_some((visible, cache)))
    }
}
