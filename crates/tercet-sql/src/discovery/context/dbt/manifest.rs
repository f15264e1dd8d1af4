//! The parts of dbt's `manifest.json` that are imported.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::discovery::context::file::FileError;

/// A manifest. Each map is keyed by unique id.
#[derive(Deserialize)]
pub(crate) struct Manifest {
    metadata: Metadata,
    #[serde(default)]
    pub(super) nodes: BTreeMap<String, Node>,
    #[serde(default)]
    sources: BTreeMap<String, Node>,
    /// Untyped, because the format of metrics differs between versions of dbt.
    #[serde(default)]
    pub(super) metrics: BTreeMap<String, Value>,
    #[serde(default)]
    pub(super) semantic_models: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct Metadata {
    dbt_schema_version: String,
}

/// A model, a seed, a snapshot, a source or a test.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Node {
    resource_type: String,
    name: String,
    alias: Option<String>,
    identifier: Option<String>,
    config: Option<NodeConfig>,
    depends_on: Option<Dependencies>,
    pub(super) schema: Option<String>,
    pub(super) description: Option<String>,
    pub(super) columns: BTreeMap<String, NodeColumn>,
    pub(super) test_metadata: Option<TestMetadata>,
    pub(super) attached_node: Option<String>,
    pub(super) column_name: Option<String>,
}

#[derive(Deserialize)]
struct NodeConfig {
    materialized: Option<String>,
}

#[derive(Deserialize)]
struct Dependencies {
    #[serde(default)]
    nodes: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct NodeColumn {
    pub(super) description: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TestMetadata {
    pub(super) name: String,
    pub(super) kwargs: Value,
}

impl Node {
    pub(super) fn get_table_name(&self) -> &str {
        self.alias.as_ref().or(self.identifier.as_ref()).unwrap_or(&self.name)
    }

    fn is_relation(&self) -> bool {
        let materialization = self.config.as_ref().and_then(|config| config.materialized.as_ref());
        matches!(&*self.resource_type, "model" | "seed" | "snapshot" | "source")
            && materialization.is_none_or(|name| name != "ephemeral")
    }
}

impl Manifest {
    pub(in crate::discovery::context) fn parse(json: &str) -> Result<Self, FileError> {
        let manifest: Self = serde_json::from_str(json)?;
        match manifest.metadata.dbt_schema_version.contains("/manifest/") {
            true => Ok(manifest),
            false => Err(FileError::OtherArtifact(manifest.metadata.dbt_schema_version)),
        }
    }

    /// Returns the id and the node of each table and view, with sources last.
    pub(super) fn iter_relations(&self) -> impl Iterator<Item = (&str, &Node)> {
        let nodes = self.nodes.iter().chain(&self.sources);
        nodes.filter(|(_, node)| node.is_relation()).map(|(id, node)| (&**id, node))
    }

    /// Returns the id of the dependency of `test` that `call` names with `ref` or `source`.
    pub(super) fn resolve_reference<'a>(&self, test: &'a Node, call: &Value) -> Option<&'a str> {
        let call = call.as_str()?;
        let nodes = if call.contains("source(") { &self.sources } else { &self.nodes };
        let dependencies = &test.depends_on.as_ref()?.nodes;
        // The name follows that of the source or the package.
        let id = call.rsplit(['\'', '"']).find_map(|argument| {
            dependencies.iter().find(|id| nodes.get(*id).is_some_and(|node| node.name == argument))
        });
        id.map(String::as_str)
    }
}
