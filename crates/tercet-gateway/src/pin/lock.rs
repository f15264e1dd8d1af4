//! `tercet.lock`: the definitions that a user has approved, and diffs against them.
//!
//! A format change needs a new `version`, and older versions must remain readable.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use tercet::protocol::skills::{self, Skill};
use tercet::protocol::{Prompt, ResourceTemplate, Tool};
use tercet::provider::Keyed;
use tercet::{RawJson, RawObject};

const VERSION: u64 = 1;
/// The version of a lock with skills, which an older Tercet would not enforce.
const SKILLS_VERSION: u64 = 2;
const INSTRUCTIONS: &str = "instructions";
/// Each kind of definition, with the JSON keys of its list and of its identifier.
const LISTS: [(Kind, &str, &str); 4] = [
    (Kind::Tool, Tool::LIST_KEY, "name"),
    (Kind::Prompt, Prompt::LIST_KEY, "name"),
    (Kind::Template, ResourceTemplate::LIST_KEY, "uriTemplate"),
    (Kind::Skill, Skill::LIST_KEY, "uri"),
];

/// The contents of a lock file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lock {
    /// The approved definitions, by server name.
    pub servers: BTreeMap<String, Definitions>,
}

/// One server's raw instructions, tools, prompts, templates and skill entries. Resources are data,
/// so are omitted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definitions(BTreeMap<(Kind, String), RawJson>);

/// The kind of a pinned definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Kind {
    Instructions,
    Tool,
    Prompt,
    Template,
    Skill,
}

/// An error from parsing a [`Lock`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LockError(String);

impl Lock {
    /// Parses a lock strictly, since a skipped entry would be withheld without explanation.
    ///
    /// # Errors
    ///
    /// If `text` is not a valid lock of a supported version.
    pub fn parse(text: impl Into<String>) -> Result<Self, LockError> {
        let build_error = |cause: &str| LockError(cause.into());
        let json = RawJson::parse(text).map_err(|error| build_error(&error.to_string()))?;
        let root = json.into_object().unwrap_or_default();
        let version = root.get_decoded::<u64>("version").filter(|version| *version >= VERSION);
        let version = version.ok_or_else(|| build_error("it needs `\"version\": 1`"))?;
        if version > SKILLS_VERSION {
            return Err(build_error(&format!("its version, {version}, needs a newer Tercet")));
        }
        let servers = root.get("servers").and_then(RawJson::to_object);
        let servers = servers.ok_or_else(|| build_error("it needs `servers`, an object"))?;
        let servers = servers.iter().map(|(name, lists)| {
            let server_error = |message: &str| build_error(&format!("in `{name}`, {message}"));
            let lists = lists.to_object().ok_or_else(|| server_error("it must be an object"))?;
            let (definitions, errors) = Definitions::parse_lists(&lists);
            errors
                .first()
                .map_or(Ok((name.to_owned(), definitions)), |first| Err(server_error(first)))
        });
        Ok(Self { servers: servers.collect::<Result<_, _>>()? })
    }

    /// Serializes the lock, with servers and definitions sorted by name.
    pub fn to_json(&self) -> RawJson {
        let servers = self.servers.iter().map(|(name, server)| (name.clone(), server.to_json()));
        let servers = RawObject::from_iter(servers);
        let has_skills = self.servers.values().any(|server| server.count(Kind::Skill) > 0);
        let version = if has_skills { SKILLS_VERSION } else { VERSION };
        RawObject::new().with("version", version).with("servers", servers).into()
    }
}

impl Definitions {
    /// Parses `lists` in the format of a saved catalog, skipping invalid definitions.
    pub fn from_lists(lists: &RawObject) -> Self {
        Self::parse_lists(lists).0
    }

    /// Returns the valid definitions in `lists`, and the errors of the invalid ones.
    fn parse_lists(lists: &RawObject) -> (Self, Vec<String>) {
        let (mut definitions, mut errors) = (BTreeMap::new(), Vec::new());
        if let Some(text) = lists.get_str(INSTRUCTIONS) {
            definitions.insert((Kind::Instructions, String::new()), RawJson::from(&*text));
        }
        for (kind, list, key) in LISTS {
            let items = lists.get_non_null(list).map_or(Some(Vec::new()), RawJson::to_array);
            if items.is_none() {
                errors.push(format!("`{list}` must be a list"));
            }
            for item in items.into_iter().flatten() {
                // Decoding enforces the nesting limit.
                match item.decode::<serde_json::Value>().as_ref().map(|value| value[key].as_str()) {
                    Ok(Some(name)) => {
                        let item = if kind == Kind::Skill { sort_skill_files(item) } else { item };
                        definitions.entry((kind, name.into())).or_insert(item);
                    }
                    Ok(None) => errors.push(format!("one of `{list}` has no `{key}`")),
                    Err(error) => errors.push(format!("in `{list}`: {error}")),
                }
            }
        }
        (Self(definitions), errors)
    }

    /// Returns the number of definitions of `kind`.
    pub fn count(&self, kind: Kind) -> usize {
        self.iter_kind(kind).count()
    }

    /// Replaces the definitions with `newer`. Equivalent ones keep their bytes, to minimize diffs.
    pub fn update_from(&mut self, mut newer: Self) {
        for (key, new) in &mut newer.0 {
            if let Some(old) = self.0.remove(key).filter(|old| is_equivalent(old, new)) {
                *new = old;
            }
        }
        *self = newer;
    }

    /// Returns the changes from `self` to `current`, sorted by kind and name.
    pub fn diff_against(&self, server: &str, current: &Self) -> Vec<Difference> {
        let keys: BTreeSet<_> = self.0.keys().chain(current.0.keys()).collect();
        let differences = keys.into_iter().filter_map(|key @ (kind, name)| {
            let change = match (self.0.get(key), current.0.get(key)) {
                (_, None) => ChangeKind::Removed,
                (None, Some(new)) => ChangeKind::New(new.clone()),
                (Some(old), Some(new)) if is_equivalent(old, new) => return None,
                (old, new) => ChangeKind::Changed(collect_edits("", old, new)),
            };
            Some(Difference { server: server.into(), kind: *kind, name: name.clone(), change })
        });
        differences.collect()
    }

    pub(super) fn get(&self, kind: Kind, name: &str) -> Option<&RawJson> {
        self.0.get(&(kind, name.into()))
    }

    /// Returns the skills whose directories contain `uri`.
    pub(super) fn find_skills(&self, uri: &str) -> Vec<Skill> {
        let entries = self.0.range((Kind::Skill, String::new())..).filter(|((_, skill_uri), _)| {
            let directory = skill_uri.strip_suffix(skills::MAIN_FILE);
            directory
                .is_some_and(|directory| directory.ends_with('/') && uri.starts_with(directory))
        });
        entries.filter_map(|(_, entry)| entry.clone().try_into().ok()).collect()
    }

    fn iter_kind(&self, kind: Kind) -> impl Iterator<Item = &RawJson> {
        self.0.iter().filter(move |((other, _), _)| *other == kind).map(|(_, json)| json)
    }

    fn to_json(&self) -> RawObject {
        let instructions = self.iter_kind(Kind::Instructions).next().cloned();
        let mut json = RawObject::new().with_some(INSTRUCTIONS, instructions);
        for (kind, list, _) in LISTS.into_iter().filter(|(kind, ..)| self.count(*kind) > 0) {
            json.insert(list, RawJson::from_iter(self.iter_kind(kind).cloned()));
        }
        json
    }
}

/// Sorts the files of a skill's `entry` by URI, since their order has no meaning.
pub(super) fn sort_skill_files(entry: RawJson) -> RawJson {
    let Ok(skill) = Skill::try_from(entry.clone()) else { return entry };
    let mut files = skill.files();
    files.sort_by(|left, right| left.uri().cmp(right.uri()));
    skill.with_files(files).into()
}

/// Compares JSON, ignoring member order and escapes. Every value of a duplicate key is compared,
/// since all of them are forwarded.
pub(super) fn is_equivalent(left: &RawJson, right: &RawJson) -> bool {
    left.text() == right.text() || sort_members(left).text() == sort_members(right).text()
}

fn sort_members(json: &RawJson) -> RawJson {
    if let Some(object) = json.to_object() {
        let mut members = Vec::from_iter(object.iter());
        members.sort_by_key(|(key, _)| *key);
        let members = members.into_iter().map(|(key, value)| (key.to_owned(), sort_members(value)));
        RawObject::from_iter(members).into()
    } else if let Some(items) = json.to_array() {
        items.iter().map(sort_members).collect()
    } else {
        json.to_canonical()
    }
}

/// A definition that differs from its approved version.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// The server's configured name.
    pub server: String,
    /// The kind of definition.
    pub kind: Kind,
    /// The unqualified name, URI template or skill URI. Empty for instructions.
    pub name: String,
    /// The kind of change.
    pub change: ChangeKind,
}

/// The kind of a [`Difference`].
#[derive(Clone, Debug, PartialEq)]
pub enum ChangeKind {
    /// The definition is not in the lock. Contains the whole definition.
    New(RawJson),
    /// The definition has these edits.
    Changed(Vec<Edit>),
    /// The server no longer lists the definition.
    Removed,
}

/// A changed value within a definition.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Edit {
    /// The dot-separated key path of the value.
    pub path: String,
    /// The approved value, if there is one.
    pub old: Option<RawJson>,
    /// The current value, if there is one.
    pub new: Option<RawJson>,
}

fn collect_edits(path: &str, old: Option<&RawJson>, new: Option<&RawJson>) -> Vec<Edit> {
    if old.zip(new).is_some_and(|(old, new)| is_equivalent(old, new)) {
        return Vec::new();
    }
    // An object with a duplicate key is shown in full, so that the user reviews every value.
    let get_members = |json: Option<&RawJson>| {
        let object = json?.to_object()?;
        let members =
            BTreeMap::from_iter(object.iter().map(|(key, value)| (key.to_owned(), value.clone())));
        (members.len() == object.iter().len()).then_some(members)
    };
    let Some((old, new)) = get_members(old).zip(get_members(new)) else {
        return vec![Edit { path: path.into(), old: old.cloned(), new: new.cloned() }];
    };
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let edits = keys.into_iter().flat_map(|key| {
        let path = if path.is_empty() { key.to_string() } else { format!("{path}.{key}") };
        collect_edits(&path, old.get(key), new.get(key))
    });
    edits.collect()
}

impl Kind {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Instructions => "text of the instructions",
            Self::Tool => "tool",
            Self::Prompt => "prompt",
            Self::Template => "resource template",
            Self::Skill => "skill",
        }
    }

    /// Formats `name` with its kind, as in "the tool `search`".
    pub(super) fn format_name(self, name: &str) -> String {
        match self {
            Self::Instructions => format!("the {}", self.noun()),
            _ => format!("the {} `{name}`", self.noun()),
        }
    }
}

/// One clause, such as "the tool `search` of `tracker` has changed: `description`".
impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of `{}` ", self.kind.format_name(&self.name), self.server)?;
        match &self.change {
            ChangeKind::New(_) => f.write_str("is new"),
            ChangeKind::Removed => f.write_str("was removed"),
            ChangeKind::Changed(edits) => {
                let paths = edits.iter().map(|edit| &edit.path).filter(|path| !path.is_empty());
                f.write_str("has changed")?;
                paths.enumerate().try_for_each(|(index, path)| {
                    write!(f, "{} `{path}`", if index == 0 { ":" } else { "," })
                })
            }
        }
    }
}
