//! Filters one server's catalog by a lock, and sanitizes the definitions that pass.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use tercet::protocol::{Origin, Tool};
use tercet::provider::{Catalog, DefinitionList, Keyed};
use tercet::{RawJson, RawObject, RpcError, TemplateIndex, invisible_chars, truncate_text};

use super::lock::{Kind, Lock, is_equivalent};
use crate::RpcResult;
use crate::conformance::{Conformance, Defect, MAX_DEFINITION_BYTES, check_definition};

const MAX_NAMES_IN_WARNING: usize = 10;

#[derive(Default)]
pub(super) struct FilteredCatalog {
    server: String,
    source: Catalog,
    lock: Option<Arc<Lock>>,
    pub(super) allowed: Catalog,
    withheld: BTreeMap<(Kind, String), Reason>,
    /// One warning per definition that is repaired, or withheld as invalid.
    warnings: BTreeSet<String>,
    /// The allowed and the withheld templates. Both are empty if none is withheld.
    templates: [TemplateIndex; 2],
}

impl FilteredCatalog {
    pub(super) fn new(
        server: &str,
        source: Catalog,
        instructions: Option<String>,
        lock: Option<Arc<Lock>>,
    ) -> Self {
        let is_pinned = lock.is_some();
        let mut filtered = Self { server: server.into(), lock, ..Self::default() };
        let tools = filtered.remove_unpinned_views(&source.tools);
        let tools = filtered.filter_list(Kind::Tool, &tools);
        let withheld_names: Arc<[_]> =
            filtered.withheld.keys().map(|(_, name)| name.clone()).collect();
        let tools = tools.into_iter().map(|tool| {
            // A tool without an origin would be treated as built-in.
            let origin = source.tools.find(tool.name()).and_then(Tool::origin).cloned();
            let mut origin = origin.unwrap_or_else(|| Origin::new(server, tool.name()));
            origin.withheld_names = withheld_names.clone();
            origin.trusted |= is_pinned;
            tool.with_origin(origin)
        });
        let prompts = filtered.filter_list(Kind::Prompt, &source.prompts[..]);
        let templates = filtered.filter_list(Kind::Template, &source.templates[..]);
        filtered.allowed = Catalog::new(tools, templates, prompts);
        if is_pinned && filtered.allowed.templates.len() < source.templates.len() {
            let allowed = &filtered.allowed.templates;
            let withheld = source.templates.keys().filter(|key| allowed.find(key).is_none());
            filtered.templates =
                [TemplateIndex::from_texts(allowed.keys()), TemplateIndex::from_texts(withheld)];
        }
        let lock = filtered.lock.as_deref();
        if let Some(Err(reason)) = instructions.map(|text| check_instructions(lock, server, &text))
        {
            if let Reason::Invalid(defect) = &reason {
                filtered.warnings.insert(format!("withheld the instructions: {defect}"));
            }
            filtered.withheld.insert((Kind::Instructions, String::new()), reason);
        }
        Self { source, ..filtered }
    }

    /// Whether this was built from `source` and `lock`, compared by identity.
    pub(super) fn is_current(&self, source: &Catalog, lock: Option<&Arc<Lock>>) -> bool {
        self.source.is_same(source) && self.lock.as_ref().map(Arc::as_ptr) == lock.map(Arc::as_ptr)
    }

    /// Logs the reason for each withheld definition, unless `previous` had the same reason.
    pub(super) fn log_withheld(&self, previous: &Self) {
        log_warnings(&self.server, self.warnings.difference(&previous.warnings));
        let mut by_reason = BTreeMap::<&Reason, Vec<String>>::new();
        for (key @ (kind, name), reason) in &self.withheld {
            if previous.withheld.get(key) != Some(reason) && !matches!(reason, Reason::Invalid(_)) {
                let name = kind.format_name(&invisible_chars::escape_unicode(name));
                by_reason.entry(reason).or_default().push(name);
            }
        }
        for (reason, mut names) in by_reason {
            if names.len() > MAX_NAMES_IN_WARNING {
                let overflow = format!("and {} more", names.len() - MAX_NAMES_IN_WARNING);
                names.splice(MAX_NAMES_IN_WARNING.., [overflow]);
            }
            tracing::warn!("`{}`: withheld {}: {reason}.", self.server, names.join(", "));
        }
    }

    /// Fails unless the definition `name` is allowed. An unlisted definition is never approved.
    pub(super) fn check_definition_passed(&self, kind: Kind, name: &str) -> RpcResult<()> {
        match kind {
            Kind::Prompt => self.check_listed(&self.allowed.prompts, kind, name),
            Kind::Template => self.check_listed(&self.allowed.templates, kind, name),
            _ => self.check_listed(&self.allowed.tools, kind, name),
        }
    }

    /// Fails if `uri` matches a withheld template and no allowed template.
    pub(super) fn check_uri(&self, uri: &str) -> RpcResult<()> {
        let [allowed, withheld] = &self.templates;
        match withheld.find_match(uri) {
            Some(found) if allowed.find_match(uri).is_none() => {
                self.check_definition_passed(Kind::Template, found.template.as_str())
            }
            _ => Ok(()),
        }
    }

    fn check_listed<T: Keyed>(
        &self,
        allowed: &DefinitionList<T>,
        kind: Kind,
        name: &str,
    ) -> RpcResult<()> {
        if allowed.find(name).is_some() {
            return Ok(());
        }
        let reason = self.withheld.get(&(kind, name.into()));
        let reason = reason.ok_or_else(|| RpcError::unknown(kind.noun(), name, allowed.keys()))?;
        let name = kind.format_name(&invisible_chars::escape_unicode(name));
        Err(RpcError::invalid_params(format!("Tercet withholds {name}: {reason}.")))
    }

    /// Replaces each of `tools` that differs from the lock only by a new view with its approved
    /// definition. A server can add views once its client declares MCP Apps.
    fn remove_unpinned_views(&mut self, tools: &[Tool]) -> Vec<Tool> {
        let server = self.lock.as_ref().and_then(|lock| lock.servers.get(&self.server));
        let find_approved = |tool: &Tool| {
            let approved = Tool::try_from(server?.get(Kind::Tool, tool.name())?.clone()).ok()?;
            let has_new_view = tool.view_uri().is_some() && approved.view_uri().is_none();
            let is_otherwise_equal = || {
                tool.is_visible_to_model() == approved.is_visible_to_model()
                    && is_equivalent(&remove_app_metadata(tool), &remove_app_metadata(&approved))
            };
            (has_new_view && is_otherwise_equal()).then_some(approved)
        };
        let restore_tool = |tool: &Tool| {
            let Some(approved) = find_approved(tool) else { return tool.clone() };
            let name = truncate_text(tool.name(), MAX_NAME_LENGTH);
            let name = invisible_chars::escape_unicode(&name);
            self.warnings
                .insert(format!("withheld the view of the tool `{name}`: {}", Reason::New));
            approved
        };
        tools.iter().map(restore_tool).collect()
    }

    /// Returns sanitized copies of the `source` definitions that match the lock.
    fn filter_list<T: Keyed + TryFrom<RawJson>>(&mut self, kind: Kind, source: &[T]) -> Vec<T> {
        let filter_item = |item: &T| {
            let (name, json) = (item.key(), item.clone().into());
            check_pinned(self.lock.as_deref(), &self.server, kind, name, &json)
                .and_then(|()| sanitize_definition(kind.noun(), item, &mut self.warnings))
                .map_err(|reason| self.withheld.insert((kind, name.into()), reason))
        };
        source.iter().flat_map(filter_item).collect()
    }
}

/// Returns the definition of `tool` without the members of MCP Apps, and without an empty `_meta`.
fn remove_app_metadata(tool: &Tool) -> RawJson {
    let mut members = RawObject::from(tool.clone().without_view());
    let mut meta = members.remove("_meta").and_then(RawJson::into_object).unwrap_or_default();
    meta.remove("ui");
    members.with_some("_meta", Some(meta).filter(|meta| !meta.is_empty())).into()
}

/// Fails with the reason to withhold `text`, the instructions of `server`.
pub(super) fn check_instructions(
    lock: Option<&Lock>,
    server: &str,
    text: &str,
) -> Result<(), Reason> {
    if text.len() > MAX_DEFINITION_BYTES {
        return Err(Reason::Invalid(format!("they are over {MAX_DEFINITION_BYTES} bytes")));
    }
    check_pinned(lock, server, Kind::Instructions, "", &text.into())
}

/// Fails if there is a `lock`, and it does not have `definition` for `server`.
pub(super) fn check_pinned(
    lock: Option<&Lock>,
    server: &str,
    kind: Kind,
    name: &str,
    definition: &RawJson,
) -> Result<(), Reason> {
    let Some(lock) = lock else { return Ok(()) };
    let approved = lock.servers.get(server).and_then(|approved| approved.get(kind, name));
    is_equivalent(approved.ok_or(Reason::New)?, definition).ok_or(Reason::Changed)
}

/// Maximum number of warnings about the definitions in one catalog or page.
const MAX_WARNINGS: usize = 10;
/// Maximum length of a name or URI in a warning, in bytes.
pub(super) const MAX_NAME_LENGTH: usize = 200;

/// Why a definition is withheld.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(super) enum Reason {
    #[error("not in the lock. The user can approve that with `tercet pin`")]
    New,
    #[error("changed since it was pinned. The user can review that with `tercet pin`")]
    Changed,
    #[error("hidden characters in the name")]
    HiddenName,
    #[error("hidden characters in its front matter or URIs")]
    HiddenFrontMatter,
    #[error("its contents are dynamic, so it has no digests to pin")]
    Dynamic,
    /// Clients would reject the definition. Contains the description of the defect.
    #[error("{0}")]
    Invalid(String),
}

/// Returns `definition` repaired and without invisible characters, or the reason to withhold it.
/// For a defect, adds a warning to `warnings`, with `noun` as the kind of definition.
pub(super) fn sanitize_definition<T: Keyed + TryFrom<RawJson>>(
    noun: &str,
    definition: &T,
    warnings: &mut impl Extend<String>,
) -> Result<T, Reason> {
    // A name or URI is sent back to the server verbatim, so it cannot be repaired.
    invisible_chars::find(definition.key()).next().is_none().ok_or(Reason::HiddenName)?;
    // Removing an invisible character can turn an unknown key into a known one, so do it first.
    let cleaned = match clean_value(&definition.clone().into(), invisible_chars::remove) {
        Some(json) => T::try_from(json).or(Err(Reason::HiddenName))?,
        None => definition.clone(),
    };
    let name = truncate_text(definition.key(), MAX_NAME_LENGTH);
    let name = invisible_chars::escape_unicode(&name);
    match check_definition::<T>(&cleaned.clone().into()) {
        Conformance::Valid => Ok(cleaned),
        Conformance::Repaired(json, defects) if let Ok(repaired) = T::try_from(json.clone()) => {
            let suffix = match defects.len() - 1 {
                0 => String::new(),
                count => format!(", and {count} more that `tercet check` lists"),
            };
            warnings.extend([format!("repaired the {noun} `{name}`: {}{suffix}", defects[0])]);
            Ok(repaired)
        }
        invalid => {
            let defect = invalid.defects().last().map_or_default(Defect::to_string);
            warnings.extend([format!(
                "withheld the {noun} `{name}`, which clients would reject: {defect}"
            )]);
            Err(Reason::Invalid(defect))
        }
    }
}

/// Logs the first `warnings` about the definitions of `server`, and the number of the others.
pub(super) fn log_warnings<'a>(server: &str, mut warnings: impl Iterator<Item = &'a String>) {
    for warning in warnings.by_ref().take(MAX_WARNINGS) {
        tracing::warn!("`{server}`: {warning}.");
    }
    if let count @ 1.. = warnings.count() {
        tracing::warn!("`{server}`: {count} more definitions are invalid. Run `tercet check`.");
    }
}

/// Whether a key or a string in `json` has an invisible character.
pub(super) fn has_invisible_chars(json: &RawJson) -> bool {
    clean_value(json, invisible_chars::remove).is_some()
}

type Cleaner = fn(&str) -> Cow<'_, str>;

/// Returns `json` without invisible characters, or `None` if it contains none.
fn clean_value(json: &RawJson, clean: Cleaner) -> Option<RawJson> {
    if is_printable_ascii(&json.text()) {
        None
    } else if let Some(object) = json.to_object() {
        clean_object(&object, clean).map(Into::into)
    } else if let Some(items) = json.to_array() {
        let clean_item = |item| clean_value(item, invisible_chars::remove);
        let changes = Vec::from_iter(items.iter().map(clean_item));
        changes.iter().find(|change| change.is_some())?;
        Some(changes.into_iter().zip(items).map(|(new, old)| new.unwrap_or(old)).collect())
    } else {
        get_changed_text(clean(&json.as_str()?)).map(Into::into)
    }
}

/// Like [`clean_value`]. `clean` is applied to the keys of `object`.
fn clean_object(object: &RawObject, clean: Cleaner) -> Option<RawObject> {
    let mut keys: HashSet<String> = object.iter().map(|(key, _)| key.into()).collect();
    let mut is_changed = false;
    let members = object.iter().filter_map(|(key, value)| {
        // Escape instead of removing, so that a pattern still matches the same control characters.
        let is_pattern = key == "patternProperties" || key == "pattern" && !value.is_object();
        let cleaner =
            if is_pattern { invisible_chars::escape_json } else { invisible_chars::remove };
        let new_value = clean_value(value, cleaner);
        let new_key = get_changed_text(clean(key));
        is_changed |= new_key.is_some() || new_value.is_some();
        // Drop a cleaned key that collides with another, so that it cannot override that value.
        let is_unique = new_key.as_ref().is_none_or(|key| keys.insert(key.clone()));
        is_unique.then(|| (new_key.unwrap_or(key.into()), new_value.unwrap_or(value.clone())))
    });
    let members = members.collect();
    is_changed.then_some(members)
}

fn get_changed_text(text: Cow<'_, str>) -> Option<String> {
    if let Cow::Owned(text) = text { Some(text) } else { None }
}

/// Whether JSON `text` is printable ASCII, with no `\u`, `\b` or `\f` escape.
fn is_printable_ascii(text: &str) -> bool {
    text.bytes().all(|byte| byte < 0x7f)
        && ["\\u", "\\b", "\\f"].iter().all(|escape| !text.contains(escape))
}
