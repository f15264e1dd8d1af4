//! Edits a host's server table, and preserves the formatting of the rest of the file.

use std::fmt::{self, Display};
use std::path::Path;

use jsonc_parser::cst::{CstComment, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::{InstallError, InstallResult};
use crate::hosts::{Host, HostFile, JSONC};

pub(super) enum HostDocument {
    /// `section` is `None` if the servers are at the top level.
    Json { root: CstRootNode, section: Option<&'static str> },
    /// `toml_edit` writes only `\n`, so `has_crlf` restores the line endings.
    Toml { root: DocumentMut, has_crlf: bool },
}

impl HostDocument {
    /// Parses `text`, which is valid. With `is_top_level`, its root object is the server table.
    pub(super) fn parse(host: Host, text: &str, is_top_level: bool) -> InstallResult<Self> {
        let document = if host == Host::Codex {
            let root = text.replace("\r\n", "\n").parse().ok();
            root.map(|root| Self::Toml { root, has_crlf: text.contains("\r\n") })
        } else {
            let root = CstRootNode::parse(if text.is_empty() { "{}\n" } else { text }, &JSONC).ok();
            root.map(|root| Self::Json { root, section: (!is_top_level).then_some(host.section()) })
        };
        document.ok_or(InstallError::UneditableFile { host })
    }

    /// Changes the entry `name` from `old` to `new`, and edits only the values that differ.
    pub(super) fn update_entry(&mut self, name: &str, old: &Value, new: &Value) {
        match self {
            Self::Json { root, section } => {
                update_json(&get_json_servers(root, *section), name, old, new)
            }
            Self::Toml { root, .. } => {
                let Some(servers) = get_toml_servers(root) else { return };
                if !servers.contains_key(name) {
                    servers.insert(name, Table::new().into());
                }
                let Some(entry) = servers.get_mut(name) else { return };
                for (key, value) in new.as_object().into_iter().flatten() {
                    update_toml(&mut entry[key], &old[key], value);
                }
            }
        }
    }

    /// Removes the entry `name`, and adds it to `other` with its formatting and comments.
    pub(super) fn move_entry(&mut self, name: &str, other: Option<&mut Self>) -> Option<()> {
        match self {
            Self::Json { root, section } => {
                let entry = get_json_servers(root, *section).get(name)?;
                let raw_text = entry.value()?.to_string();
                let node = CstNode::from(entry.clone());
                let comma = node.trailing_comma().map(CstNode::from);
                let nodes = [&node].into_iter().chain(&comma);
                let trailing = nodes.flat_map(CstNode::trailing_comments_same_line);
                let mut comments = take_leading_comments(&node);
                comments.extend(trailing.map(|comment| comment.raw_value()));
                entry.remove();
                let Self::Json { root, section } = other? else { return None };
                // The CST accepts preformatted text only as the raw value of a string literal.
                let added = get_json_servers(root, *section).append(name, "".into());
                added.value()?.as_string_lit()?.set_raw_value(raw_text);
                let line_start = format!("\n{}", added.indent_text().unwrap_or_default());
                let key = added.name()?.as_string_lit()?;
                comments.push(key.raw_value());
                key.set_raw_value(comments.join(&line_start));
            }
            Self::Toml { root, .. } => {
                let servers = get_toml_servers(root)?;
                let (key, mut entry) = (servers.key(name)?.clone(), servers.remove(name)?);
                let Self::Toml { root, .. } = other? else { return None };
                clear_positions(&mut entry);
                get_toml_servers(root)?.entry_format(&key).or_insert(entry);
            }
        }
        Some(())
    }

    /// Returns the text for `path` if it parses as `expected`. An edit can miss a duplicated key.
    pub(super) fn verify_edit(&self, path: &Path, expected: &Value) -> InstallResult<String> {
        let text = self.to_string();
        let is_expected = HostFile::parse(path, &text).is_ok_and(|file| file.root == *expected);
        is_expected.then_some(text).ok_or(InstallError::AmbiguousEdit { path: path.into() })
    }
}

impl Display for HostDocument {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Json { root, .. } => root.fmt(f),
            Self::Toml { root, has_crlf: false } => root.fmt(f),
            Self::Toml { root, .. } => root.to_string().replace('\n', "\r\n").fmt(f),
        }
    }
}

fn get_json_servers(root: &CstRootNode, section: Option<&str>) -> CstObject {
    let object = root.object_value_or_set();
    section.map_or(object.clone(), |section| object.object_value_or_set(section))
}

fn update_json(parent: &CstObject, key: &str, old: &Value, new: &Value) {
    match (parent.get(key), new) {
        _ if old == new => {}
        (None, _) => drop(parent.append(key, to_json_input(new))),
        (Some(member), Value::Object(members)) if old.is_object() => {
            let object = member.object_value_or_set();
            members.iter().for_each(|(key, new)| update_json(&object, key, &old[key], new));
        }
        (Some(member), _) => match member.array_value().zip(list_insertions(old, new)) {
            Some((array, items)) => items
                .into_iter()
                .for_each(|(index, item)| drop(array.insert(index, to_json_input(item)))),
            None => member.set_value(to_json_input(new)),
        },
    }
}

/// Lists the items to insert with their indexes, if `new` only adds to the array `old`. Inserting
/// preserves the array's comments.
fn list_insertions<'a>(old: &Value, new: &'a Value) -> Option<Vec<(usize, &'a Value)>> {
    let mut old = old.as_array()?.iter().peekable();
    let items = new.as_array()?.iter().enumerate();
    let added = items.filter(|(_, item)| old.next_if_eq(item).is_none()).collect();
    old.next().is_none().then_some(added)
}

fn to_json_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_json_input).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(key, value)| (key.clone(), to_json_input(value))).collect(),
        ),
    }
}

/// Removes and returns the comments before `member`: on its line, and on the lines directly above.
fn take_leading_comments(member: &CstNode) -> Vec<String> {
    let (mut comments, mut line_comments, mut is_first) = (Vec::new(), Vec::new(), true);
    for node in member.previous_siblings().take_while(CstNode::is_trivia) {
        if node.is_newline() {
            if line_comments.is_empty() && !is_first {
                break;
            }
            comments.append(&mut line_comments);
            is_first = false;
        }
        line_comments.extend(node.as_comment());
    }
    let texts = comments.iter().rev().map(CstComment::raw_value).collect();
    comments.into_iter().rev().for_each(CstComment::remove);
    texts
}

fn get_toml_servers(root: &mut DocumentMut) -> Option<&mut dyn TableLike> {
    let mut servers = Table::new();
    servers.set_implicit(true);
    root.entry(Host::Codex.section()).or_insert(servers.into()).as_table_like_mut()
}

/// Changes `item` from `old` to `new`, and preserves its comments.
fn update_toml(item: &mut Item, old: &Value, new: &Value) {
    if let Some((array, insertions)) = item.as_array_mut().zip(list_insertions(old, new)) {
        insertions.into_iter().for_each(|(index, new)| array.insert(index, to_toml_value(new)));
    } else if old != new {
        let mut value = to_toml_value(new);
        *value.decor_mut() = item.as_value().map_or_default(|old| old.decor().clone());
        *item = value.into();
    }
}

fn to_toml_value(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(items) => items.iter().map(to_toml_value).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, item)| (key, to_toml_value(item))).collect()
        }
        Value::Number(number) => number.as_f64().unwrap_or_default().into(),
        other => other.as_str().unwrap_or_default().into(),
    }
}

/// Clears the positions of tables, which refer to the file that they were parsed from.
fn clear_positions(item: &mut Item) {
    if let Some(table) = item.as_table_mut() {
        table.set_position(None);
        table.iter_mut().for_each(|(_, item)| clear_positions(item));
    }
}
