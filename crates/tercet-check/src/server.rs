//! The input of a check: a server's definitions as it sent them, and observations of its behavior.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;

use serde_json::Value;
use tercet::protocol::Tool;
use tercet::{RawJson, RawObject};

use crate::finding::{Finding, ItemKind};
use crate::rule::Rule;
use crate::source::SourceKind;
use crate::words::get_first_sentence;

/// One server to check.
#[derive(Debug, Default)]
pub struct Server {
    pub(crate) label: Arc<str>,
    /// The prefix of its tools and prompts.
    pub(crate) namespace: Option<String>,
    source: SourceKind,
    pub(crate) lists: RawObject,
    pub(crate) definitions: Vec<Definition>,
    /// Its tools as a model receives them.
    pub(crate) exposed_tools: Vec<Tool>,
    pub(crate) stdout_noise: Vec<String>,
    /// Later listings, each with a phrase for its interval, such as "between two starts".
    pub(crate) later_lists: Vec<(&'static str, RawObject)>,
}

/// An item of a list, valid or not, or a server's instructions.
#[derive(Debug)]
pub(crate) struct Definition {
    server_label: Arc<str>,
    pub(crate) kind: ItemKind,
    /// Its name or URI as the server sent it, if it has one.
    pub(crate) key: Option<String>,
    /// Its name in reports.
    pub(crate) name: String,
    pub(crate) raw: RawJson,
    /// `null` if `raw` is nested too deeply or contains an unpaired surrogate.
    pub(crate) json: Value,
    pub(crate) source: SourceKind,
    /// The description that a model receives in place of the server's.
    description_override: Option<String>,
    /// For a skill, the error of the first file that could not be read or verified.
    pub(crate) read_error: Option<String>,
}

impl Server {
    /// Creates a server with `label` as its name in reports, whose tools have no prefix.
    /// `lists` has the format of a saved catalog.
    pub fn new(label: &str, lists: &RawObject) -> Self {
        let label = Arc::<str>::from(label);
        let mut definitions = Vec::new();
        let mut add_definition =
            |kind, key, name, raw| definitions.push(Definition::new(&label, kind, key, name, raw));
        for (kind, list, key_member) in ItemKind::LISTS {
            for (index, (key, raw)) in parse_list(lists, list, key_member).into_iter().enumerate() {
                let name = key.clone().unwrap_or_else(|| format!("{list}[{index}]"));
                add_definition(kind, key, name, raw);
            }
        }
        if let Some(text) = lists.get_non_null("instructions") {
            add_definition(ItemKind::Instructions, None, label.to_string(), text.clone());
        }
        let mut names = HashSet::new();
        let exposed_tools = (definitions.iter().filter(|item| item.kind == ItemKind::Tool))
            .filter_map(|tool| Tool::try_from(tool.raw.clone()).ok())
            .filter(|tool| names.insert(tool.name().to_owned()))
            .collect();
        Self { label, lists: lists.clone(), definitions, exposed_tools, ..Self::default() }
    }

    /// Prefixes the names of its tools and prompts, as `NAMESPACE__NAME`.
    #[must_use]
    pub fn with_namespace(mut self, namespace: &str) -> Self {
        for definition in &mut self.definitions {
            if matches!(definition.kind, ItemKind::Tool | ItemKind::Prompt) {
                definition.name = format!("{namespace}__{}", definition.name);
            }
        }
        for tool in &mut self.exposed_tools {
            *tool = tool.clone().with("name", format!("{namespace}__{}", tool.name()));
        }
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Sets the source of the server and of each definition, which determines the fixes.
    #[must_use]
    pub fn with_source(mut self, source: SourceKind) -> Self {
        self.definitions.iter_mut().for_each(|item| item.source = source.clone());
        Self { source, ..self }
    }

    /// Sets the source of each definition for whose kind and name or URI `find_source` returns one.
    #[must_use]
    pub fn with_item_sources(
        mut self,
        find_source: impl Fn(ItemKind, &str) -> Option<SourceKind>,
    ) -> Self {
        for item in &mut self.definitions {
            if let Some(source) = find_source(item.kind, item.key()) {
                item.source = source;
            }
        }
        self
    }

    /// Sets its tools as a model receives them, after filters and overrides. The cost is that of
    /// `tools`, findings use their names, and the design rules read their descriptions.
    #[must_use]
    pub fn with_exposed_tools(mut self, tools: Vec<Tool>) -> Self {
        let by_key: HashMap<_, _> =
            tools.iter().filter_map(|tool| Some((&tool.origin()?.name, tool))).collect();
        for tool in self.definitions.iter_mut().filter(|item| item.kind == ItemKind::Tool) {
            if let Some(&exposed) = tool.key.as_ref().and_then(|key| by_key.get(key)) {
                tool.name = exposed.name().into();
                let description = exposed.description().filter(|text| *text != tool.description());
                tool.description_override = description.map(Into::into);
            }
        }
        Self { exposed_tools: tools, ..self }
    }

    /// Excludes the tools in `names` from the rules and the probes.
    #[must_use]
    pub fn without_tools(mut self, names: &HashSet<&str>) -> Self {
        self.definitions.retain(|item| {
            item.kind != ItemKind::Tool
                || item.key.as_deref().is_none_or(|key| !names.contains(key))
        });
        self
    }

    /// Records the `lines` on its standard output that were not protocol messages.
    pub fn record_stdout_noise(&mut self, lines: Vec<String>) {
        self.stdout_noise = lines;
    }

    /// Records another listing on the same connection.
    pub fn record_relisting(&mut self, lists: RawObject) {
        self.later_lists.push(("between two listings", lists));
    }

    /// Records a listing after a restart, or on a new connection.
    pub fn record_restart(&mut self, lists: RawObject) {
        self.later_lists.push(("between two starts", lists));
    }

    /// Its name in reports.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Whether the server rejected the request for any list.
    pub fn has_list_error(&self) -> bool {
        self.lists.get("refused").is_some()
    }

    /// Returns the server's error message, if it rejected the request for `list`.
    pub(crate) fn get_list_error(&self, list: &str) -> Option<String> {
        Some(self.lists.get("refused")?.get(list)?.as_str()?.into_owned())
    }

    pub(crate) fn record_list_error(&mut self, list: &'static str, message: &str) {
        let errors = self.lists.get("refused").and_then(RawJson::to_object).unwrap_or_default();
        self.lists.insert("refused", errors.with(list, message));
    }

    pub(crate) fn iter_kind(&self, kind: ItemKind) -> impl Iterator<Item = &Definition> {
        self.definitions.iter().filter(move |definition| definition.kind == kind)
    }

    /// Iterates over the tools that have a name and can be decoded.
    pub(crate) fn iter_tools(&self) -> impl Iterator<Item = &Definition> {
        self.iter_kind(ItemKind::Tool).filter(|tool| tool.key.is_some() && tool.json.is_object())
    }

    /// Builds a finding for the whole server. Its waiver expires when a tool, template or prompt is
    /// added or removed.
    pub(crate) fn build_finding(&self, rule: &'static Rule, message: impl Display) -> Finding {
        let definitions = self.definitions.iter().filter(|item| !item.kind.is_data());
        let mut keys: Vec<_> = definitions.map(Definition::key).collect();
        keys.sort_unstable();
        let subject = RawJson::from_iter(self.namespace.as_deref().into_iter().chain(keys));
        Finding {
            subject,
            fix: self.source.build_fix(rule, false),
            ..Finding::new(rule, &self.label, ItemKind::Server, &self.label, message)
        }
    }
}

/// An item of a list, with its key if it has one.
pub(crate) type ListItem = (Option<String>, RawJson);

pub(crate) fn parse_list(lists: &RawObject, list: &str, key_member: &str) -> Vec<ListItem> {
    let items = lists.get(list).and_then(RawJson::to_array).unwrap_or_default();
    let get_key = |item: &RawJson| Some(item.get(key_member)?.as_str()?.into_owned());
    items.into_iter().map(|item| (get_key(&item), item)).collect()
}

impl Definition {
    pub(crate) fn new(
        server_label: &Arc<str>,
        kind: ItemKind,
        key: Option<String>,
        name: String,
        raw: RawJson,
    ) -> Self {
        let (server_label, json) = (server_label.clone(), raw.decode().unwrap_or_default());
        let (source, description_override, read_error) = Default::default();
        Self { server_label, kind, key, name, raw, json, source, description_override, read_error }
    }

    pub(crate) fn build_finding(&self, rule: &'static Rule, message: impl Display) -> Finding {
        let finding = Finding::new(rule, &self.server_label, self.kind, &self.name, message);
        let fix = self.source.build_fix(rule, self.kind == ItemKind::Tool);
        Finding { subject: self.raw.clone(), fix, ..finding }
    }

    pub(crate) fn key(&self) -> &str {
        self.key.as_deref().unwrap_or_default()
    }

    /// Its description or, for instructions, their text. Empty if it is missing.
    pub(crate) fn description(&self) -> &str {
        self.json.as_str().or(self.json["description"].as_str()).unwrap_or_default()
    }

    /// The description that a model receives, which the configuration can override.
    pub(crate) fn exposed_description(&self) -> &str {
        self.description_override.as_deref().unwrap_or(self.description())
    }

    pub(crate) fn first_sentence(&self) -> &str {
        get_first_sentence(self.description())
    }

    pub(crate) fn input_schema(&self) -> &Value {
        &self.json["inputSchema"]
    }

    /// Iterates over the names and schemas of the properties at the root of the input schema.
    pub(crate) fn iter_parameters(&self) -> impl Iterator<Item = (&str, &Value)> {
        let properties = self.input_schema()["properties"].as_object();
        properties.into_iter().flatten().map(|(name, schema)| (name.as_str(), schema))
    }

    pub(crate) fn iter_required(&self) -> impl Iterator<Item = &str> {
        self.input_schema()["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    pub(crate) fn get_hint(&self, name: &str) -> Option<bool> {
        self.json["annotations"][name].as_bool()
    }
}
