//! A skill's entry: its front matter, and the digests of its files.

use std::collections::HashSet;

use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};

use super::{MAIN_FILE, is_in_directory};
use crate::json::{RawJson, RawObject};
use crate::protocol::view::{get_items, view};
use crate::protocol::{ResourceContents, ShapeError};
use crate::provider::Keyed;
use crate::text::truncate_for_message;

const MAX_NAME_CHARS: usize = 64;
const DIGEST_PREFIX: &str = "sha256:";
const FILES_KEY: &str = "resources";

view! {
    /// The entry of a skill, as `skills/list` and `skills/get` return it.
    Skill, "a skill", strings: "uri"
}

view! {
    /// One file of a skill, with the digest and the size of its contents.
    SkillFile, "a skill's file", strings: "uri", "digest"
}

impl Keyed for Skill {
    const LIST_KEY: &'static str = "skills";

    fn key(&self) -> &str {
        self.uri()
    }
}

impl Skill {
    /// Creates the entry of the skill whose `SKILL.md` is at `uri`. `files` includes that file.
    pub fn new(
        uri: impl Into<String>,
        front_matter: RawObject,
        files: impl IntoIterator<Item = SkillFile>,
    ) -> Self {
        Self(RawObject::new().with("uri", uri.into()).with("frontmatter", front_matter))
            .with_files(files)
    }

    /// The URI of its `SKILL.md`.
    pub fn uri(&self) -> &str {
        self.0.get_unescaped("uri")
    }

    /// The URI of its directory, without a final `/`.
    pub fn directory_uri(&self) -> &str {
        let directory = self.uri().strip_suffix(MAIN_FILE).and_then(|uri| uri.strip_suffix('/'));
        directory.unwrap_or(self.uri())
    }

    /// The front matter of its `SKILL.md`.
    pub fn front_matter(&self) -> RawObject {
        self.0.get("frontmatter").and_then(RawJson::to_object).unwrap_or_default()
    }

    /// The `name` in its front matter. Two skills can have the same name.
    pub fn name(&self) -> String {
        self.front_matter().get_str("name").unwrap_or_default().into()
    }

    /// The `description` in its front matter, by which a model decides to load it.
    pub fn description(&self) -> String {
        self.front_matter().get_str("description").unwrap_or_default().into()
    }

    /// Whether its contents are generated, in which case the entry has no files.
    pub fn is_dynamic(&self) -> bool {
        self.0.get_str(FILES_KEY).is_some_and(|files| files == "dynamic")
    }

    /// Its files, including `SKILL.md`.
    pub fn files(&self) -> Vec<SkillFile> {
        get_items(&self.0, FILES_KEY)
    }

    /// Replaces its files with `files`, unless it is dynamic.
    #[must_use]
    pub fn with_files(self, files: impl IntoIterator<Item = SkillFile>) -> Self {
        if self.is_dynamic() { self } else { self.with(FILES_KEY, RawJson::from_iter(files)) }
    }

    /// Checks the entry against the specification. Some clients reject a list with an invalid one.
    ///
    /// # Errors
    ///
    /// With the first requirement that the entry violates.
    pub fn validate(&self) -> Result<(), ShapeError> {
        let require = |is_valid: bool, message: &str| is_valid.ok_or_else(|| build_error(message));
        let has_main_file = self.directory_uri() != self.uri() && !self.uri().contains(['?', '#']);
        require(has_main_file, "`uri` must end in `/SKILL.md`")?;
        for (key, value) in [("name", self.name()), ("description", self.description())] {
            require(
                !value.trim().is_empty(),
                &format!("the front matter needs `{key}`, a string"),
            )?;
        }
        let name = self.name();
        let quoted_name = truncate_for_message(&name);
        let rule = "up to 64 lowercase letters and digits, with single hyphens between them";
        require(is_valid_name(&name), &format!("the name `{quoted_name}` must be {rule}"))?;
        let directory = self.directory_uri().rsplit('/').next().unwrap_or_default();
        let directory = percent_decode_str(directory).decode_utf8_lossy();
        let quoted_directory = truncate_for_message(&directory);
        require(
            directory == name,
            &format!("the name `{quoted_name}` must equal its directory's, `{quoted_directory}`"),
        )?;
        if self.is_dynamic() { Ok(()) } else { self.validate_files() }
    }

    fn validate_files(&self) -> Result<(), ShapeError> {
        let items = self.0.get(FILES_KEY).and_then(RawJson::to_array);
        let items =
            items.ok_or_else(|| build_error("`resources` must be a list or \"dynamic\""))?;
        let mut paths = HashSet::new();
        for item in items {
            let file = SkillFile::try_from(item)?;
            let path = file.uri().get(self.directory_uri().len() + 1..).unwrap_or_default();
            let path = percent_decode_str(path).decode_utf8_lossy().into_owned();
            let has_invalid_segment = path.split('/').any(|name| matches!(name, "" | "." | ".."));
            let problem =
                if has_invalid_segment || !is_in_directory(file.uri(), self.directory_uri()) {
                    "is not in the skill's directory"
                } else if !is_valid_digest(file.digest()) {
                    "needs a `digest` of `sha256:` and 64 lowercase hexadecimal digits"
                } else if file.size().is_none() {
                    "needs a `size` in bytes"
                } else if !paths.insert(path) {
                    "is listed twice"
                } else {
                    continue;
                };
            let uri = truncate_for_message(file.uri());
            return Err(build_error(&format!("the file `{uri}` {problem}")));
        }
        let has_main_file = self.files().iter().any(|file| file.uri() == self.uri());
        has_main_file.ok_or_else(|| build_error("`resources` lacks the skill's `SKILL.md`"))
    }
}

impl SkillFile {
    /// Creates the record of the file at `uri`, whose contents are `bytes`.
    pub fn new(uri: impl Into<String>, bytes: &[u8]) -> Self {
        let file = RawObject::new().with("uri", uri.into());
        Self(file.with("digest", compute_digest(bytes)).with("size", bytes.len()))
    }

    /// The URI, which `resources/read` accepts.
    pub fn uri(&self) -> &str {
        self.0.get_unescaped("uri")
    }

    /// The SHA-256 digest of the contents, as `sha256:HEX`.
    pub fn digest(&self) -> &str {
        self.0.get_unescaped("digest")
    }

    /// The size of the contents in bytes.
    pub fn size(&self) -> Option<u64> {
        self.0.get_decoded("size")
    }

    /// Whether `contents`, from a read of this file, are one item with this digest.
    pub fn matches_contents(&self, contents: &[ResourceContents]) -> bool {
        let [contents] = contents else { return false };
        let text = contents.as_text().map(|text| Some(text.into_owned().into_bytes()));
        let blob = contents.as_blob().map(|blob| blob.bytes());
        // An item with both members must match in both, since a host can use either.
        let is_match = |bytes: &Option<Vec<u8>>| {
            bytes.as_ref().is_some_and(|bytes| compute_digest(bytes) == self.digest())
        };
        (text.is_some() || blob.is_some()) && text.iter().chain(&blob).all(is_match)
    }
}

fn compute_digest(bytes: &[u8]) -> String {
    let digits = Sha256::digest(bytes).into_iter().map(|byte| format!("{byte:02x}"));
    DIGEST_PREFIX.to_owned() + &String::from_iter(digits)
}

fn is_valid_digest(digest: &str) -> bool {
    digest.strip_prefix(DIGEST_PREFIX).is_some_and(|digits| {
        digits.len() == 64 && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
    })
}

fn is_valid_name(name: &str) -> bool {
    let is_valid_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase())
    };
    name.chars().count() <= MAX_NAME_CHARS && name.split('-').all(is_valid_word)
}

fn build_error(message: &str) -> ShapeError {
    ShapeError(message.into())
}
