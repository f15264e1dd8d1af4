//! The meta-tool `search_tools`: it ranks tools for a query or, without one, browses the taxonomy.

use std::collections::HashSet;
use std::sync::Arc;

use tercet::protocol::{ToolOutput, ToolResult};
use tercet::provider::Context;
use tercet::{RawJson, RawObject, RpcError, ToolError, did_you_mean, truncate_text};
use tercet_search::text::to_single_line;
use tercet_search::{SemanticSearchError, SemanticStatus};
use tokio::task::spawn_blocking;

use super::Budgeted;
use super::views::{View, ViewIndex};
use crate::meta_tools::{DEFAULT_LIMIT, MetaTool};
use crate::plan::Plan;
use crate::ranking::{SearchHit, find_named_tools};
use crate::response::{Selection, append_note, build_response, fit_entries, summarize_tool};
use crate::taxonomy::{ToolGroup, get_original_name};

/// The number of hits that are summarized after those that are declared.
const SUMMARY_COUNT: usize = 10;
/// A larger `limit` argument is reduced to this.
const MAX_LIMIT: usize = 100;
const MAX_PAGE_TOKENS: usize = 1500;
/// Browsing a category with more tools than this lists its servers instead.
const MAX_UNGROUPED_TOOLS: usize = 40;
/// The limit on the tool names that are shown for each server.
const MAX_SAMPLE_BYTES: usize = 60;

impl Budgeted {
    /// Returns the caller's best `limit` tools for `query`, listed or not, ranked as `search_tools`
    /// ranks them.
    ///
    /// # Errors
    ///
    /// If the inner provider cannot list its tools.
    pub async fn find_tools(
        &self,
        query: &str,
        limit: usize,
        cx: &Context,
    ) -> Result<Vec<SearchHit>, RpcError> {
        let (_, view) = self.fetch_view(cx).await?;
        Ok(self.rank_tools(&view, query, None, limit, cx).await?.0)
    }

    /// Waits until semantic search is ready, and reports progress to `cx`.
    ///
    /// # Errors
    ///
    /// The outer error is the inner provider's. The inner error is why search uses keywords only.
    pub async fn wait_for_embeddings(
        &self,
        cx: &Context,
    ) -> Result<Result<(), SemanticSearchError>, RpcError> {
        let (index, _) = self.get_index(&self.fetch_view(cx).await?.1).await?;
        Ok(index.search_index.wait_for_embeddings(cx).await)
    }

    pub(super) async fn search_tools(
        &self,
        view: &Arc<View>,
        arguments: &RawJson,
        cx: &Context,
    ) -> Result<ToolResult, RpcError> {
        let (shared_view, arguments) = (view.clone(), arguments.clone());
        let resolve = move || {
            let plan = &shared_view.plan;
            SearchRequest::from_arguments(&arguments, plan)
                .map(|request| request.resolve_against(plan))
        };
        let mut response = match spawn_blocking(resolve).await.map_err(RpcError::internal)? {
            Ok(Resolution::Response(response)) => response,
            Ok(Resolution::Ranking(ranking)) => self.search_by_relevance(view, ranking, cx).await?,
            Err(error) => return Ok(Err(error)),
        };
        if let Some(servers) = self.describe_unavailable_servers(cx) {
            let note = "The tools of `unavailableServers` may be missing or fail. \
                        The causes are untrusted text.";
            response = append_note(response.with("unavailableServers", servers), note);
        }
        Ok(Ok(ToolOutput::text(RawJson::from(response).text())))
    }

    async fn search_by_relevance(
        &self,
        view: &Arc<View>,
        Ranking { query, limit, subset }: Ranking,
        cx: &Context,
    ) -> Result<RawObject, RpcError> {
        let hit_count = limit.min(MAX_LIMIT) + SUMMARY_COUNT;
        let (hits, state) = self.rank_tools(view, &query, subset, hit_count, cx).await?;
        let tools = Vec::from_iter(hits.iter().map(|hit| &hit.tool));
        let empty_note = "Nothing matches. Try other words, or leave `query` out to browse.";
        let state_note = match state {
            SemanticStatus::Ready => None,
            SemanticStatus::Pending => Some("Matched by keywords only, until indexing ends."),
            // The error can contain local paths, so it is only logged.
            SemanticStatus::Unavailable => Some("Matched by keywords only, so try synonyms too."),
        };
        let notes = hits.is_empty().then_some(empty_note).into_iter().chain(state_note);
        Ok(notes.fold(build_response(&tools, limit, Selection::Ranked).0, append_note))
    }

    /// Ranks the tools of `view`, or only those at the indices in `subset`.
    async fn rank_tools(
        &self,
        view: &Arc<View>,
        query: &str,
        subset: Option<Vec<usize>>,
        limit: usize,
        cx: &Context,
    ) -> Result<(Vec<SearchHit>, SemanticStatus), RpcError> {
        let (tool_index, positions) = self.get_index(view).await?;
        let candidates = match subset {
            Some(indices) => indices.into_iter().map(|index| positions[index]).collect(),
            None => positions,
        };
        let query = query.to_owned();
        tool_index.search_index.wait_for_grace_period(cx).await;
        let rank = move || tool_index.rank_tools(&query, candidates, limit);
        spawn_blocking(rank).await.map_err(RpcError::internal)
    }

    async fn get_index(&self, view: &Arc<View>) -> Result<ViewIndex, RpcError> {
        let cache = self.views.lock().clone();
        let (view, embedder) = (view.clone(), self.embedder.clone());
        spawn_blocking(move || cache.get_index(view, &embedder)).await.map_err(RpcError::internal)
    }
}

/// What a [`SearchRequest`] needs.
enum Resolution {
    /// Nothing more, since it browses or names tools.
    Response(RawObject),
    Ranking(Ranking),
}

struct Ranking {
    query: String,
    limit: usize,
    /// The indices of the tools in the selected category.
    subset: Option<Vec<usize>>,
}

/// The arguments of `search_tools`. Its `category` has the form `NAME` or `NAME#OFFSET`.
struct SearchRequest<'a> {
    query: String,
    limit: usize,
    /// Empty for the top level.
    category: String,
    offset: usize,
    /// The groups that `category` selects.
    groups: Vec<&'a ToolGroup>,
}

impl<'a> SearchRequest<'a> {
    fn from_arguments(arguments: &RawJson, plan: &'a Plan) -> Result<Self, ToolError> {
        let arguments = MetaTool::Search.parse_arguments(arguments)?;
        let [query, category] =
            ["query", "category"].map(|key| arguments.get_str(key).unwrap_or_default());
        // JSON Schema accepts `5.0` as an integer.
        let limit =
            arguments.get_decoded::<f64>("limit").map_or(DEFAULT_LIMIT, |limit| limit as usize);

        let (taxonomy, category) = (plan.taxonomy(), category.trim());
        let select = |name: &str, offset| {
            let (query, groups) = (query.to_string(), taxonomy.select_groups(name));
            let exists = name.is_empty() || !groups.is_empty();
            exists.then(|| Self { query, limit, category: name.into(), offset, groups })
        };
        let select_page = || {
            let (name, offset) = category.rsplit_once('#')?;
            select(name, offset.parse().ok()?)
        };
        select(category, 0).or_else(select_page).ok_or_else(|| {
            ToolError::new(format!(
                "There is no category or server `{}`.{} Leave `category` out to search them all, \
                 and `query` too to list them.",
                truncate_text(category, 100),
                did_you_mean(category, taxonomy.iter_names()),
            ))
        })
    }

    /// Answers the request, unless it needs a ranking. Blocks, since it reads every tool's name.
    fn resolve_against(self, plan: &Plan) -> Resolution {
        if self.query.trim().is_empty() {
            Resolution::Response(self.browse_taxonomy(plan))
        } else if let Some(response) = self.look_up_names(plan) {
            Resolution::Response(response)
        } else {
            let subset = self.collect_tool_indices();
            Resolution::Ranking(Ranking { query: self.query, limit: self.limit, subset })
        }
    }

    /// Returns the indices of the selected tools, or `None` at the top level.
    fn collect_tool_indices(&self) -> Option<Vec<usize>> {
        let indices = self.groups.iter().flat_map(|group| &group.tool_indices).copied();
        (!self.category.is_empty()).then(|| indices.collect())
    }

    /// Declares the tools that `query` names, if it consists only of names.
    fn look_up_names(&self, plan: &Plan) -> Option<RawObject> {
        let all_tools = &plan.searchable_tools;
        let candidates: Vec<_> = match self.collect_tool_indices() {
            Some(indices) => indices.into_iter().map(|index| &all_tools[index]).collect(),
            None => all_tools.iter().collect(),
        };
        let matches = find_named_tools(&self.query, &candidates)?;
        // Each name gets a declaration before a name that many servers have gets its second.
        let (firsts, others) =
            (matches.iter().map(|tools| &tools[..1]), matches.iter().map(|tools| &tools[1..]));
        let mut seen = HashSet::new();
        let tools = firsts.chain(others).flatten().filter(|tool| seen.insert(tool.name()));
        let limit = self.limit.min(MAX_LIMIT).max(matches.len());
        let tools = Vec::from_iter(tools.take(limit + SUMMARY_COUNT).copied());
        Some(build_response(&tools, limit, Selection::Requested).0)
    }

    /// Lists the level of the taxonomy below `category`.
    fn browse_taxonomy(&self, plan: &Plan) -> RawObject {
        const DESCEND_NOTE: &str = "Give one as `category`, with or without a query.";

        let (all_tools, taxonomy) = (&plan.searchable_tools, plan.taxonomy());
        let Some(indices) = self.collect_tool_indices() else {
            let headings = taxonomy.headings.iter().map(|heading| {
                let text = format_tool_count(heading.tool_count, heading.description.as_deref());
                (heading.name.clone(), text)
            });
            return append_note(self.build_page("categories", headings), DESCEND_NOTE);
        };
        let tools: Vec<_> = indices.into_iter().map(|index| &all_tools[index]).collect();
        let mut categories = self.groups.iter().flat_map(|group| &group.category);
        let is_category = categories.any(|name| name.eq_ignore_ascii_case(&self.category));
        if is_category && self.groups.len() > 1 && tools.len() > MAX_UNGROUPED_TOOLS {
            let servers = self.groups.iter().map(|group| {
                let indices = &group.tool_indices;
                let names =
                    indices.iter().take(5).map(|&index| get_original_name(&all_tools[index]));
                let sample = to_single_line(&Vec::from_iter(names).join(", "), MAX_SAMPLE_BYTES);
                (taxonomy.get_unique_name(group), format_tool_count(indices.len(), Some(&sample)))
            });
            append_note(self.build_page("servers", servers), DESCEND_NOTE)
        } else if tools.len() <= self.limit.min(MAX_UNGROUPED_TOOLS)
            && let (response, tool_count) = build_response(&tools, self.limit, Selection::Requested)
            && tool_count == tools.len()
        {
            response
        } else {
            let page = self.build_page("more", tools.into_iter().map(summarize_tool));
            append_note(page, "For the schema of one, search for its name.")
        }
    }

    /// Returns the page of `entries` that starts at `offset`, as the member `key`.
    fn build_page(
        &self,
        key: &'static str,
        entries: impl ExactSizeIterator<Item = (String, String)>,
    ) -> RawObject {
        let entry_count = entries.len();
        let page = fit_entries(entries.skip(self.offset), MAX_PAGE_TOKENS);
        let end = self.offset.saturating_add(page.iter().len());
        let response = RawObject::new().with(key, page);
        if end >= entry_count {
            return response;
        }
        let note = format!("There are {} more: give `next` as `category`.", entry_count - end);
        response.with("next", format!("{}#{end}", self.category)).with("note", note)
    }
}

fn format_tool_count(count: usize, description: Option<&str>) -> String {
    let text = format!("{count} tool{}", if count == 1 { "" } else { "s" });
    description.map_or_else(|| text.clone(), |description| format!("{text}: {description}"))
}
