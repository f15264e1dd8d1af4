//! Adjusts search scores by what an embedding blurs: a tool's verb, its server and its duplicates.
//!
//! The weights are on the scale of semantic scores, in which a good match has about 0.5.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use tercet_search::text::{for_each_word, get_prefix, stem_word};
use tercet_search::{Document, SearchIndex};

/// For a tool whose action the query names.
const ACTION_BONUS: f32 = 0.05;
/// For a tool that deletes, if the query does not ask for that.
const DELETION_PENALTY: f32 = 0.1;
/// For a tool whose server's name is in the query, and again if one of `SERVER_CUES` precedes it.
const SERVER_BONUS: f32 = 0.1;
/// For a tool whose name has only words of the query.
const NAME_BONUS: f32 = 0.05;
const DEPRECATION_PENALTY: f32 = 0.05;
/// For each better tool whose name has the same words.
const DUPLICATE_PENALTY: f32 = 0.03;
/// A deprecation notice counts within this prefix of a description.
const NOTICE_PREFIX_BYTES: usize = 200;
/// Words that do not distinguish one server's name from another.
const GENERIC_WORDS: [&str; 6] = ["mcp", "my", "server", "the", "tool", "tools"];
const SERVER_CUES: [&str; 8] = ["from", "in", "on", "through", "use", "using", "via", "with"];

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Read,
    Create,
    Update,
    Delete,
}

#[rustfmt::skip]
const VERBS: [(Action, &str); 4] = [
    (Action::Read, "check describe display fetch find get list look lookup query read recall retrieve search show view"),
    (Action::Create, "add append create export generate insert make new put record remember save store upload write"),
    (Action::Update, "change edit modify move patch rename replace set update"),
    (Action::Delete, "clean clear delete destroy discard drop erase forget purge remove rid trash uninstall wipe"),
];

static ACTIONS_BY_STEM: LazyLock<HashMap<String, Action>> =
    LazyLock::new(|| {
        HashMap::from_iter(VERBS.iter().flat_map(|&(action, verbs)| {
            verbs.split(' ').map(move |verb| (stem_word(verb), action))
        }))
    });

/// Adjusts each score in `hits`, which are in descending order. `scale` multiplies the weights.
///
/// A score stays positive, so no hit is lost.
pub(super) fn adjust_scores(
    hits: &mut [(usize, f32)],
    query: &str,
    index: &SearchIndex,
    scale: f32,
) {
    let mut signals = QuerySignals::new(query, index);
    let mut counts_by_name: HashMap<BTreeSet<String>, f32> = HashMap::new();
    for (position, score) in hits {
        let document = &index.documents()[*position];
        let name_stems = collect_stems(&document.name);
        let mut bonus = signals.score_action(&name_stems);
        // A name that is also the server's already counts twice in the search score.
        if document.name != document.group {
            bonus += signals.score_name(&name_stems) + signals.score_server(&document.group);
        }
        let duplicate_count = counts_by_name.entry(BTreeSet::from_iter(name_stems)).or_default();
        let penalty = DUPLICATE_PENALTY * *duplicate_count
            + DEPRECATION_PENALTY * f32::from(is_deprecated(document));
        *duplicate_count += 1.0;
        *score = (*score + scale * (bonus - penalty)).clamp(*score / 10.0, 1.9);
    }
}

struct QuerySignals<'a> {
    index: &'a SearchIndex,
    /// The stem of each word, and of each pair of adjacent words as one word.
    stems: BTreeSet<String>,
    actions: Vec<Action>,
    /// The same words and pairs without stemming, and whether one of `SERVER_CUES` precedes each.
    mentions: HashMap<String, bool>,
    /// Caches `compute_specificity`.
    specificities: HashMap<String, f32>,
}

impl<'a> QuerySignals<'a> {
    fn new(query: &str, index: &'a SearchIndex) -> Self {
        let (mut stems, mut previous_word) = (BTreeSet::new(), String::new());
        for_each_word(query, |word| {
            stems.extend([stem_word(word), stem_word(&format!("{previous_word}{word}"))]);
            previous_word = word.into();
        });
        let actions = stems.iter().filter_map(|stem| ACTIONS_BY_STEM.get(stem)).copied().collect();
        let (words, mut mentions) = (split_distinctive_words(query), HashMap::new());
        for (position, word) in words.iter().enumerate() {
            let has_cue = words[..position].last().is_some_and(|cue| SERVER_CUES.contains(&&**cue));
            let compound = words.get(position + 1).map(|next| format!("{word}{next}"));
            for mention in compound.into_iter().chain([word.clone()]) {
                *mentions.entry(mention).or_default() |= has_cue;
            }
        }
        Self { index, stems, actions, mentions, specificities: HashMap::new() }
    }

    /// The first verb in a tool's name determines its action.
    fn score_action(&self, name_stems: &[String]) -> f32 {
        match name_stems.iter().find_map(|stem| ACTIONS_BY_STEM.get(stem)) {
            Some(action) if self.actions.contains(action) => ACTION_BONUS,
            Some(Action::Delete) => -DELETION_PENALTY,
            _ => 0.0,
        }
    }

    fn score_name(&self, name_stems: &[String]) -> f32 {
        let match_count = name_stems.iter().filter(|stem| self.stems.contains(*stem)).count();
        NAME_BONUS * match_count as f32 / name_stems.len().max(1) as f32
    }

    /// Words must match exactly here, or `command` would name the server `commander`.
    fn score_server(&mut self, server: &str) -> f32 {
        let mut words = split_distinctive_words(server);
        let word_count = words.len().max(1);
        words.retain(|word| self.mentions.contains_key(word));
        let coverage = words.len() as f32 / word_count as f32;
        let certainties = words.iter().map(|word| {
            let entry = self.specificities.entry(stem_word(word));
            let specificity =
                *entry.or_insert_with_key(|stem| compute_specificity(stem, self.index));
            specificity + f32::from(self.mentions[word])
        });
        SERVER_BONUS * coverage.powi(2) * certainties.fold(0.0, f32::max)
    }
}

/// Returns the share of the tools that mention `stem` whose server is named by it. It is near 1 for
/// `playwright`, and near 0 for `time`, which is also an ordinary word.
fn compute_specificity(stem: &str, index: &SearchIndex) -> f32 {
    let (postings, mut is_named) = (index.keywords().get_postings(stem), HashMap::new());
    let servers = postings.iter().map(|&(position, _)| &index.documents()[position as usize].group);
    let has_stem = |server: &&String| collect_stems(server).iter().any(|other| other == stem);
    let named = servers.filter(|server| *is_named.entry(*server).or_insert_with_key(has_stem));
    named.count() as f32 / postings.len().max(1) as f32
}

fn is_deprecated(document: &Document) -> bool {
    let prefix = get_prefix(&document.description, NOTICE_PREFIX_BYTES);
    ["DEPRECATED", "Deprecated:", "Deprecated.", "[Deprecated]", "[deprecated]", "(deprecated)"]
        .iter()
        .any(|notice| prefix.contains(notice))
}

fn split_distinctive_words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase);
    words.filter(|word| !word.is_empty() && !GENERIC_WORDS.contains(&&**word)).collect()
}

fn collect_stems(text: &str) -> Vec<String> {
    let mut stems = Vec::new();
    for_each_word(text, |word| stems.push(stem_word(word)));
    stems
}
