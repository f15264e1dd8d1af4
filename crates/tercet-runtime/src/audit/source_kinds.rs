//! Finds the part of the configuration that each audited definition comes from.

use std::collections::HashMap;

use tercet_check::{EntryBody, ItemKind, SourceKind};
use tercet_config::Config;

use crate::inspection::{InspectedServer, ServerState};

const DATABASE_TOOLS: [&str; 3] =
    [tercet_sql::QUERY_TOOL_NAME, tercet_sql::SCHEMA_TOOL_NAME, tercet_display::DISPLAY_TOOL_NAME];
const RESOURCE_TOOLS: [&str; 2] = ["list_resources", "read_resource"];
/// The keys of an entry that expose it, with the kind of definition that each can give.
const TRIGGERS: [(&str, ItemKind); 4] = [
    ("tool", ItemKind::Tool),
    ("prompt", ItemKind::Prompt),
    ("resource", ItemKind::Resource),
    ("resource", ItemKind::Template),
];
const BODIES: [(&str, EntryBody); 3] =
    [("sql", EntryBody::Sql), ("http", EntryBody::Http), ("command", EntryBody::Command)];

pub(super) fn get_server_kind(config: &Config, server: &InspectedServer) -> SourceKind {
    let name = server.info.label.clone();
    let is_api = config.apis.iter().any(|api| api.name == name);
    match (&server.state, &server.info.file) {
        (ServerState::Saved(_), Some(_)) if is_api => SourceKind::ConfiguredApi(name),
        (ServerState::Saved(_), None) if is_api => SourceKind::UnnamedApi,
        (ServerState::Saved(_), _) => SourceKind::SavedCatalog,
        (_, None) => SourceKind::UnnamedServer,
        (_, Some(path)) if config.host_files.iter().any(|file| file.path() == path) => {
            SourceKind::ImportedServer(name)
        }
        (_, Some(_)) => SourceKind::ConfiguredServer(name),
    }
}

/// Returns the source of the built-in definitions that `config` can give, by kind and name or URI.
pub(super) fn index_builtin_kinds(config: &Config) -> HashMap<(ItemKind, &str), SourceKind> {
    let has_files = (config.directories.iter())
        .any(|directory| config.resources_as_tools || directory.settings.resources_as_tools);
    let mut kinds = HashMap::new();
    kinds.extend(DATABASE_TOOLS.map(|name| ((ItemKind::Tool, name), SourceKind::Database)));
    let resource_kind = SourceKind::ResourceTools { has_files };
    kinds.extend(RESOURCE_TOOLS.map(|name| ((ItemKind::Tool, name), resource_kind.clone())));

    let tables = config.entries.iter().filter_map(|section| section.to_json().as_object());
    for (name, entry) in tables.flatten() {
        let body = BODIES.into_iter().find(|(key, _)| entry.get(key).is_some());
        let source =
            SourceKind::Entry(name.clone(), body.map_or(EntryBody::Text, |(_, body)| body));
        for (key, kind) in TRIGGERS {
            kinds.extend(entry[key].as_str().map(|value| ((kind, value), source.clone())));
        }
    }
    kinds
}
