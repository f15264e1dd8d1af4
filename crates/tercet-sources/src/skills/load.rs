//! Reads skills from a tree. Every function blocks.

use std::borrow::Cow;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde_json::Value;
use serde_saphyr::{MessageFormatter, UserMessageFormatter};
use tercet::RawJson;
use tercet::encoding::{DecodeError, decode_text};
use tercet::protocol::skills::{MAIN_FILE, MAX_BYTES, MAX_FILES, Skill, SkillFile, URI_PREFIX};
use tercet::protocol::{Resource, ShapeError};

use crate::contents::guess_mime_type;
use crate::tree::{File, Node, ReadError, Tree, path};

/// Maximum number of files and directories that a search for skills visits.
const MAX_VISITED_ENTRIES: usize = 100_000;
/// Maximum size of the front matter of a `SKILL.md`, which is part of every list of skills.
const MAX_FRONT_MATTER_BYTES: usize = 64 << 10;

/// Why a skill is not served.
#[derive(Debug, thiserror::Error)]
pub(super) enum LoadError {
    #[error("it has over {MAX_FILES} files")]
    TooManyFiles,
    #[error("its files have over {MAX_BYTES} bytes")]
    TooLarge,
    #[error("{MAIN_FILE} must start with front matter between two `---` lines")]
    NoFrontMatter,
    #[error("its front matter has over {MAX_FRONT_MATTER_BYTES} bytes")]
    FrontMatterTooLarge,
    #[error("in {MAIN_FILE}, line {line}: {message}")]
    Yaml { line: u64, message: String },
    #[error("in {MAIN_FILE}, {0}")]
    Encoding(#[from] DecodeError),
    #[error(transparent)]
    Invalid(#[from] ShapeError),
    #[error("cannot read `{}`: {}", path::format_path(.0), .1)]
    Read(PathBuf, io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Returns the path of each directory below the root that has a visible `SKILL.md`.
pub(super) fn find_skill_directories(tree: &Tree) -> io::Result<Vec<PathBuf>> {
    let mut directories = Vec::new();
    for (index, node) in tree.walk(tree.open_root()?).enumerate() {
        if index == MAX_VISITED_ENTRIES {
            let message = format!("it has over {MAX_VISITED_ENTRIES} files and directories");
            return Err(io::Error::other(message));
        }
        let file = node?.into_file().filter(|file| file.path.ends_with(MAIN_FILE));
        let directory = file.and_then(|file| file.path.parent().map(Path::to_owned));
        directories.extend(directory.filter(|directory| !directory.is_empty()));
    }
    Ok(directories)
}

/// Returns the entry of the skill in `directory`, with only its `SKILL.md` among the files.
pub(super) fn load_main_file(tree: &Tree, directory: &Path) -> Result<Option<Skill>, LoadError> {
    let path = directory.join(MAIN_FILE);
    let Some(file) = tree.find_file(&path)?.filter(|_| !directory.is_empty()) else {
        return Ok(None);
    };
    let Some(bytes) = read_file(&file, MAX_BYTES)? else { return Ok(None) };
    let front_matter = parse_front_matter(&decode_text(&bytes, None)?)?;
    let front_matter = RawJson::from(front_matter).into_object().unwrap_or_default();
    let skill =
        Skill::new(build_uri(&path), front_matter, [SkillFile::new(build_uri(&path), &bytes)]);
    skill.validate()?;
    Ok(Some(skill))
}

/// Returns the complete entry of the skill in `directory`, if there is one.
pub(super) fn load_skill(tree: &Tree, directory: &Path) -> Result<Option<Skill>, LoadError> {
    let Some(skill) = load_main_file(tree, directory)? else { return Ok(None) };
    let Some(handle) = tree.find_directory(directory)? else { return Ok(None) };
    let (mut files, mut remaining_bytes) = (Vec::new(), MAX_BYTES);
    for node in tree.walk(handle) {
        let Node::File(file) = node? else { continue };
        let Some(bytes) = read_file(&file, remaining_bytes)? else { continue };
        (files.len() < MAX_FILES).ok_or(LoadError::TooManyFiles)?;
        remaining_bytes = remaining_bytes.saturating_sub(bytes.len() as u64);
        files.push(SkillFile::new(build_uri(&file.path), &bytes));
    }
    Ok(Some(skill.with_files(files)))
}

/// Returns the bytes that are served for `file`, or `None` if its contents exclude it. A `SKILL.md`
/// is converted to UTF-8 without a byte order mark, since hosts parse it.
pub(super) fn read_file(file: &File, limit: u64) -> Result<Option<Vec<u8>>, LoadError> {
    match file.read(limit) {
        Ok(bytes) if file.path.ends_with(MAIN_FILE) => {
            let text = decode_text(&bytes, None).map(Cow::into_owned);
            Ok(Some(text.map_or(bytes, String::into_bytes)))
        }
        Ok(bytes) => Ok(Some(bytes)),
        Err(ReadError::TooLarge { .. }) => Err(LoadError::TooLarge),
        Err(ReadError::Io(error)) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(ReadError::Io(error)) => Err(LoadError::Read(file.path.clone(), error)),
    }
}

/// Returns the files of `skill` as resources.
pub(super) fn list_resources(skill: &Skill) -> impl Iterator<Item = Resource> {
    skill.files().into_iter().filter_map(|file| {
        let path = parse_uri(file.uri())?;
        let resource = match file.uri() == skill.uri() {
            true => Resource::new(file.uri(), skill.name()).with_description(skill.description()),
            false => Resource::new(file.uri(), path::format_path(&path)),
        };
        let resource = guess_mime_type(&path).into_iter().fold(resource, Resource::with_mime_type);
        Some(resource.with_size(file.size()?))
    })
}

pub(super) fn build_uri(path: &Path) -> String {
    format!("{URI_PREFIX}{}", path::encode(path))
}

/// Returns the path in `uri`, if `uri` has exactly the form in which that path is listed.
pub(super) fn parse_uri(uri: &str) -> Option<PathBuf> {
    path::decode(uri.strip_prefix(URI_PREFIX)?).filter(|path| build_uri(path) == uri)
}

fn parse_front_matter(text: &str) -> Result<Value, LoadError> {
    let is_delimiter = |line: &str| line.trim_end() == "---";
    let mut lines = text.split_inclusive('\n');
    lines.next().is_some_and(is_delimiter).ok_or(LoadError::NoFrontMatter)?;
    lines.clone().any(is_delimiter).ok_or(LoadError::NoFrontMatter)?;
    // The leading blank line makes the parser's line numbers match the file's.
    let yaml =
        String::from_iter(["\n"].into_iter().chain(lines.take_while(|line| !is_delimiter(line))));
    (yaml.len() <= MAX_FRONT_MATTER_BYTES).ok_or(LoadError::FrontMatterTooLarge)?;
    // Hosts compare the entry with their own parse in YAML 1.2, where `no` is a string.
    let options = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_str_with_options(&yaml, options).map_err(|error| {
        let error = error.without_snippet();
        let line = error.location().map_or(1, |location| location.line());
        LoadError::Yaml { line, message: UserMessageFormatter.format_message(error).into() }
    })
}
