//! The tools under evaluation, as definitions that cannot be called.

use std::collections::{HashMap, HashSet};

use sha2::{Digest, Sha256};
use tercet::protocol::{Capabilities, Tool};
use tercet::provider::{Catalog, Context, DefinitionList};
use tercet::{Middleware, Provider, RpcError, async_trait, did_you_mean, truncate_text};
use tercet_budget::{Budget, Budgeted};

use super::EvalError;
use super::cases::{Case, MAX_QUOTE_BYTES, build_line_error};

/// A provider that lists tools, and rejects every call.
#[derive(Clone, Default)]
pub(super) struct Snapshot {
    catalog: Catalog,
    instructions: Option<String>,
}

#[async_trait]
impl Provider for Snapshot {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn instructions(&self) -> Option<String> {
        self.instructions.clone()
    }

    async fn catalog(&self, _: &Context) -> Result<Catalog, RpcError> {
        Ok(self.catalog.clone())
    }
}

impl Snapshot {
    /// Copies the tools that a model can reach through `provider`, listed or not.
    pub(super) async fn from_provider(provider: &Budgeted) -> Result<Self, RpcError> {
        let tools = provider.inner().catalog(&Context::default()).await?.tools;
        let visible = tools.iter().filter(|tool| tool.is_visible_to_model());
        Ok(Self { instructions: provider.instructions(), ..Self::default() }.with_tools(visible))
    }

    pub(super) fn tools(&self) -> &DefinitionList<Tool> {
        &self.catalog.tools
    }

    /// Returns the tools of the sources, which excludes the result budget's `read_result`.
    pub(super) fn list_source_tools(&self) -> DefinitionList<Tool> {
        Budget::new(None).plan(self.tools()).searchable_tools().clone()
    }

    /// Returns a copy that also has `tools`.
    pub(super) fn with_tools<'a>(&'a self, tools: impl IntoIterator<Item = &'a Tool>) -> Self {
        let mut snapshot = self.clone();
        snapshot.catalog.tools = self.tools().iter().chain(tools).cloned().collect();
        snapshot
    }

    /// Returns `candidates` in a pseudo-random order that depends only on `seed` and their names.
    ///
    /// It omits each that has the listed name of a tool in this snapshot, or its original name and
    /// its description, since choosing such a copy would not be an error.
    pub(super) fn select_distractors(&self, candidates: &[Tool], seed: u64) -> Vec<Tool> {
        let get_identity = |tool: &Tool| {
            (get_original_name(tool).to_owned(), tool.description().map(String::from))
        };
        let identities: HashSet<_> = self.tools().iter().map(get_identity).collect();
        let mut names: HashSet<_> = self.tools().keys().collect();
        let mut tools = Vec::from_iter(candidates.iter().filter(|tool| {
            tool.is_visible_to_model()
                && !identities.contains(&get_identity(tool))
                && names.insert(tool.name())
        }));
        tools.sort_by_cached_key(|tool| Sha256::digest(format!("{seed}:{}", tool.name())).to_vec());
        tools.into_iter().cloned().collect()
    }
}

fn get_original_name(tool: &Tool) -> &str {
    tool.origin().map_or(tool.name(), |origin| &origin.name)
}

/// Finds tools by the names that a case can use.
pub(super) struct NameIndex<'a> {
    tools: &'a DefinitionList<Tool>,
    /// The listed names for each `SERVER/TOOL` and each original name.
    aliases: HashMap<String, Vec<&'a str>>,
}

impl<'a> NameIndex<'a> {
    pub(super) fn new(tools: &'a DefinitionList<Tool>) -> Self {
        let mut aliases = HashMap::<_, Vec<_>>::new();
        for (tool, origin) in tools.iter().filter_map(|tool| Some((tool, tool.origin()?))) {
            for alias in [format!("{}/{}", origin.server, origin.name), origin.name.clone()] {
                aliases.entry(alias).or_default().push(tool.name());
            }
        }
        Self { tools, aliases }
    }

    /// Replaces the names in `case.expect` with distinct listed names.
    pub(super) fn resolve_expected(&self, case: &mut Case) -> Result<(), EvalError> {
        let names = case.expect.iter().map(|name| self.resolve_name(name.trim(), case.line));
        let (names, mut seen) = (names.collect::<Result<Vec<_>, _>>()?, HashSet::new());
        case.expect = names.into_iter().filter(|name| seen.insert(*name)).map(Into::into).collect();
        Ok(())
    }

    fn resolve_name(&self, name: &str, line: usize) -> Result<&'a str, EvalError> {
        if let Some(tool) = self.tools.find(name) {
            return Ok(tool.name());
        }
        let quoted = truncate_text(name, MAX_QUOTE_BYTES);
        let message = match self.aliases.get(name).map_or(&[][..], Vec::as_slice) {
            [listed_name] => return Ok(listed_name),
            [first, second, ..] => {
                format!("several servers have a tool `{quoted}`. Use `{first}` or `{second}`.")
            }
            [] if self.is_withheld(name) => {
                format!("the tool `{quoted}` is withheld by a filter or a pin.")
            }
            [] => format!("there is no tool `{quoted}`.{}", did_you_mean(name, self.tools.keys())),
        };
        Err(build_line_error(line, &message))
    }

    fn is_withheld(&self, name: &str) -> bool {
        self.tools.iter().filter_map(Tool::origin).any(|origin| {
            let unqualified = name.trim_prefix(&*origin.server).trim_prefix("__").trim_prefix('/');
            origin.withheld_names.iter().any(|withheld| withheld == name || withheld == unqualified)
        })
    }
}
