//! The block between `---` lines at the top of a prompt file, split into its top-level entries.
//!
//! Hosts accept values that are not valid YAML, such as `argument-hint: [file] [line]`, so each
//! entry is parsed on its own.

use std::collections::BTreeMap;
use std::mem;

use serde::de::DeserializeOwned;

use super::error::{PromptError, Result};

/// The unparsed front matter of a file.
#[derive(Default)]
pub(super) struct Header<'a> {
    /// The number of lines before the first entry.
    pub(super) line_offset: usize,
    pub(super) entries: Vec<Entry<'a>>,
}

/// A line that is not indented, with the lines that continue it.
pub(super) struct Entry<'a> {
    /// `None` if the first line does not have the form `KEY: …`.
    pub(super) key: Option<&'a str>,
    /// The lines, including the key and each line feed.
    pub(super) text: String,
}

impl<'a> Header<'a> {
    /// Splits `text` into its header, which can be empty, and its body.
    pub(super) fn split_file(text: &'a str) -> Result<(Self, &'a str)> {
        let mut lines = text.split_inclusive('\n').scan(0, |end, line| {
            let start = mem::replace(end, *end + line.len());
            Some((start..*end, line))
        });
        let first_line = lines.find(|(_, line)| !line.trim().is_empty());
        let Some((open, _)) = first_line.filter(|(_, line)| line.trim() == "---") else {
            return Ok((Self::default(), text));
        };
        let message = "the front matter has no closing `---`";
        let (close, _) = (lines.find(|(_, line)| line.trim_end() == "---"))
            .ok_or_else(|| PromptError::from_offset(text, 1, open.start, message))?;

        let mut entries = Vec::<Entry>::new();
        for line in text[open.end..close.start].split_inclusive('\n') {
            match entries
                .last_mut()
                .filter(|_| line.starts_with([' ', '\t', '\n', '#', '-', ']', '}']))
            {
                Some(entry) => entry.text += line,
                None => entries.push(Entry { key: parse_key(line), text: line.into() }),
            }
        }
        let line_offset = text[..open.end].matches('\n').count();
        Ok((Self { line_offset, entries }, &text[close.end..]))
    }

    /// Returns the last entry for `key`.
    pub(super) fn find_entry(&self, key: &str) -> Option<&Entry<'a>> {
        self.entries.iter().rfind(|entry| entry.key == Some(key))
    }

    /// Returns the value of `key` as text, unless it is absent or blank.
    pub(super) fn get_text(&self, key: &str) -> Option<String> {
        Some(self.find_entry(key)?.to_text()).filter(|text| !text.is_empty())
    }
}

impl Entry<'_> {
    /// Parses the value as YAML. Returns `None` if it is invalid or is not a `T`.
    pub(super) fn parse_value<T: DeserializeOwned>(&self) -> Option<T> {
        serde_saphyr::from_str::<BTreeMap<String, T>>(&self.text).ok()?.into_values().next()
    }

    /// Returns the value if it is a YAML string, and otherwise the text after the key, on one line.
    pub(super) fn to_text(&self) -> String {
        if let Some(value) = self.parse_value::<Option<String>>() {
            return value.map_or_default(|text| text.trim().into());
        }
        let (_, source) = self.text.split_once(':').unwrap_or_default();
        let lines = source.lines().filter(|line| !line.starts_with('#'));
        Vec::from_iter(lines.flat_map(str::split_whitespace)).join(" ")
    }
}

fn parse_key(line: &str) -> Option<&str> {
    let (key, value) = line.split_once(':')?;
    let is_name = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    (is_name && value.starts_with([' ', '\t', '\n'])).then_some(key)
}
