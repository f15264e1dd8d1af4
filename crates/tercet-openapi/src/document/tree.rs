//! A parsed JSON or YAML file, in two flat buffers.
//!
//! A document can have tens of megabytes, of which few are used. A tree of maps would allocate for
//! every value, and take several times the memory. An alias shares the values of its anchor here,
//! so it is never expanded.

use std::collections::HashMap;
use std::path::PathBuf;
use std::ptr;

use crate::error::Error;

/// Maximum number of keys and values in one file.
const MAX_SLOTS: usize = 20_000_000;
/// An object with more members is searched through an index.
const MAX_UNINDEXED_MEMBERS: usize = 24;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    #[default]
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

/// A value: a range of the text, or of the slots. An object's slots alternate keys and values.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Slot {
    kind: Kind,
    start: u32,
    length: u32,
}

#[derive(Default)]
pub(super) struct Tree {
    /// The canonical path, if the tree is that of a file.
    pub(super) path: Option<PathBuf>,
    text: String,
    slots: Vec<Slot>,
    /// The members of each large object in the order of their keys, by the object's start.
    indexes: HashMap<u32, Vec<[Slot; 2]>>,
    root: Slot,
}

/// Builds a [`Tree`] from the events of a parser.
pub(super) struct TreeBuilder {
    tree: Tree,
    /// The values whose arrays and objects are still open.
    pending: Vec<Slot>,
    /// The number of keys and values that `<<` has copied.
    merged_count: usize,
}

impl TreeBuilder {
    /// Reserves enough for a typical file of `byte_count` bytes. Unused capacity takes no memory,
    /// whereas growing a buffer copies it.
    pub(super) fn new(byte_count: usize) -> Self {
        let (text, slots) =
            (String::with_capacity(byte_count), Vec::with_capacity(byte_count / 12));
        Self { tree: Tree { text, slots, ..Tree::default() }, pending: Vec::new(), merged_count: 0 }
    }

    /// The number of pending values, which [`close_container`](Self::close_container) takes.
    pub(super) fn pending_count(&self) -> usize {
        self.pending.len()
    }

    /// Fails if the stored and the pending values exceed the limit.
    pub(super) fn check_size(&self) -> Result<(), Error> {
        let count = self.tree.slots.len() + self.pending.len();
        (count <= MAX_SLOTS).ok_or(Error::TooManyValues(MAX_SLOTS))
    }

    pub(super) fn push_scalar(&mut self, kind: Kind, text: &str) -> Slot {
        let (start, length) = (self.tree.text.len() as u32, text.len() as u32);
        self.tree.text += text;
        *self.pending.push_mut(Slot { kind, start, length })
    }

    pub(super) fn push_alias(&mut self, slot: Slot) {
        self.pending.push(slot);
    }

    /// Replaces the pending values from `start` on by an array or an object that contains them.
    pub(super) fn close_container(&mut self, kind: Kind, start: usize) -> Result<Slot, Error> {
        let first = self.tree.slots.len();
        self.check_size()?;
        if kind == Kind::Object {
            self.store_members(start);
        } else {
            self.tree.slots.extend_from_slice(&self.pending[start..]);
        }
        self.pending.truncate(start);
        let (start, length) = (first as u32, (self.tree.slots.len() - first) as u32);
        Ok(*self.pending.push_mut(Slot { kind, start, length }))
    }

    /// Puts the members that YAML's `<<` merges before the pending members from `start` on.
    pub(super) fn merge_members(&mut self, start: usize) -> Result<(), Error> {
        let (members, _) = self.pending[start..].as_chunks::<2>();
        let is_merge = |[key, _]: &&[Slot; 2]| self.tree.get_text(*key) == "<<";
        let Some(&[_, value]) = members.iter().find(is_merge) else { return Ok(()) };
        let sources = match value.kind {
            Kind::Array => self.tree.get_children(value),
            _ => std::slice::from_ref(&value),
        };
        let mut merged = Vec::new();
        // Of duplicate keys the last applies, and an earlier source takes precedence.
        for source in sources.iter().rev().filter(|source| source.kind == Kind::Object) {
            merged.extend_from_slice(self.tree.get_children(*source));
            self.merged_count += source.length as usize;
            (self.merged_count <= MAX_SLOTS).ok_or(Error::TooManyValues(MAX_SLOTS))?;
        }
        merged.extend(members.iter().filter(|member| !is_merge(member)).flatten());
        self.pending.splice(start.., merged);
        Ok(())
    }

    /// Stores the pending members from `start` on. Of duplicate keys, the last applies.
    fn store_members(&mut self, start: usize) {
        let (members, _) = self.pending[start..].as_chunks::<2>();
        let (tree, mut slots) = (&self.tree, Vec::new());
        let get_key = |member: &[Slot; 2]| tree.get_text(member[0]);
        let is_large = members.len() > MAX_UNINDEXED_MEMBERS;
        let last_indexes: HashMap<_, _> = match is_large {
            true => members.iter().map(get_key).zip(0..).collect(),
            false => HashMap::new(),
        };
        let is_last = |index: usize| match is_large {
            true => last_indexes[get_key(&members[index])] == index,
            false => members[index + 1..].iter().all(|later| {
                later[0].length != members[index][0].length
                    || get_key(later) != get_key(&members[index])
            }),
        };
        if !is_large && (0..members.len()).all(is_last) {
            return self.tree.slots.extend_from_slice(members.as_flattened());
        }
        slots
            .extend((0..members.len()).filter(|&index| is_last(index)).map(|index| members[index]));
        let mut index = slots.clone();
        index.sort_unstable_by_key(get_key);
        self.tree.indexes.insert(self.tree.slots.len() as u32, index);
        self.tree.slots.extend_from_slice(slots.as_flattened());
    }

    pub(super) fn into_tree(self) -> Tree {
        Tree { root: self.pending.first().copied().unwrap_or_default(), ..self.tree }
    }
}

impl Tree {
    pub(super) fn root(&self) -> Node<'_> {
        Node { tree: self, slot: self.root }
    }

    fn get_text(&self, slot: Slot) -> &str {
        match slot.kind {
            Kind::Array | Kind::Object => "",
            _ => &self.text[slot.start as usize..][..slot.length as usize],
        }
    }

    fn get_children(&self, slot: Slot) -> &[Slot] {
        &self.slots[slot.start as usize..][..slot.length as usize]
    }
}

/// Identifies a node among those of all files.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(usize, Slot);

/// A value of a document. A member that is absent is a null node, and a value of an unexpected
/// type has no members or items, so that callers need not check types.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    pub(super) tree: &'a Tree,
    slot: Slot,
}

impl<'a> Node<'a> {
    pub(crate) fn id(self) -> NodeId {
        NodeId(ptr::from_ref(self.tree).addr(), self.slot)
    }

    pub(crate) fn kind(self) -> Kind {
        self.slot.kind
    }

    pub(crate) fn is_null(self) -> bool {
        self.kind() == Kind::Null
    }

    pub(crate) fn is_object(self) -> bool {
        self.kind() == Kind::Object
    }

    /// Returns a null node.
    pub(crate) fn to_null(self) -> Self {
        Self { slot: Slot::default(), ..self }
    }

    /// Returns this node, or `other` if this one is null.
    pub(crate) fn or(self, other: Self) -> Self {
        if self.is_null() { other } else { self }
    }

    pub(crate) fn get(self, key: &str) -> Self {
        let (members, tree) = (self.get_children(Kind::Object).as_chunks::<2>().0, self.tree);
        let member = if members.len() > MAX_UNINDEXED_MEMBERS {
            let index = &tree.indexes[&self.slot.start];
            let position = index.binary_search_by_key(&key, |[name, _]| tree.get_text(*name));
            position.ok().map(|position| &index[position])
        } else {
            let is_match =
                |name: Slot| name.length as usize == key.len() && tree.get_text(name) == key;
            members.iter().find(|[name, _]| is_match(*name))
        };
        Self { tree, slot: member.map_or_default(|[_, value]| *value) }
    }

    pub(crate) fn members(self) -> impl ExactSizeIterator<Item = (&'a str, Self)> + Clone {
        let (members, tree) = (self.get_children(Kind::Object).as_chunks::<2>().0, self.tree);
        members.iter().map(move |&[key, slot]| (tree.get_text(key), Self { tree, slot }))
    }

    pub(crate) fn items(self) -> impl ExactSizeIterator<Item = Self> + Clone {
        self.get_children(Kind::Array).iter().map(move |&slot| Self { slot, ..self })
    }

    /// The text of a string, a number or a boolean. YAML reads an unquoted `200` as a number.
    pub(crate) fn as_text(self) -> Option<&'a str> {
        let is_scalar = matches!(self.kind(), Kind::Boolean | Kind::Number | Kind::String);
        is_scalar.then(|| self.tree.get_text(self.slot))
    }

    /// The text without surrounding whitespace, unless that is empty.
    pub(crate) fn as_trimmed_text(self) -> Option<&'a str> {
        self.as_text().map(str::trim).filter(|text| !text.is_empty())
    }

    /// The value of a boolean, which can also be quoted or be spelled as in YAML 1.1.
    pub(crate) fn as_bool(self) -> Option<bool> {
        match self.as_text()? {
            "true" | "True" | "TRUE" | "yes" => Some(true),
            "false" | "False" | "FALSE" | "no" => Some(false),
            _ => None,
        }
    }

    pub(crate) fn is_true(self) -> bool {
        self.as_bool() == Some(true)
    }

    /// The JSON text of a finite number, which can also be quoted.
    pub(crate) fn as_number(self) -> Option<&'a str> {
        self.as_text().filter(|text| is_number(text))
    }

    fn get_children(self, kind: Kind) -> &'a [Slot] {
        if self.kind() == kind { self.tree.get_children(self.slot) } else { &[] }
    }
}

/// Whether `text` is a JSON number in the range of `f64`.
pub(super) fn is_number(text: &str) -> bool {
    text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && text.ends_with(|last: char| last.is_ascii_digit())
        && text.parse::<serde_json::Number>().is_ok()
}
