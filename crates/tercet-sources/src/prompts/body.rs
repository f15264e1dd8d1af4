//! Splits a prompt file's body into messages at marker lines such as `<!-- assistant -->`.
//! Splitting precedes rendering, so no argument value can add a message or embed a file.

use std::path::{Path, PathBuf};

use tercet::did_you_mean;
use tercet::protocol::Role;

use super::error::{PromptError, Result};

/// A message before rendering.
#[derive(Debug)]
pub(super) struct Message {
    pub(super) role: Role,
    pub(super) line: usize,
    pub(super) source: Source,
}

#[derive(Debug)]
pub(super) enum Source {
    Template(String),
    /// An attachment, with its path relative to the prompt directory.
    File(Attachment, PathBuf),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Attachment {
    Resource,
    Image,
    Audio,
}

enum Marker<'a> {
    Role(Role),
    File(Attachment, &'a str),
}

/// Splits `body`, which begins on `first_line` of a file in `directory`, into messages.
pub(super) fn parse_messages(
    body: &str,
    first_line: usize,
    directory: &Path,
) -> Result<Vec<Message>> {
    let (mut messages, mut role, mut fence) = (Vec::new(), Role::User, Fence::default());
    let mut is_in_text = false;
    for (line, content) in (first_line..).zip(body.lines().map(str::trim_end)) {
        let marker = if fence.scan_line(content) { None } else { parse_marker(content, line)? };
        match (marker, messages.last_mut()) {
            (Some(Marker::Role(new_role)), _) => (role, is_in_text) = (new_role, false),
            (Some(Marker::File(kind, path)), _) => {
                let message = format!("`{path}` is outside the prompt directory");
                let path = resolve_path(directory, path)
                    .ok_or(PromptError::from_position(line, 1, message))?;
                messages.push(Message { role, line, source: Source::File(kind, path) });
            }
            (None, Some(Message { source: Source::Template(text), .. })) if is_in_text => {
                text.extend(["\n", content]);
            }
            (None, _) if content.is_empty() => {}
            (None, _) => {
                messages.push(Message { role, line, source: Source::Template(content.into()) });
                is_in_text = true;
            }
        }
    }
    if messages.is_empty() {
        return Err(PromptError::from_position(first_line, 1, "the prompt has no message"));
    }
    Ok(messages)
}

/// Whether `body` has a marker or a `{% raw %}` block outside its code blocks.
pub(super) fn has_marker_or_raw_block(body: &str) -> bool {
    let mut fence = Fence::default();
    let mut lines = body.lines().filter(|line| !fence.scan_line(line));
    lines.any(|line| is_marker(line) || line.contains("{% raw") || line.contains("{%- raw"))
}

/// Whether `body` has template tags, and each is in a code block, in inline code or after `$`.
pub(super) fn has_tags_only_in_code(body: &str) -> bool {
    has_tag(body) && !has_tags_outside_code(body)
}

/// Whether `body` has a template tag that is not in a code block, in inline code or after `$`.
pub(super) fn has_tags_outside_code(body: &str) -> bool {
    let mut fence = Fence::default();
    let lines = body.lines().filter(|line| !fence.scan_line(line));
    let mut prose = lines.flat_map(|line| line.split('`').step_by(2));
    prose.any(|text| has_tag(&text.replace("${", "")))
}

fn has_tag(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|tag| text.contains(tag))
}

/// Returns the first line of `body` that is neither blank nor a marker.
pub(super) fn find_first_text_line(body: &str) -> Option<&str> {
    body.lines().find(|line| !line.trim().is_empty() && !is_marker(line))
}

fn is_marker(line: &str) -> bool {
    matches!(parse_marker(line, 0), Ok(Some(_)))
}

/// Adds `+` to each tag or comment that ends a line with text. MiniJinja drops the newline after
/// a tag without `+%}` or `+#}`, which should happen only on a line that has only tags.
pub(super) fn preserve_newlines(template: &str) -> String {
    let mut is_raw = false;
    let convert_line = |line: &str| {
        let (mut has_text, mut ends_in_tag) = (false, false);
        for segment in line.split_inclusive("%}") {
            let tag = segment.strip_suffix("%}").and_then(|segment| segment.rsplit_once("{%"));
            let keyword = tag.map(|(_, tag)| tag.trim_matches(['-', '+', ' ']));
            let keyword = keyword.filter(|keyword| !is_raw || *keyword == "endraw");
            is_raw = keyword.map_or(is_raw, |keyword| keyword == "raw");
            let text = match keyword {
                Some(_) => tag.map(|(before, _)| before),
                None if is_raw => None,
                None => segment
                    .strip_suffix("#}")
                    .and_then(|head| head.rsplit_once("{#"))
                    .map(|pair| pair.0),
            };
            ends_in_tag = text.is_some();
            has_text |= !text.unwrap_or(segment).trim().is_empty();
        }
        match line.split_at_checked(line.len().saturating_sub(2)) {
            Some((tag, end)) if has_text && ends_in_tag && !tag.ends_with(['-', '+']) => {
                format!("{tag}+{end}")
            }
            _ => line.to_owned(),
        }
    };
    template.lines().map(convert_line).collect::<Vec<_>>().join("\n")
}

/// Parses `line` as a marker. Any other comment is text, unless it resembles a mistyped marker.
fn parse_marker(line: &str, line_number: usize) -> Result<Option<Marker<'_>>> {
    let reject = |message: &str| Err(PromptError::from_position(line_number, 1, message));
    let comment = line.trim().strip_prefix("<!--").and_then(|tail| tail.split_once("-->"));
    let Some((comment, after)) = comment else { return Ok(None) };
    let (keyword, path) = comment.split_once(':').unwrap_or((comment, ""));
    let (keyword, path) = (keyword.trim().to_lowercase(), path.trim().trim_matches(['"', '\'']));
    let marker = match (&*keyword, path) {
        ("user", "") => Marker::Role(Role::User),
        ("assistant", "") => Marker::Role(Role::Assistant),
        ("system", "") => return reject("a prompt has only `user` and `assistant` messages"),
        ("embed" | "image" | "audio", "") => {
            return reject(&format!("write `<!-- {keyword}: PATH -->`"));
        }
        ("embed", path) => Marker::File(Attachment::Resource, path),
        ("image", path) => Marker::File(Attachment::Image, path),
        ("audio", path) => Marker::File(Attachment::Audio, path),
        _ if keyword.contains(char::is_whitespace) => return Ok(None),
        _ => {
            let keywords: &[_] =
                if path.is_empty() { &["user", "assistant"] } else { &["embed", "image", "audio"] };
            let similar = keywords.iter().filter(|name| name.len().abs_diff(keyword.len()) <= 1);
            return match &*did_you_mean(&keyword, similar) {
                "" => Ok(None),
                suggestion => reject(&format!("unknown marker `{keyword}`.{suggestion}")),
            };
        }
    };
    if after.is_empty() { Ok(Some(marker)) } else { reject("a marker must be alone on its line") }
}

/// Resolves `path` against `directory`. Returns `None` if it is outside the prompt directory.
fn resolve_path(directory: &Path, path: &str) -> Option<PathBuf> {
    let mut resolved = directory.to_owned();
    for (index, name) in path.split(['/', '\\']).enumerate() {
        match name {
            "" if index == 0 => return None,
            "" | "." => {}
            ".." => resolved.pop().then_some(())?,
            name => resolved.push(name),
        }
    }
    Some(resolved)
}

/// The delimiter and length of the open code fence. Markers in a code block are plain text.
#[derive(Default)]
pub(super) struct Fence(Option<(char, usize)>);

impl Fence {
    /// Updates the state with `line`, and returns whether a code block is open after it.
    pub(super) fn scan_line(&mut self, line: &str) -> bool {
        let line = line.trim();
        let Some(delimiter) = line.chars().next().filter(|first| matches!(first, '`' | '~')) else {
            return self.0.is_some();
        };
        let tail = line.trim_start_matches(delimiter);
        let length = line.len() - tail.len();
        self.0 = match self.0 {
            Some((fence_char, min_length))
                if delimiter == fence_char && length >= min_length && tail.is_empty() =>
            {
                None
            }
            None if length >= 3 && !tail.contains('`') => Some((delimiter, length)),
            unchanged => unchanged,
        };
        self.0.is_some()
    }
}
