//! Detects a file's MIME type, and encodes the file as text or as a blob.

use std::path::Path;

use tercet::protocol::ResourceContents;

/// Maximum size of a file that is read. Its Base64 encoding still fits in a message.
pub(crate) const MAX_FILE_BYTES: u64 = 16 << 20;

const BINARY: &str = "application/octet-stream";

/// Returns the MIME type that the name of `path` implies.
pub(crate) fn guess_mime_type(path: &Path) -> Option<&'static str> {
    let extension = path.extension().or(path.file_name())?.to_str()?.to_ascii_lowercase();
    // `mime_guess` lacks many source code extensions, or misclassifies them: `.ts` as video.
    Some(match &*extension {
        "ts" | "tsx" | "mts" | "cts" => "text/x-typescript",
        "js" | "jsx" | "mjs" | "cjs" => "text/javascript",
        "py" | "pyi" => "text/x-python",
        "go" => "text/x-go",
        "java" => "text/x-java",
        "kt" | "kts" => "text/x-kotlin",
        "rb" => "text/x-ruby",
        "sh" | "bash" | "zsh" => "text/x-shellscript",
        "sql" => "application/sql",
        "toml" => "application/toml",
        "yaml" | "yml" => "application/yaml",
        "md" | "mdx" => "text/markdown",
        "dockerfile" | "license" | "makefile" | "readme" | "lock" | "mod" | "org" | "rst"
        | "scala" | "svelte" | "swift" | "tf" | "vue" => "text/plain",
        _ => {
            path.extension()?;
            return mime_guess::from_ext(&extension).first_raw().filter(|guess| *guess != BINARY);
        }
    })
}

/// Returns `bytes` unaltered: as text if they are UTF-8 without NUL, and otherwise as a blob.
pub(crate) fn build_contents(
    uri: impl Into<String>,
    path: &Path,
    bytes: &[u8],
) -> ResourceContents {
    let mime_type = guess_mime_type(path);
    let is_binary = mime_type == Some("application/pdf") || memchr::memchr(0, bytes).is_some();
    let text = if is_binary { None } else { simdutf8::basic::from_utf8(bytes).ok() };
    match text {
        Some(text) => {
            ResourceContents::text(uri, text).with_mime_type(mime_type.unwrap_or("text/plain"))
        }
        None => ResourceContents::blob(uri, bytes).with_mime_type(mime_type.unwrap_or(BINARY)),
    }
}
