//! Decides which tools are listed.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use tercet::matches_glob;
use tercet::protocol::Tool;
use tercet::provider::DefinitionList;

use crate::meta_tools::{self, MetaTool, is_result_tool};
use crate::settings::Budget;
use crate::slim::slim_tool;
use crate::taxonomy::Taxonomy;
use crate::tokens;

/// The limit on the overview of the taxonomy in the description of `search_tools`.
const MAX_OVERVIEW_TOKENS: usize = 500;
/// An upper bound on the tokens that separate two tools in a list.
const SEPARATOR_TOKENS: usize = 2;
/// A lower bound on the cost of a tool.
const MIN_TOOL_TOKENS: usize = 12;
/// After this many candidates have not fit, the remaining ones are not counted.
const MAX_OVERSIZED_TOOLS: usize = 50;

/// The result of applying a [`Budget`] to a list of tools.
pub struct Plan {
    /// The tools that a search can find, listed or not.
    pub(crate) searchable_tools: DefinitionList<Tool>,
    listed_tools: DefinitionList<Tool>,
    hidden_count: usize,
    budget: Budget,
    taxonomy: OnceLock<Taxonomy>,
}

impl Plan {
    /// The list that a host receives: slimmed tools and, over the budget, the meta-tools.
    ///
    /// It includes the tools that are not visible to the model, which cost no tokens.
    pub fn listed_tools(&self) -> &DefinitionList<Tool> {
        &self.listed_tools
    }

    /// The tools that a search can find, listed or not.
    pub fn searchable_tools(&self) -> &DefinitionList<Tool> {
        &self.searchable_tools
    }

    /// The number of tools that are not listed.
    pub fn hidden_count(&self) -> usize {
        self.hidden_count
    }

    /// Returns the tool `name`, if `call_tool` can call it.
    pub(crate) fn find_callable_tool(&self, name: &str) -> Option<&Tool> {
        let find_result_tool = || self.listed_tools.find(name).filter(|tool| is_result_tool(tool));
        self.searchable_tools.find(name).or_else(find_result_tool)
    }

    pub(crate) fn taxonomy(&self) -> &Taxonomy {
        self.taxonomy.get_or_init(|| Taxonomy::new(&self.searchable_tools, &self.budget))
    }

    /// Hides tools until the list fits in `limit`, and returns that list with the meta-tools.
    fn hide_tools(&mut self, tools: &[Tool], limit: usize, supports_apps: bool) -> Vec<Tool> {
        let searchable = &self.searchable_tools;
        let mut required = vec![meta_tools::declare_call_tool()];
        required.extend(tools.iter().filter(|tool| is_result_tool(tool)).cloned());
        let read_only_call_tool = (searchable.iter().any(Tool::is_known_read_only))
            .then(meta_tools::declare_read_only_call_tool);
        let required_cost: usize = required.iter().chain(&read_only_call_tool).map(get_cost).sum();
        let available = limit.saturating_sub(required_cost);
        let overview_tokens = MAX_OVERVIEW_TOKENS
            .min(available.saturating_sub(get_cost(&meta_tools::declare_search_tool(""))) / 2);
        let declare_search_tool = |is_hidden: &dyn Fn(usize) -> bool| {
            meta_tools::declare_search_tool(
                &self.taxonomy().format_overview(overview_tokens, is_hidden),
            )
        };
        let search_tool = declare_search_tool(&|_| true);

        let remaining_tokens = available.saturating_sub(get_cost(&search_tool));
        let mut selection = Selection { tools: BTreeMap::new(), remaining_tokens };
        if supports_apps {
            // A host renders a view only for a listed tool, so these tools can exceed the budget.
            let allowance = remaining_tokens.max(Budget::DEFAULT_TOKENS);
            selection.remaining_tokens = allowance;
            selection.add_tools(searchable.iter().filter(|tool| tool.view_uri().is_some()));
            let spent_tokens = allowance - selection.remaining_tokens;
            selection.remaining_tokens = remaining_tokens.saturating_sub(spent_tokens);
        }
        selection.add_tools(self.budget.direct.iter().flat_map(|pattern| {
            searchable.iter().filter(move |tool| matches_glob(pattern, tool.name()))
        }));
        selection.add_tools(searchable.iter().filter(|tool| tool.origin().is_none()));
        selection.add_cheapest_servers(searchable);

        let is_hidden = |index: usize| !selection.tools.contains_key(searchable[index].name());
        let hidden = Vec::from_iter((0..searchable.len()).filter(|&index| is_hidden(index)));
        let needs_read_only = hidden.iter().any(|&index| searchable[index].is_known_read_only());
        required.extend(read_only_call_tool.filter(|_| needs_read_only));
        // An overview of fewer headings can include their descriptions, and so cost more.
        required.extend(
            [declare_search_tool(&is_hidden), search_tool].into_iter().min_by_key(get_cost),
        );
        self.hidden_count = hidden.len();
        required.into_iter().chain(selection.tools.into_values()).collect()
    }
}

impl Budget {
    /// Decides which of `tools` are listed. The result is deterministic, byte for byte.
    pub fn plan(&self, tools: &DefinitionList<Tool>) -> Plan {
        self.plan_for_host(tools, false)
    }

    /// Like [`plan`](Self::plan), but the tools with views stay listed if the host `supports_apps`.
    pub fn plan_for_host(&self, tools: &DefinitionList<Tool>, supports_apps: bool) -> Plan {
        let (visible, app_only): (Vec<_>, Vec<_>) =
            tools.iter().cloned().partition(Tool::is_visible_to_model);
        let mut plan = Plan {
            searchable_tools: visible
                .iter()
                .filter(|tool| !is_result_tool(tool))
                .cloned()
                .collect(),
            listed_tools: tools.clone(),
            hidden_count: 0,
            budget: self.clone(),
            taxonomy: OnceLock::new(),
        };
        let Some(limit) = self.tokens else { return plan };
        if !tokens::fits_limit(visible.iter().map(slim_tool), limit) {
            let listed = plan.hide_tools(&visible, limit, supports_apps);
            if plan.hidden_count > 0 {
                let app_only = app_only.into_iter().filter(|tool| !has_meta_tool_name(tool));
                plan.listed_tools = listed.into_iter().chain(app_only).collect();
                return plan;
            }
        }
        plan.listed_tools = visible.iter().map(slim_tool).chain(app_only).collect();
        plan
    }
}

/// The slimmed tools that stay listed over the budget, by name.
struct Selection<'a> {
    tools: BTreeMap<&'a str, Tool>,
    remaining_tokens: usize,
}

impl<'a> Selection<'a> {
    fn can_add(&self, tool: &Tool) -> bool {
        !self.tools.contains_key(tool.name()) && !has_meta_tool_name(tool)
    }

    /// Adds each of `candidates` that fits, in order.
    fn add_tools(&mut self, candidates: impl Iterator<Item = &'a Tool>) {
        let mut oversized_count = 0;
        for tool in candidates {
            if oversized_count == MAX_OVERSIZED_TOOLS || !self.can_add(tool) {
                continue;
            }
            let slimmed = slim_tool(tool);
            match self.remaining_tokens.checked_sub(get_cost(&slimmed)) {
                Some(remaining_tokens) => {
                    self.remaining_tokens = remaining_tokens;
                    self.tools.insert(tool.name(), slimmed);
                }
                None => oversized_count += 1,
            }
        }
    }

    /// Adds whole servers, the cheapest first, as far as they fit. Adds none if fewer than a third
    /// of `all_tools` would then be listed, since the model must search for most tasks anyway.
    fn add_cheapest_servers(&mut self, all_tools: &'a [Tool]) {
        let missing_count = all_tools.len().div_ceil(3).saturating_sub(self.tools.len());
        // This saves counting the tokens of thousands of tools.
        if missing_count * MIN_TOOL_TOKENS > self.remaining_tokens {
            return;
        }
        let mut servers: BTreeMap<&str, Vec<&Tool>> = BTreeMap::new();
        for tool in all_tools.iter().filter(|tool| self.can_add(tool)) {
            if let Some(origin) = tool.origin() {
                servers.entry(&origin.server).or_default().push(tool);
            }
        }
        let mut servers = Vec::from_iter(servers.into_values().filter_map(|tools| {
            let mut costs = tools.iter().map(|tool| get_cost(&slim_tool(tool)));
            let unspent_tokens = costs.try_fold(self.remaining_tokens, usize::checked_sub)?;
            Some((self.remaining_tokens - unspent_tokens, tools))
        }));
        servers.sort_by_key(|(cost, _)| *cost);

        let (mut added, mut remaining_tokens) = (Vec::new(), self.remaining_tokens);
        for (cost, tools) in servers {
            let Some(unspent_tokens) = remaining_tokens.checked_sub(cost) else { break };
            remaining_tokens = unspent_tokens;
            added.extend(tools);
        }
        if added.len() >= missing_count {
            self.remaining_tokens = remaining_tokens;
            self.tools.extend(added.into_iter().map(|tool| (tool.name(), slim_tool(tool))));
        }
    }
}

fn has_meta_tool_name(tool: &Tool) -> bool {
    MetaTool::from_name(tool.name()).is_some()
}

/// Returns an upper bound on the tokens that `tool` adds to a list.
fn get_cost(tool: &Tool) -> usize {
    tokens::count_tool(tool) + SEPARATOR_TOKENS
}
