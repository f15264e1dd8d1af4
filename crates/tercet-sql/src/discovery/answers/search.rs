//! The answer to `search`: the best tables, abridged to fit.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tercet::prelude::Context;
use tercet::run_blocking;
use tercet_search::select_top_scores;
use tercet_search::text::stem_word;

use super::abridgement::Relevance;
use super::output::{Output, format_count, quote_value};
use super::{MAX_PASSAGES, SchemaText, describe_folded, list_row_facts};
use crate::discovery::index::SchemaIndex;
use crate::discovery::index::passages::match_stems;
use crate::discovery::index::ranking::add_join_scores;
use crate::discovery::index::values::{ValueIndex, ValueMatch};
use crate::discovery::words::{SearchTerms, find_names, get_bare_name, split_name};
use crate::{Database, Result};

/// Maximum tokens of an answer. It leaves a margin below 4,000 for the result's JSON.
const MAX_TOKENS: usize = 3_900;
/// Maximum number of families in an answer, and the number for each word of a shorter search.
const MAX_FAMILIES: usize = 56;
const FAMILIES_PER_WORD: usize = 10;
/// Minimum score of a family, as a fraction of the best, for a question and for a few keywords.
const MIN_QUESTION_SCORE: f32 = 0.005;
const MIN_KEYWORD_SCORE: f32 = 0.1;
/// The tokens that are reserved for each family, and the most that one gets.
const MIN_TABLE_TOKENS: usize = 45;
const MAX_TABLE_TOKENS: usize = 600;
/// The tokens that are reserved for the names of further matches.
const FOOTER_TOKENS: usize = 70;
/// Maximum number of members of one family that are shown.
const MAX_SHOWN_MEMBERS: usize = 8;
/// A family of at most this many shards is shown whole, if it is among as many best matches.
const MAX_UNFOLDED_MEMBERS: usize = 4;
const MAX_SHOWN_VALUES: usize = 10;
const MAX_FUNCTIONS: usize = 3;

const HEADER: &str =
    "Best match first. A table with \"more columns\" is abridged: pass its name in `tables`.";

// What a family gains, on a scale where the best keyword match has 1.
const EXACT_NAME_SCORE: f32 = 2.0;
const VALUE_SCORE: f32 = 1.5;
const PASSAGE_SCORE: f32 = 1.2;

impl Database {
    /// Returns the tables that match `text`, among those whose names contain `filter`, without the
    /// best `offset`.
    pub(crate) async fn search_schema(
        self: &Arc<Self>,
        text: &str,
        filter: &str,
        offset: usize,
        context: &Context,
    ) -> Result<SchemaText> {
        let index = self.load_index(context).await?;
        // A search for unknown words can match nothing but a value.
        let stems = SearchTerms::new(text).stems;
        let needs_values =
            stems.iter().all(|stem| index.ranker.keywords.get_postings(stem).is_empty());
        let values = self.load_values(&index, needs_values, context).await;
        let (text, filter) = (text.to_owned(), filter.to_lowercase());
        let mut output = Output::new(MAX_TOKENS, self.limits.max_bytes);
        let text = run_blocking(move || {
            let terms = SearchTerms::new(&text);
            Search::new(&index, &terms, values.as_deref(), &filter)
                .write_answer(&mut output, offset);
            if values.is_none() {
                output.push_comment("Values were not searched: sampling is still in progress.");
            }
            output.into_text()
        });
        Ok(SchemaText { text: text.await, is_truncated: false })
    }
}

/// The matches of one search.
struct Search<'a> {
    index: &'a SchemaIndex,
    terms: &'a SearchTerms<'a>,
    filter: &'a str,
    values: Vec<ValueMatch<'a>>,
    passages: Vec<(usize, f32)>,
    /// The tables that the search, a value or a passage selects among the members of each family.
    selected_members: HashMap<usize, BTreeSet<usize>>,
    /// The id and the score of each family that matches or joins a match, best first.
    ranking: Vec<(usize, f32)>,
}

impl<'a> Search<'a> {
    fn new(
        index: &'a SchemaIndex,
        terms: &'a SearchTerms,
        values: Option<&'a ValueIndex>,
        filter: &'a str,
    ) -> Self {
        let values = values.map_or_default(|values| values.find_values(terms));
        let passages = index.passages.find_passages(terms, MAX_PASSAGES);
        let (selected_members, ranking) = Default::default();
        let mut search = Self { index, terms, filter, values, passages, selected_members, ranking };
        search.rank_families();
        search
    }

    fn rank_families(&mut self) {
        let Self { index, terms, .. } = *self;
        // A plain word is not an exact name: the ranker has weighed it already.
        let names = find_names(terms.text)
            .into_iter()
            .filter(|name| !name.chars().all(char::is_alphabetic));
        let named_ids =
            names.chain([terms.text.to_owned()]).flat_map(|name| index.table_names.find_ids(&name));
        let named = Vec::from_iter(named_ids.map(|&id| (id, EXACT_NAME_SCORE)));
        let with_values =
            self.values.iter().map(|value| (value.table_id, VALUE_SCORE * value.strength));
        let mentioned = self.passages.iter().flat_map(|&(id, score)| {
            let table_ids = &index.passages.table_ids[id];
            let share = score / (table_ids.len() as f32).sqrt();
            table_ids.iter().map(move |&id| (id, PASSAGE_SCORE * share))
        });
        let mut bonuses = HashMap::<usize, f32>::new();
        for (table_id, bonus) in named.iter().copied().chain(with_values).chain(mentioned) {
            let family_id = index.families.get_family_id(table_id);
            bonuses.entry(family_id).and_modify(|best| *best = best.max(bonus)).or_insert(bonus);
            self.selected_members.entry(family_id).or_default().insert(table_id);
        }

        let mut scores = index.ranker.score_families(terms);
        for (family_id, score) in scores.iter_mut().enumerate() {
            let table = &index.tables[index.families.get_leader(family_id)];
            let is_requested =
                |name: &String| split_name(name).iter().all(|word| terms.words.contains(word));
            if table.extension.as_ref().is_some_and(|extension| !is_requested(extension)) {
                *score = 0.0;
            }
            *score += bonuses.get(&family_id).copied().unwrap_or_default();
            if *score > 0.0 && !self.passes_filter(family_id) {
                *score = 0.0;
            }
        }
        add_join_scores(&mut scores, &index.joins);
        let min_score = if terms.is_short() { MIN_KEYWORD_SCORE } else { MIN_QUESTION_SCORE };
        let matches = scores.into_iter().enumerate();
        let matches = matches.filter(|&(id, score)| score >= min_score && self.passes_filter(id));
        self.ranking = select_top_scores(matches.collect(), usize::MAX);
    }

    fn passes_filter(&self, family_id: usize) -> bool {
        self.index.families.get_members(family_id).iter().any(|&id| self.has_filtered_name(id))
    }

    fn has_filtered_name(&self, table_id: usize) -> bool {
        self.filter.is_empty()
            || self.index.tables[table_id].name.to_lowercase().contains(self.filter)
    }

    fn write_answer(&self, output: &mut Output, offset: usize) {
        let index = self.index;
        output.push_context(index, &Vec::from_iter(self.passages.iter().map(|&(id, _)| id)));
        self.write_values(output);
        let functions = match_stems(&index.function_keywords, self.terms, MAX_FUNCTIONS);
        output.with_reserve(output.remaining * 9 / 10, |output| {
            for &(id, _) in &functions {
                output.push_lines(&[index.functions[id].to_string()]);
            }
        });
        if self.values.is_empty() && self.passages.is_empty() && functions.is_empty() {
            self.write_suggestions(output);
        }
        let get_identifier = |id| &index.tables[index.families.get_leader(id)].identifier;
        let ranking = self.ranking.get(offset..).unwrap_or_default();
        if ranking.is_empty() {
            output.push_comment(match self.ranking.is_empty() {
                true => "No table matches. Try other words.",
                false => "The offset is past the last match.",
            });
            let names = Vec::from_iter(index.list_main_families().into_iter().map(get_identifier));
            return output.push_list("Main tables", &names, 300);
        }
        output.push_comment(HEADER);
        let shown_count =
            output.with_reserve(FOOTER_TOKENS, |output| self.write_tables(output, ranking));
        let names =
            Vec::from_iter(ranking[shown_count..].iter().map(|&(id, _)| get_identifier(id)));
        let label = format!("Weaker matches, from offset {}", offset + shown_count);
        output.push_list(&label, &names, FOOTER_TOKENS - 15);
    }

    fn write_values(&self, output: &mut Output) {
        let mut lines = Vec::new();
        for value in &self.values {
            let table = &self.index.tables[value.table_id];
            let (table, column) =
                (&table.identifier, &table.columns[value.column_index].identifier);
            let line = format!("{table}.{column} = {}", quote_value(value.value));
            if lines.len() < MAX_SHOWN_VALUES && !lines.contains(&line) {
                lines.push(line);
            }
        }
        output.push_list("Matching values", &lines, output.remaining / 10);
    }

    /// Suggests names for the words of a short or unsuccessful search that the schema lacks.
    fn write_suggestions(&self, output: &mut Output) {
        let SchemaIndex { tables, ranker, .. } = self.index;
        if !self.terms.is_short() && !self.ranking.is_empty() {
            return;
        }
        let is_unknown = |word: &&String| ranker.keywords.get_postings(&stem_word(word)).is_empty();
        for word in self.terms.words.iter().filter(is_unknown).take(3) {
            let has_similar_length = |name: &str| name.len().abs_diff(word.len()) <= 3;
            let leaders = (0..self.index.families.len())
                .map(|id| &tables[self.index.families.get_leader(id)]);
            let table_names = leaders.clone().map(get_bare_name);
            let name_words = ranker.vocabulary.iter().map(|word| word.text.as_str().into());
            let column_names = leaders.flat_map(|table| &table.columns).map(|column| column.name());
            let mut seen = HashSet::new();
            let candidates = (table_names.chain(name_words).chain(column_names))
                .filter(|name| has_similar_length(name) && seen.insert(name.to_lowercase()));
            let suggestion = tercet::did_you_mean(word, candidates);
            if !suggestion.is_empty() {
                output.push_comment(&format!("No name has the word `{word}`.{suggestion}"));
            }
        }
    }

    /// Writes the first families of `ranking`, and returns their number.
    fn write_tables(&self, output: &mut Output, ranking: &[(usize, f32)]) -> usize {
        let max_count =
            (FAMILIES_PER_WORD * self.terms.words.len()).clamp(FAMILIES_PER_WORD, MAX_FAMILIES);
        let ranking = &ranking[..ranking.len().min(max_count)];
        let mut relevance = Relevance::new(self.index, self.terms);
        relevance.family_ids.extend(ranking.iter().map(|&(id, _)| id));
        relevance
            .value_columns
            .extend(self.values.iter().map(|value| (value.table_id, value.column_index)));
        for &(id, _) in &self.passages {
            let names = find_names(&self.index.passages.passages[id].text);
            relevance
                .mentioned_names
                .extend(names.iter().flat_map(|name| name.split('.')).map(String::from));
        }

        // Beyond its minimum, a family gets a share of the spare tokens that falls with its rank.
        let get_weight = |rank: usize| 1.0 / (rank as f32 + 3.0);
        for (rank, &(family_id, score)) in ranking.iter().enumerate() {
            let spare = output.remaining.saturating_sub(MIN_TABLE_TOKENS * (ranking.len() - rank));
            let share = get_weight(rank) / (rank..ranking.len()).map(get_weight).sum::<f32>();
            let extra = (spare as f32 * share).min(MAX_TABLE_TOKENS as f32 * score) as usize;
            let lines =
                self.format_family(family_id, rank, MIN_TABLE_TOKENS + extra, &relevance, output);
            if !output.push_lines(&lines) {
                return rank;
            }
        }
        ranking.len()
    }

    /// Returns the DDL of one member of a family, and a `LIKE` line for each other that matches.
    fn format_family(
        &self,
        family_id: usize,
        rank: usize,
        allowance: usize,
        relevance: &Relevance,
        output: &Output,
    ) -> Vec<String> {
        let tables = &self.index.tables;
        let shown_ids = self.select_members(family_id, rank);
        let table = &tables[shown_ids[0]];
        let is_prominent = allowance >= 2 * MIN_TABLE_TOKENS;
        let mut facts =
            list_row_facts(table, table.row_estimate.filter(|&count| is_prominent && count > 0));
        facts.extend(describe_folded(self.index, family_id, &shown_ids));
        let facts_cost = output.measure_text(&facts.concat()) + 6;
        let abridged =
            relevance.abridge_table(shown_ids[0], allowance.saturating_sub(facts_cost), output);
        let omitted_count = table.columns.len() - abridged.columns.len();
        if omitted_count > 0 {
            facts.insert(0, format_count(omitted_count, "more column"));
        }
        let separator = if facts.is_empty() { "" } else { " -- " };
        let others = shown_ids[1..].iter().map(|&id| &tables[id]);
        let others = others.map(|other| {
            format!("CREATE {} {} (LIKE {});", other.kind, other.identifier, table.identifier)
        });
        [format!("{abridged}{separator}{}", facts.join("; "))].into_iter().chain(others).collect()
    }

    /// Returns the members of a family to show, which are at least one.
    fn select_members(&self, family_id: usize, rank: usize) -> Vec<usize> {
        let SchemaIndex { tables, families, .. } = self.index;
        let members = families.get_members(family_id);
        let mut ids = families.match_members(family_id, tables, self.terms);
        if ids.is_empty() {
            ids.extend(self.selected_members.get(&family_id).into_iter().flatten());
        }
        if ids.is_empty() && members.len() <= MAX_UNFOLDED_MEMBERS && rank < MAX_UNFOLDED_MEMBERS {
            ids.extend(members.iter().filter(|&&id| tables[id].parent.is_none()));
        }
        ids.retain(|&id| self.has_filtered_name(id));
        if ids.is_empty() {
            ids.extend(members.iter().find(|&&id| self.has_filtered_name(id)));
        }
        ids.truncate(if rank < MAX_SHOWN_MEMBERS { MAX_SHOWN_MEMBERS } else { 2 });
        ids
    }
}
