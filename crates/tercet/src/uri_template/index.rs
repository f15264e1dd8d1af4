//! Finds the templates that match a URI, without trying each one.
//!
//! A template's key is its literal text, with a wildcard for each expression. The sorted keys form
//! an implicit trie, since the keys with a common prefix are adjacent. A search of that trie gives
//! the few templates whose literals the URI has in order, and only those are matched.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::{UriTemplate, Variables, split_template};

/// Stands for any text in a key. [`encode_text`] never returns this byte.
const WILDCARD: u8 = 0xff;

/// A set of URI templates, each with a value. The time of a lookup hardly depends on their number.
///
/// ```
/// use tercet::{TemplateIndex, UriTemplate};
///
/// let index = TemplateIndex::from_iter([
///     (UriTemplate::new("notes://{+path}")?, "any note"),
///     (UriTemplate::new("notes://drafts/{name}")?, "a draft"),
/// ]);
/// let found = index.find_match("notes://drafts/plan").unwrap();
/// assert_eq!(*found.value, "a draft");
/// assert_eq!(found.variables["name"].text(), "plan");
/// # Ok::<(), tercet::TemplateError>(())
/// ```
#[derive(Clone, Debug)]
pub struct TemplateIndex<T = ()> {
    /// In order of precedence.
    entries: Vec<(UriTemplate, T)>,
    /// Sorted by `bytes`.
    keys: Vec<Key>,
}

/// A template of a [`TemplateIndex`] that matches a URI.
#[derive(Debug)]
#[non_exhaustive]
pub struct TemplateMatch<'a, T> {
    /// The template.
    pub template: &'a UriTemplate,
    /// The value that was added with the template.
    pub value: &'a T,
    /// The template's variables, as [`UriTemplate::matches`] returns them.
    pub variables: Variables,
}

#[derive(Clone, Debug)]
struct Key {
    bytes: Vec<u8>,
    entry_index: usize,
}

/// A node of the trie: all keys that share their first `depth` bytes.
#[derive(Clone, Copy)]
struct Node<'a> {
    keys: &'a [Key],
    depth: usize,
}

impl<T> TemplateIndex<T> {
    /// Returns the match with the highest [specificity](UriTemplate::specificity). Among equally
    /// specific templates, the one that was added first takes precedence.
    pub fn find_match(&self, uri: &str) -> Option<TemplateMatch<'_, T>> {
        self.find_candidates(uri).into_iter().find_map(|index| {
            let (template, value) = &self.entries[index];
            Some(TemplateMatch { template, value, variables: template.matches(uri)? })
        })
    }

    /// Returns the indexes of all entries that match `uri`, and of a few that may not.
    fn find_candidates(&self, uri: &str) -> BTreeSet<usize> {
        let uri = encode_text(uri);
        let (mut candidates, mut visited) = (BTreeSet::new(), HashSet::new());
        // Each node to search from, with the offsets in `uri` at which its next literal can start.
        let mut pending = vec![(Node { keys: &self.keys, depth: 0 }, 0..=0)];
        while let Some((start_node, offsets)) = pending.pop() {
            // Matching one template costs no more than searching for its next literal.
            if let [key] = start_node.keys {
                candidates.insert(key.entry_index);
                continue;
            }
            for start in offsets {
                let (mut next_node, mut offset) = (Some(start_node), start);
                while let Some(node) = next_node {
                    // Offsets ascend, so the first visit leaves the most text for later literals.
                    let (complete, wildcard) = (node.list_complete(), node.find_child(WILDCARD));
                    if (!complete.is_empty() || wildcard.is_some()) && visited.insert(node.id()) {
                        candidates.extend(complete.iter().map(|key| key.entry_index));
                        pending.extend(wildcard.map(|child| (child, offset..=uri.len())));
                    }
                    next_node = uri.as_bytes().get(offset).and_then(|&byte| node.find_child(byte));
                    offset += 1;
                }
            }
        }
        candidates
    }
}

impl<T> Default for TemplateIndex<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), keys: Vec::new() }
    }
}

impl<T> FromIterator<(UriTemplate, T)> for TemplateIndex<T> {
    fn from_iter<I: IntoIterator<Item = (UriTemplate, T)>>(entries: I) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_cached_key(|(template, _)| Reverse(template.specificity()));
        let keys = build_keys(&mut entries.iter().map(|(template, _)| template));
        Self { entries, keys }
    }
}

impl TemplateIndex {
    /// Indexes those of `templates` that are valid.
    pub fn from_texts<'a>(templates: impl IntoIterator<Item = &'a str>) -> Self {
        templates.into_iter().flat_map(UriTemplate::new).map(|template| (template, ())).collect()
    }
}

impl<'a> Node<'a> {
    /// Returns a value that distinguishes this node from the others of its trie.
    fn id(self) -> (*const Key, usize) {
        (self.keys.as_ptr(), self.depth)
    }

    /// Returns the keys that end at this node.
    fn list_complete(self) -> &'a [Key] {
        &self.keys[..self.keys.partition_point(|key| key.bytes.len() == self.depth)]
    }

    /// Returns the node of the keys that continue with `byte`, if there are any.
    fn find_child(self, byte: u8) -> Option<Self> {
        let get_next = |key: &Key| key.bytes.get(self.depth).copied();
        let keys = &self.keys[self.keys.partition_point(|key| get_next(key) < Some(byte))..];
        get_next(keys.first()?).filter(|next| *next == byte)?;
        let keys = &keys[..keys.partition_point(|key| get_next(key) == Some(byte))];
        Some(Self { keys, depth: self.depth + 1 })
    }
}

/// Returns the sorted keys of `templates`. A key matches a prefix of a URI, so it needs no final
/// wildcard.
fn build_keys(templates: &mut dyn Iterator<Item = &UriTemplate>) -> Vec<Key> {
    let mut keys = Vec::from_iter(templates.enumerate().map(|(entry_index, template)| {
        let mut bytes = Vec::new();
        for (index, (literal, _)) in split_template(template.as_str()).enumerate() {
            bytes.extend((index > 0 && !literal.is_empty()).then_some(WILDCARD));
            bytes.extend(encode_text(literal).bytes());
        }
        Key { bytes, entry_index }
    }));
    keys.sort_unstable_by(|left, right| left.bytes.cmp(&right.bytes));
    keys
}

/// Encodes non-ASCII characters, since a literal matches both its plain and its encoded form.
fn encode_text(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, CONTROLS).into()
}
