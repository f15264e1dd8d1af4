//! Ranks tools for a query: those that it names first, and the others by their search scores.

mod names;
mod signals;

use std::sync::Arc;

use tercet::RawJson;
use tercet::protocol::Tool;
use tercet_search::text::get_prefix;
use tercet_search::{Document, Embedder, Query, SearchIndex, SemanticStatus, select_top_scores};

pub(crate) use self::names::find_named_tools;
use self::names::{match_name, trim_quotes};
use crate::settings::{Budget, Category};
use crate::taxonomy::{get_original_name, get_server_name, get_source_category};

/// Each field of a tool is truncated to this length before it is indexed.
const MAX_FIELD_BYTES: usize = 8000;
/// At least this many hits are reordered by `signals`.
const MIN_ADJUSTED_COUNT: usize = 60;
/// Keyword scores spread more widely than semantic scores, so signals must weigh more there.
const KEYWORD_SIGNAL_SCALE: f32 = 2.0;

/// A tool that a search found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SearchHit {
    /// The tool, as the provider declares it.
    pub tool: Tool,
    /// About 0 to 1, or at least 2 if the query names the tool. Comparable only within one search.
    pub score: f32,
}

/// The search index of all callers' tools. Each search is restricted to one caller's candidates.
pub(crate) struct ToolIndex {
    /// Sorted by name. A name can occur twice while callers have different versions of its tool.
    tools: Vec<Tool>,
    /// Has one document per tool, in the same order.
    pub(crate) search_index: SearchIndex,
}

impl ToolIndex {
    pub(crate) fn new(mut tools: Vec<&Tool>, budget: &Budget, embedder: &Embedder) -> Self {
        tools.sort_by_key(|tool| tool.name());
        tools.dedup();
        let documents = tools.iter().map(|tool| build_document(tool, budget)).collect();
        let search_index = SearchIndex::new(documents, embedder);
        Self { tools: tools.into_iter().cloned().collect(), search_index }
    }

    /// Returns the position of each of `tools` in this index, or `None` if one is missing.
    pub(crate) fn find_positions(&self, tools: &[Tool]) -> Option<Vec<usize>> {
        let find_position = |tool: &Tool| {
            let start = self.tools.partition_point(|other| other.name() < tool.name());
            let rest = self.tools[start..].iter();
            let mut versions = rest.take_while(|other| other.name() == tool.name());
            Some(start + versions.position(|other| other == tool)?)
        };
        tools.iter().map(find_position).collect()
    }

    /// Returns the best `limit` hits for `text` among `candidates`, which are positions in this
    /// index. Blocks.
    pub(crate) fn rank_tools(
        &self,
        text: &str,
        candidates: Arc<[usize]>,
        limit: usize,
    ) -> (Vec<SearchHit>, SemanticStatus) {
        let query = Query::new(text, candidates, limit.max(MIN_ADJUSTED_COUNT));
        let (scores, status) = self.search_index.score_documents(&query);
        // The words that contain `_`, as in `tracker__create and tracker__close`.
        let words = query.text.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c));
        let identifiers = words.filter(|word| word.contains('_'));
        let identifiers = Vec::from_iter(identifiers.map(|word| word.trim_end_matches('.')));

        let (unquoted, mut named, mut scored) = (trim_quotes(&query.text), Vec::new(), Vec::new());
        for (&position, score) in query.candidates.iter().zip(scores) {
            match self.get_match_level(position, unquoted, &identifiers) {
                0 if score > 0.0 => scored.push((position, score)),
                0 => {}
                level => named.push((position, 2.0 * f32::from(level) + score.max(0.0))),
            }
        }
        let mut scored = select_top_scores(scored, query.limit);
        let scale = if status == SemanticStatus::Ready { 1.0 } else { KEYWORD_SIGNAL_SCALE };
        signals::adjust_scores(&mut scored, &query.text, &self.search_index, scale);
        let hits = select_top_scores([named, scored].concat(), limit).into_iter();
        let hits =
            hits.map(|(position, score)| SearchHit { tool: self.tools[position].clone(), score });
        (hits.collect(), status)
    }

    /// Returns how exactly `query` names a tool, from 0 (not at all) to 4 (by its listed name).
    fn get_match_level(&self, position: usize, query: &str, identifiers: &[&str]) -> u8 {
        let (tool, document) = (&self.tools[position], &self.search_index.documents()[position]);
        let is_example =
            || document.examples.iter().any(|text| text.trim().eq_ignore_ascii_case(query));
        match match_name(tool, query) {
            Some(level) => level as u8,
            None => u8::from(identifiers.contains(&tool.name()) || is_example()),
        }
    }
}

fn build_document(tool: &Tool, budget: &Budget) -> Document {
    let to_field = |text: &str| get_prefix(text, MAX_FIELD_BYTES).to_owned();
    Document {
        group: to_field(get_server_name(tool).unwrap_or_default()),
        name: to_field(get_original_name(tool)),
        description: to_field(&tool.description().or_else(|| tool.title()).unwrap_or_default()),
        details: to_field(&collect_parameter_text(tool)),
        category: match budget.find_category(tool) {
            Some(Category { name, description, .. }) => {
                format!("{name} {}", description.as_deref().unwrap_or_default())
            }
            None => get_source_category(tool).unwrap_or_default().into(),
        },
        examples: budget.examples.get(tool.name()).cloned().unwrap_or_default(),
    }
}

/// Joins the name, description and `enum` values of each parameter of `tool`.
fn collect_parameter_text(tool: &Tool) -> String {
    let properties = tool.input_schema().and_then(|schema| schema.get("properties")?.into_object());
    let mut text = String::new();
    for (name, schema) in properties.unwrap_or_default().iter() {
        let schema = schema.to_object().unwrap_or_default();
        let choices = schema.get("enum").and_then(RawJson::to_array).unwrap_or_default();
        let values = schema.get("description").into_iter().chain(&choices);
        for part in [name.into()].into_iter().chain(values.filter_map(RawJson::as_str)) {
            text.extend([&part, " "]);
        }
    }
    text
}
