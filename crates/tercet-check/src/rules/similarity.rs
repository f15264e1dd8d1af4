//! Finds tools that a model cannot distinguish, on one server or across several.

use std::collections::{BTreeSet, HashMap};

use crate::finding::{Finding, ItemKind, truncate_quote};
use crate::rule;
use crate::server::{Definition, Server};
use crate::words::{contains_word, extract_words, get_first_sentence, to_singular};

/// The Jaccard similarity of two descriptions at which they are reported.
const THRESHOLD: f64 = 0.7;
/// The threshold for tools whose names are synonymous.
const SYNONYMOUS_NAME_THRESHOLD: f64 = 0.6;
/// A tool is compared only with the most recent tools that share one of its rarest terms, so that
/// the time is linear in the number of tools.
const MAX_RARE_TERMS: usize = 8;
const MAX_CANDIDATES_PER_TERM: usize = 32;

const STOP_WORDS: &str = "a an the this that these of for to in on at by from with and or is are \
    be up it its as all any given specified specific tool use using your you";
const SYNONYMS: [&str; 7] = [
    "get fetch retrieve read load obtain return show lookup look",
    "search find query",
    "create add make new",
    "delete remove erase",
    "update edit modify change",
    "info information detail data",
    "document doc documentation",
];

/// The texts of a tool, each as a sorted set of term IDs.
struct ToolTerms<'a> {
    tool: &'a Definition,
    name: Vec<usize>,
    description: Vec<usize>,
    first_sentence: Vec<usize>,
}

/// Returns the term that `word` and its synonyms share, or `None` for a stop word.
fn find_term(word: &str) -> Option<String> {
    let stem = to_singular(word);
    let synonyms = SYNONYMS.into_iter().find(|synonyms| contains_word(synonyms, &stem));
    (!contains_word(STOP_WORDS, word)).then(|| synonyms.map_or(stem, String::from))
}

pub(super) fn check_servers(servers: &[Server], findings: &mut Vec<Finding>) {
    let (mut ids_by_word, mut ids_by_term) = (HashMap::new(), HashMap::new());
    let mut encode_text = |text: &str| {
        let ids = extract_words(text).into_iter().filter_map(|word| {
            *ids_by_word.entry(word).or_insert_with_key(|word| {
                let next_id = ids_by_term.len();
                Some(*ids_by_term.entry(find_term(word)?).or_insert(next_id))
            })
        });
        Vec::from_iter(BTreeSet::from_iter(ids))
    };
    let tools: Vec<_> = (servers.iter().flat_map(|server| server.iter_kind(ItemKind::Tool)))
        .map(|tool| ToolTerms {
            tool,
            name: encode_text(&tool.name),
            description: encode_text(tool.exposed_description()),
            first_sentence: encode_text(get_first_sentence(tool.exposed_description())),
        })
        .collect();
    let mut frequencies = vec![0_usize; ids_by_term.len()];
    tools.iter().flat_map(|tool| &tool.description).for_each(|&term| frequencies[term] += 1);

    let mut postings = vec![Vec::<&ToolTerms<'_>>::new(); frequencies.len()];
    for tool in &tools {
        let mut rare_terms = tool.description.clone();
        rare_terms.retain(|&term| frequencies[term] > 1);
        rare_terms.sort_by_key(|&term| frequencies[term]);
        rare_terms.truncate(MAX_RARE_TERMS);
        let mut candidates = (rare_terms.iter())
            .flat_map(|&term| postings[term].iter().rev().take(MAX_CANDIDATES_PER_TERM));
        findings.extend(candidates.find_map(|other| tool.compare_with(other)));
        rare_terms.into_iter().for_each(|term| postings[term].push(tool));
    }
}

impl ToolTerms<'_> {
    fn compare_with(&self, other: &Self) -> Option<Finding> {
        let shared = self.description.iter().filter(|term| has_term(&other.description, term));
        let shared_count = shared.count();
        let union_count = self.description.len() + other.description.len() - shared_count;
        let similarity = shared_count as f64 / union_count as f64;
        let is_synonymous = self.name == other.name;
        if similarity < if is_synonymous { SYNONYMOUS_NAME_THRESHOLD } else { THRESHOLD }
            || self.tool.name == other.tool.name
            || !is_synonymous
                && self.has_distinct_summary(other)
                && other.has_distinct_summary(self)
            || self.is_disambiguated_from(other)
            || other.is_disambiguated_from(self)
        {
            return None;
        }
        let message = format!(
            "Its description and that of `{}` share {:.0}% of their words",
            truncate_quote(&other.tool.name),
            similarity * 100.0
        );
        Some(self.tool.build_finding(&rule::SIMILAR_TOOLS, message).with_path("description"))
    }

    /// Whether its first sentence has a term that the first sentence of `other` lacks.
    fn has_distinct_summary(&self, other: &Self) -> bool {
        self.first_sentence.iter().any(|term| !has_term(&other.first_sentence, term))
    }

    /// Whether its description names `other`, or its name and first sentence share a term that
    /// `other` has in neither.
    fn is_disambiguated_from(&self, other: &Self) -> bool {
        let is_distinctive = |term| {
            has_term(&self.first_sentence, term)
                && !has_term(&other.name, term)
                && !has_term(&other.first_sentence, term)
        };
        let other_name = other.tool.key();
        let is_identifier =
            other_name.contains(['_', '-']) && !self.tool.key().contains(other_name);
        self.name.iter().any(is_distinctive)
            || is_identifier && self.tool.exposed_description().contains(other_name)
    }
}

fn has_term(sorted_terms: &[usize], term: &usize) -> bool {
    sorted_terms.binary_search(term).is_ok()
}
