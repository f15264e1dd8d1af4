//! The Skills extension, in which a server provides instructions that a host loads on demand.
//!
//! A skill is a directory with a `SKILL.md`, and each of its files is a resource. Its entry, a
//! [`Skill`], has the front matter of `SKILL.md` and the digest of each file.
//!
//! [`Router::skill`](crate::Router::skill) declares a skill, and [`SkillClient`] lists those of a
//! provider. A custom provider implements [`SkillSource`], and calls [`handle_request`].

mod entry;
mod requests;

pub use self::entry::{Skill, SkillFile};
pub use self::requests::{SkillClient, SkillSource, handle_request, list_directory};
use crate::json::RawObject;

/// The identifier of the extension.
pub const EXTENSION_ID: &str = "io.modelcontextprotocol/skills";

/// The prefix of a skill's URIs, unless its server uses another scheme.
pub const URI_PREFIX: &str = "skill://";

/// The name of the file that has a skill's front matter and instructions.
pub const MAIN_FILE: &str = "SKILL.md";

/// The MIME type of a subdirectory in the result of [`SkillSource::read_directory`].
pub const DIRECTORY_MIME_TYPE: &str = "inode/directory";

/// Maximum number of files in a skill that every host must accept.
pub const MAX_FILES: usize = 512;

/// Maximum total size of those files.
pub const MAX_BYTES: u64 = 16 << 20;

const LIST: &str = "skills/list";
const GET: &str = "skills/get";
const READ_DIRECTORY: &str = "resources/directory/read";
const DIRECTORY_READ_SETTING: &str = "directoryRead";

/// Whether `method` is one of the three methods of the extension.
pub fn is_method(method: &str) -> bool {
    matches!(method, LIST | GET | READ_DIRECTORY)
}

/// Returns the settings with which a server that calls [`handle_request`] declares the extension.
pub fn build_settings() -> RawObject {
    RawObject::new().with(DIRECTORY_READ_SETTING, true)
}

/// Whether `uri` is `directory_uri`, which has no final `/`, or is below it.
pub fn is_in_directory(uri: &str, directory_uri: &str) -> bool {
    uri.strip_prefix(directory_uri).is_some_and(|path| path.is_empty() || path.starts_with('/'))
}
