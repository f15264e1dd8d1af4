//! Compares the current definitions with a saved catalog, as a client written for it sees them.

mod schema;
mod values;
mod variant;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use tercet::provider::{Context, fetch_all_resources};
use tercet::{Provider, RawJson, RpcError, TemplateIndex, did_you_mean};
use tercet_gateway::{Merge, Named, SavedCatalog, SavedServer, ToolRules};

use self::schema::{Direction, compare_schemas};
use crate::finding::{Finding, ItemKind, format_names, truncate_quote};
use crate::rule;
use crate::server::{Definition, Server};

/// The members of a resource that change with its content.
const VOLATILE_MEMBERS: [&str; 2] = ["size", "annotations"];
/// Above this number of added items, a removed item gets no suggestion of its new name.
const MAX_RENAME_CANDIDATES: usize = 100;

/// The tools, resources, templates and prompts of a set of sources, as a client lists them.
#[derive(Debug)]
pub struct Snapshot(Server);

/// One difference between two versions of a definition.
struct Change {
    is_breaking: bool,
    /// The member of the definition that changed. It is empty for the whole definition.
    member: &'static str,
    message: String,
}

impl Change {
    fn new(is_breaking: bool, member: &'static str, message: impl Into<String>) -> Self {
        Self { is_breaking, member, message: message.into() }
    }
}

impl Snapshot {
    /// Lists `provider`, whose name in errors is `label`.
    ///
    /// # Errors
    ///
    /// If a list request fails.
    pub async fn fetch(label: &str, provider: &dyn Provider) -> Result<Self, RpcError> {
        let cx = &Context::default();
        let catalog = provider.catalog(cx).await?;
        let resources = fetch_all_resources(provider, label, cx).await?;
        let lists = SavedCatalog::to_json(&catalog, &resources, None).into_object();
        Ok(Self(Server::new(label, &lists.unwrap_or_default())))
    }

    /// Lists the `servers` of a saved catalog, with the names and URIs that a gateway gives them.
    ///
    /// # Errors
    ///
    /// If a list is too long.
    pub async fn from_saved_servers(
        label: &str,
        servers: Vec<SavedServer>,
    ) -> Result<Self, RpcError> {
        let mut merge = Merge::new();
        for SavedServer { name, catalog, .. } in servers {
            match name {
                Some(name) => merge.add_named(Named::new(name, catalog, ToolRules::default())),
                None => merge.add(label, catalog),
            }
        }
        Self::fetch(label, &*merge.build_lenient().await).await
    }

    /// Reports each change from `baseline` to this snapshot, which is that of `servers`. Removals
    /// are reported only if `is_complete`, since the items of an unreachable server are missing.
    pub fn compare_with(
        &self,
        baseline: &Self,
        servers: &[Server],
        is_complete: bool,
    ) -> Vec<Finding> {
        let owners: HashMap<_, _> = (servers.iter())
            .flat_map(|server| server.definitions.iter().map(move |item| (item, server.label())))
            .map(|(item, label)| ((item.kind, &*item.name), label))
            .collect();
        let find_owner = |kind, name: &str| {
            let prefix = name.split_once("__").map(|(prefix, _)| prefix);
            let only_label = if let [server] = servers { Some(server.label()) } else { None };
            let label = owners.get(&(kind, name)).copied().or(prefix).or(only_label);
            label.unwrap_or(baseline.0.label()).to_owned()
        };
        let templates = self.0.iter_kind(ItemKind::Template);
        let templates = TemplateIndex::from_texts(templates.map(Definition::key));

        let mut findings = Vec::new();
        for kind in [ItemKind::Tool, ItemKind::Prompt, ItemKind::Template, ItemKind::Resource] {
            let pairs = pair_definitions(&baseline.0, &self.0, kind);
            let added = pairs.iter().filter(|(old, _)| old.is_none()).filter_map(|(_, new)| *new);
            let mut added = Vec::from_iter(added.map(Definition::key));
            if kind == ItemKind::Resource || added.len() > MAX_RENAME_CANDIDATES {
                added.clear();
            }
            for &(old, new) in &pairs {
                let (item, changes) = match (old, new) {
                    (Some(old), Some(new)) => (new, compare_definitions(old, new)),
                    (None, Some(new)) => (new, vec![Change::new(false, "", "It is new")]),
                    (Some(old), None) if is_complete => {
                        (old, vec![describe_removal(old, &added, &templates)])
                    }
                    _ => continue,
                };
                for Change { is_breaking, member, message } in changes {
                    let rule =
                        if is_breaking { &rule::BREAKING_CHANGE } else { &rule::COMPATIBLE_CHANGE };
                    let versions = [old, new].map(|item| item.map(|item| item.raw.clone()));
                    let subject = versions.map(|raw| raw.unwrap_or(RawJson::EMPTY_OBJECT));
                    let finding = Finding::new(
                        rule,
                        &find_owner(kind, item.key()),
                        kind,
                        item.key(),
                        message,
                    );
                    let finding = Finding { subject: RawJson::from_iter(subject), ..finding };
                    findings.push(finding.with_path(member));
                }
            }
        }
        findings
    }
}

/// The old and the new version of one item.
type Versions<'a> = (Option<&'a Definition>, Option<&'a Definition>);

/// Pairs the items of `kind` by key, and then the remaining templates by their path.
fn pair_definitions<'a>(old: &'a Server, new: &'a Server, kind: ItemKind) -> Vec<Versions<'a>> {
    let mut by_key = BTreeMap::<_, Versions<'_>>::new();
    old.iter_kind(kind).for_each(|item| by_key.entry(item.key()).or_default().0 = Some(item));
    new.iter_kind(kind).for_each(|item| by_key.entry(item.key()).or_default().1 = Some(item));
    let (mut pairs, mut indexes_by_path) = (Vec::<Versions<'_>>::new(), HashMap::new());
    for (key, (old, new)) in by_key {
        if kind == ItemKind::Template && (old.is_none() || new.is_none()) {
            let path = split_template(key).0;
            if let Some(index) = indexes_by_path.remove(&(path.clone(), old.is_none())) {
                let pair: &mut Versions<'_> = &mut pairs[index];
                *pair = (pair.0.or(old), pair.1.or(new));
                continue;
            }
            indexes_by_path.insert((path, old.is_some()), pairs.len());
        }
        pairs.push((old, new));
    }
    pairs
}

/// Returns `template` without its query and the names of its variables, and its query variables.
fn split_template(template: &str) -> (String, BTreeSet<&str>) {
    let (mut path, mut query_variables) = (String::new(), BTreeSet::new());
    for part in template.split_inclusive('}') {
        let (literal, expression) = part.split_once('{').unwrap_or((part, ""));
        path += literal;
        match expression.strip_prefix(['?', '&']) {
            Some(names) => query_variables.extend(names.trim_suffix('}').split(',')),
            // A variable after `;` has its name in the URI.
            None if expression.starts_with(';') => path += expression,
            None => path.extend(expression.chars().filter(|c| !c.is_alphanumeric() && *c != '_')),
        }
    }
    (path, query_variables)
}

fn describe_removal(item: &Definition, added: &[&str], templates: &TemplateIndex) -> Change {
    let is_readable = item.kind == ItemKind::Resource && templates.find_match(item.key()).is_some();
    if is_readable {
        return Change::new(false, "", "It is no longer listed, but a template matches its URI");
    }
    let message = match did_you_mean(item.key(), added).split('`').nth(1) {
        Some(name) => format!("It was removed, or renamed to `{name}`"),
        None => "It was removed".into(),
    };
    Change::new(true, "", message)
}

fn compare_definitions(old: &Definition, new: &Definition) -> Vec<Change> {
    if old.json == new.json {
        return Vec::new();
    }
    let mut changes = match new.kind {
        ItemKind::Tool => compare_tools(old, new),
        ItemKind::Prompt => compare_arguments(&old.json, &new.json),
        ItemKind::Template => compare_templates(old.key(), new.key()),
        _ => Vec::new(),
    };
    if let Some(old_type) = old.json["mimeType"].as_str()
        && let Some(new_type) = new.json["mimeType"].as_str()
        && old_type.split(';').next() != new_type.split(';').next()
    {
        let [old_type, new_type] = [old_type, new_type].map(truncate_quote);
        let message = format!("Its MIME type was `{old_type}` and is now `{new_type}`");
        changes.push(Change::new(true, "mimeType", message));
    }

    let members = [old, new].into_iter().filter_map(|item| item.json.as_object()).flatten();
    let mut members = BTreeSet::from_iter(members.map(|(member, _)| member.as_str()));
    members.retain(|member| {
        normalize_member(member, &old.json[member]) != normalize_member(member, &new.json[member])
            && !(new.kind == ItemKind::Resource && VOLATILE_MEMBERS.contains(member))
            && changes.iter().all(|change| change.member != *member)
    });
    if !members.is_empty() {
        let message = format!("Its {} changed", format_names(&Vec::from_iter(members)));
        changes.push(Change::new(false, "", message));
    }
    changes
}

/// Returns `value` with the arrays sorted whose order has no meaning, if `member` is a schema.
fn normalize_member(member: &str, value: &Value) -> Value {
    let mut value = value.clone();
    if member.ends_with("Schema") {
        tercet::schema::visit_subschemas(&mut value, &mut |schema| {
            for keyword in ["required", "enum", "type"] {
                if let Some(items) = schema.get_mut(keyword).and_then(Value::as_array_mut) {
                    items.sort_by_cached_key(Value::to_string);
                }
            }
        });
    }
    value
}

fn compare_tools(old: &Definition, new: &Definition) -> Vec<Change> {
    let mut changes = compare_schemas(old.input_schema(), new.input_schema(), Direction::Input);
    match (&old.json["outputSchema"], &new.json["outputSchema"]) {
        (Value::Null, Value::Null) => {}
        (Value::Null, _) => {
            changes.push(Change::new(false, "outputSchema", "It now has an output schema"))
        }
        (_, Value::Null) => {
            changes.push(Change::new(true, "outputSchema", "It no longer has an output schema"));
        }
        (old, new) => changes.extend(compare_schemas(old, new, Direction::Output)),
    }
    // Hosts and users approve a tool by these hints. The defaults are those of the specification.
    let is_read_only = |tool: &Definition| tool.get_hint("readOnlyHint") == Some(true);
    let is_destructive =
        |tool: &Definition| !is_read_only(tool) && tool.get_hint("destructiveHint") != Some(false);
    if is_read_only(old) && !is_read_only(new) {
        changes.push(Change::new(true, "annotations", "It is no longer read-only"));
    } else if !is_destructive(old) && is_destructive(new) {
        changes.push(Change::new(true, "annotations", "It can now be destructive"));
    }
    changes
}

fn compare_arguments(old_prompt: &Value, new_prompt: &Value) -> Vec<Change> {
    fn collect_arguments(prompt: &Value) -> BTreeMap<&str, bool> {
        let arguments = prompt["arguments"].as_array().into_iter().flatten();
        arguments
            .filter_map(|item| Some((item["name"].as_str()?, item["required"] == true)))
            .collect()
    }
    let (old, new) = (collect_arguments(old_prompt), collect_arguments(new_prompt));
    let names = BTreeSet::from_iter(old.keys().chain(new.keys()));
    let describe_argument = |name: &&str| {
        let (is_breaking, predicate) = match (old.get(name), new.get(name)) {
            (_, None) => (true, "was removed"),
            (None, Some(true)) => (true, "is new and required"),
            (None, Some(false)) => (false, "is new"),
            (Some(false), Some(true)) => (true, "is now required"),
            (Some(true), Some(false)) => (false, "is no longer required"),
            _ => return None,
        };
        let message = format!("The argument `{}` {predicate}", truncate_quote(name));
        Some(Change::new(is_breaking, "arguments", message))
    };
    names.into_iter().filter_map(describe_argument).collect()
}

fn compare_templates(old: &str, new: &str) -> Vec<Change> {
    let is_breaking = !split_template(old).1.is_subset(&split_template(new).1);
    let message = format!("It was `{}`", truncate_quote(old));
    Vec::from_iter((old != new).then(|| Change::new(is_breaking, "uriTemplate", message)))
}
