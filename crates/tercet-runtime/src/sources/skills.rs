//! Opens a directory of skills.

use tercet_config::format::SkillsConfig;
use tercet_config::{Diagnostic, Section};
use tercet_sources::SkillDirectory;

use super::{SECRET_FILES, SourceBuilder, describe_section, get_file_id};

impl SourceBuilder {
    pub(super) fn open_skills(
        &mut self,
        section: &Section<SkillsConfig>,
    ) -> Result<(), Diagnostic> {
        let path = section.resolve_path(&["path"], &section.settings.path)?;
        let skills = self.set.cache.reuse_or_open(("skills", &path, get_file_id(&path)), || {
            SkillDirectory::open_with_secret_files(&path, SECRET_FILES.clone())
                .map_err(|error| section.build_diagnostic(&["path"], error))
        })?;
        self.add_summary(section, "skills (directory)".into());
        self.add_builtin("the skills".into(), skills).details = describe_section("skills", section);
        Ok(())
    }
}
