//! Skills that a program declares.

use std::path::Path;

use async_trait::async_trait;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Router;
use super::routes::{Entry, Routes};
use crate::invisible_chars;
use crate::json::{RawJson, RawObject};
use crate::protocol::skills::{
    MAIN_FILE, MAX_BYTES, MAX_FILES, Skill, SkillFile, SkillSource, URI_PREFIX,
};
use crate::protocol::{CacheHint, Resource, ResourceContents, RpcResult};
use crate::provider::{Context, DefinitionList};

/// All but `/` and the unreserved characters of RFC 3986.
const ENCODE_SET: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

/// A skill whose files are in memory, for [`Router::skill`].
#[derive(Clone, Debug)]
#[must_use]
pub struct StaticSkill {
    name: String,
    front_matter: RawObject,
    instructions: String,
    files: Vec<(String, Vec<u8>)>,
}

impl StaticSkill {
    /// Creates a skill whose `SKILL.md` has `name` and `description` as its front matter, followed
    /// by `instructions` in Markdown. `name` has lowercase letters, digits and hyphens.
    pub fn new(name: &str, description: &str, instructions: impl Into<String>) -> Self {
        let front_matter = RawObject::new().with("name", name).with("description", description);
        Self {
            name: name.into(),
            front_matter,
            instructions: instructions.into(),
            files: Vec::new(),
        }
    }

    /// Adds `key`, such as `license`, to the front matter.
    pub fn with_field(self, key: &'static str, value: impl Into<RawJson>) -> Self {
        Self { front_matter: self.front_matter.with(key, value), ..self }
    }

    /// Adds a supporting file at `path`, such as `references/policy.md`.
    pub fn with_file(mut self, path: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.into(), contents.into()));
        self
    }

    /// Formats `SKILL.md`. Each value is written as JSON, which is valid YAML.
    fn format_main_file(&self) -> String {
        let fields = self.front_matter.iter().map(|(key, value)| {
            format!("{key}: {}\n", invisible_chars::escape_json(&value.text()))
        });
        format!("---\n{}---\n\n{}", String::from_iter(fields), self.instructions)
    }

    fn build_uri(&self, path: &str) -> String {
        let path = format!("{}/{path}", self.name);
        format!("{URI_PREFIX}{}", utf8_percent_encode(&path, ENCODE_SET))
    }
}

impl Router {
    /// Adds `skill` at `skill://NAME/SKILL.md`, with each of its files as a resource.
    ///
    /// ```
    /// # use tercet::{prelude::*, router::StaticSkill};
    /// let skill = StaticSkill::new("refunds", "Refund an order", "Follow references/policy.md.")
    ///     .with_file("references/policy.md", "Refund within 30 days.");
    /// let provider = Router::new().skill(skill).build()?;
    /// # Ok::<(), tercet::router::DefinitionError>(())
    /// ```
    pub fn skill(mut self, skill: StaticSkill) -> Self {
        let main_file = (MAIN_FILE.to_owned(), skill.format_main_file().into_bytes());
        let files = Vec::from_iter([&main_file].into_iter().chain(&skill.files));
        let records =
            files.iter().map(|(path, bytes)| SkillFile::new(skill.build_uri(path), bytes));
        let entry = Skill::new(skill.build_uri(MAIN_FILE), skill.front_matter.clone(), records);
        let size: usize = files.iter().map(|(_, bytes)| bytes.len()).sum();
        if files.len() > MAX_FILES || size as u64 > MAX_BYTES {
            let error = format!("the limits are {MAX_FILES} files and {MAX_BYTES} bytes");
            return self.with_entry("skill", &skill.name, Err(error.into()));
        }
        if let Err(error) = entry.validate() {
            return self.with_entry("skill", &skill.name, Err(error.into()));
        }
        for (path, bytes) in files {
            let uri = skill.build_uri(path);
            let (contents, mime_type) = build_contents(&uri, path, bytes);
            let resource = match uri == entry.uri() {
                true => Resource::new(uri, entry.name()).with_description(entry.description()),
                false => Resource::new(uri, path),
            };
            let resource = resource.with_mime_type(mime_type).with_size(bytes.len() as u64);
            let contents = contents.with_mime_type(mime_type);
            self = self.add_resource(resource, move || std::future::ready(contents.clone()));
        }
        self.with_entry("skill", &skill.name, Ok(Entry::Skill(entry)))
    }
}

/// Returns `bytes` as text if they are UTF-8 and otherwise as a blob, with their MIME type.
fn build_contents(uri: &str, path: &str, bytes: &[u8]) -> (ResourceContents, &'static str) {
    let is_markdown = Path::new(path).extension().is_some_and(|extension| extension == "md");
    match str::from_utf8(bytes) {
        Ok(text) if is_markdown => (ResourceContents::text(uri, text), "text/markdown"),
        Ok(text) => (ResourceContents::text(uri, text), "text/plain"),
        Err(_) => (ResourceContents::blob(uri, bytes), "application/octet-stream"),
    }
}

#[async_trait]
impl SkillSource for Routes {
    async fn list_skills(&self, _: &Context) -> RpcResult<(DefinitionList<Skill>, CacheHint)> {
        Ok((self.skills.values().cloned().collect(), self.catalog.cache))
    }
}
