//! Finds tools that compete for the same request, where no description says which to use.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::Regex;

use super::deprecation;
use crate::finding::{Finding, format_names};
use crate::rule;
use crate::server::{Definition, Server};
use crate::words::{contains_word, extract_words, to_singular};

/// The maximum number of tools that one tool is compared with, per relation.
const MAX_CANDIDATES: usize = 32;

const GUIDANCE_PHRASES: &str = "use it|use this|use when|use for|use to|use after|use before|\
    use only|use if|used when|used for|useful|helpful|essential for|call this|call it|call when|\
    when the user|when a user|when you|when asked|when to use|whenever|if the user|if you|\
    ideal for|best for|good for|perfect for|great for|use case|use cases|should be called|\
    must be called|must call|not for|not use|t use|never use|not call|t call|never call|\
    not be used|not when|not to use|not suitable|not intended|not meant|avoid|instead|rather than|\
    only use|only when|only if|only for|only call|otherwise use|prefer|better than";
static GUIDANCE_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(" (?:{GUIDANCE_PHRASES}) ")).expect("the pattern is valid")
});

const STOP_WORDS: &str = "a an the tool api";
const PREPOSITIONS: &str = "with by from for in of to as";
/// Last words of a name that qualify the action, and so do not name a different object.
const QUALIFIERS: &str = "all batch bulk fast full legacy new old raw simple detail async";

/// Each entry is a set of synonyms, which its first word represents.
const VERB_SYNONYMS: [&str; 5] = [
    "get fetch retrieve read load show view describe lookup",
    "search find query list",
    "create add insert post",
    "update edit modify change patch set put write save replace upsert",
    "delete remove erase destroy drop purge",
];
const OTHER_WRITE_VERBS: &str =
    "cancel close archive send submit approve move rename reset clear refund publish assign";

/// The meaning of a tool's name.
#[derive(Clone, PartialEq, Eq, Hash)]
struct NameTerms {
    /// The first verb, or the first word of its set of synonyms.
    verb: Option<String>,
    object: BTreeSet<String>,
}

/// A tool whose description has no guidance.
struct Candidate<'a> {
    tool: &'a Definition,
    server_index: usize,
    terms: NameTerms,
    /// The words of the object that make this tool a variant of the tool without them.
    qualifiers: Vec<String>,
}

pub(super) fn check_servers(servers: &[Server], findings: &mut Vec<Finding>) {
    let candidates = servers.iter().enumerate().flat_map(|(index, server)| {
        let prefix = find_common_prefix(server);
        let tools = server.iter_tools().filter(|tool| needs_guidance(tool));
        tools.map(move |tool| Candidate::new(tool, index, prefix.as_deref()))
    });
    let candidates = Vec::from_iter(candidates);
    let (mut variants, mut writes) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for Candidate { tool, server_index, terms, qualifiers } in &candidates {
        for qualifier in qualifiers {
            let mut general = terms.clone();
            general.object.remove(qualifier);
            variants.entry((*server_index, general)).or_default().push(*tool);
        }
        if terms.verb.is_some() && !terms.is_read() && !terms.object.is_empty() {
            writes.entry((*server_index, &terms.object)).or_default().push(*tool);
        }
    }

    let mut synonyms = HashMap::<_, Vec<_>>::new();
    for Candidate { tool, server_index, terms, .. } in &candidates {
        // Without an object, synonymous verbs such as `show` and `fetch` need not compete.
        let bare_verb = terms.object.is_empty().then(|| extract_words(tool.key()).pop());
        let earlier = synonyms.entry((terms, bare_verb)).or_default();
        let mut similar = select_competitors(tool, earlier);
        earlier.push(*tool);
        let own_variants = variants.remove(&(*server_index, terms.clone())).unwrap_or_default();
        similar.extend(select_competitors(tool, &own_variants));
        // Only the first read of an object is reported with that object's writes.
        let own_writes = terms.is_read().then(|| writes.remove(&(*server_index, &terms.object)));
        let own_writes = select_competitors(tool, &own_writes.flatten().unwrap_or_default());

        let alternatives = [(similar, "the similar"), (own_writes, "the writing")];
        let alternatives = alternatives.iter().filter(|(names, _)| !names.is_empty());
        let alternatives = Vec::from_iter(alternatives.map(|(names, adjective)| {
            let noun = if names.len() == 1 { "tool" } else { "tools" };
            format!("{adjective} {noun} {}", format_names(names))
        }));
        if !alternatives.is_empty() {
            let message =
                format!("Nothing says when to use it rather than {}", alternatives.join(", or "));
            let finding = tool.build_finding(&rule::NO_USAGE_GUIDANCE, message);
            findings.push(finding.with_path("description"));
        }
    }
}

impl NameTerms {
    fn is_read(&self) -> bool {
        matches!(self.verb.as_deref(), Some("get" | "search"))
    }
}

impl<'a> Candidate<'a> {
    fn new(tool: &'a Definition, server_index: usize, prefix: Option<&str>) -> Self {
        let mut words = extract_words(tool.key());
        if words.len() > 1 && words.first().map(String::as_str) == prefix {
            words.remove(0);
        }
        words.retain(|word| !contains_word(STOP_WORDS, word));
        let (mut terms, mut qualifiers) =
            (NameTerms { verb: None, object: BTreeSet::new() }, vec![]);
        let mut follows_preposition = false;
        for (index, word) in words.iter().enumerate() {
            if terms.verb.is_none()
                && let Some(verb) = normalize_verb(word)
            {
                terms.verb = Some(verb.into());
            } else if contains_word(PREPOSITIONS, word) {
                follows_preposition = true;
            } else {
                let noun = to_singular(word);
                // The last word is usually the object, so `get_user_orders` is no variant.
                let is_qualifier = index + 1 < words.len() && terms.verb.is_some()
                    || follows_preposition
                    || word.ends_with("ed")
                    || word.starts_with('v') && word[1..].parse::<u8>().is_ok()
                    || contains_word(QUALIFIERS, &noun);
                let has_capacity = qualifiers.len() < MAX_CANDIDATES;
                qualifiers.extend((is_qualifier && has_capacity).then(|| noun.clone()));
                terms.object.insert(noun);
            }
        }
        Self { tool, server_index, terms, qualifiers }
    }
}

fn normalize_verb(word: &str) -> Option<&str> {
    match VERB_SYNONYMS.into_iter().find(|synonyms| contains_word(synonyms, word)) {
        Some(synonyms) => synonyms.split(' ').next(),
        None => contains_word(OTHER_WRITE_VERBS, word).then_some(word),
    }
}

/// Returns the word that precedes an object in the names of most tools of `server`, such as `git`.
/// In `note_read` and `note_update`, the first word is itself the object.
fn find_common_prefix(server: &Server) -> Option<String> {
    let mut counts = HashMap::<_, usize>::new();
    for words in server.iter_tools().map(|tool| extract_words(tool.key())) {
        let is_noun = |word: &String| normalize_verb(word).is_none();
        if let [first, rest @ ..] = &words[..]
            && is_noun(first)
            && rest.iter().any(is_noun)
        {
            *counts.entry(first.clone()).or_default() += 1;
        }
    }
    let min_count = (server.iter_tools().count() / 2 + 1).max(2);
    counts.into_iter().find(|(_, count)| *count >= min_count).map(|(prefix, _)| prefix)
}

/// Whether `tool` is current, and has an English description without a phrase of guidance.
fn needs_guidance(tool: &Definition) -> bool {
    // Each word has a space on both sides, so that a phrase matches only whole words.
    let padded = format!(" {} ", extract_words(tool.exposed_description()).join(" "));
    let is_other_script =
        padded.chars().filter(|c| !c.is_ascii()).count() * 5 > padded.chars().count();
    !is_other_script
        && !GUIDANCE_REGEX.is_match(&padded)
        && deprecation::find_evidence(tool).is_none()
}

/// Returns the names of those `others` that neither mention `tool` nor are mentioned by it.
fn select_competitors<'a>(tool: &Definition, others: &[&'a Definition]) -> Vec<&'a str> {
    let is_competitor = |other: &&&Definition| {
        other.name != tool.name && !mentions_tool(tool, other) && !mentions_tool(other, tool)
    };
    others.iter().take(MAX_CANDIDATES).filter(is_competitor).map(|other| &*other.name).collect()
}

/// Whether the description of `tool` has the name of `other`. An ordinary word must be quoted.
fn mentions_tool(tool: &Definition, other: &Definition) -> bool {
    let text = tool.exposed_description();
    let is_identifier_char = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    [other.key(), &other.name].into_iter().filter(|name| *name != tool.key()).any(|name| {
        let is_ordinary_word = name.chars().all(char::is_lowercase);
        text.match_indices(name).any(|(index, _)| {
            let (before, after) = (&text[..index], &text[index + name.len()..]);
            !before.ends_with(is_identifier_char)
                && !after.starts_with(is_identifier_char)
                && (!is_ordinary_word || after.starts_with(['`', '\'', '"', '(']))
        })
    })
}
