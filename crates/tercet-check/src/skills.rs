//! Fetches a server's skills with the text of their files, so that the rules apply to both.

use tercet::protocol::ResourceContents;
use tercet::protocol::skills::{MAX_BYTES, MAX_FILES, Skill, SkillClient, SkillFile, SkillSource};
use tercet::provider::{Context, Keyed};
use tercet::{Provider, RawJson, RawObject};

use crate::finding::{ItemKind, quote_text, truncate_quote};
use crate::server::{Definition, Server};

/// The member that is added to a skill's entry, with the text of each file by its path.
const TEXTS_KEY: &str = "files";

impl Server {
    /// Adds the skills of `provider`, if it declares the extension, and reads their files.
    pub async fn fetch_skills(&mut self, provider: &dyn Provider) {
        let client = SkillClient::new(provider);
        if !client.is_supported() {
            return;
        }
        let skills = match client.list_skills(&Context::default()).await {
            Ok((skills, _)) => skills,
            Err(error) => return self.record_list_error(Skill::LIST_KEY, error.message()),
        };
        for skill in skills.iter() {
            let (texts, errors) = read_files(provider, skill).await;
            let (uri, raw) = (skill.uri().to_owned(), skill.clone().with(TEXTS_KEY, texts).into());
            let mut definition =
                Definition::new(&self.label, ItemKind::Skill, Some(uri.clone()), uri, raw);
            definition.read_error = errors.into_iter().next();
            self.definitions.push(definition);
        }
    }
}

/// Returns the text of each file of `skill` by its path, and a message for each file that a host
/// could not read or verify.
async fn read_files(provider: &dyn Provider, skill: &Skill) -> (RawObject, Vec<String>) {
    let files = skill.files();
    let mut requests = Vec::from_iter(files.iter().map(|file| (file.uri(), Some(file))));
    requests.extend(skill.is_dynamic().then_some((skill.uri(), None::<&SkillFile>)));
    let (mut texts, mut errors, mut size) = (RawObject::new(), Vec::new(), 0);
    for (index, (uri, file)) in requests.into_iter().enumerate() {
        if index == MAX_FILES || size > MAX_BYTES {
            errors.push(format!("It has over {MAX_FILES} files or {MAX_BYTES} bytes"));
            break;
        }
        let path = uri.trim_prefix(skill.directory_uri()).trim_prefix('/');
        let contents = match provider.read(uri, &Context::default()).await {
            Ok(outcome) => outcome.done().map_or_default(|result| result.contents()),
            Err(error) => {
                let (path, error) = (truncate_quote(path), quote_text(error.message()));
                errors.push(format!("`{path}` cannot be read: {error}"));
                break;
            }
        };
        if file.is_some_and(|file| !file.matches_contents(&contents)) {
            errors.push(format!("`{}` does not have its listed digest", truncate_quote(path)));
        }
        let text = String::from_iter(contents.iter().filter_map(decode_contents));
        size += text.len() as u64;
        texts.insert(path.to_owned(), text.trim_prefix('\u{feff}'));
    }
    (texts, errors)
}

/// Returns the text of `contents`, also if a server has sent it as a blob.
fn decode_contents(contents: &ResourceContents) -> Option<String> {
    let decode_blob = || String::from_utf8(contents.as_blob()?.bytes()?).ok();
    contents.as_text().map(Into::into).or_else(|| decode_blob().filter(|text| !text.contains('\0')))
}

/// Returns the reason why a host would reject the skill `definition`.
pub(crate) fn find_skill_error(definition: &Definition) -> Option<String> {
    let result =
        Skill::try_from(RawJson::clone(&definition.raw)).and_then(|skill| skill.validate());
    result.err().map(|error| format!("It is invalid: {error}")).or(definition.read_error.clone())
}
