//! The rules that a definition must meet for every official client to accept its list.
//!
//! Those clients decode a list atomically, so one invalid definition fails the whole list.
//! This module checks the types of a definition's members, `schemas` checks its schemas, and
//! `compilation` checks that the TypeScript client can compile an output schema.

mod compilation;
mod schemas;

use std::collections::HashSet;
use std::fmt;
use std::sync::LazyLock;

use tercet::protocol::{Prompt, Resource, ResourceTemplate, Tool};
use tercet::provider::Keyed;
use tercet::{RawJson, RawObject};

use self::schemas::{any_object_schema, is_empty_value};

/// Maximum size of a definition or of a server's instructions. The TypeScript client closes a
/// stdio connection on a message over 10 MiB.
pub(crate) const MAX_DEFINITION_BYTES: usize = 1 << 20;
/// Maximum nesting of a definition. The Rust client allows 128 levels for the whole message.
const MAX_DEPTH: usize = 120;
/// Maximum length of a number's text.
const MAX_NUMBER_LENGTH: usize = 1000;
/// Maximum number of recorded defects per definition. Further defects are still repaired.
const MAX_DEFECTS: usize = 20;
/// Maximum number of characters of a key in a defect's path.
const MAX_PATH_KEY_LENGTH: usize = 64;

/// One member of a definition that an official client rejects.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Defect {
    /// The dot-separated key path of the member. Empty for the whole definition.
    pub path: String,
    /// The rest of a sentence whose subject is the member, such as "is not a string".
    pub problem: String,
    /// Whether the member is valid by itself, and could only conflict with another definition.
    pub is_precaution: bool,
}

/// The result of [`check_definition`].
#[derive(Clone, Debug, PartialEq)]
pub enum Conformance {
    /// Every official client accepts the definition as it is.
    Valid,
    /// Every official client accepts this copy, in which the defects are repaired.
    Repaired(RawJson, Vec<Defect>),
    /// The last defect cannot be repaired, so the definition must not be listed.
    Rejected(Vec<Defect>),
}

/// Checks `definition`, an item of a list of `T`, and repairs its unambiguous defects.
///
/// ```
/// use tercet::{RawJson, protocol::Tool};
/// use tercet_gateway::{Conformance, check_definition};
///
/// let tool = RawJson::parse(r#"{"name":"a","inputSchema":{"type":"object","required":null}}"#)?;
/// let Conformance::Repaired(repaired, _) = check_definition::<Tool>(&tool) else { panic!() };
/// assert_eq!(repaired.text(), r#"{"name":"a","inputSchema":{"type":"object"}}"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
pub fn check_definition<T: Keyed>(definition: &RawJson) -> Conformance {
    let mut checker = Checker::default();
    match checker.check_root(T::LIST_KEY, definition) {
        Ok(Action::Replace(repaired)) => Conformance::Repaired(repaired, checker.defects),
        Ok(_) => Conformance::Valid,
        Err(defect) => {
            checker.defects.push(defect);
            Conformance::Rejected(checker.defects)
        }
    }
}

impl Conformance {
    /// The defects, in the order in which they were found.
    pub fn defects(&self) -> &[Defect] {
        match self {
            Self::Valid => &[],
            Self::Repaired(_, defects) | Self::Rejected(defects) => defects,
        }
    }
}

impl fmt::Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.path {
            "" => write!(f, "The definition {}", self.problem),
            path => write!(f, "`{path}` {}", self.problem),
        }
    }
}

/// The edit to apply to one value.
#[derive(PartialEq)]
enum Action {
    Keep,
    Replace(RawJson),
    Remove,
}

/// The result of a check. An `Err` rejects the whole definition.
type CheckResult<T = Action> = Result<T, Defect>;

/// The traversal state for one definition.
#[derive(Default)]
struct Checker {
    /// The keys and indexes of the path to the current value.
    path: Vec<String>,
    defects: Vec<Defect>,
}

impl Checker {
    fn check_root(&mut self, list: &str, definition: &RawJson) -> CheckResult {
        self.require_valid(definition.is_object(), "is not an object")?;
        let is_within_limit = definition.size_hint() <= MAX_DEFINITION_BYTES;
        self.require_valid(is_within_limit, &format!("is over {MAX_DEFINITION_BYTES} bytes"))?;
        let decodable = self.check_encoding(definition)?;
        decodable.and_then(definition, |definition| self.check_members(list, definition))
    }

    /// Checks that every client can parse `value`. For a duplicate key, keeps only the last value.
    fn check_encoding(&mut self, value: &RawJson) -> CheckResult {
        const LONE_SURROGATE: &str = "cannot be read: it contains half of a surrogate pair";
        if value.as_str().is_some() || value.as_bool().is_some() || value.is_null() {
            return Ok(Action::Keep);
        }
        if !value.is_object() && !value.is_array() {
            self.require_valid(!value.text().starts_with('"'), LONE_SURROGATE)?;
            let is_valid = value.text().len() <= MAX_NUMBER_LENGTH && value.decode::<f64>().is_ok();
            self.require_valid(is_valid, "cannot be read: the number is out of range")?;
            return Ok(Action::Keep);
        }
        if self.path.len() >= MAX_DEPTH {
            self.path.truncate(1);
            let problem = format!("cannot be read: it nests over {MAX_DEPTH} levels");
            return Err(self.build_defect(problem));
        }
        if let Some(items) = value.to_array() {
            return self.map_items(&items, Self::check_encoding);
        }
        let object = value.to_object().ok_or_else(|| self.build_defect(LONE_SURROGATE))?;
        let (mut keys, members) = (HashSet::new(), Vec::from_iter(object.iter()));
        let is_last = Vec::from_iter(members.iter().rev().map(|(key, _)| keys.insert(*key)));
        let mut is_last = is_last.into_iter().rev();
        self.map_members(&object, |checker, key, value| match is_last.next() {
            Some(false) => checker.record_repair("is repeated", Action::Remove),
            _ if key.starts_with("$serde_json::private::") => {
                Err(checker.build_defect("is a key that the Rust client's parser reserves"))
            }
            _ => checker.check_encoding(value),
        })
    }

    /// Applies `check` to each member of `object`.
    fn map_members(
        &mut self,
        object: &RawObject,
        mut check: impl FnMut(&mut Self, &str, &RawJson) -> CheckResult,
    ) -> CheckResult {
        let mut actions = Vec::new();
        for (key, value) in object.iter() {
            actions.push(self.check_at_key(key, |checker| check(checker, key, value))?);
        }
        if actions.iter().all(|action| *action == Action::Keep) {
            return Ok(Action::Keep);
        }
        let members = object.iter().zip(actions);
        let members = members
            .filter_map(|((key, value), action)| Some((key.to_owned(), action.apply_to(value)?)));
        Ok(Action::Replace(RawObject::from_iter(members).into()))
    }

    /// Applies `check` to each of `items`.
    fn map_items(
        &mut self,
        items: &[RawJson],
        mut check: impl FnMut(&mut Self, &RawJson) -> CheckResult,
    ) -> CheckResult {
        let mut actions = Vec::new();
        for (index, item) in items.iter().enumerate() {
            actions.push(self.check_at_key(&index.to_string(), |checker| check(checker, item))?);
        }
        if actions.iter().all(|action| *action == Action::Keep) {
            return Ok(Action::Keep);
        }
        let items = items.iter().zip(actions).filter_map(|(item, action)| action.apply_to(item));
        Ok(Action::Replace(items.collect()))
    }

    /// Runs `check` with `key` appended to the path.
    fn check_at_key<T>(&mut self, key: &str, check: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(key.into());
        let result = check(self);
        self.path.pop();
        result
    }

    fn build_defect(&self, problem: impl Into<String>) -> Defect {
        let keys = self.path.iter().map(|key| &key[..key.floor_char_boundary(MAX_PATH_KEY_LENGTH)]);
        let path = Vec::from_iter(keys).join(".").escape_debug().to_string();
        Defect { path, problem: problem.into(), is_precaution: false }
    }

    fn require_valid(&self, is_valid: bool, problem: &str) -> CheckResult<()> {
        is_valid.ok_or_else(|| self.build_defect(problem))
    }

    /// Records that the current value has `problem`, which `action` repairs.
    fn record_repair(&mut self, problem: impl Into<String>, action: Action) -> CheckResult {
        self.record_defect(self.build_defect(problem), action)
    }

    fn record_defect(&mut self, defect: Defect, action: Action) -> CheckResult {
        if self.defects.len() < MAX_DEFECTS {
            self.defects.push(defect);
        }
        Ok(action)
    }
}

impl Action {
    /// The value that results from this action on `original`.
    fn apply_to(self, original: &RawJson) -> Option<RawJson> {
        match self {
            Self::Keep => Some(original.clone()),
            Self::Replace(value) => Some(value),
            Self::Remove => None,
        }
    }

    /// Applies `next` to the value that results from this action on `original`.
    fn and_then(
        self,
        original: &RawJson,
        next: impl FnOnce(&RawJson) -> CheckResult,
    ) -> CheckResult {
        match self {
            Self::Keep => next(original),
            Self::Replace(value) => Ok(match next(&value)? {
                Self::Keep => Self::Replace(value),
                action => action,
            }),
            Self::Remove => Ok(Self::Remove),
        }
    }
}

type Members = &'static [(&'static str, Type)];

/// The expected type of a member. A value of another type is removed, unless noted otherwise.
#[derive(Clone, Copy)]
enum Type {
    /// A required string. Without it, the containing object is invalid.
    Key,
    String,
    Boolean,
    /// An integer that fits `u64`.
    Size,
    /// A number from 0 to 1.
    Priority,
    /// An RFC 3339 date and time.
    Timestamp,
    OneOf(&'static [&'static str]),
    Object(Members),
    List(&'static Type),
    /// A prompt's arguments. An invalid one rejects the prompt.
    Arguments,
    InputSchema,
    OutputSchema,
}

const COMMON: Members = &[
    ("name", Type::Key),
    ("title", Type::String),
    ("description", Type::String),
    ("icons", Type::List(&Type::Object(ICON))),
    ("_meta", Type::Object(&[])),
];
const ICON: Members = &[
    ("src", Type::Key),
    ("mimeType", Type::String),
    ("sizes", Type::List(&Type::String)),
    ("theme", Type::OneOf(&["light", "dark"])),
];
const TOOL: Members = &[
    ("inputSchema", Type::InputSchema),
    ("outputSchema", Type::OutputSchema),
    ("annotations", Type::Object(TOOL_ANNOTATIONS)),
    ("execution", Type::Object(EXECUTION)),
];
const TOOL_ANNOTATIONS: Members = &[
    ("title", Type::String),
    ("readOnlyHint", Type::Boolean),
    ("destructiveHint", Type::Boolean),
    ("idempotentHint", Type::Boolean),
    ("openWorldHint", Type::Boolean),
];
const EXECUTION: Members = &[("taskSupport", Type::OneOf(&["forbidden", "optional", "required"]))];
const PROMPT: Members = &[("arguments", Type::Arguments)];
const ARGUMENT: Members = &[
    ("name", Type::Key),
    ("title", Type::String),
    ("description", Type::String),
    ("required", Type::Boolean),
];
const RESOURCE: Members = &[
    ("uri", Type::Key),
    ("mimeType", Type::String),
    ("size", Type::Size),
    ("annotations", Type::Object(ANNOTATIONS)),
];
const TEMPLATE: Members = &[
    ("uriTemplate", Type::Key),
    ("mimeType", Type::String),
    ("annotations", Type::Object(ANNOTATIONS)),
];
const ANNOTATIONS: Members = &[
    ("audience", Type::List(&Type::OneOf(&["user", "assistant"]))),
    ("priority", Type::Priority),
    ("lastModified", Type::Timestamp),
];

impl Checker {
    /// Checks the members of `definition`, an object in the list named `list`.
    fn check_members(&mut self, list: &str, definition: &RawJson) -> CheckResult {
        let members = match list {
            Tool::LIST_KEY => TOOL,
            Prompt::LIST_KEY => PROMPT,
            Resource::LIST_KEY => RESOURCE,
            _ => TEMPLATE,
        };
        let object = definition.to_object().unwrap_or_default();
        let mut add_member = |key, problem: &str, value: Option<RawJson>| {
            let action = Action::Replace(object.clone().with_some(key, value).into());
            self.check_at_key(key, |checker| checker.record_repair(problem, action))
        };
        let action = match list {
            Tool::LIST_KEY if object.get("inputSchema").is_none() => {
                add_member("inputSchema", "is missing", Some(any_object_schema()))?
            }
            // A resource's URI can serve as its name.
            Resource::LIST_KEY | ResourceTemplate::LIST_KEY if object.get_str("name").is_none() => {
                add_member("name", "is missing or not a string", object.get(members[0].0).cloned())?
            }
            _ => Action::Keep,
        };
        action.and_then(definition, |definition| self.check_object(definition, &[members, COMMON]))
    }

    /// Checks the members of `value`. Fails if it is not an object or lacks a required key.
    fn check_object(&mut self, value: &RawJson, tables: &[Members]) -> CheckResult {
        let object = value.to_object().ok_or_else(|| self.build_defect("is not an object"))?;
        let members = || tables.iter().copied().flatten();
        let mut keys = members().filter(|(_, expected)| matches!(expected, Type::Key));
        if let Some((key, _)) = keys.find(|(key, _)| object.get_str(key).is_none()) {
            return Err(self.build_defect(format!("needs `{key}`, a string")));
        }
        self.map_members(&object, |checker, key, value| {
            match members().find(|(name, _)| *name == key) {
                Some((_, expected)) => checker.check_value(value, *expected),
                None => Ok(Action::Keep),
            }
        })
    }

    fn check_value(&mut self, value: &RawJson, expected: Type) -> CheckResult {
        let mut remove =
            |description: &str| self.record_repair(format!("is not {description}"), Action::Remove);
        match expected {
            Type::Key | Type::String if value.as_str().is_none() => remove("a string"),
            Type::Boolean if value.as_bool().is_none() => remove("true or false"),
            Type::Size if value.decode::<u64>().is_err() => remove("a non-negative integer"),
            Type::Priority if !matches!(value.decode::<f64>(), Ok(0.0..=1.0)) => {
                remove("a number from 0 to 1")
            }
            Type::Timestamp if !value.as_str().is_some_and(|text| is_timestamp(&text)) => {
                remove("a date and time with an offset, such as 2026-01-31T09:30:00Z")
            }
            Type::OneOf(names) if !value.as_str().is_some_and(|name| names.contains(&&*name)) => {
                remove(&format!("one of {}", names.join(", ")))
            }
            Type::Object(members) => (self.check_object(value, &[members]))
                .or_else(|defect| self.record_defect(defect, Action::Remove)),
            Type::List(item_type) if let Some(items) = value.to_array() => {
                self.map_items(&items, |checker, item| checker.check_value(item, *item_type))
            }
            Type::Arguments if let Some(items) = value.to_array() => {
                self.map_items(&items, |checker, item| checker.check_object(item, &[ARGUMENT]))
            }
            Type::Arguments if !is_empty_value(value) => Err(self.build_defect("is not a list")),
            Type::List(_) | Type::Arguments => remove("a list"),
            Type::InputSchema => self.check_input_schema(value),
            Type::OutputSchema => self.check_output_schema(value),
            _ => Ok(Action::Keep),
        }
    }
}

/// Whether `text` is in the subset of RFC 3339 that the TypeScript client accepts.
fn is_timestamp(text: &str) -> bool {
    static FORMAT: LazyLock<regress::Regex> = LazyLock::new(|| {
        let time = r"([01]\d|2[0-3]):[0-5]\d";
        let pattern = format!(r"^\d{{4}}-\d\d-\d\dT{time}:[0-5]\d(\.\d+)?(Z|[+-]{time})$");
        regress::Regex::new(&pattern).expect("the pattern is valid")
    });
    FORMAT.find(text).is_some() && text[..10].parse::<jiff::civil::Date>().is_ok()
}
